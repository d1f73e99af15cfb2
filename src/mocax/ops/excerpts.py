"""Excerpts: a few moments of a clip, to which steps do what they would to the whole clip.

An excerpt is cut at the moments that a pipeline's changes of timing would bring into view, so it
is interpolated only once. What steps need of the rest of the clip travels with it:

- Its track `PLACES` says where each frame lies in the whole clip, which is what noise depends on.
- Its frame 0 is the whole clip's, so a step that reads where the body starts needs no change.

A change of timing alters both. So the track's columns are a queue, with an entry for the clip as it
was cut and one for each such change, and as many leading frames are a queue of first frames.
"""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import PLACES
from mocax.motion.working import WorkingClip
from mocax.ops.time import Picks, take_frames

C = TypeVar("C", bound=MotionArrays | WorkingClip)


class Retiming(NamedTuple):
    """A change of timing in continuous time.

    Attributes:
        length: The new number of frames.
        source: From fractional frames of the new clip to those of the old one that they show.
    """

    length: Array
    source: Callable[[Array], Array]

    @classmethod
    def stretching(cls, old_length: Array, new_length: Array, first: Array | int = 0) -> Self:
        """`new_length` frames spread evenly over `old_length` frames, from the frame `first` on."""

        def source(times: Array) -> Array:
            spans = old_length - 1, jnp.maximum(new_length - 1, 1), first
            old, new, start = (jnp.asarray(x, times.dtype) for x in spans)
            return start + times * (old / new)

        return cls(new_length, source)

    @classmethod
    def cutting(cls, window: Picks) -> Self:
        return cls(window.length, lambda times: times + window.frames[0].astype(times.dtype))

    def then(self, later: "Retiming") -> "Retiming":
        return Retiming(later.length, lambda times: self.source(later.source(times)))


def final_places(times: Array, num_changes: int) -> Array:
    """The `PLACES` of an excerpt that shows these `times` after that many changes of timing."""
    return jnp.pad(times[:, None], [(num_changes + 1, 0), (0, num_changes)])


def places_before(places: Array, change: Retiming) -> Array:
    """The `PLACES` that `after_retiming` turns into these."""
    size, sources = places.shape[1], jnp.maximum(change.source(places[:, 0]), 0)
    earlier = jnp.concatenate([sources[:, None], places[:, :-1]], axis=1)
    return jnp.concatenate([jnp.zeros_like(places[:1]), earlier[: size - 1], earlier[size:]])


def after_retiming(excerpt: C) -> C:
    """What is left to do for a change of timing, which is to advance both queues."""
    size = excerpt.tracks[PLACES].values.shape[1]
    frames = np.array([*range(1, size), 0, *range(size, excerpt.frame_count)], np.int32)
    out = take_frames(excerpt, Picks(frames, excerpt.length))
    places = out.tracks[PLACES].map(lambda values: jnp.roll(values, -1, axis=1))
    return out.replace(tracks=out.tracks | {PLACES: places})  # type: ignore[return-value]
