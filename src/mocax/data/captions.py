"""Captions: reading them, giving them to clips and spans, and encoding them for batches."""

import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.messages import listed
from mocax.data.channels.store import SpanStore, Store
from mocax.data.columns import Spans, pick_rows
from mocax.data.fields import as_numbers
from mocax.data.reading.labels import read_text
from mocax.data.source import CAPTION, Source
from mocax.data.splits import span_name, take_name

GivenCaptions = str | os.PathLike[str] | Mapping[str, Any] | Callable[[str], Any]
Swap = Callable[[str], str]
# A clip's captions, by the start and the count of the frames that they describe.
BySpan = dict[tuple[int, int], list[str]]

MAX_CAPTION_BYTES = 2**20
_FORM = "a line is a caption alone, or caption#tokens#start#end with times in seconds"


class Caption(NamedTuple):
    """A text and where it was found. Times are in seconds, and two zeros mean the whole clip."""

    place: str
    text: str
    start: float = 0.0
    end: float = 0.0


def read_lines(path: str | os.PathLike[str], most: int, encoding: str | None) -> dict[int, str]:
    """The lines of a text file that are not blank, by their numbers."""
    if "\0" in (text := read_text(path, most, encoding)):
        raise ValueError(f"{path} is not text, or is UTF-16 with no byte-order mark; see encoding=")
    lines = enumerate(map(str.strip, text.splitlines()), 1)
    return {number: line for number, line in lines if line}


def read_captions(
    path: str, on_error: Callable[[str, str], None], encoding: str | None
) -> list[Caption]:
    """The captions of a file. `on_error` is told the place and the cause of each bad line."""
    captions = []
    for number, line in read_lines(path, MAX_CAPTION_BYTES, encoding).items():
        try:
            captions.append(Caption(place := f"{path}, line {number}", *_parsed(line)))
        except ValueError as error:
            on_error(place, str(error))
    return captions


def by_span(
    captions: Sequence[Caption], length: int, fps: Any, on_error: Callable[[str, str], None]
) -> BySpan:
    """Times are rounded down to frames, and a span ends with the clip at the latest."""
    spans: BySpan = {}
    for place, text, start, end in captions:
        if not (start or end):
            spans.setdefault((0, length), []).append(text)
        elif fps is None:
            on_error(place, "a time span needs the clip's frame rate, which is unknown")
        elif 0 <= start * fps < (stop := int(min(max(end * fps, 0), length))):
            spans.setdefault((int(start * fps), stop - int(start * fps)), []).append(text)
        else:
            lasts = f"a clip of {length / fps:g} s"
            on_error(place, f"the span from {start:g} s to {end:g} s holds no frame of {lasts}")
    return spans


def with_captions(
    store: Store,
    indices: Sequence[int],
    given: GivenCaptions | None,
    swap: Swap,
    encoding: str | None,
) -> tuple[Store, Sequence[int]]:
    """A store whose clips at `indices` have captions, and the places of their samples in it."""
    source = store.source
    if isinstance(given, str | os.PathLike) and not Path(given).is_dir():
        raise ValueError(
            f"{given} is not a folder of caption files; for a CSV file, open the dataset with it "
            f"as labels=, title a column {CAPTION!r}, and pass no captions here"
        )
    if encoding is not None and not isinstance(given, str | os.PathLike):
        raise ValueError(
            "encoding= is for a folder of caption files; pass that of a CSV file with labels="
        )
    if given is None and CAPTION not in source.labels:
        raise ValueError(f"this dataset has no label {CAPTION!r}, so pass the captions")
    fps = source.clips[0].fps
    own = {index: _captions_of(store, index, given, encoding) for index in indices}
    found = {i: by_span(x, int(source.lengths[i]), fps, _refuse) for i, x in own.items()}
    if lacking := [source.names[index] for index, spans in found.items() if not spans]:
        if isinstance(given, str | os.PathLike):
            lacking = [f"{name} in {Path(given, f'{name}.txt')}" for name in lacking]
        raise ValueError(f"there is no caption for {listed(lacking)}; filter those clips out first")
    return captioned(store, indices, found, swap)


