"""From each person's values to one mean for each clip or scene, or for a whole batch."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax

from mocax.base.arrays import Array, Flag, namespace
from mocax.base.pytree import rows_of
from mocax.kinematics.positions import posing_encoding
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene, is_batch, per_person
from mocax.motion.working import nan_unless

T = TypeVar("T")


class Sum(NamedTuple):
    """Each person's part of a weighted mean, and whether anything was left out of it."""

    total: Array
    weight: Array
    has_gaps: Flag

    def mean(self, *, has_people: bool, pooled: bool) -> Array:
        """It is 0 if there is nothing to measure, but NaN if that is because of gaps."""
        xp, axes = namespace(self), None if pooled else (-1,) * has_people
        weight = xp.sum(self.weight, axis=axes)
        mean = xp.sum(self.total, axis=axes) / xp.where(weight > 0, weight, 1)
        return nan_unless(mean, (weight > 0) | ~xp.any(self.has_gaps, axis=axes))


def require_motion(motion: object, caller: str) -> None:
    if not isinstance(motion, MotionArrays | Scene):
        raise TypeError(
            f"{caller} takes a clip, a scene or a batch of them, got {type(motion).__name__}; "
            "mocax.from_keypoints makes a clip of an array"
        )


def over_everyone(fn: Callable[..., T], motion: Motion, *arguments: Any) -> T:
    """`fn(clip, *arguments)` for each person. The batch's axis comes first, then the people's."""

    def checked(person: MotionArrays, *own: Any) -> T:
        # Checks concrete rotations, which can no longer be seen once the call is traced.
        posing_encoding(person)
        return fn(person, *own)

    def of_sample(sample: Motion, *own: Any) -> T:
        return per_person(checked, sample, *own)

    if not is_batch(motion):
        return of_sample(motion, *arguments)
    if (xp := namespace(motion, arguments)) is not jax.numpy:
        rows = [of_sample(*row) for row in rows_of((motion, *arguments))]
        return jax.tree.map(lambda *x: xp.stack(x), *rows)
    return jax.vmap(of_sample)(motion, *arguments)
