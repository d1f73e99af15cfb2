"""`Normalizer`: z-scores that stay moderate under augmentation."""

import dataclasses
import functools
import itertools
import math
import os
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from mocax.base.arrays import (
    Array,
    as_float_array,
    compute_dtype,
    default_float,
    is_traced,
    namespace,
)
from mocax.base.checks import (
    NON_NEGATIVE,
    POSITIVE,
    check_choice,
    check_count,
    check_key,
    check_scalar,
)
from mocax.base.files import atomic_write
from mocax.base.pytree import STATIC, FrozenPytree
from mocax.data.batch import Batch
from mocax.data.dataset import MotionDataset
from mocax.data.fields import Attachment
from mocax.data.moments import FEWEST_TO_COMPARE, FLOOR, MAX_Z, Tensors, clip_moments, pool
from mocax.data.sample import MOTION, Sample
from mocax.data.sampling import clip_key
from mocax.data.serving import Samples
from mocax.data.table import CROPS, table_of_samples
from mocax.data.transforms import DeviceSteps
from mocax.features.layouts import AXES, FeatureDescriptor, entry_mask, person_layout, track_name
from mocax.features.spec import FeatureSpec
from mocax.features.track_frames import BODY_FRAMES
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import bucket_size, named_clips, require_comparable_rotations, unstack
from mocax.motion.resolve import require_one
from mocax.motion.scene import Motion, Scene, is_batch
from mocax.motion.validation import CENTERINGS
from mocax.pipeline.pipeline import AugmentationPipeline

Clips = MotionDataset | Motion | Iterable[Motion] | Mapping[str, Motion]

_FRAMES_IN_A_BATCH = 8192
# A small dataset counts as this many clips, so that a few long takes are still covered well.
_FEWEST_SLOTS = 64
FORMAT_VERSION = 1
_NO_FRAMES = "there are no frames to take statistics of"


