"""Working out, once and on the host, how one rig drives another.

Both rigs are put in a neutral pose, their joints are matched, and the target's pose is aligned with
the source's. The result is a `TransferPlan`.
"""

import dataclasses
import itertools
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple, Self

import numpy as np

from mocax.retargeting import neutral
from mocax.retargeting.neutral import LIMB_AXES, RigPose
from mocax.retargeting.observed import ObservedRig, degrees_apart, nearest_rotation, turn_onto
from mocax.retargeting.plan import Leg, NeutralRig, TransferPlan
from mocax.retargeting.twist import plan_twists
from mocax.rigging.humanoid import ARM, FINGERS, LEG, Humanoid, NotHumanoidError
from mocax.skeleton.axes import UP
from mocax.skeleton.compare import frame_difference
from mocax.skeleton.lookups import legs_of_feet, sole_bones
from mocax.skeleton.parts import Feet, mean_cosine, unit
from mocax.skeleton.rest import Soles, as_quats
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.symmetry import SIDES, sides_of
from mocax.skeleton.tree import ancestors, bare_names, children_of, depth_first, find_joint

LegPairs = Sequence[tuple[Leg, Leg]]
LongBones = Sequence[Sequence[int]]


class Driver(NamedTuple):
    """A target joint turns as the source's joint `first` does, and by `share` as `second` does."""

    first: int
    second: int
    share: float = 0.0


@dataclasses.dataclass(frozen=True)
class JointMap:
    """Both dicts are by the index of a target joint. One in neither goes along with its parent.

    Attributes:
        matches: The source's joint of the same part.
        blends: What drives a joint in a part that has another number of joints on the source.
    """

    matches: dict[int, int]
    blends: dict[int, Driver] = dataclasses.field(default_factory=dict)

    def drives(self, joint: int) -> bool:
        return joint in self.matches or joint in self.blends

    def drivers(self, parents: Sequence[int]) -> list[Driver]:
        """What drives each of the target's joints. Those above all matches go with the topmost."""
        order = depth_first(parents)
        drivers = {joint: Driver(x, x) for joint, x in self.matches.items()} | self.blends
        drivers.setdefault(0, next(drivers[joint] for joint in order if joint in drivers))
        for joint in order[1:]:
            drivers.setdefault(joint, drivers[parents[joint]])
        return [drivers[joint] for joint in range(len(parents))]

    def overridden(self, given: Mapping[int, int | None]) -> Self:
        """The map with a target joint, or None, for each of the source's joints in `given`."""
        now = {own: joint for joint, own in self.matches.items()}
        changed = {own: joint for own, joint in given.items() if now.get(own) != joint}
        matches = {j: x for j, x in self.matches.items() if x not in changed}
        matches |= {joint: x for x, joint in changed.items() if joint is not None}
        stale = {joint for joint in self.blends if matches.get(joint) != self.matches.get(joint)}
        return type(self)(matches, {j: x for j, x in self.blends.items() if j not in stale})


class _RigPair(NamedTuple):
    """Two rigs side by side. Each pair holds the source's, and then the target's.

    Attributes:
        poses: The neutral poses.
        joints: The joint map.
        bones: For humanoids, the joints of each long bone of a limb, and then its end.
        legs: For humanoids, each leg.
        bodies: Their parts, if both are humanoids.
    """

    poses: tuple[RigPose, RigPose]
    joints: JointMap
    bones: tuple[LongBones, LongBones] = ((), ())
    legs: LegPairs = ()
    bodies: tuple[Humanoid, Humanoid] | None = None


