"""Files from many producers, against reference values from an independent reader."""

import json
import re
import warnings

import jax
import numpy as np
import pybvh
import pytest
from scipy.spatial.transform import Rotation
from support import (
    KEY,
    anonymous,
    assert_close,
    assert_same_motion,
    bend_axis,
    body_height,
    matrices_of,
    positions_by_name,
    reflected,
    tipped,
    uninferred,
)

import mocax


@pytest.fixture(scope="module")
def files(mocap):
    expected = json.loads((mocap / "bvh/expected.json").read_text())
    assert len(expected) >= 25
    with warnings.catch_warnings(action="ignore"):
        return [(name, mocax.load(mocap / "bvh" / name), facts) for name, facts in expected.items()]


@pytest.fixture(scope="module")
def fbx_files(mocap):
    with pytest.MonkeyPatch.context() as patch:
        # Makes any use of freed memory in ufbx's binding a crash.
        patch.setenv("PYTHONMALLOC", "debug")
        clips = {path.name: mocax.load(path) for path in sorted(mocap.glob("fbx/*.fbx"))}
    assert len(clips) >= 8
    return clips


@pytest.fixture(scope="module")
def bodies(files, fbx_files):
    """Every clip of a person or an animal."""
    people = {name: clip for name, clip in fbx_files.items() if not name.startswith("maya")}
    return {name: clip for name, clip, _ in files} | people


@pytest.fixture(scope="module")
def mirrors(bodies):
    """Each clip mirrored once and twice."""
    mirror = jax.jit(mocax.mirror)
    once = {name: mocax.trim(mirror(clip)) for name, clip in bodies.items()}
    return {name: (clip, mocax.trim(mirror(clip))) for name, clip in once.items()}


def test_positions_frames_and_rates(files):
    for name, clip, facts in files:
        assert (clip.length, clip.fps) == (facts["frames"], pytest.approx(facts["fps"], 1e-3)), name
        expected = np.stack([facts["positions"][joint] for joint in clip.skeleton.joint_names], 1)
        assert_close(mocax.forward_kinematics(clip)[facts["at"]], expected, 1e-4 * facts["height"])


def test_up_axes_and_pairs(files):
    for name, clip, facts in files:
        rig = clip.skeleton
        pairs = [[rig.joint_names[joint] for joint in pair] for pair in rig.lr_pairs]
        assert (rig.world_up, sorted(pairs)) == (facts["up"], sorted(facts["pairs"])), name


def test_fbx_positions_match_blenders_on_keyed_frames(mocap, fbx_files):
    keyed = {"unreal_walk.fbx": [0, -1], "motionbuilder_run.fbx": slice(0, None, 2)}
    for name, clip in fbx_files.items():
        with np.load(mocap / "fbx" / name.replace(".fbx", ".blender.npz")) as blender:
            frames = keyed.get(name, slice(None))
            positions = positions_by_name(clip, blender["names"])
            assert_close(positions[frames], blender["positions"][frames], 1e-5)
            assert clip.fps == (29 if name == "unreal_walk.fbx" else blender["fps"]), name


def test_mixamo_characters_share_a_rig_whatever_their_prefix(mocap, fbx_files):
    walk, own = fbx_files["mixamo_walking.fbx"], fbx_files["mixamo_stand_up_rig1.fbx"]
    other = mocax.load(mocap / "fbx/mixamo_stand_up_rig1.fbx", skeleton=walk.skeleton)
    assert mocax.stack([walk, other]).length.tolist() == [32, 249]
    ours, theirs = (mocax.select_joints(clip, mocax.MIXAMO_15) for clip in (own, other))
    assert_close(mocax.forward_kinematics(ours), mocax.forward_kinematics(theirs), 1e-6)


def test_only_the_trunk_is_unpaired_in_fbx_rigs(bodies):
    for name in (name for name in bodies if name.endswith(".fbx")):
        rig = bodies[name].skeleton
        for joint in np.delete(rig.joint_names, np.ravel(rig.lr_pairs)):
            assert re.search("(?i)hips|pelvis|spine|neck|head|ik_.*(root|gun)", joint), name


def test_feet_and_parts(bodies):
    for name, clip in bodies.items():
        rig, parts = clip.skeleton, mocax.get_body_partitions(clip.skeleton)
        left, right, *front = feet = mocax.get_feet(rig)
        assert len(front) == (2 if name.startswith("dog") else 0), name
        assert ({*left} <= {*parts["left_leg"]}, {*right} <= {*parts["right_leg"]}) == (True, True)
        assert all(parts[part] for part in parts if part != "other"), name
        assert re.search("(?i)foot|ankle", rig.joint_names[left[0]]), name
        heights = mocax.forward_kinematics(clip)[..., "xyz".index(rig.world_up[1])]
        lowest = np.median(heights[:, np.concatenate(feet)].min(axis=1) - heights[:, 0])
        assert lowest < 0, name


