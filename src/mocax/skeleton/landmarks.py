"""The joints by which a pose is measured. They follow from a rig's topology alone."""

import itertools
import re

from mocax.rig.body import Body
from mocax.rig.parts import limb_tops
from mocax.rig.tree import ancestors
from mocax.skeleton.graph import get_feet
from mocax.skeleton.inference import parts_of
from mocax.skeleton.skeleton import Skeleton

_TWIST = re.compile("twist|roll", re.IGNORECASE)


def girdles(rig: Skeleton) -> list[tuple[list[int], list[int]]]:
    """The left and the right chain of joints of the legs, then of the arms, if the rig has them."""
    body, right_of = Body(rig.joint_names, rig.parents), dict(rig.lr_pairs)
    chains = []
    for limb in ("left_leg", "left_arm"):
        tops = [top for top in limb_tops(body, parts_of(rig), limb) if top in right_of]
        if tops:
            longest = body.chain(max(tops, key=lambda top: body.reach[top]))
            left = [joint for joint in longest if joint in right_of]
            chains.append((left, [right_of[joint] for joint in left]))
    return chains


def foot_joints(rig: Skeleton) -> list[int]:
    """The joint of each contact label: every foot's ankle, then its toe."""
    return [joint for foot in get_feet(rig) for joint in foot]


def soles(rig: Skeleton) -> list[tuple[int, ...]]:
    """Each foot's joints. One that has no toe gets its end site, numbered after the joints."""
    sites = list(enumerate(rig.bone_parents))[rig.num_joints :]
    return [(*foot, *(x for x, joint in sites if joint == foot[0]))[:2] for foot in get_feet(rig)]


def leg_joints(rig: Skeleton) -> list[list[int]]:
    """For the first two feet, the joints from the ankle up to just below where the legs meet."""
    paths = [[ankle, *ancestors(rig.parents, ankle)] for ankle, *_ in get_feet(rig)[:2]]
    shared = set(paths[0]) & set(paths[-1]) if len(paths) > 1 else {0}
    return [list(itertools.takewhile(lambda joint: joint not in shared, path)) for path in paths]


def two_bone_legs(rig: Skeleton) -> list[tuple[int, int, int]]:
    """The hip, the knee and the ankle of each foot. Twist joints between them do not bend."""
    legs = []
    for ankle, *_ in get_feet(rig):
        above = [x for x in ancestors(rig.parents, ankle) if not _TWIST.search(rig.joint_names[x])]
        legs.append((*above[1::-1], ankle))
    joints = [joint for leg in legs for joint in leg]
    if 0 in joints or len(set(joints)) < 3 * len(legs):
        raise ValueError("each foot needs a knee and a hip of its own; see skeleton.replace(feet=)")
    return [(hip, knee, ankle) for hip, knee, ankle in legs]


def supporting_joints(rig: Skeleton) -> list[int]:
    """Those that may rest on the floor: not a root that slides along it, a prop or a handle."""
    own = {joint for joint, part in enumerate(parts_of(rig)) if joint and part != "other"}
    return sorted(own | set(foot_joints(rig)))
