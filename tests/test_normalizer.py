import jax
import numpy as np
import pytest
from support import KEY, assert_close, padded

import mocax

STREAMS = ("root_pos", "joint_rot", "joint_pos", "joint_vel", "foot_contact")
SPEC = mocax.FeatureSpec(STREAMS)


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
    return clip.replace(
        root_pos=np.where(np.arange(clip.frame_count)[:, None] == 5, np.nan, clip.root_pos)
    )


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


def test_fresh_draws_stay_moderate_on_generated_clips(clips):
    assert largest_fresh_z(clips, SPEC, 10) < 50


@pytest.mark.optimised
def test_fresh_draws_stay_moderate_on_real_clips(mocap):
    clips = [mocax.load(path, "6d") for path in sorted((mocap / "actions").glob("*.bvh"))]
    assert largest_fresh_z(clips, SPEC, 5) < 50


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
    with pytest.warns(UserWarning, match="in torn: left out"):
        assert mocax.Normalizer.fit(named, SPEC, skip_nan=True) == fitted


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
