"""What the loaders share that go from a scene to a graph convolution's tensor."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base import backend
from mocax.base.arrays import Array, compute_dtype
from mocax.base.backend import batch_jit, in_one_kernel, materialize
from mocax.base.checks import (
    Rule,
    check_choice,
    check_count,
    check_key,
    check_scalar,
)
from mocax.base.sharding import on_any_mesh
from mocax.features.graph import bone_starts
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import checked_batch, map_clips
from mocax.motion.scene import Motion, clips_of
from mocax.motion.tracks import CONFIDENCE
from mocax.motion.validation import joint_count
from mocax.motion.working import bounded_length, nan_unless
from mocax.ops.time import TimeMap
from mocax.rotations import encoding, planes, quaternion
from mocax.rotations.planes import Planes
from mocax.skeleton.skeleton import Skeleton

# --- The four streams of CTR-GCN and PYSKL, from poses that are read straight out of a clip.
#
# These models see 64 or 100 of a clip's 300 frames. Converting the whole clip to the working form
# would take most of the time, so the frames are picked first.

STREAMS = ("joint", "bone", "joint_motion", "bone_motion")


class Poses(NamedTuple):
    """(C, M, T * V) `points`, and (1, M, T * V) `scores` that are zero where a joint is missing.

    Frames and joints share one axis, in the order in which clips store them and models take them.
    A CPU then vectorises the reading and the writing, which it cannot do for a full transpose.
    """

    points: Array
    scores: Array

    def map(self, fn: Callable[[Array], Array]) -> Self:
        return jax.tree.map(fn, self)

    def minus(self, other: Self) -> Self:
        """The difference, with the mean of the two scores. It is missing if either is."""
        is_known = (self.scores > 0) & (other.scores > 0)
        scores = jnp.where(is_known, (self.scores + other.scores) / 2, 0)
        return type(self)(self.points - other.points, scores)


class People(NamedTuple):
    """(M, F, V, C) positions and (M, F, V) scores as a clip stores them, padding and all."""

    points: Array
    scores: Array

    @classmethod
    def of(cls, clips: MotionArrays) -> Self:
        """From one clip, or from a scene's people."""
        assert clips.joint_pos is not None
        points = clips.joint_pos.reshape(-1, *clips.joint_pos.shape[-3:])
        if CONFIDENCE not in clips.tracks:
            return cls(points, (~jnp.isnan(points).any(axis=-1)).astype(compute_dtype(points)))
        return cls(points, clips.track(CONFIDENCE).reshape(points.shape[:-1]))

    def known(self, length: Array) -> Array:
        """(M, F, V) False where the score is zero, and in the padding."""
        is_real = np.arange(self.scores.shape[1], dtype=np.int32) < length
        return (self.scores > 0) & is_real[None, :, None]

    def at(self, order: Array, frames: Array) -> Poses:
        """The `frames` of the people in `order`."""
        return _as_poses(*self._planar(*self._rows(order, frames)))

    def between(self, order: Array, times: TimeMap) -> Poses:
        """Poses that are blended from two frames each. The nearer says which joints are known.

        A joint that the further one lacks stays where the nearer has it.
        """
        further = times.before + times.after - times.nearest
        (near, scores), (far, far_scores) = (self._rows(order, x) for x in (times.nearest, further))
        share = jnp.minimum(times.fraction, 1 - times.fraction)[None, :, None]
        near, steps, scores, far_scores = self._planar(
            near, (far - near) * share, scores, far_scores
        )
        has_step = (far_scores > 0) & ~jnp.isnan(steps)
        return _as_poses(materialize(near + jnp.where(has_step, steps, 0)), scores)

    def _rows(self, order: Array, frames: Array) -> list[Array]:
        count, capacity = self.scores.shape[:2]
        rows, dtype = order[:, None] * capacity + frames[None], compute_dtype(self.points)
        flat = (x.reshape(count * capacity, -1) for x in self)
        return [jnp.take(x, materialize(rows), axis=0, mode="clip").astype(dtype) for x in flat]

    def _planar(self, *rows: Array) -> list[Array]:
        size = rows[0].shape[1] * self.scores.shape[-1]
        return [materialize(x).reshape(len(x), size, -1).transpose(2, 0, 1) for x in rows]


def _as_poses(points: Array, scores: Array) -> Poses:
    is_nan = jnp.isnan(planes.total(jnp.split(points, len(points))))
    return Poses(points, materialize(jnp.where(is_nan, 0, scores)))


class Placement(NamedTuple):
    """Every move of a recipe at once: subtract `origin`, then multiply by the matrix `rows`."""

    origin: Planes
    rows: Planes

    @classmethod
    def about(cls, origin: Planes) -> Self:
        return cls(origin, tuple(jnp.eye(len(origin), dtype=origin[0].dtype)))

    def turned(self, turn: Planes) -> Self:
        return self._replace(rows=quaternion.rotate(turn, self.rows))

    def stretched(self, factors: Planes) -> Self:
        return self._replace(rows=tuple(map(jnp.multiply, self.rows, factors)))

    def __call__(self, poses: Poses) -> Poses:
        origin, matrix = materialize(tuple(map(jnp.stack, self)))
        terms = (
            matrix[:, dim, None, None] * (poses.points[dim, None] - origin[dim])
            for dim in range(len(origin))
        )
        return poses._replace(points=planes.total(terms))


def _take_streams(
    names: Sequence[str], now: Poses, then: Poses, starts: Sequence[int], with_scores: bool
) -> Array:
    """(C, M, T * V) the streams `names` side by side, with zero where a value is missing.

    Args:
        now: The poses.
        then: For each, the pose that follows it. Its scores are zero where none does.
        starts: For each joint, the joint at which its bone starts.
        with_scores: Whether each stream ends in a channel of scores.
    """

    def at_starts(values: Array) -> Array:
        joints = np.arange(0, values.shape[-1], len(starts))[:, None] + starts
        return jnp.take(values, joints.ravel().astype(np.int32), axis=-1, mode="clip")

    def bones(poses: Poses) -> Poses:
        return poses.minus(poses.map(at_starts))

    motion = materialize(then.minus(now))
    streams = {
        "joint": now,
        "bone": bones(materialize(now)),
        "joint_motion": motion,
        "bone_motion": bones(motion),
    }
    parts = [
        jnp.where(scores > 0, values, 0)
        for points, scores in map(streams.__getitem__, names)
        for values in (points, *[scores] * with_scores)
    ]
    return jnp.concatenate(materialize(parts))


# --- What the recipes share that go all the way from a scene to a graph convolution's tensor.


class SampledPoses(NamedTuple):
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
        values = _take_streams(self.streams, now, then, bone_starts(rig), self._DIMS == 2)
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

    def _sample(self, clips: MotionArrays, people: People, length: Array, key: Any) -> SampledPoses:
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


@batch_jit("chunk_size")
def _of_batch(
    inputs: GcnInputs, batch: Any, key: jax.Array | None, chunk_size: int | None
) -> Array:
    tensors = map_clips(inputs._tensor, batch, key, chunk_size)
    return tensors.reshape(len(tensors), *inputs._shape(joint_count(clips_of(batch))))


def unit_draws(key: jax.Array, count: int) -> Array:
    return materialize(jax.random.uniform(backend.unrolled(key), (count,), np.float32))


def turn_of(angles: Array) -> Planes:
    """About X, then Y, then Z."""
    return in_one_kernel(encoding.euler_to_quat(tuple(angles[::-1]), ["ZYX"]))
