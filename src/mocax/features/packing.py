"""Packing a clip's streams into one array for a model."""

from collections.abc import Sequence

import numpy as np

from mocax.base.arrays import Array, Scalar, jit_unless_numpy
from mocax.base.checks import POSITIVE, check_scalar
from mocax.features.derive import Derivation
from mocax.features.spec import FeatureSpec
from mocax.features.vocabulary import DEFAULT_STREAMS
from mocax.kinematics.contacts import MAX_HEIGHT, MAX_SPEED
from mocax.kinematics.positions import posing_encoding
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.people import per_person
from mocax.motion.scene import Motion
from mocax.motion.working import nan_unless, zero_padding


def pack_to_flat(
    clip: Motion, center_root: bool = True, *, streams: Sequence[str] = DEFAULT_STREAMS
) -> Array:
    """(T, D): each of `streams` in turn, vertex by vertex. Padding frames are zero.

    `center_root` subtracts the root's position in the first frame that has one. A scene gives
    (M, T, D), with one origin for everyone.
    """
    return FeatureSpec(streams, "flat", center_root=center_root)(clip)[0]


def pack_to_ctv(
    clip: Motion, center_root: bool = True, *, streams: Sequence[str] = DEFAULT_STREAMS
) -> Array:
    """(C, T, V), as graph networks take it. The root's streams, if any, add vertex 0."""
    return FeatureSpec(streams, "ctv", center_root=center_root)(clip)[0]


def pack_to_tvc(
    clip: Motion, center_root: bool = True, *, streams: Sequence[str] = DEFAULT_STREAMS
) -> Array:
    """(T, V, C): `pack_to_ctv` with the channels last."""
    return FeatureSpec(streams, "tvc", center_root=center_root)(clip)[0]


def foot_contacts(
    clip: Motion, *, max_speed: Scalar = MAX_SPEED, max_height: Scalar = MAX_HEIGHT
) -> Array:
    """(F, K): 1 where a foot joint is planted, in the order of `get_feet`. Padding is zero.

    It is planted if it moves less than `max_speed` leg lengths a second, and is less than
    `max_height` leg lengths off the floor. A label that needs a missing joint is NaN. A scene gives
    (M, F, K).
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
