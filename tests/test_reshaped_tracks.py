"""Steps that drop, blur or blend frames keep a held object in the hand."""

import jax
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation, Slerp
from support import KEY, assert_close

import mocax

FRAMES = 40
WAVE = mocax.samples.wave(FRAMES, include_positions=True)
HAND = WAVE.skeleton.joint_index("RightHand")
POINTS = WAVE.replace(joint_rot=None).with_track("ball", WAVE.joint_pos[:, HAND], "point")
STEPS = {
    "dropout": lambda x: mocax.dropout_arrays(x, drop_rate=0.6, key=KEY),
    "smooth": lambda x: mocax.smooth_time(x, sigma=2.0),
    "speed": lambda x: mocax.speed_perturbation_arrays(x, factor=0.7),
    "warp": lambda x: mocax.time_warp(x, key=KEY),
    "shift": lambda x: mocax.shift_time(x, frames=0.4),
}


def noise(*shape):
    return np.random.default_rng(0).normal(size=(FRAMES, *shape)).astype(np.float32)


def with_every_kind(clip):
    box = Rotation.from_rotvec(0.2 * noise(3).cumsum(axis=0)).as_quat(scalar_first=True)
    return (
        clip.with_track("corners", noise(2, 3), "point")
        .with_track("gaze", noise(3), "vector")
        .with_track("speeds", noise(21, 3), "joint_velocity")
        .with_track("box", np.float32(box * np.sign(noise(1))), "rotation")
        .with_track("mel", noise(4), "signal")
        .with_track("contacts", noise(4), "foot")
        .with_track("humanml3d_heading", noise(3, 3), "vector")
    )


def assert_others_unchanged(out, clip):
    for name in ("mel", "contacts", "humanml3d_heading"):
        assert_close(out.track(name), clip.track(name), 0)


@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize("name", STEPS)
def test_a_ball_stays_at_the_wrist(name, has_gaps):
    clip = mocax.mask_frames(POINTS, rate=0.3, key=jax.random.key(1)).clip if has_gaps else POINTS
    out = jax.device_get(STEPS[name](clip))
    seen = out.track("confidence")[:, HAND] > 0 if has_gaps else out.mask
    assert seen.mean() > 0.5
    assert_close(out.track("ball")[seen], out.joint_pos[seen, HAND], 1e-6)


def test_dropout_interpolates_between_the_frames_that_the_body_keeps():
    clip = with_every_kind(WAVE.replace(root_pos=noise(3), joint_pos=None))
    out, frames = STEPS["dropout"](clip), np.arange(FRAMES)
    kept = np.flatnonzero((out.root_pos == clip.root_pos).all(axis=1))
    assert 5 < len(kept) < 25
    for name in ("corners", "gaze", "speeds"):
        ends = clip.track(name)[kept]
        expected = np.apply_along_axis(lambda x: np.interp(frames, kept, x), 0, ends)
        assert_close(out.track(name), expected, 1e-5)
    ends, box = (
        Rotation.from_quat(np.array(x.track("box")), scalar_first=True) for x in (clip, out)
    )
    assert_close(box.as_matrix(), Slerp(kept, ends[kept])(frames).as_matrix(), 1e-5)
    assert_others_unchanged(out, clip)


def test_smoothing_is_a_gaussian_filter_of_the_spatial_tracks():
    clip = with_every_kind(WAVE)
    out = STEPS["smooth"](clip)
    for name in ("corners", "gaze", "speeds"):
        expected = gaussian_filter1d(clip.track(name), 2, axis=0, mode="nearest")
        assert_close(out.track(name), expected, 1e-5)
    box = gaussian_filter1d(clip.track("box") * np.sign(noise(1)), 2, axis=0, mode="nearest")
    box = box * np.sign(noise(1)) / np.linalg.norm(box, axis=1, keepdims=True)
    assert_close(out.track("box"), box, 1e-5)
    assert_others_unchanged(out, clip)


@pytest.mark.parametrize("name", ["dropout", "smooth"])
def test_the_gap_of_a_lost_ball_neither_grows_nor_reaches_a_gradient(name):
    is_lost = np.arange(FRAMES) % 5 == 2
    ball = np.where(is_lost[:, None], np.float32(np.nan), POINTS.track("ball"))

    def moved(values):
        return STEPS[name](POINTS.with_track("ball", values, "point")).track("ball")

    assert_close(np.isnan(moved(ball)).any(axis=1), is_lost, 0)
    assert np.isfinite(jax.grad(lambda x: moved(x)[~is_lost].sum())(ball)).all()


@pytest.mark.parametrize("name", ["dropout", "smooth"])
def test_a_lifting_target_stays_the_truth(name):
    flat = mocax.from_keypoints(noise(21, 2), WAVE.skeleton, fps=30)
    flat = flat.with_track("target", noise(21, 3), "camera")
    out = STEPS[name](flat.with_track("ball", flat.joint_pos[:, HAND], "point"))
    assert_close(out.track("target"), flat.track("target"), 0)
    assert_close(out.track("ball"), out.joint_pos[:, HAND], 1e-6)
