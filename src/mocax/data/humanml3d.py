"""Reading a folder in the published layout of HumanML3D (Guo et al. 2022)."""

import functools
import os
import warnings
from pathlib import Path

import numpy as np

from mocax.base.arrays import default_float
from mocax.base.text import listed
from mocax.data.captioning import BySpan, by_span, captioned, read_captions, read_lines
from mocax.data.channels.store import Store
from mocax.data.reading.small_files import read_bytes
from mocax.data.source import Source
from mocax.features.humanml3d import FPS, JOINTS, PARENTS, check_lengths, from_humanml3d
from mocax.io.npz import parse_array
from mocax.motion.arrays import MotionArrays
from mocax.skeleton.ready import smpl_skeleton
from mocax.text import swap_sides

MAX_LIST_BYTES = MAX_MOTION_BYTES = 2**26

# The shape of a frame in each folder of motions. The first is smaller, and needs no decoding.
_FOLDERS = {"new_joints": (JOINTS, 3), "new_joint_vecs": (263,)}
# In metres. It is far beyond any real path, and decoding cannot overflow below it.
_LARGEST_VALUE = 1e4
_KIT_FRAMES = (21, 3), (251,)
_PARENT_OF_BONE = np.array(PARENTS[1:])


def read_humanml3d(
    root: Path, split: str | None, mirror_copies: bool, skip_errors: bool, encoding: str | None
) -> Store:
    """The store of a split. See `MotionDataset.from_humanml3d`."""
    folder = _motion_folder(root)
    names = _all_names(folder) if split is None else _listed_names(root, split, encoding)
    if not mirror_copies:
        names = _without_copies(names, folder)
    clips: dict[str, MotionArrays] = {}
    captions: list[BySpan] = []
    failures: dict[str, str] = {}

    def on_bad_line(place: str, cause: str) -> None:
        failures[os.path.relpath(place, root)] = f"{place}: {cause}"

    texts, make_clip = root / "texts", functools.partial(_clip, _blank_clip())
    for name in names:
        try:
            joints = _read_joints(f"{folder}{os.sep}{name}.npy", _FOLDERS[folder.name])
            lines = read_captions(path := f"{texts}{os.sep}{name}.txt", on_bad_line, encoding)
            if not (spans := by_span(lines, len(joints), FPS, on_bad_line)):
                raise ValueError(f"{path} holds no caption that can be used")
        except ValueError as error:
            failures[name] = str(error)
        except OSError as error:
            wanted = "" if split is None else f", but {_list_path(root, split).name} lists {name}"
            failures[name] = f"{error.filename} cannot be read ({error.strerror}){wanted}"
        else:
            clips[name] = make_clip(joints)
            captions.append(spans)
    _report(failures, root, can_skip=skip_errors and bool(clips))
    source = Source(
        names=list(clips),
        clips=list(clips.values()),
        lengths=np.array([clip.frame_count for clip in clips.values()]),
        skeleton=next(iter(clips.values())).skeleton,
        labels={},
        skipped=failures,
    )
    return captioned(Store(source), range(len(clips)), dict(enumerate(captions)), swap_sides)[0]


def _motion_folder(root: Path) -> Path:
    """The one with more files: a checkout of the data set has a lone sample in each."""
    counts = {root / x: len(_all_names(root / x)) for x in _FOLDERS if (root / x).is_dir()}
    if not any(counts.values()) or not (root / "texts").is_dir():
        raise ValueError(
            f"{root} must hold the folder texts, and .npy files in new_joints or new_joint_vecs; "
            "unpack HumanML3D's archives there"
        )
    return max(counts, key=counts.__getitem__)


def _all_names(folder: Path) -> list[str]:
    with os.scandir(folder) as entries:
        files = [entry.name for entry in entries]
    return sorted(x.removesuffix(".npy") for x in files if x.endswith(".npy") and x[0] != ".")


def _list_path(root: Path, split: str) -> Path:
    return root / f"{split.removesuffix('.txt')}.txt"


def _listed_names(root: Path, split: str, encoding: str | None) -> list[str]:
    path = _list_path(root, split)
    if not path.is_file():
        others = sorted(x.stem for x in root.glob("*.txt"))
        raise ValueError(f"there is no list {path}; the splits here are {others}")
    names = {}
    for number, line in read_lines(path, MAX_LIST_BYTES, encoding).items():
        if "/" in line or "\\" in line or ":" in line:
            raise ValueError(f"{path}, line {number}: {line!r} is not the bare name of a clip")
        names[line.removesuffix(".npy").removesuffix(".txt")] = number
    if not names:
        raise ValueError(f"{path} lists no clip")
    return list(names)


def _without_copies(names: list[str], folder: Path) -> list[str]:
    """A copy is "M" and the name of another of these clips, and has as many frames as that."""

    def size(name: str) -> int | None:
        try:
            return os.stat(f"{folder}{os.sep}{name}.npy").st_size  # noqa: PTH116
        except OSError:
            return None

    known = set(names)
    maybe = (name for name in names if name.startswith("M") and name[1:] in known)
    copies = {name for name in maybe if size(name) in (None, size(name[1:]))}
    return [name for name in names if name not in copies]


def _read_joints(path: str, frame: tuple[int, ...]) -> np.ndarray:
    data = read_bytes(path, MAX_MOTION_BYTES)
    try:
        array = parse_array(memoryview(data))
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None
    if array.shape[1:] != frame or not array.size or array.dtype.kind != "f":
        is_kit = array.shape[1:] in _KIT_FRAMES
        raise ValueError(
            f"{path} holds {array.dtype} of shape {array.shape}, and not floats of shape "
            f"({', '.join(map(str, ('frames', *frame)))})"
            + is_kit
            * "; that is KIT-ML's rig, which this does not read"
        )
    if not (is_sane := np.abs(array) < _LARGEST_VALUE).all():
        first = np.argwhere(~is_sane)[0, 0]
        raise ValueError(f"{path} has NaN or infinity, or an absurd value, in frame {first}")
    joints = array.astype(default_float(), copy=False)
    joints = joints if array.ndim == 3 else np.ascontiguousarray(from_humanml3d(joints))
    # Vectors that were normalised, or joints in another unit, decode to no human body.
    bones = joints[0, 1:] - joints[0].take(_PARENT_OF_BONE, 0)
    check_lengths(np.sqrt(np.square(bones).sum(axis=1)), path)
    return joints


def _blank_clip() -> MotionArrays:
    joints = np.zeros((1, JOINTS, 3), default_float())
    rig = smpl_skeleton(JOINTS, world_up="+y")
    return MotionArrays(
        root_pos=joints[:, 0], joint_pos=joints, skeleton=rig, position_centering="world", fps=FPS
    )


def _clip(blank: MotionArrays, joints: np.ndarray) -> MotionArrays:
    """Checking each clip anew would take longer than reading it."""
    joints.flags.writeable = False
    return blank._unchecked_replace(
        root_pos=joints[:, 0],
        joint_pos=joints,
        length=np.array(len(joints), np.int32),
        source_frame=np.arange(len(joints), dtype=joints.dtype),
    )


def _report(failures: dict[str, str], root: Path, *, can_skip: bool) -> None:
    if failures and can_skip:
        warnings.warn(f"left out of {root}: {listed(failures)}; see dataset.skipped", stacklevel=4)
    elif failures:
        causes = list(failures.values())
        more = [f"and {len(causes) - 20} more"] * (len(causes) > 20)
        advice = "Repair these, or leave them out with skip_errors=True:"
        raise ValueError("\n  ".join([advice, *causes[:20], *more]))
