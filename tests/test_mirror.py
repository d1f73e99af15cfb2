"""Mirroring rigs whose joints have frames of their own, props and sliding joints."""

import functools

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import (
    assert_close,
    bare,
    bend_axis,
    matrices_of,
    reflected,
    tumbling,
    with_sliding_joints,
)

import mocax
from mocax.skeleton.skeleton import EndSite


def with_local_frames(clip, frames):
    """The same motion, on a rig whose joints' own axes are turned by (J, 3, 3) `frames`."""
    rig, parent_frames = clip.skeleton, np.concatenate([frames, [np.eye(3)]])
    bones = np.einsum("bi,bij->bj", rig.bone_offsets, parent_frames[list(rig.bone_parents)])
    local = parent_frames[list(rig.parents)].swapaxes(1, 2) @ matrices_of(clip) @ frames
    rig = rig.replace(offsets=bones[:21], end_site_offsets=bones[21:])
    turned = clip.replace(joint_rot=local.reshape(-1, 21, 9), representation="rotmat", skeleton=rig)
    return mocax.MotionArrays.from_bvh(turned.to_bvh())


def bones_along_x(clip, flip_right):
    """As Maya rigs are: each bone along +X, or on the right side along -X if `flip_right`."""
    rig, frames = clip.skeleton, []
    for joint, name in enumerate(rig.joint_names):
        bone = rig.bone_offsets[rig.bone_parents.index(joint)]
        x = np.eye(3)[np.argmax(abs(bone))] * np.sign(bone[np.argmax(abs(bone))])
        y = np.array([0, 1, 0] if x[2] else [0, 0, 1])
        frame = np.stack([x, y, np.cross(x, y)], axis=1)
        frames.append(frame * (-1, -1, 1) if flip_right and "Right" in name else frame)
    return with_local_frames(clip, np.array(frames))


def expected_nodes(clip):
    nodes = mocax.forward_kinematics(clip, position_space="node")
    return reflected(nodes, mocax.get_node_lr_pairs(clip.skeleton), clip.skeleton.lateral_axis)


def nodes_of(clip):
    return mocax.forward_kinematics(mocax.trim(clip), position_space="node")


@pytest.mark.parametrize("flip_right", [False, True])
def test_per_joint_frames_mirror_exactly_on_the_original_rig(flip_right):
    wave = mocax.samples.wave()
    clip = bones_along_x(wave, flip_right)
    mirrored = mocax.mirror(clip)
    assert_close(nodes_of(mirrored.replace(skeleton=clip.skeleton)), expected_nodes(clip), 1e-5)
    assert_close(mocax.mirror(mirrored).joint_rot, clip.joint_rot, 1e-6)
    assert (mirrored.joint_rot[0, :, 0] >= 0).all()
    if flip_right:
        assert clip.skeleton.reflections is not None


@pytest.mark.parametrize("flip_right", [False, True])
def test_knees_and_elbows_bend_the_way_they_did(flip_right):
    clip = bones_along_x(mocax.samples.walk(), flip_right)
    mirrored = mocax.trim(mocax.mirror(clip)).replace(skeleton=clip.skeleton)
    for name in ("LeftLeg", "RightLeg", "LeftForeArm", "RightForeArm"):
        joint = clip.skeleton.joint_index(name)
        assert bend_axis(clip, joint) @ bend_axis(mirrored, joint) > 0.999


def test_any_square_frames_mirror_exactly():
    cube = Rotation.create_group("O").as_matrix().round()
    frames = cube[np.random.default_rng(0).integers(24, size=21)]
    clip = with_sliding_joints(with_local_frames(mocax.samples.walk(), frames))
    mirrored = mocax.mirror(clip)
    assert_close(nodes_of(mirrored), expected_nodes(clip), 1e-5)
    assert_close(mirrored.skeleton.offsets, clip.skeleton.offsets, 1e-6)
    # As rotations: these frames make half turns, where w is 0 and neither sign is canonical.
    assert_close(matrices_of(mocax.mirror(mirrored)), matrices_of(clip), 1e-6)


