"""The rigs of well-known bodies, sensors and pose estimators.

In the tables of joints, each entry is "joint:parent", in the order in which the data stores the
joints. Joint 0 is the root, so the rigs that begin with the nose hang from it. Where that is a hand
or a face, `lookups.linked_parents` gives the links of the body itself.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mocax.base.checks import check_choice
from mocax.skeleton.landmarks import FACE_68, FACE_MESH, hand
from mocax.skeleton.skeleton import EndSite, Skeleton, limbs_of

# --- Pose estimators and depth cameras, which give positions and have no bones

_COCO_17 = """
    nose:  left_eye:nose  right_eye:nose  left_ear:left_eye  right_ear:right_eye
    left_shoulder:{neck}  right_shoulder:{neck}
    left_elbow:left_shoulder  right_elbow:right_shoulder
    left_wrist:left_elbow  right_wrist:right_elbow
    left_hip:{above_left_hip}  right_hip:{above_right_hip}
    left_knee:left_hip  right_knee:right_hip  left_ankle:left_knee  right_ankle:right_knee
"""
_AFTER_COCO_IN_HALPE = """
    head:neck  neck:nose  pelvis:neck
    left_big_toe:left_ankle  right_big_toe:right_ankle
    left_small_toe:left_ankle  right_small_toe:right_ankle
    left_heel:left_ankle  right_heel:right_ankle
"""
_OPENPOSE_ARMS = """
    nose:  neck:nose
    right_shoulder:neck  right_elbow:right_shoulder  right_wrist:right_elbow
    left_shoulder:neck  left_elbow:left_shoulder  left_wrist:left_elbow
"""
_OPENPOSE_LEGS_AND_FACE = """
    right_hip:{above_right_hip}  right_knee:right_hip  right_ankle:right_knee
    left_hip:{above_left_hip}  left_knee:left_hip  left_ankle:left_knee
    right_eye:nose  left_eye:nose  right_ear:right_eye  left_ear:left_eye
"""
_OPENPOSE_FEET = """
    left_big_toe:left_ankle  left_small_toe:left_big_toe  left_heel:left_ankle
    right_big_toe:right_ankle  right_small_toe:right_big_toe  right_heel:right_ankle
"""
_HUMAN36M = """
    pelvis:
    right_hip:pelvis  right_knee:right_hip  right_ankle:right_knee
    left_hip:pelvis  left_knee:left_hip  left_ankle:left_knee
    spine:pelvis  thorax:spine  nose:thorax  head:nose
    left_shoulder:thorax  left_elbow:left_shoulder  left_wrist:left_elbow
    right_shoulder:thorax  right_elbow:right_shoulder  right_wrist:right_elbow
"""
_MEDIAPIPE = """
    nose:
    left_eye_inner:nose  left_eye:left_eye_inner  left_eye_outer:left_eye
    right_eye_inner:nose  right_eye:right_eye_inner  right_eye_outer:right_eye
    left_ear:left_eye_outer  right_ear:right_eye_outer  mouth_left:nose  mouth_right:nose
    left_shoulder:nose  right_shoulder:nose  left_elbow:left_shoulder  right_elbow:right_shoulder
    left_wrist:left_elbow  right_wrist:right_elbow  left_pinky:left_wrist  right_pinky:right_wrist
    left_index:left_wrist  right_index:right_wrist  left_thumb:left_wrist  right_thumb:right_wrist
    left_hip:left_shoulder  right_hip:right_shoulder  left_knee:left_hip  right_knee:right_hip
    left_ankle:left_knee  right_ankle:right_knee  left_heel:left_ankle  right_heel:right_ankle
    left_foot_index:left_ankle  right_foot_index:right_ankle
"""
_KINECT_LIMBS = """
    ShoulderLeft:{chest}  ElbowLeft:ShoulderLeft  WristLeft:ElbowLeft  HandLeft:WristLeft
    ShoulderRight:{chest}  ElbowRight:ShoulderRight  WristRight:ElbowRight  HandRight:WristRight
    HipLeft:{pelvis}  KneeLeft:HipLeft  AnkleLeft:KneeLeft  FootLeft:AnkleLeft
    HipRight:{pelvis}  KneeRight:HipRight  AnkleRight:KneeRight  FootRight:AnkleRight
"""
_KINECT_V1 = f"""
    HipCenter:  Spine:HipCenter  ShoulderCenter:Spine  Head:ShoulderCenter
    {_KINECT_LIMBS.format(chest="ShoulderCenter", pelvis="HipCenter")}
