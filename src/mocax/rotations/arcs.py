"""Rotations from directions, as quaternion planes: swings onto an axis, and twists about it."""

from mocax.base.arrays import Array, namespace
from mocax.base.backend import materialize
from mocax.rotations import planes
from mocax.rotations.planes import Planes

# Two unit vectors are opposite if the squared sine between them is below this.
_OPPOSITE = 1e-12


def shortest_arc(start: Planes, end: Planes) -> Planes:
    """The least rotation from one unit vector to another, or none if either is zero.

    Opposite vectors get a half turn about some axis at a right angle to them.
    """
    # Near a half turn this sum is exact, where 1 + cosine would cancel.
    halfway = materialize(planes.add(start, end))
    normal, w = planes.cross(start, halfway), planes.dot(halfway, halfway) / 2
    is_opposite = materialize((planes.dot(normal, normal) < _OPPOSITE) & (w < 0.25))
    axis = planes.where(is_opposite, perpendicular(start), normal)
    return planes.normalize_or_first_axis((w, *axis))


def twist_between(axis: Planes, start: Planes, end: Planes) -> Planes:
    """The cosine and sine of the turn about the unit `axis` that takes `start` nearest to `end`.

    Both are multiplied by the two vectors' distances from the axis, so that a sum of such pairs
    is the turn that suits them all best.
    """
    across = without(start, axis)
    return planes.dot(across, end), planes.dot(planes.cross(axis, across), end)


def twist_about(axis: Planes, cosine: Array, sine: Array) -> Planes:
    """The turn about the unit `axis`, given any multiple of its cosine and sine."""
    xp, size = namespace(cosine, sine), planes.norm((cosine, sine))
    is_small = materialize(cosine >= 0)
    w, along = xp.where(is_small, size + cosine, sine), xp.where(is_small, sine, size - cosine)
    return planes.normalize_or_first_axis((w, *planes.scale(axis, along)))


def without(vector: Planes, axis: Planes) -> Planes:
    """The part of `vector` at a right angle to the unit `axis`."""
    return planes.subtract(vector, planes.scale(axis, planes.dot(vector, axis)))


def perpendicular(unit: Planes) -> Planes:
    """Some vector at a right angle to `unit`, and at least half as long. For X it is Y."""
    xp, (x, y, z) = namespace(unit), unit
    zero = xp.zeros_like(x)
    return planes.where(xp.abs(z) > 0.5, (zero, z, -y), (-y, x, zero))
