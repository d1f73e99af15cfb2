"""Ragged columns: an array for each take, from which a whole batch of windows is copied at once.

A take is a whole clip as it was read, and the first axis of each array is time. A column lies in
memory, in a prepared file or on the device. Only the way in which it copies frames depends on that.
"""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, compute_dtype, namespace
from mocax.base.backend import in_one_kernel
from mocax.base.messages import listed
from mocax.base.pytree import STATIC, FrozenPytree
from mocax.motion import resolve
from mocax.motion.batching import on_common_ground
from mocax.motion.scene import Motion, Scene, clips_of
from mocax.motion.tracks import CONFIDENCE, Track, blend_rows, nearest_rows
from mocax.motion.working import filled
from mocax.ops.space import centering_axis, shifted
from mocax.skeleton.axes import Axis

# XLA's CPU device uses an array that starts at a multiple of this in place, and copies any other.
_ALIGNMENT = 64


class Spans(NamedTuple):
    """Stretches of frames. Each has `counts` frames of one of the `takes`, from `starts` on.

    For a `Joined` column, (B, F) `starts` may instead list every frame.
    """

    takes: Any
    starts: Any
    counts: Any

    @classmethod
    def whole(cls, takes: Array, lengths: Array) -> Self:
        return cls(takes, namespace(lengths).zeros_like(lengths), lengths)


def pick_rows(tree: Any, rows: Array) -> Any:
    """These rows of each array of a tree. On the host, a leaf may be anything with an index."""
    if isinstance(rows, np.ndarray):
        return jax.tree.map(lambda values: values[rows], tree)
    return jax.tree.map(lambda values: jnp.take(values, rows, axis=0, mode="clip"), tree)


class Column(abc.ABC):
    """An array for each take."""

    @abc.abstractmethod
    def windows(self, spans: Spans, capacity: int) -> Array:
        """(B, capacity, ...) the frames of each span, padded with its last one."""


class HostColumn(Column):
    """A column that NumPy copies from. `shape` is that of one frame."""

    dtype: np.dtype
    shape: tuple[int, ...]

    @abc.abstractmethod
    def whole(self, take: int) -> np.ndarray:
        """One take's array, which must not be changed."""

    @abc.abstractmethod
    def copy(self, spans: Spans, out: np.ndarray, targets: np.ndarray) -> None:
        """Copy each span into the frames of `out` that begin at its entry of `targets`."""

    def windows(self, spans: Spans, capacity: int) -> np.ndarray:
        size = len(spans.takes)
        frames = self._empty(size * capacity)
        self.copy(spans, frames, np.arange(size) * capacity)
        out = frames.reshape(size, capacity, *self.shape)
        for row, count in enumerate(spans.counts.tolist()):
            if count < capacity:
                out[row, count:] = out[row, count - 1]
        return out

    def joined(self, takes: np.ndarray, lengths: np.ndarray) -> "Joined":
        """A column for the device, with the first `lengths` frames of these takes."""
        if (total := int(lengths.sum(dtype=np.int64))) >= 2**31:
            raise ValueError("a resident dataset holds fewer than 2**31 rows; stream this one")
        out, starts = self._empty(total), lengths.cumsum() - lengths
        self.copy(Spans.whole(takes, lengths), out, starts)
        return Joined(out, starts.astype(np.int32))

    def __getitem__(self, takes: np.ndarray) -> np.ndarray:
        """Each take's first frame. A column of one frame a take thus reads like an array."""
        out = self._empty(len(takes))
        self.copy(Spans.whole(takes, np.ones_like(takes)), out, np.arange(len(takes)))
        return out

    def _empty(self, frames: int) -> np.ndarray:
        memory = np.empty(frames * math.prod(self.shape) * self.dtype.itemsize + _ALIGNMENT, "u1")
        return np.ndarray(
            (frames, *self.shape), self.dtype, memory, -memory.ctypes.data % _ALIGNMENT
        )


