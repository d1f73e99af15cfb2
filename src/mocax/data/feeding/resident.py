"""A whole dataset on the device, without padding."""

import dataclasses
import functools
from collections.abc import Mapping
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
from mocax.data.feeding.captions import Captions
from mocax.data.feeding.device_steps import DeviceSteps
from mocax.data.feeding.table import CROPS, Table, origins
from mocax.data.feeding.weighted import draw_rows, ticket_totals
from mocax.data.sample import MOTION
from mocax.data.source import CAPTION
from mocax.data.weights import check_weight_name
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene
from mocax.motion.tracks import Timing, Track, blend_rows, nearest_rows, retimed_signal
from mocax.ops.space import Start, centering_axis, recentered
from mocax.ops.time import Picks, window_at


class _Cut(NamedTuple):
    """Where a window lies: at `place`, in a clip or in the `span` of it, a start and a length."""

    frames: int
    place: Array
    span: tuple[Array, Array] | None

    def picks(self, length: Array) -> Picks:
        """Its frames in a clip of `length`."""
        if self.span is None:
            return window_at(length, self.frames, self.place)
        start, length = self.span
        chosen = window_at(length, self.frames, self.place)
        return chosen._replace(frames=start + chosen.frames)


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

    def window(self, row: Array, cut: _Cut) -> MotionArrays:
        clips, length = self.joined, _rows(self.joined.length, row)
        chosen = cut.picks(length)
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

    def window(self, row: Array, cut: _Cut) -> Scene:
        person = functools.partial(self.clips.window, cut=cut)
        return self.empty.with_people(jax.vmap(person)(_rows(self.people, row)))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Resident(FrozenPytree):
    """A whole dataset on the device, from which a compiled step draws its own batches.

    Make one with `MotionDataset.resident`. It is a pytree. Pass it to a jitted function as an
    argument, because `jit` would copy one that the function closes over into the program. The
    attributes are internal, and `len(resident)` is the number of samples.

    Attributes:
        motions: The frames of all takes, end to end and without padding.
        per_frame: The channels with a row for each of those frames.
        signals: The channels that have a rate of their own.
        per_clip: The labels of each sample.
        other_sides: The labels of each sample's mirror image, where they differ.
        by_take: The channels with one value for each take.
        captions: The encoded captions.
        spans: If the samples are windows or spans, the take, start and length of each.
        totals: The cumulative weights for each name that `weights=` accepts.
        index: Each sample's index in the whole dataset.
        lengths: The number of frames in each take.
        starts: Where each take starts among the frames.
        steps: The pipelines and feature specs that run on each batch.
        longest: The number of frames in the longest sample.
        descriptions: The static fields of each batch.

    Example:
        >>> resident = mocax.MotionDataset.from_clips([clip]).resident()
        >>> resident.sample(key, batch_size=4, num_frames=16).motion.root_pos.shape
        (4, 16, 3)
    """

    motions: dict[str, _Clips | _Scenes]
    per_frame: dict[str, Array]
    signals: dict[str, _Signals]
    per_clip: dict[str, Array]
    other_sides: dict[str, Array]
    by_take: dict[str, Array]
    captions: Captions | None
    spans: tuple[Array, Array, Array] | None
    totals: dict[str, Array]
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
        weights: Any = None,
        sharding: NamedSharding | None = None,
    ) -> Batch:
        """Sample clips with replacement, and crop one window from each.

        The dataset's pipelines and feature specs then run on the batch.

        Args:
            key: A JAX key. Inside `shard_map`, each shard needs a different one.
            batch_size: The number of rows. It must be static under `jit`.
            num_frames: The frames in each window. Shorter clips are padded. By default, the length
                of the longest clip.
            crop: Where a window lies in its clip: "random", "center" or "start".
            weights: None draws all clips equally often, and "frames" draws them in proportion to
                their length. The name of a label draws its classes equally often. An array of shape
                (len(self),) gives each weight, and may be traced.
            sharding: A `NamedSharding` that lays the batch out over devices.

        Returns:
            A `Batch`.

        Raises:
            ValueError: If weights are negative, not finite or all zero. Traced weights cannot
                raise, so every row is then marked as filler.
        """
        key = check_key(key, ())
        if is_same_on_every_shard(key):
            raise ValueError(
                "every shard of this shard_map has the same key, and would sample the same clips; "
                "pass jax.random.fold_in(key, jax.lax.axis_index(<the data axis>))"
            )
        pick, rest = jax.random.split(key)
        size, is_real = check_count("batch_size", batch_size), None
        if weights is None:
            rows = jax.random.randint(pick, (size,), 0, len(self), np.int32)
        else:
            rows, is_real = _with_filler(draw_rows(self._totals(weights), pick, size), len(self))
        return _take(self, rows, is_real, rest, *self._checked(num_frames, crop), sharding)

    def epoch(self, key: jax.Array, batch_size: int) -> jax.Array:
        """Shuffle the samples into whole batches, for `take` to fetch in a `scan`.

        Args:
            key: A JAX key.
            batch_size: The number of rows in a batch. Samples that are left over are dropped.

        Returns:
            (steps, batch_size) int32 positions in the dataset.

        Raises:
            ValueError: If `batch_size` is more than the number of samples.
        """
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
        """Crop one window from each of the given clips.

        The dataset's pipelines and feature specs then run on the batch.

        Args:
            rows: (B,) positions in the dataset. One that is out of range gives a row of filler.
            key: A JAX key, for the crops, the captions and the pipelines.
            num_frames: The frames in each window. Shorter clips are padded. By default, the length
                of the longest clip.
            crop: Where a window lies in its clip: "random", "center" or "start".
            sharding: A `NamedSharding` that lays the batch out over devices.

        Returns:
            A `Batch`.
        """
        rows, is_real = _with_filler(jnp.asarray(rows, np.int32), len(self))
        key = check_key(key, ())
        return _take(self, rows, is_real, key, *self._checked(num_frames, crop), sharding)

    def _totals(self, weights: Any) -> Array:
        if not isinstance(weights, str):
            return ticket_totals(weights, len(self))
        check_weight_name(weights, list(self.totals))
        return self.totals[weights]

    def _checked(self, num_frames: int | None, crop: str) -> tuple[int, str]:
        check_choice("crop", crop, CROPS)
        return self.longest if num_frames is None else check_count("num_frames", num_frames), crop

    def _window(
        self, row: Array, is_real: Array | None, key: jax.Array, count: int, crop: str
    ) -> Batch:
        index, span = _rows((self.index, self.spans), row)
        place = _uniform(key) if CROPS[crop] is None else jnp.asarray(CROPS[crop], np.float32)
        take, cut = span[0] if span else row, _Cut(count, place, span and span[1:])
        data: dict[str, Any] = {k: x.window(take, cut) for k, x in self.motions.items()}
        length, start = _rows((self.lengths, self.starts), take)
        chosen = cut.picks(length)
        data |= _rows(self.per_frame, start + chosen.frames)
        data |= _rows(self.per_clip, row) | _rows(self.by_take, take)
        data |= {k: x.window(take, length, chosen, data[MOTION]) for k, x in self.signals.items()}
        others = _rows(self.other_sides, row)
        if self.captions is not None:
            chance = _uniform(jax.random.fold_in(key, 1))
            data[CAPTION], others[CAPTION] = self.captions.drawn(row, chance)
        index = index if is_real is None else jnp.where(is_real, index, -1)
        return Batch(data, index, **dict(self.descriptions), other_sides=others)


