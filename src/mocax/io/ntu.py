"""NTU RGB+D's `.skeleton` files, the labels in their names, and the samples to leave out.

A file has the number of frames, and for each frame the number of bodies. Each body has a line of
ten fields that starts with its id, the number of joints, and a line of twelve fields for each
joint: x, y and z in metres, eight that are not read, and the tracking state.
"""

import codecs
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np

from mocax.io.errors import LineError
from mocax.io.keypoints import Detections, check_size, extents, rows_by, tracked_by_id
from mocax.io.recording import Request

_JOINTS, _BODY_FIELDS, _JOINT_FIELDS = 25, 10, 12
_BODY_LINES = _JOINTS + 2
_FPS, _MAX_LINES = 30.0, 2_000_000
# CTR-GCN and PYSKL take a body for a ghost if it is in at most so many frames. They take it for
# furniture if it is wider than this share of its height, in this share of its frames.
_GHOST_FRAMES, _WIDEST, _MOSTLY = 11, 0.8, 0.69754
# By tracking state: not tracked, inferred and tracked.
_CONFIDENCES = np.array([0, 0.5, 1])
_NEWLINE, _RETURN = b"\n\r"
_NAME = re.compile(r"S(\d{3})C(\d{3})P(\d{3})R(\d{3})A(\d{3})(?!\d)", re.IGNORECASE)


def ntu_labels(name: str) -> dict[str, int] | None:
    """Read the labels in the name of an NTU RGB+D file.

    Args:
        name: A file's name or path, or a PYSKL annotation's "frame_dir".

    Returns:
        A dict of "setup", "camera", "performer", "replication" and "action", which count from 1,
        and "label", which is the action counted from 0. None if the name has another form.

    Example:
        >>> labels = mocax.ntu_labels("S001C002P003R002A013.skeleton")
        >>> labels["performer"], labels["label"]
        (3, 12)
    """
    if not (match := _NAME.search(PurePath(name).name)):
        return None
    fields = ("setup", "camera", "performer", "replication", "action")
    labels = dict(zip(fields, map(int, match.groups()), strict=True))
    return {"label": labels["action"] - 1, **labels}


def is_ntu(path: Path) -> bool:
    """Whether it has the data set's kind of name, or starts with a number. Ogre's rigs do not."""
    if ntu_labels(path.name):
        return True
    with path.open("rb") as file:
        return bool(re.match(rb"\W*\d+\s", file.read(256)))


def read_ntu(path: Path, request: Request) -> Detections:
    data = request.bytes_of(path)
    if len(data) > _MAX_LINES and max(map(data.count, b"\n\r")) > _MAX_LINES:
        raise ValueError(f"it has more than the limit of {_MAX_LINES:,} lines")
    try:
        detected = _parsed(_Lines(data))
    except LineError:
        # The fast reading takes only the spacing that the data set's own files have.
        detected = _parsed(_tidied(data))
    return _actors_first(tracked_by_id(detected.cleaned()))


def _actors_first(detected: Detections) -> Detections:
    """Make people 0 and 1 of the bodies, as CTR-GCN and PYSKL do. Any other body comes after.

    The Kinect gives a new id to someone whom it lost for a moment. So each body in turn joins the
    first of the two actors who is not there at the same time.
    """
    if not detected.people.any():
        return detected
    bodies = rows_by(detected.people)
    spreads = [_spread(detected.points[rows], detected.scores[rows] > 0) for rows in bodies]
    lasting = [x for x, rows in enumerate(bodies) if len(rows) > _GHOST_FRAMES]
    lasting = lasting or [*range(len(bodies))]
    actors = {x for x in lasting if not spreads[x].is_furniture} or {*lasting}
    people, count = np.empty_like(detected.people), 2
    # Both sources count the second actor's time from the start of the clip.
    starts, ends = [detected.num_frames, 0], [0, 0]
    for body in sorted(range(len(bodies)), key=lambda x: -spreads[x].variance):
        rows = bodies[body]
        start, end = detected.frames[rows[0]], detected.frames[rows[-1]] + 1
        free = [x for x in (0, 1) if body in actors and max(start, starts[x]) >= min(end, ends[x])]
        if free:
            people[rows] = actor = free[0]
            starts[actor], ends[actor] = min(start, starts[actor]), max(end, ends[actor])
        else:
            people[rows], count = count, count + 1
    return detected._replace(people=people)


