"""Telling apart two rigs with as many joints, where a file gives only that number."""

import numpy as np

from mocax.io.keypoint_files.sightings import Sightings
from mocax.skeleton.ready import ready_skeleton
from mocax.skeleton.tree import ancestors

_ENOUGH_POSES = 64
# A joint is midway between two others if it is off by at most this share of their distance.
_OFF_CENTRE = 0.2
# What `_fit` is at least for a body, and how much better BODY_25 may fit one that is not its own.
_LEAST_FIT, _MARGIN = 0.2, 0.15


def rig_of_25_in_an_image(seen: Sightings) -> str:
    """BODY_25 puts a neck midway between the shoulders, and a pelvis midway between the hips.

    BODY_25B has neither. From the side that is hard to see, so its bones must fit as well.
    """
    if _lie_midway(seen, (1, 2, 5), (8, 9, 12)):
        return "body25"
    distances = _mean_distances(seen)
    is_other = _fit(distances, "body25b") > max(_fit(distances, "body25") - _MARGIN, _LEAST_FIT)
    return "body25b" if is_other else "body25"


def rig_of_17_in_space(seen: Sightings) -> str:
    """Human3.6M has a joint halfway up the spine, where COCO has an elbow."""
    return "h36m17" if _lie_midway(seen, (7, 0, 8)) else "coco17"


def _lie_midway(seen: Sightings, *triples: tuple[int, int, int]) -> bool:
    """Whether the first of each three joints is seen midway between the other two, on average."""
    joints = np.array(triples)
    middle, a, b = seen.points[:, joints][(seen.scores[:, joints] > 0).all(axis=-1)].swapaxes(0, 1)
    off, width = (np.linalg.norm(x, axis=-1).sum() for x in (middle - (a + b) / 2, a - b))
    return bool(off < _OFF_CENTRE * width)


def _mean_distances(seen: Sightings) -> np.ndarray:
    """(J, J) between the joints, or zero for two that are never seen together."""
    step = len(seen.frames) // _ENOUGH_POSES + 1
    points, is_known = seen.points[::step], seen.scores[::step] > 0
    has_both = is_known[:, :, None] & is_known[:, None]
    distances = np.linalg.norm(points[:, :, None] - points[:, None], axis=-1)
    return (distances * has_both).sum(axis=0) / np.maximum(has_both.sum(axis=0), 1)


def _fit(distances: np.ndarray, rig: str) -> float:
    """How well the `distances` correlate with the numbers of bones between the joints of `rig`."""
    parents = ready_skeleton(rig).parents
    paths = [{joint, *ancestors(parents, joint)} for joint in range(len(parents))]
    bones = np.array([[len(a ^ b) for b in paths] for a in paths])
    pairs = np.log([distances[distances > 0], bones[distances > 0]])
    return np.corrcoef(pairs)[0, 1] if pairs.size and np.ptp(pairs, axis=1).all() else 0
