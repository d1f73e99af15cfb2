"""From a scene's nodes, which may be scaled and need not be joints, to a rigid hierarchy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mocax.rotations import convert_rotations, quaternion
from mocax.skeleton.parts import unit
from mocax.skeleton.tree import ancestors

# Joints times frames: 40 minutes of a Mixamo rig at 120 frames a second.
MAX_POSES = 20_000_000
# The limit on a number in a file. Squares of coordinates must not overflow, in float32 either.
LARGEST = 1e15
# A node's local transform is ten numbers. The rotation is a quaternion in the order x, y, z, w.
TRANSLATION, ROTATION, SCALE = slice(0, 3), slice(3, 7), slice(7, 10)

_WXYZ = [6, 3, 4, 5]
# Exporters leave noise such as 0.9999999 in the scales of nodes that nobody scaled.
_SCALE_NOISE = 1e-5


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
    transforms: np.ndarray,
    joints: Sequence[int],
    inherit: Sequence[str] | None = None,
) -> RigidJoints:
    """Rotations and translations that put each of `joints` where the scene has it.

    Scale, negative too, goes into the translations, and other nodes into the joints below them.

    Args:
        parents: Each node's parent, which comes before it, or -1.
        transforms: (nodes, F, 10) local transforms, with unit quaternions.
        joints: The nodes to keep, in the order wanted.
        inherit: How each node inherits scale, by ufbx's names. By default as matrices do.
    """
    above = joint_parents(parents, joints)
    inherit = inherit or ["NORMAL"] * len(parents)
    if {*inherit} == {"NORMAL"} and _is_uniform(transforms[..., SCALE]):
        return RigidJoints(above, *_folded(parents, transforms, joints))
    placed = _placements(parents, transforms, inherit)
    return RigidJoints(above, *_rigid_locals([placed[x] for x in joints], above))


def joint_parents(parents: Sequence[int], joints: Sequence[int]) -> tuple[int, ...]:
    """The nearest of `joints` above each of them, as a place in `joints`, or -1."""
    place = {node: joint for joint, node in enumerate(joints)}
    above = ((place[x] for x in ancestors(parents, node) if x in place) for node in joints)
    return tuple(next(candidates, -1) for candidates in above)


def nearest_rotation(axes: np.ndarray) -> np.ndarray:
    """The rotations nearest to (..., 3, 3) matrices, whose columns may have any length."""
    # Minus a mirrored frame is a right-handed one.
    axes = np.where(np.linalg.det(axes)[..., None, None] < 0, -axes, axes)
    x = unit(axes[..., 0])
    z = unit(np.cross(x, axes[..., 1]))
    return np.stack([x, np.cross(z, x), z], axis=-1)


def _is_uniform(scales: np.ndarray) -> bool:
    x, y, z = np.moveaxis(scales, -1, 0)
    if np.array_equal(x, y) and np.array_equal(x, z):
        return bool(x.min() >= 0)
    return bool((np.maximum(np.abs(y - x), np.abs(z - x)) <= _SCALE_NOISE * x).all())


def _folded(
    parents: Sequence[int], transforms: np.ndarray, joints: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """The usual case, in which scales are uniform and so leave the rotations as they are."""
    values = transforms.transpose(2, 0, 1)
    # The last row stands for the world.
    sizes = np.vstack([values[SCALE.start], np.ones(values.shape[-1])])
    for node, parent in enumerate(parents):
        sizes[node] *= sizes[parent]
    turns, bones = values[_WXYZ], values[TRANSLATION] * sizes[None, list(parents)]
    kept = {-1, *joints}
    for node, parent in enumerate(parents):
        if parent in kept:
            continue
        if turns[1:, parent].any():
            above = tuple(turns[:, parent])
            bones[:, node] = quaternion.rotate(above, tuple(bones[:, node]))
            turns[:, node] = quaternion.multiply(above, tuple(turns[:, node]))
        bones[:, node] += bones[:, parent]
    return turns.take(joints, axis=1).T, bones.take(joints, axis=1).T


def _placements(
    parents: Sequence[int], transforms: np.ndarray, inherit: Sequence[str]
) -> dict[int, _WorldNode]:
    ones = np.ones((transforms.shape[1], 3))
    placed = {-1: _WorldNode(0 * ones, ones[:, None] * np.eye(3), ones, ones)}
    for node, parent in enumerate(parents):
        placed[node] = _placed_below(placed[parent], transforms[node], inherit[node])
    return placed


def _placed_below(parent: _WorldNode, local: np.ndarray, inherit: str) -> _WorldNode:
    """FBX has three ways to inherit scale: before the child turns, after it, or not at all."""
    turn = convert_rotations(local[:, _WXYZ], "quat", "rotmat").reshape(-1, 3, 3)
    # Animators hide a bone by scaling it to zero, which would leave its children no axes.
    scale = np.where(np.abs(local[:, SCALE]) < 1e-6, 1e-6, local[:, SCALE])
    scaled_axes = parent.axes * parent.scale[:, None]
    origin = parent.origin + (scaled_axes @ local[:, TRANSLATION, None])[..., 0]
    if inherit == "NORMAL":
        return _WorldNode(origin, scaled_axes @ turn, scale, np.ones_like(scale))
    above = parent.scale if inherit == "COMPONENTWISE_SCALE" else parent.scale_above
    return _WorldNode(origin, parent.axes @ turn, scale * above, above)


def _rigid_locals(
    placed: Sequence[_WorldNode], parents: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    origins = np.stack([placement.origin for placement in placed], axis=1)
    frames = np.stack([nearest_rotation(placement.axes) for placement in placed], axis=1)
    is_top = np.less(parents, 0)[:, None]
    undo = np.where(is_top[..., None], np.eye(3), frames[:, parents].swapaxes(-1, -2))
    bones = origins - np.where(is_top, 0, origins[:, parents])
    matrices = (undo @ frames).reshape(*origins.shape[:2], 9)
    rotations = np.asarray(convert_rotations(matrices, "rotmat", "quat"))
    return rotations, (undo @ bones[..., None])[..., 0]
