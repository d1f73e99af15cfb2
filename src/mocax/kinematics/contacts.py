"""Finding which feet are planted, and holding them there by inverse kinematics.

Lengths are measured in legs and times in seconds, to suit any file.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from mocax.base.arrays import Array, Scalar, namespace
from mocax.base.backend import in_one_kernel, materialize
from mocax.kinematics.positions import between, find_positions, known_between, known_to_root
from mocax.motion.working import WorkingClip, bone_joints, hold_last_frame
from mocax.rotations import encoding, planes, quaternion
from mocax.rotations.planes import Planes, angle_of
from mocax.rotations.quaternion import conjugate, multiply, shortest_arc
from mocax.skeleton.axes import Axis
from mocax.skeleton.lookups import foot_joints, get_feet, leg_joints, sole_bones, supporting_joints
from mocax.skeleton.skeleton import Skeleton

MAX_SPEED = 0.5
MAX_HEIGHT = 0.08

# Seconds to each side. The first evens out jitter; the second outlasts half of any jump.
_SPEED_REACH = 1 / 30
FLOOR_REACH = 0.5
# A flat foot's ankle is above its toe by up to this share of the distance between them.
_ANKLE_RISE = 0.5
# In leg lengths. A swinging foot clears the floor by only two or three times this.
_LIFT_OFF = 0.005


def _contact_labels(clip: WorkingClip, world: Planes, rig: Skeleton, up: Axis) -> Array:
    """`known_contacts` for points that are NaN where they are missing, as the labels then are."""
    xp = namespace(world)
    labels, is_known = known_contacts(clip, world, ~xp.isnan(planes.total(world)), rig, up)
    return xp.where(is_known, labels, np.nan)


def known_contacts(
    clip: WorkingClip,
    world: Planes,
    known: Array,
    rig: Skeleton,
    up: Axis,
    max_speed: Scalar = MAX_SPEED,
    max_height: Scalar = MAX_HEIGHT,
) -> tuple[Array, Array]:
    """(K, F) labels, which are 1 where a foot joint is slow and low, and which of them are known.

    `known` flags the points of `world`. If end sites follow the joints there, a foot with no toe
    may also stand on its tip.
    """
    if clip.fps is None:
        raise ValueError("foot contacts need the frame rate; set it with clip.replace(fps=)")
    xp, joints = namespace(clip), foot_joints(rig)
    if not joints:
        return xp.zeros((0, clip.frame_count), clip.dtype), known[:0]
    feet = sole_bones(rig) if len(world[0]) > rig.num_joints else get_feet(rig)
    points = [point for foot in feet for point in foot]
    leg, has_leg = _known_leg_length(clip, world, known, rig)
    speed = _foot_speed(planes.take(world, points, axis=0), clip.places, clip.fps) / leg
    height, has_height = _foot_height(world, known, feet, rig, up, clip.fps)
    limits = xp.asarray([max_speed, max_height], clip.dtype)
    is_planted = (speed < limits[0]) & (height / leg < limits[1])
    labels = xp.where(xp.isnan(speed + height), np.nan, is_planted.astype(clip.dtype))
    is_known = has_leg & has_height & _has_speed(known[np.array(points)], clip.fps)
    if points == joints:
        return labels, is_known
    tips = {foot[0]: foot[-1] for foot in feet if foot[-1] >= rig.num_joints}
    own, tip = np.array([(points.index(x), points.index(tips.get(x, x))) for x in joints]).T
    return xp.maximum(labels[own], labels[tip]), is_known[own] & is_known[tip]


def groundedness(
    clip: WorkingClip, world: Planes, known: Array, rig: Skeleton, up: Axis, fps: float
) -> Array:
    """(K, F): how surely each foot joint stands on the floor, from 0 to 1, whatever its speed.

    A swinging foot is near the floor too, so a joint must also be at its own lowest nearby. That
    test is gradual, or feet that jitter would never count. A missing joint gives 0.
    """
    xp, joints = namespace(world), foot_joints(rig)
    if not joints:
        return xp.zeros_like(world[0][:0])
    leg, has_leg = _known_leg_length(clip, world, known, rig)
    reach = math.ceil(FLOOR_REACH * fps)
    height, has_height = _foot_height(world, known, get_feet(rig), rig, up, fps)
    levels = up.component(planes.take(world, joints, axis=0))
    seen = xp.where(known[np.array(joints)], levels, np.inf)
    lowest = xp.minimum(*(_lowest_within(seen, reach, way) for way in (1, -1)))
    lift = xp.where(has_height, levels - lowest, 0) / leg
    is_low = has_leg & has_height & (height < MAX_HEIGHT * leg)
    return xp.where(is_low, 1 / (1 + (lift / _LIFT_OFF) ** 4), 0)


def uses_end_sites(clip: WorkingClip, rig: Skeleton) -> bool:
    """Whether a foot has no toe, and the clip tells where its tip is."""
    return sole_bones(rig) != get_feet(rig) and bool(clip.joint_rot or clip.node_pos)


def contact_points(clip: WorkingClip, rig: Skeleton, joints: Planes) -> Planes:
    """The world positions `joints`, followed by the end sites if the clip `uses_end_sites`."""
    if not uses_end_sites(clip, rig):
        return joints
    nodes = find_positions(clip, rig, "node_pos").centered("world", clip, "foot_contact")
    return planes.take(nodes, rig.bone_nodes, axis=0)


def leg_length(joints: Planes, rig: Skeleton) -> Array:
    """(1, F) along the bones from the pelvis to an ankle, as the mean of both sides."""
    return materialize(_each_leg_length(joints, rig).mean(axis=0, keepdims=True))


def _each_leg_length(joints: Planes, rig: Skeleton) -> Array:
    legs = leg_joints(rig)
    if not any(legs):
        raise ValueError("a foot must hang below the root; see skeleton.replace(feet=)")
    bones = (between(joints, [rig.parents[joint] for joint in leg], leg) for leg in legs)
    return namespace(joints).stack([planes.norm(x).sum(axis=0) for x in bones])


def _known_leg_length(
    clip: WorkingClip, joints: Planes, known: Array, rig: Skeleton
) -> tuple[Array, Array]:
    """`leg_length`, with the mean of the whole legs in place of one that lacks a joint.

    Also whether any leg is ever whole. If none is, the length is 1.
    """
    xp, lengths = namespace(joints), materialize(_each_leg_length(joints, rig))
    bones = [known_between(known, [rig.parents[x] for x in leg], leg) for leg in leg_joints(rig)]
    is_whole = xp.stack([x.all(axis=0) for x in bones])
    count = is_whole.any(axis=1).sum(dtype=np.int32)
    usual = clip.mean(lengths, is_whole).sum() / xp.maximum(count, 1).astype(lengths.dtype)
    lengths = xp.where(is_whole, lengths, xp.where(count > 0, usual, 1))
    return materialize(lengths.mean(axis=0, keepdims=True)), count > 0


def leg_growth(
    clip: WorkingClip, old: Planes, new: Planes, rig: Skeleton, where: Array | None
) -> Array:
    """(1, 1) how many times as long the legs are in `new`, in the frames `where` they are known."""
    before, after = (clip.mean(leg_length(x, rig), where) for x in (old, new))
    xp = namespace(before, after)
    return xp.where(before == 0, 1, after / xp.where(before == 0, 1, before))


def _foot_speed(feet: Planes, places: Array, fps: float) -> Array:
    """Distance a second, over a span of time that does not depend on the frame rate."""
    xp, reach, feet = namespace(feet), _SPEED_REACH * fps, materialize(feet)
    travel = tuple(_delayed(x, -reach) - _delayed(x, reach) for x in feet)
    span = planes.total(
        xp.minimum(x[None], reach) for x in (places - places[0], places[-1] - places)
    )
    return planes.norm(travel) * fps / xp.where(span > 0, span, 1)


def _has_speed(known: Array, fps: float) -> Array:
    """Whether all the frames that `_foot_speed` reads are `known`."""
    gaps, reach = (~known).astype(np.float32), _SPEED_REACH * fps
    return _delayed(gaps, -reach) + _delayed(gaps, reach) == 0


def _foot_height(
    world: Planes,
    known: Array,
    feet: Sequence[tuple[int, ...]],
    rig: Skeleton,
    up: Axis,
    fps: float,
) -> tuple[Array, Array]:
    """How far each point of `feet` is above its place in a flat foot, and whether that is known."""
    xp, heights = namespace(world), up.component(world)
    # An ankle's partner is its toe. A toe is its own, and so gets no allowance.
    points, toes = zip(*((point, foot[-1]) for foot in feet for point in foot), strict=True)
    rise = _ANKLE_RISE * planes.norm(between(world, points, toes))
    support = np.union1d(supporting_joints(rig), points)
    is_usable = known[support] & ~xp.isnan(heights[support])
    lowest = materialize(xp.where(is_usable, heights[support], np.inf)).min(axis=0, keepdims=True)
    height = heights[np.array(points)] - rise - floor_level(materialize(lowest), fps)
    return height, known_between(known, points, toes)


def floor_level(lowest: Array, fps: float) -> Array:
    """The level that the body comes down to both before and after a frame.

    A floor for the whole clip would be wrong on stairs, on a slope and after one bad frame.
    """
    reach = math.ceil(FLOOR_REACH * fps)
    return namespace(lowest).maximum(*(_lowest_within(lowest, reach, way) for way in (1, -1)))


def _lowest_within(values: Array, reach: int, way: int) -> Array:
    covered = 0
    while covered < reach:
        step = min(covered + 1, reach - covered)
        values = materialize(namespace(values).minimum(values, _delayed(values, way * step)))
        covered += step
    return values


def _delayed(values: Array, frames: float) -> Array:
    """`values` as they were some fractional `frames` earlier. The first and the last repeat."""
    whole = math.floor(frames)
    if fraction := frames - whole:
        return (1 - fraction) * _delayed(values, whole) + fraction * _delayed(values, whole + 1)
    xp = namespace(values)
    earlier = xp.maximum(xp.arange(values.shape[-1], dtype=np.int32) - whole, 0)
    return xp.take(values, earlier, axis=-1, mode="clip")


# --- Inverse kinematics for a limb of two bones, in closed form and in the world's frame

# A knee within about this many radians of straight takes only part of its turn: there its axis
# is unsure, and a small change of reach would make it pop.
STIFF_BEND = 0.3
# The share of a knee's bend, as 1 - cos, that straightening it may use up.
_SLACK = 0.9
_EVERY_ROW = np.ones((), bool)


def two_bone_turns(
    upper: Planes, lower: Planes, target: Planes, slack_dim: int | None = None
) -> tuple[Planes, Planes]:
    """The turns that take the end of two bones to `target`: the knee's, and then the hip's.

    A stiff limb ends short of it or beyond it. With a `slack_dim`, it misses along that axis alone.
    """
    bend = in_one_kernel(encoding.axis_angle_to_quat(knee_change(upper, lower, target)))
    return bend, hip_turn(upper, quaternion.rotate(bend, lower), target, slack_dim)


def hip_turn(
    upper: Planes,
    lower: Planes,
    target: Planes,
    slack_dim: int | None,
    has_slack: Array = _EVERY_ROW,
) -> Planes:
    """The hip's part of `two_bone_turns`. `slack_dim` counts in the rows that `has_slack` flags."""
    bent = planes.add(upper, lower)
    if slack_dim is not None:
        target = planes.where(
            has_slack, _at_distance(target, planes.dot(bent, bent), slack_dim), target
        )
    directions = in_one_kernel((planes.direction(bent), planes.direction(target)))
    return shortest_arc(*directions)


