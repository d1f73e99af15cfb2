"""Writing BVH."""

import errno
import os

import jax
import numpy as np
import pybvh
import pytest
from bvh_reader import joint_positions
from support import (
    REPRESENTATIONS,
    assert_close,
    assert_same_motion,
    body_height,
    padded,
    positions_by_name,
    tumbling,
    with_sliding_joints,
)

import mocax


@pytest.fixture
def path(tmp_path):
    return tmp_path / "clip.bvh"


def again(clip, path, **options):
    mocax.save(clip, path)
    return mocax.load(path, clip.representation, **options)


def named(clip, *names):
    return clip.replace(
        skeleton=clip.skeleton.replace(joint_names=names + clip.skeleton.joint_names[len(names) :])
    )


@pytest.mark.parametrize("representation", REPRESENTATIONS)
def test_the_real_frames_come_back(representation, path):
    clip = tumbling(representation).replace(fps=29.97)
    loaded = again(jax.device_put(padded(clip, 40)), path, up_axis="+y")
    assert_same_motion(loaded, clip, 1e-6)
    assert jax.tree.structure(loaded) == jax.tree.structure(clip)
    assert_close(loaded.skeleton.bone_offsets, clip.skeleton.bone_offsets, 1e-7)


def test_pybvh_reads_the_same_positions(path):
    clip = with_root_offset(tumbling())
    mocax.save(clip, path)
    nodes = pybvh.read_bvh_file(path, warn_on_world_up_disagreement=False).node_positions()
    assert_close(nodes, mocax.forward_kinematics(clip, position_space="node"), 1e-6)


def with_root_offset(clip):
    offsets = np.array(clip.skeleton.offsets)
    offsets[0] = 2, 1, -3
    return clip.replace(skeleton=clip.skeleton.replace(offsets=offsets))


def in_joint_order(positions, clip):
    return np.stack([positions[name] for name in clip.skeleton.joint_names], axis=1)


@pytest.mark.parametrize("channels_add", [True, False])
@pytest.mark.parametrize(
    ("make", "write"),
    [
        (tumbling, mocax.save),
        (lambda: with_sliding_joints(tumbling()), mocax.save),
        (tumbling, lambda clip, path: clip.to_bvh().write(path)),
    ],
    ids=["rigid", "sliding", "to_bvh"],
)
def test_a_file_means_the_same_whether_channels_add_to_offsets_or_replace_them(
    make, write, channels_add, path
):
    clip = with_root_offset(make())
    write(clip, path)
    positions = joint_positions(path, channels_add=channels_add)
    assert_close(in_joint_order(positions, clip), mocax.forward_kinematics(clip), 1e-5)


def test_sliding_joints_keep_their_rest_pose_here_and_in_other_readers(path):
    rigid = tumbling()
    loaded = again(with_sliding_joints(rigid), path)
    assert loaded.skeleton.joint_names == rigid.skeleton.joint_names
    assert_close(loaded.skeleton.bone_offsets[1:], rigid.skeleton.bone_offsets[1:], 1e-7)
    mocax.save(rigid, path.with_stem("rigid"))
    ours, expected = (
        in_joint_order(joint_positions(x, channels_add=False, at_rest=True), rigid)
        for x in (path, path.with_stem("rigid"))
    )
    assert_close(ours, expected, 0)


def test_an_anchor_that_was_edited_stays_a_joint(path):
    clip = with_sliding_joints(tumbling())
    mocax.save(clip, path)
    *lines, last_row = path.read_text().splitlines()
    values = last_row.split()
    values[6] = "45"
    path.write_text("\n".join([*lines, " ".join(values)]))
    edited = mocax.load(path)
    assert edited.skeleton.num_joints == clip.skeleton.num_joints + 1
    expected = in_joint_order(joint_positions(path, channels_add=True), edited)
    assert_close(mocax.forward_kinematics(edited), expected, 1e-6)


def test_rounding_noise_in_translations_leaves_a_file_that_pybvh_reads(path):
    clip = tumbling()
    noise = 1e-6 * (with_sliding_joints(clip).joint_trans - clip.skeleton.offsets)
    mocax.save(clip.replace(joint_trans=clip.skeleton.offsets + noise), path)
    bvh = pybvh.read_bvh_file(path, warn_on_world_up_disagreement=False)
    assert_close(bvh.joint_positions(), mocax.forward_kinematics(clip), 1e-6)


def test_real_files_mean_the_same_under_both_conventions(mocap, path):
    for name in ("bvh/lafan1_excerpt.bvh", "fbx/motionbuilder_run.fbx", "fbx/unreal_walk.fbx"):
        clip = mocax.load(mocap / name)
        mocax.save(clip, path, overwrite=True)
        for channels_add in (True, False):
            positions = in_joint_order(joint_positions(path, channels_add=channels_add), clip)
            assert_close(positions, mocax.forward_kinematics(clip), 1e-5 * body_height(clip))


@pytest.mark.parametrize("shrink", [1, 0.01])
def test_sliding_joints_come_back_even_if_tiny_beside_their_offsets(shrink, path):
    clip = with_sliding_joints(tumbling())
    clip = clip.replace(joint_trans=clip.joint_trans * np.float32(shrink))
    loaded = again(clip, path)
    assert_close(loaded.joint_trans[:, 1:], clip.joint_trans[:, 1:], 1e-7)
    assert_close(mocax.forward_kinematics(loaded), mocax.forward_kinematics(clip), 1e-6)


