"""Looking up a rig's parts, limbs and feet, and telling its unit from their size."""

import functools
import itertools
import re

import numpy as np

from mocax.base.checks import POSITIVE, check_choice, check_scalar
from mocax.skeleton.parts import Body, feet_by_name, limb_roots, parts_by_name
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.symmetry import Pairs
from mocax.skeleton.tree import ancestors

# --- Look up the joints that steps and features rely on: body parts, limbs and feet.
#
# Only a skeleton's static fields are read, so all of this works under `jit`.

_TWIST = re.compile("twist|roll", re.IGNORECASE)


def parts_of(skeleton: Skeleton) -> tuple[str, ...]:
    """Return each joint's body part: the skeleton's `body_parts`, or else what the names say."""
    return skeleton.body_parts or _named_parts(
        skeleton.joint_names, skeleton.parents, skeleton.lr_pairs
    )


# Every file of a folder asks for the same ones.
@functools.lru_cache
def _named_parts(names: tuple[str, ...], parents: tuple[int, ...], pairs: Pairs) -> tuple[str, ...]:
    return parts_by_name(Body(names, parents), pairs)


def get_feet(skeleton: Skeleton) -> list[tuple[int, ...]]:
    """Return each foot's joints: the skeleton's `feet`, or else what the names say."""
    if skeleton.feet is not None:
        return list(skeleton.feet)
    body = Body(skeleton.joint_names, skeleton.parents)
    if feet := feet_by_name(body, skeleton.lr_pairs, parts_of(skeleton)):
        return list(feet)
    raise ValueError(
        "no feet were found on this rig; name them, as in "
        "skeleton.replace(feet=[('LeftAnkle', 'LeftToe'), ('RightAnkle', 'RightToe')]), "
        "or pass feet=[] if it has none"
    )


def count_feet(rig: Skeleton) -> int:
    """Return 0 where `get_feet` would raise."""
    try:
        return len(get_feet(rig))
    except ValueError:
        return 0


def limb_chains(rig: Skeleton) -> list[tuple[list[int], list[int]]]:
    """Return `(left, right)` chains of joints, from the trunk outwards: the legs, then the arms."""
    body, right_of = Body(rig.joint_names, rig.parents), dict(rig.lr_pairs)
    chains = []
    for limb in ("left_leg", "left_arm"):
        tops = [top for top in limb_roots(body, parts_of(rig), limb) if top in right_of]
        if tops:
            longest = body.chain(max(tops, key=lambda top: body.reach[top]))
            left = [joint for joint in longest if joint in right_of]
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
    """List, for the first two feet, the joints from the ankle up to just below the pelvis."""
    paths = [[ankle, *ancestors(rig.parents, ankle)] for ankle, *_ in get_feet(rig)[:2]]
    shared = set(paths[0]) & set(paths[-1]) if len(paths) > 1 else {0}
    return [list(itertools.takewhile(lambda joint: joint not in shared, path)) for path in paths]


def two_bone_legs(rig: Skeleton) -> list[tuple[int, int, int]]:
    """Return the hip, knee and ankle of each foot, skipping twist joints, which do not bend."""
    legs = []
    for ankle, *_ in get_feet(rig):
        above = [x for x in ancestors(rig.parents, ankle) if not _TWIST.search(rig.joint_names[x])]
        legs.append((*above[1::-1], ankle))
    joints = [joint for leg in legs for joint in leg]
    if 0 in joints or len(set(joints)) < 3 * len(legs):
        raise ValueError("each foot needs a knee and a hip of its own; see skeleton.replace(feet=)")
    return [(hip, knee, ankle) for hip, knee, ankle in legs]


def supporting_joints(rig: Skeleton) -> list[int]:
    """List the joints that may rest on the floor: all but the root, props and IK controls."""
    own = {joint for joint, part in enumerate(parts_of(rig)) if joint and part != "other"}
    return sorted(own | set(foot_joints(rig)))


def shoulder_joints(rig: Skeleton) -> list[int]:
    """The first joint of the left arm and of the right one, or none if there are no arms."""
    arms = (x for x in limb_chains(rig) if parts_of(rig)[x[0][0]] == "left_arm")
    return [chain[0] for chain in next(arms, ())]


# --- Units of length, and telling a rig's unit from the size of its body.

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
    return float(np.linalg.norm(rig.bone_offsets[1:], axis=-1).sum())


def human_unit(rig: Skeleton) -> float | None:
    """The metres in the usual unit that gives two legs a human length, or None if none does."""
    legs, bones = leg_joints(rig) if count_feet(rig) == 2 else [[]], np.asarray(rig.bone_offsets)
    leg = np.mean([np.linalg.norm(bones[joints], axis=-1).sum() for joints in legs])
    return next((UNITS[unit] for unit, (low, high) in HUMAN_LEGS.items() if low < leg < high), None)
