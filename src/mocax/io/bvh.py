"""Reading and writing BVH."""

import contextlib
import dataclasses
import functools
import io
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import orjson

from mocax.io.export import as_euler_clip, bones_of
from mocax.io.recording import MAX_NODES, LineError, Recording, Request, frame_rate
from mocax.io.scene_graph import LARGEST
from mocax.motion.arrays import MotionArrays
from mocax.rigging.infer import skeleton_of_nodes
from mocax.skeleton.skeleton import Skeleton, parents_of_nodes
from mocax.skeleton.tree import depth_first


def read_bvh(path: Path, request: Request) -> Recording:
    text = _parse(_decoded(request.bytes_of(path)))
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
        return _has_hierarchy(_decoded(file.read(2**20)))


def _decoded(data: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "backslashreplace").read()


# --- Parsing BVH text into what it literally says. Errors name the line and the cause.

_TOKEN = re.compile(r"[{}]|[^\s{}]+")
_CHANNEL = re.compile("[xyz](position|rotation|scale)")
_COMMA_IN_FRAME_TIME = re.compile(r"Time\s*:\s*0,\d", re.IGNORECASE)
_SPACES_TO_COMMAS = bytes.maketrans(b" \t", b",,")
_HIERARCHY = re.compile(r"^[^\S\n]*HIERARCHY\b", re.IGNORECASE | re.MULTILINE)
_MOTION_LINE = re.compile(r"\n[ \t]*+MOTION[ \t]*\n", re.IGNORECASE)
# A header with a thousand joints is shorter. A longer one is not kept in memory.
_LONGEST_REMEMBERED = 2**18


@dataclasses.dataclass(eq=False)
class _Node:
    """A joint, or with no `name` an end site. `channels` maps names like "xrotation" to columns.

    Files with the same header share their nodes, so none may change once it is parsed.
    """

    name: str | None
    parent: int
    offset: list[float] | None = None
    channels: dict[str, int] = dataclasses.field(default_factory=dict)
    # Whether the position channels are known to add to `offset`.
    adds_to_offset: bool = False


class _BvhText(NamedTuple):
    nodes: tuple[_Node, ...]
    declared_frames: int
    frame_time: float
    rows: np.ndarray


class _Tokens:
    """The words and braces of the header, wherever its lines happen to break."""

    def __init__(self, lines: Sequence[str], start: int) -> None:
        self.line = start
        self._words = self._scan(lines, start)

    def _scan(self, lines: Sequence[str], start: int) -> Iterator[str]:
        for index in range(start, len(lines)):
            self.line = index + 1
            yield from _TOKEN.findall(lines[index])

    def fail(self, cause: str) -> LineError:
        return LineError(self.line, cause)

    def take(self) -> str:
        word = next(self._words, None)
        if word is None:
            raise self.fail("the file is cut off before its motion")
        return word

    def expect(self, *keywords: str) -> str:
        word = self.take()
        if word.upper() not in keywords:
            raise self.fail(f"expected {' or '.join(keywords)}, found {word[:40]!r}")
        return word.upper()

    def number(self) -> float:
        word = self.take()
        return _number(word, self.line)

    def name(self) -> str:
        """The words on this line, up to the opening brace."""
        line, words = self.line, []
        while (word := self.take()) != "{":
            if self.line != line:
                raise self.fail(f"expected {{, found {word[:40]!r}")
            words.append(word)
        return " ".join(words)


def _has_hierarchy(text: str) -> bool:
    return _HIERARCHY.search(text) is not None


def _parse(text: str) -> _BvhText:
    """The nodes in file order. Each ROOT has the parent -1."""
    if "," in text and _COMMA_IN_FRAME_TIME.search(text):
        # An exporter followed its user's locale, and 0,0333 can only be a decimal.
        text = re.sub(r"(?<=\d),(?=\d)", ".", text)
    # DOS tools end a file with Ctrl-Z, and some writers pad it with zeros.
    text = text.rstrip("\x1a\0")
    if (start := _HIERARCHY.search(text)) is None:
        raise LineError(1, "no HIERARCHY was found, so this is not BVH text in UTF-8")
    motion = _MOTION_LINE.search(text, start.end(), _LONGEST_REMEMBERED)
    read_header, header = (_remembered_header, text[: motion.end()]) if motion else (_header, text)
    nodes, num_columns, last_line = read_header(header, text.count("\n", 0, start.start()))
    lines = text.split("\n")
    body = [(n, x) for n, x in enumerate(lines[last_line:], last_line + 1) if x.strip()]
    frames = _setting(body, 0, "Frames", len(lines))
    frame_time = _setting(body, 1, "Frame Time", len(lines))
    if len(body) - 2 < frames:
        cause = f"the file is cut off after {len(body) - 2} of its {frames:.0f} frames"
        raise LineError(body[-1][0], cause)
    return _BvhText(nodes, int(frames), frame_time, _rows(body[2:], num_columns))


