"""Tell the fingers of a hand apart."""

import re
from collections import Counter

import numpy as np

from mocax.inference.limbs import mean_distance, path_down
from mocax.skeleton.body import Body
from mocax.skeleton.tree import depth_first

FINGERS = ("thumb", "index", "middle", "ring", "little")

# In the order in which they are tried: one rig calls its little finger "RingPinky".
_WORDS = {
    "little": re.compile("little|pinky|small"),
    "thumb": re.compile("thumb"),
    "index": re.compile("index"),
    "middle": re.compile("mid"),
    "ring": re.compile("ring"),
}
# A joint nearer to the wrist than this share of the way to the fingertip is in the palm.
_PALM = 0.35

Branch = tuple[int, ...]


def find_fingers(body: Body, wrist: int) -> dict[str, Branch]:
    """Return each finger's joints from the knuckle on, and then its tip if it has one.

    The result is empty for a hand with fewer than three fingers, which is a mitten.
    """
    branches = _branches(body, wrist)
    fingers = _by_name(body, branches)
    if not {"thumb", "index"} < fingers.keys():
        fingers = _by_shape(body, wrist, branches)
    return {x: _phalanges(body, wrist, fingers[x], x == "thumb") for x in FINGERS if x in fingers}


def _branches(body: Body, wrist: int) -> list[Branch]:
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


def _by_name(body: Body, branches: list[Branch]) -> dict[str, Branch]:
    fingers = {}
    for branch in sorted(branches, key=len):
        names = " ".join(body.bare_names[x].lower() for x in branch if x < len(body.names))
        if finger := next((x for x, word in _WORDS.items() if word.search(names)), None):
            fingers[finger] = branch
    return fingers


def _by_shape(body: Body, wrist: int, branches: list[Branch]) -> dict[str, Branch]:
    """The thumb starts nearest to the wrist, and the others follow by their distance from it."""
    if branches:
        # Props and sockets have fewer joints than fingers do.
        branches = [x for x in branches if len(x) >= max(map(len, branches)) - 2]
    if not 3 <= len(branches) <= 5:
        return {}
    thumb = min(
        branches, key=lambda x: mean_distance(body, wrist, _phalanges(body, wrist, x, True)[0])
    )
    others = [x for x in branches if x != thumb]
    base = _phalanges(body, wrist, thumb, True)[0]
    others.sort(key=lambda x: mean_distance(body, base, _phalanges(body, wrist, x, False)[0]))
    return dict(zip(FINGERS, (thumb, *others), strict=False))


def _phalanges(body: Body, wrist: int, branch: Branch, is_thumb: bool) -> Branch:
    """The last three bones of `branch`, less any in the palm unless it is a thumb."""
    lengths = body.lengths[[*path_down(body.parents, wrist, branch[-1])[1:], branch[-1]]]
    shares = (np.cumsum(lengths) / lengths.sum())[-len(branch) :]
    return tuple(x for x, share in zip(branch, shares, strict=True) if is_thumb or share > _PALM)[
        -4:
    ]
