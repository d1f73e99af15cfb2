"""The commands that write clips: `mocax convert`, `mocax augment` and `mocax prepare`."""

import csv
import dataclasses
import functools
import os
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer

from mocax.cli import console
from mocax.cli.console import RIG_CHOICES, with_load_flags
from mocax.cli.inputs import Inputs, Outputs
from mocax.cli.inspect import mirror_problem, up_axis_problem
from mocax.data.batch import is_mixing
from mocax.data.prepared.corpus import preprocess_directory
from mocax.data.reading.clips import at_rate, calibration_note, without_calibration_pose
from mocax.data.reading.pool import target_files
from mocax.io.formats import (
    alternatives,
    format_names,
    format_suffixes,
    format_to_write,
    has_rotations,
    locate,
    writable_suffixes,
)
from mocax.io.gltf_character import Character
from mocax.io.load import LoadOptions
from mocax.io.recording import rescaled, skeleton_of
from mocax.kinematics.positions import forward_kinematics
from mocax.kinematics.selection import select_joints
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import bucket_size, pad
from mocax.motion.scene import Motion, Scene
from mocax.motion.tracks import CONFIDENCE
from mocax.pipeline.pipeline import AugmentationPipeline
from mocax.robots.model import is_robot_model
from mocax.skeleton.lookups import metres_in
from mocax.skeleton.ready import MIXAMO_15

_ARRAY = ".npy"
_UNITLESS_FORMATS = format_names(lambda x: has_rotations(x) and x.metres_per_unit is None)


def _output_suffixes() -> list[str]:
    return [*writable_suffixes(), _ARRAY]


def _format_choices() -> str:
    return alternatives(suffix[1:] for suffix in _output_suffixes())


@with_load_flags(
    "take", "fps", "root", "up_axis", "skeleton", "num_joints", "body_models", "num_people"
)
def convert(
    source: console.InputPath,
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
            help=f"The format in a folder: {_format_choices()}. "
            "By default BVH, or CSV for a robot. "
            f"Or what to retarget to: {RIG_CHOICES}. Give it twice for both.",
        ),
    ] = None,
    character: Annotated[
        bool,
        typer.Option(
            "--character",
            help="Write a copy of the glTF character that --to names, with the clips as its "
            "animations. If OUT is a .glb file, they all go into it.",
        ),
    ] = False,
    joint_maps: console.JointMaps = None,
    find_floor: console.FindFloor = True,
    max_joint_speed: Annotated[
        float | None, typer.Option(help="On a robot, the most radians a second for a hinge.")
    ] = None,
    target_fps: console.TargetFps = None,
    joints: Annotated[
        str | None, typer.Option(help="Keep these joints: names, with commas between.")
    ] = None,
    mixamo15: Annotated[
        bool, typer.Option("--mixamo15", help="Mixamo's 15 main joints, as a (15, 3, F) array.")
    ] = False,
    unit: Annotated[
        str | None,
        typer.Option(
            help="The unit of the BVH files that are read or written: its name, or its length."
        ),
    ] = None,
    *,
    loading: LoadOptions,
    overwrite: console.Overwrite = False,
) -> None:
    """Convert clips to another format or rig, or to .npy world positions, (frames, joints, 3)."""
    file_format, rig = _format_and_rig(to or ())
    with console.errors_end_the_command(), console.warnings_as_notes():
        console.require_rig(rig, joint_maps)
        inputs = Inputs.find(source, loading)
        asked = file_format or ("npy" if mixamo15 else None)
        is_robot = any(map(is_robot_model, target_files(rig)))
        if max_joint_speed is not None and not is_robot:
            raise ValueError("--max-joint-speed is for a robot; also pass --to with its model")
        default = ("csv" if is_robot else "bvh") if inputs.have_rotations else "npy"
        if character:
            inputs.require_rotations("--character")
            _check_character_flags(rig, output, asked, joints)
        own = ".vrm" if output.suffix.lower() == ".vrm" else ".glb"
        suffix = own if character else _suffix(inputs, output, asked, default)
        if not inputs.have_rotations:
            _check_keypoint_flags(suffix, joints, mixamo15, joint_maps, unit, target_fps)
        if mixamo15 and (joints or suffix != _ARRAY):
            raise ValueError("--mixamo15 writes an .npy array, and picks the joints itself")
        inputs.leave_out(output)
        given = console.parsed_unit(unit)
        metres = None if given is None else metres_in(given, "--unit")
        if rig:
            inputs.retarget_to(rig, joint_maps, find_floor, max_joint_speed)
    names = MIXAMO_15 if mixamo15 else joints and [name.strip() for name in joints.split(",")]
    outputs = Outputs([*inputs.files, *target_files(rig)], overwrite=overwrite)
    is_named = output.suffix.lower() == suffix and not output.is_dir()

    if character and rig:
        _convert_onto_character(inputs, outputs, Path(rig), output, is_named, target_fps)
        return

    def write(path: Path, ending: str = "") -> None:
        target = output if is_named else output / f"{inputs.stem(path)}{ending}{suffix}"
        outputs.claim([target], path)
        motion: Any = (
            inputs.retargeted(path, ending, target_fps) if rig else inputs.read(path, ending)
        )
        motion = at_rate(motion, target_fps)
        if suffix == _ARRAY:
            points = _positions(motion, names or ())
            outputs.save_array(points.transpose(1, 2, 0) if mixamo15 else points, target)
        else:
            kept = select_joints(motion, names) if names else motion
            stated = inputs.metres_per_unit(path)
            if suffix == ".bvh" and stated and metres:
                kept = rescaled(kept, stated / metres)
            outputs.save(kept, target, stated or metres)
            if format_to_write(target).needs_robot and target_fps is None:
                console.say(f"note: {target} has {kept.fps:g} rows a second", err=True)

    work = write if is_named else functools.partial(inputs.for_each_take, work=write)
    done = console.for_each_file(inputs.clips, "Converting", work)
    console.finish("Converted", done, inputs.clips)


