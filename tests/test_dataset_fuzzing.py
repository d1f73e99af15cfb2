"""A damaged caption file, list, label file or prepared file gives a result or a named error."""

import io
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from fuzzing import check_mutations, mutated, mutated_json

import mocax

Dataset = mocax.MotionDataset
CAPTIONS = "a man turns left.#a/DET man/NOUN#0.0#0.0\nhe stops#he/PRON#0.5#1.25\nhe waves\n"
LABELS = "Session 3\nfile;label;subject;speed\nwalk.bvh;Walk;01;1,5\nb/wave;wave left;02;2\n"


def motions(dataset):
    return [sample["motion"] for sample in dataset]


@pytest.mark.parametrize("name", ["texts/000001.txt", "train.txt", "new_joints/000001.npy"])
def test_humanml3d(tmp_path, name):
    for folder in ("texts", "new_joints"):
        (tmp_path / folder).mkdir()
    body = mocax.ready_skeleton("smpl22")
    pose = np.array(body.offsets)
    for joint, parent in enumerate(body.parents[1:], 1):
        pose[joint] += pose[parent]
    np.save(tmp_path / "new_joints/000001.npy", np.tile(pose, (60, 1, 1)))
    (tmp_path / "texts/000001.txt").write_text(CAPTIONS)
    (tmp_path / "train.txt").write_text("000001\nM000001\n")
    check_mutations(tmp_path / name, lambda _: motions(Dataset.from_humanml3d(tmp_path, "train")))


def test_a_folder_of_captions(tmp_path):
    dataset = Dataset.from_clips({"walk": mocax.samples.walk(60)})
    (path := tmp_path / "walk.txt").write_text(CAPTIONS)
    check_mutations(path, lambda _: motions(dataset.with_captions(tmp_path)))


def test_a_label_file(tmp_path):
    clips = dict.fromkeys(["walk", "b/wave"], mocax.MotionArrays(root_pos=np.zeros((2, 3))))
    (path := tmp_path / "labels.csv").write_text(LABELS)
    check_mutations(path, lambda _: Dataset.from_clips(clips, labels=path).names)


def with_mutated_header(data, draw):
    """Packed again, so that the zip's own checksum does not catch the damage."""
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out := io.BytesIO(), "w") as new:
        new.writestr("frames.bin", old.read("frames.bin"))
        new.writestr("mocax.json", mutated_json(old.read("mocax.json"), draw))
    return out.getvalue()


def read_prepared(path):
    dataset = Dataset.from_preprocessed(path)
    return [sample.data.get("height", 0) for sample in dataset], motions(dataset.windows(2))


@pytest.mark.parametrize("mutate", [mutated, with_mutated_header])
@pytest.mark.parametrize("version", [1, 3])
def test_a_prepared_file(tmp_path, version, mutate):
    old, path = Path(__file__).parent / "stored/prepared_v1.npz", tmp_path / "train.npz"
    if version == 1:
        shutil.copyfile(old, path)
    else:
        clip = mocax.load_preprocessed(old)["clips"][0]
        clip = clip.with_track("mel", np.ones((4, 2), np.float32), kind="signal", rate=60)
        scenes = Dataset.from_clips([mocax.Scene(mocax.stack([clip, clip]))] * 2, labels=["a", "b"])
        scenes = scenes.with_captions(lambda _: ["left", "up"]).with_mirrored_labels({"a": "b"})
        scenes = scenes.transform("motion", lambda _: np.ones(2), "height", kind="signal")
        scenes.to_preprocessed(path)
    check_mutations(path, read_prepared, mutate)
