"""Making a correction: bending the limbs and the trunk, in a clip's rotations and its positions."""

import functools
from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import in_one_kernel
from mocax.contacts.easing import Easing
from mocax.contacts.figure import ARMS, LEGS, WAIST, Body
from mocax.contacts.reach import Correction
from mocax.kinematics.contacts import STIFF_BEND, hip_turn, knee_change, turned_in_world
from mocax.motion import resolve
from mocax.motion.working import WorkingClip
from mocax.ops.space import place
from mocax.rotations import planes
from mocax.rotations.encoding import axis_angle_to_quat
from mocax.rotations.planes import Planes, smoothstep, zero_unless
from mocax.rotations.quaternion import conjugate, identity, multiply, nlerp, rotate
from mocax.skeleton.axes import Axis

_LIMBS = [legs + arms for legs, arms in zip(LEGS, ARMS, strict=True)]
_IS_ARM = np.arange(4)[:, None] >= 2
# Shares of a limb's length. With its ends this near, a small move of one would whip its middle.
_FOLDED = 0.2, 0.45
# In radians. A hand has only its elbow to reach with, where a knee leaves much to the root.
_STIFF_ELBOW = 0.13


class EndTurns(NamedTuple):
    """How feet and hands turn in the world. None leaves them as they are.

    Attributes:
        feet: (2, F) for a planted foot.
        held: (2, F) that of the object which a hand holds.
        flattening: (2, F) what keeps each hand's fingers out of the floor.
    """

    feet: Planes | None = None
    held: Planes | None = None
    flattening: Planes | None = None


class _Turns(NamedTuple):
    """Turns along the world's axes. The limbs' four rows are those before the trunk `lean`s."""

    lean: Planes
    swing: Planes
    bend: Planes
    tips: Planes


def corrected(body: Body, found: Correction, ends: EndTurns, known: Array, up: Axis) -> WorkingClip:
    """The clip after the correction. Each of the four limbs is bent only where it is `known`."""
    clip, lean = body.clip, in_one_kernel(axis_angle_to_quat(found.lean))
    aims = _about_waist(body, conjugate(lean), planes.subtract(found.ends, found.shift))
    swing, bend = _limb_turns(body, aims, known, up)
    limbs = (swing, bend, _end_turns(ends, lean, found.holds))
    turns = _Turns(
        lean, *in_one_kernel(tuple(planes.where(known, x, identity(x[0])) for x in limbs))
    )
    changes = {"root_pos": planes.add(clip.root_pos, found.shift)}
    if clip.joint_rot is not None:
        changes["joint_rot"] = _rotations(body, turns)
    for name, stream in clip.positions.items():
        centering = resolve.centering(clip.position_centering, "keep_contacts")
        moves = place(_moves(body, turns, name), found.shift, centering, up, clip)
        changes[name] = planes.add(stream, moves)
    return clip.replace(**changes)


def _about_waist(body: Body, turn: Planes, points: Planes) -> Planes:
    """A point of each of the four limbs, with those of the arms turned."""
    waist = planes.rows(body.figure.marks, [WAIST])
    turned = planes.add(rotate(turn, planes.subtract(points, waist)), waist)
    return in_one_kernel(planes.where(_IS_ARM, turned, points))


