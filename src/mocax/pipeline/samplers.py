"""Distributions for step parameters. Each is a pytree, so its numbers may be traced."""

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, Scalar, default_float, is_traced
from mocax.base.checks import FINITE, NON_NEGATIVE, POSITIVE, Rule, check_scalar
from mocax.base.hashing import unrolled
from mocax.base.pytree import FrozenPytree


def unit_draw(key: jax.Array) -> jax.Array:
    """Uniform in [0, 1). In 32 bits, so that x64 does not change what a key draws."""
    return jax.random.uniform(unrolled(key), dtype=np.float32)


class Sampler(FrozenPytree, abc.ABC):
    """A scalar distribution. Bad concrete parameters raise, and bad traced ones draw NaN."""

    def __post_init__(self) -> None:
        self._check()

    def __call__(self, key: jax.Array) -> jax.Array:
        return self.quantile(unit_draw(key))

    def quantile(self, unit: jax.Array) -> jax.Array:
        """The draw that a uniform number in [0, 1) stands for."""
        return jnp.where(self._check(), self._quantile(unit.astype(default_float())), np.nan)

    @abc.abstractmethod
    def limits(self) -> tuple[float | None, float | None]:
        """The lowest and highest possible draw; None where there is none, or it is traced."""

    @abc.abstractmethod
    def _check(self) -> Any:
        """Whether the parameters are good."""

    @abc.abstractmethod
    def _quantile(self, unit: jax.Array) -> jax.Array: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Uniform(Sampler):
    """Uniform from `low` up to `high`."""

    low: Scalar
    high: Scalar

    def limits(self) -> tuple[float | None, float | None]:
        low, high = _concrete(self.low), _concrete(self.high)
        return low, high if high is None or high == low else math.nextafter(high, -math.inf)

    def _check(self) -> Any:
        return _check_range(self.low, self.high, FINITE)

    def _quantile(self, unit: jax.Array) -> jax.Array:
        low, high = _floats(self.low), _floats(self.high)
        return low + (high - low) * unit


@dataclasses.dataclass(frozen=True, eq=False)
class LogUniform(Uniform):
    """Uniform in the logarithm: from 0.5 to 2, halving a speed is as likely as doubling it."""

    def _check(self) -> Any:
        return _check_range(self.low, self.high, POSITIVE)

    def _quantile(self, unit: jax.Array) -> jax.Array:
        low, high = _floats(self.low), _floats(self.high)
        return low * (high / low) ** unit


@dataclasses.dataclass(frozen=True, eq=False)
class Normal(Sampler):
    """Gaussian, with the given `mean` and standard deviation."""

    mean: Scalar = 0.0
    std: Scalar = 1.0

    def limits(self) -> tuple[float | None, float | None]:
        return None, None

    def _check(self) -> Any:
        mean_ok = check_scalar("mean", self.mean, FINITE)[1]
        return mean_ok & check_scalar("std", self.std, NON_NEGATIVE)[1]

    def _quantile(self, unit: jax.Array) -> jax.Array:
        # Half a float32 step up, since 0 itself stands for minus infinity.
        deviation = math.sqrt(2) * jax.lax.erf_inv(2 * unit - (1 - 2**-23))
        return _floats(self.mean) + _floats(self.std) * deviation


@dataclasses.dataclass(frozen=True, eq=False)
class Choice(Sampler):
    """One of `values`: equally likely, or in proportion to `weights`."""

    values: Sequence[Scalar] | Array
    weights: Sequence[Scalar] | Array | None = None

    def limits(self) -> tuple[float | None, float | None]:
        if is_traced(self.values):
            return None, None
        values = np.asarray(self.values, np.float64)
        return float(values.min()), float(values.max())

    def _check(self) -> Any:
        if not 0 < len(self.values) == len(self._weights()):
            raise ValueError("Choice needs at least one value, and as many weights as values")
        valid = check_scalar("the sum of weights", sum(self._weights()), POSITIVE)[1]
        for value, weight in zip(self.values, self._weights(), strict=True):
            valid = valid & check_scalar("each value", value, FINITE)[1]
            valid = valid & check_scalar("each weight", weight, NON_NEGATIVE)[1]
        return valid

    def _quantile(self, unit: jax.Array) -> jax.Array:
        totals = jnp.cumsum(_floats(self._weights()))
        return _floats(self.values)[jnp.sum(totals[:-1] <= unit * totals[-1])]

    def _weights(self) -> Any:
        return [1.0] * len(self.values) if self.weights is None else self.weights


def _check_range(low: Scalar, high: Scalar, rule: Rule) -> Any:
    low, low_ok = check_scalar("low", low, rule)
    high, high_ok = check_scalar("high", high, rule)
    return low_ok & high_ok & check_scalar("high - low", high - low, NON_NEGATIVE)[1]


def _concrete(value: Scalar) -> float | None:
    return None if is_traced(value) else float(np.asarray(value))


def _floats(value: Any) -> jax.Array:
    return jnp.asarray(value, default_float())
