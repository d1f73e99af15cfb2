"""Work out, once and on the host, how one rig drives another."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mocax.inference.humanoid import SIDES, Humanoid, NotHumanoidError
from mocax.retargeting import alignment, links, neutral
from mocax.retargeting.links import JointMap
from mocax.retargeting.plan import Leg, Plan, Reference
from mocax.retargeting.pose import Pose
from mocax.retargeting.study import Study
from mocax.rotations import convert_rotations
from mocax.skeleton.body import unit
from mocax.skeleton.landmarks import sole_bones, two_bone_legs
from mocax.skeleton.parts import Feet
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import depth_first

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
    return (
        found if is_one_tree and alignment.have_one_set_of_frames(source, target, found) else None
    )


def _reconcile(pairing: _Pairing, final: JointMap) -> bool:
    """Bend the target's pose to the source's, and return whether they share joint frames."""
    (source, target), found = pairing.poses, pairing.joints
    if alignment.have_one_set_of_frames(source.study, target.study, final):
        alignment.adopt_turns(source, target, final.matches)
        for own, other in zip(*pairing.bones, strict=True):
            wanted = source.between(own[0], own[-1])
            target.swing(other[:-1], target.between(other[0], other[-1]), wanted)
        return True
    is_one_build = alignment.have_one_build(source.study, target.study, final)
    if is_one_build and alignment.show_one_take(source.study, target.study, final.matches):
        alignment.adopt_take(source, target, final.matches)
        return False
    kept = {x for x, own in final.matches.items() if found.matches.get(x) == own}
    changed = (final.matches.keys() | found.matches.keys()) - kept
    # A bone from a kept joint must turn too if the joint at its other end has changed.
    above = {a for a, b in links.matched_spans(target.parents, final.matches) if b in changed}
    joints = final.matches.keys() if is_one_build else (changed | above) & final.matches.keys()
    alignment.align_bones(
        source, target, final.matches, joints, is_one_build=is_one_build, by_hinge=changed
    )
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
                for leg, sole in zip(two_bone_legs(x), sole_bones(x), strict=True)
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
