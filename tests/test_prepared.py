"""`preprocess_directory`, `load_preprocessed` and `mocax prepare`."""

import json
import pickle
import zipfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pybvh_ml
import pytest
from corpora import LABELS, LENGTHS, NAMES, Height, actor, labelled, save
from support import assert_close, with_sliding_joints
from typer.testing import CliRunner

import mocax
from mocax.cli import app
from mocax.data.prepared.record_file import in_units_of_clips

VERSION_1 = Path(__file__).parent / "stored" / "prepared_v1.npz"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out" / "train.npz"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"representation": "euler", "dtype": np.float64, "target_fps": 20, "center_root": True},
        {"include_positions": True, "position_space": "node", "dtype": jnp.bfloat16},
        {"representation": None, "include_positions": True, "position_centering": "first"},
    ],
)
def test_a_prepared_file_holds_what_the_folder_does(folder, path, options):
    save(with_sliding_joints(actor(1)), folder / "01_02.bvh")
    mocax.preprocess_directory(folder, path, labels=folder / "labels.csv", **options)
    data = mocax.load_preprocessed(path)
    assert (data["filenames"], data["labels"].tolist()) == (NAMES, LABELS)
    dataset = mocax.MotionDataset.from_preprocessed(data)
    assert list(dataset) == list(labelled(folder, **options))
    assert list(pickle.loads(pickle.dumps(dataset))) == list(dataset)
    assert data["clips"][-2:] == [sample["motion"] for sample in dataset[-2:]]
    assert zipfile.ZipFile(path).namelist() == ["frames.bin", "mocax.json"]


def test_from_a_folder_to_augmented_tensors(folder, path):
    mocax.preprocess_directory(
        folder, path, target_fps=20, include_positions=True, position_centering="skeleton"
    )
    data, streams = (
        mocax.load_preprocessed(path),
        ("root_pos", "joint_rot", "joint_pos", "joint_vel"),
    )
    dataset = mocax.MotionDataset.from_preprocessed(
        data,
        layout="flat",
        streams=streams,
        augmentation=mocax.AugmentationPipeline.standard(data["skeleton_info"]),
        temporal="crop",
        target_length=12,
    )
    for sample in dataset:
        assert sample["features"].shape == (
            12,
            mocax.describe_features(21, streams=streams).total_dim,
        )
        assert sample["mask"].sum() == sample["motion"].length
        assert_close(
            sample["features"][sample["mask"], 3:129],
            sample["motion"].joint_rot.reshape(-1, 126),
            0,
        )


def test_nothing_is_replaced_unless_asked_and_an_open_file_stays_whole(folder, path):
    opened = mocax.MotionDataset.from_preprocessed(mocax.preprocess_directory(folder, path))
    with pytest.raises(FileExistsError):
        mocax.preprocess_directory(folder, path)
    with pytest.raises(ValueError, match="does not suit"):
        mocax.preprocess_directory(folder, folder / "01_01.bvh", overwrite=True)
    save(mocax.resample(actor(0), fps=60), folder / "01_01.bvh")
    with pytest.raises(ValueError, match="frame rate"):
        mocax.preprocess_directory(folder, path, overwrite=True)
    assert mocax.load_preprocessed(path)["fps"] == 30
    assert mocax.preprocess_directory(folder, path, target_fps=60, overwrite=True)["fps"] == 60
    assert [sample["motion"].frame_count for sample in opened] == LENGTHS
    with pytest.raises(ValueError, match="was replaced"):
        pickle.loads(pickle.dumps(opened))


def test_channels_are_stored_beside_the_file_or_taken_from_its_folder(folder, path):
    labelled(folder).run_preprocess(Height())
    mocax.preprocess_directory(folder, path)
    mocax.MotionDataset.from_preprocessed(path).run_preprocess(Height(scale=2.0))
    own, shared = (
        mocax.MotionDataset.from_preprocessed(path, channels_from=x) for x in (None, folder)
    )
    assert_close(own[3]["height"], 2 * shared[3]["height"], 0)


