"""What every reader of rotations returns, and how the body's root and bones are found in that."""

import functools
import re
import warnings
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from mocax.base.arrays import Array
from mocax.base.checks import POSITIVE, check_scalar
from mocax.io.bind_pose import BindPose, with_character, with_wrists
from mocax.io.body_models import BodyModels
from mocax.io.loose_feet import with_feet_on_shins
from mocax.kinematics.selection import keep_joints, pick_joints
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import with_translations
from mocax.motion.convert import convert_arrays
from mocax.motion.scene import Motion
from mocax.rigging.mirror import with_world_up
from mocax.rigging.posture import at_rest
from mocax.rotations import planes, quat_apply, quat_inverse, quat_multiply, quaternion
from mocax.skeleton.axes import Axis, horizontal_axes, parse_axis
from mocax.skeleton.lookups import body_size, human_unit, metres_in
from mocax.skeleton.parts import LIMB_PARTS, Body, norm, parts_by_name, unit
from mocax.skeleton.skeleton import CHARACTER, Skeleton
from mocax.skeleton.symmetry import pairs_by_name
from mocax.skeleton.tree import (
    ancestors,
    bare_names,
    children_of,
    depth_first,
    find_joint,
    named_side,
    subtree_sizes,
)

MAX_NODES = 4096

# The distance between two unit directions of a bone: 11 degrees.
_ASKEW = 0.2
_HIPS = re.compile("hip|pelvis", re.IGNORECASE)


class Request(NamedTuple):
    """What a reader is asked for.

    Attributes:
        take: A name or an index, or None for the first. Always None if the format has no takes.
        fps: The rate that the clip will be given, or None for the file's own. It matters only to
            a reader that must choose the times at which it samples curves.
        data: The file's content, if the caller has read it already.
        files: For a format with a file for each frame, the clip's files.
        root: The joint that will be the root, so that a reader can prefer the takes that move it.
        up_axis: The axis that the clip will be given, which spares a reader from inferring one.
        checks_up_axis: Whether the caller will compare `up_axis` with what the motion shows. A
            reader that gives a known rig must then infer the axis all the same, as `shown_up`.
        num_joints: How many of a body model's joints to keep, or None for all.
        body_models: The user's models, which give a body model's bones.
        motion_only: Leave out the tracks, which a folder's files need not have alike, and refuse
            a character that has no animation.
        robot: The skeleton that the caller gave, if it is a robot's.
    """

    take: str | int | None = None
    fps: float | None = None
    data: bytes | None = None
    files: Sequence[Path] = ()
    root: str | int | None = None
    up_axis: str | None = None
    checks_up_axis: bool = False
    num_joints: int | None = None
    body_models: BodyModels | None = None
    motion_only: bool = False
    robot: Skeleton | None = None

    def bytes_of(self, path: Path) -> bytes:
        return path.read_bytes() if self.data is None else self.data


class Take(NamedTuple):
    """One of a file's animations: its name, and the number that `take=` picks it by.

    `fps` is a rate that suits all of the file's takes, if the format has curves and no frames.
    """

    name: str
    number: int
    fps: float | None = None


class SavedPerson(NamedTuple):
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
        shown_up: For such a body, the up axis that its motion shows, if the request checks that.
        side_data: Whatever else than the file it was made from, so that a dataset sees a change.
        convention: What else than their rig files must share to be taken for one collection.
        conversion: What `save` changed to suit the format, if it wrote the file.
        characters: The people of a scene that `save` wrote, unless `root` picked one.
        armatures: For each joint, a number that is the same for those of one armature. It is
            empty if the format does not say.
        bind_pose: That of its joints, if the format has one.
    """

    clip: MotionArrays
    has_world_root: bool = False
    takes: tuple[str, ...] = ()
    is_rigged: bool = False
    shown_up: str | None = None
    side_data: tuple[bytes, ...] = ()
    convention: tuple[object, ...] = ()
    conversion: "SavedConversion | None" = None
    characters: tuple[SavedPerson, ...] = ()
    armatures: tuple[int, ...] = ()
    bind_pose: BindPose | None = None

    @property
    def rig(self) -> Skeleton:
        return skeleton_of(self.clip)


def skeleton_of(clip: Motion) -> Skeleton:
    """That of a clip which is known to have one, as all do that were read or may be exported."""
    assert clip.skeleton is not None
    return clip.skeleton


def body_joints(recording: Recording, root: str | int | None, like: Skeleton | None) -> list[int]:
    """The recording's joint for each of those of the clip that `body_of` gives."""
    rig = recording.rig
    if root is not None:
        joints = _joints_from(recording, find_joint(root, rig.joint_names))
    else:
        joints = (like and _joints_like(recording, like)) or _inferred_joints(recording)
    # A rig that keeps all its joints also keeps their order.
    return [*range(len(joints))] if len(joints) == rig.num_joints else joints


