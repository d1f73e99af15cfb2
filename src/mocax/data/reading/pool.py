"""Sorting a folder's files by rig, and working out once how each rig drives the target."""

import contextlib
import hashlib
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mocax.base.messages import with_progress
from mocax.data.reading.folder import is_large, run_jobs, worker_count
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.reader import Parsed, described_error, parse_file, shares_up_axis
from mocax.data.reading.repairs import clearance, without_calibration_pose
from mocax.data.reading.route import Route, read_target, retargeted, source_body
from mocax.io.load import FILE_ERRORS, confirm_up_axis
from mocax.io.recording import rescaled
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.retargeting.retargeter import Retargeter
from mocax.skeleton.compare import HIERARCHY, INFERRED, group_by, group_by_rig, with_fields_of
from mocax.skeleton.landmarks import body_size
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import bare_names

# How many of a rig's files show how its limbs bend and its feet stand.
_SAMPLE_FILES = 15


class _Sighting(NamedTuple):
    """What a first reading of a file showed.

    Attributes:
        digest: Of its content.
        family: A short name for the set of joints in the file.
        rig: Its skeleton, as `load` gives it.
        up: Its up axis, if that shows.
        convention: That of its `Recording`.
        parsed: The file, if it was kept so that it need not be read again.
    """

    digest: str
    family: str
    rig: Skeleton
    up: str | None
    convention: tuple[object, ...]
    parsed: Parsed | None


class Pool:
    """How each file of a folder gets onto `options.target_skeleton`.

    A file's route depends only on the files that have the same joints. They are taken in the order
    of their digests, so their names do not matter, and one more seldom changes a large sample.

    Attributes:
        target: The rig that the routes lead to.
        options: Those with which the files are read.
        routes: By name, for each file that can be retargeted.
        failures: By name, why each of the others cannot.
        parsed: By name, the files that need not be read again.
    """

    def __init__(self, files: Mapping[str, Path], options: ReadOptions) -> None:
        self.target, self._shown = read_target(options)
        self._files, self.options = files, options.for_target(self.target.skeleton)
        self.routes: dict[str, Route] = {}
        self.failures: dict[str, str] = {}
        self._seen = self._sight_all()
        self.parsed = {name: x.parsed for name, x in self._seen.items() if x.parsed}
        for family in group_by(self._seen, lambda name: self._seen[name].family):
            for number, names in enumerate(self._rigs_in(family), start=1):
                label = self._seen[names[0]].family + f"-{number}" * (number > 1)
                self._add_rig(label, names)

    def _sight_all(self) -> dict[str, _Sighting]:
        paths = self._files.values()
        keep, workers = not is_large(paths), worker_count(paths, self.options.max_workers)
        confirms_up = shares_up_axis(self._files, self.options)
        jobs = (
            (name, path, self.options.for_worker(name), keep, confirms_up)
            for name, path in self._files.items()
        )
        results = with_progress(run_jobs(_sight, jobs, workers), "Finding rigs", len(paths))
        seen = dict(zip(self._files, results, strict=True))
        self.failures |= {name: x for name, x in seen.items() if isinstance(x, str)}
        readable = ((name, x) for name, x in seen.items() if not isinstance(x, str))
        return dict(sorted(readable, key=lambda item: item[1].digest))

    def _rigs_in(self, family: Sequence[str]) -> list[list[str]]:
        """The files of each rig among those with one set of joints. The first matches the rest."""
        rigs = {name: self._seen[name].rig for name in family}
        usual, *others = group_by(family, lambda name: _hierarchy(rigs[name]))
        # A rig's files may differ in prefix, in joint order and in the joint that travels.
        for name in (name for names in others for name in names):
            with contextlib.suppress(*FILE_ERRORS):
                rigs[name] = _rig(self._body(name, rigs[usual[0]], None))
                self._seen[name] = self._seen[name]._replace(rig=rigs[name])
        return group_by_rig(rigs, lambda x: (_hierarchy(rigs[x]), rigs[x].offsets is None))

    def _add_rig(self, label: str, names: Sequence[str]) -> None:
        shown = {self._seen[name].up for name in names} - {None}
        usual_up = shown.pop() if len(shown) == 1 else None
        ups = {name: up for name in names if (up := self._seen[name].up or usual_up)}
        self._fail((x for x in names if x not in ups), "its up axis cannot be told; pass up_axis=")
        if not ups:
            return
        sample = list(ups)[:_SAMPLE_FILES]
        rig = _elected([self._seen[name].rig for name in sample])
        clips = _in_one_unit([self._body(name, rig, ups[name]) for name in sample])
        studied = [(self._seen[name].digest, ups[name]) for name in sample]
        evidence = self.target.digest, rig.lr_pairs, studied
        maps = {name: self.options.joint_map_of(name) for name in ups}
        for alike in group_by(maps, lambda name: repr(maps[name])):
            try:
                retargeter = Retargeter(clips, self._shown, joint_map=maps[alike[0]])
            except ValueError as error:
                self._fail(alike, f"it cannot be retargeted: {error}")
                continue
            digest = _digest([*evidence, retargeter.joint_map, maps[alike[0]] is None])
            for group in group_by(alike, lambda name: (ups[name], self._seen[name].convention)):
                up = ups[group[0]]
                at_zero = self._shows_floor_at_zero(group, rig, up, retargeter)
                route = Route(label, rig, up, retargeter, self.target, at_zero, digest)
                for name in group:
                    self.routes[name] = route._replace(shows_up=self._seen[name].up is not None)

    def _shows_floor_at_zero(
        self, names: Sequence[str], rig: Skeleton, up: str, retargeter: Retargeter
    ) -> bool:
        """Whether any of a collection's files stands at height 0. Usually the first does."""
        if not self.options.find_floor or len(names) == 1:
            return False
        bodies = (self._body(name, rig, up) for name in names[:_SAMPLE_FILES])
        clips = (
            retargeted(without_calibration_pose(x)[0], retargeter, self.target) for x in bodies
        )
        return any(clearance(clip) == 0 for clip in clips)

    def _body(self, name: str, rig: Skeleton, up: str | None) -> MotionArrays:
        path = self._files[name]
        parsed = self.parsed.get(name) or parse_file(path, self.options.for_clip(name, path))
        return source_body(parsed.recording, self.options.root, rig, up)

    def _fail(self, names: Iterable[str], cause: str) -> None:
        self.failures |= {name: f"{self._files[name]}: {cause}" for name in names}


