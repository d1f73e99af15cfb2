"""Robots' CSV files, and robots as the target of datasets and commands."""

import functools

import fuzzing
import numpy as np
import pytest
from typer.testing import CliRunner

mujoco = pytest.importorskip("mujoco")

from robot_models import MODELS, assert_on_hinges, robot_called, wandering  # noqa: E402

import mocax  # noqa: E402
from mocax.cli import app  # noqa: E402


@pytest.fixture
def robot():
    return robot_called("plain")


@pytest.fixture
def saved(robot, tmp_path):
    mocax.save(robot.clip(wandering(robot, 4), fps=30), path := tmp_path / "moves.csv")
    return path


def read(path, robot):
    return mocax.load(path, skeleton=robot.skeleton, fps=30)


@pytest.mark.parametrize("name", ["odd", "balls", "facing_y"])
def test_a_row_is_qpos_with_w_last(name, tmp_path):
    robot, path = robot_called(name), tmp_path / "moves.csv"
    qpos = wandering(robot)
    mocax.save(robot.clip(qpos, fps=30), path)
    order = [0, 1, 2, 4, 5, 6, 3, *range(7, robot.model.nq)]
    np.testing.assert_allclose(np.loadtxt(path, delimiter=","), qpos[:, order], atol=1e-6)
    np.testing.assert_allclose(robot.qpos(read(path, robot)), qpos, atol=1e-5)


def test_unitrees_dance_is_written_as_it_was_read(mocap, tmp_path):
    robot, path = (
        mocax.robots.Robot(mocap / "robots/unitree_g1.xml"),
        mocap / "robots/unitree_g1_dance.csv",
    )
    mocax.save(read(path, robot), tmp_path / "copy.csv")
    own, copy = (np.loadtxt(x, delimiter=",") for x in (path, tmp_path / "copy.csv"))
    np.testing.assert_allclose(copy, own, atol=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: b"\xef\xbb\xbf" + x.replace(b"\n", b"\r\n"),
        lambda x: x.replace(b",", b";").replace(b".", b","),
        lambda x: x.replace(b",", b"\t").decode().encode("utf-16"),
        lambda x: x.replace(b",", b" "),
        lambda x: x.replace(b",", b", ").replace(b"\n", b",\n\n,,,\n"),
        lambda x: b"Dance 1, take 2\n\n" + b",".join(b"q%d" % n for n in range(30)) + b"\n" + x,
        lambda x: b",".join(b"%d" % n for n in range(30)) + b"\n" + x,
    ],
)
def test_a_csv_file_as_people_save_it(robot, saved, change):
    clean = read(saved, robot)
    saved.write_bytes(change(saved.read_bytes()))
    assert read(saved, robot) == clean


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x[:, :-1], "line 1: it has 29 columns, and this robot has 30"),
        (lambda x: np.column_stack([x[:, :7], np.degrees(x[:, 7:])]), "is it in degrees"),
        (lambda x: np.roll(x, 3, axis=1), "not of length 1"),
        (lambda x: np.where(np.arange(4)[:, None] == 2, np.nan, x), "line 3: nan"),
    ],
)
def test_other_numbers_are_refused(robot, saved, change, message):
    np.savetxt(saved, change(np.loadtxt(saved, delimiter=",")), delimiter=",")
    with pytest.raises(ValueError, match=f"moves.csv.*{message}"):
        read(saved, robot)


def test_a_damaged_first_row_is_not_taken_for_a_title(robot, saved):
    first, rest = saved.read_bytes().split(b"\n", 1)
    for row in (b"#DIV/0!" + first[first.index(b",") :], b"0.1,0.2,0.3"):
        saved.write_bytes(row + b"\n" + rest)
        with pytest.raises(ValueError, match="line 1"):
            read(saved, robot)


def test_a_csv_file_needs_its_robot_and_its_rate(robot, saved):
    with pytest.raises(ValueError, match=r"skeleton=robot\.skeleton"):
        mocax.load(saved, fps=30)
    with pytest.raises(ValueError, match="fps=30"):
        mocax.load(saved, skeleton=robot.skeleton)
    with pytest.raises(ValueError, match="needs a robot's clip"):
        mocax.save(mocax.samples.walk(2), saved, overwrite=True)


