"""Mapping a function of one clip over a batch, on any device layout."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from mocax.base import hashing
from mocax.base.backend import default_chunk_size
from mocax.base.checks import check_count, check_key
from mocax.motion.arrays import MotionArrays

T = TypeVar("T")


def map_batch(
    fn: Callable[[MotionArrays], T], batch: MotionArrays, *, chunk_size: int | None = None
) -> T:
    """`vmap(fn)(batch)`, with the chunks and sharding of `pipeline.batch`. Use it inside `jit`."""
    chunk_size = checked_batch(batch, None, chunk_size)[1]
    return map_clips(lambda clip, _: fn(clip), batch, None, chunk_size)


def checked_batch(
    batch: MotionArrays, key: jax.Array | None, chunk_size: int | None
) -> tuple[jax.Array | None, int | None]:
    """The `key` and `chunk_size` for `map_clips`, if they suit `batch`."""
    if not isinstance(batch, MotionArrays) or batch.root_pos.ndim != 3:
        raise ValueError(f"this takes a batch from mocax.stack, got {batch!r}")
    keys = None if key is None else check_key(key, (), batch.root_pos.shape[:1])
    return keys, None if chunk_size is None else check_count("chunk_size", chunk_size)


def map_clips(
    fn: Callable[[MotionArrays, Any], T],
    batch: MotionArrays,
    key: jax.Array | None,
    chunk_size: int | None,
) -> T:
    """`vmap(fn)(batch, split(key, B))`. `key` may also hold one key a clip already."""
    vertices = max(x.shape[2] if x.ndim == 4 else 1 for x in batch.streams.values())

    def mapped(batch: MotionArrays, keys: jax.Array | None) -> Any:
        count = len(batch.root_pos)
        size = chunk_size or default_chunk_size(count, vertices * batch.frame_count)
        if size >= count:
            return jax.vmap(fn)(batch, keys)
        return _in_chunks(jax.vmap(fn), (batch, keys), count, size)

    return over_clips(mapped, batch, None if key is None else clip_keys(key, len(batch.root_pos)))


def _in_chunks(fn: Callable[..., T], arguments: tuple[Any, ...], count: int, size: int) -> T:
    """Unlike `lax.map(batch_size=)`, it takes empty leaves, such as a rig's with no end sites."""
    chunks = -(-count // size)

    def cut(leaf: jax.Array) -> jax.Array:
        if count % size:
            leaf = leaf[np.minimum(np.arange(chunks * size), count - 1)]
        return leaf.reshape(chunks, size, *leaf.shape[1:])

    results = jax.lax.map(lambda chunk: fn(*chunk), jax.tree.map(cut, arguments))
    return jax.tree.map(lambda x: x.reshape(chunks * size, *x.shape[2:])[:count], results)


def clip_keys(key: Any, num_clips: int) -> jax.Array:
    key = check_key(key, (), (num_clips,))
    return key if key.ndim else hashing.split(key, num_clips)


def over_clips(fn: Callable[..., T], *by_clip: Any, shared: tuple[Any, ...] = ()) -> T:
    """`fn(*by_clip, *shared)`, with its results sharded along the batch like the first argument."""
    sharding = jax.typeof(jax.tree.leaves(by_clip)[0]).sharding
    if not sharding.mesh.explicit_axes:
        return fn(*by_clip, *shared)
    # An Explicit mesh wants every intermediate's sharding spelled out, and one shard has none.
    mesh, along = sharding.mesh, PartitionSpec(*sharding.spec[:1])
    specs = (*[along] * len(by_clip), *[PartitionSpec()] * len(shared))
    by_shard = jax.shard_map(
        fn,
        mesh=mesh,
        in_specs=specs,
        out_specs=along,
        axis_names=set(mesh.explicit_axes),
        check_vma=False,
    )
    return jax.jit(
        lambda own, shared: by_shard(*sharded(own, NamedSharding(mesh, along)), *shared)
    )(by_clip, shared)


def sharded(tree: T, sharding: NamedSharding | None) -> T:
    """`tree` laid out so inside `jit`, on either kind of mesh."""
    if sharding is None:
        return tree
    if sharding.mesh.explicit_axes:
        return jax.sharding.reshard(tree, sharding)
    return jax.lax.with_sharding_constraint(tree, sharding)
