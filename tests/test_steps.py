"""What is particular to single steps: keywords, refusals, timing and centring."""

import functools

import jax
import numpy as np
import pytest
from step_cases import CASES
from support import (
    CENTERINGS,
    KEY,
    assert_close,
    assert_same_motion,
    bare,
    matrices_of,
    padded,
    tumbling,
    with_every_stream,
)

import mocax
from mocax import speed_perturbation_arrays as change_speed

NOISE = {"sigma": 0.1, "key": KEY}
QUAT = {"representation": "quat"}
WITH_JOINTS = tumbling(include_positions=True)
FIRST = bare(tumbling(include_positions=True, position_centering="first"))
UNKNOWN_FRAME = WITH_JOINTS.replace(position_centering=None)
KEYPOINTS = WITH_JOINTS.replace(joint_rot=None)
NODES = tumbling(None, include_positions=True, position_space="node")


@pytest.mark.parametrize(
    ("step", "clip", "kwargs", "message"),
    [
        ("rotate_vertical", bare(tumbling()), {"angle": 1, **QUAT}, "up_axis="),
        ("rotate_vertical", bare(tumbling()), {"angle": 1, "up_axis": "+y"}, "representation="),
        ("rotate_vertical", tumbling(), {"angle": 1, "up_axis": "y"}, "up_axis must be"),
        ("rotate_vertical", tumbling("6d"), {"angle": 1, **QUAT}, "contradicts"),
        ("mirror", bare(tumbling("euler")), {"representation": "euler"}, "euler_orders="),
        ("mirror", bare(tumbling()), {"lateral_axis": "+x", **QUAT}, "lr_joint_pairs="),
        ("mirror", bare(tumbling()), {"lr_joint_pairs": [], **QUAT}, "lateral_axis="),
        ("mirror", bare(NODES), {"lr_joint_pairs": [], "lateral_axis": "+x"}, "lr_node_pairs="),
        ("mirror", tumbling(), {"lr_joint_pairs": [(1, 21)]}, "21 vertices"),
        ("mirror", tumbling().replace(joint_rot=np.zeros((24, 21, 4), "f4")), {}, "zero-norm"),
        ("speed_perturbation_arrays", tumbling(), {"factor": 1e-9}, "past the limit"),
        ("speed_perturbation_arrays", tumbling(), {"factor": 1, "num_frames": 0}, "num_frames"),
        ("add_joint_rotation_noise", KEYPOINTS, NOISE, "needs joint_rot"),
        ("add_joint_rotation_noise", bare(WITH_JOINTS), NOISE | QUAT, "fk_topology="),
        ("add_joint_rotation_noise", UNKNOWN_FRAME, NOISE, "position_centering="),
        (
            "add_joint_rotation_noise",
            FIRST,
            NOISE | QUAT | {"fk_topology": tumbling().skeleton.replace(world_up=None)},
            "world_up=",
        ),
        ("add_root_position_noise", UNKNOWN_FRAME, NOISE, "position_centering="),
        ("add_root_position_noise", FIRST, NOISE, "world_up="),
        ("add_joint_position_noise", WITH_JOINTS, NOISE, "add_joint_rotation_noise"),
        ("add_joint_position_noise", NODES, NOISE, "add_node_position_noise"),
        ("add_node_position_noise", KEYPOINTS, NOISE, "add_joint_position_noise"),
        ("add_node_position_noise", NODES.replace(node_pos=None), NOISE, "needs node_pos"),
    ],
)
def test_refusals(step, clip, kwargs, message):
    with pytest.raises(ValueError, match=message):
        getattr(mocax, step)(clip, **kwargs)


def test_bare_arrays_with_keywords_match_a_clip_with_its_rig():
    clip = tumbling("euler", include_positions=True, position_centering="first")
    rig = clip.skeleton
    told = {"representation": "euler", "euler_orders": rig.euler_orders}
    for step, kwargs, extra in [
        (mocax.rotate_vertical, {"angle": 1}, {"up_axis": "+y"}),
        (mocax.mirror, {}, {"lr_joint_pairs": rig.lr_pairs, "lateral_axis": "+x"}),
        (mocax.add_joint_rotation_noise, NOISE, {"fk_topology": rig, "world_up": "+y"}),
    ]:
        out = step(bare(clip), **kwargs, **told, **extra)
        assert (out.skeleton, out.representation) == (None, None)
        assert_same_motion(out.replace(skeleton=rig, representation="euler"), step(clip, **kwargs))


