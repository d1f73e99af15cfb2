"""What the benchmarks share."""

import contextlib
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import version
from typing import Any

import jax


def median_seconds(jobs: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """The jobs take turns, so that a drift in the machine's speed reaches all of them alike."""
    timings: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            timings[name].append(time.perf_counter() - start)
    return {name: statistics.median(after_warmup) for name, (_, *after_warmup) in timings.items()}


@contextlib.contextmanager
def count_compilations() -> Iterator[list[float]]:
    """A list that gains the seconds of each compilation, however small."""
    seconds: list[float] = []

    def listen(event: str, duration: float, **_: Any) -> None:
        if event.endswith("backend_compile_duration"):
            seconds.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seconds
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def describe_machine() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    packages = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "pybvh-ml"))
    return (
        f"Device: {jax.devices()[0].device_kind}; {platform.machine()}, {cores} core(s); {packages}"
    )
