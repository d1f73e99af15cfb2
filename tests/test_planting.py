"""`plant_feet`, and the measures by which it is judged."""

import csv

import jax
import numpy as np
import pytest
from support import KEY, assert_close, assert_consistent, assert_same_motion, padded

import mocax
from mocax.skeleton.lookups import legs_of_feet

Pipeline = mocax.AugmentationPipeline


def knee_accelerations(clip):
    points = mocax.forward_kinematics(clip)
    hips, knees, ankles = (
        points[:, list(x)] for x in zip(*legs_of_feet(clip.skeleton), strict=True)
    )
    upper, lower = knees - hips, ankles - knees
    bend = np.arctan2(np.linalg.norm(np.cross(upper, lower), axis=-1), (upper * lower).sum(-1))
    return np.diff(bend, 2, axis=0)


def three_ways(clips, perturbed, unperturbed):
    """Each clip's draw without the perturbation, with it, and with it and planted feet."""
    batch = mocax.stack(clips)
    pipelines = unperturbed, perturbed, perturbed.then(mocax.plant_feet)
    return list(zip(*(mocax.unstack(x.batch(batch, key=KEY)) for x in pipelines), strict=True))


def sliding_ratios(draws):
    speeds = [
        [mocax.foot_sliding(x, contacts=mocax.foot_contacts(way[0])) for x in way] for way in draws
    ]
    return np.array(speeds)[:, 1:] / np.array(speeds)[:, :1]


def assert_planted(clips):
    rig = clips[0].skeleton
    draws = three_ways(clips, Pipeline.standard(rig), Pipeline.standard(rig, noise_sigma=0))
    noisy, planted = sliding_ratios(draws).T
    assert planted.max() < 1.2
    assert planted.mean() < noisy.mean()
    for clean, _, out in draws:
        assert mocax.bone_length_drift(out) < 1e-5
        assert out.skeleton == clean.skeleton
    pops = [
        np.abs(knee_accelerations(out) - knee_accelerations(clean)).max() for clean, _, out in draws
    ]
    assert max(pops) < np.radians(5)


def test_generated_feet_stay_planted_and_knees_do_not_pop():
    assert_planted([mocax.samples.walk(60, height=1.5 + i / 20) for i in range(8)])


def real_walks(mocap):
    with (mocap / "actions/labels.csv").open() as file:
        walks = [row["file"] for row in csv.DictReader(file) if row["label"] == "walk"]
    return [mocax.load(mocap / "actions" / name) for name in walks]


@pytest.mark.exhaustive
def test_real_feet_stay_planted_and_knees_do_not_pop(mocap):
    assert_planted(real_walks(mocap))


def drifting(clip, velocity):
    seconds = np.arange(clip.frame_count)[:, None] / clip.fps
    return clip.replace(root_pos=np.float32(clip.root_pos + seconds * velocity))


def assert_skating_scores_its_speed(walk, metre):
    clean = mocax.foot_sliding(walk) / metre
    assert clean < 0.25
    for way in ([1, 0, 0], [-1, 0, 0], [0, 0, 1], [0, 0, -1]):
        drifts = (drifting(walk, np.multiply(way, speed * metre)) for speed in (0.3, 1, 3))
        scores = [mocax.foot_sliding(x) / metre for x in drifts]
        assert clean < scores[0] < scores[1] < scores[2]
        assert_close(scores, [0.3, 1, 3], clean + 1e-4)
    on_the_spot = walk.replace(root_pos=walk.root_pos * np.float32([0, 1, 0]))
    pace = np.linalg.norm(np.diff(walk.root_pos[:, ::2], axis=0), axis=1).mean() * walk.fps
    assert 0.7 * pace < mocax.foot_sliding(on_the_spot) < 1.1 * pace


@pytest.mark.parametrize(("fps", "metre"), [(30, 1), (120, 100)])
def test_more_skating_scores_worse(fps, metre):
    assert_skating_scores_its_speed(mocax.samples.walk(2 * fps, fps=fps, height=1.7 * metre), metre)


def test_more_skating_scores_worse_in_real_walks(mocap):
    for walk in real_walks(mocap):
        assert_skating_scores_its_speed(walk, metre=1 / 0.056444)


