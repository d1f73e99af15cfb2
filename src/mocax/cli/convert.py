"""`mocax convert`: clips to another format or rig, or to arrays of positions."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from mocax.cli import console
from mocax.cli.console import Overwrite, Source, parsed_unit, with_load_flags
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
from mocax.cli.people import convert_people, keypoint_inputs
from mocax.cli.retargeting import RIG_CHOICES, FindFloor, JointMaps, Retargeting, require_rig
from mocax.data.reading.route import target_files
from mocax.io.files import atomic_write
from mocax.io.formats import FORMATS, alternatives, format_of, writable_suffixes
from mocax.io.load import LoadOptions
from mocax.kinematics.forward import forward_kinematics
from mocax.kinematics.selection import select_joints
from mocax.motion.arrays import MotionArrays
from mocax.skeleton.landmarks import metres_in
from mocax.skeleton.ready import MIXAMO_15

_ARRAY = ".npy"


def _output_suffixes() -> list[str]:
    return [*writable_suffixes(), _ARRAY]


def _format_and_rig(flags: Sequence[str]) -> tuple[str | None, str | None]:
    """Sort the values of --to. A format's name comes before a file of that name."""
    formats = [x for x in flags if f".{x}" in _output_suffixes()]
    rigs = [x for x in flags if x not in formats]
    if unknown := [x for x in rigs if not all(path.is_file() for path in target_files(x))]:
        raise typer.BadParameter(
            f"it must be {_format_choices()}, got {unknown[0]!r}; or else {RIG_CHOICES}",
            param_hint="'--to'",
        )
    for kind, values in (("format", formats), ("rig", rigs)):
        if len({*values}) > 1:
            raise typer.BadParameter(f"it takes one {kind}, got {values}", param_hint="'--to'")
    return next(iter(formats), None), next(iter(rigs), None)


def _format_choices() -> str:
    return alternatives(suffix[1:] for suffix in _output_suffixes())


@with_load_flags("take", "fps", "root", "up_axis", "num_joints", "body_models", "num_people")
def convert(
    source: Source,
    output: Annotated[
        Path,
        typer.Argument(
            metavar="OUT", help=f"A {alternatives(_output_suffixes())} file, or else a folder."
        ),
    ],
    to: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FORMAT|RIG",
            help=f"The format in a folder: {_format_choices()}; BVH by default. "
            f"Or what to retarget to: {RIG_CHOICES}. Give it twice for both.",
        ),
    ] = None,
    joint_maps: JointMaps = None,
    find_floor: FindFloor = True,
    joints: Annotated[
        str | None, typer.Option(help="Keep these joints: names, with commas between.")
    ] = None,
    mixamo15: Annotated[
        bool, typer.Option("--mixamo15", help="Mixamo's 15 main joints, as a (15, 3, F) array.")
    ] = False,
    unit: Annotated[
        str | None,
        typer.Option(help="The unit of BVH files, for formats in metres: its name, or its length."),
    ] = None,
    *,
    loading: LoadOptions,
    overwrite: Overwrite = False,
) -> None:
    """Convert clips to another format or rig, or to .npy world positions, (frames, joints, 3)."""
    file_format, rig = _format_and_rig(to or ())
    with console.errors_end_the_command(), console.warnings_as_notes():
        require_rig(rig, joint_maps)
        if clips := keypoint_inputs(source):
            if joints or mixamo15 or joint_maps or unit:
                raise ValueError("keypoints take no --joints, --mixamo15, --joint-map or --unit")
            # A folder of frames is one clip, so it may be written to one file.
            suffix = _suffix(source, output, file_format, "npy", is_one=len(clips) == 1)
            convert_people(clips, source, output, suffix, rig, loading, overwrite)
            return
        found = find_inputs(source)
        suffix = _suffix(source, output, file_format or ("npy" if mixamo15 else None))
        if mixamo15 and (joints or suffix != _ARRAY):
            raise ValueError("--mixamo15 writes an .npy array, and picks the joints itself")
        paths = outside_output(found, source, output)
        given = parsed_unit(unit)
        metres = None if given is None else metres_in(given, "--unit")
        retargeting = rig and Retargeting(paths, source, rig, joint_maps, loading, find_floor)
    names = MIXAMO_15 if mixamo15 else joints and [name.strip() for name in joints.split(",")]
    outputs = Outputs([*found, *target_files(rig)], overwrite=overwrite)

    is_named = output.suffix.lower() == suffix and not output.is_dir()

    def write(path: Path, ending: str = "", own: LoadOptions = loading) -> None:
        stem = relative_name(path, source).with_suffix("")
        target = output if is_named else output / f"{stem}{ending}{suffix}"
        outputs.claim([target], path)
        if retargeting:
            clip, stated = retargeting.result(path, ending), retargeting.target.metres_per_unit
        else:
            clip = body_among(paths, path, read_take(path, own), own)
            stated = format_of(path).metres_per_unit
        target.parent.mkdir(parents=True, exist_ok=True)
        if suffix != _ARRAY:
            kept = select_joints(clip, names) if names else clip
            save_clip(kept, target, stated or metres, overwrite=overwrite)
        else:
            points = _positions(clip, names or ())
            with atomic_write(target, overwrite=overwrite) as file:
                np.save(
                    file, np.ascontiguousarray(points.transpose(1, 2, 0) if mixamo15 else points)
                )

    work = write if is_named else functools.partial(for_each_take, loading=loading, work=write)
    console.finish("Converted", console.for_each_file(paths, "Converting", work), paths)


def _suffix(
    source: Path, output: Path, to: str | None, default: str = "bvh", *, is_one: bool = False
) -> str:
    """The suffix to write: that of `output` if it names a file, and else the one `to` asks for."""
    named = output.suffix.lower()
    if output.is_dir() or named not in (*FORMATS, _ARRAY):
        return f".{to or default}"
    if source.is_dir() and not is_one:
        raise ValueError(f"{source} is a folder, so {output} must be one; --to picks the format")
    if named not in (allowed := [f".{to}"] if to else _output_suffixes()):
        raise ValueError(f"{output} must end in {alternatives(allowed)}")
    return named


def _positions(clip: MotionArrays, names: Sequence[str]) -> np.ndarray:
    assert clip.skeleton is not None
    columns = [clip.skeleton.joint_index(name) for name in names] or slice(None)
    return np.asarray(forward_kinematics(clip))[:, columns].astype(np.float32)
