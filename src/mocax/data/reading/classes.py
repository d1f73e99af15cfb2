"""The classes of each label, whose order gives the numbers that a batch holds."""

import dataclasses
import numbers
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mocax.base.text import listed
from mocax.data.reading.small_files import Guessed
from mocax.data.source import Source

Classes = Sequence[str] | Mapping[str, Sequence[str]]
Columns = dict[str, list[Any]]

_INVISIBLE = dict.fromkeys(map(ord, "\0\u00ad\u200b\u2060\ufeff"))
# In GBK, Big5 and Shift JIS, the second byte of a character may look like an ASCII letter.
_BEYOND_ASCII = re.compile(r"[^\0-\x7f]+[@-~]?")


def classify(
    columns: Columns, rows: Iterable[Mapping[str, Any]], given: Classes | None
) -> tuple[Columns, Columns]:
    """`columns` with each string spelt as its class is, and the classes: `given`, or of `rows`."""
    classes = _checked(given, columns)
    spelt = {channel: _respelt(channel, columns[channel], classes[channel]) for channel in classes}
    rows = list(rows)
    for channel, column in columns.items():
        if channel not in spelt and all(isinstance(x, str) for x in column):
            spellings = _spellings(channel, _values(rows, channel, str))
            spelt[channel] = [spellings[text] for text in column]
            classes[channel] = sorted({*spellings.values()})
        elif all(isinstance(x, numbers.Integral) for x in column):
            classes[channel] = sorted({*_values(rows, channel, numbers.Integral)})
    return columns | spelt, classes


def warn_of_lookalikes(rows: Iterable[Mapping[str, Any]], path: object) -> None:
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


def _values(rows: Iterable[Mapping[str, Any]], channel: str, kind: type) -> list[Any]:
    return [row[channel] for row in rows if isinstance(row.get(channel), kind)]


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
