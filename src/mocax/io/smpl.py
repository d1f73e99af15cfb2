"""Clips from SMPL poses and translations, as AMASS and AIST++ store them."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mocax.base.arrays import as_float_array
from mocax.inference.from_motion import observed_body
from mocax.inference.posture import body_up
from mocax.inference.up_axis import STANDING_COSINE, possible_up_axes
from mocax.io.extract import Extraction
from mocax.motion.arrays import MotionArrays
from mocax.motion.rates import rounded_rate
from mocax.skeleton.axes import parse_axis
from mocax.skeleton.body import unit
from mocax.skeleton.landmarks import parts_of
from mocax.skeleton.ready import ready_skeleton, smpl_skeleton

# After the first 22, SMPL-H and SMPL-X go on with fingers and a face in place of SMPL's hands.
_BODY_JOINTS = {22: 22, 24: 24, 52: 22, 55: 22}
_SMPL_AXES = ("+y", "+z", "-y")


class _Take(NamedTuple):
    poses: Any
    trans: Any
    fps: float | None = None
    usual_up: str | None = None


def from_smpl(
    source: Any,
    trans: Any = None,
    *,
    offsets: Any = None,
    rest_joints: Any = None,
    num_joints: int | None = None,
    fps: float | None = None,
    up_axis: str | None = None,
    **options: Any,
) -> MotionArrays:
    """A clip of the body's joints, from SMPL, SMPL-H or SMPL-X parameters.

    Args:
        source: An `.npz` file or a dict with AMASS's keys or AIST++'s. Or the axis-angle poses
            themselves, (F, 3J) or (F, J, 3), with their (F, 3) `trans`.
        offsets: (J, 3) bones of your body model; row 0 is the pelvis's rest position.
        rest_joints: In place of `offsets`, the (J, 3) joint positions of the rest pose.
        num_joints: 22 or 24. By default as many as the poses and the bones both have.
        fps: In place of the rate that the source states, which may be wrong.
        up_axis: In place of the dataset's convention, which is checked against the motion.
        options: Those of `mocax.load` that choose the streams, such as `representation`.
    """
    extraction = Extraction(**options)
    take = _Take(source, trans) if trans is not None else _take_of(source)
    poses, path = _checked_poses(take.poses), _finite(take.trans, "trans")
    if path.shape != (len(poses), 3):
        raise ValueError(f"trans must have shape ({len(poses)}, 3), got {path.shape}")
    bones = _bones(offsets, rest_joints)
    count = num_joints or min(poses.shape[1], 24 if bones is None else len(bones))
    if count > poses.shape[1]:
        raise ValueError(f"num_joints is {count}, but these poses share only 22 joints with SMPL")
    up = up_axis or _infer_up_axis(poses, path, take.usual_up)
    # SMPL turns the body about its pelvis, which rests a little away from the origin.
    path = path if bones is None else path + bones[0]
    clip = MotionArrays(
        root_pos=path,
        joint_rot=poses[:, :count],
        skeleton=smpl_skeleton(count, None if bones is None else bones[:count], world_up=up),
        representation="axisangle",
        fps=rounded_rate(take.fps if fps is None else fps),
    )
    return extraction.apply(clip)


def _take_of(source: Any) -> _Take:
    if isinstance(source, str | os.PathLike):
        return _take_in_file(source)
    if not isinstance(source, Mapping):
        raise ValueError("from_smpl takes an .npz file, a dict, or poses together with trans=")
    if "smpl_poses" in source and "smpl_trans" in source:
        scaling = _finite(source.get("smpl_scaling", 1.0), "smpl_scaling").item()
        if scaling <= 0:
            raise ValueError(f"smpl_scaling must be above 0, got {scaling}")
        return _Take(
            source["smpl_poses"], np.asarray(source["smpl_trans"], float) / scaling, 60, "+y"
        )
    rates = [source[key] for key in ("mocap_framerate", "mocap_frame_rate") if key in source]
    rate = np.asarray(rates[0]).item() if rates else None
    if "poses" in source and "trans" in source:
        return _Take(source["poses"], source["trans"], rate, "+z")
    if all(key in source for key in ("root_orient", "pose_body", "trans")):
        poses = np.column_stack([source["root_orient"], source["pose_body"]])
        return _Take(poses, source["trans"], rate, "+z")
    raise ValueError(
        "expected AMASS's keys (poses, trans) or AIST++'s (smpl_poses, smpl_trans), "
        f"but found {list(source)}"
    )


def _take_in_file(path: str | os.PathLike[str]) -> _Take:
    try:
        with Path(path).open("rb") as file:
            return _take_of(np.lib.npyio.NpzFile(file, allow_pickle=False))
    except (zipfile.BadZipFile, zlib.error):
        raise ValueError(
            f"{path}: not a whole .npz file; for a pickle that you trust, pass the dict in it"
        ) from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _finite(value: Any, name: str) -> np.ndarray:
    array = np.array(as_float_array(value, name), np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity at {np.argwhere(~np.isfinite(array))[0]}")
    return array


def _checked_poses(value: Any) -> np.ndarray:
    poses = _finite(value, "poses")
    for joints, body_joints in _BODY_JOINTS.items():
        if len(poses.shape) > 1 and poses.shape[1:] in ((3 * joints,), (joints, 3)) and len(poses):
            return poses.reshape(-1, joints, 3)[:, :body_joints]
    raise ValueError(
        f"poses must be axis-angles of shape (F, 3J) or (F, J, 3), with J in {list(_BODY_JOINTS)}; "
        f"got {poses.shape}"
    )


def _bones(offsets: Any, rest_joints: Any) -> np.ndarray | None:
    if offsets is None and rest_joints is None:
        return None
    if offsets is not None and rest_joints is not None:
        raise ValueError("pass offsets= or rest_joints=, not both")
    name, given = ("offsets", offsets) if rest_joints is None else ("rest_joints", rest_joints)
    rows = _finite(given, name)
    if rows.shape not in [(joints, 3) for joints in _BODY_JOINTS]:
        raise ValueError(f"{name} must be (J, 3), with J in {list(_BODY_JOINTS)}; got {rows.shape}")
    rows = rows[: _BODY_JOINTS[len(rows)]]
    if rest_joints is not None:
        rows[1:] -= rows[list(smpl_skeleton(len(rows)).parents[1:])]
    return rows


def _infer_up_axis(poses: np.ndarray, trans: np.ndarray, usual: str | None) -> str | None:
    """The up axis that (F, J, 3) `poses` show, given their dataset's `usual` one.

    Other datasets borrow AMASS's keys for Y-up motion, so the keys alone do not decide.
    """
    rig = ready_skeleton("smpl22", up_axis=None)
    pelvis, parts = trans + rig.bone_offsets[0], parts_of(rig)
    clip = MotionArrays(
        root_pos=pelvis, joint_rot=poses[:, :22], skeleton=rig, representation="axisangle"
    )
    body = observed_body(clip)
    assert body is not None
    top = unit(body_up(body, parts).mean(axis=0))
    stands = [axis for axis in _SMPL_AXES if top @ parse_axis(axis).vector > STANDING_COSINE]
    if usual == "+y" and stands != ["+z"]:
        # AIST++ has no floor at zero to check, and its dancers also spin on their heads.
        return usual
    # AMASS's floors are only roughly at zero. The heights here are in metres.
    if stands == [usual] and _stays_between(pelvis, stands[0], 0.3, 1.5):
        return usual
    axes = [str(axis) for axis in possible_up_axes(body, None, parts) if str(axis) in _SMPL_AXES]
    if stands and stands != ["+z"] and _stays_between(pelvis, "+z", 0.03, 0.9) and axes != ["+z"]:
        # AMASS has people on beds and benches, whose soles may happen to be at zero.
        return None
    return axes[0] if len(axes) == 1 else None


def _stays_between(path: np.ndarray, axis: str, low: float, high: float) -> bool:
    heights = np.quantile(path @ parse_axis(axis).vector, [0.1, 0.9])
    return bool(low < heights[0] and heights[1] < high)
