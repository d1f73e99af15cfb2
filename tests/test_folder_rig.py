"""One rig for many clips: which clips share one, and the unit, axes and rate that they get."""

import re
import shutil

import jax
import numpy as np
import pytest
from corpora import LENGTHS, NAMES, Height, actor, save
from scipy.spatial.transform import Rotation
from support import KEY, assert_close
from typer.testing import CliRunner

import mocax
from mocax.cli import app
from mocax.cli.preview import cut_windows
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.search import find_clip_files
from mocax.data.reading.sources import read_largest_group
from mocax.kinematics.selection import keep_joints

ARMS = ("LeftArm", "RightArm")
SIDES = {"Left": "Right", "Right": "Left"}


def with_turned_frames(clip, names=ARMS, degrees=90):
    """The very same motion on a rig whose joints `names` have their frames turned about z."""
    rig, turn = clip.skeleton, Rotation.from_euler("z", degrees, degrees=True)
    quat, multiply = turn.as_quat(scalar_first=True), mocax.rotations.quat_multiply
    joints = [rig.joint_index(name) for name in names]
    below = np.isin(rig.parents, joints)
    offsets, rotations = np.array(rig.offsets), np.array(clip.joint_rot)
    offsets[below] = turn.apply(offsets[below])
    rotations[:, joints] = multiply(rotations[:, joints], quat * (1, -1, -1, -1))
    rotations[:, below] = multiply(quat, rotations[:, below])
    turned = clip.replace(joint_rot=rotations, skeleton=rig.replace(offsets=offsets))
    assert_close(mocax.forward_kinematics(turned), mocax.forward_kinematics(clip), 1e-9)
    return turned


def scaled(clip, factor):
    bones = jax.tree.map(lambda x: x * factor, clip.skeleton)
    return clip.replace(root_pos=clip.root_pos * factor, skeleton=bones)


@pytest.mark.parametrize("degrees", [45, 90, 180])
def test_clips_with_other_joint_frames_are_never_merged(tmp_path, degrees):
    ours, theirs = actor(0), with_turned_frames(actor(0), degrees=degrees)
    save(theirs, tmp_path / "theirs.bvh")
    for merge in (
        lambda: mocax.stack([ours, theirs]),
        lambda: mocax.MotionDataset.from_clips([ours, theirs]),
        lambda: mocax.load(tmp_path / "theirs.bvh", skeleton=ours.skeleton),
        lambda: mocax.MotionArrays.from_bvh(theirs.to_bvh(), skeleton=ours.skeleton),
        lambda: mocax.swap_time_span(ours, theirs, fraction=0.5, key=KEY),
        lambda: mocax.Normalizer.fit([ours, theirs], mocax.FeatureSpec()),
    ):
        with pytest.raises(ValueError, match=f"joint frames .*Arm' point {degrees} degrees apart"):
            merge()


@pytest.mark.parametrize(
    "options", [{}, {"target_world_up": "+z"}, {"skeleton": actor(1).skeleton}]
)
def test_a_file_with_other_joint_frames_is_outvoted(folder, options):
    save(with_turned_frames(actor(0)), folder / "01_01.bvh")
    with pytest.raises(ValueError, match=r"1 file:\n.*01_01.bvh: .*another rig: the joint frames"):
        mocax.MotionDataset(folder, **options)
    with pytest.warns(UserWarning, match="skipped 1 file"):
        assert mocax.MotionDataset(folder, skip_errors=True, **options).names == NAMES[1:]


def test_positions_alone_do_not_depend_on_joint_frames(folder):
    save(with_turned_frames(actor(0)), folder / "01_01.bvh")
    dataset = mocax.MotionDataset(folder, representation=None, include_positions=True)
    batch = mocax.stack(sample["motion"] for sample in dataset)
    assert_close(batch.joint_pos[0, : LENGTHS[0]], mocax.forward_kinematics(actor(0)), 1e-5)


