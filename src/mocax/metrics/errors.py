"""How far a prediction is from its target.

Either side is a clip, a scene, a batch of them, or an array of shape (..., F, J, C). Padding and
missing joints are left out, and so is NaN in the target. NaN in the prediction gives NaN.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mocax.base.arrays import (
    Array,
    as_float_array,
    compute_dtype,
    is_traced,
    jit_unless_numpy,
    namespace,
)
from mocax.base.checks import POSITIVE, check_scalar
from mocax.features.derive import Derivation
from mocax.metrics.measures import Sum, over_everyone
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene, clips_of
from mocax.motion.tracks import CONFIDENCE
from mocax.motion.working import fill_rotations, nan_unless
from mocax.rotations import convert_rotations, planes, quat_distance
from mocax.rotations.encoding import Encoding

# (..., F, J) errors, and their weights.
_Errors = tuple[Array, Array]


class _Side(NamedTuple):
    """One side of a comparison.

    Attributes:
        values: (..., F, J, C) positions or rotations.
        known: (..., F, J) False in the padding and where the confidence is zero.
        encoding: How rotations are stored.
    """

    values: Array
    known: Array
    encoding: Encoding | None = None


class _Comparison(NamedTuple):
    """Both sides' (..., F, J, C) values, which are zero wherever the (..., F, J) weight is."""

    predicted: Array
    target: Array
    weights: Array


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
    _require_comparable(predicted, target)
    sides = [
        _rotations_of(x, name, representation, euler_orders)
        for x, name in ((predicted, "predicted"), (target, "target"))
    ]
    has_people = _has_people(predicted, target)
    weights = _weights_of(sides[0], sides[1], mask, has_people=has_people)
    angles = quat_distance(*(_quaternions(side, weights) for side in sides))
    return _summed(angles, weights).mean(has_people=has_people, pooled=pooled)


def _position_error(
    measure: Callable[[_Comparison], _Errors], predicted: Any, target: Any, mask: Any, pooled: bool
) -> Array:
    _require_comparable(predicted, target)
    ours, theirs = _positions_of(predicted, "predicted"), _positions_of(target, "target")
    has_people = _has_people(predicted, target)
    weights = _weights_of(ours, theirs, mask, has_people=has_people)
    sums = _measured(measure, ours.values, theirs.values, weights)
    return sums.mean(has_people=has_people, pooled=pooled)


@jit_unless_numpy("measure")
def _measured(
    measure: Callable[[_Comparison], _Errors], predicted: Array, target: Array, weights: Array
) -> Sum:
    return _summed(*measure(_paired(predicted, target, weights)))


def _summed(errors: Array, weights: Array) -> Sum:
    xp = namespace(errors, weights)
    total = (weights * xp.where(weights != 0, errors, 0)).sum(axis=(-2, -1))
    # A traced mask was not checked.
    total = nan_unless(total, xp.all(weights >= 0, axis=(-2, -1)))
    return Sum(total, weights.sum(axis=(-2, -1)), np.ones(total.shape, bool))


def _lengths(vectors: Array) -> Array:
    return planes.norm(tuple(vectors[..., dim] for dim in range(vectors.shape[-1])))


def _distances(pair: _Comparison) -> _Errors:
    return _lengths(pair.predicted - pair.target), pair.weights


def _root_relative_distances(pair: _Comparison) -> _Errors:
    gaps, weights = pair.predicted - pair.target, pair.weights
    weights = namespace(pair).where(weights[..., :1] != 0, weights, 0)
    return _lengths(gaps - gaps[..., :1, :]), weights


def _aligned_distances(pair: _Comparison) -> _Errors:
    if pair.target.shape[-1] != 3:
        raise ValueError(f"pa_mpjpe needs 3D positions, got shape {pair.target.shape}")
    is_enough = (pair.weights != 0).sum(axis=-1, keepdims=True) >= 3
    weights = namespace(pair).where(is_enough, pair.weights, 0)
    return _lengths(_aligned(*pair) - pair.target), weights


def _differenced(pair: _Comparison) -> _Comparison:
    """From frames to the steps between them. The prediction then holds the whole error."""
    gaps, weights = pair.predicted - pair.target, pair.weights
    steps = gaps[..., 1:, :, :] - gaps[..., :-1, :, :]
    xp = namespace(pair)
    return _Comparison(
        steps, xp.zeros_like(steps), xp.minimum(weights[..., 1:, :], weights[..., :-1, :])
    )


