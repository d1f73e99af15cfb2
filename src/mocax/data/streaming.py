"""A dataset as a Grain pipeline: windows are cut in NumPy, and augmented on the device."""

import dataclasses
import functools
import math
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding

from mocax.base.arrays import Array
from mocax.base.backend import batch_jit
from mocax.base.checks import check_choice, check_count
from mocax.base.messages import import_extra
from mocax.base.sharding import batch_axes, over_clips, sharded
from mocax.data import sampling
from mocax.data.batch import Batch
from mocax.data.sampling import Quotas, clip_key
from mocax.data.serving import Fetch, Samples
from mocax.data.table import CROPS, Table
from mocax.data.transforms import DeviceSteps

# The settings that change what a transform computes. A worker is a new process, and has none.
_WORKER_SETTINGS = (
    "jax_enable_x64",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
    "jax_random_seed_offset",
    "jax_high_dynamic_range_gumbel",
    "jax_default_matmul_precision",
    "jax_numpy_dtype_promotion",
    "jax_numpy_rank_promotion",
)


class Loaded(NamedTuple):
    """A batch, each row's epoch and draw id, and the last epoch that the batch reaches into."""

    batch: Batch
    epochs: np.ndarray
    draw_ids: np.ndarray
    last_epoch: int


@dataclasses.dataclass(frozen=True)
class _Uncut:
    """A `Loaded` whose windows are yet to be cut from `rows` of a table."""

    table: Table
    rows: np.ndarray
    is_real: np.ndarray
    epochs: np.ndarray
    draw_ids: np.ndarray
    last_epoch: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Windows:
    """Which clips a stream draws, and where it cuts a window from each."""

    num_clips: int
    seed: int
    shuffle: bool
    num_frames: int
    crop: str
    quotas: Quotas | None = None

    def __post_init__(self) -> None:
        check_choice("crop", self.crop, CROPS)
        check_count("num_frames", self.num_frames)

    def rows(self, positions: np.ndarray, epochs: np.ndarray) -> tuple[np.ndarray, Any]:
        """The dataset's row at each of these positions of an epoch, and any draw id that it has."""
        if self.shuffle:
            positions = sampling.shuffled(positions, epochs, self.num_clips, self._shuffle_seed)
        if self.quotas is None:
            return positions, None
        return sampling.by_epoch(self.quotas.rows, epochs, positions), positions.astype(np.int32)

    @functools.cached_property
    def _shuffle_seed(self) -> int:
        """Grain adds the epoch to its seed, so seeds 0 and 1 would otherwise share their orders."""
        return int(np.random.SeedSequence(self.seed).generate_state(1)[0])

    def cut(self, uncut: _Uncut) -> Loaded:
        table, place = uncut.table, CROPS[self.crop]
        draw = self.seed, uncut.epochs, uncut.draw_ids
        places = sampling.window_places(*draw) if place is None else place
        captions = 0 if table.captions is None else sampling.caption_places(*draw)
        batch = table.cut(uncut.rows, self.num_frames, places, captions)
        index, ids = (np.where(uncut.is_real, x, -1) for x in (batch.index, uncut.draw_ids))
        return Loaded(dataclasses.replace(batch, index=index), uncut.epochs, ids, uncut.last_epoch)


class _Schedule(NamedTuple):
    """Which draws of a pass this process reads. A draw is one clip in one epoch.

    Attributes:
        num_real: The draws of the pass. Any after those are filler.
        num_draws: The same, rounded to what the batches hold.
        own_rows: For each size of batch, the rows of it that this process reads.
    """

    batch_size: int
    num_real: int
    num_draws: int
    own_rows: Mapping[int, np.ndarray]

    def draws(self, batch: int) -> tuple[np.ndarray, int]:
        """This process's draws in a batch, and the last real draw of any process in it."""
        start = batch * self.batch_size
        size = min(self.batch_size, self.num_draws - start)
        return start + self.own_rows[size], min(start + size, self.num_real) - 1


