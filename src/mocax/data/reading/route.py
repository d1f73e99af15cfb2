"""The rig that a folder is pooled onto, and each file's way there."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from mocax.data.reading.options import ReadOptions
from mocax.data.reading.repairs import on_the_floor
from mocax.io.extract import on_hierarchy
from mocax.io.formats import format_of
from mocax.io.load import LoadOptions, load
from mocax.io.recording import Recording, body_of, rescaled, turn_between, with_root_turned
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import convert_arrays
from mocax.retargeting.retargeter import Retargeter
from mocax.rigging.mirror import with_world_up
from mocax.skeleton.axes import horizontal_axes, parse_axis
from mocax.skeleton.landmarks import UNITS, human_unit, metres_in
from mocax.skeleton.ready import KEYPOINT_RIGS, READY_SKELETONS, ready_skeleton
from mocax.skeleton.skeleton import Skeleton

# --- The rig that files are pooled onto, from a skeleton, clips, a ready name or a file.


class Target(NamedTuple):
    """The rig that every clip ends up on.

    Attributes:
        skeleton: With the bones, unit and up axis that clips are served in.
        factor: From the unit of the rig as it was given to the one that is served.
        metres_per_unit: The unit that is served, if the way the rig was given states it.
        name: The ready name or the file's name, if it was given by one.
        digest: It changes with the rig, and with any clips that show it.
    """

    skeleton: Skeleton
    factor: float
    metres_per_unit: float | None
    name: str | None
    digest: str

    def served(self, clip: MotionArrays) -> MotionArrays:
        """A retargeted clip in the unit and with the up axis of `skeleton`."""
        old, new = (resolve.upright_rig(x, "the target")[1] for x in (clip.skeleton, self.skeleton))
        if old != new:
            clip = with_root_turned(clip, turn_between(old, new), str(new))
        clip = clip if self.factor == 1 else rescaled(clip, self.factor)
        return clip.replace(skeleton=self.skeleton)


def target_files(given: Any) -> list[Path]:
    """The file that a `target_skeleton` names, if it names one. A ready name never does."""
    is_ready = isinstance(given, str) and given in READY_SKELETONS
    return [Path(given)] if isinstance(given, str | os.PathLike) and not is_ready else []


def read_target(options: ReadOptions) -> tuple[Target, Any]:
    """Describe `options.target_skeleton`. It also returns what a `Retargeter` takes as that rig."""
    shown, name, metres = _opened(options)
    try:
        rig = Retargeter(shown, shown).target
    except (TypeError, ValueError) as error:
        cause = str(error).replace("the source", "it")
        raise type(error)(f"target_skeleton= cannot be a target: {cause}") from None
    factor = 1.0
    if options.target_unit is not None:
        own, metres = (
            metres or _guessed_unit(rig, options),
            metres_in(options.target_unit, "target_unit"),
        )
        factor = own / metres
    if options.target_world_up is not None:
        up = parse_axis(options.target_world_up)
        rig = with_world_up(rig, str(up))
        rig = rig.replace(lateral_axis=rig.lateral_axis or str(horizontal_axes(up)[0]))
    if options.representation == "euler" and rig.euler_orders is None:
        rig = rig.replace(euler_orders=("ZYX",) * rig.num_joints)
    rig = jax.tree.map(lambda bones: np.asarray(bones, np.float64) * factor, rig)
    digest = hashlib.sha256(repr((rig.joint_names, rig.parents, rig.world_up)).encode())
    for values in jax.tree.leaves((rig, shown)):
        digest.update(np.asarray(values, np.float32).tobytes())
    return Target(rig, factor, metres, name, digest.hexdigest()), shown


def _opened(options: ReadOptions) -> tuple[Any, str | None, float | None]:
    """The rig as a skeleton or as clips, its name, and the unit that its kind states."""
    given = options.target_skeleton
    for path in target_files(given):
        if not path.is_file():
            raise ValueError(
                f"the target {str(path)!r} is neither a file nor a ready rig such as 'smpl22'"
            )
        # The other options describe the files that are pooled.
        loading = LoadOptions(body_models=options.body_models).for_file(path)
        return load(path, **vars(loading)), path.name, format_of(path).metres_per_unit
    if isinstance(given, str) and given in KEYPOINT_RIGS:
        raise ValueError(
            f"the target {given!r} has keypoints and no bones, so only files of keypoints go onto "
            f"it; for these, open them as they are and use mocax.keypoints.convert(clip, {given!r})"
        )
    if isinstance(given, str):
        return ready_skeleton(given), given, 1.0
    return list(given) if isinstance(given, Iterator) else given, None, None


def _guessed_unit(rig: Skeleton, options: ReadOptions) -> float:
    if metres := human_unit(rig):
        return metres
    if options.unit is None or callable(options.unit):
        raise ValueError(
            f"the target rig's unit cannot be told, since it is not a person in any of "
            f"{list(UNITS)}; pass unit=, the metres in one of its units"
        )
    return metres_in(options.unit, "unit")


# --- Taking one file's body to the rig that its folder is pooled onto.


class Route(NamedTuple):
    """How a file gets onto the target.

    Attributes:
        label: The name of the file's own rig.
        skeleton: That rig, whose root, joint order, pairs and feet the file takes.
        up: The file's up axis.
        is_floor_at_zero: Whether a file of this rig stands on a floor at height 0.
        digest: It changes with the target, the joint map and the files that showed the rig.
        shows_up: False if `up` is only that of the rig's other files.
    """

    label: str
    skeleton: Skeleton
    up: str
    retargeter: Retargeter
    target: Target
    is_floor_at_zero: bool
    digest: str
    shows_up: bool = True

    def followed(self, body: MotionArrays, *, find_floor: bool) -> tuple[MotionArrays, float]:
        """A clip from `source_body` on the target, and any height that it was found to keep."""
        clip = retargeted(body, self.retargeter, self.target)
        if not find_floor:
            return clip, 0.0
        return on_the_floor(clip, is_floor_at_zero=self.is_floor_at_zero)


def retargeted(body: MotionArrays, retargeter: Retargeter, target: Target) -> MotionArrays:
    """In float64 quaternions."""
    body = body if body.joint_rot is None else convert_arrays(body, to_repr="quat")
    return target.served(retargeter(body))


def source_body(
    recording: Recording, root: str | int | None, rig: Skeleton, up: str | None
) -> MotionArrays:
    """The recorded body on `rig`, with its own bones and with the up axis `up`."""
    clip = on_hierarchy(body_of(recording, root, rig), rig)
    assert clip.skeleton is not None
    return clip if up is None else clip.replace(skeleton=with_world_up(clip.skeleton, up))
