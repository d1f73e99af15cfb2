"""The ways to call a pipeline that the reference workload does not show.

    taskset -c 0 python benchmarks/calls.py [FOLDER]

Steps that are mostly skipped, calls outside `jit` on clips of many lengths, and other shapes.
"""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import jax
import typer
from rigs import centipede
from throughput import load_clips, load_windows, measure, peer_job
from timing import count_compilations, describe_machine, median_seconds

import mocax
from mocax import AugmentationPipeline, Uniform
from mocax.cli.workloads import pipeline_jobs

KEY = jax.random.key(0)
SIX_STEPS = {
    mocax.add_joint_rotation_noise: {"sigma": 0.02},
    mocax.time_warp: {"strength": 0.3},
    mocax.dropout_arrays: {"drop_rate": 0.1},
    mocax.smooth_time: {"sigma": 1.5},
    mocax.shift_time: {"frames": Uniform(-4.0, 4.0)},
    mocax.random_crop_resize: {"fraction": Uniform(0.5, 1.0), "num_frames": 64},
}
# Clips, frames and joints.
SHAPES = [(1, 64, 31), (37, 64, 31), (2048, 64, 31), (256, 16, 22), (37, 1000, 22), (37, 200, 75)]


def main(
    folder: Annotated[Path | None, typer.Argument(exists=True, file_okay=False)] = None,
) -> None:
    print(describe_machine())
    skipped_steps(mocax.stack([x.replace(joint_pos=None) for x in load_windows(folder, 256, 64)]))
    outside_jit([x.replace(joint_pos=None) for x in load_clips(folder)])
    print("\n| Clips | Frames | Joints | Times the peer |\n|---|---|---|---|")
    for clips, frames, joints in SHAPES:
        windows = [centipede(joints, frames, positions=True)] * clips
        seconds = measure(next(pipeline_jobs(windows, frames)), windows, 5)
        ratio = seconds["peer"] / seconds["mocax"]
        print(f"| {clips} | {frames} | {joints} | {ratio:.1f} |", flush=True)


def skipped_steps(batch: mocax.MotionArrays) -> None:
    def steps(prob: float) -> list[Any]:
        return [(fn, prob, kwargs) for fn, kwargs in SIX_STEPS.items()]

    def run(pipeline: AugmentationPipeline) -> None:
        jax.block_until_ready(pipeline.batch(batch, key=KEY))

    batch = jax.device_put(batch)
    pipelines = {
        "all six": AugmentationPipeline(steps(1.0)),
        "each at 0.1": AugmentationPipeline(steps(0.1)),
        "one_of them": mocax.one_of(steps(1.0)),
    }
    seconds = median_seconds({k: functools.partial(run, x) for k, x in pipelines.items()}, 21)
    print("\n| Steps | Milliseconds | Over all six |\n|---|---|---|")
    for name, own in seconds.items():
        print(f"| {name} | {own * 1000:.1f} | {own / seconds['all six']:.2f} |")


def outside_jit(clips: list[mocax.MotionArrays]) -> None:
    def each(fn: Callable[..., Any]) -> None:
        jax.block_until_ready([fn(clip) for clip in clips])

    standard = AugmentationPipeline.standard(clips[0].skeleton, noise_correlation_frames=0)
    calls = {
        "standard()": functools.partial(standard, key=KEY),
        "mirror": mocax.mirror,
        "rotation noise": functools.partial(mocax.add_joint_rotation_noise, sigma=0.02, key=KEY),
        "speed": functools.partial(mocax.speed_perturbation_arrays, factor=1.1),
        "random_crop": functools.partial(mocax.random_crop, num_frames=32, key=KEY),
    }
    print(f"\n{len(clips)} clips of {len({x.frame_count for x in clips})} lengths, one at a time")
    print("| | Compilations | First pass, s | Later, ms a clip |\n|---|---|---|---|")
    for name, fn in calls.items():
        start = time.perf_counter()
        with count_compilations() as compilations:
            each(fn)
        first = time.perf_counter() - start
        later = median_seconds({name: functools.partial(each, fn)}, 3)[name] / len(clips)
        print(f"| {name} | {len(compilations)} | {first:.1f} | {later * 1000:.2f} |", flush=True)
    peer = median_seconds({"": peer_job(clips, None)}, 3)[""] / len(clips)
    print(f"| pybvh-ml's standard() | | | {peer * 1000:.2f} |")


if __name__ == "__main__":
    typer.run(main)
