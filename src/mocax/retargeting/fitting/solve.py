"""Rotations from bones, a stage at a time from the root down.

Each joint swings by the shortest arc from where its parent left it, and then twists as far as its
other children or its limb's hinge show. All of it happens on the rig as it stands in a T-pose.
"""

import functools
from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import materialize
from mocax.motion.working import WorkingClip
from mocax.retargeting.arrays import branch, columns, fold, stored
from mocax.retargeting.fitting.aims import Bones, find_aims, without_empty_bones
from mocax.retargeting.fitting.plan import Plan, Stage
from mocax.retargeting.fitting.rest import stance
from mocax.retargeting.fitting.smoothing import (
    Noise,
    around_gaps,
    find_noise,
    steady_bones,
    steady_rotations,
    steady_twist,
)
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


class _Evidence(NamedTuple):
    """What the stages read. Each array has its components first, and then a row for each vertex.

    Attributes:
        rest_aims: `rest_aim` and `rest_side` of `Aims`.
        aims: `aim` and `side`.
        is_seen: Where the joint's rotation is seen, or None if the clip has no confidence.
        rest_bones: The bones in the T-pose.
        bones: The bones in the world.
        confidence: The confidence in each bone.
    """

    rest_aims: Array
    aims: Array
    is_seen: Array | None
    rest_bones: Array
    bones: Array
    confidence: Array


def solve(
    plan: Plan, offsets: Array, seen: Planes, confidence: Array | None, clip: WorkingClip
) -> Planes:
    """The joints' parent-local rotations that turn the (V, 3) `offsets` along the bones `seen`.

    The (V, F) `confidence` in those runs from 0 to 1.
    """
    xp, parents = namespace(offsets, seen), np.maximum(plan.parents, 0)
    is_root = np.less(plan.parents, 0)[:, None]
    rest = stored(without_empty_bones(columns(xp.where(is_root, 0, offsets), seen[0])))
    standing = stance(plan, rest)
    rest = stored(quaternion.rotate(_rows(xp.stack(standing), parents), rest))
    scores = xp.ones_like(rest[0]) if confidence is None else confidence
    noise = find_noise(seen, scores, clip)
    evidence = _gather_evidence(plan, rest, steady_bones(seen, noise, clip), scores, noise)
    if confidence is None:
        evidence = evidence._replace(is_seen=None)

    # Every row starts as the root's parent, in which the root's own rotation is zero.
    start = xp.stack([x[:1] + xp.zeros_like(seen[0]) for x in quaternion.conjugate(standing)])
    frames = fold(functools.partial(_fit_stage, evidence, clip), start, plan.stages)
    seconds = xp.take(noise.seconds, plan.witnesses, axis=0).max(axis=0)
    frames = materialize(xp.stack(steady_rotations(tuple(frames), seconds, clip)))
    frames = _with_twist_shared(plan.spine, frames, evidence.rest_bones)
    # A joint with no child moves with its parent.
    sources = np.where(plan.main_child > 0, np.arange(len(parents)), parents)
    world = materialize(xp.stack(quaternion.multiply(_rows(frames, sources), standing)))
    local = quaternion.multiply(quaternion.conjugate(_rows(world, parents)), tuple(world))
    return tuple(x[: plan.num_joints] for x in planes.where(is_root, tuple(world), local))


def _gather_evidence(
    plan: Plan, rest: Planes, seen: Planes, scores: Array, noise: Noise
) -> _Evidence:
    xp = namespace(rest, seen)
    aims = find_aims(
        plan, Bones(rest, seen, planes.per_row(plan.weights, scores) * scores), noise.size
    )
    return materialize(
        _Evidence(
            xp.stack([*aims.rest_aim, *aims.rest_side]),
            xp.stack([*aims.aim, *aims.side]),
            aims.is_seen[None],
            xp.stack(rest),
            xp.stack(seen),
            scores[None],
        )
    )


def _rows(stacked: Array, rows: Array) -> Planes:
    return tuple(materialize(namespace(stacked, rows).take(stacked, rows, axis=1, mode="clip")))


def _fit_stage(evidence: _Evidence, clip: WorkingClip, frames: Array, stage: Stage) -> Array:
    """The (4, V, F) world rotations `frames`, with those of one more stage's joints."""
    above = _rows(frames, stage.parents)
    rest, seen = _rows(evidence.rest_aims, stage.joints), _rows(evidence.aims, stage.joints)
    local = stored(quaternion.rotate(quaternion.conjugate(above), seen[:3]))
    turn = _swing(rest[:3], local, clip)

    def twisted() -> Planes:
        back = stored(quaternion.conjugate(quaternion.multiply(above, turn)))
        twist = arcs.twist_between(rest[:3], rest[3:], stored(quaternion.rotate(back, seen[3:])))
        twist = stored(planes.add(twist, _twist_of_hinge(evidence, stage, rest[:3], back)))
        twist = steady_twist(twist, stage.is_steadied[:, None], clip)
        return stored(quaternion.multiply(turn, stored(arcs.twist_about(rest[:3], *twist))))

    turn = branch(stage.has_twist, twisted, turn)
    if evidence.is_seen is not None:
        turn = stored(quaternion.slerp(*around_gaps(turn, *_rows(evidence.is_seen, stage.joints))))
    return _with_rows(frames, stage.places, quaternion.multiply(above, turn))