def _sight(
    name: str, path: Path, options: ReadOptions, keep: bool, confirms_up: bool
) -> _Sighting | str:
    """Read a file for its rig. If that fails, return the error message."""
    try:
        loading = options.for_clip(name, path)
        parsed = parse_file(path, loading)
        with warnings.catch_warnings(action="ignore"):
            body = loading.rigged_body(parsed.recording)
            if confirms_up:
                confirm_up_axis(path, body, loading)
    except FILE_ERRORS as error:
        return described_error(path, error)
    recording, rig = parsed.recording, _rig(body)
    joints = sorted(bare_names(recording.rig.joint_names[recording.has_world_root :]))
    family = f"{len(joints)}-joints-{_digest(joints)[:6]}"
    digest, kept = parsed.digest().hexdigest(), parsed if keep else None
    return _Sighting(digest, family, rig, rig.world_up, recording.convention, kept)


def _elected(rigs: Sequence[Skeleton]) -> Skeleton:
    """The first rig's bones, with the commonest pairs, axes and feet."""
    commonest = group_by(rigs, lambda rig: tuple(getattr(rig, field) for field in INFERRED))[0]
    return with_fields_of(rigs[0], commonest[0])


def _in_one_unit(clips: Sequence[MotionArrays]) -> list[MotionArrays]:
    """The clips at the first one's size, since their frames are studied together."""
    if _rig(clips[0]).offsets is None:
        return list(clips)
    sizes = [body_size(_rig(clip)) or 1 for clip in clips]
    return [rescaled(clip, sizes[0] / size) for clip, size in zip(clips, sizes, strict=True)]


def _hierarchy(rig: Skeleton) -> Hashable:
    return tuple(getattr(rig, field) for field in HIERARCHY)


def _rig(clip: MotionArrays) -> Skeleton:
    return resolve.rig(clip.skeleton, "pooling")


def _digest(values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()
