"""A stream's whole-batch reading, its draws, and the threads that prepare batches ahead."""

import json
import subprocess
import sys
import threading
import zipfile

import jax
import numpy as np
import pytest
import scipy.stats
from corpora import LENGTHS, actor, labelled, save
from grain.experimental import index_shuffle
from support import assert_same_leaves, with_sliding_joints

import mocax
from mocax.data import prefetch, sampling
from mocax.data.channels.store import Store
from mocax.data.prepared import record_file
from mocax.data.streaming import Stream

Dataset = mocax.MotionDataset
REVERSE = mocax.AugmentationPipeline([(mocax.reverse_time, 0.5)])
PATHS = [mocax.MotionArrays(root_pos=np.full((5 + i, 3), i, np.float32)) for i in range(12)]


def by_samples(dataset):
    """Any host transform makes the dataset build each clip's sample."""
    return dataset.transform(lambda sample: sample)


def stream_threads():
    return {x for x in threading.enumerate() if x.name.startswith("mocax-stream")}


@pytest.fixture(params=["kept", "read"])
def path(request, tmp_path, monkeypatch):
    """Where to prepare a file, which is then read as a small one is, or as a large one."""
    if request.param == "read":
        monkeypatch.setattr(record_file, "_LARGEST_KEPT", 0)
    return tmp_path / "train.npz"


@pytest.fixture
def paths():
    return Dataset.from_clips(PATHS, labels=[x / 3 for x in range(12)])


@pytest.fixture
def finishers(monkeypatch):
    """The thread that finished each batch."""
    threads, finish = [], Stream.finish
    monkeypatch.setattr(
        Stream, "finish", lambda *x: threads.append(threading.current_thread()) or finish(*x)
    )
    return threads


@pytest.mark.parametrize("count", [1, 2, 79, 4**8, 4**8 + 1])
def test_each_epoch_has_every_row_once(count):
    epochs, positions = np.divmod(np.arange(2 * count), count)
    rows = sampling.shuffled(positions, epochs, count, 2**32 - 1).reshape(2, count)
    assert (np.sort(rows) == np.arange(count)).all()


@pytest.mark.parametrize(("count", "bits"), [(1, 16), (79, 16), (4**8 - 1, 16), (4**8, 18)])
@pytest.mark.parametrize("seed", [0, 7, 2**32 - 1])
def test_the_order_is_that_of_grains_shuffle(count, bits, seed):
    some = sampling.shuffled(np.arange(count), np.zeros(count, int), count, seed)[
        :: 97 if count > 99 else 1
    ]
    numbers = [index_shuffle(int(row), 2**bits - 1, seed, 32) for row in some]
    assert numbers == sorted(numbers)


def test_every_order_is_about_as_likely_as_any_other():
    epochs, positions = np.divmod(np.arange(4 * 1200), 4)
    orders = sampling.shuffled(positions, epochs, 4, 7).reshape(-1, 4)
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24
    assert scipy.stats.chisquare(counts).pvalue > 0.001


def test_a_windows_place_does_not_depend_on_the_rest_of_its_batch():
    epochs, indices = np.array([0, 1, 1, 0]), np.array([3, 3, 5000, 0])
    together = sampling.window_places(9, epochs, indices)
    alone = [sampling.window_places(9, epochs[[i]], indices[[i]])[0] for i in range(4)]
    assert together.tolist() == alone
    assert len(set(alone)) == 4


@pytest.mark.parametrize("centering", ["world", "first"])
def test_a_folder_and_its_file_give_the_samples_batches_and_build_no_sample(
    folder, path, monkeypatch, centering
):
    save(with_sliding_joints(actor(1)), folder / "01_02.bvh")
    options = {"include_positions": True, "position_centering": centering}
    held = labelled(folder, **options)[1:]
    mocax.preprocess_directory(folder, path, labels=folder / "labels.csv", **options)
    expected = list(by_samples(held).stream(4, 14, num_epochs=3, epoch=2))
    resident = by_samples(held).resident()
    monkeypatch.delattr(Store, "sample")
    for dataset in (held, Dataset.from_preprocessed(path)[1:]):
        assert list(dataset.stream(4, 14, num_epochs=3, epoch=2)) == expected
        assert jax.tree.all(jax.tree.map(np.array_equal, dataset.resident(), resident))