def test_a_prop_a_handle_and_the_hips_may_lie_anywhere():
    names = ["Root", "Hips", "LeftLeg", "RightLeg", "LeftHand", "RightHand", "Sword", "ik_foot"]
    offsets = np.float32([[0, 0, 0], [0, 1, 0], *[[1, 0, 0], [-1, 0, 0]] * 2, *[[0, 0, 1]] * 2])
    rig = mocax.Skeleton.from_parents(names, [-1, 0, 1, 1, 1, 1, 5, 0], offsets)
    clip = mocax.MotionArrays(
        root_pos=np.zeros((1, 3)), joint_rot=np.zeros((1, 8, 3)), skeleton=rig
    )
    moved = offsets.copy()
    moved[[1, 6, 7]] = 5, 0, 0
    batch = mocax.stack([clip, clip.replace(skeleton=rig.replace(offsets=moved))])
    assert_close(batch.skeleton.offsets, [offsets, moved], 0)


@pytest.mark.parametrize(
    "names", [("lafan1_excerpt", "smpl_to_bvh_aistpp"), ("geno_stance", "zeroeggs_067_speech")]
)
def test_real_rigs_that_share_only_their_joint_names_differ(mocap, names):
    first, second = (mocap / "bvh" / f"{name}.bvh" for name in names)
    with pytest.raises(ValueError, match="joint frames"):
        mocax.load(second, skeleton=mocax.load(first).skeleton)
    targets = {"target_fps": 30, "target_unit": "m", "unit": "cm"}
    with pytest.raises(ValueError, match="another rig: the joint frames"):
        mocax.MotionDataset(mocap / "bvh", filter_fn=names.__contains__, **targets)


def test_any_real_actor_can_stand_for_the_others(mocap):
    paths = {path.stem.split("_")[0]: path for path in (mocap / "actions").glob("*.bvh")}
    clips = [mocax.load(path).replace(length=1) for path in paths.values()]
    for first in clips:
        assert mocax.stack([first, *clips]).root_pos.shape == (19, 1, 3)


@pytest.mark.parametrize(
    "options",
    [
        {"target_unit": "m"},
        {"target_unit": "mm", "unit": "cm", "target_world_up": "+z"},
        {"target_unit": "m", "skeleton": scaled(actor(0), 100).skeleton},
    ],
)
def test_the_skeleton_has_the_unit_and_axes_of_the_clips(tmp_path, options):
    save(scaled(actor(0), 100), tmp_path / "clips/walk.bvh")
    dataset = mocax.MotionDataset(tmp_path / "clips", **options)
    corpus = mocax.preprocess_directory(tmp_path / "clips", tmp_path / "all.npz", **options)
    assert dataset.skeleton == dataset[0]["motion"].skeleton
    assert mocax.MotionDataset.from_preprocessed(corpus).skeleton == dataset.skeleton
    stored = mocax.build_fk_topology(corpus["skeleton_info"])
    assert_close(stored.bone_offsets, dataset.skeleton.bone_offsets, 0)


def test_the_skeleton_comes_from_a_file_that_is_served(folder):
    save(scaled(actor(0), 7), folder / "01_01.bvh")
    with pytest.warns(UserWarning, match="unit cannot be told"):
        dataset = mocax.MotionDataset(folder, target_unit="cm", skip_errors=True)
    assert dataset.skeleton in [sample["motion"].skeleton for sample in dataset]


def test_a_rig_with_no_legs_is_asked_for_its_unit(tmp_path):
    save(mocax.select_joints(actor(0), ["LeftArm", "LeftForeArm", "LeftHand"]), tmp_path / "a.bvh")
    with pytest.raises(ValueError, match=r"its unit cannot be told.*pass unit="):
        mocax.MotionDataset(tmp_path, target_unit="m")


def test_a_real_hand_is_asked_for_its_unit(mocap):
    options = {"file_pattern": "leap_right_hand.bvh", "target_unit": "m"}
    with pytest.raises(ValueError, match=r"its unit cannot be told.*pass unit="):
        mocax.MotionDataset(mocap / "hard", **options)
    rig = mocax.MotionDataset(mocap / "hard", unit="mm", **options).skeleton
    assert_close(
        rig.offsets, mocax.load(mocap / "hard/leap_right_hand.bvh").skeleton.offsets / 1e3, 1e-6
    )