def stiffness(upper: Planes, lower: Planes) -> Array:
    """The share of a change in reach that `two_bone_turns` leaves undone: 1 for a straight limb."""
    normal = planes.cross(planes.direction(upper), planes.direction(lower))
    return STIFF_BEND**2 / (planes.dot(normal, normal) + STIFF_BEND**2)


def _at_distance(point: Planes, squared: Array, dim: int) -> Planes:
    """Move `point` along the axis `dim` to that `squared` distance, unless it would go far."""
    xp, own = namespace(point, squared), point[dim] * point[dim]
    growth = (squared - planes.dot(point, point)) / (own + 0.01 * squared + planes.VANISHING)
    factor = xp.sqrt(1 + xp.clip(growth, -0.5, 0.5))
    return tuple(x * factor if i == dim else x for i, x in enumerate(point))


def knee_change(
    upper: Planes, lower: Planes, target: Planes, stiff_bend: Scalar = STIFF_BEND
) -> Planes:
    """The rotation vector that makes two bones as long as `target`, or less if they are stiff."""
    xp, squared_reach = namespace(upper, lower, target), planes.dot(target, target)
    lengths = xp.maximum(planes.norm(upper) * planes.norm(lower), 1e-20)
    normal, whole = planes.scale(planes.cross(upper, lower), 1 / lengths), planes.add(upper, lower)
    sine, cosine = in_one_kernel((planes.norm(normal), planes.dot(upper, lower) / lengths))
    slack = xp.maximum(1 - cosine, 1e-6)
    more = (planes.dot(whole, whole) - squared_reach) / (2 * lengths)
    more = xp.where(more < 0, _SLACK * slack * xp.tanh(more / (_SLACK * slack)), more)
    wanted = xp.minimum(slack + more, xp.clip(slack, 1.999, 2 - 1e-6))
    change = angle_of(1 - wanted, xp.sqrt(wanted * (2 - wanted))) - angle_of(cosine, sine)
    gain = sine / (sine * sine + stiff_bend**2)
    return planes.scale(normal, materialize(change * gain))


