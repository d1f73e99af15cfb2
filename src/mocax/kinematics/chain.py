"""Accumulating local transforms down a hierarchy, on planes of shape (vertices, frames)."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import by_platform, in_one_kernel, materialize
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes
from mocax.skeleton.skeleton import Skeleton

Combine = Callable[[Planes, Planes], Planes]
Rows = np.ndarray | None


def root_relative_positions(parents: Sequence[int], rotations: Planes, bones: Planes) -> Planes:
    """Where each vertex is, along the world's axes, with the root at the origin.

    `parents` and the parent-local `bones` list the joints and then any end sites. Local
    `rotations` cover the joints alone. The root's own bone is ignored.
    """
    joints, above = parents[: len(rotations[0])], np.maximum(parents, 0)
    turned = quaternion.rotate(accumulate(joints, rotations, quaternion.multiply, above), bones)
    xp, is_root = namespace(turned), np.less(parents, 0)[:, None]
    steps = in_one_kernel(tuple(xp.where(is_root, 0, x) for x in turned), on_gpu_too=True)
    return accumulate(parents, steps, planes.add)


def with_bones_changed(points: Planes, parents: Sequence[int], changes: Planes) -> Planes:
    """`points`, with `changes` along the world's axes added to their bones."""
    return planes.add(points, accumulate(parents, changes, planes.add))


def known_to_root(known: Array, rig: Skeleton) -> Array:
    """(J, F) True where a joint is `known`, and so is every joint above it."""
    return accumulate(rig.parents, (known,), lambda above, own: (above[0] & own[0],))[0]


def bone_planes(offsets: Array, like: Array) -> Planes:
    """(V, 3) offsets as planes with the frames and dtype of the plane `like`."""
    xp = namespace(offsets, like)
    shape = (len(offsets), like.shape[1])
    return tuple(xp.broadcast_to(x[:, None], shape) for x in offsets.astype(like.dtype).T)


def accumulate(
    parents: Sequence[int],
    values: Planes,
    combine: Combine,
    rows: Rows = None,
) -> Planes:
    """Combine each row with all its ancestors', and return the `rows`, by default all of them.

    It takes a few passes over whole planes, since a pass for each joint would take XLA many seconds
    to compile. A CPU does the least arithmetic if each pass joins two chains into one. A GPU waits
    for memory instead, so there a pass joins as many as it can in that time.
    """
    passes = functools.partial(_in_passes, np.asarray(parents), combine, rows)
    gpu_chains = 4 if combine is quaternion.multiply else 16
    return by_platform(
        values, cpu=functools.partial(passes, 2), other=functools.partial(passes, gpu_chains)
    )


def _in_passes(
    ancestors: np.ndarray, combine: Combine, rows: Rows, chains: int, values: Planes
) -> Planes:
    """Pointer jumping. Each row of `values` covers the chain up to just below its `ancestors`."""
    values = materialize(values)
    while True:
        above = [ancestors]
        for _ in range(chains - 1):
            above.append(np.where(above[-1] >= 0, ancestors[above[-1]], -1))
        *above, ancestors = above
        if (ancestors < 0).all():
            return in_one_kernel(_joined(values, above, combine, rows))
        values = in_one_kernel(_joined(values, above, combine, None), on_gpu_too=True)


def _joined(values: Planes, above: Sequence[np.ndarray], combine: Combine, rows: Rows) -> Planes:
    """Each of the `rows`, combined with its row, if not -1, in each list of `above`."""
    total = values if rows is None else planes.take(values, rows, axis=0)
    for sources in above if rows is None else [x[rows] for x in above]:
        if (has_source := sources >= 0).any():
            longer = combine(planes.take(values, np.maximum(sources, 0), axis=0), total)
            total = planes.where(has_source[:, None], longer, total)
    return total
