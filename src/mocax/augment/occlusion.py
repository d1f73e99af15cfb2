"""Steps that hide joints or frames, and say which."""

import functools
import math
from collections.abc import Sequence
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.rig_keywords import RigKeywords
from mocax.augment.step import augmentation
from mocax.augment.traits import Masked, on_excerpts
from mocax.base.arrays import Array, Scalar, is_traced
from mocax.base.backend import by_platform, materialize, unrolled
from mocax.base.checks import (
    FINITE,
    NON_NEGATIVE,
    PROBABILITY,
    check_choice,
    check_count,
)
from mocax.kinematics.positions import find_positions
from mocax.motion import resolve
from mocax.motion.validation import joint_count
from mocax.motion.working import WorkingClip
from mocax.ops import time
from mocax.ops.missing import hide, known_joints, visible_joints
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.skeleton.lookups import part_joints, part_names
from mocax.skeleton.parts import LIMB_PARTS
from mocax.skeleton.skeleton import Skeleton

_mask = functools.partial(augmentation, hides=True, reads_rotations=False)


@on_excerpts(per_frame=False)
@_mask(rate=PROBABILITY)
def mask_joints(
    clip: WorkingClip,
    *,
    rate: Scalar,
    key: jax.Array,
    per_frame: bool = True,
    fill: str = "zero",
    **rig: Unpack[RigKeywords],
) -> Masked:
    """Hide joints at random.

    Args:
        clip: A clip or a scene.
        rate: The probability that a joint is hidden, from 0 to 1.
        key: A JAX random key.
        per_frame: Draw again for each frame. If False, a joint is hidden throughout the clip or not
            at all.
        fill: With "zero", hidden joints become missing: their confidence and position are zero, and
            their rotation is the identity. With "keep", the values stay, and the track "visible"
            says which are hidden.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        A `Masked`: the clip, and (F, J) flags that are True where a joint is visible.

    Example:
        >>> hidden, visible = mocax.mask_joints(clip, rate=0.2, key=key)
        >>> visible.shape, round(float(visible.mean()), 1)
        ((90, 21), 0.8)
    """
    shape = (clip.frame_count if per_frame else 1, joint_count(clip))
    return masked(clip, happens(key, shape, rate), fill)


@on_excerpts()
@_mask()
def mask_body_parts(
    clip: WorkingClip,
    *,
    key: jax.Array,
    count: int = 1,
    parts: Sequence[str] = LIMB_PARTS,
    fill: str = "zero",
    **rig: Unpack[RigKeywords],
) -> Masked:
    """Hide whole body parts throughout the clip.

    Args:
        clip: A clip or a scene with a skeleton.
        key: A JAX random key.
        count: How many of `parts` to hide. They are drawn uniformly.
        parts: The parts to choose from: those of `get_body_partitions`, "left_hand",
            "right_hand", "face", or a joint's name for it and all below it. By default the four
            limbs.
        fill: With "zero", hidden joints become missing: their confidence and position are zero, and
            their rotation is the identity. With "keep", the values stay, and the track "visible"
            says which are hidden.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        A `Masked`: the clip, and (F, J) flags that are True where a joint is visible.

    Raises:
        ValueError: If the rig lacks one of `parts`, or `count` is more than there are.

    Example:
        >>> _, visible = mocax.mask_body_parts(clip, parts=["left_arm"], key=key)
        >>> bool(visible[:, clip.skeleton.joint_index("LeftHand")].any())
        False
    """
    skeleton = resolve.rig(clip.skeleton, "mask_body_parts")
    return masked(clip, random_parts(skeleton, parts, count, key)[None], fill)


