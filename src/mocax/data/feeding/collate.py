"""Making a `Table` of samples, or straight from a store, and naming what does not fit into one."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from mocax.base.checks import check_count
from mocax.data.channels.store import Store
from mocax.data.corpus.columns import Listed, MotionColumns
from mocax.data.corpus.file import PreparedClips
from mocax.data.feeding import chance
from mocax.data.feeding.batch import Batch
from mocax.data.feeding.captions import CodeBook
from mocax.data.feeding.table import Table
from mocax.data.kinds import ChannelKind, as_numbers, as_signal
from mocax.data.sample import MOTION, Sample
from mocax.data.sides import first_unpaired
from mocax.data.source import CAPTION, Numbering, Source, Unpaired, is_captions
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Scene


def collate(
    samples: Sequence[Sample],
    num_frames: int | None,
    classes: Numbering,
    book: CodeBook | None = None,
    seed: int = 0,
    unpaired: Mapping[str, Unpaired] = {},
) -> Batch:
    """A batch of the first `num_frames` of each sample, by default as many as the longest has."""
    table = table_of_samples(samples, classes, book, unpaired)
    count = (
        int(table.lengths.max()) if num_frames is None else check_count("num_frames", num_frames)
    )
    if table.captions is None:
        return table.crop(count, 0.0)
    epochs = np.array([sample.epoch for sample in samples])
    return table.crop(count, 0.0, chance.caption_places(seed, epochs, table.index))


def table_of_samples(
    samples: Sequence[Sample],
    classes: Numbering,
    book: CodeBook | None = None,
    unpaired: Mapping[str, Unpaired] = {},
) -> Table:
    """With the `unpaired` labels of the whole dataset, all of its batches have one structure."""
    if not samples:
        raise ValueError("a batch needs at least one sample")
    names, timed = _channel_names(samples), _timed_channels(samples)
    owners, motions = [sample.name for sample in samples], {}
    channels: dict[str, Any] = {}
    labels, others, captions = {}, dict[str, Any](), None
    for name in names:
        values = [sample[name] for sample in samples]
        if isinstance(values[0], MotionArrays | Scene):
            motions[name] = MotionColumns.of(values, owners)
        elif name in timed:
            arrays = zip(samples, _same_arrays(name, values, owners, 1), strict=True)
            channels[name] = Listed([_fitted(name, x, timed[name], own) for own, x in arrays])
        elif name not in samples[0].other_sides:
            labels[name] = _stacked(name, values, owners, classes)
        elif book and name == CAPTION and is_captions(values[0]):
            images = (sample.other_sides[name] for sample in samples)
            captions = book.captions(len(samples), zip(itertools.count(), owners, values, images))
        elif mark := unpaired.get(name) or first_unpaired(x.other_sides[name] for x in samples):
            labels[name], others[name] = _stacked(name, values, owners, classes), mark
        else:
            values += [sample.other_sides[name] for sample in samples]
            labels[name], others[name] = np.split(_stacked(name, values, owners * 2, classes), 2)
    rows, indices = np.arange(len(samples)), np.array([sample.index for sample in samples])
    counts = tuple(classes.counts.items())
    return Table(rows, indices, motions, channels, timed, counts, labels, others, captions)


def table_of_store(
    store: Store, indices: Sequence[int], names: Sequence[str], book: CodeBook | None
) -> Table | None:
    """The channels `names` of some clips, with no sample built. None if they need samples."""
    source, takes = store.source, store.takes
    channels = {x: _array(takes.source, x) for x in sorted({*names} - {MOTION, *source.labels})}
    if any(column is None for column in channels.values()) or takes.columns is None:
        return None
    return Table(
        motions={MOTION: takes.columns},
        channels=channels,
        timed={name: source.timed[name] for name in channels if name in source.timed},
        spans=store.spans,
        **_labelled(source, indices, names, book),
    )


def table_of_takes(
    store: Store,
    indices: Sequence[int],
    names: Sequence[str],
    book: CodeBook | None,
    keys: Sequence[str] | None,
) -> Table:
    """The same for spans whose channels need samples: one is built for each take they lie in."""
    source, spans = store.source, store.spans
    assert spans is not None
    takes = np.unique(spans.rows[np.asarray(indices)])
    samples = [store.takes.sample(take, keys) for take in takes.tolist()]
    for sample in samples:
        sample.data = {x: y for x, y in sample.data.items() if x in {*names} - {*source.labels}}
    table = table_of_samples(samples, source.numbering)
    return dataclasses.replace(
        table,
        channels=table.channels | table.labels,
        spans=spans._replace(rows=takes.searchsorted(spans.rows)),
        **_labelled(source, indices, names, book),
    )


def _labelled(
    source: Source, indices: Sequence[int], names: Sequence[str], book: CodeBook | None
) -> dict[str, Any]:
    """The fields of a `Table` with a row for every clip of `source`."""
    rows, wanted, captions = np.asarray(indices), {*names} & source.labels.keys(), None
    if book and CAPTION in wanted:
        wanted.remove(CAPTION)
        columns = source.names, source.labels[CAPTION], source.other_sides[CAPTION]
        entries: Any = ((row, *(x[row] for x in columns)) for row in rows.tolist())
        captions = book.captions(len(source.names), entries)
    labels, others = (
        {x: _label(source, x, side[x], rows) for x in sorted(wanted & side.keys())}
        for side in (source.labels, source.images)
    )
    return {
        "rows": rows,
        "indices": np.arange(len(source.names)),
        "class_counts": tuple(source.numbering.counts.items()),
        "labels": labels,
        "other_sides": others,
        "captions": captions,
    }


def _label(source: Source, name: str, values: Sequence[Any], rows: np.ndarray) -> Any:
    """An entry for every clip. Only those at `rows` are filled in, and so need to be numbers."""
    own, owners = ([x[row] for row in rows.tolist()] for x in (values, source.names))
    if name in source.images and (mark := first_unpaired(own)):
        return mark
    chosen = _stacked(name, own, owners, source.numbering)
    column = np.zeros((len(source.names), *chosen.shape[1:]), chosen.dtype)
    column[rows] = chosen
    return column


def _array(source: Source, name: str) -> Any:
    """The column of a prepared file's channel, if its values can be served just as they are."""
    clips, kind = source.clips, source.timed.get(name)
    if (
        not isinstance(clips, PreparedClips)
        or name not in clips.array_names
        or (kind and kind.rate)
    ):
        return None
    column = clips.array_column(name, per_frame=name in source.timed)
    return (
        column if column and column.dtype == jax.dtypes.canonicalize_dtype(column.dtype) else None
    )


