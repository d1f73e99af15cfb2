"""A glTF character's bind pose and surface, from its skins and meshes.

The motion does not depend on them, so whatever is damaged or compressed here is done without.
"""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from mocax.io.bind_pose import BindPose, Surface, bind_moves
from mocax.io.gltf_document import (
    EXTRAS,
    Document,
    Json,
    NodeTree,
    field,
    index_list,
    item,
    nested,
    objects,
    rest_transforms,
)
from mocax.io.scene_graph import RigidJoints
from mocax.skeleton.rest import as_matrices

# Ten times as many as a detailed character has.
_MAX_VERTICES = 2**21
_DRACO = "KHR_draco_mesh_compression"


def read_bind_pose(document: Document, tree: NodeTree, joints: RigidJoints) -> BindPose:
    """The pose of the tree's joints and then its end sites. `joints` have the saved pose first."""
    pose = BindPose.as_saved(joints)
    # The body that `save` draws is no character's.
    if nested(document.root, "asset", "extras", EXTRAS) is not None:
        return pose
    skins = _Skins(document, tree, joint_places(tree))
    moves = np.tile(np.eye(4), (len(pose.places), 1, 1))
    with np.errstate(all="ignore"):
        with contextlib.suppress(ValueError):
            if (found := bind_moves(joints.parents, pose.places, *skins.largest())) is not None:
                pose, moves = pose.moved(found), found
        try:
            surface = skins.surface(moves)
        except ValueError:
            return pose._replace(has_unread_mesh=True)
    return pose.with_surface(surface) if len(surface.owners) else pose


def joint_places(tree: NodeTree) -> list[int]:
    """Where in `tree.nodes` the joints are, and then the end sites."""
    return sorted(tree.names, key=lambda place: tree.names[place] is None)


def node_matrices(root: Json, nodes: Sequence[int]) -> np.ndarray:
    """(N, 4, 4) each node's saved transform, in its parent's space."""
    numbers, matrices = rest_transforms(root, nodes), np.tile(np.eye(4), (len(nodes), 1, 1))
    matrices[:, :3, :3] = as_matrices(numbers[:, [6, 3, 4, 5]]) * numbers[:, None, 7:]
    matrices[:, :3, 3] = numbers[:, :3]
    return matrices


def world_matrices(root: Json, tree: NodeTree) -> np.ndarray:
    """(N, 4, 4) the saved transform of each of the tree's nodes, in the world."""
    matrices = node_matrices(root, tree.nodes)
    for place, parent in enumerate(tree.parents):
        if parent >= 0:
            matrices[place] = matrices[parent] @ matrices[place]
    return matrices


class _Skins:
    """A file's skins and meshes, with the nodes of a skeleton numbered as its joints."""

    def __init__(self, document: Document, tree: NodeTree, places: list[int]) -> None:
        self._document, self._root, self._carriers = document, document.root, {*tree.nodes}
        self._joint_of = {tree.nodes[place]: joint for joint, place in enumerate(places)}
        self._world = world_matrices(self._root, tree)[places]

    def largest(self) -> tuple[list[int], np.ndarray]:
        """The joints of the largest skin, and how each moves from its saved pose to that skin's."""
        skins = objects(self._root, "skins")
        joints, inverses = self._read(max(skins, key=lambda x: len(index_list(x, "joints"))))
        return joints, np.linalg.inv(self._world[joints] @ inverses)

    def surface(self, moves: np.ndarray) -> Surface:
        """The vertices of all the meshes that joints carry, after each joint's move."""
        bound, parts, total = moves @ self._world, [], 0
        for mesh, joints, inverses, is_skin in self._meshes():
            matrices = (bound[joints] @ inverses)[:, :3]
            for primitive in objects(item(self._root, "meshes", mesh), "primitives"):
                attributes = field(primitive, "attributes", dict)
                total += self._document.count(field(attributes, "POSITION", int))
                if total > _MAX_VERTICES or nested(primitive, "extensions", _DRACO) is not None:
                    raise ValueError("the mesh is too large or compressed")
                points = self._attribute(attributes, "POSITION", 3)
                rows = self._heaviest(attributes) if is_skin else np.zeros(len(points), int)
                parts.append(Surface(_transformed(points, matrices, rows), np.take(joints, rows)))
        points, owners = map(
            np.concatenate, zip(Surface(np.zeros((0, 3)), np.zeros(0, int)), *parts, strict=True)
        )
        if not np.isfinite(points).all():
            raise ValueError("the mesh holds NaN or infinity")
        return Surface(points, owners)

    def _meshes(self) -> Iterator[tuple[int, list[int], np.ndarray, bool]]:
        """Each mesh, its joints, the matrices into their spaces, and whether it is skinned."""
        nodes = objects(self._root, "nodes")
        for node in nodes:
            if node.get("mesh") is not None and node.get("skin") is not None:
                skin = item(self._root, "skins", field(node, "skin", int))
                yield field(node, "mesh", int), *self._read(skin), True
        # Robots and armour are often rigid meshes that hang from the joints.
        for holder, joint in self._joint_of.items():
            for child in {*index_list(nodes[holder], "children")} - self._carriers:
                entry = item(self._root, "nodes", child)
                if entry.get("mesh") is not None and entry.get("skin") is None:
                    matrices = node_matrices(self._root, [child])
                    yield field(entry, "mesh", int), [joint], matrices, False

    def _read(self, skin: Json) -> tuple[list[int], np.ndarray]:
        nodes, accessor = index_list(skin, "joints"), field(skin, "inverseBindMatrices", int)
        if not {*nodes} <= self._joint_of.keys() or self._document.count(accessor) != len(nodes):
            raise ValueError("the skin does not fit the skeleton")
        inverses = self._document.array(accessor, 16).reshape(-1, 4, 4).swapaxes(1, 2)
        return [self._joint_of[node] for node in nodes], inverses

    def _attribute(self, attributes: Json, name: str, width: int) -> np.ndarray:
        accessor, positions = field(attributes, name, int), field(attributes, "POSITION", int)
        if self._document.count(accessor) != self._document.count(positions):
            raise ValueError(f"{name} does not have a value for each vertex")
        return self._document.array(accessor, width)

    def _heaviest(self, attributes: Json) -> np.ndarray:
        """For each vertex, which of the skin's joints weighs most."""
        joints, weights = (self._attribute(attributes, x, 4) for x in ("JOINTS_0", "WEIGHTS_0"))
        return joints[np.arange(len(joints)), weights.argmax(axis=1)].astype(int)


def _transformed(points: np.ndarray, matrices: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each of the points, times its row of the (J, 3, 4) `matrices`."""
    if not 0 <= rows.min(initial=0) <= rows.max(initial=0) < len(matrices):
        raise ValueError("a vertex names a joint that its skin lacks")
    # In its own bind pose, all of a skin's joints have one matrix.
    is_one = np.allclose(matrices, matrices[0], atol=1e-4 * np.abs(matrices[0]).max())
    if is_one:
        return points @ matrices[0, :, :3].T + matrices[0, :, 3]
    return np.einsum("nij,nj->ni", matrices[rows, :, :3], points) + matrices[rows, :, 3]
