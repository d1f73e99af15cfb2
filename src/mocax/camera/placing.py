"""Drawing a camera that has the whole motion in view."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.draws import Range, checked_range
from mocax.base.arrays import Array, Flag
from mocax.base.checks import FINITE, SHARE, Rule, check_key
from mocax.base.hashing import unrolled
from mocax.camera.pinhole import Camera, rotation_of, turned
from mocax.camera.subject import subject_of
from mocax.kinematics.positions import posing_encoding
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.capacity import can_pad_on_host, rounded_up, with_capacity
from mocax.motion.scene import Motion, Scene
from mocax.motion.validation import box_of_size
from mocax.motion.working import WorkingClip, enter, nan_unless
from mocax.ops.image import bounds, middle, size
from mocax.ops.scenes import of_everyone, over_people
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.skeleton.axes import Axis, left_and_forward

IMAGE_SIZE, FILL = (1000, 1000), (0.5, 0.9)

# In degrees.
_DEFAULT_ANGLES = {
    "azimuth": (-180, 180),
    "elevation": (0, 30),
    "roll": (0, 0),
    "field_of_view": (40, 70),
}
# The nearest that a joint comes to the camera, as a share of the motion's extent.
_NEAREST = 0.1


class Ranges(NamedTuple):
    """What a camera is drawn from.

    Attributes:
        limits: (5, 2) the ends of the four angles, in radians, and of `fill`.
        image_size: (2,) in pixels.
        is_valid: False if a traced end was bad.
    """

    limits: Array
    image_size: Array
    is_valid: Flag


def random_camera(
    clip: Motion,
    *,
    key: jax.Array,
    azimuth: Range | None = None,
    elevation: Range | None = None,
    roll: Range | None = None,
    field_of_view: Range | None = None,
    fill: Range = FILL,
    image_size: Any = IMAGE_SIZE,
    degrees: bool = False,
    up_axis: str | None = None,
) -> Camera:
    """Draw a still camera that sees every known joint of a clip or a scene, in every frame.

    Each range is `(low, high)` for a uniform draw, or one number. The distance follows from `fill`,
    so the clip's units do not matter. The motion lies anywhere in the image that has room for it.

    Args:
        clip: One 3D clip or scene, with positions or with rotations and bones.
        key: A JAX key.
        azimuth: Where the camera stands, about the up axis. At 0 it is in front of someone who
            faces forward: on +Z if Y is up, and on -Y if Z is. By default anywhere.
        elevation: How far it looks down. By default 0 to 30 degrees.
        roll: How far the picture is turned clockwise. By default 0.
        field_of_view: The angle across the image's width. By default 40 to 70 degrees.
        fill: The share of the image's width and height that the motion stays within.
        image_size: `(width, height)` in pixels.
        degrees: Whether the angles that you pass are in degrees.
        up_axis: A signed axis, if the skeleton does not know it.

    Returns:
        A `Camera`. If a traced value is bad, its position is NaN.

    Raises:
        ValueError: If the clip is 2D, its up axis is unknown, or a range is out of bounds.

    Example:
        >>> camera = mocax.camera.random_camera(clip, key=key, elevation=(0, 15), degrees=True)
        >>> bool(mocax.camera.project(clip, camera).track("confidence").all())
        True
    """
    resolve.require_one(clip, "random_camera")
    resolve.require_dims(clip, 3, "random_camera")
    ranges = checked_ranges((azimuth, elevation, roll, field_of_view), fill, image_size, degrees)
    up, key = resolve.up_axis(up_axis, clip.skeleton, "up_axis"), check_key(key, ())
    if isinstance(clip, MotionArrays):
        # Checks concrete rotations, which can no longer be seen once the call is traced.
        posing_encoding(clip)
    if can_pad_on_host(clip, key):
        clip = with_capacity(clip, rounded_up(clip.frame_count))
    return _camera_for(clip, key, ranges, up)


def checked_ranges(
    angles: tuple[Range | None, ...], fill: Range, image_size: Any, degrees: bool
) -> Ranges:
    """`angles` are the azimuth, the elevation, the roll and the field of view."""
    half_turn = 180 if degrees else math.pi
    opening = Rule(f"above 0 and below {half_turn:.4g}", lambda x: (x > 0) & (x < half_turn), 1.0)
    limits: list[Any] = []
    is_valid: Any = True
    for (name, default), given in zip(_DEFAULT_ANGLES.items(), angles, strict=True):
        if given is None:
            limits.append(np.radians(default).astype(np.float32))
            continue
        ends, is_good = checked_range(name, given, opening if name == "field_of_view" else FINITE)
        limits.append(ends * (math.pi / half_turn))
        is_valid = is_valid & is_good
    shares, is_good = checked_range("fill", fill, SHARE)
    pixels = size(box_of_size(image_size)).astype(np.float32)
    return Ranges(jnp.stack([*limits, shares]), pixels, is_valid & is_good)


@functools.partial(jax.jit, static_argnames="up")
def _camera_for(motion: Motion, key: jax.Array, ranges: Ranges, up: Axis) -> Camera:
    def draw(clip: MotionArrays) -> Camera:
        return placed(enter(clip, posing_encoding(clip)), key, ranges, up, "random_camera")

    if isinstance(motion, Scene):
        return jax.tree.map(lambda x: x[0], over_people(draw, motion.people))
    return draw(motion)


def placed(clip: WorkingClip, key: jax.Array, ranges: Ranges, up: Axis, caller: str) -> Camera:
    """`random_camera` for a working clip. The people of a scene all get the same one."""
    draws = jax.random.uniform(unrolled(key), (7,), np.float32).astype(clip.dtype)
    (low, high), pixels = ranges.limits.astype(clip.dtype).T, ranges.image_size.astype(clip.dtype)
    azimuth, elevation, roll, opening, fill = low + (high - low) * draws[:5]
    rotation = _orientation(azimuth, elevation, roll, up)
    focal_length = pixels[0] / 2 / jnp.tan(opening / 2)
    # As slopes against the line of sight: where the motion is centred, and how far it may reach.
    edge = pixels / 2 / focal_length
    aim, reach = (2 * draws[5:] - 1) * (1 - fill) * edge, fill * edge
    points, known, is_valid = subject_of(clip, caller)
    box = bounds(points, known)
    around = turned(planes.subtract(points, tuple(middle(box))), rotation)
    depth = _least_depth(around, known, aim, reach, _NEAREST * size(box).max())
    offset = turned((aim[0] * depth, aim[1] * depth, depth), rotation.T)
    is_sound = jnp.all(of_everyone(jnp.asarray(is_valid))) & ranges.is_valid
    position = nan_unless(middle(box) - jnp.stack(offset), is_sound)
    return Camera(
        position=position, rotation=rotation, focal_length=focal_length, image_size=pixels
    )


def _orientation(azimuth: Array, elevation: Array, roll: Array, up: Axis) -> Array:
    left, forward, upward = (x.vector.astype(azimuth.dtype) for x in (*left_and_forward(up), up))
    outward = jnp.cos(azimuth) * forward + jnp.sin(azimuth) * left
    right = jnp.cos(azimuth) * left - jnp.sin(azimuth) * forward
    ahead = -jnp.cos(elevation) * outward - jnp.sin(elevation) * upward
    return rotation_of(tuple(right), tuple(ahead), roll)


def _least_depth(points: Planes, known: Array, aim: Array, reach: Array, nearest: Array) -> Array:
    """How far ahead the origin of `points` must be, for all to be within `reach` of `aim`."""
    x, y, z = points
    needed = jnp.maximum(jnp.abs(x - aim[0] * z) / reach[0], jnp.abs(y - aim[1] * z) / reach[1])
    depth = of_everyone(jnp.where(known, jnp.maximum(needed, nearest) - z, 0).max()).max()
    # A single point is in view from any distance.
    return jnp.where(depth == 0, 1, depth)
