"""The prepared file: an uncompressed zip of one long run of numbers, and a JSON header.

`frames.bin` holds a record for each clip or scene, little-endian. If the file has channels of
arrays, a second record with those follows each. Version 1 has only plain clips and their labels,
with no class lists and no CRC-32 of each record.
"""

import functools
import json
import math
import uuid
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import jax
import jax.numpy as jnp
import numpy as np

from mocax.data.corpus.columns import Column
from mocax.data.corpus.header import FORMAT_VERSION
from mocax.data.corpus.record_file import FRAMES, HEADER, RecordFile, Stored
from mocax.data.corpus.records import encoded, layout_of, stored_motions, stored_rig
from mocax.data.corpus.version1 import in_units_of_clips
from mocax.data.kinds import ChannelKind
from mocax.data.source import Source
from mocax.motion.scene import Motion
from mocax.rigging.info import get_skeleton_info

_SOURCE_FIELDS = ("names", "digests", "labels", "classes", "other_sides", "skipped", "timed")

Entries = Iterable[tuple[Motion, Mapping[str, np.ndarray]]]


def write_corpus(
    file: BinaryIO, entries: Entries, describe: Callable[[], Source], more: dict[str, Any]
) -> None:
    """Write each motion with its arrays. `describe` is called once they have all been seen."""
    with zipfile.ZipFile(file, "w") as archive:
        with archive.open(FRAMES, "w", force_zip64=True) as frames:
            layout = _write_records(frames, entries)
        source = describe()
        header = {
            "format_version": FORMAT_VERSION,
            "id": uuid.uuid4().hex,
            "skeleton_info": source.skeleton and get_skeleton_info(source.skeleton),
            **{x: getattr(source, x) for x in (*_SOURCE_FIELDS, "lengths")},
            **layout,
            **more,
        }
        archive.writestr(HEADER, json.dumps(header, default=_plain))


def read_corpus(path: Path, home: Path) -> tuple[Source, dict[str, Any]]:
    file = RecordFile(path)
    clips = PreparedClips(file)
    header, skeleton = file.header, clips.skeleton
    if header["format_version"] == 1:
        assert skeleton is not None
        skeleton = in_units_of_clips(skeleton, map(clips.bones, range(len(clips))))
        if skeleton is not clips.skeleton:
            header["skeleton_info"]["fk_topology"] = get_skeleton_info(skeleton)["fk_topology"]
    fields = {key: header[key] for key in _SOURCE_FIELDS if key in header}
    fields["timed"] = {name: x and _kind(*x) for name, x in header.get("timed", {}).items()}
    source = Source(
        **fields,
        lengths=np.array(header["lengths"]),
        clips=clips,
        skeleton=skeleton,
        home=home,
        extras=clips.arrays if header.get("arrays") else None,
    )
    return source, header


class PreparedClips(Sequence[Motion]):
    """The clips of a prepared file. Each is read when asked for, and none stays in memory."""

    def __init__(self, file: RecordFile) -> None:
        self._file, self.skeleton = file, stored_rig(file.header)
        self.columns = stored_motions(file, self.skeleton)

    def __len__(self) -> int:
        return len(self._file.header["names"])

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        return self.columns.whole(range(len(self))[index])

    def __reduce__(self) -> tuple[Any, ...]:
        return PreparedClips, (self._file,)

    def bones(self, index: int) -> np.ndarray:
        """A clip's bone offsets, without reading its frames."""
        bones = jax.tree.map(lambda x: x.whole(index)[0], self.columns.clips.skeleton)
        return bones.bone_offsets

    @property
    def array_names(self) -> list[str]:
        """The channels other than the labels."""
        return list(self._file.header.get("arrays", ()))

    def arrays(self, index: int) -> dict[str, np.ndarray]:
        """One clip's values of those channels."""
        arrays = {}
        for name, formats in self._file.header["arrays"].items():
            dtype, *shape = formats[index]
            arrays[name] = out = np.empty(shape, jnp.dtype(dtype))
            start = int(self._array_offsets[name][index])
            self._file.read(out, [2 * index + 1], [[start, 0, out.nbytes]])
        return arrays

    def array_column(self, name: str, *, per_frame: bool) -> Column | None:
        """One of those channels, if every clip's has one dtype and one shape, or one a frame."""
        header = self._file.header
        formats, counts = (
            header["arrays"][name],
            header["lengths"] if per_frame else [1] * len(self),
        )
        dtype, shape = formats[0][0], formats[0][1 + per_frame :]
        if formats != [[dtype, *[count] * per_frame, *shape] for count in counts]:
            return None
        where = 2 * np.arange(len(self)) + 1, self._array_offsets[name], np.array(counts)
        return Stored(self._file, jnp.dtype(dtype), (*shape,), *where)

    @functools.cached_property
    def _array_offsets(self) -> dict[str, np.ndarray]:
        offsets, starts = {}, self._file.bounds[1::2]
        for name, formats in self._file.header["arrays"].items():
            sizes = [math.prod(shape) * jnp.dtype(dtype).itemsize for dtype, *shape in formats]
            offsets[name], starts = starts, starts + sizes
        return offsets


def _write_records(frames: Any, entries: Entries) -> dict[str, Any]:
    """It returns what the header must say for them to be read again."""
    columns: dict[str, list[Any]] = defaultdict(list, bounds=[0])
    formats: dict[str, list[Any]] = defaultdict(list)

    def write(record: bytes) -> None:
        columns["bounds"].append(columns["bounds"][-1] + frames.write(record))
        columns["checksums"].append(zlib.crc32(record))

    for motion, arrays in entries:
        record, flags = encoded(motion)
        write(record)
        for name, flag in flags.items():
            columns[name].append(flag)
        for name, array in sorted(arrays.items()):
            formats[name].append([array.dtype.name, *array.shape])
        if arrays:
            write(b"".join(_in_native_order(arrays[name]).tobytes() for name in formats))
    return {**columns, "arrays": formats, **layout_of(motion)}


def _in_native_order(array: np.ndarray) -> np.ndarray:
    return array.astype(jnp.dtype(array.dtype.name), copy=False)


def _kind(kind: str, rate: float | None, joints: list[str] | None) -> ChannelKind:
    return ChannelKind(kind, rate, None if joints is None else tuple(joints))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return value.tolist()
    raise ValueError(f"a label must be text, a number or a list of them, got {value!r}")
