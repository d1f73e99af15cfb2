"""Text-to-motion output in `.npy` files."""

from pathlib import Path

import fuzzing
import numpy as np
import pytest
from typer.testing import CliRunner

import mocax
from mocax.cli import app

BODY = mocax.retarget(mocax.samples.walk(41, fps=20), to="smpl22")
JOINTS = mocax.prepare_humanml3d(mocax.forward_kinematics(BODY), None)
VECTORS = mocax.to_humanml3d(JOINTS)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


@pytest.mark.parametrize(
    ("array", "fps"), [(VECTORS, None), (VECTORS[None], None), (JOINTS, 20), (JOINTS[None], 20)]
)
def test_load_fits_rotations_to_vectors_and_to_joints(array, fps):
    np.save("a.npy", array)
    clip = mocax.load("a.npy", fps=fps)
    assert (clip.fps, clip.skeleton.world_up) == (20, "+y")
    np.testing.assert_allclose(mocax.forward_kinematics(clip)[:40], JOINTS[:40], atol=1e-3)


def test_the_published_sample_gives_the_published_joints(mocap):
    vectors, joints = (
        mocap / "humanml3d" / x / "012314.npy" for x in ("new_joint_vecs", "new_joints")
    )
    posed = mocax.forward_kinematics(mocax.load(vectors))
    np.testing.assert_allclose(posed, np.load(joints), atol=1e-3)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (JOINTS, "pass fps=20"),
        (np.zeros((40, 251)), r"shape \(40, 251\)"),
        (VECTORS * np.nan, "NaN"),
        (np.random.default_rng(0).normal(size=(40, 263)), "not normalised"),
        (np.array({"motion": JOINTS}), "pickle"),
    ],
)
def test_other_arrays_are_refused(array, cause):
    np.save("a.npy", array)
    with pytest.raises(ValueError, match=rf"a\.npy: .*{cause}"):
        mocax.load("a.npy")


def test_decoding_normalised_vectors_warns():
    with pytest.warns(UserWarning, match="normalised"):
        mocax.clip_from_humanml3d(np.random.default_rng(0).normal(size=(40, 263)))


def test_a_folder_gives_its_vectors_unless_they_lie_beside_other_motion_files():
    for name, array in {"a": VECTORS, "Mean": VECTORS[0], "positions": JOINTS}.items():
        np.save(f"in/{name}.npy", array)
    assert mocax.MotionDataset("in").names == ["a"]
    result = CliRunner().invoke(app, ["convert", "in", "out", "--to", "mixamo"])
    assert result.exit_code == 0, result.output
    assert mocax.load("out/a.bvh").frame_count == 40
    mocax.save(BODY, "in/walk.bvh")
    assert mocax.MotionDataset("in").names == ["walk"]


def test_damaged_files_give_a_clip_or_an_error():
    np.save("a.npy", VECTORS[:4])
    fuzzing.check_mutations(Path("a.npy"), mocax.load)
