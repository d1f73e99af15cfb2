"""A dataset as a Grain pipeline: NumPy in the workers, then augmentation on the device."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

from mocax.base.arrays import Array
from mocax.base.checks import check_choice, check_count
from mocax.base.extras import import_extra
from mocax.data.feeding.batch import Batch
from mocax.data.feeding.collate import CROPS, ClassIds, collate
from mocax.data.feeding.device_steps import DeviceSteps, clip_key
from mocax.data.sample import Sample
from mocax.motion.batching import over_clips, sharded


@dataclasses.dataclass(frozen=True, kw_only=True)
class Windows:
    """The work of a Grain worker. A draw is a place in the run, and the row that is read there."""

    read: Callable[[int, int], Sample]
    num_clips: int
    num_draws: float
    first_epoch: int
    seed: int
    num_frames: int
    crop: str
    class_ids: ClassIds

    def __post_init__(self) -> None:
        check_choice("crop", self.crop, CROPS)
        check_count("num_frames", self.num_frames)

    def __call__(self, draws: Sequence[tuple[int, int]]) -> tuple[Batch, np.ndarray]:
        epochs = [position // self.num_clips for position, _ in draws]
        samples = [self.read(row, epoch) for (_, row), epoch in zip(draws, epochs, strict=True)]
        batch = collate(
            samples, self.num_frames, [*map(self._place, samples, epochs)], self.class_ids
        )
        end = self.first_epoch * self.num_clips + self.num_draws
        index = np.where([position < end for position, _ in draws], batch.index, -1)
        return dataclasses.replace(batch, index=index), np.array(epochs, np.int32)

    def _place(self, sample: Sample, epoch: int) -> float:
        place = CROPS[self.crop]
        return (
            np.random.default_rng([self.seed, epoch, sample.index]).random()
            if place is None
            else place
        )


def stream(
    windows: Windows,
    steps: DeviceSteps,
    *,
    batch_size: int,
    shuffle: bool,
    drop_remainder: bool,
    num_workers: int,
    sharding: NamedSharding | None,
) -> Any:
    grain, processes = import_extra("grain", "grain"), jax.process_count()
    shards = _num_shards(sharding, check_count("batch_size", batch_size))
    rows = grain.MapDataset.range(windows.num_clips)
    if shuffle:
        # Grain adds the epoch to its seed, so seeds 0 and 1 would otherwise share their orders.
        rows = rows.shuffle(int(np.random.SeedSequence(windows.seed).generate_state(1)[0]))
    draws = rows.repeat().map_with_index(lambda position, row: (position, row))
    start = windows.first_epoch * windows.num_clips
    count = _evened(windows.num_draws, batch_size if drop_remainder else shards, drop_remainder)
    own = draws[start + jax.process_index() : None if count is None else start + count : processes]
    batches = own.batch(batch_size // processes, batch_fn=windows)
    # Threads would only fight over the interpreter.
    loader = batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    if num_workers:
        options = grain.MultiprocessingOptions(num_workers=check_count("num_workers", num_workers))
        loader = loader.mp_prefetch(options, worker_init_fn=_keep_off_accelerators)
    seed = np.asarray(windows.seed, np.uint32)
    return loader.map(functools.partial(_finish, steps, seed, sharding))


def _num_shards(sharding: NamedSharding | None, batch_size: int) -> int:
    shards = jax.process_count()
    if sharding is not None:
        sizes = [sharding.mesh.shape[axis] for axis in jax.tree.leaves(sharding.spec[:1])]
        shards = math.lcm(shards, math.prod(sizes))
    if batch_size % shards:
        raise ValueError(f"batch_size={batch_size} does not divide among {shards} shards")
    return shards


def _evened(count: float, multiple: int, round_down: bool) -> int | None:
    """Every process must get as many batches as the others, or they would wait forever."""
    if math.isinf(count):
        return None
    if round_down and count < multiple:
        raise ValueError(f"drop_remainder would drop all {count} clips; lower batch_size")
    return int(count // multiple if round_down else -(-count // multiple)) * multiple


def _keep_off_accelerators(worker: int, num_workers: int) -> None:
    jax.config.update("jax_platforms", "cpu")


def _on_device(loaded: Any, sharding: NamedSharding | None) -> Any:
    if sharding is None:
        return jax.device_put(loaded)
    return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, x), loaded)


def _finish(steps: DeviceSteps, seed: Array, sharding: NamedSharding | None, loaded: Any) -> Batch:
    batch, epochs = _on_device(loaded, sharding)
    if not steps.steps:
        return batch.with_channels(dict.fromkeys(steps.dropped))
    return _augment(steps, seed, batch, epochs, sharding)


@functools.partial(jax.jit, static_argnames="sharding")
def _augment(
    steps: DeviceSteps, seed: Array, batch: Batch, epochs: Array, sharding: NamedSharding | None
) -> Batch:
    keys = over_clips(jax.vmap(clip_key, (0, 0, None)), epochs, batch.index, shared=(seed,))
    return sharded(steps(batch, keys), sharding)
