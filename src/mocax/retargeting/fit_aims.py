"""What a joint's children show of its rotation: an axis to aim, and a twist about that axis."""

from typing import NamedTuple, Self

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import materialize
from mocax.retargeting.fit_plan import Plan, Stage
from mocax.rotations import arcs, planes
from mocax.rotations.planes import Planes

# A bone this short, as a share of the longest, has no direction.
_ZERO_LENGTH = 1e-4
# The say of a bone that stands in for one of no length. It only settles what the others leave open.
_STAND_IN_WEIGHT = 1e-4


class Bones(NamedTuple):
    """A rig's bones, with a row for each vertex. `Bones.of` gives a stage's, shaped (C, K, ...).

    Attributes:
        rest: (V, 1) each bone in its parent's frame.
        seen: (V, F) each bone in the world.
        weight: (V, F), or (V, 1) if it never changes: how much each bone counts.
    """

    rest: Planes
    seen: Planes
    weight: Array

    def of(self, stage: Stage) -> Self:
        rest, seen, (weight,) = (
            planes.take(x, stage.children, axis=0) for x in (self.rest, self.seen, (self.weight,))
        )
        return type(self)(rest, seen, weight)


class Aim(NamedTuple):
    """A unit axis in each of K joints' own frames, and where it points in the world."""

    rest: Planes
    seen: Planes


def has_length(rest: Planes) -> Array:
    """(V, 1) whether each bone is long enough to have a direction."""
    squared = planes.dot(rest, rest)
    return squared > _ZERO_LENGTH**2 * squared.max(axis=0, keepdims=True)


def weighted_bones(plan: Plan, rest: Planes, seen: Planes, confidence: Array | None) -> Bones:
    """Weigh each bone by the (V, F) `confidence` in it, and by how many vertices it carries.

    Many rigs start both legs and the spine at one point. So where a joint has several children,
    the next bone stands in for one that has no length.
    """
    xp, is_long = namespace(rest, seen), materialize(has_length(rest))
    weight = planes.per_row(plan.sizes, rest[0]) * is_long.astype(rest[0].dtype)
    weight = weight if confidence is None else weight * confidence
    rest = tuple(xp.where(is_long, x, 0) for x in rest)
    has_siblings = np.array([len(plan.children[x]) > 1 for x in plan.parents])[:, None]
    is_replaced = has_siblings & ~is_long & (plan.sizes > 0)[:, None]
    own = (*rest, *seen, weight)
    *next_bones, next_weight = planes.take(own, plan.main_child, axis=0)
    chosen = planes.where(is_replaced, (*next_bones, _STAND_IN_WEIGHT * next_weight), own)
    return materialize(Bones(chosen[:3], chosen[3:6], chosen[6]))


def find_aim(children: Bones) -> Aim:
    """The axis along which the children lie most. Both ends are the same sum of their bones.

    So the aim is exact if they move as one, whichever of them are missing.
    """
    shares = children.weight
    if len(shares) > 1:
        shares = shares * planes.dot(children.rest, _main_axis(children))
    # The size of a share depends on the unit of length.
    total = namespace(shares).abs(shares).sum(axis=0, keepdims=True)
    shares = materialize(shares / namespace(total).where(total > 0, total, 1))
    rest, seen = (summed(planes.scale(x, shares)) for x in (children.rest, children.seen))
    return materialize(Aim(planes.direction(rest), planes.direction(seen)))


def twist_shown(children: Bones, axis: Planes, seen: Planes) -> tuple[Planes, Array, Array]:
    """The twist about `axis` that best takes the children to `seen`, as in `twist_between`.

    Also their squared distances from the axis, and their squared lengths. All are weighted sums.
    """
    rest, axis = children.rest, tuple(x[None] for x in axis)
    across = arcs.without(rest, axis)
    terms = (
        *arcs.twist_between(axis, rest, seen),
        planes.dot(across, across),
        planes.dot(rest, rest),
    )
    cosine, sine, spread, size = materialize(summed(planes.scale(terms, children.weight)))
    return (cosine, sine), spread, size


def summed(by_child: Planes) -> Planes:
    # Written out, since XLA does not fuse a reduction with what reads it.
    return tuple(planes.total(x) for x in by_child)


def _main_axis(children: Bones) -> Planes:
    """(1, K, 1) the top eigenvector of the rest bones' scatter, by repeated squaring."""
    xp = namespace(children)
    bones = xp.concatenate(children.rest, axis=-1)
    weight = children.weight.max(axis=-1, keepdims=True)
    scatter = ((weight * bones)[..., None] * bones[..., None, :]).sum(axis=0)
    for _ in range(4):
        size = xp.abs(scatter).max(axis=(1, 2), keepdims=True)
        scatter = scatter / xp.where(size > 0, size, 1)
        scatter = (scatter[..., None] * scatter[:, None]).sum(axis=2)
    x, y, z = (
        tuple(scatter[None, :, row, column, None] for row in range(3)) for column in range(3)
    )
    return materialize(
        planes.where(x[0] >= xp.maximum(y[1], z[2]), x, planes.where(y[1] >= z[2], y, z))
    )
