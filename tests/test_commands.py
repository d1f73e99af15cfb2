"""`mocax inspect`, `mocax convert` and `mocax augment`."""

import re
from pathlib import Path

import numpy as np
import pytest
from fbx_writer import fbx_text, node, take
from support import assert_close, assert_same_motion, positions_by_name
from typer.testing import CliRunner

import mocax
from mocax.cli import app

WALK, WAVE = mocax.samples.walk(20), mocax.samples.wave(33, height=1.5)
GLIDES = [
    take(name, [0, 0.1], {("Hips", "T"): [[0, 0, 0], [x, 0, 0]]})
    for name, x in (("near", 30), ("far", 300))
]


@pytest.fixture(autouse=True)
def _clips(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in/nested").mkdir(parents=True)
    mocax.save(WALK, "in/walk.v2.bvh")
    mocax.save(WAVE, "in/nested/手.BVH")


def run(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    return result.exit_code, result.output


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*.*")
    }


def test_inspect_describes_each_rig_once():
    code, output = run("inspect", "in")
    assert code == 0
    for line in (
        "and 1 more of the same rig",
        "20 to 33, at 30 fps",
        "up +y, lateral +x",
        "LeftArm=RightArm",
        "LeftFoot + LeftToe",
        "left_leg 4",
    ):
        assert output.count(line) == 1
    assert "problem" not in output


def test_inspect_names_problems():
    offsets, rotations = np.array(WALK.skeleton.offsets), np.array(WALK.joint_rot)
    offsets[7] *= 2
    rotations[0] = 1, 0, 0, 0
    mocax.save(
        WALK.replace(
            joint_rot=rotations, root_pos=WALK.root_pos * np.arange(20).clip(0, 1)[:, None]
        ),
        "in/pose.bvh",
    )
    mocax.save(WALK.replace(skeleton=WALK.skeleton.replace(offsets=offsets), fps=60), "in/odd.bvh")
    Path("in/prop.fbx").write_text(fbx_text([node("Hips")], GLIDES))
    _, output = run("inspect", "in")
    for line in (
        "pose.bvh: the pose jumps after frame 0",
        "odd.bvh: its sides differ",
        "frame rates differ",
        "prop.fbx: it cannot be mirrored",
        "near, far",
    ):
        assert line in output


@pytest.mark.parametrize("command", [["inspect"], ["convert", "out"], ["augment", "out"]])
def test_a_bad_file_costs_one_plain_line_and_no_other_file(command):
    Path("in/[red]\x1b[2J\nbad.bvh").write_text("HIERARCHY\nROOT")
    Path("in/empty.fbx").touch()
    code, output = run(command[0], "in", *command[1:])
    errors = [line for line in output.splitlines() if line.startswith("error")]
    assert errors == [
        r"error: in/[red]\x1b[2J\nbad.bvh, line 2: the file is cut off before its motion",
        "error: in/empty.fbx: it is not an FBX file",
    ]
    assert (code, output.endswith("2 of 4 files\n")) == (1, True)


def test_convert_keeps_a_folders_layout():
    assert run("convert", "in", "in/out") == (0, "Converted 2 of 2 files\n")
    assert run("convert", "in", "in/out", "--to", "npy") == (
        0,
        "note: did not read the 2 files in the output folder in/out\nConverted 2 of 2 files\n",
    )
    assert {*contents("in/out")} == {
        f"{x}.{y}" for x in ("walk.v2", "nested/手") for y in ("bvh", "npy")
    }
    assert_same_motion(mocax.load("in/out/nested/手.bvh"), WAVE)
    assert_close(np.load("in/out/walk.v2.npy"), mocax.forward_kinematics(WALK), 1e-6)


def test_convert_picks_joints_in_the_order_asked():
    run("convert", "in/walk.v2.bvh", "a.npy", "--mixamo15")
    assert_close(
        np.load("a.npy"), positions_by_name(WALK, mocax.MIXAMO_15).transpose(1, 2, 0), 1e-6
    )
    for target in ("b.npy", "b.bvh"):
        run("convert", "in/walk.v2.bvh", target, "--joints", "head, Hips")
    for points in (np.load("b.npy"), positions_by_name(mocax.load("b.bvh"), ["Head", "Hips"])):
        assert_close(points, positions_by_name(WALK, ["Head", "Hips"]), 1e-6)


def test_convert_says_when_it_leaves_takes_out():
    Path("a.fbx").write_text(fbx_text([node("Hips")], GLIDES))
    assert "first of ['near', 'far']" in run("convert", "a.fbx", "a.bvh")[1]
    assert run("convert", "a.fbx", "b.bvh", "--take", "far") == (0, "Converted 1 of 1 file\n")
    assert [mocax.load(name).root_pos[-1, 0] for name in ("a.bvh", "b.bvh")] == pytest.approx(
        [0.3, 3]
    )
    assert "--take 'x' is not among" in run("convert", "a.fbx", "c.bvh", "--take", "x")[1]


@pytest.mark.parametrize("command", ["convert", "augment"])
def test_nothing_is_overwritten_unless_told(command):
    Path("mine.bvh").write_text("mine")
    code, output = run(command, "in/walk.v2.bvh", "mine.bvh")
    assert (code, "--overwrite" in output, Path("mine.bvh").read_text()) == (1, True, "mine")
    assert run(command, "in/walk.v2.bvh", "mine.bvh", "--overwrite")[0] == 0
    assert mocax.load("mine.bvh").skeleton.num_joints == 21


def test_inputs_and_other_results_are_never_overwritten():
    Path("in/walk.v2.fbx").write_text(fbx_text([node("Hips")], GLIDES[:1]))
    before = contents("in")
    assert run("convert", "in", "in", "--overwrite")[1].count("one of the inputs") == 3
    assert contents("in") == before
    assert "would replace that of in/walk.v2.bvh" in run("convert", "in", "out", "--overwrite")[1]
    assert_same_motion(mocax.load("out/walk.v2.bvh"), WALK)


@pytest.mark.parametrize(
    ("command", "raw"), [("convert", "walk.v2.bvh"), ("augment", "walk.v2_aug000.bvh")]
)
@pytest.mark.parametrize("output", ["in/nested", "link", "in/nested/../nested"])
def test_raw_files_in_an_output_folder_inside_the_input_are_kept(command, raw, output):
    Path("link").symlink_to("in/nested")
    mocax.save(WAVE, f"in/nested/{raw}")
    before = contents("in")
    code, text = run(command, "in", output, "--overwrite")
    assert (code, "one of the inputs" in text, contents("in")) == (1, True, before)


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    ("arguments", "target"),
    [
        ("convert in/walk.v2.bvh a.bvh", "a.bvh"),
        ("convert in/walk.v2.bvh a.npy", "a.npy"),
        ("augment in/walk.v2.bvh .", "walk.v2_aug000.bvh"),
        ("preview in/walk.v2.bvh", "walk.v2-preview.png"),
        ("preview in/walk.v2.bvh --output a.gif", "a.gif"),
        ("demo in", "mocax-demo.png"),
        ("prepare in a.npz", "a.npz"),
        ("prepare in a.npz --file-pattern nested/*", "a.npz"),
    ],
)
def test_no_command_writes_to_a_link_to_its_input(arguments, target, link):
    link(Path(target), "in/walk.v2.bvh")
    before = contents("in")
    code, output = run(*arguments.split(), "--overwrite")
    assert (code, contents("in")) == (1, before)
    assert f"{target} would replace in/walk.v2.bvh, which is one of the inputs" in output