def with_sword(clip):
    rig = clip.skeleton
    rig = rig.replace(
        joint_names=[*rig.joint_names, "Sword"],
        parents=[*rig.parents, rig.joint_names.index("RightHand")],
        offsets=np.float32([*rig.offsets, [-0.1, 0.02, 0.03]]),
        end_sites=[*rig.end_sites, EndSite(rig.num_nodes + 1, 21)],
        end_site_offsets=np.float32([*rig.end_site_offsets, [0, 0, 0.8]]),
        euler_orders=None,
    )
    clip = clip.replace(joint_rot=clip.joint_rot[:, [*range(21), 3]], skeleton=rig)
    return clip.replace(joint_pos=mocax.forward_kinematics(clip), node_pos=nodes_of(clip))


def test_a_prop_stays_in_its_hand():
    clip = with_sword(tumbling())
    mirrored = mocax.mirror(clip)
    assert_close(mirrored.joint_rot[:, 21], clip.joint_rot[:, 21], 1e-6)
    assert_close(mirrored.skeleton.offsets[21], clip.skeleton.offsets[21], 0)
    assert_close(mirrored.node_pos, nodes_of(mirrored), 1e-5)
    assert_close(mirrored.joint_pos, mocax.forward_kinematics(mocax.trim(mirrored)), 1e-5)


def test_a_prop_stays_in_its_hand_without_rotations():
    clip = with_sword(tumbling()).replace(joint_rot=None)
    hand, out = clip.skeleton.parents[21], np.asarray(mocax.mirror(clip).joint_pos)
    grips = [np.linalg.norm(x[:, 21] - x[:, hand], axis=-1) for x in (out, clip.joint_pos)]
    assert_close(*grips, 1e-6)


def test_pairs_that_cross_the_hierarchy_are_refused():
    clip = tumbling()
    with pytest.raises(ValueError, match="not partners"):
        mocax.mirror(clip.replace(skeleton=clip.skeleton.replace(lr_pairs=[(8, 12)])))


def test_limbs_or_fingers_that_are_left_without_partners_are_refused():
    clip = tumbling()
    arms_only = clip.skeleton.replace(lr_pairs=clip.skeleton.lr_pairs[:4])
    with pytest.raises(ValueError, match=r"no partners.*LeftUpLeg.*RightUpLeg.*lr_pairs="):
        mocax.mirror(clip.replace(skeleton=arms_only))
    hands = mocax.Skeleton.from_parents(
        ["Hips", "LeftHand", "RightHand", *"abcd"], [-1, 0, 0, 1, 1, 2, 2], world_up="+y"
    )
    with pytest.raises(ValueError, match=r"no partners.*'a', 'b', 'c', 'd'"):
        mocax.mirror(mocax.from_keypoints(np.ones((2, 7, 3)), hands))


def test_no_pairs_must_be_said_outright():
    clip = tumbling()
    unpaired = clip.replace(skeleton=clip.skeleton.replace(lr_pairs=[]))
    with pytest.raises(ValueError, match="lr_joint_pairs="):
        mocax.mirror(unpaired)
    out = mocax.mirror(unpaired, lr_joint_pairs=[])
    assert_close(out.joint_rot, clip.joint_rot * np.array([1, 1, -1, -1]), 1e-6)


def test_bare_node_positions_need_only_node_pairs():
    clip = tumbling(None, include_positions=True, position_space="node")
    pairs = mocax.get_node_lr_pairs(clip.skeleton)
    out = mocax.mirror(bare(clip), lr_node_pairs=np.array(pairs), lateral_axis="-x")
    assert_close(out.node_pos, reflected(clip.node_pos, pairs, "+x"), 0)


def biped():
    """A root that holds only the pelvis, a quarter turn away, above joints that all flip Z."""
    walk = mocax.samples.walk()
    along_x = Rotation.from_matrix([[0, 0, 1], [1, 0, 0], [0, 1, 0]])
    z_up = Rotation.from_matrix([[0, 1, 0], [0, 0, 1], [1, 0, 0]])
    body = with_local_frames(walk, np.tile(along_x.as_matrix(), (21, 1, 1)))
    rig, turns = body.skeleton, [x.as_quat(scalar_first=True) for x in (z_up, z_up.inv() * along_x)]
    rig = mocax.Skeleton.from_parents(
        ["Bip01", *rig.joint_names], [-1, *np.add(rig.parents, 1)], [[0, 0, 0], *rig.offsets]
    )
    rotations = np.concatenate([np.tile(turns, (90, 1, 1)), body.joint_rot[:, 1:]], axis=1)
    return mocax.infer_rig(body.replace(joint_rot=np.float32(rotations), skeleton=rig))


