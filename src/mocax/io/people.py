"""From the files of a keypoint format to a `Scene`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mocax.io.formats import (
    KEYPOINT_FORMATS,
    KeypointFormat,
    keypoint_format_names,
    keypoint_suffixes,
)
from mocax.io.keypoint_files.sightings import NobodyError, rig_for, scene_of
from mocax.io.recording import rounded_rate
from mocax.motion.scene import Scene

# Options of `load` that need rotations or bones, with the values that ask for neither.
_FIXED_OPTIONS = dict.fromkeys(("root", "lr_pairs", "num_joints", "body_models"), None) | {
    "position_space": "joint",
    "position_centering": "world",
}


class KeypointClip(NamedTuple):
    """Where one clip of keypoints is stored.

    Attributes:
        path: Its file, or the folder of its frames.
        video: Which of that folder's videos it is, or None if there is no other.
    """

    path: Path
    file_format: KeypointFormat
    files: Sequence[Path]
    video: str | None = None


def holds_keypoints(path: Path) -> bool:
    """Whether `load` would look for keypoints there."""
    return path.suffix.lower() in keypoint_suffixes() or path.is_dir()


def find_people(path: Path) -> KeypointClip:
    """The clip in a file, or in a folder of frames, which may be of several videos."""
    if path.is_dir():
        visible = (x for x in sorted(path.iterdir()) if not x.name.startswith("."))
        if clips := [x for x in keypoint_clips(visible) if x.file_format.videos]:
            return KeypointClip(path, clips[0].file_format, [x for y in clips for x in y.files])
        raise IsADirectoryError(
            f"{path} is a folder without {keypoint_format_names(lambda x: x.videos)} frames; "
            "for a folder of clips, use MotionDataset"
        )
    formats = [x for x in KEYPOINT_FORMATS if x.suffix == path.suffix.lower()]
    if file_format := formats[0] if len(formats) == 1 else _recognised(path):
        return KeypointClip(path, file_format, [path])
    path.stat()  # A file that is not there gets the usual error.
    raise ValueError(f"{path}: it is no output of {keypoint_format_names(formats.__contains__)}")


def keypoint_clips(paths: Iterable[Path]) -> list[KeypointClip]:
    """The clips that are among `paths`. Other files are left out."""
    clips, frames = [], defaultdict(list)
    for path in paths:
        if (file_format := _recognised(path)) and file_format.videos:
            frames[path.parent, file_format].append(path)
        elif file_format:
            clips.append(KeypointClip(path, file_format, [path]))
    for (folder, file_format), files in frames.items():
        assert file_format.videos is not None
        videos = file_format.videos(files)
        for name, own in videos.items():
            clips.append(KeypointClip(folder, file_format, own, name if len(videos) > 1 else None))
    return clips


def load_people(clip: KeypointClip, options: Mapping[str, Any]) -> Scene:
    """Read a clip with the options of `load`. Errors name its file.

    Raises:
        NobodyError: If nobody is in any frame.
    """
    try:
        _check_options(clip.file_format, options)
        return _read(clip, options)
    except ValueError as error:
        kind = NobodyError if isinstance(error, NobodyError) else ValueError
        video = "" if clip.video is None else f", video {clip.video!r}"
        raise kind(f"{clip.path}{video}: {error}") from None


def _recognised(path: Path) -> KeypointFormat | None:
    formats = [x for x in KEYPOINT_FORMATS if x.suffix == path.suffix.lower()]
    # Opening a pipe would wait for ever.
    return next((x for x in formats if path.is_file() and x.recognises(path)), None)


def _check_options(file_format: KeypointFormat, options: Mapping[str, Any]) -> None:
    fixed = _FIXED_OPTIONS | {"image_size" if file_format.dims == 3 else "up_axis": None}
    for name, value in (fixed if file_format.has_takes else fixed | {"take": None}).items():
        if options[name] is not value and (value is None or options[name] != value):
            raise ValueError(
                f"{name}= does not apply to {file_format.name} files, "
                f"which hold {file_format.dims}D keypoints"
            )


def _read(clip: KeypointClip, options: Mapping[str, Any]) -> Scene:
    file_format = clip.file_format
    if sum(path.stat().st_size for path in clip.files) > file_format.max_bytes:
        raise ValueError(f"larger than the limit of {file_format.max_bytes // 2**20} MiB")
    seen = file_format.read(clip.files, options["take"])
    rig = rig_for(seen, options["skeleton"], options["up_axis"])
    count = options["num_people"] or file_format.num_people
    seen = seen._replace(fps=rounded_rate(options["fps"]) or seen.fps)
    return scene_of(seen, rig, count, options["image_size"], options["dtype"])
