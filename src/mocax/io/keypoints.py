"""Clips from bare keypoints, in space or in an image."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mocax.base.arrays import as_float_array, compute_dtype
from mocax.features.humanml3d_clips import with_heading_if_a_take
from mocax.inference.from_motion import infer_rig
from mocax.io.extract import narrowed
from mocax.io.keypoint_checks import ends_in_scores, zero_gaps
from mocax.motion.arrays import MotionArrays
from mocax.motion.missing import filled
from mocax.motion.rates import rounded_rate
from mocax.motion.tracks import CONFIDENCE
from mocax.motion.validation import box_of_size
from mocax.skeleton.skeleton import Skeleton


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
