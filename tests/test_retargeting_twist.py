"""What joint positions do not show of a retargeting: each joint's twist, whatever the take."""

import numpy as np
import pytest
from retarget_measures import (
    degrees_apart,
    degrees_between,
    hinges,
    limb_bones,
    upright_points,
    world_rotations,
)
from retarget_rigs import LIMBS, lively, random_turns, reframed
from support import assert_close

import mocax
from mocax.rotations import quat_apply, quat_distance, quat_multiply

WALK = mocax.samples.walk(40)
SMPL, MIXAMO = mocax.ready_skeleton("smpl22"), mocax.ready_skeleton("mixamo")
SMPL_LIMBS = np.array([[1, 4, 7], [16, 18, 20], [2, 5, 8], [17, 19, 21]])
UNTURNED = np.tile([1.0, 0, 0, 0], (21, 1))


def turn(degrees):
    return mocax.convert_rotations(np.radians(np.float32(degrees)), "axisangle", "quat")


def posed(clip, **turns):
    rotations = clip.joint_rot.copy()
    for name, degrees in turns.items():
        rotations[:, clip.skeleton.joint_index(name)] = turn(degrees)
    return clip.replace(joint_rot=rotations)


def t_pose():
    return WALK[:1].replace(joint_rot=np.float32(UNTURNED[None]))


def rolls(clip, *names):
    """(F, N) each joint's local twist about X, in degrees."""
    quats = clip.joint_rot[:, [clip.skeleton.joint_index(name) for name in names]]
    return np.degrees(2 * np.arctan(quats[..., 1] / quats[..., 0]))


def with_rest_pose(clip, rest):
    return clip.replace(skeleton=clip.skeleton.replace(rest_pose=rest.joint_rot[0]))


@pytest.mark.parametrize("degrees", [90, 180])
@pytest.mark.parametrize("shown_by", ["t_pose", "rest_pose", "motion"])
def test_rolled_legs_with_the_same_names_and_bones_do_not_come_out_backwards(degrees, shown_by):
    frames = UNTURNED.copy()
    frames[[13, 14, 17, 18]] = turn([0, degrees, 0])
    truth, target = reframed(lively(0), frames), reframed(t_pose(), frames)
    if shown_by == "rest_pose":
        target = with_rest_pose(target, target).skeleton
    elif shown_by == "motion":
        target = reframed(WALK, frames)
    assert degrees_apart(mocax.retarget(lively(0), to=target), truth).max() < 1


def test_rolled_frames_are_no_rig_of_one_batch():
    frames = UNTURNED.copy()
    frames[[13, 14, 17, 18]] = turn([0, 180, 0])
    rolled = with_rest_pose(reframed(WALK, frames), reframed(t_pose(), frames))
    with pytest.raises(ValueError, match="rest poses turn 'LeftUpLeg' 180 degrees apart"):
        mocax.stack([with_rest_pose(reframed(WALK, UNTURNED), t_pose()), rolled])


def test_a_rest_pose_gives_random_frames_exactly_in_any_cut():
    frames = random_turns(21, 7)
    truth = with_rest_pose(reframed(lively(1), frames), reframed(t_pose(), frames))
    for cut in (slice(None), slice(3, 4), slice(20, 26)):
        assert degrees_apart(mocax.retarget(lively(1), to=truth[cut]), truth).max() < 0.1
        assert degrees_apart(mocax.retarget(truth[cut], to=WALK), lively(1)[cut]).max() < 0.1


def test_a_collar_that_points_inward_at_zero_is_not_turned_about():
    frames = UNTURNED.copy()
    frames[5:13] = turn([0, 180, 0])
    frames[[6, 7, 8, 10, 11, 12]] = UNTURNED[0]
    truth = reframed(WALK, frames)
    assert truth.skeleton.offsets[6, 0] < 0
    out = mocax.retarget(truth, to=SMPL)
    assert degrees_apart(out, mocax.retarget(WALK, to=SMPL))[:, 13:15].max() < 5


def test_a_robot_s_knees_and_elbows_bend_the_right_way():
    """Its knees rest bent a little backward, and its elbows at a right angle."""
    offsets = WALK.skeleton.offsets.copy()
    offsets[[14, 18], 2], offsets[[15, 19], 2] = -0.06, 0.06
    offsets[[7, 11]], offsets[[8, 12]] = (0, -0.3, 0), (0, 0, 0.26)
    rig = WALK.skeleton
    robot = mocax.Skeleton.from_parents(rig.joint_names, rig.parents, offsets, world_up="+y")
    axes = hinges(mocax.retarget(WALK, to=robot), LIMBS)
    assert degrees_between(axes, np.outer([1, -1, 1, -1], [1, 0, 0])).max() < 5


