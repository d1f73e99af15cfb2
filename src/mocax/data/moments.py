"""The mean and spread of each channel, from a summary of each clip."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from mocax.base.messages import listed
from mocax.features import layouts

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
# Clips are compared this many at a time, so that memory does not grow with their number.
_GROUP_CLIPS = 4096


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


class Tensors(NamedTuple):
    """One or more `(tensor, mask)` batches of the same named clips, and any weight of each."""

    names: Sequence[str]
    batches: Sequence[tuple[Any, Any]]
    weights: np.ndarray | None = None


def clip_moments(
    groups: Iterable[Tensors], layout: str, skip_nan: bool
) -> Iterator[tuple[str, Moments]]:
    """The moments of each clip's known values. One that is not finite in some draw is left out."""
    shape, bad = None, []
    for names, batches, weights in groups:
        frames = [_by_clip(tensor, mask, layout) for tensor, mask in batches]
        weights = np.ones(len(names), int) if weights is None else weights
        for name, weight, *draws in zip(names, weights, *frames, strict=True):
            real, known = map(np.concatenate, zip(*draws, strict=True))
            if real.shape[1:] != (shape := shape or real.shape[1:]):
                raise ValueError(f"frames of shape {real.shape[1:]} follow some of {shape}")
            if not np.isfinite(real).all(where=known):
                bad.append(name)
            elif len(real):
                moments = Moments.of_clip(real, known)
                yield name, moments._replace(counts=moments.counts * weight)
    _report(list(dict.fromkeys(bad)), skip_nan)


def pool(clips: Iterable[tuple[str, Moments]], blocks: np.ndarray, robust: bool) -> Moments:
    """The moments of all the clips. With `robust`, outliers are left out and named."""
    parts, left_out = [], []
    for group in _comparison_groups(clips):
        names, rows = zip(*group, strict=True)
        moments = Moments.joined(rows)
        outliers = moments.outliers(blocks) if robust else np.zeros(0, int)
        left_out += [names[index] for index in outliers]
        kept = moments.take(np.delete(np.arange(len(names)), outliers))
        parts.append(kept.pooled(blocks, robust=robust))
    if left_out:
        warnings.warn(
            f"values far outside those of the other clips in {listed(dict.fromkeys(left_out))}: "
            "left out of the statistics. Repair or drop these clips, since their z-scores will "
            "be large, or pass robust=False if they are sound",
            stacklevel=4,
        )
    return Moments.joined(parts).pooled(blocks, robust=False)


def _comparison_groups(clips: Iterable[Any]) -> Iterator[list[Any]]:
    """Spans of `_GROUP_CLIPS`. The last takes the remainder too, so that it is never small."""
    pending = []
    for clip in clips:
        pending.append(clip)
        if len(pending) == 2 * _GROUP_CLIPS:
            yield pending[:_GROUP_CLIPS]
            pending = pending[_GROUP_CLIPS:]
    yield pending


def _by_clip(tensor: Any, mask: Any, layout: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each sample's frames that hold anything, person after person, and their known entries."""
    tensor, mask = np.asarray(tensor), np.asarray(mask, bool)
    ranks = [len(layouts.AXES[layout]) + extra for extra in ((1,) if layout == "ctvm" else (1, 2))]
    if tensor.ndim not in ranks or mask.shape not in (
        tensor.shape,
        (len(tensor), tensor.shape[layouts.time_axis(layout)]),
    ):
        raise ValueError(
            f"a batch is a {layout!r} tensor with a leading axis, and its (B, T) mask or one of "
            f"the tensor's shape; got shapes {tensor.shape} and {mask.shape}"
        )
    known = np.broadcast_to(layouts.entry_mask(mask, tensor.ndim, layout), tensor.shape)
    values, known = (_frames_first(x, layout) for x in (tensor, known))
    is_real = np.asarray(known.any(axis=tuple(range(2, known.ndim))))
    return [(x[real], flags[real]) for x, flags, real in zip(values, known, is_real, strict=True)]


def _frames_first(batch: np.ndarray, layout: str) -> np.ndarray:
    """(B, people times frames, ...)."""
    own = layouts.person_layout(layout)
    rank = len(layouts.AXES[own])
    people = np.asarray(layouts.people_first(batch, layout))
    frames = np.moveaxis(people, layouts.time_axis(own), -rank)
    return frames.reshape(len(frames), -1, *frames.shape[1 - rank :])


def _report(bad: Sequence[str], skip_nan: bool) -> None:
    if not bad:
        return
    message = f"NaN or infinity in {listed(bad, len(bad)) if skip_nan else listed(bad)}"
    if not skip_nan:
        raise ValueError(f"{message}; repair these clips, or pass skip_nan=True")
    warnings.warn(f"{message}: left out of the statistics", stacklevel=7)
