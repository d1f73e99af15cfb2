"""Reading one clip of a folder, and repairing it on the way. It runs in a worker, in NumPy.

A `ClipConverter` brings the clip to the dataset's rig, unit, axes and rate. The one for keypoints
is here. `rigs` has the one for files that share a rig, and `pool` the one that retargets.
"""

import functools
import hashlib
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from mocax.augment.timing import resample
from mocax.base.arrays import Array
from mocax.base.messages import listed
from mocax.data.reading.options import FolderClip, ReadOptions
from mocax.data.source import REPAIR_MARK
from mocax.io.errors import NobodyError
from mocax.io.extract import with_root_at_origin
from mocax.io.formats import Format
from mocax.io.load import FILE_ERRORS, load_stored, read, stored_bytes
from mocax.io.recording import Recording, skeleton_of
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import convert_arrays
from mocax.motion.scene import Scene
from mocax.retargeting.keypoints import convert, keypoint_rig
from mocax.retargeting.retargeter import with_smpl_bones
from mocax.rigging.infer import observed_body, upright_axis
from mocax.skeleton.lookups import body_size, human_unit, metres_in
from mocax.skeleton.ready import KEYPOINT_RIGS, ready_skeleton

# A batch needs one size, and this is the usual one in action recognition.
DATASET_PEOPLE = 2


class ClipFacts(NamedTuple):
    """What a folder's clips must have in common.

    Attributes:
        fps: The rate that the clip is served at.
        up: The up axis of its file, if that shows.
        size: That of its body as it is served, or None without bones.
        unit: In metres, if that size shows one.
        keypoints: For a scene, a description of its keypoints.
    """

    fps: float | None
    up: str | None = None
    size: float | None = None
    unit: float | None = None
    keypoints: str = ""


class ClipEntry(NamedTuple):
    """A clip or a scene as the dataset serves it, with the warnings that reading it gave."""

    clip: Any
    digest: str
    facts: ClipFacts
    notes: Sequence[str] = ()
    had_calibration_pose: bool = False


class Failure(NamedTuple):
    """Why a clip is left out. A file with nobody in it is no fault, and never stops the reading."""

    message: str
    is_fault: bool = True

    @classmethod
    def of(cls, path: Path, error: Exception) -> "Failure":
        message = str(error) if str(path) in str(error) else f"{path}: {error}"
        return cls(message, not isinstance(error, NobodyError))


class ParsedFile(NamedTuple):
    """A file's content, what it records, and the warnings that parsing it gave."""

    data: bytes
    recording: Recording
    notes: list[str]

    def digest(self) -> "hashlib._Hash":
        digest = hashlib.sha256(self.data)
        for side_data in self.recording.side_data:
            digest.update(side_data)
        return digest


# Reads a clip, unless it is parsed already, and converts it.
ClipConverter = Callable[[FolderClip, ParsedFile | None], ClipEntry]


def read_entry(
    clip: FolderClip, converter: ClipConverter, parsed: ParsedFile | None
) -> ClipEntry | Failure:
    try:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as notes:
            entry = converter(clip, parsed)
    except FILE_ERRORS as error:
        return Failure.of(clip.stored.path, error)
    return entry._replace(notes=[*entry.notes, *(str(note.message) for note in notes)])


# --- Clips with rotations.


class Converted(NamedTuple):
    """A clip in float64 on the dataset's rig, and how it got there.

    Attributes:
        up: The up axis to compare with the other clips', if it shows.
        assumed_up: The one that the file was taken to have, if it shows none.
        changes: Whatever decided the conversion. It goes into the digest.
        height: How far above the floor it was found to stay.
    """

    clip: MotionArrays
    up: str | None
    assumed_up: str | None
    changes: tuple[object, ...]
    height: float = 0.0


def parse(clip: FolderClip) -> ParsedFile:
    loading, data = clip.load_options(), stored_bytes(clip.stored)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as notes:
        recording = read(
            clip.stored, loading, data, motion_only=True, checks_up_axis=clip.checks_up_axis
        )
    assert isinstance(recording, Recording)
    return ParsedFile(data, recording, [str(note.message) for note in notes])


