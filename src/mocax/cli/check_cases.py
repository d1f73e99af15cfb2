"""What `mocax check` runs on both devices: every step, recipe and way of feeding."""

import functools
import importlib.util
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from mocax import camera, keypoints, recipes, steps
from mocax.augment import body, length, mixing, noise, occlusion, space, timing
from mocax.augment.mirror import mirror
from mocax.augment.objects import displace_track
from mocax.augment.planting import keep_contacts, plant_feet
from mocax.augment.traits import stream_support, traits_of
from mocax.cli.workloads import Job, each_clip, standard
from mocax.data.dataset import MotionDataset
from mocax.data.normalizer import Normalizer
from mocax.features.spec import FeatureSpec
from mocax.kinematics.positions import forward_kinematics
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import stack
from mocax.motion.scene import Scene
from mocax.pipeline.pipeline import AugmentationPipeline

_CAMERA = camera.Camera.look_at(
    [5, 1.5, 4], [0, 0.9, 0], up_axis="+y", focal_length=1000, image_size=(1000, 1000)
)
_SMOOTH = {"sigma": 0.05, "correlation_frames": 4}

STEP_ARGUMENTS: dict[Any, dict[str, Any]] = {
    space.rotate_vertical: {"angle": 2.1},
    space.rotate_3d: {"x": 0.3, "y": -2.0, "about": "body"},
    space.translate: {"x": 0.3, "z": -2.0},
    space.scale: {"factor": 1.2},
    space.scale_axes: {"x": 1.2, "y": 0.7},
    space.shear: {"xy": 0.4, "zx": -0.3},
    space.canonicalize: {},
    space.restore_origin: {"origin": (np.array([1, 0, -2], np.float32), 2.5)},
    mirror: {},
    body.scale_bones: {"amount": 0.2},
    plant_feet: {},
    keep_contacts: {},
    displace_track: {"name": "ball", "amount": 0.2},
    noise.add_joint_rotation_noise: _SMOOTH,
    noise.add_root_position_noise: _SMOOTH,
    noise.add_joint_position_noise: {"sigma": 0.05},
    noise.add_node_position_noise: {"sigma": 0.05},
    timing.speed_perturbation_arrays: {"factor": 0.85},
    timing.dropout_arrays: {"drop_rate": 0.4},
    timing.resample: {"fps": 25},
    timing.random_crop_resize: {"fraction": 0.6, "num_frames": 40},
    timing.random_trim: {"unit": 4, "spare_units": 1.0},
    timing.time_warp: {"strength": 0.5},
    timing.reverse_time: {},
    timing.shift_time: {"frames": 2.5, "edge": "reflect"},
    timing.smooth_time: {"sigma": 1.0},
    length.pad: {"num_frames": 80},
    length.center_crop: {"num_frames": 24},
    length.random_crop: {"num_frames": 24},
    length.sample_temporal: {"clip_length": 20},
    occlusion.mask_joints: {"rate": 0.3},
    occlusion.mask_body_parts: {},
    occlusion.mask_frames: {"rate": 0.4, "span": 3},
    occlusion.mask_between: {"gap": 5.0},
    occlusion.mask_patches: {"num_kept": 40, "motion_weight": 1.25},
    mixing.mixup: {"weight": 0.7},
    mixing.swap_body_parts: {},
    mixing.swap_time_span: {"fraction": 0.3},
    steps.retime: {"times": np.linspace(7.5, 1, 14)},
    steps.move: {"rotation": [0.3, -2, 0.2], "translation": [1, 0, 2]},
    steps.turn_joints: {"rotations": np.full((21, 3), 0.1)},
    steps.hide: {"hidden": np.arange(21)[None] % 5 == 3},
    camera.project: {"camera": _CAMERA},
    camera.random_view: {},
    keypoints.rotate_2d: {"angle": 0.3, "about": "body"},
    keypoints.crop_to_body: {},
    keypoints.resize_image: {"size": (64, 64)},
    keypoints.random_resized_crop: {"size": (64, 64)},
    keypoints.normalize_to_image: {},
    keypoints.normalize_to_body: {},
    keypoints.mask_outside_image: {},
    keypoints.add_estimator_noise: {"sigma": 0.01, "swap_rate": 0.3},
    keypoints.fill_gaps: {},
    recipes.pre_normalize_2d: {},
    recipes.pre_normalize_3d: {},
}
# These would otherwise have nothing to repair.
_COMES_AFTER: dict[Any, Any] = {
    plant_feet: body.scale_bones,
    keep_contacts: noise.add_joint_rotation_noise,
    keypoints.fill_gaps: occlusion.mask_frames,
}


