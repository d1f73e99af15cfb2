"""How time and memory grow when one size of the input is ten times its usual value.

    taskset -c 0 python benchmarks/growth.py [--only NAME]

The memory of a compiled call is its input, output and temporary buffers. That of work on the host
is the peak that `tracemalloc` sees, which includes NumPy's arrays.
"""

import contextlib
import functools
import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jax
import numpy as np
import typer
from rigs import centipede, standard
from timing import describe_machine, median_seconds

import mocax

KEY = jax.random.key(0)
ROBOT = mocax.robots.Robot(mocax.robots.SAMPLE_HUMANOID)


class Job(NamedTuple):
    run: Callable[[], Any]
    memory: int


def compiled(fn: Callable[..., Any], *args: Any) -> Job:
    args = jax.device_put(args)
    step = jax.jit(fn).lower(*args).compile()
    sizes = step.memory_analysis()
    memory = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    return Job(lambda: jax.block_until_ready(step(*args)), memory)


def on_host(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Job:
    run = functools.partial(fn, *args, **kwargs)
    run()
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Job(run, peak)


def batch_through(step: Any, sample: Any, clips: int = 16) -> Job:
    pipeline = mocax.AugmentationPipeline([step])
    return compiled(lambda x, key: pipeline.batch(x, key=key), mocax.stack([sample] * clips), KEY)


def augmenting(
    clips: int = 64, frames: int = 64, joints: int = 31, people: int = 0, tracks: int = 0
) -> Job:
    clip = centipede(joints, frames)
    for index in range(tracks):
        clip = clip.with_track(f"object{index}", np.ones((frames, 3), np.float32), kind="point")
    sample = mocax.Scene(mocax.stack([clip] * people)) if people else clip
    return batch_through(standard(clip), sample, clips)


def rescaling(frames: int = 64, people: int = 1) -> Job:
    walk = mocax.samples.walk(frames)
    row = [mocax.translate(walk, x=0.6 * place) for place in range(people)]
    return batch_through(mocax.scale_bones, mocax.Scene(mocax.stack(row)) if people > 1 else walk)


def displacing(points: int) -> Job:
    lift = mocax.samples.lift(64)
    corners = np.random.default_rng(0).uniform(-0.15, 0.15, (points, 3)).astype(np.float32)
    clip = lift.with_track("box", lift.track("box")[:, None] + corners, "point")
    return batch_through((mocax.displace_track, {"name": "box"}), clip)


def masking(frames: int) -> Job:
    step = mocax.mask_patches, {"num_kept": frames // 2, "motion_weight": 1.0}
    return batch_through(step, mocax.samples.walk(frames))


def looking_up(environments: int = 400, frames: int = 200) -> Job:
    dataset = mocax.MotionDataset.from_clips([mocax.samples.walk(frames)] * 8)
    resident = dataset.transform(mocax.AugmentationPipeline.standard(dataset.skeleton)).resident()
    episodes = np.arange(environments) % 8, np.full(environments, 0.42, np.float32)
    keys = jax.random.split(KEY, environments)
    return compiled(lambda x, *each: x.at(*each, num_frames=5), resident, *episodes, keys)


def opening(files: int = 4, rigs: int = 1) -> Job:
    """Each rig has `files` files, and joint names of its own. Several rigs are pooled."""
    folder = Path(tempfile.mkdtemp(dir="."))
    for rig, index in np.ndindex(rigs, files):
        clip = mocax.samples.walk(120, height=1.5 + 0.4 * index / files)
        names = [f"{name}{rig}" for name in clip.skeleton.joint_names]
        renamed = clip.replace(skeleton=clip.skeleton.replace(joint_names=names))
        mocax.save(renamed, folder / f"{rig}-{index}.bvh")
    target = "smpl22" if rigs > 1 else None
    return on_host(mocax.MotionDataset, folder, max_workers=1, target_skeleton=target)


def from_arrays(clips: int, frames: int = 100) -> Callable[[], mocax.MotionDataset]:
    points = np.random.default_rng(0).standard_normal((clips, frames, 25, 3), np.float32)
    labels = np.arange(clips) % 10
    return functools.partial(
        mocax.MotionDataset.from_arrays, points, "kinect25", layout="tvc", labels=labels, fps=30
    )


def suggesting(clips: int = 140, frames: int = 100) -> Job:
    return on_host(mocax.AugmentationPipeline.suggest, from_arrays(clips, frames)())


def loading_pipeline(steps: int) -> Job:
    turn = mocax.rotate_vertical, 0.5, {"angle": mocax.Uniform(-1, 1)}
    mocax.AugmentationPipeline([turn] * steps).save(f"{steps}.yaml")
    return on_host(mocax.AugmentationPipeline.load, f"{steps}.yaml")


def animating(frames: int) -> Job:
    body = mocax.retarget(mocax.samples.walk(), to=mocax.ready_skeleton("mixamo"))
    mocax.save(body, "hero.glb", overwrite=True)
    takes = {"walk": mocax.samples.walk(frames)}
    return on_host(mocax.save, takes, "moves.glb", character="hero.glb", overwrite=True)


def onto_robot(frames: int) -> Job:
    return on_host(mocax.retarget, mocax.samples.walk(frames), to=ROBOT)


def reading_csv(frames: int) -> Job:
    mocax.save(onto_robot(frames).run(), f"{frames}.csv")
    return on_host(mocax.load, f"{frames}.csv", skeleton=ROBOT.skeleton, fps=30)


# Each job, and the usual value of each of its sizes.
JOBS: dict[str, tuple[Callable[..., Job], dict[str, int]]] = {
    "`standard()` on a batch": (
        augmenting,
        {"clips": 64, "frames": 64, "joints": 31, "people": 2, "tracks": 3},
    ),
    "`scale_bones` with contacts": (rescaling, {"frames": 64, "people": 2}),
    "`displace_track`": (displacing, {"points": 8}),
    "`mask_patches`": (masking, {"frames": 120}),
    "`resident.at`": (looking_up, {"environments": 400, "frames": 200}),
    "Opening a folder": (opening, {"files": 100, "rigs": 3}),
    "`from_arrays`": (lambda clips: on_host(from_arrays(clips)), {"clips": 1000}),
    "`suggest`": (suggesting, {"clips": 140, "frames": 100}),
    "Loading a pipeline": (loading_pipeline, {"steps": 10}),
    "Saving onto a character": (animating, {"frames": 300}),
    "Retargeting to a robot in NumPy": (onto_robot, {"frames": 300}),
    "Loading a robot's CSV": (reading_csv, {"frames": 700}),
}


def row(title: str, make: Callable[..., Job], name: str, size: int) -> str:
    small, large = make(**{name: size}), make(**{name: 10 * size})
    seconds = median_seconds({"small": small.run, "large": large.run}, 5)
    time, memory = seconds["large"] / seconds["small"], large.memory / small.memory
    return f"| {title} | {size} {name} | {1e3 * seconds['small']:.1f} | {time:.1f} | {memory:.1f} |"


def main(only: Annotated[str, typer.Option(help="Run the rows that contain this.")] = "") -> None:
    print(describe_machine())
    print("\n| Job | From | Milliseconds | Time | Memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for title, (make, sizes) in JOBS.items():
            for name, size in sizes.items() if only in title else ():
                print(row(title, make, name, size), flush=True)


if __name__ == "__main__":
    typer.run(main)
