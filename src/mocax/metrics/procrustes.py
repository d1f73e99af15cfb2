"""Laying one pose over another by a turn, a scale and a shift."""

import jax
import numpy as np

from mocax.base.arrays import Array, namespace

# Keeps the gradient finite where a pose is a line or a point, and any turn would do.
_DAMPING = 1e-6


def aligned(points: Array, target: Array, weights: Array) -> Array:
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
