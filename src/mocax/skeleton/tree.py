"""Walk a tree that is given as each vertex's parent index, with -1 for the root."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np


def children_of(parents: Sequence[int]) -> list[list[int]]:
    children: list[list[int]] = [[] for _ in parents]
    for child, parent in enumerate(parents):
        if parent >= 0:
            children[parent].append(child)
    return children


def depth_first(parents: Sequence[int], top: int = 0) -> list[int]:
    """List `top` and its descendants, parents before children, in the order of a BVH file."""
    return list(_depth_first(tuple(parents), top))


@functools.lru_cache(maxsize=256, typed=True)
def _depth_first(parents: tuple[int, ...], top: int) -> tuple[int, ...]:
    children, order, pending = children_of(parents), [], [top]
    while pending:
        order.append(pending.pop())
        pending.extend(reversed(children[order[-1]]))
    return tuple(order)


def ancestors(parents: Sequence[int], vertex: int) -> Iterator[int]:
    """Yield the vertices above `vertex`, nearest first."""
    while (vertex := parents[vertex]) >= 0:
        yield vertex


def subtree_sizes(parents: Sequence[int]) -> list[int]:
    """Count each vertex's descendants, itself included."""
    sizes = [1] * len(parents)
    for vertex in reversed(depth_first(parents)[1:]):
        sizes[parents[vertex]] += sizes[vertex]
    return sizes


def path_sums(parents: Sequence[int], values: np.ndarray) -> np.ndarray:
    """Sum `values` along the path from the root to each vertex, leaving out the root's own."""
    sums = np.zeros_like(values)
    for vertex in depth_first(parents)[1:]:
        sums[vertex] = sums[parents[vertex]] + values[vertex]
    return sums


def check_tree(parents: Sequence[int]) -> None:
    in_range = all(0 <= parent < len(parents) for parent in parents[1:])
    if not parents or parents[0] != -1 or not in_range or len(depth_first(parents)) < len(parents):
        raise ValueError(
            "parents must describe one tree: -1 for joint 0, the root, and a joint's index "
            f"for each of the others, with no cycle; got {list(parents)}"
        )
