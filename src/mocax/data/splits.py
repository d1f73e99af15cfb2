"""Splitting clips so that no group is on two sides."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np


def split_groups(
    groups: Sequence[Hashable], fractions: Sequence[float], seed: int
) -> list[list[int]]:
    """For each fraction, the places in `groups` that it gets. None is left empty."""
    shares = np.asarray(fractions, np.float64)
    if shares.ndim != 1 or not np.all(shares > 0) or not np.isclose(shares.sum(), 1):
        raise ValueError(f"fractions must be above 0 and add up to 1, got {fractions}")
    members = defaultdict(list)
    for place, group in enumerate(groups):
        members[group].append(place)
    if len(members) < len(shares):
        raise ValueError(f"{len(members)} groups cannot fill {len(shares)} splits")
    queue = [members[group] for group in sorted(members, key=repr)]
    # The legacy generator, whose stream NumPy promises to keep: a split must not change.
    np.random.RandomState(seed).shuffle(queue)
    splits: list[list[int]] = [[] for _ in shares]
    for done, places in enumerate(queue):
        sizes = np.array([len(split) for split in splits])
        must_fill = len(queue) - done <= np.sum(sizes == 0)
        room = shares * len(groups) - sizes
        splits[int(np.argmax(sizes == 0 if must_fill else room))] += places
    return [sorted(split) for split in splits]
