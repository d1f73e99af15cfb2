"""`Skeleton.limbs`: finding, correcting and storing it, and what reads it."""

import json
import pickle
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from retarget_measures import load_labelled
from retarget_rigs import LIMBS, disguised
from support import KEY, assert_close

import mocax
from mocax import Limb, Skeleton
from mocax.skeleton.ready import READY_SKELETONS
from mocax.skeleton.tree import depth_first

STORED = Path(__file__).with_name("stored")
ORDER = [("leg", "left"), ("leg", "right"), ("arm", "left"), ("arm", "right")]


def as_limbs(rows):
    """The limbs whose joints are `rows`, in the order of `LIMBS`."""
    joints = np.asarray(rows)[[0, 2, 1, 3]].tolist()
    return tuple(Limb(*kind, tuple(x)) for kind, x in zip(ORDER, joints, strict=True))


def names_of(rig):
    return [[rig.joint_names[x] for x in limb.joints] for limb in mocax.get_limbs(rig)]


def bare(rig, **fields):
    """The rig as the constructor gives it, with nothing inferred but `fields`."""
    kept = ("joint_names", "parents", "offsets", "end_sites", "end_site_offsets", "world_up")
    return Skeleton(**{name: getattr(rig, name) for name in kept} | fields)


def with_split_bones(clip):
    """The same motion with each thigh and shin cut in two, and named as MakeHuman does it."""
    rig = clip.skeleton
    names, parents, bones = list(rig.joint_names), list(rig.parents), list(rig.offsets)
    for side, (hip, knee, ankle) in zip("LR", LIMBS[::2], strict=True):
        for word, top, end in (("upperleg", hip, knee), ("lowerleg", knee, ankle)):
            names[top], parents[end], bones[end] = f"{word}01.{side}", len(names), bones[end] / 2
            names.append(f"{word}02.{side}")
            parents.append(top)
            bones.append(bones[end])
    still = np.tile(np.float32([1, 0, 0, 0]), (clip.frame_count, 4, 1))
    return clip.replace(
        joint_rot=np.concatenate([clip.joint_rot, still], axis=1),
        skeleton=Skeleton.from_parents(names, parents, np.array(bones), world_up="+y"),
    )


@pytest.fixture(scope="module")
def walk():
    return mocax.samples.walk(30)


@pytest.fixture(scope="module")
def corrected(walk):
    """A rig whose left arm starts at its collar, which no search would find."""
    left, right, _, arm = walk.skeleton.limbs
    own = Limb("arm", "left", ("LeftShoulder", "LeftForeArm", "LeftHand"))
    return walk.skeleton.replace(limbs=[own, arm, left, right])


@pytest.mark.parametrize("name", [x for x in READY_SKELETONS if not x.startswith("hand")])
def test_every_ready_rig_has_its_four_limbs(name):
    rig = mocax.ready_skeleton(name)
    words = {"leg": ("hip", "knee", "ankle"), "arm": ("shoulder", "elbow", "wrist")}
    if name == "mixamo":
        words = {"leg": ("UpLeg", "Leg", "Foot"), "arm": ("Arm", "ForeArm", "Hand")}
    spelling = {"mixamo": "{side}{word}", "kinect": "{word}{side}"}.get(name[:6], "{side}_{word}")
    assert rig.limbs == tuple(
        (
            kind,
            side,
            tuple(rig.joint_index(spelling.format(side=side, word=x)) for x in words[kind]),
        )
        for kind, side in ORDER
    )


@pytest.mark.parametrize("helpers", [(), LIMBS])
@pytest.mark.parametrize("seed", range(3))
def test_limbs_feet_and_parts_agree_without_names_and_among_twist_joints(walk, helpers, seed):
    hidden, place = disguised(walk, seed, helpers)
    rig = hidden.skeleton
    assert rig.limbs == as_limbs(place[LIMBS])
    assert [foot[0] for foot in rig.feet] == [leg.joints[2] for leg in rig.limbs[:2]]
    assert all(rig.body_parts[x] == f"{y.side}_{y.kind}" for y in rig.limbs for x in y.joints)


def test_bones_that_are_cut_in_two_are_one_bone_with_or_without_their_lengths(walk):
    rig = with_split_bones(walk).skeleton
    assert rig.limbs == as_limbs(LIMBS)
    assert Skeleton.from_parents(rig.joint_names, rig.parents).limbs == as_limbs(LIMBS)


