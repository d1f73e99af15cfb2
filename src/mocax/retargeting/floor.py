"""Finding the floor of a NumPy clip whose file does not have it at height 0."""

import numpy as np

from mocax.kinematics.positions import forward_kinematics, world_rotations
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.rotations import quat_apply
from mocax.skeleton.lookups import count_feet, leg_joints, supporting_joints

# How far a body's lowest joint may be from height 0, in leg lengths, if that is its file's floor.
_TOLERANCE = 0.08
# Half of gravity, in leg lengths a second squared. Only a body in the air keeps falling this fast.
_FALLING = -6


def clearance(clip: MotionArrays) -> float | None:
    """How far the clip stays above height 0, or is often below it. None if it has no legs.

    It is zero for a clip on a floor at that height.
    """
    rig, up = resolve.upright_rig(clip.skeleton, "the target")
    # Retargeting itself stands a robot on the floor.
    if rig.mechanism is not None:
        return 0.0
    if (leg := _leg_length(clip)) is None:
        return None
    points = np.asarray(forward_kinematics(clip))
    supports = np.concatenate([points[:, supporting_joints(rig)], _soles(clip, points)], axis=1)
    lowest = (supports @ up.vector).min(axis=1)
    # One frame on the floor shows that it is there, but one below it may be a glitch.
    height = float(np.clip(0, lowest.min(), np.quantile(lowest, 0.1)))
    return height if abs(height) > _TOLERANCE * leg else 0.0


def _soles(clip: MotionArrays, joints: np.ndarray) -> np.ndarray:
    """(F, K, 3) the points of a character's soles, given its joints' positions and quaternions."""
    rig = resolve.rig(clip.skeleton, "the target")
    if rig.soles is None:
        return joints[:, :0]
    rows, points = map(np.array, zip(*rig.soles, strict=True))
    offsets = points * np.linalg.norm(rig.bone_offsets[rows], axis=1, keepdims=True)
    return joints[:, rows] + quat_apply(world_rotations(clip)[:, rows], offsets)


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
