"""Keeping some of a clip's joints, each exactly where it was."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from mocax.base.arrays import Array, jit_unless_numpy, namespace
from mocax.kinematics.positions import accumulate, bone_planes, pose
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import check_rotations
from mocax.motion.scene import Scene, clips_of, per_person
from mocax.motion.tracks import CONFIDENCE, KINDS, Track
from mocax.motion.working import WorkingClip, enter, filled, hold_last_frame, nan_unless
from mocax.ops.space import recentered, root_start
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes
from mocax.skeleton.limbs import Limbs, is_named, without_overlaps
from mocax.skeleton.lookups import foot_joints, get_feet
from mocax.skeleton.rest import as_quats, local_turns, rest_turns
from mocax.skeleton.skeleton import EndSite, Skeleton, limbs_of
from mocax.skeleton.tree import ancestors, bare_names, find_joint

M = TypeVar("M", MotionArrays, Scene)


def select_joints(clip: M, joints: Iterable[str | int]) -> M:
    """Keep some of a clip's joints, without changing their positions.

    Each joint's new parent is its nearest selected ancestor. A bone that spans dropped joints
    changes length over time, so a clip with rotations then gains `joint_trans`. It works under
    `jit`, `vmap` and `grad`.

    Args:
        clip: One clip or scene with a skeleton.
        joints: The joints to keep, by name or index. Letter case and prefixes such as "mixamorig:"
            are ignored. They keep this order, except that the joint nearest the root comes first.

    Returns:
        The clip on the smaller skeleton. Tracks keep the rows of the remaining joints and feet. A
        joint is marked missing wherever its new values depend on a missing joint.

    Raises:
        ValueError: If the clip has no skeleton, or if `joints` is empty, repeats a joint or names
            one that does not exist.

    Example:
        >>> mocax.select_joints(clip, ["Head", "Hips", "lefthand"]).skeleton.joint_names
        ('Hips', 'Head', 'LeftHand')
    """
    resolve.require_one(clip, "select_joints")
    order = _root_first(clips_of(clip).skeleton, joints)

    def select(person: MotionArrays) -> MotionArrays:
        check_rotations(person, resolve.encoding(person))
        return keep_joints(person, order)

    return clip.with_people(per_person(select, clip)) if isinstance(clip, Scene) else select(clip)


def _root_first(rig: Skeleton | None, joints: Iterable[str | int]) -> tuple[int, ...]:
    if rig is None:
        raise ValueError("select_joints needs a clip with a skeleton; see Skeleton.from_parents")
    chosen = [
        find_joint(x, rig.joint_names) for x in ([joints] if isinstance(joints, str) else joints)
    ]
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"joints must name at least one joint, and none twice; got {chosen}")
    root = min(chosen, key=lambda joint: len([*ancestors(rig.parents, joint)]))
    return (root, *(joint for joint in chosen if joint != root))


@jit_unless_numpy("joints")
def keep_joints(clip: MotionArrays, joints: tuple[int, ...]) -> MotionArrays:
    """The clip of `joints`. Each hangs from its nearest ancestor, or else from the first."""
    clip, rig = filled(clip), clip.skeleton
    assert rig is not None
    picked = pick_joints(clip, joints)
    if not _has_new_parent(rig, joints).any():
        return picked
    work = enter(clip, resolve.encoding(clip))
    if work.joint_rot is not None:
        picked = _with_local_transforms(picked, work, joints)
    if work.known is not None:
        lacks_source = (_sources(work, rig, joints)[:, :, None] & ~work.known[None]).any(axis=1).T
        confidence = namespace(picked).where(lacks_source, 0, picked.track(CONFIDENCE))
        picked = picked.with_track(CONFIDENCE, confidence)
    return filled(_with_new_root(picked, work, joints[0]) if joints[0] else picked)


def with_parents(clip: MotionArrays, parents: Sequence[int]) -> MotionArrays:
    """The same poses on another tree of the same joints, for a clip of rotations alone."""
    assert clip.skeleton is not None
    moved = clip.replace(skeleton=clip.skeleton.replace(parents=parents))
    return _with_local_transforms(
        moved, enter(clip, resolve.encoding(clip)), (*range(len(parents)),)
    )


def pick_joints(clip: MotionArrays, joints: tuple[int, ...]) -> MotionArrays:
    """`keep_joints`, but a joint that gets a new parent keeps the values that it had."""
    rig = clip.skeleton
    assert rig is not None
    nodes = np.array(rig.bone_nodes)[_kept_bones(rig, joints)]
    streams = {name: hold_last_frame(x, clip.length) for name, x in clip.streams.items()}
    for name in streams.keys() - {"root_pos"}:
        streams[name] = streams[name][:, nodes if name == "node_pos" else np.array(joints)]
    return clip.replace(**streams, **_kept_tracks_and_rig(clip, rig, joints))


def _kept_tracks_and_rig(
    clip: MotionArrays, rig: Skeleton, joints: tuple[int, ...]
) -> dict[str, Any]:
    """The clip's `tracks` and `skeleton`, with the joints and the feet that are left."""
    spaces = {name: KINDS[track.kind].rows for name, track in clip.tracks.items()}
    rows = {"joint": list(joints)}
    if "foot" in spaces.values():
        # The feet are stated, since the names that are left may not tell them.
        new_rig = _sub_skeleton(rig.replace(feet=get_feet(rig)), joints)
        new_rig = new_rig.replace(feet=new_rig.feet or [])
        rows["foot"] = [foot_joints(rig).index(joints[x]) for x in foot_joints(new_rig)]
    else:
        new_rig = _sub_skeleton(rig, joints)

    def kept(track: Track, space: str | None) -> Track:
        return track.map(lambda x: x[:, np.array(rows[space], int)]) if space else track

    return {"tracks": {x: kept(y, spaces[x]) for x, y in clip.tracks.items()}, "skeleton": new_rig}


