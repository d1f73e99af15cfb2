"""What the floor asks of a body: which feet stand on it, and that nothing sinks into it."""

from typing import NamedTuple, Self

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import columns, in_one_kernel, materialize
from mocax.contacts.anchors import RANGE, Pull
from mocax.contacts.easing import Easing
from mocax.contacts.figure import CHEST, ELBOWS, KNEES, LEGS, PELVIS, WRISTS, Body, Figure
from mocax.kinematics.contacts import floor_level, raised
from mocax.rotations import planes
from mocax.rotations.planes import Planes, least, smoothstep, zero_unless
from mocax.rotations.quaternion import conjugate, rotate, shortest_arc
from mocax.skeleton.axes import Axis

# In legs, the heights over which a foot goes from following its footprints to being free.
_STANDING = 0.1, 0.35
# In legs, the heights over which an elbow goes from lying on the floor to being clear of it.
_LYING = 0.1, 0.25
# In legs, from the joint of an elbow, a knee or a head to its skin.
_THICKNESS = 0.05
# In legs. A floor this near to height 0 is at 0, and a mesh is put there from up to the second.
_AT_ZERO, _NEAR_ZERO = 0.04, (0.11, 0.2)


class Floor(NamedTuple):
    """The (1, F) level that a reference comes down to, and how much higher the clip has it."""

    up: Axis
    level: Array
    rise: Array
    is_known: Array

    @classmethod
    def under(cls, reference: Body, up: Axis, *, moves_to_zero: bool) -> Self:
        xp, figure = namespace(reference.figure), reference.figure
        lowest = least(
            [*figure.lows, *_heights(figure, KNEES, up), *_heights(figure, [PELVIS, CHEST], up)]
        )
        level = floor_level(materialize(lowest[None]), reference.clip.rate)
        is_known = xp.isfinite(level)
        level = xp.where(is_known, level, 0)
        excess = level - xp.clip(level, -_AT_ZERO * figure.size, _AT_ZERO * figure.size)
        share = float(moves_to_zero) * (1 - smoothstep(xp.abs(level) / figure.size, *_NEAR_ZERO))
        return cls(up, *in_one_kernel((level, -share * excess)), is_known)

    def pull(self, old: Figure, new: Figure, places: Planes) -> Pull:
        """On the hands, which have these `places` if they are on it."""
        elbows, heights = (
            self.up.component(planes.rows(old.marks, x)) - self.level for x in (ELBOWS, WRISTS)
        )
        # A forearm that lies on it keeps only its height, or the elbow would be driven through.
        slides = planes.subtract(planes.rows(new.marks, WRISTS), places)
        slides = raised(slides, -self.up.component(slides), self.up)
        lying = 1 - smoothstep(elbows * planes.reciprocal(old.size), *_LYING)
        places = planes.add(places, planes.scale(slides, lying))
        remoteness = (namespace(heights).maximum(heights, 0) / (RANGE * old.size)) ** 2
        places = planes.with_first_axis(raised(places, self.rise, self.up))
        return Pull.towards(places, remoteness[None], self.is_known[None])

    def standing(self, old: Figure, new: Figure) -> Array:
        """(2, F) how near to it each foot is, from 0 to 1."""
        xp, known = namespace(old, new), old.has_limbs(LEGS) & new.has_limbs(LEGS)
        heights = (xp.where(known, old.lows[:2], 0) - self.level) / old.size
        return materialize(xp.where(known, 1 - smoothstep(heights, *_STANDING), 0))

    def room(self, old: Figure, new: Body) -> tuple[Array, Planes | None]:
        """(7, F) how far the hands, knees, elbows and head may sink, and how the hands must turn.

        Each may go as low as it does in the reference, even if that is below the floor.
        """
        xp, size = namespace(old, new.figure), new.figure.size
        before, now = (
            xp.concatenate([x.lows[2:4], _heights(x, KNEES + ELBOWS, self.up), x.lows[4:]])
            for x in (old, new.figure)
        )
        skin = np.array([[0], [0], *[[_THICKNESS]] * 5], size.dtype) * size
        limits = materialize(xp.minimum(before, self.level + skin))
        turns = None
        if len(new.parts.extremities[2]) > 1:
            wrists = _heights(old, WRISTS, self.up)
            depths = xp.where(self.is_known, xp.clip(wrists - limits[:2], 0, size), size)
            turns, lows = _flattened_hands(new, depths, self.up)
            now = xp.concatenate([lows, now[2:]])
        room = xp.minimum(now - limits - self.rise, size)
        return materialize(xp.where(self.is_known, room, size)), turns


def _heights(figure: Figure, rows: list[int], up: Axis) -> Array:
    """Those of some landmarks, or infinity."""
    heights, known = planes.rows((up.component(figure.marks), figure.known), rows)
    return namespace(figure).where(known, heights, np.inf)


def _flattened_hands(body: Body, depths: Array, up: Axis) -> tuple[Planes, Array]:
    """The turns that keep the fingers within `depths` of the wrists, and their lowest heights."""
    xp, hands, size = namespace(depths), body.parts.extremities[2:4], body.figure.size
    rows = np.transpose([np.resize(x, max(map(len, hands))) for x in hands])
    fingers = planes.subtract(*(planes.take(body.world.points, x, 0) for x in (rows, rows[:1])))
    fingers = in_one_kernel(
        zero_unless(body.world.known[rows] & body.world.known[rows[:1]], fingers)
    )
    below = xp.maximum(-up.component(fingers), 0) / size[None]
    # The deepest fingers say which way the hand points.
    way = in_one_kernel(tuple(planes.total(x * (below**2 + 1e-4)) for x in fingers))
    way = in_one_kernel(planes.direction(way))
    deepest = -least([*-below]) * size
    excess = Easing.of(body.clip).covered(xp.maximum(deepest - depths, 0) / (deepest + 0.01 * size))
    sine = xp.minimum(up.component(way), 0)
    # A hand that points straight down has no side to turn to.
    widening = xp.sqrt((1.01 - (sine * (1 - excess)) ** 2) / (1.01 - sine**2))
    wanted = raised(planes.scale(way, widening), sine * (1 - excess - widening), up)
    wanted = planes.where(sine < 0, planes.direction(wanted), way)
    turns = shortest_arc(way, in_one_kernel(wanted))
    vertical = in_one_kernel(rotate(conjugate(turns), columns(up.vector[None], size)))
    lows = least([*planes.dot(fingers, planes.with_first_axis(vertical))])
    return turns, _heights(body.figure, WRISTS, up) + lows