def captioned(
    store: Store, indices: Sequence[int], found: Mapping[int, BySpan], swap: Swap, extra: int = 0
) -> tuple[Store, Sequence[int]]:
    """If any caption describes a part of its clip, each span that has captions is a sample.

    Clips and samples have `extra` frames after those that the spans count.
    """
    names, lengths = store.source.names, (store.source.lengths - extra).tolist()
    entries = [(i, *span) for i in indices for span in sorted(found[i], key=_longest_first)]
    if all(count == lengths[i] for i, _, count in entries):
        own = [found.get(i, {}).get((0, length), []) for i, length in enumerate(lengths)]
    else:
        own = [found[i][start, count] for i, start, count in entries]
        own_names = [
            names[i] if x[1] == lengths[i] else span_name(names[i], *x) for i, *x in entries
        ]
        spans = Spans(*np.add(entries, (0, 0, extra)).T)
        store, indices = SpanStore(store, spans, own_names), range(len(entries))
    source, swap = store.source, functools.cache(swap)
    source = dataclasses.replace(
        source,
        labels={**source.labels, CAPTION: own},
        other_sides={**source.other_sides, CAPTION: [[*map(swap, texts)] for texts in own]},
        classes={name: x for name, x in source.classes.items() if name != CAPTION},
    )
    return store.with_source(source), indices


def _longest_first(span: tuple[int, int]) -> tuple[int, int]:
    return span[0], -span[1]


def _parsed(line: str) -> tuple[str, float, float]:
    # Text that was pasted from a document has spaces of other kinds, which tokenisers tell apart.
    line = " ".join(line.split())
    if "#" not in line:
        return line, 0.0, 0.0
    text, *fields = line.rsplit("#", 3)
    if len(fields) < 3 or not text.strip():
        raise ValueError(
            f"{'a field is missing' if text.strip() else 'it has no caption'}; {_FORM}"
        )
    try:
        start, end = (float(field.strip() or 0) for field in fields[1:])
    except ValueError:
        raise ValueError(f"{fields[1]!r} or {fields[2]!r} is not a number; {_FORM}") from None
    # HumanML3D's own loader reads NaN as zero.
    return text.strip(), 0.0 if math.isnan(start) else start, 0.0 if math.isnan(end) else end


def _captions_of(
    store: Store, index: int, given: GivenCaptions | None, encoding: str | None
) -> list[Caption]:
    name = store.source.names[index]
    if isinstance(given, str | os.PathLike):
        if take_name(name) != name:
            raise ValueError("caption files are for whole clips, so call with_captions first")
        path = Path(given, f"{name}.txt")
        return read_captions(str(path), _refuse, encoding) if path.exists() else []
    if given is None:
        value = store.source.labels[CAPTION][index]
    else:
        value = given(name) if callable(given) else given.get(name)
    entries = [value] if isinstance(value, str) else [] if value is None else value
    if not isinstance(entries, Sequence):
        raise TypeError(f"the captions of {name} must be a string or a list, got {value!r}")
    return [_given_caption(entry, name) for entry in entries]


def _given_caption(entry: Any, name: str) -> Caption:
    match entry:
        case str():
            return Caption(name, entry)
        case (str() as text, start, end) if not isinstance(start, str):
            return Caption(name, text, float(start), float(end))
    raise TypeError(f"each caption of {name} must be a string or (text, start, end), got {entry!r}")


def _refuse(place: str, cause: str) -> None:
    raise ValueError(f"{place}: {cause}")


Encoder = Callable[[list[str]], Any]

# How many texts an encoder gets at once, so that a language model's activations fit in memory.
_TEXTS_A_CALL = 256


