"""Rotation vectors: the axis scaled by the angle in radians."""

import numpy as np

from mocax.base.arrays import namespace
from mocax.base.backend import in_one_kernel, materialize
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes
from mocax.rotations.trig import sincos


def to_quat(vector: Planes) -> Planes:
    xp = namespace(vector)
    squared = planes.dot(vector, vector)
    # The square root has no gradient at zero, where the Taylor series takes over.
    small = squared < np.finfo(squared.dtype).eps
    angle = xp.sqrt(xp.where(small, 1, squared))
    sine, cosine = sincos(angle / 2)
    w, factor = in_one_kernel(
        (xp.where(small, 1 - squared / 8, cosine), xp.where(small, 0.5, sine / angle))
    )
    return (w, *planes.scale(vector, factor))


def from_quat(q: Planes) -> Planes:
    """The shortest rotation vector: its angle is at most a half turn."""
    return log(quaternion.make_positive(q))


def from_quat_track(q: Planes) -> Planes:
    """Rotation vectors that are continuous over frames, unless a joint makes a full turn."""
    q = materialize(quaternion.make_continuous(q))
    # The vector jumps where w reaches -1, so take the sign that stays further from there.
    lowest, highest = q[0].min(axis=-1, keepdims=True), q[0].max(axis=-1, keepdims=True)
    return log(quaternion.negate_where(lowest + highest < 0, q))


def log(q: Planes) -> Planes:
    """The rotation vector of `q` with the sign that it has, so up to a full turn."""
    xp = namespace(q)
    squared = planes.dot(q[1:], q[1:])
    small = squared < np.finfo(squared.dtype).eps ** 2
    sine = xp.sqrt(xp.where(small, 1, squared))
    return planes.scale(q[1:], materialize(xp.where(small, 2, 2 * xp.arctan2(sine, q[0]) / sine)))
