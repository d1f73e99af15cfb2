"""Random noise on rotations and positions."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from mocax.augment import draws
from mocax.augment.builtin import augmentation
from mocax.augment.rigid import move
from mocax.base.arrays import Scalar, is_traced
from mocax.base.backend import materialize
from mocax.base.checks import NON_NEGATIVE
from mocax.kinematics.forward import place, pose
from mocax.motion import resolve
from mocax.motion.working import WorkingClip
from mocax.rig.axes import Axis
from mocax.rotations import axis_angle, planes, quaternion
from mocax.rotations.planes import Planes
from mocax.skeleton.skeleton import Skeleton


@augmentation(requires="joint_rot", sigma=NON_NEGATIVE, correlation_frames=NON_NEGATIVE)
def add_joint_rotation_noise(
    clip: WorkingClip,
    *,
    sigma: Scalar,
    key: jax.Array,
    correlation_frames: Scalar = 0.0,
    degrees: bool = False,
    representation: str | None = None,
    euler_orders: Sequence[str] | None = None,
    fk_topology: Skeleton | None = None,
    world_up: str | None = None,
) -> WorkingClip:
    """Turn every joint about a random axis, by an angle whose RMS is `sigma` at every frame.

    The noise is white, or with `correlation_frames` above 0 smooth over about that many frames.
    Positions are then derived again from the new rotations.
    """
    assert clip.joint_rot is not None
    turns = _random_turns(key, clip, correlation_frames)
    sigma = sigma * (math.pi / 180 if degrees else 1)
    clip = clip.replace(joint_rot=_turn_joints(clip.joint_rot, turns, sigma))
    if not clip.positions:
        return clip
    rig = resolve.bones(fk_topology or clip.skeleton, "add_joint_rotation_noise")
    return _refresh_positions(clip, rig, *_frame(clip, rig, world_up, "add_joint_rotation_noise"))


@augmentation(sigma=NON_NEGATIVE)
def add_root_position_noise(
    clip: WorkingClip,
    *,
    sigma: Scalar,
    key: jax.Array,
    fk_topology: Skeleton | None = None,
    world_up: str | None = None,
) -> WorkingClip:
    """Move the whole body by its own Gaussian offset in each frame, `sigma` along each axis."""
    caller, rig = "add_root_position_noise", fk_topology or clip.skeleton
    up = _frame(clip, rig, world_up, caller)[1] if clip.positions else None
    return move(clip, _jitter(key, clip, 1, sigma), up, caller)


@augmentation(streams=("root_pos", "joint_pos"), requires="joint_pos", sigma=NON_NEGATIVE)
def add_joint_position_noise(clip: WorkingClip, *, sigma: Scalar, key: jax.Array) -> WorkingClip:
    """Move each joint by its own Gaussian offset in each frame, like a pose estimator's error."""
    return _jitter_stream(clip, "joint_pos", sigma, key)


@augmentation(streams=("root_pos", "node_pos"), requires="node_pos", sigma=NON_NEGATIVE)
def add_node_position_noise(clip: WorkingClip, *, sigma: Scalar, key: jax.Array) -> WorkingClip:
    """`add_joint_position_noise` for `node_pos`, end sites included."""
    return _jitter_stream(clip, "node_pos", sigma, key)


def _jitter_stream(clip: WorkingClip, stream: str, sigma: Scalar, key: jax.Array) -> WorkingClip:
    positions = clip.positions[stream]
    return clip.replace(
        **{stream: planes.add(positions, _jitter(key, clip, len(positions[0]), sigma))}
    )


@functools.partial(jax.jit, static_argnames="vertices")
def _jitter(key: jax.Array, clip: WorkingClip, vertices: int, sigma: Scalar) -> Planes:
    return planes.scale(draws.gaussian(key, clip, vertices), jnp.asarray(sigma, clip.dtype))


def _random_turns(key: jax.Array, clip: WorkingClip, correlation_frames: Scalar) -> Planes:
    if not is_traced(correlation_frames) and correlation_frames == 0:
        return draws.white_turns(key, clip)
    smooth = draws.smooth_turns(key, clip, correlation_frames)
    if not is_traced(correlation_frames):
        return smooth
    return planes.where(jnp.equal(correlation_frames, 0), draws.white_turns(key, clip), smooth)


@jax.jit
def _turn_joints(rotations: Planes, turns: Planes, sigma: Scalar) -> Planes:
    vectors = materialize(planes.scale(turns, jnp.asarray(sigma, turns[0].dtype)))
    return quaternion.multiply(axis_angle.to_quat(vectors), materialize(rotations))


def _frame(
    clip: WorkingClip, rig: Skeleton | None, world_up: str | None, caller: str
) -> tuple[str, Axis | None]:
    """The positions' centring, with the up axis if it needs one."""
    centering = resolve.centering(clip.position_centering, caller)
    return centering, resolve.up_axis(world_up, rig, "world_up") if centering == "first" else None


@functools.partial(jax.jit, static_argnames=("centering", "up"))
def _refresh_positions(
    clip: WorkingClip, rig: Skeleton, centering: str, up: Axis | None
) -> WorkingClip:
    posed = pose(clip, rig, list(clip.positions))
    return clip.replace(
        **{name: place(x, clip.root_pos, centering, up) for name, x in posed.items()}
    )
