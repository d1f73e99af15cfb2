"""A whole dataset on the device, without padding."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

from mocax.base.arrays import Array, as_array, as_float_array, is_traced
from mocax.base.backend import batch_jit
from mocax.base.checks import check_choice, check_count, check_key, report
from mocax.base.pytree import STATIC, FrozenPytree
from mocax.base.sharding import clip_keys, is_same_on_every_shard, on_any_mesh, over_clips, sharded
from mocax.data.batch import Batch
from mocax.data.references import References, first_sightings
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
        sightings: If any joint is ever missing, the frames in which the people first appear.
        longest: The number of frames in the longest sample.

    Example:
        >>> resident = mocax.MotionDataset.from_clips([clip]).resident()
        >>> resident.sample(key, batch_size=4, num_frames=16).motion.root_pos.shape
        (4, 16, 3)
    """

    table: Table
    totals: dict[str, Array]
    steps: DeviceSteps
    sightings: Array | None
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

    def at(self, index: Any, seconds: Any, key: jax.Array, num_frames: int = 2) -> Batch:
        """Get a window that starts at any moment of an augmented clip, such as an RL reference.

        A clip and a key make one augmented motion, and all their windows are pieces of it. So keep
        the key for a whole episode. Before time 0 and after its `duration`, the motion stands
        still. The dataset's pipelines and any feature spec run on just the frames that are needed.

        Args:
            index: A position in the dataset, or (B,) of them. A traced one that is out of range
                gives NaN, and a row of filler.
            seconds: The time of the window's first frame, or (B,) times. It counts from the start
                of the augmented motion, at that motion's speed.
            key: The episode's JAX key, or (B,) keys. One key is split among (B,) indices.
            num_frames: The frames in the window, which are `1 / fps` apart and all real. The
                default is the least that shows a velocity.

        Returns:
            A `Batch`. If all three arguments are single values, it has no leading axis.

        Raises:
            ValueError: If an index is out of range, a time is not finite, or the clips have no
                `fps`; or if a step needs the whole clip, as `keep_contacts` does.

        Example:
            >>> pipeline = mocax.AugmentationPipeline.standard(clip.skeleton)
            >>> resident = mocax.MotionDataset.from_clips([clip]).transform(pipeline).resident()
            >>> now, later = (resident.at(0, t, key, 4).motion for t in (1.25, 1.35))
            >>> np.allclose(now.root_pos[3], later.root_pos[0], atol=1e-5)  # At 30 frames a second.
            True
        """
        seconds = as_float_array(_as_array(seconds), "seconds")
        if not is_traced(seconds) and not np.isfinite(np.asarray(seconds)).all():
            raise ValueError(f"seconds must be finite, got {seconds}")
        index, key = self._checked_index(index), check_key(key)
        _check_shapes(index=index, seconds=seconds, key=key)
        return _at(self, index, seconds, key, check_count("num_frames", num_frames))

    def duration(self, index: Any, key: jax.Array) -> jax.Array:
        """Tell how long the augmented motion lasts that `at` gives for a clip and a key.

        Args:
            index: A position in the dataset, or (B,) of them. A traced one that is out of range
                gives NaN.
            key: The episode's JAX key, or (B,) keys. One key is split among (B,) indices.

        Returns:
            The seconds from its first frame to its last, or (B,) of those.

        Raises:
            ValueError: As in `at`.

        Example:
            >>> half_speed = (mocax.speed_perturbation_arrays, {"factor": 0.5})
            >>> slow = mocax.AugmentationPipeline([half_speed])
            >>> resident = mocax.MotionDataset.from_clips([clip]).transform(slow).resident()
            >>> round(float(resident.duration(0, key)), 2)  # 180 frames, at 30 a second.
            5.97
        """
        index, key = self._checked_index(index), check_key(key)
        _check_shapes(index=index, key=key)
        return _at(self, index, np.zeros((), np.float32), key, None)

    def _checked_index(self, index: Any) -> Array:
        rows = _as_array(index)
        if rows.dtype.kind not in "iu":
            raise ValueError(f"index must hold whole numbers, got dtype {rows.dtype}")
        if not is_traced(rows) and not _is_within(np.asarray(rows), len(self)).all():
            raise ValueError(f"index must be from 0 to {len(self) - 1}, got {rows}")
        return rows.astype(np.int32)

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
    joined = table.joined()
    return Resident(joined, totals, steps, first_sightings(joined), table.longest)


def _is_within(rows: Array, count: int) -> Array:
    return (rows >= 0) & (rows < count)


@functools.partial(jax.jit, static_argnames="count")
def _with_filler(rows: Array, count: int) -> tuple[Array, Array]:
    """Filler repeats a clip that was asked for, so that mixing cannot bring in any other."""
    is_real = _is_within(rows, count)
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
        window_places, caption_places, keys = jax.vmap(_draws)(keys)
        places = window_places if CROPS[crop] is None else CROPS[crop]
        batch = table.cut(rows, count, places, caption_places)
        index = batch.index if is_real is None else jnp.where(is_real, batch.index, -1)
        return dataclasses.replace(batch, index=index), keys

    each = sharded((rows, is_real, clip_keys(key, rows)), sharding)
    return sharded(resident.steps(*over_clips(windows, *each, shared=(resident.table,))), sharding)


def _draws(key: jax.Array) -> tuple[Array, Array, jax.Array]:
    """Where one sample's window lies, which of its captions it gets, and the key of its steps."""
    own, for_steps = jax.random.split(key)
    place, caption = (
        jax.random.uniform(x, (), np.float32) for x in (own, jax.random.fold_in(own, 1))
    )
    return place, caption, for_steps


def _as_array(value: Any) -> Array:
    return jnp.asarray(value) if is_traced(value) else as_array(value)


def _check_shapes(**arguments: Array) -> None:
    shapes = {name: x.shape for name, x in arguments.items()}
    batched = {*shapes.values()} - {()}
    if len(batched) > 1 or any(len(x) > 1 or 0 in x for x in batched):
        raise ValueError(f"each of these must be one value or (B,) values, got the shapes {shapes}")


@batch_jit("count")
def _at(resident: Resident, index: Array, seconds: Array, key: jax.Array, count: int | None) -> Any:
    """Windows of `count` frames or, with None, the durations."""
    episodes = functools.partial(_episodes, count)
    each = [index, seconds, clip_keys(key, index) if index.ndim else key]
    if not (batched := [x for x in each if x.ndim]):
        alone = on_any_mesh(episodes, *(x[None] for x in each), resident)
        return jax.tree.map(lambda x: x[0], alone)
    shape, sharding = batched[0].shape, jax.typeof(batched[0]).sharding
    each = [x if x.ndim else jnp.broadcast_to(x, shape, out_sharding=sharding) for x in each]
    return over_clips(episodes, *each, shared=(resident,))


def _episodes(count: int | None, rows: Array, seconds: Array, keys: Any, resident: Resident) -> Any:
    references = References(resident.table, resident.steps, resident.sightings)
    _, caption_places, keys = jax.vmap(_draws)(keys)
    is_real = _is_within(rows, len(resident))
    report(jnp.all(is_real), "index must be a position in the dataset")
    if count is None:
        return jnp.where(is_real, references.durations(rows, keys), np.nan)
    report(jnp.isfinite(seconds).all(), "seconds must be finite")
    seconds = jnp.where(is_real, seconds, np.nan)
    batch = references.windows(rows, seconds, keys, caption_places, count)
    return dataclasses.replace(batch, index=jnp.where(is_real, batch.index, -1))
