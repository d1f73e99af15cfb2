"""Recognising a body's legs, arms and feet, and its pairs of left and right joints."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mocax.skeleton.axes import Axis
from mocax.skeleton.landmarks import parts_of
from mocax.skeleton.parts import (
    LIMBS,
    Body,
    Feet,
    feet_by_name,
    feet_from_left_ankles,
    find_in_limb,
    limb_roots,
    mean_cosine,
    propagate_parts,
    unit,
)
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.symmetry import Pairs, pairs_by_name, sides_of
from mocax.skeleton.tree import ancestors, depth_first, name_without_side, named_side

# --- Recognise legs, arms, feet and the left side from a body's shape.
#
# This is the fallback for rigs whose joint names say nothing, such as "joint_17".

_WRIST = re.compile("wrist|hand")


class Limbs(NamedTuple):
    """The first joint of each leg and of each arm."""

    legs: tuple[int, int]
    arms: tuple[int, int]


def with_parts_and_feet(skeleton: Skeleton, body: Body) -> Skeleton:
    """Fill in `body_parts` and `feet` from the body's shape, where the names do not give them."""
    if body.positions is None:
        return skeleton
    if skeleton.body_parts is None and not {*LIMBS} <= {*parts_of(skeleton)}:
        skeleton = skeleton.replace(body_parts=_parts_by_shape(body, skeleton.lr_pairs))
    evidence = body, skeleton.lr_pairs, parts_of(skeleton)
    if skeleton.feet is None and not feet_by_name(*evidence):
        skeleton = skeleton.replace(feet=_feet_by_shape(*evidence) or None)
    return skeleton


def find_limbs(body: Body, pairs: Iterable[tuple[int, int]]) -> Limbs | None:
    """Pick the legs and the arms among `pairs`, or return None if that is unclear.

    They are the two longest pairs of branches that share a parent. The legs are the pair that
    starts nearer to the root.
    """
    tops = [(a, b) for a, b in pairs if body.parents[a] == body.parents[b]]
    tops = [pair for pair in tops if len(body.chain(pair[0])) > 2 and not body.controls & {*pair}]
    longest = sorted(tops, key=lambda pair: -body.reach[pair[0]])[:2]
    if body.positions is None or len(longest) < 2:
        return None
    (low, legs), (high, arms) = sorted(
        (sum(body.lengths[joint] for joint in ancestors(body.parents, pair[0])), pair)
        for pair in longest
    )
    is_plausible = high - low > 0.1 * body.reach[legs[0]] and (
        0.3 < body.reach[arms[0]] / body.reach[legs[0]] < 3
    )
    return Limbs(legs, arms) if is_plausible else None


def hip_knee_ankle(body: Body, top: int) -> list[int]:
    """Return the hip, knee and ankle of the leg that starts at the joint `top`.

    They are found by length, since twist joints would upset a count: the foot is about a fifth of
    the leg, and the knee is halfway between the hip and the ankle.
    """
    chain = body.chain(top)
    joints = [vertex for vertex in chain if vertex < len(body.names)]
    to_tip = (body.reach - body.lengths)[joints]
    ankle = np.abs(to_tip - 0.2 * to_tip[0]).argmin()
    knee = np.abs(to_tip - (to_tip[0] + to_tip[ankle]) / 2).argmin()
    hip = np.abs(to_tip - (2 * to_tip[knee] - to_tip[ankle])).argmin()
    return [joints[hip], joints[knee], joints[ankle]]


def leftward_from_shape(body: Body, limbs: Limbs) -> np.ndarray | None:
    """Return the (F, 3) direction of the body's left, whichever way round `limbs` are given.

    The toes, the knees and the trunk each show where the front is. The result is None if they
    disagree, or if none of them is clear.
    """
    across = unit(body.right_to_left(*limbs.legs))
    if abs(mean_cosine(across, body.right_to_left(*limbs.arms))) < 0.7:
        return None
    trunk = unit(body.between(body.parents[limbs.legs[0]], body.parents[limbs.arms[0]]))
    clues = np.mean([_forward_clues(body, top, across, trunk) for top in limbs.legs], axis=0)
    signs = {np.sign(clue) for clue in clues if abs(clue) > 0.1}
    return signs.pop() * across if len(signs) == 1 else None