"""
_KINECT_V2 = f"""
    SpineBase:  SpineMid:SpineBase  Neck:SpineShoulder  Head:Neck
    {_KINECT_LIMBS.format(chest="SpineShoulder", pelvis="SpineBase")}
    SpineShoulder:SpineMid
    HandTipLeft:HandLeft  ThumbLeft:HandLeft  HandTipRight:HandRight  ThumbRight:HandRight
"""

# Without a pelvis, each hip hangs from its shoulder, as in the graphs of ST-GCN and PYSKL.
_NO_PELVIS = {"above_left_hip": "left_shoulder", "above_right_hip": "right_shoulder"}
_PELVIS = dict.fromkeys(_NO_PELVIS, "pelvis")

_WHOLEBODY_FEET = """
    left_big_toe:left_ankle  left_small_toe:left_ankle  left_heel:left_ankle
    right_big_toe:right_ankle  right_small_toe:right_ankle  right_heel:right_ankle
"""
_LEFT_HAND, _RIGHT_HAND = (hand(f"{side}_hand", f"{side}_wrist") for side in ("left", "right"))


def _holistic(before_the_pose: str, root: str) -> str:
    return f"{before_the_pose} {_MEDIAPIPE.replace('nose:', f'nose:{root}', 1)} {_RIGHT_HAND}"


# MediaPipe gives these as fractions of the image, with y down, and a depth.
_IN_UNIT_IMAGE = {
    "hand21": hand("hand", ""),
    "hands42": f"{hand('left_hand', '')} {hand('right_hand', 'left_hand_wrist')}",
    "holistic75": _holistic(hand("left_hand", ""), "left_hand_wrist"),
    "holistic543": _holistic(f"{FACE_MESH.entries('')} {_LEFT_HAND}", "face_mesh_0"),
}
ESTIMATOR_JOINTS = {
    "coco17": _COCO_17.format(neck="nose", **_NO_PELVIS),
    "coco18": _OPENPOSE_ARMS + _OPENPOSE_LEGS_AND_FACE.format(**_NO_PELVIS),
    "body25": f"{_OPENPOSE_ARMS} pelvis:neck {_OPENPOSE_LEGS_AND_FACE}{_OPENPOSE_FEET}".format(
        **_PELVIS
    ),
    "body25b": _COCO_17.format(neck="upper_neck", **_NO_PELVIS)
    + f"upper_neck:nose head:upper_neck {_OPENPOSE_FEET}",
    "halpe26": _COCO_17.format(neck="neck", **_PELVIS) + _AFTER_COCO_IN_HALPE,
    "h36m17": _HUMAN36M,
    "mediapipe33": _MEDIAPIPE,
    "wholebody133": _COCO_17.format(neck="nose", **_NO_PELVIS)
    + f"{_WHOLEBODY_FEET} {FACE_68.entries('nose')} {_LEFT_HAND} {_RIGHT_HAND}",
    **_IN_UNIT_IMAGE,
}
KINECT_JOINTS = {"kinect20": _KINECT_V1, "kinect25": _KINECT_V2}
KEYPOINT_RIGS = [*ESTIMATOR_JOINTS, *KINECT_JOINTS]

_WORDS_OF_PART = {
    "head": {"nose", "eye", "ear", "mouth", "head", "face"},
    "arm": {"shoulder", "elbow", "wrist", "pinky", "index", "thumb", "hand"},
    "leg": {"hip", "knee", "ankle", "heel", "big", "small", "foot"},
}


def _estimator_part(name: str) -> str:
    """Return the body part of one of `ESTIMATOR_JOINTS`.

    The tree cannot say it, because a leg may hang from an arm, and the whole body from the nose.
    """
    side, _, rest = name.partition("_")
    if side == "hand":
        # A single hand does not say which it is.
        return "right_arm"
    word = rest.partition("_")[0] if side in ("left", "right") else side
    part = next((part for part, words in _WORDS_OF_PART.items() if word in words), "torso")
    return f"{side}_{part}" if part in ("arm", "leg") else part


def _estimator_feet(names: tuple[str, ...]) -> list[list[str]]:
    """Return the ankle and, if the rig has one, the big toe of each foot."""
    words = ("ankle", "big_toe", "foot_index")
    feet = [[x for word in words if (x := f"{side}_{word}") in names] for side in ("left", "right")]
    return [foot for foot in feet if foot]


def _estimator_pairs(names: tuple[str, ...]) -> list[tuple[int, int]]:
    """The tree cannot say these either, because one hand may be its root."""
    index = {name: joint for joint, name in enumerate(names)}
    pairs = [(x, x.replace("left", "right")) for x in names if "left" in x]
    pairs += [pair for face in (FACE_68, FACE_MESH) for pair in face.pairs if pair[0] in index]
    return sorted(((index[left], index[right]) for left, right in pairs), key=min)


# --- Bodies with bones

_SMPL = """
    pelvis:  left_hip:pelvis  right_hip:pelvis  spine1:pelvis
    left_knee:left_hip  right_knee:right_hip  spine2:spine1
    left_ankle:left_knee  right_ankle:right_knee  spine3:spine2
    left_foot:left_ankle  right_foot:right_ankle  neck:spine3
    left_collar:spine3  right_collar:spine3  head:neck
    left_shoulder:left_collar  right_shoulder:right_collar
    left_elbow:left_shoulder  right_elbow:right_shoulder
    left_wrist:left_elbow  right_wrist:right_elbow
    left_hand:left_wrist  right_hand:right_wrist
