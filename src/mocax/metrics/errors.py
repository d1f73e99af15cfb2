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
    """The mean distance between predicted joints and their targets, in their own unit.

    Args:
        predicted: A clip, a scene, a batch of either, or (..., F, J, 3) positions, or 2D ones.
        target: The same, with as many frames and joints.
        mask: (..., F) or (..., F, J) flags or weights, besides any `length` and confidence.
        root_relative: Subtract joint 0 from each pose first, as pose lifting's first protocol does.
        pooled: Give one mean over all the joints of a batch, as a loss needs.

    Returns:
        One number for a clip or a scene, and (B,) for a batch. It is NaN if nothing is left.

    Raises:
        ValueError: If the two differ in shape, joint order, up axis or frame rate.

    Example:
        `mocax.metrics.mpjpe(model_output, batch, pooled=True)`
    """
    measure = _root_relative_distances if root_relative else _distances
    return _position_error(measure, predicted, target, mask, pooled)


def pa_mpjpe(predicted: Any, target: Any, *, mask: Any = None, pooled: bool = False) -> Array:
    """`mpjpe` after Procrustes alignment: each pose is first turned, scaled and moved to fit best.

    A pose is never reflected. A frame with fewer than three joints is left out, since it always
    fits. The arguments and the result are those of `mpjpe`, for 3D positions.
    """
    return _position_error(_aligned_distances, predicted, target, mask, pooled)


def velocity_error(
    predicted: Any, target: Any, *, mask: Any = None, fps: float | None = None, pooled: bool = False
) -> Array:
    """The mean distance between the joints' velocities, in units a second.

    A step counts if the joint does in both of its frames. `fps` defaults to that of the clips, and
    `fps=1` gives units a frame. The other arguments and the result are those of `mpjpe`.
    """
    rate = _rate(fps, predicted, target)
    return rate * _position_error(_velocity_distances, predicted, target, mask, pooled)


def acceleration_error(
    predicted: Any, target: Any, *, mask: Any = None, fps: float | None = None, pooled: bool = False
) -> Array:
    """The mean distance between the joints' accelerations, in units a second squared.

    The arguments and the result are those of `velocity_error`.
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
    """The mean angle between the joints' parent-local rotations, in radians from 0 to pi.

    Args:
        predicted: A clip, a scene or a batch with `joint_rot`, or (..., F, J, C) rotations.
        target: The same. Two clips may be in different representations.
        mask: As for `mpjpe`.
        representation: How an array stores its rotations, such as "6d" or "quat".
        euler_orders: The orders of an array of Euler angles.
        pooled: As for `mpjpe`, whose result it also shares.

    Raises:
        ValueError: If a concrete value that counts is not a rotation, or the two sides differ.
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
