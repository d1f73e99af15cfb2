"""A glTF animation's curves, the frames at which to sample them, and their values there."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mocax.io.gltf.document import Document, Json, field, item, nested, objects
from mocax.io.scene_graph import MAX_POSES, ROTATION, SCALE, TRANSLATION
from mocax.motion.rates import frame_rate
from mocax.rotations import quat_slerp
from mocax.skeleton.voting import group_by

PROPERTIES = {"translation": TRANSLATION, "rotation": ROTATION, "scale": SCALE}
# A node, and one of its `PROPERTIES`.
Target = tuple[int, str]

_VALUES_PER_KEY = {"STEP": 1, "LINEAR": 1, "CUBICSPLINE": 3}
_POINTER = re.compile(r"/nodes/(\d{1,9})/(\w+)")
# The rates that animators work at. The first is the one that the VRM specification suggests.
_USUAL_RATES = (30, 24, 25, 60, 50, 120)
# Evenly spaced keys are frames if they are this close, in seconds, and else an animator's poses.
_LONGEST_FRAME = 0.101
# How far a key may lie from its frame, in frames. Some files round times to the millisecond.
_KEY_SLACK = 0.04


class Curve(NamedTuple):
    """The (K,) key times of one property of one node, and its (K, 1 or 3, width) values."""

    target: Target
    interpolation: str
    times: np.ndarray
    values: np.ndarray


class Timeline(NamedTuple):
    """Evenly spaced frames. A key within `slack` frames of one counts as lying on it."""

    start: float
    step: float
    num_frames: int
    fps: float
    slack: float

    def frames_of(self, times: np.ndarray) -> np.ndarray:
        frames = (times - self.start) / self.step
        nearest = np.rint(frames)
        return np.where(np.abs(frames - nearest) <= self.slack, nearest, frames)


def channels_of(animation: Json) -> dict[Target, Json]:
    """The channels that move a node. Those for morph targets or materials are left out."""
    channels = {}
    for channel in objects(animation, "channels"):
        target = field(channel, "target", dict, {})
        node, path = field(target, "node", int, None), target.get("path")
        if path == "pointer":
            pointer = nested(target, "extensions", "KHR_animation_pointer", "pointer")
            match = _POINTER.fullmatch(str(pointer))
            node, path = (int(match[1]), match[2]) if match else (None, None)
        if node is not None and isinstance(path, str) and path in PROPERTIES:
            channels[node, path] = channel
    return channels


def read_curves(
    document: Document, animation: Json, channels: Mapping[Target, Json]
) -> list[Curve]:
    """The curves of `channels`. Those that have the same key times share one array of them."""
    samplers = [item(animation, "samplers", field(x, "sampler", int)) for x in channels.values()]
    inputs = [field(sampler, "input", int) for sampler in samplers]
    if (keys := sum(map(document.count, inputs))) > MAX_POSES:
        raise ValueError(f"its {keys:,} keys are more than the limit of {MAX_POSES:,}")
    known: dict[bytes, np.ndarray] = {}
    times = {x: _key_times(document, x, known) for x in dict.fromkeys(inputs)}
    return [
        _curve(document, target, sampler, times[accessor])
        for target, sampler, accessor in zip(channels, samplers, inputs, strict=True)
        if len(times[accessor])
    ]


def timeline_of(curves: Sequence[Curve], fps: float | None, saved_fps: float | None) -> Timeline:
    """Frames from the first key to the last, at `fps`, or else at a rate that meets every key.

    glTF states no rate. `saved_fps` is what `save` noted, which an editor may have outdated.
    """
    # A curve with one key holds a constant, wherever that key lies.
    lists = {id(curve.times): curve.times for curve in curves if len(curve.times) > 1}
    times = np.sort(np.concatenate(list(lists.values()) or [np.zeros(1)]))
    times = times[np.diff(times, prepend=-np.inf) > 2 * _rounding(times)]
    own = _on_every_key(times, saved_fps)
    if own is not None and fps in (None, own.fps):
        return own
    if fps is None:
        fps = max(round(1 / np.median(np.diff(times))), _USUAL_RATES[0])
    slack = _rounding(times) * fps
    count = int((times[-1] - times[0]) * fps + slack) + 1
    return Timeline(times[0], 1 / fps, count, float(fps), slack)


def sample_into(
    transforms: np.ndarray, rows: Mapping[int, int], curves: Sequence[Curve], timeline: Timeline
) -> None:
    """Write each curve's values into its node's row of the (nodes, frames, 10) `transforms`."""
    for group in group_by(curves, lambda x: (id(x.times), x.interpolation, x.target[1])):
        (_, path), interpolation, times, _ = group[0]
        values = np.array([curve.values for curve in group])
        if not (is_finite := np.isfinite(values)).all():
            node = group[np.argwhere(~is_finite)[0, 0]].target[0]
            raise ValueError(f"the {path} of node {node} holds NaN or infinity")
        keys, nodes = timeline.frames_of(times), [rows[curve.target[0]] for curve in group]
        sampled = _sampled(keys, values, interpolation, timeline)
        transforms[nodes, :, PROPERTIES[path]] = sampled


def normalize(quats: np.ndarray) -> np.ndarray:
    """Scale quaternions to unit length, in place. Files round them to as few as eight bits."""
    lengths = np.sqrt(np.einsum("...i,...i", quats, quats))[..., None]
    if not lengths.all():
        raise ValueError("one of its rotations is all zeros")
    return np.divide(quats, lengths, out=quats)


def _key_times(document: Document, accessor: int, known: dict[bytes, np.ndarray]) -> np.ndarray:
    stored = document.array(accessor, 1)[:, 0]
    if (key := stored.dtype.char.encode() + stored.tobytes()) not in known:
        if not np.isfinite(stored).all() or (stored[1:] < stored[:-1]).any():
            raise ValueError(f"the key times in accessor {accessor} must be finite and in order")
        known[key] = stored.astype(np.float64)
    return known[key]


def _curve(document: Document, target: Target, sampler: Json, times: np.ndarray) -> Curve:
    interpolation = field(sampler, "interpolation", str, "LINEAR").upper()
    if interpolation not in _VALUES_PER_KEY:
        raise ValueError(f"interpolation {interpolation!r} is none of {list(_VALUES_PER_KEY)}")
    (node, path), output = target, field(sampler, "output", int)
    shape = len(times), _VALUES_PER_KEY[interpolation], 4 if path == "rotation" else 3
    if (count := document.count(output)) != shape[0] * shape[1]:
        raise ValueError(
            f"the {path} of node {node} has {count:,} values for {shape[0]:,} {interpolation} keys"
        )
    return Curve(target, interpolation, times, document.array(output, shape[2]).reshape(shape))


def _on_every_key(times: np.ndarray, saved_fps: float | None) -> Timeline | None:
    """Frames at the saved rate, at that of the closest keys, or at a usual one, if any fits."""
    gaps, since_start = np.diff(times), times - times[0]
    rates = [(1 / fps, float(fps)) for fps in _USUAL_RATES]
    if len(gaps) and gaps.min() < _LONGEST_FRAME:
        # Measured over the whole take, since each time is rounded.
        typical = gaps[gaps < 1.5 * gaps.min()].mean()
        step = since_start[-1] / np.rint(gaps / typical).sum()
        # Among uneven keys, the closest two set the rate only if it is an ordinary one.
        if gaps.max() < 1.5 * step or 19 < 1 / step < 241:
            rates.insert(0, (step, frame_rate(step)))
    for step, fps in [(1 / saved_fps, saved_fps), *rates] if saved_fps else rates:
        frames = since_start / step
        if np.abs(frames - np.rint(frames)).max() < _KEY_SLACK + _rounding(times) / step:
            return Timeline(times[0], step, round(frames[-1]) + 1, fps, 0.5)
    return None


def _rounding(times: np.ndarray) -> float:
    """How far float32, or six decimals, may have moved the sorted `times`, in seconds."""
    return 1e-6 + 2**-23 * max(abs(times[0]), abs(times[-1]))


def _sampled(
    keys: np.ndarray, values: np.ndarray, interpolation: str, timeline: Timeline
) -> np.ndarray:
    """(curves, frames, width) of (curves, keys, 1 or 3, width) `values`. `keys` are in frames."""
    # A spline's key holds the slope that leads in, the value, and the slope that leads out.
    points, frames = values[:, :, values.shape[2] // 2], np.arange(timeline.num_frames)
    if np.array_equal(keys, frames):
        return points
    if interpolation != "CUBICSPLINE" and (points == points[:, :1]).all():
        return points[:, :1]
    points = points.astype(np.float64)
    after = np.searchsorted(keys, frames, side="right")
    # Before its first key and after its last, a curve holds still.
    before, after = np.maximum(after - 1, 0), np.minimum(after, len(keys) - 1)
    if interpolation == "STEP":
        return points[:, before]
    span = (keys[after] - keys[before])[:, None]
    t = (frames - keys[before])[:, None] / np.where(span > 0, span, np.inf)
    start, end = points[:, before], points[:, after]
    if interpolation == "CUBICSPLINE":
        slopes = (1 - t) * values[:, before, 2] - t * values[:, after, 0]
        return (
            start
            + t * t * (3 - 2 * t) * (end - start)
            + t * (1 - t) * span * timeline.step * slopes
        )
    if points.shape[-1] == 4:
        return np.asarray(quat_slerp(normalize(start), normalize(end), t[:, 0]))
    return start + t * (end - start)
