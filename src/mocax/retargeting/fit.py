"""`mocax.fit_rotations`: joint rotations from the directions of bones, in closed form.

The joints are solved a stage at a time, from the root down. Each swings by the shortest arc from
where its parent left it, and then twists as far as its other children or its limb's hinge show. A
hip or a shoulder swings from the trunk instead, by way of the middle of its range. All of this
happens on the rig as it stands in a T-pose.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import numpy as np

from mocax.base.arrays import Array, is_traced, jit_unless_numpy, namespace
from mocax.base.backend import columns, in_one_kernel, materialize
from mocax.base.sharding import on_any_mesh
from mocax.kinematics.positions import (
    Positions,
    between,
    bone_vectors,
    derived_positions,
    find_positions,
    known_to_root,
    local_rotations,
    seen_lengths,
)
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Scene, clips_of, per_person
from mocax.motion.tracks import CONFIDENCE
from mocax.motion.working import WorkingClip, bone_joints, enter, leave, node_joints
from mocax.ops.missing import bridged, find_gaps, known_joints
from mocax.ops.space import centering_axis
from mocax.retargeting.fit_plan import FitPlan, HingeBones, TwistCost, plan_for, t_pose_rotations
from mocax.retargeting.smoothing import (
    ZERO_LENGTH,
    BoneNoise,
    add_twists,
    find_noise,
    refine_twist,
    rough_twist,
    smooth_bones,
    smooth_rotations,
    smooth_twist,
)
from mocax.rotations import planes, quaternion
from mocax.rotations.encoding import Encoding, make_encoding
from mocax.rotations.planes import Planes, with_first_axis, zero_unless
from mocax.rotations.quaternion import (
    perpendicular,
    shortest_arc,
    twist_about,
    twist_between,
    without,
)
from mocax.skeleton.axes import Axis, left_and_forward, parse_axis
from mocax.skeleton.parts import unit
from mocax.skeleton.ready import ready_skeleton
from mocax.skeleton.rest import as_quats, rest_turns
from mocax.skeleton.skeleton import Skeleton

M = TypeVar("M", MotionArrays, Scene)
T = TypeVar("T")
# Arrays that were computed for a few joints at a time. Each part lists the joints of its rows.
Parts: TypeAlias = list[tuple[list[int], T]]

# A body this many times the size of its skeleton is in another unit. Inches are the nearest.
_OTHER_UNIT = 2.4


def fit_rotations(clip: M, *, representation: str = "quat") -> M:
    """Find the joint rotations that reproduce a clip's positions, in closed form.

    A hip or a shoulder takes its twist from the bend of its knee or elbow, and carries that
    twist across the moments when the limb is straight. Where a joint is missing, the rotations that
    depend on it are interpolated from other frames. NumPy input gives NumPy output, and JAX input
    works under `jit`, `vmap` and `grad`.

    Confidences may be on any scale. NaN positions count as missing, but under `jit` only if the
    clip has a confidence track. A clip without `fps` is taken to have 30 frames a second. On a rig
    whose hips hang from its shoulders, such as COCO's, a shoulder takes no twist from its elbow.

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
    bones, in_bones = in_one_kernel(bone_vectors(points, plan.parents)), confidence
    if confidence is not None:
        in_bones = namespace(bones).minimum(confidence, confidence[np.maximum(plan.parents, 0)])
    if rig.offsets is None:
        rig = _with_measured_bones(rig, plan, bones, in_bones, work)
    if encoding.euler_orders:
        rig = rig.replace(euler_orders=encoding.euler_orders)
    world = _solve_from_rest(plan, rig, bones, in_bones, work)
    fitted = work.replace(
        root_pos=_root_path(work, points, confidence),
        joint_rot=quaternion.start_positive(in_one_kernel(local_rotations(world, rig.parents))),
        skeleton=rig,
        encoding=encoding,
        representation=encoding.representation,
        position_centering=work.position_centering or "world",
        dtypes=(*work.dtypes, ("joint_rot", clip.root_pos.dtype)),
    )
    # Without its confidence, so that missing joints keep what was interpolated for them.
    out = leave(fitted.replace(**_positions(fitted, rig, world), tracks={}))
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
    return bridged(confidence[:1] > 0, path)