def test_planting_bends_the_knee_of_a_leg_whose_bones_are_cut_in_two(walk):
    clean = with_split_bones(walk)
    noisy = clean.replace(root_pos=clean.root_pos - np.float32([0, 0.02, 0]))
    planted = mocax.plant_feet(noisy, reference=clean)
    is_turned = np.abs(planted.joint_rot - noisy.joint_rot).max(axis=(0, 2)) > 1e-4
    assert np.flatnonzero(is_turned).tolist() == LIMBS[::2].ravel().tolist()


def test_planting_and_retargeting_follow_corrected_limbs(walk, corrected):
    clean = with_split_bones(walk)
    lower = [
        x._replace(joints=(21 + 2 * i, *x.joints[1:]))
        for i, x in enumerate(clean.skeleton.limbs[:2])
    ]
    clean = clean.replace(skeleton=clean.skeleton.replace(limbs=lower))
    noisy = clean.replace(root_pos=clean.root_pos - np.float32([0, 0.02, 0]))
    planted = mocax.plant_feet(noisy, reference=clean)
    is_turned = np.abs(planted.joint_rot - noisy.joint_rot).max(axis=(0, 2)) > 1e-4
    assert np.flatnonzero(is_turned).tolist() == [14, 15, 18, 19, 21, 23]
    smpl = mocax.ready_skeleton("smpl22")
    assert mocax.Retargeter(corrected, smpl).joint_map["LeftShoulder"] == "left_shoulder"
    assert mocax.Retargeter(walk, smpl).joint_map["LeftArm"] == "left_shoulder"


def test_legs_that_hang_from_the_shoulders_are_fitted_in_place_and_measured_from_the_hip(walk):
    coco = mocax.keypoints.convert(walk, "coco17", joints={"nose": "Head"})
    assert_close(mocax.fit_rotations(coco).joint_pos[:, 11:], coco.joint_pos[:, 11:], 0.05)
    bones = walk.skeleton.offsets[LIMBS[0, 1:]]
    height = 0.05 * np.linalg.norm(bones, axis=1).sum()
    floor = float(coco.joint_pos[:, 15, 1].min())
    skate = mocax.metrics.foot_skate
    assert_close(skate(coco, floor=floor), skate(coco, floor=floor, height=height), 1e-5)


def test_positions_show_the_limbs_of_a_rig_with_neither_names_nor_bones(walk):
    rig = Skeleton.from_parents([f"j{x}" for x in range(21)], walk.skeleton.parents)
    assert rig.limbs is None
    clip = mocax.from_keypoints(mocax.forward_kinematics(walk), rig, fps=30)
    assert clip.skeleton.limbs == as_limbs(LIMBS)


def test_a_leg_with_no_ankle_ends_at_its_end_site(walk):
    rig, kept = walk.skeleton, [*range(15), 17, 18]
    cut = mocax.select_joints(walk, kept).skeleton
    tips = np.concatenate([cut.end_site_offsets, rig.offsets[[15, 19]]])
    sites = [*cut.end_sites, (cut.num_nodes, 14), (cut.num_nodes + 1, 16)]
    found = Skeleton.from_parents(
        cut.joint_names, cut.parents, cut.offsets, end_sites=sites, end_site_offsets=tips
    )
    assert [x.joints for x in found.limbs[:2]] == [
        (13, 14, cut.num_nodes),
        (15, 16, cut.num_nodes + 1),
    ]
    assert found.feet is None


def test_a_bare_skeleton_goes_by_its_names_and_its_feet(walk):
    rig = bare(walk.skeleton, lr_pairs=walk.skeleton.lr_pairs)
    assert rig.limbs is None
    assert tuple(mocax.get_limbs(rig)) == as_limbs(LIMBS)
    assert mocax.get_limbs(bare(rig)) == []
    assert mocax.get_limbs(bare(rig, feet=["RightFoot"])) == [Limb("leg", "right", (17, 18, 19))]


def test_each_named_foot_of_an_insect_gets_a_leg():
    legs = [(side, row) for row in "ABC" for side in ("Left", "Right")]
    names = ["Body", *(f"{side}{row}{x}" for side, row in legs for x in range(3))]
    parents = [None, *(x if x % 3 else 0 for x in range(18))]
    rig = Skeleton.from_parents(names, parents, feet=names[3::3])
    assert [(x.side, x.joints) for x in mocax.get_limbs(rig)] == [
        (side.lower(), (3 * i + 1, 3 * i + 2, 3 * i + 3)) for i, (side, _) in enumerate(legs)
    ]


