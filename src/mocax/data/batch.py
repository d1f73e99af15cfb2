"""`Batch`, which every way of feeding a step gives."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array
from mocax.base.checks import check_count, check_key, report
from mocax.base.pytree import STATIC, FrozenPytree
from mocax.base.sharding import clip_keys, over_clips, take_local
from mocax.data.fields import (
    PER_FRAME,
    VISIBILITY,
    Attachment,
    Field,
    Schema,
    run_attached,
    schema_of,
    visibility_channel,
)
from mocax.data.forks import require_jax
from mocax.data.sample import MOTION
from mocax.data.sides import exchanged, refuse_unpaired, unpaired
from mocax.data.source import CAPTION
from mocax.features.layouts import track_name
from mocax.features.spec import FeatureSpec
from mocax.motion.batching import checked_batch
from mocax.motion.scene import Motion, clips_of
from mocax.motion.tracks import CONFIDENCE, VISIBLE
from mocax.pipeline.control import visibility
from mocax.pipeline.pipeline import AugmentationPipeline, augment_batch
from mocax.pipeline.step import StepRecord, may_mirror, mixes, will_mirror

FEATURES, MASK, MIRRORED = "features", "mask", "mirrored"


@dataclasses.dataclass(frozen=True, eq=False)
class Batch(FrozenPytree, Mapping[str, Any]):
    """A batch of samples, as a pytree. Every array has a leading axis of B rows.

    Streams, `Resident` and `MotionDataset.collate` all give one. It is a mapping from the names of
    its channels to their values, so `batch[name]` and `dict(batch)` work, and `len(batch)` counts
    the channels. String labels have become indices into `dataset.classes(name)`.

    Attributes:
        data: The arrays by channel. The channel "motion" is a batch of clips or of scenes.
        index: (B,) each clip's index in the whole dataset, or -1 for a row of filler.
        schema: The name and the description of each channel that runs through time or has classes.
            Read it with `per_frame`, `kinds` and `class_counts`.
        mixture: After a step that mixes clips, the labels that went into each row. Read it with
            `soft_labels` and `soft_values`.
        other_sides: For captions and mirrored labels, the values that a mirror would give.

    Example:
        >>> dataset = mocax.MotionDataset.from_clips([clip, clip], labels=["slow", "fast"])
        >>> batch = dataset.collate(list(dataset), num_frames=16)
        >>> batch.motion.root_pos.shape, batch["label"].tolist()
        ((2, 16, 3), [1, 0])
    """

    data: dict[str, Any]
    index: Array
    schema: Schema = dataclasses.field(default=(), metadata=STATIC)
    mixture: Mixture | None = None
    other_sides: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __getitem__(self, channel: str) -> Any:
        return self.data[channel]

    def __iter__(self) -> Iterator[str]:
        return iter(self.data)

    def __len__(self) -> int:
        return len(self.data)

    @property
    def motion(self) -> Any:
        """The batch of clips or of scenes, which is also `batch["motion"]`."""
        if MOTION not in self.data:
            raise KeyError(
                "this batch has no motion; a stream with keep_motion=False leaves it out"
            )
        return self.data[MOTION]

    @property
    def valid(self) -> Array:
        """(B,) False for rows of filler, which even out a last batch across devices."""
        return self.index >= 0

    @property
    def per_frame(self) -> tuple[str, ...]:
        """The names of the channels of shape (B, F, ...), which line up with the frames."""
        return tuple(name for name, field in self.schema if field.is_per_frame)

    @property
    def kinds(self) -> Schema:
        """The name of each channel that has a kind, with its `kind` and its `rate`."""
        return tuple((name, field) for name, field in self.schema if field.is_declared)

    @property
    def class_counts(self) -> tuple[tuple[str, int], ...]:
        """The name and the number of classes of each label that has classes."""
        return tuple((name, x.num_classes) for name, x in self.schema if x.num_classes is not None)

    @property
    def timed(self) -> dict[str, Field]:
        """The field of each channel whose rows run through time.

        :meta private:
        """
        return {name: field for name, field in self.schema if field.is_timed}

    def soft_labels(self, channel: str = "label", num_classes: int | None = None) -> Array:
        """Return the share of each class in each row. It is one-hot unless clips were mixed.

        Args:
            channel: The name of a label with classes.
            num_classes: The number of classes. By default it is the length of the dataset's list of
                strings, or its highest integer plus one.

        Returns:
            (B, num_classes) float32. A row of filler is all zeros, a negative label counts for no
            class, and a label of `num_classes` or more makes its row NaN.

        Raises:
            KeyError: If the batch has no such channel.
            ValueError: If the channel does not hold class numbers.

        Example:
            >>> dataset = mocax.MotionDataset.from_clips([clip, clip], labels=["slow", "fast"])
            >>> dataset.collate(list(dataset)).soft_labels().tolist()
            [[0.0, 1.0], [1.0, 0.0]]
        """
        mixture, labels = self._sources(channel)
        count = dict(self.class_counts).get(channel) if num_classes is None else num_classes
        if np.ndim(labels) != 2 or labels.dtype.kind not in "iub":
            raise ValueError(
                f"{channel!r} is not a class number; for other values, see soft_values"
            )
        if count is None:
            raise ValueError(f"{channel!r} is not one of the dataset's labels; pass num_classes=")
        labels = labels.astype(np.int32)[..., None]
        classes = np.arange(check_count("num_classes", count), dtype=np.int32)[None, None]
        report(jnp.all(labels < count), f"{channel!r} must be below {count}; pass num_classes=")
        one_hot = jnp.where(labels < count, (labels == classes).astype(np.float32), np.nan)
        return jnp.where(self.valid[:, None], mixture.mean(one_hot), 0)

    def soft_values(self, channel: str) -> Array:
        """Return a numeric label, mixed in the same shares as each row's motion.

        Args:
            channel: The name of a channel with one value, of any shape, for each clip.

        Returns:
            (B, ...) floats.

        Raises:
            KeyError: If the batch has no such channel.
            ValueError: If the channel has a row for each frame, or was added after the mixing.
        """
        mixture, values = self._sources(channel)
        return jax.tree.map(mixture.mean, values)

    def augment(
        self, pipeline: AugmentationPipeline, *, key: jax.Array, return_params: bool = False
    ) -> Any:
        """Run a pipeline on the motion, and have the other channels follow it.

        Captions and mirrored labels change sides with the motion, and a mixed row gets the caption
        of the clip with the largest share. A pipeline that may mirror adds the channel "mirrored",
        of shape (B,). If joints are hidden or missing, it adds "visible", of shape (B, F, J), or
        (B, F, M, J) for scenes.

        Args:
            pipeline: The pipeline to run.
            key: One JAX key, or (B,) keys with one for each row.
            return_params: Also return the record of what each step drew.

        Returns:
            The new batch, or with `return_params` the batch and a list of `StepRecord`.

        Raises:
            ValueError: If a step would leave behind a channel that seems to hold points, rotations
                or joints, and has no declared kind; or if it mirrors, and a class lacks its
                partner.
        """
        batch, records = self.augment_and_pack(pipeline, key, None, None)
        return (batch, records) if return_params else batch

    def augment_and_pack(
        self,
        pipeline: AugmentationPipeline,
        key: jax.Array,
        spec: FeatureSpec | None,
        spec_key: jax.Array | None,
    ) -> tuple[Self, list[StepRecord]]:
        """`augment` and then any `with_features`, with no conversion of the rotations between.

        :meta private:
        """
        require_jax()
        keys, spec_keys = checked_batch(self.motion, check_key(key), None)[0], None
        if spec is not None:
            self._check_packable(spec)
            spec_keys = self._keys_for(spec, spec_key)
        refuse_unpaired(self.other_sides, will_mirror(pipeline))
        arguments = pipeline, keys, spec, spec_keys
        batch, (records, packed) = self._changed(_augmented, *arguments, mixes=is_mixing(pipeline))
        batch = batch._with_visible(is_masked=visibility(records) is not None)
        if may_mirror(pipeline):
            if unpaired(self.other_sides):
                # Whether a custom step mirrors is known only once it has run.
                flips: Any = [x.mirrored for record in records for x in _innermost(record)]
                refuse_unpaired(self.other_sides, jnp.asarray(flips).any())
            batch = batch._with_mirrored(self.motion.mirrored)._with_sides(self.motion.mirrored)
        if is_mixing(pipeline) or self.mixture is not None:
            is_one_stage = pipeline.config.choice is not None
            mixture = self._mixture().after(records, is_one_stage=is_one_stage)
            batch = batch._with_mixture(mixture)
        if spec is None:
            return batch, records
        # Otherwise the result needs no further copy to match the features.
        if not spec.shows_every_frame(batch.motion.frame_count):
            batch = batch._changed(_shown, spec, spec_keys)[0]
        return batch._with_packed(*packed), records

    def with_features(self, spec: FeatureSpec, *, key: jax.Array | None = None) -> Self:
        """Pack the motion into model inputs.

        Args:
            spec: What to pack. If it crops or resamples, the motion and the per-frame channels are
                cut to the same frames.
            key: A JAX key, if the spec is random.

        Returns:
            A batch that also has the channels "features" and "mask".

        Raises:
            ValueError: If the spec packs a channel that has no declared kind.
        """
        require_jax()
        self._check_packable(spec)
        batch, packed = self._changed(_shown_and_packed, spec, self._keys_for(spec, key))
        return batch._with_packed(*packed)

    def with_channels(self, channels: Mapping[str, Any]) -> Self:
        """Add, replace or remove channels.

        A caption or a label that you replace no longer changes sides with the motion.

        Args:
            channels: Arrays with a leading axis of B, by name. A value of None removes that
                channel.

        Returns:
            A new batch.
        """
        data = {name: x for name, x in {**self.data, **channels}.items() if x is not None}
        return dataclasses.replace(
            self,
            data=data,
            schema=tuple(entry for entry in self.schema if entry[0] in data),
            mixture=self.mixture and self.mixture.without(channels),
            other_sides={name: x for name, x in self.other_sides.items() if name not in channels},
        )

    def pin_memory(self) -> Self:
        """It holds no PyTorch tensors. Without this, `pin_memory=True` would make a dict of it.

        :meta private:
        """
        return self

    def _keys_for(self, spec: FeatureSpec, key: jax.Array | None) -> jax.Array | None:
        return clip_keys(key, self.motion.length) if spec.is_random else None

    def _check_packable(self, spec: FeatureSpec) -> None:
        tracks = clips_of(self.motion).tracks
        for name in map(track_name, spec.streams):
            if (name, PER_FRAME) in self.schema and name not in tracks:
                raise ValueError(f"to pack the channel {name!r}, declare it with kind=")

    def _changed(
        self, change: Callable[..., tuple[Motion, Any]], *arguments: Any, mixes: bool = False
    ) -> tuple[Self, Any]:
        """The batch after `change(motion, *arguments)`, and the second result of that."""
        if channels := {name: self[name] for name in self.timed}:
            attachment = Attachment(schema_of(self.timed), mixes)
            motion, channels, more = run_attached(
                change, attachment, self.motion, channels, *arguments
            )
        else:
            motion, more = change(self.motion, *arguments)
        return self.with_channels({MOTION: motion, **channels}), more

    def _with_packed(self, features: Array, mask: Array) -> Self:
        return self.with_channels({FEATURES: features, MASK: mask})

    def _with_mirrored(self, before: Array) -> Self:
        """A channel of that name that was there already is flipped, and not replaced."""
        if MIRRORED not in self.data:
            return self.with_channels({MIRRORED: self.motion.mirrored})
        if not is_flag(flags := self[MIRRORED], self.index.shape):
            return self
        flips = before ^ self.motion.mirrored
        return self.with_channels({MIRRORED: flags ^ flips.astype(flags.dtype)})

    def _with_sides(self, before: Array) -> Self:
        if not self.other_sides:
            return self
        own, others = exchanged(self.data, self.other_sides, before ^ self.motion.mirrored)
        return dataclasses.replace(self, data=self.data | own, other_sides=others)

    def _with_mixture(self, mixture: Mixture) -> Self:
        """Sentences cannot be blended, so each row takes the caption of its largest share."""
        own, others = (
            {CAPTION: mixture.largest(side[CAPTION])} if CAPTION in side else {}
            for side in (mixture.values, mixture.other_sides)
        )
        return dataclasses.replace(
            self, data=self.data | own, other_sides=self.other_sides | others, mixture=mixture
        )

    def _with_visible(self, *, is_masked: bool) -> Self:
        """A user's own channel of that name is narrowed down, and not replaced."""
        if not clips_of(self.motion).tracks.keys() & {CONFIDENCE, VISIBLE}:
            return self
        visible = visibility_channel(self.motion)
        if VISIBLE in self.data:
            return self.with_channels({VISIBLE: visible & self[VISIBLE]} if is_masked else {})
        schema = schema_of({**dict(self.schema), VISIBLE: Field(VISIBILITY)})
        return dataclasses.replace(self, data={**self.data, VISIBLE: visible}, schema=schema)

    def _mixture(self) -> Mixture:
        if self.mixture is not None:
            return self.mixture
        names = self.data.keys() - self.timed.keys() - {FEATURES, MASK, MIRRORED}
        arrays = {
            x: self[x] for x in names if x == CAPTION or isinstance(self[x], np.ndarray | jax.Array)
        }
        return Mixture.unmixed(self.index, arrays, self.other_sides)

    def _sources(self, channel: str) -> tuple[Mixture, Array]:
        """The mixture, and the (B, K, ...) values of `channel` in it."""
        if channel not in self.data:
            raise KeyError(f"this batch has no channel {channel!r}, only {list(self.data)}")
        if channel not in (mixture := self._mixture()).values:
            raise ValueError(
                f"{channel!r} is not a label that the clips had before they were mixed; a channel "
                "with a row for each frame is mixed along with the motion"
            )
        return mixture, mixture.values[channel]


