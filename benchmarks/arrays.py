"""Time opening arrays like CTR-GCN's NTU60_CS.npz, and feeding from them beside `from_clips`.

    python benchmarks/arrays.py --clips 40000

The array is generated in memory, and takes 180 kB a clip.
"""

import functools
import resource
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import typer
from timing import describe_machine, median_seconds

import mocax

BATCH, FRAMES, FED_CLIPS = 256, 64, 1024


def main(clips: int = 40_000) -> None:
    print(describe_machine())
    x, labels = generated(clips), np.eye(60)[np.arange(clips) % 60]
    before, start = peak_megabytes(), time.perf_counter()
    opened = mocax.MotionDataset.from_arrays(x, "kinect25", layout="tmvc", labels=labels)
    print(
        f"Opening {len(opened):,} clips of {x.nbytes / 1e6:,.0f} MB took "
        f"{time.perf_counter() - start:.1f} s, and {peak_megabytes() - before:.0f} MB more"
    )
    compare_feeding(x[:FED_CLIPS])


def generated(count: int) -> np.ndarray:
    """(N, 300, 150), centred on the first spine. Every fifth clip has a second person."""
    random = np.random.default_rng(0)
    poses, x = random.normal(size=(300, 150)), np.full((count, 300, 150), 0, np.float32)
    poses[0, 3:6] = 0
    for clip, length in enumerate(random.integers(40, 130, count)):
        width = 75 if clip % 5 else 150
        x[clip, :length, :width] = poses[:length, :width]
    return x


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def compare_feeding(x: np.ndarray) -> None:
    channels_first = x.reshape(-1, 300, 2, 25, 3).transpose(0, 4, 1, 3, 2).copy()
    datasets = {
        layout: mocax.MotionDataset.from_arrays(values, "kinect25", layout=layout)
        for layout, values in {"tmvc": x, "ctvm": channels_first}.items()
    }
    datasets["from_clips"] = mocax.MotionDataset.from_clips(y["motion"] for y in datasets["tmvc"])
    jobs = {name: interfaces(dataset) for name, dataset in datasets.items()}
    for interface in jobs["tmvc"]:
        seconds = median_seconds({name: own[interface] for name, own in jobs.items()}, 5)
        base = seconds.pop("from_clips")
        ratios = ", ".join(f"{name} {value / base:.2f}" for name, value in seconds.items())
        print(f"{interface}: from_clips {1e3 * base:.1f} ms; as a multiple of that, {ratios}")


def interfaces(dataset: mocax.MotionDataset) -> dict[str, Callable[[], Any]]:
    loaded = dataset.transform(mocax.recipes.CtrGcnInputs(["joint"]))
    mapped = dataset.transform("motion", lambda scene: scene)
    resident, key = loaded.resident(), jax.random.key(0)

    def one_pass(stream: Any) -> None:
        for batch in stream:
            jax.block_until_ready(batch)

    return {
        "A pass of windows": functools.partial(one_pass, dataset.stream(BATCH, FRAMES)),
        "A pass through CtrGcnInputs": functools.partial(one_pass, loaded.stream(BATCH)),
        "A pass through a function": functools.partial(one_pass, mapped.stream(BATCH, FRAMES)),
        "Making it resident": lambda: jax.block_until_ready(dataset.resident()),
        "A resident batch": lambda: jax.block_until_ready(resident.sample(key, BATCH)),
        "Every single sample": lambda: list(dataset),
    }


if __name__ == "__main__":
    typer.run(main)
