"""Time preparing and opening a corpus beside pybvh-ml, and measure the memory that feeding takes.

    python benchmarks/datasets.py FOLDER

The corpora are copies of the folder's files. Each stage runs in a new process, whose peak memory
is its own, and whose imports are not timed. `feeding.py` times the feeding itself.
"""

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
import pybvh_ml
import typer
from feeding import in_new_process, peer_batches, reference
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
    lean = in_new_process(feed, corpus, False)["Peak memory feeding, MiB"]
    print(f"| The same with keep_motion=False | | {lean:,.3f} |")
    print(f"| Resident sampling adds, % | | {in_new_process(resident_overhead, corpus):.1f} |")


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


def feed(corpus: Path, keep_motion: bool = True) -> dict[str, float]:
    dataset, opening = timed(lambda: mocax.MotionDataset.from_preprocessed(corpus / "ours.npz"))
    dataset = dataset.transform(reference(dataset, FRAMES)).transform(mocax.FeatureSpec())
    batches = dataset.stream(BATCH, FRAMES, num_epochs=None, keep_motion=keep_motion)
    for batch in itertools.islice(batches, BATCHES):
        jax.block_until_ready(batch)
    return {"Opening, s": opening, "Peak memory feeding, MiB": peak_mib()}


def peer_feed(corpus: Path) -> dict[str, float]:
    data, opening = timed(lambda: pybvh_ml.load_preprocessed(corpus / "peer.npz"))
    next(peer_batches(data["clips"], data["skeleton_info"], BATCH, FRAMES))
    return {"Opening, s": opening, "Peak memory feeding, MiB": peak_mib()}


def resident_overhead(corpus: Path) -> float:
    dataset, key = mocax.MotionDataset.from_preprocessed(corpus / "ours.npz"), jax.random.key(0)
    pipeline = reference(dataset, FRAMES)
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
