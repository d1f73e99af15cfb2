"""What a retargeting needs to know of two rigs, and what it measures on each clip's own bones."""

import dataclasses
from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import in_one_kernel
from mocax.base.pytree import STATIC, FrozenPytree
from mocax.retargeting.arrays import columns
from mocax.retargeting.pose import path_matrix
from mocax.rotations import arcs, planes, quaternion
from mocax.rotations.planes import Planes
from mocax.skeleton.parts import Feet

# The ankle's height, as a share of the leg, on a rig that has nothing below it.
_ANKLE_HEIGHT = 0.08

Spans = tuple[tuple[int, int], ...]


class Leg(NamedTuple):
    """A leg's vertices. `toe` is the point that is held on the floor, and `tip` the foot's end."""

    hip: int
    knee: int
    ankle: int
    toe: int
    tip: int


class Measures(NamedTuple):
    """One actor in the neutral pose. Each array has one column.

    Attributes:
        turns: Each joint's rotation.
        size: The length that the path scales with.
        ankle_heights: Each ankle's height above the floor, or one zero if there are no legs.
        toe_heights: That of each leg's `toe`.
    """

    turns: Planes
    size: Array
    ankle_heights: Array
    toe_heights: Array


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Reference(FrozenPytree):
    """One rig in the neutral pose. Vertices index `parents`: the joints, then the end sites.

    Attributes:
        turns: (J, 4) each joint's rotation, in standard axes.
        directions: (A, 3) the way that each of `aims` points.
        aims: The two ends of each bone that must point the same way on every actor.
        aim_of: For each joint, which of `aims` it turns with. A means none.
        spans: The two ends of each length that adds to the body's size.
        anchors: The joints whose mean position follows the scaled path.
        legs: The legs that stand on the floor.
    """

    turns: Array
    directions: Array
    parents: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    aims: Spans = dataclasses.field(metadata=STATIC)
    aim_of: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    spans: Spans = dataclasses.field(metadata=STATIC)
    anchors: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    legs: tuple[Leg, ...] = dataclasses.field(metadata=STATIC)

    def measure(self, bones: Planes) -> Measures:
        """Measure the actor who has these (V, 1) parent-local `bones`."""
        xp, turns = namespace(self, bones), columns(self.turns, bones[0])
        above = planes.take(turns, np.maximum(self.parents, 0), axis=0)
        posed = in_one_kernel(quaternion.rotate(above, bones))
        size = planes.norm(self._between(posed, self.spans)).sum(axis=0, keepdims=True)
        # Someone who is absent from a scene may have no bones to measure.
        size = xp.where(size == 0, 1, size)
        if self.aims:
            own = in_one_kernel(planes.direction(self._between(posed, self.aims)))
            swings = in_one_kernel(arcs.shortest_arc(own, columns(self.directions, bones[0])))
            swings = planes.concatenate(swings, columns(np.eye(4)[:1], bones[0]))
            turns = quaternion.multiply(planes.take(swings, self.aim_of, axis=0), turns)
        if not self.legs:
            return Measures(in_one_kernel(turns), size, *[xp.zeros_like(size)] * 2)
        feet = [tuple((leg.ankle, leg[end]) for leg in self.legs) for end in (-2, -1)]
        toes, tips = (self._between(posed, spans)[1] for spans in feet)
        has_foot = np.array([[leg.tip != leg.ankle] for leg in self.legs])
        ankles = xp.where(has_foot, -xp.minimum(toes, tips), _ANKLE_HEIGHT / len(self.legs) * size)
        return in_one_kernel(Measures(turns, size, ankles, ankles + toes))

    def _between(self, posed: Planes, spans: Spans) -> Planes:
        """The vector along each of `spans`, as a sum of the `posed` bones."""
        paths, (starts, ends) = path_matrix(self.parents), np.transpose(spans)
        signs = (paths[ends] - paths[starts]).astype(posed[0].dtype)
        return tuple((signs * x.T).sum(axis=1, keepdims=True) for x in posed)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Plan(FrozenPytree):
    """How one rig drives another. Its numbers are leaves, so like plans share a compilation.

    Attributes:
        shares: (J,) how far each target joint follows the second of its drivers.
        drivers: The two source joints that drive each target joint. Most have the same one twice.
        is_one_rig: The rigs have the same joints and joint frames, so translations carry over.
        planted_feet: The source's `feet`, one for each leg, or none if feet are not to be held.
    """

    source: Reference
    target: Reference
    shares: Array
    drivers: Spans = dataclasses.field(metadata=STATIC)
    is_one_rig: bool = dataclasses.field(metadata=STATIC)
    planted_feet: Feet = dataclasses.field(metadata=STATIC)
