"""Exchanging a rig's joint frames for those in which its rest pose is its zero pose, and back.

BVH has no rest pose, so other programs show a file's skeleton with no joint rotated. For most FBX
and glTF rigs that would be a bundle of bones along one axis.
"""

import numpy as np

from mocax.io.recording import skeleton_of, turn_between
from mocax.io.scene_graph import frames_above
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import convert_arrays
from mocax.rigging.posture import at_rest, find_rest_up, host_offsets
from mocax.rotations import quat_apply, quat_inverse, quat_multiply
from mocax.skeleton.axes import parse_axis
from mocax.skeleton.parts import unit
from mocax.skeleton.rest import as_quats, rest_turns
from mocax.skeleton.skeleton import Skeleton, parts_of


def standing_at_zero(clip: MotionArrays) -> MotionArrays:
    """The same motion, on frames in which the rig stands when no joint is rotated."""
    rig = skeleton_of(clip)
    return clip if rig.rest_pose is None else _reframed(clip, rest_frames(rig))


def with_frames_like(clip: MotionArrays, rig: Skeleton) -> MotionArrays:
    """The clip on the frames of `rig`, if one of the two is what `standing_at_zero` made."""
    own = skeleton_of(clip)
    is_comparable = own.bone_parents == rig.bone_parents and rig.offsets is not None
    if (own.rest_pose is None) == (rig.rest_pose is None) or not is_comparable:
        return clip
    frames = rest_frames(own) if own.rest_pose else np.asarray(quat_inverse(rest_frames(rig)))
    wanted = unit(host_offsets(rig))[1:]
    before, after = ((unit(x[1:]) * wanted).sum() for x in (host_offsets(own), _bones(own, frames)))
    return _reframed(clip, frames) if after > before + 1e-4 else clip


def rest_frames(rig: Skeleton) -> np.ndarray:
    """(J, 4) each joint's world rotation in the rest pose, stood along the rig's up axis."""
    assert rig.rest_pose is not None
    frames = as_quats(rest_turns(rig.rest_pose, rig.parents))
    top = find_rest_up(at_rest(_with_bones(rig, frames)), parts_of(rig)) or parse_axis("+y")
    return np.asarray(quat_multiply(turn_between(top, parse_axis(rig.world_up or "+y")), frames))


def _reframed(clip: MotionArrays, frames: np.ndarray) -> MotionArrays:
    """The clip with each joint's axes turned by the inverse of its row of `frames`."""
    clip, rig = convert_arrays(clip, to_repr="quat"), skeleton_of(clip)
    above = frames_above(frames, rig.parents)
    return clip.replace(
        joint_rot=quat_multiply(quat_multiply(above, clip.joint_rot), quat_inverse(frames)),
        joint_trans=None if clip.joint_trans is None else quat_apply(above, clip.joint_trans),
        skeleton=_with_bones(rig, frames),
    )


def _with_bones(rig: Skeleton, frames: np.ndarray) -> Skeleton:
    offsets, tips = np.split(_bones(rig, frames), [rig.num_joints])
    return rig.replace(offsets=offsets, end_site_offsets=tips, rest_pose=None, soles=None)


def _bones(rig: Skeleton, frames: np.ndarray) -> np.ndarray:
    return np.asarray(quat_apply(frames_above(frames, rig.bone_parents), host_offsets(rig)))
