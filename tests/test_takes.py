"""Every take of a file is a clip, in datasets and in the commands."""

from pathlib import Path

import numpy as np
import pytest
from corpora import save
from fbx_writer import fbx_text, node, take
from gltf_generator import Gltf
from support import assert_close
from typer.testing import CliRunner

import mocax
from mocax.cli import app

NAMES = ["hero@Rig_Walk", "hero@.._.._run", "hero@rig_walk-2", "hero@animation_3"]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def library(path="in/hero.glb", rates=(30, 30, 30, 30)):
    """Take k moves the hips along X by k + 1 in a second."""
    gltf = Gltf()
    for number, rate in enumerate(rates):
        times = np.arange(rate + 1) / rate
        gltf.animate(1, "translation", times, times[:, None] * (number + 1, 0, 0), take=number)
    for entry, name in zip(
        gltf.root["animations"], ("Rig|Walk", "../../run", "rig_walk"), strict=False
    ):
        entry["name"] = name
    Path(path).parent.mkdir(exist_ok=True)
    gltf.save(Path(path))


def travel(clip):
    return np.linalg.norm(clip.root_pos[-1] - clip.root_pos[0])


def assert_each_take(clips):
    distances = np.array([*map(travel, clips)])
    assert_close(distances / distances[0], [1, 2, 3, 4], 1e-4)


@pytest.mark.parametrize("workers", [1, 2])
def test_each_take_is_a_clip_with_a_name_that_is_fit_for_a_path(workers):
    library()
    dataset = mocax.MotionDataset("in", max_workers=workers)
    assert dataset.names == sorted(NAMES)
    assert_each_take(dataset[name]["motion"] for name in NAMES)


def test_workers_follow_a_change_of_the_working_folder(tmp_path, monkeypatch):
    for count in (2, 3):
        (folder := tmp_path / str(count)).mkdir()
        monkeypatch.chdir(folder)
        library(rates=[30] * count)
        assert len(mocax.MotionDataset("in", max_workers=2)) == count


def test_a_lone_take_and_a_chosen_one_keep_the_files_name():
    library(), library("in/short.glb", [30])
    assert mocax.MotionDataset("in").names[-1] == "short"
    assert mocax.MotionDataset("in", take=0).names == ["hero", "short"]
    assert mocax.MotionDataset("in", filter_fn=lambda x: "run" in x).names == [NAMES[1]]


def test_takes_are_sampled_at_their_files_commonest_rate():
    library(rates=(60, 24, 24, 30))
    dataset = mocax.MotionDataset("in")
    assert {(x["motion"].fps, x["motion"].frame_count) for x in dataset} == {(24, 25)}
    assert_each_take(dataset[name]["motion"] for name in NAMES)


def test_a_files_label_goes_to_the_takes_that_have_none():
    library()
    Path("labels.csv").write_text("file,label\nhero.glb,idle\nhero@Rig_Walk,walk\n")
    for labels in ("labels.csv", {"hero": "idle", "hero@Rig_Walk": "walk"}):
        dataset = mocax.MotionDataset("in", labels=labels)
        assert [dataset[name]["label"] for name in NAMES] == ["walk", "idle", "idle", "idle"]
    by_name = mocax.MotionDataset("in", labels=lambda name: name.split("@")[1])
    assert by_name[NAMES[0]]["label"] == "Rig_Walk"


def test_a_damaged_take_is_named_and_the_others_are_read():
    gltf = Gltf()
    for number, value in enumerate((1, np.nan, 2)):
        gltf.animate(1, "translation", [0, 1 / 30], [[0, 0, 0], [value, 0, 0]], take=number)
    Path("in").mkdir()
    gltf.save(Path("in/a.glb"))
    with pytest.warns(UserWarning, match="a@animation_1: "):
        dataset = mocax.MotionDataset("in", skip_errors=True)
    assert dataset.names == ["a@animation_0", "a@animation_2"]
    result = CliRunner().invoke(app, ["convert", "in", "out"])
    assert (result.exit_code, "in its take 'animation_1'" in result.output) == (1, True)
    assert sorted(x.stem for x in Path("out").iterdir()) == dataset.names


def test_fbx_takes_too():
    nodes = [node("Hips"), node("Spine", "Hips", T=(0, 10, 0))]
    takes = [
        take(x, [0, 1], {("Hips", "T"): [(0, 0, 0), (y, 0, 0)]}) for x, y in [("a", 1), ("b", 2)]
    ]
    Path("hero.fbx").write_text(fbx_text(nodes, takes))
    dataset = mocax.MotionDataset(".")
    assert dataset.names == ["hero@a", "hero@b"]
    assert_close([travel(sample["motion"]) for sample in dataset], [0.01, 0.02], 1e-6)


def test_the_commands_write_every_take_into_a_folder():
    library()
    for arguments in ("convert in out", "augment in more --no-mirror --up-axis +y"):
        assert CliRunner().invoke(app, arguments.split()).exit_code == 0
    assert_each_take(mocax.load(f"out/{name}.bvh") for name in NAMES)
    assert {x.name for x in Path("more").iterdir()} == {f"{x}_aug000.bvh" for x in NAMES}


def test_annotations_outlast_a_repair_and_derived_values_do_not(monkeypatch):
    walk = mocax.samples.walk(20)
    save(walk.replace(root_pos=walk.root_pos + np.eye(20, 1) * 5), Path("in/a.bvh"))
    with monkeypatch.context() as patch:
        patch.setattr("mocax.data.reading.clips.without_calibration_pose", lambda x: (x, 0))
        for key, clips in {"grade": "in", "start": mocax.MotionDataset("in")}.items():
            with mocax.ChannelWriter(clips, key, "npy") as writer:
                writer.add(5, "a")
    with pytest.warns(UserWarning, match="calibration pose"):
        assert mocax.MotionDataset("in").stale_channels() == {"start": ["a"]}


def test_the_real_library_matches_its_takes_one_by_one(mocap):
    path = mocap / "characters/mesh2motion_human.glb"
    dataset = mocax.MotionDataset(path.parent, file_pattern=path.name)
    assert len(dataset) == 37
    for name in ("Angry", "Backflip", "Bow"):
        served = mocax.forward_kinematics(dataset[f"{path.stem}@{name}"]["motion"])
        own = mocax.load(path, take=name, skeleton=dataset.skeleton)
        assert_close(served, mocax.forward_kinematics(own), 1e-5)
    pooled = mocax.MotionDataset(path.parent, file_pattern=path.name, target_skeleton="smpl22")
    assert pooled.names == dataset.names
    assert len({sample["motion"].joint_rot.tobytes() for sample in pooled}) == 37


def test_a_take_that_holds_a_joint_elsewhere_has_the_same_rig():
    gltf, times = Gltf(), [0, 1 / 30]
    for number in range(3):
        gltf.animate(1, "translation", times, [[0, 1, 0], [1, 1, 0]], take=number)
    aside = np.cross(gltf.nodes[2]["translation"], (0.6, 0, 0.8))
    gltf.animate(2, "translation", times, [aside, aside], take=1)
    Path("in").mkdir()
    gltf.save(Path("in/a.glb"))
    for number, sample in enumerate(dataset := mocax.MotionDataset("in")):
        points = mocax.forward_kinematics(sample["motion"])
        assert_close(points, gltf.positions(times, take=number), 1e-5)
    assert len(dataset) == 3
