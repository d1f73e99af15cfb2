"""The streams that can be packed, where each lies in a tensor, and arranging them there."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mocax.base.arrays import Array, as_float_array, namespace
from mocax.base.checks import check_choice, check_count
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import CONFIDENCE, KINDS, Track
from mocax.motion.validation import joint_count
from mocax.rotations.encoding import CHANNELS
from mocax.skeleton.lookups import foot_joints
from mocax.skeleton.skeleton import Skeleton

_TRACK = "track:"


class StreamLayout(NamedTuple):
    """How a stream is packed.

    Attributes:
        space: What it has a row for in each frame: "root" (one row), "joint", "node" or "foot".
        width: How many numbers a row has. None if the representation decides.
        block: Its name in a descriptor.
        shape: The shape of a row, unless that is (width,).
    """

    space: str
    width: int | None
    block: str
    shape: tuple[int, ...] | None = None


# The streams of one tensor, by name and in order.
StreamTable = dict[str, StreamLayout]


def _of_points(space: str) -> dict[str, StreamLayout]:
    blocks = {
        "pos": "positions",
        "vel": "velocities",
        "acc": "accelerations",
        "bone": "bones",
        "bone_vel": "bone_velocities",
    }
    return {f"{space}_{kind}": StreamLayout(space, 3, f"{space}_{x}") for kind, x in blocks.items()}


# The blocks of HumanML3D's 263 numbers, in order. The name "humanml3d" stands for all of them.
HUMANML3D = {
    f"humanml3d_{name}": StreamLayout("root", math.prod(shape), f"humanml3d_{name}", shape)
    for name, shape in {
        "turn": (1,),
        "root_vel": (2,),
        "height": (1,),
        "pos": (21, 3),
        "rot": (21, 6),
        "vel": (22, 3),
        "contact": (4,),
    }.items()
}
VOCABULARY = {
    "root_pos": StreamLayout("root", 3, "root_pos"),
    "joint_rot": StreamLayout("joint", None, "joint_rotations"),
    "joint_trans": StreamLayout("joint", 3, "joint_translations"),
    **_of_points("joint"),
    **_of_points("node"),
    "foot_contact": StreamLayout("foot", 1, "foot_contacts", ()),
    CONFIDENCE: StreamLayout("joint", 1, CONFIDENCE, ()),
    "root_turn": StreamLayout("root", 1, "root_turn"),
    "root_vel": StreamLayout("root", 2, "root_velocity"),
    "root_height": StreamLayout("root", 1, "root_height"),
    "facing_pos": StreamLayout("joint", 3, "facing_positions"),
    "facing_rot": StreamLayout("joint", 6, "facing_rotations"),
    "facing_vel": StreamLayout("joint", 3, "facing_velocities"),
    "world_rot": StreamLayout("joint", 4, "world_rotations"),
    "world_vel": StreamLayout("joint", 3, "world_velocities"),
    "world_ang_vel": StreamLayout("joint", 3, "world_angular_velocities"),
    **HUMANML3D,
}
_NAMES = dict.fromkeys([*VOCABULARY, "humanml3d"])
# Those that are made of the positions' coordinates, of which a 2D clip has two.
_OF_COORDINATES = ("root_pos", *_of_points("joint"))
DEFAULT_STREAMS = ("root_pos", "joint_rot")


def check_streams(streams: Iterable[str]) -> tuple[str, ...]:
    given = (streams,) if isinstance(streams, str) else tuple(streams)
    for name in given:
        if not (isinstance(name, str) and track_name(name)):
            check_choice("each of streams that is no 'track:<name>'", name, _NAMES)
    names = tuple(x for name in given for x in (HUMANML3D if name == "humanml3d" else [name]))
    if not names or len(set(names)) < len(names):
        raise ValueError(f"streams must name at least one stream, and none twice; got {names}")
    return names


def track_name(stream: str) -> str | None:
    """The track that a stream such as "track:ball" names, or None for any other stream."""
    return stream.removeprefix(_TRACK) if stream.startswith(_TRACK) else None


def track_of(stream: str, clip: MotionArrays) -> Track | None:
    """The clip's track that `stream` names, if it names one."""
    name = track_name(stream)
    return clip.tracks[name] if name else None


