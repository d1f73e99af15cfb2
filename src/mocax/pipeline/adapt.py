"""Fitting an adaptive pipeline to the kind of clip that it is given."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

from mocax.augment.space import rotate_3d, rotate_vertical
from mocax.augment.traits import stream_names, traits_of
from mocax.motion.arrays import MotionArrays
from mocax.pipeline.samplers import Choice
from mocax.pipeline.step import AugmentationStep, Config, Nested, open_keywords
from mocax.skeleton.lookups import has_separate_depths


class _Kind(NamedTuple):
    """What decides whether a step suits a clip."""

    dims: int
    streams: frozenset[str]
    has_bones: bool
    has_image: bool
    is_flat: bool = False
    is_robot: bool = False

    @classmethod
    def of(cls, clip: MotionArrays, config: Config) -> Self:
        rig = clip.skeleton or config.skeleton
        has_bones = rig is None or rig.offsets is not None
        streams, has_image = frozenset(stream_names(clip)), clip.image_box is not None
        return cls(
            clip.dims,
            streams,
            has_bones,
            has_image,
            has_separate_depths(rig),
            bool(rig and rig.mechanism),
        )

    def suits(self, fn: Callable[..., Any]) -> bool:
        traits = traits_of(fn)
        if (self.is_flat and fn is rotate_vertical) or (self.is_robot and traits.resizes_bones):
            return False
        has_required = traits.requires is None or traits.requires in self.streams
        return traits.dims in (None, self.dims) and has_required and self.streams <= traits.streams

    def pivots_on_body(self, fn: Callable[..., Any]) -> bool:
        """The origin of keypoints is a camera or an image's corner, which is far from the body."""
        if traits_of(fn).mirrors:
            return self.dims == 2 and not self.has_image
        return self.dims == 2 or not (self.has_bones or "joint_rot" in self.streams)


_PROJECTED = _Kind(2, frozenset({"root_pos", "joint_pos"}), has_bones=False, has_image=True)


def adapted(config: Config, clips: MotionArrays) -> Config:
    """`config`, with each adaptive pipeline within it made to suit these clips."""
    return _adapted(config, _Kind.of(clips, config))


def _adapted(config: Config, kind: _Kind) -> Config:
    steps = {}
    for number, step in enumerate(config.steps):
        if isinstance(step.fn, Nested):
            inner = step.fn.config._replace(adaptive=step.fn.config.adaptive or config.adaptive)
            steps[number] = step._replace(fn=step.fn.built(_adapted(inner, kind)))
        elif not config.adaptive or kind.suits(step.fn):
            steps[number] = _fitted(step, kind) if config.adaptive else step
        own = config._replace(steps=(steps[number],) if number in steps else ())
        if config.choice is None and any(traits_of(fn).projects for fn in own.functions()):
            kind = _PROJECTED
    choice = _among(config.choice, [*steps]) if len(steps) < len(config.steps) else config.choice
    return config._replace(steps=tuple(steps.values()), choice=choice, adaptive=False)


def _fitted(step: AugmentationStep, kind: _Kind) -> AugmentationStep:
    if kind.is_flat and step.fn is rotate_3d:
        step = step._replace(kwargs={k: x for k, x in step.kwargs.items() if k not in ("x", "y")})
    if "about" not in open_keywords(step.fn) or not kind.pivots_on_body(step.fn):
        return step
    return step._replace(kwargs={"about": "body", **step.kwargs})


def _among(choice: Choice | int | None, kept: list[int]) -> Choice | int | None:
    if choice is None or not kept:
        return None
    if isinstance(choice, int):
        return min(choice, len(kept))
    weights = None if choice.weights is None else [choice.weights[x] for x in kept]
    return Choice([*range(len(kept))], weights)
