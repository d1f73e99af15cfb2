"""What derives a channel from a clip."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from mocax.base.checks import check_choice
from mocax.data.channels.disk import LOADERS, as_stored, check_channel_name, stacked
from mocax.data.fields import Field, as_track, declared
from mocax.data.sample import MOTION, Frames, Sample
from mocax.motion.batching import bucket_size, pad


class Preprocessor(abc.ABC):
    """The base of both kinds of preprocessor. `SequencePreprocessor` describes the attributes."""

    output_key: str | None = None
    output_keys: Sequence[str] | None = None
    output_loader: str = "npy"
    input_keys: Sequence[str] = (MOTION,)
    timestamps_from: str | None = None
    sources: Sequence[str] | None = None
    kind: str | Mapping[str, str] | None = None
    rate: float | Mapping[str, float] | None = None
    cache_key: Any = None

    @abc.abstractmethod
    def __call__(self, sample: Any) -> Any:
        """Compute the output. Your subclass defines this.

        Args:
            sample: A `Sample` with the channels in `input_keys`.

        Returns:
            An array, or with `output_keys` a dict of arrays.
        """


class FramePreprocessor(Preprocessor):
    """A base class for deriving a channel from each frame of a clip.

    Define `__call__(self, sample)`. The sample's "motion" is a `Frame`, and `sample.timestamp` is
    its time in seconds. Preview the result with `MotionDataset.transform`, and store it with
    `MotionDataset.run_preprocess`. It also has the attributes of `SequencePreprocessor`, except
    `rate`.

    Attributes:
        vmap: Whether to run on all frames of a clip at once, under `jax.vmap`. By default it does
            if it returns JAX arrays and can be traced.

    Example:
        >>> class Height(mocax.FramePreprocessor):
        ...     output_key = "height"
        ...
        ...     def __call__(self, sample):
        ...         return sample["motion"].root_pos[1]
        >>> dataset = mocax.MotionDataset.from_clips([mocax.samples.walk(8)])
        >>> dataset.transform(Height())[0]["height"].shape
        (8,)
    """

    vmap: bool | None = None


class SequencePreprocessor(Preprocessor):
    """A base class for deriving a channel from a whole clip.

    Define `__call__(self, sample)`, set the attributes on the class or the instance, and store the
    result with `MotionDataset.run_preprocess`. Iterating over the sample gives a sample for each
    frame.

    Attributes:
        output_key: The name of the channel that it returns.
        output_keys: In place of `output_key`, the exact keys of the dict that it returns.
        output_loader: How the values are stored. "npy", the default, is one file for each clip.
            "npys" is one file for each frame, of any shape. "bin" is raw bytes for each frame, all
            of one dtype and shape.
        input_keys: The channels that it reads, by default only "motion". A change to any of them
            makes its output stale.
        timestamps_from: The per-frame channel, such as "motion", with whose rows the output lines
            up. The output then follows windows and pipelines in time.
        sources: Names to record in the manifest as its provenance. By default, `input_keys`.
        kind: What the values are, as in `MotionArrays.with_track`, so that steps move them with the
            motion. With `output_keys` it may be a dict by channel.
        rate: For the kind "signal", its rows per second. It may also be a dict by channel.
        cache_key: A string, or other plain data, that you change whenever the results would. It
            then stands for the whole preprocessor in `overwrite="stale"`. By default its
            attributes, its code and all that the code refers to are compared.

    Example:
        >>> class Seconds(mocax.SequencePreprocessor):
        ...     output_key = "seconds"
        ...
        ...     def __call__(self, sample):
        ...         return sample["motion"].length / sample["motion"].fps
        >>> dataset = mocax.MotionDataset("clips")
        >>> dataset.run_preprocess(Seconds())
        >>> float(dataset["walk"]["seconds"])
        3.0
        >>> dataset.remove_channel("seconds")
    """


def output_names(preprocessor: Preprocessor) -> list[str]:
    """Its channels, once all its declarations are found good."""
    one, many, name = preprocessor.output_key, preprocessor.output_keys, type(preprocessor).__name__
    if (one is None) == (many is None):
        raise ValueError(f"{name} must set either output_key or output_keys")
    for field in ("output_keys", "input_keys", "sources"):
        if isinstance(getattr(preprocessor, field), str):
            raise ValueError(f"{name}.{field} must be a list of names")
    check_choice("output_loader", preprocessor.output_loader, LOADERS)
    names = [check_channel_name(key) for key in ([one] if many is None else many)]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"{name}.output_keys must name at least one channel, and none twice")
    return names


def output_kinds(preprocessor: Preprocessor) -> dict[str, Field | None]:
    """What it declares about each channel. Without a `kind`, a `rate` is its own business."""
    names, title, fields = output_names(preprocessor), type(preprocessor).__name__, []
    for given in (preprocessor.kind, preprocessor.rate if preprocessor.kind else None):
        by_name: Any = given if isinstance(given, Mapping) else dict.fromkeys(names, given)
        if unknown := by_name.keys() - {*names}:
            raise ValueError(f"{title} gives a kind or rate for {unknown}, but makes only {names}")
        fields.append(by_name)
    try:
        kinds = {name: declared(*(field.get(name) for field in fields)) for name in names}
    except ValueError as error:
        raise ValueError(f"in {title}, {error}") from None
    if isinstance(preprocessor, FramePreprocessor) and any(x and x.rate for x in kinds.values()):
        raise ValueError(f"{title} gives a row for each frame; a rate needs a SequencePreprocessor")
    return kinds


def timed_by(preprocessor: Preprocessor) -> str | None:
    """The channel whose frames its rows follow, or None if it describes the clip as a whole."""
    by_frame = isinstance(preprocessor, FramePreprocessor) or preprocessor.output_loader != "npy"
    return preprocessor.timestamps_from or (MOTION if by_frame else None)


def derive(preprocessor: Preprocessor, sample: Sample) -> dict[str, Any]:
    """Each output for a whole clip, as an array, or as a list if its rows differ in shape."""
    if preprocessor.timestamps_from not in (None, MOTION, *sample.per_frame):
        raise ValueError(f"timestamps_from={preprocessor.timestamps_from!r} has no row a frame")
    data = {name: sample[name] for name in preprocessor.input_keys}
    kinds, motion = output_kinds(preprocessor), sample[MOTION]
    frames = Frames(data, sample.name, sample.index, set(sample.per_frame), motion=motion)
    frames.kinds.update(sample.kinds)
    if isinstance(preprocessor, FramePreprocessor):
        outputs = _frame_by_frame(preprocessor, frames)
    else:
        outputs = _named(preprocessor, preprocessor(frames))
    for name, kind in kinds.items():
        is_per_frame = kind.rate is None if kind else timed_by(preprocessor)
        value = outputs[name]
        outputs[name] = _rows(name, value, len(frames)) if is_per_frame else as_stored(value)
        if kind is not None:
            as_track(name, outputs[name], kind, motion)
    return outputs


def _frame_by_frame(preprocessor: FramePreprocessor, frames: Frames) -> dict[str, Any]:
    if preprocessor.vmap:
        return _all_at_once(preprocessor, frames)
    results = [_named(preprocessor, preprocessor(frames.at(0)))]
    if preprocessor.vmap is None and all(isinstance(x, jax.Array) for x in results[0].values()):
        try:
            return _all_at_once(preprocessor, frames)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            # It branches on values, or mixes NumPy in.
            pass
    results += [_named(preprocessor, preprocessor(frames.at(i))) for i in range(1, len(frames))]
    return {name: [result[name] for result in results] for name in results[0]}


def _all_at_once(preprocessor: FramePreprocessor, frames: Frames) -> dict[str, Any]:
    """Padded to a bucket, so that not every clip length is compiled for."""
    count, capacity = len(frames), bucket_size(len(frames))
    rows = np.minimum(np.arange(capacity, dtype=np.int32), count - 1)
    data = {x: np.asarray(y)[rows] if x in frames.per_frame else y for x, y in frames.data.items()}
    padded = dataclasses.replace(frames, data=data, motion=pad(frames.motion, capacity))
    outputs = jax.vmap(lambda frame: _named(preprocessor, preprocessor(padded.at(frame))))(rows)
    return {name: np.array(value)[:count] for name, value in outputs.items()}


def _named(preprocessor: Preprocessor, result: Any) -> dict[str, Any]:
    if preprocessor.output_keys is None:
        return {str(preprocessor.output_key): result}
    if not isinstance(result, Mapping) or set(result) != set(preprocessor.output_keys):
        got = list(result) if isinstance(result, Mapping) else type(result).__name__
        raise ValueError(
            f"{type(preprocessor).__name__} must return a dict with exactly the keys "
            f"{list(preprocessor.output_keys)}, got {got}"
        )
    return dict(result)


def _rows(name: str, value: Any, count: int) -> Any:
    rows = stacked([*map(as_stored, value)]) if isinstance(value, list) else as_stored(value)
    if getattr(rows, "ndim", 1) == 0 or len(rows) != count:
        raise ValueError(
            f"{name} must have a row for each of the {count} frames; for one value a clip, "
            "use output_loader='npy' and no timestamps_from, and for rows at another rate, "
            "kind='signal' and rate"
        )
    return rows
