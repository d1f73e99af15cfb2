"""A robot's skeleton, its coordinates and its mirror, with MuJoCo as the judge."""

import json
import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

mujoco = pytest.importorskip("mujoco")

from robot_models import (  # noqa: E402
    HUMANOIDS,
    MODELS,
    REAL_HUMANOIDS,
    assert_on_hinges,
    forward,
    from_text,
    humanoid,
    robot_called,
    wandering,
)
from step_cases import CASES  # noqa: E402

import mocax  # noqa: E402

KEY = jax.random.key(0)
TURNING = ("dropout", "smooth", "turn_parts", "part_noise", "scale_bones")


@pytest.fixture(params=[*MODELS, *REAL_HUMANOIDS, "unitree_go2"])
def robot(request):
    if request.param in MODELS:
        return robot_called(request.param)
    return mocax.robots.Robot(request.getfixturevalue("mocap") / f"robots/{request.param}.xml")


def same_turns(a, b):
    return np.asarray(mocax.rotations.quat_distance(np.float64(a), np.float64(b))).max() < 1e-5


def test_positions_and_velocities_are_mujocos(robot):
    model, qpos = robot.model, wandering(robot)
    clip = robot.clip(qpos.astype(np.float32), fps=10)
    own, qvel, bodies = robot.qpos(clip), robot.qvel(clip), robot.bodies(clip)
    joints, wanted, motion = mocax.forward_kinematics(clip), np.zeros(model.nv), np.zeros(6)
    np.testing.assert_allclose(own, qpos, atol=2e-6)
    for frame, earlier in enumerate([*range(len(qpos) - 1), len(qpos) - 2]):
        mujoco.mj_differentiatePos(model, wanted, 0.1, qpos[earlier], qpos[earlier + 1])
        np.testing.assert_allclose(qvel[frame], wanted, atol=1e-4)
        data = forward(model, qpos[frame], wanted)
        np.testing.assert_allclose(bodies.position[frame], data.xpos, atol=1e-5)
        assert same_turns(bodies.orientation[frame], data.xquat)
        assert np.abs(np.cross(joints[frame, : model.njnt] - data.xanchor, data.xaxis)).max() < 1e-5
        for body in range(model.nbody):
            mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, body, motion, 0)
            np.testing.assert_allclose(bodies.angular_velocity[frame, body], motion[:3], atol=3e-4)
            np.testing.assert_allclose(bodies.linear_velocity[frame, body], motion[3:], atol=3e-4)


def test_the_mirror_is_an_image_in_mujoco(robot):
    qpos = wandering(robot)
    clip, partners = robot.clip(qpos, fps=10), robot.mirror("bodies").permutation
    flip = np.where(np.array([*"xyz"]) == robot.skeleton.lateral_axis[1], -1, 1)
    image = robot.mirror("qpos")(qpos)
    moves = robot.model.body_weldid > 0
    # ToddlerBot's hands and head are not quite symmetric, and the G1's shoulders by 0.01 mm.
    upright = np.r_[0, 0, 0, robot.skeleton.mechanism.joints[0].frame, robot.model.qpos0[7:]]
    zero = forward(robot.model, upright).xpos
    lopsided = np.abs(zero[partners] * flip - zero)[moves].max()
    for own, mirrored in zip(qpos, image, strict=True):
        ours, theirs = (forward(robot.model, x).xpos for x in (own, mirrored))
        assert np.abs(ours[partners] * flip - theirs)[moves].max() < 1e-5 + 2 * lopsided
    image_clip = robot.clip(image, fps=10)
    np.testing.assert_allclose(
        robot.mirror("qvel")(robot.qvel(clip)), robot.qvel(image_clip), atol=1e-6
    )


@pytest.mark.parametrize(("name", "representation"), [("odd", "6d"), ("quadruped", "quat")])
def test_the_mirror_step_is_that_permutation(name, representation):
    robot = robot_called(name)
    qpos = wandering(robot).astype(np.float32)
    image = mocax.mirror(mocax.convert_arrays(robot.clip(qpos, fps=10), to_repr=representation))
    own, wanted = np.asarray(robot.qpos(image)), robot.mirror()(qpos)
    assert image.skeleton == robot.skeleton
    assert same_turns(own[:, 3:7], wanted[:, 3:7])
    np.testing.assert_allclose(*(np.delete(x, range(3, 7), 1) for x in (own, wanted)), atol=1e-5)


