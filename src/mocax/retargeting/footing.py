"""Keep the target's feet as still on the floor as the source's are.

The two bodies differ in the width of their hips and the lengths of their shins and feet, so a
target's toe wanders about the source's scaled one. While a foot is down, its toe is held at the
mean of that gap, which leaves the target its own stance. Its height is the source's.
"""

from mocax.base.arrays import Array, namespace
from mocax.base.backend import materialize
from mocax.kinematics import planting
from mocax.motion import resolve
from mocax.motion.working import WorkingClip, hold_last_frame
from mocax.retargeting.plan import Plan
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.skeleton.axes import Axis

_BLEND_SECONDS = 0.15


def corrections(
    clip: WorkingClip, plan: Plan, points: Planes, gaps: Planes, up: Axis
) -> tuple[Planes, Planes]:
    """Return how far to move the root, (1, F), and then each ankle, (legs, F).

    Args:
        clip: The source clip.
        plan: The plan, which names the legs.
        points: The world positions of the source's joints and end sites.
        gaps: (legs, F) from each toe of the target to the source's scaled one.
        up: The source's up axis.
    """
    if clip.fps is None:
        raise ValueError(
            "to keep feet planted, retargeting needs the frame rate; "
            "set it with clip.replace(fps=), or pass plant_feet=False"
        )
    xp, rig = namespace(points, gaps), resolve.rig(clip.rig, "retarget")
    feet = [(x.ankle, x.toe)[: 1 + (x.ankle != x.toe < rig.num_joints)] for x in plan.source.legs]
    rig = rig._unchecked_replace(feet=tuple(feet))
    weights = planting.contact_weights(
        planting.feet_down(clip, points, rig, up), clip, _BLEND_SECONDS
    )
    is_known = clip.has_root[None]
    if (has_feet := planting.known_feet([clip], rig)) is not None:
        is_known = is_known & has_feet
    weights, gaps = materialize(
        (xp.where(is_known, weights, 0), tuple(xp.where(is_known, x, 0) for x in gaps))
    )
    level = [dim for dim in range(3) if dim != up.dim]
    is_held = (weights == 1) & (clip.frames < clip.length)[None]
    drifts = dict(
        zip(level, _drifts(tuple(gaps[dim] for dim in level), is_held, clip), strict=True)
    )
    moves = materialize(tuple(weights * drifts.get(dim, gaps[dim]) for dim in range(3)))
    # The root takes what the feet have in common, since a straight leg can reach no further.
    count = xp.maximum(weights.sum(axis=0, keepdims=True), 1)
    shift = materialize(tuple(x.sum(axis=0, keepdims=True) / count for x in moves))
    return shift, planes.subtract(moves, planes.scale(shift, weights))


def raised(points: Planes, height: Array, up: Axis) -> Planes:
    return tuple(x + up.sign * height if dim == up.dim else x for dim, x in enumerate(points))


def _drifts(gaps: Planes, is_held: Array, clip: WorkingClip) -> Planes:
    """Each gap less its mean over its contact. Between contacts, that is interpolated."""
    xp, frames = namespace(gaps, is_held), clip.frames[None]

    def at(values: Array, index: Array) -> Array:
        return xp.take_along_axis(values, xp.clip(index, 0, clip.frame_count - 1), axis=1)

    # Each contact lies between two frames that are not held, or the ends of the clip.
    starts, stops = materialize(planting.nearest_frames(~is_held))
    starts, stops = xp.maximum(starts, -1), xp.minimum(stops, clip.frame_count)
    counts = xp.maximum(stops - starts - 1, 1).astype(clip.dtype)
    before, after = materialize(planting.nearest_frames(is_held))
    fraction = (frames - before).astype(clip.dtype) / xp.maximum(after - before, 1).astype(
        clip.dtype
    )

    def drift(gap: Array) -> Array:
        totals = materialize(xp.cumsum(xp.where(is_held, gap, 0), axis=1))
        sums = at(totals, stops - 1) - xp.where(starts < 0, 0, at(totals, starts))
        own = materialize(xp.where(is_held, gap - sums / counts, 0))
        return hold_last_frame(
            at(own, before) * (1 - fraction) + at(own, after) * fraction, clip.length, 1
        )

    return tuple(map(drift, gaps))
