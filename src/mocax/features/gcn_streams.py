"""The four streams of CTR-GCN and PYSKL, from poses that are read straight out of a clip.

These models see 64 or 100 of a clip's 300 frames. Converting the whole clip to the working form
would take most of the time, so the frames are picked first.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, compute_dtype
from mocax.base.backend import materialize
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import CONFIDENCE
from mocax.ops.time import TimeMap
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes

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


def take_streams(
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
