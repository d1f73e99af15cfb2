"""Random noise on rotations and positions. It is white, or smooth over `correlation_frames`."""

import functools
import math
from typing import Unpack

import jax
import jax.numpy as jnp

from mocax.augment import draws
from mocax.augment.rig_keywords import RigKeywords
from mocax.augment.step import augmentation
from mocax.augment.traits import TRACKS, only_3d
from mocax.base.arrays import Scalar
from mocax.base.backend import in_one_kernel
from mocax.base.checks import NON_NEGATIVE
from mocax.kinematics.positions import turned_joints
from mocax.motion.working import WorkingClip
from mocax.ops.space import move
from mocax.rotations import encoding, planes
from mocax.rotations.planes import Planes

# Not compiled whole, since a concrete `correlation_frames` decides what is drawn.
_noise = functools.partial(
    augmentation,
    is_compiled=False,
    perturbs=True,
    sigma=NON_NEGATIVE,
    correlation_frames=NON_NEGATIVE,
)


@only_3d
@_noise(requires="joint_rot")
def add_joint_rotation_noise(
    clip: WorkingClip,
    *,
    sigma: Scalar,
    key: jax.Array,
    correlation_frames: Scalar = 0.0,
    degrees: bool = False,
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
    turns = draws.turns(key, clip, correlation_frames)
    sigma = sigma * (math.pi / 180 if degrees else 1)
    return turned_joints(clip, _as_quaternions(turns, sigma), "add_joint_rotation_noise")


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


@_noise(streams=frozenset({"root_pos", "joint_pos", TRACKS}), requires="joint_pos")
def add_joint_position_noise(
    clip: WorkingClip,
    *,
    sigma: Scalar,
    key: jax.Array,
    correlation_frames: Scalar = 0.0,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Move each joint by its own Gaussian offset in each frame, like a pose estimator's error.

    Args:
        clip: A clip or a scene with `joint_pos`, and with no rotations or `node_pos`.
        sigma: The standard deviation along each axis, in the clip's units. It must be at least 0.
        key: A JAX random key.
        correlation_frames: Over how many frames the noise is smooth, at least 0. Frames `d` apart
            correlate by `exp(-d**2 / (2 * correlation_frames**2))`, and 0 gives white noise.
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
    return _jitter_stream(clip, "joint_pos", key, sigma, correlation_frames)


@only_3d
@_noise(streams=frozenset({"root_pos", "node_pos", TRACKS}), requires="node_pos")
def add_node_position_noise(
    clip: WorkingClip,
    *,
    sigma: Scalar,
    key: jax.Array,
    correlation_frames: Scalar = 0.0,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Move each joint and each end site by its own Gaussian offset in each frame.

    Args:
        clip: A 3D clip or scene with `node_pos`, and with no rotations or `joint_pos`.
        sigma: The standard deviation along each axis, in the clip's units. It must be at least 0.
        key: A JAX random key.
        correlation_frames: Over how many frames the noise is smooth, at least 0. Frames `d` apart
            correlate by `exp(-d**2 / (2 * correlation_frames**2))`, and 0 gives white noise.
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
    return _jitter_stream(clip, "node_pos", key, sigma, correlation_frames)


def _jitter_stream(clip: WorkingClip, stream: str, key: jax.Array, *amounts: Scalar) -> WorkingClip:
    points = clip.positions[stream]
    return clip.replace(
        **{stream: planes.add(points, _jitter(key, clip, len(points[0]), *amounts))}
    )


def _jitter(
    key: jax.Array, clip: WorkingClip, vertices: int, sigma: Scalar, correlation_frames: Scalar
) -> Planes:
    unit = draws.gaussian(key, clip, vertices, correlation_frames)[: clip.dims]
    return planes.scale(unit, jnp.asarray(sigma, clip.dtype))


@jax.jit
def _as_quaternions(turns: Planes, sigma: Scalar) -> Planes:
    return encoding.axis_angle_to_quat(
        in_one_kernel(planes.scale(turns, jnp.asarray(sigma, turns[0].dtype)))
    )
