"""What each hand and foot is near in a reference, and so where it belongs on another body.

An anchor is the nearest point of a bone of any body, a point of a track, or the floor. A hand aims
at the mean of its anchors plus their offsets in the reference, and the nearest anchors weigh most.
An anchor's remoteness is its squared distance over the squared range within which it is touched.
Bodies' arrays are (rows, people, frames).
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import in_one_kernel, materialize, rsqrt
from mocax.contacts.easing import Easing
from mocax.contacts.figure import (
    ANKLES,
    CHEST,
    CROWN,
    ELBOWS,
    HEAD,
    HIPS,
    KNEES,
    NUM_LANDMARKS,
    PELVIS,
    SHOULDERS,
    WRISTS,
    Figure,
)
from mocax.rotations import planes
from mocax.rotations.planes import Planes, least, smoothstep, zero_unless
from mocax.skeleton.axes import Axis

# Ranges in legs. Arms hang and swing beside their own trunk and thighs without touching them, and
# feet pass each other in every step. A track's point may be the middle of a box.
RANGE, _OWN_TRUNK, _OWN_THIGH, _BY_A_FOOT, OBJECT_RANGE = 0.22, 0.15, 0.04, 0.09, 0.35
# In legs: from the middle of a chair to the hands that carry it, and between the wrists of two
# people whose fingers touch.
_CARRYING, _HAND_IN_HAND = 0.75, 0.33
# In legs, the heights over which an object comes to count as lifted.
_LIFTED = 0.03, 0.08
# In legs a second: a hand that is faster is swinging, or passing an object.
_SWINGING, _PASSING = 0.25, 1.6
# In legs a second: a body that is faster is walking briskly, or running. Dancers are slower.
_WALKING, _RUNNING = 1.6, 2.2
# In legs: a point that is nearer to the spine is inside the trunk.
_INSIDE = 0.1
# The remoteness at which nothing is left of a contact, and that of what is missing.
_RELEASED, _OUT_OF_SIGHT = 1.35, 1e6
# The weight of an anchor at a remoteness of 5.
_STAYING = 21**-4
# Someone and their nearest neighbours. With everyone, the work would grow with the crowd squared.
_MOST_IN_TOUCH = 4


def hold_at(remoteness: Array) -> Array:
    """How firmly an anchor is held, from 0 to 1."""
    return 1 - smoothstep(remoteness, 1, _RELEASED)


def _weight_at(remoteness: Array) -> Array:
    """How much an anchor weighs among others."""
    nearness = planes.reciprocal(1 + 4 * remoteness)
    return (nearness * nearness) ** 2


class Pull(NamedTuple):
    """What some anchors that stay put ask of each hand or foot.

    Attributes:
        weight: Their total weight.
        place: The sum of the places that they ask for, times their weights.
        remoteness: That of the nearest one.
    """

    weight: Array
    place: Planes
    remoteness: Array

    @classmethod
    def towards(cls, places: Planes, remoteness: Array, known: Array) -> Self:
        """From (anchors, ends, F) arrays."""
        xp = namespace(places, remoteness)
        remoteness = xp.where(known, remoteness, _OUT_OF_SIGHT)
        weights = xp.where(known, _weight_at(remoteness), 0)
        *terms, remoteness = in_one_kernel((weights, *planes.scale(places, weights), remoteness))
        weight, *place = (x.sum(axis=0) for x in terms)
        return cls(weight, tuple(place), remoteness.min(axis=0))

    @classmethod
    def to_stay(cls, ends: Planes, *, is_labelled: bool) -> Self:
        """A weak pull to where the `ends` are, which outweighs all remote anchors.

        A labelled contact may be with a remote one, and gets none.
        """
        zero, weight = namespace(ends).zeros_like(ends[0]), _STAYING * (not is_labelled)
        return cls(zero + weight, planes.scale(ends, weight), zero + _OUT_OF_SIGHT)

    def plus(self, other: "Pull") -> "Pull":
        nearest = namespace(self, other).minimum(self.remoteness, other.remoteness)
        return Pull(self.weight + other.weight, planes.add(self.place, other.place), nearest)


class Thing(NamedTuple):
    """The (K, F) points of a track in the reference and now, and what has become of offsets."""

    old: Planes
    new: Planes
    linear: Callable[[Planes], Planes] | None = None

    def handled_by(self, body: Figure, easing: Easing) -> "Thing":
        """With short gaps filled, and without points inside the trunk, such as a centre of mass."""
        xp = namespace(self.old, self.new)
        known = ~xp.isnan(planes.total((*self.old, *self.new)))
        points, known = easing.bridged((*self.old, *self.new), known)
        known = known & ~is_in_trunk(points[:3], body, easing.length)
        points = in_one_kernel(tuple(xp.where(known, x, np.nan) for x in points))
        return self._replace(old=points[:3], new=points[3:])

    def pull(self, body: Figure, rows: list[int], easing: Easing, up: Axis) -> Pull:
        """On the `WRISTS` or the `ANKLES` of the reference."""
        xp, ends = namespace(self.old, self.new, body), planes.rows(body.marks, rows)
        known = ~xp.isnan(planes.total((*self.old, *self.new)))[:, None]
        old, new = (tuple(xp.where(known, x[:, None], 0) for x in own) for own in self[:2])
        offsets = planes.subtract(planes.with_first_axis(ends), old)
        places = planes.add(new, self.linear(offsets) if self.linear else offsets)
        ranges = grasp_ranges(self.old, body, easing, up) if rows == WRISTS else RANGE * body.size
        remoteness = planes.dot(offsets, offsets) / ranges[None] ** 2
        if rows == WRISTS:
            # A hand moves along with what it holds.
            speeds = easing.speeds(tuple(xp.where(known[0], x[0], 0) for x in offsets))
            remoteness = remoteness * (1 + (speeds / (_PASSING * body.size) ** 2) ** 2)[None]
        return Pull.towards(places, remoteness, known)


def middle_and_lift(points: Planes, up: Axis) -> tuple[Planes, Array]:
    """(1, F) the mean of an object's known points, and how far that is above its lowest place."""
    xp = namespace(points)
    known = ~xp.isnan(planes.total(points))
    count = known.sum(axis=0, keepdims=True).astype(points[0].dtype)
    middle = tuple(
        x.sum(axis=0, keepdims=True) / xp.maximum(count, 1) for x in zero_unless(known, points)
    )
    heights = up.component(middle)
    lowest = xp.where(count > 0, heights, np.inf).min(axis=1, keepdims=True)
    return middle, heights - xp.minimum(lowest, heights)


