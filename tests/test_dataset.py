"""Opening a folder: names, labels, splits, and bringing files to agree."""

import dataclasses
import inspect

import jax
import numpy as np
import pytest
from corpora import LABELS, LENGTHS, NAMES, SUBJECTS, actor, labelled, save
from scipy.spatial.transform import Rotation
from support import assert_close, assert_same_motion, tipped, with_sliding_joints

import mocax
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.search import find_clip_files

Z_UP = Rotation.from_euler("x", 90, degrees=True)


def scaled(clip, factor):
    bones = jax.tree.map(lambda x: x * factor, clip.skeleton)
    return clip.replace(root_pos=clip.root_pos * factor, skeleton=bones)


def exported_z_up(clip):
    """Every joint's frame is turned, as Blender does it."""
    turn, rig = Z_UP.as_quat(scalar_first=True), clip.skeleton
    multiply = mocax.rotations.quat_multiply
    return clip.replace(
        root_pos=Z_UP.apply(np.array(clip.root_pos)),
        joint_rot=multiply(multiply(turn, clip.joint_rot), turn * (1, -1, -1, -1)),
        skeleton=jax.tree.map(lambda bones: Z_UP.apply(np.array(bones)), rig),
    )


def test_links_are_followed_and_no_file_is_read_twice(folder):
    outside = folder.parent / "outside"
    save(actor(0), outside / "more/extra.bvh")
    save(actor(0), outside / "beside.bvh")
    links = {"linked": outside / "more", "twice": outside / "more", "0": folder / "a"}
    links |= {"a/loop": folder, "up": "..", "self": "self", "00.bvh": "01_01.bvh"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    (outside / "more/back").symlink_to(folder)
    (outside / "more/up").symlink_to("..")
    assert mocax.MotionDataset(folder).names == sorted([*NAMES, "linked/extra"])
    assert len(find_clip_files(folder)) == len(NAMES) + 1
    assert mocax.MotionDataset(folder, file_pattern="00*").names == ["00"]


def test_hidden_and_trash_folders_are_left_out_unless_opened_themselves(folder):
    for name in (".Trash-1000/files", "a/.ipynb_checkpoints", "$RECYCLE.BIN"):
        save(actor(0), folder / name / "old.bvh")
    assert mocax.MotionDataset(folder).names == NAMES
    assert mocax.MotionDataset(folder / ".Trash-1000").names == ["files/old"]


def test_samples_have_stable_names_labels_and_their_own_bones(folder):
    dataset = labelled(folder)
    assert dataset.names == NAMES
    for index, sample in enumerate(dataset):
        assert (sample.name, sample.index) == (NAMES[index], index)
        assert (sample.data["label"], sample.data["subject"]) == (LABELS[index], SUBJECTS[index])
        assert sample.data["motion"] == mocax.load(folder / f"{sample.name}.bvh", "6d")
    assert dataset["a/wave"].index == dataset[-2].index == dataset[2:][2].index == 4
    assert dataset.classes() == ["walk", "wave"]
    with pytest.raises(IndexError):
        dataset[6]
    with pytest.raises(KeyError, match="no clip called"):
        dataset[:2]["a/wave"]


def test_workers_give_what_one_process_does(folder):
    parallel, serial = (labelled(folder, max_workers=count) for count in (2, 1))
    assert list(parallel) == list(serial)


def test_files_are_chosen_before_they_are_read_and_a_name_is_never_shared(folder):
    (folder / "01_01.FBX").write_text("not read")
    with pytest.raises(ValueError, match="both be called '01_01'"):
        mocax.MotionDataset(folder)
    chosen = mocax.MotionDataset(folder, file_pattern="*.bvh", filter_fn=lambda name: "/" in name)
    assert chosen.names == NAMES[3:]


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t").replace("\n", "\r"),
        lambda text: text.replace(",", " , ").replace(".bvh", ".BVH").replace("file", "File"),
        lambda text: "Labels, by me, 2024\n,,\n" + text.replace("label,", "LABEL,"),
        lambda text: text.replace(".bvh", "").replace("/", "\\") + "absent,run,09\n",
        lambda text: text.replace("a/b/", "").replace("\n01", "\n./01"),
        lambda text: "".join(",".join(x.split(",")[::-1]) + "\n" for x in text.split()),
    ],
)
def test_a_csv_file_as_people_save_it(folder, rewrite):
    path = folder / "labels.csv"
    path.write_bytes(rewrite(path.read_text("utf-8")).encode())
    found = [(sample["label"], sample["subject"]) for sample in labelled(folder)]
    assert found == list(zip(LABELS, SUBJECTS, strict=True))


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (lambda text: text + "01_01.bvh,run,01\n", "line 8 gives 01_01 other labels"),
        (lambda text: text.replace("02_01.bvh", "elsewhere"), "02_01 has no label"),
        (lambda text: text.replace("walk,02", "walk,"), "no 'subject' for 02_01"),
        (lambda text: text.replace("walk,02", "walk, slowly,02"), "line 4 has more cells"),
        (lambda text: text.replace("subject", "label"), "same title"),
        (lambda text: text.replace("subject", "motion"), "cannot be called"),
        (lambda text: text.partition("\n")[2], "needs a header"),
        (lambda text: text.replace("walk,", "1.5,").replace("wave,", "n/a,"), "'n/a' is not"),
        (lambda text: "a,b\n1,2\n", "no column names the clips"),
    ],
)
def test_an_unclear_csv_file_is_refused(folder, rewrite, message):
    path = folder / "labels.csv"
    path.write_text(rewrite(path.read_text("utf-8")), "utf-8")
    with pytest.raises(ValueError, match=message):
        labelled(folder)


