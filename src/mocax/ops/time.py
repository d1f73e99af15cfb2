"""Making a clip's frames from other frames: by blending them, or by picking them."""

import functools
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, compute_dtype, is_traced, jit_unless_numpy, namespace
from mocax.base.backend import in_one_kernel, materialize, unrolled
from mocax.base.checks import report
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Scene, is_batch, per_person
from mocax.motion.tracks import (
    CONFIDENCE,
    KINDS,
    PRESENT,
    Timing,
    Track,
    blend_ends,
    blend_phases,
    blend_rows,
    moves_with_body,
    nearest_rows,
    playback_speeds,
    retimed_signal,
)
from mocax.motion.working import WorkingClip, nan_unless, usable_length
from mocax.ops.space import centering_axis, recentered, recentered_after, root_start
from mocax.rotations import planes, quaternion
from mocax.skeleton.axes import Axis

# --- Building each output frame from two input frames: what every change of speed comes down to.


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
    before, remainder = _scaled_divmod(frames, old_span, new_span)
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


def _scaled_divmod(frames: Array, numerator: Array, denominator: Array) -> tuple[Array, Array]:
    """`divmod(frames * numerator, denominator)`, exactly.

    The quotient is too coarse in float32 and the product can overflow int32. The error of a
    float estimate is small, though, so wrapping integer arithmetic finds it.
    """
    xp, inverse = namespace(frames, denominator), 1 / denominator.astype(np.float32)

    def rest(quotient: Array) -> Array:
        return frames * numerator - quotient * denominator

    # No integers are divided, since each such division would be a kernel of its own on a CPU.
    quotient = (frames.astype(np.float32) * numerator.astype(np.float32) * inverse).astype(np.int32)
    quotient = quotient + xp.floor(rest(quotient).astype(np.float32) * inverse).astype(np.int32)
    quotient = quotient + (rest(quotient) >= denominator).astype(np.int32)
    quotient = quotient - (rest(quotient) < 0).astype(np.int32)
    return quotient, rest(quotient)


def interpolate(
    clip: WorkingClip,
    time_map: TimeMap,
    length: Array,
    *,
    fps: float | None = None,
    keeps_start: bool = False,
    speeds: Array | None = None,
) -> WorkingClip:
    """Slerp the rotations, and interpolate the other streams linearly. Tracks follow by kind.

    Where a joint is missing in one of two frames, the new one is a copy of the nearer. So gaps
    neither grow nor shrink on average, and a missing value is in no blend.

    Args:
        length: How many of the new frames are real. The rest must repeat the last real one.
        fps: The new frame rate, if it changes.
        keeps_start: The first frame stays the first, so the up axis need not be known.
        speeds: How fast the motion plays in each new frame, if the `time_map` does not show it.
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
    start, end = (x.replace(joint_rot=in_one_kernel(x.joint_rot)) for x in (start, end))
    if clip.known is not None:
        shares = planes.transposed(_shares(clip.tracks[CONFIDENCE].values, time_map))
        start, end = _without_gaps(start, end, shares)
    streams = {
        k: in_one_kernel(x) for k, x in jax.tree.map(lerp, start.streams, end.streams).items()
    }
    if start.joint_rot is not None and end.joint_rot is not None:
        streams["joint_rot"] = quaternion.slerp(start.joint_rot, end.joint_rot, fraction[None])
    source_frame = lerp(start.source_frame, end.source_frame)
    out = start.replace(**streams, source_frame=source_frame, length=length, fps=fps or clip.fps)
    tracks = {name: _follow(name, clip, time_map, out.timing, speeds) for name in clip.tracks}
    out = out.replace(tracks=tracks)
    return out if keeps_start and clip.known is None else recentered_after(out, clip)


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
    """Blend each frame of the motion from others, and with it the tracks that move with the body.

    Each frame stays at its own time. What is missing in either of those others keeps its own value.
    """
    out = interpolate(clip.replace(tracks={}), time_map, clip.length, keeps_start=True)
    moving = [name for name, track in clip.tracks.items() if moves_with_body(name, track)]
    tracks = clip.tracks | {name: _refilled_track(name, clip, time_map) for name in moving}
    out = out.replace(source_frame=clip.source_frame, tracks=tracks)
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


def _refilled_track(name: str, clip: WorkingClip, time_map: TimeMap) -> Track:
    track, xp = clip.tracks[name], namespace(clip, time_map)
    usable = usable_entries(name, clip)[..., None]
    # Not even a value that is then discarded may be NaN, since it would reach the gradient.
    values = xp.where(usable, track.values, 0)
    start, end = (xp.take(values, x, axis=0, mode="clip") for x in time_map[:2])
    first, second = (xp.take(usable, x, axis=0, mode="clip") for x in time_map[:2])
    is_refilled = first & second & _with_axes_of(usable, time_map.before != time_map.after)
    is_refilled = is_refilled & ~xp.isnan(track.values).any(axis=-1, keepdims=True)
    blended = _between(track, start, end, time_map).astype(values.dtype)
    return track.map(lambda own: xp.where(is_refilled, blended, own))


def usable_entries(name: str, clip: WorkingClip) -> Array:
    """Which of a track's vectors or phases a blend may read. It has no axis for components."""
    track, xp = clip.tracks[name], namespace(clip)
    is_nan = xp.isnan(track.values)
    is_number = ~(is_nan.any(axis=-1) if track.is_spatial else is_nan)
    marks = _marks(name, clip)
    return is_number if marks is None else is_number & _with_axes_of(is_number, marks)


