"""Recognising a body's legs, arms and feet, and its pairs of left and right joints."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from mocax.rigging.posture import at_rest, leftward_from_pairs
from mocax.skeleton.axes import Axis
from mocax.skeleton.landmarks import parts_of
from mocax.skeleton.limbs import Limb, Limbs, find_limbs, leg_and_arm_branches, limb_pair
from mocax.skeleton.parts import (
    LIMBS,
    Body,
    Feet,
    feet_from_left_ankles,
    find_in_limb,
    limb_roots,
    mean_cosine,
    named_parts,
    propagate_parts,
    unit,
)
from mocax.skeleton.skeleton import (
    Skeleton,
    feet_of,
    inferred_limbs,
)
from mocax.skeleton.symmetry import Pairs, pairs_by_name, sides_of
from mocax.skeleton.tree import (
    ancestors,
    bare_names,
    depth_first,
    name_without_side,
    named_side,
)

# --- Recognise legs, arms, feet and the left side from a body's shape.
#
# This is the fallback for rigs whose joint names say nothing, such as "joint_17".

_WRIST = re.compile("wrist|hand")


def with_anatomy(rig: Skeleton, body: Body) -> Skeleton:
    """Fill in `limbs`, and also `body_parts` and `feet` where the names do not give them."""
    given, has_shape = rig.limbs, body.positions is not None
    if has_shape and rig.body_parts is None and not {*LIMBS} <= {*parts_of(rig)}:
        rig = rig.replace(body_parts=_parts_by_shape(body, rig.lr_pairs, parts_of(rig)), limbs=None)
    limbs, feet = inferred_limbs(rig, body) if given is None else given, rig.feet
    if has_shape and feet is None and not feet_of(rig):
        ankles = [limb.joints[2] for limb in limbs or () if limb[:2] == ("leg", "left")]
        feet = feet_from_left_ankles(body, rig.lr_pairs, ankles) or None
    # What was found in the rig fits it, and checking that again would slow down every load.
    return rig._unchecked_replace(limbs=limbs, feet=feet)


def _leftward_from_shape(body: Body, branches: Pairs, limbs: Limbs) -> np.ndarray | None:
    """Return the (F, 3) direction of the body's left, whichever way round the sides are.

    The toes, the knees and the trunk each show where the front is. The result is None if they
    disagree, or if none of them is clear.
    """
    if not branches or not (legs := limb_pair(limbs, "leg")):
        return None
    hips, collars = branches
    across = unit(body.right_to_left(*hips))
    if abs(mean_cosine(across, body.right_to_left(*collars))) < 0.7:
        return None
    trunk = unit(body.between(body.parents[hips[0]], body.parents[collars[0]]))
    clues = _forward_clues(body, legs, across, trunk)
    signs = {np.sign(clue) for clue in clues if abs(clue) > 0.1}
    return signs.pop() * across if len(signs) == 1 else None


def _sides_match_shape(body: Body, pairs: Pairs, limbs: Limbs) -> bool | None:
    """Whether the left limbs are on the body's left, or None if that is unclear."""
    branches = leg_and_arm_branches(body, pairs, named_parts(body.names, body.joint_parents, pairs))
    leftward = _leftward_from_shape(body, branches, limbs)
    return None if leftward is None else mean_cosine(leftward, body.right_to_left(*branches[0])) > 0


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


def _parts_by_shape(body: Body, pairs: Pairs, named: Sequence[str]) -> tuple[str, ...] | None:
    """Return each joint's body part, or None unless the body has two arms and two legs."""
    if not (branches := leg_and_arm_branches(body, pairs, named)):
        return None
    hips, collars = branches
    sides, chest = sides_of(pairs), body.parents[collars[0]]
    known = dict(zip((*collars, *hips), LIMBS, strict=True))
    known |= dict.fromkeys((chest, body.parents[hips[0]]), "torso")
    taken = {*sides, *ancestors(body.parents, hips[0])}
    if necks := [joint for joint in body.child_joints(chest) if joint not in taken]:
        known[max(necks, key=lambda joint: body.reach[joint])] = "head"
    return propagate_parts(body, known, sides)


def _forward_clues(
    body: Body, legs: Sequence[Limb], across: np.ndarray, trunk: np.ndarray
) -> list[float]:
    """Score how far the toes, the knees and the trunk point forward, if `across` points left."""
    assert body.positions is not None
    joints = [(*leg.joints, body.chain(leg.joints[2])[-1]) for leg in legs]
    hips, knees, ankles, tips = body.positions[:, joints].transpose(2, 1, 0, 3)
    bones = unit(np.array([hips - knees, knees - ankles, hips - ankles]))
    thighs_ahead, shins_ahead, legs_ahead = np.cross(across, bones)
    bend = (thighs_ahead * bones[1]).sum(axis=-1).mean()
    leans = (unit(legs_ahead) * trunk).sum(axis=-1).mean(axis=1)
    # A quadruped's level trunk points forward. An upright trunk may lean either way.
    return [mean_cosine(shins_ahead, tips - ankles), bend, (leans * (np.abs(leans) > 0.7)).mean()]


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

_sides_match_at_rest = functools.lru_cache(maxsize=64)(_sides_match_shape)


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


@functools.lru_cache(maxsize=64)
def _names_give_sides(names: tuple[str, ...], parents: tuple[int, ...]) -> bool:
    return bool(_named_pairs(names, parents)[0]) or any(map(named_side, bare_names(names)))


def with_correct_sides(rig: Skeleton, body: Body) -> Pairs:
    """Return the pairs, swapped if the "Left" joints are on the right, as some sensors write them.

    The rest pose is checked first, so that all clips of one rig get the same answer.
    """
    pairs = rig.lr_pairs
    if not _names_give_sides(body.names, body.joint_parents):
        return pairs
    limbs = inferred_limbs(rig) or ()
    if (
        _sides_match_at_rest(at_rest(rig), pairs, limbs)
        or _sides_match_shape(body, pairs, limbs) is not False
    ):
        return pairs
    return tuple((right, left) for left, right in pairs)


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
    families = (body.child_joints(joint) for joint in range(len(body.names)))
    # Until the sides are known, any two similar branches are a pair, in either order.
    siblings = [pair for joints in families for pair in _similar_siblings(body, joints)]
    sided = {joint for pair in siblings for joint in pair}
    tops = tuple(x for x in siblings if sided.isdisjoint(ancestors(body.parents, x[0])))
    parts = ["other"] * len(body.names)
    if not (branches := leg_and_arm_branches(body, tops, parts)):
        return None
    parts[branches[0][0]] = "left_leg"
    chains = (body.chain(top) for top in branches[0])
    legs = find_limbs(body, tuple(zip(*chains, strict=False)), parts)
    return _leftward_from_shape(body, branches, legs)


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
        profile += [body.distance(joint, x) for x in landmarks]
    return profile
