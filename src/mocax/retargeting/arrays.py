"""Loops, branches and stores that run as they are in NumPy, and compile to little in JAX."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from mocax.base.arrays import Array, Flag, is_traced, namespace
from mocax.base.backend import materialize
from mocax.base.pytree import rows_of
from mocax.rotations.planes import Planes

T = TypeVar("T")


def fold(step: Callable[[T, Any], T], state: T, table: Any) -> T:
    """Call `step` on each row of the constant `table` in turn. JAX compiles it only once."""
    if namespace(state) is not np:
        return jax.lax.scan(lambda old, row: (step(old, row), None), state, table)[0]
    for row in rows_of(table):
        state = step(state, row)
    return state


def branch(condition: Flag, compute: Callable[[], T], otherwise: T) -> T:
    """`compute()` if the `condition` holds, which may be traced."""
    if is_traced(condition):
        return jax.lax.cond(condition, compute, lambda: otherwise)
    return compute() if condition else otherwise


def stored(values: Planes) -> Planes:
    """`materialize`, in one kernel for all the planes, which compiles faster."""
    xp = namespace(values)
    return values if xp is np else tuple(materialize(xp.stack(xp.broadcast_arrays(*values))))


def columns(rows: Array, like: Array) -> Planes:
    """(K, C) `rows` as C planes of shape (K, 1), in the dtype of `like`."""
    return tuple(x[:, None] for x in rows.astype(like.dtype).T)
