"""What a dataset does to a sample or a batch when it is asked for.

Functions run on the host, a sample at a time. Pipelines, feature specs and the recipes' loaders run
on the device, on whole batches. A single sample goes through those as a batch of one.
"""

import copy
import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mocax.augment.traits import is_fused, step_name, traits_of
from mocax.base.pytree import STATIC, FrozenPytree
from mocax.data.batch import FEATURES, MASK, MIRRORED, Batch, is_flag, is_mixing
from mocax.data.channels.preprocessors import (
    FramePreprocessor,
    Preprocessor,
    derive,
    output_kinds,
    output_names,
)
from mocax.data.fields import PER_FRAME, Attachment, Field
from mocax.data.sample import MOTION, Sample
from mocax.data.sides import (
    exchange_sides,
    keeping_sides,
    refuse_unpaired,
    transformed_side,
    unpaired,
)
from mocax.data.source import Unpaired
from mocax.data.table import table_of_samples
from mocax.features.layouts import time_axis
from mocax.features.spec import FeatureSpec
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import bucket_size, pad, trim, unstack
from mocax.motion.scene import Motion, Scene
from mocax.motion.tracks import VISIBLE, Track
from mocax.pipeline.pipeline import AugmentationPipeline
from mocax.pipeline.step import StepRecord, open_keywords, will_mirror
from mocax.recipes.inputs import GcnInputs


class Compose:
    """Several transforms as one, for `MotionDataset.transform`.

    Args:
        transforms: The functions, in the order in which they run. Each one that has a parameter
            called `key` gets a key of its own.

    Raises:
        TypeError: If one of them is not callable.

    Example:
        >>> mocax.Compose([abs, str])(-2)
        '2'
    """

    def __init__(self, transforms: Iterable[Callable[..., Any]]) -> None:
        self.transforms = tuple(transforms)
        for transform in self.transforms:
            if not callable(transform):
                raise TypeError(f"each transform must be callable, got {transform!r}")

    def __call__(self, value: Any, *, key: jax.Array | None = None) -> Any:
        """Apply the transforms in turn.

        Args:
            value: The input of the first transform.
            key: A JAX key, from which the random transforms get theirs.

        Returns:
            The result of the last transform.
        """
        for slot, fn in enumerate(self.transforms):
            if key is not None and _takes_key(fn):
                value = fn(value, key=jax.random.fold_in(key, slot))
            else:
                value = fn(value)
        return value

    def __repr__(self) -> str:
        return f"Compose([{', '.join(map(step_name, self.transforms))}])"


class Drawn(NamedTuple):
    """What one random transform did to a sample. `MotionDataset.drawn` returns these.

    Attributes:
        name: The name of the transform.
        key: The JAX key that it got.
        records: For a pipeline, the `StepRecord` of each step. Otherwise it is empty.

    Example:
        >>> def jitter(value, key):
        ...     return value + jax.random.normal(key)
        >>> dataset = mocax.MotionDataset.from_clips([clip], labels=[1.0])
        >>> [drawn.name for drawn in dataset.transform("label", jitter).drawn(0)]
        ['jitter']
    """

    name: str
    key: jax.Array
    records: list[StepRecord]


class Output(NamedTuple):
    """Where a transform's result goes, and what is said about it. All may be left open."""

    name: str | None = None
    per_frame: bool = False
    kind: Field | None = None


@dataclasses.dataclass(frozen=True)
class HostStep:
    """A function of one `channel`, or with None of the whole sample."""

    fn: Callable[..., Any]
    channel: str | None
    output: Output

    @functools.cached_property
    def random_fns(self) -> list[Any]:
        return [self.fn] if _takes_key(self.fn) else []

    def on_sample(self, sample: Sample, keys: Sequence[Any]) -> tuple[Sample, list[StepRecord]]:
        fn = functools.partial(self.fn, key=keys[0]) if keys else self.fn
        if isinstance(self.fn, FramePreprocessor):
            kinds = output_kinds(self.fn)
            for name, value in derive(self.fn, sample).items():
                _put(sample, self.output.name or name, value, True, self.output.kind or kinds[name])
        elif self.channel is None:
            sample = keeping_sides(functools.partial(self._on_whole, fn), sample)
        else:
            others = dict(sample.other_sides)
            self._publish(sample, fn, self.channel)
            if self.channel in others:
                result = transformed_side(fn, _copied(others[self.channel]), self.channel)
                sample.other_sides[self.output.name or self.channel] = result
        return sample, []

    def _on_whole(self, fn: Callable[..., Any], sample: Sample) -> Sample:
        if not isinstance(sample := fn(sample), Sample):
            raise TypeError(f"{step_name(self.fn)} must return the Sample that it is given")
        return sample

    def _publish(self, sample: Sample, fn: Callable[..., Any], channel: str) -> None:
        value, (name, per_frame, kind) = sample[channel], self.output
        if _is_compiled_step(self.fn):
            fn = functools.partial(_in_bucket, fn)
        if name not in (None, channel):
            # A copy, so that a function that works in place leaves its source as it was.
            _put(sample, str(name), fn(_copied(value)), per_frame, kind)
        elif channel == MOTION and isinstance(value, MotionArrays | Scene):
            _change_motion(sample, fn)
        else:
            _put(sample, channel, fn(value), per_frame, kind or sample.kinds.get(channel))


