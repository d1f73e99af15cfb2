"""Writing a clip of an SMPL rig as AMASS stores its poses."""

from typing import Any, BinaryIO

import numpy as np

from mocax.io.body_models import FAMILIES, gender_name, mean_betas
from mocax.io.conversion import metres_per_unit, rescaled
from mocax.io.export import bones_of, in_float64
from mocax.io.smpl import RATE_KEYS, SAVED_OFFSETS, SAVED_UP_AXIS, rows_in
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import convert_arrays
from mocax.skeleton.compare import frame_difference
from mocax.skeleton.names import bare_names
from mocax.skeleton.ready import SMPL_JOINT_COUNTS, ready_skeleton, smpl_skeleton
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.units import metres_in

# As many as AMASS has.
_MEAN_BODY = np.zeros(16)


def write_smpl(
    clip: MotionArrays,
    file: BinaryIO,
    *,
    unit: str | float | None = None,
    betas: Any = _MEAN_BODY,
    gender: Any = "neutral",
    num_joints: int | None = None,
) -> None:
    clip = convert_arrays(in_float64(clip), to_repr="axisangle")
    assert clip.skeleton is not None and clip.joint_rot is not None
    rig, order = clip.skeleton, _smpl_order(clip.skeleton)
    # The body's 22 joints are written as SMPL-H, as most of AMASS is.
    family = num_joints or (len(order) if len(order) in FAMILIES else 52)
    if family not in FAMILIES:
        raise ValueError(f"num_joints must be one of {list(FAMILIES)}, got {num_joints!r}")
    poses = np.zeros((clip.frame_count, family, 3))
    poses[:, rows_in(family, len(order))] = clip.joint_rot[:, order]
    arrays = {
        "poses": poses.reshape(len(poses), -1),
        **_path_and_bones(clip, order, unit),
        "betas": mean_betas(betas),
        "gender": gender_name(gender),
        **dict.fromkeys(RATE_KEYS, clip.fps),
        **({SAVED_UP_AXIS: rig.world_up} if rig.world_up else {}),
    }
    np.savez(file, **arrays)


def _smpl_order(rig: Skeleton) -> list[int]:
    """The rig's joints in SMPL's order. Raises if it is another rig."""
    place = {name.lower(): joint for joint, name in enumerate(bare_names(rig.joint_names))}
    smpl = smpl_skeleton(rig.num_joints if rig.num_joints in SMPL_JOINT_COUNTS else 22)
    order = [place.get(name, -1) for name in smpl.joint_names]
    parents = [-1, *(order[parent] for parent in smpl.parents[1:])]
    if sorted(zip(order, parents, strict=True)) != list(enumerate(rig.parents)):
        raise ValueError(
            "an .npz file holds SMPL poses, and this clip's joints are not those of smpl_skeleton; "
            "retarget it to ready_skeleton('smpl22'), or save it as .glb or .bvh"
        )
    return order


def _path_and_bones(clip: MotionArrays, order: list[int], unit: Any) -> dict[str, Any]:
    """`trans`, which moves the model's origin, and the bones if the clip has any; in metres."""
    assert clip.skeleton is not None
    if clip.skeleton.offsets is None:
        return {"trans": clip.root_pos * metres_in(unit or "m", "unit")}
    clip = rescaled(clip, metres_per_unit(clip.skeleton, unit))
    offsets, translations = bones_of(clip)
    if len(translations) > 1:
        raise ValueError(
            "SMPL's joints cannot slide; drop the translations with clip.replace(joint_trans=None)"
        )
    adult = ready_skeleton("smpl22")
    if difference := frame_difference(adult, adult.replace(offsets=offsets[order[:22]])):
        raise ValueError(
            f"this rig has SMPL's joints but other joint axes ({difference}); "
            "retarget the clip to ready_skeleton('smpl22')"
        )
    return {"trans": clip.root_pos - offsets[0], SAVED_OFFSETS: offsets[order]}
