"""Reading one file of a folder onto the folder's rig. It runs in a worker, in NumPy."""

import hashlib
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mocax.augment.temporal import resample
from mocax.data.reading import unify
from mocax.data.reading.mixes import Facts
from mocax.data.reading.options import ReadOptions
from mocax.io.load import FILE_ERRORS, is_fbx, read, take_for
from mocax.io.recording import Recording, body_of
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import convert_arrays
from mocax.motion.extract import on_rig
from mocax.motion.inference import observed_up_axis
from mocax.rig.axes import parse_axis
from mocax.skeleton.skeleton import Skeleton


class FolderRig(NamedTuple):
    """The rig that every clip is put on, and the up axis of the files before any is turned."""

    skeleton: Skeleton
    usual_up: str | None


class Entry(NamedTuple):
    """A clip that was read, with the warnings that reading it gave."""

    clip: MotionArrays
    digest: str
    facts: Facts
    notes: list[str]


def read_entry(name: str, path: Path, rig: FolderRig, options: ReadOptions) -> Entry | str:
    """The entry, or the reason why there is none."""
    try:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as notes:
            entry = _entry(name, path, rig, options)
    except FILE_ERRORS as error:
        return str(error) if str(path) in str(error) else f"{path}: {error}"
    return entry._replace(notes=[str(note.message) for note in notes])


def read_take(path: Path, options: ReadOptions) -> Recording:
    return read(path, take_for(path, options.take))


def for_clip(option: Any, name: str) -> Any:
    return option(name) if callable(option) else option


def _entry(name: str, path: Path, rig: FolderRig, options: ReadOptions) -> Entry:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    clip = _on_folder_rig(body_of(read_take(path, options), options.root, rig.skeleton), rig)
    assert clip.skeleton is not None
    declared = for_clip(options.up_axis, name)
    up = str(parse_axis(declared, "up_axis")) if declared else observed_up_axis(clip, rig.usual_up)
    factor, size = _unit_factor(name, path, clip.skeleton, options), unify.body_size(clip.skeleton)
    old, new = up or rig.usual_up, rig.skeleton.world_up
    turn = (old, new) if options.target_world_up and old != new else None
    if turn:
        clip = unify.stood_up(clip, parse_axis(old, "up_axis"), parse_axis(new), rig.skeleton)
    clip = _at_rate(clip if factor == 1 else unify.rescaled(clip, factor), options.target_fps)
    if options.center_root:
        clip = clip.replace(root_pos=clip.root_pos - clip.root_pos[0])
    take = take_for(path, options.take)
    joints = rig.skeleton.num_joints
    digest.update(repr((take, joints, clip.fps, turn, factor, options.center_root)).encode())
    facts = Facts(clip.fps, up, size * factor)
    return Entry(options.extraction().apply(clip), digest.hexdigest()[:32], facts, [])


def _on_folder_rig(clip: MotionArrays, rig: FolderRig) -> MotionArrays:
    try:
        return on_rig(clip, rig.skeleton)
    except ValueError as error:
        cause = str(error).replace("skeleton=", "the folder's")
        raise ValueError(f"it has another rig: {cause}") from None


def _unit_factor(name: str, path: Path, rig: Skeleton, options: ReadOptions) -> float:
    if options.target_unit is None:
        return 1.0
    if is_fbx(path):
        metres = 1.0
    elif (unit := for_clip(options.unit, name)) is not None:
        metres = unify.metres_in(unit, "unit")
    else:
        metres = unify.human_unit(rig, np.asarray(rig.offsets))
    return metres / unify.metres_in(options.target_unit, "target_unit")


def _at_rate(clip: MotionArrays, fps: float | None) -> MotionArrays:
    """The result counts as the original, so that per-frame channels have a row for its frames."""
    if fps is None or fps == clip.fps:
        return clip
    return resample(convert_arrays(clip, to_repr="quat"), fps=fps).replace(source_frame=None)
