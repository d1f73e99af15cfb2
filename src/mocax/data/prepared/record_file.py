"""Reading the bytes of a prepared file safely: its header, and records that fit their checksums."""

import dataclasses
import functools
import io
import json
import math
import os
import sys
import threading
import time
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np

from mocax.data.columns import HostColumn, Spans
from mocax.data.reading.sources import UNIT_GAP
from mocax.data.source import is_captions
from mocax.io.npz import MEMBER_HEADER
from mocax.motion.tracks import KINDS
from mocax.motion.validation import STREAMS
from mocax.skeleton.skeleton import Skeleton

# --- A file that stays open for a whole run, during which another program may write over it.
#
# It is never memory-mapped: reading a map of a file that `cp` has just emptied kills the process.


class Stamp(NamedTuple):
    """What a write changes before it changes any byte. Only the last cannot be set back."""

    size: int
    modified: int
    status_changed: int

    @classmethod
    def of(cls, file: Path | int) -> Self:
        status = os.stat(file)  # noqa: PTH116
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class OpenFile(io.RawIOBase):
    """As a file object, it gives the bytes that were there when it was opened, or raises.

    It keeps its own position, since forked processes share that of the system.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._file = path, path.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)
        self._position, self._seeking = 0, threading.Lock()
        self.first_stamp = self.stamp()

    def stamp(self) -> Stamp:
        return Stamp.of(self._file.fileno())

    def require_unwritten(self) -> None:
        """Renaming the file, or another onto its name, changes only its status, and is harmless."""
        if self.stamp()[:2] != self.first_stamp[:2]:
            raise ValueError(
                f"{self.path} was written to after it was opened; open it again. To replace a "
                "file that is in use, give the new one another name, and then rename it"
            )

    def read_at(self, start: int, target: memoryview) -> int:
        """Whatever is there now, and how many bytes that was. Threads may call this at once."""
        if not hasattr(os, "preadv"):
            with self._seeking:
                self._file.seek(start)
                return self._file.readinto(target)
        return os.preadv(self._file.fileno(), [target], start)

    def fill(self, start: int, target: memoryview) -> int:
        """Like `read_at`, which stops after 2 GiB, but this stops only at the end of the file."""
        done = self.read_at(start, target)
        while done < len(target) and (more := self.read_at(start + done, target[done:])):
            done += more
        return done

    def readinto(self, target: Any) -> int:
        done = self.fill(self._position, memoryview(target).cast("B"))
        self.require_unwritten()
        self._position += done
        return done

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self.first_stamp.size)[whence]) < 0:
            raise OSError("a position lies before the start of the file")
        self._position = position
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


# --- Checking a prepared file's header, before any size in it is used to allocate or to read.

FORMAT_VERSION = 3


def check_header(header: Any, num_bytes: int) -> None:
    """Raise a `ValueError` unless the header is well formed for records of `num_bytes` in all.

    The rig is checked when it is built, and the sizes of the motions when they are laid out.
    """
    if header["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"its format version {header['format_version']} needs a newer mocax")
    for field, is_good in _rules(header, num_bytes).items():
        if field in header and not is_good(header[field]):
            raise ValueError(f"its header's {field!r} is damaged. Copy or prepare the file again")
    required = {"id", "names", "lengths", "digests", "labels", "bounds", "shapes", "fps"}
    if header["format_version"] > 1:
        required.add("checksums")
    if missing := required - {*header}:
        raise ValueError(f"its header has no {min(missing)!r}. Copy or prepare the file again")


def _rules(header: dict[str, Any], num_bytes: int) -> dict[str, Callable[[Any], Any]]:
    """A test for each field. Each may rely on those before it."""
    clips, people = len(header["names"]), header.get("people") or 1
    records = clips * (2 if header.get("arrays") else 1)

    def are_flags(flags: Any) -> bool:
        return _is_list(flags, bool, clips)

    def are_columns(columns: Any) -> bool:
        return all(isinstance(x, list) and len(x) == clips for x in columns.values())

    return {
        "names": lambda x: clips and _is_list(x, str, clips),
        "digests": lambda x: _is_list(x, str, clips),
        "people": lambda x: x is None or (type(x) is int and 0 < x * clips <= num_bytes),
        "lengths": lambda x: (
            _is_list(x, int, clips) and min(x) > 0 and sum(x) * people <= num_bytes
        ),
        "bounds": lambda x: _is_list(x, int, records + 1) and x == sorted([0, *x[1:-1], num_bytes]),
        "checksums": lambda x: _is_list(x, int, records),
        **dict.fromkeys(("slides", "mirrored", "retimed"), are_flags),
        "fps": _is_rate,
        "shapes": lambda x: (
            x["root_pos"] in ([2], [3])
            and all(name in STREAMS and _is_shape(shape, num_bytes) for name, shape in x.items())
        ),
        "dtype": _is_dtype,
        "other_dtypes": lambda x: all(map(_is_dtype, x.values())),
        "tracks": lambda x: all(
            kind in KINDS and _is_rate(rate) and _is_dtype(dtype) and _is_shape(shape, num_bytes)
            for kind, rate, dtype, shape in x.values()
        ),
        "arrays": lambda x: are_columns(x) and _arrays_fill_records(x, header["bounds"]),
        "timed": lambda x: all(kind is None or _is_rate(kind[1]) for kind in x.values()),
        "labels": are_columns,
        "other_sides": lambda x: (
            are_columns(x) and all(_are_images(y, header["labels"][k]) for k, y in x.items())
        ),
        "classes": lambda x: all({*header["labels"][k]} <= {*classes} for k, classes in x.items()),
    }


def _arrays_fill_records(arrays: dict[str, list[Any]], bounds: list[int]) -> bool:
    """Each clip's arrays lie in its second record."""
    for clip, formats in enumerate(zip(*arrays.values(), strict=True)):
        size = bounds[2 * clip + 2] - bounds[2 * clip + 1]
        if not all(_is_dtype(dtype) and _is_shape(shape, size) for dtype, *shape in formats):
            return False
        if sum(math.prod(shape) * jnp.dtype(dtype).itemsize for dtype, *shape in formats) != size:
            return False
    return True


