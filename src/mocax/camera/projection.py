"""From a 3D clip to the keypoints that a camera sees of it."""

from typing import Any

import jax
import numpy as np

from mocax.augment.draws import Range
from mocax.augment.step import augmentation
from mocax.augment.traits import F, declare
from mocax.base.arrays import namespace
from mocax.camera.pinhole import Camera
from mocax.camera.placing import FILL, IMAGE_SIZE, checked_ranges, placed
from mocax.camera.subject import subject_of
from mocax.kinematics.positions import zero_unless
from mocax.motion.tracks import CAMERA, CONFIDENCE, HUMANML3D_HEADING, Track
from mocax.motion.validation import STREAMS
from mocax.motion.working import WorkingClip
from mocax.ops.image import is_outside
from mocax.ops.rigid import map_tracks
from mocax.rotations import planes

# The track that holds the lifting target.
TARGET = "camera_pos"


def _projection(fn: F) -> F:
    return declare(fn, dims=3, projects=True, hides=True)


@_projection
@augmentation(keeps_numpy=True, is_compiled=False)
def project(clip: WorkingClip, camera: Camera, *, with_target: bool = True) -> WorkingClip:
    """The 2D clip or scene that `camera` sees, in pixels. It is differentiable in both.

    Joints outside the image or behind the camera get zero confidence, and the others keep theirs.
    Point tracks are projected too, and are NaN behind the camera.

    Args:
        clip: A 3D clip or scene, with positions or with rotations and bones.
        camera: One `Camera`.
        with_target: Add the track "camera_pos": the (F, J, 3) joints in the camera's frame, which
            a lifting model is to predict. It is NaN only where the 3D clip has no position.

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
@augmentation(is_compiled=False, up_keyword="up_axis")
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
        with_target: Add the track "camera_pos", as `project` does.

    Returns:
        A 2D clip or scene in pixels.

    Raises:
        ValueError: If the clip is 2D, its up axis is unknown, or a range is out of bounds.

    Example:
        >>> pipeline = mocax.AugmentationPipeline([(mocax.mirror, 0.5), mocax.camera.random_view])
        >>> pipeline(clip, key=key).dims
        2
    """
    ranges = checked_ranges((azimuth, elevation, roll, field_of_view), fill, image_size, degrees)
    camera = placed(clip, key, ranges, clip.up_axis("up_axis"), "random_view")
    return _seen(clip, camera, with_target, "random_view")


def _seen(clip: WorkingClip, camera: Camera, with_target: bool, caller: str) -> WorkingClip:
    xp = namespace(clip, camera)
    camera = jax.tree.map(lambda x: xp.asarray(x, clip.dtype), camera)
    world, known, is_valid = subject_of(clip, caller)
    points, box = camera.in_own_frame(world), xp.stack([0 * camera.image_size, camera.image_size])
    # Written so that NaN, from a bad rotation, counts as seen and shows.
    is_ahead = known & ~(points[2] <= 0)
    is_seen = is_ahead & ~is_outside(camera.pixels(points, is_ahead), box)
    pixels = zero_unless(is_seen, camera.pixels(points, is_seen))
    tracks = _projected_tracks(clip, camera, caller)
    scores = tracks.get(CONFIDENCE, Track(xp.ones(is_seen.T.shape, clip.dtype), "joint"))
    tracks[CONFIDENCE] = scores.map(lambda x: xp.where(is_seen.T, x, 0))
    if with_target:
        tracks[TARGET] = Track(xp.where(known.T[..., None], planes.join(points), np.nan), CAMERA)
    streams = {"root_pos": tuple(x[:1] for x in pixels), "joint_pos": pixels}
    # A half type cannot count pixels.
    dtypes = [(name, clip.dtype) for name in streams] + [clip.dtypes[-1]]
    return clip.replace(
        **dict.fromkeys(STREAMS) | streams,
        **dict.fromkeys(("stored_rot", "encoding", "representation")),
        tracks=tracks,
        image_box=box,
        valid=is_valid & _is_sound(camera),
        skeleton=clip.skeleton or clip.given_rig,
        position_centering="world",
        dtypes=tuple(dtypes),
    )


def _projected_tracks(clip: WorkingClip, camera: Camera, caller: str) -> dict[str, Track]:
    clip = clip.replace(tracks={k: x for k, x in clip.tracks.items() if k != HUMANML3D_HEADING})
    if names := [k for k, x in clip.tracks.items() if x.is_spatial and x.kind != "point"]:
        raise ValueError(f"{caller} can only project points; drop the tracks {names}")
    if TARGET in clip.tracks:
        raise ValueError(f"{caller} keeps the name {TARGET!r} for its target; rename that track")
    return map_tracks(clip, point=lambda x: camera.pixels_or_nan(camera.in_own_frame(x))).tracks


def _is_sound(camera: Camera) -> Any:
    """What building a camera checks, as far as that is cheap, for one that is traced."""
    xp = namespace(camera)
    is_finite = xp.isfinite(xp.concatenate([x.ravel() for x in jax.tree.leaves(camera)])).all()
    return is_finite & (camera.focal_length > 0).all() & (camera.image_size > 0).all()
