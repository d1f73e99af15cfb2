"""Generated clips of a person walking, waving, clapping and lifting, for demos and tests."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mocax.base.checks import POSITIVE, check_count, check_scalar
from mocax.io.extract import Extraction
from mocax.kinematics.positions import forward_kinematics
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.rigging.infer import infer_rig, skeleton_of_nodes
from mocax.rotations import convert_rotations, quat_apply
from mocax.skeleton.skeleton import Skeleton

__all__ = ["clap", "clips", "lift", "walk", "wave"]

# Degrees about z, x and y for each frame, by joint name.
_Angles = dict[str, tuple[np.ndarray | float, np.ndarray | float, np.ndarray | float]]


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
    return _generate(_walking, num_frames, height, tempo, fps, Extraction(**options))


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
    return _generate(_waving, num_frames, height, tempo, fps, Extraction(**options))


def clap(
    num_frames: int = 90,
    *,
    height: float = 1.75,
    tempo: float = 0.9,
    fps: float = 30,
    **options: Any,
) -> MotionArrays:
    """Generate a clip of a person who stands and claps, on the rig of `walk`.

    Args:
        num_frames: The length of the clip.
        height: The person's height in metres.
        tempo: Claps per second. The hands are together in the first frame.
        fps: Frames per second.
        **options: The options that choose the streams, as for `walk`.

    Returns:
        The clip, in NumPy arrays.

    Example:
        >>> mocax.samples.clap(60).joint_rot.shape
        (60, 21, 4)
    """
    return _generate(_clapping, num_frames, height, tempo, fps, Extraction(**options))


def lift(
    num_frames: int = 90,
    *,
    height: float = 1.75,
    tempo: float = 0.9,
    fps: float = 30,
    **options: Any,
) -> MotionArrays:
    """Generate a clip of a person who picks up a box from a low stool, on the rig of `walk`.

    Args:
        num_frames: The length of the clip.
        height: The person's height in metres.
        tempo: The pace of the motion. The hands reach the box after `1 / tempo` seconds.
        fps: Frames per second.
        **options: The options that choose the streams, as for `walk`.

    Returns:
        The clip, in NumPy arrays, with the middle of the box as the "point" track "box".

    Example:
        >>> mocax.samples.lift().track("box").shape
        (90, 3)
    """
    clip = _generate(_lifting, num_frames, height, tempo, fps, Extraction(**options))
    held = np.maximum(np.arange(num_frames) * tempo / fps, 1)
    holder = _posed(*_lifting(held), height, fps)
    hands = [
        x.joints[2] for x in resolve.rig(holder.skeleton, "lift").limbs or () if x.kind == "arm"
    ]
    box = forward_kinematics(holder)[:, hands].mean(axis=1)
    return clip.with_track("box", box.astype(clip.root_pos.dtype), kind="point")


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
    action: Callable[[np.ndarray], tuple[np.ndarray, _Angles]],
    num_frames: int,
    height: float,
    tempo: float,
    fps: float,
    extraction: Extraction,
) -> MotionArrays:
    for name, value in {"height": height, "tempo": tempo, "fps": fps}.items():
        check_scalar(name, value, POSITIVE)
    hips, pose = action(np.arange(check_count("num_frames", num_frames)) * tempo / fps)
    return extraction.apply(_posed(hips, pose, height, fps))


def _posed(hips: np.ndarray, pose: _Angles, height: float, fps: float) -> MotionArrays:
    skeleton = _skeleton(height)
    angles = np.zeros((len(hips), skeleton.num_joints, 3))
    for name, degrees in pose.items():
        for axis, track in enumerate(degrees):
            angles[:, skeleton.joint_names.index(name), axis] = np.radians(track)
    clip = MotionArrays(
        root_pos=hips * height, joint_rot=angles, skeleton=skeleton, representation="euler", fps=fps
    )
    return infer_rig(clip, up_axis="+y")


# --- A plain humanoid for generated clips: metres, Y up, facing +Z, at rest in a T-pose.

# In fractions of the body's height.
_THIGH, _SHIN, _HIP_WIDTH = 0.245, 0.245, 0.055
_ANKLE_TO_BALL = np.array([0, -0.04, 0.07])

# Chains of (name, offset), each hanging from a joint. A name of None is an end site.
_Chain = list[tuple[str | None, tuple[float, ...]]]
_SPINE: _Chain = [("Spine", (0, 0.07, 0)), ("Chest", (0, 0.11, 0))]
_HEAD: _Chain = [("Neck", (0, 0.125, 0)), ("Head", (0, 0.055, 0.01)), (None, (0, 0.11, 0))]
_LEFT_ARM: _Chain = [
    ("Shoulder", (0.02, 0.105, 0)),
    ("Arm", (0.09, 0, 0)),
    ("ForeArm", (0.17, 0, 0)),
    ("Hand", (0.15, 0, 0)),
    (None, (0.08, 0, 0)),
]
_LEFT_LEG: _Chain = [
    ("UpLeg", (_HIP_WIDTH, 0, 0)),
    ("Leg", (0, -_THIGH, 0)),
    ("Foot", (0, -_SHIN, 0)),
    ("Toe", tuple(_ANKLE_TO_BALL)),
    (None, (0, 0, 0.035)),
]
_SIDES = {"Left": 1, "Right": -1}


def _skeleton(height: float) -> Skeleton:
    names: list[str | None] = ["Hips"]
    parents, offsets = [-1], [np.zeros(3)]

    def hang(chain: _Chain, joint: str, side: str = "") -> None:
        parent = names.index(joint)
        for name, offset in chain:
            names.append(name and side + name)
            parents.append(parent)
            offsets.append(np.multiply(offset, (_SIDES.get(side, 1), 1, 1)) * height)
            parent = len(names) - 1

    hang(_SPINE, "Hips")
    hang(_HEAD, "Chest")
    for chain, joint in ((_LEFT_ARM, "Chest"), (_LEFT_LEG, "Hips")):
        for side in _SIDES:
            hang(chain, joint, side)
    joints = [name for name in names if name]
    joint_idx = [joints.index(name) if name else -1 for name in names]
    return skeleton_of_nodes(offsets, parents, joint_idx, joint_names=joints, euler_orders="ZXY")


def _leg(side: str, hips: np.ndarray, ball: np.ndarray, pitch: np.ndarray) -> _Angles:
    """The leg that puts the ball of the foot at `ball`, with the toes `pitch` radians down."""
    heel_lift = np.maximum(pitch, 0)
    tilt = convert_rotations(heel_lift[:, None] * (1, 0, 0), "axisangle", "quat")
    x, y, z = np.transpose(
        ball - quat_apply(tilt, _ANKLE_TO_BALL) - hips - (_SIDES[side] * _HIP_WIDTH, 0, 0)
    )
    reach = np.minimum(np.sqrt(x * x + y * y + z * z), _THIGH + _SHIN)
    # The thigh and the shin are equally long, so each takes half of the knee's bend.
    knee = 2 * np.arccos(reach / (_THIGH + _SHIN))
    swing, spread = np.arctan2(-z, np.hypot(x, y)) - knee / 2, np.arctan2(x, -y)
    return {
        f"{side}UpLeg": (np.degrees(spread), np.degrees(swing), 0),
        f"{side}Leg": (0, np.degrees(knee), 0),
        f"{side}Foot": (0, np.degrees(pitch - swing - knee), 0),
        f"{side}Toe": (0, -np.degrees(heel_lift), 0),
    }


def _arm(
    side: str,
    *,
    lowered: np.ndarray | float = 80,
    forward: np.ndarray | float = 0,
    twist: np.ndarray | float = 0,
    elbow: np.ndarray | float = 12,
) -> _Angles:
    """An arm, in degrees from the T-pose. A `twist` of 90 makes the elbow bend upwards."""
    sign = -_SIDES[side]
    return {
        f"{side}Arm": (sign * lowered, -twist, sign * forward),
        f"{side}ForeArm": (0, 0, sign * elbow),
    }


# --- The generated motions. Each returns the path of the hips and the joint angles.
#
# Time is given in cycles of the motion, and lengths in body heights.

_STRIDE = 0.68
# The share of a cycle for which each foot is on the ground.
_STANCE = 0.6


def _walking(cycles: np.ndarray) -> tuple[np.ndarray, _Angles]:
    """One cycle is two steps, and starts as the left heel lands."""
    phase = 2 * np.pi * cycles
    sway, bob = 0.01 * np.sin(phase - 0.3), 0.011 * np.cos(2 * phase - 3.5)
    hips = np.stack([sway, 0.513 + bob, _STRIDE * cycles], axis=-1)
    pose: _Angles = {
        "Spine": (1.5 * np.sin(phase), 3, 4 * np.cos(phase)),
        "Chest": (0, 1, 3 * np.cos(phase)),
        "Neck": (-1.5 * np.sin(phase), -2, -6 * np.cos(phase)),
    }
    for side, delay in (("Left", 0.0), ("Right", 0.5)):
        pose |= _leg(side, hips, *_foot_path(cycles, side, delay))
        swing = -_SIDES[side] * np.cos(phase - 0.2)
        pose |= _arm(side, forward=20 * swing - 4, elbow=24 + 12 * swing)
    return hips, pose


def _waving(cycles: np.ndarray) -> tuple[np.ndarray, _Angles]:
    """The right hand comes up during the first cycle, and waves twice in each."""
    phase, raised = 2 * np.pi * cycles, _ease(cycles, 0.1, 0.9)
    still = np.zeros_like(cycles)
    hips = np.stack([0.015 * raised + 0.004 * np.sin(phase / 2), still + 0.526, still], axis=-1)
    pose: _Angles = {
        "Spine": (-3 * raised, 1, 0),
        "Head": (5 * raised, 0, -8 * raised),
        "RightShoulder": (-12 * raised, 0, 0),
        "RightHand": (0, 0, 15 * raised * np.sin(2 * phase - 0.8)),
        **_arm("Left", forward=3 * np.sin(phase / 2)),
        **_arm(
            "Right",
            lowered=80 - 70 * raised,
            twist=80 * raised,
            elbow=12 + raised * (68 + 25 * np.sin(2 * phase)),
        ),
    }
    for side, sign in _SIDES.items():
        pose |= _leg(side, hips, np.array([sign * 1.3 * _HIP_WIDTH, 0, 0.06]), still)
    return hips, pose


def _clapping(cycles: np.ndarray) -> tuple[np.ndarray, _Angles]:
    apart = np.sin(np.pi * cycles) ** 2
    return _standing(0 * cycles, _bent_arms(62, 58 - 52 * apart, 72))


def _lifting(cycles: np.ndarray) -> tuple[np.ndarray, _Angles]:
    """The hands close on the box at the end of the first cycle, and it is up after the second."""
    low = _ease(cycles, 0.1, 0.9) - _ease(cycles, 1.1, 2.1)
    near, up = _ease(cycles, 0.5, 1), _ease(cycles, 1.1, 2.3)
    arms = _bent_arms(70 + 17 * near, 0 * up, 15 + 10 * near + 45 * up, 68 * low + 22 * up)
    return _standing(low, arms | {"Spine": (0, 35 * low, 0), "Chest": (0, 15 * low, 0)})


def _bent_arms(lowered: Any, inward: Any, elbow: Any, forward: Any = 20) -> _Angles:
    """Both arms, swung `forward` and rolled so that the forearms turn `inward`."""
    pose: _Angles = {}
    for side in _SIDES:
        pose |= _arm(side, lowered=lowered, twist=-inward, forward=forward, elbow=elbow)
    return pose


def _standing(crouch: np.ndarray, pose: _Angles) -> tuple[np.ndarray, _Angles]:
    hips = np.stack([0 * crouch, 0.52 - 0.14 * crouch, -0.08 * crouch], axis=-1)
    for side, sign in _SIDES.items():
        pose |= _leg(side, hips, np.array([sign * 1.3 * _HIP_WIDTH, 0, 0.06]), 0 * crouch)
    return hips, pose


def _foot_path(cycles: np.ndarray, side: str, delay: float) -> tuple[np.ndarray, np.ndarray]:
    """Where the ball of a foot is, and its pitch. It does not move while it bears weight."""
    strides, u = np.divmod(cycles - delay, 1)
    travel = _STRIDE * (strides + delay + _ease(u, _STANCE, 1)) + 0.215
    lift = 0.03 * np.sin(np.pi * np.clip((u - _STANCE) / (1 - _STANCE), 0, 1)) ** 2
    heel_off = _ease(u, 0.3, 0.68) - _ease(u, 0.68, 0.95)
    toes_up = 0.25 * (1 - _ease(u, 0, 0.12) + _ease(u, 0.85, 1))
    across = np.full_like(u, _SIDES[side] * 0.8 * _HIP_WIDTH)
    return np.stack([across, lift, travel], axis=-1), heel_off - toes_up


def _ease(x: np.ndarray, start: float, end: float) -> np.ndarray:
    """Smoothly from 0 at `start` to 1 at `end`."""
    t = np.clip((x - start) / (end - start), 0, 1)
    return t * t * (3 - 2 * t)
