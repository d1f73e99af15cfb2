"""The keys under which AMASS, AIST++ and the `smplx` package store SMPL's parameters.

A clip keeps what its joints cannot hold in tracks, so that `save` can write the file again.
"""

import json
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from mocax.base.arrays import as_float_array
from mocax.base.messages import listed
from mocax.io.body_models import finite_array, gender_name
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import SMPL_BETAS, SMPL_DMPLS, SMPL_EXPRESSION, SMPL_FILE, Track
from mocax.rotations import convert_rotations
from mocax.skeleton.ready import SMPL_JOINT_COUNTS

# AMASS spells it one way for SMPL-H and the other for SMPL-X.
AMASS_RATES = ("mocap_framerate", "mocap_frame_rate")
RATE_KEYS = (*AMASS_RATES, "fps", "frame_rate", "framerate")

# Where each part of a pose lies among SMPL-X's 55 joints. SMPL's body has two joints more.
_AMASS_PARTS = {
    "root_orient": range(1),
    "pose_body": range(1, 22),
    "pose_jaw": range(22, 23),
    "pose_eye": range(23, 25),
    "pose_hand": range(25, 55),
    # Inter-X stores SMPL-X's hands apart.
    "pose_lhand": range(25, 40),
    "pose_rhand": range(40, 55),
}
_PACKAGE_PARTS = {
    "global_orient": range(1),
    "body_pose": range(1, 22),
    "jaw_pose": range(22, 23),
    "leye_pose": range(23, 24),
    "reye_pose": range(24, 25),
    "left_hand_pose": range(25, 40),
    "right_hand_pose": range(40, 55),
}
_PARTS = _AMASS_PARTS | _PACKAGE_PARTS
_BODY_KEYS = {"poses", "smpl_poses", "pose_body", "body_pose"}
# The keys that make a take, in the order in which they are tried.
_LAYOUTS = {
    "AIST++": {"smpl_poses", "smpl_trans"},
    "AMASS": {"poses", "trans"},
    "AMASS in parts": {"root_orient", "pose_body", "trans"},
    "smplx": {"global_orient", "body_pose"},
}
_MODEL_KEYS = ("surface_model_type", "model_type", "model")
_EXPRESSION_KEYS = ("expression", "expressions", "face_expr")
# A key with such a word holds motion, in a layout that may not be known here.
_POSE_WORD = re.compile(r"(?:^|_)(?:poses?|orient|thetas?|expr\w*|results|params)(?:_|$)")
# Single values that no step changes.
_CONSTANTS = (*_MODEL_KEYS, "num_betas", "smpl_scaling", "smpl_loss")
# The model's coefficients by their keys, each with its track and that track's kind.
_COEFFICIENTS = {
    "betas": (SMPL_BETAS, "label"),
    **dict.fromkeys(_EXPRESSION_KEYS, (SMPL_EXPRESSION, "signal")),
    "dmpls": (SMPL_DMPLS, "signal"),
}
# What `save` derives from the clip, for a file that had it.
_DERIVED = (*_PARTS, *RATE_KEYS[2:], "transl", "smpl_poses", "smpl_trans", "mocap_time_length")
# Few distinct sizes mean few compilations.
_BLOCK_BYTES = 256


class SmplParameters(NamedTuple):
    """A source's motion, whatever its keys.

    Attributes:
        poses: (F, J, 3) axis-angles, which are not yet known to be finite.
        trans: (F, 3) in metres, not yet checked.
        stated_family: The joint count of the poses' model, which may be more than J, if it shows.
        fps: The stated rate, not yet checked, since the caller may replace it.
        usual_up: The up axis of the data set whose keys these are.
        others: The source itself, for the rest of its keys.
    """

    poses: np.ndarray
    trans: Any
    stated_family: int | None
    fps: Any = None
    usual_up: str | None = None
    others: Mapping[str, Any] = {}

    @property
    def is_from_video(self) -> bool:
        """Whether it is the body alone under the package's keys, as GVHMR stores it."""
        return self.stated_family is None and "body_pose" in self.others

    @property
    def family(self) -> int:
        return self.stated_family or (55 if self.is_from_video else 52)


class SmplFileRecord(NamedTuple):
    """What `save` must know of the file that a clip came from.

    It travels as JSON in a label track. A static field would keep two actors from sharing a batch.

    Attributes:
        pelvis: The rest position that was added to `trans`.
        keys: Those of the file's keys that `save` derives from the motion.
        shapes: The shape of each array of coefficients, with None for the frames.
    """

    family: int
    pelvis: list[float]
    keys: list[str]
    shapes: dict[str, list[int | None]]
    constants: dict[str, Any]

    @classmethod
    def of(cls, clip: MotionArrays) -> Self | None:
        row = np.asarray(clip.track(SMPL_FILE))[0] if SMPL_FILE in clip.tracks else np.zeros(0)
        return cls(*json.loads(row.tobytes().rstrip(b"\0"))) if row.any() else None

    def as_track(self, frames: int) -> Track:
        text = json.dumps(self, separators=(",", ":")).encode()
        row = np.frombuffer(text + bytes(-len(text) % _BLOCK_BYTES), np.uint8)
        return Track(np.broadcast_to(row, (frames, len(row))), "label")


