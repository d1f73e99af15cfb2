"""Time keeping contacts beside `forward_kinematics`, and measure it on real files.

Usage: taskset -c 0 python benchmarks/contacts.py [folder with contact/ and characters/]
"""

import functools
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
from timing import describe_machine, median_seconds

import mocax

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import contact_measures as measures

BATCH, FRAMES = 256, 64


def compare_speed(title: str, motion: Any) -> None:
    batch, key = jax.device_put(mocax.stack([motion[:FRAMES]] * BATCH)), jax.random.key(0)
    smpl = mocax.ready_skeleton("smpl22")
    pose = jax.jit(functools.partial(mocax.map_batch, mocax.forward_kinematics))
    jobs = {"kinematics": lambda: jax.block_until_ready(pose(batch))}
    for keeps in (False, True):
        steps = {
            "scale_bones": (mocax.scale_bones, {"keep_contacts": keeps}),
            "Retargeter": mocax.Retargeter(motion, smpl, keep_contacts=keeps),
        }
        for name, step in steps.items():
            run = functools.partial(mocax.AugmentationPipeline([step]).batch, batch, key=key)
            jobs[f"{name} {keeps}"] = lambda run=run: jax.block_until_ready(run())
    ms = {name: 1000 * x for name, x in median_seconds(jobs, rounds=15).items()}
    print(f"\n{title}: forward_kinematics takes {ms['kinematics']:.1f} ms")
    for name in steps:
        plain, kept = ms[f"{name} False"], ms[f"{name} True"]
        added = (kept - plain) / ms["kinematics"]
        print(
            f"  {name:12} {plain:5.1f} ms, and {kept:5.1f} with contacts, which add {added:.1f} x"
        )


def compare_contacts(mocap: Path, motions: dict[str, Any]) -> None:
    print("\nThe 95th percentile of a contact's change in legs, without and with keep_contacts;")
    print("the largest growth of an acceleration; and the mean and the largest growth of sliding")
    for way, calls in measures.ways_to_another_body(mocap, keys=10).items():
        rows = {name: measures.measured(x, calls) for name, x in motions.items()}
        rows["all files"] = tuple(map(np.concatenate, zip(*rows.values(), strict=True)))
        print(way)
        for name, (plain, kept, growths, slides) in rows.items():
            changes = "".join(f"{np.quantile(x, 0.95):7.3f}" for x in (plain, kept))
            print(
                f"  {name:26}{changes}{max(growths):7.2f}{np.mean(slides):7.2f}{max(slides):6.2f}"
            )


if __name__ == "__main__":
    print(describe_machine())
    compare_speed("A generated clap of 21 joints", mocax.samples.clap())
    if len(sys.argv) > 1:
        motions = measures.real_motions(Path(sys.argv[1]))
        compare_speed("CMU's 31 joints", motions["cmu_14_32_hands_on_knees"])
        compare_speed("52 joints and a box", motions["omomo_sub3_largebox_003"])
        compare_speed("Two dancers of 43 joints", motions["salsa_14"])
        compare_contacts(Path(sys.argv[1]), motions)
