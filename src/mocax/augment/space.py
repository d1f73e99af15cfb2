"""Steps that move, turn or stretch the space that a clip is in."""

import math
from typing import Unpack

import jax.numpy as jnp

from mocax.augment.parts import Parts, scaled_parts, select, turned_parts
from mocax.augment.rig_keywords import RigKeywords
from mocax.augment.step import augmentation
from mocax.augment.traits import TRACKS, on_excerpts, only_3d
from mocax.base.arrays import Scalar, is_traced
from mocax.base.backend import materialize
from mocax.base.checks import FINITE, NON_NEGATIVE, POSITIVE
from mocax.kinematics.origin import Origin, origin_of, removed_origin, restored_origin
from mocax.motion import resolve
from mocax.motion.working import WorkingClip
from mocax.ops.image import mapped_about
from mocax.ops.space import (
    Linear,
    move,
    refuse_lifting_target,
    rotated,
    scaled,
    stretched,
    turn_about,
)
from mocax.rotations import encoding, planes
from mocax.rotations.planes import Planes

_POSITIONS_ALONE = frozenset({"root_pos", "joint_pos", "node_pos", TRACKS})


@on_excerpts()
@only_3d
@augmentation(keeps_sixd=True, angle=FINITE)
def rotate_vertical(
    clip: WorkingClip,
    *,
    angle: Scalar,
    degrees: bool = False,
    about: str = "origin",
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Turn the whole clip about the up axis.

    Args:
        clip: A 3D clip or scene.
        angle: The angle in radians. The turn is right-handed about the signed up axis, so "+y" and
            "-y" turn opposite ways.
        degrees: Whether `angle` is in degrees instead.
        about: The point that stays in place: the world's "origin", or the "body", which is where
            the root starts. The origin of recorded keypoints is often the camera.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The turned clip or scene.

    Raises:
        ValueError: If the up axis is unknown, or the clip is 2D.

    Example:
        >>> turned = mocax.rotate_vertical(clip, angle=90, degrees=True)  # From +Z to +X.
        >>> np.allclose(turned.root_pos[:, 0], clip.root_pos[:, 2], atol=1e-5)
        True
    """
    angle = angle * (math.pi / 180 if degrees else 1)
    return turn_about(clip, angle, clip.up_axis("up_axis"), about)


@on_excerpts()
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
    parts: Parts | None = None,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Turn the whole clip about the world's X axis, then its Y axis, then its Z axis.

    Args:
        clip: A 3D clip or scene.
        x: The right-handed angle about X, in radians.
        y: The angle about Y.
        z: The angle about Z.
        degrees: Whether the angles are in degrees instead.
        about: The point that stays in place: the world's "origin", or the "body", which is where
            the root starts. A tilt about the origin lifts or sinks a body that is far from it.
        parts: Turn only these parts, named as for `mask_body_parts`. Each moves about its own first
            joint in each frame, as "left_hand" does about its wrist. Leave `about` out then.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The turned clip or scene.

    Raises:
        ValueError: If the clip is 2D, or if `parts` overlap or the rig lacks one.

    Example:
        >>> tilted = mocax.rotate_3d(clip, x=0.3, about="body")
        >>> np.allclose(tilted.root_pos[0], clip.root_pos[0], atol=1e-5)
        True
    """
    angles = planes.scale(_constants(clip, z, y, x), math.pi / 180 if degrees else 1)
    turn = materialize(encoding.euler_to_quat(angles, ["ZYX"]))
    if parts is None:
        return rotated(clip, turn, about)
    return turned_parts(clip, turn, select(clip, parts, "rotate_3d", has_pivot=about != "origin"))


@on_excerpts()
@augmentation(x=FINITE, y=FINITE, z=FINITE)
def translate(
    clip: WorkingClip,
    *,
    x: Scalar = 0.0,
    y: Scalar = 0.0,
    z: Scalar = 0.0,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Move the whole clip along the world's axes.

    Args:
        clip: A clip or a scene.
        x: The distance along X, in the clip's own units.
        y: The distance along Y.
        z: The distance along Z. Leave it out for a 2D clip.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The moved clip or scene.

    Raises:
        ValueError: If a 2D clip is given a `z`.

    Example:
        >>> moved = mocax.translate(clip, x=2.0)
        >>> (moved.root_pos[0] - clip.root_pos[0]).round(3).tolist()
        [2.0, 0.0, 0.0]
    """
    _refuse_depth(clip, "translate", 0, z=z)
    return move(clip, _constants(clip, x, y, z)[: clip.dims], "translate")


@on_excerpts()
@augmentation(resizes_bones=True, factor=POSITIVE)
def scale(
    clip: WorkingClip,
    *,
    factor: Scalar,
    about: str | None = None,
    parts: Parts | None = None,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Make the actor and the path larger or smaller.

    Args:
        clip: A clip or a scene.
        factor: How many times as large they become. It must be above 0.
        about: The point that stays in place: the world's "origin", which is the default, or the
            "body", which is where the root starts. On a 2D clip the default is the middle of the
            "image", and "body" is the middle of the box around the keypoints.
        parts: Scale only these parts, named as for `mask_body_parts`. Each grows about its own
            first joint in each frame, as "left_hand" does about its wrist. Leave `about` out then.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The scaled clip or scene. The bones of a 3D clip's skeleton are scaled too.

    Raises:
        ValueError: If the clip has rotations but no skeleton, or if `parts` overlap or the rig
            lacks one.

    Example:
        >>> in_cm = mocax.scale(clip, factor=100)
        >>> np.allclose(in_cm.skeleton.offsets, 100 * clip.skeleton.offsets)
        True
    """
    if parts is not None:
        return scaled_parts(clip, factor, select(clip, parts, "scale", has_pivot=about is not None))
    if clip.dims == 2:
        return mapped_about(clip, lambda point: planes.scale(point, factor), about, "scale")
    if clip.joint_rot is not None and clip.skeleton is None:
        raise ValueError("scale must scale the bones too, so the clip needs its own skeleton")
    return scaled(clip, factor, resolve.pivot(about, 3))


@on_excerpts()
@augmentation(streams=_POSITIONS_ALONE, x=NON_NEGATIVE, y=NON_NEGATIVE, z=NON_NEGATIVE)
def scale_axes(
    clip: WorkingClip,
    *,
    x: Scalar = 1.0,
    y: Scalar = 1.0,
    z: Scalar = 1.0,
    about: str | None = None,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Stretch positions by a separate factor along each of the world's axes.

    Args:
        clip: A clip or a scene of positions alone, as loaded with `representation=None`.
        x: The factor along X, at least 0. A factor of 0 flattens that axis.
        y: The factor along Y.
        z: The factor along Z. Leave it out for a 2D clip.
        about: The point that stays in place: the world's "origin", which is the default, or the
            "body", which is where the root starts. On a 2D clip the default is the middle of the
            "image", and "body" is the middle of the box around the keypoints.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The stretched clip or scene.

    Raises:
        ValueError: If the clip has rotations or a "rotation" track, since no rotation can express a
            stretch.

    Example:
        >>> points = mocax.samples.walk(representation=None, include_positions=True)
        >>> float(abs(mocax.scale_axes(points, x=0).joint_pos[..., 0]).max())
        0.0
    """
    _refuse_depth(clip, "scale_axes", 1, z=z)
    factors = _constants(clip, x, y, z)
    return _stretched(clip, lambda p: tuple(map(jnp.multiply, p, factors)), about, "scale_axes")


@on_excerpts()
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
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Slant positions, by adding a share of each coordinate to the others.

    Args:
        clip: A clip or a scene of positions alone, as loaded with `representation=None`.
        xy: How much of each point's y is added to its x.
        xz: How much of z is added to x. A 2D clip takes only `xy` and `yx`.
        yx: How much of x is added to y.
        yz: How much of z is added to y.
        zx: How much of x is added to z.
        zy: How much of y is added to z.
        about: The point that stays in place: the world's "origin", which is the default, or the
            "body", which is where the root starts. On a 2D clip the default is the middle of the
            "image", and "body" is the middle of the box around the keypoints.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The slanted clip or scene.

    Raises:
        ValueError: If the clip has rotations, a "rotation" track or a lifting target, none of which
            can express a slant.

    Example:
        >>> points = mocax.samples.walk(representation=None, include_positions=True)
        >>> x, y, _ = points.root_pos.T
        >>> np.allclose(mocax.shear(points, xy=0.5).root_pos[:, 0], x + 0.5 * y, atol=1e-5)
        True
    """
    _refuse_depth(clip, "shear", 0, xz=xz, yz=yz, zx=zx, zy=zy)
    refuse_lifting_target(clip, "shear")
    matrix = ((1, xy, xz), (yx, 1, yz), (zx, zy, 1))[: clip.dims]
    rows = [_constants(clip, *row[: clip.dims]) for row in matrix]
    return _stretched(clip, lambda p: tuple(planes.dot(row, p) for row in rows), about, "shear")


@on_excerpts(needs_whole_pose=True)
@only_3d
@augmentation(keeps_numpy=True)
def canonicalize(clip: WorkingClip, **rig: Unpack[RigKeywords]) -> WorkingClip:
    """Move and turn a clip so that it starts above the world's origin, facing forward.

    Forward is +Z if Y is up, and -Y if Z is up. A scene moves as a whole, so that its first person
    who is present starts there. MediaPipe's holistic landmarks are moved and not turned, since
    their parts line up only in the image. NumPy input gives NumPy output.

    Args:
        clip: A 3D clip or scene with a skeleton.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene in its canonical frame. `find_origin` gives the place and the heading that
        were removed.

    Raises:
        ValueError: If the clip has no skeleton, or its up axis is unknown.

    Example:
        >>> aside = clip.replace(root_pos=clip.root_pos + np.float32([5, 0, 3]))
        >>> np.allclose(mocax.canonicalize(aside).root_pos[0, [0, 2]], 0, atol=1e-5)
        True
    """
    skeleton, up = resolve.rig(clip.skeleton, "canonicalize"), clip.up_axis("up_axis")
    return removed_origin(clip, origin_of(clip, skeleton, up), up, "canonicalize")


@on_excerpts()
@only_3d
@augmentation(keeps_numpy=True, is_compiled=False)
def restore_origin(clip: WorkingClip, *, origin: Origin, **rig: Unpack[RigKeywords]) -> WorkingClip:
    """Undo `canonicalize`: turn the clip by a heading, and then move it to a place.

    Args:
        clip: A 3D clip or scene in its canonical frame.
        origin: The place and the heading, as from `find_origin`.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene at that origin. NumPy input gives NumPy output.

    Raises:
        ValueError: If the up axis is unknown.

    Example:
        >>> origin = mocax.find_origin(clip)
        >>> back = mocax.restore_origin(mocax.canonicalize(clip), origin=origin)
        >>> np.allclose(back.root_pos, clip.root_pos, atol=1e-5)
        True
    """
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