def _marks(name: str, clip: WorkingClip) -> Array | None:
    """(F,) or (F, J), False where a track's rows may be junk, or have no body to go with."""
    track = clip.tracks[name]
    scores, present = (clip.tracks.get(x) for x in (CONFIDENCE, PRESENT))
    if KINDS[track.kind].rows == "joint":
        return None if scores is None else scores.values > 0
    if scores is None or not moves_with_body(name, track):
        return None if present is None else present.values
    is_shown = namespace(scores).any(scores.values > 0, axis=1)
    return is_shown if present is None else is_shown & present.values


def slerp_rows(a: Array, b: Array, fraction: Array) -> Array:
    """Between (F, ..., 4) quaternions, by one `fraction` for each frame."""
    wide = compute_dtype(a, b)
    ends = (planes.split(x.astype(wide).reshape(len(x), -1, 4)) for x in (a, b))
    start, end = map(planes.normalize_or_first_axis, ends)
    return planes.join(quaternion.slerp(start, end, fraction.astype(wide)[None])).reshape(a.shape)


def _shares(marks: Array, time_map: TimeMap) -> Array:
    """Each new row's `fraction`, which is rounded where the `marks` are zero in just one end."""
    xp = namespace(marks, time_map)
    levels = marks.astype(time_map.fraction.dtype)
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
    starts, ends = {}, {}
    for name, stream in start.streams.items():
        in_use = functools.partial(_ends_in_use, start.rows_for(name, shares))
        starts[name], ends[name] = zip(*map(in_use, stream, end.streams[name]), strict=True)
    return start.replace(**starts), end.replace(**ends)


def _with_axes_of(array: Array, leading: Array) -> Array:
    return leading.reshape(leading.shape + (1,) * (array.ndim - leading.ndim))


def _follow(
    name: str, clip: WorkingClip, time_map: TimeMap, new: Timing, speeds: Array | None
) -> Track:
    track, old, xp = clip.tracks[name], clip.timing, namespace(clip, time_map)
    if track.rate is not None:
        return retimed_signal(track, time_map.times, old, new)
    if track.kind == "label" or not track.is_float:
        return track.map(lambda values: nearest_rows(values, *time_map))
    start, end = (xp.take(track.values, x, axis=0, mode="clip") for x in time_map[:2])
    if (marks := _marks(name, clip)) is not None:
        start, end = _ends_in_use(_shares(marks, time_map), start, end)
    values = _between(track, start, end, time_map)
    if track.kind == "joint_velocity":
        rates = (new.fps or 1) / (old.fps or 1)
        if speeds is None:
            speeds = playback_speeds(time_map.times, new.length, 1 / rates) * rates
        values = values * speeds.astype(values.dtype)[:, None, None]
    return track.map(lambda _: values)


