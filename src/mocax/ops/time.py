"""Building each output frame from two input frames: what every change of speed comes down to."""

from typing import NamedTuple

import jax
import numpy as np

from mocax.base.arrays import Array, compute_dtype, jit_unless_numpy, namespace
from mocax.base.backend import in_one_kernel, materialize
from mocax.motion.tracks import (
    RESERVED_KINDS,
    Timing,
    Track,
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

    A joint is missing in a new frame if it is in either frame that this is blended from.

    Args:
        length: How many of the new frames are real. The rest must repeat the last real one.
        fps: The new frame rate, if it changes.
        keeps_start: The first frame stays the first, so the up axis need not be known.
    """
    xp = namespace(clip, time_map)
    clip, (before, after, fraction) = clip.materialized(), in_one_kernel(time_map, on_gpu_too=True)

    def lerp(a: Array, b: Array) -> Array:
        return a + (b - a) * fraction.reshape((1,) * (a.ndim - 1) + (-1,))

    # One gather for both ends, since on a GPU each list of frames may cost a kernel.
    ends = xp.concatenate([before, after])
    both = clip.map_planes(lambda x: xp.take(x, ends, axis=-1, mode="clip"))
    start = both.map_planes(lambda x: x[..., : len(before)])
    end = both.map_planes(lambda x: x[..., len(before) :])
    start, end = (x.replace(joint_rot=in_one_kernel(x.joint_rot)) for x in (start, end))
    streams = {
        k: in_one_kernel(x) for k, x in jax.tree.map(lerp, start.streams, end.streams).items()
    }
    if start.joint_rot is not None and end.joint_rot is not None:
        streams["joint_rot"] = quaternion.slerp(start.joint_rot, end.joint_rot, fraction[None])
    source_frame = lerp(start.source_frame, end.source_frame)
    out = start.replace(**streams, source_frame=source_frame, length=length, fps=fps or clip.fps)
    timings = clip.timing, out.timing
    out = out.replace(tracks={k: _follow(k, x, time_map, *timings) for k, x in clip.tracks.items()})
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
    """Blend each frame of the motion from others. Each stays at its own time, as do the tracks."""
    marks = {name: track for name, track in clip.tracks.items() if name in RESERVED_KINDS}
    out = interpolate(clip.replace(tracks=marks), time_map, clip.length, keeps_start=True)
    return out.replace(source_frame=clip.source_frame, tracks=clip.tracks | out.tracks)


def slerp_rows(a: Array, b: Array, fraction: Array) -> Array:
    """Between (F, ..., 4) quaternions, by one `fraction` for each frame."""
    wide = compute_dtype(a, b)
    ends = (planes.split(x.astype(wide).reshape(len(x), -1, 4)) for x in (a, b))
    start, end = map(planes.normalize_or_first_axis, ends)
    return planes.join(quaternion.slerp(start, end, fraction.astype(wide)[None])).reshape(a.shape)


def _follow(name: str, track: Track, time_map: TimeMap, old: Timing, new: Timing) -> Track:
    xp = namespace(track, time_map)
    if track.rate is not None:
        return retimed_signal(track, time_map.times, old, new)
    start, end = (xp.take(track.values, x, axis=0, mode="clip") for x in time_map[:2])
    if track.kind == "rotation":
        return track.map(lambda _: slerp_rows(start, end, time_map.fraction))
    if name in RESERVED_KINDS and not track.is_float:
        return track.map(lambda _: start & end)
    if track.kind == "label" or not track.is_float:
        return track.map(lambda values: nearest_rows(values, *time_map))
    values = time_map.blend(track.values)
    if name in RESERVED_KINDS:
        values = xp.where((start > 0) & (end > 0), values, 0)
    if track.kind == "joint_velocity":
        rates = (new.fps or 1) / (old.fps or 1)
        speeds = playback_speeds(time_map.times, new.length, 1 / rates) * rates
        values = values * speeds.astype(values.dtype)[:, None, None]
    return track.map(lambda _: values)