def test_a_biped_is_mirrored_across_its_width_and_keeps_its_pelvis():
    clip = biped()
    mirrored = mocax.mirror(clip)
    assert clip.skeleton.lateral_axis == "+x"
    assert_close(nodes_of(mirrored.replace(skeleton=clip.skeleton)), expected_nodes(clip), 1e-5)
    assert_close(matrices_of(mirrored)[:, :2], matrices_of(clip)[:, :2], 1e-5)


def assert_rotations_mirror_across_z(mirrored, clip):
    """On the clip's own bones, since a network does not see the mirrored ones."""
    expected = reflected(nodes_of(clip), mocax.get_node_lr_pairs(clip.skeleton), "+z")
    assert_close(nodes_of(mirrored.replace(skeleton=clip.skeleton)), expected, 1e-5)


def test_another_mirror_plane_leaves_the_joints_reflections_alone():
    clip = mocax.samples.wave()
    assert_rotations_mirror_across_z(mocax.mirror(clip, lateral_axis="+z"), clip)


def test_an_upright_rest_pose_that_faces_x_is_mirrored_across_z():
    quarter = Rotation.from_euler("y", 90, degrees=True).as_matrix().round()
    rig = with_local_frames(mocax.samples.wave(), np.tile(quarter, (21, 1, 1))).skeleton
    assert (rig.lateral_axis, rig.reflections) == ("+z", None)


@pytest.mark.parametrize("has_bones", [True, False])
def test_replacing_the_lateral_axis_leaves_the_joints_reflections_alone(has_bones):
    clip = mocax.samples.wave()
    rig = clip.skeleton if has_bones else clip.skeleton.replace(offsets=None)
    across_z = clip.replace(skeleton=rig.replace(lateral_axis="+z"))
    unknown = clip.replace(skeleton=rig.replace(lateral_axis=None))
    assert_rotations_mirror_across_z(mocax.mirror(across_z), clip)
    assert_rotations_mirror_across_z(mocax.mirror(unknown, lateral_axis="+z"), clip)
    assert_rotations_mirror_across_z(mocax.mirror(mocax.infer_rig(across_z)), clip)
    assert rig.replace(lateral_axis="-x").reflections is None
    assert rig.replace(lateral_axis="+z", reflections=None).reflections is None


def test_replacing_a_lateral_axis_that_the_bones_contradict_corrects_the_joints_too():
    rig = mocax.samples.wave().skeleton
    mistaken = rig.replace(lateral_axis="+z", reflections=None)
    assert mistaken.replace(lateral_axis="+x") == rig
    assert mistaken.replace(lateral_axis=None).reflections is None


def test_a_rig_without_bones_keeps_its_reflections_when_x_becomes_up():
    clip = mocax.samples.wave()
    clip = clip.replace(skeleton=clip.skeleton.replace(offsets=None))
    for pairs in (None, clip.skeleton.lr_pairs):
        rig = mocax.infer_rig(clip, up_axis="+x", lr_pairs=pairs).skeleton
        assert (rig.lateral_axis, rig.reflections) == (None, ("-x+y+z",) * 21)


@pytest.mark.parametrize("step", [mocax.mirror, functools.partial(mocax.rotate_vertical, angle=1)])
def test_6d_rotations_are_turned_and_mirrored_as_stored(step):
    clip = tumbling("6d")
    through_quaternions = step(mocax.convert_arrays(clip, to_repr="quat"))
    assert_close(matrices_of(step(clip)), matrices_of(through_quaternions), 1e-6)
    below_root = [np.sort(np.abs(x.joint_rot[:, 1:]), axis=1) for x in (clip, step(clip))]
    assert_close(*below_root, 0)
    damaged = np.array(clip.joint_rot)
    damaged[3, 0, :3], damaged[5, 7, 3:] = 0, damaged[5, 7, :3]
    out = jax.jit(step)(clip.replace(joint_rot=damaged))
    assert np.isnan(out.joint_rot).all(axis=-1).sum(axis=1).nonzero()[0].tolist() == [3, 5]


def points_on(names, parents, **options):
    rig = mocax.Skeleton.from_parents(names, parents, world_up="+y", lateral_axis="+x")
    points = np.random.default_rng(0).uniform(1, 9, (5, len(names), 2 if options else 3))
    return mocax.from_keypoints(points, rig, **options)


