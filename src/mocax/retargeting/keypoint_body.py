"""Giving a pose estimator's keypoints the tree of a body, so that rotations can be fitted to them.

Most such rigs hang from the nose, and some have neither a pelvis nor a neck. Where the nose sits on
the trunk, as in Human3.6M, a fit would also lean the whole chest after it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import CONFIDENCE
from mocax.retargeting.keypoints import Mean, converted, mean_of, named_landmarks
from mocax.skeleton.ready import ESTIMATOR_JOINTS, ready_skeleton
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.symmetry import SIDES

# A joint's name, its parent's, and the landmarks that it lies amid.
_Joint = tuple[str, str | None, Sequence[str]]


class KeypointBody(NamedTuple):
    """A keypoint rig, a body without bones, and the keypoints that make each of its joints."""

    keypoints: Skeleton
    body: Skeleton
    means: tuple[Mean, ...]

    @classmethod
    def of(cls, clips: Sequence[MotionArrays]) -> Self | None:
        """None unless the clips are of an estimator's rig. What they never show is left out."""
        rig = resolve.rig(clips[0].skeleton, "retarget")
        if all(rig.joint_names != ready_skeleton(x).joint_names for x in ESTIMATOR_JOINTS):
            return None
        is_seen = np.any([_ever_seen(clip, rig) for clip in clips], axis=0)
        landmarks = {name: x for name, x in (named_landmarks(rig) or {}).items() if is_seen[x]}
        table: dict[str, tuple[str | None, Mean]] = {}
        for name, parent, amid in _joints(landmarks, rig):
            if (parent is None or parent in table) and (mean := mean_of(amid, landmarks)):
                table[name] = parent, mean
        if lacking := [x for x in _NEEDED if x not in table]:
            raise ValueError(
                f"retargeting needs both arms and both legs, and no frame shows the {lacking[0]}"
            )
        parents, means = zip(*table.values(), strict=True)
        body = Skeleton.from_parents(list(table), parents, world_up=rig.world_up)
        return cls(rig.replace(offsets=None), body, means)

    def __call__(self, clip: MotionArrays) -> MotionArrays:
        """The positions of the body's joints, in the world."""
        return converted(clip, self.means, self.body)


_NEEDED = [f"{side}_{joint}" for side in SIDES for joint in ("ankle", "wrist")]


def _ever_seen(clip: MotionArrays, rig: Skeleton) -> np.ndarray:
    if CONFIDENCE not in clip.tracks:
        return np.ones(rig.num_joints, bool)
    return np.asarray(clip.track(CONFIDENCE))[: int(clip.length)].max(axis=0) > 0


def _joints(landmarks: Mapping[str, int], rig: Skeleton) -> Iterator[_Joint]:
    """The chest is a little below the shoulders, so that they and the neck show its tilt."""
    neck = "thorax" if "thorax" in rig.joint_names else "neck"
    yield from (
        ("pelvis", None, ["pelvis"]),
        ("spine", "pelvis", ["spine", "neck"]),
        (neck, "spine", ["neck"]),
    )
    ears = [f"{side}_ear" for side in SIDES]
    if mean_of([*ears, "left_eye", "right_eye", "nose"], landmarks):
        yield "head", neck, ears
        # The eye is above the ear and the nose below it, so these points are level with it.
        yield from ((f"{x}_eye", "head", [f"{x}_eye", f"{x}_ear", "nose"]) for x in SIDES)
    else:
        yield "head", neck, ["head"]
    for side in SIDES:
        for top, *chain in (
            ("pelvis", "hip", "knee", "ankle", "big_toe"),
            ("spine", "shoulder", "elbow", "wrist"),
        ):
            names = [f"{side}_{joint}" for joint in chain]
            yield from zip(names, [top, *names], ([x] for x in names), strict=False)
        # In this order a fit lays them out with the palm down.
        yield from ((f"{side}_{x}", f"{side}_wrist", [f"{side}_{x}"]) for x in ("pinky", "index"))
