"""A skinned glTF character with the body of `mocax.samples`, and a player for such files.

Both follow the specification with SciPy, and use nothing of mocax but the sample's bones.
"""

import json
import struct
from itertools import product

import numpy as np
from gltf_generator import REST, Gltf, matrix
from scipy.spatial.transform import Rotation

import mocax

# The soles are this far below the toe joints, as they are in a shoe.
SOLE = 0.03
_WIDTHS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_TYPES = {5121: "u1", 5123: "<u2", 5126: "<f4"}


class Character(Gltf):
    """It is bound in a T-pose, below an armature in centimetres with Z up, as Blender exports it.

    Args:
        seed: For each joint's random axes.
        size: Its scale.
        legs: The scale of its thighs and shins alone.
        loose_feet: Whether the feet hang from a root beside the hips.
        extra: Joints that move no mesh, as {name: (parent, place)}.
        is_posed: Whether the nodes are saved in another pose than the bind pose.
    """

    def __init__(self, seed=0, size=1.0, legs=1.0, loose_feet=False, extra=None, is_posed=False):
        super().__init__()
        self.parents, self.places = _body(legs)
        if loose_feet:
            self.parents = {"Root": None} | self.parents
            self.parents |= dict.fromkeys(("Hips", "LeftFoot", "RightFoot"), "Root")
            self.places["Root"] = np.zeros(3)
        skinned = [name for name in self.parents if name != "Root"]
        for name, (parent, place) in (extra or {}).items():
            self.parents[name], self.places[name] = parent, np.array(place, float)
        self.names, self.places = list(self.parents), {k: x * size for k, x in self.places.items()}
        turns = Rotation.random(len(self.names), random_state=seed)
        self.frames = dict(zip(self.names, turns, strict=True))
        self._add_nodes(is_posed)
        self._add_mesh(skinned, size)

    def node(self, name):
        return 1 + self.names.index(name)

    def _bound(self, name):
        if name is None:
            return matrix([0, 0, 0], Rotation.from_euler("x", -90, True).as_quat(), [0.01] * 3)
        return matrix(self.places[name], self.frames[name].as_quat(), [0.01] * 3)

    def _add_nodes(self, is_posed):
        def children(parent):
            below = [self.node(x) for x in self.names if self.parents[x] == parent]
            return {"children": below} if below else {}

        armature = {"name": "Armature", "matrix": self._bound(None).T.ravel().tolist()}
        self.nodes[:] = [armature | children(None)]
        for name in self.names:
            local = np.linalg.solve(self._bound(self.parents[name]), self._bound(name))
            turn = Rotation.from_matrix(local[:3, :3])
            if is_posed and name in ("LeftArm", "RightUpLeg", "Spine"):
                turn = turn * Rotation.from_rotvec([0.6, -0.5, 0.4])
            pose = {"translation": local[:3, 3].tolist(), "rotation": turn.as_quat().tolist()}
            self.nodes.append({"name": name, **pose, **children(name)})

    def _add_mesh(self, skinned, size):
        corners, points, owners = np.array([*product((-1, 1), repeat=3)]) * 0.03 * size, [], []
        for name in skinned:
            box = self.places[name] + corners
            if name.endswith(("Foot", "Toe")):
                box[corners[:, 1] < 0, 1] = 0
            points += [*box[[0, 1, 2, 3, 4, 5, 5, 6, 7]]]
            owners += [self.names.index(name)] * 9
        points, first = np.float32(points), np.eye(1, 4)
        bounds = {"min": points.min(axis=0).tolist(), "max": points.max(axis=0).tolist()}
        attributes = {
            "POSITION": self.accessor(points, **bounds),
            "JOINTS_0": self.accessor(np.outer(owners, first), "uint8"),
            "WEIGHTS_0": self.accessor(first.repeat(len(points), axis=0)),
        }
        for view in self.root["bufferViews"]:
            view["target"] = 34962
        inverses = self.accessor([np.linalg.inv(self._bound(x)).T for x in self.names])
        self.nodes.append({"name": "Body", "mesh": 0, "skin": 0})
        self.root |= {
            "scenes": [{"nodes": [0, len(self.nodes) - 1]}],
            "meshes": [{"primitives": [{"attributes": attributes}]}],
            "skins": [{"joints": [*map(self.node, self.names)], "inverseBindMatrices": inverses}],
        }

    def nodding(self, name="Nod", take=0):
        rest = Rotation.from_quat(self.nodes[self.node("Head")]["rotation"])
        turns = rest * Rotation.from_rotvec(np.outer([0, 0.2, 0.4], [1, 0, 0]))
        self.animate(self.node("Head"), "rotation", [0, 1 / 30, 2 / 30], turns.as_quat(), take=take)
        self.root["animations"][take]["name"] = name
        self.root["accessors"][-1] |= {"min": [0], "max": [float(np.float32(2 / 30))]}
        return self

    def save(self, path, uri=None):
        animations = self.root.pop("animations")
        self.root |= {"animations": animations} if animations else {}
        super().save(path, uri)
        self.root["animations"] = animations
        return path


