"""Rotation matrices (nine planes, row by row) and 6D (their first two columns)."""

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import in_one_kernel, materialize
from mocax.rotations import arcs, planes
from mocax.rotations.planes import Planes
from mocax.rotations.quaternion import negate_where


def sixd_to_quat(sixd: Planes, is_strict: bool = False) -> Planes:
    """Orthonormalises first, as a network's output needs.

    A column that is zero, or parallel to the first, gets a direction, so all zeros are the
    identity. If `is_strict` it gives NaN instead.
    """
    first, second = planes.normalize_or_first_axis(sixd[:3], is_strict), sixd[3:]
    upright = planes.subtract(second, planes.scale(first, planes.dot(first, second)))
    upright = in_one_kernel(upright)
    squared = planes.dot(upright, upright)
    xp, least = namespace(squared), np.finfo(squared.dtype).eps * planes.dot(second, second)
    if is_strict:
        second = planes.scale(
            upright, planes.inverse_sqrt(xp.where(squared > least, squared, np.nan))
        )
        return _columns_to_quat(first, second)
    is_lost = materialize(squared <= least + planes.VANISHING)
    # Added, so that a gradient still reaches the column.
    upright = planes.where(is_lost, planes.add(upright, arcs.perpendicular(first)), upright)
    return _columns_to_quat(first, planes.normalize(upright))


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
    xp, z = namespace(x, y), planes.cross(x, y)
    wx, wy, wz = y[2] - z[1], z[0] - x[2], x[1] - y[0]
    xy, xz, yz = x[1] + y[0], z[0] + x[2], y[2] + z[1]
    # Each is the quaternion times one of its own components; use one that is far from zero.
    times_w = (1 + x[0] + y[1] + z[2], wx, wy, wz)
    times_x = (wx, 1 + x[0] - y[1] - z[2], xy, xz)
    times_y = (wy, xy, 1 - x[0] + y[1] - z[2], yz)
    times_z = (wz, xz, yz, 1 - x[0] - y[1] + z[2])
    # Stored, because components that each rounded the tests anew could pick different cases.
    case = materialize(
        xp.where(z[2] > 0, xp.where(x[0] > -y[1], 0, 3), xp.where(x[0] > y[1], 1, 2))
    )
    scaled = planes.where(
        case < 2,
        planes.where(case == 0, times_w, times_x),
        planes.where(case == 2, times_y, times_z),
    )
    scaled = in_one_kernel(scaled)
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
