"""Serving a clip or a span with its labels and stored channels."""

import copy
import dataclasses
import functools
import hashlib
import json
import shutil
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from mocax.base.checks import check_count
from mocax.data.channels import disk
from mocax.data.channels.disk import Channel, Sparse, locked, publish, read_manifest
from mocax.data.columns import ColumnClips, LazyClips, MotionColumns, Spans, pick_rows, signal_rows
from mocax.data.fields import PER_FRAME, Field, as_signal, as_track
from mocax.data.sample import MOTION, Sample
from mocax.data.source import REPAIR_MARK, Source
from mocax.data.splits import span_name
from mocax.motion.scene import Motion, clips_of
from mocax.skeleton.compare import HIERARCHY, INFERRED
from mocax.skeleton.skeleton import CHARACTER

_RIG_FIELDS = tuple(name for name in (*HIERARCHY, *INFERRED) if name not in CHARACTER)
# Entries from before a skeleton had limbs hold whichever limbs it has now.
_EARLIER_RIG_FIELDS = tuple(name for name in _RIG_FIELDS if name != "limbs")


class StaleChannelError(ValueError):
    """A stored channel was derived from a file, an input or options that have changed since.

    It is raised only for channels that `keys=` asks for. Others are left out with a warning.

    Example:
        >>> with mocax.ChannelWriter(mocax.MotionDataset("clips"), "grade", "npy") as writer:
        ...     writer.add(5, "walk")
        >>> slower = mocax.MotionDataset("clips", target_fps=10, keys=["grade"])
        >>> try:
        ...     slower["walk"]
        ... except mocax.StaleChannelError:
        ...     print(slower.stale_channels())
        {'grade': ['walk']}
        >>> slower.remove_channel("grade")
    """


