"""A stream's order and the places of its windows, for a whole batch at once."""

import functools
from collections.abc import Callable

import numpy as np

from mocax.base.messages import import_extra

# Grain never shuffles fewer numbers than this, and would skip the surplus one by one.
_SMALLEST_SHUFFLE = 2**16
# Grain's usual 4 rounds leave neighbours near each other, unless it skips many numbers.
_ROUNDS = 32


def shuffled(positions: np.ndarray, epochs: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The rows at `positions` of `epochs`, each of which is a shuffle of `count` rows."""
    return by_epoch(lambda epoch: _order(count, (seed + epoch) % 2**32), epochs, positions)


def places(seed: int, epochs: np.ndarray, indices: np.ndarray, *purpose: int) -> np.ndarray:
    """A uniform number in [0, 1) that follows from the seed, each epoch and each index alone."""
    count = 1 << int(indices.max()).bit_length()
    return by_epoch(lambda epoch: _uniforms((seed, epoch, *purpose), count), epochs, indices)


def caption_places(seed: int, epochs: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Like `places`, and independent of those."""
    return places(seed, epochs, indices, 1)


def by_epoch(
    table: Callable[[int], np.ndarray], epochs: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    first, *others = np.unique(epochs).tolist()
    values = table(first)[rows]
    for epoch in others:
        values = np.where(epochs == epoch, table(epoch)[rows], values)
    return values


@functools.lru_cache(maxsize=8)
def _order(count: int, key: int) -> np.ndarray:
    """The rows, sorted by where Grain puts them in a shuffle that it need not skip any of."""
    shuffle = import_extra("grain", "grain").experimental.index_shuffle
    size = max(_SMALLEST_SHUFFLE, 4 ** -(-count.bit_length() // 2))
    return np.argsort([shuffle(row, size - 1, key, _ROUNDS) for row in range(count)])


@functools.lru_cache(maxsize=8)
def _uniforms(seed: tuple[int, ...], count: int) -> np.ndarray:
    """A longer table starts with the same numbers as a shorter one."""
    return np.random.default_rng(seed).random(count)