def _with_rows(frames: Array, places: Array, rows: Planes) -> Array:
    """`frames` with row `places[j]` of `rows` for each vertex j whose place is not -1."""
    xp = namespace(frames)
    new = xp.take(materialize(xp.stack(rows)), xp.maximum(places, 0), axis=1, mode="clip")
    return xp.where((places >= 0)[None, :, None], new, frames)


def _swing(start: Planes, end: Planes, clip: WorkingClip) -> Planes:
    """The shortest arc, but after a half turn for a bone that mostly points away from its rest.

    Near the opposite direction, the twist of a shortest arc flickers.
    """
    is_opposite = materialize(clip.mean(planes.dot(start, end)) < _OPPOSITE)
    zero = namespace(is_opposite).zeros_like(start[0])
    half_turn = (zero, *planes.direction(arcs.perpendicular(start)))
    first = stored(planes.where(is_opposite, half_turn, (zero + 1, zero, zero, zero)))
    arc = arcs.shortest_arc(stored(planes.where(is_opposite, planes.scale(start, -1), start)), end)
    return stored(quaternion.multiply(stored(arc), first))


def _twist_of_hinge(evidence: _Evidence, stage: Stage, axis: Planes, back: Planes) -> Planes:
    """The twist at which a knee bends backward or an elbow forward, and a foot points ahead."""
    xp = namespace(back)

    def shown(rest: Planes, seen: Planes) -> Planes:
        local = stored(quaternion.rotate(back, stored(planes.direction(seen))))
        return stored(arcs.twist_between(axis, rest, local))

    # These two are one bone, unless the rig has a twist joint between them.
    lower = planes.add(
        _rows(evidence.bones, stage.lower_start), _rows(evidence.bones, stage.lower_end)
    )
    forward = stage.bends_forward[:, None].astype(back[0].dtype)
    bend = shown((0 * forward, 0 * forward, forward), lower)
    clear = planes.dot(bend, bend) - xp.clip(-bend[0], 0, _OVERSTRETCHED) ** 2
    weight = (clear / _CLEAR_BEND**2) ** 3 / _CLEAR_BEND
    weight = weight / (1 + weight / _MOST_HINGE_WEIGHT)

    ahead = planes.direction(_rows(evidence.rest_bones, stage.foot))
    foot = shown(ahead, _rows(evidence.bones, stage.foot))
    # Once the knee bends, the foot no longer lies across the thigh.
    foot_weight = (
        xp.maximum(1 - planes.dot(bend, bend), 0) * xp.maximum(foot[0], 0) * planes.dot(foot, foot)
    )
    upper, first, last, toe = (
        _rows(evidence.confidence, x)[0]
        for x in (stage.upper, stage.lower_start, stage.lower_end, stage.foot)
    )
    weight, foot_weight = stored(
        (weight * xp.minimum(upper, xp.minimum(first, last)), foot_weight * xp.minimum(upper, toe))
    )
    return planes.add(planes.scale(bend, weight), planes.scale(foot, foot_weight))


def _with_twist_shared(spine: list[int], frames: Array, rest_bones: Array) -> Array:
    """Spread the chest's twist evenly over the joints below it, which moves none of them."""
    if len(spine) < 2:
        return frames
    xp, rotations = namespace(frames), _rows(frames, np.array(spine))
    chest, links = tuple(x[:1] for x in rotations), tuple(x[1:] for x in rotations)
    turn = quaternion.multiply(quaternion.conjugate(tuple(x[:1] for x in links)), chest)
    axes = stored(planes.direction(_rows(rest_bones, np.array(spine[:-1]))))
    w, along = stored((turn[0], planes.dot(turn[1:], tuple(x[:1] for x in axes))))
    # The shares fade towards a half turn, which could be shared either way round.
    shares = planes.per_row(np.arange(len(spine) - 1, 0, -1) / len(spine), w) * xp.clip(
        1.5 * w, -1, 1
    )
    twists = (1 + xp.abs(shares) * (xp.abs(w) - 1), *planes.scale(axes, shares * along))
    places = np.full(frames.shape[1], -1)
    places[spine[1:]] = range(len(spine) - 1)
    return _with_rows(frames, places, quaternion.multiply(links, stored(planes.normalize(twists))))
