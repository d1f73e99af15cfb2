"""`Body`, the plain data that a rig is inferred from, and finding parts and feet by their names.

A foot is its ankle and, if the rig has one, its toe.
"""

import dataclasses
import functools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from mocax.skeleton.symmetry import Pairs, sides_of
from mocax.skeleton.tree import (
    bare_names,
    children_of,
    depth_first,
    find_controls,
    find_leaves,
    path_sums,
    subtree_sizes,
)

# The axis after and the axis before each of X, Y and Z.
_NEXT, _PREVIOUS = np.array([[1, 2, 0], [2, 0, 1]])


@dataclasses.dataclass(frozen=True, eq=False)
class Body:
    """A rig as plain NumPy data, with the measurements that inference takes of it.

    Attributes:
        names: The names of the joints.
        parents: The parent of each vertex. The vertices are the joints, then any end sites.
        positions: (F, V, 3) positions in any right-handed frame, or None if they are unknown.
        offsets: (V, 3) position of each vertex in its parent's frame, if no bone slides.
        ankles: The last vertex of each leg, once the rig's limbs are known.
    """

    names: tuple[str, ...]
    parents: tuple[int, ...]
    positions: np.ndarray | None = None
    offsets: np.ndarray | None = None
    ankles: tuple[int, ...] = ()

    def posed(self, positions: np.ndarray) -> "Body":
        """The body with its bones in other poses. It shares what was measured of the bones."""
        shared = ("joint_parents", "children", "lengths", "depths", "reach", "_chains")
        return self._with(positions=positions, **{name: getattr(self, name) for name in shared})

    def with_ankles(self, ankles: Iterable[int]) -> "Body":
        """The body with those of `ankles` that it has, since it may lack the rig's end sites."""
        return self._with(ankles=tuple(x for x in ankles if x < len(self.parents)))

    def _with(self, **changes: Any) -> "Body":
        """A copy that keeps its measurements, unlike one by `dataclasses.replace`."""
        body = object.__new__(Body)
        vars(body).update(vars(self), **changes)
        return body

    @cached_property
    def bare_names(self) -> tuple[str, ...]:
        return bare_names(self.names)

    @cached_property
    def joint_parents(self) -> tuple[int, ...]:
        return self.parents[: len(self.names)]

    @cached_property
    def controls(self) -> frozenset[int]:
        """The IK controls and their descendants."""
        return find_controls(self.names, self.joint_parents)

    @cached_property
    def children(self) -> list[list[int]]:
        return children_of(self.parents)

    @cached_property
    def lengths(self) -> np.ndarray:
        """The mean distance from each vertex to its parent. Without positions, each is 1."""
        if self.positions is None:
            return np.minimum(np.arange(len(self.parents)), 1.0)
        above = self.positions[:, np.maximum(self.parents, 0)]
        return norm(self.positions - above).sum(axis=0) / len(above)

    @cached_property
    def depths(self) -> np.ndarray:
        """The distance along the bones from the root to each vertex."""
        return path_sums(self.parents, self.lengths)

    @cached_property
    def reach(self) -> np.ndarray:
        """The length of the longest path from each vertex's parent, through it, down to a tip."""
        lengths, reach = self.lengths.tolist(), self.lengths.tolist()
        for vertex in reversed(depth_first(self.parents)[1:]):
            parent = self.parents[vertex]
            reach[parent] = max(reach[parent], lengths[parent] + reach[vertex])
        return np.array(reach)

    def child_joints(self, joint: int) -> list[int]:
        """Return the children of `joint` that are not end sites."""
        return [child for child in self.children[joint] if child < len(self.names)]

    def chain(self, vertex: int) -> list[int]:
        """Return the vertices on the longest path from `vertex` down to a tip."""
        if vertex not in self._chains:
            chain = [vertex]
            while children := self.children[chain[-1]]:
                chain.append(max(children, key=lambda child: self.reach[child]))
            self._chains[vertex] = chain
        return list(self._chains[vertex])

    def trimmed(self, chain: Sequence[int], needed: int) -> tuple[int, ...]:
        """`chain` without the leaves that an exporter added, beyond its first `needed` vertices."""
        leaves = find_leaves(self.names, self.joint_parents)
        real = next((i for i, x in enumerate(chain) if x in leaves), len(chain))
        return tuple(chain[: max(real, needed)])

    @cached_property
    def _chains(self) -> dict[int, list[int]]:
        return {}

    def between(self, start: int, end: int) -> np.ndarray:
        """Return the (F, 3) vector from `start` to `end`."""
        assert self.positions is not None
        return self.positions[:, end] - self.positions[:, start]

    def distance(self, start: int, end: int) -> float:
        """Return the mean distance in a straight line between two vertices."""
        return mean(norm(self.between(start, end)))

    def length_along(self, top: int, bottom: int) -> float:
        """Return the distance along the bones from `top` down to `bottom`."""
        return float(self.depths[bottom] - self.depths[top])

    def right_to_left(self, left: int, right: int) -> np.ndarray:
        """Return the (F, 3) vector from the limb that starts at `right` to the one at `left`.

        Two limbs may start at one point, so it is measured where they first separate. It is zero if
        they never do.
        """
        gaps = (self.between(b, a) for a, b in zip(*map(self.chain, (left, right)), strict=False))
        parted = (gap for gap in gaps if math.hypot(*gap[0].tolist()) > 0.02 * self.reach[left])
        return next(parted, self.between(left, left))


