"""What makes a `MotionArrays` well formed."""

from typing import Any

import numpy as np

from mocax.base.arrays import Array, as_array, as_float_array, compute_dtype, is_traced
from mocax.base.checks import check_choice
from mocax.motion.tracks import CAMERA, KINDS, RESERVED_KINDS, Track
from mocax.rotations.encoding import check_channels
from mocax.skeleton.lookups import foot_joints
from mocax.skeleton.skeleton import require_skeleton

# A `MotionArrays`, whose module imports this one.
Clip = Any

_LAYOUTS: dict[str, tuple[str | int, ...]] = {
    "root_pos": ("F", 3),
    "joint_rot": ("F", "J", "C"),
    "joint_pos": ("F", "J", 3),
    "node_pos": ("F", "N", 3),
    "joint_trans": ("F", "J", 3),
}
# Those of keypoints in an image.
_LAYOUTS_2D: dict[str, tuple[str | int, ...]] = {"root_pos": ("F", 2), "joint_pos": ("F", "J", 2)}
_SIZE_NAMES = {"F": "frame count", "J": "joint count", "N": "node count", "C": "channel count"}

STREAMS = tuple(_LAYOUTS)
CENTERINGS = ("world", "skeleton", "first")
SPACES = ("joint", "node")


def check_clip(clip: Clip, batch_shape: tuple[int, ...]) -> None:
    if clip.root_pos is None:
        raise ValueError("root_pos is required")
    sizes: dict[str, tuple[str, int]] = {}
    layouts = _layouts(clip)
    for name, stream in clip.streams.items():
        _check_layout(name, stream.shape, batch_shape, layouts[name], sizes)
    if clip.source_frame is not None:
        _check_layout("source_frame", np.shape(clip.source_frame), batch_shape, ("F",), sizes)
    if "J" in sizes and "N" in sizes and sizes["N"][1] < sizes["J"][1]:
        raise ValueError(
            f"node_pos has {sizes['N'][1]} nodes, fewer than the {sizes['J'][1]} joints; "
            "nodes are the joints plus their end sites"
        )
    _check_descriptions(clip)
    if clip.skeleton is not None:
        check_rig_fits(clip, clip.skeleton, "skeleton", batch_shape)
    for name, track in clip.tracks.items():
        _check_track(name, track, clip, batch_shape)


def joint_count(clip: Clip) -> int:
    """How many joints a per-joint track has, on a clip in either form.

    Nodes count as joints if nothing tells them apart.
    """
    if clip.skeleton is not None:
        return clip.skeleton.num_joints
    # In the working form, a stream is a tuple of (vertices, frames) planes.
    streams = (x for name, x in clip.streams.items() if name != "root_pos")
    counts = (len(x[0]) if isinstance(x, tuple) else x.shape[-2] for x in streams)
    return getattr(clip, "num_joints", 0) or min(counts, default=1)


def check_rig_fits(
    clip: Clip, rig: object, keyword: str, batch_shape: tuple[int, ...] = ()
) -> None:
    rig = require_skeleton(rig, keyword)
    sizes = {"J": (keyword, rig.num_joints), "N": (keyword, rig.num_nodes)}
    layouts = _layouts(clip)
    for name, stream in clip.streams.items():
        _check_layout(name, stream.shape, batch_shape, layouts[name], dict(sizes))
    if rig.offsets is not None:
        _check_layout(f"{keyword}.offsets", rig.offsets.shape, batch_shape, ("J", 3), sizes)


def as_length(value: Any, batch_shape: tuple[int, ...], capacity: int) -> Array:
    if value is None:
        return np.full(batch_shape, capacity, np.int32)
    length = as_array(value)
    if length.dtype.kind not in "iu" or length.shape != batch_shape:
        raise ValueError(f"length must be one whole number a clip, got {value!r}")
    if not is_traced(length):
        known = np.asarray(length)
        if ((known < 1) | (known > capacity)).any():
            raise ValueError(f"length must be between 1 and the {capacity} frames, got {known}")
    return length.astype(np.int32)


def as_flags(value: Any, batch_shape: tuple[int, ...]) -> Array:
    if value is None:
        return np.zeros(batch_shape, bool)
    flags = as_array(value)
    if flags.dtype != bool or flags.shape != batch_shape:
        raise ValueError(f"mirrored must be one boolean a clip, got {value!r}")
    return flags


