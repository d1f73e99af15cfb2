"""Steps on chosen parts, and the patches of masked autoencoders."""

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import KEY, assert_close

import mocax

WALK = mocax.samples.walk(12, include_positions=True)
TURN = Rotation.from_euler("xyz", [0.3, -0.5, 0.8])
ANGLES = {"x": 0.3, "y": -0.5, "z": 0.8}


def signer(dims=3, lost=()):
    points = np.float32(np.random.default_rng(0).uniform(-0.1, 0.9, (12, 75, dims)))
    points[:4, list(lost)] = np.nan
    return mocax.from_keypoints(points, mocax.ready_skeleton("holistic75"))


def moved_about(points, matrix, *groups):
    """Each group's joints, moved about the first of them."""
    out = np.array(points)
    for rows in map(list, groups):
        pivot = out[:, rows[:1]]
        out[:, rows] = pivot + (out[:, rows] - pivot) @ np.transpose(matrix)
    return out


@pytest.mark.parametrize(
    ("dims", "step", "amounts", "matrix"),
    [
        (3, mocax.rotate_3d, ANGLES, TURN.as_matrix()),
        (2, mocax.keypoints.rotate_2d, {"angle": np.pi / 2}, [[0, -1], [1, 0]]),
        (2, mocax.scale, {"factor": 1.5}, 1.5 * np.eye(2)),
    ],
)
def test_each_hand_moves_about_its_own_wrist_unless_that_is_lost(dims, step, amounts, matrix):
    clip = signer(dims, lost=[54])
    out = step(clip, **amounts, parts=["left_hand", "right_hand"])
    expected = moved_about(clip.joint_pos, matrix, range(21), range(54, 75))
    expected[:4, 54:] = clip.joint_pos[:4, 54:]
    assert_close(out.joint_pos, expected, 1e-6)


def test_an_arm_carries_a_hand_that_is_joint_0_and_not_the_leg_that_hangs_from_it():
    clip = signer()
    out = mocax.rotate_3d(clip, **ANGLES, parts="left_arm")
    arm = [*range(32, 44, 2), *range(21)]
    assert_close(out.joint_pos, moved_about(clip.joint_pos, TURN.as_matrix(), arm), 1e-6)
    assert_close(out.root_pos, out.joint_pos[:, 0], 1e-6)


@pytest.mark.parametrize("parts", [("left_arm", "right_leg"), ("torso",)])
@pytest.mark.parametrize(
    ("step", "amounts", "matrix"),
    [(mocax.rotate_3d, ANGLES, TURN.as_matrix()), (mocax.scale, {"factor": 1.5}, 1.5 * np.eye(3))],
)
def test_rotations_and_bones_follow_the_positions(step, amounts, matrix, parts):
    joints = mocax.get_body_partitions(WALK.skeleton) | {"torso": range(21)}
    out = step(WALK, **amounts, parts=parts)
    expected = moved_about(WALK.joint_pos, matrix, *map(joints.get, parts))
    assert_close(out.joint_pos, expected, 1e-5)
    assert_close(mocax.forward_kinematics(out), expected, 1e-5)


def test_noise_reaches_the_chosen_joints_alone():
    clip = signer()
    out = mocax.add_joint_position_noise(clip, sigma=0.1, parts="right_hand", key=KEY)
    noise = np.asarray(out.joint_pos - clip.joint_pos)
    assert not noise[:, :54].any()
    assert abs(noise[:, 54:].std() - 0.1) < 0.01
    assert len(np.unique(noise[0, 54:, 0])) == 21
    out = mocax.add_joint_rotation_noise(WALK, sigma=0.1, parts="LeftLeg", key=KEY)
    angles = mocax.rotations.quat_distance(out.joint_rot, WALK.joint_rot)
    assert np.flatnonzero(angles.max(axis=0) > 1e-3).tolist() == [14, 15, 16]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"parts": ["left_arm", "left_hand"]}, "overlap"),
        ({"parts": ["wing"]}, "each of parts"),
        ({"parts": ["face"]}, "has no face"),
        ({"parts": []}, "at least one"),
        ({"parts": ["head"], "about": "body"}, "about="),
    ],
)
def test_parts_that_make_no_sense_raise(keywords, message):
    with pytest.raises(ValueError, match=message):
        mocax.scale(WALK, factor=2, **keywords)


def test_exactly_the_kept_patches_are_visible_and_none_is_of_a_lost_hand():
    clip, sizes = signer(lost=range(21)), {"num_kept": 60, "patch_frames": 4, "patch_joints": 3}
    visible = np.asarray(mocax.mask_patches(clip, **sizes, motion_weight=1.0, key=KEY).visible)
    kept, flags = np.asarray(mocax.kept_patches(visible, **sizes)), np.zeros(75, bool)
    flags[kept] = True
    assert (flags.reshape(3, 25).repeat(4, axis=0).repeat(3, axis=1) == visible).all()
    assert kept.min() >= 7
    assert (np.diff(kept) > 0).all()
    sizes["num_kept"] = 80
    visible = mocax.mask_patches(clip, **sizes, key=KEY).visible
    assert mocax.kept_patches(visible, **sizes).tolist() == [*range(7, 75), *[-1] * 12]
    with pytest.raises(ValueError, match="more than num_kept"):
        mocax.kept_patches(visible, num_kept=5)
    assert (jax.jit(lambda x: mocax.kept_patches(x, num_kept=5))(visible) == -1).all()


@pytest.mark.parametrize("has_positions", [True, False])
def test_a_patch_is_hidden_with_the_softmax_of_its_motion(has_positions):
    clip = WALK if has_positions else WALK.replace(joint_pos=None)
    motion = np.abs(np.diff(WALK.joint_pos.reshape(3, 4, 21, 3), axis=0)).mean(axis=(1, 3))
    chances = jax.nn.softmax(3 * motion[[0, 0, 1]].ravel() / motion.max())

    def hidden(key):
        return ~mocax.mask_patches(clip, num_kept=62, motion_weight=3, key=key).visible[::4]

    draws = 8000
    shares = jax.jit(jax.vmap(hidden))(jax.random.split(KEY, draws)).mean(axis=0).ravel()
    assert (abs(shares - chances) < 4.5 * np.sqrt(chances / draws)).all()


def test_a_datasets_batch_gives_the_kept_patches():
    pipeline = mocax.AugmentationPipeline(
        [(mocax.mask_patches, {"num_kept": 9, "fill": "keep"}), (mocax.mirror, 0.5)]
    )
    dataset = mocax.MotionDataset.from_clips([WALK, WALK[:7]]).transform(pipeline)
    batch = dataset.resident().take([0, 1], KEY, 12)
    kept = np.asarray(mocax.kept_patches(batch["visible"], num_kept=9))
    assert kept.shape == (2, 9)
    assert kept.min() >= 0
    assert kept[1].max() < 2 * 21


def test_the_count_stays_exact_where_scores_tie():
    # So large a weight leaves nothing of the draw, and the first two rows of patches move alike.
    visible = mocax.mask_patches(WALK[:8], num_kept=21, motion_weight=1e20, key=KEY).visible
    assert visible.sum() == 21 * 4
