"""Cameras, and 2D keypoints from 3D clips. docs/guides/lifting.md describes them."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.rig_keywords import RigKeywords
from mocax.augment.step import augmentation
from mocax.augment.traits import F, declare
from mocax.base.arrays import (
    Array,
    Flag,
    Scalar,
    as_float_array,
    default_float,
    is_traced,
    namespace,
)
from mocax.base.backend import materialize, unrolled
from mocax.base.checks import FINITE, SHARE, Range, Rule, check_key, checked_range
from mocax.base.pytree import FrozenPytree
from mocax.kinematics.positions import find_positions, known_joint_positions, posing_encoding
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import can_pad_on_host, rounded_up, with_capacity
from mocax.motion.scene import Motion, Scene, clips_of
from mocax.motion.tracks import CAMERA, CAMERA_TRACKS, CONFIDENCE, RECOMPUTABLE_TRACKS, Track
from mocax.motion.validation import STREAMS, box_of_size
from mocax.motion.working import WorkingClip, enter, nan_unless
from mocax.ops.image import bounds, is_outside, middle, size
from mocax.ops.missing import known_joints
from mocax.ops.space import map_tracks, of_everyone, over_people
from mocax.rotations import planes
from mocax.rotations.planes import Planes, zero_unless
from mocax.skeleton.axes import Axis, left_and_forward, parse_axis

__all__ = ["Camera", "camera_of", "project", "random_camera", "random_view"]

_SHAPES = {
    "position": (3,),
    "rotation": (3, 3),
    "focal_length": (2,),
    "image_size": (2,),
    "principal_point": (2,),
    "radial_distortion": (3,),
    "tangential_distortion": (2,),
}
# The fields that no change of the image's coordinates touches. A mirror changes only their signs.
_CONSTANTS = ("position", "rotation", "radial_distortion", "tangential_distortion")
# Calibration files round their matrices to four digits or so.
_TOLERANCE = 1e-3
# The default of a field that is always an array once the camera is built.
_DERIVED: Any = None


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Camera(FrozenPytree):
    """A pinhole camera, with Human3.6M's lens distortion. It is a pytree.

    Its frame is that of OpenCV: x runs to the right of the image, y down it, and z ahead. It works
    under `jit`, `vmap` and `grad`.

    Attributes:
        position: (3,) where it is, in the world and the units of the clips.
        rotation: (3, 3) the matrix from the world's axes to its own. Each row is one of its axes.
        focal_length: (2,) in pixels, along x and y. One number may be given for both.
        image_size: (2,) the width and the height in pixels.
        principal_point: (2,) the pixel that lies straight ahead. By default the image's middle.
        radial_distortion: (3,) the factors of r², r⁴ and r⁶, or None for no such distortion.
        tangential_distortion: (2,) along x and y as in Human3.6M, or None. OpenCV's `p1` and `p2`
            belong to another formula.

    Raises:
        ValueError: If a concrete field has another shape or an impossible value.

    Example:
        >>> R, t = np.eye(3), np.array([0.0, 0.0, 5.0])  # A calibration from OpenCV.
        >>> lens = {"focal_length": 1000, "image_size": (640, 480)}
        >>> camera = mocax.camera.Camera(position=-R.T @ t, rotation=R, **lens)
        >>> camera.to_pixels(camera.to_camera([0.5, 0.0, 0.0])).tolist()
        [420.0, 240.0]
    """

    position: Any
    rotation: Any
    focal_length: Any
    image_size: Any
    principal_point: Any = _DERIVED
    radial_distortion: Any = None
    tangential_distortion: Any = None

    def __post_init__(self) -> None:
        fields = {name: _floats(x, name) for name, x in vars(self).items() if x is not None}
        fields.setdefault("principal_point", fields["image_size"] / 2)
        if (focal := fields["focal_length"]).ndim == 0:
            fields["focal_length"] = namespace(focal).stack([focal, focal])
        self._assign(**fields)
        self.require_one("Camera")
        for name, value in fields.items():
            if not is_traced(value):
                _check_values(name, np.asarray(value))

    @classmethod
    def look_at(
        cls, position: Any, target: Any, *, up_axis: str, roll: Scalar = 0.0, **lens: Any
    ) -> Self:
        """A camera at `position` that has the point `target` straight ahead.

        Args:
            position: (3,) in the world.
            target: (3,) likewise. It must not be straight above or below `position`.
            up_axis: The world's signed up axis, such as "+y". It points up in the image.
            roll: Radians by which the picture is turned clockwise.
            **lens: `focal_length`, `image_size`, and perhaps `principal_point` and distortion.

        Returns:
            A `Camera`.

        Raises:
            ValueError: If `target` is straight above or below `position`.

        Example:
            >>> lens = {"focal_length": 800, "image_size": (640, 480)}
            >>> camera = mocax.camera.Camera.look_at([0, 1, 5], [0, 1, 0], up_axis="+y", **lens)
            >>> camera.to_pixels(camera.to_camera([0, 1, 0])).tolist()
            [320.0, 240.0]
        """
        position, target = _floats(position, "position"), _floats(target, "target")
        if {position.shape, target.shape} != {(3,)}:
            raise ValueError(f"position and target must have shape (3,), got {position}, {target}")
        ahead, up = tuple(target - position), parse_axis(up_axis, "up_axis")
        right = planes.cross(ahead, tuple(up.vector.astype(position.dtype)))
        if not is_traced(right) and not np.any(right):
            raise ValueError("target must lie to some side of position, or no way is up")
        rotation = _rotation_of(planes.normalize(right), planes.normalize(ahead), roll)
        return cls(position=position, rotation=rotation, **lens)

    def replace(self, **changes: Any) -> Self:
        """Make a copy with some fields changed.

        Args:
            **changes: The new values, by the fields' names.

        Returns:
            The new camera.
        """
        return dataclasses.replace(self, **changes)

    def to_camera(self, points: Any) -> Array:
        """Move points from the world into this camera's frame.

        Args:
            points: (..., 3) points in the world.

        Returns:
            (..., 3) points in the same units.
        """
        return _joined(self.in_own_frame(self._split(points)))

    def to_world(self, points: Any) -> Array:
        """Move points from this camera's frame into the world, such as a lifter's predictions.

        Args:
            points: (..., 3) points in the camera's frame.

        Returns:
            (..., 3) points in the same units.
        """
        return _joined(planes.add(turned(self._split(points), self.rotation.T), (*self.position,)))

    def to_pixels(self, points: Any) -> Array:
        """Project points onto the image.

        Args:
            points: (..., 3) points in the camera's frame, as `to_camera` gives them.

        Returns:
            (..., 2) pixels, which are NaN for points behind the camera.
        """
        return _joined(self.pixels_or_nan(self._split(points)))

    def in_own_frame(self, points: Planes) -> Planes:
        """`to_camera` for planes.

        :meta private:
        """
        return turned(planes.subtract(points, (*self.position,)), self.rotation)

    def pixels(self, points: Planes, where: Array) -> Planes:
        """`to_pixels` for planes. Only `where` counts, and the rest reaches no gradient.

        :meta private:
        """
        xp = namespace(self, points, where)
        x, y, z = (xp.where(where, plane, 1) for plane in points)
        slopes = self._distorted((x / z, y / z))
        lens = zip(slopes, self.focal_length, self.principal_point, strict=True)
        return tuple(slope * focal + middle for slope, focal, middle in lens)

    def pixels_or_nan(self, points: Planes) -> Planes:
        """`to_pixels` for planes.

        :meta private:
        """
        is_ahead = points[2] > 0
        pixels = self.pixels(points, is_ahead)
        return tuple(namespace(x).where(is_ahead, x, np.nan) for x in pixels)

    def require_one(self, caller: str) -> None:
        """Raise unless this is a single camera, and not a batch that `vmap` made.

        :meta private:
        """
        for name, shape in _SHAPES.items():
            if getattr(self, name) is not None and np.shape(getattr(self, name)) != shape:
                raise ValueError(
                    f"{caller} takes one camera, whose {name} has shape {shape}, got "
                    f"{np.shape(getattr(self, name))}; map over several with jax.vmap"
                )

    def _distorted(self, slopes: Planes) -> Planes:
        if self.radial_distortion is None and self.tangential_distortion is None:
            return slopes
        # Far from the axis the polynomial means nothing, and could bring a point back into view.
        near = tuple(namespace(x).clip(x, -1, 1) for x in slopes)
        squared, growth = planes.dot(near, near), 0 * near[0]
        if self.radial_distortion is not None:
            k1, k2, k3 = self.radial_distortion
            growth = squared * (k1 + squared * (k2 + squared * k3))
        if self.tangential_distortion is not None:
            tilt = tuple(self.tangential_distortion)
            growth = growth + planes.dot(near, tilt)
            slopes = planes.add(slopes, planes.scale(tilt, squared))
        return planes.add(slopes, planes.scale(near, growth))

    def _split(self, points: Any) -> Planes:
        self.require_one("this method")
        array = as_float_array(points, "points")
        if array.shape[-1:] != (3,):
            raise ValueError(f"points must have shape (..., 3), got {array.shape}")
        return tuple(array[..., dim] for dim in range(3))


def _rotation_of(right: Planes, ahead: Planes, roll: Scalar) -> Array:
    """A camera's `rotation`, from two of its axes before it is rolled."""
    xp, down = namespace(right, ahead, roll), planes.cross(ahead, right)
    right_row, down_row, ahead_row = (xp.stack(axis) for axis in (right, down, ahead))
    sine, cosine = (fn(xp.asarray(roll, ahead_row.dtype)) for fn in (xp.sin, xp.cos))
    rows = cosine * right_row - sine * down_row, sine * right_row + cosine * down_row, ahead_row
    return xp.stack(rows)


