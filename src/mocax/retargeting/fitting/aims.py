"""What a joint's children show of its rotation: an axis to aim, and a twist about that axis."""

from typing import Any, NamedTuple

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import materialize
from mocax.kinematics.positions import zero_unless
from mocax.retargeting.arrays import fold, stored
from mocax.retargeting.fitting.plan import Plan
from mocax.rotations import arcs, planes
from mocax.rotations.planes import Planes

# A bone this short, as a share of the longest, has no direction.
_ZERO_LENGTH = 1e-4
# The weight of a grandchild's bone, which only settles what the children leave open.
_FAINT = 1e-5
# Children show a twist with a weight of 1 if their noise makes it this many radians unsure.
_CLEAR_TWIST = 0.1
# Squared shares of the children's lengths: how near their axis they show no twist, and rounding.
_IN_LINE, _ROUNDING = 1e-6, 1e-10


class Bones(NamedTuple):
    """Bones, with a row for each vertex, or shaped (C, K, ...) for the children of K forks.

    Attributes:
        rest: (V, 1) each bone in its parent's frame.
        seen: (V, F) each bone in the world.
        weight: (V, F), or (V, 1) if it never changes: how much each bone counts.
    """

    rest: Planes
    seen: Planes
    weight: Array


class Aims(NamedTuple):
    """Two axes of each joint's own frame, and where they point in the world.

    Attributes:
        rest_aim: The unit axis along which the children lie, or zero if none is seen.
        rest_side: A unit axis at a right angle to it.
        aim: Where the first points.
        side: Where the second points. It is the longer the surer, and zero with only one child.
        is_seen: Whether the frame shows about as much of the rotation as the best frames do.
    """

    rest_aim: Planes
    rest_side: Planes
    aim: Planes
    side: Planes
    is_seen: Array


def without_empty_bones(rest: Planes) -> Planes:
    """The (V, 1) bones, with zero for those that are too short to have a direction."""
    squared = planes.dot(rest, rest)
    return zero_unless(materialize(squared > _ZERO_LENGTH**2 * squared.max(keepdims=True)), rest)


def find_aims(plan: Plan, bones: Bones, noise: Array) -> Aims:
    """(V, F) the aims of all vertices, given the (V, 1) `noise` in the bones."""
    xp, child = namespace(bones), plan.main_child
    rest, seen, (weight,) = (planes.take(x, child, axis=0) for x in (*bones[:2], bones[2:]))
    rest = planes.direction(zero_unless(weight > 0, rest))
    zero = (xp.zeros_like(seen[0]),) * 3
    aims = Aims(rest, rest, planes.direction(seen), zero, planes.dot(rest, rest) > 0)
    if not plan.forks:
        return aims
    below = bones_below(plan, bones)
    # The trunk's twist is never smoothed, so its noise does not matter.
    noise = xp.where(plan.is_trunk[None, plan.forks, None], 0, noise[plan.below_forks])
    forks, rows = fork_aims(below, noise), np.cumsum(plan.is_fork) - 1
    merged = (
        planes.where(plan.is_fork[:, None], planes.take(new, np.maximum(rows, 0), axis=0), old)
        for new, old in zip((*forks[:4], forks[4:]), (*aims[:4], aims[4:]), strict=True)
    )
    rest_aim, rest_side, aim, side, (is_seen,) = merged
    return Aims(rest_aim, rest_side, aim, side, is_seen)


def bones_below(plan: Plan, bones: Bones, faint: float = _FAINT) -> Bones:
    """The bones of each fork's children, and then the `faint` ones of its grandchildren.

    Many rigs start both legs, both arms or all fingers at one point, so the children alone do not
    show which way a fork faces. Outside the trunk, a grandchild only replaces an empty bone.
    """
    xp, rows, count = namespace(bones), plan.below_forks, len(plan.below_forks) // 2
    rest, seen, (weight,) = (planes.take(x, rows, axis=0) for x in (*bones[:2], bones[2:]))
    is_empty = planes.dot(rest, rest)[:count] == 0
    counts = (weight[:count] > 0) & (plan.is_trunk[None, plan.forks, None] | is_empty)
    weight = xp.concatenate([weight[:count], xp.where(counts, faint * weight[count:], 0)])
    return materialize(Bones(rest, seen, weight))


def fork_aims(below: Bones, noise: Any = 0.0) -> Aims:
    """(K, F) the aims that best take each fork's bones from their rest to where they are seen.

    Both ends of an aim are the same sum of bones. So it is exact if they move as one, whichever of
    them are missing.
    """
    xp, (rest, seen, weight) = namespace(below), below
    size = planes.total(weight * planes.dot(rest, rest))[None]
    weight = materialize(weight / xp.where(size > 0, size, 1))
    shares = materialize(weight * planes.dot(rest, _main_axis(rest, weight)))
    rest_aim, aim = (stored(planes.direction(stored(_sum(shares, x)))) for x in (rest, seen))
    rest_side = stored(planes.direction(arcs.perpendicular(rest_aim)))
    rest_third = planes.cross(rest_aim, rest_side)
    sideways, third = stored(tuple(planes.dot(rest, by_child(x)) for x in (rest_side, rest_third)))
    across = stored(_sum(weight * third, seen))
    side = planes.add(_sum(weight * sideways, seen), planes.cross(across, aim))
    spread, wavering = stored(_sum(weight, (sideways**2 + third**2, noise**2)))
    sureness = _CLEAR_TWIST**2 / (wavering + _ROUNDING) * spread / (spread + _IN_LINE)
    is_seen = (planes.dot(rest_aim, rest_aim) > 0) & (
        spread + _IN_LINE >= 0.01 * spread.max(axis=1, keepdims=True)
    )
    return Aims(rest_aim, rest_side, aim, stored(planes.scale(side, sureness)), is_seen)


def by_child(values: Planes) -> Planes:
    """(K, F) planes, to broadcast against those of the K forks' children."""
    return tuple(x[None] for x in values)


def _sum(weight: Array, values: Planes) -> Planes:
    # Written out, since XLA does not fuse a reduction with what reads it.
    return tuple(planes.total(weight * x) for x in values)


def _main_axis(rest: Planes, weight: Array) -> Planes:
    """(1, K, 1) the top eigenvector of the bones' scatter, by repeated squaring."""
    xp = namespace(rest, weight)
    bones = xp.concatenate(rest, axis=-1)
    scatter = ((weight.max(axis=-1, keepdims=True) * bones)[..., None] * bones[..., None, :]).sum(
        axis=0
    )

    def squared(scatter: Array, _: Array) -> Array:
        size = xp.abs(scatter).max(axis=(1, 2), keepdims=True)
        scatter = scatter / xp.where(size > 0, size, 1)
        return (scatter[..., None] * scatter[:, None]).sum(axis=2)

    scatter = fold(squared, scatter, np.arange(4))
    x, y, z = (
        tuple(scatter[None, :, row, column, None] for row in range(3)) for column in range(3)
    )
    return stored(planes.where(x[0] >= xp.maximum(y[1], z[2]), x, planes.where(y[1] >= z[2], y, z)))
