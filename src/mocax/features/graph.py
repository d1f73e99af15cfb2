"""A rig as the graph of a graph convolution: adjacency partitions, and the published bones."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from mocax.base.checks import check_choice, check_count
from mocax.rigging.infer import as_skeleton
from mocax.skeleton.lookups import linked_parents, shoulder_joints
from mocax.skeleton.ready import ready_skeleton
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import ancestors

if TYPE_CHECKING:
    from pybvh import Bvh

_PARTITIONS = ("spatial", "directed", "distance", "uniform")

# Each change gives a joint another parent than it has in the rig's own tree.
# ST-GCN and the models after it hang each of the Kinect's hand tips from the thumb.
_TIPS_ON_THUMBS = {21: 22, 23: 24}
_BONE_CHANGES = {
    "kinect25": {0: 1, 1: 20, 20: 20, **_TIPS_ON_THUMBS},
    "coco17": {11: 0, 12: 0},
}


def get_adjacency(
    rig: "Skeleton | Bvh",
    partition: str = "spatial",
    *,
    links: str = "st_gcn",
    center: int | str | None = None,
    max_hop: int = 1,
) -> np.ndarray:
    """Return the normalised adjacency matrices of a graph convolution, as ST-GCN builds them.

    "spatial" follows ST-GCN's code and not its paper: it measures no distance beyond `max_hop`, so
    all joints that are further from the centre count as equally far.

    Args:
        rig: A skeleton, or a `pybvh.Bvh`.
        partition: ST-GCN's "spatial", "distance" or "uniform". Or "directed", the self, inward
            and outward matrices that CTR-GCN and PYSKL call "spatial".
        links: "st_gcn" links each of the Kinect's hand tips to the thumb, as ST-GCN and CTR-GCN
            do. "tree" links it to the hand, as PYSKL does. Other rigs use their tree either way.
        center: The joint that is furthest inward, by index or name. By default it is where the
            arms meet, or the root if there are none.
        max_hop: How many links away a neighbour may be. "directed" takes only 1.

    Returns:
        (K, J, J) float32. Entry `[k, v, w]` is the weight of joint v in the output of joint w.

    Raises:
        ValueError: If an option is unknown, or the rig has no joint `center`.

    Example:
        >>> adjacency = mocax.get_adjacency(mocax.kinect_skeleton())
        >>> x = np.ones((8, 3, 16, 64, 25), np.float32)  # 16 channels for each of the 3 partitions.
        >>> np.einsum("nkctv,kvw->nctw", x, adjacency).shape
        (8, 16, 64, 25)
    """
    check_choice("partition", partition, _PARTITIONS)
    check_choice("links", links, ("st_gcn", "tree"))
    if check_count("max_hop", max_hop) > 1 and partition == "directed":
        raise ValueError(f"partition='directed' links direct neighbours only, got {max_hop=}")
    skeleton = as_skeleton(rig)
    changes = _TIPS_ON_THUMBS if links == "st_gcn" and _is_rig(skeleton, "kinect25") else {}
    hops = _hops(_changed_parents(skeleton, changes))
    depth = hops[_center_index(skeleton, center)]
    if partition == "directed":
        outward = (hops == 1) & (depth[:, None] > depth[None])
        return _by_column(np.stack([hops == 0, outward.T, outward]))
    weights, rings = _by_column(hops <= max_hop), [hops == hop for hop in range(max_hop + 1)]
    if partition == "spatial":
        # ST-GCN's code measures no distance beyond `max_hop`, so all joints past it tie.
        depth = np.minimum(depth, max_hop + 1)
        sides = depth[:, None] >= depth[None], depth[:, None] < depth[None]
        rings = [rings[0], *(ring & side for ring in rings[1:] for side in sides)]
    return weights[None] if partition == "uniform" else weights[None] * np.stack(rings)


def bone_starts(rig: Skeleton) -> list[int]:
    """For each joint, where its bone starts in CTR-GCN and PYSKL. Other rigs use their tree."""
    return _changed_parents(rig, next((x for k, x in _BONE_CHANGES.items() if _is_rig(rig, k)), {}))


def _is_rig(rig: Skeleton, name: str) -> bool:
    return rig.parents == ready_skeleton(name).parents


def _changed_parents(rig: Skeleton, changes: dict[int, int]) -> list[int]:
    """The parents, with the root as its own."""
    parents = enumerate(linked_parents(rig))
    return [changes.get(joint, joint if parent < 0 else parent) for joint, parent in parents]


def _hops(parents: Sequence[int]) -> np.ndarray:
    """(J, J) how many links lie between two joints."""
    count = len(parents)
    hops = np.full((count, count), count)
    hops[range(count), parents] = hops[parents, range(count)] = 1
    np.fill_diagonal(hops, 0)
    for via in range(count):
        hops = np.minimum(hops, hops[:, via, None] + hops[None, via])
    return hops


def _center_index(rig: Skeleton, center: int | str | None) -> int:
    if isinstance(center, str):
        return rig.joint_index(center)
    if center is None:
        if not (arms := shoulder_joints(rig)):
            return 0
        left, right = (list(ancestors(rig.parents, joint)) for joint in arms)
        return next(joint for joint in left if joint in right)
    if center not in range(rig.num_joints):
        raise ValueError(f"center must be one of the {rig.num_joints} joints, got {center!r}")
    return int(center)


def _by_column(links: np.ndarray) -> np.ndarray:
    return (links / np.maximum(links.sum(axis=-2, keepdims=True), 1)).astype(np.float32)
