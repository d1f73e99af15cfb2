"""Which of a glTF file's nodes are joints, what they are called, and how they stand at rest."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mocax.io.gltf.document import Json, field, index_list, nested, objects, whole
from mocax.io.recording import MAX_NODES
from mocax.io.scene_graph import joint_parents, nearest_rotation
from mocax.rotations import convert_rotations
from mocax.skeleton.tree import ancestors, depth_first, find_joint, subtree_sizes

# The key in `extras` under which `save` notes what glTF has no place for, and its mark
# on a node that is no joint.
EXTRAS, END_SITE = "mocax", "end site"

_AT_REST = {"translation": [0, 0, 0], "rotation": [0, 0, 0, 1], "scale": [1, 1, 1]}
_MAX_SHEAR = 1e-3
_PERSON = re.compile(r"person\d+:")

_Links = Mapping[int, list[int]]


class Tree(NamedTuple):
    """The skeleton and the nodes that carry it, depth first.

    Attributes:
        nodes: Their indices in the file.
        parents: Each one's parent, as a place in `nodes`, or -1.
        names: The name of each joint by its place in `nodes`, and None for each end site. They
            are in the skeleton's order.
    """

    nodes: list[int]
    parents: list[int]
    names: dict[int, str | None]


def skeleton_tree(root: Json, animated: Iterable[int]) -> Tree:
    """The joints are a VRM's human bones, or else those of the skins, or else what is animated."""
    children = _children(root)
    parents = _parents(children)
    bones = human_bones(root)
    joints = set(bones or _skin_joints(root) or _animated_branches(root, animated, children))
    if not joints:
        raise ValueError("it holds no skeleton and no animated node")
    if absent := [x for x in joints if x not in children]:
        raise ValueError(f"it refers to nodes[{absent[0]}], which does not exist")
    tips = {tip for joint in joints for tip in children[joint] if _is_end_site(root, tip)}
    members = joints | tips
    nodes = _depth_first(_with_ancestors(members, parents), children, parents)
    place = {node: index for index, node in enumerate(nodes)}
    above = [place[parents[node][0]] if node in parents else -1 for node in nodes]
    if nested(root, "asset", "extras", EXTRAS) is not None:
        # `save` numbers the nodes in the skeleton's order, which need not be depth first.
        names = {place[x]: _name(root, x) if x in joints else None for x in sorted(members)}
        return Tree(nodes, above, names)
    given = {place[x]: bones.get(x) or _name(root, x) for x in nodes if x in joints}
    return Tree(nodes, above, {**_distinct(given, above)})


def needs_world_root(parents: Sequence[int]) -> bool:
    """Whether joints with these parents are a skeleton only with the world added as joint 0."""
    return parents[0] >= 0 or parents.count(-1) > 1


def character_nodes(tree: Tree, root: str | int | None) -> set[int]:
    """The nodes that move the joint `root` or those below it; by default, the largest skeleton."""
    joints = {place: name for place, name in tree.names.items() if name is not None}
    if root is None:
        sizes = subtree_sizes([-1, *(parent + 1 for parent in tree.parents)])
        top = max(joints, key=lambda place: sizes[place + 1])
    else:
        if needs_world_root(joint_parents(tree.parents, list(joints))):
            joints = {-1: "", **joints}
        top = list(joints)[find_joint(root, tuple(joints.values()))]
    places = [*ancestors(tree.parents, top), *depth_first(tree.parents, top)] if top >= 0 else []
    return {tree.nodes[place] for place in places}


def armatures(root: Json, tree: Tree) -> list[int]:
    """For each joint, a number that is the same for all those that the file ties together.

    A shared parent or skin ties them. In a file without skins, a shared scene does.
    """
    skins = [index_list(skin, "joints") for skin in objects(root, "skins")]
    scenes = [] if skins else [index_list(scene, "nodes") for scene in objects(root, "scenes")]
    scene_of = {node: number for number, nodes in enumerate(scenes) for node in nodes}
    labels: dict[int, int] = {}
    for place, (node, parent) in enumerate(zip(tree.nodes, tree.parents, strict=True)):
        if parent >= 0 and (not skins or place in tree.names):
            labels[node] = labels[tree.nodes[parent]]
        else:
            labels[node] = node if skins else scene_of.get(node, 0)
    for joints in skins:
        if len(tied := {labels[x] for x in joints if x in labels}) > 1:
            labels |= dict.fromkeys([x for x in labels if labels[x] in tied], min(tied))
    return [labels[tree.nodes[place]] for place, name in tree.names.items() if name is not None]


def saved_people(root: Json, tree: Tree) -> dict[int, str]:
    """For a scene that `save` wrote: the name of each person's root, by the node above it."""
    if nested(root, "asset", "extras", EXTRAS) is None:
        return {}
    above = joint_parents(tree.parents, list(tree.names))
    tops = [x for x, parent in zip(tree.names, above, strict=True) if parent < 0]
    carried = [x for x in tops if tree.parents[x] >= 0]
    people = {tree.nodes[tree.parents[x]]: tree.names[x] or "" for x in carried}
    is_scene = len(people) == len(tops) and all(map(_PERSON.match, people.values()))
    return people if is_scene else {}


