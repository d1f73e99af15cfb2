"""Steps that bend, turn round or blur a clip's time."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.rig_keywords import RigKeywords
from mocax.augment.step import augmentation
from mocax.base.arrays import Array, Scalar, is_traced
from mocax.base.backend import by_platform, in_one_kernel, materialize, unrolled
from mocax.base.checks import (
    BELOW_ONE,
    FINITE,
    NON_NEGATIVE,
    SHARE,
    check_choice,
    check_count,
    check_natural,
)
from mocax.kinematics.positions import posed_if_possible
from mocax.motion.working import WorkingClip, hold_last_frame
from mocax.ops import time
from mocax.ops.missing import known_rows
from mocax.ops.space import restarted
from mocax.ops.time import TimeMap, displaced_map, even_map, interpolate
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes, sincos

T = TypeVar("T")

MAX_WAVES, MAX_RADIUS = 64, 1024


@augmentation(fraction=SHARE)
def random_crop_resize(
    clip: WorkingClip,
    *,
    fraction: Scalar,
    num_frames: int,
    key: jax.Array,
    min_frames: int = 2,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Crop a random part of the clip, and stretch it to a fixed number of frames.

    Args:
        clip: A clip or a scene.
        fraction: The share of the real frames to keep. It must be above 0 and at most 1.
        num_frames: The length of the result. All its frames are real.
        key: A JAX random key.
        min_frames: Keep at least this many frames, if the clip has them.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        A clip or scene of `num_frames` frames.

    Example:
        >>> part = mocax.random_crop_resize(clip, fraction=0.5, num_frames=64, key=key)
        >>> int(part.length), float(part.source_frame[-1] - part.source_frame[0])
        (64, 44.0)
    """
    count, least = check_count("num_frames", num_frames), check_count("min_frames", min_frames)
    kept = jnp.floor(clip.length.astype(clip.dtype) * fraction).astype(np.int32)
    kept = jnp.minimum(jnp.maximum(kept, least), clip.length)
    start, length = time.random_start(clip.length, kept, key), jnp.full_like(kept, count)
    before, after, between = even_map(kept, length, count, clip.dtype)
    out = interpolate(clip, TimeMap(before + start, after + start, between), length)
    return posed_if_possible(out)


