"""The JSON that OpenPose and AlphaPose write. Both list x, y and a score for each joint."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mocax.base.checks import MAX_FRAMES
from mocax.base.messages import listed
from mocax.io.keypoint_files.sightings import (
    MAX_POSES,
    NobodyError,
    Sightings,
    check_size,
    identified,
    most_moving_first,
    rig_of_25_in_an_image,
    with_pieces_joined,
)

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


def read_openpose(files: Sequence[Path], take: str | None) -> Sightings:
    files = chosen_video(openpose_videos(files), take)
    numbers = _frame_numbers({x.name: _FRAME_SUFFIX.sub("", x.name) for x in files})
    found: list[_Detection] = []
    for path in files:
        try:
            found += _openpose_people(path)
        except ValueError as error:
            raise ValueError(f"{path.name}: {error}" if len(files) > 1 else error) from None
    seen = with_pieces_joined(_sightings(found, numbers, _OPENPOSE_RIGS))
    if seen.rig == "body25":
        seen = seen._replace(rig=rig_of_25_in_an_image(seen))
    return most_moving_first(identified(seen))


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
        # Its trackers count from 1. Without one, it writes 0 for everyone.
        person = _track_id(entry.get("idx"), least=1)
        videos[_video_and_frame(stems[image])[0]].append(_Detection(image, pose, person))
    found = chosen_video(videos, take)
    numbers = _frame_numbers({x.image: stems[x.image] for x in found})
    return most_moving_first(identified(_sightings(found, numbers, _ALPHAPOSE_RIGS)))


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


def _sightings(
    found: Sequence[_Detection], numbers: Mapping[str, int], rigs: Mapping[int, str]
) -> Sightings:
    """The clip runs from the first of the images' `numbers` to the last."""
    if not found:
        raise NobodyError
    if len(found) > MAX_POSES:
        raise ValueError(f"it has more than the limit of {MAX_POSES:,} poses")
    if len(counts := {len(x.pose) for x in found}) > 1:
        raise ValueError(f"its people have different numbers of keypoints: {sorted(counts)}")
    shown = np.arange(min(numbers.values()), max(numbers.values()) + 1)
    frames = np.array([numbers[x.image] for x in found]) - shown[0]
    ids: dict[float | None, int] = {None: -1}
    people = np.array([ids.setdefault(x.person, len(ids) - 1) for x in found])
    values, rig = np.array([x.pose for x in found]), rigs.get(counts.pop())
    points, scores = values[..., :2], values[..., 2]
    return Sightings(frames, people, points, scores, len(shown), rig, source_frames=shown).cleaned()
