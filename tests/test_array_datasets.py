"""Datasets over plain arrays of keypoints."""

import pickle
import tracemalloc

import jax
import numpy as np
import pytest
from support import KEY, assert_close, assert_same_leaves

import mocax

from_arrays = mocax.MotionDataset.from_arrays
KINECT, COCO = mocax.ready_skeleton("kinect25"), mocax.ready_skeleton("coco17")
LENGTHS, LABELS = [40, 7, 23, 31], [2, 0, 2, 1]


def ntu_arrays():
    """(N, M, T, V, C), centred on the first spine as CTR-GCN's are. Two clips have one person."""
    x = np.random.default_rng(0).normal(size=(4, 2, 40, 25, 3)).astype(np.float32)
    x[:, 0, 0, 1] = x[:2, 1] = x[3, 1, :9] = x[3, 0, 5, 7] = 0
    for clip, length in zip(x, LENGTHS, strict=True):
        clip[:, length:] = 0
    x[3, 0, 6, 8, 1] = np.nan
    return x


def as_scene(values):
    people = [mocax.from_keypoints(x, KINECT, fps=30) for x in values]
    return mocax.Scene(mocax.stack(people), values.any(axis=(2, 3)))


X = ntu_arrays()
FLAT = X.transpose(0, 2, 1, 3, 4).reshape(4, 40, 150)
SCENES = [as_scene(x[:, :length]) for x, length in zip(X, LENGTHS, strict=True)]
DATASET = from_arrays(FLAT, "kinect25", layout="tmvc", labels=np.eye(5)[LABELS], fps=30)


def motions(dataset):
    return [sample["motion"] for sample in dataset]


@pytest.mark.parametrize(
    ("x", "layout"),
    [
        (FLAT, "tmvc"),
        (np.asfortranarray(X, ">f8"), "mtvc"),
        (np.ascontiguousarray(X.transpose(0, 4, 2, 3, 1)), "NCTVM"),
        ([X[0, :1], X[1, :1, :7], X[2], X[3, :, :33]], "mtvc"),
        (np.where(X.any(axis=(3, 4), keepdims=True), X, np.nan), "mtvc"),
    ],
)
def test_every_layout_gives_the_scenes_of_from_keypoints(x, layout):
    dataset = from_arrays(x, "kinect25", layout=layout, fps=30)
    assert_same_leaves(motions(dataset), SCENES, 0)
    assert dataset[3]["motion"].track("confidence")[0, [0, 5, 6], [1, 7, 8]].tolist() == [1, 0, 0]


def test_a_layout_without_people_gives_clips():
    clips = motions(from_arrays(X[:3, 0].reshape(3, 40, 75), KINECT, lengths=[5, 7, 2]))
    expected = [mocax.from_keypoints(X[i, 0, :n], KINECT) for i, n in enumerate([5, 7, 2])]
    assert_same_leaves(clips, expected, 0)
    assert motions(from_arrays(X[:, 0], None))[1].joint_pos.shape == (7, 25, 3)


def test_a_rig_with_bones_gives_each_clip_its_own():
    walk = mocax.samples.walk(20)
    points = np.asarray(mocax.forward_kinematics(walk))
    dataset = from_arrays([points, points[:9]], walk.skeleton)
    assert_same_leaves(dataset[1]["motion"], mocax.from_keypoints(points[:9], walk.skeleton), 0)
    assert next(iter(dataset.stream(2))).motion.skeleton.offsets.shape == (2, 21, 3)


def test_scores_follow_the_coordinates():
    x = np.random.default_rng(0).uniform([1, 1, 0.1], [640, 480, 1], (2, 12, 17, 3))
    x[1, 3, 4, 2], x[1, 5, 6, 2], x[1, 9:, :, 2] = 0, np.nan, 0
    expected = mocax.from_keypoints(x[1, :9], COCO, image_size=(640, 480))
    assert_same_leaves(from_arrays(x, COCO, image_size=(640, 480))[1]["motion"], expected, 0)
    unsized = from_arrays(x, COCO, layout="tvs")[1]["motion"]
    assert_same_leaves(unsized, expected.replace(image_box=None), 0)
    assert from_arrays(x[..., :2].astype(int), COCO)[0]["motion"].dims == 2
    in_space = from_arrays(x[..., [0, 1, 0, 2]], COCO, up_axis="+z")[1]["motion"]
    assert (in_space.dims, in_space.skeleton.world_up) == (3, "+z")
    assert_close(in_space.track("confidence"), expected.track("confidence"), 0)
    with pytest.raises(ValueError, match="write s for c"):
        from_arrays(x, COCO)


def test_one_hot_rows_are_classes_and_other_rows_stay():
    assert [sample["label"] for sample in DATASET] == LABELS
    assert DATASET.classes() == [0, 1, 2, 3, 4]
    for labels in (np.array(LABELS), np.array(LABELS)[:, None], LABELS):
        assert [x["label"] for x in from_arrays(X, KINECT, layout="mtvc", labels=labels)] == LABELS
    several = from_arrays(X, KINECT, layout="mtvc", labels=np.ones((4, 2)))
    assert several[0]["label"].tolist() == [1, 1]


def test_a_clip_with_nobody_is_left_out_with_its_label():
    x = X * np.float32([1, 0, 1, 1])[:, None, None, None, None]
    with pytest.warns(UserWarning, match="skipped b, in which nobody"):
        dataset = from_arrays(x, KINECT, layout="mtvc", labels=[*"wxyz"], names=[*"abcd"])
    assert {sample.name: sample["label"] for sample in dataset} == {"a": "w", "c": "y", "d": "z"}
    assert list(dataset.skipped) == ["b"]


