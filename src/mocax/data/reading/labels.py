"""Labels and their classes, from a CSV file, a function or a mapping."""

import contextlib
import csv
import dataclasses
import io
import numbers
import os
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mocax.base.messages import listed
from mocax.data.reading.search import clip_name
from mocax.data.sample import MOTION
from mocax.data.source import Source
from mocax.io.formats import format_suffixes, has_rotations

Labels = str | os.PathLike[str] | Callable[[str], Any] | Mapping[str, Any]
Rows = dict[str, dict[str, Any]]
Classes = Sequence[str] | Mapping[str, Sequence[str]]
Columns = dict[str, list[Any]]

MAX_BYTES = 2**28

_FILE_TITLE = re.compile(r"(file|clip|bvh|fbx)([ _-]?(file|name|path))?|path|stem", re.I)
_LABEL_TITLES = {"label", "class", "action", "subject", "actor"}
_FOOTER = re.compile(r"#|((grand |sub)?totals?|sum):?$", re.I)
_NO_CLIPS = "no column names the clips; title one 'file', and give their paths below the folder"


@dataclasses.dataclass(frozen=True)
class _EncodedFile(os.PathLike[str]):
    path: str
    encoding: str

    def __fspath__(self) -> str:
        return self.path

    __str__ = __fspath__


def with_encoding(labels: Any, encoding: str | None) -> Any:
    """`labels`, as a path that says how its file is decoded if there is an `encoding`."""
    if encoding is None:
        return labels
    if not isinstance(labels, str | os.PathLike):
        raise ValueError("encoding= is that of a label file, and there is none")
    return _EncodedFile(os.fspath(labels), encoding)


def label_rows(
    labels: Labels | None,
    names: Sequence[str],
    others: Iterable[str] = (),
    suffixes: Collection[str] | None = None,
) -> Rows:
    """Every row of `labels`: also those of clips beyond `names`, such as the folder's `others`."""
    if labels is None:
        return {name: {} for name in names}
    if isinstance(labels, str | os.PathLike):
        suffixes = suffixes or format_suffixes(has_rotations)
        return _read_csv(labels, _ClipFinder(names, others, suffixes), names)
    values = {name: labels(name) if callable(labels) else labels.get(name) for name in names}
    for name in others if callable(labels) else labels:
        # A function need not cope with the files that were filtered out.
        with contextlib.suppress(Exception):
            values.setdefault(name, labels(name) if callable(labels) else labels[name])
    given = {name: x for name, x in values.items() if x is not None}
    return {name: dict(x) if isinstance(x, Mapping) else {"label": x} for name, x in given.items()}


def _label_columns(rows: Rows, names: Sequence[str]) -> Columns:
    channels = dict.fromkeys(channel for name in names for channel in rows[name])
    if MOTION in channels:
        raise ValueError(f"a label cannot be called {MOTION!r}, which is the clip's own channel")
    for channel in channels:
        if lacking := [name for name in names if channel not in rows[name]]:
            raise ValueError(f"there is no {channel!r} for {listed(lacking)}")
    return {channel: [rows[name][channel] for name in names] for channel in channels}


def in_label_file(labels: object) -> str:
    """The words that end a message about a missing label."""
    return f" in {labels}" if isinstance(labels, str | os.PathLike) else ""


class _ClipFinder:
    """The clip that a text means: by its path, in any letter case, or by a file name of its own.

    `others` are the clips that were filtered out. Their paths never stand for one of `names`.
    """

    def __init__(
        self, names: Sequence[str], others: Iterable[str], suffixes: Collection[str]
    ) -> None:
        self._suffixes = suffixes
        self._names: dict[str, str] = {}
        others = list(others)
        for spell in (lambda name: name.casefold().rpartition("/")[2], str.casefold):
            for group in (others, names):
                counts = Counter(map(spell, group))
                self._names = {x: name for x, name in self._names.items() if x not in counts}
                self._names |= {spell(name): name for name in group if counts[spell(name)] == 1}
        self._names |= {name: name for name in (*others, *names)}

    def __call__(self, text: str) -> str | None:
        path = text.replace("\\", "/")
        # Clips from memory may have been named after their files, suffix and all.
        texts = clip_name(path, self._suffixes), path
        spellings = (y for x in texts for y in (x, x.casefold()))
        return next(filter(None, map(self._names.get, spellings)), None)

    def is_clip(self, text: str) -> bool:
        """Whether it names a clip, here or elsewhere."""
        return text.lower().endswith(tuple(self._suffixes)) or self(text) is not None


