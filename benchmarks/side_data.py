"""What tracks, missing joints, scenes, mixing and custom steps cost, beside the plain pipeline.

    taskset -c 0 python benchmarks/side_data.py [FOLDER]

Each row gives the time of a compiled batch over that of its baseline on as many people and frames.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import typer
from throughput import load_windows
from timing import describe_machine, median_seconds

import mocax
from mocax.cli.workloads import MODEL_STREAMS

KEY = jax.random.key(0)
SIZES = ((256, 64), (38, 200))
Job = tuple[Callable[..., Any], Any]


@mocax.steps.step
def own_turn(clip: Any, *, angle: Any) -> Any:
    return mocax.steps.move(clip, rotation=angle * jnp.array([0.0, 1.0, 0.0]))


def with_tracks(clip: mocax.MotionArrays) -> mocax.MotionArrays:
    """An object, foot contacts, and 16 audio features at four times the frame rate."""
    audio = np.random.default_rng(0).random((4 * clip.frame_count, 16), np.float32)
    clip = clip.with_track("ball", clip.root_pos, "point")
    clip = clip.with_track("contacts", mocax.foot_contacts(clip), "foot")
    return clip.with_track("mel", audio, "signal", rate=4 * clip.fps)


def comparisons(clips: list[mocax.MotionArrays], frames: int) -> dict[str, tuple[Job, Job]]:
    plain = mocax.AugmentationPipeline.standard(
        clips[0].skeleton, noise_correlation_frames=0, num_frames=frames
    )
    batch, spec = mocax.stack(clips, frames), mocax.FeatureSpec([*MODEL_STREAMS, "foot_contact"])
    full = [mocax.resample(clip, num_frames=frames) for clip in clips]
    scenes = [mocax.Scene(mocax.stack(full[i : i + 2])) for i in range(0, len(full), 2)]
    mask = (mocax.mask_joints, 1.0, {"rate": 0.05})
    base = plain.batch, batch

    def then(fn: Any, **kwargs: Any) -> Job:
        return plain.then((fn, 1.0, kwargs)).batch, batch

    def in_two_calls(batch: mocax.MotionArrays, key: jax.Array) -> Any:
        return spec.batch(plain.batch(batch, key=key))

    angle = mocax.Uniform(-1, 1)
    return {
        "Three tracks": ((plain.batch, mocax.stack(map(with_tracks, clips), frames)), base),
        "A mask first": ((mocax.AugmentationPipeline([mask, plain]).batch, batch), base),
        "Scenes of two": ((plain.batch, mocax.stack(scenes)), base),
        "`mixup` last": (then(mocax.mixup, weight=mocax.Uniform(0, 1)), base),
        "A custom turn, over `rotate_3d`": (
            then(own_turn, angle=angle),
            then(mocax.rotate_3d, y=angle),
        ),
        "`pack`, over two calls": ((partial(plain.pack, spec=spec), batch), (in_two_calls, batch)),
    }


def ratio(*jobs: Job) -> float:
    def timed(fn: Callable[..., Any], batch: Any) -> Callable[[], Any]:
        step, batch = jax.jit(fn), jax.device_put(batch)
        return lambda: jax.block_until_ready(step(batch, key=KEY))

    ours, baseline = median_seconds({str(i): timed(*x) for i, x in enumerate(jobs)}, 21).values()
    return ours / baseline


def main(
    folder: Annotated[Path | None, typer.Argument(exists=True, file_okay=False)] = None,
) -> None:
    print(describe_machine())
    columns = []
    for count, frames in SIZES:
        clips = [clip.replace(joint_pos=None) for clip in load_windows(folder, count, frames)]
        columns.append({name: ratio(*jobs) for name, jobs in comparisons(clips, frames).items()})
    print(f"\n| | {' | '.join(f'{n} clips of {f} frames' for n, f in SIZES)} |\n|---|---|---|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(f'{column[name]:.2f}' for column in columns)} |")


if __name__ == "__main__":
    typer.run(main)
