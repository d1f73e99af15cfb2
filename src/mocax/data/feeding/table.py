"""`Table`: samples side by side on the host, from which batches and a `Resident` are cut."""

import dataclasses
import operator
from typing import Any, Self

import jax
import numpy as np

from mocax.base.arrays import compute_dtype
from mocax.data.corpus.columns import Listed, MotionColumns, Runs, by_clip, by_frame
from mocax.data.feeding.batch import Batch
from mocax.data.feeding.captions import Captions
from mocax.data.kinds import ChannelKind
from mocax.data.sample import MOTION
from mocax.data.source import CAPTION
from mocax.motion.scene import Motion
from mocax.motion.tracks import CONFIDENCE, Timing, Track, retimed_signal
from mocax.motion.working import filled
from mocax.ops.space import Start, centering_axis, ground_shift, root_start, shifted
from mocax.ops.time import start_at, window
from mocax.skeleton.axes import Axis

CROPS = {"random": None, "center": 0.5, "start": 0.0}


@dataclasses.dataclass(frozen=True)
class Table:
    """The samples at `rows` of some columns. Nothing is read until windows are cut from it.

    Attributes:
        indices: For each row, the sample's place in the whole dataset.
        channels: The columns that are not motions.
        timed: Those that run through time, each with its declaration, if any.
        class_counts: The number of classes of each label that has classes.
        labels: The channels that are arrays with an entry for each row.
        other_sides: For those that say left or right, the entries of the mirror images, or an
            `Unpaired` if any of those is unknown.
        spans: For each row, the clip of the columns that it lies in, and where. By default each
            row is a whole clip.
    """

    rows: np.ndarray
    indices: np.ndarray
    motions: dict[str, MotionColumns]
    channels: dict[str, Any]
    timed: dict[str, ChannelKind | None]
    class_counts: tuple[tuple[str, int], ...]
    labels: dict[str, np.ndarray]
    other_sides: dict[str, Any]
    captions: Captions | None
    spans: Runs | None = None

    @property
    def index(self) -> np.ndarray:
        return self.indices[self.rows].astype(np.int32)

    @property
    def lengths(self) -> np.ndarray:
        return self.runs().counts

    def runs(self, channel: str = MOTION) -> Runs:
        """Where each sample lies in the columns."""
        if self.spans is not None:
            return Runs(*(field[self.rows] for field in self.spans))
        lengths = self.motions[channel].lengths(self.rows)
        return Runs(self.rows, np.zeros_like(lengths), lengths)

    @property
    def descriptions(self) -> dict[str, Any]:
        """The static fields of a `Batch` of these samples."""
        return {
            "per_frame": tuple(name for name in self.timed if self.signal(name) is None),
            "kinds": tuple((name, kind) for name, kind in self.timed.items() if kind),
            "class_counts": self.class_counts,
        }

    def signal(self, name: str) -> Track | None:
        """A channel as a track around its column, if it has a rate of its own."""
        kind = self.timed.get(name)
        return Track(self.channels[name], kind.kind, kind.rate) if kind and kind.rate else None

    def take(self, samples: np.ndarray) -> Self:
        """The table of these samples, which may repeat."""
        return dataclasses.replace(self, rows=self.rows[samples])

    def crop(self, num_frames: int, places: Any, caption_places: Any = 0.0) -> Batch:
        """Crop each sample to `num_frames`. `places` says where: 0 is the start, 1 the end.

        `caption_places` likewise says which of its captions it gets.
        """
        places = np.broadcast_to(np.asarray(places, np.float32), self.rows.shape)
        runs = _windows_in(self.runs(), num_frames, places)

        def cropped(name: str) -> Any:
            if name in self.motions:
                return motion_windows(self.motions[name], self.runs(name), num_frames, places)
            if name not in self.timed:
                return self.channels[name][runs.rows]
            if signal := self.signal(name):
                clips, lengths = self.motions[MOTION].clips, self.motions[MOTION].lengths(runs.rows)
                return _signal_windows(signal, clips, runs, lengths, num_frames).values
            return self.channels[name].windows(runs, num_frames)

        data = {name: cropped(name) for name in (*self.motions, *self.channels)}
        data |= {name: values[self.rows] for name, values in self.labels.items()}
        others = jax.tree.map(lambda values: values[self.rows], self.other_sides)
        if self.captions is not None:
            chances = np.asarray(caption_places)
            data[CAPTION], others[CAPTION] = self.captions.drawn(self.rows, chances)
        data = {name: data[name] for name in sorted(data)}
        return Batch(data, self.index, **self.descriptions, other_sides=others)


