"""`mocax.fit_rotations`."""

from typing import TypeVar

import numpy as np

from mocax.base.arrays import Array, is_traced, jit_unless_numpy, namespace
from mocax.base.backend import materialize
from mocax.base.sharding import on_any_mesh
from mocax.kinematics.forward import known_to_root, pose
from mocax.kinematics.positions import (
    Positions,
    between,
    bone_vectors,
    find_positions,
    seen_lengths,
    zero_unless,
)
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Scene, clips_of, per_person
from mocax.motion.tracks import CONFIDENCE
from mocax.motion.working import WorkingClip, bone_joints, enter, leave, node_joints
from mocax.ops.missing import known_joints
from mocax.ops.space import centering_axis, place
from mocax.retargeting.fit_plan import plan_for
from mocax.retargeting.fit_solver import solve, with_measured_bones
from mocax.retargeting.smoothing import around_gaps
from mocax.rotations import planes, quaternion
from mocax.rotations.encoding import Encoding, make_encoding
from mocax.rotations.planes import Planes
from mocax.skeleton.skeleton import Skeleton

M = TypeVar("M", MotionArrays, Scene)

# A body this many times the size of its skeleton is in another unit. Inches are the nearest.
_OTHER_UNIT = 2.4


def fit_rotations(clip: M, *, representation: str = "quat") -> M:
    """Find the joint rotations that reproduce a clip's positions, in closed form.

    A hip or a shoulder takes its twist from the bend of its knee or elbow, and keeps that twist
    while the limb is straight. Where a joint is missing, the rotations that depend on it are
    interpolated from other frames. NumPy input gives NumPy output, and JAX input works under `jit`,
    `vmap` and `grad`.

    Args:
        clip: One 3D clip or scene with a skeleton, and with `joint_pos` or `node_pos`. If the
            skeleton has no bones, they are measured from the positions.
        representation: How to store the rotations: "quat", "6d", "axisangle", "rotmat" or "euler".

    Returns:
        The clip with (F, J, C) `joint_rot`, a skeleton with bones, and positions recomputed from
        those. Any earlier `joint_rot` or `joint_trans` is dropped. Tracks are unchanged.

    Raises:
        ValueError: If the clip has no 3D positions or no skeleton, or if its positions and its
            skeleton's bones are in different units.

    Example:
        >>> joints = mocax.forward_kinematics(clip)
        >>> points = mocax.from_keypoints(joints, clip.skeleton, fps=30)
        >>> fitted = mocax.fit_rotations(points)
        >>> fitted.joint_rot.shape
        (90, 21, 4)
        >>> np.allclose(mocax.forward_kinematics(fitted), joints, atol=1e-4)
        True
    """
    resolve.require_one(clip, "fit_rotations")
    resolve.require_dims(clip, 3, "fit_rotations")
    rig = resolve.rig(clip.skeleton, "fit_rotations")
    encoding = make_encoding(representation, rig.euler_orders or "ZYX", rig.num_joints)
    checked = _with_gaps_marked(clip)
    if isinstance(checked, Scene):
        return checked.with_people(per_person(lambda x: _fit_person(x, encoding), checked))
    return _fit_person(checked, encoding)


def _with_gaps_marked(motion: M) -> M:
    """Give concrete positions that hold NaN a confidence track, which is zero there."""
    clip = clips_of(motion)
    if not clip.has_positions:
        raise ValueError("fit_rotations needs joint_pos or node_pos, and this clip has neither")
    streams = (np.asarray(x) for x in (clip.joint_pos, clip.node_pos) if x is not None)
    if is_traced(clip) or not any(np.isnan(x[np.asarray(clip.mask)]).any() for x in streams):
        return motion
    known = per_person(lambda x: known_joints(enter(x, None)).T, motion)
    scores = clip.track(CONFIDENCE) if CONFIDENCE in clip.tracks else known.astype(np.float32)
    clip = clip.with_track(CONFIDENCE, namespace(known).where(known, scores, 0))
    return motion.with_people(clip) if isinstance(motion, Scene) else clip


def _fit_person(clip: MotionArrays, encoding: Encoding) -> MotionArrays:
    clip = clip._unchecked_replace(joint_rot=None, joint_trans=None, representation=None)
    if not is_traced(clip):
        _check_unit(clip)
    return on_any_mesh(lambda x: _fit(x, encoding), clip)


