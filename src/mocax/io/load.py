"""`mocax.load`, and the options and steps of reading that datasets and commands share with it."""

import contextlib
import dataclasses
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from mocax.base.checks import POSITIVE, check_count, check_scalar
from mocax.io.body_models import BodyModels
from mocax.io.errors import errors_in
from mocax.io.extract import Extraction, on_rig
from mocax.io.formats import (
    Condition,
    Format,
    StoredClip,
    format_names,
    has_keypoints,
    has_rotations,
    locate,
)
from mocax.io.keypoints import Detections, rig_for, scene_of
from mocax.io.recording import Recording, Request, body_of, rounded_rate, skeleton_of
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import stack
from mocax.motion.scene import Motion, Scene
from mocax.motion.validation import box_of_size
from mocax.rigging.infer import infer_rig, observed_up_axis
from mocax.skeleton.axes import parse_axis
from mocax.skeleton.ready import SMPL_JOINT_COUNTS, check_smpl_joints
from mocax.skeleton.skeleton import Skeleton, require_skeleton

# What `load` raises for one file. The last is for a format whose extra is not installed.
FILE_ERRORS = (OSError, ValueError, ModuleNotFoundError)

# The options that only some formats take.
_APPLIES_TO: dict[str, Condition] = {
    "take": lambda x: x.has_takes,
    **dict.fromkeys(("num_joints", "body_models"), lambda x: x.has_body_model),
    **dict.fromkeys(("root", "lr_pairs", "position_space", "position_centering"), has_rotations),
    "up_axis": lambda x: x.keypoint_dims != 2,
    "num_people": has_keypoints,
    "image_size": lambda x: x.keypoint_dims == 2,
}
# A folder may mix formats, so its files that have no use for these ignore them.
_IGNORED_IN_FOLDERS = ("take", "num_joints", "body_models")


