"""Making one clip from two of one rig. It has the timing, start and heading of the first.

2D clips have no heading. The second one's image is laid over the first one's.
"""

from collections.abc import Sequence
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.occlusion import random_parts
from mocax.augment.rig_keywords import RigKeywords
from mocax.augment.step import augmentation
from mocax.augment.traits import Mixed
from mocax.base.arrays import Array, Scalar
from mocax.base.checks import PROBABILITY
from mocax.kinematics.origin import heading, origin_of, removed_origin
from mocax.kinematics.positions import (
    accumulate,
    bone_vectors,
    with_bones_changed,
    with_derived_positions_if_possible,
)
from mocax.motion import resolve
from mocax.motion.tracks import PRESENT
from mocax.motion.working import WorkingClip, bone_joints, nan_unless
from mocax.ops import blending, time
from mocax.ops.image import in_image_of
from mocax.ops.missing import hide
from mocax.ops.space import (
    Linear,
    as_shift,
    body_path,
    move,
    of_everyone,
    of_lead,
    on_ground,
    refuse_lifting_target,
    root_start,
)
from mocax.ops.time import stretch
from mocax.rotations import planes
from mocax.rotations.planes import Planes, zero_unless
from mocax.rotations.quaternion import Turn
from mocax.skeleton.axes import Axis
from mocax.skeleton.lookups import limb_chains
from mocax.skeleton.parts import LIMB_PARTS
from mocax.skeleton.skeleton import Skeleton, parents_of_nodes, parts_of


@augmentation(weight=PROBABILITY)
def mixup(
    clip: WorkingClip, other: Any, *, weight: Scalar, align: bool = True, **rig: Unpack[RigKeywords]
) -> Mixed:
    """Blend two clips: rotations by slerp, and the path, positions and bones linearly.

    Where a person is absent from one of two scenes, the scene with the larger share decides: they
    move just as they do in it, or are absent too.

    Args:
        clip: A clip or a scene. The result has its timing.
        other: A second clip or scene with the same rig, streams and tracks. It is stretched to the
            length of `clip`. A pipeline takes it from the batch.
        weight: The share of `clip` in the blend, from 0 to 1.
        align: First move and turn `other` so that it has the start and the heading of `clip`.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        A `Mixed`: the blend, and `weight` as the weight of the first clip's label.

    Raises:
        ValueError: If the two differ in their rig, streams, tracks or frame rate.

    Example:
        >>> mixed, weight = mocax.mixup(clip, mocax.samples.wave(), weight=0.75)
        >>> int(mixed.length), float(weight)
        (90, 0.75)
    """
    first, second = _matched(clip, other, "mixup", align)
    weight = jnp.asarray(weight, clip.dtype)
    if first.known is None:
        return _finished(blending.blend(first, second, 1 - weight), weight, other)
    weight = jnp.where(_shows_nobody(clip) & (weight < 1), 0, weight)
    leads = (weight > 0.5) | ((weight == 0.5) & first.known.any())
    out, larger = blending.blend(first, second, 1 - weight), blending.either(leads, first, second)
    out = blending.either(blending.is_absent(first) | blending.is_absent(second), larger, out)
    if PRESENT in out.tracks:
        out = blending.splice(out, larger, ~out.tracks[PRESENT].values)
    return _finished(out, weight, other)


@augmentation()
def swap_body_parts(
    clip: WorkingClip,
    other: Any,
    *,
    key: jax.Array,
    count: int = 1,
    parts: Sequence[str] = LIMB_PARTS,
    **rig: Unpack[RigKeywords],
) -> Mixed:
    """Make some body parts, drawn at random, move as they do in another clip.

    On positions alone, a part is also missing where either clip lacks the joint that it hangs from.
    In 3D, each clip needs both hips or both shoulders too. Someone who is in only one of two scenes
    stays, unmixed, if that scene is the first.

    Args:
        clip: A clip or a scene with a skeleton. The result has its timing, its path and its root.
        other: A second clip or scene with the same rig, streams and tracks. It is stretched to the
            length of `clip`. A pipeline takes it from the batch.
        key: A JAX random key.
        count: How many of `parts` to swap. They are drawn uniformly.
        parts: The parts to choose from, as named by `get_body_partitions`. By default the four
            limbs.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        A `Mixed`: the new clip, and the share of the joints that come from `clip`.

    Raises:
        ValueError: If the two differ in their rig, streams, tracks or frame rate, or if the rig
            lacks one of `parts`.

    Example:
        >>> wave = mocax.samples.wave()
        >>> mixed, weight = mocax.swap_body_parts(clip, wave, parts=["right_arm"], key=key)
        >>> round(float(weight) * 21)  # The arm has 4 of the 21 joints.
        17
    """
    skeleton = resolve.rig(clip.skeleton, "swap_body_parts")
    swapped = random_parts(skeleton, parts, count, key)
    first, second = _matched(clip, other, "swap_body_parts", align=False)
    second = blending.either(blending.is_absent(second), first, second)
    # The root carries the whole body's heading, so it stays.
    out = blending.graft(first, second, swapped & (np.arange(skeleton.num_joints) > 0))
    if first.joint_rot is None:
        out = _with_grafted_bones(out, first, second, swapped, skeleton)
    return _finished(out, 1 - swapped.astype(clip.dtype).mean(), other)


