"""Reading an `.npz` file that may come from anywhere.

Unlike `np.load`, this compares each size that the file claims with a limit and with the bytes that
are really there, before it allocates anything. It has no way to unpickle.
"""

import functools
import io
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mocax.io.scene_graph import MAX_POSES

MAX_VALUES = 3 * MAX_POSES
MAX_ARRAY_BYTES = 2**29

# All that `zipfile` raises for a damaged or an encrypted file.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    RuntimeError,
    ValueError,
    OverflowError,
    OSError,
)
# NumPy writes these. `zipfile` cannot unpack the others a part at a time.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_HEADER_START = {
    b"\x93NUMPY\x01\x00": struct.Struct("<8xH"),
    b"\x93NUMPY\x02\x00": struct.Struct("<8xI"),
}
_MAX_HEADER_BYTES = 10_000
# The header of a larger member is checked before the rest is unpacked.
_UNPACKED_AT_ONCE = 2**22
# What comes before each member of a ZIP file. It ends with the sizes of two fields that follow it.
MEMBER_HEADER = struct.Struct("<26xHH")


class Npz(Mapping[str, np.ndarray]):
    """The read-only arrays of an open file, or of its bytes. Each is read when it is asked for."""

    def __init__(self, file: BinaryIO | bytes) -> None:
        self._data = file if isinstance(file, bytes) else None
        try:
            self._archive = zipfile.ZipFile(io.BytesIO(file) if isinstance(file, bytes) else file)
        except _DAMAGE:
            raise ValueError(
                "not a whole .npz file; for a pickle that you trust, pass the dict in it"
            ) from None
        self._members = {x.filename.removesuffix(".npy"): x for x in self._archive.infolist()}

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __contains__(self, key: object) -> bool:
        return key in self._members

    def __getitem__(self, key: str) -> np.ndarray:
        try:
            return parse_array(self._unpacked(self._members[key]))
        except ValueError as error:
            raise ValueError(f"its array {key!r} {error}") from None

    def _unpacked(self, member: zipfile.ZipInfo) -> memoryview:
        if member.file_size > MAX_ARRAY_BYTES:
            raise ValueError(f"unpacks to more than the limit of {MAX_ARRAY_BYTES // 2**20} MiB")
        if member.compress_type not in _METHODS:
            raise ValueError("is compressed in a way that NumPy does not write")
        if member.file_size > _UNPACKED_AT_ONCE:
            _layout(self._start_of(member, 2 * _MAX_HEADER_BYTES), member.file_size)
        return self._start_of(member, member.file_size)

    def _start_of(self, member: zipfile.ZipInfo, size: int) -> memoryview:
        is_whole = size == member.file_size
        try:
            if is_whole and self._data is not None and member.compress_type == zipfile.ZIP_STORED:
                return _stored(self._data, member)
            with self._archive.open(member) as file:
                # With a size, so that a member that is larger than it claims is not unpacked whole.
                return memoryview(file.read(size))
        except _DAMAGE as error:
            raise ValueError(f"is damaged ({error})") from None


def _stored(archive: bytes, member: zipfile.ZipInfo) -> memoryview:
    """An uncompressed member where it lies. `zipfile` would copy it twice."""
    name_size, extra_size = MEMBER_HEADER.unpack_from(archive, member.header_offset)
    start = member.header_offset + MEMBER_HEADER.size + name_size + extra_size
    content = memoryview(archive)[start : start + member.file_size]
    if zlib.crc32(content) != member.CRC:
        raise ValueError("its checksum is wrong")
    return content


def parse_array(data: memoryview) -> np.ndarray:
    shape, is_fortran, dtype, offset = _layout(data, len(data))
    array = np.ndarray(shape, dtype, data, offset, order="F" if is_fortran else "C")
    # NumPy would make a corrupt `str` of such a value.
    if dtype.kind == "U" and (np.frombuffer(array.tobytes(), f"{dtype.str[0]}u4") > 0x10FFFF).any():
        raise ValueError("holds text that is not Unicode")
    return array


def stored_shape(path: Path) -> tuple[int, ...]:
    """That of the array in an `.npy` file, or () if it holds none that mocax would read."""
    with path.open("rb") as file:
        try:
            return _layout(memoryview(file.read(2 * _MAX_HEADER_BYTES)), path.stat().st_size)[0]
        except ValueError:
            return ()


def _layout(data: memoryview, num_bytes: int) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    """The checked header of the `num_bytes` that start with `data`, and where the values start."""
    start = _HEADER_START.get(bytes(data[:8]))
    if start is None or len(data) < start.size:
        raise ValueError("is not in NumPy's format")
    end = start.size + min(start.unpack_from(data)[0], _MAX_HEADER_BYTES)
    shape, is_fortran, dtype = _header(bytes(data[:end]))
    if dtype.hasobject:
        raise ValueError("is pickled, and mocax opens no pickle")
    if (count := math.prod(max(size, 1) for size in shape)) > MAX_VALUES:
        raise ValueError(f"has {count:,} values, more than the limit of {MAX_VALUES:,}")
    if min(shape, default=0) < 0 or end + math.prod(shape) * dtype.itemsize > num_bytes:
        raise ValueError(f"is cut off, or too short for its shape {shape}")
    return shape, is_fortran, dtype, end


# Parsing takes longer than reading a small array, and a folder's files share most headers.
@functools.lru_cache(maxsize=256)
def _header(text: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    file, npy = io.BytesIO(text), np.lib.format
    is_first_version = npy.read_magic(file) == (1, 0)
    try:
        return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)
    except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError):
        raise ValueError("has a damaged header") from None