def _put(sample: Sample, name: str, value: Any, per_frame: bool, kind: Field | None) -> None:
    sample.data[name] = value
    sample.other_sides.pop(name, None)
    is_per_frame = per_frame or name in sample.per_frame
    sample.set_field(name, kind or (PER_FRAME if is_per_frame else Field()))


def _in_bucket(fn: Callable[..., Any], clip: Any) -> Any:
    """Padded, so that not every clip length is compiled for."""
    return trim(fn(pad(clip, bucket_size(int(clip.length)))))


def _change_motion(sample: Sample, fn: Callable[..., Any]) -> None:
    """Replace the motion with `fn` of it. The channels that have a kind follow."""
    before = sample[MOTION]
    timed = sample.timed.items()
    schema = tuple(
        (x, field) for x, field in timed if field.is_declared or hasattr(sample[x], "shape")
    )
    attachment = Attachment(schema)
    after = sample.data[MOTION] = fn(attachment.attach(before, sample.data) if schema else before)
    if isinstance(after, MotionArrays | Scene):
        if schema:
            sample.data[MOTION], channels = attachment.detach(before, after)
            sample.data.update(jax.device_get(channels))
        _flip_mirrored(sample, before)


@dataclasses.dataclass(frozen=True, eq=False)
class DeviceStep(FrozenPytree):
    """A pipeline, a feature spec, or the one and then the other with no conversion in between.

    It works on the motion, and the channels follow. With a `view`, the pipeline instead makes a
    second channel from a first, and nothing else changes. With a `loader`, it only adds the
    features that the loader makes.
    """

    pipeline: AugmentationPipeline | None = None
    spec: FeatureSpec | None = None
    view: tuple[str, str] | None = dataclasses.field(default=None, metadata=STATIC)
    loader: GcnInputs | None = None

    @property
    def fn(self) -> Any:
        return self.loader or (self.spec if self.pipeline is None else self.pipeline)

    @property
    def random_fns(self) -> list[Any]:
        """Those that take a key, in order."""
        if self.loader is not None:
            return [self.loader] if self.loader.mode == "train" else []
        specs = [self.spec] if self.spec and self.spec.is_random else []
        return specs if self.pipeline is None else [self.pipeline, *specs]

    def on_batch(self, batch: Batch, keys: Sequence[Any]) -> tuple[Batch, list[StepRecord]]:
        spec_keys = keys[-1] if keys else None
        if self.loader is not None:
            features = self.loader.batch(batch.motion, key=spec_keys)
            return batch.with_channels({FEATURES: features, MASK: None}), []
        if self.pipeline is None:
            return batch.with_features(self.fn, key=spec_keys), []
        if self.view is None:
            return batch.augment_and_pack(self.pipeline, keys[0], self.spec, spec_keys)
        channel, output = self.view
        clips, records = self.pipeline.batch(batch[channel], key=keys[0], return_params=True)
        return batch.with_channels({output: clips}), records

    def on_sample(self, sample: Sample, keys: Sequence[Any]) -> tuple[Sample, list[StepRecord]]:
        """As a batch of one, padded to a bucket so that few shapes are compiled."""
        if self.pipeline is not None and is_mixing(self.pipeline):
            raise ValueError(
                "this pipeline mixes clips with each other, so a lone sample has no partner; use "
                "stream() or resident(), or leave the pipeline out and call batch.augment"
            )
        if self.pipeline is not None and self.view is None:
            refuse_unpaired(sample.other_sides, will_mirror(self.pipeline))
        channel, output = self.view or (MOTION, MOTION)
        clip, timed = sample[channel], {} if self.view else {x: sample[x] for x in sample.timed}
        alone = dataclasses.replace(sample, data={MOTION: clip, **timed}, other_sides={})
        batch = table_of_samples([alone]).cut(np.zeros(1, int), bucket_size(int(clip.length)))
        step = dataclasses.replace(self, view=None)
        batch, records = jax.device_get(_on_lone_clip(step, batch, keys))
        (changed,) = unstack(batch.motion)
        sample.data[output] = changed
        if self.view is None:
            self._put_channels(batch, sample)
            _flip_mirrored(sample, clip)
            if MIRRORED in batch.data:
                sample.data.setdefault(MIRRORED, bool(changed.mirrored))
        return sample, jax.tree.map(lambda x: x[0], records)

    def _put_channels(self, batch: Batch, sample: Sample) -> None:
        """Without padding, but for features of a fixed length."""
        frames, fps = sample[MOTION].frame_count, sample[MOTION].fps
        for name, field in batch.timed.items():
            track = Track(batch[name][0], "signal", field.rate)
            sample.data[name] = np.array(track.values[: track.row_count(frames, fps)])
            sample.set_field(name, field)
        if self.loader is not None:
            sample.data[FEATURES] = np.array(batch[FEATURES][0])
            sample.data.pop(MASK, None)
        if self.spec is not None:
            shown = np.arange(self.spec.num_frames or frames)
            axis = time_axis(self.spec.layout)
            sample.data[FEATURES] = batch[FEATURES][0].take(shown, axis)
            sample.data[MASK] = batch[MASK][0].take(
                shown, 0 if self.spec.mask == "frames" else axis
            )


