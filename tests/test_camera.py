"""Cameras, projection, and the lifting target that travels with the keypoints."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import KEY, assert_all_nan, assert_close, assert_same_leaves, padded, primitives

import mocax
from mocax import keypoints as kp
from mocax.camera import Camera, camera_of, project, random_camera, random_view

WALK = mocax.samples.walk(24)
WORLD = mocax.forward_kinematics(WALK)
LENS = {"focal_length": 600, "image_size": (640, 480)}
FRONT = Camera.look_at([0, 1, 5], [0, 1, 0], up_axis="+y", **LENS)
SEEN = project(WALK, FRONT)
ASIDE = WALK.replace(root_pos=WALK.root_pos + np.float32([4, 0, -3]))


def test_projection_is_the_pinhole_model_of_opencv():
    turn, shift = Rotation.from_euler("xyz", [3, 0.4, 0.1]).as_matrix(), np.array([0.1, 1, 6])
    lens = np.array([[700, 0, 300], [0, 650, 260], [0, 0, 1]])
    camera = Camera(
        position=-turn.T @ shift,
        rotation=turn,
        focal_length=(700, 650),
        principal_point=(300, 260),
        image_size=(640, 480),
    )
    out = project(WALK.with_track("ball", WORLD[:, 8], "point"), camera)
    points = WORLD @ turn.T + shift
    pixels = (points @ lens.T)[..., :2] / points[..., 2:]
    assert_close(out.joint_pos, pixels, 1e-3)
    assert_close(out.track("ball"), pixels[:, 8], 1e-3)
    assert_close(out.track("camera_pos"), points, 1e-5)
    assert_close(camera.to_camera(WORLD), points, 1e-5)
    assert_close(camera.to_pixels(points), pixels, 1e-3)
    assert_close(camera.to_world(points), WORLD, 1e-5)
    assert out.image_size.tolist() == [640, 480]


def test_someone_who_faces_the_camera_has_their_head_up_and_their_left_on_the_right():
    head, left, right = (WALK.skeleton.joint_index(x) for x in ("Head", "LeftArm", "RightArm"))
    assert (SEEN.joint_pos[:, head, 1] < SEEN.root_pos[:, 1]).all()
    assert (SEEN.joint_pos[:, left, 0] > SEEN.joint_pos[:, right, 0]).all()
    rolled = Camera.look_at([0, 1, 5], [0, 1, 0], up_axis="+y", roll=0.3, **LENS)
    turned = kp.rotate_2d(SEEN.without_tracks("camera_pos"), angle=0.3)
    assert_close(project(WALK, rolled).joint_pos, turned.joint_pos, 1e-3)


@pytest.mark.parametrize("centering", ["world", "skeleton", "first"])
def test_positions_in_any_frame_project_as_rotations_do(centering):
    options = {"include_positions": True, "position_centering": centering}
    clip = mocax.samples.walk(24, representation=None, position_space="node", **options)
    assert_close(project(clip, FRONT).joint_pos, SEEN.joint_pos, 1e-3)


def test_joints_outside_or_behind_are_missing_but_keep_their_target():
    close = FRONT.replace(position=[0, 1, 0.5], focal_length=100)
    out, points = project(WALK, close), close.to_camera(WORLD)
    pixels = points[..., :2] / points[..., 2:] * 100 + (320, 240)
    is_ahead, is_inside = points[..., 2] > 0, ((pixels >= 0) & (pixels <= (640, 480))).all(axis=-1)
    assert all(
        x.any() for x in (is_inside & ~is_ahead, is_ahead & ~is_inside, is_ahead & is_inside)
    )
    assert_close(out.track("confidence"), is_ahead & is_inside, 0)
    assert not out.joint_pos[~(is_ahead & is_inside)].any()
    target, known = mocax.FeatureSpec(["track:camera_pos"], "tvc", mask="entries")(out)
    assert_close(target, points, 1e-5)
    assert known.all()


def test_a_joint_that_the_3d_clip_lacks_has_no_target():
    scores = np.full((24, 21), 0.5, np.float32)
    scores[3, 7] = 0
    out = project(WALK.with_track("confidence", scores), FRONT)
    # Kinematics gives no hand without the forearm.
    scores[3, 8] = 0
    assert_close(out.track("confidence"), scores, 0)
    assert_close(np.isnan(out.track("camera_pos")[..., 0]), scores == 0, 0)
    target, known = mocax.FeatureSpec(["track:camera_pos"], "tvc", mask="entries")(out)
    assert_close(known[..., 0], scores > 0, 0)
    assert np.isfinite(target).all()


def test_gradients_reach_the_clip_and_the_camera():
    def loss(root, camera):
        return project(WALK.replace(root_pos=root), camera).joint_pos[..., 0].sum()

    gradient = jax.jit(jax.grad(loss, argnums=(0, 1)))
    by_root, by_camera = gradient(WALK.root_pos, FRONT)
    points = FRONT.to_camera(WORLD)
    assert_close(by_root[:, 0], (600 / points[..., 2]).sum(axis=1), 1e-2)
    assert_close(by_camera.focal_length[0], (points[..., 0] / points[..., 2]).sum(), 1e-3)
    # The root is then exactly in the camera's plane.
    level = gradient(WALK.root_pos, FRONT.replace(position=WALK.root_pos[3]))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(level))


@jax.jit
def views(motion, **ranges):
    def view(key):
        camera = random_camera(motion, key=key, image_size=(640, 360), **ranges)
        return camera, project(motion, camera)

    return jax.vmap(view)(jax.random.split(KEY, 200))


def test_a_random_camera_keeps_everyone_in_view_and_fills_its_share():
    far = WALK.replace(root_pos=WALK.root_pos + 500)
    scene = mocax.Scene(mocax.stack([far, WALK, ASIDE]), [False, True, True])
    cameras, out = jax.device_get(views(scene, fill=(0.6, 0.8), roll=(-0.5, 0.5)))
    assert out.track("confidence")[:, 1:].all()
    assert not out.track("confidence")[:, 0].any()
    shares = (np.ptp(out.people.joint_pos[:, 1:], axis=(1, 2, 3)) / (640, 360)).max(axis=-1)
    assert 0.3 < shares.min() < 0.75 < shares.max() <= 0.8 + 1e-4
    ahead = cameras.rotation[:, 2]
    for radians, (low, high) in [
        (np.arctan2(ahead[:, 0], ahead[:, 2]), (-180, 180)),
        (np.arcsin(-ahead[:, 1]), (0, 30)),
        (2 * np.arctan(320 / cameras.focal_length[:, 0]), (40, 70)),
    ]:
        spread = (np.quantile(np.degrees(radians), [0, 0.5, 1]) - low) / (high - low)
        assert_close(spread, [0, 0.5, 1], 0.1)


def test_a_random_camera_follows_the_up_axis_and_the_unit():
    options = {"key": KEY, "azimuth": 0, "elevation": 0}
    upright = mocax.from_keypoints(WORLD, WALK.skeleton)
    tipped = WORLD[..., [0, 2, 1]] * np.float32([100, -100, 100])
    other = mocax.from_keypoints(tipped, WALK.skeleton, up_axis="+z")
    cameras = [random_camera(x, **options) for x in (upright, other)]
    assert_close(cameras[0].rotation, FRONT.rotation, 1e-6)
    assert_close(
        *(project(*x).joint_pos for x in zip((upright, other), cameras, strict=True)), 0.01
    )


def test_random_view_is_a_random_camera_and_its_projection():
    options = {"key": KEY, "elevation": (10, 20), "degrees": True}
    out = mocax.trim(random_view(padded(WALK, 32), **options))
    assert_same_leaves(out, project(WALK, random_camera(WALK, **options)), 1e-3)
    assert not {"dot_general", "while"} & {*primitives(lambda x: random_view(x, key=KEY), WALK)}


def test_the_target_projects_onto_the_keypoints_after_later_steps():
    pipeline = mocax.AugmentationPipeline(
        [
            (mocax.rotate_vertical, 1.0, {"angle": mocax.Uniform(-1, 1)}),
            (project, 1.0, {"camera": FRONT}),
            (mocax.mirror, 0.5),
            (mocax.speed_perturbation_arrays, 1.0, {"factor": 0.7, "num_frames": 16}),
            (mocax.mask_joints, 1.0, {"rate": 0.2}),
            (mocax.add_joint_position_noise, 1.0, {"sigma": 1e-3}),
            kp.normalize_to_image,
        ],
        skeleton=WALK.skeleton,
    )
    out = jax.device_get(pipeline.batch(mocax.stack([WALK] * 8), key=KEY))
    assert 0 < out.mirrored.sum() < 8
    seen, target = out.track("confidence") > 0, out.track("camera_pos")
    assert 0.5 < seen.mean() < 0.9
    assert np.isfinite(target).all()
    assert_close(out.joint_pos[seen], FRONT.to_pixels(target)[seen] / 320 - (1, 0.75), 1e-3)


# Camera 54138969 of Human3.6M, from VideoPose3D's common/h36m_dataset.py.
H36M = FRONT.replace(
    image_size=(1000, 1002),
    principal_point=(512.54150390625, 515.4514770507812),
    focal_length=(1145.0494384765625, 1143.7811279296875),
    radial_distortion=(-0.20709891617298126, 0.24777518212795258, -0.0030751503072679043),
    tangential_distortion=(-0.0009756988729350269, -0.00142447161488235),
)
# Off the axes and rolled, with a lens that is far from symmetric.
ASKEW = Camera.look_at(
    [2, 2, 5],
    [0.3, 1, 0],
    up_axis="+y",
    roll=0.2,
    focal_length=(600, 560),
    image_size=(640, 480),
    principal_point=(290, 250),
    radial_distortion=(-0.2, 0.25, -0.01),
    tangential_distortion=(0.05, -0.03),
)


def test_distortion_is_that_of_videopose3d():
    points = [[0, 0, 4], [1.5, -1.2, 4], [-2, 1.9, 5], [0.3, 0.9, 2.5], [-2.7, -2.4, 3]]
    # From `project_to_2d` in VideoPose3D's common/camera.py, in float64.
    expected = [
        [512.5415, 515.45148],
        [926.83762, 183.80004],
        [72.64899, 932.06781],
        [646.30696, 916.55085],
        [-739.43462, -597.1076],
    ]
    assert_close(H36M.to_pixels(points), expected, 1e-3)


def test_each_kind_of_distortion_works_alone_and_has_a_gradient():
    points = ASKEW.to_camera(WORLD)
    for name, count in {"radial_distortion": 3, "tangential_distortion": 2}.items():
        without, zero = (ASKEW.replace(**{name: x}) for x in (None, np.zeros(count)))
        assert_close(without.to_pixels(points), zero.to_pixels(points), 0)
    gradient = jax.grad(lambda camera: camera.to_pixels(points).sum())(ASKEW)
    assert np.all(gradient.radial_distortion)
    assert np.all(gradient.tangential_distortion)


def test_distortion_brings_no_far_point_back_into_view():
    barrel = FRONT.replace(radial_distortion=(-0.2, 0, 0))
    points = np.stack([np.linspace(0, 50, 500), np.zeros(500), np.ones(500)], axis=-1)
    assert (np.diff(barrel.to_pixels(points)[:, 0]) > 0).all()


def test_a_mirrored_view_has_the_camera_that_sees_the_mirrored_clip():
    seen = project(WALK, ASKEW)
    assert_same_leaves(camera_of(seen), ASKEW, 0)
    flipped = mocax.mirror(seen)
    assert_same_leaves(
        project(mocax.mirror(WALK), camera_of(flipped)).streams, flipped.streams, 1e-3
    )
    assert_same_leaves(camera_of(mocax.mirror(flipped)), ASKEW, 1e-4)


@pytest.mark.parametrize(
    "view", [(project, 1.0, {"camera": ASKEW}), (random_view, 1.0, {"roll": (-0.3, 0.3)})]
)
def test_the_kept_camera_takes_the_target_to_the_keypoints_after_later_steps(view):
    steps = [
        view,
        (mocax.translate, 1.0, {"x": mocax.Uniform(-40, 40), "y": 7}),
        (mocax.mirror, 0.5),
        (mocax.scale_axes, 1.0, {"x": 1.2, "y": 0.9}),
        (kp.random_resized_crop, 1.0, {"size": (56, 64)}),
        (mocax.random_crop, 1.0, {"num_frames": 16}),
        kp.normalize_to_body,
    ]
    scene = mocax.Scene(mocax.stack([ASIDE, WALK]), [False, True])
    out = mocax.AugmentationPipeline(steps).batch(mocax.stack([scene] * 8), key=KEY)
    pixels = jax.jit(jax.vmap(lambda x: camera_of(x).to_pixels(x.track("camera_pos"))))(out)
    assert 0 < out.mirrored.sum() < 8
    assert out.track("confidence")[:, 1].all()
    assert_close(pixels[:, 1], out.people.joint_pos[:, 1], 1e-4)


def test_noise_on_the_path_leaves_the_camera_at_its_mean():
    shaken = mocax.add_root_position_noise(SEEN, sigma=3, key=KEY)
    errors = camera_of(shaken).to_pixels(shaken.track("camera_pos")) - shaken.joint_pos
    assert_close(errors.mean(axis=(0, 1)), [0, 0], 1e-3)


def test_a_camera_that_cannot_be_kept_right_is_not_given():
    turned = kp.rotate_2d(SEEN.without_tracks("camera_pos"), angle=0.3)
    for clip in (turned, project(WALK, FRONT, with_target=False), WALK):
        with pytest.raises(ValueError, match="camera_of needs a clip from project"):
            camera_of(clip)
    own = SEEN.without_tracks().with_track("camera_pos", SEEN.track("camera_pos"), "camera")
    both = mocax.stack([SEEN, own])
    with pytest.raises(ValueError, match="lost its camera"):
        camera_of(mocax.unstack(both)[1])
    assert_close(np.isnan(jax.vmap(camera_of)(both).focal_length[:, 0]), [False, True], 0)


def test_a_pipeline_compiles_once_for_all_cameras():
    steps = ([(project, 1.0, {"camera": x})] for x in (FRONT, FRONT.replace(focal_length=50)))
    first, second = (jax.tree.structure(mocax.AugmentationPipeline(x)) for x in steps)
    assert first == second


@pytest.mark.parametrize(
    ("fn", "options"),
    [
        (kp.rotate_2d, {"angle": 0.1}),
        (mocax.shear, {"xy": 0.1}),
        (mocax.scale_bones, {"key": KEY}),
        (mocax.mixup, {"other": SEEN, "weight": 0.5}),
        (mocax.swap_body_parts, {"other": SEEN, "key": KEY}),
        (mocax.swap_time_span, {"other": SEEN, "fraction": 0.5, "key": KEY}),
    ],
)
def test_a_step_that_would_spoil_the_target_refuses_it(fn, options):
    with pytest.raises(ValueError, match=f"{fn.__name__} would move .*camera_pos"):
        fn(SEEN, **options)
    assert "camera_pos" not in project(WALK, FRONT, with_target=False).tracks


def test_bad_values_show_and_do_not_pass_for_an_empty_picture():
    nothing = WALK.replace(root_pos=WALK.root_pos * np.nan)
    assert_all_nan(project(nothing, FRONT))
    assert_all_nan(jax.jit(lambda x: project(WALK, FRONT.replace(focal_length=x)))(-1.0))
    assert jnp.isnan(jax.jit(lambda x: random_camera(WALK, key=KEY, fill=x))(2.0).position).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FRONT.replace(rotation=np.diag([1, 1, -1])), "no reflection"),
        (lambda: FRONT.replace(focal_length=0), "focal_length must be above 0"),
        (lambda: FRONT.replace(radial_distortion=[0, 1]), r"radial_distortion has shape \(3,\)"),
        (lambda: FRONT.replace(position=[0, 1]), r"position has shape \(3,\)"),
        (lambda: Camera.look_at([0, 5, 0], [0, 0, 0], up_axis="+y", **LENS), "no way is up"),
        (lambda: project(SEEN, FRONT), "project needs a 3D clip"),
        (lambda: project(WALK.with_track("wind", WORLD[:, 0], "vector"), FRONT), "wind"),
        (lambda: project(WALK, jax.tree.map(lambda x: x[None], FRONT)), "vmap"),
        (lambda: random_camera(WALK, key=KEY, field_of_view=60), "field_of_view"),
        (lambda: random_camera(mocax.stack([WALK]), key=KEY), "vmap"),
        (lambda: mocax.AugmentationPipeline([(random_view, 0.5)])(WALK, key=KEY), "prob 1"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
