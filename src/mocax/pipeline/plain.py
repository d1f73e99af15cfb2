"""Calling a plain function as a step, and doing the bookkeeping that it left undone."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp

from mocax.augment.results import Masked, clip_in, map_result
from mocax.augment.traits import step_name
from mocax.base.arrays import is_traced
from mocax.motion.arrays import MotionArrays
from mocax.motion.missing import filled
from mocax.motion.tracks import CONFIDENCE, HUMANML3D_HEADING, VISIBLE
from mocax.motion.working import WorkingClip, as_arrays, as_working
from mocax.ops.missing import Bridge, visible_joints
from mocax.ops.time import interpolate, map_of_times


def call_plain(fn: Callable[..., Any], clip: MotionArrays, kwargs: Mapping[str, Any]) -> Any:
    """`fn(clip, **kwargs)`, which is a clip, a `Masked` or a `Mixed`."""
    arrays = {k: as_arrays(x) if isinstance(x, WorkingClip) else x for k, x in kwargs.items()}
    bound = functools.partial(fn, **arrays)
    result = bound(clip)
    out = clip_in(result)
    if not isinstance(out, MotionArrays):
        raise TypeError(f"{step_name(fn)} must return a MotionArrays, got {type(result).__name__}")
    # A clip that was built from arrays has a fresh flag, which is a constant.
    is_rebuilt = not is_traced(out.mirrored)
    is_retimed = out.source_frame is not clip.source_frame and out.tracks is clip.tracks
    if clip.tracks and (is_retimed or (is_rebuilt and not out.tracks)):
        if CONFIDENCE in clip.tracks:
            out = clip_in(bound(_with_gaps_held(clip)))
        out = _with_tracks_retimed(bound, clip, out)
    if is_rebuilt:
        out = out.replace(mirrored=clip.mirrored)
    if HUMANML3D_HEADING in out.tracks:
        # The function may have turned the body without it. Zero has the heading worked out again.
        out = out.with_track(HUMANML3D_HEADING, 0 * out.track(HUMANML3D_HEADING), "vector")
    if isinstance(result, Masked):
        out = out.with_track(VISIBLE, result.visible & visible_joints(out))
    return map_result(lambda _: out, result)


def _with_gaps_held(clip: MotionArrays) -> MotionArrays:
    """With its nearest known value for each missing one, which a function may then blend."""
    work = as_working(clip)
    assert work.known is not None
    bridge, streams = Bridge.over(work.known, work.dtype), clip.streams
    nearest = jnp.where(bridge.fraction < 0.5, *bridge.ends)
    for name, values in streams.items():
        frames = work.rows_for(name, nearest).T.reshape(*values.shape[:-1], 1)
        streams[name] = jnp.take_along_axis(values, frames, axis=0, mode="clip")
    return clip._unchecked_replace(**streams)


def _with_tracks_retimed(fn: Any, clip: MotionArrays, out: MotionArrays) -> MotionArrays:
    """Called on frames that are counted from 0, `fn` tells which of them each new frame shows."""
    counted = jnp.arange(clip.frame_count, dtype=clip.source_frame.dtype)
    times = clip_in(fn(clip.replace(source_frame=counted, tracks={}))).source_frame
    nowhere = jnp.zeros((clip.frame_count, 3), clip.root_pos.dtype)
    path = as_working(MotionArrays(root_pos=nowhere, length=clip.length, fps=clip.fps))
    time_map = map_of_times(times.astype(path.dtype))
    moved = interpolate(path.replace(tracks=clip.tracks), time_map, out.length, fps=out.fps)
    return filled(out.replace(tracks=moved.tracks))