@mocax.steps.step
def doubled(clip):
    return mocax.scale(clip, factor=2.0)


@mocax.steps.step
def flipped(clip):
    return mocax.mirror(clip)


@pytest.mark.parametrize("step", [mocax.mirror, flipped, doubled, mocax.reverse_time])
def test_the_result_has_the_clips_own_rig_whatever_the_keywords_say(step):
    clip = tumbling()
    larger = jax.tree.map(lambda bones: 3 * bones, clip.skeleton).replace(euler_orders="XYZ")
    assert step(clip, fk_topology=larger, world_up="-y").skeleton == step(clip).skeleton


def test_positions_are_derived_from_the_given_bones():
    larger = jax.tree.map(lambda bones: 3 * bones, WITH_JOINTS.skeleton)
    out = mocax.add_joint_rotation_noise(WITH_JOINTS, **NOISE, fk_topology=larger)
    assert out.skeleton == WITH_JOINTS.skeleton
    assert_close(out.joint_pos, mocax.forward_kinematics(out, fk_topology=larger), 1e-5)


@pytest.mark.parametrize("step", [doubled, functools.partial(mocax.scale_bones, key=KEY)])
def test_bones_that_the_result_could_not_keep_are_not_scaled(step):
    clip = tumbling()
    with pytest.raises(ValueError, match="skeleton"):
        step(bare(clip), **QUAT, fk_topology=clip.skeleton)


def test_the_up_axis_has_two_names_and_a_misspelt_keyword_is_refused():
    clip, turn = tumbling(), functools.partial(mocax.rotate_vertical, angle=1.0)
    assert turn(clip, up_axis="+z") == turn(clip, world_up="+z") != turn(clip)
    with pytest.raises(ValueError, match="pass one"):
        turn(clip, up_axis="+z", world_up="+y")
    with pytest.raises(ValueError, match="up_axis must be one of"):
        turn(clip, up_axis="up")
    with pytest.raises(TypeError, match="word_up"):
        turn(clip, word_up="+z")
    with pytest.raises(TypeError, match="word_up"):
        mocax.AugmentationPipeline([(mocax.mirror, 1.0, {"word_up": "+z"})])


def test_a_custom_step_keeps_an_up_axis_of_its_own():
    step = mocax.steps.step(lambda clip, *, up_axis: mocax.translate(clip, **{up_axis: 1.0}))
    assert_close(step(tumbling(), up_axis="z").root_pos, tumbling().root_pos + np.eye(3)[2], 1e-6)


def test_a_pipelines_skeleton_gives_way_to_the_one_that_a_step_makes():
    clip = mocax.samples.walk(8)
    steps = [mocax.recipes.pre_normalize_3d, (mocax.rotate_vertical, 1.0, {"angle": 1.0})]
    pipeline = mocax.AugmentationPipeline(steps, skeleton=clip.skeleton)
    out = pipeline(clip.replace(skeleton=None), key=KEY)
    assert_same_motion(out, pipeline(clip, key=KEY))


@pytest.mark.parametrize("representation", ["6d", "euler"])
@pytest.mark.exhaustive
def test_neutral_numbers_change_nothing(representation):
    for case in CASES:
        if case.neutral:
            clip = case.clip(representation)
            if clip.joint_trans is not None:
                clip = with_every_stream(representation).replace(tracks=clip.tracks)
            assert_same_motion(case(clip, numbers=case.neutral), clip)


def test_stream_support():
    everything = {"root_pos", "joint_rot", "joint_pos", "node_pos", "joint_trans"}
    assert mocax.stream_support(mocax.mirror) == everything
    assert mocax.stream_support(functools.partial(mocax.mirror)) == everything
    assert mocax.stream_support(mocax.add_joint_position_noise) == {"root_pos", "joint_pos"}
    assert mocax.stream_support(lambda clip: clip) == {"root_pos", "joint_rot"}
    assert mocax.stream_support(mocax.handles_streams("root_pos")(lambda c: c)) == {"root_pos"}
    with pytest.raises(ValueError, match="joint_vel"):
        mocax.handles_streams("joint_vel")


