"""`mocax.fit_rotations`: joint rotations from the directions of bones, in closed form.

The joints are solved a stage at a time, from the root down. Each swings by the shortest arc from
where its parent left it, and then twists as far as its other children or its limb's hinge show. All
of this happens on the rig as it stands in a T-pose.
"""

import functools
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mocax.base.arrays import Array, is_traced, jit_unless_numpy, namespace
from mocax.base.backend import branch, columns, fold, materialize, stored
from mocax.base.sharding import on_any_mesh
from mocax.kinematics.positions import (
    Positions,
    between,
    bone_vectors,
    find_positions,
    known_to_root,
    pose,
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
from mocax.retargeting.fit_plan import FitPlan, FitStage, plan_for, t_pose_rotations
from mocax.retargeting.smoothing import (
    BoneNoise,
    around_gaps,
    find_noise,
    smooth_bones,
    smooth_rotations,
    smooth_twist,
)
from mocax.rotations import planes, quaternion
from mocax.rotations.encoding import Encoding, make_encoding
from mocax.rotations.planes import Planes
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
        rig = _with_measured_bones(rig, plan, bones, in_bones, work)
    if encoding.euler_orders:
        rig = rig.replace(euler_orders=encoding.euler_orders)
    rotations = _solve(plan, rig.bone_offsets[: len(plan.parents)], bones, in_bones, work)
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


# --- What a joint's children show of its rotation: an axis to aim, and a twist about that axis

# A bone this short, as a share of the longest, has no direction.
_ZERO_LENGTH = 1e-4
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
    return zero_unless(materialize(squared > _ZERO_LENGTH**2 * squared.max(keepdims=True)), rest)


def _find_aims(plan: FitPlan, bones: Bones, noise: Array) -> Aims:
    """(V, F) the aims of all vertices, given the (V, 1) `noise` in the bones."""
    xp, child = namespace(bones), plan.main_child
    rest, seen, (weight,) = (planes.take(x, child, axis=0) for x in (*bones[:2], bones[2:]))
    rest = planes.direction(zero_unless(weight > 0, rest))
    zero = (xp.zeros_like(seen[0]),) * 3
    aims = Aims(rest, rest, planes.direction(seen), zero, planes.dot(rest, rest) > 0)
    if not plan.forks:
        return aims
    below = _bones_below(plan, bones)
    # The trunk's twist is never smoothed, so its noise does not matter.
    noise = xp.where(plan.is_trunk[None, plan.forks, None], 0, noise[plan.below_forks])
    forks, rows = _fork_aims(below, noise), np.cumsum(plan.is_fork) - 1
    merged = (
        planes.where(plan.is_fork[:, None], planes.take(new, np.maximum(rows, 0), axis=0), old)
        for new, old in zip((*forks[:4], forks[4:]), (*aims[:4], aims[4:]), strict=True)
    )
    rest_aim, rest_side, aim, side, (is_seen,) = merged
    return Aims(rest_aim, rest_side, aim, side, is_seen)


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
    rest_aim, aim = (stored(planes.direction(stored(_sum(shares, x)))) for x in (rest, seen))
    rest_side = stored(planes.direction(quaternion.perpendicular(rest_aim)))
    rest_third = planes.cross(rest_aim, rest_side)
    sideways, third = stored(tuple(planes.dot(rest, _by_child(x)) for x in (rest_side, rest_third)))
    across = stored(_sum(weight * third, seen))
    side = planes.add(_sum(weight * sideways, seen), planes.cross(across, aim))
    spread, wavering = stored(_sum(weight, (sideways**2 + third**2, noise**2)))
    sureness = _CLEAR_TWIST**2 / (wavering + _ROUNDING) * spread / (spread + _IN_LINE)
    is_seen = (planes.dot(rest_aim, rest_aim) > 0) & (
        spread + _IN_LINE >= 0.01 * spread.max(axis=1, keepdims=True)
    )
    return Aims(rest_aim, rest_side, aim, stored(planes.scale(side, sureness)), is_seen)


def _by_child(values: Planes) -> Planes:
    """(K, F) planes, to broadcast against those of the K forks' children."""
    return tuple(x[None] for x in values)


def _sum(weight: Array, values: Planes) -> Planes:
    # Written out, since XLA does not fuse a reduction with what reads it.
    return tuple(planes.total(weight * x) for x in values)


def _main_axis(rest: Planes, weight: Array) -> Planes:
    """(1, K, 1) the top eigenvector of the bones' scatter, by repeated squaring."""
    xp = namespace(rest, weight)
    bones = xp.concatenate(rest, axis=-1)
    scatter = ((weight.max(axis=-1, keepdims=True) * bones)[..., None] * bones[..., None, :]).sum(
        axis=0
    )

    def squared(scatter: Array, _: Array) -> Array:
        size = xp.abs(scatter).max(axis=(1, 2), keepdims=True)
        scatter = scatter / xp.where(size > 0, size, 1)
        return (scatter[..., None] * scatter[:, None]).sum(axis=2)

    scatter = fold(squared, scatter, np.arange(4))
    x, y, z = (
        tuple(scatter[None, :, row, column, None] for row in range(3)) for column in range(3)
    )
    return stored(planes.where(x[0] >= xp.maximum(y[1], z[2]), x, planes.where(y[1] >= z[2], y, z)))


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
            plan, Bones(stored(_without_empty_bones(rest)), seen, weight), clip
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
    swing = stored(shortest_arc(aims.rest_aim, aims.aim))
    side = stored(quaternion.rotate(quaternion.conjugate(swing), aims.side))
    twist = stored(twist_between(aims.rest_aim, aims.rest_side, side))
    turn = stored(quaternion.multiply(swing, stored(twist_about(aims.rest_aim, *twist))))
    turned = stored(planes.direction(stored(quaternion.rotate(_by_child(turn), shape))))
    children, places = plan.below_forks[: len(shape[0]) // 2], np.zeros(len(plan.parents), int)
    places[children.ravel()] = np.arange(children.size)
    rows = planes.take(tuple(x.reshape(-1, 1) for x in turned), places, axis=0)
    return stored(zero_unless(np.isin(plan.parents, plan.forks)[:, None], rows))


def _mean_shape(below: Bones, clip: WorkingClip) -> Planes:
    """(2C, K, 1) the mean of the bones `below` the forks, each in a frame that moves with it."""
    xp, is_seen = namespace(below), below.weight > 0
    is_whole = (is_seen == is_seen.any(axis=-1, keepdims=True))[: len(is_seen) // 2].all(axis=0)
    # Any frame that has all the children serves as the shape to which the others are aligned.
    is_first = is_whole & (planes.running_total(is_whole) == 1)
    first = xp.where(is_first[None, None], xp.stack(below.seen), 0).sum(axis=-1, keepdims=True)
    aims = _fork_aims(Bones(tuple(first), below.seen, below.weight.max(axis=-1, keepdims=True)))
    side = stored(planes.direction(without(aims.side, aims.aim)))
    # Twice, since for children in one line the first pass leaves only rounding errors.
    side = stored(planes.direction(without(side, aims.aim)))
    frame = (aims.aim, side, planes.cross(aims.aim, side))
    local = xp.stack([planes.dot(below.seen, _by_child(axis)) for axis in frame])
    counts = xp.broadcast_to((is_seen & is_whole[None])[None], local.shape)
    means = clip.mean(*(x.reshape(-1, clip.frame_count) for x in (local, counts)))
    return tuple(materialize(means.reshape(first.shape)))


# --- Solving the stages

# The mean cosine with its rest direction below which a bone counts as pointing the other way.
_OPPOSITE = -0.6
# The sine of the bend at which a hinge's evidence has a weight of 1. Below it, noise, knock knees
# and the carrying angle of an elbow outweigh the bend.
_CLEAR_BEND = 0.3
# The sine up to which a bend the wrong way is a locked joint, and not a limb that has turned over.
_OVERSTRETCHED = 0.45
_MOST_HINGE_WEIGHT = 1000.0


class _StageInputs(NamedTuple):
    """What the stages read. Each array has its components first, and then a row for each vertex.

    Attributes:
        rest_aims: `rest_aim` and `rest_side` of `Aims`.
        aims: `aim` and `side`.
        is_seen: Where the joint's rotation is seen, or None if the clip has no confidence.
        rest_bones: The bones in the T-pose.
        bones: The bones in the world.
        confidence: The confidence in each bone.
    """

    rest_aims: Array
    aims: Array
    is_seen: Array | None
    rest_bones: Array
    bones: Array
    confidence: Array


def _solve(
    plan: FitPlan, offsets: Array, seen: Planes, confidence: Array | None, clip: WorkingClip
) -> Planes:
    """The joints' parent-local rotations that turn the (V, 3) `offsets` along the bones `seen`.

    The (V, F) `confidence` in those runs from 0 to 1.
    """
    xp, parents = namespace(offsets, seen), np.maximum(plan.parents, 0)
    is_root = np.less(plan.parents, 0)[:, None]
    rest = stored(_without_empty_bones(columns(xp.where(is_root, 0, offsets), seen[0])))
    standing = t_pose_rotations(plan, rest)
    rest = stored(quaternion.rotate(_rows(xp.stack(standing), parents), rest))
    scores = xp.ones_like(rest[0]) if confidence is None else confidence
    noise = find_noise(seen, scores, clip)
    inputs = _stage_inputs(plan, rest, smooth_bones(seen, noise, clip), scores, noise)
    if confidence is None:
        inputs = inputs._replace(is_seen=None)

    # Every row starts as the root's parent, in which the root's own rotation is zero.
    start = xp.stack([x[:1] + xp.zeros_like(seen[0]) for x in quaternion.conjugate(standing)])
    frames = fold(functools.partial(_fit_stage, inputs, clip), start, plan.stages)
    seconds = xp.take(noise.seconds, plan.bones_showing_rotation, axis=0).max(axis=0)
    frames = materialize(xp.stack(smooth_rotations(tuple(frames), seconds, clip)))
    frames = _with_twist_shared(plan.spine, frames, inputs.rest_bones)
    # A joint with no child moves with its parent.
    sources = np.where(plan.main_child > 0, np.arange(len(parents)), parents)
    world = materialize(xp.stack(quaternion.multiply(_rows(frames, sources), standing)))
    local = quaternion.multiply(quaternion.conjugate(_rows(world, parents)), tuple(world))
    return tuple(x[: plan.num_joints] for x in planes.where(is_root, tuple(world), local))


def _stage_inputs(
    plan: FitPlan, rest: Planes, seen: Planes, scores: Array, noise: BoneNoise
) -> _StageInputs:
    xp = namespace(rest, seen)
    aims = _find_aims(
        plan, Bones(rest, seen, planes.per_row(plan.weights, scores) * scores), noise.size
    )
    return materialize(
        _StageInputs(
            xp.stack([*aims.rest_aim, *aims.rest_side]),
            xp.stack([*aims.aim, *aims.side]),
            aims.is_seen[None],
            xp.stack(rest),
            xp.stack(seen),
            scores[None],
        )
    )


def _rows(stacked: Array, rows: Array) -> Planes:
    return tuple(materialize(namespace(stacked, rows).take(stacked, rows, axis=1, mode="clip")))


def _fit_stage(inputs: _StageInputs, clip: WorkingClip, frames: Array, stage: FitStage) -> Array:
    """The (4, V, F) world rotations `frames`, with those of one more stage's joints."""
    above = _rows(frames, stage.parents)
    rest, seen = _rows(inputs.rest_aims, stage.joints), _rows(inputs.aims, stage.joints)
    local = stored(quaternion.rotate(quaternion.conjugate(above), seen[:3]))
    turn = _swing(rest[:3], local, clip)

    def twisted() -> Planes:
        back = stored(quaternion.conjugate(quaternion.multiply(above, turn)))
        twist = twist_between(rest[:3], rest[3:], stored(quaternion.rotate(back, seen[3:])))
        twist = stored(planes.add(twist, _twist_of_hinge(inputs, stage, rest[:3], back)))
        twist = smooth_twist(twist, stage.is_smoothed[:, None], clip)
        return stored(quaternion.multiply(turn, stored(twist_about(rest[:3], *twist))))

    turn = branch(stage.has_twist, twisted, turn)
    if inputs.is_seen is not None:
        turn = stored(quaternion.slerp(*around_gaps(turn, *_rows(inputs.is_seen, stage.joints))))
    return _with_rows(frames, stage.places, quaternion.multiply(above, turn))


def _with_rows(frames: Array, places: Array, rows: Planes) -> Array:
    """`frames` with row `places[j]` of `rows` for each vertex j whose place is not -1."""
    xp = namespace(frames)
    new = xp.take(materialize(xp.stack(rows)), xp.maximum(places, 0), axis=1, mode="clip")
    return xp.where((places >= 0)[None, :, None], new, frames)


def _swing(start: Planes, end: Planes, clip: WorkingClip) -> Planes:
    """The shortest arc, but after a half turn for a bone that mostly points away from its rest.

    Near the opposite direction, the twist of a shortest arc flickers.
    """
    is_opposite = materialize(clip.mean(planes.dot(start, end)) < _OPPOSITE)
    zero = namespace(is_opposite).zeros_like(start[0])
    half_turn = (zero, *planes.direction(perpendicular(start)))
    first = stored(planes.where(is_opposite, half_turn, (zero + 1, zero, zero, zero)))
    arc = shortest_arc(stored(planes.where(is_opposite, planes.scale(start, -1), start)), end)
    return stored(quaternion.multiply(stored(arc), first))


def _twist_of_hinge(inputs: _StageInputs, stage: FitStage, axis: Planes, back: Planes) -> Planes:
    """The twist at which a knee bends backward or an elbow forward, and a foot points ahead."""
    xp = namespace(back)

    def shown(rest: Planes, seen: Planes) -> Planes:
        local = stored(quaternion.rotate(back, stored(planes.direction(seen))))
        return stored(twist_between(axis, rest, local))

    # These two are one bone, unless the rig has a twist joint between them.
    lower = planes.add(_rows(inputs.bones, stage.lower_start), _rows(inputs.bones, stage.lower_end))
    forward = stage.bends_forward[:, None].astype(back[0].dtype)
    bend = shown((0 * forward, 0 * forward, forward), lower)
    clear = planes.dot(bend, bend) - xp.clip(-bend[0], 0, _OVERSTRETCHED) ** 2
    weight = (clear / _CLEAR_BEND**2) ** 3 / _CLEAR_BEND
    weight = weight / (1 + weight / _MOST_HINGE_WEIGHT)

    ahead = planes.direction(_rows(inputs.rest_bones, stage.foot))
    foot = shown(ahead, _rows(inputs.bones, stage.foot))
    # Once the knee bends, the foot no longer lies across the thigh.
    foot_weight = (
        xp.maximum(1 - planes.dot(bend, bend), 0) * xp.maximum(foot[0], 0) * planes.dot(foot, foot)
    )
    upper, first, last, toe = (
        _rows(inputs.confidence, x)[0]
        for x in (stage.upper, stage.lower_start, stage.lower_end, stage.foot)
    )
    weight, foot_weight = stored(
        (weight * xp.minimum(upper, xp.minimum(first, last)), foot_weight * xp.minimum(upper, toe))
    )
    return planes.add(planes.scale(bend, weight), planes.scale(foot, foot_weight))


def _with_twist_shared(spine: list[int], frames: Array, rest_bones: Array) -> Array:
    """Spread the chest's twist evenly over the joints below it, which moves none of them."""
    if len(spine) < 2:
        return frames
    xp, rotations = namespace(frames), _rows(frames, np.array(spine))
    chest, links = tuple(x[:1] for x in rotations), tuple(x[1:] for x in rotations)
    turn = quaternion.multiply(quaternion.conjugate(tuple(x[:1] for x in links)), chest)
    axes = stored(planes.direction(_rows(rest_bones, np.array(spine[:-1]))))
    w, along = stored((turn[0], planes.dot(turn[1:], tuple(x[:1] for x in axes))))
    # The shares fade towards a half turn, which could be shared either way round.
    shares = planes.per_row(np.arange(len(spine) - 1, 0, -1) / len(spine), w) * xp.clip(
        1.5 * w, -1, 1
    )
    twists = (1 + xp.abs(shares) * (xp.abs(w) - 1), *planes.scale(axes, shares * along))
    places = np.full(frames.shape[1], -1)
    places[spine[1:]] = range(len(spine) - 1)
    return _with_rows(frames, places, quaternion.multiply(links, stored(planes.normalize(twists))))