def _positions(clip: WorkingClip, rig: Skeleton, world: Planes) -> dict[str, Planes]:
    """The positions that the rotations give. A joint that hangs from a missing one stays put."""
    centering = resolve.centering(clip.position_centering, "fit_rotations")
    positions = derived_positions(clip, rig, centering, centering_axis(clip), world)
    if clip.known is not None:
        stays: Array = clip.known & ~known_to_root(clip.known, rig)
        for name, points in positions.items():
            rows = node_joints(rig, rig.num_joints, len(points[0]))
            positions[name] = planes.where(stays[rows], clip.positions[name], positions[name])
    return positions


# --- What a joint's children show of its rotation: an axis to aim, and a twist about that axis

# The weight of a grandchild's bone, which only settles what the children leave open.
_FAINT = 1e-5
# Children show a twist with a weight of 1 if their noise makes it this many radians unsure.
_CLEAR_TWIST = 0.1
# Squared shares of the children's lengths: how near their axis they show no twist, and rounding.
_IN_LINE, _ROUNDING = 1e-6, 1e-10


class Bones(NamedTuple):
    """Bones, with a row for each vertex, or shaped (C, K, ...) for the children of K forks.

    Attributes:
        rest: (V, 1) each bone in its parent's frame.
        seen: (V, F) each bone in the world.
        weight: (V, F), or (V, 1) if it never changes: how much each bone counts.
    """

    rest: Planes
    seen: Planes
    weight: Array


class Aims(NamedTuple):
    """Two axes of each joint's own frame, and where they point in the world.

    Attributes:
        rest_aim: The unit axis along which the children lie, or zero if none is seen.
        rest_side: A unit axis at a right angle to it.
        aim: Where the first points.
        side: Where the second points. It is the longer the surer, and zero with only one child.
        is_seen: Whether the frame shows about as much of the rotation as the best frames do.
    """

    rest_aim: Planes
    rest_side: Planes
    aim: Planes
    side: Planes
    is_seen: Array


def _without_empty_bones(rest: Planes) -> Planes:
    """The (V, 1) bones, with zero for those that are too short to have a direction."""
    squared = planes.dot(rest, rest)
    return zero_unless(materialize(squared > ZERO_LENGTH**2 * squared.max(keepdims=True)), rest)


def _find_aims(plan: FitPlan, bones: Bones, noise: Array) -> Parts[Aims]:
    """The aims of the joints with one child and of the forks, given the bones' (V, 1) `noise`."""
    links = [joint for stage in plan.stages for joint in stage if not plan.is_fork[joint]]
    found = []
    if links:
        child = plan.main_child[links]
        rest, seen, (weight,) = (planes.take(x, child, axis=0) for x in (*bones[:2], bones[2:]))
        rest = in_one_kernel(planes.direction(zero_unless(weight > 0, rest)))
        zero = (namespace(bones).zeros_like(seen[0]),) * 3
        aim = in_one_kernel(planes.direction(seen))
        found.append((links, Aims(rest, rest, aim, zero, planes.dot(rest, rest) > 0)))
    if plan.forks:
        # The trunk's twist is never smoothed, so its noise does not matter.
        is_trunk = plan.is_trunk[None, plan.forks, None]
        noise = namespace(noise).where(is_trunk, 0, noise[plan.below_forks])
        found.append((plan.forks, _fork_aims(_bones_below(plan, bones), noise)))
    return found


def _bones_below(plan: FitPlan, bones: Bones, faint: float = _FAINT) -> Bones:
    """The bones of each fork's children, and then the `faint` ones of its grandchildren.

    Many rigs start both legs, both arms or all fingers at one point, so the children alone do not
    show which way a fork faces. Outside the trunk, a grandchild only replaces an empty bone.
    """
    xp, rows, count = namespace(bones), plan.below_forks, len(plan.below_forks) // 2
    rest, seen, (weight,) = (planes.take(x, rows, axis=0) for x in (*bones[:2], bones[2:]))
    is_empty = planes.dot(rest, rest)[:count] == 0
    counts = (weight[:count] > 0) & (plan.is_trunk[None, plan.forks, None] | is_empty)
    weight = xp.concatenate([weight[:count], xp.where(counts, faint * weight[count:], 0)])
    return materialize(Bones(rest, seen, weight))


