"""What a BVH file's channels mean, whoever produced it."""

import dataclasses
import functools
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mocax.inference.build import skeleton_of_nodes
from mocax.io.bvh_syntax import BvhText, Node, has_hierarchy, parse
from mocax.io.recording import Recording, Request
from mocax.motion.arrays import MotionArrays
from mocax.motion.rates import frame_rate
from mocax.skeleton.skeleton import Skeleton

# `save` puts a sliding joint's rest offset on a still parent, named after it with this suffix.
ANCHOR_SUFFIX = "_mocax_offset"

_frame_rate = functools.lru_cache(maxsize=64)(frame_rate)


class _Layout(NamedTuple):
    """What a header says. Columns are (J, 3), with -1 where a joint has no such channel."""

    skeleton: Skeleton
    has_world_root: bool
    rotation_columns: np.ndarray
    position_columns: np.ndarray
    adds_to_offset: np.ndarray
    scale_columns: list[tuple[str | None, list[int]]]


def read_bvh(path: Path, request: Request) -> Recording:
    text = parse(_decoded(request.bytes_of(path)))
    if len(text.rows) > text.declared_frames:
        message = f"{path} declares {text.declared_frames} frames; read all {len(text.rows)} rows"
        warnings.warn(message, stacklevel=5)
    layout = _layout(_without_anchors(text))
    _refuse_scaling(text.rows, layout)
    root_pos, translations = _translations(text.rows, layout)
    clip = MotionArrays(
        root_pos=root_pos,
        # The product that `np.radians` gives, in a fraction of its time.
        joint_rot=_values(text.rows, layout.rotation_columns) * (np.pi / 180),
        joint_trans=translations,
        skeleton=layout.skeleton,
        representation="euler",
        fps=_frame_rate(text.frame_time),
    )
    return Recording(clip, layout.has_world_root)


def starts_as_bvh(path: Path) -> bool:
    """Whether a file is BVH text, going by its first MiB, which leaves room for any title."""
    with path.open("rb") as file:
        return has_hierarchy(_decoded(file.read(2**20)))


def _decoded(data: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "backslashreplace").read()


def _without_anchors(text: BvhText) -> tuple[Node, ...]:
    """Merge each anchor that `save` wrote back into the sliding joint below it."""
    if not any(node.name and node.name.endswith(ANCHOR_SUFFIX) for node in text.nodes):
        return text.nodes
    nodes: list[Node] = []
    new_index = {-1: -1}
    for index, node in enumerate(text.nodes):
        if _is_anchored(text, index):
            anchor = nodes.pop()
            node = Node(node.name, anchor.parent, anchor.offset, node.channels, adds_to_offset=True)
        else:
            node = Node(node.name, new_index[node.parent], node.offset, node.channels)
        new_index[index] = len(nodes)
        nodes.append(node)
    return tuple(nodes)


def _is_anchored(text: BvhText, index: int) -> bool:
    """Whether the node's parent is its anchor, and no editor has since moved or extended that."""
    node, above = text.nodes[index], text.nodes[max(index - 1, 0)]
    return (
        above.name == f"{node.name}{ANCHOR_SUFFIX}"
        and [x for x in text.nodes if x.parent == index - 1] == [node]
        and node.offset == [0, 0, 0]
        and all(channel.endswith("rotation") for channel in above.channels)
        and not text.rows[:, list(above.channels.values())].any()
    )


def _refuse_scaling(rows: np.ndarray, layout: _Layout) -> None:
    """Scale channels are fine at 1. Producers disagree on what other values apply to."""
    for name, columns in layout.scale_columns:
        if not np.allclose(rows[:, columns], 1, atol=1e-4):
            raise ValueError(f"{name!r} has scale channels other than 1; export without them")


@functools.lru_cache(maxsize=64)
def _layout(nodes: tuple[Node, ...]) -> _Layout:
    has_world_root = sum(node.parent < 0 for node in nodes) > 1
    if has_world_root:
        below = (dataclasses.replace(node, parent=node.parent + 1) for node in nodes)
        nodes = (Node("", -1, [0.0] * 3), *below)
    is_joint = np.array([node.name is not None for node in nodes])
    joints = [node for node in nodes if node.name is not None]
    orders = [_euler_order(joint) for joint in joints]
    skeleton = skeleton_of_nodes(
        [node.offset for node in nodes],
        [node.parent for node in nodes],
        np.where(is_joint, np.cumsum(is_joint) - 1, -1).tolist(),
        joint_names=[joint.name for joint in joints],
        euler_orders=orders,
    )
    scales = ([x for name, x in node.channels.items() if name.endswith("scale")] for node in joints)
    return _Layout(
        skeleton,
        has_world_root,
        rotation_columns=_columns(joints, orders, "rotation"),
        position_columns=_columns(joints, ["xyz"] * len(joints), "position"),
        adds_to_offset=np.array([joint.adds_to_offset for joint in joints])[:, None],
        scale_columns=[(joint.name, x) for joint, x in zip(joints, scales, strict=True) if x],
    )


def _euler_order(joint: Node) -> str:
    """The joint's rotation axes in file order, then those it lacks, which stay at zero."""
    axes = [channel[0] for channel in joint.channels if channel.endswith("rotation")]
    return "".join(dict.fromkeys([*axes, *"zyx"])).upper()


def _columns(joints: Sequence[Node], axes: Sequence[str], kind: str) -> np.ndarray:
    return np.array(
        [
            [joint.channels.get(axis + kind, -1) for axis in order.lower()]
            for joint, order in zip(joints, axes, strict=True)
        ]
    )


def _values(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The (F, J, 3) values in `columns`, and zero where a channel is absent."""
    values = rows[:, columns]
    values[:, columns < 0] = 0
    return values


def _translations(rows: np.ndarray, layout: _Layout) -> tuple[np.ndarray, np.ndarray | None]:
    """The root's path, and every joint's translation unless the root alone has position channels.

    Position channels replace OFFSET, unless most are about zero beside it: then they add.
    """
    slides = layout.has_world_root or (layout.position_columns[1:] >= 0).any()
    joints = slice(None if slides else 1)
    offsets, columns = np.asarray(layout.skeleton.offsets)[joints], layout.position_columns[joints]
    present, adds, values = columns >= 0, layout.adds_to_offset[joints], _values(rows, columns)
    if slides and _look_added(values[:, 1:], (offsets * (present & ~adds))[1:]):
        translations = offsets + values
    else:
        translations = np.where(present, values + offsets * adds, offsets)
    return translations[:, 0], translations if slides else None


def _look_added(channels: np.ndarray, offsets: np.ndarray) -> np.bool_:
    """Whether most (F, J, 3) position channels are about zero beside their real offsets."""
    typical = np.linalg.norm(channels, axis=-1).mean(axis=0)
    lengths = np.linalg.norm(offsets, axis=-1)
    return 2 * np.sum(typical < 0.05 * lengths) > np.count_nonzero(lengths)
