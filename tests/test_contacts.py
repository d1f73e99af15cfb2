"""Foot contacts. The generated walk keeps the ball of each foot still for 60% of a stride."""

import jax
import numpy as np
import pytest
from support import assert_close, padded

import mocax

SWAPPED = [2, 3, 0, 1]


def scaled(clip, factor):
    rig = clip.skeleton
    bones = {name: getattr(rig, name) * factor for name in ("offsets", "end_site_offsets")}
    return clip.replace(root_pos=clip.root_pos * factor, skeleton=rig.replace(**bones))


def agreement(a, b):
    return np.mean(np.asarray(a) == np.asarray(b))


@pytest.mark.parametrize("fps", [20, 30, 120])
def test_toes_are_planted_while_they_bear_weight(fps):
    labels = mocax.foot_contacts(mocax.samples.walk(5 * fps, fps=fps))
    for column, delay in ((1, 0), (3, 0.5)):
        phase = (np.arange(5 * fps) * 0.9 / fps - delay) % 1
        assert labels[(phase > 0.06) & (phase < 0.56), column].all()
        assert not labels[(phase > 0.66) & (phase < 0.94), column].any()


def test_standing_is_planted_and_the_top_of_a_jump_is_not():
    clip = mocax.samples.wave(60)
    assert mocax.foot_contacts(clip).all()
    lift = np.maximum(0.4 - 4.9 * ((np.arange(60) - 30) / 30) ** 2, 0)
    labels = mocax.foot_contacts(clip.replace(root_pos=clip.root_pos + lift[:, None] * (0, 1, 0)))
    assert not labels[lift > 0].any()
    assert labels[:18].all()


def test_neither_units_nor_the_floors_level_matter():
    clip = mocax.samples.walk(dtype=np.float64)
    for other in (scaled(clip, 100), scaled(clip, 1e-3), clip.replace(root_pos=clip.root_pos + 7)):
        assert_close(mocax.foot_contacts(other), mocax.foot_contacts(clip), 0)


def test_contacts_follow_a_mirror_and_a_speed_change():
    clip = mocax.samples.walk()
    labels = mocax.foot_contacts(clip)
    assert agreement(labels, labels[:, SWAPPED]) < 0.3
    assert_close(mocax.foot_contacts(mocax.mirror(clip)), labels[:, SWAPPED], 0)
    faster = mocax.speed_perturbation_arrays(clip, factor=1.2)
    performed_so = mocax.samples.walk(75, tempo=0.9 * 89 / 74)
    assert agreement(mocax.foot_contacts(faster), mocax.foot_contacts(performed_so)) > 0.98


def test_positions_alone_serve_and_a_missing_keypoint_is_not_a_label():
    clip = mocax.samples.walk(representation=None, include_positions=True)
    assert_close(mocax.foot_contacts(clip), mocax.foot_contacts(mocax.samples.walk()), 0)
    points = np.array(clip.joint_pos)
    points[40, mocax.get_feet(clip.skeleton)[1][1]] = np.nan
    frames, columns = np.nonzero(np.isnan(mocax.foot_contacts(clip.replace(joint_pos=points))))
    assert (set(frames), set(columns)) == ({39, 40, 41}, {2, 3})


def test_a_foot_with_no_toe_joint_may_stand_on_its_tip():
    clip = mocax.samples.walk()
    rig, labels = clip.skeleton, mocax.foot_contacts(clip)
    toes = [toe for _, toe in mocax.get_feet(rig)]
    toeless = mocax.select_joints(clip, [x for x in rig.joint_names if "Toe" not in x])
    ankles = [ankle for (ankle,) in mocax.get_feet(toeless.skeleton)]
    sites = list(enumerate(ankles, toeless.skeleton.num_joints))
    tipped = toeless.skeleton.replace(end_sites=sites, end_site_offsets=rig.offsets[toes])
    either = np.maximum(labels[:, ::2], labels[:, 1::2])
    assert agreement(labels[:, ::2], either) < 1
    assert_close(mocax.foot_contacts(toeless.replace(skeleton=tipped)), either, 0)


@pytest.mark.optimised
def test_thresholds_may_be_traced_and_a_bad_one_gives_nan():
    clip = padded(mocax.samples.walk(40), 50)
    contacts = jax.jit(lambda speed: mocax.foot_contacts(clip, max_speed=speed))
    assert_close(contacts(0.5)[:40], mocax.foot_contacts(mocax.trim(clip)), 0)
    assert not contacts(0.5)[40:].any()
    assert contacts(5.0).sum() > contacts(0.5).sum()
    assert np.isnan(contacts(-1.0)).all()


def test_what_contacts_lack_is_named():
    clip = mocax.samples.walk(8)
    with pytest.raises(ValueError, match="fps="):
        mocax.foot_contacts(clip.replace(fps=None))
    with pytest.raises(ValueError, match="max_height"):
        mocax.foot_contacts(clip, max_height=0)
    assert mocax.foot_contacts(clip.replace(skeleton=clip.skeleton.replace(feet=[]))).shape == (
        8,
        0,
    )


@pytest.mark.parametrize(
    "name", ["actions/07_01.bvh", "bvh/accad_male1_b3_walk.bvh", "bvh/dog_mann.bvh"]
)
def test_real_feet_are_planted_about_half_of_the_time_at_any_rate(mocap, name):
    clip = mocax.load(mocap / name)
    labels = mocax.foot_contacts(clip)
    assert np.all((labels.mean(axis=0) > 0.3) & (labels.mean(axis=0) < 0.75))
    doubled = mocax.foot_contacts(mocax.resample(clip, fps=2 * clip.fps))
    assert agreement(doubled[::2], labels) > 0.98
