"""Every public step. Listing one here subjects it to all the rules in test_step_rules.py."""

import dataclasses
import inspect
from collections.abc import Callable

import numpy as np
from support import FRAMES, KEY, with_every_stream, with_sliding_joints

import mocax


@dataclasses.dataclass(frozen=True)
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

    def clip(self, representation="6d", seed=0, frames=FRAMES):
        """A clip with every stream that the step handles."""
        clip = with_sliding_joints(with_every_stream(representation, seed, frames, "first"))
        return clip.replace(**dict.fromkeys(clip.present_streams - mocax.stream_support(self.fn)))

    def __call__(self, clip, key=KEY, numbers=None):
        kwargs = self.numbers | (numbers or {}) | self.static
        return self.fn(clip, **kwargs, **({"key": key} if self.is_random else {}))


def _noise(name, fn, **more):
    bad = {"sigma": [-0.1, np.nan, np.inf]} | {key: [-1.0, np.nan] for key in more}
    return Case(name, fn, {"sigma": 0.05, **more}, {"sigma": 0.0}, bad)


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
    Case("canonicalize", mocax.canonicalize),
    Case("restore", mocax.restore_origin, static={"origin": (np.float32([1, 0, -2]), 2.5)}),
]