def test_sliding_counts_one_foot_or_jittery_feet_but_not_a_raised_one():
    clip = mocax.samples.wave(30, representation=None, include_positions=True)
    still, foot = np.tile(clip.joint_pos[:1], (30, 1, 1)), list(mocax.get_feet(clip.skeleton)[0])
    glide = np.arange(30)[:, None, None] / 30 * (1, 0, 0)

    def sliding(points):
        return mocax.foot_sliding(clip.replace(joint_pos=np.float32(points)))

    one_foot = still.copy()
    one_foot[:, foot] += glide
    assert_close(sliding(one_foot), 0.5, 1e-5)
    one_foot[:, foot, 1] += 0.2
    assert sliding(one_foot) == 0
    jitter = 0.02 * (-1) ** np.arange(30)[:, None, None] * (0, 1, 0)
    assert_close(sliding(still + glide + jitter), 1, 1e-5)


def test_sliding_leaves_out_missing_feet_unless_all_are_missing():
    walk = drifting(mocax.samples.walk(60), [1, 0, 0])
    points = mocax.forward_kinematics(walk)
    points[20:23] = np.nan
    clip = walk.replace(joint_rot=None, joint_pos=points, position_centering="world")
    assert_close(mocax.foot_sliding(clip), mocax.foot_sliding(walk), 0.02)
    assert np.isnan(mocax.foot_sliding(clip.replace(joint_pos=points * np.nan)))


def test_feet_are_planted_after_bone_scaling():
    clips = [mocax.samples.walk(60)] * 8
    draws = three_ways(
        clips, Pipeline([(mocax.scale_bones, {"keep_contacts": False})]), Pipeline([])
    )
    scaled, planted = sliding_ratios(draws).T
    assert planted.max() < 1.5 < scaled.mean()


def test_the_reference_itself_is_unchanged_and_planted_toes_return():
    clip = mocax.samples.walk(40, include_positions=True)
    assert_same_motion(mocax.plant_feet(clip, reference=padded(clip, 50)), clip)
    noisy = mocax.add_joint_rotation_noise(clip, sigma=0.03, correlation_frames=8, key=KEY)
    out, toe = mocax.plant_feet(noisy, reference=clip), mocax.get_feet(clip.skeleton)[0][1]
    is_down = mocax.foot_contacts(clip)[:, 1] > 0
    errors = [np.abs(x.joint_pos - clip.joint_pos)[is_down, toe].mean() for x in (noisy, out)]
    assert errors[1] < errors[0] / 10
    assert_consistent(out)
    assert_close(out.joint_rot[:, :13], noisy.joint_rot[:, :13], 1e-6)


def test_what_planting_lacks_is_named():
    with pytest.raises(ValueError, match="noise or bone step before it"):
        Pipeline([mocax.mirror, mocax.plant_feet])
    clip = mocax.samples.walk(8)
    with pytest.raises(ValueError, match="length"):
        mocax.plant_feet(clip, reference=mocax.samples.walk(9))


@pytest.mark.parametrize("place", [lambda fn: fn, jax.jit], ids=["numpy", "jit"])
def test_the_measures_on_motion_that_is_known(place):
    clip = mocax.samples.wave(30, representation=None, include_positions=True)
    still, seconds = np.tile(clip.joint_pos[:1], (30, 1, 1)), np.arange(30)[:, None, None] / 30

    def measure(fn, points):
        moved = clip.replace(root_pos=np.float32(points[:, 0]), joint_pos=np.float32(points))
        return place(fn)(padded(moved, 36))

    assert_close(measure(mocax.foot_sliding, still + seconds * (0.03, 0.01, 0.04)), 0.05, 1e-5)
    for depth in (-0.1, 0.25):
        sunk = still - (0, still[..., 1].min() + depth, 0)
        assert_close(measure(mocax.floor_penetration, sunk), max(depth, 0), 1e-6)
    assert_close(measure(mocax.jerk, still + seconds**3 * (3, 0, 4)), 30, 0.01)
    breathing = 1 + 0.1 * (-1) ** np.arange(30)[:, None, None]
    assert_close(measure(mocax.bone_length_drift, still * breathing), 0.1, 1e-6)
