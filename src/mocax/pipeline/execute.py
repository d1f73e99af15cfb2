"""Running a pipeline's steps on one clip."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.traits import (
    Masked,
    Mixed,
    capacity_after,
    check_streams,
    clip_in,
    is_fused,
    map_result,
    step_name,
    traits_of,
)
from mocax.base import backend
from mocax.base.arrays import Array, is_traced
from mocax.base.checks import PROBABILITY, check_scalar
from mocax.base.sharding import varying_like
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import CONFIDENCE, RECOMPUTABLE_TRACKS, VISIBLE
from mocax.motion.working import WorkingClip, as_arrays, as_working, filled, with_reserved_tracks
from mocax.ops import time
from mocax.ops.missing import Bridge, visible_joints
from mocax.ops.time import interpolate, map_of_times, random_subset
from mocax.pipeline.samplers import Choice, Sampler, unit_draw
from mocax.pipeline.step import (
    AugmentationStep,
    Config,
    Nested,
    admit,
    draws_window,
    open_keywords,
    plan,
    sizing_keywords,
    wants,
    with_skeleton,
)
from mocax.rotations.encoding import CHANNELS, SIXD

# --- Every random decision of one pipeline call, made before any step runs.

_GATE, _OWN, _SAMPLERS = 0, 1, 2
# A key follows from its step and slot alone, so adding a step or a sampler shifts no other.
_MOST_SLOTS = 2**16


class Draw(NamedTuple):
    """A step's parameters and own key, and whether it is `chosen` and passes its `gate`.

    `chosen` is None where all steps are, and `gate` where its probability is 0 or 1. A nested
    pipeline's draws are `inner`.
    """

    step: AugmentationStep
    chosen: Array | None
    gate: Array | None
    params: dict[str, Any]
    key: jax.Array
    inner: list["Draw"]
    valid: Any

    @property
    def is_certain(self) -> bool:
        return self.gate is None and self.chosen is None and bool(self.step.prob == 1)


def draw_steps(config: Config, key: jax.Array) -> list[Draw]:
    """The gate, the step's own noise and each sampler all get different subkeys."""
    steps, count = config.steps, len(config.steps)
    chosen, valid = [None] * count, True
    if config.choice is not None:
        key, choice_key = backend.split(key, 2)
        chosen, valid = _choose(config.choice, count, choice_key)
    draws = [_draw(step, key, number * _MOST_SLOTS) for number, step in enumerate(steps)]
    return [x._replace(chosen=y, valid=x.valid & valid) for x, y in zip(draws, chosen, strict=True)]


def _choose(choice: Choice | int, count: int, key: jax.Array) -> tuple[Any, Any]:
    if isinstance(choice, int):
        return list(random_subset(count, choice, key)), True
    drawn = choice(key)
    return [drawn == number for number in range(count)], ~jnp.isnan(drawn)


def _draw(step: AugmentationStep, parent: jax.Array, first_slot: int) -> Draw:
    def key_of(slot: int) -> jax.Array:
        return backend.fold_in(parent, np.uint32(first_slot + slot))

    slots = enumerate(_sampled(step), _SAMPLERS)
    params = {name: step.kwargs[name](key_of(slot)) for slot, name in slots}
    is_gated = is_traced(step.prob) or bool(0 < step.prob < 1)
    gate = unit_draw(key_of(_GATE)) < jnp.asarray(step.prob, np.float32) if is_gated else None
    key = key_of(_OWN)
    inner: list[Draw] = draw_steps(step.fn.config, key) if isinstance(step.fn, Nested) else []
    # Checked here, so that a bad value shows even where its step is skipped.
    valid = check_scalar(f"the prob of {step_name(step.fn)}", step.prob, PROBABILITY)[1]
    if is_fused(step.fn):
        valid = valid & traits_of(step.fn).checked({**step.kwargs, **params})[1]
    for draw in inner:
        valid = valid & draw.valid
    return Draw(step, None, gate, params, key, inner, valid)


def _sampled(step: AugmentationStep) -> list[str]:
    return sorted(name for name, value in step.kwargs.items() if callable(value))


# --- Running a step on some clips only. Every branch must give the same form and shapes.

