"""`retarget` and `Retargeter` on generated clips. All but the last tests run in NumPy."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from aliasing import kernels_at_risk
from retarget_measures import (
    Labelled,
    assert_within_limits,
    degrees_apart,
    errors_of_pairs,
    upright_points,
    world_rotations,
)
from retarget_rigs import LIMBS, disguised, lively, random_turns, reframed
from support import (
    KEY,
    assert_close,
    assert_same_leaves,
    assert_same_motion,
    padded,
)

import mocax
from mocax.rotations import quat_apply

SMPL = mocax.ready_skeleton("smpl22")
SMPL_LIMBS = np.array([[1, 4, 7], [16, 18, 20], [2, 5, 8], [17, 19, 21]])
WALK = mocax.samples.walk(40)


@functools.cache
def to_smpl(up_axis="+y"):
    return mocax.Retargeter(WALK, mocax.ready_skeleton("smpl22", up_axis=up_axis))


def gangly(clip):
    """Wide hips, short thighs, long shins and long feet."""
    factors = np.ones((21, 1), np.float32)
    factors[[13, 17]], factors[[14, 18]], factors[[15, 19]], factors[[16, 20]] = (
        1.5,
        0.85,
        1.15,
        1.6,
    )
    return clip.replace(skeleton=clip.skeleton.replace(offsets=clip.skeleton.offsets * factors))


def test_limbs_hinges_and_feet_hold_between_generated_rigs():
    hidden, place = disguised(reframed(gangly(WALK), random_turns(21, 0), 100, True), 0, LIMBS)
    rigs = {
        "walk": Labelled(WALK, LIMBS),
        "lively": Labelled(lively(0), LIMBS),
        "smpl": Labelled(to_smpl()(WALK), SMPL_LIMBS),
        "hidden": Labelled(hidden, place[LIMBS]),
    }
    assert_within_limits(errors_of_pairs(rigs, [(a, b) for a in rigs for b in rigs]))


def test_planting_stops_the_sliding_and_keeps_long_feet_out_of_the_floor():
    target, contacts = gangly(WALK).skeleton, mocax.foot_contacts(WALK)[:, 1::2].repeat(2, axis=1)
    contacts[:, ::2] = 0
    loose, planted = (mocax.retarget(WALK, to=target, plant_feet=x) for x in (False, True))
    own, before, after = (mocax.foot_sliding(x, contacts=contacts) for x in (WALK, loose, planted))
    assert after < 1.05 * own + 1e-3 < before / 2
    lowest = [upright_points(x)[:, [16, 20], 1].min() for x in (WALK, loose, planted)]
    assert lowest[1] < lowest[0] - 0.01
    assert_close(lowest[2], lowest[0], 0.003)


def test_the_path_scales_with_the_legs_and_the_floor_stays():
    giant = SMPL.replace(offsets=SMPL.offsets * 250, world_up="+z")
    out, scale = mocax.retarget(WALK, to=giant, plant_feet=False), 250 * 0.783 / (0.49 * 1.75)
    hips = upright_points(out)[:, [1, 2]].mean(axis=1)
    assert_close(hips[:, ::2] / scale, WALK.root_pos[:, ::2], 0.002)
    assert abs(upright_points(mocax.retarget(WALK, to=giant))[:, 10:12, 1].min()) < 0.005 * 250


@pytest.mark.parametrize("to_z_up", [False, True])
def test_one_take_on_two_rigs_gives_the_joint_frames_exactly(to_z_up):
    change = functools.partial(reframed, frames=random_turns(21, 1), unit=39.4, to_z_up=to_z_up)
    retargeter = mocax.Retargeter(WALK, change(WALK))
    out, truth = retargeter(lively(0)), change(lively(0))
    assert degrees_apart(out, truth).max() < 0.1
    assert_close(out.root_pos, truth.root_pos, 0.01)


def test_random_joint_frames_are_worked_out_from_another_take():
    change = functools.partial(reframed, frames=random_turns(21, 2), unit=100, to_z_up=True)
    out, truth = mocax.retarget(lively(0), to=change(WALK)), change(lively(0))
    assert degrees_apart(out, truth).max() < 5
    assert (out.joint_rot[0, :, 0] >= 0).all()
    assert_close(upright_points(out), upright_points(truth), 0.5)


@pytest.mark.parametrize("lowered", [45, 90])
def test_another_rest_pose_is_worked_out_from_bones_alone(lowered):
    frames = np.tile([1.0, 0, 0, 0], (21, 1))
    for arm, sign in ((slice(6, 9), 1), (slice(10, 13), -1)):
        frames[arm] = mocax.convert_rotations(
            [0, 0, sign * np.radians(lowered)], "axisangle", "quat"
        )
    truth = reframed(lively(0), frames, 100)
    assert truth.skeleton.offsets[7, 1] < -10
    out = mocax.Retargeter(WALK.skeleton, truth.skeleton)(lively(0))
    assert degrees_apart(out, truth).max() < 0.1


def test_bones_that_do_not_stand_give_the_places_and_a_warning():
    truth = reframed(WALK, random_turns(21, 3))
    with pytest.warns(UserWarning, match="pass a clip of it"):
        out = mocax.retarget(WALK, to=truth.skeleton)
    assert_close(upright_points(out), upright_points(truth), 1e-3)
    assert_same_motion(mocax.retarget(truth, to=truth.skeleton), truth, 1e-4)


def test_spines_share_their_bend_and_fingers_follow_fingers():
    clip, hands = lively(1), mocax.ready_skeleton("mixamo")
    out = mocax.retarget(clip, to=hands, keep_contacts=False)
    ours, theirs = world_rotations(clip), world_rotations(out)
    for own, other in (("Hips", "Hips"), ("Chest", "Spine2"), ("Head", "Head"), ("LeftHand",) * 2):
        rows = ours[:, clip.skeleton.joint_index(own)], theirs[:, hands.joint_index(other)]
        assert np.degrees(mocax.rotations.quat_distance(*rows)).max() < 3, own
    bends = np.degrees(2 * np.arccos(np.abs(out.joint_rot[:, 1:4, 0]).clip(0, 1))).mean(axis=0)
    assert bends.min() > 2
    rotations = out.joint_rot.copy()
    rotations[:, hands.joint_index("LeftHandRing2")] = (0.8, 0, 0, -0.6)
    fist = out.replace(joint_rot=rotations)
    other, place = disguised(
        mocax.retarget(WALK, to=hands.replace(offsets=hands.offsets * (1.1, 1, 1))), 1
    )
    bent = mocax.retarget(fist, to=other).joint_rot[:, place[hands.joint_index("LeftHandRing2")]]
    assert_close(np.abs(bent), np.abs(rotations[:, hands.joint_index("LeftHandRing2")]), 0.02)


@pytest.mark.parametrize("representation", ["quat", "6d", "euler"])
def test_its_own_rig_gives_the_same_motion(representation):
    clip = mocax.convert_arrays(lively(0), to_repr=representation)
    slides = clip.skeleton.offsets + np.float32(0.01 * np.sin(np.arange(40)))[:, None, None]
    for own in (clip, clip.replace(joint_trans=slides)):
        for target in (own, own.skeleton, mocax.samples.wave(10)):
            assert_same_motion(mocax.retarget(own, to=target), own, 1e-4)


@pytest.mark.parametrize(("space", "centering"), [("joint", "first"), ("node", "skeleton")])
def test_streams_and_length_carry_over_and_padding_is_not_read(space, centering):
    clip = mocax.samples.walk(
        40,
        representation="euler",
        include_positions=True,
        position_space=space,
        position_centering=centering,
    )
    out = to_smpl("+z")(padded(clip, 50))
    assert (out.present_streams, out.length, out.fps) == (clip.present_streams, 40, 30)
    assert isinstance(out.joint_rot, np.ndarray)
    points = mocax.forward_kinematics(out, position_space=space)
    origin = out.root_pos[:, None] if centering == "skeleton" else out.root_pos[0] * (1, 1, 0)
    assert_close(out.streams[f"{space}_pos"], points - origin, 1e-5)
    assert_same_motion(mocax.trim(out), to_smpl("+z")(clip))
    assert_close(
        mocax.forward_kinematics(out)[:40], mocax.forward_kinematics(to_smpl("+z")(WALK)), 1e-4
    )


def test_one_retargeter_takes_any_actor_unit_and_up_axis():
    other = reframed(
        mocax.samples.walk(40, height=1.5), np.tile([1.0, 0, 0, 0], (21, 1)), 100, True
    )
    assert_same_motion(to_smpl()(other), to_smpl()(WALK), 1e-4)


def test_tracks_follow():
    hand, turns = mocax.forward_kinematics(WALK)[:, 8], np.float32(world_rotations(WALK)[:, 4])
    clip = (
        WALK.with_track("ball", hand, "point")
        .with_track("gaze", turns, "rotation")
        .with_track("joints", np.tile(np.arange(21), (40, 1)), "joint")
        .with_track("feet", np.tile(np.arange(4), (40, 1)), "foot")
        .with_track("beat", np.arange(80.0), "signal", rate=60)
    )
    held = to_smpl("+z")(clip)
    assert_close(held.track("ball"), mocax.forward_kinematics(held)[:, 20], 0.03)
    out = mocax.retarget(clip, to=to_smpl("+z").target, keep_contacts=False)
    assert_close(out.track("ball"), mocax.forward_kinematics(out)[:, 20], 0.1)
    ahead = [quat_apply(x, [0, 0, 1.0]) for x in (out.track("gaze"), world_rotations(out)[:, 15])]
    assert_close(*ahead, 0.01)
    assert (out.track("joints")[:, SMPL_LIMBS] == LIMBS).all()
    for name in ("feet", "beat"):
        np.testing.assert_array_equal(out.track(name), clip.track(name))


def test_a_missing_joint_reaches_no_other():
    confidence, rotations = np.ones((40, 21), np.float32), WALK.joint_rot.copy()
    for frames, joint in ((slice(5, 9), 7), (slice(20, 23), 14), (slice(30, 31), 0)):
        confidence[frames, joint], rotations[frames, joint] = 0, np.nan
    clip = WALK.replace(joint_rot=rotations).with_track("confidence", confidence)
    out, whole = mocax.retarget(clip, to=SMPL), to_smpl()(WALK)
    is_known = out.track("confidence") > 0
    assert [np.flatnonzero(~is_known[frame]).tolist() for frame in (0, 6, 21)] == [[], [18], [4]]
    assert not is_known[30, 0]
    assert (
        np.degrees(mocax.rotations.quat_distance(out.joint_rot, whole.joint_rot))[is_known].max()
        < 8
    )


def test_a_scene_keeps_its_distances_and_everyone_on_the_floor():
    child = mocax.samples.wave(40, height=1.2)
    child = child.replace(root_pos=child.root_pos + np.float32([3, 0, 1]))
    scene = mocax.Scene(mocax.stack([child, WALK, child]), present=[False, True, True])
    out = mocax.retarget(scene, to=SMPL)
    np.testing.assert_array_equal(out.present, scene.present)
    before, after = (np.diff(x.people.root_pos[1:, :, ::2], axis=0) for x in (scene, out))
    assert_close(after, before * 0.783 / (0.49 * 1.75), 0.03)
    assert_close(mocax.forward_kinematics(out)[1:, :, :, 1].min(axis=(1, 2)), [0, 0], 0.01)


def test_clips_of_positions_and_of_smpl_poses_are_taken():
    expected = to_smpl()(WALK)
    points = mocax.from_keypoints(
        mocax.forward_kinematics(WALK), WALK.skeleton.replace(offsets=None), fps=30
    )
    fitted = mocax.retarget(points, to=SMPL)
    assert fitted.representation == "quat"
    assert_close(fitted.joint_pos, mocax.forward_kinematics(expected), 0.04)
    alone = mocax.retarget(mocax.Scene(mocax.stack([points] * 2), [False, True]), to=SMPL)
    assert_close(alone.people.joint_pos[1], fitted.joint_pos, 1e-4)
    poses = mocax.convert_arrays(expected, to_repr="axisangle").joint_rot
    boneless = mocax.from_smpl(poses, expected.root_pos - (0, -0.22, 0.03), fps=30, up_axis="+y")
    assert boneless.skeleton.offsets is None
    assert_same_motion(mocax.retarget(boneless, to=SMPL), expected, 1e-4)
    back = mocax.Retargeter(mocax.smpl_skeleton(22), WALK)(boneless)
    assert_close(upright_points(back), upright_points(WALK), 0.04)


def test_the_root_may_stand_on_the_floor_while_the_hips_slide():
    own = WALK.skeleton
    parents, bones = [-1, *(x + 1 for x in own.parents)], [(0, 0, 0), (0, 1, 0), *own.offsets[1:]]
    rig = mocax.Skeleton.from_parents(
        ["Ground", *own.joint_names], parents, np.float32(bones), world_up="+y"
    )
    slides, still = np.tile(rig.offsets, (40, 1, 1)), np.tile(np.float32([1, 0, 0, 0]), (40, 1, 1))
    slides[:, 1] = WALK.root_pos
    clip = WALK.replace(
        root_pos=0 * WALK.root_pos,
        joint_rot=np.hstack([still, WALK.joint_rot]),
        joint_trans=slides,
        skeleton=rig,
    )
    assert_same_motion(mocax.retarget(clip, to=SMPL), to_smpl()(WALK), 1e-4)
    onto = mocax.Retargeter(WALK, clip)
    assert onto.joint_map["Hips"] == "Hips"
    assert_close(mocax.forward_kinematics(onto(WALK))[:, 1:], mocax.forward_kinematics(WALK), 1e-4)


def test_an_elbow_that_only_locks_does_not_turn_the_arm_about():
    rotations = WALK.joint_rot.copy()
    rotations[:, 7] = mocax.convert_rotations([0, np.radians(17), 0], "axisangle", "quat")
    assert_same_motion(
        mocax.Retargeter(WALK.replace(joint_rot=rotations), SMPL)(WALK), to_smpl()(WALK)
    )


def test_the_joint_map_can_be_read_and_overridden():
    found = to_smpl().joint_map
    assert (found["LeftShoulder"], found["LeftArm"]) == ("left_collar", "left_shoulder")
    again = mocax.retarget(WALK, to=SMPL, joint_map=found)
    assert_same_leaves(again, to_smpl()(WALK))
    changed = mocax.Retargeter(
        WALK, SMPL, joint_map={"head": None, "Neck": "head"}, keep_contacts=False
    )
    assert changed.joint_map == {k: x for k, x in found.items() if k != "Head"} | {"Neck": "head"}
    ours, theirs = world_rotations(lively(0))[:, 3], world_rotations(changed(lively(0)))[:, 15]
    assert np.degrees(mocax.rotations.quat_distance(ours, theirs)).max() < 1


def snake(names, bone):
    parents = range(-1, len(names) - 1)
    return mocax.Skeleton.from_parents(
        names, parents, np.tile(bone, (len(names), 1)), world_up="+y"
    )


def test_other_creatures_need_a_map_and_follow_it():
    short, long = snake("abcd", [0, 0, 0.2]), snake("vwxyz", [0.5, 0, 0])
    angles = np.float32(0.4 * np.sin(np.arange(10)[:, None, None] + np.arange(12).reshape(4, 3)))
    clip = mocax.MotionArrays(
        root_pos=np.ones((10, 3), np.float32),
        joint_rot=angles,
        skeleton=short,
        representation="axisangle",
    )
    for source, target, role in ((clip, SMPL, "source"), (WALK, long, "target")):
        with pytest.raises(ValueError, match=f"{role} rig is not a humanoid.*joint_map"):
            mocax.retarget(source, to=target)
    assert_same_motion(mocax.retarget(clip, to=short), clip, 1e-4)
    out = mocax.retarget(clip, to=long, joint_map=dict(zip("abcd", "vxyz", strict=True)))
    ours, theirs = np.diff(upright_points(clip), axis=1), np.diff(upright_points(out), axis=1)
    assert_close(theirs[:, 1:] / 0.5, ours / 0.2, 1e-4)
    assert_close(out.root_pos, clip.root_pos * 2 / 0.6, 1e-5)


@pytest.mark.parametrize(
    ("joint_map", "message"),
    [
        ({"head": "Head", "left_elbow": "LeftForeArm"}, "in the source, no joint is called"),
        ({"Head": "skull"}, "in the target, no joint is called 'skull'"),
        ({"Head": "neck", "Neck": "neck"}, "more than one source"),
        ({"LeftHand": "right_wrist"}, "other side"),
        ({"LeftHand": "left_elbow", "LeftForeArm": "left_wrist"}, "reverses their order"),
        (dict.fromkeys(range(21)), "leaves no joint"),
        ([("Head", "head")], "must be a dict"),
    ],
)
def test_a_wrong_map_is_named(joint_map, message):
    with pytest.raises(ValueError, match=message):
        mocax.Retargeter(WALK.skeleton, SMPL, joint_map=joint_map)


def test_other_bad_input_is_named():
    turned = reframed(WALK, random_turns(21, 4))
    cases = {
        "another rig: joint_names": lambda: to_smpl()(to_smpl()(WALK)),
        "joint frames of this retargeter's source and the clip": lambda: to_smpl()(turned),
        "joint frames of source 0 and source 1": lambda: mocax.Retargeter(
            [turned, reframed(WALK, random_turns(21, 5))], SMPL
        ),
        "the target has no bones": lambda: mocax.retarget(WALK, to=mocax.smpl_skeleton(22)),
        "at least one clip": lambda: mocax.retarget(WALK, to=[]),
        "frame rate.*plant_feet=False": lambda: to_smpl()(WALK.replace(fps=None)),
        "needs the up axis": lambda: to_smpl()(
            WALK.replace(skeleton=WALK.skeleton.replace(world_up=None))
        ),
        "one clip": lambda: to_smpl()(mocax.stack([WALK] * 2)),
        "to=": lambda: to_smpl()(WALK, to=WALK.skeleton),
        "outside jit": lambda: jax.eval_shape(functools.partial(mocax.retarget, to=SMPL), WALK),
        "give it prob 1": lambda: mocax.AugmentationPipeline([(to_smpl(), 0.5)])(WALK, key=KEY),
    }
    for message, call in cases.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="ready_skeleton"):
        mocax.retarget(WALK, to="hero.glb")


def test_a_retargeter_can_be_pickled():
    assert_same_leaves(pickle.loads(pickle.dumps(to_smpl()))(WALK), to_smpl()(WALK))


@pytest.mark.optimised
@pytest.mark.exhaustive
def test_a_pipeline_draws_a_body_for_each_clip_and_matches_numpy():
    actors = [SMPL.replace(offsets=SMPL.offsets * np.float32(x)) for x in (0.8, (1.2, 1, 1), 1.3)]
    retargeter = mocax.Retargeter(WALK, jax.tree.map(lambda *x: np.stack(x), *actors))
    clips = [padded(mocax.samples.walk(30 + i, height=1.5 + i / 20), 40) for i in range(10)]
    batch, pipeline = mocax.stack(clips, 40), mocax.AugmentationPipeline([retargeter])
    compiled = jax.jit(pipeline.batch).lower(batch, key=KEY).compile()
    assert not kernels_at_risk(compiled)
    results = mocax.unstack(compiled(batch, key=KEY))
    drawn = [actors.index(x.skeleton) for x in results]
    assert set(drawn) == {0, 1, 2}
    for clip, result, actor in zip(clips, results, drawn, strict=True):
        assert_same_motion(result, retargeter(mocax.trim(clip), to=actors[actor]), 1e-4)


def test_a_pipeline_takes_scenes_and_positions_and_plants_feet_afterwards():
    retargeter = mocax.Retargeter(WALK, SMPL, plant_feet=False)
    steps = [retargeter, (mocax.add_joint_rotation_noise, 1, {"sigma": 0.01}), mocax.plant_feet]
    points = mocax.samples.walk(40, representation=None, include_positions=True)
    scene = mocax.Scene(mocax.stack([points, points]))
    out = jax.eval_shape(functools.partial(mocax.AugmentationPipeline(steps), key=KEY), scene)
    assert out.people.joint_rot.shape == (2, 40, 22, 4)


@pytest.mark.exhaustive
def test_gradients_are_right_even_where_a_knee_is_straight():
    rotations = WALK.joint_rot.copy()
    rotations[10:14, [14, 18]] = (1, 0, 0, 0)
    weights = np.random.default_rng(0).normal(size=(40, 3))

    def loss(rotations):
        out = to_smpl()(WALK.replace(joint_rot=rotations))
        return (out.root_pos * weights.astype(rotations.dtype)).sum() + out.joint_rot[:, 4, 1].sum()

    gradient = jax.jit(jax.grad(loss))(jnp.asarray(rotations))
    assert np.isfinite(gradient).all()
    step = np.zeros(rotations.shape)
    step[20:, 13:16] = np.random.default_rng(1).normal(size=(20, 3, 4)) * 1e-7
    expected = (loss(rotations + step) - loss(rotations - step)) / 2
    assert_close((np.asarray(gradient) * step).sum() / expected, 1, 0.01)
