"""All that retargeting works out about a robot, once and on the host."""

import dataclasses
import functools
from typing import Self

import numpy as np

from mocax.kinematics.hinges import table_of
from mocax.retargeting.neutral import ANKLE_HEIGHT
from mocax.retargeting.plan import TransferPlan
from mocax.retargeting.robot import stand_in
from mocax.retargeting.robot.chain import Chain
from mocax.retargeting.robot.clearance import Obstacles, Spheres, find_obstacles
from mocax.retargeting.robot.layout import Freedoms, limb_paths, neck_chain, waist_chain
from mocax.retargeting.robot.limbs import Limbs, find_limbs
from mocax.retargeting.robot.stand_in import StandIn, stand_in_rig
from mocax.rigging.humanoid import NotHumanoidError
from mocax.rotations import quat_apply, quat_inverse
from mocax.skeleton.axes import nearest_axis
from mocax.skeleton.lookups import body_size, count_feet
from mocax.skeleton.mechanism import Shape
from mocax.skeleton.skeleton import Skeleton, parts_of
from mocax.skeleton.tree import ancestors, depth_first, path_sums


@dataclasses.dataclass(frozen=True, eq=False)
class RobotPlan:
    """A humanoid robot's chains and shapes. It is equal only to itself, and is quick to hash.

    Attributes:
        rig: The robot's skeleton, in float64.
        person: That of its stand-in.
        to_pelvis: The hinges from the root down to the pelvis.
        soles: The spheres under each foot, from the last hinge of its leg.
        foot: How far those reach forward, in legs.
        supports: All that may touch the floor.
        obstacles: The arms' spheres and the trunk's shapes, if the model has both.
    """

    rig: Skeleton
    person: Skeleton
    freedoms: Freedoms
    to_pelvis: Chain
    waist: Chain
    neck: Chain
    legs: Limbs
    arms: Limbs | None
    soles: Spheres
    foot: float
    supports: Spheres
    trunk: Spheres
    below_the_arms: Spheres
    obstacles: Obstacles | None

    @classmethod
    @functools.lru_cache(maxsize=16)
    def of(cls, given: Skeleton) -> Self:
        bones = np.asarray(given.bone_offsets, np.float64)
        offsets, tips = bones[: given.num_joints], bones[given.num_joints :]
        rig = given._unchecked_replace(offsets=offsets, end_site_offsets=tips)
        leg_paths, arm_paths = limb_paths(rig, "leg"), limb_paths(rig, "arm")
        if leg_paths is None or count_feet(rig) != 2:
            cause = "it stands on four legs" if count_feet(rig) > 2 else "it has no two like legs"
            raise NotHumanoidError(f"the robot is not a humanoid: {cause}")
        points = path_sums(rig.parents, offsets)
        left = nearest_axis(np.subtract(*points[leg_paths.joints[:, 0]]) * [1, 1, 0])
        assert left is not None and rig.mechanism is not None
        body_axes = np.array([np.cross(left.vector, [0, 0, 1]), left.vector, [0, 0, 1]])
        shoulders = np.zeros_like(offsets)
        if arm_paths is not None:
            shoulders[arm_paths.joints[:, 0]] = np.diff(points[arm_paths.joints[:, :2]], axis=1)[
                :, 0
            ]
        freedoms = Freedoms.of(table_of(rig, "retarget"), shoulders)
        legs = find_limbs("leg", leg_paths, freedoms, offsets, body_axes)
        arms = arm_paths and find_limbs("arm", arm_paths, freedoms, offsets, body_axes)
        chest = leg_paths.base if arm_paths is None else arm_paths.base
        shapes, supports = (_at_size(x, body_size(rig)) for x in rig.mechanism[1:])
        soles = _soles(rig, legs, supports, points, body_axes)
        flat = quat_apply(quat_inverse(legs.end_turn[0]), soles.centres[:, 0])
        depth = (soles.radii[:, 0] - flat[:, 2]).max()
        ankle_height = depth + np.subtract(*points[[leg_paths.joints[0, 2], leg_paths.ends[0]], 2])
        return cls(
            rig=rig,
            person=stand_in_rig(rig, legs, arms, body_axes, ankle_height),
            freedoms=freedoms,
            to_pelvis=waist_chain(rig, freedoms, 0, leg_paths.base),
            waist=waist_chain(rig, freedoms, leg_paths.base, chest),
            neck=neck_chain(rig, freedoms, chest),
            legs=legs,
            arms=arms,
            soles=soles,
            foot=max(float((flat @ body_axes[0]).max() / legs.lengths.sum()), 1e-3),
            supports=_spheres(rig, supports, ("torso", "head", "leg", "arm")),
            trunk=_spheres(rig, supports, ("torso", "head")),
            below_the_arms=_spheres(rig, supports, ("torso", "head", "leg")),
            obstacles=arms and find_obstacles(rig, arms, shapes),
        )

    def taking_over(self, plan: TransferPlan, max_joint_speed: float | None) -> TransferPlan:
        """The `plan` for the stand-in, without what the robot does itself or cannot do."""
        return dataclasses.replace(
            plan,
            robot=self,
            max_joint_speed=max_joint_speed,
            twists=None,
            is_one_rig=False,
            keeps_contacts=False,
        )

    @property
    def chest(self) -> int:
        return (self.arms or self.legs).paths.base

    @property
    def head(self) -> int:
        return (
            int(self.freedoms.joints[self.neck.rows[-1, 0]]) if len(self.neck.rows) else self.chest
        )

    @property
    def stand_in(self) -> StandIn:
        if self.arms is None:
            raise NotHumanoidError("the source robot is not a humanoid: it has no arms")
        return StandIn(self.rig, self.person, self.legs, self.arms, self.head)

    @property
    def followed(self) -> list[int]:
        """For each of the robot's joints, the stand-in's joint that it turns with."""
        parts = {self.chest: stand_in.CHEST[0], self.legs.paths.base: stand_in.PELVIS[0]}
        parts |= dict.fromkeys(self.freedoms.joints[self.neck.rows.ravel()], stand_in.HEAD[0])
        for limbs in filter(None, (self.legs, self.arms)):
            tops = np.column_stack([[x[0] for x in limbs.paths.paths], limbs.paths.joints[:, 1:]])
            parts |= dict(
                zip(tops.T.ravel(), np.ravel(stand_in.LIMB_ROWS[limbs.kind]), strict=True)
            )
        paths = ((x, *ancestors(self.rig.parents, x)) for x in range(self.rig.num_joints))
        return [int(next((parts[x] for x in path if x in parts), 0)) for path in paths]


