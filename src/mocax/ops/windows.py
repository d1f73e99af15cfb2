"""Windows and other picks of whole frames. None of them is ever a padding frame."""

import functools
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, jit_unless_numpy, namespace
from mocax.base.backend import materialize
from mocax.base.hashing import unrolled
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Scene
from mocax.motion.tracks import Timing, Track, retimed_signal
from mocax.motion.working import WorkingClip, nan_unless, usable_length
from mocax.ops.centering import centering_axis, recentered, root_start
from mocax.ops.time import scaled_divmod
from mocax.rotations import planes
from mocax.skeleton.axes import Axis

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
    turned = {k: x.map(lambda v: -v) for k, x in out.tracks.items() if x.kind == "joint_velocity"}
    return out.replace(tracks=out.tracks | turned)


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


def window_at(length: Array, count: int, position: Array) -> Picks:
    """A window at `position`: 0 is the start and 1 the end. A uniform draw favours no start."""
    return window(length, count, start_at(length, count, position))


def start_at(length: Array, count: int, position: Array) -> Array:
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
    bounds, _ = scaled_divmod(edges, length, np.asarray(count, np.int32))
    return bounds[:-1], bounds[1:] - bounds[:-1]


def _skipping(is_gap: Array) -> Array:
    """Consecutive frames, with one skipped at each gap. The last flag is for after the end.

    It is for segments of one or two frames, which would leave too little to choose from.
    """
    return planes.running_total(1 + is_gap[:-1].astype(np.int32)) - 1


def _looped(length: Array, count: int, first: Array) -> Array:
    return (namespace(length, first).arange(count, dtype=np.int32) + first) % length
