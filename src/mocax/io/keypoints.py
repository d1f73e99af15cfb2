"""Clips from bare keypoints, in space or in an image."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mocax.base.arrays import as_float_array, compute_dtype
from mocax.features.humanml3d import with_heading_if_a_take
from mocax.io.extract import narrowed
from mocax.io.recording import rounded_rate
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import CONFIDENCE
from mocax.motion.validation import box_of_size
from mocax.motion.working import filled
from mocax.rigging.infer import infer_rig
from mocax.skeleton.skeleton import Skeleton

# --- Two habits of pose estimators that look like data: a score as third number, and zeros as gaps.

# Some estimators' scores go a little past 1.
_HIGHEST_SCORE = 1.5
# No body is this many times as wide or as tall as it is deep throughout a clip.
_FLATNESS = 20
# From frame to frame, scores change this many times as erratically as coordinates, and by
# more than the sway of a body that is measured in metres.
_ROUGHNESS, _LEAST_JOLT = 4, 0.01


def ends_in_scores(points: np.ndarray) -> bool:
    """Whether (F, J, 3) points are 2D keypoints with their scores, and so no positions in space."""
    third = points[..., 2]
    is_seen = third > 0
    if not is_seen.any() or (third < 0).any() or (third > _HIGHEST_SCORE).any():
        return False
    seen = np.where(is_seen[..., None], points, np.nan)
    # Measured in each frame, since a real body may travel far.
    extents = (np.fmax.reduce(seen, axis=1) - np.fmin.reduce(seen, axis=1))[is_seen.any(axis=1)]
    if np.median(extents[:, :2].max(axis=1)) > _FLATNESS * third[is_seen].max():
        return True
    jolts = np.abs(np.diff(seen, 2, axis=0)).reshape(-1, 3)
    jolts = jolts[np.isfinite(jolts).all(axis=1)]
    if not len(jolts):
        return False
    typical = np.median(jolts, axis=0)
    return bool(typical[2] > max(_ROUGHNESS * typical[:2].max(), _LEAST_JOLT))


def zero_gaps(points: np.ndarray, rig: Skeleton | None) -> np.ndarray:
    """(F, J) True where a keypoint is all zeros because it was lost.

    The joint that the data was centred on is at zero by right.
    """
    is_zero = ~points.any(axis=-1) & (points.shape[1] > 1)
    has_body = (~is_zero & ~np.isnan(points).any(axis=-1)).any(axis=1)
    if not is_zero.any() or not has_body.any():
        return is_zero
    at_origin = _joints_at_origin(points[has_body], is_zero[has_body], rig)
    return is_zero & ~(has_body[:, None] & at_origin[None])


def _joints_at_origin(points: np.ndarray, is_zero: np.ndarray, rig: Skeleton | None) -> np.ndarray:
    """(J,) True for a joint that starts at zero amid the body, and for those that lie on it."""
    others = points[0, ~is_zero[0]]
    low, high = np.nanmin(others, axis=0), np.nanmax(others, axis=0)
    margin = (high - low).max() / 4
    is_amid = (low - margin <= 0).all() and (high + margin >= 0).all()
    # Some rigs leave their root at the world's origin, and walk away from it.
    is_fixed_root = points.shape[-1] == 3 and is_zero[:, 0].all()
    if not is_zero[0].any() or not (is_amid or is_fixed_root):
        return np.zeros_like(is_zero[0])
    first = is_zero[0].argmax()
    is_alike = (is_zero == is_zero[:, first, None]).all(axis=0)
    if rig is None:
        return is_alike
    # Only bones of no length put several joints in one place.
    joined, parents = np.arange(len(is_alike)) == first, np.maximum(rig.parents, 0)
    for _ in range(is_alike.sum()):
        joined = joined | (is_alike & joined[parents])
    return joined


# --- Clips from bare keypoints, in space or in an image.


def from_keypoints(
    points: Any,
    skeleton: Skeleton | None = None,
    *,
    confidence: Any = None,
    image_size: Any = None,
    fps: float | None = None,
    up_axis: str | None = None,
    dtype: DTypeLike | None = None,
) -> MotionArrays:
    """A clip of world `joint_pos` from 3D or 2D `points`, with joint 0 as its root.

    A keypoint is missing if it holds NaN or its `confidence` is zero. The clip then has a
    "confidence" track that is zero there, and zeros in place of the keypoint. With no scores
    given, a keypoint of all zeros is missing too, unless the data is centred on that joint.

    Args:
        points: (F, J, 3) positions in space, or (F, J, 2) in an image, with y down. With an
            `image_size`, a third number is the keypoint's score.
        skeleton: The rig. Without one, steps take the axes and pairs as keywords.
        confidence: (F, J) scores of a pose estimator, none negative. NaN counts as zero.
        image_size: The `(width, height)` of the image, in the units of 2D `points`.
        fps: Frames a second.
        up_axis: A signed axis such as "+z". By default the skeleton's, or else it is inferred.
        dtype: By default float32, or float64 under x64.

    Returns:
        A clip with NumPy leaves.

    Raises:
        ValueError: If a shape is wrong, or if points that are given as 3D look like
            `(x, y, score)`. With `up_axis` or `confidence`, they are taken as 3D regardless.

    Example:
        >>> xy = np.random.default_rng(0).uniform(1, 480, (30, 17, 2))
        >>> rig, scores = mocax.ready_skeleton("coco17"), np.full((30, 17), 0.9)
        >>> mocax.from_keypoints(xy, rig, confidence=scores, image_size=(640, 480), fps=30).dims
        2
    """
    positions = np.array(as_float_array(points, "points"), np.float64)
    if positions.ndim != 3 or positions.shape[-1] not in (2, 3) or not positions.size:
        raise ValueError(
            f"points must have shape (frames, joints, 3), or 2 for an image, got {positions.shape}"
        )
    if positions.shape[-1] == 3 and image_size is not None:
        if confidence is not None:
            raise ValueError("with image_size= and confidence=, points must hold just x and y")
        positions, confidence = positions[..., :2], positions[..., 2]
    is_2d = positions.shape[-1] == 2
    if is_2d and up_axis is not None:
        raise ValueError("2D keypoints take no up_axis: y runs down their image")
    if not is_2d and confidence is None and up_axis is None and ends_in_scores(positions):
        raise ValueError(
            "these points look like (x, y, score), and not like positions in space; pass "
            "image_size=, or points[..., :2] with confidence=points[..., 2]. If they are 3D, "
            "say so with up_axis= or confidence="
        )
    if skeleton is None and up_axis is not None:
        raise ValueError("up_axis is kept in a skeleton; pass one, such as Skeleton.from_parents")
    scores = _scores(confidence, positions)
    if confidence is None:
        scores[zero_gaps(positions, skeleton if _fits(skeleton, positions) else None)] = 0
    # The rig is inferred from the frames without NaN.
    positions[scores == 0] = np.nan
    clip = MotionArrays(
        root_pos=positions[:, 0],
        joint_pos=positions,
        skeleton=skeleton,
        position_centering="world",
        fps=rounded_rate(fps),
    )
    clip = narrowed(clip, dtype)
    if image_size is not None:
        clip = clip.replace(image_box=box_of_size(image_size))
    if skeleton is not None and not is_2d:
        clip = infer_rig(clip, up_axis=up_axis)
    if confidence is None and scores.all():
        return with_heading_if_a_take(clip)
    return filled(clip.with_track(CONFIDENCE, scores.astype(compute_dtype(clip.root_pos))))


def _fits(skeleton: object, positions: np.ndarray) -> bool:
    return isinstance(skeleton, Skeleton) and skeleton.num_joints == positions.shape[1]


def _scores(confidence: Any, positions: np.ndarray) -> np.ndarray:
    """(F, J) the given confidence, or else ones, with zero wherever it or the keypoint is NaN."""
    shape = positions.shape[:2]
    scores = np.ones(shape) if confidence is None else np.asarray(confidence, np.float64)
    if scores.shape != shape:
        raise ValueError(f"confidence must have shape {shape}, got {scores.shape}")
    if len(bad := np.argwhere((scores < 0) | np.isinf(scores))):
        frame, joint = bad[0]
        raise ValueError(
            f"confidence must be finite and not negative, but is {scores[frame, joint]} "
            f"for joint {joint} in frame {frame}"
        )
    return np.where(np.isnan(scores) | np.isnan(positions).any(axis=-1), 0, scores)
