"""`mocax demo`: from a folder to augmented batches and a picture."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import jax
import numpy as np
import typer

from mocax import samples
from mocax.cli import console
from mocax.cli.console import Seed, with_load_flags
from mocax.cli.people import refuse_keypoints
from mocax.cli.preview import caption, picture_path
from mocax.data.reading.folder import cut_windows, find_clip_files, load_commonest_rig
from mocax.io.formats import format_names
from mocax.io.load import LoadOptions
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import stack, unstack
from mocax.pictures.plot import plot
from mocax.pipeline.pipeline import AugmentationPipeline
from mocax.pipeline.step import StepRecord

_SECONDS_TIMED = 1.0
_ROWS_PICTURED = 4


@with_load_flags("fps", "body_models")
def demo(
    folder: Annotated[
        Path | None,
        typer.Argument(
            exists=True,
            file_okay=False,
            help=f"{format_names()} files. Without it, clips are generated.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="The picture. By default a new mocax-demo.png here."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the picture.")] = False,
    batch_size: Annotated[int, typer.Option(min=1, max=16384, help="Clips in a batch.")] = 256,
    frames: Annotated[int, typer.Option(min=2, max=4096, help="Frames in a clip.")] = 64,
    seed: Seed = 0,
    *,
    loading: LoadOptions,
) -> None:
    """Augment batches in one compiled call, print the speed, and save a before/after picture."""
    with console.errors_end_the_command():
        if loading.fps and not folder:
            raise ValueError("--fps is the rate of a folder's files, so name a folder")
        paths = find_clip_files(folder) if folder else []
        if folder and not paths:
            refuse_keypoints(folder, "demo")
        path = picture_path(output, "mocax-demo", overwrite, paths)
        clips = _load_folder(folder, paths, loading) if folder else _generate()
        batch = stack(cut_windows(list(clips.values()), batch_size, frames), num_frames=frames)
        augmented, records = _augment(batch, jax.random.key(seed))
        _save_picture(path, list(clips), batch, augmented, records)
    typer.echo(f"Saved {path}")


def _generate() -> dict[str, MotionArrays]:
    clips = samples.clips(representation="6d")
    typer.echo(f"Generated {len(clips)} clips of walking and waving")
    return {f"{('walk', 'wave')[i % 2]} {i // 2 + 1}": clip for i, clip in enumerate(clips)}


def _load_folder(
    folder: Path, paths: Sequence[Path], loading: LoadOptions
) -> dict[str, MotionArrays]:
    with console.warnings_as_notes():
        progress = console.with_progress(paths, "Loading")
        clips, skipped = load_commonest_rig(progress, **vars(loading) | {"representation": "6d"})
    for line in skipped:
        console.say(f"skipped {line}", err=True)
    if not clips:
        raise ValueError(f"{folder} holds no readable {format_names()} file")
    typer.echo(f"Loaded {len(clips)} of {len(paths)} files from {folder}")
    return {str(path.relative_to(folder)): clip for path, clip in clips.items()}


def _augment(batch: MotionArrays, key: jax.Array) -> tuple[MotionArrays, list[StepRecord]]:
    rig = batch.skeleton
    assert rig is not None
    if not rig.lr_pairs:
        typer.echo("note: this rig has no left/right pairs, so it is not mirrored", err=True)
    pipeline = AugmentationPipeline.standard(
        rig, mirror_prob=0.5 if rig.lr_pairs else 0, num_frames=batch.frame_count
    )
    on_device = jax.device_put(batch)

    @jax.jit
    def augment(batch: MotionArrays, step: int) -> tuple[MotionArrays, list[StepRecord]]:
        return pipeline.batch(batch, key=jax.random.fold_in(key, step), return_params=True)

    start = time.perf_counter()
    first = jax.block_until_ready(augment(on_device, 0))
    shape = f"{len(batch.length)} clips x {batch.frame_count} frames x {rig.num_joints} joints"
    typer.echo(f"Compiled for batches of {shape} in {time.perf_counter() - start:.1f} s")
    start, batches = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _SECONDS_TIMED:
        batches += 1
        jax.block_until_ready(augment(on_device, batches))
    rate, device = batches * len(batch.length) / elapsed, jax.devices()[0]
    typer.echo(f"Augmented {rate:,.0f} clips a second on device {device} ({device.device_kind})")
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
    titles = [x for i in rows for x in (f"before: {names[i]}", f"after: {caption(records, i)}")]
    plot(*clips, titles=titles, columns=2, path=path, overwrite=True)
