"""HumanML3D's vectors from a clip, as streams of a `FeatureSpec`, and a clip from those vectors."""

from typing import Any

import numpy as np

from mocax.base.arrays import Array, as_float_array, compute_dtype, is_traced, namespace
from mocax.base.backend import materialize
from mocax.base.checks import report
from mocax.features import humanml3d
from mocax.features.humanml3d import FPS, JOINTS, PARENTS, Block
from mocax.kinematics.lengths import seen_lengths
from mocax.kinematics.positions import bone_vectors, zero_unless
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import HUMANML3D_HEADING
from mocax.motion.working import WorkingClip, nan_unless
from mocax.retargeting.fit import fit_rotations
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.skeleton.axes import Axis, left_and_forward
from mocax.skeleton.ready import smpl_skeleton
from mocax.skeleton.skeleton import Skeleton, require_skeleton
from mocax.skeleton.units import HUMAN_LEGS, UNITS

_CALLER = "HumanML3D's format"
# A leg from the pelvis to the ankle, in the mean length of its thigh and its shin.
_LEG_IN_BONES = 2.3


def clip_from_humanml3d(
    vectors: Any,
    skeleton: Skeleton | None = None,
    *,
    length: Any = None,
    representation: str = "quat",
) -> MotionArrays:
    """Decode HumanML3D vectors to a clip with rotations, which `save` and `retarget` accept.

    The rotations are fitted to the decoded positions. Those that the vectors hold are not read,
    because they are not the local rotations of any rig.

    Args:
        vectors: (T, 263) rows that are not normalised.
        skeleton: SMPL's 22 joints with bones in metres, such as `ready_skeleton("smpl22")`. By
            default the bones are measured from the decoded positions.
        length: How many leading rows are real. By default all are.
        representation: How to store the clip's rotations.

    Returns:
        A clip of T frames in metres, with Y up at 20 frames a second.

    Raises:
        ValueError: If `vectors` has another shape, or `skeleton` is another rig.

    Example:
        >>> body = mocax.retarget(mocax.samples.walk(41, fps=20), to=mocax.ready_skeleton("smpl22"))
        >>> sample = mocax.clip_from_humanml3d(mocax.to_humanml3d(mocax.forward_kinematics(body)))
        >>> sample.joint_rot.shape
        (40, 22, 4)
        >>> mocax.save(sample, "sample.glb")
    """
    rig = smpl_skeleton(JOINTS) if skeleton is None else require_skeleton(skeleton, "skeleton")
    if rig.parents != PARENTS:
        raise ValueError(
            "skeleton must have SMPL's 22 joints; for another rig, pass the clip on to retarget"
        )
    joints = humanml3d.from_humanml3d(vectors, length=length)
    rows = as_float_array(vectors, "vectors")
    heading, start = humanml3d.turned_angles(rows[:-1, 0]), -humanml3d.first_row_heading(rows)
    clip = MotionArrays(
        root_pos=joints[:, 0],
        joint_pos=joints,
        length=length,
        skeleton=rig.replace(world_up="+y"),
        tracks={HUMANML3D_HEADING: humanml3d.heading_track(heading, start=start)},
        position_centering="world",
        fps=FPS,
    )
    return fit_rotations(clip, representation=representation)


def with_heading_if_a_take(clip: MotionArrays) -> MotionArrays:
    """A NumPy clip of positions, with its `heading_track` if it is prepared as the data set's."""
    rig, joints = clip.skeleton, np.asarray(clip.joint_pos)
    is_alike = rig and (rig.parents, rig.world_up, clip.fps, clip.dims) == (PARENTS, "+y", FPS, 3)
    if not (is_alike and humanml3d.starts_as_a_take(joints)):
        return clip
    heading = humanml3d.heading_of_joints(joints.astype(compute_dtype(joints)))
    return clip.replace(tracks=clip.tracks | {HUMANML3D_HEADING: heading})


