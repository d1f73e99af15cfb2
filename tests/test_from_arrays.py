"""Clips from SMPL parameters and from keypoints."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import KEY, assert_close, reflected

import mocax

RANDOM = np.random.default_rng(0)
POSES = RANDOM.normal(0, 0.2, (6, 165))
TRANS = RANDOM.normal(0, 0.05, (6, 3)) + np.array([1, 1.2, 1])
REST = RANDOM.normal(0, 0.3, (24, 3))
PARENTS = [-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21]


def smpl_joints(poses, count):
    """SMPL's own definition: each joint turns what is below it about its rest position."""
    turns = [Rotation.from_rotvec(poses[:, :3].copy())]
    points = [np.tile(REST[0], (6, 1))]
    for joint, parent in list(enumerate(PARENTS))[1:count]:
        points.append(points[parent] + turns[parent].apply(REST[joint] - REST[parent]))
        turns.append(turns[parent] * Rotation.from_rotvec(poses[:, 3 * joint : 3 * joint + 3]))
    return np.stack(points, axis=1) + TRANS[:, None]


def z_up(poses):
    root = Rotation.from_euler("x", 90, degrees=True) * Rotation.from_rotvec(poses[:, :3].copy())
    return np.hstack([root.as_rotvec(), poses[:, 3:]])


@pytest.mark.parametrize(
    ("keys", "joints"),
    [
        (
            {"poses": z_up(POSES)[:, :156], "mocap_framerate": 120.0, "markers": np.array([None])},
            22,
        ),
        ({"poses": z_up(POSES), "mocap_frame_rate": np.array([120])}, 22),
        ({"poses": z_up(POSES)[:, :72].reshape(6, 24, 3), "mocap_framerate": 120}, 24),
        (
            {
                "root_orient": z_up(POSES)[:, :3],
                "pose_body": POSES[:, 3:66],
                "mocap_frame_rate": 120,
            },
            22,
        ),
    ],
)
def test_amass_files(keys, joints, tmp_path):
    np.savez(tmp_path / "take.npz", trans=TRANS, **keys)
    clip = mocax.from_smpl(tmp_path / "take.npz", rest_joints=REST, include_positions=True)
    assert_close(clip.joint_pos, smpl_joints(z_up(POSES), joints), 1e-6)
    assert (clip.fps, clip.skeleton.world_up, clip.representation) == (120, "+z", "quat")


def test_aist_translations_are_scaled_and_offsets_equal_rest_joints():
    data = {"smpl_poses": POSES[:, :72], "smpl_trans": TRANS * 90, "smpl_scaling": [90.0]}
    offsets = np.vstack([REST[:1], REST[1:] - REST[PARENTS[1:]]])
    clip = mocax.from_smpl(data, offsets=offsets, num_joints=22, representation="6d")
    assert_close(mocax.forward_kinematics(clip), smpl_joints(POSES, 22), 1e-6)
    assert (clip.fps, clip.skeleton.world_up) == (60, "+y")


@pytest.mark.parametrize(("place", "up"), [((0, 1.2, 2), "+y"), ((0, 1.2, 0.15), None)])
def test_amass_keys_do_not_make_a_standing_body_lie_down(place, up):
    data = {"poses": POSES, "trans": np.tile(place, (6, 1))}
    assert mocax.from_smpl(data).skeleton.world_up == up
    assert mocax.from_smpl(data, up_axis="+z").skeleton.world_up == "+z"


