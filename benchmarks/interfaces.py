"""Time each feature through each way of calling it, beside one pass over the same bytes.

    taskset -c 0 python benchmarks/interfaces.py [--only NAME]

A cell gives the time of a small input and of a large one, each over that of its floor. The floor is
one multiply over the input, called the same way; for a dataset it is the stream with no transform.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple

import jax
import numpy as np
import typer
from timing import describe_machine, median_seconds

import mocax
from mocax import AugmentationPipeline, camera, keypoints

KEY = jax.random.key(0)
# Clips and frames. No kernel was tuned on these.
SIZES = ((5, 41), (90, 300))
BATCHES = 6
Job = Callable[[], Any]


class Feature(NamedTuple):
    """A function of a clip, and of a `key` if it takes one, and the kind of clip that it takes."""

    name: str
    fn: Callable[..., Any]
    kind: str = "rotations"
    is_step: bool = True

    def __call__(self, clip: Any, key: jax.Array) -> Any:
        return self.fn(clip, key=key) if self.is_random else self.fn(clip)

    @property
    def is_random(self) -> bool:
        return _takes_key(self.fn)


@functools.cache
def _takes_key(fn: Callable[..., Any]) -> bool:
    return "key" in inspect.signature(fn).parameters


def features() -> Iterator[Feature]:
    walk = mocax.samples.walk()
    smpl = mocax.ready_skeleton("smpl22")
    standard = AugmentationPipeline.standard(walk.skeleton, speed_factor_range=None)
    yield Feature("Turn, mirror and noise", standard)
    actions = mocax.MotionDataset.from_clips(mocax.samples.clips(8), labels=[0, 1] * 4)
    yield Feature("`suggest`, for actions", AugmentationPipeline.suggest(actions))
    yield Feature("`rand_augment`", mocax.recipes.rand_augment())
    yield Feature("`time_warp`", functools.partial(mocax.time_warp, strength=0.3))
    yield Feature("`mask_joints`", functools.partial(mocax.mask_joints, rate=0.1))
    patches = functools.partial(mocax.mask_patches, num_kept=20, motion_weight=1.0)
    yield Feature("`mask_patches`, by motion", patches)
    hands = mocax.rotate_3d, {"z": mocax.Uniform(-0.3, 0.3), "parts": ["left_hand", "right_hand"]}
    signs = AugmentationPipeline([(mocax.mirror, 0.5), hands])
    yield Feature("Mirror and turn the hands of `holistic543`", signs, "landmarks")
    loose = mocax.scale_bones, {"keep_contacts": False}
    yield Feature("Bones and planting", AugmentationPipeline([loose, mocax.plant_feet]))
    yield Feature("`scale_bones`, with contacts", mocax.scale_bones)
    yield Feature("`displace_track`", functools.partial(mocax.displace_track, name="box"), "box")
    yield Feature("`keep_contacts`", standard.then(mocax.keep_contacts))
    yield Feature("`Retargeter`", mocax.Retargeter(walk, smpl))
    yield Feature("`Retargeter`, onto a robot", mocax.Retargeter(walk, robot()))
    yield Feature(
        "Turn, mirror and noise, on a robot",
        AugmentationPipeline.standard(robot().skeleton, speed_factor_range=None),
        "robot",
    )
    yield Feature("`random_view`", camera.random_view)
    yield Feature("`add_estimator_noise`", keypoints.add_estimator_noise, "2D")
    yield Feature("`fill_gaps`", functools.partial(keypoints.fill_gaps, max_frames=5), "2D")
    crop = functools.partial(keypoints.random_resized_crop, size=(56, 56))
    yield Feature("`random_resized_crop`", crop, "2D")
    spec = mocax.FeatureSpec(["joint_rot", "joint_pos", "joint_vel", "foot_contact"])
    yield Feature("`FeatureSpec`", spec, is_step=False)
    spec = mocax.FeatureSpec(["facing_pos", "track:box"])
    yield Feature("The same for an object and its holder", spec, "box", is_step=False)
    yield Feature("HumanML3D vectors", mocax.FeatureSpec(["humanml3d"]), "SMPL", is_step=False)
    yield Feature("`forward_kinematics`", mocax.forward_kinematics, is_step=False)
    yield Feature("`fit_rotations`", mocax.fit_rotations, "positions", is_step=False)
    yield Feature("`foot_skate`", mocax.metrics.foot_skate, is_step=False)
    yield Feature("`contact_error`", lambda x: mocax.metrics.contact_error(x, x), is_step=False)
    yield Feature("`self_penetration`", mocax.metrics.self_penetration, is_step=False)
    yield Feature("`robot.qvel`", robot().qvel, "robot", is_step=False)
    yield Feature("`robot.bodies`", robot().bodies, "robot", is_step=False)


@functools.cache
def robot() -> mocax.robots.Robot:
    return mocax.robots.Robot(mocax.robots.SAMPLE_HUMANOID)


@functools.cache
def clip_of(kind: str, frames: int) -> mocax.MotionArrays:
    walk = mocax.samples.walk(frames, fps=20, representation="6d")
    makers = {
        "rotations": lambda: walk,
        "positions": lambda: walk.replace(
            joint_pos=mocax.forward_kinematics(walk), position_centering="world", joint_rot=None
        ),
        "SMPL": lambda: mocax.retarget(walk, to=mocax.ready_skeleton("smpl22")),
        "box": lambda: mocax.samples.lift(frames, representation="6d"),
        "robot": lambda: mocax.retarget(walk, to=robot()),
        "landmarks": lambda: mocax.from_keypoints(
            np.random.default_rng(0).uniform(-0.1, 0.9, (frames, 543, 3)).astype(np.float32),
            mocax.ready_skeleton("holistic543"),
        ),
        "2D": lambda: camera.random_view(walk, key=KEY).without_tracks("camera_pos"),
    }
    return jax.tree.map(np.asarray, makers[kind]())


def multiply(clip: Any, key: jax.Array | None = None) -> Any:
    return jax.tree.map(lambda x: x * 1.5, clip.streams)


def direct(feature: Feature, clip: Any, count: int) -> tuple[Job, Job]:
    """One NumPy clip, outside `jit`."""
    floor = jax.jit(multiply)
    return lambda: feature(clip, KEY), lambda: floor(clip)


def jitted(feature: Feature, clip: Any, count: int) -> tuple[Job, Job]:
    """A batch under `jit` and `vmap`, as one would first write it."""
    batch, keys = jax.device_put(mocax.stack([clip] * count)), jax.random.split(KEY, count)
    ours, floor = jax.jit(jax.vmap(feature)), jax.jit(multiply)
    return lambda: ours(batch, keys), lambda: floor(batch)


def batched(feature: Feature, clip: Any, count: int) -> tuple[Job, Job]:
    """A batch through `pipeline.batch`, or through `map_batch` for what is not a step."""
    batch, floor = jax.device_put(mocax.stack([clip] * count)), jax.jit(multiply)
    if feature.is_step:
        pipeline = AugmentationPipeline([feature.fn])
        return lambda: pipeline.batch(batch, key=KEY), lambda: floor(batch)
    ours = jax.jit(functools.partial(mocax.map_batch, feature.fn))
    return lambda: ours(batch), lambda: floor(batch)


def streamed(feature: Feature, clip: Any, count: int) -> tuple[Job, Job] | None:
    if not (feature.is_step or isinstance(feature.fn, mocax.FeatureSpec)):
        return None
    plain = mocax.MotionDataset.from_clips([clip] * (count * BATCHES))
    ours = plain.transform(AugmentationPipeline([feature.fn]) if feature.is_step else feature.fn)
    streams = ours.stream(count), plain.stream(count)
    return lambda: list(streams[0]), lambda: list(streams[1])


INTERFACES = {"Direct": direct, "`jit` and `vmap`": jitted, "Batch": batched, "Dataset": streamed}


def ratio(jobs: tuple[Job, Job]) -> float:
    waiting = {str(i): lambda job=job: jax.block_until_ready(job()) for i, job in enumerate(jobs)}
    ours, floor = median_seconds(waiting, 7).values()
    return ours / floor


def main(only: Annotated[str, typer.Option(help="Run the rows that contain this.")] = "") -> None:
    print(describe_machine())
    print(f"\n| | {' | '.join(INTERFACES)} |\n|---{'|---' * len(INTERFACES)}|")
    for feature in (x for x in features() if only in x.name):
        cells = []
        for interface in INTERFACES.values():
            runs = (interface(feature, clip_of(feature.kind, f), count) for count, f in SIZES)
            cells.append(" / ".join(f"{ratio(jobs):.0f}" for jobs in runs if jobs))
        print(f"| {feature.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