def test_a_damaged_or_foreign_file_is_refused(folder, path):
    mocax.preprocess_directory(folder, path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="cannot be opened"):
        mocax.load_preprocessed(path)
    np.savez(path, x=np.zeros(3))
    with pytest.raises(ValueError, match="neither mocax nor pybvh-ml"):
        mocax.load_preprocessed(path)


def zero_bytes(path, start, count):
    data = bytearray(path.read_bytes())
    data[start : start + count] = bytes(count)
    path.write_bytes(data)


def test_a_damaged_clip_is_named_whenever_it_is_read(folder, path):
    mocax.preprocess_directory(folder, path)
    bounds = json.loads(zipfile.ZipFile(path).read("mocax.json"))["bounds"]
    zero_bytes(path, bounds[3] + 1024, 8192)
    dataset = mocax.MotionDataset.from_preprocessed(path)
    for opened in (dataset, dataset, pickle.loads(pickle.dumps(dataset))):
        assert opened[4]["motion"].frame_count == LENGTHS[4]
        with pytest.raises(ValueError, match=r"damaged: the clip a/b/walk\.v2"):
            opened[3]


def test_damage_to_a_version_1_file_is_found_when_it_is_opened(tmp_path):
    path = tmp_path / "old.npz"
    path.write_bytes(VERSION_1.read_bytes())
    zero_bytes(path, 340, 64)
    with pytest.raises(ValueError, match="frames are damaged"):
        mocax.load_preprocessed(path)


def test_a_version_1_file_opens_whole_with_its_skeleton_in_the_clips_unit():
    """It holds two frames of each of two actors, prepared from centimetres with target_unit="m"."""
    data = mocax.load_preprocessed(VERSION_1)
    dataset = mocax.MotionDataset.from_preprocessed(data)
    assert data["classes"] == {"label": ["Walk", "walk"]}
    assert dataset.collate(list(dataset))["label"].tolist() == [1, 0]
    for rig in (dataset.skeleton, mocax.build_fk_topology(data["skeleton_info"])):
        assert_close(rig.bone_offsets, dataset[0]["motion"].skeleton.bone_offsets, 1e-6)
    for sample, leg in zip(dataset, (0.4, 0.5), strict=True):
        assert_close(
            sample["motion"].skeleton.offsets[sample["motion"].skeleton.joint_index("LeftLeg")],
            [0, -leg, 0],
            1e-6,
        )
        assert_close(sample["motion"].root_pos, [[0, 1, 0], [0, 1, 0.1]], 1e-6)


@pytest.mark.parametrize(
    ("actors", "factor"),
    [
        ([(2, 2), (1, 1)], 1),
        ([(0.5, 0.7), (0.9, 0.9)], 0.9),
        ([(1.1, 1.3)], 1),
        ([(0.01, 0.03)], 0.02),
    ],
)
def test_a_version_1_skeleton_is_scaled_only_where_its_unit_differs(actors, factor):
    rig = mocax.Skeleton.from_parents(["a", "b", "c"], [-1, 0, 1], np.eye(3))
    scaled = in_units_of_clips(rig, [np.diag([1, *lengths]) for lengths in actors])
    assert_close(scaled.offsets, factor * np.eye(3), 1e-6)


def test_format_version_1_opens_and_a_later_one_is_refused(tmp_path):
    topology = {"offsets": [[0, 0, 0]], "parent_idx": [-1], "joint_idx": [0], "euler_orders": None}
    header = {
        **{"id": "0", "names": ["a"], "lengths": [1], "digests": ["0"], "bounds": [0, 40]},
        **{"labels": {"label": [3]}, "skipped": {}, "slides": [False], "dtype": "float32"},
        **{"representation": "quat", "position_centering": None, "fps": 30, "center_root": False},
        "shapes": {"root_pos": [3], "joint_rot": [1, 4]},
        "skeleton_info": {"format_version": 1, "joint_names": ["Hips"], "fk_topology": topology},
    }
    for version in (1, 4):
        with zipfile.ZipFile(tmp_path / f"{version}.npz", "w") as archive:
            archive.writestr(
                "frames.bin", np.array([7, 8, 9, 1, 2, 3, 1, 0, 0, 0], "<f4").tobytes()
            )
            archive.writestr("mocax.json", json.dumps({"format_version": version, **header}))
    (clip,) = mocax.load_preprocessed(tmp_path / "1.npz")["clips"]
    assert (clip.skeleton.offsets.tolist(), clip.root_pos.tolist()) == ([[7, 8, 9]], [[1, 2, 3]])
    with pytest.raises(ValueError, match="newer mocax"):
        mocax.load_preprocessed(tmp_path / "4.npz")


