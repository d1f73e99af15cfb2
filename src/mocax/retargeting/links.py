"""Which joints of the source drive each joint of the target."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from mocax.retargeting.rig import UP, Pose
from mocax.rigging.humanoid import FINGERS, Humanoid
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.symmetry import sides_of
from mocax.skeleton.tree import ancestors, bare_names, children_of, depth_first, find_joint


class Link(NamedTuple):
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
    blends: dict[int, Link] = dataclasses.field(default_factory=dict)

    def drives(self, joint: int) -> bool:
        return joint in self.matches or joint in self.blends

    def links(self, parents: Sequence[int]) -> list[Link]:
        """What drives each of the target's joints. Those above all matches go with the topmost."""
        order = depth_first(parents)
        links = {joint: Link(x, x) for joint, x in self.matches.items()} | self.blends
        links.setdefault(0, next(links[joint] for joint in order if joint in links))
        for joint in order[1:]:
            links.setdefault(joint, links[parents[joint]])
        return [links[joint] for joint in range(len(parents))]

    def overridden(self, given: Mapping[int, int | None]) -> Self:
        """The map with a target joint, or None, for each of the source's joints in `given`."""
        now = {own: joint for joint, own in self.matches.items()}
        changed = {own: joint for own, joint in given.items() if now.get(own) != joint}
        matches = {j: x for j, x in self.matches.items() if x not in changed}
        matches |= {joint: x for x, joint in changed.items() if joint is not None}
        stale = {joint for joint in self.blends if matches.get(joint) != self.matches.get(joint)}
        return type(self)(matches, {j: x for j, x in self.blends.items() if j not in stale})


def match_humanoids(source: Pose, target: Pose, ours: Humanoid, theirs: Humanoid) -> JointMap:
    """Match the parts of the source, `ours`, with those of the target, both in their T-poses."""
    found, is_one_size = JointMap({}), len(source.parents) == len(target.parents)
    for part in filter(ours.chains.__contains__, theirs.chains):
        own, other = ours.chains[part], theirs.chains[part]
        # The last joint of a chain holds the turns of them all.
        whole = Link(own[-1], own[-1])
        if (
            part == "pelvis"
            and len(own + other) > 2
            and not (is_one_size and len(own) == len(other))
        ):
            found.matches[_pelvis(target, other)] = _pelvis(source, own)
            found.blends.update(dict.fromkeys(other, whole))
        elif len(own) == len(other) or part.endswith(FINGERS):
            found.matches.update(zip(other, own, strict=False))
        elif part.endswith("collar"):
            found.matches[_collar(target, theirs, part)] = _collar(source, ours, part)
        elif not part.endswith(("spine", "neck", "hip")):
            found.matches[other[0]], found.blends[other[0]] = own[0], whole
    for part in ("spine", "neck"):
        _spread(found, _places(source, ours, part), _places(target, theirs, part))
    taken = [{joint for chain in x.chains.values() for joint in chain} for x in (ours, theirs)]
    _match_the_rest(found, source.study.rig, target.study.rig, *taken)
    return found


def matched_spans(parents: Sequence[int], matches: Mapping[int, int]) -> Iterator[tuple[int, int]]:
    """Yield each matched joint of the target, after the nearest matched one above it."""
    for joint in sorted(matches):
        for above in itertools.islice(filter(matches.__contains__, ancestors(parents, joint)), 1):
            yield above, joint


def parse_joint_map(given: Any, source: Skeleton, target: Skeleton) -> dict[int, int | None]:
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


def check_matches(matches: Mapping[int, int], source: Skeleton, target: Skeleton) -> None:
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


def _pelvis(pose: Pose, chain: Sequence[int]) -> int:
    """Of the joints from the root to the legs, the one that a user would call the pelvis."""
    names = pose.study.body.bare_names
    return [chain[-1], *(x for x in chain if re.search("hip|pelvis", names[x].lower()))][-1]


def _collar(pose: Pose, body: Humanoid, part: str) -> int:
    """Of the joints between the chest and the shoulder, the first that starts a long bone."""
    chain = body.chains[part]
    lengths = pose.study.body.lengths[[*chain[1:], body.ends[part]]]
    return chain[int(np.argmax(lengths >= 0.7 * lengths.max()))]


def _places(pose: Pose, body: Humanoid, part: str) -> dict[int, float]:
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


def _spread(found: JointMap, ours: Mapping[int, float], theirs: Mapping[int, float]) -> None:
    """Drive each joint up a chain by the source's two that are about as far up theirs."""
    own, places = [*ours], np.array([*ours.values()])
    if len(ours) == len(theirs):
        found.matches.update([*zip(theirs, own, strict=True)][1:])
        return
    for joint, place in reversed([*theirs.items()][1:]):
        index = float(np.interp(place, places, range(len(own))))
        first, share = int(index), index % 1
        found.blends[joint] = Link(own[first], own[first + (share > 0)], share)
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
