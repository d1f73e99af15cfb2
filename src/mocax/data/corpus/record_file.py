"""Reading stretches of a prepared file, and handing out only what fits its record's checksum."""

import dataclasses
import functools
import json
import math
import struct
import time
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from mocax.data.corpus.columns import Column, Runs
from mocax.data.corpus.header import check_header
from mocax.data.corpus.open_file import OpenFile, Stamp
from mocax.data.corpus.version1 import running_checksums

HEADER, FRAMES = "mocax.json", "frames.bin"

# Copying from memory is quickest, so a file up to this size keeps each record that it verifies.
_LARGEST_KEPT = 2**28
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
class Stored(Column):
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

    def whole(self, row: int) -> np.ndarray:
        out = np.empty((count := int(self.counts[row]), *self.shape), self.dtype)
        if self.default and self.offsets[row] < 0:
            out[:] = self.default(row, 0, count)
        else:
            self.file.read(out, [int(self.records[row])], [[int(self.offsets[row]), 0, out.nbytes]])
        out.flags.writeable = False
        return out

    def copy(self, runs: Runs, out: np.ndarray, targets: np.ndarray) -> None:
        offsets, pieces = self.offsets[runs.rows], np.array([runs.starts, targets, runs.counts])
        if self.default:
            left_out = np.array([runs.rows, *pieces]).T[offsets < 0]
            for row, start, target, count in left_out.tolist():
                out[target : target + count] = self.default(row, start, count)
            offsets, pieces = offsets[offsets >= 0], pieces[:, offsets >= 0]
        pieces = pieces * np.int64(self.frame_size)
        pieces[0] += offsets
        self.file.read(out, self.records[runs.rows].tolist(), pieces.T.tolist())


class Remembered(Column):
    """A column of one small frame a clip, which costs less to keep than to read for each batch."""

    def __init__(self, column: Stored) -> None:
        self._column, self.dtype, self.shape = column, column.dtype, column.shape
        self._values = np.zeros((len(column.offsets), *self.shape), self.dtype)
        self._is_read = np.zeros(len(column.offsets), bool)

    def whole(self, row: int) -> np.ndarray:
        return self._column.whole(row)

    def copy(self, runs: Runs, out: np.ndarray, targets: np.ndarray) -> None:
        if len(unread := runs.rows[~self._is_read[runs.rows]]):
            self._values[unread] = self._column[unread]
            self._is_read[unread] = True
        out[targets] = self._values[runs.rows]


def _header_text(archive: zipfile.ZipFile) -> bytes:
    """Nothing is unpacked, so a small file cannot make a huge header."""
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
        raise ValueError("it was compressed after it was prepared, and so cannot be read in parts")
    return archive.read(HEADER)


def _data_offset(archive: OpenFile, member: zipfile.ZipInfo) -> int:
    """Past the member's local header: 30 bytes that end with the lengths of what follows."""
    start = archive.seek(member.header_offset)
    return start + 30 + sum(struct.unpack("<26xHH", archive.read(30)))