def body_of(recording: Recording, root: str | int | None, like: Skeleton | None) -> MotionArrays:
    """The body as a clip. Its root is `root`, or else that of the rig `like`, or else inferred."""
    if root is None and recording.is_rigged:
        return recording.clip
    joints = body_joints(recording, root, like)
    clip, pose = _rooted(recording.clip, joints), recording.bind_pose
    if recording.is_rigged:
        return _without_sign_flips(clip)
    pose = pose and pose.of_joints(joints)
    clip = _without_sign_flips(with_feet_on_shins(clip, pose, like))
    if clip.joint_trans is not None:
        clip = _with_new_bones(clip, recording.rig, joints, pose)
        clip = _constant_translations_as_offsets(clip, recording)
    if pose is None:
        return clip
    rig = skeleton_of(clip)
    if like is None or like.end_sites:
        rig = with_wrists(rig, pose)
    return clip._unchecked_replace(skeleton=with_character(rig, pose))


def _with_new_bones(
    clip: MotionArrays, recorded: Skeleton, joints: Sequence[int], pose: BindPose | None
) -> MotionArrays:
    """Give each joint that has another parent than in the file its offset from that one."""
    rig = clip.skeleton
    assert rig is not None and rig.offsets is not None and clip.joint_trans is not None
    is_new = np.take(joints, rig.parents) != np.take(recorded.parents, joints)
    if pose is not None:
        bones = pose.bones(rig.parents)
    else:
        # Side branches hang from the root, and the zero pose gives their place well enough.
        bones, is_new = np.mean(clip.joint_trans, axis=0), is_new & np.greater(rig.parents, 0)
    if not is_new[1:].any():
        return clip
    is_new[0] = False
    return clip.replace(skeleton=rig.replace(offsets=np.where(is_new[:, None], bones, rig.offsets)))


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


def _inferred_joints(recording: Recording) -> list[int]:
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
    return _find_characters(
        _Hierarchy(rig.joint_names, rig.parents, recording.has_world_root, recording.armatures)
    )


def _travelling_hips(recording: Recording, top: int) -> int:
    """The joint that carries the body's path, if all above it stand still; else `top`."""
    if moving_joints(recording.clip, slice(top, top + 1)).any():
        return top
    rig = recording.rig
    moves, turns = moving_joints(recording.clip), _turning_joints(recording.clip)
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
    """The clip of whole branches. Only their tops change, so kinematics runs on little else."""
    parents, kept = skeleton_of(clip).parents, {*joints}
    if len(joints) == len(parents):
        return clip
    places, tops = zip(*(x for x in enumerate(joints) if parents[x[1]] not in kept), strict=True)
    clip = with_translations(clip) if len(tops) > 1 else clip
    moved, rooted = _hung_from_first(clip, tops), pick_joints(clip, tuple(joints))
    streams = {name: np.array(x) for name, x in rooted.streams.items() if name != "root_pos"}
    for name, stream in streams.items():
        stream[:, places] = moved.streams[name]
    if not np.asarray(clip.joint_rot)[:, [*ancestors(parents, joints[0])]].any():
        # Nothing above is turned, so the file's own angles still hold.
        streams["joint_rot"][:, 0] = np.asarray(rooted.joint_rot)[:, 0]
    return rooted.replace(root_pos=moved.root_pos, **streams)