class Store:
    """A source's clips with their labels and stored channels. Every value is the caller's own.

    Attributes:
        spans: Where each of its samples lies in the clips of `takes`. Here each is a whole clip.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.spans = Spans.whole(np.arange(len(source.names)), source.lengths.astype(np.int32))
        self.refresh()

    @property
    def takes(self) -> "Store":
        return self

    def with_source(self, source: Source) -> Self:
        """The store of the same clips with other labels."""
        store = copy.copy(self)
        store.source = source
        vars(store).pop("own_names", None)
        return store

    @property
    def home(self) -> Path:
        if self.source.home is None:
            raise ValueError("channels are stored beside files, and these clips came from memory")
        return self.source.home

    @functools.cached_property
    def columns(self) -> MotionColumns | None:
        """All the clips side by side, unless they can only be read one at a time."""
        clips = self.source.clips
        if isinstance(clips, list | tuple):
            return MotionColumns.of(clips, self.source.names)
        return clips.columns if isinstance(clips, ColumnClips) else None

    def refresh(self) -> None:
        self.channels = read_manifest(self.home) if self.source.home else {}

    def base_sample(self, index: int) -> Sample:
        source = self.source
        labels = {channel: values[index] for channel, values in source.labels.items()}
        extras = source.extras(index) if source.extras else {}
        data = {MOTION: source.clips[index], **copy.deepcopy(labels), **extras}
        sample = Sample(data, source.names[index], index)
        sample.other_sides = {x: copy.copy(y[index]) for x, y in source.images.items()}
        for name in source.timed.keys() & extras.keys():
            sample.set_field(name, source.timed[name])
        return sample

    def checked_names(self, keys: Iterable[str] | None) -> list[str] | None:
        if keys is None:
            return None
        names, known = [keys] if isinstance(keys, str) else list(keys), self.known_names()
        if unknown := [name for name in names if name not in known]:
            raise KeyError(f"there is no channel {unknown[0]!r}, only {known}")
        return names

    def known_names(self) -> list[str]:
        return [*self.own_names, *self.channels]

    @functools.cached_property
    def own_names(self) -> list[str]:
        """The channels that come with the clips, and are not stored beside them."""
        return [MOTION, *self.source.labels, *(self.source.extras(0) if self.source.extras else ())]

    def sample(self, index: int, keys: Sequence[str] | None) -> Sample:
        """A stale channel raises if it is among `keys`, and by default is left out and reported."""
        sample = self.base_sample(index)
        if keys is not None:
            own = set(sample.data)
            self.add(sample, keys)
            sample.data = {x: value for x, value in sample.data.items() if x in own or x in keys}
            return sample
        for name in list(self.channels):
            try:
                self.add(sample, [name])
            except StaleChannelError as error:
                warnings.warn(f"left out {name!r}, since {error}", stacklevel=5)
        return sample

    def add(self, sample: Sample, names: Iterable[str], needed_by: tuple[str, ...] = ()) -> None:
        """Put these stored channels, and their inputs, into `sample`, where it has an entry."""
        for name in names:
            if name in sample.data or name not in self.channels or name in needed_by:
                continue
            channel = self.channels[name]
            if not disk.channel_folder(self.home, channel).exists():
                # Another run has replaced it since the manifest was read.
                self.refresh()
                channel = self.channels.get(name, channel)
            self._add(sample, name, channel, needed_by)

    def entry(self, sample: Sample, channel: Channel, *, any_form: bool = False) -> Path:
        """Where the value that follows from the inputs in `sample` belongs.

        With `any_form`, it holds whichever streams and rig description the clip is read with.
        """
        return self._entry(sample, channel, None if any_form else _RIG_FIELDS)

    def find(self, sample: Sample, channel: Channel) -> Path | None:
        """The entry that is not stale, if any. Those of format version 1 all hold for any form."""
        forms = _RIG_FIELDS, _EARLIER_RIG_FIELDS, None
        return next(filter(disk.is_written, (self._entry(sample, channel, x) for x in forms)), None)

    def has_any(self, name: str, clip: str) -> bool:
        """Whether the clip has an entry, stale or not."""
        if name not in self.channels:
            return False
        folder = disk.entry_path(self.home, self.channels[name], clip, "any").parent
        return any(map(disk.is_written, disk.visible(folder)))

    def is_stale(self, name: str, index: int) -> bool:
        try:
            self.add(self.base_sample(index), [name])
        except StaleChannelError:
            return True
        return False

    def remove(self, name: str) -> None:
        with locked(self.home, name):
            folder = disk.channel_folder(self.home, self._stored(name))
            publish(self.home, {name: None})
            shutil.rmtree(folder, ignore_errors=True)
            self.refresh()

    def declare(self, name: str, kind: Field | None) -> None:
        """Record what a stored channel holds, if that fits every entry that is not stale."""
        with locked(self.home, name):
            channel = self._stored(name).declaring(kind)
            for index in range(len(self.source.names)) if kind else ():
                sample = self.base_sample(index)
                try:
                    self.add(sample, [name])
                except StaleChannelError:
                    continue
                if kind and not isinstance(sample.data.get(name), disk.Sparse | None):
                    try:
                        as_track(name, sample[name], kind, sample[MOTION])
                    except ValueError as error:
                        raise ValueError(f"in {sample.name}, {error}") from None
            publish(self.home, {name: channel})
            self.refresh()

    def _entry(self, sample: Sample, channel: Channel, rig_fields: Sequence[str] | None) -> Path:
        content, _, repairs = self.source.digests[sample.index].partition(REPAIR_MARK)
        digest = hashlib.sha256(content.encode())
        for name in channel.inputs:
            if name != MOTION:
                digest.update(_content(name, self._as_written(name, sample.data.get(name))))
            elif rig_fields is not None:
                digest.update(_form(sample[MOTION], rig_fields) + repairs.encode())
        return disk.entry_path(self.home, channel, sample.name, digest.hexdigest()[:16])

    def _as_written(self, name: str, value: Any) -> Any:
        """A declared channel is served as an array, which must not make its dependants stale."""
        channel = self.channels.get(name)
        is_by_frame = channel and channel.kind == "written" and channel.loader != "npy"
        if not is_by_frame or isinstance(value, disk.Sparse | None):
            return value
        return disk.Sparse(np.arange(len(value), dtype=np.int32), value)

    def _stored(self, name: str) -> Channel:
        self.refresh()
        if name not in self.channels:
            raise KeyError(f"{name!r} is not among the stored channels {list(self.channels)}")
        return self.channels[name]

    def _add(self, sample: Sample, name: str, channel: Channel, needed_by: tuple[str, ...]) -> None:
        if not self.has_any(name, sample.name):
            return
        self.add(sample, channel.inputs, (*needed_by, name))
        entry = self.find(sample, channel)
        value: Any = entry and disk.read_entry(entry, channel)
        kind, length = channel.declaration, self.source.lengths[sample.index]
        if kind and isinstance(value, disk.Sparse) and len(value.frames) == length:
            value = value.values
        per_frame = channel.is_per_frame and not isinstance(value, disk.Sparse)
        # Another version of a reader may find more frames in the same file.
        if value is None or (per_frame and len(value) != length):
            raise StaleChannelError(
                f"the channel {name!r} of {sample.name} is stale: the clip's file, the options "
                f"that it is read with, one of the inputs {channel.inputs} or the preprocessor has "
                "changed. Write it again, as with run_preprocess(overwrite='stale')"
            )
        sample.data[name] = value
        if field := kind or (PER_FRAME if per_frame else None):
            sample.set_field(name, field)


def _form(motion: Motion, rig_fields: Sequence[str]) -> bytes:
    """All that a preprocessor sees of a clip, beyond the motion that the source's digest covers."""
    clip = clips_of(motion)
    # One sliding joint in any other clip of the folder gives every clip a `joint_trans`.
    streams = {name: x.dtype.name for name, x in clip.streams.items() if name != "joint_trans"}
    rig = {field: getattr(clip.skeleton, field, None) for field in rig_fields}
    if clip.representation != "euler":
        del rig["euler_orders"]
    text = json.dumps([streams, clip.representation, clip.position_centering, rig], default=int)
    return text.encode() + _content("bones", clip.skeleton and clip.skeleton.offsets)


