"""Turning a clip about the up axis."""

import math
from collections.abc import Sequence

from mocax.augment.builtin import augmentation
from mocax.augment.rigid import turn_about
from mocax.base.arrays import Scalar
from mocax.base.checks import FINITE
from mocax.motion import resolve
from mocax.motion.working import WorkingClip
from mocax.skeleton.skeleton import Skeleton


@augmentation(angle=FINITE)
def rotate_vertical(
    clip: WorkingClip,
    *,
    angle: Scalar,
    up_axis: str | None = None,
    degrees: bool = False,
    representation: str | None = None,
    euler_orders: Sequence[str] | None = None,
    fk_topology: Skeleton | None = None,
) -> WorkingClip:
    """Turn the whole clip by `angle` about the up axis through the world's origin.

    The turn is right-handed about the signed axis, so "+y" and "-y" turn opposite ways.
    """
    up = resolve.up_axis(up_axis, fk_topology or clip.skeleton, "up_axis")
    return turn_about(clip, angle * (math.pi / 180 if degrees else 1), up)
