"""A file that is written over while a dataset has it open gives its old values, or an error."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pybvh_ml
import pytest
from corpora import Height, actor, labelled, save

import mocax
from mocax.data.prepared import record_file
from mocax.data.prepared.record_file import OpenFile

Dataset = mocax.MotionDataset
WRITTEN = "was written to after it was opened; open it again"


def prepared(path, first=0, count=6):
    """Every number in clip i is `first` + i."""
    paths = np.full((count, 2000, 3), np.arange(first, first + count)[:, None, None], np.float32)
    Dataset.from_clips([mocax.MotionArrays(root_pos=x) for x in paths]).to_preprocessed(path)
    return path


def values(dataset):
    (batch,) = dataset.stream(len(dataset), 8, shuffle=False)
    return [np.unique(row).tolist() for row in np.asarray(batch.motion.root_pos)]


def write_in_place(source, target):
    with target.open("r+b") as file:
        file.write(source.read_bytes())


def copy_with_old_times(source, target):
    before = target.stat()
    shutil.copyfile(source, target)
    os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))


def aged(path):
    """Some file systems give one time to all writes within milliseconds."""
    os.utime(path, (1, 1))
    return path


@pytest.fixture
def path(tmp_path):
    return aged(prepared(tmp_path / "train.npz"))


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(record_file, "_LARGEST_KEPT", 0)


@pytest.mark.parametrize("count", [1, 6, 9])
@pytest.mark.parametrize("copy", [shutil.copyfile, write_in_place])
def test_a_small_file_goes_on_giving_the_clips_that_it_has_read(path, tmp_path, copy, count):
    dataset = Dataset.from_preprocessed(path)
    assert values(dataset[1:]) == [[1], [2], [3], [4], [5]]
    unread = pickle.loads(pickle.dumps(dataset))
    copy(prepared(tmp_path / "other.npz", 100, count), path)
    assert values(dataset[1:]) == [[1], [2], [3], [4], [5]]
    for read in (lambda: unread[0], unread.resident, lambda: values(unread)):
        with pytest.raises(ValueError, match=WRITTEN):
            read()


@pytest.mark.parametrize("count", [1, 6, 9])
@pytest.mark.parametrize("copy", [shutil.copyfile, write_in_place, copy_with_old_times])
def test_a_large_file_raises_although_its_clips_were_verified(large, path, tmp_path, copy, count):
    dataset, other = Dataset.from_preprocessed(path), prepared(tmp_path / "other.npz", 100, count)
    assert values(dataset) == [[x] for x in range(6)]
    copy(other, path)
    for read in (lambda: dataset[0], dataset.resident, lambda: values(dataset)):
        with pytest.raises(ValueError, match=f"{WRITTEN}|does not match its checksum"):
            read()


@pytest.mark.parametrize("largest_kept", [0, 2**28])
def test_a_copy_before_any_one_read_gives_no_other_values(tmp_path, monkeypatch, largest_kept):
    monkeypatch.setattr(record_file, "_LARGEST_KEPT", largest_kept)
    first, other = prepared(tmp_path / "a.npz", 0, 3), prepared(tmp_path / "b.npz", 100, 3)
    path, read_at, outcomes = tmp_path / "train.npz", OpenFile.read_at, set()

    def read_after_copy(*arguments):
        if not next(countdown):
            shutil.copyfile(other, path)
        return read_at(*arguments)

    for moment in range(12):
        dataset = Dataset.from_preprocessed(aged(shutil.copyfile(first, path)))
        countdown = iter(range(-moment, 1000))
        with monkeypatch.context() as patch:
            patch.setattr(OpenFile, "read_at", read_after_copy)
            try:
                outcomes.add(str(values(dataset)))
            except ValueError as error:
                outcomes.add(WRITTEN in str(error))
    assert outcomes == {True, "[[0.0], [1.0], [2.0]]"}


def test_a_write_that_is_still_under_way_is_noticed(large, path, tmp_path, monkeypatch):
    """One long write changes the file's times once, before it has reached most clips."""
    dataset = Dataset.from_preprocessed(path)
    path.touch()
    assert values(dataset) == [[x] for x in range(6)]
    stamp = OpenFile(path).stamp()
    monkeypatch.setattr(OpenFile, "stamp", lambda _: stamp)
    write_in_place(prepared(tmp_path / "other.npz", 100), path)
    with pytest.raises(ValueError, match=WRITTEN):
        values(dataset)


@pytest.mark.parametrize("has_preadv", [True, False])
def test_a_large_file_may_be_touched_or_renamed(large, path, tmp_path, monkeypatch, has_preadv):
    if not has_preadv:
        monkeypatch.delattr(os, "preadv", raising=False)
    dataset, other = Dataset.from_preprocessed(path), prepared(tmp_path / "other.npz", 100)
    for change in (path.touch, lambda: path.chmod(0o600), lambda: other.replace(path)):
        change()
        assert values(dataset) == [[x] for x in range(6)]


@pytest.mark.parametrize("version", [1, 2])
def test_files_of_earlier_versions_are_guarded_alike(large, tmp_path, version):
    stored = Path(__file__).parent / "stored" / f"prepared_v{version}.npz"
    dataset = Dataset.from_preprocessed(path := aged(shutil.copyfile(stored, tmp_path / "a.npz")))
    assert list(pickle.loads(pickle.dumps(dataset))) == list(dataset)
    path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(ValueError, match=WRITTEN):
        dataset[-1]


@pytest.mark.parametrize("suffix", [".npz", ".hdf5"])
def test_the_peers_files_are_guarded_too(folder, tmp_path, suffix):
    path, other = tmp_path / f"a{suffix}", tmp_path / f"b{suffix}"
    pybvh_ml.preprocess_directory(folder, path)
    save(actor(0).replace(root_pos=actor(0).root_pos * 1.1), folder / "01_01.bvh")
    pybvh_ml.preprocess_directory(folder, other)
    dataset = Dataset.from_preprocessed(aged(path))
    shutil.copyfile(other, path)
    with pytest.raises(ValueError, match=WRITTEN):
        dataset[0]
    with pytest.raises(ValueError, match="was replaced"):
        pickle.loads(pickle.dumps(dataset))


def test_a_stored_channel_that_is_copied_over_in_mid_read_is_read_again(folder, monkeypatch):
    (dataset := labelled(folder)[:1]).run_preprocess(Height())
    (entry,), load = folder.rglob("*.npy"), np.load
    new = np.full_like(load(aged(entry)), 7)

    def torn(path):
        monkeypatch.undo()
        old = load(path)
        np.save(path, new)
        return np.concatenate([old[:5], new[5:]])

    monkeypatch.setattr(np, "load", torn)
    assert dataset[0]["height"].tolist() == new.tolist()


def test_a_replaced_file_raises_before_a_worker_is_started(tmp_path):
    for name, length in {"old.npz": 5, "new.npz": 6}.items():
        mocax.MotionDataset.from_clips([mocax.samples.walk(length)]).to_preprocessed(
            tmp_path / name
        )
    dataset = mocax.MotionDataset.from_preprocessed(tmp_path / "old.npz")
    (tmp_path / "new.npz").replace(tmp_path / "old.npz")
    assert dataset[0]["motion"].frame_count == 5
    with pytest.raises(ValueError, match="was replaced"):
        pickle.dumps(dataset)