def _fork_aims(below: Bones, noise: Any = 0.0) -> Aims:
    """(K, F) the aims that best take each fork's bones from their rest to where they are seen.

    Both ends of an aim are the same sum of bones. So it is exact if they move as one, whichever of
    them are missing.
    """
    xp, (rest, seen, weight) = namespace(below), below
    size = planes.total(weight * planes.dot(rest, rest))[None]
    weight = materialize(weight / xp.where(size > 0, size, 1))
    shares = materialize(weight * planes.dot(rest, _main_axis(rest, weight)))
    rest_aim, aim = (
        in_one_kernel(planes.direction(in_one_kernel(_sum(shares, x)))) for x in (rest, seen)
    )
    rest_side = in_one_kernel(planes.direction(quaternion.perpendicular(rest_aim)))
    rest_third = planes.cross(rest_aim, rest_side)
    sideways, third = in_one_kernel(
        tuple(planes.dot(rest, with_first_axis(x)) for x in (rest_side, rest_third))
    )
    across = in_one_kernel(_sum(weight * third, seen))
    side = planes.add(_sum(weight * sideways, seen), planes.cross(across, aim))
    spread, wavering = in_one_kernel(_sum(weight, (sideways**2 + third**2, noise**2)))
    sureness = _CLEAR_TWIST**2 / (wavering + _ROUNDING) * spread / (spread + _IN_LINE)
    is_seen = (planes.dot(rest_aim, rest_aim) > 0) & (
        spread + _IN_LINE >= 0.01 * spread.max(axis=1, keepdims=True)
    )
    return Aims(rest_aim, rest_side, aim, in_one_kernel(planes.scale(side, sureness)), is_seen)


def _sum(weight: Array, values: Planes) -> Planes:
    # Written out, since XLA does not fuse a reduction with what reads it.
    return tuple(planes.total(weight * x) for x in values)


def _main_axis(rest: Planes, weight: Array) -> Planes:
    """(1, K, 1) the top eigenvector of the bones' scatter, by repeated squaring."""
    xp, weight = namespace(rest, weight), weight.max(axis=-1, keepdims=True)
    rows = [with_first_axis(_sum(weight * x, rest)) for x in rest]
    for _ in range(4):
        x, y, z = in_one_kernel(rows)
        size = x[0] + y[1] + z[2]
        rows = [planes.scale(row, 1 / xp.where(size > 0, size, 1)) for row in (x, y, z)]
        rows = [tuple(planes.dot(a, b) for b in rows) for a in rows]
    x, y, z = rows
    return in_one_kernel(
        planes.where(x[0] >= xp.maximum(y[1], z[2]), x, planes.where(y[1] >= z[2], y, z))
    )


# --- Measuring a rig's bones from positions, and laying them out in a T-pose


def _with_measured_bones(
    rig: Skeleton, plan: FitPlan, seen: Planes, confidence: Array | None, clip: WorkingClip
) -> Skeleton:
    """`rig` in a T-pose, with the mean length of each bone `seen`, and each fork's mean shape."""
    xp, lengths = namespace(seen), planes.norm(seen)
    # Sensors write a frame of zeros when they lose the body.
    is_seen = lengths > 0 if confidence is None else (lengths > 0) & (confidence > 0)
    lengths = clip.mean(lengths, is_seen)
    directions, lateral = _rest_directions(rig)
    rest = planes.scale(columns(directions[: len(lengths)], lengths), lengths)
    if plan.forks:
        weight = planes.per_row(plan.weights, lengths) * is_seen.astype(lengths.dtype)
        shaped = _fork_directions(
            plan, Bones(in_one_kernel(_without_empty_bones(rest)), seen, weight), clip
        )
        rest = planes.where(planes.dot(shaped, shaped) > 0, planes.scale(shaped, lengths), rest)
    offsets, count = xp.concatenate(rest, axis=1), rig.num_joints
    tips = offsets[count:]
    if len(offsets) < rig.num_nodes:
        # End sites that were not seen keep their lengths, unless those are plainly in another unit.
        own = planes.norm(columns(rig.end_site_offsets, lengths))
        tips = directions[count:].astype(own.dtype) * xp.where(own <= lengths.max(), own, 0)
    return rig.replace(
        offsets=offsets[:count],
        end_site_offsets=tips,
        rest_pose=None,
        soles=None,
        lateral_axis=rig.lateral_axis or str(lateral),
        reflections=None,
    )


