"""A glTF file's JSON, the arrays in its buffers, and which of its nodes are joints.

Many real files fail strict validation, so a part is checked only when it is used.
"""

import base64
import binascii
import io
import itertools
import json
import os
import posixpath
import re
import reprlib
import struct
import urllib.parse
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from mocax.io.recording import MAX_NODES
from mocax.io.scene_graph import joint_parents, nearest_rotation
from mocax.skeleton.rest import as_quats
from mocax.skeleton.tree import ancestors, depth_first, find_joint, subtree_sizes

MAGIC, JSON_CHUNK, BINARY_CHUNK = b"glTF", b"JSON", b"BIN\0"
# A GLB starts with its magic, version and length, and each chunk with its length and type.
HEADER, CHUNK_HEADER = struct.Struct("<4sII"), struct.Struct("<I4s")
_TYPE_NAMES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
COMPONENT_TYPES = {code: np.dtype(name) for code, name in _TYPE_NAMES.items()}
ELEMENT_TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}
MAX_JSON_BYTES = 2**28
MAX_SIDE_BYTES = 2**30

Json = dict[str, Any]

_REQUIRED = object()
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:", re.IGNORECASE)
_KINDS = {int: "a whole number of 0 or more", str: "text", list: "a list", dict: "an object"}


def field(entry: Json, key: str, kind: type, default: Any = _REQUIRED) -> Any:
    """`entry[key]`, which must be of `kind`. Some exporters write null for what they leave out."""
    value: Any = entry.get(key)
    if value is None and default is not _REQUIRED:
        return default
    is_of_kind = type(value) is kind
    if is_of_kind and (kind is not int or value >= 0):
        return value
    if kind is int and type(number := _whole(value)) is int and number >= 0:
        return number
    raise ValueError(f"{key!r} must be {_KINDS[kind]}, in {reprlib.repr(entry)}")


def _whole(value: Any) -> Any:
    """glTF lets a file write the integer 3 as 3.0 or 3e0. Any other value is returned as it is."""
    return int(value) if type(value) is float and value.is_integer() else value


def index_list(entry: Json, key: str) -> list[int]:
    """The indices in the list `entry[key]`. Exporters write null for a node that was deleted."""
    indices = [_whole(x) for x in field(entry, key, list, ()) if x is not None]
    if any(type(x) is not int for x in indices):
        raise ValueError(f"{key!r} must hold whole numbers, got {reprlib.repr(indices)}")
    return indices


def objects(entry: Json, key: str) -> list[Json]:
    """The list `entry[key]`, with an empty object in place of anything that is not one."""
    return [x if type(x) is dict else {} for x in field(entry, key, list, [])]


def item(entry: Json, key: str, index: int) -> Json:
    """The object `entry[key][index]`, for an index that `field` gave."""
    items = entry.get(key)
    if type(items) is list and index < len(items) and type(items[index]) is dict:
        return items[index]
    raise ValueError(f"it refers to {key}[{index}], which does not exist")


def nested(entry: object, *keys: str) -> Any:
    """`entry[a][b]...`, or None. It is for extensions and extras, which may hold anything."""
    for key in keys:
        entry = entry.get(key) if isinstance(entry, dict) else None
    return entry


def json_text(file: BinaryIO) -> bytes:
    """The JSON of a text or a binary file. The file is left at whatever follows it."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    start = file.read(HEADER.size + CHUNK_HEADER.size)
    if not start.startswith(MAGIC):
        length = size
        file.seek(0)
    elif len(start) < HEADER.size + CHUNK_HEADER.size:
        raise ValueError("the file is cut off")
    else:
        _require_version_2(HEADER.unpack_from(start)[1])
        length = CHUNK_HEADER.unpack_from(start, HEADER.size)[0]
    if file.tell() + length > size:
        raise ValueError("the file is cut off")
    if length > MAX_JSON_BYTES:
        raise ValueError(f"its JSON is larger than the limit of {MAX_JSON_BYTES // 2**20} MiB")
    return file.read(length)


def split_file(data: bytes) -> tuple[bytes, memoryview]:
    """A file's JSON, and what follows it."""
    text = json_text(file := io.BytesIO(data))
    return text, memoryview(data)[file.tell() :]