def calibrate(
    source: ObservedRig, target: ObservedRig, joint_map: Any, plant_feet: bool, keep_contacts: bool
) -> tuple[TransferPlan, JointMap]:
    """Return the plan for retargeting, and the joint map that it follows."""
    pairing = _pair(source, target, has_map=joint_map is not None)
    final, legs = pairing.joints, pairing.legs
    if joint_map is not None:
        final = final.overridden(_parse_joint_map(joint_map, source.rig, target.rig))
        _check_matches(final.matches, source.rig, target.rig)
    shares_frames = _share_joint_frames(pairing, final)
    is_same_body = _share_proportions(source, target, final)
    is_copy = shares_frames and not _have_own_rest_poses(source, target)
    if is_copy:
        _copy_pose(pairing, final)
    else:
        _align_poses(pairing, final, is_same_body)
        _warn_of_unknown_twist({"source": source, "target": target})
    kept = {x for x, own in final.matches.items() if pairing.joints.matches.get(x) == own}
    if not legs or {x for _, leg in legs for x in leg[:3]} & pairing.joints.matches.keys() - kept:
        legs = _matched_legs(source.rig, target.rig, final.matches)
    drivers = final.drivers(target.rig.parents)
    is_exact = is_same_body or shares_frames
    twists = None
    if pairing.bodies and not is_exact:
        twists = plan_twists(
            pairing.poses[1], pairing.bodies[1], kept, final.matches, is_fitted=source.is_fitted
        )
    uses_soles = not (is_same_body and source.rig.soles)
    ours, theirs = _neutral_rigs(pairing, legs, final, uses_soles=uses_soles)
    is_in_order = [driver.first for driver in drivers] == [*range(source.rig.num_joints)]
    plan = TransferPlan(
        source=ours,
        target=theirs,
        shares=np.array([driver.share for driver in drivers]),
        twists=twists,
        drivers=tuple((driver.first, driver.second) for driver in drivers),
        is_one_body=is_same_body,
        is_one_rig=shares_frames and is_in_order,
        planted_feet=_plantable_feet(legs, source.rig, target.rig) if plant_feet else (),
        keeps_contacts=keep_contacts and pairing.bodies is not None,
    )
    return plan, final


def _pair(source: ObservedRig, target: ObservedRig, *, has_map: bool) -> _RigPair:
    """Find the neutral poses, and whatever can be told of the joint map."""
    identity = _identity_map(source, target)
    # Of one rig, the side that stands or shows motion knows best.
    best = max(source, target, key=lambda x: (x.stance is not None, bool(x.takes)))
    rigs = [best] * 2 if identity else [source, target]
    ours, theirs = (observed.humanoid for observed in rigs)
    if isinstance(ours, Humanoid) and isinstance(theirs, Humanoid):
        poses = neutral.t_pose(source, ours), neutral.t_pose(target, theirs)
        legs = [(_human_leg(ours, side), _human_leg(theirs, side)) for side in SIDES]
        joints = identity or _match_humanoids(*poses, ours, theirs)
        bones = _long_bones(ours), _long_bones(theirs)
        return _RigPair(poses, joints, bones, legs, (ours, theirs))
    if not has_map and not identity:
        role, reason = ("target", theirs) if isinstance(ours, Humanoid) else ("source", ours)
        raise NotHumanoidError(
            f"the {role} rig is not a humanoid: {reason}. To retarget it anyway, pass "
            "joint_map={source joint: target joint, ...}"
        )
    joints = identity if identity and not has_map else JointMap({})
    return _RigPair(
        (neutral.usual_pose_upright(source), neutral.usual_pose_upright(target)), joints
    )


def _identity_map(source: ObservedRig, target: ObservedRig) -> JointMap | None:
    """The map of each joint to itself, if these are two actors of one rig."""
    found = JointMap({joint: joint for joint in range(source.rig.num_joints)})
    is_one_tree = source.rig.bone_parents == target.rig.bone_parents and (
        source.rig.num_joints == target.rig.num_joints
    )
    return found if is_one_tree and _share_bones(source, target, found) else None


def _have_own_rest_poses(source: ObservedRig, target: ObservedRig) -> bool:
    """Two characters of one rig still differ in how their heads and feet lie in their frames."""
    ours, theirs = source.stance, target.stance
    if ours is None or theirs is None or not (ours.is_modelled or theirs.is_modelled):
        return False
    is_one_size = ours.local.shape == theirs.local.shape
    return not (is_one_size and degrees_apart(ours.local, theirs.local)[1:].max() < 0.1)