def grasp_ranges(points: Planes, body: Figure, easing: Easing, up: Axis) -> Array:
    """How near each wrist must be to the (K, F) points of an object to hold it.

    One point is the middle of an object of any size. A hand that is further off holds it too, if it
    keeps its distance while the object moves or is lifted.
    """
    if len(points[0]) > 1:
        return OBJECT_RANGE * body.size
    (middle, lift), per_leg = middle_and_lift(points, up), planes.reciprocal(body.size)
    distances = planes.quick_norm(planes.subtract(planes.rows(body.marks, WRISTS), middle))
    speeds, drifts = (easing.speeds(planes.scale(x, per_leg)) for x in (middle, (distances,)))
    is_moving = smoothstep(speeds, (_SWINGING / 2) ** 2, _SWINGING**2)
    is_steady = 1 - smoothstep(drifts, _SWINGING**2, (2 * _SWINGING) ** 2)
    carries = namespace(lift).maximum(smoothstep(lift * per_leg, *_LIFTED), is_moving) * is_steady
    return materialize((OBJECT_RANGE + (_CARRYING - OBJECT_RANGE) * carries) * body.size)


def is_in_trunk(points: Planes, body: Figure, length: Array) -> Array:
    """(K, 1) whether each of the (K, F) points is inside the trunk for most of the clip."""
    pelvis, chest = (planes.rows(body.marks, [x]) for x in (PELVIS, CHEST))
    offsets = nearest_on_lines(pelvis, chest, points)[1]
    is_inside = planes.dot(offsets, offsets) < (_INSIDE * body.size) ** 2
    is_inside = is_inside & (np.arange(is_inside.shape[1], dtype=np.int32) < length)[None]
    return 2 * is_inside.sum(axis=1, keepdims=True, dtype=np.int32) >= length


