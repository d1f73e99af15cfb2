"""Arranging a pipeline's steps into runs that share one conversion to quaternions."""

import abc
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from mocax.augment.builtin import ENCODING_KEYWORDS, find_builtin
from mocax.augment.streams import check_streams, step_name
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.pipeline.samplers import Choice
from mocax.pipeline.step import AugmentationStep, open_keywords
from mocax.rotations.encoding import Encoding
from mocax.skeleton.settle import require_same
from mocax.skeleton.skeleton import Skeleton


class Config(NamedTuple):
    """Everything that a pipeline is built from."""

    steps: tuple[AugmentationStep, ...]
    representation: str | None
    euler_orders: Sequence[str] | None
    skeleton: Skeleton | None
    # Which step to run, for `one_of`; or how many, for `some_of`.
    choice: Choice | int | None = None

    def within(self, outer: "Config") -> "Config":
        """With the defaults of the pipeline that it is a step of."""
        return self._replace(
            representation=self.representation or outer.representation,
            euler_orders=self.euler_orders or outer.euler_orders,
            skeleton=self.skeleton or outer.skeleton,
        )

    def functions(self) -> Iterator[Callable[..., Any]]:
        """Those of its steps, and of the steps of any pipeline among them."""
        for step in self.steps:
            yield from step.fn.config.functions() if isinstance(step.fn, Nested) else [step.fn]


class Nested(abc.ABC):
    """A pipeline, as the pipeline that it is a step of sees it."""

    @property
    @abc.abstractmethod
    def config(self) -> Config: ...


class Run(NamedTuple):
    """Consecutive steps that are all built in, or all custom."""

    steps: tuple[AugmentationStep, ...]
    is_builtin: bool

    def encoding(self, clip: MotionArrays) -> Encoding | None:
        """How the run reads the clip's rotations, or None if it leaves them to its steps."""
        declared = {keyword: self.declared(keyword) for keyword in ENCODING_KEYWORDS}
        for step in self.steps:
            builtin = find_builtin(step.fn)
            if builtin and (encoding := builtin.encoding(clip, declared)):
                return encoding
        return None

    def declared(self, keyword: str) -> Any:
        values = (step.kwargs.get(keyword) for step in self.steps)
        return next((value for value in values if value is not None), None)


def plan(config: Config, *, supply_rig: bool) -> list[Run]:
    """The steps in runs, each step with the pipeline's defaults for the keywords it names."""
    defaults = {
        "representation": config.representation,
        "euler_orders": config.euler_orders,
        "fk_topology": config.skeleton if supply_rig else None,
    }
    steps = [_with_defaults(step, defaults) for step in config.steps]
    groups = itertools.groupby(steps, key=lambda step: find_builtin(step.fn) is not None)
    runs = [Run(tuple(group), is_builtin) for is_builtin, group in groups]
    for run in runs:
        if run.is_builtin:
            _check_agreement(run)
    return runs


def admit(config: Config, clip: MotionArrays) -> None:
    """Refuse a clip before any step runs, however unlikely the step that cannot handle it."""
    resolve.require_one_clip(clip, "a pipeline")
    for fn in config.functions():
        check_streams(fn, clip, is_builtin=find_builtin(fn) is not None)
    mine, theirs = config.skeleton, clip.skeleton
    if mine is None or theirs is None or mine.joint_names != theirs.joint_names:
        return
    # The clip's own skeleton is the one used, so a correction made to ours must not get lost.
    for field in ("world_up", "lr_pairs"):
        if getattr(mine, field):
            both = {"the pipeline's skeleton": mine, "the clip's; see load(skeleton=)": theirs}
            require_same(field, {label: getattr(rig, field) for label, rig in both.items()})


def wants_reference(step: AugmentationStep) -> bool:
    is_open = "reference" in open_keywords(step.fn) - step.kwargs.keys()
    return is_open and find_builtin(step.fn) is not None


def check_order(config: Config) -> None:
    """Refuse a step that would undo a mask, or that has nothing before it to correct."""
    earlier: list[Callable[..., Any]] = []
    for step in config.steps:
        if isinstance(step.fn, Nested) and step.kwargs:
            raise ValueError("a pipeline that is a step takes no kwargs")
        own = list(config._replace(steps=(step,)).functions())
        if any(map(_gives_mask, earlier)) and not all(map(_gives_mask, own)):
            raise ValueError(f"{step_name(step.fn)} would outdate a mask, so masks must come last")
        if wants_reference(step) and not any(x and x.perturbs for x in map(find_builtin, earlier)):
            raise ValueError(
                f"{step_name(step.fn)} needs a built-in noise or bone step before it in its own "
                "pipeline, or else reference="
            )
        earlier += [] if isinstance(config.choice, Choice) else own


def _gives_mask(fn: Callable[..., Any]) -> bool:
    return getattr(getattr(fn, "func", fn), "gives_mask", False)


def _with_defaults(step: AugmentationStep, defaults: Mapping[str, Any]) -> AugmentationStep:
    wanted = open_keywords(step.fn)
    supplied = {name: x for name, x in defaults.items() if x is not None and name in wanted}
    return step._replace(kwargs={**supplied, **step.kwargs})


def _check_agreement(run: Run) -> None:
    for keyword, step in itertools.product(("representation", "euler_orders"), run.steps):
        value, agreed = step.kwargs.get(keyword), run.declared(keyword)
        if value is not None and tuple(value) != tuple(agreed):
            raise ValueError(
                f"{step_name(step.fn)} declares {keyword}={value!r} after a step that declares "
                f"{agreed!r}, with no custom step between them to convert"
            )