class _BodySpread(NamedTuple):
    variance: float
    is_furniture: bool


def _spread(points: np.ndarray, is_known: np.ndarray) -> _BodySpread:
    """A body's variance over all joints and frames. Frames that are too wide never add to it."""
    width, height, _ = extents(points, is_known).T
    is_upright = width <= _WIDEST * height
    is_furniture = (~is_upright).mean() >= _MOSTLY
    counted = [is_known]
    if not (is_furniture or is_upright.all()):
        counted.append(is_known & is_upright[:, None])
    return _BodySpread(min(points[x].var(axis=0).sum() for x in counted), is_furniture)


class _Lines:
    """A text with single spaces between its fields: where each line is, and its field count."""

    def __init__(self, text: bytes, numbers: Sequence[int] | None = None) -> None:
        self.text = text if text.endswith(b"\n") else text + b"\n"
        self.letters = np.frombuffer(self.text, np.uint8)
        flags = self.letters == _NEWLINE
        breaks = flags.nonzero()[0]
        self.starts = np.concatenate([[0], breaks[:-1] + 1])
        self.ends = breaks - (self.letters.take(breaks - 1) == _RETURN)
        self.widths = self.ends - self.starts
        is_space = np.equal(self.letters, _SPACE, out=flags).view(np.uint8)
        kind = np.uint8 if self.widths.max() < 255 else np.intp
        self.fields = np.add.reduceat(is_space, self.starts, dtype=kind) + 1
        self._numbers = numbers or range(1, len(breaks) + 1)

    def error(self, line: int, cause: str) -> LineError:
        return LineError(self._numbers[line], cause)

    def require(self, is_right: np.ndarray, lines: np.ndarray, what: str) -> None:
        """Raise for the first of `lines` that is not right."""
        if not is_right.all():
            line = lines[is_right.argmin()]
            found = self.text[self.starts[line] : self.ends[line]][:200].decode(errors="replace")
            raise self.error(line, f"expected {what}, got {found!r}")

    def digits(self, places: np.ndarray) -> np.ndarray:
        """The digit at each place, or a number above 9 for any other letter."""
        return self.letters.take(places, mode="clip") - np.uint8(_ZERO)


def _tidied(data: bytes) -> _Lines:
    """Without blank lines, extra spaces, a byte-order mark, a closing Ctrl-Z or decimal commas."""
    lines = data.removeprefix(codecs.BOM_UTF8).rstrip(b"\x1a").replace(b",", b".").splitlines()
    kept = {n: b" ".join(words) for n, x in enumerate(lines, start=1) if (words := x.split())}
    return _Lines(b"\n".join(kept.values()), list(kept))


def _parsed(lines: _Lines) -> Detections:
    first = lines.text[: lines.ends[0]]
    is_count = np.array([first.isdigit() and len(first) < 20])
    lines.require(is_count, np.zeros(1, int), "the number of frames")
    check_size(num_frames := int(first))
    heads, rows, frame_lines = _layout(lines)
    frames = _frames(lines, heads, frame_lines, num_frames)
    try:
        points = read_columns(lines.text, lines.starts.take(rows), 3)
    except ValueError as error:
        raise lines.error(rows[error.args[1]], error.args[0]) from None
    is_placed = (points[:, 0] != 0) | (points[:, 1] != 0) | (points[:, 2] != 0)
    scores = (_tracking_scores(lines, rows) * is_placed).reshape(-1, _JOINTS)
    people, points = _people(lines, heads), points.reshape(-1, _JOINTS, 3)
    return Detections(frames, people, points, scores, num_frames, "kinect25", _FPS, num_people=2)


