"""Saved SMPL files as other programs read them: posed by the model's rule, and with all their keys.

The rule is that of the `smplx` package: the pelvis is at `trans` plus its rest position, and the
body turns about the pelvis. No key that mocax adds is read.
"""

from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import assert_close
from test_smpl_files import ARRAYS, FRAMES, MODELS, PELVIS, TO_Z_UP, joints_of, take, write
from typer.testing import CliRunner

import mocax
from mocax.cli import app

# Without a body model, a body must be this close to where it belongs, in metres.
LIMIT = 0.05
FAMILIES = [("male", 24), ("male", 52), ("neutral", 55)]
PACKAGE_KEYS = ["global_orient", "body_pose", "jaw_pose", "leye_pose", "reye_pose"]
PACKAGE_KEYS += ["left_hand_pose", "right_hand_pose"]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path):
    with np.load(path) as file:
        keys = {key: file[key] for key in file if not key.startswith("mocax")}
    return keys | {"gender": str(keys["gender"])}


def saved(clip, **options):
    mocax.save(clip, "out.npz", overwrite=True, **options)
    return read("out.npz")


def run(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def distance(a, b):
    return np.linalg.norm(a - b, axis=-1).max()


def beat2():
    """BEAT2's keys. Each expression weight counts the frames."""
    keys = take(55, "neutral", fps=30, up="+y")
    expressions = np.arange(FRAMES)[:, None] * np.linspace(0, 1, 100)
    betas = np.pad(keys["betas"], (0, 284), constant_values=0.01)
    return keys | {"betas": betas, "expressions": expressions, "model": "smplx2020"}


def in_parts(keys, names, cuts):
    parts = np.split(keys["poses"], cuts, axis=1)
    return {x: y for x, y in keys.items() if x != "poses"} | dict(zip(names, parts, strict=False))


def package_keys(cuts=(3, 66, 69, 72, 75, 120), names=PACKAGE_KEYS, joints=55):
    keys = take(joints, up="+y")
    motion = {"poses": keys["poses"], "transl": keys["trans"], "fps": 25}
    return in_parts(motion, names, cuts) | {"betas": np.tile(keys["betas"][:10], (FRAMES, 1))}


def aist():
    keys = take(24, up="+y")
    return {"smpl_poses": keys["poses"], "smpl_trans": 90 * keys["trans"], "smpl_scaling": [90.0]}


SOURCES = {
    "amass": take() | {"dmpls": np.random.default_rng(0).normal(size=(FRAMES, 8))},
    "beat2": beat2(),
    "stageii": in_parts(
        take(55, "neutral") | {"surface_model_type": "smplx", "num_betas": 16},
        ["root_orient", "pose_body", "pose_jaw", "pose_eye", "pose_hand"],
        [3, 66, 69, 75],
    ),
    "smplx": package_keys() | {"expression": np.ones((FRAMES, 10))},
    "gvhmr": package_keys([3, 66], PACKAGE_KEYS[:2]),
    "aist": aist(),
}


def assert_same_keys(got, wanted):
    for key, value in wanted.items():
        if np.asarray(value).dtype.kind == "U":
            assert got[key] == value
        else:
            assert np.shape(got[key]) == np.shape(value), key
            np.testing.assert_allclose(got[key], value, atol=2e-6, rtol=1e-6, err_msg=key)


@pytest.mark.parametrize(("gender", "joints"), FAMILIES)
@pytest.mark.parametrize("count", [None, 22])
def test_a_half_turn_keeps_an_object_in_the_hand(gender, joints, count):
    keys = take(joints, gender)
    clip = mocax.load(write("a.npz", keys), num_joints=count)
    holding = clip.with_track("cup", joints_of(keys)[:, 21], kind="point")
    turned = mocax.rotate_vertical(holding, angle=np.pi)
    assert distance(joints_of(saved(turned))[:, 21], turned.track("cup")) < LIMIT


@pytest.mark.parametrize(("gender", "joints"), FAMILIES)
def test_a_dataset_that_is_turned_upright_stays_on_the_floor(gender, joints):
    write("in/a.npz", keys := take(joints, gender))
    pelvis = TO_Z_UP.inv().apply(joints_of(keys)[:, 0])
    for options in ({}, {"target_skeleton": "smpl22", "find_floor": False}):
        clip = mocax.MotionDataset("in", target_world_up="+y", **options)[0]["motion"]
        assert distance(clip.root_pos, pelvis) < LIMIT
        assert distance(saved(clip)["trans"] + PELVIS[52], pelvis) < LIMIT


@pytest.mark.parametrize("family", [24, 52, 55])
@pytest.mark.parametrize("route", ["retargeted", "humanml3d", ".glb", ".bvh"])
def test_a_clip_that_never_was_an_smpl_file_is_saved_at_its_height(route, family):
    clip = mocax.retarget(mocax.samples.walk(FRAMES, fps=20), to=mocax.ready_skeleton("smpl22"))
    if route == "humanml3d":
        clip = mocax.clip_from_humanml3d(mocax.to_humanml3d(mocax.forward_kinematics(clip)))
    elif route != "retargeted":
        mocax.save(clip, f"a{route}")
        clip = mocax.load(f"a{route}")
    for actor in ({}, {"betas": np.ones(10)}):
        trans = saved(clip, num_joints=family, **actor)["trans"]
        assert_close(trans + PELVIS[family], clip.root_pos, 1e-6)


def test_an_actors_own_pelvis_is_used_with_their_betas():
    write("in/a.npz", keys := take())
    clip = mocax.MotionDataset("in", body_models=MODELS)[0]["motion"]
    assert_close(saved(clip, betas=keys["betas"])["trans"], keys["trans"], 1e-6)


def test_average_bones_take_the_pelvis_of_the_files_family():
    keys = take(55, "neutral")
    clip = mocax.from_smpl(keys, offsets=mocax.ready_skeleton("smpl22").offsets)
    assert distance(mocax.forward_kinematics(clip), joints_of(keys)[:, :22]) < LIMIT


@pytest.mark.parametrize("source", SOURCES)
def test_a_file_comes_back_whole(source):
    path = write("a.npz", SOURCES[source])
    run("convert", path, "b.npz")
    assert_same_keys(read("b.npz"), SOURCES[source])
    twice = mocax.mirror(mocax.mirror(mocax.load(path, "6d")))
    assert_same_keys(saved(twice), SOURCES[source])
    assert read("b.npz")["poses"].shape[1] == {"amass": 156, "aist": 72}.get(source, 165)


def test_a_mirror_swaps_the_fingers_and_expressions_follow_the_timing():
    keys = beat2()
    slow = mocax.speed_perturbation_arrays(mocax.from_smpl(keys), factor=0.5)
    out = saved(mocax.mirror(slow))
    assert_same_keys(out, {key: keys[key] for key in ("betas", "gender", "model")})
    frames = np.linspace(0, FRAMES - 1, len(out["poses"]))
    assert len(frames) > FRAMES
    assert_close(out["expressions"], frames[:, None] * np.linspace(0, 1, 100), 1e-5)
    left, right = out["poses"][-1, 75:120], keys["poses"][-1, 120:]
    assert_close(left, right * np.tile([1, -1, -1], 15), 1e-6)


def test_augment_writes_each_file_in_its_own_family():
    write("in/talk.npz", keys := beat2())
    run("augment", "in", "out")
    out = read("out/talk_aug000.npz")
    assert_same_keys(out, {key: keys[key] for key in ("betas", "gender", "model")})
    assert out["poses"].shape[1] == 165
    assert_close(out["expressions"][:, -1], np.linspace(0, FRAMES - 1, len(out["poses"])), 1e-5)
    model = write("model.npz", ARRAYS["neutral", 55])
    run("augment", "in", "out", "--to", "bvh", "--body-models", f"neutral={model}")
    assert mocax.load("out/talk_aug000.bvh").skeleton.num_joints == 55


def test_files_of_different_families_share_a_batch_and_lose_nothing():
    sources = [take(fps=30, up="+y"), beat2()]
    clips = [mocax.from_smpl(keys, num_joints=22, up_axis="+y") for keys in sources]
    *clips, bare = mocax.unstack(mocax.stack([*clips, clips[0].without_tracks()]))
    for clip, keys in zip(clips, sources, strict=True):
        assert_same_keys(saved(clip), {x: y for x, y in keys.items() if x != "poses"})
    assert not saved(bare)["betas"].any()
    bones = mocax.ready_skeleton("smpl22").offsets
    mixed = mocax.mixup(*(mocax.from_smpl(x, offsets=bones) for x in sources), weight=0.1)
    assert_same_keys(saved(mixed.clip), {"betas": sources[1]["betas"], "gender": "neutral"})


def test_a_retargeted_clip_has_the_targets_body_and_keeps_its_expressions():
    out = saved(mocax.retarget(mocax.from_smpl(beat2()), to=mocax.ready_skeleton("smpl55")))
    assert not out["betas"].any()
    assert_close(out["expression"], beat2()["expressions"], 1e-6)


@pytest.mark.parametrize("target", ["smpl52", "smpl55", "mixamo"])
@pytest.mark.parametrize("joints", [52, 55])
def test_pooling_onto_a_rig_with_fingers_keeps_the_fingers(target, joints):
    keys = take(joints, up="+y")
    # The left index finger curls at its second joint, by up to a radian.
    curl = np.linspace(0, 1, FRAMES)
    keys["poses"].reshape(FRAMES, -1, 3)[:, joints - 29] = curl[:, None] * (0, 0, -1)
    write("in/a.npz", keys)
    clip = mocax.MotionDataset("in", target_skeleton=target)[0]["motion"]
    names = [f"{'LeftHandIndex' if target == 'mixamo' else 'left_index'}{x}" for x in (1, 2, 3)]
    points = mocax.forward_kinematics(clip)[:, [*map(clip.skeleton.joint_index, names)]]
    bones = np.diff(points, axis=1).swapaxes(0, 1)
    first, second = bones / np.linalg.norm(bones, axis=-1, keepdims=True)
    assert_close(np.arcsin(np.linalg.norm(np.cross(first, second), axis=1)), curl, 0.01)


@pytest.mark.parametrize(
    ("keys", "family", "joints"),
    [
        (package_keys(), 55, 55),
        (package_keys([3, 66], PACKAGE_KEYS[:2]), 55, 22),
        (package_keys([3], PACKAGE_KEYS[:2], 24), 24, 24),
        (package_keys([3, 66, 111], PACKAGE_KEYS[:2] + PACKAGE_KEYS[-2:], 52), 52, 52),
    ],
    ids=["SMPL-X", "GVHMR", "SMPL", "SMPL-H"],
)
def test_the_smplx_packages_keys_are_read(keys, family, joints):
    wanted = take(family, up="+y")
    poses = wanted["poses"].reshape(FRAMES, -1, 3)[:, :joints]
    matrices = {
        key: Rotation.from_rotvec(keys[key].reshape(-1, 3)).as_matrix().reshape(FRAMES, -1, 3, 3)
        for key in keys.keys() & {*PACKAGE_KEYS}
    }
    for clip in (
        mocax.load(write("in/a.npz", keys), "axisangle"),
        mocax.from_smpl({"smpl_params_global": keys}, representation="axisangle"),
        mocax.from_smpl(keys | matrices, representation="axisangle"),
    ):
        assert (clip.fps, clip.skeleton.world_up) == (25, "+y")
        assert_close(clip.joint_rot, poses, 1e-6)
        assert_close(clip.root_pos, wanted["trans"] + PELVIS[family], 1e-6)
    assert_close(mocax.MotionDataset("in")[0]["motion"].root_pos, clip.root_pos, 1e-6)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"fps": None}, "pass fps="),
        ({"global_orient": None}, "the smplx package's"),
        ({"body_pose": np.zeros((FRAMES, 32))}, r"body_pose must have shape \(F, 63\)"),
        ({"jaw_pose": np.zeros((2, 3))}, "must each have a row for every frame"),
    ],
)
def test_a_take_that_cannot_be_read_is_named(change, cause):
    write("in/good.npz", package_keys())
    write("in/bad.npz", {x: y for x, y in (package_keys() | change).items() if y is not None})
    with pytest.warns(UserWarning, match=cause):
        assert list(mocax.MotionDataset("in", skip_errors=True).skipped) == ["bad"]


