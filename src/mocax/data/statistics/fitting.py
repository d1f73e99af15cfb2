"""Gathering the statistics of what a model will really be given."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mocax.base.messages import listed
from mocax.data.buckets import in_buckets
from mocax.data.dataset import MotionDataset
from mocax.data.feeding.carrying import Cargo
from mocax.data.sample import MOTION
from mocax.data.statistics.moments import Moments
from mocax.features import layouts
from mocax.features.describe import FeatureDescriptor
from mocax.features.spec import FeatureSpec
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import named_clips, require_comparable_rotations, stack, unstack
from mocax.motion.resolve import require_one
from mocax.motion.scene import Motion, Scene, is_batch
from mocax.pipeline.pipeline import AugmentationPipeline

Clips = MotionDataset | Motion | Iterable[Motion] | Mapping[str, Motion]

# Clips are compared this many at a time, so that memory does not grow with their number.
_GROUP_CLIPS = 4096


class Draws(NamedTuple):
    """One or more `(tensor, mask)` batches of the same named clips, and any weight of each."""

    names: Sequence[str]
    batches: Sequence[tuple[Any, Any]]
    weights: np.ndarray | None = None


def each_clip(clips: Any) -> Iterator[tuple[str, Any]]:
    """Clips or scenes by name, from a dataset, a mapping, or any mix of samples and batches."""
    if isinstance(clips, MotionArrays | Scene):
        clips = [clips]
    if isinstance(clips, MotionDataset):
        # Not a loop over the dataset, which would use up an epoch.
        for sample in map(clips.get, range(len(clips))):
            declared = tuple((name, kind) for name, kind in sample.timed.items() if kind)
            yield sample.name, Cargo(declared).load(sample[MOTION], sample.data)
        return
    if not isinstance(clips, Mapping):
        clips = itertools.chain.from_iterable(unstack(x) if is_batch(x) else [x] for x in clips)
    first: dict[str, MotionArrays] = {}
    for name, clip in named_clips(clips):
        require_one(clip, "Normalizer.fit")
        first = first or {name: _one_person(clip)}
        require_comparable_rotations({**first, name: _one_person(clip)})
        yield name, clip


def draw_features(
    clips: Iterable[tuple[str, Any]],
    spec: FeatureSpec,
    pipeline: AugmentationPipeline | None,
    key: jax.Array | None,
    draws: int,
) -> Iterator[Draws]:
    spec = spec.replace(mask="entries")
    for names, indices, batch in in_buckets(clips):
        batch = jax.device_put(batch)
        drawn = [draw_batch(spec, pipeline, batch, key, indices, draw) for draw in range(draws)]
        real = len(names)
        yield Draws(names, [(x[:real], mask[:real]) for x, mask in jax.device_get(drawn)])


def stream_labels(
    spec: FeatureSpec, clip: Any, pipeline: AugmentationPipeline | None
) -> np.ndarray:
    """For each number of a frame, the stream that it belongs to, from 1; and 0 for filler."""
    if pipeline is not None:
        # A custom step may change the representation, and so the width of a frame.
        batch = clip if is_batch(clip) else stack([clip, clip])
        clip = jax.eval_shape(pipeline.batch, batch, key=jax.random.key(0))
    where = spec.describe(clip)
    if isinstance(where, FeatureDescriptor):
        widths = [stop - start for start, stop in where.ranges.values()]
        return np.repeat(np.arange(len(widths)) + 1, widths)
    labels = np.zeros((where.num_vertices, where.num_channels), int)
    for label, channels in enumerate(where.channel_ranges.values(), 1):
        labels[where.first_vertex :, slice(*channels)] = label
    for label, channels in enumerate(where.root_ranges.values(), len(where.channel_ranges) + 1):
        labels[0, slice(*channels)] = label
    return labels if spec.layout == "tvc" else labels.T


def clip_moments(
    groups: Iterable[Draws], layout: str, skip_nan: bool
) -> Iterator[tuple[str, Moments]]:
    """The moments of each clip's known values. One that is not finite in some draw is left out."""
    shape, bad = None, []
    for names, batches, weights in groups:
        frames = [_by_clip(tensor, mask, layout) for tensor, mask in batches]
        weights = np.ones(len(names), int) if weights is None else weights
        for name, weight, *draws in zip(names, weights, *frames, strict=True):
            real, known = map(np.concatenate, zip(*draws, strict=True))
            if real.shape[1:] != (shape := shape or real.shape[1:]):
                raise ValueError(f"frames of shape {real.shape[1:]} follow some of {shape}")
            if not np.isfinite(real).all(where=known):
                bad.append(name)
            elif len(real):
                moments = Moments.of_clip(real, known)
                yield name, moments._replace(counts=moments.counts * weight)
    _report(list(dict.fromkeys(bad)), skip_nan)


