"""Each pass over a dataset is a new epoch, and a chosen epoch repeats exactly."""

import json

import grain
import jax
import numpy as np
import pytest

import mocax

CLIPS = [mocax.samples.walk(30 + i) for i in range(6)]


def add_draw(sample, key):
    sample.data["draw"] = np.asarray(jax.random.key_data(key))[1]
    return sample


def plain(seed=0):
    return mocax.MotionDataset.from_clips(CLIPS, seed=seed)


def drawing(seed=0):
    return plain(seed).transform(add_draw)


def seen(batches):
    """Each clip's index, the start of its window and its draw, in the order served."""
    columns = ((x.index, x.motion.source_frame[:, 0], x["draw"]) for x in batches)
    return [row for x in columns for row in zip(*(y.tolist() for y in x), strict=True)]


def in_epoch(epoch, seed=0):
    return seen(drawing(seed).stream(3, 4, epoch=epoch))


def test_epochs_and_seeds_differ_in_order_windows_and_draws():
    passes = [in_epoch(0), in_epoch(1), in_epoch(0, seed=1)]
    assert len({tuple(index for index, _, _ in rows) for rows in passes}) == 3
    assert len({tuple(start for _, start, _ in sorted(rows)) for rows in passes}) == 3
    assert len({draw for rows in passes for _, _, draw in rows}) == 18


def test_every_way_to_write_the_loop_goes_through_the_epochs():
    dataset, base, loader = drawing(), plain(), drawing().stream(3, 4)
    loops = [
        lambda: dataset.stream(3, 4),
        lambda: loader,
        lambda: base[:].transform(add_draw).stream(3, 4),
    ]
    for loop in loops:
        assert [seen(loop()) for _ in range(3)] == [in_epoch(epoch) for epoch in range(3)]
    assert dataset.epoch == 2


def test_a_pass_goes_on_after_the_epochs_that_the_last_one_touched():
    dataset = drawing()
    next(iter(dataset.stream(3, 4)))
    assert seen(dataset.stream(4, 4, num_epochs=2)) == in_epoch(1) + in_epoch(2)
    assert seen(dataset.stream(3, 4)) == in_epoch(3)


def test_a_chosen_epoch_repeats_exactly():
    dataset = drawing()
    loader, fixed = dataset.stream(3, 4), dataset.stream(3, 4, epoch=5)
    for _ in range(2):
        dataset.set_epoch(5)
        assert seen(loader) == seen(fixed) == in_epoch(5)
    assert seen(loader) == in_epoch(6)


def test_validation_leaves_the_training_draws_alone():
    (train, test), (alone, _) = (drawing().split([0.5, 0.5], by=None) for _ in range(2))
    for _ in range(2):
        assert seen(train.stream(3, 4)) == seen(alone.stream(3, 4))
        seen(test.stream(3, 4))


def test_streams_that_are_zipped_stay_in_step():
    base = plain()
    for _ in range(2):
        pairs = zip(base.stream(3, 4), base.transform(add_draw).stream(3, 4), strict=True)
        assert all(first.motion == second.motion for first, second in pairs)


@pytest.mark.parametrize("done", [1, 2])
def test_a_checkpoint_restores_its_epoch_in_a_new_run(done):
    dataset = drawing()
    seen(dataset.stream(3, 4))
    running = iter(dataset.stream(3, 4))
    for _ in range(done):
        next(running)
    loader = drawing().stream(3, 4)
    restored = iter(loader)
    restored.set_state(json.loads(json.dumps(running.get_state())))
    assert seen(restored) == in_epoch(1)[3 * done :]
    assert seen(loader) == in_epoch(2)


def test_a_checkpoint_that_names_no_epoch_continues_in_the_current_one():
    restored = iter(drawing().stream(3, 4))
    restored.set_state({"next_index": 1})
    assert seen(restored) == in_epoch(0)[3:]


def test_a_loop_over_samples_draws_afresh():
    dataset = drawing()
    for epoch in range(2):
        draws = [int(sample["draw"]) for sample in dataset]
        assert draws == [draw for _, _, draw in sorted(in_epoch(epoch))]
        assert draws[0] == dataset[0]["draw"]


def test_to_grain_draws_afresh_in_each_repeat():
    samples = list(drawing().to_grain().shuffle(0).repeat(2))
    for epoch in range(2):
        own = {(x.index, int(x["draw"])) for x in samples[6 * epoch : 6 * epoch + 6]}
        assert own == {(index, draw) for index, _, draw in in_epoch(epoch)}


class Wrapper:
    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return self.dataset[index]


@pytest.mark.parametrize("wrap", [lambda dataset: dataset, Wrapper], ids=["bare", "wrapped"])
def test_a_loader_that_repeats_an_epoch_by_index_is_stopped(wrap):
    dataset = plain().windows(8).transform(add_draw)
    source, size = grain.MapDataset.source(wrap(dataset)).shuffle(0).repeat(3), len(dataset)
    draws = {x.index: x["draw"] for x in source[:size]}
    with pytest.warns(UserWarning, match=r"set_epoch.*to_grain\(\)"):
        assert {x.index: x["draw"] for x in source[size : 2 * size]} == draws
    with pytest.raises(ValueError, match=r"set_epoch.*to_grain\(\)"):
        list(source[2 * size :])
    dataset.set_epoch(1)
    assert [x["draw"] for x in source if x.index == 0] == [dataset.get(0, epoch=1)["draw"]] * 3


def test_looking_at_samples_again_is_no_repeated_epoch():
    dataset = drawing()
    first, *again = zip(*([dataset[i]["draw"] for _ in range(3)] for i in range(6)), strict=True)
    assert again == [first] * 2
    first = list(first)
    for _ in range(4):
        assert [dataset[i]["draw"] for i in range(3)] == first[:3]
        assert [dataset.get(i)["draw"] for i in range(6)] == first
        assert [dataset[name]["draw"] for name in dataset.names] == first
        copy = dataset.transform("draw", int)
        assert [copy[i]["draw"] for i in range(6)] == first
    fixed = plain()
    assert len({fixed[i % 6].name for i in range(24)}) == 6


def test_passes_in_order_get_one_warning_and_carry_on():
    dataset = drawing()
    with pytest.warns(UserWarning, match="set_epoch") as warned:
        names = [[dataset[i].name for i in range(6)] for _ in range(5)]
    assert (names, len(warned)) == ([dataset.names] * 5, 1)


def test_a_loader_that_reads_only_its_share_of_a_dataset_is_stopped_too():
    dataset = plain().windows(1).transform("motion", lambda clip, key: clip)
    shuffled = np.random.default_rng(0).permutation
    with pytest.warns(UserWarning, match="set_epoch"):
        [dataset[i] for _ in range(2) for i in shuffled(40)]
    with pytest.raises(ValueError, match="set_epoch"):
        [dataset[i] for i in shuffled(40)]