def load(
    path: str | os.PathLike[str],
    representation: str | None = "quat",
    *,
    include_positions: bool = False,
    position_space: str = "joint",
    position_centering: str = "world",
    take: str | int | None = None,
    fps: float | None = None,
    root: str | int | None = None,
    up_axis: str | None = None,
    lr_pairs: Iterable[Any] | None = None,
    skeleton: Skeleton | None = None,
    num_joints: int | None = None,
    body_models: BodyModels | None = None,
    num_people: int | None = None,
    image_size: Any = None,
    dtype: DTypeLike | None = None,
) -> MotionArrays | Any:
    """Read a BVH, FBX, glTF or SMPL file into a clip with NumPy leaves. Nothing is compiled.

    BVH keeps the file's units and axes. FBX, which needs `mocax[fbx]`, and glTF come in metres with
    Y up. SMPL poses, in an `.npz` file as AMASS has them, come in metres with the file's axes.

    A robot's CSV file needs `skeleton=robot.skeleton` and `fps`, since it states neither. An
    `.npy` file holds HumanML3D's vectors, or SMPL's 22 joints, which need `fps`.

    An NTU RGB+D file, AlphaPose's results or a folder of OpenPose's JSON gives a `Scene` of
    keypoints, which has positions and no rotations.

    In glTF, a joint with no name is called after its node, as in "Node_7", and a take with no name
    "animation_0". A joint's name that repeats gets "_1", "_2" and so on. Trees of joints are one
    character if they share a skin or a parent node or, without skins, a scene. A prop of up to
    three joints, or a tree whose top joint is named for a side, joins the largest.

    Args:
        path: The file.
        representation: How to store the rotations, or None for positions alone.
        include_positions: Also carry `joint_pos`, or `node_pos`.
        position_space: "joint", or "node" to include the end sites.
        position_centering: "world", "skeleton" (root at the origin) or "first" (the first
            frame's root above the origin).
        take: An FBX take or a glTF animation, by name or by index among those with motion. By
            default the first. Or the name of one of a pose estimator's videos.
        fps: The true frame rate of a file that states a wrong one. The frames stay as they are.
            glTF has curves and no frames, so it is sampled at this rate.
        root: Keep just this joint and those below it, such as one character of several.
        up_axis: A signed axis such as "+z", in place of the inferred one.
        lr_pairs: `(left, right)` joint names, in place of the inferred pairs.
        skeleton: Another clip's rig, whose root, joint order, pairs, axes and feet to reuse. The
            bones stay this file's own.
        num_joints: For SMPL files: 22 for the body, 24 with SMPL's hands, 52 with fingers, or 55
            with SMPL-X's jaw and eyes too. By default all that the file has.
        body_models: For SMPL files, which hold no bones: the models that give the actor's.
        num_people: For keypoints: how many people the scene has. Those who move most are kept.
            By default 2 for NTU RGB+D, and otherwise everyone.
        image_size: For 2D keypoints: the `(width, height)` of their image, which no file states.
        dtype: By default float32, or float64 under x64.

    Returns:
        A `MotionArrays`. A keypoint file gives a `Scene`, and so does a GLB file of a saved scene.

    Raises:
        ValueError: If the file is damaged or past a limit. The message names it and the cause.
        OSError: If the file cannot be opened.
        ModuleNotFoundError: For an FBX file, if `mocax[fbx]` is not installed.

    Example:
        >>> walk = mocax.load("walk.bvh", "6d", include_positions=True)
        >>> walk.joint_rot.shape[1:], walk.joint_pos.shape[1:]
        ((21, 6), (21, 3))
    """
    options = LoadOptions.picked_from(locals())
    return load_stored(locate(Path(path)), options)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LoadOptions(Extraction):
    """The options of `load`, which datasets and commands share. Creating them checks them."""

    take: str | int | None = None
    fps: float | None = None
    root: str | int | None = None
    up_axis: str | None = None
    lr_pairs: Iterable[Any] | None = None
    skeleton: Skeleton | None = None
    num_joints: int | None = None
    body_models: BodyModels | None = None
    num_people: int | None = None
    image_size: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fps is not None:
            check_scalar("fps", self.fps, POSITIVE)
        if self.up_axis is not None:
            parse_axis(self.up_axis, "up_axis")
        if self.skeleton is not None:
            require_skeleton(self.skeleton, "skeleton")
            if self.lr_pairs is not None:
                raise ValueError("skeleton= brings its own pairs, so leave out lr_pairs=")
        if self.num_joints is not None:
            check_smpl_joints(self.num_joints)
        if not isinstance(self.body_models, BodyModels | None):
            raise TypeError(f"body_models must be a mocax.BodyModels, got {self.body_models!r}")
        if self.num_people is not None:
            check_count("num_people", self.num_people)
        if self.image_size is not None:
            box_of_size(self.image_size)

    @classmethod
    def picked_from(cls, values: Mapping[str, Any]) -> Self:
        """The options named in `values`, which must hold them all and may hold more."""
        return cls(
            **{field.name: values[field.name] for field in dataclasses.fields(cls) if field.init}
        )

    @property
    def smpl_joints(self) -> int | None:
        """How many of a body model's joints `num_joints` or `skeleton` asks for, if either does."""
        own = self.skeleton.num_joints if self.skeleton else None
        return self.num_joints or (own if own in SMPL_JOINT_COUNTS else None)

    @property
    def robot(self) -> Skeleton | None:
        """`skeleton`, if it is a robot's."""
        return self.skeleton if self.skeleton and self.skeleton.mechanism else None

    def for_format(self, file_format: Format) -> Self:
        """The options for one file of many, without those that concern other formats."""
        ignored = (name for name in self.foreign_to(file_format) if name in _IGNORED_IN_FOLDERS)
        cleared: dict[str, Any] = dict.fromkeys(ignored)
        if self.robot and not file_format.needs_robot:
            # A rate beside a robot is that of its files, which state none.
            cleared |= {"skeleton": None, "fps": None}
        return dataclasses.replace(self, **cleared) if cleared else self

    def foreign_to(self, file_format: Format) -> list[str]:
        """The names of the options that are set, but that only other formats take."""
        foreign = (name for name, applies in _APPLIES_TO.items() if not applies(file_format))
        return [name for name in foreign if self._is_set(name)]

    def scene(self, detected: Detections) -> Scene:
        """The people that were detected, on `skeleton` or else on the format's own rig."""
        rig = rig_for(detected, self.skeleton, self.up_axis)
        return scene_of(detected, rig, self.num_people, self.image_size, self.dtype)

    def rigged_body(self, recording: Recording) -> MotionArrays:
        """The recorded body in float64, on `skeleton` or else on a rig inferred from it."""
        clip = body_of(recording, self.root, self.skeleton)
        if self.skeleton is not None:
            if recording.conversion is not None:
                clip = recording.conversion.undone(clip, self.skeleton)
            return on_rig(clip, self.skeleton, self.up_axis)
        if recording.is_rigged and self.lr_pairs is None:
            return clip
        return infer_rig(clip, up_axis=self.up_axis, lr_pairs=self.lr_pairs)

    def _is_set(self, name: str) -> bool:
        value, default = getattr(self, name), getattr(LoadOptions, name)
        return value is not None if default is None else value != default


