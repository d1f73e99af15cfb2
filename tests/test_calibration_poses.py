"""The pose that converters put before a take does not enter training."""

import shutil
import warnings

import numpy as np
import pytest
from corpora import save
from support import assert_close
from typer.testing import CliRunner

import mocax
from mocax.cli import app

WALK = mocax.samples.walk(40, representation="axisangle")


def steps(clip):
    return np.linalg.norm(np.diff(mocax.forward_kinematics(clip), axis=0), axis=-1).mean(axis=1)


def with_opening(weights, *, turns=True, away=1.0):
    """The walk, whose first frames are blended with a rest pose that stands `away` from it."""
    share = np.pad(weights, (0, 40 - len(weights)))[:, None]
    rotations = WALK.joint_rot * (1 - turns * share[..., None])
    return WALK.replace(root_pos=WALK.root_pos + share * (away, 0, 0), joint_rot=rotations)


@pytest.mark.parametrize(
    "options", [{}, {"target_fps": 20}, {"target_skeleton": "smpl22"}, {"center_root": True}]
)
@pytest.mark.parametrize(
    ("clip", "count"),
    [
        (with_opening([1]), 1),
        (with_opening([1], turns=False), 1),
        (with_opening([1, 0.6, 0.3], away=2), 3),
    ],
    ids=["rest pose", "root elsewhere", "blended"],
)
def test_a_dataset_replaces_it_and_names_the_file(tmp_path, clip, count, options):
    save(clip, tmp_path / "posed.bvh")
    save(
        WALK.map_frames(lambda x: x[np.maximum(np.arange(40), count)], length=40),
        tmp_path / "a.bvh",
    )
    with pytest.warns(UserWarning, match="calibration pose.* in posed$"):
        dataset = mocax.MotionDataset(tmp_path, **options)
    for name, stream in dataset["a"]["motion"].streams.items():
        assert_close(dataset["posed"]["motion"].streams[name], stream, 1e-5)
    assert steps(mocax.load(tmp_path / "posed.bvh"))[0] > 0.5


def test_an_smpl_file_needs_no_bones_for_it(tmp_path):
    poses = np.tile(np.linspace(0.4, 0.5, 20)[:, None], 72)
    poses[0] = 0
    np.savez(tmp_path / "a.npz", poses=poses, trans=np.zeros((20, 3)), fps=30)
    with pytest.warns(UserWarning, match="calibration pose"):
        clip = mocax.MotionDataset(tmp_path, representation="axisangle", up_axis="+y")[0]["motion"]
    assert_close(clip.joint_rot[0].ravel(), poses[1, :66], 1e-6)


def test_a_quick_start_is_left_alone(tmp_path):
    still = WALK.map_frames(lambda x: x[:1].repeat(40, axis=0), length=40)
    lunge = np.minimum(np.arange(40), 3)[:, None] * (0.15, 0, 0)
    save(still.replace(root_pos=still.root_pos + lunge), tmp_path / "lunge.bvh")
    assert_close(steps(mocax.MotionDataset(tmp_path)[0]["motion"])[:4], [0.15] * 3 + [0], 1e-5)


def test_augment_does_not_spread_it(tmp_path):
    save(with_opening([1]), tmp_path / "posed.bvh")
    paths = [str(tmp_path / name) for name in ("posed.bvh", "out.bvh")]
    assert "calibration pose" in CliRunner().invoke(app, ["augment", *paths]).output
    assert steps(mocax.load(paths[1])).max() < 2 * steps(WALK).max()


POSED = ["cmu_daz_05_20", "cmu_mb2008_01_01", "cmu_mb2010_05_20", "threejs_pirouette"]
POSED += ["mocopi_chair", "mocopi_jump", "09_10"]


def test_just_the_real_files_that_have_one_are_changed(mocap, tmp_path):
    changed = []
    for path in [*(mocap / "bvh").glob("*.bvh"), mocap / "actions/09_10.bvh"]:
        (folder := tmp_path / path.stem).mkdir()
        shutil.copy(path, folder)
        with warnings.catch_warnings(record=True, action="always") as notes:
            sizes = steps(mocax.MotionDataset(folder)[0]["motion"])
        if any("calibration" in str(note.message) for note in notes):
            changed.append(path.stem)
            assert sizes[0] == 0
            assert sizes.max() < steps(mocax.load(path))[0] / 2
    assert sorted(changed) == sorted(POSED)
