"""Where a robot's feet must go, to stand flat and still wherever the source's are planted.

Z is up, and the floor is at 0. Each correction is worked out for the frames of a contact, and fades
before and after it, so that a swinging leg keeps the source's directions.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import columns, in_one_kernel, materialize, rsqrt
from mocax.kinematics.contacts import stiffness
from mocax.ops.missing import find_gaps
from mocax.retargeting.feet import from_means
from mocax.retargeting.robot.clearance import Spheres
from mocax.rotations import planes
from mocax.rotations.encoding import quat_to_rotmat
from mocax.rotations.planes import Planes, least, smoothstep, sum_of_rows
from mocax.rotations.quaternion import Turn, multiply, rotate

# In legs: how high a foot must swing, and how much of the source's own sliding is taken out.
_SWING, _GRIP = 0.015, 0.03
# In radians: likewise for its turning on the spot.
_TWIST_GRIP = 0.1
# In legs: the points of a sole that are within about this of the lowest bear the weight together.
_BEARING = 0.01
# The cosines of the tilts over which a planted foot goes from being left as it is to lying flat.
_ON_TIPTOE, _NEARLY_FLAT = np.cos(np.radians([50, 35]))
# In radians: how far the pelvis may roll, so that both feet are down with neither knee bent.
_MOST_ROLL = 0.15
# In legs: from a person's ankle forward to where the foot bends.
_USUAL_FOOT = 0.13


class Footfalls(NamedTuple):
    """What the source's two feet do, at the robot's size. Each plane is (2, F).

    Attributes:
        is_down: Whether any part of the foot is planted.
        is_flat: Whether its heel and its toe both are.
        is_held: Whether it is down, or is within a frame of that.
        weights: 1 while it is held, and easing to 0 around that.
        flatness: Likewise while it is flat.
        heights: Of its sole.
        slips: How far it has slid along X and Y since the frame before.
        swivels: How far it has turned about the vertical since then.
    """

    is_down: Array
    is_flat: Array
    is_held: Array
    weights: Array
    flatness: Array
    heights: Array
    slips: Planes
    swivels: Array


class Foot(NamedTuple):
    """The place of each leg's last hinge, and the rotation of its foot."""

    place: Planes
    turn: Planes

    def sole_heights(self, soles: Spheres) -> list[Array]:
        vertical, like = in_one_kernel(quat_to_rotmat(self.turn)[6:]), self.place[0]
        return [
            self.place[2]
            + planes.dot(vertical, columns(centres, like))
            - radii[:, None].astype(like.dtype)
            for centres, radii in zip(soles.centres, soles.radii, strict=True)
        ]

    def lowest(self, soles: Spheres) -> Array:
        return materialize(least(self.sole_heights(soles)))


def flattened(turns: Planes, falls: Footfalls, foot: float) -> Planes:
    """A person's feet, flat while they are planted, for a sole that reaches `foot` legs ahead."""
    xp, normal = namespace(turns), in_one_kernel(quat_to_rotmat(turns)[2::3])
    gain = planes.reciprocal(xp.maximum(1 + normal[2], 1))
    whole = normal[1] * gain, -normal[0] * gain
    flat = planes.scale(whole, smoothstep(normal[2], _ON_TIPTOE, _NEARLY_FLAT))
    flat = _around(falls.is_flat, falls.flatness, flat)
    # A long and stiff foot that rolled as far as a person's would lift its ankle too high.
    share = falls.weights * (1 - min(_USUAL_FOOT / foot, 1))
    tilt = planes.lerp(flat, whole, share)
    return in_one_kernel(planes.normalize(multiply((1 + 0 * gain, *tilt, 0 * gain), turns)))


def steadied(turns: Planes, left: np.ndarray, falls: Footfalls) -> Planes:
    """The feet, turning about the vertical no more than the source's do while they are planted."""
    own = swivel(rotate(turns, columns(left, turns[0])))
    (angle,) = _corrections((own,), (falls.swivels,), falls.is_held, _TWIST_GRIP)
    return in_one_kernel(multiply(Turn.by(angle * falls.weights, 2).quat, turns))


def swivel(across: Planes) -> Array:
    """How far a level vector has turned about the vertical since the frame before."""
    x, y = in_one_kernel(across[:2])
    old_x, old_y = planes.previous_frame((x, y))
    return materialize(planes.angle_of(x * old_x + y * old_y, y * old_x - x * old_y))


def _corrections(own: Planes, wanted: Planes, is_held: Array, grip: float) -> Planes:
    """What undoes a foot's `own` steps within each contact, and makes the `wanted` ones instead.

    Of those, about the first `grip` is left out. Between contacts, the result is interpolated.
    """
    xp = namespace(own, is_held)
    own, wanted = (
        from_means(
            tuple(xp.cumsum(materialize(xp.where(is_held, x, 0)), axis=1) for x in steps), is_held
        )
        for steps in (own, wanted)
    )
    kept = 1 - rsqrt(1 + planes.dot(wanted, wanted) * (1 / grip**2))
    return find_gaps(is_held, kept.dtype).bridged(planes.subtract(planes.scale(wanted, kept), own))