class _Bone(NamedTuple):
    """A line between two landmarks that can be touched. Each pair is for its start and its end.

    Attributes:
        ranges: How near a wrist must be, in legs.
        yields: How far it moves when the hands do, from 0 to 1.
        is_apart: Whether it stays where it is when the toucher's trunk leans.
        is_passed: Whether an arm brushes past it in walking and running.
    """

    start: int
    end: int
    ranges: tuple[float, float] = (RANGE, RANGE)
    yields: tuple[float, float] = (0, 0)
    is_apart: tuple[float, float] = (0, 0)
    is_passed: bool = False


def _leg(side: int) -> list[_Bone]:
    # Leaning does not help an arm that hangs beside its hip.
    thigh = _Bone(HIPS[side], KNEES[side], (_OWN_THIGH, RANGE), is_apart=(-1, 2), is_passed=True)
    return [thigh, _Bone(KNEES[side], ANKLES[side], is_apart=(1, 1))]


def _arm(side: int) -> list[_Bone]:
    upper = _Bone(SHOULDERS[side], ELBOWS[side], yields=(0, 0.5))
    return [upper, _Bone(ELBOWS[side], WRISTS[side], yields=(0.5, 1))]


_SPINE, *_FLANKS = (
    _Bone(low, high, (_OWN_TRUNK, RANGE), is_passed=True)
    for low, high in ((PELVIS, CHEST), *zip(HIPS, SHOULDERS, strict=True))
)
_NECK, _SKULL = _Bone(CHEST, HEAD), _Bone(HEAD, CROWN)
_ALL_BUT_ARMS = [*_leg(0), *_leg(1), _SPINE, *_FLANKS, _NECK, _SKULL]


def _anchors(side: int, person: int, is_hand: bool) -> list[_Bone]:
    """What one hand or foot may touch of its own body, which is person 0, or of another's.

    Where a hand holds a foot, it is the hand that moves.
    """
    if person:
        bones = _ALL_BUT_ARMS + (_arm(0) + _arm(1)) * is_hand
        reach = RANGE if is_hand else _BY_A_FOOT
        ranges = [(reach, _HAND_IN_HAND if x.end in WRISTS else reach) for x in bones]
        return [
            _Bone(x.start, x.end, own, x.yields, (1, 1))
            for x, own in zip(bones, ranges, strict=True)
        ]
    if is_hand:
        return _ALL_BUT_ARMS + _arm(1 - side)
    return [x._replace(ranges=(_BY_A_FOOT,) * 2) for x in (*_leg(1 - side), _SPINE, _SKULL)]


@functools.cache
def _table(people: int, is_hands: bool) -> tuple[np.ndarray, ...]:
    """For (anchors, 2 sides): whose each is, and then each field of `_Bone`."""
    sides = [
        [(k, *x) for k in range(people) for x in _anchors(side, k, is_hands)] for side in (0, 1)
    ]
    return tuple(
        np.array([[x[field] for x in side] for side in sides]).swapaxes(0, 1) for field in range(7)
    )


def _side_by_side(rows: Array, company: Sequence[Array] | None = None) -> Array:
    """Each person's own rows, and then those of their `company`, which is by default everyone."""
    xp = namespace(rows, company)
    if company is None:
        return xp.concatenate([xp.roll(rows, -k, axis=1) for k in range(rows.shape[1])])
    return xp.concatenate([xp.take_along_axis(rows, x[None], axis=1) for x in company])


