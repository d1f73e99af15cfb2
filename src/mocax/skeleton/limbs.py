"""A rig's arms and legs, and how they are found among collars, twist joints and helpers.

Where the lengths of the bones are known, every way to pick three joints down a branch gets a cost
for how unlike a limb it is. The proportions decide, and names only settle what those leave close.
Without lengths, the names and the order of the joints decide.
"""

import functools
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mocax.base.checks import check_choice
from mocax.skeleton.parts import Body, Feet, limb_roots, mean_cosine
from mocax.skeleton.symmetry import SIDES, Pairs, sides_of
from mocax.skeleton.tree import (
    ancestors,
    depth_first,
    find_joint,
    name_without_side,
    named_side,
    path_down,
)


class Limb(NamedTuple):
    """An arm or a leg: two long bones with a hinge between them.

    Attributes:
        kind: "leg" or "arm". A quadruped's front legs are its arms.
        side: "left" or "right", or None if the limb has no partner and its name gives no side.
        joints: The indices of the hip, knee and ankle, or of the shoulder, elbow and wrist. Twist
            joints may lie between them. If the rig has no joint below the knee or the elbow, the
            last is an end site, as an index into `Skeleton.bone_offsets`.

    Example:
        >>> clip.skeleton.limbs[0]
        Limb(kind='leg', side='left', joints=(13, 14, 15))
        >>> leg = mocax.Limb("leg", "left", ("LeftUpLeg", "LeftLeg", "LeftFoot"))
        >>> clip.skeleton.replace(limbs=[leg]).limbs
        (Limb(kind='leg', side='left', joints=(13, 14, 15)),)
    """

    kind: str
    side: str | None
    joints: tuple[int, ...]


Limbs: TypeAlias = tuple[Limb, ...]


class _Proportions(NamedTuple):
    """What one kind of limb is like. Lengths are shares of its two long bones together.

    Attributes:
        ratio: The usual length of the upper bone over that of the lower.
        spread: The standard deviation of that ratio's logarithm.
        before: The longest usual way along a collar or a pelvis to the limb's first joint.
        beyond: The longest usual hand or foot.
        width: The least usual distance between the two sides' first joints.
    """

    ratio: float
    spread: float
    before: float
    beyond: float
    width: float


_PROPORTIONS = {
    "leg": _Proportions(ratio=1.0, spread=0.17, before=0.25, beyond=0.3, width=0.15),
    "arm": _Proportions(ratio=1.15, spread=0.3, before=0.5, beyond=0.5, width=0.5),
}
KINDS = tuple(_PROPORTIONS)

# What a limb's three joints tend to be called.
_WORDS = {
    "leg": ("thigh|up.*leg|femur|^hip$", "knee|calf|shin|tibia|lo.*leg", "ankle|foot"),
    "arm": ("up.*arm|humerus|^arm$", "elbow|fore|radius|lo.*arm", "wrist|hand$|palm"),
}
_HINGE = re.compile(r"elbow|radius|(fore|low?|lower).?arm|knee|shin|calf|tibia|(low?|lower).?leg")
_ENDS = {"leg": "foot$", "arm": "hand$"}
TWIST = re.compile("twist|roll")
# Real limbs cost under 10, and a finger or a chain of random lengths mostly over 30.
_MAX_COST = 25
# It takes more frames than this to show that a joint never bends.
_FEW_FRAMES = 4


def find_limbs(body: Body, pairs: Pairs, parts: Sequence[str], feet: Feet = ()) -> Limbs:
    """Find the legs and then the arms, each left one before its right one.

    Args:
        body: The rig. Its proportions are used if it has positions.
        pairs: The paired joints and end sites.
        parts: Each joint's body part. Limbs that it does not name are looked for by their shape.
        feet: The feet that are known. Each gets a leg if it has a knee and a hip of its own.
    """
    search = _Search(body, dict(pairs), tuple(parts), frozenset(foot[0] for foot in feet))
    limbs = [
        Limb(kind, side, joints)
        for kind, left in search.left_limbs()
        for side, joints in zip(SIDES, (left, search.opposite(left)), strict=True)
    ]
    # These may be the feet of a rig that has no pairs, or the middle ones of an insect.
    for ankle in (foot[0] for foot in feet if not limb_above(limbs, body.parents, foot[0])):
        if joints := search.leg_above(ankle):
            side = sides_of(pairs).get(ankle) or named_side(body.bare_names[ankle])
            limbs.append(Limb("leg", side, joints))
    return without_overlaps(limbs)


