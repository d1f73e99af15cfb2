"""Steps that change a clip's speed or frame rate, or drop its frames."""

import functools
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.rig_keywords import RigKeywords
from mocax.augment.step import augmentation
from mocax.augment.traits import Sizing
from mocax.base.arrays import Array, Scalar, is_traced, jit_unless_numpy, namespace
from mocax.base.backend import unrolled
from mocax.base.checks import (
    BELOW_ONE,
    MAX_FRAMES,
    POSITIVE,
    PROBABILITY,
    check_count,
    check_scalar,
)
from mocax.motion.batching import rounded_up
from mocax.motion.scene import Motion, clips_of
from mocax.motion.working import WorkingClip
from mocax.ops import time
from mocax.ops.time import TimeMap, interpolate, refilled, stretch
from mocax.rotations import planes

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
    """The factor is nudged so that float32 rounds the new length as float64 would."""
    length, factor = int(np.ravel(clips_of(clip).length)[0]), kwargs["factor"]
    if (room := kwargs.get("num_frames")) is None:
        # Clips that are padded alike get the same room, and so share a compilation.
        shared = int(_stretched_length(rounded_up(clip.frame_count), factor))
        room = rounded_up(min(shared, 2 * _capacity(clip.frame_count, factor)))
    return kwargs | {"factor": length / int(_stretched_length(length, factor)), "num_frames": room}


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
    """From a table made in float64, since float32 rounds a tie such as 57 / 1.2 the other way."""
    lengths = np.arange(clip.frame_count + 1, dtype=np.int32)
    # A reduction rather than an index, which an Explicit mesh would refuse under `vmap`.
    return jnp.where(clip.length == lengths, _stretched_length(lengths, factor), 0).max()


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

    The first and the last real frame always stay. The timing does not change, and neither do the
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
