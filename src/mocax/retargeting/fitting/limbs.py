"""A rig's legs and arms, and the hinge of each, from its names and its tree.

The bones are not read, unlike in retargeting, since they may be traced or unknown.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mocax.skeleton.body import Body
from mocax.skeleton.landmarks import limb_chains, parts_of
from mocax.skeleton.skeleton import Skeleton

_MIDDLE = re.compile(
    r"elbow|radius|(fore|lo|low|lower).?arm|knee|shin|calf|tibia|(lo|low|lower).?leg"
)
_TWIST = re.compile("twist|roll")


class Limb(NamedTuple):
    """A leg or an arm.

    Attributes:
        chain: Its joints from the trunk outwards.
        hinge: The hip, knee and ankle, or the shoulder, elbow and wrist; empty if it has none.
        is_leg: Whether it is a leg.
    """

    chain: list[int]
    hinge: list[int]
    is_leg: bool


def limbs_of(rig: Skeleton, ankles: Sequence[int]) -> tuple[Limb, ...]:
    """The left and the right leg, then the arms, as far as the rig has them."""
    body, limbs = Body(rig.joint_names, rig.parents), []
    for left, right in limb_chains(rig):
        places, is_leg = _hinge_places(body, left, ankles), parts_of(rig)[left[0]] == "left_leg"
        limbs += [Limb(side, [side[x] for x in places], is_leg) for side in (left, right)]
    return tuple(limbs)


def _hinge_places(body: Body, chain: list[int], ankles: Sequence[int]) -> list[int]:
    """Where in `chain` its hinge lies: by the middle joint's name, by the ankle, or by count."""
    names = [body.bare_names[joint].lower() for joint in chain]
    places = [place for place, name in enumerate(names) if not _TWIST.search(name)]
    if any(map(_MIDDLE.search, names)):
        # Some rigs cut each bone in two, as in "upperarm01" and "upperarm02".
        stems = ["", *(re.sub(r"\d", "", name) for name in names)]
        places = [place for place in places if stems[place + 1] != stems[place]]
    by_name = [index for index, place in enumerate(places) if _MIDDLE.search(names[place])]
    by_ankle = [index - 1 for index, place in enumerate(places) if chain[place] in ankles]
    middle = [*by_name, *by_ankle, min(2, len(places) - 2)][0]
    return places[middle - 1 : middle + 2] if 0 < middle < len(places) - 1 else []