class Document:
    """A parsed file. A buffer is read when it is first needed.

    Attributes:
        root: The JSON.
        side_files: The contents of the buffers that were read from other files.
    """

    def __init__(self, root: Json, rest: memoryview, path: Path) -> None:
        """`rest` is what follows the JSON in the file."""
        self.root, self._binary = root, _binary_chunk(rest)
        self.side_files: dict[Path, bytes] = {}
        self._path = path
        self._buffers: dict[int, bytes | memoryview] = {}

    def count(self, accessor: int) -> int:
        """How many elements an accessor claims to have."""
        return field(item(self.root, "accessors", accessor), "count", int)

    def array(self, accessor: int, width: int) -> np.ndarray:
        """An accessor's (count, width) values. The caller must first hold `count` to a limit."""
        entry = item(self.root, "accessors", accessor)
        try:
            return self._decoded(entry, width)
        except ValueError as error:
            raise ValueError(f"accessor {accessor}: {error}") from None

    def _decoded(self, entry: Json, width: int) -> np.ndarray:
        if entry.get("type") != ELEMENT_TYPES[width]:
            raise ValueError(f"its type must be {ELEMENT_TYPES[width]}")
        dtype, shape = _component_type(entry), (field(entry, "count", int), width)
        if entry.get("bufferView") is not None:
            values = self._view(entry, dtype, shape)
        elif entry.get("sparse") is None and entry.get("extensions"):
            raise _compressed(next(iter(field(entry, "extensions", dict))))
        else:
            values = np.zeros(shape, dtype)
        if entry.get("sparse") is not None:
            values = self._with_sparse(values, field(entry, "sparse", dict))
        if entry.get("normalized") and dtype.kind != "f":
            return np.maximum(values / np.iinfo(dtype).max, -1)
        return values

    def _with_sparse(self, values: np.ndarray, sparse: Json) -> np.ndarray:
        count, indices = field(sparse, "count", int), field(sparse, "indices", dict)
        rows = self._view(indices, _component_type(indices), (count, 1))[:, 0]
        if rows.dtype.kind != "u" or count > len(values) or (rows >= len(values)).any():
            raise ValueError(f"its sparse indices must be whole numbers below {len(values)}")
        values, shape = values.copy(), (count, values.shape[1])
        values[rows] = self._view(field(sparse, "values", dict), values.dtype, shape)
        return values

    def _view(self, entry: Json, dtype: np.dtype, shape: tuple[int, int]) -> np.ndarray:
        """The elements in the buffer view that `entry` names. Nothing is copied."""
        view = item(self.root, "bufferViews", field(entry, "bufferView", int))
        for extension in field(view, "extensions", dict, ()):
            if "compression" in extension and not self._has_data(field(view, "buffer", int)):
                raise _compressed(extension)
        data, row_bytes = self.buffer(field(view, "buffer", int)), shape[1] * dtype.itemsize
        stride = field(view, "byteStride", int, 0) or row_bytes
        view_start = field(view, "byteOffset", int, 0)
        start = view_start + field(entry, "byteOffset", int, 0)
        end = start + stride * max(shape[0] - 1, 0) + row_bytes
        if end > len(data):
            raise ValueError(
                f"it ends at byte {end:,} of a buffer of {len(data):,}, so the file may be cut off"
            )
        view_end = view_start + field(view, "byteLength", int)
        if not row_bytes <= stride <= len(data) or end > view_end:
            raise ValueError("its elements do not fit the length or the stride of its buffer view")
        return np.ndarray(shape, dtype, data, start, (stride, dtype.itemsize))

    def _has_data(self, buffer: int) -> bool:
        """A compressed file may hold a plain copy too, for readers that cannot decompress it."""
        has_uri = item(self.root, "buffers", buffer).get("uri") is not None
        return has_uri or (buffer == 0 and len(self._binary) > 0)

    def buffer(self, index: int) -> bytes | memoryview:
        if index not in self._buffers:
            uri = field(item(self.root, "buffers", index), "uri", str, None)
            if uri is None:
                self._buffers[index] = b"" if index else self._binary
            else:
                self._buffers[index] = self.resource(uri, "buffer")
        return self._buffers[index]

    def resource(self, uri: str, kind: str) -> bytes:
        """What a "buffer" or an "image" holds, inside its `uri` or in a file beside this one."""
        if uri[:5].lower() == "data:":
            return _embedded(uri, kind)
        return self._side_file(_side_path(self._path, uri, kind))

    def _side_file(self, path: Path) -> bytes:
        if path not in self.side_files:
            if path.stat().st_size + sum(map(len, self.side_files.values())) > MAX_SIDE_BYTES:
                raise ValueError(f"its buffers exceed the limit of {MAX_SIDE_BYTES // 2**20} MiB")
            self.side_files[path] = path.read_bytes()
        return self.side_files[path]


