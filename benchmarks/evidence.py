"""Does augmentation help recognition? NW-UCLA across views, and MSR Action3D across subjects.

    python benchmarks/evidence.py FOLDER [--test]

`choose` is given the training clips alone, and prints each comparison that it makes on views or
subjects that it holds out from them. Only `--test` goes on to the test clips, with those choices.
docs/evidence.md describes the files, and has the results.
"""

import dataclasses
import functools
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer
from action_models import ALIGNMENTS, FRAMES, RIG, Clips, Model, accuracy, read_clips
from timing import describe_machine
from training import summary

import mocax
from mocax import Uniform


class Benchmark(NamedTuple):
    """A file, what it is split by, the groups to test on, and the one that each fold holds out."""

    file: str
    group: str
    test_groups: Sequence[int]
    folds: Sequence[int]


BENCHMARKS = {
    "NW-UCLA": Benchmark("nw_ucla.npz", "view", [3], [1, 2, 1, 2]),
    "MSR Action3D": Benchmark("msr_action3d.npz", "subject", [2, 4, 6, 8, 10], [1, 3, 5, 7, 9]),
}
SLANTS = ("xy", "xz", "yx", "yz", "zx", "zy")
STEPS = {
    "crop": (mocax.random_crop_resize, 1, {"fraction": Uniform(0.7, 1), "num_frames": FRAMES}),
    "warp": (mocax.time_warp, 1, {"strength": 0.5}),
    "reverse": (mocax.reverse_time, 0.5, {}),
    "mirror": (mocax.mirror, 0.5, {}),
    "bones": (mocax.scale_bones, 1, {"amount": 0.15}),
    "turn": (mocax.rotate_vertical, 1, {"angle": Uniform(-math.pi, math.pi)}),
    "tilt": (mocax.rotate_3d, 1, dict.fromkeys("xyz", Uniform(-0.3, 0.3))),
    "stretch": (mocax.scale_axes, 1, dict.fromkeys("xyz", Uniform(0.8, 1.2))),
    "shear": (mocax.shear, 1, dict.fromkeys(SLANTS, Uniform(-0.25, 0.25))),
    "noise": (mocax.add_joint_position_noise, 1, {"sigma": 0.03, "correlation_frames": 4}),
}
# The search starts from these steps, and tries the changes in this order.
MILD = frozenset({"crop", "warp", "bones", "tilt", "stretch", "noise"})
TRIALS = ("turn", "mirror", "shear", "reverse", "crop", "warp", "bones", "tilt", "stretch", "noise")
MODEL_OPTIONS = {
    "alignment": list(ALIGNMENTS),
    "inputs": ["pose velocity", "pose velocity bones offset"],
    "pooling": ["last", "all"],
}
LENGTHS = (600, 2000)
READY_PIPELINES = {
    "`standard()`": mocax.AugmentationPipeline.standard(
        RIG, representation=None, num_frames=FRAMES
    ),
    "`ctr_gcn()`": mocax.recipes.ctr_gcn(FRAMES, min_frames=2),
    "`pyskl()`": mocax.recipes.pyskl(FRAMES),
}


@dataclasses.dataclass(frozen=True)
class Training:
    model: Model
    steps: frozenset[str]
    length: int = LENGTHS[0]

    def pipeline(self) -> mocax.AugmentationPipeline | None:
        """The probabilities are arrays, so that every choice of steps shares one compilation."""
        steps = [
            (fn, np.array(p * (x in self.steps), "f4"), kw) for x, (fn, p, kw) in STEPS.items()
        ]
        return mocax.AugmentationPipeline(steps) if self.steps else None

    def __str__(self) -> str:
        steps = " ".join(x for x in STEPS if x in self.steps) or "no augmentation"
        return f"{steps}; {'; '.join(dataclasses.astuple(self.model))}; {self.length} updates"


