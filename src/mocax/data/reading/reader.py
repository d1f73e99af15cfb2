"""Reading one file onto its folder's rig, units and up axis. It runs in a worker, in NumPy."""

import contextlib
import hashlib
import itertools
import warnings
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from mocax.augment.speed import resample
from mocax.base.messages import listed
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.repairs import without_calibration_pose
from mocax.data.reading.route import Route, source_body
from mocax.data.source import REPAIR_MARK
from mocax.io.extract import on_hierarchy, with_root_at_origin
from mocax.io.formats import format_of
from mocax.io.load import FILE_ERRORS, LoadOptions, confirm_up_axis, read, read_bytes
from mocax.io.recording import Recording, body_of, rescaled, turn_between, with_root_turned
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import convert_arrays
from mocax.retargeting.retargeter import with_smpl_bones
from mocax.rigging.infer import observed_up_axis, upright_axis
from mocax.rotations import quat_apply, quat_inverse, quat_multiply
from mocax.skeleton.axes import Axis, parse_axis
from mocax.skeleton.compare import group_by, require_same_frames
from mocax.skeleton.landmarks import UNITS, body_size, human_unit, metres_in
from mocax.skeleton.skeleton import Skeleton

# --- Refusing a folder whose clips still differ in frame rate, up axis or unit after conversion.

# Two adults differ in size by a smaller factor, and inches and centimetres by a larger one.
UNIT_GAP = 2.0


class Facts(NamedTuple):
    """A clip's rate and size as it is served, and the up axis of its file if that shows.

    The size is None for a clip without bones. `unit` is in metres, if the body's size shows one.
    """

    fps: float | None
    up: str | None
    size: float | None
    unit: float | None = None


def check_mix(facts: Mapping[str, Facts], *, is_stood_up: bool) -> None:
    ups = _grouped({name: fact.up for name, fact in facts.items()})
    unclear = ups.pop(None, [])
    if is_stood_up:
        # A clip that shows no up axis takes the others', which they must then agree on.
        ups = {**ups, "unknown": unclear} if unclear and len(ups) > 1 else {}
    rates = _grouped({name: f"{fact.fps} fps" for name, fact in facts.items()})
    sizes = {name: fact.size for name, fact in facts.items() if fact.size is not None}
    bones = _grouped({name: "bones" if name in sizes else "no bones" for name in facts})
    if len(units := {facts[name].unit for name in sizes}) == 1 and None not in units:
        # A child beside an adult is no mix.
        sizes = {}
    turn = "" if is_stood_up else "target_world_up= to turn them, or "
    kinds = {
        "frame rate (pass target_fps= to resample them, or fps= to say what they have)": rates,
        f"up axis (pass {turn}up_axis= to say what they have)": ups,
        "unit (pass target_unit=, and unit= if need be)": _grouped(_size_classes(sizes)),
        "whether they have bones (pass body_models= to give the SMPL files theirs)": bones,
    }
    if mixed := [_described(kind, groups) for kind, groups in kinds.items() if len(groups) > 1]:
        raise ValueError("\n".join(mixed))


def _size_classes(sizes: Mapping[str, float]) -> dict[str, str]:
    names = sorted(sizes, key=sizes.__getitem__)
    classes, smallest = {}, min(sizes.values(), default=0)
    for before, name in itertools.pairwise([*names[:1], *names]):
        if sizes[name] > UNIT_GAP * sizes[before]:
            smallest = sizes[name]
        classes[name] = f"bones that add up to {smallest:.3g} or a little more"
    return classes


def _grouped(values: Mapping[str, Hashable]) -> dict[Hashable, list[str]]:
    """The names that have each value, sorted."""
    return {values[names[0]]: names for names in group_by(sorted(values), values.get)}


def _described(kind: str, groups: Mapping[Hashable, list[str]]) -> str:
    commonest, *others = sorted(groups, key=lambda value: -len(groups[value]))
    lines = [f"  {commonest}: {listed(groups[commonest], 3)}"]
    lines += [f"  {value}: {listed(groups[value], 100)}" for value in others]
    return "\n".join([f"the files differ in {kind}", *lines])


# --- Converting a recorded clip, in float64 and without positions, to another up axis.


def stood_up(clip: MotionArrays, old: Axis, new: Axis, like: Skeleton | None) -> MotionArrays:
    """The same motion in a world whose up axis is `new`.

    Some exporters turn the root alone, and others every joint's frame. The frames are turned
    back unless that leaves the bones less `like` those of another rig.
    """
    clip, turn = convert_arrays(clip, to_repr="quat"), turn_between(old, new)
    assert clip.skeleton is not None and clip.joint_rot is not None
    rig = turned_bones(clip.skeleton, old, new)
    rotations, slides = np.array(clip.joint_rot), clip.joint_trans
    if like is not None and _likeness(clip.skeleton, like) > _likeness(rig, like):
        rig, rotations[:, 0] = clip.skeleton, quat_multiply(turn, rotations[:, 0])
    else:
        rotations = np.asarray(quat_multiply(quat_multiply(turn, rotations), quat_inverse(turn)))
        slides = None if slides is None else quat_apply(turn, slides)
    return clip.replace(
        root_pos=quat_apply(turn, clip.root_pos),
        joint_rot=rotations,
        joint_trans=slides,
        skeleton=rig,
    )


def turned_bones(rig: Skeleton, old: Axis, new: Axis) -> Skeleton:
    """The bones of `rig` once every joint's frame is turned from the up axis `old` to `new`."""
    return jax.tree.map(lambda bones: quat_apply(turn_between(old, new), bones), rig)


def _likeness(a: Skeleton, b: Skeleton) -> float:
    return float(np.sum(a.bone_offsets[1:] * b.bone_offsets[1:]))


# --- Reading one file of a folder onto the folder's rig. It runs in a worker, in NumPy.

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
            upright = stood_up(clip, *axes, rig.skeleton)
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
