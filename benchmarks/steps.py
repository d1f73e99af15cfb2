"""Each step alone, batched, in each representation: how many times as fast as its peer.

    taskset -c 0 python benchmarks/steps.py [FOLDER]

Steps are timed against pybvh-ml, a clip at a time. Kinematics and conversion are timed against the
faster of pybvh and upc-pymotion, which get all frames in one array.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import pybvh
import pybvh_ml
import typer
from pymotion.ops.skeleton import fk
from pymotion.rotations import ortho6d, quat
from throughput import load_windows
from timing import describe_machine, median_seconds

import mocax

CLIPS, FRAMES, KEY = 256, 64, jax.random.key(0)
REPRESENTATIONS = ("quat", "6d", "axisangle", "rotmat", "euler")
STEPS = {
    "rotate_vertical": {"angle": 1.0},
    "mirror": {},
    "speed_perturbation_arrays": {"factor": 1.1},
    "dropout_arrays": {"drop_rate": 0.1},
    "add_joint_rotation_noise": {"sigma": 0.02},
    "add_root_position_noise": {"sigma": 0.02},
}
Clips = list[mocax.MotionArrays]
Job = Callable[[], Any]


def main(
    folder: Annotated[Path | None, typer.Argument(exists=True, file_okay=False)] = None,
) -> None:
    windows = load_windows(folder, CLIPS, FRAMES)
    clips = {
        x: [mocax.convert_arrays(y.replace(joint_pos=None), to_repr=x) for y in windows]
        for x in REPRESENTATIONS
    }
    print(describe_machine())
    print(f"\n| | {' | '.join(REPRESENTATIONS)} |\n{'|---' * 6}|")
    rows = {name: partial(step_ratio, name, options) for name, options in STEPS.items()}
    for name, ratio in (
        rows | {"forward_kinematics": fk_ratio, "convert_arrays": convert_ratio}
    ).items():
        print(f"| `{name}` | {' | '.join(f'{ratio(x):.1f}' for x in clips.values())} |", flush=True)
    points = [x.replace(joint_rot=None) for x in windows]
    nodes = [x.replace(joint_pos=None, node_pos=x.joint_pos, skeleton=None) for x in points]
    for name, own in {"add_joint_position_noise": points, "add_node_position_noise": nodes}.items():
        print(f"{name}: {step_ratio(name, {'sigma': 0.02}, own):.1f}")


def speedup(ours: Callable[[Any], Any], clips: Clips, *peers: Job) -> float:
    batch, step = jax.device_put(mocax.stack(clips)), jax.jit(ours)
    jobs = {"ours": lambda: jax.block_until_ready(step(batch))} | dict(enumerate(peers))
    seconds = median_seconds(jobs, 3)
    if max(seconds.values()) < 0.2:
        seconds = median_seconds(jobs, 15)
    return min(seconds[number] for number in range(len(peers))) / seconds["ours"]


def step_ratio(name: str, options: Mapping[str, float], clips: Clips) -> float:
    rig, theirs = clips[0].skeleton, getattr(pybvh_ml, name)
    told = {"representation": clips[0].representation, "rng": np.random.default_rng(0)}
    if rig is not None:
        told |= {"euler_orders": list(rig.euler_orders), "lr_joint_pairs": list(rig.lr_pairs)}
        told |= {"up_axis": rig.world_up, "lateral_axis": rig.lateral_axis}
    told = {x: told[x] for x in told.keys() & inspect.signature(theirs).parameters.keys()}
    own = [
        pybvh_ml.MotionArrays(**x.streams, position_centering=x.position_centering) for x in clips
    ]
    pipeline = mocax.AugmentationPipeline([(getattr(mocax, name), 1.0, options)])
    return speedup(
        partial(pipeline.batch, key=KEY), clips, lambda: [theirs(x, **options, **told) for x in own]
    )


def all_frames(clips: Clips) -> tuple[np.ndarray, np.ndarray]:
    return tuple(
        np.concatenate([getattr(x, name) for x in clips]) for name in ("root_pos", "joint_rot")
    )


def by_pybvh(clips: Clips, target: str) -> Job:
    source, rig, (_, values) = clips[0].representation, clips[0].skeleton, all_frames(clips)
    values = values.reshape(*values.shape[:2], 3, 3) if source == "rotmat" else values
    return lambda: pybvh.rotations.convert(values, source, target, order=list(rig.euler_orders))


def quats_by_pymotion(clips: Clips) -> Job:
    values, orders = all_frames(clips)[1], clips[0].skeleton.euler_orders
    axes = np.broadcast_to([list(order.lower()) for order in orders], (*values.shape[:2], 3))
    return {
        "quat": lambda: values,
        "6d": lambda: ortho6d.to_quat(values.reshape(*values.shape[:2], 2, 3).swapaxes(-1, -2)),
        "axisangle": lambda: quat.from_scaled_angle_axis(values + 1e-12),
        "rotmat": lambda: quat.from_matrix(values.reshape(*values.shape[:2], 3, 3)),
        "euler": lambda: quat.from_euler(values, axes),
    }[clips[0].representation]


def fk_ratio(clips: Clips) -> float:
    rig, bvh, (root, _) = clips[0].skeleton, clips[0].to_bvh(), all_frames(clips)
    angles, quats, parents = (
        by_pybvh(clips, "euler"),
        quats_by_pymotion(clips),
        np.maximum(rig.parents, 0),
    )
    return speedup(
        partial(mocax.map_batch, mocax.forward_kinematics),
        clips,
        lambda: pybvh.frames_to_node_positions(bvh, root, angles()),
        lambda: fk(quats(), root, rig.offsets, parents),
    )


def convert_ratio(clips: Clips) -> float:
    """To quaternions, or from them to 6D."""
    is_quat, quats = clips[0].representation == "quat", quats_by_pymotion(clips)
    target, pymotion = ("6d", lambda: ortho6d.from_quat(quats())) if is_quat else ("quat", quats)
    ours = partial(mocax.map_batch, partial(mocax.convert_arrays, to_repr=target))
    return speedup(ours, clips, by_pybvh(clips, target), pymotion)


if __name__ == "__main__":
    typer.run(main)