def _company(figure: Figure) -> list[Array] | None:
    """In a crowd, (M, F) each person's own number, and then those of the nearest others."""
    xp, count = namespace(figure), figure.size.shape[1]
    if count <= _MOST_IN_TOUCH:
        return None
    *places, known = (x[PELVIS] for x in (*figure.marks, figure.known))
    distances = (
        planes.total((x[:, None] - x[None]) ** 2 for x in places) / figure.size[0, None] ** 2
    )
    distances = xp.where(known[:, None], distances, _OUT_OF_SIGHT)
    numbers = np.arange(count, dtype=np.int32)[:, None]
    company = [xp.broadcast_to(numbers, known.shape)]
    for _ in range(_MOST_IN_TOUCH - 1):
        distances = xp.where(numbers[:, None] == company[-1][None], np.inf, distances)
        company.append(distances.argmin(axis=0).astype(np.int32))
    return materialize(company)


def _sums(terms: Sequence[Array]) -> Planes:
    """Over the anchors. Added one by one, since each reduction would be a kernel of its own."""
    return in_one_kernel(tuple(planes.total(x) for x in terms))


class Grips(NamedTuple):
    """What both hands, or both feet, of everyone hold on to.

    Attributes:
        rows: (anchors, 2) the landmarks at the start and at the end of each bone.
        weights: (anchors, 2, M, F) their shares of the aim.
        offset: The part of the aim that does not depend on where the bodies are.
        yielding: How much of what it holds moves too.
        apart: How much of that does not move with its own trunk, and with its own body.
        remoteness: That of the nearest anchor.
        company: Whose landmarks the `rows` count through, as `_company` gives it.
    """

    rows: tuple[np.ndarray, np.ndarray]
    weights: tuple[Array, Array]
    offset: Planes
    yielding: Array
    apart: tuple[Array, Array]
    remoteness: Array
    company: list[Array] | None

    def aims(self, marks: Planes) -> Planes:
        """Where each hand or foot belongs, if everyone's landmarks are at `marks`."""
        marks = materialize(tuple(_side_by_side(x, self.company) for x in marks))
        pairs = zip(self.rows, self.weights, strict=True)
        starts, ends = (planes.scale(planes.take(marks, rows, axis=0), x) for rows, x in pairs)
        return planes.add(_sums(planes.add(starts, ends)), self.offset)


def find_grips(old: Figure, new: Figure, fixed: Pull, rows: list[int], easing: Easing) -> Grips:
    """The grips of the `WRISTS` or the `ANKLES`, which the floor and the tracks pull as `fixed`."""
    xp, dtype = namespace(old, new), old.size.dtype
    table, company = _table(min(old.size.shape[1], _MOST_IN_TOUCH), rows == WRISTS), _company(old)
    owners, firsts, lasts, ranges, yields, is_apart, is_passed = table
    firsts, lasts = (owners * NUM_LANDMARKS + x for x in (firsts, lasts))
    marks = materialize(tuple(_side_by_side(x, company) for x in old.marks))
    known = materialize(_side_by_side(old.known & new.known, company))
    starts, ends, own = (planes.take(marks, x, axis=0) for x in (firsts, lasts, np.array([rows])))
    along, offsets = nearest_on_lines(starts, ends, own)

    def at(pairs: np.ndarray) -> Array:
        start, end = np.moveaxis(pairs.astype(dtype), -1, 0)[..., None, None]
        return start + (end - start) * along

    is_seen = xp.logical_and(*(planes.take((known,), x, axis=0)[0] for x in (firsts, lasts)))
    reach = at(ranges)
    if rows == WRISTS:
        swings, strides = (
            x[None] * is_passed.astype(dtype)[..., None, None] for x in _swing(old, easing)
        )
        # An arm that swings on the spot is held only by what it brushes.
        reach = (reach - swings * xp.maximum(reach - _OWN_TRUNK, 0)) * (1 - 0.9 * strides)
    remoteness = planes.dot(offsets, offsets) * rsqrt(reach * old.size[None]) ** 4
    remoteness = xp.where(is_seen, remoteness, _OUT_OF_SIGHT)
    weights = xp.where(is_seen, _weight_at(remoteness), 0)
    # Near a joint it is the joint that is held, whatever the length of its bones.
    along = smoothstep(along, 0.1, 0.9)
    offsets = planes.subtract(own, planes.lerp(starts, ends, along))
    # The gap between two people grows as both of them do.
    growth = _side_by_side(new.size / old.size, company)
    offsets = planes.scale(
        offsets, (planes.take((growth,), owners, axis=0)[0] + growth[None, :1]) / 2
    )
    weights, along, remoteness, *vectors = in_one_kernel((weights, along, remoteness, *offsets))
    is_others = (owners > 0).astype(dtype)[..., None, None]
    shares = (1, at(yields), xp.clip(at(is_apart), 0, 1), is_others, *vectors)
    total, yielding, beyond_trunk, beyond_body, *vectors = _sums([weights * x for x in shares])
    scale = materialize(planes.reciprocal(total + fixed.weight + 1e-15))
    return Grips(
        (firsts, lasts),
        in_one_kernel((weights * (1 - along) * scale[None], weights * along * scale[None])),
        planes.scale(planes.add(tuple(vectors), fixed.place), scale),
        yielding * scale,
        ((beyond_trunk + fixed.weight) * scale, (beyond_body + fixed.weight) * scale),
        least([*remoteness, fixed.remoteness]),
        company,
    )


