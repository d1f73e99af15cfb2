"""Deciding where everyone's hands and feet go, and how far each trunk and root helps them there.

It works on landmarks alone, with arrays of (rows, people, frames), and has no loop over time.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from mocax.base.arrays import Array, Scalar, namespace
from mocax.base.backend import in_one_kernel, rsqrt
from mocax.contacts.anchors import Grips, Pull, find_grips, hold_at
from mocax.contacts.easing import Easing
from mocax.contacts.figure import (
    ANKLES,
    ARMS,
    CHEST,
    CROWN,
    ELBOWS,
    HEAD,
    KNEES,
    LEGS,
    NUM_LANDMARKS,
    SHOULDERS,
    WAIST,
    WRISTS,
    Figure,
)
from mocax.kinematics.contacts import raised, stiffness
from mocax.rotations import planes
from mocax.rotations.planes import Planes, least
from mocax.skeleton.axes import Axis

# The most that a trunk leans, in radians, and that a root moves for the hands, in legs.
_MAX_LEAN, _MAX_SHIFT = 0.5, 0.6
# In legs. A trunk does not lean where that moves a shoulder by much less than this for each radian.
_LEAST_LEVER = 0.15
# The share of what a limb could still stretch that it does before it is helped.
_SLACK = 0.6
# The remoteness beyond which not even a label makes a contact.
_FARTHEST = 50


class Request(NamedTuple):
    """What is known of one person, or of everyone.

    Attributes:
        old: The reference.
        new: The body that is to be corrected.
        fixed: How the floor and the tracks pull the feet, and the hands.
        labels: (2, F) whether each foot touches anything, and each hand. None leaves it open.
        standing: (2, F) how firmly each foot stays where it is, from 0 to 1.
        steps: (2, F) how far each ankle must move to be planted.
        room: (7, F) how far the hands, elbows, knees and head may sink before they meet the floor.
    """

    old: Figure
    new: Figure
    fixed: tuple[Pull, Pull]
    labels: tuple[Array | None, Array | None]
    standing: Array
    steps: Planes
    room: Array


class Correction(NamedTuple):
    """What to do with a body.

    Attributes:
        shift: (1, F) the root's move.
        lean: (1, F) the trunk's turn about the waist, as a rotation vector.
        ends: (4, F) where the ankles and the wrists go.
        holds: (2, F) how firmly each hand holds something, from 0 to 1.
    """

    shift: Planes
    lean: Planes
    ends: Planes
    holds: Array


class _Limbs(NamedTuple):
    """Both arms or both legs: what they hold, how firmly, and how far they can reach.

    Attributes:
        span: The distance from the first joint to the last.
        slack: How much longer that can get.
        give: The share of a change of span that the middle joint takes.
    """

    tops: Planes
    ends: Planes
    known: Array
    grips: Grips
    holds: Array
    span: Array
    slack: Array
    give: Array

    @classmethod
    def of(cls, request: Request, rows: Sequence[list[int]], easing: Easing) -> Self:
        xp, old, new, which = namespace(request), request.old, request.new, int(rows == ARMS)
        tops, middles, ends = new.limbs(rows)
        upper, lower = planes.subtract(middles, tops), planes.subtract(ends, middles)
        span = planes.quick_norm(planes.add(upper, lower))
        full = planes.quick_norm(upper) + planes.quick_norm(lower)
        reach = span, _SLACK * (full - span) + 1e-4 * new.size, 1 - stiffness(upper, lower) ** 2
        grips = find_grips(old, new, request.fixed[which], rows[2], easing)
        known, labels = old.has_limbs(rows) & new.has_limbs(rows), request.labels[which]
        holds = hold_at(grips.remoteness) if labels is None else labels
        can_hold = known & (grips.remoteness < _FARTHEST)
        holds = xp.where(can_hold, easing.covered(xp.where(can_hold, holds, 0)), 0)
        holds = easing.faded(known, holds)
        return cls(tops, ends, known, grips, *in_one_kernel((holds, *reach)))

    def gaps(self, marks: Planes, ends: Planes) -> Planes:
        """From `ends` to their aims. Two hands that hold each other meet half way."""
        gaps = planes.subtract(self.grips.aims(marks), ends)
        return in_one_kernel(planes.scale(gaps, 1 - self.grips.yielding / 2))

    def shortfall(self, moves: Planes) -> Planes:
        """What is left of the ends' `moves` after the limbs have bent as far as they will."""
        xp, wanted = namespace(moves), planes.add(planes.subtract(self.ends, self.tops), moves)
        change = planes.quick_norm(wanted) - self.span
        given = xp.where(change > 0, self.slack * change * rsqrt(self.slack**2 + change**2), change)
        left = xp.where(self.known, change - self.give * given, 0)
        return in_one_kernel(planes.scale(planes.direction(wanted), left))


