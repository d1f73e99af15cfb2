"""What pose estimators write: the JSON of OpenPose and AlphaPose, and PYSKL's annotations."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from mocax.base.arrays import as_float_array
from mocax.base.checks import MAX_FRAMES, POSITIVE, check_count, check_scalar
from mocax.base.messages import listed
from mocax.io.errors import NobodyError, errors_in
from mocax.io.keypoints import (
    MAX_DETECTIONS,
    Detections,
    check_size,
    ends_in_scores,
    most_moving_first,
    rig_for,
    rig_of_17_in_space,
    rig_of_25_in_an_image,
    scene_of,
    tracked_by_id,
    tracked_by_pose,
    with_pieces_joined,
    zero_gaps,
)
from mocax.io.recording import Request, rounded_rate
from mocax.motion.scene import Scene
from mocax.skeleton.skeleton import Skeleton, require_skeleton

# --- The annotations of PYSKL and MMAction2, once the user has loaded their pickle.

# By the number of joints and of coordinates. Other shapes could be any of several rigs.
_PYSKL_RIGS = {(17, 2): "coco17", (18, 2): "coco18", (20, 3): "kinect20", (25, 3): "kinect25"}
# A score is the peak of a heatmap, which may lie a little below zero.
_LOWEST_SCORE = -0.05


def from_pyskl(
    annotation: Mapping[str, Any],
    skeleton: Skeleton | None = None,
    *,
    num_people: int | None = None,
    fps: float | None = None,
    dtype: DTypeLike | None = None,
) -> Scene:
    """The scene of one entry of a PYSKL file's "annotations", in 2D or in 3D.

    A keypoint is missing if it holds NaN, has a score of zero, or is all zeros without being the
    joint that the data was centred on. Someone with no keypoint in a frame is absent from it.

    Without "keypoint_score", a third coordinate is depth unless it looks like a score. 17 keypoints
    in 3D are "h36m17" if they have its joint halfway up the spine, and "coco17" otherwise.

    Args:
        annotation: It has "keypoint", of shape (people, frames, joints, 2 or 3), and for 2D also
            "keypoint_score" and "img_shape", which is (height, width). In the packed form, with
            "frame_inds", "keypoint" is (poses, joints, 3), and people are linked between frames.
            As in PYSKL, that form keeps only the frames that it lists. `source_frame` has them.
        skeleton: By default "coco17" or "coco18" in 2D, and "kinect25", "kinect20", "coco17" or
            "h36m17" in 3D.
        num_people: How many people the scene has. The first are kept, as in PYSKL, and absent ones
            are added. By default it has them all.
        fps: Frames a second, which annotations do not state.
        dtype: By default float32, or float64 under x64.

    Returns:
        A `Scene` of keypoints with NumPy leaves.

    Raises:
        ValueError: If the annotation is malformed or has nobody. It names the "frame_dir".

    Example:
        >>> xy = np.random.default_rng(0).uniform(1, 480, (2, 30, 17, 2))
        >>> entry = {"keypoint": xy, "keypoint_score": xy[..., 0] / 480, "img_shape": (480, 640)}
        >>> mocax.from_pyskl(entry, fps=30).people.joint_pos.shape
        (2, 30, 17, 2)
    """
    if not isinstance(annotation, Mapping):
        raise TypeError(
            f"an annotation must be a dict, got {type(annotation).__name__}; "
            "mocax opens no pickle, so load the file yourself"
        )
    if fps is not None:
        check_scalar("fps", fps, POSITIVE)
    count = None if num_people is None else check_count("num_people", num_people)
    given = None if skeleton is None else require_skeleton(skeleton, "skeleton")
    with errors_in(annotation.get("frame_dir", "the annotation")):
        detected = _pyskl_detections(annotation)._replace(fps=rounded_rate(fps))
        if count is None and "frame_inds" not in annotation:
            count = len(annotation["keypoint"])
        size = _image_size(annotation) if detected.points.shape[-1] == 2 else None
        return scene_of(detected, rig_for(detected, given), count, size, dtype)


def _pyskl_detections(annotation: Mapping[str, Any]) -> Detections:
    if "keypoint" not in annotation:
        raise ValueError(f'it has no "keypoint", only {list(annotation)}')
    values = as_float_array(annotation["keypoint"], '"keypoint"')
    is_packed = "frame_inds" in annotation and values.ndim == 3
    if (values.ndim != 4 and not is_packed) or values.shape[-1] not in (2, 3):
        raise ValueError(f'"keypoint" must be (people, frames, joints, 2 or 3), got {values.shape}')
    if not values.size:
        raise NobodyError
    frames, people, shown = _places(annotation, values.shape)
    points, scores = _points_and_scores(annotation, values, is_packed)
    rig = _PYSKL_RIGS.get((points.shape[1], points.shape[2]))
    detected = Detections(
        frames, people, points, scores, len(shown), rig, source_frames=shown
    ).cleaned()
    if points.shape[1:] == (17, 3):
        detected = detected._replace(rig=rig_of_17_in_space(detected))
    return most_moving_first(tracked_by_pose(detected)) if is_packed else detected


def _places(
    annotation: Mapping[str, Any], shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pose's frame and person, and each frame's number in the video."""
    if len(shape) == 4:
        total = annotation.get("total_frames")
        if total is not None and check_count('"total_frames"', total) != shape[1]:
            raise ValueError(f'"total_frames" is {total}, but "keypoint" has {shape[1]} frames')
        check_size(shape[1], shape[0])
        people, frames = np.indices(shape[:2]).reshape(2, -1)
        return frames, people, np.arange(shape[1])
    numbers = np.asarray(annotation["frame_inds"])
    if numbers.shape != shape[:1] or numbers.dtype.kind not in "iu" or numbers.min() < 0:
        raise ValueError(f'"frame_inds" must give the frame of each of the {shape[0]} poses')
    # The Kinetics annotations have every second frame, and some go past their "total_frames".
    shown, frames = np.unique(numbers, return_inverse=True)
    check_size(len(shown))
    return frames, np.zeros_like(frames), shown


