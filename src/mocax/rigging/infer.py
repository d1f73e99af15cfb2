"""Completing a skeleton, from a clip of it or from its bare hierarchy."""

import functools
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mocax.base.arrays import Array
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import check_rotations
from mocax.motion.tracks import CONFIDENCE
from mocax.motion.working import filled
from mocax.rigging.mirror import find_pairs, pairs_with_correct_sides, with_mirror, with_world_up
from mocax.rigging.posture import STANDING_COSINE, at_rest, body_up, find_up_axis
from mocax.rotations import planes, quat_inverse, quat_multiply
from mocax.skeleton.axes import Axis, horizontal_axes, parse_axis
from mocax.skeleton.limbs import leg_and_arm_branches
from mocax.skeleton.lookups import is_one_hand, leg_ankles
from mocax.skeleton.parts import (
    LIMB_PARTS,
    Body,
    Feet,
    feet_from_left_ankles,
    find_in_limb,
    limb_roots,
    propagate_parts,
)
from mocax.skeleton.skeleton import (
    EndSite,
    Skeleton,
    feet_of,
    inferred_limbs,
    parts_of,
)
from mocax.skeleton.symmetry import Pairs, check_pairs, sides_of
from mocax.skeleton.tree import (
    ancestors,
    find_joint,
    path_sums,
)

if TYPE_CHECKING:
    from pybvh import Bvh

# A sample of evenly spaced frames says as much about a rig as the whole clip does.
_SAMPLE_FRAMES, _QUICK_FRAMES = 64, 8
_WRIST = re.compile("wrist|hand")


def infer_rig(
    clip: MotionArrays, *, up_axis: str | None = None, lr_pairs: Iterable[Any] | None = None
) -> MotionArrays:
    """Fill in a skeleton's up axis, left and right pairs, parts, limbs and feet from a clip.

    `load` does this itself, so call it only on clips that you build. Fields that the skeleton
    already has are kept, except that the reflections are inferred again if it has bones. It cannot
    run under `jit`.

    Args:
        clip: One 3D clip that has a skeleton.
        up_axis: A signed axis, such as "+y", to use instead of the skeleton's.
        lr_pairs: `(left, right)` joints, by name or index, to use instead of the skeleton's.

    Returns:
        The clip with the completed skeleton. A field that cannot be inferred stays None or empty.

    Raises:
        ValueError: If the clip has no skeleton, is 2D or is a batch, or if an override is invalid.

    Example:
        >>> bare = clip.replace(skeleton=clip.skeleton.replace(world_up=None))
        >>> mocax.infer_rig(bare).skeleton.world_up
        '+y'
    """
    resolve.require_one_clip(clip, "infer_rig")
    resolve.require_dims(clip, 3, "infer_rig")
    if clip.skeleton is None:
        raise ValueError("infer_rig needs a clip with a skeleton; see Skeleton.from_parents")
    rig = clip.skeleton
    if up_axis is not None:
        rig = with_world_up(rig, str(parse_axis(up_axis, "up_axis")))
    if lr_pairs is not None:
        pairs = check_pairs(lr_pairs, rig.num_joints, "lr_pairs", rig.joint_names)
        rig = _with_pairs(rig, pairs, clip)
    rig = inferred_skeleton(clip, rig, pairs_are_final=lr_pairs is not None)
    # The joints stay the same, so only a track with a row for each foot may cease to fit.
    return clip.replace(skeleton=rig) if clip.tracks else clip._unchecked_replace(skeleton=rig)