def _check_character_flags(
    rig: str | None, output: Path, asked: str | None, joints: str | None
) -> None:
    files = target_files(rig)
    if not files or is_robot_model(files[0]) or locate(files[0]).file_format.name != "glTF":
        raise ValueError("--character needs --to with a glTF, GLB or VRM file, such as hero.glb")
    own = Character.suffixes(files[0])
    is_other_file = output.suffix.lower() in {*format_suffixes(), _ARRAY} - own
    if asked not in (None, "glb") or joints or (is_other_file and not output.is_dir()):
        raise ValueError("--character writes the whole character, as a .glb file")


def _convert_onto_character(
    inputs: Inputs,
    outputs: Outputs,
    character: Path,
    output: Path,
    is_named: bool,
    fps: float | None,
) -> None:
    """Each animation is named after its clip. They share one file if that `is_named`."""
    together: dict[str, Any] = {}

    def add(path: Path, ending: str) -> None:
        name = f"{inputs.stem(path).as_posix()}{ending}"
        clip = inputs.retargeted(path, ending, fps)
        if not is_named:
            outputs.claim([target := output / f"{name}.glb"], path)
            outputs.save_on(character, {Path(name).name: clip}, target)
        else:
            # A folder may hold walk.bvh beside walk.fbx.
            name = inputs.name(path).as_posix() + ending if name in together else name
            together[name] = clip

    with console.errors_end_the_command():
        outputs.claim([output] * is_named, inputs.source)
    work = functools.partial(inputs.for_each_take, work=add)
    done = console.for_each_file(inputs.clips, "Converting", work)
    if together:
        with console.errors_end_the_command(), console.warnings_as_notes():
            outputs.save_on(character, together, output)
    console.finish("Converted", done, inputs.clips)


