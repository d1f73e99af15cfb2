"""The decorator that gives every step the same checks, conversions and support for scenes."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.calls import FixSizes, call_compiled, call_padded, call_whole, capacity_if_padded
from mocax.augment.keywords import (
    RIG_KEYWORDS,
    SECOND_CLIPS,
    Step,
    bound_arguments,
    pending_encoding,
    public_signature,
    with_keywords_described,
    with_rig_keywords,
)
from mocax.augment.results import Mixed, map_result
from mocax.augment.traits import (
    EVERYTHING,
    F,
    Sizing,
    check_streams,
    declare,
    step_name,
    stream_names,
    traits_of,
)
from mocax.base.arrays import is_traced, namespace
from mocax.base.checks import Rule
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.capacity import rounded_up, with_capacity
from mocax.motion.convert import check_rotations
from mocax.motion.scene import Motion, Scene, is_batch
from mocax.motion.stacking import require_mixable, with_num_people
from mocax.motion.validation import check_rig_fits
from mocax.motion.working import WorkingClip, as_working, enter, leave
from mocax.ops.scenes import over_people, personal_key


def augmentation(
    *,
    streams: frozenset[str] = EVERYTHING,
    requires: str | None = None,
    perturbs: bool = False,
    hides: bool = False,
    sizing: Sizing | None = None,
    reads_rotations: bool = True,
    keeps_sixd: bool = False,
    up_keyword: str = "world_up",
    keeps_numpy: bool = False,
    is_compiled: bool = True,
    fix_sizes: FixSizes | None = None,
    **rules: Rule,
) -> Callable[[Step], Step]:
    """Turn a function of a `WorkingClip` into a step that takes a clip, a scene or a working clip.

    The step gains the rig keywords, in its signature and in its docstring's `Args:`. The body finds
    them on its clip as `rig` and `up_axis`. The body only ever sees a typed key and parameters
    that meet their `rules`. It returns a clip, or a `Masked` or a `Mixed`. The arguments that are
    not described here are those of `Traits`.

    Args:
        up_keyword: What the step calls its keyword for the up axis.
        keeps_numpy: A NumPy clip is computed on in NumPy, and nothing is compiled.
        is_compiled: The body's numbers are always traced. Turn it off for a body that does less
            work where it can see them. Outside `jit` it then still sees those that are zero.
        fix_sizes: For a body whose shapes follow from a number. Given a concrete clip and the
            keywords, it returns keywords that spell those shapes out, so the number can be traced.
    """

    def decorate(body: Step) -> Step:
        signature = public_signature(body, up_keyword)

        @functools.wraps(body)
        def step(*args: Any, **keywords: Any) -> Any:
            clip, kwargs = bound_arguments(step, signature, args, keywords)
            if isinstance(clip, WorkingClip):
                return _on_working_clip(step, body, clip, kwargs, up_keyword)
            _admit(step, clip, kwargs)
            on_host = keeps_numpy and namespace(clip, kwargs) is np
            if not on_host and (capacity := capacity_if_padded(step, clip, kwargs)):
                return call_padded(step, clip, kwargs, capacity, is_compiled, fix_sizes)
            if isinstance(clip, Scene):
                return _on_scene(step, clip, kwargs)
            run = (
                functools.partial(call_compiled, body, rules)
                if is_compiled and not on_host
                else body
            )
            work = enter(clip if on_host else jax.tree.map(jnp.asarray, clip), None)
            return map_result(leave, _on_working_clip(step, run, work, kwargs, up_keyword))

        step.__signature__ = signature  # type: ignore[attr-defined]
        step.__doc__ = with_keywords_described(body.__doc__, up_keyword)
        return declare(
            step,
            streams=streams,
            requires=requires,
            acts_on="batch" if "other" in signature.parameters else "clip",
            perturbs=perturbs,
            hides=hides,
            sizing=sizing,
            rules=rules,
            reads_rotations=reads_rotations,
            keeps_sixd=keeps_sixd,
            needs_working_form=True,
            fused=step,
        )

    return decorate


def picks_frames(fn: F) -> F:
    """Declare a step that only calls `take_frames`, and so takes a clip in any form."""
    signature = inspect.signature(fn)

    @functools.wraps(fn)
    def step(*args: Any, **keywords: Any) -> Any:
        data, kwargs = bound_arguments(step, signature, args, keywords)
        is_clip = isinstance(data, MotionArrays | Scene) and not is_batch(data)
        # NumPy picks frames with no compilation at all, but JAX has to draw them.
        if is_clip and namespace(data, kwargs) is jnp and capacity_if_padded(step, data, kwargs):
            return call_whole(fn, with_capacity(data, rounded_up(data.frame_count)), kwargs, {})
        return fn(data, **kwargs)

    return cast(F, declare(step, streams=EVERYTHING, rules={}, fused=step))


def check_data(clip: Motion, kwargs: Mapping[str, Any]) -> None:
    """Raise if concrete rotations, read as `kwargs` say, are not rotations."""
    if not isinstance(clip, Scene):
        check_rotations(clip, resolve.encoding(clip, *map(kwargs.get, RIG_KEYWORDS)))
    elif not is_traced(clip):
        for person in clip.each_person():
            check_data(person, kwargs)


def _admit(step: Step, clip: Motion, kwargs: Mapping[str, Any]) -> None:
    """Make the checks that need a clip as its user gave it."""
    name, other = step_name(step), kwargs.get("other")
    for own in (clip, *(kwargs[x] for x in SECOND_CLIPS if x in kwargs)):
        resolve.require_one(own, name)
        if isinstance(own, Scene) != isinstance(clip, Scene):
            raise TypeError(f"{name} takes two clips or two scenes, and not one of each")
    if isinstance(clip, MotionArrays):
        check_streams(step, clip)
        if kwargs.get("fk_topology") is not None:
            check_rig_fits(clip, kwargs["fk_topology"], "fk_topology")
        if other is not None:
            require_mixable({"the clip": clip, "the other": other})
    if traits_of(step).reads_rotations:
        for own in (clip,) if other is None else (clip, other):
            check_data(own, kwargs)


def _on_scene(step: Step, scene: Scene, kwargs: dict[str, Any]) -> Any:
    seconds = {name: kwargs.pop(name) for name in SECOND_CLIPS if name in kwargs}
    count = max(x.num_people for x in (scene, *seconds.values()))
    scene = with_num_people(scene, count)
    people = {name: with_num_people(x, count).people for name, x in seconds.items()}
    result = over_people(lambda own, more: step(own, **kwargs, **more), scene.people, people)
    if isinstance(result, Mixed):
        result = result._replace(weight=result.weight[0])
    return map_result(scene.with_people, result)


def _on_working_clip(
    step: Step, body: Step, clip: WorkingClip, kwargs: dict[str, Any], up_keyword: str
) -> Any:
    traits = traits_of(step)
    kwargs, valid = traits.checked(kwargs)
    check_streams(step, clip)
    if traits.requires not in (None, *stream_names(clip)):
        raise ValueError(
            f"{step_name(step)} needs {traits.requires}, but this clip carries only "
            f"{stream_names(clip)}; for positions alone, standard() takes representation=None"
        )
    given = [kwargs.pop(name, None) for name in (*RIG_KEYWORDS, up_keyword)]

    def prepared(clip: MotionArrays | WorkingClip) -> WorkingClip:
        told = with_rig_keywords(as_working(clip), *given)
        encoding = pending_encoding(told) if traits.reads_rotations else None
        return told if traits.keeps_sixd and told.can_keep_sixd else told.decoded(encoding)

    kwargs |= {name: prepared(kwargs[name]) for name in SECOND_CLIPS if name in kwargs}
    for name in filter(lambda name: is_traced(kwargs.get(name)), traits.rules or ()):
        kwargs[name] = kwargs[name].astype(clip.dtype)
    if traits.perturbs and "key" in kwargs:
        kwargs["key"] = personal_key(kwargs["key"])
    result = body(prepared(clip.replace(valid=clip.valid & valid)), **kwargs)

    def untold(out: Any) -> WorkingClip:
        if not isinstance(out, WorkingClip):
            raise TypeError(f"{step_name(step)} must return a clip, got {type(out).__name__}")
        return out.replace(given_rig=clip.given_rig, overrides=clip.overrides)

    return map_result(untold, result)
