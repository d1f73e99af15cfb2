"""Moving a clip's motion onto another rig by following a plan, on NumPy and JAX alike."""

import itertools
from collections.abc import Sequence

import numpy as np

from mocax.base.arrays import Array
from mocax.base.backend import in_one_kernel
from mocax.contacts.figure import Body, body_map, posed_by_bones
from mocax.contacts.repair import Repair, things_of
from mocax.kinematics.contacts import raised
from mocax.kinematics.positions import (
    accumulate,
    bone_planes,
    derived_positions,
    known_to_root,
    local_rotations,
    root_relative_positions,
)
from mocax.motion import resolve
from mocax.motion.tracks import KINDS, RESERVED_KINDS, SMPL_ACTOR, UNDECLARED, Track
from mocax.motion.working import WorkingClip
from mocax.ops.missing import hide
from mocax.ops.space import of_lead, rotated, scaled
from mocax.retargeting import feet
from mocax.retargeting.plan import ActorMeasures, TransferPlan, along_spans
from mocax.retargeting.robot.guide import on_robot
from mocax.rotations import convert_rotations, planes, quaternion
from mocax.rotations.encoding import make_encoding
from mocax.rotations.planes import Planes, sum_of_rows
from mocax.rotations.quaternion import conjugate, multiply, rotate
from mocax.skeleton.axes import standard_axes
from mocax.skeleton.lookups import foot_joints, get_feet
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import ancestors


def transfer(
    clip: WorkingClip, plan: TransferPlan, target: Skeleton, ground_scale: Array | None = None
) -> WorkingClip:
    """Return the clip on the `target` rig. Within `over_people`, it keeps touching the others.

    Args:
        clip: A clip of the plan's source rig, with bones and with its rotations decoded.
        plan: How that rig drives the target's.
        target: The plan's target rig, with any actor's bones.
        ground_scale: The scale of the path along the floor. It is `path_scale` by default. In a
            scene it is the first person's, so that distances between people keep their proportions.
    """
    if ground_scale is None:
        ground_scale = of_lead(path_scale(clip, plan, target), clip.has_root.any())
    out, repair = _transferred(clip, plan, target, ground_scale)
    return repair.done() if repair else out


def transfer_together(
    people: Sequence[WorkingClip],
    plan: TransferPlan,
    targets: Sequence[Skeleton],
    ground_scale: Array,
) -> list[WorkingClip]:
    """`transfer` for the people of a NumPy scene, which `over_people` would compile."""
    results = [
        _transferred(x, plan, to, ground_scale) for x, to in zip(people, targets, strict=True)
    ]
    repairs = [repair for _, repair in results if repair]
    return Repair.together(repairs) if repairs else [out for out, _ in results]


def _repair(
    out: WorkingClip, clip: WorkingClip, source: feet.MovingBody, plan: TransferPlan, scale: Array
) -> Repair:
    """What restores the contacts of `clip`, whose body is `source`, on `out`."""
    up = out.up_axis()
    axes = (standard_axes(up).T @ standard_axes(clip.up_axis()))[None]
    points = planes.scale(
        planes.transform_rows(axes, planes.add(source.points, source.path)), scale
    )
    old = Body.of(clip, up, posed_by_bones(clip, points, source.turns))
    is_grounded = plan.planted_feet and plan.target.sole_joints and not plan.source.sole_joints
    things = things_of(out, out).values()
    return Repair.of(Body.of(out, up), old, things, None, moves_to_zero=bool(is_grounded))