def test_a_files_channels_and_retimed_scenes_are_read_without_samples(path, monkeypatch):
    clips = [x.with_track("beat", x.source_frame, "label") for x in PATHS[:4]]
    clips[2] = clips[2].replace(source_frame=clips[2].source_frame / 2)
    dataset = Dataset.from_clips(
        [mocax.Scene(mocax.stack([x, x.replace(root_pos=-x.root_pos)])) for x in clips]
    )
    dataset = dataset.transform("motion", lambda x: x.source_frame, "time", per_frame=True)
    dataset = dataset.transform("motion", lambda x: x.people.root_pos[1], "ball", kind="point")
    dataset = dataset.transform("ball", lambda x: x[0].astype(np.int16), "code")
    expected = list(dataset.stream(3, 6, epoch=0))
    opened = Dataset.from_preprocessed(dataset.to_preprocessed(path))
    monkeypatch.delattr(Store, "sample")
    assert list(opened.stream(3, 6, epoch=0)) == expected


def test_a_files_channels_that_do_not_fit_a_batch_are_named(paths, path):
    dataset = paths.transform("motion", lambda x: x.source_frame, "ragged")
    dataset = dataset.transform("label", lambda _: np.array([2**40]), "large")
    opened = Dataset.from_preprocessed(dataset.to_preprocessed(path))
    for name, message in [("ragged", "per_frame=True"), ("large", "too large")]:
        with pytest.raises(ValueError, match=message):
            list(opened.stream(4, keys=[name]))


def test_only_the_labels_of_the_clips_that_are_fed_must_be_numbers():
    dataset = Dataset.from_clips(PATHS[:3], labels=[1, 2**40, 3])
    assert dataset[::2].resident().take([0, 1], jax.random.key(0))["label"].tolist() == [1, 3]
    with pytest.raises(ValueError, match="'label' of clip 1 is too large"):
        list(dataset.stream(3))


def test_a_clip_whose_length_is_beyond_its_frames_is_named(paths):
    broken = paths.transform("motion", lambda x: x._unchecked_replace(length=np.int32(6)))
    with pytest.raises(ValueError, match="length of clip 0"):
        broken.collate(list(broken))


def test_damage_outside_a_window_is_raised_when_its_batch_is_due_and_again(folder, path):
    mocax.preprocess_directory(folder, path)
    bounds = json.loads(zipfile.ZipFile(path).read("mocax.json"))["bounds"]
    with path.open("r+b") as file:
        file.seek(bounds[4] - 64)
        file.write(b"damage")
    dataset = Dataset.from_preprocessed(path)
    batches = iter(dataset.stream(1, 2, shuffle=False, crop="start"))
    assert [next(batches).index.tolist() for _ in range(3)] == [[0], [1], [2]]
    for read in (batches.__next__, batches.__next__, dataset.resident):
        with pytest.raises(ValueError, match=r"damaged: the clip a/b/walk\.v2"):
            read()
    assert batches.get_state()["next_index"] == 3


def test_each_clip_is_verified_once(folder, path, monkeypatch):
    dataset = Dataset.from_preprocessed(mocax.preprocess_directory(folder, path))
    list(dataset.stream(4, 3))
    monkeypatch.delattr(record_file, "zlib")
    assert sum(len(x.index) for x in dataset[:].stream(4, 3, num_epochs=2)) == 2 * len(LENGTHS)


def test_other_threads_augment_and_change_no_batch(paths, finishers, monkeypatch):
    stream = paths.transform(REVERSE).stream(4, 5, num_epochs=4, epoch=0)
    batches = list(stream)
    assert finishers[0] is threading.current_thread()
    assert (threading.current_thread() not in finishers[1:]) == (jax.default_backend() == "cpu")
    finishers.clear()
    monkeypatch.setattr(prefetch, "_MOST_BYTES_AHEAD", 1)
    assert list(stream) == batches
    assert finishers == [threading.current_thread()] * 12


def test_a_checkpoint_after_any_batch_ignores_those_that_are_ahead(paths):
    stream = paths.stream(4, 5, num_epochs=2, epoch=0)
    running, expected = iter(stream), list(stream)
    states = [running.get_state(), *(running.get_state() for _ in running)]
    for done, state in enumerate(states):
        assert state == {"next_index": done, "first_epoch": 0}
        running.set_state(states[0])
        next(running)
        running.set_state(state)
        assert list(running) == expected[done:]