def box_of_size(size: Any, name: str = "image_size") -> np.ndarray:
    """The `image_box` of an image of `(width, height)` whose top left corner is at zero."""
    sides = np.asarray(as_float_array(size, name), np.float64)
    if sides.shape != (2,) or not np.all((sides > 0) & (sides < np.inf)):
        raise ValueError(f"{name} must be (width, height), both finite and > 0, got {size!r}")
    return np.stack([np.zeros(2), sides])


def as_image_box(clip: Clip, batch_shape: tuple[int, ...]) -> Array | None:
    if clip.image_box is None:
        return None
    box = as_float_array(clip.image_box, "image_box").astype(compute_dtype(clip.root_pos))
    if clip.dims != 2:
        raise ValueError("image_box is for 2D keypoints, and this clip is 3D")
    _check_layout("image_box", box.shape, batch_shape, (2, 2), {})
    if not is_traced(box):
        sides = np.diff(np.asarray(box), axis=-2)
        if not np.all((sides > 0) & (sides < np.inf)):
            raise ValueError(f"an image needs a finite width and height above 0, got {sides}")
    return box


def _layouts(clip: Clip) -> dict[str, tuple[str | int, ...]]:
    is_2d = clip.root_pos.shape[-1:] == (2,) and clip.streams.keys() == _LAYOUTS_2D.keys()
    return _LAYOUTS_2D if is_2d else _LAYOUTS


def _check_layout(
    name: str,
    shape: tuple[int, ...],
    batch_shape: tuple[int, ...],
    layout: tuple[str | int, ...],
    sizes: dict[str, tuple[str, int]],
) -> None:
    """Match `shape` to `layout`. `sizes` remembers each letter's size, and who set it."""
    expected = (*batch_shape, *layout)
    if len(shape) != len(expected) or any(
        size != want for size, want in zip(shape, expected, strict=True) if isinstance(want, int)
    ):
        hint = "; flatten rotation matrices to 9 channels" if shape[-2:] == (3, 3) else ""
        wanted = ", ".join(map(str, expected))
        raise ValueError(f"{name} must have shape ({wanted}), got {shape}{hint}")
    for size, letter in zip(shape, expected, strict=True):
        if isinstance(letter, str):
            owner, agreed = sizes.setdefault(letter, (name, size))
            if size == 0:
                raise ValueError(f"{name} is empty: its {_SIZE_NAMES[letter]} is 0")
            if size != agreed:
                raise ValueError(
                    f"{owner} and {name} disagree on the {_SIZE_NAMES[letter]}: {agreed} and {size}"
                )


def _check_track(name: str, track: Track, clip: Clip, batch_shape: tuple[int, ...]) -> None:
    if not isinstance(track, Track):
        raise TypeError(f"tracks are added with clip.with_track, got {name!r}: {track!r}")
    kind, shape = KINDS[track.kind], track.values.shape
    first = (*batch_shape, track.row_count(clip.frame_count, clip.fps))
    if kind.rows == "foot" and clip.skeleton is None:
        raise ValueError(f"the 'foot' track {name!r} needs a clip with a skeleton")
    if kind.rows:
        first += (joint_count(clip) if kind.rows == "joint" else len(foot_joints(clip.skeleton)),)
    if track.kind == ("rotation" if clip.dims == 2 else CAMERA):
        raise ValueError(f"a {clip.dims}D clip cannot carry the {track.kind!r} track {name!r}")
    width = clip.dims if kind.is_in_world else kind.width
    last, middle = (width,) if width else (), shape[len(first) : -1 if width else None]
    is_open = name not in RESERVED_KINDS and kind.has_free_axes
    if shape != (*first, *(middle if is_open else ()), *last):
        wanted = ", ".join(map(str, (*first, *["..."] * is_open, *last)))
        raise ValueError(
            f"the {track.kind!r} track {name!r} must have shape ({wanted}), got {shape}"
            + ("; for another rate, pass kind='signal' and rate=" * (shape[:1] != first[:1]))
        )


def _check_descriptions(clip: Clip) -> None:
    if clip.dims == 2 and clip.position_centering != "world":
        raise ValueError(
            "2D keypoints are in their image's coordinates, so they need "
            "position_centering='world'; see from_keypoints"
        )
    if clip.representation is not None:
        if clip.joint_rot is None:
            raise ValueError("representation is given, but there is no joint_rot to describe")
        check_channels(clip.representation, clip.joint_rot.shape)
    if clip.position_centering is not None:
        check_choice("position_centering", clip.position_centering, CENTERINGS)
        if not clip.has_positions:
            raise ValueError("position_centering is given, but there are no positions to describe")
