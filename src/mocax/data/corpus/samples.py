"""Sorting a dataset's samples into what a prepared file holds: motions, labels and arrays."""

import dataclasses
import hashlib
import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from mocax.data.corpus.records import encoded, layout_of
from mocax.data.kinds import ChannelKind, check_numbers
from mocax.data.reading.sources import rig_of
from mocax.data.sample import MOTION, Sample
from mocax.data.source import Source, Unpaired
from mocax.motion import resolve
from mocax.motion.batching import on_common_ground, trim
from mocax.motion.scene import Motion

Arrays = dict[str, np.ndarray]


class Sorter:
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
        timed: dict[str, ChannelKind | None] = self._first.timed
        return Source(
            names=names,
            clips=(),
            lengths=np.array(lengths),
            skeleton=rig_of(self._first[MOTION]),
            labels=self._labels,
            classes=classes,
            other_sides=self._other_sides,
            digests=digests,
            timed=timed,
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
    return hashlib.sha256(encoded(motion)[0] + repr(motion.fps).encode()).hexdigest()[:32]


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