@dataclasses.dataclass(frozen=True, eq=False)
class Normalizer(FrozenPytree):
    """A mean and a standard deviation for each number in a frame of model inputs.

    It is a pytree, so it can be passed to a jitted step and saved in a checkpoint. Make one with
    `fit`, or from statistics that you already have.

    Attributes:
        mean: (D,) for the layout "flat", (C, V) for "ctv" and "ctvm", and (V, C) for "tvc". The
            people of a scene share the statistics.
        std: The standard deviations, of the same shape. They must be positive.
        layout: The layout of the tensors, as in `FeatureSpec`.
        track_frame: The `FeatureSpec.track_frame` of the tensors, which `fit` records for `check`.

    Raises:
        ValueError: If the shapes do not fit the layout, or a value is not finite.

    Example:
        >>> normalizer = mocax.Normalizer(mean=np.array([1.0, 2.0]), std=np.array([1.0, 4.0]))
        >>> normalizer.normalize(np.array([[2.0, 10.0]])).tolist()
        [[1.0, 2.0]]
    """

    mean: Array
    std: Array
    layout: str = dataclasses.field(default="flat", metadata=STATIC)
    track_frame: str | None = dataclasses.field(default=None, metadata=STATIC)

    def __post_init__(self) -> None:
        check_choice("layout", self.layout, AXES)
        if self.track_frame is not None:
            check_choice("track_frame", self.track_frame, (*CENTERINGS, *BODY_FRAMES))
        mean, std = as_float_array(self.mean, "mean"), as_float_array(self.std, "std")
        if mean.shape != std.shape or mean.ndim != len(AXES[person_layout(self.layout)]) - 1:
            raise ValueError(
                f"mean and std must both have the shape of one {self.layout!r} frame, "
                f"got {mean.shape} and {std.shape}"
            )
        if not is_traced(mean, std):
            good = np.isfinite(mean) & np.isfinite(std) & (np.asarray(std) > 0)
            if not good.all():
                first = np.argwhere(~good)[0].tolist()
                raise ValueError(f"mean must be finite and std positive, and are not at {first}")
        self._assign(mean=mean, std=std)

    @classmethod
    def fit(
        cls,
        clips: Clips,
        spec: FeatureSpec,
        *,
        pipeline: AugmentationPipeline | None = None,
        key: jax.Array | None = None,
        draws: int = 8,
        num_frames: int | None = None,
        crop: str = "random",
        weights: Any = None,
        floor: float = FLOOR,
        max_z: float | None = MAX_Z,
        skip_nan: bool = False,
        robust: bool = True,
    ) -> Self:
        """Compute the statistics of the features that a model will see, augmentation included.

        By default every real frame counts once, as in training on whole clips. If you train on
        windows, pass the `num_frames`, `crop` and `weights` of your `stream` or `sample` call, and
        the statistics are those of the windows that it draws.

        Padding, missing values and absent people are left out. A number that is never known gets
        mean 0 and standard deviation 1.

        Args:
            clips: A dataset, a clip, a batch, or an iterable or a mapping of clips or scenes. It is
                read a batch at a time. A dataset's own transforms are applied.
            spec: The features to take statistics of.
            pipeline: An augmentation to run before `spec`.
            key: A JAX key. It is needed with a `pipeline`, or a random `spec`.
            draws: How many times each clip is augmented or cropped.
            num_frames: The length of the training windows. It needs a dataset.
            crop: Where those windows lie: "random", "center" or "start".
            weights: How often each clip is drawn, as in `MotionDataset.stream`. It needs a dataset.
            floor: No standard deviation is less than this share of the typical one in its stream.
            max_z: Standard deviations are raised until no frame that was seen has a larger z-score
                than this. None turns that off.
            skip_nan: Leave out clips that give NaN or infinity, with a warning, instead of raising.
            robust: With 20 clips or more, limit what any one clip adds to a channel, even if that
                leaves its frames beyond `max_z`. A clip that is far from all others is left out,
                with a warning.

        Returns:
            The `Normalizer`.

        Raises:
            ValueError: If there are no frames, or a clip gives NaN or infinity. The clip is named.
            TypeError: If `num_frames` or `weights` is given without a dataset.

        Example:
            >>> mocax.Normalizer.fit(clip, mocax.FeatureSpec(["root_pos"])).mean.shape
            (3,)
        """
        is_random = pipeline is not None or spec.is_random
        key = check_key(key, ()) if is_random else None
        draws, steps, seed = check_count("draws", draws), DeviceSteps((), 0, ()), 0
        if num_frames is None and weights is None:
            groups, draws = _whole_clips(_each_sample(clips)), draws if is_random else 1
        elif isinstance(clips, MotionDataset):
            check_choice("crop", crop, CROPS)
            (samples, steps), seed = clips._samples.for_batches(None), clips.seed
            frames = samples.longest(clips.epoch) if num_frames is None else num_frames
            groups = _training_windows(
                samples, check_count("num_frames", frames), crop, weights, draws
            )
            robust = robust and len(clips) >= FEWEST_TO_COMPARE
        else:
            raise TypeError("num_frames= and weights= need a dataset; see its from_clips")
        inputs = _ModelInputs(steps, np.uint32(seed), pipeline, spec.replace(mask="entries"), key)
        if (first := next(groups, None)) is None:
            raise ValueError(_NO_FRAMES)
        motion = inputs.shapes(first)
        blocks, frame = _blocks(spec, motion), spec.track_frame(motion)
        tensors = (inputs.tensors(group, draws) for group in itertools.chain([first], groups))
        fitted = cls._gathered(tensors, spec.layout, blocks, floor, max_z, skip_nan, robust)
        return dataclasses.replace(fitted, track_frame=frame)

    @classmethod
    def from_batches(
        cls,
        batches: Iterable[tuple[Any, Any]],
        layout: str = "flat",
        *,
        blocks: Any = None,
        floor: float = FLOOR,
        max_z: float | None = MAX_Z,
        skip_nan: bool = False,
        robust: bool = True,
    ) -> Self:
        """Compute the statistics of tensors that you have made yourself.

        Args:
            batches: An iterable of `(tensor, mask)` pairs with a leading batch axis. A mask has
                shape (B, T), or the tensor's shape to leave out single entries.
            layout: The layout of the tensors.
            blocks: A label for each number of a frame, in the shape of `mean`. Numbers with the
                same label share a unit, so `floor` compares them. By default each stands alone.
            floor: As in `fit`.
            max_z: As in `fit`.
            skip_nan: As in `fit`.
            robust: As in `fit`.

        Returns:
            The `Normalizer`.

        Raises:
            ValueError: If there are no frames, the shapes do not fit, or a clip holds NaN or
                infinity.
        """
        check_choice("layout", layout, AXES)
        return cls._gathered(_numbered(batches), layout, blocks, floor, max_z, skip_nan, robust)

    def normalize(self, tensor: Any, mask: Any = None) -> Array:
        """Compute `(tensor - mean) / std`.

        Args:
            tensor: One sample or a batch, in this normalizer's layout.
            mask: The mask from the `FeatureSpec`. The result is zero where it is False, so padding
                stays zero. With `FeatureSpec(mask="entries")`, so do missing values and absent
                people.

        Returns:
            The z-scores, with the tensor's shape and dtype.

        Raises:
            ValueError: If the tensor's frames do not have the shape of the statistics.
        """
        values, mean, std, dtype = self._operands(tensor)
        return self._masked((values - mean) / std, mask).astype(dtype)

    def denormalize(self, tensor: Any, mask: Any = None) -> Array:
        """Compute `tensor * std + mean`, which undoes `normalize`.

        Args:
            tensor: Z-scores of one sample or a batch, such as a model's output.
            mask: As in `normalize`.

        Returns:
            The features, with the tensor's shape and dtype.

        Raises:
            ValueError: If the tensor's frames do not have the shape of the statistics.
        """
        values, mean, std, dtype = self._operands(tensor)
        return self._masked(values * std + mean, mask).astype(dtype)

    def check(self, spec: FeatureSpec, clip: Motion) -> None:
        """Raise unless these statistics suit the tensors that `spec` packs.

        A tensor does not show which frame its tracks are in, so `normalize` cannot tell. Statistics
        with no `track_frame` are taken to be of tracks that have the world's axes and the spec's
        centring, as in every file that records none.

        Args:
            spec: The features to be normalised.
            clip: Any clip, scene or batch with the rig and the tracks that will be packed.

        Raises:
            ValueError: If the shapes differ, or the tracks' frames do.

        Example:
            >>> spec = mocax.FeatureSpec(["root_pos"])
            >>> mocax.Normalizer.fit(clip, spec).check(spec, clip)
        """
        shape = _blocks(spec, clip).shape
        if (self.layout, self.mean.shape) != (spec.layout, shape):
            raise ValueError(
                f"these statistics are for {self.layout!r} frames of shape {self.mean.shape}, "
                f"and the spec packs {spec.layout!r} frames of shape {shape}"
            )
        if (wanted := spec.track_frame(clip)) is None:
            return
        alone = spec.replace(streams=[name for name in spec.streams if track_name(name)])
        if (own := self.track_frame or alone.track_frame(clip)) != wanted:
            raise ValueError(
                f"these statistics are of tracks in the {own!r} frame, and the spec packs them in "
                f"the {wanted!r} frame. Fit them again, or keep them by packing "
                f"{list(alone.streams)} with a spec of their own"
            )

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the statistics to an `.npz` file, completely or not at all.

        Args:
            path: The file to write.
            overwrite: Replace the file if it exists.

        Raises:
            FileExistsError: If the file exists, and `overwrite` is False.
        """
        mean, std = (np.asarray(x).astype(compute_dtype(x)) for x in (self.mean, self.std))
        fields: dict[str, Any] = {"layout": self.layout, "mean": mean, "std": std}
        if self.track_frame is not None:
            fields["track_frame"] = self.track_frame
        with atomic_write(Path(path), overwrite=overwrite) as file:
            np.savez(file, format_version=FORMAT_VERSION, **fields)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read the statistics that `save` wrote.

        Args:
            path: The file to read.

        Returns:
            The `Normalizer`.

        Raises:
            ValueError: If the file is damaged, or needs a newer mocax.
        """
        try:
            with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
                if (version := int(stored["format_version"])) == FORMAT_VERSION:
                    frame = str(stored["track_frame"]) if "track_frame" in stored else None
                    return cls(stored["mean"], stored["std"], str(stored["layout"]), frame)
        except (KeyError, ValueError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is not a whole file from Normalizer.save: {error}") from None
        raise ValueError(f"{path} has format version {version}, which needs a newer mocax")

    @classmethod
    def _gathered(
        cls,
        groups: Iterable[Tensors],
        layout: str,
        blocks: Any,
        floor: float,
        max_z: float | None,
        skip_nan: bool,
        robust: bool,
    ) -> Self:
        check_scalar("floor", floor, NON_NEGATIVE)
        if max_z is not None:
            check_scalar("max_z", max_z, POSITIVE)
        clips = clip_moments(groups, layout, skip_nan)
        if (first := next(clips, None)) is None:
            raise ValueError(_NO_FRAMES)
        shape = first[1].means.shape[1:]
        labels = np.arange(math.prod(shape)).reshape(shape) if blocks is None else np.array(blocks)
        if labels.shape != shape:
            raise ValueError(f"blocks must have a frame's shape, {shape}; got {labels.shape}")
        moments = pool(itertools.chain([first], clips), labels, robust)
        mean, std = moments.means[0], moments.floored_std(labels, floor, max_z)
        return cls(mean.astype(default_float()), std.astype(default_float()), layout)

    def _operands(self, tensor: Any) -> tuple[Array, Array, Array, np.dtype]:
        """The tensor and the statistics in one type and rank, and the tensor's own dtype."""
        tensor, axes = as_float_array(tensor, "tensor"), AXES[self.layout]
        shared = [i - len(axes) for i, name in enumerate(axes) if name in "tm"]
        rank, wide = len(axes), compute_dtype(tensor)
        if tensor.ndim < rank or tuple(np.delete(tensor.shape[-rank:], shared)) != self.mean.shape:
            raise ValueError(
                f"these statistics are for {self.layout!r} frames of shape {self.mean.shape}, "
                f"and the tensor has shape {tensor.shape}"
            )
        new_axes = (*range(tensor.ndim - rank), *shared)
        mean, std = (
            namespace(x).expand_dims(x.astype(wide), new_axes) for x in (self.mean, self.std)
        )
        return tensor.astype(wide), mean, std, tensor.dtype

    def _masked(self, tensor: Array, mask: Any) -> Array:
        if mask is None:
            return tensor
        xp = namespace(tensor, mask)
        return xp.where(entry_mask(xp.asarray(mask), tensor.ndim, self.layout), tensor, 0)


class _Group(NamedTuple):
    """Clips that share a batch. `batch` gives that for each draw, with filler after the `names`."""

    names: Sequence[str]
    batch: Callable[[int], Batch]
    draw_ids: np.ndarray
    weights: np.ndarray | None = None


class _ModelInputs(NamedTuple):
    """How a batch becomes a model's inputs. A dataset's own `steps` run first, with its `seed`."""

    steps: DeviceSteps
    seed: Any
    pipeline: AugmentationPipeline | None
    spec: FeatureSpec
    key: jax.Array | None

    def motion(self, batch: Batch, draw: int, draw_ids: Array) -> tuple[Motion, jax.Array | None]:
        """The augmented motion with its declared channels as tracks, and the keys for the spec."""
        batch = self.steps(batch, jax.vmap(clip_key, (None, 0, None))(draw, draw_ids, self.seed))
        channels = {name: batch[name] for name, _ in batch.kinds}
        motion = jax.vmap(Attachment(batch.kinds).attach)(batch.motion, channels)
        if self.key is None:
            return motion, None
        # By draw id, so that the result does not depend on how the clips were batched.
        own = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(self.key, draw), draw_ids)
        keys = jax.vmap(jax.random.split)(own)
        if self.pipeline is not None:
            motion = self.pipeline.batch(motion, key=keys[:, 0])
        return motion, keys[:, 1]

    def tensors(self, group: _Group, draws: int) -> Tensors:
        drawn = [_features(self, group.batch(x), x, group.draw_ids) for x in range(draws)]
        real = jax.tree.map(lambda x: x[: len(group.names)], jax.device_get(drawn))
        return Tensors(group.names, real, group.weights)

    def shapes(self, group: _Group) -> Motion:
        """The motion that is packed, without its values. A custom step may change its form."""
        return jax.eval_shape(_ModelInputs.motion, self, group.batch(0), 0, group.draw_ids)[0]