def test_limbs_follow_new_pairs_and_a_correction_outlives_other_changes(walk, corrected):
    rig = walk.skeleton
    swapped = rig.replace(lr_pairs=[pair[::-1] for pair in rig.lr_pairs])
    assert swapped.limbs == as_limbs(LIMBS[[2, 3, 0, 1]])
    assert [limb[:2] for limb in corrected.limbs] == ORDER
    assert corrected.replace(feet=["LeftFoot", "RightFoot"]).limbs == corrected.limbs
    assert mocax.infer_rig(walk.replace(skeleton=corrected)).skeleton.limbs == corrected.limbs
    built = Skeleton.from_parents(rig.joint_names, rig.parents, rig.offsets, limbs=corrected.limbs)
    assert built.limbs == corrected.limbs


@pytest.mark.parametrize(
    ("limbs", "message"),
    [
        ([(13, 14, 15)], "must be like Limb"),
        ([("leg", "left", (13, 14))], "three joints"),
        ([("wing", "left", (13, 14, 15))], "kind"),
        ([("leg", "L", (13, 14, 15))], "side"),
        ([("leg", "left", (13, 14, "Paw"))], "no joint is called 'Paw'"),
        ([("leg", "left", (13, 14, 99))], "no joint 99"),
        ([("leg", "left", (15, 14, 13))], "each below the one before"),
        ([("leg", "left", (0, 14, 15))], "below the root"),
        ([("leg", "left", (13, 14, 15)), ("arm", "left", (14, 15, 16))], "share a joint"),
    ],
)
def test_bad_limbs_are_refused(walk, limbs, message):
    with pytest.raises(ValueError, match=message):
        walk.skeleton.replace(limbs=limbs)


def test_planting_names_the_remedy_for_a_foot_with_no_leg(walk):
    clip = walk.replace(skeleton=walk.skeleton.replace(limbs=[]))
    with pytest.raises(ValueError, match="limbs="):
        mocax.plant_feet(clip, reference=clip)


def test_selecting_joints_keeps_the_whole_limbs(walk, corrected):
    clip = walk.replace(skeleton=corrected)
    order = [0, *range(20, 0, -1)]
    assert names_of(mocax.select_joints(clip, order).skeleton) == names_of(corrected)
    assert names_of(jax.jit(lambda x: mocax.select_joints(x, order))(clip).skeleton) == names_of(
        corrected
    )
    # The corrected arm starts at a collar, which these lack.
    few = mocax.select_joints(clip, mocax.MIXAMO_15).skeleton
    assert sorted(names_of(few)) == sorted(names_of(walk.skeleton))
    armless = mocax.select_joints(walk, [x for x in range(21) if x not in (8, 12)]).skeleton
    assert names_of(armless) == names_of(walk.skeleton)[:2]


def test_a_hand_stands_in_for_a_wrist_that_was_not_selected(walk):
    clip = mocax.keypoints.convert(walk, "kinect20")
    kept = [x for x in clip.skeleton.joint_names if "Wrist" not in x]
    arm = names_of(mocax.select_joints(clip, kept).skeleton)[2]
    assert arm == ["ShoulderLeft", "ElbowLeft", "HandLeft"]


def test_whatever_is_found_on_a_random_tree_is_valid_and_survives_selection():
    random, words = (
        np.random.default_rng(0),
        ["Arm", "Leg", "Knee", "Foot", "Hand", "Twist", "Ik", ""],
    )
    for _ in range(150):
        names, parents, bones = ["root", "a", "b"], [-1, 0, 1], [*random.normal(size=(3, 3))]
        for number in range(random.integers(1, 14)):
            above = random.choice([random.integers(3), *[max(len(names) - 2, 0)] * 3])
            word, bone = random.choice(words), random.normal(size=3) * (random.random() < 0.9)
            names += [f"Left{word}{number}", f"Right{word}{number}"]
            parents += [above, above + (above > 2)]
            bones += [bone, bone * (-1, 1, 1)]
        rig = Skeleton.from_parents(
            names, parents, np.array(bones) if random.random() < 0.7 else None
        )
        clip = mocax.MotionArrays(
            root_pos=np.zeros((1, 3)), joint_pos=np.zeros((1, len(names), 3)), skeleton=rig
        )
        few = mocax.select_joints(
            clip, [0, *np.flatnonzero(random.random(len(names) - 1) < 0.8) + 1]
        )
        for found in (rig, few.skeleton, rig.replace(feet=[len(names) - 2, len(names) - 1])):
            limbs = mocax.get_limbs(found)
            assert [*found.replace(limbs=limbs).limbs] == limbs


