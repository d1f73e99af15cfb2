"""Skinned characters: what `load` makes of them, and saving clips into their own files."""

import base64
import itertools
import json
import pickle
from importlib.util import find_spec

import jax
import numpy as np
import pytest
from character_generator import Character, Played
from fbx_writer import fbx_text, node, take
from retarget_measures import degrees_apart, degrees_between, limb_bones, world_rotations
from retarget_rigs import LIMBS, lively, reframed
from scipy.spatial.transform import Rotation
from support import assert_close, assert_same_motion
from typer.testing import CliRunner

import mocax
from mocax.cli import app
from mocax.rigging.posture import rest_positions

WALK = mocax.samples.walk(40)
CONTROLS = {
    f"{side}Foot{name}": (f"{side}Foot{parent}" if parent else "Hips", (x, 0.1 * i, 0.1))
    for side, x in (("Left", 0.1), ("Right", -0.1))
    for i, (name, parent) in enumerate((("Handle", ""), ("Pivot", "Handle"), ("Goal", "Pivot")))
}
KINDS = {
    "plain": {},
    "posed": {"is_posed": True},
    "loose_feet": {"loose_feet": True},
    "handles": {"extra": CONTROLS},
    "short_legs": {"legs": 0.4, "size": 2},
}


@pytest.fixture
def hero(tmp_path):
    return Character(size=1.2, legs=0.9).nodding().save(tmp_path / "hero.glb")


def limbs_of(clip):
    return np.array([clip.skeleton.limbs[x].joints for x in (0, 2, 1, 3)])


def as_rotations(quats):
    return Rotation.from_quat(np.reshape(quats, (-1, 4))[:, [1, 2, 3, 0]])


@pytest.mark.parametrize("kind", KINDS)
def test_a_character_plays_a_walk_on_its_own_mesh(kind, tmp_path):
    path = Character(**KINDS[kind]).save(tmp_path / "hero.glb")
    character = mocax.load(path)
    assert (character.frame_count, len(mocax.get_feet(character.skeleton))) == (1, 2)
    loose, clip = (mocax.retarget(WALK, to=character, plant_feet=x) for x in (False, True))
    assert degrees_between(limb_bones(loose, limbs_of(loose)), limb_bones(WALK, LIMBS)).max() < 0.1
    mocax.save(clip, tmp_path / "out.glb", character=path)
    played = Played(tmp_path / "out.glb")
    # A root bone is kept on the floor, which has a test of its own.
    first = clip.skeleton.joint_names.index("Hips")
    points = mocax.forward_kinematics(clip)[:, first:]
    assert_close(played.positions(clip.skeleton.joint_names[first:]), points, 1e-5)
    assert np.abs(played.vertices()[..., 1].min(axis=1)).max() < 0.003


@pytest.mark.parametrize("is_posed", [False, True])
def test_each_joint_turns_as_it_should_whatever_its_axes(is_posed, tmp_path):
    made, clip = Character(3, size=1.5, is_posed=is_posed), lively(0)
    target = mocax.load(made.save(tmp_path / "hero.glb"))
    for to in (target, target.skeleton):
        out = mocax.retarget(clip, to=to)
        for joint, name in enumerate(clip.skeleton.joint_names):
            truth = as_rotations(world_rotations(clip)[:, joint]) * made.frames[name]
            found = as_rotations(world_rotations(out)[:, out.skeleton.joint_index(name)])
            assert np.degrees((found.inv() * truth).magnitude()).max() < 0.1, name


@pytest.mark.parametrize("floor", [-0.04, 0, 0.04])
def test_the_soles_stand_on_the_floor_wherever_the_source_has_its_toes(floor, hero, tmp_path):
    source = WALK.replace(root_pos=WALK.root_pos + np.float32([0, floor, 0]))
    mocax.save(source, tmp_path / "out.glb", character=hero)
    lowest = Played(tmp_path / "out.glb").vertices()[..., 1].min(axis=1)
    assert np.abs(lowest).max() < 0.002


