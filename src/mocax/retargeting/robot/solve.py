"""Posing a robot as its stand-in is posed: the trunk, the legs, the floor, and then the arms.

Every frame is solved from the same everyday pose, so all are solved at once, and an error in one
cannot carry over to the next. Z is up.
"""

from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import columns, in_one_kernel, materialize
from mocax.kinematics.hinges import on_hinges, table_of
from mocax.kinematics.positions import accumulate, root_relative_positions
from mocax.retargeting.robot import footing
from mocax.retargeting.robot.chain import Chain, oriented, placed
from mocax.retargeting.robot.clearance import BodyPose, kept_clear
from mocax.retargeting.robot.footing import Foot, Footfalls
from mocax.retargeting.robot.limbs import Limbs, bent_at_least
from mocax.retargeting.robot.pacing import Pace
from mocax.retargeting.robot.plan import RobotPlan
from mocax.retargeting.robot.stand_in import CHEST, HEAD, LIMB_ROWS, PELVIS
from mocax.rotations import planes, quat_apply
from mocax.rotations.planes import Planes
from mocax.rotations.quaternion import conjugate, multiply, rotate

# Of a bend that the waist cannot make, the share by which the whole trunk leans instead.
_LEAN = 0.6
# In radians. From a straight knee, a step cannot tell how to shorten the leg.
_LEAST_BEND = 0.06


class Guide(NamedTuple):
    """What the robot follows.

    Attributes:
        turns: The world rotations of the stand-in's joints.
        hips: The point between its hips.
        falls: Its footfalls, or None if feet are not to be planted.
    """

    turns: Planes
    hips: Planes
    falls: Footfalls | None
    length: Array
    fps: float

    def turn(self, rows: list[int], base: Planes) -> Planes:
        """Those joints' rotations, seen from a link that has the world rotation `base`."""
        return multiply(conjugate(base), planes.rows(self.turns, rows))


class _Stance(NamedTuple):
    """The pelvis's rotation, the point between the hips, and all the robot's angles."""

    pelvis: Planes
    hips: Planes
    angles: Array


def follow(plan: RobotPlan, guide: Guide, max_speed: float | None) -> tuple[Planes, Planes]:
    """The robot's root path and its local rotations."""
    pace, soles = Pace.of(plan, guide.turns, guide.length, guide.fps, max_speed), None
    stance = _with_trunk(plan, guide, _everyday_angles(plan, guide.hips[0]))
    if guide.falls is not None:
        rows = LIMB_ROWS["leg"][2]
        feet = footing.flattened(planes.rows(guide.turns, rows), guide.falls, plan.foot)
        guide = guide._replace(turns=in_one_kernel(planes.with_rows(guide.turns, rows, feet)))
    stance = stance._replace(angles=_with_limbs(plan.legs, guide, stance.pelvis, stance.angles))
    if guide.falls is not None:
        stance, soles = _standing(plan, guide.falls, stance)
    if plan.arms is not None:
        stance = stance._replace(angles=_with_arms(plan, plan.arms, guide, stance, pace))
    rotations, pose = _posed(plan, stance._replace(angles=pace.applied(stance.angles)))
    return pose.raised(_rise_to_floor(plan, pose, soles)).joint(0)[1], rotations


def _everyday_angles(plan: RobotPlan, like: Array) -> Array:
    angles = np.clip(0, *plan.freedoms.limits.T)
    for limbs in filter(None, (plan.legs, plan.arms)):
        angles[limbs.chain.rows] = limbs.start
    shape = len(angles), like.shape[1]
    return namespace(like).broadcast_to(angles[:, None].astype(like.dtype), shape)


def _with_trunk(plan: RobotPlan, guide: Guide, angles: Array) -> _Stance:
    pelvis = planes.rows(guide.turns, PELVIS)
    wanted = guide.turn(CHEST, pelvis)
    waist = oriented(plan.waist, plan.waist.taken(angles), wanted)
    reached = _last_turn(plan.waist, waist, pelvis)
    w, *undone = in_one_kernel(multiply(wanted, conjugate(reached)))
    lean = (_LEAN * w * w + (1 - _LEAN), *planes.scale(tuple(undone), _LEAN * w))
    pelvis = in_one_kernel(multiply(pelvis, planes.normalize(lean)))
    neck = oriented(plan.neck, plan.neck.taken(angles), guide.turn(HEAD, multiply(pelvis, reached)))
    return _Stance(pelvis, guide.hips, plan.neck.put(plan.waist.put(angles, waist), neck))


def _last_turn(chain: Chain, angles: Planes, like: Planes) -> Planes:
    if not angles:
        return columns(np.eye(4)[:1], like[0])
    return chain.posed(angles, with_anchors=False).turns[-1]


def _with_limbs(limbs: Limbs, guide: Guide, base: Planes, angles: Array) -> Array:
    """Point the limbs' bones, and then turn their feet or hands."""
    upper, lower, end = (guide.turn(rows, base) for rows in LIMB_ROWS[limbs.kind])
    first, rest = limbs.chain.part(0, limbs.pointers), limbs.chain.part(limbs.pointers)
    pointed = limbs.pointed(first.taken(angles), limbs.aims(upper, lower))
    end = multiply(end, conjugate(columns(limbs.end_turn, end[0])))
    wanted = multiply(conjugate(_last_turn(first, pointed, base)), end)
    sole = np.asarray(quat_apply(limbs.end_turn, [0, 0, 1.0])) if limbs.kind == "leg" else None
    return limbs.chain.put(angles, (*pointed, *oriented(rest, rest.taken(angles), wanted, sole)))


