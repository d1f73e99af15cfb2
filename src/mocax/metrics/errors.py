"""How far a prediction is from its target.

Either side is a clip, a scene, a batch of them, or an array of shape (..., F, J, C). Padding and
missing joints are left out, and so is NaN in the target. NaN in the prediction gives NaN.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mocax.base.arrays import Array, jit_unless_numpy, namespace
from mocax.base.checks import POSITIVE, check_scalar
from mocax.metrics import procrustes
from mocax.metrics.comparing import (
    Joints,
    Pair,
    paired,
    positions_of,
    require_comparable,
    rotations_of,
    weights_of,
)
from mocax.metrics.means import Sum
from mocax.motion.missing import fill_rotations
from mocax.motion.scene import Motion, Scene
from mocax.motion.working import nan_unless
from mocax.rotations import convert_rotations, planes, quat_distance

# (..., F, J) errors, and their weights.
_Errors = tuple[Array, Array]


def mpjpe(
    predicted: Any,
    target: Any,
    *,
    mask: Any = None,
    root_relative: bool = False,
    pooled: bool = False,
) -> Array:
    """Mean per-joint position error: the mean distance from each joint to its target.

    Args:
        predicted: A clip, a scene, a batch of either, or (..., F, J, 3) or 2D positions.
        target: The reference, in any of those forms, with as many frames and joints.
        mask: (..., F) or (..., F, J) flags or weights. Padding and missing joints are left out
            without it.
        root_relative: Subtract joint 0 from each pose first, as pose lifting's first protocol does.
        pooled: Return one mean over the whole batch, as a loss needs. Longer clips then count more.

    Returns:
        The error in the unit of the positions: one number for a clip or a scene,
        and (B,) for a batch. It is NaN if nothing is left to measure.

    Raises:
        ValueError: If the two differ in shape, joint order, up axis or frame rate.

    Example:
        >>> moved = mocax.translate(clip, x=0.1)
        >>> round(float(mocax.metrics.mpjpe(moved, clip)), 3)
        0.1
    """
    measure = _root_relative_distances if root_relative else _distances
    return _position_error(measure, predicted, target, mask, pooled)


def pa_mpjpe(predicted: Any, target: Any, *, mask: Any = None, pooled: bool = False) -> Array:
    """Procrustes-aligned `mpjpe`: the error after each pose is rotated, scaled and moved to fit.

    A pose is never reflected. A frame with fewer than three known joints is left out, since it
    would always fit.

    Args:
        predicted: A clip, a scene, a batch of either, or (..., F, J, 3) positions.
        target: The reference, in any of those forms, with as many frames and joints.
        mask: (..., F) or (..., F, J) flags or weights. Padding and missing joints are left out
            without it.
        pooled: Return one mean over the whole batch, as a loss needs. Longer clips then count more.

    Returns:
        The error in the unit of the target: one number for a clip or a scene,
        and (B,) for a batch. It is NaN if nothing is left to measure.

    Raises:
        ValueError: If the two differ in shape, joint order, up axis or frame rate, or are 2D.

    Example:
        >>> turned = mocax.rotate_vertical(clip, angle=1.0)
        >>> round(float(mocax.metrics.pa_mpjpe(turned, clip)), 3)
        0.0
    """
    return _position_error(_aligned_distances, predicted, target, mask, pooled)


def velocity_error(
    predicted: Any, target: Any, *, mask: Any = None, fps: float | None = None, pooled: bool = False
) -> Array:
    """The mean distance between the predicted joint velocities and the target's.

    A velocity is the difference of two consecutive frames, and counts if the joint does in both.

    Args:
        predicted: A clip, a scene, a batch of either, or (..., F, J, 3) or 2D positions.
        target: The reference, in any of those forms, with as many frames and joints.
        mask: (..., F) or (..., F, J) flags or weights. Padding and missing joints are left out
            without it.
        fps: The frame rate. By default it is that of the clips. `fps=1` measures time in frames.
        pooled: Return one mean over the whole batch, as a loss needs. Longer clips then count more.

    Returns:
        The error in the unit of the positions per second: one number for a clip or a scene,
        and (B,) for a batch. It is NaN if nothing is left to measure.

    Raises:
        ValueError: If the two differ in shape, joint order, up axis or frame rate, or the frame
            rate is unknown.

    Example:
        >>> drift = np.arange(90)[:, None, None] / 30 * [0.5, 0, 0]  # 0.5 m/s along X
        >>> predicted = mocax.forward_kinematics(clip) + drift
        >>> round(float(mocax.metrics.velocity_error(predicted, clip)), 3)
        0.5
    """
    rate = _rate(fps, predicted, target)
    return rate * _position_error(_velocity_distances, predicted, target, mask, pooled)


def acceleration_error(
    predicted: Any, target: Any, *, mask: Any = None, fps: float | None = None, pooled: bool = False
) -> Array:
    """The mean distance between the predicted joint accelerations and the target's.

    An acceleration spans three consecutive frames, and counts if the joint does in all of them.

    Args:
        predicted: A clip, a scene, a batch of either, or (..., F, J, 3) or 2D positions.
        target: The reference, in any of those forms, with as many frames and joints.
        mask: (..., F) or (..., F, J) flags or weights. Padding and missing joints are left out
            without it.
        fps: The frame rate. By default it is that of the clips. `fps=1` measures time in frames.
        pooled: Return one mean over the whole batch, as a loss needs. Longer clips then count more.

    Returns:
        The error in the unit of the positions per second squared: one number for a clip or a scene,
        and (B,) for a batch. It is NaN if nothing is left to measure.

    Raises:
        ValueError: If the two differ in shape, joint order, up axis or frame rate, or the frame
            rate is unknown.

    Example:
        >>> fall = (np.arange(90)[:, None, None] / 30) ** 2 / 2 * [0, -9.8, 0]
        >>> predicted = mocax.forward_kinematics(clip) + fall
        >>> round(float(mocax.metrics.acceleration_error(predicted, clip)), 1)
        9.8
    """
    rate = _rate(fps, predicted, target)
    return rate**2 * _position_error(_acceleration_distances, predicted, target, mask, pooled)


def geodesic_error(
    predicted: Any,
    target: Any,
    *,
    mask: Any = None,
    representation: str | None = None,
    euler_orders: str | Sequence[str] | None = None,
    pooled: bool = False,
) -> Array:
    """The mean angle between the predicted parent-local joint rotations and the target's.

    A clip must have `joint_rot`. Two clips may store their rotations in different representations.

    Args:
        predicted: A clip, a scene, a batch of either, or (..., F, J, C) rotations.
        target: The reference, in any of those forms, with as many frames and joints.
        mask: (..., F) or (..., F, J) flags or weights. Padding and missing joints are left out
            without it.
        representation: How an array stores its rotations, such as "6d" or "quat".
        euler_orders: For an array of Euler angles, one order such as "ZYX", or one for each joint.
        pooled: Return one mean over the whole batch, as a loss needs. Longer clips then count more.

    Returns:
        The error in radians, from 0 to pi: one number for a clip or a scene,
        and (B,) for a batch. It is NaN if nothing is left to measure.

    Raises:
        ValueError: If the two sides differ as for `mpjpe`, an array has no `representation`, or a
            concrete value that counts is not a rotation.

    Example:
        >>> turned = mocax.rotate_vertical(clip, angle=2.1)  # changes one of 21 joints
        >>> round(float(mocax.metrics.geodesic_error(turned, clip)), 3)
        0.1
    """
    require_comparable(predicted, target)
    sides = [
        rotations_of(x, name, representation, euler_orders)
        for x, name in ((predicted, "predicted"), (target, "target"))
    ]
    has_people = _has_people(predicted, target)
    weights = weights_of(sides[0], sides[1], mask, has_people=has_people)
    angles = quat_distance(*(_quaternions(side, weights) for side in sides))
    return _summed(angles, weights).mean(has_people=has_people, pooled=pooled)


def _position_error(
    measure: Callable[[Pair], _Errors], predicted: Any, target: Any, mask: Any, pooled: bool
) -> Array:
    require_comparable(predicted, target)
    ours, theirs = positions_of(predicted, "predicted"), positions_of(target, "target")
    has_people = _has_people(predicted, target)
    weights = weights_of(ours, theirs, mask, has_people=has_people)
    sums = _measured(measure, ours.values, theirs.values, weights)
    return sums.mean(has_people=has_people, pooled=pooled)


@jit_unless_numpy("measure")
def _measured(
    measure: Callable[[Pair], _Errors], predicted: Array, target: Array, weights: Array
) -> Sum:
    return _summed(*measure(paired(predicted, target, weights)))


def _summed(errors: Array, weights: Array) -> Sum:
    xp = namespace(errors, weights)
    total = (weights * xp.where(weights != 0, errors, 0)).sum(axis=(-2, -1))
    # A traced mask was not checked.
    total = nan_unless(total, xp.all(weights >= 0, axis=(-2, -1)))
    return Sum(total, weights.sum(axis=(-2, -1)), np.ones(total.shape, bool))


def _lengths(vectors: Array) -> Array:
    return planes.norm(tuple(vectors[..., dim] for dim in range(vectors.shape[-1])))


def _distances(pair: Pair) -> _Errors:
    return _lengths(pair.predicted - pair.target), pair.weights


def _root_relative_distances(pair: Pair) -> _Errors:
    gaps, weights = pair.predicted - pair.target, pair.weights
    return _lengths(gaps - gaps[..., :1, :]), namespace(pair).where(
        weights[..., :1] != 0, weights, 0
    )


def _aligned_distances(pair: Pair) -> _Errors:
    if pair.target.shape[-1] != 3:
        raise ValueError(f"pa_mpjpe needs 3D positions, got shape {pair.target.shape}")
    is_enough = (pair.weights != 0).sum(axis=-1, keepdims=True) >= 3
    weights = namespace(pair).where(is_enough, pair.weights, 0)
    return _lengths(procrustes.aligned(*pair) - pair.target), weights


def _differenced(pair: Pair) -> Pair:
    """From frames to the steps between them. The prediction then holds the whole error."""
    gaps, weights = pair.predicted - pair.target, pair.weights
    steps = gaps[..., 1:, :, :] - gaps[..., :-1, :, :]
    xp = namespace(pair)
    return Pair(steps, xp.zeros_like(steps), xp.minimum(weights[..., 1:, :], weights[..., :-1, :]))


def _velocity_distances(pair: Pair) -> _Errors:
    return _distances(_differenced(pair))


def _acceleration_distances(pair: Pair) -> _Errors:
    return _distances(_differenced(_differenced(pair)))


def _quaternions(side: Joints, weights: Array) -> Array:
    assert side.encoding is not None
    name, orders = side.encoding.representation, side.encoding.euler_orders or None
    values = fill_rotations(side.values.astype(weights.dtype), weights != 0, name)
    return convert_rotations(values, name, "quat", orders)


def _has_people(predicted: Any, target: Any) -> bool:
    return isinstance(predicted, Scene) or isinstance(target, Scene)


def _rate(fps: float | None, predicted: Any, target: Any) -> Any:
    rates = [fps, *(x.fps for x in (target, predicted) if isinstance(x, Motion))]
    if all(x is None for x in rates):
        raise ValueError("the frame rate is unknown; pass fps=, or fps=1 for units a frame")
    rate, valid = check_scalar("fps", next(x for x in rates if x is not None), POSITIVE)
    return rate if valid is True else nan_unless(rate, valid)