def sides_match_shape(body: Body, pairs: Iterable[tuple[int, int]]) -> bool | None:
    """Whether the left limbs of `pairs` are on the body's left, or None if that is unclear."""
    limbs = find_limbs(body, pairs)
    leftward = limbs and leftward_from_shape(body, limbs)
    if limbs is None or leftward is None:
        return None
    return mean_cosine(leftward, body.right_to_left(*limbs.legs)) > 0


def front_paws(body: Body, pairs: Pairs, parts: Sequence[str], feet: Feet, up: Axis) -> Feet:
    """Return a quadruped's hands as feet, and nothing for any other body.

    A quadruped has a tail and keeps its wrists near the ground. The tail is what tells it from a
    person who crawls.
    """
    arms = limb_roots(body, parts, "left_arm")
    if len(feet) != 2 or not arms or not any("tail" in name.lower() for name in body.bare_names):
        return ()
    wrist = find_in_limb(body, arms[0], _WRIST)
    if wrist is None:
        return ()
    heights = body.between(feet[0][0], wrist) @ up.vector
    is_down = np.median(heights) < 0.3 * body.reach[arms[0]]
    return feet_from_left_ankles(body, pairs, [wrist]) if is_down else ()


def _parts_by_shape(body: Body, pairs: Pairs) -> tuple[str, ...] | None:
    """Return each joint's body part, or None unless the body has two arms and two legs."""
    limbs = find_limbs(body, pairs)
    if limbs is None:
        return None
    sides, chest = sides_of(pairs), body.parents[limbs.arms[0]]
    known = dict(zip((*limbs.arms, *limbs.legs), LIMBS, strict=True))
    known |= dict.fromkeys((chest, body.parents[limbs.legs[0]]), "torso")
    if necks := [joint for joint in body.child_joints(chest) if joint not in sides]:
        known[max(necks, key=lambda joint: body.reach[joint])] = "head"
    return propagate_parts(body, known, sides)


def _feet_by_shape(body: Body, pairs: Pairs, parts: Sequence[str]) -> Feet:
    """Find the feet from the proportions of the legs."""
    ankles = {top: hip_knee_ankle(body, top)[-1] for top in limb_roots(body, parts, "left_leg")}
    return feet_from_left_ankles(
        body, pairs, [x for top, x in ankles.items() if _is_foot(body, top, x)]
    )


def _is_foot(body: Body, top: int, ankle: int) -> bool:
    """Whether `ankle` starts a foot. On a leg that ends in a knee and an end site it does not."""
    to_tip = body.reach - body.lengths
    return bool(to_tip[ankle] < 0.4 * to_tip[top])


def _forward_clues(body: Body, top: int, across: np.ndarray, trunk: np.ndarray) -> list[float]:
    """Score how far the toes, the knee and the trunk point forward, if `across` points left."""
    hip, knee, ankle = hip_knee_ankle(body, top)
    thigh, shin = unit(body.between(knee, hip)), unit(body.between(ankle, knee))
    toes = mean_cosine(np.cross(across, shin), body.between(ankle, body.chain(ankle)[-1]))
    bend = (np.cross(across, thigh) * shin).sum(axis=-1).mean()
    # A quadruped's level trunk points forward. An upright trunk may lean either way.
    lean = mean_cosine(np.cross(across, body.between(ankle, hip)), trunk)
    return [toes if _is_foot(body, top, ankle) else 0, bend, lean if abs(lean) > 0.7 else 0]


# --- Find a rig's left/right pairs of joints.
#
# Regular names, such as "LeftArm" and "RightArm", give the first pairs. The rest are found by
# walking down the tree and matching branches: by their names without the side, or else by the
# lengths of their bones.

# Enough levels to tell limbs apart, and too few to reach a prop in one hand.
_PROFILE_DEPTH = 4
# Real actors' sides differ by up to about a tenth.
_MAX_DIFFERENCE = 0.25
# Comparing all with all is quadratic, and a joint with more children holds markers, not limbs.
_MAX_BRANCHES = 256

_sides_match_at_rest = functools.lru_cache(maxsize=64)(sides_match_shape)


