"""Working out which joint is which part of a humanoid, around the limbs of its skeleton."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from mocax.skeleton.limbs import KINDS, Limb, limb_pair
from mocax.skeleton.parts import NOT_A_TOE, Body, mean_cosine, unit
from mocax.skeleton.skeleton import Skeleton, inferred_limbs, parts_of
from mocax.skeleton.symmetry import SIDES
from mocax.skeleton.tree import ancestors, common_ancestor, depth_first, path_down, subtree_sizes

FINGERS = ("thumb", "index", "middle", "ring", "little")
# The two long bones of each limb.
LEG, ARM = ("thigh", "shin"), ("upper_arm", "forearm")

_HEAD = re.compile("head(?!.*(end|top|nub|tip|site))")
# A bone shorter than this share of the leg joins two joints that are at one place.
_NO_LENGTH = 0.01

Chains = dict[str, tuple[int, ...]]


class NotHumanoidError(ValueError):
    """The rig is not that of a humanoid. The message says what it lacks."""


@dataclasses.dataclass(frozen=True)
class Humanoid:
    """The joints that make each part of a human body, on one rig.

    The parts are "pelvis", "spine", "neck" and "head", and after "left_" or "right_": "hip",
    "thigh", "shin", "foot", "toe", "collar", "upper_arm", "forearm", "hand", "thumb", "index",
    "middle", "ring" and "little". A part that the rig lacks is left out.

    Attributes:
        chains: Each part's joints, from the pelvis outwards. The first joint of a thigh is the hip
            joint, that of a shin the knee, and so on; any others are twist joints. The last joint
            of the pelvis carries the legs, and that of the spine the arms.
        ends: The joint or end site that each part points to, where there is one. These index
            `Skeleton.bone_parents`.
    """

    chains: Chains
    ends: dict[str, int]

    def both(self, part: str) -> list[int]:
        """Return the first joint of the left and of the right `part`, such as "thigh"."""
        return [self.chains[f"{side}_{part}"][0] for side in SIDES]

    def limb(self, side: str, parts: tuple[str, str]) -> tuple[int, int, int]:
        """Return the first, middle and last joint of one `LEG` or `ARM`."""
        upper, lower = (f"{side}_{part}" for part in parts)
        return self.chains[upper][0], self.chains[lower][0], self.ends[lower]

    def named(self, joint_names: Sequence[str]) -> dict[str, list[str]]:
        """Return `chains` with names in place of indices."""
        return {part: [joint_names[x] for x in joints] for part, joints in self.chains.items()}


def find_humanoid(rig: Skeleton, body: Body) -> Humanoid:
    """Find the parts of a humanoid.

    Args:
        rig: The rig, with its left/right pairs.
        body: Its positions in some poses, from `observed_body` or `at_rest`.

    Raises:
        NotHumanoidError: If it lacks two arms and two legs, or has an animal's build.
    """
    if body.positions is None:
        raise ValueError(
            "to find a humanoid's parts, its skeleton needs bones or its clip positions"
        )

    if not rig.lr_pairs:
        raise NotHumanoidError("it has no left/right pairs of joints")
    limbs = (inferred_limbs(rig, body) or ()) if rig.limbs is None else rig.limbs
    legs, arms = (
        limb_pair([x for x in limbs if x.joints[2] < len(body.parents)], x) for x in KINDS
    )
    if legs is None or arms is None:
        raise NotHumanoidError("it does not have two arms and two legs, each of two long bones")
    if arms[0].joints[0] in ancestors(body.parents, legs[0].joints[0]):
        raise NotHumanoidError("it has no pelvis, and its legs hang from its shoulders")
    leg = sum(body.distance(*legs[0].joints[i : i + 2]) for i in range(2))
    trunk = _middle(body, arms, 0) - _middle(body, legs, 0)
    if len(rig.feet or ()) > 2 or _has_animal_build(body, legs, trunk, leg):
        raise NotHumanoidError("it stands on four legs")
    pelvis, chest = (
        common_ancestor(body.parents, a.joints[0], b.joints[0]) for a, b in (legs, arms)
    )
    chains, ends = _trunk(body, pelvis, chest, _middle(body, legs, 0), trunk), dict[str, int]()
    taken = {x for pair in rig.lr_pairs for x in pair} | body.controls | {*sum(chains.values(), ())}
    chains |= _neck_and_head(body, rig, [chest, *chains["spine"][-2:-1]], taken, trunk)
    for side, own_leg, own_arm in zip(SIDES, legs, arms, strict=True):
        for found in (
            _leg(body, pelvis, own_leg.joints, leg),
            _arm(body, chest, own_arm.joints, leg),
        ):
            chains |= {f"{side}_{part}": x for part, x in found.chains.items()}
            ends |= {f"{side}_{part}": x for part, x in found.ends.items()}
    return Humanoid({part: joints for part, joints in chains.items() if joints}, ends)


def _has_animal_build(body: Body, legs: Sequence[Limb], trunk: np.ndarray, leg: float) -> bool:
    """Whether the trunk is at a right angle to the legs, and longer than a crawling person's."""
    is_long = np.linalg.norm(trunk, axis=-1).mean() > 0.9 * leg
    return bool(
        is_long and mean_cosine(trunk, _middle(body, legs, 0) - _middle(body, legs, 2)) < 0.5
    )