def _layout(lines: _Lines) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first line of each body, the line of each joint, and the first line of each frame."""
    count, (heads,) = len(lines.fields), (lines.fields == _BODY_FIELDS).nonzero()
    # A joint's line that lost two fields starts no body.
    heads = heads[lines.fields.take(heads + 1, mode="clip") == 1]
    is_cut = len(heads) and heads[-1] + _BODY_LINES > count
    if is_cut or (count > 1 and lines.fields[-1] not in (1, _JOINT_FIELDS)):
        raise lines.error(count - 1, "the file ends within a body, so it is cut off")
    starts = lines.starts.take(heads + 1)
    is_right = (lines.widths.take(heads + 1) == 2) & (lines.digits(starts) == 2)
    lines.require(is_right & (lines.digits(starts + 1) == 5), heads + 1, "25, the number of joints")
    rows = (heads[:, None] + np.arange(2, _BODY_LINES)[None]).ravel()
    lines.require(lines.fields.take(rows) == _JOINT_FIELDS, rows, "a joint's 12 fields")
    is_left = np.ones(count, bool)
    is_left[0] = is_left[heads] = is_left[heads + 1] = is_left[rows] = False
    return heads, rows, is_left.nonzero()[0]


def _frames(lines: _Lines, heads: np.ndarray, firsts: np.ndarray, num_frames: int) -> np.ndarray:
    """The frame of each body. `firsts` are the lines that give each frame's number of bodies."""
    stated = lines.digits(lines.starts.take(firsts))
    is_digit = (lines.widths.take(firsts) == 1) & (stated < 10)
    lines.require(is_digit, firsts, "the number of bodies, up to 9, or a body's 10 fields")
    frames = np.searchsorted(firsts, heads) - 1
    lines.require(frames >= 0, heads, "the number of bodies")
    found = np.bincount(frames, minlength=len(firsts))
    if len(firsts) < num_frames:
        cause = f"the file ends after {len(firsts)} of its {num_frames} frames, so it is cut off"
        raise lines.error(len(lines.fields) - 1, cause)
    if len(firsts) > num_frames:
        raise lines.error(firsts[num_frames], f"the file goes on after its {num_frames} frames")
    if (found != stated).any():
        frame = (found != stated).argmax()
        raise lines.error(
            firsts[frame], f"it says {stated[frame]} bodies, but {found[frame]} follow"
        )
    return frames


def _tracking_scores(lines: _Lines, rows: np.ndarray) -> np.ndarray:
    last = lines.ends.take(rows) - 1
    states = lines.digits(last)
    is_right = (states < len(_CONFIDENCES)) & (lines.letters.take(last - 1) == _SPACE)
    lines.require(is_right, rows, "a tracking state of 0, 1 or 2 at the end")
    return _CONFIDENCES.take(states)


def _people(lines: _Lines, heads: np.ndarray) -> np.ndarray:
    """Each body's person. Ids are compared as text, since a float cannot tell neighbours apart."""
    text, numbers = lines.text, dict[bytes, int]()
    ids = [text[start : text.index(b" ", start)] for start in lines.starts.take(heads).tolist()]
    return np.array([numbers.setdefault(x, len(numbers)) for x in ids], int)


# --- Reading thousands of short decimal numbers from a text at once, exactly as `float` would.
#
# Most are a digit, a point and up to eight more digits. Those eight bytes are read as one integer
# and turned into their value by a few multiplications. Any other number goes through `float`.

_SPACE, _MINUS, _POINT, _ZERO = b" -.0"


def _in_each_byte(value: int) -> np.uint64:
    return np.uint64(value * 0x0101010101010101)