def test_fps_gives_the_true_rate_of_files_that_state_a_wrong_one(folder, tmp_path):
    save(actor(0).replace(fps=6), folder / "01_01.bvh")
    with pytest.raises(ValueError, match="or fps= to say what they have"):
        mocax.MotionDataset(folder)
    for fps in (30, {"01_01": 30}.get):
        clip = mocax.MotionDataset(folder, fps=fps)[0]["motion"]
        assert clip.fps == 30
        assert_close(clip.root_pos, actor(0).root_pos, 1e-5)
    corpus = mocax.preprocess_directory(folder, tmp_path / "all.npz", fps=120, target_fps=60)
    assert_close(corpus["clips"][0].root_pos, actor(0).root_pos[::2], 1e-5)
    for fps in (0, lambda name: -1):
        with pytest.raises(ValueError, match="fps must be"):
            mocax.MotionDataset(folder, fps=fps)


def test_another_true_rate_makes_channels_stale_though_the_target_is_the_same(folder):
    mocax.MotionDataset(folder, target_fps=30).run_preprocess(Height())
    corrected = mocax.MotionDataset(folder, target_fps=30, fps={"01_01": 60}.get)
    assert corrected.stale_channels() == {"height": ["01_01"]}


def kept_names(folder, **options):
    return list(read_largest_group(folder, ReadOptions(**options))[0])


def rig_headings(folder):
    output = CliRunner().invoke(app, ["inspect", str(folder)]).output
    headings = (line for line in output.splitlines() if line.startswith(str(folder)))
    return [line.removeprefix(f"{folder}/") for line in headings]


def test_other_joint_frames_make_another_rig(tmp_path):
    for name, clip in {"a": with_turned_frames(actor(0)), "b": actor(1), "c": actor(2)}.items():
        save(clip, tmp_path / f"{name}.bvh")
    clips, skipped = read_largest_group(tmp_path, ReadOptions())
    assert list(clips) == ["b", "c"]
    assert [line.split(": ")[0] for line in skipped.values()] == [str(tmp_path / "a.bvh")]
    assert rig_headings(tmp_path) == ["b.bvh and 1 more of the same rig", "a.bvh"]


def test_real_rigs_that_share_only_their_joint_names_are_told_apart(mocap, tmp_path):
    for name in ("lafan1_excerpt", "smpl_to_bvh_aistpp"):
        shutil.copy(mocap / "bvh" / f"{name}.bvh", tmp_path)
    assert kept_names(tmp_path, fps=30) == ["lafan1_excerpt"]
    assert rig_headings(tmp_path) == ["lafan1_excerpt.bvh", "smpl_to_bvh_aistpp.bvh"]


def test_rigs_with_the_same_names_do_not_pool_their_votes(tmp_path):
    headless = [name for name in actor(0).skeleton.joint_names if name != "Head"]
    for n in range(2):
        save(actor(n), tmp_path / f"plain{n}.bvh")
        save(with_turned_frames(actor(n)), tmp_path / f"turned{n}.bvh")
    for n in range(3):
        save(mocax.select_joints(actor(n), headless), tmp_path / f"short{n}.bvh")
    with pytest.warns(UserWarning, match="skipped 4 files"):
        dataset = mocax.MotionDataset(tmp_path, skip_errors=True)
    assert dataset.names == kept_names(tmp_path) == ["short0", "short1", "short2"]
    # Positions mean the same whatever the joint frames are.
    options = {"representation": None, "include_positions": True}
    with pytest.warns(UserWarning, match="skipped 3 files"):
        assert len(mocax.MotionDataset(tmp_path, skip_errors=True, **options)) == 4


