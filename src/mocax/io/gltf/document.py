"""A glTF file's JSON, and the arrays in its buffers.

Many real files fail strict validation, so a part is checked only when it is used.
"""

import base64
import binascii
import json
import os
import posixpath
import re
import reprlib
import struct
import urllib.parse
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

MAGIC, JSON_CHUNK, BINARY_CHUNK = b"glTF", b"JSON", b"BIN\0"
# A GLB starts with its magic, version and length, and each chunk with its length and type.
HEADER, CHUNK_HEADER = struct.Struct("<4sII"), struct.Struct("<I4s")
COMPONENT_TYPES = {
    code: np.dtype(name)
    for code, name in {
        5120: "i1",
        5121: "u1",
        5122: "<i2",
        5123: "<u2",
        5125: "<u4",
        5126: "<f4",
    }.items()
}
ELEMENT_TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}
MAX_JSON_BYTES = 2**28
MAX_SIDE_BYTES = 2**30

Json = dict[str, Any]

_REQUIRED = object()
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:", re.IGNORECASE)
_KINDS = {int: "a whole number of 0 or more", str: "text", list: "a list", dict: "an object"}


def field(entry: Json, key: str, kind: type, default: Any = _REQUIRED) -> Any:
    """`entry[key]`, which must be of `kind`. Some exporters write null for what they leave out."""
    value: Any = entry.get(key)
    if value is None and default is not _REQUIRED:
        return default
    is_of_kind = type(value) is kind
    if is_of_kind and (kind is not int or value >= 0):
        return value
    if kind is int and type(number := whole(value)) is int and number >= 0:
        return number
    raise ValueError(f"{key!r} must be {_KINDS[kind]}, in {reprlib.repr(entry)}")


def whole(value: Any) -> Any:
    """glTF lets a file write the integer 3 as 3.0 or 3e0. Any other value is returned as it is."""
    return int(value) if type(value) is float and value.is_integer() else value


def index_list(entry: Json, key: str) -> list[int]:
    """The indices in the list `entry[key]`. Exporters write null for a node that was deleted."""
    indices = [whole(x) for x in field(entry, key, list, ()) if x is not None]
    if any(type(x) is not int for x in indices):
        raise ValueError(f"{key!r} must hold whole numbers, got {reprlib.repr(indices)}")
    return indices


def objects(entry: Json, key: str) -> list[Json]:
    """The list `entry[key]`, with an empty object in place of anything that is not one."""
    return [x if type(x) is dict else {} for x in field(entry, key, list, [])]


def item(entry: Json, key: str, index: int) -> Json:
    """The object `entry[key][index]`, for an index that `field` gave."""
    items = entry.get(key)
    if type(items) is list and index < len(items) and type(items[index]) is dict:
        return items[index]
    raise ValueError(f"it refers to {key}[{index}], which does not exist")


def nested(entry: object, *keys: str) -> Any:
    """`entry[a][b]...`, or None. It is for extensions and extras, which may hold anything."""
    for key in keys:
        entry = entry.get(key) if isinstance(entry, dict) else None
    return entry


