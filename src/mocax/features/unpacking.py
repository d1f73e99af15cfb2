"""From a tensor back to its streams. Leading axes, such as a batch's, are kept."""

from collections.abc import Sequence
from typing import Any

from mocax.base.arrays import Array, as_float_array, namespace
from mocax.features import layouts
from mocax.features.describe import FeatureDescriptor, describe_features, describe_graph_features
from mocax.features.vocabulary import DEFAULT_STREAMS, check_streams, in_space, vertex_space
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
    """The streams of a (..., T, D) tensor, by name.

    "joint_rot" needs its `representation`, and "foot_contact" the `skeleton`.
    """
    tensor, names = _checked(data, "flat"), check_streams(streams)
    if "joint_rot" in names and representation is None:
        raise ValueError("the columns of joint_rot cannot be told apart without representation=")
    feet = len(foot_joints(_rig(skeleton))) if "foot_contact" in names else None

    def columns(count: int) -> FeatureDescriptor:
        return describe_features(
            count, str(representation), streams=names, num_nodes=count, num_contacts=feet
        )

    one, step = columns(1).total_dim, columns(2).total_dim - columns(1).total_dim
    count = _vertices(skeleton, names) or 1 + max(tensor.shape[-1] - one, 0) // max(step, 1)
    if columns(count).total_dim != tensor.shape[-1]:
        raise _misfit(names)
    return layouts.split_flat(tensor, names, columns(count), count)


def unpack_from_tvc(
    data: Any,
    *,
    streams: Sequence[str] = DEFAULT_STREAMS,
    representation: str | None = None,
    skeleton: Skeleton | None = None,
) -> dict[str, Array]:
    """The streams of a (..., T, V, C) tensor, by name. "foot_contact" needs the `skeleton`."""
    tensor, names = _checked(data, "tvc"), check_streams(streams)
    if "foot_contact" in names:
        skeleton = _rig(skeleton)
    count = _vertices(skeleton, names) or max(tensor.shape[-2] - bool(in_space(names, "root")), 1)
    described = (
        describe_graph_features(count, name, streams=names, num_nodes=count)
        for name in ([representation] if representation else CHANNELS)
    )
    fitting = [x for x in described if (x.num_vertices, x.num_channels) == tensor.shape[-2:]]
    if not fitting:
        raise _misfit(names)
    if any(other != fitting[0] for other in fitting):
        raise ValueError("the channels of joint_rot cannot be told apart without representation=")
    return layouts.split_graph(tensor, names, fitting[0], skeleton)


def unpack_from_ctv(
    data: Any,
    *,
    streams: Sequence[str] = DEFAULT_STREAMS,
    representation: str | None = None,
    skeleton: Skeleton | None = None,
) -> dict[str, Array]:
    """The streams of a (..., C, T, V) tensor, by name. "foot_contact" needs the `skeleton`."""
    tensor = _checked(data, "ctv")
    tvc = namespace(tensor).moveaxis(tensor, -3, -1)
    return unpack_from_tvc(tvc, streams=streams, representation=representation, skeleton=skeleton)


def _checked(data: Any, layout: str) -> Array:
    tensor = as_float_array(data, "data")
    if tensor.ndim < len(layouts.AXES[layout]):
        raise ValueError(f"shape {tensor.shape} has too few axes for the layout {layout!r}")
    return tensor


def _rig(skeleton: Skeleton | None) -> Skeleton:
    if skeleton is None:
        raise ValueError("unpacking foot_contact needs skeleton=, to know the feet")
    return skeleton


def _vertices(skeleton: Skeleton | None, names: tuple[str, ...]) -> int | None:
    is_node = vertex_space(names) == "node"
    if skeleton is None:
        return None
    return skeleton.num_nodes if is_node else skeleton.num_joints


def _misfit(names: tuple[str, ...]) -> ValueError:
    return ValueError(
        f"the tensor's shape does not fit the streams {names}; pass the streams=, "
        "representation= and skeleton= that it was packed with"
    )