def _velocity_distances(pair: _Comparison) -> _Errors:
    return _distances(_differenced(pair))


def _acceleration_distances(pair: _Comparison) -> _Errors:
    return _distances(_differenced(_differenced(pair)))


def _quaternions(side: _Side, weights: Array) -> Array:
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


# --- Bringing both sides to arrays of one shape, with a weight for each joint


def _positions_of(given: Any, name: str) -> _Side:
    """World positions. A joint that is NaN, but not marked as missing, stays NaN."""
    if isinstance(given, MotionArrays | Scene):
        return _Side(*over_everyone(_world_joints, given))
    points = _joint_array(given, name)
    if points.shape[-1] not in (2, 3):
        raise ValueError(f"{name} must have shape (..., frames, joints, 3), got {points.shape}")
    return _Side(points, np.ones(points.shape[:-1], bool))


def _rotations_of(given: Any, name: str, representation: str | None, euler_orders: Any) -> _Side:
    """Parent-local rotations as they are stored. The keywords describe what does not say."""
    if not isinstance(given, MotionArrays | Scene):
        values = _joint_array(given, name)
        if representation is None:
            raise ValueError(f"{name} is an array, so pass representation=, such as '6d' or 'quat'")
        encoding = resolve.stored_as(values.shape, None, None, representation, euler_orders)
        return _Side(values, np.ones(values.shape[:-1], bool), encoding)
    clip = clips_of(given)
    if clip.joint_rot is None:
        raise ValueError(f"{name} has no joint_rot; mocax.fit_rotations finds them from positions")
    own_orders = clip.skeleton and clip.skeleton.euler_orders
    known = namespace(clip).broadcast_to(clip.mask[..., None], clip.joint_rot.shape[:-1])
    return _Side(
        clip.joint_rot,
        known & (clip.track(CONFIDENCE) > 0) if CONFIDENCE in clip.tracks else known,
        resolve.encoding(clip, clip.representation or representation, own_orders or euler_orders),
    )


def _weights_of(predicted: _Side, target: _Side, mask: Any, *, has_people: bool) -> Array:
    """(..., F, J) the `mask`, and zero where either side is not known or the target is NaN."""
    if (shape := predicted.known.shape) != target.known.shape:
        raise ValueError(
            f"predicted has {shape} frames and joints, but target has {target.known.shape}; "
            "bring both to one shape"
        )
    xp, dtype = namespace(predicted[:2], target[:2], mask), compute_dtype(predicted[0], target[0])
    is_gap = xp.isnan(target.values).any(axis=-1)
    weights = (
        xp.ones(shape, dtype) if mask is None else _mask(mask, shape, has_people).astype(dtype)
    )
    return xp.where(predicted.known & target.known & ~is_gap, weights, 0)


def _paired(predicted: Array, target: Array, weights: Array) -> _Comparison:
    """Zero what has no weight, so that no NaN there reaches a gradient."""
    if predicted.shape != target.shape:
        raise ValueError(f"predicted has shape {predicted.shape}, but target has {target.shape}")
    xp, counts = namespace(predicted, target, weights), (weights != 0)[..., None]
    ours, theirs = (xp.where(counts, x.astype(weights.dtype), 0) for x in (predicted, target))
    return _Comparison(ours, theirs, weights)


def _require_comparable(predicted: Any, target: Any) -> None:
    """Raise if two clips say that their joints, axes or rates differ."""
    facts: dict[str, Callable[[Motion], Any]] = {
        "frame rate": lambda x: x.fps,
        "joint order": lambda x: x.skeleton and x.skeleton.parents,
        "up axis": lambda x: x.skeleton and x.skeleton.world_up,
    }
    if isinstance(predicted, Motion) and isinstance(target, Motion):
        for name, fact in facts.items():
            if None not in (values := (fact(predicted), fact(target))) and values[0] != values[1]:
                raise ValueError(
                    f"predicted and target differ in their {name}: {values[0]} and {values[1]}"
                )


@jit_unless_numpy()
def _world_joints(clip: MotionArrays) -> tuple[Array, Array]:
    derive = Derivation(clip, "world")
    (points, known), xp = derive.vectors("joint_pos"), namespace(clip)
    is_confident = clip.track(CONFIDENCE).T > 0 if CONFIDENCE in clip.tracks else True
    is_nan = (~derive.gaps.known_joints & is_confident) | ~derive.gaps.is_valid
    points = nan_unless(points, ~is_nan)
    return planes.join(points), (known | is_nan).T & xp.expand_dims(clip.mask, 1)


