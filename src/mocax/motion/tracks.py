"""Tracks: named arrays on a clip, whose kind says how they follow its motion."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, as_array, as_float_array, compute_dtype, namespace
from mocax.base.backend import in_one_kernel
from mocax.base.checks import POSITIVE, check_choice, check_scalar
from mocax.base.pytree import STATIC, FrozenPytree


class Kind(NamedTuple):
    """What a track's values are.

    Attributes:
        width: The size of the last axis, if the values are in space.
        rows: "joint" or "foot", if the second axis has an entry for each, which a mirror swaps.
        is_in_world: It has the coordinates of `root_pos`, and so a width of 2 on a 2D clip.
        is_cyclic: It counts cycles, so that 1 is the same as 0.
    """

    width: int | None = None
    rows: str | None = None
    is_in_world: bool = False
    is_cyclic: bool = False

    @property
    def has_free_axes(self) -> bool:
        return not (self.width and self.rows)


# On a 2D clip, the joints' 3D positions in the frame of the camera that saw them.
CAMERA = "camera"

KINDS = {
    "point": Kind(width=3, is_in_world=True),
    "vector": Kind(width=3, is_in_world=True),
    "rotation": Kind(width=4),
    "length": Kind(),
    "joint": Kind(rows="joint"),
    "foot": Kind(rows="foot"),
    "joint_velocity": Kind(width=3, rows="joint", is_in_world=True),
    CAMERA: Kind(width=3, rows="joint"),
    "phase": Kind(is_cyclic=True),
    "foot_phase": Kind(rows="foot", is_cyclic=True),
    "signal": Kind(),
    "label": Kind(),
}
_PUBLIC_KINDS = tuple(KINDS)
# A dataset's per-frame channel that has no kind. It follows time, and may not be moved in space.
UNDECLARED = "undeclared"
KINDS[UNDECLARED] = Kind()

# Zero where a joint is missing, whether an estimator lost it or a mask hid it.
CONFIDENCE = "confidence"
# False where a mask with fill="keep" hid a joint, and left its values.
VISIBLE = "visible"
# False in the frames that a person of a scene is absent from.
PRESENT = "present"
RESERVED_KINDS = {CONFIDENCE: "joint", VISIBLE: "joint", PRESENT: "label"}
# It marks an excerpt, and says where each frame lies in the whole clip. See `ops/excerpts.py`.
PLACES = "places (of an excerpt)"

# What a body model's file holds beside the motion, for `save` to write back.
SMPL_BETAS, SMPL_DMPLS, SMPL_FILE = SMPL_ACTOR = ("smpl_betas", "smpl_dmpls", "smpl_file")
SMPL_EXPRESSION = "smpl_expression"
# The directions of the whole take that HumanML3D's rows are measured from, which a cut cannot show.
HUMANML3D_HEADING = "humanml3d_heading"
# The camera that saw a 2D clip. Its principal point is a point and its focal length a vector, so
# that every shift, stretch and flip of the image reaches them. The third holds what stays.
CAMERA_TRACKS = ("camera_center", "camera_focal", "camera_constants")
# Readers and projection add these. Zero means absent in each, so clips with and without them can be
# combined.
READERS_TRACKS = (*SMPL_ACTOR, SMPL_EXPRESSION, HUMANML3D_HEADING, *CAMERA_TRACKS)
# Where one of these is zero, it is worked out from the motion again or reported as unknown. So a
# step that cannot keep it true need not refuse the clip: the track is zeroed or dropped.
RECOMPUTABLE_TRACKS = (HUMANML3D_HEADING, *CAMERA_TRACKS)

# Keeps a whole number of rows from being taken for the next one by rounding.
_SLACK = 1e-9


@dataclasses.dataclass(frozen=True, eq=False)
class Track(FrozenPytree):
    """`values` has a row for each frame, or for a signal `rate` rows a second."""

    values: Array
    kind: str = dataclasses.field(metadata=STATIC)
    rate: float | None = dataclasses.field(default=None, metadata=STATIC)

    def map(self, fn: Callable[[Array], Array]) -> Self:
        """The same kind of track, with `fn` of its values in their dtype."""
        return self._unchecked_replace(values=fn(self.values).astype(self.values.dtype))

    @property
    def is_float(self) -> bool:
        return bool(jnp.issubdtype(self.values.dtype, jnp.floating))

    @property
    def is_spatial(self) -> bool:
        return KINDS[self.kind].width is not None

    @property
    def has_world_axes(self) -> bool:
        return KINDS[self.kind].is_in_world or self.kind == "rotation"

    @property
    def is_cyclic(self) -> bool:
        return KINDS[self.kind].is_cyclic

    def rows_per_frame(self, fps: float | None) -> float:
        if self.rate is None:
            return 1.0
        if fps is None:
            raise ValueError("a signal needs the clip's own rate; set it with clip.replace(fps=)")
        return self.rate / fps

    def row_count(self, frames: int, fps: float | None) -> int:
        """How many rows start within the time of that many frames."""
        return math.ceil(frames * self.rows_per_frame(fps) - _SLACK)

    def frame_of_rows(self, frames: int, fps: float | None) -> np.ndarray:
        """The frame in which each row starts."""
        times = np.arange(self.row_count(frames, fps)) / self.rows_per_frame(fps)
        return np.floor(times + _SLACK).astype(np.int32)

    def real_rows(self, length: Array, capacity: int, fps: float | None) -> Array:
        """`row_count` of a `length` that may be traced."""
        if self.rate is None:
            return length
        return (self.frame_of_rows(capacity, fps) < length).sum(dtype=np.int32)


Tracks = Mapping[str, Track]


def make_track(name: str, values: Any, kind: str | None, rate: float | None) -> Track:
    """A track from what a user gave. Its shape is checked where it meets a clip."""
    if not isinstance(name, str) or not name:
        raise ValueError(f"a track's name must be a string, got {name!r}")
    kind = RESERVED_KINDS.get(name) if kind is None else kind
    check_choice("kind", kind, _PUBLIC_KINDS)
    assert kind is not None
    if RESERVED_KINDS.get(name, kind) != kind:
        raise ValueError(f"the name {name!r} is reserved for a {RESERVED_KINDS[name]!r} track")
    if rate is not None and kind != "signal":
        raise ValueError(f"rate= is for kind='signal'; a {kind!r} track has a row for each frame")
    if rate is not None:
        rate = float(check_scalar("rate", rate, POSITIVE)[0])
    array = as_array(values)
    if KINDS[kind].is_cyclic:
        array = as_float_array(array, name)
        array = within_cycle(array, array.dtype)
    elif KINDS[kind].width or name == CONFIDENCE or jnp.issubdtype(array.dtype, jnp.floating):
        array = as_float_array(array, name)
    elif array.dtype.kind not in "iub":
        raise ValueError(f"the track {name!r} must hold numbers, got dtype {array.dtype}")
    return Track(array.astype(bool) if name in (VISIBLE, PRESENT) else array, kind, rate)


def within_cycle(cycles: Array, dtype: np.dtype) -> Array:
    """The same phases as `dtype`, from 0 up to but not including 1."""
    xp = namespace(cycles)
    rest = (cycles - xp.floor(cycles)).astype(dtype)
    # A value just short of a whole cycle may round up to it.
    return xp.where(rest >= 1, rest - 1, rest).astype(dtype)


def blend_phases(start: Array, end: Array, fraction: Array) -> Array:
    """The phases that lie a `fraction` of the short way round from `start` to `end`."""
    xp, wide = namespace(start, end, fraction), compute_dtype(start)
    step = end.astype(wide) - start.astype(wide)
    moved = start.astype(wide) + (step - xp.round(step)) * fraction.astype(wide)
    return within_cycle(moved, start.dtype)


def moves_with_body(name: str, track: Track) -> bool:
    """Whether it lies in the body's world, so that whatever reshapes the motion must reshape it."""
    return track.has_world_axes and name not in RECOMPUTABLE_TRACKS


