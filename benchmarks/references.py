"""Time `resident.at` beside one MJX step of a robot, for the same number of environments.

    python benchmarks/references.py ROBOT.xml

It needs `mujoco-mjx`. The clips are generated, with a joint for each of the robot's bodies.
"""

import copy
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import jax
import mujoco
import numpy as np
import typer
from mujoco import mjx
from rigs import centipede
from timing import describe_machine, median_seconds

import mocax

TRACKED = ["joint_pos", "world_rot", "world_vel", "world_ang_vel"]
STEP = "One MJX step"


def main(
    robot: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    environments: Annotated[int, typer.Option(min=1)] = 4096,
    frames: Annotated[int, typer.Option(min=1, help="Frames in a window.")] = 5,
    clips: Annotated[int, typer.Option(min=1, help="Clips of a minute each.")] = 64,
    rounds: Annotated[int, typer.Option(min=1, help="Timings; the median is shown.")] = 3,
) -> None:
    model = mujoco.MjModel.from_xml_path(str(robot))
    clip = mocax.convert_arrays(centipede(model.nbody - 1, 3000), to_repr="quat").replace(fps=50)
    pipeline = mocax.AugmentationPipeline.standard(clip.skeleton)
    dataset = mocax.MotionDataset.from_clips([clip] * clips).transform(pipeline)
    plain = dataset.resident()
    packing = dataset.transform(mocax.FeatureSpec(TRACKED, center_root=False)).resident()
    random = np.random.default_rng(0)
    episodes = (
        random.integers(0, clips, environments, np.int32),
        random.uniform(0, 50, environments).astype(np.float32),
        jax.random.split(jax.random.key(0), environments),
    )

    def batch(resident: mocax.Resident, *episodes: Any) -> mocax.Batch:
        return resident.at(*episodes, num_frames=frames)

    each = jax.vmap(batch, (None, 0, 0, 0))
    jobs = {
        STEP: physics(model, environments),
        "The same with no contacts at all": physics(without_contacts(model), environments),
        "`at` on a batch": job(batch, plain, *episodes),
        "`at` under `vmap`": job(each, plain, *episodes),
        "`at` on a batch, with the world streams": job(batch, packing, *episodes),
        "`at` under `vmap`, with the world streams": job(each, packing, *episodes),
    }
    print(describe_machine(), f"mujoco {mujoco.__version__}")
    print(f"{environments:,} environments, {frames} frames, {clip.skeleton.num_joints} joints")
    print(f"Clips: {clips * mebibytes(clip):.1f} MiB; resident: {mebibytes(plain):.1f} MiB\n")
    seconds = median_seconds(jobs, rounds)
    print("| What | Milliseconds | Share of the step |\n|---|---|---|")
    for name, time in seconds.items():
        print(f"| {name} | {1000 * time:,.0f} | {time / seconds[STEP]:.1%} |")


def without_contacts(model: mujoco.MjModel) -> mujoco.MjModel:
    model = copy.copy(model)
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    return model


def physics(model: mujoco.MjModel, environments: int) -> Callable[[], Any]:
    """A step from poses near the model's own."""
    device_model, data = mjx.put_model(model), mjx.make_data(model)
    poses = np.float32(np.random.default_rng(1).normal(model.qpos0, 0.05, (environments, model.nq)))

    def step(qpos: jax.Array) -> Any:
        after = mjx.step(device_model, data.replace(qpos=qpos))
        return after.qpos, after.qvel

    # A CPU spends most of its time on page faults if it takes thousands at once.
    chunk = 32 if jax.default_backend() == "cpu" else environments
    return job(functools.partial(jax.lax.map, step, batch_size=chunk), poses)


def job(fn: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    compiled, arguments = jax.jit(fn), jax.device_put(arguments)
    return lambda: jax.block_until_ready(compiled(*arguments))


def mebibytes(tree: Any) -> float:
    return sum(np.asarray(x).nbytes for x in jax.tree.leaves(tree)) / 2**20


if __name__ == "__main__":
    typer.run(main)
