"""Compile time, import time, and the gain from more cores.

    python benchmarks/limits.py

The clips are generated. Counting cores needs Linux.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from rigs import centipede, standard
from timing import describe_machine, median_seconds

import mocax


class Job(NamedTuple):
    run: Callable[[], Any]
    compile_seconds: float


def job(clips: int, frames: int, joints: int, positions: bool = False, **options: Any) -> Job:
    clip, key = centipede(joints, frames, positions), jax.random.key(0)
    mesh = jax.make_mesh((jax.device_count(),), ("data",))
    where = jax.NamedSharding(mesh, jax.P("data")) if mesh.size > 1 else None
    batch = jax.device_put(mocax.stack([clip] * clips), where)
    jax.clear_caches()
    start = time.perf_counter()
    step = jax.jit(standard(clip, **options).batch).lower(batch, key=key).compile()
    return Job(lambda: jax.block_until_ready(step(batch, key=key)), time.perf_counter() - start)


def in_new_process(code: str, cores: int | None = None, devices: int = 1) -> str:
    pin = f"import os; os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[:cores]})\n"
    settings = {"JAX_NUM_CPU_DEVICES": str(devices), "PYTHONPATH": sys.path[0]}
    command = [sys.executable, "-c", pin + code]
    return subprocess.check_output(command, env=os.environ | settings, text=True)


def reference_seconds() -> float:
    return median_seconds({"": job(256, 64, 31, noise_correlation_frames=0).run}, 100)[""]


def cores() -> None:
    code, ratios = "import limits; print(limits.reference_seconds())", []
    for _ in range(3):
        one, *two = (float(in_new_process(code, *layout)) for layout in ((1, 1), (2, 1), (2, 2)))
        ratios.append([one / seconds for seconds in two])
    plain, sharded = map(statistics.median, zip(*ratios, strict=True))
    print(f"Two cores: {plain:.2f} times one as one device, and {sharded:.2f} times as two")


def main() -> None:
    print(describe_machine())
    for joints, positions in ((31, False), (75, True)):
        seconds = statistics.median(
            job(256, 64, joints, positions).compile_seconds for _ in range(3)
        )
        print(f"Compiling standard() at {joints} joints, {positions=}: {seconds:.1f} s")
    code = "import jax, time; t = time.perf_counter(); import mocax; print(time.perf_counter() - t)"
    seconds = statistics.median(float(in_new_process(code)) for _ in range(9))
    print(f"Importing, beyond JAX: {seconds:.2f} s")
    cores()


if __name__ == "__main__":
    main()