def _format_and_rig(flags: Sequence[str]) -> tuple[str | None, str | None]:
    """Sort the values of --to. A format's name comes before a file of that name."""
    formats = [x for x in flags if f".{x}" in _output_suffixes()]
    rigs = [x for x in flags if x not in formats]
    if unknown := [x for x in rigs if not all(path.is_file() for path in target_files(x))]:
        absent = f"there is no file {unknown[0]}; " if Path(unknown[0]).suffix else ""
        raise typer.BadParameter(
            f"{absent}it must be {_format_choices()}, got {unknown[0]!r}; or else {RIG_CHOICES}",
            param_hint="'--to'",
        )
    for kind, values in (("format", formats), ("rig", rigs)):
        if len({*values}) > 1:
            raise typer.BadParameter(f"it takes one {kind}, got {values}", param_hint="'--to'")
    return next(iter(formats), None), next(iter(rigs), None)


def _suffix(inputs: Inputs, output: Path, to: str | None, default: str) -> str:
    """The suffix to write: that of `output` if it names a file, and else the one `to` asks for."""
    named = output.suffix.lower()
    if output.is_dir() or named not in (*format_suffixes(has_rotations), *_output_suffixes()):
        return f".{to or default}"
    # A folder of frames is one clip, so it may be written to one file.
    if inputs.source.is_dir() and (inputs.have_rotations or len(inputs.clips) > 1):
        raise ValueError(
            f"{inputs.source} is a folder, so {output} must be one; --to picks the format"
        )
    if named not in (allowed := [f".{to}"] if to else _output_suffixes()):
        raise ValueError(f"{output} must end in {alternatives(allowed)}")
    return named


def _check_keypoint_flags(suffix: str, *flags_for_bones: object) -> None:
    if any(flags_for_bones):
        raise ValueError(
            "keypoints take no --joints, --mixamo15, --joint-map, --unit or --target-fps"
        )
    if suffix not in (allowed := [_ARRAY, *format_suffixes(lambda x: x.writes_scenes)]):
        raise ValueError(
            f"keypoints are scenes, which a {suffix} file cannot hold; use {alternatives(allowed)}"
        )


def _positions(motion: Motion, names: Sequence[str]) -> np.ndarray:
    """A scene has an axis of people first, and NaN for what is missing."""
    if isinstance(motion, Scene):
        is_known = np.asarray(motion.track(CONFIDENCE))[..., None] > 0
        return np.where(is_known, motion.people.streams["joint_pos"], np.nan)
    columns = [skeleton_of(motion).joint_index(name) for name in names] or slice(None)
    return np.asarray(forward_kinematics(motion))[:, columns].astype(np.float32)


@with_load_flags()
def augment(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="IN",
            help=f"A {format_names(has_rotations)} file, or a folder of them at any depth.",
        ),
    ],
    output: Annotated[Path, typer.Argument(metavar="OUT", help="The folder for the copies.")],
    copies: Annotated[int, typer.Option(min=1, max=100_000, help="Copies of each clip.")] = 1,
    seed: console.Seed = 0,
    mirror: Annotated[bool, typer.Option(help="Mirror half of the copies.")] = True,
    pipeline_file: console.PipelineFile = None,
    to: Annotated[
        str | None,
        typer.Option(
            metavar="FORMAT",
            help="By default npz for SMPL files, csv for a robot's, and otherwise bvh.",
        ),
    ] = None,
    *,
    loading: LoadOptions,
    overwrite: console.Overwrite = False,
) -> None:
    """Save copies of clips that are turned, mirrored, noised and changed in speed."""
    with console.errors_end_the_command():
        inputs = Inputs.find(source, loading)
        inputs.require_rotations("augment")
        given = loaded_pipeline(pipeline_file, mirror)
        is_named = output.suffix.lower() in writable_suffixes() and not output.is_dir()
        if to and f".{to}" not in (allowed := [output.suffix] if is_named else writable_suffixes()):
            raise ValueError(f"--to must be {alternatives(x[1:] for x in allowed)}, got {to!r}")
        if is_named and (copies > 1 or source.is_dir()):
            raise ValueError(f"{output} must be a folder, to hold more than one copy")
        inputs.leave_out(output)
    outputs = Outputs(inputs.files, overwrite=overwrite)

    def write(path: Path, ending: str = "") -> None:
        name, stem = inputs.name(path).as_posix() + ending, f"{inputs.stem(path)}{ending}"
        own = inputs.clips[path].file_format
        suffix = to or (own.suffixes[0][1:] if own.has_body_model or own.needs_robot else "bvh")
        numbered = (output / f"{stem}_aug{n:03}.{suffix}" for n in range(copies))
        targets = [output] if is_named else list(numbered)
        outputs.claim(targets, path)
        body = inputs.read(path, ending)
        assert isinstance(body, MotionArrays)
        body, replaced = without_calibration_pose(body)
        if replaced:
            console.say(f"note: {calibration_note([name])}", err=True)
        clip = loading.apply(body)
        pipeline = standard_for(clip, mirror) if given is None else given
        padded = pad(clip, bucket_size(clip.frame_count))
        for copy, target in enumerate(targets):
            result = pipeline(padded, key=_key(seed, name, copy))
            outputs.save(result, target, inputs.metres_per_unit(path))

    work = write if is_named else functools.partial(inputs.for_each_take, work=write)
    done = console.for_each_file(inputs.clips, "Augmenting", work)
    console.finish("Augmented", done, inputs.clips)


