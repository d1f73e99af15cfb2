"""Datasets and commands that put files of many rigs on one skeleton."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import retarget_measures as measures
from corpora import Height, save
from support import assert_close, assert_same_motion
from typer.testing import CliRunner

import mocax
from mocax.cli import app
from mocax.data.reading import pool
from mocax.data.reading import search as folder_module
from mocax.io.recording import rescaled, turn_between, with_root_turned
from mocax.pictures.plot import make_drawings
from mocax.skeleton.axes import parse_axis

SMPL, MIXAMO = mocax.ready_skeleton("smpl22"), mocax.ready_skeleton("mixamo")
WALK = mocax.samples.walk(24, dtype=np.float64)
LIMBS = [("UpLeg", "Leg", "Foot"), ("Arm", "ForeArm", "Hand")]
SMPL_LIMBS = np.array([[1, 4, 7], [16, 18, 20], [2, 5, 8], [17, 19, 21]])
TAIL = {"a": "pelvis", "b": "spine3", "c": "head"}


def z_up(clip):
    return with_root_turned(clip, turn_between(parse_axis("+y"), parse_axis("+z")), "+z")


def snake():
    rig = mocax.Skeleton.from_parents("abc", [-1, 0, 1], np.tile([0, 0.3, 0], (3, 1)))
    return WALK.replace(joint_rot=WALK.joint_rot[:, :3], skeleton=rig)


def limb_degrees(source, result):
    names = [[side + x for x in limb] for side in ("Left", "Right") for limb in LIMBS]
    limbs = np.vectorize(source.skeleton.joint_index)(names)
    bones = measures.limb_bones(source, limbs), measures.limb_bones(result, SMPL_LIMBS)
    return measures.degrees_between(*bones).mean()


def pooled(folder, target="smpl22", **options):
    return mocax.MotionDataset(folder, target_skeleton=target, **options)


def run(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    return result.exit_code, result.output


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """One walk on three rigs, in three formats, two units and two up axes."""
    folder = tmp_path_factory.mktemp("originals")
    save(WALK, folder / "plain/metres.bvh")
    save(z_up(rescaled(WALK, 100)), folder / "plain/z_up_cm.bvh")
    save(mocax.retarget(WALK, to=MIXAMO), folder / "mixamo.glb")
    save(z_up(mocax.retarget(WALK, to=SMPL)), folder / "amass.npz")
    return folder


@pytest.fixture
def mixed(originals, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(originals, Path("mixed"))


@pytest.fixture
def plain(mixed):
    return mixed / "plain"


def test_any_rig_format_unit_and_up_axis_gives_the_same_walk(mixed):
    dataset = pooled(mixed)
    expected = mocax.forward_kinematics(mocax.retarget(WALK, to=SMPL))
    assert dataset.names == ["amass", "mixamo", "plain/metres", "plain/z_up_cm"]
    for sample in dataset:
        clip = sample["motion"]
        assert jax.tree.structure(clip.skeleton) == jax.tree.structure(SMPL)
        assert_close(clip.skeleton.offsets, SMPL.offsets, 1e-7)
        assert_close(mocax.forward_kinematics(clip), expected, 0.02)
        assert limb_degrees(WALK, clip) < 3


def test_actors_with_other_bones_are_one_rig_and_each_comes_out_right(plain):
    bones = np.array(WALK.skeleton.offsets)
    for side, sign in (("Left", 1), ("Right", -1)):
        bones[WALK.skeleton.joint_index(f"{side}ForeArm")] = 0.4 * sign, -0.08, 0
    actor = rescaled(WALK.replace(skeleton=WALK.skeleton.replace(offsets=bones)), 0.6)
    save(actor, plain / "child.bvh")
    dataset = pooled(plain)
    assert len(dataset.classes("rig")) == 1
    child, adult = dataset["child"]["motion"], dataset["metres"]["motion"]
    assert limb_degrees(actor, child) < 2
    assert limb_degrees(WALK, adult) < 2
    assert limb_degrees(WALK, child) > 2
    assert_close(child.root_pos, adult.root_pos, 1e-3)


def test_the_rig_is_a_label_to_split_by(mixed):
    dataset = pooled(mixed, labels=lambda name: "walk")
    assert len(dataset.classes("rig")) == 3
    sides = [{x["rig"] for x in side} for side in dataset.split([0.5, 0.5], by="rig")]
    assert all(sides)
    assert sides[0].isdisjoint(sides[1])
    order = dataset.classes("rig")[::-1]
    assert pooled(mixed, classes={"rig": order}).classes("rig") == order
    with pytest.raises(ValueError, match="rename your label 'rig'"):
        pooled(mixed, labels=lambda name: {"rig": 1})


def test_prefixes_make_no_other_rig_but_joint_frames_do(plain):
    names = [f"actor:{name}" for name in WALK.skeleton.joint_names]
    save(WALK.replace(skeleton=WALK.skeleton.replace(joint_names=names)), plain / "prefixed.bvh")
    turned = mocax.MotionDataset(plain, file_pattern="metres*", target_world_up="+z")[0]["motion"]
    save(turned, plain / "turned.bvh")
    dataset = pooled(plain)
    usual = dataset["metres"]["rig"]
    assert [x["rig"] for x in dataset] == [usual, usual, f"{usual}-2", usual]
    for name in ("prefixed", "turned"):
        assert_same_motion(dataset[name]["motion"], dataset["metres"]["motion"], 1e-3)


def test_files_of_one_rig_may_travel_by_its_top_joint_or_by_its_hips(plain):
    rig, still = WALK.skeleton, np.broadcast_to([1.0, 0, 0, 0], (24, 1, 4))
    offsets = np.vstack([np.zeros(3), rig.offsets])
    rig = mocax.Skeleton.from_parents(
        ["Root", *rig.joint_names], [-1, *np.add(rig.parents, 1)], offsets, world_up="+y"
    )
    for name, path in (("root", WALK.root_pos * (1, 0, 1)), ("hips", np.zeros((24, 3)))):
        slides = np.tile(offsets, (24, 1, 1))
        slides[:, 1] = WALK.root_pos - path
        turns = np.concatenate([still, WALK.joint_rot], axis=1)
        clip = WALK.replace(root_pos=path, joint_rot=turns, joint_trans=slides, skeleton=rig)
        save(clip, plain / f"by_{name}.bvh")
    assert mocax.load(plain / "by_hips.bvh").skeleton.num_joints == rig.num_joints - 1
    hips, root = pooled(plain, file_pattern="by_*")
    assert hips["rig"] == root["rig"]
    assert_same_motion(hips["motion"], root["motion"], 1e-4)


def test_a_clip_depends_on_no_name_worker_or_other_rig(mixed, plain, monkeypatch):
    def clips(dataset):
        rows = zip(dataset.store.source.digests, dataset, strict=True)
        return {digest: (x["rig"], x["motion"].joint_rot.tobytes()) for digest, x in rows}

    everything = clips(pooled(mixed))
    (plain / "metres.bvh").rename(plain / "zzz.bvh")
    assert clips(pooled(plain)).items() < everything.items()
    monkeypatch.setattr(folder_module, "_PARALLEL_BYTES", 0)
    assert clips(pooled(mixed, max_workers=2)) == everything


def test_each_rig_is_worked_out_once_from_several_clips(mixed, monkeypatch):
    counts = []

    def counting(clips, *others, **options):
        # The target is checked with a retargeter too.
        counts.extend([len(clips)] if isinstance(clips, list) else [])
        return mocax.Retargeter(clips, *others, **options)

    monkeypatch.setattr(pool, "Retargeter", counting)
    pooled(mixed)
    assert sorted(counts) == [1, 1, 2]


def test_the_target_is_a_name_a_skeleton_a_clip_or_a_file(mixed, plain):
    file = mixed / "mixamo.glb"
    for ways in (["smpl22", SMPL], [file, str(file), mocax.load(file), iter([mocax.load(file)])]):
        first, *others = (pooled(plain, target) for target in ways)
        for other in others:
            assert_same_motion(other[0]["motion"], first[0]["motion"], 0)
            assert other.store.source.digests == first.store.source.digests
    assert first.skeleton.num_joints == MIXAMO.num_joints


@pytest.mark.parametrize("representation", ["euler", None])
def test_the_other_options_apply_to_the_result(plain, representation):
    expected = mocax.forward_kinematics(pooled(plain)[0]["motion"])[..., [0, 2, 1]] * (1, -1, 1)
    options = {"target_unit": "cm", "target_world_up": "+z", "include_positions": True}
    dataset = pooled(plain, representation=representation, **options)
    clip = dataset[0]["motion"]
    assert (clip.skeleton.world_up, dataset.skeleton.world_up) == ("+z", "+z")
    assert_close(dataset.skeleton.offsets, SMPL.offsets * 100, 1e-4)
    assert_close(clip.joint_pos / 100, expected, 1e-5)
    if representation:
        assert_close(mocax.forward_kinematics(clip) / 100, expected, 1e-5)


def test_a_target_that_is_turned_onto_its_lateral_axis_gets_another(plain):
    clip = pooled(plain, target_world_up="+x")[0]["motion"]
    assert clip.skeleton.lateral_axis == "+y"
    assert_close(clip.root_pos[:, 0], pooled(plain)[0]["motion"].root_pos[:, 1], 1e-6)


def test_a_clip_that_shows_no_up_axis_takes_that_of_its_rig(plain):
    lying = z_up(WALK.replace(root_pos=np.full((24, 3), 3.0), joint_rot=WALK.joint_rot[[0] * 24]))
    save(lying, plain / "lying.bvh")
    with pytest.raises(ValueError, match=r"1 file:\n.*lying.bvh: its up axis cannot be told"):
        pooled(plain)
    (plain / "z_up_cm.bvh").unlink()
    with pytest.warns(UserWarning, match=r"lying\.bvh shows no floor"):
        heights = mocax.forward_kinematics(pooled(plain)["lying"]["motion"])[..., 1]
    assert heights.max() < 0.8


def test_mixed_rates_need_target_fps(plain):
    save(mocax.samples.walk(47, fps=60), plain / "quick.bvh")
    with pytest.raises(ValueError, match=r"(?s)target_fps=.*60.0 fps: quick"):
        pooled(plain)
    dataset = pooled(plain, target_fps=30)
    assert_close(dataset["quick"]["motion"].root_pos, dataset["metres"]["motion"].root_pos, 1e-3)


def lifted(folder, lifts):
    """Each clip's mean change of height when the floor is looked for."""
    for name, lift in lifts.items():
        path = WALK.root_pos + np.reshape(lift, (-1, 1)) * np.eye(3)[1]
        save(WALK.replace(root_pos=path), folder / f"{name}.bvh")
    found, kept = (pooled(folder, find_floor=x) for x in (True, False))
    moves = {x: found[x]["motion"].root_pos - kept[x]["motion"].root_pos for x in found.names}
    return {name: move[:, 1].mean() for name, move in moves.items()}


