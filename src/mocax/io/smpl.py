"""Reading and writing SMPL, SMPL-H and SMPL-X poses."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mocax.io.body_models import FAMILIES, BodyModels, finite_array, gender_name, mean_betas
from mocax.io.errors import errors_in
from mocax.io.export import bones_of, in_float64
from mocax.io.extract import Extraction
from mocax.io.npz import Npz
from mocax.io.recording import (
    Recording,
    Request,
    metres_per_unit,
    rescaled,
    rounded_rate,
    skeleton_of,
)
from mocax.io.smpl_keys import (
    AMASS_RATES,
    RATE_KEYS,
    SmplFileRecord,
    SmplParameters,
    is_take,
    model_tracks,
    original_keys,
    single_number,
    take_of_arrays,
    take_of_keys,
)
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import trim
from mocax.motion.convert import convert_arrays
from mocax.motion.tracks import SMPL_EXPRESSION
from mocax.rigging.infer import observed_body
from mocax.rigging.posture import STANDING_COSINE, body_up, possible_up_axes
from mocax.rotations import encoding
from mocax.skeleton.axes import parse_axis
from mocax.skeleton.compare import frame_difference
from mocax.skeleton.lookups import metres_in
from mocax.skeleton.parts import unit
from mocax.skeleton.ready import (
    SMPL_JOINT_COUNTS,
    is_average_pelvis,
    ready_skeleton,
    smpl_skeleton,
    usual_pelvis,
)
from mocax.skeleton.skeleton import Skeleton, parts_of
from mocax.skeleton.tree import bare_names

# What `save` adds to AMASS's keys.
SAVED_OFFSETS, SAVED_UP_AXIS = "mocax_offsets", "mocax_up_axis"

_SMPL_AXES = ("+y", "+z", "-y")
_UPRIGHT_COSINE = 0.9

# Building a rig infers its pairs and parts, which takes longer than reading a small file.
_bare_rig = functools.lru_cache(smpl_skeleton)


def from_smpl(
    source: Any,
    trans: Any = None,
    *,
    offsets: Any = None,
    rest_joints: Any = None,
    body_models: BodyModels | None = None,
    num_joints: int | None = None,
    fps: float | None = None,
    up_axis: str | None = None,
    **options: Any,
) -> MotionArrays:
    """Build a clip from SMPL, SMPL-H or SMPL-X parameters.

    The `smplx` package's parts may be axis-angles or rotation matrices. GVHMR's whole result works
    too, of which "smpl_params_global" is read. The body's 22 joints alone do not show the family,
    so a key such as "surface_model_type" or "expression" then decides. Without one, the package's
    keys mean SMPL-X, and other keys mean SMPL-H.

    Args:
        source: An `.npz` file or a dict with the keys of AMASS, AIST++ or the `smplx` package.
            Or the axis-angle poses themselves, (F, 3J) or (F, J, 3).
        trans: The (F, 3) translations that go with such poses, in metres.
        offsets: (J, 3) bones of your body model; row 0 is the pelvis's rest position.
        rest_joints: In place of `offsets`, the (J, 3) joint positions of the rest pose.
        body_models: In place of either, the models that give the bones from the source's `betas`.
        num_joints: 22 for the body, 24 with SMPL's hands, 52 with fingers, or 55 with SMPL-X's jaw
            and eyes too. By default all that the poses and any bones have.
        fps: In place of the rate that the source states, which may be wrong.
        up_axis: In place of the dataset's convention, which is checked against the motion.
        options: Those of `mocax.load` that choose the streams, such as `representation`.

    Returns:
        A clip with NumPy leaves, whose `root_pos` is the pelvis. Its tracks hold the source's
        betas, expressions and gender, which `save` writes back.

    Raises:
        ValueError: If the source lacks a key, or holds a wrong shape, NaN or a pickle there.

    Example:
        >>> poses, trans = np.zeros((8, 156)), np.zeros((8, 3))
        >>> mocax.from_smpl(poses, trans, fps=120, up_axis="+y").joint_rot.shape
        (8, 52, 4)
    """
    extraction = Extraction(**options)
    if sum(x is not None for x in (offsets, rest_joints, body_models)) > 1:
        raise ValueError("pass offsets=, rest_joints= or body_models=, and not both or all three")
    bones = _given_bones(offsets, rest_joints)
    request = Request(fps=fps, up_axis=up_axis, num_joints=num_joints, body_models=body_models)
    if trans is not None:
        return extraction.apply(_clip_of(take_of_arrays(source, trans), request, bones))
    if isinstance(source, Mapping):
        return extraction.apply(_clip_of(_take_of(source, request), request, bones))
    if not isinstance(source, str | os.PathLike):
        raise ValueError("from_smpl takes an .npz file, a dict, or poses together with trans=")
    with errors_in(source), Path(source).open("rb") as file:
        return extraction.apply(_clip_of(_take_of(Npz(file), request), request, bones))


def read_smpl(path: Path, request: Request) -> Recording:
    take = _take_of(Npz(request.bytes_of(path)), request)
    if take.fps is None and request.fps is None:
        raise ValueError(f"it has none of the keys {', '.join(RATE_KEYS)}; pass fps=")
    clip = _clip_of(take, request)
    offsets = skeleton_of(clip).offsets
    bones = () if offsets is None else (offsets.tobytes(),)
    shown = None
    if request.checks_up_axis:
        shown = _own_up_axis(take, np.asarray(clip.joint_rot), np.asarray(clip.root_pos))
    # Unrelated data sets share these joints, and each has a floor of its own.
    convention = take.family, take.usual_up
    return Recording(clip, is_rigged=True, shown_up=shown, side_data=bones, convention=convention)


def holds_poses(path: Path) -> bool | None:
    """Whether an `.npz` file is a take, and not a body's shape or other data. None if unclear."""
    with path.open("rb") as file:
        try:
            return is_take(set(Npz(file)))
        except ValueError:
            return None


