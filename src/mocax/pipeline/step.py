"""A pipeline's steps, and what can be told about them before any runs."""

import abc
import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mocax.augment.body import retarget
from mocax.augment.step import TREE_KEYWORDS
from mocax.augment.traits import (
    capacity_after,
    check_streams,
    fixed_capacity,
    is_fused,
    step_name,
    traits_of,
)
from mocax.base.arrays import Array, Scalar, is_traced
from mocax.base.checks import PROBABILITY, check_scalar
from mocax.base.pytree import STATIC, FrozenPytree, as_plain
from mocax.motion.arrays import MotionArrays
from mocax.motion.working import WorkingClip
from mocax.pipeline.samplers import Choice, Normal, Sampler
from mocax.retargeting.retargeter import Retargeter
from mocax.skeleton.compare import require_same
from mocax.skeleton.skeleton import Skeleton


class AugmentationStep(NamedTuple):
    """One entry of a pipeline: a function, its probability and its arguments.

    A pipeline also takes just the function, or a plain tuple: `(fn, prob, kwargs)`, `(fn, prob)`
    or `(fn, kwargs)`.

    Attributes:
        fn: The step, which is called as `fn(clip, **kwargs)`. It may also be a pipeline or a
            `Retargeter`.
        prob: The probability that it runs on a clip, from 0 to 1. It may be traced.
        kwargs: Its keyword arguments, without `key`. A value that is callable, such as a `Uniform`,
            is called with a key to draw a new value for each clip.

    Example:
        >>> pipeline = mocax.AugmentationPipeline([mocax.AugmentationStep(mocax.mirror, prob=0.5)])
        >>> pipeline.augmentations[0].prob
        0.5
    """

    fn: Callable[..., Any]
    prob: Scalar = 1.0
    kwargs: Mapping[str, Any] = {}


@dataclasses.dataclass(frozen=True, eq=False)
class StepRecord(FrozenPytree):
    """What one step of a pipeline did to a clip, as given by `return_params=True`.

    For a batch, each array has a leading axis. A field can also be read as `record["applied"]`.

    Attributes:
        name: The step's name.
        applied: Whether it ran.
        params: Its sampled arguments. They are drawn even if the step was skipped.
        steps: For a nested pipeline, the records of its own steps.
        visible: For a step that hides joints, the (F, J) flags of what is visible in the pipeline's
            final result.
        mirrored: Whether it swapped left and right.
        partner: For a step that mixes clips, the row of the batch that this clip was mixed with.
        weight: For such a step, the share of the result that is the clip's own. It is 1 if the step
            was skipped.

    Example:
        >>> pipeline = mocax.AugmentationPipeline([mocax.mirror])
        >>> _, (record,) = pipeline(clip, key=key, return_params=True)
        >>> record.to_dict()
        {'applied': True, 'name': 'mirror', 'params': {}}
    """

    name: str = dataclasses.field(metadata=STATIC)
    applied: Array
    params: dict[str, Any]
    steps: list["StepRecord"] = dataclasses.field(default_factory=list)
    visible: Array | None = None
    mirrored: Array | None = None
    partner: Array | None = None
    weight: Array | None = None

    def __getitem__(self, field: str) -> Any:
        return vars(self)[field]

    def to_dict(self) -> dict[str, Any]:
        """Convert the record to plain Python values, ready for `json.dumps`.

        Returns:
            A dict of `name`, `applied` and `params`, and of `partner`, `weight` and `steps` where
            they apply. The values of a batch are lists.
        """
        mixing = () if self.weight is None else ("partner", "weight")
        fields = {name: self[name] for name in ("name", "applied", "params", *mixing)}
        plain = jax.tree.map(lambda leaf: np.asarray(leaf).tolist(), fields)
        return plain | ({"steps": [step.to_dict() for step in self.steps]} if self.steps else {})