def _are_images(images: list[Any], labels: list[Any]) -> bool:
    """A clip that has a list of captions has a mirror image of each."""
    pairs = zip(images, labels, strict=True)
    return all(_is_list(image, str, len(own)) for image, own in pairs if is_captions(own))


def _is_list(values: Any, kind: type, length: int) -> bool:
    return isinstance(values, list) and len(values) == length and {*map(type, values)} <= {kind}


def _is_shape(shape: Any, most: int) -> bool:
    return (
        _is_list(shape, int, len(shape)) and min(shape, default=0) >= 0 and math.prod(shape) <= most
    )


def _is_rate(rate: Any) -> bool:
    return rate is None or (type(rate) in (int, float) and 0 < rate <= sys.float_info.max)


def _is_dtype(name: Any) -> bool:
    """Bytes that were read as Python objects would be taken for pointers."""
    return isinstance(name, str) and not jnp.dtype(name).hasobject


# --- What a prepared file of format version 1 needs when it is opened.


def running_checksums(records: Iterable[memoryview], total: int) -> list[int]:
    """The CRC-32 of all that precedes each record and the end. Only that `total` was stored."""
    running = [0]
    for record in records:
        running.append(zlib.crc32(record, running[-1]))
    if running[-1] != total:
        raise ValueError("its frames are damaged. Copy or prepare the file again")
    return running