@pytest.mark.parametrize("suffix", [".npz", ".hdf5"])
@pytest.mark.parametrize(
    ("options", "fps"),
    [
        ({}, 30),
        ({"representation": "euler", "target_fps": 20, "label_fn": len}, 20),
        ({"harmonize": True, "target_fps": 15, "include_positions": True}, 15),
        (
            {
                "include_velocities": True,
                "include_foot_contacts": True,
                "include_quaternions": True,
            },
            30,
        ),
    ],
)
def test_the_peers_files_open_whole(folder, tmp_path, suffix, options, fps):
    path = tmp_path / f"peer{suffix}"
    pybvh_ml.preprocess_directory(folder, path, file_pattern="**/*.bvh", **options)
    ours, theirs = mocax.load_preprocessed(path), pybvh_ml.load_preprocessed(path)
    assert ours["fps"] == fps
    for key in theirs.keys() - {"clips", "skeleton_info"}:
        np.testing.assert_equal(ours[key], theirs[key])
    dataset = pickle.loads(pickle.dumps(mocax.MotionDataset.from_preprocessed(ours)))
    for sample, arrays in zip(dataset, theirs["clips"], strict=True):
        for name, array in arrays.items():
            assert_close({**sample.data, **sample["motion"].streams}[name], array, 1e-6)
    assert dataset.skeleton.lr_pairs == actor(0).skeleton.lr_pairs


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".npz", {"representation": "euler", "position_centering": "skeleton"}),
        (".hdf5", {"position_space": "node"}),
    ],
)
def test_each_actor_in_the_peers_file_gets_their_own_bones(folder, tmp_path, suffix, options):
    path, own = tmp_path / f"peer{suffix}", actor(1)
    offsets = np.array(own.skeleton.offsets)
    if options.get("position_space") == "node":
        offsets[own.skeleton.joint_index("LeftLeg")] *= 1.3
    save(own.replace(skeleton=own.skeleton.replace(offsets=offsets)), folder / "01_02.bvh")
    pybvh_ml.preprocess_directory(folder, path, include_positions=True, **options)
    for sample in mocax.MotionDataset.from_preprocessed(path):
        recorded = mocax.load(folder / f"{sample.name}.bvh").skeleton
        assert_close(sample["motion"].skeleton.bone_offsets[1:], recorded.bone_offsets[1:], 1e-5)


def test_damage_to_the_peers_file_is_found(folder, tmp_path):
    pybvh_ml.preprocess_directory(folder, path := tmp_path / "peer.npz")
    with zipfile.ZipFile(path) as archive:
        zero_bytes(path, archive.getinfo("clip_1_joint_rot.npy").header_offset + 1024, 8192)
    with pytest.raises(ValueError, match="damaged at clip_1_joint_rot"):
        mocax.MotionDataset.from_preprocessed(path)[1]


def test_the_command(folder, path):
    def prepare(*options):
        return CliRunner().invoke(app, ["prepare", str(folder), str(path), *map(str, options)])

    save(mocax.resample(actor(0), fps=60), folder / "01_01.bvh")
    (folder / "02_01.bvh").write_text("")
    for options, line in [
        ([], "pass --skip-errors to"),
        (["--skip-errors"], "\n  60.0 fps: 01_01"),
    ]:
        refused = prepare(*options)
        assert (refused.exit_code, line in refused.output, path.exists()) == (1, True, False)
    done = prepare("--skip-errors", "--target-fps", 30, "--labels", folder / "labels.csv")
    assert "02_01.bvh" in done.output
    assert f"Prepared 5 clips, {sum(LENGTHS) - LENGTHS[2]} frames" in done.output
    assert list(mocax.load_preprocessed(path)["skipped"]) == ["02_01"]
    assert "pass --overwrite to" in prepare().output