def _with_arms(plan: RobotPlan, arms: Limbs, guide: Guide, stance: _Stance, pace: Pace) -> Array:
    _, pose = _posed(plan, stance)
    angles = _with_limbs(arms, guide, pose.joint(plan.chest)[0], stance.angles)
    if plan.obstacles is None:
        return angles
    pose = pose.raised(namespace(angles).maximum(-plan.below_the_arms.lowest(pose), 0))
    # A jump is spread first, since the way between its two ends may lead through the trunk.
    rows = arms.chain.rows.ravel()
    paced = pace._replace(allowed=pace.allowed[rows]).applied(angles[rows])
    own = tuple(paced.reshape(*arms.chain.rows.shape, -1))
    return arms.chain.put(angles, kept_clear(arms, own, plan.obstacles, pose))


def _standing(plan: RobotPlan, falls: Footfalls, stance: _Stance) -> tuple[_Stance, Array]:
    """The stance with its feet planted, and how high each sole then ought to be."""
    legs, leg, (_, pose) = plan.legs, float(plan.legs.lengths.sum()), _posed(plan, stance)
    hips, knees, ankles, ends = (
        planes.subtract(planes.take(pose.points, rows, axis=0), stance.hips)
        for rows in (*legs.paths.joints.T, legs.paths.ends)
    )
    bones = in_one_kernel((planes.subtract(knees, hips), planes.subtract(ankles, knees)))
    left = np.asarray(quat_apply(legs.end_turn, legs.t_pose[1]))
    turns = footing.steadied(planes.take(pose.turns, legs.paths.ends, axis=0), left, falls)
    foot = Foot(in_one_kernel(planes.add(stance.hips, ends)), turns)
    moves, heights = footing.sole_moves(foot, plan.soles, falls, leg)
    roll = footing.pelvis_roll(moves[2], in_one_kernel(hips), bones, falls.weights)
    rolled = in_one_kernel(planes.subtract(rotate(roll, hips), hips))
    moves = in_one_kernel(planes.subtract(moves, rolled))
    shift, steps = footing.shared_out(moves, heights, -plan.trunk.lowest(pose), bones, falls, leg)
    pelvis, reach = in_one_kernel(multiply(roll, stance.pelvis)), planes.add(ends, rolled)
    angles = _reaching(
        plan, stance.angles, conjugate(pelvis), Foot(planes.add(reach, steps), turns)
    )
    planned = materialize(heights - moves[2] + shift[2] + steps[2])
    return _Stance(pelvis, planes.add(stance.hips, shift), angles), planned


def _reaching(plan: RobotPlan, angles: Array, undo: Planes, foot: Foot) -> Array:
    """`foot` counts from between the hips, and `undo` takes it into the frame of the pelvis."""
    chain, leg = bent_at_least(plan.legs, _LEAST_BEND), float(plan.legs.lengths.sum())
    place = planes.add(rotate(undo, foot.place), _between_hips(plan, angles))
    start = chain.clipped(chain.taken(angles))
    return chain.put(angles, placed(chain, start, place, multiply(undo, foot.turn), leg))


def _between_hips(plan: RobotPlan, like: Array) -> Planes:
    """Where that point is from the pelvis's joint, at zero."""
    bones = plan.legs.chain.bones[: plan.legs.links[0] + 1]
    return columns(bones.sum(axis=0).mean(axis=0, keepdims=True), like)


def _posed(plan: RobotPlan, stance: _Stance) -> tuple[Planes, BodyPose]:
    """The joints' local rotations, and their pose in the world."""
    rig, table, like = plan.rig, table_of(plan.rig, "retarget"), stance.angles
    rotations = plan.freedoms.rotations(materialize(stance.angles))
    rotations = on_hinges(rotations, table) if table.rows("ball") else rotations
    below = _last_turn(plan.to_pelvis, plan.to_pelvis.taken(stance.angles), stance.pelvis)
    root = in_one_kernel(multiply(stance.pelvis, conjugate(below)))
    rotations = in_one_kernel(planes.where(table.are("free"), root, rotations))
    turns = accumulate(rig.parents, rotations, multiply)
    bones = columns(np.asarray(rig.offsets), like)
    points = root_relative_positions(rig.parents, rotations, bones, turns)
    pelvis = planes.rows(points, [plan.legs.paths.base])
    hips = planes.add(pelvis, rotate(stance.pelvis, _between_hips(plan, like)))
    shift = in_one_kernel(planes.subtract(stance.hips, hips))
    return rotations, BodyPose(turns, in_one_kernel(planes.add(points, shift)))


def _rise_to_floor(plan: RobotPlan, pose: BodyPose, planned: Array | None) -> Array:
    """The root makes up for what the legs left undone, and lifts anything else out of the floor."""
    xp, ends = namespace(pose), plan.legs.paths.ends
    turns, points = (planes.take(x, ends, axis=0) for x in pose)
    soles = Foot(points, turns).lowest(plan.soles)
    lower = xp.minimum(soles[:1], soles[1:])
    rise = -xp.minimum(plan.supports.lowest(pose), lower)
    return xp.maximum(rise, 0 if planned is None else xp.minimum(planned[:1], planned[1:]) - lower)
