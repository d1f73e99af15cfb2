"""Putting a clip on a keypoint rig, such as COCO's or Human3.6M's.

Both rigs are described in landmarks: names such as "left_knee" for places on a human body.
"""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import jax
import numpy as np

from mocax.base.arrays import Array, compute_dtype, is_traced, jit_unless_numpy, namespace
from mocax.base.checks import check_choice
from mocax.kinematics.positions import find_positions, known_joint_positions, posing_encoding
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene, clips_of, is_batch, per_person
from mocax.motion.tracks import CONFIDENCE, KINDS, Track
from mocax.motion.working import WorkingClip, bone_joints, enter, filled, nan_unless
from mocax.rigging.humanoid import Humanoid, NotHumanoidError, find_humanoid
from mocax.rigging.infer import observed_body
from mocax.rigging.posture import at_rest
from mocax.rotations import planes
from mocax.skeleton.compare import HIERARCHY, require_same_fields
from mocax.skeleton.lookups import get_feet
from mocax.skeleton.parts import Body
from mocax.skeleton.ready import (
    ESTIMATOR_JOINTS,
    KEYPOINT_RIGS,
    KINECT_JOINTS,
    SMPL_JOINT_COUNTS,
    ready_skeleton,
    smpl_skeleton,
)
from mocax.skeleton.skeleton import Skeleton, require_skeleton
from mocax.skeleton.symmetry import SIDES
from mocax.skeleton.tree import find_joint, name_without_side, named_side

# A joint is the mean of these points of the source, which index its `bone_parents`. A point may be
# listed twice, for more weight. With none, the joint is missing.
Mean: TypeAlias = tuple[int, ...]

M = TypeVar("M", MotionArrays, Scene)


def convert(clip: M, to: str | Skeleton, *, joints: Mapping[Any, Any] | None = None) -> M:
    """Put a clip on a keypoint rig, such as COCO's or Human3.6M's.

    This is `Converter(clip, to)(clip)`. Under `jit` it takes clips of keypoint rigs and of the
    other ready rigs. For any other humanoid, build a `Converter` outside `jit`.

    Args:
        clip: A clip, a scene or a batch, in 2D or 3D, of a keypoint rig or any humanoid rig.
        to: The name of a keypoint rig, such as "coco17" or "h36m17", or a skeleton with the joint
            names of one. `ready_skeleton` lists the names.
        joints: Overrides, as `{joint of to: source}`. The source is one joint, a list of joints to
            average, or None to leave the keypoint missing.

    Returns:
        The motion as world `joint_pos`, with no rotations. Keypoints that the source lacks have
        zero confidence.

    Raises:
        ValueError: If the clip's rig is not a humanoid, or `to` is not a keypoint rig.

    Example:
        >>> mocax.keypoints.convert(clip, "h36m17").joint_pos.shape
        (90, 17, 3)
    """
    return Converter(clip, to, joints=joints)(clip)


