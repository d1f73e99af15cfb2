"""CTR-GCN's and PYSKL's loading of two-person batches, beside plain NumPy a sample at a time.

    taskset -c 0 python benchmarks/recipes.py

The scenes are generated, with NTU RGB+D's 25 joints and 50 to 300 frames. mocax gets them padded to
300 frames and on the device. NumPy gets each at its own length, and stacks its results.
"""

import functools
from collections.abc import Callable
from typing import Annotated, Any

import jax
import numpy as np
import plain_recipes as plain
import typer
from timing import describe_machine, median_seconds

import mocax

CtrGcnInputs, PysklInputs = mocax.recipes.CtrGcnInputs, mocax.recipes.PysklInputs
CAPACITY = 300
STREAMS = ("joint", "bone", "joint_motion", "bone_motion")
RANDOM = np.random.RandomState(0)


def plain_ctr_gcn(x: np.ndarray, inputs: Any) -> np.ndarray:
    if inputs.mode == "test":
        return plain.ctr_gcn(x, inputs.streams)
    crop, angles = plain.draw_crop(x.shape[1], RANDOM), RANDOM.uniform(-0.3, 0.3, 3)
    return plain.ctr_gcn(x, inputs.streams, crop, angles)


def plain_pyskl(x: np.ndarray, inputs: Any) -> np.ndarray:
    frames = functools.partial(plain.uniform_sample, random=RANDOM)
    if inputs.mode == "test":
        RANDOM.seed(255)
        return plain.pyskl(x, inputs.streams, functools.partial(frames, test_clips=10))
    amounts = RANDOM.uniform(0.9, 1.1, 3), RANDOM.uniform(-0.3, 0.3, 3)
    return plain.pyskl(x, inputs.streams, frames, *amounts)


def as_scene(x: np.ndarray) -> mocax.Scene:
    rig, scores = mocax.kinect_skeleton(world_up="+y"), np.ones(x.shape[1:3], np.float32)
    return mocax.Scene(
        mocax.stack([mocax.from_keypoints(one, rig, confidence=scores) for one in x])
    )


def jobs(
    inputs: Any, baseline: Callable[..., np.ndarray], samples: list[np.ndarray], scenes: mocax.Scene
) -> dict[str, Callable[[], Any]]:
    key = jax.random.key(0)
    return {
        "NumPy": lambda: np.stack([baseline(x, inputs) for x in samples]),
        "mocax": lambda: inputs.batch(scenes, key=key).block_until_ready(),
    }


def workload(count: int) -> tuple[list[np.ndarray], mocax.Scene]:
    lengths = RANDOM.randint(50, CAPACITY + 1, count)
    samples = [RANDOM.normal(size=(2, length, 25, 3)).astype(np.float32) for length in lengths]
    return samples, jax.device_put(mocax.stack([*map(as_scene, samples)], CAPACITY))


def main(batch_size: Annotated[int, typer.Option(min=1)] = 64) -> None:
    data = workload(batch_size)
    print(describe_machine())
    print(f"\n| Recipe | Streams | NumPy, ms | mocax, ms | Times as fast |\n{'|---' * 5}|")
    for recipe, baseline in ((CtrGcnInputs, plain_ctr_gcn), (PysklInputs, plain_pyskl)):
        for inputs in (recipe(), recipe(STREAMS), recipe(mode="test")):
            theirs, ours = median_seconds(jobs(inputs, baseline, *data), 21).values()
            name = f"`{recipe.__name__}`, {inputs.mode}"
            cells = len(inputs.streams), f"{theirs * 1e3:.1f}", f"{ours * 1e3:.2f}"
            print(f"| {name} | {' | '.join(map(str, cells))} | {theirs / ours:.1f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
