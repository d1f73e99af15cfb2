"""A rig's rest pose, and which ways a body's own up and front point, at rest or in motion.

The rest pose is the pose with no joint rotated. `parts` always holds each joint's body part.
"""

from collections.abc import Sequence

import numpy as np

from mocax.skeleton.axes import Axis, nearest_axis, parse_axis
from mocax.skeleton.landmarks import parts_of
from mocax.skeleton.parts import LIMBS, Body, group_parts, limb_roots, mean_cosine, rest_body, unit
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.symmetry import Pairs
from mocax.skeleton.tree import path_sums


def at_rest(skeleton: Skeleton) -> Body:
    """Return the rest pose as a `Body`. It has no positions if the skeleton has no offsets."""
    bones = None if skeleton.offsets is None else host_offsets(skeleton).tobytes()
    return rest_body(skeleton.joint_names, skeleton.bone_parents, bones)


def rest_positions(skeleton: Skeleton) -> np.ndarray:
    """Return the (V, 3) rest positions of the joints and end sites, with the root at zero."""
    return path_sums(skeleton.bone_parents, host_offsets(skeleton))


def host_offsets(skeleton: Skeleton) -> np.ndarray:
    """Copy one clip's `bone_offsets` into a float64 NumPy array."""
    offsets = skeleton.bone_offsets
    if offsets.ndim != 2:
        raise ValueError(
            "this skeleton holds a whole batch's bones; pass one clip's, "
            "such as mocax.unstack(batch)[0].skeleton"
        )
    return np.array(offsets, np.float64)


def rest_axes(skeleton: Skeleton) -> tuple[Axis | None, Axis | None]:
    """Return the up axis and the forward axis of the rest pose. Each is None if it is unclear."""
    if skeleton.offsets is None:
        return None, None
    rest, parts = at_rest(skeleton), parts_of(skeleton)
    top = find_rest_up(rest, parts)
    if len(skeleton.feet or ()) > 2 and skeleton.world_up and not is_natural_pose(rest, parts):
        # A quadruped with all its bones along one axis shows no up direction. Its root is level.
        top = parse_axis(skeleton.world_up)
    # Prefer the legs, which hang from the root's frame. The arms' frame may be turned against it.
    lower = tuple(pair for pair in skeleton.lr_pairs if parts[pair[0]] != "left_arm")
    leftward = leftward_from_pairs(rest, lower or skeleton.lr_pairs)
    if top is None or leftward is None:
        return top, None
    return top, nearest_axis(np.cross(leftward[0], top.vector))


def body_up(body: Body, parts: Sequence[str]) -> np.ndarray:
    """Return the (F, 3) direction that would be up if the body were on its feet."""
    # Limbs point down whether they hang or bear weight, so this also suits sitting and quadrupeds.
    weights = dict(zip(LIMBS, (0.5, 0.5, 1, 1), strict=True))
    limbs = sum(weight * _limb_direction(body, parts, limb) for limb, weight in weights.items())
    return unit(limbs + _spine_direction(body, parts))


def body_forward(body: Body, parts: Sequence[str], up: np.ndarray) -> np.ndarray:
    """Return the (F, 3) direction that the hips face, or zero for a body with no legs."""
    left, right = (limb_roots(body, parts, leg) for leg in ("left_leg", "right_leg"))
    return unit(np.cross(body.right_to_left(left[0], right[0]), up)) if left and right else 0 * up


def leftward_from_pairs(body: Body, pairs: Pairs) -> np.ndarray | None:
    """Return the (F, 3) direction of the body's left, or None if no pair shares a parent."""
    tops = [(a, b) for a, b in pairs if body.parents[a] == body.parents[b]]
    gaps = [unit(body.right_to_left(a, b)) for a, b in tops if a not in body.controls]
    return np.sum(gaps, axis=0) if gaps else None


def toes_are_pointed(body: Body, up: np.ndarray) -> bool:
    """Whether both feet are in line with the legs, as they are when they carry no weight."""
    slopes = [mean_cosine(body.between(body.chain(x)[-1], x), up) for x in body.ankles]
    return min(slopes, default=0) > 0.75


def is_natural_pose(rest: Body, parts: Sequence[str]) -> bool:
    """Whether a rest pose looks like a body. Some rigs lay every bone along one axis instead."""
    left, right = (_limb_direction(rest, parts, leg) for leg in ("left_leg", "right_leg"))
    if not left.any():
        return True
    return (
        mean_cosine(left, right) > 0.5 and mean_cosine(left, _spine_direction(rest, parts)) > -0.5
    )


def find_rest_up(rest: Body, parts: Sequence[str]) -> Axis | None:
    """Return the axis that points to the head or, if the spine is level, up the legs."""
    assert rest.positions is not None
    left, right = (_limb_direction(rest, parts, leg) for leg in ("left_leg", "right_leg"))
    is_level = abs(mean_cosine(left + right, _spine_direction(rest, parts))) < 0.5
    # On a rig that keeps just the feet, a leg starts far below the hips and runs forward.
    tops = limb_roots(rest, parts, "left_leg")
    drop = sum(np.linalg.norm(rest.between(rest.parents[top], top)) for top in tops)
    if is_level and np.linalg.norm(left) > drop and mean_cosine(left, right) > 0.9:
        return nearest_axis((left + right)[0])
    joints = group_parts(parts)
    landmarks = rest.positions[0, joints["head"] or joints["torso"][1:] or slice(None)]
    return nearest_axis(landmarks[np.argmax(np.linalg.norm(landmarks, axis=1))])


def hips_of(body: Body, parts: Sequence[str]) -> int:
    """Return the joint that the legs hang from. The root may be lower, on the floor."""
    legs = limb_roots(body, parts, "left_leg")
    return body.parents[legs[0]] if legs else 0


def _limb_direction(body: Body, parts: Sequence[str], limb: str) -> np.ndarray:
    """Return the (F, 3) vector from the tip to the start, summed over the limbs of one kind."""
    chains = [body.chain(top) for top in limb_roots(body, parts, limb)]
    return sum((body.between(chain[-1], chain[0]) for chain in chains), body.between(0, 0))


def _spine_direction(body: Body, parts: Sequence[str]) -> np.ndarray:
    """Return the (F, 3) vector from the hips to the neck, or to the last joint of the torso."""
    joints = group_parts(parts)
    return body.between(hips_of(body, parts), (joints["head"][:1] or joints["torso"])[-1])
