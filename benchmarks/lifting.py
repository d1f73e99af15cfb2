"""Do random cameras help a 2D-to-3D lifter? It is trained through them, and through a fixed one.

    python benchmarks/lifting.py FOLDER [--test]

The folder holds CMU clips, and a `labels.csv` with each one's subject. `choose` is given the
training subjects alone. Only `--test` goes on to the others. docs/evidence.md has the results.
"""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import typer
from timing import describe_machine
from training import STEPS_PER_CALL, dense, in_batches, new_layers, summary, train

import mocax

RIG = mocax.ready_skeleton("h36m17", up_axis="+y")
BATCH, WIDTH = 64, 256
# CMU's unit of length is 1 / 0.45 inches.
METRES_PER_UNIT = 0.0254 / 0.45
AZIMUTHS, FILLS, LENGTHS = (0, 90, 180, 270), ((0.5, 0.9), (0.1, 0.9)), (1000, 3000)
# From (N, J, 3) poses and a key, to their keypoints and their positions in the camera's frame.
View = Callable[[np.ndarray, jax.Array], tuple[jax.Array, jax.Array]]


def read_poses(folder: Path) -> list[np.ndarray]:
    """Each subject's poses in metres, where they were recorded, in the order of their numbers."""
    by_subject: dict[int, list[np.ndarray]] = {}
    for sample in mocax.MotionDataset(folder, labels=folder / "labels.csv"):
        points = mocax.keypoints.convert(sample["motion"], RIG).joint_pos
        by_subject.setdefault(int(sample["subject"]), []).append(METRES_PER_UNIT * points)
    return [np.concatenate(by_subject[subject]) for subject in sorted(by_subject)]


def split(subjects: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """The subjects to train on, and the poses of every fourth one, who is held out."""
    return [x for i, x in enumerate(subjects) if i % 4], np.concatenate(subjects[::4])


def as_clip(points: Any) -> mocax.MotionArrays:
    return mocax.MotionArrays(
        root_pos=points[:, 0], joint_pos=points, skeleton=RIG, position_centering="world"
    )


def place_camera(poses: np.ndarray, azimuth: float, elevation: float = 10) -> mocax.camera.Camera:
    """One camera that has the whole room in view."""
    angles = {"azimuth": azimuth, "elevation": elevation, "field_of_view": 55, "degrees": True}
    return mocax.camera.random_camera(as_clip(poses), key=jax.random.key(0), fill=0.9, **angles)


@jax.jit
def through(cameras: list[Any], poses: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A `View` in which the fixed `cameras` take turns."""
    seen = [mocax.camera.project(as_clip(poses), camera) for camera in cameras]
    rows = np.arange(len(poses))
    pairs = zip(*((x.joint_pos, x.track("camera_pos")) for x in seen), strict=True)
    return tuple(jnp.stack(arrays)[rows % len(cameras), rows] for arrays in pairs)


@jax.jit
def at_random(fill: Any, poses: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A `View` with a camera of its own for each pose."""

    def one(pose: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        seen = mocax.camera.random_view(as_clip(pose[None]), key=key, fill=fill)
        return seen.joint_pos[0], seen.track("camera_pos")[0]

    return jax.vmap(one)(poses, jax.random.split(key, len(poses)))


@jax.jit
def error(layers: Any, _: None, batch: tuple[jax.Array, jax.Array]) -> jax.Array:
    """The mean distance of the lifted joints from the true ones, with the pelvis as the origin."""
    keypoints, target = (x[:, 1:] - x[:, :1] for x in batch)
    x = keypoints.reshape(len(keypoints), -1)
    x = jax.nn.relu(dense(layers[0], x / jnp.sqrt(jnp.square(x).mean(axis=1, keepdims=True))))
    for layer in layers[1:-1]:
        x += jax.nn.relu(dense(layer, x))
    lifted = dense(layers[-1], x).reshape(target.shape) / 4
    return jnp.linalg.norm(lifted - target, axis=-1).mean()


def errors(view: View, length: int, seed: int, poses: np.ndarray, tests: list[Any]) -> list[float]:
    """Train on `poses` through `view`, and return the error in millimetres on each of `tests`."""
    random, (first_key, key) = np.random.default_rng(seed), jax.random.split(jax.random.key(seed))

    def calls() -> Iterator[Any]:
        for call in range(length // STEPS_PER_CALL):
            rows = random.integers(len(poses), size=STEPS_PER_CALL * BATCH)
            yield in_batches(view(poses[rows], jax.random.fold_in(key, call)))

    joints = RIG.num_joints - 1
    shapes = [(2 * joints, WIDTH), (WIDTH, WIDTH), (WIDTH, WIDTH), (WIDTH, 3 * joints)]
    layers = train(error, new_layers(first_key, shapes), None, calls(), length)
    return [1000 * float(error(layers, None, test)) for test in tests]


def choose(subjects: list[np.ndarray], cameras: dict[int, Any]) -> tuple[int, Any, int]:
    """The fixed camera's azimuth, the random cameras' `fill`, and the length of both trainings.

    The score is the mean of two errors on held-out subjects: through the four fixed cameras, and
    through random ones.
    """
    training, held_out = split(subjects)
    key, poses = jax.random.key(1), np.concatenate(training)
    tests = [through([*cameras.values()], held_out, key), at_random(FILLS[0], held_out, key)]

    def best(title: str, options: Any, setup: Callable[[Any], tuple[View, int]]) -> Any:
        scores = [np.mean(errors(*setup(option), 0, poses, tests)) for option in options]
        print(
            title, *(f"{x}: {y:.1f} mm" for x, y in zip(options, scores, strict=True)), sep="\n  "
        )
        return options[np.argmin(scores)]

    fill = best("Fill", FILLS, lambda x: (functools.partial(at_random, x), LENGTHS[0]))
    length = best("Updates", LENGTHS, lambda x: (functools.partial(at_random, fill), x))
    azimuth = best(
        "Azimuth", AZIMUTHS, lambda x: (functools.partial(through, [cameras[x]]), length)
    )
    return azimuth, fill, length


def main(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False)],
    run_test: Annotated[bool, typer.Option("--test", help="Go on to the test subjects.")] = False,
    seeds: Annotated[int, typer.Option(min=2, help="For each row of the test.")] = 5,
) -> None:
    print(describe_machine())
    subjects, held_out = split(read_poses(folder))
    poses, key = np.concatenate(subjects), jax.random.key(2)
    # The held-out poses only tell the cameras how large the room is.
    room = np.concatenate([poses, held_out])
    cameras = {azimuth: place_camera(room, azimuth) for azimuth in AZIMUTHS}
    azimuth, fill, length = choose(subjects, cameras)
    print(f"Chosen: {azimuth=}, {fill=}, {length} updates")
    if not run_test:
        return
    views = {
        "One fixed camera": functools.partial(through, [cameras[azimuth]]),
        "Four fixed cameras": functools.partial(through, [*cameras.values()]),
        "Random cameras": functools.partial(at_random, fill),
    }
    tests = {
        "The fixed camera": views["One fixed camera"](held_out, key),
        "Another fixed camera": through([place_camera(room, azimuth + 135, 25)], held_out, key),
        "Random cameras": at_random(FILLS[0], held_out, key),
    }
    print(f"\n{len(poses)} poses to train on, and {len(held_out)} to test")
    print(f"\n| Trained through | {' | '.join(tests)} |\n{'|---' * 4}|")
    for name, view in views.items():
        runs = [errors(view, length, seed, poses, [*tests.values()]) for seed in range(seeds)]
        print(f"| {name} | {' | '.join(map(summary, np.transpose(runs)))} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
