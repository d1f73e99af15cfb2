"""Centring a scene on its main person and standing it upright, as PYSKL does."""

import functools
import operator
from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.rig_keywords import RigKeywords
from mocax.augment.step import augmentation
from mocax.augment.traits import only_2d, only_3d
from mocax.base.arrays import Array, Scalar, compute_dtype
from mocax.base.backend import in_one_kernel, materialize
from mocax.base.checks import NON_NEGATIVE, check_choice
from mocax.kinematics.positions import Positions, find_positions, known_joint_positions
from mocax.motion import resolve
from mocax.motion.tracks import CONFIDENCE
from mocax.motion.working import WorkingClip
from mocax.ops import image
from mocax.ops.missing import hide, known_joints
from mocax.ops.space import move, of_everyone, own_entry, rotated
from mocax.ops.time import Picks, flagged_frames, take_frames
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes
from mocax.rotations.quaternion import shortest_arc
from mocax.skeleton.lookups import limb_chains, shoulder_joints
from mocax.skeleton.skeleton import Skeleton, parts_of
from mocax.skeleton.tree import children_of, depth_first, path_sums

# --- Where a scene's main person starts, and the turn that stands them upright.
#
# Everything here takes the positions as (M, F, J, 3), and (M, F, J) flags of the known ones.

_FAR = 2**20


class PeopleOrder(NamedTuple):
    """The people in a new `order` with the main one first, and the frames that show that one."""

    order: Array
    shown: Picks


def main_person_first(known: Array) -> PeopleOrder:
    """Put first whoever is seen in the most frames, and list those frames.

    The others keep their order. If nobody is seen, the first frame stands for all.
    """
    is_seen = jnp.any(known, axis=-1)
    people = np.arange(len(is_seen), dtype=np.int32)
    # Of two who are seen equally often, PYSKL's files have first the one who is there at the start.
    scores = 2 * is_seen.sum(axis=1, dtype=np.int32) + is_seen[:, 0].astype(np.int32)
    main = scores.argmax().astype(np.int32)
    order = jnp.where(people == 0, main, people - (people <= main).astype(np.int32))
    return PeopleOrder(order, flagged_frames(jnp.take(is_seen, main, axis=0, mode="clip")))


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
    trunk = [_spine_joint(rig), 0, *(side[0] for limb in limb_chains(rig)[::-1] for side in limb)]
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
    spine = jnp.where(known[_spine_joint(rig)], means[0], middle)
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
    upper = depth_first(rig.parents, _spine_joint(rig))
    distances[1] = depths
    distances[0, upper], distances[1, upper] = depths[upper], _FAR
    for rank, sides in enumerate(reversed(limb_chains(rig))):
        for row, chain in enumerate(sides, start=2):
            distances[row, chain] = rank + 2 * np.arange(len(chain))
    return distances


def _spine_joint(rig: Skeleton) -> int:
    """The torso's first joint above the root, such as the Kinect's SpineMid."""
    paired = {joint for pair in rig.lr_pairs for joint in pair}
    for joint in children_of(rig.parents)[0]:
        if parts_of(rig)[joint] == "torso" and joint not in paired:
            return joint
    raise ValueError(f"no spine starts at this rig's root, {rig.joint_names[0]!r}")


def _turn_onto(vector: Planes, axis: Planes) -> Planes:
    return shortest_arc(planes.direction(vector), axis)


# --- The two steps with which PYSKL's pipelines begin.

FITS = ("image", "body")
_UNIT_BOX = np.array([[-1, -1], [1, 1]])
# In pixels. PYSKL leaves a body as it is unless its box is larger than this both ways.
_LEAST_SIDE = 10


