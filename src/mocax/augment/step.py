"""The decorators that make steps, with their checks, their conversions and one compiled call.

Outside `jit` a clip is first padded to a round capacity, so that many lengths share a program.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, ParamSpec, Protocol, Unpack, cast

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.rig_keywords import RIG_KEYWORDS, RigKeywords, with_rig
from mocax.augment.traits import (
    EVERYTHING,
    F,
    Masked,
    Mixed,
    Sizing,
    Traits,
    capacity_after,
    check_streams,
    declare,
    map_result,
    step_name,
    stream_names,
    traits_of,
)
from mocax.base.arrays import default_float, is_traced, namespace
from mocax.base.checks import Rule
from mocax.base.pytree import Template, as_plain, partition
from mocax.base.sharding import on_any_mesh
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import (
    can_pad_on_host,
    require_mixable,
    resized,
    rounded_up,
    with_capacity,
    with_num_people,
)
from mocax.motion.convert import check_rotations
from mocax.motion.scene import Motion, Scene, is_batch
from mocax.motion.validation import check_rig_fits
from mocax.motion.working import WorkingClip, as_working, enter, leave
from mocax.ops.space import over_people, personal_key
from mocax.retargeting.robot.steps import back_on_hinges

P = ParamSpec("P")
Step = Callable[..., Any]
FixSizes = Callable[[Motion, dict[str, Any]], dict[str, Any]]

# The clips that a step may take beside its own.
_SECOND_CLIPS = ("other", "reference")
# Arrays in any other keyword decide a shape or an index, and so must not be traced.
TREE_KEYWORDS = frozenset({"key", "fk_topology", "origin", "camera", *_SECOND_CLIPS})


class PublicStep(Protocol[P]):
    """A step as an editor sees it: it takes a clip or a scene, and then its body's parameters."""

    def __call__(self, clip: Motion | WorkingClip, *args: P.args, **kwargs: P.kwargs) -> Any: ...


def augmentation(
    *,
    streams: frozenset[str] = EVERYTHING,
    requires: str | None = None,
    perturbs: bool = False,
    hides: bool = False,
    mirrors: bool | None = False,
    resizes_bones: bool = False,
    sizing: Sizing | None = None,
    reads_rotations: bool = True,
    keeps_sixd: bool = False,
    keeps_numpy: bool = False,
    is_compiled: bool = True,
    fix_sizes: FixSizes | None = None,
    **rules: Rule,
) -> Callable[[Callable[Concatenate[WorkingClip, P], Any]], PublicStep[P]]:
    """Turn a function of a `WorkingClip` into a step that takes a clip, a scene or a working clip.

    The step takes the `RigKeywords`, and resolves them before the body runs. A public body ends
    in `**rig: Unpack[RigKeywords]`, which shows them to its users and is always empty. The body
    only ever sees a typed key and parameters that meet their `rules`. It returns a clip, a
    `Masked` or a `Mixed`. The arguments that are not described here are those of `Traits`.

    Args:
        keeps_numpy: A NumPy clip is computed on in NumPy, and nothing is compiled.
        is_compiled: The body's numbers are always traced. Turn it off for a body that does less
            work where it can see them. Outside `jit` it then still sees those that are zero.
        fix_sizes: For a body whose shapes follow from a number. Given a concrete clip and the
            keywords, it returns keywords that spell those shapes out, so the number can be traced.
    """

    def decorate(body: Step) -> Step:
        signature = _own_signature(body)
        rig_keywords = RIG_KEYWORDS.difference(signature.parameters)
        compiled = functools.partial(_call_with_rules, body, rules) if is_compiled else body

        @functools.wraps(body)
        def step(*args: Any, **keywords: Any) -> Any:
            clip, kwargs = _bind(step, args, keywords)
            if isinstance(clip, WorkingClip):
                return _on_working_clip(step, body, clip, kwargs)
            _check_clips(step, clip, kwargs)
            on_host = keeps_numpy and namespace(clip, kwargs) is np
            if not on_host and (capacity := _capacity_if_padded(step, clip, kwargs)):
                return _call_padded(step, clip, kwargs, capacity, is_compiled, fix_sizes)
            if isinstance(clip, Scene):
                return _on_scene(step, clip, kwargs)
            work = enter(clip if on_host else jax.tree.map(jnp.asarray, clip), None)
            result = _on_working_clip(step, body if on_host else compiled, work, kwargs)
            return map_result(leave, result)

        return declare(
            step,
            streams=streams,
            requires=requires,
            acts_on="batch" if "other" in signature.parameters else "clip",
            perturbs=perturbs,
            hides=hides,
            mirrors=mirrors,
            resizes_bones=resizes_bones,
            sizing=sizing,
            rules=rules,
            signature=signature,
            rig_keywords=rig_keywords,
            reads_rotations=reads_rotations,
            keeps_sixd=keeps_sixd,
            needs_working_form=True,
            fused=step,
        )

    return decorate