def body_entry(
    clip: FolderClip,
    parsed: ParsedFile,
    body: MotionArrays,
    conversion: Callable[[MotionArrays], Converted],
) -> ClipEntry:
    """The entry of the `body` that was found in a file, once it is repaired and converted."""
    options, loading, own_rig = clip.options, clip.load_options(), parsed.recording.rig
    body, replaced = without_calibration_pose(body)
    converted = conversion(body)
    if converted.assumed_up and not own_rig.world_up:
        _warn_if_laid_down(clip.stored.path, body, converted.assumed_up)
    served = with_root_at_origin(converted.clip) if options.center_root else converted.clip
    assert body.skeleton is not None and served.skeleton is not None
    # Stored channels go stale when the digest changes, so what goes into it must stay as it is.
    digest, take, joints = parsed.digest(), loading.take or None, body.skeleton.num_joints
    digest.update(
        repr((take, joints, served.fps, *converted.changes, options.center_root)).encode()
    )
    if options.target_fps is not None and loading.fps is not None:
        # The rate that is served then says nothing of the one that it was resampled from.
        digest.update(repr(body.fps).encode())
    repairs = {"opening": replaced, "height": converted.height, "pelvis": own_rig.offsets is None}
    text = REPAIR_MARK.join([digest.hexdigest()[:32], *filter(repairs.get, repairs)])
    facts = ClipFacts(served.fps, converted.up)
    if served.skeleton.offsets is not None:
        facts = facts._replace(size=body_size(served.skeleton), unit=human_unit(served.skeleton))
    return ClipEntry(loading.apply(served), text, facts, parsed.notes, bool(replaced))


def at_rate(clip: MotionArrays, fps: float | None) -> MotionArrays:
    """Resample to `fps`. `source_frame` restarts, as per-frame channels follow the new frames."""
    if fps is None or fps == clip.fps:
        return clip
    return resample(convert_arrays(clip, to_repr="quat"), fps=fps).replace(source_frame=None)


def _warn_if_laid_down(path: Path, body: MotionArrays, assumed: str) -> None:
    """With no floor to go by, someone who lies has the numbers of one who stands on other axes."""
    if (axis := upright_axis(with_smpl_bones(body))) not in (None, assumed):
        warnings.warn(
            f"{path} shows no floor, so it is taken to have {assumed} up like the other files, and "
            f"to show someone who lies along {axis}. If they stand, say so with a function as "
            "up_axis=, and pass target_world_up=",
            stacklevel=2,
        )


# --- Scenes of keypoints.


def check_keypoint_options(formats: Iterable[Format], options: ReadOptions) -> None:
    """Keypoint files state their rig, so there is no vote, and only the options to check."""
    if options.target_skeleton is not None:
        keypoint_rig(options.target_skeleton, "target_skeleton")
    for file_format in formats:
        _refuse_what_needs_bones(options, file_format)


def scene_entry(clip: FolderClip, parsed: ParsedFile | None) -> ClipEntry:
    options, scene = clip.options, load_stored(clip.stored, clip.load_options())
    assert isinstance(scene, Scene)
    if options.target_skeleton is not None:
        scene = convert(scene, options.target_skeleton)
    scene = _scene_at_rate(scene, options.target_fps)
    digest, people = hashlib.sha256(repr(scene.fps).encode()), scene.people
    for values in jax.tree.leaves((people.joint_pos, people.tracks, people.image_box)):
        digest.update(np.ascontiguousarray(values).view(np.uint8).data)
    facts = ClipFacts(scene.fps, keypoints=_described_keypoints(scene))
    return ClipEntry(scene, digest.hexdigest()[:32], facts)


@functools.lru_cache
def keypoint_rig_name(joint_names: tuple[str, ...]) -> str | None:
    """The name of the ready rig with these joints, if there is one."""
    return next((x for x in KEYPOINT_RIGS if ready_skeleton(x).joint_names == joint_names), None)


