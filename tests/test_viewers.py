"""Saved files in other programs: Khronos's validator, and three.js. `make test-viewers` runs it."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from character_generator import Character
from gltf_clips import FRAMES, in_centimetres_with_z_up, pair, smpl_body
from retarget_measures import dance_and_serve, open_in_viewers, sole_heights
from support import assert_close, body_height, tumbling, with_sliding_joints

import mocax

VIEWERS = Path(__file__).with_name("viewers")
WALK = mocax.samples.walk(FRAMES)
# Each clip that is saved, and the same motion in metres with Y up.
CLIPS = {
    "walk": lambda: (WALK, WALK),
    "tumbling": lambda: (tumbling("euler", frames=FRAMES).replace(fps=WALK.fps),) * 2,
    "sliding": lambda: (with_sliding_joints(WALK),) * 2,
    "converted": lambda: (in_centimetres_with_z_up(WALK), WALK),
    "smpl": lambda: (smpl_body(),) * 2,
    "one_frame": lambda: (mocax.trim(WALK.replace(length=1)),) * 2,
    "one_joint": lambda: (mocax.select_joints(WALK, ["Hips"]),) * 2,
}


@pytest.fixture(scope="module", autouse=True)
def _viewers():
    if not (shutil.which("node") and (VIEWERS / "node_modules").is_dir()):
        give_up = pytest.fail if os.environ.get("MOCAX_REQUIRE_VIEWERS") else pytest.skip
        give_up("three.js and gltf-validator are absent; `make test-viewers` installs them")


def open_files(paths, fps=WALK.fps):
    return dict(
        zip((path.name for path in paths), open_in_viewers(paths, fps, FRAMES), strict=True)
    )


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    for name, make in CLIPS.items():
        for suffix in (".glb", ".bvh"):
            mocax.save(make()[0], folder / f"{name}{suffix}")
    mocax.save(pair(), folder / "scene.glb")
    return open_files(sorted(folder.iterdir()))


def bones(seen, names):
    order = [seen["names"].index(name) for name in names]
    return np.array([pose["bones"] for pose in seen["poses"]])[:, order]


def assert_plays_as(seen, clip, tolerance=1e-5, first=0):
    played = bones(seen, clip.skeleton.joint_names[first:])[: clip.frame_count]
    assert_close(played, mocax.forward_kinematics(clip)[:, first:], tolerance)


@pytest.mark.parametrize("name", [*CLIPS, "scene"])
def test_the_validator_has_nothing_to_say(name, opened):
    # End sites are empty nodes, which it lists as information.
    assert [x for x in opened[f"{name}.glb"]["messages"] if x["code"] != "NODE_EMPTY"] == []


@pytest.mark.parametrize("name", CLIPS)
def test_three_js_plays_a_glb_in_metres_with_y_up(name, opened):
    assert_plays_as(opened[f"{name}.glb"], CLIPS[name]()[1])


@pytest.mark.parametrize("name", CLIPS)
def test_three_js_plays_a_bvh_file_as_it_is(name, opened):
    assert_plays_as(opened[f"{name}.bvh"], CLIPS[name]()[0], 1e-3 if name == "converted" else 1e-5)


@pytest.mark.parametrize("name", ["walk", "tumbling", "sliding", "converted", "smpl"])
def test_the_skinned_body_covers_the_skeleton_in_every_frame(name, opened):
    nodes = mocax.forward_kinematics(CLIPS[name]()[1], position_space="node")
    vertices = np.array([pose["vertices"] for pose in opened[f"{name}.glb"]["poses"]])
    distances = np.linalg.norm(nodes[:, :, None] - vertices[:, None], axis=-1)
    assert distances.min(axis=2).max() < 1e-5
    assert distances.min(axis=1).max() < 0.2


def test_a_scene_has_a_character_for_each_person_while_they_are_present(opened):
    scene = pair()
    for number, (person, is_present) in enumerate(
        zip(scene.each_person(), scene.present, strict=True)
    ):
        names = [f"person{number}:{name}" for name in person.skeleton.joint_names]
        played = bones(opened["scene.glb"], names)
        assert_close(played[is_present], mocax.forward_kinematics(person)[is_present], 1e-5)
        assert not played[~is_present].any()


def test_real_rigs_pass_and_play(mocap, tmp_path):
    names = ["bvh/lafan1_excerpt.bvh", "bvh/makehuman_walk1.bvh", "gltf/CesiumMan.glb"]
    clips = {}
    for path in (mocap / name for name in names):
        clip = mocax.load(path).replace(fps=WALK.fps)
        mocax.save(clip.replace(length=FRAMES), target := tmp_path / f"{path.stem}.glb", unit=0.01)
        clips[target] = mocax.load(target, include_positions=True)
    for clip, seen in zip(clips.values(), open_files(list(clips)).values(), strict=True):
        assert [x for x in seen["messages"] if x["code"] != "NODE_EMPTY"] == []
        assert_plays_as(seen, clip, 1e-5 * body_height(clip))


def play_on(character, source, path):
    """Give the soles' heights, once three.js agrees and the validator has no new complaint."""
    clip = mocax.retarget(source, to=mocax.load(character))
    mocax.save(clip, path, character=character)
    (before,) = open_in_viewers([character], 1, 1)
    (seen,) = open_in_viewers([path], clip.fps, clip.frame_count)
    # A root bone is kept on the floor, and does not tumble as the clip's does.
    assert_plays_as(seen, clip, 2e-5, first=int(clip.skeleton.joint_names[0] in ("Root", "Bone")))
    assert [x for x in seen["messages"] if x["severity"] == 0] == []
    assert {x["code"] for x in seen["messages"]} <= {x["code"] for x in before["messages"]}
    return sole_heights(source, seen)


def test_a_generated_character_walks_on_the_floor(tmp_path):
    character = Character(size=1.2, legs=0.8, loose_feet=True).nodding().save(tmp_path / "hero.glb")
    assert np.abs(play_on(character, mocax.samples.walk(40), tmp_path / "out.glb")).max() < 0.002


@pytest.mark.parametrize("motion", ["dance", "serve"])
@pytest.mark.parametrize(
    "name", ["mesh2motion_human", "quaternius_casual", "quaternius_knight", "quaternius_platformer"]
)
def test_real_characters_play_on_the_floor(name, motion, mocap, tmp_path):
    character, source = mocap / f"characters/{name}.glb", dance_and_serve(mocap)[motion]
    assert np.median(np.abs(play_on(character, source, tmp_path / "out.glb"))) < 0.01