def test_it_feeds_as_a_dataset_of_the_same_scenes_does(tmp_path):
    def results(dataset):
        windows = dataset.filter(lambda sample: sample["label"] > 0).windows(16, keep_tail=True)
        batches = [
            next(iter(dataset.stream(4, 16, epoch=0))),
            next(iter(windows.stream(4, epoch=0))),
            next(iter(dataset.transform("motion", lambda x: x[1:]).stream(4, 16, epoch=0))),
            dataset.resident().sample(KEY, 4, 16),
        ]
        spec = mocax.FeatureSpec(["joint_pos"], "tvc")
        moments = jax.tree.leaves(mocax.Normalizer.fit(dataset, spec))
        parts = [motions(x) for x in dataset.split([0.5, 0.5], by=None)]
        return [(x.motion, x["label"]) for x in batches], moments, parts

    expected = results(mocax.MotionDataset.from_clips(SCENES, labels=LABELS))
    assert_same_leaves(results(DATASET), expected, 0)
    prepared = mocax.MotionDataset.from_preprocessed(DATASET.to_preprocessed(tmp_path / "x.npz"))
    assert prepared.classes() == DATASET.classes()
    for copy in (prepared, pickle.loads(pickle.dumps(DATASET))):
        assert_same_leaves(motions(copy), SCENES, 0)


def test_ctr_gcn_gets_the_real_frames_alone():
    dataset = DATASET[:3].transform(mocax.recipes.CtrGcnInputs(["joint"], mode="test"))
    (batch,) = dataset.stream(3, shuffle=False)
    for features, x, length in zip(batch["features"], X, LENGTHS, strict=False):
        # CTR-GCN's `valid_crop_resize`, with PyTorch's `align_corners=False`.
        margin = int((1 - 0.95) * length / 2)
        kept = x[:, margin : length - margin].transpose(3, 1, 2, 0)
        frames = np.arange(kept.shape[1])
        times = (np.arange(64) + 0.5) * len(frames) / 64 - 0.5
        weights = np.array([np.interp(times, frames, row) for row in np.eye(len(frames))])
        assert_close(features, np.einsum("cfvm,ft->ctvm", kept, weights), 1e-4)


def test_a_memmap_is_not_copied(tmp_path):
    np.save(tmp_path / "x.npy", np.tile(FLAT, (50, 8, 1)))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    tracemalloc.start()
    dataset = from_arrays(x, "kinect25", layout="tmvc")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2
    assert_close(dataset[196]["motion"].people.joint_pos[0, :40], X[0, 0], 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layout": "tvx"}, "layout must order the letters"),
        ({"layout": "tcvm"}, r"clip 0: its shape \(2, 40, 25, 3\) does not fit"),
        ({"layout": "tvc"}, "which has 3 axes"),
        ({"x": FLAT, "layout": "tvc"}, "gives a joint 6 numbers"),
        ({"x": FLAT[..., 1:], "layout": "tmvc"}, "149 does not split"),
        ({"x": [X[0], X[1, ..., :2]]}, "clip 1: .* the first clip has"),
        ({"x": [X[0], X[0] + np.inf]}, "clip 1: .* infinite"),
        ({"x": X.astype(str)}, "must hold numbers"),
        ({"x": np.zeros_like(X)}, "no clip with anybody"),
        ({"x": []}, "no clip with anybody"),
        ({"x": {"x_train": X}}, "pass one of its arrays"),
        ({"skeleton": "coco17"}, "25 joints; the skeleton has 17"),
        ({"layout": "mtvs"}, "confidence must be finite and not negative"),
        ({"labels": [1, 2]}, "2 labels for 4 clips"),
        ({"lengths": [1, 2]}, "a whole number for each of the 4 clips"),
        ({"lengths": [1, 2, 41, 3]}, "clip 2: its length is 41"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        from_arrays(**{"x": X, "skeleton": KINECT, "layout": "mtvc"} | changes)


@pytest.mark.parametrize(("name", "up_axis"), [("mediapipe33", "-y"), ("holistic75", None)])
def test_a_depth_in_an_image_is_read_as_from_keypoints_reads_it(name, up_axis):
    x = np.random.default_rng(0).uniform(-0.1, 0.9, (2, 8, int(name[-2:]), 3)).astype(np.float32)
    options = {"image_size": (1, 1), "up_axis": up_axis}
    clip = from_arrays(x, name, **options)[1]["motion"]
    assert_close(clip.joint_pos, x[1], 0)
    assert clip.skeleton == mocax.from_keypoints(x[1], name, **options).skeleton
    assert clip.skeleton.mirror_plane == 0.5


def test_labels_may_be_columns_and_a_fold_may_be_an_array_of_rows():
    labels = {"label": np.array(LABELS), "subject": ["a", "b", "b", "c"]}
    dataset = from_arrays(FLAT, "kinect25", layout="tmvc", labels=labels)
    for rows in [1, 2], np.array([False, True, True, False]):
        assert [(x["label"], x["subject"]) for x in dataset[rows]] == [(0, "b"), (2, "b")]
    assert dataset[1:][np.array([-1, 0])].names == ["clip 3", "clip 1"]
    assert not len(dataset[[]])


def test_a_tree_that_starts_at_the_head_has_it_among_the_heads_joints():
    rig = mocax.Skeleton.from_parents(["HEAD", "NECK", "TORSO"], [-1, 0, 1])
    assert mocax.get_body_partitions(rig)["head"] == [0, 1]
