"""What a dataset hands out: a clip with its channels, and the frames within it."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax

from mocax.base.pytree import FrozenPytree
from mocax.motion.arrays import MotionArrays
from mocax.motion.validation import STREAMS

MOTION = "motion"


@dataclasses.dataclass
class Sample:
    """One clip, or for a `FramePreprocessor` one frame of it.

    Attributes:
        data: Values by channel: "motion", the labels, and whatever was stored or derived.
        name: The clip's path below the dataset's root, without its suffix.
        index: Its place in the whole dataset, which no filter or split changes.
        per_frame: The channels that have a row for each frame, and so follow windows.
        timestamp: For one frame, its time in seconds.
    """

    data: dict[str, Any]
    name: str = ""
    index: int = 0
    per_frame: set[str] = dataclasses.field(default_factory=set)
    timestamp: Any = None

    def __getitem__(self, channel: str) -> Any:
        if channel not in self.data:
            raise KeyError(f"{self.name} has no channel {channel!r}, only {list(self.data)}")
        return self.data[channel]

    def __contains__(self, channel: str) -> bool:
        return channel in self.data


@dataclasses.dataclass(frozen=True, eq=False)
class Frame(FrozenPytree):
    """A pose. Its streams have no frame axis; `clip` is the same pose as a clip of one frame."""

    clip: MotionArrays

    def __getattr__(self, name: str) -> Any:
        if name == "clip" or name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self.clip, name)
        return value[0] if name in STREAMS and value is not None else value


@dataclasses.dataclass
class Frames(Sample):
    """A whole clip's sample, which also iterates over a sample for each frame."""

    motion: Any = None

    def __len__(self) -> int:
        return int(self.motion.length)

    def __iter__(self) -> Iterator[Sample]:
        return map(self.at, range(len(self)))

    def at(self, frame: Any) -> Sample:
        """The sample of one frame, which may be traced."""
        data = dict(self.data)
        for channel in self.per_frame & data.keys():
            data[channel] = _row(data[channel], frame)
        if MOTION in data:
            clip = self.motion.map_frames(lambda x: _row(x, frame)[None], length=1)
            data[MOTION] = Frame(clip)
        count = (
            frame.astype(self.motion.source_frame.dtype) if isinstance(frame, jax.Array) else frame
        )
        time = None if self.motion.fps is None else count / self.motion.fps
        return Sample(data, self.name, self.index, timestamp=time)


def _row(rows: Any, frame: Any) -> Any:
    return jax.numpy.asarray(rows)[frame] if isinstance(frame, jax.Array) else rows[frame]
