"""Making per-frame labels and audio features follow a clip's changes of timing."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, Scalar, as_array, compute_dtype, is_traced, namespace
from mocax.base.checks import POSITIVE, check_choice, check_scalar, report
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene
from mocax.motion.working import hold_last_frame, usable_length
from mocax.ops.time import TimeMap, map_of_times


def align(
    per_frame_array: Any,
    clip: Motion,
    *,
    method: str | None = None,
    rows_per_frame: Scalar = 1.0,
) -> Array:
    """Make per-frame labels or audio features follow a clip that was cropped or retimed.

    Every step records in `source_frame` which frames of the original a clip shows, and this reads
    the array at those frames. An array that must also follow a turn or a mirror belongs in a track;
    see `MotionArrays.with_track`.

    Args:
        per_frame_array: (rows, ...) values that describe the original clip from its first frame.
        clip: The clip or scene after any steps. A scene takes one array for all its people.
        method: "linear" or "nearest". By default floats are interpolated linearly, and any other
            type takes the nearest row.
        rows_per_frame: The array's rate divided by the original clip's frame rate, such as
            100 / 30 for audio features at 100 Hz.

    Returns:
        (F, ...) values, one row for each frame of `clip`. Padding repeats the last real row.

    Raises:
        ValueError: If "linear" is asked of an array that is not float, or the array has too few
            rows. Under `jit`, too few rows give NaN instead, or an integer type's extreme value.

    Example:
        >>> faster = mocax.speed_perturbation_arrays(clip, factor=2.0)
        >>> mocax.align(np.arange(90) // 4, faster)[:6].tolist()
        [0, 0, 1, 1, 2, 2]
    """
    resolve.require_one(clip, "align")
    if isinstance(clip, Scene):
        clip = clip.each_person()[0]
    rows = as_array(per_frame_array)
    if rows.ndim == 0 or len(rows) == 0:
        raise ValueError(f"per_frame_array needs a row for each frame, got shape {rows.shape}")
    is_float = jnp.issubdtype(rows.dtype, jnp.floating)
    method = method or ("linear" if is_float else "nearest")
    check_choice(f"method, for {rows.dtype},", method, ("nearest", "linear")[: 1 + is_float])
    time_map, valid = _row_map(clip, rows_per_frame, len(rows))
    xp = namespace(rows, time_map)
    if method == "linear":
        rows = xp.asarray(rows)
        aligned = time_map.blend(rows.astype(compute_dtype(rows))).astype(rows.dtype)
    else:
        aligned = xp.take(rows, time_map.nearest, axis=0, mode="clip")
    return xp.where(valid, aligned, _no_value(rows.dtype)) if is_traced(valid) else aligned


def _row_map(clip: MotionArrays, rows_per_frame: Scalar, count: int) -> tuple[TimeMap, Any]:
    """Where each frame lies among `count` rows, and whether they all do."""
    rate, rate_ok = check_scalar("rows_per_frame", rows_per_frame, POSITIVE)
    length, length_ok = usable_length(clip)
    frames = hold_last_frame(clip.source_frame.astype(compute_dtype(clip.source_frame)), length)
    xp = namespace(frames, rate)
    times = frames * xp.asarray(rate, frames.dtype)
    # Rates that do not divide leave the last frame short of a row.
    is_covered = (times.min() >= 0) & (times.max() < count)
    message = f"per_frame_array has {count} rows, too few for the frames that the clip shows"
    if is_traced(is_covered):
        report(is_covered, message)
    elif not is_covered:
        raise ValueError(f"{message}; it must describe the original clip")
    times = xp.clip(times, 0, count - 1)
    return map_of_times(times), is_covered & length_ok & rate_ok


def _no_value(dtype: np.dtype) -> np.ndarray:
    """NaN, or what JAX gives for an index out of range where there is none."""
    if jnp.issubdtype(dtype, jnp.integer):
        return np.asarray(np.iinfo(dtype).min or np.iinfo(dtype).max, dtype)
    return np.asarray(np.nan).astype(dtype)