@pytest.mark.parametrize(("degrees", "up"), [(0, "+y"), (180, "-y")])
def test_an_estimate_from_video_needs_no_floor_to_show_its_up_axis(degrees, up):
    keys = package_keys([3, 66], PACKAGE_KEYS[:2]) | {"transl": np.full((FRAMES, 3), 0.4)}
    turn = Rotation.from_euler("x", degrees, degrees=True)
    keys["global_orient"] = (turn * Rotation.from_rotvec(keys["global_orient"].copy())).as_rotvec()
    assert mocax.from_smpl(keys).skeleton.world_up == up


def test_hands_as_pca_weights_are_not_taken_for_rotations():
    keys = package_keys() | dict.fromkeys(PACKAGE_KEYS[-2:], np.zeros((FRAMES, 12)))
    with pytest.raises(ValueError, match=r"12 PCA weights.*num_joints=22"):
        mocax.from_smpl(keys)
    assert_close(mocax.from_smpl(keys, num_joints=22).root_pos, keys["transl"] + PELVIS[55], 1e-6)


@pytest.mark.parametrize("key", ["fps", "mocap_framerate", "frame_rate"])
def test_a_stated_rate_counts_with_any_keys(key):
    amass = {x: y for x, y in take().items() if x != "mocap_framerate"}
    assert mocax.from_smpl(aist()).fps == 60
    for keys in (aist(), amass):
        clip = mocax.from_smpl(keys | {key: 30})
        assert clip.fps == 30
        assert saved(mocax.resample(clip, fps=10))[key] == 10


