"""Steps that move, turn or stretch the space that a clip is in."""

import math

import jax.numpy as jnp

from mocax.augment.step import augmentation
from mocax.augment.traits import TRACKS, only_3d
from mocax.base.arrays import Scalar, is_traced
from mocax.base.backend import materialize
from mocax.base.checks import FINITE, NON_NEGATIVE, POSITIVE
from mocax.kinematics.origin import Origin, origin_of, removed_origin, restored_origin
from mocax.motion import resolve
from mocax.motion.working import WorkingClip
from mocax.ops.image import mapped_about
from mocax.ops.rigid import (
    Linear,
    move,
    refuse_lifting_target,
    rotated,
    scaled,
    stretched,
    turn_about,
)
from mocax.rotations import euler, planes
from mocax.rotations.planes import Planes

_POSITIONS_ALONE = frozenset({"root_pos", "joint_pos", "node_pos", TRACKS})


@only_3d
@augmentation(up_keyword="up_axis", keeps_sixd=True, angle=FINITE)
def rotate_vertical(clip: WorkingClip, *, angle: Scalar, degrees: bool = False) -> WorkingClip:
    """Turn the whole clip by `angle` about the up axis through the world's origin.

    The turn is right-handed about the signed axis, so "+y" and "-y" turn opposite ways.
    """
    return turn_about(clip, angle * (math.pi / 180 if degrees else 1), clip.up_axis("up_axis"))


@only_3d
@augmentation(x=FINITE, y=FINITE, z=FINITE)
def rotate_3d(
    clip: WorkingClip,
    *,
    x: Scalar = 0.0,
    y: Scalar = 0.0,
    z: Scalar = 0.0,
    degrees: bool = False,
    about: str = "origin",
) -> WorkingClip:
    """Turn the whole clip about the world's X axis, then its Y axis, then its Z axis.

    `about` is the point that stays: the "origin", or the "body", which is where the root starts.
    """
    angles = planes.scale(_constants(clip, z, y, x), math.pi / 180 if degrees else 1)
    return rotated(clip, materialize(euler.to_quat(angles, ["ZYX"])), about)


@augmentation(x=FINITE, y=FINITE, z=FINITE)
def translate(
    clip: WorkingClip,
    *,
    x: Scalar = 0.0,
    y: Scalar = 0.0,
    z: Scalar = 0.0,
) -> WorkingClip:
    """Move the whole clip along the world's axes, in its own units. A 2D clip takes no `z`."""
    _refuse_depth(clip, "translate", 0, z=z)
    return move(clip, _constants(clip, x, y, z)[: clip.dims], "translate")


@augmentation(factor=POSITIVE)
def scale(clip: WorkingClip, *, factor: Scalar, about: str | None = None) -> WorkingClip:
    """Make the actor and the path `factor` times as large.

    `about` is the point that stays, as in `rotate_3d`. On a 2D clip it is by default the middle of
    the "image", and the "body" is the middle of the box around all its keypoints.
    """
    if clip.dims == 2:
        return mapped_about(clip, lambda point: planes.scale(point, factor), about, "scale")
    if clip.joint_rot is not None and clip.skeleton is None:
        raise ValueError("scale must scale the bones too, so the clip needs its own skeleton")
    return scaled(clip, factor, resolve.pivot(about, 3))


@augmentation(streams=_POSITIONS_ALONE, x=NON_NEGATIVE, y=NON_NEGATIVE, z=NON_NEGATIVE)
def scale_axes(
    clip: WorkingClip,
    *,
    x: Scalar = 1.0,
    y: Scalar = 1.0,
    z: Scalar = 1.0,
    about: str | None = None,
) -> WorkingClip:
    """Stretch positions by a factor along each of the world's axes. A factor of 0 flattens one.

    `about` is the point that stays, as in `scale`. A 2D clip takes no `z`.
    """
    _refuse_depth(clip, "scale_axes", 1, z=z)
    factors = _constants(clip, x, y, z)
    return _stretched(clip, lambda p: tuple(map(jnp.multiply, p, factors)), about, "scale_axes")


@augmentation(
    streams=_POSITIONS_ALONE, xy=FINITE, xz=FINITE, yx=FINITE, yz=FINITE, zx=FINITE, zy=FINITE
)
def shear(
    clip: WorkingClip,
    *,
    xy: Scalar = 0.0,
    xz: Scalar = 0.0,
    yx: Scalar = 0.0,
    yz: Scalar = 0.0,
    zx: Scalar = 0.0,
    zy: Scalar = 0.0,
    about: str | None = None,
) -> WorkingClip:
    """Slant positions: `xy` is how much of each point's y is added to its x, and so on.

    `about` is the point that stays, as in `scale`. A 2D clip takes only `xy` and `yx`.
    """
    _refuse_depth(clip, "shear", 0, xz=xz, yz=yz, zx=zx, zy=zy)
    refuse_lifting_target(clip, "shear")
    matrix = ((1, xy, xz), (yx, 1, yz), (zx, zy, 1))[: clip.dims]
    rows = [_constants(clip, *row[: clip.dims]) for row in matrix]
    return _stretched(clip, lambda p: tuple(planes.dot(row, p) for row in rows), about, "shear")


@only_3d
@augmentation(up_keyword="up_axis", keeps_numpy=True)
def canonicalize(clip: WorkingClip) -> WorkingClip:
    """Start the clip above the world's origin, facing forward: +Z if Y is up, -Y if Z is.

    A scene moves as one, so that its first person who is present does so.
    """
    rig, up = resolve.rig(clip.rig, "canonicalize"), clip.up_axis("up_axis")
    return removed_origin(clip, origin_of(clip, rig, up), up, "canonicalize")


@only_3d
@augmentation(up_keyword="up_axis", keeps_numpy=True, is_compiled=False)
def restore_origin(clip: WorkingClip, *, origin: Origin) -> WorkingClip:
    """Undo `canonicalize`: turn the clip by the origin's heading, and move it to its place."""
    return restored_origin(clip, origin, clip.up_axis("up_axis"), "restore_origin")


def _stretched(clip: WorkingClip, linear: Linear, about: str | None, caller: str) -> WorkingClip:
    if clip.dims == 2:
        return mapped_about(clip, linear, about, caller)
    return stretched(clip, linear, resolve.pivot(about, 3))


def _refuse_depth(clip: WorkingClip, caller: str, default: float, **values: Scalar) -> None:
    """A number that the caller gave is traced by now, so only one that was left out passes."""
    if clip.dims == 2 and (given := [k for k, x in values.items() if is_traced(x) or x != default]):
        raise ValueError(f"2D keypoints have no z axis, so {caller} cannot take {given}")


def _constants(clip: WorkingClip, *values: Scalar) -> Planes:
    return tuple(jnp.asarray(value, clip.dtype).reshape(1, 1) for value in values)
