"""Reading one file of a folder onto the folder's rig. It runs in a worker, in NumPy."""

import contextlib
import hashlib
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mocax.augment.speed import resample
from mocax.data.reading import unify
from mocax.data.reading.jumps import without_calibration_pose
from mocax.data.reading.mixes import Facts
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.route import Route, source_body
from mocax.data.source import REPAIR_MARK
from mocax.inference.from_motion import observed_up_axis, upright_axis
from mocax.io.conversion import rescaled, turn_between, with_root_turned
from mocax.io.extract import on_hierarchy, with_root_at_origin
from mocax.io.formats import format_of
from mocax.io.load import FILE_ERRORS, LoadOptions, confirm_up_axis, read, read_bytes
from mocax.io.recording import Recording, body_of
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import convert_arrays
from mocax.retargeting.inputs import with_smpl_bones
from mocax.skeleton.axes import parse_axis
from mocax.skeleton.compare import require_same_frames
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.units import UNITS, body_size, human_unit, metres_in

OTHER_RIG = "it has another rig"


class FolderRig(NamedTuple):
    """The rig that every clip is put on, and the up axis of the files before any is turned.

    The rig's bones are in the unit and axes of the clips as they are served.
    `confirms_up` is whether each file's motion must agree with `up_axis=`.
    """

    skeleton: Skeleton
    usual_up: str | None
    confirms_up: bool = False


class Unified(NamedTuple):
    """A clip on the folder's rig, the up axis of its file, and how it was turned and scaled."""

    clip: MotionArrays
    up: str | None
    turn: tuple[str | None, str | None] | None
    factor: float


class Entry(NamedTuple):
    """A clip that was read, with the warnings that reading it gave. Keypoints give a scene."""

    clip: Any
    digest: str
    facts: Facts
    notes: list[str]
    had_calibration_pose: bool = False


class Parsed(NamedTuple):
    """A file's content, what it records, and the warnings that parsing it gave."""

    data: bytes
    recording: Recording
    notes: list[str]

    def digest(self) -> "hashlib._Hash":
        digest = hashlib.sha256(self.data)
        for side_data in self.recording.side_data:
            digest.update(side_data)
        return digest


def shares_up_axis(files: Mapping[str, Path], options: ReadOptions) -> bool:
    """Whether one `up_axis=` is given to several files. For a single file it is final."""
    return isinstance(options.up_axis, str) and len({*files.values()}) > 1


def parse_file(path: Path, loading: LoadOptions) -> Parsed:
    data = read_bytes(path)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as notes:
        recording = read(path, loading, data, motion_only=True)
    return Parsed(data, recording, [str(note.message) for note in notes])


def read_entry(
    name: str, path: Path, rig: FolderRig | Route, options: ReadOptions, parsed: Parsed | None
) -> Entry | str:
    """Read one file, unless it is `parsed` already. If that fails, return the error message."""
    try:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as notes:
            entry = _entry(name, path, rig, options, parsed)
    except FILE_ERRORS as error:
        return described_error(path, error)
    return entry._replace(notes=entry.notes + [str(note.message) for note in notes])


def described_error(path: Path, error: Exception) -> str:
    return str(error) if str(path) in str(error) else f"{path}: {error}"


def unified(
    name: str, path: Path, clip: MotionArrays, rig: FolderRig, options: ReadOptions
) -> Unified:
    """A recorded body in the folder's unit and axes. Raises if it has another rig."""
    assert clip.skeleton is not None
    # A body model's reader has worked out the up axis, which needs no bones.
    has_body_model, up = format_of(path).has_body_model, clip.skeleton.world_up
    with _errors_as_rig_mismatch():
        clip = on_hierarchy(clip, rig.skeleton)
    assert clip.skeleton is not None
    if rig.confirms_up:
        confirm_up_axis(path, clip, options.for_clip(name, path))
    if declared := options.up_axis_of(name):
        up = str(parse_axis(declared, "up_axis"))
    elif not has_body_model:
        up = observed_up_axis(clip, rig.usual_up)
    factor = _unit_factor(name, path, clip.skeleton, options)
    old, new = (
        up or rig.usual_up,
        rig.skeleton.world_up if options.target_world_up else rig.usual_up,
    )
    # Even without a target, so that a file with another up axis is not taken for another rig.
    upright = clip
    if old != new and new is not None:
        axes = parse_axis(old, "up_axis"), parse_axis(new)
        if has_body_model:
            # Its joints have the model's frames, whichever way the world stands.
            upright = with_root_turned(clip, turn_between(*axes), rig.skeleton.world_up)
        else:
            upright = unify.stood_up(clip, *axes, rig.skeleton)
    if options.representation is not None:
        assert upright.skeleton is not None
        with _errors_as_rig_mismatch():
            require_same_frames({"the folder's rig": rig.skeleton, "the clip": upright.skeleton})
    turn = (old, new) if options.target_world_up and old != new else None
    clip = upright if turn else clip
    return Unified(clip if factor == 1 else rescaled(clip, factor), up, turn, factor)