def loaded_pipeline(path: Path | None, mirror: bool) -> AugmentationPipeline | None:
    if path is None:
        return None
    if not mirror:
        raise ValueError(f"--no-mirror is for the standard pipeline; take the step out of {path}")
    pipeline = AugmentationPipeline.load(path)
    if is_mixing(pipeline):
        raise ValueError(f"{path} mixes the clips of a batch, and a command takes one at a time")
    return pipeline


def standard_for(clip: Motion, mirror: bool) -> AugmentationPipeline:
    rig = skeleton_of(clip)
    if problem := (clip.dims == 3 and up_axis_problem(rig)) or (mirror and mirror_problem(rig)):
        raise ValueError(problem)
    return AugmentationPipeline.standard(rig, mirror_prob=0.5 if mirror else 0)


def _key(seed: int, name: str, copy: int) -> jax.Array:
    """The key depends on the name, so that adding a file or a copy changes no other result."""
    label = np.uint32(zlib.crc32(os.fsencode(name)))
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), label), copy)


@with_load_flags()
def prepare(
    folder: Annotated[
        Path,
        typer.Argument(metavar="IN", help=f"A folder of {format_names()} files."),
    ],
    output: Annotated[Path, typer.Argument(metavar="OUT", help="The file, such as train.npz.")],
    labels: console.LabelFile = None,
    classes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[COLUMN=]A,B,...",
            help="A label's classes, in the order that numbers them. Give it once a column.",
        ),
    ] = None,
    encoding: console.LabelEncoding = None,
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
    joint_maps: console.JointMaps = None,
    find_floor: console.FindFloor = True,
    target_fps: console.TargetFps = None,
    target_world_up: Annotated[str | None, typer.Option(help="Turn to this up axis.")] = None,
    target_unit: Annotated[str | None, typer.Option(help="Scale to m, cm, mm or in.")] = None,
    unit: Annotated[
        str | None,
        typer.Option(
            help=f"The unit of {_UNITLESS_FORMATS} files: its name, or its length in metres."
        ),
    ] = None,
    file_pattern: Annotated[str, typer.Option(help="Read just the paths that match.")] = "*",
    skip_errors: console.SkipErrors = False,
    workers: Annotated[int | None, typer.Option(min=1, help="By default, one a core.")] = None,
    *,
    loading: LoadOptions,
    overwrite: console.Overwrite = False,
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
            joint_map=console.parsed_joint_maps(joint_maps),
            find_floor=find_floor,
            target_fps=target_fps,
            target_world_up=target_world_up,
            target_unit=target_unit,
            unit=console.parsed_unit(unit),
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
