"""What a dataset hands out: a clip or a scene with its channels, and the frames within it."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.pytree import FrozenPytree
from mocax.data.kinds import ChannelKind, as_signal, declared, signal_window
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene, clips_of
from mocax.motion.validation import STREAMS
from mocax.ops.time import Picks

MOTION = "motion"


@dataclasses.dataclass
class Sample:
    """One clip or scene of a dataset, with its labels and other channels.

    Read a channel with `sample[name]`, and write one into `sample.data`. A `FramePreprocessor` gets
    a sample for each frame.

    Attributes:
        data: The values by channel: "motion", the labels, and whatever was stored or derived.
        name: The clip's path below the dataset's folder, without its suffix.
        index: The clip's index in the whole dataset. Filters and splits do not change it.
        per_frame: The names of the channels that have a row for each frame.
        timestamp: For the sample of one frame, its time in seconds.
        kinds: The kind and the rate of each channel that declares them.
        other_sides: For captions and mirrored labels, the values that a mirror would give.
        epoch: The epoch that the sample belongs to. It decides which caption `collate` draws.

    Example:
        >>> sample = mocax.MotionDataset.from_clips({"walk": clip}, labels=["slow"])[0]
        >>> sample.name, sample["label"], "motion" in sample
        ('walk', 'slow', True)
    """

    data: dict[str, Any]
    name: str = ""
    index: int = 0
    per_frame: set[str] = dataclasses.field(default_factory=set)
    timestamp: Any = None
    kinds: dict[str, ChannelKind] = dataclasses.field(default_factory=dict)
    other_sides: dict[str, Any] = dataclasses.field(default_factory=dict)
    epoch: int = dataclasses.field(default=0, compare=False)

    def __getitem__(self, channel: str) -> Any:
        if channel not in self.data:
            raise KeyError(f"{self.name} has no channel {channel!r}, only {list(self.data)}")
        return self.data[channel]

    def __contains__(self, channel: str) -> bool:
        return channel in self.data

    def declare(self, channel: str, kind: str, rate: float | None = None) -> None:
        """Declare what a channel holds, so that later steps move it with the motion.

        Args:
            channel: The name of the channel.
            kind: What it holds, as in `MotionArrays.with_track`.
            rate: For the kind "signal", its rows per second.

        Raises:
            ValueError: If the kind is unknown, or does not take a rate.
        """
        self.set_kind(channel, declared(kind, rate))

    def set_kind(self, channel: str, kind: ChannelKind | None) -> None:
        """Record a declaration that has been checked. None changes nothing.

        :meta private:
        """
        if kind is not None:
            self.kinds[channel] = kind
            (self.per_frame.add if kind.rate is None else self.per_frame.discard)(channel)

    @property
    def timed(self) -> dict[str, ChannelKind | None]:
        """The channels whose rows run through time, each with its declaration, if any.

        :meta private:
        """
        names = sorted((self.per_frame | self.kinds.keys()) & self.data.keys())
        return {name: self.kinds.get(name) for name in names}


@dataclasses.dataclass(frozen=True, eq=False)
class Frame(FrozenPytree):
    """One pose, as a `FramePreprocessor` finds it in `sample["motion"]`.

    It has the attributes of a clip, but its streams have no frame axis: `root_pos` has shape (3,).
    For a scene, each stream has a row for each person.

    Attributes:
        clip: The same pose as a clip or a scene of one frame, for functions that need one.

    Example:
        >>> mocax.Frame(mocax.samples.walk(1)).root_pos.shape
        (3,)
    """

    clip: Motion

    def __getattr__(self, name: str) -> Any:
        if name == "clip" or name.startswith("_"):
            raise AttributeError(name)
        if name not in STREAMS:
            return getattr(self.clip, name)
        stream = getattr(clips_of(self.clip), name)
        return None if stream is None else self._only_row(stream)

    def track(self, name: str) -> Array:
        """Return a track's value at this frame.

        Args:
            name: The name of the track.

        Returns:
            The track's row. A signal with a rate of its own gives all its rows within this frame.
        """
        values = self.clip.track(name)
        return values if clips_of(self.clip).tracks[name].rate else self._only_row(values)

    def _only_row(self, rows: Array) -> Array:
        return rows[:, 0] if isinstance(self.clip, Scene) else rows[0]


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
        data, motion = dict(self.data), self.motion
        for channel, kind in self.timed.items():
            if kind is None or kind.rate is None:
                data[channel] = _row(data[channel], frame)
            else:
                chosen = Picks(namespace(frame).asarray([frame]), np.ones((), np.int32))
                signal = as_signal(channel, data[channel], kind, motion)
                data[channel] = signal_window(signal, motion, chosen)
        if MOTION in data:
            data[MOTION] = Frame(_one_frame(motion, frame))
        count = frame.astype(motion.source_frame.dtype) if isinstance(frame, jax.Array) else frame
        time = None if motion.fps is None else count / motion.fps
        return Sample(data, self.name, self.index, timestamp=time)


def _one_frame(motion: Motion, frame: Any) -> Motion:
    def pick(clip: MotionArrays) -> MotionArrays:
        return clip.map_frames(lambda x: _row(x, frame)[None], length=1)

    return motion.map_people(pick) if isinstance(motion, Scene) else pick(motion)


def _row(rows: Any, frame: Any) -> Any:
    return jax.numpy.asarray(rows)[frame] if isinstance(frame, jax.Array) else rows[frame]
