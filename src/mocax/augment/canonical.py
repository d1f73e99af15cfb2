"""Removing and restoring where a clip starts and which way it first faces."""

from collections.abc import Sequence
from typing import NamedTuple

from mocax.augment.builtin import augmentation
from mocax.augment.rigid import as_shift, move, turn_about
from mocax.base.arrays import Array, as_float_array, jit_unless_numpy, namespace
from mocax.base.checks import FINITE, check_scalar
from mocax.kinematics.facing import heading
from mocax.kinematics.positions import posing_encoding
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.working import WorkingClip, enter, spoil
from mocax.rig.axes import Axis
from mocax.rotations.encoding import Encoding
from mocax.skeleton.skeleton import Skeleton


class Origin(NamedTuple):
    """The (3,) point on the ground below the root in frame 0, and the heading there in radians."""

    place: Array
    heading: Array


def find_origin(clip: MotionArrays) -> Origin:
    """Where the clip starts and which way it first faces: what `canonicalize` removes."""
    resolve.require_one_clip(clip, "find_origin")
    rig, up = resolve.upright_rig(clip.skeleton, "find_origin")
    return _find_origin(clip, rig, up, posing_encoding(clip))


@augmentation(keeps_numpy=True)
def canonicalize(
    clip: WorkingClip,
    *,
    up_axis: str | None = None,
    representation: str | None = None,
    euler_orders: Sequence[str] | None = None,
    fk_topology: Skeleton | None = None,
) -> WorkingClip:
    """Start the clip above the world's origin, facing forward: +Z if Y is up, -Y if Z is."""
    rig = resolve.rig(fk_topology or clip.skeleton, "canonicalize")
    return _canonicalize(clip, rig, resolve.up_axis(up_axis, rig, "up_axis"))


@augmentation(keeps_numpy=True, is_compiled=False)
def restore_origin(
    clip: WorkingClip,
    *,
    origin: Origin,
    up_axis: str | None = None,
    representation: str | None = None,
    euler_orders: Sequence[str] | None = None,
    fk_topology: Skeleton | None = None,
) -> WorkingClip:
    """Undo `canonicalize`: turn the clip by the origin's heading, and move it to its place."""
    up = resolve.up_axis(up_axis, fk_topology or clip.skeleton, "up_axis")
    place = as_float_array(origin[0], "origin.place")
    if place.shape != (3,):
        raise ValueError(f"origin.place must have shape (3,), got {place.shape}")
    angle, valid = check_scalar("origin.heading", origin[1], FINITE)
    for coordinate in place:
        valid = valid & check_scalar("origin.place", coordinate, FINITE)[1]
    clip = turn_about(clip.replace(valid=clip.valid & valid), angle, up)
    return move(clip, as_shift(place, clip), up, "restore_origin")


@jit_unless_numpy("up", "encoding")
def _find_origin(clip: MotionArrays, rig: Skeleton, up: Axis, encoding: Encoding | None) -> Origin:
    work = enter(clip, encoding)
    return spoil(origin_of(work, rig, up), work.valid)


@jit_unless_numpy("up")
def _canonicalize(clip: WorkingClip, rig: Skeleton, up: Axis) -> WorkingClip:
    place, angle = origin_of(clip, rig, up)
    return turn_about(move(clip, as_shift(-place, clip), up, "canonicalize"), -angle, up)


def origin_of(clip: WorkingClip, rig: Skeleton, up: Axis) -> Origin:
    xp = namespace(clip)
    first = clip.map_frames(lambda x: x[..., :1], length=xp.ones_like(clip.length))
    root = xp.stack([x[0, 0] for x in first.root_pos])
    return Origin(xp.where(up.vector == 0, root, 0), heading(first, rig, up)[0, 0])
