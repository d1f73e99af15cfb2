"""Reading a whole folder, in parallel, a clip at a time."""

import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mocax.base.progress import with_progress
from mocax.base.text import listed
from mocax.data.reading.classes import Classes, Columns, classify
from mocax.data.reading.folder_rig import choose_folder_rig
from mocax.data.reading.jumps import calibration_note
from mocax.data.reading.labels import Labels, Rows, in_label_file, label_columns, label_rows
from mocax.data.reading.mixes import Facts, check_mix
from mocax.data.reading.names import find_clips
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.pool import Pool
from mocax.data.reading.reader import OTHER_RIG, Entry, FolderRig, read_entry
from mocax.data.reading.route import Route
from mocax.data.reading.workers import run_jobs, worker_count
from mocax.data.source import Source
from mocax.io.extract import narrowed
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import clips_of
from mocax.motion.stacking import with_translations
from mocax.skeleton.skeleton import Skeleton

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
