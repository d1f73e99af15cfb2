"""Serving a dataset's samples, one at a time or as a `Table`."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np

from mocax.data.captions import CodeBook
from mocax.data.channels.store import Store
from mocax.data.columns import Spans, pick_rows
from mocax.data.fields import Field, schema_of
from mocax.data.forks import call_without_hanging, require_jax
from mocax.data.prepared.format import PreparedClips
from mocax.data.sample import MOTION, Sample
from mocax.data.sampling import clip_key, shares_of
from mocax.data.sides import first_unpaired, unpaired
from mocax.data.source import CAPTION, Source, Unpaired
from mocax.data.table import Table, stacked_values, table_of_samples
from mocax.data.transforms import DeviceSteps, Drawn, Transforms

# From some rows of a dataset, with the epoch and any draw id of each, to a table and its rows.
Fetch = Callable[[np.ndarray, np.ndarray, np.ndarray | None], tuple[Table, np.ndarray]]


@dataclasses.dataclass(frozen=True, eq=False)
class Samples:
    """Some of a store's samples, as a dataset's transforms leave them. A row is a place among them.

    Attributes:
        indices: Each row's index in the store.
        keys: The stored channels to put into each sample, or None for all of them.
        book: The codes of the captions, if there are any.
    """

    store: Store
    indices: Sequence[int]
    keys: Sequence[str] | None
    seed: int
    book: CodeBook | None
    transforms: Transforms = dataclasses.field(default_factory=Transforms)

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def is_random(self) -> bool:
        """Whether a sample, or the caption that it is collated with, depends on the epoch."""
        return bool(self.transforms.num_random or self.book)

    @property
    def spans(self) -> Spans:
        return pick_rows(self.store.spans, np.asarray(self.indices, np.intp))

    def index_of(self, item: int | str) -> int:
        """The index in the store of a row, or of a name."""
        if not isinstance(item, str):
            return self.indices[operator.index(item)]
        index = self.store.source.indices.get(item)
        if index is None or index not in self.indices:
            raise KeyError(f"this dataset has no clip called {item!r}")
        return index

    def require_any(self) -> None:
        if not len(self):
            raise ValueError("this dataset has no clips")

    def get(self, index: int, epoch: int, draw_id: int | None = None) -> tuple[Sample, list[Drawn]]:
        """The store's sample at `index`. Its randomness is seeded by that, or by a `draw_id`."""
        draw_id = index if draw_id is None else draw_id
        sample = self.store.sample(index, self.keys)
        sample.epoch = epoch
        key = functools.partial(clip_key, epoch, draw_id, np.uint32(self.seed))
        return call_without_hanging(self.transforms, sample, key)

    def for_batches(self, keys: Iterable[str] | None) -> tuple[Self, DeviceSteps]:
        """The samples with just the host's transforms, and the steps that then run on a batch."""
        require_jax()
        self.require_any()
        host, device = self.transforms.split(keys)
        return dataclasses.replace(self, transforms=host), device

    def shares(self, weights: Any) -> np.ndarray:
        """The share of the draws that each row gets, under `weights=`."""
        return shares_of(weights, self.store.source, self.indices)

    def longest(self, epoch: int) -> int:
        if self.transforms.steps:
            return max(int(self.get(index, epoch)[0][MOTION].length) for index in self.indices)
        return int(self.store.source.lengths[list(self.indices)].max())

    def table_of(self, samples: Sequence[Sample]) -> Table:
        """The table of samples that came from `get`."""
        unpaired = self.transforms.derived(self._unpaired)
        return table_of_samples(samples, self.store.source.numbering, self.book, unpaired)

    def fetcher(self) -> tuple[Fetch, bool]:
        """A `Fetch`, and whether it builds samples, as a transform or a stored channel needs."""
        if (table := self._unread_table()) is None:
            return self._built, True
        return (lambda rows, epochs, draw_ids: (table, rows)), False

    def whole_table(self, epoch: int) -> Table:
        if (table := self._unread_table()) is not None:
            return table
        if self.store.takes is self.store or self.transforms.steps:
            return self._built(np.arange(len(self)), np.full(len(self), epoch), None)[0]
        # Spans share the frames of their takes, so one sample is built for each take.
        names, spans = self._channel_names(), self.spans
        takes, numbers = np.unique(spans.takes, return_inverse=True)
        samples = [self.store.takes.sample(take, self.keys) for take in takes.tolist()]
        wanted = {*names} - {*self.store.source.labels}
        for sample in samples:
            sample.data = {name: x for name, x in sample.data.items() if name in wanted}
        table = table_of_samples(samples)
        by_take = table.by_take | table.by_sample
        return self._labelled(by_take, dict(table.schema), spans._replace(takes=numbers))

    def _built(self, rows: Any, epochs: Any, draw_ids: Any) -> tuple[Table, np.ndarray]:
        indices = [self.indices[row] for row in rows.tolist()]
        draw_ids = indices if draw_ids is None else draw_ids.tolist()
        samples = [sample for sample, _ in map(self.get, indices, epochs.tolist(), draw_ids)]
        return self.table_of(samples), np.arange(len(samples))

    def _unread_table(self) -> Table | None:
        """A table straight from the store's columns. None if it would take samples to make one."""
        takes = self.store.takes
        if self.transforms.steps:
            return None
        arrays = {*self._channel_names()} - {MOTION, *self.store.source.labels}
        columns = {name: _array_column(takes.source, name) for name in arrays}
        if any(column is None for column in columns.values()) or takes.columns is None:
            return None
        timed = {name: field for name, field in takes.source.timed.items() if name in arrays}
        return self._labelled({MOTION: takes.columns, **columns}, timed, self.spans)

    def _labelled(
        self, by_take: dict[str, Any], fields: Mapping[str, Field], spans: Spans
    ) -> Table:
        """The table of these columns and of the store's labels."""
        source, captions = self.store.source, None
        names, owners = {*self._channel_names()} & {*source.labels}, self._own(source.names)
        if self.book and CAPTION in names:
            names.remove(CAPTION)
            texts = (self._own(x[CAPTION]) for x in (source.labels, source.other_sides))
            captions = self.book.captions(zip(owners, *texts, strict=True))

        def stacked(name: str, column: Sequence[Any]) -> Any:
            return stacked_values(name, self._own(column), owners, source.numbering)

        return Table(
            schema=schema_of({**source.numbering.fields(names), **fields}),
            spans=spans,
            index=np.array(self.indices, np.int32),
            by_take=by_take,
            by_sample={name: stacked(name, source.labels[name]) for name in sorted(names)},
            other_sides={
                name: self._unpaired.get(name) or stacked(name, source.images[name])
                for name in sorted(names & {*source.images})
            },
            captions=captions,
        )

    def _own(self, column: Sequence[Any]) -> list[Any]:
        return [column[index] for index in self.indices]

    def _channel_names(self) -> list[str]:
        stored = self.store.channels if self.keys is None else self.keys
        return self.transforms.kept([*self.store.own_names, *stored])

    @functools.cached_property
    def _unpaired(self) -> dict[str, Unpaired]:
        """The labels in which one of these samples has a class that lacks its partner."""
        images = self.store.source.images.items()
        return unpaired({name: first_unpaired(self._own(column)) for name, column in images})


def _array_column(source: Source, name: str) -> Any:
    """The column of a prepared file's channel, if its values can be served just as they are."""
    clips, field = source.clips, source.timed.get(name, Field())
    if not isinstance(clips, PreparedClips) or field.rate:
        return None
    column = clips.array_column(name, per_frame=field.is_timed)
    is_kept = column is not None and column.dtype == jax.dtypes.canonicalize_dtype(column.dtype)
    return column if is_kept else None
