"""What a dataset holds, and how it serves one sample in one epoch."""

import copy
import functools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from mocax.base.checks import check_natural
from mocax.data.channels.store import Store
from mocax.data.epochs import Epochs
from mocax.data.feeding.captions import CodeBook
from mocax.data.feeding.device_steps import clip_key
from mocax.data.forks import call_without_hanging
from mocax.data.sample import Sample
from mocax.data.sides import first_unpaired, unpaired
from mocax.data.source import Unpaired
from mocax.data.transforms import Drawn, Transforms
from mocax.skeleton.skeleton import Skeleton


class DatasetCore:
    """Indices into a store, with transforms. Copies share the store, so they are cheap."""

    store: Store
    seed: int
    epoch: int

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, item: Any) -> Any:
        """Return a sample by its position or name, or a dataset for a slice."""
        if isinstance(item, slice):
            return self._subset(self._indices[item])
        if self._is_random and not self._epochs.is_chosen:
            _refuse_grain(caller=sys._getframe(1).f_globals.get("__name__", ""))
        return self.get(item)

    def __iter__(self) -> Iterator[Sample]:
        """Yield each sample. With random transforms or captions, each pass is a new epoch."""
        if self._is_random:
            self._begin_epoch(self._unused_epoch())
        return _Samples(functools.partial(self.get, epoch=self.epoch), len(self))

    def __repr__(self) -> str:
        return f"MotionDataset({len(self)} clips, seed={self.seed})"

    def get(self, item: int | str, epoch: int | None = None) -> Sample:
        """Return one transformed sample, as it is in a given epoch.

        Args:
            item: The clip's position in this dataset, or its name.
            epoch: The epoch, which decides the random draws. By default, the current one.

        Returns:
            A `Sample`. Changing it does not change the dataset.

        Raises:
            KeyError: If no clip has that name.
            IndexError: If the position is out of range.
            RuntimeError: If a transform needs JAX, in a process that was forked after JAX started.
        """
        return self._transformed(item, epoch)[0]

    def drawn(self, item: int | str, epoch: int | None = None) -> list[Drawn]:
        """Report what each random transform does to one sample.

        Args:
            item: The clip's position in this dataset, or its name.
            epoch: The epoch. By default, the current one.

        Returns:
            A list with one `Drawn` for each random transform, in order.
        """
        return self._transformed(item, epoch)[1]

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of single samples and of the next pass. Later passes count on from there.

        Use it to resume a run, or with a loader that only calls `dataset[i]`.

        Args:
            epoch: A whole number, from 0.
        """
        self.epoch = check_natural("epoch", epoch)
        self._epochs = Epochs(len(self.store.takes.source.names), self.epoch)

    @property
    def names(self) -> list[str]:
        """The name of each clip: its path below the folder, without the suffix."""
        return [self.store.source.names[index] for index in self._indices]

    @property
    def skeleton(self) -> Skeleton | None:
        """The rig that all clips share, with the bones of one of them."""
        return self.store.source.skeleton

    @property
    def skipped(self) -> dict[str, str]:
        """The reason why each skipped file was left out, by name."""
        return dict(self.store.source.skipped)

    @property
    def caption_texts(self) -> list[str]:
        """All captions and their mirror images. Without an encoder, batches index this list."""
        return [] if self._book is None else list(self._book.texts)

    def classes(self, channel: str = "label") -> list[Any]:
        """List the classes of a label. Batches encode string labels as indices into this list.

        Filters and splits do not change the list, so they all number the classes alike.

        Args:
            channel: The name of the label.

        Returns:
            The classes, sorted unless `classes=` gave another order.

        Raises:
            KeyError: If the dataset has no such label.
        """
        return self.store.source.classes_of(channel)

    def _open(self, store: Store, keys: Iterable[str] | None, seed: int) -> Self:
        source = store.source
        self.store, self.seed, self.epoch = store, check_natural("seed", seed), 0
        self._indices: Sequence[int] = range(len(source.names))
        self._transforms, self._epochs = Transforms(), Epochs(len(store.takes.source.names))
        self._keys = self.store.checked_names(keys)
        self._book = CodeBook(source, self._indices, None) if source.has_captions else None
        return self

    def _subset(self, indices: Sequence[int]) -> Self:
        dataset = copy.copy(self)
        dataset._indices = indices
        vars(dataset).pop("_unpaired", None)
        return dataset

    def _transformed(
        self, item: int | str, epoch: int | None, lot: int | None = None
    ) -> tuple[Sample, list[Drawn]]:
        index = self._index(item)
        epoch = self.epoch if epoch is None else check_natural("epoch", epoch)
        key = functools.partial(
            clip_key, epoch, index if lot is None else lot, np.uint32(self.seed)
        )
        sample = self.store.sample(index, self._keys)
        sample.epoch = epoch
        return call_without_hanging(self._transforms, sample, key)

    def _index(self, item: int | str) -> int:
        if not isinstance(item, str):
            return self._indices[operator.index(item)]
        index = self.store.source.indices.get(item)
        if index is None or index not in self._indices:
            raise KeyError(f"this dataset has no clip called {item!r}")
        return index

    def _require_clips(self) -> None:
        if not len(self):
            raise ValueError("this dataset has no clips")

    @property
    def _is_random(self) -> bool:
        return bool(self._transforms.num_random or self._book)

    @functools.cached_property
    def _unpaired(self) -> dict[str, Unpaired]:
        """The labels in which one of these clips has a class that lacks its partner."""
        images = self.store.source.images.items()
        marks = {name: first_unpaired(column[i] for i in self._indices) for name, column in images}
        return unpaired(marks)

    def _unused_epoch(self) -> int:
        return self._epochs.first_unused(self._takes())

    def _begin_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        self._epochs.mark_used(self._takes(), epoch)

    def _takes(self) -> Any:
        """Epochs are counted by take, so that windows that are cut anew each time move on too."""
        spans = self.store.spans
        return self._indices if spans is None else spans.rows[np.asarray(self._indices, np.intp)]


class _Samples(Iterator[Sample]):
    """Unlike `map`, it does not skip the sample that Ctrl-C interrupts. One that fails it does."""

    def __init__(self, get: Callable[[int], Sample], count: int) -> None:
        self._get, self._count, self._position = get, count, 0

    def __next__(self) -> Sample:
        if self._position == self._count:
            raise StopIteration
        try:
            sample = self._get(self._position)
        except Exception:
            self._position += 1
            raise
        self._position += 1
        return sample


def _refuse_grain(caller: str) -> None:
    """Grain asks a source for a row and never says in which epoch, so only its name shows it."""
    if caller.partition(".")[0] == "grain":
        raise ValueError(
            "Grain does not tell a source the epoch, so random transforms would draw the same in "
            "every epoch; use dataset.to_grain() in place of grain.MapDataset.source(dataset), "
            "or dataset.stream()"
        )
