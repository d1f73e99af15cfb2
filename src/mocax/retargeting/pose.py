"""One pose of a rig, which calibration bends a few joints at a time."""

from collections.abc import Iterable, Sequence

import numpy as np

from mocax.retargeting.study import Study, turn_onto
from mocax.skeleton.body import unit
from mocax.skeleton.tree import ancestors, depth_first


class Pose:
    """Each joint's rotation in standard axes, as the (J, 3, 3) array `turns`."""

    def __init__(self, study: Study, local: np.ndarray) -> None:
        """Start from the (J, 3, 3) `local` rotations, with the root not turned."""
        self.study, self.parents = study, study.rig.parents
        self.turns = np.tile(np.eye(3), (len(local), 1, 1))
        for joint in depth_first(self.parents)[1:]:
            self.turns[joint] = self.turns[self.parents[joint]] @ local[joint]
        self._paths = path_matrix(study.rig.bone_parents)

    @property
    def points(self) -> np.ndarray:
        """(V, 3) the positions of the joints and end sites, with the root at zero."""
        above = self.turns[np.maximum(self.study.rig.bone_parents, 0)]
        return self._paths @ np.einsum("vij,vj->vi", above, self.study.offsets)

    def between(self, start: int, end: int) -> np.ndarray:
        points = self.points
        return points[end] - points[start]

    def below(self, joint: int) -> list[int]:
        """List `joint` and all the joints that hang from it."""
        return depth_first(self.parents, joint)

    def turn(self, joints: Iterable[int], rotation: np.ndarray) -> None:
        """Turn `joints` in the world. Joints below them keep their own world rotations."""
        rows = list(joints)
        self.turns[rows] = rotation @ self.turns[rows]

    def swing(self, joints: Iterable[int], start: np.ndarray, end: np.ndarray) -> None:
        """Give `joints` the least turn that points the vector `start` along `end`."""
        self.turn(joints, turn_onto([start], [end]))

    def twist(
        self, joints: Iterable[int], axis: np.ndarray, start: np.ndarray, end: np.ndarray
    ) -> None:
        """Turn `joints` about `axis`, until `start` is on the same side of it as `end`."""
        self.turn(joints, frame_turn((axis, start), (axis, end)))


def frame_turn(starts: Sequence[np.ndarray], ends: Sequence[np.ndarray]) -> np.ndarray:
    """The rotation that matches the first of two directions exactly, and the second as it can."""

    def square(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        return [first, second - unit(first) * (unit(first) @ second)]

    return turn_onto(square(*starts), square(*ends))


def path_matrix(parents: Sequence[int]) -> np.ndarray:
    """(V, V): row v is 1 at the bones that lead from the root to the vertex v."""
    paths = np.eye(len(parents))
    for vertex in range(len(parents)):
        paths[vertex, [*ancestors(parents, vertex)]] = 1
    paths[:, 0] = 0
    return paths
