"""`plant_feet`, and the measures by which it is judged."""

import csv

import jax
import numpy as np
import pytest
from support import KEY, assert_close, assert_consistent, assert_same_motion, padded

import mocax
from mocax.skeleton.landmarks import two_bone_legs

Pipeline = mocax.AugmentationPipeline


def knee_accelerations(clip):
    points = mocax.forward_kinematics(clip)
    hips, knees, ankles = (
        points[:, list(x)] for x in zip(*two_bone_legs(clip.skeleton), strict=True)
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


def test_real_feet_stay_planted_and_knees_do_not_pop(mocap):
    with (mocap / "actions/labels.csv").open() as file:
        walks = [row["file"] for row in csv.DictReader(file) if row["label"] == "walk"]
    assert_planted([mocax.load(mocap / "actions" / name) for name in walks])


def test_feet_are_planted_after_bone_scaling():
    clips = [mocax.samples.walk(60)] * 8
    draws = three_ways(clips, Pipeline([mocax.scale_bones]), Pipeline([]))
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