def test_corrected_limbs_are_compared_stacked_and_stored(walk, corrected, tmp_path):
    clip = walk.replace(skeleton=corrected)
    assert corrected != walk.skeleton
    assert len({corrected, corrected.replace(limbs=corrected.limbs), walk.skeleton}) == 2
    assert mocax.stack([walk, clip, clip]).skeleton.limbs == corrected.limbs
    assert mocax.scale_bones(clip, key=KEY).skeleton.limbs == corrected.limbs
    for rig in (corrected, corrected.replace(limbs=None), corrected.replace(limbs=[])):
        assert pickle.loads(pickle.dumps(rig)) == rig
        assert mocax.build_fk_topology(json.loads(json.dumps(mocax.get_skeleton_info(rig)))) == rig
    mocax.save(walk, tmp_path / "walk.bvh")
    assert mocax.load(tmp_path / "walk.bvh", skeleton=corrected).skeleton.limbs == corrected.limbs


def test_skeletons_that_were_stored_without_limbs_get_them(walk):
    assert pickle.loads((STORED / "clip_v1.pickle").read_bytes()).skeleton.limbs == as_limbs(LIMBS)
    hidden, place = disguised(walk, 0, LIMBS)
    info = mocax.get_skeleton_info(hidden.skeleton)
    del info["limbs"]
    assert mocax.build_fk_topology(info).limbs == as_limbs(place[LIMBS])
    batch = mocax.stack([hidden, hidden]).skeleton
    opened = object.__new__(Skeleton)
    opened.__setstate__({name: x for name, x in vars(batch).items() if name != "limbs"})
    assert opened == batch


def test_every_real_humanoid_has_the_labelled_limbs_also_when_stored_without_them(mocap):
    for name, (clip, limbs) in load_labelled(mocap).items():
        assert clip.skeleton.limbs == as_limbs(limbs), name
        info = mocax.get_skeleton_info(clip.skeleton)
        del info["limbs"]
        assert mocax.build_fk_topology(info) == clip.skeleton, name


@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("bvh/dog_mann.bvh", "LeftUpLeg LeftLeg LeftFoot, LeftArm LeftForeArm LeftHand"),
        ("characters/mesh2motion_human.glb", "thigh_l calf_l foot_l, upperarm_l lowerarm_l hand_l"),
        # Its feet hang from its root, and its ears are as long as its arms.
        (
            "characters/quaternius_platformer.glb",
            "UpperLeg.L LowerLeg.L Foot.L, UpperArm.L LowerArm.L Fist.L",
        ),
        ("hard/leap_right_hand.bvh", ""),
    ],
)
def test_real_animals_characters_and_hands_have_only_their_own_limbs(mocap, name, left):
    with warnings.catch_warnings(action="ignore"):
        rig = mocax.load(mocap / name, take=0 if name.endswith("glb") else None).skeleton
    assert ", ".join(map(" ".join, names_of(rig)[::2])) == left


def test_cmus_wrist_between_the_radius_and_the_hand_is_a_twist_joint():
    """In CMU's ASF files "lwrist" lies two thirds of the way down the forearm, and only rolls."""
    rig = mocax.samples.walk(2).skeleton
    names, parents, bones = list(rig.joint_names), list(rig.parents), list(rig.offsets)
    for side, (shoulder, elbow, hand) in zip("lr", LIMBS[1::2], strict=True):
        names[shoulder], names[elbow], names[hand] = (
            side + x for x in ("humerus", "radius", "hand")
        )
        names.append(f"{side}wrist")
        parents.append(elbow)
        bones.append(bones[hand] * 2 / 3)
        parents[hand], bones[hand] = len(names) - 1, bones[hand] / 3
    order = depth_first(tuple(parents), 0)
    for offsets in (np.array(bones)[order], None):
        cmu = Skeleton.from_parents(
            [names[x] for x in order], [-1, *(order.index(parents[x]) for x in order[1:])], offsets
        )
        assert names_of(cmu)[2:] == [[x + y for y in ("humerus", "radius", "hand")] for x in "lr"]
