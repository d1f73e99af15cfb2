"""Windows of long takes, weights, and statistics that follow them."""

import json

import jax
import numpy as np
import pytest
from corpora import LENGTHS, Height, frames_held, labelled

import mocax
from mocax.data.channels.store import Store
from mocax.data.sampling import draw_rows, ticket_totals

Dataset, KEY = mocax.MotionDataset, jax.random.key(0)
ROOT = mocax.FeatureSpec(["root_pos"], center_root=False)


def path(number, length):
    """Its root is at x = its number, and at y = the frame's."""
    frames = np.arange(length, dtype=np.float32)
    return mocax.MotionArrays(root_pos=np.stack([number + 0 * frames, frames, -frames], 1), fps=30)


def by_samples(dataset):
    return dataset.transform(lambda sample: sample)


def assert_close(*trees):
    jax.tree.map(lambda *x: np.testing.assert_allclose(*x, atol=1e-4), *trees)


def drawn(batches):
    return np.concatenate([batch.index for batch in batches])


@pytest.fixture
def uneven():
    """The first take has 92% of the frames, and the only label of its kind."""
    clips = [path(i, 920 if i == 0 else 8) for i in range(11)]
    return Dataset.from_clips(clips, labels=["dance"] + ["walk"] * 8 + ["run"] * 2)


@pytest.mark.parametrize(
    ("options", "spans"),
    [
        ({}, ["0:4", "4:8"]),
        ({"stride": 3}, ["0:4", "3:7", "6:10"]),
        ({"stride": 3, "keep_tail": True}, ["0:4", "3:7", "6:10"]),
        ({"stride": 5, "keep_tail": True}, ["0:4", "5:9", "6:10"]),
    ],
)
def test_windows_lie_where_their_names_say(options, spans):
    dataset = Dataset.from_clips({"a": path(0, 10), "b": path(1, 3)}, labels=["x", "y"])
    windows = dataset.windows(4, **options)
    assert windows.names == [*(f"a[{x}]" for x in spans), "b[0:3]"]
    for sample, span in zip(windows, [*spans, "0:3"], strict=True):
        frames = np.arange(*map(int, span.split(":")))
        assert sample["motion"].root_pos[:, 1].tolist() == frames.tolist()
        assert sample["motion"].source_frame.tolist() == frames.tolist()
        assert sample["label"] == {"a": "x", "b": "y"}[sample.name[0]]
    assert dataset[1:].windows(4).collate([windows[-1]])["label"] == [1]


def test_windows_of_windows_lie_in_the_take(uneven):
    inner = uneven.windows(100).windows(30)["clip 0[200:300][30:60]"]
    assert inner["motion"].source_frame.tolist() == [*range(230, 260)]


def test_a_take_gets_its_share_of_the_windows(uneven):
    (batch,) = uneven.windows(8).stream(125)
    assert np.mean(np.asarray(batch.motion.root_pos)[:, 0, 0] == 0) == 0.92


def test_windows_are_fed_without_samples_and_without_copies(folder, tmp_path, monkeypatch):
    options = {"include_positions": True, "position_centering": "first"}
    file = mocax.preprocess_directory(
        folder, tmp_path / "a.npz", labels=folder / "labels.csv", **options
    )
    held, opened = (
        x[1:].windows(10, 2) for x in (labelled(folder, **options), Dataset.from_preprocessed(file))
    )
    rows = np.arange(len(held))
    expected = list(by_samples(held).stream(8, 7, epoch=1))
    taken = by_samples(held).resident().take(rows, KEY, 7)
    monkeypatch.delattr(Store, "base_sample")
    for dataset in (held, opened):
        assert_close(list(dataset.stream(8, 7, epoch=1)), expected)
        resident = dataset.resident()
        assert_close(resident.take(rows, KEY, 7), taken)
        assert frames_held(resident, (3,)) == sum(LENGTHS[1:])


def test_windows_of_scenes_cut_their_signals_and_channels(tmp_path):
    def scene(length):
        person = path(0, length).with_track("mel", np.arange(2.0 * length), "signal", rate=60)
        return mocax.Scene(mocax.stack([person, person.replace(root_pos=-person.root_pos)]))

    dataset = Dataset.from_clips([scene(3), scene(11)])
    dataset = dataset.transform("motion", lambda x: x.source_frame, "time", per_frame=True)
    dataset = dataset.transform("time", lambda x: x.repeat(3), "beat", kind="signal", rate=90)
    dataset = dataset.transform("time", lambda x: x[-1:], "last")
    windows = Dataset.from_preprocessed(dataset.to_preprocessed(tmp_path / "a.npz")).windows(4, 3)
    resident = windows.resident()
    assert len(resident.table.by_take["time"].values) == 14
    frames = np.array([[0, 1, 2, 2, 2], [0, 1, 2, 3, 3], [3, 4, 5, 6, 6], [6, 7, 8, 9, 9]])
    for batch in (*windows.stream(4, 5, shuffle=False), resident.take(np.arange(4), KEY, 5)):
        assert_close(np.asarray(batch.motion.people.root_pos)[:, 1, :, 2], frames)
        assert_close(batch["time"], frames)
        assert_close(batch["beat"], frames.repeat(3, axis=1))
        assert batch["last"].ravel().tolist() == [2, 10, 10, 10]
        assert batch.motion.people.track("mel")[2, 1].tolist() == [*range(6, 14), 13, 13]


