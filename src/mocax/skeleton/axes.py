"""Signed axis names such as "+y"."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Array

AXIS_NAMES = ("+x", "-x", "+y", "-y", "+z", "-z")
# The standard axes: those of a body that stands along Y and faces Z.
LEFT, UP, FORWARD = np.eye(3)


class Axis(NamedTuple):
    """A signed coordinate axis. `dim` is 0, 1 or 2 for X, Y or Z, and `sign` is 1 or -1."""

    dim: int
    sign: int = 1

    def __str__(self) -> str:
        return ("+" if self.sign > 0 else "-") + "xyz"[self.dim]

    @property
    def vector(self) -> np.ndarray:
        return self.sign * np.eye(3)[self.dim]

    def component(self, vectors: Sequence[Array]) -> Array:
        """Return the signed component along this axis, given the x, y and z components."""
        return vectors[self.dim] if self.sign > 0 else -vectors[self.dim]


def parse_axis(name: object, keyword: str = "axis") -> Axis:
    """Parse a name such as "+y". The error for a bad one names the argument `keyword`."""
    if not isinstance(name, str) or name.lower() not in AXIS_NAMES:
        raise ValueError(f"{keyword} must be one of {list(AXIS_NAMES)}, got {name!r}")
    return Axis("xyz".index(name[1].lower()), 1 if name[0] == "+" else -1)


def horizontal_axes(up: Axis) -> list[Axis]:
    return [Axis(dim) for dim in range(3) if dim != up.dim]


def left_and_forward(up: Axis) -> tuple[Axis, Axis]:
    """Return the left and forward axes at heading 0: +X and +Z if Y is up, +X and -Y if Z is."""
    left, ahead = horizontal_axes(up)
    return left, Axis(ahead.dim, int(np.cross(left.vector, up.vector)[ahead.dim]))


def standard_axes(up: Axis) -> np.ndarray:
    """The matrix that takes a world in which `up` points up to standard axes."""
    left, forward = left_and_forward(up)
    return np.array([left.vector, up.vector, forward.vector])


def nearest_axis(direction: np.ndarray) -> Axis | None:
    """Return the axis closest to `direction`, or None for a zero vector."""
    dim = int(np.argmax(np.abs(direction)))
    return Axis(dim, 1 if direction[dim] > 0 else -1) if direction[dim] else None
