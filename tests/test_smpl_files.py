"""AMASS-style files: loading them, folders of them, body models, and saving."""

import io
import pickle
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.sparse
from fuzzing import check_mutations, mutated
from scipy.spatial.transform import Rotation
from support import assert_close, assert_same_leaves, reflected, with_sliding_joints
from typer.testing import CliRunner

import mocax
from mocax.cli import app
from mocax.io.recording import rescaled

FRAMES = 9
BODY = [-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19]
# The first row of each model's `kintree_table`.
PARENTS = {
    24: [*BODY, 20, 21],
    52: [*BODY, *(x for j in range(22, 52, 3) for x in (20 + (j >= 37), j, j + 1))],
    55: [*BODY, 15, 15, 15, *(x for j in range(25, 55, 3) for x in (20 + (j >= 40), j, j + 1))],
}
# Where the neutral models' pelvises rest, to the centimetre.
PELVIS = {24: (0, -0.22, 0.03), 52: (0, -0.22, 0.03), 55: (0, -0.35, 0.01)}
TO_Z_UP = Rotation.from_euler("x", 90, degrees=True)


def model(joints, seed, shapes=16):
    """A body model in which each joint is the mean of two vertices."""
    draw = np.random.default_rng(seed)
    rest = draw.normal(0, 0.005, (joints, 3))
    rest[1:] += mocax.ready_skeleton(f"smpl{joints}").offsets[1:]
    rest[0] += PELVIS[joints]
    for joint, parent in list(enumerate(PARENTS[joints]))[1:]:
        rest[joint] += rest[parent]
    spread = draw.normal(0, 0.05, (joints, 3))
    return {
        "v_template": np.vstack([rest + spread, rest - spread]),
        "shapedirs": draw.normal(0, 0.001, (2 * joints, 3, shapes)),
        "J_regressor": np.hstack([np.eye(joints)] * 2) / 2,
    }


ARRAYS = {
    ("male", 24): model(24, 0),
    ("male", 52): model(52, 1),
    ("female", 52): model(52, 2),
    ("neutral", 55): model(55, 3, 400),
}
MODELS = mocax.BodyModels(
    male=[ARRAYS["male", 24], ARRAYS["male", 52]],
    female=ARRAYS["female", 52],
    neutral=ARRAYS["neutral", 55],
)


def take(joints=52, gender="male", seed=0, fps=120.0, up="+z"):
    """Someone who stands on the floor."""
    draw = np.random.default_rng(seed)
    poses, trans = draw.normal(0, 0.05, (FRAMES, 3 * joints)), draw.normal(0, 0.01, (FRAMES, 3))
    trans += 2, 1.2, 3
    if up == "+z":
        poses[:, :3] = (TO_Z_UP * Rotation.from_rotvec(poses[:, :3].copy())).as_rotvec()
        trans = TO_Z_UP.apply(trans) - (0, 0, 0.28)
    rate = {"mocap_frame_rate" if joints == 55 else "mocap_framerate": fps}
    return {"poses": poses, "trans": trans, "betas": draw.normal(size=16), "gender": gender, **rate}


def joints_of(keys):
    """The positions by the model's own definition."""
    turns = keys["poses"].reshape(FRAMES, -1, 3)
    arrays = ARRAYS[keys["gender"], turns.shape[1]]
    shaped = arrays["v_template"] + arrays["shapedirs"][..., :16] @ keys["betas"]
    rest = arrays["J_regressor"] @ shaped
    world, points = [Rotation.from_rotvec(turns[:, 0].copy())], [rest[0] + keys["trans"]]
    for joint, parent in list(enumerate(PARENTS[len(rest)]))[1:]:
        points.append(points[parent] + world[parent].apply(rest[joint] - rest[parent]))
        world.append(world[parent] * Rotation.from_rotvec(turns[:, joint].copy()))
    return np.stack(points, axis=1)


def write(path, keys):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **keys)
    return path


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pickled(monkeypatch):
    """An array of objects. Opening any pickle fails the test."""
    for name in ("load", "loads"):
        monkeypatch.setattr(pickle, name, lambda *_, **__: pytest.fail("a pickle was opened"))
    return np.array({"C7": 3832})


