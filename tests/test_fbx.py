"""Reading FBX, on generated files."""

import itertools
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from fbx_writer import Z_UP, fbx_text, node, take
from scipy.spatial.transform import Rotation
from support import assert_close, assert_same_motion, positions_by_name

import mocax
from mocax.io import fbx

TIMES = [0, 1 / 30]
STEP = {("Hips", "T"): [[0, 100, 0], [50, 100, 0]], ("Spine", "R"): [[0, 0, 0], [0, 0, 90]]}
CHAIN = [node("Hips"), node("Spine", "Hips", T=[0, 20, 0]), node("Head", "Spine", T=[0, 30, 0])]
POSITIONS = np.array(
    [[[0, 1, 0], [0, 1.2, 0], [0, 1.5, 0]], [[0.5, 1, 0], [0.5, 1.2, 0], [0.2, 1.2, 0]]]
)
CLEAN = fbx_text(CHAIN, [take("step", TIMES, STEP)])


@pytest.fixture
def read(tmp_path, monkeypatch):
    # Makes any use of freed memory in ufbx's binding a crash.
    monkeypatch.setenv("PYTHONMALLOC", "debug")

    def read(text, **options):
        (tmp_path / "歩く clip.FBX").write_bytes(text.encode() if isinstance(text, str) else text)
        return mocax.load(tmp_path / "歩く clip.FBX", **options)

    return read


def stepping(nodes, **settings):
    return fbx_text(nodes, [take("step", TIMES, STEP)], **settings)


def test_a_clip_in_metres_with_y_up(read):
    clip = read(CLEAN, representation="6d", include_positions=True)
    assert_close(clip.joint_pos, POSITIONS, 1e-6)
    assert_close(clip.skeleton.offsets, [[0, 0, 0], [0, 0.2, 0], [0, 0.3, 0]], 1e-7)
    assert (clip.fps, clip.skeleton.world_up, clip.joint_trans) == (30, "+y", None)
    assert {type(leaf) for leaf in jax.tree.leaves(clip)} == {np.ndarray}
    assert_close(read(CLEAN, representation="euler").joint_rot[1, 1], [np.pi / 2, 0, 0], 1e-6)


def test_quaternions_start_positive_and_keep_their_sign_through_a_half_turn(read):
    degrees = np.array([190, 175, 160])
    curves = {("Spine", "R"): degrees[:, None] * [0, 0, 1]}
    clip = read(fbx_text(CHAIN, [take("turn", np.arange(3) / 30, curves)]))
    assert_close(clip.joint_rot[:, 1, 0], -np.cos(np.radians(degrees) / 2), 1e-6)


def test_other_axes_and_units_are_converted(read):
    clip = read(stepping(CHAIN, **Z_UP, UnitScaleFactor=100))
    assert_close(mocax.forward_kinematics(clip), 100 * POSITIONS[..., [0, 2, 1]] * (1, 1, -1), 1e-4)


def stepping_in(axes):
    """A turning step in a file whose right, up and front are the rows of `axes`."""
    settings, signs = {}, axes.sum(axis=1)
    for name, row, sign in zip(("CoordAxis", "UpAxis", "FrontAxis"), axes, signs, strict=True):
        settings |= {name: np.abs(row).argmax(), f"{name}Sign": sign}

    def angles(*degrees):
        turn = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
        return Rotation.from_matrix(axes.T @ turn @ axes).as_euler("xyz", degrees=True)

    nodes = [
        node("Hips", R=angles(5, 30, 10)),
        node("Spine", "Hips", T=[3, 20, 5] @ axes, PreRotation=angles(10, -20, 15)),
        node("Head", "Spine", T=[-4, 30, 8] @ axes),
    ]
    curves = {
        ("Hips", "T"): [[0, 100, 0], [50, 100, 20]] @ axes,
        ("Spine", "R"): [angles(0, 0, 0), angles(20, 30, 40)],
    }
    return fbx_text(nodes, [take("step", TIMES, curves)], **settings)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)], ids=str)
def test_any_axes_of_either_hand_give_the_same_positions(read, order):
    expected = mocax.forward_kinematics(read(stepping_in(np.eye(3, dtype=int))))
    for signs in itertools.product((1, -1), repeat=3):
        clip = read(stepping_in(np.diag(signs)[:, order]))
        assert_close(mocax.forward_kinematics(clip), expected, 1e-6)
        assert clip.joint_trans is None


@pytest.mark.parametrize("signs", [(-1, 1, 1), (1, 1, -1)])
@pytest.mark.parametrize("axes", [np.eye(3, dtype=int), [[1, 0, 0], [0, 0, 1], [0, -1, 0]]])
def test_a_left_handed_file_has_the_bones_and_rotations_of_a_right_handed_one(read, axes, signs):
    left, right = (read(stepping_in(np.diag(x) @ axes)) for x in (signs, (1, 1, 1)))
    assert_same_motion(left, right, 1e-6)
    assert_close(left.skeleton.offsets, right.skeleton.offsets, 1e-6)