def step_jobs(windows: Sequence[MotionArrays], frames: int) -> Iterator[Job]:
    """The `windows` are cut from `samples.clips`, and have both rotations and positions."""
    nodes = [x.replace(node_pos=forward_kinematics(x, position_space="node")) for x in windows]
    in_space, in_image = stack(nodes, frames), _in_image(stack(windows, frames))
    for fn in STEP_ARGUMENTS:
        chain = [_COMES_AFTER[fn], fn] if fn in _COMES_AFTER else [fn]
        pipeline = AugmentationPipeline([(x, STEP_ARGUMENTS[x]) for x in chain])
        batch = in_image if traits_of(fn).dims == 2 else in_space
        if fn is displace_track:
            assert batch.joint_pos is not None
            batch = batch.with_track("ball", batch.joint_pos[:, :, 8], kind="point")
        unhandled = dict.fromkeys(batch.present_streams - stream_support(fn))
        yield Job(fn.__name__, pipeline.batch, batch.replace(**unhandled))


def recipe_jobs(windows: Sequence[MotionArrays], frames: int) -> Iterator[Job]:
    points = stack(windows, frames).replace(joint_rot=None)
    for recipe in (recipes.ctr_gcn, recipes.pyskl, recipes.motion_generation):
        yield Job(f"recipes.{recipe.__name__}", recipe().batch, points)
    for view, pipeline in zip(("normal", "extreme"), recipes.aimclr(), strict=True):
        yield Job(f"recipes.aimclr, {view}", pipeline.batch, points)
    loaders: dict[Any, MotionArrays] = {
        recipes.CtrGcnInputs: points,
        recipes.PysklInputs: points,
        recipes.Pyskl2dInputs: _in_image(points),
    }
    for (loader, batch), mode in itertools.product(loaders.items(), ("train", "test")):
        yield Job(f"recipes.{loader.__name__}, {mode}", loader(mode=mode).batch, batch)


def call_jobs(windows: Sequence[MotionArrays], frames: int) -> Iterator[Job]:
    """The other ways to call a pipeline inside `jit`."""
    batch, pipeline = stack(windows, frames), standard(windows[0], frames)
    pair = stack([windows[0]] * 2, frames)

    def mapped(batch: MotionArrays, key: jax.Array) -> MotionArrays:
        return jax.vmap(pipeline)(batch, key=jax.random.split(key, len(windows)))

    def gradient(batch: MotionArrays, key: jax.Array) -> Any:
        def total(rotations: Any) -> Any:
            augmented = pipeline.batch(batch.replace(joint_rot=rotations), key=key)
            return each_clip(forward_kinematics)(augmented, key).sum()

        return jax.grad(total)(batch.joint_rot)

    yield Job("a pipeline under vmap", mapped, batch)
    yield Job("a pipeline under grad", gradient, batch)
    yield Job("a pipeline on scenes", pipeline.batch, stack([Scene(pair)] * 2))


def feeding_calls(clips: Sequence[MotionArrays], frames: int) -> dict[str, Callable[[], Any]]:
    """Calls outside `jit`, which run on the default device. A stream needs Grain."""
    pipeline, spec = standard(clips[0], frames), FeatureSpec(["root_pos", "joint_rot", "joint_vel"])
    key, labels = functools.partial(jax.random.key, 0), [row % 2 for row in range(len(clips))]
    plain = functools.partial(MotionDataset.from_clips, clips, labels=labels)

    # A new one for each call, since a stream moves its dataset on to the next epoch.
    def dataset() -> MotionDataset:
        return plain().transform(pipeline).transform(spec)

    calls = {
        "a step on one clip": lambda: mirror(clips[0]),
        "a pipeline on one clip": lambda: pipeline(clips[0], key=key()),
        "dataset[i]": lambda: dataset()[1].data,
        "collate": lambda: plain().collate(list(plain()), frames).augment(pipeline, key=key()),
        "resident.sample": lambda: dataset().resident().sample(key(), 4, frames),
        "resident.take": lambda: dataset().resident().take([2, 0, 1, -1], key(), frames),
        "Normalizer.fit": lambda: Normalizer.fit(plain(), spec, pipeline=pipeline, key=key()),
    }
    if importlib.util.find_spec("grain"):
        calls["stream"] = lambda: list(dataset().stream(len(clips) // 2, frames))
    return calls


def _in_image(batch: MotionArrays) -> MotionArrays:
    """The keypoints that a camera sees. They come from the CPU, so no other device is needed."""
    view = AugmentationPipeline([(camera.random_view, {"with_target": False})])
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.device_get(view.batch(batch.replace(joint_rot=None), key=jax.random.key(0)))
