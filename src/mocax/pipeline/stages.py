"""Running a whole pipeline on a clip, a scene or a batch of either, and recording what it did."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.traits import step_name
from mocax.base.arrays import Array, is_traced
from mocax.base.sharding import local_partners, take_local
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import map_samples
from mocax.motion.scene import Motion, Scene, clips_of
from mocax.motion.working import WorkingClip, as_arrays, nan_unless
from mocax.ops.missing import visible_joints
from mocax.ops.space import over_people
from mocax.pipeline.execute import Clip, Draw, Effects, Run, draw_steps, run_steps
from mocax.pipeline.step import Config, StepRecord, admit, is_one_pass, mixes, needs_quaternions

# What to derive from a finished sample and its working form, such as a packed tensor.
Then = Callable[[Motion, WorkingClip | None], Any]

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


def run_sample(config: Config, sample: Motion, key: jax.Array, then: Then | None = None) -> Result:
    if any(map(mixes, config.steps)):
        raise ValueError("this pipeline mixes clips with each other, so call pipeline.batch")
    scene, draws = _empty_scene(sample), draw_steps(config, key)
    begun = _Progress(clips_of(sample), [], [])
    run = Run(needs_quaternions=then is not None or needs_quaternions(config))
    return _finish(scene, then, _advance(config, scene, draws, run, begun), draws)


def run_batch(
    config: Config,
    batch: Motion,
    keys: jax.Array,
    chunk_size: int | None,
    then: Callable[[Any, Motion, WorkingClip | None], Any] | None = None,
    then_keys: jax.Array | None = None,
) -> Result:
    """Each mixing step begins a stage, before which every clip is given a partner."""
    scene, count = _empty_scene(batch), len(config.steps)
    starts = [i for i, step in enumerate(config.steps) if mixes(step)]
    starts = [0] if config.choice is not None else sorted({0, *starts})
    state: Any = _Progress(clips_of(batch), [], [])
    run = Run(needs_quaternions=then is not None or needs_quaternions(config))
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
    run: Run,
    state: _Progress,
    partner: tuple[Clip, Array] | None = None,
) -> _Progress:
    """Run the steps that are yet to run, as far as the `draws` go."""
    own = slice(len(state.effects), len(draws))
    other, row = partner or (None, None)
    part = config._replace(steps=config.steps[own])

    def steps(clip: Clip, other: Clip | None) -> tuple[Clip, list[Effects]]:
        admit(part, clip)
        return run_steps(part, clip, draws[own], run._replace(partner=other))

    if scene is not None:
        clip, effects = over_people(steps, state.clip, other)
        effects = jax.tree.map(lambda x: x[0], effects)
    else:
        clip, effects = steps(state.clip, other)
    return _Progress(clip, state.effects + effects, state.partners + [row] * len(effects))


def _finish(
    scene: Scene | None, then: Then | None, state: _Progress, draws: Sequence[Draw]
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
    applied = jnp.asarray(draw.step.prob == 1 if draw.gate is None else draw.gate) & is_reached
    applied = applied if draw.chosen is None else applied & draw.chosen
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