def inferred_skeleton(
    clip: MotionArrays,
    rig: Skeleton,
    *,
    pairs_are_final: bool = False,
    fallback_up: str | None = None,
) -> Skeleton:
    """Return `rig`, completed from the motion of `clip`.

    With `pairs_are_final`, no pairs are searched for even if the rig has none. `fallback_up` is the
    up axis for a rig that has no legs and shows none.
    """
    body, turns = _observe(clip, rig, _SAMPLE_FRAMES)
    mean_pose = None if turns is None else turns.sum(axis=1) / turns.shape[1]
    shape = body or at_rest(rig)
    is_searched = not (rig.lr_pairs or pairs_are_final or is_one_hand(rig))
    rig = _with_pairs(rig, find_pairs(shape) if is_searched else rig.lr_pairs, clip)
    # Tracked keypoints have no mean pose. Their knees and toes are too noisy to overrule names.
    if is_searched and mean_pose is not None:
        rig = _with_pairs(rig, pairs_with_correct_sides(rig, shape), clip)
    rig = _with_parts_on_their_sides(rig)
    rig = _with_anatomy(rig, shape)
    rig = with_mirror(rig if body is None else _with_up_axis(rig, body, fallback_up), mean_pose)
    if clip.joint_rot is None and rig.lateral_axis is None and rig.world_up is not None:
        # Any vertical plane gives a true mirror image of positions alone.
        rig = rig.replace(lateral_axis=str(horizontal_axes(parse_axis(rig.world_up))[0]))
    return rig


def observed_up_axis(clip: MotionArrays, expected: str | None) -> str | None:
    """Return the up axis that the motion shows, or None. The skeleton's own is ignored."""
    rig = clip.skeleton
    assert rig is not None
    rest, parts = at_rest(rig), parts_of(rig)
    # A few frames are enough if they confirm the expected axis.
    for count in (_QUICK_FRAMES, _SAMPLE_FRAMES):
        body = observed_body(clip, count)
        axis = body and find_up_axis(body, rest, parts)
        if axis and str(axis) == expected:
            break
    return str(axis) if axis else None


def upright_axis(clip: MotionArrays) -> str | None:
    """Return +Y or +Z, the usual up axes, if the body lies along that axis on average."""
    if (body := observed_body(clip)) is None or clip.skeleton is None:
        return None
    top = body_up(body, parts_of(clip.skeleton)).mean(axis=0)
    return next((x for x in ("+y", "+z") if top @ parse_axis(x).vector > STANDING_COSINE), None)


def observed_body(clip: MotionArrays, max_frames: int = _SAMPLE_FRAMES) -> Body | None:
    """Return the world positions in a sample of the frames, or None if there are none."""
    assert clip.skeleton is not None
    body = _observe(clip, clip.skeleton, max_frames)[0]
    return body and body.with_ankles(leg_ankles(clip.skeleton))


def _with_pairs(rig: Skeleton, pairs: Pairs, clip: MotionArrays) -> Skeleton:
    """Set the pairs and clear the reflections, unless they are needed and cannot be inferred."""
    must_keep = clip.joint_rot is not None and rig.offsets is None
    return rig.replace(lr_pairs=pairs, reflections=rig.reflections if must_keep else None)


def _with_parts_on_their_sides(rig: Skeleton) -> Skeleton:
    """A reader states parts by the joints' names, which may be those of a mirror image."""
    parts, swapped = list(rig.body_parts or ()), False
    for left, right in rig.lr_pairs if parts and rig.limbs is None else ():
        if parts[left].startswith("right") and parts[right].startswith("left"):
            parts[left], parts[right], swapped = parts[right], parts[left], True
    return rig.replace(body_parts=parts) if swapped else rig


def _with_anatomy(rig: Skeleton, body: Body) -> Skeleton:
    """Fill in `limbs`, and also `body_parts` and `feet` where the names do not give them."""
    given, has_shape = rig.limbs, body.positions is not None
    if has_shape and rig.body_parts is None and not {*LIMB_PARTS} <= {*parts_of(rig)}:
        rig = rig.replace(body_parts=_parts_by_shape(body, rig.lr_pairs, parts_of(rig)), limbs=None)
    limbs, feet = inferred_limbs(rig, body) if given is None else given, rig.feet
    if has_shape and feet is None and not feet_of(rig):
        ankles = [limb.joints[2] for limb in limbs or () if limb[:2] == ("leg", "left")]
        feet = feet_from_left_ankles(body, rig.lr_pairs, ankles) or None
    # What was found in the rig fits it, and checking that again would slow down every load.
    return rig._unchecked_replace(limbs=limbs, feet=feet)


