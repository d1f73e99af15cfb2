"""Stretches of clips as a dataset's samples. They share the frames of the takes they lie in."""

import copy
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mocax.base.checks import check_count
from mocax.data.channels.entries import Sparse
from mocax.data.channels.store import Store
from mocax.data.copies import span_name
from mocax.data.corpus.columns import MotionColumns, Runs
from mocax.data.feeding.table import motion_windows
from mocax.data.kinds import as_signal, signal_window
from mocax.data.sample import MOTION, Sample
from mocax.data.source import Source
from mocax.motion.scene import Motion
from mocax.ops.time import window


def window_runs(
    source: Source, indices: Sequence[int], num_frames: int, stride: int | None, keep_tail: bool
) -> Runs:
    """The windows of the clips at `indices`. A clip that is too short for one is a short one."""
    size = check_count("num_frames", num_frames)
    step = size if stride is None else check_count("stride", stride)
    clips = np.asarray(indices, np.intp)
    spare = np.maximum(source.lengths[clips] - size, 0)
    counts = 1 + (-(-spare // step) if keep_tail else spare // step)
    numbers = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    rows = clips.repeat(counts)
    starts = np.minimum(numbers * step, spare.repeat(counts))
    return Runs(rows, starts, np.minimum(source.lengths[rows], size))


class SpanStore(Store):
    """Runs of frames of the clips of another store, with their labels and stored channels.

    Args:
        whole: The store whose clips they lie in. Those may be spans themselves.
        runs: Where they lie.
        names: By default each is its clip's name and its frames, as in "walk[0:64]".
    """

    spans: Runs

    def __init__(self, whole: Store, runs: Runs, names: Sequence[str] | None = None) -> None:
        source, rows, outer = whole.source, runs.rows.tolist(), whole.spans
        if names is None:
            names = [span_name(source.names[i], *span) for i, *span in np.array(runs).T.tolist()]
        if outer is not None:
            runs = Runs(outer.rows[runs.rows], outer.starts[runs.rows] + runs.starts, runs.counts)
        self._takes = whole.takes
        self.spans = Runs(runs.rows, *(x.astype(np.int32) for x in runs[1:]))
        self.source = dataclasses.replace(
            source,
            names=names,
            clips=_Clips(self._takes, self.spans),
            lengths=runs.counts,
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
        return self._takes.is_stale(name, int(self.spans.rows[index]))

    def sample(self, index: int, keys: Sequence[str] | None) -> Sample:
        sample = self.base_sample(index)
        # Without other channels, the rest of the take is never read.
        if self._takes.source.extras or any(keys is None or x in keys for x in self.channels):
            take, start, count = (int(x[index]) for x in self.spans)
            whole = self._takes.sample(take, keys)
            for name in whole.data.keys() - sample.data.keys():
                sample.data[name] = _cut(whole, name, start, count)
            sample.per_frame, sample.kinds = whole.per_frame, whole.kinds
        return sample


class _Clips(Sequence[Motion]):
    """The motion of each span, which is cut when it is asked for."""

    def __init__(self, takes: Store, spans: Runs) -> None:
        self._takes, self._spans = takes, spans

    def __len__(self) -> int:
        return len(self._spans.rows)

    def __getitem__(self, index: Any) -> Any:
        span, columns = Runs(*(x[[index]] for x in self._spans)), self._takes.columns
        if columns is None:
            source, take = self._takes.source, int(span.rows[0])
            columns = MotionColumns.of([source.clips[take]], [source.names[take]])
            span = span._replace(rows=np.zeros(1, int))
        batch = motion_windows(columns, span, int(span.counts[0]), np.zeros(1, np.float32))
        return jax.tree.map(lambda x: x[0, ...], batch)


def _cut(whole: Sample, name: str, start: int, count: int) -> Any:
    """The part of a take's channel that goes with `count` frames from `start`."""
    value, kind = whole[name], whole.kinds.get(name)
    if isinstance(value, Sparse):
        inside = np.flatnonzero((value.frames >= start) & (value.frames < start + count))
        rows = slice(inside[0], inside[-1] + 1) if len(inside) else slice(0)
        return Sparse(value.frames[rows] - start, value.values[rows])
    if kind and kind.rate:
        signal, chosen = (
            as_signal(name, value, kind, whole[MOTION]),
            window(np.array(start + count), count, start),
        )
        return signal_window(signal, whole[MOTION], chosen)
    return copy.copy(value[start : start + count]) if name in whole.per_frame else value