def _header(text: str, first_line: int) -> tuple[tuple[_Node, ...], int, int]:
    """Every tree up to MOTION, the number of channels, and the line that MOTION is on."""
    tokens = _Tokens(text.split("\n"), first_line)
    tokens.expect("HIERARCHY")
    nodes: list[_Node] = []
    num_columns, keyword = 0, tokens.expect("ROOT")
    while keyword == "ROOT":
        num_columns = _tree(tokens, nodes, num_columns)
        keyword = tokens.expect("MOTION", "ROOT")
    return tuple(nodes), num_columns, tokens.line


# All of an actor's files have the same header.
_remembered_header = functools.lru_cache(maxsize=64)(_header)


def _tree(tokens: _Tokens, nodes: list[_Node], num_columns: int) -> int:
    current = _open(tokens, nodes, -1, is_joint=True)
    while current >= 0:
        node, word = nodes[current], tokens.take()
        keyword, is_joint = word.upper(), node.name is not None
        if keyword == "OFFSET" and node.offset is None:
            node.offset = [tokens.number() for _ in range(3)]
        elif keyword == "CHANNELS" and is_joint and not node.channels:
            node.channels = _channels(tokens, num_columns)
            num_columns += len(node.channels)
        elif keyword in ("JOINT", "END") and is_joint:
            current = _open(tokens, nodes, current, is_joint=keyword == "JOINT")
        elif keyword == "}" and node.offset is not None:
            current = node.parent
        else:
            cause = "no OFFSET" if keyword == "}" else f"an unexpected {word[:40]!r}"
            raise tokens.fail(f"{node.name or 'an end site'} has {cause}")
    return num_columns


def _open(tokens: _Tokens, nodes: list[_Node], parent: int, *, is_joint: bool) -> int:
    if len(nodes) == MAX_NODES:
        raise tokens.fail(f"more than the limit of {MAX_NODES} joints and end sites")
    name = tokens.name()
    nodes.append(_Node(name if is_joint else None, parent))
    return len(nodes) - 1


def _channels(tokens: _Tokens, first_column: int) -> dict[str, int]:
    count = tokens.number()
    if count not in range(10):
        raise tokens.fail(f"a joint has 0 to 9 channels, not {count:g}")
    channels: dict[str, int] = {}
    for column in range(first_column, first_column + int(count)):
        word = tokens.take()
        if not _CHANNEL.fullmatch(word.lower()) or word.lower() in channels:
            raise tokens.fail(f"the channel {word[:40]!r} is unknown or repeated")
        channels[word.lower()] = column
    return channels


def _setting(body: Sequence[tuple[int, str]], index: int, label: str, last_line: int) -> float:
    if index >= len(body):
        raise LineError(last_line, f"the file is cut off before '{label}:'")
    line, text = body[index]
    name, _, value = text.partition(":")
    if name.lower().split() != label.lower().split():
        raise LineError(line, f"expected '{label}:', found {text.strip()[:40]!r}")
    number = _number(value.strip(), line)
    if not number > 1e-9:
        raise LineError(line, f"{label} must be above 0, got {value.strip()}")
    return number


def _rows(body: Sequence[tuple[int, str]], num_columns: int) -> np.ndarray:
    with contextlib.suppress(ValueError):
        rows = _table(text for _, text in body)
        if rows.shape[1] == num_columns and np.abs(rows).max() < LARGEST:
            return rows
    # Only this slower pass reads numbers such as ".5", and can say which line is wrong.
    return np.array([_row(line, text, num_columns) for line, text in body])


def _table(lines: Iterable[str]) -> np.ndarray:
    """Rows of numbers, by way of JSON: orjson parses them three times as fast as `np.loadtxt`."""
    data = "\n".join(map(str.strip, lines)).encode()
    if data.translate(None, b"0123456789+-.eE \t\n"):
        raise ValueError("not only numbers")
    data = data.translate(_SPACES_TO_COMMAS)
    while b",," in data:
        data = data.replace(b",,", b",")
    return np.array(orjson.loads(b"[[%b]]" % data.replace(b"\n", b"],[")), np.float64)