def _at_size(shapes: tuple[Shape, ...], size: float) -> list[Shape]:
    return [
        x._replace(
            centre=tuple(np.multiply(x.centre, size)),
            radius=x.radius * size,
            half=tuple(np.multiply(x.half, size)),
        )
        for x in shapes
    ]


def _spheres(rig: Skeleton, supports: list[Shape], parts: tuple[str, ...]) -> Spheres:
    """Those of some `parts`, and the root itself."""
    own = [x for x in supports if parts_of(rig)[x.joint].endswith(parts)]
    return Spheres.of([Shape(0, (0, 0, 0), 0), *own])


def _soles(
    rig: Skeleton, legs: Limbs, supports: list[Shape], points: np.ndarray, body_axes: np.ndarray
) -> Spheres:
    """(K, 2) spheres. A foot that has no shape gets a person's sole."""
    feet = []
    for end, turn in zip(legs.paths.ends, legs.end_turn, strict=True):
        assert rig.mechanism is not None
        is_fixed = rig.mechanism.joints[end].kind == "fixed"
        joints = depth_first(rig.parents, rig.parents[end] if is_fixed else end)
        own = [
            (*(x.centre + points[x.joint] - points[end]), x.radius)
            for x in supports
            if x.joint in joints
        ]
        corners = [(x, y, -ANKLE_HEIGHT) for x in (-0.07, 0.18) for y in (-0.04, 0.04)]
        usual = quat_apply(turn, np.array(corners) @ body_axes * legs.lengths.sum())
        feet.append(np.array(own) if own else np.column_stack([usual, np.zeros(4)]))
    both = np.stack([np.resize(x, (max(map(len, feet)), 4)) for x in feet], axis=1)
    return Spheres(np.broadcast_to(legs.paths.ends, both.shape[:2]), both[..., :3], both[..., 3])