def picks_frames(fn: F) -> F:
    """Declare a step that only calls `take_frames`, and so takes a clip in any form."""

    @functools.wraps(fn)
    def step(*args: Any, **keywords: Any) -> Any:
        data, kwargs = _bind(step, args, keywords)
        is_clip = isinstance(data, MotionArrays | Scene) and not is_batch(data)
        # NumPy picks frames with no compilation at all, but JAX has to draw them.
        if is_clip and namespace(data, kwargs) is jnp and _capacity_if_padded(step, data, kwargs):
            return _call_compiled(fn, with_capacity(data, rounded_up(data.frame_count)), kwargs, {})
        return fn(data, **kwargs)

    traits = {"streams": EVERYTHING, "mirrors": False, "signature": inspect.signature(fn)}
    return cast(F, declare(step, **traits, rules={}, fused=step))


def check_data(clip: Motion, kwargs: Mapping[str, Any]) -> None:
    """Raise if concrete rotations, read as `kwargs` say, are not rotations."""
    if not isinstance(clip, Scene):
        given = map(kwargs.get, ("representation", "euler_orders", "fk_topology"))
        check_rotations(clip, resolve.encoding(clip, *given))
    elif not is_traced(clip):
        for person in clip.each_person():
            check_data(person, kwargs)


def _own_signature(body: Step) -> inspect.Signature:
    """The body's signature without `**rig`, which would accept any misspelt keyword."""
    signature = inspect.signature(body)
    own = [x for x in signature.parameters.values() if x.annotation != Unpack[RigKeywords]]
    # A user's step may have an `up_axis` of its own, since `world_up` says the same.
    taken = RIG_KEYWORDS - {"up_axis"}
    if clashes := [x.name for x in own if x.name in taken or x.kind is x.VAR_POSITIONAL]:
        raise TypeError(f"{step_name(body)} cannot take {clashes}; the decorator sees to the rig")
    return signature.replace(parameters=own)


