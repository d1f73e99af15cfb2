"""The augmentations and the loading of published models. See docs/guides/recognition.md."""

import numbers
from typing import Any

import jax.numpy as jnp
import numpy as np

from mocax.augment.keypoints import add_estimator_noise, rotate_2d
from mocax.augment.length import sample_temporal
from mocax.augment.mirror import mirror
from mocax.augment.noise import add_joint_position_noise, add_joint_rotation_noise
from mocax.augment.space import canonicalize, rotate_3d, rotate_vertical, scale, scale_axes, shear
from mocax.augment.timing import (
    random_crop_resize,
    random_trim,
    reverse_time,
    shift_time,
    smooth_time,
    time_warp,
)
from mocax.base.arrays import Scalar
from mocax.base.checks import PROBABILITY, check_count, check_natural, check_scalar
from mocax.pipeline.control import one_of, some_of
from mocax.pipeline.pipeline import AugmentationPipeline
from mocax.pipeline.samplers import Choice, Uniform
from mocax.recipes.gcn_inputs import CtrGcnInputs, Pyskl2dInputs, PysklInputs
from mocax.recipes.prenormalize import pre_normalize_2d, pre_normalize_3d

__all__ = [
    "CtrGcnInputs",
    "Pyskl2dInputs",
    "PysklInputs",
    "aimclr",
    "ctr_gcn",
    "motion_generation",
    "pre_normalize_2d",
    "pre_normalize_3d",
    "pyskl",
    "rand_augment",
]

# The sources centre their clips on the body first. About the origin, a tilt would lift or sink it.
_ABOUT_BODY = {"about": "body"}


def ctr_gcn(
    num_frames: int = 64,
    *,
    keep: tuple[Scalar, Scalar] = (0.5, 1.0),
    angle: Scalar = 0.3,
    min_frames: int = 64,
) -> AugmentationPipeline:
    """Crop and resize, then turn about three axes: `feeders/feeder_ntu.py` of CTR-GCN.

    For the model's own tensor, its four streams and the test form, use `CtrGcnInputs`.

    Args:
        num_frames: How many frames the crop is resized to.
        keep: The least and the greatest share of the frames that the crop keeps.
        angle: The greatest turn about each axis, in radians.
        min_frames: The fewest frames that the crop keeps, if the clip has that many.

    Returns:
        A pipeline for 3D clips or scenes.

    Example:
        >>> mocax.recipes.ctr_gcn(32)(clip, key=key).frame_count
        32
    """
    crop = {"fraction": Uniform(*keep), "num_frames": num_frames, "min_frames": min_frames}
    return AugmentationPipeline([(random_crop_resize, crop), (rotate_3d, _each(angle))])


def pyskl(
    num_frames: int = 100, *, stretch: Scalar = 0.1, angle: Scalar = 0.3
) -> AugmentationPipeline:
    """Scale each axis, turn, then sample segments: `configs/strong_aug` of PYSKL. For positions.

    For the model's own tensor, its four streams and the test form, use `PysklInputs`.

    Args:
        num_frames: How many frames to sample, one from each of as many segments.
        stretch: Each axis is scaled within 1 ± this.
        angle: The greatest turn about each axis, in radians.

    Returns:
        A pipeline for 3D clips or scenes without rotations.

    Example:
        >>> points = mocax.samples.walk(representation=None, include_positions=True)
        >>> mocax.recipes.pyskl(32)(points, key=key).frame_count
        32
    """
    return AugmentationPipeline(
        [
            (scale_axes, _each(stretch, around=1.0)),
            (rotate_3d, _each(angle)),
            (sample_temporal, {"clip_length": num_frames}),
        ]
    )


def aimclr(
    *, slant: Scalar = 0.5, noise_sigma: Scalar = 0.01
) -> tuple[AugmentationPipeline, AugmentationPipeline]:
    """The normal and the extreme view: `feeder/ntu_feeder.py` of AimCLR. For joint positions.

    Args:
        slant: The greatest shear between two axes.
        noise_sigma: The noise of the extreme view, in the clip's units.

    Returns:
        The pipelines of the normal and the extreme view, for `mocax.views`.

    Example:
        >>> points = mocax.samples.walk(representation=None, include_positions=True)
        >>> normal, extreme = mocax.recipes.aimclr()
        >>> normal(points, key=key).joint_pos.shape == points.joint_pos.shape
        True
    """
    slants = dict.fromkeys(("xy", "xz", "yx", "yz", "zx", "zy"), Uniform(-slant, slant))
    normal = [
        (shift_time, {"fraction": Uniform(-1 / 6, 1 / 6), "edge": "reflect"}),
        (shear, {**slants, **_ABOUT_BODY}),
    ]
    slightly = {**dict.fromkeys("xyz", Uniform(0, 1)), "degrees": True, **_ABOUT_BODY}
    extreme = [
        *normal,
        (mirror, 0.5),
        one_of([(rotate_3d, {**slightly, axis: Uniform(0, 30)}) for axis in "xyz"]),
        (reverse_time, 0.5),
        (add_joint_position_noise, 0.5, {"sigma": noise_sigma}),
        (smooth_time, 0.5, {"sigma": Uniform(0.1, 2), "radius": 7}),
        (one_of([(scale_axes, {axis: 0.0, **_ABOUT_BODY}) for axis in "xyz"]), 0.5),
    ]
    return AugmentationPipeline(normal), AugmentationPipeline(extreme)


