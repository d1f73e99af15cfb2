"""Retargeting a folder's clips, of whatever rigs, to one target rig."""

import dataclasses
import hashlib
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from mocax.base.messages import with_progress
from mocax.data.reading.clips import (
    ClipEntry,
    Converted,
    Failure,
    ParsedFile,
    at_rate,
    body_entry,
    parse,
    without_calibration_pose,
)
from mocax.data.reading.options import SMPL_BODY_JOINTS, FolderClip, ReadOptions
from mocax.data.reading.rigs import SAMPLE_FILES, Ballot, body_on_rig, digest_of, elected, vote
from mocax.data.reading.search import is_large, run_jobs, worker_count
from mocax.io.formats import locate
from mocax.io.load import FILE_ERRORS, LoadOptions, confirm_up_axis, load_stored
from mocax.io.recording import rescaled, skeleton_of, turn_between, with_root_turned
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import convert_arrays
from mocax.retargeting.floor import clearance, on_the_floor
from mocax.retargeting.retargeter import Retargeter
from mocax.rigging.mirror import with_world_up
from mocax.robots.model import is_robot_model
from mocax.robots.robot import Robot
from mocax.skeleton.axes import horizontal_axes, parse_axis
from mocax.skeleton.compare import group_by, with_fields_of
from mocax.skeleton.lookups import UNITS, body_size, human_unit, metres_in
from mocax.skeleton.ready import KEYPOINT_RIGS, READY_SKELETONS, ready_skeleton
from mocax.skeleton.skeleton import Skeleton


class PoolTarget(NamedTuple):
    """The rig that every clip ends up on.

    Attributes:
        skeleton: With the bones, unit and up axis that clips are served in.
        factor: From the unit of the rig as it was given to the one that is served.
        metres_per_unit: The unit that is served, if the way the rig was given states it.
        name: The ready name or the file's name, if it was given by one.
        digest: It changes with the rig, and with any clips that show it.
    """

    skeleton: Skeleton
    factor: float
    metres_per_unit: float | None
    name: str | None
    digest: str

    def retargeted(self, body: MotionArrays, retargeter: Retargeter) -> MotionArrays:
        """The body on `skeleton`, in its unit and with its up axis, as float64 quaternions."""
        clip = retargeter(body if body.joint_rot is None else convert_arrays(body, to_repr="quat"))
        old, new = (resolve.upright_rig(x, "the target")[1] for x in (clip.skeleton, self.skeleton))
        if old != new:
            clip = with_root_turned(clip, turn_between(old, new), str(new))
        clip = clip if self.factor == 1 else rescaled(clip, self.factor)
        return clip.replace(skeleton=self.skeleton)


class PooledRig(NamedTuple):
    """One of a folder's rigs, and how a file that has it gets onto the target.

    Attributes:
        skeleton: The file's own rig, whose root, joint order, pairs and feet the file takes.
        up: The file's up axis.
        is_floor_at_zero: Whether a file of this rig stands on a floor at height 0.
        digest: It changes with the target, the joint map and the files that showed the rig.
        shows_up: False if `up` is only that of the rig's other files.
    """

    skeleton: Skeleton
    up: str
    retargeter: Retargeter
    target: PoolTarget
    is_floor_at_zero: bool
    digest: str
    shows_up: bool = True

    def entry(self, clip: FolderClip, parsed: ParsedFile | None) -> ClipEntry:
        parsed, options = parsed or parse(clip), clip.options
        body = body_on_rig(parsed.recording, options.root, self.skeleton, self.up)
        return body_entry(clip, parsed, body, lambda repaired: self.convert(repaired, options))

    def convert(self, body: MotionArrays, options: ReadOptions) -> Converted:
        """Retarget what `body_on_rig` gave for this rig, and put it on the floor."""
        clip = self.target.retargeted(at_rate(body, options.target_fps), self.retargeter)
        height = 0.0
        if options.find_floor:
            clip, height = on_the_floor(clip, is_floor_at_zero=self.is_floor_at_zero)
        changes = self.digest, self.up, options.find_floor
        assumed_up = None if self.shows_up else self.up
        return Converted(clip, self.target.skeleton.world_up, assumed_up, changes, height)


class _FirstReading(NamedTuple):
    """What a file showed of its rig.

    Attributes:
        digest: Of its content.
        convention: That of its `Recording`.
        parsed: The file, if it was kept so that it need not be read again.
    """

    digest: str
    ballot: Ballot
    convention: tuple[object, ...]
    parsed: ParsedFile | None


