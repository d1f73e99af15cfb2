"""The commands that draw a picture: `mocax preview` and `mocax demo`."""

import itertools
import math
import textwrap
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer

from mocax import samples
from mocax.base.files import InputFiles
from mocax.cli import console
from mocax.cli.console import RIG_CHOICES, with_load_flags
from mocax.cli.inputs import Inputs
from mocax.cli.workloads import standard
from mocax.cli.write import loaded_pipeline, standard_for
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.pool import target_files
from mocax.data.reading.sources import read_largest_group
from mocax.io.formats import format_names, has_rotations, locate
from mocax.io.load import LoadOptions
from mocax.io.recording import skeleton_of
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import bucket_size, stack, unstack
from mocax.motion.scene import Motion, Scene
from mocax.ops.time import take_frames, window
from mocax.pictures.plot import check_picture_path, plot
from mocax.pipeline.control import was_mirrored
from mocax.pipeline.pipeline import AugmentationPipeline
from mocax.pipeline.step import StepRecord

_SECONDS_TIMED = 1.0
_ROWS_PICTURED = 4


@with_load_flags()
def preview(
    file: Annotated[Path, typer.Argument(help=f"A {format_names()} file, or a folder of frames.")],
    output: Annotated[
        Path | None,
        typer.Option(help="A sheet, or a .gif. By default a new NAME-preview.png here."),
    ] = None,
    draws: Annotated[int, typer.Option(min=1, max=35, help="Augmented copies to show.")] = 5,
    seed: console.Seed = 0,
    mirror: Annotated[bool, typer.Option(help="Mirror half of the draws.")] = True,
    pipeline_file: console.PipelineFile = None,
    to: Annotated[
        str | None,
        typer.Option(metavar="RIG", help=f"In place of draws, show the clip on {RIG_CHOICES}."),
    ] = None,
    joint_maps: console.JointMaps = None,
    find_floor: console.FindFloor = True,
    *,
    loading: LoadOptions,
    overwrite: console.Overwrite = False,
) -> None:
    """Save a picture of a clip and of what a pipeline, or retargeting, makes of it."""
    with console.errors_end_the_command(), console.warnings_as_notes():
        console.require_rig(to, joint_maps)
        if to and pipeline_file:
            raise ValueError("--to shows the clip on another rig, and takes no --pipeline")
        given = loaded_pipeline(pipeline_file, mirror)
        path = _picture_path(output, f"{file.stem}-preview", overwrite, [file, *target_files(to)])
        inputs = Inputs(file, [locate(file)], loading)
        motion = inputs.read(file)
        clip = motion if isinstance(motion, Scene) else loading.apply(motion)
        if to is None:
            pipeline = standard_for(clip, mirror) if given is None else given
            results, records = _draws(pipeline, clip, draws, seed)
            caption = _caption if given is None else _steps_run
            titles = [caption(records, index) for index in range(draws)]
        else:
            inputs.retarget_to(to, joint_maps, find_floor)
            results, titles = [inputs.retargeted(file)], [f"on {Path(to).name}"]
        plot(clip, *results, titles=[file.name, *titles], path=path, overwrite=overwrite)
    console.say(f"Saved {path}")


def _draws(
    pipeline: AugmentationPipeline, clip: Any, count: int, seed: int
) -> tuple[list[Motion], list[StepRecord]]:
    batch = stack([clip] * count, bucket_size(clip.frame_count))
    copies, records = pipeline.batch(batch, key=jax.random.key(seed), return_params=True)
    return unstack(copies), records


def _picture_path(output: Path | None, stem: str, overwrite: bool, inputs: Sequence[Path]) -> Path:
    """`output`, or else the first free name that starts with `stem`. Never one of `inputs`."""
    if output is None:
        names = (Path(f"{stem}{f'-{n}' if n > 1 else ''}.png") for n in itertools.count(1))
        output = next(path for path in names if overwrite or not path.exists())
    InputFiles(inputs).refuse_to_replace(output)
    check_picture_path(output, animate=False, overwrite=overwrite)
    output.parent.mkdir(parents=True, exist_ok=True)
    return output


def _steps_run(records: Sequence[StepRecord], index: int) -> str:
    names = (_steps_run(x.steps, index) if x.steps else x.name for x in records if x.applied[index])
    return textwrap.fill(", ".join(names), 40) or "unchanged"


def _caption(records: Sequence[StepRecord], index: int) -> str:
    """What `standard()` did to one clip of a batch."""
    drawn = {name: float(x[index]) for record in records for name, x in record.params.items()}
    turned = f"turned {math.degrees(drawn['angle']):.0f}°, " if "angle" in drawn else ""
    mirrored = "mirrored, " if was_mirrored(records)[index] else ""
    noise = "noise, " * any("noise" in record.name for record in records)
    return f"{turned}{mirrored}{noise}{drawn['factor']:.2f} x speed"


