"""What every format's reader returns, and how the body's root and bones are found in that."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mocax.io.body_models import BodyModels
from mocax.io.characters import Hierarchy, find_characters
from mocax.io.conversion import Conversion
from mocax.kinematics.selection import regraft
from mocax.motion.arrays import MotionArrays
from mocax.rotations import planes, quaternion
from mocax.skeleton.body import unit
from mocax.skeleton.names import bare_names, find_joint
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import ancestors, children_of, depth_first, subtree_sizes

MAX_NODES = 4096

# The distance between two unit directions of a bone: 11 degrees.
_ASKEW = 0.2
_HIPS = re.compile("hip|pelvis", re.IGNORECASE)


class LineError(ValueError):
    """A fault in one line of a text file."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


class Request(NamedTuple):
    """What a reader is asked for.

    Attributes:
        take: A name or an index, or None for the first. Always None if the format has no takes.
        fps: The rate that the clip will be given, or None for the file's own. It matters only to
            a reader that must choose the times at which it samples curves.
        data: The file's content, if the caller has read it already.
        root: The joint that will be the root, so that a reader can prefer the takes that move it.
        up_axis: The axis that the clip will be given, which spares a reader from inferring one.
        num_joints: How many of a body model's joints to keep, or None for all.
        body_models: The user's models, which give a body model's bones.
        motion_only: Leave out the tracks, which a folder's files need not have alike.
    """

    take: str | int | None = None
    fps: float | None = None
    data: bytes | None = None
    root: str | int | None = None
    up_axis: str | None = None
    num_joints: int | None = None
    body_models: BodyModels | None = None
    motion_only: bool = False

    def bytes_of(self, path: Path) -> bytes:
        return path.read_bytes() if self.data is None else self.data


class Take(NamedTuple):
    """One of a file's animations: its name, and the number that `take=` picks it by.

    `fps` is a rate that suits all of the file's takes, if the format has curves and no frames.
    """

    name: str
    number: int
    fps: float | None = None


class Character(NamedTuple):
    """One person of a scene: the name of their root joint, and the (F,) frames that they are in."""

    root: str
    is_present: np.ndarray


class Recording(NamedTuple):
    """One take as its file holds it, before anything is inferred.

    Attributes:
        clip: In float64, with every joint's translation in `joint_trans`, or with none if the
            file can move only its root.
        has_world_root: Whether joint 0 is the world, with the file's own roots as its children.
        takes: The names of all takes in the file.
        is_rigged: Whether `clip` is already a body on a known rig, which may have no bones. It
            then has no `joint_trans`.
        side_data: Whatever else than the file it was made from, so that a dataset sees a change.
        convention: What else than their rig files must share to be taken for one collection.
        conversion: What `save` changed to suit the format, if it wrote the file.
        characters: The people of a scene that `save` wrote, unless `root` picked one.
        armatures: For each joint, a number that is the same for those of one armature. It is
            empty if the format does not say.
    """

    clip: MotionArrays
    has_world_root: bool = False
    takes: tuple[str, ...] = ()
    is_rigged: bool = False
    side_data: tuple[bytes, ...] = ()
    convention: tuple[object, ...] = ()
    conversion: Conversion | None = None
    characters: tuple[Character, ...] = ()
    armatures: tuple[int, ...] = ()

    @property
    def rig(self) -> Skeleton:
        assert self.clip.skeleton is not None
        return self.clip.skeleton


def body_of(recording: Recording, root: str | int | None, like: Skeleton | None) -> MotionArrays:
    """The body as a clip. Its root is `root`, or else that of the rig `like`, or else inferred."""
    rig = recording.rig
    if root is not None:
        joints = _joints_from(recording, find_joint(root, rig.joint_names))
    elif recording.is_rigged:
        return recording.clip
    else:
        joints = (like and _joints_like(recording, like)) or _body_joints(recording)
    clip = _without_sign_flips(_rooted(recording.clip, joints))
    if recording.is_rigged or clip.joint_trans is None:
        return clip
    return _constant_translations_as_offsets(clip, recording)


def _joints_like(recording: Recording, like: Skeleton) -> list[int] | None:
    """The joints that `like` was made of, however this clip's own root behaves."""
    rig = recording.rig
    try:
        root = find_joint(like.joint_names[0], rig.joint_names)
    except ValueError:
        return None
    below = depth_first(rig.parents, root)
    if len(_characters(recording)) > 1 and not _turning_joints(recording.clip)[below].any():
        # The take was chosen for another character, and only `root` can choose it for this one.
        return None
    return below if len(below) >= like.num_joints else _with_side_branches(recording, root)


def _body_joints(recording: Recording) -> list[int]:
    rig, bodies = recording.rig, sorted(tops[0] for tops in _characters(recording))
    if len(bodies) > 1:
        choices = ", ".join(f"{rig.joint_names[top]!r} (or {top})" for top in bodies)
        raise ValueError(f"it holds {len(bodies)} characters, {choices}; pick one with root=")
    return _with_side_branches(recording, _travelling_hips(recording, bodies[0]))


