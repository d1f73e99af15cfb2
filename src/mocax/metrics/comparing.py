"""A prediction and its target as two arrays of one shape, and the weight of each joint in them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mocax.base.arrays import (
    Array,
    as_float_array,
    compute_dtype,
    is_traced,
    jit_unless_numpy,
    namespace,
)
from mocax.features.derive import Derivation
from mocax.metrics.means import over_everyone
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene, clips_of
from mocax.motion.tracks import CONFIDENCE
from mocax.motion.working import nan_unless
from mocax.rotations import planes
from mocax.rotations.encoding import Encoding


class Joints(NamedTuple):
    """One side of a comparison.

    Attributes:
        values: (..., F, J, C) positions or rotations.
        known: (..., F, J) False in the padding and where the confidence is zero.
        encoding: How rotations are stored.
    """

    values: Array
    known: Array
    encoding: Encoding | None = None


class Pair(NamedTuple):
    """Both sides' (..., F, J, C) values, which are zero wherever the (..., F, J) weight is."""

    predicted: Array
    target: Array
    weights: Array


def positions_of(given: Any, name: str) -> Joints:
    """World positions. A joint that is NaN, but not marked as missing, stays NaN."""
    if isinstance(given, MotionArrays | Scene):
        return Joints(*over_everyone(_world_joints, given))
    points = _joint_array(given, name)
    if points.shape[-1] not in (2, 3):
        raise ValueError(f"{name} must have shape (..., frames, joints, 3), got {points.shape}")
    return Joints(points, np.ones(points.shape[:-1], bool))


def rotations_of(given: Any, name: str, representation: str | None, euler_orders: Any) -> Joints:
    """Parent-local rotations as they are stored. The keywords describe what does not say."""
    if not isinstance(given, MotionArrays | Scene):
        values = _joint_array(given, name)
        if representation is None:
            raise ValueError(f"{name} is an array, so pass representation=, such as '6d' or 'quat'")
        encoding = resolve.stored_as(values.shape, None, None, representation, euler_orders)
        return Joints(values, np.ones(values.shape[:-1], bool), encoding)
    clip = clips_of(given)
    if clip.joint_rot is None:
        raise ValueError(f"{name} has no joint_rot; mocax.fit_rotations finds them from positions")
    own_orders = clip.skeleton and clip.skeleton.euler_orders
    known = namespace(clip).broadcast_to(clip.mask[..., None], clip.joint_rot.shape[:-1])
    return Joints(
        clip.joint_rot,
        known & (clip.track(CONFIDENCE) > 0) if CONFIDENCE in clip.tracks else known,
        resolve.encoding(clip, clip.representation or representation, own_orders or euler_orders),
    )


def weights_of(predicted: Joints, target: Joints, mask: Any, *, has_people: bool) -> Array:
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


def paired(predicted: Array, target: Array, weights: Array) -> Pair:
    """Zero what has no weight, so that no NaN there reaches a gradient."""
    if predicted.shape != target.shape:
        raise ValueError(f"predicted has shape {predicted.shape}, but target has {target.shape}")
    xp, counts = namespace(predicted, target, weights), (weights != 0)[..., None]
    ours, theirs = (xp.where(counts, x.astype(weights.dtype), 0) for x in (predicted, target))
    return Pair(ours, theirs, weights)


def require_comparable(predicted: Any, target: Any) -> None:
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
