"""Finding and reading a command's input files, and guarding the files that it writes."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from mocax.base.messages import listed
from mocax.cli import console
from mocax.data.reading.folder import find_clip_files, takes_of_files
from mocax.data.reading.options import ReadOptions
from mocax.io.files import InputFiles, real_name, remove_abandoned_drafts
from mocax.io.formats import format_names, format_of
from mocax.io.load import FILE_ERRORS, LoadOptions, confirm_up_axis, read
from mocax.io.recording import Recording
from mocax.io.save import save
from mocax.motion.arrays import MotionArrays


def find_inputs(source: Path) -> list[Path]:
    """The file, or the folder's motion files."""
    if not source.exists():
        raise ValueError(f"{source} does not exist")
    paths = find_clip_files(source) if source.is_dir() else [source]
    if not paths:
        raise ValueError(f"{source} holds no {format_names()} file")
    return paths


def outside_output(paths: list[Path], source: Path, output: Path) -> list[Path]:
    """Leave out the files of an `output` folder inside `source`, which may be earlier results."""
    folder = _real(output)
    # `output` may be a link inside `source` to a folder elsewhere.
    own_place = _real(output.parent) / output.name
    is_inside = any(_real(source) in place.parents for place in (folder, own_place))
    if not is_inside or _real(source).is_relative_to(folder):
        return paths
    kept = [path for path in paths if folder not in _real(path).parents]
    if not kept:
        raise ValueError(
            f"{source} holds no {format_names()} file outside the output folder {output}"
        )
    if count := len(paths) - len(kept):
        files = f"{count} file{'s' * (count != 1)}"
        console.say(f"note: did not read the {files} in the output folder {output}", err=True)
    return kept


def body_among(
    paths: Sequence[Path], path: Path, recording: Recording, loading: LoadOptions
) -> MotionArrays:
    """The clip of one of a command's input `paths`, in float64."""
    body = loading.rigged_body(recording)
    if len(paths) > 1:
        confirm_up_axis(path, body, loading.for_file(path))
    return body


def for_each_take(
    path: Path, loading: LoadOptions, work: Callable[[Path, str, LoadOptions], None]
) -> None:
    """Do `work` on every take of a file, with what its name adds and the options that pick it.

    It raises for the takes that failed, once the others are done.
    """
    options = ReadOptions(take=loading.take, root=loading.root, max_workers=1)
    if not (takes := takes_of_files([path], options).get(path)):
        work(path, "", loading)
        return
    failures = []
    for ending, take in takes.items():
        try:
            work(path, ending, dataclasses.replace(loading, take=take.number))
        except FILE_ERRORS as error:
            failures.append(f"in its take {take.name!r}, {str(error).removeprefix(f'{path}: ')}")
    if failures:
        raise ValueError(f"{path}: {listed(failures, 3)}")


def read_take(path: Path, loading: LoadOptions) -> Recording:
    """If the file has several takes and none was chosen, a note says so."""
    recording = read(path, loading.for_file(path))
    if loading.take is None and len(recording.takes) > 1:
        takes = list(recording.takes)
        console.say(f"note: {path}: read the first of {takes}; --take picks another", err=True)
    return recording


def save_clip(clip: MotionArrays, target: Path, metres: float | None, *, overwrite: bool) -> None:
    """`metres` is the length of the clip's unit, if that is known."""
    is_in_metres = "unit" in format_of(target).write_options
    save(clip, target, overwrite=overwrite, unit=metres if is_in_metres else None)


def relative_name(path: Path, source: Path) -> Path:
    return path.relative_to(source) if source.is_dir() else Path(path.name)


class Outputs:
    """Keeps a run from replacing its own inputs or results, even with `--overwrite`.

    `inputs` must include the files that are found but not read: raw data looks like a result.
    """

    def __init__(self, inputs: Sequence[Path], *, overwrite: bool) -> None:
        self.overwrite = overwrite
        self._inputs = InputFiles(inputs)
        self._sources: dict[str, Path] = {}
        self._cleaned_folders: set[Path] = set()

    def claim(self, targets: Sequence[Path], source: Path) -> None:
        """Raise unless all `targets` may be written from `source`."""
        for target in targets:
            self._clean(_real(target).parent)
            self._inputs.refuse_to_replace(target)
            if other := self._sources.get(real_name(target)):
                raise ValueError(f"{source}: its result {target} would replace that of {other}")
            if target.exists() and not self.overwrite:
                raise ValueError(f"{source}: {target} exists; pass --overwrite to replace it")
        self._sources |= {real_name(target): source for target in targets}

    def _clean(self, folder: Path) -> None:
        """Tidy up after a killed run, even if this one then has nothing to write there."""
        if folder not in self._cleaned_folders:
            self._cleaned_folders.add(folder)
            remove_abandoned_drafts(folder)


def _real(path: Path) -> Path:
    # Not `resolve`, which raises on a link that leads back to itself.
    return Path(os.path.realpath(path))