@pytest.mark.parametrize(("gender", "joints"), ARRAYS)
def test_every_family_loads_as_the_body_or_whole(gender, joints):
    keys = take(joints, gender)
    path = write("a.npz", keys)
    assert mocax.load(path).skeleton.num_joints == joints
    body = mocax.load(path, "axisangle", num_joints=22)
    assert body.skeleton.offsets is None
    assert (body.fps, body.skeleton.world_up, body.skeleton.num_joints) == (120, "+z", 22)
    assert_close(body.joint_rot.reshape(FRAMES, -1), keys["poses"][:, :66], 1e-6)
    assert_close(body.root_pos, keys["trans"] + PELVIS[joints], 1e-6)
    options = {"body_models": MODELS, "include_positions": True}
    whole = mocax.load(path, **options)
    assert_close(whole.joint_pos, joints_of(keys), 1e-6)
    assert_same_leaves(mocax.from_smpl(keys, **options), whole, 0)
    assert mocax.load(path, skeleton=whole.skeleton).joint_rot.shape == (FRAMES, joints, 4)


def test_smpl_x_gives_smpl_h_its_fingers_but_not_the_reverse():
    keys = take(55, "neutral")
    clip = mocax.load(write("x.npz", keys), num_joints=52, body_models=MODELS)
    assert_close(mocax.forward_kinematics(clip), np.delete(joints_of(keys), [22, 23, 24], 1), 1e-6)
    with pytest.raises(ValueError, match=r"h\.npz: SMPL-H has only 52 of the 55 joints"):
        mocax.load(write("h.npz", take()), num_joints=55)


@pytest.mark.parametrize(("gender", "joints"), [("male", 52), ("neutral", 55)])
def test_fingers_and_eyes_have_mirror_pairs_and_parts(gender, joints):
    keys = take(joints, gender)
    clip = mocax.from_smpl(keys, num_joints=joints, body_models=MODELS)
    fingers = [(left, left + 15) for left in range(joints - 30, joints - 15)]
    pairs = [*mocax.smpl_skeleton(22).lr_pairs, *[(23, 24)] * (joints == 55), *fingers]
    assert list(clip.skeleton.lr_pairs) == pairs
    assert mocax.get_body_partitions(clip.skeleton)["left_arm"][4:] == [x for x, _ in fingers]
    mirrored = mocax.forward_kinematics(mocax.mirror(clip))
    assert_close(mirrored, reflected(joints_of(keys), pairs, "+x"), 1e-5)


def test_a_stageii_file_is_read_without_its_pickle_and_from_its_parts(pickled):
    keys = take(55, "neutral") | {"gender": np.bytes_(b"neutral"), "markers_latent_vids": pickled}
    options = {"num_joints": 55, "body_models": MODELS}
    whole = mocax.load(write("a.npz", keys), **options)
    names = ["root_orient", "pose_body", "pose_jaw", "pose_eye", "pose_hand"]
    keys |= zip(names, np.split(keys.pop("poses"), [3, 66, 69, 75], axis=1), strict=True)
    in_parts = mocax.load(write("b.npz", keys), **options)
    assert_same_leaves(in_parts.without_tracks(), whole.without_tracks(), 0)
    with pytest.raises(ValueError, match=r"c\.npz: its array 'trans' is pickled"):
        mocax.load(write("c.npz", keys | {"trans": pickled}))


def test_arrays_in_any_layout_and_compressed():
    keys = take()
    odd = {"poses": np.asfortranarray(keys["poses"]), "trans": keys["trans"].astype(">f8")}
    np.savez_compressed("odd.npz", **keys | odd)
    assert_same_leaves(mocax.load("odd.npz"), mocax.load(write("a.npz", keys)), 0)


@pytest.mark.parametrize("gender", [b"female", np.array(b"female"), ["Female"], "b'female'", "f"])
def test_each_spelling_of_a_gender(gender):
    assert_close(MODELS.rest_joints(None, gender), MODELS.rest_joints(np.zeros(3), "female"), 0)


def test_a_model_is_a_file_or_loaded_arrays_and_never_a_pickle(pickled):
    arrays, betas = ARRAYS["female", 52], np.ones((FRAMES, 10))
    sparse = arrays | {"J_regressor": scipy.sparse.csc_matrix(arrays["J_regressor"])}
    for source in (write("model.npz", arrays | {"joint2num": pickled}), sparse):
        joints = mocax.BodyModels(female=source).rest_joints(betas)
        assert_close(joints, MODELS.rest_joints(betas[0], "female"), 1e-12)
    Path("model.pkl").write_bytes(pickle.dumps(arrays))
    for source, message in (
        ("model.pkl", r"model\.pkl: not a whole \.npz file; for a pickle"),
        (write("bad.npz", arrays | {"J_regressor": pickled}), "'J_regressor' is pickled"),
        (write("take.npz", take()), r"take\.npz: .* lacks \['v_template'"),
        (arrays | {"shapedirs": arrays["shapedirs"][1:]}, r"got .* \(103, 3, 16\)"),
        ([arrays, arrays], "female SMPL-H model twice"),
        ([], "needs a model"),
    ):
        with pytest.raises(ValueError, match=message):
            mocax.BodyModels(female=source)


