"""Vectors held as planes, which are a tuple with one array for each component.

Arithmetic on planes vectorises fully, where a trailing axis of 3 or 4 does not. A clip's planes
are (joints, frames): frames fill the SIMD lanes, and picking joints copies whole rows.
"""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, Scalar, namespace
from mocax.base.backend import in_one_kernel, materialize

Planes: TypeAlias = tuple[Array, ...]

# A squared length below this counts as zero: the gradient of its direction would overflow.
VANISHING = 1e-20
# A frame number further away than any clip is long.
_FAR = 2**26


def split(array: Array) -> Planes:
    """(F, J, C) to C planes of (J, F). One transpose is far cheaper than C strided slices."""
    return tuple(materialize(array.T))


def join(planes: Planes) -> Array:
    """The inverse of `split`."""
    return namespace(planes).stack(in_one_kernel(planes)).T


def total(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)


def add(a: Planes, b: Planes) -> Planes:
    return tuple(x + y for x, y in zip(a, b, strict=True))


def subtract(a: Planes, b: Planes) -> Planes:
    return tuple(x - y for x, y in zip(a, b, strict=True))


def scale(a: Planes, factor: Scalar) -> Planes:
    return tuple(x * factor for x in a)


def dot(a: Planes, b: Planes) -> Array:
    return total(x * y for x, y in zip(a, b, strict=True))


def cross(a: Planes, b: Planes) -> Planes:
    return (a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0])


def inverse_sqrt(x: Array) -> Array:
    # Unless the root is stored, XLA calls its `rsqrt`, which a CPU may run one element at a time.
    return 1 / materialize(namespace(x).sqrt(x))


def normalize(a: Planes) -> Planes:
    """`a` at unit length. A zero vector has no direction, and gives NaN."""
    return scale(a, inverse_sqrt(dot(a, a)))


def normalize_or_first_axis(a: Planes, is_strict: bool = False) -> Planes:
    """`a` at unit length. A zero vector gives the first axis, or NaN if `is_strict`.

    The axis is added to it, not put in its place, so that a gradient can lead away from zero.
    """
    if is_strict:
        return normalize(a)
    first = namespace(a).where(dot(a, a) < VANISHING, a[0] + 1, a[0])
    return normalize((first, *a[1:]))


def norm(a: Planes) -> Array:
    """The length of `a`, with a finite gradient where it is zero."""
    xp, squared = namespace(a), dot(a, a)
    return xp.where(squared == 0, 0, xp.sqrt(xp.where(squared == 0, 1, squared)))


def direction(a: Planes) -> Planes:
    """`a` at unit length, or zero if it is."""
    xp, squared = namespace(a), dot(a, a)
    return scale(a, inverse_sqrt(xp.where(squared == 0, 1, squared)))


def where(condition: Array, a: Planes, b: Planes) -> Planes:
    xp = namespace(condition, a, b)
    return tuple(xp.where(condition, x, y) for x, y in zip(a, b, strict=True))


def take(a: Planes, indices: Array | Sequence[int], axis: int) -> Planes:
    xp = namespace(a, indices)
    return tuple(xp.take(x, xp.asarray(indices, np.int32), axis=axis, mode="clip") for x in a)


def concatenate(a: Planes, b: Planes) -> Planes:
    """The rows of `a`, then those of `b`."""
    return tuple(namespace(x, y).concatenate([x, y]) for x, y in zip(a, b, strict=True))


def transform_rows(matrices: np.ndarray, a: Planes) -> Planes:
    """Multiply row j of `a` by the constant `matrices[j]`, skipping entries that are all zero."""
    return tuple(
        total(per_row(entry, x) * x for entry, x in zip(row, a, strict=True) if entry.any())
        for row in np.moveaxis(matrices, 0, -1)
    )


def per_row(values: np.ndarray, like: Array) -> np.ndarray:
    """One constant a row, typed and shaped to broadcast against the plane `like`."""
    shape = (len(values),) + (1,) * (like.ndim - 1) if like.ndim else ()
    return values.astype(like.dtype).reshape(shape)


def previous_frame(a: Planes) -> Planes:
    """`a` delayed by one frame (the last axis). The first frame precedes itself."""
    return tuple(namespace(x).concatenate([x[..., :1], x[..., :-1]], axis=-1) for x in a)


def running_total(counts: Array) -> Array:
    """The sum of whole numbers up to each frame (the last axis)."""
    return namespace(counts).cumsum(counts.astype(np.int32), axis=-1, dtype=np.int32)


def nearest_frames(flags: Array) -> tuple[Array, Array]:
    """In a plane of flags, the nearest flagged frame up to each frame, and from it on.

    Where there is none, it lies far outside any clip.
    """
    xp = namespace(flags)
    frames = xp.arange(flags.shape[1], dtype=np.int32)[None]
    before, after = xp.where(flags, frames, -_FAR), xp.where(flags, frames, _FAR)
    if xp is np:
        return np.maximum.accumulate(before, 1), np.minimum.accumulate(after[:, ::-1], 1)[:, ::-1]
    return jax.lax.cummax(before, axis=1), jax.lax.cummin(after, axis=1, reverse=True)


# --- Sine and cosine that vectorise, and angles that have gradients.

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
