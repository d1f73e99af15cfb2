"""A person with a robot's proportions, who stands between the robot and every other rig.

Ordinary retargeting puts a clip on this stand-in, and the robot's hinges then follow it. A robot's
own clip becomes one of its stand-in before it is retargeted.
"""

from typing import NamedTuple

import numpy as np

from mocax.base.arrays import namespace
from mocax.base.backend import columns
from mocax.kinematics.positions import (
    accumulate,
    derived_positions,
    local_rotations,
    pose,
)
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import KINDS, Track
from mocax.motion.working import enter, leave
from mocax.retargeting.robot.limbs import Limbs
from mocax.rotations import planes
from mocax.rotations.encoding import make_encoding, sixd_to_quat
from mocax.rotations.planes import Planes
from mocax.rotations.quaternion import conjugate, multiply, rotate
from mocax.skeleton.limbs import Limb
from mocax.skeleton.parts import norm
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.symmetry import SIDES
from mocax.skeleton.tree import path_sums

_PARTS = ("thigh", "shin", "foot", "toe", "upper_arm", "forearm", "hand")
NAMES = ("pelvis", "chest", "head", *(f"{side}_{part}" for part in _PARTS for side in SIDES))
_PARENTS = (-1, 0, 1, 0, 0, 3, 4, 5, 6, 7, 8, 1, 1, 11, 12, 13, 14)
PELVIS, CHEST, HEAD, TOES = [0], [1], [2], [9, 10]
# The left and the right one of a limb's upper bone, lower bone and end.
LIMB_ROWS = {"leg": ([3, 4], [5, 6], [7, 8]), "arm": ([11, 12], [13, 14], [15, 16])}


def stand_in_rig(robot: Skeleton, legs: Limbs, arms: Limbs | None, ankle_height: float) -> Skeleton:
    """In a T-pose, along the axes of the robot's zero pose."""
    points = path_sums(robot.parents, np.asarray(robot.offsets))
    forward, left, up = legs.body_axes
    (thigh, shin), hips = legs.lengths, points[legs.paths.joints[:, 0]]
    leg = thigh + shin
    upper_arm, forearm, width, trunk = np.array([0.35, 0.3, 0.25, 0.6]) * leg
    if arms is not None:
        (upper_arm, forearm), shoulders = arms.lengths, points[arms.paths.joints[:, 0]]
        width, trunk = norm(shoulders[0] - shoulders[1]) / 2, norm((shoulders - hips).mean(axis=0))
    outward = np.array([left, -left])
    both = [
        outward * norm(hips[0] - hips[1]) / 2,
        *([-up * length] * 2 for length in (thigh, shin)),
        [0.18 * leg * forward - ankle_height * up] * 2,
        outward * width + 0.6 * trunk * up,
        *(outward * length for length in (upper_arm, forearm)),
    ]
    tips = [0.2 * leg * up, *[0.05 * leg * forward] * 2, *(0.3 * forearm * outward)]
    return Skeleton.from_parents(
        NAMES,
        _PARENTS,
        np.concatenate([np.outer([0, 0.4 * trunk, 0.6 * trunk + 0.15 * leg], up), *both]),
        end_sites=tuple(enumerate([*HEAD, *TOES, *LIMB_ROWS["arm"][2]], start=len(NAMES))),
        end_site_offsets=np.array(tips),
        world_up="+z",
        feet=tuple(zip(LIMB_ROWS["leg"][2], TOES, strict=True)),
        limbs=[
            Limb(x, *own)
            for x, rows in LIMB_ROWS.items()
            for own in zip(SIDES, np.transpose(rows), strict=True)
        ],
        rest_pose=np.tile([1.0, 0, 0, 0], (len(NAMES), 1)),
    )


