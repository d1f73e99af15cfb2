"""Telling the characters in a file apart from each other, and from handles and props."""

import functools
import re
from typing import NamedTuple

from mocax.skeleton.body import Body
from mocax.skeleton.names import bare_names, named_side
from mocax.skeleton.parts import LIMBS, parts_by_name
from mocax.skeleton.symmetry import pairs_by_name
from mocax.skeleton.tree import children_of, depth_first, subtree_sizes

# An armature with no more joints than this is a prop, such as a ball or a sword.
_PROP_JOINTS = 3


class Hierarchy(NamedTuple):
    """A file's joints. The last two fields are those of a `Recording`."""

    names: tuple[str, ...]
    parents: tuple[int, ...]
    has_world_root: bool
    armatures: tuple[int, ...]


@functools.lru_cache(maxsize=64)
def find_characters(file: Hierarchy) -> tuple[tuple[int, ...], ...]:
    """The top joints of each character: that of its body, then any others of its armature."""
    children, sizes = children_of(file.parents), subtree_sizes(file.parents)
    tops = sorted(children[0], key=lambda top: -sizes[top]) if file.has_world_root else [0]
    bodies = tops[:1]
    for top in tops[1:]:
        if _is_another_character(file, top, bodies):
            bodies.append(top)
    if len(bodies) == 1:
        # Some exporters put one root above all the characters of a scene.
        (fork,) = bodies
        while len(children[fork]) == 1:
            (fork,) = children[fork]
        if len(people := [top for top in children[fork] if _has_four_limbs(file, top)]) > 1:
            return tuple((top,) for top in people)
    others = [top for top in tops if top not in bodies]
    return tuple((body, *(x for x in others if _share_armature(file, x, body))) for body in bodies)


def _is_another_character(file: Hierarchy, top: int, bodies: list[int]) -> bool:
    if _repeats(file, top, bodies[0]) or _has_four_limbs(file, top):
        return True
    if named_side(file.names[top]):
        # A left and a right hand are one body.
        return False
    if file.armatures and not any(_share_armature(file, top, body) for body in bodies):
        return file.armatures.count(file.armatures[top]) > _PROP_JOINTS
    return _has_two_pairs_of_limbs(_parents_below(file, top))


def _share_armature(file: Hierarchy, joint: int, other: int) -> bool:
    return bool(file.armatures) and file.armatures[joint] == file.armatures[other]


def _repeats(file: Hierarchy, top: int, main: int) -> bool:
    """Whether a tree repeats the `main` one, by name or in shape."""
    bare, parents = bare_names(file.names), _parents_below(file, top)
    # Joints that had no names differ only in their numbers.
    is_numbered_alike = re.sub(r"\d", "", bare[top]) == re.sub(r"\d", "", bare[main])
    is_copy = len({*parents}) < len(parents) and parents == _parents_below(file, main)
    return bare[top] == bare[main] or (is_numbered_alike and is_copy)


def _has_four_limbs(file: Hierarchy, top: int) -> bool:
    """Whether the names below `top` are those of two arms and two legs."""
    names = tuple(file.names[joint] for joint in depth_first(file.parents, top))
    body = Body(names, _parents_below(file, top))
    return {*LIMBS} <= {*parts_by_name(body, pairs_by_name(names, body.parents))}


def _has_two_pairs_of_limbs(parents: tuple[int, ...]) -> bool:
    """Whether two joints each carry two equal branches of three joints or more."""
    sizes = subtree_sizes(parents)
    limbs = ([sizes[x] for x in below if sizes[x] >= 3] for below in children_of(parents))
    return sum(len({*lengths}) < len(lengths) for lengths in limbs) >= 2


def _parents_below(file: Hierarchy, top: int) -> tuple[int, ...]:
    """The tree of `top` and its descendants, numbered depth first."""
    place = {old: new for new, old in enumerate(depth_first(file.parents, top))}
    return tuple(place.get(file.parents[joint], -1) for joint in place)