def is_take(keys: set[str]) -> bool | None:
    """Whether these are the keys of a take, and not of a body's shape. None if unclear."""
    if any(keys >= needed for needed in _LAYOUTS.values()):
        return True
    return None if any(_POSE_WORD.search(str(key)) for key in keys) else False


def take_of_arrays(poses: Any, trans: Any) -> SmplParameters:
    joints = _whole_poses(poses)
    return SmplParameters(joints, trans, _family(joints.shape[1], {}))


def take_of_keys(source: Mapping[str, Any], *, needs_hands: bool) -> SmplParameters:
    if "smpl_params_global" in source:
        # GVHMR's results, which also hold the same motion as the camera sees it.
        take = take_of_keys(source["smpl_params_global"], needs_hands=needs_hands)
        return take._replace(usual_up="+y")
    keys = set(source)
    layout = next((name for name, needed in _LAYOUTS.items() if keys >= needed), None)
    rate = next((source[key] for key in RATE_KEYS if key in keys), None)
    if layout == "AIST++":
        if (scaling := single_number(source.get("smpl_scaling", 1.0), "smpl_scaling")) <= 0:
            raise ValueError(f"smpl_scaling must be above 0, got {scaling}")
        trans = finite_array(source["smpl_trans"], "smpl_trans") / scaling
        take = take_of_arrays(source["smpl_poses"], trans)
        return take._replace(fps=60 if rate is None else rate, usual_up="+y", others=source)
    if layout is None:
        raise ValueError(_why_no_take(source))
    if layout == "AMASS":
        poses = _whole_poses(source["poses"])
        joints = poses.shape[1]
    else:
        parts = _PACKAGE_PARTS if layout == "smplx" else _AMASS_PARTS
        poses, joints = _joined(source, [key for key in parts if key in keys], needs_hands)
    # As in the package, a body with no translation stays at the origin.
    trans = source.get("trans" if "trans" in keys else "transl", np.zeros((len(poses), 3)))
    usual_up = None if layout == "smplx" else "+z"
    return SmplParameters(poses, trans, _family(joints, source), rate, usual_up, source)


def single_number(value: Any, name: str) -> float:
    if np.size(value) != 1:
        raise ValueError(f"{name} must be one number, got shape {np.shape(value)}")
    return finite_array(value, name).item()


def model_tracks(take: SmplParameters, pelvis: np.ndarray) -> dict[str, Track]:
    """The take's coefficients and its `SmplFileRecord`."""
    source, frames, tracks, shapes = take.others, len(take.poses), {}, {}
    for key, (name, kind) in _COEFFICIENTS.items():
        if (rows := _optional(source, key, lambda x, key: _rows(x, key, frames))) is not None:
            tracks[name] = Track(np.broadcast_to(rows, (frames, rows.shape[-1])), kind)
            shapes[key] = [None if x == frames else x for x in rows.shape[:-1]] + [rows.shape[-1]]
    found = {key: _optional(source, key, _constant) for key in _CONSTANTS}
    found["gender"] = _optional(source, "gender", lambda x, _: gender_name(x))
    constants = {key: value for key, value in found.items() if value is not None}
    keys = [key for key in _DERIVED if key in source]
    unread = set(map(str, source)) - {"poses", *_DERIVED, *_COEFFICIENTS}
    if unread := set(filter(_POSE_WORD.search, unread)):
        warnings.warn(f"the clip is read without {listed(sorted(unread))}", stacklevel=2)
    facts = SmplFileRecord(take.family, pelvis.tolist(), keys, shapes, constants)
    return tracks | {SMPL_FILE: facts.as_track(frames)}


def original_keys(
    facts: SmplFileRecord, clip: MotionArrays, poses: np.ndarray, trans: np.ndarray
) -> dict[str, Any]:
    """The keys that the clip's file had beyond AMASS's, for its (F, J, 3) `poses` as they are."""
    assert clip.fps is not None
    derived = {
        **{key: poses[:, _part_rows(key, facts.family)].reshape(len(poses), -1) for key in _PARTS},
        **dict.fromkeys(RATE_KEYS, clip.fps),
        "transl": trans,
        "smpl_poses": poses.reshape(len(poses), -1),
        "smpl_trans": trans * np.ravel(facts.constants.get("smpl_scaling", 1))[0],
        "mocap_time_length": len(poses) / clip.fps,
    }
    arrays = facts.constants | {key: derived[key] for key in facts.keys}
    for key, (*rows, width) in facts.shapes.items():
        if (name := _COEFFICIENTS[key][0]) in clip.tracks:
            # A batch pads the coefficients to the widest of its clips.
            values = np.asarray(clip.track(name))[:, :width]
            arrays[key] = values[: rows[0]] if rows else values[0]
    return arrays


