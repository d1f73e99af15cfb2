"""Steps that change a clip's timing: its speed, its frame rate, or the course of its time."""

import functools
import math
from collections.abc import Callable, Collection
from typing import Any, TypeVar, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.rig_keywords import RigKeywords
from mocax.augment.step import augmentation
from mocax.augment.traits import Sizing, on_excerpts
from mocax.base.arrays import Array, Scalar, is_traced, jit_unless_numpy, namespace
from mocax.base.backend import by_platform, in_one_kernel, materialize, unrolled
from mocax.base.checks import (
    BELOW_ONE,
    FINITE,
    MAX_FRAMES,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    SHARE,
    check_choice,
    check_count,
    check_natural,
    check_scalar,
)
from mocax.kinematics.positions import with_derived_positions_if_possible
from mocax.motion.batching import rounded_up
from mocax.motion.scene import Motion, clips_of
from mocax.motion.tracks import Track, moves_with_body, within_cycle
from mocax.motion.working import WorkingClip, hold_last_frame
from mocax.ops import time
from mocax.ops.excerpts import Retiming
from mocax.ops.missing import known_rows
from mocax.ops.space import recentered_after
from mocax.ops.time import Picks, TimeMap, displaced_map, even_map, interpolate, refilled, stretch
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes, sincos, zero_unless

# --- Steps that change a clip's speed or frame rate, or drop its frames.

# Far beyond any capacity, yet small enough to keep `even_map` exact in int32.
_LONGEST_STRETCH = 2**27


def _stretched_length(length: Scalar, factor: Scalar) -> Array:
    xp = namespace(length, factor)
    return xp.clip(xp.round(length / factor), 2, _LONGEST_STRETCH).astype(np.int32)


def _capacity(frame_count: int, factor: float) -> int:
    if frame_count / factor > MAX_FRAMES:
        raise ValueError(
            f"factor {factor} would stretch {frame_count} frames past the limit of "
            f"{MAX_FRAMES:,}; pass num_frames= to cut the result"
        )
    return int(_stretched_length(frame_count, factor))


