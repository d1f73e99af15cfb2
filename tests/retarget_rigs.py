"""Rigs made from others, so that the right result of retargeting onto them is known."""

import numpy as np
from scipy.spatial.transform import Rotation

import mocax
from mocax.rotations import quat_apply, quat_inverse, quat_multiply

Y_UP_TO_Z_UP = np.array([1, 1, 0, 0]) / np.sqrt(2)
# The joints of the left leg, left arm, right leg and right arm in `mocax.samples`.
LIMBS = np.array([[13, 14, 15], [6, 7, 8], [17, 18, 19], [10, 11, 12]])


def lively(seed):
    """A walk in which every joint above the legs also sways about every axis, but the elbows."""
    walk, random = mocax.samples.walk(40), np.random.default_rng(seed)
    phases = np.arange(40)[:, None, None] / 40 * 2 * np.pi + random.uniform(0, 6, (21, 3))
    sway = 0.35 * np.sin(phases)
    sway[:, [0, 7, 11, *range(13, 21)]] = 0
    turns = mocax.convert_rotations(np.float32(sway), "axisangle", "quat")
    return walk.replace(joint_rot=quat_multiply(walk.joint_rot, turns))


def random_turns(count, seed):
    return Rotation.random(count, random_state=seed).as_quat()


def reframed(clip, frames, unit=1.0, to_z_up=False):
    """The same motion, with each joint's axes turned by `frames`, in another unit."""
    rig = clip.skeleton
    above = frames[np.maximum(rig.bone_parents, 0)]
    bones = quat_apply(quat_inverse(above), np.float64(rig.bone_offsets)) * unit
    local = quat_multiply(np.float64(clip.joint_rot), frames[None])
    local[:, 1:] = quat_multiply(quat_inverse(above[None, 1 : rig.num_joints]), local[:, 1:])
    path = np.float64(clip.root_pos) * unit
    if to_z_up:
        local[:, 0], path = quat_multiply(Y_UP_TO_Z_UP, local[:, 0]), quat_apply(Y_UP_TO_Z_UP, path)
    up = "+z" if to_z_up else rig.world_up
    return _rebuilt(clip, rig.joint_names, rig.bone_parents, bones, local, path, up)


def disguised(clip, seed, limbs=()):
    """The same motion with no names and the joints in random order; and where each joint went.

    Each of `limbs` also gets a twist joint within it, one beside it, and an IK control.
    """
    rig, random = clip.skeleton, np.random.default_rng(seed)
    parents, bones = list(rig.parents), list(np.float64(rig.offsets))
    if len(limbs):
        _add_helpers(parents, bones, limbs)
    count = len(parents)
    order = np.array([0, *1 + random.permutation(count - 1)])
    place = np.argsort(order)
    local = np.tile([1.0, 0, 0, 0], (clip.frame_count, count, 1))
    local[:, : rig.num_joints] = clip.joint_rot
    parents = [-1, *place[np.array(parents)[order[1:]]], *(place[x.joint] for x in rig.end_sites)]
    bones = np.concatenate([np.array(bones)[order], rig.end_site_offsets])
    names = [f"joint{number}" for number in range(count)]
    out = _rebuilt(clip, names, parents, bones, local[:, order], clip.root_pos, rig.world_up)
    return out, place[: rig.num_joints]


def _add_helpers(parents, bones, limbs):
    def add(parent, bone):
        parents.append(parent)
        bones.append(np.array(bone))
        return len(parents) - 1

    controls = add(0, [0, 0, 0])
    for first, middle, last in limbs:
        add(parents[middle], 0.5 * bones[middle])
        parents[last], bones[last] = add(parents[last], 0.6 * bones[last]), 0.4 * bones[last]
        add(controls, bones[first] + 2 * bones[middle])


def _rebuilt(clip, names, parents, bones, local, path, up):
    count = len(names)
    rig = mocax.Skeleton(
        joint_names=names,
        parents=parents[:count],
        offsets=np.float32(bones[:count]),
        end_sites=[*enumerate(parents)][count:],
        end_site_offsets=np.float32(bones[count:]),
        world_up=up,
    )
    arrays = {"root_pos": np.float32(path), "joint_rot": np.float32(local)}
    return mocax.infer_rig(
        mocax.MotionArrays(**arrays, skeleton=rig, representation="quat", fps=clip.fps)
    )
