"""Compile the workloads, every recipe and every step for a GPU, and time them if there is one.

    make bench-gpu

Without a GPU the figures are the compiler's counts for an H100, and not timings. It fails if a
step has a loop, which a GPU would run one turn at a time.
"""

from gpu_program import HAS_GPU, compile_for, count, gpu  # isort: skip

import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer
from throughput import WORKLOADS, load_windows, workload
from timing import median_seconds

import mocax

CLIPS, FRAMES = 256, 64
KEY = jax.random.key(0)
# It goes down the skeleton in a few turns, each of which takes all clips and frames at once.
LOOPS_OVER_THE_TREE = {"fit_rotations"}
# A name, a function of a batch and a `key`, and the batch.
Job = tuple[str, Callable[..., Any], Any]


def main(
    folder: Annotated[Path | None, typer.Argument(exists=True, file_okay=False)] = None,
    only: Annotated[str, typer.Option(help="Run the rows whose names contain this.")] = "",
) -> None:
    windows, device = load_windows(folder, CLIPS, FRAMES), gpu()
    print(f"{device.device_kind}{'' if HAS_GPU else ', compiled only'}; JAX {jax.__version__}")
    print(f"{CLIPS} clips x {FRAMES} frames x {windows[0].skeleton.num_joints} joints\n")
    columns = ["", "Kernels", "Bytes moved, over input and output", "Operations a byte", "Loops"]
    columns += ["Microseconds", "Over one multiply"] * HAS_GPU
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    jobs = (*workloads(windows), *recipes(windows), *steps())
    looping = [job[0] for job in jobs if only in job[0] and report(device, *job)]
    if looping := sorted({*looping} - LOOPS_OVER_THE_TREE):
        sys.exit(f"These have loops: {', '.join(looping)}")


def report(device: Any, name: str, fn: Callable[..., Any], batch: Any) -> int:
    """Print a row, and return its number of loops."""
    compiled = compile_for(device, lambda batch, key: fn(batch, key=key), batch, KEY)
    counts = count(compiled)
    cells = [name, counts.kernels, f"{counts.traffic:.2f}", f"{counts.intensity:.1f}", counts.loops]
    if HAS_GPU:
        seconds, floor = timed(compiled, *jax.device_put((batch, KEY), device))
        cells += [f"{seconds * 1e6:.0f}", f"{seconds / floor:.1f}"]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return counts.loops


def timed(compiled: Callable[..., Any], batch: Any, key: jax.Array) -> tuple[float, float]:
    """The seconds of one call, and of one multiply over the batch, when many are queued."""
    calls, multiply = 50, jax.jit(lambda streams: jax.tree.map(lambda x: x * 1.5, streams))
    jobs = {
        "own": lambda: jax.block_until_ready([compiled(batch, key) for _ in range(calls)]),
        "floor": lambda: jax.block_until_ready([multiply(batch.streams) for _ in range(calls)]),
    }
    seconds = median_seconds(jobs, 9)
    return seconds["own"] / calls, seconds["floor"] / calls


def workloads(windows: list[mocax.MotionArrays]) -> Iterator[Job]:
    for name, options in WORKLOADS.items():
        yield name, *workload(windows, FRAMES, **options)
    rotations = mocax.stack([x.replace(joint_pos=None) for x in windows], FRAMES)
    points = mocax.stack([x.replace(joint_rot=None) for x in windows], FRAMES)
    retargeter = mocax.Retargeter(windows[0], mocax.ready_skeleton("smpl22"))
    for name, fn, batch in (
        ("forward_kinematics", mocax.forward_kinematics, rotations),
        ("Retargeter", retargeter, rotations),
        ("fit_rotations", mocax.fit_rotations, points),
    ):
        yield name, lambda batch, key, fn=fn: mocax.map_batch(fn, batch), batch


def recipes(windows: list[mocax.MotionArrays]) -> Iterator[Job]:
    """The two steps in `mocax.recipes` are among `steps`."""
    made = mocax.recipes
    points = mocax.stack([x.replace(joint_rot=None) for x in windows], FRAMES)
    pipelines = {x.__name__: x() for x in (made.ctr_gcn, made.pyskl, made.motion_generation)}
    pipelines |= dict(zip(("aimclr, normal", "aimclr, extreme"), made.aimclr(), strict=True))
    for name, pipeline in pipelines.items():
        yield f"recipes.{name}", pipeline.batch, points
    view = functools.partial(mocax.camera.random_view, with_target=False)
    in_image = jax.device_get(mocax.AugmentationPipeline([view]).batch(points, key=KEY))
    loaders = {made.CtrGcnInputs: points, made.PysklInputs: points, made.Pyskl2dInputs: in_image}
    for (loader, batch), mode in itertools.product(loaders.items(), ("train", "test")):
        yield f"recipes.{loader.__name__}, {mode}", loader(mode=mode).batch, batch


def steps() -> Iterator[Job]:
    """The cases that the tests run on every step, each on a generated clip with every stream."""
    from step_cases import ALL_CASES

    for case in ALL_CASES:
        clip = case.clip(frames=FRAMES)
        second = {"reference": clip} if case.fn is mocax.plant_feet else {}
        pipeline = mocax.AugmentationPipeline([(case.fn, 1.0, case.numbers | case.static | second)])
        batch = jax.tree.map(lambda x: np.repeat(x, CLIPS, axis=0), mocax.stack([clip]))
        yield f"{case.fn.__name__} ({case.name})", pipeline.batch, batch


if __name__ == "__main__":
    typer.run(main)
