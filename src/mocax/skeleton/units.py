"""Units of length, and telling a rig's unit from the size of its body."""

import numpy as np

from mocax.base.checks import POSITIVE, check_choice, check_scalar
from mocax.skeleton.landmarks import count_feet, leg_joints
from mocax.skeleton.skeleton import Skeleton

UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}
# From the pelvis to an ankle, in each unit: from a small child to a giant. A tall adult in inches
# has the numbers of a toddler in centimetres, so from 41 to 45 neither is assumed.
HUMAN_LEGS = {"m": (0.3, 2), "cm": (45, 200), "mm": (300, 2000), "in": (23.6, 41)}


def metres_in(unit: str | float, keyword: str) -> float:
    """The length of a unit, given by its name or in metres. Errors name the argument `keyword`."""
    if isinstance(unit, str):
        check_choice(keyword, unit, UNITS)
        return UNITS[unit]
    return float(check_scalar(keyword, unit, POSITIVE)[0])


def body_size(rig: Skeleton) -> float:
    """The length of all bones together."""
    return float(np.linalg.norm(rig.bone_offsets[1:], axis=-1).sum())


def human_unit(rig: Skeleton) -> float | None:
    """The metres in the usual unit that gives two legs a human length, or None if none does."""
    legs, bones = leg_joints(rig) if count_feet(rig) == 2 else [[]], np.asarray(rig.bone_offsets)
    leg = np.mean([np.linalg.norm(bones[joints], axis=-1).sum() for joints in legs])
    return next((UNITS[unit] for unit, (low, high) in HUMAN_LEGS.items() if low < leg < high), None)
