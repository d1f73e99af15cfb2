"""Clips with tracks, and scenes, from a dataset in memory to a batch and to a prepared file."""

import pickle

import jax
import numpy as np
import pytest
from support import KEY, assert_close, assert_same_leaves

import mocax
from mocax.ops.time import take_frames, window

Pipeline = mocax.AugmentationPipeline
OPTIONS = {"include_positions": True, "position_centering": "first"}


def person(frames, seed):
    random, clip = np.random.default_rng(seed), mocax.samples.walk(frames, **OPTIONS)
    joints, rows = clip.skeleton.num_joints, int(np.ceil(frames * 100 / 30))
    confidence = np.ones((frames, joints), np.float32)
    confidence[:seed, 0] = 0
    for name, values, kind, rate in [
        ("ball", random.normal(size=(frames, 3)).astype(np.float32), "point", None),
        ("phase", random.integers(9, size=frames, dtype=np.int32), "label", None),
        ("mel", random.normal(size=(rows, 2)).astype(np.float32), "signal", 100),
        ("tokens", random.integers(9, size=frames * 2, dtype=np.int32), "signal", 60),
        ("confidence", confidence, None, None),
    ]:
        clip = clip.with_track(name, values, kind, rate=rate)
    moved = clip.root_pos + np.float32([seed, 0, 0])
    return clip.replace(root_pos=moved, mirrored=np.bool_(seed % 2))


def scene(frames, *seeds, present=None):
    return mocax.Scene(mocax.stack([person(frames, seed) for seed in seeds]), present)


@pytest.fixture(scope="module", params=["clips", "scenes"])
def dataset(request):
    motions = [person(20, 0), person(7, 1), person(26, 2)]
    if request.param == "scenes":
        late = np.arange(20) >= np.array([[12], [0]])
        motions = [scene(20, 0, 2, present=late), scene(7, 1), scene(26, 0, 2, 4)]
    dataset = mocax.MotionDataset.from_clips(motions, labels=["b", "a", "b"], classes=[*"bca"])
    return dataset.transform("motion", lambda x: x.source_frame, "time", kind="signal")


def test_every_feed_gives_the_same_true_windows(dataset):
    resident = dataset.resident().take(np.arange(3), KEY, 10, crop="center")
    (streamed,) = dataset.stream(3, 10, shuffle=False, crop="center")
    assert_same_leaves(resident, streamed)
    for row, start in enumerate([5, 0, 8]):
        whole = dataset[row]["motion"]
        expected = take_frames(whole, window(whole.length, 10, start))
        assert_same_leaves(jax.tree.map(lambda x, row=row: x[row], resident.motion), expected)
    assert_close(resident["time"], resident.motion.source_frame, 0)


def test_a_prepared_file_holds_all_of_it(dataset, tmp_path):
    dataset = dataset.transform("time", lambda x: np.repeat(x, 3), "fast", kind="signal", rate=90)
    dataset = dataset.transform("time", np.flip, "loose", per_frame=True)
    dataset = dataset.transform("motion", lambda x: take_frames(x, window(x.length, 6, 1)))
    dataset = dataset.transform("label", lambda x: np.full(2, ord(x)), "code")
    dataset = dataset.transform("loose", lambda x: x[:6])
    corpus = dataset.to_preprocessed(tmp_path / "all.npz")
    opened = pickle.loads(pickle.dumps(mocax.MotionDataset.from_preprocessed(corpus)))
    assert (opened.names, opened.classes()) == (dataset.names, [*"bca"])
    assert opened.skeleton == dataset.skeleton
    assert opened.collate(list(opened)) == dataset.collate(list(dataset))
    assert [x["motion"] for x in opened] == [x["motion"] for x in dataset]


def test_a_frame_has_its_tracks(dataset):
    class Now(mocax.FramePreprocessor):
        output_keys = ("ball", "tokens", "root")

        def __call__(self, sample):
            frame = sample["motion"]
            tracks = {name: frame.track(name) for name in ("ball", "tokens")}
            return {**tracks, "root": frame.root_pos}

    for vmap in (False, True):
        now = Now()
        now.vmap = vmap
        sample = dataset.transform(now)[1]
        clips = getattr(sample["motion"], "people", sample["motion"])
        assert_close(np.moveaxis(sample["ball"], 0, -2), clips.track("ball"), 0)
        assert_close(np.moveaxis(sample["root"], 0, -2), clips.root_pos, 0)
        tokens = clips.track("tokens")
        assert_close(np.moveaxis(sample["tokens"], 0, -2).reshape(tokens.shape), tokens, 0)


