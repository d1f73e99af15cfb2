"""Retargeting onto robots: its speed beside mink's, and its results as MuJoCo sees them.

python benchmarks/robots.py speed path/to/mocap
python benchmarks/robots.py quality path/to/mocap [other_robot.xml ...]

The folder is that of the tests' real files. Pin the process to one core for the speeds.
"""

import json
import math
import shutil
import sys
import tempfile
import time
import warnings
from pathlib import Path

import jax
import mink
import numpy as np
from robot_measures import measure, source_limbs
from timing import describe_machine, median_seconds
from typer.testing import CliRunner

import mocax
from mocax.cli import app

HUMANOIDS = ("unitree_g1", "booster_t1", "toddlerbot")


def with_mink(robot, wanted, most_steps):
    """Each frame from the last, until a step gains under 0.001. GMR runs two such stages.

    It is given ready-made targets that the robot can reach, which favours it.
    """
    model, rig = robot.model, robot.skeleton
    joints = [0, rig.end_sites[-1].joint, *(x for limb in rig.limbs for x in limb.joints)]
    bodies = model.jnt_bodyid[joints]
    tasks = [mink.FrameTask(model.body(x).name, "body", 10.0, 5.0, lm_damping=1) for x in bodies]
    poses = np.concatenate([wanted.orientation, wanted.position], axis=2)[:, bodies].astype("f8")
    targets, limits = [[*map(mink.SE3, x)] for x in poses], [mink.ConfigurationLimit(model)]

    def solve():
        state = mink.Configuration(model)

        def error():
            return np.linalg.norm(np.concatenate([task.compute_error(state) for task in tasks]))

        for frame in targets:
            for task, target in zip(tasks, frame, strict=True):
                task.set_target(target)
            before = error() if most_steps > 1 else 0
            for _ in range(most_steps):
                velocity = mink.solve_ik(state, tasks, 0.01, "daqp", 0.5, limits=limits)
                state.integrate_inplace(velocity, 0.01)
                if most_steps == 1 or before - (before := error()) < 0.001:
                    break

    return solve


def in_a_loop(program, clips):
    """A job of at least 50,000 frames, so that the first call's cold caches count for little."""
    clips, frames = jax.device_put(clips), int(clips.length.sum())
    calls = math.ceil(50_000 / frames)
    return calls * frames, lambda: [program(clips).block_until_ready() for _ in range(calls)]


def speed(mocap):
    model, path = mocap / "robots/unitree_g1.xml", mocap / "bvh/lafan1_excerpt.bvh"
    robot, clip = mocax.robots.Robot(model), mocax.load(path)
    retargeter, frames = mocax.Retargeter(clip, robot), clip.frame_count
    # There and back again, so that the long clip has no jump.
    order = np.resize(np.r_[:frames, frames - 1 : -1 : -1], 30 * frames)
    long = clip.map_frames(lambda x: x[order], length=len(order))
    batch, wanted = mocax.stack([clip] * 64), robot.bodies(retargeter(clip))

    def qpos(own):
        return robot.qpos(retargeter(own))

    jobs = {
        "mink, until it converges": (frames, with_mink(robot, wanted, 10)),
        "mink, one step a frame": (frames, with_mink(robot, wanted, 1)),
        "retarget in NumPy, one clip": (frames, lambda: robot.qpos(mocax.retarget(clip, robot))),
        "Retargeter in NumPy, a long clip": (len(order), lambda: qpos(long)),
    }
    for name, fn, argument in (
        ("jit, one clip", qpos, clip),
        ("jit, a long clip", qpos, long),
        ("jit of vmap, 64 clips", jax.vmap(qpos), batch),
    ):
        start = time.perf_counter()
        program = jax.jit(fn).lower(argument).compile()
        jobs[f"{name} ({time.perf_counter() - start:.0f} s to compile)"] = in_a_loop(
            program, argument
        )
    jobs["map_batch, 64 clips"] = in_a_loop(lambda x: mocax.map_batch(qpos, x), batch)
    with tempfile.TemporaryDirectory() as scratch:
        jobs |= file_jobs(Path(scratch), path, mocap / "actions", model)
        report(jobs)


def file_jobs(scratch, path, folder, model):
    """These times include reading the model and the files, and writing any."""
    (one := scratch / "one").mkdir()
    shutil.copy(path, one)

    def pooled(source):
        return sum(
            int(x["motion"].length)
            for x in mocax.MotionDataset(source, target_skeleton=model, max_workers=1)
        )

    def converted(source):
        flags = [source, scratch / "out", "--to", model, "--overwrite"]
        assert CliRunner().invoke(app, ["convert", *map(str, flags)]).exit_code == 0

    return {
        f"{name}, {len([*source.glob('*.bvh')])} file(s)": (
            pooled(source),
            lambda f=fn, x=source: f(x),
        )
        for name, fn in (("MotionDataset", pooled), ("mocax convert", converted))
        for source in (one, folder)
    }


def report(jobs):
    seconds = median_seconds({name: job for name, (_, job) in jobs.items()}, rounds=3)
    rates = {name: jobs[name][0] / x for name, x in seconds.items()}
    print(describe_machine())
    for name, rate in rates.items():
        print(f"{name:52} {rate:9,.0f} frames/s {rate / rates['mink, until it converges']:7.1f} x")


def quality(mocap, *others):
    names = json.loads((mocap / "limbs.json").read_text())
    clips = {path: mocax.load(mocap / path) for path in names}
    print(f"Over {len(clips)} files: the median, the mean and the worst")
    for model in (*(mocap / f"robots/{x}.xml" for x in HUMANOIDS), *others):
        robot = mocax.robots.Robot(model)
        found = [
            measure(robot, clip, mocax.retarget(clip, to=robot), source_limbs(clip, names[path]))
            for path, clip in clips.items()
        ]
        print(model.stem)
        for key in found[0]:
            values = [x[key] for x in found]
            print(
                f"  {key:12}",
                *(f"{fn(values):8.3f}" for fn in (np.nanmedian, np.nanmean, np.nanmax)),
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    {"speed": speed, "quality": quality}[sys.argv[1]](*map(Path, sys.argv[2:]))
