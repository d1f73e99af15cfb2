"""`Table`: a dataset's samples as columns, from which every batch is cut."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.pytree import STATIC, FrozenPytree
from mocax.data.batch import Batch
from mocax.data.captions import Captions, CodeBook
from mocax.data.columns import Listed, MotionColumns, Signal, Spans, pick_rows
from mocax.data.fields import Field, Schema, as_numbers, as_signal, schema_of
from mocax.data.sample import MOTION, Sample
from mocax.data.sides import first_unpaired
from mocax.data.source import CAPTION, NO_CLASSES, Numbering, Unpaired, is_captions
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Scene
from mocax.ops.time import start_at

# Where each kind of crop puts a window in its sample: 0 is the start and 1 the end.
CROPS = {"random": None, "center": 0.5, "start": 0.0}


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Table(FrozenPytree):
    """A row for each sample. A sample is a span of a take, which is often the whole take.

    Nothing is read until `cut`, which runs in NumPy for a stream and in JAX for a `Resident`.

    Attributes:
        schema: The `Field` of each channel that runs through time or has classes.
        spans: Where each sample lies.
        index: Each sample's index in the whole dataset.
        by_take: The motions, the `Column`s of the channels that run through time, and any values
            that all the samples of a take share.
        by_sample: The arrays with an entry for each sample, such as labels.
        other_sides: For those that say left or right, the entries of the mirror images, or an
            `Unpaired` if any of those is unknown.
        captions: The captions that each sample draws from.
    """

    schema: Schema = dataclasses.field(metadata=STATIC)
    spans: Spans
    index: Any
    by_take: dict[str, Any]
    by_sample: dict[str, Array]
    other_sides: dict[str, Any]
    captions: Captions | None

    @property
    def longest(self) -> int:
        return int(self.spans.counts.max())

    def cut(self, rows: Array, num_frames: int, places: Any = 0, caption_places: Any = 0) -> Batch:
        """A batch with a window of `num_frames` from each of the samples at `rows`.

        `places` says where each window lies in its sample, from 0 to 1. `caption_places` likewise
        says which of its captions it gets. On the device, (B, num_frames) `places` may instead
        list the frames of each sample.
        """
        xp, fields = namespace(rows), dict(self.schema)
        spans, index, data, others = pick_rows(
            (self.spans, self.index, self.by_sample, self.other_sides), rows
        )
        windows = _windows_in(spans, num_frames, places)
        for name, column in self.by_take.items():
            if name == MOTION or fields.get(name, Field()).is_timed:
                data[name] = column.windows(windows, num_frames)
            elif isinstance(column, MotionColumns):
                # A second motion has a length of its own.
                whole = Spans.whole(spans.takes, column.lengths(spans.takes))
                data[name] = column.windows(_windows_in(whole, num_frames, places), num_frames)
            else:
                data[name] = pick_rows(column, spans.takes)
        if self.captions is not None:
            data[CAPTION], others[CAPTION] = self.captions.drawn(rows, xp.asarray(caption_places))
        return Batch(dict(sorted(data.items())), index, self.schema, other_sides=others)

    def joined(self) -> Self:
        """The same samples in plain arrays, ready for the device. Each take is read once."""
        takes, numbers = np.unique(self.spans.takes, return_inverse=True)
        fields, lengths = dict(self.schema), self.by_take[MOTION].lengths(takes)

        def joined_column(name: str, column: Any) -> Any:
            if isinstance(column, MotionColumns):
                return column.joined(takes, column.lengths(takes))
            is_timed = fields.get(name, Field()).is_timed
            return column.joined(takes, lengths) if is_timed else column[takes]

        return self._unchecked_replace(
            spans=self.spans._replace(takes=numbers.astype(np.int32)),
            by_take={name: joined_column(name, x) for name, x in self.by_take.items()},
            captions=self.captions and self.captions.without_unused(),
        )


def _windows_in(spans: Spans, num_frames: int, places: Any) -> Spans:
    xp, (takes, starts, counts) = namespace(spans), spans
    if np.ndim(places) == 2:
        frames = starts[:, None] + xp.minimum(places, counts[:, None] - 1)
        return Spans(takes, frames, xp.full_like(counts, num_frames))
    starts = starts + start_at(counts, num_frames, xp.asarray(places, np.float32))
    return Spans(takes, starts, xp.minimum(counts, num_frames))


def table_of_samples(
    samples: Sequence[Sample],
    classes: Numbering = NO_CLASSES,
    book: CodeBook | None = None,
    unpaired: Mapping[str, Unpaired] = {},
) -> Table:
    """A table in which each sample is a take. It names any channel that does not fit into one.

    With the `unpaired` labels of the whole dataset, all of its batches have one structure.
    """
    if not samples:
        raise ValueError("a batch needs at least one sample")
    names, timed = _channel_names(samples), _timed_channels(samples)
    owners, takes = [sample.name for sample in samples], np.arange(len(samples))
    motions = MotionColumns.of([sample[MOTION] for sample in samples], owners)
    by_take: dict[str, Any] = {MOTION: motions}
    by_sample, others, captions = {}, dict[str, Any](), None
    for name in (name for name in names if name != MOTION):
        values = [sample[name] for sample in samples]
        if isinstance(values[0], MotionArrays | Scene):
            by_take[name] = MotionColumns.of(values, owners)
        elif name in timed:
            by_take[name] = _timed_column(name, timed[name], samples, motions)
        elif name not in samples[0].other_sides:
            by_sample[name] = stacked_values(name, values, owners, classes)
        elif book and name == CAPTION and is_captions(values[0]):
            images = (sample.other_sides[name] for sample in samples)
            captions = book.captions(zip(owners, values, images, strict=True))
        elif mark := unpaired.get(name) or first_unpaired(x.other_sides[name] for x in samples):
            by_sample[name], others[name] = stacked_values(name, values, owners, classes), mark
        else:
            values += [sample.other_sides[name] for sample in samples]
            both = stacked_values(name, values, owners * 2, classes)
            by_sample[name], others[name] = np.split(both, 2)
    return Table(
        schema=schema_of(classes.fields(names) | timed),
        spans=Spans.whole(takes, motions.lengths(takes)),
        index=np.array([sample.index for sample in samples], np.int32),
        by_take=by_take,
        by_sample=by_sample,
        other_sides=others,
        captions=captions,
    )


def stacked_values(name: str, values: list[Any], owners: list[str], classes: Numbering) -> Array:
    """An array with a value for each sample, and with text as class numbers."""
    ids = classes.ids.get(name, {})
    values = [ids.get(value, value) if isinstance(value, str) else value for value in values]
    # Most labels are plain numbers, which need not be checked one by one.
    if all(type(x) is float or (type(x) in (bool, int) and abs(x) < 2**31) for x in values):
        array = np.array(values)
        return array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
    return np.stack(_same_arrays(name, values, owners, 0))


def _channel_names(samples: Sequence[Sample]) -> list[str]:
    names = sorted({name for sample in samples for name in sample.data})
    for name in names:
        if lacking := [sample.name for sample in samples if name not in sample.data]:
            raise ValueError(f"{lacking[0]} has no {name!r}; filter it out, or choose keys=")
    return names


def _timed_channels(samples: Sequence[Sample]) -> dict[str, Field]:
    first, timed = samples[0], samples[0].timed
    for sample in samples:
        if sample.kinds != first.kinds and sample.timed != timed:
            raise ValueError(
                f"{first.name} and {sample.name} give their channels different kinds or rates: "
                f"{timed} and {sample.timed}"
            )
    return timed


def _timed_column(
    name: str, field: Field, samples: Sequence[Sample], motions: MotionColumns
) -> Listed | Signal:
    arrays = _same_arrays(name, [x[name] for x in samples], [x.name for x in samples], 1)
    pairs = zip(arrays, samples, strict=True)
    column = Listed([_covering_rows(name, rows, field, sample) for rows, sample in pairs])
    if field.rate is None:
        return column
    return Signal.of(column, field.rate, motions.lengths(np.arange(len(samples))), motions.clips)


def _covering_rows(name: str, rows: np.ndarray, field: Field, sample: Sample) -> np.ndarray:
    """The rows of a channel that runs through time, if they cover the sample's motion."""
    if field.rate:
        try:
            return np.asarray(as_signal(name, rows, field, sample[MOTION]))
        except ValueError as error:
            raise ValueError(f"in {sample.name}, {error}") from None
    if rows.shape[:1] != (sample[MOTION].frame_count,):
        raise ValueError(
            f"{name!r} of {sample.name} no longer has a row for each frame of its motion; "
            "transform(pipeline), with no channel named, retimes both. If it has a rate of "
            "its own, declare it with kind='signal' and rate="
        )
    return rows


def _same_arrays(
    name: str, values: list[Any], owners: list[str], ragged_axes: int
) -> list[np.ndarray]:
    arrays = [as_numbers(name, value, owner) for value, owner in zip(values, owners, strict=True)]
    for owner, array in zip(owners, arrays, strict=True):
        if array.shape[ragged_axes:] != arrays[0].shape[ragged_axes:]:
            raise ValueError(
                f"{name!r} has shape {arrays[0].shape} in {owners[0]} and {array.shape} in "
                f"{owner}; if its rows run through time, declare it with kind= and any "
                "rate=, or publish it with per_frame=True"
            )
    return arrays
