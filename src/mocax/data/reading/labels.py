"""Labels by clip name, from a CSV file, a function or a mapping."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mocax.base.text import listed
from mocax.data.reading.names import clip_name
from mocax.data.sample import MOTION

Labels = str | os.PathLike[str] | Callable[[str], Any] | Mapping[str, Any]
Rows = dict[str, dict[str, Any]]

MAX_BYTES = 2**28

_NAME_TITLE = re.compile(r"((file|clip)[ _]?)?(name|path|id)|file|clip|stem|take|bvh|fbx")
# No leading zero, so that subject "02" stays text.
_WHOLE = re.compile(r"-?(0|[1-9]\d*)")
_DECIMAL = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")


class _Table(NamedTuple):
    """Rows with their line numbers, and the column that names the most clips."""

    matches: int
    column: int
    delimiter: str
    rows: list[tuple[int, list[str]]]


def label_rows(labels: Labels | None, names: Sequence[str]) -> Rows:
    """Each clip's values by channel. A clip with no label has no row."""
    if labels is None:
        return {name: {} for name in names}
    if isinstance(labels, str | os.PathLike):
        try:
            return _read_csv(Path(labels), _Matcher(names))
        except (ValueError, csv.Error) as error:
            hint = "; save it as CSV in UTF-8" if isinstance(error, UnicodeError) else ""
            raise ValueError(f"{labels}: {error}{hint}") from None
    values = {name: labels(name) if callable(labels) else labels.get(name) for name in names}
    return {
        name: dict(value) if isinstance(value, Mapping) else {"label": value}
        for name, value in values.items()
        if value is not None
    }


def label_columns(rows: Rows, names: Sequence[str]) -> dict[str, list[Any]]:
    channels = dict.fromkeys(channel for name in names for channel in rows[name])
    if MOTION in channels:
        raise ValueError(f"a label cannot be called {MOTION!r}, which is the clip's own channel")
    for channel in channels:
        if lacking := [name for name in names if channel not in rows[name]]:
            raise ValueError(f"there is no {channel!r} for {listed(lacking)}")
    return {channel: [rows[name][channel] for name in names] for channel in channels}


class _Matcher:
    """The clip that a cell means: by its path, in any letter case, or by a file name of its own."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names: dict[str, str] = {}
        for spell in (lambda name: name.casefold().rpartition("/")[2], str.casefold):
            counts = Counter(map(spell, names))
            self._names |= {spell(name): name for name in names if counts[spell(name)] == 1}
        self._names |= {name: name for name in names}

    def __call__(self, cell: str) -> str | None:
        name = clip_name(cell.replace("\\", "/"))
        return self._names.get(name) or self._names.get(name.casefold())


def _read_csv(path: Path, match: _Matcher) -> Rows:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"larger than the limit of {MAX_BYTES // 2**20} MiB")
    text = path.read_text(encoding="utf-8-sig")
    table = max((_table(text, x, match) for x in ",;\t|"), key=lambda table: table.matches)
    if not table.matches:
        raise ValueError("no column names the clips, by their paths below the dataset's folder")
    titles, body = _split_header(table, match)
    rows: Rows = {}
    for line, cells in body:
        if name := match(cells[table.column]):
            row = _values(line, cells, titles, table.column)
            if rows.setdefault(name, row) != row:
                raise ValueError(f"line {line} gives {name} other labels than an earlier line")
    for title in {title for row in rows.values() for title in row}:
        _parse_numbers([row for row in rows.values() if title in row], title, table.delimiter)
    return {name: row for name, row in rows.items() if row}


def _table(text: str, delimiter: str, match: _Matcher) -> _Table:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    counts = Counter(i for _, cells in rows for i, cell in enumerate(cells) if match(cell))
    column, matches = next(iter(counts.most_common(1)), (0, 0))
    return _Table(matches, column, delimiter, [row for row in rows if len(row[1]) > column])


def _split_header(table: _Table, match: _Matcher) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The columns' titles and the rows below them. A title may stand above the header."""
    first = next(i for i, (_, cells) in enumerate(table.rows) if match(cells[table.column]))
    above = [[cell.lower() for cell in cells] for _, cells in table.rows[:first]]
    width = sum(map(bool, table.rows[first][1]))
    headers = [cells for cells in above if _NAME_TITLE.fullmatch(cells[table.column])]
    headers += [cells for cells in above if sum(map(bool, cells)) >= max(width, 2)]
    if not headers and width != 2:
        raise ValueError("it needs a header, such as file,label,subject")
    titles = headers[0] if headers else ["label" * bool(x) for x in table.rows[first][1]]
    named = [title for i, title in enumerate(titles) if title and i != table.column]
    if len(set(named)) < len(named):
        raise ValueError(f"two columns have the same title, among {named}")
    return titles, table.rows[first:]


def _values(line: int, cells: list[str], titles: list[str], name_column: int) -> dict[str, Any]:
    if any(cells[len(titles) :]):
        raise ValueError(f"line {line} has more cells than the header; quote a text with commas")
    pairs = enumerate(zip(titles, cells, strict=False))
    return {title: cell for i, (title, cell) in pairs if title and cell and i != name_column}


def _parse_numbers(rows: Sequence[dict[str, Any]], title: str, delimiter: str) -> None:
    """A column becomes numbers if all of it is. Semicolons go with decimal commas."""
    cells = [row[title].replace(",", ".") if delimiter == ";" else row[title] for row in rows]
    for pattern, kind in ((_WHOLE, int), (_DECIMAL, float)):
        if all(map(pattern.fullmatch, cells)):
            for row, cell in zip(rows, cells, strict=True):
                row[title] = kind(cell)
            return
    numbers = [cell for cell in cells if _DECIMAL.fullmatch(cell)]
    # Read as text, a column of measurements would silently become classes.
    if 2 * len(numbers) >= len(cells) and not all(map(_WHOLE.fullmatch, numbers)):
        odd = next(row[title] for row, x in zip(rows, cells, strict=True) if x not in numbers)
        raise ValueError(f"the column {title!r} holds numbers, and {odd!r} is not a plain one")
