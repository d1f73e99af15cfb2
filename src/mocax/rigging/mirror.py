"""Inferring how a rig is mirrored: its left/right pairs, its lateral axis and its reflections.

Regular names, such as "LeftArm" and "RightArm", give the first pairs. The rest are found by walking
down the tree and matching branches: by their names without the side, or else by their bones.

Any reflections give an exact mirror image, because the bones are mirrored along with the rotations;
`skeleton/symmetry.py` has the formula. But a network sees only the rotations. So the reflections
chosen here keep the mirrored bones close to the rig's own, and the mirrored rotations then give the
mirror image on the original rig too.
"""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from mocax.rigging.posture import at_rest, find_rest_up, host_offsets, in_pose, leftward_from_pairs
from mocax.skeleton.axes import Axis, horizontal_axes, parse_axis
from mocax.skeleton.limbs import Limb, Limbs, find_limbs, leg_and_arm_branches, limb_pair
from mocax.skeleton.parts import (
    Body,
    cross,
    mean,
    mean_cosine,
    named_parts,
    norm,
    unit,
)
from mocax.skeleton.rest import as_matrices, rest_turns
from mocax.skeleton.skeleton import (
    Skeleton,
    bone_pairs,
    inferred_limbs,
    parts_of,
)
from mocax.skeleton.symmetry import (
    REFLECTIONS,
    Pairs,
    axis_reflection,
    find_symmetry,
    format_reflection,
    pairs_by_name,
)
from mocax.skeleton.tree import (
    ancestors,
    bare_names,
    depth_first,
    name_without_side,
    named_side,
    path_sums,
)

# --- Left/right pairs

# Enough levels to tell limbs apart, and too few to reach a prop in one hand.
_PROFILE_DEPTH = 4
# Real actors' sides differ by up to about a tenth.
_MAX_DIFFERENCE = 0.25
# Comparing all with all is quadratic, and a joint with more children holds markers, not limbs.
_MAX_BRANCHES = 256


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
    right_of, paired = dict(pairs), {joint for pair in pairs for joint in pair}
    single = [sum(child not in paired for child in children) for children in body.children]
    # A new pair takes two children of a joint on the midline, or one child on each side.
    return pairs, not any(
        single[joint] > 1 if on_midline else single[joint] and single[right_of[joint]]
        for joint, on_midline in _top_down(body, right_of, paired)
    )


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


# --- Which side is left, going by the body's shape


def pairs_with_correct_sides(rig: Skeleton, body: Body) -> Pairs:
    """Return the pairs, swapped if the "Left" joints are on the right, as some sensors write them.

    The rest pose is checked first, so that all clips of one rig get the same answer.
    """
    pairs = rig.lr_pairs
    if not _names_give_sides(body.names, body.joint_parents):
        return pairs
    limbs = inferred_limbs(rig) or ()
    if rig.rest_pose is not None:
        body = in_pose(rig, as_matrices(np.array(rig.rest_pose)))
    if (
        _sides_match_at_rest(at_rest(rig), pairs, limbs)
        or _sides_match_shape(body, pairs, limbs) is not False
    ):
        return pairs
    return tuple((right, left) for left, right in pairs)


@functools.lru_cache(maxsize=64)
def _names_give_sides(names: tuple[str, ...], parents: tuple[int, ...]) -> bool:
    return bool(_named_pairs(names, parents)[0]) or any(map(named_side, bare_names(names)))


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


_sides_match_at_rest = functools.lru_cache(maxsize=64)(_sides_match_shape)


