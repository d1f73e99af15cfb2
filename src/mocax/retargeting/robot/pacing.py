"""Limiting how far a robot's hinges turn from one frame to the next."""

import functools
import math
from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import in_one_kernel, materialize
from mocax.kinematics.positions import local_rotations
from mocax.motion.working import hold_last_frame
from mocax.retargeting.robot.plan import RobotPlan
from mocax.retargeting.robot.stand_in import LIMB_ROWS
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.rotations.quaternion import conjugate, multiply

# A hinge may turn as fast as the fastest joint of the source's limb does, and this many radians a
# second faster. Anything more is a jump to another solution.
_SPARE_SPEED = 6.0


class Pace(NamedTuple):
    """How fast a robot may move.

    Attributes:
        allowed: (D, F) how far each angle may be from that in the frame before.
        least: A bound below that, which says how far a jump can spread.
        length: The number of real frames.
    """

    allowed: Array
    least: float
    length: Array

    @classmethod
    def of(
        cls, plan: RobotPlan, turns: Planes, length: Array, fps: float, max_speed: float | None
    ) -> "Pace":
        """`turns` are the world rotations of the stand-in's joints."""
        xp, local = namespace(turns), in_one_kernel(local_rotations(turns, plan.person.parents))
        change = multiply(conjugate(planes.previous_frame(local)), local)
        turned = materialize(2 * planes.quick_norm(change[1:]))
        chest, groups = turned[1:2], np.zeros(len(turned), int)
        paces = [xp.maximum(chest, turned[2:3])]
        for rows in LIMB_ROWS.values():
            groups[np.array(rows)] = 2 * len(paces) - 1 + np.arange(2)
            paces.append(
                functools.reduce(xp.maximum, (turned[x[0] : x[0] + 2] for x in rows), chest)
            )
        own = materialize(xp.concatenate(paces))[groups[plan.followed][plan.freedoms.joints]]
        spare, most = _SPARE_SPEED / fps, (max_speed or math.inf) / fps
        return cls(materialize(xp.minimum(own + spare, most)), min(spare, most), length)

    def applied(self, angles: Array) -> Array:
        """The mean of the highest slow curve below the `angles` and the lowest above them.

        So a jump is spread evenly to both sides, slow angles stay exact, and no limit is passed.
        """
        xp, allowed = namespace(angles, self.allowed), self.allowed
        below = above = hold_last_frame(angles, self.length, axis=1)
        for power in range(math.ceil(math.log2(min(angles.shape[1], math.tau / self.least + 1)))):
            # `allowed` now holds the sum over the `step` frames up to each one.
            step = 2**power
            ahead = _shifted(allowed, -step)
            under = xp.minimum(_shifted(below, step) + allowed, _shifted(below, -step) + ahead)
            over = xp.maximum(_shifted(above, step) - allowed, _shifted(above, -step) - ahead)
            below, above, allowed = in_one_kernel(
                (
                    xp.minimum(below, under),
                    xp.maximum(above, over),
                    allowed + _shifted(allowed, step),
                )
            )
        return hold_last_frame((below + above) / 2, self.length, axis=1)


def _shifted(values: Array, frames: int) -> Array:
    """`values` as they were that many frames earlier. The first and the last repeat."""
    xp, count = namespace(values), values.shape[1]
    edge = values[:, :1] if frames > 0 else values[:, -1:]
    filler = xp.broadcast_to(edge, (len(values), abs(frames)))
    parts = [filler, values[:, : count - frames]] if frames > 0 else [values[:, -frames:], filler]
    return xp.concatenate(parts, axis=1)