def test_a_scenes_channels_follow_a_pipeline():
    walk, wave = (x(12, include_positions=True) for x in (mocax.samples.walk, mocax.samples.wave))
    scenes = [mocax.Scene(mocax.stack(x), y) for x, y in [([walk, wave], [0, 1]), ([wave], None)]]
    left, right = (walk.skeleton.joint_index(f"{side}Hand") for side in ("Left", "Right"))
    dataset = mocax.MotionDataset.from_clips(scenes)
    dataset = dataset.transform("motion", lambda _: wave.joint_pos[:, left], "ball", kind="point")
    dataset = dataset.transform("motion", lambda x: x.source_frame, "time", per_frame=True)
    dataset = dataset.transform(
        "motion", lambda x: x.people.joint_pos[..., 1].swapaxes(0, 1), "heights", kind="joint"
    )
    pipeline = Pipeline([mocax.mirror, mocax.canonicalize, mocax.reverse_time])
    (batch,) = dataset.transform(pipeline).stream(2, shuffle=False)
    points = batch.motion.people.joint_pos
    assert_close(batch["ball"], points[(0, 1), (1, 0), :, right], 1e-5)
    assert_close(batch["heights"], points[..., 1].swapaxes(1, 2), 1e-5)
    assert_close(batch["time"], batch.motion.source_frame, 0)
    assert batch["visible"].all(axis=(1, 3)).tolist() == [[False, True], [True, False]]
    assert batch["mirrored"].all()


def test_scenes_are_packed_alike_alone_and_in_a_batch():
    dataset = mocax.MotionDataset.from_clips([scene(9, 0, 2), scene(7, 1)])
    pipeline = Pipeline([(mocax.rotate_vertical, 1, {"angle": mocax.Uniform(0, 6)})])
    spec = mocax.FeatureSpec(["joint_pos", "confidence"], "ctvm", mask="entries")
    dataset = dataset.transform(pipeline).transform(spec)
    sample, (batch,) = dataset[1], dataset.stream(2, shuffle=False)
    tensor, mask = spec(sample["motion"])
    assert (tensor.shape, tensor[..., 1].any()) == ((4, 7, 21, 2), False)
    for name, expected in [("features", tensor), ("mask", mask)]:
        assert_close(sample[name], expected, 1e-5)
        assert_close(batch[name][1, :, :7], expected, 1e-5)


def test_scenes_that_a_transform_leaves_uneven_are_filled_up():
    dataset = mocax.MotionDataset.from_clips([person(7, 0), person(8, 0)])
    dataset = dataset.transform("motion", lambda x: mocax.Scene(mocax.stack([x] * (x.length - 6))))
    assert dataset.collate(list(dataset)).motion.present.tolist() == [[True, False], [True, True]]


def test_keypoints_with_no_bones_or_no_skeleton_can_be_prepared(tmp_path):
    points = np.random.default_rng(0).normal(size=(5, 3, 3))
    rig = mocax.Skeleton.from_parents(["hip", "chest", "head"], [-1, 0, 1])
    for clip in (mocax.from_keypoints(points), mocax.from_keypoints(points, rig, up_axis="+y")):
        dataset = mocax.MotionDataset.from_clips([clip])
        assert dataset.to_preprocessed(tmp_path / "points.npz", overwrite=True)["clips"][0] == clip


def test_channels_can_be_stored_beside_a_prepared_file(dataset, tmp_path):
    class Length(mocax.SequencePreprocessor):
        output_key = "length"

        def __call__(self, sample):
            return len(sample)

    dataset.to_preprocessed(tmp_path / "motions.npz", keys=[])
    opened = mocax.MotionDataset.from_preprocessed(tmp_path / "motions.npz")
    opened.run_preprocess(Length())
    assert [{**x.data, "motion": 0} for x in opened] == [
        {"motion": 0, "length": length} for length in (20, 7, 26)
    ]


def test_what_cannot_be_prepared_is_named_and_leaves_no_file(tmp_path):
    dataset = mocax.MotionDataset.from_clips([person(7, 0), person(8, 0)])

    def uneven(clip):
        return clip.without_tracks("mel") if clip.frame_count == 8 else clip

    for source, message in [
        (dataset.transform(Pipeline([mocax.mirror])), "drawn only once"),
        (dataset.transform("motion", lambda clip: clip, "view"), "'view' of clip 0.*keys="),
        (dataset.transform("motion", uneven), "set of tracks"),
        (dataset[:0], "no clips"),
    ]:
        with pytest.raises(ValueError, match=message):
            source.to_preprocessed(tmp_path / "bad.npz")
    assert not list(tmp_path.glob("*.npz"))
    dataset.to_preprocessed(tmp_path / "good.npz")
    with pytest.raises(FileExistsError):
        dataset.to_preprocessed(tmp_path / "good.npz")
