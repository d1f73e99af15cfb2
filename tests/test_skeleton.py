"""The skeleton pytree and its graph metadata."""

import json

import jax
import numpy as np
import pybvh_ml
import pytest
from support import assert_close, tumbling, tumbling_bvh

import mocax
from mocax import Skeleton

EXTRACTORS = [
    "get_edge_list",
    "get_lr_pairs",
    "get_node_lr_pairs",
    "get_body_partitions",
    "find_mismatched_end_site_pairs",
]


def fork(**changes):
    """A root with two hands. The left one has two tips, and the right one has one."""
    fields = {
        "joint_names": ["Hips", "LeftHand", "RightHand"],
        "parents": [-1, 0, 0],
        "offsets": [[0, 0, 0], [1, 1, 0], [-1, 1, 0]],
        "end_sites": [(2, 1), (3, 1), (5, 2)],
        "end_site_offsets": [[1, 0, 0], [1, 1, 0], [-1, 0, 0]],
        "lr_pairs": [(1, 2)],
        "world_up": "+y",
        "lateral_axis": "+x",
    }
    return Skeleton(**fields | changes)


def fork_clip(**streams):
    rotations = np.random.default_rng(0).normal(size=(4, 3, 3)).astype("f4")
    clip = mocax.MotionArrays(
        root_pos=np.ones((4, 3), "f4"), joint_rot=rotations, representation="axisangle", fps=30
    )
    return clip.replace(skeleton=fork(), **streams)