def test_batches_that_are_ahead_use_up_no_epoch(paths):
    next(iter(paths.stream(12, 5, num_epochs=None)))
    next(iter(paths.stream(12, 5)))
    assert paths.epoch == 1


def test_transforms_run_in_order_on_the_callers_thread_and_fail_in_turn(paths):
    calls, failures = [], [OSError("the disk is busy")]

    def transform(sample):
        if sample.index == 8 and failures:
            raise failures.pop()
        calls.append((sample.index, threading.current_thread()))
        return sample

    batches = iter(paths.transform(transform).stream(4, 5, shuffle=False))
    assert [int(next(batches).index[0]) for _ in range(2)] == [0, 4]
    with pytest.raises(OSError, match="busy"):
        next(batches)
    assert [int(batch.index[0]) for batch in batches] == [8]
    assert calls == [(index, threading.current_thread()) for index in range(12)]


def test_an_error_in_finishing_a_batch_reaches_the_caller(paths, monkeypatch):
    def finish(stream, loaded):
        if 8 in loaded.batch.index:
            raise MemoryError("no room")
        return loaded.batch

    monkeypatch.setattr(Stream, "finish", finish)
    batches = iter(paths.stream(4, 5, shuffle=False))
    assert [next(batches).index[0] for _ in range(2)] == [0, 4]
    with pytest.raises(MemoryError, match="no room"):
        next(batches)


def test_each_batch_follows_the_settings_that_it_is_asked_for_under(paths, finishers):
    batches = iter(paths.stream(2, 5, shuffle=False))
    seen = [next(batches)]
    with jax.enable_x64(True):
        seen += [next(batches) for _ in range(3)]
    seen += batches
    assert [x["label"].dtype.itemsize for x in seen] == [4, 8, 8, 8, 4, 4]
    assert np.concatenate([x.index for x in seen]).tolist() == list(range(12))
    assert np.asarray(seen[3]["label"]).tolist() == [6 / 3, 7 / 3]
    finishers.clear()
    with jax.set_mesh(jax.make_mesh((1,), ("data",))):
        list(paths.stream(2, 5))
    assert {*finishers} == {threading.current_thread()}


@pytest.mark.parametrize("is_closed", [False, True])
def test_the_threads_end_with_the_iterator(paths, is_closed):
    others, batches = stream_threads(), iter(paths.stream(4, 5, num_epochs=None))
    next(batches)
    threads = stream_threads() - others
    if is_closed:
        batches.close()
    else:
        del batches
    for thread in threads:
        thread.join(60)
    assert threads
    assert not threads & stream_threads()


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_stream_without_its_motion_has_all_else_the_same(paths, is_packed):
    if is_packed:
        shift = mocax.AugmentationPipeline([(mocax.translate, {"x": mocax.Normal()})])
        paths = paths.transform(shift).transform(mocax.FeatureSpec(["root_pos"]))
    whole, lean = (next(iter(paths.stream(4, 8, epoch=0, keep_motion=x))) for x in (True, False))
    assert {*lean} == {"label", *["features", "mask"] * is_packed}
    assert_same_leaves(lean, whole.with_channels({"motion": None}), 1e-6)
    with pytest.raises(KeyError, match="keep_motion=False leaves it out"):
        lean.with_features(mocax.FeatureSpec(["root_pos"]))


def test_a_streamed_batch_can_be_donated(paths):
    double = jax.jit(lambda x: x * 2, donate_argnums=0)
    for batch in paths.stream(12, 5, num_epochs=2, shuffle=False):
        assert double(batch.motion.root_pos)[:, 0, 0].tolist() == [*range(0, 24, 2)]


def test_a_program_that_exits_in_mid_stream_prints_nothing():
    program = """
import queue, mocax
dataset = mocax.MotionDataset.from_clips(mocax.samples.clips(2))
# A module that is torn down late, as an object that another library holds may be.
queue.batches = iter(dataset.stream(2, 8, num_epochs=None))
next(queue.batches)
import concurrent.futures.thread, sys
sys.held = concurrent.futures.thread, queue
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, "Exception ignored" in done.stderr) == (0, False), done.stderr
