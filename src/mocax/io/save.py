"""`mocax.save`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from mocax.base.files import atomic_write
from mocax.io.export import require_exportable
from mocax.io.formats import Format, alternatives, format_to_write
from mocax.io.gltf_character import Character
from mocax.io.gltf_writer import ANIMATION_NAME
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene, clips_of
from mocax.retargeting.fit import fit_rotations


def save(
    clip: Motion | Sequence[MotionArrays] | Mapping[str, MotionArrays],
    path: str | os.PathLike[str],
    *,
    character: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> None:
    """Write the real frames of a clip to a file, which appears whole or not at all.

    `load(path, skeleton=clip.skeleton)` gives the clip back, with its joint order and axes. It has
    its own unit too, except from an `.npz` file, which stays in metres.

    A GLB needs a known up axis. BVH refuses a joint name with braces, line breaks or unusual
    spacing. In both, the root's offset, which moves no joint, comes back as zero. On a `character`,
    the clips of a list are called "motion_0", "motion_1" and so on, and a name that is taken gets
    the suffix "_1", with a warning.

    Args:
        clip: One person with a skeleton and `fps`, and no missing joint. If it has only positions,
            `fit_rotations` finds its rotations. The only tracks that are written are those that it
            got from an SMPL file, to an `.npz` file. A `.glb` file also takes a `Scene`. With
            `character`, it may be a list of clips, or a dict of them by their animations' names.
        path: The file. Its suffix chooses the format: `.bvh`, `.glb` for a character that plays in
            any viewer, `.npz` for AMASS's poses of an SMPL rig, or `.csv` for a robot's `qpos`.
        character: A `.glb`, `.gltf` or `.vrm` file. The `.glb` file is then a copy of it, with its
            meshes, materials and animations, and with the clip as one more animation, which is
            called "motion". A clip of another rig is retargeted first, and put on the floor. A
            copy of a `.vrm` file may keep that suffix.
        overwrite: Replace the file if it exists.
        options: `.glb` and `.npz` files are in metres, and take `unit`, the clip's own: "m", "cm",
            "mm", "in" or a length in metres. By default the body's size tells it. A `.bvh` file
            has any unit, and its `unit` is the one to convert to. An `.npz` file also takes the
            actor's (B,) `betas` and `gender`, and `num_joints`, which picks the family: 24 for
            SMPL, 52 for SMPL-H or 55 for SMPL-X. By default these three are those of the file that
            the clip came from.

    Raises:
        ValueError: If the format cannot hold the clip.
        FileExistsError: If the file exists and `overwrite` is false.

    Example:
        >>> mocax.save(mocax.mirror(clip), "mirrored.glb")
        >>> mocax.load("mirrored.glb").frame_count == clip.frame_count
        True
        >>> takes = {"walk": clip, "wave": mocax.samples.wave(30)}
        >>> mocax.save(takes, "both.glb", character="mirrored.glb")
        >>> mocax.load("both.glb", take="wave").frame_count
        30
    """
    options = {name: value for name, value in options.items() if value is not None}
    if character is not None:
        if not isinstance(character, str | os.PathLike):
            raise TypeError(f"character= is the path of a file, got a {type(character).__name__}")
        _save_on_character(clip, Path(path), Path(character), overwrite, options)
        return
    file_format = format_to_write(Path(path))
    assert file_format.write is not None
    if not isinstance(clip, MotionArrays | Scene):
        raise TypeError(
            f"save takes a clip or a scene, got a {type(clip).__name__}; several clips go into "
            "one file only as the animations of a character="
        )
    _check_options(file_format, options)
    clip = _with_rotations(clip)
    if not (file_format.writes_scenes and isinstance(clip, Scene)):
        require_exportable(clip, "save")
    with atomic_write(Path(path), overwrite=overwrite) as file:
        file_format.write(clip, file, **options)


def _save_on_character(
    given: Any, path: Path, character: Path, overwrite: bool, options: dict[str, Any]
) -> None:
    if path.suffix.lower() not in Character.suffixes(character):
        raise ValueError(f"a copy of a character is a GLB file, so {path} must end in .glb")
    if options:
        raise TypeError(
            f"the character sets the unit and the rig, so leave out {min(options)}=; for "
            "retargeting's options, first call retarget(clip, to=mocax.load(character))"
        )
    clips, opened = _by_name(given), Character(character)
    for name, clip in clips.items():
        resolve.require_one_clip(clip, "save with character=")
        clips[name] = clip = jax.device_get(clip)
        if clip.joint_rot is None and clip.has_positions:
            clips[name] = clip = opened.retargeted(clip)
        require_exportable(clip, "save with character=")
    with atomic_write(path, overwrite=overwrite) as file:
        opened.write(clips, file)


def _by_name(given: Any) -> dict[str, Any]:
    if isinstance(given, MotionArrays | Scene):
        return {ANIMATION_NAME: given}
    if not isinstance(given, Mapping):
        given = {f"{ANIMATION_NAME}_{number}": clip for number, clip in enumerate(given)}
    if not given:
        raise ValueError("there is no clip to add to the character")
    for name, clip in given.items():
        if not isinstance(name, str) or not isinstance(clip, MotionArrays | Scene):
            raise TypeError(
                f"save takes clips by their names, got a {type(clip).__name__} as {name!r}"
            )
    return dict(given)


def _with_rotations(motion: Motion) -> Motion:
    resolve.require_one(motion, "save")
    resolve.require_dims(motion, 3, "save")
    clip = clips_of(motion)
    if clip.joint_rot is not None or not clip.has_positions or clip.skeleton is None:
        return motion
    # On the host, which spares a compilation for each length.
    return fit_rotations(jax.device_get(motion))


def _check_options(file_format: Format, options: dict[str, Any]) -> None:
    if unknown := sorted(options.keys() - {*file_format.write_options}):
        known = alternatives(f"{name}=" for name in ("overwrite", *file_format.write_options))
        raise TypeError(f"for {file_format.name} files save takes {known}, and not {unknown[0]}=")
