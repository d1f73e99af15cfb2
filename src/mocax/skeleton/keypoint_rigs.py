"""The joints of pose estimators and depth cameras, which give positions and have no bones.

Each entry is "joint:parent", in the order in which the data stores the joints. Joint 0 is the root,
so the rigs that begin with the nose hang from it.
"""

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
}
KINECT_JOINTS = {"kinect20": _KINECT_V1, "kinect25": _KINECT_V2}
KEYPOINT_RIGS = [*ESTIMATOR_JOINTS, *KINECT_JOINTS]

_WORDS_OF_PART = {
    "head": {"nose", "eye", "ear", "mouth", "head"},
    "arm": {"shoulder", "elbow", "wrist", "pinky", "index", "thumb"},
    "leg": {"hip", "knee", "ankle", "heel", "big", "small", "foot"},
}


def estimator_part(name: str) -> str:
    """Return the body part of one of `ESTIMATOR_JOINTS`.

    The tree cannot say it, because a leg may hang from an arm, and the whole body from the nose.
    """
    side, _, rest = name.partition("_")
    word = rest.partition("_")[0] if side in ("left", "right") else side
    part = next((part for part, words in _WORDS_OF_PART.items() if word in words), "torso")
    return f"{side}_{part}" if part in ("arm", "leg") else part


def estimator_feet(names: tuple[str, ...]) -> list[list[str]]:
    """Return the ankle and, if the rig has one, the big toe of each foot."""
    words = ("ankle", "big_toe", "foot_index")
    return [[x for word in words if (x := f"{side}_{word}") in names] for side in ("left", "right")]