@functools.cache
def _rows_in(family: int, num_joints: int) -> list[int]:
    """Where the joints of the rig of `num_joints` are among the `family` joints of another."""
    ours, theirs = (_bare_rig(count).joint_names for count in (num_joints, family))
    shared = [theirs.index(name) for name in ours if name in theirs]
    if len(shared) < num_joints:
        raise ValueError(
            f"{FAMILIES.get(family, 'the body alone')} has only {len(shared)} of the "
            f"{num_joints} joints that are wanted; check num_joints="
        )
    return shared


def _shared_joints(count: int, other: int) -> int:
    """The joint count of the largest rig that lies within both of two others."""
    return count if count == other else 52 if min(count, other) == 52 else 22


def _take_of(source: Mapping[str, Any], request: Request) -> SmplParameters:
    return take_of_keys(source, needs_hands=request.num_joints != 22)


def _clip_of(
    take: SmplParameters, request: Request, bones: np.ndarray | None = None
) -> MotionArrays:
    """The take in float64. `bones` are those that the caller gave, if any."""
    poses, trans = take.poses, finite_array(take.trans, "trans")
    if trans.shape != (len(poses), 3):
        raise ValueError(f"trans must have shape ({len(poses)}, 3), got {trans.shape}")
    if bones is None:
        bones = _actors_bones(take, request)
    elif is_average_pelvis(bones[0]):
        bones = np.vstack([usual_pelvis(take.family), bones[1:]])
    stored = poses.shape[1]
    count = request.num_joints or (stored if bones is None else _shared_joints(stored, len(bones)))
    rows = _rows_in(stored, count)
    kept = poses[:, :count] if rows[-1] == count - 1 else poses.take(rows, axis=1)
    rotations = finite_array(np.ascontiguousarray(kept), "poses")
    # SMPL turns the body about its pelvis, which rests a little below the model's origin.
    pelvis = usual_pelvis(take.family) if bones is None else bones[0]
    path = trans + pelvis
    up = request.up_axis or _own_up_axis(take, rotations, path)
    if take.stated_family is None and bones is not None and len(bones) in FAMILIES:
        take = take._replace(stated_family=len(bones))
    rig, fps = _bare_rig(count, world_up=up and str(parse_axis(up, "up_axis"))), request.fps
    if fps is None and take.fps is not None:
        fps = single_number(take.fps, "the frame rate")
    return MotionArrays(
        root_pos=path,
        joint_rot=rotations,
        skeleton=rig if bones is None else rig.replace(offsets=bones[_rows_in(len(bones), count)]),
        tracks={} if request.motion_only else model_tracks(take, pelvis),
        representation="axisangle",
        fps=rounded_rate(fps),
    )


def _actors_bones(take: SmplParameters, request: Request) -> np.ndarray | None:
    """The bones that `save` wrote, which are exact, or else those of the actor's `betas`."""
    keys = take.others
    saved = _joint_rows(keys[SAVED_OFFSETS], SAVED_OFFSETS) if SAVED_OFFSETS in keys else None
    if request.body_models is None or (
        saved is not None and len(saved) >= (request.num_joints or 0)
    ):
        return saved
    betas, gender = keys.get("betas"), keys.get("gender")
    return _given_bones(None, request.body_models.rest_joints(betas, gender, take.stated_family))


