"""Building each output frame from two input frames: what every change of speed comes down to."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from mocax.base.arrays import Array, compute_dtype, jit_unless_numpy, namespace
from mocax.base.backend import in_one_kernel, materialize
from mocax.motion.tracks import (
    CONFIDENCE,
    KINDS,
    PRESENT,
    Timing,
    Track,
    blend_ends,
    blend_rows,
    nearest_rows,
    playback_speeds,
    retimed_signal,
)
from mocax.motion.working import WorkingClip
from mocax.ops.centering import restarted
from mocax.rotations import planes, quaternion


class TimeMap(NamedTuple):
    """Output frame i lies `fraction[i]` of the way from input frame `before[i]` to `after[i]`."""

    before: Array
    after: Array
    fraction: Array

    @property
    def nearest(self) -> Array:
        return namespace(self).where(self.fraction < 0.5, self.before, self.after)

    @property
    def times(self) -> Array:
        return self.before.astype(self.fraction.dtype) + self.fraction

    def blend(self, array: Array) -> Array:
        """`array` interpolated linearly along its first axis."""
        return blend_rows(array, *self)


def even_map(
    old_length: Array, new_length: Array, capacity: int, dtype: np.dtype, start: Array | int = 0
) -> TimeMap:
    """`new_length` frames spread evenly from the first of `old_length` frames to the last.

    The map holds `capacity` of them, from the frame `start` on.
    """
    xp = namespace(old_length, new_length)
    old_span, new_span = old_length - 1, xp.maximum(new_length - 1, 1)
    frames = xp.minimum(xp.arange(capacity, dtype=np.int32) + start, new_length - 1)
    before, remainder = scaled_divmod(frames, old_span, new_span)
    fraction = remainder.astype(dtype) / new_span.astype(dtype)
    return TimeMap(before, before + (remainder > 0).astype(np.int32), fraction)


def map_of_times(times: Array) -> TimeMap:
    """Each output frame shows one of the fractional `times`."""
    xp = namespace(times)
    before, after = xp.floor(times), xp.ceil(times)
    return TimeMap(before.astype(np.int32), after.astype(np.int32), times - before)


def displaced_map(lead: Array, length: Array) -> TimeMap:
    """Each real frame shows the time that is its own `lead` ahead of it."""
    xp, lead = namespace(lead, length), materialize(lead)
    own, whole = xp.minimum(xp.arange(len(lead), dtype=np.int32), length - 1), xp.floor(lead)
    before = own + whole.astype(np.int32)
    after = before + (lead > whole).astype(np.int32)
    return TimeMap(xp.clip(before, 0, length - 1), xp.clip(after, 0, length - 1), lead - whole)


def scaled_divmod(frames: Array, numerator: Array, denominator: Array) -> tuple[Array, Array]:
    """`divmod(frames * numerator, denominator)`, exactly.

    The quotient is too coarse in float32 and the product can overflow int32. The error of a
    float estimate is small, though, so wrapping integer arithmetic finds it.
    """
    step = numerator.astype(np.float32) / denominator.astype(np.float32)
    estimate = materialize((frames.astype(np.float32) * step).astype(np.int32))
    correction, remainder = divmod(frames * numerator - estimate * denominator, denominator)
    return estimate + correction, remainder


def interpolate(
    clip: WorkingClip,
    time_map: TimeMap,
    length: Array,
    *,
    fps: float | None = None,
    keeps_start: bool = False,
) -> WorkingClip:
    """Slerp the rotations, and interpolate the other streams linearly. Tracks follow by kind.

    Where a joint is missing in one of two frames, the new one is a copy of the nearer. So gaps
    neither grow nor shrink on average, and a missing value is in no blend.

    Args:
        length: How many of the new frames are real. The rest must repeat the last real one.
        fps: The new frame rate, if it changes.
        keeps_start: The first frame stays the first, so the up axis need not be known.
    """
    xp = namespace(clip, time_map)
    clip, time_map = clip.materialized(), in_one_kernel(time_map, on_gpu_too=True)
    before, after, fraction = time_map

    def lerp(a: Array, b: Array) -> Array:
        return a + (b - a) * fraction.reshape((1,) * (a.ndim - 1) + (-1,))

    # One gather for both ends, since on a GPU each list of frames may cost a kernel.
    ends = xp.concatenate([before, after])
    both = clip.map_planes(lambda x: xp.take(x, ends, axis=-1, mode="clip"))
    start = both.map_planes(lambda x: x[..., : len(before)])
    end = both.map_planes(lambda x: x[..., len(before) :])
    if clip.known is not None:
        start, end = _without_gaps(start, end, _shares(clip.tracks[CONFIDENCE], time_map).T)
    start, end = (x.replace(joint_rot=in_one_kernel(x.joint_rot)) for x in (start, end))
    streams = {
        k: in_one_kernel(x) for k, x in jax.tree.map(lerp, start.streams, end.streams).items()
    }
    if start.joint_rot is not None and end.joint_rot is not None:
        streams["joint_rot"] = quaternion.slerp(start.joint_rot, end.joint_rot, fraction[None])
    source_frame = lerp(start.source_frame, end.source_frame)
    out = start.replace(**streams, source_frame=source_frame, length=length, fps=fps or clip.fps)
    out = out.replace(tracks={k: _follow(k, clip, time_map, out.timing) for k in clip.tracks})
    return out if keeps_start and clip.known is None else restarted(out, clip)


@jit_unless_numpy("capacity", "keeps_start")
def stretch(
    clip: WorkingClip,
    length: Array,
    capacity: int,
    start: Array | int = 0,
    keeps_start: bool = True,
) -> WorkingClip:
    """Play the whole clip in `length` frames, and keep `capacity` of them from `start` on."""
    time_map = even_map(clip.length, length, capacity, clip.dtype, start)
    kept = namespace(clip, length).minimum(length, capacity)
    return interpolate(clip, time_map, kept, keeps_start=keeps_start)


def refilled(clip: WorkingClip, time_map: TimeMap) -> WorkingClip:
    """Blend each frame of the motion from others. Each stays at its own time, as do the tracks.

    A joint that is missing in either of those keeps its own value.
    """
    out = interpolate(clip.replace(tracks={}), time_map, clip.length, keeps_start=True)
    out = out.replace(source_frame=clip.source_frame, tracks=clip.tracks)
    if clip.known is None:
        return out
    xp = namespace(clip, time_map)
    first, second = (xp.take(clip.known, x, axis=1, mode="clip") for x in time_map[:2])
    return out.replace(
        **{
            name: planes.where(clip.rows_for(name, first & second), x, clip.streams[name])
            for name, x in out.streams.items()
        }
    )


def slerp_rows(a: Array, b: Array, fraction: Array) -> Array:
    """Between (F, ..., 4) quaternions, by one `fraction` for each frame."""
    wide = compute_dtype(a, b)
    ends = (planes.split(x.astype(wide).reshape(len(x), -1, 4)) for x in (a, b))
    start, end = map(planes.normalize_or_first_axis, ends)
    return planes.join(quaternion.slerp(start, end, fraction.astype(wide)[None])).reshape(a.shape)


def _shares(marks: Track, time_map: TimeMap) -> Array:
    """Each new row's `fraction`, which is rounded where the `marks` are zero in just one end."""
    xp = namespace(marks, time_map)
    levels = marks.values.astype(time_map.fraction.dtype)
    first, second = (xp.take(levels, x, axis=0, mode="clip") > 0 for x in time_map[:2])
    fraction = _with_axes_of(first, time_map.fraction)
    return materialize(
        xp.where(first == second, fraction, (fraction >= 0.5).astype(fraction.dtype))
    )