def _read_csv(path: str | os.PathLike[str], find: _ClipFinder, names: Sequence[str]) -> Rows:
    text = read_text(path, MAX_BYTES, path.encoding if isinstance(path, _EncodedFile) else None)
    try:
        rows = _parse_csv(unicodedata.normalize("NFC", text), find, set(names))
        # An empty cell is found here, where the error can name the file.
        _label_columns(rows, [name for name in names if name in rows])
    except (ValueError, csv.Error) as error:
        hint = ". If the file is not in Windows-1252, pass encoding=" * isinstance(text, Guessed)
        raise ValueError(f"{path}: {error}{hint}") from None
    if isinstance(text, Guessed):
        for row in rows.values():
            row |= {title: Guessed(x) for title, x in row.items() if isinstance(x, str)}
        _warn_of_lookalikes(rows.values(), path)
    return rows


def _parse_csv(text: str, find: _ClipFinder, wanted: set[str]) -> Rows:
    tables = {delimiter: _lines(text, delimiter) for delimiter in "\t;|,"}
    delimiter = max(tables, key=lambda delimiter: len(tables[delimiter]))
    titles, body = _split_header(tables[delimiter], find)
    columns = [{n: x[i] for n, x in body.items() if any(x[i : i + 1])} for i in range(len(titles))]
    own = _name_column(titles, columns, find)
    names = {n: find(x) or x for n, x in columns[own].items() if find(x) or not _FOOTER.match(x)}
    needed = {line for line, name in names.items() if name in wanted}
    if long := [line for line in needed if any(body[line][len(titles) :])]:
        raise ValueError(
            f"line {min(long)} has more cells than the header; quote any {delimiter!r}"
        )
    rows: Rows = {}
    for i in (i for i, title in enumerate(titles) if title and i != own):
        cells = {line: cell for line, cell in columns[i].items() if line in names}
        for line, value in _parse_column(titles[i], cells, delimiter, needed).items():
            first = rows.setdefault(names[line], {}).setdefault(titles[i], value)
            if first != value and line in needed:
                raise ValueError(
                    f"line {line} gives {names[line]} other labels than an earlier line"
                )
    return rows


def _lines(text: str, delimiter: str) -> dict[int, list[str]]:
    """The rows that `delimiter` cuts into several cells, by line number."""
    reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, row) for row in reader if len(row) > 1)
    return {line: [cell.strip() for cell in row] for line, row in rows}


def _split_header(
    lines: dict[int, list[str]], find: _ClipFinder
) -> tuple[list[str], dict[int, list[str]]]:
    """The columns' titles and the rows below them. A title may stand above the header."""
    ranks = {}
    for line, row in lines.items():
        has_file_title = any(map(_FILE_TITLE.fullmatch, row))
        if not has_file_title and any(map(find.is_clip, row)):
            break
        if (filled := sum(map(bool, row))) > 1 or (len(row) == 2 and row[1]):
            ranks[line] = has_file_title, any(x.lower() in _LABEL_TITLES for x in row), filled
    else:
        raise ValueError(_NO_CLIPS)
    if not ranks:
        clips = [x for x in row if x and clip_name(x) != x] or [x for x in row if find(x)]
        if len(clips) != 1 or sum(map(bool, row)) != 2:
            raise ValueError("it needs a header, such as file,label,subject")
        return ["file" if x in clips else x and "label" for x in row], lines
    start = max(ranks, key=ranks.__getitem__)
    titles = [cell.lower() for cell in lines[start]]
    if len(set(named := list(filter(None, titles)))) < len(named):
        raise ValueError(f"two columns have the same title, among {named}")
    return titles, {n: row for n, row in lines.items() if n > start and row != lines[start]}


