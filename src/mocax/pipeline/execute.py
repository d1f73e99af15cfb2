"""Running a pipeline.

From the top: every random draw is made first; a step runs on the clips that get it; the steps run
in turn on one clip; and `run_sample` and `run_batch`, the entry points, record what happened.
"""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from mocax.base.sharding import local_partners, take_local, varying_like
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import map_samples
from mocax.motion.scene import Motion, Scene, clips_of
from mocax.motion.tracks import CONFIDENCE, PLACES, RECOMPUTABLE_TRACKS, VISIBLE
from mocax.motion.working import (
    WorkingClip,
    as_arrays,
    as_working,
    filled,
    nan_unless,
    with_reserved_tracks,
)
from mocax.ops import time
from mocax.ops.excerpts import after_retiming
from mocax.ops.missing import find_gaps, visible_joints
from mocax.ops.space import over_people
from mocax.ops.time import interpolate, map_of_times, random_subset
from mocax.pipeline.samplers import Choice, Sampler, unit_draw
from mocax.pipeline.step import (
    AugmentationStep,
    Config,
    Nested,
    StepRecord,
    check_clip_suits,
    draws_window,
    is_one_pass,
    lacks_clip,
    mixes,
    needs_quaternions,
    open_keywords,
    sizing_keywords,
    with_encodings,
    with_skeleton,
)
from mocax.rotations.encoding import CHANNELS, SIXD

# --- Every random decision of one pipeline call, made before any step runs.

_GATE, _OWN, _SAMPLERS = 0, 1, 2
# A key follows from its step and slot alone, so adding a step or a sampler shifts no other.
_MOST_SLOTS = 2**16


class Draw(NamedTuple):
    """What was drawn for one step on one clip.

    Attributes:
        chosen: Whether `one_of` or `some_of` picked it. None in any other pipeline.
        gate: Whether its probability lets it run. None if that is 0 or 1.
        params: The values of its samplers.
        key: The key for its own noise.
        inner: The draws of a nested pipeline's steps.
        valid: False if a traced probability or parameter is out of range.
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

    @property
    def runs(self) -> Array:
        """Whether the step runs, if the pipeline that it is in does."""
        passes = jnp.asarray(self.step.prob == 1 if self.gate is None else self.gate)
        return passes if self.chosen is None else passes & self.chosen

    @property
    def keywords(self) -> dict[str, Any]:
        """The step's kwargs with their drawn values, and its key if it takes one."""
        key = {"key": self.key} if "key" in open_keywords(self.step.fn) else {}
        return {**self.step.kwargs, **self.params, **key}


def draw_steps(config: Config, key: jax.Array) -> list[Draw]:
    """A `Draw` for each step. Whether it runs, its noise and each sampler have separate keys."""
    steps, count = config.steps, len(config.steps)
    chosen, valid = [None] * count, True
    if config.choice is not None:
        key, choice_key = backend.split(key, 2)
        chosen, valid = _choose(config.choice, count, choice_key)
    slots = [_slots(step, number * _MOST_SLOTS) for number, step in enumerate(steps)]
    # All at once, since each hash on its own would be a kernel to compile.
    keys = backend.fold_in(key, np.array([*itertools.chain(*slots)], np.uint32))
    seeds = zip(keys, backend.materialize(jax.vmap(unit_draw)(keys)), strict=True)
    draws = [_draw(x, [next(seeds) for _ in own]) for x, own in zip(steps, slots, strict=True)]
    return [x._replace(chosen=y, valid=x.valid & valid) for x, y in zip(draws, chosen, strict=True)]


def _slots(step: AugmentationStep, first: int) -> range:
    return range(first, first + _SAMPLERS + len(_sampled(step)))


def _choose(choice: Choice | int, count: int, key: jax.Array) -> tuple[Any, Any]:
    if isinstance(choice, int):
        return list(random_subset(count, choice, key)), True
    drawn = choice(key)
    return [drawn == number for number in range(count)], ~jnp.isnan(drawn)