def _joint_array(given: Any, name: str) -> Array:
    values = as_float_array(given, name)
    if values.ndim < 3:
        raise ValueError(
            f"{name} must be a clip, or an array of shape (..., frames, joints, channels); "
            f"got shape {values.shape}. A single pose needs an axis of one frame"
        )
    return values


def _mask(given: Any, shape: tuple[int, ...], has_people: bool) -> Array:
    """A mask of joints, of each person's frames or of a scene's, that broadcasts to `shape`."""
    mask = namespace(given).asarray(given)
    if not is_traced(mask) and not (np.isfinite(mask) & (np.asarray(mask) >= 0)).all():
        raise ValueError("mask must hold flags, or weights that are finite and not negative")
    options = {shape: (), shape[:-1]: (-1,)}
    if has_people:
        options[(*shape[:-3], shape[-2])] = (-3, -1)
    if mask.shape not in options:
        raise ValueError(f"mask must have shape {' or '.join(map(str, options))}, got {mask.shape}")
    return namespace(mask).expand_dims(mask, options[mask.shape])


# --- Procrustes alignment: the turn, scale and shift that lay one pose over another

# Keeps the gradient finite where a pose is a line or a point, and any turn would do.
_DAMPING = 1e-6


def _aligned(points: Array, target: Array, weights: Array) -> Array:
    """The (..., J, 3) `points`, moved to the least squared distance from `target`. No reflection.

    Each joint counts by its (..., J) weight.
    """
    xp, total = namespace(points, target, weights), weights.sum(axis=-1, keepdims=True)
    shares = (weights / xp.where(total > 0, total, 1))[..., None]
    centre, own_centre = ((shares * x).sum(axis=-2, keepdims=True) for x in (target, points))
    points, target = points - own_centre, target - centre
    turned = _turned(points, _best_rotation(_covariance(shares * target, points)))
    if xp is not np:
        turned = _with_gradient_of_turn(turned, shares * target)
    spread = (shares * points * points).sum(axis=(-2, -1), keepdims=True)
    overlap = (shares * turned * target).sum(axis=(-2, -1), keepdims=True)
    return centre + turned * overlap / xp.where(spread > 0, spread, 1)


# These two are sums of products, since a GPU rounds a matrix product to a few digits.
def _covariance(a: Array, b: Array) -> Array:
    return (a[..., :, None] * b[..., None, :]).sum(axis=-3)


def _turned(points: Array, matrix: Array) -> Array:
    return (matrix[..., None, :, :] * points[..., None, :]).sum(axis=-1)


def _best_rotation(covariance: Array) -> Array:
    """It has no gradient, since that of an SVD is NaN where two singular values are equal."""
    xp = namespace(covariance)
    constant = covariance if xp is np else jax.lax.stop_gradient(covariance)
    left, _, right = xp.linalg.svd(xp.where(xp.isfinite(constant), constant, 0))
    # Each last axis follows from the other two, so that neither frame is a reflection.
    left, right = (
        xp.stack([x[..., 0, :], x[..., 1, :], xp.cross(x[..., 0, :], x[..., 1, :])], axis=-2)
        for x in (xp.swapaxes(left, -1, -2), right)
    )
    return _covariance(left, right)


def _with_gradient_of_turn(turned: Array, weighted_target: Array) -> Array:
    """Take a Newton step from the best turn. It has no length, but it has the turn's gradient."""
    xp = namespace(turned)
    covariance = jax.lax.stop_gradient(_covariance(weighted_target, turned))
    size = xp.trace(covariance, axis1=-2, axis2=-1)[..., None, None]
    size = xp.where(size > 0, size, 1)
    identity = xp.broadcast_to(np.eye(3, dtype=turned.dtype), covariance.shape)
    a, b, c = xp.unstack((1 + _DAMPING) * identity - covariance / size, axis=-2)
    adjugate = xp.stack([xp.cross(b, c), xp.cross(c, a), xp.cross(a, b)], axis=-1)
    volume = xp.maximum((a * adjugate[..., 0]).sum(axis=-1), _DAMPING)[..., None, None]
    torque = xp.cross(turned, weighted_target).sum(axis=-2, keepdims=True) / size
    step = _turned(torque - jax.lax.stop_gradient(torque), adjugate / volume)
    return turned + xp.cross(xp.broadcast_to(step, turned.shape), turned)