@dataclasses.dataclass(frozen=True, eq=False)
class DeviceSteps(FrozenPytree):
    """`first_slot` counts the random transforms before these, and `dropped` channels go after."""

    steps: tuple[DeviceStep, ...]
    first_slot: int = dataclasses.field(metadata=STATIC)
    dropped: tuple[str, ...] = dataclasses.field(metadata=STATIC)

    def __call__(self, batch: Batch, clip_keys: jax.Array) -> Batch:
        slots, fold_in = itertools.count(self.first_slot), jax.vmap(jax.random.fold_in, (0, None))
        for step in self.steps:
            keys = [fold_in(clip_keys, next(slots)) for _ in step.random_fns]
            batch = step.on_batch(batch, keys)[0]
        return batch.with_channels(dict.fromkeys(self.dropped))


def _flip_mirrored(sample: Sample, before: Motion) -> None:
    """Have "mirrored" and the channels with sides follow a motion that `before` has become."""
    flag = sample.data.get(MIRRORED)
    if not (is_flag(flag) or sample.other_sides) or sample[MOTION].mirrored == before.mirrored:
        return
    exchange_sides(sample)
    if is_flag(flag):
        sample.data[MIRRORED] = not flag


@jax.jit
def _on_lone_clip(step: DeviceStep, batch: Batch, keys: Any) -> tuple[Batch, list[StepRecord]]:
    return step.on_batch(batch, [key[None] for key in keys])


Step = HostStep | DeviceStep


@dataclasses.dataclass(frozen=True)
class Transforms:
    """Steps in order, after which the `dropped` channels go, and all but any `chosen` ones."""

    steps: tuple[Step, ...] = ()
    dropped: tuple[str, ...] = ()
    chosen: tuple[str, ...] | None = None

    def then(self, fn: Any, channel: str | None, output: Output, keep: bool) -> "Transforms":
        steps = functools.reduce(_followed_by, _as_steps(fn, channel, output), self.steps)
        outputs = output_names(fn) if isinstance(fn, Preprocessor) else []
        outputs = [output.name] if output.name else outputs
        if not keep and not outputs:
            raise ValueError("keep=False drops the channel that output= names, so it needs one")
        return Transforms(steps, self.dropped if keep else (*self.dropped, *outputs))

    @property
    def num_random(self) -> int:
        return sum(len(step.random_fns) for step in self.steps)

    @property
    def has_functions(self) -> bool:
        return any(isinstance(step, HostStep) for step in self.steps)

    def __call__(self, sample: Sample, key: Callable[[], jax.Array]) -> tuple[Sample, list[Drawn]]:
        """`key` is called only if a step is random, since making one starts a back end."""
        drawn: list[Drawn] = []
        for name in filter(self._ignores, unpaired(sample.other_sides)):
            del sample.other_sides[name]
        for step in self.steps:
            fns = step.random_fns
            keys = [jax.random.fold_in(key(), len(drawn) + slot) for slot in range(len(fns))]
            try:
                sample, records = step.on_sample(sample, keys)
            except Exception as error:
                error.add_note(f"while applying {step_name(step.fn)} to {sample.name}")
                raise
            drawn += map(Drawn, map(step_name, fns), keys, [records, []])
        sample.data = {name: sample[name] for name in self.kept(sample.data)}
        sample.other_sides = {x: y for x, y in sample.other_sides.items() if x in sample}
        return sample, drawn

    def kept(self, channels: Iterable[str]) -> list[str]:
        """What a sample has in the end, if it has these channels after the last step."""
        names = channels if self.chosen is None else self.chosen
        return [name for name in names if name not in self.dropped]

    def derived(self, labels: dict[str, Unpaired]) -> dict[str, Unpaired]:
        """`labels`, and the channels that functions make from them."""
        for step in self.steps:
            if isinstance(step, HostStep) and step.channel in labels and step.output.name:
                labels = labels | {step.output.name: labels[step.channel]}
        return labels

    def split(self, keys: Iterable[str] | None) -> tuple["Transforms", DeviceSteps]:
        """The steps for the host, which keep the channels `keys`, and those for the device."""
        host = tuple(itertools.takewhile(lambda step: isinstance(step, HostStep), self.steps))
        device = tuple(step for step in self.steps if isinstance(step, DeviceStep))
        if len(host) + len(device) < len(self.steps):
            raise ValueError(
                "pipelines, feature specs and loaders run on the device, so a function cannot "
                "follow them; register it first, make it a step of the pipeline, or apply it to "
                "the batch"
            )
        views = [step.view for step in device if step.view]
        needed = [MOTION, *(channel for channel, _ in views)]
        made = {output for channel, output in views if output != channel}
        made |= {FEATURES, MASK, MIRRORED, VISIBLE} if device else set()
        chosen = None if keys is None else tuple(x for x in (*needed, *keys) if x not in made)
        first = Transforms(host, tuple(x for x in self.dropped if x not in needed), chosen)
        return first, DeviceSteps(device, first.num_random, self.dropped)

    def _ignores(self, channel: str) -> bool:
        """Whether the channel is neither kept nor read."""
        reads = (isinstance(x, HostStep) and x.channel in (channel, None) for x in self.steps)
        return self.chosen is not None and channel not in self.chosen and not any(reads)


