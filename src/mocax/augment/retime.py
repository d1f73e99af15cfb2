"""Steps that bend, turn round or blur a clip's time."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.step import augmentation
from mocax.base.arrays import Array, Scalar, is_traced
from mocax.base.backend import by_platform, in_one_kernel, materialize
from mocax.base.checks import (
    BELOW_ONE,
    FINITE,
    NON_NEGATIVE,
    SHARE,
    check_choice,
    check_count,
    check_natural,
)
from mocax.base.hashing import unrolled
from mocax.kinematics.posing import posed_if_possible
from mocax.motion.working import WorkingClip, hold_last_frame
from mocax.ops import windows
from mocax.ops.centering import restarted
from mocax.ops.missing import known_rows
from mocax.ops.time import TimeMap, displaced_map, even_map, interpolate
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes
from mocax.rotations.trig import sincos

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
) -> WorkingClip:
    """Keep `fraction` of the frames, from a random start, and stretch them to `num_frames`."""
    count, least = check_count("num_frames", num_frames), check_count("min_frames", min_frames)
    kept = jnp.floor(clip.length.astype(clip.dtype) * fraction).astype(np.int32)
    kept = jnp.minimum(jnp.maximum(kept, least), clip.length)
    start, length = windows.random_start(clip.length, kept, key), jnp.full_like(kept, count)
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
) -> WorkingClip:
    """Keep a whole number of `unit`s of frames, `spare_units` fewer than fit, from any start.

    It keeps `extra_frames` on top of those, for an encoding that has fewer rows than frames.
    """
    extra = check_natural("extra_frames", extra_frames)
    spare = jnp.minimum(jnp.asarray(spare_units), clip.frame_count).astype(np.int32)
    units = jnp.maximum((clip.length - extra) // check_count("unit", unit) - spare, 1)
    length = jnp.minimum(units * unit + extra, clip.length)
    start = windows.random_start(clip.length, length, key)
    return windows.take_frames(clip, windows.window(start + length, clip.frame_count, start))


@augmentation(strength=BELOW_ONE)
def time_warp(
    clip: WorkingClip,
    *,
    strength: Scalar = 0.3,
    key: jax.Array,
    waves: int = 3,
) -> WorkingClip:
    """Let the speed wander smoothly within 1 ± `strength`. The first and last frames stay."""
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
def reverse_time(clip: WorkingClip) -> WorkingClip:
    """Play the real frames backwards."""
    return windows.played_backwards(clip)


@augmentation(frames=FINITE, fraction=FINITE)
def shift_time(
    clip: WorkingClip,
    *,
    frames: Scalar = 0.0,
    fraction: Scalar = 0.0,
    edge: str = "hold",
) -> WorkingClip:
    """Delay the motion by `frames` plus `fraction` of its length, which stays as it is.

    Beyond its ends the motion holds still, or with `edge="reflect"` plays backwards.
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
def smooth_time(clip: WorkingClip, *, sigma: Scalar, radius: int | None = None) -> WorkingClip:
    """Blur the motion by a Gaussian of `sigma` frames, cut at `radius`: by default 4 `sigma`.

    Missing joints and NaN are left out of the averages, so gaps do not grow.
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