def _joints_from(recording: Recording, root: int) -> list[int]:
    """`root` and all below it. One character of several also keeps the rest of its armature."""
    characters = _characters(recording)
    if len(characters) > 1 and any(tops[0] == root for tops in characters):
        return _with_side_branches(recording, root)
    return depth_first(recording.rig.parents, root)


def _with_side_branches(recording: Recording, root: int) -> list[int]:
    """`root` and all below it, then its character's other branches, such as IK handles."""
    parents, characters = recording.rig.parents, _characters(recording)
    below, above, tops = depth_first(parents, root), {*ancestors(parents, root)}, [0]
    if len(characters) > 1:
        tops = [top for own in characters if own[0] in {root, *above} for top in own]
    taken = {*below, *above}
    return below + [x for top in tops for x in depth_first(parents, top) if x not in taken]


def _characters(recording: Recording) -> tuple[tuple[int, ...], ...]:
    rig = recording.rig
    return find_characters(
        Hierarchy(rig.joint_names, rig.parents, recording.has_world_root, recording.armatures)
    )


def _travelling_hips(recording: Recording, top: int) -> int:
    """The joint that carries the body's path, if all above it stand still; else `top`."""
    rig, moves = recording.rig, moving_joints(recording.clip)
    if moves[top]:
        return top
    turns = _turning_joints(recording.clip)
    sizes, children = subtree_sizes(rig.parents), children_of(rig.parents)
    is_hips = [bool(_HIPS.search(name)) for name in bare_names(rig.joint_names)]
    joint, branched = top, False
    while children[joint] and not (moves[joint] or turns[joint] or is_hips[joint]):
        branched |= len(children[joint]) > 1
        joint = max(children[joint], key=lambda child: sizes[child])
    # Where branches part, only hips that carry most of the rig are surely not just a spine.
    is_body = not branched or (is_hips[joint] and 2 * sizes[joint] > sizes[top])
    return joint if moves[joint] and is_body else top


def _rooted(clip: MotionArrays, joints: Sequence[int]) -> MotionArrays:
    assert clip.skeleton is not None and clip.joint_rot is not None
    if len(joints) == clip.skeleton.num_joints:
        return clip
    rooted = regraft(clip, tuple(joints))
    above = [*ancestors(clip.skeleton.parents, joints[0])]
    if clip.joint_rot[:, above].any():
        return rooted
    # Nothing above is turned, so the file's own angles still hold.
    angles = np.array(rooted.joint_rot)
    angles[:, 0] = clip.joint_rot[:, joints[0]]
    return rooted.replace(joint_rot=angles)


def _without_sign_flips(clip: MotionArrays) -> MotionArrays:
    """A reader's quaternions may have either sign, and no conversion follows to choose one."""
    if clip.representation != "quat" or clip.joint_rot is None:
        return clip
    quats = quaternion.make_continuous(planes.split(clip.joint_rot), from_positive=True)
    return clip.replace(joint_rot=planes.join(quats))


def _turning_joints(clip: MotionArrays) -> np.ndarray:
    return np.ptp(np.asarray(clip.joint_rot), axis=0).max(axis=-1) > 1e-6


def moving_joints(clip: MotionArrays) -> np.ndarray:
    """Which joints' translations change by more than rounding."""
    if clip.joint_trans is None:
        assert clip.skeleton is not None
        bones = np.asarray(clip.skeleton.offsets)
        ranges = np.zeros_like(bones)
        ranges[0] = np.ptp(clip.root_pos, axis=0)
    else:
        bones, ranges = np.asarray(clip.joint_trans)[0], np.ptp(clip.joint_trans, axis=0)
    typical_bone = np.linalg.norm(bones[1:], axis=-1).sum() / len(bones)
    return ranges.max(axis=-1) > 1e-4 * typical_bone


def _constant_translations_as_offsets(clip: MotionArrays, recording: Recording) -> MotionArrays:
    """Constant translations become offsets. `joint_trans` stays if one below the root moves."""
    assert clip.skeleton is not None
    translations, offsets = np.asarray(clip.joint_trans), np.asarray(clip.skeleton.offsets)
    moves, first = moving_joints(clip)[:, None], translations[0].copy()
    if len(recording.takes) > 1:
        # A take that holds a joint away from its rest must not get another rig than the others.
        moves |= _is_askew(first, offsets)[:, None]
    first[0], moves[0] = offsets[0] * (not recording.has_world_root), False
    skeleton = clip.skeleton.replace(offsets=np.where(moves, offsets, first))
    if not moves.any():
        return clip._unchecked_replace(joint_trans=None, skeleton=skeleton)
    return clip.replace(joint_trans=np.where(moves, translations, first), skeleton=skeleton)


def _is_askew(bones: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Which bones point another way than at rest. One with hardly any length has no direction."""
    lengths = np.linalg.norm([bones, rest], axis=-1).min(axis=0)
    has_length = lengths > 0.01 * lengths[1:].max(initial=0)
    return has_length & (np.linalg.norm(unit(bones) - unit(rest), axis=-1) > _ASKEW)