def _row(line: int, text: str, num_columns: int) -> list[float]:
    values = [_number(word, line) for word in text.split()]
    if len(values) != num_columns:
        raise LineError(line, f"{len(values)} values, but there are {num_columns} channels")
    return values


def _number(word: str, line: int) -> float:
    try:
        number = float(word)
    except ValueError:
        number = math.nan
    if not abs(number) < LARGEST:
        raise LineError(line, f"{word[:40]!r} is not a finite number below {LARGEST:g}")
    return number


# --- What a BVH file's channels mean, whoever produced it.

# `save` puts a sliding joint's rest offset on a still parent, named after it with this suffix.
ANCHOR_SUFFIX = "_mocax_offset"

_frame_rate = functools.lru_cache(maxsize=64)(frame_rate)


class _ChannelLayout(NamedTuple):
    """What a header says. Columns are (J, 3), with -1 where a joint has no such channel."""

    skeleton: Skeleton
    has_world_root: bool
    rotation_columns: np.ndarray
    position_columns: np.ndarray
    adds_to_offset: np.ndarray
    scale_columns: list[tuple[str | None, list[int]]]


def _without_anchors(text: _BvhText) -> tuple[_Node, ...]:
    """Merge each anchor that `save` wrote back into the sliding joint below it."""
    if not any(node.name and node.name.endswith(ANCHOR_SUFFIX) for node in text.nodes):
        return text.nodes
    nodes: list[_Node] = []
    new_index = {-1: -1}
    for index, node in enumerate(text.nodes):
        if _is_anchored(text, index):
            anchor = nodes.pop()
            node = _Node(
                node.name, anchor.parent, anchor.offset, node.channels, adds_to_offset=True
            )
        else:
            node = _Node(node.name, new_index[node.parent], node.offset, node.channels)
        new_index[index] = len(nodes)
        nodes.append(node)
    return tuple(nodes)


def _is_anchored(text: _BvhText, index: int) -> bool:
    """Whether the node's parent is its anchor, and no editor has since moved or extended that."""
    node, above = text.nodes[index], text.nodes[max(index - 1, 0)]
    return (
        above.name == f"{node.name}{ANCHOR_SUFFIX}"
        and [x for x in text.nodes if x.parent == index - 1] == [node]
        and node.offset == [0, 0, 0]
        and all(channel.endswith("rotation") for channel in above.channels)
        and not text.rows[:, list(above.channels.values())].any()
    )


def _refuse_scaling(rows: np.ndarray, layout: _ChannelLayout) -> None:
    """Scale channels are fine at 1. Producers disagree on what other values apply to."""
    for name, columns in layout.scale_columns:
        if not np.allclose(rows[:, columns], 1, atol=1e-4):
            raise ValueError(f"{name!r} has scale channels other than 1; export without them")


@functools.lru_cache(maxsize=64)
def _layout(nodes: tuple[_Node, ...]) -> _ChannelLayout:
    has_world_root = sum(node.parent < 0 for node in nodes) > 1
    if has_world_root:
        below = (dataclasses.replace(node, parent=node.parent + 1) for node in nodes)
        nodes = (_Node("", -1, [0.0] * 3), *below)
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
    return _ChannelLayout(
        skeleton,
        has_world_root,
        rotation_columns=_columns(joints, orders, "rotation"),
        position_columns=_columns(joints, ["xyz"] * len(joints), "position"),
        adds_to_offset=np.array([joint.adds_to_offset for joint in joints])[:, None],
        scale_columns=[(joint.name, x) for joint, x in zip(joints, scales, strict=True) if x],
    )


def _euler_order(joint: _Node) -> str:
    """The joint's rotation axes in file order, then those it lacks, which stay at zero."""
    axes = [channel[0] for channel in joint.channels if channel.endswith("rotation")]
    return "".join(dict.fromkeys([*axes, *"zyx"])).upper()


def _columns(joints: Sequence[_Node], axes: Sequence[str], kind: str) -> np.ndarray:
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


def _translations(rows: np.ndarray, layout: _ChannelLayout) -> tuple[np.ndarray, np.ndarray | None]:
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


# --- Writing BVH.
#
# Some readers, such as three.js, add position channels to a joint's OFFSET. Others, such as
# Blender, replace it with them. Both agree where OFFSET is zero, so only such joints get position
# channels.