def test_files_that_list_their_joints_in_another_order_vote_together(tmp_path):
    names = actor(0).skeleton.joint_names
    other_side = (re.sub("Left|Right", lambda x: SIDES[x[0]], name) for name in names)
    order = tuple(map(names.index, other_side))
    for n in range(2):
        save(actor(n), tmp_path / f"left_first{n}.bvh")
        save(keep_joints(actor(n), order), tmp_path / f"right_first{n}.bvh")
    assert mocax.load(tmp_path / "right_first0.bvh").skeleton.joint_names != names
    for n in range(3):
        save(mocax.select_joints(actor(n), names[:4]), tmp_path / f"trunk{n}.bvh")
    with pytest.warns(UserWarning, match="skipped 3 files"):
        dataset = mocax.MotionDataset(tmp_path, skip_errors=True)
    assert dataset.names == ["left_first0", "left_first1", "right_first0", "right_first1"]


def test_the_clips_kept_can_be_stacked_when_only_the_middle_one_matches_both_others(tmp_path):
    for name, degrees in {"a": -25, "b": 0, "c": 25}.items():
        save(with_turned_frames(actor(0), degrees=degrees), tmp_path / f"{name}.bvh")
    paths = find_clip_files(tmp_path)
    with pytest.raises(ValueError, match="joint frames"):
        mocax.stack(map(mocax.load, paths))
    assert len(mocax.stack(read_largest_group(tmp_path, ReadOptions())[0].values()).length) == 3
    assert mocax.MotionDataset(tmp_path).names == ["a", "b", "c"]


def test_a_window_is_centred_on_its_own_first_frame():
    clip = mocax.samples.walk(50, include_positions=True, position_centering="first")
    (window,) = cut_windows([clip], 1, 10)
    world = np.asarray(mocax.forward_kinematics(window))
    assert_close(window.joint_pos, world - world[0, 0] * (1, 0, 1), 1e-5)


METRES = {"m": 1, "cm": 0.01, "mm": 0.001, "in": 0.0254}


@pytest.mark.parametrize(
    ("height", "unit"),
    [
        *((height, unit) for height in (0.9, 1.05, 1.75, 3) for unit in ("m", "cm", "mm")),
        *((height, "in") for height in (1.2, 1.9)),
    ],
)
def test_small_and_large_people_keep_their_size(height, unit, tmp_path):
    person = mocax.samples.walk(4, height=height)
    stored = scaled(person, 1 / METRES[unit])
    save(stored, tmp_path / "a.bvh")
    served = mocax.MotionDataset(tmp_path, target_unit="m")[0]["motion"]
    mocax.save(stored, tmp_path / "a.glb")
    for clip in (served, mocax.load(tmp_path / "a.glb")):
        assert_close(clip.root_pos, person.root_pos, 1e-5)


@pytest.mark.parametrize(("height", "unit"), [(0.8, "cm"), (2.03, "in")])
def test_a_toddler_in_centimetres_or_a_tall_adult_in_inches_needs_a_unit(height, unit, tmp_path):
    save(scaled(mocax.samples.walk(4, height=height), 1 / METRES[unit]), tmp_path / "a.bvh")
    with pytest.raises(ValueError, match="its unit cannot be told"):
        mocax.MotionDataset(tmp_path, target_unit="m")


@pytest.mark.parametrize("options", [{}, {"target_unit": "m"}, {"target_unit": "m", "unit": "cm"}])
def test_a_child_beside_an_adult_is_no_mix_of_units(options, tmp_path):
    for name, height in {"adult": 1.9, "child": 0.9}.items():
        save(scaled(mocax.samples.walk(4, height=height), 100), tmp_path / f"{name}.bvh")
    adult, child = (x["motion"] for x in mocax.MotionDataset(tmp_path, **options))
    assert_close(child.root_pos[:, 1] / adult.root_pos[:, 1], np.full(4, 0.9 / 1.9), 1e-5)
    save(mocax.samples.walk(4), tmp_path / "metres.bvh")
    if "unit" in options:
        with pytest.raises(ValueError, match="differ in unit"):
            mocax.MotionDataset(tmp_path, **options)