def is_mixing(pipeline: AugmentationPipeline) -> bool:
    return any(map(mixes, pipeline.augmentations))


def is_flag(value: Any, shape: tuple[int, ...] = ()) -> bool:
    dtype = np.dtype(type(value)) if isinstance(value, int) else getattr(value, "dtype", None)
    return dtype is not None and dtype.kind in "biu" and np.shape(value) == shape


def _augmented(
    motion: Motion, pipeline: AugmentationPipeline, keys: jax.Array, spec: Any, spec_keys: Any
) -> tuple[Motion, Any]:
    result = augment_batch(pipeline, motion, keys, None, spec, spec_keys)
    return result.motion, (result.records, result.derived)


def _shown(motion: Motion, spec: FeatureSpec, keys: jax.Array | None) -> tuple[Motion, None]:
    return over_clips(_frames, motion, keys, shared=(spec,)), None


def _frames(motion: Motion, keys: jax.Array | None, spec: FeatureSpec) -> Motion:
    return jax.vmap(lambda x, key: spec.frames(x, key=key))(motion, keys)


def _shown_and_packed(motion: Any, spec: FeatureSpec, keys: jax.Array | None) -> tuple[Motion, Any]:
    return _shown(motion, spec, keys)[0], spec.batch(motion, key=keys)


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
            for step in _innermost(record):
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


def _innermost(record: StepRecord) -> Iterator[StepRecord]:
    """The step itself, or those of a nested pipeline in the order that they run in."""
    if not record.steps:
        yield record
    for step in record.steps:
        yield from _innermost(step)