class Listed(HostColumn):
    """Arrays that are in memory. They are not copied."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self.arrays, self.shape = arrays, arrays[0].shape[1:]
        self.dtype = np.result_type(*{array.dtype for array in arrays})

    def whole(self, take: int) -> np.ndarray:
        return self.arrays[take]

    def copy(self, spans: Spans, out: np.ndarray, targets: np.ndarray) -> None:
        for take, start, count, target in np.array([*spans, targets]).T.tolist():
            out[target : target + count] = self.arrays[take][start : start + count]


@dataclasses.dataclass(frozen=True, eq=False)
class Joined(FrozenPytree, Column):
    """The takes end to end in `values`, and where each starts. JAX can gather from it."""

    values: Array
    starts: Array

    def windows(self, spans: Spans, capacity: int) -> Array:
        frames = spans.starts
        if frames.ndim == 1:
            steps = np.arange(capacity, dtype=np.int32)[None]
            frames = frames[:, None] + namespace(spans).minimum(steps, spans.counts[:, None] - 1)
        return pick_rows(self.values, pick_rows(self.starts, spans.takes)[:, None] + frames)


@dataclasses.dataclass(frozen=True, eq=False)
class Signal(FrozenPytree, Column):
    """A column whose rows come at a rate of their own. It is still cut by spans of frames.

    A window has the same rows as a crop gives to a signal among a clip's tracks.

    Attributes:
        rows: The column of the rows.
        counts: How many real rows each take has.
        track: A track with no values, which states the rate.
        fps: The rate of the frames.
        time_dtype: The type in which the motion counts its time.
    """

    rows: Any
    counts: Array
    track: Track
    fps: float | None = dataclasses.field(metadata=STATIC)
    time_dtype: np.dtype = dataclasses.field(metadata=STATIC)

    @classmethod
    def of(cls, rows: Column, rate: float, lengths: Any, clips: Any) -> Self:
        """`lengths` are those of the takes, and `clips` gives the frame rate."""
        track = Track(None, "signal", rate)  # type: ignore[arg-type]
        counts = _row_counts(track, lengths, clips.fps)
        return cls(rows, counts, track, clips.fps, compute_dtype(clips.source_frame))

    def windows(self, spans: Spans, capacity: int) -> Array:
        xp, size = namespace(spans), self.track.row_count(capacity, self.fps)
        # A span may start between two rows, and each of its rows then lies between two.
        offsets = spans.starts.astype(self.time_dtype) * self.track.rows_per_frame(self.fps)
        # Stored, since two kernels may round it to either side of a whole row.
        offsets = in_one_kernel(offsets, on_gpu_too=True)
        totals, fractions = pick_rows(self.counts, spans.takes), offsets - xp.floor(offsets)
        firsts = xp.minimum(offsets.astype(np.int32), totals - 1)
        read = Spans(spans.takes, firsts, xp.minimum(totals - firsts, size + 1))
        rows = self.rows.windows(read, size + 1)
        real = pick_rows(_row_counts(self.track, range(capacity + 1), self.fps), spans.counts)
        before = xp.minimum(np.arange(size, dtype=np.int32)[None], real[:, None] - 1)
        after = before + (fractions > 0).astype(np.int32)[:, None]
        return _between_rows(rows, before, after, fractions)

    def whole(self, take: int) -> np.ndarray:
        return self.rows.whole(take)

    def joined(self, takes: np.ndarray, lengths: np.ndarray) -> Self:
        counts, dtype = self.counts[takes], jax.dtypes.canonicalize_dtype(self.time_dtype)
        rows = self.rows.joined(takes, counts)
        return self._unchecked_replace(rows=rows, counts=counts, time_dtype=dtype)


def signal_rows(rows: Array, rate: float, motion: Motion, start: Any, count: int) -> Array:
    """A clip's signal during `count` frames from `start`, which may be traced."""
    column = Signal.of(Joined(rows, np.zeros(1, np.int32)), rate, [motion.length], motion)
    xp = namespace(start)
    span = Spans(*(xp.asarray([x], np.int32) for x in (0, start, count)))
    return column.windows(span, count)[0]


def _row_counts(track: Track, lengths: Any, fps: float | None) -> np.ndarray:
    return np.array([track.row_count(int(length), fps) for length in lengths], np.int32)


def _between_rows(rows: Array, before: Array, after: Array, fractions: Array) -> Array:
    """(B, N, ...) values between each window's rows `before` and `after`, by its fraction."""
    (count, size), flat = before.shape, rows.reshape(-1, *rows.shape[2:])
    firsts = np.arange(count, dtype=np.int32)[:, None] * rows.shape[1]
    before, after = ((firsts + x).reshape(-1) for x in (before, after))
    between = blend_rows if jnp.issubdtype(rows.dtype, jnp.floating) else nearest_rows
    values = between(flat, before, after, fractions.repeat(size)).astype(rows.dtype)
    return values.reshape(count, size, *rows.shape[2:])