def _hung_from_first(clip: MotionArrays, tops: Sequence[int]) -> MotionArrays:
    needed = sorted({x for top in tops for x in (top, *ancestors(skeleton_of(clip).parents, top))})
    return keep_joints(pick_joints(clip, tuple(needed)), tuple(map(needed.index, tops)))


def _without_sign_flips(clip: MotionArrays) -> MotionArrays:
    """A reader's quaternions may have either sign, and no conversion follows to choose one."""
    if clip.representation != "quat" or clip.joint_rot is None:
        return clip
    quats = np.asarray(clip.joint_rot)
    if (
        quats[0, :, 0].min() >= 0
        and np.einsum("fji,fji->fj", quats[1:], quats[:-1]).min(initial=0) >= 0
    ):
        return clip
    continuous = quaternion.make_continuous(planes.split(quats), from_positive=True)
    return clip._unchecked_replace(joint_rot=planes.join(continuous))


def _turning_joints(clip: MotionArrays) -> np.ndarray:
    return np.ptp(np.asarray(clip.joint_rot), axis=0).max(axis=-1) > 1e-6


def moving_joints(clip: MotionArrays, joints: slice = slice(None)) -> np.ndarray:
    """Which of `joints` have translations that change by more than rounding."""
    if clip.joint_trans is None:
        bones = np.asarray(skeleton_of(clip).offsets)
        ranges = np.zeros_like(bones)
        ranges[0] = np.ptp(clip.root_pos, axis=0)
        ranges = ranges[joints]
    else:
        translations = np.asarray(clip.joint_trans)
        bones, ranges = translations[0], np.ptp(translations[:, joints], axis=0)
    return ranges.max(axis=-1) > 1e-4 * norm(bones[1:]).sum() / len(bones)


def _constant_translations_as_offsets(clip: MotionArrays, recording: Recording) -> MotionArrays:
    """Constant translations become offsets. `joint_trans` stays if one below the root moves."""
    translations, offsets = np.asarray(clip.joint_trans), np.asarray(skeleton_of(clip).offsets)
    moves, first = moving_joints(clip)[:, None], translations[0].copy()
    if len(recording.takes) > 1:
        # A take that holds a joint away from its rest must not get another rig than the others.
        moves |= _is_askew(first, offsets)[:, None]
    first[0], moves[0] = offsets[0] * (not recording.has_world_root), False
    skeleton = skeleton_of(clip).replace(offsets=np.where(moves, offsets, first))
    if not moves.any():
        return clip._unchecked_replace(joint_trans=None, skeleton=skeleton)
    return clip.replace(joint_trans=np.where(moves, translations, first), skeleton=skeleton)


