"""Retargeting onto robots and from them, as MuJoCo sees the result."""

import json

import jax
import numpy as np
import pytest

mujoco = pytest.importorskip("mujoco")

from robot_measures import Played, limb_errors, measure, source_limbs  # noqa: E402
from robot_models import (  # noqa: E402
    HUMANOIDS,
    REAL_HUMANOIDS,
    assert_on_hinges,
    from_text,
    humanoid,
    robot_called,
    wandering,
)
from support import assert_same_motion  # noqa: E402

import mocax  # noqa: E402
from mocax.retargeting.robot.chain import Chain, placed  # noqa: E402


def with_arm_turned(clip, axis, degrees):
    """The sample rig, whose zero pose is a T-pose, with its left arm at these angles."""
    rotations, joint = np.array(clip.joint_rot), clip.skeleton.limbs[2].joints[0]
    turns = mocax.convert_rotations(np.outer(np.radians(degrees), axis), "axisangle", "quat")
    rotations[:, joint] = turns
    return clip.replace(joint_rot=rotations)


@pytest.mark.parametrize("motion", ["walk", "wave", "lift"])
@pytest.mark.parametrize("name", HUMANOIDS)
def test_any_build_follows_a_person(name, motion):
    robot, source = robot_called(name), getattr(mocax.samples, motion)(60)
    result = mocax.retarget(source, to=robot)
    found = measure(robot, source, result)
    assert_on_hinges(robot, result)
    assert found["limbs"] < 4
    assert found["passed"] == 0
    assert found["jump"] < 0.25
    assert max(found["sunk"], found["overlap"], abs(found["hover"])) < 0.005
    assert found["tilt"] < 2
    assert not found["sliding"] > 1


@pytest.mark.filterwarnings("ignore:.*declares 239 frames")
@pytest.mark.parametrize("name", REAL_HUMANOIDS)
def test_real_files_on_real_robots(mocap, name):
    robot, found = mocax.robots.Robot(mocap / f"robots/{name}.xml"), []
    for path, names in json.loads((mocap / "limbs.json").read_text()).items():
        if path.startswith("bvh"):
            source = mocax.load(mocap / path)[:120]
            result = mocax.retarget(source, to=robot)
            found.append(measure(robot, source, result, source_limbs(source, names)))
    each = {key: np.array([x[key] for x in found]) for key in found[0]}
    assert each["limbs"].mean() < 4
    assert each["passed"].max() == 0
    assert each["jump"].max() < 0.5
    assert each["sunk"].max() < 0.01
    assert np.nanmax(each["hover"]) < 0.01
    assert np.nanmedian(each["tilt"]) < 1
    assert np.nanmean(each["sliding"]) < 1


def test_head_and_hands_turn_as_the_sources_do():
    robot, source = robot_called("full"), mocax.samples.wave(4)
    rotations, rig = np.array(source.joint_rot), source.skeleton
    rotations[:, [rig.joint_index(x) for x in ("Neck", "Head", "LeftHand")]] = [1, 0, 0, 0]
    for joint, axis in (("Head", [0, 0.5, 0]), ("LeftHand", [0.7, 0, 0])):
        rotations[:, rig.joint_index(joint)] = mocax.convert_rotations(axis, "axisangle", "quat")
    qpos = robot.qpos(mocax.retarget(source.replace(joint_rot=rotations), to=robot))
    angles = [qpos[0, robot.model.joint(x).qposadr[0]] for x in ("neck_a", "l_wrist_c")]
    np.testing.assert_allclose(angles, [0.5, -0.7], atol=0.05)


@pytest.mark.parametrize("axis", [(0, 0, 1), (0, 0.3, 1), (0, -0.3, 1), (0, 1, 0), (1, 0, 0)])
def test_an_arm_that_goes_all_the_way_round_does_not_jump(axis):
    robot, axis = robot_called("plain"), np.array(axis) / np.linalg.norm(axis)
    source = with_arm_turned(mocax.samples.wave(120), axis, np.linspace(-180, 180, 120))
    assert measure(robot, source, mocax.retarget(source, to=robot))["jump"] < 0.3


def test_arms_stay_out_of_a_wide_trunk():
    wide = humanoid().replace('size="0.07 0.11 0.13"', 'size="0.16 0.145 0.13"')
    robot = from_text(wide)
    source = with_arm_turned(mocax.samples.wave(30), [0, 1, 0], np.linspace(-60, -130, 30))
    blind = from_text(
        wide.replace(
            '<geom type="box" size="0.16', '<geom contype="0" conaffinity="0" type="box" size="0.16'
        )
    )
    assert robot.overlap(mocax.retarget(source, to=blind)).max() > 0.02
    assert robot.overlap(mocax.retarget(source, to=robot)).max() < 0.005


def test_the_floor_is_found_and_planting_can_be_left_out():
    robot, source = robot_called("plain"), mocax.samples.walk(40)
    raised = source.replace(root_pos=source.root_pos + np.float32([[0, 2, 0]]))
    own, found = (robot.qpos(mocax.retarget(x, to=robot)) for x in (source, raised))
    np.testing.assert_allclose(found, own, atol=2e-3)
    loose = mocax.retarget(raised, to=robot, plant_feet=False)
    assert loose.root_pos[:, 2].min() > 2
    assert measure(robot, source, loose)["legs"] < 0.5


