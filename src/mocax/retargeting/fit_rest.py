"""The rest pose that `fit_rotations` starts from: measured bones, and the way to a T-pose."""

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import materialize
from mocax.motion.working import WorkingClip
from mocax.retargeting.fit_aims import find_aim, has_length, summed, weighted_bones
from mocax.retargeting.fit_plan import FORWARD, LEFT, UP, Limb, Plan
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
        shaped = _fork_directions(plan, forks, rest, seen, is_seen, clip)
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


def _fork_directions(
    plan: Plan, forks: list[int], guess: Planes, seen: Planes, is_seen: Array, clip: WorkingClip
) -> Planes:
    """(V, 1) the mean direction of each bone in the frame of its fork, turned to suit `guess`.

    It is zero for the other bones, and for those that are never seen along with their siblings.
    """
    xp, stage = namespace(seen), plan.stage("trunk", forks)
    children = weighted_bones(plan, guess, seen, None).of(stage)
    aim = find_aim(children)
    # Two axes of each fork's frame, at rest and in the world. The third is their cross product.
    side = planes.direction(arcs.perpendicular(aim.rest))
    rest_frame = (aim.rest, side, planes.cross(aim.rest, side))
    along_side, along_third = (
        summed(planes.scale(children.seen, children.weight * planes.dot(children.rest, axis)))
        for axis in (tuple(x[None] for x in axis) for axis in rest_frame[1:])
    )
    side = planes.add(arcs.without(along_side, aim.seen), planes.cross(along_third, aim.seen))
    side = materialize(planes.direction(side))
    frame = (aim.seen, side, planes.cross(aim.seen, side))

    is_lost = xp.take(~is_seen & is_seen.any(axis=1, keepdims=True), stage.children, axis=0)
    rows = np.array([forks.index(x) if x in forks else -1 for x in plan.parents])
    counts = ~is_lost.any(axis=0)[rows] & is_seen & (rows >= 0)[:, None]
    rows = np.maximum(rows, 0)
    parts = (
        planes.scale(
            planes.take(at_rest, rows, axis=0),
            clip.mean(planes.dot(seen, planes.take(axis, rows, axis=0)), counts),
        )
        for at_rest, axis in zip(rest_frame, frame, strict=True)
    )
    return planes.direction(tuple(map(planes.total, zip(*parts, strict=True))))


def stance(plan: Plan, rest: Planes) -> Planes:
    """(V, 1) each joint's rotation, in the body frame, when the rig stands in a T-pose.

    Some rigs rest with their legs folded up along the spine, or with every bone along one axis.
    A shortest arc from there to a standing pose would be a half turn, whose twist flickers.
    """
    xp, count = namespace(rest), len(plan.parents)
    pairs = list(zip(plan.limbs[::2], plan.limbs[1::2], strict=True))
    if not pairs:
        return columns(np.tile([1, 0, 0, 0], (count, 1)), rest[0])
    rest = tuple(xp.where(has_length(rest), x, 0) for x in rest)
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
