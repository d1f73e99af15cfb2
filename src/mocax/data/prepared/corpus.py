"""Preparing a folder or a dataset into one file, and opening it."""

import dataclasses
import hashlib
import numbers
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mocax.base.files import InputFiles, atomic_write, sole_writer
from mocax.data.fields import check_numbers
from mocax.data.prepared.format import (
    HEADER,
    Entries,
    layout_of,
    read_corpus,
    record_of,
    write_corpus,
)
from mocax.data.prepared.pybvh_ml import HDF5_SUFFIXES, read_pybvh_ml
from mocax.data.reading.labels import Classes, Labels, with_encoding
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.pool import target_files
from mocax.data.reading.search import find_clip_files
from mocax.data.reading.sources import HOME, FolderReader
from mocax.data.sample import MOTION, Sample
from mocax.data.source import Source, Unpaired, rig_of
from mocax.io.formats import format_suffixes, has_rotations
from mocax.motion import resolve
from mocax.motion.batching import on_common_ground, trim
from mocax.motion.scene import Motion, clips_of
from mocax.motion.validation import SPACES

_DESCRIPTIONS = (
    *("skeleton_info", "representation", "position_centering", "fps", "center_root"),
    *("uniformity", "mean", "std", "constant_channels", "position_stats"),
    *("target_skeleton", "joint_maps"),
)

# What `zipfile` raises for a damaged archive, and what a value of the wrong type in a header does.
_MALFORMED = (
    *(zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, RuntimeError),
    *(ArithmeticError, AttributeError, LookupError, TypeError, ValueError),
)


class Corpus(dict[str, Any]):
    """The contents of a prepared file, as a dict. `load_preprocessed` returns one.

    "clips" is a sequence that reads each clip when you ask for it. The other keys are "num_clips",
    "filenames", "labels", "classes", "skipped", "skeleton_info", "representation",
    "position_centering", "center_root" and "fps". A file of pooled rigs also has "target_skeleton"
    and "joint_maps", and a file from pybvh-ml has its statistics.

    Args:
        source: The file's clips and labels. This is internal.
        header: The file's parsed header. This is internal.

    Example:
        >>> corpus = mocax.preprocess_directory("clips", "corpus.npz", overwrite=True)
        >>> corpus["num_clips"], corpus["clips"][0].representation
        (2, '6d')
    """

    def __init__(self, source: Source, header: dict[str, Any]) -> None:
        labels = source.labels.get("label")
        super().__init__(
            {key: header[key] for key in _DESCRIPTIONS if key in header},
            clips=source.clips,
            num_clips=len(source.names),
            filenames=list(source.names),
            labels=None if labels is None else _as_array(labels),
            classes={x: source.classes_of(x) for x in source.labels if source.is_categorical(x)},
            skipped=dict(source.skipped),
        )
        self.source = source


