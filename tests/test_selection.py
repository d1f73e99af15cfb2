"""`select_joints`."""

import jax
import numpy as np
import pytest
from support import (
    CENTERINGS,
    REPRESENTATIONS,
    assert_close,
    assert_same_motion,
    padded,
    positions_by_name,
    reflected,
    tumbling,
    with_every_stream,
    with_sliding_joints,
)

import mocax

CHOICES = [
    mocax.MIXAMO_15,
    ["LeftHand", "Chest", "RightHand", "Head"],
    ["LeftToe", "RightHand"],
    ["Head"],
]


@pytest.mark.parametrize("representation", REPRESENTATIONS)
@pytest.mark.parametrize("names", CHOICES)
def test_joints_stay_where_they_were(representation, names):
    for clip in (tumbling(representation), with_sliding_joints(tumbling(representation))):
        picked = mocax.select_joints(clip, names)
        assert sorted(picked.skeleton.joint_names) == sorted(names)
        assert_close(positions_by_name(picked, names), positions_by_name(clip, names), 2e-6)


@pytest.mark.parametrize("centering", CENTERINGS)
def test_positions_are_centred_on_a_new_root_with_or_without_rotations(centering):
    clip = with_every_stream(centering=centering)
    picked = mocax.select_joints(clip, CHOICES[1])
    nodes = mocax.forward_kinematics(picked, position_space="node")
    origin = {"world": 0, "skeleton": nodes[:, :1], "first": nodes[0, 0] * (1, 0, 1)}[centering]
    assert picked.skeleton.num_nodes == 7
    assert_close(picked.node_pos, nodes - origin, 2e-6)
    assert_close(picked.joint_pos, mocax.forward_kinematics(picked) - origin, 2e-6)
    for dropped in ("joint_pos", "node_pos"):
        alone = mocax.select_joints(clip.replace(joint_rot=None, **{dropped: None}), CHOICES[1])
        assert_same_motion(
            alone, picked.replace(joint_rot=None, joint_trans=None, **{dropped: None})
        )


def test_the_named_set_keeps_its_order_behind_the_root_and_still_mirrors():
    clip = tumbling()
    names = [f"mixamorig1:{name}" for name in clip.skeleton.joint_names]
    picked = mocax.select_joints(
        clip.replace(skeleton=clip.skeleton.replace(joint_names=names)), mocax.MIXAMO_15
    )
    rig = picked.skeleton
    assert rig.joint_names[:3] == ("mixamorig1:Hips", "mixamorig1:Head", "mixamorig1:Neck")
    assert (len(rig.lr_pairs), mocax.get_feet(rig)) == (6, [(14,), (11,)])
    expected = reflected(mocax.forward_kinematics(picked), rig.lr_pairs, "+x")
    assert_close(mocax.forward_kinematics(mocax.trim(mocax.mirror(picked))), expected, 1e-5)


def test_one_side_alone_cannot_be_mirrored():
    with pytest.raises(ValueError, match="no left/right pairs"):
        mocax.mirror(mocax.select_joints(tumbling(), ["Hips", "LeftFoot", "RightFoot", "LeftHand"]))


def test_leaving_out_tips_changes_nothing_else_and_needs_no_bones():
    clip = mocax.from_smpl(np.random.default_rng(0).normal(size=(4, 72)), np.zeros((4, 3)))
    picked = mocax.select_joints(clip, range(22))
    assert picked == clip.replace(
        joint_rot=clip.joint_rot[:, :22],
        skeleton=mocax.smpl_skeleton(22, world_up=clip.skeleton.world_up),
    )


def test_it_works_under_jit_vmap_and_grad_with_nan_padding():
    clips = [padded(tumbling("6d", seed, include_positions=True), 30) for seed in (0, 1)]
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *clips)

    def loss(rotations):
        picked = jax.vmap(lambda x: mocax.select_joints(x, CHOICES[1]))(
            batch.replace(joint_rot=rotations)
        )
        return picked.joint_trans.sum() + picked.joint_rot.sum(), picked

    gradient, picked = jax.jit(jax.grad(loss, has_aux=True))(batch.joint_rot)
    assert np.isfinite(gradient).all()
    for ours, clip in zip(mocax.unstack(picked), clips, strict=True):
        assert_same_motion(ours, mocax.select_joints(clip, CHOICES[1]))


@pytest.mark.parametrize(
    ("names", "message"),
    [([], "at least one"), (["Head", "head"], "twice"), (["LeftHands"], "nearest.*LeftHand")],
)
def test_refusals(names, message):
    with pytest.raises(ValueError, match=message):
        mocax.select_joints(tumbling(), names)