def test_a_walk_on_a_stage_and_a_jump_keep_their_height(hero, tmp_path):
    heights = np.zeros((2, 40, 3), np.float32)
    heights[0, :, 1], heights[1, 10:30, 1] = 0.5, 0.4 * np.sin(np.linspace(0, np.pi, 20))
    for rise in heights:
        path = tmp_path / "out.glb"
        mocax.save(
            WALK.replace(root_pos=WALK.root_pos + rise), path, character=hero, overwrite=True
        )
        assert_close(Played(path).vertices()[20, :, 1].min(), rise[20, 1] * 1.2 * 0.9, 0.02)


@pytest.mark.optimised
def test_a_compiled_retargeter_gives_the_same_on_a_character(hero):
    retargeter = mocax.Retargeter(WALK, mocax.load(hero))
    assert_same_motion(jax.jit(retargeter)(lively(0)), retargeter(lively(0)), 1e-4)


def test_loose_feet_hang_from_the_shins_and_stay_where_the_file_has_them(tmp_path):
    made = Character(loose_feet=True)
    start = np.array(made.nodes[made.node("LeftFoot")]["translation"])
    made.animate(made.node("LeftFoot"), "translation", [0, 1 / 30], [start, start + 3])
    clip = mocax.load(path := made.save(tmp_path / "hero.glb"))
    rig = clip.skeleton
    assert rig.joint_names[rig.parents[rig.joint_index("LeftFoot")]] == "LeftLeg"
    assert_close(mocax.forward_kinematics(clip), Played(path).positions(rig.joint_names), 1e-5)
    # A skeleton that was stored with the file's own tree still opens the file.
    parents = [-1, *(rig.joint_index(made.parents[x]) for x in rig.joint_names[1:])]
    stored = rig.replace(parents=parents, offsets=None, limbs=None)
    assert mocax.load(path, skeleton=stored).skeleton.parents == stored.parents


def test_controls_are_told_by_their_names_where_there_is_no_skin():
    rig = WALK.skeleton
    extra = [f"{side}{name}" for side in ("Left", "Right") for name in ("FootCtrl", "HeelRoll")]
    names = ["Master", "HipsCtrl", *rig.joint_names[1:], *extra]
    parents = [-1, *(x + 1 for x in rig.parents), 0, 22, 0, 24]
    bones = [(0, 0, 0), *rig.offsets, *np.multiply([[1], [1], [-1], [-1]], (0.1, -0.4, 0))]
    built = mocax.Skeleton.from_parents(names, parents, np.float32(bones), world_up="+y")
    assert mocax.get_feet(built) == [(16, 17), (20, 21)]
    assert mocax.get_body_partitions(built)["other"] == [22, 23, 24, 25]


def test_an_arm_that_stops_at_its_elbow_gets_a_wrist(tmp_path):
    made = Character()
    for hand in ("LeftHand", "RightHand"):
        made.nodes[made.node(hand)]["name"] = f"{hand}Target"
        del made.nodes[made.node(made.parents[hand])]["children"]
        made.nodes[made.node("Hips")]["children"].append(made.node(hand))
    out = mocax.retarget(WALK, to=mocax.load(made.save(tmp_path / "hero.glb")))
    assert (
        degrees_between(limb_bones(out, limbs_of(out)), limb_bones(WALK, LIMBS))[:, 1::2].max()
        < 0.1
    )


def test_a_damaged_skin_does_no_harm(tmp_path):
    made = Character()
    expected = mocax.load(made.save(tmp_path / "whole.glb")).skeleton.rest_pose
    made.root["accessors"][0]["bufferView"] = made.root["skins"][0]["inverseBindMatrices"] = 99
    rig = mocax.load(made.save(tmp_path / "damaged.glb")).skeleton
    assert_close(np.array(rig.rest_pose), np.array(expected), 1e-4)
    assert rig.soles


def test_a_folder_leaves_out_characters_with_no_animation(tmp_path):
    if find_spec("ufbx") is None:
        pytest.skip("ufbx is not installed")
    Character().nodding().save(tmp_path / "nod.glb")
    Character().save(tmp_path / "still.vrm")
    chain = [node("Hips", T=(0, 90, 0)), node("Spine", "Hips", T=(0, 20, 0), R=(0, 0, 90))]
    for name, takes in {"bare": [], "empty": [take("Take 001", [0, 1], {})]}.items():
        (tmp_path / f"{name}.fbx").write_text(fbx_text(chain, takes))
        still = mocax.load(tmp_path / f"{name}.fbx")
        assert_close(mocax.forward_kinematics(still), [[[0, 0.9, 0], [0, 1.1, 0]]], 1e-6)
    assert list(mocax.MotionDataset(tmp_path).names) == ["nod"]