def solve(request: Request, easing: Easing, up: Axis, *, can_lean: bool) -> Correction:
    """Find the hands' gaps, let the trunk and the root help, and then find what remains."""
    legs, arms = _Limbs.of(request, LEGS, easing), _Limbs.of(request, ARMS, easing)
    marks, is_free = request.new.marks, 1 - request.standing
    reaches = easing.smoothed(planes.scale(legs.gaps(marks, legs.ends), legs.holds * is_free))
    steps = in_one_kernel(planes.add(request.steps, reaches))

    gaps = arms.gaps(marks, arms.ends)
    short = arms.shortfall(gaps)
    lean, shift = _help(request.new, arms, planes.scale(short, arms.holds), is_free, can_lean)
    # A planted foot comes first, so the root gives back what a straight leg cannot follow.
    needs = legs.shortfall(planes.subtract(steps, planes.scale(shift, request.standing)))
    shift = planes.add(shift, _for_both(planes.scale(needs, request.standing), request.new.size))
    both = easing.smoothed((*lean, *shift))
    lean, shift = both[:3], both[3:]

    bent = planes.subtract(gaps, short)
    marks = _moved(marks, shift, lean, bent)
    wrists = planes.rows(marks, WRISTS)
    gaps = easing.brief.smoothed(planes.add(bent, arms.gaps(marks, wrists)))
    carried = planes.subtract(planes.subtract(wrists, bent), arms.ends)
    moves, rise = _off_the_floor(
        request.room, arms, carried, planes.scale(gaps, arms.holds), shift, easing, up
    )
    shift = in_one_kernel(raised(shift, rise, up))
    ankles = planes.add(planes.add(legs.ends, steps), planes.scale(shift, is_free))
    ends = in_one_kernel(planes.concatenate(ankles, planes.add(arms.ends, moves)))
    return Correction(shift, lean, ends, arms.holds)


def _off_the_floor(
    room: Array,
    arms: _Limbs,
    carried: Planes,
    bent: Planes,
    shift: Planes,
    easing: Easing,
    up: Axis,
) -> tuple[Planes, Array]:
    """The wrists' moves and the root's rise that keep the body out of the floor.

    The wrists are `carried` by the trunk, and move further as the arms are `bent`.
    """
    xp = namespace(room)
    sunk = -room[:2] - up.component(planes.add(carried, bent))
    bent = in_one_kernel(raised(bent, easing.covered(xp.maximum(sunk, 0)), up))
    moves = planes.add(carried, bent)
    # What a straight arm cannot do is left to the root.
    undone = up.component(arms.shortfall(bent))
    hands = room[:2] + up.component(moves) - undone
    lowest = least([*hands, *(room[2:] + up.component(shift))])
    rise = easing.covered(xp.maximum(-lowest[None], 0))
    # A stiff arm does only a share of what it is asked, so the root's help must not lessen that.
    along = xp.maximum(rise * (1 - arms.holds * arms.grips.apart[1]), xp.minimum(undone, rise))
    return raised(moves, along, up), rise


def _help(
    figure: Figure, arms: _Limbs, needs: Planes, is_free: Array, can_lean: bool
) -> tuple[Planes, Planes]:
    """The lean that takes the shoulders along their `needs`, and the root's shift for the rest."""
    (beyond_trunk, beyond_body), size = arms.grips.apart, figure.size
    levers = planes.subtract(arms.tops, planes.rows(figure.marks, [WAIST]))
    length = planes.quick_norm(needs)
    *ways, length = in_one_kernel(
        (*planes.scale(needs, planes.reciprocal(length + 1e-6 * size)), length)
    )
    axes = planes.cross(levers, tuple(ways))
    # With no foot on the floor, as in a handstand, the root can do it all.
    is_aloft = is_free[:1] * is_free[1:] * beyond_body
    angles = float(can_lean) * beyond_trunk * (1 - is_aloft) * length
    turns = planes.scale(
        axes, angles * planes.reciprocal(planes.dot(axes, axes) + (_LEAST_LEVER * size) ** 2)
    )
    lean = in_one_kernel(_limited(_for_both(in_one_kernel(turns), 1), _MAX_LEAN))
    left = in_one_kernel(planes.scale(tuple(ways), beyond_body * (length - planes.dot(lean, axes))))
    return lean, in_one_kernel(_limited(_for_both(left, size), _MAX_SHIFT * size))


def _for_both(needs: Planes, size: Scalar) -> Planes:
    """One move for two limbs' `needs`. The greater need counts for more."""
    weights = planes.quick_norm(needs) + 1e-4 * size
    scale = planes.reciprocal(weights[:1] + weights[1:])
    return tuple((weights[:1] * x[:1] + weights[1:] * x[1:]) * scale for x in needs)


def _limited(vectors: Planes, most: Scalar) -> Planes:
    excess = 1 + (planes.dot(vectors, vectors) * rsqrt(most + 0 * vectors[0]) ** 4) ** 2
    return planes.scale(vectors, rsqrt(excess * rsqrt(excess)))


def _moved(marks: Planes, shift: Planes, lean: Planes, hands: Planes) -> Planes:
    """The landmarks after small corrections. The `hands` move that far beyond the trunk's move."""

    def share(whole: Sequence[int], half: Sequence[int] = ()) -> np.ndarray:
        rows = np.arange(NUM_LANDMARKS)[:, None, None]
        return (np.isin(rows, whole) + np.isin(rows, half) / 2).astype(marks[0].dtype)

    turned = planes.cross(lean, planes.subtract(marks, planes.rows(marks, [WAIST])))
    moves = (
        planes.scale(shift, 1 - share(ANKLES, KNEES)),
        planes.scale(turned, share([*SHOULDERS, *ELBOWS, *WRISTS, HEAD, CHEST, CROWN])),
        planes.scale(planes.take(hands, np.arange(NUM_LANDMARKS) % 2, 0), share(WRISTS, ELBOWS)),
    )
    return in_one_kernel(tuple(map(planes.total, zip(marks, *moves, strict=True))))