def _copy_pose(pairing: _RigPair, final: JointMap) -> None:
    """Give the target the source's rotations, with its own long bones along the source's."""
    source, target = pairing.poses
    _copy_rotations(source, target, final.matches)
    for own, other in zip(*pairing.bones, strict=True):
        wanted = source.between(own[0], own[-1])
        target.swing(other[:-1], target.between(other[0], other[-1]), wanted)


def _align_poses(pairing: _RigPair, final: JointMap, is_same_body: bool) -> None:
    """Bend the target's pose to the source's."""
    (source, target), found = pairing.poses, pairing.joints
    both_stand = bool(source.observed.stance and target.observed.stance)
    if (
        is_same_body
        and not both_stand
        and _show_one_take(source.observed, target.observed, final.matches)
    ):
        _align_by_take(source, target, final.matches)
        return
    for pose, body in zip(pairing.poses, pairing.bodies or (), strict=False):
        if is_same_body and both_stand:
            # One body must be measured alike on both sides, and one side may show no motion.
            pose.turns = neutral.t_pose(pose.observed, body, is_modelled=True).turns
        else:
            neutral.twist_to_hinges(pose, body)
    kept = {x for x, own in final.matches.items() if found.matches.get(x) == own}
    changed = (final.matches.keys() | found.matches.keys()) - kept
    # A bone from a kept joint must turn too if the joint at its other end has changed.
    above = {a for a, b in _matched_spans(target.parents, final.matches) if b in changed}
    joints = final.matches.keys() if is_same_body else (changed | above) & final.matches.keys()
    _align_bones(source, target, final.matches, joints, is_same_body=is_same_body, by_hinge=changed)


def _warn_of_unknown_twist(rigs: Mapping[str, ObservedRig]) -> None:
    for role, observed in rigs.items():
        body = observed.humanoid
        if not observed.takes and isinstance(body, Humanoid) and observed.stance is None:
            warnings.warn(
                f"the {role} skeleton does not stand when no joint is rotated, so its bones alone "
                "cannot show how its limbs twist; pass a clip of it in place of the skeleton",
                stacklevel=4,
            )


def _long_bones(body: Humanoid) -> LongBones:
    """The joints of each thigh, shin, upper arm and forearm, and then the vertex at its end."""
    parts = [f"{side}_{part}" for side in SIDES for part in (*LEG, *ARM)]
    return [(*body.chains[part], body.ends[part]) for part in parts]


def _human_leg(body: Humanoid, side: str) -> Leg:
    hip, knee, ankle = body.limb(side, LEG)
    toe = body.ends.get(f"{side}_foot", ankle)
    return Leg(hip, knee, ankle, toe, body.ends.get(f"{side}_toe", toe), toe)


def _matched_legs(source: Skeleton, target: Skeleton, matches: Mapping[int, int]) -> LegPairs:
    """The legs of the two skeletons' `feet` whose hips, knees and ankles the map joins."""
    try:
        ours, theirs = (
            [
                Leg(*leg, *[sole[-1]] * 3)
                for leg, sole in zip(legs_of_feet(x), sole_bones(x), strict=True)
            ]
            for x in (source, target)
        )
    except ValueError:
        # A rig with no feet, such as a hand, has nothing to keep on the floor.
        return []
    pairs = itertools.product(ours, theirs)
    return [(a, b) for a, b in pairs if tuple(map(matches.get, b[:3])) == a[:3]]


def _with_common_toes(legs: LegPairs, *, has_mesh: bool) -> LegPairs:
    """If either rig has nothing below its ankle, it is the ankles that are held.

    They then give the height too, unless the target's mesh shows where its sole is.
    """

    def by_ankle(leg: Leg) -> Leg:
        return leg._replace(held=leg.ankle, toe=leg.toe if has_mesh else leg.ankle)

    return [
        (a, b) if a.toe != a.ankle and b.toe != b.ankle else (by_ankle(a), by_ankle(b))
        for a, b in legs
    ]


