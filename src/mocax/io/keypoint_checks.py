"""Two habits of pose estimators that look like data: a score as third number, and zeros as gaps."""

import numpy as np

from mocax.skeleton.skeleton import Skeleton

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
