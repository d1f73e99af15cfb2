"""A rig's hierarchy, and what its joint names say.

A tree is given as each vertex's parent index, with -1 for the root.
"""

import difflib
import functools
import itertools
import operator
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np


def children_of(parents: Sequence[int]) -> list[list[int]]:
    children: list[list[int]] = [[] for _ in parents]
    for child, parent in enumerate(parents):
        if parent >= 0:
            children[parent].append(child)
    return children


def depth_first(parents: Sequence[int], top: int = 0) -> list[int]:
    """List `top` and its descendants, parents before children, in the order of a BVH file."""
    return list(_depth_first(tuple(parents), top))


@functools.lru_cache(maxsize=256, typed=True)
def _depth_first(parents: tuple[int, ...], top: int) -> tuple[int, ...]:
    children, order, pending = children_of(parents), [], [top]
    while pending:
        order.append(pending.pop())
        pending.extend(reversed(children[order[-1]]))
    return tuple(order)


def ancestors(parents: Sequence[int], vertex: int) -> Iterator[int]:
    """Yield the vertices above `vertex`, nearest first."""
    while (vertex := parents[vertex]) >= 0:
        yield vertex


def common_ancestor(parents: Sequence[int], a: int, b: int) -> int:
    """Return the lowest vertex that has both `a` and `b` at or below it."""
    above = {a, *ancestors(parents, a)}
    return next(x for x in (b, *ancestors(parents, b)) if x in above)


def path_down(parents: Sequence[int], top: int, bottom: int) -> tuple[int, ...]:
    """List the vertices from `top` down to just above `bottom`."""
    above = [*ancestors(parents, bottom)][::-1]
    return tuple(above[above.index(top) :]) if top != bottom else ()


def subtree_sizes(parents: Sequence[int]) -> list[int]:
    """Count each vertex's descendants, itself included."""
    sizes = [1] * len(parents)
    for vertex in reversed(depth_first(parents)[1:]):
        sizes[parents[vertex]] += sizes[vertex]
    return sizes


def path_sums(parents: Sequence[int], values: np.ndarray) -> np.ndarray:
    """Sum `values` along the path from the root to each vertex, leaving out the root's own."""
    # Python adds a rig's few numbers several times as fast as NumPy adds their rows.
    columns, order = values.reshape(len(values), -1).T.tolist(), depth_first(parents)[1:]
    for sums in columns:
        sums[0] = 0
        for vertex in order:
            sums[vertex] += sums[parents[vertex]]
    return np.array(columns, values.dtype).T.reshape(values.shape)


def check_tree(parents: Sequence[int]) -> None:
    in_range = all(0 <= parent < len(parents) for parent in parents[1:])
    if not parents or parents[0] != -1 or not in_range or len(depth_first(parents)) < len(parents):
        raise ValueError(
            "parents must describe one tree: -1 for joint 0, the root, and a joint's index "
            f"for each of the others, with no cycle; got {list(parents)}"
        )


# --- Joint names in the conventions of many tools: prefixes, sides and IK controls

_NAMESPACE = re.compile(r".*[:|]|mixamorig\d*_?", re.IGNORECASE)
_SIDE_WORD = re.compile("left|Left|LEFT|(?<![a-z])right|Right|RIGHT|左|右")
# A letter that stands alone (L_Hip, Bip01 L Thigh, hand.L) or by its case (lShldr, LArm, HandL).
_SIDE_LETTER = re.compile(
    r"(?<![A-Za-z])[lr](?![a-z])|(?<![A-Z])[LR](?![a-z]|[A-Z](?![a-z]))",
)
_RIGHT_FOR = {"left": "right", "Left": "Right", "LEFT": "RIGHT", "l": "r", "L": "R", "左": "右"}
_LEFT_WORD = re.compile("left|Left|LEFT|左")
# Looser than `_SIDE_LETTER` (lhip, LSHO, paw_FL), which is safe because the partner must exist too.
_LEFT_LETTER = re.compile(r"L|(?<![A-Za-z])l|l(?![a-z])")
_CONTROL = re.compile(r"(?<![A-Za-z])ik(?![a-z])|(?<![A-Z])IK(?![A-Z]{2})|(?i:pole|target)")
# Riggers also give these words to joints that carry the body, such as "HipsCtrl".
_MAY_BE_CONTROL = re.compile("ctrl|control", re.IGNORECASE)


