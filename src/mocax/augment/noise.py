"""Random noise on rotations and positions. It is white, or smooth over `correlation_frames`."""

import functools
import math

import jax
import jax.numpy as jnp

from mocax.augment import draws
from mocax.augment.step import augmentation
from mocax.augment.traits import TRACKS, only_3d
from mocax.base.arrays import Scalar
from mocax.base.backend import in_one_kernel
from mocax.base.checks import NON_NEGATIVE
from mocax.kinematics.posing import turned_joints
from mocax.motion.working import WorkingClip
from mocax.ops.rigid import move
from mocax.rotations import axis_angle, planes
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
) -> WorkingClip:
    """Turn every joint about a random axis, by an angle whose RMS is `sigma` at every frame.

    The noise is white, or with `correlation_frames` above 0 smooth over about that many frames.
    Positions are then derived again from the new rotations.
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
) -> WorkingClip:
    """Move the whole body by its own Gaussian offset in each frame, `sigma` along each axis."""
    shift = _jitter(key, clip, 1, sigma, correlation_frames)
    return move(clip, shift, "add_root_position_noise")


@_noise(streams=frozenset({"root_pos", "joint_pos", TRACKS}), requires="joint_pos")
def add_joint_position_noise(
    clip: WorkingClip, *, sigma: Scalar, key: jax.Array, correlation_frames: Scalar = 0.0
) -> WorkingClip:
    """Move each joint by its own Gaussian offset in each frame, like a pose estimator's error."""
    return _jitter_stream(clip, "joint_pos", key, sigma, correlation_frames)


@only_3d
@_noise(streams=frozenset({"root_pos", "node_pos", TRACKS}), requires="node_pos")
def add_node_position_noise(
    clip: WorkingClip, *, sigma: Scalar, key: jax.Array, correlation_frames: Scalar = 0.0
) -> WorkingClip:
    """`add_joint_position_noise` for `node_pos`, end sites included."""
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
    return axis_angle.to_quat(
        in_one_kernel(planes.scale(turns, jnp.asarray(sigma, turns[0].dtype)))
    )