def stream_table(streams: Iterable[str], clip: MotionArrays | None = None) -> StreamTable:
    """How to pack each of `streams`. A track's shape is read from `clip`, which may be a batch."""
    table = {x: VOCABULARY.get(x) or _of_track(x, clip) for x in check_streams(streams)}
    if clip is not None and clip.dims == 2:
        table = {name: _in_image(name, stream, clip) for name, stream in table.items()}
    if CONFIDENCE in table and in_space(table, "node"):
        table[CONFIDENCE] = table[CONFIDENCE]._replace(space="node")
    vertex_space(table)
    return table


def _in_image(name: str, stream: StreamLayout, clip: MotionArrays) -> StreamLayout:
    if name in _OF_COORDINATES:
        return stream._replace(width=2)
    if name != CONFIDENCE and not track_name(name):
        resolve.require_dims(clip, 3, f"the stream {name!r}")
    return stream


def _of_track(stream: str, clip: MotionArrays | None) -> StreamLayout:
    name = stream.removeprefix(_TRACK)
    if clip is None:
        raise ValueError(
            f"only a clip tells the shape of {stream!r}; use FeatureSpec.describe(clip) or "
            "FeatureSpec.unpack(tensor, clip)"
        )
    if name not in clip.tracks:
        raise ValueError(f"cannot pack {stream!r}: the clip's tracks are {sorted(clip.tracks)}")
    track = clip.tracks[name]
    rows = KINDS[track.kind].rows
    shape = track.values.shape[clip.root_pos.ndim - 1 + bool(rows) :]
    if track.rate is not None:
        shape = (track.row_count(1, clip.fps), *shape)
    if track.is_cyclic:
        shape = (*shape, 2)
    return StreamLayout(rows or "root", math.prod(shape), stream, shape)


def in_space(table: StreamTable, *spaces: str) -> list[str]:
    return [name for name, stream in table.items() if stream.space in spaces]


def vertex_space(table: StreamTable) -> str:
    """What the vertices of one tensor are: "joint" or "node"."""
    joints, nodes = in_space(table, "joint"), in_space(table, "node")
    if joints and nodes:
        raise ValueError(
            f"cannot combine {nodes} with {joints}: nodes include the end sites, so their "
            "vertices differ; pack them separately"
        )
    return "node" if nodes else "joint"


# --- Where each stream lies in a packed tensor.

Ranges = dict[str, tuple[int, int]]
# How many joints, nodes and feet there are, by space.
Counts = Mapping[str, int | None]


class _Blocks:
    """Looks a range up by its block's name, such as "joint_rotations", or by its stream's."""

    def __getitem__(self, name: str) -> tuple[int, int]:
        return self._ranges()[_block(name)]

    def __contains__(self, name: str) -> bool:
        return _block(name) in self._ranges()

    def slice(self, name: str) -> slice:
        """Return a block's range as a slice, to index a tensor's columns or channels with.

        Args:
            name: A stream such as "joint_rot", or the name of its block, such as "joint_rotations".

        Returns:
            `slice(start, end)`.

        Raises:
            KeyError: If there is no such block.
        """
        return slice(*self[name])

    def _ranges(self) -> Ranges:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class FeatureDescriptor(_Blocks):
    """The columns that each stream takes in a flat tensor.

    `descriptor[name]` gives a stream's `(start, end)`, and `name in descriptor` tells whether it
    was packed. Get a descriptor from `FeatureSpec.describe` or `describe_features`.

    Attributes:
        ranges: The `(start, end)` columns of each block, in order, by the block's name.
        total_dim: D, the number of columns.

    Example:
        >>> columns = mocax.describe_features(21, "6d")
        >>> columns["joint_rot"], columns.total_dim
        ((3, 129), 129)
    """

    ranges: Ranges
    total_dim: int

    def _ranges(self) -> Ranges:
        return self.ranges


