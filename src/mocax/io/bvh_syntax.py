"""Parsing BVH text into what it literally says. Errors name the line and the cause."""

import contextlib
import dataclasses
import functools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import orjson

from mocax.io.recording import MAX_NODES, LineError
from mocax.io.scene_graph import LARGEST

_TOKEN = re.compile(r"[{}]|[^\s{}]+")
_CHANNEL = re.compile("[xyz](position|rotation|scale)")
_COMMA_IN_FRAME_TIME = re.compile(r"Time\s*:\s*0,\d", re.IGNORECASE)
_SPACES_TO_COMMAS = bytes.maketrans(b" \t", b",,")
_HIERARCHY = re.compile(r"^[^\S\n]*HIERARCHY\b", re.IGNORECASE | re.MULTILINE)
_MOTION_LINE = re.compile(r"\n[ \t]*+MOTION[ \t]*\n", re.IGNORECASE)
# A header with a thousand joints is shorter. A longer one is not kept in memory.
_LONGEST_REMEMBERED = 2**18


@dataclasses.dataclass(eq=False)
class Node:
    """A joint, or with no `name` an end site. `channels` maps names like "xrotation" to columns.

    Files with the same header share their nodes, so none may change once it is parsed.
    """

    name: str | None
    parent: int
    offset: list[float] | None = None
    channels: dict[str, int] = dataclasses.field(default_factory=dict)
    # Whether the position channels are known to add to `offset`.
    adds_to_offset: bool = False


class BvhText(NamedTuple):
    nodes: tuple[Node, ...]
    declared_frames: int
    frame_time: float
    rows: np.ndarray


class _Tokens:
    """The words and braces of the header, wherever its lines happen to break."""

    def __init__(self, lines: Sequence[str], start: int) -> None:
        self.line = start
        self._words = self._scan(lines, start)

    def _scan(self, lines: Sequence[str], start: int) -> Iterator[str]:
        for index in range(start, len(lines)):
            self.line = index + 1
            yield from _TOKEN.findall(lines[index])

    def fail(self, cause: str) -> LineError:
        return LineError(self.line, cause)

    def take(self) -> str:
        word = next(self._words, None)
        if word is None:
            raise self.fail("the file is cut off before its motion")
        return word

    def expect(self, *keywords: str) -> str:
        word = self.take()
        if word.upper() not in keywords:
            raise self.fail(f"expected {' or '.join(keywords)}, found {word[:40]!r}")
        return word.upper()

    def number(self) -> float:
        word = self.take()
        return _number(word, self.line)

    def name(self) -> str:
        """The words on this line, up to the opening brace."""
        line, words = self.line, []
        while (word := self.take()) != "{":
            if self.line != line:
                raise self.fail(f"expected {{, found {word[:40]!r}")
            words.append(word)
        return " ".join(words)


def has_hierarchy(text: str) -> bool:
    return _HIERARCHY.search(text) is not None


def parse(text: str) -> BvhText:
    """The nodes in file order. Each ROOT has the parent -1."""
    if "," in text and _COMMA_IN_FRAME_TIME.search(text):
        # An exporter followed its user's locale, and 0,0333 can only be a decimal.
        text = re.sub(r"(?<=\d),(?=\d)", ".", text)
    # DOS tools end a file with Ctrl-Z, and some writers pad it with zeros.
    text = text.rstrip("\x1a\0")
    if (start := _HIERARCHY.search(text)) is None:
        raise LineError(1, "no HIERARCHY was found, so this is not BVH text in UTF-8")
    motion = _MOTION_LINE.search(text, start.end(), _LONGEST_REMEMBERED)
    read_header, header = (_remembered_header, text[: motion.end()]) if motion else (_header, text)
    nodes, num_columns, last_line = read_header(header, text.count("\n", 0, start.start()))
    lines = text.split("\n")
    body = [(n, x) for n, x in enumerate(lines[last_line:], last_line + 1) if x.strip()]
    frames = _setting(body, 0, "Frames", len(lines))
    frame_time = _setting(body, 1, "Frame Time", len(lines))
    if len(body) - 2 < frames:
        cause = f"the file is cut off after {len(body) - 2} of its {frames:.0f} frames"
        raise LineError(body[-1][0], cause)
    return BvhText(nodes, int(frames), frame_time, _rows(body[2:], num_columns))


