"""Reading a folder in the published layout of HumanML3D (Guo et al. 2022)."""

import functools
import os
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

from mocax.base.arrays import default_float
from mocax.base.messages import listed
from mocax.data.captions import BySpan, Caption, by_span, captioned, read_captions, read_lines
from mocax.data.channels.store import Store
from mocax.data.reading.labels import read_bytes
from mocax.data.source import Source
from mocax.features.humanml3d import (
    FPS,
    JOINTS,
    PARENTS,
    check_lengths,
    heading_of_joints,
    take_of_rows,
)
from mocax.io.humanml3d import LARGEST_VALUE
from mocax.io.npz import parse_array
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import HUMANML3D_HEADING, Track
from mocax.skeleton.ready import smpl_skeleton
from mocax.text import swap_sides

MAX_LIST_BYTES = MAX_MOTION_BYTES = 2**26

# The shape of a frame in each folder of motions. Only the first shows a take's last frame.
_FOLDERS = {"new_joint_vecs": (263,), "new_joints": (JOINTS, 3)}
# The published files of this clip hold NaN.
_KNOWN_DAMAGE = ("007975", "M007975")
_KIT_FRAMES = (21, 3), (251,)
_PARENT_OF_BONE = np.array(PARENTS[1:])


class _LeftOut(Exception):
    """A clip that is no fault of the user's, and that published models were trained without."""


def read_humanml3d(
    root: Path,
    split: str | None,
    row_counts: range,
    mirror_copies: bool,
    skip_errors: bool,
    encoding: str | None,
) -> Store:
    """The store of a split. See `MotionDataset.from_humanml3d`."""
    folder = _motion_folder(root)
    names = _all_names(folder) if split is None else _listed_names(root, split, encoding)
    if not mirror_copies:
        names = _without_copies(names, folder)
    clips: dict[str, MotionArrays] = {}
    captions: list[BySpan] = []
    failures: dict[str, str] = {}
    left_out: dict[str, str] = {}

    def note(causes: dict[str, str], place: str, cause: str) -> None:
        causes[os.path.relpath(place, root)] = f"{place}: {cause}"

    on_bad_line, on_unused_line = (functools.partial(note, x) for x in (failures, left_out))
    texts, make_clip = root / "texts", functools.partial(_clip, _blank_clip())
    for name in names:
        try:
            joints, heading = _read_take(folder, name, row_counts)
            path = f"{texts}{os.sep}{name}.txt"
            if not (lines := read_captions(path, on_bad_line, encoding)):
                raise ValueError(f"{path} holds no caption that can be used")
            spans = _long_spans(lines, len(joints) - 1, row_counts.start, on_unused_line)
        except _LeftOut as cause:
            left_out[name] = str(cause)
        except ValueError as error:
            failures[name] = str(error)
        except OSError as error:
            wanted = "" if split is None else f", but {_list_path(root, split).name} lists {name}"
            failures[name] = f"{error.filename} cannot be read ({error.strerror}){wanted}"
        else:
            clips[name] = make_clip(joints, heading)
            captions.append(spans)
    _report(failures, root, can_skip=skip_errors and bool(clips))
    if not clips:
        raise ValueError(f"no clip is left, since {listed(left_out.values(), 3)}")
    source = Source.in_memory(clips, labels={}, skipped=failures | left_out)
    # A row holds the step to the next frame, so each span needs one frame more than it has rows.
    return captioned(Store(source), range(len(clips)), dict(enumerate(captions)), swap_sides, 1)[0]


def _long_spans(
    lines: list[Caption], rows: int, fewest: int, on_unused: Callable[[str, str], None]
) -> BySpan:
    spans: BySpan = {}
    for line in lines:
        for (start, count), texts in by_span([line], rows, FPS, on_unused).items():
            if count >= fewest or count == rows:
                spans.setdefault((start, count), []).extend(texts)
            else:
                on_unused(line.place, f"its span has {count} rows, and min_rows is {fewest}")
    if not spans:
        raise _LeftOut(f"{lines[0].place} and the other lines have only spans that are too short")
    return spans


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


def _read_take(folder: Path, name: str, row_counts: range) -> tuple[np.ndarray, Track]:
    """A take's joints, and the heading that its rows were encoded with."""
    path = f"{folder}{os.sep}{name}.npy"
    array = _read_array(path, _FOLDERS[folder.name])
    if len(array) not in row_counts or (array.ndim, len(array)) == (3, 1):
        raise _LeftOut(f"{path} has {len(array)} rows, which is outside min_rows= to max_rows=")
    if not (is_sane := np.abs(array) < LARGEST_VALUE).all():
        first = np.argwhere(~is_sane)[0, 0]
        kind = _LeftOut if name in _KNOWN_DAMAGE else ValueError
        raise kind(f"{path} has NaN or infinity, or an absurd value, in frame {first}")
    array = array.astype(default_float(), copy=False)
    joints, heading = (array, heading_of_joints(array)) if array.ndim == 3 else take_of_rows(array)
    # Vectors that were normalised, or joints in another unit, decode to no human body.
    bones = joints[0, 1:] - joints[0].take(_PARENT_OF_BONE, 0)
    check_lengths(np.sqrt(np.square(bones).sum(axis=1)), path)
    return np.ascontiguousarray(joints), heading


def _read_array(path: str, frame: tuple[int, ...]) -> np.ndarray:
    data = read_bytes(path, MAX_MOTION_BYTES)
    try:
        array = parse_array(memoryview(data))
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None
    # The data set's own script drops the first axis of a take that has one frame.
    array = array[None] if array.shape == frame else array
    if array.shape[1:] != frame or not array.size or array.dtype.kind != "f":
        is_kit = array.shape[1:] in _KIT_FRAMES
        raise ValueError(
            f"{path} holds {array.dtype} of shape {array.shape}, and not floats of shape "
            f"({', '.join(map(str, ('frames', *frame)))})"
            + is_kit
            * "; that is KIT-ML's rig, which this does not read"
        )
    return array


def _blank_clip() -> MotionArrays:
    joints = np.zeros((1, JOINTS, 3), default_float())
    rig = smpl_skeleton(JOINTS, world_up="+y")
    return MotionArrays(
        root_pos=joints[:, 0], joint_pos=joints, skeleton=rig, position_centering="world", fps=FPS
    )


def _clip(blank: MotionArrays, joints: np.ndarray, heading: Track) -> MotionArrays:
    """Checking each clip anew would take longer than reading it."""
    joints.flags.writeable = heading.values.flags.writeable = False  # type: ignore[union-attr]
    return blank._unchecked_replace(
        root_pos=joints[:, 0],
        joint_pos=joints,
        tracks={HUMANML3D_HEADING: heading},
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
