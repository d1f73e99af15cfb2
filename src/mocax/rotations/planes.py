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
from mocax.base.backend import by_platform, in_one_kernel, materialize, polynomial, rsqrt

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
    if namespace(planes) is np:
        return np.stack(planes).T
    # XLA would make a copy for a stack along the first axis.
    return jnp.stack([x.T for x in in_one_kernel(planes)], axis=-1)


def transposed(array: Array) -> Array:
    """`array.T` as a kernel of its own. Any other work in that kernel would not vectorise."""
    return materialize(materialize(array).T)


def total(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)


def least(rows: Sequence[Array]) -> Array:
    """For a few rows. Unlike a reduction, this fuses with what it reads."""
    return functools.reduce(namespace(rows).minimum, rows)


def sum_of_rows(plane: Array) -> Array:
    """For a few rows. Unlike a reduction, this fuses with what reads it."""
    return total(plane[row : row + 1] for row in range(len(plane)))


def add(a: Planes, b: Planes) -> Planes:
    return tuple(x + y for x, y in zip(a, b, strict=True))


def subtract(a: Planes, b: Planes) -> Planes:
    return tuple(x - y for x, y in zip(a, b, strict=True))


def scale(a: Planes, factor: Scalar) -> Planes:
    return tuple(x * factor for x in a)


def lerp(a: Planes, b: Planes, share: Scalar) -> Planes:
    return add(a, scale(subtract(b, a), share))


def dot(a: Planes, b: Planes) -> Array:
    return total(x * y for x, y in zip(a, b, strict=True))


def cross(a: Planes, b: Planes) -> Planes:
    return (a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0])


def normalize(a: Planes) -> Planes:
    """`a` at unit length. A zero vector has no direction, and gives NaN."""
    return scale(a, rsqrt(dot(a, a)))


def normalize_or_first_axis(a: Planes, is_strict: bool = False) -> Planes:
    """`a` at unit length. A zero vector gives the first axis, or NaN if `is_strict`."""
    if is_strict:
        return normalize(a)
    # The axis is added, not put in its place, so that a gradient can lead away from zero.
    return normalize((namespace(a).where(dot(a, a) < VANISHING, a[0] + 1, a[0]), *a[1:]))


def norm(a: Planes) -> Array:
    """The length of `a`, with a finite gradient where it is zero."""
    xp, squared = namespace(a), dot(a, a)
    return xp.where(squared == 0, 0, xp.sqrt(xp.where(squared == 0, 1, squared)))


def quick_norm(a: Planes) -> Array:
    """`norm` that a CPU computes within the kernel that uses it, to a unit in the last place."""
    squared = dot(a, a)
    return squared * rsqrt(namespace(a).where(squared < VANISHING, 1, squared))


def reciprocal(positive: Array) -> Array:
    """Likewise for `1 / positive`."""
    root = rsqrt(positive)
    return root * root


def direction(a: Planes) -> Planes:
    """`a` at unit length, or zero if it is."""
    xp, squared = namespace(a), dot(a, a)
    return scale(a, rsqrt(xp.where(squared == 0, 1, squared)))


def where(condition: Array, a: Planes, b: Planes) -> Planes:
    xp = namespace(condition, a, b)
    return tuple(xp.where(condition, x, y) for x, y in zip(a, b, strict=True))


def zero_unless(known: Array, vectors: Planes) -> Planes:
    return tuple(namespace(known, x).where(known, x, 0) for x in vectors)


def rows(a: Planes, indices: Sequence[int]) -> Planes:
    """`take` of rows that follow each other. A slice fuses with what reads it, unlike a gather."""
    assert [*indices] == [*range(indices[0], indices[-1] + 1)]
    return tuple(x[indices[0] : indices[-1] + 1] for x in a)


def take(a: Planes, indices: Array | Sequence[int], axis: int) -> Planes:
    xp = namespace(a, indices)
    return tuple(xp.take(x, xp.asarray(indices, np.int32), axis=axis, mode="clip") for x in a)


def take_in_rows(plane: Array, frames: Array) -> Array:
    """`take_along_axis` over frames. A CPU gathers faster by one index than by a pair."""
    xp, (rows, count) = namespace(plane, frames), plane.shape
    starts = np.arange(0, rows * count, count, dtype=np.int32)[:, None]
    return xp.take(plane.reshape(-1), starts + xp.clip(frames, 0, count - 1), mode="clip")


def with_rows(a: Planes, rows: list[int], new: Planes) -> Planes:
    """`a`, with the rows of `new` in the place of its `rows`."""
    places = np.full(len(a[0]), -1)
    places[rows] = range(len(rows))
    return where(places[:, None] >= 0, take(new, np.maximum(places, 0), axis=0), a)


def with_first_axis(a: Planes) -> Planes:
    return tuple(x[None] for x in a)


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


def next_frame(a: Planes) -> Planes:
    """`a` brought forward by one frame. The last frame follows itself."""
    return tuple(namespace(x).concatenate([x[..., 1:], x[..., -1:]], axis=-1) for x in a)


# --- Counting and finding flagged frames.
#
# XLA's running sums and maxima take one element at a time on a CPU. So the flags are packed into
# words there. Counting bits answers within a word, and only the words are run through.

_BITS = np.arange(32, dtype=np.uint32)
_UP_TO_BIT, _FROM_BIT = ~np.uint32(0) >> _BITS[::-1], ~np.uint32(0) << _BITS


def running_total(flags: Array) -> Array:
    """How many frames (the last axis) are flagged, up to each one."""
    if namespace(flags) is np:
        return _total_by_frames(flags)
    return by_platform(flags, cpu=_total_by_words, other=_total_by_frames)


