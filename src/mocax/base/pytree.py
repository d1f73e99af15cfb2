"""Pytrees: dataclasses that are trees, and trees that hold more than arrays."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, Self, TypeVar

import jax
import numpy as np

from mocax.base.arrays import is_traced, namespace

T = TypeVar("T")

STATIC = {"static": True}


class FrozenPytree:
    """Fields with `metadata=STATIC` belong to the tree's structure; the rest are its children.

    Two instances are equal when their structure and all their values are.
    """

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_with_keys(cls, cls._flatten, cls._unflatten)

    @classmethod
    @functools.cache
    def _field_names(cls, *, static: bool) -> list[str]:
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        return [f.name for f in fields if f.metadata.get("static", False) == static]

    def _static_values(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in self._field_names(static=True))

    def _flatten(self) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        names = self._field_names(static=False)
        children = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in names]
        return children, self._static_values()

    @classmethod
    def _unflatten(cls, static: Any, children: Iterable[Any]) -> Self:
        # JAX rebuilds trees around batches, shapes and placeholders, which must not be checked.
        instance = object.__new__(cls)
        instance._assign(**dict(zip(cls._field_names(static=True), static, strict=True)))
        instance._assign(**dict(zip(cls._field_names(static=False), children, strict=True)))
        return instance

    def _assign(self, **values: Any) -> None:
        vars(self).update(values)

    def _unchecked_replace(self, **changes: Any) -> Self:
        instance = object.__new__(type(self))
        vars(instance).update(vars(self), **changes)
        if len(vars(instance)) > len(vars(self)):
            unknown = sorted(changes.keys() - vars(self).keys())
            raise TypeError(f"{type(self).__name__} has no field {unknown}")
        return instance

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        structures: list[object] = [jax.tree.structure(self), jax.tree.structure(other)]
        leaves = jax.tree.leaves(self), jax.tree.leaves(other)
        return structures[0] == structures[1] and all(map(np.array_equal, *leaves))

    def __hash__(self) -> int:
        return hash(self._static_values())


def rows_of(batch: T) -> list[T]:
    """One tree for each entry along the first axis of every leaf."""
    leaves, structure = jax.tree.flatten(batch)
    return [jax.tree.unflatten(structure, row) for row in zip(*leaves, strict=True)]


def stack_rows(rows: Sequence[T]) -> T:
    """The inverse of `rows_of`. NumPy leaves stay in NumPy."""
    return jax.tree.map(lambda *leaves: namespace(leaves).stack(leaves), *rows)


# --- Splitting a tree of mixed contents into its arrays and a hashable rest.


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
