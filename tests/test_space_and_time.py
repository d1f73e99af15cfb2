"""What the steps in space, body and time compute."""

import functools
from functools import partial

import jax
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation
from support import (
    CENTERINGS,
    KEY,
    assert_close,
    assert_consistent,
    padded,
    with_every_stream,
    world,
)

import mocax

KEYS = jax.random.split(KEY, 400)


def times(clip):
    return np.asarray(mocax.trim(clip).source_frame)


@pytest.mark.parametrize("centering", CENTERINGS)
def test_rigid_steps_and_scale_move_every_stream_alike(centering):
    clip = with_every_stream(centering=centering)
    points, turn = world(clip), Rotation.from_euler("xyz", [20, -100, 35], degrees=True)
    for out, expected in [
        (mocax.rotate_3d(clip, x=20, y=-100, z=35, degrees=True), points @ turn.as_matrix().T),
        (mocax.translate(clip, x=1, y=2, z=-3), points + np.array([1, 2, -3])),
        (mocax.scale(clip, factor=1.2), 1.2 * points),
    ]:
        assert_close(world(out), expected, 1e-5)
        assert_consistent(out)


@pytest.mark.parametrize("centering", CENTERINGS)
def test_shear_and_axis_scale_are_their_matrices_and_decline_rotations(centering):
    full = with_every_stream(centering=centering)
    clip, slants = (
        full.replace(joint_rot=None),
        {"xy": 0.1, "xz": 0.2, "yx": 0.3, "yz": 0.4, "zx": -0.5, "zy": 0.6},
    )
    matrix = np.array([[1, 0.1, 0.2], [0.3, 1, 0.4], [-0.5, 0.6, 1]])
    assert_close(world(mocax.shear(clip, **slants)), world(clip) @ matrix.T, 1e-5)
    assert_close(world(mocax.scale_axes(clip, x=0, z=2)), world(clip) * (0, 1, 2), 1e-5)
    for step in (mocax.shear, mocax.scale_axes):
        with pytest.raises(ValueError, match="no rotation can express"):
            step(full)


@pytest.mark.parametrize("centering", CENTERINGS)
def test_about_the_body_is_centring_then_the_step_then_moving_back(centering):
    full = mocax.translate(with_every_stream(centering=centering), x=30, z=-20)
    start = np.asarray(full.root_pos[0])
    for step, clip, matrix in [
        (partial(mocax.rotate_3d, x=0.3), full, Rotation.from_euler("x", 0.3).as_matrix()),
        (
            partial(mocax.shear, yx=0.5),
            full.replace(joint_rot=None),
            [[1, 0, 0], [0.5, 1, 0], [0, 0, 1]],
        ),
        (partial(mocax.scale_axes, y=0, z=2), full.replace(joint_rot=None), np.diag([1, 0, 2])),
    ]:
        out = step(clip, about="body")
        assert_close(world(out), (world(clip) - start) @ np.transpose(matrix) + start, 2e-5)
        assert_close(out.root_pos, world(out)[:, 0], 2e-5)
    with pytest.raises(ValueError, match="about must be one of"):
        mocax.rotate_3d(full, about="hips")


def test_the_body_is_found_without_a_centring_or_a_first_frame():
    points = np.array(with_every_stream().joint_pos) + np.float32([30, 0, 0])
    points[0] = np.nan
    clip = mocax.MotionArrays(root_pos=points[:, 0], joint_pos=points)
    out = mocax.scale_axes(clip, x=2, about="body")
    assert_close(out.joint_pos[1:], (points[1:] - points[1, 0]) * (2, 1, 1) + points[1, 0], 2e-5)
    assert_close(out.root_pos[1:], out.joint_pos[1:, 0], 0)


def test_bones_are_scaled_alike_on_both_sides_and_feet_stay_on_the_floor():
    clip = mocax.samples.walk(40, include_positions=True)
    scale_bones = functools.partial(mocax.scale_bones, keep_contacts=False)
    rig, batch = clip.skeleton, jax.vmap(lambda key: scale_bones(clip, key=key))(KEYS)
    factors = np.linalg.norm(batch.skeleton.offsets[:, 1:], axis=-1) / np.linalg.norm(
        rig.offsets[1:], axis=-1
    )
    left, right = np.transpose(rig.lr_pairs) - 1
    assert_close(factors[:, left], factors[:, right], 1e-6)
    assert_close(np.quantile(factors, [0, 0.25, 0.5, 1]), [0.8, 0.9, 1, 1.2], 0.01)
    assert_close(
        batch.joint_pos[..., 1].min(axis=2),
        np.tile(clip.joint_pos[..., 1].min(axis=1), (400, 1)),
        1e-5,
    )
    leg = [rig.joint_index(f"Left{name}") for name in ("UpLeg", "Leg", "Foot")]
    legs = np.linalg.norm(batch.skeleton.offsets[:, leg], axis=-1).sum(axis=1)
    growth = legs / np.linalg.norm(rig.offsets[leg], axis=-1).sum()
    assert_close(batch.root_pos[:, -1, 2], growth * clip.root_pos[-1, 2], 1e-5)
    scaled = mocax.scale_bones(with_every_stream(centering="first"), key=KEY)
    assert_consistent(scaled)
    alone = scale_bones(with_every_stream(centering="first").replace(joint_rot=None), key=KEY)
    assert_close(
        alone.node_pos, scale_bones(with_every_stream(centering="first"), key=KEY).node_pos, 1e-5
    )


