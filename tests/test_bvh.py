"""Reading BVH text, on generated files."""

import re
import tracemalloc

import jax
import numpy as np
import pybvh
import pytest
from bvh_generator import random_file
from fuzzing import check_mutations
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close, assert_same_motion, tumbling, tumbling_bvh

import mocax

SIX = "CHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation"
CLEAN = f"""HIERARCHY
ROOT Hips
{{
  OFFSET 0 0 0
  {SIX}
  JOINT Spine
  {{
    OFFSET 0 2 0
    CHANNELS 3 Zrotation Xrotation Yrotation
    End Site
    {{
      OFFSET 0 1 0
    }}
  }}
}}
MOTION
Frames: 2
Frame Time: 0.033333
1 5 0 0 0 0 0 0 0
2 5 0 90 0 0 -90 0 0
"""
NODES = [[[1, 5, 0], [1, 7, 0], [1, 8, 0]], [[2, 5, 0], [0, 5, 0], [0, 6, 0]]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("bvh") / "clip.BVH"

    def read(text, **options):
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return mocax.load(path, **options)

    return read


def nodes(clip):
    return mocax.forward_kinematics(clip, position_space="node")


def with_motion(header, *rows):
    return header[: header.index("1 5 0")] + "\n".join(rows)


def with_spine_channels(*rows, channels=SIX):
    return with_motion(CLEAN.replace("CHANNELS 3 Zrotation Xrotation Yrotation", channels), *rows)


def test_a_clean_file(read):
    clip = read(CLEAN)
    assert_close(nodes(clip), NODES, 1e-6)
    assert (clip.fps, clip.representation, clip.joint_trans) == (30, "quat", None)
    assert {type(leaf) for leaf in jax.tree.leaves(clip)} == {np.ndarray}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\n\t"),
        CLEAN.replace(" ", "\t"),
        "\ufeff" + CLEAN,
        "Exported walk, take 2\n\n" + CLEAN,
        CLEAN.strip(),
        CLEAN + "\x1a",
        CLEAN.replace("0.033333", "0,033333").replace(" 5 ", " 5,0 ").replace("0 2 0", "0 2,0 0"),
        CLEAN.lower().replace("hips", "Hips").replace("spine", "Spine"),
        CLEAN.replace("Frames: ", "Frames:").replace("Time:", "Time :"),
        re.sub(r"\n\s*([{}])", r" \1", CLEAN),
        re.sub(r"\n\s*(OFFSET|CHANNELS)", r" \1", CLEAN),
    ],
)
def test_files_as_people_save_them(read, text):
    assert read(text) == read(CLEAN)


def test_names_with_spaces_or_in_any_script(read):
    text = CLEAN.replace("Hips", "Bip01 Pelvis").replace("Spine", "背骨")
    assert read(text).skeleton.joint_names == ("Bip01 Pelvis", "背骨")
    assert_close(nodes(read(text.encode("shift_jis"))), NODES, 1e-6)


@pytest.mark.parametrize(
    "row",
    ["2\t 5   0 9e1 -0 0 -90.0 0E+00 0\t", "+2 5. .0 090 0 0 -90 0 0", "2 5 0 90 0 0 -90 0 0\f"],
)
def test_any_spelling_and_spacing_of_numbers(read, row):
    assert read(CLEAN.replace("2 5 0 90 0 0 -90 0 0", row)) == read(CLEAN)


@pytest.mark.parametrize("start", ["true 5", "null 5", '"2" 5', "[2] 5", "2,5", "2 5],[0"])
def test_what_only_json_takes_for_numbers_is_refused(read, start):
    with pytest.raises(ValueError, match=r"line 20: .* is not a finite number"):
        read(CLEAN.replace("2 5 0 90", f"{start} 0 90"))


def test_rows_are_parsed_in_blocks_that_keep_their_order_and_line_numbers(read, monkeypatch):
    monkeypatch.setattr("mocax.io.bvh._BLOCK_NUMBERS", 25)
    rows = [f"{frame}{'.' * (frame == 4)} 5 0 0 0 0 0 0 0" for frame in range(10)]
    text = with_motion(CLEAN.replace("Frames: 2", "Frames: 10"), *rows[:2], "\u3000", *rows[2:])
    assert read(text).root_pos[:, 0].tolist() == list(range(10))
    with pytest.raises(ValueError, match="line 27: 8 values, but there are 9"):
        read(text.replace("7 5 0", "7 5").replace("8 5 0", "8 5 0 0"))


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("has_still_root", [False, True])
def test_loading_takes_at_most_five_times_the_files_size(tmp_path, line_end, has_still_root):
    joints = "".join(f"JOINT 骨{i} {{ OFFSET 0 1 0 {SIX} " for i in range(20)) + "} " * 20
    rows = np.random.default_rng(0).uniform(-90, 90, (3000, 126))
    rows[:, :6] *= not has_still_root
    lines = [f"HIERARCHY ROOT Root {{ OFFSET 0 0 0 {SIX} {joints} }}", "MOTION", "Frames: 3000"]
    header, path = line_end.join([*lines, "Frame Time: 0.1"]), tmp_path / "long.bvh"
    np.savetxt(path, rows, "%.6f", newline=line_end, header=header, comments="", encoding="utf-8")
    tracemalloc.start()
    clip = mocax.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert clip.skeleton.num_joints == 21 - has_still_root
    assert peak < 5 * path.stat().st_size


