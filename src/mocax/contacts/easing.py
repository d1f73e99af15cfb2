"""Smoothing corrections over time, so that a contact's start and end cannot jolt a limb."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

from mocax.base.arrays import Array, namespace
from mocax.base.backend import in_one_kernel
from mocax.motion.working import WorkingClip, hold_last_frame
from mocax.rotations import planes
from mocax.rotations.planes import Planes, zero_unless

# To each side of a frame.
_SECONDS = 0.1


class Easing(NamedTuple):
    """Filters along the last axis, which reach that many `frames` to each side.

    They leave the padding equal to the last real frame.
    """

    length: Array
    frames: float
    has_gaps: bool

    @classmethod
    def of(cls, clip: WorkingClip) -> Self:
        return cls(clip.length, _SECONDS * clip.rate, clip.known is not None)

    @property
    def brief(self) -> "Easing":
        return self._replace(frames=self.frames / 3)

    def smoothed(self, values: Planes) -> Planes:
        return self._filtered(values, lambda before, own, after: (before + after) / 4 + own / 2)

    def covered(self, values: Array) -> Array:
        """A smooth curve that is nowhere below `values`."""
        most = namespace(values).maximum
        return self.smoothed(self._filtered((values,), lambda a, b, c: most(most(a, c), b)))[0]

    def faded(self, known: Array, values: Array) -> Array:
        """`values`, which are zero where not `known`, made to come down to that smoothly."""
        if not self.has_gaps:
            return values
        return values * (1 - self.covered((~known).astype(values.dtype)))

    def bridged(self, points: Planes, known: Array) -> tuple[Planes, Array]:
        """Fill short gaps from the frames around, and tell what is then known."""
        xp, points = namespace(points), zero_unless(known, points)
        *totals, share = self.smoothed((*points, known.astype(points[0].dtype)))
        is_near = share > 0.3
        means = planes.scale(tuple(totals), planes.reciprocal(xp.where(is_near, share, 1)))
        return planes.where(known, points, means), known | is_near

    def velocities(self, places: Planes) -> Planes:
        """In a second."""
        padded = (namespace(x).concatenate([x[..., :1], x], -1) for x in self.smoothed(places))
        return tuple((x[..., 1:] - x[..., :-1]) * (self.frames / _SECONDS) for x in padded)

    def speeds(self, places: Planes) -> Array:
        """The squared speed in a second, and at least that of the frames around."""
        steps = self.velocities(places)
        return self.around(planes.dot(steps, steps))

    def around(self, values: Array) -> Array:
        return self.covered(hold_last_frame(values, self.length, values.ndim - 1))

    def _filtered(self, values: Planes, join: Callable[[Array, Array, Array], Array]) -> Planes:
        """Join each frame with those 1, 2, 4 and so on away, one distance after another."""
        steps = [2**x for x in range(max(round(math.log2(self.frames + 1)), 1))]
        xp, axis = namespace(values), values[0].ndim - 1
        margins = [(0, 0)] * (axis + 1) + [(sum(steps), sum(steps))]
        rows = xp.pad(xp.stack(in_one_kernel(values)), margins, "edge")
        for step in steps:
            rows = in_one_kernel(rows) if step > 2 else rows
            rows = join(rows[..., : -2 * step], rows[..., step:-step], rows[..., 2 * step :])
        return tuple(hold_last_frame(in_one_kernel(rows), self.length, axis + 1))
