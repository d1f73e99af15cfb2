"""Telling XLA where one kernel ends and the next begins. No result changes.

Each hint takes effect when a function is lowered, for the platform that it is compiled for. That
need not be this machine's default one.
"""

import collections
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from mocax.base.arrays import namespace

T = TypeVar("T")
Arrays = Sequence[jax.Array]


def materialize(tree: T) -> T:
    """Have a CPU store each array of `tree` once, instead of recomputing it for each consumer.

    It costs nothing where the array is stored already.
    """
    return jax.tree.map(in_one_kernel, tree)


def in_one_kernel(tree: T, *, on_gpu_too: bool = False) -> T:
    """Have a CPU compute the arrays of `tree` together, so that they share their common work.

    Otherwise each array is a kernel of its own. Use it on values that were just computed and that
    will all be used, since it copies an array that is stored already. A GPU's compiler mostly finds
    good kernels by itself, and `on_gpu_too` is for where it would recompute too much.
    """
    leaves, structure = jax.tree.flatten(tree)
    by_type = collections.defaultdict(list)
    for index, leaf in enumerate(leaves):
        if isinstance(leaf, jax.core.Tracer):
            by_type[leaf.shape, leaf.dtype].append(index)
    for group in by_type.values():
        stored = _kernel_end.bind(*(leaves[index] for index in group), on_gpu_too=on_gpu_too)
        for index, leaf in zip(group, stored, strict=True):
            leaves[index] = leaf
    return jax.tree.unflatten(structure, leaves)


def by_platform(*arguments: Any, cpu: Callable[..., T], other: Callable[..., T]) -> T:
    """Call one of two functions that give the same result. NumPy arguments go to `cpu`."""
    if namespace(arguments) is np:
        return cpu(*arguments)
    return jax.lax.platform_dependent(*arguments, cpu=cpu, default=other)


def _end_on_cpu(*arrays: jax.Array, on_gpu_too: bool) -> Arrays:
    if len(arrays) > 1:
        return _outputs_of_one_reduction(arrays)
    # XLA drops `optimization_barrier` before it fuses, but not a call that it may not inline.
    with set_xla_metadata(inlineable="false"):
        return _identity(arrays)


def _end_elsewhere(*arrays: jax.Array, on_gpu_too: bool) -> Arrays:
    return jax.lax.optimization_barrier(arrays) if on_gpu_too else arrays


@jax.jit
def _identity(arrays: Arrays) -> Arrays:
    return arrays


def _outputs_of_one_reduction(arrays: Arrays) -> Arrays:
    """Reduce two copies of each array, since only a reduction has several outputs on a CPU.

    LLVM sees that `0 | x | x` is `x`. With one copy, XLA would already remove the reduction.
    """
    copies = [jax.lax.broadcast(x, (2,)) for x in arrays]
    zeros = [np.zeros((), x.dtype) for x in arrays]
    return jax.lax.reduce(copies, zeros, lambda a, b: [*map(_or_of_bits, a, b)], (0,))


def _or_of_bits(a: jax.Array, b: jax.Array) -> jax.Array:
    bits = np.dtype(f"uint{8 * a.dtype.itemsize}")
    return (a.view(bits) | b.view(bits)).view(a.dtype)


def _jvp(arrays: Arrays, tangents: Sequence[Any], **options: bool) -> tuple[Arrays, Sequence[Any]]:
    # Tangents are stored apart, so that XLA can drop those that nothing needs.
    return _kernel_end.bind(*arrays, **options), _transpose(tangents)


def _transpose(cotangents: Sequence[Any], *_: Any, **__: bool) -> Sequence[Any]:
    return [x if isinstance(x, ad.Zero) else materialize(x) for x in cotangents]


def _vmap(arrays: Arrays, axes: Sequence[int | None], **options: bool) -> tuple[Arrays, Any]:
    return in_one_kernel(list(arrays), **options), axes


# `lax.platform_dependent` would put two conditionals into the program at each of hundreds of uses.
_kernel_end = Primitive("kernel_end")
_kernel_end.multiple_results = True
_kernel_end.def_impl(lambda *arrays, **_: arrays)
_kernel_end.def_abstract_eval(lambda *arrays, **_: arrays)
ad.primitive_jvps[_kernel_end] = _jvp
ad.primitive_transposes[_kernel_end] = _transpose
batching.primitive_batchers[_kernel_end] = _vmap
mlir.register_lowering(_kernel_end, mlir.lower_fun(_end_elsewhere))
mlir.register_lowering(_kernel_end, mlir.lower_fun(_end_on_cpu), platform="cpu")