def test_pre_rotations_count(read):
    nodes = [node("Hips", PreRotation=[90, 0, 0]), *CHAIN[1:]]
    assert_close(mocax.forward_kinematics(read(stepping(nodes)))[0, 2], [0, 1, 0.5], 1e-6)


@pytest.mark.parametrize("scale", [(2, 2, 2), (-1, -1, -1), (-1, 1, 1), (1, 3, 0.5)])
def test_an_ancestors_scale_goes_into_the_bones(read, scale):
    nodes = [node("Rig", kind="Null", S=scale), node("Hips", "Rig"), *CHAIN[1:]]
    clip = read(stepping(nodes))
    assert clip.skeleton.joint_names == ("Hips", "Spine", "Head")
    assert_close(mocax.forward_kinematics(clip), POSITIONS * scale, 1e-6)
    # Only an uneven scale stretches a bone as it turns.
    assert (clip.joint_trans is None) == (len({*np.abs(scale)}) == 1)


@pytest.mark.parametrize(("inherit", "reach"), [(0, 0.9), (1, 0.6), (2, 0.3)])
def test_the_three_ways_to_inherit_scale(read, inherit, reach):
    nodes = [node("Hips", S=[2, 3, 1]), CHAIN[1] | {"inherit": inherit}, CHAIN[2]]
    points = mocax.forward_kinematics(read(stepping(nodes)))[1]
    assert_close(points, [[0.5, 1, 0], [0.5, 1.6, 0], [0.5 - reach, 1.6, 0]], 1e-6)


def test_a_bone_hidden_by_a_zero_scale(read):
    clip = read(stepping([node("Hips", S=[0, 0, 0]), *CHAIN[1:]]))
    assert_close(mocax.forward_kinematics(clip), POSITIONS[:, [0, 0, 0]], 1e-6)


def test_what_is_not_a_bone_is_skipped_but_still_carries_bones(read):
    between = node("Group", "Spine", "Null", T=[0, 10, 0])
    clip = read(
        stepping(
            [*CHAIN[:2], between, node("Head", "Group", T=[0, 20, 0]), node("Lamp", kind="Null")]
        )
    )
    assert_close(mocax.forward_kinematics(clip), POSITIONS, 1e-6)


@pytest.mark.parametrize("parent", [None, "root"])
def test_handles_beside_the_hips_keep_their_place_and_the_hips_lead(read, parent):
    handle = node("ik_foot_root", parent, T=[7, 0, 0])
    nodes = [node("root")] * bool(parent) + [handle, node("Hips", parent), *CHAIN[1:]]
    clip = read(stepping(nodes))
    assert_close(clip.root_pos, POSITIONS[:, 0], 1e-6)
    assert_close(positions_by_name(clip, ["ik_foot_root"]), [[[0.07, 0, 0]]] * 2, 1e-6)
    assert read(stepping(nodes), skeleton=clip.skeleton) == clip
    assert_same_motion(read(stepping(nodes), root="Hips"), read(CLEAN))


def test_one_of_two_characters_must_be_chosen(read):
    text = stepping([*CHAIN, node("B:Hips", T=[0, 0, 300]), node("B:Spine", "B:Hips")])
    with pytest.raises(ValueError, match=r"2 characters.*root="):
        read(text)
    assert_close(read(text, root="B:Hips").root_pos, [[0, 0, 3]] * 2, 1e-6)
    assert read(text, skeleton=read(CLEAN).skeleton) == read(CLEAN)


def test_takes(read):
    late = take("late", [2, 2 + 2 / 30], {("Hips", "T"): [[0, 0, 0], [0, 0, 20]]})
    text = fbx_text(CHAIN, [take("Take 001", [0, 5], {}), take("step", TIMES, STEP), late])
    assert read(text) == read(text, take="step") == read(CLEAN)
    for wanted in ("late", np.int64(1)):
        assert_close(read(text, take=wanted).root_pos[:, 2], [0, 0.1, 0.2], 1e-6)
    for wanted in ("Take 001", 2, -1):
        with pytest.raises(ValueError, match=r"takes with motion, which are \['step', 'late'\]"):
            read(text, take=wanted)


def glide(name, keys, span, speed=1):
    """The hips' x in metres is the frame number. `keys` and `span` are first and last frames."""
    frames = np.arange(keys[0], keys[1] + 1)
    path = np.outer(frames, [100, 0, speed])
    return take(name, frames / 30, {("Hips", "T"): path}, (span[0] / 30, span[1] / 30))


