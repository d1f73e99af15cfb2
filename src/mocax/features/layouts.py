"""Arranging streams into one tensor, and taking them out again."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mocax.base.arrays import Array, as_float_array, namespace
from mocax.features.describe import (
    DEFAULT_STREAMS,
    FeatureDescriptor,
    GraphDescriptor,
    Stream,
    Table,
    describe_clip,
    describe_features,
    describe_graph_features,
    in_space,
    row_counts,
    stream_table,
    vertex_space,
)
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.rotations.encoding import CHANNELS
from mocax.skeleton.landmarks import foot_joints
from mocax.skeleton.skeleton import Skeleton

# --- Arranging streams into one tensor, and taking them out again.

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


def arrange(streams: Mapping[str, Array], table: Table, layout: str, rig: Skeleton | None) -> Array:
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
    tensor: Array, table: Table, where: FeatureDescriptor, vertices: int
) -> dict[str, Array]:
    def stream(name: str) -> Array:
        block, own = tensor[..., where.slice(name)], table[name]
        if own.space != "root":
            count = block.shape[-1] // own.width if own.width else vertices
            block = block.reshape(*block.shape[:-1], count, own.width or -1)
        return _in_own_shape(block, own)

    return {name: stream(name) for name in table}


def split_graph(
    tvc: Array, table: Table, where: GraphDescriptor, rig: Skeleton | None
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


def _in_own_shape(block: Array, stream: Stream) -> Array:
    return block if stream.shape is None else block.reshape(*block.shape[:-1], *stream.shape)


def _on_vertices(values: Array, stream: Stream, table: Table, rig: Skeleton | None) -> Array:
    """A stream as (F, V, C). One of the feet is zero on the other vertices."""
    values = values.reshape(*values.shape[:2], math.prod(values.shape[2:]))
    if stream.space != "foot":
        return values
    feet, rig = _foot_vertices(table, rig), resolve.rig(rig, "foot_contact")
    rows = np.full(rig.num_nodes if vertex_space(table) == "node" else rig.num_joints, len(feet))
    rows[feet] = np.arange(len(feet))
    return namespace(values).pad(values, [(0, 0), (0, 1), (0, 0)])[:, rows]


def _foot_vertices(table: Table, rig: Skeleton | None) -> np.ndarray:
    rig = resolve.rig(rig, "foot_contact")
    joints = np.array(foot_joints(rig), np.int32)
    return np.array(rig.bone_nodes)[joints] if vertex_space(table) == "node" else joints


# --- From a tensor back to its streams. Leading axes, such as a batch's, are kept.


def unpack_from_flat(
    data: Any,
    *,
    streams: Sequence[str] = DEFAULT_STREAMS,
    representation: str | None = None,
    skeleton: Skeleton | None = None,
) -> dict[str, Array]:
    """Split a flat tensor back into its streams: the inverse of `pack_to_flat`.

    To unpack tracks or 2D clips, use `FeatureSpec.unpack`, which reads their shapes from a clip.

    Args:
        data: A (..., T, D) tensor. Leading axes, such as a batch's, are kept.
        streams: The streams that were packed, in the same order.
        representation: How "joint_rot" is stored, such as "6d". That stream needs it.
        skeleton: The rig that was packed. Only "foot_contact" needs it.

    Returns:
        A dict from each stream's name to its array, such as (..., T, J, C) for "joint_rot". The
        centring that packing applied is not undone.

    Raises:
        ValueError: If the shape does not fit the streams, or a keyword that is needed is absent.

    Example:
        >>> streams = mocax.unpack_from_flat(mocax.pack_to_flat(clip), representation="quat")
        >>> streams["root_pos"].shape, streams["joint_rot"].shape
        ((90, 3), (90, 21, 4))
    """
    tensor, table = _checked(data, "flat"), stream_table(streams)
    if "joint_rot" in table and representation is None:
        raise ValueError("the columns of joint_rot cannot be told apart without representation=")
    feet = len(foot_joints(_rig(skeleton))) if "foot_contact" in table else None

    def columns(count: int) -> FeatureDescriptor:
        return describe_features(
            count, str(representation), streams=table, num_nodes=count, num_contacts=feet
        )

    one, step = columns(1).total_dim, columns(2).total_dim - columns(1).total_dim
    count = _vertices(skeleton, table) or 1 + max(tensor.shape[-1] - one, 0) // max(step, 1)
    if columns(count).total_dim != tensor.shape[-1]:
        raise _misfit(table)
    return split_flat(tensor, table, columns(count), count)


def unpack_from_tvc(
    data: Any,
    *,
    streams: Sequence[str] = DEFAULT_STREAMS,
    representation: str | None = None,
    skeleton: Skeleton | None = None,
) -> dict[str, Array]:
    """Split a graph tensor back into its streams: the inverse of `pack_to_tvc`.

    To unpack tracks or 2D clips, use `FeatureSpec.unpack`, which reads their shapes from a clip.

    Args:
        data: A (..., T, V, C) tensor. Leading axes, such as a batch's, are kept.
        streams: The streams that were packed, in the same order.
        representation: How "joint_rot" is stored. It is needed only if the number of channels
            leaves that open.
        skeleton: The rig that was packed. Only "foot_contact" needs it.

    Returns:
        A dict from each stream's name to its array, such as (..., T, J, C) for "joint_rot". The
        centring that packing applied is not undone.

    Raises:
        ValueError: If the shape does not fit the streams, or a keyword that is needed is absent.

    Example:
        >>> streams = mocax.unpack_from_tvc(mocax.pack_to_tvc(clip))
        >>> streams["root_pos"].shape, streams["joint_rot"].shape
        ((90, 3), (90, 21, 4))
    """
    tensor, table = _checked(data, "tvc"), stream_table(streams)
    if "foot_contact" in table:
        skeleton = _rig(skeleton)
    count = _vertices(skeleton, table) or max(tensor.shape[-2] - bool(in_space(table, "root")), 1)
    described = (
        describe_graph_features(count, name, streams=table, num_nodes=count)
        for name in ([representation] if representation else CHANNELS)
    )
    fitting = [x for x in described if (x.num_vertices, x.num_channels) == tensor.shape[-2:]]
    if not fitting:
        raise _misfit(table)
    if any(other != fitting[0] for other in fitting):
        raise ValueError("the channels of joint_rot cannot be told apart without representation=")
    return split_graph(tensor, table, fitting[0], skeleton)


def unpack_from_ctv(
    data: Any,
    *,
    streams: Sequence[str] = DEFAULT_STREAMS,
    representation: str | None = None,
    skeleton: Skeleton | None = None,
) -> dict[str, Array]:
    """Split a graph tensor back into its streams: the inverse of `pack_to_ctv`.

    To unpack tracks or 2D clips, use `FeatureSpec.unpack`, which reads their shapes from a clip.

    Args:
        data: A (..., C, T, V) tensor. Leading axes, such as a batch's, are kept.
        streams: The streams that were packed, in the same order.
        representation: How "joint_rot" is stored. It is needed only if the number of channels
            leaves that open.
        skeleton: The rig that was packed. Only "foot_contact" needs it.

    Returns:
        A dict from each stream's name to its array, such as (..., T, J, C) for "joint_rot". The
        centring that packing applied is not undone.

    Raises:
        ValueError: If the shape does not fit the streams, or a keyword that is needed is absent.

    Example:
        >>> streams = mocax.unpack_from_ctv(mocax.pack_to_ctv(clip))
        >>> streams["root_pos"].shape, streams["joint_rot"].shape
        ((90, 3), (90, 21, 4))
    """
    tensor = _checked(data, "ctv")
    tvc = namespace(tensor).moveaxis(tensor, -3, -1)
    return unpack_from_tvc(tvc, streams=streams, representation=representation, skeleton=skeleton)


def unpack_like(
    data: Any, clip: MotionArrays, streams: Sequence[str], layout: str
) -> dict[str, Array]:
    """The `streams` of a tensor in any `layout`, with the sizes that they have in `clip`."""
    tensor, table = _checked(data, layout), stream_table(streams, clip)
    frames, where = people_first(tensor, layout), describe_clip(clip, streams, layout)
    if person_layout(layout) == "ctv":
        frames = namespace(frames).moveaxis(frames, -3, -1)
    if isinstance(where, FeatureDescriptor) and frames.shape[-1] == where.total_dim:
        vertices = row_counts(clip, table)[vertex_space(table)] or 1
        return split_flat(frames, table, where, vertices)
    if isinstance(where, GraphDescriptor) and frames.shape[-2:] == where.shape(1, "tvc")[1:]:
        return split_graph(frames, table, where, clip.skeleton)
    raise ValueError(f"the shape {tensor.shape} does not fit this clip's streams {tuple(table)}")


def _checked(data: Any, layout: str) -> Array:
    tensor = as_float_array(data, "data")
    if tensor.ndim < len(AXES[layout]):
        raise ValueError(f"shape {tensor.shape} has too few axes for the layout {layout!r}")
    return tensor


def _rig(skeleton: Skeleton | None) -> Skeleton:
    if skeleton is None:
        raise ValueError("unpacking foot_contact needs skeleton=, to know the feet")
    return skeleton


def _vertices(skeleton: Skeleton | None, table: Table) -> int | None:
    is_node = vertex_space(table) == "node"
    if skeleton is None:
        return None
    return skeleton.num_nodes if is_node else skeleton.num_joints


def _misfit(table: Table) -> ValueError:
    return ValueError(
        f"the tensor's shape does not fit the streams {tuple(table)}; pass the streams=, "
        "representation= and skeleton= that it was packed with"
    )
