"""From a scene's nodes, which may be scaled and need not be joints, to a rigid hierarchy."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from mocax.rotations import convert_rotations, quaternion
from mocax.skeleton.parts import unit
from mocax.skeleton.rest import as_quats

# Joints times frames: 40 minutes of a Mixamo rig at 120 frames a second.
MAX_POSES = 20_000_000
# The limit on a number in a file. Squares of coordinates must not overflow, in float32 either.
LARGEST = 1e15
# Exporters leave noise such as 0.9999999 in the scales of nodes that nobody scaled.
_SCALE_NOISE = 1e-5


class LocalTransforms(NamedTuple):
    """The nodes' local transforms as (3 or 4, nodes, frames) planes, with unit quaternions.

    In memory the frames may come last, which makes each pass over them several times as fast. A
    scale that never changes needs only one frame.
    """

    translation: np.ndarray
    rotation: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, numbers: np.ndarray) -> Self:
        """From (nodes, frames, 10) numbers as files have them: with w last in the rotation."""
        planes = numbers.transpose(2, 0, 1)
        return cls(planes[:3].copy(), planes[[6, 3, 4, 5]], planes[7:].copy())


class RigidJoints(NamedTuple):
    """Each joint's parent, with its local (F, J, 4) quaternions and (F, J, 3) translations."""

    parents: tuple[int, ...]
    rotations: np.ndarray
    translations: np.ndarray


class _WorldNode(NamedTuple):
    """A node in the world, by frame. `axes` (F, 3, 3) leave out the (F, 3) `scale`."""

    origin: np.ndarray
    axes: np.ndarray
    scale: np.ndarray
    # What reaches children that ignore this node's own scale.
    scale_above: np.ndarray


def rigid_joints(
    parents: Sequence[int],
    transforms: LocalTransforms,
    joints: Sequence[int],
    inherit: Sequence[str] | None = None,
) -> RigidJoints:
    """Rotations and translations that put each of `joints` where the scene has it.

    Scale, negative too, goes into the translations, and other nodes into the joints below them.

    Args:
        parents: Each node's parent, which comes before it, or -1.
        transforms: They are overwritten, since a long take has no room for copies.
        joints: The nodes to keep, in the order wanted.
        inherit: How each node inherits scale, by ufbx's names. By default as matrices do.
    """
    above = joint_parents(parents, joints)
    inherit = inherit or ["NORMAL"] * len(parents)
    if {*inherit} == {"NORMAL"} and _is_uniform(transforms.scale):
        return RigidJoints(above, *_folded(parents, transforms, joints))
    placed = _placements(parents, transforms, inherit)
    return RigidJoints(above, *_rigid_locals([placed[x] for x in joints], above))


def joint_parents(parents: Sequence[int], joints: Sequence[int]) -> tuple[int, ...]:
    """The nearest of `joints` above each of them, as a place in `joints`, or -1.

    Each node's parent must come before it.
    """
    place, at_or_above = {node: joint for joint, node in enumerate(joints)}, {-1: -1}
    for node, parent in enumerate(parents):
        at_or_above[node] = place.get(node, at_or_above[parent])
    return tuple(at_or_above[parents[node]] for node in joints)


def frames_above(frames: np.ndarray, parents: Sequence[int]) -> np.ndarray:
    """For each of `parents`, its row of the (J, 4) quaternions, or the identity for -1."""
    return np.vstack([frames, np.eye(1, 4)])[list(parents)]


def nearest_rotation(axes: np.ndarray) -> np.ndarray:
    """The rotations nearest to (..., 3, 3) matrices, whose columns may have any length."""
    # Minus a mirrored frame is a right-handed one.
    axes = np.where(np.linalg.det(axes)[..., None, None] < 0, -axes, axes)
    x = unit(axes[..., 0])
    z = unit(np.cross(x, axes[..., 1]))
    return np.stack([x, np.cross(z, x), z], axis=-1)


def _is_uniform(scales: np.ndarray) -> bool:
    x, y, z = scales
    if (scales[1:] == x).all():
        return bool(x.min() >= 0)
    return bool((np.maximum(np.abs(y - x), np.abs(z - x)) <= _SCALE_NOISE * x).all())


def _folded(
    parents: Sequence[int], transforms: LocalTransforms, joints: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """The usual case, in which scales are uniform and so leave the rotations as they are."""
    bones, turns, (sizes, *_) = transforms
    if (sizes != 1).any():
        for node, parent in enumerate(parents):
            if parent >= 0:
                sizes[node] *= sizes[parent]
                bones[:, node] *= sizes[parent]
    kept = {-1, *joints}
    for node, parent in enumerate(parents):
        if parent in kept:
            continue
        if turns[1:, parent].any():
            above = tuple(turns[:, parent])
            bones[:, node] = quaternion.rotate(above, tuple(bones[:, node]))
            turns[:, node] = quaternion.multiply(above, tuple(turns[:, node]))
        bones[:, node] += bones[:, parent]
    # A slice copies nothing, and the joints mostly follow one another.
    start, stop = joints[0], joints[0] + len(joints)
    rows = slice(start, stop) if [*joints] == [*range(start, stop)] else joints
    return turns[:, rows].T, bones[:, rows].T


def _placements(
    parents: Sequence[int], transforms: LocalTransforms, inherit: Sequence[str]
) -> dict[int, _WorldNode]:
    bones, quats, scales = (x.transpose(1, 2, 0) for x in transforms)
    # Animators hide a bone by scaling it to zero, which would leave its children no axes.
    scales = np.where(np.abs(scales) < 1e-6, 1e-6, scales)
    turns = np.asarray(convert_rotations(quats, "quat", "rotmat")).reshape(len(quats), -1, 3, 3)
    ones = np.ones(bones.shape[1:])
    placed = {-1: _WorldNode(0 * ones, ones[:, None] * np.eye(3), ones, ones)}
    for node, local in enumerate(zip(bones, turns, scales, inherit, strict=True)):
        placed[node] = _placed_below(placed[parents[node]], *local)
    return placed


def _placed_below(
    parent: _WorldNode, bone: np.ndarray, turn: np.ndarray, scale: np.ndarray, inherit: str
) -> _WorldNode:
    """FBX has three ways to inherit scale: before the child turns, after it, or not at all."""
    scaled_axes = parent.axes * parent.scale[:, None]
    origin = parent.origin + (scaled_axes @ bone[..., None])[..., 0]
    if inherit == "NORMAL":
        return _WorldNode(origin, scaled_axes @ turn, scale, np.ones_like(scale))
    above = parent.scale if inherit == "COMPONENTWISE_SCALE" else parent.scale_above
    return _WorldNode(origin, parent.axes @ turn, scale * above, above)


def _rigid_locals(
    placed: Sequence[_WorldNode], parents: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    origins = np.stack([placement.origin for placement in placed], axis=1)
    frames = nearest_rotation(np.stack([placement.axes for placement in placed], axis=1))
    is_top = np.less(parents, 0)[:, None]
    undo = np.where(is_top[..., None], np.eye(3), frames[:, parents].swapaxes(-1, -2))
    bones = origins - np.where(is_top, 0, origins[:, parents])
    return as_quats(undo @ frames), (undo @ bones[..., None])[..., 0]
