"""Where each stream lies in a packed tensor."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping

from mocax.base.checks import check_choice, check_count
from mocax.features.vocabulary import (
    DEFAULT_STREAMS,
    VOCABULARY,
    check_streams,
    in_space,
    vertex_space,
)
from mocax.rotations.encoding import CHANNELS

Ranges = dict[str, tuple[int, int]]


class _Blocks:
    """Looks a range up by its block's name, such as "joint_rotations", or by its stream's."""

    def __getitem__(self, name: str) -> tuple[int, int]:
        return self._ranges()[_block(name)]

    def __contains__(self, name: str) -> bool:
        return _block(name) in self._ranges()

    def slice(self, name: str) -> slice:
        return slice(*self[name])

    def _ranges(self) -> Ranges:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class FeatureDescriptor(_Blocks):
    """The `(start, end)` columns of each block of a flat tensor, and how many there are."""

    ranges: Ranges
    total_dim: int

    def _ranges(self) -> Ranges:
        return self.ranges


@dataclasses.dataclass(frozen=True)
class GraphDescriptor(_Blocks):
    """The vertices and channels of a "ctv" or "tvc" tensor.

    The root's streams share vertex 0, at `root_ranges`. The others lie at `channel_ranges` of
    the vertices from `first_vertex`, which is what to add to a joint's or a node's index.
    """

    num_channels: int
    num_vertices: int
    packs_root: bool
    first_vertex: int
    channel_ranges: Ranges
    root_ranges: Ranges

    def shape(self, num_frames: int, layout: str = "ctv") -> tuple[int, ...]:
        check_choice("layout", layout, ("ctv", "tvc"))
        sizes = {"c": self.num_channels, "t": num_frames, "v": self.num_vertices}
        return tuple(sizes[axis] for axis in layout)

    def _ranges(self) -> Ranges:
        return self.channel_ranges


def describe_features(
    num_joints: int,
    representation: str = "6d",
    include_root_pos: bool = True,
    *,
    streams: Iterable[str] | None = None,
    num_nodes: int | None = None,
    num_contacts: int | None = None,
) -> FeatureDescriptor:
    """The columns of `pack_to_flat`. Node streams need `num_nodes`, and contacts `num_contacts`."""
    if streams is None:
        streams = DEFAULT_STREAMS if include_root_pos else ("joint_rot",)
    elif not include_root_pos:
        raise ValueError("include_root_pos=False contradicts streams=; just leave root_pos out")
    counts = {"root": 1, "joint": num_joints, "node": num_nodes, "foot": num_contacts}
    widths = {
        name: _count(VOCABULARY[name].space, counts) * _width(name, representation)
        for name in check_streams(streams)
    }
    return FeatureDescriptor(_side_by_side(widths), sum(widths.values()))


def describe_graph_features(
    num_joints: int,
    representation: str = "6d",
    *,
    streams: Iterable[str] | None = None,
    num_nodes: int | None = None,
) -> GraphDescriptor:
    """The vertices and channels of `pack_to_ctv` and `pack_to_tvc`."""
    names = check_streams(DEFAULT_STREAMS if streams is None else streams)
    root, body = (
        {name: _width(name, representation) for name in in_space(names, *spaces)}
        for spaces in (["root"], ["joint", "node", "foot"])
    )
    vertices = _count(vertex_space(names), {"joint": num_joints, "node": num_nodes}) if body else 0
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


def _width(name: str, representation: str) -> int:
    if width := VOCABULARY[name].width:
        return width
    check_choice("representation", representation, CHANNELS)
    return CHANNELS[representation]


def _count(space: str, counts: Mapping[str, int | None]) -> int:
    keyword = "num_contacts" if space == "foot" else f"num_{space}s"
    if counts[space] is None:
        raise ValueError(f"these streams need {keyword}=; FeatureSpec.describe finds it in a clip")
    return 0 if (space, counts[space]) == ("foot", 0) else check_count(keyword, counts[space])


def _side_by_side(widths: Mapping[str, int]) -> Ranges:
    bounds = itertools.pairwise(itertools.accumulate(widths.values(), initial=0))
    return dict(zip(map(_block, widths), bounds, strict=True))