def raised(points: Planes, height: Array, up: Axis) -> Planes:
    return tuple(x + up.sign * height if dim == up.dim else x for dim, x in enumerate(points))


# --- Planting a foot: when it is down, how firmly to hold it, and bending the leg to it


class WorldPose(NamedTuple):
    """The vertices' places in the world, the joints' rotations if any, and the known places."""

    points: Planes
    turns: Planes | None
    known: Array


def foot_targets(
    own: WorldPose,
    wanted: WorldPose,
    feet: Sequence[tuple[int, ...]],
    on_floor: Callable[[Planes], Planes],
    weights: Array,
) -> tuple[Planes, Planes | None]:
    """Where each ankle is to be, and how each foot is to turn. It is the toe that is put back.

    `on_floor` gives the place on this floor for one in the `wanted` pose.
    """
    ankles, toes = ([foot[end] for foot in feet] for end in (0, -1))
    toe, to_ankle, turn = planes.take(own.points, toes, 0), between(own.points, toes, ankles), None
    if own.turns and wanted.turns and max(ankles) < len(own.turns[0]):
        start, end = (planes.take(x, ankles, axis=0) for x in (own.turns, wanted.turns))
        turn = in_one_kernel(multiply(quaternion.slerp(start, end, weights), conjugate(start)))
        to_ankle = quaternion.rotate(turn, to_ankle)
    gap = planes.subtract(on_floor(planes.take(wanted.points, toes, axis=0)), toe)
    return in_one_kernel(planes.add(planes.add(toe, planes.scale(gap, weights)), to_ankle)), turn


