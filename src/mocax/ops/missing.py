"""Hiding joints, and telling which ones are left."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import in_one_kernel, materialize
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import CONFIDENCE, VISIBLE, Track
from mocax.motion.validation import joint_count
from mocax.motion.working import WorkingClip, hold_last_frame
from mocax.ops.space import recentered_after
from mocax.rotations import planes


def known_joints(clip: WorkingClip) -> Array:
    """(J, F) False where a joint is missing: its confidence is zero, or its position is NaN."""
    xp, count = namespace(clip), joint_count(clip)
    known = (np.arange(count)[:, None] > 0) | clip.has_root[None]
    for name, points in clip.positions.items():
        is_number = ~xp.isnan(planes.total(points))
        if name == "joint_pos" or len(is_number) == count:
            known = known & is_number
        elif clip.skeleton is not None:
            known = known & is_number[np.array(clip.skeleton.bone_nodes[:count])]
    return materialize(known if clip.known is None else known & clip.known)


def known_rows(clip: WorkingClip, stream: str) -> Array:
    """For each entry of a stream's planes, whether it is neither missing nor NaN."""
    is_number = ~namespace(clip).isnan(planes.total(clip.streams[stream]))
    return is_number if clip.known is None else is_number & clip.rows_for(stream, clip.known)


class GapFiller(NamedTuple):
    """For each vertex and frame, the nearest known frames on both sides, and the way between them.

    Where only one side has any, both ends are that one.
    """

    ends: tuple[Array, Array]
    fraction: Array
    known: Array

    @classmethod
    def over(cls, known: Array, dtype: np.dtype) -> Self:
        """From (V, F) flags."""
        frames = np.arange(known.shape[1], dtype=np.int32)[None]
        before, after = planes.nearest_frames(known)
        first, last = in_one_kernel(
            (jnp.where(before >= 0, before, after), jnp.where(after < frames.size, after, before))
        )
        span = jnp.maximum(last - first, 1).astype(dtype)
        return cls((first, last), (frames - first).astype(dtype) / span, known)

    def at_ends(self, plane: Array) -> list[Array]:
        """The values there, for the plane's own number of rows. Zero if no frame is known."""
        plane = materialize(jnp.where(self.known[: len(plane)], plane, 0))
        return materialize([planes.take_in_rows(plane, x[: len(plane)]) for x in self.ends])

    def filled(self, plane: Array) -> Array:
        """`plane` with its gaps interpolated linearly."""
        start, end = self.at_ends(plane)
        return start + (end - start) * self.fraction[: len(plane)]


def hide(clip: WorkingClip, hidden: Array, *, keep_values: bool = False) -> WorkingClip:
    """Mark the joints as missing that are `hidden`, which broadcasts to (F, J), or are NaN.

    With `keep_values` they are only marked as not visible, and steps go on using them.
    """
    xp = namespace(clip, hidden)
    shown = hold_last_frame(planes.transposed(known_joints(clip)) & ~hidden, clip.length)
    name, dtype = (VISIBLE, np.dtype(bool)) if keep_values else (CONFIDENCE, clip.dtype)
    if not keep_values and clip.stored_rot is not None and clip.representation is None:
        raise ValueError("a hidden rotation is the identity, so pass representation=")
    new = Track(shown.astype(dtype), "joint")
    if name in clip.tracks:
        new = clip.tracks[name].map(lambda old: xp.where(shown, old, xp.zeros_like(old)))
    out = clip.replace(tracks=clip.tracks | {name: new})
    return out if keep_values else recentered_after(out, clip)


def visible_joints(clip: MotionArrays | WorkingClip) -> Array:
    """(F, J), or (B, F, J) for a batch: False where a joint is hidden, and in the padding."""
    xp = namespace(clip)
    is_real = clip.frames < clip.length if isinstance(clip, WorkingClip) else clip.mask
    visible = xp.broadcast_to(is_real[..., None], (*is_real.shape, joint_count(clip)))
    for name in sorted(clip.tracks.keys() & {CONFIDENCE, VISIBLE}):
        values = clip.tracks[name].values
        visible = visible & (values if name == VISIBLE else values > 0)
    return visible
