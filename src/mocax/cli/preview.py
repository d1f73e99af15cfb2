"""`mocax preview`: a clip beside some draws of the standard pipeline, or on another rig."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from mocax.cli import console
from mocax.cli.augment import standard_for
from mocax.cli.console import Overwrite, Seed, with_load_flags
from mocax.cli.files import read_take
from mocax.cli.people import read_scene
from mocax.cli.retargeting import RIG_CHOICES, FindFloor, JointMaps, Retargeting, require_rig
from mocax.data.buckets import bucket_size
from mocax.data.reading.route import target_files
from mocax.io.files import InputFiles
from mocax.io.formats import format_names
from mocax.io.load import LoadOptions
from mocax.io.people import find_people, holds_keypoints
from mocax.motion.batching import stack, unstack
from mocax.motion.scene import Motion
from mocax.pictures.plot import check_picture_path, plot
from mocax.pipeline.control import was_mirrored
from mocax.pipeline.step import StepRecord


@with_load_flags()
def preview(
    file: Annotated[Path, typer.Argument(help=f"A {format_names()} file, or keypoints.")],
    output: Annotated[
        Path | None,
        typer.Option(help="A sheet, or a .gif. By default a new NAME-preview.png here."),
    ] = None,
    draws: Annotated[int, typer.Option(min=1, max=35, help="Augmented copies to show.")] = 5,
    seed: Seed = 0,
    mirror: Annotated[bool, typer.Option(help="Mirror half of the draws.")] = True,
    to: Annotated[
        str | None,
        typer.Option(metavar="RIG", help=f"In place of draws, show the clip on {RIG_CHOICES}."),
    ] = None,
    joint_maps: JointMaps = None,
    find_floor: FindFloor = True,
    *,
    loading: LoadOptions,
    overwrite: Overwrite = False,
) -> None:
    """Save a picture of a clip and of what the standard pipeline, or retargeting, makes of it."""
    with console.errors_end_the_command(), console.warnings_as_notes():
        require_rig(to, joint_maps)
        path = picture_path(output, f"{file.stem}-preview", overwrite, [file, *target_files(to)])
        clip: Motion
        if people := holds_keypoints(file) and find_people(file):
            clip = read_scene(people, loading)
        else:
            clip = loading.apply(loading.rigged_body(read_take(file, loading)))
        if to is None:
            results, titles = _draws(clip, draws, seed, mirror)
        elif people:
            results, titles = [read_scene(people, loading, to)], [f"on {to}"]
        else:
            retargeting = Retargeting([file], file, to, joint_maps, loading, find_floor)
            results = [retargeting.result(file)]
            titles = [f"on {retargeting.target.name}"]
        plot(clip, *results, titles=[file.name, *titles], path=path, overwrite=overwrite)
    console.say(f"Saved {path}")


def _draws(clip: Any, count: int, seed: int, mirror: bool) -> tuple[list[Motion], list[str]]:
    batch = stack([clip] * count, bucket_size(clip.frame_count))
    copies, records = standard_for(clip, mirror).batch(
        batch, key=jax.random.key(seed), return_params=True
    )
    return unstack(copies), [caption(records, index) for index in range(count)]


def picture_path(output: Path | None, stem: str, overwrite: bool, inputs: Sequence[Path]) -> Path:
    """`output`, or else the first free name that starts with `stem`. Never one of `inputs`."""
    if output is None:
        names = (Path(f"{stem}{f'-{n}' if n > 1 else ''}.png") for n in itertools.count(1))
        output = next(path for path in names if overwrite or not path.exists())
    InputFiles(inputs).refuse_to_replace(output)
    check_picture_path(output, animate=False, overwrite=overwrite)
    output.parent.mkdir(parents=True, exist_ok=True)
    return output


def caption(records: Sequence[StepRecord], index: int) -> str:
    """What `standard()` did to one clip of a batch."""
    drawn = {name: float(x[index]) for record in records for name, x in record.params.items()}
    turned = f"turned {math.degrees(drawn['angle']):.0f}°, " if "angle" in drawn else ""
    mirrored = "mirrored, " if was_mirrored(records)[index] else ""
    noise = "noise, " * any("noise" in record.name for record in records)
    return f"{turned}{mirrored}{noise}{drawn['factor']:.2f} x speed"
