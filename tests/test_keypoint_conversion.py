"""Converting to a keypoint rig copies what the source has, and invents nothing."""

import itertools
import json
import warnings

import jax
import numpy as np
import pytest
from support import assert_close

import mocax
from mocax.retargeting.keypoints import Converter, convert
from mocax.skeleton.ready import KEYPOINT_RIGS as ALL_RIGS

KEYPOINT_RIGS = [name for name in ALL_RIGS if not name.startswith("hand")]
WALK = mocax.samples.walk(6)
LIMB_JOINTS = ("hip", "knee", "ankle", "shoulder", "elbow", "wrist")


def random_clip(name, seed=0):
    rig, random = mocax.ready_skeleton(name, up_axis="+z"), np.random.default_rng(seed)
    points = random.normal(size=(6, rig.num_joints, 3))
    scores = random.uniform(0.1, 1, points.shape[:2])
    return mocax.from_keypoints(points, rig, confidence=scores, fps=30)


def at(clip, name):
    return clip.joint_pos[:, clip.skeleton.joint_index(name)]


def missing(clip):
    is_lost = ~np.asarray(clip.track("confidence")).any(axis=0)
    assert not np.asarray(clip.joint_pos)[:, is_lost].any()
    return set(np.array(clip.skeleton.joint_names)[is_lost])


def test_halpe_and_coco_give_the_joints_that_lifters_take():
    halpe, coco = random_clip("halpe26"), random_clip("coco17")
    x = halpe.joint_pos
    expected = x[:, [19, 12, 14, 16, 11, 13, 15, 19, 18, 0, 17, 5, 7, 9, 6, 8, 10]]
    expected[:, 7] = (x[:, 18] + x[:, 19]) / 2
    assert_close(convert(halpe, "h36m17").joint_pos, expected, 1e-6)
    x, lifted = coco.joint_pos, convert(coco, "h36m17")
    expected = x[:, [0, 12, 14, 16, 11, 13, 15, 0, 0, 0, 0, 5, 7, 9, 6, 8, 10]]
    for joint, sources in {0: [11, 12], 7: [5, 6, 11, 12], 8: [5, 6], 10: [1, 2]}.items():
        expected[:, joint] = x[:, sources].mean(axis=1)
        least = coco.track("confidence")[:, sources].min(axis=1)
        np.testing.assert_array_equal(lifted.track("confidence")[:, joint], least)
    assert_close(lifted.joint_pos, expected, 1e-6)
    np.testing.assert_array_equal(lifted.root_pos, lifted.joint_pos[:, 0])
    assert lifted.skeleton == mocax.ready_skeleton("h36m17", up_axis="+z")


@pytest.mark.parametrize("source", KEYPOINT_RIGS)
def test_every_pair_of_rigs_keeps_the_limbs_exactly(source):
    clip = random_clip(source)
    assert convert(clip, source) == clip
    expected = convert(clip, "coco17").joint_pos[:, 5:]
    for target in KEYPOINT_RIGS:
        np.testing.assert_array_equal(
            convert(convert(clip, target), "coco17").joint_pos[:, 5:], expected
        )


@pytest.mark.parametrize(
    ("source", "target", "lost"),
    [
        ("kinect25", "kinect20", ""),
        ("kinect20", "kinect25", "Neck HandTipLeft HandTipRight ThumbLeft ThumbRight"),
        ("kinect25", "h36m17", "nose"),
        ("body25", "halpe26", "head"),
        ("halpe26", "body25", ""),
        ("mediapipe33", "body25", "left_small_toe right_small_toe"),
        ("h36m17", "coco18", "left_eye right_eye left_ear right_ear"),
    ],
)
def test_what_the_source_lacks_is_missing(source, target, lost):
    assert missing(convert(random_clip(source), target)) == set(lost.split())


def test_a_derived_joint_is_missing_where_one_of_its_sources_is():
    clip = random_clip("coco17")
    scores = np.array(clip.track("confidence"))
    scores[2, 11] = 0
    lifted = convert(clip.with_track("confidence", scores), "h36m17")
    assert np.argwhere(lifted.track("confidence") == 0).tolist() == [[2, 0], [2, 4], [2, 7]]
    assert not lifted.joint_pos[2, [0, 4, 7]].any()


def test_tracks_follow_their_joints_and_feet():
    clip, numbers = random_clip("coco17"), np.tile(np.arange(17), (6, 1))
    clip = clip.with_track("id", numbers, "joint").with_track("heat", numbers * 1.0, "joint")
    clip = clip.with_track("down", np.tile([True, False], (6, 1)), "foot")
    result = convert(clip.with_track("ball", clip.root_pos, "point"), "body25")
    assert result.track("id")[0, [2, 9, 24]].tolist() == [6, 12, 0]
    assert result.track("heat")[0, [1, 8]].tolist() == [5.5, 11.5]
    assert result.track("down")[0].tolist() == [True, True, False, False]
    np.testing.assert_array_equal(result.track("ball"), clip.root_pos)


