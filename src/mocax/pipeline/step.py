"""One configured step of a pipeline, and the record of what it did."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from mocax.augment.keywords import TREE_KEYWORDS
from mocax.augment.retarget import retarget
from mocax.augment.traits import is_fused, step_name, traits_of
from mocax.base.arrays import Array, Scalar
from mocax.base.checks import PROBABILITY, check_scalar
from mocax.base.partition import as_plain
from mocax.base.pytree import STATIC, FrozenPytree
from mocax.pipeline.samplers import Sampler
from mocax.retargeting.retargeter import Retargeter


class AugmentationStep(NamedTuple):
    """One entry of a pipeline: a function, its probability and its arguments.

    A pipeline also takes a plain tuple of these fields, or just the function.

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
        raise ValueError(f"a step is (fn, prob, kwargs), got {spec!r}")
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
    """The keywords that `fn` names and has no value bound for. `**kwargs` does not count."""
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    names = {p.name for p in inspect.signature(fn).parameters.values() if p.kind in named}
    return names - set(fn.keywords) if isinstance(fn, functools.partial) else names


def _checked_kwargs(step: AugmentationStep) -> dict[str, Any]:
    traits, kwargs = traits_of(step.fn), dict(step.kwargs)
    try:
        inspect.signature(step.fn).bind_partial(None, **kwargs)
    except TypeError:
        unknown = kwargs.keys() - inspect.signature(step.fn).parameters.keys() or kwargs.keys()
        raise TypeError(f"{step_name(step.fn)} has no parameter {sorted(unknown)}") from None
    if traits.rules is None:
        return kwargs
    for name in filter(kwargs.__contains__, traits.rules):
        for value in _known_values(kwargs[name]):
            check_scalar(name, value, traits.rules[name])
    # Arrays become traced leaves, which what decides a shape or an index must not.
    tunable = {*traits.rules, *TREE_KEYWORDS}
    if traits.sizing is not None and given_keywords(step).get("num_frames") is None:
        tunable.remove(traits.sizing.parameter)
    return {name: x if name in tunable else jax.tree.map(as_plain, x) for name, x in kwargs.items()}


def _known_values(value: Any) -> list[Any]:
    if isinstance(value, Sampler):
        return [limit for limit in value.limits() if limit is not None]
    return [] if callable(value) else [value]