def test_the_mirror_is_the_usual_smpl_flip_and_needs_no_bones():
    clip = mocax.from_smpl(POSES[:, :72], TRANS, representation="axisangle")
    order = [0, 2, 1, 3, 5, 4, 6, 8, 7, 9, 11, 10, 12, 14, 13, 15, 17, 16, 19, 18, 21, 20, 23, 22]
    assert_close(mocax.mirror(clip).joint_rot, clip.joint_rot[:, order] * (1, -1, -1), 1e-6)
    batch = mocax.AugmentationPipeline.standard(clip.skeleton).batch(
        mocax.stack([clip] * 2), key=KEY
    )
    assert np.isfinite(batch.joint_rot).all()
    with pytest.raises(ValueError, match="offsets="):
        mocax.forward_kinematics(clip)
    with pytest.raises(ValueError, match="offsets differs"):
        mocax.stack(
            [
                clip,
                mocax.from_smpl(POSES[:, :72], TRANS, rest_joints=REST, representation="axisangle"),
            ]
        )


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([{"joints": 1}], {}, r"found \['joints'\]"),
        ([POSES], {}, "trans="),
        ([POSES[:, :69], TRANS], {}, r"got \(6, 69\)"),
        ([POSES[:0], TRANS[:0]], {}, r"got \(0, 165\)"),
        ([POSES, TRANS[1:]], {}, r"trans must have shape \(6, 3\)"),
        ([POSES, TRANS * np.nan], {}, "trans holds NaN"),
        ([POSES, TRANS], {"num_joints": 24}, "only 22"),
        ([POSES, TRANS], {"offsets": REST[:5]}, "offsets must be"),
        ([POSES, TRANS], {"offsets": REST, "rest_joints": REST}, "not both"),
        ([__file__], {}, r"arrays\.py: not a whole \.npz"),
    ],
)
def test_smpl_refusals(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        mocax.from_smpl(*arguments, **options)


def test_load_points_arrays_to_their_own_functions(tmp_path):
    np.savez(tmp_path / "take.npz", poses=POSES)
    with pytest.raises(ValueError, match="from_smpl"):
        mocax.load(tmp_path / "take.npz")


def test_the_ready_skeletons():
    smpl, kinect = mocax.smpl_skeleton(), mocax.kinect_skeleton()
    assert list(smpl.parents) == PARENTS
    assert mocax.get_feet(smpl) == mocax.get_feet(mocax.smpl_skeleton(22)) == [(7, 10), (8, 11)]
    assert mocax.get_feet(kinect) == [(14, 15), (18, 19)]
    assert mocax.get_body_partitions(kinect) == {
        "torso": [0, 1, 20],
        "head": [2, 3],
        "left_arm": [4, 5, 6, 7, 21, 22],
        "right_arm": [8, 9, 10, 11, 23, 24],
        "left_leg": [12, 13, 14, 15],
        "right_leg": [16, 17, 18, 19],
        "other": [],
    }


def walking_keypoints():
    walk = mocax.samples.walk()
    rig = mocax.Skeleton.from_parents(walk.skeleton.joint_names, walk.skeleton.parents)
    return np.array(mocax.forward_kinematics(walk)), rig


@pytest.mark.parametrize(("up", "turn"), [("+y", 0), ("+z", 90), ("-y", 180)])
def test_keypoints_find_their_up_axis_despite_gaps_and_mirror(up, turn):
    points, rig = walking_keypoints()
    points = points @ Rotation.from_euler("x", turn, degrees=True).as_matrix().T + 3
    points[:30], points[40:50, 4] = 0, np.nan
    clip = mocax.from_keypoints(points, rig, fps=30)
    assert (clip.skeleton.world_up, clip.position_centering, clip.fps) == (up, "world", 30)
    assert_close(clip.root_pos, points[:, 0], 1e-6)
    np.testing.assert_allclose(
        mocax.mirror(clip).joint_pos,
        np.nan_to_num(reflected(points, rig.lr_pairs, "+x")),
        atol=1e-6,
    )


def test_nan_keypoints_become_zero_confidence():
    points, rig = walking_keypoints()
    clean = mocax.from_keypoints(points, rig, fps=30)
    assert not clean.tracks
    known = np.ones(points.shape[:2], bool)
    known[0, 0] = known[40:43, 4] = known[60, 7] = False
    points[0, 0] = points[40:43, 4] = points[60, 7, 1] = np.nan
    clip = mocax.from_keypoints(points, rig, fps=30)
    assert_close(clip.track("confidence"), known, 0)
    assert_close(clip.joint_pos, clean.joint_pos * known[..., None], 0)
    assert_close(clip.root_pos, clip.joint_pos[:, 0], 0)
    assert_close(mocax.stack([clean, clip]).track("confidence"), [np.ones_like(known), known], 0)
    # Smoothing neither widens the gaps nor pulls their neighbours towards the placeholders.
    smooth, expected = (mocax.smooth_time(x, sigma=1.0) for x in (clip, clean))
    assert_close(smooth.track("confidence") > 0, known, 0)
    assert_close(np.asarray(smooth.joint_pos)[known], np.asarray(expected.joint_pos)[known], 0.05)


def test_an_estimators_scores_are_kept_and_its_rejected_keypoints_are_not_read():
    points, rig = walking_keypoints()
    scores = np.full(points.shape[:2], 0.75)
    scores[:70], scores[80, 2], points[85, 3] = 0, np.nan, np.nan
    # Most frames are upside down, but the estimator did not trust them.
    points[:70] *= -1
    clip = mocax.from_keypoints(points, rig, confidence=scores)
    scores[80, 2] = scores[85, 3] = 0
    assert_close(clip.track("confidence"), scores, 0)
    assert not clip.joint_pos[scores == 0].any()
    assert clip.skeleton.world_up == "+y"


@pytest.mark.parametrize(
    ("scores", "message"),
    [(np.ones(4), r"shape \(4, 2\)"), (-np.eye(4, 2, 1), "-1.0 for joint 1 in frame 0")],
)
def test_bad_confidence_is_refused(scores, message):
    with pytest.raises(ValueError, match=message):
        mocax.from_keypoints(np.ones((4, 2, 3)), confidence=scores)


def test_keypoints_need_no_skeleton_and_take_an_up_axis():
    points, rig = walking_keypoints()
    assert mocax.from_keypoints(points.tolist()).joint_pos.dtype == np.float32
    sideways = mocax.from_keypoints(points, rig.replace(lateral_axis="+x"), up_axis="+x").skeleton
    assert (sideways.world_up, sideways.lateral_axis) == ("+x", "+y")


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (np.ones((4, 25, 4)), r"\(frames, joints, 3\)"),
        (np.ones((4, 17, 3)), "25 and 17"),
        (np.full((4, 25, 3), np.inf), "too large"),
    ],
)
def test_keypoint_refusals(points, message):
    with pytest.raises(ValueError, match=message):
        mocax.from_keypoints(points, mocax.kinect_skeleton())


def test_rates_that_differ_by_rounding_stack():
    points, rig = walking_keypoints()
    rates = (120.0, 120.00004577, np.float32(119.99999))
    takes = [{"poses": POSES, "trans": TRANS, "mocap_framerate": rate} for rate in rates]
    for clips in (
        [mocax.from_smpl(take) for take in takes],
        [mocax.from_smpl(POSES, TRANS, fps=rate) for rate in rates],
        [mocax.from_keypoints(points, rig, fps=rate) for rate in rates],
    ):
        assert mocax.stack(clips).fps == 120
    assert mocax.from_keypoints(points, fps=30000 / 1001).fps == 29.97


@pytest.mark.parametrize("stated", [24, 0, np.nan])
def test_a_wrong_stated_rate_can_be_overridden(stated):
    take = {"poses": POSES, "trans": TRANS, "mocap_frame_rate": stated}
    assert mocax.from_smpl(take, fps=120).fps == 120
    with pytest.raises(ValueError, match="fps must be finite and > 0"):
        mocax.from_smpl(take, fps=0)
