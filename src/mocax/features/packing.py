"""Packing a clip's streams into one array for a model."""

from collections.abc import Sequence

import numpy as np

from mocax.base.arrays import Array, Scalar, jit_unless_numpy
from mocax.base.checks import POSITIVE, check_scalar
from mocax.features.derive import Derivation
from mocax.features.describe import DEFAULT_STREAMS
from mocax.features.spec import FeatureSpec
from mocax.kinematics.contacts import MAX_HEIGHT, MAX_SPEED
from mocax.kinematics.positions import posing_encoding
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, per_person
from mocax.motion.working import nan_unless, zero_padding


def pack_to_flat(
    clip: Motion, center_root: bool = True, *, streams: Sequence[str] = DEFAULT_STREAMS
) -> Array:
    """Pack a clip into one row of numbers for each frame, as sequence models take it.

    A row holds each stream in turn, joint by joint. `describe_features` gives the columns.

    Args:
        clip: A clip or a scene. For a batch, use `jax.vmap` or `FeatureSpec.batch`.
        center_root: Subtract the root's first known position from `root_pos` and the positions.
        streams: The streams to pack, in order, as in `FeatureSpec`.

    Returns:
        A (T, D) array whose padding is zero. A scene gives (M, T, D), with one origin for everyone.

    Raises:
        ValueError: If a stream is unknown, or the clip lacks what it needs.

    Example:
        >>> mocax.pack_to_flat(clip).shape  # the root's position, and 21 quaternions
        (90, 87)
    """
    return FeatureSpec(streams, "flat", center_root=center_root)(clip)[0]


def pack_to_ctv(
    clip: Motion, center_root: bool = True, *, streams: Sequence[str] = DEFAULT_STREAMS
) -> Array:
    """Pack a clip as channels, frames and vertices, as graph networks take it.

    The root's streams, if there are any, go in an extra vertex 0. `describe_graph_features` gives
    the channels.

    Args:
        clip: A clip or a scene. For a batch, use `jax.vmap` or `FeatureSpec.batch`.
        center_root: Subtract the root's first known position from `root_pos` and the positions.
        streams: The streams to pack, in order, as in `FeatureSpec`.

    Returns:
        A (C, T, V) array whose padding is zero. A scene gives (M, C, T, V).

    Raises:
        ValueError: If a stream is unknown, or the clip lacks what it needs.

    Example:
        >>> mocax.pack_to_ctv(clip).shape  # the root's position, and 21 quaternions
        (4, 90, 22)
    """
    return FeatureSpec(streams, "ctv", center_root=center_root)(clip)[0]


def pack_to_tvc(
    clip: Motion, center_root: bool = True, *, streams: Sequence[str] = DEFAULT_STREAMS
) -> Array:
    """Pack a clip as frames, vertices and channels: `pack_to_ctv` with the channels last.

    Args:
        clip: A clip or a scene. For a batch, use `jax.vmap` or `FeatureSpec.batch`.
        center_root: Subtract the root's first known position from `root_pos` and the positions.
        streams: The streams to pack, in order, as in `FeatureSpec`.

    Returns:
        A (T, V, C) array whose padding is zero. A scene gives (M, T, V, C).

    Raises:
        ValueError: If a stream is unknown, or the clip lacks what it needs.

    Example:
        >>> mocax.pack_to_tvc(clip).shape  # the root's position, and 21 quaternions
        (90, 22, 4)
    """
    return FeatureSpec(streams, "tvc", center_root=center_root)(clip)[0]


def foot_contacts(
    clip: Motion, *, max_speed: Scalar = MAX_SPEED, max_height: Scalar = MAX_HEIGHT
) -> Array:
    """Label the frames in which each foot joint is planted on the floor.

    A joint is planted if it is both slow and low. The limits are relative to the length of the leg,
    so the clip's unit and frame rate do not matter. The floor is found from the motion.

    Args:
        clip: A 3D clip or scene with `fps`, and a skeleton that knows its feet and its up axis.
        max_speed: The highest speed of a planted joint, in leg lengths a second.
        max_height: Its greatest height above the floor, in leg lengths.

    Returns:
        (F, K) floats for the K joints of `get_feet`, in that order: 1 where the joint is planted,
        0 where it is not and in the padding, and NaN where the label needs a missing joint. A scene
        gives (M, F, K).

    Raises:
        ValueError: If the frame rate, the feet or the up axis is unknown, or a limit is not
            positive.

    Example:
        >>> contacts = mocax.foot_contacts(mocax.samples.wave())
        >>> contacts.shape, bool(contacts.all())
        ((90, 4), True)
    """
    resolve.require_one(clip, "foot_contacts")
    resolve.require_dims(clip, 3, "foot_contacts")
    speed, speed_ok = check_scalar("max_speed", max_speed, POSITIVE)
    height, height_ok = check_scalar("max_height", max_height, POSITIVE)

    def labels(person: MotionArrays) -> Array:
        posing_encoding(person)
        return _contacts(person, (speed, height), speed_ok & height_ok)

    return per_person(labels, clip)


@jit_unless_numpy()
def _contacts(clip: MotionArrays, limits: tuple[Scalar, Scalar], valid: bool | Array) -> Array:
    derive = Derivation(clip, None, limits)
    labels = zero_padding(derive("foot_contact").filled(np.nan), clip.mask)
    return nan_unless(labels, derive.gaps.is_valid & valid).astype(clip.root_pos.dtype)
