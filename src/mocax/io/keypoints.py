"""Clips and scenes from keypoints, in space or in an image.

`from_keypoints` takes arrays. A file's reader gives `Detections`, which become a `Scene`.
"""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from mocax.base.arrays import as_float_array, compute_dtype
from mocax.features.humanml3d import with_heading_if_a_take
from mocax.io.errors import NobodyError
from mocax.io.extract import narrowed
from mocax.io.recording import rounded_rate
from mocax.io.scene_graph import LARGEST
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import stack
from mocax.motion.scene import Scene
from mocax.motion.tracks import CONFIDENCE, PRESENT
from mocax.motion.validation import box_of_size
from mocax.motion.working import filled
from mocax.rigging.infer import infer_rig
from mocax.rigging.mirror import with_world_up
from mocax.skeleton.axes import parse_axis
from mocax.skeleton.lookups import center_joints, linked_parents
from mocax.skeleton.ready import ready_skeleton
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import ancestors


def from_keypoints(
    points: Any,
    skeleton: Skeleton | str | None = None,
    *,
    confidence: Any = None,
    image_size: Any = None,
    fps: float | None = None,
    up_axis: str | None = None,
    dtype: DTypeLike | None = None,
) -> MotionArrays:
    """A clip of world `joint_pos` from 3D or 2D `points`, with joint 0 as its root.

    A keypoint is missing if it holds NaN, is masked, or has a `confidence` of zero. The clip then
    has a "confidence" track that is zero there, and zeros in place of the keypoint. With no scores
    given, a keypoint of all zeros is missing too, unless the data is centred on that joint.

    Args:
        points: (F, J, 3) positions in space, or (F, J, 2) in an image, with y down. With an
            `image_size`, a third number is the keypoint's score. It is a depth instead if you pass
            `up_axis`, or on a rig of MediaPipe's hands such as "holistic543".
        skeleton: The rig, or the name of a ready one. Without one, steps take the axes and pairs as
            keywords.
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
    skeleton = ready_skeleton(skeleton) if isinstance(skeleton, str) else skeleton
    positions = np.array(as_float_array(unmasked(points), "points"), np.float64)
    if positions.ndim != 3 or positions.shape[-1] not in (2, 3) or not positions.size:
        raise ValueError(
            f"points must have shape (frames, joints, 3), or 2 for an image, got {positions.shape}"
        )
    if image_size is not None and has_depth(positions, skeleton, up_axis):
        assert skeleton is not None
        skeleton = skeleton.replace(mirror_plane=box_of_size(image_size)[1, 0] / 2)
        image_size, up_axis = None, up_axis or "-y"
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
    scores = keypoint_scores(positions, confidence, skeleton)
    # The rig is inferred from the frames without NaN.
    positions[scores == 0] = np.nan
    if not is_2d and scores.any():
        _refuse_pixels(positions[scores > 0][:, 0], skeleton)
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


def unmasked(points: Any) -> Any:
    """A NumPy masked array with NaN where it is masked. Anything else is left as it is."""
    is_masked = isinstance(points, np.ma.MaskedArray)
    return points.astype(compute_dtype(points)).filled(np.nan) if is_masked else points


def _refuse_pixels(x: np.ndarray, rig: Skeleton | None) -> None:
    if isinstance(rig, Skeleton) and rig.mirror_plane and np.median(x) > 20 * rig.mirror_plane:
        raise ValueError(
            f"this rig lies in an image that is {2 * rig.mirror_plane:g} wide, but x is about "
            f"{np.median(x):.0f}; for pixels, pass image_size=, and for any other unit, "
            "skeleton.replace(mirror_plane=0)"
        )


def has_depth(points: np.ndarray, rig: Skeleton | None, up_axis: str | None) -> bool:
    """Whether the third number of points in an image is a depth, and not a score."""
    if points.shape[-1] != 3 or not isinstance(rig, Skeleton):
        return False
    return up_axis is not None or (bool(rig.mirror_plane) and not ends_in_scores(points))


def keypoint_scores(positions: np.ndarray, confidence: Any, rig: Skeleton | None) -> np.ndarray:
    """(F, J) the given confidence, or else ones, with zero wherever a keypoint is missing."""
    shape, is_nan = positions.shape[:2], _any_coordinate(np.isnan(positions))
    if confidence is None:
        fits = isinstance(rig, Skeleton) and rig.num_joints == positions.shape[1]
        is_gap = zero_gaps(positions, rig if fits else None)
        return (~(is_nan | is_gap)).astype(np.float64)
    scores = np.asarray(confidence, np.float64)
    if scores.shape != shape:
        raise ValueError(f"confidence must have shape {shape}, got {scores.shape}")
    if len(bad := np.argwhere((scores < 0) | np.isinf(scores))):
        frame, joint = bad[0]
        raise ValueError(
            f"confidence must be finite and not negative, but is {scores[frame, joint]} "
            f"for joint {joint} in frame {frame}"
        )
    return np.where(np.isnan(scores) | is_nan, 0, scores)


def _any_coordinate(flags: np.ndarray) -> np.ndarray:
    """`flags.any(axis=-1)`, which NumPy is slow at for so short an axis."""
    return functools.reduce(np.logical_or, (flags[..., dim] for dim in range(flags.shape[-1])))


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
    is_zero = ~_any_coordinate(points != 0) & (points.shape[1] > 1)
    if not is_zero.any():
        return is_zero
    if rig is not None and center_joints(rig):
        # Joint 0 is lost along with its whole hand or face, which would look like a fixed root.
        parents = np.array(linked_parents(rig))
        is_lost = is_zero & is_zero[:, parents] & (parents >= 0)[None]
        np.logical_or.at(is_lost.T, parents, is_lost.T.copy())
        return is_lost
    has_body = (~is_zero & ~_any_coordinate(np.isnan(points))).any(axis=1)
    if not has_body.any():
        return is_zero
    at_origin = _joints_at_origin(points[has_body.argmax()], is_zero[has_body], rig)
    return is_zero & ~(has_body[:, None] & at_origin[None])


def _joints_at_origin(start: np.ndarray, is_zero: np.ndarray, rig: Skeleton | None) -> np.ndarray:
    """(J,) True for a joint that starts at zero amid the body, and for those that lie on it."""
    others = start[~is_zero[0]].astype(np.float64)
    low, high = np.fmin.reduce(others), np.fmax.reduce(others)
    margin = (high - low).max() / 4
    is_amid = (low - margin <= 0).all() and (high + margin >= 0).all()
    # Some rigs leave their root at the world's origin, and walk away from it.
    is_fixed_root = start.shape[-1] == 3 and is_zero[:, 0].all()
    if not is_zero[0].any() or not (is_amid or is_fixed_root):
        return np.zeros_like(is_zero[0])
    first = is_zero[0].argmax()
    is_alike = (is_zero == is_zero[:, first, None]).all(axis=0)
    if rig is None or is_alike.sum() == 1:
        return is_alike
    # Only bones of no length put several joints in one place.
    joined, parents = np.arange(len(is_alike)) == first, np.maximum(rig.parents, 0)
    for _ in range(is_alike.sum()):
        joined = joined | (is_alike & joined[parents])
    return joined


# --- What every reader of keypoints returns, and how a scene is made of that.
#
# A file lists poses frame by frame. It may not say which rig they are on, or who is who.

# The most that people times frames may be: over two hours of two people at 30 frames a second.
MAX_DETECTIONS = 500_000
_MAX_PEOPLE_IN_FRAME = 200


class Detections(NamedTuple):
    """N poses, each of one person in one frame. No person has two in a frame.

    Attributes:
        frames: (N,) the frame of each.
        people: (N,) whose pose each is, counting from 0 in the order of the scene.
        points: (N, J, D) in float64, with zeros where a joint is missing.
        scores: (N, J) confidences, which are zero there.
        num_frames: The length of the clip, including frames with nobody.
        rig: The name of the ready rig that the first joints are on, or None if it is unknown.
        fps: None if the format does not say.
        source_frames: (num_frames,) each frame's number in its video, unless they count from 0.
        num_people: How many people the scene has, unless the user says. None keeps everyone.
    """

    frames: np.ndarray
    people: np.ndarray
    points: np.ndarray
    scores: np.ndarray
    num_frames: int
    rig: str | None
    fps: float | None = None
    source_frames: np.ndarray | None = None
    num_people: int | None = None

    def cleaned(self) -> "Detections":
        """With zeros for NaN and for joints without a score, and without poses of no joint."""
        points, scores = self.points, self.scores
        # Comparisons with NaN are false.
        if not (
            np.abs(points).max(initial=0) < LARGEST and np.abs(scores).max(initial=0) < LARGEST
        ):
            if (np.abs(points) >= LARGEST).any() or (np.abs(scores) >= LARGEST).any():
                raise ValueError(f"it holds a number beyond {LARGEST:g}")
            scores = np.where(np.isnan(points).any(axis=-1), 0, scores)
        is_known = scores > 0
        if not is_known.any():
            raise NobodyError
        if is_known.all():
            return self
        points, scores = np.where(is_known[..., None], points, 0), np.where(is_known, scores, 0)
        return self._replace(points=points, scores=scores).only(np.any(is_known, axis=1))

    def only(self, rows: np.ndarray) -> "Detections":
        arrays = ("frames", "people", "points", "scores")
        return self._replace(**{name: getattr(self, name)[rows] for name in arrays})


def check_size(num_frames: int, num_people: int = 1) -> None:
    if num_frames * num_people > MAX_DETECTIONS:
        people = f" of {num_people} people" * (num_people > 1)
        hint = "; keep fewer with num_people=" * (num_frames <= MAX_DETECTIONS)
        raise ValueError(
            f"{num_frames:,} frames{people} are more than the limit of "
            f"{MAX_DETECTIONS:,} poses{hint}"
        )


def rows_by(numbers: np.ndarray) -> list[np.ndarray]:
    """The rows that have each of the distinct `numbers`, from the least of those."""
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)


def extents(points: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """(N, D) the sides of the box around each pose."""
    # With the joints first, NumPy reduces over long rows.
    joints = np.where(is_known[..., None], points, np.nan).swapaxes(0, 1).copy()
    return np.fmax.reduce(joints) - np.fmin.reduce(joints)


def most_moving_first(detected: Detections) -> Detections:
    """Number the people from the one who moves most, leaving out numbers that nobody has.

    Movement is the squared distance of each joint from its mean place, summed over the frames. So
    neither a chair that was taken for a person nor a brief false detection counts for much.
    """
    if not detected.people.any():
        return detected
    groups = rows_by(detected.people)
    groups.sort(key=lambda rows: (-_movement(detected, rows), -detected.scores[rows].sum()))
    people = np.empty_like(detected.people)
    for number, rows in enumerate(groups):
        people[rows] = number
    return detected._replace(people=people)


def _movement(detected: Detections, rows: np.ndarray) -> float:
    points = detected.points.take(rows, axis=0)
    counts = (detected.scores.take(rows, axis=0) > 0).sum(axis=0)
    squares = np.einsum("fjd,fjd->", points, points)
    squared_means = points.sum(axis=0) ** 2 / np.maximum(counts, 1)[:, None]
    # What rounding leaves of a body that is still must not decide the order.
    return float(max(squares - squared_means.sum() - 1e-12 * squares, 0))


def rig_for(detected: Detections, given: Skeleton | None, up_axis: str | None = None) -> Skeleton:
    """The `given` skeleton, which must fit, or else the format's own."""
    count = detected.points.shape[1]
    own = ready_skeleton(detected.rig) if detected.rig else None
    if (rig := given or own) is None:
        raise ValueError(f"no ready rig is known for its {count} keypoints; pass skeleton=")
    if rig.num_joints not in (count, own and own.num_joints):
        raise ValueError(f"it has {count} keypoints, and skeleton= has {rig.num_joints} joints")
    up = up_axis or rig.world_up or (own.world_up if own else None)
    return rig if up == rig.world_up else with_world_up(rig, str(parse_axis(up)))


