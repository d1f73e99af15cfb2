import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp
from support import (
    KEY,
    REPRESENTATIONS,
    assert_close,
    assert_consistent,
    assert_same_motion,
    matrices_of,
    padded,
    tipped,
    with_every_stream,
    world,
)

import mocax

KEYS = jax.random.split(KEY, 1000)
OPTIONS = {"include_positions": True, "position_centering": "first"}


def drawn(step, **options):
    clip = padded(mocax.samples.walk(20), 24)
    visible = np.asarray(jax.vmap(lambda key: step(clip, key=key, **options).visible)(KEYS))
    assert not visible[:, 20:].any()
    return visible[:, :20]


@pytest.fixture(scope="module")
def pair():
    wave = tipped(mocax.samples.wave(45, height=1.6), Rotation.from_euler("y", 2), (4, 0, 1))
    wave = wave.replace(root_pos=np.float32(wave.root_pos), joint_rot=np.float32(wave.joint_rot))
    points = mocax.forward_kinematics(wave) - wave.root_pos[0] * np.float32([1, 0, 1])
    return mocax.samples.walk(30, **OPTIONS), wave.replace(
        joint_pos=points, position_centering="first"
    )


@pytest.mark.parametrize("representation", REPRESENTATIONS)
def test_what_is_hidden_is_gone_from_every_stream_and_the_rest_is_untouched(representation):
    clip = with_every_stream(representation)
    out, visible = jax.device_get(mocax.mask_joints(clip, rate=0.4, key=KEY))
    assert_close(matrices_of(out)[~visible], np.tile(np.eye(3), ((~visible).sum(), 1, 1)), 0)
    assert_close(out.joint_rot[visible], clip.joint_rot[visible], 0)
    assert_close(out.joint_pos, clip.joint_pos * visible[..., None], 0)
    assert_close(out.root_pos, clip.root_pos * visible[:, :1], 0)
    head = clip.skeleton.end_sites[0]
    assert_close(
        out.node_pos[:, head.node], clip.node_pos[:, head.node] * visible[:, [head.joint]], 0
    )
    assert_close(out.track("confidence"), visible, 0)
    kept = mocax.mask_joints(clip, rate=0.4, key=KEY, fill="keep").clip
    assert kept == clip.with_track("visible", visible)


def test_joint_masks():
    assert_close(drawn(mocax.mask_joints, rate=0.05).mean(), 0.95, 0.002)
    throughout = drawn(mocax.mask_joints, rate=0.3, per_frame=False)
    assert (throughout == throughout[:, :1]).all()
    assert_close(throughout.mean(), 0.7, 0.01)


def test_part_masks():
    visible, parts = (
        drawn(mocax.mask_body_parts, count=2),
        mocax.get_body_partitions(mocax.samples.walk().skeleton),
    )
    shown = {
        name: visible[..., joints].mean(axis=(1, 2)) for name, joints in parts.items() if joints
    }
    assert set(np.ravel([*shown.values()])) == {0, 1}
    assert (sum(shown.values()) == 4).all()
    assert_close([x.mean() for x in shown.values()], [1, 1, 0.5, 0.5, 0.5, 0.5], 0.05)
    with pytest.raises(ValueError, match="no other"):
        drawn(mocax.mask_body_parts, parts=["other"])


def test_frame_masks_hide_their_share_in_runs():
    hidden = ~drawn(mocax.mask_frames, rate=0.2, span=4)
    assert (hidden == hidden[..., :1]).all()
    assert_close(hidden[..., 0].mean(axis=0), np.full(20, 0.2), 0.04)
    for row in hidden[..., 0]:
        assert not (np.diff(np.flatnonzero(np.diff(row))) % 4).any()


@pytest.mark.parametrize(("gap", "starts", "count"), [(5, range(10, 15), 5), (50, [10], 9)])
def test_in_betweening_leaves_its_context_and_target(gap, starts, count):
    hidden = ~drawn(mocax.mask_between, gap=gap, before=10)[..., 0]
    assert {tuple(np.flatnonzero(row)) for row in hidden} == {
        tuple(range(x, x + count)) for x in starts
    }


