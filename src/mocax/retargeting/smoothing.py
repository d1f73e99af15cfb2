"""Smoothing noisy bones and rotations over time, and interpolating across missing frames."""

import math
from typing import NamedTuple

import jax
import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import branch, fold, materialize
from mocax.motion.working import WorkingClip, hold_last_frame
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes

_USUAL_RATE = 30.0
# Seconds. A twist whose evidence has a size of 1 is averaged over about this long.
_TWIST_SMOOTHING = 0.1
# Seconds. With no evidence, a twist returns to zero over about this long.
_RELAXATION = 0.5
# A bone is averaged over this many seconds times its noise as a share of its length, up to a limit.
_BONE_SMOOTHING, _LONGEST_SMOOTHING = 0.7, 0.1
_NOISE_REACH = 5 * _LONGEST_SMOOTHING
# Shares of a bone's length: noise that is only rounding, and an error that halves a frame's weight.
_ROUNDING, _OUTLIER = 1e-3, 0.15


class BoneNoise(NamedTuple):
    """How noisy each bone is.

    A real bone keeps its length. So the change of its length from frame to frame measures the
    noise, and a frame where its length is wrong is an outlier.

    Attributes:
        size: (V, 1) the usual change of length.
        seconds: (V, 1) how long to average over. It is zero for exact data.
        weight: (V, F) how much each frame counts, from just above 0 to 1.
    """

    size: Array
    seconds: Array
    weight: Array


def find_noise(bones: Planes, confidence: Array, clip: WorkingClip) -> BoneNoise:
    """The noise in the (V, F) `bones`, of which those with zero `confidence` are not read."""
    xp, lengths = namespace(bones), materialize(planes.norm(bones))
    # Sensors write a frame of zeros when they lose the body.
    is_seen = (confidence > 0) & (lengths > 0)
    earlier, was_seen = planes.previous_frame((lengths, is_seen))
    has_step = is_seen & was_seen & (clip.frames > 0)[None]
    usual, squared = clip.mean(lengths, is_seen), clip.mean((lengths - earlier) ** 2, has_step)
    size = xp.sqrt(squared + planes.VANISHING)
    usual, size = materialize((xp.where(usual > 0, usual, 1), size))
    seconds = xp.clip(_BONE_SMOOTHING * (size / usual - _ROUNDING), 0, _LONGEST_SMOOTHING)
    weight = 1e-6 + confidence / (1 + ((lengths / usual - 1) / _OUTLIER) ** 2)
    return materialize(BoneNoise(size, seconds, weight))


def smooth_bones(bones: Planes, noise: BoneNoise, clip: WorkingClip) -> Planes:
    """The (V, F) `bones` with their `noise` smoothed away."""
    return _smoothed(
        noise.weight, planes.scale(bones, noise.weight), noise.seconds, _NOISE_REACH, clip
    )


def smooth_rotations(rotations: Planes, seconds: Array, clip: WorkingClip) -> Planes:
    """The (V, F) `rotations`, each row averaged over its (V, 1) `seconds`."""
    weight = namespace(rotations).ones_like(rotations[0])
    average = _smoothed(weight, quaternion.make_continuous(rotations), seconds, _NOISE_REACH, clip)
    return planes.normalize_or_first_axis(average)


def smooth_twist(evidence: Planes, is_smoothed: Array, clip: WorkingClip) -> Planes:
    """A twist that follows strong `evidence`, and is carried smoothly across weak evidence.

    Both are (K, F) multiples of a cosine and a sine, and the size of the evidence is its weight.
    In the (K, 1) rows that are not `is_smoothed`, each frame stands alone.
    """
    (cosine, sine), pull = evidence, (_TWIST_SMOOTHING / _RELAXATION) ** 2
    seconds = _TWIST_SMOOTHING * is_smoothed.astype(sine.dtype)
    return _smoothed(
        planes.norm(evidence) + pull, (cosine + pull, sine), seconds, 8 * _RELAXATION, clip
    )


def _smoothed(
    weight: Array, weighted: Planes, seconds: Array, reach: float, clip: WorkingClip
) -> Planes:
    """The least-squares balance of staying near `weighted / weight`, and of changing slowly.

    Where the weight is 1 this averages over about `seconds`. Frames that are more than `reach`
    seconds apart may not affect each other. Cyclic reduction takes log2(frames) passes.
    """
    xp, fps, count = namespace(weighted), clip.fps or _USUAL_RATE, clip.frame_count
    steps = 2 ** np.arange(math.ceil(math.log2(max(min(count, reach * fps), 2))), dtype=np.int32)
    margin, sums = int(steps[-1]), xp.stack([weight, *weighted])

    def reduce(state: Array, step: Array) -> Array:
        # Each frame takes over its neighbours' sums, and is then tied to the frames beyond them.
        shares = state * materialize(1 / (state[:1] + state[1:2] + state[2:3]))
        margins = xp.zeros((*shares.shape[:2], margin), shares.dtype)
        shares = materialize(xp.concatenate([margins, materialize(shares), margins], axis=2))
        earlier = state[:1] * _window(shares, margin - step, count)
        later = state[1:2] * _window(shares, margin + step, count)
        row = np.arange(len(state))[:, None, None]
        return xp.where(row == 0, earlier, xp.where(row == 1, later, state + earlier + later))

    def reduced() -> Array:
        is_tied = xp.stack([clip.frames > 0, clip.frames < clip.length - 1])
        is_tied = (is_tied & (clip.frames < clip.length)[None]).astype(weight.dtype)
        ties = is_tied[:, None] * (seconds[None] * fps) ** 2
        return fold(reduce, xp.concatenate([ties, sums]), steps)[2:]

    sums = branch(seconds.any(), reduced, sums)
    return tuple(materialize(hold_last_frame(sums[1:] / sums[:1], clip.length, axis=2)))


def _window(values: Array, start: Array, count: int) -> Array:
    if isinstance(values, np.ndarray):
        return values[..., start : start + count]
    return jax.lax.dynamic_slice_in_dim(values, start, count, axis=-1)


def around_gaps(values: Planes, is_known: Array) -> tuple[Planes, Planes, Array]:
    """The (K, F) values in the last known frame and in the next, and how far between each lies.

    Before the first known frame and after the last, both are that frame's. A row that is never
    known keeps its values.
    """
    xp, count = namespace(values, is_known), is_known.shape[1]
    frames = xp.arange(count, dtype=np.int32)[None]
    last, following = planes.nearest_frames(is_known)
    start = xp.where(last >= 0, last, xp.where(following < count, following, frames))
    start, end = materialize((start, xp.where(following < count, following, start)))
    stacked = materialize(xp.stack(values))
    gone, gap = (x.astype(stacked.dtype) for x in (frames - start, xp.maximum(end - start, 1)))
    first, second = (
        materialize(xp.take_along_axis(stacked, x[None], axis=2)) for x in (start, end)
    )
    return tuple(first), tuple(second), xp.clip(gone / gap, 0, 1)