def checked_step(spec: Any) -> AugmentationStep:
    """`spec` as a step, with every mistake caught that can be before a clip is seen."""
    spec = (spec,) if callable(spec) else spec
    if not isinstance(spec, tuple | list) or not 1 <= len(spec) <= 3 or not callable(spec[0]):
        raise ValueError(
            f"a step is fn, (fn, prob), (fn, kwargs) or (fn, prob, kwargs), got {spec!r}"
        )
    if len(spec) == 2 and isinstance(spec[1], Mapping):
        spec = spec[0], 1.0, spec[1]
    fn, prob, kwargs = AugmentationStep(*spec)
    if isinstance(fn, Retargeter):
        # Bound, because a kwarg that is callable would be taken for a sampler.
        fn = functools.partial(retarget, retargeter=fn)
    name = step_name(fn)
    if not isinstance(kwargs, Mapping):
        raise ValueError(f"the kwargs of {name} must be a dict, got {kwargs!r}")
    if "key" in kwargs:
        raise ValueError(f"the pipeline gives {name} a fresh key; leave key out of its kwargs")
    check_scalar(f"the prob of {name}", prob, PROBABILITY)
    step = AugmentationStep(fn, prob, dict(kwargs))
    return step._replace(kwargs=_checked_kwargs(step)) if is_fused(fn) else step


def given_keywords(step: AugmentationStep) -> dict[str, Any]:
    """The step's kwargs, on top of any that a `functools.partial` binds."""
    return {**getattr(step.fn, "keywords", {}), **step.kwargs}


def open_keywords(fn: Callable[..., Any]) -> set[str]:
    """The keywords that `fn` takes and has no value bound for. `**kwargs` does not count."""
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    names = {p.name for p in inspect.signature(fn).parameters.values() if p.kind in named}
    names |= traits_of(fn).rig_keywords
    return names - set(fn.keywords) if isinstance(fn, functools.partial) else names


def _checked_kwargs(step: AugmentationStep) -> dict[str, Any]:
    traits, kwargs = traits_of(step.fn), dict(step.kwargs)
    own = traits.own_arguments(kwargs)
    try:
        traits.signature.bind_partial(None, **own)
    except TypeError:
        unknown = own.keys() - traits.signature.parameters.keys() or own.keys()
        known = [x for x in [*traits.signature.parameters][1:] if x != "key"]
        message = f"{step_name(step.fn)} has no parameter {sorted(unknown)}; it takes {known}"
        raise TypeError(message) from None
    if traits.rules is None:
        return kwargs
    for name in filter(kwargs.__contains__, traits.rules):
        for what, value in _known_values(name, kwargs[name]):
            check_scalar(what, value, traits.rules[name])
    # Arrays become traced leaves, which what decides a shape or an index must not.
    tunable = {*traits.rules, *TREE_KEYWORDS}
    if traits.sizing is not None and given_keywords(step).get("num_frames") is None:
        tunable.remove(traits.sizing.parameter)
    return {name: x if name in tunable else jax.tree.map(as_plain, x) for name, x in kwargs.items()}


def _known_values(name: str, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, Normal):
        # One clip in 30,000 lies beyond, and would turn to NaN in the middle of a run.
        tails = (value.mean + count * value.std for count in (-4, 4))
        return [(f"{name}, at four standard deviations from its mean,", x) for x in tails]
    if isinstance(value, Sampler):
        return [(name, limit) for limit in value.limits() if limit is not None]
    return [] if callable(value) else [(name, value)]


# --- What can be told about a pipeline's steps before any of them runs.


class Config(NamedTuple):
    """Everything that a pipeline is built from."""

    steps: tuple[AugmentationStep, ...]
    representation: str | None
    euler_orders: Sequence[str] | None
    skeleton: Skeleton | None
    # Which step to run, for `one_of`; or how many, for `some_of`.
    choice: Choice | int | None = None
    adaptive: bool = False
    # For people to read: why each of the first steps is there, and what else is worth knowing.
    reasons: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def within(self, outer: "Config") -> "Config":
        """With the defaults of the pipeline that it is a step of."""
        return self._replace(
            representation=self.representation or outer.representation,
            euler_orders=self.euler_orders or outer.euler_orders,
            skeleton=self.skeleton or outer.skeleton,
        )

    def explained(self) -> Iterator[tuple[AugmentationStep, str]]:
        """Each step with its reason, which may be empty."""
        return zip(self.steps, itertools.chain(self.reasons, itertools.repeat("")), strict=False)

    def functions(self) -> Iterator[Callable[..., Any]]:
        """Those of its steps, and of the steps of any pipeline among them."""
        for step in self.steps:
            yield from step.fn.config.functions() if isinstance(step.fn, Nested) else [step.fn]


