"""What a joint's children show of its rotation: an axis to aim, and a twist about that axis."""

from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import materialize
from mocax.kinematics.positions import zero_unless
from mocax.motion.working import WorkingClip
from mocax.retargeting.fit_plan import Plan, Stage
from mocax.rotations import arcs, planes
from mocax.rotations.planes import Planes

# A bone this short, as a share of the longest, has no direction.
_ZERO_LENGTH = 1e-4
# The weight of a grandchild's bone, which only settles what the children leave open.
_FAINT = 1e-5


class Bones(NamedTuple):
    """Bones, with a row for each vertex, or shaped (C, K, ...) for the children of K joints.

    Attributes:
        rest: (V, 1) each bone in its parent's frame.
        seen: (V, F) each bone in the world.
        weight: (V, F), or (V, 1) if it never changes: how much each bone counts.
    """

    rest: Planes
    seen: Planes
    weight: Array


class Aim(NamedTuple):
    """A unit axis in each of K joints' own frames, and where it points in the world."""

    rest: Planes
    seen: Planes


def has_length(rest: Planes) -> Array:
    """(V, 1) whether each bone is long enough to have a direction."""
    squared = planes.dot(rest, rest)
    return squared > _ZERO_LENGTH**2 * squared.max(axis=0, keepdims=True)


def weighted_bones(plan: Plan, rest: Planes, seen: Planes, confidence: Array | None) -> Bones:
    """Weigh each bone by the (V, F) `confidence` in it, and by how many vertices it carries."""
    weight = planes.per_row(plan.weights, rest[0])
    rest = zero_unless(materialize(has_length(rest)), rest)
    return materialize(Bones(rest, seen, weight if confidence is None else weight * confidence))


def bones_below(plan: Plan, stage: Stage, bones: Bones, faint: float = _FAINT) -> Bones:
    """The bones of a stage's children and, if there are several, `faint` ones of grandchildren.

    Many rigs start both legs, both arms or all fingers at one point, so the children alone do not
    show which way the joint faces. Outside the trunk, a grandchild only replaces an empty bone.
    """
    xp, rows, count = namespace(bones), stage.children, len(stage.children)
    if count > 1:
        rows = np.concatenate([rows, np.where(rows > 0, plan.main_child[rows], 0)])
    rest, seen, (weight,) = (planes.take(x, rows, axis=0) for x in (*bones[:2], bones[2:]))
    if count == 1:
        return Bones(rest, seen, weight)
    counts = (weight[:count] > 0) & (
        (stage.kind == "trunk") | (planes.dot(rest, rest)[:count] == 0)
    )
    weight = xp.concatenate([weight[:count], xp.where(counts, faint * weight[count:], 0)])
    return materialize(Bones(rest, seen, weight))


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
    rest, axis = children.rest, by_child(axis)
    across = arcs.without(rest, axis)
    terms = (
        *arcs.twist_between(axis, rest, seen),
        planes.dot(across, across),
        planes.dot(rest, rest),
    )
    cosine, sine, spread, size = materialize(summed(planes.scale(terms, children.weight)))
    return (cosine, sine), spread, size


def by_child(values: Planes) -> Planes:
    """(K, F) planes, to broadcast against those of the K joints' children."""
    return tuple(x[None] for x in values)


def mean_by_child(values: Array, counts: Array, clip: WorkingClip) -> Array:
    """(C, K, 1) the mean of (C, K, F) `values` over the real frames that count."""
    rows = (x.reshape(-1, x.shape[-1]) for x in (values, counts))
    return clip.mean(*rows).reshape(*values.shape[:2], 1)


def summed(values: Planes) -> Planes:
    # Written out, since XLA does not fuse a reduction with what reads it.
    return tuple(planes.total(x) for x in values)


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
