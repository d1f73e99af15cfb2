"""Writing a clip of an SMPL rig as AMASS stores its poses."""

from typing import Any, BinaryIO

import numpy as np

from mocax.io.body_models import FAMILIES, gender_name, mean_betas
from mocax.io.conversion import metres_per_unit, rescaled
from mocax.io.export import bones_of, in_float64
from mocax.io.smpl import SAVED_OFFSETS, SAVED_UP_AXIS, rows_in, shared_joints
from mocax.io.smpl_keys import AMASS_RATES, FileFacts, original_keys
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import convert_arrays
from mocax.motion.stacking import trim
from mocax.motion.tracks import SMPL_EXPRESSION
from mocax.skeleton.compare import frame_difference
from mocax.skeleton.names import bare_names
from mocax.skeleton.ready import (
    SMPL_JOINT_COUNTS,
    is_average_pelvis,
    ready_skeleton,
    smpl_skeleton,
    usual_pelvis,
)
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.units import metres_in

# As many betas as AMASS has.
_MEAN_BODY = {"betas": np.zeros(16), "gender": "neutral"}
# In metres. It is more than actors' pelvises differ by, and less than the families' do.
_PELVIS_SPREAD = 0.1


def write_smpl(
    clip: MotionArrays,
    file: BinaryIO,
    *,
    unit: str | float | None = None,
    betas: Any = None,
    gender: Any = None,
    num_joints: int | None = None,
) -> None:
    assert clip.skeleton is not None
    rig, clip = clip.skeleton, trim(clip)
    order, facts = _smpl_order(rig), FileFacts.of(clip)
    # The body's 22 joints are written as SMPL-H, as most of AMASS is.
    usual = facts.family if facts else len(order) if len(order) in FAMILIES else 52
    if (family := num_joints or usual) not in FAMILIES:
        raise ValueError(f"num_joints must be one of {list(FAMILIES)}, got {num_joints!r}")
    # One model's coefficients mean nothing in another.
    facts = facts if family == usual else None
    body, bones = _in_metres(convert_arrays(in_float64(clip), to_repr="axisangle"), order, unit)
    poses = np.zeros((clip.frame_count, family, 3))
    shared = shared_joints(family, len(order))
    joints = np.take(order, rows_in(len(order), shared))
    poses[:, rows_in(family, shared)] = np.asarray(body.joint_rot)[:, joints]
    pelvis = facts.pelvis if facts else _pelvis(None if betas is None else bones, family)
    trans = np.asarray(body.root_pos) - pelvis
    arrays: dict[str, Any] = {"poses": poses.reshape(len(poses), -1), "trans": trans, **_MEAN_BODY}
    arrays |= dict.fromkeys(AMASS_RATES, clip.fps)
    if facts:
        arrays |= original_keys(facts, clip, poses, trans)
    elif family == 55 and SMPL_EXPRESSION in clip.tracks:
        arrays["expression"] = clip.track(SMPL_EXPRESSION)
    given = {
        "betas": None if betas is None else mean_betas(betas),
        "gender": None if gender is None else gender_name(gender),
        SAVED_OFFSETS: None if bones is None else np.vstack([pelvis, bones[1:]]),
        SAVED_UP_AXIS: rig.world_up,
    }
    arrays |= {key: value for key, value in given.items() if value is not None}
    np.savez(file, **arrays)


def _pelvis(actors_bones: np.ndarray | None, family: int) -> np.ndarray:
    """Where the written model's pelvis rests. Most rigs have a root offset that is no model's."""
    usual = usual_pelvis(family)
    if actors_bones is None or is_average_pelvis(own := actors_bones[0]):
        return usual
    return own if np.linalg.norm(own - usual) < _PELVIS_SPREAD else usual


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


def _in_metres(
    clip: MotionArrays, order: list[int], unit: Any
) -> tuple[MotionArrays, np.ndarray | None]:
    """The clip, and its bones in SMPL's order if it has any."""
    assert clip.skeleton is not None
    if clip.skeleton.offsets is None:
        return rescaled(clip, metres_in(unit or "m", "unit")), None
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
    return clip, offsets[order]