def nearest_frames(flags: Array) -> tuple[Array, Array]:
    """In a plane of flags, the nearest flagged frame up to each frame, and from it on.

    Where there is none, it lies far outside any clip.
    """
    if namespace(flags) is np:
        return _nearest_by_frames(flags)
    return by_platform(flags, cpu=_nearest_by_words, other=_nearest_by_frames)


def _total_by_frames(flags: Array) -> Array:
    return namespace(flags).cumsum(flags.astype(np.int32), axis=-1, dtype=np.int32)


def _total_by_words(flags: Array) -> Array:
    words = _as_words(flags)
    counts = jax.lax.population_count(words)
    earlier = materialize(jnp.cumsum(counts, axis=1, dtype=np.uint32) - counts)
    totals = earlier + jax.lax.population_count(words & _UP_TO_BIT[None, None])
    return _by_frame(totals.astype(np.int32), flags)


def _nearest_by_frames(flags: Array) -> tuple[Array, Array]:
    xp = namespace(flags)
    frames = xp.arange(flags.shape[1], dtype=np.int32)[None]
    before, after = xp.where(flags, frames, -_FAR), xp.where(flags, frames, _FAR)
    if xp is np:
        return np.maximum.accumulate(before, 1), np.minimum.accumulate(after[:, ::-1], 1)[:, ::-1]
    return jax.lax.cummax(before, axis=1), jax.lax.cummin(after, axis=1, reverse=True)


def _nearest_by_words(flags: Array) -> tuple[Array, Array]:
    words = _as_words(flags)
    ends = np.arange(31, 32 * words.shape[1], 32, dtype=np.int32)[None, :, None]

    def last(bits: Array, otherwise: Array | int) -> Array:
        return jnp.where(bits == 0, otherwise, ends - jax.lax.clz(bits).astype(np.int32))

    def first(bits: Array, otherwise: Array | int) -> Array:
        return last(bits & -bits, otherwise)

    earlier = jax.lax.cummax(_moved_on(last(words, -_FAR), 1, -_FAR), axis=1)
    later = jax.lax.cummin(_moved_on(first(words, _FAR), -1, _FAR), axis=1, reverse=True)
    before = last(words & _UP_TO_BIT[None, None], materialize(earlier))
    after = first(words & _FROM_BIT[None, None], materialize(later))
    return _by_frame(before, flags), _by_frame(after, flags)


def _as_words(flags: Array) -> Array:
    """(rows, words, 1), with a bit for each frame."""
    rows = flags.reshape(math.prod(flags.shape[:-1]), flags.shape[-1])
    rows = materialize(jnp.pad(materialize(rows), [(0, 0), (0, -rows.shape[1] % 32)]))
    bits = rows.reshape(len(rows), rows.shape[1] // 32, 32).astype(np.uint32) << _BITS[None, None]
    return materialize(bits.sum(axis=2, keepdims=True, dtype=np.uint32))


def _moved_on(by_word: Array, steps: int, fill: int) -> jax.Array:
    return jax.lax.pad(by_word, np.int32(fill), [(0, 0, 0), (steps, -steps, 0), (0, 0, 0)])


def _by_frame(by_bit: Array, flags: Array) -> Array:
    rows = materialize(by_bit).reshape(len(by_bit), 32 * by_bit.shape[1])
    return rows[:, : flags.shape[-1]].reshape(flags.shape)


# --- Trigonometry that vectorises, and angles that have gradients.

# Pi in three parts. The first two are short, so their multiples are exact in float32.
_PI_PARTS = (3.140625, 2029 / 2**21, math.pi - 3.140625 - 2029 / 2**21)
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(6))
_ARCTAN = tuple((-1) ** k / (2 * k + 1) for k in range(9))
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
    return sign * angle * polynomial(_SINE, squared), sign * polynomial(_COSINE, squared)


def angle_of(x: Array, y: Array) -> Array:
    """The angle of the point (x, y). It is 0 at the origin, with a finite gradient."""
    xp = namespace(x, y)
    x = xp.where(x * x + y * y == 0, 1, x)
    if xp is np or x.dtype != np.float32:
        return xp.arctan2(y, x)
    return _arctan2(*jnp.broadcast_arrays(y, x))


@jax.custom_jvp
def _arctan2(y: jax.Array, x: jax.Array) -> Array:
    """A series about the nearest eighth of a turn. A CPU calls XLA's one element at a time."""
    low, high = jnp.minimum(abs(x), abs(y)), jnp.maximum(abs(x), abs(y))
    is_diagonal = low > math.tan(math.pi / 8) * high
    slope = jnp.where(is_diagonal, low - high, low) / jnp.where(is_diagonal, low + high, high)
    angle = slope * polynomial(_ARCTAN, slope * slope)
    angle = jnp.where(is_diagonal, math.pi / 4 + angle, angle)
    angle = jnp.where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return jnp.copysign(jnp.where(x < 0, math.pi - angle, angle), y)


_arctan2.defjvps(
    lambda change, _, y, x: change * x / (x * x + y * y),
    lambda change, _, y, x: -change * y / (x * x + y * y),
)


def smoothstep(x: Array, low: float, high: float) -> Array:
    """0 up to `low` and 1 from `high` on, with no kink at either."""
    t = namespace(x).clip((x - float(low)) / float(high - low), 0, 1)
    return t * t * (3 - 2 * t)


def wrap(angle: Array) -> Array:
    """The same direction, within a half turn of zero."""
    return angle - math.tau * namespace(angle).round(angle / math.tau)
