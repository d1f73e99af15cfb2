"""Rotations from positions: exact where they can be, and steady where they cannot."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from rigs import centipede
from scipy.spatial.transform import Rotation
from support import primitives

import mocax
from mocax import fit_rotations, ready_skeleton
from mocax.rotations import quat_apply, quat_distance

BODY = ready_skeleton("smpl22")
FRAMES = 40
HIP, KNEE, SPINE, CHEST, SHOULDER, ELBOW, WRIST = 1, 4, 3, 9, 16, 18, 20


def posed(vectors, rig=BODY, fps=30):
    """A clip with the (F, J, 3) axis-angle `vectors` in degrees, and their positions."""
    path = np.linspace((0, 1, 0), (1, 1, 2), len(vectors), dtype="f4")
    quats = mocax.convert_rotations(np.radians(vectors, dtype="f4"), "axisangle", "quat")
    clip = mocax.MotionArrays(
        root_pos=path, joint_rot=quats, skeleton=rig, representation="quat", fps=fps
    )
    return clip.replace(joint_pos=mocax.forward_kinematics(clip), position_centering="world")


def waving(rig=BODY, seed=0, size=25):
    random, times = np.random.default_rng(seed), np.arange(FRAMES)[:, None, None] / 30
    speeds, phases = random.uniform(1, 4, (2, rig.num_joints, 3))
    return posed(size * np.sin(times * speeds + 2 * phases), rig)


def without_bones(clip):
    return clip.replace(skeleton=clip.skeleton.replace(offsets=None))


def hidden(clip, frames, joints):
    scores, points = np.ones(clip.joint_pos.shape[:2], "f4"), np.array(clip.joint_pos)
    scores[frames, joints], points[frames, joints] = 0, 1e6
    return clip.replace(joint_pos=points).with_track("confidence", scores)


def degrees(a, b):
    return np.degrees(quat_distance(np.asarray(a), np.asarray(b)))


def steps(clip):
    return degrees(clip.joint_rot[1:], clip.joint_rot[:-1])


def error(fitted, points):
    return np.linalg.norm(mocax.forward_kinematics(fitted.without_tracks()) - points, axis=-1)


def arm_motion(twist, bend, carrying=0, swing=(0, 0), fps=30):
    """The left arm held out, turned about itself, with its elbow bent forward.

    Its `swing` is how far it is then raised, and how far it is brought forward.
    """
    twist, bend, carrying, up, ahead = np.broadcast_arrays(twist, bend, carrying, *swing)
    vectors = np.zeros((len(bend), 22, 3))
    for joint, order, angles in [
        (SHOULDER, "YZX", (-ahead, up, twist)),
        (ELBOW, "YZ", (-bend, carrying)),
    ]:
        turns = Rotation.from_euler(order, np.transpose(angles), degrees=True)
        vectors[:, joint] = turns.as_rotvec(degrees=True)
    offsets = np.array(BODY.offsets)
    offsets[[ELBOW, ELBOW + 1], 2] = 0
    return posed(vectors, BODY.replace(offsets=offsets), fps)


@pytest.mark.parametrize("measure", [False, True])
@pytest.mark.parametrize(
    "rig",
    [BODY, ready_skeleton("mixamo"), mocax.samples.walk().skeleton, centipede(30).skeleton],
    ids=["smpl", "mixamo", "sample", "centipede"],
)
def test_positions_of_a_rigid_rig_are_reproduced(rig, measure):
    clip = waving(rig)
    fitted = fit_rotations(without_bones(clip) if measure else clip)
    assert isinstance(fitted.joint_rot, np.ndarray)
    assert error(fitted, clip.joint_pos).max() < 1e-4
    np.testing.assert_allclose(fitted.joint_pos, mocax.forward_kinematics(fitted), atol=1e-5)
    assert measure or fitted.skeleton == rig


@pytest.mark.parametrize("angle", [0, 90, 179.9999, 180, 180.001, 270])
@pytest.mark.parametrize("axis", range(3))
def test_any_turn_of_the_body_goes_into_the_root(angle, axis):
    vectors = np.zeros((2, 22, 3))
    vectors[:, 0, axis] = angle
    clip = posed(vectors)
    assert degrees(fit_rotations(clip).joint_rot, clip.joint_rot).max() < 0.5


@pytest.mark.parametrize("measure", [False, True])
@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_the_unit_changes_no_rotation(unit, measure):
    clip = waving()
    rig = BODY.replace(offsets=BODY.offsets * np.float32(unit))
    scaled = clip.replace(joint_pos=clip.joint_pos * np.float32(unit), skeleton=rig)
    clips = [without_bones(x) if measure else x for x in (clip, scaled)]
    assert degrees(*(fit_rotations(x).joint_rot for x in clips)).max() < 0.05


@pytest.mark.parametrize("seed", range(5))
def test_a_rig_with_random_joint_frames_is_fitted_without_flips(seed):
    walk = mocax.samples.walk()
    rig, points = walk.skeleton, mocax.forward_kinematics(walk)
    above = Rotation.random(rig.num_joints, seed)[np.maximum(rig.parents, 0)]
    rig = rig.replace(offsets=above.inv().apply(np.array(rig.offsets)).astype("f4"))
    fitted = fit_rotations(mocax.from_keypoints(points, rig, fps=walk.fps))
    assert error(fitted, points).max() < 1e-4
    assert steps(fitted).max() < steps(walk).max() + 10


def test_bones_of_no_length_leave_the_heading_in_the_root():
    names = ["Hips", "Spine", "Head", "LeftHip", "LeftKnee", "RightHip", "RightKnee"]
    offsets = np.float32(
        [[0, 0, 0]] * 2 + [[0, 5, 0], [0, 0, 0], [1, -4, 0], [0, 0, 0], [-1, -4, 0]]
    )
    rig = mocax.Skeleton.from_parents(names, [-1, 0, 1, 0, 3, 0, 5], offsets, world_up="+y")
    vectors = np.zeros((FRAMES, 7, 3))
    vectors[:, 0, 1] = np.linspace(0, 360, FRAMES)
    clip = posed(vectors, rig)
    assert degrees(fit_rotations(clip).joint_rot, clip.joint_rot).max() < 0.1
    assert error(fit_rotations(without_bones(clip)), clip.joint_pos).max() < 1e-4


def test_rounding_in_a_bone_of_no_length_is_not_noise():
    offsets = np.array(BODY.offsets)
    offsets[12] = 0
    clip = waving(BODY.replace(offsets=offsets))
    points = np.array(clip.joint_pos)
    points[::2, 12] += 2e-7
    points[1::2, 12] += 1e-6
    assert error(fit_rotations(clip.replace(joint_pos=points)), points).max() < 1e-4


def test_collars_that_start_at_one_point_are_measured():
    offsets = np.array(BODY.offsets)
    offsets[[12, 13, 14]] = 0, 0.2, 0
    clip = waving(BODY.replace(offsets=offsets))
    assert error(fit_rotations(without_bones(clip)), clip.joint_pos).max() < 1e-4


@pytest.mark.parametrize("twist", [-170, -90, 0, 60])
def test_the_twist_of_an_arm_comes_from_its_elbow(twist):
    clip = arm_motion(twist, np.linspace(50, 120, FRAMES))
    assert degrees(fit_rotations(clip).joint_rot, clip.joint_rot).max() < 0.5


def test_a_twist_is_kept_through_a_straight_and_overstretched_arm():
    clip = arm_motion(-90, np.r_[np.linspace(90, -12, 10), np.linspace(-12, 90, 10)])
    fitted = fit_rotations(clip)
    assert degrees(fitted.joint_rot, clip.joint_rot)[:, SHOULDER].max() < 10
    assert error(fitted, clip.joint_pos).max() < 1e-4


def test_an_arm_that_stays_overstretched_does_not_turn_over():
    clip = arm_motion(0, np.full(FRAMES, -20.0))
    assert degrees(fit_rotations(clip).joint_rot, clip.joint_rot).max() < 0.5


@pytest.mark.parametrize("measure", [False, True])
@pytest.mark.parametrize(("bend", "carrying"), [(0, 10), (0, -10), (0, 13), (-15, 12)])
def test_a_carrying_angle_does_not_turn_the_arm(bend, carrying, measure):
    clip = arm_motion(0, np.full(FRAMES, bend), carrying)
    fitted = fit_rotations(without_bones(clip) if measure else clip)
    assert degrees(fitted.joint_rot, clip.joint_rot)[:, SHOULDER].max() < 10
    assert error(fitted, clip.joint_pos).max() < 1e-4


def test_a_slight_bend_shows_a_likely_twist():
    clip = arm_motion(30, np.full(FRAMES, 9))
    assert degrees(fit_rotations(clip).joint_rot, clip.joint_rot)[:, SHOULDER].max() < 8


@pytest.mark.parametrize("end", [0, 25, 50])
def test_a_wide_turn_of_a_straight_arm_is_even_and_stays_in_range(end):
    twist = np.r_[[-150] * 5, np.linspace(-150, end, 6), [end] * 5]
    clip = arm_motion(twist, np.r_[[70] * 6, [0] * 4, [70] * 6], fps=20)
    fitted = fit_rotations(clip)
    assert steps(fitted)[:, SHOULDER].max() < steps(clip)[:, SHOULDER].max() + 5
    assert degrees(fitted.joint_rot, clip.joint_rot)[:, SHOULDER].max() < 20


def test_a_straight_arm_turns_outward_to_reach_overhead():
    clip = arm_motion(0, np.zeros(FRAMES), swing=(np.linspace(0, 90, FRAMES), 0))
    fitted = fit_rotations(clip)
    # The elbow would bend towards the head, and not to the front.
    assert quat_apply(fitted.joint_rot[-1, SHOULDER], np.float32([0, 0, 1]))[0] < -0.8
    assert steps(fitted).max() < 5


def test_a_straight_arm_does_not_spin_as_it_crosses_the_chest():
    ahead = np.r_[np.linspace(0, 160, FRAMES), [160] * 15]
    up = np.r_[np.linspace(0, -25, FRAMES), np.linspace(-25, 25, 15)]
    clip = arm_motion(0, 0, swing=(up, ahead))
    assert steps(fit_rotations(clip)).max() < steps(clip).max() + 2


def test_a_link_above_the_hip_does_not_turn_a_straight_leg():
    names = ["Hips", "Spine", "Head"]
    names += [x + y for x in ("Left", "Right") for y in ("Buttock", "UpLeg", "Leg", "Foot")]
    # As on DAZ's figures, each thigh starts behind and below its link.
    left = np.float32([[0.1, 0, 0], [0, -0.02, -0.03], [0, -0.4, 0], [0, -0.4, 0]])
    offsets = np.float32([[0, 0, 0], [0, 0.2, 0], [0, 0.4, 0], *left, *left * [-1, 1, 1]])
    parents = [-1, 0, 1, 0, 3, 4, 5, 0, 7, 8, 9]
    rig = mocax.Skeleton.from_parents(names, parents, offsets, world_up="+y")
    clip = posed(np.zeros((FRAMES, 11, 3)), rig)
    assert degrees(fit_rotations(clip).joint_rot, clip.joint_rot).max() < 0.5


def test_a_cut_of_a_slightly_bent_arm_is_fitted_like_the_whole():
    clip = arm_motion(-40, np.r_[np.linspace(80, 9, 10), [9] * 30])
    whole, cut = fit_rotations(clip), fit_rotations(clip[12:])
    assert degrees(cut.joint_rot, whole.joint_rot[12:]).max() < 5


def test_a_straight_leg_turns_out_with_its_foot():
    vectors = np.zeros((FRAMES, 22, 3))
    vectors[:, HIP, 1] = 50
    clip = posed(vectors)
    assert degrees(fit_rotations(clip).joint_rot, clip.joint_rot)[:, HIP].max() < 5


def test_the_spine_shares_the_twist_of_the_chest():
    vectors = np.zeros((2, 22, 3))
    vectors[:, CHEST, 1] = 60
    angles = degrees(fit_rotations(posed(vectors)).joint_rot[0], np.float32([1, 0, 0, 0]))
    assert all(15 < angles[joint] < 30 for joint in (SPINE, 6, CHEST))


@pytest.mark.parametrize("measure", [False, True])
def test_a_mirror_image_gets_the_mirrored_rotations(measure):
    clip = without_bones(waving()) if measure else waving()
    partner = np.arange(22)
    for left, right in BODY.lr_pairs:
        partner[[left, right]] = right, left
    image = clip.replace(joint_pos=clip.joint_pos[:, partner] * np.float32([-1, 1, 1]))
    expected = fit_rotations(clip).joint_rot[:, partner] * np.float32([1, 1, -1, -1])
    assert degrees(fit_rotations(image).joint_rot, expected).max() < 0.1


@pytest.mark.parametrize("up_axis", ["+y", "+z"])
def test_measured_smpl_bones_rest_as_the_body_model_does(up_axis):
    clip = waving()
    bare = clip.replace(skeleton=mocax.smpl_skeleton(22, world_up=up_axis))
    np.testing.assert_allclose(
        fit_rotations(bare).skeleton.offsets[1:], BODY.offsets[1:], atol=3e-3
    )


def test_measured_bones_stand_in_a_t_pose_along_the_up_axis():
    clip = without_bones(waving(mocax.samples.walk().skeleton))
    rig = fit_rotations(clip.replace(skeleton=clip.skeleton.replace(world_up="+z"))).skeleton
    for name, direction in [("LeftHand", (1, 0, 0)), ("RightLeg", (0, 0, -1)), ("Head", (0, 0, 1))]:
        bone = rig.offsets[rig.joint_index(name)]
        np.testing.assert_allclose(bone / np.linalg.norm(bone), direction, atol=1e-6)
    assert rig.offsets[rig.joint_index("LeftToe"), 1] < 0


@pytest.mark.parametrize("measure", [False, True])
def test_end_sites_turn_the_last_joints(measure):
    clip = waving(mocax.samples.walk().skeleton)
    nodes = mocax.forward_kinematics(clip, position_space="node")
    clip = clip.replace(joint_pos=None, node_pos=nodes)
    fitted = fit_rotations(without_bones(clip) if measure else clip)
    np.testing.assert_allclose(fitted.node_pos, nodes, atol=1e-4)
    assert fitted.joint_pos is None


def test_joint_positions_win_over_stale_nodes():
    old, new = (waving(mocax.samples.walk().skeleton, seed) for seed in (0, 1))
    both = new.replace(node_pos=mocax.forward_kinematics(old, position_space="node"))
    assert error(fit_rotations(both), new.joint_pos).max() < 1e-4


def test_end_sites_that_are_not_seen_join_the_t_pose():
    rig = mocax.samples.walk().skeleton
    sizes = np.linalg.norm(rig.end_site_offsets, axis=1, keepdims=True)
    along_x = waving(rig.replace(end_site_offsets=sizes * np.float32([1, 0, 0])))
    tips = fit_rotations(without_bones(along_x)).skeleton.end_site_offsets
    np.testing.assert_allclose(tips, rig.end_site_offsets, atol=1e-6)
    in_centimetres = waving(rig.replace(end_site_offsets=100 * rig.end_site_offsets))
    assert not fit_rotations(without_bones(in_centimetres)).skeleton.end_site_offsets.any()


@pytest.mark.parametrize(("dtype", "tolerance"), [("f2", 0.02), ("f8", 1e-4)])
def test_the_dtype_is_kept(dtype, tolerance):
    points = waving().joint_pos
    fitted = fit_rotations(mocax.from_keypoints(points, BODY, dtype=dtype))
    assert fitted.joint_rot.dtype == fitted.joint_pos.dtype == dtype
    assert error(fitted, points).max() < tolerance


@pytest.mark.parametrize("centering", ["skeleton", "first"])
def test_centred_positions_give_the_same_motion(centering):
    clip = waving()
    clip = clip.replace(root_pos=clip.root_pos + 1, joint_pos=clip.joint_pos + 1)
    origin = clip.root_pos[:, None] if centering == "skeleton" else np.float32([1, 0, 1])
    centred = clip.replace(joint_pos=clip.joint_pos - origin, position_centering=centering)
    fitted = fit_rotations(centred)
    assert error(fitted, clip.joint_pos).max() < 1e-4
    np.testing.assert_allclose(fitted.joint_pos, centred.joint_pos, atol=1e-4)


@pytest.mark.parametrize("representation", ["6d", "axisangle", "rotmat", "euler"])
def test_each_representation_holds_the_same_rotations(representation):
    fitted = fit_rotations(waving(), representation=representation)
    assert fitted.representation == representation
    assert error(fitted, waving().joint_pos).max() < 1e-4


def noisy(clip, sigma=0.01):
    noise = np.random.default_rng(0).normal(0, sigma, clip.joint_pos.shape)
    return clip.replace(joint_pos=(clip.joint_pos + noise).astype("f4"))


def test_padding_is_never_read_and_tracks_carry_over():
    clip = without_bones(noisy(waving())).with_track("ball", waving().root_pos, kind="point")
    points = np.array(clip.joint_pos)
    points[25:] = np.nan
    padded = clip.replace(joint_pos=points, length=25, mirrored=np.True_)
    fitted, expected = fit_rotations(padded), fit_rotations(mocax.trim(padded))
    rows = np.minimum(np.arange(FRAMES), 24)
    np.testing.assert_allclose(fitted.joint_rot, expected.joint_rot[rows], atol=1e-4)
    np.testing.assert_array_equal(fitted.track("ball"), clip.track("ball")[rows])
    assert (fitted.length, fitted.mirrored, sorted(fitted.tracks)) == (25, True, ["ball"])


def test_noisy_keypoints_give_steady_rotations():
    clip = arm_motion(0, np.full(FRAMES, 5.0))
    fitted = fit_rotations(noisy(clip))
    assert steps(fitted).max() < 15
    assert error(fitted, clip.joint_pos).mean() < 0.03


@pytest.mark.parametrize("measure", [False, True])
@pytest.mark.parametrize("joint", [0, HIP, KNEE, CHEST, 13, ELBOW, WRIST])
def test_a_missing_joint_is_bridged_and_stays_marked(joint, measure):
    clip = without_bones(waving()) if measure else waving()
    masked = hidden(clip, slice(15, 20), joint)
    fitted = fit_rotations(masked)
    errors = error(fitted, clip.joint_pos)
    assert np.delete(errors, np.s_[15:20], axis=0).max() < 1e-4
    assert errors.max() < 0.04
    np.testing.assert_array_equal(fitted.track("confidence"), masked.track("confidence"))
    below = np.isnan(mocax.forward_kinematics(fitted)[..., 0]) & (masked.track("confidence") > 0)
    np.testing.assert_array_equal(fitted.joint_pos[below], clip.joint_pos[below])


def test_a_bone_that_is_never_seen_moves_with_its_parent():
    fitted = fit_rotations(hidden(waving(), slice(None), WRIST))
    assert degrees(fitted.joint_rot[:, ELBOW], np.float32([1, 0, 0, 0])).max() < 6
    assert np.delete(error(fitted, waving().joint_pos), WRIST, axis=1).max() < 1e-4


def test_nan_counts_as_missing():
    masked = hidden(waving(), 7, KNEE)
    points = np.where(masked.track("confidence")[..., None] > 0, masked.joint_pos, np.nan)
    assert fit_rotations(masked.without_tracks().replace(joint_pos=points)) == fit_rotations(masked)


def test_a_doubtful_joint_counts_for_less_on_any_scale_of_scores():
    clip, scores = waving(), np.ones((FRAMES, 22), "f4")
    points = np.array(clip.joint_pos)
    points[:, HIP, 2] += 0.05
    scores[:, HIP] = 0.01
    moved = clip.replace(joint_pos=points)
    plain, weighed, scaled = (
        degrees(fit_rotations(x).joint_rot[:, 0], clip.joint_rot[:, 0]).mean()
        for x in (moved, *(moved.with_track("confidence", scores * top) for top in (1, 100)))
    )
    assert weighed < plain / 5
    assert scaled == pytest.approx(weighed, abs=0.01)


def test_each_person_of_a_scene_is_fitted_with_their_own_bones():
    people = [without_bones(waving(BODY.replace(offsets=BODY.offsets * x), x)) for x in (1, 2, 3)]
    fitted = fit_rotations(mocax.Scene(mocax.stack(people), present=[True, True, False]))
    assert fitted.present.tolist() == [True, True, False]
    assert np.isfinite(fitted.people.joint_rot).all()
    for person, clip in zip(fitted.each_person()[:2], people, strict=False):
        assert error(person, clip.joint_pos).max() < 2e-4


@pytest.mark.parametrize("parents", [[-1], [-1, 0], [-1, 0, 0], [-1, 2, 0]])
@pytest.mark.parametrize("frames", [1, 2])
def test_the_smallest_rigs_and_clips_are_fitted(parents, frames):
    count = len(parents)
    rig = mocax.Skeleton.from_parents([*"abc"[:count]], parents, np.eye(3, dtype="f4")[:count])
    clip = posed(np.random.default_rng(0).normal(0, 60, (frames, count, 3)), rig)
    for given in (clip, without_bones(clip)):
        assert error(fit_rotations(given), clip.joint_pos).max() < 1e-4


def test_bad_input_is_named():
    clip = waving()
    with pytest.raises(ValueError, match="needs joint_pos or node_pos"):
        fit_rotations(clip.replace(joint_pos=None))
    with pytest.raises(ValueError, match="needs a skeleton"):
        fit_rotations(clip.replace(skeleton=None))
    with pytest.raises(ValueError, match="convert the positions to the skeleton's unit"):
        fit_rotations(clip.replace(joint_pos=clip.joint_pos * 100))
    with pytest.raises(ValueError, match="which frame the positions are in"):
        fit_rotations(hidden(clip, 3, KNEE).replace(position_centering=None))
    with pytest.raises(ValueError, match="needs a 3D clip"):
        fit_rotations(mocax.from_keypoints(clip.joint_pos[..., :2], BODY.replace(offsets=None)))
    with pytest.raises(ValueError, match="takes one clip"):
        fit_rotations(mocax.stack([clip, clip]))
    with pytest.raises(ValueError, match="representation must be one of"):
        fit_rotations(clip, representation="matrix")


def test_a_fit_has_no_loop_for_an_accelerator_to_wait_on():
    clip = without_bones(hidden(waving(), slice(5, 9), ELBOW))
    assert not {"while", "scan"} & {*primitives(fit_rotations, clip)}


@pytest.mark.exhaustive
def test_a_compiled_batch_agrees_with_numpy_and_has_finite_gradients():
    offsets = np.array(BODY.offsets)
    offsets[[HIP, 2, SPINE, WRIST]] = 0
    turned = np.zeros((FRAMES, 22, 3))
    turned[:, 0, 1] = 180
    clips = [
        hidden(noisy(waving()), slice(5, 9), ELBOW).replace(length=30),
        arm_motion(0, np.zeros(FRAMES)),
        posed(turned),
        waving(BODY.replace(offsets=offsets)),
        waving().replace(joint_pos=np.zeros((FRAMES, 22, 3), "f4")),
        hidden(waving(), slice(None), slice(None)),
    ]
    batch = mocax.stack([without_bones(x) for x in clips])
    weights = np.random.default_rng(0).normal(size=(FRAMES, 22, 6)).astype("f4")

    def loss(points, clip):
        fitted = fit_rotations(clip.replace(joint_pos=points), representation="6d")
        return (fitted.joint_rot * weights).sum(), fitted.joint_rot

    run = jax.jit(jax.vmap(jax.grad(loss, has_aux=True)))
    gradients, rotations = run(jnp.asarray(batch.joint_pos), batch)
    assert np.isfinite(gradients).all()
    people = [jax.tree.map(lambda x, row=row: x[row], batch) for row in range(len(clips))]
    for clip, found in zip(people, rotations, strict=True):
        np.testing.assert_allclose(found, loss(clip.joint_pos, clip)[1], atol=2e-3)
    assert not gradients[0, 30:].any()
    assert not gradients[0, 5:9, ELBOW].any()

    points = people[0].joint_pos.astype("f8")
    change = 1e-7 * np.random.default_rng(1).normal(size=points.shape)
    wide = people[0].replace(root_pos=people[0].root_pos.astype("f8"))
    slope = (loss(points + change, wide)[0] - loss(points - change, wide)[0]) / 2
    assert (np.asarray(gradients[0]) * change).sum() == pytest.approx(slope, rel=0.01)


@pytest.mark.parametrize("heading", [0, 90, 180, 233])
def test_humanml3d_is_fitted_at_any_heading(mocap, heading):
    points = np.load(mocap / "humanml3d/new_joints/012314.npy")
    points = points @ Rotation.from_euler("y", heading, degrees=True).as_matrix()
    fitted = fit_rotations(mocax.from_keypoints(points, mocax.smpl_skeleton(22), fps=20))
    assert error(fitted, points).mean() < 1e-4


def test_a_real_serve_turns_the_shoulder_over_several_frames(mocap):
    points = np.load(mocap / "humanml3d/new_joints/012314.npy")
    fitted = fit_rotations(mocax.from_keypoints(points, mocax.smpl_skeleton(22), fps=20))
    # The plane of the right elbow turns by more than 150 degrees in two frames.
    assert steps(fitted)[:, SHOULDER + 1].max() < 65
    assert steps(fitted).max() < 70


def test_a_real_dancers_straight_arm_keeps_a_natural_twist(mocap):
    clip = mocax.load(mocap / "actions/05_02.bvh", "quat", include_positions=True)
    shoulder, wrist = map(clip.skeleton.joint_index, ("RightArm", "RightHand"))
    fitted = fit_rotations(clip)
    ours, theirs, hand = (
        Rotation.from_quat(x.joint_rot[:, joint][:, [1, 2, 3, 0]])
        for x, joint in [(fitted, shoulder), (clip, shoulder), (clip, wrist)]
    )
    # The arm lies along X, and this rig's elbow hinges 30 degrees off.
    miss = np.abs(np.abs((theirs.inv() * ours).as_rotvec(degrees=True)[:, 0]) - 30)
    assert miss.mean() < 6
    # The file explains a carrying angle by spinning the upper arm, and spins the wrist back.
    assert miss[np.degrees(hand.magnitude()) < 30].max() < 55
    assert steps(fitted)[:, shoulder].max() < 30 < steps(clip)[:, shoulder].max()


def test_real_rigs_are_fitted_exactly_and_without_flips(mocap):
    names = ["bandai_1_walk_normal_001", "cmu_mb2010_05_20", "dog_mann", "lafan1_excerpt"]
    names += ["makehuman_walk1", "pybvh_test1", "threejs_pirouette", "zeroeggs_067_speech"]
    for name in names:
        clip = mocax.load(mocap / f"bvh/{name}.bvh", include_positions=True)
        height = np.ptp(clip.joint_pos[0], axis=0).max()
        for fitted in map(fit_rotations, (clip, without_bones(clip))):
            assert error(fitted, clip.joint_pos).max() < 1e-4 * height, name
            # The first frame of some files is an added T-pose.
            assert (steps(fitted).max(axis=1) - steps(clip).max(axis=1))[2:].max() < 10, name


@pytest.mark.parametrize("exercise", ["CTK", "ELK", "RTK"])
def test_real_kinect_clips_give_smooth_rotations(mocap, exercise):
    table = np.loadtxt(mocap / f"keypoints/G3-Kinect-{exercise}-P1T1-Unknown-C-0.txt")
    points = table.reshape(-1, 25, 7)[..., :3]
    fitted = fit_rotations(mocax.from_keypoints(points, mocax.kinect_skeleton(), fps=30))
    # The bones of each of these clips jump by more than 160 degrees between two frames.
    assert steps(fitted).max() < 75
    assert np.percentile(steps(fitted), 99) < 15
    assert error(fitted, points).mean() < 0.05
