"""Mapping a function of one clip over a batch, on any device layout."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.sharding import NamedSharding, PartitionSpec

from mocax.base.backend import default_chunk_size
from mocax.base.checks import check_count, check_key
from mocax.motion.arrays import MotionArrays

T = TypeVar("T")


def checked_batch(
    batch: MotionArrays, key: jax.Array | None, chunk_size: int | None
) -> tuple[jax.Array | None, int | None]:
    """The `key` and `chunk_size` for `map_clips`, if they suit `batch`."""
    if not isinstance(batch, MotionArrays) or batch.root_pos.ndim != 3:
        raise ValueError(f"batch() takes a batch from mocax.stack, got {batch!r}")
    keys = None if key is None else check_key(key, (), batch.root_pos.shape[:1])
    return keys, None if chunk_size is None else check_count("chunk_size", chunk_size)


def map_clips(
    fn: Callable[[MotionArrays, Any], T],
    batch: MotionArrays,
    key: jax.Array | None,
    chunk_size: int | None,
) -> T:
    """`vmap(fn)(batch, split(key, B))`. `key` may also hold one key a clip already."""
    num_clips = len(batch.root_pos)
    if chunk_size is None:
        vertices = max(x.shape[2] if x.ndim == 4 else 1 for x in batch.streams.values())
        chunk_size = default_chunk_size(num_clips, vertices * batch.frame_count)

    def mapped(batch: MotionArrays, keys: jax.Array | None) -> Any:
        if chunk_size >= num_clips:
            return jax.vmap(fn)(batch, keys)
        return jax.lax.map(
            lambda clip_and_key: fn(*clip_and_key), (batch, keys), batch_size=chunk_size
        )

    keys = key if key is None or key.ndim else jax.random.split(key, num_clips)
    sharding = jax.typeof(batch.root_pos).sharding
    if not sharding.mesh.explicit_axes:
        return mapped(batch, keys)
    # An Explicit mesh wants every intermediate's sharding spelled out; let XLA infer them.
    by_clip = NamedSharding(sharding.mesh, PartitionSpec(*sharding.spec[:1]))
    inferred = jax.sharding.auto_axes(
        mapped, axes=sharding.mesh.explicit_axes, out_sharding=by_clip
    )
    return inferred(batch, jax.sharding.reshard(keys, by_clip))
