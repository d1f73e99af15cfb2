"""Steps and features for the keypoints of pose estimators. docs/keypoints.md describes them."""

from mocax.augment.keypoints import (
    add_estimator_noise,
    crop_to_body,
    fill_gaps,
    mask_outside_image,
    normalize_to_body,
    normalize_to_image,
    random_resized_crop,
    resize_image,
    rotate_2d,
)
from mocax.features.heatmaps import heatmaps
from mocax.retargeting.keypoints import Converter, convert

__all__ = [
    "Converter",
    "add_estimator_noise",
    "convert",
    "crop_to_body",
    "fill_gaps",
    "heatmaps",
    "mask_outside_image",
    "normalize_to_body",
    "normalize_to_image",
    "random_resized_crop",
    "resize_image",
    "rotate_2d",
]