def preprocess_directory(
    folder: str | os.PathLike[str],
    output_path: str | os.PathLike[str],
    representation: str | None = "6d",
    *,
    labels: Labels | None = None,
    classes: Classes | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Corpus:
    """Read a folder of motion files into one prepared file, which then opens at once.

    Clips are written one at a time, so the folder may be larger than memory. The file is written
    completely or not at all.

    Args:
        folder: The folder, as for `MotionDataset`.
        output_path: The file to write, such as "train.npz".
        representation: The form in which rotations are stored, as in `mocax.load`.
        labels: The labels, as for `MotionDataset`.
        classes: The order of the classes, as for `MotionDataset`.
        encoding: The encoding of a CSV file of labels, as for `MotionDataset`.
        overwrite: Replace the file if it exists.
        **options: The options of `MotionDataset` for reading a folder, such as `target_fps`.

    Returns:
        The new file, opened as a `Corpus`.

    Raises:
        FileExistsError: If the file exists, and `overwrite` is False.
        ValueError: If `MotionDataset` would refuse the folder, or `output_path` is one of the
            inputs.

    Example:
        >>> mocax.preprocess_directory("clips", "slow.npz", target_fps=10, overwrite=True)["fps"]
        10.0
    """
    path, reading = Path(output_path), ReadOptions(representation=representation, **options)
    _check_name(path)
    if path.exists():
        label_files = [Path(labels)] if isinstance(labels, str | os.PathLike) else []
        others = [*label_files, *target_files(reading.target_skeleton)]
        InputFiles([*find_clip_files(Path(folder)), *others]).refuse_to_replace(path)
    _refuse_existing(path, overwrite)
    reader = FolderReader(Path(folder), with_encoding(labels, encoding), classes, reading)
    entries: Entries = ((clip, {}) for clip in reader)
    more = {"center_root": reading.center_root, **reader.pooling}
    return _write(path, overwrite, entries, lambda: reader.source(()), more)


def prepare_samples(
    samples: Iterable[Sample],
    origin: Source,
    keys: Sequence[str] | None,
    path: Path,
    overwrite: bool,
) -> Corpus:
    """Write the motion and the channels `keys` of samples that were made from `origin`."""
    _check_name(path)
    _refuse_existing(path, overwrite)
    writer = _SampleWriter(samples, origin, keys)
    return _write(path, overwrite, writer, writer.source, {"center_root": None})


def _check_name(path: Path) -> None:
    # SMPL files share the usual suffix, and a folder search tells the two apart by their keys.
    if (
        path.suffix.lower() in {*HDF5_SUFFIXES, *format_suffixes(has_rotations), ".csv"} - {".npz"}
        or path.is_dir()
    ):
        raise ValueError(f"{path} does not suit a prepared file; use a name such as train.npz")


def _refuse_existing(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; pass overwrite=True to replace it")


def _write(
    path: Path,
    overwrite: bool,
    entries: Entries,
    describe: Callable[[], Source],
    more: dict[str, Any],
) -> Corpus:
    path.parent.mkdir(parents=True, exist_ok=True)
    with sole_writer(path), atomic_write(path, overwrite=overwrite) as file:
        write_corpus(file, entries, describe, more)
    return load_preprocessed(path)


def load_preprocessed(path: str | os.PathLike[str]) -> Corpus:
    """Open a prepared file. Its clips are read only when they are asked for.

    Args:
        path: A file from `preprocess_directory` or `MotionDataset.to_preprocessed`, or an `.npz` or
            `.hdf5` file from pybvh-ml 0.6.0.

    Returns:
        A `Corpus`. Pass it to `MotionDataset.from_preprocessed` for a dataset.

    Raises:
        FileNotFoundError: If there is no such file.
        ValueError: If the file is damaged, is not a prepared file, or needs a newer mocax.

    Example:
        >>> _ = mocax.preprocess_directory("clips", "loaded.npz", overwrite=True)
        >>> mocax.load_preprocessed("loaded.npz")["filenames"]
        ['walk', 'wave']
    """
    path = Path(path).resolve(strict=True)
    home = path.with_name(path.name + HOME)
    try:
        return _opened(path, home)
    except _MALFORMED as error:
        raise ValueError(f"{path} cannot be opened as a prepared dataset: {error}") from error


def _opened(path: Path, home: Path) -> Corpus:
    source, header = (read_corpus if _is_ours(path) else read_pybvh_ml)(path, home)
    streams = clips_of(source.clips[0]).streams
    for space in SPACES:
        if f"{space}_pos" in streams and header["skeleton_info"]:
            header["skeleton_info"]["position_space"] = space
    return Corpus(source, header)


def _is_ours(path: Path) -> bool:
    if path.suffix.lower() in HDF5_SUFFIXES:
        return False
    with zipfile.ZipFile(path) as archive:
        return HEADER in archive.namelist()


def _as_array(labels: Any) -> np.ndarray:
    is_ragged = len({len(label) if isinstance(label, list) else -1 for label in labels}) > 1
    return np.array(labels, object if is_ragged else None)


# --- Sorting a dataset's samples into what a prepared file holds: motions, labels and arrays.

Arrays = dict[str, np.ndarray]


class _SampleWriter:
    """Iterate over it once for each motion and its arrays. `source` then describes them all."""

    def __init__(
        self, samples: Iterable[Sample], origin: Source, keys: Sequence[str] | None
    ) -> None:
        self._samples, self._origin, self._keys = samples, origin, keys
        self._rows: list[tuple[str, int, str]] = []
        self._labels: dict[str, list[Any]] = {}
        self._other_sides: dict[str, list[Any]] = {}

    def __iter__(self) -> Iterator[tuple[Motion, Arrays]]:
        for sample in self._samples:
            resolve.require_one(sample[MOTION], "a prepared file")
            names = sample.data if self._keys is None else self._keys
            data = {MOTION: trim(sample[MOTION])} | {x: sample[x] for x in names if x != MOTION}
            sample = dataclasses.replace(sample, data=data)
            if not self._rows:
                self._first, labels = sample, data.keys() - sample.timed.keys()
                self._labels = {x: [] for x in data if x in labels and _is_label(data[x])}
            _require_same_channels(self._first, sample)
            for name, column in self._labels.items():
                column.append(data[name])
            for name in sample.other_sides.keys() & data.keys():
                self._other_sides.setdefault(name, []).append(self._other_side(sample, name))
            self._rows.append((sample.name, data[MOTION].frame_count, _digest(data[MOTION])))
            others = (name for name in data if name != MOTION and name not in self._labels)
            yield data[MOTION], {name: _array(sample, name) for name in others}

    def _other_side(self, sample: Sample, name: str) -> Any:
        if name not in self._labels:
            raise ValueError(
                f"{name!r} is an array that changes with a mirror, and a prepared file keeps "
                "that only for labels and captions; derive it after opening, or choose keys="
            )
        other = sample.other_sides[name]
        return None if isinstance(other, Unpaired) else other

    def source(self) -> Source:
        names, lengths, digests = zip(*self._rows, strict=True)
        classes = {
            name: classes
            for name, column in self._labels.items()
            if (classes := self._origin.classes.get(name))
            and all(x in classes for x in column)
            and all(x is None or x in classes for x in self._other_sides.get(name, ()))
        }
        return Source(
            names=names,
            clips=(),
            lengths=np.array(lengths),
            skeleton=rig_of(self._first[MOTION]),
            labels=self._labels,
            classes=classes,
            other_sides=self._other_sides,
            digests=digests,
            timed=self._first.timed,
        )


def _is_label(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(isinstance(x, str | numbers.Real) for x in value)
    return isinstance(value, str | numbers.Real | np.bool_ | None)


def _array(sample: Sample, name: str) -> np.ndarray:
    check_numbers(name, sample[name], sample.name)
    array, is_per_frame = np.asarray(sample[name]), name in sample.per_frame
    return array[: sample[MOTION].frame_count] if is_per_frame else array


def _digest(motion: Motion) -> str:
    return hashlib.sha256(record_of(motion)[0] + repr(motion.fps).encode()).hexdigest()[:32]


def _require_same_channels(first: Sample, other: Sample) -> None:
    if differing := first.data.keys() ^ other.data.keys():
        raise ValueError(
            f"just one of {first.name} and {other.name} has {differing.pop()!r}; "
            "filter it out, or choose keys="
        )
    a, b = ((jax.tree.structure(x[MOTION]), layout_of(x[MOTION]), x.timed) for x in (first, other))
    if a != b:
        # It names most differences.
        on_common_ground({first.name: first[MOTION], other.name: other[MOTION]})
        raise ValueError(
            f"the transforms leave {first.name} and {other.name} with different tracks, kinds, "
            "rig descriptions or numbers of people, and a prepared file has one of each"
        )
