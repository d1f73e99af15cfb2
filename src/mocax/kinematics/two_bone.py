"""Inverse kinematics for a limb of two bones, in closed form, on planes in the world's frame."""

from mocax.base.arrays import Array, namespace
from mocax.base.backend import in_one_kernel, materialize
from mocax.rotations import arcs, axis_angle, planes, quaternion
from mocax.rotations.planes import Planes
from mocax.rotations.trig import angle_of

# A knee within about this many radians of straight takes only part of its turn: there its axis
# is unsure, and a small change of reach would make it pop.
_STIFF_BEND = 0.3
# The share of a knee's bend, as 1 - cos, that straightening it may use up.
_SLACK = 0.9


def reach(
    upper: Planes, lower: Planes, target: Planes, slack_dim: int | None = None
) -> tuple[Planes, Planes]:
    """The turns that take the end of two bones to `target`: the knee's, and then the hip's.

    A stiff limb ends short of it or beyond it. With a `slack_dim`, it misses along that axis alone.
    """
    bend = in_one_kernel(_knee_turn(upper, lower, planes.dot(target, target)))
    bent = planes.add(upper, quaternion.rotate(bend, lower))
    if slack_dim is not None:
        target = _at_distance(target, planes.dot(bent, bent), slack_dim)
    directions = in_one_kernel((planes.direction(bent), planes.direction(target)))
    return bend, in_one_kernel(arcs.shortest_arc(*directions))


def stiffness(upper: Planes, lower: Planes) -> Array:
    """The share of a change in reach that `reach` leaves undone: 1 for a straight limb."""
    normal = planes.cross(planes.direction(upper), planes.direction(lower))
    return _STIFF_BEND**2 / (planes.dot(normal, normal) + _STIFF_BEND**2)


def _at_distance(point: Planes, squared: Array, dim: int) -> Planes:
    """Move `point` along the axis `dim` to that `squared` distance, unless it would go far."""
    xp, own = namespace(point, squared), point[dim] * point[dim]
    growth = (squared - planes.dot(point, point)) / (own + 0.01 * squared + planes.VANISHING)
    factor = xp.sqrt(1 + xp.clip(growth, -0.5, 0.5))
    return tuple(x * factor if i == dim else x for i, x in enumerate(point))


def _knee_turn(upper: Planes, lower: Planes, squared_reach: Array) -> Planes:
    xp = namespace(upper, lower, squared_reach)
    lengths = xp.maximum(planes.norm(upper) * planes.norm(lower), 1e-20)
    normal, whole = planes.scale(planes.cross(upper, lower), 1 / lengths), planes.add(upper, lower)
    sine, cosine = in_one_kernel((planes.norm(normal), planes.dot(upper, lower) / lengths))
    slack = xp.maximum(1 - cosine, 1e-6)
    more = (planes.dot(whole, whole) - squared_reach) / (2 * lengths)
    more = xp.where(more < 0, _SLACK * slack * xp.tanh(more / (_SLACK * slack)), more)
    wanted = xp.minimum(slack + more, 1.999)
    change = angle_of(1 - wanted, xp.sqrt(wanted * (2 - wanted))) - angle_of(cosine, sine)
    gain = sine / (sine * sine + _STIFF_BEND**2)
    return axis_angle.to_quat(planes.scale(normal, materialize(change * gain)))
