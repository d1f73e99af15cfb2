"""`Normalizer`: z-scores that stay moderate under augmentation."""

import dataclasses
import itertools
import math
import os
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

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
from mocax.base.pytree import STATIC, FrozenPytree
from mocax.data.dataset import MotionDataset
from mocax.data.statistics import fitting, training
from mocax.data.statistics.fitting import Clips, Draws
from mocax.data.statistics.moments import FEWEST_TO_COMPARE, FLOOR, MAX_Z
from mocax.features.layouts import AXES, entry_mask, person_layout
from mocax.features.spec import FeatureSpec
from mocax.io.files import atomic_write
from mocax.pipeline.pipeline import AugmentationPipeline

FORMAT_VERSION = 1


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

    def __post_init__(self) -> None:
        check_choice("layout", self.layout, AXES)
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
        if num_frames is not None or weights is not None:
            if not isinstance(clips, MotionDataset):
                raise TypeError("num_frames= and weights= need a dataset; see its from_clips")
            drawing = spec, pipeline, key, check_count("draws", draws)
            groups = training.draw_windows(clips, num_frames, crop, weights, *drawing)
            labels = fitting.stream_labels(spec, training.batch_shapes(clips), pipeline)
            robust = robust and len(clips) >= FEWEST_TO_COMPARE
            return cls._gathered(groups, spec.layout, labels, floor, max_z, skip_nan, robust)
        draws = check_count("draws", draws) if is_random else 1
        named = fitting.each_clip(clips)
        first = list(itertools.islice(named, 1))
        groups = fitting.draw_features(itertools.chain(first, named), spec, pipeline, key, draws)
        blocks = None
        for _, clip in first:
            blocks = fitting.stream_labels(spec, clip, pipeline)
        return cls._gathered(groups, spec.layout, blocks, floor, max_z, skip_nan, robust)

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

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the statistics to an `.npz` file, completely or not at all.

        Args:
            path: The file to write.
            overwrite: Replace the file if it exists.

        Raises:
            FileExistsError: If the file exists, and `overwrite` is False.
        """
        mean, std = (np.asarray(x).astype(compute_dtype(x)) for x in (self.mean, self.std))
        with atomic_write(Path(path), overwrite=overwrite) as file:
            np.savez(file, format_version=FORMAT_VERSION, layout=self.layout, mean=mean, std=std)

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
                    return cls(stored["mean"], stored["std"], str(stored["layout"]))
        except (KeyError, ValueError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is not a whole file from Normalizer.save: {error}") from None
        raise ValueError(f"{path} has format version {version}, which needs a newer mocax")

    @classmethod
    def _gathered(
        cls,
        groups: Iterable[Draws],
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
        clips = fitting.clip_moments(groups, layout, skip_nan)
        if (first := next(clips, None)) is None:
            raise ValueError("there are no frames to take statistics of")
        shape = first[1].means.shape[1:]
        labels = np.arange(math.prod(shape)).reshape(shape) if blocks is None else np.array(blocks)
        if labels.shape != shape:
            raise ValueError(f"blocks must have a frame's shape, {shape}; got {labels.shape}")
        moments = fitting.pool(itertools.chain([first], clips), labels, robust)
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


def _numbered(batches: Iterable[tuple[Any, Any]]) -> Iterator[Draws]:
    for number, (tensor, mask) in enumerate(batches):
        yield Draws([f"clip {i} of batch {number}" for i in range(len(tensor))], [(tensor, mask)])
