"""The rigs with hands and faces: their tables, their mirror, and bodies with a lost joint 0."""

import json
import pickle

import jax
import numpy as np
import pytest
from support import KEY, assert_close

import mocax
from mocax.pictures.plot import make_drawings

# Where the left hand and the right hand start.
HANDS = {"hands42": (0, 21), "holistic75": (0, 54), "holistic543": (468, 522)}
HANDS |= {"wholebody133": (91, 112)}
MIDLINE = {"hand21": 21, "hands42": 0, "holistic75": 1, "holistic543": 29, "wholebody133": 11}
IN_IMAGE = ["hand21", "hands42", "holistic75", "holistic543"]
# The joints that are lost along with joint 0, and those whose middle stands in for it.
LOOSE = {"hands42": (21, [21]), "holistic75": (21, [32, 33]), "holistic543": (489, [500, 501])}


def partners(rig):
    partner = np.arange(rig.num_joints)
    for pair in rig.lr_pairs:
        partner[list(pair)] = pair[::-1]
    return partner


def landmarks(name, lost=0):
    rig = mocax.ready_skeleton(name)
    points = np.random.default_rng(0).uniform(-0.1, 0.9, (8, rig.num_joints, 3))
    points[:, :lost] = np.nan
    return np.float32(points), rig


def misfit(a, b):
    """How far two shapes are apart after the best affine map, relative to their size."""
    a, b = a - a.mean(axis=0), b - b.mean(axis=0)
    return np.linalg.norm(a @ np.linalg.lstsq(a, b)[0] - b) / np.linalg.norm(b)


@pytest.mark.parametrize("name", MIDLINE)
def test_every_joint_has_a_part_and_a_partner_whose_links_are_alike(name):
    rig = mocax.ready_skeleton(name)
    partner, parts = partners(rig), mocax.get_body_partitions(rig)
    assert name.endswith(str(rig.num_joints))
    assert (partner == np.arange(rig.num_joints)).sum() == MIDLINE[name]
    assert not parts["other"]
    edges = set(mocax.get_edge_list(rig))
    assert {(partner[a], partner[b]) for a, b in edges} == edges
    adjacency = mocax.get_adjacency(rig, "uniform")[0]
    assert_close(adjacency[partner][:, partner], adjacency, 1e-7)
    if name in HANDS:
        left, right = (start + np.arange(21) for start in HANDS[name])
        assert (partner[left] == right).all()
        assert {*left} <= {*parts["left_arm"]}
        assert {*right} <= {*parts["right_arm"]}
    assert mocax.build_fk_topology(json.loads(json.dumps(mocax.get_skeleton_info(rig)))) == rig
    assert pickle.loads(pickle.dumps(rig)) == rig


def test_the_corners_of_the_eyes_and_the_mouth_are_partners():
    assert {(263, 33), (362, 133), (291, 61), (454, 234)} <= {
        *mocax.ready_skeleton("holistic543").lr_pairs
    }
    corners = 23 + np.array([(45, 36), (42, 39), (54, 48), (16, 0), (47, 40), (65, 67)])
    assert {*map(tuple, corners)} <= {*mocax.ready_skeleton("wholebody133").lr_pairs}


@pytest.mark.parametrize("name", IN_IMAGE)
def test_points_with_a_depth_mirror_to_one_minus_x(name):
    points, rig = landmarks(name, lost=LOOSE.get(name, [0])[0])
    out = mocax.mirror(mocax.from_keypoints(points, rig))
    expected = np.nan_to_num((points * [-1, 1, 1] + [1, 0, 0])[:, partners(rig)])
    assert_close(out.joint_pos, expected, 1e-6)
    assert_close(out.root_pos, expected[:, 0], 1e-6)


@pytest.mark.parametrize(("name", "more"), [("hand21", {}), ("mediapipe33", {"up_axis": "-y"})])
def test_an_image_size_places_the_mirror_of_points_with_a_depth(name, more):
    points, rig = landmarks(name)
    clip = mocax.from_keypoints(4 * points, rig, image_size=(4, 3), **more)
    assert_close(mocax.mirror(clip).joint_pos[:, 0, 0], 4 - 4 * points[:, 0, 0], 1e-6)
    with pytest.raises(ValueError, match="mirror_plane"):
        rig.replace(mirror_plane=np.nan)


def test_the_mirror_survives_a_conversion_and_a_selection():
    points, rig = landmarks("holistic543")
    clip = mocax.from_keypoints(points, rig)
    smaller = mocax.keypoints.convert(clip, "holistic75")
    assert_close(smaller.joint_pos, points[:, 468:], 0)
    assert_close(mocax.keypoints.convert(clip, "hand21").joint_pos, points[:, 522:], 0)
    assert smaller.skeleton == mocax.ready_skeleton("holistic75")
    assert mocax.select_joints(clip, [0, 61, 291, 500, 501]).skeleton.mirror_plane == 0.5