@augmentation(fraction=PROBABILITY)
def swap_time_span(
    clip: WorkingClip,
    other: Any,
    *,
    fraction: Scalar,
    key: jax.Array,
    align: bool = True,
    **rig: Unpack[RigKeywords],
) -> Mixed:
    """Replace a run of frames, at a random place, with the same frames of another clip.

    Someone who is in only one of two scenes is present in the frames that come from that scene.

    Args:
        clip: A clip or a scene. The result has its timing.
        other: A second clip or scene with the same rig, streams and tracks. It is stretched to the
            length of `clip`. A pipeline takes it from the batch.
        fraction: The share of the frames to replace, from 0 to 1.
        key: A JAX random key.
        align: Give `other` the start and the heading of `clip`, and keep the path unbroken across
            both cuts. The pose still jumps there.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        A `Mixed`: the new clip, and the share of the frames that come from `clip`.

    Raises:
        ValueError: If the two differ in their rig, streams, tracks or frame rate.

    Example:
        >>> _, weight = mocax.swap_time_span(clip, mocax.samples.wave(), fraction=0.3, key=key)
        >>> round(float(weight), 2)
        0.7
    """
    first, second = _matched(clip, other, "swap_time_span", align)
    length = clip.length.astype(clip.dtype)
    count = jnp.round(length * jnp.asarray(fraction, clip.dtype)).astype(np.int32)
    since = jnp.minimum(clip.frames, clip.length - 1) - time.random_start(clip.length, count, key)
    inside = (since >= 0) & (since < count)
    out = blending.splice(first, second, inside)
    if align:
        out = move(out, _path_repair(out, first, second, inside), "swap_time_span")
    return _finished(out, 1 - count.astype(clip.dtype) / length, other)


def _matched(
    clip: WorkingClip, other: WorkingClip, caller: str, align: bool
) -> tuple[WorkingClip, WorkingClip]:
    """The two clips with the same frames and tracks. `clip` stands in if `other` is empty."""
    refuse_lifting_target(clip, caller)
    first = clip.materialized()
    second = stretch(other, first.length, first.frame_count).materialized()
    if first.dims == 2:
        second = in_image_of(second, first, caller)
        second = _started_at(second, first) if align else second
    elif align:
        rig = resolve.rig(first.skeleton, f"{caller} with align=True")
        second = _started_like(second, first, rig, first.up_axis()).materialized()
    first, second = blending.with_same_tracks(first, second)
    first = first.replace(valid=first.valid & second.valid)
    if other.known is None:
        return first, second
    return first, blending.either(_shows_nobody(other), first, second)


def _finished(clip: WorkingClip, weight: Array, other: WorkingClip) -> Mixed:
    """The result of a mixing step. If `other` shows nobody, its label gets no weight."""
    if other.known is not None:
        weight = jnp.where(_shows_nobody(other), 1, weight)
    return Mixed(with_derived_positions_if_possible(clip), nan_unless(weight, clip.valid))


def _shows_nobody(clip: WorkingClip) -> Array:
    return jnp.all(of_everyone(jnp.asarray(blending.is_absent(clip))))


def _started_like(clip: WorkingClip, model: WorkingClip, rig: Skeleton, up: Axis) -> WorkingClip:
    own, wanted = (origin_of(x, x.skeleton or rig, up) for x in (clip, model))
    clip = removed_origin(clip, own._replace(heading=own.heading - wanted.heading), up, "mixing")
    return move(clip, as_shift(wanted.place, clip), "mixing")


def _started_at(clip: WorkingClip, model: WorkingClip) -> WorkingClip:
    starts = [root_start(body_path(x)) for x in (clip, model)]
    own, wanted = (of_lead(x.place, x.is_known) for x in starts)
    has_both = jnp.logical_and(*(of_everyone(jnp.asarray(x.is_known)).any() for x in starts))
    return move(clip, as_shift(jnp.where(has_both, wanted - own, 0), clip), "mixing")


