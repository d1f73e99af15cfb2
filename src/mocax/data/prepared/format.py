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

from mocax.base.arrays import compute_dtype
from mocax.data.columns import ColumnClips, HostColumn, MotionColumns
from mocax.data.fields import PER_FRAME, Field
from mocax.data.prepared.record_file import (
    FORMAT_VERSION,
    FRAMES,
    HEADER,
    RecordFile,
    Remembered,
    Stored,
    in_units_of_clips,
)
from mocax.data.source import Source
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import stack
from mocax.motion.scene import Motion, Scene, clips_of
from mocax.motion.tracks import Track
from mocax.rigging.info import build_fk_topology, get_skeleton_info
from mocax.skeleton.skeleton import Skeleton

_SOURCE_FIELDS = ("names", "digests", "labels", "classes", "other_sides", "skipped")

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
            "timed": {name: _stored_field(x) for name, x in source.timed.items()},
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
    fields["timed"] = {
        name: _field(*x) if x else PER_FRAME for name, x in header.get("timed", {}).items()
    }
    source = Source(
        **fields,
        lengths=np.array(header["lengths"]),
        clips=clips,
        skeleton=skeleton,
        home=home,
        extras=clips.arrays if header.get("arrays") else None,
    )
    return source, header


class PreparedClips(ColumnClips):
    """The clips of a prepared file. Each is read when asked for, and none stays in memory."""

    def __init__(self, file: RecordFile) -> None:
        self._file, self.skeleton = file, stored_rig(file.header)
        super().__init__(stored_motions(file, self.skeleton))

    def __reduce__(self) -> tuple[Any, ...]:
        return PreparedClips, (self._file,)

    def bones(self, index: int) -> np.ndarray:
        """A clip's bone offsets, without reading its frames."""
        bones = jax.tree.map(lambda x: x.whole(index)[0], self.columns.clips.skeleton)
        return bones.bone_offsets

    def arrays(self, index: int) -> dict[str, np.ndarray]:
        """One clip's values of the channels other than the labels."""
        arrays = {}
        for name, formats in self._file.header["arrays"].items():
            dtype, *shape = formats[index]
            arrays[name] = out = np.empty(shape, jnp.dtype(dtype))
            start = int(self._array_offsets[name][index])
            self._file.read(out, [2 * index + 1], [[start, 0, out.nbytes]])
        return arrays

    def array_column(self, name: str, *, per_frame: bool) -> HostColumn | None:
        """Such a channel, if every clip's has one dtype and one shape, or one a frame."""
        header = self._file.header
        if (formats := header.get("arrays", {}).get(name)) is None:
            return None
        counts = header["lengths"] if per_frame else [1] * len(self)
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
        record, flags = record_of(motion)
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


def _stored_field(field: Field) -> list[Any] | None:
    return [field.kind, field.rate, field.joints] if field.is_declared else None


def _field(kind: str, rate: float | None, joints: list[str] | None) -> Field:
    return Field(kind, rate, None if joints is None else tuple(joints))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return value.tolist()
    raise ValueError(f"a label must be text, a number or a list of them, got {value!r}")


# --- A clip or a scene as bytes, and back, given what the header of a prepared file says of them.
#
# Each person takes their bone offsets, each stream, each track, and perhaps `source_frame` and
# `image_box`, in turn.

STATIC_FIELDS = ("representation", "position_centering", "fps")


def layout_of(motion: Motion) -> dict[str, Any]:
    """What all the records of a file share, for its header."""
    clip, axis = clips_of(motion), clips_of(motion).length.ndim + 1
    streams = {name: x for name, x in clip.streams.items() if name != "joint_trans"}
    dtype, is_scene = clip.root_pos.dtype, isinstance(motion, Scene)
    return {
        "shapes": {name: x.shape[axis:] for name, x in streams.items()},
        "dtype": dtype.name,
        "other_dtypes": {k: x.dtype.name for k, x in clip.streams.items() if x.dtype != dtype},
        "tracks": {
            name: [x.kind, x.rate, x.values.dtype.name, x.values.shape[axis:]]
            for name, x in sorted(clip.tracks.items())
        },
        "has_image": clip.image_box is not None,
        "people": len(clip.length) if is_scene else None,
        "presence_by_frame": isinstance(motion, Scene) and motion.is_per_frame,
        **{key: getattr(clip, key) for key in STATIC_FIELDS},
    }


def record_of(motion: Motion) -> tuple[bytes, dict[str, bool]]:
    """The record of a clip or a scene without padding, and its flags for the header."""
    flags = {
        "slides": clips_of(motion).joint_trans is not None,
        "mirrored": bool(motion.mirrored),
        "retimed": not np.array_equal(motion.source_frame, np.arange(motion.frame_count)),
    }
    arrays = []
    for clip in motion.each_person() if isinstance(motion, Scene) else [motion]:
        wide = compute_dtype(clip.root_pos)
        if clip.skeleton is not None and clip.skeleton.offsets is not None:
            arrays.append(clip.skeleton.bone_offsets.astype(wide))
        arrays += [*clip.streams.values(), *(x.values for _, x in sorted(clip.tracks.items()))]
        arrays += [clip.source_frame.astype(wide)] * flags["retimed"]
        arrays += [] if clip.image_box is None else [clip.image_box.astype(wide)]
    return b"".join(array.tobytes() for array in arrays), flags