def _parts_by_shape(body: Body, pairs: Pairs, named: Sequence[str]) -> tuple[str, ...] | None:
    """Return each joint's body part, or None unless the body has two arms and two legs."""
    if not (branches := leg_and_arm_branches(body, pairs, named)):
        return None
    hips, collars = branches
    sides, chest = sides_of(pairs), body.parents[collars[0]]
    known = dict(zip((*collars, *hips), LIMB_PARTS, strict=True))
    known |= dict.fromkeys((chest, body.parents[hips[0]]), "torso")
    taken = {*sides, *ancestors(body.parents, hips[0])}
    if necks := [joint for joint in body.child_joints(chest) if joint not in taken]:
        known[max(necks, key=lambda joint: body.reach[joint])] = "head"
    return propagate_parts(body, known, sides)


def _with_up_axis(rig: Skeleton, body: Body, fallback: str | None) -> Skeleton:
    """Fill in `world_up` if it is missing, and then add a quadruped's front paws to `feet`.

    `fallback` is another library's guess. It is used only for a rig that has no legs.
    """
    parts, up = parts_of(rig), rig.world_up
    if up is None:
        rest = None if rig.offsets is None else at_rest(rig)
        axis = find_up_axis(body.with_ankles(leg_ankles(rig)), rest, parts)
        # With legs, an undecided body may be lying, and the fallback would take it to be standing.
        up = str(axis) if axis else None if "left_leg" in parts else fallback
    rig = with_world_up(rig, up)
    if up is None or rig.feet is not None:
        return rig
    front = _front_paws(body, rig.lr_pairs, parts, feet_of(rig), parse_axis(up))
    return rig.replace(feet=feet_of(rig) + front) if front else rig


def _front_paws(body: Body, pairs: Pairs, parts: Sequence[str], feet: Feet, up: Axis) -> Feet:
    """Return a quadruped's hands as feet, and nothing for any other body.

    A quadruped has a tail and keeps its wrists near the ground. The tail is what tells it from a
    person who crawls.
    """
    arms = limb_roots(body, parts, "left_arm")
    if len(feet) != 2 or not arms or not any("tail" in name.lower() for name in body.bare_names):
        return ()
    wrist = find_in_limb(body, arms[0], _WRIST)
    if wrist is None:
        return ()
    heights = body.between(feet[0][0], wrist) @ up.vector
    is_down = np.median(heights) < 0.3 * body.reach[arms[0]]
    return feet_from_left_ankles(body, pairs, [wrist]) if is_down else ()


def _sample_frames(clip: MotionArrays, max_frames: int) -> MotionArrays:
    """Evenly spaced frames in float64, with no track but the confidence."""
    length = int(clip.length)
    count = min(length, max_frames)
    frames = np.array(
        [*(int(x * ((length - 1) / (count - 1))) for x in range(count - 1)), length - 1]
    )

    def pick(values: Array) -> np.ndarray:
        return np.asarray(values)[frames].astype(np.float64, copy=False)

    return clip._unchecked_replace(
        **{name: pick(stream) for name, stream in clip.streams.items()},
        tracks={name: x.map(pick) for name, x in clip.tracks.items() if name == CONFIDENCE},
        length=np.array(len(frames)),
        source_frame=frames,
    )