def _plantable_feet(legs: LegPairs, source: Skeleton, target: Skeleton) -> Feet:
    """The source's ankles and toes. A leg that stops at an end site has no foot to plant."""
    if any(a.ankle >= source.num_joints or b.ankle >= target.num_joints for a, b in legs):
        return ()
    return tuple(
        (x.ankle, x.toe) if x.ankle != x.toe < source.num_joints else (x.ankle,) for x, _ in legs
    )


def _neutral_rigs(
    pairing: _RigPair, legs: LegPairs, found: JointMap, *, uses_soles: bool
) -> list[NeutralRig]:
    """Describe the source and the target. With no legs, all the matched bones give the size."""
    poses = pairing.poses
    soles = [_soles_of(poses[x].observed.rig, [pair[x] for pair in legs]) for x in (0, 1)]
    if not (uses_soles and soles[1]):
        soles = [None, None]
    legs = _with_common_toes(legs, has_mesh=bool(soles[1]))
    if legs:
        by_rig = [[*x] for x in zip(*legs, strict=True)]
        spans = [[span for leg in own for span in (leg[:2], leg[1:3])] for own in by_rig]
        anchors = [[leg.hip for leg in own] for own in by_rig]
    else:
        by_rig, theirs = [[], []], [*_matched_spans(poses[1].parents, found.matches)]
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
    return [*map(_neutral_rig, poses, pairing.bones, spans, anchors, by_rig, followers, soles)]


def _soles_of(rig: Skeleton, legs: Sequence[Leg]) -> list[Soles] | None:
    """Each leg's points of the rig's soles, repeated so that all have as many, if all have any."""
    below = (depth_first(rig.parents, leg.knee) for leg in legs if leg.ankle < rig.num_joints)
    soles = [tuple(x for x in rig.soles or () if x[0] in joints) for joints in below]
    if not soles or not all(soles) or len(soles) < len(legs):
        return None
    most = max(map(len, soles))
    return [(own * most)[:most] for own in soles]


def _neutral_rig(
    pose: RigPose,
    bones: LongBones,
    spans: Sequence[tuple[int, int]],
    anchors: Sequence[int],
    legs: Sequence[Leg],
    followers: Sequence[int],
    soles: Sequence[Soles] | None,
) -> NeutralRig:
    aim_of = np.full(len(pose.turns), len(bones))
    for index, bone in enumerate(bones):
        aim_of[list(bone[:-1])] = index
    for joint in followers:
        aim_of[joint] = aim_of[pose.parents[joint]]
    aims = tuple((bone[0], bone[-1]) for bone in bones)
    return NeutralRig(
        turns=as_quats(pose.turns),
        directions=unit(np.array([pose.between(*aim) for aim in aims]).reshape(-1, 3)),
        parents=pose.observed.rig.bone_parents,
        aims=aims,
        aim_of=tuple(aim_of.tolist()),
        spans=tuple(spans),
        anchors=tuple(anchors),
        legs=tuple(legs),
        sole_joints=tuple(tuple(joint for joint, _ in own) for own in soles) if soles else None,
        sole_points=np.array([point for own in soles for _, point in own]) if soles else None,
    )


# --- Matching the joints of the two rigs


def _match_humanoids(
    source: RigPose, target: RigPose, ours: Humanoid, theirs: Humanoid
) -> JointMap:
    """Match the parts of the source, `ours`, with those of the target, both in their T-poses."""
    found, is_one_size = JointMap({}), len(source.parents) == len(target.parents)
    for part in filter(ours.chains.__contains__, theirs.chains):
        own, other = ours.chains[part], theirs.chains[part]
        # The last joint of a chain holds the turns of them all.
        whole = Driver(own[-1], own[-1])
        if (
            part == "pelvis"
            and len(own + other) > 2
            and not (is_one_size and len(own) == len(other))
        ):
            found.matches[_pelvis_joint(target, other)] = _pelvis_joint(source, own)
            found.blends.update(dict.fromkeys(other, whole))
        elif len(own) == len(other) or part.endswith(FINGERS):
            found.matches.update(zip(other, own, strict=False))
        elif part.endswith("collar"):
            found.matches[_collar_joint(target, theirs, part)] = _collar_joint(source, ours, part)
        elif not part.endswith(("spine", "neck", "hip")):
            found.matches[other[0]], found.blends[other[0]] = own[0], whole
    for part in ("spine", "neck"):
        _blend_along_chain(
            found, _shares_of_height(source, ours, part), _shares_of_height(target, theirs, part)
        )
    taken = [{joint for chain in x.chains.values() for joint in chain} for x in (ours, theirs)]
    _match_the_rest(found, source.observed.rig, target.observed.rig, *taken)
    return found