def stored_rig(header: dict[str, Any]) -> Skeleton | None:
    rig = header["skeleton_info"] and build_fk_topology(header["skeleton_info"])
    return jax.tree.map(lambda bones: bones.astype(_wide_dtype(header)), rig)


def stored_motions(file: RecordFile, rig: Skeleton | None) -> MotionColumns:
    """The clips or scenes of a file. What an older version's header lacks, its clips lack."""
    header, cursor = file.header, _Cursor(file)
    wide, lengths = _wide_dtype(header), cursor.by_person("lengths")
    fields: dict[str, Any] = {"skeleton": rig and _bones(cursor, rig, wide), "tracks": {}}
    for name, shape in header["shapes"].items():
        fields[name] = cursor.take(_stream_dtype(header, name), shape, lengths)
    if (slides := cursor.by_person("slides")).any():
        shape = (rig.num_joints if rig else header["shapes"]["joint_rot"][0]), 3
        column = cursor.take(_stream_dtype(header, "joint_trans"), shape, lengths, slides)
        column.default = functools.partial(_rest_translations, fields["skeleton"])
        fields["joint_trans"] = column
    for name, (kind, rate, dtype, shape) in header.get("tracks", {}).items():
        track = Track(np.zeros(0), kind, rate)
        counts = np.array([track.row_count(x, header["fps"]) for x in lengths.tolist()])
        fields["tracks"][name] = track._unchecked_replace(values=cursor.take(dtype, shape, counts))
    fields["source_frame"] = cursor.take(wide, (), lengths, cursor.by_person("retimed"))
    numbers = np.arange(lengths.max(), dtype=wide)
    fields["source_frame"].default = functools.partial(_frame_numbers, numbers)
    if header.get("has_image"):
        fields["image_box"] = cursor.take(wide, (2, 2))
    fields |= {"length": lengths.astype(np.int32), "mirrored": cursor.by_person("mirrored")}
    cursor.check_end()
    # The clips were checked when they were written.
    blank = MotionArrays(root_pos=np.zeros((1, 3)))
    clips = blank._unchecked_replace(**fields, **{key: header[key] for key in STATIC_FIELDS})
    if not header.get("people"):
        return MotionColumns(clips)
    scene = Scene(stack([blank])).with_people(None)
    scene = scene._unchecked_replace(is_per_frame=header["presence_by_frame"])
    return MotionColumns(clips, scene, header["people"])


class _Cursor:
    """Walks through every person's part of the records at once, an array at a time."""

    def __init__(self, file: RecordFile) -> None:
        self._file, self._people = file, file.header.get("people") or 1
        clips, person = np.divmod(np.arange(len(file.header["names"]) * self._people), self._people)
        self._records = clips * file.records_per_clip
        size = np.diff(file.bounds)[self._records] // self._people
        self._offsets = file.bounds[self._records] + person * size
        self._ends = self._offsets + size

    def by_person(self, field: str) -> np.ndarray:
        """One of the header's lists with an entry a clip. A flag that it lacks is False."""
        header = self._file.header
        return np.repeat(header.get(field, [False] * len(header["names"])), self._people)

    def take(
        self, dtype: Any, shape: Sequence[int], counts: Any = 1, is_stored: Any = True
    ) -> Stored:
        """The next array, which has `counts` frames in those rows where it `is_stored`."""
        offsets = np.where(is_stored, self._offsets, -1)
        counts = np.broadcast_to(counts, offsets.shape)
        column = Stored(self._file, jnp.dtype(dtype), (*shape,), self._records, offsets, counts)
        self._offsets = self._offsets + counts * is_stored * column.frame_size
        return column

    def check_end(self) -> None:
        if not np.array_equal(self._offsets, self._ends):
            raise ValueError("its header does not fit its frames. Copy or prepare the file again")


def _bones(cursor: _Cursor, rig: Skeleton, dtype: np.dtype) -> Skeleton:
    if rig.offsets is None:
        rows = len(cursor.by_person("lengths"))
        return jax.tree.map(lambda x: np.broadcast_to(x, (rows, *x.shape)), rig)
    shapes = rig.offsets.shape, rig.end_site_offsets.shape
    offsets, tips = (Remembered(cursor.take(dtype, shape)) for shape in shapes)
    return rig._unchecked_replace(offsets=offsets, end_site_offsets=tips)


def _rest_translations(rig: Any, row: int, start: int, count: int) -> np.ndarray:
    """For a clip in which no bone slides, in a file where some do."""
    return rig.offsets.whole(row)


def _frame_numbers(numbers: np.ndarray, row: int, start: int, count: int) -> np.ndarray:
    """The `source_frame` of a clip that was never retimed."""
    return numbers[start : start + count]


def _stream_dtype(header: dict[str, Any], name: str) -> str:
    return header.get("other_dtypes", {}).get(name, header["dtype"])


def _wide_dtype(header: dict[str, Any]) -> np.dtype:
    return compute_dtype(np.zeros(0, jnp.dtype(header["dtype"])))