def _names_other_arrays(cells: Iterable[str], find: _ClipFinder) -> bool:
    """Whether a column lists files such as features/walk.npz, which share SMPL's suffix."""
    return all(cell.lower().endswith(".npz") and not find(cell) for cell in cells if cell)


def _name_column(titles: list[str], columns: list[dict[int, str]], find: _ClipFinder) -> int:
    """The titles decide, since row numbers and labels can look like the names of clips."""
    titled = [i for i, title in enumerate(titles) if _FILE_TITLE.fullmatch(title)]
    allowed = titled or [i for i, title in enumerate(titles) if title not in _LABEL_TITLES]
    found = [i for i in allowed if any(map(find.is_clip, columns[i].values()))]
    found = [i for i in found if titles[i] == "name"] or found
    found = [i for i in found if not _names_other_arrays(columns[i].values(), find)] or found
    if len({tuple(map(find, columns[i].values())) for i in found}) > 1:
        which = listed(repr(titles[i]) for i in found)
        raise ValueError(f"each of the columns {which} may name the clips; title just one 'file'")
    if not found or not any(map(find, columns[found[0]].values())):
        raise ValueError(_NO_CLIPS)
    return found[0]


# --- The classes of each label, whose order gives the numbers that a batch holds.


_INVISIBLE = dict.fromkeys(map(ord, "\0\u00ad\u200b\u2060\ufeff"))
# In GBK, Big5 and Shift JIS, the second byte of a character may look like an ASCII letter.
_BEYOND_ASCII = re.compile(r"[^\0-\x7f]+[@-~]?")


def classify(rows: Rows, names: Sequence[str], given: Classes | None) -> tuple[Columns, Columns]:
    """The labels of `names`, spelt as their classes are, and the classes: `given`, or of `rows`."""
    columns = _label_columns(rows, names)
    classes = _checked(given, columns)
    spelt = {channel: _respelt(channel, columns[channel], classes[channel]) for channel in classes}
    for channel, column in columns.items():
        if channel not in spelt and all(isinstance(x, str) for x in column):
            spellings = _spellings(channel, _values(rows, channel, str))
            spelt[channel] = [spellings[text] for text in column]
            classes[channel] = sorted({*spellings.values()})
        elif all(isinstance(x, numbers.Integral) for x in column):
            classes[channel] = sorted({*_values(rows, channel, numbers.Integral)})
    return columns | spelt, classes


def _warn_of_lookalikes(rows: Iterable[Mapping[str, Any]], path: object) -> None:
    """Name two strings that are kept apart only because their encoding is a guess."""
    firsts: dict[tuple[str, str], str] = {}
    for channel, text in (x for row in rows for x in row.items() if isinstance(x[1], Guessed)):
        if _unsure(first := firsts.setdefault((channel, _key(text)), text)) != _unsure(text):
            warnings.warn(
                f"{path} does not state its encoding, so {first!r} and {text!r} are not merged "
                "into one class. Pass encoding='cp1252' if they read right, or else the file's "
                "own, such as 'gbk'",
                stacklevel=2,
            )
            return


def with_classes(source: Source, given: Classes) -> Source:
    """`source` with the `given` lists in place of its own."""
    columns = {channel: list(values) for channel, values in source.labels.items()}
    classes = _checked(given, columns)
    columns |= {x: _respelt(x, columns[x], classes[x]) for x in classes}
    others = dict(source.other_sides)
    for channel in classes.keys() & others.keys():
        spelt = _matched([x for x in others[channel] if x is not None], classes[channel])
        others[channel] = [*map(spelt.get, others[channel])]
    lists = {**source.classes, **classes}
    return dataclasses.replace(source, labels=columns, classes=lists, other_sides=others)


