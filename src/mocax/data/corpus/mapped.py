"""Reading stretches of a prepared file, none of them before its record has been verified."""

import dataclasses
import functools
import json
import math
import mmap
import os
import struct
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mocax.data.corpus.columns import Column, Runs
from mocax.data.corpus.header import check_header

HEADER, FRAMES = "mocax.json", "frames.bin"

# Copying from a memory map is quickest, but each page that it touches stays with the process,
# and all of the map counts against a limit on the address space.
_LARGEST_MAPPED = 2**28


class RecordFile:
    """The records of a prepared file. Several threads may read it at once."""

    def __init__(self, path: Path, expected_id: str | None = None) -> None:
        self._path, self._file = path, path.open("rb")
        weakref.finalize(self, self._file.close)
        with zipfile.ZipFile(self._file) as archive:
            self.header = header = json.loads(_header_text(archive))
            start = _data_offset(self._file, frames := archive.getinfo(FRAMES))
        size = os.fstat(self._file.fileno()).st_size
        check_header(header, min(frames.file_size, size - start))
        self._map = None
        if size <= _LARGEST_MAPPED or not hasattr(os, "preadv"):
            self._map = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        if expected_id not in (None, header["id"]):
            raise ValueError(f"{path} was replaced after it was opened; open it again")
        self.bounds = start + np.array(header["bounds"], np.int64)
        self.records_per_clip = 2 if header.get("arrays") else 1
        # Version 1 has no checksums. All of it is checked when it is opened.
        self._unverified = set(range(len(self.bounds) - 1) if header["format_version"] > 1 else ())

    def __reduce__(self) -> tuple[Any, ...]:
        return RecordFile, (self._path, self.header["id"])

    def verify(self, records: Iterable[int]) -> None:
        """Compare each of these records with its checksum, unless that has been done before."""
        for number in sorted(self._unverified.intersection(records)):
            if zlib.crc32(self._record(number)) != self.header["checksums"][number]:
                name = self.header["names"][number // self.records_per_clip]
                raise self._damaged(f"the clip {name} does not match its checksum")
            self._unverified.discard(number)

    def read(self, out: np.ndarray, pieces: list[list[int]]) -> None:
        """Fill `out`. Each piece is a place in the file, a place in `out` and a size, in bytes."""
        target = out.reshape(-1).view(np.uint8).data
        if self._map is not None:
            source = memoryview(self._map)
            for start, place, size in pieces:
                target[place : place + size] = source[start : start + size]
            return
        descriptor = self._file.fileno()
        for start, place, size in pieces:
            # One call reads at most 2 GiB.
            while size:
                if not (done := os.preadv(descriptor, [target[place : place + size]], start)):
                    raise self._damaged("it was cut short after it was opened")
                start, place, size = start + done, place + done, size - done

    def _record(self, number: int) -> memoryview:
        start, end = self.bounds[number : number + 2].tolist()
        record = np.empty(end - start, np.uint8)
        self.read(record, [[start, 0, end - start]])
        return record.data

    def _damaged(self, how: str) -> ValueError:
        return ValueError(f"{self._path} is damaged: {how}. Copy or prepare the file again")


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
        self.file.verify([int(self.records[row])])
        if self.default and self.offsets[row] < 0:
            out[:] = self.default(row, 0, count)
        else:
            self.file.read(out, [[int(self.offsets[row]), 0, out.nbytes]])
        out.flags.writeable = False
        return out

    def copy(self, runs: Runs, out: np.ndarray, targets: np.ndarray) -> None:
        self.file.verify(self.records[runs.rows].tolist())
        offsets, pieces = self.offsets[runs.rows], np.array([runs.starts, targets, runs.counts])
        if self.default:
            left_out = np.array([runs.rows, *pieces]).T[offsets < 0]
            for row, start, target, count in left_out.tolist():
                out[target : target + count] = self.default(row, start, count)
            offsets, pieces = offsets[offsets >= 0], pieces[:, offsets >= 0]
        pieces = pieces * np.int64(self.frame_size)
        pieces[0] += offsets
        self.file.read(out, pieces.T.tolist())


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
        raise ValueError("it was compressed after it was prepared, and so cannot be mapped")
    return archive.read(HEADER)


def _data_offset(archive: BinaryIO, member: zipfile.ZipInfo) -> int:
    """Past the member's local header: 30 bytes that end with the lengths of what follows."""
    start = archive.seek(member.header_offset)
    return start + 30 + sum(struct.unpack("<26xHH", archive.read(30)))
