"""Quaternion maths on ordinary (..., 4) arrays. Leading axes broadcast."""

from typing import Any

from mocax.base.arrays import Array, as_float_array, compute_dtype, namespace
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes


def quat_multiply(a: Any, b: Any) -> Array:
    """Compose two rotations, applying `b` first and then `a`.

    Args:
        a: (..., 4) quaternions as w, x, y, z.
        b: (..., 4) quaternions. The leading axes broadcast with those of `a`.

    Returns:
        (..., 4) the Hamilton products.

    Raises:
        ValueError: If a last axis has the wrong size.

    Example:
        >>> mocax.rotations.quat_multiply([0.0, 1, 0, 0], [0.0, 0, 1, 0]).tolist()
        [0.0, 0.0, 0.0, 1.0]
    """
    (first, second), dtype = _split((a, 4), (b, 4))
    return planes.join(quaternion.multiply(first, second)).astype(dtype)


def quat_inverse(q: Any) -> Array:
    """Invert rotations.

    Args:
        q: (..., 4) unit quaternions as w, x, y, z.

    Returns:
        (..., 4) the rotations that undo `q`.

    Raises:
        ValueError: If a last axis has the wrong size.

    Example:
        >>> mocax.rotations.quat_inverse([0.5, 0.5, 0.5, 0.5]).tolist()
        [0.5, -0.5, -0.5, -0.5]
    """
    (quats,), dtype = _split((q, 4))
    return planes.join(quaternion.conjugate(quats)).astype(dtype)


def quat_apply(q: Any, vectors: Any) -> Array:
    """Rotate vectors.

    Args:
        q: (..., 4) unit quaternions as w, x, y, z.
        vectors: (..., 3) vectors. The leading axes broadcast with those of `q`.

    Returns:
        (..., 3) the rotated vectors.

    Raises:
        ValueError: If a last axis has the wrong size.

    Example:
        >>> half_turn_about_y = [0.0, 0, 1, 0]
        >>> mocax.rotations.quat_apply(half_turn_about_y, [1.0, 2, 3]).tolist()
        [-1.0, 2.0, -3.0]
    """
    (quats, points), dtype = _split((q, 4), (vectors, 3))
    return planes.join(quaternion.rotate(quats, points)).astype(dtype)


def quat_slerp(a: Any, b: Any, t: Any) -> Array:
    """Interpolate between rotations at constant speed, along the shorter arc.

    Args:
        a: (..., 4) unit quaternions as w, x, y, z.
        b: (..., 4) unit quaternions.
        t: The fraction of the way from `a` to `b`, from 0 to 1. It is a number, or an array that
            broadcasts with the leading axes of both.

    Returns:
        (..., 4) unit quaternions.

    Raises:
        ValueError: If a last axis has the wrong size.

    Example:
        >>> mocax.rotations.quat_slerp([1.0, 0, 0, 0], [0.0, 0, 1, 0], 0.5).round(3)
        array([0.707, 0.   , 0.707, 0.   ]...)
    """
    fraction = as_float_array(t, "t")[..., None]
    (start, end, (weight,)), dtype = _split((a, 4), (b, 4), (fraction, 1))
    return planes.join(quaternion.slerp(start, end, weight)).astype(dtype)


def quat_distance(a: Any, b: Any) -> Array:
    """Measure the angle between rotations.

    Args:
        a: (..., 4) quaternions as w, x, y, z. They are normalised, and zero counts as the identity.
        b: (..., 4) quaternions. The leading axes broadcast with those of `a`.

    Returns:
        (...) the angle of the rotation that takes `a` to `b`, in radians from 0 to pi.

    Raises:
        ValueError: If a last axis has the wrong size.

    Example:
        >>> angle = mocax.rotations.quat_distance([1.0, 0, 0, 0], [1.0, 0, 1, 0])
        >>> round(float(np.degrees(angle)))
        90
    """
    operands, dtype = _split((a, 4), (b, 4))
    first, second = map(planes.normalize_or_first_axis, operands)
    w, x, y, z = quaternion.multiply(quaternion.conjugate(first), second)
    return (2 * namespace(w).arctan2(planes.norm((x, y, z)), abs(w))).T.astype(dtype)


def _split(*operands: tuple[Any, int]) -> tuple[list[Planes], Any]:
    """Planes of one shape for (array, channels) operands, and the first operand's dtype."""
    arrays = [as_float_array(value, "each operand") for value, _ in operands]
    for array, (_, channels) in zip(arrays, operands, strict=True):
        if array.shape[-1:] != (channels,):
            raise ValueError(f"expected shape (..., {channels}), got {array.shape}")
    xp = namespace(arrays)
    first = xp.asarray(arrays[0])
    shape = xp.broadcast_shapes(*(array.shape[:-1] for array in arrays))
    widened = [xp.asarray(array, dtype=compute_dtype(first)) for array in arrays]
    return [planes.split(xp.broadcast_to(a, (*shape, a.shape[-1]))) for a in widened], first.dtype
