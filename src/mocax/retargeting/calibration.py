"""Working out, once and on the host, how one rig drives another."""

import itertools
import warnings
from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from mocax.retargeting import links, neutral
from mocax.retargeting.links import JointMap
from mocax.retargeting.neutral import ARM, LEG, limb_joints
from mocax.retargeting.rig import Pose, Study, nearest_rotation, turn_onto
from mocax.retargeting.transfer import Leg, Plan, Reference
from mocax.rigging.humanoid import SIDES, Humanoid, NotHumanoidError
from mocax.rotations import convert_rotations
from mocax.skeleton.compare import frame_difference
from mocax.skeleton.landmarks import legs_of_feet, sole_bones
from mocax.skeleton.parts import Feet, mean_cosine, unit
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import ancestors, bare_names, depth_first

# --- Bring the target's neutral pose into line with the source's, bone by bone.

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


# --- Work out, once and on the host, how one rig drives another.

LegPairs = Sequence[tuple[Leg, Leg]]
Bones = Sequence[Sequence[int]]


class _Pairing(NamedTuple):
    """Two rigs side by side. Each pair holds the source's, and then the target's.

    Attributes:
        poses: The neutral poses.
        joints: The joint map.
        bones: For humanoids, the joints of each long bone of a limb, and then its end.
        legs: For humanoids, each leg.
    """

    poses: tuple[Pose, Pose]
    joints: JointMap
    bones: tuple[Bones, Bones] = ((), ())
    legs: LegPairs = ()


def calibrate(
    source: Study, target: Study, joint_map: Any, plant_feet: bool
) -> tuple[Plan, JointMap]:
    """Return the plan for retargeting, and the joint map that it follows."""
    pairing = _pair(source, target, has_map=joint_map is not None)
    final, legs = pairing.joints, pairing.legs
    if joint_map is not None:
        final = final.overridden(links.parse_joint_map(joint_map, source.rig, target.rig))
        links.check_matches(final.matches, source.rig, target.rig)
    shares_frames = _reconcile(pairing, final)
    if not shares_frames:
        _warn_of_unknown_twist({"source": source, "target": target})
    kept = {x for x, own in final.matches.items() if pairing.joints.matches.get(x) == own}
    if not legs or {x for _, leg in legs for x in leg[:3]} & pairing.joints.matches.keys() - kept:
        legs = _matched_legs(source.rig, target.rig, final.matches)
    drivers = final.links(target.rig.parents)
    ours, theirs = _references(pairing.poses, pairing.bones, _with_common_toes(legs), final)
    is_in_order = [link.first for link in drivers] == [*range(source.rig.num_joints)]
    plan = Plan(
        source=ours,
        target=theirs,
        shares=np.array([link.share for link in drivers]),
        drivers=tuple((link.first, link.second) for link in drivers),
        is_one_rig=shares_frames and is_in_order,
        planted_feet=_plantable_feet(legs, source.rig, target.rig) if plant_feet else (),
    )
    return plan, final


def _pair(source: Study, target: Study, *, has_map: bool) -> _Pairing:
    """Find the neutral poses, and whatever can be told of the joint map."""
    own_map = _own_map(source, target)
    # Of one rig, the side that shows motion knows best.
    studies = [source if source.takes else target] * 2 if own_map else [source, target]
    ours, theirs = (study.humanoid for study in studies)
    if isinstance(ours, Humanoid) and isinstance(theirs, Humanoid):
        poses = neutral.t_pose(source, ours), neutral.t_pose(target, theirs)
        legs = [(_human_leg(ours, side), _human_leg(theirs, side)) for side in SIDES]
        joints = own_map or links.match_humanoids(*poses, ours, theirs)
        return _Pairing(poses, joints, (_long_bones(ours), _long_bones(theirs)), legs)
    if not has_map and not own_map:
        role, reason = ("target", theirs) if isinstance(ours, Humanoid) else ("source", ours)
        raise NotHumanoidError(
            f"the {role} rig is not a humanoid: {reason}. To retarget it anyway, pass "
            "joint_map={source joint: target joint, ...}"
        )
    joints = own_map if own_map and not has_map else JointMap({})
    return _Pairing((neutral.usual_pose(source), neutral.usual_pose(target)), joints)


def _own_map(source: Study, target: Study) -> JointMap | None:
    """The map of each joint to itself, if these are two actors of one rig."""
    found = JointMap({joint: joint for joint in range(source.rig.num_joints)})
    is_one_tree = source.rig.bone_parents == target.rig.bone_parents and (
        source.rig.num_joints == target.rig.num_joints
    )
    return found if is_one_tree and have_one_set_of_frames(source, target, found) else None


def _reconcile(pairing: _Pairing, final: JointMap) -> bool:
    """Bend the target's pose to the source's, and return whether they share joint frames."""
    (source, target), found = pairing.poses, pairing.joints
    if have_one_set_of_frames(source.study, target.study, final):
        adopt_turns(source, target, final.matches)
        for own, other in zip(*pairing.bones, strict=True):
            wanted = source.between(own[0], own[-1])
            target.swing(other[:-1], target.between(other[0], other[-1]), wanted)
        return True
    is_one_build = have_one_build(source.study, target.study, final)
    if is_one_build and show_one_take(source.study, target.study, final.matches):
        adopt_take(source, target, final.matches)
        return False
    kept = {x for x, own in final.matches.items() if found.matches.get(x) == own}
    changed = (final.matches.keys() | found.matches.keys()) - kept
    # A bone from a kept joint must turn too if the joint at its other end has changed.
    above = {a for a, b in links.matched_spans(target.parents, final.matches) if b in changed}
    joints = final.matches.keys() if is_one_build else (changed | above) & final.matches.keys()
    align_bones(source, target, final.matches, joints, is_one_build=is_one_build, by_hinge=changed)
    return False


