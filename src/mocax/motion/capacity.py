"""Rounding a clip's capacity up for a call outside `jit`, so that many lengths share a compilation.

A clip's result does not depend on its capacity, so the padding can be cut off again afterwards.
"""

import dataclasses
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, is_traced
from mocax.motion.scene import Motion, Scene, clips_of

M = TypeVar("M", bound=Motion)

# A shorter clip costs no more to run than this, and a longer one costs more to run than to compile.
_SMALLEST, _LARGEST = 64, 2**17


def rounded_up(frame_count: int) -> int:
    """The next power of two."""
    if frame_count > _LARGEST:
        return frame_count
    return max(_SMALLEST, 1 << (frame_count - 1).bit_length())


def can_pad_on_host(*arguments: Any) -> bool:
    """Whether nothing is traced, and no array is split over devices."""
    arrays = [x for x in jax.tree.leaves(arguments) if isinstance(x, jax.Array)]
    return not is_traced(arrays) and all(x.is_fully_replicated for x in arrays)


def with_capacity(sample: M, capacity: int) -> M:
    """A clip or a scene with its last frame repeated, or its padding cut, to `capacity` frames."""
    if sample.frame_count == capacity:
        return sample
    clip, axis = clips_of(sample), int(isinstance(sample, Scene))
    arrays = {**clip.streams, "source_frame": clip.source_frame}
    tracks = {
        name: dataclasses.replace(
            x, values=resized(x.values, x.row_count(capacity, clip.fps), axis)
        )
        for name, x in clip.tracks.items()
    }
    clip = clip._unchecked_replace(
        **{name: resized(x, capacity, axis) for name, x in arrays.items()}, tracks=tracks
    )
    result: Any = sample.with_people(clip) if isinstance(sample, Scene) else clip
    return result


def resized(array: Array, count: int, axis: int) -> Array:
    """The first `count` rows along `axis`, with the last one repeated if there are fewer."""
    if array.shape[axis] == count:
        return array
    rows = np.minimum(np.arange(count), array.shape[axis] - 1)
    if is_traced(array):
        return jnp.take(array, rows, axis=axis)
    # In NumPy, since JAX would compile even a slice for each size.
    taken = np.take(np.asarray(array), rows, axis=axis)
    if not isinstance(array, jax.Array):
        return taken
    return jax.device_put(taken, array.sharding if array.committed else None)