@pytest.mark.parametrize(
    ("takes", "expected"),
    [
        ([glide("stale", (0, 270), (1, 24))], (0, 270)),
        ([glide("stale", (-5, 40), (0, 90)), take("no motion", [3, 4], {})], (-5, 40)),
        ([glide("stale", (0, 270), (1, 24)), glide("copy", (0, 270), (1, 24))], (0, 270)),
        ([glide("stale", (0, 270), (1, 24)), glide("another", (0, 30), (0, 30), 2)], (0, 270)),
        ([glide("stale", (0, 270), (1, 24)), glide("later", (300, 330), (300, 330))], (0, 270)),
        ([glide("first", (0, 60), (1, 20)), glide("next", (0, 60), (20, 60))], (1, 20)),
        ([glide("first", (0, 60), (0, 40)), glide("overlaps", (0, 60), (20, 60))], (0, 40)),
        ([glide("part", (15, 45), (20, 40)), glide("all", (0, 60), (0, 60))], (20, 40)),
        ([glide("first", (0, 60), (0, 20)), glide("edited", (0, 60), (30, 60), 2)], (0, 20)),
    ],
    ids=lambda value: "-".join(x[0] for x in value) if isinstance(value, list) else None,
)
def test_all_keys_are_loaded_unless_takes_share_a_timeline(read, takes, expected):
    clip = read(fbx_text(CHAIN, takes))
    assert_close(clip.root_pos[:, 0], np.arange(expected[0], expected[1] + 1), 1e-6)


def test_the_lone_key_of_a_constant_does_not_lengthen_a_take(read):
    late = glide("late", (100, 110), (100, 110))
    late[2]["Spine", "R"] = [[0, 0, 90]]
    assert_close(read(fbx_text(CHAIN, [late])).root_pos[:, 0], np.arange(100, 111), 1e-6)


@pytest.mark.parametrize(
    ("time_mode", "keys_a_second", "span", "fps", "frames"),
    [
        (6, 10, None, 30, 31),
        (6, 120, None, 120, 121),
        (0, 29, None, 29, 30),
        (0, 1, None, 30, 31),
        (3, 60, (0, 9), 60, 61),
        (3, 60, (0.5, 0.75), 60, 61),
    ],
)
def test_the_frames_are_the_files_own(read, time_mode, keys_a_second, span, fps, frames):
    times = np.linspace(0, 1, keys_a_second + 1)
    steady = take("glide", times, {("Hips", "T"): np.outer(times, [100, 0, 0])}, span)
    clip = read(fbx_text(CHAIN, [steady], TimeMode=time_mode))
    assert clip.fps == fps
    assert_close(clip.root_pos[:, 0], np.arange(frames) / fps, 1e-6)


@pytest.mark.parametrize(
    "text",
    [CLEAN.replace("\n", "\r\n"), CLEAN.replace("\n", "\r"), "\ufeff" + CLEAN, CLEAN.strip()],
    ids=["crlf", "cr", "bom", "no last line end"],
)
def test_files_as_people_save_them(read, text):
    assert read(text) == read(CLEAN)


def test_a_text_file_cut_at_any_line_is_refused(read):
    start = CLEAN.index("GlobalSettings")
    for end in re.finditer("\n", CLEAN[start:-1]):
        with pytest.raises(ValueError, match=r"clip\.FBX: the file is cut off"):
            read(CLEAN[: start + end.end()])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not an FBX file"),
        (b"Kaydara FBX Binary  \0\x1a\0\x4c\x1d\0\0\7", "cut off, damaged"),
        (fbx_text([node("Hips", kind="Null")], []), "no skeleton"),
        (fbx_text(CHAIN, [take("years", [0, 1e8], STEP)]), "limit of 20,000,000"),
        (fbx_text([node(f"j{n}") for n in range(4100)], []), "limit of 4096"),
        (stepping([node("Hips", S=["1e999", 1, 1]), *CHAIN[1:]]), "infinity"),
    ],
    ids=lambda value: repr(value[-16:]),
)
def test_errors_name_the_file_and_the_cause(read, text, message):
    with pytest.raises(ValueError, match=rf"clip\.FBX: .*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("program", "seconds", "message"),
    [
        ("import os; os.kill(os.getpid(), 9)", 60, "crashed"),
        ("import time; time.sleep(60)", 0.2, "did not finish"),
    ],
)
def test_a_crash_or_a_hang_is_an_error_for_that_file(
    read, tmp_path, monkeypatch, program, seconds, message
):
    (tmp_path / "worker.py").write_text(program)
    monkeypatch.setattr(fbx, "WORKER", tmp_path / "worker.py")
    monkeypatch.setattr(fbx, "BASE_SECONDS", seconds)
    with pytest.raises(ValueError, match=rf"clip\.FBX: the FBX reader {message}"):
        read(CLEAN)


def test_ufbx_and_jax_never_share_a_process(read):
    read(CLEAN)
    assert "ufbx" not in sys.modules
    command = [sys.executable, "-P", "-X", "importtime", fbx.WORKER]
    imports = subprocess.run(command, input=b"{}\n", capture_output=True, check=True).stderr
    assert (b" ufbx" in imports, b" jax" in imports, b" numpy" in imports) == (True, False, False)


def test_without_the_extra_the_error_names_it(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "ufbx", None)
    with pytest.raises(ImportError, match=r"clip\.FBX: .*mocax\[fbx\]"):
        read(CLEAN)


def test_a_bvh_file_has_no_takes(tmp_path):
    mocax.save(mocax.samples.walk(2), tmp_path / "a.bvh")
    with pytest.raises(ValueError, match="take= does not apply to BVH files, only to FBX"):
        mocax.load(tmp_path / "a.bvh", take=1)