def _transferred(
    clip: WorkingClip, plan: TransferPlan, target: Skeleton, ground_scale: Array
) -> tuple[WorkingClip, Repair | None]:
    """The clip on the target rig, and what restores its contacts if both are humanoids."""
    source = resolve.rig(clip.skeleton, "retarget")
    ours, theirs = _measures(clip, plan, target)
    scale = theirs.size / ours.size
    translations = _translations(clip, source, target, scale) if plan.is_one_rig else None

    before = accumulate(source.parents, clip.joint_rot or (), multiply)
    after = _world_rotations(before, plan, ours, theirs)
    # Telling contacts takes the whole body. Otherwise only the hips' places matter.
    shown = (
        range(source.num_nodes) if plan.planted_feet or plan.keeps_contacts else plan.source.anchors
    )
    points = _positions(source.bone_parents, before, _bones(source, clip), shown)
    old = feet.MovingBody(plan.source, ours, points, clip.root_pos, before, _offsets(source, clip))
    if plan.robot is not None:
        hips = _scaled_path(clip, old, theirs, ground_scale)
        path, rotations = on_robot(clip, plan, old, after, hips, (ground_scale, scale))
        plan = plan._unchecked_replace(drivers=tuple(plan.drivers[x] for x in plan.robot.followed))
        out = _on_target_rig(clip, plan, target, ground_scale, root_pos=path, joint_rot=rotations)
        return out, None
    wanted = [*plan.target.anchors]
    if plan.planted_feet:
        up = resolve.upright_rig(source, "retarget")[1]
        down = feet.find_contacts(clip, plan, old, up)
        wanted += itertools.chain(
            *(leg[:4] for leg in plan.target.legs), *plan.target.sole_joints or ()
        )
        if plan.target.sole_joints and not (plan.source.sole_joints or plan.is_one_body):
            after = feet.with_flat_feet(after, plan.target, theirs, down, up)

    rotations = local_rotations(after, target.parents)
    bones = _bones(target, clip.replace(joint_trans=translations))
    points = _positions(target.bone_parents, after, bones, wanted)
    path = planes.subtract(
        _scaled_path(clip, old, theirs, ground_scale), _mean(points, plan.target.anchors)
    )
    if plan.planted_feet:
        path = in_one_kernel(path, on_gpu_too=True)
        new = feet.MovingBody(plan.target, theirs, points, path, after, _offsets(target, clip))
        plant = feet.with_body_on_the_floor if plan.is_one_body else feet.with_feet_planted
        path, rotations = plant(clip, old, new, rotations, down)
    out = _on_target_rig(
        clip,
        plan,
        target,
        ground_scale,
        root_pos=path,
        joint_rot=rotations,
        joint_trans=translations,
    )
    has_contacts = plan.keeps_contacts and body_map(clip) and body_map(out)
    return out, _repair(out, clip, old, plan, ground_scale) if has_contacts else None


def path_scale(clip: WorkingClip, plan: TransferPlan, target: Skeleton) -> Array:
    """(1, 1) how many times as long the legs of `target` are as the clip's."""
    ours, theirs = _measures(clip, plan, target)
    return theirs.size / ours.size


def _scaled_path(
    clip: WorkingClip, source: feet.MovingBody, theirs: ActorMeasures, ground_scale: Array
) -> Planes:
    """Where the target's hips go. Heights scale from the ankles, which differ on their own."""
    up, ours = resolve.upright_rig(clip.skeleton, "retarget")[1], source.measures
    scale = theirs.size / ours.size
    hips = planes.add(source.path, _mean(source.points, source.neutral.anchors))
    path = tuple(x * (scale if dim == up.dim else ground_scale) for dim, x in enumerate(hips))
    rise = theirs.ankle_heights - scale * ours.ankle_heights
    return raised(path, sum_of_rows(rise) / len(rise), up)


def _measures(
    clip: WorkingClip, plan: TransferPlan, target: Skeleton
) -> tuple[ActorMeasures, ActorMeasures]:
    target = target if plan.robot is None else plan.robot.person
    ours, theirs = (_offsets(rig, clip) for rig in (resolve.rig(clip.skeleton, "retarget"), target))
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


def _world_rotations(
    before: Planes, plan: TransferPlan, ours: ActorMeasures, theirs: ActorMeasures
) -> Planes:
    """Turn each target joint from its neutral pose as its drivers have turned from theirs."""

    def driven_by(drivers: np.ndarray) -> Planes:
        undo = conjugate(planes.take(ours.turns, drivers, axis=0))
        change = in_one_kernel(multiply(undo, theirs.turns), on_gpu_too=True)
        return multiply(planes.take(before, drivers, axis=0), change)

    firsts, seconds = np.transpose(plan.drivers)
    world = driven_by(firsts)
    if (firsts != seconds).any():
        shares = plan.shares[:, None].astype(world[0].dtype)
        world = quaternion.nlerp(world, driven_by(seconds), shares)
    world = in_one_kernel(world, on_gpu_too=True)
    return world if plan.twists is None else plan.twists.applied(world, theirs.turns)


def _positions(
    parents: Sequence[int], world: Planes, bones: Planes, wanted: Sequence[int]
) -> Planes:
    """Where each vertex is from the root. Only the rows `wanted` are computed, and may be read."""
    if len({*wanted}) == len(parents):
        return root_relative_positions(parents, world, bones, world)
    kept = sorted({x for vertex in wanted for x in (vertex, *ancestors(parents, vertex))})
    above = [max(parents[vertex], 0) for vertex in kept]
    turned = rotate(planes.take(world, above, axis=0), planes.take(bones, kept, axis=0))
    tree = [-1, *map(kept.index, above[1:])]
    points = along_spans(tree, turned, [(0, row) for row in range(len(kept))])
    rows = [kept.index(x) if x in kept else 0 for x in range(len(parents))]
    return planes.take(points, rows, axis=0)


def _mean(points: Planes, rows: Sequence[int]) -> Planes:
    return tuple(planes.total(x[row : row + 1] for row in rows) / len(rows) for x in points)


# --- Making the resulting clip, with the source's tracks and in the target's world


