"""Reading a whole folder onto one rig."""

import contextlib
import dataclasses
import itertools
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mocax.base.messages import listed, with_progress
from mocax.data.reading import reader
from mocax.data.reading.folder import find_clips, run_jobs, worker_count
from mocax.data.reading.labels import (
    Classes,
    Columns,
    Labels,
    Rows,
    classify,
    in_label_file,
    label_columns,
    label_rows,
)
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.pool import Pool
from mocax.data.reading.reader import (
    OTHER_RIG,
    Entry,
    Facts,
    FolderRig,
    Parsed,
    check_mix,
    parse_file,
    read_entry,
    shares_up_axis,
    unified,
)
from mocax.data.reading.repairs import calibration_note
from mocax.data.reading.route import Route
from mocax.data.source import Source
from mocax.io.extract import narrowed
from mocax.io.formats import format_of
from mocax.io.load import FILE_ERRORS
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import with_translations
from mocax.motion.scene import clips_of
from mocax.rigging.infer import infer_rig
from mocax.rigging.mirror import with_world_up
from mocax.skeleton.axes import parse_axis
from mocax.skeleton.compare import INFERRED, group_by, group_by_rig, have_same_frames
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import bare_names

# --- Choosing one rig for a folder, by a vote among a sample of its files.

# Inferring a rig costs as much as reading its file, and a few files outvote an odd one.
_SAMPLE_FILES = 15


def choose_folder_rig(
    files: Mapping[str, Path], options: ReadOptions
) -> tuple[FolderRig, dict[str, Parsed]]:
    """The sample's commonest rig, with its commonest pairs, axes and feet, and one clip's bones.

    The sample's files come with it, by name, so that they need not be read again.
    """
    with warnings.catch_warnings(action="ignore"):
        readable = _readable(files, options)
        first = list(itertools.islice(readable, _SAMPLE_FILES))
        parsed = {name: file for name, _, file in first}
        everyone = {name: clip for name, clip, _ in first}
        sample = _clips_of_commonest_rig(everyone, options)
        has_body_model = any(format_of(files[name]).has_body_model for name in sample)
        rig = _elect_rig(list(sample.values()), options, has_body_model)
        rig = rig._replace(confirms_up=shares_up_axis(files, options))
        winner_first = sorted(sample.items(), key=lambda x: _rig(x[1]) is not rig.skeleton)
        others = itertools.chain(everyone.items(), ((name, clip) for name, clip, _ in readable))
        spares = others if options.skip_errors else ()
        for name, clip in itertools.chain(winner_first, spares):
            # A file that fails here fails again when it is read, and is reported then.
            with contextlib.suppress(ValueError):
                served = unified(name, files[name], clip, rig, options).clip
                return rig._replace(skeleton=_rig(served)), parsed
    return rig, parsed


def _clips_of_commonest_rig(
    sample: Mapping[str, MotionArrays], options: ReadOptions
) -> dict[str, MotionArrays]:
    rigs = {name: _rig(clip) for name, clip in sample.items()}

    def joints(name: str) -> frozenset[str]:
        return frozenset(bare_names(rigs[name].joint_names))

    if options.representation is None:
        # Positions do not depend on joint frames, so every file with these joints will be served.
        rigs = {name: rigs[name] for name in group_by(rigs, joints)[0]}
    winners = group_by_rig(rigs, joints, _have_same_frames_upright)[0]
    return {name: clip for name, clip in sample.items() if name in winners}


def _have_same_frames_upright(rig: Skeleton, other: Skeleton) -> bool:
    """Whether the joint frames match, as they are or with `rig` turned to the other's up axis."""
    if have_same_frames(rig, other):
        return True
    if not rig.world_up or not other.world_up or rig.world_up == other.world_up:
        return False
    turned = reader.turned_bones(rig, parse_axis(rig.world_up), parse_axis(other.world_up))
    return have_same_frames(turned, other)


def _elect_rig(
    clips: Sequence[MotionArrays], options: ReadOptions, has_body_model: bool
) -> FolderRig:
    ups = group_by((up for clip in clips if (up := _rig(clip).world_up)), str)
    usual_up = ups[0][0] if ups else None
    target = str(parse_axis(options.target_world_up)) if options.target_world_up else usual_up
    if options.skeleton is not None and options.skeleton.world_up is not None:
        if options.target_world_up and target != options.skeleton.world_up:
            raise ValueError(f"target_world_up={target!r} contradicts skeleton=")
        return FolderRig(options.skeleton, usual_up)
    upright = [clip for clip in clips if _rig(clip).world_up == target]
    if has_body_model and not upright:
        # Its joints have the model's frames, whichever way the world stands.
        upright = [clip.replace(skeleton=with_world_up(_rig(clip), target)) for clip in clips]
    upright = upright or [_stood_up(clip, usual_up, target) for clip in clips]
    return FolderRig(group_by(map(_rig, upright), _inferred_fields)[0][0], usual_up)


