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
    fork_aims,
    stored,
    without_empty_bones,
)
from mocax.retargeting.fit_plan import FORWARD, LEFT, UP, Limb, Plan
from mocax.retargeting.fit_time import fold
from mocax.rotations import arcs, matrix, planes, quaternion
from mocax.rotations.planes import Planes
from mocax.skeleton.axes import Axis, left_and_forward, parse_axis
from mocax.skeleton.body import unit
from mocax.skeleton.ready import ready_skeleton
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import ancestors, depth_first

# A bone is in its place, and is left there, if its cosine with the T-pose's is above this.
_IN_PLACE = 0.5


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
    if plan.forks:
        weight = planes.per_row(plan.weights, lengths) * is_seen.astype(lengths.dtype)
        shaped = _fork_directions(
            plan, Bones(stored(without_empty_bones(rest)), seen, weight), clip
        )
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


def stance(plan: Plan, rest: Planes) -> Planes:
    """(V, 1) each joint's rotation, in the body frame, when the rig stands in a T-pose.

    Some rigs rest with their legs folded up along the spine, or with every bone along one axis.
    A shortest arc from there to a standing pose would be a half turn, whose twist flickers.
    """
    count = len(plan.parents)
    pairs = list(zip(plan.limbs[::2], plan.limbs[1::2], strict=True))
    if not pairs:
        return columns(np.tile([1, 0, 0, 0], (count, 1)), rest[0])
    girdles = [plan.parents[left.chain[0]] for left, _ in pairs]
    nearest = [_nearest(plan, vertex, girdles) for vertex in range(count)]
    girdle_frames = planes.take(stored(_girdle_frames(plan, pairs, rest)), nearest, axis=0)
    bones = stored(planes.direction(planes.take(rest, plan.main_child, axis=0)))
    least, tops, sources = _turned_joints(plan, girdles)

    def turn(rotations: Planes, rows: Array) -> Planes:
        start = stored(planes.take(rotations, rows, axis=0))
        return _turned_into_place(start, bones, plan.t_pose[plan.main_child], least)

    # The second pass starts each limb from its hip or shoulder.
    own = fold(turn, stored(girdle_frames), np.array([range(count), tops], np.int32))
    return stored(planes.take(own, sources, axis=0))


def _turned_into_place(
    start: Planes, bones: Planes, wanted: np.ndarray, least: np.ndarray
) -> Planes:
    """The rotations `start`, swung to `wanted` where a bone's cosine with it is below `least`."""
    bones, targets = stored(quaternion.rotate(start, bones)), columns(wanted, start[0])
    cosine = materialize(planes.dot(bones, targets))
    # A bone that points the other way first turns over about a fixed axis.
    axes = unit(np.cross(wanted, np.where(np.abs(wanted[:, 2:]) < 0.7, FORWARD, UP)))
    flip = columns(np.pad(axes, [(0, 0), (1, 0)]), cosine)
    flip = stored(planes.where(cosine < -0.7, flip, columns(np.eye(4)[:1], cosine)))
    swing = stored(arcs.shortest_arc(stored(quaternion.rotate(flip, bones)), targets))
    turned = quaternion.multiply(stored(quaternion.multiply(swing, flip)), start)
    return stored(planes.where(cosine < planes.per_row(least, cosine), turned, start))


def _nearest(plan: Plan, vertex: int, girdles: list[int]) -> int:
    """Which of the pelvis and the chest `vertex` hangs from."""
    above = [vertex, *ancestors(plan.parents, vertex)]
    return next((girdles.index(joint) for joint in above if joint in girdles), 0)


def _turned_joints(plan: Plan, girdles: list[int]) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """How each vertex gets its rotation in the T-pose.

    Returns:
        The cosine below which it is turned; its hip or shoulder, or else itself; and the joint
        that it moves with, as a finger does with the forearm.
    """
    least, sources = np.full(len(plan.parents), _IN_PLACE), list(range(len(plan.parents)))
    tops = np.array(sources)
    least[[*girdles, *ancestors(plan.parents, girdles[0])]] = -2
    own = {x for x in sources if plan.parts[x] in ("torso", "head") and not plan.sides[x]}
    for chain, hinge, is_leg in plan.limbs:
        own |= set(chain[: chain.index(hinge[2]) + is_leg] if hinge else chain)
        if hinge:
            least[hinge[0]] = 2
            tops[chain[chain.index(hinge[0]) :]] = hinge[0]
    for vertex in depth_first(plan.parents)[1:]:
        is_fork = len(plan.children[vertex]) > 1 and plan.parts[vertex] == "head"
        if vertex not in girdles and (vertex not in own or is_fork or not plan.children[vertex]):
            sources[vertex] = sources[plan.parents[vertex]]
    return least, tops, sources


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
