"""Splitting a tree of mixed contents into its arrays and a hashable rest."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from mocax.base.arrays import is_traced


class Template:
    """A tree with holes where its arrays were. Equal templates share a `jit` compilation."""

    def __init__(self, leaves: Sequence[Any], structure: Any, holes: Sequence[int]) -> None:
        self._leaves, self._structure, self._holes = list(leaves), structure, tuple(holes)
        self._identity = (structure, self._holes, tuple(map(_identity, leaves)))

    def fill(self, arrays: Sequence[Any]) -> Any:
        filled = dict(zip(self._holes, arrays, strict=True))
        return self._structure.unflatten(filled.get(i, x) for i, x in enumerate(self._leaves))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Template) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


def partition(tree: Any) -> tuple[tuple[Any, ...], Template]:
    leaves, structure = jax.tree.flatten(tree)
    arrays = {i: x for i, x in enumerate(leaves) if isinstance(x, jax.Array | np.ndarray)}
    rest = [None if i in arrays else x for i, x in enumerate(leaves)]
    return tuple(arrays.values()), Template(rest, structure, list(arrays))


def as_plain(leaf: Any) -> Any:
    """A concrete array as Python numbers, which stay static."""
    is_array = isinstance(leaf, jax.Array | np.ndarray)
    return leaf.tolist() if is_array and not is_traced(leaf) else leaf


def _identity(leaf: Any) -> object:
    try:
        hash(leaf)
    except TypeError:
        return id(leaf)
    return type(leaf), leaf
