"""What one frame does not show of a rotation, taken from the frames around it."""

import jax
import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import materialize
from mocax.motion.working import WorkingClip, hold_last_frame
from mocax.rotations import planes
from mocax.rotations.planes import Planes

# Seconds. A twist whose evidence has a size of 1 is averaged over about this long.
_SMOOTHING = 0.1
# Seconds. With no evidence, a twist returns to zero over about this long.
_RELAXATION = 0.5
# Frames further apart than this many seconds have no effect on each other.
_REACH = 8 * _RELAXATION
_USUAL_RATE = 30.0


def steady_twist(evidence: Planes, clip: WorkingClip) -> Planes:
    """A twist that follows strong `evidence`, and is carried smoothly across weak evidence.

    Both are (K, F) multiples of a cosine and a sine, and the size of the evidence is its weight.
    The result is the least-squares balance of the evidence, a small change from frame to frame,
    and a faint pull to zero. Cyclic reduction solves that in log2(F) passes.
    """
    xp, fps, (cosine, sine) = namespace(evidence), clip.fps or _USUAL_RATE, evidence
    pull = (_SMOOTHING / _RELAXATION) ** 2
    sums = xp.stack([planes.norm(evidence) + pull, cosine + pull, sine])
    is_tied = (clip.frames > 0) & (clip.frames < clip.length)
    before = xp.broadcast_to(is_tied.astype(sine.dtype) * (_SMOOTHING * fps) ** 2, sine.shape)
    after, step = _shifted(before, -1), 1
    while step < min(clip.frame_count, _REACH * fps):
        # Each frame takes over its neighbours' sums, and is then tied to the frames beyond them.
        shares = materialize(xp.stack([*sums, before, after]) / (sums[0] + before + after)[None])
        earlier, later = (
            before[None] * _shifted(shares, step),
            after[None] * _shifted(shares, -step),
        )
        sums, before, after = materialize((sums + earlier[:3] + later[:3], earlier[3], later[4]))
        step *= 2
    return materialize(tuple(hold_last_frame(x / sums[0], clip.length, axis=1) for x in sums[1:]))


def around_gaps(values: Planes, is_known: Array) -> tuple[Planes, Planes, Array]:
    """The (K, F) values in the last known frame and in the next, and how far between each lies.

    Before the first known frame and after the last, both are that frame's. A row that is never
    known keeps its values.
    """
    xp, count = namespace(values, is_known), is_known.shape[1]
    frames = xp.arange(count, dtype=np.int32)[None]
    last = _running_maximum(xp.where(is_known, frames, -1))
    following = -_running_maximum(xp.where(is_known, -frames, -count)[:, ::-1])[:, ::-1]
    start = xp.where(last >= 0, last, xp.where(following < count, following, frames))
    end = xp.where(following < count, following, start)
    dtype = values[0].dtype
    share = xp.clip((frames - start).astype(dtype) / xp.maximum(end - start, 1).astype(dtype), 0, 1)
    start, end, values = materialize((start, end, values))
    first, second = (
        tuple(xp.take_along_axis(x, at, axis=1) for x in values) for at in (start, end)
    )
    return first, second, share


def _running_maximum(values: Array) -> Array:
    if namespace(values) is np:
        return np.maximum.accumulate(values, axis=1)
    return jax.lax.cummax(values, axis=1)


def _shifted(values: Array, frames: int) -> Array:
    """`values` that many frames later, with zeros in the frames that this leaves empty."""
    xp, count = namespace(values), values.shape[-1]
    zeros = xp.zeros_like(values[..., : abs(frames)])
    kept = values[..., max(-frames, 0) : count - max(frames, 0)]
    return xp.concatenate([zeros, kept] if frames > 0 else [kept, zeros], axis=-1)