# A clip in whichever form the last step left it. It is converted only when a step needs the other.
Clip = MotionArrays | WorkingClip


class Effects(NamedTuple):
    """What a step did to a clip. All zeros say that it did nothing.

    Attributes:
        mirrored: Whether it swapped left and right.
        other_share: How much of the result is the partner's, if it mixes clips.
        hid: An empty array if it hides joints, and else None.
        inner: Those of a nested pipeline's steps.
    """

    mirrored: Array
    other_share: Array | None
    hid: Array | None
    inner: list["Effects"]


Branch = Callable[[Clip], tuple[Clip, Effects]]


def gated(
    apply: Branch, condition: Array | None, clip: Clip, name: str, key: jax.Array | None
) -> tuple[Clip, Effects]:
    """`apply` where `condition` holds, and nowhere if that is None.

    A skipped clip is brought to the capacity that the step gives. If that cuts it, a `key` makes
    the window random.
    """
    target, effects = jax.eval_shape(apply, clip)
    clip = _in_form_of(clip, target)

    def skip(clip: Clip) -> tuple[Clip, Effects]:
        return _conformed(clip, target, name, key), _nothing(effects)

    if condition is None:
        return skip(clip)
    return jax.lax.cond(condition, *_with_equal_types([apply, skip], condition), clip)


def switch(index: Array, options: Sequence[Branch], clip: Clip) -> tuple[Clip, list[Effects]]:
    """One of `options`, padded to the largest capacity that any gives; and the effects of each."""
    targets, effects = zip(*(jax.eval_shape(option, clip) for option in options), strict=True)
    form = max(targets, key=lambda x: (isinstance(x, WorkingClip), bool(getattr(x, "encoding", 0))))
    clip = _in_form_of(clip, form)

    def widest(clips: Sequence[Clip]) -> Clip:
        clip = _in_form_of(max(clips, key=lambda x: x.frame_count), form)
        return functools.reduce(_with_marks_of, clips, clip)

    def branch(number: int, clip: Clip) -> tuple[Clip, list[Effects]]:
        out, own = options[number](clip)
        done = [own if i == number else _nothing(x) for i, x in enumerate(effects)]
        return _conformed(out, target, "a step of one_of", None), done

    target = jax.eval_shape(widest, targets)
    numbered = [functools.partial(branch, number) for number in range(len(options))]
    return jax.lax.switch(index, _with_equal_types(numbered, index), clip)


def _with_equal_types(branches: Sequence[Callable[[Clip], Any]], choice: Array) -> list[Any]:
    return [lambda clip, run=run: varying_like(run(clip), (clip, choice)) for run in branches]


def _in_form_of(clip: Clip, target: Clip) -> Clip:
    """Converting before a branch, and not in it, is done once where `vmap` runs both sides."""
    if isinstance(target, MotionArrays):
        return as_arrays(clip)
    clip = as_working(clip)
    return clip.decoded(target.encoding) if _has_same_representation(clip, target) else clip


def _has_same_representation(clip: WorkingClip, target: WorkingClip) -> bool:
    if clip.stored_rot is None or target.encoding is None:
        return False
    is_same = clip.representation == target.representation
    return is_same and clip.stored_rot.shape[-1] == CHANNELS[target.encoding.representation]


def _with_marks_of(clip: Clip, other: Clip) -> Clip:
    return clip.replace(tracks=with_reserved_tracks(clip.tracks, other.tracks, clip.frame_count))


def _conformed(clip: Clip, target: Clip, name: str, key: jax.Array | None) -> Clip:
    """`clip` with the form, the capacity and the reserved tracks of `target`."""
    if type(clip) is not type(target) or isinstance(clip, WorkingClip):
        clip = _in_form_of(clip, target)
    clip, count = _with_marks_of(clip, target), target.frame_count
    if key is not None and count < clip.frame_count:
        clip = time.take_frames(clip, time.random_window(clip.length, count, key))
    elif count != clip.frame_count:
        clip = time.take_frames(clip, time.window(clip.length, count), keeps_start=True)
    if _layout(clip) != _layout(target):
        raise ValueError(
            f"{name} changes the clip's streams, tracks, representation, frame rate or dtypes, so "
            "it cannot be applied to some clips only; give it prob 1"
        )
    return clip