def leg_and_arm_branches(body: Body, pairs: Pairs, parts: Sequence[str]) -> Pairs:
    """Return the `(left, right)` joints at which the legs leave the trunk, and then the arms.

    Unless `parts` has both, they are the two longest pairs of branches that share a parent. The
    result is empty if those do not look like a body's.
    """
    right_of, reach = dict(pairs), body.reach
    roots = [[x for x in limb_roots(body, parts, f"left_{y}") if x in right_of] for y in KINDS]
    if all(roots):
        tops = [max(own, key=lambda top: reach[top]) for own in roots]
        return tuple((top, right_of[top]) for top in tops)
    tops = [a for a, b in pairs if body.parents[a] == body.parents[b] and a not in body.controls]
    tops = sorted((x for x in tops if len(body.chain(x)) > 2), key=lambda top: -reach[top])[:2]
    if body.positions is None or len(tops) < 2:
        return ()
    low, high = sorted(tops, key=lambda top: body.depths[body.parents[top]])
    rise = body.length_along(body.parents[low], body.parents[high])
    # Fingers and an insect's legs also come in pairs, but they all start at one height.
    if rise <= 0.1 * reach[low] or not 0.3 < reach[high] / reach[low] < 3:
        return ()
    # The legs start nearer to the root, unless that is in the chest. They are then called legs, or
    # are clearly longer and closer together than the arms.
    wide, narrow = (
        body.distance(body.chain(x)[1], body.chain(right_of[x])[:2][-1]) for x in (low, high)
    )
    looks_like_legs = reach[high] > 1.2 * reach[low] and wide > 1.5 * narrow
    if low not in roots[0] and (high in roots[0] or looks_like_legs):
        low, high = high, low
    return (low, right_of[low]), (high, right_of[high])


def without_overlaps(limbs: Iterable[Limb]) -> Limbs:
    """Leave out each limb that shares a joint with an earlier one, and put the legs first."""
    kept: list[Limb] = []
    for limb in limbs:
        if not any({*limb.joints} & {*other.joints} for other in kept):
            kept.append(limb)
    return tuple(sorted(kept, key=lambda limb: KINDS.index(limb.kind)))


def limb_pair(limbs: Iterable[Limb], kind: str) -> tuple[Limb, Limb] | None:
    """Return the first left and the first right limb of one kind, or None if either is absent."""
    left, right = (next((x for x in limbs if x[:2] == (kind, side)), None) for side in SIDES)
    return (left, right) if left and right else None


def limb_above(limbs: Iterable[Limb], parents: Sequence[int], joint: int) -> Limb | None:
    """Return the limb from whose knee or elbow `joint` hangs, if there is one."""
    above = {*ancestors(parents, joint)}
    return next((limb for limb in limbs if limb.joints[1] in above), None)


def is_named(joints: Sequence[int], names: tuple[str, ...]) -> bool:
    """Whether a limb's first joint is called a thigh, or its second a knee or an elbow."""
    thighs, hinges = named_joints(names)
    return joints[0] in thighs or joints[1] in hinges


@functools.lru_cache(maxsize=64)
def named_joints(names: tuple[str, ...]) -> tuple[set[int], set[int]]:
    """Return the joints that are called a thigh, and those called a knee or an elbow."""
    thighs, hinges = (
        {joint for joint, name in enumerate(names) if re.search(words, name.lower())}
        for words in (_WORDS["leg"][0], _HINGE.pattern)
    )
    return thighs, hinges


def checked_limbs(given: Iterable[Any], names: tuple[str, ...], parents: Sequence[int]) -> Limbs:
    """Return `given` with indices in place of names. `parents` includes the end sites."""
    limbs = [_checked_limb(limb, names, parents) for limb in given]
    if len(ordered := without_overlaps(limbs)) < len(limbs):
        shared = next(limb for limb in limbs if limbs.count(limb) > ordered.count(limb))
        raise ValueError(f"no two limbs may share a joint, but {shared} does")
    return ordered


def _checked_limb(limb: Any, names: tuple[str, ...], parents: Sequence[int]) -> Limb:
    try:
        kind, side, (first, middle, last) = limb
    except (TypeError, ValueError):
        raise ValueError(
            "each of limbs must be like Limb('leg', 'left', (hip, knee, ankle)), "
            f"with three joints, got {limb!r}"
        ) from None
    check_choice("a limb's kind", kind, KINDS)
    if side is not None:
        check_choice("a limb's side", side, SIDES)
    is_end_site = last in range(len(names), len(parents))
    joints = [find_joint(first, names), find_joint(middle, names)]
    joints.append(int(last) if is_end_site else find_joint(last, names))
    if joints[0] == 0 or any(a not in ancestors(parents, b) for a, b in itertools.pairwise(joints)):
        raise ValueError(
            f"a limb's joints must lie below the root, each below the one before it; got {limb!r}"
        )
    return Limb(kind, side, tuple(joints))