def _trunk(body: Body, pelvis: int, chest: int, hips: np.ndarray, trunk: np.ndarray) -> Chains:
    """The pelvis and the spine. The root may be at the hips, below them or up in the chest."""
    assert body.positions is not None
    fork = common_ancestor(body.parents, pelvis, chest)
    rises = ((body.positions - hips[:, None]) * trunk[:, None]).sum(axis=-1)
    heights = rises / (trunk**2).sum(axis=-1, keepdims=True)
    high = [x for x in path_down(body.parents, fork, pelvis) if heights[:, x].mean() > 0.35]
    spine = (*high[::-1], *(*path_down(body.parents, fork, chest), chest)[1:])
    low = [x for x in path_down(body.parents, 0, pelvis) if x not in high]
    return {"pelvis": (*low, pelvis), "spine": spine}


def _neck_and_head(
    body: Body, rig: Skeleton, bases: Sequence[int], taken: set[int], trunk: np.ndarray
) -> Chains:
    """Follow the midline up from the chest, as far as the head."""
    parts, sizes = parts_of(rig), subtree_sizes(body.joint_parents)

    def rise(top: int) -> float:
        return float((body.between(bases[0], body.chain(top)[-1]) * unit(trunk)).sum(-1).mean())

    starts = [x for base in bases for x in body.child_joints(base) if x not in taken]
    starts = [x for x in starts if parts[x] == "head" or rise(x) > 0]
    if not starts:
        return {}
    chain = [max(starts, key=lambda top: (parts[top] == "head", rise(top)))]
    while above := [x for x in body.child_joints(chain[-1]) if x not in taken]:
        chain.append(max(above, key=lambda x: (sizes[x], body.reach[x])))
    named = [i for i, x in enumerate(chain) if _HEAD.search(body.bare_names[x].lower())]
    head = named[0] if named else _head_by_shape(body, chain)
    return {"neck": tuple(chain[:head]), "head": (chain[head],)}


def _head_by_shape(body: Body, chain: Sequence[int]) -> int:
    """Where in `chain` the head is: at the eyes and jaw, or else last but for a mere tip."""
    for place, joint in enumerate(chain):
        if len(body.child_joints(joint)) > 1 and (place or len(chain) == 1):
            return place
    last = chain[-1]
    has_tip = body.reach[last] > 1.05 * body.lengths[last]
    is_tip = len(chain) > 2 and not has_tip and body.lengths[last] > 1.3 * body.lengths[chain[-2]]
    return len(chain) - 1 - is_tip


def _leg(body: Body, pelvis: int, joints: Sequence[int], leg: float) -> Humanoid:
    limb, ankle = _long_bones(body, ("hip", "thigh", "shin"), pelvis, joints), joints[2]
    if ankle >= len(body.names):
        return limb
    names = [*(name.lower() for name in body.bare_names), *[""] * len(body.parents)]
    branches = [x for x in body.children[ankle] if x not in body.controls]
    branches.sort(key=lambda x: (not NOT_A_TOE.search(names[x]), body.reach[x]))
    ahead = [*body.trimmed(body.chain(branches[-1]), 2)] if branches else []
    # A joint in the first part of the foot is its arch, and not the ball.
    least = max(0.4 * body.length_along(ankle, ahead[-1]), _NO_LENGTH * leg) if ahead else 0
    ahead = [x for x in ahead if body.distance(ankle, x) > least]
    limb.chains["foot"] = (ankle,)
    if ahead:
        limb.ends["foot"] = ahead[0]
        limb.chains["toe"] = tuple(x for x in ahead[:1] if x < len(body.names))
        if body.distance(ahead[0], ahead[-1]) > _NO_LENGTH * leg:
            limb.ends["toe"] = ahead[-1]
    return limb


def _arm(body: Body, chest: int, joints: Sequence[int], leg: float) -> Humanoid:
    limb, wrist = _long_bones(body, ("collar", "upper_arm", "forearm"), chest, joints), joints[2]
    if wrist >= len(body.names):
        return limb
    # Some rigs split the wrist into joints at one place: one that twists, and one that bends.
    chain = body.chain(wrist)
    at_wrist = [x for x in chain if body.distance(wrist, x) < _NO_LENGTH * leg]
    limb.chains["hand"] = tuple(x for x in at_wrist if x == wrist or body.child_joints(x))
    fingers = _find_fingers(body, wrist)
    for finger, vertices in fingers.items():
        limb.chains[finger] = tuple(x for x in vertices[:3] if x < len(body.names))
        limb.ends[finger] = vertices[-1]
    if fingers:
        limb.ends["hand"] = fingers.get("middle", fingers["index"])[0]
    elif len(chain) > len(at_wrist):
        limb.ends["hand"] = chain[len(at_wrist)]
    return limb