class Converter:
    """Put many clips of one rig on a keypoint rig, in 2D or 3D.

    Build it once on the host. Calling it then works under `jit`. Nothing is moved or scaled: each
    keypoint is one of the source's points, or the mean of several. Keypoints that the source lacks
    have zero confidence.

    Args:
        source: A keypoint rig or any humanoid rig, as a skeleton, a clip or a scene.
        to: The name of a keypoint rig, such as "coco17" or "h36m17", or a skeleton with the joint
            names of one. `ready_skeleton` lists the names.
        joints: Overrides, as `{joint of to: source}`. The source is one joint, a list of joints to
            average, or None to leave the keypoint missing.

    Attributes:
        skeleton: The rig of the results. It has the source's up and lateral axes.

    Raises:
        ValueError: If the source is not a humanoid, or `to` is not a keypoint rig.

    Example:
        >>> to_coco = mocax.keypoints.Converter(clip, "coco17", joints={"nose": "Head"})
        >>> to_coco.joint_map["nose"], to_coco.joint_map["left_ear"]
        (['Head'], [])
        >>> to_coco(clip).joint_pos.shape
        (90, 17, 3)
    """

    def __init__(
        self,
        source: Skeleton | Motion,
        to: str | Skeleton,
        *,
        joints: Mapping[Any, Any] | None = None,
    ) -> None:
        sample = _first_person(source) if isinstance(source, MotionArrays | Scene) else None
        rig = resolve.rig(sample.skeleton, "convert") if sample else source
        rig, target = require_skeleton(rig, "source"), keypoint_rig(to)
        landmarks = _landmarks(rig, sample)
        if sample and not _shows_tips(sample):
            landmarks = {name: x for name, x in landmarks.items() if x < rig.num_joints}
        means = _sources_of_joints(landmarks, rig, target, joints or {})
        self.skeleton = _with_axes_of(rig, target)
        # Only the hierarchy is kept, since the bones may be traced.
        self._source, self._target = jax.tree.map(lambda _: None, rig), target
        self._means = means

    @property
    def joint_map(self) -> dict[str, list[str]]:
        """The source joints that make each keypoint, by name. A missing keypoint has none."""
        names = self._source.joint_names
        names += tuple(f"{names[site.joint]} tip" for site in self._source.end_sites)
        sources = ([*dict.fromkeys(names[x] for x in mean)] for mean in self._means)
        return dict(zip(self.skeleton.joint_names, sources, strict=True))

    def __call__(self, clip: M) -> M:
        """Put a clip on the keypoint rig.

        Args:
            clip: A clip, a scene or a batch of the source rig.

        Returns:
            The motion as world `joint_pos`, with its tracks and no rotations.

        Raises:
            ValueError: If the clip is not of the source rig.
        """
        rig = resolve.rig(clips_of(clip).skeleton, "convert")
        rigs = {"this converter's source": self._source, "the clip": rig}
        require_same_fields(rigs, HIERARCHY, "this is a clip of another rig: ")
        if is_batch(clip):
            return jax.vmap(self)(clip)
        one = functools.partial(converted, means=self._means, target=self._target)
        return clip.with_people(per_person(one, clip)) if isinstance(clip, Scene) else one(clip)


def keypoint_rig(to: str | Skeleton, keyword: str = "to") -> Skeleton:
    """Return the rig of that name, or the skeleton without its bones."""
    if isinstance(to, str):
        check_choice(keyword, to, KEYPOINT_RIGS)
        return ready_skeleton(to)
    if require_skeleton(to, keyword).end_sites or _is_smpl(to) or named_landmarks(to) is None:
        raise ValueError(
            f"{keyword} must be a keypoint rig, with the joint names of any of {KEYPOINT_RIGS}; "
            "for a rig with bones, use mocax.retarget"
        )
    return to.replace(offsets=None)


def _first_person(motion: Motion) -> MotionArrays:
    clip = clips_of(motion)
    while clip.length.ndim:
        clip = jax.tree.map(lambda x: x[0], clip)
    return clip


def _is_smpl(rig: Skeleton) -> bool:
    count = rig.num_joints
    return count in SMPL_JOINT_COUNTS and rig.joint_names == smpl_skeleton(count).joint_names


def _landmarks(rig: Skeleton, sample: MotionArrays | None) -> dict[str, int]:
    if known := _ready_stand_in(rig):
        return _humanoid_landmarks(known, at_rest(known))
    if named := named_landmarks(rig):
        return named
    if is_traced(rig if rig.offsets is not None else sample):
        raise ValueError(
            "this rig's parts are worked out on the host, but the clip is traced; build a "
            "mocax.keypoints.Converter outside jit or vmap, and use that inside"
        )
    is_posed = rig.offsets is None and sample is not None and sample.dims == 3
    body = observed_body(sample) if sample and is_posed else None
    try:
        return _humanoid_landmarks(rig, body or at_rest(rig))
    except NotHumanoidError as error:
        raise ValueError(f"only a humanoid has keypoints, and this rig is none: {error}") from None


