"""Putting a robot's clip back on its hinges after a step has turned its joints freely."""

from mocax.base.arrays import jit_unless_numpy
from mocax.base.backend import materialize
from mocax.kinematics.hinges import hinge_angles, on_hinges, table_of
from mocax.kinematics.positions import accumulate, pose, with_derived_positions_if_possible
from mocax.motion import resolve
from mocax.motion.working import WorkingClip
from mocax.retargeting.robot.chain import placed
from mocax.retargeting.robot.layout import Freedoms, limb_paths
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.rotations.quaternion import conjugate, multiply, rotate
from mocax.skeleton.limbs import KINDS


@jit_unless_numpy("keeps_ends")
def back_on_hinges(clip: WorkingClip, *, keeps_ends: bool) -> WorkingClip:
    """The nearest poses that the robot can take.

    A step that places hands and feet turns a hip as a ball. With `keeps_ends`, the limb's hinges
    share that turn among them, so that the hand or the foot stays where the step put it.
    """
    assert clip.joint_rot is not None
    table = table_of(clip.skeleton, "this step")
    out = clip.replace(joint_rot=on_hinges(clip.joint_rot, table))
    if keeps_ends and not table.rows("ball"):
        out = out.replace(joint_rot=_reaching(out, clip))
    return with_derived_positions_if_possible(out)


def _reaching(own: WorkingClip, wanted: WorkingClip) -> Planes:
    rig = resolve.bones(own.skeleton, "this step")
    table, offsets = table_of(rig, "this step"), rig.bone_offsets.astype(own.dtype)
    freedoms, angles = Freedoms.of(table), materialize(hinge_angles(own.joint_rot or (), table))
    (own_turns, own_points), (turns, points) = map(_world_pose, (own, wanted))
    for paths in filter(None, (limb_paths(rig, kind) for kind in KINDS)):
        undo = conjugate(planes.rows(own_turns, [paths.base]))
        reach = planes.subtract(
            planes.take(points, paths.ends, 0), planes.rows(own_points, [paths.base])
        )
        chain = freedoms.chain(paths.paths, offsets)
        is_turned = table.kinds[paths.ends[0]] != "fixed"
        turn = multiply(undo, planes.take(turns, paths.ends, axis=0)) if is_turned else None
        length = planes.norm(tuple(chain.bones[1:, 0].T)).sum()
        angles = chain.put(
            angles, placed(chain, chain.taken(angles), rotate(undo, reach), turn, length)
        )
    return planes.where(table.are("free"), own.joint_rot or (), freedoms.rotations(angles))


def _world_pose(clip: WorkingClip) -> tuple[Planes, Planes]:
    rig = resolve.rig(clip.skeleton, "this step")
    turns = accumulate(rig.parents, clip.joint_rot or (), multiply)
    return turns, pose(clip, rig, ["joint_pos"], turns)["joint_pos"]