def _turn_to(model: WorkingClip, clip: WorkingClip, rig: Skeleton) -> Linear:
    """What turns the vectors of `clip` to the heading of `model`, frame by frame."""
    if clip.dims == 2:
        return lambda vectors: vectors
    up = model.up_axis()
    return Turn.by(up.sign * (heading(model, rig, up) - heading(clip, rig, up)), up.dim).apply


def _with_grafted_bones(
    out: WorkingClip, first: WorkingClip, second: WorkingClip, swapped: Array, rig: Skeleton
) -> WorkingClip:
    """For positions alone: hang the other clip's bones on `first`, turned to its heading."""
    turn, changes = _turn_to(first, second, rig), {}
    is_theirs = _bones_of(swapped, rig)
    for name, points in first.positions.items():
        parents = rig.parents if name == "joint_pos" else parents_of_nodes(rig)
        rows = is_theirs[np.array(range(rig.num_joints) if name == "joint_pos" else rig.node_bones)]
        theirs = turn(bone_vectors(second.positions[name], parents))
        steps = zero_unless(rows, planes.subtract(theirs, bone_vectors(points, parents)))
        changes[name] = with_bones_changed(points, parents, steps)
    out = out.replace(**changes)
    if out.known is None:
        return out
    return hide(out, _lost_in_graft(first, second, is_theirs[: rig.num_joints], rig).T)


def _bones_of(joints: Array, rig: Skeleton) -> Array:
    """(N, 1) True for the bones that the `joints` move, which are those just below them."""
    above, parts = np.maximum(rig.bone_parents, 0), np.array(parts_of(rig))[bone_joints(rig)]
    # A rig without a pelvis hangs each hip from a shoulder, but an arm does not move a leg.
    joins_limbs = (
        np.isin(parts, LIMB_PARTS) & np.isin(parts[above], LIMB_PARTS) & (parts != parts[above])
    )
    return (joints[above] & (above > 0) & ~joins_limbs)[:, None]


def _lost_in_graft(
    first: WorkingClip, second: WorkingClip, is_theirs: Array, rig: Skeleton
) -> Array:
    """(J, F) the joints that cannot be placed.

    A run of one clip's bones adds up to the step between its two ends, whatever lies between. So
    only the joints at which the clips take over from each other must be known in both.
    """
    assert first.known is not None and second.known is not None
    above, is_lost = np.maximum(rig.parents, 0), ~(first.known & second.known)
    is_broken = (is_theirs != is_theirs[above]) & is_lost[above]
    if first.dims == 3:
        is_broken = is_broken | (
            is_theirs & ~(_has_heading(first, rig) & _has_heading(second, rig))
        )
    (is_below_break,) = accumulate(rig.parents, (is_broken,), lambda a, b: (a[0] | b[0],))
    return is_below_break | (is_theirs & ~second.known)


def _has_heading(clip: WorkingClip, rig: Skeleton) -> Array:
    """(1, F) whether both hips are known, or both shoulders."""
    assert clip.known is not None
    tops = np.array([[left[0], right[0]] for left, right in limb_chains(rig)])
    return clip.known[tops].all(axis=1).any(axis=0, keepdims=True)


def _path_repair(
    out: WorkingClip, first: WorkingClip, second: WorkingClip, inside: Array
) -> Planes:
    """The shift after which each frame takes its own clip's step on the ground from the one before.

    Everyone in a scene shifts like its lead, so that they keep their distances.
    """
    # A cut makes the path jump by the distance between the two clips in the frame before it.
    has_both = first.has_root & second.has_root
    (before,), _ = planes.nearest_frames(has_both[None])
    last_known = jnp.maximum(before, has_both.argmax().astype(np.int32))
    gaps = planes.subtract(first.root_pos, second.root_pos)
    gaps = planes.previous_frame(planes.take(gaps, last_known, axis=-1))
    level = inside.astype(out.dtype)[None]
    (cuts,) = planes.subtract((level,), planes.previous_frame((level,)))
    cuts = jnp.where(has_both.any(), cuts, 0)
    shift: Planes = tuple(jnp.cumsum(cuts * x, axis=1) for x in gaps)
    # In an image, a step over the ground moves both coordinates.
    shift = shift if out.dims == 2 else on_ground(shift, out.up_axis())
    return of_lead(tuple(jnp.broadcast_to(x, cuts.shape) for x in shift), has_both.any())
