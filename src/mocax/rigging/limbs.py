"""Find the two long bones of each arm and leg, among collars, twist joints and helpers.

Every way to pick three joints down a limb gets a cost for how unlike a limb it is. The tree and
the proportions decide, and names only settle what those leave close.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mocax.skeleton.parts import LIMBS, Body, mean_cosine, parts_by_name
from mocax.skeleton.tree import ancestors, depth_first, name_without_side


class _Proportions(NamedTuple):
    """What one kind of limb is like. Lengths are shares of its two long bones together.

    Attributes:
        ratio: The usual length of the upper bone over that of the lower.
        spread: The standard deviation of that ratio's logarithm.
        before: The longest usual way along a collar or a pelvis to the limb's first joint.
        beyond: The longest usual hand or foot.
        width: The least usual distance between the two sides' first joints.
        words: What its three joints tend to be called.
    """

    ratio: float
    spread: float
    before: float
    beyond: float
    width: float
    words: tuple[str, str, str]


_LEG = _Proportions(
    1.0,
    0.17,
    0.25,
    0.3,
    0.15,
    ("thigh|up.*leg|femur|^hip$", "knee|calf|shin|lo.*leg", "ankle|foot"),
)
_ARM = _Proportions(
    1.15, 0.3, 0.5, 0.5, 0.5, ("up.*arm|humerus|^arm$", "elbow|fore|lo.*arm", "wrist|hand$")
)
_TWIST = re.compile("twist|roll")
# Real limbs cost under 10, and a finger or a chain of random lengths mostly over 30.
_MAX_COST = 25
_FEW_FRAMES = 4


class LimbPair(NamedTuple):
    """The first, middle and last joint of a left limb and of a right one.

    The last is an end site on a rig that stops at the elbow or the knee.
    """

    left: tuple[int, ...]
    right: tuple[int, ...]


def find_legs_and_arms(
    body: Body, right_of: Mapping[int, int], parts: Sequence[str]
) -> tuple[LimbPair, LimbPair] | None:
    """Return the legs and the arms, or None if the body lacks either.

    Args:
        body: A body that has positions.
        right_of: The partner of each left joint and end site.
        parts: Each joint's body part.
    """
    tops = [x for x in right_of if body.parents[x] not in right_of and x not in body.controls]
    limbs = {top: _best_limb(body, right_of, top, _ARM, _LEG) for top in tops if top < len(parts)}
    sizes = {top: _length(body, limb.left[0], limb.left[2]) for top, limb in limbs.items() if limb}
    if len(sizes) < 2:
        return None
    first, second = sorted(sizes, key=lambda top: (parts[top] in LIMBS, sizes[top]))[-2:]
    named = parts_by_name(body, tuple(x for x in right_of.items() if x[0] < len(parts)))
    widths = {top: mean_distance(body, x.left[0], x.right[0]) for top, x in limbs.items() if x}
    # Legs start nearer to the root, are called legs, are longer, and start closer together.
    clues = (
        _length(body, 0, body.parents[second]) - _length(body, 0, body.parents[first]),
        (named[first] == "left_leg") - (named[second] == "left_leg"),
        sizes[first] - sizes[second],
        widths[second] - widths[first],
    )
    if np.sign(clues) @ (1, 0.9, 0.6, 0.6) < 0:
        first, second = second, first
    legs, arms = _best_limb(body, right_of, first, _LEG), _best_limb(body, right_of, second, _ARM)
    return (legs, arms) if legs and arms else None


def path_down(parents: Sequence[int], top: int, bottom: int) -> tuple[int, ...]:
    """List the vertices from `top` down to just above `bottom`."""
    above = [*ancestors(parents, bottom)][::-1]
    return tuple(above[above.index(top) :]) if top != bottom else ()


def mean_distance(body: Body, a: int, b: int) -> float:
    return float(np.linalg.norm(body.between(a, b), axis=-1).mean())


def _best_limb(
    body: Body, right_of: Mapping[int, int], top: int, *kinds: _Proportions
) -> LimbPair | None:
    best, least = None, float(_MAX_COST)
    for left, kind in itertools.product(_triples(body, right_of, top), kinds):
        cost = _shape_cost(body, top, left, kind) + _name_cost(body, left, kind)
        # The remaining costs are never negative, and take far longer to work out.
        if cost < least and (cost := cost + _pose_cost(body, left, right_of, kind)) < least:
            best, least = LimbPair(left, tuple(right_of[x] for x in left)), cost
    return best


def _triples(body: Body, right_of: Mapping[int, int], top: int) -> Iterator[tuple[int, ...]]:
    """Yield each three paired vertices on one path down from `top`, with bones between them."""
    for last in depth_first(body.parents, top):
        if last in right_of and last not in body.controls:
            above = [x for x in path_down(body.parents, top, last) if x in right_of]
            for first, middle in itertools.combinations(above, 2):
                if _length(body, first, middle) > 0 < _length(body, middle, last):
                    yield first, middle, last


def _shape_cost(body: Body, top: int, joints: Sequence[int], kind: _Proportions) -> float:
    first, middle, last = joints
    upper, lower = _length(body, first, middle), _length(body, middle, last)
    before = _length(body, top, first) / (upper + lower)
    beyond = (body.reach[first] - body.lengths[first]) / (upper + lower) - 1
    return (
        (math.log(upper / lower / kind.ratio) / kind.spread) ** 2
        + (max(before - kind.before, 0) / 0.15) ** 2
        + (max(beyond - kind.beyond, 0) / 0.15) ** 2
        + 3 * (last >= len(body.names))
    )


def _pose_cost(
    body: Body, joints: Sequence[int], right_of: Mapping[int, int], kind: _Proportions
) -> float:
    """A joint within a long bone must not bend, and the two limbs must start well apart."""
    assert body.positions is not None
    first, middle, last = joints
    # Twist joints are rare, unless the motion shows that they stay straight.
    rarity, trust = (0.8, 6) if len(body.positions) > _FEW_FRAMES else (1.5, 3)
    chain, cost = (*path_down(body.parents, first, last), last), 0.0
    for joint, below in itertools.pairwise(chain[1:]):
        start = first if chain.index(joint) < chain.index(middle) else middle
        bones = body.between(start, joint), body.between(joint, below)
        bend = 1 - mean_cosine(*bones) if all(x.any() for x in bones) else 0
        cost += 0 if joint == middle else rarity + trust * min(10 * bend, 1)
    width = mean_distance(body, first, right_of[first])
    return cost + 6 * max(1 - width / _length(body, first, last) / kind.width, 0) ** 2


def _name_cost(body: Body, joints: Sequence[int], kind: _Proportions) -> float:
    cost = 0.0
    for joint, pattern in zip(joints, kind.words, strict=True):
        word = name_without_side(body.bare_names[joint]) if joint < len(body.names) else ""
        cost += 3 if _TWIST.search(word) else -2 * bool(re.search(pattern, word))
    return cost


def _length(body: Body, top: int, bottom: int) -> float:
    """The distance along the bones from `top` down to `bottom`."""
    length = 0.0
    while bottom != top:
        length, bottom = length + body.lengths[bottom], body.parents[bottom]
    return float(length)
