"""The clips that the notebooks work on."""

import os
import re
import shutil
from pathlib import Path

import mocax

_TEST_DATA = Path(os.environ.get("MOCAX_TEST_DATA", Path(__file__).parents[2] / "shared" / "mocap"))


def open_dataset(folder: str | Path | None) -> mocax.MotionDataset:
    """The clips of a folder, or else generated ones. Each has a "label" and a "subject"."""
    if not folder:
        labels = [{"label": ("walk", "wave")[i % 2], "subject": i // 2} for i in range(24)]
        return mocax.MotionDataset.from_clips(
            mocax.samples.clips(24, representation="6d"), labels=labels
        )
    table = Path(folder, "labels.csv")
    labels = table if table.exists() else _from_name
    return mocax.MotionDataset(folder, labels=labels, target_fps=30, skip_errors=True)


def files_of_several_rigs(scratch: Path) -> tuple[Path, Path]:
    """A folder of walks and waves on several rigs, and the file of a character to animate.

    They are the tests' real files if those are present. Otherwise they are generated in `scratch`.
    """
    if _TEST_DATA.is_dir():
        return _TEST_DATA / "bvh", _TEST_DATA / "fbx" / "mixamo_walking.fbx"
    folder = scratch / "mocap"
    folder.mkdir()
    for action, make in {"walk": mocax.samples.walk, "wave": mocax.samples.wave}.items():
        mocax.save(make(), folder / f"{action}.bvh")
        for rig, suffix in {"smpl24": "npz", "mixamo": "glb"}.items():
            on_rig = mocax.retarget(make(), to=mocax.ready_skeleton(rig))
            mocax.save(on_rig, folder / f"{action}_{rig}.{suffix}")
    return folder, folder / "walk_mixamo.glb"


def files_and_robot(scratch: Path) -> tuple[Path, Path]:
    """A folder of captures in several formats, and a humanoid robot's model.

    If the tests' real files are present, they are BVH, FBX and SMPL files and Unitree's G1.
    """
    if not _TEST_DATA.is_dir():
        return files_of_several_rigs(scratch)[0], mocax.robots.SAMPLE_HUMANOID
    for name in (
        "bvh/lafan1_excerpt.bvh",
        "bvh/bandai_1_walk_normal_001.bvh",
        "fbx/mixamo_walking.fbx",
        "fbx/mixamo_kick_60fps.fbx",
        "smplx/beat2_2_scott_0_1_1.npz",
    ):
        shutil.copy(_TEST_DATA / name, scratch)
    return scratch, _TEST_DATA / "robots" / "unitree_g1.xml"


def _from_name(name: str) -> dict[str, str]:
    return {"label": re.split("[/_]", name)[0], "subject": name}
