"""Forward kinematics: positions from rotations."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from mocax.base.arrays import Array, jit_unless_numpy, namespace
from mocax.base.backend import by_platform, in_one_kernel, materialize
from mocax.base.checks import check_choice
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import check_rotations
from mocax.motion.scene import Motion, per_person
from mocax.motion.validation import SPACES
from mocax.motion.working import WorkingClip, enter, nan_unless, node_joints
from mocax.rotations import planes, quaternion
from mocax.rotations.encoding import Encoding
from mocax.rotations.planes import Planes
from mocax.skeleton.skeleton import Skeleton


def forward_kinematics(
    clip: Motion,
    *,
    position_space: str = "joint",
    representation: str | None = None,
    euler_orders: Sequence[str] | None = None,
    fk_topology: Skeleton | None = None,
) -> Array:
    """Compute the world positions of a clip's joints from its rotations.

    It uses the clip's own bones, and its `joint_trans` if it has any. NumPy input gives NumPy
    output, and JAX input works under `jit`, `vmap` and `grad`.

    Args:
        clip: One clip or scene with `joint_rot`.
        position_space: "joint" for the J joints, or "node" for the joints and the end sites
            together, in the order of the file.
        representation: How `joint_rot` is stored. It is needed only if the clip does not say.
        euler_orders: Each joint's Euler order, such as "ZYX". It is needed only for Euler angles
            whose skeleton does not give the orders.
        fk_topology: A skeleton to use instead of the clip's.

    Returns:
        (F, J, 3) positions in the unit of the bones, or (F, N, 3) for nodes. A scene gives
        (M, F, J, 3). Padding frames repeat the last real frame. A missing joint and all joints
        below it are NaN.

    Raises:
        ValueError: If the clip has no rotations or no bones, if a rotation is invalid, or if the
            clip is a batch.

    Example:
        >>> mocax.forward_kinematics(clip).shape
        (90, 21, 3)
    """
    resolve.require_one(clip, "forward_kinematics")
    check_choice("position_space", position_space, SPACES)

    def positions(person: MotionArrays) -> Array:
        encoding = resolve.encoding(person, representation, euler_orders, fk_topology)
        if encoding is None:
            raise ValueError("forward_kinematics needs joint_rot, and this clip has none")
        rig = resolve.bones(fk_topology or person.skeleton, "forward_kinematics")
        check_rotations(person, encoding)
        return _world_positions(person, rig, encoding, f"{position_space}_pos")

    return per_person(positions, clip)


@jit_unless_numpy("encoding", "stream")
def _world_positions(clip: MotionArrays, rig: Skeleton, encoding: Encoding, stream: str) -> Array:
    work = enter(clip, encoding)
    positions = planes.add(pose(work, rig, [stream])[stream], work.root_pos)
    if work.known is not None:
        joints = node_joints(rig, rig.num_joints, len(positions[0]))
        known = known_to_root(work.known, rig)[joints]
        positions = tuple(namespace(x).where(known, x, np.nan) for x in positions)
    return planes.join(nan_unless(positions, work.valid)).astype(clip.root_pos.dtype)


def pose(clip: WorkingClip, rig: Skeleton, streams: Sequence[str]) -> dict[str, Planes]:
    """The position `streams` that the clip's rotations give, with the root at the origin."""
    assert clip.joint_rot is not None
    count = rig.num_nodes if "node_pos" in streams else rig.num_joints
    bones = bone_planes(rig.bone_offsets[:count], clip.root_pos[0])
    if clip.joint_trans is not None:
        bones = planes.concatenate(clip.joint_trans, tuple(x[rig.num_joints :] for x in bones))
    positions = root_relative_positions(rig.bone_parents[:count], clip.joint_rot, bones)
    return {
        stream: planes.take(positions, rig.node_bones, axis=0)
        if stream == "node_pos"
        else tuple(x[: rig.num_joints] for x in positions)
        for stream in streams
    }


# --- Accumulating local transforms down a hierarchy, on planes of shape (vertices, frames)

Combine = Callable[[Planes, Planes], Planes]
Rows = np.ndarray | None


def root_relative_positions(parents: Sequence[int], rotations: Planes, bones: Planes) -> Planes:
    """Where each vertex is, along the world's axes, with the root at the origin.

    `parents` and the parent-local `bones` list the joints and then any end sites. Local
    `rotations` cover the joints alone. The root's own bone is ignored.
    """
    joints, above = parents[: len(rotations[0])], np.maximum(parents, 0)
    turned = quaternion.rotate(accumulate(joints, rotations, quaternion.multiply, above), bones)
    xp, is_root = namespace(turned), np.less(parents, 0)[:, None]
    steps = in_one_kernel(tuple(xp.where(is_root, 0, x) for x in turned), on_gpu_too=True)
    return accumulate(parents, steps, planes.add)


def with_bones_changed(points: Planes, parents: Sequence[int], changes: Planes) -> Planes:
    """`points`, with `changes` along the world's axes added to their bones."""
    return planes.add(points, accumulate(parents, changes, planes.add))


def known_to_root(known: Array, rig: Skeleton) -> Array:
    """(J, F) True where a joint is `known`, and so is every joint above it."""
    return accumulate(rig.parents, (known,), lambda above, own: (above[0] & own[0],))[0]


def bone_planes(offsets: Array, like: Array) -> Planes:
    """(V, 3) offsets as planes with the frames and dtype of the plane `like`."""
    xp = namespace(offsets, like)
    shape = (len(offsets), like.shape[1])
    return tuple(xp.broadcast_to(x[:, None], shape) for x in offsets.astype(like.dtype).T)


def accumulate(
    parents: Sequence[int],
    values: Planes,
    combine: Combine,
    rows: Rows = None,
) -> Planes:
    """Combine each row with all its ancestors', and return the `rows`, by default all of them.

    It takes a few passes over whole planes, since a pass for each joint would take XLA many seconds
    to compile. A CPU does the least arithmetic if each pass joins two chains into one. A GPU waits
    for memory instead, so there a pass joins as many as it can in that time.
    """
    passes = functools.partial(_in_passes, np.asarray(parents), combine, rows)
    gpu_chains = 4 if combine is quaternion.multiply else 16
    return by_platform(
        values, cpu=functools.partial(passes, 2), other=functools.partial(passes, gpu_chains)
    )


def _in_passes(
    ancestors: np.ndarray, combine: Combine, rows: Rows, chains: int, values: Planes
) -> Planes:
    """Pointer jumping. Each row of `values` covers the chain up to just below its `ancestors`."""
    values = materialize(values)
    while True:
        above = [ancestors]
        for _ in range(chains - 1):
            above.append(np.where(above[-1] >= 0, ancestors[above[-1]], -1))
        *above, ancestors = above
        if (ancestors < 0).all():
            return in_one_kernel(_joined(values, above, combine, rows))
        values = in_one_kernel(_joined(values, above, combine, None), on_gpu_too=True)


def _joined(values: Planes, above: Sequence[np.ndarray], combine: Combine, rows: Rows) -> Planes:
    """Each of the `rows`, combined with its row, if not -1, in each list of `above`."""
    total = values if rows is None else planes.take(values, rows, axis=0)
    for sources in above if rows is None else [x[rows] for x in above]:
        if (has_source := sources >= 0).any():
            longer = combine(planes.take(values, np.maximum(sources, 0), axis=0), total)
            total = planes.where(has_source[:, None], longer, total)
    return total
