"""Batching clips of any lengths into a few shapes, since each shape costs a compilation."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from mocax.motion.batching import stack
from mocax.motion.scene import Motion

_SMALLEST = 128
_FRAMES_IN_A_BATCH = 8192


class Bucket(NamedTuple):
    """Clips or scenes, with their names and places in the input. The batch may repeat its last."""

    names: list[str]
    indices: np.ndarray
    batch: Any


def bucket_size(frames: int) -> int:
    capacity = _SMALLEST
    while capacity < frames:
        capacity *= 4
    return capacity


def in_buckets(clips: Iterable[tuple[str, Motion]]) -> Iterator[Bucket]:
    """Every clip once, in batches of one shape a capacity. It holds one batch a capacity."""
    waiting: dict[int, list[tuple[int, str, Motion]]] = defaultdict(list)
    for index, (name, clip) in enumerate(clips):
        capacity = bucket_size(int(clip.length))
        waiting[capacity].append((index, name, clip))
        if len(waiting[capacity]) == _batch_size(capacity):
            yield _filled(waiting.pop(capacity), capacity)
    for capacity, rest in waiting.items():
        yield _filled(rest, capacity)


def _batch_size(capacity: int) -> int:
    return max(1, _FRAMES_IN_A_BATCH // capacity)


def _filled(entries: list[tuple[int, str, Any]], capacity: int) -> Bucket:
    indices, names, clips = zip(*entries, strict=True)
    batch = stack(dict(zip(names, clips, strict=True)), capacity)
    rows = np.minimum(np.arange(_batch_size(capacity)), len(entries) - 1)
    return Bucket(list(names), np.array(indices)[rows], jax.tree.map(lambda x: x[rows], batch))