def check_clip(clip: MotionArrays) -> None:
    """Raise if a clip, or a batch of them, cannot be put in the format. Traced values pass."""
    resolve.require_dims(clip, 3, _CALLER)
    rig = resolve.upright_rig(clip.skeleton, _CALLER)[0]
    if rig.parents[:JOINTS] != PARENTS or {(2, 1), (17, 16)} & {*rig.lr_pairs}:
        raise ValueError(
            f"{_CALLER} needs SMPL's joints in their order, and this rig has others; call "
            "mocax.retarget(clip, to=mocax.ready_skeleton('smpl22')), or give that skeleton to a "
            "dataset as target_skeleton="
        )
    if clip.fps is None or abs(clip.fps / FPS - 1) > 1e-3:
        raise ValueError(
            f"{_CALLER} has {FPS} frames a second, but this clip's fps is {clip.fps}; call "
            f"mocax.resample(clip, fps={FPS}), or give a dataset target_fps={FPS}"
        )
    if is_traced(clip) or not all(
        getattr(x, "is_fully_addressable", True) for x in clip.streams.values()
    ):
        return
    if clip.has_positions:
        lengths = seen_lengths(clip, rig)[..., : JOINTS - 1]
    else:
        lengths = np.linalg.norm(
            np.asarray(rig.bone_offsets, np.float64)[..., 1:JOINTS, :], axis=-1
        )
    for own in lengths.reshape(-1, JOINTS - 1):
        humanml3d.check_lengths(own * _metres_per_unit(own[:, None])[0], _CALLER)


def blocks_of(world: Planes, known: Array, clip: WorkingClip, up: Axis) -> dict[str, Block]:
    """The format's blocks, given a clip's `world` positions, of which (J, F) are `known`.

    They are NaN if the body has no human size in any usual unit.
    """
    xp, known = namespace(world), known[:JOINTS]
    points = zero_unless(known, tuple(x[:JOINTS] for x in world))
    left, forward = left_and_forward(up)
    points = materialize(tuple(axis.component(points) for axis in (left, up, forward)))
    directions = None
    if HUMANML3D_HEADING in clip.tracks:
        track = planes.split(clip.tracks[HUMANML3D_HEADING].values.astype(clip.dtype))
        directions = tuple(axis.component(track) for axis in (left, up, forward))
    has_bone = (known & known[np.maximum(PARENTS, 0)])[1:]
    lengths = clip.mean(planes.norm(bone_vectors(points, PARENTS))[1:], has_bone)
    lengths = materialize(xp.where(has_bone.any(axis=1, keepdims=True), lengths, np.nan))
    metres = materialize(_metres_per_unit(lengths))
    is_human = ~xp.any(humanml3d.is_inhuman(lengths[:, 0] * metres[0]))
    if is_traced(is_human):
        report(is_human, f"{_CALLER} needs a human body, with SMPL's order of joints")
    elif not is_human:
        humanml3d.check_lengths(np.asarray(lengths[:, 0] * metres[0]), _CALLER)
    blocks = humanml3d.blocks_of(materialize(planes.scale(points, metres)), known, directions)
    return {name: x._replace(values=nan_unless(x.values, is_human)) for name, x in blocks.items()}


def _metres_per_unit(lengths: Array) -> Array:
    """(1, 1) the usual unit in which (21, 1) `lengths` give a person's legs, or else metres."""
    xp, legs = namespace(lengths), lengths[np.subtract(humanml3d.LEGS, 1)]
    count = (legs > 0).sum(keepdims=True).astype(legs.dtype)
    leg = _LEG_IN_BONES * xp.where(legs > 0, legs, 0).sum(keepdims=True) / xp.maximum(count, 1)
    metres = xp.ones_like(leg)
    for unit, (shortest, longest) in HUMAN_LEGS.items():
        metres = xp.where((leg > shortest) & (leg < longest), UNITS[unit], metres)
    return metres
