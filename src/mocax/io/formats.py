"""The registry of file formats, which `load`, `save`, datasets and the commands all follow.

To add a format, write its reader in a module of its own, and add an entry to `FORMATS`, or to
`KEYPOINT_FORMATS` if its files hold people's keypoints and no bones.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from mocax.io.bvh import read_bvh, write_bvh
from mocax.io.fbx import fbx_takes, read_fbx
from mocax.io.gltf.reader import gltf_takes, holds_animation, read_gltf
from mocax.io.gltf.writer import write_glb
from mocax.io.keypoint_files import estimators
from mocax.io.keypoint_files.ntu import is_ntu, ntu_labels, read_ntu
from mocax.io.keypoint_files.sightings import Sightings
from mocax.io.recording import Recording, Request, Take
from mocax.io.smpl import holds_poses, read_smpl, write_smpl


@dataclasses.dataclass(frozen=True)
class Format:
    """A kind of motion file.

    Attributes:
        name: What messages and help texts call it.
        suffixes: In lower case, with the dot.
        read: Reads one take. For a bad file it raises a `ValueError` with the cause, to which the
            caller adds the path.
        write: Writes a clip that `export.require_exportable` accepts to an open file. None if
            mocax cannot.
        metres_per_unit: The unit of what `read` returns. None if the files do not state one, in
            which case a dataset takes `unit=` or infers the unit from the body's size.
        has_takes: Whether a file may hold several animations, which `take=` chooses from.
        list_takes: The takes of the character that `read` would give, each of which is a clip of
            a dataset. It may return none where there is at most one.
        has_body_model: Whether the files hold poses of a body model, so that the rig is known and
            `num_joints=` and `body_models=` apply.
        holds_motion: For a suffix that other data has too, whether a file is a take, or None if
            that is unclear. Folder searches leave out the rest.
        write_options: The keywords of `save` that `write` takes.
        writes_scenes: Whether `write` also takes a `Scene`.
    """

    name: str
    suffixes: tuple[str, ...]
    read: Callable[[Path, Request], Recording]
    write: Callable[..., None] | None = None
    metres_per_unit: float | None = None
    has_takes: bool = False
    list_takes: Callable[[Path, Request], Sequence[Take]] | None = None
    has_body_model: bool = False
    holds_motion: Callable[[Path], bool | None] | None = None
    write_options: tuple[str, ...] = ()
    writes_scenes: bool = False


def by_suffix(*formats: Format) -> dict[str, Format]:
    return {suffix: entry for entry in formats for suffix in entry.suffixes}


_GLTF = Format(
    "glTF",
    (".gltf", ".vrm", ".vrma"),
    read_gltf,
    metres_per_unit=1.0,
    has_takes=True,
    list_takes=gltf_takes,
    holds_motion=holds_animation,
)
FORMATS = by_suffix(
    Format("BVH", (".bvh",), read_bvh, write_bvh),
    Format("FBX", (".fbx",), read_fbx, metres_per_unit=1.0, has_takes=True, list_takes=fbx_takes),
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
        has_body_model=True,
        holds_motion=holds_poses,
        write_options=("unit", "betas", "gender", "num_joints"),
    ),
)


@dataclasses.dataclass(frozen=True)
class KeypointFormat:
    """A kind of file that holds the keypoints of several people, and so is read as a `Scene`.

    Attributes:
        name: What messages call it.
        suffix: In lower case, with the dot.
        read: Reads one clip from its files. Its second argument names a video, or is None. For a
            bad file it raises a `ValueError` with the cause, to which the caller adds the path.
        recognises: Whether a file with that suffix is of this format, as far as its name and its
            first bytes show.
        max_bytes: The most that a clip's files may have together.
        dims: 3 for positions in metres, or 2 for an image, whose size `image_size=` gives.
        num_people: How many people a scene has by default. None keeps everyone.
        has_takes: Whether there may be several videos together, which `take=` chooses from.
        videos: For a format with a file for each frame, sorts a folder's files by their video.
        labels: The labels in a clip's name, or None if that name has none.
    """

    name: str
    suffix: str
    read: Callable[[Sequence[Path], str | None], Sightings]
    recognises: Callable[[Path], bool]
    max_bytes: int = 2**28
    dims: int = 2
    num_people: int | None = None
    has_takes: bool = True
    videos: Callable[[Iterable[Path]], dict[str, list[Path]]] | None = None
    labels: Callable[[str], dict[str, int] | None] | None = None


KEYPOINT_FORMATS = [
    KeypointFormat(
        "NTU RGB+D",
        ".skeleton",
        read_ntu,
        is_ntu,
        max_bytes=2**26,
        dims=3,
        num_people=2,
        has_takes=False,
        labels=ntu_labels,
    ),
    KeypointFormat(
        "OpenPose",
        ".json",
        estimators.read_openpose,
        estimators.is_openpose,
        videos=estimators.openpose_videos,
    ),
    KeypointFormat("AlphaPose", ".json", estimators.read_alphapose, estimators.is_alphapose),
]


def keypoint_suffixes() -> set[str]:
    return {entry.suffix for entry in KEYPOINT_FORMATS} - FORMATS.keys()


def keypoint_format_names(where: Callable[[KeypointFormat], object] = bool) -> str:
    return alternatives(entry.name for entry in KEYPOINT_FORMATS if where(entry))


def format_of(path: Path) -> Format:
    """The format that the suffix names. Any other file is read as BVH, which is plain text."""
    return FORMATS.get(path.suffix.lower(), FORMATS[".bvh"])


def motion_files(paths: Sequence[Path]) -> list[Path]:
    """A folder's `paths` without props, body shapes, prepared files and the like.

    A file that is unclear, such as a cut-off one, is kept so that reading it reports the fault. It
    is left out only if it lies among takes that are all of other formats.
    """
    verdicts = [_holds_motion(path) for path in paths]
    present = {format_of(x).name for x, verdict in zip(paths, verdicts, strict=True) if verdict}
    return [
        path
        for path, verdict in zip(paths, verdicts, strict=True)
        if verdict or (verdict is None and (not present or format_of(path).name in present))
    ]


def _holds_motion(path: Path) -> bool | None:
    if (test := format_of(path).holds_motion) is None:
        return True
    try:
        # Opening a pipe would wait for ever.
        return test(path) if path.is_file() else None
    except (OSError, ValueError):
        return None


def format_names(where: Callable[[Format], object] = bool) -> str:
    """The names of all formats, or of those that pass `where`, as in "BVH or FBX"."""
    return alternatives(dict.fromkeys(entry.name for entry in FORMATS.values() if where(entry)))


def writable_suffixes() -> list[str]:
    return [suffix for suffix, entry in FORMATS.items() if entry.write]


def alternatives(words: Iterable[str]) -> str:
    """The words as in "a, b or c"."""
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last
