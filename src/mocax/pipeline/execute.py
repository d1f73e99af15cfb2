"""Running a pipeline on one clip."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.builtin import find_builtin
from mocax.augment.streams import check_streams
from mocax.base.arrays import is_traced
from mocax.base.checks import PROBABILITY, check_scalar
from mocax.motion.arrays import MotionArrays
from mocax.motion.working import WorkingClip, enter, hold_last_frame, leave, spoil, usable_length
from mocax.pipeline.chance import Draw, draw_steps, is_gated
from mocax.pipeline.plan import Config, Run, admit, plan
from mocax.pipeline.samplers import Sampler
from mocax.pipeline.step import AugmentationStep, StepRecord, open_keywords

Clip = TypeVar("Clip", MotionArrays, WorkingClip)


def execute(
    config: Config, clip: MotionArrays, key: jax.Array
) -> tuple[MotionArrays, list[StepRecord]]:
    admit(config, clip)
    draws = draw_steps(config.steps, key)
    pending = iter(draws)
    for run in plan(config, supply_rig=clip.skeleton is None):
        clip = (_run_builtin if run.is_builtin else _run_custom)(run, clip, pending)
    for step, draw in zip(config.steps, draws, strict=True):
        if is_gated(step) and is_traced(valid := _settings_are_valid(step, draw)):
            clip = clip.replace(**spoil(clip.streams, valid))
    return clip, [draw.record for draw in draws]


def _settings_are_valid(step: AugmentationStep, draw: Draw) -> Any:
    """Checked outside the gate, so that a bad value shows even where its step is skipped."""
    valid = check_scalar(f"the prob of {draw.record.name}", step.prob, PROBABILITY)[1]
    if builtin := find_builtin(step.fn):
        valid = valid & builtin.checked({**step.kwargs, **draw.record.params})[1]
    return valid


def _run_builtin(run: Run, clip: MotionArrays, draws: Iterator[Draw]) -> MotionArrays:
    for step in run.steps:
        builtin = find_builtin(step.fn)
        assert builtin is not None
        builtin.admit(clip, step.kwargs)
    encoding = run.encoding(clip)
    work = enter(clip, encoding)
    for step in run.steps:
        work = _run_step(_with_capacity(step, work.frame_count), work, next(draws))
    return leave(work, clip, encoding)


def _run_custom(run: Run, clip: MotionArrays, draws: Iterator[Draw]) -> MotionArrays:
    for step in run.steps:
        # An earlier custom step may have added a stream since the clip was admitted.
        check_streams(step.fn, clip)
        clip = _run_step(step, _with_clean_padding(clip), next(draws))
    return clip


def _run_step(step: AugmentationStep, clip: Clip, draw: Draw) -> Clip:
    own_key = {"key": draw.key} if "key" in open_keywords(step.fn) else {}
    name, kwargs = draw.record.name, {**step.kwargs, **draw.record.params, **own_key}

    def apply(clip: Clip) -> Clip:
        result = step.fn(clip, **kwargs)
        if not isinstance(result, type(clip)):
            raise TypeError(f"{name} must return a MotionArrays, got {type(result).__name__}")
        return result

    if is_gated(step):
        return jax.lax.cond(draw.record.applied, apply, _bypass(name, apply, clip), clip)
    if step.prob == 1:
        return apply(clip)
    return _resized(clip, jax.eval_shape(apply, clip).frame_count)


def _with_capacity(step: AugmentationStep, frame_count: int) -> AugmentationStep:
    """Give a step that resizes the clip room for the lowest value that its sampler can draw."""
    builtin = find_builtin(step.fn)
    if builtin is None or builtin.sizing is None or step.kwargs.get("num_frames") is not None:
        return step
    sampler = step.kwargs.get(builtin.sizing.parameter)
    lowest = sampler.limits()[0] if isinstance(sampler, Sampler) else None
    if lowest is None:
        return step
    capacity = builtin.sizing.capacity(frame_count, lowest)
    return step._replace(kwargs={**step.kwargs, "num_frames": capacity})


def _bypass(name: str, apply: Callable[[Clip], Clip], clip: Clip) -> Callable[[Clip], Clip]:
    """What happens instead of `apply`. Both sides of a `cond` must give the same shapes."""
    applied = jax.eval_shape(apply, clip)

    def skip(clip: Clip) -> Clip:
        return _resized(clip, applied.frame_count)

    if _layout(jax.eval_shape(skip, clip)) != _layout(applied):
        raise ValueError(
            f"{name} changes the clip's streams, representation, frame rate or dtypes, so it "
            "cannot be applied to some clips only; give it prob 1"
        )
    return skip


def _layout(tree: Any) -> tuple[Any, list[tuple[Any, Any]]]:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [(leaf.shape, leaf.dtype) for leaf in leaves]


def _resized(clip: Clip, capacity: int) -> Clip:
    if capacity == clip.frame_count:
        return clip
    frames = jnp.minimum(jnp.arange(capacity, dtype=np.int32), clip.length - 1)
    axis = -1 if isinstance(clip, WorkingClip) else 0
    length = jnp.minimum(clip.length, capacity)
    return clip.map_frames(lambda x: jnp.take(x, frames, axis, mode="clip"), length=length)


def _with_clean_padding(clip: MotionArrays) -> MotionArrays:
    length, valid = usable_length(clip)
    clip = clip.map_frames(lambda x: hold_last_frame(x, length), length=length)
    return clip.replace(**spoil(clip.streams, valid))
