"""Steps that bring a clip, a scene or a plain array to a fixed length by choosing frames."""

from collections.abc import Callable
from typing import Any, overload

import jax
import numpy as np

from mocax.augment.step import picks_frames
from mocax.augment.timing import resample
from mocax.augment.traits import on_excerpts
from mocax.base.arrays import Array, as_array, as_float_array, compute_dtype, namespace
from mocax.base.checks import check_choice, check_count, check_key
from mocax.base.pytree import stack_rows
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene
from mocax.motion.working import WorkingClip, usable_length
from mocax.ops import time
from mocax.ops.excerpts import Retiming
from mocax.ops.time import Picks, even_map, take_frames

_CLIPS = MotionArrays | Scene | WorkingClip


def _cutting(choose: Callable[..., Picks]) -> Callable[..., Retiming]:
    """The `Retiming` of a step that keeps the window that `choose` gives."""

    def retiming(length: Array, *, num_frames: int, key: Any = None, **_: Any) -> Retiming:
        keys = () if key is None else (key,)
        return Retiming.cutting(choose(length, check_count("num_frames", num_frames), *keys))

    return retiming


@on_excerpts(_cutting(time.window))
@picks_frames
def pad(clip: Motion, *, num_frames: int) -> Motion:
    """Give a clip room for exactly `num_frames`, by padding it or by cutting off its end.

    Args:
        clip: A clip or a scene.
        num_frames: The capacity of the result.

    Returns:
        The clip or scene. Its padding repeats the last real frame.

    Example:
        >>> roomy = mocax.pad(clip, num_frames=128)
        >>> roomy.frame_count, int(roomy.length)
        (128, 90)
    """
    length, count = _real_length(clip, "pad"), check_count("num_frames", num_frames)
    return take_frames(clip, time.window(length, count), keeps_start=True)


@on_excerpts(_cutting(time.central_window))
@picks_frames
def center_crop(clip: Motion, *, num_frames: int, world_up: str | None = None) -> Motion:
    """Keep the middle `num_frames` of the real frames.

    Args:
        clip: A clip or a scene.
        num_frames: The capacity of the result. A shorter clip is padded.
        world_up: The signed up axis, such as "+y". By default the skeleton's. It is needed only for
            positions with "first" centring.

    Returns:
        The cropped clip or scene.

    Example:
        >>> mocax.center_crop(clip, num_frames=4).source_frame.tolist()
        [43.0, 44.0, 45.0, 46.0]
    """
    length, count = _real_length(clip, "center_crop"), check_count("num_frames", num_frames)
    return take_frames(clip, time.central_window(length, count), world_up)


@on_excerpts(_cutting(time.random_window))
@picks_frames
def random_crop(
    clip: Motion, *, num_frames: int, key: jax.Array, world_up: str | None = None
) -> Motion:
    """Keep `num_frames` consecutive real frames, from a uniformly random start.

    Args:
        clip: A clip or a scene.
        num_frames: The capacity of the result. A shorter clip is padded.
        key: A JAX random key.
        world_up: The signed up axis, such as "+y". By default the skeleton's. It is needed only for
            positions with "first" centring.

    Returns:
        The cropped clip or scene.

    Example:
        >>> window = mocax.random_crop(clip, num_frames=4, key=key)
        >>> np.diff(window.source_frame).tolist()
        [1.0, 1.0, 1.0]
    """
    length, count = _real_length(clip, "random_crop"), check_count("num_frames", num_frames)
    return take_frames(clip, time.random_window(length, count, check_key(key)), world_up)


_METHODS: dict[str, Any] = {
    "pad": pad,
    "crop": center_crop,
    "resample": resample,
    "resample_linear": resample,
}


@picks_frames
def sample_temporal(
    data: Any,
    clip_length: int,
    num_samples: int = 1,
    mode: str = "train",
    *,
    key: jax.Array | None = None,
    world_up: str | None = None,
) -> Any:
    """Divide a clip into equal segments and take one frame from each, as PYSKL does.

    A clip with fewer frames than segments is looped. If you pack velocities, sample with
    `FeatureSpec(temporal="segments")` instead, which computes them before it drops frames.

    Args:
        data: A clip, a scene, or any array whose first axis is time.
        clip_length: The number of segments, and so of frames in the result.
        num_samples: How many different samples to take.
        mode: "train" draws the frames at random. "test" is the same on every call: one sample takes
            the middles of the segments, and several take different frames.
        key: A JAX random key. Only "train" needs one.
        world_up: The signed up axis, such as "+y". By default the skeleton's. It is needed only for
            positions with "first" centring.

    Returns:
        The sampled clip, scene or array. With more than one sample it has a leading axis.

    Raises:
        ValueError: If the mode is "train" and there is no `key`.

    Example:
        >>> mocax.sample_temporal(clip, 3, mode="test").source_frame.tolist()
        [15.0, 45.0, 75.0]
    """
    check_choice("mode", mode, ("train", "test"))
    data, length = _with_length(data, "sample_temporal")
    count, views = check_count("clip_length", clip_length), check_count("num_samples", num_samples)
    if mode == "train":
        keys = [check_key(key)] if views == 1 else jax.random.split(check_key(key), views)
        chosen = [time.random_segments(length, count, own) for own in keys]
    else:
        chosen = [time.even_segments(length, count, view, views) for view in range(views)]
    samples = [_take(data, frames, world_up) for frames in chosen]
    return samples[0] if views == 1 else stack_rows(samples)


