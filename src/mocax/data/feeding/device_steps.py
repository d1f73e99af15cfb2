"""A dataset's pipelines and feature specs, which run on whole batches on the device."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from mocax.base.backend import THREEFRY
from mocax.base.pytree import STATIC, FrozenPytree
from mocax.data.buckets import bucket_size
from mocax.data.feeding.batch import (
    FEATURES,
    MASK,
    MIRRORED,
    Batch,
    is_flag,
    is_mixing,
    will_mirror,
)
from mocax.data.feeding.collate import collate
from mocax.data.sample import MOTION, Sample
from mocax.data.sides import exchange_sides, refuse_unpaired
from mocax.data.source import Numbering
from mocax.features.layouts import time_axis
from mocax.features.spec import FeatureSpec
from mocax.motion.batching import unstack
from mocax.motion.scene import Motion
from mocax.motion.tracks import Track
from mocax.pipeline.pipeline import AugmentationPipeline
from mocax.pipeline.step import StepRecord


@dataclasses.dataclass(frozen=True, eq=False)
class DeviceStep(FrozenPytree):
    """A pipeline, a feature spec, or the one and then the other with no conversion in between.

    It works on the motion, and the channels follow. With a `view`, the pipeline instead makes a
    second channel from a first, and nothing else changes.
    """

    pipeline: AugmentationPipeline | None = None
    spec: FeatureSpec | None = None
    view: tuple[str, str] | None = dataclasses.field(default=None, metadata=STATIC)

    @property
    def fn(self) -> Any:
        return self.spec if self.pipeline is None else self.pipeline

    @property
    def random_fns(self) -> list[Any]:
        """Those that take a key, in order."""
        specs = [self.spec] if self.spec and self.spec.is_random else []
        return specs if self.pipeline is None else [self.pipeline, *specs]

    def on_batch(self, batch: Batch, keys: Sequence[Any]) -> tuple[Batch, list[StepRecord]]:
        spec_keys = keys[-1] if keys else None
        if self.pipeline is None:
            return batch.with_features(self.fn, key=spec_keys), []
        if self.view is None:
            return batch.augment_and_pack(self.pipeline, keys[0], self.spec, spec_keys)
        channel, output = self.view
        clips, records = self.pipeline.batch(batch[channel], key=keys[0], return_params=True)
        return batch.with_channels({output: clips}), records

    def on_sample(self, sample: Sample, keys: Sequence[Any]) -> tuple[Sample, list[StepRecord]]:
        """As a batch of one, padded to a bucket so that few shapes are compiled."""
        if self.pipeline is not None and is_mixing(self.pipeline):
            raise ValueError(
                "this pipeline mixes clips with each other, so a lone sample has no partner; use "
                "stream() or resident(), or leave the pipeline out and call batch.augment"
            )
        if self.pipeline is not None and self.view is None:
            refuse_unpaired(sample.other_sides, will_mirror(self.pipeline.config))
        channel, output = self.view or (MOTION, MOTION)
        clip, timed = sample[channel], {} if self.view else {x: sample[x] for x in sample.timed}
        alone = dataclasses.replace(sample, data={MOTION: clip, **timed}, other_sides={})
        batch = collate([alone], bucket_size(int(clip.length)), Numbering())
        step = DeviceStep(self.pipeline, self.spec)
        batch, records = jax.device_get(_on_lone_clip(step, batch, keys))
        (changed,) = unstack(batch.motion)
        sample.data[output] = changed
        if self.view is None:
            self._put_channels(batch, sample)
            flip_mirrored(sample, clip)
            if MIRRORED in batch.data:
                sample.data.setdefault(MIRRORED, bool(changed.mirrored))
        return sample, jax.tree.map(lambda x: x[0], records)

    def _put_channels(self, batch: Batch, sample: Sample) -> None:
        """Without padding, but for features of a fixed length."""
        frames, fps = sample[MOTION].frame_count, sample[MOTION].fps
        for name, kind in batch.timed.items():
            track = Track(batch[name][0], "signal", kind.rate if kind else None)
            sample.data[name] = np.array(track.values[: track.row_count(frames, fps)])
        sample.per_frame.update(batch.per_frame)
        sample.kinds.update(batch.kinds)
        if self.spec is not None:
            shown = np.arange(self.spec.num_frames or frames)
            axis = time_axis(self.spec.layout)
            sample.data[FEATURES] = batch[FEATURES][0].take(shown, axis)
            sample.data[MASK] = batch[MASK][0].take(
                shown, 0 if self.spec.mask == "frames" else axis
            )


@dataclasses.dataclass(frozen=True, eq=False)
class DeviceSteps(FrozenPytree):
    """`first_slot` counts the random transforms before these, and `dropped` channels go after."""

    steps: tuple[DeviceStep, ...]
    first_slot: int = dataclasses.field(metadata=STATIC)
    dropped: tuple[str, ...] = dataclasses.field(metadata=STATIC)

    def __call__(self, batch: Batch, clip_keys: jax.Array) -> Batch:
        slots, fold_in = itertools.count(self.first_slot), jax.vmap(jax.random.fold_in, (0, None))
        for step in self.steps:
            keys = [fold_in(clip_keys, next(slots)) for _ in step.random_fns]
            batch = step.on_batch(batch, keys)[0]
        return batch.with_channels(dict.fromkeys(self.dropped))


def flip_mirrored(sample: Sample, before: Motion) -> None:
    """Have "mirrored" and the channels with sides follow a motion that `before` has become."""
    flag = sample.data.get(MIRRORED)
    if not (is_flag(flag) or sample.other_sides) or sample[MOTION].mirrored == before.mirrored:
        return
    exchange_sides(sample)
    if is_flag(flag):
        sample.data[MIRRORED] = not flag


def clip_key(epoch: Any, index: Any, seed: Any) -> jax.Array:
    """The same key whichever kind of key is JAX's default."""
    root = jax.random.key(seed, impl=THREEFRY)
    return jax.random.fold_in(jax.random.fold_in(root, epoch), index)


@jax.jit
def _on_lone_clip(step: DeviceStep, batch: Batch, keys: Any) -> tuple[Batch, list[StepRecord]]:
    return step.on_batch(batch, [key[None] for key in keys])