def _entry(
    name: str, path: Path, rig: FolderRig | Route, options: ReadOptions, parsed: Parsed | None
) -> Entry:
    loading = options.for_clip(name, path)
    parsed = parsed or parse_file(path, loading)
    up: str | None
    changes: tuple[object, ...]
    if isinstance(rig, Route):
        body = source_body(parsed.recording, options.root, rig.skeleton, rig.up)
        body, replaced = without_calibration_pose(body)
        at_rate = _at_rate(body, options.target_fps)
        clip, height = rig.followed(at_rate, find_floor=options.find_floor)
        up, changes = rig.target.skeleton.world_up, (rig.digest, rig.up, options.find_floor)
        assumed_up = None if rig.shows_up else rig.up
    else:
        body = body_of(parsed.recording, options.root, rig.skeleton)
        body, replaced = without_calibration_pose(body)
        clip, up, turn, factor = unified(name, path, body, rig, options)
        clip, height, changes = _at_rate(clip, options.target_fps), 0.0, (turn, factor)
        assumed_up = None if up else rig.usual_up
    if assumed_up and not parsed.recording.rig.world_up:
        _warn_if_laid_down(path, body, assumed_up)
    if options.center_root:
        clip = with_root_at_origin(clip)
    # Stored channels go stale when the digest changes, so what goes into it must stay as it is.
    digest, joints = parsed.digest(), rig.skeleton.num_joints
    take = loading.take or None
    digest.update(repr((take, joints, clip.fps, *changes, options.center_root)).encode())
    if options.target_fps is not None and loading.fps is not None:
        # The rate that is served then says nothing of the one that it was resampled from.
        digest.update(repr(body.fps).encode())
    assert clip.skeleton is not None
    facts = Facts(clip.fps, up, None)
    if clip.skeleton.offsets is not None:
        facts = facts._replace(size=body_size(clip.skeleton), unit=human_unit(clip.skeleton))
    repairs = {
        "opening": replaced,
        "height": height,
        "pelvis": parsed.recording.rig.offsets is None,
    }
    text = REPAIR_MARK.join([digest.hexdigest()[:32], *filter(repairs.get, repairs)])
    return Entry(loading.apply(clip), text, facts, parsed.notes, bool(replaced))


def _warn_if_laid_down(path: Path, body: MotionArrays, assumed: str) -> None:
    """With no floor to go by, someone who lies has the numbers of one who stands on other axes."""
    if (axis := upright_axis(with_smpl_bones(body))) not in (None, assumed):
        warnings.warn(
            f"{path} shows no floor, so it is taken to have {assumed} up like the other files, and "
            f"to show someone who lies along {axis}. If they stand, say so with a function as "
            "up_axis=, and pass target_world_up=",
            stacklevel=2,
        )


@contextlib.contextmanager
def _errors_as_rig_mismatch() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        cause = str(error).replace("skeleton=", "the folder's")
        raise ValueError(f"{OTHER_RIG}: {cause}") from None


def _unit_factor(name: str, path: Path, rig: Skeleton, options: ReadOptions) -> float:
    if options.target_unit is None:
        return 1.0
    metres = format_of(path).metres_per_unit
    if metres is None and (unit := options.unit_of(name)) is not None:
        metres = metres_in(unit, "unit")
    if metres is None and (metres := human_unit(rig)) is None:
        raise ValueError(
            f"its unit cannot be told, since it is not a person in any of {list(UNITS)}; "
            "pass unit=, the metres in one of its units"
        )
    return metres / metres_in(options.target_unit, "target_unit")


def _at_rate(clip: MotionArrays, fps: float | None) -> MotionArrays:
    """Resample to `fps`. `source_frame` restarts, as per-frame channels follow the new frames."""
    if fps is None or fps == clip.fps:
        return clip
    return resample(convert_arrays(clip, to_repr="quat"), fps=fps).replace(source_frame=None)
