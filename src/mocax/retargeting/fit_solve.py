"""Rotations from bones, a stage at a time from the root down.

Each joint swings by the shortest arc from where its parent left it, and then twists as far as its
other children or its limb's hinge show. All of it happens on the rig as it stands in a T-pose.
"""

from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import materialize
from mocax.kinematics.positions import between
from mocax.motion.working import WorkingClip
from mocax.retargeting.fit_aims import (
    Aim,
    Bones,
    bones_below,
    by_child,
    find_aim,
    mean_by_child,
    twist_shown,
    weighted_bones,
)
from mocax.retargeting.fit_plan import FORWARD, Plan, Stage
from mocax.retargeting.fit_rest import columns, stance
from mocax.retargeting.fit_time import around_gaps, steady_twist
from mocax.rotations import arcs, planes, quaternion
from mocax.rotations.planes import Planes

# The mean cosine with its rest direction below which a bone counts as pointing the other way.
_OPPOSITE = -0.6
# The sine of the bend at which a hinge's evidence has a weight of 1. Below it, noise, knock knees
# and the carrying angle of an elbow outweigh the bend.
_CLEAR_BEND = 0.3
# The sine up to which a bend the wrong way is a locked joint, and not a limb that has turned over.
_OVERSTRETCHED = 0.45
_MOST_HINGE_WEIGHT = 1000.0
# The weight of a foot that points at a right angle to the thigh.
_FOOT_WEIGHT = 1.0
# Children show a twist with a weight of 1 if their noise makes it this many radians unsure.
_CLEAR_TWIST = 0.1
# Squared shares of the children's lengths: how near their axis they show no twist, and rounding.
_IN_LINE, _ROUNDING = 1e-6, 1e-10


class Observed(NamedTuple):
    """The (V, F) positions of the vertices, and the confidence in each, from 0 to 1, or None."""

    points: Planes
    confidence: Array | None

    def between(self, starts: list[int], ends: list[int]) -> tuple[Planes, Array | None]:
        """The vectors from `starts` to `ends`, and the confidence in them."""
        vectors = between(self.points, starts, ends)
        if self.confidence is None:
            return vectors, None
        lower = namespace(self).minimum(
            self.confidence[np.array(starts)], self.confidence[np.array(ends)]
        )
        return vectors, lower

    def bones(self, plan: Plan) -> tuple[Planes, Array | None]:
        return materialize(self.between([0, *plan.parents[1:]], list(range(len(plan.parents)))))


class _Problem(NamedTuple):
    """What every stage reads. The rest bones are those of the T-pose, in the body frame."""

    plan: Plan
    observed: Observed
    bones: Bones
    clip: WorkingClip


class _Frames:
    """The joints' world rotations as the stages find them. The root's parent is joint -1."""

    def __init__(self, above_root: Planes) -> None:
        self._blocks, self._places = [above_root], {-1: (0, 0)}

    def add(self, joints: np.ndarray, rotations: Planes) -> None:
        self._places |= {joint: (len(self._blocks), row) for row, joint in enumerate(joints)}
        self._blocks.append(materialize(rotations))

    def take(self, joints: list[int]) -> Planes:
        places = [self._places[joint] for joint in joints]
        blocks = {block: self._blocks[block] for block, _ in places}
        starts = dict(
            zip(blocks, np.cumsum([0, *(len(x[0]) for x in blocks.values())]), strict=False)
        )
        xp = namespace(blocks)
        stacked = tuple(xp.concatenate(x) for x in zip(*blocks.values(), strict=True))
        return materialize(
            planes.take(materialize(stacked), [starts[x] + row for x, row in places], axis=0)
        )


def solve(plan: Plan, offsets: Array, observed: Observed, clip: WorkingClip, count: int) -> Planes:
    """The parent-local rotations of the first `count` vertices, on the (V, 3) bones `offsets`."""
    like = observed.points[0]
    xp, parents = namespace(offsets, like), np.maximum(plan.parents, 0)
    rest = columns(offsets * (plan.weights > 0)[:, None].astype(offsets.dtype), like)
    standing = stance(plan, rest)
    rest = quaternion.rotate(planes.take(standing, parents, axis=0), rest)
    problem = _Problem(plan, observed, weighted_bones(plan, rest, *observed.bones(plan)), clip)
    frames = _Frames(
        tuple(xp.broadcast_to(x[:1], like[:1].shape) for x in quaternion.conjugate(standing))
    )
    for stage in plan.stages:
        above = frames.take([plan.parents[joint] for joint in stage.joints])
        frames.add(stage.joints, quaternion.multiply(above, _turn(problem, stage, above)))
    _share_twist_along_spine(problem, frames)
    # A joint with no child moves with its parent.
    world = frames.take([x if plan.children[x] else plan.parents[x] for x in range(count)])
    world = materialize(quaternion.multiply(world, tuple(x[:count] for x in standing)))
    local = quaternion.multiply(
        quaternion.conjugate(planes.take(world, parents[:count], axis=0)), world
    )
    return planes.where(np.arange(count)[:, None] == 0, world, local)


