"""What every keypoint reader returns, and how a scene is made of that."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from mocax.base.arrays import compute_dtype
from mocax.inference.mirror import with_world_up
from mocax.io.keypoints import from_keypoints
from mocax.io.scene_graph import LARGEST
from mocax.motion.scene import Scene
from mocax.motion.stacking import stack
from mocax.motion.tracks import CONFIDENCE, PRESENT
from mocax.skeleton.axes import parse_axis
from mocax.skeleton.ready import ready_skeleton
from mocax.skeleton.skeleton import Skeleton

# The most that people times frames may be: over two hours of two people at 30 frames a second.
MAX_POSES = 500_000
MAX_PEOPLE_IN_FRAME = 200


class NobodyError(ValueError):
    """A well-formed file in which nobody is ever seen."""

    def __init__(self, message: str = "nobody is seen in any frame") -> None:
        super().__init__(message)


class Sightings(NamedTuple):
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
    """

    frames: np.ndarray
    people: np.ndarray
    points: np.ndarray
    scores: np.ndarray
    num_frames: int
    rig: str | None
    fps: float | None = None
    source_frames: np.ndarray | None = None

    def cleaned(self) -> "Sightings":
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

    def only(self, rows: np.ndarray) -> "Sightings":
        arrays = ("frames", "people", "points", "scores")
        return self._replace(**{name: getattr(self, name)[rows] for name in arrays})


def check_size(num_frames: int, num_people: int = 1) -> None:
    if num_frames * num_people > MAX_POSES:
        people = f" of {num_people} people" * (num_people > 1)
        hint = "; keep fewer with num_people=" * (num_frames <= MAX_POSES)
        raise ValueError(
            f"{num_frames:,} frames{people} are more than the limit of {MAX_POSES:,} poses{hint}"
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


def most_moving_first(seen: Sightings) -> Sightings:
    """Number the people from the one who moves most, leaving out numbers that nobody has.

    Movement is the squared distance of each joint from its mean place, summed over the frames. So
    neither a chair that was taken for a person nor a brief false detection counts for much.
    """
    if not seen.people.any():
        return seen
    groups = rows_by(seen.people)
    groups.sort(key=lambda rows: (-_movement(seen, rows), -seen.scores[rows].sum()))
    people = np.empty_like(seen.people)
    for number, rows in enumerate(groups):
        people[rows] = number
    return seen._replace(people=people)


def _movement(seen: Sightings, rows: np.ndarray) -> float:
    points, counts = (
        seen.points.take(rows, axis=0),
        (seen.scores.take(rows, axis=0) > 0).sum(axis=0),
    )
    squares = np.einsum("fjd,fjd->", points, points)
    squared_means = points.sum(axis=0) ** 2 / np.maximum(counts, 1)[:, None]
    # What rounding leaves of a body that is still must not decide the order.
    return float(max(squares - squared_means.sum() - 1e-12 * squares, 0))


def rig_for(seen: Sightings, given: Skeleton | None, up_axis: str | None = None) -> Skeleton:
    """The `given` skeleton, which must fit, or else the format's own."""
    count = seen.points.shape[1]
    own = ready_skeleton(seen.rig) if seen.rig else None
    if (rig := given or own) is None:
        raise ValueError(f"no ready rig is known for its {count} keypoints; pass skeleton=")
    if rig.num_joints not in (count, own and own.num_joints):
        raise ValueError(f"it has {count} keypoints, and skeleton= has {rig.num_joints} joints")
    up = up_axis or rig.world_up or (own.world_up if own else None)
    return rig if up == rig.world_up else with_world_up(rig, str(parse_axis(up)))


def scene_of(
    seen: Sightings,
    rig: Skeleton,
    num_people: int | None,
    image_size: Any,
    dtype: DTypeLike | None,
) -> Scene:
    """The scene of the first `num_people`, filled up with absent ones. None keeps everyone."""
    count, joints = num_people or int(seen.people.max()) + 1, rig.num_joints
    check_size(seen.num_frames, count)
    if seen.people.max() >= count:
        seen = seen.only(seen.people < count)
    size = None if image_size is None else tuple(image_size)
    wanted = None if dtype is None else np.dtype(dtype)
    blank = _blank_scene(rig, count, seen.points.shape[-1], size, wanted)
    narrow = blank.people.root_pos.dtype
    if narrow.itemsize < 4 and np.abs(seen.points).max() > float(jnp.finfo(narrow).max):
        raise ValueError(f"it holds values too large for {narrow}")
    shape, wide = (count, seen.num_frames), compute_dtype(blank.people.root_pos)

    def spread(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        full = np.zeros(shape + values.shape[1:], dtype)
        full[seen.people, seen.frames] = values
        full.flags.writeable = False
        return full

    points = spread(seen.points[:, :joints], narrow)
    tracks = {
        CONFIDENCE: spread(seen.scores[:, :joints], wide),
        PRESENT: spread(np.ones(len(seen.frames)), bool),
    }
    frames = np.arange(seen.num_frames) if seen.source_frames is None else seen.source_frames
    # Checking the clip again would take longer than reading a small file does.
    people = blank.people._unchecked_replace(
        root_pos=points[:, :, 0],
        joint_pos=points,
        tracks={k: blank.people.tracks[k]._unchecked_replace(values=x) for k, x in tracks.items()},
        length=np.full(count, seen.num_frames, blank.people.length.dtype),
        source_frame=np.broadcast_to(frames.astype(wide), shape),
        fps=seen.fps,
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