def test_windows_read_their_takes_stored_channels(folder):
    dataset = labelled(folder)
    dataset.run_preprocess(Height())
    with mocax.ChannelWriter(dataset, "note") as writer:
        for frame in (2, 13, 25):
            writer.add(np.float32(frame), "01_02", frame=frame)
    window = dataset.windows(10)["01_02[10:20]"]
    assert_close(window["height"], window["motion"].root_pos[:, 1])
    assert (window["note"].frames.tolist(), window["note"].values.tolist()) == ([3], [13])
    resident = dataset[2:].windows(10, 1).resident(keys=["height", "label"])
    assert frames_held(resident, ()) == sum(LENGTHS[2:])
    batch = resident.sample(KEY, 8, 7)
    assert_close(batch["height"], batch.motion.root_pos[..., 1])
    with pytest.raises(ValueError, match="store them before cutting"):
        dataset.windows(10).run_preprocess(Height(), overwrite=True)


def test_windows_refuse_a_function_that_came_first(uneven):
    with pytest.raises(ValueError, match="call it before transform"):
        by_samples(uneven).windows(4)
    with pytest.raises(ValueError, match="stride"):
        uneven.windows(4, 0)


def test_windows_that_are_cut_anew_move_on_to_the_next_epoch(uneven):
    first, second = (drawn(uneven.windows(8).stream(125)).tolist() for _ in range(2))
    assert first != second


@pytest.mark.parametrize("by", [None, lambda name: name[-1], "label"])
def test_a_split_keeps_the_windows_of_a_take_together(by, tmp_path):
    clips = {f"take{i}": path(i, 20 + i) for i in range(8)} | {"take0_aug000": path(0, 20)}
    windows = Dataset.from_clips(clips, labels=lambda name: name[4]).windows(5)
    opened = Dataset.from_preprocessed(windows.to_preprocessed(tmp_path / "a.npz"))
    for dataset in (windows, opened):
        sides = dataset.split([0.5, 0.5], by=by)
        first, second = ({name[:5] for name in side.names} for side in sides)
        assert not first & second
        assert sum(map(len, sides)) == len(windows)
        assert abs(len(sides[0]) - len(sides[1])) <= 4


@pytest.mark.parametrize(
    ("weights", "shares"),
    [
        ("frames", [0.92] + [0.008] * 10),
        ("label", [1 / 3] + [1 / 24] * 8 + [1 / 6] * 2),
        ([0, 3, 1, *[0] * 8], [0, 0.75, 0.25, *[0] * 8]),
    ],
)
def test_clips_are_drawn_by_their_weights(uneven, weights, shares):
    epochs = drawn(uneven.stream(1100, 4, num_epochs=300, weights=weights)).reshape(300, 11)
    counts = np.array([np.bincount(x, minlength=11) for x in epochs])
    assert (np.abs(counts - 11 * np.array(shares)) < 1).all()
    np.testing.assert_allclose(counts.mean(axis=0) / 11, shares, atol=0.008)
    sampled = uneven.resident().sample(KEY, 20_000, 1, weights=weights).index
    np.testing.assert_allclose(np.bincount(sampled, minlength=11) / 20_000, shares, atol=0.008)
    assert np.array(shares)[sampled].all()


def test_a_label_is_balanced_within_a_subset(uneven):
    (batch,) = uneven[3:].stream(8, 4, weights="label")
    assert np.bincount(batch["label"]).tolist() == [0, 4, 4]


def test_a_clip_that_is_drawn_again_gets_new_draws(uneven):
    def noise(sample, key):
        sample.data["noise"] = jax.random.uniform(key)
        return sample

    shift = lambda clip, key: clip.replace(root_pos=clip.root_pos + jax.random.uniform(key))  # noqa: E731
    dataset = uneven.transform(noise).transform(mocax.AugmentationPipeline([(shift, 1)]))
    (batch,) = jax.device_get(list(dataset.stream(11, 4, weights=np.arange(11) == 0)))
    assert not batch.index.any()
    for values in (batch["noise"], batch.motion.source_frame[:, 0], batch.motion.root_pos[:, 0, 0]):
        assert len(set(values.tolist())) == 11