def _with_sizes(clip: Motion, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The keywords with a `num_frames`, and a factor that float32 rounds to the right length."""
    length, factor = int(np.ravel(clips_of(clip).length)[0]), kwargs["factor"]
    if (room := kwargs.get("num_frames")) is None:
        # Clips that are padded alike get the same room, and so share a compilation.
        shared = int(_stretched_length(rounded_up(clip.frame_count), factor))
        room = rounded_up(min(shared, 2 * _capacity(clip.frame_count, factor)))
    return kwargs | {"factor": length / int(_stretched_length(length, factor)), "num_frames": room}


def _speed_retiming(
    length: Array, *, factor: Array, num_frames: int | None, window_position: Array, **_: Any
) -> Retiming:
    whole = Retiming.stretching(length, _stretched_length(length.astype(factor.dtype), factor))
    if num_frames is None:
        return whole
    start = time.start_at(whole.length, check_count("num_frames", num_frames), window_position)
    return whole.then(Retiming.cutting(time.window(whole.length, num_frames, start)))


@on_excerpts(_speed_retiming)
@augmentation(
    is_compiled=False,
    fix_sizes=_with_sizes,
    factor=POSITIVE,
    window_position=PROBABILITY,
    sizing=Sizing("factor", _capacity),
)
def speed_perturbation_arrays(
    clip: WorkingClip,
    *,
    factor: Scalar,
    num_frames: int | None = None,
    window_position: Scalar = 0.0,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Play a clip faster or slower, at the same frame rate.

    The new length is `max(2, round(length / factor))`. Rotations are slerped, and positions are
    interpolated linearly.

    Args:
        clip: A clip or a scene.
        factor: How many times as fast it plays. It must be above 0.
        num_frames: The capacity of the result. A longer result is cropped, and a shorter one is
            padded. By default there is just enough room, which needs a concrete `factor` or, in a
            pipeline, a sampler with a concrete lower bound.
        window_position: Where a longer result is cropped, from 0 for the first frames to 1 for the
            last. A uniform draw makes every start equally likely.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene at the new speed.

    Raises:
        ValueError: If `factor` is traced and there is no `num_frames`, or if the result would have
            more than 2**24 frames.

    Example:
        >>> int(clip.length), int(mocax.speed_perturbation_arrays(clip, factor=1.5).length)
        (90, 60)
    """
    if is_traced(factor):
        if num_frames is None:
            raise ValueError(
                "the output size cannot follow from a traced factor; pass num_frames=, "
                "or draw the factor from a Uniform with a concrete lower bound"
            )
        length = _stretched_length(clip.length.astype(clip.dtype), jnp.asarray(factor, clip.dtype))
    else:
        length = _exact_length(clip, float(factor))
    if num_frames is None:
        num_frames = _capacity(clip.frame_count, float(factor))
    capacity = check_count("num_frames", num_frames)
    if not is_traced(window_position) and window_position == 0:
        return stretch(clip, length, capacity)
    start = time.start_at(length, capacity, jnp.asarray(window_position, clip.dtype))
    return stretch(clip, length, capacity, start, keeps_start=False)


def _exact_length(clip: WorkingClip, factor: float) -> Array:
    """The new length, from a float64 table: float32 rounds a tie such as 57 / 1.2 wrongly."""
    lengths = np.arange(clip.frame_count + 1, dtype=np.int32)
    # A reduction rather than an index, which an Explicit mesh would refuse under `vmap`.
    return jnp.where(clip.length == lengths, _stretched_length(lengths, factor), 0).max()


def _resample_retiming(length: Array, *, num_frames: int, **_: Any) -> Retiming:
    return Retiming.stretching(length, jnp.full_like(length, check_count("num_frames", num_frames)))


@on_excerpts(_resample_retiming, fps=None)
@augmentation(keeps_numpy=True, is_compiled=False)
def resample(
    clip: WorkingClip,
    *,
    num_frames: int | None = None,
    fps: float | None = None,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Interpolate a clip to another frame rate, or to an exact number of frames.

    Rotations are slerped, and positions are interpolated linearly. NumPy input gives NumPy output.

    Args:
        clip: A clip or a scene.
        num_frames: Without `fps`, the clip is stretched to this many real frames and keeps its
            frame rate, so the motion plays faster or slower. With `fps`, it is only the capacity of
            the result.
        fps: The new frame rate. The motion keeps its speed. It cannot be traced.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The resampled clip or scene.

    Raises:
        ValueError: If neither is given, or if `fps` is given and the clip's own rate is unknown.

    Example:
        >>> sparse, short = mocax.resample(clip, fps=10), mocax.resample(clip, num_frames=30)
        >>> (sparse.frame_count, sparse.fps), (short.frame_count, short.fps)
        ((30, 10.0), (30, 30.0))
    """
    capacity = None if num_frames is None else check_count("num_frames", num_frames)
    if fps is not None:
        if is_traced(fps):
            raise ValueError("fps decides the output's size, so it cannot be traced")
        return _at_rate(clip, float(check_scalar("fps", fps, POSITIVE)[0]), capacity)
    if capacity is None:
        raise ValueError("resample needs num_frames= or fps=")
    return stretch(clip, namespace(clip).full_like(clip.length, capacity), capacity)


@jit_unless_numpy("fps", "capacity")
def _at_rate(clip: WorkingClip, fps: float, capacity: int | None) -> WorkingClip:
    if clip.fps is None:
        raise ValueError("resample(fps=) needs the clip's own rate; set it with clip.replace(fps=)")
    if capacity is None:
        fitting = int((clip.frame_count - 1) * fps / clip.fps + 1e-6) + 1
        capacity = check_count(f"the frame count at fps={fps}", fitting)
    # In float64, and rounded so that a time that is a whole frame is not taken for one past it.
    times = np.minimum(np.arange(capacity) * (clip.fps / fps), clip.frame_count).round(6)
    before, after = np.floor(times).astype(np.int32), np.ceil(times).astype(np.int32)
    length = (after < clip.length).sum(dtype=np.int32)
    columns = before, after, (times - before).astype(clip.dtype)
    return interpolate(clip, _held(TimeMap(*columns), length), length, fps=fps, keeps_start=True)


def _held(time_map: TimeMap, length: Array) -> TimeMap:
    """A constant map, with its last real frame repeated."""
    xp, frames = namespace(length), np.arange(len(time_map.before), dtype=np.int32)
    # A reduction rather than an index, which an Explicit mesh would refuse under `vmap`.
    lasts = [xp.where(frames == length - 1, column, 0).max() for column in time_map]
    return TimeMap(*map(functools.partial(xp.where, frames < length), time_map, lasts))


@augmentation(drop_rate=BELOW_ONE)
def dropout_arrays(
    clip: WorkingClip, *, drop_rate: Scalar, key: jax.Array, **rig: Unpack[RigKeywords]
) -> WorkingClip:
    """Drop frames at random, and fill the gaps by interpolation.

    The first and the last real frame always stay. Tracks of points, vectors, velocities and
    rotations are filled in like the body. The timing does not change, and neither do the other
    tracks, so the same joints are missing as before.

    Args:
        clip: A clip or a scene.
        drop_rate: The probability that a frame is dropped. It must be at least 0 and below 1.
        key: A JAX random key.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        A clip or scene of the same length.

    Example:
        >>> int(mocax.dropout_arrays(clip, drop_rate=0.3, key=key).length)
        90
    """
    frames = jnp.arange(clip.frame_count, dtype=np.int32)
    survives = jax.random.uniform(unrolled(key), frames.shape, np.float32) >= jnp.float32(drop_rate)
    kept = survives | (frames == 0) | (frames >= clip.length - 1)
    (before,), (after,) = planes.nearest_frames(kept[None])
    gap = jnp.maximum(after - before, 1).astype(clip.dtype)
    time_map = TimeMap(before, after, (frames - before).astype(clip.dtype) / gap)
    return refilled(clip, time_map)


# --- Steps that warp, reverse or smooth a clip's time.

T = TypeVar("T")
# Planes, and flags for those of their entries that are known.
Known = tuple[Planes, Array]

MAX_WAVES, MAX_RADIUS = 64, 1024


def _random_part(length: Array, fraction: Array, least: int, key: jax.Array) -> tuple[Array, Array]:
    """The first frame and the size of a part that is a `fraction` of the clip."""
    kept = jnp.floor(length.astype(fraction.dtype) * fraction).astype(np.int32)
    kept = jnp.minimum(jnp.maximum(kept, check_count("min_frames", least)), length)
    return time.random_start(length, kept, key), kept


def _resize_retiming(
    length: Array, *, fraction: Array, num_frames: int, key: jax.Array, min_frames: int, **_: Any
) -> Retiming:
    start, kept = _random_part(length, fraction, min_frames, key)
    count = check_count("num_frames", num_frames)
    return Retiming.stretching(kept, jnp.full_like(kept, count), start)


@on_excerpts(_resize_retiming)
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
    count = check_count("num_frames", num_frames)
    start, kept = _random_part(clip.length, jnp.asarray(fraction, clip.dtype), min_frames, key)
    length = jnp.full_like(kept, count)
    before, after, between = even_map(kept, length, count, clip.dtype)
    out = interpolate(clip, TimeMap(before + start, after + start, between), length)
    return with_derived_positions_if_possible(out)


def _whole_units(
    length: Array, capacity: int, unit: int, spare_units: Scalar, extra_frames: int, key: jax.Array
) -> tuple[Array, Array]:
    """The first frame and the size of the part that `random_trim` keeps."""
    extra = check_natural("extra_frames", extra_frames)
    most = jnp.minimum(length, check_count("num_frames", capacity))
    spare = jnp.minimum(jnp.asarray(spare_units), capacity).astype(np.int32)
    units = jnp.maximum((most - extra) // check_count("unit", unit) - spare, 1)
    kept = jnp.minimum(units * unit + extra, most)
    return time.random_start(length, kept, key), kept


def _trim_retiming(length: Array, *, num_frames: int | None, **given: Any) -> Retiming:
    options = (given[name] for name in ("unit", "spare_units", "extra_frames", "key"))
    start, kept = _whole_units(length, MAX_FRAMES if num_frames is None else num_frames, *options)
    return Retiming.cutting(Picks(start[None], kept))


@on_excerpts(_trim_retiming)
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
    capacity = clip.frame_count if num_frames is None else num_frames
    start, length = _whole_units(clip.length, capacity, unit, spare_units, extra_frames, key)
    return time.take_frames(clip, time.window(start + length, capacity, start))


def _warp_lead(times: Array, length: Array, strength: Scalar, key: jax.Array, waves: int) -> Array:
    """How many frames the warped clip is ahead at these `times`."""
    if check_count("waves", waves) > MAX_WAVES:
        raise ValueError(f"waves must be at most {MAX_WAVES}, got {waves}")
    draws = jax.random.uniform(unrolled(key), (waves, 1), np.float32, -1, 1).astype(times.dtype)
    # The speed is 1 plus cosines with these amplitudes, so it stays above 0.
    amplitudes = strength * draws / jnp.maximum(jnp.abs(draws).sum(), 1)
    last = (length - 1).astype(times.dtype)
    rates = math.pi * np.arange(1, waves + 1, dtype=times.dtype)[:, None] / jnp.maximum(last, 1)
    return jnp.where(times < last, (amplitudes / rates * sincos(rates * times[None])[0]).sum(0), 0)


def _warp_retiming(
    length: Array, *, strength: Array, key: jax.Array, waves: int, **_: Any
) -> Retiming:
    return Retiming(length, lambda times: times + _warp_lead(times, length, strength, key, waves))


@on_excerpts(_warp_retiming)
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
    lead = _warp_lead(clip.places, clip.length, strength, key, waves)
    return with_derived_positions_if_possible(
        interpolate(clip, displaced_map(lead, clip.length), clip.length)
    )


def _reverse_retiming(length: Array, **_: Any) -> Retiming:
    return Retiming(length, lambda times: (length - 1).astype(times.dtype) - times)


@on_excerpts(_reverse_retiming)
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


def _shift_retiming(
    length: Array, *, frames: Scalar, fraction: Scalar, edge: str, **_: Any
) -> Retiming:
    check_choice("edge", edge, ("hold", "reflect"))

    def source(times: Array) -> Array:
        span = (length - 1).astype(times.dtype)
        times = times - (frames + fraction * (span + 1))
        if edge == "reflect":
            times = span - jnp.abs(times % jnp.maximum(2 * span, 1) - span)
        return jnp.clip(times, 0, span)

    return Retiming(length, source)


@on_excerpts(_shift_retiming)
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
    shift = _shift_retiming(clip.length, frames=frames, fraction=fraction, edge=edge)
    time_map = displaced_map(shift.source(clip.places) - clip.places, clip.length)
    return with_derived_positions_if_possible(interpolate(clip, time_map, clip.length))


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

    Missing joints and NaN are left out of the averages, so gaps do not grow. Tracks of points,
    vectors, velocities, rotations and phases are blurred like the body, and the others are not.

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
    return with_derived_positions_if_possible(recentered_after(blurred, clip))


@functools.partial(jax.jit, static_argnames="radius")
def _blurred(clip: WorkingClip, sigma: Array, radius: int) -> WorkingClip:
    streams = clip.materialized().streams
    known = {name: (x, known_rows(clip, name)) for name, x in streams.items()}
    for name, steps in _mean_steps(known, {"joint_rot"}, sigma, radius).items():
        blurred = planes.add(streams[name], steps)
        streams = streams | {name: tuple(hold_last_frame(x, clip.length, 1) for x in blurred)}
    if clip.joint_rot is not None:
        streams["joint_rot"] = in_one_kernel(planes.normalize(streams["joint_rot"]))
    return clip.replace(**streams, tracks=clip.tracks | _blurred_tracks(clip, sigma, radius))


def _blurred_tracks(clip: WorkingClip, sigma: Array, radius: int) -> dict[str, Track]:
    tracks = {k: x for k, x in clip.tracks.items() if moves_with_body(k, x) or x.is_cyclic}
    if not tracks:
        return {}
    # The body's average leaves out a frame of NaN, so that of what it holds must too.
    has_body = jnp.concatenate([known_rows(clip, x) for x in clip.streams]).any(axis=0)
    known = {name: _track_planes(name, clip, has_body) for name in tracks}
    rotations = {name for name, track in tracks.items() if track.kind == "rotation"}
    steps = _mean_steps(known, rotations, sigma, radius)
    return {name: _stepped(x, known[name], steps[name], clip.length) for name, x in tracks.items()}


def _track_planes(name: str, clip: WorkingClip, has_body: Array) -> Known:
    """A track as planes. A phase's second plane counts whole cycles, to span any number of them."""
    track, frames = clip.tracks[name], clip.frame_count
    known = time.usable_entries(name, clip).reshape(frames, -1).T & has_body[None]
    rows = planes.split(track.values.astype(clip.dtype).reshape(frames, len(known), -1))
    rows = zero_unless(known, rows)
    if not track.is_cyclic:
        return (planes.normalize_or_first_axis(rows) if track.kind == "rotation" else rows), known
    held = (planes.take_in_rows(rows[0], planes.nearest_frames(known)[0]),)
    (steps,) = planes.subtract(held, planes.previous_frame(held))
    return (*rows, -jnp.cumsum(jnp.round(steps), axis=1)), known


def _stepped(track: Track, own: Known, steps: Planes, length: Array) -> Track:
    """The track, with its `_track_planes` moved by `steps` where they are known."""
    rows, known = own
    if track.is_cyclic:
        rows = (within_cycle(rows[0] + planes.total(steps), track.values.dtype),)
    else:
        rows = planes.add(rows, steps)
        rows = planes.normalize(rows) if track.kind == "rotation" else rows
    new = planes.join(rows).astype(track.values.dtype)
    new = jnp.where(known.T[..., None], new, track.values.reshape(new.shape))
    return track.map(lambda old: hold_last_frame(new.reshape(old.shape), length))


def _mean_steps(
    known: dict[str, Known], rotations: Collection[str], sigma: Array, radius: int
) -> dict[str, Planes]:
    """The step from each known value to the Gaussian mean of those around it."""
    offsets = np.arange(-radius, radius + 1, dtype=np.int32)
    # A narrower kernel changes nothing either, and zero would give NaN.
    weights = jnp.exp(-0.5 * jnp.square(offsets.astype(sigma.dtype) / jnp.maximum(sigma, 0.1)))
    # The padding repeats the last real frame, so the ends can be held alike.
    held = materialize(
        jax.tree.map(lambda x: jnp.pad(x, ((0, 0), (radius, radius)), "edge"), known)
    )

    def pulls(start: Array, weight: Array) -> Any:
        near = jax.tree.map(
            lambda x: jax.lax.dynamic_slice_in_dim(x, start, x.shape[1] - 2 * radius, 1), held
        )
        terms = {k: _pull(k in rotations, *known[k], *near[k]) for k in known}
        return jax.tree.map(lambda x: weight * x, terms)

    return {
        name: planes.scale(steps, 1 / jnp.where(weight > 0, weight, 1))
        for name, (steps, weight) in _sum_of(pulls, offsets + radius, weights).items()
    }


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
    is_rotation: bool, values: Planes, known: Array, others: Planes, others_known: Array
) -> tuple[Planes, Array]:
    """The step from each frame to one near it, and 1 if both are known, or else zeros.

    Steps keep their precision far from the origin, where the values themselves would not.
    """
    if is_rotation:
        others = quaternion.negate_where(planes.dot(values, others) < 0, others)
    counts = known & others_known
    steps = tuple(jnp.where(counts, x, 0) for x in planes.subtract(others, values))
    return steps, counts.astype(values[0].dtype)
