"""Channels that declare a kind follow the motion, and the others are never moved unnoticed."""

import functools

import jax
import numpy as np
import pybvh_ml
import pytest
from corpora import Height
from support import KEY, assert_close

import mocax
from mocax.motion import tracks

Pipeline = mocax.AugmentationPipeline
OPTIONS = {"include_positions": True}
CLIPS = [mocax.samples.walk(40, **OPTIONS), mocax.samples.wave(30, **OPTIONS)]
LEFT, RIGHT = (CLIPS[0].skeleton.joint_index(f"{side}Hand") for side in ("Left", "Right"))
TURN = (mocax.rotate_vertical, 1, {"angle": 2.0})
MOVES = Pipeline(
    [
        TURN,
        mocax.mirror,
        (mocax.translate, 1, {"x": 1.0}),
        (mocax.speed_perturbation_arrays, 1, {"factor": 1.3}),
    ]
)


def hand(clip):
    return clip.joint_pos[..., LEFT, :]


def clock(clip, rate=120):
    """A signal whose rows hold their own time, in frames."""
    return np.arange(round(clip.frame_count * rate / clip.fps), dtype=np.float32) * clip.fps / rate


def dataset_with(name, fn, clips=CLIPS, **declaration):
    return mocax.MotionDataset.from_clips(clips).transform("motion", fn, name, **declaration)


@pytest.fixture(scope="module")
def declared():
    dataset = dataset_with("ball", hand, kind="point")
    dataset = dataset.transform("motion", mocax.foot_contacts, "contacts", kind="foot")
    dataset = dataset.transform("motion", clock, "audio", kind="signal", rate=120)
    return dataset.transform(Height())


def each_way(dataset, num_frames):
    """The motion and the channels of the first clip, from each way of getting them."""
    batches = [
        dataset.resident().take([0, 1], KEY, num_frames, crop="center"),
        *dataset.stream(2, num_frames, shuffle=False, crop="center"),
    ]
    return [dataset[0].data, *(jax.tree.map(lambda x: x[0], batch.data) for batch in batches)]


def test_a_held_object_contacts_and_audio_follow_a_pipeline(declared):
    for data in each_way(declared.transform(MOVES), 20):
        clip, length = data["motion"], int(data["motion"].length)
        assert not clip.tracks
        assert_close(data["ball"], clip.joint_pos[:, RIGHT], 1e-5)
        original = mocax.foot_contacts(mocax.mirror(CLIPS[0]))
        assert_close(data["contacts"], mocax.align(original, clip), 1e-5)
        assert data["audio"].shape == (4 * clip.frame_count,)
        assert_close(data["audio"][: 4 * length : 4], clip.source_frame[:length], 1e-4)
        assert_close(data["height"], clip.root_pos[:, 1], 1e-5)


def test_a_step_on_the_motion_channel_takes_them_along_too(declared):
    twice = declared.transform("motion", mocax.mirror).transform("motion", MOVES)
    for dataset, joint in [(declared.transform("motion", mocax.mirror), RIGHT), (twice, LEFT)]:
        assert_close(dataset[0]["ball"], dataset[0]["motion"].joint_pos[:, joint], 1e-5)
    assert not twice[0]["mirrored"]
    assert twice.transform("motion", mocax.mirror)[0]["mirrored"]


@pytest.mark.parametrize(("rate", "rows"), [(120, 80), (100, 67), (12.5, 9)])
def test_a_signal_is_cut_to_the_time_of_the_window(rate, rows):
    dataset = dataset_with("audio", functools.partial(clock, rate=rate), kind="signal", rate=rate)
    for data in each_way(dataset, 20)[1:]:
        assert_close(data["audio"], 10 + np.arange(rows) * 30 / rate, 1e-4)


