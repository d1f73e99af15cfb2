"""A whole dataset on the device, without padding."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

from mocax.base.arrays import Array
from mocax.base.backend import batch_jit
from mocax.base.checks import check_choice, check_count, check_key
from mocax.base.pytree import STATIC, FrozenPytree
from mocax.base.sharding import clip_keys, is_same_on_every_shard, over_clips, sharded
from mocax.data.batch import Batch
from mocax.data.sampling import check_weight_name, draw_rows, ticket_totals
from mocax.data.table import CROPS, Table
from mocax.data.transforms import DeviceSteps


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Resident(FrozenPytree):
    """A whole dataset on the device, from which a compiled step draws its own batches.

    Make one with `MotionDataset.resident`. It is a pytree. Pass it to a jitted function as an
    argument, because `jit` would copy one that the function closes over into the program. The
    attributes are internal, and `len(resident)` is the number of samples.

    Attributes:
        table: The samples. The frames of all takes lie end to end, without padding.
        totals: The cumulative weights for each name that `weights=` accepts.
        steps: The pipelines and feature specs that run on each batch.
        longest: The number of frames in the longest sample.

    Example:
        >>> resident = mocax.MotionDataset.from_clips([clip]).resident()
        >>> resident.sample(key, batch_size=4, num_frames=16).motion.root_pos.shape
        (4, 16, 3)
    """

    table: Table
    totals: dict[str, Array]
    steps: DeviceSteps
    longest: int = dataclasses.field(metadata=STATIC)

    def __len__(self) -> int:
        return len(self.table.index)

    def sample(
        self,
        key: jax.Array,
        batch_size: int,
        num_frames: int | None = None,
        *,
        crop: str = "random",
        weights: Any = None,
        sharding: NamedSharding | None = None,
    ) -> Batch:
        """Sample clips with replacement, and crop one window from each.

        The dataset's pipelines and feature specs then run on the batch.

        Args:
            key: A JAX key. Inside `shard_map`, each shard needs a different one.
            batch_size: The number of rows. It must be static under `jit`.
            num_frames: The frames in each window. Shorter clips are padded. By default, the length
                of the longest clip.
            crop: Where a window lies in its clip: "random", "center" or "start".
            weights: None draws all clips equally often, and "frames" draws them in proportion to
                their length. The name of a label draws its classes equally often. An array of shape
                (len(self),) gives each weight, and may be traced.
            sharding: A `NamedSharding` that lays the batch out over devices.

        Returns:
            A `Batch`.

        Raises:
            ValueError: If weights are negative, not finite or all zero. Traced weights cannot
                raise, so every row is then marked as filler.
        """
        key = check_key(key, ())
        if is_same_on_every_shard(key):
            raise ValueError(
                "every shard of this shard_map has the same key, and would sample the same clips; "
                "pass jax.random.fold_in(key, jax.lax.axis_index(<the data axis>))"
            )
        pick, rest = jax.random.split(key)
        size, is_real = check_count("batch_size", batch_size), None
        if weights is None:
            rows = jax.random.randint(pick, (size,), 0, len(self), np.int32)
        else:
            rows, is_real = _with_filler(draw_rows(self._totals(weights), pick, size), len(self))
        return _take(self, rows, is_real, rest, *self._checked(num_frames, crop), sharding)

    def epoch(self, key: jax.Array, batch_size: int) -> jax.Array:
        """Shuffle the samples into whole batches, for `take` to fetch in a `scan`.

        Args:
            key: A JAX key.
            batch_size: The number of rows in a batch. Samples that are left over are dropped.

        Returns:
            (steps, batch_size) int32 positions in the dataset.

        Raises:
            ValueError: If `batch_size` is more than the number of samples.
        """
        steps = len(self) // check_count("batch_size", batch_size)
        if not steps:
            raise ValueError(f"batch_size={batch_size} is more than the {len(self)} clips")
        order = jax.random.permutation(check_key(key, ()), np.arange(len(self), dtype=np.int32))
        return order[: steps * batch_size].reshape(steps, batch_size)

    def take(
        self,
        rows: Any,
        key: jax.Array,
        num_frames: int | None = None,
        *,
        crop: str = "random",
        sharding: NamedSharding | None = None,
    ) -> Batch:
        """Crop one window from each of the given clips.

        The dataset's pipelines and feature specs then run on the batch.

        Args:
            rows: (B,) positions in the dataset. One that is out of range gives a row of filler.
            key: A JAX key, for the crops, the captions and the pipelines.
            num_frames: The frames in each window. Shorter clips are padded. By default, the length
                of the longest clip.
            crop: Where a window lies in its clip: "random", "center" or "start".
            sharding: A `NamedSharding` that lays the batch out over devices.

        Returns:
            A `Batch`.
        """
        rows, is_real = _with_filler(jnp.asarray(rows, np.int32), len(self))
        key = check_key(key, ())
        return _take(self, rows, is_real, key, *self._checked(num_frames, crop), sharding)

    def _totals(self, weights: Any) -> Array:
        if not isinstance(weights, str):
            return ticket_totals(weights, len(self))
        check_weight_name(weights, list(self.totals))
        return self.totals[weights]

    def _checked(self, num_frames: int | None, crop: str) -> tuple[int, str]:
        check_choice("crop", crop, CROPS)
        return self.longest if num_frames is None else check_count("num_frames", num_frames), crop


def make_resident(table: Table, steps: DeviceSteps, shares: Mapping[str, np.ndarray]) -> Resident:
    """`shares` has each sample's share of the draws, for each name that `weights=` may have."""
    totals = {name: ticket_totals(x, len(x)) for name, x in shares.items()}
    return Resident(table.joined(), totals, steps, table.longest)


@functools.partial(jax.jit, static_argnames="count")
def _with_filler(rows: Array, count: int) -> tuple[Array, Array]:
    """Filler repeats a clip that was asked for, so that mixing cannot bring in any other."""
    is_real = (rows >= 0) & (rows < count)
    return jnp.where(is_real, rows, jnp.where(is_real, rows, 0).max()), is_real


@batch_jit("count", "crop", "sharding")
def _take(
    resident: Resident,
    rows: Array,
    is_real: Array | None,
    key: jax.Array,
    count: int,
    crop: str,
    sharding: NamedSharding | None,
) -> Batch:
    def windows(rows: Array, is_real: Any, keys: jax.Array, table: Table) -> Any:
        keys = jax.vmap(jax.random.split)(keys)
        window_places, caption_places = jax.vmap(_places)(keys[:, 0])
        places = window_places if CROPS[crop] is None else CROPS[crop]
        batch = table.cut(rows, count, places, caption_places)
        index = batch.index if is_real is None else jnp.where(is_real, batch.index, -1)
        return dataclasses.replace(batch, index=index), keys[:, 1]

    each = sharded((rows, is_real, clip_keys(key, rows)), sharding)
    return sharded(resident.steps(*over_clips(windows, *each, shared=(resident.table,))), sharding)


def _places(key: jax.Array) -> list[Array]:
    """Where one sample's window lies, and which of its captions it gets."""
    return [jax.random.uniform(x, dtype=np.float32) for x in (key, jax.random.fold_in(key, 1))]
