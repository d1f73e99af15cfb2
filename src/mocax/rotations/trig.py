"""Sine and cosine that vectorise, and angles that have gradients."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, namespace

# Pi in three parts. The first two are short, so their multiples are exact in float32.
_PI_PARTS = (3.140625, 2029 / 2**21, math.pi - 3.140625 - 2029 / 2**21)
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(6))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(7))


def sincos(angle: Array) -> tuple[Array, Array]:
    """Both functions of `angle`. XLA's CPU back end calls its own one element at a time."""
    xp = namespace(angle)
    if xp is np or angle.dtype != np.float32:
        return xp.sin(angle), xp.cos(angle)
    half_turns = jnp.round(angle / math.pi)
    for part in _PI_PARTS:
        angle = angle - half_turns * part
    sign = 1 - 2 * (half_turns - 2 * jnp.floor(half_turns / 2))
    squared = angle * angle
    return sign * angle * _polynomial(_SINE, squared), sign * _polynomial(_COSINE, squared)


def angle_of(x: Array, y: Array) -> Array:
    """The angle of the point (x, y). It is 0 at the origin, with a finite gradient."""
    xp = namespace(x, y)
    return xp.arctan2(y, xp.where(x * x + y * y == 0, 1, x))


def wrap(angle: Array) -> Array:
    """The same direction, within a half turn of zero."""
    return angle - math.tau * namespace(angle).round(angle / math.tau)


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    result = coefficients[-1] * x + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        result = result * x + coefficient
    return result