def test_the_rest_pose_and_soles_are_stored_and_selected(hero):
    clip = mocax.retarget(WALK, to=mocax.load(hero))
    rig = clip.skeleton
    assert mocax.build_fk_topology(json.loads(json.dumps(mocax.get_skeleton_info(rig)))) == rig
    assert pickle.loads(pickle.dumps(rig)) == rig
    assert rig.replace(offsets=None).rest_pose is rig.replace(offsets=None).soles is None
    fewer = mocax.select_joints(clip, [x for x in rig.joint_names if x not in ("Spine", "Neck")])
    assert len(fewer.skeleton.soles) == len(rig.soles)
    back = mocax.retarget(fewer, to=WALK)
    assert degrees_apart(back, WALK)[:, [0, 4, 8, 12]].max() < 3
    with pytest.raises(ValueError, match="unit quaternion for each joint"):
        rig.replace(rest_pose=np.ones((21, 4)))
    with pytest.raises(ValueError, match="each of soles"):
        rig.replace(soles=[("LeftFoot", (0, 1))])


def test_a_mirror_image_twists_no_joint_whose_bones_leave_its_reflection_open():
    frames = np.tile([1.0, 0, 0, 0], (21, 1))
    frames[[14, 15]] = Rotation.from_euler("y", [[180], [0]], degrees=True).as_quat()[
        :, [3, 0, 1, 2]
    ]
    rest = reframed(
        WALK[:1].replace(joint_rot=np.tile(np.float32([1, 0, 0, 0]), (1, 21, 1))), frames
    )
    clip = reframed(WALK, frames)
    clip = mocax.infer_rig(
        clip.replace(skeleton=clip.skeleton.replace(rest_pose=rest.joint_rot[0]))
    )
    assert degrees_apart(mocax.mirror(clip), reframed(mocax.mirror(WALK), frames)).max() < 0.1


def test_a_fit_twists_a_character_from_its_rest_pose(hero):
    clip = mocax.retarget(WALK, to=mocax.load(hero), plant_feet=False)
    points = mocax.from_keypoints(mocax.forward_kinematics(clip), clip.skeleton, fps=30)
    assert degrees_apart(mocax.fit_rotations(points), clip)[:, limbs_of(clip)[:, :2]].max() < 5


# --- Saving into a character's file


def test_the_character_is_copied_unchanged(hero, tmp_path):
    mocax.save({"walk": WALK, "wave": mocax.samples.wave(9)}, tmp_path / "out.glb", character=hero)
    before, after = Played(hero), Played(tmp_path / "out.glb")
    assert after.data.startswith(before.data)
    for key, value in before.root.items():
        is_extended = key in ("accessors", "bufferViews", "animations")
        assert (
            key == "buffers"
            or (after.root[key][: len(value)] if is_extended else after.root[key]) == value
        )
    assert [x["name"] for x in after.root["animations"]] == ["Nod", "walk", "wave"]
    assert mocax.load(tmp_path / "out.glb", take="wave").frame_count == 9


def test_lists_are_numbered_and_no_name_is_taken_twice(hero, tmp_path):
    mocax.save([WALK, WALK], first := tmp_path / "first.glb", character=hero)
    with pytest.warns(UserWarning, match="new one is 'Nod_1'"):
        mocax.save({"Nod": WALK}, second := tmp_path / "second.glb", character=first)
    names = [x["name"] for x in Played(second).root["animations"]]
    assert names == ["Nod", "motion_0", "motion_1", "Nod_1"]


def test_a_clip_with_the_same_names_and_other_axes_is_retargeted_first(hero, tmp_path):
    other = mocax.retarget(WALK, to=mocax.load(Character(seed=5).save(tmp_path / "twin.glb")))
    for name, clip in {"direct": WALK, "other": other}.items():
        mocax.save(clip, tmp_path / f"{name}.glb", character=hero)
    direct, other = (mocax.load(tmp_path / f"{x}.glb", take="motion") for x in ("direct", "other"))
    assert degrees_apart(direct, other)[:, :13].max() < 0.1


