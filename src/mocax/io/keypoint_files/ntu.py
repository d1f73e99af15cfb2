"""NTU RGB+D's `.skeleton` files, and the labels in their names.

A file has the number of frames, and for each frame the number of bodies. Each body has a line of
ten fields that starts with its id, the number of joints, and a line of twelve fields for each
joint: x, y and z in metres, eight that are not read, and the tracking state.
"""

import codecs
import re
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np

from mocax.io.keypoint_files.decimals import read_columns
from mocax.io.keypoint_files.linking import identified
from mocax.io.keypoint_files.sightings import Sightings, check_size, extents, rows_by
from mocax.io.recording import LineError

_JOINTS, _BODY_FIELDS, _JOINT_FIELDS = 25, 10, 12
_BODY_LINES = _JOINTS + 2
_FPS, _MAX_LINES = 30.0, 2_000_000
# CTR-GCN and PYSKL take a body for a ghost if it is in at most so many frames. They take it for
# furniture if it is wider than this share of its height, in this share of its frames.
_GHOST_FRAMES, _WIDEST, _MOSTLY = 11, 0.8, 0.69754
# By tracking state: not tracked, inferred and tracked.
_CONFIDENCES = np.array([0, 0.5, 1])
_NEWLINE, _RETURN, _SPACE, _ZERO = b"\n\r 0"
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


def read_ntu(files: Sequence[Path], take: str | None) -> Sightings:
    data = files[0].read_bytes()
    if len(data) > _MAX_LINES and max(map(data.count, b"\n\r")) > _MAX_LINES:
        raise ValueError(f"it has more than the limit of {_MAX_LINES:,} lines")
    try:
        seen = _parsed(_Lines(data))
    except LineError:
        # The fast reading takes only the spacing that the data set's own files have.
        seen = _parsed(_tidied(data))
    return _actors_first(identified(seen.cleaned()))


def _actors_first(seen: Sightings) -> Sightings:
    """Make people 0 and 1 of the bodies, as CTR-GCN and PYSKL do. Any other body comes after.

    The Kinect gives a new id to someone whom it lost for a moment. So each body in turn joins the
    first of the two actors who is not there at the same time.
    """
    if not seen.people.any():
        return seen
    bodies = rows_by(seen.people)
    spreads = [_spread(seen.points[rows], seen.scores[rows] > 0) for rows in bodies]
    lasting = [x for x, rows in enumerate(bodies) if len(rows) > _GHOST_FRAMES]
    lasting = lasting or [*range(len(bodies))]
    actors = {x for x in lasting if not spreads[x].is_furniture} or {*lasting}
    people, count = np.empty_like(seen.people), 2
    # Both sources count the second actor's time from the start of the clip.
    starts, ends = [seen.num_frames, 0], [0, 0]
    for body in sorted(range(len(bodies)), key=lambda x: -spreads[x].variance):
        rows = bodies[body]
        start, end = seen.frames[rows[0]], seen.frames[rows[-1]] + 1
        free = [x for x in (0, 1) if body in actors and max(start, starts[x]) >= min(end, ends[x])]
        if free:
            people[rows] = actor = free[0]
            starts[actor], ends[actor] = min(start, starts[actor]), max(end, ends[actor])
        else:
            people[rows], count = count, count + 1
    return seen._replace(people=people)


class _Spread(NamedTuple):
    variance: float
    is_furniture: bool


def _spread(points: np.ndarray, is_known: np.ndarray) -> _Spread:
    """A body's variance over all joints and frames. Frames that are too wide never add to it."""
    width, height, _ = extents(points, is_known).T
    is_upright = width <= _WIDEST * height
    is_furniture = (~is_upright).mean() >= _MOSTLY
    counted = [is_known]
    if not (is_furniture or is_upright.all()):
        counted.append(is_known & is_upright[:, None])
    return _Spread(min(points[x].var(axis=0).sum() for x in counted), is_furniture)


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


def _parsed(lines: _Lines) -> Sightings:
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
    return Sightings(frames, people, points, scores, num_frames, "kinect25", _FPS)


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