def turned_in_world(rotations: Planes, world: Planes, joints: list[int], turns: Planes) -> Planes:
    """The local `rotations` after each of `joints` has made its turn along the world's axes.

    `world` holds those joints' rotations before any turn, so the lowest joint turns first.
    """
    local = in_one_kernel((turns[0], *quaternion.rotate(conjugate(world), turns[1:])))
    turned = in_one_kernel(multiply(planes.take(rotations, joints, axis=0), local))
    return planes.with_rows(rotations, joints, turned)


class PosedLegs(NamedTuple):
    """Some legs in a pose. Each of the planes has a row for each leg.

    Attributes:
        joints: The hips, the knees and the ankles.
        turns: The world rotations of each of those three.
    """

    joints: list[list[int]]
    hips: Planes
    knees: Planes
    ankles: Planes
    turns: list[Planes]

    @classmethod
    def of(cls, legs: Sequence[Sequence[int]], points: Planes, turns: Planes) -> Self:
        """Pick each `(hip, knee, ankle)` from all the joints' world positions and rotations."""
        by_kind = [list(joints) for joints in zip(*legs, strict=True)]
        hips, knees, ankles = (planes.take(points, joints, axis=0) for joints in by_kind)
        return cls(by_kind, hips, knees, ankles, [planes.take(turns, x, axis=0) for x in by_kind])

    @property
    def bones(self) -> tuple[Planes, Planes]:
        """The thighs and the shins."""
        return planes.subtract(self.knees, self.hips), planes.subtract(self.ankles, self.knees)

    def bent(self, rotations: Planes, bend: Planes, swing: Planes, foot_turns: Planes) -> Planes:
        """The local `rotations` after the two turns of `two_bone_turns`, and a turn of each foot.

        All three are along the world's axes.
        """
        # The foot has turned with the leg, which it must undo.
        rest = multiply(conjugate(multiply(swing, bend)), foot_turns)
        turns, world = (
            functools.reduce(planes.concatenate, x) for x in ((swing, bend, rest), self.turns)
        )
        return turned_in_world(rotations, world, [*itertools.chain(*self.joints)], turns)


def feet_down(clip: WorkingClip, points: Planes, rig: Skeleton, up: Axis) -> Array:
    """(feet, F) True while any part of a foot is planted. `points` are as for `_contact_labels`."""
    return ends_down(clip, points, rig, up) > 0


def ends_down(clip: WorkingClip, points: Planes, rig: Skeleton, up: Axis) -> Array:
    """(feet, F) how many of each foot's two ends are planted. A foot of one joint has 0 or 2."""
    feet = get_feet(rig)
    if clip.known is not None:
        is_known = known_to_root(clip.known, rig)[bone_joints(rig)[: len(points[0])]]
        points = tuple(namespace(is_known, x).where(is_known, x, np.nan) for x in points)
    labels = _contact_labels(clip, points, rig, up)
    lasts = np.cumsum([len(foot) for foot in feet]) - 1
    firsts = lasts - [len(foot) - 1 for foot in feet]
    is_real = clip.frames[None] < clip.length
    return namespace(labels).where(is_real, labels[firsts] + labels[lasts], 0)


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
