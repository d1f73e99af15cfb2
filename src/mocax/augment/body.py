"""Steps that give a motion another body."""

import functools
from collections.abc import Sequence
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.rig_keywords import RigKeywords
from mocax.augment.step import augmentation
from mocax.augment.traits import on_excerpts, only_3d
from mocax.base.arrays import Array, Scalar
from mocax.base.backend import in_one_kernel, materialize, unrolled
from mocax.base.checks import BELOW_ONE
from mocax.contacts.anchors import is_in_trunk, middle_and_lift
from mocax.contacts.figure import Body, body_map
from mocax.contacts.repair import Repair, things_of, track_points
from mocax.contacts.stride import Path, Stride, on_one_stride
from mocax.kinematics.contacts import leg_growth, raised
from mocax.kinematics.positions import (
    bone_vectors,
    find_positions,
    known_between,
    known_joint_positions,
    with_bones_changed,
)
from mocax.motion import resolve
from mocax.motion.tracks import Track
from mocax.motion.working import WorkingClip
from mocax.ops.missing import bridged
from mocax.ops.space import has_loose_root, map_tracks, move, refuse_lifting_target
from mocax.retargeting.retargeter import Retargeter
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.skeleton.lookups import foot_joints, leg_joints, linked_parents, supporting_joints
from mocax.skeleton.skeleton import Skeleton, bone_pairs, parents_of_nodes
from mocax.skeleton.symmetry import find_symmetry
from mocax.skeleton.tree import ancestors


