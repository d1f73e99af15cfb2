"""Bringing a clip's streams to a fixed length, and to the origin, once they have been derived.

The streams are attached to the clip as tracks, so they are cut and interpolated like any other.
"""

import math
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import jax
import numpy as np

from mocax.base.arrays import Array, Flag, compute_dtype, namespace
from mocax.features.derive import Derived, Vectors, center_of
from mocax.features.layouts import track_name, track_of
from mocax.features.track_frames import BODY_FRAMES, without_flips
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene, per_person
from mocax.motion.tracks import RESERVED_KINDS, Track, blend_rows, nearest_rows
from mocax.motion.working import WorkingClip, first_known
from mocax.ops import time
from mocax.ops.space import Start, shifted
from mocax.ops.time import Picks, stretch, take_frames
from mocax.rotations import planes
from mocax.rotations.encoding import Encoding

Streams = dict[str, Derived]

_FIXED: dict[str, Callable[[Array, int], Picks]] = {
    "pad": time.window,
    "crop": time.central_window,
    "segments_test": time.even_segments,
}
RANDOM = {"random_crop": time.random_window, "segments": time.random_segments}
TEMPORAL = (*_FIXED, *RANDOM, "interpolate")
# The streams of rotations that are not stored as the clip's are.
_ENCODINGS = {"facing_rot": Encoding("6d"), "world_rot": Encoding("quat")}


class Framed(NamedTuple):
    """One person's streams at the tensor's length.

    Attributes:
        length: How many of their frames are real.
        old_start: Where the root starts in the clip.
        start: Where it starts in these frames.
        is_valid: False if the tensor must be NaN.
    """

    streams: Streams
    length: Array
    old_start: Start
    start: Start
    is_valid: Flag


def choose(temporal: str, length: Array, count: int, key: jax.Array | None) -> Picks:
    """The frames that any `temporal` mode but "interpolate" shows."""
    if temporal in RANDOM:
        assert key is not None
        return RANDOM[temporal](length, count, key)
    return _FIXED[temporal](length, count)


def stretched(clip: WorkingClip, count: int) -> WorkingClip:
    return stretch(clip, namespace(clip).full_like(clip.length, count), count)


def path_of(clip: WorkingClip) -> WorkingClip:
    """The clip with only its root's path and its reserved tracks."""
    dropped = dict.fromkeys(clip.streams.keys() - {"root_pos"} | {"stored_rot"})
    reserved = {name: track for name, track in clip.tracks.items() if name in RESERVED_KINDS}
    return clip.replace(**dropped, tracks=reserved, position_centering=None)


def picked(
    streams: Streams, clip: MotionArrays, path: WorkingClip, chosen: Picks
) -> tuple[Streams, WorkingClip]:
    """The `chosen` frames of the streams and of the root's `path`."""
    return _carried(streams, clip, path, lambda carrier: take_frames(carrier, chosen), ())


def interpolated(
    streams: Streams, clip: MotionArrays, path: WorkingClip, count: int
) -> tuple[Streams, WorkingClip]:
    """The streams and the root's `path` in `count` frames. Rotations are slerped."""
    encodings: dict[str, Encoding] = {}
    for name in sorted(streams.keys() & {"joint_rot", *_ENCODINGS}):
        encoding = _ENCODINGS.get(name) or resolve.encoding(clip)
        assert encoding is not None
        encodings[name] = encoding
        quats = encoding.decode(planes.split(streams[name].values))
        streams = streams | {name: streams[name]._replace(values=planes.join(quats))}
    streams, path = _carried(streams, clip, path, lambda x: stretched(x, count), encodings)
    for name, encoding in encodings.items():
        encode = encoding.encode if name in _ENCODINGS else encoding.encode_track
        values = encode(planes.split(streams[name].values))
        streams[name] = streams[name]._replace(values=planes.join(values))
    return streams, path


def with_tracks_encoded(streams: Streams, clip: MotionArrays, frame: str) -> Streams:
    """The streams, with each track in the form that a model reads, which cannot be retimed."""

    def encoded(track: Track, stream: Derived) -> Array:
        if track.rate is not None:
            signal = Track(stream.values, track.kind, track.rate)
            return _by_frame(signal, len(stream.known), clip.fps)
        if track.is_cyclic:
            return _on_circle(stream.filled(0))
        is_turned = track.kind == "rotation" and frame in BODY_FRAMES
        return without_flips(*stream) if is_turned else stream.values

    return {
        name: x._replace(values=encoded(track, x)) if (track := track_of(name, clip)) else x
        for name, x in streams.items()
    }


