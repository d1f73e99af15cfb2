"""`mocax augment`: augmented copies of clips."""

import functools
import os
import zlib
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer

from mocax.cli import console
from mocax.cli.console import Overwrite, Seed, Source, with_load_flags
from mocax.cli.files import (
    Outputs,
    body_among,
    find_inputs,
    for_each_take,
    outside_output,
    read_take,
    relative_name,
    save_clip,
)
from mocax.cli.inspect import mirror_problem, up_axis_problem
from mocax.cli.people import refuse_keypoints
from mocax.data.buckets import bucket_size
from mocax.data.reading.repairs import calibration_note, without_calibration_pose
from mocax.io.formats import alternatives, format_of, writable_suffixes
from mocax.io.load import LoadOptions
from mocax.motion.batching import pad
from mocax.motion.scene import Motion, clips_of
from mocax.pipeline.pipeline import AugmentationPipeline


@with_load_flags()
def augment(
    source: Source,
    output: Annotated[Path, typer.Argument(metavar="OUT", help="The folder for the copies.")],
    copies: Annotated[int, typer.Option(min=1, max=100_000, help="Copies of each clip.")] = 1,
    seed: Seed = 0,
    mirror: Annotated[bool, typer.Option(help="Mirror half of the copies.")] = True,
    to: Annotated[
        str | None,
        typer.Option(metavar="FORMAT", help="By default npz for SMPL files, and otherwise bvh."),
    ] = None,
    *,
    loading: LoadOptions,
    overwrite: Overwrite = False,
) -> None:
    """Save copies of clips that are turned, mirrored, noised and changed in speed."""
    with console.errors_end_the_command():
        refuse_keypoints(source, "augment")
        found = find_inputs(source)
        is_named = output.suffix.lower() in writable_suffixes() and not output.is_dir()
        if to and f".{to}" not in (allowed := [output.suffix] if is_named else writable_suffixes()):
            raise ValueError(f"--to must be {alternatives(x[1:] for x in allowed)}, got {to!r}")
        if is_named and (copies > 1 or source.is_dir()):
            raise ValueError(f"{output} must be a folder, to hold more than one copy")
        paths = outside_output(found, source, output)
    outputs = Outputs(found, overwrite=overwrite)

    def write(path: Path, ending: str = "", own: LoadOptions = loading) -> None:
        relative, file_format = relative_name(path, source), format_of(path)
        name, stem = relative.as_posix() + ending, f"{relative.with_suffix('')}{ending}"
        suffix = to or ("npz" if file_format.has_body_model else "bvh")
        numbered = (output / f"{stem}_aug{n:03}.{suffix}" for n in range(copies))
        targets = [output] if is_named else list(numbered)
        outputs.claim(targets, path)
        body = body_among(paths, path, read_take(path, own), own)
        body, replaced = without_calibration_pose(body)
        if replaced:
            console.say(f"note: {calibration_note([name])}", err=True)
        clip = loading.apply(body)
        pipeline, padded = standard_for(clip, mirror), pad(clip, bucket_size(clip.frame_count))
        targets[0].parent.mkdir(parents=True, exist_ok=True)
        for copy, target in enumerate(targets):
            result = pipeline(padded, key=_key(seed, name, copy))
            save_clip(result, target, file_format.metres_per_unit, overwrite=overwrite)

    work = write if is_named else functools.partial(for_each_take, loading=loading, work=write)
    console.finish("Augmented", console.for_each_file(paths, "Augmenting", work), paths)


def standard_for(clip: Motion, mirror: bool) -> AugmentationPipeline:
    rig = clip.skeleton
    assert rig is not None
    if problem := (clip.dims == 3 and up_axis_problem(rig)) or (mirror and mirror_problem(rig)):
        raise ValueError(problem)
    switched_off: dict[str, Any] = {"rotate_angle_range": None} if clip.dims == 2 else {}
    if clips_of(clip).joint_rot is None:
        switched_off["representation"] = None
    return AugmentationPipeline.standard(rig, mirror_prob=0.5 if mirror else 0, **switched_off)


def _key(seed: int, name: str, copy: int) -> jax.Array:
    """The key depends on the name, so that adding a file or a copy changes no other result."""
    label = np.uint32(zlib.crc32(os.fsencode(name)))
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), label), copy)