def test_numbers_in_a_csv_file_and_labels_from_a_function(folder):
    rows = [f"{name};{i};{i},5;0{i}" for i, name in enumerate(NAMES)]
    (folder / "labels.csv").write_text("\n".join(["clip;label;speed;actor", *rows]), "utf-8")
    assert [labelled(folder)[2][x] for x in ("label", "speed", "actor")] == [2, 2.5, "02"]
    assert mocax.MotionDataset(folder, labels=len)[0]["label"] == 5
    assert mocax.MotionDataset(folder, labels=lambda name: {"actor": name[:2]})[2]["actor"] == "02"


def test_filters_and_splits_keep_indices_and_never_share_a_group(folder):
    dataset = labelled(folder)
    waves = dataset.filter(lambda sample: sample["label"] == "wave")
    assert [sample.index for sample in waves] == [1, 3, 5]
    assert waves.classes() == ["walk", "wave"]
    outcomes = set()
    for seed in range(8):
        splits = dataset.split([0.9, 0.05, 0.05], by="subject", seed=seed)
        assert all(map(len, splits))
        assert sorted(name for split in splits for name in split.names) == NAMES
        assert sum(len({sample["subject"] for sample in split}) for split in splits) == 4
        outcomes.add(tuple(splits[0].names))
    assert len(outcomes) > 1
    assert [len(split) for split in dataset.split([0.5, 0.5], by=None)] == [3, 3]
    with pytest.raises(ValueError, match="add up to 1"):
        dataset.split([0.5, 0.4], by="subject")
    with pytest.raises(ValueError, match="2 groups cannot fill 3"):
        dataset.split([0.4, 0.3, 0.3], by="label")


def test_bad_files_are_named_and_skipped_only_on_request(folder):
    (folder / "02_01.bvh").write_text("HIERARCHY\nROOT")
    save(mocax.select_joints(actor(0), ["Hips", "Spine"]), folder / "01_01.bvh")
    with pytest.raises(ValueError, match=r"(?s)skip_errors.*01_01.bvh: .*another rig.*02_01.bvh"):
        labelled(folder)
    with pytest.warns(UserWarning, match="skipped 2 files"):
        dataset = labelled(folder, skip_errors=True)
    assert list(dataset.skipped) == ["01_01", "02_01"]
    assert [sample["label"] for sample in dataset] == ["wave", "wave", "walk", "wave"]
    with pytest.raises(ValueError, match="no file could be read"):
        mocax.MotionDataset(folder, file_pattern="02*", skip_errors=True)


@pytest.fixture
def mixed(folder):
    save(mocax.resample(actor(0), fps=120), folder / "01_01.bvh")
    save(tipped(actor(1), Z_UP), folder / "01_02.bvh")
    save(scaled(exported_z_up(actor(2)), 100), folder / "02_01.bvh")
    save(scaled(actor(4), 1 / 0.0254), folder / "a/wave.bvh")
    return folder