def test_a_text_file_s_buffer_and_image_come_along(tmp_path):
    made, image = Character(), b"\x89PNG and so on"
    embedded = "data:image/jpeg;base64," + base64.b64encode(b"JFIF").decode()
    made.root["images"] = [{"uri": "my%20skin.png"}, {"uri": embedded}]
    made.save(tmp_path / "hero.gltf", uri="hero.bin")
    (tmp_path / "hero.bin").write_bytes(made.data)
    with pytest.raises(ValueError, match=r"hero\.gltf: its image 'my%20skin\.png' is missing"):
        mocax.save(WALK, tmp_path / "out.glb", character=tmp_path / "hero.gltf")
    (tmp_path / "my skin.png").write_bytes(image)
    mocax.save(WALK, tmp_path / "out.glb", character=tmp_path / "hero.gltf")
    played = Played(tmp_path / "out.glb")
    views = [played.root["bufferViews"][x["bufferView"]] for x in played.root["images"]]
    assert [played.data[x["byteOffset"] :][: x["byteLength"]] for x in views] == [image, b"JFIF"]
    assert [x["mimeType"] for x in played.root["images"]] == ["image/png", "image/jpeg"]
    assert "uri" not in json.dumps(played.root)


def test_an_image_outside_the_folder_is_not_copied(tmp_path):
    made = Character()
    made.root["images"] = [{"uri": "../private.png"}]
    (tmp_path / "private.png").write_bytes(b"private")
    (folder := tmp_path / "hero").mkdir()
    with pytest.raises(ValueError, match="outside the file's folder"):
        mocax.save(WALK, folder / "out.glb", character=made.save(folder / "hero.glb"))
    assert not (folder / "out.glb").exists()


def test_a_joint_with_a_matrix_is_animated(tmp_path):
    made = Character()
    entry = made.nodes[made.node("LeftLeg")]
    turn = np.eye(4)
    turn[:3, :3], turn[:3, 3] = (
        Rotation.from_quat(entry.pop("rotation")).as_matrix(),
        entry.pop("translation"),
    )
    entry["matrix"] = turn.T.ravel().tolist()
    clip = mocax.retarget(WALK, to=mocax.load(path := made.save(tmp_path / "hero.glb")))
    mocax.save(clip, tmp_path / "out.glb", character=path)
    played = Played(tmp_path / "out.glb").positions(clip.skeleton.joint_names)
    assert_close(played, mocax.forward_kinematics(clip), 1e-5)


def test_bad_requests_are_named(hero, tmp_path):
    mocax.save(WALK, bvh := tmp_path / "walk.bvh")
    out, scene = tmp_path / "out.glb", mocax.Scene(mocax.stack([WALK] * 2))
    cases = [
        (ValueError, "must be a glTF", lambda: mocax.save(WALK, out, character=bvh)),
        (
            ValueError,
            "must end in .glb",
            lambda: mocax.save(WALK, tmp_path / "x.bvh", character=hero),
        ),
        (TypeError, "path of a file", lambda: mocax.save(WALK, out, character=WALK)),
        (IsADirectoryError, "is a folder$", lambda: mocax.save(WALK, out, character=tmp_path)),
        (ValueError, "no clip", lambda: mocax.save([], out, character=hero)),
        (TypeError, "not a Scene", lambda: mocax.save(scene, out, character=hero)),
        (TypeError, "leave out unit=", lambda: mocax.save(WALK, out, character=hero, unit="cm")),
        (TypeError, "character=", lambda: mocax.save([WALK], out)),
        (TypeError, "by their names", lambda: mocax.save({1: WALK}, out, character=hero)),
        (FileExistsError, "hero", lambda: mocax.save(WALK, hero, character=hero)),
    ]
    for kind, message, call in cases:
        with pytest.raises(kind, match=message):
            call()
    assert not out.exists()