def _matched_spans(parents: Sequence[int], matches: Mapping[int, int]) -> Iterator[tuple[int, int]]:
    """Yield each matched joint of the target, after the nearest matched one above it."""
    for joint in sorted(matches):
        for above in itertools.islice(filter(matches.__contains__, ancestors(parents, joint)), 1):
            yield above, joint


def _parse_joint_map(given: Any, source: Skeleton, target: Skeleton) -> dict[int, int | None]:
    """Turn a user's `joint_map` into indices."""
    if not isinstance(given, Mapping):
        raise ValueError(
            f"joint_map must be a dict from source joints to target joints, got {given!r}"
        )

    def index(joint: Any, rig: Skeleton, role: str) -> int:
        try:
            return find_joint(joint, rig.joint_names)
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"joint_map goes from source to target; in the {role}, {error}"
            ) from None

    parsed = {
        index(x, source, "source"): None if joint is None else index(joint, target, "target")
        for x, joint in given.items()
    }
    if len(parsed) < len(given):
        raise ValueError("joint_map names a source joint twice")
    joints = [joint for joint in parsed.values() if joint is not None]
    if twice := [target.joint_names[joint] for joint in joints if joints.count(joint) > 1]:
        raise ValueError(f"joint_map gives the target's {twice[0]!r} more than one source joint")
    return parsed


def _check_matches(matches: Mapping[int, int], source: Skeleton, target: Skeleton) -> None:
    """Raise if the map is empty, turns a chain upside down, or crosses from left to right."""
    if not matches:
        raise ValueError("joint_map leaves no joint of the target with a source")
    ours, theirs = sides_of(source.lr_pairs), sides_of(target.lr_pairs)
    for joint, own in matches.items():
        pair = f"joint_map takes {source.joint_names[own]!r} to {target.joint_names[joint]!r}"
        if {ours.get(own), theirs.get(joint)} == {"left", "right"}:
            raise ValueError(f"{pair}, which is on the other side; to swap sides, use mirror")
        for above in filter(matches.__contains__, ancestors(target.parents, joint)):
            if own in ancestors(source.parents, matches[above]):
                raise ValueError(
                    f"{pair}, and {source.joint_names[matches[above]]!r} to "
                    f"{target.joint_names[above]!r}, which reverses their order in the tree"
                )


def _pelvis_joint(pose: RigPose, chain: Sequence[int]) -> int:
    """Of the joints from the root to the legs, the one that a user would call the pelvis."""
    names = pose.observed.body.bare_names
    return [chain[-1], *(x for x in chain if re.search("hip|pelvis", names[x].lower()))][-1]


def _collar_joint(pose: RigPose, body: Humanoid, part: str) -> int:
    """Of the joints between the chest and the shoulder, the first that starts a long bone."""
    chain = body.chains[part]
    lengths = pose.observed.body.lengths[[*chain[1:], body.ends[part]]]
    return chain[int(np.argmax(lengths >= 0.7 * lengths.max()))]


def _shares_of_height(pose: RigPose, body: Humanoid, part: str) -> dict[int, float]:
    """How far up the spine or the neck each joint's bone is, from 0 at its base to 1."""
    pelvis, spine = body.chains["pelvis"][-1], body.chains.get("spine", ())
    chest, heights = (pelvis, *spine)[-1], pose.points @ UP
    if part == "spine":
        joints = (pelvis, *spine)
        levels = [heights[body.both("thigh")].mean(), *np.sort(heights[[*spine]])]
        levels.append(max(heights[body.both("upper_arm")].mean(), levels[-1]))
        middles = np.convolve(levels, [0.5, 0.5], "valid")
    else:
        joints = (chest, *body.chains.get("neck", ()), *body.chains.get("head", ()))
        middles = np.arange(len(joints), dtype=float)
    places = (middles - middles[0]) / (np.ptp(middles) or 1)
    return dict(zip(joints, places.tolist(), strict=True))