def test_a_feature_spec_packs_them_and_cuts_them_to_its_frames(declared):
    spec = mocax.FeatureSpec(["track:ball"], num_frames=8, temporal="crop", center_root=False)
    with pytest.raises(ValueError, match=r"'height'.*kind="):
        declared.transform(spec.replace(streams=["track:height"]))[0]
    sample = declared.transform(spec)[0]
    assert_close(sample["features"], sample["ball"], 0)
    assert_close(sample["ball"], hand(CLIPS[0])[16:24], 0)
    assert_close(sample["audio"], clock(CLIPS[0])[64:96], 0)


def traced(dataset, pipeline):
    batch = dataset.collate(list(dataset))
    return jax.eval_shape(lambda batch: batch.augment(pipeline, key=KEY), batch)


@mocax.handles_streams("root_pos", "joint_rot", "joint_pos")
def calls_mirror(clip):
    return mocax.mirror(clip)


@pytest.mark.parametrize(
    ("fn", "step"),
    [
        (hand, TURN),
        (hand, (mocax.mirror, 0.5)),
        (mocax.foot_contacts, mocax.mirror),
        (mocax.foot_contacts, calls_mirror),
        (lambda clip: clip.joint_pos[..., 1], mocax.one_of([mocax.mirror, mocax.reverse_time])),
    ],
)
def test_an_undeclared_channel_that_a_step_would_leave_behind_is_refused(fn, step):
    dataset = dataset_with("extra", fn, per_frame=True)
    with pytest.raises(ValueError, match=r"'extra'.*kind="):
        traced(dataset, Pipeline([step]))
    with pytest.raises(ValueError, match=r"'extra'.*kind="):
        dataset.transform("motion", mocax.mirror)[0]
    assert "extra" in traced(dataset.transform("extra", kind="signal"), Pipeline([step])).data


@pytest.mark.parametrize(
    ("fn", "pipeline"),
    [
        (lambda clip: np.zeros((clip.frame_count, 13)), MOVES),
        (lambda clip: np.zeros((clip.frame_count, 3), int), MOVES),
        (mocax.foot_contacts, Pipeline([mocax.reverse_time])),
    ],
)
def test_a_harmless_undeclared_channel_passes(fn, pipeline):
    batch = traced(dataset_with("confidence", fn, per_frame=True), pipeline)
    assert batch["confidence"].shape[:2] == batch.motion.source_frame.shape