class Stream:
    """The three stages of each batch: an element of `starting_in`, then `load`, then `finish`.

    The keywords are those of `MotionDataset.stream`.
    """

    def __init__(
        self,
        samples: Samples,
        windows: Windows,
        steps: DeviceSteps,
        *,
        batch_size: int,
        num_epochs: int | None,
        drop_remainder: bool,
        num_workers: int,
        sharding: NamedSharding | None,
    ) -> None:
        import_extra("grain", "grain")
        self._samples, self._windows, self._steps = samples, windows, steps
        self._schedule = _schedule(
            windows.num_clips, num_epochs, batch_size, drop_remainder, sharding
        )
        self.num_workers = check_count("num_workers", num_workers) if num_workers else 0
        self._sharding = sharding

    @property
    def is_on_one_cpu(self) -> bool:
        """If not, batches must be finished in order: devices that communicate could deadlock."""
        return self._sharding is None and jax.default_backend() == "cpu"

    def starting_in(self, epoch: int) -> Any:
        """A Grain dataset with an element for each batch of a pass."""
        import grain

        schedule, (fetch, builds_samples) = self._schedule, self._samples.fetcher()
        batches = grain.MapDataset.range(-(-schedule.num_draws // schedule.batch_size))
        batches = batches.map(functools.partial(_draw, fetch, self._windows, schedule, epoch))
        # Samples hold their whole clips, which should not wait in memory.
        if builds_samples or self.num_workers:
            batches = batches.map(self._windows.cut)
        loader = batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
        if not self.num_workers:
            return loader
        settings = {name: getattr(jax.config, name) for name in _WORKER_SETTINGS}
        return loader.mp_prefetch(
            grain.MultiprocessingOptions(num_workers=self.num_workers),
            worker_init_fn=functools.partial(_set_up_worker, settings),
        )

    def load(self, element: Any) -> Loaded:
        """It runs neither JAX nor any of the user's code, so any thread may call it."""
        return self._windows.cut(element) if isinstance(element, _Uncut) else element

    def finish(self, loaded: Loaded) -> Batch:
        batch, draws, sharding = loaded.batch, (loaded.epochs, loaded.draw_ids), self._sharding
        if sharding is not None:
            on_mesh = functools.partial(jax.make_array_from_process_local_data, sharding)
            batch, draws = jax.tree.map(on_mesh, (batch, draws))
        if not self._steps.steps:
            batch = batch.with_channels(dict.fromkeys(self._steps.dropped))
            return jax.device_put(batch) if sharding is None else batch
        seed = np.asarray(self._windows.seed, np.uint32)
        return _augment(self._steps, seed, batch, draws, sharding)


def _schedule(
    num_clips: int,
    num_epochs: int | None,
    batch_size: int,
    drop_remainder: bool,
    sharding: NamedSharding | None,
) -> _Schedule:
    shards = _num_shards(sharding)
    if check_count("batch_size", batch_size) % shards:
        raise ValueError(f"batch_size={batch_size} does not divide among {shards} shards")
    if num_epochs is None:
        # Grain takes a dataset of the largest length to be endless.
        real = count = sys.maxsize * batch_size
    else:
        real = num_clips * check_count("num_epochs", num_epochs)
        # Every process must get as many batches as the others, or they would wait forever.
        count = real - real % batch_size if drop_remainder else real + -real % shards
    if not count:
        raise ValueError(f"drop_remainder would drop all {real} clips; lower batch_size")
    sizes = {batch_size, count % batch_size} - {0}
    return _Schedule(batch_size, real, count, {x: _own_rows(sharding, x) for x in sizes})


def _num_shards(sharding: NamedSharding | None) -> int:
    if sharding is None:
        return jax.process_count()
    shards = math.prod(sharding.mesh.shape[axis] for axis in batch_axes(sharding))
    return shards * jax.process_count() if sharding.is_fully_addressable else shards


def _own_rows(sharding: NamedSharding | None, batch_size: int) -> np.ndarray:
    """The rows that this process's devices hold. With no mesh across processes, they take turns."""
    rows = np.arange(batch_size)
    if sharding is None or sharding.is_fully_addressable:
        return rows[jax.process_index() :: jax.process_count()]
    held = sharding.addressable_devices_indices_map((batch_size,)).values()
    return np.unique(np.concatenate([rows[index] for index in held]))


def _draw(
    fetch: Fetch, windows: Windows, schedule: _Schedule, first_epoch: int, number: int
) -> _Uncut:
    draws, last = schedule.draws(number)
    # Filler repeats the batch's last clip, so that mixing cannot bring in a clip of another batch.
    passed, positions = np.divmod(np.minimum(draws, last), windows.num_clips)
    epochs = (first_epoch + passed).astype(np.int32)
    rows, draw_ids = windows.rows(positions, epochs)
    table, rows = fetch(rows, epochs, draw_ids)
    draw_ids = table.index[rows] if draw_ids is None else draw_ids
    last_epoch = first_epoch + last // windows.num_clips
    return _Uncut(table, rows, draws <= last, epochs, draw_ids, last_epoch)


def _set_up_worker(settings: Mapping[str, Any], worker: int, num_workers: int) -> None:
    for name, value in {**settings, "jax_platforms": "cpu"}.items():
        jax.config.update(name, value)


@batch_jit("sharding")
def _augment(
    steps: DeviceSteps, seed: Array, batch: Batch, draws: Any, sharding: NamedSharding | None
) -> Batch:
    keys = over_clips(jax.vmap(clip_key, (0, 0, None)), *draws, shared=(seed,))
    return sharded(steps(batch, keys), sharding)