@on_excerpts(needs_whole_pose=True, keep_contacts=False)
@augmentation(perturbs=True, resizes_bones=True, amount=BELOW_ONE)
def scale_bones(
    clip: WorkingClip,
    *,
    amount: Scalar = 0.2,
    keep_contacts: bool = True,
    key: jax.Array,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Change the actor's proportions, by scaling each bone by its own random factor.

    Left and right bones get the same factor. The stride grows with the legs, and the lowest joint
    keeps its height in every frame, so the feet stay on the floor. Missing joints stay missing,
    and no others are lost.

    Args:
        clip: A clip or a scene with a skeleton. Each person of a scene gets their own factors.
        amount: The factors are drawn uniformly between `1 - amount` and `1 + amount`. It must be at
            least 0 and below 1.
        keep_contacts: Whether hands and feet go on touching what they did, as `mocax.keep_contacts`
            describes, and a scene's paths share one scale. Without it no joint turns.
        key: A JAX random key.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene with new bones, and with positions that match them.

    Raises:
        ValueError: If the clip has no skeleton, or carries a lifting target.

    Example:
        >>> other = mocax.scale_bones(clip, amount=0.1, key=key)
        >>> new, old = (np.linalg.norm(x.skeleton.offsets[1:], axis=1) for x in (other, clip))
        >>> bool((abs(new / old - 1) <= 0.1).all())
        True
    """
    refuse_lifting_target(clip, "scale_bones")
    factors = _factors(key, resolve.rig(clip.skeleton, "scale_bones"), clip.dtype, amount)
    out = _rescaled(clip, factors, keep_contacts)
    return _with_root_carried(out, clip) if has_loose_root(clip) else out


def _rescaled(clip: WorkingClip, factors: Array, keep_contacts: bool) -> WorkingClip:
    skeleton = resolve.rig(clip.skeleton, "scale_bones")
    by_stream = {
        "joint_pos": (skeleton.parents, factors[: skeleton.num_joints]),
        "node_pos": (parents_of_nodes(skeleton), factors[np.array(skeleton.node_bones)]),
    }
    known = {x: clip.rows_for(x, clip.known) for x in clip.positions if clip.known is not None}
    changes = {
        name: _stretched(x, *by_stream[name], known.get(name)) for name, x in clip.positions.items()
    }
    if clip.joint_trans is not None:
        changes["joint_trans"] = planes.scale(clip.joint_trans, factors[: skeleton.num_joints])
    out = clip.replace(**changes, skeleton=_scaled_rig(skeleton, factors))
    if not foot_joints(skeleton):
        return out
    is_known = None if clip.known is None else known_joint_positions(clip, skeleton, clip.known)
    if keep_contacts and body_map(clip):
        return _with_contacts(out, clip, factors, is_known)
    old = materialize(find_positions(clip, skeleton, "joint_pos").points)
    new = _stretched(old, *by_stream["joint_pos"], is_known)
    shift, growth = _grounding(clip, old, new, Path.of_root(clip), is_known)
    if keep_contacts:
        shift = _shared(clip, Path.of_root(clip), Path.of_root(clip), shift, growth)[0]
    return move(out, shift, "scale_bones")


def _with_root_carried(out: WorkingClip, clip: WorkingClip) -> WorkingClip:
    """A hand or a face that is joint 0 goes along with the joint that it really hangs from."""
    parents = linked_parents(resolve.rig(clip.skeleton, "scale_bones"))
    if parents[0] < 0:
        return out
    points = out.positions["joint_pos"]
    moves = _zero_for_nan(planes.subtract(points, clip.positions["joint_pos"]))
    shift = planes.subtract(planes.rows(moves, [parents[0]]), planes.rows(moves, [0]))
    is_carried = np.array([[0 in (x, *ancestors(parents, x))] for x in range(len(parents))])
    points = planes.where(is_carried, planes.add(points, shift), points)
    return out.replace(joint_pos=points, root_pos=planes.add(out.root_pos, shift))


def _with_contacts(
    out: WorkingClip, clip: WorkingClip, factors: Array, is_known: Array | None
) -> WorkingClip:
    """The rescaled clip `out`, on the floor and with the contacts of `clip`."""
    rig, up = resolve.rig(clip.skeleton, "scale_bones"), clip.up_axis()
    old = Body.steadied(clip, up)
    count, known = len(old.world.known), None if is_known is None else old.world.known
    points = in_one_kernel(
        _stretched(old.world.points, rig.bone_parents[:count], factors[:count], known)
    )
    shift, growth = _grounding(clip, old.world.points, points, Path.of(old), is_known)
    shift, stride = _shared(clip, Path.of(old), Path.of(old, points), shift, growth)
    out = move(out, shift, "scale_bones")
    names = [name for name, track in clip.tracks.items() if track.kind == "point"]
    out = out.replace(tracks=out.tracks | {x: _placed(old, x, stride, shift) for x in names})
    new = old.moved(out, points, shift)
    return Repair.of(new, old, things_of(out, clip).values(), stride.placed).done()


def _shared(
    clip: WorkingClip, old: Path, new: Path, shift: Planes, growth: Array
) -> tuple[Planes, Stride]:
    """The `shift` of the `new` path, with what it takes to give a scene one stride."""
    more, stride = on_one_stride(clip, old, new.moved(shift), growth, None)
    return shift if more is None else planes.add(shift, more), stride


def _placed(body: Body, name: str, stride: Stride, carried: Planes) -> Track:
    """An object keeps its size and rests where it did, and its path and its lift grow.

    A track with a point inside the trunk belongs to the body, and is `carried` as the root is.
    """
    clip, points = body.clip, track_points(body.clip, name)
    middle, lift = middle_and_lift(points, stride.up)
    shift = raised(
        planes.subtract(stride.placed(middle), middle), (stride.scale - 1) * lift, stride.up
    )
    is_worn = jnp.any(is_in_trunk(points, body.figure, clip.length), axis=0, keepdims=True)
    shift = planes.where(is_worn, carried, shift)
    alone = clip.replace(tracks={name: clip.tracks[name]})
    return map_tracks(alone, point=functools.partial(planes.add, shift)).tracks[name]


def _factors(key: jax.Array, rig: Skeleton, dtype: np.dtype, amount: Scalar) -> Array:
    """(bones, 1). The root's own offset is no bone, and nor is a link that only makes a tree."""
    partner = find_symmetry(bone_pairs(rig, rig.lr_pairs), rig.num_nodes, None).partner
    bones = np.arange(rig.num_nodes)
    units = jax.random.uniform(unrolled(key), bones.shape, np.float32, -1, 1)
    units = units[np.minimum(bones, partner)]
    is_bone = bones > 0
    is_bone[: rig.num_joints] &= np.array(linked_parents(rig)) >= 0
    return materialize(1 + amount * jnp.where(is_bone, units, 0).astype(dtype)[:, None])


def _stretched(
    points: Planes, parents: Sequence[int], factors: Array, known: Array | None
) -> Planes:
    """A bone with a missing end is taken from the frames around, so that nothing below it jumps."""
    bones = bone_vectors(points, parents)
    if known is not None:
        has_bone = known_between(known, [0, *parents[1:]], range(len(parents)))
        bones = bridged(has_bone, materialize(bones))
    return with_bones_changed(points, parents, _zero_for_nan(planes.scale(bones, factors - 1)))


def _zero_for_nan(changes: Planes) -> Planes:
    """A position that is NaN is missing, and must not spread to the others."""
    return tuple(jnp.where(jnp.isnan(x), 0, x) for x in changes)


def _scaled_rig(rig: Skeleton, factors: Array) -> Skeleton:
    if rig.offsets is None:
        return rig
    bones = rig.bone_offsets * factors.astype(rig.offsets.dtype)
    tips = bones[rig.num_joints :].astype(rig.end_site_offsets.dtype)
    return rig.replace(offsets=bones[: rig.num_joints], end_site_offsets=tips)


def _grounding(
    clip: WorkingClip, old: Planes, new: Planes, own: Path, is_known: Array | None
) -> tuple[Planes, Array]:
    """The root's move in each frame, and the legs' growth. With no feet it rises by the mean."""
    rig = resolve.rig(clip.skeleton, "scale_bones")
    up, support = clip.up_axis(), np.array(supporting_joints(rig))
    heights = [up.component(x)[support] for x in (old, new)]
    path, has_feet, has_legs = own.points, None, None
    if is_known is not None:
        has_feet = is_known[np.array(foot_joints(rig))].all(axis=0, keepdims=True)
        legs = [x for leg in leg_joints(rig) for joint in leg for x in (joint, rig.parents[joint])]
        has_legs = is_known[np.array(legs, int)].all(axis=0, keepdims=True)
        path = bridged(own.seen, path)
        heights = [jnp.where(is_known[support] | ~has_feet, x, np.inf) for x in heights]
    rise = jnp.subtract(*(jnp.nanmin(x, axis=0, keepdims=True) for x in heights))
    if has_feet is not None:
        rise = jnp.where(has_feet, rise, clip.mean(rise, has_feet))
    if clip.is_excerpt:
        # A mean would differ from one excerpt to the next.
        has_legs = (clip.frames[None] == 0) & (True if has_legs is None else has_legs)
    growth = leg_growth(clip, old, new, rig, has_legs)
    travel = planes.subtract(path, clip.at_start(path))
    shift = (up.sign * rise if dim == up.dim else (growth - 1) * x for dim, x in enumerate(travel))
    return _zero_for_nan(tuple(shift)), growth


# A pipeline that is given a `Retargeter` runs this step.
# It does not count as perturbing: `plant_feet` needs its reference on the new rig too.
@only_3d
@augmentation(is_compiled=False)
def retarget(clip: WorkingClip, *, retargeter: Retargeter, key: jax.Array) -> WorkingClip:
    """Put the clip on the retargeter's target, with the bones of an actor that `key` draws."""
    return retargeter._on_working_clip(clip, key)