class Pool:
    """How each clip of a folder gets onto `options.target_skeleton`.

    That depends only on the files that have the same joints. They are taken in the order of their
    digests, so their names do not matter, and one more seldom changes a large sample.

    Attributes:
        target: The rig that they end up on.
        clips: By name, with the options to read them with.
        labels: By name, what the rig of each readable clip is called.
        rigs: By name, for each clip that can be retargeted.
        failures: By name, why each of the others cannot.
        parsed: By name, the files that need not be read again.
    """

    def __init__(self, clips: Iterable[FolderClip], options: ReadOptions) -> None:
        self.target, self._shown_target = _read_target(options)
        self._options = options
        # A worker needs none of these, and the target may be many clips.
        for_workers = dataclasses.replace(
            options, target_skeleton=None, joint_map=None, max_joint_speed=None
        )
        rig = self.target.skeleton
        has_hands = rig.num_joints > SMPL_BODY_JOINTS and rig.mechanism is None
        self.clips = {
            x.name: x._replace(options=for_workers, keeps_all_joints=has_hands) for x in clips
        }
        self.labels: dict[str, str] = {}
        self.rigs: dict[str, PooledRig] = {}
        self.failures: dict[str, Failure] = {}
        self._readings = self._read_all()
        self.parsed = {name: x.parsed for name, x in self._readings.items() if x.parsed}
        ballots = {name: x.ballot for name, x in self._readings.items()}
        for names in group_by(ballots, lambda name: ballots[name].joint_set):
            groups = vote({name: ballots[name] for name in names}, self._body)
            for number, skeletons in enumerate(groups, start=1):
                label = ballots[names[0]].joint_set + f"-{number}" * (number > 1)
                self.labels |= dict.fromkeys(skeletons, label)
                self._add_rig(skeletons)

    def _read_all(self) -> dict[str, _FirstReading]:
        stored = [clip.stored for clip in self.clips.values()]
        keep, workers = not is_large(stored), worker_count(stored, self._options)
        results = run_jobs(_read_for_rig, ((x, keep) for x in self.clips.values()), workers)
        progress, readings = with_progress(results, "Finding rigs", len(stored)), {}
        for name, result in zip(self.clips, progress, strict=True):
            if isinstance(result, Failure):
                self.failures[name] = result
            else:
                readings[name] = result
        return dict(sorted(readings.items(), key=lambda item: item[1].digest))

    def _add_rig(self, skeletons: Mapping[str, Skeleton]) -> None:
        own_ups = {name: self._readings[name].ballot.rig.world_up for name in skeletons}
        shown = {*own_ups.values()} - {None}
        usual_up = shown.pop() if len(shown) == 1 else None
        ups = {name: up for name in skeletons if (up := own_ups[name] or usual_up)}
        self._fail(skeletons.keys() - ups.keys(), "its up axis cannot be told; pass up_axis=")
        if not ups:
            return
        sample = list(ups)[:SAMPLE_FILES]
        rig = with_fields_of(skeletons[sample[0]], elected(skeletons[name] for name in sample))
        clips = _in_one_unit([self._body(name, rig, ups[name]) for name in sample])
        studied = [(self._readings[name].digest, ups[name]) for name in sample]
        evidence = self.target.digest, rig.lr_pairs, studied
        maps = {name: self._options.joint_map_of(name) for name in ups}
        for alike in group_by(maps, lambda name: repr(maps[name])):
            try:
                retargeter = Retargeter(
                    clips,
                    self._shown_target,
                    joint_map=maps[alike[0]],
                    max_joint_speed=self._options.max_joint_speed,
                )
            except ValueError as error:
                self._fail(alike, f"it cannot be retargeted: {error}")
                continue
            digest = digest_of([*evidence, retargeter.joint_map, maps[alike[0]] is None])
            for group in group_by(alike, lambda name: (ups[name], self._readings[name].convention)):
                up = ups[group[0]]
                at_zero = self._shows_floor_at_zero(group, rig, up, retargeter)
                pooled = PooledRig(rig, up, retargeter, self.target, at_zero, digest)
                self.rigs |= {x: pooled._replace(shows_up=own_ups[x] is not None) for x in group}

    def _shows_floor_at_zero(
        self, names: Sequence[str], rig: Skeleton, up: str, retargeter: Retargeter
    ) -> bool:
        """Whether any of a collection's files stands at height 0. Usually the first does."""
        if not self._options.find_floor or len(names) == 1:
            return False
        bodies = (without_calibration_pose(self._body(x, rig, up))[0] for x in names[:SAMPLE_FILES])
        return any(clearance(self.target.retargeted(body, retargeter)) == 0 for body in bodies)

    def _body(self, name: str, rig: Skeleton, up: str | None = None) -> MotionArrays:
        parsed = self.parsed.get(name) or parse(self.clips[name])
        return body_on_rig(parsed.recording, self._options.root, rig, up)

    def _fail(self, names: Iterable[str], cause: str) -> None:
        self.failures |= {x: Failure(f"{self.clips[x].stored.path}: {cause}") for x in names}


