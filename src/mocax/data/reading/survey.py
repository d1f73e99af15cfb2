"""Reading a whole folder, in parallel, a clip at a time."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mocax.base.progress import with_progress
from mocax.base.text import listed
from mocax.data.reading.classes import Classes, Columns, classify
from mocax.data.reading.folder_rig import choose_folder_rig
from mocax.data.reading.labels import Labels, label_columns, label_rows
from mocax.data.reading.mixes import Facts, check_mix
from mocax.data.reading.names import named_files
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.reader import Entry, read_entry
from mocax.data.source import Source
from mocax.io.extract import narrowed
from mocax.motion.arrays import MotionArrays
from mocax.motion.stacking import with_translations

HOME = ".mocax"
# Less than this is read sooner than a worker can start.
_PARALLEL_BYTES = 2**26


class Survey:
    """Iterate over it once for the clips. It raises at the end if they do not belong together."""

    def __init__(
        self, folder: Path, labels: Labels | None, classes: Classes | None, options: ReadOptions
    ) -> None:
        self._folder, self._classes, self._options = folder, classes, options
        self._files, others = named_files(folder, options.file_pattern, options.filter_fn)
        self._rows = label_rows(labels, list(self._files), others)
        self._facts: dict[str, Facts] = {}
        self._digests: list[str] = []
        self._lengths: list[int] = []
        self._skipped = {x: f"{x} has no label" for x in self._files if x not in self._rows}
        self._refuse_bad_files(even_if_skipping=len(self._skipped) == len(self._files))
        self._files = {name: path for name, path in self._files.items() if name in self._rows}
        # Bad labels are refused before the files are read, which may take long.
        self._labels(list(self._files))
        self._rig, self._parsed = choose_folder_rig(self._files, options)

    def __iter__(self) -> Iterator[MotionArrays]:
        entries = with_progress(self._entries(), "Reading", len(self._files))
        for name, entry in zip(self._files, entries, strict=True):
            if isinstance(entry, str):
                self._skipped[name] = entry
                continue
            for note in entry.notes:
                warnings.warn(note, stacklevel=4)
            self._facts[name] = entry.facts
            self._digests.append(entry.digest)
            self._lengths.append(entry.clip.frame_count)
            yield entry.clip
        self._refuse_bad_files(even_if_skipping=not self._facts)
        check_mix(self._facts, is_stood_up=self._options.target_world_up is not None)
        if self._skipped:
            warnings.warn(f"skipped {self._reasons()}", stacklevel=4)

    def source(self, clips: Sequence[MotionArrays]) -> Source:
        bare = MotionArrays(root_pos=np.zeros((1, 3)), skeleton=self._rig.skeleton)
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

    def _labels(self, names: Sequence[str]) -> tuple[Columns, Columns]:
        return classify(label_columns(self._rows, names), self._rows.values(), self._classes)

    def _entries(self) -> Iterable[Entry | str]:
        jobs = (
            (name, path, self._rig, self._options, self._parsed.pop(name, None))
            for name, path in self._files.items()
        )
        size = sum(path.stat().st_size for path in self._files.values() if path.exists())
        workers = self._options.max_workers or (-1 if size > _PARALLEL_BYTES else 1)
        if workers == 1:
            return (read_entry(*job) for job in jobs)
        import joblib

        # Unlike `multiprocessing`, its workers do not run the user's script again.
        parallel = joblib.Parallel(workers, return_as="generator", max_nbytes=None)
        return parallel(joblib.delayed(read_entry)(*job) for job in jobs)

    def _refuse_bad_files(self, even_if_skipping: bool) -> None:
        if even_if_skipping:
            raise ValueError(f"nothing is left without {self._reasons()}")
        if self._skipped and not self._options.skip_errors:
            raise ValueError(f"pass skip_errors=True to leave out {self._reasons()}")

    def _reasons(self) -> str:
        count = len(self._skipped)
        lines = listed((f"\n  {reason}" for reason in self._skipped.values()), 100)
        return f"{count} file{'s' * (count != 1)}:{lines}"


def read_folder(
    folder: Path, labels: Labels | None, classes: Classes | None, options: dict[str, Any]
) -> Source:
    survey = Survey(folder, labels, classes, ReadOptions(**options))
    clips = list(survey)
    if any(clip.joint_trans is not None for clip in clips):
        clips = [with_translations(clip) for clip in clips]
    return survey.source(clips)
