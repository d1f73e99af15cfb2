"""JAX's own key derivation, bit for bit, in a form that its CPU back end runs well.

There JAX runs the Threefry hash (Salmon et al. 2011) as a loop. That is a dozen kernels to compile
for each call, and a trip through memory for each round. Written out, it is one kernel a word.
"""

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array
from mocax.base.backend import materialize

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


def words(key: jax.Array, counters: Array) -> tuple[Array, Array]:
    """Two random 32-bit words for each of the uint32 `counters`: the data of `fold_in`'s keys."""
    if not _is_threefry(key):
        draw = jax.vmap(lambda key: jax.random.bits(key, (2,), np.uint32))
        first, second = draw(fold_in(key, counters.ravel())).T
        return first.reshape(counters.shape), second.reshape(counters.shape)
    return materialize(_threefry(*jax.random.key_data(key), counters))


def fold_in(key: jax.Array, counters: Array) -> jax.Array:
    """`jax.random.fold_in` of each of the (N,) uint32 `counters`."""
    if not _is_threefry(key):
        return jax.vmap(jax.random.fold_in, (None, 0))(key, counters)
    return jax.random.wrap_key_data(jnp.stack(words(key, counters), axis=1), impl="threefry2x32")


def split(key: jax.Array, count: int) -> jax.Array:
    """`jax.random.split`."""
    if not _is_partitionable(key):
        return jax.random.split(key, count)
    return fold_in(key, jnp.arange(count, dtype=np.uint32))


def uniforms(keys: jax.Array) -> jax.Array:
    """The float32 `jax.random.uniform` of each of the (N,) `keys`."""
    if not _is_partitionable(keys):
        return jax.vmap(lambda key: jax.random.uniform(key, dtype=np.float32))(keys)
    first, second = _threefry(*jax.random.key_data(keys).T, np.uint32(0))
    return materialize(((first ^ second) >> 9).astype(np.float32) * 2.0**-23)


def _is_threefry(key: jax.Array) -> bool:
    return jax.random.key_impl(key) == "threefry2x32"


def _is_partitionable(key: jax.Array) -> bool:
    return _is_threefry(key) and jax.config.values.get("jax_threefry_partitionable", True)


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