def _read_for_rig(clip: FolderClip, keep: bool) -> _FirstReading | Failure:
    try:
        parsed = parse(clip)
        recording = parsed.recording
        with warnings.catch_warnings(action="ignore"):
            body = clip.load_options().rigged_body(recording)
            if clip.checks_up_axis:
                confirm_up_axis(recording, body, clip.options.up_axis)
    except FILE_ERRORS as error:
        return Failure.of(clip.stored.path, error)
    digest, ballot = parsed.digest().hexdigest(), Ballot.of(recording, body)
    return _FirstReading(digest, ballot, recording.convention, parsed if keep else None)


def _in_one_unit(clips: Sequence[MotionArrays]) -> list[MotionArrays]:
    """The clips at the first one's size, since their frames are studied together."""
    if skeleton_of(clips[0]).offsets is None:
        return list(clips)
    sizes = [body_size(skeleton_of(clip)) or 1 for clip in clips]
    return [rescaled(clip, sizes[0] / size) for clip, size in zip(clips, sizes, strict=True)]


# --- The target, from a skeleton, clips, a ready name or a file.


def target_files(given: Any) -> list[Path]:
    """The file that a `target_skeleton` names, if it names one. A ready name never does."""
    is_ready = isinstance(given, str) and given in READY_SKELETONS
    return [Path(given)] if isinstance(given, str | os.PathLike) and not is_ready else []


def _read_target(options: ReadOptions) -> tuple[PoolTarget, Any]:
    """Describe `options.target_skeleton`. It also returns what a `Retargeter` takes as that rig."""
    shown, name, metres = _opened(options)
    try:
        rig = Retargeter(shown, shown).target
    except (TypeError, ValueError) as error:
        cause = str(error).replace("the source", "it")
        raise type(error)(f"target_skeleton= cannot be a target: {cause}") from None
    if options.max_joint_speed is not None and rig.mechanism is None:
        raise ValueError("max_joint_speed= is for a robot's hinges, and the target is no robot")
    factor = 1.0
    if options.target_unit is not None:
        own = metres or _guessed_unit(rig, options)
        metres = metres_in(options.target_unit, "target_unit")
        factor = own / metres
    if options.target_world_up is not None:
        up = parse_axis(options.target_world_up)
        rig = with_world_up(rig, str(up))
        rig = rig.replace(lateral_axis=rig.lateral_axis or str(horizontal_axes(up)[0]))
    if options.representation == "euler" and rig.euler_orders is None:
        rig = rig.replace(euler_orders=("ZYX",) * rig.num_joints)
    rig = jax.tree.map(lambda bones: np.asarray(bones, np.float64) * factor, rig)
    digest = hashlib.sha256(repr((rig.joint_names, rig.parents, rig.world_up)).encode())
    for values in jax.tree.leaves((rig, shown)):
        digest.update(np.asarray(values, np.float32).tobytes())
    if rig.mechanism is not None:
        digest.update(repr((rig.mechanism, options.max_joint_speed)).encode())
    return PoolTarget(rig, factor, metres, name, digest.hexdigest()), shown


def _opened(options: ReadOptions) -> tuple[Any, str | None, float | None]:
    """The rig as a skeleton or as clips, its name, and the unit that its kind states."""
    given = options.target_skeleton
    for path in target_files(given):
        if not path.is_file():
            raise ValueError(
                f"the target {str(path)!r} is neither a file nor a ready rig such as 'smpl22'"
            )
        if is_robot_model(path):
            return Robot(path).skeleton, path.name, 1.0
        # The other options describe the files that are pooled.
        stored = locate(path)
        loading = LoadOptions(body_models=options.body_models).for_format(stored.file_format)
        return load_stored(stored, loading), path.name, stored.file_format.metres_per_unit
    if isinstance(given, str) and given in KEYPOINT_RIGS:
        raise ValueError(
            f"the target {given!r} has keypoints and no bones, so only files of keypoints go onto "
            f"it; for these, open them as they are and use mocax.keypoints.convert(clip, {given!r})"
        )
    if isinstance(given, str):
        return ready_skeleton(given), given, 1.0
    if isinstance(given, Robot):
        return given.skeleton, None, 1.0
    return list(given) if isinstance(given, Iterator) else given, None, None


def _guessed_unit(rig: Skeleton, options: ReadOptions) -> float:
    if metres := human_unit(rig):
        return metres
    if options.unit is None or callable(options.unit):
        raise ValueError(
            f"the target rig's unit cannot be told, since it is not a person in any of "
            f"{list(UNITS)}; pass unit=, the metres in one of its units"
        )
    return metres_in(options.unit, "unit")