def _header(text: str, first_line: int) -> tuple[tuple[Node, ...], int, int]:
    """Every tree up to MOTION, the number of channels, and the line that MOTION is on."""
    tokens = _Tokens(text.split("\n"), first_line)
    tokens.expect("HIERARCHY")
    nodes: list[Node] = []
    num_columns, keyword = 0, tokens.expect("ROOT")
    while keyword == "ROOT":
        num_columns = _tree(tokens, nodes, num_columns)
        keyword = tokens.expect("MOTION", "ROOT")
    return tuple(nodes), num_columns, tokens.line


# All of an actor's files have the same header.
_remembered_header = functools.lru_cache(maxsize=64)(_header)


def _tree(tokens: _Tokens, nodes: list[Node], num_columns: int) -> int:
    current = _open(tokens, nodes, -1, is_joint=True)
    while current >= 0:
        node, word = nodes[current], tokens.take()
        keyword, is_joint = word.upper(), node.name is not None
        if keyword == "OFFSET" and node.offset is None:
            node.offset = [tokens.number() for _ in range(3)]
        elif keyword == "CHANNELS" and is_joint and not node.channels:
            node.channels = _channels(tokens, num_columns)
            num_columns += len(node.channels)
        elif keyword in ("JOINT", "END") and is_joint:
            current = _open(tokens, nodes, current, is_joint=keyword == "JOINT")
        elif keyword == "}" and node.offset is not None:
            current = node.parent
        else:
            cause = "no OFFSET" if keyword == "}" else f"an unexpected {word[:40]!r}"
            raise tokens.fail(f"{node.name or 'an end site'} has {cause}")
    return num_columns


def _open(tokens: _Tokens, nodes: list[Node], parent: int, *, is_joint: bool) -> int:
    if len(nodes) == MAX_NODES:
        raise tokens.fail(f"more than the limit of {MAX_NODES} joints and end sites")
    name = tokens.name()
    nodes.append(Node(name if is_joint else None, parent))
    return len(nodes) - 1


def _channels(tokens: _Tokens, first_column: int) -> dict[str, int]:
    count = tokens.number()
    if count not in range(10):
        raise tokens.fail(f"a joint has 0 to 9 channels, not {count:g}")
    channels: dict[str, int] = {}
    for column in range(first_column, first_column + int(count)):
        word = tokens.take()
        if not _CHANNEL.fullmatch(word.lower()) or word.lower() in channels:
            raise tokens.fail(f"the channel {word[:40]!r} is unknown or repeated")
        channels[word.lower()] = column
    return channels


def _setting(body: Sequence[tuple[int, str]], index: int, label: str, last_line: int) -> float:
    if index >= len(body):
        raise LineError(last_line, f"the file is cut off before '{label}:'")
    line, text = body[index]
    name, _, value = text.partition(":")
    if name.lower().split() != label.lower().split():
        raise LineError(line, f"expected '{label}:', found {text.strip()[:40]!r}")
    number = _number(value.strip(), line)
    if not number > 1e-9:
        raise LineError(line, f"{label} must be above 0, got {value.strip()}")
    return number


def _rows(body: Sequence[tuple[int, str]], num_columns: int) -> np.ndarray:
    with contextlib.suppress(ValueError):
        rows = _table(text for _, text in body)
        if rows.shape[1] == num_columns and np.abs(rows).max() < LARGEST:
            return rows
    # Only this slower pass reads numbers such as ".5", and can say which line is wrong.
    return np.array([_row(line, text, num_columns) for line, text in body])


def _table(lines: Iterable[str]) -> np.ndarray:
    """Rows of numbers, by way of JSON: orjson parses them three times as fast as `np.loadtxt`."""
    data = "\n".join(map(str.strip, lines)).encode()
    if data.translate(None, b"0123456789+-.eE \t\n"):
        raise ValueError("not only numbers")
    data = data.translate(_SPACES_TO_COMMAS)
    while b",," in data:
        data = data.replace(b",,", b",")
    return np.array(orjson.loads(b"[[%b]]" % data.replace(b"\n", b"],[")), np.float64)


def _row(line: int, text: str, num_columns: int) -> list[float]:
    values = [_number(word, line) for word in text.split()]
    if len(values) != num_columns:
        raise LineError(line, f"{len(values)} values, but there are {num_columns} channels")
    return values


def _number(word: str, line: int) -> float:
    try:
        number = float(word)
    except ValueError:
        number = math.nan
    if not abs(number) < LARGEST:
        raise LineError(line, f"{word[:40]!r} is not a finite number below {LARGEST:g}")
    return number
