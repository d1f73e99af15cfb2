"""Following people from frame to frame, where a file does not say who is who."""

import numpy as np

from mocax.io.keypoint_files.sightings import MAX_PEOPLE_IN_FRAME, Sightings

# Distances are mean distances between joints, as a share of the body's size.
# How far a pose may be from where its person is expected: after one frame, and at most.
_NEAR, _FAR = 0.5, 1.5
# The reach grows by this much for each frame in which the person was not seen.
_DRIFT = 0.05
# A match counts for less by a factor of e at this distance, and by `_STALE` for each such frame.
_SCALE, _STALE = 0.25, 0.9
# A lost person is expected to keep their speed for so many frames, and is forgotten after so many.
_COASTING, _MEMORY = 10, 300
# A tracker's new id continues an old one that ended at most so many frames before, and so near.
_REJOIN_FRAMES, _REJOIN_DISTANCE = 30, 0.2


def linked(seen: Sightings) -> Sightings:
    """Give each pose its person, by the best assignment to those of the frames before."""
    from scipy.optimize import linear_sum_assignment  # It takes long to import.

    order = np.argsort(seen.frames, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(seen.frames[order])) + 1)
    if (most := max(map(len, groups))) > MAX_PEOPLE_IN_FRAME:
        raise ValueError(f"a frame has {most} people, more than the limit of {MAX_PEOPLE_IN_FRAME}")
    people, recent, count = np.empty_like(seen.frames), list[_Person](), 0
    for rows in groups:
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


def rejoined(seen: Sightings) -> Sightings:
    """Make one person of two ids, if the second appears just where and after the first vanished.

    A depth camera gives a new id to someone whom it lost for a moment. The poses must be in the
    order of their frames.
    """
    # Nobody appears after the first frame.
    if np.count_nonzero(seen.frames == seen.frames[0]) > seen.people.max():
        return seen
    ids, firsts = np.unique(seen.people, return_index=True)
    lasts = len(seen.people) - 1 - np.unique(seen.people[::-1], return_index=True)[1]
    owner, ended = np.arange(ids[-1] + 1), list[int]()
    for first, last in sorted(zip(firsts.tolist(), lasts.tolist(), strict=True)):
        start = seen.frames[first]
        ended = [row for row in ended if start - seen.frames[row] <= _REJOIN_FRAMES]
        if rows := [row for row in ended if seen.frames[row] < start]:
            poses = (x[picked] for picked in (rows, [first]) for x in (seen.points, seen.scores))
            distances = _distances(*poses)[:, 0]
            if distances.min() < _REJOIN_DISTANCE:
                ended.remove(row := rows[distances.argmin()])
                owner[seen.people[first]] = owner[seen.people[row]]
        ended.append(last)
    return seen._replace(people=owner[seen.people])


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
    is_known = scores[..., None] > 0
    highest = points.max(axis=1, where=is_known, initial=-np.inf)
    return (highest - points.min(axis=1, where=is_known, initial=np.inf)).max(axis=-1)