@dataclasses.dataclass(frozen=True)
class GraphDescriptor(_Blocks):
    """The vertices and channels that each stream takes in a "ctv", "tvc" or "ctvm" tensor.

    The root's streams share vertex 0, as do tracks that have no row for each joint or foot. All
    other streams lie on the vertices from `first_vertex` on, and `descriptor[name]` gives their
    `(start, end)` channels. Get a descriptor from `FeatureSpec.describe` or
    `describe_graph_features`.

    Attributes:
        num_channels: C. If the root and the joints need different numbers, it is the larger one.
        num_vertices: V, including the root's own vertex.
        packs_root: Whether vertex 0 holds the root's streams.
        first_vertex: What to add to the index of a joint or a node to get its vertex: 0 or 1.
        channel_ranges: The `(start, end)` channels of each block on the joints or nodes.
        root_ranges: The `(start, end)` channels of each block on the root's vertex.

    Example:
        >>> graph = mocax.describe_graph_features(21, "6d")
        >>> graph.first_vertex, graph["joint_rot"], graph.root_ranges
        (1, (0, 6), {'root_pos': (0, 3)})
    """

    num_channels: int
    num_vertices: int
    packs_root: bool
    first_vertex: int
    channel_ranges: Ranges
    root_ranges: Ranges

    def shape(self, num_frames: int, layout: str = "ctv", num_people: int = 1) -> tuple[int, ...]:
        """Return the shape of one sample's tensor.

        Args:
            num_frames: T, the number of frames.
            layout: "ctv", "tvc" or "ctvm".
            num_people: M, for which only "ctvm" has an axis.

        Returns:
            The sizes of the axes, in the layout's order.

        Raises:
            ValueError: If `layout` is not one of those three.
        """
        check_choice("layout", layout, ("ctv", "tvc", "ctvm"))
        sizes = {"c": self.num_channels, "t": num_frames, "v": self.num_vertices, "m": num_people}
        return tuple(sizes[axis] for axis in layout)

    def _ranges(self) -> Ranges:
        return self.channel_ranges


def describe_clip(
    clip: MotionArrays, streams: Iterable[str], layout: str
) -> FeatureDescriptor | GraphDescriptor:
    """Where `streams` lie in the tensor of a clip, or of each clip of a batch."""
    table = stream_table(streams, clip)
    width = 3 if clip.joint_rot is None else clip.joint_rot.shape[-1]
    name = next((x for x in CHANNELS if CHANNELS[x] == width), str(clip.representation))
    describe = flat_columns if layout == "flat" else graph_channels
    return describe(table, name, row_counts(clip, table))


def row_counts(clip: MotionArrays, table: StreamTable) -> Counts:
    """How many joints, nodes and foot joints the streams of `table` have rows for."""
    rig = clip.skeleton
    if rig is None:
        nodes = None if clip.node_pos is None else clip.node_pos.shape[-2]
        return {"joint": joint_count(clip), "node": nodes, "foot": None}
    feet = len(foot_joints(rig)) if in_space(table, "foot") else None
    return {"joint": rig.num_joints, "node": rig.num_nodes, "foot": feet}


def flat_columns(table: StreamTable, representation: str, counts: Counts) -> FeatureDescriptor:
    widths = {
        name: _count(stream.space, {"root": 1, **counts}) * _width(stream, representation)
        for name, stream in table.items()
    }
    return FeatureDescriptor(_side_by_side(widths), sum(widths.values()))


def graph_channels(table: StreamTable, representation: str, counts: Counts) -> GraphDescriptor:
    root, body = (
        {name: _width(table[name], representation) for name in in_space(table, *spaces)}
        for spaces in (["root"], ["joint", "node", "foot"])
    )
    vertices = _count(vertex_space(table), counts) if body else 0
    return GraphDescriptor(
        num_channels=max(sum(root.values()), sum(body.values())),
        num_vertices=vertices + bool(root),
        packs_root=bool(root),
        first_vertex=int(bool(root)),
        channel_ranges=_side_by_side(body),
        root_ranges=_side_by_side(root),
    )


def _block(name: str) -> str:
    return VOCABULARY[name].block if name in VOCABULARY else name


def _width(stream: StreamLayout, representation: str) -> int:
    if stream.width is not None:
        return stream.width
    check_choice("representation", representation, CHANNELS)
    return CHANNELS[representation]


def _count(space: str, counts: Counts) -> int:
    keyword = "num_contacts" if space == "foot" else f"num_{space}s"
    if counts[space] is None:
        raise ValueError(f"these streams need {keyword}=; FeatureSpec.describe finds it in a clip")
    return 0 if (space, counts[space]) == ("foot", 0) else check_count(keyword, counts[space])


def _side_by_side(widths: Mapping[str, int]) -> Ranges:
    bounds = itertools.pairwise(itertools.accumulate(widths.values(), initial=0))
    return dict(zip(map(_block, widths), bounds, strict=True))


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