@pytest.mark.parametrize("centering", ["world", "skeleton", "first", None])
def test_a_humanoid_gives_world_positions_from_any_of_its_streams(centering):
    options = {"include_positions": True, "position_centering": centering} if centering else {}
    clip = convert(mocax.samples.walk(6, **options), "h36m17")
    points, rig = mocax.forward_kinematics(WALK), WALK.skeleton
    assert (clip.joint_rot, clip.position_centering, clip.tracks) == (None, "world", {})
    assert_close(at(clip, "left_wrist"), points[:, rig.joint_index("LeftHand")], 1e-5)
    assert_close(at(clip, "pelvis"), (at(clip, "left_hip") + at(clip, "right_hip")) / 2, 1e-6)
    assert (at(clip, "head")[:, 1] > at(clip, "nose")[:, 1] + 0.1).all()


def test_a_skeleton_has_no_face_unless_the_user_names_its_joints():
    face = {"nose", "left_eye", "right_eye", "left_ear", "right_ear"}
    assert missing(convert(WALK, "coco17")) == face
    converter = Converter(WALK.skeleton, "coco17", joints={"nose": "Head", "left_knee": None})
    assert missing(converter(WALK)) == face - {"nose"} | {"left_knee"}
    assert converter.joint_map["nose"] == ["Head"]


def test_a_hidden_rotation_hides_the_keypoints_below_it():
    scores = np.ones((6, WALK.skeleton.num_joints), "f4")
    scores[:, WALK.skeleton.joint_index("LeftForeArm")] = 0
    result = convert(WALK.with_track("confidence", scores), "h36m17")
    assert missing(result) == {"left_elbow", "left_wrist"}


def test_positions_without_bones_or_end_sites_convert_too():
    points, rig = mocax.forward_kinematics(WALK), WALK.skeleton
    for bare in (mocax.Skeleton.from_parents(rig.joint_names, rig.parents), rig):
        clip = mocax.from_keypoints(points, bare)
        assert missing(convert(clip, "h36m17")) == {"head"}
    with pytest.raises(ValueError, match="uses end sites"):
        Converter(rig, "h36m17")(clip)
    smpl = mocax.from_keypoints(np.arange(132.0).reshape(2, 22, 3), mocax.smpl_skeleton(22))
    np.testing.assert_array_equal(at(convert(smpl, "coco17"), "right_wrist"), smpl.joint_pos[:, 21])


def test_scenes_batches_and_jit_give_the_same():
    people = [random_clip("body25", seed) for seed in range(2)]
    scene = mocax.Scene(mocax.stack(people), present=[[True] * 6, [False] * 2 + [True] * 4])
    result = convert(scene, "h36m17")
    np.testing.assert_array_equal(result.present, scene.present)
    assert_close(result.people.joint_pos[0], convert(people[0], "h36m17").joint_pos, 0)
    batch = jax.jit(lambda x: convert(x, "h36m17"))(mocax.stack([scene, scene]))
    assert_close(batch.people.joint_pos[1], result.people.joint_pos, 1e-6)
    converter = Converter(WALK, "kinect25")
    assert_close(jax.jit(converter)(WALK).joint_pos, converter(WALK).joint_pos, 1e-5)


def test_bad_requests_name_their_cause():
    with pytest.raises(ValueError, match=r"to must be one of .*coco17"):
        convert(WALK, "smpl22")
    with pytest.raises(ValueError, match=r"use mocax\.retarget"):
        convert(WALK, mocax.ready_skeleton("smpl22"))
    with pytest.raises(ValueError, match="clip of another rig"):
        Converter(WALK, "coco17")(random_clip("body25"))
    with pytest.raises(ValueError, match="Converter outside jit"):
        jax.eval_shape(lambda x: convert(x, "coco17"), WALK)
    with pytest.raises(ValueError, match="only a humanoid has keypoints"):
        convert(mocax.select_joints(WALK, ["Hips", "Spine", "Head"]), "coco17")


def test_real_rigs_give_their_limbs(mocap):
    limbs = json.loads((mocap / "limbs.json").read_text())
    for name in (x for x in limbs if x.endswith(".bvh")):
        with warnings.catch_warnings(action="ignore"):
            found = Converter(mocax.load(mocap / name), "coco17").joint_map
        for side, (place, joint) in itertools.product(limbs[name], enumerate(LIMB_JOINTS)):
            assert found[f"{side}_{joint}"] == [limbs[name][side][place]], name
