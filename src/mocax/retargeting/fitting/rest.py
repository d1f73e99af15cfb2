"""How a rig with any rest pose stands in a T-pose, which is where `fit_rotations` starts."""

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import materialize
from mocax.retargeting.arrays import columns, fold, stored
from mocax.retargeting.fitting.limbs import Limb
from mocax.retargeting.fitting.plan import FORWARD, LEFT, UP, Plan
from mocax.rotations import arcs, matrix, planes, quaternion
from mocax.rotations.planes import Planes
from mocax.skeleton.body import unit
from mocax.skeleton.tree import ancestors, depth_first

# A bone is in its place, and is left there, if its cosine with the T-pose's is above this.
_IN_PLACE = 0.5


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
