"""Put a retargeted pose into a clip, with the source's tracks and in the target's world."""

import numpy as np

from mocax.base.arrays import Array
from mocax.kinematics.chain import known_to_root
from mocax.kinematics.forward import pose
from mocax.motion import resolve
from mocax.motion.tracks import KINDS, RESERVED_KINDS, SMPL_ACTOR, UNDECLARED, Track
from mocax.motion.working import WorkingClip
from mocax.ops.centering import place
from mocax.ops.missing import hide
from mocax.ops.rigid import rotated, scaled
from mocax.retargeting.plan import Plan
from mocax.retargeting.study import standard_axes
from mocax.rotations import convert_rotations, quaternion
from mocax.rotations.encoding import make_encoding
from mocax.rotations.planes import Planes
from mocax.skeleton.landmarks import foot_joints, get_feet
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import ancestors


def carried(
    clip: WorkingClip, plan: Plan, target: Skeleton, pace: Array, **streams: Planes | None
) -> WorkingClip:
    """Return `clip` on the `target` rig, with `streams` that are still along the source's axes."""
    source, own_up = resolve.upright_rig(clip.rig, "retarget")
    up = resolve.upright_rig(target, "retarget")[1]
    bare = clip.replace(
        skeleton=None, given_rig=None, joint_pos=None, node_pos=None, joint_trans=None
    )
    # The actor's betas would describe another body than the target's.
    bare = bare.replace(tracks={k: x for k, x in clip.tracks.items() if k not in SMPL_ACTOR})
    tracks = scaled(bare, pace).tracks if bare.tracks else {}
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
    positions = pose(out, rig, list(clip.positions))
    positions = {name: place(x, out.root_pos, centering, up, out) for name, x in positions.items()}
    out = out.replace(**positions, position_centering=centering)
    return out if out.known is None else hide(out, ~known_to_root(out.known, rig).T)


def _reindexed(name: str, track: Track, plan: Plan, source: Skeleton, target: Skeleton) -> Track:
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
        return track.map(lambda values: values[:, _inputs(plan, source, target)].min(axis=-1))
    nearest = [drivers[0] for drivers in plan.drivers]
    return track.map(lambda values: values[:, np.array(nearest)]) if rows else track


def _inputs(plan: Plan, source: Skeleton, target: Skeleton) -> np.ndarray:
    """(J, K) the source's joints that each target joint's local rotation is computed from."""

    def paths(joint: int) -> list[set[int]]:
        return [{x, *ancestors(source.parents, x)} for x in plan.drivers[joint]]

    rows = [set().union(*paths(0), *({*ancestors(source.parents, x)} for x in plan.source.anchors))]
    for joint, parent in enumerate(target.parents[1:], start=1):
        involved = paths(joint) + paths(parent)
        rows.append(set.union(*involved) - set.intersection(*involved) | {*plan.drivers[joint]})
    return np.array([np.resize(sorted(row), max(map(len, rows))) for row in rows])


def _foot_rows(name: str, plan: Plan, source: Skeleton, target: Skeleton) -> np.ndarray:
    """The source's row for each of the target's ankles and toes. A toe may get an ankle's."""
    feet, joints, rows = {foot[0]: foot for foot in get_feet(source)}, foot_joints(source), []
    for foot in get_feet(target):
        if (own := feet.get(plan.drivers[foot[0]][0])) is None:
            ankle = target.joint_names[foot[0]]
            raise ValueError(f"the 'foot' track {name!r} has no value for the target's {ankle!r}")
        rows += [joints.index(joint) for joint in (own[0], own[-1])[: len(foot)]]
    return np.array(rows, int)
