"""Time `stream` from a prepared file: beside pybvh-ml, beside a NumPy gather, and on two cores.

    python benchmarks/feeding.py [FOLDER]

The corpus is the folder's clips, repeated. Without a folder they are generated. Each count of cores
gets a new process, which it pins itself; that needs Linux.
"""

import concurrent.futures
import functools
import itertools
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import pybvh_ml
import typer
from rigs import centipede
from timing import describe_machine, median_seconds

import mocax

STREAMS = ("root_pos", "joint_rot")
# About how many frames a timed pass has. It is timed whole, from its start to its last batch.
PASS_FRAMES = 2**19


def main(
    folder: Annotated[Path | None, typer.Argument(exists=True, file_okay=False)] = None,
    clips: Annotated[int, typer.Option(min=1, help="Clips in the corpus.")] = 1440,
    batch: Annotated[int, typer.Option(min=1, help="Clips in a batch.")] = 256,
    frames: Annotated[int, typer.Option(min=2, help="Frames in a window.")] = 64,
    joints: Annotated[int, typer.Option(min=3, help="Joints, without a folder.")] = 31,
    rounds: Annotated[int, typer.Option(min=1, help="Timings; the median is shown.")] = 7,
) -> None:
    print(describe_machine())
    if folder is None:
        motions = [centipede(joints, frames + extra) for extra in range(0, 400, 50)]
    else:
        motions = [sample["motion"] for sample in mocax.MotionDataset(folder)]
    with tempfile.TemporaryDirectory() as scratch:
        path, repeated = Path(scratch) / "corpus.npz", itertools.cycle(motions)
        mocax.MotionDataset.from_clips(itertools.islice(repeated, clips)).to_preprocessed(path)
        print(
            f"{clips:,} clips, {path.stat().st_size / 2**20:,.0f} MiB; batches of {batch} clips x "
            f"{frames} frames x {motions[0].skeleton.num_joints} joints, 6D float32\n"
        )
        one, two = (in_new_process(measure, path, batch, frames, rounds, x) for x in (1, 2))
    rows = [
        ("Stream, augmented and packed, one core", one["stream"], "pybvh-ml", one["peer"]),
        ("The same with keep_motion=False", one["lean"], "pybvh-ml", one["peer"]),
        ("The host's part alone", one["host"], "a NumPy gather", one["gather"]),
        ("Stream on two cores", two["stream"], "pybvh-ml on one", one["peer"]),
        ("The same with keep_motion=False", two["lean"], "pybvh-ml on one", one["peer"]),
        ("Pipeline and packing alone, one core", one["device"], "pybvh-ml", one["peer"]),
        ("The host's part in the first epoch", one["first"], "a NumPy gather", one["gather"]),
    ]
    print("| What | Clips a second | Beside | Clips a second | Ratio |\n|---|---|---|---|---|")
    for what, ours, beside, theirs in rows:
        print(f"| {what} | {ours:,.0f} | {beside} | {theirs:,.0f} | {ours / theirs:.2f} |")


def in_new_process(stage: Callable[..., Any], *arguments: Any) -> Any:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(stage, *arguments).result()


def measure(path: Path, batch: int, frames: int, rounds: int, cores: int) -> dict[str, float]:
    """Clips a second. XLA counts the cores when its back end starts, which is after this pins."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-cores:])
    plain = mocax.MotionDataset.from_preprocessed(path)
    pipeline, spec = reference(plain, frames), mocax.FeatureSpec(STREAMS)
    epochs = -(-batch * min(max(PASS_FRAMES // (batch * frames), 16), 500) // len(plain))
    count, options = epochs * len(plain) // batch, {"num_epochs": epochs, "drop_remainder": True}
    packed = functools.partial(plain.transform(pipeline).transform(spec).stream, batch, frames)
    streams = {
        "stream": lambda: drain(packed(**options), count),
        "lean": lambda: drain(packed(**options, keep_motion=False), count),
    }
    if cores > 1:
        return {name: count * batch / x for name, x in median_seconds(streams, rounds).items()}
    window = next(iter(plain.stream(batch, frames, num_epochs=None))).motion
    clips = [sample["motion"].streams for sample in plain]
    info, key = mocax.get_skeleton_info(plain.skeleton), jax.random.key(0)
    peer, gather = peer_batches(clips, info, 256, frames), gathers(clips, batch, frames)
    step = jax.jit(lambda clips, key: pipeline.pack(clips, spec, key=key))
    jobs = {
        **streams,
        "host": lambda: drain(plain.stream(batch, frames, **options), count),
        "gather": lambda: drain(gather, count),
        "device": lambda: drain(map(step, itertools.repeat(window), itertools.repeat(key)), count),
        "peer": lambda: next(peer),
    }
    seconds = median_seconds(jobs, rounds)
    rates = {name: (256 if name == "peer" else count * batch) / x for name, x in seconds.items()}
    return rates | {"first": first_epoch(path, batch, frames)}


def reference(dataset: mocax.MotionDataset, frames: int) -> mocax.AugmentationPipeline:
    return mocax.AugmentationPipeline.standard(
        dataset.skeleton, noise_correlation_frames=0, num_frames=frames
    )


def drain(batches: Iterable[Any], count: int) -> None:
    for batch in itertools.islice(batches, count):
        jax.block_until_ready(batch)


def first_epoch(path: Path, batch: int, frames: int) -> float:
    """Clips a second while each clip is still read whole, to be verified."""
    dataset, start = mocax.MotionDataset.from_preprocessed(path), time.perf_counter()
    drain(dataset.stream(batch, frames), len(dataset))
    return len(dataset) / (time.perf_counter() - start)


def gathers(clips: Sequence[Mapping[str, np.ndarray]], batch: int, frames: int) -> Iterator[Any]:
    """Windows of the same bytes, from one array in memory."""
    rows = [np.hstack([clip[x].reshape(len(clip[x]), -1) for x in STREAMS]) for clip in clips]
    joined, random = np.concatenate(rows), np.random.default_rng(0)
    del rows
    while True:
        starts = random.integers(len(joined) - frames + 1, size=(batch, 1))
        yield joined.take(starts + np.arange(frames), axis=0)


def peer_batches(
    clips: Sequence[Mapping[str, np.ndarray]], info: dict[str, Any], batch: int, frames: int
) -> Iterator[np.ndarray]:
    """pybvh-ml's way to the same tensors, from clips that it holds in memory."""
    pipeline = pybvh_ml.AugmentationPipeline.standard(info, representation="6d")
    random = np.random.default_rng(0)

    def tensor(index: int) -> np.ndarray:
        clip = clips[index]
        start = random.integers(max(len(clip["root_pos"]) - frames, 0) + 1)
        window = {name: clip[name][start : start + frames] for name in STREAMS}
        flat = pybvh_ml.pack_to_flat(pipeline(pybvh_ml.MotionArrays(**window), rng=random))
        return pybvh_ml.standardize_length(flat, frames)

    while True:
        yield np.stack([*map(tensor, random.integers(len(clips), size=batch))])


if __name__ == "__main__":
    typer.run(main)
