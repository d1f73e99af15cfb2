"""Rotations about one of the world's axes, which cost far less than general ones."""

from typing import NamedTuple, Self

from mocax.base.arrays import Array, namespace
from mocax.base.backend import in_one_kernel
from mocax.rotations import quaternion
from mocax.rotations.planes import Planes
from mocax.rotations.trig import sincos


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
        return quaternion.turn_root(self.quat, rotations)
