"""Twisting a retargeted limb about its bones, so that a skin can follow it. No joint moves.

A source's elbow may bend sideways, and many rigs put all of a forearm's roll into the wrist. On a
mesh the first looks broken, and the second pinches. So the upper bone turns until the limb bends
about its own hinge, and the roll is spread along the bone. Each frame stands alone.
"""

import dataclasses
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import columns, in_one_kernel
from mocax.base.pytree import STATIC, FrozenPytree
from mocax.retargeting.neutral import LIMB_AXES, RigPose
from mocax.rigging.humanoid import Humanoid
from mocax.rotations import planes
from mocax.rotations.planes import Planes, angle_of, smoothstep
from mocax.rotations.quaternion import conjugate, multiply, rotate
from mocax.skeleton.limbs import TWIST
from mocax.skeleton.parts import norm

# The sines of the bends over which a limb comes to follow its hinge.
_SLIGHT_BEND, _CLEAR_BEND = 0.3, 0.75
# A limb that bends this far to the side is locked or badly tracked, and is left as it is.
_SIDEWAYS, _BACKWARD = np.radians([40, 100])
# What a wrist or an ankle can roll by itself, with no harm to the skin.
_FREE_ROLL = np.radians(30)


class _Shares(NamedTuple):
    """How much a joint takes of each of its limb's four angles.

    Attributes:
        hinge: Of the angle from the limb's own hinge to the axis that it bends about.
        excess: Of the roll that is too much for the wrist or the ankle.
        end: Of all their roll.
        start: Of the roll of the shoulder or the hip.
    """

    hinge: float = 1
    excess: float = 0
    end: float = 0
    start: float = 0


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class TwistPlan(FrozenPytree):
    """The K joints that are twisted, on some of a target's limbs.

    Attributes:
        shares: (K, 4) each one's `_Shares`.
        limbs: For each limb, the joint above it, its upper and its lower bone, and its end.
        axes: For each limb in a T-pose, its direction and then the way that it bends.
        joints: The K joints.
        limb_of: The limb of each.
        follows_hinges: False if the source's rotations were fitted, which has done that better.
        has_start: Whether any has a share of the roll at its limb's start.
    """

    shares: Array
    limbs: tuple[tuple[int, ...], ...] = dataclasses.field(metadata=STATIC)
    axes: tuple[tuple[float, ...], ...] = dataclasses.field(metadata=STATIC)
    joints: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    limb_of: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    follows_hinges: bool = dataclasses.field(metadata=STATIC)
    has_start: bool = dataclasses.field(metadata=STATIC)

    def applied(self, world: Planes, neutral: Planes) -> Planes:
        """The joints' `world` rotations, twisted. `neutral` holds those of the T-pose."""
        rows, limb_of = list(self.joints), list(self.limb_of)
        axes = columns(np.array(self.axes), world[0])
        angles = planes.take(self._angles(world, neutral, axes[:3], axes[3:]), limb_of, axis=0)
        shares = columns(self.shares[:, : len(angles)], world[0])
        own = (x * share for x, share in zip(angles[:2], shares, strict=False))
        rolls = (_part_of(x, x * share) for x, share in zip(angles[2:], shares[2:], strict=True))
        sine, cosine = in_one_kernel(planes.sincos(planes.total([*own, *rolls]) / 2))
        undo = conjugate(planes.take(neutral, rows, axis=0))
        own_axes = in_one_kernel(rotate(undo, planes.take(axes[:3], limb_of, axis=0)))
        twisted = multiply(
            planes.take(world, rows, axis=0), (cosine, *planes.scale(own_axes, sine))
        )
        return in_one_kernel(planes.with_rows(world, rows, in_one_kernel(twisted)), on_gpu_too=True)

    def _angles(self, world: Planes, neutral: Planes, axis: Planes, ahead: Planes) -> Planes:
        """(limbs, F) the angles that `_Shares` lists."""
        xp = namespace(world)
        # How each joint has turned from the T-pose. The one above the limb is seldom needed.
        *above, upper, lower, end = (
            in_one_kernel(multiply(planes.take(world, x, 0), conjugate(planes.take(neutral, x, 0))))
            for x in np.transpose(self.limbs)[int(not self.has_start) :]
        )
        middle = in_one_kernel(multiply(conjugate(upper), lower))
        hinge = xp.zeros_like(middle[0])
        if self.follows_hinges:
            hinge = _hinge_angle(rotate(middle, axis), ahead, planes.cross(axis, ahead))
        roll = planes.wrap(_roll(multiply(conjugate(lower), end), axis) - hinge)
        # The elbow takes no more than leaves it with as much roll as the wrist.
        even = (xp.abs(roll) - xp.sign(roll) * _roll(middle, axis)) / 2
        excess = xp.sign(roll) * xp.maximum(xp.minimum(xp.abs(roll) - float(_FREE_ROLL), even), 0)
        starts = (planes.wrap(_roll(multiply(conjugate(x), upper), axis) + hinge) for x in above)
        return in_one_kernel((hinge, _part_of(roll, excess), roll, *starts))