@augmentation(spare_units=NON_NEGATIVE)
def random_trim(
    clip: WorkingClip,
    *,
    unit: int,
    key: jax.Array,
    spare_units: Scalar = 0.0,
    extra_frames: int = 0,
    num_frames: int | None = None,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Shorten a clip to a multiple of `unit` frames, from a random start.

    Models that downsample time, such as a VQ-VAE, need such lengths. A clip that is shorter than
    one unit stays whole.

    Args:
        clip: A clip or a scene.
        unit: The number of frames that the length must be a multiple of.
        key: A JAX random key.
        spare_units: How many units fewer than would fit are kept, at least 0. At least one unit is
            always kept.
        extra_frames: How many frames to keep on top of the units. Pass 1 for an encoding such as
            HumanML3D, which has one row fewer than frames.
        num_frames: The capacity of the result, into which the units must fit. By default the
            clip's own.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene with a new `length`.

    Example:
        >>> int(mocax.random_trim(clip, unit=4, extra_frames=1, key=key).length)
        89
    """
    extra = check_natural("extra_frames", extra_frames)
    capacity = clip.frame_count if num_frames is None else check_count("num_frames", num_frames)
    spare = jnp.minimum(jnp.asarray(spare_units), capacity).astype(np.int32)
    most = jnp.minimum(clip.length, capacity)
    units = jnp.maximum((most - extra) // check_count("unit", unit) - spare, 1)
    length = jnp.minimum(units * unit + extra, most)
    start = time.random_start(clip.length, length, key)
    return time.take_frames(clip, time.window(start + length, capacity, start))


@augmentation(strength=BELOW_ONE)
def time_warp(
    clip: WorkingClip,
    *,
    strength: Scalar = 0.3,
    key: jax.Array,
    waves: int = 3,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Speed a clip up in some places and slow it down in others, smoothly and at random.

    Args:
        clip: A clip or a scene.
        strength: The speed stays between `1 - strength` and `1 + strength`. It must be at least 0
            and below 1.
        key: A JAX random key.
        waves: How many cosine waves make up the speed, from 1 to 64. More make it vary faster.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        A clip or scene of the same length, with the same first and last frames.

    Example:
        >>> warped = mocax.time_warp(clip, strength=0.3, key=key)
        >>> speeds = np.diff(warped.source_frame)
        >>> bool((abs(speeds - 1) <= 0.3).all()), float(warped.source_frame[-1])
        (True, 89.0)
    """
    if check_count("waves", waves) > MAX_WAVES:
        raise ValueError(f"waves must be at most {MAX_WAVES}, got {waves}")
    draws = jax.random.uniform(unrolled(key), (waves, 1), np.float32, -1, 1).astype(clip.dtype)
    # The speed is 1 plus cosines with these amplitudes, so it stays above 0.
    amplitudes = strength * draws / jnp.maximum(jnp.abs(draws).sum(), 1)
    span = jnp.maximum(clip.length - 1, 1).astype(clip.dtype)
    rates = math.pi * np.arange(1, waves + 1, dtype=clip.dtype)[:, None] / span
    lead = (amplitudes / rates * sincos(rates * clip.frames.astype(clip.dtype)[None])[0]).sum(
        axis=0
    )
    lead = jnp.where(clip.frames < clip.length - 1, lead, 0)
    return posed_if_possible(interpolate(clip, displaced_map(lead, clip.length), clip.length))


@augmentation()
def reverse_time(clip: WorkingClip, **rig: Unpack[RigKeywords]) -> WorkingClip:
    """Play the real frames backwards.

    Args:
        clip: A clip or a scene.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The reversed clip or scene. Its padding stays at the end.

    Example:
        >>> mocax.reverse_time(clip).source_frame[:3].tolist()
        [89.0, 88.0, 87.0]
    """
    return time.played_backwards(clip)


@augmentation(frames=FINITE, fraction=FINITE)
def shift_time(
    clip: WorkingClip,
    *,
    frames: Scalar = 0.0,
    fraction: Scalar = 0.0,
    edge: str = "hold",
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Delay the motion, or bring it forward, without changing the clip's length.

    Args:
        clip: A clip or a scene.
        frames: The delay in frames. It may be fractional, and a negative one starts later into the
            motion.
        fraction: A further delay, as a share of the clip's length.
        edge: What is shown beyond the ends of the motion. With "hold" it stands still, and with
            "reflect" it plays backwards.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The shifted clip or scene.

    Example:
        >>> mocax.shift_time(clip, frames=2).source_frame[:5].tolist()
        [0.0, 0.0, 0.0, 1.0, 2.0]
    """
    check_choice("edge", edge, ("hold", "reflect"))
    span = (clip.length - 1).astype(clip.dtype)
    own = jnp.minimum(clip.frames.astype(clip.dtype), span)
    times = own - (frames + fraction * (span + 1))
    if edge == "reflect":
        times = span - jnp.abs(times % jnp.maximum(2 * span, 1) - span)
    time_map = displaced_map(jnp.clip(times, 0, span) - own, clip.length)
    return posed_if_possible(interpolate(clip, time_map, clip.length))


def _radius(sigma: Scalar, radius: int | None) -> int:
    if radius is None:
        if is_traced(sigma):
            raise ValueError("the kernel's size cannot follow from a traced sigma; pass radius=")
        radius = max(math.ceil(4 * sigma), 1)
    if check_count("radius", radius) > MAX_RADIUS:
        raise ValueError(f"radius, by default 4 sigma, must be at most {MAX_RADIUS}, got {radius}")
    return radius


@augmentation(
    is_compiled=False,
    fix_sizes=lambda _, kwargs: kwargs | {"radius": _radius(kwargs["sigma"], kwargs.get("radius"))},
    sigma=NON_NEGATIVE,
)
def smooth_time(
    clip: WorkingClip, *, sigma: Scalar, radius: int | None = None, **rig: Unpack[RigKeywords]
) -> WorkingClip:
    """Blur the motion over time with a Gaussian kernel.

    Missing joints and NaN are left out of the averages, so gaps do not grow. Tracks are not
    blurred.

    Args:
        clip: A clip or a scene.
        sigma: The kernel's standard deviation in frames, at least 0.
        radius: How many frames the kernel reaches to each side, from 1 to 1024. By default it is `4
            * sigma`, rounded up.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The smoothed clip or scene.

    Raises:
        ValueError: If `sigma` is traced and there is no `radius`.

    Example:
        >>> smooth = mocax.smooth_time(clip, sigma=3)
        >>> bool(smooth.root_pos[:, 1].std() < clip.root_pos[:, 1].std())  # It bobs less.
        True
    """
    blurred = _blurred(clip, jnp.asarray(sigma, clip.dtype), _radius(sigma, radius))
    return posed_if_possible(restarted(blurred, clip))


@functools.partial(jax.jit, static_argnames="radius")
def _blurred(clip: WorkingClip, sigma: Array, radius: int) -> WorkingClip:
    offsets = np.arange(-radius, radius + 1, dtype=np.int32)
    # A narrower kernel changes nothing either, and zero would give NaN.
    weights = jnp.exp(-0.5 * jnp.square(offsets.astype(clip.dtype) / jnp.maximum(sigma, 0.1)))
    streams = clip.materialized().streams
    known = {name: (x, known_rows(clip, name)) for name, x in streams.items()}
    # The padding repeats the last real frame, so the ends can be held alike.
    held = materialize(
        jax.tree.map(lambda x: jnp.pad(x, ((0, 0), (radius, radius)), "edge"), known)
    )

    def pulls(start: Array, weight: Array) -> Any:
        near = jax.tree.map(
            lambda x: jax.lax.dynamic_slice_in_dim(x, start, clip.frame_count, 1), held
        )
        return jax.tree.map(lambda x: weight * x, {k: _pull(k, *known[k], *near[k]) for k in known})

    for name, (steps, weight) in _sum_of(pulls, offsets + radius, weights).items():
        mean_step = planes.scale(steps, 1 / jnp.where(weight > 0, weight, 1))
        blurred = planes.add(streams[name], mean_step)
        streams = streams | {name: tuple(hold_last_frame(x, clip.length, 1) for x in blurred)}
    if clip.joint_rot is not None:
        streams["joint_rot"] = planes.normalize(streams["joint_rot"])
    return clip.replace(**streams)


def _sum_of(terms: Callable[..., T], *columns: Array) -> T:
    """The sum of `terms` over the rows of `columns`. A CPU would store them all, so it loops."""

    def in_turn(*columns: Array) -> T:
        def add(totals: T, row: tuple[Array, ...]) -> tuple[T, None]:
            return in_one_kernel(jax.tree.map(jnp.add, totals, terms(*row))), None

        zeros = jax.tree.map(jnp.zeros_like, terms(*(x[0] for x in columns)))
        return jax.lax.scan(add, zeros, columns)[0]

    def at_once(*columns: Array) -> T:
        return jax.tree.map(lambda x: x.sum(axis=0), jax.vmap(terms)(*columns))

    return by_platform(*columns, cpu=in_turn, other=at_once)


def _pull(
    name: str, values: Planes, known: Array, others: Planes, others_known: Array
) -> tuple[Planes, Array]:
    """The step from each frame to one near it, and 1 if both are known, or else zeros.

    Steps keep their precision far from the origin, where the values themselves would not.
    """
    if name == "joint_rot":
        others = quaternion.negate_where(planes.dot(values, others) < 0, others)
    counts = known & others_known
    steps = tuple(jnp.where(counts, x, 0) for x in planes.subtract(others, values))
    return steps, counts.astype(values[0].dtype)
