"""Writing maths so that XLA runs it well. No result changes."""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.extend.random import define_prng_impl
from jax.interpreters import ad, batching, mlir

from mocax.base.arrays import Array, Flag, is_plain_numpy, is_traced, namespace

try:
    from jax.experimental.xla_metadata import set_xla_metadata
except ImportError:
    # It is experimental and only gives speed, so mocax must not need it.
    set_xla_metadata = None  # type: ignore[assignment]

# --- Telling XLA where one kernel ends and the next begins. No result changes.
#
# Each hint takes effect when a function is lowered, for the platform that it is compiled for. That
# need not be this machine's default one.

P = ParamSpec("P")
T = TypeVar("T")
Arrays = Sequence[jax.Array]


def materialize(tree: T) -> T:
    """Have a CPU store each array of `tree` once, instead of recomputing it for each consumer.

    It costs nothing where the array is stored already.
    """
    return tree if is_plain_numpy(tree) else jax.tree.map(in_one_kernel, tree)


def in_one_kernel(tree: T, *, on_gpu_too: bool = False) -> T:
    """Have a CPU compute the arrays of `tree` together, so that they share their common work.

    Otherwise each array is a kernel of its own. Use it on values that were just computed and that
    will all be used, since it copies an array that is stored already. A GPU's compiler mostly finds
    good kernels by itself, and `on_gpu_too` is for where it would recompute too much.
    """
    if is_plain_numpy(tree):
        return tree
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


def batch_jit(*static_argnames: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`jax.jit`, with a CPU's widest vectors if it is the outermost. No other may have options."""

    def decorate(fn: Callable[P, T]) -> Callable[P, T]:
        wide = {"xla_cpu_prefer_vector_width": 512}
        inner = jax.jit(fn, static_argnames=static_argnames)
        outermost = jax.jit(fn, static_argnames=static_argnames, compiler_options=wide)

        @functools.wraps(fn)
        def dispatch(*args: P.args, **kwargs: P.kwargs) -> T:
            # Inside `jit`, even a constant comes out of a primitive traced.
            probe = _kernel_end.bind(np.False_, on_gpu_too=False)
            return (inner if is_traced(probe, args, kwargs) else outermost)(*args, **kwargs)

        return dispatch

    return decorate


def by_platform(*arguments: Any, cpu: Callable[..., T], other: Callable[..., T]) -> T:
    """Call one of two functions that give the same result. NumPy arguments go to `cpu`."""
    if namespace(arguments) is np:
        return cpu(*arguments)
    return jax.lax.platform_dependent(*arguments, cpu=cpu, default=other)


def _end_on_cpu(*arrays: jax.Array, on_gpu_too: bool) -> Arrays:
    if len(arrays) > 1 or set_xla_metadata is None:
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


def rsqrt(x: Array) -> Array:
    """`1 / sqrt(x)`, which a CPU computes within the kernel that uses it. Not finite at zero."""
    return _rsqrt.bind(x) if isinstance(x, jax.Array) else 1 / np.sqrt(x)


def _rsqrt_by_series(x: jax.Array) -> list[jax.Array]:
    """XLA would give a root and a division a kernel each, but it fuses plain arithmetic."""
    if x.dtype != np.float32:
        return [jnp.sqrt(1 / x)]
    # Halving and negating the exponent's bits gives a guess within 3.5%.
    guess = (np.int32(0x5F375A86) - (x.view(np.int32) >> 1)).view(np.float32)
    miss = 1 - x * guess * guess
    series = polynomial([math.comb(2 * k, k) / 4**k for k in range(1, 7)], miss)
    return [guess + jnp.where(x > 0, guess * miss, np.nan) * series]


def polynomial(coefficients: Sequence[Any], x: Array) -> Array:
    """The lowest power comes first. Terms are summed in pairs, which a CPU works on at once."""
    (first, second, *terms), power = coefficients, x
    while len(terms) > 1:
        pairs = itertools.zip_longest(terms[::2], terms[1::2])
        terms, power = [a if b is None else a + b * power for a, b in pairs], power * power
    # Horner's rule for the largest terms, since it rounds less.
    return first + (second + terms[0] * x) * x


_rsqrt = Primitive("fusible_rsqrt")
_rsqrt.def_impl(jax.lax.rsqrt)
_rsqrt.def_abstract_eval(lambda x: x)
ad.defjvp2(_rsqrt, lambda tangent, out, x: tangent * (-0.5 * out / x))
batching.defvectorized(_rsqrt)
mlir.register_lowering(_rsqrt, mlir.lower_fun(lambda x: [jax.lax.rsqrt(x)]))
mlir.register_lowering(_rsqrt, mlir.lower_fun(_rsqrt_by_series), platform="cpu")


# --- JAX's own random bits, bit for bit, in a form that its CPU back end runs well.
#
# There JAX runs the Threefry hash (Salmon et al. 2011) as a loop. That is a dozen kernels to
# compile for each call, and a trip through memory for each round. Written out, it is one kernel.

THREEFRY = "threefry2x32"

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


def as_threefry(keys: jax.Array) -> jax.Array:
    """Threefry keys, which the other functions here need, made from keys of any kind.

    Under `vmap`, rbg keys draw everything from the first key of the batch. A clip's draws would
    then depend on the clips beside it.
    """
    if jax.random.key_impl(keys) == THREEFRY:
        return keys
    high = low = np.uint32(0)
    for word in jnp.moveaxis(jax.random.key_data(keys), -1, 0):
        high, low = _threefry(high, low, word)
    return jax.random.wrap_key_data(jnp.stack([high, low], axis=-1), impl=THREEFRY)


def unrolled(key: jax.Array) -> jax.Array:
    """A key from which `jax.random` draws the same values as from `key`, but without a loop.

    Its dtype is private, so it must not reach a user's function.
    """
    if not jax.config.values.get("jax_threefry_partitionable", True):
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_UNROLLED)