def _sources(work: WorkingClip, rig: Skeleton, joints: tuple[int, ...]) -> np.ndarray:
    """(new joints, old joints): True where the new one's values are computed from the old one's."""
    sources = np.zeros((len(joints), rig.num_joints), bool)
    lines = [{joint, *ancestors(rig.parents, joint)} for joint in joints]
    if work.joint_rot is not None:
        for new, parent in enumerate(_nearest_parents(rig, joints)):
            sources[new, list(lines[new] ^ (lines[parent] if new else set()))] = True
    if joints[0] and work.position_centering in ("first", "skeleton"):
        sources[0, 0] = True
    if joints[0] and work.position_centering == "skeleton":
        sources[:, list(lines[0] if work.joint_rot else joints[:1])] = True
    return sources


def _with_local_transforms(
    picked: MotionArrays, work: WorkingClip, joints: tuple[int, ...]
) -> MotionArrays:
    """Express each joint that has a new parent in that parent's frame."""
    rig, encoding = work.skeleton, resolve.encoding(picked)
    assert rig and encoding and picked.skeleton and picked.joint_rot is not None
    above = np.array(joints)[list(picked.skeleton.parents)]
    turns, bones = _relative_transforms(work, rig, joints, above)
    is_moved = np.r_[-1, above[1:]] != np.take(rig.parents, joints)
    turned = encoding.encode_track(quaternion.start_positive(turns))
    picked = picked.replace(
        joint_rot=_merged(is_moved, nan_unless(turned, work.valid), picked.joint_rot)
    )
    if not is_moved[1:].any():
        return picked
    assert picked.skeleton is not None
    kept = picked.joint_trans
    if kept is None:
        offsets = bone_planes(picked.skeleton.bone_offsets[: len(joints)], bones[0])
        kept = planes.join(offsets).astype(picked.root_pos.dtype)
    return picked.replace(joint_trans=_merged(np.r_[False, is_moved[1:]], bones, kept))


