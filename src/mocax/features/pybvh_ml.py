"""pybvh-ml's functions for packing, describing and unpacking. A `FeatureSpec` does all they do."""

from collections.abc import Iterable, Sequence
from typing import Any

from mocax.base.arrays import Array, namespace
from mocax.features.layouts import (
    DEFAULT_STREAMS,
    FeatureDescriptor,
    GraphDescriptor,
    StreamTable,
    checked_tensor,
    flat_columns,
    graph_channels,
    in_space,
    split_flat,
    split_graph,
    stream_table,
    vertex_space,
)
from mocax.features.spec import FeatureSpec
from mocax.motion.scene import Motion
from mocax.rotations.encoding import CHANNELS
from mocax.skeleton.lookups import foot_joints
from mocax.skeleton.skeleton import Skeleton


def pack_to_flat(
    clip: Motion, center_root: bool = True, *, streams: Sequence[str] = DEFAULT_STREAMS
) -> Array:
    """Pack a clip into one row of numbers for each frame, as sequence models take it.

    A row holds each stream in turn, joint by joint. `describe_features` gives the columns.

    Args:
        clip: A clip or a scene. For a batch, use a `FeatureSpec`.
        center_root: Subtract the root's first known position from `root_pos` and the positions.
        streams: The streams to pack, in order, as in `FeatureSpec`.

    Returns:
        A (T, D) array whose padding is zero. A scene gives (M, T, D), with one origin for everyone.

    Raises:
        ValueError: If a stream is unknown, or the clip lacks what it needs.

    Example:
        >>> mocax.pack_to_flat(clip).shape  # the root's position, and 21 quaternions
        (90, 87)
    """
    return FeatureSpec(streams, "flat", center_root=center_root)(clip)[0]


def pack_to_ctv(
    clip: Motion, center_root: bool = True, *, streams: Sequence[str] = DEFAULT_STREAMS
) -> Array:
    """Pack a clip as channels, frames and vertices, as graph networks take it.

    The root's streams, if there are any, go in an extra vertex 0. `describe_graph_features` gives
    the channels.

    Args:
        clip: A clip or a scene. For a batch, use a `FeatureSpec`.
        center_root: Subtract the root's first known position from `root_pos` and the positions.
        streams: The streams to pack, in order, as in `FeatureSpec`.

    Returns:
        A (C, T, V) array whose padding is zero. A scene gives (M, C, T, V).

    Raises:
        ValueError: If a stream is unknown, or the clip lacks what it needs.

    Example:
        >>> mocax.pack_to_ctv(clip).shape  # the root's position, and 21 quaternions
        (4, 90, 22)
    """
    return FeatureSpec(streams, "ctv", center_root=center_root)(clip)[0]


def pack_to_tvc(
    clip: Motion, center_root: bool = True, *, streams: Sequence[str] = DEFAULT_STREAMS
) -> Array:
    """Pack a clip as frames, vertices and channels: `pack_to_ctv` with the channels last.

    Args:
        clip: A clip or a scene. For a batch, use a `FeatureSpec`.
        center_root: Subtract the root's first known position from `root_pos` and the positions.
        streams: The streams to pack, in order, as in `FeatureSpec`.

    Returns:
        A (T, V, C) array whose padding is zero. A scene gives (M, T, V, C).

    Raises:
        ValueError: If a stream is unknown, or the clip lacks what it needs.

    Example:
        >>> mocax.pack_to_tvc(clip).shape  # the root's position, and 21 quaternions
        (90, 22, 4)
    """
    return FeatureSpec(streams, "tvc", center_root=center_root)(clip)[0]


def describe_features(
    num_joints: int,
    representation: str = "6d",
    include_root_pos: bool = True,
    *,
    streams: Iterable[str] | None = None,
    num_nodes: int | None = None,
    num_contacts: int | None = None,
) -> FeatureDescriptor:
    """Work out the columns of `pack_to_flat` from counts alone, as when sizing a model.

    If you have a clip, `FeatureSpec.describe` finds the counts itself, and handles tracks too.

    Args:
        num_joints: J, the number of joints.
        representation: How "joint_rot" is stored, such as "6d" or "quat".
        include_root_pos: Whether the default streams include "root_pos".
        streams: The streams that are packed, in order. By default "root_pos" and "joint_rot".
        num_nodes: N, the number of joints and end sites. Node streams need it.
        num_contacts: K, the number of foot joints. "foot_contact" needs it.

    Returns:
        The columns of each stream, and their total.

    Raises:
        ValueError: If a stream is unknown, a count that it needs is absent, or `streams` is given
            together with `include_root_pos=False`.

    Example:
        >>> streams = ["joint_pos", "foot_contact"]
        >>> mocax.describe_features(21, streams=streams, num_contacts=4).ranges
        {'joint_positions': (0, 63), 'foot_contacts': (63, 67)}
    """
    if streams is None:
        streams = DEFAULT_STREAMS if include_root_pos else ("joint_rot",)
    elif not include_root_pos:
        raise ValueError("include_root_pos=False contradicts streams=; just leave root_pos out")
    counts = {"joint": num_joints, "node": num_nodes, "foot": num_contacts}
    return flat_columns(stream_table(streams), representation, counts)


def describe_graph_features(
    num_joints: int,
    representation: str = "6d",
    *,
    streams: Iterable[str] | None = None,
    num_nodes: int | None = None,
) -> GraphDescriptor:
    """Work out the vertices and channels of `pack_to_ctv` and `pack_to_tvc` from counts alone.

    If you have a clip, `FeatureSpec.describe` finds the counts itself, and handles tracks too.

    Args:
        num_joints: J, the number of joints.
        representation: How "joint_rot" is stored, such as "6d" or "quat".
        streams: The streams that are packed, in order. By default "root_pos" and "joint_rot".
        num_nodes: N, the number of joints and end sites. Node streams need it.

    Returns:
        The channels of each stream, and the tensor's sizes.

    Raises:
        ValueError: If a stream is unknown, or is a node stream and `num_nodes` is absent.

    Example:
        >>> mocax.describe_graph_features(21, "6d").shape(64)
        (6, 64, 22)
    """
    table = stream_table(DEFAULT_STREAMS if streams is None else streams)
    return graph_channels(table, representation, {"joint": num_joints, "node": num_nodes})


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
    tensor, table = checked_tensor(data, "flat"), stream_table(streams)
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
    tensor, table = checked_tensor(data, "tvc"), stream_table(streams)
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
    tensor = checked_tensor(data, "ctv")
    tvc = namespace(tensor).moveaxis(tensor, -3, -1)
    return unpack_from_tvc(tvc, streams=streams, representation=representation, skeleton=skeleton)


def _rig(skeleton: Skeleton | None) -> Skeleton:
    if skeleton is None:
        raise ValueError("unpacking foot_contact needs skeleton=, to know the feet")
    return skeleton


def _vertices(skeleton: Skeleton | None, table: StreamTable) -> int | None:
    is_node = vertex_space(table) == "node"
    if skeleton is None:
        return None
    return skeleton.num_nodes if is_node else skeleton.num_joints


def _misfit(table: StreamTable) -> ValueError:
    return ValueError(
        f"the tensor's shape does not fit the streams {tuple(table)}; pass the streams=, "
        "representation= and skeleton= that it was packed with"
    )