def _warn_of_unknown_twist(studies: Mapping[str, Study]) -> None:
    for role, study in studies.items():
        body = study.humanoid
        if (
            not study.takes
            and isinstance(body, Humanoid)
            and not neutral.zero_pose_stands(study, body)
        ):
            warnings.warn(
                f"the {role} skeleton does not stand when no joint is rotated, so its bones alone "
                "cannot show how its limbs twist; pass a clip of it in place of the skeleton",
                stacklevel=4,
            )


def _long_bones(body: Humanoid) -> Bones:
    """The joints of each thigh, shin, upper arm and forearm, and then the vertex at its end."""
    parts = [f"{side}_{part}" for side in SIDES for part in (*neutral.LEG, *neutral.ARM)]
    return [(*body.chains[part], body.ends[part]) for part in parts]


def _human_leg(body: Humanoid, side: str) -> Leg:
    hip, knee, ankle = neutral.limb_joints(body, side, neutral.LEG)
    toe = body.ends.get(f"{side}_foot", ankle)
    return Leg(hip, knee, ankle, toe, body.ends.get(f"{side}_toe", toe))


def _matched_legs(source: Skeleton, target: Skeleton, matches: Mapping[int, int]) -> LegPairs:
    """The legs of the two skeletons' `feet` whose hips, knees and ankles the map joins."""
    try:
        ours, theirs = (
            [
                Leg(*leg, sole[-1], sole[-1])
                for leg, sole in zip(legs_of_feet(x), sole_bones(x), strict=True)
            ]
            for x in (source, target)
        )
    except ValueError:
        # A rig with no feet, such as a hand, has nothing to keep on the floor.
        return []
    pairs = itertools.product(ours, theirs)
    return [(a, b) for a, b in pairs if tuple(map(matches.get, b[:3])) == a[:3]]


def _with_common_toes(legs: LegPairs) -> LegPairs:
    """If either rig has nothing below its ankle, it is the ankles that are held on the floor."""
    return [
        (a, b)
        if a.toe != a.ankle and b.toe != b.ankle
        else (a._replace(toe=a.ankle), b._replace(toe=b.ankle))
        for a, b in legs
    ]


def _plantable_feet(legs: LegPairs, source: Skeleton, target: Skeleton) -> Feet:
    """The source's ankles and toes. A leg that stops at an end site has no foot to plant."""
    if any(a.ankle >= source.num_joints or b.ankle >= target.num_joints for a, b in legs):
        return ()
    return tuple(
        (x.ankle, x.toe) if x.ankle != x.toe < source.num_joints else (x.ankle,) for x, _ in legs
    )


def _references(
    poses: Sequence[Pose], bones: Sequence[Bones], legs: LegPairs, found: JointMap
) -> list[Reference]:
    """Describe the source and the target. With no legs, all the matched bones give the size."""
    if legs:
        by_rig = [[*x] for x in zip(*legs, strict=True)]
        spans = [[span for leg in own for span in (leg[:2], leg[1:3])] for own in by_rig]
        anchors = [[leg.hip for leg in own] for own in by_rig]
    else:
        by_rig, theirs = [[], []], [*links.matched_spans(poses[1].parents, found.matches)]
        spans = [[(found.matches[a], found.matches[b]) for a, b in theirs], theirs]
        top = next(x for x in depth_first(poses[1].parents) if x in found.matches)
        anchors = [[found.matches[top]], [top]]
    if not all(
        any(x.between(*span).any() for span in own) for x, own in zip(poses, spans, strict=True)
    ):
        raise ValueError(
            "joint_map must hold two joints with a bone between them, to give the scale"
        )
    followers = [[], [x for x in depth_first(poses[1].parents)[1:] if not found.drives(x)]]
    return [*map(_reference, poses, bones, spans, anchors, by_rig, followers)]


def _reference(
    pose: Pose,
    bones: Bones,
    spans: Sequence[tuple[int, int]],
    anchors: Sequence[int],
    legs: Sequence[Leg],
    followers: Sequence[int],
) -> Reference:
    aim_of = np.full(len(pose.turns), len(bones))
    for index, bone in enumerate(bones):
        aim_of[list(bone[:-1])] = index
    for joint in followers:
        aim_of[joint] = aim_of[pose.parents[joint]]
    aims = tuple((bone[0], bone[-1]) for bone in bones)
    return Reference(
        turns=convert_rotations(pose.turns.reshape(-1, 9), "rotmat", "quat"),
        directions=unit(np.array([pose.between(*aim) for aim in aims]).reshape(-1, 3)),
        parents=pose.study.rig.bone_parents,
        aims=aims,
        aim_of=tuple(aim_of.tolist()),
        spans=tuple(spans),
        anchors=tuple(anchors),
        legs=tuple(legs),
    )