def _turn(problem: _Problem, stage: Stage, above: Planes) -> Planes:
    """The (K, F) rotations of a stage's joints, relative to their parents' rotations `above`."""
    children = bones_below(problem.plan, stage, problem.bones)
    aim = find_aim(children)
    local = materialize(quaternion.rotate(quaternion.conjugate(above), aim.seen))
    turn = _swing(aim.rest, local, problem.clip)
    is_seen = planes.dot(aim.rest, aim.rest) > 0
    if stage.kind != "link":
        back = materialize(quaternion.conjugate(quaternion.multiply(above, turn)))
        twist, spread = _twist_of_children(problem, stage, children, aim, back)
        if stage.kind == "hinge":
            twist = planes.add(twist, _twist_of_hinge(problem, stage, aim, back))
        if stage.kind == "trunk":
            is_seen &= spread >= 0.01 * spread.max(axis=1, keepdims=True)
            twist = (twist[0] + 1, twist[1])
        else:
            twist = steady_twist(materialize(twist), problem.clip)
        turn = materialize(
            quaternion.multiply(turn, materialize(arcs.twist_about(aim.rest, *twist)))
        )
    if problem.observed.confidence is None:
        return turn
    return materialize(quaternion.slerp(*materialize(around_gaps(turn, is_seen))))


def _swing(start: Planes, end: Planes, clip: WorkingClip) -> Planes:
    """The shortest arc, but after a half turn for a bone that mostly points away from its rest.

    Near the opposite direction, the twist of a shortest arc flickers.
    """
    is_opposite = materialize(clip.mean(planes.dot(start, end)) < _OPPOSITE)
    zero = namespace(is_opposite).zeros_like(start[0])
    half_turn = (zero, *planes.direction(arcs.perpendicular(start)))
    first = materialize(planes.where(is_opposite, half_turn, (zero + 1, zero, zero, zero)))
    arc = arcs.shortest_arc(planes.where(is_opposite, planes.scale(start, -1), start), end)
    return materialize(quaternion.multiply(materialize(arc), first))


def _twist_of_children(
    problem: _Problem, stage: Stage, children: Bones, aim: Aim, back: Planes
) -> tuple[Planes, Array]:
    """The twist that the children show, and how far they spread from the aim, from 0 to 1.

    Outside the trunk, it weighs the less the more their lengths waver, as those of keypoints do.
    """
    xp = namespace(back)
    if len(stage.children) == 1:
        zero = xp.zeros_like(back[0])
        return (zero, zero), zero
    seen = quaternion.rotate(by_child(back), children.seen)
    twist, spread, size = twist_shown(children, aim.rest, materialize(seen))
    size = xp.where(size > 0, size, 1)
    spread, noise = spread / size, _ROUNDING
    if stage.kind != "trunk":
        noise = noise + _wavering(children, problem.clip) / size
    weight = _CLEAR_TWIST**2 / noise * spread / (spread + _IN_LINE)
    return planes.scale(twist, materialize(weight / size)), spread


def _wavering(children: Bones, clip: WorkingClip) -> Array:
    """(K, F) the weighted sum of the variances of the children's lengths."""
    lengths, is_seen = materialize(planes.norm(children.seen)), children.weight > 0
    variance = mean_by_child((lengths - mean_by_child(lengths, is_seen, clip)) ** 2, is_seen, clip)
    return planes.total(children.weight * variance)


def _twist_of_hinge(problem: _Problem, stage: Stage, aim: Aim, back: Planes) -> Planes:
    """The twist at which a knee bends backward or an elbow forward, and a foot points ahead."""
    plan, like = problem.plan, back[0]
    xp, limbs = namespace(back), [plan.hinges[joint] for joint in stage.joints]
    middles, ends = ([limb.hinge[place] for limb in limbs] for place in (1, 2))

    def shown(rest: Planes, starts: list[int], tips: list[int]) -> tuple[Planes, Array | float]:
        vectors, confidence = problem.observed.between(starts, tips)
        local = materialize(quaternion.rotate(back, planes.direction(vectors)))
        twist = materialize(arcs.twist_between(aim.rest, rest, local))
        return twist, 1.0 if confidence is None else confidence

    bends = np.array([-FORWARD if limb.is_leg else FORWARD for limb in limbs])
    bend, confidence = shown(columns(bends, like), middles, ends)
    clear = planes.dot(bend, bend) - xp.clip(-bend[0], 0, _OVERSTRETCHED) ** 2
    weight = (clear / _CLEAR_BEND**2) ** 3 / _CLEAR_BEND
    weight = confidence * weight / (1 + weight / _MOST_HINGE_WEIGHT)

    toes = [
        plan.main_child[end] if limb.is_leg else 0 for end, limb in zip(ends, limbs, strict=True)
    ]
    ahead = planes.direction(planes.take(problem.bones.rest, toes, axis=0))
    foot, confidence = shown(ahead, ends, toes)
    # Once the knee bends, the foot no longer lies across the thigh.
    straight = xp.maximum(1 - planes.dot(bend, bend), 0) * xp.maximum(foot[0], 0)
    foot_weight = _FOOT_WEIGHT * confidence * straight * planes.dot(foot, foot)
    return planes.add(planes.scale(bend, weight), planes.scale(foot, foot_weight))


def _share_twist_along_spine(problem: _Problem, frames: _Frames) -> None:
    """Spread the chest's twist evenly over the joints below it, which moves none of them."""
    spine = problem.plan.spine
    if len(spine) < 2:
        return
    chest, links = frames.take(spine[:1]), frames.take(spine[1:])
    turn = quaternion.multiply(quaternion.conjugate(tuple(x[:1] for x in links)), chest)
    axes = planes.direction(planes.take(problem.bones.rest, spine[:-1], axis=0))
    w, along = quaternion.make_positive((turn[0], planes.dot(turn[1:], tuple(x[:1] for x in axes))))
    shares = planes.per_row(np.arange(len(spine) - 1, 0, -1) / len(spine), w)
    # The shares fade towards a half turn, which could be shared either way round.
    shares = shares * namespace(w).minimum(1.5 * w, 1)
    twists = planes.normalize((1 + shares * (w - 1), *planes.scale(axes, shares * along)))
    frames.add(np.array(spine[1:]), quaternion.multiply(links, materialize(twists)))