def test_mixup_slerps_rotations_and_blends_bones():
    a, b = mocax.samples.walk(20, **OPTIONS), mocax.samples.wave(20, height=1.5, **OPTIONS)
    out, weight = mocax.mixup(a, b, weight=0.75, align=False)
    for joint in range(21):
        ends = Rotation.from_quat([x.joint_rot[15, joint] for x in (a, b)], scalar_first=True)
        assert_close(matrices_of(out)[15, joint], Slerp([0, 1], ends)(0.25).as_matrix(), 1e-5)
    assert_close(out.root_pos, 0.75 * a.root_pos + 0.25 * b.root_pos, 1e-6)
    assert_close(out.skeleton.offsets, 0.75 * a.skeleton.offsets + 0.25 * b.skeleton.offsets, 1e-6)
    assert weight == 0.75
    assert_consistent(out)


def test_the_other_clip_is_stretched_and_started_like_the_first(pair):
    walk, wave = pair
    expected = mocax.restore_origin(
        mocax.canonicalize(mocax.resample(wave, num_frames=30)), origin=mocax.find_origin(walk)
    )
    out = mocax.mixup(walk, padded(wave, 50), weight=0).clip
    assert_close(world(out), mocax.forward_kinematics(expected), 1e-5)
    assert_same_motion(mocax.mixup(walk, wave, weight=1).clip, walk)
    with pytest.raises(ValueError, match="representation differs"):
        mocax.mixup(walk, mocax.convert_arrays(wave, to_repr="6d"), weight=0.5)


def test_a_swapped_part_moves_as_in_the_other_clip(pair):
    walk, wave = pair
    arm = mocax.get_body_partitions(walk.skeleton)["right_arm"]
    out, weight = mocax.swap_body_parts(walk, wave, parts=["right_arm"], key=KEY)
    expected = matrices_of(walk)
    expected[:, arm] = matrices_of(mocax.resample(wave, num_frames=30))[:, arm]
    assert_close(matrices_of(out), expected, 1e-5)
    assert_close(weight, 17 / 21, 1e-6)
    assert_consistent(out)
    points = [clip.replace(joint_rot=None) for clip in pair]
    alone = mocax.swap_body_parts(*points, parts=["right_arm"], key=KEY).clip
    assert_close(np.delete(alone.joint_pos, arm, 1), np.delete(walk.joint_pos, arm, 1), 1e-5)
    assert_close(alone.joint_pos[:, arm], out.joint_pos[:, arm], 0.1)


@pytest.mark.parametrize("has_rotations", [True, False])
@pytest.mark.parametrize("fraction", [0.3, 1.0])
def test_a_swapped_span_keeps_the_path_unbroken(pair, has_rotations, fraction):
    walk, wave = pair if has_rotations else (clip.replace(joint_rot=None) for clip in pair)
    out, weight = mocax.swap_time_span(walk, wave, fraction=fraction, key=KEY)
    steps = np.linalg.norm(np.diff(out.root_pos[:, ::2], axis=0), axis=-1)
    assert_close(weight, 1 - fraction, 1e-6)
    assert steps.max() < 0.04
    assert (steps < 0.01).sum() in (30 * fraction - 1, 30 * fraction)
    loose = mocax.swap_time_span(walk, wave, fraction=fraction, key=KEY, align=False).clip
    for clip in (out, loose):
        assert_close(world(clip)[:, 0], clip.root_pos, 1e-5)


@pytest.mark.parametrize("representation", ["quat", "6d"])
def test_a_mask_takes_the_representation_of_bare_arrays_as_a_keyword(representation):
    clip = mocax.samples.walk(8, representation=representation)
    arrays = mocax.MotionArrays(root_pos=clip.root_pos, joint_rot=clip.joint_rot)
    told = mocax.mask_joints(arrays, rate=0.5, key=KEY, representation=representation).clip
    assert_close(told.joint_rot, mocax.mask_joints(clip, rate=0.5, key=KEY).clip.joint_rot, 1e-6)
    with pytest.raises(ValueError, match="pass representation="):
        mocax.mask_joints(arrays, rate=0.5, key=KEY)
