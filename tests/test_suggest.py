"""`suggest`, adaptive pipelines and `rand_augment`. Each set is made to need its choices."""

import functools

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import KEY, assert_all_nan, assert_close, world
from typer.testing import CliRunner

import mocax
from mocax import AugmentationPipeline, recipes
from mocax.cli import app

WALK, WAVE = (
    mocax.keypoints.convert(x(40), "kinect25") for x in (mocax.samples.walk, mocax.samples.wave)
)
RIG, FAR = WALK.skeleton, np.float32([1, 0, 4])


def recorded(clip, random, heading=0.0, place=0.0, noise=0.003, dims=3, **options):
    turn = Rotation.from_rotvec([0, random.uniform(-heading, heading), 0]).as_matrix()
    points = np.asarray(clip.joint_pos) @ turn.T + random.normal(0, noise, clip.joint_pos.shape)
    points += random.normal(0, place, 3) * [1, 0, 1]
    return mocax.from_keypoints(points[..., :dims].astype(np.float32), RIG, **options)


def dataset(classes=None, **options):
    classes, random = classes or {"walk": WALK, "wave": WAVE}, np.random.default_rng(0)
    clips = [recorded(x, random, **options) for x in classes.values() for _ in range(12)]
    return mocax.MotionDataset.from_clips(clips, labels=np.repeat([*classes], 12).tolist())


def suggested(data, **options):
    steps = AugmentationPipeline.suggest(data, **options).augmentations
    return {step.fn.__name__: step.kwargs for step in steps}


def landmarks(name, seed=0):
    rig = mocax.ready_skeleton(name)
    random = np.random.default_rng(seed)
    pose = np.random.default_rng(0).uniform(0.3, 0.7, (rig.num_joints, 3))
    return mocax.from_keypoints(
        (pose + random.normal(0, 0.01, (12, *pose.shape))).astype("f4"), rig
    )


@functools.cache
def kinds():
    random = np.random.default_rng(0)
    seen = random.random((40, 25)) > 0.1
    return {
        "rotations": mocax.samples.walk(40),
        "kinect": WALK.replace(joint_pos=WALK.joint_pos + FAR, root_pos=WALK.root_pos + FAR),
        "gappy": recorded(WALK, random, confidence=seen),
        "2d": recorded(WALK, random, dims=2),
        "image": recorded(WALK, random, dims=2, image_size=(4, 4)),
        "scene": mocax.Scene(mocax.stack([WALK, WAVE])),
        "hand": landmarks("hand21"),
        "holistic": landmarks("holistic75"),
    }


def test_turns_are_as_wide_as_the_headings_ask():
    assert suggested(dataset(heading=0.1))["rotate_vertical"]["angle"].high == 0.3
    assert 0.6 < suggested(dataset(heading=0.6))["rotate_vertical"]["angle"].high < 1.2
    assert suggested(dataset(heading=2.5))["rotate_vertical"]["angle"].high > 3.14


def test_a_mirror_is_left_out_if_it_makes_another_class_unless_the_names_pair_them():
    other = mocax.mirror(WAVE)
    assert "mirror" in suggested(dataset())
    assert "mirror" not in suggested(dataset({"hello": WAVE, "goodbye": other}))
    assert "mirror" in suggested(dataset({"wave right": WAVE, "wave left": other}))


def test_one_pair_of_mirror_images_among_many_classes_rules_the_mirror_out():
    still = mocax.resample(WALK[:1], num_frames=40)
    bows = {f"bow {x}": mocax.rotate_3d(still, x=x / 4) for x in range(-3, 4)}
    assert "mirror" in suggested(dataset(bows))
    both = AugmentationPipeline.suggest(dataset(bows | {"hi": WAVE, "bye": mocax.mirror(WAVE)}))
    assert "No mirror. The classes" in " ".join(str(both).split())


def test_a_class_under_another_name_is_pointed_out():
    data = mocax.MotionDataset.from_clips([WALK] * 4, labels=[{"action": x} for x in "aabb"])
    assert "['action']" in str(AugmentationPipeline.suggest(data))


def test_hands_with_a_depth_of_their_own_stay_on_the_wrists_in_the_image():
    clip = landmarks("holistic75")
    hand, wrist = map(clip.skeleton.joint_index, ("right_hand_wrist", "right_wrist"))
    points = np.array(clip.joint_pos)
    points[:, hand] = points[:, wrist] + [0, 0, 2]
    clip = mocax.from_keypoints(points, clip.skeleton)
    data = mocax.MotionDataset.from_clips([clip] * 4, labels=[0, 0, 1, 1])
    pipelines = AugmentationPipeline.suggest(data), AugmentationPipeline.standard(clip.skeleton)
    for pipeline in (*pipelines, recipes.rand_augment(7, 0.3)):
        out = mocax.mirror(x) if (x := pipeline(clip, key=KEY)).mirrored else x
        assert abs(out.joint_pos[:8, hand] - out.joint_pos[:8, wrist])[:, :2].max() < 0.1


