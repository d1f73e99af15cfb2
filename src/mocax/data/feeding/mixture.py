"""Which labels went into each row of a batch whose clips were mixed, and in what shares."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array
from mocax.base.sharding import take_local
from mocax.data.sides import exchanged, unpaired
from mocax.pipeline.step import StepRecord


class Mixture(NamedTuple):
    """Each row is made of K clips, the first being its own. K grows with each mixing step.

    It holds the clips' values and not their rows, so it stays right when a batch is sliced.

    Attributes:
        weights: (B, K) the share of each clip. A row's shares add up to 1.
        values: By channel, the (B, K, ...) values of those clips.
        other_sides: Those of their mirror images, for the channels that say left or right.
    """

    weights: Array
    values: dict[str, Array]
    other_sides: dict[str, Array]

    @classmethod
    def unmixed(
        cls, rows: Array, channels: Mapping[str, Array], other_sides: dict[str, Any]
    ) -> Self:
        """`rows` is any array with one entry for each row."""
        ones = jnp.ones_like(rows, np.float32)[:, None]
        others = {
            x: other_sides[x] for x in other_sides.keys() - unpaired(other_sides) if x in channels
        }
        return cls(ones, *jax.tree.map(lambda x: x[:, None], (dict(channels), others)))

    def without(self, channels: Collection[str]) -> Self:
        kept = ({name: x for name, x in side.items() if name not in channels} for side in self[1:])
        return type(self)(self.weights, *kept)

    def after(self, records: Sequence[StepRecord], *, is_one_stage: bool) -> Self:
        """The mixture once a pipeline's steps have run.

        Each mixing step takes its partners as the steps before have left them. The steps inside
        a nested pipeline share one partner, and so do those of a pipeline that `is_one_stage`.
        A mirror swaps the sides of all that has been mixed into a row by then.
        """
        mixture = partners = self
        for record in records:
            partners = partners if is_one_stage else mixture
            for step in innermost(record):
                if step.weight is not None:
                    assert step.partner is not None
                    other = take_local(partners, step.partner)
                    mixture = mixture._mixed_with(other, step.weight[:, None])
                if step.mirrored is not None:
                    own, others = exchanged(mixture.values, mixture.other_sides, step.mirrored)
                    mixture = mixture._replace(values=mixture.values | own, other_sides=others)
        return mixture

    def mean(self, values: Array) -> Array:
        """(B, ...) the weighted mean of (B, K, ...) `values`, as floats."""
        dtype = np.float64 if values.dtype == np.float64 else np.float32
        weights = jnp.expand_dims(self.weights.astype(dtype), range(2, values.ndim))
        # A partner whose step was skipped must not pass on a NaN.
        return (jnp.where(weights == 0, 0, values.astype(dtype)) * weights).sum(axis=1)

    def largest(self, values: Any) -> Any:
        """(B, ...) from a tree of (B, K, ...) `values`, those of the largest share.

        A tie goes to the row's own clip.
        """
        lead = self.weights.argmax(axis=1)

        def pick(array: Array) -> Array:
            places, chosen = jnp.expand_dims(lead, range(1, array.ndim - 1)), array[:, 0]
            for place in range(1, array.shape[1]):
                chosen = jnp.where(places == place, array[:, place], chosen)
            return chosen

        return jax.tree.map(pick, values)

    def _mixed_with(self, other: Self, weight: Array) -> Self:
        parts = (
            x._replace(weights=x.weights * share)
            for x, share in ((self, weight), (other, 1 - weight))
        )
        return jax.tree.map(lambda *halves: jnp.concatenate(halves, axis=1), *parts)


def innermost(record: StepRecord) -> Iterator[StepRecord]:
    """The step itself, or those of a nested pipeline in the order that they run in."""
    if not record.steps:
        yield record
    for step in record.steps:
        yield from innermost(step)
