"""Intrinsic Euler angles in radians, as in BVH: order "ZYX" is Rz(a) @ Ry(b) @ Rx(c).

`orders` holds one order a joint (the first axis of a plane), or a single one for all.
"""

import math
from collections.abc import Sequence

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import materialize
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.rotations.trig import sincos, wrap

ORDERS = ("XYZ", "YZX", "ZXY", "XZY", "YXZ", "ZYX")


def check_orders(orders: str | Sequence[str], num_joints: int) -> tuple[str, ...]:
    """One upper-case order a joint."""
    per_joint = [orders] * num_joints if isinstance(orders, str) else list(orders)
    if len(per_joint) != num_joints:
        raise ValueError(f"euler_orders has {len(per_joint)} entries for {num_joints} joints")
    checked = tuple(str(order).upper() for order in per_joint)
    if unknown := set(checked) - set(ORDERS):
        raise ValueError(f"euler_orders must be among {list(ORDERS)}, got {sorted(unknown)}")
    return checked


def to_quat(angles: Planes, orders: Sequence[str]) -> Planes:
    (s1, c1), (s2, c2), (s3, c3) = materialize([sincos(angle / 2) for angle in angles])
    sign = _handedness(orders, s1)
    cc, ss, sc, cs = c1 * c2, s1 * s2, s1 * c2, c1 * s2
    signed_s3, signed_c3 = sign * s3, sign * c3
    in_order = (sc * c3 + cs * signed_s3, cs * c3 - sc * signed_s3, cc * s3 + ss * signed_c3)
    w = cc * c3 - ss * signed_s3
    if len(set(orders)) == 1:
        return (w, *(in_order[orders[0].index(axis)] for axis in "XYZ"))
    return (w, *planes.transform_rows(_permutations(orders).swapaxes(1, 2), in_order))


def from_quat(q: Planes, orders: Sequence[str]) -> Planes:
    """The solution whose middle angle is within a quarter turn. At gimbal lock the last is 0.

    It works from the sum and difference of the outer angles, which stay accurate near the lock.
    """
    xp = namespace(q)
    w, sign = q[0], _handedness(orders, q[0])
    first, middle, last = planes.transform_rows(_permutations(orders), q[1:])
    sum_radius, half_sum = _polar(w + middle, first + sign * last)
    difference_radius, half_difference = _polar(w - middle, first - sign * last)
    half_sum = xp.where(sum_radius == 0, half_difference, half_sum)
    half_difference = xp.where(difference_radius == 0, half_sum, half_difference)
    return (
        wrap(half_sum + half_difference),
        2 * xp.arctan2(sum_radius - difference_radius, sum_radius + difference_radius),
        wrap(sign * (half_sum - half_difference)),
    )


def from_quat_track(q: Planes, orders: Sequence[str]) -> Planes:
    """Angles that are continuous over frames: the nearer of the two solutions, unwrapped."""
    angles = materialize(from_quat(q, orders))
    other = (angles[0] + math.pi, math.pi - angles[1], angles[2] + math.pi)
    previous = planes.previous_frame(angles)
    # Swapping solutions preserves distances, so each switch can be found independently.
    switches = _distance(other, previous) < _distance(angles, previous)
    angles = materialize(planes.where(planes.running_total(switches) % 2 == 1, other, angles))
    steps = planes.subtract(angles, planes.previous_frame(angles))
    return tuple(_unwrap(angle, step) for angle, step in zip(angles, steps, strict=True))


def _polar(x: Array, y: Array) -> tuple[Array, Array]:
    """Radius and angle. A radius within rounding of zero is zero, with finite gradients."""
    xp = namespace(x, y)
    x, y = materialize((x, y))
    vanishes = xp.abs(x) + xp.abs(y) < 8 * np.finfo(x.dtype).eps
    x = xp.where(vanishes, 1, x)
    return materialize((xp.where(vanishes, 0, xp.sqrt(x * x + y * y)), xp.arctan2(y, x)))


def _unwrap(angle: Array, step: Array) -> Array:
    xp = namespace(angle)
    turns = planes.running_total(xp.nan_to_num(xp.round(step / math.tau)))
    return angle - math.tau * turns.astype(angle.dtype)


def _distance(a: Planes, b: Planes) -> Array:
    return planes.total(wrap(step) ** 2 for step in planes.subtract(a, b))


def _distinct(orders: Sequence[str]) -> Sequence[str]:
    return orders[:1] if len(set(orders)) == 1 else orders


def _permutations(orders: Sequence[str]) -> np.ndarray:
    """Matrices that take x, y, z to each order's first, middle and last axis."""
    return np.eye(3)[[["XYZ".index(axis) for axis in order] for order in _distinct(orders)]]


def _handedness(orders: Sequence[str], like: Array) -> np.ndarray:
    is_cyclic = [order in ORDERS[:3] for order in _distinct(orders)]
    return planes.per_row(np.where(is_cyclic, 1, -1), like)
