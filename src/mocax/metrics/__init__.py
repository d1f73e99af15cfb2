"""Errors against a reference, and measures of a motion alone. docs/metrics.md describes them."""

from mocax.metrics.errors import (
    acceleration_error,
    geodesic_error,
    mpjpe,
    pa_mpjpe,
    velocity_error,
)
from mocax.metrics.measures import (
    bone_length_drift,
    floor_penetration,
    foot_skate,
    foot_sliding,
    jerk,
)
from mocax.metrics.touch import contact_error, self_penetration

__all__ = [
    "acceleration_error",
    "bone_length_drift",
    "contact_error",
    "floor_penetration",
    "foot_skate",
    "foot_sliding",
    "geodesic_error",
    "jerk",
    "mpjpe",
    "pa_mpjpe",
    "self_penetration",
    "velocity_error",
]
