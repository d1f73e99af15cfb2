"""The five recognition benchmarks of `evidence.py`, with their splits."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import mocax

FRAMES = 32
JHMDB = mocax.Skeleton.from_parents(
    ["neck", "belly", "face"]
    + [
        f"{side}_{joint}"
        for joint in ("shoulder", "hip", "elbow", "knee", "wrist", "ankle")
        for side in ("right", "left")
    ],
    [-1, 0, 0, 0, 0, 1, 1, *range(3, 11)],
)
Data = Mapping[str, np.ndarray]


class Clips(NamedTuple):
    """Clips as they were recorded, the same at one length, and their class numbers."""

    recorded: list[mocax.MotionArrays]
    motion: mocax.MotionArrays
    labels: np.ndarray

    def take(self, rows: np.ndarray) -> "Clips":
        motion = jax.tree.map(lambda x: x[rows], self.motion)
        return Clips([self.recorded[x] for x in rows], motion, self.labels[rows])

    def few(self, count: int, seed: int) -> "Clips":
        """That many of each class."""
        order = np.random.default_rng(seed).permutation(len(self.labels))
        kept = [order[self.labels[order] == x][:count] for x in np.unique(self.labels)]
        return self.take(np.sort(np.concatenate(kept)))

    def dataset(self) -> Any:
        return mocax.MotionDataset.from_clips(self.recorded, labels=self.labels.tolist())


class Benchmark(NamedTuple):
    """A file, how to make a clip of its points, and a group number for each clip.

    Group 0 is the test set. Validation holds out each of the others in turn.
    """

    file: str
    as_clip: Callable[[np.ndarray], mocax.MotionArrays | None]
    groups: Callable[[Data], np.ndarray]

    def read(self, folder: Path, faces_forward: bool = False) -> tuple[Clips, np.ndarray]:
        with np.load(folder / self.file) as file:
            data = dict(file)
        takes = np.split(data["points"], np.cumsum(data["lengths"])[:-1])
        clips = [*map(self.as_clip, takes)]
        rows = np.flatnonzero([clip is not None for clip in clips])
        recorded = [mocax.canonicalize(clips[x]) if faces_forward else clips[x] for x in rows]
        motion = mocax.stack(
            [jax.device_get(mocax.resample(x, num_frames=FRAMES)) for x in recorded]
        )
        labels = np.unique(data["label"], return_inverse=True)[1]
        return Clips(recorded, motion, labels[rows]), self.groups(data)[rows]


def _kinect(points: np.ndarray) -> mocax.MotionArrays | None:
    """Frames with a lost joint are dropped, and so is a clip that has no others."""
    points = points[points.any(axis=2).all(axis=1)] / 1000
    rig = mocax.ready_skeleton("kinect20")
    return mocax.from_keypoints(points, rig, up_axis="+y") if len(points) else None


def _hands(points: np.ndarray) -> mocax.MotionArrays | None:
    """Frames that show no hand are dropped."""
    points = points[points.any(axis=(1, 2, 3))].reshape(-1, 42, 3) / 2048
    scores = points.any(axis=2)
    rig = mocax.ready_skeleton("hands42")
    return (
        mocax.from_keypoints(points, rig, confidence=scores, up_axis="-y") if len(points) else None
    )


def _odd_subjects(data: Data) -> np.ndarray:
    return np.where(data["subject"] % 2, 1 + data["subject"] // 4, 0)


def _first_split(data: Data) -> np.ndarray:
    """Neighbouring clips are often from one video, so they stay together."""
    return np.where(data["test"][:, 0], 0, 1 + np.arange(len(data["test"])) // 8 % 3)


BENCHMARKS = {
    "NW-UCLA": Benchmark("nw_ucla.npz", _kinect, lambda x: x["view"] % 3),
    "MSR Action3D": Benchmark("msr_action3d.npz", _kinect, _odd_subjects),
    "UTKinect": Benchmark("utkinect.npz", _kinect, _odd_subjects),
    "JHMDB": Benchmark("jhmdb.npz", lambda x: mocax.from_keypoints(x, JHMDB), _first_split),
    "WLASL": Benchmark(
        "wlasl100_hands.npz",
        _hands,
        lambda x: np.where(x["split"] == "test", 0, 1 + np.arange(len(x["split"])) % 3),
    ),
}
