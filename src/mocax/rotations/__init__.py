"""Rotation maths on NumPy or JAX arrays. Quaternions are w, x, y, z."""

from mocax.rotations.encoding import convert_rotations
from mocax.rotations.quaternion import (
    quat_apply,
    quat_distance,
    quat_inverse,
    quat_multiply,
    quat_slerp,
)

__all__ = [
    "convert_rotations",
    "quat_apply",
    "quat_distance",
    "quat_inverse",
    "quat_multiply",
    "quat_slerp",
]
