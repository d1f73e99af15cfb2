"""From a tensor back to its streams. Leading axes, such as a batch's, are kept."""

from collections.abc import Sequence
from typing import Any

from mocax.base.arrays import Array, as_float_array, namespace
from mocax.features import layouts
from mocax.features.describe import (
    FeatureDescriptor,
    GraphDescriptor,
    describe_clip,
    describe_features,
    describe_graph_features,
    row_counts,
)
from mocax.features.vocabulary import DEFAULT_STREAMS, Table, in_space, stream_table, vertex_space
from mocax.motion.arrays import MotionArrays
from mocax.rotations.encoding import CHANNELS
from mocax.skeleton.landmarks import foot_joints
from mocax.skeleton.skeleton import Skeleton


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
    return layouts.split_flat(tensor, table, columns(count), count)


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
    return layouts.split_graph(tensor, table, fitting[0], skeleton)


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
    frames, where = layouts.people_first(tensor, layout), describe_clip(clip, streams, layout)
    if layouts.person_layout(layout) == "ctv":
        frames = namespace(frames).moveaxis(frames, -3, -1)
    if isinstance(where, FeatureDescriptor) and frames.shape[-1] == where.total_dim:
        vertices = row_counts(clip, table)[vertex_space(table)] or 1
        return layouts.split_flat(frames, table, where, vertices)
    if isinstance(where, GraphDescriptor) and frames.shape[-2:] == where.shape(1, "tvc")[1:]:
        return layouts.split_graph(frames, table, where, clip.skeleton)
    raise ValueError(f"the shape {tensor.shape} does not fit this clip's streams {tuple(table)}")


def _checked(data: Any, layout: str) -> Array:
    tensor = as_float_array(data, "data")
    if tensor.ndim < len(layouts.AXES[layout]):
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