class Captions(NamedTuple):
    """The captions that each row of a table draws from, on the host or on the device.

    Attributes:
        codes: An array, or a dict of them, with a row for each text.
        pairs: (M, 2) the text of each caption, and that of its mirror image.
        firsts: Where in `pairs` the captions of each row start.
        counts: How many each row has.
    """

    codes: Any
    pairs: Array
    firsts: Array
    counts: Array

    def drawn(self, rows: Array, chances: Array) -> tuple[Any, Any]:
        """A caption for each row and its mirror image, given a number in [0, 1) for each."""
        xp, (firsts, counts) = namespace(rows), pick_rows((self.firsts, self.counts), rows)
        chosen = xp.minimum((chances * counts.astype(chances.dtype)).astype(np.int32), counts - 1)
        pairs = pick_rows(self.pairs, firsts + chosen)
        return pick_rows(self.codes, pairs[:, 0]), pick_rows(self.codes, pairs[:, 1])

    def without_unused(self) -> Self:
        """The same captions, with just the codes that they need."""
        used, pairs = np.unique(self.pairs, return_inverse=True)
        codes = jax.tree.map(lambda x: x[used], self.codes)
        pairs = pairs.reshape(-1, 2).astype(np.int32)
        return self._replace(codes=codes, pairs=pairs)


class CodeBook:
    """The distinct captions of some clips and of their mirror images, and the code of each.

    With no encoder, a text's code is its place in `texts`.
    """

    def __init__(self, source: Source, indices: Iterable[int], encode: Encoder | None) -> None:
        columns = source.labels[CAPTION], source.other_sides[CAPTION]
        self.texts = sorted({text for i in indices for column in columns for text in column[i]})
        self._numbers = {text: number for number, text in enumerate(self.texts)}
        numbers = np.arange(len(self.texts), dtype=np.int32)
        self._codes = numbers if encode is None or not self.texts else _encoded(self.texts, encode)

    def captions(self, rows: Iterable[tuple[str, Any, Any]]) -> Captions:
        """Each of the `rows` is a sample's name, its captions and their mirror images."""
        firsts, counts, pairs = [], [], list[tuple[int, int]]()
        # The windows of a take share one list.
        seen: dict[int, int] = {}
        for name, own, other in rows:
            if id(own) not in seen:
                seen[id(own)] = len(pairs)
                pairs += zip(self._numbered(own, name), self._numbered(other, name), strict=True)
            firsts.append(seen[id(own)])
            counts.append(len(own))
        return Captions(self._codes, *(np.array(x, np.int32) for x in (pairs, firsts, counts)))

    def _numbered(self, texts: Sequence[str], owner: str) -> list[int]:
        if not texts:
            raise ValueError(f"{owner} has no caption; filter it out, or choose keys=")
        try:
            return [self._numbers[text] for text in texts]
        except KeyError as error:
            raise ValueError(
                f"the caption {error} of {owner} was never encoded. If a transform wrote it, "
                "make that change in the encode= of with_captions"
            ) from None


def _encoded(texts: list[str], encode: Encoder) -> Any:
    chunks = (texts[i : i + _TEXTS_A_CALL] for i in range(0, len(texts), _TEXTS_A_CALL))
    parts = [_checked(encode(chunk), len(chunk)) for chunk in chunks]
    shapes = (jax.tree.map(lambda x: x.shape[1:], part) for part in parts)
    for first, other in itertools.pairwise(shapes):
        if first != other:
            raise ValueError(
                f"encode gave some captions codes of shape {first} and others of {other}; "
                "have it pad every caption to one fixed length"
            )
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def _checked(codes: Any, count: int) -> Any:
    # A tokeniser's own kind of mapping is no pytree.
    if isinstance(codes, Mapping):
        return {name: _checked(value, count) for name, value in codes.items()}
    try:
        array = as_numbers(CAPTION, codes, "encode")
    except ValueError:
        array = np.zeros(())
    if array.shape[:1] != (count,):
        raise ValueError(
            f"encode gets a list of {count} captions, and must give an array of numbers with a "
            "row for each, or a dict of such arrays. Pad tokens to one fixed length"
        )
    return array