def pool(clips: Iterable[tuple[str, Moments]], blocks: np.ndarray, robust: bool) -> Moments:
    """The moments of all the clips. With `robust`, outliers are left out and named."""
    parts, left_out = [], []
    for group in _comparison_groups(clips):
        names, rows = zip(*group, strict=True)
        moments = Moments.joined(rows)
        outliers = moments.outliers(blocks) if robust else np.zeros(0, int)
        left_out += [names[index] for index in outliers]
        kept = moments.take(np.delete(np.arange(len(names)), outliers))
        parts.append(kept.pooled(blocks, robust=robust))
    if left_out:
        warnings.warn(
            f"values far outside those of the other clips in {listed(dict.fromkeys(left_out))}: "
            "left out of the statistics. Repair or drop these clips, since their z-scores will "
            "be large, or pass robust=False if they are sound",
            stacklevel=4,
        )
    return Moments.joined(parts).pooled(blocks, robust=False)


@jax.jit
def draw_batch(
    spec: FeatureSpec,
    pipeline: AugmentationPipeline | None,
    batch: MotionArrays,
    key: jax.Array | None,
    indices: jax.Array,
    draw: int,
) -> tuple[Any, Any]:
    if key is None:
        return spec.batch(batch)
    # By place in the input, so that the result does not depend on how the clips were batched.
    own = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(key, draw), indices)
    keys = jax.vmap(jax.random.split)(own)
    if pipeline is not None:
        batch = pipeline.batch(batch, key=keys[:, 0])
    return spec.batch(batch, key=keys[:, 1])


def _comparison_groups(clips: Iterable[Any]) -> Iterator[list[Any]]:
    """Runs of `_GROUP_CLIPS`. The last takes the remainder too, so that it is never small."""
    pending = []
    for clip in clips:
        pending.append(clip)
        if len(pending) == 2 * _GROUP_CLIPS:
            yield pending[:_GROUP_CLIPS]
            pending = pending[_GROUP_CLIPS:]
    yield pending


def _one_person(motion: Motion) -> MotionArrays:
    return motion.each_person()[0] if isinstance(motion, Scene) else motion


def _by_clip(tensor: Any, mask: Any, layout: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each sample's frames that hold anything, person after person, and their known entries."""
    tensor, mask = np.asarray(tensor), np.asarray(mask, bool)
    ranks = [len(layouts.AXES[layout]) + extra for extra in ((1,) if layout == "ctvm" else (1, 2))]
    if tensor.ndim not in ranks or mask.shape not in (
        tensor.shape,
        (len(tensor), tensor.shape[layouts.time_axis(layout)]),
    ):
        raise ValueError(
            f"a batch is a {layout!r} tensor with a leading axis, and its (B, T) mask or one of "
            f"the tensor's shape; got shapes {tensor.shape} and {mask.shape}"
        )
    known = np.broadcast_to(layouts.entry_mask(mask, tensor.ndim, layout), tensor.shape)
    values, known = (_frames_first(x, layout) for x in (tensor, known))
    is_real = np.asarray(known.any(axis=tuple(range(2, known.ndim))))
    return [(x[real], flags[real]) for x, flags, real in zip(values, known, is_real, strict=True)]


def _frames_first(batch: np.ndarray, layout: str) -> np.ndarray:
    """(B, people times frames, ...)."""
    own = layouts.person_layout(layout)
    rank = len(layouts.AXES[own])
    people = np.asarray(layouts.people_first(batch, layout))
    frames = np.moveaxis(people, layouts.time_axis(own), -rank)
    return frames.reshape(len(frames), -1, *frames.shape[1 - rank :])


def _report(bad: Sequence[str], skip_nan: bool) -> None:
    if not bad:
        return
    message = f"NaN or infinity in {listed(bad, len(bad)) if skip_nan else listed(bad)}"
    if not skip_nan:
        raise ValueError(f"{message}; repair these clips, or pass skip_nan=True")
    warnings.warn(f"{message}: left out of the statistics", stacklevel=7)
