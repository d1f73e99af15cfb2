"""Random noise on rotations and positions. It is white, or smooth over `correlation_frames`."""

import functools
import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from mocax.augment.parts import Parts, joints_in, spread
from mocax.augment.rig_keywords import RigKeywords
from mocax.augment.step import augmentation
from mocax.augment.traits import TRACKS, on_excerpts, only_3d
from mocax.base import backend
from mocax.base.arrays import Array, Scalar, is_traced
from mocax.base.backend import in_one_kernel, materialize
from mocax.base.checks import NON_NEGATIVE
from mocax.kinematics.positions import turned_joints
from mocax.motion.working import WorkingClip
from mocax.ops.space import move
from mocax.ops.time import map_of_times
from mocax.rotations import encoding, planes, quaternion
from mocax.rotations.planes import Planes, sincos

# Not compiled whole, since a concrete `correlation_frames` decides what is drawn.
_noise = functools.partial(
    augmentation,
    is_compiled=False,
    perturbs=True,
    sigma=NON_NEGATIVE,
    correlation_frames=NON_NEGATIVE,
)


@on_excerpts()
@only_3d
@_noise(requires="joint_rot")
def add_joint_rotation_noise(
    clip: WorkingClip,
    *,
    sigma: Scalar,
    key: jax.Array,
    correlation_frames: Scalar = 0.0,
    degrees: bool = False,
    parts: Parts | None = None,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Turn every joint by a small random rotation in each frame.

    White noise is a normal angle about a uniformly random axis. Even one degree of it swamps a
    clip's accelerations, so prefer smooth noise if the model sees differences between frames.

    Args:
        clip: A 3D clip or scene with rotations.
        sigma: The root mean square angle in radians, at least 0.
        key: A JAX random key.
        correlation_frames: Over how many frames the noise is smooth, at least 0. Frames `d` apart
            correlate by `exp(-d**2 / (2 * correlation_frames**2))`, and 0 gives white noise.
        degrees: Whether `sigma` is in degrees instead.
        parts: Add noise only to the joints of these parts, named as for `mask_body_parts`.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The noisy clip or scene. Any positions are derived again from the new rotations.

    Raises:
        ValueError: If the clip has no rotations, or has positions but no bones to derive them from.

    Example:
        >>> noisy = mocax.add_joint_rotation_noise(clip, sigma=0.1, key=key)
        >>> angles = mocax.rotations.quat_distance(noisy.joint_rot, clip.joint_rot)
        >>> round(float(np.sqrt(np.mean(angles**2))), 2)
        0.1
    """
    sigma = jnp.asarray(sigma * (math.pi / 180 if degrees else 1), clip.dtype)
    members = None if parts is None else joints_in(clip, parts, "add_joint_rotation_noise")
    count = clip.num_joints if members is None else int(members.sum())

    def smooth() -> Planes:
        return _as_quaternions(_smooth_vectors(key, clip, count, correlation_frames), sigma)

    def white() -> Planes:
        return _at_places(
            functools.partial(_white_turns, key, sigma, count), clip, quaternion.slerp
        )

    turns = _white_or_smooth(white, smooth, correlation_frames)
    turns = turns if members is None else spread(turns, members, (1, 0, 0, 0))
    return turned_joints(clip, turns, "add_joint_rotation_noise")


@on_excerpts()
@_noise(reads_rotations=False)
def add_root_position_noise(
    clip: WorkingClip,
    *,
    sigma: Scalar,
    key: jax.Array,
    correlation_frames: Scalar = 0.0,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Move the whole body by a Gaussian offset in each frame.

    Args:
        clip: A clip or a scene.
        sigma: The standard deviation along each axis, in the clip's units. It must be at least 0.
        key: A JAX random key.
        correlation_frames: Over how many frames the noise is smooth, at least 0. Frames `d` apart
            correlate by `exp(-d**2 / (2 * correlation_frames**2))`, and 0 gives white noise.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The noisy clip or scene. Positions and point tracks move with the root.

    Example:
        >>> noisy = mocax.add_root_position_noise(clip, sigma=0.01, key=key)
        >>> round(float((noisy.root_pos - clip.root_pos).std()), 2)
        0.01
    """
    shift = _jitter(key, clip, 1, sigma, correlation_frames)
    return move(clip, shift, "add_root_position_noise")


@on_excerpts()
@_noise(streams=frozenset({"root_pos", "joint_pos", TRACKS}), requires="joint_pos")
def add_joint_position_noise(
    clip: WorkingClip,
    *,
    sigma: Scalar,
    key: jax.Array,
    correlation_frames: Scalar = 0.0,
    parts: Parts | None = None,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Move each joint by its own Gaussian offset in each frame, like a pose estimator's error.

    Args:
        clip: A clip or a scene with `joint_pos`, and with no rotations or `node_pos`.
        sigma: The standard deviation along each axis, in the clip's units. It must be at least 0.
        key: A JAX random key.
        correlation_frames: Over how many frames the noise is smooth, at least 0. Frames `d` apart
            correlate by `exp(-d**2 / (2 * correlation_frames**2))`, and 0 gives white noise.
        parts: Add noise only to the joints of these parts, named as for `mask_body_parts`.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene with noisy `joint_pos`.

    Raises:
        ValueError: If the clip has no `joint_pos`, or has streams that would no longer match it.

    Example:
        >>> points = mocax.samples.walk(representation=None, include_positions=True)
        >>> noisy = mocax.add_joint_position_noise(points, sigma=0.02, key=key)
        >>> round(float((noisy.joint_pos - points.joint_pos).std()), 2)
        0.02
    """
    return _jitter_stream(clip, "joint_pos", parts, key, sigma, correlation_frames)


@on_excerpts()
@only_3d
@_noise(streams=frozenset({"root_pos", "node_pos", TRACKS}), requires="node_pos")
def add_node_position_noise(
    clip: WorkingClip,
    *,
    sigma: Scalar,
    key: jax.Array,
    correlation_frames: Scalar = 0.0,
    parts: Parts | None = None,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Move each joint and each end site by its own Gaussian offset in each frame.

    Args:
        clip: A 3D clip or scene with `node_pos`, and with no rotations or `joint_pos`.
        sigma: The standard deviation along each axis, in the clip's units. It must be at least 0.
        key: A JAX random key.
        correlation_frames: Over how many frames the noise is smooth, at least 0. Frames `d` apart
            correlate by `exp(-d**2 / (2 * correlation_frames**2))`, and 0 gives white noise.
        parts: Add noise only to the joints of these parts, named as for `mask_body_parts`.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene with noisy `node_pos`.

    Raises:
        ValueError: If the clip has no `node_pos`, or has streams that would no longer match it.

    Example:
        >>> nodes = mocax.samples.walk(
        ...     representation=None, include_positions=True, position_space="node"
        ... )
        >>> noisy = mocax.add_node_position_noise(nodes, sigma=0.02, key=key)
        >>> round(float((noisy.node_pos - nodes.node_pos).std()), 2)
        0.02
    """
    return _jitter_stream(clip, "node_pos", parts, key, sigma, correlation_frames)


def _jitter_stream(
    clip: WorkingClip, stream: str, parts: Parts | None, key: jax.Array, *amounts: Scalar
) -> WorkingClip:
    points = clip.positions[stream]
    if parts is None:
        shifts = _jitter(key, clip, len(points[0]), *amounts)
    else:
        members = clip.rows_for(stream, joints_in(clip, parts, "position noise"))
        shifts = spread(_jitter(key, clip, int(members.sum()), *amounts), members)
    return clip.replace(**{stream: planes.add(points, shifts)})


def _jitter(
    key: jax.Array, clip: WorkingClip, vertices: int, sigma: Scalar, correlation_frames: Scalar
) -> Planes:
    unit = gaussian_field(key, clip, vertices, correlation_frames)[: clip.dims]
    return planes.scale(unit, jnp.asarray(sigma, clip.dtype))


@jax.jit
def _as_quaternions(turns: Planes, sigma: Array) -> Planes:
    return encoding.axis_angle_to_quat(planes.scale(turns, sigma))


# --- Random fields over (vertices, frames), with unit scale.
#
# They are drawn frame by frame, so a real frame's noise does not depend on the capacity, and in 32
# bits, so it does not depend on the clip's dtype either.

# Knots on each side of a frame. The next one's weight would be exp(-9).
_REACH = 3
# Of the values tried, this lets the shortest polynomial fit the normal quantile.
_DEPTH_AT_ZERO = 3.0


def gaussian_field(
    key: jax.Array, clip: WorkingClip, vertices: int, correlation_frames: Scalar
) -> Planes:
    """Vectors with independent standard normal components, white or smooth in time."""

    def white() -> Planes:
        return _at_places(
            functools.partial(_white_vectors, key, clip.dtype, vertices), clip, planes.lerp
        )

    def smooth() -> Planes:
        return planes.scale(_smooth_vectors(key, clip, vertices, correlation_frames), math.sqrt(3))

    return _white_or_smooth(white, smooth, correlation_frames)


def _white_or_smooth(
    white: Callable[[], Planes], smooth: Callable[[], Planes], correlation_frames: Scalar
) -> Planes:
    if is_traced(correlation_frames):
        return planes.where(jnp.equal(correlation_frames, 0), white(), smooth())
    return white() if correlation_frames == 0 else smooth()


def _at_places(
    white: Callable[[Array], Planes], clip: WorkingClip, blend: Callable[..., Planes]
) -> Planes:
    """The `white` noise of each frame. An excerpt's frames lie between those that have a draw."""
    if not clip.is_excerpt:
        # The padding has the last real frame's number, and so repeats its noise.
        return white(jnp.minimum(clip.frames, clip.length - 1))
    before, after, fraction = in_one_kernel(map_of_times(clip.places), on_gpu_too=True)
    return blend(white(before), white(after), fraction[None])


@functools.partial(jax.jit, static_argnames=("dtype", "vertices"))
def _white_vectors(key: jax.Array, dtype: np.dtype, vertices: int, frames: Array) -> Planes:
    """Standard normal vectors from two words each: x and y by Box and Muller's method, and z."""
    first, second = backend.words(key, _counters(frames, vertices))
    radius = jnp.sqrt(-2 * jnp.log((1 + _symmetric_uniform(first >> 9, 23)) / 2))
    spare_bits = (first & 0x1FF) << 9 | second & 0x1FF
    sine, cosine = sincos(math.pi * _symmetric_uniform(spare_bits, 18))
    vectors = *in_one_kernel((radius * cosine, radius * sine)), _normal(second)
    return tuple(x.astype(dtype) for x in vectors)


@functools.partial(jax.jit, static_argnames="joints")
def _white_turns(key: jax.Array, sigma: Array, joints: int, frames: Array) -> Planes:
    """Each joint's quaternion: a normal angle about a uniformly random axis.

    Random bits are the main cost on a CPU, so each is made from two words.
    """
    angle_bits, axis_bits = backend.words(key, _counters(frames, joints))
    height = _symmetric_uniform(axis_bits >> 16, 16).astype(sigma.dtype)
    sine, cosine = sincos(math.pi * _symmetric_uniform(axis_bits & 0xFFFF, 16).astype(sigma.dtype))
    radius = jnp.sqrt(1 - height * height)
    half_sine, w = sincos(_normal(angle_bits).astype(sigma.dtype) * (sigma / 2))
    return in_one_kernel((w, *planes.scale((radius * cosine, radius * sine, height), half_sine)))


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
    indices, weights = materialize(_knot_weights(clip.places, correlation_frames))
    if clip.is_excerpt:
        # Its frames may lie anywhere, so each gets its own copy of the knots that it needs.
        knots = _normals_in_rows(key, indices.ravel(), vertices * 3).astype(clip.dtype)
        indices = np.arange(indices.size, dtype=np.int32).reshape(indices.shape)
    else:
        knots = _normals(key, num_knots * vertices * 3).astype(clip.dtype).reshape(num_knots, -1)
    blend = planes.total(
        jnp.take(knots, indices[i], axis=0, mode="clip") * weights[i, :, None]
        for i in range(2 * _REACH)
    )
    by_frame = materialize(blend).reshape(clip.frame_count, vertices, 3)
    # `planes.split` would be unrolled here, and take as long to compile as five other kernels.
    return in_one_kernel(tuple(by_frame[..., dim].T for dim in range(3)))


def _knot_weights(frames: Array, correlation_frames: Array) -> tuple[Array, Array]:
    """Each frame's nearest knots and their weights, both (2 * _REACH, frames)."""
    spacing = jnp.maximum(correlation_frames, 1)
    # Narrower kernels all give white noise, and zero would give NaN.
    width = jnp.maximum(correlation_frames, 0.1) / spacing
    position = materialize(frames.astype(spacing.dtype)[None] / spacing)
    knots = jnp.floor(position) + jnp.arange(2 * _REACH, dtype=spacing.dtype)[:, None]
    weights = jnp.exp(-jnp.square((knots - (_REACH - 1) - position) / width))
    norms = jnp.sqrt(3 * jnp.square(weights).sum(axis=0, keepdims=True))
    return knots.astype(np.int32), weights / norms


def _normals(key: jax.Array, count: int) -> Array:
    return materialize(jax.random.normal(backend.unrolled(key), (count,), np.float32))


def _normals_in_rows(key: jax.Array, rows: Array, width: int) -> Array:
    """Just these `rows` of what `_normals` gives, if that is laid out in rows of this `width`."""
    counters = rows.astype(np.uint32)[:, None] * width + np.arange(width, dtype=np.uint32)[None]
    # Flat and stored, or the hash would not vectorise.
    first, second = backend.words(key, materialize(counters.ravel()))
    return _normal(first ^ second).reshape(counters.shape)


def _normal(bits: Array) -> Array:
    """A standard normal number from the upper 23 bits of each word."""
    unit, fit = _symmetric_uniform(bits >> 9, 23), _normal_fit()
    depth = jnp.sqrt(materialize(_DEPTH_AT_ZERO - jnp.log((1 - unit) * (1 + unit))))
    offset, factor = map(float, fit.mapparms())
    return materialize(unit * backend.polynomial(fit.coef.tolist(), offset + factor * depth))


@functools.cache
def _normal_fit() -> Polynomial:
    """The normal quantile over `unit`, to 1e-8. XLA's `erf_inv` is slower, and less exact."""

    def ratio(depth: np.ndarray) -> np.ndarray:
        unit = np.sqrt(-np.expm1(_DEPTH_AT_ZERO - depth**2))
        return np.vectorize(NormalDist().inv_cdf)((1 + unit) / 2) / unit

    domain = np.sqrt([_DEPTH_AT_ZERO, _DEPTH_AT_ZERO - math.log(2**-22)])
    return Chebyshev.interpolate(ratio, 15, domain).convert(domain, Polynomial)


def _counters(frames: Array, vertices: int) -> Array:
    """A plane that numbers its entries frame by frame."""
    firsts = frames.astype(np.uint32)[None] * vertices
    return firsts + jnp.arange(vertices, dtype=np.uint32)[:, None]


def _symmetric_uniform(bits: Array, num_bits: int) -> Array:
    """Evenly spaced values strictly between -1 and 1."""
    return (bits.astype(np.int32).astype(np.float32) + 0.5) * 2.0 ** (1 - num_bits) - 1
