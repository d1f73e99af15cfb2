"""A whole dataset on the device, without padding."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

from mocax.base.arrays import Array, compute_dtype
from mocax.base.checks import check_choice, check_count, check_key
from mocax.base.pytree import STATIC, FrozenPytree
from mocax.base.sharding import clip_keys, is_same_on_every_shard, over_clips, sharded
from mocax.data.corpus.columns import MotionColumns, by_clip, by_frame
from mocax.data.feeding.batch import Batch
from mocax.data.feeding.device_steps import DeviceSteps
from mocax.data.feeding.table import CROPS, Table, origins
from mocax.data.sample import MOTION
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene
from mocax.motion.tracks import Timing, Track, blend_rows, nearest_rows, retimed_signal
from mocax.ops.centering import Start, centering_axis, recentered
from mocax.ops.windows import Picks, window_at


@dataclasses.dataclass(frozen=True, eq=False)
class _Signals(FrozenPytree):
    """Each clip's signal end to end in `track`. `longest` is the most frames that a clip has."""

    track: Track
    starts: Array
    longest: int = dataclasses.field(metadata=STATIC)

    def window(self, row: Array, length: Array, chosen: Picks, motion: Motion) -> Array:
        """The rows for the `chosen` frames of the clip at `row`, which has `length` frames."""
        track, fps, dtype = self.track, motion.fps, compute_dtype(motion.source_frame)
        # Retiming the rows' numbers tells which rows to read. Counting them from the window's
        # start keeps them small, and so exact.
        first = (chosen.frames[0].astype(dtype) * track.rows_per_frame(fps)).astype(np.int32)
        numbers = jnp.arange(track.row_count(self.longest, fps), dtype=np.int32) - first
        old, new = Timing(self.longest, length, fps), Timing(len(chosen.frames), chosen.length, fps)
        ruler = Track(numbers.astype(dtype), track.kind, track.rate)
        places = retimed_signal(ruler, chosen.frames.astype(dtype), old, new).values
        origin = _rows(self.starts, row) + first
        before, after = (origin + x.astype(np.int32) for x in (jnp.floor(places), jnp.ceil(places)))
        pick = blend_rows if track.is_float else nearest_rows
        return pick(track.values, before, after, places % 1).astype(track.values.dtype)


class _Clips(NamedTuple):
    """Clips end to end.

    Attributes:
        joined: Their frames. What does not run through time has a row for each clip.
        starts: Where in those frames each clip starts.
        signals: The tracks that have a rate of their own.
        origins: What each clip's positions are centred on, if that is its first frame.
    """

    joined: MotionArrays
    starts: Array
    signals: dict[str, _Signals]
    origins: Start | None

    def window(self, row: Array, count: int, place: Array) -> MotionArrays:
        clips, length = self.joined, _rows(self.joined.length, row)
        chosen = window_at(length, count, place)
        frames = _rows(by_frame(clips), _rows(self.starts, row) + chosen.frames)
        for name, signals in self.signals.items():
            values = signals.window(row, length, chosen, clips)
            frames["tracks"][name] = signals.track._unchecked_replace(values=values)
        whole = _rows(by_clip(clips) | {"length": None}, row) | {"length": chosen.length}
        window = clips._unchecked_replace(**frames, **whole)
        return recentered(window, _rows(self.origins, row), centering_axis(clips))


class _Scenes(NamedTuple):
    """Scenes, with each person as a clip of `clips`. `people` has the (N, M) rows of those."""

    clips: _Clips
    people: Array
    empty: Scene

    def window(self, row: Array, count: int, place: Array) -> Scene:
        person = functools.partial(self.clips.window, count=count, place=place)
        return self.empty.with_people(jax.vmap(person)(_rows(self.people, row)))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Resident(FrozenPytree):
    """From `MotionDataset.resident`. Pass it into `jit`, which would copy a closed-over one."""

    motions: dict[str, _Clips | _Scenes]
    per_frame: dict[str, Array]
    signals: dict[str, _Signals]
    per_clip: dict[str, Array]
    index: Array
    lengths: Array
    starts: Array
    steps: DeviceSteps
    longest: int = dataclasses.field(metadata=STATIC)
    descriptions: tuple[tuple[str, Any], ...] = dataclasses.field(metadata=STATIC)

    def __len__(self) -> int:
        return len(self.index)

    def sample(
        self,
        key: jax.Array,
        batch_size: int,
        num_frames: int | None = None,
        *,
        crop: str = "random",
        sharding: NamedSharding | None = None,
    ) -> Batch:
        """Sample clips uniformly with replacement, and crop one window from each."""
        key = check_key(key, ())
        if is_same_on_every_shard(key):
            raise ValueError(
                "every shard of this shard_map has the same key, and would sample the same clips; "
                "pass jax.random.fold_in(key, jax.lax.axis_index(<the data axis>))"
            )
        pick, rest = jax.random.split(key)
        rows = jax.random.randint(
            pick, (check_count("batch_size", batch_size),), 0, len(self), np.int32
        )
        return _take(self, rows, None, rest, *self._checked(num_frames, crop), sharding)

    def epoch(self, key: jax.Array, batch_size: int) -> jax.Array:
        """(steps, batch_size) shuffled rows to `take` in a `scan`. A remainder is left out."""
        steps = len(self) // check_count("batch_size", batch_size)
        if not steps:
            raise ValueError(f"batch_size={batch_size} is more than the {len(self)} clips")
        order = jax.random.permutation(check_key(key, ()), np.arange(len(self), dtype=np.int32))
        return order[: steps * batch_size].reshape(steps, batch_size)

    def take(
        self,
        rows: Any,
        key: jax.Array,
        num_frames: int | None = None,
        *,
        crop: str = "random",
        sharding: NamedSharding | None = None,
    ) -> Batch:
        """Crop a window from each of the clips at `rows`. A row out of range is filler."""
        rows, is_real = _with_filler(jnp.asarray(rows, np.int32), len(self))
        key = check_key(key, ())
        return _take(self, rows, is_real, key, *self._checked(num_frames, crop), sharding)

    def _checked(self, num_frames: int | None, crop: str) -> tuple[int, str]:
        check_choice("crop", crop, CROPS)
        return self.longest if num_frames is None else check_count("num_frames", num_frames), crop

    def _window(self, row: Array, is_real: Array | None, place: Array, count: int) -> Batch:
        data: dict[str, Any] = {k: x.window(row, count, place) for k, x in self.motions.items()}
        length, start, index = _rows((self.lengths, self.starts, self.index), row)
        chosen = window_at(length, count, place)
        data |= _rows(self.per_frame, start + chosen.frames) | _rows(self.per_clip, row)
        data |= {k: x.window(row, length, chosen, data[MOTION]) for k, x in self.signals.items()}
        index = index if is_real is None else jnp.where(is_real, index, -1)
        return Batch(data, index, **dict(self.descriptions))