def test_the_command_puts_a_folder_into_one_file_or_many(hero, tmp_path):
    (clips := tmp_path / "clips").mkdir()
    mocax.save(WALK, clips / "walk.bvh")
    mocax.save(mocax.samples.wave(9), clips / "wave.bvh")

    def convert(output, *flags):
        arguments = ["convert", clips, tmp_path / output, "--character", *flags]
        return CliRunner().invoke(app, [*map(str, arguments)])

    assert (
        convert("all.glb", "--to", hero).exit_code == convert("each", "--to", hero).exit_code == 0
    )
    played = Played(tmp_path / "all.glb", 1)
    assert [x["name"] for x in played.root["animations"]] == ["Nod", "walk", "wave"]
    assert np.abs(played.vertices()[..., 1].min(axis=1)).max() < 0.002
    assert Played(tmp_path / "each/wave.glb").root["animations"][-1]["name"] == "wave"
    assert "needs --to" in convert("x.glb", "--to", "smpl22").output
    assert "as a .glb file" in convert("x.bvh", "--to", hero).output
    assert convert("hero.glb", "--to", hero, "--overwrite").exit_code != 0
    assert len(Played(hero).root["animations"]) == 1


# --- BVH files of such rigs


def test_a_bvh_file_stands_at_rest_and_gives_the_clip_back(hero, tmp_path):
    clip = mocax.retarget(lively(0), to=mocax.load(hero))
    mocax.save(clip, path := tmp_path / "out.bvh")
    plain, made = mocax.load(path), Character(size=1.2, legs=0.9)
    places = [made.places[name] - made.places["Hips"] for name in plain.skeleton.joint_names]
    assert_close(rest_positions(plain.skeleton), places, 1e-4)
    assert_close(mocax.forward_kinematics(plain), mocax.forward_kinematics(clip), 1e-5)
    again = mocax.load(path, skeleton=clip.skeleton)
    assert_same_motion(again, clip, 1e-4)
    assert again.skeleton.rest_pose == clip.skeleton.rest_pose


@pytest.mark.parametrize("copies", [1, 3])
def test_a_dataset_takes_a_character_s_takes_beside_their_bvh_copies(copies, hero, tmp_path):
    (folder := tmp_path / "clips").mkdir()
    for name in "ab":
        (folder / f"{name}.glb").write_bytes(hero.read_bytes())
    for number in range(copies):
        mocax.save(mocax.load(hero), folder / f"copy{number}.bvh")
    dataset = mocax.MotionDataset(folder)
    assert_same_motion(dataset["copy0"]["motion"], dataset["a"]["motion"], 1e-4)


def test_a_bvh_file_takes_a_unit(hero, tmp_path):
    clip = mocax.load(hero)
    mocax.save(clip, tmp_path / "cm.bvh", unit="cm")
    CliRunner().invoke(app, ["convert", str(hero), str(tmp_path / "cli.bvh"), "--unit", "cm"])
    for name in ("cm.bvh", "cli.bvh"):
        points = mocax.forward_kinematics(mocax.load(tmp_path / name))
        assert_close(points, 100 * mocax.forward_kinematics(clip), 1e-3)
    odd = reframed(WALK, np.tile([1.0, 0, 0, 0], (21, 1)), unit=18)
    with pytest.raises(ValueError, match="does not show which unit"):
        mocax.save(odd, tmp_path / "odd.bvh", unit="cm")


# --- Real characters. tests/test_viewers.py plays them in three.js.


def test_real_characters_have_their_own_arms_and_the_horse_is_refused(mocap):
    platformer = mocax.load(mocap / "characters/quaternius_platformer.glb")
    found = mocax.Retargeter(WALK, platformer).joint_map
    assert (found["LeftArm"], found["RightFoot"]) == ("UpperArm.L", "Foot.R")
    with pytest.raises(ValueError, match="not a humanoid"):
        mocax.retarget(WALK, to=mocax.load(mocap / "characters/quaternius_horse.glb"))


@pytest.mark.parametrize(
    "name", ["mesh2motion_human", "quaternius_knight", "quaternius_platformer"]
)
def test_no_take_of_a_real_character_changes_the_result(name, mocap):
    path = mocap / f"characters/{name}.glb"
    first = mocax.retarget(WALK, to=mocax.load(path))
    for number in (1, 4, 9):
        other = mocax.load(path, take=number, root=first.skeleton.joint_names[0])
        assert degrees_apart(mocax.retarget(WALK, to=other), first).max() < 1