@pytest.mark.parametrize("name", LOOSE)
def test_a_lost_hand_or_face_hides_nothing_else_from_features(name):
    lost, middle = LOOSE[name]
    points, rig = landmarks(name, lost)
    clip, center = mocax.from_keypoints(points, rig), points[:, middle].mean(axis=1, keepdims=True)
    for options, expected in (
        ({}, points - center[:1]),
        ({"num_frames": 4, "temporal": "crop"}, points[2:6] - center[2:3]),
        ({"position_centering": "skeleton"}, points - center),
    ):
        for motion in (clip, mocax.Scene(mocax.stack([clip]))):
            found = mocax.FeatureSpec(["joint_pos"], **options).derive(motion)["joint_pos"]
            assert_close(found.reshape(expected.shape), np.nan_to_num(expected), 1e-6)
    streams = ["joint_bone", *["facing_pos"] * (name != "hands42")]
    for stream in streams:
        known = mocax.FeatureSpec([stream], mask="entries")(clip)[1]
        assert known.reshape(8, -1, 3)[:, lost:].all()


@pytest.mark.parametrize("name", ["hands42", "holistic75"])
def test_the_body_and_not_a_lost_hand_is_what_stays_in_place(name):
    lost, middle = LOOSE[name]
    points, rig = landmarks(name, lost)
    clip = mocax.from_keypoints(points, rig)
    turned = mocax.rotate_3d(clip, x=0.5, z=1.0, about="body")
    assert_close(turned.joint_pos[0, np.array(middle)].mean(0), points[0, middle].mean(0), 1e-6)
    assert (turned.track("confidence")[:, lost:] > 0).all()

    def total(positions):
        return mocax.scale(
            clip.replace(joint_pos=positions), factor=2, about="body"
        ).joint_pos.sum()

    assert np.isfinite(jax.grad(total)(clip.joint_pos)).all()


def test_hands_and_the_face_can_be_hidden():
    clip = mocax.from_keypoints(*landmarks("holistic543"))
    visible = mocax.mask_body_parts(clip, parts=["face", "left_hand"], count=2, key=KEY).visible
    assert (np.asarray(visible) == (np.arange(543) >= 489)).all()


def test_real_faces_look_like_their_mirror_images(mocap):
    holistic = np.load(mocap / "landmarks/mediapipe_holistic.npy")
    face = holistic[0, :468]
    assert misfit(face, face[partners(mocax.ready_skeleton("holistic543"))[:468]]) < 0.05
    partner = partners(mocax.ready_skeleton("wholebody133"))[23:91] - 23
    faces = np.load(mocap / "landmarks/coco_wholebody.npz")["keypoints"][:, 23:91]
    misfits = [misfit(x[:, :2], x[partner, :2]) for x in faces if x[:, 2].all()]
    assert min(misfits) < 0.15


@pytest.mark.parametrize("name", LOOSE)
def test_a_first_hand_or_face_of_zeros_is_lost_and_a_centred_joint_is_not(name):
    lost, (center, *_) = LOOSE[name]
    points, rig = landmarks(name, lost)
    clip = mocax.from_keypoints(np.nan_to_num(points - points[:, [center]]), rig)
    assert (clip.track("confidence") == (np.arange(rig.num_joints) >= lost)[None]).all()


HANDS_AND_ARMS = [*range(468, 489), *range(500, 506), *range(522, 543)]


@pytest.mark.parametrize("lips", [[], [0, 61, 291]])
def test_a_selection_keeps_its_pairs_and_is_not_turned_out_of_the_image(lips):
    whole = mocax.from_keypoints(landmarks("holistic543")[0], "holistic543")
    clip = mocax.select_joints(whole, lips + HANDS_AND_ARMS)
    expected = mocax.select_joints(mocax.mirror(whole), lips + HANDS_AND_ARMS)
    assert_close(mocax.mirror(clip).joint_pos, expected.joint_pos, 1e-6)
    standard = mocax.AugmentationPipeline.standard(
        clip.skeleton, mirror_prob=0, speed_factor_range=None
    )
    assert_close(standard(clip, key=KEY).joint_pos, clip.joint_pos, 1e-6)


def test_canonicalize_only_moves_a_body_whose_parts_have_their_own_depths():
    points, rig = landmarks("holistic75")
    moves = mocax.canonicalize(mocax.from_keypoints(points, rig)).joint_pos - points
    middle = points[0, LOOSE["holistic75"][1]].mean(axis=0)
    assert_close(moves, np.broadcast_to(-middle * [1, 0, 1], moves.shape), 1e-6)


def test_pixels_need_their_image_and_one_batch_needs_one_width():
    points, rig = landmarks("holistic75")
    with pytest.raises(ValueError, match="for pixels, pass image_size="):
        mocax.from_keypoints(points * 640, rig)
    clips = [mocax.from_keypoints(points * x, rig, image_size=(x, 480)) for x in (640, 1280)]
    with pytest.raises(ValueError, match=r"need one width.* 320.0 in clip 0, but 640.0"):
        mocax.MotionDataset.from_clips(clips)


def test_the_masked_points_of_a_masked_array_are_missing():
    points = np.ma.masked_array(landmarks("holistic75")[0])
    points[:, 54:] = np.ma.masked
    in_dataset = mocax.MotionDataset.from_arrays(points[None], "holistic75")[0]["motion"]
    for clip in mocax.from_keypoints(points, "holistic75"), in_dataset:
        assert np.array_equal(clip.track("confidence") == 0, points.mask[..., 0])


def test_a_picture_shows_holistic_landmarks_in_their_image():
    points, rig = landmarks("holistic75")
    (drawing,) = make_drawings([mocax.from_keypoints(points, rig)])
    assert_close(drawing.points, points[..., :2], 1e-6)