def _is_askew(bones: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Which bones point another way than at rest. One with hardly any length has no direction."""
    lengths = np.linalg.norm([bones, rest], axis=-1).min(axis=0)
    has_length = lengths > 0.01 * lengths[1:].max(initial=0)
    return has_length & (np.linalg.norm(unit(bones) - unit(rest), axis=-1) > _ASKEW)


# --- Telling the characters in a file apart from each other, and from handles and props.

# An armature with no more joints than this is a prop, such as a ball or a sword.
_PROP_JOINTS = 3


class _Hierarchy(NamedTuple):
    """A file's joints. The last two fields are those of a `Recording`."""

    names: tuple[str, ...]
    parents: tuple[int, ...]
    has_world_root: bool
    armatures: tuple[int, ...]


@functools.lru_cache(maxsize=64)
def _find_characters(file: _Hierarchy) -> tuple[tuple[int, ...], ...]:
    """The top joints of each character: that of its body, then any others of its armature."""
    children, sizes = children_of(file.parents), subtree_sizes(file.parents)
    tops = sorted(children[0], key=lambda top: -sizes[top]) if file.has_world_root else [0]
    bodies = tops[:1]
    for top in tops[1:]:
        if _is_another_character(file, top, bodies):
            bodies.append(top)
    if len(bodies) == 1:
        # Some exporters put one root above all the characters of a scene.
        (fork,) = bodies
        while len(children[fork]) == 1:
            (fork,) = children[fork]
        if len(people := [top for top in children[fork] if _has_four_limbs(file, top)]) > 1:
            return tuple((top,) for top in people)
    others = [top for top in tops if top not in bodies]
    return tuple((body, *(x for x in others if _share_armature(file, x, body))) for body in bodies)


def _is_another_character(file: _Hierarchy, top: int, bodies: list[int]) -> bool:
    if _repeats(file, top, bodies[0]) or _has_four_limbs(file, top):
        return True
    if named_side(file.names[top]):
        # A left and a right hand are one body.
        return False
    if file.armatures and not any(_share_armature(file, top, body) for body in bodies):
        return file.armatures.count(file.armatures[top]) > _PROP_JOINTS
    return _has_two_pairs_of_limbs(_parents_below(file, top))


def _share_armature(file: _Hierarchy, joint: int, other: int) -> bool:
    return bool(file.armatures) and file.armatures[joint] == file.armatures[other]


def _repeats(file: _Hierarchy, top: int, main: int) -> bool:
    """Whether a tree repeats the `main` one, by name or in shape."""
    bare, parents = bare_names(file.names), _parents_below(file, top)
    # Joints that had no names differ only in their numbers.
    is_numbered_alike = re.sub(r"\d", "", bare[top]) == re.sub(r"\d", "", bare[main])
    is_copy = len({*parents}) < len(parents) and parents == _parents_below(file, main)
    return bare[top] == bare[main] or (is_numbered_alike and is_copy)


def _has_four_limbs(file: _Hierarchy, top: int) -> bool:
    """Whether the names below `top` are those of two arms and two legs."""
    names = tuple(file.names[joint] for joint in depth_first(file.parents, top))
    body = Body(names, _parents_below(file, top))
    return {*LIMB_PARTS} <= {*parts_by_name(body, pairs_by_name(names, body.parents))}


def _has_two_pairs_of_limbs(parents: tuple[int, ...]) -> bool:
    """Whether two joints each carry two equal branches of three joints or more."""
    sizes = subtree_sizes(parents)
    limbs = ([sizes[x] for x in below if sizes[x] >= 3] for below in children_of(parents))
    return sum(len({*lengths}) < len(lengths) for lengths in limbs) >= 2


def _parents_below(file: _Hierarchy, top: int) -> tuple[int, ...]:
    """The tree of `top` and its descendants, numbered depth first."""
    place = {old: new for new, old in enumerate(depth_first(file.parents, top))}
    return tuple(place.get(file.parents[joint], -1) for joint in place)


# --- Converting a clip, in float64 and without positions, to a format's unit and up axis and back.

# The longest path along the bones of anything from a hand to a horse, and of an adult, in metres.
_BODY_METRES, _ADULT_METRES = (0.05, 5.0), 2.4


class SavedConversion(NamedTuple):
    """The unit and the up axis that a clip had before it was saved in metres with Y up."""

    metres_per_unit: float
    up_axis: str

    def applied(self, clip: MotionArrays) -> MotionArrays:
        return rescaled(with_root_turned(clip, self._turn(), "+y"), self.metres_per_unit)

    def undone(self, clip: MotionArrays, like: Skeleton) -> MotionArrays:
        """The clip with its first up axis, and in its first unit, as far as `like` has them."""
        if like.world_up == self.up_axis:
            clip = with_root_turned(clip, quat_inverse(self._turn()), self.up_axis)
        if like.offsets is None:
            return clip
        size, wanted = body_size(skeleton_of(clip)), body_size(like)
        # As a ratio, `wanted` is nearer to the first size if it is beyond their geometric mean.
        is_nearer = (wanted**2 > size**2 / self.metres_per_unit) == (self.metres_per_unit < 1)
        return rescaled(clip, 1 / self.metres_per_unit) if is_nearer else clip

    def _turn(self) -> np.ndarray:
        return turn_between(parse_axis(self.up_axis), parse_axis("+y"))


def metres_per_unit(rig: Skeleton, unit: str | float | None) -> float:
    """The length of `unit`, or else of the unit that the size of the rig's bones shows."""
    if unit is not None:
        return metres_in(unit, "unit")
    if metres := usual_unit(rig):
        return metres
    metres = _ADULT_METRES / _longest_path(rig)
    warnings.warn(
        "the body's size shows no usual unit, so it is saved as large as an adult, with "
        f"{metres:.3g} m to a unit; for its true size pass unit=",
        stacklevel=4,
    )
    return metres


def usual_unit(rig: Skeleton) -> float | None:
    """The metres in the unit that the size of the rig's bones shows, if it shows one."""
    if metres := human_unit(rig):
        return metres
    size = _longest_path(rig)
    # FBX, glTF and robots' files come in metres, however large their characters are.
    is_character = any(getattr(rig, name) is not None for name in CHARACTER)
    return 1.0 if size == 0 or is_character or _BODY_METRES[0] < size < _BODY_METRES[1] else None


def _longest_path(rig: Skeleton) -> float:
    body = at_rest(rig)
    return float(max(np.sort(body.reach[list(below)])[-2:].sum() for below in body.children))


def rescaled(clip: MotionArrays, factor: float) -> MotionArrays:
    lengths = {name: x * factor for name, x in clip.streams.items() if name != "joint_rot"}
    return clip.replace(**lengths, skeleton=jax.tree.map(lambda x: x * factor, clip.skeleton))


def with_root_turned(clip: MotionArrays, turn: Array, up_axis: str | None) -> MotionArrays:
    """The whole motion turned by a quaternion, so that `up_axis` is up. The bones are kept."""
    clip = convert_arrays(clip, to_repr="quat")
    rotations = np.array(clip.joint_rot)
    rotations[:, 0] = quat_multiply(turn, rotations[:, 0])
    return clip.replace(
        root_pos=quat_apply(turn, clip.root_pos),
        joint_rot=rotations,
        skeleton=with_world_up(skeleton_of(clip), up_axis),
    )


def turn_between(old: Axis, new: Axis) -> np.ndarray:
    """The quaternion of the least turn that takes `old` to `new`."""
    if old.dim != new.dim:
        return np.array([1, *np.cross(old.vector, new.vector)]) / np.sqrt(2)
    return np.eye(4)[0] if old == new else np.array([0, *horizontal_axes(old)[0].vector])


# --- Recovering a frame rate from a frame time that a file has rounded.

# Usual rates whose frame times have endless decimals.
_USUAL = (7.5, 12, 15, 24, 30, 48, 60, 72, 90, 120, 144, 150, 180, 240, 360, 480)
_NTSC = (23.976, 29.97, 47.952, 59.94, 119.88, 239.76)
# Half of the gap between a whole rate and its NTSC counterpart.
_TOLERANCE = 5e-4


@functools.lru_cache(maxsize=64)
def frame_rate(frame_time: float) -> float:
    """The rate that was meant: 0.033, 0.0333 and 0.033333 all give exactly 30 a second."""
    rate, written = 1 / frame_time, Decimal(f"{frame_time:.9g}")
    for known in (*_USUAL, *_NTSC):
        if _is_shortened(1 / known, written):
            return float(known)
    for known in (round(rate), *_NTSC):
        if abs(known - rate) < _TOLERANCE * rate:
            return float(known)
    # Most files give the frame time to a microsecond, so take the simplest rate that fits that.
    rounded = (round(rate, decimals) for decimals in range(1, 13))
    return float(next((x for x in rounded if x and abs(1 / x - frame_time) < 1e-6), rate))


def rounded_rate(fps: float | None) -> float | None:
    """`fps`, rounded as a file's is: AMASS states both 120.0 and 120.00004577 for one rate."""
    return None if fps is None else frame_rate(1 / float(check_scalar("fps", fps, POSITIVE)[0]))


def _is_shortened(exact: float, written: Decimal) -> bool:
    """Whether `written` is `exact` rounded to two or more digits, or cut off at three or more.

    With fewer digits it may well be exact, as 0.008 is for 125 frames a second.
    """
    _, digits, exponent = written.as_tuple()
    last_places = (exact - float(written)) / 10 ** int(exponent)
    is_rounded, is_cut_off = abs(last_places) <= 0.5, 0 <= last_places < 1
    return (is_rounded and len(digits) >= 2) or (is_cut_off and len(digits) >= 3)
