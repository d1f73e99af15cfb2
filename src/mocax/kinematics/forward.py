"""Positions from rotations."""

from collections.abc import Sequence

import numpy as np

from mocax.base.arrays import Array, jit_unless_numpy, namespace
from mocax.base.checks import check_choice
from mocax.kinematics.chain import bone_planes, known_to_root, root_relative_positions
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import check_rotations
from mocax.motion.missing import node_joints
from mocax.motion.people import per_person
from mocax.motion.scene import Motion
from mocax.motion.validation import SPACES
from mocax.motion.working import WorkingClip, enter, nan_unless
from mocax.rotations import planes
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
