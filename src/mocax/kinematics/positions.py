"""A clip's positions: getting them, deriving them again from rotations, and measuring bones."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import in_one_kernel, materialize
from mocax.kinematics.forward import known_to_root, pose
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import check_rotations
from mocax.motion.tracks import CONFIDENCE
from mocax.motion.working import WorkingClip, node_joints
from mocax.ops.space import centering_axis, place
from mocax.rotations import planes, quaternion
from mocax.rotations.encoding import Encoding
from mocax.rotations.planes import Planes
from mocax.skeleton.axes import Axis
from mocax.skeleton.skeleton import Skeleton


class Positions(NamedTuple):
    """Points, and the frame that they are in; None if that is unknown."""

    points: Planes
    centering: str | None

    def centered(self, centering: str, clip: WorkingClip, caller: str) -> Planes:
        """The points in another frame."""
        own = resolve.centering(self.centering, caller)
        if own == centering:
            return self.points
        up = resolve.upright_rig(clip.skeleton, caller)[1] if "first" in (own, centering) else None
        relative = place(self.points, planes.scale(clip.root_pos, -1), own, up, clip)
        return place(relative, clip.root_pos, centering, up, clip)


def find_positions(clip: WorkingClip, rig: Skeleton | None, stream: str) -> Positions:
    """`stream` as the clip carries it, or else by forward kinematics."""
    if stream in clip.positions:
        return Positions(clip.positions[stream], clip.position_centering)
    if clip.node_pos is not None and rig is not None:
        joints = planes.take(clip.node_pos, rig.bone_nodes[: rig.num_joints], axis=0)
        return Positions(joints, clip.position_centering)
    if clip.joint_rot is None:
        raise ValueError(f"this clip has no {stream}, and no rotations to compute it from")
    return Positions(pose(clip, resolve.rig(rig, stream), [stream])[stream], "skeleton")


def known_joint_positions(
    clip: WorkingClip, rig: Skeleton | None, known: Array, *, by_kinematics: bool = False
) -> Array:
    """(J, F) which positions the `known` joints give. Kinematics gives none below a missing one."""
    if rig is None or (clip.positions and not by_kinematics):
        return known
    if clip.known is None and not clip.positions:
        # Only the root can be missing, so one row of flags serves every joint.
        return namespace(clip).broadcast_to(materialize(clip.has_root)[None], known.shape)
    return known_to_root(known, rig)


def posing_encoding(clip: MotionArrays) -> Encoding | None:
    """How to read the clip's rotations. One that has positions need not say."""
    if clip.representation is None and clip.has_positions:
        return None
    encoding = resolve.encoding(clip)
    check_rotations(clip, encoding)
    return encoding


def bone_vectors(points: Planes, parents: Sequence[int]) -> Planes:
    """From each vertex's parent to it. The root's is zero."""
    return between(points, [0, *parents[1:]], range(len(parents)))


def between(points: Planes, starts: Sequence[int], ends: Sequence[int]) -> Planes:
    """The vector from each of the rows `starts` to its row in `ends`."""
    return planes.subtract(planes.take(points, ends, axis=0), planes.take(points, starts, axis=0))


def known_between(known: Array, starts: Sequence[int], ends: Sequence[int]) -> Array:
    """Whether both ends of each vector of `between` are `known`."""
    return known[np.array(starts, int)] & known[np.array(ends, int)]


def zero_unless(known: Array, vectors: Planes) -> Planes:
    return tuple(namespace(known, x).where(known, x, 0) for x in vectors)


# --- Deriving the positions again after the rotations have changed


def turned_joints(clip: WorkingClip, turns: Planes, caller: str) -> WorkingClip:
    """Turn each joint by its unit quaternion in `turns`, given in its parent's frame."""
    assert clip.joint_rot is not None
    rotations = in_one_kernel(quaternion.multiply(turns, materialize(clip.joint_rot)))
    return posed(clip.replace(joint_rot=rotations), caller)


def posed(clip: WorkingClip, caller: str) -> WorkingClip:
    """`clip` with any positions derived again from its rotations.

    Below a missing joint nothing can be derived, so there the positions stay as they are.
    """
    if not clip.positions:
        return clip
    rig = resolve.bones(clip.rig, caller)
    centering = resolve.centering(clip.position_centering, caller)
    return _posed(clip, rig, centering, centering_axis(clip))


def posed_if_possible(clip: WorkingClip) -> WorkingClip:
    """For a clip of blended frames, whose blended positions would shorten its bones."""
    has_bones = clip.rig is not None and clip.rig.offsets is not None
    can_pose = has_bones and clip.joint_rot is not None and clip.position_centering is not None
    return posed(clip, "this step") if can_pose else clip


@functools.partial(jax.jit, static_argnames=("centering", "up"))
def _posed(clip: WorkingClip, rig: Skeleton, centering: str, up: Axis | None) -> WorkingClip:
    relative = pose(clip, rig, list(clip.positions))
    positions = {name: place(x, clip.root_pos, centering, up, clip) for name, x in relative.items()}
    if clip.known is not None:
        is_derived = known_to_root(clip.known, rig)
        for name, old in clip.positions.items():
            rows = node_joints(rig, rig.num_joints, len(old[0]))
            positions[name] = planes.where(is_derived[rows], positions[name], old)
    return clip.replace(**positions)


# --- Estimating a concrete clip's bone lengths, to catch a wrong unit or order of joints

_SAMPLED_FRAMES = 9


def usual_lengths(points: np.ndarray, parents: Sequence[int]) -> np.ndarray:
    """(..., J - 1) each bone's median length in (..., F, J, 3) `points`, or NaN if never seen."""
    points = points.astype(np.float64)
    lengths = np.linalg.norm(points[..., 1:, :] - points[..., list(parents[1:]), :], axis=-1)
    # Sorting puts NaN last. `nanmedian` would warn of a bone that is never seen.
    middle = (~np.isnan(lengths)).sum(axis=-2, keepdims=True) // 2
    return np.take_along_axis(np.sort(lengths, axis=-2), middle, axis=-2)[..., 0, :]


def seen_lengths(clip: MotionArrays, rig: Skeleton) -> np.ndarray:
    """`usual_lengths` in a few real frames of a clip that has positions, or of a batch of them."""
    frames = np.linspace(0, np.asarray(clip.length) - 1, _SAMPLED_FRAMES, axis=-1).astype(int)
    rows = rig.bone_nodes[: rig.num_joints] if clip.joint_pos is None else slice(None)
    points = np.asarray(clip.node_pos if clip.joint_pos is None else clip.joint_pos)[..., rows, :]
    points = np.take_along_axis(points, frames[..., None, None], axis=-3)
    # Sensors write a frame of zeros when they lose the body.
    is_seen = np.expand_dims(points.any(axis=(-2, -1)), -1)
    if CONFIDENCE in clip.tracks:
        scores = np.take_along_axis(np.asarray(clip.track(CONFIDENCE)), frames[..., None], axis=-2)
        is_seen = is_seen & (scores > 0)
    return usual_lengths(np.where(is_seen[..., None], points, np.nan), rig.parents)
