"""Steps that move, turn or stretch the space that a clip is in."""

import math

import jax.numpy as jnp

from mocax.augment.step import augmentation
from mocax.augment.traits import TRACKS
from mocax.base.arrays import Scalar
from mocax.base.backend import materialize
from mocax.base.checks import FINITE, NON_NEGATIVE, POSITIVE
from mocax.kinematics.origin import Origin, origin_of, removed_origin, restored_origin
from mocax.motion import resolve
from mocax.motion.working import WorkingClip
from mocax.ops.rigid import move, rotated, scaled, stretched, turn_about
from mocax.rotations import euler, planes
from mocax.rotations.planes import Planes

_POSITIONS_ALONE = frozenset({"root_pos", "joint_pos", "node_pos", TRACKS})


@augmentation(up_keyword="up_axis", keeps_sixd=True, angle=FINITE)
def rotate_vertical(clip: WorkingClip, *, angle: Scalar, degrees: bool = False) -> WorkingClip:
    """Turn the whole clip by `angle` about the up axis through the world's origin.

    The turn is right-handed about the signed axis, so "+y" and "-y" turn opposite ways.
    """
    return turn_about(clip, angle * (math.pi / 180 if degrees else 1), clip.up_axis("up_axis"))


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
    """Move the whole clip along the world's axes, in its own units."""
    return move(clip, _constants(clip, x, y, z), "translate")


@augmentation(factor=POSITIVE)
def scale(clip: WorkingClip, *, factor: Scalar) -> WorkingClip:
    """Make the actor and the path `factor` times as large."""
    if clip.joint_rot is not None and clip.skeleton is None:
        raise ValueError("scale must scale the bones too, so the clip needs its own skeleton")
    return scaled(clip, factor)


@augmentation(streams=_POSITIONS_ALONE, x=NON_NEGATIVE, y=NON_NEGATIVE, z=NON_NEGATIVE)
def scale_axes(
    clip: WorkingClip,
    *,
    x: Scalar = 1.0,
    y: Scalar = 1.0,
    z: Scalar = 1.0,
    about: str = "origin",
) -> WorkingClip:
    """Stretch positions by a factor along each of the world's axes. A factor of 0 flattens one.

    `about` is the point that stays, as in `rotate_3d`.
    """
    factors = _constants(clip, x, y, z)
    return stretched(clip, lambda point: tuple(map(jnp.multiply, point, factors)), about)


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
    about: str = "origin",
) -> WorkingClip:
    """Slant positions: `xy` is how much of each point's y is added to its x, and so on.

    `about` is the point that stays, as in `rotate_3d`.
    """
    rows = [_constants(clip, *row) for row in ((1, xy, xz), (yx, 1, yz), (zx, zy, 1))]
    return stretched(clip, lambda point: tuple(planes.dot(row, point) for row in rows), about)


@augmentation(up_keyword="up_axis", keeps_numpy=True)
def canonicalize(clip: WorkingClip) -> WorkingClip:
    """Start the clip above the world's origin, facing forward: +Z if Y is up, -Y if Z is.

    A scene moves as one, so that its first person who is present does so.
    """
    rig, up = resolve.rig(clip.rig, "canonicalize"), clip.up_axis("up_axis")
    return removed_origin(clip, origin_of(clip, rig, up), up, "canonicalize")


@augmentation(up_keyword="up_axis", keeps_numpy=True, is_compiled=False)
def restore_origin(clip: WorkingClip, *, origin: Origin) -> WorkingClip:
    """Undo `canonicalize`: turn the clip by the origin's heading, and move it to its place."""
    return restored_origin(clip, origin, clip.up_axis("up_axis"), "restore_origin")


def _constants(clip: WorkingClip, *values: Scalar) -> Planes:
    return tuple(jnp.asarray(value, clip.dtype).reshape(1, 1) for value in values)
