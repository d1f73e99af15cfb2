"""Doing one job for each file of a folder, in other processes if there is much to read."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

# Less than this is read sooner than a worker can start, and fits in memory once it is parsed.
_PARALLEL_BYTES = 2**26


def is_large(paths: Iterable[Path]) -> bool:
    return sum(path.stat().st_size for path in paths if path.exists()) > _PARALLEL_BYTES


def worker_count(paths: Iterable[Path], max_workers: int | None) -> int:
    """How many processes should read `paths`. -1 means one for each core."""
    return max_workers or (-1 if is_large(set(paths)) else 1)


def run_jobs(work: Callable[..., T], jobs: Iterable[tuple[Any, ...]], workers: int) -> Iterable[T]:
    """The result of `work` for each job's arguments, in order."""
    if workers == 1:
        return (work(*job) for job in jobs)
    import joblib

    # Unlike `multiprocessing`, its workers do not run the user's script again.
    parallel = joblib.Parallel(workers, return_as="generator", max_nbytes=None)
    return parallel(joblib.delayed(_work_in)(Path.cwd(), work, job) for job in jobs)


def _work_in(folder: Path, work: Callable[..., T], job: tuple[Any, ...]) -> T:
    # Workers are used again, and would find relative paths from where they were first started.
    os.chdir(folder)
    return work(*job)