@functools.lru_cache(maxsize=64)
def rest_body(names: tuple[str, ...], parents: tuple[int, ...], bones: bytes | None) -> Body:
    """Return the pose in which no joint is rotated, given the bytes of (V, 3) float64 bones.

    Equal bones give the same read-only object, so it serves as a key to remember results by.
    """
    if bones is None:
        return Body(names, parents)
    offsets = np.frombuffer(bones).reshape(-1, 3)
    positions = path_sums(parents, offsets)[None]
    positions.flags.writeable = False
    return Body(names, parents, positions, offsets)


def norm(vectors: np.ndarray) -> np.ndarray:
    """`np.linalg.norm` along the last axis, without its checks, which outweigh a rig's numbers."""
    return np.sqrt(np.add.reduce(vectors * vectors, -1))


def mean(values: np.ndarray) -> float:
    """`np.mean` of all the values, likewise."""
    return float(np.add.reduce(values, None)) / values.size


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`np.cross` along the last axis, likewise."""
    return a[..., _NEXT] * b[..., _PREVIOUS] - a[..., _PREVIOUS] * b[..., _NEXT]


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale `vectors` to unit length. Zero vectors stay zero."""
    length = norm(vectors)[..., None]
    return vectors / np.where(length > 0, length, 1)


def mean_cosine(a: np.ndarray, b: np.ndarray) -> float:
    """Return the cosine between two (F, 3) directions, averaged over the frames."""
    lengths = np.sqrt(np.vecdot(a, a) * np.vecdot(b, b))
    return mean(np.vecdot(a, b) / (lengths + (lengths == 0)))


def is_symmetric(places: np.ndarray, pairs: Sequence[tuple[int, int]]) -> bool:
    """Whether (V, 3) `places` are their own mirror image, unlike any frame of a take."""
    if not pairs:
        return False
    left, right = places[np.transpose(pairs)]
    across = unit((left - right).sum(axis=0))
    images = left - 2 * np.outer((left - (left + right).mean(axis=0) / 2) @ across, across)
    return bool(norm(images - right).max() < 0.03 * np.ptp(places, axis=0).max())


# --- Body parts and feet

LIMB_PARTS = ("left_arm", "right_arm", "left_leg", "right_leg")
PARTS = ("torso", "head", *LIMB_PARTS, "other")

_ARM = re.compile("arm|shoulder|shldr|clavicle|collar|humerus|elbow|wrist|hand|finger|thumb")
_LEG = re.compile("leg|hip|buttock|thigh|femur|knee|shin|calf|tibia|ankle|foot|toe|paw|hoof")
_HEAD = re.compile("head|neck|jaw|eye")
_TORSO = re.compile("hip|pelvis|spine|chest|abdomen|torso|back|thorax")

Feet: TypeAlias = tuple[tuple[int, ...], ...]

ANKLE = re.compile("ankle|foot|paw|hoof")
_TOE = re.compile("toe|ball")
NOT_A_TOE = re.compile("heel|roll|twist")


def parts_by_name(body: Body, pairs: Pairs) -> tuple[str, ...]:
    """Return each joint's body part, one of `PARTS`, from the words in its name."""
    sides = sides_of(pairs)
    named = {j: _named_part(name.lower(), sides.get(j)) for j, name in enumerate(body.bare_names)}
    parts = propagate_parts(body, named, sides)
    # Some sensors start their tree at the top.
    return ("head", *parts[1:]) if body.bare_names[0].lower() in ("head", "nose") else parts