@_mask(rate=PROBABILITY)
def mask_frames(
    clip: WorkingClip,
    *,
    rate: Scalar,
    key: jax.Array,
    span: int = 1,
    fill: str = "zero",
    **rig: Unpack[RigKeywords],
) -> Masked:
    """Hide whole frames at random, singly or in runs.

    Args:
        clip: A clip or a scene.
        rate: The probability that a run is hidden, from 0 to 1.
        key: A JAX random key.
        span: The number of frames in a run. The clip is divided into such runs at a random offset.
        fill: With "zero", hidden joints become missing: their confidence and position are zero, and
            their rotation is the identity. With "keep", the values stay, and the track "visible"
            says which are hidden.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        A `Masked`: the clip, and (F, J) flags that are True where a joint is visible.

    Example:
        >>> _, visible = mocax.mask_frames(clip, rate=0.3, span=5, key=key)
        >>> bool((visible.all(axis=1) == visible.any(axis=1)).all())  # All joints or none.
        True
    """
    return masked(clip, random_runs(key, clip, check_count("span", span), rate)[:, None], fill)


@_mask(gap=NON_NEGATIVE)
def mask_between(
    clip: WorkingClip,
    *,
    gap: Scalar,
    key: jax.Array,
    before: int = 1,
    after: int = 1,
    fill: str = "zero",
    **rig: Unpack[RigKeywords],
) -> Masked:
    """Hide one run of frames at a random place, for a model that learns to fill it in.

    Args:
        clip: A clip or a scene.
        gap: How many frames to hide, at least 0. It is rounded, and shortened if it does not fit.
        key: A JAX random key.
        before: The least number of frames that stay before the gap, at least 1.
        after: The least number of frames that stay after it, at least 1.
        fill: With "zero", hidden joints become missing: their confidence and position are zero, and
            their rotation is the identity. With "keep", the values stay, and the track "visible"
            says which are hidden.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        A `Masked`: the clip, and (F, J) flags that are True where a joint is visible.

    Example:
        >>> _, visible = mocax.mask_between(clip, gap=30, before=10, key=key)
        >>> int((~visible[:, 0]).sum()), bool(visible[:10].all())
        (30, True)
    """
    margins = check_count("before", before) + check_count("after", after)
    room = jnp.maximum(clip.length - margins, 0)
    count = jnp.minimum(jnp.round(jnp.minimum(gap, clip.frame_count)).astype(np.int32), room)
    since = clip.frames - before - time.random_start(room, count, key)
    return masked(clip, ((since >= 0) & (since < count))[:, None], fill)


# Not compiled whole, since a `motion_weight` of zero saves measuring the motion.
@_mask(is_compiled=False, motion_weight=FINITE)
def mask_patches(
    clip: WorkingClip,
    *,
    num_kept: int,
    key: jax.Array,
    patch_frames: int = 4,
    patch_joints: int = 1,
    motion_weight: Scalar = 0.0,
    fill: str = "zero",
    **rig: Unpack[RigKeywords],
) -> Masked:
    """Divide a clip into patches of frames and joints, and hide all but a fixed number of them.

    This is the mask of a masked autoencoder, and `kept_patches` gives the indices for its encoder.
    A patch that shows nothing, such as one of padding or of a lost hand, is never kept.

    Args:
        clip: A clip or a scene.
        num_kept: How many patches stay visible. If fewer show anything, all of those stay.
        key: A JAX random key.
        patch_frames: The number of frames in a patch. The last patch may have fewer.
        patch_joints: The number of consecutive joints in a patch. The last may have fewer.
        motion_weight: Above 0, patches that move more are more likely to be hidden, as in MAMP.
            It is the reciprocal of MAMP's `tau`, so 1.25 gives its 0.8. At 0 the draw is uniform.
        fill: With "zero", hidden joints become missing: their confidence and position are zero, and
            their rotation is the identity. With "keep", the values stay as the model's target, and
            the track "visible" says which are hidden.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        A `Masked`: the clip, and (F, J) flags that are True where a joint is visible.

    Raises:
        ValueError: If a count is below 1, or if `motion_weight` is not 0 and the clip has neither
            positions nor bones to compute them from.

    Example:
        >>> _, visible = mocax.mask_patches(clip, num_kept=63, patch_frames=3, key=key)
        >>> visible.shape, int(visible.sum())  # A tenth of 30 * 21 patches, of 3 frames each.
        ((90, 21), 189)
    """
    size = _patch_size(patch_frames, patch_joints)
    shown = visible_joints(clip) & planes.transposed(known_joints(clip))
    can_stay = materialize(_in_patches(shown, size).any(axis=(-3, -1)))
    # The best few of these scores are a draw without replacement, as with Gumbel's noise.
    scores = jnp.log(-jnp.log(jax.random.uniform(unrolled(key), can_stay.shape, np.float32)))
    if is_traced(motion_weight) or motion_weight != 0:
        scores = scores - (motion_weight * _patch_motion(clip, shown, size)).astype(np.float32)
    count = min(check_count("num_kept", num_kept), scores.size)
    is_hidden = ~_is_among_best(jnp.where(can_stay, scores, -np.inf), count)
    hidden = is_hidden.repeat(patch_frames, axis=0).repeat(patch_joints, axis=1)
    return masked(clip, hidden[: shown.shape[0], : shown.shape[1]], fill)


