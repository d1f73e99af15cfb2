"""The steps of `AugmentationPipeline.standard`."""

import enum
import math
from collections.abc import Mapping
from typing import Any

from mocax.augment.mirror import mirror
from mocax.augment.noise import (
    add_joint_position_noise,
    add_joint_rotation_noise,
    add_node_position_noise,
)
from mocax.augment.space import rotate_vertical
from mocax.augment.timing import speed_perturbation_arrays
from mocax.base.arrays import Scalar, is_traced
from mocax.base.checks import check_choice
from mocax.motion.validation import SPACES
from mocax.pipeline.samplers import Uniform
from mocax.pipeline.step import AugmentationStep
from mocax.rigging.infer import as_skeleton
from mocax.rigging.info import build_fk_topology
from mocax.skeleton.lookups import is_one_hand
from mocax.skeleton.skeleton import Skeleton

Bounds = tuple[Scalar, Scalar]


class Default(enum.Enum):
    """Defaults that None cannot stand for, since None switches a step off."""

    FROM_CLIP = enum.auto()
    FULL_TURN = enum.auto()
    ONE_DEGREE = enum.auto()

    def __repr__(self) -> str:
        return self.name


def describe_rig(rig: Any) -> tuple[Skeleton | None, dict[str, Any]]:
    """The rig's skeleton, and the step keywords that stand in for it if a dict has no bones."""
    if not isinstance(rig, Mapping):
        return as_skeleton(rig), {}
    if rig.get("fk_topology"):
        return build_fk_topology(rig), {}
    return None, {
        "up_axis": rig.get("world_up"),
        "lateral_axis": rig.get("lateral_axis"),
        "lr_joint_pairs": rig.get("lr_pairs") or None,
        "lr_node_pairs": rig.get("node_lr_pairs") or None,
        "euler_orders": rig.get("euler_orders"),
    }


def yaw_steps(
    angle_range: Bounds | Default | None, degrees: bool, up_axis: str | None
) -> list[AugmentationStep]:
    if angle_range is None:
        return []
    if isinstance(angle_range, Default):
        angle_range = (-180.0, 180.0) if degrees else (-math.pi, math.pi)
    return [_step(rotate_vertical, angle=Uniform(*angle_range), degrees=degrees, up_axis=up_axis)]


def mirror_steps(
    prob: Scalar | None, skeleton: Skeleton | None, keywords: Mapping[str, Any]
) -> list[AugmentationStep]:
    if prob is None or (not is_traced(prob) and prob == 0):
        return []
    kwargs = {name: keywords.get(name) for name in ("lr_joint_pairs", "lr_node_pairs")}
    if not (skeleton.lr_pairs or is_one_hand(skeleton) if skeleton else any(kwargs.values())):
        raise ValueError(
            "this rig has no left/right pairs, so it cannot be mirrored; "
            "give it lr_pairs, or pass mirror_prob=0"
        )
    return [_step(mirror, prob, lateral_axis=keywords.get("lateral_axis"), **kwargs)]


def rotation_noise_steps(
    sigma: Scalar | Default | None, correlation_frames: Scalar, degrees: bool, up_axis: str | None
) -> list[AugmentationStep]:
    if sigma is None:
        return []
    if isinstance(sigma, Default):
        sigma = 1.0 if degrees else math.radians(1)
    kwargs = {"correlation_frames": correlation_frames, "degrees": degrees, "world_up": up_axis}
    return [_step(add_joint_rotation_noise, 1.0, sigma=sigma, **kwargs)]


def keypoint_noise_steps(
    sigma: Scalar | None, space: str | None, has_rotations: bool
) -> list[AugmentationStep]:
    if space is not None:
        check_choice("position_space", space, SPACES)
    if sigma is None:
        return []
    if has_rotations:
        raise ValueError(
            "position_noise_sigma is for clips with positions alone, so pass representation=None; "
            "with rotations, noise_sigma moves the positions too"
        )
    if space is None:
        raise ValueError("position_noise_sigma needs position_space='joint' or 'node'")
    jitter = add_joint_position_noise if space == "joint" else add_node_position_noise
    return [_step(jitter, sigma=sigma)]


def speed_steps(
    factor_range: Bounds | None, num_frames: int | None, up_axis: str | None
) -> list[AugmentationStep]:
    if factor_range is None and num_frames is None:
        return []
    factor = 1.0 if factor_range is None else Uniform(*factor_range)
    if num_frames is None:
        return [_step(speed_perturbation_arrays, factor=factor)]
    # The speed change crops too, since a separate crop would gather every frame a second time.
    window = {"num_frames": num_frames, "window_position": Uniform(0.0, 1.0), "world_up": up_axis}
    return [_step(speed_perturbation_arrays, 1.0, factor=factor, **window)]


def _step(fn: Any, prob: Scalar = 1.0, **kwargs: Any) -> AugmentationStep:
    return AugmentationStep(fn, prob, {name: x for name, x in kwargs.items() if x is not None})