class StandIn(NamedTuple):
    """A robot's stand-in, and the robot's joint that turns as each of its joints does."""

    robot: Skeleton
    rig: Skeleton
    legs: Limbs
    arms: Limbs
    head: int

    @property
    def rows(self) -> list[int]:
        legs, arms = (
            [*x.paths.joints[:, :2].T.ravel(), *x.paths.ends] for x in (self.legs, self.arms)
        )
        return [self.legs.paths.base, self.arms.paths.base, self.head, *legs, *legs[-2:], *arms]

    def __call__(self, clip: MotionArrays) -> MotionArrays:
        """The stand-in in the clip's poses, with its limbs just where the robot's are."""
        if clip.joint_rot is None:
            raise ValueError("this retargeter takes the robot's rotations, and the clip has none")
        work, robot = enter(clip, resolve.encoding(clip)), resolve.bones(clip.skeleton, "retarget")
        world = accumulate(robot.parents, work.joint_rot or (), multiply)
        points = pose(work, robot, ["joint_pos"], world)["joint_pos"]
        turns = planes.take(world, self.rows, axis=0)
        for limbs in (self.legs, self.arms):
            rows = np.ravel(LIMB_ROWS[limbs.kind]).tolist()
            turns = planes.with_rows(turns, rows, _limb_turns(limbs, world, points))
        feet = planes.take(turns, LIMB_ROWS["leg"][2], axis=0)
        turns = planes.with_rows(turns, TOES, feet)
        size = planes.norm(tuple(robot.bone_offsets.astype(work.dtype).T)).sum()
        scale = size / float(norm(np.asarray(self.robot.bone_offsets)).sum())
        rig = self.rig._unchecked_replace(
            **{
                x: getattr(self.rig, x).astype(work.dtype) * scale
                for x in ("offsets", "end_site_offsets")
            },
            world_up=robot.world_up,
        )
        hips = planes.take(points, self.legs.paths.joints[:, 0], axis=0)
        middle = tuple((x[:1] + x[1:]) / 2 for x in hips)
        assert work.encoding is not None
        out = work.replace(
            skeleton=rig,
            root_pos=planes.add(work.root_pos, middle),
            joint_rot=local_rotations(turns, _PARENTS),
            joint_trans=self._translations(rig, turns, planes.subtract(points, middle)),
            tracks={name: self._reindexed(x) for name, x in work.tracks.items()},
            encoding=make_encoding(work.encoding.representation, "ZYX", len(NAMES)),
            dtypes=(*work.dtypes, ("joint_trans", work.dtype)),
        )
        if out.positions:
            centering = resolve.centering(out.position_centering, "retarget")
            out = out.replace(**derived_positions(out, rig, centering, out.up_axis()))
        return leave(out)

    def _translations(self, rig: Skeleton, turns: Planes, points: Planes) -> Planes:
        """A robot's hinges do not meet in one point, so its hips and shoulders slide a little."""
        xp, above = namespace(turns), planes.take(turns, np.maximum(_PARENTS, 0), axis=0)
        offsets = columns(rig.bone_offsets[: len(NAMES)], turns[0])
        own = accumulate(_PARENTS, rotate(above, offsets), planes.add)
        for limbs in (self.legs, self.arms):
            joints = planes.take(points, limbs.paths.joints.T.ravel(), axis=0)
            own = planes.with_rows(own, np.ravel(LIMB_ROWS[limbs.kind]).tolist(), joints)
        bones = planes.subtract(own, planes.take(own, np.maximum(_PARENTS, 0), axis=0))
        is_toe = xp.asarray(np.isin(np.arange(len(NAMES)), TOES)[:, None])
        return planes.where(is_toe, offsets, rotate(conjugate(above), bones))

    def _reindexed(self, track: Track) -> Track:
        rows = {"joint": self.rows, "foot": [0, 0, 1, 1]}.get(KINDS[track.kind].rows or "")
        return track if rows is None else track.map(lambda values: values[:, np.array(rows)])


def _limb_turns(limbs: Limbs, world: Planes, points: Planes) -> Planes:
    """The rotations of a person's upper bones, lower bones and ends, from the robot's pose."""
    hips, knees, ankles = (planes.take(points, x, axis=0) for x in limbs.paths.joints.T)
    like = hips[0]
    thighs = [
        path[path.index(x) - 1]
        for path, x in zip(limbs.paths.paths, limbs.paths.joints[:, 1], strict=True)
    ]
    hinge = rotate(planes.take(world, thighs, axis=0), columns(limbs.hinge, like))
    t_pose = conjugate(
        sixd_to_quat((*columns(limbs.t_pose[0], like), *columns(limbs.t_pose[1], like)))
    )
    upper, lower = (
        multiply(sixd_to_quat((*planes.subtract(end, start), *hinge)), t_pose)
        for start, end in ((hips, knees), (knees, ankles))
    )
    ends = multiply(planes.take(world, limbs.paths.ends, axis=0), columns(limbs.end_turn, like))
    return planes.concatenate(planes.concatenate(upper, lower), ends)
