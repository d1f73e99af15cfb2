"""Which vertex takes which one's place in a mirror."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mocax.rig.names import bare_names, named_side
from mocax.rig.pairs import Pairs
from mocax.rig.tree import children_of, depth_first


class Symmetry(NamedTuple):
    """`partner[v]` is v itself on the midline.

    A rider has no partner but hangs below a vertex that does, like a prop in one hand. It
    stays with that vertex, its `anchor`. Every other vertex is its own anchor.
    """

    partner: np.ndarray
    anchor: np.ndarray

    @property
    def is_rider(self) -> np.ndarray:
        return self.anchor != np.arange(len(self.anchor))


def find_symmetry(pairs: Pairs, num_vertices: int, parents: Sequence[int] | None) -> Symmetry:
    partner, anchor = np.arange(num_vertices), np.arange(num_vertices)
    for left, right in pairs:
        partner[left], partner[right] = right, left
    if parents is not None:
        for vertex in depth_first(parents)[1:]:
            above = anchor[parents[vertex]]
            if partner[vertex] == vertex and partner[above] != above:
                anchor[vertex] = above
    return Symmetry(partner, anchor)


def mirror_obstacle(pairs: Pairs, names: tuple[str, ...], parents: Sequence[int]) -> str | None:
    """Why `pairs` would not give a true mirror image of the rig, or None if they would."""
    partner = find_symmetry(pairs, len(parents), None).partner
    for left, right in pairs:
        if 0 in (left, right) or partner[parents[left]] != parents[right]:
            return f"{names[left]!r} and {names[right]!r} hang from joints that are not partners"
    bare = bare_names(names)
    single = [[c for c in children if partner[c] == c] for children in children_of(parents)]
    for joint, other in enumerate(partner):
        leftovers = sorted({*single[joint], *single[other]})
        # One leftover on each side is a sword and a shield. Several are fingers.
        many = joint != other and min(len(single[joint]), len(single[other])) > 1
        sides = {named_side(bare[child]) for child in leftovers if child in parents}
        if many or (joint == other and {"left", "right"} <= sides):
            return f"no partners are known for {[names[child] for child in leftovers]}"
    return None
