"""Writing GLB, and reading it back. `test_viewers.py` opens the files in other programs."""

import jax
import numpy as np
import pytest
from gltf_clips import in_centimetres_with_z_up, pair, smpl_body
from support import (
    REPRESENTATIONS,
    assert_close,
    assert_same_motion,
    padded,
    tumbling,
    with_sliding_joints,
)
from typer.testing import CliRunner

import mocax
from mocax.cli import app
from mocax.io.recording import rescaled

WALK = mocax.samples.walk(8)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "clip.glb"


def assert_same_clip(loaded, clip):
    assert jax.tree.structure(loaded) == jax.tree.structure(clip)
    assert_same_motion(loaded, clip, 1e-6)
    size = np.abs(clip.skeleton.bone_offsets).max()
    assert_close(loaded.skeleton.bone_offsets[1:], clip.skeleton.bone_offsets[1:], 1e-6 * size)


@pytest.mark.parametrize("representation", REPRESENTATIONS)
def test_the_real_frames_come_back(representation, path):
    clip = tumbling(representation, include_positions=True).replace(fps=29.97)
    mocax.save(jax.device_put(padded(clip, 40)), path)
    loaded = mocax.load(path, representation, include_positions=True, skeleton=clip.skeleton)
    assert_same_clip(loaded, clip)


@pytest.mark.parametrize("make", [lambda: WALK, lambda: with_sliding_joints(WALK), smpl_body])
def test_the_joint_order_the_end_sites_and_the_rest_pose_need_no_skeleton(make, path):
    mocax.save(clip := make(), path)
    loaded = mocax.load(path)
    rig = loaded.skeleton.replace(euler_orders=clip.skeleton.euler_orders)
    if clip.joint_trans is not None:
        # The root's row moves nothing.
        clip = clip.replace(joint_trans=clip.joint_trans * (np.arange(21) > 0)[None, :, None])
    assert_same_clip(loaded.replace(skeleton=rig), clip)


@pytest.mark.parametrize(("fps", "length"), [(2, 8), (7.3, 8), (20, 1), (4000, 2), (20000, 8)])
def test_any_rate_and_length_come_back(fps, length, path):
    mocax.save(WALK.replace(fps=fps, length=length), path)
    loaded = mocax.load(path)
    assert (loaded.fps, loaded.frame_count) == (fps, length)
    assert_close(loaded.root_pos, WALK.root_pos[:length], 0)


def test_a_file_is_in_metres_with_y_up_and_the_clips_skeleton_undoes_that(path):
    clip = in_centimetres_with_z_up(WALK)
    mocax.save(clip, path)
    assert_same_clip(mocax.load(path, skeleton=WALK.skeleton), WALK)
    assert_close(mocax.forward_kinematics(mocax.load(path)), mocax.forward_kinematics(WALK), 1e-6)
    assert_same_clip(mocax.load(path, skeleton=clip.skeleton), clip)


def test_a_unit_that_the_body_does_not_show(path):
    clip = rescaled(WALK, 7)
    with pytest.warns(UserWarning, match=r"as large as an adult, with 0\.1\d+ m to a unit"):
        mocax.save(clip, path)
    assert_close(mocax.load(path).skeleton.offsets[1:], WALK.skeleton.offsets[1:], 0.04)
    assert_same_clip(mocax.load(path, skeleton=clip.skeleton), clip)
    mocax.save(clip, path, unit=1 / 7, overwrite=True)
    assert_close(mocax.load(path).root_pos, WALK.root_pos, 1e-6)
    child = rescaled(WALK, 0.5)
    mocax.save(child, path, overwrite=True)
    assert_close(mocax.load(path).root_pos, child.root_pos, 0)


def test_a_scene_is_saved_as_characters_without_those_who_never_come(path):
    people = [mocax.samples.walk(4), mocax.samples.walk(4), mocax.samples.wave(4)]
    mocax.save(mocax.Scene(mocax.stack(people), [True, False, True]), path)
    for loaded, person in zip(mocax.load(path).each_person(), people[::2], strict=True):
        assert loaded.skeleton.joint_names == person.skeleton.joint_names
        assert_same_motion(loaded, person, 1e-6)
    with pytest.raises(ValueError, match=r"2 characters, 'person0:Hips' .* 'person2:Hips'"):
        mocax.MotionDataset(path.parent)
    loaded = mocax.load(path, root="person2:Hips", skeleton=people[2].skeleton)
    assert_same_clip(loaded, people[2])


@pytest.mark.parametrize("centering", ["world", "first"])
def test_a_scene_comes_back_with_its_absences_unit_and_axes(path, centering):
    people = [in_centimetres_with_z_up(x) for x in (WALK, mocax.samples.wave(8, height=1.5))]
    people[1] = people[1].replace(root_pos=people[1].root_pos + np.float32([[90, 40, 0]]))
    scene = mocax.Scene(mocax.stack(people), np.arange(8)[None] >= np.array([[0], [3]]))
    mocax.save(scene, path)
    options = {"include_positions": True, "position_centering": centering}
    loaded = mocax.load(path, skeleton=people[0].skeleton, **options)
    assert loaded.present.tolist() == scene.present.tolist()
    for points, person, start in zip(loaded.people.joint_pos, people, (0, 3), strict=True):
        origin = person.root_pos[start] * np.float32([1, 1, 0]) * (centering == "first")
        assert_close(points[3:], mocax.forward_kinematics(person)[3:] - origin[None, None], 1e-3)


def with_a_lost_joint(scene):
    confidence = np.array(scene.track("confidence"))
    confidence[1, 2, 0] = 0
    return scene.with_people(scene.people.with_track("confidence", confidence))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: WALK.replace(skeleton=WALK.skeleton.replace(world_up=None)), "pass up_axis="),
        (lambda: WALK.replace(skeleton=WALK.skeleton.replace(offsets=None)), "has no bones"),
        (lambda: WALK.replace(joint_rot=WALK.joint_rot * np.nan), "not a rotation"),
        (lambda: with_a_lost_joint(pair()), "'Hips' has zero confidence in frame 2"),
        (lambda: mocax.Scene(mocax.stack([WALK]), [False]), "nobody is present"),
        (lambda: mocax.stack([pair()]), "one scene"),
    ],
)
def test_what_cannot_be_written_leaves_no_file(make, message, path):
    with pytest.raises(ValueError, match=message):
        mocax.save(make(), path)
    assert list(path.parent.iterdir()) == []


def test_an_option_of_another_format_is_refused(path):
    with pytest.raises(TypeError, match="takes overwrite= or unit=, and not gender="):
        mocax.save(WALK, path, gender="male")


def test_convert_takes_the_unit_from_the_flag_or_from_the_format(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mocax.save(WALK, "a.bvh")
    for arguments in (["a.bvh", "b.glb", "--unit", "100"], ["b.glb", "out", "--to", "glb"]):
        assert CliRunner().invoke(app, ["convert", *arguments]).output == "Converted 1 of 1 file\n"
    assert_close(mocax.load("out/b.glb").root_pos, 100 * WALK.root_pos, 1e-4)
