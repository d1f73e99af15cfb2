"""What the recipes share that go all the way from a scene to a graph convolution's tensor."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base import hashing
from mocax.base.arrays import Array
from mocax.base.backend import in_one_kernel, materialize
from mocax.base.checks import (
    Rule,
    check_choice,
    check_count,
    check_key,
    check_scalar,
)
from mocax.base.sharding import on_any_mesh
from mocax.features.gcn_streams import STREAMS, People, Poses, take_streams
from mocax.features.graph import bone_starts
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import checked_batch, map_clips
from mocax.motion.scene import Motion, clips_of
from mocax.motion.validation import joint_count
from mocax.motion.working import bounded_length, nan_unless
from mocax.rotations import euler
from mocax.rotations.planes import Planes
from mocax.skeleton.skeleton import Skeleton


class Sample(NamedTuple):
    """What a recipe makes of one scene: placed poses, and the pose that follows each.

    If there are `picks`, they list which of these frames the tensor holds.
    """

    now: Poses
    then: Poses
    picks: Array | None = None


@dataclasses.dataclass(frozen=True)
class GcnInputs:
    """The checks, the batching and the streams that the recipes share."""

    streams: Sequence[str] = ("joint",)
    _: dataclasses.KW_ONLY
    mode: str = "train"
    num_people: int = 2

    _DIMS: ClassVar[int] = 3
    _COUNTS: ClassVar[tuple[str, ...]] = ()
    _RULES: ClassVar[dict[str, Rule]] = {}

    def __post_init__(self) -> None:
        names = (self.streams,) if isinstance(self.streams, str) else tuple(self.streams)
        for name in names or [None]:
            check_choice("each of streams", name, STREAMS)
        check_choice("mode", self.mode, ("train", "test"))
        fields = vars(self)
        fields |= {x: check_count(x, fields[x]) for x in ("num_people", *self._COUNTS)}
        fields |= {x: float(check_scalar(x, fields[x], y)[0]) for x, y in self._RULES.items()}
        fields["streams"] = names

    def __call__(self, motion: Motion, *, key: jax.Array | None = None) -> Array:
        """Make the model's tensor from one clip or scene.

        Args:
            motion: A clip or a scene of world `joint_pos`, with a skeleton.
            key: A JAX key. Only the mode "train" needs one.

        Returns:
            The tensor, in the order of axes that the class states.

        Raises:
            ValueError: If the clip has no world positions, or the wrong number of coordinates.
        """
        resolve.require_one(motion, type(self).__name__)
        return _of_one(self, motion, check_key(key, ()) if self.mode == "train" else None)

    def batch(
        self, batch: Motion, *, key: jax.Array | None = None, chunk_size: int | None = None
    ) -> Array:
        """Make the model's tensors from a batch, in one compiled call.

        Args:
            batch: Clips or scenes, as `mocax.stack` gives them.
            key: One JAX key, or one for each sample. Only the mode "train" needs it.
            chunk_size: As in `mocax.AugmentationPipeline.batch`.

        Returns:
            The tensors, with the batch's axis first.
        """
        key = check_key(key) if self.mode == "train" else None
        return _of_batch(self, batch, *checked_batch(batch, key, chunk_size))

    def replace(self, **changes: Any) -> Self:
        """Make a copy with some fields changed.

        Args:
            **changes: The new values, by the fields' names.

        Returns:
            The new recipe.
        """
        return dataclasses.replace(self, **changes)

    def _tensor(self, motion: Motion, key: jax.Array | None) -> Array:
        clips = clips_of(motion)
        rig, people = self._checked_rig(clips), People.of(clips)
        length, is_valid = bounded_length(motion.length, clips.frame_count)
        now, then, picks = self._sample(clips, people, length, key)
        values = take_streams(self.streams, now, then, bone_starts(rig), self._DIMS == 2)
        # A bad traced value in an earlier step leaves nothing but NaN, which must show.
        is_valid &= ~(
            jnp.isnan(clips.root_pos[..., 0]).all() & jnp.isnan(people.points[:, 0]).all()
        )
        absent = [(0, 0), (0, self.num_people - values.shape[1]), (0, 0)]
        values = materialize(jnp.pad(nan_unless(values, materialize(is_valid)), absent))
        return self._arranged(values, rig.num_joints, picks).astype(people.points.dtype)

    def _checked_rig(self, clips: MotionArrays) -> Skeleton:
        name = type(self).__name__
        resolve.require_dims(clips, self._DIMS, name)
        if clips.joint_pos is None or clips.position_centering != "world":
            raise ValueError(
                f"{name} needs joint_pos with position_centering='world'; "
                "use from_keypoints, or load with include_positions=True"
            )
        return resolve.rig(clips.skeleton, name)

    def _sample(self, clips: MotionArrays, people: People, length: Array, key: Any) -> Sample:
        raise NotImplementedError

    def _arranged(self, values: Array, num_joints: int, picks: Array | None) -> Array:
        """(C, M, T * V) `values` in the order of the model's tensor, with axes still merged.

        A CPU stores long axes faster than short ones, so they are split after the batch's loop.
        """
        raise NotImplementedError

    def _shape(self, num_joints: int) -> tuple[int, ...]:
        raise NotImplementedError


@jax.jit
def _of_one(inputs: GcnInputs, motion: Motion, key: jax.Array | None) -> Array:
    tensor = on_any_mesh(inputs._tensor, motion, key)
    return tensor.reshape(inputs._shape(joint_count(clips_of(motion))))


@functools.partial(jax.jit, static_argnames="chunk_size")
def _of_batch(
    inputs: GcnInputs, batch: Any, key: jax.Array | None, chunk_size: int | None
) -> Array:
    tensors = map_clips(inputs._tensor, batch, key, chunk_size)
    return tensors.reshape(len(tensors), *inputs._shape(joint_count(clips_of(batch))))


def unit_draws(key: jax.Array, count: int) -> Array:
    return materialize(jax.random.uniform(hashing.unrolled(key), (count,), np.float32))


def turn_of(angles: Array) -> Planes:
    """About X, then Y, then Z."""
    return in_one_kernel(euler.to_quat(tuple(angles[::-1]), ["ZYX"]))
