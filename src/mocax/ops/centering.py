"""Keeping positions in the frame that a clip's `position_centering` names."""

from typing import NamedTuple, TypeVar

import numpy as np

from mocax.base.arrays import Array, Flag, compute_dtype, namespace
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.missing import filled, first_known
from mocax.motion.tracks import CONFIDENCE
from mocax.motion.working import WorkingClip
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.skeleton.axes import Axis

C = TypeVar("C", MotionArrays, WorkingClip)


class Start(NamedTuple):
    """The root's (3,) position in the first frame that has one, and whether any frame does."""

    place: Array
    is_known: Flag


def root_start(clip: MotionArrays | WorkingClip) -> Start:
    xp = namespace(clip.root_pos, clip.length, *clip.tracks.values())
    if isinstance(clip, WorkingClip):
        path, has_root = xp.concatenate(clip.root_pos).T, clip.has_root
    else:
        path = clip.root_pos.astype(compute_dtype(clip.root_pos))
        has_root = clip.mask & ~xp.isnan(path).any(axis=1)
        if CONFIDENCE in clip.tracks:
            has_root = has_root & (clip.track(CONFIDENCE)[:, 0] > 0)
    return Start(first_known(path, has_root, 0)[0], has_root.any())


def ground_shift(old: Start, new: Start, up: Axis) -> Array:
    """(3,) what to add to positions that are centred on `old` to centre them on `new`.

    It is zero if the root is missing throughout, which leaves the other joints where they were.
    """
    is_moved = (up.vector == 0) & old.is_known & new.is_known
    return namespace(old, new).where(is_moved, old.place.astype(new.place.dtype) - new.place, 0)


def recentered(clip: C, old: Start, up: Axis | None) -> C:
    """A clip whose "first" positions were centred on `old`, centred on its own start.

    `up` is None for a clip with any other centring, which stays as it is.
    """
    if up is None:
        return clip
    shift = ground_shift(old, root_start(clip), up)
    if isinstance(clip, WorkingClip):
        column = tuple(shift.reshape(3, 1, 1))
        return clip.replace(**{name: planes.add(x, column) for name, x in clip.positions.items()})
    names = clip.streams.keys() & {"joint_pos", "node_pos"}
    moved = {name: shifted(clip.streams[name], shift) for name in names}
    return filled(clip._unchecked_replace(**moved))


def restarted(clip: WorkingClip, before: WorkingClip) -> WorkingClip:
    """`recentered`, for a clip that was made from the clip `before`."""
    up = centering_axis(clip)
    return clip if up is None else recentered(clip, root_start(before), up)


def centering_axis(clip: MotionArrays | WorkingClip, world_up: str | None = None) -> Axis | None:
    """The up axis, if the positions are centred on the first frame and so need it."""
    if clip.position_centering != "first" or (clip.joint_pos is None and clip.node_pos is None):
        return None
    if isinstance(clip, WorkingClip) and world_up is None:
        return clip.up_axis()
    return resolve.up_axis(world_up, clip.skeleton, "world_up")


def shifted(points: Array, shift: Array) -> Array:
    """(F, ..., 3) `points` moved by the (3,) `shift`, in their own dtype."""
    wide = compute_dtype(points, shift)
    step = shift.astype(wide).reshape((1,) * (points.ndim - 1) + (-1,))
    return (points.astype(wide) + step).astype(points.dtype)


def place(
    points: Planes, path: Planes, centering: str, up: Axis | None, clip: WorkingClip
) -> Planes:
    """Add the root's `path` to `points`, as far as the `centering` lets them follow it.

    Only "first" needs `up`, and `clip` to say in which frame it starts. This is linear, so it also
    carries a change of path over to positions.
    """
    if centering == "skeleton":
        return points
    if centering == "first":
        assert up is not None
        path = planes.subtract(path, on_ground(clip.at_start(path), up))
    return planes.add(points, path)


def on_ground(point: Planes, up: Axis) -> Planes:
    return tuple(np.zeros((1, 1), x.dtype) if dim == up.dim else x for dim, x in enumerate(point))