def motion_generation(
    num_frames: int = 196, *, unit: int = 4, mirror_prob: Scalar = 0.5, extra_frames: int = 1
) -> AugmentationPipeline:
    """Mirror, trim to whole units and face forward: MDM's `Text2MotionDatasetV2` on HumanML3D.

    Args:
        num_frames: The most rows that the model sees. A longer clip is cropped at random.
        unit: The number of rows is a multiple of this.
        mirror_prob: The chance that a clip is mirrored.
        extra_frames: How many more frames than rows a clip has. HumanML3D's vector needs 1, since
            it has no row for the last frame. Pass 0 for other encodings.

    Returns:
        A pipeline whose clips have room for `num_frames + extra_frames` frames.

    Example:
        >>> mocax.recipes.motion_generation(32)(clip, key=key).frame_count
        33
    """
    capacity = check_count("num_frames", num_frames) + check_natural("extra_frames", extra_frames)
    trim = {"unit": unit, "spare_units": Choice((0, 1), (2, 1)), "extra_frames": extra_frames}
    return AugmentationPipeline(
        [
            (mirror, mirror_prob),
            (random_trim, trim | {"num_frames": capacity}),
            canonicalize,
        ]
    )


def rand_augment(count: int = 2, magnitude: Scalar = 0.5) -> AugmentationPipeline:
    """Run a random few of many steps, all at one strength, as RandAugment does for images.

    The steps are a turn, a tilt, a change of size, a stretch, a shear, a time warp, a shift in time
    and noise. Those that a clip cannot take are left out of the choice. None changes the length.

    At a magnitude of 1, the turn is up to 1.5 radians, the tilt 0.6 radians, the change of size
    40%, the stretch and the shear 50%, the warp's strength 0.9 and the shift 30% of the clip. The
    noise is smooth, and is 0.15 radians or 4% of the body's size.

    Args:
        count: How many steps each clip gets.
        magnitude: The strength, from 0 for no change to 1. It may be traced, to follow a schedule.

    Returns:
        A pipeline for any clip or scene.

    Raises:
        ValueError: If `magnitude` is concrete and not between 0 and 1.

    Example:
        >>> @jax.jit
        ... def augment(clip, key, progress):
        ...     return mocax.recipes.rand_augment(2, 0.2 + 0.6 * progress)(clip, key=key)
        >>> augment(clip, key, 0.5).frame_count == clip.frame_count
        True
    """
    usable, is_valid = check_scalar("magnitude", magnitude, PROBABILITY)
    if not isinstance(magnitude, numbers.Real):
        # It stays an array, so that a new value needs no compilation.
        usable = jnp.where(is_valid, usable, np.nan)

    def within(amount: float, around: float = 0.0) -> Uniform:
        return Uniform(around - amount * usable, around + amount * usable)

    smooth, estimator = {"correlation_frames": 4}, {"drop_rate": 0.0, "swap_rate": 0.0}
    steps = [
        (rotate_vertical, {"angle": within(1.5), **_ABOUT_BODY}),
        (rotate_3d, dict.fromkeys("xyz", within(0.6)) | _ABOUT_BODY),
        (rotate_2d, {"angle": within(0.6), **_ABOUT_BODY}),
        (scale, {"factor": within(0.4, 1), **_ABOUT_BODY}),
        (scale_axes, dict.fromkeys("xy", within(0.5, 1)) | _ABOUT_BODY),
        (shear, dict.fromkeys(("xy", "yx"), within(0.5)) | _ABOUT_BODY),
        (time_warp, {"strength": 0.9 * usable}),
        (shift_time, {"fraction": within(0.3)}),
        (add_joint_rotation_noise, {"sigma": 0.15 * usable, **smooth}),
        (add_estimator_noise, {"sigma": 0.04 * usable, **smooth, **estimator}),
    ]
    return AugmentationPipeline([some_of(steps, count)], adaptive=True)


def _each(amount: Scalar, around: float = 0.0) -> dict[str, Any]:
    return {**dict.fromkeys("xyz", Uniform(around - amount, around + amount)), **_ABOUT_BODY}
