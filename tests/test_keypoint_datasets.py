"""Folders of keypoint files and PYSKL's annotations as datasets, and in the commands."""

from pathlib import Path

import jax
import numpy as np
import pytest
from keypoint_generator import (
    body,
    in_image,
    ntu_text,
    person,
    write,
    write_alphapose,
    write_ntu,
    write_openpose,
)
from typer.testing import CliRunner

import mocax
from mocax.cli import app
from mocax.data.splits import ntu_sides
from mocax.io import ntu

NAMES = ["S001C001P001R001A001", "S002C002P003R001A058", "S019C003P045R002A061"]
FRAMES = {f: [pose] for f, pose in enumerate(in_image(body(6)))}
COCO_FRAMES = {f: [poses[0][:17]] for f, poses in FRAMES.items()}


@pytest.fixture(autouse=True)
def _ntu_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    people = [[body(6)], [body(8, 1, sway=0.2), body(8, 2, x=1)], [body(7, 3)]]
    for name, bodies in zip(NAMES, people, strict=True):
        write_ntu(Path(f"ntu/{name}.skeleton"), *bodies)


def run(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    return result.exit_code, result.output


def test_an_ntu_folder_has_the_labels_in_its_names_and_the_standard_splits():
    dataset = mocax.MotionDataset("ntu")
    assert dataset.names == NAMES
    assert [dataset[1][x] for x in ("label", "action", "performer", "camera")] == [57, 58, 3, 2]
    assert dataset[1]["motion"] == mocax.load(f"ntu/{NAMES[1]}.skeleton")
    expected = {
        "ntu60_xsub": [[0], [1]],
        "ntu60_xview": [[1], [0]],
        "ntu120_xsub": [[0, 2], [1]],
        "ntu120_xset": [[1], [0, 2]],
    }
    for protocol, sides in expected.items():
        found = [side.names for side in dataset.ntu_split(protocol)]
        assert found == [[NAMES[x] for x in side] for side in sides]
    assert dataset[1:].ntu_split("ntu120_xsub")[0].names == NAMES[2:]


def test_half_of_the_performers_train():
    for count, protocol in ((40, "ntu60_xsub"), (106, "ntu120_xsub")):
        names = [f"S001C001P{x + 1:03}R001A001" for x in range(count)]
        assert [*map(len, ntu_sides(names, protocol))] == [count // 2] * 2
    with pytest.raises(ValueError, match="are needed, got handshake"):
        ntu_sides(["handshake"], "ntu60_xsub")


def test_the_splits_leave_out_the_samples_that_the_authors_list_as_bad():
    # The first and the last on their list, and another action of each recording.
    bad, good = (
        ["S001C002P005R002A008", "S032C003P067R002A077"],
        ["S001C002P005R002A009", "S032C003P067R002A061"],
    )
    for name in (*bad, *good):
        write_ntu(Path(f"listed/{name}.skeleton"), body(3))
    dataset = mocax.MotionDataset("listed")
    for protocol in ("ntu60_xsub", "ntu60_xview", "ntu120_xsub", "ntu120_xset"):
        kept = sorted(name for side in dataset.ntu_split(protocol) for name in side.names)
        assert kept == (good if "120" in protocol else good[:1])
    actions = [int(x) for own in ntu._bad_actions().values() for x in own]
    assert (len(actions), sum(x <= 60 for x in actions)) == (535, 302)


def test_a_dataset_keeps_the_frame_numbers_of_a_video_that_starts_late():
    write_alphapose(Path("late/a.json"), {f + 50: x for f, x in COCO_FRAMES.items()})
    mocax.preprocess_directory("late", "late.npz")
    for dataset in (mocax.MotionDataset("late"), mocax.MotionDataset.from_preprocessed("late.npz")):
        assert dataset[0]["motion"].source_frame.tolist() == [*range(50, 56)]
    halved = mocax.MotionDataset("late", fps=30, target_fps=15)
    assert halved[0]["motion"].source_frame.tolist() == [25, 26, 27]


def test_two_rigs_of_25_keypoints_do_not_share_a_dataset():
    for rig in ("body25", "body25b"):
        write_openpose(Path(f"mixed/{rig}"), {f: [x] for f, x in enumerate(person(rig))})
    with pytest.raises(ValueError, match=r"keypoints of body25 .* keypoints of body25b"):
        mocax.MotionDataset("mixed")
    first, second = (x["motion"] for x in mocax.MotionDataset("mixed", target_skeleton="coco17"))
    np.testing.assert_allclose(first.people.joint_pos, second.people.joint_pos)


def test_files_with_nobody_are_left_out_and_broken_ones_are_errors():
    write(Path("ntu/S001C001P001R001A002.skeleton"), ntu_text([[], []]))
    with pytest.warns(UserWarning, match="skipped 1 file"):
        dataset = mocax.MotionDataset("ntu")
    assert dataset.names == NAMES
    assert "nobody" in dataset.skipped["S001C001P001R001A002"]
    write(Path("ntu/S001C001P001R001A003.skeleton"), "")
    with pytest.raises(ValueError, match=r"leave out 1 file:\n.*A003"):
        mocax.MotionDataset("ntu")
    with pytest.warns(UserWarning, match="skipped 2 files"):
        assert mocax.MotionDataset("ntu", skip_errors=True).names == NAMES


def test_own_labels_come_on_top_and_a_name_without_any_is_reported():
    write(Path("labels.csv"), "file,label\n" + "".join(f"{x}.skeleton,{x[-3:]}x\n" for x in NAMES))
    sample = mocax.MotionDataset("ntu", labels="labels.csv")[1]
    assert (sample["label"], sample["performer"]) == ("058x", 3)
    write_ntu(Path("ntu/handshake.skeleton"), body(3))
    with pytest.raises(ValueError, match="handshake has no label"):
        mocax.MotionDataset("ntu")
    assert mocax.MotionDataset("ntu", file_pattern="hand*").names == ["handshake"]


def test_a_function_gives_the_classes_of_the_whole_folder_whatever_the_pattern():
    dataset = mocax.MotionDataset("ntu", labels=lambda name: name[:4], file_pattern="*A058")
    assert (dataset.names, dataset.classes()) == (NAMES[1:2], ["S001", "S002", "S019"])


def test_scenes_of_one_and_two_are_prepared_streamed_and_held():
    pytest.importorskip("grain")
    dataset = mocax.MotionDataset("ntu")
    prepared = mocax.MotionDataset.from_preprocessed(mocax.preprocess_directory("ntu", "a.npz"))
    assert [x.data for x in prepared] == [x.data for x in dataset]
    expected = mocax.stack([x["motion"] for x in dataset])
    assert expected.present.any(axis=-1).tolist() == [[True, False], [True, True], [True, False]]
    (batch,) = prepared.stream(3, shuffle=False)
    np.testing.assert_array_equal(batch["motion"].people.joint_pos, expected.people.joint_pos)
    drawn = prepared.resident().sample(jax.random.key(0), 4, 8)
    rows = [[0, 57, 60].index(x) for x in drawn["label"].tolist()]
    np.testing.assert_array_equal(drawn["motion"].present, expected.present[rows])


def test_a_dataset_converts_the_rig_and_the_rate_and_refuses_what_needs_bones():
    dataset = mocax.MotionDataset("ntu", target_skeleton="kinect20", target_fps=15, num_people=1)
    scene, original = dataset[0]["motion"], mocax.load(f"ntu/{NAMES[0]}.skeleton")
    assert (scene.fps, dataset.skeleton.num_joints) == (15, 20)
    np.testing.assert_array_equal(scene.people.root_pos, original.people.root_pos[:1, ::2])
    assert len(mocax.MotionDataset("ntu", target_unit="m", target_world_up="+y")) == 3
    for name, value in {"target_unit": "cm", "target_world_up": "+z", "center_root": True}.items():
        with pytest.raises(ValueError, match=f"{name}= does not apply to NTU"):
            mocax.MotionDataset("ntu", **{name: value})


def test_each_video_of_an_estimator_is_a_clip():
    write_openpose(Path("videos/jump"), FRAMES)
    for name in ("a", "b"):
        write_openpose(Path("videos/both"), FRAMES, name + "_{:012}_keypoints.json")
    write_alphapose(Path("videos/run.json"), COCO_FRAMES)
    write(Path("videos/config.json"), "{}")
    with pytest.raises(ValueError, match=r"both/a has 25 2D keypoints.*run has 17"):
        mocax.MotionDataset("videos")
    write(Path("labels.csv"), "file,label\nboth/a,x\nboth/b,x\njump,y\nrun.json,z\n")
    options = {"target_skeleton": "coco17", "image_size": lambda name: (len(name), 9)}
    dataset = mocax.MotionDataset("videos", labels="labels.csv", **options)
    assert dataset.names == ["both/a", "both/b", "jump", "run"]
    assert (dataset["run"]["label"], dataset["run"]["motion"].image_size[0]) == ("z", 3)
    assert dataset["jump"]["motion"].people.joint_pos.shape == (2, 6, 17, 2)
    assert mocax.MotionDataset("videos/jump").names == ["video"]


def test_keypoints_and_json_beside_files_with_bones_change_nothing():
    mocax.save(mocax.samples.walk(4), Path("ntu/walk.bvh"))
    write_openpose(Path("ntu/walk"), FRAMES)
    write(Path("ntu/walk.json"), "{")
    write(Path("labels.csv"), "clip_id,meta,label\nwalk,walk.json,a\n")
    assert mocax.MotionDataset("ntu", labels="labels.csv").names == ["walk"]
    assert run("convert ntu out") == (0, "Converted 1 of 1 file\n")
    assert mocax.MotionDataset("ntu", file_pattern="*.skeleton").names == NAMES


def test_annotations_give_a_dataset_for_each_split():
    people = [body(6)[None], np.stack([body(8), body(8, 1)]), np.zeros((1, 4, 25, 3))]
    entries = [
        {"frame_dir": name, "label": label, "keypoint": x}
        for label, (name, x) in enumerate(zip(NAMES, people, strict=True))
    ]
    data = {"split": {"train": NAMES[:1], "val": NAMES[1:]}, "annotations": entries}
    train = mocax.MotionDataset.from_pyskl(data, "train", fps=30)
    assert (train.names, train.classes(), train[0]["performer"]) == (NAMES[:1], [0, 1, 2], 1)
    assert train[0]["motion"] == mocax.from_pyskl(entries[0], num_people=2, fps=30)
    with pytest.warns(UserWarning, match="nobody is seen"):
        assert mocax.MotionDataset.from_pyskl(data, "val").names == NAMES[1:2]
    with pytest.raises(TypeError, match="opens no pickle"):
        mocax.MotionDataset.from_pyskl("ntu60_3danno.pkl")
    flat = {"label": 0, "keypoint": np.ones((1, 4, 17, 2))}
    with pytest.raises(ValueError, match="differs"):
        mocax.MotionDataset.from_pyskl([entries[0], flat])


def test_the_commands_take_keypoints_or_refuse_them_by_name():
    code, report = run("inspect ntu")
    assert (code, report.count("kinect25"), report.count("person")) == (0, 3, 4)
    assert run("prepare ntu a.npz --num-people 1") == (0, "Prepared 3 clips, 21 frames, in a.npz\n")
    assert run("convert ntu out") == (0, "Converted 3 of 3 files\n")
    array = np.load(f"out/{NAMES[0]}.npy")
    np.testing.assert_allclose(array, [body(6), np.full((6, 25, 3), np.nan)], rtol=1e-6)
    write_openpose(Path("jump"), FRAMES)
    assert run("convert jump jump.npy --to h36m17")[0] == 0
    assert np.load("jump.npy").shape == (1, 6, 17, 2)
    assert run("preview jump --to coco17 --image-size 1920 1080") == (0, "Saved jump-preview.png\n")
    assert "which a .bvh file cannot hold" in run("convert ntu out --to bvh")[1]
    for line in ("augment ntu out", "demo ntu"):
        code, message = run(line)
        assert code == 1
        assert "NTU RGB+D files hold keypoints without rotations" in message