_DIVISORS = np.array([1e8, -1e8])
_ZEROS, _ABOVE_NINE, _TOP_BITS = map(_in_each_byte, (_ZERO, 0x7F - 9, 0x80))
# Each step joins neighbouring groups of digits: the mask that picks them, the factor, the shift.
_MASKS = {1: 0x0F0F0F0F0F0F0F0F, 2: 0x00FF00FF00FF00FF, 4: 0x0000FFFF0000FFFF}
_JOINS = [
    tuple(map(np.uint64, (mask, 1 + (10**digits << 8 * digits), 8 * digits)))
    for digits, mask in _MASKS.items()
]


def read_columns(text: bytes, starts: np.ndarray, count: int) -> np.ndarray:
    """Return (N, count) float64: the numbers at each of `starts`, with one space after each.

    The text must go on for ten bytes after the last of them.

    Raises:
        ValueError: With the index of the row as its second argument, if one is no number.
    """
    letters = np.frombuffer(text, np.uint8)
    words = np.ndarray((max(len(text) - 7, 0),), "<u8", text, strides=(1,))
    numbers = np.empty((len(starts), count))
    for column in range(count):
        values, ends, is_short = _short_decimals(letters, words, starts)
        rows = (~is_short).nonzero()[0]
        slow = [text[start : text.index(b" ", start)] for start in starts[rows].tolist()]
        values[rows] = _floats(slow, rows)
        ends[rows] = starts[rows] + np.fromiter(map(len, slow), np.intp, len(slow))
        numbers[:, column], starts = values, ends + 1
    return numbers


