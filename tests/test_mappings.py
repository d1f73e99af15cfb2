"""Samples and batches are mappings, which other libraries' loaders can take apart."""

import sys
import types
from collections.abc import Mapping

import jax
import numpy as np
import pytest
from support import assert_same_leaves

import mocax

CLIPS = [mocax.samples.walk(9), mocax.samples.wave(12)]
DATASET = mocax.MotionDataset.from_clips(CLIPS, labels=["slow", "fast"])


def test_a_sample_and_a_batch_are_mappings_of_their_channels():
    sample, batch = DATASET[0], DATASET.collate(list(DATASET))
    for each in (sample, batch):
        assert isinstance(each, Mapping)
        assert dict(each).keys() == {**each}.keys() == {"motion", "label"}
        assert (len(each), "label" in each, each.get("other", 7)) == (2, True, 7)
    assert (dict(sample)["label"], dict(batch)["label"].tolist()) == ("slow", [1, 0])


def test_a_batch_is_still_a_pytree_of_its_own_type():
    batch = DATASET.collate(list(DATASET))
    first = jax.jit(lambda x: jax.tree.map(lambda leaf: leaf[:1], x))(batch)
    assert (type(first), first.soft_labels().tolist()) == (mocax.Batch, [[0, 1]])
    # PyTorch's loader calls this if it is there, and otherwise copies a mapping into a dict.
    assert batch.pin_memory() is batch
    assert batch == DATASET.collate(list(DATASET)) != first


def test_a_sequence_preprocessors_sample_iterates_over_frames_and_still_makes_a_dict(folder):
    class Count(mocax.SequencePreprocessor):
        output_key = "count"

        def __call__(self, sample):
            return [len(dict(sample)), len(sample.items()), len(sample), len(list(sample))]

    dataset = mocax.MotionDataset(folder)[:1]
    dataset.run_preprocess(Count())
    assert dataset[0]["count"].tolist() == [1, 1, 12, 12]


def test_listing_a_samples_channels_tells_pytorchs_collation_how_to_stack_clips(monkeypatch):
    """PyTorch 2.13 calls `default_collate_fn_map[type(x)](values, collate_fn_map=...)`."""
    collation = types.SimpleNamespace(default_collate_fn_map={mocax.Scene: "the user's own"})
    monkeypatch.setitem(sys.modules, "torch.utils.data._utils.collate", collation)
    list(DATASET[0])
    known = collation.default_collate_fn_map
    assert_same_leaves(known[mocax.MotionArrays](CLIPS, collate_fn_map=known), mocax.stack(CLIPS))
    assert known[mocax.Scene] == "the user's own"


def test_pytorchs_default_loader_batches_a_dataset():
    torch = pytest.importorskip("torch")
    dataset = DATASET.transform(mocax.FeatureSpec(["root_pos"], num_frames=16))
    (batch,) = torch.utils.data.DataLoader(dataset, batch_size=2)
    assert (batch["features"].shape, batch["label"]) == ((2, 16, 3), ["slow", "fast"])
    np.testing.assert_array_equal(batch["features"][1], dataset[1]["features"])
    assert batch["motion"].length.tolist() == batch["mask"].sum(1).tolist() == [9, 12]


def test_numpy_and_grain_keep_samples_whole():
    (batched,) = DATASET.to_grain().batch(2)
    for array in (batched, np.array(list(DATASET))):
        assert [sample.name for sample in array] == DATASET.names
