"""NTU RGB+D's `.skeleton` files, and the labels in their names.

A file has the number of frames, and for each frame the number of bodies. Each body has a line of
ten fields that starts with its id, the number of joints, and a line of twelve fields for each
joint: x, y and z in metres, eight that are not read, and the tracking state.
"""

import codecs
import re
from collections.abc import Sequence
from pathlib import Path, PurePath

import numpy as np

from mocax.io.keypoint_files.decimals import read_columns
from mocax.io.keypoint_files.linking import linked, rejoined
from mocax.io.keypoint_files.sightings import Sightings, check_size
from mocax.io.recording import LineError

_JOINTS, _BODY_FIELDS, _JOINT_FIELDS = 25, 10, 12
_BODY_LINES = _JOINTS + 2
_FPS, _MAX_LINES = 30.0, 2_000_000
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
    places = np.sort(seen.people * seen.num_frames + seen.frames)
    # Converters write one id for everyone.
    has_usable_ids = (places[1:] != places[:-1]).all()
    return (rejoined if has_usable_ids else linked)(seen.cleaned())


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