def test_rigs_are_understood_with_their_names_removed(bodies):
    for name, clip in bodies.items():
        rig, found = clip.skeleton, mocax.infer_rig(anonymous(clip)).skeleton
        assert (found.world_up, found.feet[:2]) == (rig.world_up, tuple(mocax.get_feet(rig)[:2]))
        assert {*found.lr_pairs} <= {*rig.lr_pairs}, name
        for left, _ in {*rig.lr_pairs} - {*found.lr_pairs}:
            assert re.match("ik_|eye|orbicularis", rig.joint_names[left]), name


@pytest.mark.parametrize("frames", [25, 100, 249])
def test_the_up_axis_of_a_clip_that_starts_lying_down(fbx_files, frames):
    clip = uninferred(fbx_files["mixamo_stand_up_rig1.fbx"].replace(length=frames))
    for heading in (0, 90, 180, 270):
        for up, tilt in {"+y": 0, "+z": 90}.items():
            turned = tipped(clip, Rotation.from_euler("yx", [heading, tilt], degrees=True))
            assert mocax.infer_rig(turned).skeleton.world_up == up


def expected_mirror(clip):
    rig = clip.skeleton
    return reflected(mocax.forward_kinematics(clip), rig.lr_pairs, rig.lateral_axis)


@pytest.mark.exhaustive
def test_the_mirror_is_exact_and_undoes_itself(bodies, mirrors):
    for name, clip in bodies.items():
        once, twice = mirrors[name]
        assert_close(
            mocax.forward_kinematics(once), expected_mirror(clip), 1e-5 * body_height(clip)
        )
        assert_same_motion(twice, clip)
        assert twice.skeleton == clip.skeleton


def test_the_mirror_means_the_same_on_the_original_rig(files, mirrors):
    for name, clip, facts in files:
        on_rig = mocax.forward_kinematics(mirrors[name][0].replace(skeleton=clip.skeleton))
        error = np.linalg.norm(on_rig - expected_mirror(clip), axis=-1).max() / facts["height"]
        assert error < (0.001 if name.startswith("bandai") else 0.035), name


def test_knees_and_elbows_bend_the_way_they_did(bodies, mirrors):
    hinge = (
        r"(?i)((left|right)leg|forearm|knee|elbow|shin|lo(w_|wer)?(leg|arm)(01)?|calf)([._][lr])?$"
    )
    for name, clip in bodies.items():
        on_rig = mirrors[name][0].replace(skeleton=clip.skeleton)
        joints = [j for j, x in enumerate(clip.skeleton.joint_names) if re.search(hinge, x)]
        assert len(joints) == 4, name
        for joint in joints:
            # Half a twist would give -1. A performer's own two elbows differ by up to 35 degrees.
            assert bend_axis(clip, joint) @ bend_axis(on_rig, joint) > 0.8, name


def test_saved_clips_load_again_here_and_in_pybvh(bodies, fbx_files, tmp_path):
    for name, clip in (bodies | fbx_files).items():
        path = tmp_path / f"{name}.bvh"
        mocax.save(clip, path)
        again, rig = mocax.load(path), clip.skeleton
        # A rig with a rest pose is saved on other joint frames, which `skeleton=` undoes.
        assert_same_motion(mocax.load(path, skeleton=rig) if rig.rest_pose else again, clip)
        assert (again.fps, again.skeleton.joint_names) == (clip.fps, rig.joint_names)
        if name in bodies:
            assert (again.skeleton.world_up, again.skeleton.lr_pairs) == (
                rig.world_up,
                rig.lr_pairs,
            )
        if clip.joint_trans is None:
            bvh = pybvh.read_bvh_file(path, warn_on_world_up_disagreement=False)
            assert_close(
                bvh.joint_positions(), mocax.forward_kinematics(clip), 1e-5 * body_height(clip)
            )


def test_smpl_parameters_give_the_motion_of_the_same_take_as_bvh(mocap, bodies):
    bvh = bodies["smpl_to_bvh_aistpp.bvh"]
    leg, arm = ["UpLeg", "Leg", "Foot", "Toe"], ["Shoulder", "Arm", "ForeArm", "Hand"]
    spine = ["Spine", "Spine1", "Spine2", "Neck"]
    names = [
        "Hips",
        *(
            x
            for bone, up in zip(leg, spine, strict=True)
            for x in (f"Left{bone}", f"Right{bone}", up)
        ),
    ]
    names += [side + bone for bone in arm for side in ("Left", "Right")]
    names.insert(15, "Head")
    offsets = bvh.skeleton.offsets[[bvh.skeleton.joint_index(name) for name in names]]
    (path,) = mocap.glob("keypoints/aistpp_*.npz")
    clip = mocax.from_smpl(path, offsets=offsets)
    assert (clip.length, clip.fps, clip.skeleton.world_up) == (720, 60, "+y")
    assert_close(mocax.forward_kinematics(clip)[:240], positions_by_name(bvh, names), 1e-4)