@only_3d
@augmentation()
def pre_normalize_3d(
    clip: WorkingClip, *, align_spine: bool = True, **rig: Unpack[RigKeywords]
) -> WorkingClip:
    """Centre a clip or a scene on its main person and stand them upright: `PreNormalize3D`.

    Whoever is in the most frames goes first, and the frames without them are dropped. In their
    first pose, the joint above the root then lies at the origin.

    That pose is the first with the root, the spine and both shoulders, or else with the most of
    them. On a rig without 25 joints, PYSKL centres on the last joint instead. The step changes the
    up axis, so it takes no probability.

    Args:
        clip: A 3D clip or scene, of a rig whose root is the pelvis.
        align_spine: Also turn that pose's spine to +Z, and then its line from the left shoulder to
            the right one to +X. The skeleton's up axis becomes "+z".
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The moved clip or scene. Its `length` counts the frames that were kept.

    Raises:
        ValueError: If the rig has no spine at its root, or no arms.

    Example:
        >>> mocax.recipes.pre_normalize_3d(clip).skeleton.world_up
        '+z'
    """
    name = "pre_normalize_3d"
    skeleton = resolve.rig(clip.skeleton, name)
    world = find_positions(clip, skeleton, "joint_pos").centered("world", clip, name)
    known = (
        known_joint_positions(clip, skeleton, known_joints(clip))
        & (clip.frames < clip.length)[None]
    )
    points, known = of_everyone(planes.join(world)), of_everyone(known.T)
    order, shown = main_person_first(known)
    origin, turn = jax.tree.map(
        lambda x: x.reshape(1, 1), upright_start(points, known, order, skeleton, align_spine)
    )
    if len(order) > 1:
        clip = jax.tree.map(lambda x: of_everyone(jnp.asarray(x))[own_entry(order)], clip)
    out = move(take_frames(clip, shown), planes.scale(origin, -1), name)
    return _turned_to_z_up(out, turn) if align_spine else out


def _turned_to_z_up(clip: WorkingClip, turn: planes.Planes) -> WorkingClip:
    if clip.positions and clip.position_centering == "first":
        # That centring is measured along the ground, and the ground changes.
        return _centered(_turned_to_z_up(_centered(clip, "world"), turn), "first")
    out = rotated(clip, turn, "origin")
    upright = out.skeleton and out.skeleton._unchecked_replace(world_up="+z")
    return out.replace(skeleton=upright, given_rig=None)


def _centered(clip: WorkingClip, centering: str) -> WorkingClip:
    streams = {
        name: Positions(x, clip.position_centering).centered(centering, clip, "pre_normalize_3d")
        for name, x in clip.positions.items()
    }
    return clip.replace(**streams, position_centering=centering)


@only_2d
@augmentation(threshold=NON_NEGATIVE)
def pre_normalize_2d(
    clip: WorkingClip, *, fit: str = "image", threshold: Scalar = 0.01, **rig: Unpack[RigKeywords]
) -> WorkingClip:
    """Hide doubtful keypoints, and bring x and y each to -1 to 1: PYSKL's `PreNormalize2D`.

    A box of 10 pixels or less stays as it is.

    Args:
        clip: A 2D clip or scene, in pixels.
        fit: What reaches from -1 to 1: the "image", or the box around everyone's "body" in all
            frames. PYSKL calls these modes "fix" and "auto".
        threshold: A keypoint with at most this confidence becomes missing.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene in the new coordinates.

    Raises:
        ValueError: If the "image" has no known size.

    Example:
        >>> pose = mocax.from_keypoints([[[100.0, 50.0], [140.0, 70.0]]], image_size=(200, 100))
        >>> np.allclose(mocax.recipes.pre_normalize_2d(pose).joint_pos, [[0, 0], [0.4, 0.4]])
        True
    """
    name = "pre_normalize_2d"
    check_choice("fit", fit, FITS)
    if CONFIDENCE in clip.tracks:
        clip = hide(clip, clip.tracks[CONFIDENCE].values.astype(clip.dtype) <= threshold)
    window = resolve.image_box(clip, name) if fit == "image" else body_window(image.body_box(clip))
    return image.reframed(clip, window, _UNIT_BOX.astype(clip.dtype), name)


def body_window(box: Array) -> Array:
    """What `fit="body"` brings to -1 to 1, given the `box` around the keypoints."""
    return jnp.where((image.size(box) > _LEAST_SIDE).all(), box, _UNIT_BOX.astype(box.dtype))