@pytest.mark.parametrize(
    "paws",
    [
        "paw_FL paw_FR paw_HL paw_HR",
        "FL_foot FR_foot RL_foot RR_foot",
        "pawLF pawRF pawLH pawRH",
        "paw.fl paw.fr paw.bl paw.br",
        "FLpaw FRpaw backLPaw backRPaw",
    ],
)
def test_an_animals_paws_swap(paws):
    names = ["spine", "ear_L", "ear_R", *paws.split()]
    clip = points_on(names, [-1, *[0] * 6], image_size=(10, 10))
    assert_close(
        mocax.mirror(clip).joint_pos[..., 1], clip.joint_pos[:, [0, 2, 1, 4, 3, 6, 5], 1], 0
    )


def test_keypoints_with_a_side_and_no_partner_are_named():
    names = ["spine", "ear_L", "ear_R", "left_paw", "left_claw", "RightFoot"]
    with pytest.raises(ValueError, match=r"known for \['left_paw', 'left_claw', 'RightFoot'\]"):
        mocax.mirror(points_on(names, [-1, *[0] * 5], image_size=(10, 10)))


# MPII's keypoints begin at the right ankle.
MPII = ["r_ankle", "r_knee", "r_hip", "l_hip", "l_knee", "l_ankle", "pelvis", "thorax"]
MPII_PARENTS, MPII_PARTNERS = [-1, 0, 1, 6, 3, 4, 2, 6], [5, 4, 3, 2, 1, 0, 6, 7]


@pytest.mark.parametrize("options", [{}, {"image_size": (10, 10)}], ids=["3D", "2D"])
def test_the_path_follows_a_first_joint_that_has_a_partner(options):
    clip = points_on(MPII, MPII_PARENTS, **options)
    expected = np.array(clip.joint_pos[:, MPII_PARTNERS])
    expected[..., 0] = 10 * len(options) - expected[..., 0]
    scores = np.ones((5, 8), np.float32)
    scores[1, 0] = scores[3, 5] = 0
    expected[1, 5] = expected[3, 0] = 0
    out = mocax.mirror(clip.with_track("confidence", scores))
    assert_close(out.joint_pos, expected, 1e-6)
    assert_close(out.root_pos, expected[:, 0], 1e-6)


@pytest.mark.parametrize("centering", ["first", "skeleton"])
def test_centred_positions_are_centred_on_the_new_first_joint(centering):
    def centred(clip):
        path = (
            clip.root_pos
            if centering == "skeleton"
            else clip.root_pos[:1] * np.float32([[1, 0, 1]])
        )
        return clip.replace(joint_pos=clip.joint_pos - path[:, None], position_centering=centering)

    clip = points_on(MPII, MPII_PARENTS)
    out, expected = mocax.mirror(centred(clip)), centred(mocax.mirror(clip))
    assert_close(out.joint_pos, expected.joint_pos, 1e-5)
    assert_close(out.root_pos, expected.root_pos, 1e-5)


def test_rotations_of_a_root_that_has_a_partner_are_refused():
    with pytest.raises(ValueError, match="joint 0, has a partner"):
        mocax.mirror(mocax.samples.walk(4), lr_joint_pairs=[(0, 1)])


def test_an_estimators_swap_of_the_legs_moves_the_path_with_the_first_joint():
    clip = points_on(MPII, MPII_PARENTS)
    parts = ["right_leg"] * 3 + ["left_leg"] * 3 + ["torso"] * 2
    clip = clip.replace(skeleton=clip.skeleton.replace(body_parts=parts))
    rates = {"sigma": 0, "drop_rate": 0, "swap_rate": 1}
    out = mocax.keypoints.add_estimator_noise(clip, key=jax.random.key(0), **rates)
    assert_close(out.root_pos, clip.joint_pos[:, 5], 0)


def test_a_midline_keypoint_that_hangs_from_one_side_is_reflected():
    names = ["left_hip", "right_hip", "left_shoulder", "right_shoulder", "neck", "head"]
    rig = mocax.Skeleton.from_parents(names, [-1, 0, 0, 1, 2, 4])
    points = np.random.default_rng(0).uniform(1, 99, (3, 6, 2)).astype(np.float32)
    out = mocax.mirror(mocax.from_keypoints(points, rig, image_size=(100, 100)))
    assert_close(out.joint_pos, (points * (-1, 1) + (100, 0))[:, [1, 0, 3, 2, 4, 5]], 1e-4)
