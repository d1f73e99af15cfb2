"""Unit quaternions as four planes, in the order w, x, y, z."""

import math

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import in_one_kernel, materialize
from mocax.rotations import planes
from mocax.rotations.planes import Planes

# The slowest that the slerp series shrinks from term to term, for rotations a half turn apart.
_SERIES_RATIO = (1 - math.sqrt(0.5)) / 2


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
    cosine = materialize(planes.dot(a, b))
    # Halving the arc makes the series converge quickly.
    squared = (1 + xp.abs(cosine)) / 2
    secant = planes.inverse_sqrt(squared)
    weight_a, weight_b = (_sine_ratio(2 * x, squared * secant) * secant / 2 for x in (1 - t, t))
    weight_a, weight_b = in_one_kernel((weight_a, xp.where(cosine < 0, -weight_b, weight_b)))
    return in_one_kernel(
        planes.add(planes.scale(a, weight_a), planes.scale(b, weight_b)), on_gpu_too=True
    )


def _sine_ratio(multiple: Array, cosine: Array) -> Array:
    """sin(multiple * angle) / sin(angle), as a series in cos(angle) - 1.

    It needs no trigonometry and has no singularity at angle 0.
    """
    num_terms = math.ceil(math.log(np.finfo(cosine.dtype).eps) / math.log(_SERIES_RATIO))
    xp = namespace(multiple, cosine)
    series = xp.ones_like(cosine)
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