def _refuse_what_needs_bones(options: ReadOptions, file_format: Format) -> None:
    """A target that the files meet as they are is allowed."""
    unit, up, dims = options.target_unit, options.target_world_up, file_format.keypoint_dims
    metres = None if unit is None else metres_in(unit, "target_unit")
    is_needed = {
        "target_unit": metres not in (None, file_format.metres_per_unit),
        "target_world_up": up is not None and (dims, up, options.up_axis) != (3, "+y", None),
        "unit": options.unit is not None,
        "joint_map": options.joint_map is not None,
        "center_root": options.center_root,
    }
    for name in filter(is_needed.get, is_needed):
        raise ValueError(
            f"{name}= does not apply to {file_format.name} files, which hold {dims}D keypoints; "
            "centre, turn or scale them with steps or a FeatureSpec"
        )


def _scene_at_rate(scene: Scene, fps: float | None) -> Scene:
    if fps is None or fps == scene.fps:
        return scene
    if scene.fps is None:
        raise ValueError(
            "target_fps= needs the files' own rate, which they do not state; pass fps="
        )
    people = scene.map_people(lambda x: resample(x, fps=fps)).people
    # Frames are numbered at the new rate, as per-frame channels follow the new frames.
    old = people.source_frame
    frames = old[:, :1] * (fps / scene.fps) + np.arange(old.shape[1], dtype=old.dtype)[None]
    return scene.with_people(people.replace(source_frame=frames))


def _described_keypoints(scene: Scene) -> str:
    """What must be equal for scenes to share a batch."""
    rig = skeleton_of(scene)
    image = " without an image_size" * (scene.dims == 2 and scene.people.image_box is None)
    up = f" with {rig.world_up} up" * (scene.dims == 3)
    # Two of the ready rigs may have as many joints.
    of_rig = f" of {name}" if (name := keypoint_rig_name(rig.joint_names)) else ""
    return f"{rig.num_joints} {scene.dims}D keypoints{of_rig}{image}{up}"


# --- Jumps in a take, such as from the calibration pose that many converters put before it.

# How many frames show the usual size of a step at a take's start.
_OPENING_FRAMES = 32
# In body sizes a second. No sprinter is this fast.
_IMPOSSIBLE_SPEED = 6


def find_jumps(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The steps between (F, J, 3) positions in body sizes, and which are far beyond the rest."""
    size = np.median(np.ptp(points, axis=1).max(axis=-1)) or np.inf
    steps = np.linalg.norm(np.diff(points, axis=0), axis=-1).mean(axis=1) / size
    return steps, steps > max(8 * np.quantile(steps[1:], 0.8), 0.05)


def without_calibration_pose(clip: MotionArrays) -> tuple[MotionArrays, int]:
    """The clip with its first real frame in place of any before that, and how many those were.

    It keeps its length, so that whatever else goes by the file's frames stays in step.
    """
    if not (count := _calibration_frames(clip)):
        return clip, 0
    frames = np.maximum(np.arange(clip.frame_count), count)
    return clip.replace(**{name: stream[frames] for name, stream in clip.streams.items()}), count


def calibration_note(names: Sequence[str]) -> str:
    return (
        "the first frame jumps, as a calibration pose does, and was replaced with the first real "
        f"one in {listed(names, 100)}"
    )


def _calibration_frames(clip: MotionArrays) -> int:
    # Few takes start abruptly, and the stored values show that much sooner than kinematics would.
    if clip.frame_count < 4 or not any(map(_starts_abruptly, clip.streams.values())):
        return 0
    opening = with_smpl_bones(clip.replace(length=min(clip.frame_count, _OPENING_FRAMES)))
    body = observed_body(opening, _OPENING_FRAMES)
    assert body is not None and body.positions is not None
    steps, is_jump = find_jumps(body.positions[:, : len(body.names)])
    count = int(is_jump.argmin())
    # Some converters blend from that pose over a few frames. An animator's quick start is slower.
    return count if count == 1 or steps[0] * (clip.fps or 0) > _IMPOSSIBLE_SPEED else 0


def _starts_abruptly(stream: Array) -> bool:
    rows = stream[:12].reshape(len(stream[:12]), -1)
    first, *others = np.abs(rows[1:] - rows[:-1]).sum(axis=1).tolist()
    return first > 3 * sorted(others)[len(others) // 2]
