"""The registry of formats: a new one, of either kind, needs only a reader and an entry."""

import dataclasses
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from keypoint_generator import body, write
from support import assert_close
from typer.testing import CliRunner

import mocax
from mocax.cli import app
from mocax.io import formats
from mocax.io.extract import Extraction
from mocax.io.keypoints import Detections
from mocax.io.load import LoadOptions
from mocax.io.recording import Recording

WALK = mocax.samples.walk(12, dtype=np.float64)
TAKES = {"walk": WALK, "wave": mocax.samples.wave(9, dtype=np.float64)}
# Not a usual unit, so that a dataset could not infer it from the body's size.
CUBIT = 0.45


def read_toy(path, request):
    """A toy file is JSON with a list of frames for each take, in cubits, on the samples' rig."""
    takes = json.loads(path.read_text())
    take = takes[request.take or next(iter(takes))]
    rig = WALK.skeleton
    offsets = rig.offsets / CUBIT
    clip = mocax.MotionArrays(
        root_pos=np.array(take["path"]),
        joint_rot=np.array(take["quats"]),
        joint_trans=np.tile(offsets, (len(take["path"]), 1, 1)),
        skeleton=mocax.Skeleton(joint_names=rig.joint_names, parents=rig.parents, offsets=offsets),
        representation="quat",
        fps=30,
    )
    return Recording(clip, takes=tuple(takes))


def toy_bytes(takes, unit=CUBIT):
    rows = {
        name: {"path": (clip.root_pos / unit).tolist(), "quats": clip.joint_rot.tolist()}
        for name, clip in takes.items()
    }
    return json.dumps(rows).encode()


def write_toy(clip, file):
    file.write(toy_bytes({"only": mocax.convert_arrays(clip, to_repr="quat")}, unit=1))


def read_dots(path, request):
    """A dots file is JSON with one person's COCO keypoints in each frame, in metres."""
    points = np.array(json.loads(request.bytes_of(path))["dots"])
    frames, scores = np.arange(len(points)), np.ones(points.shape[:2])
    return Detections(frames, 0 * frames, points, scores, len(frames), "coco17", fps=20.0)


def is_dots(path):
    return b'"dots"' in path.read_bytes()


def dots_labels(name):
    return {"label": int(name[-1])}


TOY = formats.Format(
    "Toy", (".toy", ".npy"), read_toy, write_toy, metres_per_unit=CUBIT, has_takes=True
)
# It shares one of its suffixes with OpenPose and AlphaPose.
DOTS = formats.Format(
    "Dots",
    (".dots", ".json"),
    read_dots,
    keypoint_dims=3,
    metres_per_unit=1.0,
    recognises=is_dots,
    labels=dots_labels,
)
POINTS = {"a3.dots": body(6, joints=17), "below/b1.json": body(8, 1, joints=17)}


@pytest.fixture(autouse=True)
def _new_formats(monkeypatch, tmp_path):
    monkeypatch.setattr(formats, "FORMATS", [*formats.FORMATS, TOY, DOTS])
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Path("in/a.TOY").write_bytes(toy_bytes(TAKES))
    for name, points in POINTS.items():
        write(Path("dots", name), json.dumps({"dots": points.tolist()}))
    write(Path("dots/settings.json"), "{}")