def _draw(step: AugmentationStep, seeds: Sequence[tuple[jax.Array, jax.Array]]) -> Draw:
    """`seeds` has the key of each of the step's slots, and that key's `unit_draw`."""
    params = {
        name: fn.quantile(unit) if isinstance(fn := step.kwargs[name], Sampler) else fn(key)
        for name, (key, unit) in zip(_sampled(step), seeds[_SAMPLERS:], strict=True)
    }
    is_gated = is_traced(step.prob) or bool(0 < step.prob < 1)
    gate = seeds[_GATE][1] < jnp.asarray(step.prob, np.float32) if is_gated else None
    key = seeds[_OWN][0]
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


def _branch_on(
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


def _switch(index: Array, options: Sequence[Branch], clip: Clip) -> tuple[Clip, list[Effects]]:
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
    """`clip` in the form of `target`. Call it before a branch, since `vmap` runs both sides."""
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


def _call_plain(fn: Callable[..., Any], clip: MotionArrays, kwargs: Mapping[str, Any]) -> Any:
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
    """`clip` with the nearest known value in each gap, so that a function may blend frames."""
    work = as_working(clip)
    assert work.known is not None
    gaps, streams = find_gaps(work.known, work.dtype), clip.streams
    nearest = jnp.where(gaps.share < 0.5, gaps.start, gaps.end)
    for name, values in streams.items():
        frames = work.rows_for(name, nearest).T.reshape(*values.shape[:-1], 1)
        streams[name] = jnp.take_along_axis(values, frames, axis=0, mode="clip")
    return clip._unchecked_replace(**streams)


def _with_tracks_retimed(fn: Any, clip: MotionArrays, out: MotionArrays) -> MotionArrays:
    """`out` with the tracks of `clip`, retimed as `fn` retimed the motion.

    A second call of `fn`, on frames that are counted from 0, tells what each new frame shows.
    """
    counted = jnp.arange(clip.frame_count, dtype=clip.source_frame.dtype)
    times = clip_in(fn(clip.replace(source_frame=counted, tracks={}))).source_frame
    nowhere = jnp.zeros((clip.frame_count, 3), clip.root_pos.dtype)
    path = as_working(MotionArrays(root_pos=nowhere, length=clip.length, fps=clip.fps))
    time_map = map_of_times(times.astype(path.dtype))
    moved = interpolate(path.replace(tracks=clip.tracks), time_map, out.length, fps=out.fps)
    return filled(out.replace(tracks=moved.tracks))


# --- Running a pipeline's steps on one clip.


class _Context(NamedTuple):
    """What all the steps of one pass over a clip share.

    Attributes:
        partner: The clip that mixing steps take as their `other`.
        is_reference: Leave out the steps that perturb or hide, to get `plant_feet`'s reference.
        needs_quaternions: Rotations will be converted sooner or later, so no step keeps them 6D.
    """

    partner: Clip | None = None
    is_reference: bool = False
    needs_quaternions: bool = False


def _run_steps(
    config: Config, clip: Clip, draws: Sequence[Draw], run: _Context
) -> tuple[Clip, list[Effects]]:
    steps = with_encodings(config)
    if isinstance(config.choice, Choice):
        options = [
            functools.partial(_gated, config, step, draw._replace(chosen=None), run)
            for step, draw in zip(steps, draws, strict=True)
        ]
        return _switch(jnp.asarray([x.chosen for x in draws]).argmax(), options, clip)
    original, effects = clip, []
    for index, (step, draw) in enumerate(zip(steps, draws, strict=True)):
        if lacks_clip(step, "reference") and not run.is_reference:
            before = config._replace(steps=config.steps[:index])
            reference, _ = _run_steps(
                before, original, draws[:index], run._replace(is_reference=True)
            )
            draw = draw._replace(params={**draw.params, "reference": reference})
        clip, done = _gated(config, step, draw, run, clip)
        effects.append(done)
    return clip, effects


def _gated(
    config: Config, step: AugmentationStep, draw: Draw, run: _Context, clip: Clip
) -> tuple[Clip, Effects]:
    traits = traits_of(step.fn)
    if run.is_reference and (traits.perturbs or traits.hides or lacks_clip(step, "reference")):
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
    return _branch_on(apply, condition, clip, step_name(step.fn), key)


def _apply_nested(config: Config, draw: Draw, run: _Context, clip: Clip) -> tuple[Clip, Effects]:
    check_clip_suits(config, clip)
    out, inner = _run_steps(config, clip, draw.inner, run)
    shares = [1 - x.other_share for x in inner if x.other_share is not None]
    hid = next((x.hid for x in inner if x.hid is not None), None)
    share = 1 - functools.reduce(operator.mul, shares) if shares else None
    return out, Effects(clip.mirrored ^ out.mirrored, share, hid, inner)


def _apply(step: AugmentationStep, draw: Draw, run: _Context, clip: Clip) -> tuple[Clip, Effects]:
    # An earlier custom step may have added a stream since the clip was admitted.
    check_streams(step.fn, clip)
    kwargs, rule = draw._replace(step=step).keywords, traits_of(step.fn).on_excerpts
    if lacks_clip(step, "other"):
        kwargs["other"] = run.partner
    if PLACES in clip.tracks and rule and rule.retimes:
        result: Any = after_retiming(clip)
    elif is_fused(step.fn):
        clip = as_working(clip) if traits_of(step.fn).needs_working_form else clip
        if run.needs_quaternions and traits_of(step.fn).keeps_sixd:
            clip = _without_sixd(as_working(clip))
        with _named_in_errors(step):
            result = step.fn(clip, **kwargs)
    else:
        clip = as_arrays(clip)
        result = _call_plain(step.fn, clip, kwargs)
    out = clip_in(result)
    if type(out) is not type(clip):
        raise TypeError(f"{step_name(step.fn)} must return one clip, got {type(result).__name__}")
    share = 1 - jnp.asarray(result.weight, np.float32) if isinstance(result, Mixed) else None
    marks = (out.tracks.keys() - clip.tracks.keys()) & {CONFIDENCE, VISIBLE}
    hides = isinstance(result, Masked) or traits_of(step.fn).hides or marks
    return out, Effects(clip.mirrored ^ out.mirrored, share, jnp.zeros(0) if hides else None, [])


@contextlib.contextmanager
def _named_in_errors(step: AugmentationStep) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if type(error) is ValueError and (name := step_name(step.fn)) not in str(error):
            error.args = (f"{error} (in the step {name})",)
        raise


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


# --- Running a whole pipeline on a clip, a scene or a batch of either, and recording what it did.

# What to derive from a finished sample and its working form, such as a packed tensor.
Derive = Callable[[Motion, WorkingClip | None], Any]

# Apart from the labels that the steps' own keys are made with.
_PARTNER_LABEL = 2**31


class Result(NamedTuple):
    """A sample or a batch, a record for each step, and what `then` derived, if anything."""

    motion: Any
    records: list[StepRecord]
    derived: Any


class _Progress(NamedTuple):
    """A sample between two stages. A scene's people are on the leading axis of each leaf."""

    clip: Any
    effects: list[Effects]
    partners: list[Array | None]


def run_sample(
    config: Config, sample: Motion, key: jax.Array, then: Derive | None = None
) -> Result:
    if any(map(mixes, config.steps)):
        raise ValueError("this pipeline mixes clips with each other, so call pipeline.batch")
    scene, draws = _empty_scene(sample), draw_steps(config, key)
    begun = _Progress(clips_of(sample), [], [])
    run = _Context(needs_quaternions=then is not None or needs_quaternions(config))
    return _finish(scene, then, _advance(config, scene, draws, run, begun), draws)


def run_batch(
    config: Config,
    batch: Motion,
    keys: jax.Array,
    chunk_size: int | None,
    then: Callable[[Any, Motion, WorkingClip | None], Any] | None = None,
    then_keys: jax.Array | None = None,
) -> Result:
    """Run a batch in stages. Each mixing step begins one, and gives every clip a partner."""
    scene, count = _empty_scene(batch), len(config.steps)
    starts = [i for i, step in enumerate(config.steps) if mixes(step)]
    starts = [0] if config.choice is not None else sorted({0, *starts})
    state: Any = _Progress(clips_of(batch), [], [])
    run = _Context(needs_quaternions=then is not None or needs_quaternions(config))
    is_light = then is None and is_one_pass(config, clips_of(batch))

    def stage(stop: int, state: _Progress, key: jax.Array, then_key: Any, partner: Any) -> Any:
        draws = draw_steps(config._replace(steps=config.steps[:stop]), key)
        state = _advance(config, scene, draws, run, state, partner)
        if stop < count:
            return state
        return _finish(scene, functools.partial(then, then_key) if then else None, state, draws)

    for start, stop in itertools.pairwise([*starts, count]):
        partner = None
        if any(map(mixes, config.steps[start:stop])):
            own = jax.vmap(jax.random.fold_in, (0, None))(keys, np.uint32(_PARTNER_LABEL + start))
            rows = local_partners(own, batch.length)
            partner = take_local(state.clip, rows), rows
        arguments = state, keys, then_keys, partner
        state = map_samples(
            functools.partial(stage, stop), batch, arguments, chunk_size, is_one_pass=is_light
        )
    return state


def _empty_scene(motion: Motion) -> Scene | None:
    """A scene without its people, to put the results back into. None for a clip."""
    return motion.with_people(None) if isinstance(motion, Scene) else None


def _advance(
    config: Config,
    scene: Scene | None,
    draws: Sequence[Draw],
    run: _Context,
    state: _Progress,
    partner: tuple[Clip, Array] | None = None,
) -> _Progress:
    """Run the steps that are yet to run, as far as the `draws` go."""
    own = slice(len(state.effects), len(draws))
    other, row = partner or (None, None)
    part = config._replace(steps=config.steps[own])

    def steps(clip: Clip, other: Clip | None) -> tuple[Clip, list[Effects]]:
        check_clip_suits(part, clip)
        return _run_steps(part, clip, draws[own], run._replace(partner=other))

    if scene is not None:
        clip, effects = over_people(steps, state.clip, other)
        effects = jax.tree.map(lambda x: x[0], effects)
    else:
        clip, effects = steps(state.clip, other)
    return _Progress(clip, state.effects + effects, state.partners + [row] * len(effects))


def _finish(
    scene: Scene | None, then: Derive | None, state: _Progress, draws: Sequence[Draw]
) -> Result:
    # A step that is certain to run reports its own bad values.
    unseen = [draw.valid for draw in draws if draw.inner or not draw.is_certain]
    finished = functools.partial(_finished, functools.reduce(operator.and_, unseen, True))
    clip, work = finished(state.clip) if scene is None else jax.vmap(finished)(state.clip)
    motion = clip if scene is None else scene.with_people(clip)
    steps = zip(draws, state.effects, state.partners, strict=True)
    records = [_record(*step, clip, True) for step in steps]
    return Result(motion, records, then and then(motion, work))


def _finished(valid: Any, clip: Clip) -> tuple[MotionArrays, WorkingClip | None]:
    if isinstance(clip, WorkingClip):
        work = clip.replace(valid=clip.valid & valid)
        return as_arrays(work), work
    return clip.replace(**nan_unless(clip.streams, valid)) if is_traced(valid) else clip, None


def _record(
    draw: Draw, effects: Effects, partner: Array | None, out: MotionArrays, is_reached: Array | bool
) -> StepRecord:
    applied = draw.runs & is_reached
    inner = zip(draw.inner, effects.inner, strict=True)
    has_partner = effects.other_share is not None and partner is not None
    return StepRecord(
        step_name(draw.step.fn),
        applied,
        draw.params,
        [_record(*step, partner, out, applied) for step in inner],
        visible=None if effects.hid is None else visible_joints(out),
        mirrored=effects.mirrored,
        partner=partner if has_partner else None,
        weight=None if effects.other_share is None else 1 - effects.other_share,
    )
