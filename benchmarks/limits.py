"""The first call, import time, and the gain from more cores.

    python benchmarks/limits.py

The clips are generated. Counting cores needs Linux.
"""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time

import jax
from rigs import centipede, standard
from timing import describe_machine, median_seconds

import mocax


def in_new_process(code: str, cores: int | None = None, devices: int = 1, **more: str) -> str:
    pin = f"import os; os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[:cores]})\n"
    settings = {
        "JAX_NUM_CPU_DEVICES": str(devices),
        "PYTHONPATH": os.pathsep.join(sys.path),
        **more,
    }
    command = [sys.executable, "-c", pin + code]
    return subprocess.check_output(command, env=os.environ | settings, text=True)


def first_call_seconds(name: str) -> float:
    """From an empty process: tracing, compiling and one run on 256 clips of 64 frames."""
    clip, key = centipede(31, 64, positions=name == "three AimCLR views"), jax.random.key(0)
    if clip.joint_pos is None:
        step = functools.partial(standard(clip).pack, spec=mocax.FeatureSpec())
    else:
        clip, (normal, extreme) = clip.replace(joint_rot=None), mocax.recipes.aimclr()
        step = functools.partial(mocax.views, [normal, normal, extreme])
    batch, start = jax.device_put(mocax.stack([clip] * 256)), time.perf_counter()
    jax.block_until_ready(jax.jit(step)(batch, key=key))
    return time.perf_counter() - start


def first_calls() -> None:
    for name in ("standard() with packing", "three AimCLR views"):
        code = f"import limits; print(limits.first_call_seconds({name!r}))"
        with tempfile.TemporaryDirectory() as folder:
            cache = {
                "JAX_COMPILATION_CACHE_DIR": folder,
                "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            }
            cold, cached = (
                statistics.median(float(in_new_process(code, 1, **x)) for _ in range(5))
                for x in ({}, cache)
            )
        print(f"First call of {name}, one core: {cold:.2f} s, or {cached:.2f} s with JAX's cache")


def reference_seconds() -> float:
    clip, key = centipede(31, 64), jax.random.key(0)
    mesh = jax.make_mesh((jax.device_count(),), ("data",))
    where = jax.NamedSharding(mesh, jax.P("data")) if mesh.size > 1 else None
    batch = jax.device_put(mocax.stack([clip] * 256), where)
    step = jax.jit(standard(clip, noise_correlation_frames=0).batch)
    return median_seconds({"": lambda: jax.block_until_ready(step(batch, key=key))}, 100)[""]


def cores() -> None:
    code, ratios = "import limits; print(limits.reference_seconds())", []
    for _ in range(3):
        one, *two = (float(in_new_process(code, *layout)) for layout in ((1, 1), (2, 1), (2, 2)))
        ratios.append([one / seconds for seconds in two])
    plain, sharded = map(statistics.median, zip(*ratios, strict=True))
    print(f"Two cores: {plain:.2f} times one as one device, and {sharded:.2f} times as two")


def main() -> None:
    print(describe_machine())
    first_calls()
    code = "import jax, time; t = time.perf_counter(); import mocax; print(time.perf_counter() - t)"
    seconds = statistics.median(float(in_new_process(code)) for _ in range(9))
    print(f"Importing, beyond JAX: {seconds:.2f} s")
    cores()


if __name__ == "__main__":
    main()