def test_a_given_rate_replaces_the_stated_one_and_keeps_the_frames(read):
    assert read(CLEAN, fps=120) == read(CLEAN).replace(fps=120)


def test_any_channel_order_and_count(read):
    text = with_spine_channels("0 0 5 1 0", "90 0 5 2 -90", channels="CHANNELS 1 Zrotation")
    text = text.replace(SIX, "CHANNELS 4 Zrotation Zposition Yposition Xposition")
    assert_close(nodes(read(text)), NODES, 1e-6)


@pytest.mark.parametrize(("channel", "bone"), [("0 3 0", 3), ("0 0.01 0", 2.01)])
def test_constant_position_channels_replace_the_offset_unless_about_zero(read, channel, bone):
    clip = read(with_spine_channels(f"1 5 0 0 0 0 {channel} 0 0 0", f"2 5 0 0 0 0 {channel} 0 0 0"))
    assert clip.joint_trans is None
    assert_close(clip.skeleton.offsets[1], [0, bone, 0], 1e-6)


def test_one_travelling_joint_does_not_make_zero_channels_replace_the_offsets(read):
    chain = "".join(f"JOINT j{i} {{ OFFSET 0 1 0 CHANNELS 1 Yposition " for i in range(3))
    header = f"HIERARCHY ROOT r {{ OFFSET 0 0 0 CHANNELS 1 Xposition {chain} }} }} }} }}"
    clip = read(f"{header}\nMOTION\nFrames: 2\nFrame Time: 0.1\n0 0 0 0\n1 50 0 0")
    assert_close(nodes(clip)[1, :, 1], [0, 51, 52, 53], 0)


def test_values_too_large_for_the_dtype_are_refused(read):
    with pytest.raises(ValueError, match="too large for float16"):
        read(CLEAN.replace("2 5 0", "70000 5 0"), dtype=np.float16)


def test_moving_position_channels_become_joint_trans(read):
    clip = read(with_spine_channels("1 5 0 0 0 0 0 2 0 0 0 0", "2 5 0 0 0 0 0 3 0 0 0 0"))
    assert_close(clip.joint_trans[:, 1], [[0, 2, 0], [0, 3, 0]], 0)
    assert_close(nodes(clip)[:, 2], [[1, 8, 0], [2, 9, 0]], 1e-6)


def test_a_still_root_above_travelling_hips_is_folded_away(read):
    text = with_spine_channels("1 5 0 90 0 0 0 2 0 0 0 0", "1 5 0 90 0 0 4 2 0 90 0 0")
    clip = read(text.replace("Hips", "Reference"))
    assert (clip.skeleton.joint_names, clip.joint_trans) == (("Spine",), None)
    assert_close(nodes(clip), [[[-1, 5, 0], [-2, 5, 0]], [[-1, 9, 0], [-1, 8, 0]]], 1e-6)
    assert read(text).skeleton.joint_names == ("Hips", "Spine")


def test_the_angles_of_hips_below_a_turned_root_stay_continuous(read):
    rows = [f"0 0 0 90 0 0 {x} 2 0 0 {x} 0" for x in range(5, 360, 10)]
    text = with_spine_channels(*rows).replace("Hips", "Root").replace("Frames: 2", "Frames: 36")
    steps = np.degrees(np.diff(read(text, representation="euler").joint_rot[:, 0], axis=0))
    assert_close(steps, np.tile([0, 10, 0], (35, 1)), 1e-3)