def _relative_transforms(
    work: WorkingClip, rig: Skeleton, joints: tuple[int, ...], above: np.ndarray
) -> tuple[Planes, Planes]:
    assert work.joint_rot is not None
    world = accumulate(rig.parents, work.joint_rot, quaternion.multiply)
    points = pose(work, rig, ["joint_pos"])["joint_pos"]
    own, undo = planes.take(world, joints, 0), quaternion.conjugate(planes.take(world, above, 0))
    is_root = np.arange(len(joints))[:, None] == 0
    spans = planes.subtract(planes.take(points, joints, 0), planes.take(points, above, 0))
    turns = planes.where(is_root, own, quaternion.multiply(undo, own))
    return turns, quaternion.rotate(undo, spans)


def _merged(is_new: np.ndarray, new: Planes, old: Array) -> Array:
    """`old`, to the last bit, but for the joints that are new."""
    return namespace(new, old).where(is_new[None, :, None], planes.join(new).astype(old.dtype), old)


def _root_shift(work: WorkingClip, root: int) -> Planes:
    """From the old root to the new one."""
    rig = work.skeleton
    assert rig is not None
    if work.joint_rot is not None:
        points = pose(work, rig, ["joint_pos"])["joint_pos"]
    elif work.joint_pos is not None:
        points = work.joint_pos
    elif work.node_pos is not None:
        points, root = work.node_pos, rig.bone_nodes[root]
    else:
        raise ValueError("select_joints needs rotations or positions to find the new root")
    return tuple(x[root : root + 1] - x[:1] for x in points)


def _with_new_root(clip: MotionArrays, old: WorkingClip, root: int) -> MotionArrays:
    """Move `root_pos` to the joint `root`, and centre the positions on it as they were before."""
    shift = planes.join(_root_shift(old, root))
    moves = {"root_pos": shift[:, 0]}
    if clip.position_centering == "skeleton":
        moves |= dict.fromkeys(old.positions, -shift)
    streams = clip.streams
    clip = clip.replace(
        **{x: (streams[x].astype(y.dtype) + y).astype(streams[x].dtype) for x, y in moves.items()}
    )
    if clip.position_centering != "first":
        return clip
    return recentered(clip, root_start(old), resolve.up_axis(None, clip.skeleton, "up_axis"))


# --- The skeleton of the selected joints


def _nearest_parents(rig: Skeleton, joints: Sequence[int]) -> tuple[int, ...]:
    """Each of `joints` hung from its nearest ancestor among them, or else from the first."""
    place = {old: new for new, old in enumerate(joints)}
    above = ((place[x] for x in ancestors(rig.parents, old) if x in place) for old in joints[1:])
    return (-1, *(next(candidates, 0) for candidates in above))


def _has_new_parent(rig: Skeleton, joints: Sequence[int]) -> np.ndarray:
    """Which of `joints` get another parent than they had."""
    parents = [joints[parent] if parent >= 0 else -1 for parent in _nearest_parents(rig, joints)]
    return np.not_equal(parents, [rig.parents[joint] for joint in joints])


def _sub_skeleton(rig: Skeleton, joints: Sequence[int]) -> Skeleton:
    """The rig of `joints`, in that order. The first is its root."""
    place = {old: new for new, old in enumerate(joints)}
    bones = _kept_bones(rig, joints)
    tips = [(node, bone - rig.num_joints) for node, bone in enumerate(bones) if bone not in place]
    feet = [[place[x] for x in foot if x in place] for foot in rig.feet or () if foot[0] in place]
    selected = rig.replace(
        joint_names=_pick(rig.joint_names, joints),
        parents=_nearest_parents(rig, joints),
        offsets=None if rig.offsets is None else _offsets(rig, joints),
        end_sites=[EndSite(node, place[rig.end_sites[tip].joint]) for node, tip in tips],
        end_site_offsets=rig.end_site_offsets[np.array([tip for _, tip in tips], int)],
        euler_orders=_pick(rig.euler_orders, joints),
        body_parts=_pick(rig.body_parts, joints),
        feet=feet or None,
        limbs=None,
        **_mirror_fields(rig, joints),
        **_character_fields(rig, joints),
    )
    if rig.limbs is None:
        return selected
    old_bones = [*joints, *(rig.num_joints + tip for _, tip in tips)]
    return selected.replace(limbs=_kept_limbs(rig.limbs, old_bones, selected))


