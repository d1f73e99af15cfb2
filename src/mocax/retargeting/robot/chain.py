"""Chains of hinges, and damped Gauss-Newton steps that solve them in all frames at once.

Each plane has a row for each of some like chains, such as the left leg and the right one. The
matrices are small, so they are lists of planes, and a CPU solves many frames in each instruction.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from mocax.base.arrays import Array, Scalar, namespace
from mocax.base.backend import columns, in_one_kernel, rsqrt
from mocax.kinematics.hinges import hinge_turns
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.rotations.quaternion import conjugate, multiply, rotate

T = TypeVar("T")

# In radians. A longer step would leave the region in which the linear model holds.
_LONGEST_STEP = 1.0
# A radian of a foot's turn counts as much as a third of a leg in its place.
_TURN_OF_A_PLACED_END = 0.1
# About the second derivative of a straight limb's reach by its bend, in lengths of the limb.
_CURVATURE = 0.25


class Chain(NamedTuple):
    """R chains of n hinges. Each array begins with the axes (n, R).

    Attributes:
        rows: Each hinge's row among all the robot's angles.
        axes: Its unit axis.
        bones: From the hinge before it, or from the chain's base.
        limits: Its least and its greatest angle.
    """

    rows: np.ndarray
    axes: np.ndarray
    bones: Array
    limits: np.ndarray

    def part(self, start: int | None, end: int | None = None) -> "Chain":
        return Chain(*(x[start:end] for x in self))  # type: ignore[arg-type]

    def taken(self, angles: Array) -> Planes:
        """The chain's own among all the robot's (D, F) `angles`."""
        return tuple(angles[rows] for rows in self.rows)

    def put(self, angles: Array, own: Planes) -> Array:
        """The inverse of `taken`."""
        if not own:
            return angles
        rows = namespace(own).concatenate(own)
        return planes.with_rows((angles,), self.rows.ravel().tolist(), (rows,))[0]

    def clipped(self, angles: Planes) -> Planes:
        xp, pairs = namespace(angles), zip(angles, self.limits, strict=True)
        return tuple(xp.clip(x, *columns(limits, x)) for x, limits in pairs)

    def posed(self, angles: Planes, *, with_anchors: bool = True) -> "ChainPose":
        pose = ChainPose([], [], [])
        for index, angle in enumerate(angles):
            axis, bone = (columns(x[index], angle) for x in (self.axes, self.bones))
            turn = hinge_turns(axis, angle)
            if index:
                before = pose.turns[-1]
                axis, turn = rotate(before, axis), multiply(before, turn)
                bone = planes.add(pose.anchors[-1], rotate(before, bone)) if with_anchors else bone
            for found, value in zip(pose, in_one_kernel((axis, bone, turn)), strict=True):
                found.append(value)
        return pose


class Goal(NamedTuple):
    """A vector that should change by `miss`, and how fast each hinge changes it, from the first."""

    rates: Sequence[Planes]
    miss: Planes
    weight: Scalar


class ChainPose(NamedTuple):
    """For each hinge, in the frame of the base: its axis, its place, and its link's rotation."""

    axes: list[Planes]
    anchors: list[Planes]
    turns: list[Planes]

    def point(self, link: int, offset: np.ndarray) -> Planes:
        """Where the (R, 3) `offset` from the hinge `link` is."""
        turn = self.turns[link]
        return planes.add(self.anchors[link], rotate(turn, columns(offset, turn[0])))

    def aiming(self, link: int, own: np.ndarray, wanted: Planes, weight: Scalar) -> Goal:
        """That the (R, 3) unit vector `own` of a link points along `wanted`."""
        vector = in_one_kernel(rotate(self.turns[link], columns(own, wanted[0])))
        rates = [planes.cross(axis, vector) for axis in self.axes[: link + 1]]
        return Goal(rates, planes.subtract(wanted, vector), weight)

    def pointing(self, start: int, end: int, tip: Planes, wanted: Planes) -> Goal:
        """That the line from the hinge `start` to the `tip` of the link `end` is along `wanted`."""
        bone = planes.subtract(tip, self.anchors[start])
        scale = rsqrt(planes.dot(bone, bone))
        levers = [
            planes.scale(planes.subtract(tip, self.anchors[max(link, start)]), scale)
            for link in range(start, end + 1)
        ]
        levers = in_one_kernel(levers)
        rates = [planes.cross(self.axes[x], levers[max(x - start, 0)]) for x in range(end + 1)]
        return Goal(rates, planes.subtract(wanted, levers[0]), 1.0)

    def reaching(self, link: int, wanted: Planes, weight: Scalar) -> Goal:
        """That the hinge `link` is at `wanted`."""
        own = self.anchors[link]
        pairs = zip(self.axes[:link], self.anchors, strict=False)
        rates = [planes.cross(axis, planes.subtract(own, anchor)) for axis, anchor in pairs]
        return Goal(rates, planes.subtract(wanted, own), weight)

    def turning(self, wanted: Planes, weight: Scalar) -> Goal:
        """That the last link has the rotation `wanted`. The pull fades near a half turn away."""
        w, *vector = multiply(wanted, conjugate(self.turns[-1]))
        gain = 2 * w * rsqrt(w * w + 0.01)
        return Goal(self.axes, in_one_kernel(planes.scale(tuple(vector), gain)), weight)


