"""Smoothing noisy bones and rotations over time."""

import math
from typing import NamedTuple

from mocax.base.arrays import Array, Scalar, jit_unless_numpy, namespace
from mocax.base.backend import branch, in_one_kernel, materialize
from mocax.motion.working import WorkingClip, hold_last_frame
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes

# A bone this short, as a share of the longest, has no direction.
ZERO_LENGTH = 1e-4
# Seconds. A twist whose evidence has a size of 1 is averaged over about this long.
_TWIST_SMOOTHING = 0.1
# Seconds. With no evidence, a twist returns to zero over about this long.
_RELAXATION = 0.4
_PULL = (_TWIST_SMOOTHING / _RELAXATION) ** 2
# Radians a second at which a twist's evidence counts half, so that a jump is spread over frames.
_FAST_TWIST = 10.0
# How much of no twist is added to a rough one. Twists more than 145 degrees apart meet through it.
_FRONT_BIAS = 0.3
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
        usual: (V, 1) the usual length.
    """

    size: Array
    seconds: Array
    usual: Array


def find_noise(bones: Planes, confidence: Array, clip: WorkingClip) -> BoneNoise:
    """The noise in the (V, F) `bones`, of which those with zero `confidence` are not read."""
    xp, lengths = namespace(bones), materialize(planes.norm(bones))
    # Sensors write a frame of zeros when they lose the body.
    is_seen = (confidence > 0) & (lengths > 0)
    earlier, was_seen = planes.previous_frame((lengths, is_seen))
    has_step = is_seen & was_seen & (clip.frames > 0)[None]
    usual, squared = clip.mean(lengths, is_seen), clip.mean((lengths - earlier) ** 2, has_step)
    size = xp.sqrt(squared + planes.VANISHING)
    # The length of an empty bone is all rounding, which is no reason to smooth its joint.
    is_empty = usual <= ZERO_LENGTH * usual.max(keepdims=True)
    usual = xp.where(usual > 0, usual, 1)
    seconds = xp.clip(_BONE_SMOOTHING * (size / usual - _ROUNDING), 0, _LONGEST_SMOOTHING)
    return in_one_kernel(BoneNoise(size, xp.where(is_empty, 0, seconds), usual))


def smooth_bones(bones: Planes, confidence: Array, noise: BoneNoise, clip: WorkingClip) -> Planes:
    """The (V, F) `bones` with their `noise` smoothed away."""

    def smoothed() -> Planes:
        weight = 1e-6 + confidence / (1 + ((planes.norm(bones) / noise.usual - 1) / _OUTLIER) ** 2)
        return _smoothed(weight, planes.scale(bones, weight), noise.seconds, _NOISE_REACH, clip)

    return branch(noise.seconds.any(), smoothed, bones)


def smooth_rotations(rotations: Planes, seconds: Array, clip: WorkingClip) -> Planes:
    """The (V, F) `rotations`, each row averaged over its (V, 1) `seconds`."""

    def smoothed() -> Planes:
        weight = namespace(rotations).ones_like(rotations[0])
        values = quaternion.make_continuous(rotations)
        average = _smoothed(weight, values, seconds, _NOISE_REACH, clip)
        return in_one_kernel(planes.normalize_or_first_axis(average))

    return branch(seconds.any(), smoothed, rotations)


def smooth_twist(evidence: Planes, is_smoothed: bool, clip: WorkingClip) -> Planes:
    """A twist that follows strong `evidence`, and is carried smoothly across weak evidence.

    Both are (K, F) multiples of a cosine and a sine, and the size of the evidence is its weight.
    Unless it `is_smoothed`, each frame stands alone.
    """
    pulled = evidence[0] + _PULL, evidence[1]
    if not is_smoothed:
        return pulled
    return _smoothed(planes.norm(evidence) + _PULL, pulled, _TWIST_SMOOTHING, 4 * _RELAXATION, clip)


def rough_twist(evidence: Planes, clip: WorkingClip) -> Planes:
    """A unit twist near the smooth one. Between opposite twists it passes through no twist."""
    cosine, sine = smooth_twist(evidence, True, clip)
    return in_one_kernel(planes.direction((cosine + _FRONT_BIAS, sine)))


def refine_twist(twist: Planes, evidence: Planes, clip: WorkingClip) -> Planes:
    """Like `smooth_twist`, but in angles, which are counted from the rough unit `twist`.

    An average of cosines and sines cuts across the circle, and makes most of a wide turn in one
    frame. An average of angles turns evenly, and the rough twist tells it which way round.
    """
    xp, fps = namespace(twist), clip.rate
    pulled = in_one_kernel((evidence[0] + _PULL, evidence[1]))
    step, miss = in_one_kernel(
        (_angle_between(planes.previous_frame(twist), twist), _angle_between(twist, pulled))
    )
    following = xp.pad(step, [(0, 0), (0, 1)])[:, 1:]
    haste = xp.maximum(step**2, following**2) * (fps / _FAST_TWIST) ** 2
    weight = planes.norm(pulled) / (1 + haste)
    # It is the sum of the twist and its change that must turn slowly.
    weighted = weight * miss + (_TWIST_SMOOTHING * fps) ** 2 * (following - step)
    weight, weighted = in_one_kernel((weight, weighted))
    (change,) = _smoothed(weight, (weighted,), _TWIST_SMOOTHING, 2 * _RELAXATION, clip)
    sine, cosine = in_one_kernel(planes.sincos(change))
    return add_twists(twist, (cosine, sine))


def add_twists(a: Planes, b: Planes) -> Planes:
    """The cosine and sine of the sum of two angles, times both their sizes."""
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _angle_between(start: Planes, end: Planes) -> Array:
    return planes.angle_of(*add_twists(end, (start[0], -start[1])))


def _smoothed(
    weight: Array, weighted: Planes, seconds: Scalar, reach: float, clip: WorkingClip
) -> Planes:
    """The least-squares balance of staying near `weighted / weight`, and of changing slowly.

    Where the weight is 1 this averages over about `seconds`. Frames that are more than `reach`
    seconds apart may not affect each other. Cyclic reduction takes log2(frames) passes.
    """
    xp, fps, frames = namespace(weighted), clip.rate, clip.frames[None]
    tie = xp.zeros_like(weighted[0]) + (seconds * fps) ** 2
    to_earlier = xp.where((frames > 0) & (frames < clip.length), tie, 0)
    state = to_earlier, xp.where(frames < clip.length - 1, tie, 0), weight, *weighted
    for power in range(math.ceil(math.log2(max(min(clip.frame_count, reach * fps), 2)))):
        state = _reduced(state, 2**power)
    _, _, total, *sums = state
    return in_one_kernel(tuple(hold_last_frame(x / total, clip.length, axis=1) for x in sums))


@jit_unless_numpy("step")
def _reduced(state: Planes, step: int) -> Planes:
    """Each frame takes over its neighbours' sums, and is then tied to the frames beyond them.

    The `state` holds the ties to the frames `step` earlier and later, the weight, and the sums.
    """
    # A frame's equation may be scaled at will, so the shares are all that a pass has to store.
    shares = in_one_kernel(planes.scale(state, 1 / planes.total(state[:3])), on_gpu_too=True)
    xp, (to_earlier, to_later, *sums) = namespace(state), shares
    earlier = [to_earlier * xp.pad(x, [(0, 0), (step, 0)])[:, :-step] for x in shares]
    later = [to_later * xp.pad(x, [(0, 0), (0, step)])[:, step:] for x in shares]
    return earlier[0], later[1], *map(planes.total, zip(sums, earlier[2:], later[2:], strict=True))
