"""The plan by which one rig drives another, and the measurements that it takes of an actor."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import columns, in_one_kernel, materialize
from mocax.base.pytree import STATIC, FrozenPytree
from mocax.retargeting.neutral import ANKLE_HEIGHT, path_matrix
from mocax.retargeting.twist import TwistPlan
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes, sum_of_rows
from mocax.rotations.quaternion import shortest_arc
from mocax.skeleton.parts import Feet

Spans = tuple[tuple[int, int], ...]


class Leg(NamedTuple):
    """A leg's vertices. `tip` is its foot's end, and `held` stays put while it is planted."""

    hip: int
    knee: int
    ankle: int
    toe: int
    tip: int
    held: int


class ActorMeasures(NamedTuple):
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
class NeutralRig(FrozenPytree):
    """One rig in the neutral pose. Vertices index `parents`: the joints, then the end sites.

    Attributes:
        turns: (J, 4) each joint's rotation, in standard axes.
        directions: (A, 3) the way that each of `aims` points.
        aims: The two ends of each bone that must point the same way on every actor.
        aim_of: For each joint, which of `aims` it turns with. A means none.
        spans: The two ends of each length that adds to the body's size.
        anchors: The joints whose mean position follows the scaled path.
        legs: The legs that stand on the floor.
        sole_joints: For each leg, the joints of the K points of its sole. None if there is no mesh.
        sole_points: (legs * K, 3) those points, as `Skeleton.soles` has them.
    """

    turns: Array
    directions: Array
    sole_points: Array | None
    parents: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    aims: Spans = dataclasses.field(metadata=STATIC)
    aim_of: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    spans: Spans = dataclasses.field(metadata=STATIC)
    anchors: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    legs: tuple[Leg, ...] = dataclasses.field(metadata=STATIC)
    sole_joints: tuple[tuple[int, ...], ...] | None = dataclasses.field(metadata=STATIC)

    def measure(self, bones: Planes) -> ActorMeasures:
        """Measure the actor who has these (V, 1) parent-local `bones`."""
        xp, turns = namespace(self, bones), columns(self.turns, bones[0])
        above = planes.take(turns, np.maximum(self.parents, 0), axis=0)
        posed = in_one_kernel(quaternion.rotate(above, bones))
        size = sum_of_rows(planes.norm(along_spans(self.parents, posed, self.spans)))
        # Someone who is absent from a scene may have no bones to measure.
        size = xp.where(size == 0, 1, size)
        if self.aims:
            own = in_one_kernel(planes.direction(along_spans(self.parents, posed, self.aims)))
            swings = shortest_arc(own, columns(self.directions, bones[0]))
            swings = planes.concatenate(swings, quaternion.identity(size))
            turns = quaternion.multiply(planes.take(swings, self.aim_of, axis=0), turns)
        if not self.legs:
            return ActorMeasures(in_one_kernel(turns), size, *[xp.zeros_like(size)] * 2)
        feet = [tuple((leg.ankle, leg[end]) for leg in self.legs) for end in (3, 4)]
        toes, tips = (along_spans(self.parents, posed, spans)[1] for spans in feet)
        has_foot = np.array([[leg.tip != leg.ankle] for leg in self.legs])
        ankles = xp.where(has_foot, -xp.minimum(toes, tips), ANKLE_HEIGHT / len(self.legs) * size)
        if self.sole_joints is not None:
            pairs = zip(self.legs, self.sole_joints, strict=True)
            spans = [(leg.ankle, joint) for leg, joints in pairs for joint in joints]
            joints = along_spans(self.parents, posed, spans)
            ankles = -self.lowest_of_soles(joints[1] + self.sole_offsets(turns, bones)[1])
        return in_one_kernel(ActorMeasures(turns, size, ankles, ankles + toes))

    def sole_offsets(self, turns: Planes, bones: Planes) -> Planes:
        """From each of `sole_joints` to its point, given all the joints' world rotations."""
        assert self.sole_points is not None and self.sole_joints is not None
        rows = np.ravel(self.sole_joints)
        lengths = planes.norm(tuple(x[:, :1] for x in planes.take(bones, rows, axis=0)))
        points = in_one_kernel(planes.scale(columns(self.sole_points, lengths), lengths))
        return quaternion.rotate(planes.take(turns, rows, axis=0), points)

    def lowest_of_soles(self, heights: Array) -> Array:
        """(legs, F) from the heights of all the soles' points."""
        return materialize(heights).reshape(len(self.legs), -1, heights.shape[1]).min(axis=1)


def along_spans(parents: Sequence[int], bones: Planes, spans: Sequence[tuple[int, int]]) -> Planes:
    """The vector along each of a few `spans`, as a sum of the `bones`."""
    paths, (starts, ends) = path_matrix(parents), np.transpose(spans)
    signs = paths[ends] - paths[starts]
    # Picked and added one by one, since each reduction would be a kernel of its own.
    longest = np.count_nonzero(signs, axis=1).max(initial=1)
    rows = np.argsort(signs == 0, axis=1, kind="stable").T[:longest]
    factors = np.take_along_axis(signs.T, rows, axis=0)[..., None].astype(bones[0].dtype)
    stacked = materialize(namespace(bones).stack(bones))
    terms = (factor[None] * stacked[:, row] for factor, row in zip(factors, rows, strict=True))
    return tuple(materialize(planes.total(terms)))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class TransferPlan(FrozenPytree):
    """How one rig drives another. Its numbers are leaves, so like plans share a compilation.

    Attributes:
        shares: (J,) how far each target joint follows the second of its drivers.
        twists: How the target's limbs are then twisted, or None if both rigs are one body.
        drivers: The two source joints that drive each target joint. Most have the same one twice.
        is_one_body: The rigs have the same proportions, so the pose needs no help to fit a mesh.
        is_one_rig: The rigs have the same joints and joint frames, so translations carry over.
        planted_feet: The source's `feet`, one for each leg, or none if feet are not to be held.
        keeps_contacts: Whether hands and feet are then put back on what they touch.
        robot: The `RobotPlan` of a robot that follows the target, which is then its stand-in.
        max_joint_speed: For that robot, in radians a second.
    """

    source: NeutralRig
    target: NeutralRig
    shares: Array
    twists: TwistPlan | None
    drivers: Spans = dataclasses.field(metadata=STATIC)
    is_one_body: bool = dataclasses.field(metadata=STATIC)
    is_one_rig: bool = dataclasses.field(metadata=STATIC)
    planted_feet: Feet = dataclasses.field(metadata=STATIC)
    keeps_contacts: bool = dataclasses.field(metadata=STATIC)
    robot: Any = dataclasses.field(default=None, metadata=STATIC)
    max_joint_speed: float | None = dataclasses.field(default=None, metadata=STATIC)
