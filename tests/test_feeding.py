"""Resident and streamed batches."""

import chex
import grain
import jax
import numpy as np
import pytest
from corpora import LABELS, LENGTHS, Height
from support import KEY, assert_close, assert_same_leaves

import mocax

SPEED = (mocax.speed_perturbation_arrays, 1.0, {"factor": mocax.Uniform(0.7, 1.4)})


@pytest.fixture
def dataset():
    options = {"include_positions": True, "position_centering": "first"}
    clips = [mocax.samples.walk(n, height=1.5 + n / 100, **options) for n in LENGTHS]
    return mocax.MotionDataset.from_clips(clips, labels=LABELS).transform(Height())


@pytest.fixture
def augmented(dataset):
    spec = mocax.FeatureSpec(["joint_vel"], num_frames=8, temporal="random_crop")
    return dataset.transform(mocax.AugmentationPipeline([SPEED])).transform(spec)


def indices(batches):
    return [batch.index.tolist() for batch in batches]


def assert_true_windows(batch, dataset, num_frames, tolerance=0):
    for row, window in enumerate(mocax.unstack(batch.motion)):
        sample = dataset[int(batch.index[row])]
        clip, frames = sample["motion"], window.source_frame.astype(int)
        assert frames.tolist() == [*range(frames[0], frames[0] + min(num_frames, clip.length))]
        assert window.skeleton == clip.skeleton
        assert_close(window.joint_rot, clip.joint_rot[frames], tolerance)
        shift = window.root_pos[0] * (1, 0, 1)
        assert_close(window.joint_pos, mocax.forward_kinematics(window) - shift, 1e-5)
        assert_close(batch["height"][row, : len(frames)], sample["height"][frames], 0)
        assert dataset.classes()[batch["label"][row]] == sample["label"]


def test_both_feeds_give_true_windows_in_one_pytree(dataset):
    resident, streamed = dataset.resident().sample(KEY, 6, 14), next(iter(dataset.stream(6, 14)))
    chex.assert_trees_all_equal_shapes_and_dtypes(resident, streamed)
    for batch in (resident, streamed, dataset.collate(list(dataset), 14)):
        assert_true_windows(batch, dataset, 14)
    central = dataset.resident().take(np.arange(6), KEY, 14, crop="center")
    assert central == next(iter(dataset.stream(6, 14, shuffle=False, crop="center")))


@pytest.mark.optimised
@pytest.mark.parametrize("way", ["sample", "collate", "grain", "stream", "resident", "scan"])
def test_each_way_of_feeding_gives_true_windows_when_compiled_as_users_do(dataset, way):
    """A turn by nothing runs the device's steps, and leaves a result that NumPy can check."""
    fed = dataset.transform(mocax.AugmentationPipeline([(mocax.rotate_vertical, {"angle": 0.0})]))
    rows, resident = np.arange(6)[None], fed.resident()
    batch = {
        "sample": lambda: fed.collate([fed[1]], 14),
        "collate": lambda: dataset.collate(list(dataset), 14).with_features(mocax.FeatureSpec()),
        "grain": lambda: next(
            iter(fed[:2].to_grain().batch(2, batch_fn=lambda x: fed.collate(x, 14)))
        ),
        "stream": lambda: next(iter(fed.stream(6, 14))),
        "resident": lambda: resident.sample(KEY, 6, 14),
        "scan": lambda: jax.tree.map(
            lambda x: x[0], jax.lax.map(lambda x: resident.take(x, KEY, 14), rows)
        ),
    }[way]()
    assert_true_windows(jax.device_get(batch), dataset, 14, tolerance=1e-6)


