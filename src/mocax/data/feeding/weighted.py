"""Drawing clips by weight: an epoch at a time for a stream, and a batch at a time on the device."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, is_traced, namespace
from mocax.base.checks import report
from mocax.data.weights import BAD_WEIGHTS, check_weight_shape, checked_shares

# Float32 cannot tell apart the running totals of a million weights, so the device counts tickets.
# There are a few less than 2**31, which leaves room for rounding.
_TICKETS = 2**31 - 2**20
# A random number beyond the last ticket is replaced by the next of this many.
_TRIES = 4


class Quotas:
    """The rows of each epoch of a weighted stream, which has as many draws as there are clips.

    Each clip gets its expected number of draws, rounded up or down at random. So an epoch is as
    near to the weights as it can be, and follows from the seed and its own number alone.
    """

    def __init__(self, shares: np.ndarray, seed: int) -> None:
        self._shares, self._seed = shares, seed
        self._latest = -1, np.zeros(0, int)

    def rows(self, epoch: int) -> np.ndarray:
        """In order, each as often as it is drawn."""
        latest = self._latest
        if latest[0] != epoch:
            latest = self._latest = epoch, self._rounded(epoch)
        return latest[1]

    def _rounded(self, epoch: int) -> np.ndarray:
        # The legacy generator, whose stream NumPy promises to keep: a checkpoint must resume.
        random, count = np.random.RandomState([self._seed, epoch]), len(self._shares)
        # Clips of one weight lie together, so that a balanced class gets its own share too.
        order = random.permutation(np.flatnonzero(self._shares))
        order = order[np.argsort(self._shares[order], kind="stable")]
        marks = (np.arange(count) + random.random_sample()) / count
        return np.sort(order[np.searchsorted(self._shares[order].cumsum()[:-1], marks, "right")])


def ticket_totals(weights: Any, count: int) -> Array:
    """(count,) the running total of each clip's tickets. Bad traced weights give no tickets."""
    if not is_traced(weights):
        return _totals(checked_shares(weights, count))
    check_weight_shape(weights := jnp.asarray(weights), count)
    weights = weights.astype(np.float32)
    is_good = jnp.isfinite(weights).all() & (weights.min() >= 0) & (weights.max() > 0)
    report(is_good, BAD_WEIGHTS)
    weights = weights / weights.max()
    return _totals(jnp.where(is_good, weights / weights.sum(), 0))


@functools.partial(jax.jit, static_argnames="count")
def draw_rows(totals: Array, key: jax.Array, count: int) -> Array:
    """`count` rows, drawn with replacement. With no tickets they are all out of range."""
    # `randint` favours the lower numbers of so wide a range.
    tries = jax.random.bits(key, (_TRIES, count), np.uint32) >> 1
    ticket = tries[0] % jnp.maximum(totals[-1], 1)
    for other in tries[1:]:
        ticket = jnp.where(other < totals[-1], other, ticket)
    return jnp.searchsorted(totals, ticket, "right", method="scan_unrolled").astype(np.int32)


def _totals(shares: Array) -> Array:
    tickets = (shares * np.asarray(_TICKETS, shares.dtype)).astype(np.uint32)
    return namespace(shares).cumsum(tickets, dtype=np.uint32)