def test_coefficients_that_do_not_fit_the_motion_are_named_and_left_out():
    with pytest.warns(UserWarning, match="without its dmpls: it needs one row, or one for each"):
        clip = mocax.from_smpl(take() | {"dmpls": np.ones((FRAMES + 1, 8))})
    assert saved(clip).keys() & {"dmpls", "betas"} == {"betas"}


def test_the_tracks_pass_through_a_prepared_file_and_a_compiled_step():
    mocax.MotionDataset.from_clips([mocax.from_smpl(beat2())]).to_preprocessed("train.npz")
    clips = mocax.MotionDataset.from_preprocessed("train.npz").resident()
    (clip,) = mocax.unstack(clips.take(np.arange(1), jax.random.key(0)).motion)
    assert_same_keys(saved(clip), beat2())


def test_the_real_smplx_file_comes_back_whole(mocap):
    run("convert", mocap / "smplx", "out", "--to", "npz")
    (path,) = (mocap / "smplx").iterdir()
    assert_same_keys(read(Path("out", path.name)), read(path))
    clip = mocax.load(path)
    on_bones = clip.replace(skeleton=mocax.ready_skeleton("smpl55"))
    # The speaker stands on the floor, and the toe joints are a few centimetres above their soles.
    assert 0 < mocax.forward_kinematics(on_bones)[..., 1].min() < 0.05


