"""Pointing a robot's thighs and shins, or its upper arms and forearms, as a person's point."""

import math
from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Scalar
from mocax.base.backend import columns, in_one_kernel
from mocax.retargeting.observed import frame_turn
from mocax.retargeting.robot.chain import Chain, ChainPose, Goal, improved, repeated
from mocax.retargeting.robot.layout import Freedoms, LimbPaths
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.rotations.quaternion import rotate
from mocax.skeleton.parts import norm, unit
from mocax.skeleton.rest import as_quats

# The rest are in a body's own axes: forward, outward and up. For each kind of limb in a T-pose, the
# way that it points, and the way that its lower bone swings as it bends.
_T_POSE = {"leg": ((0, 0, -1), (-1, 0, 0)), "arm": ((0, 1, 0), (1, 0, 0))}
# The two bones of a limb in the middle of its everyday range, where each solve begins.
_EVERYDAY = {"leg": ((0.35, 0.05, -1), (-0.35, 0.05, -1)), "arm": ((0.4, 0.5, -1), (1, 0.2, -0.1))}
# The weight of the way that a knee faces, in each step. It leads at first, since the bones alone
# also have a solution with the knee turned about. In the end it only steers a straight limb.
_STEERING = {"leg": (1, 0.3, 0.03, 0.01), "arm": (1, 1, 0.7, 0.2, 0.05, 0.015, 0.005, 0.004)}
# In radians: how far past straight a limb may bend.
_OVERSTRETCH = {"leg": 0.1, "arm": 0.2}
_SEEDS = 24


class Aims(NamedTuple):
    """(2, F) unit vectors in the frame of the limbs' base: the bones, and the axis of the bend."""

    upper: Planes
    lower: Planes
    hinge: Planes


class Limbs(NamedTuple):
    """A robot's two legs or two arms. Each array has a row for the left one and the right one.

    Attributes:
        chain: All of a limb's hinges. The first `pointers` point its bones, and the rest turn its end.
        links: The places in `chain` of the hip, the knee and the ankle.
        ankle: From the last of the `pointers` to the ankle.
        hinge: The axis that the knee bends about, with the sign of a bend.
        start: (n, 2) the angles of an everyday pose.
        straight: The knee's angle at which the limb is straight.
        t_pose: (2, 2, 3) a bone's direction and the axis of the bend, on a person in a T-pose.
        end_turn: The rotation that takes that person's foot or hand to the robot's at zero.
    """

    kind: str
    paths: LimbPaths
    chain: Chain
    pointers: int
    links: tuple[int, int, int]
    ankle: np.ndarray
    hinge: np.ndarray
    start: np.ndarray
    straight: np.ndarray
    t_pose: np.ndarray
    end_turn: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        """Those of the left limb's two bones."""
        points = np.cumsum(self.chain.bones[:, 0], axis=0)[list(self.links)]
        return norm(np.diff(points, axis=0))

    def aims(self, upper: Planes, lower: Planes) -> Aims:
        """From the rotations of a person's two bones, in the frame of the base."""
        along, hinge = (columns(x, upper[0]) for x in self.t_pose)
        return in_one_kernel(Aims(rotate(upper, along), rotate(lower, along), rotate(upper, hinge)))

    def bones(self, pose: ChainPose) -> tuple[Planes, Planes]:
        hip, knee, ankle = (pose.anchors[link] for link in self.links)
        return planes.subtract(knee, hip), planes.subtract(ankle, knee)

    def pointed(self, start: Planes, aims: Aims, steering: tuple[float, ...] = ()) -> Planes:
        """The angles of the `pointers`, from those of the everyday pose."""
        chain = self.chain.part(0, self.pointers)

        def step(angles: Planes, weight: Scalar) -> Planes:
            pose = chain.posed(angles)
            goals = [*self._bone_goals(pose, aims), self._steering(pose, aims, weight)]
            return improved(chain, angles, goals, start, 1e-3 + 0.02 * weight, 0.005)

        return repeated(step, start, steering or _STEERING[self.kind], aims.upper[0])

    def _bone_goals(self, pose: ChainPose, aims: Aims) -> list[Goal]:
        (hip, knee, _), last = self.links, self.pointers - 1
        return [
            pose.pointing(hip, knee - 1, pose.anchors[knee], aims.upper),
            pose.pointing(knee, last, pose.point(last, self.ankle), aims.lower),
        ]

    def _steering(self, pose: ChainPose, aims: Aims, weight: Scalar) -> Goal:
        return pose.aiming(self.links[1] - 1, self.hinge, aims.hinge, weight)