def parsed_json(text: bytes) -> Json:
    if not text:
        raise ValueError("the file is empty or cut off")
    try:
        # Some exporters pad the chunk with zeros and not with spaces.
        root = json.loads(text.rstrip(b"\0").decode("utf-8-sig", "replace"), strict=False)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is cut off, damaged or not glTF ({error})") from None
    if not isinstance(root, dict) or not root.keys() & {"asset", "nodes"}:
        raise ValueError("it is JSON, but not glTF")
    _require_version_2(nested(root, "asset", "version") or 2)
    return root


def _require_version_2(version: object) -> None:
    if str(version).partition(".")[0] != "2":
        raise ValueError(f"it is glTF {reprlib.repr(version)}, and only version 2 can be read")


def _binary_chunk(rest: memoryview) -> memoryview:
    """The chunk after the JSON, which is the only place for the binary one."""
    if len(rest) < CHUNK_HEADER.size:
        return memoryview(b"")
    length, kind = CHUNK_HEADER.unpack_from(rest)
    return rest[CHUNK_HEADER.size :][: length if kind == BINARY_CHUNK else 0]


def _component_type(entry: Json) -> np.dtype:
    if (code := field(entry, "componentType", int)) not in COMPONENT_TYPES:
        raise ValueError(f"its componentType must be one of {list(COMPONENT_TYPES)}, got {code}")
    return COMPONENT_TYPES[code]


def _compressed(extension: str) -> ValueError:
    return ValueError(
        f"the animation is compressed with {extension}; export the file without compression"
    )


def _embedded(uri: str, kind: str) -> bytes:
    header, _, data = uri.partition(",")
    if not header.lower().endswith(";base64"):
        raise ValueError(f"its embedded {kind} is not in base64")
    try:
        # Extra padding is harmless, and some exporters leave it out.
        return base64.b64decode(urllib.parse.unquote(data) + "==")
    except binascii.Error as error:
        raise ValueError(f"its embedded {kind} is damaged ({error})") from None


def _side_path(document: Path, uri: str, kind: str) -> Path:
    """The file that `uri` names, which must lie in one of `_own_folders` after any links."""
    name = posixpath.normpath(urllib.parse.unquote(uri).replace("\\", "/"))
    # The name alone is judged first, since on Windows even looking up a path can use the network.
    is_local = not _SCHEME.match(name) and name.partition("/")[0] not in ("", "..")
    path = Path(os.path.realpath(document.parent / name)) if is_local else None
    if path is None or not any(map(path.is_relative_to, _own_folders(document))):
        raise ValueError(
            f"its {kind} {uri[:200]!r} is outside the file's folder, so it is not read"
        )
    if not os.path.isfile(path):  # noqa: PTH113, as `is_file` raises for a name that is too long
        raise ValueError(f"its {kind} {uri[:200]!r} is missing from the file's folder")
    return path


