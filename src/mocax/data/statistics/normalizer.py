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
from mocax.io.atomic import atomic_write
from mocax.pipeline.pipeline import AugmentationPipeline

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True, eq=False)
class Normalizer(FrozenPytree):
    """A `mean` and a `std` for each number of a frame: (D,), or (C, V) or (V, C) by `layout`.

    The people of a scene share them, so those for "ctvm" are (C, V).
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
        """Statistics of `spec`'s real frames, over `draws` runs of each clip through `pipeline`.

        `clips` is read once, a batch at a time. Missing values and absent people are left out; a
        number that is never known gets mean 0 and `std` 1.

        By default every frame counts once, as in training on whole clips. Give a dataset the
        `num_frames`, `crop` and `weights` of its `stream` or `sample`, and the statistics are those
        of the windows that these draw.

        No `std` is less than `floor` times the typical one of its stream, or leaves a frame that
        was seen beyond `max_z`. A clip that gives NaN is named, in an error or with `skip_nan` in a
        warning.

        Among 20 clips or more, `robust` limits what any one clip adds to a channel, even where that
        leaves its frames beyond `max_z`. A clip far from all others is left out, with a warning.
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
        """`fit` for `(tensor, mask)` batches that you compute, such as HumanML3D vectors.

        A mask is (B, T), or has the tensor's shape to leave out single entries. `blocks` has a
        label for each number of a frame. Numbers with one label share a unit, which `floor` uses.
        """
        check_choice("layout", layout, AXES)
        return cls._gathered(_numbered(batches), layout, blocks, floor, max_z, skip_nan, robust)

    def normalize(self, tensor: Any, mask: Any = None) -> Array:
        """`(tensor - mean) / std`, for one sample or a batch. It is zero where `mask` is False.

        A mask of frames keeps the padding zero. The mask of `FeatureSpec(mask="entries")` keeps
        missing values and absent people zero too.
        """
        values, mean, std, dtype = self._operands(tensor)
        return self._masked((values - mean) / std, mask).astype(dtype)

    def denormalize(self, tensor: Any, mask: Any = None) -> Array:
        """The inverse of `normalize`."""
        values, mean, std, dtype = self._operands(tensor)
        return self._masked(values * std + mean, mask).astype(dtype)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write an `.npz` file, whole or not at all."""
        mean, std = (np.asarray(x).astype(compute_dtype(x)) for x in (self.mean, self.std))
        with atomic_write(Path(path), overwrite=overwrite) as file:
            np.savez(file, format_version=FORMAT_VERSION, layout=self.layout, mean=mean, std=std)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """What `save` wrote."""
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
