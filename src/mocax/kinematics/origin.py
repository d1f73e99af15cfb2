"""Where a body stands and which way it faces."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from mocax.base.arrays import Array, as_float_array, jit_unless_numpy, namespace
from mocax.base.backend import materialize
from mocax.base.checks import FINITE, check_scalar
from mocax.kinematics.positions import (
    between,
    find_positions,
    known_between,
    known_joint_positions,
    known_to_root,
    posing_encoding,
)
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene
from mocax.motion.tracks import CONFIDENCE
from mocax.motion.working import WorkingClip, enter, first_known, nan_unless
from mocax.ops.missing import known_joints
from mocax.ops.space import (
    Start,
    as_shift,
    body_path,
    move,
    of_lead,
    over_people,
    root_start,
    turn_about,
)
from mocax.rotations import planes, quaternion
from mocax.rotations.encoding import Encoding
from mocax.rotations.planes import Planes, angle_of, zero_unless
from mocax.skeleton.axes import Axis, left_and_forward
from mocax.skeleton.lookups import has_separate_depths, limb_chains
from mocax.skeleton.skeleton import Skeleton


class Origin(NamedTuple):
    """Where a clip starts and which way it faces there, as `find_origin` returns it.

    Attributes:
        place: (3,) the point on the ground below the root in the first frame, in the clip's unit.
        heading: The body's rotation about the up axis in that frame, in radians.

    Example:
        >>> origin = mocax.Origin(place=np.array([2.0, 0.0, 1.0]), heading=0.0)
        >>> moved = mocax.restore_origin(clip, origin=origin)
        >>> np.allclose(moved.root_pos, clip.root_pos + origin.place, atol=1e-5)
        True
    """

    place: Array
    heading: Array


def find_origin(clip: Motion) -> Origin:
    """Find where a clip starts and which way it faces there.

    This is what `canonicalize` removes and `restore_origin` puts back. Frames in which the root is
    missing are skipped, and if it always is, the middle of the known world positions stands in for
    it. A scene has the origin of the first person who is present.

    Args:
        clip: One 3D clip or scene, whose skeleton has an up axis.

    Returns:
        An `Origin`, with a (3,) place on the ground and a heading in radians.

    Raises:
        ValueError: If the clip is 2D or a batch, or if its up axis is unknown.

    Example:
        >>> moved = clip.replace(root_pos=clip.root_pos + np.float32([2, 0, 1]))
        >>> mocax.find_origin(moved).place.round().tolist()
        [2.0, 0.0, 1.0]
    """
    resolve.require_one(clip, "find_origin")
    resolve.require_dims(clip, 3, "find_origin")
    if isinstance(clip, Scene):
        return Origin(*(x[0] for x in over_people(find_origin, clip.people)))
    rig, up = resolve.upright_rig(clip.skeleton, "find_origin")
    return _find_origin(clip, rig, up, posing_encoding(clip))


@jit_unless_numpy("up", "encoding")
def _find_origin(clip: MotionArrays, rig: Skeleton, up: Axis, encoding: Encoding | None) -> Origin:
    work = enter(clip, encoding)
    return nan_unless(origin_of(work, rig, up), work.valid)


def origin_of(clip: WorkingClip, rig: Skeleton, up: Axis) -> Origin:
    xp, start = namespace(clip), root_start(body_path(clip))
    is_clearest = _clearest_frames(clip, rig)
    marks = {name: x for name, x in clip.tracks.items() if name == CONFIDENCE}
    first = clip.map_planes(lambda x: first_known(x, is_clearest, -1)).replace(
        tracks=jax.tree.map(lambda x: first_known(x, is_clearest, 0), marks),
        length=xp.ones_like(clip.length),
    )
    # A turn would tear the hands off a body that they line up with only in the image.
    angle = xp.zeros((), clip.dtype) if has_separate_depths(rig) else heading(first, rig, up)[0, 0]
    if first.known is not None and first.joint_pos and clip.position_centering == "world":
        totals = xp.stack([xp.where(first.known, x, 0).sum() for x in first.joint_pos])
        middle = totals / xp.maximum(first.known.sum(dtype=clip.dtype), 1)
        start = Start(
            xp.where(start.is_known, start.place, middle), start.is_known | first.known.any()
        )
    place = xp.where((up.vector == 0) & (start.is_known | (clip.known is None)), start.place, 0)
    return of_lead(Origin(place, angle), start.is_known)


def removed_origin(clip: WorkingClip, origin: Origin, up: Axis, caller: str) -> WorkingClip:
    return turn_about(move(clip, as_shift(-origin.place, clip), caller), -origin.heading, up)


def restored_origin(clip: WorkingClip, origin: Origin, up: Axis, caller: str) -> WorkingClip:
    """The inverse of `removed_origin`, for an `origin` that a user gave."""
    place = as_float_array(origin[0], "origin.place")
    if place.shape != (3,):
        raise ValueError(f"origin.place must have shape (3,), got {place.shape}")
    angle, valid = check_scalar("origin.heading", origin[1], FINITE)
    for coordinate in place:
        valid = valid & check_scalar("origin.place", coordinate, FINITE)[1]
    clip = turn_about(clip.replace(valid=clip.valid & valid), angle, up)
    return move(clip, as_shift(place, clip), caller)


def _clearest_frames(clip: WorkingClip, rig: Skeleton) -> Array:
    """(F,) True for the frames that lack the fewest of the joints that tell the heading."""
    known = known_joints(clip)
    if not clip.positions and clip.known is not None:
        known = known_to_root(known, rig)
    # The hips and the shoulders count more than all the joints below them.
    weights = np.zeros((rig.num_joints, 1), np.int32)
    for chain in [chain for sides in limb_chains(rig) for chain in sides] or [[0]]:
        weights[chain, 0] = [rig.num_joints if depth < 2 else 1 for depth in range(len(chain))]
    score = namespace(known).where(known, weights, 0).sum(axis=0)
    return score == score.max()


# --- Which way a body faces in each frame

# Any heading is undefined in some pose. This puts it at a sideways tilt of 120 degrees, so that
# lying on the back, the front or the side, somersaults and handstands all have one.
_TRUNK_WEIGHT = 0.5
# Two limbs have parted where they are this far apart, as a share of their length.
_PARTED = 0.05


class Heading(NamedTuple):
    """(1, F) radians about the up axis, and whether all the joints that decide them are known."""

    angle: Array
    is_known: Array


def heading(clip: WorkingClip, rig: Skeleton, up: Axis) -> Array:
    """(1, F) radians about `up`, from the forward axis. Each frame's own pose decides it.

    Where the hips or the shoulders are missing, the others decide alone.
    """
    joints = find_positions(clip, rig, "joint_pos").points if limb_chains(rig) else ()
    known = known_joint_positions(clip, rig, known_joints(clip))
    return find_heading(clip, rig, up, joints, known).angle


def find_heading(
    clip: WorkingClip, rig: Skeleton, up: Axis, joints: Planes, known: Array
) -> Heading:
    """The heading of the positions `joints`, of which only the (J, F) `known` ones are read."""
    if limbs := limb_chains(rig):
        leftward, trunk, is_known = _from_limbs(zero_unless(known, joints), known, limbs)
    elif clip.joint_rot is not None:
        (leftward, trunk), is_known = _from_root(clip.joint_rot, up), known[:1]
    else:
        raise ValueError(
            "the way that this clip faces cannot be told: it has no rotations, and its skeleton "
            "has no paired arms or legs; see infer_rig(lr_pairs=) and replace(body_parts=)"
        )
    lifted = tuple(_TRUNK_WEIGHT * x + float(y) for x, y in zip(trunk, up.vector, strict=True))
    ahead = materialize(planes.cross(leftward, lifted))
    left, forward = left_and_forward(up)
    return Heading(angle_of(forward.component(ahead), left.component(ahead)), is_known)


def _from_limbs(
    joints: Planes, known: Array, limbs: Sequence[tuple[list[int], list[int]]]
) -> tuple[Planes, Planes, Array]:
    """Towards the left, across hips and shoulders; up the trunk; and whether both are known."""
    hips, shoulders = limbs[0], limbs[-1]
    (low, has_hips), (high, has_shoulders) = (_across(joints, known, *x) for x in (hips, shoulders))
    sides = between(joints, [side[0] for side in hips], [side[0] for side in shoulders])
    trunk = planes.direction(tuple(x[:1] + x[1:] for x in sides))
    is_known = has_hips & has_shoulders
    return planes.add(low, high), zero_unless(is_known, trunk), is_known


def _across(
    joints: Planes, known: Array, left: list[int], right: list[int]
) -> tuple[Planes, Array]:
    """From the right limb to the left, where they first part: many rigs start both at one point.

    Also whether that direction is known. Where it is not, it is zero.
    """
    xp, starts, ends = namespace(joints), left[:-1] + right[:-1], left[1:] + right[1:]
    bones = zero_unless(known_between(known, starts, ends), between(joints, starts, ends))
    least = _PARTED * planes.norm(bones).sum(axis=0, keepdims=True) / 2
    gaps = materialize(between(joints, right[:3], left[:3]))
    has_gap = known_between(known, right[:3], left[:3])
    is_joined = materialize((planes.norm(gaps) <= least) & has_gap)
    chosen = tuple(x[-1:] for x in (*gaps, has_gap))
    for row in reversed(range(len(is_joined) - 1)):
        here = tuple(x[row : row + 1] for x in (*gaps, has_gap))
        chosen = tuple(
            xp.where(is_joined[row : row + 1], a, b) for a, b in zip(chosen, here, strict=True)
        )
    return planes.direction(zero_unless(chosen[3], chosen[:3])), chosen[3]


def _from_root(rotations: Planes, up: Axis) -> tuple[Planes, Planes]:
    """The same two directions, for a rig with no limbs to go by."""
    root = tuple(x[:1] for x in rotations)
    left, trunk = (
        quaternion.rotate(root, tuple(axis.vector.astype(root[0].dtype)))
        for axis in (left_and_forward(up)[0], up)
    )
    return left, trunk