# Every file of a folder asks for the same ones.
@functools.lru_cache
def named_parts(names: tuple[str, ...], parents: tuple[int, ...], pairs: Pairs) -> tuple[str, ...]:
    return parts_by_name(Body(names, parents), pairs)


def group_parts(parts: Sequence[str]) -> dict[str, list[int]]:
    """List the joints of each of `PARTS`."""
    groups: dict[str, list[int]] = {name: [] for name in PARTS}
    for joint, part in enumerate(parts):
        groups[part].append(joint)
    return groups


def limb_roots(body: Body, parts: Sequence[str], limb: str) -> list[int]:
    """List the first joint of each limb of one kind, such as "left_leg". There may be several."""
    return list(_limb_roots(body.joint_parents, tuple(parts), limb))


@functools.lru_cache(maxsize=256)
def _limb_roots(parents: tuple[int, ...], parts: tuple[str, ...], limb: str) -> tuple[int, ...]:
    starts = enumerate(parents[1:], start=1)
    return tuple(joint for joint, parent in starts if parts[joint] == limb != parts[parent])


def propagate_parts(
    body: Body, known: Mapping[int, str | None], sides: Mapping[int, str]
) -> tuple[str, ...]:
    """Give every joint a part, starting from the joints whose part is `known`.

    Limbs and the head pass their part down to their descendants. A joint that is left over, but
    leads to a known part, joins that limb if it is in `sides`, and otherwise the torso.
    """
    parents, order = body.parents, depth_first(body.joint_parents)[1:]
    part = ["torso"] * len(body.names)
    for joint in order:
        above = part[parents[joint]]
        if joint in body.controls:
            part[joint] = "other"
        elif above in LIMB_PARTS:
            # A finger called "Ring1", a toe called "FootThumb" and a prop all go with their limb.
            part[joint] = above
        else:
            part[joint] = known.get(joint) or ("head" if above == "head" else "other")
    for joint in reversed(order):
        if part[joint] != "other" and part[parent := parents[joint]] == "other":
            part[parent] = part[joint] if part[joint] in LIMB_PARTS and parent in sides else "torso"
    return tuple(part)


def _named_part(word: str, side: str | None) -> str | None:
    if side and _ARM.search(word):
        return f"{side}_arm"
    if side and _LEG.search(word):
        return f"{side}_leg"
    if _HEAD.search(word):
        return "head"
    return "torso" if _TORSO.search(word) else None


@functools.lru_cache(maxsize=64)
def named_feet(
    names: tuple[str, ...], parents: tuple[int, ...], pairs: Pairs, parts: tuple[str, ...]
) -> Feet:
    """Find the feet, left then right, of each pair of limbs with a joint named like a foot."""
    body = Body(names, parents)
    tops = [*limb_roots(body, parts, "left_leg"), *limb_roots(body, parts, "left_arm")]
    return feet_from_left_ankles(body, pairs, [find_in_limb(body, top, ANKLE) for top in tops])


def find_in_limb(body: Body, top: int, pattern: re.Pattern[str]) -> int | None:
    """Find the joint at or below `top` whose name matches `pattern`, or return None.

    Of several, the one with the most descendants wins, so that a twist joint does not.
    """
    names, sizes = body.bare_names, subtree_sizes(body.parents)
    limb = [joint for joint in depth_first(body.joint_parents, top) if joint not in body.controls]
    matches = [joint for joint in limb if pattern.search(names[joint].lower())]
    return max(matches, key=lambda joint: (sizes[joint], -len(names[joint])), default=None)


def feet_from_left_ankles(body: Body, pairs: Pairs, left_ankles: Iterable[int | None]) -> Feet:
    """Return the left and the right foot for each left ankle that has a partner."""
    right_of, feet = dict(pairs), []
    for ankle in left_ankles:
        if ankle is not None and ankle in right_of:
            left = [ankle, *[toe for toe in _toes(body, ankle) if toe in right_of][:1]]
            feet += [tuple(left), tuple(right_of[joint] for joint in left)]
    return tuple(feet)


def _toes(body: Body, ankle: int) -> list[int]:
    """List the joints that could be the toe, best first."""
    below = depth_first(body.joint_parents, ankle)[1:]
    words = {joint: body.bare_names[joint].lower() for joint in below}
    usable = [joint for joint in below if not NOT_A_TOE.search(words[joint])]
    return sorted(usable, key=lambda j: body.parents[j] != ankle or not _TOE.search(words[j]))
