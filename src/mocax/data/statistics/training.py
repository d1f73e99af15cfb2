"""The windows that a stream would give a model, spread evenly and each with its weight."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from mocax.base.checks import check_choice, check_count
from mocax.data.dataset import MotionDataset
from mocax.data.feeding.batch import Batch
from mocax.data.feeding.carrying import Cargo
from mocax.data.feeding.device_steps import DeviceSteps, clip_key
from mocax.data.feeding.table import CROPS
from mocax.data.statistics.fitting import Draws, draw_batch
from mocax.data.weights import shares_of
from mocax.features.spec import FeatureSpec
from mocax.pipeline.pipeline import AugmentationPipeline

# A small dataset counts as this many clips, so that a few long takes are still covered well.
_FEWEST_SLOTS = 64
_FRAMES_IN_A_BATCH = 8192


def draw_windows(
    dataset: MotionDataset,
    num_frames: int | None,
    crop: str,
    weights: Any,
    spec: FeatureSpec,
    pipeline: AugmentationPipeline | None,
    key: jax.Array | None,
    draws: int,
) -> Iterator[Draws]:
    """Each clip fills a slot for each time that an epoch draws it, with `draws` windows in each.

    A slot spans its clip and counts as one, so a take that training mostly sees is no outlier.
    """
    check_choice("crop", crop, CROPS)
    host, steps = dataset._for_feeding(None)
    frames = host._longest() if num_frames is None else check_count("num_frames", num_frames)
    weights = np.ones(len(dataset)) if weights is None else weights
    shares = shares_of(weights, dataset.store.source, dataset._indices)
    counts = np.ceil(shares * max(len(dataset), _FEWEST_SLOTS) * (1 - 1e-9)).astype(int)
    clips, firsts = np.arange(len(counts)).repeat(counts), counts.cumsum() - counts
    # Shuffled, so that a clip is mixed with others and not with itself.
    slots = np.random.RandomState(0).permutation(len(clips)).astype(np.int32)
    size = min(len(slots), max(2, _FRAMES_IN_A_BATCH // frames))
    whole, names, spec = host._table(), dataset.names, spec.replace(mask="entries")
    for start in range(0, len(slots), size):
        lots, real = (
            slots.take(range(start, start + size), mode="wrap"),
            min(size, len(slots) - start),
        )
        rows, batches, table = clips[lots], [], None
        for draw in range(draws):
            if table is None or host._transforms.num_random:
                epochs = np.full(size, draw)
                table = whole.take(rows) if whole else host._table_of_samples(rows, epochs, lots)
            spread = (draw + (lots - firsts[rows] + 0.5) / counts[rows]) / draws
            batch = table.crop(frames, spread if CROPS[crop] is None else CROPS[crop])
            motion = _augmented(steps, batch, draw, lots, np.uint32(dataset.seed))
            tensor, mask = jax.device_get(draw_batch(spec, pipeline, motion, key, lots, draw))
            batches.append((tensor[:real], mask[:real]))
        rows = rows[:real]
        yield Draws([names[x] for x in rows], batches, len(clips) * shares[rows] / counts[rows])


def batch_shapes(dataset: MotionDataset) -> Any:
    """The shapes of a batch as it leaves the dataset's own transforms."""
    host, steps = dataset._for_feeding(None)
    table = host._table_of_samples(np.zeros(2, int), np.zeros(2, int))
    batch, lots = table.crop(int(table.lengths.max()), 0.0), np.zeros(2, np.int32)
    return jax.eval_shape(_augmented, steps, batch, 0, lots, np.uint32(0))


@jax.jit
def _augmented(steps: DeviceSteps, batch: Batch, draw: int, lots: Any, seed: Any) -> Any:
    """The motion after the dataset's own pipelines, with its declared channels as tracks."""
    batch = steps(batch, jax.vmap(clip_key, (None, 0, None))(draw, lots, seed))
    channels = {name: batch[name] for name, _ in batch.kinds}
    return jax.vmap(Cargo(batch.kinds).load)(batch.motion, channels)