def _ready_stand_in(rig: Skeleton) -> Skeleton | None:
    """The ready rig with these joints, whose bones are known even if the clip's are not."""
    if _is_smpl(rig) and (rig.num_joints < 52 or rig.offsets is None):
        return ready_skeleton("smpl24" if rig.num_joints == 24 else "smpl22")
    mixamo = ready_skeleton("mixamo")
    return mixamo if all(getattr(rig, x) == getattr(mixamo, x) for x in HIERARCHY) else None


def _with_axes_of(source: Skeleton, target: Skeleton) -> Skeleton:
    axes = {"world_up": source.world_up, "lateral_axis": source.lateral_axis}
    return target.replace(**axes, mirror_plane=source.mirror_plane, reflections=None)


@jit_unless_numpy("means", "target")
def converted(clip: MotionArrays, means: tuple[Mean, ...], target: Skeleton) -> MotionArrays:
    source = clip.skeleton
    assert source is not None
    points, known = _world_points(clip, source, means)
    dtype = clip.streams.get("joint_pos", clip.root_pos).dtype
    positions = _averaged(points, means).astype(dtype)
    joints = [tuple(bone_joints(source)[list(mean)]) for mean in means]
    tracks = {x: _converted_track(y, joints, source, target) for x, y in clip.tracks.items()}
    if known is not None or not all(means):
        tracks[CONFIDENCE] = _confidence(clip, known, means, joints)
    streams = dict.fromkeys(clip.streams) | {"root_pos": positions[:, 0], "joint_pos": positions}
    rig = _with_axes_of(source, target)
    return filled(clip.replace(**streams, tracks=tracks, skeleton=rig, position_centering="world"))


def _world_points(
    clip: MotionArrays, rig: Skeleton, means: Sequence[Mean]
) -> tuple[Array, Array | None]:
    """(F, V, D) positions in the order of the bones, and (F, V) flags if any may be missing."""
    work = enter(clip, posing_encoding(clip))
    points, known = _in_world(work, rig, "joint_pos")
    if any(point >= rig.num_joints for mean in means for point in mean):
        if not _shows_tips(clip):
            raise ValueError(
                "this converter uses end sites, and the clip has neither node_pos nor rotations; "
                "build the converter from such a clip"
            )
        # Each tip hangs from its joint as the clip has it, which may be with noise.
        nodes, is_posed = _in_world(work, rig, "node_pos")
        nodes, owners = nodes[:, np.array(rig.bone_nodes)], bone_joints(rig)
        points = points[:, owners] + (nodes - nodes[:, owners])
        if known is not None and is_posed is not None:
            known = known[:, owners] & (
                is_posed[:, owners] | (owners == np.arange(len(owners)))[None]
            )
    return nan_unless(points, work.valid), known


def _shows_tips(clip: MotionArrays) -> bool:
    has_bones = clip.skeleton is not None and clip.skeleton.offsets is not None
    return clip.node_pos is not None or (clip.joint_rot is not None and has_bones)


def _in_world(work: WorkingClip, rig: Skeleton, stream: str) -> tuple[Array, Array | None]:
    """A stream's world positions, and which joints give one."""
    found, known = find_positions(work, rig, stream), work.known
    if known is not None:
        by_kinematics = stream not in work.positions and work.node_pos is None
        known = known_joint_positions(work, rig, known, by_kinematics=by_kinematics)
        known = (known & known[:1] if found.centering == "skeleton" else known).T
    return planes.join(found.centered("world", work, "convert")), known


def _rows(values: Array, means: Sequence[Mean]) -> Array:
    """(F, K, N, ...) the N rows of each mean, repeated to fill. A missing joint has row 0."""
    count = int(np.lcm.reduce([len(mean) or 1 for mean in means]))
    return values[:, np.array([np.resize(mean or 0, count) for mean in means])]


def _averaged(values: Array, means: Sequence[Mean]) -> Array:
    rows = _rows(values, means).astype(compute_dtype(values))
    # Measured from the first row, so that a joint which is just copied stays exact.
    return rows[:, :, 0] + (rows - rows[:, :, :1]).mean(axis=2)


def _zero_where_missing(values: Array, means: Sequence[Mean]) -> Array:
    has_source = np.array([bool(mean) for mean in means]).reshape(1, -1, *[1] * (values.ndim - 2))
    return namespace(values).where(has_source, values, np.zeros((), values.dtype))