def turned(points: Planes, matrix: Array) -> Planes:
    """Written out, since a GPU's matrix product is too coarse by default."""
    return tuple(planes.dot(points, tuple(row)) for row in matrix)


def _joined(components: Planes) -> Array:
    return namespace(components).stack(components, axis=-1)


def _floats(value: Any, name: str) -> Array:
    """A list may hold traced numbers."""
    xp = namespace(value)
    return as_float_array(xp.asarray(value), name).astype(default_float())


def _check_values(name: str, value: np.ndarray) -> None:
    if not np.isfinite(value).all():
        raise ValueError(f"{name} must be finite, got {value}")
    if name in ("focal_length", "image_size") and (value <= 0).any():
        raise ValueError(f"{name} must be above 0, got {value}")
    if name == "rotation":
        is_orthonormal = np.allclose(value @ value.T, np.eye(3), atol=_TOLERANCE)
        if not is_orthonormal or np.linalg.det(value) < 0:
            raise ValueError(f"rotation must be a rotation matrix, with no reflection, got {value}")


# --- What a camera has before it: a clip's joints in the world.


class Subject(NamedTuple):
    """(J, F) world positions, which are zero unless `known`; and whether the clip is sound."""

    points: Planes
    known: Array
    is_valid: Flag


def _subject_of(clip: WorkingClip, caller: str) -> Subject:
    """The positions that the clip carries, or else those of its rotations."""
    xp, found = namespace(clip), find_positions(clip, clip.skeleton, "joint_pos")
    points = materialize(found.centered("world", clip, caller))
    known = known_joint_positions(clip, clip.skeleton, known_joints(clip))
    if found.centering == "skeleton":
        known = known & clip.has_root[None]
    # An earlier bad value made the clip NaN throughout. That must not pass for an empty picture.
    expects_some = np.True_ if clip.known is None else clip.known.any()
    is_spoilt = xp.isnan(planes.total(points)).all() & expects_some
    return Subject(zero_unless(known, points), known, clip.valid & ~is_spoilt)


