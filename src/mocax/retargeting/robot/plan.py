"""All that retargeting works out about a robot, once and on the host."""

import dataclasses
import functools
from typing import Self

import numpy as np

from mocax.kinematics.hinges import symmetric_table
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
from mocax.skeleton.axes import Axis, nearest_axis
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
        bones, count = np.asarray(given.bone_offsets, np.float64), given.num_joints
        rig = given._unchecked_replace(offsets=bones[:count], end_site_offsets=bones[count:])
        freedoms, legs, arms = _limbs(rig)
        assert rig.mechanism is not None
        shapes, supports = (_at_size(x, body_size(rig)) for x in rig.mechanism[1:])
        soles = _soles(rig, legs, supports)
        pelvis = legs.paths.base
        chest = (arms or legs).paths.base
        # From the ankle, with the foot flat.
        flat = quat_apply(quat_inverse(legs.end_turn[0]), soles.centres[:, 0])
        flat = np.asarray(flat) + legs.chain.bones[legs.links[2] + 1 :, 0].sum(axis=0)
        return cls(
            rig=rig,
            person=stand_in_rig(rig, legs, arms, (soles.radii[:, 0] - flat[:, 2]).max()),
            freedoms=freedoms,
            to_pelvis=waist_chain(rig, freedoms, 0, pelvis),
            waist=waist_chain(rig, freedoms, pelvis, chest),
            neck=neck_chain(rig, freedoms, chest),
            legs=legs,
            arms=arms,
            soles=soles,
            foot=max(float((flat @ legs.body_axes[0]).max() / legs.lengths.sum()), 1e-3),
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


def _limbs(rig: Skeleton) -> tuple[Freedoms, Limbs, Limbs | None]:
    legs, arms, offsets = limb_paths(rig, "leg"), limb_paths(rig, "arm"), np.asarray(rig.offsets)
    if legs is None or count_feet(rig) != 2:
        cause = "it stands on four legs" if count_feet(rig) > 2 else "it has no two like legs"
        raise NotHumanoidError(f"the robot is not a humanoid: {cause}")
    points, upper_arms = path_sums(rig.parents, offsets), np.zeros_like(offsets)
    left = nearest_axis(np.subtract(*points[legs.joints[:, 0]]) * [1, 1, 0]) or Axis(1)
    axes = np.array([np.cross(left.vector, [0, 0, 1]), left.vector, [0, 0, 1]])
    if arms is not None:
        shoulders, elbows, _ = arms.joints.T
        upper_arms[shoulders] = points[elbows] - points[shoulders]
    freedoms = Freedoms.of(symmetric_table(rig, "retarget"), upper_arms)
    found = arms and find_limbs("arm", arms, freedoms, offsets, axes)
    return freedoms, find_limbs("leg", legs, freedoms, offsets, axes), found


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


def _soles(rig: Skeleton, legs: Limbs, supports: list[Shape]) -> Spheres:
    """(K, 2) spheres. A foot that has no shape gets a person's sole."""
    feet, points = [], path_sums(rig.parents, np.asarray(rig.offsets))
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
        usual = quat_apply(turn, np.array(corners) @ legs.body_axes * legs.lengths.sum())
        feet.append(np.array(own) if own else np.column_stack([usual, np.zeros(4)]))
    both = np.stack([np.resize(x, (max(map(len, feet)), 4)) for x in feet], axis=1)
    return Spheres(np.broadcast_to(legs.paths.ends, both.shape[:2]), both[..., :3], both[..., 3])
