"""`mocax check`, which compares an accelerator's results with the CPU's, and then times it."""

import functools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import jax
import joblib
import numpy as np
import typer

from mocax import samples
from mocax.cli import check_cases, console, workloads
from mocax.cli.preview import cut_windows
from mocax.cli.workloads import Job
from mocax.features.spec import FeatureSpec
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import stack
from mocax.motion.validation import joint_count

# The largest difference that rounding explains, as a share of the largest value of its array.
TOLERANCE = 1e-4
FRAMES, _CHECKED_CLIPS = 64, 8
_ROUNDS, _SECONDS_A_ROUND, _MOST_CALLS = 7, 0.05, 50

Call = Callable[[], Any]


def check(
    only: Annotated[
        str, typer.Option(metavar="TEXT", help="Run only the rows whose names contain this.")
    ] = "",
    clips: Annotated[
        list[int] | None,
        typer.Option(min=1, max=2**16, help="A batch size to time. Give it once for each size."),
    ] = None,
    device: Annotated[int, typer.Option(min=0, help="Which of JAX's devices to use.")] = 0,
    compare: Annotated[bool, typer.Option(help="Compare the results with the CPU's.")] = True,
    timing: Annotated[bool, typer.Option(help="Time the workloads.")] = True,
) -> None:
    """Check every step, recipe and way of feeding on your accelerator, and then time it."""
    with console.errors_end_the_command():
        chosen, cpu = _devices(device)
        console.say(f"{chosen.device_kind} ({chosen}), JAX {jax.__version__}")
        if chosen == cpu and compare:
            console.say("JAX has found no accelerator, so there is nothing to compare with the CPU")
        streams = {"representation": "6d", "include_positions": True, "dtype": np.float32}
        made = samples.clips(_CHECKED_CLIPS, seed=0, **streams)
        differences = _compare(_cases(made), only, chosen, cpu) if compare and chosen != cpu else []
        sizes = clips or ([256] if chosen.platform == "cpu" else [256, 4096])
        with jax.default_device(chosen):
            timed = _time(made, sizes, only) if timing else 0
        if not differences and not timed:
            cause = f": --only {only!r} is in the name of no row that runs here" if only else ""
            raise ValueError(f"nothing was compared or timed{cause}")
    raise typer.Exit(0 if all(x <= TOLERANCE for x in differences) else 1)


def _devices(number: int) -> tuple[Any, Any]:
    """The device to check, and the CPU."""
    try:
        found, cpu = jax.local_devices(), jax.local_devices(backend="cpu")[0]
    except (RuntimeError, AssertionError) as error:  # JAX asserts that it has found some device.
        raise ValueError(
            "JAX could not start its devices. JAX_PLATFORMS must be unset, or name this machine's "
            f"accelerator and then cpu, as in cuda,cpu. {error}"
        ) from None
    if number >= len(found):
        raise ValueError(f"--device counts from 0, and JAX has found {len(found)}: {found}")
    return found[number], cpu


# --- Comparing.


def _cases(clips: Sequence[MotionArrays]) -> dict[str, Call]:
    # Of unequal lengths, so that the padding is checked too.
    windows = [clip[: FRAMES - 3 * row] for row, clip in enumerate(clips)]
    groups = (
        *(check_cases.step_jobs, check_cases.recipe_jobs, check_cases.call_jobs),
        *(workloads.pipeline_jobs, workloads.kinematics_jobs),
    )
    jobs = [job for group in groups for job in group(windows, FRAMES)]
    compiled = {job.name: functools.partial(_run, jax.jit(job.run), job.batch) for job in jobs}
    return {**compiled, **check_cases.feeding_calls(clips, FRAMES)}


def _run(fn: Callable[..., Any], batch: Any) -> Any:
    return fn(batch, key=jax.random.key(0))


def _compare(cases: Mapping[str, Call], only: str, device: Any, cpu: Any) -> list[float]:
    """Print a row for each case, and return the differences."""
    names = [name for name in cases if only.lower() in name.lower()]
    if "stream" not in cases and only.lower() in "stream":
        console.say("Streams are not checked, since they need pip install 'mocax[grain]'")
    if not names:
        return []
    console.say("")
    console.say(f"{'Against the CPU':36}{'Largest difference':>20}")
    # Nearly all of the time goes to compiling, which threads can do side by side.
    threads = joblib.Parallel(min(joblib.cpu_count(), 8), prefer="threads", return_as="generator")
    outcomes = threads(joblib.delayed(_outcome)(cases[name], device, cpu) for name in names)
    differences = []
    for name, (difference, verdict) in zip(names, outcomes, strict=True):
        console.say(f"{name:36}{difference:20.1e}  {verdict}")
        differences.append(difference)
    console.say(f"{sum(x <= TOLERANCE for x in differences)} of {len(names)} agree with the CPU")
    return differences


def _outcome(call: Call, device: Any, cpu: Any) -> tuple[float, str]:
    try:
        difference = largest_difference(*(_result_on(x, call) for x in (device, cpu)))
    except Exception as error:  # One row's failure must not hide the others.
        return math.nan, f"FAILED: {type(error).__name__}: {error}"
    return difference, "ok" if difference <= TOLERANCE else "DIFFERS"