def _forward_clues(
    body: Body, legs: Sequence[Limb], across: np.ndarray, trunk: np.ndarray
) -> list[float]:
    """Score how far the toes, the knees and the trunk point forward, if `across` points left."""
    assert body.positions is not None
    joints = [(*leg.joints, body.chain(leg.joints[2])[-1]) for leg in legs]
    hips, knees, ankles, tips = body.positions[:, joints].transpose(2, 1, 0, 3)
    bones = unit(np.array([hips - knees, knees - ankles, hips - ankles]))
    thighs_ahead, shins_ahead, legs_ahead = cross(across, bones)
    bend = mean(np.vecdot(thighs_ahead, bones[1]))
    leans = np.vecdot(unit(legs_ahead), trunk).sum(axis=1) / len(trunk)
    # A quadruped's level trunk points forward. An upright trunk may lean either way.
    return [mean_cosine(shins_ahead, tips - ankles), bend, mean(leans * (np.abs(leans) > 0.7))]


# --- The lateral axis, and the reflection of each joint's frame

_IS_DIAGONAL = np.count_nonzero(np.diagonal(REFLECTIONS, axis1=1, axis2=2), axis=1) == 3
_IS_OWN_INVERSE = (REFLECTIONS.swapaxes(1, 2) == REFLECTIONS).all(axis=(1, 2))
# The trace of a turn of 30 degrees, between a joint's true reflection and the nearest of those.
_CLEAR_REFLECTION = 2.73
# Where in `REFLECTIONS` those are that flip X, Y or Z alone.
_AXIS_FLIPS = [(axis_reflection(x) == REFLECTIONS).all(axis=(1, 2)).argmax() for x in range(3)]


def with_mirror(skeleton: Skeleton, mean_pose: np.ndarray | None = None) -> Skeleton:
    """Fill in `reflections` and, if it is missing, `lateral_axis`. This needs pairs and bones.

    `mean_pose` is each joint's mean local rotation matrix, (J, 3, 3). The default is the rest pose.
    """
    if not skeleton.lr_pairs or skeleton.offsets is None:
        return skeleton
    matrices = _reflection_matrices(skeleton, mean_pose)
    lateral = skeleton.lateral_axis
    if lateral is None and skeleton.world_up is not None:
        lateral = str(_lateral_axis(skeleton, parse_axis(skeleton.world_up), matrices[0]))
    shared = lateral is not None and (matrices == axis_reflection(parse_axis(lateral).dim)).all()
    reflections = None if shared else tuple(map(format_reflection, matrices))
    return skeleton.replace(lateral_axis=lateral, reflections=reflections)


def _lateral_axis(skeleton: Skeleton, up: Axis, root_reflection: np.ndarray) -> Axis:
    """Choose the world axis to flip: the one that the root flips, if the rest pose is upright.

    Otherwise the root's axes are not the world's, and the first horizontal axis is used. For
    example, a 3ds Max Biped has every bone along X, and flips its own Z whichever way it faces.
    """
    usual, other = horizontal_axes(up)
    if root_reflection[other.dim, other.dim] >= 0:
        return usual
    return other if find_rest_up(at_rest(skeleton), parts_of(skeleton)) == up else usual


def _reflection_matrices(skeleton: Skeleton, mean_pose: np.ndarray | None) -> np.ndarray:
    if mean_pose is None:
        mean_pose = np.broadcast_to(np.eye(3), (skeleton.num_joints, 3, 3))
    bones = _fit_of(at_rest(skeleton), bone_pairs(skeleton, skeleton.lr_pairs))
    reflections = _with_fitting_root(bones, mean_pose, _choose_reflections(bones, mean_pose))
    return reflections if skeleton.rest_pose is None else _fitted_to_rest(skeleton, reflections)