def _ends_in_use(shares: Array, start: Array, end: Array) -> tuple[Array, Array]:
    """An end with no share is replaced by the other, since even zero times NaN is NaN."""
    xp, shares = namespace(shares, start, end), _with_axes_of(start, shares)
    return xp.where(shares == 1, end, start), xp.where(shares == 0, start, end)


def _without_gaps(
    start: WorkingClip, end: WorkingClip, shares: Array
) -> tuple[WorkingClip, WorkingClip]:
    """`_ends_in_use` of every stream, by (J, F) `shares`."""
    starts, ends, shares = {}, {}, materialize(shares)
    for name, stream in start.streams.items():
        in_use = functools.partial(_ends_in_use, start.rows_for(name, shares))
        starts[name], ends[name] = zip(*map(in_use, stream, end.streams[name]), strict=True)
    return start.replace(**starts), end.replace(**ends)


def _with_axes_of(array: Array, leading: Array) -> Array:
    return leading.reshape(leading.shape + (1,) * (array.ndim - leading.ndim))


def _follow(name: str, clip: WorkingClip, time_map: TimeMap, new: Timing) -> Track:
    track, old, xp = clip.tracks[name], clip.timing, namespace(clip, time_map)
    if track.rate is not None:
        return retimed_signal(track, time_map.times, old, new)
    if track.kind == "label" or not track.is_float:
        return track.map(lambda values: nearest_rows(values, *time_map))
    start, end = (xp.take(track.values, x, axis=0, mode="clip") for x in time_map[:2])
    # What describes a missing joint or an absent person may be junk too.
    marks = clip.tracks.get(CONFIDENCE if KINDS[track.kind].rows == "joint" else PRESENT)
    if marks is not None:
        start, end = _ends_in_use(_shares(marks, time_map), start, end)
    if track.kind == "rotation":
        return track.map(lambda _: slerp_rows(start, end, time_map.fraction))
    values = blend_ends(start, end, time_map.fraction, time_map.before == time_map.after)
    if track.kind == "joint_velocity":
        rates = (new.fps or 1) / (old.fps or 1)
        speeds = playback_speeds(time_map.times, new.length, 1 / rates) * rates
        values = values * speeds.astype(values.dtype)[:, None, None]
    return track.map(lambda _: values)