def _on_circle(cycles: Array) -> Array:
    """(..., 2) the cosine and the sine, which do not jump where a cycle ends."""
    sine, cosine = planes.sincos(math.tau * cycles.astype(compute_dtype(cycles)))
    return namespace(cycles).stack([cosine, sine], axis=-1)


def _by_frame(signal: Track, frames: int, fps: float | None) -> Array:
    """(frames, R, ...) R even steps through each frame of a signal. R is rate / fps, rounded up."""
    ratio = signal.rows_per_frame(fps)
    steps = signal.row_count(1, fps)
    times = np.minimum(np.arange(frames * steps) * ratio / steps, len(signal.values) - 1)
    before, after = np.floor(times).astype(np.int32), np.ceil(times).astype(np.int32)
    read = blend_rows if signal.is_float else nearest_rows
    rows = read(signal.values, before, after, (times - before).astype(np.float32))
    return rows.reshape(frames, steps, *signal.values.shape[1:])


def _carried(
    streams: Streams,
    clip: MotionArrays,
    path: WorkingClip,
    retime: Callable[[WorkingClip], WorkingClip],
    rotations: Collection[str],
) -> tuple[Streams, WorkingClip]:
    tracks = dict(path.tracks)
    for name, (values, known) in streams.items():
        kind = "rotation" if name in rotations else "label" if name == "foot_contact" else "signal"
        own = track_of(name, clip)
        tracks.setdefault(_slot(name), Track(values, *(own.kind, own.rate) if own else (kind,)))
        # Interpolation leaves this above zero wherever a missing value has any weight.
        tracks[f"gaps in {name}"] = Track((~known).astype(path.dtype), "signal")
    out = retime(path.replace(tracks=tracks))
    return {
        name: Derived(out.tracks[_slot(name)].values, out.tracks[f"gaps in {name}"].values == 0)
        for name in streams
    }, path_of(out)


def _slot(name: str) -> str:
    """A reserved track keeps its name, since that decides how it is interpolated."""
    track = track_name(name)
    return track if track and track in RESERVED_KINDS else name


# --- The origin of a tensor, which all the people of a scene share.


def leading_path(scene: Motion, people: WorkingClip) -> Vectors:
    """The root's path of the first of a scene's `people` who has one."""
    paths, has_root = per_person(lambda _, person: center_of(person), scene, people)
    can_lead = namespace(has_root).any(has_root, axis=(1, 2))
    path = tuple(first_known(x, can_lead, 0)[0] for x in paths)
    return Vectors(path, first_known(has_root.astype(np.int32), can_lead, 0)[0] > 0)


def first_place(path: Derived) -> Start:
    """Where an (F, D) `path` is first known."""
    return Start(first_known(path.values, path.known, 0)[0], path.known.any())


def shared_origin(motion: Motion, framed: Framed) -> Start:
    """Where the root starts in the tensor. In a scene, that of the first person who has one."""
    origins = per_person(_own_origin, motion, framed)
    if not isinstance(motion, Scene):
        return origins
    xp, has_root = namespace(framed), framed.start.is_known
    can_lead = xp.where(xp.any(has_root), has_root, origins.is_known)
    return Start(first_known(origins.place, can_lead, 0)[0], can_lead.any())


def point_tracks(names: Iterable[str], clip: MotionArrays) -> set[str]:
    return {x for x in names if (track := track_of(x, clip)) and track.kind == "point"}


def moved(streams: Streams, names: Iterable[str], shift: Array) -> Streams:
    """The streams, with those called `names` moved by the (3,) `shift`. Gaps stay zero."""
    return streams | {
        x: Derived(shifted(streams[x].values, shift), streams[x].known).zeroed() for x in names
    }


def _own_origin(clip: MotionArrays, framed: Framed) -> Start:
    """Where the root starts. If it is never known, the middle of the first joints that are."""
    start = framed.start
    points = framed.streams.get("joint_pos") or framed.streams.get("node_pos")
    # Kinematics gives no position without the root.
    if points is None or not clip.has_positions:
        return start
    xp, has_points = namespace(framed), points.known.any(axis=1)
    first = has_points.argmax().astype(np.int32).reshape(1)
    pose = Derived(*(xp.take(x, first, axis=0, mode="clip")[0] for x in points))
    count = xp.maximum(pose.known.sum(dtype=np.int32), 1).astype(pose.values.dtype)
    middle = pose.filled(0).sum(axis=0) / count
    return Start(xp.where(start.is_known, start.place, middle), start.is_known | has_points.any())
