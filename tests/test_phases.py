"""Cyclic tracks: blended the short way round, and packed as points on a circle."""

import jax
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from support import KEY, assert_close

import mocax
from mocax import FeatureSpec

FRAMES = 40
TIMES = np.arange(FRAMES)
# An uneven cadence of some seven frames a cycle.
CYCLES = TIMES / 7 + 0.1 * np.sin(TIMES / 2)
WALK = mocax.samples.walk(FRAMES)
CLIP = WALK.with_track("gait", np.float32(CYCLES), "phase")
RETIMINGS = {
    "rate": lambda x: mocax.resample(x, fps=70),
    "speed": lambda x: mocax.speed_perturbation_arrays(x, factor=0.7),
    "warp": lambda x: mocax.time_warp(x, key=KEY),
    "reverse": mocax.reverse_time,
    "dropout": lambda x: mocax.dropout_arrays(x, drop_rate=0.8, key=KEY),
}


def on_circle(cycles):
    angles = 2 * np.pi * np.asarray(cycles, np.float64)
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)


def assert_phases(actual, cycles, tolerance=2e-5):
    assert ((actual >= 0) & (actual < 1)).all()
    assert_close(on_circle(actual), on_circle(cycles), tolerance)


def test_any_count_of_cycles_is_stored_within_one():
    counts = np.float32([-1e-9, 1, 2.25, -0.25] * 10)
    assert WALK.with_track("x", counts, "phase").track("x")[:4].tolist() == [0, 0, 0.25, 0.75]
    assert not WALK.with_track("x", TIMES, "phase").track("x").any()
    with pytest.raises(ValueError, match=r"\(40, 4, \.\.\.\)"):
        WALK.with_track("x", counts, "foot_phase")


@pytest.mark.parametrize("name", RETIMINGS)
def test_retiming_goes_the_short_way_round(name):
    out = RETIMINGS[name](CLIP)
    assert_phases(out.track("gait"), np.interp(out.source_frame, TIMES, CYCLES))


def test_half_precision_never_rounds_up_to_a_whole_cycle():
    clip = WALK.with_track("gait", np.float16([0.9995, 0] * 20), "phase")
    out = mocax.resample(clip, fps=300).track("gait")
    assert out.dtype == np.float16
    assert_phases(out, np.zeros(len(out)), 0.004)


@pytest.mark.parametrize("sigma", [1.0, 6.0])
def test_smoothing_is_a_gaussian_filter_of_the_unwrapped_phase(sigma):
    out = mocax.smooth_time(CLIP, sigma=sigma)
    assert_phases(out.track("gait"), gaussian_filter1d(CYCLES, sigma, mode="nearest"))


def test_a_nan_phase_is_missing():
    known = TIMES % 9 != 5
    clip = WALK.with_track("gait", np.float32(np.where(known, CYCLES, np.nan)), "phase")
    total, weight = (gaussian_filter1d(x * known, 2, mode="nearest") for x in (CYCLES, 1.0))
    out = np.asarray(mocax.smooth_time(clip, sigma=2.0).track("gait"))
    assert np.isnan(out[~known]).all()
    assert_phases(out[known], (total / weight)[known])
    tensor, entries = FeatureSpec(["track:gait"], mask="entries")(clip)
    assert_close(tensor, on_circle(CYCLES) * known[:, None], 2e-5)
    assert (entries == known[:, None]).all()


def test_mixing_goes_the_short_way_round():
    later = WALK.with_track("gait", np.float32(CYCLES + 0.8), "phase")
    assert_phases(mocax.mixup(CLIP, later, weight=0.75).clip.track("gait"), CYCLES - 0.05)


def test_a_mirror_swaps_the_phases_of_the_feet_and_keeps_any_other():
    feet = CYCLES[:, None] + [0, 0.1, 0.5, 0.6]
    out = mocax.mirror(CLIP.with_track("feet", np.float32(feet), "foot_phase"))
    assert_phases(out.track("gait"), CYCLES)
    assert_phases(out.track("feet"), feet[:, [2, 3, 0, 1]])


@pytest.mark.parametrize("layout", ["flat", "ctv", "tvc", "ctvm"])
def test_a_tensor_holds_the_cosine_and_the_sine(layout):
    feet = CYCLES[:, None] + [0, 0.1, 0.5, 0.6]
    clip = CLIP.with_track("feet", np.float32(feet), "foot_phase")
    names = ["facing_pos", "track:gait", "track:feet"]
    spec = FeatureSpec(names, layout, num_frames=100, temporal="interpolate")
    cycles = np.interp(np.linspace(0, FRAMES - 1, 100), TIMES, CYCLES)
    tensor = spec(clip)[0]
    assert_close(spec.unpack(tensor, clip)["track:gait"].reshape(-1, 2), on_circle(cycles), 2e-5)
    # A model's output need not lie on the circle.
    back = spec.unpack_tracks(0.3 * tensor, clip)
    assert_phases(back["gait"], cycles)
    assert_phases(back["feet"], cycles[:, None] + np.array([[0, 0.1, 0.5, 0.6]]))


def assert_feeds_phases(dataset):
    slower = mocax.AugmentationPipeline([(mocax.speed_perturbation_arrays, 1, {"factor": 0.7})])
    fed = dataset.transform(slower).transform(FeatureSpec(["track:gait"]))
    batch = jax.device_get(next(iter(fed.stream(1, 20))))
    cycles = np.interp(batch.motion.source_frame, TIMES, CYCLES)
    assert_close(batch["features"], on_circle(cycles), 2e-5)


@pytest.mark.parametrize("is_channel", [False, True])
def test_a_prepared_file_keeps_the_kind(is_channel, tmp_path):
    dataset = mocax.MotionDataset.from_clips([WALK if is_channel else CLIP])
    if is_channel:
        dataset = dataset.transform("motion", lambda _: np.float32(CYCLES), "gait", kind="phase")
    dataset.to_preprocessed(tmp_path / "walks.npz")
    assert_feeds_phases(mocax.MotionDataset.from_preprocessed(tmp_path / "walks.npz"))


class Gait(mocax.SequencePreprocessor):
    output_key, kind = "gait", "phase"

    def __call__(self, sample):
        return np.float32(CYCLES)


def test_a_stored_channel_keeps_the_kind(tmp_path):
    mocax.save(WALK, tmp_path / "walk.bvh")
    mocax.MotionDataset(tmp_path).run_preprocess(Gait())
    assert_feeds_phases(mocax.MotionDataset(tmp_path))
