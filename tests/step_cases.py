"""Every public step. Listing one in `CASES` subjects it to the rules in each test_step_*.py.

`KEYPOINT_CASES` are the steps for keypoints and cameras. They obey the rules of test_step_rules.py,
and their own test files cover their tracks and scenes.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable

import jax
import numpy as np
import pytest
from image_clips import RIG, keypoints
from support import FRAMES, KEY, with_every_stream, with_sliding_joints

import mocax


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """`numbers` may be traced; `neutral` ones change nothing; each of `bad` must be refused."""

    name: str
    fn: Callable
    numbers: dict = dataclasses.field(default_factory=dict)
    neutral: dict = dataclasses.field(default_factory=dict)
    bad: dict = dataclasses.field(default_factory=dict)
    static: dict = dataclasses.field(default_factory=dict)

    @property
    def is_random(self):
        return "key" in inspect.signature(self.fn).parameters

    @property
    def kind(self):
        """Steps that declare the same take the same way through the code that all steps share."""
        traits = self.fn.traits
        effects = traits.perturbs, traits.hides, traits.mirrors, traits.projects
        return *effects, traits.acts_on, traits.dims == 2, traits.sizing is None, self.picks_frames

    @property
    def turns_joints(self):
        traits = self.fn.traits
        stays_3d = traits.dims != 2 and not traits.projects
        return stays_3d and traits.reads_rotations and "joint_rot" in traits.streams

    @property
    def picks_frames(self):
        return not self.fn.traits.needs_working_form

    def clip(self, representation="6d", seed=0, frames=FRAMES):
        """A clip with every stream that the step handles."""
        return _clip(self, representation, seed, frames, jax.config.jax_enable_x64)

    def _built_clip(self, representation, seed, frames):
        if self.fn.traits.dims == 2 or self.fn is mocax.keypoints.fill_gaps:
            return _in_image(seed, frames)
        clip = with_every_stream(representation, seed, frames, "first")
        if self.fn is mocax.plant_feet:
            # Tumbling feet are never planted.
            walk = mocax.samples.walk(frames, height=1.7 + seed / 10, representation=representation)
            clip = clip.replace(
                root_pos=walk.root_pos, joint_rot=walk.joint_rot, skeleton=walk.skeleton
            )
        if self.fn is mocax.displace_track:
            clip = clip.with_track("box", clip.root_pos + np.float32([0.2, 0.3, 0.2]), kind="point")
        clip = with_sliding_joints(clip)
        return clip.replace(**dict.fromkeys(clip.present_streams - mocax.stream_support(self.fn)))

    def __call__(self, clip, key=KEY, numbers=None):
        kwargs = self.numbers | (numbers or {}) | self.static
        result = self.fn(
            clip, **kwargs, **self.partner(clip), **({"key": key} if self.is_random else {})
        )
        return result.clip if isinstance(result, tuple) else result

    def partner(self, clip):
        """The second clip of a step that takes one, made from the first."""
        parameters = inspect.signature(self.fn).parameters
        if clip.length.ndim:
            return {name: clip for name in ("other", "reference") if name in parameters}
        if "other" in parameters:
            return {"other": mocax.reverse_time(clip)}
        if "reference" in parameters:
            clips = getattr(clip, "people", clip)
            clips = clips.replace(
                root_pos=clips.root_pos
                * np.float32([1, 0.98, 1])[: clips.root_pos.shape[-1]].reshape(
                    (1,) * (clips.root_pos.ndim - 1) + (-1,)
                )
            )
            return {"reference": mocax.Scene(clips) if isinstance(clip, mocax.Scene) else clips}
        return {}


@functools.cache
def _clip(case, representation, seed, frames, is_x64):
    return case._built_clip(representation, seed, frames)


def _in_image(seed, frames):
    """2D keypoints of about unit size, like the 3D clips. The feet lie below the image."""
    xy, scores = (x.astype(jax.dtypes.canonicalize_dtype(float)) for x in keypoints(seed, frames))
    return mocax.from_keypoints(xy / 320, RIG, confidence=scores, image_size=(2, 1), fps=30)


def named(*names):
    return [next(case for case in ALL_CASES if case.name == name) for name in names]


def for_each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def for_each_kind(cases):
    """For a costly rule. It is `exhaustive` for all but the first step of each kind."""
    firsts = {case.kind: case for case in reversed(cases)}.values()
    return for_each(
        [
            case if case in firsts else pytest.param(case, marks=pytest.mark.exhaustive)
            for case in cases
        ]
    )


def _noise(name, fn, **more):
    bad = {"sigma": [-0.1, np.nan, np.inf]} | {key: [-1.0, np.nan] for key in more}
    return Case(name, fn, {"sigma": 0.05, **more}, {"sigma": 0.0}, bad)


def _each(name, fn, neutral, static=(), **numbers):
    bad = {key: [np.nan, np.inf] for key in numbers}
    return Case(
        name,
        fn,
        numbers,
        {} if neutral is None else dict.fromkeys(numbers, neutral),
        bad,
        dict(static),
    )


_PARTS = {"parts": ("left_arm", "right_hand", "head")}
CASES = [
    Case("yaw", mocax.rotate_vertical, {"angle": 2.1}, {"angle": 0.0}, {"angle": [np.nan, np.inf]}),
    Case("mirror", mocax.mirror),
    Case(
        "speed",
        mocax.speed_perturbation_arrays,
        {"factor": 0.85},
        {"factor": 1.0},
        {"factor": [0.0, -1.0, np.nan, np.inf]},
        {"num_frames": 32},
    ),
    Case(
        "speed_window",
        mocax.speed_perturbation_arrays,
        {"factor": 0.85, "window_position": 0.6},
        bad={"window_position": [-0.1, 1.1, np.nan]},
        static={"num_frames": 12},
    ),
    Case(
        "dropout",
        mocax.dropout_arrays,
        {"drop_rate": 0.4},
        {"drop_rate": 0.0},
        {"drop_rate": [-0.1, 1.0, np.nan]},
    ),
    _noise("white_noise", mocax.add_joint_rotation_noise),
    _noise("smooth_noise", mocax.add_joint_rotation_noise, correlation_frames=3.0),
    _noise("root_noise", mocax.add_root_position_noise),
    _noise("joint_noise", mocax.add_joint_position_noise),
    _noise("node_noise", mocax.add_node_position_noise),
    Case("pad", mocax.pad, static={"num_frames": 20}),
    Case("center_crop", mocax.center_crop, static={"num_frames": 12}),
    Case("random_crop", mocax.random_crop, static={"num_frames": 12}),
    Case("segments", mocax.sample_temporal, static={"clip_length": 10}),
    Case("to_count", mocax.resample, static={"num_frames": 29}),
    Case("to_rate", mocax.resample, static={"fps": 25}),
    _each("rotate_3d", mocax.rotate_3d, 0.0, {"about": "body"}, x=0.3, y=-2.0, z=0.2),
    _each("translate", mocax.translate, 0.0, x=0.3, y=-2.0),
    _each("scale", mocax.scale, 1.0, factor=1.2),
    _each("turn_parts", mocax.rotate_3d, 0.0, _PARTS, x=0.3, y=-2.0, z=0.2),
    _each("scale_parts", mocax.scale, 1.0, _PARTS, factor=1.2),
    _each("part_noise", mocax.add_joint_rotation_noise, 0.0, _PARTS, sigma=0.05),
    _each("part_jitter", mocax.add_node_position_noise, 0.0, _PARTS, sigma=0.05),
    _each("scale_axes", mocax.scale_axes, 1.0, x=1.2, y=0.7),
    _each("shear", mocax.shear, 0.0, xy=0.4, zx=-0.3, yz=0.2),
    _each("scale_bones", mocax.scale_bones, 0.0, amount=0.2),
    _each("crop_resize", mocax.random_crop_resize, None, {"num_frames": 20}, fraction=0.6),
    _each("trim", mocax.random_trim, 0.0, {"unit": 4}, spare_units=1.0),
    _each("warp", mocax.time_warp, 0.0, strength=0.5),
    Case("reverse", mocax.reverse_time),
    _each("shift", mocax.shift_time, 0.0, {"edge": "reflect"}, frames=2.5, fraction=0.1),
    _each("smooth", mocax.smooth_time, 0.0, {"radius": 4}, sigma=1.5),
    _noise("smooth_joint_noise", mocax.add_joint_position_noise, correlation_frames=3.0),
    _each("mask_joints", mocax.mask_joints, 0.0, rate=0.3),
    Case("mask_parts", mocax.mask_body_parts),
    _each("mask_frames", mocax.mask_frames, 0.0, {"span": 3}, rate=0.4),
    _each("mask_between", mocax.mask_between, 0.0, gap=5.0),
    _each("mask_patches", mocax.mask_patches, None, {"num_kept": 90}, motion_weight=1.25),
    _each("mixup", mocax.mixup, 1.0, weight=0.7),
    Case("swap_parts", mocax.swap_body_parts),
    _each("swap_span", mocax.swap_time_span, 0.0, fraction=0.3),
    _each("plant_feet", mocax.plant_feet, None, blend_seconds=0.15),
    Case("keep_contacts", mocax.keep_contacts),
    _each(
        "displace", mocax.displace_track, 0.0, {"name": "box"}, distance=0.2, angle=0.3, amount=0.1
    ),
    Case("canonicalize", mocax.canonicalize),
    Case("restore", mocax.restore_origin, static={"origin": (np.float32([1, 0, -2]), 2.5)}),
    Case("retime", mocax.steps.retime, static={"times": np.linspace(7.5, 1, 14), "length": 12}),
    Case("move", mocax.steps.move, static={"rotation": [0.3, -2, 0.2], "translation": [1, 0, 2]}),
    Case("turn_joints", mocax.steps.turn_joints, static={"rotations": np.full((21, 3), 0.1)}),
    Case("hide", mocax.steps.hide, static={"hidden": np.arange(21)[None] % 5 == 3}),
]

_CAMERA = mocax.camera.Camera.look_at(
    [5, 1.5, 4], [0.7, 0.9, 0], up_axis="+y", focal_length=1, image_size=(2, 2)
)
KEYPOINT_CASES = [
    Case("project", mocax.camera.project, static={"camera": _CAMERA}),
    Case("random_view", mocax.camera.random_view, static={"image_size": (2, 2)}),
    _each("rotate_2d", mocax.keypoints.rotate_2d, 0.0, {"about": "body"}, angle=0.3),
    _each("turn_parts_2d", mocax.keypoints.rotate_2d, 0.0, {"parts": "left_arm"}, angle=0.3),
    _each("crop_to_body", mocax.keypoints.crop_to_body, 0.0, padding=0.2, min_size=0.1),
    Case("resize_image", mocax.keypoints.resize_image, static={"size": (1, 1)}),
    Case("resized_crop", mocax.keypoints.random_resized_crop, static={"size": (1, 1)}),
    Case("to_image", mocax.keypoints.normalize_to_image),
    _each("to_body", mocax.keypoints.normalize_to_body, None, margin=1.2),
    Case("mask_outside", mocax.keypoints.mask_outside_image),
    _each("estimator", mocax.keypoints.add_estimator_noise, 0.0, sigma=0.01, swap_rate=0.3),
    Case("fill_gaps", mocax.keypoints.fill_gaps),
    _each("pre_normalize_2d", mocax.recipes.pre_normalize_2d, 0.0, threshold=0.3),
    Case("pre_normalize_3d", mocax.recipes.pre_normalize_3d),
]
ALL_CASES = CASES + KEYPOINT_CASES