def kept_patches(
    visible: Array, *, num_kept: int, patch_frames: int = 4, patch_joints: int = 1
) -> Array:
    """List the patches that `mask_patches` left visible, for an encoder to gather.

    Patches are numbered as in MAMP: all those of the first frames by joint, then those of the next.
    With one joint in a patch, joint `j` in frame `f` is in patch `f // patch_frames * J + j`.

    Args:
        visible: (..., F, J) flags: those of a `Masked`, of `visibility` or of `batch["visible"]`.
        num_kept: As given to `mask_patches`.
        patch_frames: As given to `mask_patches`.
        patch_joints: As given to `mask_patches`.

    Returns:
        (..., num_kept) int32 indices in ascending order. If a clip has fewer patches that show
        anything, its last entries are -1.

    Raises:
        ValueError: If `visible` is not such flags. Also if it shows more than `num_kept` patches,
            which under `jit` makes all of that clip's entries -1.

    Example:
        >>> visible = mocax.mask_patches(clip, num_kept=48, key=key).visible
        >>> mocax.kept_patches(visible, num_kept=48).shape
        (48,)
    """
    if np.ndim(visible) < 2 or getattr(visible, "dtype", None) != np.dtype(bool):
        raise ValueError("visible must be a boolean array of shape (..., frames, joints)")
    size = _patch_size(patch_frames, patch_joints)
    indices, fits = _listed_patches(visible, check_count("num_kept", num_kept), size)
    if not is_traced(fits) and not fits.all():
        raise ValueError(
            f"more than num_kept={num_kept} patches are visible; pass the sizes that mask_patches "
            "was given, and put it after any step that changes the timing"
        )
    return indices


@functools.partial(jax.jit, static_argnames=("count", "size"))
def _listed_patches(visible: Array, count: int, size: tuple[int, int]) -> tuple[Array, Array]:
    is_kept = _in_patches(visible, size).any(axis=(-3, -1))
    totals = planes.running_total(is_kept.reshape(-1, math.prod(is_kept.shape[-2:])))
    ranks, batch = np.arange(1, count + 1, dtype=np.int32), visible.shape[:-2]
    indices = jax.vmap(lambda row: jnp.searchsorted(row, ranks))(totals).astype(np.int32)
    fits = totals[:, -1:] <= count
    indices = jnp.where(fits & (ranks[None] <= totals[:, -1:]), indices, -1)
    return indices.reshape(*batch, count), fits


def _is_among_best(scores: Array, count: int) -> Array:
    """True for the `count` highest of some 2D float32 scores. Of equal ones, the first win."""
    bits, sign = jax.lax.stop_gradient(scores).view(np.uint32), np.uint32(2**31)
    # Whole numbers in the same order as the scores.
    levels = materialize(jnp.where(bits >= sign, ~bits, bits | sign))

    def total(flags: Array) -> Array:
        return materialize(flags.sum(axis=0, dtype=np.int32)).sum(dtype=np.int32)

    def bit_by_bit(levels: Array) -> Array:
        # On a CPU, 32 counts take a twentieth of the time of `top_k`.
        def refine(least: Array, bit: Array) -> tuple[Array, None]:
            return jnp.where(total(levels >= least | bit) >= count, least | bit, least), None

        # Zero, but made from the data, so that it is sharded as they are.
        start = levels[0, 0] & np.uint32(0)
        return jax.lax.scan(refine, start, sign >> np.arange(32, dtype=np.uint32))[0]

    least = by_platform(levels, cpu=bit_by_bit, other=lambda x: jnp.sort(x.ravel())[-count])
    is_above, is_tied = levels > least, levels == least
    places = planes.running_total(is_tied.ravel()[None])[0].reshape(levels.shape)
    return materialize(is_above | (is_tied & (places <= count - total(is_above))))