def _why_no_take(source: Mapping[str, Any]) -> str:
    if "betas" in source and is_take(set(source)) is False:
        return "it holds an actor's shape and no poses; the takes are the files beside it"
    return (
        "expected AMASS's keys (poses, trans), AIST++'s (smpl_poses, smpl_trans) or the smplx "
        f"package's (global_orient, body_pose, transl), but found [{listed(map(repr, source))}]; "
        "for other arrays use from_smpl(poses, trans) or from_keypoints, and for a prepared file "
        "MotionDataset.from_preprocessed"
    )


def _family(joints: int, source: Mapping[str, Any]) -> int | None:
    """The joint count of the model. The body alone does not tell it, nor do the fingers."""
    if joints in (24, 55):
        return joints
    name = "".join(str(_optional(source, key, _constant)) for key in _MODEL_KEYS)
    name = name.lower().replace("-", "")
    if "smplx" in name or any(key in source for key in (*_EXPRESSION_KEYS, "pose_lhand")):
        return 55
    return 52 if "smplh" in name or joints == 52 else None


def _whole_poses(value: Any) -> np.ndarray:
    poses = np.asarray(as_float_array(value, "poses"))
    for joints in SMPL_JOINT_COUNTS:
        if poses.shape[1:] in ((3 * joints,), (joints, 3)) and len(poses):
            return poses.reshape(-1, joints, 3)
    raise ValueError(
        "poses must be axis-angles of shape (F, 3J) or (F, J, 3), with J in "
        f"{list(SMPL_JOINT_COUNTS)}; got {poses.shape}"
    )


def _joined(
    source: Mapping[str, Any], keys: list[str], needs_hands: bool
) -> tuple[np.ndarray, int]:
    """(F, J, 3) poses from their parts, and how many joints the source has with its hands."""
    given = {x: _axis_angles(source[x], x) for x in keys if needs_hands or "hand" not in x}
    if len({len(part) for part in given.values()}) > 1:
        raise ValueError(f"{listed(given)} must each have a row for every frame")
    root, body, *_ = given.values()
    if body.shape[1] == 23 or len(keys) == 2:
        return np.hstack([root, body]), 1 + body.shape[1]
    family = 52 if all("hand" in key for key in keys[2:]) else 55
    # As in the package, a part that is left out does not turn.
    poses = np.zeros((len(root), family, 3))
    for key, part in given.items():
        poses[:, _part_rows(key, family)] = part
    return poses, family


def _axis_angles(value: Any, key: str) -> np.ndarray:
    """(F, K, 3) one part of a pose. The package's layers and many estimators give matrices."""
    part, counts = finite_array(value, key), [len(_PARTS[key])] + [23] * (key in _BODY_KEYS)
    for count in counts if part.size else ():
        if part.shape[1:] in ((3 * count,), (count, 3)):
            return part.reshape(-1, count, 3)
        if part.shape[1:] == (count, 3, 3) or (count, part.shape[1:]) == (1, (3, 3)):
            return np.asarray(convert_rotations(part.reshape(-1, count, 9), "rotmat", "axisangle"))
    if "hand" in key and part.ndim == 2:
        raise ValueError(
            f"{key} holds {part.shape[1]} PCA weights a frame, which only the body model can turn "
            "into rotations; store the model's full_pose, or pass num_joints=22 for the body alone"
        )
    raise ValueError(f"{key} must have shape (F, {3 * counts[0]}), got {part.shape}")


def _part_rows(key: str, family: int) -> list[int]:
    if family == 55:
        return list(_PARTS[key])
    if family == 24:
        return list(range(1, 24)) if key in _BODY_KEYS else [x for x in _PARTS[key] if x < 22]
    return [x if x < 22 else x - 3 for x in _PARTS[key] if not 22 <= x < 25]


def _optional(source: Mapping[str, Any], key: str, read: Callable[[Any, str], Any]) -> Any:
    """A value that the motion does not depend on, so that a bad one need not stop the reading."""
    try:
        return read(source[key], key) if key in source else None
    except ValueError as error:
        warnings.warn(f"the clip is read without its {key}: {error}", stacklevel=2)
        return None


def _rows(value: Any, key: str, frames: int) -> np.ndarray | None:
    rows = finite_array(value, key)
    if rows.ndim == 0 or rows.shape[:-1] not in ((), (1,), (frames,)):
        raise ValueError(f"it needs one row, or one for each of {frames} frames; got {rows.shape}")
    return rows if rows.size else None


def _constant(value: Any, key: str) -> Any:
    array = np.asarray(value)
    if array.size != 1 or array.nbytes > _BLOCK_BYTES or array.dtype.kind not in "SUiuf":
        raise ValueError(f"{key} must be one number or one short text")
    return (np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array).tolist()
