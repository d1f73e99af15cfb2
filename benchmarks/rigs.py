"""Clips of a made-up rig with any number of joints."""

from typing import Any

import numpy as np

import mocax


def centipede(joints: int, frames: int = 64, positions: bool = False) -> mocax.MotionArrays:
    """A spine with a pair of legs, each up to four joints long, on each of its joints."""
    names, parents, offsets = ["Spine0"], [-1], [(0.0, 0.0, 0.0)]
    while len(names) < joints:
        spine, segment = len(names) - 1, len(names) // 9
        for side, sign in (("Left", 1), ("Right", -1)):
            for link in range(min(4, (joints - spine - 1) // 2)):
                names.append(f"{side}Leg{segment}_{link}")
                parents.append(len(names) - 2 if link else spine)
                offsets.append((0.1 * sign, -0.1, 0.0))
        if len(names) < joints:
            names.append(f"Spine{segment + 1}")
            parents.append(spine)
            offsets.append((0.0, 0.0, 0.1))
    rig = mocax.Skeleton.from_parents(
        names, parents, np.float32(offsets), world_up="+y", lateral_axis="+x"
    )
    # pybvh-ml needs these for its kinematics.
    rig = rig.replace(euler_orders=("ZYX",) * joints)
    random, times = np.random.default_rng(0), np.arange(frames, dtype=np.float32)[:, None] / 30
    vectors = 0.5 * np.sin(times[..., None] * random.uniform(1, 5, (joints, 3)))
    clip = mocax.MotionArrays(
        root_pos=np.sin(times * np.float32([1, 2, 3])),
        joint_rot=mocax.convert_rotations(np.float32(vectors), "axisangle", "6d"),
        skeleton=rig,
        representation="6d",
        fps=30,
    )
    return with_positions(clip) if positions else clip


def with_positions(clip: mocax.MotionArrays) -> mocax.MotionArrays:
    return clip.replace(joint_pos=mocax.forward_kinematics(clip), position_centering="world")


def standard(clip: mocax.MotionArrays, **options: Any) -> mocax.AugmentationPipeline:
    rig = clip.skeleton
    return mocax.AugmentationPipeline.standard(
        rig, mirror_prob=0.5 if rig.lr_pairs else 0, num_frames=clip.frame_count, **options
    )
