"""Compile the workloads, every recipe and every step for an H100, and count what they would do.

    make bench-gpu

It needs no GPU, and times nothing; `mocax check` does that on a real one. It fails if a program
has a loop, which a GPU would run one turn at a time.
"""

from gpu_program import compile_for, count, gpu  # isort: skip

import sys
from pathlib import Path
from typing import Annotated, Any

import jax
import typer
from throughput import load_windows

from mocax.cli.check_cases import recipe_jobs, step_jobs
from mocax.cli.workloads import Job, kinematics_jobs, pipeline_jobs

CLIPS, FRAMES = 256, 64


def main(
    folder: Annotated[Path | None, typer.Argument(exists=True, file_okay=False)] = None,
    only: Annotated[str, typer.Option(help="Run the rows whose names contain this.")] = "",
) -> None:
    windows, device = load_windows(folder, CLIPS, FRAMES), gpu()
    print(f"{device.device_kind}, compiled only; JAX {jax.__version__}")
    print(f"{CLIPS} clips x {FRAMES} frames x {windows[0].skeleton.num_joints} joints\n")
    columns = ["", "Kernels", "Bytes moved, over input and output", "Operations a byte", "Loops"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    groups = (pipeline_jobs, kinematics_jobs, recipe_jobs)
    jobs = [job for group in groups for job in group(windows, FRAMES)]
    jobs += step_jobs(load_windows(None, CLIPS, FRAMES), FRAMES)
    if looping := [job.name for job in jobs if only in job.name and report(device, job)]:
        sys.exit(f"These have loops: {', '.join(looping)}")


def report(device: Any, job: Job) -> int:
    """Print a row, and return its number of loops."""
    arguments = job.batch, jax.random.key(0)
    counts = count(compile_for(device, lambda batch, key: job.run(batch, key=key), *arguments))
    cells = counts.kernels, f"{counts.traffic:.2f}", f"{counts.intensity:.1f}", counts.loops
    print(f"| {job.name} | {' | '.join(map(str, cells))} |", flush=True)
    return counts.loops


if __name__ == "__main__":
    typer.run(main)