# --- Drawing a camera that has the whole motion in view.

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
    ranges = _checked_ranges((azimuth, elevation, roll, field_of_view), fill, image_size, degrees)
    up, key = resolve.up_axis(up_axis, clip.skeleton, "up_axis"), check_key(key, ())
    if isinstance(clip, MotionArrays):
        # Checks concrete rotations, which can no longer be seen once the call is traced.
        posing_encoding(clip)
    if can_pad_on_host(clip, key):
        clip = with_capacity(clip, rounded_up(clip.frame_count))
    return _camera_for(clip, key, ranges, up)


def _checked_ranges(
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
        return _placed(enter(clip, posing_encoding(clip)), key, ranges, up, "random_camera")

    if isinstance(motion, Scene):
        return jax.tree.map(lambda x: x[0], over_people(draw, motion.people))
    return draw(motion)


def _placed(clip: WorkingClip, key: jax.Array, ranges: Ranges, up: Axis, caller: str) -> Camera:
    """`random_camera` for a working clip. The people of a scene all get the same one."""
    draws = jax.random.uniform(unrolled(key), (7,), np.float32).astype(clip.dtype)
    (low, high), pixels = ranges.limits.astype(clip.dtype).T, ranges.image_size.astype(clip.dtype)
    azimuth, elevation, roll, opening, fill = low + (high - low) * draws[:5]
    rotation = _orientation(azimuth, elevation, roll, up)
    focal_length = pixels[0] / 2 / jnp.tan(opening / 2)
    # As slopes against the line of sight: where the motion is centred, and how far it may reach.
    edge = pixels / 2 / focal_length
    aim, reach = (2 * draws[5:] - 1) * (1 - fill) * edge, fill * edge
    points, known, is_valid = _subject_of(clip, caller)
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
    return _rotation_of(tuple(right), tuple(ahead), roll)


def _least_depth(points: Planes, known: Array, aim: Array, reach: Array, nearest: Array) -> Array:
    """How far ahead the origin of `points` must be, for all to be within `reach` of `aim`."""
    x, y, z = points
    needed = jnp.maximum(jnp.abs(x - aim[0] * z) / reach[0], jnp.abs(y - aim[1] * z) / reach[1])
    depth = of_everyone(jnp.where(known, jnp.maximum(needed, nearest) - z, 0).max()).max()
    # A single point is in view from any distance.
    return jnp.where(depth == 0, 1, depth)


# --- From a 3D clip to the keypoints that a camera sees of it.

# The track that holds the lifting target.
_TARGET = "camera_pos"


def _projection(fn: F) -> F:
    return declare(fn, dims=3, projects=True, hides=True)


@_projection
@augmentation(keeps_numpy=True, is_compiled=False)
def project(
    clip: WorkingClip, camera: Camera, *, with_target: bool = True, **rig: Unpack[RigKeywords]
) -> WorkingClip:
    """The 2D clip or scene that `camera` sees, in pixels. It is differentiable in both.

    Joints outside the image or behind the camera get zero confidence, and the others keep theirs.
    Point tracks are projected too, and are NaN behind the camera.

    Args:
        clip: A 3D clip or scene, with positions or with rotations and bones.
        camera: One `Camera`.
        with_target: Add the track "camera_pos": the (F, J, 3) joints in the camera's frame, which
            a lifting model is to predict. It is NaN only where the 3D clip has no position. The
            clip then keeps the camera too, for `camera_of`.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        A 2D clip or scene with (F, J, 2) `joint_pos` and a "confidence" track.

    Raises:
        ValueError: If the clip has a track of vectors or rotations, which no image can hold.

    Example:
        >>> seen = mocax.camera.project(clip, mocax.camera.random_camera(clip, key=key))
        >>> seen.joint_pos.shape[1:], seen.track("camera_pos").shape[1:]
        ((21, 2), (21, 3))
    """
    if not isinstance(camera, Camera):
        raise TypeError(f"project takes a mocax.camera.Camera, got {type(camera).__name__}")
    camera.require_one("project")
    return _seen(clip, camera, with_target, "project")


@_projection
@augmentation(is_compiled=False)
def random_view(
    clip: WorkingClip,
    *,
    key: jax.Array,
    azimuth: Range | None = None,
    elevation: Range | None = None,
    roll: Range | None = None,
    field_of_view: Range | None = None,
    fill: Range = FILL,
    image_size: Any = IMAGE_SIZE,
    degrees: bool = False,
    with_target: bool = True,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Draw a camera as `random_camera` does and `project` through it, as one pipeline step.

    Args:
        clip: A 3D clip or scene, with positions or with rotations and bones.
        key: A JAX key.
        azimuth: The range of where the camera stands, about the up axis. By default anywhere.
        elevation: The range of how far it looks down. By default 0 to 30 degrees.
        roll: The range of how far the picture is turned clockwise. By default 0.
        field_of_view: The range of the angle across the image. By default 40 to 70 degrees.
        fill: The range of the share of the image that the motion stays within.
        image_size: `(width, height)` in pixels.
        degrees: Whether the angles that you pass are in degrees.
        with_target: Add the track "camera_pos" and keep the camera, as `project` does.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        A 2D clip or scene in pixels.

    Raises:
        ValueError: If the clip is 2D, its up axis is unknown, or a range is out of bounds.

    Example:
        >>> pipeline = mocax.AugmentationPipeline([(mocax.mirror, 0.5), mocax.camera.random_view])
        >>> pipeline(clip, key=key).dims
        2
    """
    ranges = _checked_ranges((azimuth, elevation, roll, field_of_view), fill, image_size, degrees)
    camera = _placed(clip, key, ranges, clip.up_axis("up_axis"), "random_view")
    return _seen(clip, camera, with_target, "random_view")


def _seen(clip: WorkingClip, camera: Camera, with_target: bool, caller: str) -> WorkingClip:
    xp = namespace(clip, camera)
    camera = jax.tree.map(lambda x: xp.asarray(x, clip.dtype), camera)
    world, known, is_valid = _subject_of(clip, caller)
    points, box = camera.in_own_frame(world), xp.stack([0 * camera.image_size, camera.image_size])
    # Written so that NaN, from a bad rotation, counts as seen and shows.
    is_ahead = known & ~(points[2] <= 0)
    is_seen = is_ahead & ~is_outside(camera.pixels(points, is_ahead), box)
    pixels = zero_unless(is_seen, camera.pixels(points, is_seen))
    tracks = _projected_tracks(clip, camera, caller)
    scores = tracks.get(CONFIDENCE, Track(xp.ones(is_seen.T.shape, clip.dtype), "joint"))
    tracks[CONFIDENCE] = scores.map(lambda x: xp.where(is_seen.T, x, 0))
    if with_target:
        tracks[_TARGET] = Track(xp.where(known.T[..., None], planes.join(points), np.nan), CAMERA)
        tracks |= _camera_tracks(camera, clip)
    streams = {"root_pos": tuple(x[:1] for x in pixels), "joint_pos": pixels}
    # A half type cannot count pixels.
    dtypes = [(name, clip.dtype) for name in streams] + [clip.dtypes[-1]]
    return clip.replace(
        **dict.fromkeys(STREAMS) | streams,
        **dict.fromkeys(("stored_rot", "encoding", "representation")),
        tracks=tracks,
        image_box=box,
        valid=is_valid & _is_sound(camera),
        # Keypoints mean little without their rig, so they keep one that a keyword gave.
        given_rig=None if clip.given_rig == "bones" else clip.given_rig,
        position_centering="world",
        dtypes=tuple(dtypes),
    )


def _projected_tracks(clip: WorkingClip, camera: Camera, caller: str) -> dict[str, Track]:
    kept = {k: x for k, x in clip.tracks.items() if k not in RECOMPUTABLE_TRACKS}
    clip = clip.replace(tracks=kept)
    if names := [k for k, x in clip.tracks.items() if x.is_spatial and x.kind != "point"]:
        raise ValueError(f"{caller} can only project points; drop the tracks {names}")
    if _TARGET in clip.tracks:
        raise ValueError(f"{caller} keeps the name {_TARGET!r} for its target; rename that track")
    return map_tracks(clip, point=lambda x: camera.pixels_or_nan(camera.in_own_frame(x))).tracks


def _is_sound(camera: Camera) -> Any:
    """What building a camera checks, as far as that is cheap, for one that is traced."""
    xp = namespace(camera)
    is_finite = xp.isfinite(xp.concatenate([x.ravel() for x in jax.tree.leaves(camera)])).all()
    return is_finite & (camera.focal_length > 0).all() & (camera.image_size > 0).all()


# --- The camera that a projected clip keeps.


def camera_of(clip: Motion) -> Camera:
    """Get the camera of a projected clip, as the steps since then have left it.

    Its `to_pixels` takes the clip's lifting target to the clip's keypoints, also after a mirror, a
    crop or a normalisation. Once mirrored, it stands in the world of the mirrored 3D clip.

    The camera lies in the tracks "camera_center", "camera_focal" and "camera_constants". After root
    noise it has the mean of the shaken principal points. `project` takes an image to start at (0,
    0), so use only `to_pixels` with the camera of a normalised clip.

    Args:
        clip: One 2D clip or scene from `project` or `random_view`, with its lifting target. For a
            batch, use `jax.vmap(camera_of)`.

    Returns:
        A `Camera`, with its lens in the clip's present coordinates. If a traced clip has lost its
        camera, all but its `image_size` is NaN.

    Raises:
        ValueError: If the clip has no camera or no lifting target, or has lost its camera to a
            pipeline's plain function, which may have moved the keypoints without it.

    Example:
        >>> seen = mocax.mirror(mocax.camera.random_view(clip, key=key))
        >>> pixels = mocax.camera.camera_of(seen).to_pixels(seen.track("camera_pos"))
        >>> np.allclose(pixels, seen.joint_pos, atol=0.01)
        True
    """
    resolve.require_one(clip, "camera_of")
    clips = clips_of(clip)
    # Only the target makes steps refuse what no camera could follow, such as a shear.
    has_target = any(track.kind == CAMERA for track in clips.tracks.values())
    if not has_target or not clips.tracks.keys() >= {*CAMERA_TRACKS}:
        raise ValueError(
            "camera_of needs a clip from project or random_view, with its lifting target and the "
            f"tracks {list(CAMERA_TRACKS)}; this one has {sorted(clips.tracks)}"
        )
    center, focal, constants = (_mean_row(clips, name) for name in CAMERA_TRACKS)
    xp, is_known = namespace(focal), (focal != 0).all()
    if not is_traced(is_known) and not is_known:
        raise ValueError(
            "this clip has lost its camera, to a scale of 0 or to a pipeline's plain function; "
            "write that function with @mocax.steps.step, or put it before the projection"
        )
    fields = {"focal_length": xp.abs(focal), "principal_point": center}
    fields |= _unpacked(constants, xp.sign(focal[0]), clips)
    fields = {name: xp.where(is_known, x, np.nan) for name, x in fields.items()}
    box = resolve.image_box(clips, "camera_of").reshape(-1, 2, 2)[0]
    return Camera(**fields, image_size=size(box))


def _camera_tracks(camera: Camera, clip: WorkingClip) -> dict[str, Track]:
    xp = namespace(camera, clip)

    def flat(name: str) -> Array:
        value = getattr(camera, name)
        return xp.zeros(_SHAPES[name], clip.dtype) if value is None else value.ravel()

    rows = camera.principal_point, camera.focal_length, xp.concatenate([*map(flat, _CONSTANTS)])
    return {
        name: Track(xp.repeat(row[None], clip.frame_count, axis=0), kind)
        for name, row, kind in zip(CAMERA_TRACKS, rows, ("point", "vector", "label"), strict=True)
    }


def _mean_row(clips: MotionArrays, name: str) -> Array:
    """A track's mean over the real frames, since noise on the root's path shakes the image."""
    values = clips.track(name)
    rows, is_real = values.reshape(-1, values.shape[-1]), clips.mask.reshape(-1, 1)
    # Measured from the first row, so that a constant comes back exactly.
    changes = namespace(rows, is_real).where(is_real, rows - rows[:1], 0)
    return rows[0] + changes.sum(axis=0) / is_real.sum().astype(rows.dtype)


def _unpacked(constants: Array, sign: Array, clips: MotionArrays) -> dict[str, Array]:
    """The `_CONSTANTS` of a camera whose focal length along x now has this `sign`."""
    xp, ends = namespace(constants), np.cumsum([math.prod(_SHAPES[name]) for name in _CONSTANTS])
    position, rotation, radial, tangential = xp.split(constants, ends[:-1])
    # A flipped image shows the world as `mirror` reflects it.
    lateral = parse_axis((clips.skeleton and clips.skeleton.lateral_axis) or "+x")
    in_world, in_camera = (xp.where(np.arange(3) == dim, sign, 1) for dim in (lateral.dim, 0))
    rotation = in_camera[:, None] * rotation.reshape(3, 3) * in_world[None]
    values = position * in_world, rotation, radial, tangential * in_camera[:2]
    return dict(zip(_CONSTANTS, values, strict=True))