class Nested(abc.ABC):
    """A pipeline, as the pipeline that it is a step of sees it."""

    @property
    @abc.abstractmethod
    def config(self) -> Config: ...

    @classmethod
    @abc.abstractmethod
    def built(cls, config: Config) -> Any: ...


def with_encodings(config: Config) -> list[AugmentationStep]:
    """The steps, each told how the rotations are stored if it takes those keywords."""
    defaults = {"representation": config.representation, "euler_orders": config.euler_orders}
    steps = [_with_defaults(step, defaults) for step in config.steps]
    groups = itertools.groupby(steps, key=lambda step: is_fused(step.fn))
    return [x for fused, group in groups for x in (_agreed([*group]) if fused else group)]


def with_skeleton(step: AugmentationStep, config: Config, clip: Any) -> AugmentationStep:
    """The step with the pipeline's skeleton, unless the clip that reaches it has one."""
    return step if clip.skeleton else _with_defaults(step, {"fk_topology": config.skeleton})


def check_clip_suits(config: Config, clip: MotionArrays | WorkingClip) -> None:
    """Refuse a clip before any step runs, however unlikely the step that cannot handle it."""
    for fn in config.functions():
        check_streams(fn, clip)
        # The steps after it get another clip, and check that themselves.
        if traits_of(fn).projects:
            break
    mine, theirs = config.skeleton, clip.skeleton
    if mine is None or theirs is None or mine.joint_names != theirs.joint_names:
        return
    # The clip's own skeleton is the one used, so a correction made to ours must not get lost.
    for field in ("world_up", "lr_pairs"):
        if getattr(mine, field):
            both = {"the pipeline's skeleton": mine, "the clip's; see load(skeleton=)": theirs}
            require_same(field, {label: getattr(rig, field) for label, rig in both.items()})


def first_reader(config: Config, clip: Any) -> AugmentationStep | None:
    """The first step that reads the rotations, unless a custom step may change them before it."""
    for step in _flattened(config, clip):
        if not is_fused(step.fn):
            return None
        if traits_of(step.fn).reads_rotations:
            return step
    return None


def final_capacity(config: Config, capacity: int, is_certain: bool = True) -> int | None:
    """The capacity of the result, if the frames do not depend on the clip's own `capacity`."""
    results = []
    for step in config.steps:
        runs = is_certain and config.choice is None and bool(np.asarray(step.prob) == 1)
        if isinstance(step.fn, Nested):
            result = final_capacity(step.fn.config, capacity, runs)
        else:
            result = capacity_after(step.fn, sizing_keywords(step), capacity)
            # A clip that skips the step is cut to its capacity, so padding would keep more of it.
            shrinks = result and result < capacity and not fixed_capacity(given_keywords(step))
            result = None if shrinks and not runs else result
        if result is None:
            return None
        results.append(result)
        capacity = capacity if isinstance(config.choice, Choice) else result
    return max(results) if isinstance(config.choice, Choice) else capacity


def sizing_keywords(step: AugmentationStep) -> dict[str, Any]:
    """The step's keywords, with the lowest draw in place of a sampler that sizes the result."""
    sizing, given = traits_of(step.fn).sizing, given_keywords(step)
    if sizing is None or not isinstance(sampler := given.get(sizing.parameter), Sampler):
        return given
    return given | {sizing.parameter: sampler.limits()[0]}


def needs_quaternions(config: Config) -> bool:
    """Whether any step would convert 6D rotations, so that the first one may as well."""
    return any(x.reads_rotations and not x.keeps_sixd for x in map(traits_of, config.functions()))


