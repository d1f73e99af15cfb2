"""`mocax prepare`: a folder into one file that opens at once."""

import csv
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from mocax.cli import console
from mocax.cli.console import Overwrite, parsed_unit, with_load_flags
from mocax.cli.retargeting import RIG_CHOICES, FindFloor, JointMaps, parsed_joint_maps
from mocax.data.corpus.prepare import preprocess_directory
from mocax.io.formats import format_names
from mocax.io.load import LoadOptions

_UNITLESS_FORMATS = format_names(lambda x: x.metres_per_unit is None)


@with_load_flags()
def prepare(
    folder: Annotated[
        Path,
        typer.Argument(metavar="IN", help=f"A folder of {format_names()} files, or of keypoints."),
    ],
    output: Annotated[Path, typer.Argument(metavar="OUT", help="The file, such as train.npz.")],
    labels: Annotated[Path | None, typer.Option(help="A CSV file with a row a clip.")] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[COLUMN=]A,B,...",
            help="A label's classes, in the order that numbers them. Give it once a column.",
        ),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="The encoding of the labels file, such as gbk.")
    ] = None,
    representation: Annotated[str, typer.Option(help="How rotations are stored.")] = "6d",
    positions: Annotated[
        bool, typer.Option("--positions", help="Store joint positions too.")
    ] = False,
    target_skeleton: Annotated[
        str | None,
        typer.Option(
            "--target-skeleton", "--to", metavar="RIG", help=f"Pool any rigs onto {RIG_CHOICES}."
        ),
    ] = None,
    joint_maps: JointMaps = None,
    find_floor: FindFloor = True,
    target_fps: Annotated[float | None, typer.Option(help="Resample to this rate.")] = None,
    target_world_up: Annotated[str | None, typer.Option(help="Turn to this up axis.")] = None,
    target_unit: Annotated[str | None, typer.Option(help="Scale to m, cm, mm or in.")] = None,
    unit: Annotated[
        str | None,
        typer.Option(
            help=f"The unit of {_UNITLESS_FORMATS} files: its name, or its length in metres."
        ),
    ] = None,
    file_pattern: Annotated[str, typer.Option(help="Read just the paths that match.")] = "*",
    skip_errors: Annotated[
        bool, typer.Option("--skip-errors", help="Leave bad files out.")
    ] = False,
    workers: Annotated[int | None, typer.Option(min=1, help="By default, one a core.")] = None,
    *,
    loading: LoadOptions,
    overwrite: Overwrite = False,
) -> None:
    """Read a folder into a file for training."""
    with console.errors_end_the_command(), console.warnings_as_notes():
        loading = dataclasses.replace(
            loading, representation=representation, include_positions=positions
        )
        corpus = preprocess_directory(
            folder,
            output,
            labels=labels,
            classes=_class_lists(classes) if classes else None,
            encoding=encoding,
            target_skeleton=target_skeleton,
            joint_map=parsed_joint_maps(joint_maps),
            find_floor=find_floor,
            target_fps=target_fps,
            target_world_up=target_world_up,
            target_unit=target_unit,
            unit=parsed_unit(unit),
            file_pattern=file_pattern,
            skip_errors=skip_errors,
            max_workers=workers,
            overwrite=overwrite,
            **vars(loading),
        )
    frames = corpus.source.lengths.sum()
    rigs = len(corpus.get("joint_maps", ()))
    origin = f" from {rigs} rig{'s' * (rigs != 1)}" * bool(rigs)
    console.say(f"Prepared {corpus['num_clips']} clips{origin}, {frames} frames, in {output}")


def _class_lists(flags: Sequence[str]) -> dict[str, list[str]]:
    """Each column's classes. A list is a CSV row, so quotes protect a comma or an equals sign."""
    lists: dict[str, list[str]] = {}
    for flag in flags:
        prefix = re.match(r'([^=,"]+)=', flag)
        # The titles in a labels file are read in lower case too.
        column = prefix[1].strip().lower() if prefix else "label"
        row = flag[prefix.end() :] if prefix else flag
        if column in lists:
            raise ValueError(f"--classes is given twice for {column!r}; put commas between classes")
        rows = csv.reader(row.splitlines(), skipinitialspace=True)
        lists[column] = [name.strip() for names in rows for name in names]
        if not lists[column] or not all(lists[column]):
            raise ValueError(f"--classes holds an empty name: {flag!r}")
    return lists
