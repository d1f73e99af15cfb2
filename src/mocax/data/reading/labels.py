"""Labels by clip name, from a CSV file, a function or a mapping."""

import contextlib
import csv
import dataclasses
import io
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from mocax.base.text import listed
from mocax.data.reading.classes import warn_of_lookalikes
from mocax.data.reading.names import ClipFinder, clip_name
from mocax.data.reading.numbers import parse_column
from mocax.data.reading.small_files import Guessed, read_text
from mocax.data.sample import MOTION
from mocax.io.load import SUFFIXES

Labels = str | os.PathLike[str] | Callable[[str], Any] | Mapping[str, Any]
Rows = dict[str, dict[str, Any]]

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
    suffixes: Collection[str] = SUFFIXES,
) -> Rows:
    """Every row of `labels`: also those of clips beyond `names`, such as the folder's `others`."""
    if labels is None:
        return {name: {} for name in names}
    if isinstance(labels, str | os.PathLike):
        return _read_csv(labels, ClipFinder(names, others, suffixes), names)
    values = {name: labels(name) if callable(labels) else labels.get(name) for name in names}
    for name in others if callable(labels) else labels:
        # A function need not cope with the files that were filtered out.
        with contextlib.suppress(Exception):
            values.setdefault(name, labels(name) if callable(labels) else labels[name])
    given = {name: x for name, x in values.items() if x is not None}
    return {name: dict(x) if isinstance(x, Mapping) else {"label": x} for name, x in given.items()}


def label_columns(rows: Rows, names: Sequence[str]) -> dict[str, list[Any]]:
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


def _read_csv(path: str | os.PathLike[str], find: ClipFinder, names: Sequence[str]) -> Rows:
    text = read_text(path, MAX_BYTES, path.encoding if isinstance(path, _EncodedFile) else None)
    try:
        rows = _parse_csv(unicodedata.normalize("NFC", text), find, set(names))
        # An empty cell is found here, where the error can name the file.
        label_columns(rows, [name for name in names if name in rows])
    except (ValueError, csv.Error) as error:
        hint = ". If the file is not in Windows-1252, pass encoding=" * isinstance(text, Guessed)
        raise ValueError(f"{path}: {error}{hint}") from None
    if isinstance(text, Guessed):
        for row in rows.values():
            row |= {title: Guessed(x) for title, x in row.items() if isinstance(x, str)}
        warn_of_lookalikes(rows.values(), path)
    return rows


def _parse_csv(text: str, find: ClipFinder, wanted: set[str]) -> Rows:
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
        for line, value in parse_column(titles[i], cells, delimiter, needed).items():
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
    lines: dict[int, list[str]], find: ClipFinder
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


def _names_other_arrays(cells: Iterable[str], find: ClipFinder) -> bool:
    """Whether a column lists files such as features/walk.npz, which share SMPL's suffix."""
    return all(cell.lower().endswith(".npz") and not find(cell) for cell in cells if cell)


def _name_column(titles: list[str], columns: list[dict[int, str]], find: ClipFinder) -> int:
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