@with_load_flags("fps", "body_models")
def demo(
    folder: Annotated[
        Path | None,
        typer.Argument(
            exists=True,
            file_okay=False,
            help=f"{format_names(has_rotations)} files. Without it, clips are generated.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="The picture. By default a new mocax-demo.png here."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the picture.")] = False,
    batch_size: Annotated[int, typer.Option(min=1, max=16384, help="Clips in a batch.")] = 256,
    frames: Annotated[int, typer.Option(min=2, max=4096, help="Frames in a clip.")] = 64,
    seed: console.Seed = 0,
    *,
    loading: LoadOptions,
) -> None:
    """Augment batches in one compiled call, print the speed, and save a before/after picture."""
    with console.errors_end_the_command():
        if loading.fps and not folder:
            raise ValueError("--fps is the rate of a folder's files, so name a folder")
        inputs = Inputs.find(folder, loading) if folder else None
        if inputs:
            inputs.require_rotations("demo")
        path = _picture_path(output, "mocax-demo", overwrite, inputs.files if inputs else [])
        clips = _load_folder(folder, loading) if folder else _generate()
        batch = stack(cut_windows(list(clips.values()), batch_size, frames), num_frames=frames)
        augmented, records = _augment(batch, jax.random.key(seed))
        _save_picture(path, list(clips), batch, augmented, records)
    console.say(f"Saved {path}")


def cut_windows(clips: Sequence[MotionArrays], count: int, num_frames: int) -> list[MotionArrays]:
    """`count` windows of at most `num_frames`, from each clip in turn, spread evenly along it."""
    rounds = -(-count // len(clips))
    windows = []
    for index in range(count):
        round_, clip = index // len(clips), clips[index % len(clips)]
        length = min(int(clip.length), num_frames)
        start = (int(clip.length) - length) * (2 * round_ + 1) // (2 * rounds)
        windows.append(take_frames(clip, window(clip.length, length, start)))
    return windows


def _generate() -> dict[str, MotionArrays]:
    clips = samples.clips(representation="6d")
    console.say(f"Generated {len(clips)} clips of walking and waving")
    return {f"{('walk', 'wave')[i % 2]} {i // 2 + 1}": clip for i, clip in enumerate(clips)}


def _load_folder(folder: Path, loading: LoadOptions) -> dict[str, MotionArrays]:
    options = ReadOptions(fps=loading.fps, body_models=loading.body_models)
    with console.warnings_as_notes():
        clips, skipped = read_largest_group(folder, options)
    for line in skipped.values():
        console.say(f"skipped {line}", err=True)
    if not clips:
        raise ValueError(f"{folder} holds no readable {format_names(has_rotations)} file")
    console.say(f"Loaded {len(clips)} of {len(clips) + len(skipped)} clips from {folder}")
    return clips


def _augment(batch: MotionArrays, key: jax.Array) -> tuple[MotionArrays, list[StepRecord]]:
    rig = skeleton_of(batch)
    if not rig.lr_pairs:
        console.say("note: this rig has no left/right pairs, so it is not mirrored", err=True)
    pipeline = standard(batch, batch.frame_count)
    on_device = jax.device_put(batch)

    @jax.jit
    def augment(batch: MotionArrays, step: int) -> tuple[MotionArrays, list[StepRecord]]:
        return pipeline.batch(batch, key=jax.random.fold_in(key, step), return_params=True)

    start = time.perf_counter()
    first = jax.block_until_ready(augment(on_device, 0))
    shape = f"{len(batch.length)} clips x {batch.frame_count} frames x {rig.num_joints} joints"
    console.say(f"Compiled for batches of {shape} in {time.perf_counter() - start:.1f} s")
    start, batches = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _SECONDS_TIMED:
        batches += 1
        jax.block_until_ready(augment(on_device, batches))
    rate, device = batches * len(batch.length) / elapsed, jax.devices()[0]
    console.say(f"Augmented {rate:,.0f} clips a second on device {device} ({device.device_kind})")
    return first


def _save_picture(
    path: Path,
    names: Sequence[str],
    batch: MotionArrays,
    augmented: MotionArrays,
    records: Sequence[StepRecord],
) -> None:
    before, after = unstack(batch), unstack(augmented)
    distinct = min(len(names), len(before))
    rows = np.linspace(0, distinct - 1, min(distinct, _ROWS_PICTURED)).astype(int)
    clips = [clip for i in rows for clip in (before[i], after[i])]
    titles = [x for i in rows for x in (f"before: {names[i]}", f"after: {_caption(records, i)}")]
    plot(*clips, titles=titles, columns=2, path=path, overwrite=True)