def _channel_names(samples: Sequence[Sample]) -> list[str]:
    names = sorted({name for sample in samples for name in sample.data})
    for name in names:
        if lacking := next((sample for sample in samples if name not in sample), None):
            raise ValueError(f"{lacking.name} has no {name!r}; filter it out, or choose keys=")
    return names


def _timed_channels(samples: Sequence[Sample]) -> dict[str, ChannelKind | None]:
    first, timed = samples[0], samples[0].timed
    for sample in samples:
        if sample.kinds != first.kinds and sample.timed != timed:
            raise ValueError(
                f"{first.name} and {sample.name} give their channels different kinds or rates: "
                f"{timed} and {sample.timed}"
            )
    return timed


def _fitted(name: str, rows: np.ndarray, kind: ChannelKind | None, sample: Sample) -> np.ndarray:
    """The rows of a channel that runs through time, if they cover the sample's motion."""
    if kind and kind.rate:
        try:
            return np.asarray(as_signal(name, rows, kind, sample[MOTION]).values)
        except ValueError as error:
            raise ValueError(f"in {sample.name}, {error}") from None
    if rows.shape[:1] != (sample[MOTION].frame_count,):
        raise ValueError(
            f"{name!r} of {sample.name} no longer has a row for each frame of its motion; "
            "transform(pipeline), with no channel named, retimes both. If it has a rate of "
            "its own, declare it with kind='signal' and rate="
        )
    return rows


def _stacked(name: str, values: list[Any], owners: list[str], classes: Numbering) -> np.ndarray:
    """A value for each clip, with text as class numbers."""
    ids = classes.ids.get(name, {})
    values = [ids.get(value, value) if isinstance(value, str) else value for value in values]
    # Most labels are plain numbers, which need not be checked one by one.
    if all(type(x) is float or (type(x) in (bool, int) and abs(x) < 2**31) for x in values):
        array = np.array(values)
        return array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
    return np.stack(_same_arrays(name, values, owners, 0))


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