def _values(rows: Rows, channel: str, kind: type) -> list[Any]:
    return [row[channel] for row in rows.values() if isinstance(row.get(channel), kind)]


def _checked(given: Classes | None, columns: Columns) -> Columns:
    if given is None:
        return {}
    lists = given if isinstance(given, Mapping) else {"label": given}
    for channel, classes in lists.items():
        if channel not in columns:
            raise ValueError(f"classes= is for {channel!r}, but the labels are {list(columns)}")
        if not all(isinstance(value, str) for value in columns[channel]):
            raise ValueError(f"classes= orders strings, and {channel!r} holds other values")
        is_list = isinstance(classes, Sequence | np.ndarray) and not isinstance(classes, str)
        if not is_list or not all(isinstance(name, str) for name in classes):
            raise TypeError(f"classes= must be a list of strings, in order; got {classes!r}")
        if twice := [name for name, count in Counter(classes).items() if count > 1]:
            raise ValueError(f"classes= holds {twice[0]!r} more than once")
    return {channel: list(map(str, classes)) for channel, classes in lists.items()}


def _spellings(channel: str, texts: Sequence[str]) -> dict[str, str]:
    """The commonest spelling of each text's class. A tie goes to the plainest, in lower case."""
    counts, best, spellings = Counter(texts), dict[tuple[str, ...], str](), {}
    for text in sorted(counts, key=lambda x: (counts[x], x == _tidy(x), -len(x), x), reverse=True):
        spellings[text] = chosen = best.setdefault((_key(text), *_unsure(text)), str(text))
        if len(_tidy(text)) == 1 and _tidy(text).swapcase() == _tidy(chosen) != _tidy(text):
            raise ValueError(
                f"{channel!r} holds both {chosen!r} and {text!r}; list one or both in classes="
            )
    return spellings


def _matched(texts: Sequence[str], classes: Sequence[str]) -> dict[str, str | None]:
    """The class of each text, if it has one."""
    counts, exact = Counter(map(_key, classes)), set(classes)
    loose = {_key(name): name for name in classes if counts[_key(name)] == 1}
    return {text: text if text in exact else loose.get(_key(text)) for text in set(texts)}


def _respelt(channel: str, texts: Sequence[str], classes: Sequence[str]) -> list[str]:
    spelt = _matched(texts, classes)
    if unknown := sorted(text for text, name in spelt.items() if name is None):
        hint = ". If that is garbled, pass encoding=" * any(map(_unsure, unknown))
        raise ValueError(
            f"classes= lacks {listed(map(repr, unknown))}, which {channel!r} holds{hint}"
        )
    return [str(spelt[text]) for text in texts]


def _unsure(text: str) -> list[str]:
    """The parts that may be garbled, whose case and spacing therefore mean nothing."""
    return _BEYOND_ASCII.findall(text) if isinstance(text, Guessed) else []


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).translate(_INVISIBLE).split())


def _key(text: str) -> str:
    return _tidy(text).casefold().removesuffix(".")


# --- Reading a column of a table as numbers, so that measurements never pass for classes.

_SIGNS = str.maketrans("\N{MINUS SIGN}\N{FULLWIDTH FULL STOP}", "-.")
_WHOLE = re.compile(r"[-+]?\d+")
_DECIMAL = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf)", re.I)
_PADDED = re.compile(r"0\d+")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")
# With a currency, grouped digits, a decimal comma, a percentage or a unit.
_FORMATTED = re.compile(
    r"[-+($€£\s]*\d*([.,'\u2019\s]\d{3})*([.,]\d+(e[-+]?\d+|\s?[a-z/]{1,3})?)?"
    r"[-%°)$€£\s]*",
    re.I,
)
_MISSING = re.compile(r"n\.?/?a\.?|nan|null|none|unknown|missing|#.*|\W+", re.I)


