"""The methods of a dataset that give batches."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from mocax.base.checks import check_natural
from mocax.base.messages import import_extra
from mocax.data.dataset.core import DatasetCore
from mocax.data.feeding.batch import Batch
from mocax.data.feeding.collate import collate, table_of_samples, table_of_store, table_of_takes
from mocax.data.feeding.resident import Resident, make_resident
from mocax.data.feeding.streaming import Stream, Windows
from mocax.data.feeding.table import Table
from mocax.data.feeding.weighted import Quotas
from mocax.data.forks import require_jax
from mocax.data.sample import MOTION, Sample
from mocax.data.weights import shares_of, weight_names


class Batching(DatasetCore):
    """Streams, resident data, and helpers for other loaders."""

    def stream(
        self,
        batch_size: int,
        num_frames: int | None = None,
        *,
        num_epochs: int | None = 1,
        epoch: int | None = None,
        shuffle: bool = True,
        crop: str = "random",
        weights: Any = None,
        drop_remainder: bool = False,
        num_workers: int = 0,
        sharding: NamedSharding | None = None,
        keys: Iterable[str] | None = None,
    ) -> Any:
        """Stream batches from the host to the device. This needs the extra `mocax[grain]`.

        Each row of a batch is one window of one clip. The dataset's pipelines and feature specs
        then run on the whole batch. Every pass over the stream starts in a new epoch, with a new
        order, new windows and new random draws.

        Args:
            batch_size: The rows in a batch, summed over all processes.
            num_frames: The frames in each window. Shorter clips are padded. By default, the length
                of the longest clip.
            num_epochs: The number of epochs in one pass, or None for an endless pass. A batch may
                span two epochs.
            epoch: Start every pass in this epoch, so that all passes give the same batches.
            shuffle: Shuffle the clips anew in each epoch.
            crop: Where a window lies in its clip: "random", "center" or "start".
            weights: How the `len(self)` draws of an epoch are shared among the clips. None draws
                each clip once, and "frames" draws clips in proportion to their length. The name of
                a label draws its classes equally often. An array of shape (len(self),) gives each
                weight.
            drop_remainder: Drop a smaller last batch, which would cost another compilation.
            num_workers: The number of processes that read samples. They help only if the dataset
                has functions or stored channels. Your script then needs `if __name__ ==
                "__main__":`.
            sharding: A `NamedSharding` that lays the batch out over devices.
            keys: The channels to keep beside the motion. By default, all of them.

        Returns:
            A `grain.IterDataset` of `Batch` objects. Its iterators have `get_state` and
            `set_state`.

        Raises:
            ValueError: If the weights are invalid, the batch does not divide among the shards, or a
                function added with `transform` follows a pipeline.

        Example:
            >>> (batch,) = mocax.MotionDataset("clips").stream(batch_size=2, num_frames=16)
            >>> batch.motion.root_pos.shape
            (2, 16, 3)
        """
        host, device = self._for_feeding(keys)
        shares = None if weights is None else shares_of(weights, self.store.source, self._indices)
        windows = Windows(
            num_clips=len(self),
            seed=self.seed,
            shuffle=shuffle,
            num_frames=host._longest() if num_frames is None else num_frames,
            crop=crop,
            quotas=None if shares is None else Quotas(shares, self.seed),
        )
        stream = Stream(
            host._table,
            host._table_of_samples,
            windows,
            device,
            batch_size=batch_size,
            num_epochs=num_epochs,
            drop_remainder=drop_remainder,
            num_workers=num_workers,
            sharding=sharding,
        )
        from mocax.data.feeding.passes import Passes  # It imports Grain, which is optional.

        if epoch is None:
            return Passes(stream, self._unused_epoch, self._begin_epoch)
        fixed = check_natural("epoch", epoch)
        return Passes(stream, lambda: fixed, lambda _: None)

    def resident(self, *, keys: Iterable[str] | None = None, mesh: Any = None) -> Resident:
        """Put the whole dataset on the device, so that a compiled step can draw its own batches.

        Functions added with `transform` run once, now. Pipelines and feature specs run on each
        batch.

        Args:
            keys: The channels to keep beside the motion. By default, all of them.
            mesh: A `jax.sharding.Mesh`. Each of its devices then gets a copy.

        Returns:
            A `Resident`.

        Raises:
            ValueError: If a function added with `transform` is random, or follows a pipeline.

        Example:
            >>> len(mocax.MotionDataset("clips").resident())
            2
        """
        host, device = self._for_feeding(keys)
        if host._transforms.num_random:
            raise ValueError("a random function would be drawn only once; put it in a pipeline")
        source = self.store.source
        shares = {x: shares_of(x, source, self._indices) for x in weight_names(source)}
        resident = make_resident(host._whole_table(), device, shares)
        return jax.device_put(resident, mesh and NamedSharding(mesh, PartitionSpec()))

    def collate(self, samples: Sequence[Sample], num_frames: int | None = None) -> Batch:
        """Stack samples into a NumPy batch, for a data loader of your own.

        Args:
            samples: Samples of this dataset.
            num_frames: The frames in each row. Longer samples keep their first frames, and shorter
                ones are padded. By default, the length of the longest sample.

        Returns:
            A `Batch` on the host.

        Raises:
            ValueError: If the samples differ in their channels, or a channel cannot be stacked.

        Example:
            >>> dataset = mocax.MotionDataset("clips")
            >>> dataset.collate([dataset[0], dataset[1]], num_frames=16).motion.root_pos.shape
            (2, 16, 3)
        """
        classes, unpaired = self.store.source.numbering, self._transforms.derived(self._unpaired)
        return collate(samples, num_frames, classes, self._book, self.seed, unpaired)

    def to_grain(self) -> Any:
        """Wrap the samples for a Grain pipeline of your own. Batch them with `collate`.

        Returns:
            A `grain.MapDataset` of samples, which makes new random draws in each epoch of a
            `repeat`.
        """
        self._begin_epoch(self._unused_epoch())
        rows = import_extra("grain", "grain").MapDataset.range(len(self))
        first, count = self.epoch, len(self)
        return rows.map_with_index(lambda position, row: self.get(row, first + position // count))

    def _for_feeding(self, keys: Iterable[str] | None) -> tuple[Self, Any]:
        require_jax()
        self._require_clips()
        host = copy.copy(self)
        host._transforms, device = self._transforms.split(keys)
        return host, device

    def _table(self) -> Table | None:
        """All the samples, none of them read, unless a transform or a channel must see each."""
        if self._transforms.steps:
            return None
        return table_of_store(self.store, self._indices, self._channel_names(), self._book)

    def _whole_table(self) -> Table:
        if table := self._table():
            return table
        if self.store.spans is None or self._transforms.steps:
            return self._table_of_samples(np.arange(len(self)), np.full(len(self), self.epoch))
        names = self._channel_names()
        return table_of_takes(self.store, self._indices, names, self._book, self._keys)

    def _table_of_samples(self, rows: np.ndarray, epochs: np.ndarray, lots: Any = None) -> Table:
        """`lots` stand in for the clips' indices in the keys of random transforms."""
        lots = [None] * len(rows) if lots is None else lots.tolist()
        samples = [x for x, _ in map(self._transformed, rows.tolist(), epochs.tolist(), lots)]
        unpaired = self._transforms.derived(self._unpaired)
        return table_of_samples(samples, self.store.source.numbering, self._book, unpaired)

    def _channel_names(self) -> list[str]:
        stored = self.store.channels if self._keys is None else self._keys
        return self._transforms.kept([*self.store.own_names, *stored])

    def _longest(self) -> int:
        if self._transforms.steps:
            return max(int(sample[MOTION].length) for sample in map(self.get, range(len(self))))
        return int(self.store.source.lengths[list(self._indices)].max())