def human_bones(root: Json) -> dict[int, str]:
    """The standard name of each node that a VRM animation lists as a bone."""
    humanoid = nested(root, "extensions", "VRMC_vrm_animation", "humanoid")
    bones = field(humanoid, "humanBones", dict) if isinstance(humanoid, dict) else {}
    nodes = {name: whole(nested(bone, "node")) for name, bone in bones.items()}
    # Some exporters list the bones that the model lacks, with no node or with -1.
    return {node: name for name, node in nodes.items() if type(node) is int and node >= 0}


def rest_transforms(root: Json, nodes: Sequence[int]) -> np.ndarray:
    """Each node's ten numbers of translation, rotation and scale."""
    return np.array([_rest_transform(root["nodes"][node], node) for node in nodes], np.float64)


def _children(root: Json) -> _Links:
    """The children of each node, without repeats and without those that do not exist."""
    nodes = {i: x for i, x in enumerate(field(root, "nodes", list, ())) if type(x) is dict}
    listed = ((node, index_list(entry, "children")) for node, entry in nodes.items())
    return {node: list({x: 0 for x in below if x in nodes}) for node, below in listed}


def _parents(children: _Links) -> _Links:
    """The nodes that list each node as a child. In a valid file there is at most one."""
    parents = defaultdict(list)
    for node, below in children.items():
        for child in below:
            parents[child].append(node)
    return dict(parents)


def _skin_joints(root: Json) -> list[int]:
    return [joint for skin in objects(root, "skins") for joint in index_list(skin, "joints")]


def _animated_branches(root: Json, animated: Iterable[int], children: _Links) -> set[int]:
    """The animated nodes and the empty ones below them. Cameras and lights are left out."""

    def holds(node: int, *things: str) -> bool:
        entry = root["nodes"][node]
        is_light = nested(entry, "extensions", "KHR_lights_punctual") is not None
        return is_light or any(nested(entry, thing) is not None for thing in things)

    pending = [node for node in animated if node in children and not holds(node, "camera")]
    found: set[int] = set()
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += [x for x in children[node] if not holds(x, "camera", "mesh")]
    return found


def _is_end_site(root: Json, node: int) -> bool:
    return nested(root["nodes"][node], "extras", EXTRAS) == END_SITE


def _with_ancestors(members: Collection[int], parents: _Links) -> set[int]:
    found: set[int] = set()
    pending = list(members)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            if len(above := parents.get(node, [])) > 1:
                raise ValueError(f"node {node} has several parents, {above[0]} and {above[1]}")
            pending += above
    if len(found) > MAX_NODES:
        raise ValueError(f"it has more than the limit of {MAX_NODES} joints and nodes above them")
    return found


def _depth_first(wanted: set[int], children: _Links, parents: _Links) -> list[int]:
    order, pending = [], sorted(wanted - parents.keys(), reverse=True)
    while pending:
        order.append(pending.pop())
        pending += [child for child in reversed(children[order[-1]]) if child in wanted]
    if stranded := wanted.difference(order):
        raise ValueError(f"the nodes above node {min(stranded)} form a cycle")
    return order


def _name(root: Json, node: int) -> str:
    name = root["nodes"][node].get("name")
    return name if isinstance(name, str) and name.strip() else f"Node_{node}"


def _distinct(names: Mapping[int, str], parents: Sequence[int]) -> dict[int, str]:
    """Number the repeats within a character. Two characters of one rig keep the same names."""
    character: dict[int, int | None] = {-1: None}
    for node, parent in enumerate(parents):
        character[node] = node if character[parent] is None and node in names else character[parent]
    given, seen, distinct = set(names.values()), set(), {}
    numbers: dict[object, itertools.count[int]] = defaultdict(lambda: itertools.count(1))
    for node, name in names.items():
        key = character[node], name
        numbered = (f"{name}_{number}" for number in numbers[key])
        distinct[node] = next(x for x in numbered if x not in given) if key in seen else name
        seen.add(key)
    return distinct


def _rest_transform(entry: Json, node: int) -> list[float]:
    # A matrix beside the other keys is invalid. Viewers then take the matrix.
    if entry.get("matrix") is not None:
        return _decomposed(np.reshape(_numbers(entry, "matrix", 16, node), (4, 4)).T, node)
    transform: list[float] = []
    for key, rest in _AT_REST.items():
        transform += rest if entry.get(key) is None else _numbers(entry, key, len(rest), node)
    return transform


def _numbers(entry: Json, key: str, count: int, node: int) -> list[float]:
    values = entry[key]
    is_list = type(values) is list and len(values) == count
    if not is_list or not all(type(x) in (float, int) and -1e38 < x < 1e38 for x in values):
        raise ValueError(f"the {key} of node {node} must be {count} finite numbers")
    return values


def _decomposed(matrix: np.ndarray, node: int) -> list[float]:
    axes = matrix[:3, :3]
    rotation = nearest_rotation(axes) if np.linalg.det(axes) else np.eye(3)
    stretch = rotation.T @ axes
    scale = np.diagonal(stretch)
    if np.abs(stretch - np.diag(scale)).max() > _MAX_SHEAR * np.abs(scale).max():
        raise ValueError(f"the matrix of node {node} shears, which glTF does not allow")
    w, x, y, z = np.asarray(convert_rotations(rotation.ravel(), "rotmat", "quat"))
    return [*matrix[:3, 3], x, y, z, w, *scale]