def _result_on(device: Any, call: Call) -> Any:
    with jax.default_device(device):
        result = call()
    arrays = (x for x in jax.tree.leaves(result) if isinstance(x, jax.Array))
    if any(x.devices() != {device} for x in arrays):
        raise RuntimeError(f"it did not run on {device}")
    return jax.device_get(result)


def largest_difference(result: Any, expected: Any) -> float:
    """Relative to each array's largest value. Infinite if a flag, a count or a NaN differs."""
    return max(jax.tree.leaves(jax.tree.map(_difference, result, expected)))


def _difference(result: Any, expected: Any) -> float:
    result, expected = np.asarray(result), np.asarray(expected)
    if expected.dtype.kind != "f" or result.shape != expected.shape:
        return 0 if np.array_equal(result, expected) else math.inf
    is_number = np.isfinite(expected)
    gap = np.abs(result[is_number] - expected[is_number]).max(initial=0)
    if np.isnan(gap) or not np.array_equal(result[~is_number], expected[~is_number], True):
        return math.inf
    return float(gap / np.abs(expected[is_number]).max(initial=1))


# --- Timing.


def _time(clips: Sequence[MotionArrays], sizes: Sequence[int], only: str) -> int:
    """Print the timings, and return their number."""
    windows = cut_windows(clips, len(clips), FRAMES)
    jobs = (*workloads.pipeline_jobs(windows, FRAMES), *workloads.kinematics_jobs(windows, FRAMES))
    rows = [(job, size) for job in jobs if only.lower() in job.name.lower() for size in sizes]
    if rows:
        title = f"{FRAMES} frames, {joint_count(windows[0])} joints"
        console.say("")
        console.say(f"{title:24}{'Clips':>8}{'Milliseconds':>16}{'One copy':>12}{'Ratio':>8}")
    for job, size in rows:
        own, copy = 1000 * np.median(_seconds_beside_a_copy(job, size), axis=0)
        console.say(f"{job.name:24}{size:8}{own:16.3f}{copy:12.3f}{own / copy:8.1f}")
    if is_trained := only.lower() in "training step":
        _say_share(min(sizes), *_seconds_of_training(windows, min(sizes)).T)
    return len(rows) + is_trained


def _say_share(size: int, plain: np.ndarray, augmented: np.ndarray) -> None:
    """The share is a difference of two times, so the range of the rounds goes with it."""
    low, middle, high = np.percentile(1 - plain / augmented, [0, 50, 100])
    share = f"{middle:.0%} of it ({low:.0%} to {high:.0%} in {_ROUNDS} rounds)"
    console.say("")
    console.say(
        f"A training step on {size} clips takes {1000 * np.median(augmented):.3f} ms with "
        f"standard(), and {1000 * np.median(plain):.3f} ms without"
    )
    console.say(f"Augmenting is {share if middle > 0 else 'too small a part of it to measure'}")


def _seconds_beside_a_copy(job: Job, size: int) -> np.ndarray:
    """The copy reads and writes as many bytes as the job's input and output have together."""
    batch, key = _repeated(job.batch, size), jax.random.key(0)
    run = functools.partial(jax.jit(job.run), batch, key=key)
    moved = sum(x.nbytes for x in jax.tree.leaves((batch, run())))
    values = jax.device_put(np.random.default_rng(0).random(moved // 8, np.float32))
    return _seconds_by_round([run, functools.partial(jax.jit(jax.lax.neg), values)])


def _seconds_of_training(windows: Sequence[MotionArrays], size: int) -> np.ndarray:
    """Without augmentation and with it. Both pack the same features."""
    batch = _repeated(stack(windows, FRAMES).replace(joint_pos=None), size)
    pipeline, spec = workloads.standard(windows[0], FRAMES), FeatureSpec()
    learner = workloads.new_learner(spec(windows[0])[0].shape[-1])
    labels = np.arange(size, dtype=np.int32) % workloads.CLASSES

    @functools.partial(jax.jit, static_argnums=0)
    def step(is_augmented: bool, learner: Any, batch: MotionArrays, key: jax.Array) -> Any:
        features, _ = pipeline.pack(batch, spec, key=key) if is_augmented else spec.batch(batch)
        return workloads.trained(learner, features, labels)

    arguments = jax.device_put(learner), batch, jax.random.key(0)
    return _seconds_by_round([functools.partial(step, x, *arguments) for x in (False, True)])


def _repeated(batch: Any, size: int) -> Any:
    return jax.device_put(jax.tree.map(lambda x: x[np.arange(size) % len(x)], batch))


def _seconds_by_round(calls: Sequence[Call]) -> np.ndarray:
    """(rounds, calls). They take turns, so that a drift in the device's speed reaches all alike."""
    for call in calls:
        _seconds(call, 1)
    counts = [min(math.ceil(_SECONDS_A_ROUND / _seconds(x, 1)), _MOST_CALLS) for x in calls]
    return np.array([[*map(_seconds, calls, counts)] for _ in range(_ROUNDS)])


def _seconds(call: Call, count: int) -> float:
    """For each of `count` calls that are queued with no wait between them, as in training."""
    start = time.perf_counter()
    for _ in range(count):
        result = call()
    jax.block_until_ready(result)
    return (time.perf_counter() - start) / count