def find_pairs(body: Body) -> Pairs:
    """Return the pairs in joint order, leaving out those whose sides cannot be told apart."""
    pairs, is_complete = _named_pairs(body.names, body.joint_parents)
    if is_complete:
        return pairs
    pairs = _extend_pairs(body, pairs, None)
    if (leftward := _leftward(body, pairs)) is not None:
        pairs = _extend_pairs(body, pairs, leftward)
    return tuple(sorted(pairs, key=min))


@functools.lru_cache(maxsize=64)
def _named_pairs(names: tuple[str, ...], parents: tuple[int, ...]) -> tuple[Pairs, bool]:
    """Return the pairs that the names give, and whether they leave no joints to be matched."""
    body, pairs = Body(names, parents), pairs_by_name(names, parents)
    paired = {joint for pair in pairs for joint in pair}
    # A joint on the midline may have one child that continues it.
    return pairs, all(
        len({*body.children[joint]} - paired) <= on_midline
        for joint, on_midline in _top_down(body, dict(pairs), paired)
    )


def with_correct_sides(pairs: Pairs, body: Body, rest: Body) -> Pairs:
    """Swap `pairs` if the joints named "Left" are on the body's right, as some sensors write them.

    The `rest` pose is checked first, so that all clips of one rig get the same answer.
    """
    if _sides_match_at_rest(rest, pairs) or sides_match_shape(body, pairs) is not False:
        return pairs
    return tuple((right, left) for left, right in pairs)


def leftward_from_pairs(body: Body, pairs: Pairs) -> np.ndarray | None:
    """Return the (F, 3) direction of the body's left, or None if no pair shares a parent."""
    tops = [(a, b) for a, b in pairs if body.parents[a] == body.parents[b]]
    gaps = [unit(body.right_to_left(a, b)) for a, b in tops if a not in body.controls]
    return np.sum(gaps, axis=0) if gaps else None


def _extend_pairs(body: Body, known: Pairs, leftward: np.ndarray | None) -> Pairs:
    """Return the `known` pairs, and all further ones that a walk down the tree finds."""
    right_of = dict(known)
    paired = {joint for pair in known for joint in pair}
    for joint, on_midline in _top_down(body, right_of, paired):
        while found := _pair_children(body, joint, right_of, paired, leftward, on_midline):
            right_of.update(found)
            paired.update(*found)
    return tuple(right_of.items())


def _top_down(body: Body, right_of: dict[int, int], paired: set[int]) -> Iterator[tuple[int, bool]]:
    """Yield `(joint, is on the midline)` for the midline and the left side, parents first.

    The caller adds to `right_of` and `paired` during the walk, which decides what comes next.
    """
    midline = {-1}
    for joint in depth_first(body.joint_parents):
        if joint not in paired and body.parents[joint] in midline:
            midline.add(joint)
        if joint in midline or joint in right_of:
            yield joint, joint in midline


def _pair_children(
    body: Body,
    joint: int,
    right_of: dict[int, int],
    paired: set[int],
    leftward: np.ndarray | None,
    on_midline: bool,
) -> list[tuple[int, int]]:
    """Find new pairs among the children of `joint` that have no partner yet.

    The children of a midline joint pair with each other. Those of a left joint pair with the
    children of its partner.
    """
    ours = [child for child in body.child_joints(joint) if child not in paired]
    if on_midline:
        return _pair_siblings(body, ours, leftward) if len(ours) > 1 else []
    theirs = [child for child in body.child_joints(right_of[joint]) if child not in paired]
    known = ((child, right_of[child]) for child in body.child_joints(joint) if child in right_of)
    landmarks = next(known, ())
    found = _match_by_name(body, ours, theirs) or _similar_branches(body, ours, theirs, landmarks)
    if found or len(ours) < 2:
        return found
    # Fingers can differ much in length from hand to hand, but not in their number of joints.
    return _similar_branches(Body(body.names, body.parents), ours, theirs)


