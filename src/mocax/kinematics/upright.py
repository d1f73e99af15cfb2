"""Where a scene's main person starts, and the turn that stands them upright, as PYSKL finds them.

Everything here takes the positions as (M, F, J, 3), and (M, F, J) flags of the known ones.
"""

import functools
import operator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, compute_dtype
from mocax.base.backend import in_one_kernel, materialize
from mocax.ops.windows import Picks
from mocax.rotations import planes, quaternion
from mocax.rotations.arcs import shortest_arc
from mocax.rotations.planes import Planes
from mocax.skeleton.landmarks import limb_chains, parts_of
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import children_of


class Cast(NamedTuple):
    """The people in a new `order` with the main one first, and the frames that show that one."""

    order: Array
    shown: Picks


def main_person_first(known: Array) -> Cast:
    """Put first whoever is seen in the most frames, and list those frames.

    The others keep their order. If nobody is seen, the first frame stands for all.
    """
    is_seen = jnp.any(known, axis=-1)
    people, frames = (np.arange(size, dtype=np.int32) for size in is_seen.shape)
    main = is_seen.sum(axis=1, dtype=np.int32).argmax().astype(np.int32)
    order = jnp.where(people == 0, main, people - (people <= main).astype(np.int32))
    is_shown = jnp.take(is_seen, main, axis=0, mode="clip")
    totals = planes.running_total(is_shown)
    slots, length = jnp.where(is_shown, totals - 1, len(frames)), jnp.maximum(totals[-1], 1)
    listed = jnp.zeros_like(totals).at[slots].set(frames, mode="drop")
    return Cast(
        order, Picks(jnp.take(listed, jnp.minimum(frames, length - 1), mode="clip"), length)
    )


def first_pose(points: Array, known: Array, order: Array, joints: list[int]) -> Planes:
    """Planes of one row for each of `joints`, from the first frame that has them all.

    That frame is of the first person in `order` who has one. With none, the planes are zero.
    """
    is_whole = functools.reduce(operator.and_, (known[:, :, joint] for joint in joints))
    is_whole = jnp.take(materialize(is_whole), order, axis=0, mode="clip").ravel()
    places = np.arange(len(is_whole), dtype=np.int32)
    first, count = jnp.where(is_whole, places, len(places)).min(), known.shape[1]
    person = jnp.take(order, first // count, mode="clip")
    pose = points[person, first % count][np.array(joints)].astype(compute_dtype(points))
    return tuple(jnp.where(first < len(places), pose, 0).T)


def upright_start(
    points: Array, known: Array, order: Array, rig: Skeleton, align_spine: bool
) -> tuple[Planes, Planes]:
    """The place of the spine's first joint, and a quaternion, both as planes of one number.

    The turn takes the spine to +Z, and then the line from the left shoulder to the right to +X.
    Each is the least turn that does so, so the second may tilt the spine again. Without
    `align_spine` there is no turn.
    """
    if not align_spine:
        spine = tuple(x[0] for x in first_pose(points, known, order, [spine_joint(rig)]))
        return spine, tuple(jnp.eye(4, dtype=spine[0].dtype)[0])
    if not (shoulders := shoulder_joints(rig)):
        raise ValueError("standing a body upright needs a rig with a pair of arms")
    pose = first_pose(points, known, order, [0, spine_joint(rig), *shoulders])
    root, spine, left, right = (tuple(x[row] for x in pose) for row in range(4))
    x_axis, _, z_axis = (tuple(axis) for axis in np.eye(3, dtype=pose[0].dtype))
    raised = in_one_kernel(_turn_onto(planes.subtract(spine, root), z_axis))
    squared = _turn_onto(quaternion.rotate(raised, planes.subtract(right, left)), x_axis)
    return spine, in_one_kernel(quaternion.multiply(squared, raised))


def spine_joint(rig: Skeleton) -> int:
    """The torso's first joint above the root, such as the Kinect's SpineMid."""
    paired = {joint for pair in rig.lr_pairs for joint in pair}
    for joint in children_of(rig.parents)[0]:
        if parts_of(rig)[joint] == "torso" and joint not in paired:
            return joint
    raise ValueError(f"no spine starts at this rig's root, {rig.joint_names[0]!r}")


def shoulder_joints(rig: Skeleton) -> list[int]:
    """The first joint of the left arm and of the right one, or none if there are no arms."""
    arms = (x for x in limb_chains(rig) if parts_of(rig)[x[0][0]] == "left_arm")
    return [chain[0] for chain in next(arms, ())]


def _turn_onto(vector: Planes, axis: Planes) -> Planes:
    return shortest_arc(planes.direction(vector), axis)
