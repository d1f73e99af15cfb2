"""Time the way from a folder to augmented batches, beside pybvh-ml.

    python benchmarks/datasets.py FOLDER

The corpora are copies of the folder's files. Each stage runs in a new process, whose peak memory
is its own, and whose imports are not timed.
"""

import concurrent.futures
import itertools
import multiprocessing
import resource
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import pybvh_ml
import typer
from timing import describe_machine, median_seconds

import mocax

# As many batches at every size, so that only the corpus differs.
BATCH, FRAMES, BATCHES = 240, 64, 60


def main(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False)],
    clips: Annotated[list[int] | None, typer.Option(help="A corpus size; repeatable.")] = None,
) -> None:
    print(describe_machine())
    for count in clips or (1440, 14400):
        with tempfile.TemporaryDirectory() as scratch:
            compare(copied(folder, Path(scratch), count), count)


def copied(folder: Path, scratch: Path, count: int) -> Path:
    for number, path in zip(range(count), itertools.cycle(sorted(folder.glob("*.bvh")))):
        shutil.copyfile(path, scratch / f"{number:06}.bvh")
    return scratch


def compare(corpus: Path, count: int) -> None:
    print(f"\n| {count:,} clips | pybvh-ml | mocax |\n|---|---|---|")
    for stages in ((peer_prepare, prepare), (peer_feed, feed)):
        theirs, ours = (in_new_process(stage, corpus) for stage in stages)
        for measure, value in ours.items():
            print(f"| {measure} | {theirs[measure]:,.3f} | {value:,.3f} |", flush=True)
    print(f"| Resident sampling adds, % | | {in_new_process(resident_overhead, corpus):.1f} |")


def in_new_process(stage: Callable[[Path], Any], corpus: Path) -> Any:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(stage, corpus).result()


def timed(job: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def prepare(corpus: Path) -> dict[str, float]:
    _, seconds = timed(lambda: mocax.preprocess_directory(corpus, corpus / "ours.npz"))
    # Its idle workers would keep this process from ending.
    for worker in multiprocessing.active_children():
        worker.terminate()
    return {"Preparing, s": seconds, "Peak memory preparing, MiB": peak_mib()}


def peer_prepare(corpus: Path) -> dict[str, float]:
    _, seconds = timed(lambda: pybvh_ml.preprocess_directory(corpus, corpus / "peer.npz"))
    return {"Preparing, s": seconds, "Peak memory preparing, MiB": peak_mib()}


def standard(dataset: mocax.MotionDataset) -> mocax.AugmentationPipeline:
    return mocax.AugmentationPipeline.standard(
        dataset.skeleton, noise_correlation_frames=0, num_frames=FRAMES
    )


def feed(corpus: Path) -> dict[str, float]:
    dataset, opening = timed(lambda: mocax.MotionDataset.from_preprocessed(corpus / "ours.npz"))
    dataset = dataset.transform(standard(dataset)).transform(mocax.FeatureSpec())
    jax.block_until_ready(next(iter(dataset.stream(BATCH, FRAMES))))
    batches = itertools.islice(dataset.stream(BATCH, FRAMES, num_epochs=None), BATCHES)
    count, seconds = timed(lambda: sum(len(x["features"].block_until_ready()) for x in batches))
    return feeding_figures(opening, count / seconds)


def peer_feed(corpus: Path) -> dict[str, float]:
    data, opening = timed(lambda: pybvh_ml.load_preprocessed(corpus / "peer.npz"))
    pipeline = pybvh_ml.AugmentationPipeline.standard(data["skeleton_info"], representation="6d")
    random = np.random.default_rng(0)

    def tensor(index: int) -> np.ndarray:
        clip = data["clips"][index]
        start = random.integers(max(len(clip["root_pos"]) - FRAMES, 0) + 1)
        window = {name: clip[name][start : start + FRAMES] for name in ("root_pos", "joint_rot")}
        flat = pybvh_ml.pack_to_flat(pipeline(pybvh_ml.MotionArrays(**window), rng=random))
        return pybvh_ml.standardize_length(flat, FRAMES)

    order = random.permutation(len(data["clips"]))[: 6 * BATCH].reshape(-1, BATCH)
    count, seconds = timed(lambda: sum(len(np.stack([*map(tensor, rows)])) for rows in order))
    return feeding_figures(opening, count / seconds)


def feeding_figures(opening: float, rate: float) -> dict[str, float]:
    return {"Opening, s": opening, "Clips a second": rate, "Peak memory feeding, MiB": peak_mib()}


def resident_overhead(corpus: Path) -> float:
    dataset, key = mocax.MotionDataset.from_preprocessed(corpus / "ours.npz"), jax.random.key(0)
    pipeline = standard(dataset)
    resident, batch = (
        dataset.transform(pipeline).resident(),
        dataset[:BATCH].resident().sample(key, BATCH, FRAMES),
    )
    jobs = {
        "pipeline": lambda: jax.block_until_ready(pipeline.batch(batch.motion, key=key)),
        "both": lambda: jax.block_until_ready(resident.sample(next(keys), BATCH, FRAMES)),
    }
    keys = iter(list(jax.random.split(key, 62)))
    seconds = median_seconds(jobs, 61)
    return 100 * (seconds["both"] / seconds["pipeline"] - 1)


if __name__ == "__main__":
    typer.run(main)