def test_results_in_a_linked_folder_inside_the_input_are_not_read_again():
    Path("disk").mkdir()
    Path("in/out").symlink_to("../disk")
    run("convert", "in", "in/out")
    assert "did not read the 2 files" in run("convert", "in", "in/out", "--overwrite")[1]
    assert {*contents("disk")} == {"walk.v2.bvh", "nested/手.bvh"}


@pytest.mark.parametrize("target", ["labels.tsv", "soft.npz", "hard.npz"])
def test_a_prepared_file_never_replaces_its_labels(target):
    table = "file\tlabel\nwalk.v2.bvh\twalk\nnested/手.BVH\twave\n".encode()
    Path("labels.tsv").write_bytes(table)
    Path("soft.npz").symlink_to("labels.tsv")
    Path("hard.npz").hardlink_to("labels.tsv")
    with pytest.raises(ValueError, match=r"would replace labels\.tsv"):
        mocax.preprocess_directory("in", target, labels="labels.tsv", overwrite=True)
    assert Path("labels.tsv").read_bytes() == table


def test_a_file_that_an_input_links_to_is_kept():
    mocax.save(WAVE, "walk.v2.bvh")
    Path("in/linked.bvh").symlink_to("../walk.v2.bvh")
    assert "would replace in/linked.bvh" in run("convert", "in", ".", "--overwrite")[1]
    assert_same_motion(mocax.load("walk.v2.bvh"), WAVE)


def test_a_true_frame_rate_replaces_the_stated_one():
    assert "20 to 33, at 120 fps" in run("inspect", "in", "--fps", "120")[1]
    run("convert", "in/walk.v2.bvh", "a.bvh", "--fps", "120")
    run("augment", "in/walk.v2.bvh", "b.bvh", "--fps", "120")
    assert_same_motion(mocax.load("a.bvh"), WALK)
    assert (mocax.load("a.bvh").fps, mocax.load("b.bvh").fps) == (120, 120)
    run("prepare", "in", "c.npz", "--fps", "120")
    assert mocax.load_preprocessed("c.npz")["fps"] == 120


