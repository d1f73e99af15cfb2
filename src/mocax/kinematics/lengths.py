"""A glance at how long a concrete clip's bones are, to catch a wrong unit or order of joints."""

from collections.abc import Sequence

import numpy as np

from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import CONFIDENCE
from mocax.skeleton.skeleton import Skeleton

_SAMPLED_FRAMES = 9


def usual_lengths(points: np.ndarray, parents: Sequence[int]) -> np.ndarray:
    """(..., J - 1) each bone's median length in (..., F, J, 3) `points`, or NaN if never seen."""
    points = points.astype(np.float64)
    lengths = np.linalg.norm(points[..., 1:, :] - points[..., list(parents[1:]), :], axis=-1)
    # Sorting puts NaN last. `nanmedian` would warn of a bone that is never seen.
    middle = (~np.isnan(lengths)).sum(axis=-2, keepdims=True) // 2
    return np.take_along_axis(np.sort(lengths, axis=-2), middle, axis=-2)[..., 0, :]


def seen_lengths(clip: MotionArrays, rig: Skeleton) -> np.ndarray:
    """`usual_lengths` in a few real frames of a clip that has positions, or of a batch of them."""
    frames = np.linspace(0, np.asarray(clip.length) - 1, _SAMPLED_FRAMES, axis=-1).astype(int)
    rows = rig.bone_nodes[: rig.num_joints] if clip.joint_pos is None else slice(None)
    points = np.asarray(clip.node_pos if clip.joint_pos is None else clip.joint_pos)[..., rows, :]
    points = np.take_along_axis(points, frames[..., None, None], axis=-3)
    # Sensors write a frame of zeros when they lose the body.
    is_seen = np.expand_dims(points.any(axis=(-2, -1)), -1)
    if CONFIDENCE in clip.tracks:
        scores = np.take_along_axis(np.asarray(clip.track(CONFIDENCE)), frames[..., None], axis=-2)
        is_seen = is_seen & (scores > 0)
    return usual_lengths(np.where(is_seen[..., None], points, np.nan), rig.parents)