class _HeaderBlock(NamedTuple):
    """A ROOT, JOINT or End Site of the file. `channels` maps each name to its (F,) values."""

    title: str
    offset: np.ndarray
    channels: dict[str, np.ndarray]


def write_bvh(clip: MotionArrays, file: BinaryIO) -> None:
    clip = as_euler_clip(clip)
    assert clip.skeleton is not None and clip.fps is not None
    _check_joint_names(clip.skeleton)
    depths, blocks = zip(*_blocks(clip, clip.skeleton), strict=True)
    if len(blocks) > MAX_NODES:
        raise ValueError(f"the rig has more than the limit of {MAX_NODES} joints and end sites")
    decimals = _decimals(blocks)
    lines = [*_hierarchy(depths, blocks, decimals), "MOTION", f"Frames: {clip.frame_count}"]
    lines.append(f"Frame Time: {np.format_float_positional(1 / clip.fps)}\n")
    rows = np.column_stack([column for block in blocks for column in block.channels.values()])
    file.write("\n".join(lines).encode())
    np.savetxt(file, rows, fmt=f"%.{decimals}f")


def _check_joint_names(rig: Skeleton) -> None:
    for name in rig.joint_names:
        if name != " ".join(name.split()) or {"{", "}"} & {*name}:
            raise ValueError(
                f"BVH cannot hold the braces or the spacing of the joint name {name!r}; "
                "rename it with skeleton.replace(joint_names=)"
            )


def _blocks(clip: MotionArrays, rig: Skeleton) -> Iterator[tuple[int, _HeaderBlock]]:
    """The file's blocks in order, each with its depth."""
    assert rig.euler_orders is not None
    offsets, translations = bones_of(clip)
    offsets[0] = 0
    degrees = np.degrees(np.asarray(clip.joint_rot))
    parents, bones, depth_below = parents_of_nodes(rig), rig.node_bones, {-1: 0}
    for node in depth_first(parents):
        bone, depth = bones[node], depth_below[parents[node]]
        if bone >= rig.num_joints:
            blocks = [_HeaderBlock("End Site", offsets[bone], {})]
        else:
            title = f"{'JOINT' if bone else 'ROOT'} {rig.joint_names[bone]}"
            angles = _named_columns(rig.euler_orders[bone], "rotation", degrees[:, bone])
            joint = _HeaderBlock(title, offsets[bone], angles)
            blocks = _translated(joint, translations[bone]) if bone in translations else [joint]
        yield from enumerate(blocks, depth)
        depth_below[node] = depth + len(blocks)


def _translated(joint: _HeaderBlock, translations: np.ndarray) -> list[_HeaderBlock]:
    """The joint with position channels and a zero offset, below an anchor that holds its own.

    Without the anchor the motion would be the same, but the rest pose would collapse at the joint.
    """
    slides = _named_columns("XYZ", "position", translations - joint.offset)
    sliding = _HeaderBlock(joint.title, np.zeros(3), slides | joint.channels)
    if not joint.offset.any():
        return [sliding]
    # Not every reader accepts a joint without channels.
    still = {channel: np.zeros(len(translations)) for channel in joint.channels}
    return [_HeaderBlock(joint.title + ANCHOR_SUFFIX, joint.offset, still), sliding]


def _named_columns(axes: str, kind: str, values: np.ndarray) -> dict[str, np.ndarray]:
    return {axis + kind: column for axis, column in zip(axes, values.T, strict=True)}


def _decimals(blocks: Sequence[_HeaderBlock]) -> int:
    """Enough for float32, whether the unit is the millimetre or the kilometre."""
    longest = float(np.abs([block.offset for block in blocks]).max()) or 1
    return min(max(6, 7 - math.floor(math.log10(longest))), 20)


def _hierarchy(
    depths: Sequence[int], blocks: Sequence[_HeaderBlock], decimals: int
) -> Iterator[str]:
    yield "HIERARCHY"
    for depth, next_depth, block in zip(depths, [*depths[1:], 0], blocks, strict=True):
        offset = " ".join(f"{x:.{decimals}f}" for x in block.offset)
        lines = [block.title, "{", f"\tOFFSET {offset}"]
        if block.channels:
            lines.append(f"\tCHANNELS {len(block.channels)} {' '.join(block.channels)}")
        yield from ("\t" * depth + line for line in lines)
        yield from ("\t" * closed + "}" for closed in range(depth, next_depth - 1, -1))
