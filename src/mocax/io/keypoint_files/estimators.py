"""The JSON that OpenPose and AlphaPose write. Both list x, y and a score for each joint."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import numpy as np

from mocax.base.text import listed
from mocax.io.keypoint_files.linking import linked
from mocax.io.keypoint_files.sightings import MAX_POSES, NobodyError, Sightings, check_size

T = TypeVar("T")

# By the number of keypoints. The whole-body models begin with a rig's joints.
_OPENPOSE_RIGS = {18: "coco18", 25: "body25"}
_ALPHAPOSE_RIGS = {17: "coco17", 26: "halpe26", 133: "coco17", 136: "halpe26"}
_FRAME_SUFFIX = re.compile(r"(_keypoints)?\.json$", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(?<!\d)\d{1,30}(?=\D*$)")
# A file shows what it is within so many bytes.
_HEAD_BYTES = 2**14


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


def read_openpose(files: Sequence[Path], take: str | None) -> Sightings:
    files = chosen_video(openpose_videos(files), take)
    numbers = _frame_numbers({x.name: _FRAME_SUFFIX.sub("", x.name) for x in files})
    poses: list[tuple[int, np.ndarray]] = []
    for path in files:
        try:
            poses += [(numbers[path.name], pose) for pose in _openpose_people(_parsed(path))]
        except ValueError as error:
            raise ValueError(f"{path.name}: {error}" if len(files) > 1 else error) from None
    return _sightings(poses, max(numbers.values()) + 1, _OPENPOSE_RIGS)


def read_alphapose(files: Sequence[Path], take: str | None) -> Sightings:
    entries, videos = _parsed(files[0]), defaultdict(list)
    if not isinstance(entries, list):
        raise ValueError("expected AlphaPose's default format, which is a list of detections")
    if not entries:
        raise NobodyError
    stems = {}
    for place, entry in enumerate(entries):
        if not isinstance(entry, dict) or not isinstance(entry.get("image_id"), str | int):
            raise ValueError(f'detection {place} has no "image_id"')
        image = str(entry["image_id"])
        stems[image] = re.sub(r"\.[A-Za-z]\w*$", "", PurePosixPath(image).name)
        pose = _pose(entry.get("keypoints"), f'"keypoints" of detection {place}')
        videos[_video_and_frame(stems[image])[0]].append((image, pose))
    found = chosen_video(videos, take)
    numbers = _frame_numbers({image: stems[image] for image, _ in found})
    poses = [(numbers[image], pose) for image, pose in found]
    return _sightings(poses, max(numbers.values()) + 1, _ALPHAPOSE_RIGS)


def chosen_video(videos: Mapping[str, T], take: str | None) -> T:
    if take is None and len(videos) == 1:
        return next(iter(videos.values()))
    if take is None or take not in videos:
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
    """Each image's frame, counted from the first."""
    images: dict[int, str] = {}
    for image, stem in stems.items():
        number = _video_and_frame(stem)[1]
        if images.setdefault(number, image) != image:
            raise ValueError(f"{images[number]} and {image} are both frame {number}")
    first = min(images)
    check_size(max(images) - first + 1)
    return {image: number - first for number, image in images.items()}


def _openpose_people(content: Any) -> list[np.ndarray]:
    people = content.get("people") if isinstance(content, dict) else None
    if not isinstance(people, list) or not all(isinstance(x, dict) for x in people):
        raise ValueError('expected OpenPose\'s list of "people"')
    # The key has had this suffix since version 1.1.
    lists = (x.get("pose_keypoints_2d", x.get("pose_keypoints")) for x in people)
    return [_pose(x, f'"pose_keypoints_2d" of person {i}') for i, x in enumerate(lists) if x != []]


def _pose(values: Any, what: str) -> np.ndarray:
    """(J, 3) from a flat list. JSON has no NaN, so null stands for it."""
    kinds = {*map(type, values)} if isinstance(values, list) else set()
    if not kinds or not kinds <= {float, int, type(None)} or len(values) % 3:
        raise ValueError(f"{what} must list the numbers x, y and score for each joint")
    try:
        return np.array(values, float).reshape(-1, 3)
    except OverflowError:
        raise ValueError(f"{what} holds a number that is too large") from None


def _sightings(
    poses: Sequence[tuple[int, np.ndarray]], num_frames: int, rigs: Mapping[int, str]
) -> Sightings:
    if not poses:
        raise NobodyError
    if len(poses) > MAX_POSES:
        raise ValueError(f"it has more than the limit of {MAX_POSES:,} poses")
    if len(counts := {len(pose) for _, pose in poses}) > 1:
        raise ValueError(f"its people have different numbers of keypoints: {sorted(counts)}")
    frames, values = (np.array(column) for column in zip(*poses, strict=True))
    nobody, rig = np.zeros_like(frames), rigs.get(counts.pop())
    return linked(
        Sightings(frames, nobody, values[..., :2], values[..., 2], num_frames, rig).cleaned()
    )