def origins(clips: Any, rows: np.ndarray) -> Start:
    """The `root_start` of each of these rows of `MotionColumns.clips`, stacked."""
    columns = {"root_pos": clips.root_pos, "tracks": {}}
    places = clips.root_pos[rows].astype(compute_dtype(clips.root_pos))
    is_known = ~np.isnan(places).any(axis=1)
    if CONFIDENCE in clips.tracks:
        columns["tracks"][CONFIDENCE] = confidence = clips.tracks[CONFIDENCE]
        is_known &= confidence.values[rows][:, 0] > 0
    # Only a clip whose first frame has no root is read further.
    for entry in np.flatnonzero(~is_known):
        fields = jax.tree.map(operator.methodcaller("whole", rows[entry]), columns)
        clip = clips._unchecked_replace(**fields, length=clips.length[rows[entry], ...])
        places[entry], is_known[entry] = root_start(clip)
    return Start(places, is_known)


def _windows_in(spans: Runs, count: int, places: np.ndarray) -> Runs:
    starts: Any = spans.starts + start_at(spans.counts, count, places)
    return Runs(spans.rows, starts, np.minimum(spans.counts, count))


def motion_windows(motions: MotionColumns, spans: Runs, count: int, places: np.ndarray) -> Motion:
    """A batch with a window of `count` frames from within each of the `spans`."""
    clips, people = motions.clips, motions.people(spans.rows)
    shape = len(spans.rows), motions.num_people
    spans = Runs(people, *(x.repeat(motions.num_people) for x in spans[1:]))
    fields = jax.tree.map(lambda values: values[people], by_clip(clips))
    runs = _windows_in(spans, count, places.repeat(motions.num_people))
    fields |= jax.tree.map(lambda column: column.windows(runs, count), by_frame(clips))
    for name in clips.tracks.keys() - fields["tracks"].keys():
        signal = clips.tracks[name]
        fields["tracks"][name] = _signal_windows(signal, clips, runs, fields["length"], count)
    batch = clips._unchecked_replace(**fields | {"length": runs.counts})
    if up := centering_axis(clips):
        batch = _recentered(batch, origins(clips, people), up)
    if motions.scene is None:
        return batch
    return motions.scene.with_people(jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), batch))


def _recentered(batch: Any, old: Start, up: Axis) -> Any:
    """`ops.centering.recentered` for a batch, whose positions it overwrites."""
    columns = jax.tree.map(Listed, by_frame(batch))
    new = origins(batch._unchecked_replace(**columns), np.arange(len(batch.length)))
    old, new = (Start(x.place, np.asarray(x.is_known)[:, None]) for x in (old, new))
    shifts = ground_shift(old, new, up)
    for name in batch.streams.keys() & {"joint_pos", "node_pos"}:
        for points, shift in zip(batch.streams[name], shifts, strict=True):
            points[:] = shifted(points, shift)
    return filled(batch)


def _signal_windows(signal: Any, clips: Any, runs: Runs, lengths: np.ndarray, count: int) -> Track:
    """The rows of a signal that go with each run of frames of `MotionColumns.clips`."""

    def rows(row: int, start: Any, real: Any, length: Any) -> Any:
        chosen, track = window(start + real, count, start), signal.map(lambda x: x.whole(row))
        times = chosen.frames.astype(compute_dtype(clips.source_frame))
        old, new = Timing(int(length), length, clips.fps), Timing(count, chosen.length, clips.fps)
        return retimed_signal(track, times, old, new).values

    return signal.map(lambda _: np.stack([*map(rows, *runs, lengths)]))
