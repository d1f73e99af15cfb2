"""Jumps in a take, such as from the calibration pose that many converters put before it."""

from collections.abc import Sequence

import numpy as np

from mocax.base.arrays import Array
from mocax.base.text import listed
from mocax.kinematics.forward import forward_kinematics
from mocax.motion.arrays import MotionArrays
from mocax.retargeting.inputs import with_smpl_bones

# How many frames show the usual size of a step at a take's start.
_OPENING_FRAMES = 32
# In body sizes a second. No sprinter is this fast.
_IMPOSSIBLE_SPEED = 6


def find_jumps(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The steps between (F, J, 3) positions in body sizes, and which are far beyond the rest."""
    size = np.median(np.ptp(points, axis=1).max(axis=-1)) or np.inf
    steps = np.linalg.norm(np.diff(points, axis=0), axis=-1).mean(axis=1) / size
    return steps, steps > max(8 * np.quantile(steps[1:], 0.8), 0.05)


def without_calibration_pose(clip: MotionArrays) -> tuple[MotionArrays, int]:
    """The clip with its first real frame in place of any before that, and how many those were.

    It keeps its length, so that whatever else goes by the file's frames stays in step.
    """
    if not (count := _calibration_frames(clip)):
        return clip, 0
    frames = np.maximum(np.arange(clip.frame_count), count)
    return clip.replace(**{name: stream[frames] for name, stream in clip.streams.items()}), count


def calibration_note(names: Sequence[str]) -> str:
    return (
        "the first frame jumps, as a calibration pose does, and was replaced with the first real "
        f"one in {listed(names, 100)}"
    )


def _calibration_frames(clip: MotionArrays) -> int:
    # Few takes start abruptly, and the stored values show that much sooner than kinematics would.
    if clip.frame_count < 4 or not any(map(_starts_abruptly, clip.streams.values())):
        return 0
    length = min(clip.frame_count, _OPENING_FRAMES)
    opening = with_smpl_bones(clip.map_frames(lambda x: x[:length], length=length))
    steps, is_jump = find_jumps(np.asarray(forward_kinematics(opening)))
    count = int(is_jump.argmin())
    # Some converters blend from that pose over a few frames. An animator's quick start is slower.
    return count if count == 1 or steps[0] * (clip.fps or 0) > _IMPOSSIBLE_SPEED else 0


def _starts_abruptly(stream: Array) -> bool:
    rows = stream[:12].reshape(len(stream[:12]), -1)
    first, *others = np.abs(rows[1:] - rows[:-1]).sum(axis=1).tolist()
    return first > 3 * sorted(others)[len(others) // 2]
