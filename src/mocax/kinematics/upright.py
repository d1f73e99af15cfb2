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
from mocax.ops.windows import Picks, flagged_frames
from mocax.rotations import planes, quaternion
from mocax.rotations.arcs import shortest_arc
from mocax.rotations.planes import Planes
from mocax.skeleton.landmarks import limb_chains, parts_of
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import children_of, depth_first, path_sums

_FAR = 2**20


class Cast(NamedTuple):
    """The people in a new `order` with the main one first, and the frames that show that one."""

    order: Array
    shown: Picks


def main_person_first(known: Array) -> Cast:
    """Put first whoever is seen in the most frames, and list those frames.

    The others keep their order. If nobody is seen, the first frame stands for all.
    """
    is_seen = jnp.any(known, axis=-1)
    people = np.arange(len(is_seen), dtype=np.int32)
    # Of two who are seen equally often, PYSKL's files have first the one who is there at the start.
    scores = 2 * is_seen.sum(axis=1, dtype=np.int32) + is_seen[:, 0].astype(np.int32)
    main = scores.argmax().astype(np.int32)
    order = jnp.where(people == 0, main, people - (people <= main).astype(np.int32))
    return Cast(order, flagged_frames(jnp.take(is_seen, main, axis=0, mode="clip")))


def spine_start(points: Array, known: Array, order: Array, rig: Skeleton) -> Planes:
    """Where the spine's first joint starts, as planes of one number."""
    return _first_joints(points, known, order, rig, 1)[0]


def upright_start(
    points: Array, known: Array, order: Array, rig: Skeleton, align_spine: bool
) -> tuple[Planes, Planes]:
    """`spine_start` and a quaternion, both as planes of one number.

    The turn takes the spine to +Z, and then the line from the left shoulder to the right to +X.
    Each is the least turn that does so, so the second may tilt the spine again. Without
    `align_spine` there is no turn.
    """
    if not align_spine:
        spine = spine_start(points, known, order, rig)
        return spine, tuple(jnp.eye(4, dtype=spine[0].dtype)[0])
    if not shoulder_joints(rig):
        raise ValueError("standing a body upright needs a rig with a pair of arms")
    spine, root, left, right = _first_joints(points, known, order, rig, 4)
    x_axis, _, z_axis = (tuple(axis) for axis in np.eye(3, dtype=spine[0].dtype))
    raised = in_one_kernel(_turn_onto(planes.subtract(spine, root), z_axis))
    squared = _turn_onto(quaternion.rotate(raised, planes.subtract(right, left)), x_axis)
    return spine, in_one_kernel(quaternion.multiply(squared, raised))


def _first_joints(
    points: Array, known: Array, order: Array, rig: Skeleton, count: int
) -> list[Planes]:
    """Where the first `count` start of: the spine's first joint, the root and the two shoulders.

    They are taken from the first person in `order` who has a trunk, and from the first of that
    person's frames that lack the fewest of them.
    """
    trunk = [spine_joint(rig), 0, *(side[0] for limb in limb_chains(rig)[::-1] for side in limb)]
    flags, frames = [known[:, :, joint] for joint in trunk], known.shape[1]
    lacking = sum((~x).astype(np.int32) for x in flags[:count])
    # One number orders the poses: by whether they have a trunk, person, lacking joints and frame.
    span = (count + 1) * frames
    starts = np.arange(0, len(order) * span, span, dtype=np.int32)[:, None]
    ranks = lacking * frames + np.arange(frames, dtype=np.int32)[None]
    ranks = jnp.where(functools.reduce(operator.or_, flags), ranks, ranks + len(order) * span)
    best = (jnp.take(materialize(ranks), order, axis=0, mode="clip") + starts).min()
    at = jnp.take(order, best // span % len(order), mode="clip"), best % frames
    joints = _stand_ins(points[at].astype(compute_dtype(points)), known[at], rig)
    return [*map(tuple, in_one_kernel(joints[:count], on_gpu_too=True))]


def _stand_ins(pose: Array, known: Array, rig: Skeleton) -> Array:
    """(4, 3) the joints of `_first_joints`. The mean of the nearest known ones replaces each."""
    distances = jnp.where(known[None], _distances(rig), _FAR)
    is_nearest = (distances == distances.min(axis=1, keepdims=True)) & (distances < _FAR)
    counts = is_nearest.sum(axis=1, keepdims=True, dtype=pose.dtype)
    totals = jnp.where(is_nearest[..., None], pose[None], 0).sum(axis=1)
    means, is_found = materialize(totals / jnp.maximum(counts, 1)), counts > 0
    middle = (means[0] + means[1]) / jnp.where(is_found[0] & is_found[1], 2, 1)
    spine = jnp.where(known[spine_joint(rig)], means[0], middle)
    _, root, left, right = jnp.where(is_found, means, spine[None])
    # Other joints tell which way the body faces, but not how its shoulders slope.
    up = jnp.stack(planes.direction(tuple(spine - root)))
    slope = jnp.where(distances[2:].min(axis=1).max() > 0, ((right - left) * up).sum(), 0)
    return jnp.stack([spine, root, left, right - slope * up])


def _distances(rig: Skeleton) -> np.ndarray:
    """(4, J) how far each joint is from each of those of `_first_joints`.

    The joints below the spine stand in for the root, and those above it for the spine. A shoulder
    has the hip on its side, and then the rest of those two limbs.
    """
    distances = np.full((4, rig.num_joints), _FAR, np.int32)
    depths = path_sums(rig.parents, np.ones(rig.num_joints, np.int32))
    upper = depth_first(rig.parents, spine_joint(rig))
    distances[1] = depths
    distances[0, upper], distances[1, upper] = depths[upper], _FAR
    for rank, sides in enumerate(reversed(limb_chains(rig))):
        for row, chain in enumerate(sides, start=2):
            distances[row, chain] = rank + 2 * np.arange(len(chain))
    return distances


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