def test_a_mix_lists_which_files_differ_in_what(mixed):
    with pytest.raises(ValueError, match="differ") as error:
        mocax.MotionDataset(mixed, skip_errors=True)
    rate, up, unit = str(error.value).split("the files differ in ")[1:]
    assert "120.0 fps: 01_01\n" in rate
    assert "+z: 01_02, 02_01\n" in up
    assert {line.split(": ")[1] for line in unit.splitlines()[2:]} == {"02_01", "a/wave"}


def test_a_mix_is_unified_down_to_the_joints_own_frames(mixed):
    options = {"target_fps": 30, "target_world_up": "+y", "target_unit": "m"}
    for index, sample in enumerate(mocax.MotionDataset(mixed, representation="quat", **options)):
        assert_same_motion(sample["motion"], actor(index), 1e-5)
        assert_close(sample["motion"].skeleton.offsets, actor(index).skeleton.offsets, 1e-5)
        assert sample["motion"].source_frame.tolist() == list(range(LENGTHS[index]))


@pytest.mark.parametrize("up", ["+z", "-y", "+x"])
def test_a_folder_turned_to_another_up_axis_still_mirrors(folder, up):
    clip = mocax.MotionDataset(folder, target_world_up=up, target_unit="cm", unit=0.5)[0]["motion"]
    heights = mocax.forward_kinematics(clip)[..., "xyz".index(up[1])] * int(f"{up[0]}1")
    assert_close(heights, 50 * mocax.forward_kinematics(actor(0))[..., 1], 1e-3)
    assert clip.skeleton.world_up == up
    assert_close(mocax.mirror(clip).skeleton.offsets, clip.skeleton.offsets, 1e-4)


def test_a_unit_that_cannot_be_told_is_asked_for(folder):
    save(scaled(actor(0), 7), folder / "01_01.bvh")
    with pytest.raises(ValueError, match=r"01_01\.bvh: its unit cannot be told.*unit="):
        mocax.MotionDataset(folder, target_unit="m")
    told = mocax.MotionDataset(folder, target_unit="m", unit={"01_01": 1 / 7}.get)
    assert_close(told[0]["motion"].root_pos, actor(0).root_pos, 1e-5)


def test_one_clip_with_sliding_joints_gives_all_one_structure(folder):
    save(with_sliding_joints(actor(0)), folder / "01_01.bvh")
    assert len({jax.tree.structure(x["motion"]) for x in mocax.MotionDataset(folder)}) == 1


def test_clips_from_memory():
    dataset = mocax.MotionDataset.from_clips(map(actor, range(3)), labels=np.array([4, 5, 6]))
    assert (dataset[1].name, dataset[1]["label"], dataset[1]["motion"]) == ("clip 1", 5, actor(1))
    with pytest.raises(ValueError, match="2 labels for 1 clips"):
        mocax.MotionDataset.from_clips([actor(0)], labels=[1, 2])


def test_the_real_folders(mocap):
    with pytest.warns(UserWarning, match="calibration pose.* in 09_10$"):
        dataset = labelled(mocap / "actions")
    train, test = dataset.split([0.7, 0.3], by="subject")
    assert len(train) + len(test) == 144
    assert not {x["subject"] for x in train} & {x["subject"] for x in test}
    assert len({jax.tree.structure(sample["motion"]) for sample in dataset}) == 1
    with pytest.warns(UserWarning, match="another rig"):
        mixamo = mocax.MotionDataset(mocap / "fbx", skip_errors=True, target_fps=30)
    assert len(mixamo) >= 2


def test_the_signature_shows_every_option_with_its_default():
    shown = inspect.signature(mocax.MotionDataset).parameters
    options = {x.name: x.default for x in dataclasses.fields(ReadOptions) if x.init}
    assert {name: shown[name].default for name in options} == options
    assert inspect.signature(mocax.load).parameters.keys() - shown.keys() == {"path"}


def test_clips_in_memory_take_names():
    clips, labels = [actor(0), actor(1)], {"b": "wave", "a": "walk"}
    dataset = mocax.MotionDataset.from_clips(iter(clips), names=np.array(["a", "b"]), labels=labels)
    assert (dataset.names, dataset["b"]["label"]) == (["a", "b"], "wave")
    for given, names, error, message in [
        (clips, ["a"], ValueError, "1 names for 2 clips"),
        (clips, ["a", "a"], ValueError, "a is repeated"),
        (clips, "ab", TypeError, "a list with a name"),
        ({"x": clips[0]}, ["a"], TypeError, "its own names"),
    ]:
        with pytest.raises(error, match=message):
            mocax.MotionDataset.from_clips(given, names=names)