def test_betas_never_meet_another_model_than_their_own():
    for keys, models, message in (
        (take(55, "male"), MODELS, r"needs the male SMPL-X model, which BodyModels\(female SMPL-H"),
        (take(52, "neutral"), MODELS, "needs the neutral SMPL-H model"),
        (take(52, "other"), MODELS, "gender must be one of"),
        (take(), mocax.BodyModels(male=model(52, 0, 10)), "16 betas, and the SMPL-H model only 10"),
        (take(55), mocax.BodyModels(male=model(55, 0, 20)), "SMPL-X model only 10"),
    ):
        with pytest.raises(ValueError, match=rf"a\.npz: .*{message}"):
            mocax.load(write("a.npz", keys), body_models=models)


def test_load_explains_what_is_missing():
    no_rate = {key: value for key, value in take().items() if key != "mocap_framerate"}
    assert mocax.load(write("a.npz", no_rate), fps=30).fps == 30
    mocax.save(mocax.samples.walk(3), "walk.bvh")
    for path, options, message in (
        ("a.npz", {}, "mocap_frame_rate, fps.*; pass fps="),
        ("a.npz", {"fps": 30, "include_positions": True}, "body_models="),
        ("a.npz", {"fps": 30, "root": "left_hip"}, "body_models="),
        (write("shape.npz", {"betas": np.ones(16)}), {}, "an actor's shape and no poses"),
        (write("b.npz", take(fps=[1, 2])), {}, "frame rate must be one number"),
        ("walk.bvh", {"num_joints": 52}, "num_joints= does not apply .* only to SMPL"),
    ):
        with pytest.raises(ValueError, match=f"{path}: .*{message}"):
            mocax.load(path, **options)


def npy_header(shape):
    file = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


@pytest.mark.parametrize(
    ("poses", "claimed", "method", "message"),
    [
        (npy_header((10**9, 156)), None, zipfile.ZIP_STORED, "more than the limit of 60,000,000"),
        (npy_header((10**4, 156)), None, zipfile.ZIP_STORED, "too short for its shape"),
        (bytes(1000), 2**31 - 1, zipfile.ZIP_DEFLATED, "more than the limit of 512 MiB"),
        (bytes(10**6), 100, zipfile.ZIP_DEFLATED, "is damaged"),
        (bytes(1000), None, zipfile.ZIP_BZIP2, "compressed in a way"),
    ],
    ids=["shape", "short", "large", "larger than it claims", "bzip2"],
)
def test_claimed_sizes_are_checked_before_anything_is_unpacked(poses, claimed, method, message):
    with zipfile.ZipFile("bomb.npz", "w", method) as archive:
        archive.writestr("poses.npy", poses)
        archive.writestr("trans.npy", b"")
        archive.getinfo("poses.npy").file_size = claimed or len(poses)
    with pytest.raises(ValueError, match=rf"bomb\.npz: its array 'poses' .*{message}"):
        mocax.load("bomb.npz")