def _check_unit(clip: MotionArrays) -> None:
    rig = resolve.rig(clip.skeleton, "fit_rotations")
    if rig.offsets is None:
        return
    seen = seen_lengths(clip, rig)
    own = np.linalg.norm(np.asarray(rig.offsets, np.float64)[1:], axis=-1)
    ours, theirs = seen[seen > 0].sum(), own[seen > 0].sum()
    if max(ours, theirs) > _OTHER_UNIT * min(ours, theirs):
        raise ValueError(
            f"this clip's bones add up to {ours:.3g}, but its skeleton's to {theirs:.3g}; convert "
            "the positions to the skeleton's unit, or have the bones measured with "
            "skeleton.replace(offsets=None)"
        )


@jit_unless_numpy("encoding")
def _fit(clip: MotionArrays, encoding: Encoding) -> MotionArrays:
    work, rig = enter(clip, None), resolve.rig(clip.skeleton, "fit_rotations")
    points, confidence = _observe(work, rig)
    plan = plan_for(rig, len(points[0]))
    bones, in_bones = materialize(bone_vectors(points, plan.parents)), confidence
    if confidence is not None:
        in_bones = namespace(bones).minimum(confidence, confidence[np.maximum(plan.parents, 0)])
    if rig.offsets is None:
        rig = with_measured_bones(rig, plan, bones, in_bones, work)
    if encoding.euler_orders:
        rig = rig.replace(euler_orders=encoding.euler_orders)
    rotations = solve(plan, rig.bone_offsets[: len(plan.parents)], bones, in_bones, work)
    fitted = work.replace(
        root_pos=_root_path(work, points, confidence),
        joint_rot=quaternion.start_positive(rotations),
        skeleton=rig,
        encoding=encoding,
        representation=encoding.representation,
        position_centering=work.position_centering or "world",
        dtypes=(*work.dtypes, ("joint_rot", clip.root_pos.dtype)),
    )
    # Without its confidence, so that missing joints keep what was interpolated for them.
    out = leave(fitted.replace(**_positions(fitted, rig), tracks={}))
    return out._unchecked_replace(tracks=work.tracks)


def _observe(clip: WorkingClip, rig: Skeleton) -> tuple[Planes, Array | None]:
    """The joints, then any end sites that the clip has; and the confidence in them, 0 to 1."""
    points = find_positions(clip, rig, "joint_pos").points
    if clip.node_pos is not None and rig.end_sites:
        # From their joints, so that `joint_pos` decides where the two streams disagree.
        joints, nodes = [site.joint for site in rig.end_sites], np.array(rig.bone_nodes)
        tips = between(clip.node_pos, nodes[joints].tolist(), nodes[rig.num_joints :].tolist())
        points = planes.concatenate(points, planes.add(planes.take(points, joints, axis=0), tips))
    if clip.known is None:
        return materialize(points), None
    xp, rows = namespace(points), bone_joints(rig)[: len(points[0])]
    scores = clip.tracks[CONFIDENCE].values.T.astype(clip.dtype)[rows]
    is_known = materialize((scores > 0) & ~xp.isnan(planes.total(points)))
    # Estimators score on scales of their own.
    scores = xp.where(is_known, scores, 0)
    scores = scores / xp.where(is_known.any(), scores.max(), 1)
    return materialize((zero_unless(is_known, points), scores))


def _root_path(clip: WorkingClip, points: Planes, confidence: Array | None) -> Planes:
    """Where the positions put the root in the world, which noise may have moved off `root_pos`."""
    root = Positions(tuple(x[:1] for x in points), clip.position_centering)
    path = root.centered("world", clip, "fit_rotations") if root.centering else clip.root_pos
    if confidence is None:
        return path
    # The joints below a gap stay where they are, so it must be known where that is.
    resolve.centering(root.centering, "fit_rotations")
    is_known = confidence[:1] > 0
    first, second, share = around_gaps(zero_unless(is_known, path), is_known)
    return planes.add(first, planes.scale(planes.subtract(second, first), share))


def _positions(clip: WorkingClip, rig: Skeleton) -> dict[str, Planes]:
    """The positions that the rotations give. A joint that hangs from a missing one stays put."""
    centering, positions = resolve.centering(clip.position_centering, "fit_rotations"), {}
    for name, points in pose(clip, rig, list(clip.positions)).items():
        positions[name] = place(points, clip.root_pos, centering, centering_axis(clip), clip)
        if clip.known is not None:
            stays: Array = clip.known & ~known_to_root(clip.known, rig)
            rows = node_joints(rig, rig.num_joints, len(points[0]))
            positions[name] = planes.where(stays[rows], clip.positions[name], positions[name])
    return positions