def _own_folders(document: Path) -> list[Path]:
    """The document's folder and, if the document is a link, the stores that it belongs to."""
    folder, store = Path(os.path.realpath(document.parent)), Path(os.path.realpath(document)).parent
    if folder.is_relative_to(store):
        # It is no link, or one to a folder above, which would bring in all that lies beside it.
        return [folder]
    # A Hugging Face cache has a store for each repository, and one that they all share.
    repositories = [x.parent for x in folder.parents if x.name == "snapshots"]
    return [folder, store, *(x / "blobs" for own in repositories for x in (own, own.parent))]


# --- Which of a glTF file's nodes are joints, what they are called, and how they stand at rest.

# The key in `extras` under which `save` notes what glTF has no place for, and its mark
# on a node that is no joint.
EXTRAS, END_SITE = "mocax", "end site"

_AT_REST = {"translation": [0, 0, 0], "rotation": [0, 0, 0, 1], "scale": [1, 1, 1]}
_MAX_SHEAR = 1e-3
_PERSON = re.compile(r"person\d+:")

_Links = Mapping[int, list[int]]


class NodeTree(NamedTuple):
    """The skeleton and the nodes that carry it, depth first but with the end sites last.

    Attributes:
        nodes: Their indices in the file.
        parents: Each one's parent, as a place in `nodes`, or -1.
        names: The name of each joint by its place in `nodes`, and None for each end site. They
            are in the skeleton's order.
    """

    nodes: list[int]
    parents: list[int]
    names: dict[int, str | None]


def skeleton_tree(root: Json, animated: Iterable[int]) -> NodeTree:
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
    nodes.sort(key=lambda node: node not in joints and not children[node])
    place = {node: index for index, node in enumerate(nodes)}
    above = [place[parents[node][0]] if node in parents else -1 for node in nodes]
    if nested(root, "asset", "extras", EXTRAS) is not None:
        # `save` numbers the nodes in the skeleton's order, which need not be depth first.
        names = {place[x]: _name(root, x) if x in joints else None for x in sorted(members)}
        return NodeTree(nodes, above, names)
    given = {place[x]: bones.get(x) or _name(root, x) for x in nodes if x in joints}
    return NodeTree(nodes, above, {**_distinct(given, above)})


def needs_world_root(parents: Sequence[int]) -> bool:
    """Whether joints with these parents are a skeleton only with the world added as joint 0."""
    return parents[0] >= 0 or parents.count(-1) > 1


def character_nodes(tree: NodeTree, root: str | int | None) -> set[int]:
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


def armatures(root: Json, tree: NodeTree) -> list[int]:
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


def saved_people(root: Json, tree: NodeTree) -> dict[int, str]:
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
    nodes = {name: _whole(nested(bone, "node")) for name, bone in bones.items()}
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

    tops = (node for node in animated if node in children and not holds(node, "camera"))
    return _reachable(tops, lambda x: (y for y in children[x] if not holds(y, "camera", "mesh")))


def _reachable(starts: Iterable[int], linked: Callable[[int], Iterable[int]]) -> set[int]:
    """`starts` and all the nodes that links lead to from there, even round a cycle."""
    found: set[int] = set()
    pending = list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += linked(node)
    return found


def _is_end_site(root: Json, node: int) -> bool:
    return nested(root["nodes"][node], "extras", EXTRAS) == END_SITE


def _with_ancestors(members: Collection[int], parents: _Links) -> set[int]:
    found = _reachable(members, lambda node: parents.get(node, []))
    for node in sorted(found):
        if len(above := parents.get(node, [])) > 1:
            raise ValueError(f"node {node} has several parents, {above[0]} and {above[1]}")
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
    w, x, y, z = as_quats(rotation)
    return [*matrix[:3, 3], x, y, z, w, *scale]
