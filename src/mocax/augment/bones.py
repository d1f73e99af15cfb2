"""Changing an actor's proportions."""

from collections.abc import Sequence
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.builtin import augmentation
from mocax.augment.refresh import centering_axis
from mocax.augment.rigid import move
from mocax.base.arrays import Array, Scalar
from mocax.base.backend import materialize
from mocax.base.checks import BELOW_ONE
from mocax.kinematics.chain import with_bones
from mocax.kinematics.contacts import leg_length
from mocax.kinematics.positions import bone_vectors, find_positions
from mocax.motion import resolve
from mocax.motion.resolve import RigKeywords
from mocax.motion.working import WorkingClip
from mocax.rig.axes import Axis
from mocax.rig.symmetry import find_symmetry
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.skeleton import nodes
from mocax.skeleton.landmarks import foot_joints, supporting_joints
from mocax.skeleton.skeleton import Skeleton


@augmentation(perturbs=True, amount=BELOW_ONE)
def scale_bones(
    clip: WorkingClip, *, amount: Scalar = 0.2, key: jax.Array, **given: Unpack[RigKeywords]
) -> WorkingClip:
    """Scale each bone by its own factor within 1 ± `amount`, left and right alike.

    The stride grows with the legs, and the lowest joint keeps its height in every frame.
    """
    rig = resolve.rig(clip.skeleton, "scale_bones")
    factors = _factors(key, rig, clip.dtype, amount)
    by_stream = {
        "joint_pos": (rig.parents, factors[: rig.num_joints]),
        "node_pos": (nodes.node_parents(rig), factors[np.array(rig.node_bones)]),
    }
    changes = {name: _stretched(x, *by_stream[name]) for name, x in clip.positions.items()}
    if clip.joint_trans is not None:
        changes["joint_trans"] = planes.scale(clip.joint_trans, factors[: rig.num_joints])
    out = clip.replace(**changes, skeleton=_scaled_rig(rig, factors))
    if not foot_joints(rig):
        return out
    old = materialize(find_positions(clip, rig, "joint_pos").points)
    up = resolve.up_axis(given.get("world_up"), rig, "world_up")
    shift = _grounding(clip, old, _stretched(old, *by_stream["joint_pos"]), rig, up)
    return move(out, shift, centering_axis(clip, given), "scale_bones")


def _factors(key: jax.Array, rig: Skeleton, dtype: np.dtype, amount: Scalar) -> Array:
    """(bones, 1). The root's own offset is no bone."""
    partner = find_symmetry(nodes.bone_pairs(rig, rig.lr_pairs), rig.num_nodes, None).partner
    bones = np.arange(rig.num_nodes)
    units = jax.random.uniform(key, bones.shape, np.float32, -1, 1)[np.minimum(bones, partner)]
    return materialize(1 + amount * jnp.where(bones > 0, units, 0).astype(dtype)[:, None])


def _stretched(points: Planes, parents: Sequence[int], factors: Array) -> Planes:
    return with_bones(points, parents, planes.scale(bone_vectors(points, parents), factors))


def _scaled_rig(rig: Skeleton, factors: Array) -> Skeleton:
    if rig.offsets is None:
        return rig
    bones = rig.bone_offsets * factors.astype(rig.offsets.dtype)
    tips = bones[rig.num_joints :].astype(rig.end_site_offsets.dtype)
    return rig.replace(offsets=bones[: rig.num_joints], end_site_offsets=tips)


def _grounding(clip: WorkingClip, old: Planes, new: Planes, rig: Skeleton, up: Axis) -> Planes:
    """How far the root must move in each frame."""
    support = np.array(supporting_joints(rig))
    lowest = [jnp.nanmin(up.component(x)[support], axis=0, keepdims=True) for x in (old, new)]
    growth = clip.mean(leg_length(new, rig)) / clip.mean(leg_length(old, rig)) - 1
    return tuple(
        up.sign * (lowest[0] - lowest[1]) if dim == up.dim else growth * (x - x[:, :1])
        for dim, x in enumerate(clip.root_pos)
    )
