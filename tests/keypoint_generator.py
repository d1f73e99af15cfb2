"""NTU RGB+D, OpenPose and AlphaPose files, written from the descriptions of their formats."""

import json
import re

import numpy as np

import mocax

# Neighbours that are one number as floats.
IDS = [72057594037931101 + x for x in range(8)]


def body(num_frames, seed=0, *, x=0.0, sway=0.1, joints=25):
    """(F, J, 3) an upright cloud of points that sways, three metres from the camera."""
    random = np.random.default_rng(seed)
    shape = random.uniform(-1, 1, (1, joints, 3)) * np.array([[[0.25, 0.85, 0.1]]])
    phase = np.arange(num_frames).reshape(-1, 1, 1) / 5 + random.uniform(0, 6, (1, joints, 3))
    return shape + sway * np.sin(phase) + np.array([[[x, 0, 3]]])


def ntu_text(frames, number="{:.7g}", newline="\r\n"):
    """Each frame is a list of `(id, points)` or `(id, points, states)`."""
    rest = "277.419 191.8218 1036.233 519.1677 -0.2059419 0.05349901 0.9692109 -0.1239193"
    lines = [str(len(frames))]
    for bodies in frames:
        lines.append(str(len(bodies)))
        for name, points, *states in bodies:
            lines += [f"{name} 0 1 1 1 1 0 0.02764709 0.05745083 2", str(len(points))]
            for point, state in zip(points, states[0] if states else [2] * 25, strict=True):
                lines.append(f"{' '.join(map(number.format, point))} {rest} {state}")
    return newline.join([*lines, ""])


def write_ntu(path, *bodies):
    """Everyone in `bodies` is in every frame."""
    frames = [list(zip(IDS, poses, strict=False)) for poses in zip(*bodies, strict=True)]
    return write(path, ntu_text(frames))


def in_image(points, score=0.8):
    """(..., J, 3) x and y in pixels, and a score."""
    scores = np.full((*points.shape[:-1], 1), score)
    return np.concatenate([np.round(600 + 200 * points[..., :2], 2), scores], axis=-1)


# In centimetres from the nose, on the left side, with y down.
_PLACES = {
    **{"nose": (0, 0), "head": (0, -14), "upper_neck": (0, 11), "neck": (0, 20), "pelvis": (0, 70)},
    **{"eye": (3, -4), "ear": (8, -2), "shoulder": (18, 20), "elbow": (24, 47), "wrist": (26, 72)},
    **{"hip": (10, 70), "knee": (11, 112), "ankle": (11, 152), "heel": (10, 157)},
    **{"big_toe": (12, 163), "small_toe": (17, 162)},
}


def person(rig, num_frames=6):
    """(F, J, 3) pixels and scores of someone who faces the camera and drifts sideways."""
    names = mocax.ready_skeleton(rig).joint_names
    pose = np.array([(*_PLACES[re.sub("^(left|right)_", "", x)], 0.8) for x in names])
    pose[[x.startswith("right") for x in names], 0] *= -1
    return np.array([pose + np.array([[300 + 2 * frame, 100, 0]]) for frame in range(num_frames)])


def write_openpose(folder, frames, name="video_{:012}_keypoints.json"):
    """`frames` maps each frame's number to its people's (J, 3) poses."""
    for number, poses in frames.items():
        people = [{"person_id": [-1], "pose_keypoints_2d": x.ravel().tolist()} for x in poses]
        write(folder / name.format(number), json.dumps({"version": 1.3, "people": people}))
    return folder


def write_alphapose(path, frames, name="{}.jpg"):
    entries = [
        {"image_id": name.format(number), "keypoints": x.ravel().tolist(), "idx": [0.0]}
        for number, poses in frames.items()
        for x in poses
    ]
    return write(path, json.dumps(entries))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path
