"""Gathering the statistics of what a model will really be given."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mocax.base.text import listed
from mocax.data.buckets import in_buckets
from mocax.data.dataset import MotionDataset
from mocax.data.sample import MOTION
from mocax.data.statistics.moments import Moments
from mocax.features import layouts
from mocax.features.spec import FeatureSpec
from mocax.motion.arrays import MotionArrays
from mocax.motion.resolve import require_one_clip
from mocax.motion.stacking import named_clips, unstack
from mocax.pipeline.pipeline import AugmentationPipeline

Clips = MotionDataset | MotionArrays | Iterable[MotionArrays] | Mapping[str, MotionArrays]


class Draws(NamedTuple):
    """One or more `(tensor, mask)` batches of the same named clips."""

    names: Sequence[str]
    batches: Sequence[tuple[Any, Any]]


def each_clip(clips: Clips) -> Iterator[tuple[str, MotionArrays]]:
    """Clips by name, from a dataset, a mapping, or from any mix of clips and batches."""
    if isinstance(clips, MotionArrays):
        clips = [clips]
    if isinstance(clips, MotionDataset):
        yield from ((sample.name, sample[MOTION]) for sample in clips)
        return
    if not isinstance(clips, Mapping):
        clips = itertools.chain.from_iterable(unstack(x) if _is_batch(x) else [x] for x in clips)
    for name, clip in named_clips(clips):
        require_one_clip(clip, "Normalizer.fit")
        yield name, clip


def draw_features(
    clips: Iterable[tuple[str, MotionArrays]],
    spec: FeatureSpec,
    pipeline: AugmentationPipeline | None,
    key: jax.Array | None,
    draws: int,
) -> Iterator[Draws]:
    for names, indices, batch in in_buckets(clips):
        batch = jax.device_put(batch)
        drawn = [_draw(spec, pipeline, batch, key, indices, draw) for draw in range(draws)]
        real = len(names)
        yield Draws(names, [(x[:real], mask[:real]) for x, mask in jax.device_get(drawn)])


def stream_labels(
    spec: FeatureSpec, clip: MotionArrays, pipeline: AugmentationPipeline | None
) -> np.ndarray:
    """For each number of a frame, the stream that it belongs to, from 1; and 0 for filler."""
    if pipeline is not None:
        # A custom step may change the representation, and so the width of a frame.
        clip = jax.eval_shape(pipeline, clip, key=jax.random.key(0))
    still = spec.replace(num_frames=None, temporal="pad")
    shapes = jax.eval_shape(still.derive, clip)
    labels = {x: np.full((1, *shapes[x].shape[1:]), i) for i, x in enumerate(spec.streams, 1)}
    frame = np.asarray(layouts.arrange(labels, spec.layout, clip.skeleton))
    return frame.squeeze(layouts.time_axis(spec.layout))


def gather(groups: Iterable[Draws], layout: str, skip_nan: bool) -> Moments:
    """The moments of the real frames. A clip that is not finite in some draw is left out whole."""
    moments, bad = None, []
    for names, batches in groups:
        frames = [_by_clip(tensor, mask, layout) for tensor, mask in batches]
        for name, *draws in zip(names, *frames, strict=True):
            real = np.concatenate(draws)
            moments = moments or Moments(real.shape[1:])
            if np.isfinite(real).all():
                moments.add(real)
            else:
                bad.append(name)
    _report(bad, skip_nan)
    if moments is None or not moments.count:
        raise ValueError("there are no frames to take statistics of")
    return moments


@jax.jit
def _draw(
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


def _is_batch(item: object) -> bool:
    return isinstance(item, MotionArrays) and item.root_pos.ndim == 3


def _by_clip(tensor: Any, mask: Any, layout: str) -> list[np.ndarray]:
    tensor, mask = np.asarray(tensor), np.asarray(mask, bool)
    axis = layouts.time_axis(layout)
    has_rank = tensor.ndim == len(layouts.AXES[layout]) + 1
    if not has_rank or mask.shape != (len(tensor), tensor.shape[axis]):
        raise ValueError(
            f"a batch is a {layout!r} tensor with a leading axis, and its (B, T) mask; "
            f"got shapes {tensor.shape} and {mask.shape}"
        )
    return [x[real] for x, real in zip(np.moveaxis(tensor, axis, 1), mask, strict=True)]


def _report(bad: Sequence[str], skip_nan: bool) -> None:
    if not bad:
        return
    message = f"NaN or infinity in {listed(bad, len(bad)) if skip_nan else listed(bad)}"
    if not skip_nan:
        raise ValueError(f"{message}; repair these clips, or pass skip_nan=True")
    warnings.warn(f"{message}: left out of the statistics", stacklevel=5)