def test_actors_of_one_rig_share_a_hashable_structure_with_bones_as_leaves():
    short, tall = (mocax.samples.walk(2, height=height).skeleton for height in (1.5, 2))
    assert len({jax.tree.structure(short), jax.tree.structure(tall)}) == 1
    assert [leaf.shape for leaf in jax.tree.leaves(short)] == [(21, 3), (5, 3)]
    assert short != tall
    assert short.replace(offsets=tall.offsets, end_site_offsets=tall.end_site_offsets) == tall


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parents": [-1, 2, 1]}, "one tree"),
        ({"parents": [-1, -1, 0]}, "one tree"),
        ({"joint_names": ["a"]}, "1 entries for 3 joints"),
        ({"offsets": np.zeros((2, 3))}, r"shape \(3, 3\)"),
        ({"offsets": np.full((3, 3), np.nan)}, "finite"),
        ({"end_sites": [(3, 1), (2, 1), (5, 2)]}, "node order"),
        ({"lr_pairs": [(1, 3)]}, "3 vertices"),
        ({"lr_pairs": [(1, 1)]}, "more than once"),
        ({"world_up": "up"}, "world_up must be one of"),
        ({"lateral_axis": "-y"}, "horizontal"),
        ({"reflections": ["+x+y+z"] * 3}, "a reflection"),
        ({"reflections": ["-x+y+z", "-x+y+z", "-x-y-z"]}, "partner"),
        ({"lr_pairs": [("LeftHand", "Paw")]}, "no joint is called 'Paw'"),
        ({"feet": [(0, 1, 2)]}, r"\(ankle, toe\)"),
        ({"feet": [(3,)]}, "no joint 3"),
        ({"body_parts": {"wing": [1]}}, "body_parts must be one of"),
        ({"body_parts": {"head": [1], "torso": [1]}}, "more than once"),
        ({"body_parts": ["torso"]}, "1 entries for 3 joints"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(ValueError, match=message):
        fork(**changes)


@pytest.mark.parametrize("name", EXTRACTORS)
def test_extractors_take_a_skeleton_or_a_bvh_and_match_the_peer(name):
    for bvh in (tumbling_bvh(), fork_clip().to_bvh()):
        expected = getattr(pybvh_ml, name)(bvh)
        assert getattr(mocax, name)(bvh) == expected
        assert getattr(mocax, name)(mocax.MotionArrays.from_bvh(bvh).skeleton) == expected
    with pytest.raises(TypeError, match="Skeleton"):
        getattr(mocax, name)("walk.bvh")


def test_the_two_index_spaces():
    info = mocax.get_skeleton_info(fork())
    assert info["edges"] == [(1, 0), (2, 0)]
    assert info["node_edges"] == [(1, 0), (2, 1), (3, 1), (4, 0), (5, 4)]
    assert (info["lr_pairs"], info["node_lr_pairs"]) == ([(1, 2)], [(1, 4)])
    assert info["mismatched_end_site_pairs"] == [(1, 4)]
    is_joint = np.array(info["fk_topology"]["joint_idx"]) >= 0
    nodes = mocax.forward_kinematics(fork_clip(), position_space="node")
    assert_close(nodes[:, is_joint], mocax.forward_kinematics(fork_clip()), 0)


@pytest.mark.parametrize(
    "skeleton",
    [
        tumbling().skeleton,
        fork(reflections=["-x+y+z", "-x-y-z", "-x-y-z"]),
        fork(lr_pairs=[]),
        mocax.kinect_skeleton(),
    ],
)
def test_the_info_survives_json_and_rebuilds_the_skeleton(skeleton):
    stored = json.dumps(mocax.get_skeleton_info(skeleton, include_partitions=True))
    assert mocax.build_fk_topology(json.loads(stored)) == skeleton


def test_an_info_without_bones_or_from_a_later_release_is_refused():
    info = mocax.get_skeleton_info(fork())
    with pytest.raises(ValueError, match="fk_topology"):
        mocax.build_fk_topology(info | {"fk_topology": None})
    with pytest.raises(ValueError, match="upgrade"):
        mocax.build_fk_topology(info | {"format_version": 2})


def test_from_parents_takes_names_or_smpls_unsigned_root_and_assumes_no_axis():
    rig = fork()
    for parents in ([None, "Hips", "hips"], np.array([-1, 0, 0]).astype(np.uint32)):
        built = Skeleton.from_parents(rig.joint_names, parents, rig.offsets)
        assert (built.parents, built.lr_pairs) == (rig.parents, rig.lr_pairs)
        assert (built.world_up, built.lateral_axis) == (None, None)
    upright = Skeleton.from_parents(rig.joint_names, rig.parents, rig.offsets, world_up="+y")
    assert (upright.lateral_axis, upright.reflections) == ("+x", None)
    assert Skeleton.from_parents(rig.joint_names, rig.parents, lr_pairs=[]).lr_pairs == ()
    with pytest.raises(ValueError, match="-1 for joint 0"):
        Skeleton.from_parents("abc", [1, -1, 1])


@pytest.mark.parametrize(
    "prefix", ["", "mixamorig:", "mixamorig1:", "mixamorig", "mixamorig_", "a|b:", "Bip01 ", "Ch1_"]
)
def test_joints_are_found_whatever_their_prefix(prefix):
    rig = fork(joint_names=[prefix + name for name in fork().joint_names])
    for name in ("RightHand", "righthand", "mixamorig7:RightHand", f"{prefix}RightHand"):
        assert rig.joint_index(name) == 2


def test_an_ambiguous_name_is_refused():
    with pytest.raises(ValueError, match=r"any of the joints \[1, 2\]"):
        fork(joint_names=["Hips", "a:Hand", "b:Hand"]).joint_index("Hand")


def test_a_batchs_skeleton_gives_the_graph_and_a_pipeline_but_no_single_info():
    rig = mocax.stack([tumbling(), tumbling(seed=1)]).skeleton
    assert mocax.get_edge_list(rig) == mocax.get_edge_list(tumbling().skeleton)
    assert len(mocax.AugmentationPipeline.standard(rig)) == 4
    with pytest.raises(ValueError, match="whole batch"):
        mocax.get_skeleton_info(rig)


def test_a_node_space_mirror_on_mismatched_end_sites_raises():
    clip = fork_clip(node_pos=np.zeros((4, 6, 3), "f4"))
    for kwargs in ({}, {"lr_node_pairs": [(1, 4)]}):
        with pytest.raises(ValueError, match=r"LeftHand.*mismatched end sites"):
            mocax.mirror(clip, **kwargs)
    joints_only = mocax.mirror(fork_clip())
    assert_close(joints_only.skeleton.end_site_offsets, fork().end_site_offsets, 0)


def test_arms_that_are_numbered_from_opposite_ends_are_paired_by_their_order():
    names = ["chest", "arm_L_4", "arm_L_3", "arm_L_2", "arm_R", "arm_R_2", "arm_R_3"]
    rig = mocax.Skeleton.from_parents(names, [-1, 0, 1, 2, 0, 4, 5])
    assert rig.lr_pairs == ((1, 4), (2, 5), (3, 6))
