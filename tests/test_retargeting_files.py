"""Retargeting between real rigs. `benchmarks/retargeting.py` measures every pair of them."""

import numpy as np
import pytest
from retarget_measures import (
    assert_within_limits,
    cut_errors,
    degrees_apart,
    degrees_between,
    errors_of_pairs,
    limb_bones,
    load_labelled,
    upright_points,
)
from retarget_rigs import random_turns, reframed
from support import assert_close, assert_same_motion

import mocax


@pytest.fixture(scope="module")
def labelled(mocap):
    return load_labelled(mocap)


@pytest.mark.exhaustive
def test_every_file_is_a_source_and_a_target(labelled):
    names = [*labelled]
    pairs = [(x, names[(i + step) % 30]) for i, x in enumerate(names) for step in (7, 19)]
    assert_within_limits(errors_of_pairs(labelled, pairs))


def test_no_third_of_a_file_turns_a_joint_by_five_degrees(labelled):
    other = mocax.retarget(mocax.samples.walk(20), to=mocax.ready_skeleton("mixamo"))
    for name, (clip, _) in labelled.items():
        assert cut_errors(clip, other, 3).max() < 5, name


def test_every_file_returns_from_its_own_rig(labelled):
    for clip, _ in labelled.values():
        assert_same_motion(mocax.retarget(clip, to=clip.skeleton), clip, 1e-3)


def test_an_actor_s_other_clip_is_the_same_rig(labelled):
    clip, other = (labelled[f"bvh/mocopi_{x}.bvh"].clip for x in ("jump", "chair"))
    assert degrees_apart(mocax.retarget(clip, to=other, plant_feet=False), clip).max() < 0.1


def test_random_joint_frames_are_worked_out_from_other_takes(mocap):
    clip, *others = (mocax.load(mocap / f"actions/16_{x}.bvh") for x in ("01", "15", "35", "17"))
    frames = random_turns(clip.skeleton.num_joints, 0)
    truth, *shown = (reframed(x, frames, 5.6, True) for x in (clip, *others))
    out = mocax.retarget(clip, to=shown)
    errors = dict(
        zip(clip.skeleton.joint_names, degrees_apart(out, truth).mean(axis=0), strict=True)
    )
    for name in ("LeftUpLeg", "LeftLeg", "RightArm", "RightForeArm"):
        assert errors[name] < 0.1, name
    # No bone shows these joints' twist, so it comes from the other takes' mean pose.
    for name in ("Hips", "Spine1", "Head", "LeftFoot", "RightFoot"):
        assert errors[name] < 10, name
    assert_close(upright_points(out), upright_points(truth), 0.01)


def test_one_take_on_two_real_rigs_agrees(labelled):
    daz, motionbuilder = (labelled[f"bvh/cmu_{x}_05_20.bvh"].clip for x in ("daz", "mb2010"))
    errors = degrees_apart(mocax.retarget(motionbuilder, to=daz), daz).mean(axis=0)
    # The two files' forearms point 20 degrees apart, so what lies beyond them cannot agree.
    for name in ("hip", "chest", "head", "lCollar", "rShldr", "lThigh", "rShin", "lFoot", "rFoot"):
        assert errors[daz.skeleton.joint_index(name)] < 10, name


@pytest.mark.parametrize(
    "name", ["hard/kinect_openni.bvh", "hard/spoox_run.fbx", "gltf/CesiumMan.glb"]
)
def test_a_walk_returns_from_an_odd_rig(labelled, mocap, name):
    walk, limbs = labelled["bvh/accad_male1_b3_walk.bvh"]
    odd = mocax.load(mocap / name)
    # On such a body the hands may brush the hips, which would count as a contact on the way back.
    back = mocax.Retargeter(odd, walk, keep_contacts=False)(
        mocax.retarget(walk, to=odd, keep_contacts=False)
    )
    assert degrees_between(limb_bones(back, limbs), limb_bones(walk, limbs)).mean() < 3
    assert degrees_apart(back, walk)[:, [0, 5, *limbs.ravel()]].mean() < 3


def test_a_dog_drives_a_fox(mocap):
    dog, fox = mocax.load(mocap / "bvh/dog_mann.bvh"), mocax.load(mocap / "gltf/Fox.glb")
    with pytest.raises(ValueError, match="four legs"):
        mocax.retarget(dog, to=fox)
    chains = {
        ("Hips", "Spine1", "Neck", "Head"): ("Hip_01", "Spine02_03", "Neck_04", "Head_05"),
        ("LeftArm", "LeftForeArm", "LeftHand"): (
            "LeftUpperArm_09",
            "LeftForeArm_010",
            "LeftHand_011",
        ),
        ("RightArm", "RightForeArm", "RightHand"): (
            "RightUpperArm_06",
            "RightForeArm_07",
            "RightHand_08",
        ),
        ("LeftUpLeg", "LeftLeg", "LeftFoot"): ("LeftLeg01_015", "LeftLeg02_016", "LeftFoot01_017"),
        ("RightUpLeg", "RightLeg", "RightFoot"): (
            "RightLeg01_019",
            "RightLeg02_020",
            "RightFoot01_021",
        ),
    }
    joint_map = {
        a: f"b_{b}" for own, other in chains.items() for a, b in zip(own, other, strict=True)
    }
    out = mocax.retarget(dog, to=fox, joint_map=joint_map, plant_feet=False)
    ours = np.reshape([dog.skeleton.joint_index(x) for x in joint_map][4:], (4, 3))
    theirs = np.reshape([fox.skeleton.joint_index(x) for x in joint_map.values()][4:], (4, 3))
    assert degrees_between(limb_bones(dog, ours), limb_bones(out, theirs)).max() < 0.1
    heights = upright_points(mocax.retarget(dog, to=fox, joint_map=joint_map))[..., 1]
    assert abs(np.median(heights.min(axis=1))) < 0.1 * heights.max()
