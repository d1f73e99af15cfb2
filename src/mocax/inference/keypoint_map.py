"""Work out which of a rig's points make each joint of a keypoint rig.

Both rigs are described in landmarks: names such as "left_knee" for places on a human body.
"""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from mocax.inference.humanoid import SIDES, Humanoid, find_humanoid
from mocax.skeleton.body import Body
from mocax.skeleton.keypoint_rigs import ESTIMATOR_JOINTS, KINECT_JOINTS
from mocax.skeleton.names import find_joint, name_without_side, named_side
from mocax.skeleton.skeleton import Skeleton

# A joint is the mean of these points of the source, which index its `bone_parents`. A point may be
# listed twice, for more weight. With none, the joint is missing.
Mean: TypeAlias = tuple[int, ...]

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


def humanoid_landmarks(rig: Skeleton, body: Body) -> dict[str, int]:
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


def plan_joints(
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
    return next((mean for way in ways if (mean := _mean(way, landmarks))), ())


def _mean(names: Sequence[str], landmarks: Mapping[str, int]) -> Mean:
    """The points whose mean is that of the landmarks `names`, or none if any cannot be had."""
    if not names:
        return ()
    parts = [
        (landmarks[x],) if x in landmarks else _mean(_BETWEEN.get(x, ()), landmarks) for x in names
    ]
    longest = max(map(len, parts))
    return sum((part * (longest // len(part)) for part in parts), ()) if all(parts) else ()


def _landmark_names(joint_names: Sequence[str]) -> list[str]:
    landmarks = []
    for name in joint_names:
        words = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower().split("_")
        side = [word for word in words if word in SIDES]
        rest = "_".join(word for word in words if word not in SIDES)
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