def test_a_mirrored_clip_does_not_wring_joints_with_odd_axes(hero, tmp_path):
    on_hero = mocax.retarget(mocax.samples.wave(20), to=mocax.load(hero))
    mocax.save(on_hero, tmp_path / "plain.glb", character=hero)
    mocax.save(mocax.mirror(on_hero), tmp_path / "mirrored.glb", character=hero)
    plain, mirrored = (Played(tmp_path / x).vertices() for x in ("plain.glb", "mirrored.glb"))
    gaps = np.linalg.norm(plain[:, :, None] * [-1, 1, 1] - mirrored[:, None], axis=-1)
    assert gaps.min(axis=2).max() < 0.002


def test_a_root_bone_stays_upright_on_the_floor(tmp_path):
    path = Character(loose_feet=True).save(tmp_path / "hero.glb")
    mocax.save(lively(0), tmp_path / "out.glb", character=path)
    played = Played(tmp_path / "out.glb")
    root, hips = played.positions(["Root"])[:, 0], played.positions(["LeftUpLeg", "RightUpLeg"])
    assert_close(root, hips.mean(axis=1) * [1, 0, 1], 1e-5)
    assert np.ptp(played.world[1][:, :3, :3], axis=0).max() < 1e-7


@pytest.mark.parametrize("height", [-1.3, 0.9])
def test_keypoints_in_a_camera_s_frame_are_put_on_the_floor(height, hero, tmp_path):
    points = mocax.keypoints.convert(
        WALK.replace(root_pos=WALK.root_pos + np.float32([0, height, 0])), "coco17"
    )
    mocax.save(points, tmp_path / "out.glb", character=hero)
    assert np.abs(np.median(Played(tmp_path / "out.glb").vertices()[..., 1].min(axis=1))) < 0.02


def rig_with_arms(bones):
    """The sample's rig, with these `(name, parent, length)` in place of each forearm and hand."""
    rig = WALK.skeleton
    rows = [
        (name, rig.joint_names[parent] if parent >= 0 else None, bone)
        for name, parent, bone in zip(rig.joint_names, rig.parents, rig.offsets, strict=True)
        if not name.endswith(("ForeArm", "Hand"))
    ]
    for side, x in (("Left", 1), ("Right", -1)):
        rows += [(side + a, side + b, np.multiply(bone, [x, 1, 1])) for a, b, bone in bones]
    names, above, offsets = zip(*rows, strict=True)
    parents = [-1 if x is None else names.index(x) for x in above]
    return mocax.Skeleton.from_parents(names, parents, np.array(offsets), world_up="+y")


def fingers(parent, suffixes, lengths):
    bones = []
    for place, finger in enumerate(("Thumb", "Index", "Middle", "Ring")):
        names = [parent, *(finger + x for x in suffixes)]
        steps = [(x, 0, 0.02 * (2 - place) * (i == 0)) for i, x in enumerate(lengths)]
        bones += zip(names[1:], names[:-1], steps, strict=True)
    return bones


def test_large_hands_do_not_move_the_elbow_into_a_forearm_of_two_halves():
    chain = ("Arm", "Arm.001", "Forearm", "Forearm.001", "Hand")
    arm = [(b, a, (0.065, 0, 0)) for a, b in itertools.pairwise(chain)]
    rig = rig_with_arms(arm + fingers("Hand", ("Palm", "1", "2", "3"), (0.075, 0.13, 0.025, 0.03)))
    found = mocax.Retargeter(WALK, rig).joint_map
    assert (found["LeftForeArm"], found["LeftHand"]) == ("LeftForearm", "LeftHand")


def test_the_leaves_that_blender_adds_are_no_knuckles():
    arm = [("ForeArm", "Arm", (0.28, 0, 0)), ("Hand", "ForeArm", (0.25, 0, 0))]
    suffixes, lengths = ("1", "2", "3", "4", "4_end", "4_end_end"), (0.09, 0.04, *[0.025] * 4)
    plain, padded = (
        rig_with_arms(arm + fingers("Hand", suffixes[:n], lengths[:n])) for n in (4, 6)
    )
    found = mocax.Retargeter(plain, padded).joint_map
    assert [found[f"LeftIndex{x}"] for x in "123"] == [f"LeftIndex{x}" for x in "123"]


def test_a_copy_of_a_vrm_file_may_keep_its_suffix(hero, tmp_path):
    avatar = hero.rename(tmp_path / "hero.vrm")
    mocax.save(WALK, tmp_path / "out.vrm", character=avatar)
    assert mocax.load(tmp_path / "out.vrm", take="motion").frame_count == WALK.frame_count