def _bind(step: Step, args: Any, keywords: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The clip, and every other argument by name. A wrong call fails before anything compiles."""
    traits = traits_of(step)
    try:
        traits.signature.bind(*args, **traits.own_arguments(keywords))
    except TypeError as error:
        raise TypeError(f"{step_name(step)}: {error}") from None
    names = traits.signature.parameters
    named = {**dict(zip(names, args, strict=False)), **keywords}
    return named.pop(next(iter(names))), named


def _check_clips(step: Step, clip: Motion, kwargs: Mapping[str, Any]) -> None:
    """Make the checks that need a clip as its user gave it."""
    name, other = step_name(step), kwargs.get("other")
    seconds = {f"{name}, as {x}=,": kwargs[x] for x in _SECOND_CLIPS if x in kwargs}
    for caller, own in ({name: clip} | seconds).items():
        resolve.require_one(own, caller)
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
    seconds = {name: kwargs.pop(name) for name in _SECOND_CLIPS if name in kwargs}
    count = max(x.num_people for x in (scene, *seconds.values()))
    scene = with_num_people(scene, count)
    people = {name: with_num_people(x, count).people for name, x in seconds.items()}
    result = over_people(lambda own, more: step(own, **kwargs, **more), scene.people, people)
    if isinstance(result, Mixed):
        result = result._replace(weight=result.weight[0])
    return map_result(scene.with_people, result)


def _on_working_clip(step: Step, body: Step, clip: WorkingClip, keywords: dict[str, Any]) -> Any:
    traits = traits_of(step)
    kwargs, valid = traits.checked(traits.own_arguments(keywords))
    check_streams(step, clip)
    if traits.requires not in (None, *stream_names(clip)):
        raise ValueError(
            f"{step_name(step)} needs {traits.requires}, but this clip carries only "
            f"{stream_names(clip)}; for positions alone, standard() takes representation=None"
        )
    rig = {name: x for name, x in keywords.items() if name in traits.rig_keywords}
    for name in filter(kwargs.__contains__, _SECOND_CLIPS):
        kwargs[name] = with_rig(as_working(kwargs[name]), rig, traits)[0]
    for name in filter(lambda name: is_traced(kwargs.get(name)), traits.rules or ()):
        kwargs[name] = kwargs[name].astype(clip.dtype)
    if traits.perturbs and "key" in kwargs:
        kwargs["key"] = personal_key(kwargs["key"])
    clip, undo = with_rig(clip.replace(valid=clip.valid & valid), rig, traits)

    def finished(out: Any) -> WorkingClip:
        if not isinstance(out, WorkingClip):
            raise TypeError(f"{step_name(step)} must return a clip, got {type(out).__name__}")
        return undo(_on_any_hinges(out, traits))

    return map_result(finished, body(clip, **kwargs))


def _on_any_hinges(out: WorkingClip, traits: Traits) -> WorkingClip:
    """A robot's clip stays on its hinges. The steps for NumPy and for 6D only move it whole."""
    if out.joint_rot is None or out.skeleton is None or out.skeleton.mechanism is None:
        return out
    is_rigid = traits.keeps_sixd and not traits.mirrors
    if is_rigid or not traits.reads_rotations or namespace(out.joint_rot) is np:
        return out
    is_new_body = traits.resizes_bones and traits.perturbs
    places_ends = is_new_body or traits.displaces or "reference" in traits.signature.parameters
    return back_on_hinges(out, keeps_ends=places_ends)


def _capacity_if_padded(step: Step, clip: Motion, kwargs: Mapping[str, Any]) -> int | None:
    """The result's capacity, if the call is outside `jit` and the clip may be padded for it."""
    seconds = (kwargs[name] for name in _SECOND_CLIPS if name in kwargs)
    if not can_pad_on_host(clip, kwargs) or any(x.frame_count != clip.frame_count for x in seconds):
        return None
    return capacity_after(step, traits_of(step).checked(kwargs)[0], clip.frame_count)


def _call_padded(
    step: Step,
    clip: Motion,
    kwargs: dict[str, Any],
    capacity: int,
    traces_zeros: bool,
    fix_sizes: FixSizes | None,
) -> Any:
    """Run a step on the clip padded to a round capacity, and cut the result to `capacity`."""
    traits, padded = traits_of(step), rounded_up(clip.frame_count)
    kwargs = traits.checked(kwargs)[0]
    kwargs = fix_sizes(clip, kwargs) if fix_sizes else kwargs
    kwargs |= {x: with_capacity(kwargs[x], padded) for x in _SECOND_CLIPS if x in kwargs}
    traced = [x for x in traits.rules or () if x in kwargs and (traces_zeros or kwargs[x] != 0)]
    numbers = {name: np.asarray(kwargs.pop(name), default_float()) for name in traced}
    result = _call_compiled(step, with_capacity(clip, padded), kwargs, numbers)
    if isinstance(result, Masked):
        result = result._replace(visible=resized(result.visible, capacity, -2))
    return map_result(lambda out: with_capacity(out, capacity), result)


def _call_with_rules(
    body: Step, rules: Mapping[str, Rule], clip: WorkingClip, **kwargs: Any
) -> Any:
    """One compiled call, in which every parameter that has a rule is traced."""
    numbers = {name: jnp.asarray(kwargs.pop(name), clip.dtype) for name in rules if name in kwargs}
    return _call_compiled(body, clip, kwargs, numbers)


def _call_compiled(
    fn: Step, clip: Any, kwargs: Mapping[str, Any], numbers: Mapping[str, Any]
) -> Any:
    """One compiled call, in which only the clips, the rig, the key and the `numbers` are traced."""
    trees = {name: kwargs[name] for name in TREE_KEYWORDS & kwargs.keys()}
    settings = {name: x for name, x in kwargs.items() if name not in trees}
    return _call(fn, partition(jax.tree.map(as_plain, settings))[1], clip, {**numbers, **trees})


@functools.partial(jax.jit, static_argnames=("fn", "settings"))
def _call(fn: Any, settings: Template, clip: Any, arrays: Any) -> Any:
    return on_any_mesh(lambda own, rest: fn(own, **settings.fill(()), **rest), clip, arrays)