def with_a_mutated_array(data, draw):
    """The checksums are made good, so that the damage gets past the archive."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w") as new:
        victim = draw.choice(old.namelist())
        for name in old.namelist():
            new.writestr(name, mutated(old.read(name), draw) if name == victim else old.read(name))
    return file.getvalue()


@pytest.mark.parametrize(
    ("write", "mutate"),
    [(np.savez_compressed, mutated), (np.savez, mutated), (np.savez, with_a_mutated_array)],
)
def test_a_damaged_file_loads_or_is_refused_by_name(write, mutate):
    write("a.npz", **take())
    assert check_mutations(Path("a.npz"), lambda x: mocax.load(x, body_models=MODELS), mutate)


TAKES = {
    "A/walk_poses": take(52, "female", 1),
    "B/run_poses": take(52, "male", 2, fps=60.0),
    "C/jump_stageii": take(55, "neutral", 3, fps=120.00004577),
}


@pytest.fixture
def amass(pickled):
    for name, keys in TAKES.items():
        write(f"amass/{name}.npz", keys)
    write("amass/A/shape.npz", {"gender": "female", "betas": np.ones(16)})
    write("amass/C/neutral_stagei.npz", {"betas": np.ones(16), "markers_latent_vids": pickled})
    return "amass"


def test_a_folder_mixes_rates_and_families_and_each_actor_has_their_bones(amass):
    with pytest.raises(ValueError, match="pass target_fps="):
        mocax.MotionDataset(amass)
    options = {"target_fps": 60, "body_models": MODELS, "num_joints": 52}
    dataset = mocax.MotionDataset(amass, **options)
    assert dataset.names == list(TAKES)
    for sample, keys in zip(dataset, TAKES.values(), strict=True):
        expected = joints_of(keys)[:: 1 if keys.get("mocap_framerate") == 60 else 2]
        joints = mocax.forward_kinematics(sample["motion"])
        assert_close(joints, expected[:, [*range(22), *range(-30, 0)]], 1e-5)
    other = mocax.BodyModels(male=model(52, 9), female=model(52, 2), neutral=model(55, 3, 400))
    digests = mocax.MotionDataset(amass, **options | {"body_models": other}).store.source.digests
    assert np.equal(digests, dataset.store.source.digests).tolist() == [True, False, True]


@pytest.mark.parametrize("skeleton", [None, mocax.smpl_skeleton(22)])
def test_a_folder_needs_no_bones_and_is_prepared_inside_itself(amass, skeleton):
    options = {"target_fps": 60, "target_unit": "m", "skeleton": skeleton}
    for _ in range(2):
        mocax.preprocess_directory(amass, "amass/train.npz", overwrite=True, **options)
    dataset = mocax.MotionDataset.from_preprocessed("amass/train.npz")
    assert dataset.names == list(TAKES)
    rig = mocax.stack([sample["motion"] for sample in dataset]).skeleton
    assert (rig.offsets, rig.world_up, rig.lateral_axis) == (None, "+z", "+x")
    with pytest.raises(ValueError, match="one of the inputs"):
        mocax.preprocess_directory(amass, "amass/B/run_poses.npz", overwrite=True, **options)
    with pytest.raises(ValueError, match="from_preprocessed"):
        mocax.load("amass/train.npz")


@pytest.mark.parametrize("models", [None, MODELS])
@pytest.mark.parametrize("others", ["+y", "+z"])
def test_turning_a_folder_upright_turns_the_root_alone(models, others):
    write("in/a.npz", take())
    write("in/b.npz", take(up=others))
    options = {"representation": "axisangle", "body_models": models}
    clip = mocax.MotionDataset("in", target_world_up="+y", **options)[0]["motion"]
    assert (clip.skeleton.world_up, clip.skeleton.lateral_axis) == ("+y", "+x")
    assert_close(clip.joint_rot.reshape(FRAMES, -1), take(up="+y")["poses"][:, :66], 1e-6)
    own = mocax.load("in/a.npz", **options)
    assert_close(TO_Z_UP.apply(np.array(clip.root_pos)), own.root_pos, 1e-6)
    if others == "+y":
        with pytest.raises(ValueError, match="differ in up axis"):
            mocax.MotionDataset("in", **options)


def test_other_npz_files_leave_a_folder_of_bvh_files_as_it_is(pickled):
    write("in/walk.npz", {"features": np.ones(3), "notes": pickled})
    write("in/camera.npz", {"poses": np.eye(4)})
    Path("in/unfinished.npz").write_bytes(b"PK")
    mocax.save(mocax.samples.walk(3), "in/walk.bvh")
    Path("labels.csv").write_text("take,features,label\nwalk,more/walk.npz,slow\n")
    for _ in range(2):
        mocax.preprocess_directory("in", "in/train.npz", labels="labels.csv", overwrite=True)
    assert mocax.MotionDataset("in").names == ["walk"]


def test_clips_that_were_named_after_npz_files_find_their_labels():
    Path("labels.csv").write_text("file,label\na.npz,slow\n")
    dataset = mocax.MotionDataset.from_clips(
        {"a.npz": mocax.from_smpl(take())}, labels="labels.csv"
    )
    assert dataset[0]["label"] == "slow"


def test_a_damaged_take_among_takes_is_reported(amass):
    path = Path("amass/B/run_poses.npz")
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(ValueError, match=r"run_poses\.npz: not a whole \.npz"):
        mocax.MotionDataset(amass)


def test_a_folder_with_and_without_bones_is_refused():
    mocax.save(mocax.load(write("in/a.npz", take()), body_models=MODELS), "in/b.npz")
    with pytest.raises(ValueError, match=r"whether they have bones \(pass body_models="):
        mocax.MotionDataset("in")
    assert len(mocax.MotionDataset("in", body_models=MODELS)) == 2


def test_the_commands_take_a_folder_and_models(amass):
    def run(*arguments):
        return CliRunner().invoke(app, arguments, catch_exceptions=False).output

    assert "Read 3 of 3 files" in run("inspect", amass)
    assert "Prepared 3 clips" in run("prepare", amass, "train.npz", "--target-fps", "30")
    assert "--body-models where you read SMPL files" in run("convert", "amass/A", "out")
    flags = ["--body-models", f"female={write('f.npz', ARRAYS['female', 52])}", "--num-joints=52"]
    assert "Converted 1 of 1" in run("convert", "amass/A", "out", "--to", "npy", *flags)
    assert_close(np.load("out/walk_poses.npy"), joints_of(TAKES["A/walk_poses"]), 1e-6)
    assert "must be female|male|neutral=FILE" in run("inspect", amass, "--body-models", "f.npz")


@pytest.mark.parametrize(("gender", "joints"), ARRAYS)
@pytest.mark.parametrize("models", [None, MODELS])
def test_save_writes_amass_keys_and_load_gives_the_clip_back(gender, joints, models):
    keys = take(joints, gender)
    clip = mocax.from_smpl(keys, num_joints=joints, body_models=models, representation="6d")
    mocax.save(clip, "a.npz", betas=keys["betas"], gender=gender)
    with np.load("a.npz", allow_pickle=False) as saved:
        assert saved["gender"] == keys.pop("gender")
        for key, value in keys.items():
            assert_close(saved[key], value, 1e-6)
    assert_same_leaves(mocax.load("a.npz", "6d", num_joints=joints), clip, 1e-6)


@pytest.mark.parametrize(("family", "width"), [(None, 156), (24, 72), (55, 165)])
def test_the_body_alone_is_saved_with_still_hands_in_metres(family, width):
    keys = take(up="+y")
    clip = mocax.from_smpl(keys, body_models=MODELS, up_axis="-y", num_joints=22)
    names = clip.skeleton.joint_names
    mocax.save(rescaled(mocax.select_joints(clip, names[::-1]), 100), "a.npz", num_joints=family)
    with np.load("a.npz") as saved:
        assert_close(saved["poses"], np.pad(keys["poses"][:, :66], [(0, 0), (0, width - 66)]), 1e-6)
        trans = keys["trans"] if family is None else clip.root_pos - PELVIS[family]
        assert_close(saved["trans"], trans, 1e-6)
        assert saved["betas"].any() == (family is None)
    again = mocax.load("a.npz")
    assert_same_leaves(again.streams, clip.streams, 1e-6)
    assert_close(again.skeleton.offsets[1:], clip.skeleton.offsets[1:], 1e-6)


def test_only_smpl_poses_are_saved_as_such():
    clip = mocax.from_smpl(take(), num_joints=52, body_models=MODELS)
    other_axes = jax.tree.map(lambda bones: bones[:, [1, 2, 0]], clip.skeleton)
    for bad, options, message in (
        (mocax.samples.walk(3), {}, "not those of smpl_skeleton"),
        (clip.replace(skeleton=other_axes), {}, "other joint axes"),
        (with_sliding_joints(clip), {}, "cannot slide"),
        (clip, {"num_joints": 22}, "num_joints must be one of"),
        (clip, {"gender": "other"}, "gender must be one of"),
    ):
        with pytest.raises(ValueError, match=message):
            mocax.save(bad, "a.npz", **options)
    assert not list(Path().iterdir())


def test_real_files(mocap):
    dataset = mocax.MotionDataset(mocap / "smplx", representation="axisangle", num_joints=55)
    clip = dataset[0]["motion"]
    assert (clip.fps, clip.skeleton.world_up) == (30, "+y")
    with np.load(next((mocap / "smplx").iterdir())) as file:
        assert_close(clip.joint_rot.reshape(150, 165), file["poses"], 0)
    dance = mocax.load(next((mocap / "keypoints").glob("*.npz")))
    assert (dance.fps, dance.skeleton.world_up, dance.frame_count) == (60, "+y", 720)
