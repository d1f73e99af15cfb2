"""Does augmentation help recognition? `suggest` against fixed recipes, on five benchmarks.

    python benchmarks/evidence.py FOLDER [--test] [--clips-per-class 5] [--graph]

Without `--test`, only the training clips are used, and each of their groups is held out in turn.
Make every choice that way. docs/evidence.md describes the files, and has the results.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from action_data import BENCHMARKS, FRAMES, Clips
from action_models import Graph, Temporal, accuracy
from timing import describe_machine
from training import summary

from mocax import AugmentationPipeline, recipes


def adaptive(pipeline: AugmentationPipeline) -> AugmentationPipeline:
    """Without the steps that 2D clips cannot take."""
    return AugmentationPipeline([pipeline], adaptive=True)


PIPELINES: dict[str, Callable[[Clips], AugmentationPipeline | None]] = {
    "none": lambda _: None,
    "standard": lambda x: AugmentationPipeline.standard(x.motion.skeleton, num_frames=FRAMES),
    "ctr_gcn": lambda _: adaptive(recipes.ctr_gcn(FRAMES, min_frames=2)),
    "pyskl": lambda x: recipes.pyskl(FRAMES) if x.motion.dims == 3 else pyskl_2d(),
    "rand_augment": lambda _: recipes.rand_augment(),
    "suggest": lambda x: AugmentationPipeline.suggest(x.dataset(), num_frames=FRAMES),
}


def pyskl_2d() -> AugmentationPipeline:
    """The recipe's steps in the plane of an image."""
    stretch, _, sample = recipes.pyskl(FRAMES).augmentations
    flat = {name: x for name, x in stretch.kwargs.items() if name != "z"}
    return AugmentationPipeline([(stretch.fn, flat), sample])


def runs(clips: Clips, groups: np.ndarray, seeds: int | None) -> list[tuple[Clips, Clips]]:
    """What each run trains and is scored on: the test set for each seed, or else each fold."""
    held_out = [0] * seeds if seeds else np.unique(groups[groups > 0])

    @functools.cache
    def split(group: int) -> tuple[Clips, Clips]:
        is_training = (groups != 0) & (groups != group)
        return clips.take(np.flatnonzero(is_training)), clips.take(np.flatnonzero(groups == group))

    return [*map(split, held_out)]


def main(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False)],
    test: Annotated[bool, typer.Option("--test", help="Score the test clips.")] = False,
    seeds: Annotated[int, typer.Option(min=2, help="For each cell of the test.")] = 5,
    clips_per_class: Annotated[int | None, typer.Option(min=1, help="Train on fewer.")] = None,
    graph: Annotated[bool, typer.Option("--graph", help="Train the graph network.")] = False,
    forward: Annotated[bool, typer.Option("--forward", help="Canonicalize each clip.")] = False,
    steps: Annotated[int, typer.Option(min=50, help="Updates of 32 clips.")] = 1000,
    views: Annotated[int, typer.Option(min=0, help="Of test-time augmentation.")] = 0,
    benchmark: Annotated[list[str] | None, typer.Option(help="Only these.")] = None,
    pipeline: Annotated[list[str] | None, typer.Option(help="Only these.")] = None,
) -> None:
    print(describe_machine())
    splits = {
        name: runs(*BENCHMARKS[name].read(folder, forward), seeds if test else None)
        for name in benchmark or BENCHMARKS
    }

    def score(name: str, seed: int, training: Clips, held_out: Clips) -> float:
        training = training.few(clips_per_class, seed) if clips_per_class else training
        network = Graph if graph else Temporal
        return accuracy(network, PIPELINES[name](training), steps, seed, training, held_out, views)

    print("| Pipeline |", " | ".join(splits), "| Mean |")
    for name in pipeline or PIPELINES:
        scores = [[score(name, seed, *x) for seed, x in enumerate(own)] for own in splits.values()]
        mean = np.mean([*map(np.mean, scores)])
        print(f"| {name} |", " | ".join(map(summary, scores)), f"| {mean:.1f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