def is_one_pass(config: Config, clips: MotionArrays) -> bool:
    """Whether the steps leave the joints as they are stored, so that there is little to compute."""
    reads_rotations = any(traits_of(fn).reads_rotations for fn in config.functions())
    if clips.has_positions or clips.tracks or not all(map(is_fused, config.functions())):
        return False
    return not reads_rotations or (clips.representation == "6d" and not needs_quaternions(config))


def lacks_clip(step: AugmentationStep, keyword: str) -> bool:
    """Whether the pipeline is to supply the step's "other" or "reference" clip."""
    is_open = keyword in open_keywords(step.fn) - step.kwargs.keys()
    return is_open and traits_of(step.fn).fused is not None


def mixes(step: AugmentationStep) -> bool:
    """Whether the step, or one within it, takes a partner from the batch."""
    if isinstance(step.fn, Nested):
        return any(map(mixes, step.fn.config.steps))
    return traits_of(step.fn).acts_on == "batch" and lacks_clip(step, "other")


def may_mirror(pipeline: Nested) -> bool:
    """Whether it has a step that mirrors, or one that might. The clip's flag tells if it did.

    Probabilities do not count, so that a schedule that reaches 0 changes no batch's channels.
    """
    # A wrapper has the traits of the step that it wraps, but may do more than that step.
    return any(
        traits_of(fn).mirrors is not False or not is_fused(fn) for fn in pipeline.config.functions()
    )


def will_mirror(pipeline: Nested) -> bool:
    """Whether it has a step that is known to mirror, with a probability known to be above 0."""
    return any(
        will_mirror(fn) if isinstance(fn, Nested) else traits_of(fn).mirrors
        for fn, prob, _ in pipeline.config.steps
        if not is_traced(prob) and np.asarray(prob) > 0
    )


def draws_window(step: AugmentationStep) -> bool:
    """Whether the step is random, so that the frames it keeps need not be the first."""
    if isinstance(step.fn, Nested):
        return any(map(draws_window, step.fn.config.steps))
    return "key" in open_keywords(step.fn) or callable(step.kwargs.get("window_position"))


def check_order(config: Config) -> None:
    """Refuse a step such as `plant_feet` if no earlier step does anything for it to correct."""
    has_noise = False
    for step in config.steps:
        if isinstance(step.fn, Nested) and step.kwargs:
            raise ValueError("a pipeline that is a step takes no kwargs")
        if lacks_clip(step, "reference") and not has_noise:
            raise ValueError(
                f"{step_name(step.fn)} needs a noise or bone step before it in its own pipeline, "
                "and after any step that mixes clips; or else reference="
            )
        own = config._replace(steps=(step,)).functions()
        adds_noise = any(x.perturbs or x.displaces for x in map(traits_of, own))
        has_noise = (has_noise and not mixes(step)) or adds_noise
        has_noise = has_noise and not isinstance(config.choice, Choice)


def _flattened(config: Config, clip: Any) -> Iterator[AugmentationStep]:
    for step in with_encodings(config):
        if isinstance(step.fn, Nested):
            yield from _flattened(step.fn.config.within(config), clip)
        else:
            yield with_skeleton(step, config, clip)


def _with_defaults(step: AugmentationStep, defaults: Mapping[str, Any]) -> AugmentationStep:
    wanted = open_keywords(step.fn)
    supplied = {name: x for name, x in defaults.items() if x is not None and name in wanted}
    return step._replace(kwargs={**supplied, **step.kwargs})


def _agreed(steps: Sequence[AugmentationStep]) -> list[AugmentationStep]:
    """Give adjacent built-in steps the encoding that any of them names, since they decode once."""
    agreed: dict[str, Any] = {}
    for keyword, step in itertools.product(("representation", "euler_orders"), steps):
        value = given_keywords(step).get(keyword)
        if value is not None and tuple(value) != tuple(agreed.setdefault(keyword, value)):
            raise ValueError(
                f"{step_name(step.fn)} declares {keyword}={value!r} after a step that declares "
                f"{agreed[keyword]!r}, with no custom step between them to convert"
            )
    return [_with_defaults(step, agreed) for step in steps]