class _Search:
    """A search for one rig's left limbs. Each is looked for below a `top`, such as a collar."""

    def __init__(
        self,
        body: Body,
        right_of: Mapping[int, int],
        parts: tuple[str, ...],
        ankles: frozenset[int],
    ) -> None:
        self.body, self.right_of, self.parts, self.ankles = body, right_of, parts, ankles
        self.usable = frozenset(right_of) - body.controls

    def opposite(self, left: Sequence[int]) -> tuple[int, ...]:
        return tuple(self.right_of[joint] for joint in left)

    def left_limbs(self) -> list[tuple[str, tuple[int, ...]]]:
        """List each limb's kind and joints. The longest of a kind comes first."""
        kinds = {
            x: kind for kind in KINDS for x in limb_roots(self.body, self.parts, f"left_{kind}")
        }
        if branches := leg_and_arm_branches(self.body, tuple(self.right_of.items()), self.parts):
            kinds |= {left: kind for (left, _), kind in zip(branches, KINDS, strict=True)}
        # A foot that hangs from the root has no leg.
        tops = sorted(
            kinds.keys() & self.right_of.keys() - self.ankles,
            key=lambda top: (-self.body.reach[top], top),
        )
        return [(kinds[top], joints) for top in tops if (joints := self._best(top, kinds[top]))]

    def leg_above(self, ankle: int) -> tuple[int, ...]:
        """Return the leg among the joints that lead to `ankle` and to no other foot."""
        parents = self.body.parents
        shared = {0, *(x for other in self.ankles - {ankle} for x in ancestors(parents, other))}
        own = [x for x in (*path_down(parents, 0, ankle), ankle) if x not in shared]
        return () if ankle in self.body.controls else self._by_names(own)

    def _best(self, top: int, kind: str) -> tuple[int, ...]:
        """Return the three joints of the limb below `top`, or none if there is no such limb."""
        body = self.body
        branch = _branch(body.parents, self.usable, self.parts, top)
        if branch and body.positions is not None and (joints := self._by_shape(branch, kind)):
            return joints
        paths = ([*path_down(body.parents, top, x), x] for x in branch if x < len(body.names))
        chain = max(paths, key=lambda x: (bool(self.ankles & {*x}), len(x)), default=[])
        joints = self._by_names(chain)
        # Odd proportions are believed only if a name or a foot confirms the limb.
        is_sure = joints and (is_named(joints, body.bare_names) or joints[2] in self.ankles)
        return joints if body.positions is None or is_sure else ()

    def _by_names(self, chain: Sequence[int]) -> tuple[int, ...]:
        """Pick three of `chain`: by the middle joint's name, by the ankle, or else by count."""
        names = {joint: self.body.bare_names[joint].lower() for joint in chain}
        joints = [
            joint
            for joint in chain
            if not _is_twist(joint, self.body.bare_names, self.body.parents)
        ]
        if any(map(_HINGE.search, names.values())):
            # Some rigs cut each bone in two, as in "upperarm01" and "upperarm02".
            stems = {joint: re.sub(r"\d", "", name) for joint, name in names.items()}
            joints = [x for x in joints if stems[x] != stems.get(self.body.parents[x])]
        by_name = [index for index, joint in enumerate(joints) if _HINGE.search(names[joint])]
        by_ankle = [index - 1 for index, joint in enumerate(joints) if joint in self.ankles]
        middle = [*by_name, *by_ankle, min(2, len(joints) - 2)][0]
        return tuple(joints[middle - 1 : middle + 2]) if 0 < middle < len(joints) - 1 else ()

    def _by_shape(self, branch: tuple[int, ...], kind: str) -> tuple[int, ...]:
        triples, costs = _candidates(
            self.body.bare_names, self.body.parents, branch, self.ankles, kind
        )
        costs = costs + self._proportion_costs(branch[0], triples, _PROPORTIONS[kind])
        best, least = (), float(_MAX_COST)
        # The pose's costs are never negative, and take far longer to work out.
        for row in np.argsort(costs, stable=True):
            if costs[row] >= least:
                break
            joints = tuple(triples[row].tolist())
            if (cost := costs[row] + self._pose_cost(joints, _PROPORTIONS[kind])) < least:
                best, least = joints, cost
        return best

    def _proportion_costs(self, top: int, triples: np.ndarray, usual: _Proportions) -> np.ndarray:
        first, middle, last = self.body.depths[triples.T]
        has_bones = (first < middle) & (middle < last)
        upper, lower = np.where(has_bones, [middle - first, last - middle], 1)
        before = (first - self.body.depths[top]) / (upper + lower)
        beyond = (self.body.reach - self.body.lengths)[triples[:, 0]] / (upper + lower) - 1
        costs = (
            (np.log(upper / lower / usual.ratio) / usual.spread) ** 2
            + (np.maximum(before - usual.before, 0) / 0.15) ** 2
            + (np.maximum(beyond - usual.beyond, 0) / 0.15) ** 2
        )
        return np.where(has_bones, costs, np.inf)

    def _pose_cost(self, joints: Sequence[int], usual: _Proportions) -> float:
        """A joint within a long bone must not bend, and the two limbs must start well apart."""
        body, (first, middle, last) = self.body, joints
        assert body.positions is not None
        # Twist joints are rare, unless the motion shows that they stay straight.
        rarity, trust = (0.8, 6) if len(body.positions) > _FEW_FRAMES else (1.5, 3)
        cost = 0.0
        for start, end in ((first, middle), (middle, last)):
            for joint, below in itertools.pairwise([*path_down(body.parents, start, end), end][1:]):
                bones = body.between(start, joint), body.between(joint, below)
                bend = 1 - mean_cosine(*bones) if all(x.any() for x in bones) else 0
                cost += rarity + trust * min(10 * bend, 1)
        width = body.distance(first, self.right_of[first]) / body.length_along(first, last)
        return cost + 6 * max(1 - width / usual.width, 0) ** 2


