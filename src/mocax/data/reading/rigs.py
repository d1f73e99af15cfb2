"""The vote on which rigs a folder's files have, and bringing its clips to the one that wins.

Datasets, pooling and the commands all go by `vote`.
"""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from mocax.data.reading.clips import ClipEntry, Converted, ParsedFile, at_rate, body_entry, parse
from mocax.data.reading.options import FolderClip, ReadOptions
from mocax.io.extract import on_hierarchy
from mocax.io.load import FILE_ERRORS, confirm_up_axis
from mocax.io.recording import (
    Recording,
    body_of,
    rescaled,
    skeleton_of,
    turn_between,
    with_root_turned,
)
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import convert_arrays
from mocax.rigging.infer import infer_rig, observed_up_axis
from mocax.rigging.mirror import with_world_up
from mocax.rotations import quat_apply, quat_inverse, quat_multiply
from mocax.skeleton.axes import Axis, parse_axis
from mocax.skeleton.compare import (
    INFERRED,
    group_by,
    group_by_rig,
    have_same_frames,
    require_same_frames,
)
from mocax.skeleton.lookups import UNITS, human_unit, metres_in
from mocax.skeleton.skeleton import HIERARCHY, Skeleton
from mocax.skeleton.tree import bare_names

# How many files stand for a rig. Inferring one costs as much as reading its file, and a few files
# outvote an odd one.
SAMPLE_FILES = 15
OTHER_RIG = "it has another rig"


class Ballot(NamedTuple):
    """A file's skeleton as `load` gives it, and a short name for the set of all its joints."""

    rig: Skeleton
    joint_set: str

    @classmethod
    def of(cls, recording: Recording, body: MotionArrays) -> "Ballot":
        joints = sorted(bare_names(recording.rig.joint_names[recording.has_world_root :]))
        return cls(skeleton_of(body), f"{len(joints)}-joints-{digest_of(joints)[:6]}")


def vote(
    ballots: Mapping[str, Ballot],
    body_on: Callable[[str, Skeleton], MotionArrays],
    same_frames: Callable[[Skeleton, Skeleton], bool] = have_same_frames,
) -> list[dict[str, Skeleton]]:
    """Sort files by rig, with the commonest rig first.

    Files have one rig if they have one hierarchy and their joint frames agree. They may differ in
    prefix, in joint order and in the joint that travels.

    Args:
        ballots: By the name of each file.
        body_on: Gives the named file's body on the hierarchy of another skeleton, or raises.
        same_frames: Whether the joint frames of two skeletons agree.

    Returns:
        For each rig, its files' skeletons by name, on one hierarchy. The first matches the rest.
    """
    rigs = {name: ballot.rig for name, ballot in ballots.items()}
    for names in group_by(ballots, lambda name: ballots[name].joint_set):
        usual, *others = group_by(names, lambda name: hierarchy_of(rigs[name]))
        for name in itertools.chain(*others):
            with contextlib.suppress(*FILE_ERRORS):
                rigs[name] = skeleton_of(body_on(name, rigs[usual[0]]))
    groups = group_by_rig(
        rigs, lambda name: (hierarchy_of(rigs[name]), rigs[name].offsets is None), same_frames
    )
    return [{name: rigs[name] for name in names} for names in groups]


def elected(rigs: Iterable[Skeleton]) -> Skeleton:
    """Of one rig's skeletons, the first with the commonest names, pairs, axes and feet."""
    fields = ("joint_names", *INFERRED)
    return group_by(rigs, lambda rig: tuple(getattr(rig, field) for field in fields))[0][0]


def body_on_rig(
    recording: Recording, root: str | int | None, rig: Skeleton, up: str | None = None
) -> MotionArrays:
    """The recorded body on `rig`, with its own bones, and with the up axis `up` if one is given."""
    clip = on_hierarchy(body_of(recording, root, rig), rig)
    return clip if up is None else clip.replace(skeleton=with_world_up(skeleton_of(clip), up))


def hierarchy_of(rig: Skeleton) -> Hashable:
    return tuple(getattr(rig, field) for field in HIERARCHY)


