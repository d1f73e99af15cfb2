"""JAX's own random bits, bit for bit, in a form that its CPU back end runs well.

There JAX runs the Threefry hash (Salmon et al. 2011) as a loop. That is a dozen kernels to compile
for each call, and a trip through memory for each round. Written out, it is one kernel.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

from mocax.base.arrays import Array
from mocax.base.backend import in_one_kernel, materialize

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