def _is_twist(joint: int, names: Sequence[str], parents: Sequence[int]) -> bool:
    """Whether its name says that it only rolls, partway along a bone.

    In CMU's own names that includes the "wrist", between the "radius" and the "hand".
    """
    name, above = names[joint].lower(), names[parents[joint]].lower()
    below = (names[x].lower() for x in range(len(names)) if parents[x] == joint)
    is_cmu_wrist = "wrist" in name and "radius" in above and any("hand" in x for x in below)
    return is_cmu_wrist or bool(TWIST.search(name))


@functools.lru_cache(maxsize=256)
def _branch(
    parents: tuple[int, ...], usable: frozenset[int], parts: tuple[str, ...], top: int
) -> tuple[int, ...]:
    """List the `usable` vertices from `top` down, but not a leg that hangs from an arm."""
    other = {"left_arm": "left_leg", "left_leg": "left_arm"}.get(parts[top])
    below = (x for x in depth_first(parents, top) if x in usable)
    return tuple(x for x in below if x >= len(parts) or parts[x] != other)


def _misplacement(
    joint: int, names: Sequence[str], parents: Sequence[int], kind: str
) -> list[float]:
    """What the names above a joint add to its cost as a limb's first, middle and last joint.

    A cartoon's large hands would otherwise put its elbow at "forearm.001", and its wrist in a palm.
    """
    word, *above = (name_without_side(names[x]) for x in (joint, *ancestors(parents, joint)))
    beside = [word, *(name.lower() for name, x in zip(names, parents, strict=False) if x == joint)]
    is_second_half = word == above[0] and any(map(_HINGE.search, beside))
    is_beyond = any(re.search(_ENDS[kind], x) for x in above)
    return [0, _MAX_COST * is_second_half, _MAX_COST / 2 * (is_second_half or is_beyond)]


# All the actors of one rig have the same candidates.
@functools.lru_cache(maxsize=256)
def _candidates(
    names: tuple[str, ...],
    parents: tuple[int, ...],
    branch: tuple[int, ...],
    ankles: frozenset[int],
    kind: str,
) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, 3) each three vertices on one path down `branch`, and what their names cost."""
    # An end site has no name, and is the last of a limb only if no joint will do.
    costs = np.full((len(parents), 3), 3.0)
    for joint in (x for x in branch if x < len(names)):
        word = name_without_side(names[joint])
        costs[joint] = (
            3
            if _is_twist(joint, names, parents)
            else [-2 * bool(re.search(x, word)) for x in _WORDS[kind]]
        )
        costs[joint] += _misplacement(joint, names, parents, kind)
    costs[[*ankles], :2] = np.inf
    members = {*branch}
    paths = {x: [y for y in path_down(parents, branch[0], x) if y in members] for x in branch}
    rows = [(*above, last) for last in branch for above in itertools.combinations(paths[last], 2)]
    triples = np.array(rows, int).reshape(-1, 3)
    return triples, costs[triples, np.arange(3)].sum(axis=1)
