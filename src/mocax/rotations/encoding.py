"""The five ways to store a rotation, and conversion between them by way of quaternions."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from mocax.base.arrays import Array, as_float_array, compute_dtype, is_traced, jit_unless_numpy
from mocax.base.checks import check_choice
from mocax.rotations import axis_angle, euler, matrix, planes, quaternion
from mocax.rotations.planes import Planes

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
                return planes.normalize_or_first_axis(values, self.is_strict)
            case "6d":
                return matrix.sixd_to_quat(values, self.is_strict)
            case "rotmat":
                return matrix.rotmat_to_quat(values, self.is_strict)
            case "axisangle":
                return axis_angle.to_quat(values)
        return euler.to_quat(values, self.euler_orders)

    def encode(self, q: Planes) -> Planes:
        """Each rotation on its own, in its canonical form."""
        match self.representation:
            case "quat":
                return quaternion.make_positive(q)
            case "6d":
                return matrix.quat_to_sixd(q)
            case "rotmat":
                return matrix.quat_to_rotmat(q)
            case "axisangle":
                return axis_angle.from_quat(q)
        return euler.from_quat(q, self.euler_orders)

    def encode_track(self, q: Planes) -> Planes:
        """Rotations over frames (the last axis), continuous in time."""
        match self.representation:
            case "quat":
                return quaternion.make_continuous(q)
            case "axisangle":
                return axis_angle.from_quat_track(q)
            case "euler":
                return euler.from_quat_track(q, self.euler_orders)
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
    return Encoding(representation, euler.check_orders(euler_orders, num_joints))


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