@pytest.mark.parametrize("centering", CENTERINGS)
def test_root_noise_keeps_positions_in_their_frame(centering):
    clip = with_every_stream(centering=centering)
    out = mocax.add_root_position_noise(clip, **NOISE)
    assert_close(out.joint_rot, clip.joint_rot, 0)
    assert_close(out.joint_pos, out.to_bvh().joint_positions(centered=centering), 1e-5)
    assert_close(out.node_pos, out.to_bvh().node_positions(centered=centering), 1e-5)


def test_a_concrete_factor_rounds_as_python_does_at_every_length():
    batch = mocax.stack([mocax.samples.walk(length) for length in range(1, 64)])
    out = jax.vmap(functools.partial(change_speed, factor=1.2))(batch)
    assert out.length.tolist() == [max(2, round(length / 1.2)) for length in range(1, 64)]
    assert out.frame_count == out.length.max()


def test_num_frames_cuts_the_result_without_changing_its_speed():
    whole, cut = (change_speed(tumbling(), factor=0.5, num_frames=n) for n in (None, 10))
    assert (whole.length, cut.length) == (48, 10)
    assert_close(whole.source_frame, np.linspace(0, 23, 48), 1e-5)
    assert_close(cut.joint_rot, whole.joint_rot[:10], 1e-6)


def test_source_frame_follows_a_chain_of_speed_changes():
    ramp = mocax.MotionArrays(root_pos=np.arange(40, dtype="f4")[:, None] * np.ones(3, "f4"))
    out = change_speed(change_speed(ramp, factor=1.7), factor=0.6, num_frames=30)
    assert_close(out.source_frame, out.root_pos[:, 0], 1e-5)


def test_a_traced_factor_needs_num_frames_and_any_size_stays_within_it():
    with pytest.raises(ValueError, match="num_frames"):
        jax.jit(lambda factor: change_speed(tumbling(), factor=factor))(1.0)
    step = jax.jit(lambda factor: change_speed(tumbling(), factor=factor, num_frames=16))
    assert [int(step(factor).length) for factor in (1e-30, 2.0, 1e30)] == [16, 12, 2]
    assert np.isfinite(step(1e-30).joint_rot).all()


def test_resampling_stays_exact_on_a_very_long_clip():
    zigzag = np.arange(100_000)[:, None] % 2 * np.ones(3)
    out = change_speed(mocax.MotionArrays(root_pos=np.float32(zigzag)), factor=0.9)
    expected = np.interp(np.linspace(0, 99_999, 111_111), np.arange(100_000), zigzag[:, 0])
    assert_close(out.root_pos[:, 0], expected, 1e-6)


def test_dropout_keeps_both_ends_and_slerps_between_them():
    clip = padded(tumbling(frames=5), 8)
    out = mocax.trim(mocax.dropout_arrays(clip, drop_rate=0.999999, key=KEY))
    times = np.linspace(0, 1, 5)
    path = mocax.rotations.quat_slerp(clip.joint_rot[0], clip.joint_rot[4], times[:, None])
    assert_close(matrices_of(out), matrices_of(out.replace(joint_rot=path)), 1e-5)
    assert_close(out.root_pos, np.linspace(clip.root_pos[0], clip.root_pos[4], 5), 1e-6)
    assert out.source_frame.tolist() == [0, 1, 2, 3, 4]


def test_a_single_frame_passes_through_the_temporal_steps():
    clip = tumbling(frames=1)
    assert_same_motion(mocax.dropout_arrays(clip, drop_rate=0.5, key=KEY), clip)
    assert_close(change_speed(clip, factor=0.8).root_pos, clip.root_pos[[0, 0]], 0)


def test_yaw_adds_no_euler_jumps_at_any_angle():
    clip = mocax.samples.walk(60, representation="euler")
    heading = np.linspace(0, 7, 60, dtype="f4")[:, None, None] * np.eye(21, 3, 2, "f4")
    clip = clip.replace(joint_rot=clip.joint_rot + heading)
    out = jax.vmap(lambda angle: mocax.rotate_vertical(clip, angle=angle))(
        np.radians(np.arange(72) * 5)
    )
    assert np.abs(np.diff(out.joint_rot[:, :, 0], axis=1)).max() < 0.13


def test_the_gradient_of_a_yaw_is_the_turned_position():
    clip = tumbling()
    slope = jax.grad(lambda angle: mocax.rotate_vertical(clip, angle=angle).root_pos[3, 0])(0.4)
    assert_close(slope, mocax.rotate_vertical(clip, angle=0.4).root_pos[3, 2], 1e-5)
