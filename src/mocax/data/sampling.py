"""Which samples are drawn: in which epoch, in which order, and how often."""

import functools
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, is_traced, namespace
from mocax.base.backend import THREEFRY
from mocax.base.checks import report
from mocax.data.shuffle import permutation
from mocax.data.source import Source

FRAMES = "frames"
BAD_WEIGHTS = "weights must be finite, none negative and not all zero"

# Float32 cannot tell apart the running totals of a million weights, so the device counts tickets.
# There are a few less than 2**31, which leaves room for rounding.
_TICKETS = 2**31 - 2**20
# A random number beyond the last ticket is replaced by the next of this many.
_TRIES = 4

# A pass is told from a look at a few samples by how many different ones it asks for. That is half
# of the dataset, within these bounds.
_FEWEST_IN_A_PASS, _MOST_IN_A_PASS = 4, 32
# A shuffled order steps back half of the time, and an ordered one only between passes.
_SHUFFLED_SHARE = 0.25
_REPEATED_EPOCH = (
    "this dataset's samples are being read by index over and over, and their random transforms "
    "and captions draw the same each time. Call dataset.set_epoch(n) before each pass, or once to "
    "keep the same draws. With Grain, use dataset.to_grain() or dataset.stream()"
)


class Epochs:
    """The first epoch that each clip has not been served in.

    Copies of a dataset share it, so a copy that is made anew in every epoch still moves on. It
    counts by clip, so a pass over a validation split leaves the training split's draws alone.

    Args:
        num_clips: How many clips the whole dataset has.
        chosen: The epoch that the user set, if any.
    """

    def __init__(self, num_clips: int, chosen: int | None = None) -> None:
        self.is_chosen = chosen is not None
        self._unused = np.full(num_clips, chosen or 0, np.int64)

    def first_unused(self, indices: Sequence[int]) -> int:
        return int(self._unused[np.asarray(indices, np.intp)].max(initial=0))

    def mark_used(self, indices: Sequence[int], epoch: int) -> None:
        self._unused[np.asarray(indices, np.intp)] = epoch + 1


class RepeatGuard:
    """Notices a loader that reads `dataset[i]` epoch after epoch, and never says which it is in.

    It goes by what is asked for, so it works for any loader and behind any wrapper. Passes in
    order may be checks or plots, and only get a warning. Shuffled ones are training.
    """

    def __init__(self, num_samples: int) -> None:
        self._pass_size = min(max(num_samples // 2, _FEWEST_IN_A_PASS), _MOST_IN_A_PASS)
        self._times_read = Counter[int]()
        self._num_read = Counter[int]()  # By n, how many samples have been read n times or more.
        self._last_row, self._steps_back = -1, 0

    def note(self, row: int) -> None:
        # As in `dataset[i]["features"], dataset[i]["label"]`.
        if row == self._last_row:
            return
        self._steps_back += row < self._last_row
        self._last_row = row
        self._times_read[row] += 1
        self._num_read[times := self._times_read[row]] += 1
        if times == 2 and self._num_read[2] == self._pass_size:
            warnings.warn(_REPEATED_EPOCH, stacklevel=3)
        is_third_pass = times >= 3 and self._num_read[3] >= self._pass_size
        if is_third_pass and self._steps_back > _SHUFFLED_SHARE * self._num_read.total():
            raise ValueError(_REPEATED_EPOCH)


def clip_key(epoch: Any, draw_id: Any, seed: Any) -> jax.Array:
    """The key of one draw of a sample. It is the same whichever kind of key is JAX's default.

    A `draw_id` is the number that seeds a draw's randomness. It is the sample's index, unless
    weights draw a sample several times in one epoch.
    """
    root = jax.random.key(seed, impl=THREEFRY)
    return jax.random.fold_in(jax.random.fold_in(root, epoch), draw_id)


def shuffled(positions: np.ndarray, epochs: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The rows at `positions` of `epochs`, each of which is a shuffle of `count` rows."""
    return by_epoch(lambda epoch: permutation(count, (seed + epoch) % 2**32), epochs, positions)


def window_places(seed: int, epochs: np.ndarray, draw_ids: np.ndarray) -> np.ndarray:
    """A uniform number in [0, 1) that follows from the seed, each epoch and each draw id alone."""
    return _uniform_draws(seed, epochs, draw_ids)


def caption_places(seed: int, epochs: np.ndarray, draw_ids: np.ndarray) -> np.ndarray:
    """Like `window_places`, and independent of those."""
    return _uniform_draws(seed, epochs, draw_ids, 1)


def _uniform_draws(seed: int, epochs: np.ndarray, ids: np.ndarray, *purpose: int) -> np.ndarray:
    # A whole epoch's are drawn at once, since NumPy is slow to answer for one clip.
    count = 1 << int(ids.max()).bit_length()
    return by_epoch(lambda epoch: _uniforms((seed, epoch, *purpose), count), epochs, ids)


def by_epoch(
    table: Callable[[int], np.ndarray], epochs: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """For each of the `rows`, its entry in the `table` of its own epoch."""
    first, *others = np.unique(epochs).tolist()
    values = table(first)[rows]
    for epoch in others:
        values = np.where(epochs == epoch, table(epoch)[rows], values)
    return values


@functools.lru_cache(maxsize=8)
def _uniforms(seed: tuple[int, ...], count: int) -> np.ndarray:
    """A longer table starts with the same numbers as a shorter one."""
    return np.random.default_rng(seed).random(count)


def weight_names(source: Source) -> list[str]:
    """The names that `weights=` may have. A label that is called "frames" makes that unclear."""
    return sorted({FRAMES} ^ source.numbering.counts.keys())


def check_weight_name(name: str, names: Sequence[str]) -> None:
    if name not in names:
        cause = "is also the name of a label" if name == FRAMES else "is no label with classes"
        raise ValueError(f"weights={name!r} {cause}; pass an array, or one of {list(names)}")


def check_weight_shape(weights: Any, count: int) -> None:
    if weights.shape != (count,) or weights.dtype.kind in "OSUc":
        raise ValueError(
            f"weights must be a number for each of these {count} clips, in their order; "
            f"got {weights.dtype} of shape {weights.shape}"
        )


def shares_of(weights: Any, source: Source, indices: Sequence[int]) -> np.ndarray:
    """The share of the draws that each of the clips at `indices` gets, under `weights=`."""
    if not isinstance(weights, str):
        return checked_shares(weights, len(indices))
    check_weight_name(weights, weight_names(source))
    if weights == FRAMES:
        return checked_shares(source.lengths[np.asarray(indices)], len(indices))
    column = source.column(weights)
    sizes = Counter(column[index] for index in indices)
    return checked_shares([1 / sizes[column[index]] for index in indices], len(indices))


def checked_shares(weights: Any, count: int) -> np.ndarray:
    """`count` weights, scaled to add up to 1."""
    check_weight_shape(weights := np.asarray(weights), count)
    weights = weights.astype(np.float64)
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError(BAD_WEIGHTS)
    weights /= weights.max()
    return weights / weights.sum()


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
