"""Is the standard pipeline steady under load, and on extreme clips?

    python benchmarks/stress.py FOLDER...

It runs a million clips, spread over the rigs in the folders. It reads memory use from Linux.
"""

import resource
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import typer
from rigs import centipede, standard, with_positions
from timing import describe_machine

import mocax
from mocax.cli.preview import cut_windows
from mocax.data.reading.search import find_clip_files

KEY, FRAMES = jax.random.key(0), 32


def walk(frames: int = FRAMES, **options: Any) -> mocax.MotionArrays:
    return mocax.samples.walk(frames, representation="6d", include_positions=True, **options)


def far_away() -> mocax.MotionArrays:
    return with_positions(walk().replace(root_pos=walk().root_pos + np.float32(1e5)))


EXTREMES: dict[str, Callable[[], mocax.MotionArrays]] = {
    "1 frame": lambda: walk(1),
    "2 frames": lambda: walk(2),
    "100,000 frames": lambda: centipede(3, 100_000, positions=True),
    "1 joint": lambda: centipede(1, FRAMES, positions=True),
    "500 joints": lambda: centipede(500, FRAMES, positions=True),
    "root near 1e5": far_away,
    "bfloat16": lambda: walk(dtype=jnp.bfloat16),
    "float16": lambda: walk(dtype=jnp.float16),
}


def main(
    folders: Annotated[list[Path], typer.Argument(exists=True, file_okay=False)],
    clips: Annotated[int, typer.Option(min=1)] = 1_000_000,
) -> None:
    print(describe_machine())
    print("\n| Clip | Rotations off by | Positions off by, of what is allowed |\n|---|---|---|")
    for name, make in EXTREMES.items():
        print("| {} | {:.1e} | {:.2f} |".format(name, *errors(make())[:2]), flush=True)
    for representation in ("quat", "6d"):
        print(
            f"{representation} after 1,000 rounds: off by {drift_after(1000, representation):.1e}"
        )
    rigs = one_clip_a_rig(folders)
    counts, nans, growths, compilations = np.transpose(
        [run_rig(x, -(-clips // len(rigs))) for x in rigs]
    )
    print(
        f"{counts.sum():,.0f} clips of {len(rigs)} rigs: {nans.sum():.0f} batches with NaN, "
        f"{compilations.sum():.0f} recompilations; within a rig, memory grew by a median of "
        f"{np.median(growths):.1f} MiB and at most {growths.max():.1f}"
    )


def one_clip_a_rig(folders: list[Path]) -> list[mocax.MotionArrays]:
    with warnings.catch_warnings(action="ignore"):
        clips = [mocax.load(path, "6d") for folder in folders for path in find_clip_files(folder)]
    # A bare chain of joints shows no up axis.
    clips = [x if x.skeleton.world_up else mocax.infer_rig(x, up_axis="+y") for x in clips]
    return list({(x.skeleton.joint_names, x.skeleton.world_up): x for x in clips}.values())


def run_rig(clip: mocax.MotionArrays, count: int, batch_size: int = 256) -> tuple[float, ...]:
    """Clips run, batches with NaN, MiB of growth after the first quarter, and recompilations."""
    windows = [mocax.pad(x, num_frames=FRAMES) for x in cut_windows([clip], batch_size, FRAMES)]
    batch, pipeline = jax.device_put(mocax.stack(windows, FRAMES)), standard(windows[0])

    @jax.jit
    def has_nan(batch: mocax.MotionArrays, step: int) -> jax.Array:
        out = pipeline.batch(batch, key=jax.random.fold_in(KEY, step))
        return ~jnp.isfinite(sum(stream.sum() for stream in out.streams.values()))

    nans, memory, steps = 0, [], -(-count // batch_size)
    for step in range(steps):
        nans += bool(has_nan(batch, step))
        memory.append(resident_mib())
    recompilations = has_nan._cache_size() - 1
    jax.clear_caches()
    return steps * batch_size, nans, memory[-1] - memory[steps // 4], recompilations


def resident_mib() -> float:
    statm = Path("/proc/self/statm")
    return (
        int(statm.read_text().split()[1]) * resource.getpagesize() / 2**20 if statm.exists() else 0
    )


def errors(clip: mocax.MotionArrays) -> tuple[float, float, float]:
    """How far rotations are from orthonormal and positions from their kinematics; and a rounding.

    The speed change comes first, since it interpolates positions along chords.
    """
    *others, speed = standard(clip).augmentations
    out = jax.device_get(mocax.AugmentationPipeline([speed, *others])(clip, key=KEY))
    wide = out.replace(**{name: x.astype(np.float64) for name, x in out.streams.items()})
    rounding, points = float(jnp.finfo(clip.root_pos.dtype).eps), wide.joint_pos
    gap = np.abs(mocax.forward_kinematics(wide) - points).max()
    # Computing is held to 1e-5 of the body's size, and storing adds roundings of each position.
    allowed = 1e-5 * np.ptp(points, axis=1).max() + 2 * rounding * max(np.abs(points).max(), 1)
    return off_unit(wide), gap / allowed, max(2 * rounding, 2e-6)


def drift_after(rounds: int, representation: str) -> float:
    clip = mocax.samples.walk(FRAMES, representation=representation)
    pipeline, keys = standard(clip), jax.random.split(KEY, rounds)
    out = jax.lax.scan(lambda clip, key: (pipeline(clip, key=key), None), clip, keys)[0]
    return off_unit(jax.device_get(out))


def off_unit(clip: mocax.MotionArrays) -> float:
    values = np.asarray(clip.joint_rot, np.float64)
    if clip.representation == "quat":
        return np.abs(np.linalg.norm(values, axis=-1) - 1).max()
    columns = values.reshape(*values.shape[:2], 2, 3)
    return np.abs(columns @ columns.swapaxes(-1, -2) - np.eye(2)).max()


if __name__ == "__main__":
    typer.run(main)
