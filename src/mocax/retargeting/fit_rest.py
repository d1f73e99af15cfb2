"""The rest pose that `fit_rotations` starts from: measured bones, and the way to a T-pose."""

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import materialize
from mocax.kinematics.positions import zero_unless
from mocax.motion.working import WorkingClip
from mocax.retargeting.fit_aims import (
    Bones,
    bones_below,
    by_child,
    find_aim,
    has_length,
    mean_by_child,
    summed,
    twist_shown,
    weighted_bones,
)
from mocax.retargeting.fit_plan import FORWARD, LEFT, UP, Limb, Plan, Stage
from mocax.rotations import arcs, matrix, planes, quaternion
from mocax.rotations.planes import Planes
from mocax.skeleton.axes import Axis, left_and_forward, parse_axis
from mocax.skeleton.body import unit
from mocax.skeleton.ready import ready_skeleton
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import ancestors, depth_first

# A spine, neck, collar or foot is in its place if this is below its cosine with the T-pose's.
_IN_PLACE = 0.3


def columns(rows: Array, like: Array) -> Planes:
    """(K, C) `rows` as C planes of shape (K, 1), in the dtype of `like`."""
    return tuple(x[:, None] for x in rows.astype(like.dtype).T)


def with_measured_bones(
    rig: Skeleton, plan: Plan, seen: Planes, confidence: Array | None, clip: WorkingClip
) -> Skeleton:
    """`rig` in a T-pose, with the mean length of each bone `seen`, and each fork's mean shape."""
    xp, lengths = namespace(seen), planes.norm(seen)
    # Sensors write a frame of zeros when they lose the body.
    is_seen = lengths > 0 if confidence is None else (lengths > 0) & (confidence > 0)
    lengths = clip.mean(lengths, is_seen)
    directions, lateral = _rest_directions(rig, plan)
    rest = planes.scale(columns(directions, lengths), lengths)
    if forks := [joint for joint, children in enumerate(plan.children) if len(children) > 1]:
        bones = weighted_bones(plan, rest, seen, is_seen.astype(lengths.dtype))
        shaped = _fork_directions(plan, plan.stage("trunk", forks), bones, clip)
        rest = planes.where(planes.dot(shaped, shaped) > 0, planes.scale(shaped, lengths), rest)
    offsets, count = xp.concatenate(rest, axis=1), rig.num_joints
    return rig.replace(
        offsets=offsets[:count],
        end_site_offsets=offsets[count:] if len(offsets) > count else rig.end_site_offsets,
        lateral_axis=rig.lateral_axis or str(lateral),
        reflections=None,
    )


def _rest_directions(rig: Skeleton, plan: Plan) -> tuple[np.ndarray, Axis]:
    """(V, 3) the T-pose along the rig's own axes, and the axis to its left."""
    lateral = parse_axis(rig.lateral_axis) if rig.lateral_axis else None
    smpl, count = ready_skeleton("smpl24"), len(plan.parents)
    is_smpl = (rig.joint_names, plan.parents) == (smpl.joint_names[:count], smpl.parents[:count])
    if is_smpl and count >= 22 and rig.lateral_axis == smpl.lateral_axis:
        # Whichever way is up, so that the rotations are poses of the body model.
        return unit(np.asarray(smpl.bone_offsets[:count], np.float64)), Axis(0)
    up = parse_axis(rig.world_up or ("+z" if lateral and lateral.dim == 1 else "+y"))
    left = Axis(lateral.dim) if lateral else left_and_forward(up)[0]
    return plan.t_pose @ np.array([left.vector, up.vector, np.cross(left.vector, up.vector)]), left


