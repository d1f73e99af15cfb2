"""Generated clips of a person walking and waving, for demos and tests."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mocax.base.checks import POSITIVE, check_count, check_scalar
from mocax.inference.from_motion import infer_rig
from mocax.io.extract import Extraction
from mocax.motion.arrays import MotionArrays
from mocax.samples import actions, body

__all__ = ["clips", "walk", "wave"]


def walk(
    num_frames: int = 90,
    *,
    height: float = 1.75,
    tempo: float = 0.9,
    fps: float = 30,
    **options: Any,
) -> MotionArrays:
    """Generate a clip of a person who walks along +Z.

    The rig has 21 joints, Y is up, and the unit is the metre.

    Args:
        num_frames: The length of the clip.
        height: The person's height in metres.
        tempo: Strides per second, where a stride is a step with each foot.
        fps: Frames per second.
        **options: Those options of `mocax.load` that choose the streams: `representation`,
            `include_positions`, `position_space`, `position_centering` and `dtype`.

    Returns:
        The clip, in NumPy arrays. By default its rotations are quaternions.

    Example:
        >>> mocax.samples.walk(60, representation="6d").joint_rot.shape
        (60, 21, 6)
    """
    return _generate(actions.walking, num_frames, height, tempo, fps, Extraction(**options))


def wave(
    num_frames: int = 90,
    *,
    height: float = 1.75,
    tempo: float = 0.9,
    fps: float = 30,
    **options: Any,
) -> MotionArrays:
    """Generate a clip of a person who stands, raises the right hand and waves it.

    The rig is the same as that of `walk`.

    Args:
        num_frames: The length of the clip.
        height: The person's height in metres.
        tempo: The pace of the motion. Doubling it plays the motion twice as fast.
        fps: Frames per second.
        **options: The options that choose the streams, as for `walk`.

    Returns:
        The clip, in NumPy arrays.

    Example:
        >>> mocax.samples.wave(60, include_positions=True).joint_pos.shape
        (60, 21, 3)
    """
    return _generate(actions.waving, num_frames, height, tempo, fps, Extraction(**options))


def clips(count: int = 16, *, seed: int = 0, **options: Any) -> list[MotionArrays]:
    """Generate walks and waves in turn, by actors of different heights and tempos.

    Args:
        count: How many clips to make. Those at even indices are walks.
        seed: The seed for their lengths, heights and tempos.
        **options: `fps`, and the options that choose the streams, as for `walk`.

    Returns:
        A list of clips of one rig, each 48 to 120 frames long.

    Example:
        >>> mocax.stack(mocax.samples.clips(4), num_frames=120).root_pos.shape
        (4, 120, 3)
    """
    random = np.random.default_rng(seed)
    return [
        (wave if index % 2 else walk)(
            int(random.integers(48, 121)),
            height=random.uniform(1.55, 1.95),
            tempo=random.uniform(0.75, 1.05),
            **options,
        )
        for index in range(check_count("count", count))
    ]


def _generate(
    action: Callable[[np.ndarray], tuple[np.ndarray, body.Pose]],
    num_frames: int,
    height: float,
    tempo: float,
    fps: float,
    extraction: Extraction,
) -> MotionArrays:
    for name, value in {"height": height, "tempo": tempo, "fps": fps}.items():
        check_scalar(name, value, POSITIVE)
    hips, pose = action(np.arange(check_count("num_frames", num_frames)) * tempo / fps)
    skeleton = body.skeleton(height)
    angles = np.zeros((num_frames, skeleton.num_joints, 3))
    for name, degrees in pose.items():
        for axis, track in enumerate(degrees):
            angles[:, skeleton.joint_names.index(name), axis] = np.radians(track)
    clip = MotionArrays(
        root_pos=hips * height, joint_rot=angles, skeleton=skeleton, representation="euler", fps=fps
    )
    return extraction.apply(infer_rig(clip, up_axis="+y"))
