"""The `Camera` pytree."""

import dataclasses
from typing import Any, Self

import numpy as np

from mocax.base.arrays import Array, Scalar, as_float_array, default_float, is_traced, namespace
from mocax.base.pytree import FrozenPytree
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.skeleton.axes import parse_axis

_SHAPES = {
    "position": (3,),
    "rotation": (3, 3),
    "focal_length": (2,),
    "image_size": (2,),
    "principal_point": (2,),
}
# Calibration files round their matrices to four digits or so.
_TOLERANCE = 1e-3
# The default of a field that is always an array once the camera is built.
_DERIVED: Any = None


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Camera(FrozenPytree):
    """A pinhole camera without distortion. It is a pytree, for `jit`, `vmap` and `grad`.

    Its frame is that of OpenCV: x runs to the right of the image, y down it, and z ahead.

    Attributes:
        position: (3,) where it is, in the world and the units of the clips.
        rotation: (3, 3) the matrix from the world's axes to its own. Each row is one of its axes.
        focal_length: (2,) in pixels, along x and y. One number may be given for both.
        image_size: (2,) the width and the height in pixels.
        principal_point: (2,) the pixel that lies straight ahead. By default the image's middle.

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
            **lens: `focal_length`, `image_size` and perhaps `principal_point`.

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
        rotation = rotation_of(planes.normalize(right), planes.normalize(ahead), roll)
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
        lens = zip((x, y), self.focal_length, self.principal_point, strict=True)
        return tuple(plane / z * focal + middle for plane, focal, middle in lens)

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
            if np.shape(getattr(self, name)) != shape:
                raise ValueError(
                    f"{caller} takes one camera, whose {name} has shape {shape}, got "
                    f"{np.shape(getattr(self, name))}; map over several with jax.vmap"
                )

    def _split(self, points: Any) -> Planes:
        self.require_one("this method")
        array = as_float_array(points, "points")
        if array.shape[-1:] != (3,):
            raise ValueError(f"points must have shape (..., 3), got {array.shape}")
        return tuple(array[..., dim] for dim in range(3))


def rotation_of(right: Planes, ahead: Planes, roll: Scalar) -> Array:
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