@functools.lru_cache(maxsize=64)
def bare_names(names: tuple[str, ...]) -> tuple[str, ...]:
    """Strip namespaces such as "mixamorig1:", and any prefix that all the names share."""
    local = [_without_namespace(name) for name in names]
    # The root is often the prefix itself, as in "Bip01" above "Bip01 Pelvis".
    agreed = itertools.takewhile(lambda x: len({*x}) == 1, zip(*local[1:], strict=False))
    shared = re.match(r".*[\W_]", "".join(letters[0] for letters in agreed))
    if shared is None or not f"{local[0]}{shared[0][-1]}".startswith(shared[0]):
        return tuple(local)
    return tuple(name.removeprefix(shared[0]) for name in local)


def find_joint(joint: Any, names: tuple[str, ...]) -> int:
    """Return a joint's index, given its index or its name.

    An exact name wins. Otherwise letter case and prefixes are ignored.
    """
    if not isinstance(joint, str):
        index = operator.index(joint)
        if not 0 <= index < len(names):
            raise ValueError(f"there is no joint {index}: the rig has {len(names)} joints")
        return index
    if names.count(joint) == 1:
        return names.index(joint)
    bare = [name.casefold() for name in bare_names(names)]
    wanted = _without_namespace(joint).casefold()
    local = [_without_namespace(name).casefold() for name in names]
    for spellings, spelling in ((names, joint), (local, wanted), (bare, wanted)):
        matches = [index for index, name in enumerate(spellings) if name == spelling]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ValueError(f"{joint!r} could be any of the joints {matches}; give its index")
    similar = [names[bare.index(name)] for name in difflib.get_close_matches(wanted, bare)]
    hint = f"; the nearest are {similar}" if similar else ""
    raise ValueError(f"no joint is called {joint!r}{hint}")


def right_side_names(name: str) -> Iterator[str]:
    """Yield the names that its partner could have, if `name` is that of a left joint."""
    yield _LEFT_WORD.sub(lambda match: _RIGHT_FOR[match[0]], name)
    for match in (*_LEFT_WORD.finditer(name), *_LEFT_LETTER.finditer(name)):
        yield name[: match.start()] + _RIGHT_FOR[match[0]] + name[match.end() :]


def named_side(name: str) -> str | None:
    """Return "left" or "right" if the name clearly says so, and otherwise None."""
    marker = _SIDE_WORD.search(name) or _SIDE_LETTER.search(name)
    return marker and ("left" if marker[0][0] in "lL左" else "right")


def name_without_side(name: str) -> str:
    """Keep only the letters that do not give the side: "LeftArm_08" and "arm.R" become "arm"."""
    marker = _SIDE_WORD if _SIDE_WORD.search(name) else _SIDE_LETTER
    return "".join(filter(str.isalpha, marker.sub("", name))).casefold()


@functools.lru_cache(maxsize=64)
def find_leaves(names: tuple[str, ...], parents: tuple[int, ...]) -> frozenset[int]:
    """Find the joints that Blender adds to every tip at each export, in any direction."""
    return frozenset(x for x in range(1, len(names)) if names[x] == f"{names[parents[x]]}_end")


@functools.lru_cache(maxsize=64)
def find_controls(names: tuple[str, ...], parents: tuple[int, ...]) -> frozenset[int]:
    """Find the IK controls, such as Unreal's "ik_foot_l", and their descendants."""
    bare, controls, sizes = bare_names(names), set[int](), subtree_sizes(parents)
    named = {joint for joint, name in enumerate(bare) if _MAY_BE_CONTROL.search(name)}
    small = {x for x in named if 4 * sizes[x] < len(names) and 2 * len(named) < len(names)}
    for joint in depth_first(parents)[1:]:
        if parents[joint] in controls or joint in small or _CONTROL.search(bare[joint]):
            controls.add(joint)
    return frozenset(controls)


def _without_namespace(name: str) -> str:
    prefix = _NAMESPACE.match(name)
    return name[prefix.end() :] if prefix else name
