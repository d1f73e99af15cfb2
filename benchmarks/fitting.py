"""Time `fit_rotations` beside upc-pymotion's `from_root_positions`, and compare their errors.

Usage: taskset -c 0 python benchmarks/fitting.py [HumanML3D joints.npy]
"""

import sys
import time

import jax
import numpy as np
from pymotion.ops.skeleton import from_root_positions
from timing import describe_machine, median_seconds

import mocax

BATCH, FPS, NOISE = 64, 20, 0.005


@jax.jit
def fit_one(clip: mocax.MotionArrays) -> jax.Array:
    return mocax.fit_rotations(clip).joint_rot


@jax.jit
def fit_batch(batch: mocax.MotionArrays) -> jax.Array:
    return mocax.map_batch(fit_one, batch)


def generated_joints(frames: int = 170) -> np.ndarray:
    random, times = np.random.default_rng(0), np.arange(frames)[:, None, None] / FPS
    clip = mocax.MotionArrays(
        root_pos=np.zeros((frames, 3), np.float32),
        joint_rot=np.float32(0.5 * np.sin(times * random.uniform(1, 5, (22, 3)))),
        skeleton=mocax.ready_skeleton("smpl22"),
        representation="axisangle",
    )
    return mocax.forward_kinematics(clip)


def millimetres(fitted: mocax.MotionArrays, joints: np.ndarray) -> float:
    return 1000 * np.linalg.norm(mocax.forward_kinematics(fitted) - joints, axis=-1).mean()


def compare(title: str, joints: np.ndarray, rig: mocax.Skeleton) -> None:
    """Both libraries get the same bones, and only the rotations are kept."""
    clip = mocax.from_keypoints(joints, rig, fps=FPS)
    bare = clip.replace(skeleton=rig.replace(offsets=None))
    centred, parents = joints - joints[:, :1], np.array(rig.parents)
    on_device, bare_on_device, batch = jax.device_put((clip, bare, mocax.stack([clip] * BATCH)))
    start = time.perf_counter()
    fit_one(on_device).block_until_ready()
    first_call = time.perf_counter() - start
    seconds = median_seconds(
        {
            "upc-pymotion": lambda: from_root_positions(centred, parents, rig.offsets),
            "mocax, NumPy": lambda: mocax.fit_rotations(clip),
            "mocax, compiled": lambda: fit_one(on_device).block_until_ready(),
            "mocax, compiled, measuring bones": lambda: fit_one(bare_on_device).block_until_ready(),
            "mocax, compiled, in a batch": lambda: fit_batch(batch).block_until_ready(),
        },
        rounds=15,
    )
    seconds["mocax, compiled, in a batch"] /= BATCH
    theirs = from_root_positions(centred, parents, rig.offsets)
    errors = (
        millimetres(clip.replace(joint_rot=theirs, representation="quat"), joints),
        millimetres(mocax.fit_rotations(clip), joints),
    )
    print(f"\n{title}: {len(joints)} frames; the first compiled call took {first_call:.1f} s")
    print("Mean joint error: upc-pymotion {:.3f} mm, mocax {:.3f} mm".format(*errors))
    for name, taken in seconds.items():
        print(f"{name:34} {1000 * taken:7.2f} ms a clip {seconds['upc-pymotion'] / taken:6.1f}x")


def main() -> None:
    print(describe_machine())
    joints = np.load(sys.argv[1]) if sys.argv[1:] else generated_joints()
    bare = mocax.from_keypoints(joints, mocax.smpl_skeleton(22, world_up="+y"), fps=FPS)
    rig = mocax.fit_rotations(bare).skeleton
    compare("Exact positions", joints, rig)
    noise = np.random.default_rng(0).normal(0, NOISE, joints.shape).astype(np.float32)
    compare(f"With {1000 * NOISE:.0f} mm of noise, which mocax smooths", joints + noise, rig)


if __name__ == "__main__":
    main()