def json_text(file: BinaryIO) -> bytes:
    """The JSON of a text or a binary file. The file is left at whatever follows it."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    start = file.read(HEADER.size + CHUNK_HEADER.size)
    if not start.startswith(MAGIC):
        length = size
        file.seek(0)
    elif len(start) < HEADER.size + CHUNK_HEADER.size:
        raise ValueError("the file is cut off")
    else:
        _require_version_2(HEADER.unpack_from(start)[1])
        length = CHUNK_HEADER.unpack_from(start, HEADER.size)[0]
    if file.tell() + length > size:
        raise ValueError("the file is cut off")
    if length > MAX_JSON_BYTES:
        raise ValueError(f"its JSON is larger than the limit of {MAX_JSON_BYTES // 2**20} MiB")
    return file.read(length)


class Document:
    """A parsed file. A buffer is read when it is first needed.

    Attributes:
        root: The JSON.
        side_files: The contents of the buffers that were read from other files.
    """

    def __init__(self, root: Json, rest: memoryview, path: Path) -> None:
        """`rest` is what follows the JSON in the file."""
        self.root, self._binary = root, _binary_chunk(rest)
        self.side_files: dict[Path, bytes] = {}
        self._path = path
        self._buffers: dict[int, bytes | memoryview] = {}

    def count(self, accessor: int) -> int:
        """How many elements an accessor claims to have."""
        return field(item(self.root, "accessors", accessor), "count", int)

    def array(self, accessor: int, width: int) -> np.ndarray:
        """An accessor's (count, width) values. The caller must first hold `count` to a limit."""
        entry = item(self.root, "accessors", accessor)
        try:
            return self._decoded(entry, width)
        except ValueError as error:
            raise ValueError(f"accessor {accessor}: {error}") from None

    def _decoded(self, entry: Json, width: int) -> np.ndarray:
        if entry.get("type") != ELEMENT_TYPES[width]:
            raise ValueError(f"its type must be {ELEMENT_TYPES[width]}")
        dtype, shape = _component_type(entry), (field(entry, "count", int), width)
        if entry.get("bufferView") is not None:
            values = self._view(entry, dtype, shape)
        elif entry.get("sparse") is None and entry.get("extensions"):
            raise _compressed(next(iter(field(entry, "extensions", dict))))
        else:
            values = np.zeros(shape, dtype)
        if entry.get("sparse") is not None:
            values = self._with_sparse(values, field(entry, "sparse", dict))
        if entry.get("normalized") and dtype.kind != "f":
            return np.maximum(values / np.iinfo(dtype).max, -1)
        return values

    def _with_sparse(self, values: np.ndarray, sparse: Json) -> np.ndarray:
        count, indices = field(sparse, "count", int), field(sparse, "indices", dict)
        rows = self._view(indices, _component_type(indices), (count, 1))[:, 0]
        if rows.dtype.kind != "u" or count > len(values) or (rows >= len(values)).any():
            raise ValueError(f"its sparse indices must be whole numbers below {len(values)}")
        values, shape = values.copy(), (count, values.shape[1])
        values[rows] = self._view(field(sparse, "values", dict), values.dtype, shape)
        return values

    def _view(self, entry: Json, dtype: np.dtype, shape: tuple[int, int]) -> np.ndarray:
        """The elements in the buffer view that `entry` names. Nothing is copied."""
        view = item(self.root, "bufferViews", field(entry, "bufferView", int))
        for extension in field(view, "extensions", dict, ()):
            if "compression" in extension and not self._has_data(field(view, "buffer", int)):
                raise _compressed(extension)
        data, row_bytes = self._buffer(field(view, "buffer", int)), shape[1] * dtype.itemsize
        stride = field(view, "byteStride", int, 0) or row_bytes
        view_start = field(view, "byteOffset", int, 0)
        start = view_start + field(entry, "byteOffset", int, 0)
        end = start + stride * max(shape[0] - 1, 0) + row_bytes
        if end > len(data):
            raise ValueError(
                f"it ends at byte {end:,} of a buffer of {len(data):,}, so the file may be cut off"
            )
        if not row_bytes <= stride <= len(data) or end > view_start + field(
            view, "byteLength", int
        ):
            raise ValueError("its elements do not fit the length or the stride of its buffer view")
        return np.ndarray(shape, dtype, data, start, (stride, dtype.itemsize))

    def _has_data(self, buffer: int) -> bool:
        """A compressed file may hold a plain copy too, for readers that cannot decompress it."""
        has_uri = item(self.root, "buffers", buffer).get("uri") is not None
        return has_uri or (buffer == 0 and len(self._binary) > 0)

    def _buffer(self, index: int) -> bytes | memoryview:
        if index not in self._buffers:
            uri = field(item(self.root, "buffers", index), "uri", str, None)
            if uri is None:
                self._buffers[index] = b"" if index else self._binary
            elif uri[:5].lower() == "data:":
                self._buffers[index] = _embedded(uri)
            else:
                self._buffers[index] = self._side_file(_buffer_file(self._path, uri))
        return self._buffers[index]

    def _side_file(self, path: Path) -> bytes:
        if path not in self.side_files:
            if path.stat().st_size + sum(map(len, self.side_files.values())) > MAX_SIDE_BYTES:
                raise ValueError(f"its buffers exceed the limit of {MAX_SIDE_BYTES // 2**20} MiB")
            self.side_files[path] = path.read_bytes()
        return self.side_files[path]


