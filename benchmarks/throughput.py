"""Time `pipeline.batch` against pybvh-ml, and against one multiply over the same bytes.

    taskset -c 0 python benchmarks/throughput.py [FOLDER]

JAX uses its default device. Without a folder the clips are generated.
"""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import pybvh_ml
import typer
from timing import describe_machine, median_seconds

import mocax
from mocax.cli.preview import cut_windows
from mocax.cli.workloads import MODEL_STREAMS, Job, pipeline_jobs
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.sources import read_largest_group


def main(
    folder: Annotated[Path | None, typer.Argument(exists=True, file_okay=False)] = None,
    clips: Annotated[int, typer.Option(min=1, help="Clips in the batch.")] = 256,
    frames: Annotated[int, typer.Option(min=2, help="Frames in a clip.")] = 64,
    rounds: Annotated[int, typer.Option(min=1, help="Timings; the median is shown.")] = 15,
) -> None:
    windows = load_windows(folder, clips, frames)
    print(describe_machine())
    print(
        f"{clips} clips x {frames} frames x {windows[0].skeleton.num_joints} joints, 6D float32\n"
    )
    print("| Workload | pybvh-ml | mocax | Times the peer | One multiply | Compiling |")
    print("|---|---|---|---|---|---|")
    for job in pipeline_jobs(windows, frames):
        seconds = measure(job, windows, rounds)
        peer, ours, floor = (seconds[key] * 1000 for key in ("peer", "mocax", "floor"))
        print(
            f"| {job.name} | {peer:.0f} ms | {ours:.1f} ms | {peer / ours:.1f} | {floor:.2f} ms "
            f"| {seconds['compile']:.1f} s |"
        )


def load_clips(folder: Path | None) -> list[mocax.MotionArrays]:
    options = {"representation": "6d", "include_positions": True, "dtype": np.float32}
    if folder is None:
        clips = mocax.samples.clips(**options)
    else:
        clips = list(read_largest_group(folder, ReadOptions(**options))[0].values())
    if not clips:
        raise typer.BadParameter(f"{folder} holds no readable BVH file")
    return clips


def load_windows(folder: Path | None, count: int, frames: int) -> list[mocax.MotionArrays]:
    clips = load_clips(folder)
    # Full windows where there are any, so that both sides work on as many frames.
    return cut_windows([clip for clip in clips if clip.length >= frames] or clips, count, frames)


def measure(job: Job, windows: Sequence[mocax.MotionArrays], rounds: int) -> dict[str, float]:
    """The peer has white noise only, so smooth noise is timed against that."""
    batch, key, is_packed = jax.device_put(job.batch), jax.random.key(0), job.name == "model input"
    # The peer gets positions only by carrying them through its noise step.
    has_positions = is_packed or batch.joint_pos is not None
    peer_windows = [x if has_positions else x.replace(joint_pos=None) for x in windows]
    jax.clear_caches()
    start = time.perf_counter()
    augment = jax.jit(job.run).lower(batch, key=key).compile()
    compile_seconds = time.perf_counter() - start
    multiply = jax.jit(lambda streams: jax.tree.map(lambda x: x * 1.5, streams))
    jobs = {
        "peer": peer_job(peer_windows, batch.frame_count if is_packed else None),
        "mocax": lambda: jax.block_until_ready(augment(batch, key=key)),
        "floor": lambda: jax.block_until_ready(multiply(batch.streams)),
    }
    return {"compile": compile_seconds, **median_seconds(jobs, rounds)}


def peer_job(windows: Sequence[mocax.MotionArrays], packed_frames: int | None) -> Callable[[], Any]:
    """With `packed_frames` it goes on to a normalised batch, but has no contacts to derive."""
    rig, random = windows[0].skeleton, np.random.default_rng(0)
    pipeline = pybvh_ml.AugmentationPipeline.standard(
        mocax.get_skeleton_info(rig),
        representation="6d",
        up_axis=rig.world_up,
        lateral_axis=rig.lateral_axis,
    )
    clips = [
        pybvh_ml.MotionArrays(
            root_pos=window.root_pos,
            joint_rot=window.joint_rot,
            joint_pos=window.joint_pos,
            position_centering=window.position_centering,
        )
        for window in windows
    ]
    if packed_frames is None:
        return lambda: [pipeline(clip, rng=random) for clip in clips]

    def tensor(clip: pybvh_ml.MotionArrays) -> np.ndarray:
        flat = pybvh_ml.pack_to_flat(pipeline(clip, rng=random), streams=MODEL_STREAMS)
        return pybvh_ml.standardize_length(flat, packed_frames)

    sample = np.concatenate([tensor(clip) for clip in clips])
    stats = {"mean": sample.mean(axis=0), "std": np.maximum(sample.std(axis=0), 1e-8)}
    return lambda: np.stack([pybvh_ml.normalize_array(tensor(clip), stats) for clip in clips])


if __name__ == "__main__":
    typer.run(main)
