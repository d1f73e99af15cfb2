"""The mean and spread of each channel, gathered a batch at a time."""

import numpy as np

# Below this share of its size, or of 1, a block's spread is rounding error.
_ROUNDING = 1e-6


class Moments:
    """Running statistics in float64, merged pairwise so that a large mean costs no precision."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count = 0
        self.mean, self._squares = np.zeros(shape), np.zeros(shape)
        self._lowest, self._highest = np.full(shape, np.inf), np.full(shape, -np.inf)

    def add(self, frames: np.ndarray) -> None:
        if frames.shape[1:] != self.mean.shape:
            raise ValueError(f"frames of shape {frames.shape[1:]} follow some of {self.mean.shape}")
        if not len(frames):
            return
        frames = frames.astype(np.float64)
        mean, total = frames.mean(axis=0), self.count + len(frames)
        gap = mean - self.mean
        self._squares += np.square(frames - mean).sum(axis=0)
        self._squares += np.square(gap) * (self.count * len(frames) / total)
        self.mean += gap * (len(frames) / total)
        self._lowest = np.minimum(self._lowest, frames.min(axis=0))
        self._highest = np.maximum(self._highest, frames.max(axis=0))
        self.count = total

    def floored_std(self, blocks: np.ndarray, floor: float, max_z: float | None) -> np.ndarray:
        """Each channel's deviation, raised where dividing by it would blow new data up.

        Channels with one label in `blocks` share a unit, so they can be compared.
        """
        variance = self._squares / self.count
        typical = np.sqrt(_block_means(variance, blocks))
        std = np.maximum(np.sqrt(variance), floor * typical)
        if max_z is not None:
            furthest = np.maximum(self._highest - self.mean, self.mean - self._lowest)
            std = np.maximum(std, furthest / max_z)
        size = np.maximum(np.sqrt(_block_means(np.square(self.mean), blocks)), 1)
        return np.where((typical > _ROUNDING * size) & (std > 0), std, 1)


def _block_means(values: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    _, labels = np.unique(blocks.ravel(), return_inverse=True)
    means = np.bincount(labels, values.ravel()) / np.bincount(labels)
    return means[labels].reshape(values.shape)
