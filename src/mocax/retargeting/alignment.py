"""Bring the target's neutral pose into line with the source's, bone by bone."""

from collections.abc import Mapping, Set

import numpy as np

from mocax.inference.humanoid import SIDES, Humanoid
from mocax.retargeting.links import JointMap
from mocax.retargeting.neutral import ARM, LEG, limb_joints
from mocax.retargeting.pose import Pose
from mocax.retargeting.study import Study, nearest_rotation, turn_onto
from mocax.skeleton.body import mean_cosine
from mocax.skeleton.compare import frame_difference
from mocax.skeleton.names import bare_names
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import ancestors, depth_first

# The weight of evidence, as `Study.hinge` gives it, above which a hinge is believed.
_SURE_HINGE = 0.3
# In degrees, how far apart two clips' hinges may be on one rig. Equal bones are strong evidence.
_SAME_HINGE, _SAME_HINGE_WITH_EQUAL_BONES = 10, 45


def have_one_set_of_frames(source: Study, target: Study, found: JointMap) -> bool:
    """Whether these are two actors of one rig, so that rotations can simply be copied."""
    own_names, names = (bare_names(x.rig.joint_names) for x in (source, target))
    matches = {-1: -1} | found.matches
    if (
        found.blends
        or 0 not in matches
        or any(
            (joint and names[joint] != own_names[own])
            or matches.get(target.rig.parents[joint]) != source.rig.parents[own]
            for joint, own in found.matches.items()
        )
    ):
        return False
    joints = sorted(found.matches)
    place = {-1: -1} | {joint: index for index, joint in enumerate(joints)}
    shared = Skeleton(
        joint_names=tuple(names[x] for x in joints),
        parents=tuple(place[target.rig.parents[x]] for x in joints),
        offsets=target.offsets[joints],
        lr_pairs=tuple(
            (place[a], place[b]) for a, b in target.rig.lr_pairs if {a, b} <= place.keys()
        ),
    )
    own_bones = source.offsets[[matches[x] for x in joints]]
    if frame_difference(shared, shared.replace(offsets=own_bones)):
        return False
    is_equal = _are_proportional(own_bones[1:], target.offsets[joints][1:])
    return _hinges_agree(source, target, _SAME_HINGE_WITH_EQUAL_BONES if is_equal else _SAME_HINGE)


def have_one_build(source: Study, target: Study, found: JointMap) -> bool:
    """Whether this is one body with other joint frames, as when a character is exported twice."""
    joints = [x for x in found.matches if target.rig.parents[x] in found.matches]
    ours, theirs = (
        source.body.lengths[[found.matches[x] for x in joints]],
        target.body.lengths[joints],
    )
    return not found.blends and len(joints) > 8 and _are_proportional(ours, theirs)


def show_one_take(source: Study, target: Study, matches: Mapping[int, int]) -> bool:
    """Whether the clips of both rigs hold the same poses, frame by frame."""
    if not source.takes or source.takes != target.takes:
        return False
    assert source.body.positions is not None and target.body.positions is not None
    ours = source.body.positions[:, [*matches.values()]]
    theirs = target.body.positions[:, [*matches]]
    return _are_proportional(ours - ours[:, :1], theirs - theirs[:, :1])


def adopt_take(source: Pose, target: Pose, matches: Mapping[int, int]) -> None:
    """Read off, from one take on both rigs, how each matched joint's frames differ."""
    for joint in depth_first(target.parents):
        if (own := matches.get(joint)) is not None:
            gaps = source.study.world[:, own].swapaxes(1, 2) @ target.study.world[:, joint]
            wanted = source.turns[own] @ nearest_rotation(gaps.mean(axis=0))
            target.turn(target.below(joint), wanted @ target.turns[joint].T)


def adopt_turns(source: Pose, target: Pose, matches: Mapping[int, int]) -> None:
    """Give each matched joint the source's rotation. The others are left unrotated."""
    for joint in depth_first(target.parents):
        above = target.turns[target.parents[joint]]
        target.turns[joint] = source.turns[matches[joint]] if joint in matches else above


def align_bones(
    source: Pose,
    target: Pose,
    matches: Mapping[int, int],
    joints: Set[int],
    *,
    is_one_build: bool,
    by_hinge: Set[int],
) -> None:
    """Turn each of `joints` so that its bone points as the source's does.

    A joint that has several bones is turned only if the rigs have one build. Those in `by_hinge`
    are also twisted, so that the limb bends in the source's plane.
    """
    ends: dict[int, list[tuple[int, int]]] = {joint: [] for joint in matches}
    owned = {joint: [joint] for joint in matches}
    for joint in range(len(target.parents)):
        above = next((x for x in ancestors(target.parents, joint) if x in matches), None)
        if above is not None and joint in matches:
            ends[above].append((matches[joint], joint))
        elif above is not None:
            owned[above].append(joint)
    for joint, own in matches.items():
        tips = source.study.body.chain(own)[1:2], target.study.body.chain(joint)[1:2]
        ends[joint] = ends[joint] or [*zip(*tips, strict=False)]
    for joint in filter(joints.__contains__, depth_first(target.parents)):
        if len(ends[joint]) == 1 or (ends[joint] and is_one_build):
            wanted = [source.between(matches[joint], own) for own, _ in ends[joint]]
            bones = [target.between(joint, end) for _, end in ends[joint]]
            target.turn(owned[joint], turn_onto(bones, wanted))
    for joint in by_hinge & joints & {x for pair in target.study.rig.lr_pairs for x in pair}:
        if len(ends[joint]) == 1 and len(ends.get(ends[joint][0][1], ())) == 1:
            limb = [(matches[joint], joint), *ends[joint], *ends[ends[joint][0][1]]]
            ours, theirs = zip(*limb, strict=True)
            _align_hinge(source, target, ours, theirs, owned[joint])


def _are_proportional(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether `a` and `b` differ by no more than a change of unit."""
    a, b = (x / (np.abs(x).max(initial=0) or 1) for x in (a, b))
    return bool(np.abs(a - b).max(initial=0) < 0.005)


def _align_hinge(
    source: Pose, target: Pose, ours: tuple[int, ...], theirs: tuple[int, ...], joints: list[int]
) -> None:
    wanted, own = (
        pose.turns[limb[0]] @ pose.study.hinge(limb, limb[0])
        for pose, limb in ((source, ours), (target, theirs))
    )
    # An animal's leg may bend the other way, and must not be turned about for that.
    is_backward = mean_cosine(own, wanted) < -0.7
    if min(np.linalg.norm(wanted), np.linalg.norm(own)) > _SURE_HINGE and not is_backward:
        target.twist(joints, target.between(*theirs[:2]), own, wanted)


def _hinges_agree(source: Study, target: Study, degrees: float) -> bool:
    """Bones alone cannot show a joint frame that is twisted about its bone."""

    least = np.cos(np.radians(degrees))

    def hinges(study: Study) -> list[np.ndarray]:
        if not study.takes or not isinstance(body := study.humanoid, Humanoid):
            return []
        limbs = [limb_joints(body, side, parts) for side in SIDES for parts in (LEG, ARM)]
        return [study.hinge(limb, limb[0]) for limb in limbs]

    return all(
        min(np.linalg.norm(a), np.linalg.norm(b)) < _SURE_HINGE or mean_cosine(a, b) > least
        for a, b in zip(hinges(source), hinges(target), strict=False)
    )
