"""`ChannelWriter`: channels that another tool produces."""

import dataclasses
import json
import operator
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from mocax.data.channels import disk
from mocax.data.channels.disk import Channel, check_channel_name, directory_for, locked, publish
from mocax.data.channels.run import check_dependencies
from mocax.data.dataset import MotionDataset
from mocax.data.fields import as_track, declared
from mocax.data.reading.search import clip_name
from mocax.data.sample import MOTION, Sample


class ChannelWriter:
    """Store values from another tool as a channel, for any clips or frames of a dataset.

    Each value is on the disk as soon as `add` returns, and `close` registers the channel. Opening a
    writer with the same name resumes it, and several writers may work side by side.

    Args:
        dataset: A dataset, or the path of its folder. Values that are written through a dataset go
            stale if the clips are later read with other options. Pass the path for values that hold
            in any representation, such as annotations.
        key: The name of the channel: up to 50 letters, digits, spaces and `_.+-`.
        loader: With "npy", a value belongs to a whole clip. With "npys" it belongs to one frame.
            "bin" is like "npys", but stores raw bytes, all of one dtype and shape.
        timestamps_from: With "npy", the per-frame channel, such as "motion", with whose rows each
            value lines up.
        sources: The channels that the values depend on. A change to any of them makes a value
            stale. Other names are only recorded.
        kind: What the values are, as in `MotionArrays.with_track`. By default the channel keeps
            what it declared before.
        rate: For the kind "signal", its rows per second. It needs the loader "npy".

    Raises:
        ValueError: If the name is invalid, or the channel exists with other settings.

    Example:
        >>> with mocax.ChannelWriter("clips", "steps") as writer:
        ...     writer.add(1, "walk", frame=10)
        >>> dataset = mocax.MotionDataset("clips")
        >>> dataset["walk"]["steps"].frames.tolist()
        [10]
        >>> dataset.remove_channel("steps")
    """

    def __init__(
        self,
        dataset: MotionDataset | str | os.PathLike[str],
        key: str,
        loader: str = "npys",
        *,
        timestamps_from: str | None = None,
        sources: Sequence[str] = (MOTION,),
        kind: str | None = None,
        rate: float | None = None,
    ) -> None:
        # Given a path, the caller has not seen the clips in any form that a value could depend on.
        self._any_form = not isinstance(dataset, MotionDataset)
        dataset = dataset if isinstance(dataset, MotionDataset) else MotionDataset(dataset)
        self._store, self._key, self._is_open = dataset.store, check_channel_name(key), True
        self._store.refresh()
        known = self._store.known_names()
        if timestamps_from is not None and timestamps_from not in known:
            raise ValueError(f"timestamps_from={timestamps_from!r} is not among {known}")
        self._channel = Channel(
            kind="written",
            loader=loader,
            directory=directory_for(key, "written"),
            inputs=[name for name in sources if name in known],
            sources=list(sources),
            timestamps_from=timestamps_from or (None if loader == "npy" else MOTION),
        ).declaring(declared(kind, rate))
        check_dependencies(self._store, [key], self._channel.inputs)
        self._adopt_what_exists()

    def add(
        self,
        value: Any,
        stem: str,
        *,
        frame: int | None = None,
        timestamp: float | None = None,
        overwrite: bool = False,
    ) -> None:
        """Store one value. With "npys" and "bin", give either `frame` or `timestamp`.

        Args:
            value: An array of numbers or of text.
            stem: The name of the clip.
            frame: The number of the frame.
            timestamp: The time in seconds, which is rounded to the nearest frame.
            overwrite: Replace a different value that is already there.

        Raises:
            FileExistsError: If a different value is there, and `overwrite` is False.
            ValueError: If the clip or the frame does not exist, the value has the wrong shape, or
                the writer is closed.
        """
        if not self._is_open:
            raise ValueError("this ChannelWriter is closed")
        array, sample = disk.as_stored(value), self._sample(stem)
        self._check_shape(array, sample)
        path, data = self._path(sample, frame, timestamp), disk.encoded(self._channel, array)
        with locked(self._store.home, self._key):
            self._adopt_what_exists()
            self._channel = disk.with_format(self._channel, array)
            if path.exists() and not overwrite and path.read_bytes() != data:
                raise FileExistsError(f"{stem} has another value there; pass overwrite=True")
            if not self._description.exists():
                disk.write_file(self._description, json.dumps(vars(self._channel)).encode())
            disk.write_file(path, data)

    def has(self, stem: str, *, frame: int | None = None, timestamp: float | None = None) -> bool:
        """Check whether a value is stored already, so that a resumed job can skip it.

        Args:
            stem: The name of the clip.
            frame: The number of the frame.
            timestamp: In place of `frame`, the time in seconds.

        Returns:
            True if a value is there and is not stale.
        """
        return self._path(self._sample(stem), frame, timestamp).exists()

    def close(self) -> None:
        """Register the channel, so that datasets serve it. Leaving a `with` block does this."""
        if self._is_open:
            with locked(self._store.home, self._key):
                self._adopt_what_exists()
                if self._description.exists():
                    publish(self._store.home, {self._key: self._channel})
            self._store.refresh()
        self._is_open = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _check_shape(self, array: np.ndarray, sample: Sample) -> None:
        channel, motion = self._channel, sample[MOTION]
        if channel.loader != "npy":
            array = np.broadcast_to(array, (motion.frame_count, *array.shape))
        if channel.is_per_frame and array.shape[:1] != (motion.frame_count,):
            raise ValueError(
                f"with timestamps_from or kind, the value needs a row a frame of {sample.name}; "
                "for rows at another rate, pass kind='signal' and rate="
            )
        if kind := channel.declaration:
            as_track(self._key, array, kind, motion)

    @property
    def _description(self) -> Path:
        """Written before the first value, so that those of a killed writer can still be read."""
        return disk.channel_folder(self._store.home, self._channel) / "channel.json"

    def _adopt_what_exists(self) -> None:
        self._store.refresh()
        existing = self._store.channels.get(self._key)
        if existing is None and self._description.exists():
            existing = Channel(**json.loads(self._description.read_bytes()))
        if existing is None:
            return
        if existing.form != self._channel.form:
            raise ValueError(
                f"{self._key!r} exists with the kind, loader, inputs and timestamps_from "
                f"{existing.form}; match them, choose another name, or see remove_channel"
            )
        kind = self._channel.declaration or existing.declaration
        if existing.declaration not in (None, kind):
            raise ValueError(
                f"{self._key!r} has kind={existing.value_kind!r} and rate={existing.rate}; "
                "match them, or see declare_channel"
            )
        self._channel = dataclasses.replace(
            self._channel.declaring(kind), dtype=existing.dtype, shape=existing.shape
        )

    def _sample(self, stem: str) -> Sample:
        indices = self._store.source.indices
        index = indices.get(stem, indices.get(clip_name(stem)))
        if index is None:
            raise ValueError(f"the dataset has no clip called {stem!r}")
        sample = self._store.base_sample(index)
        self._store.add(sample, self._channel.inputs)
        return sample

    def _path(self, sample: Sample, frame: int | None, timestamp: float | None) -> Path:
        entry, clip = self._store.find(sample, self._channel), sample[MOTION]
        entry = entry or self._store.entry(sample, self._channel, any_form=self._any_form)
        given = (frame is not None) + (timestamp is not None)
        if given != (self._channel.loader != "npy"):
            raise ValueError("'npys' and 'bin' take either frame= or timestamp=, and 'npy' neither")
        if not given:
            return entry
        if timestamp is not None:
            if clip.fps is None or not abs(timestamp) < float("inf"):
                raise ValueError(f"timestamp={timestamp} needs to be finite, and a clip with fps")
            frame = round(timestamp * clip.fps)
        assert frame is not None
        if not 0 <= operator.index(frame) < clip.frame_count:
            raise ValueError(f"{sample.name} has {clip.frame_count} frames, so none at {frame}")
        return disk.frame_path(entry, self._channel, frame)
