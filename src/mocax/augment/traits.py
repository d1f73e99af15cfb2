"""What a step declares about itself, and what it may return beside a clip."""

import dataclasses
import functools
import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from mocax.base.arrays import Array
from mocax.base.checks import Rule, check_choice, check_count, check_key, check_scalar
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import RECOMPUTABLE_TRACKS
from mocax.motion.validation import STREAMS
from mocax.motion.working import WorkingClip
from mocax.ops.excerpts import Retiming

F = TypeVar("F", bound=Callable[..., Any])

# Beside the streams, a step may handle the tracks that are in space.
TRACKS = "tracks"
EVERYTHING = frozenset({*STREAMS, TRACKS})

_ALTERNATIVES = {
    "joint_rot": "no rotation can express what it does, "
    "so use a step for rotations such as add_joint_rotation_noise",
    "joint_pos": "use add_joint_position_noise",
    "node_pos": "use add_node_position_noise",
}


class Sizing(NamedTuple):
    """With no `num_frames`, how a step's capacity follows from one parameter's lowest value."""

    parameter: str
    capacity: Callable[[int, float], int]


class ExcerptRule(NamedTuple):
    """On what terms a step does to an excerpt what it does to the whole clip.

    Attributes:
        retimes: For a change of timing, its `Retiming` from a length and the step's keywords.
        needs_whole_pose: It reads the first pose, and would look further if that had a gap.
        keywords: The values that these keywords must have.
    """

    retimes: Callable[..., Retiming] | None
    needs_whole_pose: bool
    keywords: Mapping[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Traits:
    """The defaults describe a plain function of a `MotionArrays` that declares nothing.

    Attributes:
        streams: What it leaves correct. It is refused a clip that carries anything else.
        requires: A stream that it cannot do without.
        dims: 2 or 3, if it takes only clips whose positions have that many coordinates.
        projects: It makes a 2D clip of a 3D one, so later steps get other streams.
        acts_on: "clip", or "batch" if it takes an `other` clip, which a pipeline draws from
            the batch. A step of either kind takes scenes, one person at a time.
        perturbs: It adds noise or changes bones. Each person of a scene gets their own draw
            for it, and `plant_feet` looks past it.
        hides: It hides joints. `plant_feet` looks past it too.
        displaces: It moves an object, so `keep_contacts` may follow it. That does not look past it.
        mirrors: Whether it swaps left and right. None if only its result can tell, as with a
            user's step, which may call `mirror`.
        resizes_bones: It scales the bones, so it needs the clip's own and not `fk_topology`'s.
        sizing: How its output's capacity follows from a parameter.
        on_excerpts: How it runs in `Resident.at`. None if it may need any frame of the clip.
        rules: What each numeric parameter must be. None if it checks its own.
        signature: Its own parameters, if it is fused.
        rig_keywords: The `RigKeywords` that it takes beside those.
        reads_rotations: It needs the rotations as quaternions.
        keeps_sixd: It can do without them if the clip `can_keep_sixd`.
        needs_working_form: It computes on a `WorkingClip`, and not on either form.
        fused: The function that takes a `WorkingClip`. `functools.wraps` copies this record
            to wrappers that do not, and this tells them apart.
    """

    streams: frozenset[str] = frozenset({"root_pos", "joint_rot"})
    requires: str | None = None
    dims: int | None = None
    projects: bool = False
    acts_on: str = "clip"
    perturbs: bool = False
    hides: bool = False
    displaces: bool = False
    mirrors: bool | None = None
    resizes_bones: bool = False
    sizing: Sizing | None = None
    on_excerpts: ExcerptRule | None = None
    rules: Mapping[str, Rule] | None = None
    signature: inspect.Signature = dataclasses.field(default_factory=inspect.Signature)
    rig_keywords: frozenset[str] = frozenset()
    reads_rotations: bool = False
    keeps_sixd: bool = False
    needs_working_form: bool = False
    fused: Callable[..., Any] | None = None

    def own_arguments(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """`kwargs` without the rig keywords."""
        return {name: x for name, x in kwargs.items() if name not in self.rig_keywords}

    def checked(self, kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
        """`kwargs` made safe to compute with, and whether they already were."""
        checked, rules = dict(kwargs), self.rules or {}
        valid: Any = True
        for name in filter(kwargs.__contains__, rules):
            checked[name], ok = check_scalar(name, kwargs[name], rules[name])
            valid = valid & ok
        if "key" in kwargs:
            checked["key"] = check_key(kwargs["key"])
        return checked, valid


_PLAIN = Traits()
# The steps that a pipeline's file may name.
BUILT_IN_STEPS: dict[str, Callable[..., Any]] = {}


def traits_of(fn: Callable[..., Any]) -> Traits:
    """What `fn` declares, or the function that it is a `functools.partial` of."""
    if isinstance(traits := getattr(fn, "traits", None), Traits):
        return traits
    return traits_of(fn.func) if isinstance(fn, functools.partial) else _PLAIN


def is_fused(fn: Callable[..., Any]) -> bool:
    """Whether `fn` takes a `WorkingClip`, so that a pipeline need not convert around it."""
    return is_fused(fn.func) if isinstance(fn, functools.partial) else traits_of(fn).fused is fn


def declare(fn: F, **traits: Any) -> F:
    if inspect.isfunction(fn) and str(fn.__module__).startswith("mocax."):
        BUILT_IN_STEPS.setdefault(fn.__name__, fn)
    fn.traits = dataclasses.replace(traits_of(fn), **traits)  # type: ignore[attr-defined]
    return fn


def only_3d(fn: F) -> F:
    return declare(fn, dims=3)


def only_2d(fn: F) -> F:
    return declare(fn, dims=2)


def on_excerpts(
    retimes: Callable[..., Retiming] | None = None, needs_whole_pose: bool = False, **keywords: Any
) -> Callable[[F], F]:
    """Declare a step that only `retimes`, or reads just each frame, its place and frame 0."""
    return lambda fn: declare(fn, on_excerpts=ExcerptRule(retimes, needs_whole_pose, keywords))


def handles_streams(*streams: str) -> Callable[[F], F]:
    """Declare which streams a plain function keeps correct, so that a pipeline may pass them to it.

    A pipeline refuses to give the function a clip that carries anything else. A function that
    declares nothing is taken to handle `root_pos` and `joint_rot`. A step made with
    `mocax.steps.step` handles everything, and needs no declaration.

    Args:
        *streams: Any of "root_pos", "joint_rot", "joint_pos", "node_pos" and "joint_trans". Add
            "tracks" if it also keeps tracks of points, vectors and rotations in line with the body.

    Returns:
        A decorator, which marks the function and returns it.

    Raises:
        ValueError: If a name is not one of these.

    Example:
        >>> @mocax.handles_streams("root_pos", "joint_pos")
        ... def double(clip):
        ...     return clip.replace(root_pos=2 * clip.root_pos, joint_pos=2 * clip.joint_pos)
        >>> sorted(mocax.stream_support(double))
        ['joint_pos', 'root_pos']
    """
    for stream in streams:
        check_choice("each stream in handles_streams", stream, (*STREAMS, TRACKS))
    return lambda fn: declare(fn, streams=frozenset(streams))


def stream_support(fn: Callable[..., Any]) -> frozenset[str]:
    """Tell which streams a step keeps correct. It refuses a clip that carries any other.

    Args:
        fn: A step, a plain function, or a `functools.partial` of either.

    Returns:
        The names of the streams. For a function that declares nothing, they are `root_pos` and
        `joint_rot`.

    Example:
        >>> sorted(mocax.stream_support(mocax.shear))
        ['joint_pos', 'node_pos', 'root_pos']
    """
    return traits_of(fn).streams - {TRACKS}


def capacity_after(fn: Callable[..., Any], kwargs: Mapping[str, Any], capacity: int) -> int | None:
    """The capacity that a built-in step gives a clip of `capacity`. None if it cannot be told.

    A custom step may depend on the capacity in any way, and a new frame rate does.
    """
    traits = traits_of(fn)
    if not is_fused(fn) or traits.rules is None:
        return None
    if (fixed := fixed_capacity(kwargs)) is not None or kwargs.get("fps") is not None:
        return fixed
    if traits.sizing is None:
        return capacity
    value = kwargs.get(traits.sizing.parameter)
    return (
        traits.sizing.capacity(capacity, float(value)) if isinstance(value, numbers.Real) else None
    )


def fixed_capacity(kwargs: Mapping[str, Any]) -> int | None:
    """The capacity that a step's keywords ask for, if any."""
    name = "num_frames" if "num_frames" in kwargs else "clip_length"
    return None if kwargs.get(name) is None else check_count(name, kwargs[name])


def step_name(fn: Callable[..., Any]) -> str:
    if isinstance(fn, functools.partial):
        return step_name(fn.func)
    return getattr(fn, "__name__", type(fn).__name__)


def check_streams(fn: Callable[..., Any], clip: MotionArrays | WorkingClip) -> None:
    """Raise unless `fn` handles all that `clip` carries."""
    if dims := traits_of(fn).dims:
        resolve.require_dims(clip, dims, step_name(fn))
    supported, carried = traits_of(fn).streams, stream_names(clip)
    own = (track for name, track in clip.tracks.items() if name not in RECOMPUTABLE_TRACKS)
    carried += [TRACKS] * any(track.is_spatial for track in own)
    unhandled = [name for name in carried if name not in supported]
    if not unhandled:
        return
    names = ", ".join(repr(name) for name in (*STREAMS, TRACKS) if name in {*supported, *unhandled})
    fix = f"use @mocax.steps.step, or once it transforms them, @handles_streams({names})"
    if is_fused(fn):
        fix = _ALTERNATIVES.get(unhandled[0], "use another step")
    raise ValueError(
        f"{step_name(fn)} handles {sorted(supported - {TRACKS})}, but this clip also carries "
        f"{unhandled}; {fix}, or drop them from the clip"
    )


def stream_names(clip: MotionArrays | WorkingClip) -> list[str]:
    names = dict(clip.dtypes) if isinstance(clip, WorkingClip) else clip.streams
    return [name for name in STREAMS if name in names]


# --- What a step returns when a clip alone does not say enough.


class Masked(NamedTuple):
    """The result of a step that hides joints: the clip, and which joints can still be seen.

    Attributes:
        clip: The clip or the scene, with the hidden joints marked in it.
        visible: (F, J) flags, or (M, F, J) for a scene. They are False where a joint is hidden
            or was already missing, and in the padding.

    Example:
        >>> hidden, visible = mocax.mask_joints(clip, rate=0.1, key=key)
        >>> visible.shape == (clip.frame_count, clip.skeleton.num_joints)
        True
    """

    clip: Any
    visible: Array


class Mixed(NamedTuple):
    """The result of a step that mixes two clips: the mixture, and how to mix their labels.

    Attributes:
        clip: The mixed clip or scene.
        weight: The weight of the first clip's label, from 0 to 1. The other clip's label gets
            `1 - weight`.

    Example:
        >>> mixed, weight = mocax.mixup(clip, mocax.samples.wave(), weight=0.75)
        >>> float(weight)
        0.75
    """

    clip: Any
    weight: Array


def clip_in(result: Any) -> Any:
    """The clip that a step returned, alone or in a `Masked` or a `Mixed`."""
    return result.clip if isinstance(result, Masked | Mixed) else result


def map_result(fn: Callable[[Any], Any], result: Any) -> Any:
    clip = fn(clip_in(result))
    return result._replace(clip=clip) if isinstance(result, Masked | Mixed) else clip
