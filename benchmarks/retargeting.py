"""Time retargeting beside `forward_kinematics`, and measure it on every pair of some real files.

Usage: taskset -c 0 python benchmarks/retargeting.py [folder with limbs.json]
"""

import functools
import itertools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from timing import describe_machine, median_seconds

import mocax

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from retarget_measures import errors_of_pairs, load_labelled

BATCH, FRAMES = 256, 64


def over_batch(fn: Callable[[mocax.MotionArrays], Any], batch: mocax.MotionArrays) -> Any:
    compiled = jax.jit(functools.partial(mocax.map_batch, fn))
    return lambda: jax.block_until_ready(compiled(batch))


def compare_speed(title: str, clip: mocax.MotionArrays, target: Any) -> None:
    frames = np.arange(FRAMES) % clip.frame_count
    clip = clip.map_frames(lambda x: x[frames], length=FRAMES)
    batch, start = jax.device_put(mocax.stack([clip] * BATCH)), time.perf_counter()
    planting = mocax.Retargeter(clip, target)
    print(f"\n{title}: built in {1000 * (time.perf_counter() - start):.0f} ms")
    jobs = {
        "forward_kinematics": over_batch(mocax.forward_kinematics, batch),
        "retargeting": over_batch(mocax.Retargeter(clip, target, plant_feet=False), batch),
        "with foot planting": over_batch(planting, batch),
    }
    seconds = median_seconds(jobs, rounds=15)
    for name, taken in seconds.items():
        print(
            f"  {name:20} {1000 * taken:6.1f} ms  {taken / seconds['forward_kinematics']:4.1f} x"
            f"  {BATCH * FRAMES / taken:12,.0f} frames a second"
        )


def compare_accuracy(folder: Path) -> None:
    labelled = load_labelled(folder)
    table = errors_of_pairs(labelled, [*itertools.permutations(labelled, 2)])
    print(f"\n{len(table)} ordered pairs of {len(labelled)} files{'median':>10}{'worst':>8}")
    for measure in next(iter(table.values())):
        values = np.array([row[measure] for row in table.values()])
        source, target = [*table][np.nanargmax(values)]
        figures = f"{np.nanmedian(values):10.3f}{np.nanmax(values):8.3f}"
        print(f"  {measure:27}{figures}  {source} to {target}")


def main() -> None:
    print(describe_machine())
    print(f"{BATCH} clips of {FRAMES} frames, as quaternions")
    smpl, walk = mocax.ready_skeleton("smpl22"), mocax.samples.walk(FRAMES)
    compare_speed("21 joints to smpl22", walk, smpl)
    with_fingers = mocax.retarget(walk, to=mocax.ready_skeleton("mixamo"))
    compare_speed("mixamo, 52 joints, to smpl22", with_fingers, smpl)
    if len(sys.argv) > 1:
        compare_accuracy(Path(sys.argv[1]))


if __name__ == "__main__":
    main()