def _blend_along_chain(
    found: JointMap, ours: Mapping[int, float], theirs: Mapping[int, float]
) -> None:
    """Drive each joint up a chain by the source's two that are about as far up theirs."""
    own, places = [*ours], np.array([*ours.values()])
    if len(ours) == len(theirs):
        found.matches.update([*zip(theirs, own, strict=True)][1:])
        return
    for joint, place in reversed([*theirs.items()][1:]):
        index = float(np.interp(place, places, range(len(own))))
        first, share = int(index), index % 1
        found.blends[joint] = Driver(own[first], own[first + (share > 0)], share)
        if round(index) and own[round(index)] not in found.matches.values():
            found.matches[joint] = own[round(index)]


def _match_the_rest(
    found: JointMap, source: Skeleton, target: Skeleton, ours: set[int], theirs: set[int]
) -> None:
    """Match twist joints, eyes and the like below matched joints, except `ours` and `theirs`.

    They must have one name, or one place in equal trees.
    """
    own_names, names = bare_names(source.joint_names), bare_names(target.joint_names)
    children, is_one_tree = children_of(source.parents), source.parents == target.parents
    for joint in depth_first(target.parents)[1:]:
        if joint not in theirs and (above := found.matches.get(target.parents[joint])) is not None:
            free = [x for x in children[above] if x not in ours and x not in found.matches.values()]
            same = [x for x in free if own_names[x].lower() == names[joint].lower()]
            if same := same or [x for x in free if is_one_tree and x == joint]:
                found.matches[joint] = same[0]


# --- Aligning the target's neutral pose with the source's, bone by bone

# The weight of evidence, as `ObservedRig.hinge` gives it, above which a hinge is believed.
_SURE_HINGE = 0.3
# In degrees, how far apart one rig's true hinges may be, and its limbs' frames in a T-pose.
_SAME_HINGE, _SAME_FRAME = 10, 45


def _share_joint_frames(pairing: _RigPair, found: JointMap) -> bool:
    """Whether these are two actors of one rig. Names and bones cannot show a rolled frame."""
    source, target = pairing.poses
    if not _share_bones(source.observed, target.observed, found):
        return False
    if not pairing.bodies or not all(x.observed.takes or x.observed.stance for x in pairing.poses):
        return True
    limbs = [x for side, parts in LIMB_AXES for x in pairing.bodies[1].limb(side, parts)[:2]]
    joints = [x for x in limbs if x in found.matches]
    gaps = degrees_apart(source.turns[[found.matches[x] for x in joints]], target.turns[joints])
    return bool((gaps < _SAME_FRAME).all()) and _hinges_agree(pairing.poses, pairing.bodies)


def _share_bones(source: ObservedRig, target: ObservedRig, found: JointMap) -> bool:
    """Whether the matched joints have the same names and parents, and bones that point alike."""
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
    return not frame_difference(shared, shared.replace(offsets=own_bones))


def _share_proportions(source: ObservedRig, target: ObservedRig, found: JointMap) -> bool:
    """Whether this is one body with other joint frames, as when a character is exported twice."""
    joints = [x for x in found.matches if target.rig.parents[x] in found.matches]
    ours = source.body.lengths[[found.matches[x] for x in joints]]
    theirs = target.body.lengths[joints]
    return not found.blends and len(joints) > 8 and _are_proportional(ours, theirs)


def _show_one_take(source: ObservedRig, target: ObservedRig, matches: Mapping[int, int]) -> bool:
    """Whether the clips of both rigs hold the same poses, frame by frame."""
    if not source.takes or source.takes != target.takes:
        return False
    assert source.body.positions is not None and target.body.positions is not None
    ours = source.body.positions[:, [*matches.values()]]
    theirs = target.body.positions[:, [*matches]]
    return _are_proportional(ours - ours[:, :1], theirs - theirs[:, :1])


