"""The annotations of PYSKL and MMAction2, once the user has loaded their pickle."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mocax.base.arrays import as_float_array
from mocax.base.checks import POSITIVE, check_count, check_scalar
from mocax.io.keypoint_files.sightings import (
    NobodyError,
    Sightings,
    check_size,
    linked,
    most_moving_first,
    rig_for,
    rig_of_17_in_space,
    scene_of,
)
from mocax.io.keypoints import ends_in_scores, zero_gaps
from mocax.io.recording import rounded_rate
from mocax.motion.scene import Scene
from mocax.skeleton.skeleton import Skeleton, require_skeleton

# By the number of joints and of coordinates. Other shapes could be any of several rigs.
_RIGS = {(17, 2): "coco17", (18, 2): "coco18", (20, 3): "kinect20", (25, 3): "kinect25"}
# A score is the peak of a heatmap, which may lie a little below zero.
_LOWEST_SCORE = -0.05


def from_pyskl(
    annotation: Mapping[str, Any],
    skeleton: Skeleton | None = None,
    *,
    num_people: int | None = None,
    fps: float | None = None,
    dtype: DTypeLike | None = None,
) -> Scene:
    """The scene of one entry of a PYSKL file's "annotations", in 2D or in 3D.

    A keypoint is missing if it holds NaN, has a score of zero, or is all zeros without being the
    joint that the data was centred on. Someone with no keypoint in a frame is absent from it.

    Args:
        annotation: It has "keypoint", of shape (people, frames, joints, 2 or 3), and for 2D also
            "keypoint_score" and "img_shape", which is (height, width). In the packed form, with
            "frame_inds", "keypoint" is (poses, joints, 3), and people are linked between frames.
            As in PYSKL, that form keeps only the frames that it lists. `source_frame` has them.
        skeleton: By default "coco17" or "coco18" in 2D, and "kinect25", "kinect20", "coco17" or
            "h36m17" in 3D.
        num_people: How many people the scene has. The first are kept, as in PYSKL, and absent ones
            are added. By default it has them all.
        fps: Frames a second, which annotations do not state.
        dtype: By default float32, or float64 under x64.

    Returns:
        A `Scene` of keypoints with NumPy leaves.

    Raises:
        ValueError: If the annotation is malformed or has nobody. It names the "frame_dir".

    Example:
        >>> xy = np.random.default_rng(0).uniform(1, 480, (2, 30, 17, 2))
        >>> entry = {"keypoint": xy, "keypoint_score": xy[..., 0] / 480, "img_shape": (480, 640)}
        >>> mocax.from_pyskl(entry, fps=30).people.joint_pos.shape
        (2, 30, 17, 2)
    """
    if not isinstance(annotation, Mapping):
        raise TypeError(
            f"an annotation must be a dict, got {type(annotation).__name__}; "
            "mocax opens no pickle, so load the file yourself"
        )
    if fps is not None:
        check_scalar("fps", fps, POSITIVE)
    count = None if num_people is None else check_count("num_people", num_people)
    given = None if skeleton is None else require_skeleton(skeleton, "skeleton")
    try:
        seen = _sightings(annotation)._replace(fps=rounded_rate(fps))
        if count is None and "frame_inds" not in annotation:
            count = len(annotation["keypoint"])
        size = _image_size(annotation) if seen.points.shape[-1] == 2 else None
        return scene_of(seen, rig_for(seen, given), count, size, dtype)
    except ValueError as error:
        kind = NobodyError if isinstance(error, NobodyError) else ValueError
        raise kind(f"{annotation.get('frame_dir', 'the annotation')}: {error}") from None


def _sightings(annotation: Mapping[str, Any]) -> Sightings:
    if "keypoint" not in annotation:
        raise ValueError(f'it has no "keypoint", only {list(annotation)}')
    values = as_float_array(annotation["keypoint"], '"keypoint"')
    is_packed = "frame_inds" in annotation and values.ndim == 3
    if (values.ndim != 4 and not is_packed) or values.shape[-1] not in (2, 3):
        raise ValueError(f'"keypoint" must be (people, frames, joints, 2 or 3), got {values.shape}')
    if not values.size:
        raise NobodyError
    frames, people, shown = _places(annotation, values.shape)
    points, scores = _points_and_scores(annotation, values, is_packed)
    rig = _RIGS.get((points.shape[1], points.shape[2]))
    seen = Sightings(frames, people, points, scores, len(shown), rig, source_frames=shown).cleaned()
    if points.shape[1:] == (17, 3):
        seen = seen._replace(rig=rig_of_17_in_space(seen))
    return most_moving_first(linked(seen)) if is_packed else seen


def _places(
    annotation: Mapping[str, Any], shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pose's frame and person, and each frame's number in the video."""
    if len(shape) == 4:
        total = annotation.get("total_frames")
        if total is not None and check_count('"total_frames"', total) != shape[1]:
            raise ValueError(f'"total_frames" is {total}, but "keypoint" has {shape[1]} frames')
        check_size(shape[1], shape[0])
        people, frames = np.indices(shape[:2]).reshape(2, -1)
        return frames, people, np.arange(shape[1])
    numbers = np.asarray(annotation["frame_inds"])
    if numbers.shape != shape[:1] or numbers.dtype.kind not in "iu" or numbers.min() < 0:
        raise ValueError(f'"frame_inds" must give the frame of each of the {shape[0]} poses')
    # The Kinetics annotations have every second frame, and some go past their "total_frames".
    shown, frames = np.unique(numbers, return_inverse=True)
    check_size(len(shown))
    return frames, np.zeros_like(frames), shown


def _points_and_scores(
    annotation: Mapping[str, Any], values: Any, is_packed: bool
) -> tuple[np.ndarray, np.ndarray]:
    points = np.asarray(values, np.float64).reshape(-1, *values.shape[-2:])
    if (given := annotation.get("keypoint_score")) is not None:
        scores = np.asarray(as_float_array(given, '"keypoint_score"'), np.float64)
        if scores.shape != values.shape[:-1]:
            raise ValueError(f'"keypoint_score" must be {values.shape[:-1]}, got {scores.shape}')
    elif points.shape[-1] == 3 and (is_packed or _has_scores(annotation, points)):
        points, scores = points[..., :2], points[..., 2]
    else:
        scores = np.ones(points.shape[:2])
    return points, np.where(zero_gaps(points, None), 0, scores.reshape(points.shape[:2]))


def _has_scores(annotation: Mapping[str, Any], points: np.ndarray) -> bool:
    """Whether the third number is a score. 3D keypoints may come with an image's shape too."""
    third = points[..., 2:]
    if "img_shape" in annotation and not (third < _LOWEST_SCORE).any():
        points = np.concatenate([points[..., :2], np.maximum(third, 0)], axis=-1)
    return ends_in_scores(points)


def _image_size(annotation: Mapping[str, Any]) -> Any:
    if (shape := annotation.get("img_shape", annotation.get("original_shape"))) is None:
        return None
    sides = as_float_array(shape, '"img_shape"')
    if sides.shape not in ((2,), (3,)):
        raise ValueError(f'"img_shape" must be (height, width), got {shape!r}')
    return float(sides[1]), float(sides[0])
