"""The registry of formats: one reader and one entry are all that a new format needs."""

import dataclasses
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import assert_close
from typer.testing import CliRunner

import mocax
from mocax.cli import app
from mocax.io import formats
from mocax.io.extract import Extraction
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


TOY = formats.Format(
    "Toy", (".toy", ".npy"), read_toy, write_toy, metres_per_unit=CUBIT, has_takes=True
)


@pytest.fixture(autouse=True)
def _toy_format(monkeypatch, tmp_path):
    for suffix, entry in formats.by_suffix(TOY).items():
        monkeypatch.setitem(formats.FORMATS, suffix, entry)
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Path("in/a.TOY").write_bytes(toy_bytes(TAKES))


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


def test_messages_list_a_new_format():
    Path("empty").mkdir()
    assert "holds no BVH, FBX, glTF, SMPL or Toy file" in run("inspect", "empty")[1]
    with pytest.raises(
        ValueError, match=r"writes BVH, glTF, SMPL or Toy, .* \.npz, \.toy or \.npy;"
    ):
        mocax.save(WALK, "walk.fbx")
    mocax.save(WALK, "walk.bvh")
    with pytest.raises(ValueError, match="take= is for FBX, glTF or Toy, and BVH files hold just"):
        mocax.load("walk.bvh", take=0)
    Path("broken.toy").write_text("{")
    with pytest.raises(ValueError, match=r"broken\.toy: Expecting"):
        mocax.load("broken.toy")


def test_help_lists_a_new_format():
    # Help texts are made on import, so the entry must be there first.
    program = """if True:
        from mocax.io.formats import FORMATS, Format
        FORMATS[".toy"] = Format("Toy", (".toy",), print, print, has_takes=True)
        from mocax.cli import app
        app(["convert", "--help"])
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    words = " ".join(re.findall(r"[\w,.]+", re.sub(r"\x1b\[[\d;]*m", "", done.stdout.decode())))
    for listing in ("glTF, SMPL or Toy file", "The FBX, glTF or Toy take", "npz, toy or npy"):
        assert listing in words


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
