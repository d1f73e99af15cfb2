"""What a dataset does to a sample when it is asked for."""

import copy
import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax

from mocax.augment.traits import is_fused, step_name, traits_of
from mocax.data.buckets import bucket_size
from mocax.data.channels.preprocessors import (
    FramePreprocessor,
    Preprocessor,
    derive,
    output_kinds,
    output_names,
)
from mocax.data.feeding.batch import FEATURES, MASK, MIRRORED
from mocax.data.feeding.carrying import Cargo
from mocax.data.feeding.device_steps import DeviceStep, DeviceSteps, flip_mirrored
from mocax.data.kinds import ChannelKind
from mocax.data.sample import MOTION, Sample
from mocax.data.sides import keeping_sides, transformed_side, unpaired
from mocax.data.source import Unpaired
from mocax.features.spec import FeatureSpec
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import pad, trim
from mocax.motion.scene import Scene
from mocax.motion.tracks import VISIBLE
from mocax.pipeline.pipeline import AugmentationPipeline
from mocax.pipeline.step import StepRecord, open_keywords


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
    kind: ChannelKind | None = None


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


def _put(sample: Sample, name: str, value: Any, per_frame: bool, kind: ChannelKind | None) -> None:
    sample.data[name] = value
    sample.kinds.pop(name, None)
    sample.other_sides.pop(name, None)
    if per_frame:
        sample.per_frame.add(name)
    sample.set_kind(name, kind)


def _in_bucket(fn: Callable[..., Any], clip: Any) -> Any:
    """Padded, so that not every clip length is compiled for."""
    return trim(fn(pad(clip, bucket_size(int(clip.length)))))


def _change_motion(sample: Sample, fn: Callable[..., Any]) -> None:
    """Replace the motion with `fn` of it. The channels that have a kind follow."""
    before = sample[MOTION]
    kinds = [(x, kind) for x, kind in sample.timed.items() if kind or hasattr(sample[x], "shape")]
    cargo = Cargo(tuple(kinds))
    after = sample.data[MOTION] = fn(cargo.load(before, sample.data) if kinds else before)
    if isinstance(after, MotionArrays | Scene):
        if kinds:
            sample.data[MOTION], channels = cargo.unload(before, after)
            sample.data.update(jax.device_get(channels))
        flip_mirrored(sample, before)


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
                "pipelines and feature specs run on the device, so a function cannot follow them; "
                "register it first, make it a step of the pipeline, or apply it to the batch"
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
    is_open = isinstance(last, DeviceStep) and last.spec is None and last.view is None
    if is_open and isinstance(step, DeviceStep) and step.pipeline is None:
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