def _points_and_scores(
    annotation: Mapping[str, Any], values: Any, is_packed: bool
) -> tuple[np.ndarray, np.ndarray]:
    points = np.asarray(values, np.float64).reshape(-1, *values.shape[-2:])
    if (given := annotation.get("keypoint_score")) is not None:
        scores = np.asarray(as_float_array(given, '"keypoint_score"'), np.float64)
        if scores.shape != values.shape[:-1]:
            raise ValueError(f'"keypoint_score" must be {values.shape[:-1]}, got {scores.shape}')
    elif points.shape[-1] == 3 and (is_packed or _has_scores(annotation, points)):
        points, scores = points[..., :2], points[..., 2]
    else:
        scores = np.ones(points.shape[:2])
    return points, np.where(zero_gaps(points, None), 0, scores.reshape(points.shape[:2]))


def _has_scores(annotation: Mapping[str, Any], points: np.ndarray) -> bool:
    """Whether the third number is a score. 3D keypoints may come with an image's shape too."""
    third = points[..., 2:]
    if "img_shape" in annotation and not (third < _LOWEST_SCORE).any():
        points = np.concatenate([points[..., :2], np.maximum(third, 0)], axis=-1)
    return ends_in_scores(points)


def _image_size(annotation: Mapping[str, Any]) -> Any:
    if (shape := annotation.get("img_shape", annotation.get("original_shape"))) is None:
        return None
    sides = as_float_array(shape, '"img_shape"')
    if sides.shape not in ((2,), (3,)):
        raise ValueError(f'"img_shape" must be (height, width), got {shape!r}')
    return float(sides[1]), float(sides[0])


# --- The JSON that OpenPose and AlphaPose write. Both list x, y and a score for each joint.

T = TypeVar("T")

