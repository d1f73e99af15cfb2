"""Builds glTF files part by part, and computes their poses from the specification, with SciPy."""

import base64
import json
import struct

import numpy as np
from scipy.interpolate import CubicHermiteSpline, interp1d
from scipy.spatial.transform import Rotation, Slerp

CODES = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "float32": 5126}
REST = {"translation": [0, 0, 0], "rotation": [0, 0, 0, 1], "scale": [1, 1, 1]}


def quats(seed, count):
    return Rotation.from_rotvec(np.random.default_rng(seed).normal(0, 0.6, (count, 3))).as_quat()


class Gltf:
    """An armature above the skinned joints Hips, Spine, Head and Leg, which are nodes 1 to 4."""

    def __init__(self):
        rest = quats(99, 5).tolist()
        self.nodes = [
            {"name": "Armature", "children": [1]},
            {"name": "Hips", "children": [2, 4], "translation": [0, 1, 0], "rotation": rest[1]},
            {"name": "Spine", "children": [3], "translation": [0, 0.3, 0.1], "rotation": rest[2]},
            {"name": "Head", "translation": [0, 0.4, 0], "rotation": rest[3]},
            {"name": "Leg", "translation": [0.1, -0.5, 0]},
        ]
        self.root = {
            "asset": {"version": "2.0"},
            "nodes": self.nodes,
            "skins": [{"joints": [1, 2, 3, 4]}],
            **{key: [] for key in ("animations", "accessors", "bufferViews")},
        }
        self.data, self.curves = b"", {}

    def view(self, data, **fields):
        place = {"buffer": 0, "byteOffset": len(self.data), "byteLength": len(data)}
        self.root["bufferViews"].append(place | fields)
        self.data += data + bytes(-len(data) % 4)
        return len(self.root["bufferViews"]) - 1

    def accessor(self, values, dtype="float32", **fields):
        rows = np.asarray(values).reshape(len(values), -1).astype(dtype)
        kind = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}[rows.shape[1]]
        entry = {"componentType": CODES[dtype], "count": len(rows), "type": kind}
        self.root["accessors"].append({"bufferView": self.view(rows.tobytes())} | entry | fields)
        return len(self.root["accessors"]) - 1

    def animate(self, node, path, times, values, interpolation="LINEAR", take=0, output=None):
        """`output` is an accessor that stores `values` in some other way."""
        if take == len(self.root["animations"]):
            self.root["animations"].append({"samplers": [], "channels": []})
        samplers, channels = (self.root["animations"][take][x] for x in ("samplers", "channels"))
        channels.append({"sampler": len(samplers), "target": {"node": node, "path": path}})
        output = self.accessor(values) if output is None else output
        samplers.append(
            {"input": self.accessor(times), "output": output, "interpolation": interpolation}
        )
        self.curves[take, node, path] = np.asarray(times, float), np.array(values), interpolation
        return self

    def save(self, path, uri=None):
        """A GLB, or a text file whose buffer is embedded unless it has a `uri`."""
        buffer = {"byteLength": len(self.data)}
        if uri or path.suffix == ".gltf":
            embedded = "data:application/gltf-buffer;base64," + base64.b64encode(self.data).decode()
            buffer["uri"] = uri or embedded
        text = json.dumps({"buffers": [buffer], **self.root}, indent=1).encode()
        if path.suffix != ".gltf":
            text += b" " * (-len(text) % 4)
            chunks = struct.pack("<I4s", len(text), b"JSON") + text
            chunks += struct.pack("<I4s", len(self.data), b"BIN") + self.data
            text = struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks
        path.write_bytes(text)
        return path

    def positions(self, times, nodes=(1, 2, 3, 4), take=0):
        return np.array([[self._world(x, t, take)[:3, 3] for x in nodes] for t in times])

    def _world(self, node, time, take):
        if "matrix" in self.nodes[node]:
            local = np.reshape(self.nodes[node]["matrix"], (4, 4)).T
        else:
            local = matrix(*(self._value(node, path, time, take) for path in REST))
        above = [i for i, entry in enumerate(self.nodes) if node in entry.get("children", ())]
        return self._world(above[0], time, take) @ local if above else local

    def _value(self, node, path, time, take):
        if (take, node, path) not in self.curves:
            return self.nodes[node].get(path, REST[path])
        times, values, interpolation = self.curves[take, node, path]
        time = np.clip(time, times[0], times[-1])
        if interpolation == "STEP" or len(times) == 1:
            return values[np.flatnonzero(times <= time + 1e-9)[-1]]
        if interpolation == "CUBICSPLINE":
            key = min(np.flatnonzero(times <= time)[-1], len(times) - 2)
            _, start, leaving, arriving, end, _ = values[3 * key : 3 * key + 6]
            return CubicHermiteSpline(times[key : key + 2], [start, end], [leaving, arriving])(time)
        if path == "rotation":
            return Slerp(times, Rotation.from_quat(values))(time).as_quat()
        return interp1d(times, values, axis=0)(time)


def matrix(translation, rotation, scale):
    axes = Rotation.from_quat(rotation).as_matrix() * scale
    return np.block([[axes, np.reshape(translation, (3, 1))], [0, 0, 0, 1]])


def walking(times=(0, 1 / 30, 2 / 30, 3 / 30, 4 / 30)):
    path = np.random.default_rng(0).normal(size=(len(times), 3))
    gltf = Gltf().animate(1, "translation", times, path)
    for node in (1, 2):
        gltf.animate(node, "rotation", times, quats(node, len(times)))
    return gltf