def test_a_root_is_kept_or_folded_as_on_the_given_rig_or_as_told(read):
    def text(*rows):
        return with_spine_channels(*rows).replace("Hips", "Root")

    in_place = text("0 0 0 0 0 0 0 2 0 0 0 0", "0 0 0 0 0 0 0 3 0 0 0 0")
    root_motion = text("0 0 0 0 0 0 0 2 0 0 0 0", "7 0 0 0 0 0 0 3 0 0 0 0")
    folded, whole = read(in_place).skeleton, read(root_motion).skeleton
    assert (folded.num_joints, whole.num_joints) == (1, 2)
    for options in ({"skeleton": whole}, {"root": "Root"}):
        assert_close(nodes(read(in_place, **options))[1], [[0, 0, 0], [0, 3, 0], [0, 4, 0]], 0)
    for options in ({"skeleton": folded}, {"root": "spine"}):
        assert_close(read(root_motion, **options).root_pos, [[0, 2, 0], [7, 3, 0]], 0)


def test_clips_stack_whether_or_not_their_bones_happen_to_slide(read):
    clips = [
        read(with_spine_channels("1 5 0 0 0 0 0 2 0 0 0 0", f"2 5 0 0 0 0 0 {y} 0 0 0 0"))
        for y in (2, 3)
    ]
    for stacked, clip in zip(mocax.unstack(mocax.stack(clips)), clips, strict=True):
        assert_close(nodes(stacked), nodes(clip), 0)


def test_scale_channels_are_read_past_unless_they_scale(read):
    channels = "CHANNELS 6 Zrotation Xrotation Yrotation Xscale Yscale Zscale"
    rows = "1 5 0 0 0 0 0 0 0 1 1 1", "2 5 0 90 0 0 -90 0 0 1 1 1"
    assert read(with_spine_channels(*rows, channels=channels)) == read(CLEAN)
    with pytest.raises(ValueError, match="'Spine' has scale channels"):
        read(with_spine_channels(rows[0], rows[1] + "0", channels=channels))


def with_second_root(name):
    text = CLEAN.replace("MOTION", f"ROOT {name} {{ OFFSET 0 0 0 CHANNELS 1 Zposition }}\nMOTION")
    return with_motion(text, "1 5 0 0 0 0 0 0 0 3", "2 5 0 90 0 0 -90 0 0 4")


def test_a_second_root_is_a_prop_or_a_character_to_choose(read):
    points = mocax.forward_kinematics(read(with_second_root("Ball")))
    assert_close(points[:, :2], np.array(NODES)[:, :2], 1e-6)
    assert_close(points[:, 2], [[0, 0, 3], [0, 0, 4]], 1e-6)
    with pytest.raises(ValueError, match=r"2 characters, 'Hips'.*'B:Hips'.*root="):
        read(with_second_root("B:Hips"))
    assert read(with_second_root("B:Hips"), root="Hips") == read(CLEAN)


def branch(name, *below):
    return f"JOINT {name} {{ OFFSET 0 1 0 {' '.join(below)} }}"


def figure(top, *limbs):
    """A trunk of two joints with two limbs each."""
    chains = [branch(f"{x}1", branch(f"{x}2", branch(f"{x}3"))) for x in limbs]
    return branch(top, *chains[:2], branch(f"{top}Chest", *chains[2:]))


def with_roots(*trees):
    roots = (x.replace("JOINT", "ROOT", 1).replace("{", "{ CHANNELS 1 Xposition", 1) for x in trees)
    rows = "\n".join(" ".join(value * len(trees)) for value in "12")
    return f"HIERARCHY {' '.join(roots)}\nMOTION\nFrames: 2\nFrame Time: 0.1\n{rows}"


PERSON = figure("Hips", "LeftLeg", "RightLeg", "LeftArm", "RightArm")


def test_a_character_whose_names_say_nothing_is_known_by_its_limbs(read):
    text = with_roots(PERSON, figure("Beast", *"abcd"))
    with pytest.raises(ValueError, match=r"2 characters, 'Hips'.*'Beast'"):
        read(text)
    assert read(text, root="Beast").skeleton.num_joints == 14
    for other in (figure("Cape", *"ab"), figure("Hand.L", *"abcd")):
        assert read(with_roots(PERSON, other)).skeleton.num_joints > 14


def test_two_characters_may_hang_from_one_root(read):
    text = with_roots(
        branch("Scene", branch("Group", PERSON, PERSON.replace("JOINT ", "JOINT B:")))
    )
    with pytest.raises(ValueError, match=r"2 characters, 'Hips'.*'B:Hips'"):
        read(text)
    assert read(text, root="B:Hips").skeleton.num_joints == 14
    assert read(text, root="Scene").skeleton.num_joints == 30