def test_copies_depend_on_the_seed_and_the_name_alone():
    assert run("augment", "in", "a", "--copies", "3", "--seed", "1") == (
        0,
        "Augmented 2 of 2 files\n",
    )
    run("augment", "in/walk.v2.bvh", "b", "--copies", "2", "--seed", "1")
    run("augment", "in", "c", "--seed", "2")
    a, b, c = map(contents, "abc")
    assert len({*a.values(), *c.values()}) == 8
    assert b == {name: a[name] for name in ("walk.v2_aug000.bvh", "walk.v2_aug001.bvh")}
    for copy in map(mocax.load, Path("a/nested").iterdir()):
        assert 33 / 1.2 - 1 <= copy.length <= 33 / 0.8 + 1
        assert_close(copy.root_pos[[0, -1], 1], WAVE.root_pos[[0, -1], 1], 1e-6)


def test_augment_names_the_option_for_what_it_cannot_work_out():
    rig = mocax.Skeleton.from_parents("abc", [-1, 0, 0], np.eye(3))
    clip = WALK.replace(
        joint_rot=WALK.joint_rot[:, :3], root_pos=np.full((20, 3), 9.0), skeleton=rig
    )
    mocax.save(clip, "odd.bvh")
    assert "--up-axis" in run("augment", "odd.bvh", "out")[1]
    assert re.search("--pair.*--no-mirror", run("augment", "odd.bvh", "out", "--up-axis", "+y")[1])
    assert run("augment", "odd.bvh", "out", "--up-axis", "+y", "--pair", "b=c")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("inspect absent", "does not exist"),
        ("inspect in --up-axis up", "must be one of"),
        ("inspect in --pair a", "LEFT=RIGHT"),
        ("convert in out --fps 0", "--fps must be finite and > 0"),
        ("convert in a.bvh", "is a folder"),
        ("convert in/walk.v2.bvh a.fbx", "must end in"),
        ("convert in/walk.v2.bvh a.bvh --to npy", r"must end in \.npy"),
        ("convert in out --mixamo15 --to bvh", "--mixamo15"),
        ("augment in/walk.v2.bvh a.bvh --copies 2", "must be a folder"),
    ],
)
def test_a_wrong_call_is_one_line(arguments, message):
    code, output = run(*arguments.split())
    assert code == 1
    assert re.fullmatch(f"error: .*{message}.*\n", output)


def prepare_with(*flags):
    rows = ["file,label,Mood", 'walk.v2,"walk, slow",calm', "nested/手,wave,a=b"]
    Path("labels.csv").write_text("\n".join(rows), "utf-8")
    classes = (word for flag in flags for word in ("--classes", flag))
    return run("prepare", "in", "all.npz", "--labels", "labels.csv", *classes)


def test_prepare_numbers_the_classes_in_the_order_given():
    assert prepare_with('wave, run, "walk, slow"', 'Mood=calm,"a=b"')[0] == 0
    dataset = mocax.MotionDataset.from_preprocessed("all.npz")
    assert dataset.classes("label") == ["wave", "run", "walk, slow"]
    assert dataset.classes("mood") == ["calm", "a=b"]
    assert dataset.collate([dataset["walk.v2"]])["label"] == [2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["wave,run"], "--classes lacks 'walk, slow'"),
        (["wave", "run"], "twice for 'label'"),
        (["wave,,run"], "empty name"),
        ([""], "empty name"),
        (["age=old"], "--classes is for 'age'"),
    ],
)
def test_prepare_refuses_bad_classes(flags, message):
    code, output = prepare_with(*flags)
    assert code == 1
    assert re.fullmatch(f"error: .*{message}.*\n", output)
    assert not Path("all.npz").exists()


@pytest.mark.parametrize("encoding", ["cp1252", "cp437"])
@pytest.mark.parametrize(
    ("command", "line"),
    [
        ("inspect in/nested", r"nested/\u624b.BVH"),
        ("prepare in 手.npz", r"in \u624b.npz"),
        ("convert in/nested out", "Converted 1 of 1"),
        ("--help", "Usage"),
        ("convert --help", "Usage"),
    ],
)
def test_what_the_output_cannot_encode_is_escaped(command, line, encoding, monkeypatch):
    # So narrow that the help is cut short with an ellipsis, and a terminal, for the progress bar.
    monkeypatch.setenv("COLUMNS", "30")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    result = CliRunner(charset=encoding).invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0
    assert line in result.output
