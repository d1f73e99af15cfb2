"""Holding a foot where it was planted, by inverse kinematics."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from mocax.base.arrays import Array, Scalar, namespace
from mocax.base.backend import in_one_kernel, materialize
from mocax.kinematics import contacts
from mocax.kinematics.forward import known_to_root
from mocax.motion.working import WorkingClip, bone_joints, hold_last_frame
from mocax.rotations import encoding, planes, quaternion
from mocax.rotations.planes import Planes, angle_of
from mocax.rotations.quaternion import conjugate, multiply, shortest_arc
from mocax.skeleton.axes import Axis
from mocax.skeleton.landmarks import foot_joints, get_feet
from mocax.skeleton.skeleton import Skeleton

# --- Inverse kinematics for a limb of two bones, in closed form, on planes in the world's frame.

# A knee within about this many radians of straight takes only part of its turn: there its axis
# is unsure, and a small change of reach would make it pop.
_STIFF_BEND = 0.3
# The share of a knee's bend, as 1 - cos, that straightening it may use up.
_SLACK = 0.9


def reach(
    upper: Planes, lower: Planes, target: Planes, slack_dim: int | None = None
) -> tuple[Planes, Planes]:
    """The turns that take the end of two bones to `target`: the knee's, and then the hip's.

    A stiff limb ends short of it or beyond it. With a `slack_dim`, it misses along that axis alone.
    """
    bend = in_one_kernel(_knee_turn(upper, lower, planes.dot(target, target)))
    bent = planes.add(upper, quaternion.rotate(bend, lower))
    if slack_dim is not None:
        target = _at_distance(target, planes.dot(bent, bent), slack_dim)
    directions = in_one_kernel((planes.direction(bent), planes.direction(target)))
    return bend, in_one_kernel(shortest_arc(*directions))


def stiffness(upper: Planes, lower: Planes) -> Array:
    """The share of a change in reach that `reach` leaves undone: 1 for a straight limb."""
    normal = planes.cross(planes.direction(upper), planes.direction(lower))
    return _STIFF_BEND**2 / (planes.dot(normal, normal) + _STIFF_BEND**2)


def _at_distance(point: Planes, squared: Array, dim: int) -> Planes:
    """Move `point` along the axis `dim` to that `squared` distance, unless it would go far."""
    xp, own = namespace(point, squared), point[dim] * point[dim]
    growth = (squared - planes.dot(point, point)) / (own + 0.01 * squared + planes.VANISHING)
    factor = xp.sqrt(1 + xp.clip(growth, -0.5, 0.5))
    return tuple(x * factor if i == dim else x for i, x in enumerate(point))


def _knee_turn(upper: Planes, lower: Planes, squared_reach: Array) -> Planes:
    xp = namespace(upper, lower, squared_reach)
    lengths = xp.maximum(planes.norm(upper) * planes.norm(lower), 1e-20)
    normal, whole = planes.scale(planes.cross(upper, lower), 1 / lengths), planes.add(upper, lower)
    sine, cosine = in_one_kernel((planes.norm(normal), planes.dot(upper, lower) / lengths))
    slack = xp.maximum(1 - cosine, 1e-6)
    more = (planes.dot(whole, whole) - squared_reach) / (2 * lengths)
    more = xp.where(more < 0, _SLACK * slack * xp.tanh(more / (_SLACK * slack)), more)
    wanted = xp.minimum(slack + more, 1.999)
    change = angle_of(1 - wanted, xp.sqrt(wanted * (2 - wanted))) - angle_of(cosine, sine)
    gain = sine / (sine * sine + _STIFF_BEND**2)
    return encoding.axis_angle_to_quat(planes.scale(normal, materialize(change * gain)))


# --- What planting a foot takes: when it is down, how firmly to hold it, and bending the leg to it.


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
