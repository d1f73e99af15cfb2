"""Every choice that is made for XLA's CPU back end alone. None of them changes a result."""

import os
from typing import TypeVar

import jax
from jax.experimental.xla_metadata import set_xla_metadata

from mocax.base.arrays import is_traced

T = TypeVar("T")

# Joints times frames in one chunk: its planes then stay in a core's L2 cache.
_CHUNK_ELEMENTS = 16_384


@jax.jit
def _fusion_boundary(tree: T) -> T:
    return tree


def materialize(tree: T) -> T:
    """Have the CPU store `tree` once, instead of recomputing it for each of its consumers.

    XLA's CPU back end fuses a whole producer chain into every output, and discards
    `optimization_barrier` before it does. It cannot fuse through a call it may not inline.
    """
    if not is_traced(tree) or not is_cpu():
        return tree
    with set_xla_metadata(inlineable="false"):
        return _fusion_boundary(tree)


def default_chunk_size(num_clips: int, elements_per_clip: int) -> int:
    """How many clips to augment at a time.

    Chunking a sharded batch would gather it, and sharding is not always visible while
    tracing, so only a lone CPU device gets chunks, or one shard inside `shard_map`.
    """
    mesh, devices = jax.sharding.get_abstract_mesh(), jax.device_count()
    is_one_shard = not mesh.empty and mesh.are_all_axes_manual
    if not is_cpu() or (devices > 1 and not is_one_shard):
        return num_clips
    # XLA shares a kernel among cores only if it is several caches large.
    caches = 1 if _cores() <= devices else 4
    # With chunks of one clip, XLA copies the whole result once more.
    fits_cache = max(2, caches * _CHUNK_ELEMENTS // elements_per_clip)
    # A remainder would need a padded copy of the batch.
    return max(size for size in range(1, fits_cache + 1) if num_clips % size == 0)


def is_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