@dataclasses.dataclass(frozen=True, eq=False)
class MotionColumns(FrozenPytree):
    """Takes of one structure, which are all clips or all scenes.

    Attributes:
        clips: A clip with a `Column` in place of each array that runs through time. Its length,
            its flag, its bones and its image have a row for each clip.
        scene: For scenes, one without its people. Each scene is then `num_people` clips in turn.
        origins: If the positions are centred on the first frame, each clip's `_root_starts`.
    """

    clips: Any
    scene: Scene | None = None
    num_people: int = dataclasses.field(default=1, metadata=STATIC)
    origins: Any = dataclasses.field(default=None, init=False)

    def __post_init__(self) -> None:
        clips, tracks = self.clips, dict(self.clips.tracks)
        for name, track in tracks.items():
            if track.rate is not None:
                signal = Signal.of(track.values, track.rate, clips.length, clips)
                tracks[name] = track._unchecked_replace(values=signal)
        origins = _Origins(clips) if clips.position_centering == "first" else None
        self._assign(clips=clips._unchecked_replace(tracks=tracks), origins=origins)

    @classmethod
    def of(cls, motions: Sequence[Motion], names: Sequence[str]) -> Self:
        """Motions that differ are reconciled as by `stack`, or raise an error with their names."""
        resolve.require_one(motions[0], "a dataset's sample")
        leaves, structure = _flattened(motions)
        if structure is None:
            named: Any = {f"{x} ({row})": motions[row] for row, x in enumerate(names)}
            motions = on_common_ground(named)
            leaves, structure = _flattened(motions)
        if structure is None:
            raise ValueError(f"the clips {listed(names)} do not all have one structure")
        count = motions[0].num_people if isinstance(motions[0], Scene) else None
        if count:
            leaves = [[person for people in arrays for person in people] for arrays in leaves]
        motion = jax.tree.unflatten(structure, map(Listed, leaves))
        clips = clips_of(motion)
        values = jax.tree.map(lambda x: np.array(x.arrays), _by_clip(clips))
        capacities = [len(path) for path in clips.root_pos.arrays]  # type: ignore[union-attr]
        if (is_bad := (values["length"] < 1) | (values["length"] > capacities)).any():
            name = names[is_bad.argmax() // (count or 1)]
            raise ValueError(f"the length of {name} is not between 1 and its frame count")
        clips = clips._unchecked_replace(**values)
        return cls(clips, motion.with_people(None), count) if count else cls(clips)

    def lengths(self, takes: Array) -> Any:
        return pick_rows(self.clips.length, takes * self.num_people)

    def windows(self, spans: Spans, capacity: int) -> Motion:
        """A batch with the frames of each span, padded to `capacity`."""
        people = self._people(spans.takes)
        each = Spans(people, *(x.repeat(self.num_people, axis=0) for x in spans[1:]))
        frames = _map_columns(lambda column: column.windows(each, capacity), self.clips)
        fields = pick_rows(_by_clip(self.clips) | {"length": None}, people)
        batch = self.clips._unchecked_replace(**frames, **fields | {"length": each.counts})
        if up := centering_axis(self.clips):
            batch = _recentered(batch, pick_rows(self.origins, people), up)
        if self.scene is None:
            return batch
        shape = len(spans.takes), self.num_people
        return self.scene.with_people(jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), batch))

    def joined(self, takes: np.ndarray, lengths: np.ndarray) -> Self:
        """These takes, in columns for the device."""
        people, lengths = self._people(takes), lengths.repeat(self.num_people)
        frames = _map_columns(lambda column: column.joined(people, lengths), self.clips)
        clips = self.clips._unchecked_replace(**frames, **pick_rows(_by_clip(self.clips), people))
        return self._unchecked_replace(clips=clips, origins=pick_rows(self.origins, people))

    def whole(self, take: int) -> Motion:
        """One clip or scene. A clip's arrays are not copied."""
        rows = range(take * self.num_people, (take + 1) * self.num_people)

        def gathered(read: Callable[[Any, int], Any], values: Any) -> np.ndarray:
            if self.scene is None:
                return read(values, take)
            return np.array([read(values, row) for row in rows])

        frames = _map_columns(functools.partial(gathered, _whole_array), self.clips)
        fields = jax.tree.map(functools.partial(gathered, _own_value), _by_clip(self.clips))
        clips = self.clips._unchecked_replace(**frames, **fields)
        return clips if self.scene is None else self.scene.with_people(clips)

    def _people(self, takes: Array) -> Array:
        """The rows of `clips` that make up these takes."""
        places = np.arange(self.num_people, dtype=np.int32)[None]
        return (takes[:, None] * self.num_people + places).ravel()


def _whole_array(column: HostColumn | Signal, row: int) -> np.ndarray:
    return column.whole(row)


def _own_value(values: Any, row: int) -> np.ndarray:
    return values.whole(row)[0] if isinstance(values, HostColumn) else np.array(values[row])