def _fork_directions(plan: Plan, stage: Stage, bones: Bones, clip: WorkingClip) -> Planes:
    """(V, 1) the mean direction of each bone in the frame of its fork, turned to suit its rest.

    It is zero for the other bones, and for those that are never seen along with their siblings.
    """
    shape = _mean_shape(bones_below(plan, stage, bones), len(stage.children), clip)
    usual = bones_below(plan, stage, bones, faint=0.05)
    matched = Bones(shape, usual.rest, usual.weight.max(axis=-1, keepdims=True))
    aim = find_aim(matched)
    swing = materialize(arcs.shortest_arc(*aim))
    seen = quaternion.rotate(by_child(quaternion.conjugate(swing)), matched.seen)
    twist = arcs.twist_about(aim.rest, *twist_shown(matched, aim.rest, materialize(seen))[0])
    turn = materialize(quaternion.multiply(swing, materialize(twist)))
    turned = planes.direction(materialize(quaternion.rotate(by_child(turn), shape)))
    places = np.zeros(len(plan.parents), int)
    places[stage.children.ravel()] = np.arange(stage.children.size)
    rows = planes.take(tuple(x.reshape(-1, 1) for x in turned), places, axis=0)
    return zero_unless(np.isin(plan.parents, stage.joints)[:, None], rows)


def _mean_shape(below: Bones, count: int, clip: WorkingClip) -> Planes:
    """(C, K, 1) the mean of the bones in a frame that moves with the first `count` of them."""
    xp, is_seen = namespace(below), below.weight > 0
    is_whole = (is_seen == is_seen.any(axis=-1, keepdims=True))[:count].all(axis=0)
    # Any whole frame serves as the shape to which the others are aligned.
    is_first = is_whole & (planes.running_total(is_whole) == 1)
    first = tuple(xp.where(is_first[None], x, 0).sum(axis=-1, keepdims=True) for x in below.seen)
    children = materialize(Bones(first, below.seen, below.weight.max(axis=-1, keepdims=True)))
    aim = find_aim(children)
    side = planes.direction(arcs.perpendicular(aim.rest))
    along_side, along_third = (
        summed(planes.scale(below.seen, children.weight * planes.dot(first, by_child(axis))))
        for axis in (side, planes.cross(aim.rest, side))
    )
    side = planes.add(arcs.without(along_side, aim.seen), planes.cross(along_third, aim.seen))
    # Twice, since for children in one line the first pass leaves only rounding errors.
    side = materialize(planes.direction(arcs.without(planes.direction(side), aim.seen)))
    frame = (aim.seen, side, planes.cross(aim.seen, side))
    counts = is_seen & is_whole[None]
    return materialize(
        tuple(mean_by_child(planes.dot(below.seen, by_child(x)), counts, clip) for x in frame)
    )


def stance(plan: Plan, rest: Planes) -> Planes:
    """(V, 1) each joint's rotation, in the body frame, when the rig stands in a T-pose.

    Some rigs rest with their legs folded up along the spine, or with every bone along one axis.
    A shortest arc from there to a standing pose would be a half turn, whose twist flickers.
    """
    count = len(plan.parents)
    pairs = list(zip(plan.limbs[::2], plan.limbs[1::2], strict=True))
    if not pairs:
        return columns(np.tile([1, 0, 0, 0], (count, 1)), rest[0])
    rest = zero_unless(has_length(rest), rest)
    girdles = [plan.parents[left.chain[0]] for left, _ in pairs]
    nearest = [_nearest(plan, vertex, girdles) for vertex in range(count)]
    base = planes.take(_girdle_frames(plan, pairs, rest), nearest, axis=0)

    bone = planes.direction(quaternion.rotate(base, planes.take(rest, plan.main_child, axis=0)))
    wanted = plan.t_pose[plan.main_child]
    cosine = materialize(planes.dot(bone, columns(wanted, bone[0])))
    # A bone that points the other way first turns over about a fixed axis.
    axes = unit(np.cross(wanted, np.where(np.abs(wanted[:, 2:]) < 0.7, FORWARD, UP)))
    flip = columns(np.pad(axes, [(0, 0), (1, 0)]), cosine)
    flip = planes.where(cosine < -0.7, flip, columns(np.eye(4)[:1], cosine))
    swing = arcs.shortest_arc(quaternion.rotate(flip, bone), columns(wanted, cosine))
    turned = quaternion.multiply(materialize(quaternion.multiply(swing, flip)), base)
    least, sources = _turned_joints(plan, girdles)
    chosen = planes.where(cosine < planes.per_row(least, cosine), turned, base)
    return materialize(planes.take(materialize(chosen), sources, axis=0))


