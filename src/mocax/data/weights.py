"""How often each clip of a dataset is drawn."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from mocax.data.source import Source

FRAMES = "frames"
BAD_WEIGHTS = "weights must be finite, none negative and not all zero"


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
