"""What a dataset hands out: a clip or a scene with its channels, and the frames within it."""

import dataclasses
import sys
from collections.abc import ItemsView, Iterator, KeysView, Mapping, Sequence, ValuesView
from typing import Any

import jax
import numpy as np

from mocax.base.arrays import Array
from mocax.base.pytree import FrozenPytree
from mocax.data.columns import signal_rows
from mocax.data.fields import PER_FRAME, Field, as_signal, declared
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import stack
from mocax.motion.scene import Motion, Scene, clips_of
from mocax.motion.validation import STREAMS

MOTION = "motion"


@dataclasses.dataclass
class Sample(Mapping[str, Any]):
    """One clip or scene of a dataset, with its labels and other channels.

    It is a mapping from the names of its channels to their values, so `sample[name]`,
    `dict(sample)` and PyTorch's default collation work. Write a channel into `sample.data`. A
    `FramePreprocessor` gets a sample for each frame.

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
    kinds: dict[str, Field] = dataclasses.field(default_factory=dict)
    other_sides: dict[str, Any] = dataclasses.field(default_factory=dict)
    epoch: int = dataclasses.field(default=0, compare=False)

    def __getitem__(self, channel: str) -> Any:
        if channel not in self.data:
            raise KeyError(f"{self.name} has no channel {channel!r}, only {list(self.data)}")
        return self.data[channel]

    def __contains__(self, channel: object) -> bool:
        return channel in self.data

    def __iter__(self) -> Iterator[Any]:
        # PyTorch's collation lists a sample's channels just before it meets the motion.
        _teach_pytorch_to_stack()
        return iter(self.data)

    def __len__(self) -> int:
        return len(self.data)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """NumPy, and so Grain's default batching, would otherwise make an array of the names."""
        whole = np.empty((), object)
        whole[()] = self
        return whole

    def declare(self, channel: str, kind: str, rate: float | None = None) -> None:
        """Declare what a channel holds, so that later steps move it with the motion.

        Args:
            channel: The name of the channel.
            kind: What it holds, as in `MotionArrays.with_track`.
            rate: For the kind "signal", its rows per second.

        Raises:
            ValueError: If the kind is unknown, or does not take a rate.
        """
        if field := declared(kind, rate):
            self.set_field(channel, field)

    def set_field(self, channel: str, field: Field) -> None:
        """Record what a channel is, in `per_frame` and `kinds`.

        :meta private:
        """
        (self.per_frame.add if field.is_per_frame else self.per_frame.discard)(channel)
        if field.is_declared:
            self.kinds[channel] = field
        else:
            self.kinds.pop(channel, None)

    @property
    def timed(self) -> dict[str, Field]:
        """The field of each channel whose rows run through time.

        :meta private:
        """
        names = sorted((self.per_frame | self.kinds.keys()) & self.data.keys())
        return {name: self.kinds.get(name, PER_FRAME) for name in names}


def _teach_pytorch_to_stack() -> None:
    """Add clips and scenes to the types that `default_collate` knows, if PyTorch is in use."""
    if collation := sys.modules.get("torch.utils.data._utils.collate"):
        for kind in (MotionArrays, Scene):
            collation.default_collate_fn_map.setdefault(kind, _stacked)


def _stacked(motions: Sequence[Any], *, collate_fn_map: Any = None) -> Motion:
    return stack(motions)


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
    """A whole clip's sample, whose length and iteration are those of its frames."""

    motion: Any = None

    def __len__(self) -> int:
        return int(self.motion.length)

    def __iter__(self) -> Iterator[Any]:
        return map(self.at, range(len(self)))

    def keys(self) -> KeysView[str]:
        return self.data.keys()

    def values(self) -> ValuesView[Any]:
        return self.data.values()

    def items(self) -> ItemsView[str, Any]:
        return self.data.items()

    def at(self, frame: Any) -> Sample:
        """The sample of one frame, which may be traced."""
        data, motion = dict(self.data), self.motion
        for channel, field in self.timed.items():
            if field.rate is None:
                data[channel] = _row(data[channel], frame)
            else:
                rows = as_signal(channel, data[channel], field, motion)
                data[channel] = signal_rows(rows, field.rate, motion, frame, 1)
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
