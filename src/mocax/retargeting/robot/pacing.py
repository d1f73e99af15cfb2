"""Limiting how far a robot's hinges turn from one frame to the next."""

import math

from mocax.base.arrays import Array, namespace
from mocax.base.backend import in_one_kernel
from mocax.motion.working import hold_last_frame


def paced(angles: Array, allowed: Array, least: float, length: Array) -> Array:
    """The (D, F) `angles`, with no step from the frame before that is longer than `allowed`.

    It is the mean of the highest such curve below the angles and the lowest above them. So a jump
    is spread evenly to both sides, angles that are slow enough stay exact, and no limit is passed.
    `least` is a bound below `allowed`, which says how far a jump can spread.
    """
    xp, count = namespace(angles, allowed), angles.shape[1]
    below = above = hold_last_frame(angles, length, axis=1)
    for power in range(math.ceil(math.log2(max(min(count, math.tau / least + 1), 1)))):
        step = 2**power
        # `allowed` now holds the sum over the `step` frames up to each one.
        ahead = _shifted(allowed, -step)
        below, above, allowed = in_one_kernel(
            (
                xp.minimum(
                    below,
                    xp.minimum(_shifted(below, step) + allowed, _shifted(below, -step) + ahead),
                ),
                xp.maximum(
                    above,
                    xp.maximum(_shifted(above, step) - allowed, _shifted(above, -step) - ahead),
                ),
                allowed + _shifted(allowed, step),
            )
        )
    return hold_last_frame((below + above) / 2, length, axis=1)


def _shifted(values: Array, frames: int) -> Array:
    """`values` as they were that many frames earlier. The first and the last repeat."""
    xp, count = namespace(values), values.shape[1]
    edge = values[:, :1] if frames > 0 else values[:, -1:]
    filler = xp.broadcast_to(edge, (len(values), abs(frames)))
    parts = [filler, values[:, : count - frames]] if frames > 0 else [values[:, -frames:], filler]
    return xp.concatenate(parts, axis=1)
