"""Every random decision of one pipeline call, made before any step runs."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.traits import is_fused, step_name, traits_of
from mocax.base import hashing
from mocax.base.arrays import Array, is_traced
from mocax.base.checks import PROBABILITY, check_scalar
from mocax.ops.windows import random_subset
from mocax.pipeline.plan import Config, Nested
from mocax.pipeline.samplers import Choice, unit_draw
from mocax.pipeline.step import AugmentationStep

_GATE, _OWN, _SAMPLERS = 0, 1, 2
# A key follows from its step and slot alone, so adding a step or a sampler shifts no other.
_MOST_SLOTS = 2**16


class Draw(NamedTuple):
    """A step's parameters and own key, and whether it is `chosen` and passes its `gate`.

    `chosen` is None where all steps are, and `gate` where its probability is 0 or 1. A nested
    pipeline's draws are `inner`.
    """

    step: AugmentationStep
    chosen: Array | None
    gate: Array | None
    params: dict[str, Any]
    key: jax.Array
    inner: list["Draw"]
    valid: Any

    @property
    def is_certain(self) -> bool:
        return self.gate is None and self.chosen is None and bool(self.step.prob == 1)


def draw_steps(config: Config, key: jax.Array) -> list[Draw]:
    """The gate, the step's own noise and each sampler all get different subkeys."""
    steps, count = config.steps, len(config.steps)
    chosen, valid = [None] * count, True
    if config.choice is not None:
        key, choice_key = hashing.split(key, 2)
        chosen, valid = _choose(config.choice, count, choice_key)
    draws = [_draw(step, key, number * _MOST_SLOTS) for number, step in enumerate(steps)]
    return [x._replace(chosen=y, valid=x.valid & valid) for x, y in zip(draws, chosen, strict=True)]


def _choose(choice: Choice | int, count: int, key: jax.Array) -> tuple[Any, Any]:
    if isinstance(choice, int):
        return list(random_subset(count, choice, key)), True
    drawn = choice(key)
    return [drawn == number for number in range(count)], ~jnp.isnan(drawn)


def _draw(step: AugmentationStep, parent: jax.Array, first_slot: int) -> Draw:
    def key_of(slot: int) -> jax.Array:
        return hashing.fold_in(parent, np.uint32(first_slot + slot))

    slots = enumerate(_sampled(step), _SAMPLERS)
    params = {name: step.kwargs[name](key_of(slot)) for slot, name in slots}
    is_gated = is_traced(step.prob) or bool(0 < step.prob < 1)
    gate = unit_draw(key_of(_GATE)) < jnp.asarray(step.prob, np.float32) if is_gated else None
    key = key_of(_OWN)
    inner: list[Draw] = draw_steps(step.fn.config, key) if isinstance(step.fn, Nested) else []
    # Checked here, so that a bad value shows even where its step is skipped.
    valid = check_scalar(f"the prob of {step_name(step.fn)}", step.prob, PROBABILITY)[1]
    if is_fused(step.fn):
        valid = valid & traits_of(step.fn).checked({**step.kwargs, **params})[1]
    for draw in inner:
        valid = valid & draw.valid
    return Draw(step, None, gate, params, key, inner, valid)


def _sampled(step: AugmentationStep) -> list[str]:
    return sorted(name for name, value in step.kwargs.items() if callable(value))
