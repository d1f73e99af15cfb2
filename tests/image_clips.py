"""Generated 2D clips on COCO's 17 keypoints."""

import numpy as np

import mocax

SIDES = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
RIG = mocax.Skeleton.from_parents(
    ["nose", *(f"{side}_{name}" for name in SIDES for side in ("left", "right"))],
    [-1, 0, 0, 1, 2, 0, 0, 5, 6, 7, 8, 5, 6, 11, 12, 13, 14],
    body_parts=[
        *["head"] * 5,
        *["left_arm", "right_arm"] * 3,
        *["left_leg", "right_leg"] * 3,
    ],
    feet=[(15,), (16,)],
)
PARTNERS = [0, *(joint + (1 if joint % 2 else -1) for joint in range(1, 17))]
SIZE = (640, 480)

_LEFT = [(4, -4), (10, -2), (25, 30), (35, 75), (38, 115), (16, 120), (18, 185), (18, 250)]
_POSE = np.array([(0, 0), *((sign * x, y) for x, y in _LEFT for sign in (1, -1))])


def keypoints(seed=0, frames=24):
    """(F, 17, 2) pixels of someone who sways, and (F, 17) scores with a few zeros."""
    random = np.random.default_rng(seed)
    xy = (
        _POSE
        + random.uniform((200, 80), (400, 140))
        + random.normal(0, 2, (frames, 17, 2)).cumsum(0)
    )
    scores = random.uniform(0.2, 1, (frames, 17)) * (random.random((frames, 17)) > 0.06)
    return np.float32(xy * (scores > 0)[..., None]), np.float32(scores)


def pose(seed=0, frames=24, size=SIZE):
    xy, scores = keypoints(seed, frames)
    return mocax.from_keypoints(xy, RIG, confidence=scores, image_size=size, fps=30)


def pair(frames=24):
    """Two people, and a third who is absent."""
    return mocax.Scene(mocax.stack([pose(x, frames) for x in range(3)]), [True, True, False])