def make_resident(table: Table, steps: DeviceSteps, shares: Mapping[str, np.ndarray]) -> Resident:
    """`shares` has those of each name that `weights=` may have."""
    runs = table.runs()
    rows, spans = runs.rows, None
    if table.spans is not None:
        # However many windows lie in a take, its frames are held once.
        rows, takes = np.unique(rows, return_inverse=True)
        spans = takes.astype(np.int32), runs.starts, runs.counts
    lengths = table.motions[MOTION].lengths(rows)
    starts = _starts(lengths)
    per_frame, signals, by_take = {}, {}, {}
    for name, column in table.channels.items():
        if name not in table.timed:
            by_take[name] = column[rows]
        elif signal := table.signal(name):
            signals[name] = _joined_signals(signal, rows, lengths, table.motions[MOTION].clips.fps)
        else:
            per_frame[name] = column.joined(rows, lengths)
    return Resident(
        motions={name: _joined(motions, rows) for name, motions in table.motions.items()},
        per_frame=per_frame,
        signals=signals,
        per_clip={name: values[table.rows] for name, values in table.labels.items()},
        other_sides=jax.tree.map(lambda values: values[table.rows], table.other_sides),
        by_take=by_take,
        captions=table.captions and table.captions.of_rows(table.rows),
        spans=spans,
        totals={name: ticket_totals(x, len(x)) for name, x in shares.items()},
        index=table.index,
        lengths=lengths,
        starts=starts,
        steps=steps,
        longest=int(runs.counts.max()),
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
        window = functools.partial(resident._window, count=count, crop=crop)
        return jax.vmap(window)(rows, is_real, keys[:, 0]), keys[:, 1]

    each = sharded((rows, is_real, clip_keys(key, rows)), sharding)
    return sharded(resident.steps(*over_clips(windows, *each, shared=(resident,))), sharding)


def _uniform(key: jax.Array) -> Array:
    return jax.random.uniform(key, dtype=np.float32)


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