def _long_bones(body: Body, parts: Sequence[str], base: int, joints: Sequence[int]) -> Humanoid:
    """The three `parts` that lead from the trunk's joint `base` to each of `joints`."""
    starts = (base, *joints)
    chains = [path_down(body.parents, *starts[i : i + 2]) for i in range(3)]
    ends = dict(zip(parts, joints, strict=True))
    return Humanoid(dict(zip(parts, (chains[0][1:], *chains[1:]), strict=True)), ends)


def _middle(body: Body, limbs: Sequence[Limb], place: int) -> np.ndarray:
    assert body.positions is not None
    return body.positions[:, [limb.joints[place] for limb in limbs]].mean(axis=1)


# --- Telling the fingers of a hand apart

# In the order in which they are tried: one rig calls its little finger "RingPinky".
_FINGER_WORDS = {
    "little": re.compile("little|pinky|small"),
    "thumb": re.compile("thumb"),
    "index": re.compile("index"),
    "middle": re.compile("mid"),
    "ring": re.compile("ring"),
}
# A joint nearer to the wrist than this share of the way to the fingertip is in the palm.
_PALM = 0.35

_Finger = tuple[int, ...]


def _find_fingers(body: Body, wrist: int) -> dict[str, _Finger]:
    """Return each finger's joints from the knuckle on, and then its tip if it has one.

    The result is empty for a hand with fewer than three fingers, which is a mitten.
    """
    branches = _branches(body, wrist)
    fingers = _by_name(body, branches)
    if not {"thumb", "index"} < fingers.keys():
        fingers = _by_shape(body, wrist, branches)
    return {x: _phalanges(body, wrist, fingers[x], x == "thumb") for x in FINGERS if x in fingers}


def _branches(body: Body, wrist: int) -> list[_Finger]:
    """The vertices that lead to one fingertip and to no other, for each fingertip."""
    joints = [x for x in depth_first(body.joint_parents, wrist)[1:] if x not in body.controls]
    leaves = [x for x in joints if not body.child_joints(x)]
    paths = [(*path_down(body.parents, wrist, x)[1:], *body.chain(x)) for x in leaves]
    uses = Counter(vertex for path in paths for vertex in path)
    own = [tuple(x for x in path if uses[x] == 1) for path in paths]
    own = [x if body.lengths[x[-1]] > 0.02 * body.reach[x[0]] else x[:-1] for x in own]
    return [
        x for x in own if len(x) > 1 and body.lengths[[*x[1:]]].sum() > 0.05 * body.lengths[wrist]
    ]


def _by_name(body: Body, branches: list[_Finger]) -> dict[str, _Finger]:
    fingers = {}
    for branch in sorted(branches, key=len):
        names = " ".join(body.bare_names[x].lower() for x in branch if x < len(body.names))
        if finger := next((x for x, word in _FINGER_WORDS.items() if word.search(names)), None):
            fingers[finger] = branch
    return fingers


def _by_shape(body: Body, wrist: int, branches: list[_Finger]) -> dict[str, _Finger]:
    """The thumb starts nearest to the wrist, and the others follow by their distance from it."""
    if branches:
        # Props and sockets have fewer joints than fingers do.
        branches = [x for x in branches if len(x) >= max(map(len, branches)) - 2]
    if not 3 <= len(branches) <= 5:
        return {}
    thumb = min(branches, key=lambda x: body.distance(wrist, _phalanges(body, wrist, x, True)[0]))
    others = [x for x in branches if x != thumb]
    base = _phalanges(body, wrist, thumb, True)[0]
    others.sort(key=lambda x: body.distance(base, _phalanges(body, wrist, x, False)[0]))
    return dict(zip(FINGERS, (thumb, *others), strict=False))


def _phalanges(body: Body, wrist: int, branch: _Finger, is_thumb: bool) -> _Finger:
    """The last three bones of `branch`, less any in the palm unless it is a thumb."""
    branch = body.trimmed(branch, len(body.trimmed(branch, 0)) + 1)
    lengths = body.lengths[[*path_down(body.parents, wrist, branch[-1])[1:], branch[-1]]]
    shares = (np.cumsum(lengths) / lengths.sum())[-len(branch) :]
    kept = [x for x, share in zip(branch, shares, strict=True) if is_thumb or share > _PALM]
    return body.trimmed(kept, 4)[-4:]
