"""Left/right pairs, and the matrices that mirror each joint.

With m(j) the partner of joint j, p(j) its parent and S[j] its reflection,

    R'[j] = S[p(j)].T @ R[m(j)] @ S[j]        offset'[j] = S[p(j)].T @ offset[m(j)]

is an exact mirror image for any S.
"""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mocax.rotations import encoding, planes, quaternion
from mocax.skeleton.axes import nearest_axis
from mocax.skeleton.tree import (
    ancestors,
    bare_names,
    children_of,
    common_ancestor,
    depth_first,
    find_joint,
    named_side,
    path_sums,
    right_side_names,
)

_SIGNED_PERMUTATIONS = np.array(
    [
        np.eye(3)[:, order] * signs
        for order in itertools.permutations(range(3))
        for signs in itertools.product((1, -1), repeat=3)
    ]
)
# The 24 reflections that map each axis onto an axis.
REFLECTIONS = _SIGNED_PERMUTATIONS[np.linalg.det(_SIGNED_PERMUTATIONS) < 0]

SIDES = ("left", "right")

Pairs: TypeAlias = tuple[tuple[int, int], ...]


class Symmetry(NamedTuple):
    """Where each vertex goes in a mirror.

    An attachment is a vertex that has no partner but hangs below one that does, such as a sword in
    one hand. It does not change sides, and stays with that ancestor.

    Attributes:
        partner: The vertex on the other side, or the vertex itself if it has none.
        anchor: The paired ancestor of an attachment. Any other vertex is its own anchor.
    """

    partner: np.ndarray
    anchor: np.ndarray

    @property
    def is_attachment(self) -> np.ndarray:
        return self.anchor != np.arange(len(self.anchor))


def find_symmetry(pairs: Pairs, num_vertices: int, parents: Sequence[int] | None) -> Symmetry:
    """Build the `Symmetry` of `pairs`. Without `parents`, no vertex counts as an attachment."""
    partner, anchor = np.arange(num_vertices), np.arange(num_vertices)
    for left, right in pairs:
        partner[left], partner[right] = right, left
    if parents is not None:
        for vertex in depth_first(parents)[1:]:
            above = anchor[parents[vertex]]
            if partner[vertex] == vertex and _is_on_one_side(above, partner[above], parents):
                anchor[vertex] = above
    return Symmetry(partner, anchor)


def _is_on_one_side(vertex: int, partner: int, parents: Sequence[int]) -> bool:
    """Where one of two partners hangs from the other, the midline may hang from either."""
    return vertex != partner and not (
        vertex in ancestors(parents, partner) or partner in ancestors(parents, vertex)
    )


def mirror_obstacle(
    pairs: Pairs, names: tuple[str, ...], parents: Sequence[int], *, are_points: bool = False
) -> str | None:
    """Explain why `pairs` would not give a true mirror image, or return None if they would.

    Joints that `are_points`, with no bones or rotations, can swap wherever they hang.
    """
    partner = find_symmetry(pairs, len(parents), None).partner
    bare = bare_names(names)
    if are_points:
        sided = {names[x]: named_side(bare[x]) for x, y in enumerate(partner) if x == y}
        if {"left", "right"} <= {*sided.values()}:
            return f"no partners are known for {[name for name in sided if sided[name]]}"
    for left, right in () if are_points else pairs:
        if 0 in (left, right) or partner[parents[left]] != parents[right]:
            return f"{names[left]!r} and {names[right]!r} hang from joints that are not partners"
    single = [[c for c in children if partner[c] == c] for children in children_of(parents)]
    for joint, other in enumerate(partner):
        leftovers = sorted({*single[joint], *single[other]})
        # One unpaired child on each side may be a sword and a shield. Several are missed fingers.
        many = joint != other and min(len(single[joint]), len(single[other])) > 1
        sides = {named_side(bare[child]) for child in leftovers if child in parents}
        if many or (joint == other and {"left", "right"} <= sides):
            return f"no partners are known for {[names[child] for child in leftovers]}"
    return None


def axis_reflection(dim: int) -> np.ndarray:
    """Return the matrix that flips the axis `dim` alone."""
    matrix = np.eye(3)
    matrix[dim, dim] = -1
    return matrix


def format_reflection(reflection: np.ndarray) -> str:
    """Name a reflection by where the x, y and z axes go: "-x+y+z" flips x alone."""
    return _format_columns(*map(tuple, reflection.T.tolist()))


@functools.lru_cache(maxsize=64)
def _format_columns(*columns: tuple[float, ...]) -> str:
    return "".join(str(nearest_axis(np.array(column))) for column in columns)


_BY_NAME = {format_reflection(reflection): reflection for reflection in REFLECTIONS}


