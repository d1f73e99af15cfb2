"""`Body`: the names, tree and observed positions from which facts about a rig are inferred."""

import dataclasses
from functools import cached_property

import numpy as np

from mocax.skeleton.names import bare_names, find_controls
from mocax.skeleton.tree import children_of, depth_first


@dataclasses.dataclass(frozen=True, eq=False)
class Body:
    """A rig as plain NumPy data, with the measurements that inference takes of it.

    Attributes:
        names: The names of the joints.
        parents: The parent of each vertex. The vertices are the joints, then any end sites.
        positions: (F, V, 3) positions in any right-handed frame, or None if they are unknown.
        offsets: (V, 3) position of each vertex in its parent's frame, if no bone slides.
    """

    names: tuple[str, ...]
    parents: tuple[int, ...]
    positions: np.ndarray | None = None
    offsets: np.ndarray | None = None

    def posed(self, positions: np.ndarray) -> "Body":
        """The body with its bones in other poses. It shares what was measured of the bones."""
        body = Body(self.names, self.parents, positions, self.offsets)
        shared = ("joint_parents", "children", "lengths", "reach", "_chains")
        vars(body).update({name: getattr(self, name) for name in shared})
        return body

    @cached_property
    def bare_names(self) -> tuple[str, ...]:
        return bare_names(self.names)

    @cached_property
    def joint_parents(self) -> tuple[int, ...]:
        return self.parents[: len(self.names)]

    @cached_property
    def controls(self) -> frozenset[int]:
        """The IK controls and their descendants."""
        return find_controls(self.names, self.joint_parents)

    @cached_property
    def children(self) -> list[list[int]]:
        return children_of(self.parents)

    @cached_property
    def lengths(self) -> np.ndarray:
        """The mean distance from each vertex to its parent. Without positions, each is 1."""
        if self.positions is None:
            return np.minimum(np.arange(len(self.parents)), 1.0)
        above = self.positions[:, np.maximum(self.parents, 0)]
        return np.linalg.norm(self.positions - above, axis=-1).mean(axis=0)

    @cached_property
    def reach(self) -> np.ndarray:
        """The length of the longest path from each vertex's parent, through it, down to a tip."""
        reach = self.lengths.copy()
        for vertex in reversed(depth_first(self.parents)[1:]):
            parent = self.parents[vertex]
            reach[parent] = max(reach[parent], self.lengths[parent] + reach[vertex])
        return reach

    def child_joints(self, joint: int) -> list[int]:
        """Return the children of `joint` that are not end sites."""
        return [child for child in self.children[joint] if child < len(self.names)]

    def chain(self, vertex: int) -> list[int]:
        """Return the vertices on the longest path from `vertex` down to a tip."""
        if vertex not in self._chains:
            chain = [vertex]
            while children := self.children[chain[-1]]:
                chain.append(max(children, key=lambda child: self.reach[child]))
            self._chains[vertex] = chain
        return list(self._chains[vertex])

    @cached_property
    def _chains(self) -> dict[int, list[int]]:
        return {}

    def between(self, start: int, end: int) -> np.ndarray:
        """Return the (F, 3) vector from `start` to `end`."""
        assert self.positions is not None
        return self.positions[:, end] - self.positions[:, start]

    def right_to_left(self, left: int, right: int) -> np.ndarray:
        """Return the (F, 3) vector from the limb that starts at `right` to the one at `left`.

        Two limbs may start at one point, so it is measured where they first separate. It is zero if
        they never do.
        """
        gaps = (self.between(b, a) for a, b in zip(*map(self.chain, (left, right)), strict=False))
        parted = (gap for gap in gaps if np.linalg.norm(gap[0]) > 0.02 * self.reach[left])
        return next(parted, self.between(left, left))


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale `vectors` to unit length. Zero vectors stay zero."""
    length = np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True))
    return vectors / np.where(length > 0, length, 1)


def mean_cosine(a: np.ndarray, b: np.ndarray) -> float:
    """Return the cosine between two (F, 3) directions, averaged over the frames."""
    return float((unit(a) * unit(b)).sum(axis=-1).mean())