def _observe(
    clip: MotionArrays, rig: Skeleton, max_frames: int
) -> tuple[Body | None, np.ndarray | None]:
    """Return a sample's world positions and (J, F, 3, 3) rotations. Each is None if unknown."""
    clip, encoding = _sample_frames(clip, max_frames), resolve.encoding(clip)
    if encoding is None or rig.offsets is None:
        return _observe_keypoints(clip, rig), None
    check_rotations(clip, encoding)
    clip, rest = filled(clip), at_rest(rig)
    assert clip.joint_rot is not None
    placements = _placements(clip, rest, np.array(encoding.decode(planes.split(clip.joint_rot))))
    positions, turns = _world_positions(rest, placements), placements[: rig.num_joints, :, :3, :3]
    if clip.joint_trans is None:
        return rest.posed(positions), turns
    return Body(rest.names, rest.parents, positions), turns


def _matrix_terms() -> np.ndarray:
    """Return what each product of two components of a unit quaternion adds to its 4 x 4 matrix."""
    units, vector_first = np.eye(4), [1, 2, 3, 0]
    images = quat_multiply(units[:, None, None], units[vector_first])
    images = np.asarray(quat_multiply(images, quat_inverse(units)[:, None]))[..., vector_first]
    return (images + images.swapaxes(0, 1)).swapaxes(2, 3).reshape(16, 16) / 2


_MATRIX_TERMS = _matrix_terms()


def _placements(clip: MotionArrays, rest: Body, quats: np.ndarray) -> np.ndarray:
    """Return each vertex's (V, F, 4, 4) matrix in its parent's frame, given (4, J, F) rotations.

    For a few frames, matrices take far fewer calls than planes.
    """
    assert rest.offsets is not None
    placements = np.zeros((len(rest.parents), clip.frame_count, 4, 4))
    joints = placements[: quats.shape[1]]
    np.matmul((quats[:, None] * quats).reshape(16, -1).T, _MATRIX_TERMS, joints.reshape(-1, 16))
    placements[..., :3, 3], placements[..., 3, 3] = rest.offsets[:, None], 1
    if clip.joint_trans is not None:
        joints[..., :3, 3] = clip.joint_trans.swapaxes(0, 1)
    placements[0, :, :3, 3] = clip.root_pos
    return placements


def _world_positions(rest: Body, placements: np.ndarray) -> np.ndarray:
    """Return (F, V, 3) positions. All the vertices at one depth are placed together."""
    world = placements.copy()
    for vertices, parents in _levels(rest.parents):
        world[vertices] = world.take(parents, 0) @ placements.take(vertices, 0)
    return world[..., :3, 3].swapaxes(0, 1)


@functools.lru_cache(maxsize=64)
def _levels(parents: tuple[int, ...]) -> list[tuple[np.ndarray, np.ndarray]]:
    """List the vertices at each depth below the root, with their parents."""
    depths, above = path_sums(parents, np.ones(len(parents), int)), np.array(parents)
    levels = ((depths == depth).nonzero()[0] for depth in range(1, depths.max() + 1))
    return [(vertices, above[vertices]) for vertices in levels]


def _observe_keypoints(clip: MotionArrays, rig: Skeleton) -> Body | None:
    if clip.node_pos is not None:
        points, parents = np.asarray(clip.node_pos)[:, rig.bone_nodes], rig.bone_parents
    elif clip.joint_pos is not None:
        points, parents = np.asarray(clip.joint_pos), rig.parents
    else:
        return None
    # Trackers write NaN, or a body of zeros, where they lose sight of someone.
    is_seen = np.ptp(points, axis=1).max(axis=-1) > 0
    if CONFIDENCE in clip.tracks:
        is_seen &= (clip.track(CONFIDENCE) > 0).all(axis=1)
    if clip.position_centering == "skeleton":
        points = points + np.asarray(clip.root_pos)[:, None]
    return Body(rig.joint_names, parents, points[is_seen]) if is_seen.any() else None


# --- Building a `Skeleton` from the forms in which other code keeps a hierarchy

# SMPL's model files store the root's parent, -1, as an unsigned 32-bit number.
_NO_PARENT = (None, -1, 2**32 - 1)