def test_mirrored_controls_give_mirrored_forces():
    robot, ctrl = robot_called("quadruped"), np.array([1.0, 2, 3, 4])

    def forces(controls):
        data = mujoco.MjData(robot.model)
        data.ctrl = controls
        mujoco.mj_forward(robot.model, data)
        return data.qfrc_actuator

    mirrored = forces(robot.mirror("ctrl")(ctrl))
    np.testing.assert_allclose(mirrored, robot.mirror("qvel")(forces(ctrl)))


def test_a_lopsided_robot_has_no_mirror():
    robot = from_text(humanoid().replace('pos="0 0.19 0.28"', 'pos="0 0.19 0.1"'))
    with pytest.raises(ValueError, match="no joint is the mirror image of 'l_shoulder_b'"):
        robot.mirror()
    with pytest.raises(ValueError, match="pairs"):
        mocax.mirror(robot.clip(wandering(robot), fps=10))


@pytest.mark.parametrize("name", [x for x in HUMANOIDS if x != "legs"])
def test_limbs_are_found_without_names(name):
    rig = robot_called(name).skeleton
    found = [(x.kind, x.side, rig.joint_names[x.joints[1]]) for x in rig.limbs]
    assert found == [
        (kind, side, f"{side[0]}_{middle}")
        for kind, middle in (("leg", "knee"), ("arm", "elbow"))
        for side in ("left", "right")
    ]


def test_jax_batches_and_padding_give_the_same():
    robot = robot_called("balls")
    clips = [robot.clip(wandering(robot, n, n).astype(np.float32), fps=10) for n in (5, 9)]
    batch = mocax.stack([mocax.convert_arrays(x, to_repr="6d") for x in clips])

    def read(batch):
        return robot.qvel(batch), robot.bodies(batch).position

    for qvel, points in (read(batch), jax.jit(read)(batch)):
        np.testing.assert_allclose(qvel[0, :5], robot.qvel(clips[0]), atol=1e-4)
        np.testing.assert_allclose(points[1], robot.bodies(clips[1]).position, atol=1e-5)
    back = jax.jit(lambda x: robot.qpos(robot.clip(x, fps=10)))(jnp.asarray(robot.qpos(clips[0])))
    np.testing.assert_allclose(back, robot.qpos(clips[0]), atol=1e-5)


def test_qpos_keeps_to_the_limits_and_to_the_robots_size():
    robot = robot_called("plain")
    qpos, (low, high) = wandering(robot).astype(np.float32), robot.limits.T
    beyond = qpos.copy()
    beyond[:6, 7:], beyond[6:, 7:] = low[7:] - 0.1, high[7:] + 0.1
    held = np.float64(robot.qpos(robot.clip(beyond, fps=10)))
    assert ((held >= low[None]) & (held <= high[None])).all()
    np.testing.assert_allclose(held[[0, -1], 7:], [low[7:], high[7:]], atol=1e-6)
    clip = robot.clip(qpos, fps=10)
    in_cm = clip.replace(
        root_pos=100 * clip.root_pos, skeleton=jax.tree.map(lambda x: 100 * x, clip.skeleton)
    )
    np.testing.assert_allclose(robot.qpos(in_cm), qpos, atol=1e-5)