def _kept_bones(rig: Skeleton, joints: Sequence[int]) -> list[int]:
    """`joints` and their end sites in node order. A tip stays behind the joint it followed."""
    place = {old: new for new, old in enumerate(joints)}
    bone_parents, rank, last = rig.bone_parents, {}, 0
    for bone in rig.node_bones:
        if bone in place:
            last = place[bone]
            rank[bone] = (last, 0)
        elif bone >= rig.num_joints and bone_parents[bone] in place:
            rank[bone] = (last, 1)
    return sorted(rank, key=lambda bone: rank[bone])


def _kept_limbs(limbs: Limbs, old_bones: Sequence[int], selected: Skeleton) -> Limbs:
    """The `limbs` that are whole in `selected`, and what the names make of the others' joints."""
    # The new root can be in no limb.
    place = {old: new for new, old in enumerate(old_bones) if new}
    whole = [limb for limb in limbs if place.keys() >= {*limb.joints}]
    kept = [limb._replace(joints=tuple(place[x] for x in limb.joints)) for limb in whole]
    lost = {limb[:2] for limb in limbs if limb not in whole}
    # The bones may be traced. A hand may stand in for a wrist that was dropped.
    names = bare_names(selected.joint_names)
    named = [x for x in limbs_of(selected) if x[:2] in lost and is_named(x.joints, names)]
    return without_overlaps([*kept, *named])


def _pick(values: Sequence[str] | None, joints: Sequence[int]) -> list[str] | None:
    return None if values is None else [values[joint] for joint in joints]


def _offsets(rig: Skeleton, joints: Sequence[int]) -> Array:
    own, rows = rig.bone_offsets[: rig.num_joints], np.array(joints)
    above, bones = rows[list(_nearest_parents(rig, joints))], own
    turns = rest_turns(rig.rest_pose, rig.parents).astype(own.dtype) if rig.rest_pose else None
    if turns is not None:
        bones = (turns[list(rig.parents)] * own[:, None]).sum(axis=2)
    (rest,) = accumulate(rig.parents, (bones,), planes.add)
    spans = rest[rows] - rest[above]
    if turns is not None:
        spans = (turns[above] * spans[..., None]).sum(axis=1)
    is_new = _has_new_parent(rig, joints) & (np.arange(len(rows)) > 0)
    return namespace(own).where(is_new[:, None], spans, own[rows])


def _character_fields(rig: Skeleton, joints: Sequence[int]) -> dict[str, Any]:
    """A sole is measured by its joint's offset, so it goes if that joint gets another parent."""
    is_moved = _has_new_parent(rig, joints)
    place = {old: new for new, old in enumerate(joints) if not is_moved[new]}
    soles = [(place[joint], point) for joint, point in rig.soles or () if joint in place]
    is_whole = [*joints] == [*range(rig.num_joints)]
    fields = {"soles": soles, "mechanism": rig.mechanism if is_whole else None}
    if rig.rest_pose is None:
        return fields
    world = rest_turns(rig.rest_pose, rig.parents)[list(joints)]
    pose = as_quats(local_turns(world, _nearest_parents(rig, joints)))
    return fields | {"rest_pose": pose}


def _mirror_fields(rig: Skeleton, joints: Sequence[int]) -> dict[str, Any]:
    place = {old: new for new, old in enumerate(joints)}
    touched = [pair for pair in rig.lr_pairs if place.keys() & {*pair}]
    # With one hand and not the other there is no mirror image, and `mirror` must say so.
    # Nor is there if the root has a partner, unless the rig is one of keypoints.
    least = int(rig.offsets is not None)
    if any(place.get(joint, -1) < least for pair in touched for joint in pair):
        return {"lr_pairs": (), "reflections": None}
    pairs = sorted(((place[left], place[right]) for left, right in touched), key=min)
    return {"lr_pairs": pairs, "reflections": _pick(rig.reflections, joints)}