def _rest_directions(rig: Skeleton) -> tuple[np.ndarray, Axis]:
    """(V, 3) the T-pose along the rig's own axes, and the axis to its left."""
    lateral = parse_axis(rig.lateral_axis) if rig.lateral_axis else None
    plan, smpl, count = plan_for(rig, rig.num_nodes), ready_skeleton("smpl24"), rig.num_nodes
    is_smpl = (rig.joint_names, plan.parents) == (smpl.joint_names[:count], smpl.parents[:count])
    if is_smpl and count >= 22 and rig.lateral_axis == smpl.lateral_axis:
        # Whichever way is up, so that the rotations are poses of the body model.
        return unit(np.asarray(smpl.bone_offsets[:count], np.float64)), Axis(0)
    up = parse_axis(rig.world_up or ("+z" if lateral and lateral.dim == 1 else "+y"))
    left = Axis(lateral.dim) if lateral else left_and_forward(up)[0]
    return plan.t_pose @ np.array([left.vector, up.vector, np.cross(left.vector, up.vector)]), left


def _fork_directions(plan: FitPlan, bones: Bones, clip: WorkingClip) -> Planes:
    """(V, 1) the mean direction of each bone in the frame of its fork, turned to suit its rest.

    It is zero for the other bones, and for those that are never seen along with their siblings.
    """
    shape = _mean_shape(_bones_below(plan, bones), clip)
    usual = _bones_below(plan, bones, faint=0.05)
    aims = _fork_aims(Bones(shape, usual.rest, usual.weight.max(axis=-1, keepdims=True)))
    swing = shortest_arc(aims.rest_aim, aims.aim)
    side = in_one_kernel(quaternion.rotate(quaternion.conjugate(swing), aims.side))
    twist = in_one_kernel(twist_between(aims.rest_aim, aims.rest_side, side))
    turn = in_one_kernel(
        quaternion.multiply(swing, in_one_kernel(twist_about(aims.rest_aim, *twist)))
    )
    turned = in_one_kernel(
        planes.direction(in_one_kernel(quaternion.rotate(with_first_axis(turn), shape)))
    )
    children, places = plan.below_forks[: len(shape[0]) // 2], np.zeros(len(plan.parents), int)
    places[children.ravel()] = np.arange(children.size)
    rows = planes.take(tuple(x.reshape(-1, 1) for x in turned), places, axis=0)
    return in_one_kernel(zero_unless(np.isin(plan.parents, plan.forks)[:, None], rows))


def _mean_shape(below: Bones, clip: WorkingClip) -> Planes:
    """(2C, K, 1) the mean of the bones `below` the forks, each in a frame that moves with it."""
    xp, is_seen = namespace(below), below.weight > 0
    is_whole = (is_seen == is_seen.any(axis=-1, keepdims=True))[: len(is_seen) // 2].all(axis=0)
    # Any frame that has all the children serves as the shape to which the others are aligned.
    is_first = is_whole & (planes.running_total(is_whole) == 1)
    first = xp.where(is_first[None, None], xp.stack(below.seen), 0).sum(axis=-1, keepdims=True)
    aims = _fork_aims(Bones(tuple(first), below.seen, below.weight.max(axis=-1, keepdims=True)))
    side = in_one_kernel(planes.direction(without(aims.side, aims.aim)))
    # Twice, since for children in one line the first pass leaves only rounding errors.
    side = in_one_kernel(planes.direction(without(side, aims.aim)))
    frame = (aims.aim, side, planes.cross(aims.aim, side))
    local = xp.stack([planes.dot(below.seen, with_first_axis(axis)) for axis in frame])
    counts = xp.broadcast_to((is_seen & is_whole[None])[None], local.shape)
    means = clip.mean(*(x.reshape(-1, clip.frame_count) for x in (local, counts)))
    return tuple(materialize(means.reshape(first.shape)))


# --- Solving the stages

# The mean cosine with its rest direction below which a bone counts as pointing the other way.
_OPPOSITE = -0.6
# The sines at which a bend has a weight of 1: any bend, and one in the way that the limb faces.
_CLEAR_BEND, _SLIGHT_BEND = 0.27, 0.12
# The sines up to which a bend is not a limb that has turned: backwards it is a locked joint, and
# sideways an elbow's carrying angle or a knock knee. A leg can wait longer, since it has its foot.
_OVERSTRETCHED, _CARRYING, _KNOCKED = 0.45, 0.22, 0.35
_MOST_HINGE_WEIGHT, _FOOT_WEIGHT = 1000.0, 1.6
# The tangent of the angle by which the middle of a limb's range lies off its T-pose.
_LEAN = 0.6


def _solve_from_rest(
    plan: FitPlan, rig: Skeleton, seen: Planes, confidence: Array | None, clip: WorkingClip
) -> Planes:
    """`_solve` on the rig as it stands in its rest pose, which is where its limbs have no twist."""
    offsets = rig.bone_offsets[: len(plan.parents)]
    if rig.rest_pose is None:
        return _solve(plan, offsets, seen, confidence, clip)
    turns = rest_turns(rig.rest_pose, rig.parents)
    standing = (turns[list(plan.parents)].astype(offsets.dtype) * offsets[:, None]).sum(axis=2)
    world = _solve(plan, standing, seen, confidence, clip)
    return in_one_kernel(quaternion.multiply(world, columns(as_quats(turns), world[0])))


def _solve(
    plan: FitPlan, offsets: Array, seen: Planes, confidence: Array | None, clip: WorkingClip
) -> Planes:
    """The joints' world rotations that turn the (V, 3) `offsets` along the bones `seen`.

    The (V, F) `confidence` in those runs from 0 to 1.
    """
    xp, parents = namespace(offsets, seen), np.maximum(plan.parents, 0)
    is_root = np.less(plan.parents, 0)[:, None]
    rest = in_one_kernel(_without_empty_bones(columns(xp.where(is_root, 0, offsets), seen[0])))
    standing = t_pose_rotations(plan, rest)
    rest = in_one_kernel(quaternion.rotate(planes.take(standing, parents, axis=0), rest))
    scores = xp.ones_like(rest[0]) if confidence is None else confidence
    noise = find_noise(seen, scores, clip)
    bones = Bones(rest, smooth_bones(seen, scores, noise, clip), scores)
    solved, frames = _solve_stages(plan, bones, noise, standing, confidence is not None, clip)
    seconds = xp.take(noise.seconds, plan.bones_showing_rotation[:, solved], axis=0).max(axis=0)
    frames = smooth_rotations(frames, seconds, clip)
    # A joint with no child moves with its parent.
    rows = [solved.index(x if x in solved else parents[x]) for x in range(plan.num_joints)]
    frames = _with_twist_shared(plan.spine, planes.take(frames, rows, axis=0), rest)
    return in_one_kernel(quaternion.multiply(frames, tuple(x[: len(rows)] for x in standing)))


def _solve_stages(
    plan: FitPlan,
    bones: Bones,
    noise: BoneNoise,
    standing: Planes,
    has_gaps: bool,
    clip: WorkingClip,
) -> tuple[list[int], Planes]:
    """The joints of all stages, and how each has turned in the world from its T-pose."""
    weight = planes.per_row(plan.weights, bones.weight) * bones.weight
    aims = _find_aims(plan, bones._replace(weight=weight), noise.size)
    gaps = [(joints, find_gaps(x.is_seen, clip.dtype)) for joints, x in aims if has_gaps]
    # The root's parent is the frame in which the root's own rotation is zero.
    frames = [([-1], tuple(x[:1] for x in quaternion.conjugate(standing)))]
    for joints in plan.stages:
        above = _rows(frames, [plan.base(joint) for joint in joints])
        turn = _turn(plan, joints, above, _rows(aims, joints), bones, clip)
        if has_gaps:
            turn = quaternion.slerp(*_rows(gaps, joints).around(turn))
        frames.append((joints, in_one_kernel(quaternion.multiply(above, turn), on_gpu_too=True)))
    solved = [joint for stage in plan.stages for joint in stage]
    return solved, materialize(_rows(frames, solved))


def _rows(parts: Parts[T], joints: Sequence[int]) -> T:
    """The rows of the `joints`, from whichever of the `parts` has each."""
    places = {x: (part, row) for part, (own, _) in enumerate(parts) for row, x in enumerate(own)}
    runs = []
    for part, run in itertools.groupby((places[x] for x in joints), key=lambda place: place[0]):
        rows, values = [row for _, row in run], tuple(jax.tree.leaves(parts[part][1]))
        runs.append(values if rows == [*range(len(values[0]))] else planes.take(values, rows, 0))
    joined = functools.reduce(planes.concatenate, runs)
    return jax.tree.unflatten(jax.tree.structure(parts[0][1]), joined)


def _turn(
    plan: FitPlan, joints: list[int], above: Planes, aims: Aims, bones: Bones, clip: WorkingClip
) -> Planes:
    """How one stage's `joints` turn, within their bases' world rotations `above`."""
    hinges = plan.hinge_bones(joints) if plan.hinges.keys() & joints else None
    aim = quaternion.rotate(quaternion.conjugate(above), aims.aim)
    if hinges is None or plan.is_quadruped:
        turn = _swing(aims.rest_aim, aim, clip.frames < clip.length)
    else:
        turn = _swing_of_limb(hinges, aims.rest_aim, in_one_kernel(aim))
    if (cost := plan.twist_cost(joints[0])) == TwistCost.NONE:
        return turn
    turn = in_one_kernel(turn)
    back = in_one_kernel(quaternion.conjugate(quaternion.multiply(above, turn)))
    twist = twist_between(aims.rest_aim, aims.rest_side, quaternion.rotate(back, aims.side))
    if hinges is None:
        twist = smooth_twist(in_one_kernel(twist), cost == TwistCost.SMOOTHED, clip)
    else:
        twist = _twist_of_hinge(bones, hinges, aims.rest_aim, back, twist, clip)
    return quaternion.multiply(turn, twist_about(aims.rest_aim, *twist))


def _swing_of_limb(hinges: HingeBones, start: Planes, end: Planes) -> Planes:
    """The swing by way of the middle of the joint's range, which leaves a natural twist.

    A single arc from the T-pose would spin an arm as it crosses the chest, and a leg at the top of
    a kick. The middle lies below an arm and ahead of a leg. It moves forward as an arm crosses the
    body, and as it rises, since a shoulder must turn outward to reach overhead.
    """
    xp, cosine = namespace(start, end), planes.dot(start, end)
    is_arm, is_leg = (planes.per_row(hinges.bends_forward == x, cosine) for x in (1, -1))
    forward = is_arm * (xp.maximum(end[1], 0) + 2 * xp.maximum(-cosine, 0)) + _LEAN * is_leg
    # No detour near the T-pose, so that a rig at rest has no twist, nor for a bone that is unseen.
    away = planes.dot(start, start) * planes.dot(end, end) - xp.maximum(cosine, 0)
    lean = planes.scale((0 * forward, -_LEAN * is_arm, forward), away)
    middle = in_one_kernel(planes.direction(planes.add(start, lean)))
    return quaternion.multiply(shortest_arc(middle, end), shortest_arc(start, middle))


@jit_unless_numpy()
def _swing(start: Planes, end: Planes, is_real: Array) -> Planes:
    """The shortest arc, but after a half turn for a bone that mostly points away from its rest.

    Near the opposite direction, the twist of a shortest arc flickers.
    """
    xp, excess = namespace(start, end), planes.dot(start, end) - _OPPOSITE
    end, excess = in_one_kernel((end, xp.where(is_real[None] & ~xp.isnan(excess), excess, 0)))
    # Compared in each frame, since a GPU would spend a kernel on comparing the sums alone.
    zero = 0 * excess
    is_opposite = excess.sum(axis=1, keepdims=True) < zero
    half_turn = (zero, *planes.direction(perpendicular(start)))
    first = planes.where(is_opposite, half_turn, (zero + 1, zero, zero, zero))
    start = planes.where(is_opposite, planes.scale(start, -1), start)
    return quaternion.multiply(shortest_arc(start, end), first)


def _twist_of_hinge(
    bones: Bones, hinges: HingeBones, axis: Planes, back: Planes, other: Planes, clip: WorkingClip
) -> Planes:
    """The twist at which a knee bends backward or an elbow forward, and a foot points ahead.

    The `other` evidence is that of a joint's several children.
    """
    xp = namespace(back)

    def shown(rest: Planes, seen: Planes) -> Planes:
        local = quaternion.rotate(back, planes.direction(seen))
        return in_one_kernel(twist_between(axis, rest, local))

    start, end, toe = (planes.take(bones.seen, x, axis=0) for x in hinges[2:])
    # These two are one bone, unless the rig has a twist joint between them.
    lower, toe = in_one_kernel((planes.add(start, end), toe))
    forward = hinges.bends_forward[:, None].astype(back[0].dtype)
    flexed = 0 * forward, 0 * forward, forward
    bend = shown(flexed, lower)
    sideways = planes.per_row(np.where(hinges.foot > 0, _KNOCKED, _CARRYING), forward)
    locked, carried = xp.clip(-bend[0], 0, _OVERSTRETCHED), xp.minimum(xp.abs(bend[1]), sideways)
    clear = xp.maximum(planes.dot(bend, bend) - locked**2 - carried**2, 0)
    weight = (clear / _CLEAR_BEND**2) ** 3 / _CLEAR_BEND
    weight = weight / (1 + weight / _MOST_HINGE_WEIGHT)

    foot = shown(in_one_kernel(planes.direction(planes.take(bones.rest, hinges.foot, axis=0))), toe)
    # Once the knee bends, the foot no longer lies across the thigh.
    foot_weight = (
        xp.maximum(1 - planes.dot(bend, bend), 0) * xp.maximum(foot[0], 0) * planes.dot(foot, foot)
    )
    upper, first, last, ahead = (bones.weight[x] for x in hinges[1:])
    sure = xp.minimum(upper, xp.minimum(first, last))
    foot = planes.scale(foot, _FOOT_WEIGHT * foot_weight * xp.minimum(upper, ahead))
    evidence = in_one_kernel(planes.add(planes.add(other, foot), planes.scale(bend, weight * sure)))
    rough = rough_twist(evidence, clip)

    # A slight bend counts beyond the rig's own, and as far as it agrees with the clear ones nearby.
    at_rest = planes.add(*(planes.take(bones.rest, x, axis=0) for x in hinges[2:4]))
    own = in_one_kernel(twist_between(axis, flexed, in_one_kernel(planes.direction(at_rest))))
    slight = in_one_kernel(planes.subtract(bend, add_twists(own, rough)))
    along = xp.clip(planes.dot(slight, rough) / _SLIGHT_BEND, 0, 2)
    weight = sure * along**2 * planes.dot(planes.direction(slight), rough) ** 4 / _SLIGHT_BEND
    return refine_twist(rough, planes.add(evidence, planes.scale(slight, weight)), clip)


def _with_twist_shared(spine: list[int], frames: Planes, rest: Planes) -> Planes:
    """Spread the chest's twist evenly over the joints below it, which moves none of them."""
    if len(spine) < 2:
        return frames
    xp = namespace(frames)
    chest, links = in_one_kernel([planes.take(frames, x, axis=0) for x in (spine[:1], spine[1:])])
    turn = quaternion.multiply(quaternion.conjugate(tuple(x[:1] for x in links)), chest)
    axes = in_one_kernel(planes.direction(planes.take(rest, spine[:-1], axis=0)))
    w, along = in_one_kernel((turn[0], planes.dot(turn[1:], tuple(x[:1] for x in axes))))
    # The shares fade towards a half turn, which could be shared either way round.
    even = planes.per_row(np.arange(len(spine) - 1, 0, -1) / len(spine), w)
    shares = even * xp.clip(1.5 * w, -1, 1)
    twists = (1 + xp.abs(shares) * (xp.abs(w) - 1), *planes.scale(axes, shares * along))
    shared = in_one_kernel(quaternion.multiply(links, planes.normalize(twists)))
    return planes.with_rows(frames, spine[1:], shared)
