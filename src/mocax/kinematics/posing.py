"""Keeping a clip's positions true once its rotations have changed."""

import functools

import jax

from mocax.base.backend import in_one_kernel, materialize
from mocax.kinematics.chain import known_to_root
from mocax.kinematics.forward import pose
from mocax.motion import resolve
from mocax.motion.missing import node_joints
from mocax.motion.working import WorkingClip
from mocax.ops.centering import centering_axis, place
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes
from mocax.skeleton.axes import Axis
from mocax.skeleton.skeleton import Skeleton


def turned_joints(clip: WorkingClip, turns: Planes, caller: str) -> WorkingClip:
    """Turn each joint by its unit quaternion in `turns`, given in its parent's frame."""
    assert clip.joint_rot is not None
    rotations = in_one_kernel(quaternion.multiply(turns, materialize(clip.joint_rot)))
    return posed(clip.replace(joint_rot=rotations), caller)


def posed(clip: WorkingClip, caller: str) -> WorkingClip:
    """`clip` with any positions derived again from its rotations.

    Below a missing joint nothing can be derived, so there the positions stay as they are.
    """
    if not clip.positions:
        return clip
    rig, centering = (
        resolve.bones(clip.rig, caller),
        resolve.centering(clip.position_centering, caller),
    )
    return _posed(clip, rig, centering, centering_axis(clip))


def posed_if_possible(clip: WorkingClip) -> WorkingClip:
    """For a clip of blended frames, whose blended positions would shorten its bones."""
    has_bones = clip.rig is not None and clip.rig.offsets is not None
    can_pose = has_bones and clip.joint_rot is not None and clip.position_centering is not None
    return posed(clip, "this step") if can_pose else clip


@functools.partial(jax.jit, static_argnames=("centering", "up"))
def _posed(clip: WorkingClip, rig: Skeleton, centering: str, up: Axis | None) -> WorkingClip:
    relative = pose(clip, rig, list(clip.positions))
    positions = {name: place(x, clip.root_pos, centering, up, clip) for name, x in relative.items()}
    if clip.known is not None:
        is_derived = known_to_root(clip.known, rig)
        for name, old in clip.positions.items():
            rows = node_joints(rig, rig.num_joints, len(old[0]))
            positions[name] = planes.where(is_derived[rows], positions[name], old)
    return clip.replace(**positions)
