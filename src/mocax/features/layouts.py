"""Arranging streams into one tensor, and taking them out again."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mocax.base.arrays import Array, as_float_array, namespace
from mocax.features.describe import (
    FeatureDescriptor,
    GraphDescriptor,
    StreamLayout,
    StreamTable,
    describe_clip,
    in_space,
    row_counts,
    stream_table,
    vertex_space,
)
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.skeleton.lookups import foot_joints
from mocax.skeleton.skeleton import Skeleton

# Each layout's axes. A flat tensor's columns count as its channels, and "m" is the people.
AXES = {"flat": "tc", "ctv": "ctv", "tvc": "tvc", "ctvm": "ctvm"}


def time_axis(layout: str) -> int:
    """Counted from the end, so that it holds for a scene and a batch too."""
    return AXES[layout].index("t") - len(AXES[layout])


def person_layout(layout: str) -> str:
    """The layout of one person's part of a tensor."""
    return layout.removesuffix("m")


def people_first(tensor: Array, layout: str) -> Array:
    """The tensor with any people axis just before the axes of `person_layout`."""
    return namespace(tensor).moveaxis(tensor, -1, -4) if layout == "ctvm" else tensor


def entry_mask(mask: Array, ndim: int, layout: str) -> Array:
    """A (..., T) mask of frames that broadcasts against a tensor with `ndim` axes.

    A mask that has that many axes is one of entries already.
    """
    if mask.ndim == ndim:
        return mask
    axes = AXES[layout]
    new_axes = [i - len(axes) for i, name in enumerate(axes) if name != "t"]
    # What is left between the batch's axes and the layout's is a scene's people.
    new_axes += range(mask.ndim - 1 - ndim, -len(axes))
    return namespace(mask).expand_dims(mask, tuple(new_axes))


def arrange(
    streams: Mapping[str, Array], table: StreamTable, layout: str, rig: Skeleton | None
) -> Array:
    """One person's streams, each with its frames first, as a "flat", "ctv" or "tvc" tensor."""
    xp = namespace(streams)
    if layout == "flat":
        return xp.concatenate([x.reshape(len(x), -1) for x in streams.values()], axis=1)
    root = [streams[name].reshape(len(streams[name]), 1, -1) for name in in_space(table, "root")]
    body = [
        _on_vertices(streams[name], table[name], table, rig)
        for name in in_space(table, "joint", "node", "foot")
    ]
    parts = [xp.concatenate(part, axis=2) for part in (root, body) if part]
    channels = max(part.shape[2] for part in parts)
    padded = [xp.pad(part, [(0, 0), (0, 0), (0, channels - part.shape[2])]) for part in parts]
    tensor = xp.concatenate(padded, axis=1)
    # A copy, so that NumPy's result is contiguous too.
    return tensor if layout == "tvc" else xp.moveaxis(tensor, 2, 0).copy()


def split_flat(
    tensor: Array, table: StreamTable, where: FeatureDescriptor, vertices: int
) -> dict[str, Array]:
    def stream(name: str) -> Array:
        block, own = tensor[..., where.slice(name)], table[name]
        if own.space != "root":
            count = block.shape[-1] // own.width if own.width else vertices
            block = block.reshape(*block.shape[:-1], count, own.width or -1)
        return _in_own_shape(block, own)

    return {name: stream(name) for name in table}


def split_graph(
    tvc: Array, table: StreamTable, where: GraphDescriptor, rig: Skeleton | None
) -> dict[str, Array]:
    def stream(name: str) -> Array:
        own = table[name]
        if own.space == "root":
            return _in_own_shape(tvc[..., 0, slice(*where.root_ranges[own.block])], own)
        block = tvc[..., where.first_vertex :, where.slice(name)]
        if own.space == "foot":
            block = block[..., _foot_vertices(table, rig), :]
        return _in_own_shape(block, own)

    return {name: stream(name) for name in table}


def _in_own_shape(block: Array, stream: StreamLayout) -> Array:
    return block if stream.shape is None else block.reshape(*block.shape[:-1], *stream.shape)


def _on_vertices(
    values: Array, stream: StreamLayout, table: StreamTable, rig: Skeleton | None
) -> Array:
    """A stream as (F, V, C). One of the feet is zero on the other vertices."""
    values = values.reshape(*values.shape[:2], math.prod(values.shape[2:]))
    if stream.space != "foot":
        return values
    feet, rig = _foot_vertices(table, rig), resolve.rig(rig, "foot_contact")
    rows = np.full(rig.num_nodes if vertex_space(table) == "node" else rig.num_joints, len(feet))
    rows[feet] = np.arange(len(feet))
    return namespace(values).pad(values, [(0, 0), (0, 1), (0, 0)])[:, rows]


def _foot_vertices(table: StreamTable, rig: Skeleton | None) -> np.ndarray:
    rig = resolve.rig(rig, "foot_contact")
    joints = np.array(foot_joints(rig), np.int32)
    return np.array(rig.bone_nodes)[joints] if vertex_space(table) == "node" else joints


def unpack_like(
    data: Any, clip: MotionArrays, streams: Sequence[str], layout: str
) -> dict[str, Array]:
    """The `streams` of a tensor in any `layout`, with the sizes that they have in `clip`."""
    tensor, table = checked_tensor(data, layout), stream_table(streams, clip)
    frames, where = people_first(tensor, layout), describe_clip(clip, streams, layout)
    if person_layout(layout) == "ctv":
        frames = namespace(frames).moveaxis(frames, -3, -1)
    if isinstance(where, FeatureDescriptor) and frames.shape[-1] == where.total_dim:
        vertices = row_counts(clip, table)[vertex_space(table)] or 1
        return split_flat(frames, table, where, vertices)
    if isinstance(where, GraphDescriptor) and frames.shape[-2:] == where.shape(1, "tvc")[1:]:
        return split_graph(frames, table, where, clip.skeleton)
    raise ValueError(f"the shape {tensor.shape} does not fit this clip's streams {tuple(table)}")


def checked_tensor(data: Any, layout: str) -> Array:
    tensor = as_float_array(data, "data")
    if tensor.ndim < len(AXES[layout]):
        raise ValueError(f"shape {tensor.shape} has too few axes for the layout {layout!r}")
    return tensor