def test_hands_and_expressions_as_other_data_sets_spell_them():
    keys = take(52) | {"face_expr": np.ones((FRAMES, 50))}
    keys = in_parts(keys, ["root_orient", "pose_body", "pose_lhand", "pose_rhand"], [3, 66, 111])
    out = saved(mocax.from_smpl(keys))
    assert_same_keys(out, keys)
    assert_close(out["poses"][:, 120:], keys["pose_rhand"], 1e-6)
    with pytest.warns(UserWarning, match="read without object_pose$"):
        mocax.from_smpl(keys | {"object_pose": np.zeros((FRAMES, 6))})


def test_poses_under_unknown_keys_do_not_vanish_from_a_folder():
    write("in/good.npz", keys := take())
    write("in/other.npz", {"pose": keys["poses"], "trans": keys["trans"], "betas": keys["betas"]})
    with pytest.raises(ValueError, match=r"other\.npz: expected AMASS's keys.*'pose'"):
        mocax.MotionDataset("in")


def test_one_data_sets_floor_says_nothing_of_anothers():
    write("in/amass.npz", take(up="+y", fps=60) | {"mocax_up_axis": "+y"})
    write("in/dance.npz", aist() | {"smpl_trans": aist()["smpl_trans"] + (0, 90 * 0.7, 0)})
    for sample in mocax.MotionDataset("in", target_skeleton="smpl22"):
        assert abs(mocax.forward_kinematics(sample["motion"])[..., 1].min()) < 0.07
