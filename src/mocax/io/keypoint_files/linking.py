"""Following people from frame to frame, by their ids or else by their poses."""

import itertools

import numpy as np

from mocax.io.keypoint_files.sightings import MAX_PEOPLE_IN_FRAME, Sightings, extents, rows_by

# Distances are mean distances between joints, as a share of the body's size.
# How far a pose may be from where its person is expected: after one frame, and at most.
_NEAR, _FAR = 0.5, 1.5
# The reach grows by this much for each frame in which the person was not seen.
_DRIFT = 0.05
# A match counts for less by a factor of e at this distance, and by `_STALE` for each such frame.
_SCALE, _STALE = 0.25, 0.9
# A lost person is expected to keep their speed for so many frames, and is forgotten after so many.
_COASTING, _MEMORY = 10, 300
# Two pieces of one person have at most this share of the smaller one's joints in common.
_MOST_SHARED = 0.25


def identified(seen: Sightings) -> Sightings:
    """Follow a tracker's ids, which `people` holds. Poses without one have -1, and are linked.

    Of several poses with one id in a frame, the most confident keeps it.
    """
    places = seen.people * seen.num_frames + seen.frames
    ordered = np.sort(places)
    if ordered[0] >= 0 and (ordered[1:] != ordered[:-1]).all():
        return seen
    # Converters write one id for everyone.
    if (seen.people == seen.people[0]).all():
        return linked(seen)
    order = np.lexsort((-seen.scores.sum(axis=1), places))
    has_id = seen.people >= 0
    has_id[order[1:][np.diff(places[order]) == 0]] = False
    others = linked(seen.only(~has_id))
    people = seen.people.copy()
    people[~has_id] = people.max() + 1 + others.people
    return seen._replace(people=people)


def linked(seen: Sightings) -> Sightings:
    """Give each pose its person, by the best assignment to those of the frames before."""
    from scipy.optimize import linear_sum_assignment  # It takes long to import.

    people, recent, count = np.empty_like(seen.frames), list[_Person](), 0
    for rows in _frames(seen):
        frame, points, scores = int(seen.frames[rows[0]]), seen.points[rows], seen.scores[rows]
        recent = [x for x in recent if frame - x.frame <= _MEMORY]
        recent = sorted(recent, key=lambda x: -x.frame)[: 2 * MAX_PEOPLE_IN_FRAME]
        fits = _fits(recent, frame, points, scores)
        pairs = zip(*linear_sum_assignment(fits, maximize=True), strict=True)
        owners = {pose: recent[person] for person, pose in pairs if fits[person, pose] > 0}
        for pose, row in enumerate(rows):
            if pose in owners:
                owners[pose].move(frame, points[pose], scores[pose])
            else:
                owners[pose] = _Person(count, frame, points[pose], scores[pose])
                recent.append(owners[pose])
                count += 1
            people[row] = owners[pose].number
    return seen._replace(people=people)


def with_pieces_joined(seen: Sightings) -> Sightings:
    """Make one pose of two in a frame that are parts of the same pose in the frame before or after.

    An estimator that finds joints first and then groups them sometimes fails to connect the hips
    to the shoulders.
    """
    counts = np.count_nonzero(seen.scores, axis=1)
    is_piece = counts <= seen.scores.shape[1] / (2 - _MOST_SHARED)
    if not is_piece.any():
        return seen
    seen = seen._replace(points=seen.points.copy(), scores=seen.scores.copy())
    frames = _frames(seen)
    for beside, rows in (*itertools.pairwise(frames), *itertools.pairwise(frames[::-1])):
        if len(rows) > 1 and is_piece[rows].any():
            _join_pieces(seen, *(x[seen.scores[x].any(axis=1)] for x in (rows, beside)))
    return seen.only(np.any(seen.scores, axis=1))


def _join_pieces(seen: Sightings, rows: np.ndarray, wholes: np.ndarray) -> None:
    """In place. The piece that is taken up is left with no scores."""
    points, scores = seen.points, seen.scores
    distances = _distances(points[wholes], scores[wholes], points[rows], scores[rows])
    firsts: dict[int, int] = {}
    for pose in np.flatnonzero(distances.min(axis=0) < _NEAR):
        row = rows[pose]
        first = firsts.setdefault(int(distances[:, pose].argmin()), row)
        is_known = scores[[first, row]] > 0
        if is_known.all(axis=0).sum() <= _MOST_SHARED * is_known.sum(axis=1).min():
            is_surer = scores[row] > scores[first]
            for values in (points, scores):
                values[first, is_surer] = values[row, is_surer]
            scores[row] = 0


def _frames(seen: Sightings) -> list[np.ndarray]:
    """The rows of each frame that has anybody."""
    frames = rows_by(seen.frames)
    if (most := max(map(len, frames))) > MAX_PEOPLE_IN_FRAME:
        raise ValueError(f"a frame has {most} people, more than the limit of {MAX_PEOPLE_IN_FRAME}")
    return frames


class _Person:
    """Someone's latest pose and speed. A joint that is out of sight moves along with the rest."""

    def __init__(self, number: int, frame: int, points: np.ndarray, scores: np.ndarray) -> None:
        self.number, self.frame, self.points, self.scores = number, frame, points, scores
        self.speed = np.zeros(points.shape[-1])

    def expected(self, frame: int) -> np.ndarray:
        return self.points + (self.speed * min(frame - self.frame, _COASTING))[None]

    def move(self, frame: int, points: np.ndarray, scores: np.ndarray) -> None:
        weights = self.scores * scores
        shift = weights @ (points - self.points) / weights.sum()
        self.speed = (self.speed + shift / (frame - self.frame)) / 2
        self.points = np.where(scores[:, None] > 0, points, self.points + shift[None])
        self.scores, self.frame = np.where(scores > 0, scores, self.scores), frame


def _fits(people: list[_Person], frame: int, points: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(people, poses) how well each pose continues each person. Zero rules it out."""
    if not people:
        return np.zeros((0, len(points)))
    expected = np.array([x.expected(frame) for x in people])
    distances = _distances(expected, np.array([x.scores for x in people]), points, scores)
    unseen = np.array([[frame - x.frame - 1] for x in people])
    is_near = distances < np.minimum(_NEAR + _DRIFT * unseen, _FAR)
    # One close match then outweighs two loose ones, which keeps a row of people from shifting.
    return is_near * np.exp(-distances / _SCALE) * _STALE ** np.minimum(unseen, _COASTING)


def _distances(
    a: np.ndarray, a_scores: np.ndarray, b: np.ndarray, b_scores: np.ndarray
) -> np.ndarray:
    """(A, B) between two lists of poses. It is infinite if they have no joint in common."""
    weights = a_scores[:, None] * b_scores[None]
    total = (weights * np.linalg.norm(a[:, None] - b[None], axis=-1)).sum(axis=-1)
    scale = weights.sum(axis=-1) * (_sizes(a, a_scores)[:, None] + _sizes(b, b_scores)[None]) / 2
    return np.divide(total, scale, out=np.full_like(total, np.inf), where=scale > 0)


def _sizes(points: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The longest side of the box around each pose."""
    return extents(points, scores > 0).max(axis=-1)