def _given_bones(offsets: Any, rest_joints: Any) -> np.ndarray | None:
    if rest_joints is None:
        return None if offsets is None else _joint_rows(offsets, "offsets")
    rows = _joint_rows(rest_joints, "rest_joints").copy()
    rows[1:] -= rows[list(_bare_rig(len(rows)).parents[1:])]
    return rows


def _joint_rows(value: Any, name: str) -> np.ndarray:
    rows = finite_array(value, name)
    if rows.shape not in [(joints, 3) for joints in SMPL_JOINT_COUNTS]:
        raise ValueError(
            f"{name} must be (J, 3), with J in {list(SMPL_JOINT_COUNTS)}; got {rows.shape}"
        )
    return rows


def _own_up_axis(take: SmplParameters, poses: np.ndarray, pelvis: np.ndarray) -> str | None:
    """The up axis that `save` noted in the file, or else the one that the motion shows."""
    saved = str(take.others[SAVED_UP_AXIS]) if SAVED_UP_AXIS in take.others else None
    return saved or _infer_up_axis(poses, pelvis, take)


def _infer_up_axis(poses: np.ndarray, pelvis: np.ndarray, take: SmplParameters) -> str | None:
    """The up axis that (F, J, 3) `poses` show, given the usual one of their take's data set.

    Other datasets borrow AMASS's keys for Y-up motion, so the keys alone do not decide.
    """
    rig = ready_skeleton("smpl22", up_axis=None)
    parts, usual = parts_of(rig), take.usual_up
    # AMASS's floors are only roughly at zero. The heights here are in metres.
    is_on_the_floor = usual == "+z" and _stays_between(pelvis, usual, 0.3, 1.5)
    if is_on_the_floor and _pelvis_up(poses)[2] > _UPRIGHT_COSINE:
        # Most takes end here, without the cost of posing the body.
        return usual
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
    if take.is_from_video and stands in (["+y"], ["-y"]):
        # An estimate has no floor at zero, and is in a world with Y up or in the camera's frame.
        return stands[0]
    if stands == [usual] and is_on_the_floor:
        return usual
    axes = [str(axis) for axis in possible_up_axes(body, None, parts) if str(axis) in _SMPL_AXES]
    if stands and stands != ["+z"] and _stays_between(pelvis, "+z", 0.03, 0.9) and axes != ["+z"]:
        # AMASS has people on beds and benches, whose soles may happen to be at zero.
        return None
    return axes[0] if len(axes) == 1 else None


def _pelvis_up(poses: np.ndarray) -> np.ndarray:
    """The mean direction in the world of the pelvis's own Y axis, which runs up the spine."""
    turns = encoding.axis_angle_to_quat(tuple(poses[:, 0].T))
    return np.mean(encoding.quat_to_rotmat(turns)[1::3], axis=-1)


def _stays_between(path: np.ndarray, axis: str, low: float, high: float) -> bool:
    """Whether the heights do, apart from the lowest and the highest tenth."""
    heights, tenth = np.sort(path @ parse_axis(axis).vector), len(path) // 10
    return bool(low < heights[tenth] and heights[-1 - tenth] < high)


# --- Writing a clip of an SMPL rig as AMASS stores its poses.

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
    rig, clip = skeleton_of(clip), trim(clip)
    order, facts = _smpl_order(rig), SmplFileRecord.of(clip)
    # The body's 22 joints are written as SMPL-H, as most of AMASS is.
    usual = facts.family if facts else len(order) if len(order) in FAMILIES else 52
    if (family := num_joints or usual) not in FAMILIES:
        raise ValueError(f"num_joints must be one of {list(FAMILIES)}, got {num_joints!r}")
    # One model's coefficients mean nothing in another.
    facts = facts if family == usual else None
    body, bones = _in_metres(convert_arrays(in_float64(clip), to_repr="axisangle"), order, unit)
    poses = np.zeros((clip.frame_count, family, 3))
    shared = _shared_joints(family, len(order))
    joints = np.take(order, _rows_in(len(order), shared))
    poses[:, _rows_in(family, shared)] = np.asarray(body.joint_rot)[:, joints]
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
    if (rig := skeleton_of(clip)).offsets is None:
        return rescaled(clip, metres_in(unit or "m", "unit")), None
    clip = rescaled(clip, metres_per_unit(rig, unit))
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