def digest_of(values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()


# --- A folder of one rig.


class FolderRig(NamedTuple):
    """The rig that every clip is put on, and the up axis of the files before any is turned.

    The rig's bones are in the unit and axes of the clips as they are served.
    """

    skeleton: Skeleton
    usual_up: str | None

    def entry(self, clip: FolderClip, parsed: ParsedFile | None) -> ClipEntry:
        parsed = parsed or parse(clip)
        body = body_of(parsed.recording, clip.options.root, self.skeleton)
        return body_entry(clip, parsed, body, functools.partial(self.convert, clip, parsed))

    def convert(self, clip: FolderClip, parsed: ParsedFile, body: MotionArrays) -> Converted:
        """A recorded body in the folder's unit, axes and rate. Raises if it has another rig."""
        options, up = clip.options, skeleton_of(body).world_up
        with _errors_as_rig_mismatch():
            body = on_hierarchy(body, self.skeleton)
        if clip.checks_up_axis:
            confirm_up_axis(parsed.recording, body, options.up_axis)
        # A body model's reader has worked out the up axis, which needs no bones.
        has_body_model = clip.stored.file_format.has_body_model
        if declared := options.for_name(clip.name).up_axis:
            up = str(parse_axis(declared))
        elif not has_body_model:
            up = observed_up_axis(body, self.usual_up)
        factor = _unit_factor(clip, skeleton_of(body))
        old = up or self.usual_up
        new = self.skeleton.world_up if options.target_world_up else self.usual_up
        # Even without a target, so that a file with another up axis is not taken for another rig.
        upright = self._turned(body, old, new, has_body_model)
        if options.representation is not None:
            rigs = {"the folder's rig": self.skeleton, "the clip": skeleton_of(upright)}
            with _errors_as_rig_mismatch():
                require_same_frames(rigs)
        turn = (old, new) if options.target_world_up and old != new else None
        body = upright if turn else body
        body = at_rate(body if factor == 1 else rescaled(body, factor), options.target_fps)
        return Converted(body, up, None if up else self.usual_up, (turn, factor))

    def _turned(
        self, body: MotionArrays, old: str | None, new: str | None, has_body_model: bool
    ) -> MotionArrays:
        if old == new or new is None:
            return body
        axes = parse_axis(old, "up_axis"), parse_axis(new)
        if has_body_model:
            # Its joints have the model's frames, whichever way the world stands.
            return with_root_turned(body, turn_between(*axes), self.skeleton.world_up)
        return stood_up(body, *axes, self.skeleton)


class _Voter(NamedTuple):
    clip: FolderClip
    parsed: ParsedFile
    body: MotionArrays


def choose_folder_rig(
    clips: Sequence[FolderClip], options: ReadOptions
) -> tuple[FolderRig, dict[str, ParsedFile]]:
    """A sample's commonest rig, with its commonest pairs, axes and feet, and one clip's bones.

    The sample's files come with it, by name, so that they need not be read again.
    """
    with warnings.catch_warnings(action="ignore"):
        readable = _readable(clips, options)
        sample = list(itertools.islice(readable, SAMPLE_FILES))
        aligned = _commonest_rig(sample, options)
        voters = {voter.clip.name: voter for voter in sample}
        winners = [voters[name] for name in aligned]
        rig = _rig_of_winners(winners, options)
        # The bones are those of the elected file, unless it does not match all the others.
        winners.sort(
            key=lambda x: not (x.body.skeleton is rig.skeleton and _matches_all(x, aligned))
        )
        spares = itertools.chain(sample, readable) if options.skip_errors else ()
        for voter in itertools.chain(winners, spares):
            # Only the bones are wanted, so the frames stay as they are.
            as_recorded = voter.clip._replace(options=dataclasses.replace(options, target_fps=None))
            # A file that fails here fails again when it is read, and is reported then.
            with contextlib.suppress(ValueError):
                served = rig.convert(as_recorded, voter.parsed, voter.body).clip
                rig = rig._replace(skeleton=skeleton_of(served))
                break
    return rig, {name: voter.parsed for name, voter in voters.items()}


def _readable(clips: Sequence[FolderClip], options: ReadOptions) -> Iterator[_Voter]:
    """The files that load, in an order that spreads the first few over the folder."""
    stride, errors = max(len(clips) // SAMPLE_FILES, 1), []
    # Leave out the given rig's axes and bones, so that each file's own are inferred.
    like = options.skeleton and options.skeleton.replace(
        world_up=None, lateral_axis=None, offsets=None
    )
    for clip in itertools.chain.from_iterable(clips[start::stride] for start in range(stride)):
        try:
            parsed = parse(clip)
            skeleton = None if parsed.recording.is_rigged else like
            loading = dataclasses.replace(clip.load_options(), skeleton=skeleton)
            body = loading.rigged_body(parsed.recording)
        except FILE_ERRORS as error:
            errors.append(f"{clip.name}: {error}")
        else:
            yield _Voter(clip, parsed, infer_rig(body) if skeleton else body)
    if len(errors) == len(clips):
        raise ValueError("\n".join(["no file could be read:", *errors[:20]]))


def _commonest_rig(sample: Sequence[_Voter], options: ReadOptions) -> dict[str, Skeleton]:
    """The group that wins the vote, where files may also differ in their up axis."""
    recordings = {x.clip.name: x.parsed.recording for x in sample}
    ballots = {x.clip.name: Ballot.of(x.parsed.recording, x.body) for x in sample}

    def body_on(name: str, rig: Skeleton) -> MotionArrays:
        own_up = ballots[name].rig.world_up
        return body_on_rig(recordings[name], options.root, rig, own_up)

    if options.representation is None:
        # Positions do not depend on joint frames, so every file with these joints will be served.
        served = vote(ballots, body_on, lambda *_: True)[0]
        ballots = {name: ballot for name, ballot in ballots.items() if name in served}
    return vote(ballots, body_on, _have_same_frames_upright)[0]


def _matches_all(voter: _Voter, rigs: Mapping[str, Skeleton]) -> bool:
    return all(_have_same_frames_upright(rig, rigs[voter.clip.name]) for rig in rigs.values())


def _have_same_frames_upright(rig: Skeleton, other: Skeleton) -> bool:
    """Whether the joint frames match, as they are or with `rig` turned to the other's up axis."""
    if have_same_frames(rig, other):
        return True
    if not rig.world_up or not other.world_up or rig.world_up == other.world_up:
        return False
    turned = _turned_bones(rig, parse_axis(rig.world_up), parse_axis(other.world_up))
    return have_same_frames(turned, other)


def _rig_of_winners(winners: Sequence[_Voter], options: ReadOptions) -> FolderRig:
    """The elected skeleton of the files that have the target's up axis, or else of all, turned."""
    clips = [voter.body for voter in winners]
    ups = group_by((up for clip in clips if (up := skeleton_of(clip).world_up)), str)
    usual_up = ups[0][0] if ups else None
    target = str(parse_axis(options.target_world_up)) if options.target_world_up else usual_up
    if options.skeleton is not None and options.skeleton.world_up is not None:
        if options.target_world_up and target != options.skeleton.world_up:
            raise ValueError(f"target_world_up={target!r} contradicts skeleton=")
        return FolderRig(options.skeleton, usual_up)
    upright = [clip for clip in clips if skeleton_of(clip).world_up == target]
    if not upright and any(x.clip.stored.file_format.has_body_model for x in winners):
        # Its joints have the model's frames, whichever way the world stands.
        upright = [
            clip.replace(skeleton=with_world_up(skeleton_of(clip), target)) for clip in clips
        ]
    upright = upright or [_inferred_upright(clip, usual_up, target) for clip in clips]
    return FolderRig(elected(map(skeleton_of, upright)), usual_up)


def _inferred_upright(clip: MotionArrays, usual_up: str | None, target: str | None) -> MotionArrays:
    old = skeleton_of(clip).world_up or usual_up
    if old is None:
        raise ValueError("the files' own up axis cannot be told, so pass up_axis= too")
    if old != target:
        clip = stood_up(clip, parse_axis(old), parse_axis(target), None)
    rig = skeleton_of(clip).replace(world_up=target, lateral_axis=None, reflections=None)
    return infer_rig(clip.replace(skeleton=rig), lr_pairs=rig.lr_pairs)


@contextlib.contextmanager
def _errors_as_rig_mismatch() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        cause = str(error).replace("skeleton=", "the folder's")
        raise ValueError(f"{OTHER_RIG}: {cause}") from None


def _unit_factor(clip: FolderClip, rig: Skeleton) -> float:
    options = clip.options
    if options.target_unit is None:
        return 1.0
    metres = clip.stored.file_format.metres_per_unit
    if metres is None and (unit := options.unit_of(clip.name)) is not None:
        metres = metres_in(unit, "unit")
    if metres is None and (metres := human_unit(rig)) is None:
        raise ValueError(
            f"its unit cannot be told, since it is not a person in any of {list(UNITS)}; "
            "pass unit=, the metres in one of its units"
        )
    return metres / metres_in(options.target_unit, "target_unit")


# --- Converting a recorded clip, in float64 and without positions, to another up axis.


def stood_up(clip: MotionArrays, old: Axis, new: Axis, like: Skeleton | None) -> MotionArrays:
    """The same motion in a world whose up axis is `new`.

    Some exporters turn the root alone, and others every joint's frame. The frames are turned
    back unless that leaves the bones less `like` those of another rig.
    """
    clip, turn = convert_arrays(clip, to_repr="quat"), turn_between(old, new)
    assert clip.skeleton is not None and clip.joint_rot is not None
    rig = _turned_bones(clip.skeleton, old, new)
    rotations, slides = np.array(clip.joint_rot), clip.joint_trans
    if like is not None and _likeness(clip.skeleton, like) > _likeness(rig, like):
        rig, rotations[:, 0] = clip.skeleton, quat_multiply(turn, rotations[:, 0])
    else:
        rotations = np.asarray(quat_multiply(quat_multiply(turn, rotations), quat_inverse(turn)))
        slides = None if slides is None else quat_apply(turn, slides)
    return clip.replace(
        root_pos=quat_apply(turn, clip.root_pos),
        joint_rot=rotations,
        joint_trans=slides,
        skeleton=rig,
    )


def _turned_bones(rig: Skeleton, old: Axis, new: Axis) -> Skeleton:
    """The bones of `rig` once every joint's frame is turned from the up axis `old` to `new`."""
    rig = rig.replace(rest_pose=None, soles=None, mechanism=None)
    return jax.tree.map(lambda bones: quat_apply(turn_between(old, new), bones), rig)


def _likeness(a: Skeleton, b: Skeleton) -> float:
    return float(np.sum(a.bone_offsets[1:] * b.bone_offsets[1:]))
