"""Working out which joint is which part of a humanoid."""

import numpy as np
import pytest
from retarget_measures import load_labelled
from retarget_rigs import LIMBS, disguised

import mocax
from mocax.rigging.humanoid import NotHumanoidError, find_humanoid
from mocax.rigging.infer import observed_body
from mocax.rigging.posture import at_rest
from mocax.skeleton.symmetry import SIDES


def parts_of(clip):
    return find_humanoid(clip.skeleton, observed_body(clip))


def limbs_of(body):
    parts = ("thigh", "shin", "foot", "upper_arm", "forearm", "hand")
    return np.reshape([body.chains[f"{side}_{x}"][0] for side in SIDES for x in parts], (4, 3))


@pytest.fixture(scope="module")
def labelled(mocap):
    return load_labelled(mocap)


def test_every_part_of_the_ready_rigs_is_found():
    rig = mocax.ready_skeleton("smpl24")
    found = find_humanoid(rig, at_rest(rig)).named(rig.joint_names)
    assert {part: x for part, x in found.items() if not part.startswith("right")} == {
        "pelvis": ["pelvis"],
        "spine": ["spine1", "spine2", "spine3"],
        "neck": ["neck"],
        "head": ["head"],
        "left_thigh": ["left_hip"],
        "left_shin": ["left_knee"],
        "left_foot": ["left_ankle"],
        "left_toe": ["left_foot"],
        "left_collar": ["left_collar"],
        "left_upper_arm": ["left_shoulder"],
        "left_forearm": ["left_elbow"],
        "left_hand": ["left_wrist"],
    }


@pytest.mark.parametrize("has_helpers", [False, True])
def test_names_and_order_are_not_needed_and_helpers_do_no_harm(has_helpers):
    clip = mocax.retarget(mocax.samples.walk(30), to=mocax.ready_skeleton("mixamo"))
    named = parts_of(clip)
    hidden, place = disguised(clip, 0, limbs_of(named) if has_helpers else ())
    found = parts_of(hidden)
    assert len(named.chains) == 30
    assert {part: x[0] for part, x in found.chains.items()} == {
        part: place[x[0]] for part, x in named.chains.items()
    }


def test_misleading_names_lose_to_the_shape():
    clip = mocax.samples.walk(30)
    # Each joint of an arm has the name of the next one.
    moved = {"Shoulder": "UpperArm", "Arm": "Elbow", "ForeArm": "Wrist", "Hand": "Finger"}
    names = [
        next(
            (side + moved[x] for side in ("Left", "Right") for x in moved if name == side + x), name
        )
        for name in clip.skeleton.joint_names
    ]
    renamed = clip.replace(skeleton=clip.skeleton.replace(joint_names=names))
    np.testing.assert_array_equal(limbs_of(parts_of(renamed)), LIMBS)


def test_the_root_may_be_in_the_chest():
    names = ["Chest", "Head", "Belly", "Pelvis"]
    parents, bones = [None, "Chest", "Chest", "Belly"], [(0, 0, 0), (0, 20, 0), *[(0, -22, 0)] * 2]
    limbs = {
        "Chest": [(18, 0, 0), (29, 0, 0), (25, 0, 0)],
        "Pelvis": [(9, 0, 0), *[(0, -42, 0)] * 2],
    }
    for side, sign in (("Left", 1), ("Right", -1)):
        for base, chain in limbs.items():
            for number, (x, y, z) in enumerate(chain):
                parents.append(names[-1] if number else base)
                names.append(f"{side}{base[0]}{number}")
                bones.append((sign * x, y, z))
    rig = mocax.Skeleton.from_parents(names, parents, bones, world_up="+y")
    found = find_humanoid(rig, at_rest(rig)).named(names)
    assert (found["pelvis"], found["spine"]) == (["Pelvis"], ["Belly", "Chest"])
    assert (found["left_thigh"], found["right_hand"]) == (["LeftP0"], ["RightC2"])
    walk = mocax.samples.walk(20)
    points = mocax.forward_kinematics(mocax.retarget(walk, to=rig))
    assert np.abs(points[:, 1, 1] - 155).max() < 6


def test_what_a_rig_lacks_is_named():
    legs = mocax.select_joints(mocax.samples.walk(8), [0, *range(13, 21)])
    with pytest.raises(NotHumanoidError, match="two arms and two legs"):
        parts_of(legs)
    with pytest.raises(ValueError, match="needs bones"):
        find_humanoid(mocax.kinect_skeleton(), at_rest(mocax.kinect_skeleton()))


def test_real_limbs_are_found_from_motion_from_bones_alone_and_without_names(labelled):
    for name, (clip, limbs) in labelled.items():
        assert (limbs_of(parts_of(clip)) == limbs).all(), name
        assert (limbs_of(find_humanoid(clip.skeleton, at_rest(clip.skeleton))) == limbs).all(), name
        hidden, place = disguised(clip, 1)
        assert (limbs_of(parts_of(hidden)) == place[limbs]).all(), name


@pytest.mark.parametrize("name", ["bvh/dog_mann.bvh", "gltf/Fox.glb"])
def test_real_animals_are_not_humanoids(mocap, name):
    clip = mocax.load(mocap / name)
    for animal in (clip, disguised(clip, 0)[0]):
        with pytest.raises(NotHumanoidError):
            parts_of(animal)
