import jax
import jax.numpy as jnp
import numpy as np
import pytest
from corpora import LABELS, LENGTHS, Height, actor, contents, labelled
from support import assert_close, assert_same_leaves

import mocax


@pytest.fixture(scope="module")
def dataset():
    labels = [{"label": label, "tags": [1, 2]} for label in LABELS]
    return mocax.MotionDataset.from_clips(map(actor, range(6)), labels=labels)


@pytest.fixture(scope="module")
def pipeline():
    return mocax.AugmentationPipeline(
        [(mocax.speed_perturbation_arrays, 1.0, {"factor": mocax.Uniform(0.5, 2)})]
    )


def shout(sample):
    sample.data["label"] += "!"
    return sample


def test_forms_run_in_the_order_of_registration_and_leave_the_original(dataset):
    changed = dataset.transform("label", str.upper).transform(shout).transform("label", list)
    assert changed[0]["label"] == list("WALK!")
    assert dataset[0]["label"] == "walk"


def test_in_place_chains_on_one_instance_and_branches_stay_apart(dataset):
    own = dataset[:]
    before = own.transform("label", len)
    assert own.transform("label", str.title, in_place=True).transform(shout, in_place=True) is own
    assert (own[0]["label"], before[0]["label"], dataset[0]["label"]) == ("Walk!", 4, "walk")


def test_output_publishes_and_keep_drops_only_at_the_end(dataset):
    counted = dataset.transform("label", len, output="_count", keep=False)
    sample = counted.transform("_count", lambda count: count + 1, output="more")[0]
    assert (sample["label"], sample["more"], "_count" in sample) == ("walk", 5, False)


def test_compose(dataset):
    composed = mocax.Compose([str.upper, mocax.Compose([sorted]), "".join])
    assert repr(composed) == "Compose([upper, Compose, join])"
    sample = dataset.transform("label", composed, output="letters")[0]
    assert (sample["label"], sample["letters"], composed("walk")) == ("walk", "AKLW", "AKLW")


def test_a_transform_cannot_change_the_cache_or_the_disk(folder, dataset):
    def vandal(sample):
        sample.data["tags"].append(3)
        with pytest.raises(ValueError, match="read-only"):
            sample.data["motion"].root_pos[:] = 0
        del sample.data["motion"]
        return sample

    assert [dataset.transform(vandal)[0]["tags"] for _ in range(2)] == [[1, 2, 3]] * 2
    assert dataset.transform("tags", list.pop, output="last")[0]["tags"] == [1, 2]
    assert dataset[0]["motion"] == actor(0)
    before = contents(folder)
    assert len(list(labelled(folder).transform(Height()))) == 6
    assert contents(folder) == before


def test_draws_follow_from_seed_epoch_and_clip_alone(dataset):
    def noisy(dataset):
        for name in "ab":
            dataset = dataset.transform(
                "label", lambda _, key: float(jax.random.uniform(key)), name
            )
        return dataset

    random = noisy(dataset)
    draws = [random.get(i, epoch)[name] for i in range(3) for epoch in range(2) for name in "ab"]
    assert len(set(draws)) == 12
    assert noisy(dataset[2:])[0]["a"] == random[2]["a"]
    assert float(jax.random.uniform(random.drawn(2)[1].key)) == random[2]["b"]
    random.set_epoch(1)
    assert random[0]["a"] == draws[2]
    reseeded = mocax.MotionDataset.from_clips([actor(0)], labels=["walk"], seed=1)
    assert noisy(reseeded)[0]["a"] not in draws


def test_a_pipeline_tells_what_it_drew_and_per_frame_channels_follow_it(dataset, pipeline):
    augmented = dataset.transform(Height()).transform(pipeline)
    for index, sample in enumerate(augmented):
        ((_, key, (record,)),) = augmented.drawn(index)
        clip = sample["motion"]
        assert clip.frame_count == max(2, round(LENGTHS[index] / float(record.params["factor"])))
        assert_close(sample["height"], clip.root_pos[:, 1], 1e-6)
    assert_same_leaves(clip, mocax.trim(pipeline(actor(5), key=key)))


def test_two_views_and_a_single_step(dataset, pipeline):
    views = dataset.transform("motion", pipeline, "a").transform("motion", pipeline, "b")
    sample = views.transform("motion", mocax.mirror, "mirrored")[1]
    assert sample["motion"] == actor(1)
    assert sample["a"] != sample["b"]
    assert_same_leaves(sample["mirrored"], mocax.trim(mocax.mirror(actor(1))))


@pytest.mark.parametrize(
    ("body", "calls"),
    [
        (lambda frame, time: jnp.sin(frame.root_pos[2]) + time, 2),
        (lambda frame, time: np.sin(frame.root_pos[2]) + time, 30),
        (lambda frame, time: jnp.sin(frame.root_pos[2]) + (time if time else 0), 31),
    ],
    ids=["jax", "numpy", "branching"],
)
def test_a_frame_preprocessor_is_vmapped_when_it_is_jax(body, calls):
    seen = []

    class Wobble(mocax.FramePreprocessor):
        output_key = "wobble"

        def __call__(self, sample):
            seen.append(sample.name)
            return body(sample.data["motion"], sample.timestamp)

    clip = mocax.samples.walk(30)
    sample = mocax.MotionDataset.from_clips([clip]).transform(Wobble(), output="renamed")[0]
    assert_close(sample["renamed"], np.sin(clip.root_pos[:, 2]) + np.arange(30) / 30, 1e-6)
    assert (len(seen), sample.per_frame) == (calls, {"renamed"})


def test_mistakes_are_named(dataset):
    class Whole(mocax.SequencePreprocessor):
        output_key = "whole"
        __call__ = len

    with pytest.raises(TypeError, match="run_preprocess"):
        dataset.transform(Whole())
    with pytest.raises(ValueError, match="keep=False"):
        dataset.transform("label", len, keep=False)
    with pytest.raises(TypeError, match="callable"):
        dataset.transform("label")
    with pytest.raises(TypeError, match="must return the Sample"):
        dataset.transform(lambda sample: None)[0]
    with pytest.raises(KeyError, match="no channel 'lable'") as error:
        dataset.transform("lable", len)[3]
    assert error.value.__notes__ == ["while applying len to clip 3"]