def test_real_keypoints_fit_the_ready_skeletons(mocap):
    tables = [np.loadtxt(path) for path in sorted(mocap.glob("keypoints/*Kinect*.txt"))]
    takes = [(table.reshape(-1, 25, 7)[..., :3], mocax.kinect_skeleton()) for table in tables]
    takes.append((np.load(mocap / "humanml3d/new_joints/012314.npy"), mocax.smpl_skeleton(22)))
    assert len(takes) == 4
    for points, skeleton in takes:
        assert mocax.from_keypoints(points, skeleton).skeleton.world_up == "+y"
        bones = np.linalg.norm(points - points[:, skeleton.parents], axis=-1).mean(axis=0)
        assert bones[1:].max() < 0.5
        assert_close(*bones[np.transpose(skeleton.lr_pairs)], 0.03)


@pytest.mark.parametrize("name", ["dog_mann.bvh", "games105_walk60.bvh", "cmu_daz_05_20.bvh"])
def test_from_bvh_does_not_inherit_pybvhs_wrong_guesses(mocap, name):
    bvh = pybvh.read_bvh_file(mocap / "bvh" / name, warn_on_world_up_disagreement=False)
    assert mocax.MotionArrays.from_bvh(bvh) == mocax.load(mocap / "bvh" / name)


@pytest.mark.optimised
@pytest.mark.exhaustive
def test_a_folder_of_actors_loads_separately_stacks_and_augments(mocap):
    paths = sorted((mocap / "actions").glob("*.bvh"))
    clips = [mocax.load(path, "6d", include_positions=True) for path in paths]
    batch = mocax.stack(clips)
    pipeline = mocax.AugmentationPipeline.standard(clips[0].skeleton, speed_factor_range=None)
    for out, clip in zip(mocax.unstack(pipeline.batch(batch, key=KEY)), clips, strict=True):
        assert out.length == clip.length
        assert_same_motion(out, out.replace(joint_pos=mocax.forward_kinematics(out)))
        assert_close(out.root_pos[:, 1], clip.root_pos[:, 1], 0)


def test_the_rest_axes_are_the_roots_own_top_and_front(bodies):
    expected = {
        "dog_mann.bvh": ("+y", "-x"),
        "lafan1_excerpt.bvh": ("+x", "+y"),
        "bandai_1_walk_normal_001.bvh": ("+x", "+z"),
        "accad_male1_b3_walk.bvh": ("+x", "-y"),
        "makehuman_walk1.bvh": ("+z", "-y"),
    }
    for name, clip in bodies.items():
        info = mocax.get_skeleton_info(clip.skeleton)
        axes = info["rest_up"], info["rest_forward"]
        assert axes[0][1] != axes[1][1], name
        assert axes == expected.get(name, axes), name


def test_bipeds_that_run_along_z_still_do_in_the_mirror(mocap, bodies):
    for clip in (mocax.load(mocap / "hard/spoox_run.fbx"), bodies["motionbuilder_run.fbx"]):
        assert clip.skeleton.lateral_axis == "+x"
        # Sliding joints would stand in for the bones.
        clip = clip.replace(joint_trans=None)
        mirrored = mocax.trim(mocax.mirror(clip, lateral_axis="+x"))
        assert_close(mirrored.root_pos[:, 2], clip.root_pos[:, 2], 0)
        on_rig = mocax.forward_kinematics(mirrored.replace(skeleton=clip.skeleton))
        # The two sides of the second rig differ by some millimetres.
        assert_close(on_rig, expected_mirror(clip), 0.01)
        # The pelvis keeps its quarter turn below the root.
        assert_close(matrices_of(mirrored)[:, 1].mean(0), matrices_of(clip)[:, 1].mean(0), 0.05)


def test_a_rig_whose_names_are_a_mirror_image_is_turned_to_face_forward(mocap):
    clip = mocax.canonicalize(mocax.load(mocap / "hard/kinect_openni.bvh"))
    hip, knee, ankle = positions_by_name(clip, ["HipLeft", "KneeLeft", "AnkleLeft"]).mean(axis=0)
    assert knee[2] > max(hip[2], ankle[2])
    assert mocax.infer_rig(uninferred(clip.replace(length=1))).skeleton.lr_pairs == (
        clip.skeleton.lr_pairs
    )