FLIGHT = 1.2 - 9.81 / 2 * (np.arange(-12, 12) / 30) ** 2


def test_a_floor_that_is_not_at_zero_is_found(tmp_path):
    moves = lifted(tmp_path, {"high": 0.9, "higher": 1.5, "low": -0.9, "flight": FLIGHT})
    assert moves.pop("flight") == 0
    dataset = pooled(tmp_path)
    for name in moves:
        assert_close(mocax.forward_kinematics(dataset[name]["motion"])[..., 1].min(), 0, 0.01)


def test_a_rig_that_shows_its_floor_at_zero_keeps_jumps_and_boxes(plain):
    lifts = {"box": 0.45, "flight": FLIGHT, "near": 0.02, "climb": np.arange(24) / 20, "low": -0.9}
    moves = lifted(plain, lifts)
    assert_close(moves.pop("low"), 0.9, 0.1)
    assert not any(moves.values())
    assert run("convert", plain, "out", "--to", "smpl22", "--to", "npy")[0] == 0
    assert np.load("out/box.npy")[..., 1].min() > 0.4


def test_a_cut_of_a_real_jump_stays_in_the_air(mocap, tmp_path):
    jump = mocax.load(mocap / "actions/16_01.bvh")
    top = int(jump.root_pos[:, 1].argmax())
    save(jump.map_frames(lambda x: x[top - 4 : top + 5], length=9), tmp_path / "cut.bvh")
    save(jump, tmp_path / "whole.bvh")
    for files in ("cut.bvh", "*"):
        found, kept = (pooled(tmp_path, file_pattern=files, find_floor=x) for x in (True, False))
        assert mocax.forward_kinematics(found["cut"]["motion"])[..., 1].min() > 0.1
        assert_same_motion(found["cut"]["motion"], kept["cut"]["motion"], 0)