def _short_decimals(
    letters: np.ndarray, words: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each number's value, where it ends, and whether it has the form for those to hold."""
    is_negative = letters.take(starts) == _MINUS
    first = starts + is_negative
    whole = letters.take(first) - np.uint8(_ZERO)
    digits = words[first + 2] ^ _ZEROS
    others = ((digits + _ABOVE_NINE) | digits) & _TOP_BITS
    # All the bytes before the first that is no digit.
    marks = others >> np.uint64(7)
    kept = (marks - np.uint64(1)) & ~marks
    ends = first + 2 + (np.bitwise_count(kept) >> 3)
    digits &= kept
    for mask, factor, shift in _JOINS:
        digits &= mask
        digits *= factor
        digits >>= shift
    # Both sides of the division are exact, so it rounds as `float` does.
    values = (whole * 1e8 + digits.view(np.int64)) / _DIVISORS.take(is_negative.view(np.uint8))
    is_short = (whole < 10) & (letters.take(first + 1) == _POINT) & (letters.take(ends) == _SPACE)
    return values, ends, is_short


def _floats(words: list[bytes], rows: np.ndarray) -> list[float]:
    values: list[float] = []
    try:
        values.extend(map(float, words))
    except ValueError:
        word = words[len(values)][:40].decode(errors="replace")
        raise ValueError(f"{word!r} is not a number", rows[len(values)]) from None
    return values


# --- The 535 samples of NTU RGB+D 120 whose skeletons are missing or incomplete.
#
# The data set's authors, Amir Shahroudy, Jun Liu and their colleagues, list them in
# shahroudy/NTURGB-D, and ask that they be left out of training and testing. Those of the first 60
# actions are the 302 of NTU RGB+D 60.

# Each entry is "setup.camera.performer.replication:actions".
_LISTED = """
    1.2.5.2:8 1.2.6.1:8 1.3.2.1:55 1.3.2.2:12 1.3.5.2:4,5,6 1.3.6.2:8 2.2.11.2:30 2.3.8.1:20
    2.3.10.2:10 2.3.11.2:7,11 2.3.14.2:7 3.1.19.1:55 3.2.2.2:55 3.2.18.2:55 3.3.2.1:55 3.3.16.1:55
    3.3.18.2:24 4.2.3.1:13 4.2.8.1:9 4.2.20.1:3,4,12,20,21,36 5.2.4.1:1,3 5.2.10.1:16,17,48,49
    5.2.16.1:9,10 5.2.18.1:3,28,29 5.3.16.2:9 5.3.18.2:13 5.3.21.2:57 6.1.1.2:55 6.2.7.1:5,6
    6.2.16.1:43,51,52 6.2.22.1:12 6.2.23.1:20,21,22,23 6.2.24.1:18,19 6.3.1.2:13 6.3.7.2:9,10,25
    6.3.16.1:60 6.3.17.1:55 6.3.17.2:13,14,15 6.3.22.2:13 7.1.18.2:50 7.1.25.2:51 7.1.28.1:50,51,52
    7.2.8.2:8 7.2.15.2:55 7.2.26.1:8,9,10,11,12,50 7.2.27.1:11,13 7.2.28.2:55 7.3.7.1:2,4
    7.3.19.1:60 7.3.27.2:1,2,3,4,5,6,7,8,9,10,11,12,13 8.2.1.1:9,10,14,15,16,18,19 8.2.8.2:59
    8.2.25.1:60 8.2.29.1:4 8.2.31.1:5,6 8.2.32.1:18 8.2.34.1:18,19 8.2.35.1:59 8.2.35.2:2,5
    8.3.7.1:9,16,17,18,19,20,21,22,23,25,26,28,29 8.3.7.2:3 8.3.8.2:50
    8.3.25.2:2,11,12,16,20,22,23,30,31,32,33,49,60 8.3.31.1:1 8.3.31.2:4,14,15,16,17 8.3.32.2:13
    8.3.33.2:1,11,12 8.3.34.2:1,12,22,23,24,44,45 8.3.35.2:16,17,18,19,20,21 9.2.7.1:1,3,14
    9.2.8.1:14 9.2.15.2:50 9.2.16.1:2 9.2.17.1:28,29 9.3.17.2:30 9.3.25.2:54 10.1.7.2:20
    10.2.16.2:55 10.2.17.1:5,18,19 10.2.19.1:1 10.2.25.1:12 10.3.7.2:43 10.3.8.2:3 10.3.16.1:55
    10.3.17.2:55 11.1.2.1:8 11.1.18.2:50 11.2.8.2:59 11.2.16.2:55 11.2.17.1:20,21 11.2.18.2:55
    11.2.27.1:9,10,37 11.3.1.1:55 11.3.2.1:55 11.3.8.2:12 11.3.15.1:55 11.3.16.1:55 11.3.19.1:55
    11.3.25.1:55 11.3.28.2:55 12.1.19.1:60 12.1.19.2:60 12.2.15.1:55 12.2.17.2:12 12.2.25.1:60
    12.3.8.1:57 12.3.15.1:55 12.3.15.2:55 12.3.16.1:55 12.3.17.2:55 12.3.18.1:55,57 12.3.19.2:11,12
    12.3.25.1:55 12.3.27.1:55 12.3.27.2:9 12.3.28.1:35 12.3.28.2:55 13.1.15.1:54 13.1.17.2:54
    13.1.18.1:16 13.1.28.1:40 13.2.15.1:54 13.2.17.2:54 13.2.28.1:40 13.3.8.2:59 13.3.15.1:54
    13.3.17.2:54 13.3.25.2:22 13.3.27.1:55 13.3.28.1:40 14.1.27.2:40 14.2.15.1:3 14.2.19.1:29
    14.2.25.2:59 14.2.27.2:40 14.2.39.1:50 14.3.7.2:59 14.3.15.2:55 14.3.19.2:55 14.3.25.1:48
    14.3.27.2:40 15.1.8.2:40 15.1.16.1:55 15.1.17.1:55 15.1.17.2:55 15.2.7.1:59 15.2.8.1:3,4
    15.2.8.2:40 15.2.15.1:2 15.2.16.1:1 15.2.16.2:55 15.3.8.2:7,11,12,28,40
    15.3.25.2:12,17,20,21,30,33,34,36,37,44 16.1.19.2:40 16.1.25.1:11,12,60 16.1.40.1:55
    16.1.40.2:55 16.2.8.1:11 16.2.19.2:40 16.2.25.2:12 16.3.8.1:11 16.3.8.2:2,3,4,6,9 16.3.19.2:40
    16.3.39.2:16 17.1.16.2:31 17.2.7.1:13 17.2.8.1:9 17.2.15.1:42 17.2.16.2:31,55 17.3.7.2:13
    17.3.8.1:59 17.3.16.2:31 17.3.17.1:55 17.3.20.1:59 19.1.46.1:75
    19.2.42.1:94,95,96,97,98,99,100,101,102 19.2.49.2:74,79 19.2.51.1:61 19.3.46.1:61
    19.3.46.2:61,62 20.2.41.1:63,64 20.2.44.1:63,64,66,84 20.2.54.1:81 21.1.59.1:108
    21.2.55.1:65,92,93 21.2.57.1:64 21.2.58.1:63,64 21.2.59.1:74,75,76,77,78,79 21.3.57.2:78,79,94
    22.2.61.1:113 22.3.61.2:61,62 22.3.63.2:61,62,63,64,78 22.3.64.2:61,62 22.3.65.2:61,62,119
    22.3.67.2:64 23.2.55.1:114 23.2.55.2:92 23.2.59.1:75 23.2.63.1:75 23.3.55.2:93,94 23.3.61.2:61
    23.3.64.1:92 24.1.63.1:109 24.2.62.2:74 24.2.67.1:100,101,102,103 24.3.62.2:74 24.3.63.2:61,62
    25.1.55.2:119 25.3.56.2:119 25.3.59.2:115 26.2.44.1:61,62 26.2.70.1:92 26.3.69.2:75
    26.3.74.2:61,62 26.3.75.1:117,118 27.1.82.1:63 27.2.44.2:92 27.2.79.1:61,62,63,64 27.2.82.1:92
    27.2.84.1:61,62 27.2.86.1:61 27.3.41.2:87 27.3.80.2:61 27.3.82.2:61,62 27.3.86.2:61,62
    28.1.87.1:61 28.2.41.1:91 28.2.87.1:61 28.3.42.2:64
    28.3.46.2:63,66,67,68,69,70,71,72,74,75,77,81,82,83,84 28.3.48.2:61,62,73 28.3.73.2:73
    28.3.87.1:61 28.3.87.2:61,62 29.1.43.2:92 29.1.44.2:92 29.1.48.1:73 29.1.89.1:63 29.2.41.1:74,84
    29.2.44.1:91 29.2.48.1:75,81 29.2.74.1:81,95,96 29.2.80.1:91 29.2.88.1:66 29.2.89.1:65
    29.2.90.1:67 29.3.8.2:65,67 29.3.41.1:89 29.3.43.1:80,92,105 29.3.43.2:85,86 29.3.44.2:106
    29.3.48.1:65 29.3.48.2:73,74,75,76,92,94 29.3.51.2:73,74,75,76,77,78,79,80,81,82,83,84,85,86,110
    29.3.67.1:98 29.3.74.2:110 29.3.80.2:66 29.3.88.2:78 29.3.89.1:75 29.3.89.2:61,62,63
    29.3.90.2:92,95 30.2.91.2:91,92,93,94,95,96,97,98,99,100,101,102,103,104,105 30.3.44.2:65,81,84
    31.2.42.1:111 31.2.51.1:61,62 31.2.67.1:67,68,69,70,71,72 31.2.82.1:75 31.2.82.2:117
    31.2.97.1:61,62 31.3.43.2:74,75 31.3.44.2:94 31.3.82.2:67,68,69,70,71,72,73,75,76,77,84,85,86
    32.2.67.1:92 32.3.67.2:66,67,75,76,77
"""


def is_bad_sample(labels: Mapping[str, int]) -> bool:
    """Whether the sample with these `ntu_labels` is on the list."""
    recording = "{setup}.{camera}.{performer}.{replication}".format_map(labels)
    return str(labels["action"]) in _bad_actions().get(recording, ())


@functools.cache
def _bad_actions() -> dict[str, list[str]]:
    entries = (entry.split(":") for entry in _LISTED.split())
    return {recording: actions.split(",") for recording, actions in entries}