def _align_by_take(source: RigPose, target: RigPose, matches: Mapping[int, int]) -> None:
    """Read off, from one take on both rigs, how each matched joint's frames differ."""
    for joint in depth_first(target.parents):
        if (own := matches.get(joint)) is not None:
            gaps = source.observed.world[:, own].swapaxes(1, 2) @ target.observed.world[:, joint]
            wanted = source.turns[own] @ nearest_rotation(gaps.mean(axis=0))
            target.turn(target.below(joint), wanted @ target.turns[joint].T)


def _copy_rotations(source: RigPose, target: RigPose, matches: Mapping[int, int]) -> None:
    """Give each matched joint the source's rotation. The others are left unrotated."""
    for joint in depth_first(target.parents):
        above = target.turns[target.parents[joint]]
        target.turns[joint] = source.turns[matches[joint]] if joint in matches else above


def _align_bones(
    source: RigPose,
    target: RigPose,
    matches: Mapping[int, int],
    joints: Set[int],
    *,
    is_same_body: bool,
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
        tips = source.observed.body.chain(own)[1:2], target.observed.body.chain(joint)[1:2]
        ends[joint] = ends[joint] or [*zip(*tips, strict=False)]
    for joint in filter(joints.__contains__, depth_first(target.parents)):
        if len(ends[joint]) == 1 or (ends[joint] and is_same_body):
            wanted = [source.between(matches[joint], own) for own, _ in ends[joint]]
            bones = [target.between(joint, end) for _, end in ends[joint]]
            target.turn(owned[joint], turn_onto(bones, wanted))
    for joint in by_hinge & joints & {x for pair in target.observed.rig.lr_pairs for x in pair}:
        if len(ends[joint]) == 1 and len(ends.get(ends[joint][0][1], ())) == 1:
            limb = [(matches[joint], joint), *ends[joint], *ends[ends[joint][0][1]]]
            ours, theirs = zip(*limb, strict=True)
            _align_hinge(source, target, ours, theirs, owned[joint])


def _are_proportional(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether `a` and `b` differ by no more than a change of unit."""
    a, b = (x / (np.abs(x).max(initial=0) or 1) for x in (a, b))
    return bool(np.abs(a - b).max(initial=0) < 0.005)


def _align_hinge(
    source: RigPose,
    target: RigPose,
    ours: tuple[int, ...],
    theirs: tuple[int, ...],
    joints: list[int],
) -> None:
    wanted, own = (
        pose.turns[limb[0]] @ pose.observed.hinge(limb, limb[0])
        for pose, limb in ((source, ours), (target, theirs))
    )
    # An animal's leg may bend the other way, and must not be turned about for that.
    is_backward = mean_cosine(own, wanted) < -0.7
    if min(np.linalg.norm(wanted), np.linalg.norm(own)) > _SURE_HINGE and not is_backward:
        target.twist(joints, target.between(*theirs[:2]), own, wanted)


def _hinges_agree(poses: Sequence[RigPose], bodies: Sequence[Humanoid]) -> bool:
    """Whether, where either rig has a true hinge, both bend about it. Equal bones always do."""
    ours, theirs = (pose.observed for pose in poses)
    if ours.offsets.shape == theirs.offsets.shape and _are_proportional(
        ours.offsets[1:], theirs.offsets[1:]
    ):
        return True
    hinged = {
        parts for pair in zip(poses, bodies, strict=True) for parts in neutral.hinge_tilts(*pair)
    }
    for side, parts in itertools.product(SIDES, hinged):
        limbs = (body.limb(side, parts) for body in bodies)
        a, b = (x.hinge(limb, limb[0]) for x, limb in zip((ours, theirs), limbs, strict=True))
        is_sure = min(np.linalg.norm(a), np.linalg.norm(b)) > _SURE_HINGE
        if is_sure and mean_cosine(a, b) < np.cos(np.radians(_SAME_HINGE)):
            return False
    return True
