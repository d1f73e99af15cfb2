"""What a `Batch` tells about the steps that ran: mirrors, masks, and the labels that were mixed."""

import functools

import jax
import numpy as np
import pytest
from support import KEY, assert_close, assert_same_leaves, conversions

import mocax

Pipeline = mocax.AugmentationPipeline
MIX = (mocax.mixup, 0.7, {"weight": mocax.Uniform(0.2, 0.8), "align": False})
SPAN = (mocax.swap_time_span, 0.7, {"fraction": 0.5, "align": False})
COUNT = 8


def marked(number):
    """A still clip whose joints show its number, one-hot, so that they are its own soft label."""
    points = np.zeros((4, COUNT + 1, 3))
    points[:, 1 + number, 1] = 1
    return mocax.from_keypoints(points)


def shown(batch):
    return batch.motion.joint_pos[:, :, 1:, 1].mean(axis=1)


@pytest.fixture(scope="module")
def dataset():
    labels = [{"label": f"class {x}", "number": x, "age": x / 2} for x in range(COUNT)]
    dataset = mocax.MotionDataset.from_clips(map(marked, range(COUNT)), labels=labels)
    return dataset.transform("number", lambda x: np.full(4, x / 2), "ages", per_frame=True)


@pytest.mark.parametrize(
    "pipelines",
    [
        [Pipeline([MIX, (Pipeline([SPAN, MIX]), 0.8)])],
        [mocax.some_of([MIX, MIX], 2), mocax.one_of([SPAN, mocax.reverse_time])],
    ],
    ids=["nested", "chosen"],
)
def test_soft_labels_are_the_shares_of_the_motion(dataset, pipelines):
    batch = functools.reduce(mocax.MotionDataset.transform, pipelines, dataset).resident()
    batch = batch.sample(KEY, 32)
    assert ((shown(batch) > 0).sum(axis=1) > 2).any()
    for part in (batch, jax.tree.map(lambda x: x[5:9], batch)):
        assert_close(part.soft_labels(), shown(part), 1e-6)
        assert_close(part.soft_labels("number"), shown(part), 1e-6)
        assert_close(part.soft_values("age"), shown(part) @ (np.arange(8, dtype="f") / 2), 1e-5)
        assert_close(part["ages"].mean(axis=1), part.soft_values("age"), 1e-5)
        assert (part["label"] == part.index).all()


def test_filler_brings_in_no_other_clip_and_has_no_label(dataset):
    batch = dataset.transform(Pipeline([MIX])).resident().take([3, 4] + [-1, 99] * 7, KEY)
    assert_close(shown(batch)[:2, 3:5].sum(axis=1), [1, 1], 1e-6)
    assert_close(batch.soft_labels(), np.pad(shown(batch)[:2], [(0, 14), (0, 0)]), 1e-6)


def test_a_stream_mixes_and_a_lone_sample_cannot(dataset):
    mixing = dataset.transform(Pipeline([MIX]))
    for batch in mixing.stream(4):
        assert_close(batch.soft_labels(), shown(batch), 1e-6)
    with pytest.raises(ValueError, match="lone sample has no partner"):
        mixing[0]
    with pytest.raises(ValueError, match="before they were mixed"):
        batch.with_channels({"label": batch["label"] + 1}).soft_labels()


def test_without_mixing_the_labels_are_one_hot_over_all_the_classes(dataset):
    batch = dataset[2:4].collate(list(dataset[2:4]))
    assert_close(batch.soft_labels(), np.eye(COUNT)[2:4], 0)
    assert np.isnan(batch.soft_labels(num_classes=3)).all(axis=1).tolist() == [False, True]
    with pytest.raises(ValueError, match="soft_values"):
        batch.soft_labels("age")


@pytest.fixture(scope="module")
def waves():
    clip = mocax.samples.wave(20, representation=None, include_positions=True)
    return mocax.MotionDataset.from_clips([clip] * COUNT)


def test_mirrored_and_visible_come_from_the_clip(waves):
    @mocax.handles_streams("root_pos", "joint_pos")
    def wrapper(clip, *, key):
        return mocax.mask_joints(mocax.mirror(clip), rate=0.1, key=key).clip

    partial = functools.partial(mocax.mirror, lateral_axis="+x")
    before = waves.collate(list(waves))
    batch = before.augment(Pipeline([(wrapper, 0.5)]), key=KEY)
    batch = batch.augment(Pipeline([(partial, 0.5)]), key=jax.random.key(1))
    heights, old = batch.motion.joint_pos[..., 1], before.motion.joint_pos[..., 1]
    is_same = (np.isclose(heights, old, atol=1e-5) | (heights == 0)).all(axis=(1, 2))
    assert {*is_same.tolist()} == {True, False}
    assert_close(batch["mirrored"], ~is_same, 0)
    assert not batch["visible"].all()
    assert_close(batch["visible"], batch.motion.joint_pos.any(axis=-1), 0)


def test_a_pipeline_that_cannot_mirror_or_hide_adds_no_channel(waves):
    batch, pipeline = waves.collate(list(waves)), Pipeline([mocax.reverse_time])
    assert list(jax.eval_shape(lambda: batch.augment(pipeline, key=KEY)).data) == ["motion"]


def test_a_spec_after_a_pipeline_reads_the_rotations_once_and_draws_as_if_apart():
    dataset = mocax.MotionDataset.from_clips([mocax.samples.walk(11, representation="6d")] * 2)
    pipeline = Pipeline([(mocax.rotate_vertical, 1, {"angle": mocax.Uniform(0, 6)})])
    spec = mocax.FeatureSpec(["joint_pos"], num_frames=3, temporal="random_crop")
    dataset = dataset.transform(pipeline).transform(spec)
    sample, (first, second) = dataset[1], dataset.drawn(1)
    clip = pipeline(mocax.samples.walk(11, representation="6d"), key=first.key)
    assert_close(sample["features"], spec(clip, key=second.key)[0], 1e-5)
    assert_same_leaves(sample["motion"], spec.frames(clip, key=second.key))

    def reads(*steps):
        narrow = mocax.samples.walk(11, dtype=jax.numpy.bfloat16)
        narrow = narrow.replace(root_pos=clip.root_pos)
        plain = mocax.MotionDataset.from_clips([narrow] * 2)
        resident = functools.reduce(mocax.MotionDataset.transform, steps, plain).resident()
        return conversions(lambda _: resident.sample(KEY, 2), clip)

    assert reads(pipeline, spec) == reads(pipeline) > 0


def test_packing_a_sharded_batch_again_traces_nothing(dataset, monkeypatch):
    mesh = jax.make_mesh((1,), ("data",), axis_types=(jax.sharding.AxisType.Explicit,))
    sharding = jax.NamedSharding(mesh, jax.P("data"))
    (batch,) = dataset.stream(COUNT, keys=[], sharding=sharding)
    spec = mocax.FeatureSpec(["joint_pos"], num_frames=2, temporal="crop", center_root=False)
    expected = batch.with_features(spec)
    monkeypatch.delattr(mocax.FeatureSpec, "frames")
    assert batch.with_features(spec) == expected