@overload
def sliding_window(
    data: Motion, window_size: int, stride: int = 1, *, world_up: str | None = None
) -> tuple[Motion, Array]: ...


@overload
def sliding_window(data: Array, window_size: int, stride: int = 1) -> Array: ...


def sliding_window(
    data: Any, window_size: int, stride: int = 1, *, world_up: str | None = None
) -> Any:
    """Cut a clip into windows that start at regular intervals.

    Args:
        data: A clip, a scene, or any array whose first axis is time.
        window_size: The number of frames in a window.
        stride: How many frames apart the windows start.
        world_up: The signed up axis, such as "+y". By default the skeleton's. It is needed only for
            positions with "first" centring.

    Returns:
        For an array, the (W, window_size, ...) windows. For a clip or a scene, a batch of W windows
        and (W,) flags that are True where all of a window's frames are real. W follows from the
        capacity, so a padded clip has some windows that are not whole.

    Raises:
        ValueError: If `window_size` is more than the capacity.

    Example:
        >>> windows, is_whole = mocax.sliding_window(clip, 30, stride=20)
        >>> windows.source_frame[:, 0].tolist()
        [0.0, 20.0, 40.0, 60.0]
    """
    data, length = _with_length(data, "sliding_window")
    size, stride = check_count("window_size", window_size), check_count("stride", stride)
    capacity = data.frame_count if isinstance(data, _CLIPS) else len(data)
    if size > capacity:
        raise ValueError(f"window_size={size} is more than the {capacity} frames; pad them first")
    xp = namespace(data)
    starts = xp.arange(0, capacity - size + 1, stride, dtype=np.int32)

    def window_from(start: Array) -> Any:
        return _take(data, time.window(length, size, start), world_up)

    batch = stack_rows([*map(window_from, starts)]) if xp is np else jax.vmap(window_from)(starts)
    return (batch, starts + size <= length) if isinstance(data, _CLIPS) else batch


def standardize_length(
    data: Any, target_length: int, method: str = "pad", pad_value: float = 0.0
) -> Any:
    """Bring a clip or an array to an exact number of frames.

    A clip goes through `pad`, `center_crop` or `resample`. An array is resampled linearly, which
    does not suit rotations.

    Args:
        data: A clip, a scene, or any array whose first axis is time.
        target_length: The number of frames in the result.
        method: "pad" keeps the first frames, "crop" keeps the middle ones, and both pad data that
            is too short. "resample", also called "resample_linear", stretches it.
        pad_value: What an array is padded with. A clip repeats its last frame.

    Returns:
        The clip, scene or array with `target_length` frames.

    Example:
        >>> mocax.standardize_length(np.arange(3.0), 5).tolist()
        [0.0, 1.0, 2.0, 0.0, 0.0]
    """
    check_choice("method", method, _METHODS)
    data, length = _with_length(data, "standardize_length")
    count = check_count("target_length", target_length)
    if isinstance(data, _CLIPS):
        return _METHODS[method](data, num_frames=count)
    if _METHODS[method] is resample:
        data = as_float_array(data, "data")
        wide = compute_dtype(data)
        time_map = even_map(length, np.asarray(count, np.int32), count, wide)
        return time_map.blend(data.astype(wide)).astype(data.dtype)
    chosen = (time.window if method == "pad" else time.central_window)(length, count)
    widths = [(0, count - int(chosen.length))] + [(0, 0)] * (data.ndim - 1)
    return namespace(data).pad(
        data[chosen.frames[: chosen.length]], widths, constant_values=pad_value
    )


def _real_length(clip: Any, caller: str) -> Array:
    if not isinstance(clip, WorkingClip):
        resolve.require_one(clip, caller)
    return usable_length(clip)[0]


def _with_length(data: Any, caller: str) -> tuple[Any, Array]:
    if isinstance(data, _CLIPS):
        return data, _real_length(data, caller)
    array = as_array(data)
    if array.ndim == 0 or len(array) == 0:
        raise ValueError(f"{caller} needs a clip, or an array of frames; got shape {array.shape}")
    return array, np.asarray(len(array), np.int32)


def _take(data: Any, chosen: Picks, world_up: str | None) -> Any:
    if isinstance(data, _CLIPS):
        return take_frames(data, chosen, world_up)
    return namespace(data, chosen).take(data, chosen.frames, axis=0, mode="clip")
