"""What makes a rig a robot, in the hashable form in which a `Skeleton` holds it.

In the model's zero pose, every joint's frame lies along the world's axes, with Z up. So a hinge's
axis is the same in its own frame and in its parent's, and one reflection mirrors all the joints.
Lengths are shares of the sum of all bones, so that they hold in any unit.
"""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mocax.base.checks import check_choice

Numbers: TypeAlias = tuple[float, ...]

JOINT_KINDS = ("free", "hinge", "ball", "fixed")


class Joint(NamedTuple):
    """How one joint may turn, and how MuJoCo counts that.

    Attributes:
        kind: One of `JOINT_KINDS`. The root is free, and a hand or a foot with no hinge is fixed.
        axis: A hinge's unit axis. It is zero for the other kinds.
        limits: The least and the greatest turn from the zero pose, in radians, or None.
        zero: A hinge's `qpos` in the zero pose.
        frame: The orientation of a free or a ball joint's body in the zero pose.
    """

    kind: str
    axis: Numbers = (0.0, 0.0, 0.0)
    limits: Numbers | None = None
    zero: float = 0.0
    frame: Numbers = (1.0, 0.0, 0.0, 0.0)


class Shape(NamedTuple):
    """The points within `radius` of a box, which covers spheres and capsules too.

    `centre` and the quaternion `turn` place the box in its joint's frame, and `half` is half of
    its size.
    """

    joint: int
    centre: Numbers
    radius: float
    half: Numbers = (0.0, 0.0, 0.0)
    turn: Numbers = (1.0, 0.0, 0.0, 0.0)


class Mechanism(NamedTuple):
    """A robot's joints and shapes.

    Attributes:
        joints: One for each joint of the skeleton, in the order of `qpos`.
        shapes: The collision shapes.
        supports: A few spheres for each joint, one of which touches the floor first in any pose.
    """

    joints: tuple[Joint, ...]
    shapes: tuple[Shape, ...] = ()
    supports: tuple[Shape, ...] = ()


def shared_limits(joints: Sequence[Joint], partners: Iterable[int] | None, dim: int) -> np.ndarray:
    """(J, 2) the range of each hinge that its partner can mirror, or with None its whole range.

    The mirror flips the axis `dim`. A joint whose partner is -1 keeps its range.
    """
    own = np.array([joint.limits or (-np.inf, np.inf) for joint in joints])
    shared, flip = own.copy(), 1 - 2 * np.eye(3)[dim]
    for joint, partner in enumerate(() if partners is None else partners):
        if partner >= 0 and (sense := np.dot(joints[joint].axis, flip * joints[partner].axis)):
            low, high = np.sort(-np.sign(sense) * own[partner])
            shared[joint] = max(own[joint, 0], low), min(own[joint, 1], high)
    return shared


def checked_mechanism(given: Any, num_joints: int) -> Mechanism:
    """`given` may be the nested lists that a file holds."""
    try:
        joints, *groups = given
        joints = tuple(_checked_joint(*joint) for joint in joints)
        shapes, supports = (tuple(_checked_shape(*x) for x in group) for group in groups)
    except (TypeError, ValueError) as error:
        raise ValueError(f"mechanism must come from mocax.robots.Robot: {error}") from None
    is_free = [joint.kind == "free" for joint in joints]
    if is_free != [True, *[False] * (num_joints - 1)] or any(
        not 0 <= shape.joint < num_joints for shape in (*shapes, *supports)
    ):
        raise ValueError(f"this mechanism is not that of a robot with {num_joints} joints")
    return Mechanism(joints, shapes, supports)


def _checked_joint(kind: str, axis: Any, limits: Any, zero: Any, frame: Any) -> Joint:
    check_choice("a joint's kind", kind, JOINT_KINDS)
    limits = None if limits is None else _numbers(limits, 2)
    return Joint(kind, _numbers(axis, 3), limits, _numbers([zero], 1)[0], _numbers(frame, 4))


def _checked_shape(joint: Any, centre: Any, radius: Any, half: Any, turn: Any) -> Shape:
    (size,), place = _numbers([radius], 1), operator.index(joint)
    return Shape(place, _numbers(centre, 3), size, _numbers(half, 3), _numbers(turn, 4))


def _numbers(values: Iterable[Any], count: int) -> Numbers:
    numbers = tuple(map(float, values))
    if len(numbers) != count or not np.isfinite(numbers).all():
        raise ValueError(f"expected {count} finite numbers, got {numbers}")
    return numbers
