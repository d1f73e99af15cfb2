"""A robot's joints, sorted into the chains that retargeting solves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Array
from mocax.base.backend import columns, in_one_kernel
from mocax.kinematics.hinges import JointTable, hinge_turns, table_of
from mocax.retargeting.robot.chain import Chain
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.rotations.quaternion import multiply
from mocax.skeleton.limbs import limb_pair
from mocax.skeleton.parts import norm
from mocax.skeleton.skeleton import Skeleton, limbs_of
from mocax.skeleton.tree import children_of, common_ancestor, path_down

# In radians: how far a solution stays from a limit, and from going all the way round.
_MARGIN, _WIDEST = 1e-4, 3.1


class Freedoms(NamedTuple):
    """A robot's D angles. Row j is that of joint j, and a ball joint has two more at the end.

    Attributes:
        joints: (D,) the joint of each.
        axes: (D, 3), which are zero for the root and for fixed joints.
        limits: (D, 2), always finite.
    """

    joints: np.ndarray
    axes: np.ndarray
    limits: np.ndarray

    @classmethod
    def of(cls, table: JointTable, bones: np.ndarray | None = None) -> "Freedoms":
        """A ball's last axis is the one nearest to its bone, so that it twists the bone."""
        balls, axes = table.rows("ball"), table.axes.copy()
        lasts = [
            2 if bones is None else int(np.abs(bones[x] + [0, 0, 1e-9]).argmax()) for x in balls
        ]
        triples = np.eye(3)[[[(1, 2, 0), (0, 2, 1), (1, 0, 2)][x] for x in lasts]].reshape(-1, 3, 3)
        axes[balls] = triples[:, 0]
        reach = np.maximum(np.minimum(table.reach, _WIDEST) - _MARGIN, 0) * ~table.are("free")[:, 0]
        limits = table.middle[:, None] + np.outer(reach, [-1, 1])
        joints = np.array([*range(len(axes)), *balls, *balls])
        return cls(joints, np.concatenate([axes, triples[:, 1], triples[:, 2]]), limits[joints])

    def chain(self, paths: Sequence[Sequence[int]], offsets: Array) -> Chain:
        """Like `paths` of joints, each of which hangs from the one before."""
        rows = np.array(
            [[x for joint in path for x in np.flatnonzero(self.joints == joint)] for path in paths],
            int,
        ).T
        is_first = (rows == self.joints[rows])[..., None].astype(offsets.dtype)
        return Chain(
            rows, self.axes[rows], offsets[self.joints[rows]] * is_first, self.limits[rows]
        )

    def rotations(self, angles: Array) -> Planes:
        """(J, F) local quaternions, from the (D, F) angles."""
        turns = in_one_kernel(hinge_turns(columns(self.axes, angles), angles))
        count = self.joints.max() + 1
        if count == len(self.joints):
            return turns
        balls = self.joints[count:][: (len(self.joints) - count) // 2].tolist()
        first, (second, third) = balls, np.arange(count, len(self.joints)).reshape(2, -1)
        a, b, c = (planes.take(turns, rows, axis=0) for rows in (first, second, third))
        return planes.with_rows(
            planes.rows(turns, range(count)), balls, multiply(multiply(a, b), c)
        )


class LimbPaths(NamedTuple):
    """The two legs or the two arms.

    Attributes:
        base: The joint that both hang from.
        paths: For each, the joints from below `base` to the last that turns its foot or hand.
        joints: (2, 3) each one's hip, knee and ankle.
    """

    base: int
    paths: list[list[int]]
    joints: np.ndarray

    @property
    def ends(self) -> list[int]:
        return [path[-1] for path in self.paths]


def limb_paths(rig: Skeleton, kind: str) -> LimbPaths | None:
    """None if the robot has no such pair. Only the skeleton's static fields are read."""
    if (pair := limb_pair(limbs_of(rig), kind)) is None:
        return None
    table = table_of(rig, "retarget")
    base = common_ancestor(rig.parents, *(x.joints[0] for x in pair))
    paths = [
        [*path_down(rig.parents, base, x.joints[2])[1:], *_turning_the_end(rig, table, x.joints[2])]
        for x in pair
    ]
    # A tool on one hand may have joints that the other lacks.
    count = min(map(len, paths))
    return LimbPaths(base, [path[:count] for path in paths], np.array([x.joints for x in pair]))


def _turning_the_end(rig: Skeleton, table: JointTable, ankle: int) -> list[int]:
    """Up to three hinges from the ankle on. One that repeats an axis is a toe or a finger."""
    joints, children = [ankle], children_of(rig.parents)
    while len(joints) < 3 and table.kinds[joints[-1]] == "hinge" and len(children[joints[-1]]) == 1:
        (child,) = children[joints[-1]]
        if not norm(np.cross(table.axes[joints], table.axes[child])).min() > 0.3:
            break
        joints.append(child)
    return joints


def waist_chain(rig: Skeleton, freedoms: Freedoms, pelvis: int, chest: int) -> Chain:
    """From the pelvis to the chest. Where the root is in the chest, that leads up the tree."""
    fork, offsets = common_ancestor(rig.parents, pelvis, chest), np.asarray(rig.offsets)
    up, down = (
        freedoms.chain([(*path_down(rig.parents, fork, x), x)[1:]], offsets)
        for x in (pelvis, chest)
    )
    up = Chain(up.rows[::-1], -up.axes[::-1], up.bones[::-1], up.limits[::-1])
    return Chain(*map(np.concatenate, zip(up, down, strict=True)))


def neck_chain(rig: Skeleton, freedoms: Freedoms, chest: int) -> Chain:
    """From the chest up to where the head forks into eyes and the like."""
    path, children = [chest], children_of(rig.parents)
    parts = rig.body_parts or ("",) * rig.num_joints
    while len(above := [x for x in children[path[-1]] if parts[x] == "head"]) == 1:
        path += above
    return freedoms.chain([path[1:]], np.asarray(rig.offsets))