def _hinge_angle(lower_bone: Planes, ahead: Planes, sideways: Planes) -> Array:
    x, y = in_one_kernel((planes.dot(lower_bone, ahead), planes.dot(lower_bone, sideways)))
    angle, sine = in_one_kernel((angle_of(x, y), planes.norm((x, y))))
    is_forward = 1 - smoothstep(namespace(angle).abs(angle), _SIDEWAYS, _BACKWARD)
    return in_one_kernel(angle * is_forward * smoothstep(sine, _SLIGHT_BEND, _CLEAR_BEND))


def _roll(turn: Planes, axis: Planes) -> Array:
    """The part of a rotation that is about `axis`, as an angle within a half turn."""
    w, along = in_one_kernel((turn[0], planes.dot(turn[1:], axis)))
    return in_one_kernel(angle_of(w * w - along * along, 2 * w * along))


def _part_of(roll: Array, part: Array) -> Array:
    """The `part`, fading as the `roll` nears a half turn, which could be spread either way."""
    xp = namespace(roll)
    room = np.pi - xp.abs(roll)
    return xp.clip(part, -room, room)


# --- Which joints take which share


def plan_twists(
    pose: RigPose,
    body: Humanoid,
    usable: Collection[int],
    matched: Collection[int],
    *,
    is_fitted: bool,
) -> TwistPlan | None:
    """The plan for the limbs of a target in its T-`pose` whose three joints are all `usable`.

    A twist joint that is `matched` with one of the source keeps that one's share of the roll.
    """
    limbs: list[tuple[int, ...]] = []
    axes, rows = [], list[tuple[int, int, _Shares]]()
    for (side, parts), (direction, hinge) in LIMB_AXES.items():
        first, middle, last = body.limb(side, parts)
        end = last if last < len(pose.turns) else middle
        if not all(joint in usable for joint in (first, middle, end)):
            continue
        upper, lower = (body.chains[f"{side}_{part}"] for part in parts)
        own = dict(_along_bone(pose, upper, middle, matched, is_upper=True))
        own |= _along_bone(pose, lower, last, matched, is_upper=False)
        rows += [(joint, len(limbs), shares) for joint, shares in own.items()]
        limbs.append((pose.parents[first], upper[-1], middle, end))
        axes.append((*direction.tolist(), *np.cross(hinge, direction).tolist()))
    if not rows:
        return None
    joints, limb_of, shares = zip(*rows, strict=True)
    return TwistPlan(
        shares=np.array(shares, np.float64),
        limbs=tuple(limbs),
        axes=tuple(axes),
        joints=joints,
        limb_of=limb_of,
        follows_hinges=not is_fitted,
        has_start=any(x.start for x in shares),
    )


def _along_bone(
    pose: RigPose, chain: tuple[int, ...], end: int, matched: Collection[int], *, is_upper: bool
) -> Iterator[tuple[int, _Shares]]:
    """The shares of one long bone's joints, and of whatever else hangs from them."""
    beyond = {*pose.below(end)} if end < len(pose.turns) else set()
    joints = [x for x in pose.below(chain[0]) if x not in beyond]
    places = _twist_joints(pose, joints, chain, end, is_upper)
    found = {pose.parents[chain[0]]: _Shares(excess=not (is_upper or places))}
    for joint in joints:
        found[joint] = found[pose.parents[joint]]
        if joint in places and (joint not in matched or joint == chain[0]):
            place = places[joint]
            found[joint] = _Shares(start=(place - 1) / 2) if is_upper else _Shares(end=place)
        yield joint, found[joint]


def _twist_joints(
    pose: RigPose, joints: list[int], chain: tuple[int, ...], end: int, is_upper: bool
) -> dict[int, float]:
    """How far along the bone each twist joint acts, from 0 to 1. They lie on its axis."""
    points, names = pose.points - pose.points[chain[0]], pose.observed.body.bare_names
    bone = points[end] / (points[end] @ points[end])
    places = np.clip(points @ bone, 0, 1)
    is_on_axis = norm(np.cross(points, bone)) < 0.05
    beside = [x for x in joints if x not in chain and TWIST.search(names[x].lower())]
    found = {joint: float(places[joint]) for joint in beside if is_on_axis[joint]}
    if len(chain) > 1 and is_on_axis[list(chain)].all():
        # The piece next to the knee or the elbow stays in line with its hinge.
        acts_at = (*chain[1:], end) if is_upper else chain
        found |= dict(zip(chain, places[list(acts_at)].tolist(), strict=True))
    return found
