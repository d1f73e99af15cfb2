"""Signed axis names such as "+y"."""

from typing import NamedTuple

import numpy as np

AXIS_NAMES = ("+x", "-x", "+y", "-y", "+z", "-z")


class Axis(NamedTuple):
    dim: int
    sign: int = 1

    def __str__(self) -> str:
        return ("+" if self.sign > 0 else "-") + "xyz"[self.dim]

    @property
    def vector(self) -> np.ndarray:
        return self.sign * np.eye(3)[self.dim]


def parse_axis(name: object, keyword: str = "axis") -> Axis:
    if not isinstance(name, str) or name.lower() not in AXIS_NAMES:
        raise ValueError(f"{keyword} must be one of {list(AXIS_NAMES)}, got {name!r}")
    return Axis("xyz".index(name[1].lower()), 1 if name[0] == "+" else -1)


def horizontal_axes(up: Axis) -> list[Axis]:
    return [Axis(dim) for dim in range(3) if dim != up.dim]


def nearest_axis(direction: np.ndarray) -> Axis | None:
    """The axis closest to `direction`, or None for a zero vector."""
    dim = int(np.argmax(np.abs(direction)))
    return Axis(dim, 1 if direction[dim] > 0 else -1) if direction[dim] else None