def test_a_custom_step_may_retime_through_source_frame_alone():
    def every_other(clip):
        rows = {k: x[::2] for k, x in {**clip.streams, "source_frame": clip.source_frame}.items()}
        return clip.replace(**rows, length=(clip.length + 1) // 2)

    def rebuilt(clip):
        names = ("length", "skeleton", "representation", "fps")
        rows = {k: x[::2] for k, x in {**clip.streams, "source_frame": clip.source_frame}.items()}
        return mocax.MotionArrays(**{x: getattr(clip, x) for x in names} | rows | {"length": 10})

    clips = [mocax.samples.walk(40)]
    dataset = dataset_with("path", lambda clip: clip.root_pos, clips, per_frame=True)
    batch = dataset.collate(list(dataset)).augment(Pipeline([every_other, rebuilt]), key=KEY)
    assert_close(batch["path"][0], clips[0].root_pos[::4], 0)


@pytest.mark.parametrize("rebuilds", [False, True])
def test_a_declared_channel_follows_a_custom_step_that_retimes_alone(rebuilds):
    def backwards(clip):
        rows = {k: x[::-1] for k, x in {**clip.streams, "source_frame": clip.source_frame}.items()}
        kept = {x: getattr(clip, x) for x in ("length", "skeleton", "representation", "fps")}
        return mocax.MotionArrays(**rows, **kept) if rebuilds else clip.replace(**rows)

    clips = [mocax.samples.walk(12)] * 6
    dataset = dataset_with("time", lambda clip: clip.source_frame, clips, kind="signal")
    dataset = dataset.transform("motion", lambda clip: clip.root_pos[:, 1:2], "y", per_frame=True)
    pipeline = Pipeline([mocax.mirror, (backwards, 0.5)])
    batch = dataset.collate(list(dataset)).augment(pipeline, key=KEY)
    assert {*batch["time"][:, 0].tolist()} == {0, 11}
    assert_close(batch["time"], batch.motion.source_frame, 0)
    assert_close(batch["y"], batch.motion.root_pos[..., 1:2], 1e-6)
    assert batch["mirrored"].all()


def test_a_normalizer_is_fitted_on_a_declared_channel(declared):
    spec = mocax.FeatureSpec(["track:ball"], center_root=False)
    mean = mocax.Normalizer.fit(declared, spec).mean
    assert_close(np.ravel(mean), np.concatenate([*map(hand, CLIPS)]).mean(axis=0), 1e-5)


class Sides(mocax.SequencePreprocessor):
    output_keys = ("ball", "audio")

    def __init__(self, **declaration):
        vars(self).update(declaration)

    def __call__(self, sample):
        return {"ball": hand(sample["motion"]), "audio": clock(sample["motion"])}


def assert_stored_channels_follow(folder):
    dataset = mocax.MotionDataset(folder, keys=["ball", "audio"], **OPTIONS)
    sample = dataset.transform("motion", mocax.mirror)["01_02"]
    assert_close(sample["ball"], sample["motion"].joint_pos[:, RIGHT], 1e-5)
    assert dataset.collate([sample], 20)["audio"].shape == (1, 80)


def test_a_preprocessor_declares_what_it_stores(folder):
    kinds = {"ball": "point", "audio": "signal"}
    sides = Sides(kind=kinds, rate={"audio": 120}, timestamps_from="motion")
    mocax.MotionDataset(folder, **OPTIONS).run_preprocess(sides)
    assert_stored_channels_follow(folder)


def test_a_writer_declares_what_it_stores(folder):
    dataset = mocax.MotionDataset(folder, **OPTIONS)
    clip = dataset["01_02"]["motion"]
    with mocax.ChannelWriter(dataset, "audio", "npy", kind="signal", rate=120) as writer:
        writer.add(clock(clip), "01_02")
        with pytest.raises(ValueError, match=r"must have shape \(48"):
            writer.add(clock(clip), "01_01")
    with mocax.ChannelWriter(dataset, "ball", kind="point") as writer:
        writer.add([0, 0, 0], "01_01", frame=3)
    with mocax.ChannelWriter(dataset, "ball") as writer:
        for frame, place in enumerate(hand(clip)):
            writer.add(place, "01_02", frame=frame)
    assert_stored_channels_follow(folder)
    with pytest.raises(ValueError, match="not an array of numbers"):
        dataset.transform("motion", mocax.mirror)["01_01"]
    with pytest.raises(ValueError, match="declare_channel"):
        mocax.ChannelWriter(dataset, "ball", kind="vector")


def test_a_stored_channel_is_declared_without_computing_it_again(folder):
    dataset = mocax.MotionDataset(folder, **OPTIONS)
    dataset.run_preprocess(Sides())
    entries = {path: path.stat().st_mtime_ns for path in folder.rglob("*.npy")}
    with pytest.raises(ValueError, match=r"in 01_01.*must have shape"):
        dataset.declare_channel("audio", "signal", rate=60)
    dataset.declare_channel("audio", "signal", rate=120)
    dataset.declare_channel("ball", "point")
    dataset.run_preprocess(Sides(), overwrite="stale")
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*.npy")} == entries
    assert_stored_channels_follow(folder)
    dataset.run_preprocess(Sides(), overwrite=True)
    assert_stored_channels_follow(folder)


def test_declaring_a_written_channel_leaves_what_was_derived_from_it_fresh(folder):
    class Count(mocax.SequencePreprocessor):
        output_key, input_keys = "count", ("step",)

        def __call__(self, sample):
            return len(sample["step"].frames)

    dataset = mocax.MotionDataset(folder, filter_fn=lambda name: name == "02_01")
    with mocax.ChannelWriter(dataset, "step") as writer:
        for frame in range(9):
            writer.add(frame, "02_01", frame=frame)
    dataset.run_preprocess(Count())
    dataset.declare_channel("step", "label")
    assert (dataset[0]["step"].tolist(), dataset[0]["count"]) == (list(range(9)), 9)


def test_the_peers_velocities_contacts_and_quaternions_follow_by_themselves(folder, tmp_path):
    wanted = {f"include_{x}": True for x in ("velocities", "foot_contacts", "quaternions")}
    pybvh_ml.preprocess_directory(folder, tmp_path / "peer.npz", **wanted)
    dataset = mocax.MotionDataset.from_preprocessed(tmp_path / "peer.npz")
    pipeline = Pipeline([TURN, mocax.mirror, mocax.reverse_time])
    before, after = dataset["01_01"], dataset.transform(pipeline)["01_01"]
    clip = after["motion"]
    assert_close(after["velocities"], clip.to_bvh().joint_velocities(), 1e-3)
    assert_close(after["joint_quats"], mocax.convert_arrays(clip, to_repr="quat").joint_rot, 1e-5)
    assert (before["foot_contacts"][:, 0] != before["foot_contacts"][:, 1]).any()
    assert_close(after["foot_contacts"], before["foot_contacts"][::-1, ::-1], 0)
    kept = [name for name in clip.skeleton.joint_names if "Hand" not in name]
    fewer = dataset.transform("motion", lambda x: mocax.select_joints(x, kept))["01_01"]
    assert_close(fewer["foot_contacts"], before["foot_contacts"], 0)
    assert fewer["velocities"].shape[1] == len(kept)


def test_bad_declarations_are_named(folder):
    dataset = mocax.MotionDataset(folder, **OPTIONS)
    for call, message in [
        (lambda: dataset.transform("motion", hand, "ball", kind="points"), "kind must be"),
        (lambda: dataset.transform("motion", clock, "audio", rate=120), "kind='signal'"),
        (lambda: dataset.transform("motion", hand, kind="point"), "describes an array"),
        (lambda: dataset.run_preprocess(Sides(kind={"bal": "point"})), "'bal'"),
        (lambda: dataset.run_preprocess(Sides(kind="point")), "rows at another rate"),
        (lambda: mocax.ChannelWriter(dataset, "a", kind="signal", rate=9), "loader 'npy'"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_new_kind_of_track_is_stored_cut_fed_and_packed_with_no_other_change(
    tmp_path, monkeypatch
):
    monkeypatch.setitem(tracks.KINDS, "phase", tracks.Kind())
    monkeypatch.setattr(tracks, "_PUBLIC_KINDS", (*tracks._PUBLIC_KINDS, "phase"))
    dataset = mocax.MotionDataset.from_clips([mocax.samples.walk(12)])
    dataset = dataset.transform("motion", lambda x: x.source_frame / 12, "cycle", kind="phase")
    fed = mocax.MotionDataset.from_preprocessed(dataset.to_preprocessed(tmp_path / "a.npz"))
    fed = fed.windows(8, 4).transform(mocax.AugmentationPipeline([mocax.reverse_time]))
    fed = fed.transform(mocax.FeatureSpec(["track:cycle"]))
    expected = np.array([range(7, -1, -1), range(11, 3, -1)]) / 12
    streamed = next(iter(fed.stream(2, shuffle=False)))
    for batch in (streamed, fed.resident().take([0, 1], KEY), fed.collate(list(fed))):
        assert dict(batch.kinds)["cycle"].kind == "phase"
        assert_close(batch["cycle"], expected, 1e-6)
        assert_close(batch["features"][..., 0], expected, 1e-6)