def test_a_weighted_stream_resumes_and_is_the_same_in_any_batches(uneven):
    def stream(size):
        return uneven.stream(size, 4, num_epochs=6, epoch=3, weights="label")

    whole, running, restored = list(stream(4)), iter(stream(4)), iter(stream(4))
    firsts = [next(running) for _ in range(5)]
    restored.set_state(json.loads(json.dumps(running.get_state())))
    assert [*firsts, *restored] == whole
    (one,) = stream(66)
    assert np.array_equal(one.motion.root_pos, np.concatenate([x.motion.root_pos for x in whole]))


def test_hosts_share_out_a_weighted_stream(uneven, monkeypatch):
    def roots():
        batches = uneven.stream(4, 4, num_epochs=4, epoch=0, weights="frames")
        return np.concatenate([x.motion.root_pos for x in batches])

    whole = roots()
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    for host in range(2):
        monkeypatch.setattr(jax, "process_index", lambda host=host: host)
        assert np.array_equal(roots(), whole[host::2])


def test_weights_may_be_traced_and_bad_ones_give_filler(uneven):
    sample = jax.jit(lambda resident, weights: resident.sample(KEY, 8, 4, weights=weights))
    only = np.float32(1e30) * (np.arange(11) == 7).astype(np.float32)
    assert sample(uneven.resident(), only).index.tolist() == [7] * 8
    for bad in (0 * only, only - 1, only * np.nan):
        assert not sample(uneven.resident(), bad).valid.any()


def test_each_of_a_million_clips_has_its_chance():
    totals = jax.jit(ticket_totals, static_argnums=1)(np.ones(10**6, np.float32), 10**6)
    assert np.ptp(np.diff(totals)) == 0
    tenths = np.bincount(np.asarray(draw_rows(totals, KEY, 20_000)) // 10**5)
    np.testing.assert_allclose(tenths, [2000] * 10, atol=150)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("length", r"one of \['frames', 'label'\]"),
        ([1, 2], "each of these 11 clips"),
        ([0] * 11, "not all zero"),
        ([-1] + [1] * 10, "none negative"),
        ([np.inf] * 11, "finite"),
    ],
)
def test_bad_weights_are_refused(uneven, weights, message):
    with pytest.raises(ValueError, match=message):
        uneven.stream(4, weights=weights)
    with pytest.raises(ValueError, match=message):
        uneven.resident().sample(KEY, 4, weights=weights)


def test_a_label_called_frames_is_not_taken_for_the_lengths():
    dataset = Dataset.from_clips([path(0, 3)], labels=[{"frames": 3}])
    with pytest.raises(ValueError, match="also the name of a label"):
        dataset.stream(1, weights="frames")


@pytest.mark.parametrize("weights", [None, "frames", "label"])
def test_a_normalizer_sees_what_training_does(uneven, weights):
    normalizer = mocax.Normalizer.fit(uneven, ROOT, num_frames=16, weights=weights, max_z=None)
    (batch,) = jax.device_get(list(uneven.stream(4400, 16, num_epochs=400, weights=weights)))
    seen = batch.motion.root_pos[batch.motion.mask]
    np.testing.assert_allclose(normalizer.normalize(seen).mean(axis=0), 0, atol=0.05)
    np.testing.assert_allclose(normalizer.normalize(seen).std(axis=0)[1:], 1, atol=0.05)


def test_a_take_that_training_mostly_sees_is_no_outlier_and_a_junk_clip_is():
    clips = [path(i % 2, 2000 if i == 0 else 8) for i in range(30)]
    normalizer = mocax.Normalizer.fit(
        Dataset.from_clips(clips), ROOT, num_frames=8, weights="frames"
    )
    frames = np.concatenate([clip.root_pos for clip in clips])
    np.testing.assert_allclose(normalizer.std[1:], frames.std(axis=0)[1:], rtol=0.02)
    with pytest.warns(UserWarning, match="other clips in clip 29:"):
        mocax.Normalizer.fit(Dataset.from_clips([*clips[1:], path(1e6, 8)]), ROOT, num_frames=8)


def test_a_normalizer_runs_transforms_in_the_order_of_training(uneven):
    doubled = uneven.transform("motion", lambda x: x.replace(root_pos=2 * x.root_pos))
    moved = mocax.AugmentationPipeline([(lambda x: x.replace(root_pos=x.root_pos + 1), 1)])
    options = {"num_frames": 4, "crop": "start", "weights": np.arange(11) == 3}
    normalizer = mocax.Normalizer.fit(doubled.transform(moved), ROOT, **options)
    np.testing.assert_allclose(normalizer.mean, [7, 4, -2])
    with pytest.raises(TypeError, match="need a dataset"):
        mocax.Normalizer.fit([path(0, 3)], ROOT, weights="frames")
