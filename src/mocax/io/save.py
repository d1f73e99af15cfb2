"""`mocax.save`."""

import os
from pathlib import Path
from typing import Any

import jax

from mocax.io.export import require_exportable
from mocax.io.files import atomic_write
from mocax.io.formats import Format, alternatives, format_to_write
from mocax.motion import resolve
from mocax.motion.scene import Motion, Scene, clips_of
from mocax.retargeting.fit import fit_rotations


def save(
    clip: Motion, path: str | os.PathLike[str], *, overwrite: bool = False, **options: Any
) -> None:
    """Write the real frames of a clip to a file, which appears whole or not at all.

    `load(path, skeleton=clip.skeleton)` gives the clip back, with its joint order and axes. It has
    its own unit too, except from an `.npz` file, which stays in metres.

    Args:
        clip: One person with a skeleton and `fps`, and no missing joint. If it has only positions,
            `fit_rotations` finds its rotations. The only tracks that are written are those that it
            got from an SMPL file, to an `.npz` file. A `.glb` file also takes a `Scene`.
        path: The file. Its suffix chooses the format: `.bvh`, `.glb` for a character that plays in
            any viewer, or `.npz` for AMASS's poses of an SMPL rig.
        overwrite: Replace the file if it exists.
        options: `.glb` and `.npz` files are in metres, and take `unit`, the clip's own: "m", "cm",
            "mm", "in" or a length in metres. By default the body's size tells it. An `.npz` file
            also takes the actor's (B,) `betas` and `gender`, and `num_joints`, which picks the
            family: 24 for SMPL, 52 for SMPL-H or 55 for SMPL-X. By default these three are those of
            the file that the clip came from.

    Raises:
        ValueError: If the format cannot hold the clip.
        FileExistsError: If the file exists and `overwrite` is false.

    Example:
        >>> mocax.save(mocax.mirror(clip), "mirrored.glb")
        >>> mocax.load("mirrored.glb").frame_count == clip.frame_count
        True
    """
    file_format = format_to_write(Path(path))
    assert file_format.write is not None
    options = {name: value for name, value in options.items() if value is not None}
    _check_options(file_format, options)
    clip = _with_rotations(clip)
    if not (file_format.writes_scenes and isinstance(clip, Scene)):
        require_exportable(clip, "save")
    with atomic_write(Path(path), overwrite=overwrite) as file:
        file_format.write(clip, file, **options)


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