def _blocks(spec: FeatureSpec, motion: Motion) -> np.ndarray:
    """For each number of a frame, the stream that it belongs to, from 1; and 0 for filler."""
    where = spec.describe(motion)
    if isinstance(where, FeatureDescriptor):
        widths = [stop - start for start, stop in where.ranges.values()]
        return np.repeat(np.arange(len(widths)) + 1, widths)
    labels = np.zeros((where.num_vertices, where.num_channels), int)
    for label, channels in enumerate(where.channel_ranges.values(), 1):
        labels[where.first_vertex :, slice(*channels)] = label
    for label, channels in enumerate(where.root_ranges.values(), len(where.channel_ranges) + 1):
        labels[0, slice(*channels)] = label
    return labels if spec.layout == "tvc" else labels.T


@jax.jit
def _features(
    inputs: _ModelInputs, batch: Batch, draw: int, draw_ids: Array
) -> tuple[Array, Array]:
    motion, keys = inputs.motion(batch, draw, draw_ids)
    return inputs.spec.batch(motion, key=keys)


def _whole_clips(samples: Iterable[Sample]) -> Iterator[_Group]:
    """Every clip once, in batches of a few shapes. It holds one batch of each shape at a time."""
    waiting: dict[int, dict[int, Sample]] = defaultdict(dict)

    def batch_size(capacity: int) -> int:
        return max(1, _FRAMES_IN_A_BATCH // capacity)

    def group(capacity: int) -> _Group:
        numbers, own = zip(*waiting.pop(capacity).items(), strict=True)
        rows = np.minimum(np.arange(batch_size(capacity)), len(own) - 1)
        batch = jax.device_put(table_of_samples(own).cut(rows, capacity))
        return _Group([x.name for x in own], lambda draw: batch, np.array(numbers, np.int32)[rows])

    for number, sample in enumerate(samples):
        capacity = bucket_size(int(sample[MOTION].length))
        waiting[capacity][number] = sample
        if len(waiting[capacity]) == batch_size(capacity):
            yield group(capacity)
    yield from map(group, list(waiting))


def _training_windows(
    samples: Samples, num_frames: int, crop: str, weights: Any, draws: int
) -> Iterator[_Group]:
    """The windows that a stream would give a model, spread evenly and each with its weight.

    Each clip fills a slot for each time that an epoch draws it, with `draws` windows in each. A
    slot spans its clip and counts as one, so a take that training mostly sees is no outlier.
    """
    shares = samples.shares(np.ones(len(samples)) if weights is None else weights)
    counts = np.ceil(shares * max(len(samples), _FEWEST_SLOTS) * (1 - 1e-9)).astype(int)
    clips, firsts = np.arange(len(counts)).repeat(counts), counts.cumsum() - counts
    # Shuffled, so that a clip is mixed with others and not with itself.
    order = np.random.RandomState(0).permutation(len(clips)).astype(np.int32)
    size = min(len(order), max(2, _FRAMES_IN_A_BATCH // num_frames))
    fetch, names = samples.fetcher()[0], samples.store.source.names

    def group(start: int) -> _Group:
        slots = order.take(range(start, start + size), mode="wrap")
        rows, real = clips[slots], clips[order[start : start + size]]
        in_epoch = functools.lru_cache(1)(lambda epoch: fetch(rows, np.full(size, epoch), slots))

        def batch(draw: int) -> Batch:
            table, own_rows = in_epoch(draw if samples.transforms.num_random else 0)
            spread = (draw + (slots - firsts[rows] + 0.5) / counts[rows]) / draws
            return table.cut(own_rows, num_frames, spread if CROPS[crop] is None else CROPS[crop])

        own_names = [names[samples.indices[row]] for row in real]
        return _Group(own_names, batch, slots, len(clips) * shares[real] / counts[real])

    return map(group, range(0, len(order), size))


def _each_sample(clips: Any) -> Iterator[Sample]:
    """The motions and declared channels of a dataset, a mapping, or a mix of clips and batches."""
    if isinstance(clips, MotionDataset):
        # Not a loop over the dataset, which would use up an epoch.
        for sample in map(clips.get, range(len(clips))):
            data = {name: x for name, x in sample.items() if name == MOTION or name in sample.kinds}
            yield dataclasses.replace(sample, data=data, other_sides={})
        return
    clips = [clips] if isinstance(clips, MotionArrays | Scene) else clips
    if not isinstance(clips, Mapping):
        clips = itertools.chain.from_iterable(unstack(x) if is_batch(x) else [x] for x in clips)
    first: dict[str, MotionArrays] = {}
    for name, clip in named_clips(clips):
        require_one(clip, "Normalizer.fit")
        first = first or {name: _one_person(clip)}
        require_comparable_rotations({**first, name: _one_person(clip)})
        yield Sample({MOTION: clip}, name)


def _one_person(motion: Motion) -> MotionArrays:
    return motion.each_person()[0] if isinstance(motion, Scene) else motion


def _numbered(batches: Iterable[tuple[Any, Any]]) -> Iterator[Tensors]:
    for number, (tensor, mask) in enumerate(batches):
        yield Tensors([f"clip {i} of batch {number}" for i in range(len(tensor))], [(tensor, mask)])