def _content(name: str, value: Any) -> bytes:
    arrays = [np.asarray(leaf) for leaf in jax.tree.leaves(value)]
    parts = [repr(x.tolist()).encode() if x.dtype.hasobject else x.tobytes() for x in arrays]
    return repr((name, [x.shape for x in arrays])).encode() + b"".join(parts)


def window_spans(
    source: Source, indices: Sequence[int], num_frames: int, stride: int | None, keep_tail: bool
) -> Spans:
    """The windows of the clips at `indices`. A clip that is too short for one is a short one."""
    size = check_count("num_frames", num_frames)
    step = size if stride is None else check_count("stride", stride)
    clips = np.asarray(indices, np.intp)
    spare = np.maximum(source.lengths[clips] - size, 0)
    counts = 1 + (-(-spare // step) if keep_tail else spare // step)
    numbers = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    takes = clips.repeat(counts)
    starts = np.minimum(numbers * step, spare.repeat(counts))
    return Spans(takes, starts, np.minimum(source.lengths[takes], size))


class SpanStore(Store):
    """Spans of another store's clips, with their labels and channels. They share its frames.

    Args:
        whole: The store whose clips they lie in. Those may be spans themselves.
        spans: Where they lie.
        names: By default each is its clip's name and its frames, as in "walk[0:64]".
    """

    def __init__(self, whole: Store, spans: Spans, names: Sequence[str] | None = None) -> None:
        source, rows = whole.source, spans.takes.tolist()
        if names is None:
            names = [span_name(source.names[i], *span) for i, *span in np.array(spans).T.tolist()]
        outer, self._takes = pick_rows(whole.spans, spans.takes), whole.takes
        starts = outer.starts + spans.starts
        self.spans = Spans(outer.takes, starts.astype(np.int32), spans.counts.astype(np.int32))
        self.source = dataclasses.replace(
            source,
            names=names,
            clips=_SpanMotions(self._takes, self.spans),
            lengths=spans.counts,
            labels={x: [column[i] for i in rows] for x, column in source.labels.items()},
            other_sides={x: [column[i] for i in rows] for x, column in source.other_sides.items()},
            # The classes are still those of all the clips.
            classes={x: source.classes_of(x) for x in source.numbering.counts},
            digests=(),
            extras=None,
        )

    @property
    def takes(self) -> Store:
        return self._takes

    @property
    def home(self) -> Path:
        raise ValueError(
            "channels are stored for whole clips, and these are windows or spans; store them "
            "before cutting, or write these into a file of their own with to_preprocessed"
        )

    @property
    def channels(self) -> Any:  # type: ignore[override]
        return self._takes.channels

    @property
    def own_names(self) -> list[str]:
        return list(dict.fromkeys([*self._takes.own_names, *self.source.labels]))

    def refresh(self) -> None:
        self._takes.refresh()

    def is_stale(self, name: str, index: int) -> bool:
        return self._takes.is_stale(name, int(self.spans.takes[index]))

    def sample(self, index: int, keys: Sequence[str] | None) -> Sample:
        sample = self.base_sample(index)
        # Without other channels, the rest of the take is never read.
        if self._takes.source.extras or any(keys is None or x in keys for x in self.channels):
            take, start, count = (int(x[index]) for x in self.spans)
            whole = self._takes.sample(take, keys)
            for name in whole.data.keys() - sample.data.keys():
                sample.data[name] = _part_of(whole, name, start, count)
            sample.per_frame, sample.kinds = whole.per_frame, whole.kinds
        return sample


class _SpanMotions(LazyClips):
    """The motion of each span, which is cut when it is asked for."""

    def __init__(self, takes: Store, spans: Spans) -> None:
        super().__init__(len(spans.takes))
        self._takes, self._spans = takes, spans

    def _read(self, index: int) -> Motion:
        span, columns = pick_rows(self._spans, np.array([index])), self._takes.columns
        if columns is None:
            source, take = self._takes.source, int(span.takes[0])
            columns = MotionColumns.of([source.clips[take]], [source.names[take]])
            span = span._replace(takes=np.zeros(1, int))
        return jax.tree.map(lambda x: x[0, ...], columns.windows(span, int(span.counts[0])))


def _part_of(whole: Sample, name: str, start: int, count: int) -> Any:
    """The part of a take's channel that goes with `count` frames from `start`."""
    value, field = whole[name], whole.timed.get(name, Field())
    if isinstance(value, Sparse):
        inside = np.flatnonzero((value.frames >= start) & (value.frames < start + count))
        rows = slice(inside[0], inside[-1] + 1) if len(inside) else slice(0)
        return Sparse(value.frames[rows] - start, value.values[rows])
    if field.rate:
        signal = as_signal(name, value, field, whole[MOTION])
        return signal_rows(signal, field.rate, whole[MOTION], start, count)
    return copy.copy(value[start : start + count]) if field.is_timed else value