def words(key: jax.Array, counters: Array | np.uint32) -> tuple[Array, Array]:
    """Two random 32-bit words for each of the uint32 `counters`: the data of `fold_in`'s keys."""
    return in_one_kernel(_threefry(*jax.random.key_data(key), counters))


def fold_in(key: jax.Array, counters: Array | np.uint32) -> jax.Array:
    """`jax.random.fold_in` of each of the uint32 `counters`."""
    return jax.random.wrap_key_data(_fold_in(jax.random.key_data(key), counters), impl=THREEFRY)


def split(key: jax.Array, count: int) -> jax.Array:
    """`jax.random.split`."""
    data = jax.random.key_data(jax.random.split(unrolled(key), count))
    return jax.random.wrap_key_data(data, impl=THREEFRY)


def _fold_in(data: Array, counters: Any) -> jax.Array:
    return jnp.stack(in_one_kernel(_threefry(data[0], data[1], counters)), axis=-1)


def _counters(shape: tuple[int, ...]) -> jax.Array:
    """Flat, since the CPU back end would unroll the hash along every short axis."""
    return jnp.arange(math.prod(shape), dtype=np.uint32).reshape((-1,) if shape else ())


def _random_bits(data: jax.Array, bit_width: int, shape: tuple[int, ...]) -> jax.Array:
    assert bit_width == 32, "draws are in 32 bits, so that x64 does not change them"
    first, second = _threefry(data[0], data[1], _counters(shape))
    return materialize(first ^ second).reshape(shape)


_UNROLLED: Any = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl=THREEFRY)),
    split=lambda data, shape: _fold_in(data, _counters(shape)).reshape(*shape, 2),
    random_bits=_random_bits,
    fold_in=_fold_in,
    name="unrolled_threefry2x32",
)


@jax.jit
def _threefry(high: Array, low: Array, counters: Array | np.uint32) -> tuple[Array, Array]:
    schedule = high, low, high ^ low ^ _PARITY
    a, b = jnp.broadcast_arrays(high, counters + low)
    for group in range(5):
        for bits in _ROTATIONS[group % 2]:
            a = a + b
            b = a ^ (b << bits | b >> 32 - bits)
        a, b = a + schedule[(group + 1) % 3], b + schedule[(group + 2) % 3] + (group + 1)
    return a, b


# --- Helpers that run as they are in NumPy, and compile to little in JAX.


def branch(condition: Flag, compute: Callable[[], T], otherwise: T) -> T:
    """`compute()` if the `condition` holds, which may be traced."""
    if is_traced(condition):
        return jax.lax.cond(condition, compute, lambda: otherwise)
    return compute() if condition else otherwise


def columns(rows: Array, like: Array) -> tuple[Array, ...]:
    """(K, C) `rows` as C planes of shape (K, 1), in the dtype of `like`."""
    return tuple(x[:, None] for x in rows.astype(like.dtype).T)