def _fitted_to_rest(rig: Skeleton, reflections: np.ndarray) -> np.ndarray:
    """The reflections that leave the rest pose as it is, if `reflections` would twist a mesh.

    A bone along one axis fits several reflections, and the wrong one turns its joint about.
    """
    assert rig.rest_pose is not None
    turns, joints = rest_turns(rig.rest_pose, rig.parents), np.arange(rig.num_joints)
    places = path_sums(
        rig.parents, (turns[list(rig.parents)] @ host_offsets(rig)[joints, :, None])[..., 0]
    )
    left, right = places[np.transpose(rig.lr_pairs)]
    across = unit((left - right).sum(axis=0))
    symmetry = _symmetry_of(rig.lr_pairs, rig.num_joints, rig.parents)
    exact = (
        turns[symmetry.partner].swapaxes(1, 2) @ (np.eye(3) - 2 * np.outer(across, across)) @ turns
    )
    scores = np.einsum("jab,kab->jk", exact, REFLECTIONS)
    nearest, is_clear = REFLECTIONS[scores.argmax(axis=1)], scores.max(axis=1) > _CLEAR_REFLECTION
    is_better = is_clear & ~symmetry.is_attachment & (nearest != reflections).any(axis=(1, 2))
    is_body = np.isin(joints, rig.parents) & np.not_equal(parts_of(rig), "other")
    is_twisted = (is_better & is_body)[1:].any()
    return np.where(is_better[:, None, None], nearest, reflections) if is_twisted else reflections


class _BoneFit:
    """How well reflections fit a rig's bones, whatever its motion. End sites count as bones."""

    def __init__(self, rest: Body, pairs: Pairs) -> None:
        assert rest.offsets is not None
        self.parents, self.children = rest.parents, rest.children
        self.offsets = rest.offsets.copy()
        # IK controls may be placed anywhere, so they say nothing about their parent's frame.
        self.offsets[list(rest.controls)] = 0
        self.symmetry = _symmetry_of(pairs, len(rest.parents), rest.parents)
        self.reach = path_sums(rest.parents, norm(self.offsets)).max()
        gaps = norm(self.offsets[self.symmetry.partner] @ REFLECTIONS - self.offsets)
        errors = self._summed(gaps[_AXIS_FLIPS])
        best = errors.sum(axis=1).argmin()
        # The one axis that is best for all joints to flip, and the largest error that it leaves.
        self.shared = REFLECTIONS[_AXIS_FLIPS[best], None].repeat(len(rest.names), axis=0)
        self.shared_error = errors[best].max()
        # No choice of reflections leaves less, since here each bone gets its own best one.
        self.least_error = self._summed(gaps.min(axis=0)).max()

    def chain_errors(self, reflections: np.ndarray) -> np.ndarray:
        """Bound each vertex's distance from its mirror image if the bones were left unmirrored."""
        partners = self.offsets[self.symmetry.partner, None]
        mirrored = (partners @ reflections[list(self.parents)])[:, 0]
        return self._summed(norm(mirrored - self.offsets))

    def _summed(self, errors: np.ndarray) -> np.ndarray:
        """The (..., V) errors added up from the root."""
        return path_sums(self.parents, np.where(self.symmetry.is_attachment, 0, errors).T).T

    @functools.cached_property
    def candidates(self) -> dict[int, np.ndarray]:
        """Flags for the `REFLECTIONS` that fit each joint, or one of each pair, from the top."""
        partner, is_attachment = self.symmetry.partner, self.symmetry.is_attachment
        fits: dict[int, np.ndarray] = {}
        for joint in depth_first(self.parents[: len(self.shared)]):
            if partner[joint] not in fits:
                bones = [child for child in self.children[joint] if not is_attachment[child]]
                allowed = _IS_OWN_INVERSE | (partner[joint] != joint)
                fits[joint] = _best_fitting(
                    self.offsets[bones], self.offsets[partner[bones]], allowed
                )
        return fits


_symmetry_of = functools.lru_cache(maxsize=64)(find_symmetry)
_fit_of = functools.lru_cache(maxsize=64)(_BoneFit)


def _choose_reflections(bones: _BoneFit, mean_pose: np.ndarray) -> np.ndarray:
    """Return (J, 3, 3) reflections. All joints flip one axis if that fits about as well as any."""
    excess = bones.shared_error - 0.02 * bones.reach
    if excess <= 1.5 * bones.least_error:
        return bones.shared
    own = _per_joint_reflections(bones, mean_pose)
    return bones.shared if excess <= 1.5 * bones.chain_errors(own).max() else own


