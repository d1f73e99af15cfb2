"""Time retargeting beside `forward_kinematics`, and measure it on real files and characters.

Usage: taskset -c 0 python benchmarks/retargeting.py [folder with limbs.json]

The soles are measured in three.js, which `make test-viewers` installs.
"""

import functools
import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from timing import describe_machine, median_seconds

import mocax
from mocax.retargeting.observed import observe_clips
from mocax.skeleton.rest import as_quats

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import retarget_measures as measures

BATCH, FRAMES = 256, 64


def over_batch(fn: Callable[[mocax.MotionArrays], Any], batch: mocax.MotionArrays) -> Any:
    compiled = jax.jit(functools.partial(mocax.map_batch, fn))
    return lambda: jax.block_until_ready(compiled(batch))


def compare_speed(title: str, clip: mocax.MotionArrays, target: Any) -> None:
    frames = np.arange(FRAMES) % clip.frame_count
    clip = clip.map_frames(lambda x: x[frames], length=FRAMES)
    batch, start = jax.device_put(mocax.stack([clip] * BATCH)), time.perf_counter()
    planting = mocax.Retargeter(clip, target, keep_contacts=False)
    print(f"\n{title}: built in {1000 * (time.perf_counter() - start):.0f} ms")
    plain = mocax.Retargeter(clip, target, plant_feet=False, keep_contacts=False)
    jobs = {
        "forward_kinematics": over_batch(mocax.forward_kinematics, batch),
        "retargeting": over_batch(plain, batch),
        "with foot planting": over_batch(planting, batch),
    }
    seconds = median_seconds(jobs, rounds=15)
    for name, taken in seconds.items():
        print(
            f"  {name:20} {1000 * taken:6.1f} ms  {taken / seconds['forward_kinematics']:4.1f} x"
            f"  {BATCH * FRAMES / taken:12,.0f} frames a second"
        )


def print_spread(title: str, values: dict[Any, float]) -> None:
    """The median and the worst of the values, and where that is."""
    numbers = np.array([*values.values()])
    figures = f"{np.nanmedian(numbers):8.3f}{np.nanmax(numbers):8.3f}"
    print(f"  {title:42}{figures}  {[*values][np.nanargmax(numbers)]}")


def compare_pairs(labelled: dict[str, Any]) -> None:
    table = measures.errors_of_pairs(labelled, [*itertools.permutations(labelled, 2)])
    print(f"\n{len(table)} ordered pairs of {len(labelled)} files: the median and the worst")
    for measure in next(iter(table.values())):
        print_spread(measure, {pair: row[measure] for pair, row in table.items()})
    hinges = {pair: row["hinge degrees"] for pair, row in measures.with_rigs_hinges(table).items()}
    print_spread(f"hinge degrees, {len(hinges)} pairs", hinges)


def compare_cuts(clips: dict[str, mocax.MotionArrays], other: mocax.MotionArrays) -> None:
    print("\nThe largest turn of any joint when a file is cut, in degrees")
    for count, plant_feet in ((3, True), (8, True), (8, False)):
        rows = {
            k: measures.cut_errors(x, other, count, plant_feet=plant_feet) for k, x in clips.items()
        }
        for column, role in enumerate(("source", "target")):
            values = {name: row[column] for name, row in rows.items()}
            over = sum(x > 5 for x in values.values())
            print_spread(f"{role} in {count}, {plant_feet=}, {over} over 5", values)


def compare_frames(clips: dict[str, mocax.MotionArrays]) -> None:
    print("\nErrors under random joint frames, in degrees")
    clips = {name: clip for name, clip in clips.items() if clip.frame_count > 2}
    stances = {name: observe_clips([clip], name).stance for name, clip in clips.items()}
    rests = {name: as_quats(stance.local) for name, stance in stances.items() if stance}
    for title, poses in {"a rest pose": rests, "motion alone": dict.fromkeys(clips)}.items():
        errors = {name: measures.frame_errors(clips[name], rest) for name, rest in poses.items()}
        print_spread(
            f"{len(poses)} with {title}, mean joint", {k: x.mean() for k, x in errors.items()}
        )
        print_spread("  worst joint", {k: x.max() for k, x in errors.items()})


def compare_soles(folder: Path) -> None:
    print("\nThe lowest sole while the source stands, in % of the height: median, least and most")
    characters = (x for x in sorted(folder.glob("characters/*.glb")) if "horse" not in x.name)
    for character, (name, source) in itertools.product(
        characters, measures.dance_and_serve(folder).items()
    ):
        with tempfile.TemporaryDirectory() as scratch:
            mocax.save(source, path := Path(scratch, "out.glb"), character=character)
            (seen,) = measures.open_in_viewers([path], source.fps, source.frame_count)
        heights = 100 * measures.sole_heights(source, seen)
        print(f"  {character.stem:24}{name:8}", np.percentile(heights, [50, 0, 100]).round(2))


def main() -> None:
    print(describe_machine())
    print(f"{BATCH} clips of {FRAMES} frames, as quaternions")
    smpl, walk = mocax.ready_skeleton("smpl22"), mocax.samples.walk(FRAMES)
    compare_speed("21 joints to smpl22", walk, smpl)
    with_fingers = mocax.retarget(walk, to=mocax.ready_skeleton("mixamo"))
    compare_speed("mixamo, 52 joints, to smpl22", with_fingers, smpl)
    if len(sys.argv) > 1:
        folder = Path(sys.argv[1])
        compare_speed(
            "21 joints to a character",
            walk,
            mocax.load(folder / "characters/mesh2motion_human.glb"),
        )
        compare_pairs(labelled := measures.load_labelled(folder))
        clips = {name: x.clip for name, x in labelled.items()}
        compare_cuts(
            clips, mocax.retarget(mocax.load(folder / "actions/05_02.bvh")[:60], to=with_fingers)
        )
        compare_frames(clips)
        compare_soles(folder)


if __name__ == "__main__":
    main()
