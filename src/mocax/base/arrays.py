"""Helpers for maths that runs on NumPy and JAX arrays alike."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Array: TypeAlias = jax.Array | np.ndarray
# What `any` and `all` give, for one flag.
Flag: TypeAlias = Array | np.bool_ | bool
Scalar: TypeAlias = float | Array

P = ParamSpec("P")
T = TypeVar("T")


def is_plain_numpy(tree: object) -> bool:
    """Whether `tree` is None, a NumPy array or a sequence of those, which is quick to tell.

    NumPy code asks what it holds hundreds of times a file, and flattening a tree takes longer.
    """
    if type(tree) is tuple or type(tree) is list:
        return all(map(is_plain_numpy, tree))
    return type(tree) is np.ndarray or tree is None


def namespace(*trees: object) -> ModuleType:
    """`jax.numpy` if any leaf is a JAX array, else `numpy`."""
    if is_plain_numpy(trees):
        return np
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def is_traced(*trees: object) -> bool:
    if is_plain_numpy(trees):
        return False
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def default_float() -> np.dtype:
    """float64 under x64, else float32."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def compute_dtype(*arrays: Array) -> np.dtype:
    """The widest float type among `arrays`, and never a half type."""
    return np.dtype(np.float64 if any(a.dtype == np.float64 for a in arrays) else np.float32)


def as_array(value: Any) -> Array:
    """`value` as a NumPy array, unless it is a JAX one."""
    return value if isinstance(value, jax.Array) else np.asarray(value)


def as_float_array(value: Any, name: str) -> Array:
    """`value` as a floating array. NumPy data comes back as a read-only view, not a copy."""
    array = value if isinstance(value, jax.Array) else np.asarray(value).view()
    if array.dtype.kind != "f" and not jnp.issubdtype(array.dtype, jnp.floating):
        if array.dtype.kind not in "iub":
            raise ValueError(f"{name} must hold real numbers, got dtype {array.dtype}")
        array = array.astype(default_float())
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
    return array


def jit_unless_numpy(*static_argnames: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Compile for JAX arguments, but run NumPy ones directly: each new shape costs a compile."""

    def decorate(fn: Callable[P, T]) -> Callable[P, T]:
        compiled = jax.jit(fn, static_argnames=static_argnames)

        @functools.wraps(fn)
        def dispatch(*args: P.args, **kwargs: P.kwargs) -> T:
            return (fn if namespace(args, kwargs) is np else compiled)(*args, **kwargs)

        return dispatch

    return decorate