def _with_fitting_root(
    bones: _BoneFit, mean_pose: np.ndarray, reflections: np.ndarray
) -> np.ndarray:
    """Choose the root's reflection so that mirroring keeps a constant quarter turn below it.

    A Biped's root has one child, the pelvis, at no distance, so its bones fit any reflection. A
    root that never turns is left alone, since the turn below it is then the body's heading.
    """
    below, offsets = bones.children[0], bones.offsets
    if len(below) != 1 or below[0] >= len(mean_pose) or np.allclose(mean_pose[0], np.eye(3)):
        return reflections
    turn, bone = mean_pose[below[0]].round(), offsets[below[0]]
    if not np.allclose(turn, mean_pose[below[0]], atol=0.2) or np.linalg.det(turn) < 0.5:
        return reflections
    root = turn @ reflections[below[0]] @ turn.T
    fits = np.linalg.norm(root @ bone - bone) <= 1e-3 * np.abs(offsets[1:]).max()
    return np.array([root, *reflections[1:]]) if fits else reflections


def _per_joint_reflections(bones: _BoneFit, mean_pose: np.ndarray) -> np.ndarray:
    """Choose the best reflection for each joint by itself, from the root down."""
    chosen: dict[int, np.ndarray] = {}
    for joint, fits in bones.candidates.items():
        partner, above = bones.symmetry.partner[joint], chosen.get(bones.parents[joint])
        preference = _tie_break_scores(above, mean_pose[joint], mean_pose[partner])
        chosen[joint] = REFLECTIONS[np.argmax(np.where(fits, preference, -np.inf))]
        chosen[partner] = chosen[joint].T
    return np.array([chosen[joint] for joint in range(len(mean_pose))])


def _best_fitting(bones: np.ndarray, partner_bones: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Flag the `allowed` reflections that map `partner_bones` onto `bones` nearly best."""
    errors = norm(partner_bones @ REFLECTIONS - bones).sum(axis=-1)
    slack = 0.02 * norm(bones).sum()
    return allowed & (errors <= 1.5 * errors[allowed].min() + slack)


def _tie_break_scores(
    above: np.ndarray | None, pose: np.ndarray, partner_pose: np.ndarray
) -> np.ndarray:
    """Score each of `REFLECTIONS`, to choose among those that fit a joint's bones equally.

    A bone along one axis fits several. A body's mean pose is about symmetric, so the best one maps
    the partner's mean rotation onto this joint's. Bonuses for plain axis flips, and for the
    parent's reflection `above`, keep a one-sided clip from forcing a choice that no real rig has.
    """
    plain = 2.0 * _IS_DIAGONAL
    if above is None:
        return plain + (np.trace(REFLECTIONS, axis1=1, axis2=2) == 1)
    similarity = (above.T @ partner_pose @ REFLECTIONS * pose).sum(axis=(1, 2))
    return similarity + plain + 0.5 * (above == REFLECTIONS).all(axis=(1, 2))


def with_world_up(skeleton: Skeleton, up: str | None) -> Skeleton:
    """Set the up axis, and drop the lateral axis if that makes it vertical."""
    lateral = skeleton.lateral_axis
    if up and lateral and parse_axis(up, "up_axis").dim == parse_axis(lateral).dim:
        reflections = joint_reflections(skeleton)
        return skeleton.replace(world_up=up, lateral_axis=None, reflections=reflections)
    return skeleton.replace(world_up=up)


def joint_reflections(skeleton: Skeleton) -> tuple[str, ...] | None:
    """Return each joint's reflection, spelled out even if all joints flip the lateral axis.

    The result is None if the rig has neither `reflections` nor `lateral_axis`.
    """
    if skeleton.reflections is not None or skeleton.lateral_axis is None:
        return skeleton.reflections
    shared = format_reflection(axis_reflection(parse_axis(skeleton.lateral_axis).dim))
    return (shared,) * skeleton.num_joints
