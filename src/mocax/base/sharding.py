"""Batches that are spread over devices: keeping them in place, and giving each clip its own key."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from mocax.base import backend
from mocax.base.arrays import Array
from mocax.base.checks import check_key

T = TypeVar("T")


def over_clips(fn: Callable[..., T], *by_clip: Any, shared: tuple[Any, ...] = ()) -> T:
    """`fn(*by_clip, *shared)`, with its results sharded along the batch like the first argument."""
    sharding = jax.typeof(jax.tree.leaves(by_clip)[0]).sharding
    if not batch_axes(sharding):
        return fn(*by_clip, *shared)
    along = NamedSharding(sharding.mesh, PartitionSpec(*sharding.spec[:1]))
    return _by_shard(fn, along, by_clip, shared)


@functools.partial(jax.jit, static_argnames=("fn", "along"))
def _by_shard(fn: Any, along: NamedSharding, by_clip: Any, shared: Any) -> Any:
    # An Explicit mesh wants every intermediate's sharding spelled out, and one shard has none.
    return jax.shard_map(
        fn,
        mesh=along.mesh,
        in_specs=(*[along.spec] * len(by_clip), *[PartitionSpec()] * len(shared)),
        out_specs=along.spec,
        axis_names=set(along.mesh.explicit_axes),
        check_vma=False,
    )(*sharded(by_clip, along), *shared)


def on_any_mesh(fn: Callable[..., T], *arguments: Any) -> T:
    """`fn(*arguments)` on one sample, even under a `vmap` over a batch on an Explicit mesh.

    There JAX cannot tell how a lookup in a constant table is sharded, and leaves that to XLA only
    on Auto axes.
    """
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(arguments))
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return fn(*arguments)
    whole = NamedSharding(mesh, PartitionSpec())
    return jax.sharding.auto_axes(fn, axes=mesh.explicit_axes, out_sharding=whole)(*arguments)


def sharded(tree: T, sharding: NamedSharding | None) -> T:
    """`tree` with its first axis laid out as `sharding` says, inside `jit`, on any kind of mesh."""
    if sharding is None:
        return tree
    mesh, axes = sharding.mesh, batch_axes(sharding)
    explicit = tuple(axis for axis in axes if axis in mesh.explicit_axes)
    if explicit or not mesh.auto_axes:
        tree = jax.sharding.reshard(tree, NamedSharding(mesh, PartitionSpec(explicit or None)))
    if auto := tuple(axis for axis in axes if axis not in explicit):
        tree = jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, PartitionSpec(auto)))
    return tree


def is_on_one_device() -> bool:
    """Whether what is being traced is sure to run on a lone device, or on one shard."""
    mesh = jax.sharding.get_abstract_mesh()
    return jax.device_count() == 1 or (not mesh.empty and mesh.are_all_axes_manual)


def batch_axes(sharding: NamedSharding) -> list[Any]:
    """The mesh axes along which the batch is split."""
    return jax.tree.leaves(sharding.spec[:1])


def clip_keys(key: Any, rows: Array) -> jax.Array:
    """A key for each of `rows`, an array with an entry a clip, from one key or from one a clip.

    Inside `shard_map`, one key gives each shard its part of the whole batch's keys.
    """
    count = rows.shape[0]
    key = check_key(key, (), (count,))
    if key.ndim:
        return shard_key(key, rows)
    axes = _axes_that_share(key, rows) if _tracks_variation() else _only_manual_axis()
    if not axes:
        return backend.split(key, count)
    first = jax.lax.axis_index(axes).astype(np.uint32) * count
    return backend.fold_in(key, first + jnp.arange(count, dtype=np.uint32))


def local_partners(keys: jax.Array, rows: Array) -> Array:
    """For each of `rows`, another row of its own shard, drawn uniformly with its own key.

    A row that is alone in the batch is its own partner.
    """
    numbers = jnp.zeros_like(rows, np.int32) + jnp.arange(rows.shape[0], dtype=np.int32)
    return over_clips(
        _draw_partners, numbers, keys, shared=(jnp.asarray(_block_size(rows), np.int32),)
    )


def _draw_partners(rows: Array, keys: jax.Array, size: Array) -> Array:
    steps = jax.vmap(lambda key: jax.random.randint(key, (), 1, jnp.maximum(size, 2), np.int32))
    return rows - rows % size + (rows + steps(keys)) % size


def take_local(tree: T, rows: Array) -> T:
    """The `rows` of every leaf, where those are from `local_partners`. No shard asks another."""
    size, sharding = _block_size(rows), jax.typeof(rows).sharding
    if size == rows.shape[0] and batch_axes(sharding):
        # Each shard has one row, so its partner has to come from another.
        whole = NamedSharding(sharding.mesh, PartitionSpec())
        return over_clips(_take_rows, rows, shared=(sharded(tree, whole),))
    return over_clips(_block_taker(size), rows, tree)


def _take_rows(rows: Array, tree: T) -> T:
    return jax.tree.map(lambda x: x[rows], tree)


# Cached, since `over_clips` compiles once for each function.
@functools.cache
def _block_taker(size: int) -> Callable[[Array, T], T]:
    def take(rows: Array, tree: T) -> T:
        within = (rows % size).reshape(-1, size)
        blocks = jax.tree.map(lambda x: jnp.reshape(x, (*within.shape, *x.shape[1:])), tree)
        taken = jax.vmap(_take_rows)(within, blocks)
        return jax.tree.map(lambda x: x.reshape(rows.shape[0], *x.shape[2:]), taken)

    return take


def _block_size(rows: Array) -> int:
    """How many rows in a run are sure to lie on one shard, or all of them if that is just one."""
    sharding = jax.typeof(rows).sharding
    # JAX does not say which Auto axes split the batch, so any of them may.
    axes = (*batch_axes(sharding), *sharding.mesh.auto_axes)
    count, shards = rows.shape[0], math.prod(sharding.mesh.shape[x] for x in axes)
    if shards == 1:
        return count
    size = count // math.gcd(count, shards)
    return size if size > 1 else count


def shard_key(key: jax.Array, data: Array) -> jax.Array:
    """`key`, made different on those shards of a `shard_map` that share it but not `data`."""
    if not (axes := _axes_that_share(key, data)):
        return key
    shard = jax.lax.axis_index(axes)
    return jax.vmap(jax.random.fold_in, (0, None))(key.ravel(), shard).reshape(key.shape)


def varying_like(tree: T, models: Any) -> T:
    """`tree`, typed as differing among the shards of a `shard_map` wherever `models` do.

    The branches of a `cond` must agree on that, and a constant does not differ.
    """
    axes = frozenset().union(*map(_varying_axes, jax.tree.leaves(models)))

    def cast(leaf: Array) -> Array:
        return jax.lax.pcast(leaf, tuple(axes - _varying_axes(leaf)), to="varying")

    return jax.tree.map(cast, tree) if axes else tree


def is_same_on_every_shard(key: jax.Array) -> bool:
    """Whether this runs in a `shard_map` whose shards are all known to hold the same `key`."""
    return _tracks_variation() and not _varying_axes(key)


def _tracks_variation() -> bool:
    """Whether this runs in a `shard_map` of several shards that knows which values differ."""
    axes = _manual_axes()
    return bool(axes) and bool(_varying_axes(jax.lax.axis_index(axes)))


def _axes_that_share(key: jax.Array, data: Array) -> tuple[Hashable, ...]:
    return tuple(x for x in _manual_axes() if x in _varying_axes(data) - _varying_axes(key))


def _only_manual_axis() -> tuple[Hashable, ...]:
    if len(axes := _manual_axes()) > 1:
        raise ValueError(
            f"with check_vma=False there is no telling which of the mesh axes {axes} split the "
            "batch; pass one key a clip, sharded like the batch"
        )
    return axes


def _manual_axes() -> tuple[Hashable, ...]:
    mesh = jax.sharding.get_abstract_mesh()
    return tuple(axis for axis in mesh.manual_axes if mesh.shape[axis] > 1)


def _varying_axes(value: Array) -> frozenset[Hashable]:
    return jax.typeof(value).manual_axis_type.varying
