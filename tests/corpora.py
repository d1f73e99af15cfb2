"""Folders of generated files, and preprocessors for them."""

import jax
import numpy as np

import mocax

NAMES = ["01_01", "01_02", "02_01", "a/b/walk.v2", "a/wave", "歩く/ходьба"]
LENGTHS = [12, 30, 9, 21, 16, 25]
LABELS = ["walk", "wave"] * 3
SUBJECTS = ["01", "01", "02", "03", "03", "04"]


def actor(index):
    perform = getattr(mocax.samples, LABELS[index])
    return perform(LENGTHS[index], height=1.5 + index / 10, dtype=np.float64)


def save(clip, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    mocax.save(clip, path, overwrite=True)


def write_folder(folder):
    for index, name in enumerate(NAMES):
        save(actor(index), folder / f"{name}.bvh")
    rows = [f"{x}.bvh,{y},{z}\n" for x, y, z in zip(NAMES, LABELS, SUBJECTS, strict=True)]
    (folder / "labels.csv").write_text("".join(["file,label,subject\n", *rows]), "utf-8")
    return folder


def labelled(folder, **options):
    return mocax.MotionDataset(folder, labels=folder / "labels.csv", **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Height(mocax.FramePreprocessor):
    output_key = "height"

    def __init__(self, loader="npy", scale=1.0):
        self.output_loader, self.scale = loader, scale

    def __call__(self, sample):
        return sample.data["motion"].root_pos[1] * self.scale


def frames_held(resident, frame_shape):
    """How many frames of that shape the largest array of them has, of all that a resident holds."""
    return max(len(x) for x in jax.tree.leaves(resident) if x.shape[1:] == frame_shape and x.ndim)