def _swing(figure: Figure, easing: Easing) -> tuple[Array, Array]:
    """(2, M, F) from 0 to 1, how surely each arm swings, and does so in a brisk walk or a run."""
    left, right, pelvis, chest = (planes.rows(figure.marks, [x]) for x in (*HIPS, PELVIS, CHEST))
    ahead = planes.direction(
        planes.cross(planes.subtract(left, right), planes.subtract(chest, pelvis))
    )
    reach = planes.dot(planes.subtract(planes.rows(figure.marks, WRISTS), pelvis), ahead)
    forward = planes.dot(easing.velocities(pelvis), ahead)
    speeds = easing.speeds((reach,)), easing.around(forward**2)
    swing, travel = (x * planes.reciprocal(figure.size**2) for x in speeds)
    swings = smoothstep(swing, _SWINGING**2 / 2, 2 * _SWINGING**2)
    walks, runs = (smoothstep(travel, x**2 / 1.5, 1.5 * x**2) for x in (_WALKING, _RUNNING))
    return materialize((swings, namespace(swings).maximum(swings * walks, runs)))


def bone_distances(figure: Figure) -> tuple[Array, Array]:
    """(anchors, 2, M, ...) from each wrist to each bone that it may touch, and which are known."""
    owners, *rows = _table(figure.size.shape[1], True)[:3]
    rows = [*(owners * NUM_LANDMARKS + x for x in rows), np.array([WRISTS])]
    marks, known = tuple(map(_side_by_side, figure.marks)), _side_by_side(figure.known)
    _, offsets = nearest_on_lines(*(planes.take(marks, x, axis=0) for x in rows))
    is_known = known[rows[0]] & known[rows[1]] & known[rows[2]]
    return planes.norm(offsets) / figure.size[None], is_known


def nearest_on_lines(starts: Planes, ends: Planes, points: Planes) -> tuple[Array, Planes]:
    """How far along each line its nearest place is, from 0 to 1, and from there to the point."""
    lines, reach = planes.subtract(ends, starts), planes.subtract(points, starts)
    squared = planes.dot(lines, lines)
    xp = namespace(lines, reach)
    along = xp.clip(
        planes.dot(reach, lines)
        * planes.reciprocal(xp.where(squared < planes.VANISHING, 1, squared)),
        0,
        1,
    )
    return along, planes.subtract(reach, planes.scale(lines, along))
