"""Recovering an actor's bones from a clip that has both rotations and positions."""

import numpy as np

from mocax.kinematics.forward import accumulate
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.working import enter
from mocax.rotations import planes, quat_apply, quat_inverse, quaternion
from mocax.skeleton.skeleton import Skeleton


def measured_bones(clip: MotionArrays, rig: Skeleton) -> Skeleton:
    """`rig` with the bones that lead from the clip's rotations to its positions in frame 0.

    Joint positions do not show the end sites, so those are scaled with the rest of the body.
    """
    work, usual = enter(clip, resolve.encoding(clip)), np.asarray(rig.bone_offsets)
    assert work.joint_rot is not None
    world = planes.join(accumulate(rig.parents, work.joint_rot, quaternion.multiply))[0]
    if clip.node_pos is not None:
        points = np.asarray(clip.node_pos)[0, rig.bone_nodes]
    else:
        points = np.asarray(clip.joint_pos)[0]
    parents = list(rig.bone_parents[1 : len(points)])
    measured = quat_apply(quat_inverse(world[parents]), points[1:] - points[parents])
    size, usual_size = (
        np.linalg.norm(x, axis=-1).sum() for x in (measured, usual[1 : len(points)])
    )
    tips = usual[len(points) :] * (size / usual_size if usual_size else 1)
    bones = np.concatenate([usual[:1], measured, tips]).astype(usual.dtype)
    # Rounding must not give a direction to a bone of no length.
    bones[np.abs(bones) < 1e-9 * size] = 0
    return rig.replace(offsets=bones[: rig.num_joints], end_site_offsets=bones[rig.num_joints :])
