"""What planting a foot takes: when it is down, how firmly to hold it, and bending the leg to it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from mocax.base.arrays import Array, Scalar, namespace
from mocax.base.backend import in_one_kernel, materialize
from mocax.kinematics import contacts
from mocax.kinematics.chain import known_to_root
from mocax.motion.missing import bone_joints
from mocax.motion.working import WorkingClip, hold_last_frame
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.rotations.quaternion import conjugate, multiply
from mocax.skeleton.axes import Axis
from mocax.skeleton.landmarks import foot_joints, get_feet
from mocax.skeleton.skeleton import Skeleton


class Legs(NamedTuple):
    """Some legs in a pose. Each of the planes has a row for each leg.

    Attributes:
        joints: All the hips, then all the knees, then all the ankles.
        turns: The world rotation of each of `joints`.
    """

    joints: list[int]
    hips: Planes
    knees: Planes
    ankles: Planes
    turns: Planes

    @classmethod
    def of(cls, legs: Sequence[Sequence[int]], points: Planes, turns: Planes) -> Self:
        """Pick each `(hip, knee, ankle)` from all the joints' world positions and rotations."""
        by_kind = [list(joints) for joints in zip(*legs, strict=True)]
        hips, knees, ankles = (planes.take(points, joints, axis=0) for joints in by_kind)
        joints = [joint for kind in by_kind for joint in kind]
        return cls(joints, hips, knees, ankles, planes.take(turns, joints, axis=0))

    @property
    def bones(self) -> tuple[Planes, Planes]:
        """The thighs and the shins."""
        return planes.subtract(self.knees, self.hips), planes.subtract(self.ankles, self.knees)

    def bent(self, rotations: Planes, bend: Planes, swing: Planes, foot_turns: Planes) -> Planes:
        """The local `rotations` after the turns that `reach` gives, and a turn of each foot.

        All three are along the world's axes.
        """
        # The foot has turned with the leg, which it must undo.
        rest = multiply(conjugate(multiply(swing, bend)), foot_turns)
        turns = in_one_kernel(planes.concatenate(planes.concatenate(swing, bend), rest))
        local = in_one_kernel(multiply(conjugate(self.turns), multiply(turns, self.turns)))
        own, joints = materialize(rotations), range(len(rotations[0]))
        rows = [self.joints.index(joint) if joint in self.joints else 0 for joint in joints]
        is_solved = np.isin(joints, self.joints)[:, None]
        return planes.where(is_solved, multiply(own, planes.take(local, rows, axis=0)), own)


def feet_down(clip: WorkingClip, points: Planes, rig: Skeleton, up: Axis) -> Array:
    """(feet, F) True while any part of a foot is planted. `points` are as for `contacts`."""
    feet = get_feet(rig)
    if clip.known is not None:
        is_known = known_to_root(clip.known, rig)[bone_joints(rig)[: len(points[0])]]
        points = tuple(namespace(is_known, x).where(is_known, x, np.nan) for x in points)
    labels = contacts.contacts(clip, points, rig, up)
    lasts = np.cumsum([len(foot) for foot in feet]) - 1
    firsts = lasts - [len(foot) - 1 for foot in feet]
    return (labels[firsts] + labels[lasts] > 0) & (clip.frames[None] < clip.length)


def contact_weights(is_down: Array, clip: WorkingClip, blend_seconds: Scalar) -> Array:
    """(feet, F): 1 while a foot is down and for a frame beyond, then easing to 0."""
    xp, frames = namespace(is_down, clip.length), clip.frames[None]
    before, after = planes.nearest_frames(is_down)
    distance = hold_last_frame(xp.minimum(frames - before, after - frames), clip.length, 1)
    nearness = 1 - (distance.astype(clip.dtype) - 1) / (blend_seconds * (clip.fps or 0))
    nearness = xp.clip(nearness, 0, 1)
    return materialize(nearness * nearness * (3 - 2 * nearness))


def known_feet(clips: Sequence[WorkingClip], rig: Skeleton) -> Array | None:
    """(1, F) where all the legs are whole in all `clips`, or None if nothing can be missing."""
    known = [known_to_root(clip.known, rig) for clip in clips if clip.known is not None]
    if not known:
        return None
    feet = [x[np.array(foot_joints(rig))] for x in known]
    return namespace(feet).concatenate(feet).all(0, keepdims=True)