def find_limbs(
    kind: str, paths: LimbPaths, freedoms: Freedoms, offsets: np.ndarray, body_axes: np.ndarray
) -> Limbs:
    """`body_axes` holds forward, left and up as its rows."""
    chain = freedoms.chain(paths.paths, offsets)
    hip, knee, ankle = (chain.rows[:, 0].tolist().index(joint) for joint in paths.joints[0])
    points = np.cumsum(chain.bones, axis=0)
    upper, lower = points[knee] - points[hip], points[ankle] - points[knee]
    # Hinges after the knee that hardly move the ankle are left to turn the foot.
    levers = norm(np.cross(chain.axes[:, 0], points[ankle, 0] - points[:, 0]))
    count = max(x for x in range(knee, ankle) if x == knee or levers[x] > 0.3 * norm(lower[0])) + 1
    by_side = np.array([body_axes, body_axes * [[1], [-1], [1]]])
    along, swing = np.array(_T_POSE[kind]) @ by_side.swapaxes(0, 1).reshape(3, 6)
    t_pose = np.array([along.reshape(2, 3), np.cross(along.reshape(2, 3), swing.reshape(2, 3))])
    unknown = np.zeros((2, 3))
    links, tip = (hip, knee, ankle), points[ankle] - points[count - 1]
    limbs = Limbs(kind, paths, chain, count, links, tip, unknown, unknown, unknown, t_pose, unknown)
    limbs = _with_everyday_pose(limbs, unit(np.array(_EVERYDAY[kind]) @ by_side))
    turns = [
        _end_turn(kind, t_pose[:, x], unit(lower[x]), limbs.hinge[x], body_axes) for x in range(2)
    ]
    limbs = limbs._replace(end_turn=as_quats(np.array(turns)))
    return _with_knee_limit(limbs, upper, lower)


def _with_everyday_pose(limbs: Limbs, bones: np.ndarray) -> Limbs:
    """Of the ways to reach the (2, 2, 3) `bones`, take the one that is furthest from the limits.

    That also shows which way the knee bends, which neither a zero pose nor a name reliably does.
    """
    chain, knee = limbs.chain.part(0, limbs.pointers), limbs.links[1]
    middle, span = chain.limits.mean(axis=2)[..., None], np.diff(chain.limits, axis=2)
    draws = np.random.default_rng(0).uniform(-0.45, 0.45, (limbs.pointers, 1, _SEEDS))
    upper, lower = (columns(bones[:, x], span) for x in range(2))
    aims, angles = Aims(upper, lower, upper), tuple(middle + span * draws)
    for pull in np.geomspace(0.1, 1e-3, 12):
        goals = limbs._bone_goals(pose := chain.posed(angles), aims)
        angles = improved(chain, angles, goals, tuple(middle), pull, 0.01)
    misses = planes.total(planes.dot(goal.miss, goal.miss) for goal in goals)
    strains = ((np.array(angles) - middle) / np.maximum(span, 1e-3)) ** 2 + 0.02 * np.array(
        angles
    ) ** 2
    best = (misses + 0.1 * strains.sum(axis=0)).argmin(axis=1)
    start = np.clip(0, *np.moveaxis(limbs.chain.limits, 2, 0))
    start[: limbs.pointers] = np.array(angles)[:, [0, 1], best]
    # If several hinges bend the knee, it is their common axis that counts.
    normal, above = np.cross(bones[:, 0], bones[:, 1]), pose.turns[knee - 1]
    own = np.array(rotate((above[0], *planes.scale(above[1:], -1)), columns(normal, span)))
    own, axes = unit(own[:, [0, 1], best].T), limbs.chain.axes[knee]
    is_one = limbs.pointers == knee + 1
    hinge = axes * np.sign((axes * own).sum(axis=1, keepdims=True)) if is_one else own
    return limbs._replace(start=start, hinge=hinge)


def _with_knee_limit(limbs: Limbs, upper: np.ndarray, lower: np.ndarray) -> Limbs:
    """A knee that may bend both ways would give each pose a second solution."""
    knee, hinge = limbs.links[1], limbs.hinge
    signs = np.sign((hinge * limbs.chain.axes[knee]).sum(axis=1))
    across = upper - hinge * (upper * hinge).sum(axis=1, keepdims=True)
    bends = np.arctan2((np.cross(across, lower) * hinge).sum(axis=1), (across * lower).sum(axis=1))
    straight = limbs.start[knee] + planes.wrap(-signs * bends - limbs.start[knee])
    limbs = limbs._replace(straight=straight)
    return limbs._replace(chain=bent_at_least(limbs, -_OVERSTRETCH[limbs.kind]))


def bent_at_least(limbs: Limbs, radians: float) -> Chain:
    """The limbs' chain, with limits that keep the knees bent so far."""
    knee, limits = limbs.links[1], limbs.chain.limits.copy()
    if limbs.pointers == knee + 1:
        signs = np.sign((limbs.hinge * limbs.chain.axes[knee]).sum(axis=1))
        ends = limbs.straight[:, None] + np.sort(np.outer(signs, [radians, math.pi]), axis=1)
        limits[knee] = np.clip(ends, limits[knee, :, :1], limits[knee, :, 1:])
    return limbs.chain._replace(limits=limits)


def _end_turn(
    kind: str, t_pose: np.ndarray, lower: np.ndarray, hinge: np.ndarray, body_axes: np.ndarray
) -> np.ndarray:
    """At zero a hand is in line with its forearm, and a foot is flat unless the legs are spread."""
    if kind == "arm":
        return frame_turn(tuple(t_pose), (lower, hinge))
    forward, left, up = body_axes
    return (
        frame_turn((-up, left), (lower - forward * (lower @ forward), left))
        if abs(lower @ left) > 0.25
        else np.eye(3)
    )
