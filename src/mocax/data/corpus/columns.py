"""Many clips' arrays side by side, so that a whole batch of them is copied in one call.

A column holds one array for each clip, in memory or in a prepared file. Its *rows* are the clips,
and the first axis of each array is time.
"""

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from mocax.base.messages import listed
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import on_common_ground
from mocax.motion.scene import Motion, Scene, clips_of

# XLA's CPU device uses an array that starts at a multiple of this in place, and copies any other.
_ALIGNMENT = 64


class Runs(NamedTuple):
    """Stretches of frames: each has `counts` frames of the clip at `rows`, from `starts` on."""

    rows: np.ndarray
    starts: np.ndarray
    counts: np.ndarray


class Column(abc.ABC):
    """An array for each clip. `shape` is that of one frame."""

    dtype: np.dtype
    shape: tuple[int, ...]

    @abc.abstractmethod
    def whole(self, row: int) -> np.ndarray:
        """One clip's array, which must not be changed."""

    @abc.abstractmethod
    def copy(self, runs: Runs, out: np.ndarray, targets: np.ndarray) -> None:
        """Copy each run into the frames of `out` that begin at its entry of `targets`."""

    def windows(self, runs: Runs, capacity: int) -> np.ndarray:
        """(B, capacity, ...) the runs, each padded with its last frame."""
        size = len(runs.rows)
        frames = self._empty(size * capacity)
        self.copy(runs, frames, np.arange(size) * capacity)
        out = frames.reshape(size, capacity, *self.shape)
        for row, count in enumerate(runs.counts.tolist()):
            if count < capacity:
                out[row, count:] = out[row, count - 1]
        return out

    def joined(self, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The first `counts` frames of each of the clips at `rows`, end to end."""
        out = self._empty(int(counts.sum()))
        self.copy(Runs(rows, np.zeros_like(rows), counts), out, counts.cumsum() - counts)
        return out

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """Each clip's first frame. A column of one frame a clip thus reads like an array."""
        return self.joined(rows, np.ones_like(rows))

    def _empty(self, frames: int) -> np.ndarray:
        memory = np.empty(frames * math.prod(self.shape) * self.dtype.itemsize + _ALIGNMENT, "u1")
        return np.ndarray(
            (frames, *self.shape), self.dtype, memory, -memory.ctypes.data % _ALIGNMENT
        )


class Listed(Column):
    """Arrays that are in memory. They are not copied."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self.arrays, self.shape = arrays, arrays[0].shape[1:]
        self.dtype = np.result_type(*{array.dtype for array in arrays})

    def whole(self, row: int) -> np.ndarray:
        return self.arrays[row]

    def copy(self, runs: Runs, out: np.ndarray, targets: np.ndarray) -> None:
        for row, start, count, target in np.array([*runs, targets]).T.tolist():
            out[target : target + count] = self.arrays[row][start : start + count]


@dataclasses.dataclass(frozen=True)
class MotionColumns:
    """Clips, or scenes, of one structure.

    Attributes:
        clips: A clip with a `Column` in place of each array that runs through time. Its length,
            its flag, its bones and its image are indexed by row.
        scene: For scenes, one without its people. Each scene is then `num_people` rows in turn.
    """

    clips: Any
    scene: Scene | None = None
    num_people: int = 1

    @classmethod
    def of(cls, motions: Sequence[Motion], names: Sequence[str]) -> Self:
        """Motions that differ are reconciled as by `stack`, or raise an error with their names."""
        resolve.require_one(motions[0], "a dataset's sample")
        leaves, structure = _flattened(motions)
        if structure is None:
            named: Any = {f"{x} ({row})": motions[row] for row, x in enumerate(names)}
            motions = on_common_ground(named)
            leaves, structure = _flattened(motions)
        if structure is None:
            raise ValueError(f"the clips {listed(names)} do not all have one structure")
        count = motions[0].num_people if isinstance(motions[0], Scene) else None
        if count:
            leaves = [[person for people in arrays for person in people] for arrays in leaves]
        motion = jax.tree.unflatten(structure, map(Listed, leaves))
        clips = clips_of(motion)
        values = jax.tree.map(lambda x: np.array(x.arrays), by_clip(clips))
        capacities = [len(path) for path in clips.root_pos.arrays]  # type: ignore[union-attr]
        if (is_bad := (values["length"] < 1) | (values["length"] > capacities)).any():
            name = names[is_bad.argmax() // (count or 1)]
            raise ValueError(f"the length of {name} is not between 1 and its frame count")
        clips = clips._unchecked_replace(**values)
        return cls(clips, motion.with_people(None), count) if count else cls(clips)

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        return self.clips.length[rows * self.num_people]

    def people(self, rows: np.ndarray) -> np.ndarray:
        """The rows of `clips` that make up the clips or scenes at `rows`."""
        return (rows[:, None] * self.num_people + np.arange(self.num_people)).ravel()

    def whole(self, row: int) -> Motion:
        """One clip or scene."""
        if self.scene is None:
            return self._person(row)
        people = map(self._person, self.people(np.array([row])).tolist())
        return self.scene.with_people(jax.tree.map(lambda *x: np.stack(x), *people))

    def _person(self, row: int) -> MotionArrays:
        def own(values: Any) -> np.ndarray:
            return values.whole(row)[0] if isinstance(values, Column) else np.array(values[row])

        clips = self.clips
        timed = {**by_frame(clips), "tracks": clips.tracks}
        fields = jax.tree.map(lambda column: column.whole(row), timed)
        return clips._unchecked_replace(**fields, **jax.tree.map(own, by_clip(clips)))


def by_frame(clip: MotionArrays) -> dict[str, Any]:
    """The fields that have a row for each frame."""
    tracks = {name: track for name, track in clip.tracks.items() if track.rate is None}
    return {**clip.streams, "source_frame": clip.source_frame, "tracks": tracks}


def by_clip(clip: MotionArrays) -> dict[str, Any]:
    """The fields that do not run through time."""
    return {name: getattr(clip, name) for name in ("length", "mirrored", "skeleton", "image_box")}


def _flattened(motions: Sequence[Motion]) -> tuple[list[list[np.ndarray]], Any]:
    """Each leaf's array in every motion, and the structure that they share, or else None."""
    leaves, structures = zip(*map(jax.tree.flatten, motions), strict=True)
    if any(structure != structures[0] for structure in structures):
        return [], None
    columns = [[*map(np.asarray, arrays)] for arrays in zip(*leaves, strict=True)]
    time = int(isinstance(motions[0], Scene))
    shapes = ({x.shape[:time] + x.shape[time + 1 :] for x in arrays} for arrays in columns)
    return columns, structures[0] if all(len(x) == 1 for x in shapes) else None