def _readable(
    files: Mapping[str, Path], options: ReadOptions
) -> Iterator[tuple[str, MotionArrays, Parsed]]:
    """The files that load, in an order that spreads the first few over the folder."""
    names, stride, errors = list(files), max(len(files) // _SAMPLE_FILES, 1), []
    # Leave out the given rig's axes and bones, so that each file's own are inferred.
    like = options.skeleton and options.skeleton.replace(
        world_up=None, lateral_axis=None, offsets=None
    )
    for name in itertools.chain.from_iterable(names[start::stride] for start in range(stride)):
        try:
            loading = dataclasses.replace(options.for_clip(name, files[name]), skeleton=like)
            parsed = parse_file(files[name], loading)
            if parsed.recording.is_rigged:
                loading = dataclasses.replace(loading, skeleton=None)
            clip = loading.rigged_body(parsed.recording)
        except FILE_ERRORS as error:
            errors.append(f"{name}: {error}")
        else:
            yield name, infer_rig(clip) if loading.skeleton else clip, parsed
    if len(errors) == len(names):
        raise ValueError("\n".join(["no file could be read:", *errors[:20]]))


def _stood_up(clip: MotionArrays, usual_up: str | None, target: str | None) -> MotionArrays:
    old = _rig(clip).world_up or usual_up
    if old is None:
        raise ValueError("the files' own up axis cannot be told, so pass up_axis= too")
    if old != target:
        clip = reader.stood_up(clip, parse_axis(old), parse_axis(target), None)
    rig = _rig(clip).replace(world_up=target, lateral_axis=None, reflections=None)
    return infer_rig(clip.replace(skeleton=rig), lr_pairs=rig.lr_pairs)


def _rig(clip: MotionArrays) -> Skeleton:
    assert clip.skeleton is not None
    return clip.skeleton


def _inferred_fields(rig: Skeleton) -> tuple[object, ...]:
    return tuple(getattr(rig, field) for field in ("joint_names", *INFERRED))


# --- Reading a whole folder, in parallel, a clip at a time.

HOME = ".mocax"
# The label that holds the rig which a pooled clip came on.
RIG = "rig"


class Survey:
    """Iterate over it once for the clips. It raises at the end if they do not belong together.

    Attributes:
        pooling: What a prepared file records of the target and the rigs, if there is a target.
    """

    def __init__(
        self, folder: Path, labels: Labels | None, classes: Classes | None, options: ReadOptions
    ) -> None:
        self._folder, self._classes, self._options = folder, classes, options
        self._take_names: Collection[str] = ()
        self._files, self._rows = self._labelled_files(labels)
        self._facts: dict[str, Facts] = {}
        self._digests: list[str] = []
        self._lengths: list[int] = []
        cause = f"has no label{in_label_file(labels)}"
        self._skipped = {x: f"{x} {cause}" for x in self._files if x not in self._rows}
        self._refuse_bad_files(even_if_skipping=len(self._skipped) == len(self._files))
        self._files = {name: path for name, path in self._files.items() if name in self._rows}
        # Bad labels are refused before the files are read, which may take long.
        self._check_labels()
        self.pooling: dict[str, Any] = {}
        self._rigs: Mapping[str, FolderRig | Route]
        self._skeleton: Skeleton | None
        self._choose_rigs()

    def __iter__(self) -> Iterator[MotionArrays]:
        entries = with_progress(self._entries(), "Reading", len(self._files))
        calibrated = []
        for name, entry in zip(self._files, entries, strict=True):
            if isinstance(entry, str):
                self._skipped[name] = entry
                continue
            for note in entry.notes:
                warnings.warn(note, stacklevel=4)
            calibrated += [name] * entry.had_calibration_pose
            self._facts[name] = entry.facts
            self._digests.append(entry.digest)
            self._lengths.append(entry.clip.frame_count)
            yield entry.clip
        self._refuse_bad_files(even_if_skipping=not self._facts)
        check_mix(self._facts, is_stood_up=self._options.target_world_up is not None)
        if calibrated:
            warnings.warn(calibration_note(calibrated), stacklevel=4)
        if self._skipped:
            warnings.warn(f"skipped {self._reasons()}{self._pooling_hint()}", stacklevel=4)

    def source(self, clips: Sequence[MotionArrays]) -> Source:
        bare = MotionArrays(root_pos=np.zeros((1, 3)), skeleton=self._skeleton)
        labels, classes = self._labels(list(self._facts))
        return Source(
            names=list(self._facts),
            clips=clips,
            lengths=np.array(self._lengths),
            skeleton=narrowed(bare, self._options.dtype).skeleton,
            labels=labels,
            classes=classes,
            digests=self._digests,
            skipped=self._skipped,
            home=self._folder.resolve() / HOME,
        )

    def _labelled_files(self, labels: Labels | None) -> tuple[dict[str, Path], Rows]:
        files, takes, file_names, others = find_clips(self._folder, self._options)
        self._options, self._take_names = self._options.with_takes(takes), takes
        # A table may label a file, and so all of its takes.
        wholes = [] if callable(labels) else dict.fromkeys(file_names.values())
        rows = label_rows(labels, [*files, *wholes], others)
        return files, {name: dict(rows[x]) for name, x in file_names.items() if x in rows} | rows

    def _choose_rigs(self) -> None:
        if self._options.target_skeleton is None:
            rig, self._parsed = choose_folder_rig(self._files, self._options)
            self._rigs, self._skeleton = dict.fromkeys(self._files, rig), rig.skeleton
        else:
            self._adopt(Pool(self._files, self._options))

    def _check_labels(self) -> None:
        classes = self._classes
        if self._options.target_skeleton is not None:
            if any(RIG in row for row in self._rows.values()):
                raise ValueError(
                    f"target_skeleton= labels each clip with its {RIG!r}; rename your label {RIG!r}"
                )
            if isinstance(classes, Mapping):
                classes = {name: x for name, x in classes.items() if name != RIG}
        classify(label_columns(self._rows, list(self._files)), self._rows.values(), classes)

    def _adopt(self, pool: Pool) -> None:
        self._options = pool.options
        self._skipped |= dict(sorted(pool.failures.items()))
        self._refuse_bad_files(even_if_skipping=not pool.routes)
        self._files = {name: path for name, path in self._files.items() if name in pool.routes}
        self._rigs, self._parsed, self._skeleton = pool.routes, pool.parsed, pool.target.skeleton
        for name, route in pool.routes.items():
            self._rows[name][RIG] = route.label
        maps = {x.label: x.retargeter.joint_map for x in pool.routes.values()}
        self.pooling = {"target_skeleton": pool.target.name or "custom", "joint_maps": maps}

    def _labels(self, names: Sequence[str]) -> tuple[Columns, Columns]:
        return classify(label_columns(self._rows, names), self._rows.values(), self._classes)

    def _entries(self) -> Iterable[Entry | str]:
        options = self._options
        jobs = (
            (name, path, self._rigs[name], options.for_worker(name), self._parsed.pop(name, None))
            for name, path in self._files.items()
        )
        return run_jobs(read_entry, jobs, worker_count(self._files.values(), options.max_workers))

    def _refuse_bad_files(self, even_if_skipping: bool) -> None:
        if even_if_skipping:
            raise ValueError(f"nothing is left without {self._reasons()}{self._pooling_hint()}")
        if (faults := self._faults()) and not self._options.skip_errors:
            raise ValueError(
                f"pass skip_errors=True to leave out {self._reasons(faults)}{self._pooling_hint()}"
            )

    def _faults(self) -> list[str]:
        """The skipped files that stop the reading, unless `skip_errors` is set."""
        return list(self._skipped)

    def _pooling_hint(self) -> str:
        is_mixed = any(OTHER_RIG in reason for reason in self._skipped.values())
        return "\n  To put all the rigs on one, pass target_skeleton='smpl22' or another" * is_mixed

    def _reasons(self, names: Sequence[str] = ()) -> str:
        count = len(names or self._skipped)
        # A cause names the file, which does not tell its takes apart.
        takes = {name: f"{name}: " for name in self._take_names}
        causes = (takes.get(name, "") + self._skipped[name] for name in names or self._skipped)
        lines = listed((f"\n  {cause}" for cause in causes), 100)
        return f"{count} file{'s' * (count != 1)}:{lines}"


def read_folder(survey: Survey) -> Source:
    clips = list(survey)
    if any(clips_of(clip).joint_trans is not None for clip in clips):
        clips = [with_translations(clip) for clip in clips]
    return survey.source(clips)
