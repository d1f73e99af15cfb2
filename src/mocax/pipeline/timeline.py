"""What pipelines will do to a clip's time, worked out before any of its frames is read."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.traits import is_fused, step_name, traits_of
from mocax.base.arrays import Array
from mocax.motion.arrays import MotionArrays
from mocax.ops.excerpts import Retiming, final_places, places_before
from mocax.pipeline.adapt import adapted
from mocax.pipeline.execute import Draw, draw_steps
from mocax.pipeline.step import AugmentationStep, Config, Nested, given_keywords


class Timeline(NamedTuple):
    """The time of one augmented clip, in frames.

    Attributes:
        length: How many frames it has.
        dtype: The type in which its steps compute.
        changes: Each change of timing in order, with whether it runs.
        valid: False if a traced parameter is out of range.
    """

    length: Array
    dtype: np.dtype
    changes: tuple[tuple[Retiming, Array], ...] = ()
    valid: Any = True

    def through(self, config: Config, clips: MotionArrays, key: jax.Array) -> "Timeline":
        """The timeline after a pipeline has run with `key` on one of these `clips`."""
        return self._after(draw_steps(adapted(config, clips), key), True)

    def held(self, times: Array) -> Array:
        """The motion stands still before its first frame and after its last."""
        return jnp.clip(times, 0, (self.length - 1).astype(self.dtype))

    def places(self, times: Array) -> Array:
        """The `PLACES` of the excerpt whose last frames will show these `times`."""
        places = final_places(self.held(times), len(self.changes))
        for change, runs in reversed(self.changes):
            places = jnp.where(runs, places_before(places, change), places)
        return places

    def speeds(self, times: Array) -> Array:
        """How fast the original plays in each frame of that excerpt, by central differences."""
        ends = times + 1, times - 1
        later, earlier = (self.places(x)[:, 0] for x in ends)
        elapsed = final_places(jnp.subtract(*map(self.held, ends)), len(self.changes))[:, 0]
        return (later - earlier) / jnp.maximum(elapsed, 1)

    def _after(self, draws: Sequence[Draw], is_reached: Array | bool) -> "Timeline":
        timeline = self
        for draw in draws:
            runs, rule = draw.runs & is_reached, traits_of(draw.step.fn).on_excerpts
            timeline = timeline._replace(valid=timeline.valid & draw.valid)._after(draw.inner, runs)
            if rule and rule.retimes:
                change = rule.retimes(timeline.length, **self._arguments(draw))
                length = jnp.where(runs, change.length, timeline.length)
                changes = (*timeline.changes, (change, runs))
                timeline = timeline._replace(length=length, changes=changes)
        return timeline

    def _arguments(self, draw: Draw) -> dict[str, Any]:
        traits = traits_of(draw.step.fn)
        given = traits.checked(_keywords(draw.step) | draw.keywords)[0]
        numbers = filter(given.__contains__, traits.rules or ())
        return given | {name: jnp.asarray(given[name], self.dtype) for name in numbers}


def check_runs_on_excerpts(config: Config, clips: MotionArrays, has_gaps: bool) -> None:
    """Refuse a step that would treat a moment differently in different excerpts of these clips."""
    for step in adapted(config, clips).steps:
        if isinstance(step.fn, Nested):
            check_runs_on_excerpts(step.fn.config, clips, has_gaps)
        elif reason := _obstacle(step, clips, has_gaps):
            raise ValueError(
                f"resident.at reads only a few frames, so it cannot run {step_name(step.fn)}: "
                f"{reason}. You can apply the step to whole clips before you make the dataset"
            )


def _obstacle(step: AugmentationStep, clips: MotionArrays, has_gaps: bool) -> str | None:
    rule, given = traits_of(step.fn).on_excerpts, _keywords(step)
    if rule is None or not is_fused(step.fn):
        return "its result in one frame may depend on the others"
    for name, value in rule.keywords.items():
        if given[name] != value:
            return f"it needs the whole clip, unless it is given {name}={value}"
    if clips.dims == 2 and given.get("about") == "body":
        return "about='body' reads every frame of a 2D clip, so give the clips an image_size"
    if rule.needs_whole_pose and has_gaps:
        return "some joints are missing, and it would search the whole clip for them"
    return None


def _keywords(step: AugmentationStep) -> dict[str, Any]:
    """The step's keywords, on top of their defaults."""
    parameters: Mapping[str, Any] = traits_of(step.fn).signature.parameters
    defaults = {name: x.default for name, x in parameters.items() if x.default is not x.empty}
    return defaults | given_keywords(step)
