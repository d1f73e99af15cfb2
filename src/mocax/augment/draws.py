"""Random fields over (vertices, frames), with unit scale.

They are drawn frame by frame, so a real frame's noise does not depend on the capacity, and in
32 bits, so it does not depend on the clip's dtype either.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base import backend
from mocax.base.arrays import Array, Flag, Scalar, is_traced, namespace
from mocax.base.backend import in_one_kernel, materialize
from mocax.base.checks import Rule, check_scalar
from mocax.motion.working import WorkingClip, hold_last_frame
from mocax.rotations import planes
from mocax.rotations.planes import Planes, sincos

# One number, or the ends of a uniform draw.
Range = Scalar | Sequence[Scalar]

# Knots on each side of a frame. The next one's weight would be exp(-9).
_REACH = 3


def checked_range(name: str, value: Range, rule: Rule) -> tuple[Array, Flag]:
    """(2,) the ends of a range, and whether they are good. Raises if they are concrete and bad."""
    is_pair = isinstance(value, Sequence) or np.ndim(value) > 0
    ends: Any = value if is_pair else (value, value)
    if len(ends) != 2:
        raise ValueError(f"{name} must be one number or (low, high), got {value!r}")
    (low, is_low_good), (high, is_high_good) = (check_scalar(name, x, rule) for x in ends)
    if not is_traced(low, high) and low > high:
        raise ValueError(f"{name} must be (low, high), got {value!r}")
    pair = namespace(low, high).asarray([low, high], np.float32)
    return pair, is_low_good & is_high_good & (low <= high)


def gaussian(
    key: jax.Array, clip: WorkingClip, vertices: int, correlation_frames: Scalar
) -> Planes:
    """Vectors with independent standard normal components, white or smooth in time."""

    def white() -> Planes:
        return _white_vectors(key, clip, vertices)

    def smooth() -> Planes:
        return planes.scale(_smooth_vectors(key, clip, vertices, correlation_frames), math.sqrt(3))

    return _white_or_smooth(white, smooth, correlation_frames)


def turns(key: jax.Array, clip: WorkingClip, correlation_frames: Scalar) -> Planes:
    """Each joint's rotation vector, whose RMS angle is 1 at every frame."""
    smooth = functools.partial(_smooth_vectors, key, clip, clip.num_joints, correlation_frames)
    return _white_or_smooth(lambda: _white_turns(key, clip), smooth, correlation_frames)


def _white_or_smooth(
    white: Callable[[], Planes], smooth: Callable[[], Planes], correlation_frames: Scalar
) -> Planes:
    if is_traced(correlation_frames):
        return planes.where(jnp.equal(correlation_frames, 0), white(), smooth())
    return white() if correlation_frames == 0 else smooth()


@functools.partial(jax.jit, static_argnames="vertices")
def _white_vectors(key: jax.Array, clip: WorkingClip, vertices: int) -> Planes:
    """Standard normal vectors from two words each: x and y by Box and Muller's method, and z."""
    first, second = backend.words(key, _counters(clip, vertices))
    radius = jnp.sqrt(-2 * jnp.log((1 + _symmetric_uniform(first >> 9, 23)) / 2))
    spare_bits = (first & 0x1FF) << 9 | second & 0x1FF
    sine, cosine = sincos(math.pi * _symmetric_uniform(spare_bits, 18))
    vectors = *in_one_kernel((radius * cosine, radius * sine)), _normal(second)
    return tuple(x.astype(clip.dtype) for x in vectors)


@jax.jit
def _white_turns(key: jax.Array, clip: WorkingClip) -> Planes:
    """Each joint's rotation vector: a standard normal angle about a uniformly random axis.

    Random bits are the main cost on a CPU, so each vector is made from two words.
    """
    angle_bits, axis_bits = backend.words(key, _counters(clip, clip.num_joints))
    angle = _normal(angle_bits)
    height = _symmetric_uniform(axis_bits >> 16, 16)
    sine, cosine = sincos(math.pi * _symmetric_uniform(axis_bits & 0xFFFF, 16))
    radius = jnp.sqrt(1 - height * height)
    vectors = planes.scale((radius * cosine, radius * sine, height), angle)
    return tuple(x.astype(clip.dtype) for x in vectors)


def _smooth_vectors(
    key: jax.Array, clip: WorkingClip, vertices: int, correlation_frames: Scalar
) -> Planes:
    """Gaussian vectors whose RMS length is 1 at every frame.

    Frames d apart correlate by about exp(-d**2 / (2 * correlation_frames**2)). Each blends the
    nearest few knots, which lie `correlation_frames` apart, so the cost does not grow with it.
    """
    least_spacing = 1 if is_traced(correlation_frames) else max(float(correlation_frames), 1)
    num_knots = math.ceil(clip.frame_count / least_spacing) + 2 * _REACH
    return _blend_knots(key, clip, jnp.asarray(correlation_frames, clip.dtype), num_knots, vertices)


@functools.partial(jax.jit, static_argnames=("num_knots", "vertices"))
def _blend_knots(
    key: jax.Array, clip: WorkingClip, correlation_frames: Array, num_knots: int, vertices: int
) -> Planes:
    knots = _normals(key, num_knots * vertices * 3).astype(clip.dtype).reshape(num_knots, -1)
    indices, weights = materialize(_knot_weights(clip.frame_count, correlation_frames))
    blend = planes.total(
        jnp.take(knots, indices[i], axis=0, mode="clip") * weights[i, :, None]
        for i in range(2 * _REACH)
    )
    by_frame = materialize(blend).reshape(clip.frame_count, vertices, 3)
    return planes.split(hold_last_frame(by_frame, clip.length))


def _knot_weights(frames: int, correlation_frames: Array) -> tuple[Array, Array]:
    """Each frame's nearest knots and their weights, both (2 * _REACH, frames)."""
    spacing = jnp.maximum(correlation_frames, 1)
    # Narrower kernels all give white noise, and zero would give NaN.
    width = jnp.maximum(correlation_frames, 0.1) / spacing
    position = materialize(jnp.arange(frames, dtype=spacing.dtype)[None] / spacing)
    knots = jnp.floor(position) + jnp.arange(2 * _REACH, dtype=spacing.dtype)[:, None]
    weights = jnp.exp(-jnp.square((knots - (_REACH - 1) - position) / width))
    norms = jnp.sqrt(3 * jnp.square(weights).sum(axis=0, keepdims=True))
    return knots.astype(np.int32), weights / norms


def _normals(key: jax.Array, count: int) -> Array:
    return materialize(jax.random.normal(backend.unrolled(key), (count,), np.float32))


def _normal(bits: Array) -> Array:
    """A standard normal number from the upper 23 bits of each word."""
    return materialize(math.sqrt(2) * jax.lax.erf_inv(_symmetric_uniform(bits >> 9, 23)))


def _counters(clip: WorkingClip, vertices: int) -> Array:
    """A plane that numbers its entries frame by frame. Padding repeats the last real frame."""
    frames = jnp.minimum(clip.frames, clip.length - 1).astype(np.uint32)
    return frames[None] * vertices + jnp.arange(vertices, dtype=np.uint32)[:, None]


def _symmetric_uniform(bits: Array, num_bits: int) -> Array:
    """Evenly spaced values strictly between -1 and 1."""
    return (bits.astype(np.int32).astype(np.float32) + 0.5) * 2.0 ** (1 - num_bits) - 1
