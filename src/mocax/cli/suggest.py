"""`mocax suggest`, which writes a pipeline that suits a folder."""

from pathlib import Path
from typing import Annotated

import typer

from mocax.cli import console
from mocax.cli.console import RIG_CHOICES, with_load_flags
from mocax.data.dataset import MotionDataset
from mocax.io.formats import format_names
from mocax.io.load import LoadOptions
from mocax.pipeline.pipeline import AugmentationPipeline


@with_load_flags()
def suggest(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER",
            exists=True,
            help=f"The training set: a folder of {format_names()} files, or a prepared file.",
        ),
    ],
    output: Annotated[Path, typer.Option(dir_okay=False, help="The file to write.")] = Path(
        "augmentation.yaml"
    ),
    num_frames: Annotated[
        int | None, typer.Option(min=2, help="The length that the model takes.")
    ] = None,
    labels: console.LabelFile = None,
    by_folder: Annotated[
        bool, typer.Option("--by-folder", help="Each folder within FOLDER is a class.")
    ] = False,
    label: Annotated[str, typer.Option(help="The label that is the class.")] = "label",
    encoding: console.LabelEncoding = None,
    to: Annotated[
        str | None, typer.Option(metavar="RIG", help=f"Pool any rigs onto {RIG_CHOICES}.")
    ] = None,
    target_fps: console.TargetFps = None,
    skip_errors: console.SkipErrors = False,
    *,
    loading: LoadOptions,
    overwrite: console.Overwrite = False,
) -> None:
    """Measure a training set, and write a pipeline that suits it, with the reason for each step."""
    with console.errors_end_the_command(), console.warnings_as_notes():
        if output.suffix.lower() not in (".yaml", ".yml"):
            raise ValueError(f"--output must end in .yaml or .yml, got {output}")
        if output.exists() and not overwrite:
            raise ValueError(f"{output} exists; pass --overwrite to replace it")
        if labels and by_folder:
            raise ValueError("give either --labels or --by-folder")
        if source.is_dir():
            dataset = MotionDataset(
                source,
                labels=_top_folder if by_folder else labels,
                encoding=encoding,
                keys=(),
                target_skeleton=to,
                target_fps=target_fps,
                skip_errors=skip_errors,
                **vars(loading),
            )
        elif labels or by_folder or to or target_fps or loading.fps or loading.up_axis:
            raise ValueError("a prepared file has its own labels, rig and frame rate")
        else:
            dataset = MotionDataset.from_preprocessed(source)
        if labels and label not in dataset[0]:
            columns = [name for name in dataset[0] if name != "motion"]
            raise ValueError(f"{labels} has the columns {columns}; name the class with --label")
        pipeline = AugmentationPipeline.suggest(dataset, num_frames=num_frames, label=label)
        output.parent.mkdir(parents=True, exist_ok=True)
        pipeline.save(output, overwrite=overwrite)
    for line in [*str(pipeline).splitlines(), f"Saved {output}"]:
        console.say(line)


def _top_folder(name: str) -> str:
    if "/" not in name:
        raise ValueError(f"--by-folder needs each clip in a folder, and {name} is in none")
    return name.split("/")[0]
