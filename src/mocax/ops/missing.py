"""Hiding joints, and telling which ones are left."""

from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import in_one_kernel, materialize
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import CONFIDENCE, VISIBLE, Track
from mocax.motion.validation import joint_count
from mocax.motion.working import WorkingClip, hold_last_frame
from mocax.ops.space import recentered_after
from mocax.rotations import planes
from mocax.rotations.planes import Planes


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


class Gaps(NamedTuple):
    """For each row and frame, the last known frame and the next, and how far between it lies.

    Before the first known frame and after the last, both are that frame. A row that is never
    known keeps its own frames.
    """

    start: Array
    end: Array
    share: Array

    def around(self, values: Planes) -> tuple[Planes, Planes, Array]:
        """The `values` at both ends, and the share."""
        values = in_one_kernel(values)
        first, second = (tuple(planes.take_in_rows(x, end) for x in values) for end in self[:2])
        return *in_one_kernel((first, second)), self.share

    def bridged(self, values: Planes) -> Planes:
        """The `values` with their gaps interpolated linearly."""
        return planes.lerp(*self.around(values))


def find_gaps(is_known: Array, dtype: np.dtype) -> Gaps:
    xp, count = namespace(is_known), is_known.shape[1]
    frames = xp.arange(count, dtype=np.int32)[None]
    last, following = planes.nearest_frames(is_known)
    start = xp.where(last >= 0, last, xp.where(following < count, following, frames))
    start, end = in_one_kernel((start, xp.where(following < count, following, start)))
    gone, gap = (x.astype(dtype) for x in (frames - start, xp.maximum(end - start, 1)))
    return Gaps(start, end, xp.clip(gone / gap, 0, 1))


def bridged(known: Array, values: Planes) -> Planes:
    """`values`, interpolated where they are not `known`. A row that never is becomes zero."""
    return find_gaps(known, values[0].dtype).bridged(planes.zero_unless(known, values))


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