def test_without_a_target_the_error_names_the_option(mixed):
    with pytest.raises(ValueError, match=r"(?s)mixamo.glb: it has another rig.*target_skeleton="):
        mocax.MotionDataset(mixed)
    assert "pass --target-skeleton" in run("prepare", mixed, "out.npz")[1]


def test_files_that_cannot_be_mapped_are_named_and_can_be_given_a_map(plain):
    save(snake(), plain / "snake.bvh")
    (plain / "broken.bvh").write_text("HIERARCHY")
    options = {"up_axis": lambda name: "+y" if name == "snake" else None}
    with pytest.raises(ValueError, match=r"(?s)2 files.*broken.bvh.*snake.bvh: .*not a humanoid"):
        pooled(plain, **options)
    with pytest.warns(UserWarning, match="skipped 2 files"):
        dataset = pooled(plain, skip_errors=True, **options)
    assert [*dataset.skipped] == ["broken", "snake"]
    assert len(dataset.classes("rig")) == 1
    (plain / "broken.bvh").unlink()
    dataset = pooled(plain, joint_map={"snake": TAIL}.get, **options)
    expected = mocax.retarget(mocax.load(plain / "snake.bvh", up_axis="+y"), SMPL, joint_map=TAIL)
    assert_same_motion(
        mocax.convert_arrays(dataset["snake"]["motion"], to_repr="quat").replace(
            root_pos=expected.root_pos
        ),
        expected,
    )
    with pytest.raises(ValueError, match=r"(?s)2 files.*metres.bvh: .*joint_map goes from"):
        pooled(plain, joint_map=TAIL, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_skeleton": "smpl"}, "'smpl' is neither a file nor a ready rig"),
        ({"target_skeleton": mocax.smpl_skeleton(22)}, "cannot be a target: .*no bones"),
        ({"target_skeleton": "h36m17"}, r"use mocax.keypoints.convert\(clip, 'h36m17'\)"),
        ({"target_skeleton": 22}, "cannot be a target: .*mocax.Skeleton"),
        ({"joint_map": TAIL}, "also pass target_skeleton="),
        ({"target_skeleton": SMPL, "joint_map": "map.json"}, "joint_map must be a dict"),
        ({"target_skeleton": SMPL, "skeleton": SMPL}, "just one of them"),
    ],
)
def test_bad_options(originals, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mocax.MotionDataset(originals, **options)


def test_stored_channels_go_stale_with_whatever_changes_the_clip(plain):
    pooled(plain).run_preprocess(Height())
    stale = {"height": ["metres", "z_up_cm"]}
    save(mocax.retarget(WALK, to=MIXAMO), plain / "other_rig.glb")
    assert not pooled(plain).stale_channels()
    assert pooled(plain, SMPL.replace(offsets=SMPL.offsets * 1.1)).stale_channels() == stale
    assert pooled(plain, joint_map={"Head": None}).stale_channels() == stale
    save(mocax.samples.wave(9), plain / "same_rig.bvh")
    assert pooled(plain).stale_channels() == stale


def test_a_prepared_file_records_the_target_and_the_maps(mixed):
    Path("head.json").write_text('{"Head": null}', "utf-8-sig")
    code, output = run("prepare", mixed, "out.npz", "--to=smpl22", "--joint-map=PLAIN/*=head.json")
    assert (code, output) == (0, "Prepared 4 clips from 3 rigs, 96 frames, in out.npz\n")
    corpus = mocax.load_preprocessed("out.npz")
    dataset = mocax.MotionDataset.from_preprocessed(corpus)
    assert corpus["target_skeleton"] == "smpl22"
    assert_close(dataset.skeleton.offsets, SMPL.offsets, 0)
    maps = [corpus["joint_maps"][x["rig"]] for x in dataset]
    assert ["head" in x.values() for x in maps] == [True, True, False, False]


def test_convert_takes_a_rig_a_format_or_both(mixed, plain):
    expected = pooled(plain, representation="quat")["z_up_cm"]["motion"]
    assert run("convert", plain, "both", "--to", "smpl22", "--to", "npz")[0] == 0
    assert_same_motion(mocax.load("both/z_up_cm.npz"), expected)
    assert run("convert", plain, "rig", "--to", "smpl22")[0] == 0
    assert_same_motion(mocax.load("rig/z_up_cm.bvh", skeleton=SMPL), expected)
    Path("npy").touch()
    assert run("convert", plain, "format", "--to", "npy")[0] == 0
    assert np.load("format/metres.npy").shape[1] == WALK.skeleton.num_joints
    assert run("convert", mixed / "amass.npz", "cm.bvh", "--to", plain / "z_up_cm.bvh")[0] == 0
    back = mocax.load("cm.bvh")
    assert back.skeleton.world_up == "+z"
    assert_close(measures.upright_points(back) / 100, measures.upright_points(WALK), 0.03)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--to smpl", "or else a ready rig"),
        ("--to smpl22 --to mixamo", "it takes one rig"),
        ("--joint-map twice.json", "also pass --to"),
        ("--to smpl22 --joint-map twice.json", "it names 'Head' twice"),
        ("--to smpl22 --joint-map lost.json", "lost.json"),
        ("--to hero.bvh --overwrite", "one of the inputs"),
    ],
)
def test_convert_refuses(plain, flags, message):
    Path("twice.json").write_text('{"Head": null, "Head": "neck"}')
    before = shutil.copy(plain / "z_up_cm.bvh", Path("hero.bvh")).read_bytes()
    code, output = run("convert", plain / "metres.bvh", "hero.bvh", *flags.split())
    assert code
    assert message in " ".join(output.replace("│", "").split())
    assert Path("hero.bvh").read_bytes() == before


