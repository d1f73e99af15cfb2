"""Looking up a rig's limbs, feet and parts, and telling its unit from their size.

The look-ups read only a skeleton's static fields, so they work under `jit`.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from mocax.base.checks import POSITIVE, check_choice, check_scalar
from mocax.skeleton.limbs import KINDS, limb_above, limb_pair
from mocax.skeleton.parts import LIMB_PARTS, PARTS, limb_roots, norm, rest_body
from mocax.skeleton.skeleton import Skeleton, feet_of, limbs_of, parts_of
from mocax.skeleton.tree import ancestors, path_down


def get_feet(skeleton: Skeleton) -> list[tuple[int, ...]]:
    """Return each foot's joints: the skeleton's `feet`, or else what the names say."""
    if (feet := feet_of(skeleton)) or skeleton.feet is not None:
        return list(feet)
    raise ValueError(
        "no feet were found on this rig; name them, as in "
        "skeleton.replace(feet=[('LeftAnkle', 'LeftToe'), ('RightAnkle', 'RightToe')]), "
        "or pass feet=[] if it has none"
    )


def count_feet(rig: Skeleton) -> int:
    """Return 0 where `get_feet` would raise."""
    return len(feet_of(rig))


def limb_chains(rig: Skeleton) -> list[tuple[list[int], list[int]]]:
    """Return the `(left, right)` joints of the legs and then the arms, from the trunk to a tip.

    A chain includes any collar. It is there even if too few joints are left to make a `Limb`.
    """
    body, right_of = rest_body(rig.joint_names, rig.parents, None), dict(rig.lr_pairs)
    chains = []
    for kind in KINDS:
        tops = [x for x in limb_roots(body, parts_of(rig), f"left_{kind}") if x in right_of]
        chain = body.chain(max(tops, key=lambda top: body.reach[top])) if tops else []
        if pair := limb_pair(limbs_of(rig), kind):
            first, *_, last = (joint for joint in pair[0].joints if joint < rig.num_joints)
            top = next((x for x in (first, *ancestors(rig.parents, first)) if x in tops), first)
            chain = [*path_down(rig.parents, top, last), *body.chain(last)]
        if left := [joint for joint in chain if joint in right_of]:
            chains.append((left, [right_of[joint] for joint in left]))
    return chains


def foot_joints(rig: Skeleton) -> list[int]:
    """Return the joint of each contact label: each foot's ankle, then its toe."""
    return [joint for foot in get_feet(rig) for joint in foot]


def sole_bones(rig: Skeleton) -> list[tuple[int, ...]]:
    """Return each foot's bone indices. A foot that has no toe gets its end site instead."""
    sites = list(enumerate(rig.bone_parents))[rig.num_joints :]
    return [(*foot, *(x for x, joint in sites if joint == foot[0]))[:2] for foot in get_feet(rig)]


def leg_joints(rig: Skeleton) -> list[list[int]]:
    """List, for the first two feet, the joints from the ankle up to just below the pelvis.

    Their bones add up to the leg's length. On a keypoint rig whose hips hang from its shoulders,
    the list stops below the hip.
    """
    paths = [[ankle, *ancestors(rig.parents, ankle)] for ankle, *_ in get_feet(rig)[:2]]
    shared = set(paths[0]) & set(paths[-1]) if len(paths) > 1 else {0}
    tops = {limb.joints[0] for limb in limbs_of(rig)}
    shared |= {top for top in tops if rig.parents[top] in tops}
    return [list(itertools.takewhile(lambda joint: joint not in shared, path)) for path in paths]


def legs_of_feet(rig: Skeleton) -> list[tuple[int, int, int]]:
    """Return each foot's ankle, after the hip and the knee of the limb that it hangs from."""
    legs: list[tuple[int, int, int]] = []
    for ankle, *_ in get_feet(rig):
        limb = limb_above(limbs_of(rig), rig.parents, ankle)
        if limb is None or any(limb.joints[1] == knee for _, knee, _ in legs):
            raise ValueError(
                "each foot needs a knee and a hip of its own; see skeleton.replace(feet=, limbs=)"
            )
        legs.append((limb.joints[0], limb.joints[1], ankle))
    return legs


def leg_ankles(rig: Skeleton) -> list[int]:
    """List the last joint or end site of each leg."""
    return [limb.joints[2] for limb in limbs_of(rig) if limb.kind == "leg"]


def supporting_joints(rig: Skeleton) -> list[int]:
    """List the joints that may rest on the floor: all but the root, props and IK controls."""
    own = {joint for joint, part in enumerate(parts_of(rig)) if joint and part != "other"}
    # A leaf beyond a tip may point anywhere.
    own -= {x for x in own if rig.joint_names[x].lower().endswith("end_end")}
    return sorted(own | set(foot_joints(rig)))


def shoulder_joints(rig: Skeleton) -> list[int]:
    """The first joint of the left arm and of the right one, or none if there are no arms."""
    arms = (x for x in limb_chains(rig) if parts_of(rig)[x[0][0]] == "left_arm")
    return [chain[0] for chain in next(arms, ())]


# --- Rigs that begin with a hand or a face. Their joint 0 is often lost, and is no body's root.

# By how the name of joint 0 begins, the joint that it really hangs from.
_LOOSE_ROOTS = {"face_mesh_": "nose", "left_hand_": "left_wrist"}
HAND_POINTS = ("left_hand_", "right_hand_")


