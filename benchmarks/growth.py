"""How time and memory grow when one size of the input is ten times its usual value.

    taskset -c 0 python benchmarks/growth.py

The memory of a compiled call is its input, output and temporary buffers. That of opening a folder
is the peak that `tracemalloc` sees, which includes NumPy's arrays.
"""

import functools
import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from rigs import centipede, standard
from timing import describe_machine, median_seconds

import mocax

KEY = jax.random.key(0)


class Job(NamedTuple):
    run: Callable[[], Any]
    memory: int


def augmenting(
    clips: int = 64, frames: int = 64, joints: int = 31, people: int = 0, tracks: int = 0
) -> Job:
    clip = centipede(joints, frames)
    for index in range(tracks):
        clip = clip.with_track(f"object{index}", np.ones((frames, 3), np.float32), kind="point")
    sample = mocax.Scene(mocax.stack([clip] * people)) if people else clip
    batch = jax.device_put(mocax.stack([sample] * clips))
    step = jax.jit(standard(clip).batch).lower(batch, key=KEY).compile()
    sizes = step.memory_analysis()
    memory = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    return Job(lambda: jax.block_until_ready(step(batch, key=KEY)), memory)


def opening(scratch: Path, files: int = 4, rigs: int = 1, **options: Any) -> Job:
    """Each rig has `files` files, and joint names of its own."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for rig, index in np.ndindex(rigs, files):
        clip = mocax.samples.walk(120, height=1.5 + 0.4 * index / files)
        names = [f"{name}{rig}" for name in clip.skeleton.joint_names]
        renamed = clip.replace(skeleton=clip.skeleton.replace(joint_names=names))
        mocax.save(renamed, folder / f"{rig}-{index}.bvh")
    run = functools.partial(mocax.MotionDataset, folder, max_workers=1, **options)
    run()
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Job(run, peak)


def main() -> None:
    print(describe_machine())
    print("\n| Ten times the | From | Time | Memory |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        usual = {"clips": 64, "frames": 64, "joints": 31, "people": 2, "tracks": 3}
        rows = [(name, size, augmenting) for name, size in usual.items()]
        rows.append(("files", 100, functools.partial(opening, Path(scratch))))
        rows.append(
            ("rigs", 3, functools.partial(opening, Path(scratch), target_skeleton="smpl22"))
        )
        for name, size, make in rows:
            small, large = make(**{name: size}), make(**{name: 10 * size})
            seconds = median_seconds({"small": small.run, "large": large.run}, 5)
            time, memory = seconds["large"] / seconds["small"], large.memory / small.memory
            print(f"| {name} | {size} | {time:.1f} | {memory:.1f} |", flush=True)


if __name__ == "__main__":
    main()