"""
# SMPL-H and SMPL-X go on from the body's 22 joints with these, in place of SMPL's hands.
_FINGERS = [
    f"{side}_{finger}{number}:{side}_{f'{finger}{number - 1}' if number > 1 else 'wrist'}"
    for side in ("left", "right")
    for finger in ("index", "middle", "pinky", "ring", "thumb")
    for number in (1, 2, 3)
]
_FACE = ["jaw:head", "left_eye_smplhf:head", "right_eye_smplhf:head"]
_AFTER_THE_BODY = {22: [], 24: _SMPL.split()[22:], 52: _FINGERS, 55: _FACE + _FINGERS}
SMPL_JOINT_COUNTS = tuple(_AFTER_THE_BODY)

# The bones below are an adult's of about 1.7 m, in centimetres, on the left side. The body stands
# in a T-pose with Y up, and faces +Z.
_Bone = tuple[int, int, int]

# Where the pelvis rests, below the model's origin in the chest. Actors differ from this by up to
# about 5 cm. The ready rigs without fingers serve every family, so theirs lies between.
_SMPL_PELVIS: dict[int, _Bone] = {24: (0, -22, 3), 52: (0, -22, 3), 55: (0, -35, 1)}
_BODY_PELVIS: _Bone = (0, -28, 2)
# By each joint's name without its side.
_SMPL_BONES: dict[str, _Bone] = {
    "hip": (7, -9, 0),
    "knee": (3, -38, 0),
    "ankle": (0, -40, -4),
    "foot": (2, -5, 12),
    "spine1": (0, 11, -3),
    "spine2": (0, 14, 0),
    "spine3": (0, 5, 2),
    "neck": (0, 21, -4),
    "head": (0, 8, 5),
    "collar": (8, 12, -3),
    "shoulder": (10, 3, -1),
    "elbow": (26, 0, -2),
    "wrist": (25, 0, 0),
    "hand": (8, -1, 0),
    "jaw": (0, -1, 1),
    "eye_smplhf": (3, 4, 7),
}
_SMPL_FINGERS = {
    "index": [(10, -1, 2), (3, 0, 0), (2, 0, 0)],
    "middle": [(11, -1, 0), (3, 0, 0), (2, 0, 0)],
    "pinky": [(8, -1, -4), (2, 0, -1), (2, 0, -1)],
    "ring": [(10, -1, -2), (3, 0, 0), (2, 0, 0)],
    "thumb": [(4, -2, 3), (2, 0, 2), (2, 0, 2)],
}
_SMPL_BONES |= {
    f"{finger}{number}": bone
    for finger, bones in _SMPL_FINGERS.items()
    for number, bone in enumerate(bones, start=1)
}

# A chain lists its joints from the trunk outwards. The name "tip" stands for an end site.
_Chain = dict[str, _Bone]
_MIXAMO_TRUNK: _Chain = {
    "Hips": (0, 0, 0),
    "Spine": (0, 10, -1),
    "Spine1": (0, 11, 0),
    "Spine2": (0, 13, 0),
    "Neck": (0, 16, -1),
    "Head": (0, 9, 2),
    "tip": (0, 18, 0),
}
_MIXAMO_ARM: _Chain = {
    "Shoulder": (5, 11, 0),
    "Arm": (12, -1, -1),
    "ForeArm": (28, 0, 0),
    "Hand": (25, 0, 0),
}
_MIXAMO_FINGERS = {
    "Thumb": [(3, -1, 3), (3, -1, 2), (3, -1, 1), (2, 0, 1)],
    "Index": [(9, 0, 3), (4, 0, 0), (2, 0, 0), (2, 0, 0)],
    "Middle": [(9, 0, 1), (4, 0, 0), (3, 0, 0), (2, 0, 0)],
    "Ring": [(9, 0, -1), (4, 0, 0), (2, 0, 0), (2, 0, 0)],
    "Pinky": [(8, 0, -3), (3, 0, 0), (2, 0, 0), (2, 0, 0)],
}
_MIXAMO_LEG: _Chain = {
    "UpLeg": (9, -6, 0),
    "Leg": (0, -41, 0),
    "Foot": (0, -40, -2),
    "ToeBase": (0, -7, 13),
    "tip": (0, 0, 7),
}

MIXAMO_15 = (
    *("Head", "Neck"),
    *("RightArm", "RightForeArm", "RightHand"),
    *("LeftArm", "LeftForeArm", "LeftHand"),
    "Hips",
    *("RightUpLeg", "RightLeg", "RightFoot"),
    *("LeftUpLeg", "LeftLeg", "LeftFoot"),
)


# --- Building the rigs


def ready_skeleton(name: str, *, up_axis: str | None = "usual") -> Skeleton:
    """Return a well-known rig, with its left and right pairs, body parts, limbs and feet.

    "smpl22" (also HumanML3D's rig), "smpl24", "smpl52" (SMPL-H), "smpl55" (SMPL-X) and "mixamo"
    have an average adult's bones, in metres. The bones are rounded to the centimetre, and are not
    those of the SMPL model or of any Mixamo character. With no joint rotated, the body stands in a
    T-pose along +Y and faces +Z.

    "coco17", "coco18", "body25", "body25b", "halpe26", "h36m17", "mediapipe33", "kinect20" and
    "kinect25" are for 2D or 3D keypoints, and have no bones. So are the rigs with hands:

    - "hand21" is one hand, and "hands42" is the left hand and then the right.
    - "holistic543" is MediaPipe's face, left hand, pose and right hand. "holistic75" has no face.
    - "wholebody133" is COCO-WholeBody's body, feet, face, left hand and right hand.

    All of these but "wholebody133" take 3D points as MediaPipe gives them: x and y as fractions of
    the image, and a depth. So their `mirror_plane` is 0.5, and `mirror` turns x into 1 - x.

    Args:
        name: One of the names above.
        up_axis: The world axis that points up in the motion, such as "+z" for AMASS. It does not
            change the bones. With None, `from_keypoints` infers the axis from the motion. "usual"
            means "+y" for the rigs with bones and for Kinect's, "-y" for those that lie in
            MediaPipe's image, and None for the other rigs.

    Returns:
        The skeleton.

    Raises:
        ValueError: If there is no rig of that name.

    Example:
        >>> body = mocax.ready_skeleton("smpl22")
        >>> body.joint_names[:3], body.offsets.shape
        (('pelvis', 'left_hip', 'right_hip'), (22, 3))
    """
    check_choice("name", name, READY_SKELETONS)
    if up_axis == "usual":
        up_axis = "-y" if name in _IN_UNIT_IMAGE else None if name in ESTIMATOR_JOINTS else "+y"
    return _built(name, up_axis)


def smpl_skeleton(
    num_joints: int = 24, offsets: Any = None, *, world_up: str | None = None
) -> Skeleton:
    """Return the joints of SMPL, SMPL-H or SMPL-X, with bones that you supply.

    The body models are licensed, so mocax does not include their bones. For an average adult's
    bones, use `ready_skeleton("smpl22")`.

    Args:
        num_joints: 24 for SMPL, 52 for SMPL-H or 55 for SMPL-X. 22 gives the body joints that all
            three share with HumanML3D.
        offsets: (J, 3) rest position of each joint relative to its parent. They are needed only to
            compute positions from rotations.
        world_up: The signed axis that points up in the motion, such as "+z", if it is known.

    Returns:
        The skeleton, with its joints in the model's order.

    Raises:
        ValueError: If `num_joints` is another number, or `offsets` has another shape.

    Example:
        >>> mocax.smpl_skeleton(24).joint_names[-2:]
        ('left_hand', 'right_hand')
    """
    check_smpl_joints(num_joints)
    # Every joint's frame is the body's own, with X to the left, whatever the offsets.
    return _rig(_SMPL.split()[:22] + _AFTER_THE_BODY[num_joints], world_up).replace(offsets=offsets)


def usual_pelvis(family: int) -> np.ndarray:
    """What SMPL's `trans` lacks to be the pelvis, in metres, for a model of `family` joints."""
    return np.divide(_SMPL_PELVIS[family], 100)


def is_average_pelvis(offset: np.ndarray) -> bool:
    """Whether a root's offset is a ready rig's, and so says nothing about an actor's model."""
    return any(np.allclose(100 * offset, x) for x in (_BODY_PELVIS, *_SMPL_PELVIS.values()))


def check_smpl_joints(num_joints: object) -> None:
    if num_joints not in SMPL_JOINT_COUNTS:
        raise ValueError(f"num_joints must be one of {list(SMPL_JOINT_COUNTS)}, got {num_joints!r}")


def kinect_skeleton(*, world_up: str | None = None) -> Skeleton:
    """Return the 25 joints of Kinect v2 and NTU RGB+D, for clips of positions.

    Args:
        world_up: The signed axis that points up in the motion, such as "+y", if it is known.

    Returns:
        A skeleton without bones. Its thumbs and hand tips are children of the hands.

    Example:
        >>> mocax.kinect_skeleton().joint_names[:2]
        ('SpineBase', 'SpineMid')
    """
    return _built("kinect25", world_up)


def _rig(entries: list[str], world_up: str | None) -> Skeleton:
    names, parents = zip(*(entry.split(":") for entry in entries), strict=True)
    above = [parent or None for parent in parents]
    return Skeleton.from_parents(names, above, world_up=world_up, lateral_axis="+x")


@functools.cache
def _built(name: str, up_axis: str | None) -> Skeleton:
    return READY_SKELETONS[name](up_axis)


def _estimator_rig(name: str, world_up: str | None) -> Skeleton:
    names, parents = zip(*(x.split(":") for x in ESTIMATOR_JOINTS[name].split()), strict=True)
    rig = Skeleton(
        joint_names=names,
        parents=tuple(names.index(x) if x else -1 for x in parents),
        world_up=world_up,
        lateral_axis="+x",
        mirror_plane=0.5 if name in _IN_UNIT_IMAGE else 0.0,
        body_parts=tuple(map(_estimator_part, names)),
    )
    rig = rig.replace(lr_pairs=_estimator_pairs(names), feet=_estimator_feet(names))
    return rig.replace(limbs=limbs_of(rig))


def _average_smpl(num_joints: int, world_up: str | None) -> Skeleton:
    rig = smpl_skeleton(num_joints, world_up=world_up)
    table = {"pelvis": _SMPL_PELVIS[num_joints] if num_joints > 24 else _BODY_PELVIS, **_SMPL_BONES}
    bones = [_metres(table[x.split("_", 1)[-1]], x.startswith("right")) for x in rig.joint_names]
    return rig.replace(offsets=np.array(bones))


def _average_mixamo(world_up: str | None) -> Skeleton:
    names: list[str] = []
    sites: list[EndSite] = []
    parents, offsets, tips = [], [], []
    for start, side, chain in _mixamo_chains():
        parent = names.index(start) if start else -1
        for name, bone in chain.items():
            if name == "tip":
                sites.append(EndSite(len(names) + len(sites), parent))
                tips.append(_metres(bone, side == "Right"))
                continue
            parents.append(parent)
            parent = len(names)
            names.append(side + name)
            offsets.append(_metres(bone, side == "Right"))
    return Skeleton.from_parents(
        [f"mixamorig:{name}" for name in names],
        parents,
        np.array(offsets),
        end_sites=sites,
        end_site_offsets=np.array(tips),
        world_up=world_up,
        lateral_axis="+x",
    )


def _mixamo_chains() -> Iterator[tuple[str | None, str, _Chain]]:
    """Yield each chain, after the joint that it hangs from and its side, in depth-first order."""
    yield None, "", _MIXAMO_TRUNK
    for side in ("Left", "Right"):
        yield "Spine2", side, _MIXAMO_ARM
        for finger, bones in _MIXAMO_FINGERS.items():
            names = [*(f"Hand{finger}{number}" for number in (1, 2, 3)), "tip"]
            yield f"{side}Hand", side, dict(zip(names, bones, strict=True))
    for side in ("Left", "Right"):
        yield "Hips", side, _MIXAMO_LEG


def _metres(bone: _Bone, is_right: bool) -> np.ndarray:
    x, y, z = bone
    return np.array([-x if is_right else x, y, z], np.float32) / 100


# Each builds its rig for an up axis.
READY_SKELETONS: dict[str, Callable[[str | None], Skeleton]] = {
    **{f"smpl{count}": functools.partial(_average_smpl, count) for count in SMPL_JOINT_COUNTS},
    "mixamo": _average_mixamo,
    **{name: functools.partial(_estimator_rig, name) for name in ESTIMATOR_JOINTS},
    **{name: functools.partial(_rig, x.split()) for name, x in KINECT_JOINTS.items()},
}