class LazyClips(Sequence[Motion]):
    """Clips or scenes of which each is read, or put together, when it is asked for."""

    def __init__(self, count: int) -> None:
        self._indices = range(count)

    @abc.abstractmethod
    def _read(self, index: int) -> Motion:
        """The motion at an index that is in range and not negative."""

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._indices[index]
        return [*map(self._read, chosen)] if isinstance(chosen, range) else self._read(chosen)


class ColumnClips(LazyClips):
    """Clips or scenes that exist only as columns."""

    def __init__(self, columns: MotionColumns) -> None:
        super().__init__(len(columns.clips.length) // columns.num_people)
        self.columns = columns

    def _read(self, index: int) -> Motion:
        return self.columns.whole(index)


class _Origins:
    """The `_root_starts` of whole clips, which are read from their columns when asked for."""

    def __init__(self, clips: Any) -> None:
        confidence = clips.tracks.get(CONFIDENCE)
        self._columns = clips.root_pos, confidence and confidence.values
        self._lengths = clips.length

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        starts = self._within(rows, 1)
        # Only a clip whose first frame has no root is read further.
        for entry in np.flatnonzero(np.isnan(starts).any(axis=1)):
            starts[entry] = self._within(rows[[entry]], int(self._lengths[rows[entry]]))[0]
        return starts

    def _within(self, rows: np.ndarray, count: int) -> Any:
        spans = Spans.whole(rows, np.full(len(rows), count))
        return _root_starts(*jax.tree.map(lambda x: x.windows(spans, count), self._columns))


def _root_starts(paths: Array, confidence: Array | None) -> Array:
    """(B, 3) each clip's first known root position, or NaN if it has none."""
    xp, paths = namespace(paths), paths.astype(compute_dtype(paths))
    is_known = ~xp.isnan(paths).any(axis=-1)
    if confidence is not None:
        is_known = is_known & (confidence[..., 0] > 0)
    firsts = np.arange(len(paths), dtype=np.int32) * paths.shape[1]
    firsts = firsts + is_known.argmax(axis=1).astype(np.int32)
    starts = pick_rows(paths.reshape(-1, paths.shape[-1]), firsts)
    return xp.where(is_known.any(axis=1)[:, None], starts, np.nan)


def _recentered(batch: Any, origins: Array, up: Axis) -> Any:
    """Windows whose positions were centred on `origins`, each centred on its own start."""
    confidence = batch.track(CONFIDENCE) if CONFIDENCE in batch.tracks else None
    xp, starts = namespace(batch), _root_starts(batch.root_pos, confidence)
    is_moved = (up.vector == 0)[None] & ~xp.isnan(origins) & ~xp.isnan(starts)
    shifts = xp.where(is_moved, origins - starts, 0)
    names = batch.streams.keys() & {"joint_pos", "node_pos"}
    moved = {name: _shift_each(batch.streams[name], shifts) for name in names}
    return filled(batch._unchecked_replace(**moved))


def _shift_each(windows: Array, shifts: Array) -> Array:
    if not isinstance(windows, np.ndarray):
        return jax.vmap(shifted)(windows, shifts)
    # In place, which keeps the alignment, and a window at a time, which stays in the cache.
    for points, shift in zip(windows, shifts, strict=True):
        points[:] = shifted(points, shift)
    return windows


def _map_columns(fn: Callable[[Any], Any], clips: Any) -> dict[str, Any]:
    """`fn` of each of a clip's fields that run through time."""
    fields = {**clips.streams, "source_frame": clips.source_frame, "tracks": clips.tracks}
    return jax.tree.map(fn, fields, is_leaf=lambda x: isinstance(x, Joined | Signal))


def _by_clip(clips: Any) -> dict[str, Any]:
    """The fields that do not run through time."""
    return {name: getattr(clips, name) for name in ("length", "mirrored", "skeleton", "image_box")}


def _flattened(motions: Sequence[Motion]) -> tuple[list[list[np.ndarray]], Any]:
    """Each leaf's array in every motion, and the structure that they share, or else None."""
    leaves, structures = zip(*map(jax.tree.flatten, motions), strict=True)
    if any(structure != structures[0] for structure in structures):
        return [], None
    columns = [[*map(np.asarray, arrays)] for arrays in zip(*leaves, strict=True)]
    time = int(isinstance(motions[0], Scene))
    shapes = ({x.shape[:time] + x.shape[time + 1 :] for x in arrays} for arrays in columns)
    return columns, structures[0] if all(len(x) == 1 for x in shapes) else None
