"""`save` fits a clip that has only positions."""

import jax
import numpy as np
import pytest

import mocax

WALK = mocax.samples.walk()
POINTS = mocax.forward_kinematics(WALK)
CLIP = mocax.from_keypoints(POINTS, WALK.skeleton.replace(offsets=None), fps=WALK.fps)


@pytest.mark.parametrize("suffix", [".bvh", ".glb"])
def test_a_clip_of_positions_is_saved_as_animation(suffix, tmp_path):
    mocax.save(jax.device_put(CLIP), tmp_path / f"walk{suffix}")
    loaded = mocax.load(tmp_path / f"walk{suffix}")
    np.testing.assert_allclose(mocax.forward_kinematics(loaded), POINTS, atol=1e-4)


def test_a_scene_of_positions_is_saved_like_its_fit(tmp_path):
    scene = mocax.Scene(mocax.stack([CLIP, CLIP]))
    mocax.save(scene, tmp_path / "positions.glb")
    mocax.save(mocax.fit_rotations(scene), tmp_path / "fitted.glb")
    assert (tmp_path / "positions.glb").read_bytes() == (tmp_path / "fitted.glb").read_bytes()


def test_a_missing_keypoint_is_saved_only_on_request(tmp_path):
    points = POINTS.copy()
    points[10, 7] = np.nan
    clip = mocax.from_keypoints(points, CLIP.skeleton, fps=WALK.fps)
    with pytest.raises(ValueError, match=r"zero confidence in frame 10.*fit_rotations"):
        mocax.save(clip, tmp_path / "walk.bvh")
    mocax.save(mocax.fit_rotations(clip).without_tracks("confidence"), tmp_path / "walk.bvh")
    loaded = mocax.load(tmp_path / "walk.bvh")
    np.testing.assert_allclose(mocax.forward_kinematics(loaded), POINTS, atol=0.01)
