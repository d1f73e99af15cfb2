"""The five ways to store a rotation, and conversion between them by way of quaternions."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from mocax.base.arrays import (
    Array,
    as_float_array,
    compute_dtype,
    is_traced,
    jit_unless_numpy,
    namespace,
)
from mocax.base.backend import in_one_kernel, materialize, rsqrt
from mocax.base.checks import check_choice
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes, sincos, wrap
from mocax.rotations.quaternion import negate_where

# --- Rotation vectors: the axis scaled by the angle in radians.


def axis_angle_to_quat(vector: Planes) -> Planes:
    xp = namespace(vector)
    squared = planes.dot(vector, vector)
    # The square root has no gradient at zero, where the Taylor series takes over.
    small = squared < np.finfo(squared.dtype).eps
    inverse = rsqrt(xp.where(small, 1, squared))
    sine, cosine = sincos(squared * inverse / 2)
    w, factor = xp.where(small, 1 - squared / 8, cosine), xp.where(small, 0.5, sine * inverse)
    return in_one_kernel((w, *planes.scale(vector, factor)))


def _quat_to_axis_angle(q: Planes) -> Planes:
    """The shortest rotation vector: its angle is at most a half turn."""
    return quat_log(quaternion.make_positive(q))


def _quat_track_to_axis_angle(q: Planes) -> Planes:
    """Rotation vectors that are continuous over frames, unless a joint makes a full turn."""
    q = materialize(quaternion.make_continuous(q))
    # The vector jumps where w reaches -1, so take the sign that stays further from there.
    lowest, highest = q[0].min(axis=-1, keepdims=True), q[0].max(axis=-1, keepdims=True)
    return quat_log(quaternion.negate_where(lowest + highest < 0, q))


def quat_log(q: Planes) -> Planes:
    """The rotation vector of `q` with the sign that it has, so up to a full turn."""
    xp = namespace(q)
    squared = planes.dot(q[1:], q[1:])
    small = squared < np.finfo(squared.dtype).eps ** 2
    sine = xp.sqrt(xp.where(small, 1, squared))
    return planes.scale(
        q[1:], materialize(xp.where(small, 2, 2 * planes.angle_of(q[0], sine) / sine))
    )


# --- Intrinsic Euler angles in radians, as in BVH: order "ZYX" is Rz(a) @ Ry(b) @ Rx(c).
#
# `orders` holds one order a joint (the first axis of a plane), or a single one for all.

ORDERS = ("XYZ", "YZX", "ZXY", "XZY", "YXZ", "ZYX")


def check_euler_orders(orders: str | Sequence[str], num_joints: int) -> tuple[str, ...]:
    """One upper-case order a joint."""
    per_joint = [orders] * num_joints if isinstance(orders, str) else list(orders)
    if len(per_joint) != num_joints:
        raise ValueError(f"euler_orders has {len(per_joint)} entries for {num_joints} joints")
    checked = tuple(str(order).upper() for order in per_joint)
    if unknown := set(checked) - set(ORDERS):
        raise ValueError(f"euler_orders must be among {list(ORDERS)}, got {sorted(unknown)}")
    return checked


def euler_to_quat(angles: Planes, orders: Sequence[str]) -> Planes:
    (s1, c1), (s2, c2), (s3, c3) = in_one_kernel([sincos(angle / 2) for angle in angles])
    sign = _handedness(orders, s1)
    cc, ss, sc, cs = c1 * c2, s1 * s2, s1 * c2, c1 * s2
    signed_s3, signed_c3 = sign * s3, sign * c3
    in_order = (sc * c3 + cs * signed_s3, cs * c3 - sc * signed_s3, cc * s3 + ss * signed_c3)
    w = cc * c3 - ss * signed_s3
    if len(set(orders)) == 1:
        return (w, *(in_order[orders[0].index(axis)] for axis in "XYZ"))
    return (w, *planes.transform_rows(_permutations(orders).swapaxes(1, 2), in_order))


def _quat_to_euler(q: Planes, orders: Sequence[str]) -> Planes:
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


def _quat_track_to_euler(q: Planes, orders: Sequence[str]) -> Planes:
    """Angles that are continuous over frames: the nearer of the two solutions, unwrapped."""
    angles = materialize(_quat_to_euler(q, orders))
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
    turns = xp.cumsum(xp.nan_to_num(xp.round(step / math.tau)).astype(np.int32), axis=-1)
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


# --- Rotation matrices (nine planes, row by row) and 6D (their first two columns).


def sixd_to_quat(sixd: Planes, is_strict: bool = False) -> Planes:
    """Orthonormalises first, as a network's output needs.

    A column that is zero, or parallel to the first, gets a direction, so all zeros are the
    identity. If `is_strict` it gives NaN instead.
    """
    first, second = planes.normalize_or_first_axis(sixd[:3], is_strict), sixd[3:]
    upright = planes.subtract(second, planes.scale(first, planes.dot(first, second)))
    squared = planes.dot(upright, upright)
    xp, least = namespace(squared), np.finfo(squared.dtype).eps * planes.dot(second, second)
    if is_strict:
        second = planes.scale(upright, rsqrt(xp.where(squared > least, squared, np.nan)))
    else:
        # Added, so that a gradient still reaches the column.
        helped = planes.add(upright, quaternion.perpendicular(first))
        second = planes.normalize(
            planes.where(squared <= least + planes.VANISHING, helped, upright)
        )
    return _columns_to_quat(*in_one_kernel((first, second)))


def is_degenerate_sixd(sixd: Planes) -> Array:
    """Where a column is zero or NaN, or the columns are parallel."""
    first, second = sixd[:3], sixd[3:]
    normal, eps = planes.cross(first, second), np.finfo(sixd[0].dtype).eps
    return ~(
        planes.dot(normal, normal) > eps * planes.dot(first, first) * planes.dot(second, second)
    )


def rotmat_to_quat(matrix: Planes, is_strict: bool = False) -> Planes:
    """A reflection gives NaN. A singular matrix is read as 6D, or gives NaN if `is_strict`."""
    first, second, third = matrix[0::3], matrix[1::3], matrix[2::3]
    xp, volume = namespace(matrix), planes.dot(planes.cross(first, second), third)
    if is_strict:
        is_usable = volume > 0
    else:
        # Rounding gives the volume of a singular matrix either sign.
        size = planes.dot(matrix, matrix)
        is_usable = volume * xp.abs(volume) >= -np.finfo(volume.dtype).eps * size**3
    return tuple(xp.where(is_usable, x, np.nan) for x in sixd_to_quat(first + second, is_strict))


def _columns_to_quat(x: Planes, y: Planes) -> Planes:
    z = planes.cross(x, y)
    wx, wy, wz = y[2] - z[1], z[0] - x[2], x[1] - y[0]
    xy, xz, yz = x[1] + y[0], z[0] + x[2], y[2] + z[1]
    # Each is the quaternion times one of its own components; use one that is far from zero.
    times_w = (1 + x[0] + y[1] + z[2], wx, wy, wz)
    times_x = (wx, 1 + x[0] - y[1] - z[2], xy, xz)
    times_y = (wy, xy, 1 - x[0] + y[1] - z[2], yz)
    times_z = (wz, xz, yz, 1 - x[0] - y[1] + z[2])
    # No test involves a sum, which two kernels might round differently and so pick different cases.
    scaled = planes.where(
        x[0] * y[1] > x[1] * y[0],
        planes.where(x[0] > -y[1], times_w, times_z),
        planes.where(x[0] > y[1], times_x, times_y),
    )
    # With the choice last, a GPU does the whole conversion in one kernel.
    return in_one_kernel(negate_where(scaled[0] < 0, planes.normalize(scaled)))


def quat_to_sixd(q: Planes) -> Planes:
    matrix = quat_to_rotmat(q)
    return matrix[0::3] + matrix[1::3]


def quat_to_rotmat(q: Planes) -> Planes:
    w, x, y, z = q
    # 2 / |q|**2 near unit length. A plain 2 would magnify the rounding that steps leave in `q`.
    two = 4 - 2 * planes.dot(q, q)
    return (
        *(1 - two * (y * y + z * z), two * (x * y - w * z), two * (x * z + w * y)),
        *(two * (x * y + w * z), 1 - two * (x * x + z * z), two * (y * z - w * x)),
        *(two * (x * z - w * y), two * (y * z + w * x), 1 - two * (x * x + y * y)),
    )


# --- The five ways to store a rotation, and conversion between them by way of quaternions.

CHANNELS = {"quat": 4, "6d": 6, "axisangle": 3, "rotmat": 9, "euler": 3}


def check_channels(representation: str, shape: Sequence[int]) -> None:
    check_choice("representation", representation, CHANNELS)
    channels = CHANNELS[representation]
    if not shape or shape[-1] != channels:
        hint = "; flatten each 3 x 3 matrix" if representation == "rotmat" else ""
        raise ValueError(
            f"representation {representation!r} has {channels} channels, "
            f"but the rotations have shape {tuple(shape)}{hint}"
        )


@dataclasses.dataclass(frozen=True)
class Encoding:
    """A representation, with the joints' orders if it is "euler".

    An untrained model gives degenerate values: zeros, or parallel columns. They decode to a
    rotation with a finite gradient, so that it can learn, unless the encoding `is_strict`.
    """

    representation: str
    euler_orders: tuple[str, ...] = ()
    is_strict: bool = False

    def strict(self) -> Self:
        """The same encoding, in which degenerate values decode to NaN."""
        return dataclasses.replace(self, is_strict=True)

    def decode(self, values: Planes) -> Planes:
        """Unit quaternions. NaN and reflections give NaN."""
        match self.representation:
            case "quat":
                return in_one_kernel(planes.normalize_or_first_axis(values, self.is_strict))
            case "6d":
                return sixd_to_quat(values, self.is_strict)
            case "rotmat":
                return rotmat_to_quat(values, self.is_strict)
            case "axisangle":
                return axis_angle_to_quat(values)
        return euler_to_quat(values, self.euler_orders)

    def encode(self, q: Planes) -> Planes:
        """Each rotation on its own, in its canonical form."""
        match self.representation:
            case "quat":
                return quaternion.make_positive(q)
            case "6d":
                return quat_to_sixd(q)
            case "rotmat":
                return quat_to_rotmat(q)
            case "axisangle":
                return _quat_to_axis_angle(q)
        return _quat_to_euler(q, self.euler_orders)

    def encode_apart(self, q: Planes) -> Planes:
        """Each rotation on its own. Quaternions keep their signs, and so any continuity."""
        return q if self.representation == "quat" else self.encode(q)

    def encode_track(self, q: Planes) -> Planes:
        """Rotations over frames (the last axis), continuous in time."""
        match self.representation:
            case "quat":
                return quaternion.make_continuous(q)
            case "axisangle":
                return _quat_track_to_axis_angle(q)
            case "euler":
                return _quat_track_to_euler(q, self.euler_orders)
        return self.encode(q)

    def check(self, rotations: Array) -> None:
        """Raise if concrete `rotations` hold anything that is not a rotation."""
        if is_traced(rotations):
            return
        values = np.asarray(rotations, compute_dtype(rotations))
        # Any angles are a rotation, as long as their squares do not overflow.
        if self.representation in ("euler", "axisangle") and np.abs(values).max(initial=0) < 1e18:
            return
        with np.errstate(all="ignore"):
            if self.representation == "quat":
                squares = np.einsum("...i,...i", values, values)
                if squares.min(initial=1) > 0 and squares.max(initial=1) < np.inf:
                    return
            bad = ~np.isfinite(self.strict().decode(planes.split(values))[0]).T
        if bad.any():
            raise ValueError(
                f"the {self.representation} rotation at index {np.argwhere(bad)[0].tolist()} is "
                f"{values[bad][0].tolist()}: NaN, zero-norm or otherwise not a rotation"
            )


SIXD = Encoding("6d", is_strict=True)


def make_encoding(
    representation: str, euler_orders: str | Sequence[str] | None, num_joints: int
) -> Encoding:
    check_choice("representation", representation, CHANNELS)
    if representation != "euler":
        return Encoding(representation)
    if euler_orders is None:
        raise ValueError("Euler angles need euler_orders=, such as 'ZYX' or one order a joint")
    return Encoding(representation, check_euler_orders(euler_orders, num_joints))


def convert_rotations(
    joint_rot: Any,
    from_repr: str,
    to_repr: str,
    euler_orders: str | Sequence[str] | None = None,
) -> Array:
    """Convert an array of rotations from one representation to another.

    The representations are "quat" (w, x, y, z), "6d", "axisangle", "rotmat" (a flattened 3 x 3
    matrix) and "euler". Angles are in radians. Each rotation is converted on its own, so use
    `convert_arrays` for a clip, which also keeps the values continuous over time.

    Args:
        joint_rot: (..., J, C) rotations, where C is 4, 6, 3, 9 or 3 in the order above.
        from_repr: The representation of `joint_rot`.
        to_repr: The representation of the result.
        euler_orders: For Euler angles, one order such as "ZYX", or an order for each joint.

    Returns:
        (..., J, C) rotations with the same dtype. NumPy input gives NumPy output.

    Raises:
        ValueError: If the last axis does not fit `from_repr`, if Euler angles have no orders, or
            if a value is not a rotation. Traced values are not checked.

    Example:
        >>> mocax.convert_rotations([0.0, np.pi / 2, 0.0], "axisangle", "quat").round(3)
        array([0.707, 0.   , 0.707, 0.   ]...)
    """
    rotations = as_float_array(joint_rot, "joint_rot")
    check_channels(from_repr, rotations.shape)
    if from_repr == to_repr:
        return rotations.copy()
    num_joints = rotations.shape[-2] if rotations.ndim > 1 else 1
    source = make_encoding(from_repr, euler_orders, num_joints)
    target = make_encoding(to_repr, euler_orders, num_joints)
    source.check(rotations)
    return _convert(rotations, source, target)


@jit_unless_numpy("source", "target")
def _convert(rotations: Array, source: Encoding, target: Encoding) -> Array:
    quats = source.decode(planes.split(rotations.astype(compute_dtype(rotations))))
    return planes.join(target.encode(quats)).astype(rotations.dtype)