def _between(track: Track, start: Array, end: Array, time_map: TimeMap) -> Array:
    """The values between a float track's rows `start` and `end`, as its kind blends them."""
    if track.kind == "rotation":
        return slerp_rows(start, end, time_map.fraction)
    if track.is_cyclic:
        return blend_phases(start, end, _with_axes_of(start, time_map.fraction))
    return blend_ends(start, end, time_map.fraction, time_map.before == time_map.after)


# --- Windows and other picks of whole frames. None of them is ever a padding frame.

C = TypeVar("C", bound=MotionArrays | WorkingClip | Scene)

# The fractional parts of its multiples spread evenly, however many are taken.
_GOLDEN_RATIO = (1 + 5**0.5) / 2
# Up to here, comparing every pair of draws is quicker than XLA's sort.
_MOST_TO_COMPARE = 256


class Picks(NamedTuple):
    """One input frame for each output frame, and how many of those are real."""

    frames: Array
    length: Array


def take_frames(
    clip: C, chosen: Picks, world_up: str | None = None, *, keeps_start: bool = False
) -> C:
    """The `chosen` frames of a clip in either form, or of a scene. No rotation changes.

    Positions that are centred on the first frame follow the new first frame. That needs the up
    axis, unless the caller `keeps_start`.
    """
    take: Any = _take_planes if isinstance(clip, WorkingClip) else _take_rows
    clips: Any = clip.people if isinstance(clip, Scene) else clip
    up = None if keeps_start else centering_axis(clips, world_up)
    take = functools.partial(take, chosen=chosen, up=up)
    if not isinstance(clip, Scene):
        return take(clip)
    scene: Any = clip
    is_numpy = namespace(clip, chosen) is np
    return scene.map_people(take) if is_numpy else scene.with_people(jax.vmap(take)(clip.people))


def played_backwards(clip: WorkingClip) -> WorkingClip:
    frames = namespace(clip).maximum(clip.length - 1 - clip.frames, 0)
    out = take_frames(clip, Picks(frames, clip.length))
    return out.replace(tracks=_with_velocities_reversed(out.tracks))


def slice_frames(motion: Any, frames: slice) -> Any:
    """`motion[frames]`, for a clip or a scene."""
    if is_batch(motion):
        raise TypeError(
            "a batch cannot be indexed, since that could mean its clips or its frames; "
            "mocax.unstack gives its clips, and jax.vmap slices the frames of each"
        )
    if not isinstance(frames, slice):
        raise TypeError(
            f"a clip or a scene takes one slice of its frames, got {frames!r}; for frame i "
            "alone write [i : i + 1], or index one of its arrays, such as root_pos"
        )
    if is_traced(frames.start, frames.stop, frames.step):
        raise TypeError("a slice decides the result's size, so its bounds cannot be traced")
    chosen, is_valid = _sliced(frames, motion.length, motion.frame_count)
    step = int(frames.step or 1)
    keeps_start = step == 1 and not frames.start

    def take(clip: MotionArrays) -> MotionArrays:
        if clip.position_centering == "first" and not keeps_start:
            resolve.upright_rig(clip.skeleton, "a slice of positions with 'first' centring")
        out = take_frames(clip, chosen, keeps_start=keeps_start)
        fps = clip.fps and clip.fps / abs(step)
        tracks = out.tracks | _signals_at(clip, chosen, fps) if abs(step) > 1 else out.tracks
        tracks = _with_velocities_reversed(tracks) if step < 0 else tracks
        return out.replace(**nan_unless(out.streams, is_valid), tracks=tracks, fps=fps)

    if isinstance(motion, Scene):
        return motion.with_people(per_person(take, motion))
    return take(motion)


