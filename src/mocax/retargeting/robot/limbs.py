"""Pointing a robot's thighs and shins, or its upper arms and forearms, as a person's point."""

import math
from typing import Any, NamedTuple

import numpy as np

from mocax.base.arrays import Scalar
from mocax.base.backend import columns, in_one_kernel
from mocax.retargeting.observed import frame_turn
from mocax.retargeting.robot.chain import Chain, ChainPose, Goal, improved, repeated
from mocax.retargeting.robot.layout import Freedoms, LimbPaths
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.rotations.quaternion import conjugate, rotate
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
_NOT_YET = np.zeros(0)


class Aims(NamedTuple):
    """(2, F) unit vectors in the frame of the limbs' base: the bones, and the axis of the bend."""

    upper: Planes
    lower: Planes
    hinge: Planes


class Limbs(NamedTuple):
    """A robot's two legs or two arms. Each array has a row for the left one and the right one.

    Attributes:
        body_axes: The robot's forward, left and up, as rows.
        chain: All of a limb's hinges.
        pointers: How many of those point its bones. The rest turn its foot or hand.
        links: The places in `chain` of the hip, the knee and the ankle.
        hinge: The axis that the knee bends about, with the sign of a bend.
        start: (n, 2) the angles of an everyday pose.
        straight: The knee's angle at which the limb is straight.
        end_turn: The rotation that takes a T-pose's foot or hand to the robot's at zero.
    """

    kind: str
    paths: LimbPaths
    body_axes: np.ndarray
    chain: Chain
    pointers: int
    links: tuple[int, int, int]
    hinge: np.ndarray = _NOT_YET
    start: np.ndarray = _NOT_YET
    straight: np.ndarray = _NOT_YET
    end_turn: np.ndarray = _NOT_YET

    @property
    def t_pose(self) -> np.ndarray:
        """(2, 2, 3) the limbs' directions on a person in a T-pose, and the axes of their bends."""
        along, swing = self.on_both_sides(_T_POSE[self.kind]).swapaxes(0, 1)
        return np.array([along, np.cross(along, swing)])

    def on_both_sides(self, vectors: Any) -> np.ndarray:
        """(2, K, 3) from K vectors that are given as forward, outward and up."""
        return np.array(vectors) @ np.array([self.body_axes, self.body_axes * [[1], [-1], [1]]])

    @property
    def lengths(self) -> np.ndarray:
        """Those of the left limb's two bones."""
        points = np.cumsum(self.chain.bones[:, 0], axis=0)[list(self.links)]
        return norm(np.diff(points, axis=0))

    def aims(self, upper: Planes, lower: Planes) -> Aims:
        """From the rotations of a person's two bones, in the frame of the base."""
        along, hinge = (columns(x, upper[0]) for x in self.t_pose)
        return in_one_kernel(Aims(rotate(upper, along), rotate(lower, along), rotate(upper, hinge)))

    def pointed(self, start: Planes, aims: Aims) -> Planes:
        """The angles of the `pointers`, from those of the everyday pose."""
        chain = self.chain.part(0, self.pointers)

        def step(angles: Planes, weight: Scalar) -> Planes:
            pose = chain.posed(angles)
            steering = pose.aiming(self.links[1] - 1, self.hinge, aims.hinge, weight)
            goals = [*self.bone_goals(pose, aims.upper, aims.lower), steering]
            return improved(chain, angles, goals, start, 1e-3 + 0.02 * weight, 0.005)

        return repeated(step, start, _STEERING[self.kind], aims.upper[0])

    def bone_goals(self, pose: ChainPose, upper: Planes, lower: Planes) -> list[Goal]:
        (hip, knee, ankle), last = self.links, self.pointers - 1
        tip = pose.point(last, np.sum(self.chain.bones[last + 1 : ankle + 1], axis=0))
        return [
            pose.pointing(hip, knee - 1, pose.anchors[knee], upper),
            pose.pointing(knee, last, tip, lower),
        ]


def find_limbs(
    kind: str, paths: LimbPaths, freedoms: Freedoms, offsets: np.ndarray, body_axes: np.ndarray
) -> Limbs:
    chain = freedoms.chain(paths.paths, offsets)
    hip, knee, ankle = (chain.rows[:, 0].tolist().index(joint) for joint in paths.joints[0])
    points = np.cumsum(chain.bones, axis=0)
    upper, lower = points[knee] - points[hip], points[ankle] - points[knee]
    # Hinges after the knee that hardly move the ankle are left to turn the foot.
    levers = norm(np.cross(chain.axes[:, 0], points[ankle, 0] - points[:, 0]))
    count = max(x for x in range(knee, ankle) if x == knee or levers[x] > 0.3 * norm(lower[0])) + 1
    limbs = _with_everyday_pose(Limbs(kind, paths, body_axes, chain, count, (hip, knee, ankle)))
    turns = [_end_turn(limbs, side, unit(lower[side])) for side in range(2)]
    return _with_knee_limit(limbs._replace(end_turn=as_quats(np.array(turns))), upper, lower)


def _with_everyday_pose(limbs: Limbs) -> Limbs:
    """That pose also shows which way the knee bends, which a zero pose or a name may not."""
    bones, knee = unit(limbs.on_both_sides(_EVERYDAY[limbs.kind])), limbs.links[1]
    start = np.clip(0, *np.moveaxis(limbs.chain.limits, 2, 0))
    start[: limbs.pointers] = _easiest_way(limbs, bones)
    thigh = limbs.chain.part(0, knee).posed(tuple(start[:knee, :, None])).turns[-1]
    normal = columns(np.cross(bones[:, 0], bones[:, 1]), start)
    hinge, axes = unit(np.hstack(rotate(conjugate(thigh), normal))), limbs.chain.axes[knee]
    if limbs.pointers == knee + 1:
        hinge = axes * np.sign((axes * hinge).sum(axis=1, keepdims=True))
    return limbs._replace(start=start, hinge=hinge)


def _easiest_way(limbs: Limbs, bones: np.ndarray) -> np.ndarray:
    """Of the angles that give the (2, 2, 3) `bones`, those that are furthest from the limits."""
    chain = limbs.chain.part(0, limbs.pointers)
    middle, span = chain.limits.mean(axis=2)[..., None], np.diff(chain.limits, axis=2)
    draws = np.random.default_rng(0).uniform(-0.45, 0.45, (limbs.pointers, 1, _SEEDS))
    upper, lower = (columns(bones[:, x], span) for x in range(2))
    angles = middle + span * draws
    for pull in np.geomspace(0.1, 1e-3, 12):
        goals = limbs.bone_goals(chain.posed(tuple(angles)), upper, lower)
        angles = np.array(improved(chain, tuple(angles), goals, tuple(middle), pull, 0.01))
    misses = planes.total(planes.dot(goal.miss, goal.miss) for goal in goals)
    strains = ((angles - middle) / np.maximum(span, 1e-3)) ** 2 + 0.02 * angles**2
    return angles[:, [0, 1], (misses + 0.1 * strains.sum(axis=0)).argmin(axis=1)]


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


def _end_turn(limbs: Limbs, side: int, lower: np.ndarray) -> np.ndarray:
    """At zero a hand is in line with its forearm, and a foot is flat unless the legs are spread."""
    forward, left, up = limbs.body_axes
    if limbs.kind == "arm":
        return frame_turn(tuple(limbs.t_pose[:, side]), (lower, limbs.hinge[side]))
    if abs(lower @ left) < 0.25:
        return np.eye(3)
    return frame_turn((-up, left), (lower - forward * (lower @ forward), left))