def _followed_by(steps: tuple[Step, ...], step: Step) -> tuple[Step, ...]:
    """A feature spec joins the pipeline just before it, and packs from its working form."""
    last = steps[-1] if steps else None
    is_open = isinstance(last, DeviceStep) and not (last.spec or last.view or last.loader)
    if is_open and isinstance(step, DeviceStep) and step.spec is not None:
        return *steps[:-1], DeviceStep(steps[-1].fn, step.spec)  # type: ignore[arg-type]
    return *steps, step


def _as_steps(fn: Any, channel: str | None, output: Output) -> Iterator[Step]:
    if not callable(fn):
        raise TypeError(f"a transform must be callable, got {fn!r}")
    if isinstance(fn, Preprocessor):
        _check_preview(fn, channel, output.name)
    elif output.name is not None and channel is None:
        raise ValueError("output= needs a channel to read, as in transform('motion', fn, output=)")
    elif output.kind and (output.name or channel or MOTION) == MOTION:
        raise ValueError("kind= describes an array, so name its channel or the output=")
    if isinstance(fn, Compose):
        *firsts, last = fn.transforms or [copy.copy]
        for part in firsts:
            yield from _as_steps(part, channel, output._replace(kind=None))
            channel, output = output.name or channel, output._replace(name=None)
        yield from _as_steps(last, channel, output)
    elif isinstance(fn, AugmentationPipeline):
        if output.kind:
            raise ValueError("kind= describes an array, and a pipeline gives a clip")
        view = channel or MOTION, output.name or channel or MOTION
        yield DeviceStep(fn, view=None if view == (MOTION, MOTION) else view)
    elif isinstance(fn, FeatureSpec) and channel is None:
        yield DeviceStep(spec=fn)
    elif isinstance(fn, GcnInputs) and channel is None:
        yield DeviceStep(loader=fn)
    else:
        yield HostStep(fn, channel, output)


def _check_preview(preprocessor: Preprocessor, channel: str | None, output: str | None) -> None:
    if not isinstance(preprocessor, FramePreprocessor):
        raise TypeError("a SequencePreprocessor has no lazy preview; use run_preprocess")
    output_names(preprocessor)
    if channel is not None:
        raise ValueError("a preprocessor names its own inputs, so call transform(preprocessor)")
    if output is not None and preprocessor.output_keys is not None:
        raise ValueError("output= cannot rename a preprocessor that has output_keys")


def _is_compiled_step(fn: Callable[..., Any]) -> bool:
    traits = traits_of(fn)
    return (
        is_fused(fn) and traits.needs_working_form and not traits.hides and traits.acts_on == "clip"
    )


def _copied(value: Any) -> Any:
    return value if isinstance(value, MotionArrays | Scene) else copy.deepcopy(value)


def _takes_key(fn: Callable[..., Any]) -> bool:
    # The `key` of `sorted` and `max` is another kind, and many built-ins have no signature.
    try:
        return not inspect.isbuiltin(fn) and "key" in open_keywords(fn)
    except ValueError:
        return False
