"""The poses and velocities of a robot's bodies, in MuJoCo's order and axes."""

from typing import Any, NamedTuple

import numpy as np

from mocax.base.arrays import Array
from mocax.base.backend import columns
from mocax.kinematics.hinges import Coordinates, JointTable, local_spins, on_hinges
from mocax.kinematics.positions import (
    accumulate,
    bone_planes,
    bone_vectors,
    root_relative_positions,
)
from mocax.motion.working import WorkingClip
from mocax.robots.model import ZeroPose, mujoco
from mocax.robots.shapes import collision_geoms
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.rotations.quaternion import multiply, rotate
from mocax.skeleton.skeleton import Skeleton, parts_of
from mocax.skeleton.tree import depth_first, path_sums


class Bodies(NamedTuple):
    """All B bodies of a model in each frame, along the world's axes. Body 0 is the world.

    Attributes:
        position: (..., F, B, 3) in metres, as in MuJoCo's `xpos`.
        orientation: (..., F, B, 4) quaternions as w, x, y, z, as in `xquat`.
        linear_velocity: (..., F, B, 3) of each body's origin, in metres a second.
        angular_velocity: (..., F, B, 3) in radians a second.

    Example:
        >>> robot = mocax.robots.Robot(mocax.robots.SAMPLE_HUMANOID)
        >>> bodies = robot.bodies(mocax.retarget(clip, to=robot))
        >>> bodies.position[:, robot.model.body("left_foot").id].shape
        (90, 3)
    """

    position: Array
    orientation: Array
    linear_velocity: Array
    angular_velocity: Array


class BodyFrames(NamedTuple):
    """For each body, the joint that carries it or -1, and its pose in that joint's frame."""

    carriers: np.ndarray
    offsets: np.ndarray
    turns: np.ndarray

    @classmethod
    def of(cls, zero: ZeroPose, rig: Skeleton) -> "BodyFrames":
        bones = np.asarray(rig.offsets)
        points = path_sums(rig.parents, bones) + zero.origin
        starts = points[zero.carriers] * (zero.carriers >= 0)[:, None]
        return cls(zero.carriers, zero.data.xpos - starts, zero.data.xquat.copy())

    def moving(self, clip: WorkingClip, rig: Skeleton, table: JointTable, fps: float) -> Bodies:
        """The bodies of `rig`, with the clip's `qpos` and `qvel`."""
        like, rates = clip.root_pos[0], Coordinates.of(clip, table).rates(clip.length, fps)
        world = accumulate(rig.parents, on_hinges(clip.joint_rot or (), table), multiply)
        bones = bone_planes(np.asarray(rig.offsets), like)
        points = root_relative_positions(rig.parents, world, bones, world)
        spins = accumulate(rig.parents, rotate(world, local_spins(rates, table)), planes.add)
        above = planes.take(spins, np.maximum(rig.parents, 0), axis=0)
        swept = planes.cross(above, bone_vectors(points, rig.parents))
        speeds = planes.add(accumulate(rig.parents, swept, planes.add), rates.path)
        turn, spin = self._carried(world, np.eye(4)[0]), self._carried(spins)
        arm = rotate(turn, columns(self.offsets, like))
        results = (
            planes.add(self._carried(planes.add(points, clip.root_pos)), arm),
            multiply(turn, columns(self.turns, like)),
            planes.add(self._carried(speeds), planes.cross(spin, arm)),
            spin,
        )
        return Bodies(*map(planes.join, results))

    def _carried(self, by_joint: Planes, still: Any = (0, 0, 0)) -> Planes:
        rows = planes.take(by_joint, np.maximum(self.carriers, 0), axis=0)
        return planes.where(self.carriers[:, None] >= 0, rows, columns(np.array([still]), rows[0]))


def arm_overlaps(zero: ZeroPose, rig: Skeleton, qpos: np.ndarray) -> np.ndarray:
    """(F,) by MuJoCo's distances. What already touches in the zero pose is left out."""
    model, data, parts = zero.model, mujoco().MjData(zero.model), np.array([*parts_of(rig), ""])
    carriers = np.where(collision_geoms(model), zero.carriers[model.geom_bodyid], -1)
    shoulders = [limb.joints[0] for limb in rig.limbs or () if limb.kind == "arm"]
    arms = np.isin(carriers, [x for top in shoulders for x in depth_first(rig.parents, top)])
    trunk = np.isin(parts[carriers], ["torso", "head"])

    def distance(own: Any, pair: tuple[int, int]) -> float:
        return mujoco().mj_geomDistance(model, own, *pair, 0.001, None)

    pairs = [
        x for x in map(tuple, np.argwhere(np.outer(arms, trunk))) if distance(zero.data, x) > 0
    ]
    depths = np.zeros(len(qpos))
    for frame, data.qpos in enumerate(qpos):
        mujoco().mj_kinematics(model, data)
        depths[frame] = max([0, *(-distance(data, pair) for pair in pairs)])
    return depths
