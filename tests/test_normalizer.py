import warnings

import jax
import numpy as np
import pytest
from support import KEY, assert_close, padded

import mocax

STREAMS = ("root_pos", "joint_rot", "joint_pos", "joint_vel", "foot_contact")
SPEC = mocax.FeatureSpec(STREAMS)
# Its first frame is far from the second.
JUNK = "09_10"


@pytest.fixture(scope="module")
def real_clips(mocap):
    return {path.stem: mocax.load(path, "6d") for path in sorted((mocap / "actions").glob("*.bvh"))}


@pytest.fixture(scope="module")
def clips():
    return mocax.samples.clips(6, representation="6d")


@pytest.fixture(scope="module")
def fitted(clips):
    return mocax.Normalizer.fit(clips, SPEC)


def largest_fresh_z(clips, spec, draws):
    pipeline = mocax.AugmentationPipeline.standard(clips[0].skeleton)
    normalizer = mocax.Normalizer.fit(clips, spec, pipeline=pipeline, key=KEY)

    @jax.jit
    def largest(normalizer, batch, key):
        return abs(normalizer.normalize(*spec.batch(pipeline.batch(batch, key=key)))).max()

    batch = mocax.stack(clips)
    return max(largest(normalizer, batch, jax.random.key(seed + 1)) for seed in range(draws))


def with_nan(clip):
    return clip.replace(**{name: np.nan * stream for name, stream in clip.streams.items()})


def test_statistics_are_those_of_the_real_frames_however_they_arrive(clips):
    frames = np.concatenate([SPEC(clip)[0] for clip in clips]).astype(np.float64)
    varies = frames.std(axis=0) > 1e-4
    mixed = iter([mocax.stack(clips[:4]), padded(clips[4], 200), clips[5]])
    for source in (clips, mixed, dict(zip("abcdef", clips, strict=True))):
        normalizer = mocax.Normalizer.fit(source, SPEC, floor=0, max_z=None)
        assert_close(normalizer.mean, frames.mean(axis=0), 1e-5)
        assert_close(normalizer.std[varies], frames.std(axis=0)[varies], 1e-5)


def test_a_large_mean_costs_no_precision_and_a_constant_is_not_blown_up():
    values = np.stack(
        [1e6 + np.random.default_rng(0).normal(size=(40, 50)), np.full((40, 50), 3)], -1
    )
    normalizer = mocax.Normalizer.from_batches((x[None], np.ones((1, 50))) for x in values)
    assert_close(normalizer.std, [values[..., 0].std(), 1], 1e-6)


@pytest.mark.exhaustive
def test_fresh_draws_stay_moderate_on_generated_clips(clips):
    assert largest_fresh_z(clips, SPEC, 10) < 50


@pytest.mark.optimised
@pytest.mark.exhaustive
def test_fresh_draws_stay_moderate_on_real_clips(real_clips):
    assert largest_fresh_z([x for name, x in real_clips.items() if name != JUNK], SPEC, 5) < 50


@pytest.mark.exhaustive
def test_the_real_clip_with_a_junk_frame_is_named_and_moves_nothing(real_clips):
    spec = mocax.FeatureSpec(["joint_vel", "joint_acc"])
    with pytest.warns(UserWarning, match=f"other clips in {JUNK}: left out"):
        normalizer = mocax.Normalizer.fit(real_clips, spec)
    others = mocax.Normalizer.fit({x: y for x, y in real_clips.items() if x != JUNK}, spec)
    assert_close(normalizer.std / others.std, np.ones_like(others.std), 1e-6)
    assert_close(normalizer.mean, others.mean, 1e-6)


def waves(count=144):
    """(clips, frames, channels) of oscillations, each with its own amplitude and level."""
    random = np.random.default_rng(0)
    phase, size, level = random.normal(size=(3, count, 1, 40))
    return np.exp(size / 4) * np.sin(np.arange(60)[:, None] / 3 + 6 * phase) + level / 2


def fit_arrays(values, **options):
    return mocax.Normalizer.from_batches([(values, np.ones(values.shape[:2]))], **options)