# By the number of keypoints. The whole-body models begin with a rig's joints.
_OPENPOSE_RIGS = {18: "coco18", 25: "body25", 135: "body25b"}
_ALPHAPOSE_RIGS = {17: "coco17", 26: "halpe26", 68: "halpe26", 133: "coco17", 136: "halpe26"}
_FRAME_SUFFIX = re.compile(r"(_keypoints)?\.json$", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(?<!\d)\d{1,30}(?=\D*$)")
# A file shows what it is within so many bytes.
_HEAD_BYTES = 2**14


class _Detection(NamedTuple):
    """(J, 3) keypoints, the name of their image, and their person's id if a tracker gave one."""

    image: str
    pose: np.ndarray
    person: float | None


def is_openpose(path: Path) -> bool:
    """Whether the file is a frame of OpenPose's. One with such a name is, even if it is broken."""
    if re.search(r"\d_keypoints\.json$", path.name.lower()):
        return True
    return bool(re.search(rb'"pose_keypoints(_2d)?"|"people"\s*:\s*\[\s*\]', _head(path)))


def is_alphapose(path: Path) -> bool:
    if path.name.lower() == "alphapose-results.json":
        return True
    head = _head(path)
    # COCO's annotation files have these keys too, within an object.
    return b'"image_id"' in head and b'"keypoints"' in head and b"[" in head.partition(b"{")[0]


def openpose_videos(files: Iterable[Path]) -> dict[str, list[Path]]:
    """One folder's frames, by the name of their video."""
    videos = defaultdict(list)
    for path in files:
        videos[_video_and_frame(_FRAME_SUFFIX.sub("", path.name))[0]].append(path)
    return dict(videos)


def read_openpose(path: Path, request: Request) -> Detections:
    files = _chosen_video(openpose_videos(request.files), request.take)
    numbers = _frame_numbers({x.name: _FRAME_SUFFIX.sub("", x.name) for x in files})
    found: list[_Detection] = []
    for file in files:
        try:
            found += _openpose_people(file)
        except ValueError as error:
            raise ValueError(f"{file.name}: {error}" if len(files) > 1 else error) from None
    detected = with_pieces_joined(_joined(found, numbers, _OPENPOSE_RIGS))
    if detected.rig == "body25":
        detected = detected._replace(rig=rig_of_25_in_an_image(detected))
    return most_moving_first(tracked_by_id(detected))


def read_alphapose(path: Path, request: Request) -> Detections:
    entries, videos = _parsed(path), defaultdict(list)
    if not isinstance(entries, list):
        raise ValueError("expected AlphaPose's default format, which is a list of detections")
    if not entries:
        raise NobodyError
    stems, video_of = {}, {}
    for place, entry in enumerate(entries):
        if not isinstance(entry, dict) or not isinstance(entry.get("image_id"), str | int):
            raise ValueError(f'detection {place} has no "image_id"')
        if (image := str(entry["image_id"])) not in stems:
            stems[image] = re.sub(r"\.[A-Za-z]\w*$", "", PurePosixPath(image).name)
            video_of[image] = _video_and_frame(stems[image])[0]
        pose = _pose(entry.get("keypoints"), f'"keypoints" of detection {place}')
        # Its trackers count from 1. Without one, it writes 0 for everyone.
        person = _track_id(entry.get("idx"), least=1)
        videos[video_of[image]].append(_Detection(image, pose, person))
    found = _chosen_video(videos, request.take)
    numbers = _frame_numbers({x.image: stems[x.image] for x in found})
    return most_moving_first(tracked_by_id(_joined(found, numbers, _ALPHAPOSE_RIGS)))


def _chosen_video(videos: Mapping[str, T], take: str | int | None) -> T:
    if take is None and len(videos) == 1:
        return next(iter(videos.values()))
    if not isinstance(take, str) or take not in videos:
        names = listed(map(repr, sorted(videos)))
        raise ValueError(f"it holds the frames of {names}; pick one of those with take=")
    return videos[take]


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _parsed(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON: {error}") from None


def _video_and_frame(stem: str) -> tuple[str, int]:
    """The last number in a name is the frame's, and the rest names the video."""
    if not (match := _LAST_NUMBER.search(stem)):
        return stem, 0
    return (stem[: match.start()] + stem[match.end() :]).strip("_-. "), int(match[0])


def _frame_numbers(stems: Mapping[str, str]) -> dict[str, int]:
    """Each image's frame."""
    images: dict[int, str] = {}
    for image, stem in stems.items():
        number = _video_and_frame(stem)[1]
        if images.setdefault(number, image) != image:
            raise ValueError(f"{images[number]} and {image} are both frame {number}")
    check_size(max(images) - min(images) + 1)
    # Larger numbers are times or serial numbers, and `source_frame` could not hold them.
    first = min(images) if max(images) > MAX_FRAMES else 0
    return {image: number - first for number, image in images.items()}


def _openpose_people(path: Path) -> Iterator[_Detection]:
    content = _parsed(path)
    people = content.get("people") if isinstance(content, dict) else None
    if not isinstance(people, list) or not all(isinstance(x, dict) for x in people):
        raise ValueError('expected OpenPose\'s list of "people"')
    for place, person in enumerate(people):
        # The key has had this suffix since version 1.1.
        if (values := person.get("pose_keypoints_2d", person.get("pose_keypoints"))) != []:
            pose = _pose(values, f'"pose_keypoints_2d" of person {place}')
            yield _Detection(path.name, pose, _track_id(person.get("person_id"), least=0))


def _track_id(value: Any, least: int) -> float | None:
    """An id may come within lists. AlphaPose lists one for each detection that it merged."""
    while isinstance(value, list) and value:
        value = value[0]
    return value if isinstance(value, int | float) and value >= least else None


def _pose(values: Any, what: str) -> np.ndarray:
    """(J, 3) from a flat list. JSON has no NaN, so null stands for it."""
    kinds = {*map(type, values)} if isinstance(values, list) else set()
    if not kinds or not kinds <= {float, int, type(None)} or len(values) % 3:
        raise ValueError(f"{what} must list the numbers x, y and score for each joint")
    try:
        return np.array(values, float).reshape(-1, 3)
    except OverflowError:
        raise ValueError(f"{what} holds a number that is too large") from None


def _joined(
    found: Sequence[_Detection], numbers: Mapping[str, int], rigs: Mapping[int, str]
) -> Detections:
    """The clip runs from the first of the images' `numbers` to the last."""
    if not found:
        raise NobodyError
    if len(found) > MAX_DETECTIONS:
        raise ValueError(f"it has more than the limit of {MAX_DETECTIONS:,} poses")
    if len(counts := {len(x.pose) for x in found}) > 1:
        raise ValueError(f"its people have different numbers of keypoints: {sorted(counts)}")
    shown = np.arange(min(numbers.values()), max(numbers.values()) + 1)
    frames = np.array([numbers[x.image] for x in found]) - shown[0]
    ids: dict[float | None, int] = {None: -1}
    people = np.array([ids.setdefault(x.person, len(ids) - 1) for x in found])
    values, rig = np.array([x.pose for x in found]), rigs.get(counts.pop())
    points, scores = values[..., :2], values[..., 2]
    return Detections(
        frames, people, points, scores, len(shown), rig, source_frames=shown
    ).cleaned()
