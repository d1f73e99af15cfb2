"""Steps that hide joints or frames, and say which."""

import functools
from collections.abc import Sequence
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.rig_keywords import RigKeywords
from mocax.augment.step import augmentation
from mocax.augment.traits import Masked
from mocax.base.arrays import Array, Scalar
from mocax.base.backend import unrolled
from mocax.base.checks import (
    NON_NEGATIVE,
    PROBABILITY,
    check_choice,
    check_count,
)
from mocax.motion import resolve
from mocax.motion.validation import joint_count
from mocax.motion.working import WorkingClip
from mocax.ops import time
from mocax.ops.missing import hide, visible_joints
from mocax.skeleton.lookups import part_joints, part_names
from mocax.skeleton.parts import LIMB_PARTS
from mocax.skeleton.skeleton import Skeleton

_mask = functools.partial(augmentation, hides=True, reads_rotations=False)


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