def _nearest(plan: Plan, vertex: int, girdles: list[int]) -> int:
    """Which of the pelvis and the chest `vertex` hangs from."""
    above = [vertex, *ancestors(plan.parents, vertex)]
    return next((girdles.index(joint) for joint in above if joint in girdles), 0)


def _turned_joints(plan: Plan, girdles: list[int]) -> tuple[np.ndarray, list[int]]:
    """The cosine below which each joint is turned, and the joint whose rotation each one takes."""
    least, sources = np.full(len(plan.parents), _IN_PLACE), list(range(len(plan.parents)))
    least[[*girdles, *ancestors(plan.parents, girdles[0])]] = -2
    own = {x for x in sources if plan.parts[x] in ("torso", "head") and not plan.sides[x]}
    for chain, hinge, is_leg in plan.limbs:
        own |= set(chain[: chain.index(hinge[2]) + is_leg] if hinge else chain)
        if hinge:
            least[chain[chain.index(hinge[0]) : chain.index(hinge[2])]] = 2
    for vertex in depth_first(plan.parents)[1:]:
        is_fork = len(plan.children[vertex]) > 1 and plan.parts[vertex] == "head"
        if vertex not in girdles and (vertex not in own or is_fork or not plan.children[vertex]):
            sources[vertex] = sources[plan.parents[vertex]]
    return least, sources


def _girdle_frames(plan: Plan, pairs: list[tuple[Limb, Limb]], rest: Planes) -> Planes:
    """The rotations of the pelvis and the chest: those that take a rig's axes to the body's."""
    gaps, rises = np.zeros((2, len(pairs), len(plan.parents))), np.zeros((len(pairs), len(rest[0])))
    for row, (left, right) in enumerate(pairs):
        for depth, ends in enumerate(list(zip(left.chain, right.chain, strict=True))[:2]):
            gaps[depth, row, list(ends)] = 1, -1
        rises[row, _midline(plan, plan.parents[left.chain[0]])] = 1
    first, second, rise = (
        tuple((x.astype(y.dtype) * y.T).sum(axis=1, keepdims=True) for y in rest)
        for x in (*gaps, rises)
    )
    # Where two limbs start at one point, they part at their next joints.
    leftward = _nearest_axis(
        planes.where(planes.norm(first) > 0.02 * planes.norm(second), first, second), LEFT
    )
    upward = _nearest_axis(arcs.without(rise, leftward), UP)
    return quaternion.conjugate(matrix.sixd_to_quat((*leftward, *upward)))


def _midline(plan: Plan, girdle: int) -> list[int]:
    """The bones that lead up from the pelvis or the chest, or else the one that leads to it."""
    bones = [girdle]
    while (child := plan.main_child[bones[-1]]) and not plan.sides[child] and len(bones) < 4:
        bones.append(child)
    return bones[1:] or bones


def _nearest_axis(vector: Planes, default: np.ndarray) -> Planes:
    xp = namespace(vector)
    values = xp.concatenate(vector, axis=1)
    values = xp.where(
        (values == 0).all(axis=1, keepdims=True), default[None].astype(values.dtype), values
    )
    nearest = xp.abs(values).argmax(axis=1, keepdims=True).astype(np.int32)
    axis = xp.where(nearest == np.arange(3, dtype=np.int32)[None], xp.sign(values), 0)
    return materialize(columns(axis, axis))
