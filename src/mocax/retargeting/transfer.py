"""Carry one clip's motion over to another rig, following a plan. It runs on NumPy and JAX alike."""

from collections.abc import Sequence

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import in_one_kernel
from mocax.kinematics.chain import accumulate, bone_planes
from mocax.motion import resolve
from mocax.motion.working import WorkingClip
from mocax.ops.scenes import of_lead
from mocax.retargeting import footing
from mocax.retargeting.carrying import carried
from mocax.retargeting.plan import Measures, Plan
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes
from mocax.rotations.quaternion import conjugate, multiply
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import ancestors


def transfer(
    clip: WorkingClip, plan: Plan, target: Skeleton, pace: Array | None = None
) -> WorkingClip:
    """Return the clip on the `target` rig.

    Args:
        clip: A clip of the plan's source rig, with bones and with its rotations decoded.
        plan: How that rig drives the target's.
        target: The plan's target rig, with any actor's bones.
        pace: The scale of the path along the floor. It is `path_scale` by default, and in a scene
            that of the first person, so that the distances between people keep their proportions.
    """
    source = resolve.rig(clip.rig, "retarget")
    ours, theirs = _measures(clip, plan, target)
    scale = theirs.size / ours.size
    pace = of_lead(scale, clip.has_root.any()) if pace is None else pace
    translations = _translations(clip, source, target, scale) if plan.is_one_rig else None

    before = accumulate(source.parents, clip.joint_rot or (), multiply)
    after = _world_rotations(before, plan, ours, theirs)
    rotations = _local_rotations(after, target.parents)

    # Telling contacts takes the whole body. Otherwise only the hips' places matter.
    wanted = range(source.num_nodes) if plan.planted_feet else plan.source.anchors
    points = _positions(source.bone_parents, before, _bones(source, clip), wanted)
    old = footing.Posed(plan.source, ours, points, clip.root_pos)
    legs = [x for leg in plan.target.legs for x in leg[:4]] if plan.planted_feet else []
    bones = _bones(target, clip.replace(joint_trans=translations))
    points = _positions(target.bone_parents, after, bones, [*plan.target.anchors, *legs])
    path = planes.subtract(
        _scaled_path(clip, old, theirs, pace), _mean(points, plan.target.anchors)
    )
    if plan.planted_feet:
        new = footing.Posed(plan.target, theirs, points, path)
        path, rotations = footing.planted(clip, plan, old, new, rotations, after)
    return carried(
        clip, plan, target, pace, root_pos=path, joint_rot=rotations, joint_trans=translations
    )


def path_scale(clip: WorkingClip, plan: Plan, target: Skeleton) -> Array:
    """(1, 1) how many times as long the legs of `target` are as the clip's."""
    ours, theirs = _measures(clip, plan, target)
    return theirs.size / ours.size


def _scaled_path(clip: WorkingClip, source: footing.Posed, theirs: Measures, pace: Array) -> Planes:
    """Where the target's hips go. Heights scale from the ankles, which differ on their own."""
    up, ours = resolve.upright_rig(clip.rig, "retarget")[1], source.measures
    scale = theirs.size / ours.size
    hips = planes.add(source.path, _mean(source.points, source.reference.anchors))
    path = tuple(x * (scale if dim == up.dim else pace) for dim, x in enumerate(hips))
    rise = (theirs.ankle_heights - scale * ours.ankle_heights).mean(axis=0, keepdims=True)
    return footing.raised(path, rise, up)


def _measures(clip: WorkingClip, plan: Plan, target: Skeleton) -> tuple[Measures, Measures]:
    ours, theirs = (_offsets(rig, clip) for rig in (resolve.rig(clip.rig, "retarget"), target))
    return plan.source.measure(ours), plan.target.measure(theirs)


def _offsets(rig: Skeleton, clip: WorkingClip) -> Planes:
    """(V, 1) the rig's bones."""
    return bone_planes(rig.bone_offsets, clip.root_pos[0][:, :1])


def _bones(rig: Skeleton, clip: WorkingClip) -> Planes:
    """The rig's bones, with the clip's translations in place of the offsets if it has any."""
    if clip.joint_trans is None:
        return _offsets(rig, clip)
    tips = bone_planes(rig.bone_offsets[rig.num_joints :], clip.root_pos[0])
    return planes.concatenate(clip.joint_trans, tips)


def _translations(
    clip: WorkingClip, source: Skeleton, target: Skeleton, scale: Array
) -> Planes | None:
    """Joints slide as far from the target's offsets as they do from the source's."""
    if clip.joint_trans is None:
        return None
    ours, theirs = (
        tuple(x[: rig.num_joints] for x in _offsets(rig, clip)) for rig in (source, target)
    )
    return planes.add(theirs, planes.scale(planes.subtract(clip.joint_trans, ours), scale))


def _world_rotations(before: Planes, plan: Plan, ours: Measures, theirs: Measures) -> Planes:
    """Turn each target joint from its neutral pose as its drivers have turned from theirs."""
    firsts, seconds = np.transpose(plan.drivers)
    blended, rows = np.flatnonzero(firsts != seconds), firsts.copy()
    undo = conjugate(planes.take(ours.turns, firsts, axis=0))
    if len(blended):
        start, end = (planes.take(before, x[blended], axis=0) for x in (firsts, seconds))
        # The second driver, in the joint frame of the first.
        neutral = [planes.take(ours.turns, x[blended], axis=0) for x in (firsts, seconds)]
        end = multiply(end, in_one_kernel(multiply(conjugate(neutral[1]), neutral[0])))
        shares = plan.shares[blended, None].astype(start[0].dtype)
        rows[blended] = len(before[0]) + np.arange(len(blended))
        before = in_one_kernel(
            planes.concatenate(before, _blend(start, in_one_kernel(end), shares))
        )
    change = in_one_kernel(multiply(undo, theirs.turns))
    return in_one_kernel(multiply(planes.take(before, rows, axis=0), change))


def _blend(start: Planes, end: Planes, shares: Array) -> Planes:
    """Neighbours on a spine turn much alike, so a straight blend does as well as a slerp."""
    signed = namespace(start, end).where(planes.dot(start, end) < 0, -shares, shares)
    return planes.normalize(planes.add(planes.scale(start, 1 - shares), planes.scale(end, signed)))


def _local_rotations(world: Planes, parents: Sequence[int]) -> Planes:
    above = conjugate(planes.take(world, np.maximum(parents, 0), axis=0))
    return planes.where(np.less(parents, 0)[:, None], world, multiply(above, world))


def _positions(
    parents: Sequence[int], world: Planes, bones: Planes, wanted: Sequence[int]
) -> Planes:
    """Where each vertex is from the root. Only the rows `wanted` are computed, and may be read."""
    kept = sorted({x for vertex in wanted for x in (vertex, *ancestors(parents, vertex))})
    place = {-1: -1} | {vertex: row for row, vertex in enumerate(kept)}
    above = [parents[vertex] for vertex in kept]
    turned = quaternion.rotate(
        planes.take(world, np.maximum(above, 0), axis=0), planes.take(bones, kept, axis=0)
    )
    turned = tuple(namespace(x).where(np.less(above, 0)[:, None], 0, x) for x in turned)
    points = accumulate([place[x] for x in above], turned, planes.add)
    return planes.take(points, [place.get(x, 0) for x in range(len(parents))], axis=0)


def _mean(points: Planes, rows: Sequence[int]) -> Planes:
    return tuple(planes.total(x[row : row + 1] for row in rows) / len(rows) for x in points)
