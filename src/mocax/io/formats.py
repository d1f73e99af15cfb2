"""The registry of file formats, which `load`, `save`, datasets and the commands all follow.

To add a format, write its reader in a module of its own, and add an entry to `FORMATS`. A reader
returns a `Recording` if its files hold rotations, and `Detections` if they hold keypoints.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from mocax.io import estimators
from mocax.io.bvh import read_bvh, starts_as_bvh, write_bvh
from mocax.io.fbx import fbx_takes, holds_curves, read_fbx
from mocax.io.gltf_reader import gltf_takes, holds_animation, read_gltf
from mocax.io.gltf_writer import write_glb
from mocax.io.humanml3d import may_hold_vectors, read_motion_array
from mocax.io.keypoints import Detections
from mocax.io.ntu import is_ntu, ntu_labels, read_ntu
from mocax.io.recording import Recording, Request, Take
from mocax.io.robot_csv import holds_robot_poses, read_robot_csv, write_robot_csv
from mocax.io.smpl import holds_poses, read_smpl, write_smpl


@dataclasses.dataclass(frozen=True)
class Format:
    """A kind of motion file.

    Attributes:
        name: What messages and help texts call it.
        suffixes: In lower case, with the dot. Formats that share one need `recognises`.
        read: Reads one take. For a bad file it raises a `ValueError` with the cause, to which the
            caller adds the path.
        write: Writes a clip that `export.require_exportable` accepts to an open file. None if
            mocax cannot.
        keypoint_dims: 2 or 3 if the files hold people's keypoints, in an image or in space. Such a
            file is read as a `Scene`. None if they hold rotations.
        metres_per_unit: The unit of what `read` returns. None if the files do not state one, in
            which case a dataset takes `unit=` or infers the unit from the body's size.
        max_bytes: The most that a clip's files may have together.
        recognises: For a suffix that other data has too, whether a file is a clip of this format,
            or None if that is unclear. Folder searches leave out the rest.
        has_takes: Whether there may be several animations or videos, which `take=` chooses from.
        list_takes: The takes of the character that `read` would give, each of which is a clip of
            a dataset. It may return none where there is at most one.
        videos: For a format with a file for each frame, sorts a folder's files by their video.
        labels: The labels in a clip's name, or None if that name has none.
        has_body_model: Whether the files hold poses of a body model, so that the rig is known and
            `num_joints=` and `body_models=` apply.
        write_options: The keywords of `save` that `write` takes.
        writes_scenes: Whether `write` also takes a `Scene`.
        needs_robot: Whether the files hold a robot's poses without naming it. Folder searches
            leave them out, unless they are given the robot.
    """

    name: str
    suffixes: tuple[str, ...]
    read: Callable[[Path, Request], Recording | Detections]
    write: Callable[..., None] | None = None
    keypoint_dims: int | None = None
    metres_per_unit: float | None = None
    max_bytes: int = 2**30
    recognises: Callable[[Path], bool | None] | None = None
    has_takes: bool = False
    list_takes: Callable[[Path, Request], Sequence[Take]] | None = None
    videos: Callable[[Iterable[Path]], dict[str, list[Path]]] | None = None
    labels: Callable[[str], dict[str, int] | None] | None = None
    has_body_model: bool = False
    write_options: tuple[str, ...] = ()
    writes_scenes: bool = False
    needs_robot: bool = False


_BVH = Format("BVH", (".bvh",), read_bvh, write_bvh, write_options=("unit",))
_GLTF = Format(
    "glTF",
    (".gltf", ".vrm", ".vrma"),
    read_gltf,
    metres_per_unit=1.0,
    recognises=holds_animation,
    has_takes=True,
    list_takes=gltf_takes,
)
FORMATS = [
    _BVH,
    Format(
        "FBX",
        (".fbx",),
        read_fbx,
        metres_per_unit=1.0,
        recognises=holds_curves,
        has_takes=True,
        list_takes=fbx_takes,
    ),
    dataclasses.replace(
        _GLTF, suffixes=(".glb",), write=write_glb, write_options=("unit",), writes_scenes=True
    ),
    _GLTF,
    Format(
        "SMPL",
        (".npz",),
        read_smpl,
        write_smpl,
        metres_per_unit=1.0,
        recognises=holds_poses,
        has_body_model=True,
        write_options=("unit", "betas", "gender", "num_joints"),
    ),
    Format(
        "HumanML3D",
        (".npy",),
        read_motion_array,
        metres_per_unit=1.0,
        max_bytes=2**26,
        recognises=may_hold_vectors,
    ),
    Format(
        "robot CSV",
        (".csv",),
        read_robot_csv,
        write_robot_csv,
        metres_per_unit=1.0,
        max_bytes=2**27,
        recognises=holds_robot_poses,
        needs_robot=True,
    ),
    Format(
        "NTU RGB+D",
        (".skeleton",),
        read_ntu,
        keypoint_dims=3,
        metres_per_unit=1.0,
        max_bytes=2**26,
        recognises=is_ntu,
        labels=ntu_labels,
    ),
    Format(
        "OpenPose",
        (".json",),
        estimators.read_openpose,
        keypoint_dims=2,
        max_bytes=2**28,
        recognises=estimators.is_openpose,
        has_takes=True,
        videos=estimators.openpose_videos,
    ),
    Format(
        "AlphaPose",
        (".json",),
        estimators.read_alphapose,
        keypoint_dims=2,
        max_bytes=2**28,
        recognises=estimators.is_alphapose,
        has_takes=True,
    ),
]

Condition = Callable[[Format], object]


def has_rotations(file_format: Format) -> bool:
    return file_format.keypoint_dims is None


def has_keypoints(file_format: Format) -> bool:
    return file_format.keypoint_dims is not None


def format_names(where: Condition = bool) -> str:
    """The names of all formats, or of those that pass `where`, as in "BVH or FBX"."""
    return alternatives(dict.fromkeys(entry.name for entry in FORMATS if where(entry)))


def format_suffixes(where: Condition = bool) -> list[str]:
    """The suffixes of all formats, or of those that pass `where`."""
    return list(dict.fromkeys(x for entry in FORMATS if where(entry) for x in entry.suffixes))


def writable_suffixes() -> list[str]:
    return format_suffixes(lambda x: x.write)


def format_to_write(path: Path) -> Format:
    for entry in _with_suffix_of(path):
        if entry.write:
            return entry
    raise ValueError(
        f"save writes {format_names(lambda x: x.write)}, so the path must end in "
        f"{alternatives(writable_suffixes())}; got {path}"
    )


def alternatives(words: Iterable[str]) -> str:
    """The words as in "a, b or c"."""
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last


# --- Telling which format a file has, and which files make a clip.


class StoredClip(NamedTuple):
    """Where a clip is stored, and in which format.

    Attributes:
        path: Its file, or the folder of its frames.
        files: That one file, or the frames.
        video: Which of that folder's videos it is, or None if there is no other.
    """

    path: Path
    file_format: Format
    files: Sequence[Path]
    video: str | None = None


def locate(path: Path) -> StoredClip:
    """The clip in a file, or in a folder of frames, which may be of several videos."""
    if not path.is_dir():
        return StoredClip(path, _format_to_read(path), [path])
    visible = (x for x in sorted(path.iterdir()) if not x.name.startswith("."))
    if clips := clips_among(visible, lambda x: x.videos):
        return StoredClip(path, clips[0].file_format, [x for clip in clips for x in clip.files])
    raise IsADirectoryError(
        f"{path} is a folder without {format_names(lambda x: x.videos)} frames; "
        "for a folder of clips, use MotionDataset"
    )


def clips_among(paths: Iterable[Path], where: Condition) -> list[StoredClip]:
    """The clips of the formats that pass `where`, without props, prepared files and the like.

    A file that is unclear, such as a cut-off one, is kept so that reading it reports the fault. It
    is left out only if it lies among clips that are all of other formats.
    """
    suffixes = format_suffixes(where)
    found = [(path, *_identify(path)) for path in paths if path.suffix.lower() in suffixes]
    present = {entry.name for _, entry, verdict in found if verdict and where(entry)}
    clips, frames = [], defaultdict(list)
    for path, entry, verdict in found:
        is_kept = verdict or (verdict is None and (not present or entry.name in present))
        if not (is_kept and where(entry)):
            continue
        if entry.videos:
            frames[path.parent, entry].append(path)
        else:
            clips.append(StoredClip(path, entry, [path]))
    for (folder, entry), files in frames.items():
        assert entry.videos is not None
        videos = entry.videos(files)
        clips += [
            StoredClip(folder, entry, videos[x], x if len(videos) > 1 else None) for x in videos
        ]
    return clips


def _with_suffix_of(path: Path) -> list[Format]:
    suffix = path.suffix.lower()
    return [entry for entry in FORMATS if suffix in entry.suffixes]


def _format_to_read(path: Path) -> Format:
    """The format that the suffix names. Any other file is read as BVH, which is plain text."""
    candidates = _with_suffix_of(path)
    if len(candidates) == 1:
        return candidates[0]
    path.stat()  # A file that is not there gets the usual error.
    if candidates:
        entry, verdict = _identify(path)
        if verdict is False:
            raise ValueError(f"{path}: it is no output of {format_names(candidates.__contains__)}")
        return entry
    if path.suffix.lower() == ".pkl":
        raise ValueError(
            f"{path}: load reads {format_names()} files; "
            "for arrays, use from_smpl or from_keypoints"
        )
    # A pipe can be read only once.
    if path.is_file() and not starts_as_bvh(path):
        suffix = f"the unknown suffix {path.suffix!r}" if path.suffix else "no suffix"
        raise ValueError(
            f"{path}: it has {suffix}, and is not BVH text in UTF-8; "
            f"{format_names()} files must end in {alternatives(format_suffixes())}"
        )
    return _BVH


def _identify(path: Path) -> tuple[Format, bool | None]:
    """The likeliest format with the file's suffix, and whether it is that. None is unclear."""
    candidates, unclear = _with_suffix_of(path), None
    for entry in candidates:
        if verdict := _recognises(entry, path, is_only_candidate=len(candidates) == 1):
            return entry, True
        if verdict is None and unclear is None:
            unclear = entry
    return (unclear, None) if unclear else (candidates[0], False)


def _recognises(entry: Format, path: Path, *, is_only_candidate: bool) -> bool | None:
    """A file that cannot be opened is taken for a damaged clip only if its suffix says of what."""
    if entry.recognises is None:
        return True
    # Opening a pipe would wait for ever.
    if not path.is_file():
        return None if is_only_candidate else False
    try:
        return entry.recognises(path)
    except ValueError:
        return None
    except OSError:
        if is_only_candidate:
            return None
        raise