def test_a_target_with_no_up_axis_stands_upright():
    target = reframed(WALK, random_turns(21, 1), to_z_up=True)
    for rest in (None, reframed(t_pose(), random_turns(21, 1), to_z_up=True).joint_rot[0]):
        undecided = target.replace(skeleton=target.skeleton.replace(world_up=None, rest_pose=rest))
        out = mocax.retarget(WALK, to=undecided)
        assert out.skeleton.world_up == "+z"
        assert degrees_apart(out, target).max() < 5


def test_no_cut_changes_a_hand_whose_forearm_rolls():
    rolling = np.outer(np.linspace(0, 100, 40), [1, 0, 0])
    rotations = WALK.joint_rot.copy()
    rotations[:, 7] = quat_multiply(rotations[:, 7], turn(rolling))
    clip = WALK.replace(joint_rot=rotations)
    whole = mocax.retarget(clip, to=MIXAMO, plant_feet=False)
    for cut in (slice(0, 5), slice(30, 40)):
        part = mocax.retarget(clip[cut], to=MIXAMO, plant_feet=False)
        assert degrees_apart(part, whole[cut]).max() < 0.1
        onto = (mocax.retarget(whole, to=x) for x in (clip, clip[cut]))
        assert degrees_apart(*onto).max() < 0.1


def test_an_elbow_that_bends_sideways_turns_the_upper_arm():
    tilts = np.radians(np.linspace(-35, 35, 40))
    clip = posed(WALK, LeftForeArm=-70 * np.stack([0 * tilts, np.cos(tilts), np.sin(tilts)], 1))
    out = mocax.retarget(clip, to=MIXAMO)
    forearm = quat_apply(out.joint_rot[:, MIXAMO.joint_index("LeftForeArm")], [1.0, 0, 0])
    upper = MIXAMO.offsets[MIXAMO.joint_index("LeftForeArm")]
    assert degrees_between(np.cross(upper, forearm), np.array([0, -1, 0])).max() < 0.5


@pytest.mark.parametrize(("roll", "expected"), [(25, (0, 25)), (40, (10, 30)), (-100, (-50, -50))])
def test_a_wrist_shares_its_roll_with_the_forearm(roll, expected):
    clip = posed(t_pose(), LeftHand=[roll, 0, 0])
    out = mocax.retarget(clip, to=SMPL, plant_feet=False)
    still = mocax.retarget(t_pose(), to=SMPL, plant_feet=False)
    assert_close(rolls(out, "left_elbow", "left_wrist")[0], expected, 1)
    assert_close(upright_points(out), upright_points(still), 1e-5)


def test_a_roll_through_half_a_turn_makes_no_jump():
    clip = posed(WALK, LeftHand=np.outer(np.linspace(100, 260, 40), [1, 0, 0]))
    steps = np.diff(rolls(mocax.retarget(clip, to=MIXAMO), "LeftForeArm")[:, 0])
    assert np.abs(steps).max() < 1.05 * 160 / 39


@pytest.mark.parametrize("is_in_line", [False, True])
def test_twist_joints_take_the_roll_by_their_place(is_in_line):
    rig = WALK.skeleton
    parents, bones = [*rig.parents, 7, 11], np.vstack([rig.offsets, 0.75 * rig.offsets[[8, 12]]])
    if is_in_line:
        parents[8], parents[12], bones[[8, 12]] = 21, 22, 0.25 * bones[[8, 12]]
    names = [f"hero{name}" for name in (*rig.joint_names, "LeftForeArmTwist", "RightForeArmTwist")]
    target = mocax.Skeleton.from_parents(
        names, parents, bones * np.float32([1.2, 1, 1]), world_up="+y"
    )
    out = mocax.retarget(posed(t_pose(), LeftHand=[80, 0, 0]), to=target, plant_feet=False)
    world = out.replace(joint_rot=np.float32(world_rotations(out)))
    assert_close(rolls(world, names[7], names[21], names[8])[0], (0, 60, 80), 0.1)