def _patch_size(frames: int, joints: int) -> tuple[int, int]:
    return check_count("patch_frames", frames), check_count("patch_joints", joints)


def _in_patches(values: Array, size: tuple[int, int]) -> Array:
    """(..., F, J) as (..., patches in time, frames, patches of joints, joints), filled with 0."""
    spare = [(0, -total % each) for total, each in zip(values.shape[-2:], size, strict=True)]
    whole = jnp.pad(values, [(0, 0)] * (values.ndim - 2) + spare)
    *batch, frames, joints = whole.shape
    rows = whole.reshape(*batch, frames // size[0], size[0], joints)
    # On an explicit mesh, JAX fails to split a last axis of size 1 off.
    return rows[..., None] if size[1] == 1 else rows.reshape(*rows.shape[:-1], -1, size[1])


def _patch_motion(clip: WorkingClip, shown: Array, size: tuple[int, int]) -> Array:
    """Each patch's mean absolute change from the one before it, as a share of the largest."""
    earlier = np.maximum(np.arange(clip.frame_count) - size[0], 0)
    points = _joint_positions(clip)
    changes = planes.total(map(jnp.abs, planes.subtract(points, planes.take(points, earlier, 1))))
    changes = planes.transposed(materialize(changes))
    counts = shown & shown[earlier] & ~jnp.isnan(changes)
    total, count = (
        _in_patches(x, size).sum(axis=(1, 3), dtype=clip.dtype)
        for x in (jnp.where(counts, changes, 0), counts)
    )
    motion = total / jnp.maximum(count, 1)
    # The first patches have none before them, and count like the second.
    motion = jnp.concatenate([motion[1:2], motion[1:]]) if len(motion) > 1 else motion
    return motion / jnp.where(motion.max() > 0, motion.max(), 1)


def _joint_positions(clip: WorkingClip) -> Planes:
    """As the clip has them, or else in the world. The clip's own rotations are left undecoded."""
    if clip.positions:
        return find_positions(clip, clip.skeleton, "joint_pos").points
    rig = resolve.bones(clip.skeleton, "mask_patches, with a motion_weight,")
    if clip.stored_rot is not None:
        shape = clip.stored_rot.shape
        clip = clip.decoded(resolve.stored_as(shape, clip.representation, rig, None, None))
    return find_positions(clip, rig, "joint_pos").centered("world", clip, "mask_patches")


def masked(clip: WorkingClip, hidden: Array, fill: str) -> Masked:
    check_choice("fill", fill, ("zero", "keep"))
    out = hide(clip, hidden, keep_values=fill == "keep")
    return Masked(out, visible_joints(out))


def random_parts(rig: Skeleton, parts: Sequence[str], count: int, key: jax.Array) -> Array:
    """(J,) True for the joints of `count` of the `parts`."""
    names = part_names(parts)
    members = np.array([part_joints(rig, name) for name in names])
    if check_count("count", count) > len(names):
        raise ValueError(f"count={count} is more than the {len(names)} parts")
    return (members & time.random_subset(len(names), count, key)[:, None]).any(axis=0)


def random_runs(key: jax.Array, clip: WorkingClip, span: int, rate: Scalar) -> Array:
    """(F,) True in each run of `span` frames with probability `rate`."""
    phase_key, run_key = jax.random.split(unrolled(key))
    runs = (clip.frames + jax.random.randint(phase_key, (), 0, span, np.int32)) // span
    return jnp.take(happens(run_key, (clip.frame_count + 1,), rate), runs, mode="clip")


def happens(key: jax.Array, shape: tuple[int, ...], rate: Scalar) -> Array:
    return jax.random.uniform(unrolled(key), shape, np.float32) < jnp.float32(rate)
