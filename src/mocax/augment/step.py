"""What every step shares: its keywords, its checks and its one compiled call."""

import functools
import inspect
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.traits import (
    EVERYTHING,
    F,
    Masked,
    Mixed,
    Sizing,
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
from mocax.motion.working import Overrides, WorkingClip, as_working, enter, leave
from mocax.ops.space import over_people, personal_key
from mocax.rotations.encoding import Encoding, make_encoding
from mocax.skeleton.skeleton import Skeleton, require_skeleton

# --- The keywords that every step takes, for clips that do not describe their own rig.

# What every step may be told about a clip that does not carry it, beside the up axis.
RIG_KEYWORDS = {
    "representation": str | None,
    "euler_orders": Sequence[str] | None,
    "fk_topology": Skeleton | None,
}
# The clips that a step may take beside its own.
SECOND_CLIPS = ("other", "reference")
# Arrays in any other keyword decide a shape or an index, and so must not be traced.
TREE_KEYWORDS = frozenset({"key", "fk_topology", "origin", "camera", *SECOND_CLIPS})

Step = Callable[..., Any]

_DESCRIPTIONS = """\
representation: How `joint_rot` is stored, such as "6d", if the clip does not say.
euler_orders: Each joint's order of Euler angles, such as "ZYX". By default the skeleton's.
fk_topology: A `Skeleton` whose bones, axes and left/right pairs to use. By default the clip's.
{up_keyword}: The world's signed up axis, such as "+y". By default the skeleton's.
"""


def bound_arguments(
    step: Step, signature: inspect.Signature, args: Any, keywords: Mapping[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """The clip, and every other argument by name. A wrong call fails before anything compiles."""
    try:
        signature.bind(*args, **keywords)
    except TypeError as error:
        raise TypeError(f"{step_name(step)}: {error}") from None
    named = {**dict(zip(signature.parameters, args, strict=False)), **keywords}
    return named.pop(next(iter(signature.parameters))), named


def public_signature(body: Step, up_keyword: str) -> inspect.Signature:
    clip, *own = inspect.signature(body).parameters.values()
    shared = {**RIG_KEYWORDS, up_keyword: str | None}
    if clashes := [x.name for x in own if x.name in shared or x.kind is Parameter.VAR_POSITIONAL]:
        raise TypeError(f"{step_name(body)} cannot take {clashes}; the decorator sees to the rig")
    own = [x.replace(annotation=Motion) if x.name in SECOND_CLIPS else x for x in own]
    own += [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in shared.items()
    ]
    result = inspect.signature(body).return_annotation
    return inspect.Signature(
        [clip.replace(annotation=Motion), *sorted(own, key=lambda x: x.kind)],
        return_annotation=result if result in (Masked, Mixed) else Motion,
    )


def with_keywords_described(docstring: str | None, up_keyword: str) -> str | None:
    """`docstring` with the rig keywords at the end of its `Args:`, if it has that section."""
    if docstring is None:
        return None
    added = textwrap.indent(_DESCRIPTIONS.format(up_keyword=up_keyword), " " * 4)
    # The section ends at the first line that is not indented.
    section = r"^Args:\n(?:\n* +.*\n)+"
    text = inspect.cleandoc(docstring) + "\n"
    return re.sub(section, lambda found: found[0] + added, text, count=1, flags=re.MULTILINE)


def with_rig_keywords(
    clip: WorkingClip,
    representation: str | None,
    euler_orders: Sequence[str] | None,
    rig: Skeleton | None,
    up: str | None,
) -> WorkingClip:
    """`clip` with a step's rig keywords, on top of those of any step that it is called from."""
    if rig is not None:
        counts = require_skeleton(rig, "fk_topology").num_joints, rig.num_nodes
        own = clip.num_joints or counts[0], len(clip.node_pos[0]) if clip.node_pos else counts[1]
        if own != counts:
            raise ValueError(f"fk_topology has {counts} joints and nodes, and the clip has {own}")
    if not isinstance(euler_orders, str | None):
        euler_orders = tuple(euler_orders)
    pairs = zip((representation, euler_orders, up), clip.overrides, strict=True)
    overrides: list[Any] = [old if new is None else new for new, old in pairs]
    return clip.replace(given_rig=rig or clip.given_rig, overrides=Overrides(*overrides))


def pending_encoding(clip: WorkingClip) -> Encoding | None:
    """How to read the clip's rotations, if they have yet to be read."""
    representation, orders, _ = clip.overrides
    if clip.stored_rot is not None:
        # The clip's own skeleton describes its angles, even where other bones are supplied.
        shape, rig = clip.stored_rot.shape, clip.skeleton or clip.given_rig
        # Strict, because steps are given data, where a zero rotation is damage that must show.
        return resolve.stored_as(shape, clip.representation, rig, representation, orders).strict()
    if (used := clip.encoding) is not None and (representation or orders):
        name, orders = representation or used.representation, orders or used.euler_orders or "XYZ"
        if make_encoding(name, orders, clip.num_joints).strict() != used:
            raise ValueError(
                f"representation={name!r} or its euler_orders contradicts the clip, which an "
                f"earlier step read as {used.representation!r}"
            )
    return None


# --- Running a step as one compiled call.
#
# Outside `jit` the clip is first padded to a round capacity, so that many lengths share a program.

FixSizes = Callable[[Motion, dict[str, Any]], dict[str, Any]]


def capacity_if_padded(step: Step, clip: Motion, kwargs: Mapping[str, Any]) -> int | None:
    """The result's capacity, if the call is outside `jit` and the clip may be padded for it."""
    seconds = (kwargs[name] for name in SECOND_CLIPS if name in kwargs)
    if not can_pad_on_host(clip, kwargs) or any(x.frame_count != clip.frame_count for x in seconds):
        return None
    return capacity_after(step, traits_of(step).checked(kwargs)[0], clip.frame_count)


def call_padded(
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
    kwargs |= {name: with_capacity(kwargs[name], padded) for name in SECOND_CLIPS if name in kwargs}
    traced = [x for x in traits.rules or () if x in kwargs and (traces_zeros or kwargs[x] != 0)]
    numbers = {name: np.asarray(kwargs.pop(name), default_float()) for name in traced}
    result = call_whole(step, with_capacity(clip, padded), kwargs, numbers)
    if isinstance(result, Masked):
        result = result._replace(visible=resized(result.visible, capacity, -2))
    return map_result(lambda out: with_capacity(out, capacity), result)


def call_compiled(body: Step, rules: Mapping[str, Rule], clip: WorkingClip, **kwargs: Any) -> Any:
    numbers = {name: jnp.asarray(kwargs.pop(name), clip.dtype) for name in rules.keys() & kwargs}
    return call_whole(body, clip, kwargs, numbers)


def call_whole(fn: Step, clip: Any, kwargs: Mapping[str, Any], numbers: Mapping[str, Any]) -> Any:
    """One compiled call, in which only the clips, the rig, the key and the `numbers` are traced."""
    trees = {name: kwargs[name] for name in TREE_KEYWORDS & kwargs.keys()}
    settings = {name: x for name, x in kwargs.items() if name not in trees}
    return _call(fn, partition(jax.tree.map(as_plain, settings))[1], clip, {**numbers, **trees})


@functools.partial(jax.jit, static_argnames=("fn", "settings"))
def _call(fn: Any, settings: Template, clip: Any, arrays: Any) -> Any:
    return on_any_mesh(lambda own, rest: fn(own, **settings.fill(()), **rest), clip, arrays)


# --- The decorator that gives every step the same checks, conversions and support for scenes.


def augmentation(
    *,
    streams: frozenset[str] = EVERYTHING,
    requires: str | None = None,
    perturbs: bool = False,
    hides: bool = False,
    mirrors: bool | None = False,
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
            mirrors=mirrors,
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

    return cast(F, declare(step, streams=EVERYTHING, mirrors=False, rules={}, fused=step))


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