def in_units_of_clips(rig: Skeleton, clips_bones: Iterable[np.ndarray]) -> Skeleton:
    """Its rig was stored in the units of the source files, even where the clips were rescaled.

    The factor was not stored. But the rig's bones are those of one clip, which gives it back.
    """
    own = _lengths(np.asarray(rig.bone_offsets))
    if not own.any():
        return rig
    factors, exact = [], []
    for lengths in map(_lengths, clips_bones):
        if np.allclose(lengths, own, rtol=1e-5, atol=0):
            return rig
        factors.append(float(lengths.sum() / own.sum()))
        if np.allclose(lengths, own * factors[-1], rtol=1e-5, atol=0):
            exact.append(factors[-1])
    factor = exact[0] if exact else float(np.median(factors))
    # With no such clip, the rig came from `skeleton=`, and may just be another person's.
    if not exact and 1 / UNIT_GAP < factor < UNIT_GAP:
        return rig
    return jax.tree.map(lambda bones: bones * factor, rig)


def _lengths(bones: np.ndarray) -> np.ndarray:
    return np.linalg.norm(bones[1:].astype(np.float64), axis=-1)


# --- Reading stretches of a prepared file, and handing out only what fits its record's checksum.

HEADER, FRAMES = "mocax.json", "frames.bin"

# Copying from memory is quickest, so a file up to this size keeps each record that it verifies.
_LARGEST_KEPT = 2**25
# A write changes the stamp only as it begins, so for this long each read is verified for itself.
_SECONDS_TO_SETTLE = 10


class _Checks(NamedTuple):
    """The records that are yet to be verified while the file has this stamp."""

    stamp: Stamp
    unverified: set[int]
    settled_at: float = -math.inf