def run(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    return result.exit_code, result.output


@pytest.mark.parametrize("name", ["a.TOY", "a.npy"])
def test_load_reads_a_new_format_with_all_its_options(name):
    path = Path("in/a.TOY").rename(name)
    clip = mocax.load(path, "6d", take="wave", fps=60, include_positions=True)
    assert (clip.fps, clip.skeleton.world_up) == (60, "+y")
    assert clip.skeleton.lr_pairs == WALK.skeleton.lr_pairs
    assert_close(clip.joint_pos * CUBIT, mocax.forward_kinematics(TAKES["wave"]), 1e-5)


def test_a_dataset_finds_a_new_format_and_uses_its_unit_and_takes():
    Path("labels.csv").write_text("file,label\na.toy,wave\n")
    dataset = mocax.MotionDataset("in", labels="labels.csv", target_unit="m", take="wave")
    assert (dataset.names, dataset[0]["label"]) == (["a"], "wave")
    assert_close(dataset[0]["motion"].root_pos, TAKES["wave"].root_pos, 1e-6)


def test_commands_read_and_write_a_new_format():
    assert re.search("takes +walk, wave", run("inspect", "in")[1])
    assert run("convert", "in", "out", "--take", "wave") == (0, "Converted 1 of 1 file\n")
    assert run("convert", "out", "back", "--to", "toy")[0] == 0
    assert_close(mocax.load("back/a.toy").root_pos * CUBIT, TAKES["wave"].root_pos, 1e-5)


def test_a_new_format_is_prepared_pooled_augmented_and_pictured():
    corpus = mocax.preprocess_directory("in", "a.npz", target_unit="m", take="wave")
    assert_close(corpus["clips"][0].root_pos, TAKES["wave"].root_pos, 1e-6)
    report = "Prepared 1 clips from 1 rig, 12 frames, in b.npz\n"
    assert run("prepare", "in", "b.npz", "--to", "smpl22") == (0, report)
    assert run("augment", "in", "out", "--take", "wave") == (0, "Augmented 1 of 1 file\n")
    assert mocax.load("out/a_aug000.bvh").skeleton.joint_names == WALK.skeleton.joint_names
    assert run("preview", "in/a.TOY", "--take", "wave", "--to", "smpl22")[0] == 0


@pytest.mark.parametrize("name", POINTS)
def test_load_reads_a_new_format_of_keypoints(name):
    scene = mocax.load(f"dots/{name}")
    assert (scene.fps, scene.skeleton) == (20, mocax.ready_skeleton("coco17"))
    assert_close(scene.people.joint_pos, POINTS[name][None], 1e-6)
    scene = mocax.load(f"dots/{name}", fps=10, num_people=3)
    assert (scene.fps, scene.present.any(axis=1).tolist()) == (10, [True, False, False])


def test_a_new_format_of_keypoints_makes_a_dataset_and_a_prepared_file():
    options = {"target_fps": 10, "target_unit": "m", "num_people": 1}
    prepared = mocax.preprocess_directory("dots", "a.npz", **options)
    for dataset in (
        mocax.MotionDataset("dots", **options),
        mocax.MotionDataset.from_preprocessed(prepared),
    ):
        assert dataset.names == ["a3", "below/b1"]
        assert [sample["label"] for sample in dataset] == [3, 1]
        for sample, points in zip(dataset, POINTS.values(), strict=True):
            assert_close(sample["motion"].people.joint_pos, points[None, ::2], 1e-6)
    Path("labels.csv").write_text("file,mood\na3.dots,calm\nb1.json,glad\n")
    sample = mocax.MotionDataset("dots", labels="labels.csv", target_skeleton="h36m17")[1]
    assert (sample["label"], sample["mood"]) == (1, "glad")
    assert sample["motion"].skeleton.joint_names == mocax.ready_skeleton("h36m17").joint_names


def test_commands_read_a_new_format_of_keypoints():
    code, report = run("inspect", "dots")
    assert (code, report.count("Dots, 3D"), report.count("coco17")) == (0, 2, 2)
    assert run("convert", "dots", "out") == (0, "Converted 2 of 2 files\n")
    assert_close(np.load("out/below/b1.npy"), POINTS["below/b1.json"][None], 1e-6)
    assert run("prepare", "dots", "a.npz") == (0, "Prepared 2 clips, 14 frames, in a.npz\n")
    pictured = run("preview", "dots/a3.dots", "--to", "h36m17", "--up-axis", "+y")
    assert pictured == (0, "Saved a3-preview.png\n")
    assert "Dots files hold keypoints without rotations" in run("augment", "dots", "out")[1]


def test_a_prepared_file_never_replaces_a_file_of_keypoints():
    with pytest.raises(ValueError, match="one of the inputs"):
        mocax.preprocess_directory("dots", "dots/a3.dots", overwrite=True)


def test_a_suffix_may_be_shared_by_rotations_and_keypoints():
    def is_toy(path):
        return b'"quats"' in path.read_bytes()

    formats.FORMATS.append(dataclasses.replace(TOY, suffixes=(".json",), recognises=is_toy))
    Path("in/a.TOY").rename("dots/walk.json")
    assert mocax.load("dots/walk.json").representation == "quat"
    assert mocax.MotionDataset("dots").names == ["walk"]
    assert mocax.MotionDataset("dots", file_pattern="below/*").names == ["below/b1"]


def test_messages_list_a_new_format():
    Path("empty").mkdir()
    assert "OpenPose, AlphaPose, Toy or Dots file" in run("inspect", "empty")[1]
    with pytest.raises(
        ValueError, match=r"writes BVH, glTF, SMPL, robot CSV or Toy, .* \.csv, \.toy or \.npy;"
    ):
        mocax.save(WALK, "walk.fbx")
    mocax.save(WALK, "walk.bvh")
    with pytest.raises(ValueError, match=r"take= does not apply to BVH .* AlphaPose or Toy$"):
        mocax.load("walk.bvh", take=0)
    with pytest.raises(ValueError, match="image_size= does not apply to Dots files"):
        mocax.load("dots/a3.dots", image_size=(4, 3))
    with pytest.raises(ValueError, match="no output of OpenPose, AlphaPose or Dots"):
        mocax.load("dots/settings.json")
    Path("broken.toy").write_text("{")
    with pytest.raises(ValueError, match=r"broken\.toy: Expecting"):
        mocax.load("broken.toy")


def test_help_lists_a_new_format():
    # Help texts are made on import, so the entry must be there first.
    program = """if True:
        from mocax.io.formats import FORMATS, Format
        FORMATS.append(Format("Toy", (".toy",), print, print, has_takes=True))
        from mocax.cli import app
        app(["convert", "--help"])
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    words = " ".join(re.findall(r"[\w,.]+", re.sub(r"\x1b\[[\d;]*m", "", done.stdout.decode())))
    for listing in ("AlphaPose or Toy file", "AlphaPose or Toy take", "csv, toy or npy"):
        assert listing in words


def test_pybvh_is_imported_only_to_exchange_objects():
    mocax.save(WALK, "in/walk.bvh")
    program = """if True:
        import sys, mocax, mocax.cli
        clip = mocax.load("in/walk.bvh")
        mocax.save(clip, "copy.bvh")
        mocax.MotionDataset("in")
        assert "pybvh" not in sys.modules
        assert type(clip.to_bvh()) is sys.modules["pybvh"].Bvh
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_file_with_an_unknown_suffix_is_read_as_bvh():
    mocax.save(WALK, "walk.bvh")
    assert_close(mocax.load(Path("walk.bvh").rename("walk.txt")).root_pos, WALK.root_pos, 1e-6)


@pytest.mark.parametrize(
    ("name", "cause"), [("walk.c3d", r"the unknown suffix '\.c3d'"), ("0a1b2c", "no suffix")]
)
@pytest.mark.parametrize("options", [{}, {"take": 1}])
def test_any_other_file_is_refused_for_its_suffix(name, cause, options):
    mocax.save(WALK, "walk.glb")
    with pytest.raises(ValueError, match=rf"{name}: it has {cause}, .* end in \.bvh, .*\.vrm, "):
        mocax.load(Path("walk.glb").rename(name), **options)


def test_a_fault_in_bvh_text_is_named_under_any_suffix():
    Path("walk.txt").write_bytes(b"A title\rhierarchy\rJOINT")
    with pytest.raises(ValueError, match=r"walk\.txt, line 3: expected ROOT"):
        mocax.load("walk.txt")


def test_the_signatures_agree_with_the_options():
    def defaults(function):
        return {name: x.default for name, x in inspect.signature(function).parameters.items()}

    options = {field.name: field.default for field in dataclasses.fields(LoadOptions)}
    assert defaults(mocax.load) == {"path": inspect.Parameter.empty, **options}
    assert defaults(mocax.MotionArrays.from_bvh).items() >= defaults(Extraction).items()