@pytest.mark.parametrize("unit", [1e-6, 1e4])
def test_precision_does_not_depend_on_the_unit(unit, path):
    clip = mocax.samples.walk(height=unit)
    assert_same_motion(again(clip, path), clip, 1e-6)


def test_joints_are_written_depth_first_and_the_skeleton_restores_their_order(path):
    random = np.random.default_rng(0)
    rig = mocax.smpl_skeleton(22, random.normal(size=(22, 3))).replace(
        end_sites=[(22, 21), (23, 10), (24, 15)], end_site_offsets=np.eye(3)
    )
    poses = mocax.from_smpl(random.normal(size=(5, 66)), random.normal(size=(5, 3)), fps=20)
    clip = poses.replace(skeleton=rig)
    mocax.save(clip, path)
    assert_close(
        positions_by_name(mocax.load(path), rig.joint_names), mocax.forward_kinematics(clip), 1e-5
    )
    ordered = mocax.load(path, skeleton=rig, up_axis="+z")
    assert ordered.skeleton.world_up == "+z"
    assert_same_motion(ordered, clip)
    assert (ordered.skeleton.end_sites, ordered.skeleton.lr_pairs) == (rig.end_sites, rig.lr_pairs)
    assert_close(ordered.skeleton.bone_offsets, [[0, 0, 0], *rig.bone_offsets[1:]], 1e-6)


def test_names_stay_names(path):
    clip = named(tumbling(), "Bip01 Pelvis", "背骨", "MOTION", "End Site", "JOINT x", "100%")
    assert again(clip, path).skeleton.joint_names == clip.skeleton.joint_names


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda clip: named(clip, "a\nMOTION"), "cannot hold"),
        (lambda clip: named(clip, "a{b"), "cannot hold"),
        (lambda clip: clip.replace(fps=None), r"replace\(fps="),
        (lambda clip: clip.replace(joint_rot=None), "joint_rot"),
        (lambda clip: clip.replace(skeleton=clip.skeleton.replace(offsets=None)), "offsets="),
        (lambda clip: clip.replace(root_pos=clip.root_pos * np.nan), "root_pos holds NaN"),
        (lambda clip: clip.replace(joint_rot=clip.joint_rot * np.nan), "not a rotation"),
        (lambda clip: mocax.stack([clip]), "one clip"),
    ],
)
def test_what_cannot_be_written_leaves_no_file(change, message, path):
    with pytest.raises(ValueError, match=message):
        mocax.save(change(tumbling()), path)
    assert list(path.parent.iterdir()) == []


def test_fbx_is_not_written(tmp_path):
    with pytest.raises(ValueError, match=r"end in \.bvh"):
        mocax.save(tumbling(), tmp_path / "clip.fbx")


def test_a_file_is_replaced_only_when_told_and_keeps_its_mode_and_links(path):
    path.write_text("mine")
    path.chmod(0o640)
    link = path.with_name("link.bvh")
    link.symlink_to(path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        mocax.save(tumbling(), link)
    assert path.read_text() == "mine"
    mocax.save(tumbling(), link, overwrite=True)
    assert (mocax.load(path).length, path.stat().st_mode & 0o777) == (24, 0o640)
    assert sorted(path.parent.iterdir()) == [path, link]


def test_a_full_disk_leaves_the_old_file_whole(path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_text("mine")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space.*clip\.bvh"):
        mocax.save(tumbling(), path, overwrite=True)
    assert (path.read_text(), list(path.parent.iterdir())) == ("mine", [path])


def export_both_ways(path):
    return (lambda clip: mocax.save(clip, path), mocax.MotionArrays.to_bvh)


def test_a_scene_is_refused_by_name_and_its_people_can_be_saved(tmp_path):
    scene = mocax.Scene(mocax.stack([mocax.samples.walk(4), mocax.samples.wave(4)]), [True, False])
    there, absent = mocax.unstack(scene.people)
    for export in export_both_ways(tmp_path / "a.bvh"):
        with pytest.raises(TypeError, match="takes one person, and not a Scene"):
            export(scene)
        with pytest.raises(ValueError, match="'Hips' has zero confidence in frame 0"):
            export(absent)
    assert not list(tmp_path.iterdir())
    mocax.save(there, tmp_path / "a.bvh")
    assert_close(mocax.load(tmp_path / "a.bvh").root_pos, there.root_pos, 1e-6)


def test_missing_joints_are_never_written_as_real(tmp_path):
    walk = mocax.samples.walk(6)
    confidence = np.full((6, 21), 0.1, np.float32)
    confidence[4:, walk.skeleton.joint_index("LeftHand")] = 0
    clip = walk.with_track("confidence", confidence)
    for export in export_both_ways(tmp_path / "a.bvh"):
        with pytest.raises(ValueError, match=r"'LeftHand' has zero confidence in frame 4 \(2 "):
            export(clip)
        with pytest.raises(ValueError, match="root_pos holds NaN"):
            export(walk.replace(root_pos=walk.root_pos * np.nan))
    assert not list(tmp_path.iterdir())
    # Low confidence is still real, and so is a clip whose gaps lie in its padding.
    assert clip.replace(length=4).to_bvh().frame_count == 4
    assert clip.without_tracks("confidence").to_bvh().frame_count == 6