def test_a_hinge_without_limits_counts_its_turns():
    robot = from_text(humanoid().replace('axis="0 0 1" range="-90 90"', 'axis="0 0 1"'))
    qpos, column = np.tile(robot.model.qpos0, (20, 1)), robot.model.joint("waist_z").qposadr[0]
    qpos[:, column] = np.linspace(0, 12, 20)
    np.testing.assert_allclose(robot.qpos(robot.clip(qpos, fps=10)), qpos, atol=1e-9)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "</mujoco>",
            '<equality><connect name="rod" body1="l_foot" body2="l_thigh" '
            'anchor="0 0 0"/></equality></mujoco>',
            "'rod' makes a closed loop",
        ),
        (
            "</mujoco>",
            '<equality><joint joint1="l_knee" joint2="r_knee"/></equality></mujoco>',
            "coupled joints",
        ),
        ('name="waist_z"', 'name="waist_z" type="slide"', "'waist_z' is a slide joint"),
        ("<freejoint/>", "", "fixed base"),
        (
            "</worldbody>",
            '<body name="box"><freejoint/><geom type="sphere" size="1"/></body></worldbody>',
            "'box' moves too",
        ),
        ("<worldbody>", "<worldbod>", "XML"),
    ],
)
def test_what_is_not_covered_is_refused_by_name(tmp_path, old, new, message):
    (path := tmp_path / "robot.xml").write_text(humanoid().replace(old, new))
    with pytest.raises(ValueError, match=f"robot.xml: .*{message}"):
        mocax.robots.Robot(path)


def test_other_clips_and_shapes_are_refused():
    robot, other = robot_called("plain"), robot_called("full")
    with pytest.raises(ValueError, match="needs a robot's clip"):
        robot.qpos(mocax.samples.walk(2))
    with pytest.raises(ValueError, match="not its clip"):
        robot.qpos(other.clip(wandering(other), fps=10))
    with pytest.raises(ValueError, match=r"\(frames, 30\)"):
        robot.clip(np.zeros((3, 29)), fps=10)
    with pytest.raises(ValueError, match="fps"):
        robot.qvel(robot.clip(wandering(robot), fps=10).replace(fps=None))


def test_a_urdf_file_is_set_free(tmp_path):
    inertia = '<inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/>'
    mass = f'<inertial><mass value="1"/>{inertia}</inertial>'
    links = "".join(f'<link name="{x}">{mass}</link>' for x in ("base", "a", "b"))
    joints = "".join(
        f'<joint name="to_{x}" type="revolute"><parent link="base"/><child link="{x}"/>'
        f'<origin xyz="0 {y} 0"/><axis xyz="1 0 0"/>'
        '<limit lower="-1" upper="1" effort="1" velocity="1"/></joint>'
        for x, y in (("a", 0.2), ("b", -0.2))
    )
    (path := tmp_path / "wings.URDF").write_text(f'<robot name="wings">{links}{joints}</robot>')
    robot = mocax.robots.Robot(path)
    assert robot.skeleton.joint_names == ("base", "to_a", "to_b")
    assert robot.mirror()(np.arange(9.0)).tolist() == [0, -1, 2, 3, -4, 5, -6, -8, -7]


def test_a_robots_skeleton_survives_being_stored(tmp_path):
    rig = robot_called("balls").skeleton
    info = json.loads(json.dumps(mocax.get_skeleton_info(rig)))
    mocax.AugmentationPipeline([mocax.mirror], skeleton=rig).save(tmp_path / "steps.yaml")
    loaded = mocax.AugmentationPipeline.load(tmp_path / "steps.yaml").config.skeleton
    assert rig == mocax.build_fk_topology(info) == loaded == pickle.loads(pickle.dumps(rig))
    assert (
        mocax.select_joints(
            robot_called("balls").clip(wandering(robot_called("balls")), fps=1), [0, 1]
        ).skeleton.mechanism
        is None
    )


# --- Steps


@pytest.fixture(scope="module")
def walk():
    return mocax.retarget(mocax.samples.walk(32, include_positions=True), to=robot_called("plain"))


@pytest.mark.parametrize("name", ["odd", "balls"])
def test_noise_and_mixing_stay_on_the_hinges(name):
    robot = robot_called(name)
    clip, other = (robot.clip(wandering(robot, seed=x).astype(np.float32), fps=10) for x in (0, 1))
    noisy = mocax.add_joint_rotation_noise(clip, sigma=0.5, key=KEY)
    assert np.abs(robot.qpos(noisy) - robot.qpos(clip))[:, 7:].mean() > 0.05
    assert_on_hinges(robot, noisy)
    assert_on_hinges(robot, mocax.mixup(clip, other, weight=0.5).clip)


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", [x for x in CASES if x.name in TURNING], ids=lambda x: x.name)
def test_other_steps_that_turn_joints_stay_on_the_hinges(case):
    robot = robot_called("full")
    clip = mocax.retarget(mocax.samples.clap(32), to=robot)
    kwargs = case.numbers | case.static
    result = case.fn(clip, **kwargs, **({"key": KEY} if case.is_random else {}))
    assert_on_hinges(robot, jax.device_get(result))


