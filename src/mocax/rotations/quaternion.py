"""Unit quaternions as four planes, in the order w, x, y, z, and as ordinary arrays."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from mocax.base.arrays import Array, as_float_array, compute_dtype, namespace
from mocax.base.backend import in_one_kernel, materialize, rsqrt
from mocax.rotations import planes
from mocax.rotations.planes import Planes, sincos

# The slowest that the slerp series shrinks from term to term, for rotations a half turn apart.
_SERIES_RATIO = (1 - math.sqrt(0.5)) / 2


def identity(like: Array) -> Planes:
    """No rotation, in planes of the shape and the dtype of `like`."""
    zero = namespace(like).zeros_like(like)
    return zero + 1, zero, zero, zero


def multiply(a: Planes, b: Planes) -> Planes:
    """The rotation `b` followed by the rotation `a`."""
    aw, ax, ay, az = a
    bw, bx, by, bz = b
    return (
        aw * bw - ax * bx - ay * by - az * bz,
        aw * bx + ax * bw + ay * bz - az * by,
        aw * by - ax * bz + ay * bw + az * bx,
        aw * bz + ax * by - ay * bx + az * bw,
    )


def conjugate(q: Planes) -> Planes:
    return (q[0], -q[1], -q[2], -q[3])


def rotate(q: Planes, vector: Planes) -> Planes:
    twice_cross = planes.scale(planes.cross(q[1:], vector), 2)
    turn = planes.add(planes.scale(twice_cross, q[0]), planes.cross(q[1:], twice_cross))
    return planes.add(vector, turn)


def turn_root(turn: Planes, rotations: Planes) -> Planes:
    """Parent-local `rotations` of a body that is turned as a whole."""
    is_root = np.arange(len(rotations[0]))[:, None] == 0
    return in_one_kernel(planes.where(is_root, multiply(turn, rotations), rotations))


def negate_where(condition: Array, q: Planes) -> Planes:
    """The same rotations, with the other sign where `condition` holds."""
    return planes.where(condition, planes.scale(q, -1), q)


def make_positive(q: Planes) -> Planes:
    """The same rotations, with w >= 0."""
    q = materialize(q)
    return negate_where(q[0] < 0, q)


def start_positive(q: Planes) -> Planes:
    """Flip whole tracks so that w >= 0 in the first frame, and like poses get like numbers."""
    q = materialize(q)
    return negate_where(q[0][..., :1] < 0, q)


def slerp(a: Planes, b: Planes, t: Array) -> Planes:
    """The rotation a fraction `t` (0 to 1) along the shorter arc from `a` to `b`."""
    xp = namespace(a, b, t)
    cosine = planes.dot(a, b)
    # Halving the arc makes the series converge quickly.
    squared = (1 + xp.abs(cosine)) / 2
    # A CPU overlaps the work on several rotations only within a short kernel.
    cosine, squared, secant = in_one_kernel((cosine, squared, rsqrt(squared)))
    weight_a, weight_b = (_sine_ratio(2 * x, squared * secant) * secant / 2 for x in (1 - t, t))
    weight_b = xp.where(cosine < 0, -weight_b, weight_b)
    return in_one_kernel(
        planes.add(planes.scale(a, weight_a), planes.scale(b, weight_b)), on_gpu_too=True
    )


def nlerp(a: Planes, b: Planes, t: Array) -> Planes:
    """A straight blend, which does as well as `slerp` between rotations that are much alike."""
    signed = namespace(a, b).where(planes.dot(a, b) < 0, -t, t)
    return planes.normalize(planes.add(planes.scale(a, 1 - t), planes.scale(b, signed)))


def _sine_ratio(multiple: Array, cosine: Array) -> Array:
    """sin(multiple * angle) / sin(angle), as a series in cos(angle) - 1.

    It needs no trigonometry and has no singularity at angle 0.
    """
    num_terms = math.ceil(math.log(np.finfo(cosine.dtype).eps) / math.log(_SERIES_RATIO))
    xp = namespace(multiple, cosine)
    series = xp.ones_like(cosine)
    # glTF curves are sampled with this, and stored channels go stale if it rounds otherwise.
    for k in range(num_terms, 0, -1):
        ratio = (xp.square(multiple) - k * k) * (1 / (k * (2 * k + 1)))
        series = 1 + series * (cosine - 1) * ratio
    return multiple * series


def make_continuous(q: Planes, *, from_positive: bool = False) -> Planes:
    """Choose signs so that no quaternion flips from one frame (the last axis) to the next.

    `from_positive` does the work of `start_positive` in the same pass.
    """
    q = materialize(q)
    flips = planes.running_total(planes.dot(q, planes.previous_frame(q)) < 0) & 1 == 1
    return negate_where(materialize(flips != (q[0][..., :1] < 0) if from_positive else flips), q)


# --- Rotations from directions, as quaternion planes: swings onto an axis, and twists about it.

# Two unit vectors are opposite if the squared sine between them is below this.
_OPPOSITE = 1e-12


def shortest_arc(start: Planes, end: Planes) -> Planes:
    """The least rotation from one unit vector to another, or none if either is zero.

    Opposite vectors get a half turn about some axis at a right angle to them.
    """
    # Near a half turn this sum is exact, where 1 + cosine would cancel.
    halfway = planes.add(start, end)
    normal, w = planes.cross(start, halfway), planes.dot(halfway, halfway) / 2
    is_opposite = (planes.dot(normal, normal) < _OPPOSITE) & (w < 0.25)
    axis = planes.where(is_opposite, perpendicular(start), normal)
    return in_one_kernel(planes.normalize_or_first_axis((w, *axis)))


def twist_between(axis: Planes, start: Planes, end: Planes) -> Planes:
    """The cosine and sine of the turn about the unit `axis` that takes `start` nearest to `end`.

    Both are multiplied by the two vectors' distances from the axis, so that a sum of such pairs
    is the turn that suits them all best.
    """
    across = without(start, axis)
    return planes.dot(across, end), planes.dot(planes.cross(axis, across), end)


def twist_about(axis: Planes, cosine: Array, sine: Array) -> Planes:
    """The turn about the unit `axis`, given any multiple of its cosine and sine."""
    size = planes.norm((cosine, sine))
    w, along = in_one_kernel(
        planes.where(cosine >= 0, (size + cosine, sine), (sine, size - cosine))
    )
    return planes.normalize_or_first_axis((w, *planes.scale(axis, along)))


def without(vector: Planes, axis: Planes) -> Planes:
    """The part of `vector` at a right angle to the unit `axis`."""
    return planes.subtract(vector, planes.scale(axis, planes.dot(vector, axis)))


def perpendicular(unit: Planes) -> Planes:
    """Some vector at a right angle to `unit`, and at least half as long. For X it is Y."""
    xp, (x, y, z) = namespace(unit), unit
    zero = xp.zeros_like(x)
    return planes.where(xp.abs(z) > 0.5, (zero, z, -y), (-y, x, zero))


# --- Rotations about one of the world's axes, which cost far less than general ones.


class Turn(NamedTuple):
    """A right-handed turn about the axis `dim`, by one angle or by one a frame."""

    half_sine: Array
    half_cosine: Array
    dim: int

    @classmethod
    def by(cls, angle: Array, dim: int) -> Self:
        return cls(*in_one_kernel(sincos(angle / 2)), dim)

    @property
    def quat(self) -> Planes:
        zero = namespace(self).zeros_like(self.half_sine)
        return (self.half_cosine, *(self.half_sine if i == self.dim else zero for i in range(3)))

    def apply(self, vectors: Planes) -> Planes:
        sine = 2 * self.half_sine * self.half_cosine
        cosine = (self.half_cosine - self.half_sine) * (self.half_cosine + self.half_sine)
        a, b = (self.dim + 1) % 3, (self.dim + 2) % 3
        moved = {
            a: cosine * vectors[a] - sine * vectors[b],
            b: sine * vectors[a] + cosine * vectors[b],
        }
        return tuple(moved.get(i, x) for i, x in enumerate(vectors))

    def apply_to_root(self, rotations: Planes) -> Planes:
        return turn_root(self.quat, rotations)


# --- Quaternion maths on ordinary (..., 4) arrays. Leading axes broadcast.


def quat_multiply(a: Any, b: Any) -> Array:
    """Compose two rotations, applying `b` first and then `a`.

    Args:
        a: (..., 4) quaternions as w, x, y, z.
        b: (..., 4) quaternions. The leading axes broadcast with those of `a`.

    Returns:
        (..., 4) the Hamilton products.

    Raises:
        ValueError: If a last axis has the wrong size.

    Example:
        >>> mocax.rotations.quat_multiply([0.0, 1, 0, 0], [0.0, 0, 1, 0]).tolist()
        [0.0, 0.0, 0.0, 1.0]
    """
    (first, second), dtype = _split((a, 4), (b, 4))
    return planes.join(multiply(first, second)).astype(dtype)


def quat_inverse(q: Any) -> Array:
    """Invert rotations.

    Args:
        q: (..., 4) unit quaternions as w, x, y, z.

    Returns:
        (..., 4) the rotations that undo `q`.

    Raises:
        ValueError: If a last axis has the wrong size.

    Example:
        >>> mocax.rotations.quat_inverse([0.5, 0.5, 0.5, 0.5]).tolist()
        [0.5, -0.5, -0.5, -0.5]
    """
    (quats,), dtype = _split((q, 4))
    return planes.join(conjugate(quats)).astype(dtype)


def quat_apply(q: Any, vectors: Any) -> Array:
    """Rotate vectors.

    Args:
        q: (..., 4) unit quaternions as w, x, y, z.
        vectors: (..., 3) vectors. The leading axes broadcast with those of `q`.

    Returns:
        (..., 3) the rotated vectors.

    Raises:
        ValueError: If a last axis has the wrong size.

    Example:
        >>> half_turn_about_y = [0.0, 0, 1, 0]
        >>> mocax.rotations.quat_apply(half_turn_about_y, [1.0, 2, 3]).tolist()
        [-1.0, 2.0, -3.0]
    """
    (quats, points), dtype = _split((q, 4), (vectors, 3))
    return planes.join(rotate(quats, points)).astype(dtype)


def quat_slerp(a: Any, b: Any, t: Any) -> Array:
    """Interpolate between rotations at constant speed, along the shorter arc.

    Args:
        a: (..., 4) unit quaternions as w, x, y, z.
        b: (..., 4) unit quaternions.
        t: The fraction of the way from `a` to `b`, from 0 to 1. It is a number, or an array that
            broadcasts with the leading axes of both.

    Returns:
        (..., 4) unit quaternions.

    Raises:
        ValueError: If a last axis has the wrong size.

    Example:
        >>> mocax.rotations.quat_slerp([1.0, 0, 0, 0], [0.0, 0, 1, 0], 0.5).round(3)
        array([0.707, 0.   , 0.707, 0.   ]...)
    """
    fraction = as_float_array(t, "t")[..., None]
    (start, end, (weight,)), dtype = _split((a, 4), (b, 4), (fraction, 1))
    return planes.join(slerp(start, end, weight)).astype(dtype)


def quat_distance(a: Any, b: Any) -> Array:
    """Measure the angle between rotations.

    Args:
        a: (..., 4) quaternions as w, x, y, z. They are normalised, and zero counts as the identity.
        b: (..., 4) quaternions. The leading axes broadcast with those of `a`.

    Returns:
        (...) the angle of the rotation that takes `a` to `b`, in radians from 0 to pi.

    Raises:
        ValueError: If a last axis has the wrong size.

    Example:
        >>> angle = mocax.rotations.quat_distance([1.0, 0, 0, 0], [1.0, 0, 1, 0])
        >>> round(float(np.degrees(angle)))
        90
    """
    operands, dtype = _split((a, 4), (b, 4))
    first, second = map(planes.normalize_or_first_axis, operands)
    w, x, y, z = multiply(conjugate(first), second)
    return (2 * namespace(w).arctan2(planes.norm((x, y, z)), abs(w))).T.astype(dtype)


def _split(*operands: tuple[Any, int]) -> tuple[list[Planes], Any]:
    """Planes of one shape for (array, channels) operands, and the first operand's dtype."""
    arrays = [as_float_array(value, "each operand") for value, _ in operands]
    for array, (_, channels) in zip(arrays, operands, strict=True):
        if array.shape[-1:] != (channels,):
            raise ValueError(f"expected shape (..., {channels}), got {array.shape}")
    xp = namespace(arrays)
    first = xp.asarray(arrays[0])
    shape = xp.broadcast_shapes(*(array.shape[:-1] for array in arrays))
    widened = [xp.asarray(array, dtype=compute_dtype(first)) for array in arrays]
    return [planes.split(xp.broadcast_to(a, (*shape, a.shape[-1]))) for a in widened], first.dtype