def _sliced(frames: slice, length: Array, capacity: int) -> tuple[Picks, Array | bool]:
    """The slice of a clip's real frames, and whether it holds any."""
    lengths = range(1, capacity + 1) if is_traced(length) else [int(length)]
    ranges = [range(count)[frames] for count in lengths]
    if not (room := max(map(len, ranges))):
        raise ValueError(f"{frames} holds none of the clip's {lengths[-1]} frames")
    if not is_traced(length):
        return Picks(np.array(ranges[0], np.int32), np.asarray(room, np.int32)), True
    # The result has room for the longest slice that any length would give.
    table = np.array([(x.start, len(x)) for x in ranges], np.int32)
    # A reduction rather than an index, which an Explicit mesh would refuse under `vmap`.
    start, count = jnp.where(np.array(lengths, np.int32)[:, None] == length, table, 0).sum(
        axis=0, dtype=np.int32
    )
    report(count > 0, f"{frames} holds none of the clip's frames")
    steps = window(jnp.maximum(count, 1), room)
    return steps._replace(frames=start + steps.frames * ranges[0].step), count > 0


def _signals_at(clip: MotionArrays, chosen: Picks, fps: float | None) -> dict[str, Track]:
    """The tracks that have their own rate, for `chosen` frames that play at another `fps`."""
    old = Timing(clip.frame_count, clip.length, clip.fps)
    new = Timing(len(chosen.frames), chosen.length, fps)
    times = chosen.frames.astype(compute_dtype(clip.source_frame))
    return {name: retimed_signal(x, times, old, new) for name, x in clip.tracks.items() if x.rate}


def _with_velocities_reversed(tracks: dict[str, Track]) -> dict[str, Track]:
    return {k: x.map(lambda v: -v) if x.kind == "joint_velocity" else x for k, x in tracks.items()}


@jit_unless_numpy("up")
def _take_rows(clip: MotionArrays, chosen: Picks, up: Axis | None) -> MotionArrays:
    xp, (length, valid) = namespace(clip, chosen), usable_length(clip)
    clip = clip._unchecked_replace(length=length)
    out = clip.map_frames(lambda x: xp.take(x, chosen.frames, 0, mode="clip"), length=chosen.length)
    out = out if up is None else recentered(out, root_start(clip), up)
    return out.replace(**nan_unless(out.streams, valid))


@jit_unless_numpy("up")
def _take_planes(clip: WorkingClip, chosen: Picks, up: Axis | None) -> WorkingClip:
    xp, timing = namespace(clip, chosen), Timing(len(chosen.frames), chosen.length, clip.fps)

    def rows(values: Array) -> Array:
        return xp.take(values, chosen.frames, 0, mode="clip")

    def follow(track: Track) -> Track:
        if track.rate is None:
            return track.map(rows)
        return retimed_signal(track, chosen.frames.astype(clip.dtype), clip.timing, timing)

    out = clip.map_planes(lambda x: xp.take(x, chosen.frames, -1, mode="clip"))
    out = out.replace(
        stored_rot=jax.tree.map(rows, clip.stored_rot),
        tracks={name: follow(track) for name, track in clip.tracks.items()},
        length=chosen.length,
    )
    return out if up is None else recentered(out, root_start(clip), up)


def window(length: Array, count: int, start: Array | int = 0) -> Picks:
    """`count` frames from `start`. Past the clip's end, its last frame repeats."""
    xp = namespace(length, start)
    frames = xp.minimum(xp.arange(count, dtype=np.int32) + start, length - 1)
    return Picks(frames, xp.clip(length - start, 1, count))


def flagged_frames(flags: Array) -> Picks:
    """The frames whose flag is True, or else the first."""
    frames, totals = np.arange(len(flags), dtype=np.int32), planes.running_total(flags)
    slots, length = jnp.where(flags, totals - 1, len(frames)), jnp.maximum(totals[-1], 1)
    listed = jnp.zeros_like(totals).at[slots].set(frames, mode="drop")
    return Picks(jnp.take(listed, jnp.minimum(frames, length - 1), mode="clip"), length)