def _pair_siblings(
    body: Body, siblings: Sequence[int], leftward: np.ndarray | None
) -> list[tuple[int, int]]:
    """Pair the children of a midline joint: by the sides in their names, or else by position."""
    lefts, rights = (
        [joint for joint in siblings if named_side(body.bare_names[joint]) == side]
        for side in ("left", "right")
    )
    named = _match_by_name(body, lefts, rights) or _similar_branches(body, lefts, rights)
    if named or leftward is None:
        return named
    candidates = [pair for a, b in _similar_siblings(body, siblings) for pair in ((a, b), (b, a))]
    return [pair for pair in candidates if _are_on_opposite_sides(body, *pair, leftward)]


def _are_on_opposite_sides(body: Body, left: int, right: int, leftward: np.ndarray) -> bool:
    """Whether `left` is to the left of `right`, and both are about as far from their parent."""
    across = body.right_to_left(left, right)
    lopsided = abs(body.lengths[left] - body.lengths[right]) > 0.25 * np.linalg.norm(across[0])
    return mean_cosine(across, leftward) > 0.7 and not lopsided


def _match_by_name(body: Body, ours: Sequence[int], theirs: Sequence[int]) -> list[tuple[int, int]]:
    """Pair the joints whose names are equal once the side and any digits are removed."""
    a, b = (_by_sideless_name(body, joints) for joints in (ours, theirs))
    return [(a[key], b[key]) for key in a if key in b]


def _by_sideless_name(body: Body, joints: Sequence[int]) -> dict[str, int]:
    keys = [name_without_side(body.bare_names[joint]) for joint in joints]
    counts = Counter(keys)
    return {key: joint for key, joint in zip(keys, joints, strict=True) if counts[key] == 1}


def _leftward(body: Body, pairs: Pairs) -> np.ndarray | None:
    """Return the (F, 3) direction of the body's left: from `pairs`, or else from its shape."""
    if body.positions is None:
        return None
    if (leftward := leftward_from_pairs(body, pairs)) is not None:
        return leftward
    branches = (body.child_joints(joint) for joint in range(len(body.names)))
    candidates = (pair for joints in branches for pair in _similar_siblings(body, joints))
    limbs = find_limbs(body, candidates)
    return limbs and leftward_from_shape(body, limbs)


def _similar_branches(
    body: Body, ours: Sequence[int], theirs: Sequence[int], landmarks: Sequence[int] = ()
) -> list[tuple[int, int]]:
    """Pair each branch of `ours` with the branch of `theirs` that has about the same bones.

    A match counts only if it is clearly better than any other for both branches. `landmarks` is a
    known pair, such as the thumbs. The distance from it tells fingers of equal length apart.
    """
    if not ours or not theirs or max(len(ours), len(theirs)) > _MAX_BRANCHES:
        return []
    a, b = (
        np.array([_branch_profile(body, joint, landmarks[side : side + 1]) for joint in joints])
        for side, joints in enumerate((ours, theirs))
    )
    size = (a.sum(axis=1)[:, None] + b.sum(axis=1)) / 2
    costs = np.abs(a[:, None] - b).sum(axis=-1) / np.where(size > 0, size, 1)
    costs[np.equal.outer(ours, theirs)] = np.inf
    rival_limits = 1.5 * costs + 0.005
    return [
        (ours[row], theirs[column])
        for row, column in enumerate(costs.argmin(axis=1))
        if costs[row, column] < _MAX_DIFFERENCE
        and np.sum(costs[row] < rival_limits[row, column]) == 1
        and np.sum(costs[:, column] < rival_limits[row, column]) == 1
    ]


def _similar_siblings(body: Body, siblings: Sequence[int]) -> list[tuple[int, int]]:
    """Find the similar branches below one joint. Each pair comes once, with its sides unknown."""
    return [(a, b) for a, b in _similar_branches(body, siblings, siblings) if a < b]


def _branch_profile(body: Body, joint: int, landmarks: Sequence[int]) -> list[float]:
    """Describe a branch by its longest bone at each depth, and its distance from `landmarks`.

    Without positions, the number of bones at each depth is used instead.
    """
    level, profile = [joint], []
    for _ in range(_PROFILE_DEPTH):
        longest = max((body.lengths[vertex] for vertex in level), default=0)
        profile.append(len(level) if body.positions is None else longest)
        level = [child for vertex in level for child in body.children[vertex]]
    if body.positions is not None:
        profile += [np.linalg.norm(body.between(joint, x), axis=-1).mean() for x in landmarks]
    return profile