def test_damaged_files_give_a_clip_or_an_error(robot, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warnings to the current folder.
    fuzzing.check_mutations(saved, functools.partial(read, robot=robot))
    (model := tmp_path / "robot.xml").write_text(MODELS["plain"])
    fuzzing.check_mutations(model, lambda path: mocax.robots.Robot(path).skeleton, cases=40)


def test_a_folder_is_pooled_onto_a_robot_and_prepared(robot, example_files, saved):
    dataset = mocax.MotionDataset("clips", target_skeleton=robot, target_fps=50)
    mocax.preprocess_directory("clips", "all.npz", target_skeleton=robot, target_fps=50)
    stored = mocax.MotionDataset.from_preprocessed("all.npz")
    assert stored.skeleton.mechanism == dataset.skeleton.mechanism == robot.skeleton.mechanism
    assert stored[0]["motion"] == dataset[0]["motion"]
    assert_on_hinges(robot, dataset[0]["motion"])
    slow = mocax.MotionDataset("clips", target_skeleton=robot, max_joint_speed=1.0)
    assert np.abs(robot.qvel(slow[0]["motion"])[:, 6:]).max() < 1.001


def test_csv_files_are_clips_only_for_their_robot(robot, example_files, saved):
    saved.rename("clips/moves.csv")
    (saved.parent / "clips/labels.csv").write_text("file,label\nwalk,a\nwave,b\nmoves,c\n")
    assert len(mocax.MotionDataset("clips")) == 2
    own = mocax.MotionDataset("clips", skeleton=robot.skeleton, fps=30, file_pattern="*.csv")
    np.testing.assert_allclose(
        robot.qpos(own[0]["motion"])[:, 7:], wandering(robot, 4)[:, 7:], atol=1e-5
    )
    other = robot_called("full")
    pooled = mocax.MotionDataset("clips", skeleton=robot.skeleton, fps=30, target_skeleton=other)
    assert [other.qpos(x["motion"]).shape[0] for x in pooled] == [4, 90, 70]


def test_convert_goes_onto_a_robot_and_from_it(robot, example_files, tmp_path):
    for name in ("plain", "full"):
        (tmp_path / f"{name}.xml").write_text(MODELS[name])
    for line in (
        "clips out --to plain.xml",
        "out/walk.csv other.csv --robot plain.xml --fps 30 --to full.xml --max-joint-speed 3",
        "out back --robot plain.xml --fps 30 --to smpl22",
        "walk.bvh slow.csv --to plain.xml --target-fps 15",
    ):
        result = CliRunner().invoke(app, ["convert", *line.split()])
        assert result.exit_code == 0, result.output
    wanted = robot.qpos(mocax.retarget(mocax.load("walk.bvh"), to=robot))
    np.testing.assert_allclose(robot.qpos(read("out/walk.csv", robot)), wanted, atol=5e-3)
    assert read("other.csv", robot_called("full")).frame_count == 90
    pooled = mocax.MotionDataset("clips", target_skeleton=robot, target_fps=15)["walk"]["motion"]
    np.testing.assert_allclose(robot.qpos(read("slow.csv", robot)), robot.qpos(pooled), atol=5e-3)
    assert mocax.load("back/wave.bvh").skeleton.num_joints == 22
    assert "--robot FILE" in CliRunner().invoke(app, ["convert", "other.csv", "x.bvh"]).output


@pytest.mark.parametrize("counter", [[], ["Time (s)"], [""]])
def test_a_header_gives_the_order_of_the_columns(robot, tmp_path, counter):
    qpos, path = wandering(robot), tmp_path / "moves.csv"
    hinges = [robot.model.joint(x).name for x in range(1, robot.model.njnt)]
    titles = [*counter, "x", "y", "z", "qw", "qx", "qy", "qz", *map(str.upper, hinges[::-1])]
    rows = np.hstack([np.arange(12.0)[:, None]] * len(counter) + [qpos[:, :7], qpos[:, :6:-1]])
    np.savetxt(path, rows, delimiter=";", header=";".join(titles), comments="")
    np.testing.assert_allclose(robot.qpos(read(path, robot)), qpos, atol=1e-5)


def test_a_path_in_centimetres_is_refused(robot, tmp_path):
    qpos = wandering(robot, 4)
    qpos[:, 2] = 80
    mocax.save(robot.clip(qpos, fps=30), path := tmp_path / "moves.csv")
    with pytest.raises(ValueError, match="centimetres"):
        read(path, robot)


def test_the_rate_of_the_csv_files_leaves_other_files_alone(robot, saved):
    mocax.save(mocax.samples.walk(61, fps=60), saved.parent / "walk.bvh")
    options = {"skeleton": robot.skeleton, "target_skeleton": robot, "target_fps": 30}
    for fps, frames in (30, 31), (lambda name: 30, 61):
        dataset = mocax.MotionDataset(saved.parent, fps=fps, **options)
        assert dataset["walk"]["motion"].frame_count == frames


def test_the_roots_quaternion_keeps_its_sign_in_any_representation(robot):
    qpos, halves = np.tile(robot.model.qpos0, (40, 1)), np.linspace(0, 2 * np.pi, 40)
    qpos[:, 3], qpos[:, 6] = np.cos(halves), np.sin(halves)
    stored = mocax.convert_arrays(robot.clip(qpos, fps=30), to_repr="6d")
    np.testing.assert_allclose(robot.qpos(stored)[:, 3:7], qpos[:, 3:7], atol=1e-5)
