"""The mean and spread of each channel, from a summary of each clip."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

FLOOR, MAX_Z = 0.05, 16.0

# Below this share of its size, or of 1, a block's spread is rounding error.
_ROUNDING = 1e-6
# Among fewer clips, one that is unlike the others may just be another kind of motion.
FEWEST_TO_COMPARE = 20
# The most that a clip adds to a channel's sum of squares, as a share of the ordinary clips' sum.
_MAX_SHARE = 0.1
# A clip whose variance is below this many times theirs counts in full, however long it is.
_USUAL_VARIANCE_RATIO = 9.0
# The most that each 1% of the clips raises a deviation for `max_z`: 14% for one clip in 144.
_GROWTH_A_PERCENT = 1.2
# About twice the z-score of the rarest real poses among the CMU clips, which are those of ballet.
_ABSURD_Z = 100.0


class Moments(NamedTuple):
    """Float64 statistics, with a leading row for each clip or pooled group of clips.

    Each channel has its own count, which is 0 if all its values were missing.

    Channels with one label in a method's `blocks` share a unit, so they can be compared.
    """

    counts: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray

    @classmethod
    def of_clip(cls, frames: np.ndarray, known: np.ndarray) -> Self:
        """The moments of the entries of `frames` that are `known`."""
        wide, count = frames.astype(np.float64), known.sum(axis=0, keepdims=True)
        mean = _ratio(wide.sum(axis=0, where=known), count)
        variance = _ratio(np.square(wide - mean).sum(axis=0, where=known), count)
        lowest = wide.min(axis=0, keepdims=True, where=known, initial=np.inf)
        highest = wide.max(axis=0, keepdims=True, where=known, initial=-np.inf)
        return cls(count, mean, variance, lowest, highest)

    @classmethod
    def joined(cls, clips: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*clips, strict=True)))

    def take(self, clips: np.ndarray) -> Self:
        return type(self)(*(field[clips] for field in self))

    def pooled(self, blocks: np.ndarray, *, robust: bool) -> Self:
        """One row for all the clips. With `robust`, no single clip has much say in it."""
        robust = robust and len(self.counts) >= FEWEST_TO_COMPARE
        weights = self.counts / (np.maximum(self._excess(blocks), 1) if robust else 1)
        mean = _ratio((weights * self.means).sum(axis=0), weights.sum(axis=0))
        variance = _ratio((weights * self._mean_squares(mean)).sum(axis=0), weights.sum(axis=0))
        rows = self.counts.sum(axis=0), mean, variance, self.lowest.min(0), self.highest.max(0)
        whole = type(self)(*(row[None] for row in rows))
        if not robust:
            return whole
        harmless = MAX_Z * whole.floored_std(blocks, FLOOR, None)
        reach = _nearly_largest(np.maximum(self._furthest(mean), harmless))
        lowest, highest = np.clip([whole.lowest, whole.highest], mean - reach, mean + reach)
        is_seen = whole.counts > 0
        return whole._replace(
            lowest=np.where(is_seen, lowest, np.inf), highest=np.where(is_seen, highest, -np.inf)
        )

    def floored_std(self, blocks: np.ndarray, floor: float, max_z: float | None) -> np.ndarray:
        """The deviation of pooled moments, raised where dividing by it would blow new data up."""
        (mean,), (variance,), (is_seen,) = self.means, self.variances, self.counts > 0
        typical = np.sqrt(_block_means(variance, blocks, is_seen))
        std = np.maximum(np.sqrt(variance), floor * typical)
        if max_z is not None:
            std = np.maximum(std, self._furthest(mean)[0] / max_z)
        return np.where(is_seen & (typical > _rounding(mean, blocks, is_seen)) & (std > 0), std, 1)

    def outliers(self, blocks: np.ndarray) -> np.ndarray:
        """The indices of the clips that lie far from all others, worst first."""
        kept, found = np.arange(len(self.counts)), np.zeros(0, int)
        # Again without those found, so that the others are judged as if they had never been there.
        while len(kept) >= FEWEST_TO_COMPARE:
            scores = self.take(kept)._outlier_scores(blocks)
            if not (count := np.count_nonzero(scores > 1)):
                break
            found = np.append(found, kept[np.argsort(-scores)[:count]])
            kept = np.setdiff1d(kept, found)
        return found

    def _outlier_scores(self, blocks: np.ndarray) -> np.ndarray:
        """Above 1 for a clip with an absurd value, many extreme ones, or too much spread."""
        whole = self.pooled(blocks, robust=True)
        z = self._furthest(whole.means) / whole.floored_std(blocks, FLOOR, MAX_Z)
        z = z.reshape(len(z), -1)
        absurd = z.max(axis=1) / _ABSURD_Z
        extreme = np.quantile(z, 0.9, axis=1, method="lower") / (_GROWTH_A_PERCENT * MAX_Z)
        spread = np.sqrt(np.median(self._excess(blocks).reshape(z.shape), axis=1))
        return np.max([absurd, extreme, spread], axis=0)

    def _excess(self, blocks: np.ndarray) -> np.ndarray:
        """Each clip's sum of squares in each channel, over the most that one clip may add."""
        counts, seen_in = self.counts, np.count_nonzero(self.counts, axis=0)
        middle = (self._ranked(self.means, x) for x in ((seen_in - 1) // 2, seen_in // 2))
        center = np.mean([*middle], axis=0)
        squares = counts * self._mean_squares(center)
        is_ordinary = squares <= self._ranked(squares, (0.95 * (seen_in - 1)).astype(int))
        frames = (counts * is_ordinary).sum(axis=0)
        variance = _ratio((squares * is_ordinary).sum(axis=0), frames)
        least = FLOOR**2 * _block_means(variance, blocks, seen_in > 0)
        least += np.square(_rounding(center, blocks, seen_in > 0))
        allowed = np.maximum(_MAX_SHARE * frames, _USUAL_VARIANCE_RATIO * counts)
        excess = _ratio(squares, allowed * np.maximum(variance, least))
        return np.where(seen_in >= FEWEST_TO_COMPARE, excess, 0)

    def _ranked(self, values: np.ndarray, rank: np.ndarray) -> np.ndarray:
        """For each channel, the value of that `rank` among the clips that have it, or else 0."""
        ordered = np.sort(np.where(self.counts > 0, values, np.inf), axis=0)
        picked = np.take_along_axis(ordered, np.maximum(rank, 0)[None], axis=0)[0]
        return np.where(self.counts.any(axis=0), picked, 0)

    def _mean_squares(self, center: np.ndarray) -> np.ndarray:
        return self.variances + np.square(self.means - center)

    def _furthest(self, center: np.ndarray) -> np.ndarray:
        return np.maximum(self.highest - center, center - self.lowest).clip(min=0)


def _nearly_largest(values: np.ndarray) -> np.ndarray:
    """The largest of the clips' values, unless it stands far above the next few.

    Each value allows a little more than itself for each clip above it, and the strictest wins.
    """
    share_above = np.arange(len(values)) / len(values)
    allowance = _GROWTH_A_PERCENT ** (100 * share_above)
    return (np.sort(values, axis=0)[::-1].T * allowance).T.min(axis=0)


def _rounding(mean: np.ndarray, blocks: np.ndarray, is_seen: np.ndarray) -> np.ndarray:
    return _ROUNDING * np.maximum(np.sqrt(_block_means(np.square(mean), blocks, is_seen)), 1)


def _block_means(values: np.ndarray, blocks: np.ndarray, is_seen: np.ndarray) -> np.ndarray:
    """For each channel, the mean of `values` over the channels of its block that were seen."""
    _, labels = np.unique(blocks.ravel(), return_inverse=True)
    totals, counts = (np.bincount(labels, x.ravel()) for x in (values * is_seen, is_seen))
    return _ratio(totals, counts)[labels].reshape(values.shape)


def _ratio(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    """`total / count`, for a total that is 0 wherever the count is."""
    return total / np.where(count > 0, count, 1)