class Validation:
    """Accuracy on held-out groups of the training clips. Each fold has a seed of its own."""

    def __init__(self, name: str, clips: Clips, notes: Path | None) -> None:
        self._name, self._aligned, self._notes = name, functools.cache(clips.aligned), notes
        self._scores = json.loads(notes.read_text("utf-8")) if notes and notes.exists() else {}

    def best(self, title: str, candidates: Sequence[Training]) -> Training:
        """The candidate with the highest mean accuracy. A tie goes to the earlier one."""
        scores = [np.mean(self._folds(candidate)) for candidate in candidates]
        winner = candidates[np.argmax(scores)]
        print(f"\n{title}")
        for candidate, score in zip(candidates, scores, strict=True):
            print(f"  {'*' if candidate == winner else ' '} {score:.1f}  {candidate}", flush=True)
        return winner

    def _folds(self, training: Training) -> list[float]:
        if (entry := f"{self._name}: {training}") not in self._scores:
            clips, pipeline = self._aligned(training.model.alignment), training.pipeline()
            self._scores[entry] = [
                accuracy(training.model, pipeline, training.length, seed, *split(clips, [group]))
                for seed, group in enumerate(BENCHMARKS[self._name].folds)
            ]
            if self._notes:
                self._notes.write_text(json.dumps(self._scores, indent=0), "utf-8")
        return self._scores[entry]


def split(clips: Clips, held_out: Sequence[int]) -> tuple[Clips, Clips]:
    is_held_out = np.isin(clips.groups, held_out)
    return clips.take(~is_held_out), clips.take(is_held_out)


def choose(validation: Validation) -> tuple[Training, Training]:
    """The best training with augmentation, and the best one of the same length without."""
    chosen = Training(Model(), MILD)
    for step in TRIALS:
        changed = dataclasses.replace(chosen, steps=chosen.steps ^ {step})
        chosen = validation.best(f"Step: {step}", [chosen, changed])
    chosen = choose_model(validation, chosen)
    chosen = validation.best("Length", [dataclasses.replace(chosen, length=x) for x in LENGTHS])
    return chosen, choose_model(validation, dataclasses.replace(chosen, steps=frozenset()))


def choose_model(validation: Validation, training: Training) -> Training:
    for field, options in MODEL_OPTIONS.items():
        models = [dataclasses.replace(training.model, **{field: x}) for x in options]
        candidates = [dataclasses.replace(training, model=model) for model in models]
        training = validation.best(f"Model: {field}", candidates)
    return training


def test(parts: tuple[Clips, Clips], chosen: Training, baseline: Training, seeds: int) -> None:
    rows: dict[str, tuple[Model, Any]] = {
        "No augmentation, the same model": (chosen.model, None),
        "No augmentation, its own best model": (baseline.model, None),
        **{name: (chosen.model, pipeline) for name, pipeline in READY_PIPELINES.items()},
        "The chosen pipeline": (chosen.model, chosen.pipeline()),
    }
    print(f"\nTest: {len(parts[0].labels)} clips to train on, and {len(parts[1].labels)} to test")
    for name, (model, pipeline) in rows.items():
        clips = [part.aligned(model.alignment) for part in parts]
        scores = [accuracy(model, pipeline, chosen.length, seed, *clips) for seed in range(seeds)]
        print(f"| {name} | {summary(scores)} | {np.round(scores, 1)} |", flush=True)


def main(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False)],
    run_test: Annotated[bool, typer.Option("--test", help="Go on to the test clips.")] = False,
    seeds: Annotated[int, typer.Option(min=2, help="For each row of the test.")] = 5,
    notes: Annotated[Path | None, typer.Option(help="Keeps validation scores for a rerun.")] = None,
) -> None:
    print(describe_machine())
    for name, benchmark in BENCHMARKS.items():
        print(f"\n# {name}")
        parts = split(read_clips(folder / benchmark.file, benchmark.group), benchmark.test_groups)
        chosen, baseline = choose(Validation(name, parts[0], notes))
        print(f"\nChosen: {chosen}\nBaseline: {baseline}")
        if run_test:
            test(parts, chosen, baseline, seeds)


if __name__ == "__main__":
    typer.run(main)