def _confidence(
    clip: MotionArrays, known: Array | None, means: Sequence[Mean], joints: Sequence[Mean]
) -> Track:
    """A keypoint is as certain as the least certain of its sources."""
    xp = namespace(clip)
    if known is None:
        scores = xp.ones((clip.frame_count, len(means)), compute_dtype(clip.root_pos))
    else:
        least = _rows(clip.track(CONFIDENCE), joints).min(axis=2)
        scores = xp.where(_rows(known, means).all(axis=2), least, 0)
    return Track(_zero_where_missing(scores, means), "joint")


def _converted_track(
    track: Track, joints: Sequence[Mean], source: Skeleton, target: Skeleton
) -> Track:
    """A track with a row for each new joint or foot, if it has rows."""
    space = KINDS[track.kind].rows
    if space == "foot":
        return track.map(lambda values: values[:, _foot_rows(source, target)])
    if space is None:
        return track
    if track.is_float:
        return track.map(lambda values: _zero_where_missing(_averaged(values, joints), joints))
    rows: Any = _rows(track.values, joints)
    picked = rows.all(axis=2) if rows.dtype == bool else rows[:, :, 0]
    return track.map(lambda _: _zero_where_missing(picked, joints))


def _foot_rows(source: Skeleton, target: Skeleton) -> np.ndarray:
    """Each ankle and toe keeps its row. A toe that the source lacks takes its ankle's."""
    old, new = get_feet(source)[: len(SIDES)], get_feet(target)
    if len(old) < len(new):
        raise ValueError("a foot track needs two feet; drop it with clip.without_tracks")
    starts = (0, len(old[0]))
    rows = [(side, place) for side, foot in enumerate(new) for place in range(len(foot))]
    return np.array([starts[side] + min(place, len(old[side]) - 1) for side, place in rows])


# --- Which of the source's points make each keypoint

# What rigs call a landmark, where that differs. Sides are left out.
_LANDMARK_OF = {
    "spine_base": "pelvis",
    "hip_center": "pelvis",
    "spine_mid": "spine",
    "spine_shoulder": "neck",
    "shoulder_center": "neck",
    "thorax": "neck",
    "upper_neck": "head_base",
    "foot": "big_toe",
    "foot_index": "big_toe",
}
# Where a landmark is taken from if the source lacks it: between two others.
_BETWEEN = {
    "pelvis": ("left_hip", "right_hip"),
    "neck": ("left_shoulder", "right_shoulder"),
    "spine": ("pelvis", "neck"),
}
# A rig's own ways to some of its joints, best first. Human3.6M's "nose" and "head" are the two ends
# of a skeleton's head bone, and lifters put the latter between COCO's eyes.
_HUMAN36M: Mapping[str, Sequence[Sequence[str]]] = {
    "thorax": [("neck_base",), ("neck",)],
    "nose": [("nose",), ("head_base",)],
    "head": [("head",), ("left_eye", "right_eye")],
}
_KINECT = {"Head": [("head_base", "head"), ("head_base",), ("head",)]}

_LIMB_ENDS = {"hip": "hip", "thigh": "knee", "shin": "ankle", "foot": "big_toe"}
_LIMB_ENDS |= {"collar": "shoulder", "upper_arm": "elbow", "forearm": "wrist", "hand": "hand"}
_LIMB_ENDS |= {"middle": "hand_tip", "thumb": "thumb"}
# MediaPipe's points on the fingers are knuckles.
_KNUCKLES = {"index": "index", "little": "pinky"}
_LIMB_JOINTS = {
    f"{side}_{x}" for side in SIDES for x in ("hip", "knee", "ankle", "shoulder", "elbow", "wrist")
}


def named_landmarks(rig: Skeleton) -> dict[str, int] | None:
    """Return the joint at each landmark of a keypoint rig, or None if it is another kind of rig."""
    landmarks = {name: joint for joint, name in enumerate(_landmark_names(rig.joint_names))}
    is_larger_rig = rig.offsets is None and landmarks.keys() >= _LIMB_JOINTS
    return landmarks if is_larger_rig or {*rig.joint_names} <= _keypoint_names() else None