FAULTS = {
    "junk frame": lambda clip, size: np.where(np.arange(60)[:, None] == 0, size, clip),
    "one value": lambda clip, size: clip + size * (np.arange(clip.size) == 90).reshape(clip.shape),
    "one channel": lambda clip, size: clip + size * (np.arange(40) == 7),
    "unit": lambda clip, size: clip * size,
    "shift": lambda clip, size: clip + size,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_one_bad_clip_in_144_hardly_moves_the_statistics_whatever_its_size(fault):
    values = waves()
    clean = fit_arrays(values[1:])
    for size in np.geomspace(1, 1e6, 37):
        bad = np.concatenate([FAULTS[fault](values[0], size)[None], values[1:]])
        with warnings.catch_warnings(record=True, action="always") as notes:
            normalizer = fit_arrays(bad)
        change = abs(normalizer.std / clean.std - 1)
        assert change.max() <= 0.25
        assert np.median(change) <= 0.05
        assert abs(normalizer.mean - clean.mean).max() < 0.05
        assert all("in clip 0 of batch 0: left out" in str(note.message) for note in notes)
        assert notes or size < 150


def test_bad_clips_do_not_hide_each_other():
    values = waves(400)
    values[:4, 0] = 500
    with pytest.warns(UserWarning, match="in (clip [0-3] of batch 0(, |: left out)){4}"):
        assert fit_arrays(values) == fit_arrays(values[4:])


def test_clips_beyond_one_comparison_group_are_all_counted(monkeypatch):
    monkeypatch.setattr("mocax.data.moments._GROUP_CLIPS", 60)
    values = waves(185)
    values[-1, 0] = 500
    with pytest.warns(UserWarning, match="in clip 184 of batch 0: left out"):
        normalizer = fit_arrays(values)
    assert_close(normalizer.mean, values[:-1].mean(axis=(0, 1)), 1e-6)
    assert_close(normalizer.std, values[:-1].std(axis=(0, 1)), 1e-6)


def test_ordinary_clips_count_in_full_and_so_does_any_clip_on_request():
    values = waves()
    assert_close(fit_arrays(values).std, values.std(axis=(0, 1)), 1e-5)
    values[0] *= 100
    plain = fit_arrays(values, robust=False, max_z=None)
    assert_close(plain.std, values.std(axis=(0, 1)), 1e-5)
    assert_close(abs(fit_arrays(values, robust=False).normalize(values)).max(), 16, 1e-4)


@pytest.mark.parametrize("layout", ["flat", "ctv", "tvc"])
def test_it_inverts_keeps_padding_zero_and_is_a_pytree(clips, layout):
    spec = mocax.FeatureSpec(["root_pos", "joint_rot"], layout)
    normalizer = mocax.Normalizer.fit(clips, spec)
    tensor, mask = spec.batch(mocax.stack(clips))
    scores = jax.jit(mocax.Normalizer.normalize)(normalizer, tensor, mask)
    by_frame = np.moveaxis(scores, 2, 1) if layout == "ctv" else np.asarray(scores)
    assert not by_frame[~mask].any()
    assert_close(by_frame[mask].mean(axis=0), np.zeros_like(normalizer.mean), 1e-3)
    assert_close(normalizer.denormalize(scores, mask), tensor, 1e-5)
    assert_close(normalizer.normalize(tensor[0], mask[0]), scores[0], 1e-5)
    with pytest.raises(ValueError, match="shape"):
        normalizer.normalize(tensor[..., :-1])


def test_a_clip_holding_nan_is_named_and_never_averaged_in(clips, fitted):
    named = {f"take {i}": clip for i, clip in enumerate(clips)} | {"torn": with_nan(clips[0])}
    with pytest.raises(ValueError, match="NaN or infinity in torn;"):
        mocax.Normalizer.fit(named, SPEC)
    with pytest.warns(UserWarning, match="in torn: left out") as notes:
        assert mocax.Normalizer.fit(named, SPEC, skip_nan=True) == fitted
    assert notes[0].filename == __file__


def test_bad_input_is_refused(clips):
    with pytest.raises(ValueError, match="no frames"):
        mocax.Normalizer.fit([], SPEC)
    with pytest.raises(ValueError, match="key"):
        mocax.Normalizer.fit(clips, SPEC, pipeline=mocax.AugmentationPipeline([]))
    with pytest.raises(ValueError, match=r"std positive, and are not at \[1\]"):
        mocax.Normalizer(np.zeros(2), np.array([1.0, 0.0]))


def test_saving_and_loading(fitted, tmp_path):
    path = tmp_path / "stats.npz"
    fitted.save(path)
    assert mocax.Normalizer.load(path) == fitted
    with pytest.raises(FileExistsError):
        fitted.save(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match="not a whole file"):
        mocax.Normalizer.load(path)


def test_format_version_1_opens_and_a_later_one_is_refused(tmp_path):
    fields = {"layout": "tvc", "mean": np.ones((2, 3)), "std": np.full((2, 3), 2.0)}
    np.savez(tmp_path / "1.npz", format_version=1, **fields)
    np.savez(tmp_path / "2.npz", format_version=2, **fields)
    assert mocax.Normalizer.load(tmp_path / "1.npz") == mocax.Normalizer(**fields)
    with pytest.raises(ValueError, match="newer mocax"):
        mocax.Normalizer.load(tmp_path / "2.npz")