def sole_moves(foot: Foot, soles: Spheres, falls: Footfalls, leg: float) -> tuple[Planes, Array]:
    """How far each foot must move while it is down, carried across its swings; and its height.

    The height is that of its sole above the floor, which is wherever the source's feet come down.
    """
    heights = foot.sole_heights(soles)
    lowest = materialize(least(heights))
    own = _slips(foot, soles, [x - lowest for x in heights], leg)
    level = _corrections(own, falls.slips, falls.is_held, _GRIP * leg)
    above = _above_the_floor(falls)
    return in_one_kernel((*level, above - lowest)), above


def _slips(foot: Foot, soles: Spheres, rises: list[Array], leg: float) -> Planes:
    """How far the part of the sole that bears the weight has moved since the frame before."""
    xp = namespace(foot)
    shares = in_one_kernel([xp.maximum(1 - x * (1 / (_BEARING * leg)), 0) for x in rises])
    centres = [
        planes.scale(columns(x, shares[0]), share)
        for x, share in zip(soles.centres, shares, strict=True)
    ]
    scale = planes.reciprocal(planes.total(shares))
    pivot = in_one_kernel(tuple(planes.total(x) * scale for x in zip(*centres, strict=True)))
    earlier = Foot(*(planes.previous_frame(x) for x in in_one_kernel(foot)))
    now, then = (planes.add(x.place, rotate(x.turn, pivot)) for x in (foot, earlier))
    return in_one_kernel(planes.subtract(now, then)[:2])


def _above_the_floor(falls: Footfalls) -> Array:
    xp, heights = namespace(falls), falls.heights
    (levels,) = find_gaps(falls.is_down, heights.dtype).bridged((heights,))
    lands = falls.is_down.any(axis=1, keepdims=True)
    # If neither foot ever comes down, the floor is where the lower one gets nearest to it.
    levels = xp.where(lands, levels, heights.min(keepdims=True))
    floor = weighted_mean(levels, falls.weights + xp.where(lands, 1e-2, 1e-6).astype(heights.dtype))
    return materialize(xp.maximum(heights - floor - falls.weights * (levels - floor), 0))


def _around(is_held: Array, weights: Array, values: Planes) -> Planes:
    """`values` while a foot is held, fading by `weights` before and after."""
    return in_one_kernel(planes.scale(find_gaps(is_held, weights.dtype).bridged(values), weights))


def weighted_mean(values: Array, weights: Array) -> Array:
    return sum_of_rows(values * weights) * planes.reciprocal(sum_of_rows(weights))


def pelvis_roll(rises: Array, hips: Planes, bones: Sequence[Planes], weights: Array) -> Planes:
    """The turn that lifts one hip above the other by the difference of their feet's `rises`.

    A straight leg would have to bend a long way for that.
    """
    xp, x, y = namespace(rises), *(own[:1] - own[1:] for own in hips[:2])
    stiff = materialize(stiffness(*bones))
    share = weights[:1] * weights[1:] * xp.maximum(stiff[:1], stiff[1:])
    squared = planes.total((own[:1] - own[1:]) ** 2 for own in hips)
    scale = rsqrt(squared)
    half = xp.clip((rises[:1] - rises[1:]) * scale, -_MOST_ROLL, _MOST_ROLL) * (0.5 * share * scale)
    return in_one_kernel(planes.normalize((1 + 0 * half, y * half, -x * half, 0 * half)))


def shared_out(
    moves: Planes,
    heights: Array,
    least_rise: Array,
    bones: Sequence[Planes],
    falls: Footfalls,
    leg: float,
) -> tuple[Planes, Planes]:
    """The part of the feet's `moves` that the root makes, and what is left for each leg."""
    xp, weights = namespace(moves), falls.weights
    stiff = materialize(stiffness(*bones))
    pulls = weights * (0.5 + 0.5 * stiff)
    level = tuple(
        sum_of_rows(pulls * x) * planes.reciprocal(xp.maximum(sum_of_rows(weights), 1))
        for x in moves[:2]
    )
    lands = falls.is_down.any(axis=1, keepdims=True)
    (landings,) = find_gaps(falls.is_down, weights.dtype).bridged(moves[2:])
    pulls = weights * (0.1 + stiff) + xp.where(lands, 1e-3, 1e-7).astype(weights.dtype)
    shift = in_one_kernel((*level, xp.maximum(weighted_mean(landings, pulls), least_rise)))
    steps = planes.scale(planes.subtract((*moves[:2], landings), shift), weights)
    # A leg cannot grow, so the root comes down for one that would have to.
    longest = (planes.quick_norm(bones[0]) + planes.quick_norm(bones[1])) * 0.9995
    lack = planes.quick_norm(planes.add(planes.add(*bones), steps)) - xp.maximum(
        longest, planes.quick_norm(planes.add(*bones))
    )
    lack = materialize(xp.maximum(lack, 0) * weights)
    drop = xp.maximum(lack[:1], lack[1:])
    rise = steps[2] + drop * weights
    # A long foot must not scrape the floor as it swings.
    sunk = moves[2] - xp.maximum(heights - _SWING * leg, 0) - (shift[2] - drop) - rise
    return in_one_kernel(((*shift[:2], shift[2] - drop), (*steps[:2], rise + xp.maximum(sunk, 0))))