def _humanoid_landmarks(rig: Skeleton, body: Body) -> dict[str, int]:
    """Return the joint or end site at each landmark that a humanoid's skeleton shows."""
    human = find_humanoid(rig, body)
    landmarks = _face(body) | _head(human, body)
    for side in SIDES:
        for part, name in _LIMB_ENDS.items():
            if (end := human.ends.get(f"{side}_{part}")) is not None:
                landmarks[f"{side}_{name}"] = end
        for part, name in _KNUCKLES.items():
            if finger := human.chains.get(f"{side}_{part}"):
                landmarks[f"{side}_{name}"] = finger[0]
    return landmarks


def _sources_of_joints(
    landmarks: Mapping[str, int], source: Skeleton, target: Skeleton, given: Mapping[Any, Any]
) -> tuple[Mean, ...]:
    """Return the points of `source` for each joint of `target`. `given` overrides some."""
    names = target.joint_names
    own = _HUMAN36M if "thorax" in names else _KINECT
    means = [
        _first_mean(own.get(name, [(landmark,)]), landmarks)
        for name, landmark in zip(names, _landmark_names(names), strict=True)
    ]
    for joint, points in given.items():
        listed = points if isinstance(points, list | tuple) else [points]
        means[find_joint(joint, names)] = tuple(
            find_joint(x, source.joint_names) for x in listed if x is not None
        )
    return tuple(means)


def _first_mean(ways: Sequence[Sequence[str]], landmarks: Mapping[str, int]) -> Mean:
    return next((mean for way in ways if (mean := mean_of(way, landmarks))), ())


def mean_of(names: Sequence[str], landmarks: Mapping[str, int]) -> Mean:
    """The points whose mean is that of the landmarks `names`, or none if any cannot be had."""
    if not names:
        return ()
    parts = [
        (landmarks[x],) if x in landmarks else mean_of(_BETWEEN.get(x, ()), landmarks)
        for x in names
    ]
    longest = max(map(len, parts))
    return sum((part * (longest // len(part)) for part in parts), ()) if all(parts) else ()


def _landmark_names(joint_names: Sequence[str]) -> list[str]:
    landmarks = []
    for name in joint_names:
        words = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower().split("_")
        side = [word for word in words if word in SIDES]
        rest = "_".join(word for word in words if word not in SIDES)
        # A single hand counts as the right one.
        side = side or ["right"] * rest.startswith("hand_")
        landmarks.append("_".join([*side, _LANDMARK_OF.get(rest, rest)]))
    # Kinect v2 has a joint above the one between the shoulders, which others call the neck.
    if "SpineShoulder" in joint_names and "Neck" in joint_names:
        landmarks[joint_names.index("Neck")] = "neck_base"
    return landmarks


@functools.cache
def _keypoint_names() -> frozenset[str]:
    entries = " ".join((*ESTIMATOR_JOINTS.values(), *KINECT_JOINTS.values())).split()
    return frozenset(entry.partition(":")[0] for entry in entries)


def _head(human: Humanoid, body: Body) -> dict[str, int]:
    """Both ends of the head bone, and the base of the neck."""
    starts = {f"{x}_base": human.chains[x][0] for x in ("neck", "head") if x in human.chains}
    if "head_base" not in starts:
        return starts
    head, count = starts["head_base"], len(body.names)
    # An end site, or a joint that is named as the tip, and not an eye or the jaw.
    tips = [x for x in body.children[head] if x >= count or "head" in body.bare_names[x].lower()]
    tips = [x for x in tips if body.lengths[x] > 0]
    return starts | {"head": tips[0]} if tips else starts


def _face(body: Body) -> dict[str, int]:
    """The joints that are named as the nose, an eye or an ear."""
    face = {}
    for joint, name in enumerate(body.bare_names):
        word, side = name_without_side(name).removesuffix("smplhf"), named_side(name)
        if word in (("eye", "ear") if side else ("nose",)):
            face[f"{side}_{word}" if side else word] = joint
    return face