class Timing(NamedTuple):
    """How many frames a clip has room for, how many are real, and their rate."""

    capacity: int
    length: Array
    fps: float | None


def playback_speeds(times: Array, length: Array, fallback: float = 1.0) -> Array:
    """How far each of the real `times` is from the next. The last goes on like the one before."""
    xp = namespace(times, length)
    own = xp.minimum(xp.arange(len(times), dtype=np.int32), xp.maximum(length - 2, 0))
    steps = xp.take(times, own + 1, mode="clip") - xp.take(times, own, mode="clip")
    return xp.where(length > 1, steps, fallback)


def retimed_signal(track: Track, times: Array, old: Timing, new: Timing) -> Track:
    """A signal at its own rate, for a clip whose new frame i shows the old frame `times[i]`."""
    xp, ratio = namespace(track, times, old, new), track.rows_per_frame(old.fps)
    new_ratio, frames = track.rows_per_frame(new.fps), track.frame_of_rows(new.capacity, new.fps)
    exact = np.arange(len(frames)) / new_ratio
    within, rows = (exact - frames).astype(times.dtype), np.floor(exact * ratio + _SLACK)
    speeds = playback_speeds(times, new.length, new_ratio / ratio)
    # Measured from where each row would be if nothing changed, so that a plain cut is exact.
    lead = times[frames] - frames.astype(times.dtype) + within * (speeds[frames] - 1)
    offset = lead * ratio + (exact * ratio - rows).round(6).astype(times.dtype)
    # Stored, since two kernels may round it to either side of a whole row, and so be a row apart.
    offset = in_one_kernel(offset, on_gpu_too=True)
    before = rows.astype(np.int32) + xp.floor(offset).astype(np.int32)
    fraction, last = offset - xp.floor(offset), track.real_rows(old.length, old.capacity, old.fps)
    ends = (xp.clip(x, 0, last - 1) for x in (before, before + (fraction > 0).astype(np.int32)))
    shown = xp.minimum(np.arange(len(frames)), track.real_rows(new.length, *new[::2]) - 1)
    plan = [xp.take(x, shown, mode="clip") for x in (*ends, fraction)]
    return track.map(lambda values: (blend_rows if track.is_float else nearest_rows)(values, *plan))