def _layout(clip: Clip) -> Any:
    leaves, structure = jax.tree.flatten(clip)
    return structure, [(x.shape, x.dtype) for x in leaves]


def _nothing(effects: Effects) -> Effects:
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), effects)


# --- Calling a plain function as a step, and doing the bookkeeping that it left undone.


def call_plain(fn: Callable[..., Any], clip: MotionArrays, kwargs: Mapping[str, Any]) -> Any:
    """`fn(clip, **kwargs)`, which is a clip, a `Masked` or a `Mixed`."""
    arrays = {k: as_arrays(x) if isinstance(x, WorkingClip) else x for k, x in kwargs.items()}
    bound = functools.partial(fn, **arrays)
    result = bound(clip)
    out = clip_in(result)
    if not isinstance(out, MotionArrays):
        raise TypeError(f"{step_name(fn)} must return a MotionArrays, got {type(result).__name__}")
    # A clip that was built from arrays has a fresh flag, which is a constant.
    is_rebuilt = not is_traced(out.mirrored)
    is_retimed = out.source_frame is not clip.source_frame and out.tracks is clip.tracks
    if clip.tracks and (is_retimed or (is_rebuilt and not out.tracks)):
        if CONFIDENCE in clip.tracks:
            out = clip_in(bound(_with_gaps_held(clip)))
        out = _with_tracks_retimed(bound, clip, out)
    if is_rebuilt:
        out = out.replace(mirrored=clip.mirrored)
    for name in filter(out.tracks.__contains__, RECOMPUTABLE_TRACKS):
        # The function may have turned the body without it.
        out = out.replace(tracks=out.tracks | {name: out.tracks[name].map(jnp.zeros_like)})
    if isinstance(result, Masked):
        out = out.with_track(VISIBLE, result.visible & visible_joints(out))
    return map_result(lambda _: out, result)


def _with_gaps_held(clip: MotionArrays) -> MotionArrays:
    """With its nearest known value for each missing one, which a function may then blend."""
    work = as_working(clip)
    assert work.known is not None
    bridge, streams = Bridge.over(work.known, work.dtype), clip.streams
    nearest = jnp.where(bridge.fraction < 0.5, *bridge.ends)
    for name, values in streams.items():
        frames = work.rows_for(name, nearest).T.reshape(*values.shape[:-1], 1)
        streams[name] = jnp.take_along_axis(values, frames, axis=0, mode="clip")
    return clip._unchecked_replace(**streams)


def _with_tracks_retimed(fn: Any, clip: MotionArrays, out: MotionArrays) -> MotionArrays:
    """Called on frames that are counted from 0, `fn` tells which of them each new frame shows."""
    counted = jnp.arange(clip.frame_count, dtype=clip.source_frame.dtype)
    times = clip_in(fn(clip.replace(source_frame=counted, tracks={}))).source_frame
    nowhere = jnp.zeros((clip.frame_count, 3), clip.root_pos.dtype)
    path = as_working(MotionArrays(root_pos=nowhere, length=clip.length, fps=clip.fps))
    time_map = map_of_times(times.astype(path.dtype))
    moved = interpolate(path.replace(tracks=clip.tracks), time_map, out.length, fps=out.fps)
    return filled(out.replace(tracks=moved.tracks))


# --- Running a pipeline's steps on one clip.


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
    steps = plan(config)
    if isinstance(config.choice, Choice):
        options = [
            functools.partial(_gated, config, step, draw._replace(chosen=None), run)
            for step, draw in zip(steps, draws, strict=True)
        ]
        return switch(jnp.asarray([x.chosen for x in draws]).argmax(), options, clip)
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
        step = with_skeleton(step, config, clip)
        apply = functools.partial(_apply, _with_capacity(step, clip.frame_count), draw, run)
    condition = _condition(draw)
    if condition is None and step.prob == 1:
        return apply(clip)
    key = draw.key if draws_window(step) else None
    return gated(apply, condition, clip, step_name(step.fn), key)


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
