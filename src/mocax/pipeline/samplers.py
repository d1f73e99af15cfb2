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
from mocax.base.backend import unrolled
from mocax.base.checks import FINITE, NON_NEGATIVE, POSITIVE, Rule, check_scalar
from mocax.base.pytree import FrozenPytree


def unit_draw(key: jax.Array) -> jax.Array:
    """Uniform in [0, 1). In 32 bits, so that x64 does not change what a key draws."""
    return jax.random.uniform(unrolled(key), dtype=np.float32)


class Sampler(FrozenPytree, abc.ABC):
    """A scalar distribution. Bad concrete parameters raise, and bad traced ones draw NaN."""

    def __post_init__(self) -> None:
        self._check()

    def __call__(self, key: jax.Array) -> jax.Array:
        """Draw one number.

        Args:
            key: A JAX random key.

        Returns:
            A scalar array. It is NaN if a traced parameter is bad.
        """
        return self.quantile(unit_draw(key))

    def quantile(self, unit: jax.Array) -> jax.Array:
        """The draw that a uniform number in [0, 1) stands for.

        :meta private:
        """
        return jnp.where(self._check(), self._quantile(unit.astype(default_float())), np.nan)

    @abc.abstractmethod
    def limits(self) -> tuple[float | None, float | None]:
        """The lowest and highest possible draw; None where there is none, or it is traced.

        :meta private:
        """

    @abc.abstractmethod
    def _check(self) -> Any:
        """Whether the parameters are good."""

    @abc.abstractmethod
    def _quantile(self, unit: jax.Array) -> jax.Array: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Uniform(Sampler):
    """A step parameter that a pipeline draws uniformly for each clip.

    Attributes:
        low: The lowest value. Like `high`, it may be traced.
        high: The upper bound, at least `low`.

    Raises:
        ValueError: If a concrete bound is not finite, or `high` is below `low`.

    Example:
        >>> turn = (mocax.rotate_vertical, {"angle": mocax.Uniform(-0.5, 0.5)})
        >>> bool(2 <= mocax.Uniform(2, 3)(key) < 3)
        True
    """

    low: Scalar
    high: Scalar

    def limits(self) -> tuple[float | None, float | None]:
        """:meta private:"""
        low, high = _concrete(self.low), _concrete(self.high)
        return low, high if high is None or high == low else math.nextafter(high, -math.inf)

    def _check(self) -> Any:
        return _check_range(self.low, self.high, FINITE)

    def _quantile(self, unit: jax.Array) -> jax.Array:
        low, high = _floats(self.low), _floats(self.high)
        return low + (high - low) * unit


@dataclasses.dataclass(frozen=True, eq=False)
class LogUniform(Uniform):
    """A step parameter that is drawn uniformly in its logarithm.

    It suits speeds and scales: from 0.5 to 2, halving is as likely as doubling.

    Attributes:
        low: The lowest value, above 0. Like `high`, it may be traced.
        high: The upper bound, at least `low`.

    Raises:
        ValueError: If a concrete bound is not positive, or `high` is below `low`.

    Example:
        >>> draws = jax.vmap(mocax.LogUniform(0.5, 2))(jax.random.split(key, 1000))
        >>> round(float((draws < 1).mean()), 1)
        0.5
    """

    def _check(self) -> Any:
        return _check_range(self.low, self.high, POSITIVE)

    def _quantile(self, unit: jax.Array) -> jax.Array:
        low, high = _floats(self.low), _floats(self.high)
        return low * (high / low) ** unit


@dataclasses.dataclass(frozen=True, eq=False)
class Normal(Sampler):
    """A step parameter that a pipeline draws from a Gaussian for each clip.

    Attributes:
        mean: The mean. Like `std`, it may be traced.
        std: The standard deviation, at least 0.

    Raises:
        ValueError: If a concrete number is not finite, or `std` is negative.

    Example:
        >>> draws = jax.vmap(mocax.Normal(5, 0.1))(jax.random.split(key, 1000))
        >>> round(float(draws.mean()), 1), round(float(draws.std()), 1)
        (5.0, 0.1)
    """

    mean: Scalar = 0.0
    std: Scalar = 1.0

    def limits(self) -> tuple[float | None, float | None]:
        """:meta private:"""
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
    """A step parameter that a pipeline picks from a list of numbers for each clip.

    Attributes:
        values: The numbers to choose from. Like `weights`, they may be traced.
        weights: The relative chance of each, at least 0. By default they are equally likely.

    Raises:
        ValueError: If there are no values, the counts differ, or no weight is above 0.

    Example:
        >>> float(mocax.Choice([90, 180, 270], weights=[0, 1, 0])(key))
        180.0
    """

    values: Sequence[Scalar] | Array
    weights: Sequence[Scalar] | Array | None = None

    def limits(self) -> tuple[float | None, float | None]:
        """:meta private:"""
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