def _parse_column(
    title: str, cells: Mapping[int, str], delimiter: str, needed: Container[int]
) -> Mapping[int, Any]:
    """The `cells`, by line, as numbers if at least half of their values look like numbers.

    A cell of such a column that is not clearly a number raises if its line is `needed`, and is
    otherwise left out. Whole numbers with a leading zero, such as subject "02", stay text.
    """
    signed = {line: cell.translate(_SIGNS) for line, cell in cells.items()}
    values = {cell for cell in signed.values() if not _MISSING.fullmatch(cell)}
    numeric = {x for x in values if _DECIMAL.fullmatch(x) or _FORMATTED.fullmatch(x)}
    are_ids = all(map(_WHOLE.fullmatch, numeric)) and any(map(_PADDED.fullmatch, numeric))
    if are_ids or not numeric or 2 * len(numeric) < len(values):
        return cells
    plain = _with_decimal_points(signed) if delimiter == ";" else signed
    numbers = {line: cell for line, cell in plain.items() if _DECIMAL.fullmatch(cell)}
    if unclear := [line for line in cells if line in needed and line not in numbers]:
        raise ValueError(
            f"line {unclear[0]}: the column {title!r} holds numbers, and {cells[unclear[0]]!r} is "
            "not a clear one. Write it like 1200 or 1.2, or start names with a letter"
        )
    kind = int if all(map(_WHOLE.fullmatch, numbers.values())) else float
    return {line: kind(cell) for line, cell in numbers.items()}


def _with_decimal_points(cells: Mapping[int, str]) -> dict[int, str]:
    """Semicolons go with decimal commas, and there 1.200 may mean 1200. Such cells are left out.

    They are kept if another cell, such as 1.5, shows that the column has decimal points.
    """
    has_points = any(
        "." in x and _DECIMAL.fullmatch(x) and not _THOUSANDS.fullmatch(x) for x in cells.values()
    )
    if has_points and not any("," in cell for cell in cells.values()):
        return dict(cells)
    return {n: x.replace(",", ".") for n, x in cells.items() if not _THOUSANDS.fullmatch(x)}


# --- Reading label, caption and list files, and other files of limited size, in one piece.

_EXAMPLES = "such as 'gbk', 'shift_jis' or 'cp1251'"


class Guessed(str):
    """Text that was read as Windows-1252 only because it is not Unicode. It may be garbled."""


def read_bytes(path: str | os.PathLike[str], most: int) -> bytes:
    """The file's contents, if it has at most `most` bytes. Otherwise a `ValueError` names it."""
    if (size := os.stat(path).st_size) > most:  # noqa: PTH116
        raise ValueError(f"{path} is larger than the limit of {most // 2**20} MiB")
    # Making a `Path` would take a good part of the time that a small file does.
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read(size)


def read_text(path: str | os.PathLike[str], most: int, encoding: str | None) -> str:
    """By default a file in UTF-8, in UTF-16 with a byte-order mark, or else in Windows-1252."""
    data = read_bytes(path, most)
    if encoding is not None:
        try:
            return data.decode(encoding).removeprefix("\ufeff")
        except LookupError:
            raise ValueError(
                f"encoding={encoding!r} is not the name of an encoding, {_EXAMPLES}"
            ) from None
        except UnicodeError as error:
            raise ValueError(f"{path} is not in encoding={encoding!r}: {error}") from None
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
    text, used = decoded.unicode_markup or "", str(decoded.original_encoding)
    # Its last resorts replace letters, or depend on which detector happens to be installed.
    if text and (decoded.contains_replacement_characters or not used.startswith(("utf", "cp1252"))):
        raise ValueError(f"{path} is not in UTF-8 or Windows-1252; pass encoding=, {_EXAMPLES}")
    return Guessed(text) if used == "cp1252" else text