def _on_target_rig(
    clip: WorkingClip,
    plan: TransferPlan,
    target: Skeleton,
    ground_scale: Array,
    **streams: Planes | None,
) -> WorkingClip:
    """Return `clip` on the `target` rig, with `streams` that are still along the source's axes."""
    source, own_up = resolve.upright_rig(clip.skeleton, "retarget")
    up = resolve.upright_rig(target, "retarget")[1]
    bare = clip.replace(
        skeleton=None, given_rig=None, joint_pos=None, node_pos=None, joint_trans=None
    )
    # The actor's betas would describe another body than the target's.
    bare = bare.replace(tracks={k: x for k, x in clip.tracks.items() if k not in SMPL_ACTOR})
    tracks = scaled(bare, ground_scale).tracks if bare.tracks else {}
    tracks = {name: _reindexed(name, x, plan, source, target) for name, x in tracks.items()}
    assert clip.encoding is not None
    encoding = make_encoding(
        clip.encoding.representation, target.euler_orders or "ZYX", target.num_joints
    )
    if encoding.euler_orders:
        target = target._unchecked_replace(euler_orders=encoding.euler_orders)
    out = bare.replace(**streams, tracks=tracks, skeleton=target, position_centering=None)
    if up != own_up:
        axes = standard_axes(up).T @ standard_axes(own_up)
        turn = convert_rotations(axes.ravel(), "rotmat", "quat").astype(clip.dtype)
        out = rotated(out, tuple(turn.reshape(4, 1, 1)), "origin")
    if encoding.representation in ("quat", "axisangle"):
        # As `load` does, so that like poses get like numbers whatever rig they came from.
        out = out.replace(joint_rot=quaternion.start_positive(out.joint_rot or ()))
    dtypes = tuple(x for x in clip.dtypes if x[0] != "joint_trans" or out.joint_trans is not None)
    out = out.replace(
        encoding=encoding.strict() if clip.encoding.is_strict else encoding, dtypes=dtypes
    )
    return _with_positions(out, clip, target) if clip.positions else out


def _with_positions(out: WorkingClip, clip: WorkingClip, rig: Skeleton) -> WorkingClip:
    """Derive the position streams that `clip` has. Below a missing joint they cannot be told."""
    centering = resolve.centering(clip.position_centering, "retarget")
    up = resolve.upright_rig(rig, "retarget")[1]
    positions = derived_positions(out.replace(**clip.positions), rig, centering, up)
    out = out.replace(**positions, position_centering=centering)
    return out if out.known is None else hide(out, ~known_to_root(out.known, rig).T)


def _reindexed(
    name: str, track: Track, plan: TransferPlan, source: Skeleton, target: Skeleton
) -> Track:
    """Give a track that has a value for each joint or foot the target's joints or feet."""
    rows, shape = KINDS[track.kind].rows, track.values.shape
    if track.kind == UNDECLARED and shape[1:2] == (source.num_joints,):
        raise ValueError(
            f"the channel {name!r} may hold a value for each joint, which retargeting would leave "
            "behind. Declare it with kind='joint', or 'signal' if it has nothing to do with joints"
        )
    if rows == "foot":
        return track.map(lambda values: values[:, _foot_rows(name, plan, source, target)])
    if rows and name in RESERVED_KINDS:
        return track.map(
            lambda values: values[:, _source_joints(plan, source, target)].min(axis=-1)
        )
    nearest = [drivers[0] for drivers in plan.drivers]
    return track.map(lambda values: values[:, np.array(nearest)]) if rows else track


def _source_joints(plan: TransferPlan, source: Skeleton, target: Skeleton) -> np.ndarray:
    """(J, K) the source's joints that each target joint's local rotation is computed from."""

    def paths(joint: int) -> list[set[int]]:
        return [{x, *ancestors(source.parents, x)} for x in plan.drivers[joint]]

    rows = [set().union(*paths(0), *({*ancestors(source.parents, x)} for x in plan.source.anchors))]
    for joint, parent in enumerate(target.parents[1:], start=1):
        involved = paths(joint) + paths(parent)
        rows.append(set.union(*involved) - set.intersection(*involved) | {*plan.drivers[joint]})
    return np.array([np.resize(sorted(row), max(map(len, rows))) for row in rows])


def _foot_rows(name: str, plan: TransferPlan, source: Skeleton, target: Skeleton) -> np.ndarray:
    """The source's row for each of the target's ankles and toes. A toe may get an ankle's."""
    by_ankle, joints, rows = {foot[0]: foot for foot in get_feet(source)}, foot_joints(source), []
    for foot in get_feet(target):
        if (own := by_ankle.get(plan.drivers[foot[0]][0])) is None:
            ankle = target.joint_names[foot[0]]
            raise ValueError(f"the 'foot' track {name!r} has no value for the target's {ankle!r}")
        rows += [joints.index(joint) for joint in (own[0], own[-1])[: len(foot)]]
    return np.array(rows, int)
