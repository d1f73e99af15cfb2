"""Mapping a function of one clip over a batch, on any device layout."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from mocax.base.arrays import is_traced
from mocax.base.checks import check_count, check_key
from mocax.base.sharding import clip_keys, is_on_one_device, over_clips
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene, clips_of, is_batch

T = TypeVar("T")
M = TypeVar("M", MotionArrays, Scene)


def map_batch(fn: Callable[[M], T], batch: M, *, chunk_size: int | None = None) -> T:
    """Apply a function of one clip to each clip of a batch.

    The result is that of `jax.vmap(fn)(batch)`. It runs as `AugmentationPipeline.batch` does, so it
    is faster on a CPU and keeps a sharded batch sharded.

    Args:
        fn: A pure JAX function of one clip or scene.
        batch: A batch from `stack`.
        chunk_size: How many clips to work on at a time. By default that is one on a single CPU
            device, and the whole batch anywhere else.

    Returns:
        What `fn` returns, with a leading batch axis on every array.

    Raises:
        ValueError: If `batch` is a single clip.

    Example:
        >>> mocax.map_batch(mocax.forward_kinematics, mocax.stack([clip, clip])).shape
        (2, 90, 21, 3)
    """
    chunk_size = checked_batch(batch, None, chunk_size)[1]
    return (_map_batch if is_traced(batch) else _map_batch_compiled)(fn, batch, chunk_size)


def _map_batch(fn: Callable[[M], T], batch: M, chunk_size: int | None) -> T:
    return map_samples(fn, batch, (batch,), chunk_size)


# Outside `jit`, the loop over the clips would otherwise be compiled again on every call.
_map_batch_compiled = jax.jit(_map_batch, static_argnames=("fn", "chunk_size"))


def checked_batch(
    batch: Motion, key: jax.Array | None, chunk_size: int | None
) -> tuple[jax.Array | None, int | None]:
    """The `key` and `chunk_size` for `map_clips`, if they suit `batch`."""
    if not is_batch(batch):
        raise ValueError(f"this takes a batch from mocax.stack, got {batch!r}")
    keys = None if key is None else check_key(key, (), batch.length.shape)
    return keys, None if chunk_size is None else check_count("chunk_size", chunk_size)


def map_clips(
    fn: Callable[[M, Any], T], batch: M, key: jax.Array | None, chunk_size: int | None
) -> T:
    """`vmap(fn)(batch, split(key, B))`. `key` may also hold one key a clip already."""
    keys = None if key is None else clip_keys(key, batch.length)
    return map_samples(fn, batch, (batch, keys), chunk_size)


def map_samples(
    fn: Callable[..., T],
    batch: Motion,
    arguments: tuple[Any, ...],
    chunk_size: int | None,
    *,
    is_one_pass: bool = False,
) -> T:
    """`vmap(fn)(*arguments)`, sharded like `batch`, and `chunk_size` samples at a time.

    By default a CPU takes one sample at a time: its planes stay in the cache, and a `cond` runs one
    side only. That does not pay if `fn` `is_one_pass` over the sample. Any other platform takes all
    samples at once.
    """

    def mapped(rows: jax.Array, *arguments: Any) -> Any:
        if chunk_size is not None:
            return _in_chunks(fn, chunk_size, *arguments)
        # A loop would gather a sharded batch.
        if is_one_pass or not is_on_one_device():
            return jax.vmap(fn)(*arguments)
        traced_once = jax.jit(fn)
        in_turn = functools.partial(_in_chunks, traced_once, 1)
        return jax.lax.platform_dependent(*arguments, cpu=in_turn, default=jax.vmap(traced_once))

    return over_clips(mapped, clips_of(batch).root_pos, *arguments)


def _in_chunks(fn: Callable[..., T], size: int, *arguments: Any) -> T:
    """Unlike `lax.map(batch_size=)`, it compiles `fn` once, even where there is a remainder."""
    if size == 1:
        return jax.lax.map(lambda sample: fn(*sample), arguments)
    count = len(jax.tree.leaves(arguments)[0])
    if size >= count:
        return jax.vmap(fn)(*arguments)
    chunks = -(-count // size)

    def cut(leaf: jax.Array) -> jax.Array:
        if count % size:
            leaf = leaf[np.minimum(np.arange(chunks * size), count - 1)]
        return leaf.reshape(chunks, size, *leaf.shape[1:])

    results = jax.lax.map(lambda chunk: jax.vmap(fn)(*chunk), jax.tree.map(cut, arguments))
    return jax.tree.map(lambda x: x.reshape(chunks * size, *x.shape[2:])[:count], results)