def load_stored(stored: StoredClip, options: LoadOptions) -> Motion:
    """What `load` gives. It raises `NobodyError` for keypoints in which nobody is ever seen."""
    recording = read(stored, options)
    with errors_naming(stored):
        if isinstance(recording, Detections):
            return options.scene(recording)
        if recording.characters:
            return _saved_scene(recording, options)
        return options.apply(options.rigged_body(recording))


def stored_bytes(stored: StoredClip) -> bytes:
    """The file's content, for a caller that needs it besides what `read` makes of it."""
    with errors_naming(stored):
        _refuse_large(stored)
    return stored.path.read_bytes()


def read(
    stored: StoredClip,
    options: LoadOptions,
    data: bytes | None = None,
    *,
    motion_only: bool = False,
    checks_up_axis: bool = False,
) -> Recording | Detections:
    """The chosen take, with `options.fps` in place of the file's rate. Errors name the file.

    `data` is what `stored_bytes` gave, if it was called. The keywords are those of a `Request`.
    """
    file_format = stored.file_format
    request = Request(
        take=options.take if isinstance(options.take, str | None) else operator.index(options.take),
        fps=rounded_rate(options.fps),
        data=data,
        files=stored.files,
        root=options.root,
        up_axis=options.up_axis,
        checks_up_axis=checks_up_axis,
        num_joints=options.smpl_joints,
        body_models=options.body_models,
        motion_only=motion_only,
        robot=options.robot,
    )
    with errors_naming(stored):
        for name in options.foreign_to(file_format):
            raise ValueError(
                f"{name}= does not apply to {file_format.name} files, "
                f"only to {format_names(_APPLIES_TO[name])}"
            )
        if data is None:
            _refuse_large(stored)
        recording = file_format.read(stored.path, request)
    if request.fps is None:
        return recording
    if isinstance(recording, Detections):
        return recording._replace(fps=request.fps)
    return recording._replace(clip=recording.clip.replace(fps=request.fps))


def confirm_up_axis(recording: Recording, body: MotionArrays, up_axis: str) -> None:
    """Refuse a file whose motion shows another up axis than was given to many files at once.

    Either may be right: the files may be mixed, or this one may show someone lying down. The file
    must have been read with `checks_up_axis`.
    """
    given = str(parse_axis(up_axis))
    shown = recording.shown_up if recording.is_rigged else observed_up_axis(body, given)
    if shown not in (None, given):
        raise ValueError(
            f"its motion shows that {shown} is up, but up_axis= gives {given} to all the files; "
            "leave that out, read this file alone, or give a dataset a function of a clip's name"
        )


def _saved_scene(recording: Recording, options: LoadOptions) -> Scene:
    """The file's characters on one rig, whose joint names lack the prefix of each person."""
    roots, present = zip(*recording.characters, strict=True)
    if options.skeleton is None:
        rig = skeleton_of(dataclasses.replace(options, root=roots[0]).rigged_body(recording))
        rig = rig.replace(joint_names=[name.partition(":")[2] for name in rig.joint_names])
        options = dataclasses.replace(options, skeleton=rig, lr_pairs=None)
    people = []
    for root, is_present in recording.characters:
        body = dataclasses.replace(options, root=root).rigged_body(recording)
        # Positions may be centred on where someone starts, which is where they first appear.
        frames = np.maximum(np.arange(body.frame_count), is_present.argmax())
        people.append(options.apply(body.replace(root_pos=body.root_pos[frames])))
    return Scene(stack(people), None if np.all(present) else np.array(present))


def _refuse_large(stored: StoredClip) -> None:
    limit = stored.file_format.max_bytes
    if sum(path.stat().st_size for path in stored.files) > limit:
        raise ValueError(f"larger than the limit of {limit // 2**20} MiB")


@contextlib.contextmanager
def errors_naming(stored: StoredClip) -> Iterator[None]:
    """Put the clip's path before the message of an error."""
    video = "" if stored.video is None else f", video {stored.video!r}"
    try:
        with errors_in(f"{stored.path}{video}"):
            yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{stored.path}: {error}", name=error.name) from None
