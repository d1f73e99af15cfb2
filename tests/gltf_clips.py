"""Clips for the tests of saved files."""

import jax
import numpy as np
from scipy.spatial.transform import Rotation

import mocax

FRAMES = 6


def in_centimetres_with_z_up(clip):
    """Only the root is turned, as in AMASS."""
    turn, quats = Rotation.from_euler("x", 90, degrees=True), np.array(clip.joint_rot)
    quats[:, 0] = mocax.rotations.quat_multiply(turn.as_quat()[[3, 0, 1, 2]], quats[:, 0])
    rig = jax.tree.map(lambda bones: 100 * bones, clip.skeleton).replace(world_up="+z")
    path = 100 * turn.apply(np.array(clip.root_pos)).astype(np.float32)
    return clip.replace(root_pos=path, joint_rot=quats, skeleton=rig)


def smpl_body():
    """Its joints are not in depth-first order."""
    random = np.random.default_rng(0)
    return mocax.from_smpl(
        random.normal(0, 0.2, (FRAMES, 72)),
        random.normal((0, 1.2, 0), 0.05, (FRAMES, 3)),
        offsets=mocax.ready_skeleton("smpl24").offsets,
        fps=30,
        up_axis="+y",
    ).without_tracks()


def pair():
    """Two people, of whom the second leaves before the end."""
    walk, wave = mocax.samples.walk(FRAMES), mocax.samples.wave(FRAMES)
    wave = wave.replace(root_pos=wave.root_pos + np.float32([[1, 0, 0]]))
    present = np.arange(FRAMES) < [[FRAMES], [FRAMES - 2]]
    return mocax.Scene(mocax.stack([walk, wave]), present)