def test_shifts_and_noise_follow_the_data():
    assert "translate" not in suggested(dataset())
    shifts = suggested(dataset(place=2.0))["translate"]
    assert shifts.keys() == {"x", "z"}
    assert 1 < shifts["x"].high < 3
    quiet, noisy = (suggested(dataset(noise=x))["add_joint_position_noise"] for x in (0, 0.02))
    assert noisy["sigma"].high > 1.5 * quiet["sigma"].high


def test_amounts_follow_the_unit():
    clips = [x["motion"] for x in dataset(place=2.0)]
    labels = [0] * 12 + [1] * 12
    sets = (clips, [mocax.scale(x, factor=1000) for x in clips])
    metres, millimetres = (
        suggested(mocax.MotionDataset.from_clips(x, labels=labels)) for x in sets
    )
    for step, name in {"translate": "x", "add_joint_position_noise": "sigma"}.items():
        assert millimetres[step][name].high == pytest.approx(1000 * metres[step][name].high)


def test_unlabelled_motion_stays_realistic():
    steps = suggested(mocax.samples.clips(8), num_frames=16)
    harmless = {
        "speed_perturbation_arrays",
        "mirror",
        "scale_bones",
        "rotate_vertical",
        "translate",
    }
    assert {"speed_perturbation_arrays", "mirror"} <= steps.keys() <= harmless
    assert suggested(dataset(), label=None).keys() <= harmless


@pytest.mark.parametrize("kind", kinds())
def test_every_kind_of_clip_gets_a_pipeline_that_runs(kind):
    clip = kinds()[kind]
    data = mocax.MotionDataset.from_clips([clip] * 4, labels=[0, 0, 1, 1])
    pipelines = [
        AugmentationPipeline.suggest(data, num_frames=8),
        AugmentationPipeline.suggest([clip], num_frames=8),
        AugmentationPipeline.standard(clip.skeleton, num_frames=8),
    ]
    assert "mirror" in pipelines[1].to_dict()["steps"][1]["step"]
    for pipeline in pipelines:
        assert jax.eval_shape(pipeline, clip, key=KEY).frame_count == 8
    assert jax.eval_shape(recipes.rand_augment(), clip, key=KEY).frame_count == clip.frame_count
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(pipelines[0](clip, key=KEY)))


def test_printing_and_saving_keep_each_reason(tmp_path):
    pipeline = AugmentationPipeline.suggest(dataset(heading=2.5), num_frames=16)
    pipeline.save(tmp_path / "mine.yaml")
    text = str(AugmentationPipeline.load(tmp_path / "mine.yaml"))
    assert text == str(pipeline)
    assert "angle=Uniform(-3.142, 3.142))\n    Headings spread by" in text
    assert "Measured on 24 clips, with 2 classes" in text


def test_bad_requests():
    with pytest.raises(ValueError, match="at least one clip"):
        AugmentationPipeline.suggest([])
    with pytest.raises(ValueError, match="no channel 'action'"):
        AugmentationPipeline.suggest(dataset(), label="action")
    with pytest.raises(TypeError, match="dataset, or a list of clips"):
        AugmentationPipeline.suggest(np.zeros((4, 8, 25, 3)))


def test_the_standard_pipeline_turns_keypoints_about_the_body_and_rotations_about_the_origin():
    only_turn = {"mirror_prob": 0, "speed_factor_range": None, "rotate_angle_range": (1, 1)}
    turn = Rotation.from_rotvec([0, 1, 0])
    points = kinds()["kinect"]
    out, start = (
        AugmentationPipeline.standard(RIG, **only_turn)(points, key=KEY),
        points.root_pos[0],
    )
    assert_close(out.joint_pos[:, 3], turn.apply(points.joint_pos[:, 3] - start) + start, 1e-5)
    clip = mocax.translate(mocax.samples.walk(), z=4)
    out = AugmentationPipeline.standard(clip.skeleton, **only_turn)(clip, key=KEY)
    assert_close(out.root_pos, turn.apply(np.array(clip.root_pos)), 1e-5)


@pytest.mark.parametrize("representation", ["6d", "quat"])
def test_a_turn_and_a_mirror_about_the_body(representation):
    clip = mocax.translate(
        mocax.samples.walk(representation=representation, include_positions=True), x=3
    )
    turned = mocax.rotate_vertical(clip, angle=1, about="body")
    assert_close(world(turned), world(mocax.rotate_3d(clip, y=1, about="body")), 1e-5)
    shift = [2 * clip.root_pos[0, 0], 0, 0]
    assert_close(world(mocax.mirror(clip, about="body")), world(mocax.mirror(clip)) + shift, 1e-5)