def from_parents(
    names: Sequence[str], parents: Iterable[Any], offsets: Any, fields: Mapping[str, Any]
) -> Skeleton:
    """Implement `Skeleton.from_parents`."""
    joint_names = tuple(map(str, names))
    indices = tuple(-1 if x in _NO_PARENT else find_joint(x, joint_names) for x in parents)
    given = {name: value for name, value in fields.items() if value is not None}
    rig = Skeleton(joint_names=joint_names, parents=indices, offsets=offsets, **given)
    rest = at_rest(rig)
    pairs = rig.lr_pairs if "lr_pairs" in given else find_pairs(rest)
    found = _with_anatomy(rig.replace(lr_pairs=pairs, reflections=None, limbs=rig.limbs), rest)
    return found.replace(reflections=rig.reflections) if rig.reflections else with_mirror(found)


def skeleton_of_nodes(
    offsets: Any, parent_idx: Sequence[int], joint_idx: Sequence[int], **fields: Any
) -> Skeleton:
    """Build a skeleton from pybvh's node-space arrays. `joint_idx` is -1 for an end site."""
    joints = [node for node, joint in enumerate(joint_idx) if joint >= 0]
    tips = [node for node, joint in enumerate(joint_idx) if joint < 0]
    if [joint_idx[node] for node in joints] != list(range(len(joints))):
        raise ValueError("joint_idx must number the joints 0, 1, 2, ... in node order")
    points = np.zeros((len(joint_idx), 3)) if offsets is None else np.asarray(offsets)
    if not len(points) == len(parent_idx) == len(joint_idx):
        raise ValueError("offsets, parent_idx and joint_idx must have one entry a node")
    parent_joint = [joint_idx[parent] if parent >= 0 else -1 for parent in parent_idx]
    return Skeleton(
        parents=tuple(parent_joint[node] for node in joints),
        offsets=None if offsets is None else points[joints],
        end_sites=tuple(EndSite(node, parent_joint[node]) for node in tips),
        end_site_offsets=points[tips],
        **fields,
    )


def as_skeleton(rig: "Skeleton | Bvh") -> Skeleton:
    return rig if isinstance(rig, Skeleton) else skeleton_of_bvh(rig)


def skeleton_of_bvh(bvh: "Bvh", up_axis: str | None = None) -> Skeleton:
    """Infer the skeleton of `bvh`, keeping any pairs and up axis that the user set on it."""
    import pybvh

    if not isinstance(bvh, pybvh.Bvh):
        raise TypeError(f"expected a mocax.Skeleton or a pybvh.Bvh, got {type(bvh).__name__}")
    rig = _without_guesses(bvh, up_axis)
    with warnings.catch_warnings(action="ignore"):
        fallback_up = bvh.world_up
    rest = np.zeros((1, rig.num_joints, 3))
    path, angles = (bvh.root_pos, bvh.joint_angles) if bvh.frame_count else (rest[:, 0], rest)
    clip = MotionArrays(root_pos=path, joint_rot=angles, skeleton=rig, representation="euler")
    return inferred_skeleton(clip, rig, fallback_up=fallback_up)


def _without_guesses(bvh: "Bvh", up_axis: str | None) -> Skeleton:
    # pybvh guesses the up axis of quadrupeds wrong and misses pairs, so its guesses are
    # dropped. Only these two private attributes tell a guess from a user's choice.
    chosen_up = getattr(bvh, "_world_up_override", None)
    pairs_were_chosen = getattr(bvh, "_lr_mapping_source", "user") == "user"
    topology = bvh.fk_topology
    return skeleton_of_nodes(
        topology.offsets,
        topology.parent_idx,
        topology.joint_idx,
        joint_names=bvh.joint_names,
        euler_orders=topology.euler_orders,
        lr_pairs=(bvh.lr_pairs or ()) if pairs_were_chosen else (),
        world_up=up_axis or chosen_up,
    )