def _body(legs):
    rig = mocax.samples.walk(2).skeleton
    parents, places = {}, {None: np.zeros(3)}
    for name, parent, bone in zip(rig.joint_names, rig.parents, rig.offsets, strict=True):
        parents[name] = rig.joint_names[parent] if parent >= 0 else None
        is_leg = name.endswith(("tLeg", "Foot"))
        places[name] = places[parents[name]] + np.float64(bone) * (legs if is_leg else 1)
    lift = np.array([0, SOLE - places["LeftToe"][1], 0])
    return parents, {name: places[name] + lift for name in parents}


class Played:
    """A GLB file, and the world matrices of its nodes at each key of one animation."""

    def __init__(self, path, animation=-1):
        data = path.read_bytes()
        (length,) = struct.unpack_from("<I", data, 12)
        self.root, self.data = json.loads(data[20 : 20 + length]), data[28 + length :]
        self.nodes, take = self.root["nodes"], self.root["animations"][animation]
        self._curves = {
            (x["target"]["node"], x["target"]["path"]): self.array(sampler["output"])
            for x in take["channels"]
            for sampler in [take["samplers"][x["sampler"]]]
        }
        self._frames, self.world = len(next(iter(self._curves.values()))), {}
        for node in self.root["scenes"][0]["nodes"]:
            self._place(node, np.eye(4))

    def array(self, accessor):
        entry = self.root["accessors"][accessor]
        start = self.root["bufferViews"][entry["bufferView"]].get("byteOffset", 0)
        width = _WIDTHS[entry["type"]]
        values = np.frombuffer(
            self.data, _TYPES[entry["componentType"]], entry["count"] * width, start
        )
        return values.reshape(-1, width)

    def positions(self, names):
        by_name = {self.nodes[node].get("name"): x[:, :3, 3] for node, x in self.world.items()}
        return np.stack([by_name[name] for name in names], axis=1)

    def vertices(self):
        """(F, N, 3) those of the generated mesh, each of which has one joint."""
        (skin,), attributes = (
            self.root["skins"],
            self.root["meshes"][0]["primitives"][0]["attributes"],
        )
        inverses = self.array(skin["inverseBindMatrices"]).reshape(-1, 4, 4).swapaxes(1, 2)
        moves = np.stack([self.world[node] for node in skin["joints"]], axis=1) @ inverses
        moves, points = (
            moves[:, self.array(attributes["JOINTS_0"])[:, 0]],
            self.array(attributes["POSITION"]),
        )
        return np.einsum("fnij,nj->fni", moves[..., :3, :3], points) + moves[..., :3, 3]

    def _place(self, node, above):
        entry = self.nodes[node]
        parts = [
            self._curves.get((node, x), [entry.get(x, y)] * self._frames) for x, y in REST.items()
        ]
        local = np.array([matrix(*values) for values in zip(*parts, strict=True)])
        if "matrix" in entry:
            local[:] = np.reshape(entry["matrix"], (4, 4)).T
        self.world[node] = above @ local
        for child in entry.get("children", ()):
            self._place(child, self.world[node])