def test_inspect_shows_the_joint_map(plain):
    save(snake(), plain / "snake.bvh")
    code, output = run("inspect", plain)
    assert code == 0
    assert "none to smpl22: " in output
    assert "to smpl22: Hips -> pelvis" in output
    assert "LeftForeArm -> left_elbow" in output
    assert pooled(plain, file_pattern="metres*")[0]["rig"] in output
    Path("tail.json").write_text(json.dumps(TAIL))
    flags = "--joint-map", "tail.json", "--up-axis", "+y"
    assert "a -> pelvis, b -> spine3" in run("inspect", plain / "snake.bvh", *flags)[1]
    assert "Hips -> mixamorig:Hips" in run("inspect", plain, "--to", "mixamo")[1]


def test_preview_draws_source_and_result_at_one_size(plain):
    assert run("preview", plain / "z_up_cm.bvh", "--to", "smpl22")[0] == 0
    assert Path("z_up_cm-preview.png").stat().st_size > 10_000
    source = mocax.load(plain / "z_up_cm.bvh")
    before, after = make_drawings([source, mocax.retarget(source, to=SMPL)])
    assert_close(after.points[:, 0] / before.radius, before.points[:, 0] / before.radius, 0.1)


@pytest.fixture(scope="module")
def real_corpus(mocap, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    for name in ("bvh", "fbx"):
        (folder / name).symlink_to(mocap / name)
    flags = "--target-skeleton smpl22 --target-fps 20 --skip-errors"
    assert run("prepare", folder, folder / "smpl.npz", *flags.split())[0] == 0
    return mocax.MotionDataset.from_preprocessed(folder / "smpl.npz")


def test_real_files_are_upright_on_the_floor_and_move_as_their_sources(mocap, real_corpus):
    maya = [f"fbx/maya_three_takes_ascii@{take}" for take in ("deform", "spin", "wiggle")]
    assert sorted(real_corpus.skipped) == ["bvh/dog_mann", *maya]
    assert len(real_corpus) == 31
    for name, (source, limbs) in measures.load_labelled(mocap).items():
        clip = real_corpus[name.rpartition(".")[0]]["motion"]
        bones = measures.limb_bones(mocax.resample(source, fps=20), limbs)
        angles = measures.degrees_between(bones, measures.limb_bones(clip, SMPL_LIMBS))
        # An arm whose hand is near the body or the floor may be bent to keep that contact.
        points = mocax.forward_kinematics(clip)
        gaps = np.linalg.norm(points[:, SMPL_LIMBS[:, 2], None] - points[:, None], axis=-1)
        is_leg = SMPL_LIMBS[:, 2] < SMPL.joint_index("neck")
        is_free = ((gaps < 0.24).sum(axis=-1) == 1) & (points[:, SMPL_LIMBS[:, 2], 1] > 0.24)
        assert angles[is_free | is_leg].mean() < 3, name
    for sample in real_corpus:
        heights = mocax.forward_kinematics(sample["motion"])[..., 1]
        assert abs(np.quantile(heights.min(axis=1), 0.1)) < 0.08, sample.name
        assert 0.7 < heights[:, SMPL.joint_index("head")].max() < 2.1, sample.name


def test_a_batch_of_real_files_is_augmented_and_encoded_in_one_step(real_corpus):
    pipeline = mocax.AugmentationPipeline.standard(real_corpus.skeleton)
    spec = mocax.FeatureSpec(["humanml3d"], num_frames=16)

    @jax.jit
    def step(clips, key):
        return jax.vmap(spec)(pipeline.batch(clips, key=key))

    batch = real_corpus.collate([*real_corpus], num_frames=16)
    vectors, mask = step(batch.motion, jax.random.key(0))
    assert vectors.shape == (31, 16, 263)
    assert np.isfinite(vectors).all()
    # The fourth number is the height of the pelvis.
    assert 0.85 < np.median(vectors[..., 3][mask]) < 1