def test_rows_beyond_the_declared_count_are_kept(read):
    with pytest.warns(UserWarning, match="declares 1 frames; read all 2"):
        assert read(CLEAN.replace("Frames: 2", "Frames: 1")) == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: no HIERARCHY"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN[:60], "line 5: .*(unknown|cut off)"),
        (CLEAN[: CLEAN.index("Frames")], "cut off before 'Frames:'"),
        (CLEAN[:-8], "line 20: 6 values, but there are 9"),
        (CLEAN.replace("Frames: 2", "Frames: 3"), "line 20: .*cut off after 2 of its 3"),
        (CLEAN.replace("Frames: 2", "Frames: 0"), "line 17: Frames must be above 0"),
        (CLEAN.replace("2 5 0", "2 5,000 0"), "line 20: '5,000' is not"),
        (CLEAN.replace("-90", "nan"), "line 20: 'nan' is not a finite number"),
        (CLEAN.replace("-90", "-1.#IND"), "line 20: '-1.#IND' is not"),
        (CLEAN.replace("OFFSET 0 2 0", ""), "line 14: Spine has no OFFSET"),
        (CLEAN.replace("3 Zrotation X", "3 Zrotation Z"), "line 9: .*repeated"),
        (CLEAN.replace("MOTION", "}"), "line 16: expected MOTION or ROOT"),
        ("HIERARCHY ROOT a {" + " JOINT b {" * 5000, "limit of 4096"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_errors_name_the_file_the_line_and_the_cause(read, text, message):
    with pytest.raises(ValueError, match=rf"clip\.BVH.*{message}"):
        read(text)


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.bvh").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(ValueError, match="limit of 1024 MiB"):
        mocax.load(tmp_path / "huge.bvh")


@settings(max_examples=100)
@given(st.integers(0, 2**32))
def test_any_valid_file_gives_the_positions_that_it_describes(read, seed):
    text, positions = random_file(np.random.default_rng(seed))
    clip = read(text, dtype=np.float64)
    expected = np.stack([positions[name] for name in clip.skeleton.joint_names], axis=1)
    assert_close(mocax.forward_kinematics(clip), expected, 1e-9)


@pytest.mark.parametrize("seed", [0, 4, 5])
def test_a_damaged_file_loads_or_is_refused_by_name(tmp_path, seed):
    path = tmp_path / "clip.bvh"
    path.write_bytes(random_file(np.random.default_rng(seed))[0].encode())
    assert check_mutations(path, mocax.load, cases=60)


@pytest.mark.parametrize("representation", ["quat", "6d", "rotmat"])
def test_a_long_clip_is_converted_in_blocks_without_a_seam(representation, tmp_path, monkeypatch):
    tumbling_bvh().write(tmp_path / "a.bvh")
    angles = mocax.load(tmp_path / "a.bvh", "euler", dtype=np.float64)
    monkeypatch.setattr("mocax.io.extract._BLOCK_ROTATIONS", 3 * angles.skeleton.num_joints)
    clip = mocax.load(tmp_path / "a.bvh", representation, dtype=np.float64)
    assert_close(clip.joint_rot, mocax.convert_arrays(angles, to_repr=representation).joint_rot, 0)


def test_load_matches_pybvhs_reader(tmp_path, x64):
    tumbling_bvh().write(tmp_path / "a.bvh")
    options = {"include_positions": True, "position_space": "node", "position_centering": "first"}
    expected = mocax.MotionArrays.from_bvh(
        pybvh.read_bvh_file(tmp_path / "a.bvh"), "euler", up_axis="+y", **options
    )
    assert mocax.load(tmp_path / "a.bvh", "euler", up_axis="+y", **options) == expected


def test_a_given_skeleton_lends_its_decisions_but_not_its_bones(tmp_path, read):
    tumbling_bvh().write(tmp_path / "a.bvh")
    rig = mocax.samples.walk(height=3).skeleton.replace(world_up="-z")
    clip = mocax.load(tmp_path / "a.bvh", "euler", skeleton=rig)
    assert jax.tree.structure(clip.skeleton) == jax.tree.structure(rig)
    assert_close(clip.skeleton.offsets, tumbling().skeleton.offsets, 1e-6)
    assert_same_motion(mocax.convert_arrays(clip, to_repr="quat"), tumbling())
    with pytest.raises(ValueError, match=r"clip\.BVH: joint_names differs"):
        read(CLEAN, skeleton=rig)


@pytest.mark.parametrize(
    "options",
    [
        {"representation": None},
        {"representation": "quaternion"},
        {"position_space": "vertex"},
        {"position_centering": "hips"},
        {"up_axis": "up"},
        {"dtype": int},
        {"fps": 0},
        {"fps": "120"},
        {"lr_pairs": [], "skeleton": mocax.kinect_skeleton()},
    ],
)
def test_bad_options_are_named_before_the_file_is_opened(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        mocax.load("absent.bvh", **options)