def _limb_turns(body: Body, aims: Planes, known: Array, up: Axis) -> tuple[Planes, Planes]:
    """The swing and the bend of each limb. Bends are smoothed, or straight limbs would jitter."""
    xp, easing = namespace(aims), Easing.of(body.clip)
    tops, middles, ends = body.figure.limbs(_LIMBS)
    bones = (planes.subtract(middles, tops), planes.subtract(ends, middles))
    aims = planes.subtract(aims, tops)
    upper, lower, aims = in_one_kernel(tuple(zero_unless(known, x) for x in (*bones, aims)))
    stiff_bends = np.where(_IS_ARM, _STIFF_ELBOW, STIFF_BEND).astype(body.clip.dtype)
    change = easing.smoothed(knee_change(upper, lower, aims, stiff_bends))
    bend = in_one_kernel(axis_angle_to_quat(in_one_kernel(change)))
    full = planes.quick_norm(upper) + planes.quick_norm(lower)
    lower = in_one_kernel(rotate(bend, lower))
    swing = hip_turn(upper, lower, aims, up.dim, ~_IS_ARM)
    span = xp.minimum(planes.quick_norm(planes.add(upper, lower)), planes.quick_norm(aims))
    folded = xp.where(
        known, 1 - smoothstep(span * planes.reciprocal(full + planes.VANISHING), *_FOLDED), 0
    )
    return nlerp(swing, easing.smoothed(swing), easing.covered(folded)), bend


def _end_turns(ends: EndTurns, lean: Planes, holds: Array) -> Planes:
    """A hand that holds something keeps its direction in the world. A free one leans along."""
    still = identity(holds)
    kept = conjugate(lean) if ends.held is None else multiply(conjugate(lean), ends.held)
    hands = nlerp(still, kept, holds)
    hands = hands if ends.flattening is None else multiply(hands, ends.flattening)
    return planes.concatenate(ends.feet or still, in_one_kernel(hands))


def _rotations(body: Body, turns: _Turns) -> Planes:
    assert body.clip.joint_rot is not None and body.world.turns is not None
    # A hand or a foot has turned with its limb, which it must undo.
    tips = in_one_kernel(multiply(conjugate(multiply(turns.swing, turns.bend)), turns.tips))
    stacked = functools.reduce(planes.concatenate, (turns.swing, turns.bend, tips, turns.lean))
    waist = [] if body.parts.waist is None else [body.parts.waist]
    joints = [*np.transpose(body.parts.limbs).ravel().tolist(), *waist]
    rows = [row for row, x in enumerate(joints) if x < body.clip.num_joints]
    own = planes.take(in_one_kernel(stacked), rows, axis=0)
    turned = [joints[x] for x in rows]
    world = planes.take(body.world.turns, turned, axis=0)
    return turned_in_world(body.clip.joint_rot, world, turned, own)


def _moves(body: Body, turns: _Turns, stream: str) -> Planes:
    """How far each vertex of a position stream moves with the rigid piece that carries it."""
    tops, middles, ends = joints = body.figure.limbs(_LIMBS)
    both = in_one_kernel(multiply(turns.swing, turns.bend))
    knees = planes.add(tops, rotate(turns.swing, planes.subtract(middles, tops)))
    ankles = planes.add(knees, rotate(both, planes.subtract(ends, middles)))
    leans = planes.where(_IS_ARM, turns.lean, identity(turns.lean[0]))
    waist = planes.rows(body.figure.marks, [WAIST])
    pieces = (
        (
            identity(turns.lean[0]),
            turns.lean,
            *(multiply(leans, x) for x in (turns.swing, both, turns.tips)),
        ),
        (waist, waist, *joints),
        (waist, waist, *(_about_waist(body, turns.lean, x) for x in (tops, knees, ankles))),
    )
    rig = resolve.rig(body.clip.skeleton, "keep_contacts")
    vertices = np.array(rig.node_bones if stream == "node_pos" else range(rig.num_joints))
    rows = np.take(body.parts.sections, vertices)
    turn, before, after = (
        planes.take(in_one_kernel(functools.reduce(planes.concatenate, x)), rows, axis=0)
        for x in pieces
    )
    is_known = body.world.known[vertices]
    points = zero_unless(is_known, planes.take(body.world.points, vertices, axis=0))
    offsets = planes.subtract(points, before)
    # As two differences, so that a piece that stays put moves by exactly zero.
    moves = planes.add(
        planes.subtract(rotate(turn, offsets), offsets), planes.subtract(after, before)
    )
    return zero_unless(is_known, moves)
