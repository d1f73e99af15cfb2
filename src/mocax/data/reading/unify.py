"""Converting a recorded clip, in float64 and without positions, to another up axis."""

import jax
import numpy as np

from mocax.io.conversion import turn_between
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import convert_arrays
from mocax.rotations import quat_apply, quat_inverse, quat_multiply
from mocax.skeleton.axes import Axis
from mocax.skeleton.skeleton import Skeleton


def stood_up(clip: MotionArrays, old: Axis, new: Axis, like: Skeleton | None) -> MotionArrays:
    """The same motion in a world whose up axis is `new`.

    Some exporters turn the root alone, and others every joint's frame. The frames are turned
    back unless that leaves the bones less `like` those of another rig.
    """
    clip, turn = convert_arrays(clip, to_repr="quat"), turn_between(old, new)
    assert clip.skeleton is not None and clip.joint_rot is not None
    rig = turned_bones(clip.skeleton, old, new)
    rotations, slides = np.array(clip.joint_rot), clip.joint_trans
    if like is not None and _likeness(clip.skeleton, like) > _likeness(rig, like):
        rig, rotations[:, 0] = clip.skeleton, quat_multiply(turn, rotations[:, 0])
    else:
        rotations = np.asarray(quat_multiply(quat_multiply(turn, rotations), quat_inverse(turn)))
        slides = None if slides is None else quat_apply(turn, slides)
    return clip.replace(
        root_pos=quat_apply(turn, clip.root_pos),
        joint_rot=rotations,
        joint_trans=slides,
        skeleton=rig,
    )


def turned_bones(rig: Skeleton, old: Axis, new: Axis) -> Skeleton:
    """The bones of `rig` once every joint's frame is turned from the up axis `old` to `new`."""
    return jax.tree.map(lambda bones: quat_apply(turn_between(old, new), bones), rig)


def _likeness(a: Skeleton, b: Skeleton) -> float:
    return float(np.sum(a.bone_offsets[1:] * b.bone_offsets[1:]))