def parsed_json(text: bytes) -> Json:
    if not text:
        raise ValueError("the file is empty or cut off")
    try:
        # Some exporters pad the chunk with zeros and not with spaces.
        root = json.loads(text.rstrip(b"\0").decode("utf-8-sig", "replace"), strict=False)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is cut off, damaged or not glTF ({error})") from None
    if not isinstance(root, dict) or not root.keys() & {"asset", "nodes"}:
        raise ValueError("it is JSON, but not glTF")
    _require_version_2(nested(root, "asset", "version") or 2)
    return root


def _require_version_2(version: object) -> None:
    if str(version).partition(".")[0] != "2":
        raise ValueError(f"it is glTF {reprlib.repr(version)}, and only version 2 can be read")


def _binary_chunk(rest: memoryview) -> memoryview:
    """The chunk after the JSON, which is the only place for the binary one."""
    if len(rest) < CHUNK_HEADER.size:
        return memoryview(b"")
    length, kind = CHUNK_HEADER.unpack_from(rest)
    return rest[CHUNK_HEADER.size :][: length if kind == BINARY_CHUNK else 0]


def _component_type(entry: Json) -> np.dtype:
    if (code := field(entry, "componentType", int)) not in COMPONENT_TYPES:
        raise ValueError(f"its componentType must be one of {list(COMPONENT_TYPES)}, got {code}")
    return COMPONENT_TYPES[code]


def _compressed(extension: str) -> ValueError:
    return ValueError(
        f"the animation is compressed with {extension}; export the file without compression"
    )


def _embedded(uri: str) -> bytes:
    header, _, data = uri.partition(",")
    if not header.lower().endswith(";base64"):
        raise ValueError("its embedded buffer is not in base64")
    try:
        # Extra padding is harmless, and some exporters leave it out.
        return base64.b64decode(urllib.parse.unquote(data) + "==")
    except binascii.Error as error:
        raise ValueError(f"its embedded buffer is damaged ({error})") from None


def _buffer_file(document: Path, uri: str) -> Path:
    """The file that `uri` names, which must lie in one of `_own_folders` after any links."""
    name = posixpath.normpath(urllib.parse.unquote(uri).replace("\\", "/"))
    # The name alone is judged first, since on Windows even looking up a path can use the network.
    is_local = not _SCHEME.match(name) and name.partition("/")[0] not in ("", "..")
    path = Path(os.path.realpath(document.parent / name)) if is_local else None
    if path is None or not any(map(path.is_relative_to, _own_folders(document))):
        raise ValueError(
            f"its buffer {uri[:200]!r} is outside the file's folder, so it is not read"
        )
    if not os.path.isfile(path):  # noqa: PTH113, as `is_file` raises for a name that is too long
        raise ValueError(f"its buffer {uri[:200]!r} is missing from the file's folder")
    return path


def _own_folders(document: Path) -> list[Path]:
    """The document's folder and, if the document is a link, the stores that it belongs to."""
    folder, store = Path(os.path.realpath(document.parent)), Path(os.path.realpath(document)).parent
    if folder.is_relative_to(store):
        # It is no link, or one to a folder above, which would bring in all that lies beside it.
        return [folder]
    # A Hugging Face cache has a store for each repository, and one that they all share.
    repositories = [x.parent for x in folder.parents if x.name == "snapshots"]
    return [folder, store, *(x / "blobs" for own in repositories for x in (own, own.parent))]