def test_chosen_pipelines_keep_a_robots_size(walk):
    data = mocax.MotionDataset.from_clips([walk] * 4, labels=[0, 0, 1, 1])
    suggested = mocax.AugmentationPipeline.suggest(data)
    assert "No scale_bones, since a robot has one size" in str(suggested)
    assert not any(step.fn.traits.resizes_bones for step in suggested.augmentations)
    out = mocax.recipes.rand_augment(10)(walk, key=KEY)
    np.testing.assert_array_equal(out.skeleton.offsets, walk.skeleton.offsets)


def test_planting_puts_a_robots_feet_back(walk):
    robot = robot_called("plain")
    noisy = mocax.add_joint_rotation_noise(
        walk, sigma=0.04, key=KEY, parts=["left_leg", "right_leg"]
    )
    planted = mocax.plant_feet(noisy, reference=walk)
    assert_on_hinges(robot, planted)
    np.testing.assert_allclose(planted.joint_pos, mocax.forward_kinematics(planted), atol=1e-5)
    ankles, is_down = [x[0] for x in walk.skeleton.feet], np.asarray(mocax.foot_contacts(walk)) > 0
    before, after = (
        np.linalg.norm(np.asarray(x.joint_pos - walk.joint_pos)[:, ankles], axis=2)[is_down].mean()
        for x in (noisy, planted)
    )
    assert after < 0.3 * before


def test_unequal_ranges_are_narrowed_for_retargeting_and_reversed_ones_have_no_mirror():
    right = 'name="r_shoulder_b" axis="1 0 -0.0" range="-150 45"'
    assert right in humanoid()
    robot = from_text(humanoid().replace(right, right.replace("-150", "-40")))
    for source in (mocax.samples.wave(30), mocax.mirror(mocax.samples.wave(30))):
        clip = mocax.retarget(source, to=robot)
        images = robot.qpos(mocax.mirror(clip)), robot.mirror()(robot.qpos(clip))
        np.testing.assert_allclose(images[0][:, 7:], images[1][:, 7:], atol=1e-4)
    with pytest.raises(ValueError, match=r"the range of '._knee'"):
        from_text(humanoid().replace('range="0 155"', 'range="-155 0"')).mirror()


def test_a_root_to_one_side_keeps_the_limbs_and_has_no_mirror():
    spec = mujoco.MjSpec.from_string(humanoid())
    for body in spec.body("base").bodies:
        body.pos[1] += 0.09
    robot, centred = mocax.robots.Robot(spec.compile()), robot_called("plain")
    assert robot.skeleton.limbs == centred.skeleton.limbs
    poses = (x.qpos(mocax.retarget(mocax.samples.walk(30), to=x)) for x in (robot, centred))
    np.testing.assert_allclose(*(x[:, 7:] for x in poses), atol=0.05)
    with pytest.raises(ValueError, match=r"0\.090 m to one side"):
        robot.mirror()


@pytest.mark.parametrize("turn", ["0 0 0", "0 0 180"])
def test_without_shapes_the_knees_show_the_front(turn):
    spec = mujoco.MjSpec.from_string(re.sub("<geom [^>]*/>", "", humanoid(turn=turn)))
    assert not spec.geoms
    spec.compiler.boundmass = spec.compiler.boundinertia = 0.1
    rig = mocax.robots.Robot(spec.compile()).skeleton
    assert all(rig.joint_names[x.joints[0]][0] == x.side[0] for x in rig.limbs)


def test_any_suffix_that_mujoco_reads(tmp_path):
    (path := tmp_path / "robot.mjcf").write_text(humanoid())
    assert mocax.robots.Robot(path).model.nq == 30
