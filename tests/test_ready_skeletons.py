"""The ready rigs are plausible, symmetric adults that the rest of the library understands."""

import numpy as np
import pytest

import mocax
from mocax.skeleton.ready import ready_skeleton

NAMES = ["smpl22", "smpl24", "mixamo"]


def at_rest(rig):
    return mocax.MotionArrays(
        root_pos=np.zeros((2, 3), "f4"),
        joint_rot=np.zeros((2, rig.num_joints, 3), "f4"),
        skeleton=rig,
        representation="axisangle",
        fps=30,
    )


@pytest.mark.parametrize("name", NAMES)
def test_a_ready_rig_is_a_symmetric_adult_in_a_t_pose(name):
    rig = ready_skeleton(name)
    assert (rig.world_up, rig.lateral_axis, rig.reflections) == ("+y", "+x", None)
    np.testing.assert_allclose(rig.bone_offsets, np.round(rig.bone_offsets, 2), atol=1e-7)
    points = mocax.forward_kinematics(at_rest(rig))[0]
    left, right = np.transpose(rig.lr_pairs)
    np.testing.assert_allclose(points[left] * (-1, 1, 1), points[right], atol=1e-6)
    assert (points[left, 0] > 0).all()
    assert 1.45 < np.ptp(points[:, 1]) < 1.65
    assert 1.3 < np.ptp(points[:, 0]) < 1.8
    for ankle, toe in mocax.get_feet(rig):
        assert points[toe, 2] - points[ankle, 2] > 0.1
    assert not mocax.get_body_partitions(rig)["other"]


@pytest.mark.parametrize("name", NAMES)
def test_a_ready_rig_survives_a_file(name, tmp_path):
    rig = ready_skeleton(name)
    mocax.save(at_rest(rig), tmp_path / "rest.bvh")
    loaded = mocax.load(tmp_path / "rest.bvh", skeleton=rig).skeleton
    np.testing.assert_allclose(loaded.offsets[1:], rig.offsets[1:], atol=1e-6)


@pytest.mark.parametrize("count", [22, 24])
def test_the_smpl_rigs_differ_from_the_bare_ones_only_in_bones_and_up_axis(count):
    rig = ready_skeleton(f"smpl{count}", up_axis=None)
    assert rig.replace(offsets=None) == mocax.smpl_skeleton(count)
    assert ready_skeleton(f"smpl{count}", up_axis="+z") == rig.replace(world_up="+z")


def test_the_mixamo_rig_has_the_tree_of_real_characters(mocap):
    real, rig = mocax.load(mocap / "fbx/mixamo_walking.fbx").skeleton, ready_skeleton("mixamo")
    assert rig.num_nodes == real.num_nodes
    for name, parent in zip(rig.joint_names[1:], rig.parents[1:], strict=True):
        real_parent = real.parents[real.joint_names.index(name)]
        assert real.joint_names[real_parent] == rig.joint_names[parent]


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"smpl22.*mixamo"):
        ready_skeleton("smpl")