def test_a_2d_mirror_about_the_body_keeps_its_box():
    clip = kinds()["2d"]
    before, after = (x.joint_pos[..., 0] for x in (clip, mocax.mirror(clip, about="body")))
    assert_close(after[:, 0], before.min() + before.max() - before[:, 0], 1e-5)


@pytest.mark.parametrize(
    ("name", "first", "parent"),
    [("holistic75", "left_hand_wrist", "left_wrist"), ("holistic543", "face_mesh_0", "nose")],
)
def test_new_bones_carry_a_hand_or_a_face_that_is_joint_0(name, first, parent):
    clip = landmarks(name)
    out, rows = mocax.scale_bones(clip, key=KEY), [*map(clip.skeleton.joint_index, (first, parent))]
    assert abs(out.joint_pos - clip.joint_pos)[:, rows[1]].max() > 1e-3
    assert_close(*(np.diff(np.asarray(x.joint_pos)[:, rows], axis=1) for x in (out, clip)), 1e-5)
    assert_close(out.root_pos, out.joint_pos[:, 0], 1e-5)


def test_rand_augment_follows_a_traced_magnitude_with_one_compilation():
    @jax.jit
    def augment(magnitude):
        return recipes.rand_augment(2, magnitude)(WALK, key=KEY, return_params=True)

    results = [augment(np.float32(x)) for x in (0, 0.2, 1)]
    none, mild, strong = (abs(out.joint_pos - WALK.joint_pos).mean() for out, _ in results)
    assert none < 1e-6 < mild < strong
    assert sum(bool(x.applied) for x in results[1][1][0].steps) == 2
    assert_all_nan(augment(np.float32(2))[0])
    assert augment._cache_size() == 1


def test_the_commands_write_a_pipeline_and_follow_it(tmp_path, monkeypatch):
    def run(line):
        return CliRunner().invoke(app, line.split())

    monkeypatch.chdir(tmp_path)
    for number, clip in enumerate(mocax.samples.clips(6)):
        (folder := tmp_path / "clips" / ["walk", "wave"][number % 2]).mkdir(
            parents=True, exist_ok=True
        )
        mocax.save(clip, folder / f"{number}.bvh")
    assert "with 2 classes" in run("suggest clips --by-folder --num-frames 16").output
    data = mocax.MotionDataset("clips", labels=lambda name: name[:4])
    expected = AugmentationPipeline.suggest(data, num_frames=16)
    assert AugmentationPipeline.load("augmentation.yaml").to_dict() == expected.to_dict()
    assert "--overwrite" in run("suggest clips").output

    (tmp_path / "back.yaml").write_text("steps: [reverse_time]")
    assert run("augment clips/walk/0.bvh out --copies 1 --pipeline back.yaml").exit_code == 0
    source, copy = mocax.load("clips/walk/0.bvh"), mocax.load("out/0_aug000.bvh")
    assert_close(copy.root_pos, source.root_pos[::-1], 1e-4)
    assert run("preview clips/walk/0.bvh --pipeline back.yaml --output a.png").exit_code == 0
    (tmp_path / "bad.yaml").write_text("steps: [revers_time]")
    assert "did you mean" in run("augment clips more --pipeline bad.yaml").output


def test_two_opposite_headings_do_not_ask_for_every_heading():
    random = np.random.default_rng(0)
    views = [jax.device_get(mocax.rotate_vertical(WAVE, angle=x)) for x in (0, np.pi)]
    clips = [recorded(views[x % 2], random, heading=0.1) for x in range(24)]
    data = mocax.MotionDataset.from_clips(clips, labels=["a"] * 12 + ["b"] * 12)
    assert suggested(data)["rotate_vertical"]["angle"].high == 0.3


def test_noise_on_a_body_with_hands_is_a_tenth_of_a_fingers_bone_at_most():
    def with_small_hands(clip):
        points = np.array(clip.joint_pos)
        for hand in points[:, :21], points[:, 54:]:
            hand[:] = hand[:, :1] + (hand - hand[:, :1]) / 10
        return points

    x = np.stack([with_small_hands(landmarks("holistic75", seed)) for seed in range(8)])
    bone = np.median(np.linalg.norm(np.diff(x[:, :, :21], axis=2), axis=-1))
    noise = suggested(mocax.MotionDataset.from_arrays(x, "holistic75", labels=[0, 1] * 4))
    assert 0.07 * bone < noise["add_joint_position_noise"]["sigma"].high < 0.13 * bone
