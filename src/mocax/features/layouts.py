"""Arranging streams into one tensor, and taking them out again."""

from collections.abc import Mapping

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.features.describe import FeatureDescriptor, GraphDescriptor
from mocax.features.vocabulary import VOCABULARY, in_space, vertex_space
from mocax.motion import resolve
from mocax.skeleton.landmarks import foot_joints
from mocax.skeleton.skeleton import Skeleton

# Each layout's axes. A flat tensor's columns count as its channels.
AXES = {"flat": "tc", "ctv": "ctv", "tvc": "tvc"}


def time_axis(layout: str) -> int:
    """Counted from the end, so that it holds for a batch too."""
    return AXES[layout].index("t") - len(AXES[layout])


def arrange(streams: Mapping[str, Array], layout: str, rig: Skeleton | None) -> Array:
    xp, names = namespace(streams), tuple(streams)
    if layout == "flat":
        return xp.concatenate([x.reshape(len(x), -1) for x in streams.values()], axis=1)
    root = [streams[name][:, None] for name in in_space(names, "root")]
    body = [
        _on_vertices(streams[name], names, rig) if name == "foot_contact" else streams[name]
        for name in in_space(names, "joint", "node", "foot")
    ]
    parts = [xp.concatenate(part, axis=2) for part in (root, body) if part]
    channels = max(part.shape[2] for part in parts)
    padded = [xp.pad(part, [(0, 0), (0, 0), (0, channels - part.shape[2])]) for part in parts]
    tensor = xp.concatenate(padded, axis=1)
    # A copy, so that NumPy's result is contiguous too.
    return tensor if layout == "tvc" else xp.moveaxis(tensor, 2, 0).copy()


def split_flat(
    tensor: Array, names: tuple[str, ...], where: FeatureDescriptor, vertices: int
) -> dict[str, Array]:
    streams = {name: tensor[..., where.slice(name)] for name in names}
    for name in in_space(names, "joint", "node"):
        streams[name] = streams[name].reshape(*tensor.shape[:-1], vertices, -1)
    return streams


def split_graph(
    tvc: Array, names: tuple[str, ...], where: GraphDescriptor, rig: Skeleton | None
) -> dict[str, Array]:
    def stream(name: str) -> Array:
        if VOCABULARY[name].space == "root":
            return tvc[..., 0, slice(*where.root_ranges[VOCABULARY[name].block])]
        block = tvc[..., where.first_vertex :, where.slice(name)]
        return block[..., 0][..., _foot_vertices(names, rig)] if name == "foot_contact" else block

    return {name: stream(name) for name in names}


def _on_vertices(contacts: Array, names: tuple[str, ...], rig: Skeleton | None) -> Array:
    """(F, K) labels as one channel, which is zero on the vertices that are not feet."""
    feet, rig = _foot_vertices(names, rig), resolve.rig(rig, "foot_contact")
    columns = np.full(rig.num_nodes if vertex_space(names) == "node" else rig.num_joints, len(feet))
    columns[feet] = np.arange(len(feet))
    return namespace(contacts).pad(contacts, [(0, 0), (0, 1)])[:, columns, None]


def _foot_vertices(names: tuple[str, ...], rig: Skeleton | None) -> np.ndarray:
    rig = resolve.rig(rig, "foot_contact")
    joints = np.array(foot_joints(rig), np.int32)
    return np.array(rig.bone_nodes)[joints] if vertex_space(names) == "node" else joints