@pytest.mark.parametrize("name", ["coco17", "coco18", "mediapipe33", "body25", "h36m17"])
def test_keypoints_drive_a_body(name):
    points = mocax.keypoints.convert(WALK, name)
    out, truth = (mocax.retarget(x, to=SMPL) for x in (points, WALK))
    assert degrees_between(limb_bones(out, SMPL_LIMBS), limb_bones(WALK, LIMBS)).mean() < 2
    assert degrees_apart(out, truth)[:, [0, 9, 15, 16, 17]].max() < 8
    assert "confidence" not in out.tracks or out.track("confidence").all()


def test_a_face_turns_the_head():
    clip = posed(WALK, Head=[0, 50, 0])
    face = np.array([(0, -2, 10), (3, 2, 8), (-3, 2, 8), (7, 0, 0), (-7, 0, 0)]) / 100
    points = np.array(mocax.keypoints.convert(clip, "coco17").joint_pos)
    head = mocax.forward_kinematics(clip)[:, 4:5]
    points[:, :5] = head + quat_apply(world_rotations(clip)[:, 4:5], face[None])
    seen = mocax.from_keypoints(points, mocax.ready_skeleton("coco17", up_axis="+y"), fps=30)
    out, truth = (mocax.retarget(x, to=SMPL) for x in (seen, clip))
    assert degrees_apart(out, truth)[:, 15].max() < 5


def test_a_nose_that_sticks_out_does_not_lean_the_body():
    flat = mocax.keypoints.convert(WALK, "h36m17")
    points = np.array(flat.joint_pos)
    points[:, 9, 2] += 0.08
    out = mocax.retarget(flat.replace(joint_pos=points), to=SMPL)
    assert degrees_apart(out, mocax.retarget(flat, to=SMPL)).max() < 0.1


def test_keypoints_that_never_show_a_limb_are_named():
    points = mocax.keypoints.convert(WALK, "coco17")
    scores = points.track("confidence") * (np.arange(17) != 15)
    with pytest.raises(ValueError, match="no frame shows the left_ankle"):
        mocax.retarget(points.with_track("confidence", np.float32(scores)), to=SMPL)


@pytest.mark.parametrize("count", [52, 55])
def test_smpl_s_fingers_drive_fingers(count):
    hands = mocax.retarget(WALK, to=mocax.ready_skeleton(f"smpl{count}"))
    hands = posed(hands, left_ring2=[0, 0, -60])
    bare = mocax.smpl_skeleton(count, world_up="+y")
    points = mocax.from_keypoints(mocax.forward_kinematics(hands), bare, fps=30)
    for source in (hands, hands.replace(skeleton=bare), points):
        bent = mocax.retarget(source, to=MIXAMO).joint_rot[:, MIXAMO.joint_index("LeftHandRing2")]
        assert np.degrees(quat_distance(bent, turn([0, 0, -60]))).max() < 10


# --- Real files


def test_mixamo_s_legs_may_be_rolled(mocap):
    clip = mocax.load(mocap / "fbx/mixamo_walking.fbx")
    rig, frames = clip.skeleton, np.tile([1.0, 0, 0, 0], (65, 1))
    legs = [x for limb in rig.limbs[:2] for x in limb.joints[:2]]
    frames[legs] = turn([0, 180, 0])
    rest = clip[:1].replace(joint_rot=np.float32([rig.rest_pose]))
    truth, target = reframed(clip, frames), reframed(rest, frames)
    # The second has kept a rest pose that no longer fits its frames.
    for to in (target, with_rest_pose(target, rest)):
        assert degrees_apart(mocax.retarget(clip, to=to), truth).max() < 1


def test_a_cut_of_a_real_walk_gives_the_same_hands(mocap):
    clip = mocax.load(mocap / "bvh/pymo_walk_meredith.bvh")
    part, whole = (mocax.retarget(x, to=MIXAMO) for x in (clip[80:160], clip))
    assert degrees_apart(part, whole[80:160]).max() < 5


def test_a_speaker_s_wrists_roll_no_further_than_in_the_file(mocap):
    clip = mocax.load(mocap / "bvh/zeroeggs_067_speech.bvh")
    own, new = (
        np.median(np.abs(rolls(x, "LeftHand", "RightHand")), axis=0)
        for x in (clip, mocax.retarget(clip, to=MIXAMO))
    )
    assert (new <= own).all()
