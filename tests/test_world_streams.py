"""Each joint's orientation and velocities in the world, beside SciPy and MuJoCo."""

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import CENTERINGS, assert_close, matrices_of, padded, tumbling

import mocax

STREAMS = ("world_rot", "world_vel", "world_ang_vel")
SPEC = mocax.FeatureSpec(STREAMS)


def world_matrices(clip):
    world = matrices_of(clip).copy()
    for joint, parent in enumerate(clip.skeleton.parents[1:], 1):
        world[:, joint] = world[:, parent] @ world[:, joint]
    return world


def by_scipy(clip):
    world = world_matrices(clip)
    turns = world[1:] @ world[:-1].swapaxes(-1, -2)
    steps = Rotation.from_matrix(turns.reshape(-1, 3, 3)).as_rotvec().reshape(turns.shape[:-1])
    quats = Rotation.from_matrix(world.reshape(-1, 3, 3)).as_quat(canonical=True)[:, [3, 0, 1, 2]]
    turned = np.concatenate([0 * steps[:1], steps.cumsum(axis=0)])
    rates = (np.gradient(x, 1 / clip.fps, axis=0) for x in (mocax.forward_kinematics(clip), turned))
    return dict(zip(STREAMS, (quats.reshape(*world.shape[:2], 4), *rates), strict=True))


@pytest.mark.parametrize("representation", ["quat", "6d", "euler"])
def test_they_equal_scipys_up_to_the_last_real_frame(representation, tolerance):
    clip = tumbling(representation)
    expected = by_scipy(clip)
    for derive in (SPEC.derive, jax.jit(SPEC.derive)):
        for name, stream in derive(padded(clip, 30)).items():
            scale = 1 if name == "world_rot" else clip.fps
            assert_close(stream[:24], expected[name], tolerance * scale)
            assert not stream[24:].any()


@pytest.mark.parametrize("centering", CENTERINGS)
def test_no_centring_changes_them(centering):
    clip = tumbling(include_positions=True, position_centering=centering)
    assert_close(SPEC(clip)[0], SPEC(tumbling())[0], 1e-4)


def test_they_follow_mujocos_conventions():
    mujoco = pytest.importorskip("mujoco")
    offsets = np.array([[0, 0, 0], [0.3, 0.1, 0], [0, -0.2, 0.4]])
    joints = ["<freejoint/>", '<joint type="ball"/>', '<joint type="ball"/>']
    bodies = "".join(
        f'<body pos="{x} {y} {z}">{joint}<geom size="0.1" pos="0.1 0 0"/>'
        for (x, y, z), joint in zip(offsets, joints, strict=True)
    )
    model = mujoco.MjModel.from_xml_string(
        f"<mujoco><worldbody>{bodies}{'</body>' * 3}</worldbody></mujoco>"
    )
    data, random, fps = mujoco.MjData(model), np.random.default_rng(0), 1000
    data.qvel = random.normal(size=model.nv)
    mujoco.mj_integratePos(model, data.qpos, random.normal(size=model.nv), 1)
    mujoco.mj_forward(model, data)
    qpos = np.tile(data.qpos, (3, 1))
    for row, frames in zip(qpos, (-1, 0, 1), strict=True):
        mujoco.mj_integratePos(model, row, data.qvel, frames / fps)
    clip = mocax.MotionArrays(
        root_pos=qpos[:, :3],
        joint_rot=qpos[:, 3:].reshape(3, 3, 4),
        skeleton=mocax.Skeleton.from_parents(["a", "b", "c"], [-1, 0, 1], offsets),
        representation="quat",
        fps=fps,
    )
    rotations, linear, angular = (x[1] for x in SPEC.derive(clip).values())
    expected = np.zeros((3, 6))
    for body, row in enumerate(expected, 1):
        mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, body, row, 0)
    assert_close(rotations, data.xquat[1:] * np.sign(data.xquat[1:, :1]), 1e-9)
    assert_close(np.concatenate([angular, linear], axis=1), expected, 1e-5)


def test_stretching_slerps_the_orientations():
    clip = tumbling()
    own = SPEC.derive(clip)["world_rot"]
    halves = SPEC.replace(num_frames=47, temporal="interpolate").derive(clip)["world_rot"]
    middle = mocax.rotations.quat_slerp(own[:-1], own[1:], 0.5)
    assert_close(halves[1::2], middle * np.sign(middle[..., :1]), 1e-5)


def test_a_missing_joint_takes_those_below_it_and_the_velocities_beside_it():
    clip, confidence = tumbling(), np.ones((24, 21), np.float32)
    parents = clip.skeleton.parents
    leaf = clip.skeleton.num_joints - 1
    confidence[10, parents[leaf]] = 0
    ours, whole = SPEC.derive(clip.with_track("confidence", confidence)), SPEC.derive(clip)
    for name, frames in zip(STREAMS, (slice(10, 11), slice(9, 12), slice(9, 12)), strict=True):
        expected = whole[name].copy()
        expected[frames, [parents[leaf], leaf]] = 0
        assert_close(ours[name], expected, 1e-6)


def test_one_frame_has_no_velocity_and_a_still_clip_has_finite_gradients():
    clip = tumbling()[:1]
    assert not any(SPEC.derive(clip)[name].any() for name in STREAMS[1:])
    still = clip.map_frames(lambda x: x[[0, 0, 0]], length=3)
    gradient = jax.grad(lambda x: SPEC(still.replace(joint_rot=x))[0].sum())(still.joint_rot)
    assert np.isfinite(gradient).all()


def test_what_a_stream_lacks_is_named():
    points = tumbling(None, include_positions=True)
    linear = mocax.FeatureSpec(["world_vel"])
    assert_close(linear(points)[0], linear(tumbling())[0], 1e-4)
    with pytest.raises(ValueError, match="need joint_rot"):
        SPEC(points)
    with pytest.raises(ValueError, match="world_vel needs the frame rate"):
        linear(points.replace(fps=None))
