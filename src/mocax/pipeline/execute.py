"""Running a pipeline's steps on one clip."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from mocax.augment.results import Masked, Mixed, clip_in
from mocax.augment.traits import capacity_after, check_streams, is_fused, step_name, traits_of
from mocax.base.arrays import Array
from mocax.motion.tracks import CONFIDENCE, VISIBLE
from mocax.motion.working import WorkingClip, as_arrays, as_working
from mocax.pipeline import branches
from mocax.pipeline.branches import Clip, Effects
from mocax.pipeline.chance import Draw
from mocax.pipeline.plain import call_plain
from mocax.pipeline.plan import Config, Nested, admit, draws_window, plan, sizing_keywords, wants
from mocax.pipeline.samplers import Choice, Sampler
from mocax.pipeline.step import AugmentationStep, open_keywords
from mocax.rotations.encoding import SIXD


class Run(NamedTuple):
    """What all the steps of one pass over a clip share.

    Attributes:
        partner: The clip that mixing steps take as their `other`.
        is_reference: Leave out the steps that perturb or hide, to get `plant_feet`'s reference.
        needs_quaternions: Rotations will be converted sooner or later, so no step keeps them 6D.
    """

    partner: Clip | None = None
    is_reference: bool = False
    needs_quaternions: bool = False


def run_steps(
    config: Config, clip: Clip, draws: Sequence[Draw], run: Run
) -> tuple[Clip, list[Effects]]:
    steps = plan(config, supply_rig=clip.skeleton is None)
    if isinstance(config.choice, Choice):
        options = [
            functools.partial(_gated, config, step, draw._replace(chosen=None), run)
            for step, draw in zip(steps, draws, strict=True)
        ]
        return branches.switch(jnp.asarray([x.chosen for x in draws]).argmax(), options, clip)
    original, effects = clip, []
    for index, (step, draw) in enumerate(zip(steps, draws, strict=True)):
        if wants(step, "reference") and not run.is_reference:
            before = config._replace(steps=config.steps[:index])
            reference, _ = run_steps(
                before, original, draws[:index], run._replace(is_reference=True)
            )
            draw = draw._replace(params={**draw.params, "reference": reference})
        clip, done = _gated(config, step, draw, run, clip)
        effects.append(done)
    return clip, effects


def _gated(
    config: Config, step: AugmentationStep, draw: Draw, run: Run, clip: Clip
) -> tuple[Clip, Effects]:
    traits = traits_of(step.fn)
    if run.is_reference and (traits.perturbs or traits.hides or wants(step, "reference")):
        return clip, Effects(np.zeros((), bool), None, None, [])
    if isinstance(step.fn, Nested):
        apply = functools.partial(_apply_nested, step.fn.config.within(config), draw, run)
    else:
        apply = functools.partial(_apply, _with_capacity(step, clip.frame_count), draw, run)
    condition = _condition(draw)
    if condition is None and step.prob == 1:
        return apply(clip)
    key = draw.key if draws_window(step) else None
    return branches.gated(apply, condition, clip, step_name(step.fn), key)


def _apply_nested(config: Config, draw: Draw, run: Run, clip: Clip) -> tuple[Clip, Effects]:
    admit(config, clip)
    out, inner = run_steps(config, clip, draw.inner, run)
    shares = [1 - x.other_share for x in inner if x.other_share is not None]
    hid = next((x.hid for x in inner if x.hid is not None), None)
    share = 1 - functools.reduce(operator.mul, shares) if shares else None
    return out, Effects(clip.mirrored ^ out.mirrored, share, hid, inner)


def _apply(step: AugmentationStep, draw: Draw, run: Run, clip: Clip) -> tuple[Clip, Effects]:
    # An earlier custom step may have added a stream since the clip was admitted.
    check_streams(step.fn, clip)
    kwargs: dict[str, Any] = {**step.kwargs, **draw.params}
    if "key" in open_keywords(step.fn):
        kwargs["key"] = draw.key
    if wants(step, "other"):
        kwargs["other"] = run.partner
    if is_fused(step.fn):
        clip = as_working(clip) if traits_of(step.fn).needs_working_form else clip
        if run.needs_quaternions and traits_of(step.fn).keeps_sixd:
            clip = _without_sixd(as_working(clip))
        result = step.fn(clip, **kwargs)
    else:
        clip = as_arrays(clip)
        result = call_plain(step.fn, clip, kwargs)
    out = clip_in(result)
    if type(out) is not type(clip):
        raise TypeError(f"{step_name(step.fn)} must return one clip, got {type(result).__name__}")
    share = 1 - jnp.asarray(result.weight, np.float32) if isinstance(result, Mixed) else None
    marks = (out.tracks.keys() - clip.tracks.keys()) & {CONFIDENCE, VISIBLE}
    hides = isinstance(result, Masked) or traits_of(step.fn).hides or marks
    return out, Effects(clip.mirrored ^ out.mirrored, share, jnp.zeros(0) if hides else None, [])


def _without_sixd(clip: WorkingClip) -> WorkingClip:
    return clip.decoded(SIXD) if clip.can_keep_sixd else clip


def _condition(draw: Draw) -> Array | None:
    """Whether the step runs, if chance decides that. 0 and 1 are decided while tracing."""
    if draw.gate is None:
        return draw.chosen if draw.step.prob == 1 else None
    return draw.gate if draw.chosen is None else draw.gate & draw.chosen


def _with_capacity(step: AugmentationStep, frame_count: int) -> AugmentationStep:
    """Give a step that resizes the clip room for the lowest value that its sampler can draw."""
    sizing = traits_of(step.fn).sizing
    if sizing is None or not isinstance(step.kwargs.get(sizing.parameter), Sampler):
        return step
    capacity = capacity_after(step.fn, sizing_keywords(step), frame_count)
    return step._replace(kwargs={**step.kwargs, "num_frames": capacity})