def blend_rows(array: Array, before: Array, after: Array, fraction: Array) -> Array:
    """Rows that lie `fraction` of the way from the rows `before` to the rows `after`."""
    xp = namespace(array, before, after, fraction)
    start, end = (xp.take(array, x, axis=0, mode="clip") for x in (before, after))
    return blend_ends(start, end, fraction, before == after)


def blend_ends(start: Array, end: Array, fraction: Array, is_still: Array) -> Array:
    """`blend_rows` of the rows themselves. Where it `is_still`, both are the same row."""
    xp, wide = namespace(start, end, fraction), compute_dtype(start)
    start, end = start.astype(wide), end.astype(wide)
    weight = xp.expand_dims(fraction.astype(wide), tuple(range(1, start.ndim)))
    # An infinite value, as in a log spectrum, would otherwise turn to NaN.
    stays = xp.expand_dims(is_still, tuple(range(1, start.ndim))) | xp.isinf(start)
    start_or_zero, end_or_zero = (xp.where(stays, 0, x) for x in (start, end))
    return start + (end_or_zero - start_or_zero) * weight


def nearest_rows(array: Array, before: Array, after: Array, fraction: Array) -> Array:
    xp = namespace(array, before, after, fraction)
    return xp.take(array, xp.where(fraction < 0.5, before, after), axis=0, mode="clip")