class RecordFile:
    """The records of a prepared file, as it was when opened. Several threads may read at once.

    The last two arguments are for a copy in another process.
    """

    def __init__(
        self, path: Path, expected_id: str | None = None, running: Sequence[int] = ()
    ) -> None:
        self._file = file = OpenFile(path)
        with zipfile.ZipFile(file) as archive:
            self.header = header = json.loads(_header_text(archive))
            start = _data_offset(file, frames := archive.getinfo(FRAMES))
        size = file.first_stamp.size
        check_header(header, min(frames.file_size, size - start))
        if expected_id not in (None, header["id"]):
            raise ValueError(f"{path} was replaced after it was opened; open it again")
        self.bounds = start + np.array(header["bounds"], np.int64)
        self.records_per_clip = 2 if header.get("arrays") else 1
        self._numbers = range(len(self.bounds) - 1)
        self._checks = _Checks(file.first_stamp, set(self._numbers))
        self._kept = np.empty(size, np.uint8).data if size <= _LARGEST_KEPT else None
        if header["format_version"] == 1 and not running:
            running = running_checksums(map(self._record, self._numbers), frames.CRC)
        self._running = running

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._file.path, self.header["id"], self._running
        if Stamp.of(self._file.path) != self._file.first_stamp:
            # Raise here if the copy would. A worker that dies as it starts can hang its parent.
            RecordFile(*arguments)
        return RecordFile, arguments

    def read(self, out: np.ndarray, records: list[int], pieces: list[list[int]]) -> None:
        """Fill `out` from `records`. A piece is a place in the file, one in `out`, and a size."""
        target, checks = out.reshape(-1).view(np.uint8).data, self._checks
        self._verify(records, checks)
        if (source := self._kept) is not None:
            for start, place, size in pieces:
                target[place : place + size] = source[start : start + size]
            return
        while True:
            self._fill(target, pieces)
            self._verify(records, checks)
            if (stamp := self._file.stamp()) == checks.stamp:
                return
            # It may only have been touched or renamed, which the checksums will tell.
            settled_at = time.monotonic() + _SECONDS_TO_SETTLE
            checks = self._checks = _Checks(stamp, set(self._numbers), settled_at)

    def _verify(self, records: list[int], checks: _Checks) -> None:
        for number in sorted(checks.unverified.intersection(records)):
            if not self._fits_checksum(number, record := self._record(number)):
                name = self.header["names"][number // self.records_per_clip]
                self._refuse(f"the clip {name} does not match its checksum")
            if self._kept is not None:
                self._kept[self.bounds[number] : self.bounds[number + 1]] = record
            if time.monotonic() >= checks.settled_at:
                checks.unverified.discard(number)

    def _fits_checksum(self, number: int, record: memoryview) -> bool:
        if self._running:
            return zlib.crc32(record, self._running[number]) == self._running[number + 1]
        return bool(zlib.crc32(record) == self.header["checksums"][number])

    def _record(self, number: int) -> memoryview:
        start, end = self.bounds[number : number + 2].tolist()
        self._fill(record := np.empty(end - start, np.uint8).data, [[start, 0, end - start]])
        return record

    def _fill(self, target: memoryview, pieces: list[list[int]]) -> None:
        for start, place, size in pieces:
            if self._file.fill(start, target[place : place + size]) < size:
                self._refuse("it is cut short")

    def _refuse(self, damage: str) -> NoReturn:
        self._file.require_unwritten()
        raise ValueError(f"{self._file.path} is damaged: {damage}. Copy or prepare the file again")


@dataclasses.dataclass(eq=False)
class Stored(HostColumn):
    """A column in a prepared file.

    Attributes:
        records: The record that each row lies in.
        offsets: Where in the file each row starts, or -1 if it was left out.
        counts: How many frames each row has.
        default: Gives the frames of a row that was left out, from the row, a start and a count.
    """

    file: RecordFile
    dtype: np.dtype
    shape: tuple[int, ...]
    records: np.ndarray
    offsets: np.ndarray
    counts: np.ndarray
    default: Callable[[int, int, int], np.ndarray] | None = None

    @functools.cached_property
    def frame_size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def whole(self, take: int) -> np.ndarray:
        out = np.empty((count := int(self.counts[take]), *self.shape), self.dtype)
        if self.default and self.offsets[take] < 0:
            out[:] = self.default(take, 0, count)
        else:
            self.file.read(
                out, [int(self.records[take])], [[int(self.offsets[take]), 0, out.nbytes]]
            )
        out.flags.writeable = False
        return out

    def copy(self, spans: Spans, out: np.ndarray, targets: np.ndarray) -> None:
        offsets, pieces = self.offsets[spans.takes], np.array([spans.starts, targets, spans.counts])
        if self.default:
            left_out = np.array([spans.takes, *pieces]).T[offsets < 0]
            for row, start, target, count in left_out.tolist():
                out[target : target + count] = self.default(row, start, count)
            offsets, pieces = offsets[offsets >= 0], pieces[:, offsets >= 0]
        pieces = pieces * np.int64(self.frame_size)
        pieces[0] += offsets
        self.file.read(out, self.records[spans.takes].tolist(), pieces.T.tolist())


class Remembered(HostColumn):
    """A column of one small frame a clip, which costs less to keep than to read for each batch."""

    def __init__(self, column: Stored) -> None:
        self._column, self.dtype, self.shape = column, column.dtype, column.shape
        self._values = np.zeros((len(column.offsets), *self.shape), self.dtype)
        self._is_read = np.zeros(len(column.offsets), bool)

    def whole(self, take: int) -> np.ndarray:
        return self._column.whole(take)

    def copy(self, spans: Spans, out: np.ndarray, targets: np.ndarray) -> None:
        if len(unread := spans.takes[~self._is_read[spans.takes]]):
            self._values[unread] = self._column[unread]
            self._is_read[unread] = True
        out[targets] = self._values[spans.takes]


def _header_text(archive: zipfile.ZipFile) -> bytes:
    """Nothing is unpacked, so a small file cannot make a huge header."""
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
        raise ValueError("it was compressed after it was prepared, and so cannot be read in parts")
    return archive.read(HEADER)


def _data_offset(archive: OpenFile, member: zipfile.ZipInfo) -> int:
    start = archive.seek(member.header_offset)
    return start + MEMBER_HEADER.size + sum(MEMBER_HEADER.unpack(archive.read(MEMBER_HEADER.size)))
