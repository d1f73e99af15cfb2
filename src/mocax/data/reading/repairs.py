"""Repairing a take as it is read: its calibration pose, and the height of its floor."""

from collections.abc import Sequence

import numpy as np

from mocax.base.arrays import Array
from mocax.base.messages import listed
from mocax.kinematics.forward import forward_kinematics
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.retargeting.retargeter import with_smpl_bones
from mocax.skeleton.landmarks import count_feet, leg_joints, supporting_joints

# --- Jumps in a take, such as from the calibration pose that many converters put before it.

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


# --- Finding the floor of a clip whose file does not have it at height 0.

# How far a body's lowest joint may be from height 0, in leg lengths, if that is its file's floor.
_TOLERANCE = 0.08
# Half of gravity, in leg lengths a second squared. Only a body in the air keeps falling this fast.
_FALLING = -6


def clearance(clip: MotionArrays) -> float | None:
    """How far the clip stays above height 0, or is often below it. None if it has no legs.

    It is zero for a clip on a floor at that height.
    """
    rig, up = resolve.upright_rig(clip.skeleton, "the target")
    if (leg := _leg_length(clip)) is None:
        return None
    lowest = (forward_kinematics(clip)[:, supporting_joints(rig)] @ up.vector).min(axis=1)
    # One frame on the floor shows that it is there, but one below it may be a glitch.
    height = float(np.clip(0, lowest.min(), np.quantile(lowest, 0.1)))
    return height if abs(height) > _TOLERANCE * leg else 0.0


def on_the_floor(clip: MotionArrays, *, is_floor_at_zero: bool) -> tuple[MotionArrays, float]:
    """Raise a sunken clip, and lower one that stands on a higher floor. Also its height then.

    If the floor is known to be at zero, a clip above it is jumping or stands on something.
    """
    height = clearance(clip) or 0.0
    if height == 0 or (height > 0 and (is_floor_at_zero or _is_in_flight(clip))):
        return clip, height
    up = resolve.upright_rig(clip.skeleton, "the target")[1]
    return clip.replace(root_pos=clip.root_pos - height * up.vector), 0.0


def _is_in_flight(clip: MotionArrays) -> bool:
    """Whether the root falls freely throughout, so that the clip shows no floor."""
    if clip.frame_count < 3 or clip.fps is None:
        return False
    heights = clip.root_pos @ resolve.upright_rig(clip.skeleton, "the target")[1].vector
    acceleration = 2 * np.polyfit(np.arange(clip.frame_count) / clip.fps, heights, 2)[0]
    return bool(acceleration < _FALLING * (_leg_length(clip) or 0))


def _leg_length(clip: MotionArrays) -> float | None:
    rig = resolve.rig(clip.skeleton, "the target")
    if count_feet(rig) < 2:
        return None
    return float(np.linalg.norm(rig.bone_offsets[leg_joints(rig)[0]], axis=-1).sum())