def make_resident(table: Table, steps: DeviceSteps) -> Resident:
    rows, lengths, starts = table.rows, table.lengths, _starts(table.lengths)
    per_frame, signals, per_clip = {}, {}, {}
    for name, column in table.channels.items():
        if name not in table.timed:
            per_clip[name] = column[rows]
        elif signal := table.signal(name):
            signals[name] = _joined_signals(signal, rows, lengths, table.motions[MOTION].clips.fps)
        else:
            per_frame[name] = column.joined(rows, lengths)
    return Resident(
        motions={name: _joined(motions, rows) for name, motions in table.motions.items()},
        per_frame=per_frame,
        signals=signals,
        per_clip=per_clip,
        index=table.index,
        lengths=lengths,
        starts=starts,
        steps=steps,
        longest=int(lengths.max()),
        descriptions=tuple(table.descriptions.items()),
    )


@functools.partial(jax.jit, static_argnames="count")
def _with_filler(rows: Array, count: int) -> tuple[Array, Array]:
    """Filler repeats a clip that was asked for, so that mixing cannot bring in any other."""
    is_real = (rows >= 0) & (rows < count)
    return jnp.where(is_real, rows, jnp.where(is_real, rows, 0).max()), is_real


@functools.partial(jax.jit, static_argnames=("count", "crop", "sharding"))
def _take(
    resident: Resident,
    rows: Array,
    is_real: Array | None,
    key: jax.Array,
    count: int,
    crop: str,
    sharding: NamedSharding | None,
) -> Batch:
    def windows(rows: Array, is_real: Any, keys: jax.Array, resident: Resident) -> Any:
        keys = jax.vmap(jax.random.split)(keys)
        places = jax.vmap(lambda key: jax.random.uniform(key, dtype=np.float32))(keys[:, 0])
        if (place := CROPS[crop]) is not None:
            places = jnp.full_like(places, place)
        window = functools.partial(resident._window, count=count)
        return jax.vmap(window)(rows, is_real, places), keys[:, 1]

    each = sharded((rows, is_real, clip_keys(key, rows)), sharding)
    return sharded(resident.steps(*over_clips(windows, *each, shared=(resident,))), sharding)


def _joined(motions: MotionColumns, rows: np.ndarray) -> _Clips | _Scenes:
    clips = _joined_clips(motions.clips, motions.people(rows))
    if motions.scene is None:
        return clips
    people = np.arange(len(clips.starts), dtype=np.int32).reshape(len(rows), -1)
    return _Scenes(clips, people, motions.scene)


def _joined_clips(clips: Any, rows: np.ndarray) -> _Clips:
    lengths = clips.length[rows]
    starts = _starts(lengths)
    fields = jax.tree.map(lambda values: values[rows], by_clip(clips))
    fields |= jax.tree.map(lambda column: column.joined(rows, lengths), by_frame(clips))
    signals = {
        name: _joined_signals(track, rows, lengths, clips.fps)
        for name, track in clips.tracks.items()
        if track.rate is not None
    }
    centres = centering_axis(clips) and origins(clips, rows)
    return _Clips(clips._unchecked_replace(**fields), starts, signals, centres)


def _joined_signals(signal: Any, rows: np.ndarray, lengths: np.ndarray, fps: Any) -> _Signals:
    counts = np.array([signal.row_count(length, fps) for length in lengths.tolist()])
    track = signal._unchecked_replace(values=signal.values.joined(rows, counts))
    return _Signals(track, _starts(counts), int(lengths.max()))


def _starts(counts: np.ndarray) -> np.ndarray:
    if counts.sum(dtype=np.int64) >= 2**31:
        raise ValueError("a resident dataset holds fewer than 2**31 rows; stream this one")
    return (np.cumsum(counts) - counts).astype(np.int32)


def _rows(tree: Any, rows: Array) -> Any:
    return jax.tree.map(lambda x: jnp.take(x, rows, axis=0, mode="clip"), tree)