def scene_of(
    detected: Detections,
    rig: Skeleton,
    num_people: int | None,
    image_size: Any,
    dtype: DTypeLike | None,
) -> Scene:
    """The scene of the first `num_people`, filled up with absent ones."""
    count = num_people or detected.num_people or int(detected.people.max()) + 1
    check_size(detected.num_frames, count)
    if detected.people.max() >= count:
        detected = detected.only(detected.people < count)
    size = None if image_size is None else tuple(image_size)
    wanted = None if dtype is None else np.dtype(dtype)
    blank = _blank_scene(rig, count, detected.points.shape[-1], size, wanted)
    narrow = blank.people.root_pos.dtype
    if narrow.itemsize < 4 and np.abs(detected.points).max() > float(jnp.finfo(narrow).max):
        raise ValueError(f"it holds values too large for {narrow}")
    shape, wide = (count, detected.num_frames), compute_dtype(blank.people.root_pos)

    def spread(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        full = np.zeros(shape + values.shape[1:], dtype)
        full[detected.people, detected.frames] = values
        full.flags.writeable = False
        return full

    points = spread(detected.points[:, : rig.num_joints], narrow)
    tracks = {
        CONFIDENCE: spread(detected.scores[:, : rig.num_joints], wide),
        PRESENT: spread(np.ones(len(detected.frames)), bool),
    }
    frames = (
        np.arange(detected.num_frames) if detected.source_frames is None else detected.source_frames
    )
    # Checking the clip again would take longer than reading a small file does.
    people = blank.people._unchecked_replace(
        root_pos=points[:, :, 0],
        joint_pos=points,
        tracks={k: blank.people.tracks[k]._unchecked_replace(values=x) for k, x in tracks.items()},
        length=np.full(count, detected.num_frames, blank.people.length.dtype),
        source_frame=np.broadcast_to(frames.astype(wide), shape),
        fps=detected.fps,
    )
    return blank.with_people(people)


@functools.lru_cache(maxsize=64)
def _blank_scene(
    rig: Skeleton, count: int, dims: int, image_size: tuple[float, ...] | None, dtype: DTypeLike
) -> Scene:
    """A checked scene of one frame, whose arrays a file's can replace."""
    points = np.arange(rig.num_joints * dims, dtype=float).reshape(1, -1, dims)
    clip = from_keypoints(
        points, confidence=np.ones((1, rig.num_joints)), image_size=image_size, dtype=dtype
    )
    clip = clip.replace(skeleton=jax.device_get(rig))
    return Scene(stack([clip] * count), present=np.ones((count, 1), bool))


# --- Telling apart two rigs with as many joints, where a file gives only that number.

_ENOUGH_POSES = 64
# A joint is midway between two others if it is off by at most this share of their distance.
_OFF_CENTRE = 0.2
# The least `_agreement` of a real body, and how much better BODY_25 may fit another rig's body.
_LEAST_FIT, _MARGIN = 0.2, 0.15


def rig_of_25_in_an_image(detected: Detections) -> str:
    """BODY_25 puts a neck midway between the shoulders, and a pelvis midway between the hips.

    BODY_25B has neither. From the side that is hard to see, so its bones must fit as well.
    """
    if _lie_midway(detected, (1, 2, 5), (8, 9, 12)):
        return "body25"
    distances = _mean_distances(detected)
    is_other = _agreement(distances, "body25b") > max(
        _agreement(distances, "body25") - _MARGIN, _LEAST_FIT
    )
    return "body25b" if is_other else "body25"


def rig_of_17_in_space(detected: Detections) -> str:
    """Human3.6M has a joint halfway up the spine, where COCO has an elbow."""
    return "h36m17" if _lie_midway(detected, (7, 0, 8)) else "coco17"


def _lie_midway(detected: Detections, *triples: tuple[int, int, int]) -> bool:
    """Whether the first of each three joints is seen midway between the other two, on average."""
    joints = np.array(triples)
    middle, a, b = detected.points[:, joints][
        (detected.scores[:, joints] > 0).all(axis=-1)
    ].swapaxes(0, 1)
    off, width = (np.linalg.norm(x, axis=-1).sum() for x in (middle - (a + b) / 2, a - b))
    return bool(off < _OFF_CENTRE * width)


def _mean_distances(detected: Detections) -> np.ndarray:
    """(J, J) between the joints, or zero for two that are never seen together."""
    step = len(detected.frames) // _ENOUGH_POSES + 1
    points, is_known = detected.points[::step], detected.scores[::step] > 0
    has_both = is_known[:, :, None] & is_known[:, None]
    distances = np.linalg.norm(points[:, :, None] - points[:, None], axis=-1)
    return (distances * has_both).sum(axis=0) / np.maximum(has_both.sum(axis=0), 1)


def _agreement(distances: np.ndarray, rig: str) -> float:
    """How well the `distances` correlate with the numbers of bones between the joints of `rig`."""
    parents = ready_skeleton(rig).parents
    paths = [{joint, *ancestors(parents, joint)} for joint in range(len(parents))]
    bones = np.array([[len(a ^ b) for b in paths] for a in paths])
    pairs = np.log([distances[distances > 0], bones[distances > 0]])
    return np.corrcoef(pairs)[0, 1] if pairs.size and np.ptp(pairs, axis=1).all() else 0


# --- Following people from frame to frame, by their ids or else by their poses.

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


def tracked_by_id(detected: Detections) -> Detections:
    """Follow a tracker's ids, which `people` holds. Poses without one have -1, and are linked.

    Of several poses with one id in a frame, the most confident keeps it.
    """
    places = detected.people * detected.num_frames + detected.frames
    ordered = np.sort(places)
    if ordered[0] >= 0 and (ordered[1:] != ordered[:-1]).all():
        return detected
    # Converters write one id for everyone.
    if (detected.people == detected.people[0]).all():
        return tracked_by_pose(detected)
    order = np.lexsort((-detected.scores.sum(axis=1), places))
    has_id = detected.people >= 0
    has_id[order[1:][np.diff(places[order]) == 0]] = False
    others = tracked_by_pose(detected.only(~has_id))
    people = detected.people.copy()
    people[~has_id] = people.max() + 1 + others.people
    return detected._replace(people=people)


def tracked_by_pose(detected: Detections) -> Detections:
    """Give each pose its person, by the best assignment to those of the frames before."""
    from scipy.optimize import linear_sum_assignment  # It takes long to import.

    people, recent, count = np.empty_like(detected.frames), list[_TrackedPerson](), 0
    for rows in _frames(detected):
        frame = int(detected.frames[rows[0]])
        points, scores = detected.points[rows], detected.scores[rows]
        recent = [x for x in recent if frame - x.frame <= _MEMORY]
        recent = sorted(recent, key=lambda x: -x.frame)[: 2 * _MAX_PEOPLE_IN_FRAME]
        fits = _match_scores(recent, frame, points, scores)
        pairs = zip(*linear_sum_assignment(fits, maximize=True), strict=True)
        owners = {pose: recent[person] for person, pose in pairs if fits[person, pose] > 0}
        for pose, row in enumerate(rows):
            if pose in owners:
                owners[pose].move(frame, points[pose], scores[pose])
            else:
                owners[pose] = _TrackedPerson(count, frame, points[pose], scores[pose])
                recent.append(owners[pose])
                count += 1
            people[row] = owners[pose].number
    return detected._replace(people=people)


def with_pieces_joined(detected: Detections) -> Detections:
    """Make one pose of two in a frame that are parts of the same pose in the frame before or after.

    An estimator that finds joints first and then groups them sometimes fails to connect the hips
    to the shoulders.
    """
    counts = np.count_nonzero(detected.scores, axis=1)
    is_piece = counts <= detected.scores.shape[1] / (2 - _MOST_SHARED)
    if not is_piece.any():
        return detected
    detected = detected._replace(points=detected.points.copy(), scores=detected.scores.copy())
    frames = _frames(detected)
    for beside, rows in (*itertools.pairwise(frames), *itertools.pairwise(frames[::-1])):
        if len(rows) > 1 and is_piece[rows].any():
            _join_pieces(detected, *(x[detected.scores[x].any(axis=1)] for x in (rows, beside)))
    return detected.only(np.any(detected.scores, axis=1))


def _join_pieces(detected: Detections, rows: np.ndarray, wholes: np.ndarray) -> None:
    """In place. The piece that is taken up is left with no scores."""
    points, scores = detected.points, detected.scores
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


def _frames(detected: Detections) -> list[np.ndarray]:
    """The rows of each frame that has anybody."""
    frames = rows_by(detected.frames)
    if (most := max(map(len, frames))) > _MAX_PEOPLE_IN_FRAME:
        raise ValueError(
            f"a frame has {most} people, more than the limit of {_MAX_PEOPLE_IN_FRAME}"
        )
    return frames


class _TrackedPerson:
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


def _match_scores(
    people: list[_TrackedPerson], frame: int, points: np.ndarray, scores: np.ndarray
) -> np.ndarray:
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
    gaps = a[:, None] - b[None]
    total = np.vecdot(weights, np.sqrt(np.vecdot(gaps, gaps)))
    # A pose's size is the longest side of the box around it.
    sizes = extents(np.concatenate([a, b]), np.concatenate([a_scores, b_scores]) > 0).max(axis=-1)
    scale = weights.sum(axis=-1) * (sizes[: len(a), None] + sizes[len(a) :]) / 2
    return np.divide(total, scale, out=np.full(total.shape, np.inf), where=scale > 0)