def improved(
    chain: Chain,
    angles: Planes,
    goals: Sequence[Goal],
    usual: Planes,
    pull: Scalar,
    damping: Scalar,
) -> Planes:
    """One step towards the `goals`, and by the weight `pull` towards the `usual` angles."""
    xp, count = namespace(angles), len(angles)
    forces = [pull * (x - own) for x, own in zip(usual, angles, strict=True)]
    matrix: list[list[Any]] = [[0.0] * (row + 1) for row in range(count)]
    for rates, miss, weight in goals:
        for row, rate in enumerate(rates):
            weighted = (
                rate if isinstance(weight, float) and weight == 1 else planes.scale(rate, weight)
            )
            forces[row] = forces[row] + planes.dot(weighted, miss)
            for column in range(row + 1):
                matrix[row][column] = matrix[row][column] + planes.dot(weighted, rates[column])
    for row, (angle, force) in enumerate(zip(angles, forces, strict=True)):
        # A hinge that is pressed against its limit must leave the work to the others.
        low, high = columns(chain.limits[row], angle)
        is_stuck = xp.where(force < 0, angle <= low, angle >= high)
        matrix[row][row] = matrix[row][row] + (pull + damping) + 1e4 * is_stuck.astype(angle.dtype)
    steps = _solved(*in_one_kernel((matrix, forces)))
    scale = rsqrt(1 + planes.dot(steps, steps) * (1 / _LONGEST_STEP**2))
    return in_one_kernel(chain.clipped(planes.add(angles, planes.scale(steps, scale))))


def _solved(matrix: list[list[Any]], forces: list[Any]) -> Planes:
    """Gaussian elimination of a positive definite system, of which `matrix` is the lower half."""
    count, inverses = len(forces), []
    for pivot in range(count):
        inverses.append(planes.reciprocal(matrix[pivot][pivot]))
        for row in range(pivot + 1, count):
            share = matrix[row][pivot] * inverses[pivot]
            forces[row] = forces[row] - share * forces[pivot]
            for column in range(pivot + 1, row + 1):
                matrix[row][column] = matrix[row][column] - share * matrix[column][pivot]
    for row in reversed(range(count)):
        for later in range(row + 1, count):
            forces[row] = forces[row] - matrix[later][row] * forces[later]
        forces[row] = forces[row] * inverses[row]
    return tuple(forces)


def repeated(step: Callable[[T, Any], T], state: T, schedule: Sequence[float], like: Array) -> T:
    """`step(state, value)` for each value of `schedule`. JAX compiles it once.

    NumPy stops early if a step returns the state that it got.
    """
    values = np.array(schedule, like.dtype)
    if namespace(like) is np:
        for value in values:
            if state is (state := step(state, value)):
                break
        return state
    return jax.lax.scan(lambda own, value: (step(own, value), None), state, values)[0]


def oriented(
    chain: Chain, start: Planes, wanted: Planes, first: np.ndarray | None = None
) -> Planes:
    """The angles that turn the last link nearest to `wanted`, in the frame of the base.

    If there are too few hinges, the link's (R, 3) direction `first` gets precedence.
    """
    wanted = in_one_kernel(wanted)
    aim = () if first is None else in_one_kernel(rotate(wanted, columns(first, wanted[0])))

    def step(angles: Planes, damping: Scalar) -> Planes:
        pose = chain.posed(angles, with_anchors=False)
        if first is None:
            return improved(chain, angles, [pose.turning(wanted, 1.0)], start, 0.01, damping)
        goals = pose.aiming(len(angles) - 1, first, aim, 1.0), pose.turning(wanted, 0.02)
        return improved(chain, angles, goals, start, 1e-3, damping)

    return repeated(step, start, [0.05, 0.02, 0.01], wanted[0]) if start else ()


def placed(
    chain: Chain, start: Planes, place: Planes, turn: Planes | None, length: Scalar
) -> Planes:
    """The angles near `start` that put the last hinge at `place`, and give its link that `turn`.

    Both are in the frame of the base. `length` is the limb's.
    """

    def step(angles: Planes, damping: Scalar) -> Planes:
        pose = chain.posed(angles)
        goals = [pose.reaching(len(angles) - 1, place, 1 / length**2)]
        goals += [pose.turning(turn, _TURN_OF_A_PLACED_END)] if turn else []
        # Towards a place that is out of reach, a knee would overshoot, and the hip along with it.
        damping = damping + _CURVATURE * planes.quick_norm(goals[0].miss) / length
        return improved(chain, angles, goals, start, 5e-5, damping)

    place, turn = in_one_kernel((place, turn))
    return repeated(step, start, [1e-3, 2e-4, 1e-4, 1e-4], place[0])