def parse_reflection(text: str) -> np.ndarray:
    if text not in _BY_NAME:
        raise ValueError(
            f"a reflection names where the x, y and z axes go, such as '-x+y+z'; got {text!r}"
        )
    return _BY_NAME[text]


def bone_maps(parents: Sequence[int], symmetry: Symmetry, frames: np.ndarray) -> np.ndarray:
    """Return (V, 3, 3) matrices that turn the partner's offset into each vertex's mirrored one.

    `frames` holds each joint's reflection and then the world's, which the root's parent, -1,
    selects.
    """
    maps = frames[list(parents)].swapaxes(1, 2)
    return np.where(symmetry.is_attachment[:, None, None], np.eye(3), maps)


def quaternion_maps(parents: Sequence[int], symmetry: Symmetry, frames: np.ndarray) -> np.ndarray:
    """Return (J, 4, 4) matrices that do for quaternions what `bone_maps` do for offsets."""
    # Minus a reflection is a rotation, and the two signs in S[p].T @ R @ S[j] cancel.
    turns = np.asarray(planes.join(encoding.rotmat_to_quat(planes.split(-frames.reshape(-1, 9)))))
    above, own = tuple(turns[list(parents)].T[..., None]), tuple(turns[:-1].T[..., None])
    basis = tuple(np.eye(4))
    images = quaternion.multiply(quaternion.multiply(quaternion.conjugate(above), basis), own)
    maps = np.stack(images, axis=1)
    maps = np.where(np.isclose(maps, maps.round()), maps.round(), maps)
    return np.where(symmetry.is_attachment[:, None, None], np.eye(4), maps)


def check_pairs(
    pairs: Iterable[Any], num_vertices: int, keyword: str, names: tuple[str, ...] = ()
) -> Pairs:
    """Return `pairs` as a hashable tuple. Each vertex must exist and be in one pair at most.

    If there are `names`, a vertex may be given by its name. Errors name the argument `keyword`.
    """
    try:
        rows = [
            [x if names and isinstance(x, str) else operator.index(x) for x in (left, right)]
            for left, right in pairs
        ]
    except (TypeError, ValueError):
        raise ValueError(f"{keyword} must be concrete (left, right) index pairs") from None
    flat = [find_joint(x, names) if isinstance(x, str) else x for row in rows for x in row]
    for index, count in Counter(flat).items():
        if not 0 <= index < num_vertices:
            raise ValueError(f"{keyword} holds {index}, but there are {num_vertices} vertices")
        if count > 1:
            raise ValueError(f"{keyword} holds {index} more than once")
    return tuple(zip(flat[::2], flat[1::2], strict=True))


def sides_of(pairs: Iterable[tuple[int, int]]) -> dict[int, str]:
    """Map each paired vertex to "left" or "right"."""
    return {pair[i]: side for pair in pairs for i, side in enumerate(SIDES)}


@functools.lru_cache(maxsize=64)
def pairs_by_name(names: tuple[str, ...], parents: tuple[int, ...]) -> Pairs:
    """Pair the joints whose names differ only in their side, and the ancestors of such pairs."""
    pairs: list[tuple[int, int]] = []
    paired: set[int] = set()

    def add(left: int, right: int) -> None:
        if left != right and not {left, right} & paired:
            pairs.append((left, right))
            paired.update((left, right))

    counts = Counter(names)
    unique = {name: joint for joint, name in enumerate(names) if counts[name] == 1}
    for name, joint in unique.items():
        for other in right_side_names(name):
            add(joint, unique.get(other, joint))
    # Where joints are numbered from opposite ends of two arms, equal numbers are no partners.
    right_of = dict(pairs)
    apart = [x for x in pairs if common_ancestor(parents, *x) not in x]
    crossed = [(a, b) for a, b in apart if b in ancestors(parents, right_of.get(parents[a], 0))]
    for left in {joint for a, _ in crossed for joint in (a, parents[a])}:
        pairs.remove((left, right_of[left]))
        paired.difference_update((left, right_of[left]))
    # Partners' parents are partners too, whatever they are called. The list grows as we go.
    depths = path_sums(parents, np.ones(len(parents), int))
    for left, right in pairs:
        if depths[left] == depths[right]:
            add(parents[left], parents[right])
    return _match_parents_sides(sorted(pairs, key=lambda pair: depths[pair[0]]), parents)


def _match_parents_sides(top_down: Sequence[tuple[int, int]], parents: Sequence[int]) -> Pairs:
    """Swap any pair that contradicts its parents: a finger on the left hand is a left finger."""
    checked: set[tuple[int, int]] = set()
    for left, right in top_down:
        mixed_up = (parents[right], parents[left]) in checked
        checked.add((right, left) if mixed_up else (left, right))
    return tuple(sorted(checked, key=min))
