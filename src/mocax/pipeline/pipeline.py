"""`AugmentationPipeline`."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import jax

from mocax.augment.step import check_data
from mocax.augment.traits import step_name
from mocax.base.arrays import Scalar
from mocax.base.backend import batch_jit
from mocax.base.checks import check_choice, check_key
from mocax.base.pytree import Template, partition
from mocax.base.sharding import clip_keys, on_any_mesh, shard_key
from mocax.features.spec import FeatureSpec, packed
from mocax.motion import resolve
from mocax.motion.batching import can_pad_on_host, checked_batch, resized, rounded_up, with_capacity
from mocax.motion.scene import M, Motion, clips_of, is_batch
from mocax.pipeline import files, standard, suggest
from mocax.pipeline.adapt import adapted
from mocax.pipeline.execute import Result, run_batch, run_sample
from mocax.pipeline.printing import described
from mocax.pipeline.standard import Bounds, Default
from mocax.pipeline.step import (
    AugmentationStep,
    Config,
    Nested,
    StepRecord,
    check_clip_suits,
    check_order,
    checked_step,
    final_capacity,
    first_reader,
    given_keywords,
    with_encodings,
)
from mocax.pipeline.survey import Clips
from mocax.pipeline.yaml_file import read_yaml, write_yaml
from mocax.rotations.encoding import CHANNELS
from mocax.skeleton.skeleton import Skeleton, require_skeleton

if TYPE_CHECKING:
    from pybvh import Bvh

# Apart from the labels that the steps' own keys are made with.
_SPEC_LABEL = 2**31 - 1
Records = list[StepRecord]


@jax.tree_util.register_pytree_node_class
class AugmentationPipeline(Nested):
    """A list of steps that run in order, each with its own probability, in one compiled call.

    A pipeline is a pytree. Probabilities, arguments and sampler bounds that are arrays are its
    leaves, and may change without a new compilation. Everything else is static.

    It can be pickled if its functions can, which a lambda cannot. If `skeleton` and a clip's own
    are the same rig but disagree on its pairs or its up axis, a call raises a `ValueError`.

    Args:
        augmentations: The steps. Each is `(fn, prob, kwargs)`, `(fn, prob)`, `(fn, kwargs)` or just
            the function. `fn` may be another pipeline. See `AugmentationStep`.
        representation: How rotations are stored, for clips that do not say. It is passed to the
            steps that name this keyword.
        euler_orders: Each joint's order of Euler angles, passed on in the same way.
        skeleton: The rig for clips that carry none. It is passed to the steps as `fk_topology`. A
            clip's own skeleton takes precedence.
        adaptive: Suit any kind of clip. Steps that the clip cannot take are left out, such as
            rotation noise for keypoints, and keypoints turn and stretch about the body.

    Raises:
        ValueError: If a step is malformed, or a concrete probability or argument is out of range.
        TypeError: If a built-in step is given an argument that it does not have.

    Example:
        >>> speed = {"factor": mocax.Uniform(0.8, 1.2), "num_frames": 64}
        >>> pipeline = mocax.AugmentationPipeline(
        ...     [(mocax.mirror, 0.5), (mocax.speed_perturbation_arrays, speed)]
        ... )
        >>> pipeline(clip, key=key).frame_count
        64
    """

    def __init__(
        self,
        augmentations: Iterable[Any],
        *,
        representation: str | None = None,
        euler_orders: Sequence[str] | None = None,
        skeleton: Skeleton | None = None,
        adaptive: bool = False,
    ) -> None:
        if representation is not None:
            check_choice("representation", representation, CHANNELS)
        if skeleton is not None:
            require_skeleton(skeleton, "skeleton")
        steps = tuple(map(checked_step, augmentations))
        self.__setstate__(
            Config(steps, representation, euler_orders, skeleton, None, bool(adaptive))
        )

    @classmethod
    def standard(
        cls,
        skeleton_info: "Skeleton | Mapping[str, Any] | Bvh",
        *,
        representation: str | Default | None = Default.FROM_CLIP,
        up_axis: str | None = None,
        lateral_axis: str | None = None,
        rotate_angle_range: Bounds | Default | None = Default.FULL_TURN,
        mirror_prob: Scalar | None = 0.5,
        noise_sigma: Scalar | Default | None = Default.ONE_DEGREE,
        noise_correlation_frames: Scalar = 8.0,
        position_noise_sigma: Scalar | None = None,
        position_space: str | None = None,
        speed_factor_range: Bounds | None = (0.8, 1.2),
        num_frames: int | None = None,
        degrees: bool = False,
    ) -> Self:
        """Build the usual pipeline: a turn, a mirror, smooth rotation noise and a speed change.

        It takes every kind of clip. Keypoints get no rotation noise and turn about the body, and
        2D keypoints do not turn. `suggest` chooses steps and amounts that suit your data.

        Args:
            skeleton_info: The rig: a `Skeleton`, a dict from `get_skeleton_info`, or a `pybvh.Bvh`.
            representation: How the rotations are stored. By default, what each clip says. None is
                for clips of positions alone, and drops the rotation noise.
            up_axis: The signed up axis, such as "+y". By default the rig's.
            lateral_axis: The axis that the mirror negates. By default the rig's.
            rotate_angle_range: The `(low, high)` of the angle about the up axis, in radians. By
                default a full turn. None switches the turn off.
            mirror_prob: The probability of a mirror. 0 or None switches it off.
            noise_sigma: The root mean square angle of the rotation noise, in radians. By default
                one degree. None switches it off.
            noise_correlation_frames: Over how many frames that noise is smooth. 0 gives white
                noise.
            position_noise_sigma: The standard deviation of noise on each position, in the clip's
                units. It is off by default, and needs `representation=None`.
            position_space: Which positions get that noise: "joint" or "node".
            speed_factor_range: The `(low, high)` of the speed factor. None switches it off.
            num_frames: Keep a window of this many frames, from anywhere in the clip after its speed
                change. A shorter clip is padded. By default the whole clip is kept, with room for
                the slowest speed.
            degrees: Whether the angles that you pass are in degrees. The defaults mean the same
                either way.

        Returns:
            The pipeline.

        Raises:
            ValueError: If the rig has no left/right pairs and the mirror is on, or if
                `position_noise_sigma` is given for clips with rotations.

        Example:
            >>> pipeline = mocax.AugmentationPipeline.standard(clip.skeleton, num_frames=64)
            >>> [step.fn.__name__ for step in pipeline.augmentations]
            ['rotate_vertical', 'mirror', 'add_joint_rotation_noise', 'speed_perturbation_arrays']
        """
        skeleton, keywords = standard.describe_rig(skeleton_info)
        if isinstance(skeleton_info, Mapping):
            position_space = position_space or skeleton_info.get("position_space")
        if skeleton is not None and up_axis is not None:
            skeleton = skeleton.replace(world_up=None)
        up_axis = up_axis or keywords.get("up_axis")
        keywords["lateral_axis"] = lateral_axis or keywords.get("lateral_axis")
        has_rotations = representation is not None
        sigma = noise_sigma if has_rotations else None
        steps = [
            *standard.yaw_steps(rotate_angle_range, degrees, up_axis),
            *standard.mirror_steps(mirror_prob, skeleton, keywords),
            *standard.rotation_noise_steps(sigma, noise_correlation_frames, degrees, up_axis),
            *standard.keypoint_noise_steps(position_noise_sigma, position_space, has_rotations),
            *standard.speed_steps(speed_factor_range, num_frames, up_axis),
        ]
        name = None if isinstance(representation, Default) else representation
        orders = keywords.get("euler_orders")
        return cls(
            steps, representation=name, euler_orders=orders, skeleton=skeleton, adaptive=True
        )

    @classmethod
    def suggest(
        cls, dataset: Clips, *, num_frames: int | None = None, label: str | None = "label"
    ) -> Self:
        """Measure a training set, and build a pipeline that suits it. No network is trained.

        Print the result to see each step with its amount and the reason for it.

        Args:
            dataset: A `MotionDataset`, or a list of clips or scenes. Leave out the test set. Of a
                large one, 1,500 clips are read, which are the same each time.
            num_frames: How many frames the results have. A labelled action is stretched to that
                length, and other motion gives a window at about its own speed. By default each
                clip keeps its length.
            label: The channel that holds each clip's class. Without it, or with None, only changes
                that leave the motion realistic are chosen.

        Returns:
            An ordinary pipeline.

        Raises:
            ValueError: If the dataset is empty, or lacks a `label` other than the default, or if
                its clips have neither positions nor bones.

        Example:
            >>> dataset = mocax.MotionDataset.from_clips(mocax.samples.clips(8))
            >>> pipeline = mocax.AugmentationPipeline.suggest(dataset, num_frames=32)
            >>> pipeline(clip, key=key).frame_count
            32
        """
        return cls.built(suggest.suggested(dataset, num_frames, label))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, custom: files.Custom = ()) -> Self:
        """Read a pipeline from a YAML file. Nothing in the file is imported or run.

        Args:
            path: A file that `save` or a person wrote.
            custom: Your own steps and sampler functions, which the file may name beside mocax's
                steps. Give a list of functions, or a dict from names to any objects.

        Returns:
            The pipeline.

        Raises:
            ValueError: If the file is malformed. The message names the step and the argument.

        Example:
            >>> with open("mine.yaml", "w") as file:
            ...     print("steps: [reverse_time, {step: mirror, prob: 0.5}]", file=file)
            >>> mocax.AugmentationPipeline.load("mine.yaml")
            AugmentationPipeline([reverse_time (p=1.0), mirror (p=0.5)])
        """
        with files.errors_within(os.fspath(path)):
            return cls.from_dict(read_yaml(path), custom=custom)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, custom: files.Custom = ()) -> Self:
        """Build a pipeline from plain data, such as a part of your own configuration.

        Args:
            data: What `to_dict` returns, or what a pipeline's file holds.
            custom: Your own steps and sampler functions, as in `load`.

        Returns:
            The pipeline.

        Raises:
            ValueError: If `data` is malformed. The message names the step and the argument.

        Example:
            >>> turn = {"step": "rotate_vertical", "angle": {"uniform": [-0.5, 0.5]}}
            >>> mocax.AugmentationPipeline.from_dict({"steps": [turn]})
            AugmentationPipeline([rotate_vertical (p=1.0)])
        """
        return files.Reader(cls, custom).document(data)

    def to_dict(self, *, custom: files.Custom = ()) -> dict[str, Any]:
        """Describe the pipeline in plain data, which JSON or YAML can hold.

        Args:
            custom: A dict of names for what has no name of its own, such as a lambda or a
                `Retargeter`. Any other function goes by its `__name__`.

        Returns:
            A dict from which `from_dict` builds a pipeline that gives the same results.

        Raises:
            ValueError: If a value is traced, or is neither plain data nor named.

        Example:
            >>> mocax.AugmentationPipeline([(mocax.mirror, 0.5)]).to_dict()
            {'version': 1, 'steps': [{'step': 'mirror', 'prob': 0.5}]}
        """
        return files.Writer(custom).document(self.config)

    def save(
        self, path: str | os.PathLike[str], *, custom: files.Custom = (), overwrite: bool = False
    ) -> None:
        """Write the pipeline as a YAML file, which `load` reads and a person can edit.

        Args:
            path: The file.
            custom: Names for what has none, as in `to_dict`.
            overwrite: Replace the file if it exists.

        Raises:
            FileExistsError: If the file exists, and `overwrite` is off.
            ValueError: As in `to_dict`.

        Example:
            >>> mocax.AugmentationPipeline([(mocax.mirror, 0.5)]).save("flip.yaml")
            >>> mocax.AugmentationPipeline.load("flip.yaml")
            AugmentationPipeline([mirror (p=0.5)])
        """
        write_yaml(self.to_dict(custom=custom), path, overwrite)

    @property
    def augmentations(self) -> tuple[AugmentationStep, ...]:
        """The steps, in order."""
        return self.config.steps

    @overload
    def __call__(self, clip: M, *, key: jax.Array, return_params: Literal[False] = False) -> M: ...

    @overload
    def __call__(
        self, clip: M, *, key: jax.Array, return_params: Literal[True]
    ) -> tuple[M, Records]: ...

    def __call__(
        self, clip: M, *, key: jax.Array, return_params: bool = False
    ) -> M | tuple[M, Records]:
        """Augment one clip or scene.

        Args:
            clip: A clip or a scene.
            key: One JAX random key. The result depends only on it and on the clip.
            return_params: Also return what was drawn.

        Returns:
            The augmented clip or scene. With `return_params`, a pair of that and a list with a
            `StepRecord` for each step.

        Raises:
            ValueError: If `clip` is a batch, if it carries a stream that a step cannot handle, or
                if a step mixes clips, which needs `batch`.
        """
        result = _augment_padded(self, self._admitted(clip), check_key(key, ()))
        return (result.motion, result.records) if return_params else result.motion

    @overload
    def batch(
        self,
        batch: M,
        *,
        key: jax.Array,
        return_params: Literal[False] = False,
        chunk_size: int | None = None,
    ) -> M: ...

    @overload
    def batch(
        self,
        batch: M,
        *,
        key: jax.Array,
        return_params: Literal[True],
        chunk_size: int | None = None,
    ) -> tuple[M, Records]: ...

    def batch(
        self,
        batch: M,
        *,
        key: jax.Array,
        return_params: bool = False,
        chunk_size: int | None = None,
    ) -> M | tuple[M, Records]:
        """Augment each clip of a batch with its own draws.

        The result is that of `jax.vmap(pipeline)(batch, key=jax.random.split(key, B))`, but this is
        faster on a CPU and keeps a sharded batch sharded. Steps that mix two clips draw each clip's
        partner from its own shard of the batch.

        A CPU takes one clip at a time on a single device, and within each shard of an Explicit mesh
        or a `shard_map`. Anywhere else a loop would gather a sharded batch, so the whole batch is
        taken at once. The choice follows the platform that is being compiled for, so `jax.export`
        may target a GPU from a CPU, and its batch size may be symbolic. Every kind of key works: an
        rbg key is first hashed to a Threefry key.

        Args:
            batch: A batch of clips or scenes, as from `stack`.
            key: One JAX random key, or (B,) keys, one for each clip.
            return_params: Also return what was drawn.
            chunk_size: How many clips to work on at a time. By default that is one on a single CPU
                device, and the whole batch anywhere else.

        Returns:
            The augmented batch. With `return_params`, a pair of that and a list with a `StepRecord`
            for each step.

        Raises:
            ValueError: If `batch` is a single clip, or carries a stream that a step cannot handle.

        Example:
            >>> pipeline = mocax.AugmentationPipeline([(mocax.mirror, 0.5)])
            >>> pipeline.batch(mocax.stack([clip] * 4), key=key).mirrored.shape
            (4,)
        """
        keys, chunk_size = checked_batch(batch, check_key(key), chunk_size)
        result = _augment_for(self, batch, keys, chunk_size, None, bool(return_params))
        return (result.motion, result.records) if return_params else result.motion

    def pack(
        self, motion: Motion, spec: FeatureSpec, *, key: jax.Array, return_params: bool = False
    ) -> Any:
        """Augment motion and pack it into a tensor, in one compiled call.

        It gives the same as applying `spec` to the augmented motion, but saves converting the
        rotations back and forth in between.

        Args:
            motion: A clip, a scene, or a batch of either.
            spec: What to pack. If it is random, its draws are independent of those of the steps.
            key: A JAX random key, or for a batch one key for each clip.
            return_params: Also return what was drawn.

        Returns:
            The tensor and its mask, as from `spec`. With `return_params`, a list with a
            `StepRecord` for each step comes third.

        Example:
            >>> spec = mocax.FeatureSpec(["joint_rot"], num_frames=32)
            >>> tensor, mask = mocax.AugmentationPipeline([mocax.mirror]).pack(clip, spec, key=key)
            >>> tensor.shape
            (32, 84)
        """
        if is_batch(motion):
            keys = checked_batch(motion, check_key(key), None)[0]
            _, records, tensors = _augment_for(self, motion, keys, None, spec, bool(return_params))
        else:
            clip = self._admitted(motion)
            _, records, tensors = _augment_padded(self, clip, check_key(key, ()), spec)
        return (*tensors, records) if return_params else tensors

    def then(self, *steps: Any) -> Self:
        """Make a longer pipeline. The existing steps keep their random draws.

        Args:
            *steps: The steps to add at the end, in any form that the constructor takes.

        Returns:
            A new pipeline. This one does not change.

        Example:
            >>> mocax.AugmentationPipeline([(mocax.mirror, 0.5)]).then(mocax.reverse_time)
            AugmentationPipeline([mirror (p=0.5), reverse_time (p=1.0)])
        """
        config = self.config
        if config.choice is not None:
            return type(self)([self, *steps])
        return self.built(config._replace(steps=(*config.steps, *map(checked_step, steps))))

    def _admitted(self, sample: Motion) -> Motion:
        """Make the checks that need concrete values, before the sample is traced."""
        resolve.require_one(sample, "a pipeline")
        config = adapted(self.config, clips_of(sample))
        check_clip_suits(config, clips_of(sample))
        if step := first_reader(config, sample):
            check_data(sample, given_keywords(step))
        return sample

    def __len__(self) -> int:
        return len(self.augmentations)

    def __repr__(self) -> str:
        steps = ", ".join(f"{step_name(step.fn)} (p={step.prob})" for step in self.augmentations)
        return f"AugmentationPipeline([{steps}])"

    def __str__(self) -> str:
        return described(self.config)

    def __getstate__(self) -> Config:
        return self.config

    def __setstate__(self, config: Config) -> None:
        with_encodings(config)
        check_order(config)
        self._arrays, self._template = partition(config)

    @classmethod
    def built(cls, config: Config) -> Self:
        """:meta private:"""
        pipeline = object.__new__(cls)
        pipeline.__setstate__(config)
        return pipeline

    def tree_flatten(self) -> tuple[tuple[Any, ...], Template]:
        return self._arrays, self._template

    @classmethod
    def tree_unflatten(cls, template: Template, arrays: Iterable[Any]) -> Self:
        pipeline = object.__new__(cls)
        pipeline._arrays, pipeline._template = tuple(arrays), template
        return pipeline

    @property
    def config(self) -> Config:
        """The steps and the defaults, as the modules that run them take them.

        :meta private:
        """
        return self._template.fill(self._arrays)


def _augment_padded(
    pipeline: AugmentationPipeline, sample: Motion, key: jax.Array, spec: FeatureSpec | None = None
) -> Result:
    """Outside `jit`, pad the sample to a round capacity, so that many lengths compile as one."""
    can_pad = can_pad_on_host(pipeline, sample, key) and (spec is None or spec.num_frames)
    config = adapted(pipeline.config, clips_of(sample))
    capacity = final_capacity(config, sample.frame_count) if can_pad else None
    if capacity is None:
        return _augment_sample(pipeline, sample, key, spec)
    padded = with_capacity(sample, rounded_up(sample.frame_count))
    motion, records, derived = _augment_sample(pipeline, padded, key, spec)
    return Result(with_capacity(motion, capacity), [_cut(x, capacity) for x in records], derived)


def _cut(record: StepRecord, capacity: int) -> StepRecord:
    visible = None if record.visible is None else resized(record.visible, capacity, -2)
    steps = [_cut(step, capacity) for step in record.steps]
    return dataclasses.replace(record, visible=visible, steps=steps)


# Compiled here too, since a `cond` run outside `jit` would be compiled again on every call.
@jax.jit
def _augment_sample(
    pipeline: AugmentationPipeline, sample: Motion, key: jax.Array, spec: FeatureSpec | None = None
) -> Result:
    def run(pipeline: AugmentationPipeline, sample: Motion, key: jax.Array) -> Result:
        then = functools.partial(packed, spec, _spec_key(key)) if spec else None
        return run_sample(adapted(pipeline.config, clips_of(sample)), sample, key, then)

    return on_any_mesh(run, pipeline, sample, shard_key(key, clips_of(sample).root_pos))


@batch_jit("chunk_size")
def augment_batch(
    pipeline: AugmentationPipeline,
    batch: Motion,
    key: jax.Array | None,
    chunk_size: int | None,
    spec: FeatureSpec | None = None,
    spec_keys: jax.Array | None = None,
) -> Result:
    """With a `spec`, the result's `derived` is its tensor and mask, drawn with any `spec_keys`."""
    keys = clip_keys(key, batch.length)
    if spec is not None and spec.is_random and spec_keys is None:
        spec_keys = jax.vmap(_spec_key)(keys)
    then = functools.partial(packed, spec) if spec else None
    return run_batch(
        adapted(pipeline.config, clips_of(batch)), batch, keys, chunk_size, then, spec_keys
    )


@batch_jit("chunk_size", "keeps_records")
def _augment_for(
    pipeline: AugmentationPipeline,
    batch: Motion,
    key: jax.Array | None,
    chunk_size: int | None,
    spec: FeatureSpec | None,
    keeps_records: bool,
) -> Result:
    """`augment_batch`, without the results that the caller drops, so that XLA never writes them."""
    motion, records, derived = augment_batch(pipeline, batch, key, chunk_size, spec)
    return Result(None if spec else motion, records if keeps_records else [], derived)


def _spec_key(key: jax.Array) -> jax.Array:
    return jax.random.fold_in(key, _SPEC_LABEL)