def is_one_hand(rig: Skeleton) -> bool:
    """Whether the rig is "hand21", whose mirror image is the other hand with no joints swapped."""
    return rig.joint_names[0] == "hand_wrist"


def linked_parents(rig: Skeleton) -> tuple[int, ...]:
    """Each joint's parent on the body, or -1 if it has none. For most rigs these are `parents`."""
    names = rig.joint_names
    if not (group := _loose_group(rig)):
        return rig.parents
    first = names.index(_LOOSE_ROOTS[group]) if _LOOSE_ROOTS[group] in names else -1
    below = zip(names[1:], rig.parents[1:], strict=True)
    return first, *(x if x or name.startswith(group) else -1 for name, x in below)


def links(parents: Sequence[int]) -> list[tuple[int, int]]:
    """List each vertex that has a parent, with that parent."""
    return [(child, parent) for child, parent in enumerate(parents) if parent >= 0]


def center_joints(rig: Skeleton) -> list[int]:
    """The joints whose middle stands in for a loose root: the shoulders, or else the wrists."""
    if not _loose_group(rig):
        return []
    shoulders = [joint for joint, name in enumerate(rig.joint_names) if name.endswith("_shoulder")]
    return shoulders or [joint for joint, parent in enumerate(linked_parents(rig)) if parent < 0]


def has_separate_depths(rig: Skeleton | None) -> bool:
    """Whether hands and body each measure depth from their own origin, as MediaPipe's do.

    They then line up only in the image, and a turn out of its plane tears them apart.
    """
    if rig is None or not rig.mirror_plane:
        return False
    return len({name.startswith((*HAND_POINTS, "face_mesh_")) for name in rig.joint_names}) == 2


def _loose_group(rig: Skeleton) -> str | None:
    groups = _LOOSE_ROOTS if rig.offsets is None and not rig.end_sites else ()
    return next(filter(rig.joint_names[0].startswith, groups), None)


# --- The parts that a step can be told to act on

HANDS = ("left_hand", "right_hand")


def part_names(parts: str | Sequence[str]) -> list[str]:
    names = list(dict.fromkeys([parts] if isinstance(parts, str) else parts))
    if not names:
        raise ValueError("parts must name at least one part")
    return names


def part_joints(rig: Skeleton, name: str) -> np.ndarray:
    """(J,) True for the joints of a body part, a hand, the face, or a joint and all below it."""
    parts = np.array(parts_of(rig))
    if name in PARTS:
        members = parts == name
    elif name in HANDS:
        members = _below(rig, _wrists(rig, name.removesuffix("_hand")))
    elif name == "face":
        members = np.char.startswith(rig.joint_names, "face_")
    elif name in rig.joint_names:
        members = _below(rig, [rig.joint_names.index(name)])
    else:
        raise ValueError(
            f"each of parts must be one of {[*PARTS, *HANDS, 'face']} or a joint's name, "
            f"got {name!r}"
        )
    if not members.any():
        raise ValueError(f"this rig has no {name}; see parts=, and replace(body_parts=)")
    return members


def _wrists(rig: Skeleton, side: str) -> list[int]:
    """A hand that was tracked by itself has a wrist of its own, apart from the arm's."""
    own = "hand_wrist" if is_one_hand(rig) and side == "right" else f"{side}_hand_wrist"
    if own in rig.joint_names:
        return [rig.joint_names.index(own)]
    return [limb.joints[2] for limb in limbs_of(rig) if limb[:2] == ("arm", side)]


def _below(rig: Skeleton, tops: Sequence[int]) -> np.ndarray:
    """(J,) True for `tops` and the joints below them, but not for a leg that hangs from an arm."""
    parents, parts = linked_parents(rig), parts_of(rig)

    def is_below(joint: int) -> bool:
        top = next((x for x in (joint, *ancestors(parents, joint)) if x in tops), None)
        return top is not None and (parts[top] not in LIMB_PARTS or parts[top] == parts[joint])

    return np.array([*map(is_below, range(rig.num_joints))])


# --- Units of length

UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}
# From the pelvis to an ankle, in each unit: from a small child to a giant. A tall adult in inches
# has the numbers of a toddler in centimetres, so from 41 to 45 neither is assumed.
HUMAN_LEGS = {"m": (0.3, 2), "cm": (45, 200), "mm": (300, 2000), "in": (23.6, 41)}


def metres_in(unit: str | float, keyword: str) -> float:
    """The length of a unit, given by its name or in metres. Errors name the argument `keyword`."""
    if isinstance(unit, str):
        check_choice(keyword, unit, UNITS)
        return UNITS[unit]
    return float(check_scalar(keyword, unit, POSITIVE)[0])


def body_size(rig: Skeleton) -> float:
    """The length of all bones together."""
    return float(norm(np.asarray(rig.bone_offsets)[1:]).sum())


def human_unit(rig: Skeleton) -> float | None:
    """The metres in the usual unit that gives two legs a human length, or None if none does."""
    lengths = norm(np.asarray(rig.bone_offsets)).tolist()
    legs = leg_joints(rig) if count_feet(rig) == 2 else []
    leg = sum(lengths[joint] for joints in legs for joint in joints) / 2
    return next((UNITS[unit] for unit, (low, high) in HUMAN_LEGS.items() if low < leg < high), None)