@pytest.mark.parametrize(
    "step",
    [
        lambda clip: mocax.random_crop_resize(clip, fraction=0.5, num_frames=17, key=KEY),
        lambda clip: mocax.random_trim(clip, unit=5, spare_units=1, key=KEY),
        lambda clip: mocax.time_warp(clip, strength=0.8, key=KEY),
        lambda clip: mocax.shift_time(clip, frames=-3.5),
        mocax.reverse_time,
    ],
)
def test_source_frame_stays_true_and_positions_follow_the_rotations(step):
    clip = with_every_stream(centering="first")
    out = step(clip)
    assert_close(out.root_pos, mocax.align(clip.root_pos, out), 1e-6)
    assert_consistent(out)
    assert_close(world(step(clip.replace(joint_rot=None))), mocax.align(world(clip), out), 1e-5)


def test_crop_and_resize_keeps_its_share_from_any_start():
    clip = padded(mocax.samples.walk(20), 30)

    def shown(**options):
        crop = jax.vmap(
            lambda key: mocax.random_crop_resize(clip, num_frames=8, key=key, **options)
        )
        return np.asarray(crop(KEYS).source_frame)

    frames = shown(fraction=0.8)
    assert_close(frames - frames[:, :1], np.tile(np.linspace(0, 15, 8), (400, 1)), 1e-5)
    assert set(frames[:, 0]) == {0, 1, 2, 3, 4}
    assert set(np.ptp(shown(fraction=0.1, min_frames=12), axis=1)) == {11}


def test_a_warp_is_smooth_monotone_and_keeps_its_ends():
    clip = mocax.samples.walk(60)
    frames = jax.vmap(lambda key: mocax.time_warp(clip, strength=0.5, key=key))(KEYS).source_frame
    speeds = np.diff(frames)
    assert_close([speeds.min(), speeds.max()], [0.5, 1.5], 0.01)
    assert np.abs(np.diff(speeds)).max() < 0.5 * 3 * np.pi / 59
    assert_close(frames[:, ::59], np.tile([0, 59], (400, 1)), 0)


def test_reversing_shifting_and_trimming():
    clip = padded(mocax.samples.walk(6), 9)
    assert times(mocax.reverse_time(clip)).tolist() == [5, 4, 3, 2, 1, 0]
    assert times(mocax.shift_time(clip, frames=2)).tolist() == [0, 0, 0, 1, 2, 3]
    assert times(mocax.shift_time(clip, fraction=-0.5, edge="reflect")).tolist() == [
        3,
        4,
        5,
        4,
        3,
        2,
    ]
    lengths = [
        mocax.random_trim(clip, unit=n, spare_units=x, key=KEY).length
        for n, x in ((4, 0), (2, 1), (4, 5), (7, 0))
    ]
    assert lengths == [4, 4, 4, 6]


def test_smoothing_is_a_gaussian_filter_whatever_the_quaternions_signs():
    clip = with_every_stream()
    signs = np.random.default_rng(0).choice(np.float32([-1, 1]), (24, 21, 1))
    out = mocax.smooth_time(clip.replace(joint_rot=clip.joint_rot * signs), sigma=2)
    root, quats = (
        gaussian_filter1d(x, 2, axis=0, mode="nearest") for x in (clip.root_pos, clip.joint_rot)
    )
    assert_close(out.root_pos, root, 1e-6)
    assert (
        mocax.rotations.quat_distance(
            out.joint_rot, quats / np.linalg.norm(quats, axis=-1, keepdims=True)
        ).max()
        < 1e-5
    )
    assert_consistent(out)
    with pytest.raises(ValueError, match="radius="):
        jax.jit(lambda sigma: mocax.smooth_time(clip, sigma=sigma))(1.0)


def test_smooth_keypoint_noise_keeps_its_size_and_correlates():
    clip = mocax.MotionArrays(root_pos=np.zeros((400, 3)), joint_pos=np.zeros((400, 200, 3)))
    noise = mocax.add_joint_position_noise(clip, sigma=2, correlation_frames=5, key=KEY).joint_pos
    assert_close([noise.std() / 2, (noise[5:] * noise[:-5]).mean() / 4], [1, np.exp(-0.5)], 0.03)