def test_resident_clips_have_no_padding_and_all_windows_are_alike(dataset):
    resident = dataset[:2].resident(keys=[])
    assert max(len(leaf) for leaf in jax.tree.leaves(resident)) == sum(LENGTHS[:2])
    batch = resident.sample(KEY, 4000, 10)
    assert list(batch.data) == ["motion"]
    starts = np.int32(batch.motion.source_frame[:, 0])
    assert_close(np.bincount(starts[batch.index == 0]) / 4000, np.full(3, 1 / 6), 0.02)
    assert_close(np.bincount(starts[batch.index == 1]) / 4000, np.full(21, 1 / 42), 0.01)
    assert resident.take([1, 2, -1], KEY, 10).valid.tolist() == [True, False, False]


def test_an_epoch_runs_inside_scan_with_no_host_traffic(augmented):
    @jax.jit
    def epoch(resident, key):
        def step(key, rows):
            key, own = jax.random.split(key)
            return key, resident.take(rows, own)

        return jax.lax.scan(step, key, resident.epoch(key, 2))[1]

    resident = augmented.resident()
    with jax.transfer_guard("disallow"):
        batches = epoch(resident, KEY)
    assert sorted(batches.index.ravel().tolist()) == list(range(6))
    assert batches["features"].shape == (3, 2, 8, 63)
    assert_close(batches["height"], batches.motion.root_pos[..., 1], 1e-6)


def test_a_stream_augments_on_the_device_as_the_dataset_does_alone(augmented):
    for epoch, batch in enumerate(augmented.stream(6, num_epochs=2)):
        for row, clip in enumerate(mocax.unstack(batch.motion)):
            sample = augmented.get(int(batch.index[row]), epoch)
            assert_same_leaves(clip, sample["motion"])
            assert_close(batch["features"][row], sample["features"], 1e-5)


def test_epochs_cover_the_clips_in_fresh_orders(dataset):
    order = np.concatenate(indices(dataset.stream(4, 5, num_epochs=3))).tolist()
    epochs = [order[start : start + 6] for start in (0, 6, 12)]
    assert all(sorted(epoch) == list(range(6)) for epoch in epochs)
    assert len({*map(tuple, epochs)}) == 3
    assert [len(x) for x in indices(dataset.stream(4, 5, drop_remainder=True))] == [4]
    later = dataset[:]
    later.set_epoch(2)
    assert indices(later.stream(6, 5)) == [epochs[2]]


def test_a_restored_iterator_continues_with_the_same_batches(dataset):
    running, restored = (iter(dataset.stream(4, 5, num_epochs=None)) for _ in range(2))
    for _ in range(4):
        next(running)
    restored.set_state(running.get_state())
    assert [next(restored) for _ in range(4)] == [next(running) for _ in range(4)]


def test_draws_depend_on_neither_the_batch_size_nor_the_default_kind_of_key(augmented):
    (expected,) = augmented.stream(6, epoch=0)
    with jax.default_prng_impl("rbg"):
        halves = [batch["features"] for batch in augmented.stream(3, epoch=0)]
    assert_close(np.concatenate(halves), expected["features"], 1e-5)


def test_the_dataset_is_a_grain_source(dataset):
    batches = grain.MapDataset.source(dataset).shuffle(0).batch(3, batch_fn=dataset.collate)
    assert sorted(np.concatenate(indices(batches))) == list(range(6))


def test_what_cannot_be_fed_is_named(dataset, augmented):
    for source, message in [
        (augmented.transform("label", len), "cannot follow them"),
        (dataset.transform("label", str.upper), "not an array of numbers"),
        (dataset.transform("motion", lambda clip: clip.root_pos, "path"), "per_frame=True"),
        (dataset.transform("height", np.diff), "no longer has a row"),
        (dataset.transform("label", lambda _: 2**40), "too large"),
        (dataset[:0], "no clips"),
    ]:
        with pytest.raises(ValueError, match=message):
            source.resident()
        with pytest.raises(ValueError, match=message):
            list(source.stream(6, 5))
    with pytest.raises(ValueError, match="drawn only once"):
        dataset.transform("label", lambda label, key: label).resident()
