"""What a robot follows of a clip, and its result in that clip's own axes."""

from collections.abc import Sequence

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import columns, in_one_kernel, materialize
from mocax.kinematics import contacts
from mocax.kinematics.positions import known_to_root
from mocax.motion import resolve
from mocax.motion.working import WorkingClip
from mocax.ops.missing import find_gaps
from mocax.retargeting import feet
from mocax.retargeting.plan import TransferPlan
from mocax.retargeting.robot.footing import Footfalls, swivel
from mocax.retargeting.robot.plan import RobotPlan
from mocax.retargeting.robot.solve import Guide, follow
from mocax.retargeting.robot.stand_in import LIMB_ROWS
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes
from mocax.skeleton.axes import Axis, standard_axes
from mocax.skeleton.rest import as_quats

_FLAT_SECONDS = 0.1


def on_robot(
    clip: WorkingClip,
    plan: TransferPlan,
    source: feet.MovingBody,
    turns: Planes,
    hips: Planes,
    scales: Sequence[Array],
) -> tuple[Planes, Planes]:
    """The robot's root path and local rotations, along the source's axes.

    Args:
        clip: The source's clip.
        plan: How its rig drives the robot's stand-in.
        source: Its body.
        turns: The world rotations of the stand-in's joints.
        hips: The point between the stand-in's hips.
        scales: Those of the path along the floor, and of heights.
    """
    robot, up = plan.robot, clip.up_axis()
    assert isinstance(robot, RobotPlan)
    if clip.fps is None and plan.max_joint_speed is not None:
        raise ValueError("max_joint_speed needs the frame rate; set it with clip.replace(fps=)")
    axes = standard_axes(Axis(2)).T @ standard_axes(up)
    upright = columns(as_quats(axes)[None], hips[0])
    turns = in_one_kernel(quaternion.multiply(upright, _without_gaps(turns, clip, plan)))
    falls = None
    if plan.planted_feet:
        left = columns(robot.legs.t_pose[1], hips[0])
        across = quaternion.rotate(planes.rows(turns, LIMB_ROWS["leg"][2]), left)
        falls = _footfalls(clip, plan, source, axes, scales, swivel(across))
    has_root = clip.has_root[None]
    hips = find_gaps(has_root, clip.dtype).bridged(planes.transform_rows(axes[None], hips))
    guide = Guide(turns, in_one_kernel(hips), falls, clip.length, clip.rate)
    path, rotations = follow(robot, guide, plan.max_joint_speed)
    rotations = quaternion.turn_root(quaternion.conjugate(upright), rotations)
    return planes.where(
        has_root, planes.transform_rows(axes.T[None], path), clip.root_pos
    ), rotations


def _without_gaps(turns: Planes, clip: WorkingClip, plan: TransferPlan) -> Planes:
    """A missing joint keeps its last rotation, or its jump would spread to the frames around."""
    if clip.known is None:
        return turns
    known = known_to_root(clip.known, resolve.rig(clip.skeleton, "retarget"))
    return find_gaps(known[np.array(plan.drivers)].all(axis=1), clip.dtype).around(turns)[0]


def _footfalls(
    clip: WorkingClip,
    plan: TransferPlan,
    source: feet.MovingBody,
    axes: np.ndarray,
    scales: Sequence[Array],
    swivels: Array,
) -> Footfalls:
    up, xp = resolve.upright_rig(clip.skeleton, "retarget")[1], namespace(source)
    down = feet.find_contacts(clip, plan, source, up)
    ankles, toes = (
        _level_steps(planes.add(planes.take(source.points, rows, axis=0), source.path), axes)
        for rows in np.transpose(source.neutral.legs)[2:4]
    )
    # The foot slides only as far as its stiller end does.
    slips = planes.where(planes.dot(ankles, ankles) < planes.dot(toes, toes), ankles, toes)
    slips = tuple(xp.where(xp.isnan(x), 0, x * scales[0]) for x in slips)
    heights = up.component(source.footprints(up)) * scales[1]
    heights = materialize(xp.where(down.is_known, heights, 0))
    return Footfalls(
        is_down=down.is_down,
        is_flat=down.is_flat,
        is_held=materialize((down.weights == 1) & (clip.frames < clip.length)[None]),
        weights=down.weights,
        flatness=contacts.contact_weights(down.is_flat, clip, _FLAT_SECONDS),
        heights=heights,
        slips=in_one_kernel(slips),
        swivels=swivels,
    )


def _level_steps(points: Planes, axes: np.ndarray) -> Planes:
    level = in_one_kernel(planes.transform_rows(axes[None], points)[:2])
    return planes.subtract(level, planes.previous_frame(level))