@pytest.mark.parametrize("from_robot", [False, True])
def test_a_speed_limit_holds(from_robot):
    robot, source = robot_called("plain"), mocax.samples.walk(60)
    free = mocax.retarget(source, to=robot)
    slow = mocax.retarget(free if from_robot else source, to=robot, max_joint_speed=2.0)
    assert np.abs(robot.qvel(free)[:, 6:]).max() > 3
    assert 1 < np.abs(robot.qvel(slow)[:, 6:]).max() < 2.001
    assert measure(robot, source, slow)["sunk"] < 0.005
    with pytest.raises(ValueError, match="the target is no robot"):
        mocax.retarget(source, to=source, max_joint_speed=2.0)


@pytest.mark.parametrize(("first", "second"), [("odd", "full"), ("balls", "facing_y")])
def test_one_robot_drives_another_and_a_person(first, second):
    first, second, source = robot_called(first), robot_called(second), mocax.samples.walk(50)
    own = mocax.retarget(mocax.samples.walk(50, include_positions=True), to=first)
    result, person = mocax.retarget(own, to=second), mocax.retarget(own, to=source)
    limbs = [Played(robot, robot.qpos(x)).limbs() for robot, x in ((first, own), (second, result))]
    assert isinstance(person.joint_pos, np.ndarray)
    assert limb_errors(*limbs).mean() < 2
    assert measure(second, source, result)["sliding"] < 1
    assert measure(first, person, own)["limbs"] < 2


def test_a_robots_own_clip_comes_back_as_it_is():
    for robot in map(robot_called, ("odd", "quadruped")):
        clip = robot.clip(wandering(robot), fps=30)
        assert_same_motion(mocax.retarget(clip, to=robot), clip)
    with pytest.raises(ValueError, match="stands on four legs"):
        mocax.retarget(mocax.samples.walk(3), to=robot)


def test_generated_humanml3d_motion_and_keypoints_are_sources():
    robot, source = robot_called("plain"), mocax.samples.walk(40, fps=20)
    on_smpl = mocax.retarget(source, to=mocax.ready_skeleton("smpl22"))
    generated = mocax.clip_from_humanml3d(
        np.asarray(mocax.to_humanml3d(mocax.forward_kinematics(on_smpl)))
    )
    for clip in (generated, mocax.keypoints.convert(source, "coco17")):
        result = mocax.retarget(jax.device_get(clip), to=robot)
        found = measure(robot, source[: result.frame_count], result)
        assert found["limbs"] < 6
        assert found["sunk"] < 0.005


def test_tracks_and_scenes_come_along():
    robot, source = robot_called("plain"), mocax.samples.walk(20)
    numbers = np.tile(np.arange(21.0, dtype=np.float32), (20, 1))
    source = source.with_track("number", numbers, "joint")
    result = mocax.retarget(mocax.Scene(mocax.stack([source, source])), to=robot)
    knee = robot.skeleton.joint_index("l_knee")
    assert result.track("number")[1, 0, knee] == source.skeleton.joint_index("LeftLeg")
    np.testing.assert_allclose(
        robot.qpos(result)[1], robot.qpos(mocax.retarget(source, to=robot)), atol=1e-4
    )


def test_missing_frames_leave_the_others_alone():
    robot, source = robot_called("plain"), mocax.samples.wave(40)
    wanted, seen = robot.qpos(mocax.retarget(source, to=robot)), np.ones((40, 21), np.float32)
    seen[18:21] = 0
    lost = np.where(seen[:, :1] > 0, source.root_pos, np.nan)
    for clip in (source.with_track("confidence", seen), source.replace(root_pos=lost)):
        qpos = robot.qpos(mocax.retarget(clip, to=robot))
        np.testing.assert_allclose(qpos[seen[:, 0] > 0], wanted[seen[:, 0] > 0], atol=0.05)


def test_padding_changes_nothing():
    robot, source = robot_called("full"), mocax.samples.walk(25)
    retargeter = mocax.Retargeter(source, robot)
    padded = retargeter(jax.device_get(jax.tree.map(lambda x: x[0], mocax.stack([source], 70))))
    np.testing.assert_allclose(robot.qpos(padded)[:25], robot.qpos(retargeter(source)), atol=1e-4)


@pytest.mark.optimised
def test_jit_and_vmap_give_what_numpy_does():
    robot, clips = robot_called("plain"), [mocax.samples.walk(32), mocax.samples.wave(20)]
    retargeter = mocax.Retargeter(clips, robot)
    qpos = jax.jit(jax.vmap(lambda x: robot.qpos(retargeter(x))))(mocax.stack(clips))
    for own, clip in zip(qpos, clips, strict=True):
        np.testing.assert_allclose(own[: clip.frame_count], robot.qpos(retargeter(clip)), atol=1e-3)


def test_a_leg_points_steadily_at_a_place_that_is_out_of_its_reach():
    # Two bones of length 0.5 that hang down, with a hip and a knee about Y.
    chain = Chain(
        np.arange(3)[:, None],
        np.tile([0.0, 1, 0], (3, 1, 1)),
        np.array([[[0, 0, 0]], [[0, 0, -0.5]], [[0, 0, -0.5]]]),
        np.array([[[-2, 2]], [[0.06, 2.5]], [[-1, 1]]]),
    )
    depths = np.linspace(0.98, 1.1, 50)[None]
    start = tuple(np.full_like(depths, x) for x in (-0.15, 0.3, 0))
    angles = placed(chain, start, (0 * depths, 0 * depths, -depths), None, 1.0)
    assert np.abs(chain.posed(angles).anchors[-1][0]).max() < 0.02