def central_window(length: Array, count: int) -> Picks:
    return window(length, count, namespace(length).maximum(length - count, 0) // 2)


def random_window(length: Array, count: int, key: jax.Array) -> Picks:
    return window(length, count, random_start(length, count, key))


def random_start(length: Array, count: Array | int, key: jax.Array) -> Array:
    """A uniformly random start that leaves room for `count` frames, or 0 if none does."""
    return jax.random.randint(unrolled(key), (), 0, jnp.maximum(length - count, 0) + 1, np.int32)


def random_subset(size: int, count: Array | int, key: jax.Array) -> Array:
    """`size` flags, of which a uniformly random `count` are True."""
    places = np.arange(size, dtype=np.int32)
    if size > _MOST_TO_COMPARE:
        return jax.random.permutation(unrolled(key), places) < count
    # The same flags as above, which sorts these draws.
    draws = jax.random.bits(jax.random.split(unrolled(key))[1], (size,), np.uint32)
    is_earlier = places[:, None] < places[None]
    is_before = (draws[:, None] < draws[None]) | ((draws[:, None] == draws[None]) & is_earlier)
    ranks = jnp.where(places < count, is_before.sum(axis=0, dtype=np.int32), -1)
    return (materialize(ranks)[:, None] == places[None]).any(axis=0)


def start_at(length: Array, count: int, position: Array) -> Array:
    """Where a window starts: `position` 0 is first and 1 last. A uniform draw favours no start."""
    xp = namespace(length, position)
    spare = xp.maximum(length - count, 0)
    return xp.minimum((position * (spare + 1).astype(position.dtype)).astype(np.int32), spare)


def even_segments(length: Array, count: int, view: int = 0, num_views: int = 1) -> Picks:
    """The middle frame of each segment. Several views are spread evenly through the segments."""
    xp, (starts, sizes) = namespace(length), _segments(length, count)
    phase = np.float32((view + 0.5) / num_views)
    # Where segments have fewer frames than there are views, one phase for all would repeat views.
    has_room = length // count >= num_views
    phases = (phase + _GOLDEN_RATIO * np.arange(count + 1)) % 1
    inside = xp.where(has_room, phase, phases[:count].astype(np.float32)) * sizes.astype(np.float32)
    frames = starts + xp.minimum(inside.astype(np.int32), sizes - 1)
    is_gap = phases.argsort().argsort().astype(np.int32) < length - count
    frames = xp.where(has_room | (length >= 2 * count), frames, _skipping(is_gap))
    frames = xp.where(length < count, _looped(length, count, view * length // num_views), frames)
    return Picks(frames, xp.full_like(length, count))


def random_segments(length: Array, count: int, key: jax.Array) -> Picks:
    """A random frame of each segment, by the three cases of PYSKL's `UniformSample`."""
    starts, sizes = _segments(length, count)
    offset_key, gap_key = jax.random.split(unrolled(key))
    # A short clip has no segments, and its first draw says where its loop starts.
    offsets = jax.random.randint(
        offset_key, (count,), 0, jnp.where(length < count, length, sizes), np.int32
    )
    skipping = _skipping(random_subset(count + 1, length - count, gap_key))
    frames = jnp.where(length < 2 * count, skipping, starts + offsets)
    frames = jnp.where(length < count, _looped(length, count, offsets[0]), frames)
    return Picks(frames, jnp.full_like(length, count))


def _segments(length: Array, count: int) -> tuple[Array, Array]:
    """The first frame and the size of each of `count` nearly equal parts."""
    xp = namespace(length)
    edges = xp.arange(count + 1, dtype=np.int32)
    bounds, _ = _scaled_divmod(edges, length, np.asarray(count, np.int32))
    return bounds[:-1], bounds[1:] - bounds[:-1]


def _skipping(is_gap: Array) -> Array:
    """Consecutive frames, with one skipped at each gap. The last flag is for after the end.

    It is for segments of one or two frames, which would leave too little to choose from.
    """
    return np.arange(len(is_gap) - 1, dtype=np.int32) + planes.running_total(is_gap[:-1])


def _looped(length: Array, count: int, first: Array) -> Array:
    return (namespace(length, first).arange(count, dtype=np.int32) + first) % length
