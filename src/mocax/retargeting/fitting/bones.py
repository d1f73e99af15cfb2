"""Measuring a rig's bones from positions, and laying them out in a T-pose."""

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import materialize
from mocax.kinematics.positions import zero_unless
from mocax.motion.working import WorkingClip
from mocax.retargeting.arrays import columns, stored
from mocax.retargeting.fitting.aims import (
    Bones,
    bones_below,
    by_child,
    fork_aims,
    without_empty_bones,
)
from mocax.retargeting.fitting.plan import Plan, plan_for
from mocax.rotations import arcs, planes, quaternion
from mocax.rotations.planes import Planes
from mocax.skeleton.axes import Axis, left_and_forward, parse_axis
from mocax.skeleton.body import unit
from mocax.skeleton.ready import ready_skeleton
from mocax.skeleton.skeleton import Skeleton


def with_measured_bones(
    rig: Skeleton, plan: Plan, seen: Planes, confidence: Array | None, clip: WorkingClip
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
            plan, Bones(stored(without_empty_bones(rest)), seen, weight), clip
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


def _fork_directions(plan: Plan, bones: Bones, clip: WorkingClip) -> Planes:
    """(V, 1) the mean direction of each bone in the frame of its fork, turned to suit its rest.

    It is zero for the other bones, and for those that are never seen along with their siblings.
    """
    shape = _mean_shape(bones_below(plan, bones), clip)
    usual = bones_below(plan, bones, faint=0.05)
    aims = fork_aims(Bones(shape, usual.rest, usual.weight.max(axis=-1, keepdims=True)))
    swing = stored(arcs.shortest_arc(aims.rest_aim, aims.aim))
    side = stored(quaternion.rotate(quaternion.conjugate(swing), aims.side))
    twist = stored(arcs.twist_between(aims.rest_aim, aims.rest_side, side))
    turn = stored(quaternion.multiply(swing, stored(arcs.twist_about(aims.rest_aim, *twist))))
    turned = stored(planes.direction(stored(quaternion.rotate(by_child(turn), shape))))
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
    aims = fork_aims(Bones(tuple(first), below.seen, below.weight.max(axis=-1, keepdims=True)))
    side = stored(planes.direction(arcs.without(aims.side, aims.aim)))
    # Twice, since for children in one line the first pass leaves only rounding errors.
    side = stored(planes.direction(arcs.without(side, aims.aim)))
    frame = (aims.aim, side, planes.cross(aims.aim, side))
    local = xp.stack([planes.dot(below.seen, by_child(axis)) for axis in frame])
    counts = xp.broadcast_to((is_seen & is_whole[None])[None], local.shape)
    means = clip.mean(*(x.reshape(-1, clip.frame_count) for x in (local, counts)))
    return tuple(materialize(means.reshape(first.shape)))
