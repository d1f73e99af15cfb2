"""Choosing among steps, drawing several views, and reading what happened."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from mocax.base.arrays import Array, Scalar
from mocax.base.checks import check_count, check_key
from mocax.motion.scene import Motion, is_batch
from mocax.pipeline.pipeline import AugmentationPipeline
from mocax.pipeline.samplers import Choice
from mocax.pipeline.step import Config, StepRecord, checked_step


def one_of(
    steps: Iterable[Any], weights: Sequence[Scalar] | Array | None = None
) -> AugmentationPipeline:
    """Build a pipeline that runs just one of its steps on each clip.

    Args:
        steps: The steps to choose from, in any form that `AugmentationPipeline` takes. The chosen
            one still runs with its own probability.
        weights: The relative chance of each. By default they are equally likely.

    Returns:
        A pipeline, which can be a step of another. Its result has the largest capacity that any of
        the steps gives.

    Raises:
        ValueError: If there are no steps, or not as many weights as steps.

    Example:
        >>> either = mocax.one_of([mocax.mirror, mocax.reverse_time])
        >>> _, records = either(clip, key=key, return_params=True)
        >>> sum(int(record.applied) for record in records)
        1
    """
    steps = list(steps)
    return _choosing(steps, Choice(list(range(len(steps))), weights))


def some_of(steps: Iterable[Any], count: int) -> AugmentationPipeline:
    """Build a pipeline that runs a random few of its steps on each clip, in their given order.

    Args:
        steps: The steps to choose from, in any form that `AugmentationPipeline` takes. A chosen one
            still runs with its own probability.
        count: How many to choose. They are drawn uniformly.

    Returns:
        A pipeline, which can be a step of another.

    Raises:
        ValueError: If `count` is more than there are steps.

    Example:
        >>> shifts = [(mocax.translate, {axis: 1.0}) for axis in "xyz"]
        >>> moved = mocax.some_of(shifts, 2)(clip, key=key)
        >>> sorted((moved.root_pos[0] - clip.root_pos[0]).round().tolist())
        [0.0, 1.0, 1.0]
    """
    steps = list(steps)
    if check_count("count", count) > len(steps):
        raise ValueError(f"count={count} is more than the {len(steps)} steps")
    return _choosing(steps, int(count))


def views(
    pipelines: Sequence[AugmentationPipeline], clip: Motion, *, key: jax.Array
) -> list[Motion]:
    """Augment the same motion several times independently, as contrastive learning needs.

    Args:
        pipelines: A pipeline for each view. The same one may appear more than once.
        clip: A clip, a scene, or a batch of either.
        key: One JAX random key, which is split among the views.

    Returns:
        A list with each pipeline's result.

    Example:
        >>> shift = mocax.AugmentationPipeline([(mocax.translate, {"x": mocax.Normal()})])
        >>> first, second = mocax.views([shift, shift], clip, key=key)
        >>> first == second
        False
    """
    keys = jax.random.split(check_key(key, ()), len(pipelines))
    runs = [x.batch if is_batch(clip) else x for x in pipelines]
    return [run(clip, key=own) for run, own in zip(runs, keys, strict=True)]


def was_mirrored(records: Sequence[StepRecord]) -> Array:
    """Tell whether one call of a pipeline left a clip with its left and right swapped.

    Two mirrors cancel out. `clip.mirrored` says the same of everything since the clip was loaded.

    Args:
        records: The records from `return_params=True`.

    Returns:
        A boolean, or (B,) booleans for a batch.

    Example:
        >>> pipeline = mocax.AugmentationPipeline([mocax.mirror])
        >>> _, records = pipeline(clip, key=key, return_params=True)
        >>> bool(mocax.was_mirrored(records))
        True
    """
    flips = [record.mirrored for record in records if record.mirrored is not None]
    return functools.reduce(operator.xor, flips) if flips else jnp.asarray(False)


def visibility(records: Sequence[StepRecord]) -> Array | None:
    """Tell which joints are still visible after all the masks of a pipeline.

    Args:
        records: The records from `return_params=True`.

    Returns:
        (F, J) flags, or (B, F, J) for a batch, which match the frames of the pipeline's result.
        None if no step hides joints.

    Example:
        >>> pipeline = mocax.AugmentationPipeline([(mocax.mask_between, {"gap": 30})])
        >>> _, records = pipeline(clip, key=key, return_params=True)
        >>> int(mocax.visibility(records)[:, 0].sum())
        60
    """
    return next((record.visible for record in records if record.visible is not None), None)


def _choosing(steps: Sequence[Any], choice: Choice | int) -> AugmentationPipeline:
    config = Config(tuple(map(checked_step, steps)), None, None, None, choice)
    return AugmentationPipeline.built(config)
