"""Reading and writing BVH."""

import codecs
import contextlib
import functools
import io
import itertools
import math
import re
import struct
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import orjson

from mocax.io.errors import LineError
from mocax.io.export import as_euler_clip, bones_of, in_float64
from mocax.io.recording import MAX_NODES, Recording, Request, frame_rate, rescaled, usual_unit
from mocax.io.scene_graph import LARGEST
from mocax.io.standing import standing_at_zero
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.rigging.infer import skeleton_of_nodes
from mocax.skeleton.lookups import metres_in
from mocax.skeleton.skeleton import Skeleton, parents_of_nodes
from mocax.skeleton.tree import depth_first


def read_bvh(path: Path, request: Request) -> Recording:
    text = _parse(request.bytes_of(path))
    if len(text.rows) > text.declared_frames:
        message = f"{path} declares {text.declared_frames} frames; read all {len(text.rows)} rows"
        warnings.warn(message, stacklevel=5)
    nodes, offsets = _without_anchors(text)
    layout = _layout(nodes)
    _refuse_scaling(text.rows, layout)
    skeleton = _with_bones(layout, offsets)
    root_pos, translations = _translations(text.rows, layout, np.asarray(skeleton.offsets))
    angles = _values(text.rows, layout.rotation_columns)
    # The product that `np.radians` gives, in a fraction of its time.
    angles *= np.pi / 180
    clip = MotionArrays(
        root_pos=root_pos,
        joint_rot=angles,
        joint_trans=translations,
        skeleton=skeleton,
        representation="euler",
        fps=frame_rate(text.frame_time),
    )
    return Recording(clip, layout.has_world_root)


def starts_as_bvh(path: Path) -> bool:
    """Whether a file is BVH text, going by its first MiB, which leaves room for any title."""
    with path.open("rb") as file:
        return _HIERARCHY.search(_decoded(_normalised(file.read(2**20)))) is not None


# --- Parsing BVH text into what it literally says. Errors name the line and the cause.

_CHANNELS = {axis + kind for axis in "xyz" for kind in ("position", "rotation", "scale")}
_COMMA_IN_FRAME_TIME = re.compile(rb"Time\s*:\s*0,\d", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(rb"(?<=\d),(?=\d)")
_HIERARCHY = re.compile(r"^[^\S\n]*HIERARCHY\b", re.IGNORECASE | re.MULTILINE)
_END_OF_HEADER = re.compile(rb"MOTION\s*?\n(?=\s*Frames)")
# A header with a thousand joints is shorter. A longer one is not kept in memory.
_LONGEST_REMEMBERED = 2**18
# This many numbers are parsed at a time, so that their copies stay in the processor's cache.
_BLOCK_NUMBERS = 2**14

# A line that is not blank, after its number.
_Line = tuple[int, bytes]


class _Node(NamedTuple):
    """A joint, or with no `name` an end site. All the actors of one rig have equal nodes.

    Attributes:
        channels: Names like "xrotation", for the columns from `first_column` on.
        adds_to_offset: Whether the position channels are known to add to the offset.
    """

    name: str | None
    parent: int
    channels: tuple[str, ...] = ()
    first_column: int = 0
    adds_to_offset: bool = False

    def columns(self, kind: str = "") -> dict[str, int]:
        """The column of each channel whose name ends in `kind`."""
        numbered = enumerate(self.channels, self.first_column)
        return {name: column for column, name in numbered if name.endswith(kind)}


class _Header(NamedTuple):
    """The nodes in file order, with their (N, 3) offsets. Each ROOT has the parent -1."""

    nodes: tuple[_Node, ...]
    offsets: np.ndarray
    num_columns: int
    last_line: int


class _BvhText(NamedTuple):
    header: _Header
    declared_frames: int
    frame_time: float
    rows: np.ndarray


class _HeaderParser:
    """Reads the words and braces of the header, wherever its lines happen to break."""

    def __init__(self, text: str) -> None:
        if (start := _HIERARCHY.search(text)) is None:
            raise LineError(1, "no HIERARCHY was found, so this is not BVH text in UTF-8")
        self._line = text.count("\n", 0, start.start())
        self._words = self._scan(text[start.start() :])
        self._nodes: list[_Node] = []
        self._offsets: dict[int, list[float]] = {}
        self._num_columns = 0

    def header(self) -> _Header:
        """Every tree up to MOTION."""
        self._expect("HIERARCHY")
        keyword = self._expect("ROOT")
        while keyword == "ROOT":
            self._tree()
            keyword = self._expect("MOTION", "ROOT")
        offsets = np.array([self._offsets[node] for node in range(len(self._nodes))])
        return _Header(tuple(self._nodes), offsets, self._num_columns, self._line)

    def _scan(self, text: str) -> Iterator[str]:
        for line in text.replace("{", " { ").replace("}", " } ").split("\n"):
            self._line += 1
            yield from line.split()
        raise self._error("the file is cut off before its motion")

    def _error(self, cause: str) -> LineError:
        return LineError(self._line, cause)

    def _expect(self, *keywords: str) -> str:
        if (word := next(self._words)).upper() not in keywords:
            raise self._error(f"expected {' or '.join(keywords)}, found {word[:40]!r}")
        return word.upper()

    def _tree(self) -> None:
        current = self._open(-1, is_joint=True)
        while current >= 0:
            node, word = self._nodes[current], next(self._words)
            keyword, is_joint = word.upper(), node.name is not None
            if keyword == "OFFSET" and current not in self._offsets:
                words = itertools.islice(self._words, 3)
                self._offsets[current] = [_number(x, self._line) for x in words]
            elif keyword == "CHANNELS" and is_joint and not node.channels:
                channels = self._channels()
                self._nodes[current] = _Node(node.name, node.parent, channels, self._num_columns)
                self._num_columns += len(channels)
            elif keyword in ("JOINT", "END") and is_joint:
                current = self._open(current, is_joint=keyword == "JOINT")
            elif keyword == "}" and current in self._offsets:
                current = node.parent
            else:
                cause = "no OFFSET" if keyword == "}" else f"an unexpected {word[:40]!r}"
                raise self._error(f"{node.name or 'an end site'} has {cause}")

    def _open(self, parent: int, *, is_joint: bool) -> int:
        """Add a node, whose name is the words on this line up to the opening brace."""
        if len(self._nodes) == MAX_NODES:
            raise self._error(f"more than the limit of {MAX_NODES} joints and end sites")
        line, words = self._line, []
        while (word := next(self._words)) != "{":
            if self._line != line:
                raise self._error(f"expected {{, found {word[:40]!r}")
            words.append(word)
        self._nodes.append(_Node(" ".join(words) if is_joint else None, parent))
        return len(self._nodes) - 1

    def _channels(self) -> tuple[str, ...]:
        count = _number(next(self._words), self._line)
        if count not in range(10):
            raise self._error(f"a joint has 0 to 9 channels, not {count:g}")
        channels: list[str] = []
        for word in itertools.islice(self._words, int(count)):
            if (channel := word.lower()) not in _CHANNELS or channel in channels:
                raise self._error(f"the channel {word[:40]!r} is unknown or repeated")
            channels.append(channel)
        return tuple(channels)


def _parse(data: bytes) -> _BvhText:
    data = _normalised(data)
    end = _END_OF_HEADER.search(data, 0, _LONGEST_REMEMBERED)
    header = _remembered_header(data[: end.end()]) if end else _header(data)
    lines = map(bytes.strip, itertools.islice(io.BytesIO(data), header.last_line, None))
    body = [
        (number, line)
        for number, line in enumerate(lines, header.last_line + 1)
        if line and (line.isascii() or _decoded(line).strip())
    ]
    frames, frame_time = _setting(body, 0, "Frames", data), _setting(body, 1, "Frame Time", data)
    if len(body) - 2 < frames:
        cause = f"the file is cut off after {len(body) - 2} of its {frames:.0f} frames"
        raise LineError(body[-1][0], cause)
    return _BvhText(header, int(frames), frame_time, _rows(body[2:], header.num_columns))


def _normalised(data: bytes) -> bytes:
    """The text with plain line ends and decimal points. Its rows are never decoded as a whole."""
    # DOS tools end a file with Ctrl-Z, and some writers pad it with zeros.
    data = data.removeprefix(codecs.BOM_UTF8).rstrip(b"\x1a\0")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"," in data and _COMMA_IN_FRAME_TIME.search(data):
        # An exporter followed its user's locale, and 0,0333 can only be a decimal.
        data = b"".join(_DECIMAL_COMMA.sub(b".", line) for line in io.BytesIO(data))
    return data


def _decoded(data: bytes) -> str:
    return data.decode("utf-8", "backslashreplace")


def _header(data: bytes) -> _Header:
    return _HeaderParser(_decoded(data)).header()


# All of an actor's files have the same header.
_remembered_header = functools.lru_cache(maxsize=64)(_header)


def _setting(body: Sequence[_Line], index: int, label: str, data: bytes) -> float:
    if index >= len(body):
        raise LineError(data.count(b"\n") + 1, f"the file is cut off before '{label}:'")
    line, text = body[index][0], _decoded(body[index][1])
    name, _, value = text.partition(":")
    if name.lower().split() != label.lower().split():
        raise LineError(line, f"expected '{label}:', found {text.strip()[:40]!r}")
    number = _number(value.strip(), line)
    if not number > 1e-9:
        raise LineError(line, f"{label} must be above 0, got {value.strip()}")
    return number


def _rows(body: Sequence[_Line], num_columns: int) -> np.ndarray:
    # It grows with the rows that prove whole, since a damaged header may promise any size.
    numbers, step = bytearray(), _BLOCK_NUMBERS // (num_columns + 1) + 1
    for start in range(0, len(body), step):
        numbers += _block(body[start : start + step], num_columns).data
    return np.frombuffer(numbers).reshape(len(body), num_columns)


def _block(lines: Sequence[_Line], num_columns: int) -> np.ndarray:
    with contextlib.suppress(ValueError, struct.error):
        numbers = _by_json(b"\n".join([text for _, text in lines]), num_columns)
        if np.abs(numbers).max() < LARGEST:
            return numbers
    # Only this slower pass reads numbers such as ".5", and can say which line is wrong.
    return np.array([_row(line, _decoded(text), num_columns) for line, text in lines])


def _by_json(rows: bytes, num_columns: int) -> np.ndarray:
    """The numbers of stripped lines. orjson parses them in two thirds of `np.loadtxt`'s time."""
    # `struct` refuses every other value of JSON, but would take true and false for numbers.
    if any(sign in rows for sign in b",tf"):
        raise ValueError("not only numbers")
    text = np.frombuffer(bytearray(rows.replace(b"\t", b" ")), np.uint8)
    is_space = text == ord(" ")
    # The last space before each number becomes a comma.
    text[:-1] += (is_space[:-1] > is_space[1:]) * np.uint8(ord(",") - ord(" "))
    pack = struct.Struct(f"{num_columns}d").pack
    lines = io.BytesIO(text.data)
    return np.frombuffer(b"".join([pack(*orjson.loads(b"[%b]" % line)) for line in lines]))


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


class _ChannelLayout(NamedTuple):
    """What the nodes say. Columns are (J, 3), with -1 where a joint has no such channel.

    Attributes:
        skeleton: With no bones.
        is_joint: For each node, and before them for the world if that is the root.
    """

    skeleton: Skeleton
    is_joint: np.ndarray
    has_world_root: bool
    rotation_columns: np.ndarray
    position_columns: np.ndarray
    adds_to_offset: np.ndarray
    scale_columns: list[tuple[str | None, list[int]]]


def _without_anchors(text: _BvhText) -> tuple[tuple[_Node, ...], np.ndarray]:
    """The nodes and offsets, with each anchor that `save` wrote merged into the joint below it."""
    given, offsets = text.header.nodes, text.header.offsets
    if not any(node.name and node.name.endswith(ANCHOR_SUFFIX) for node in given):
        return given, offsets
    nodes: list[_Node] = []
    new_index, kept = {-1: -1}, []
    for index, node in enumerate(given):
        if _is_anchored(text, index):
            nodes[-1] = node._replace(parent=nodes[-1].parent, adds_to_offset=True)
        else:
            nodes.append(node._replace(parent=new_index[node.parent]))
            kept.append(index)
        new_index[index] = len(nodes) - 1
    return tuple(nodes), offsets[kept]


def _is_anchored(text: _BvhText, index: int) -> bool:
    """Whether the node's parent is its anchor, and no editor has since moved or extended that."""
    nodes = text.header.nodes
    node, above = nodes[index], nodes[max(index - 1, 0)]
    return (
        above.name == f"{node.name}{ANCHOR_SUFFIX}"
        and [x for x in nodes if x.parent == index - 1] == [node]
        and not text.header.offsets[index].any()
        and all(channel.endswith("rotation") for channel in above.channels)
        and not text.rows[:, list(above.columns().values())].any()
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
        nodes = (_Node("", -1), *(node._replace(parent=node.parent + 1) for node in nodes))
    is_joint = np.array([node.name is not None for node in nodes])
    joints = [node for node in nodes if node.name is not None]
    orders, rotations, positions = zip(*(_places(x.channels) for x in joints), strict=True)
    skeleton = skeleton_of_nodes(
        None,
        [node.parent for node in nodes],
        np.where(is_joint, np.cumsum(is_joint) - 1, -1).tolist(),
        joint_names=[joint.name for joint in joints],
        euler_orders=orders,
    )
    places = np.array([rotations, positions])
    columns = np.where(places < 0, -1, places + [[joint.first_column] for joint in joints])
    return _ChannelLayout(
        skeleton,
        is_joint,
        has_world_root,
        rotation_columns=columns[0],
        position_columns=columns[1],
        adds_to_offset=np.array([joint.adds_to_offset for joint in joints])[:, None],
        scale_columns=[(x.name, [*own.values()]) for x in joints if (own := x.columns("scale"))],
    )


@functools.lru_cache(maxsize=64)
def _places(channels: tuple[str, ...]) -> tuple[str, list[int], list[int]]:
    """A joint's Euler order, and where its angles and positions are among its channels, or -1.

    The order has the rotation axes as in the file, then those it lacks, which stay at zero.
    """
    axes = [channel[0] for channel in channels if channel.endswith("rotation")]
    order, place = "".join(dict.fromkeys([*axes, *"zyx"])), {x: i for i, x in enumerate(channels)}
    rotations = [place.get(f"{axis}rotation", -1) for axis in order]
    return order.upper(), rotations, [place.get(f"{axis}position", -1) for axis in "xyz"]


def _with_bones(layout: _ChannelLayout, offsets: np.ndarray) -> Skeleton:
    if layout.has_world_root:
        offsets = np.vstack([np.zeros(3), offsets])
    return layout.skeleton._unchecked_replace(
        offsets=offsets[layout.is_joint], end_site_offsets=offsets[~layout.is_joint]
    )


def _values(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The (F, J, 3) values in `columns`, and zero where a channel is absent."""
    # In memory the frames come last, as the conversion of rotations wants them.
    values = rows.T[columns.T]
    values[columns.T < 0] = 0
    return values.T


def _translations(
    rows: np.ndarray, layout: _ChannelLayout, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """The root's path, and every joint's translation unless the root alone has position channels.

    Position channels replace OFFSET, unless most are about zero beside it: then they add.
    """
    slides = layout.has_world_root or layout.position_columns[1:].max(initial=-1) >= 0
    joints = slice(None if slides else 1)
    offsets, columns = offsets[joints], layout.position_columns[joints]
    replaces, values = (columns >= 0) & ~layout.adds_to_offset[joints], _values(rows, columns)
    if slides and _look_added(values[:, 1:], (offsets * replaces)[1:]):
        values += offsets
    else:
        values += offsets * ~replaces
    return values[:, 0], values if slides else None


def _look_added(channels: np.ndarray, offsets: np.ndarray) -> np.bool_:
    """Whether most (F, J, 3) position channels are about zero beside their real offsets."""
    typical = np.sqrt(np.einsum("fjc,fjc->fj", channels, channels)).mean(axis=0)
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


def write_bvh(clip: MotionArrays, file: BinaryIO, *, unit: str | float | None = None) -> None:
    """`unit` is the one that the file gets. By default it keeps the clip's."""
    clip = in_float64(clip)
    if unit is not None:
        clip = rescaled(
            clip, _own_unit(resolve.bones(clip.skeleton, "save")) / metres_in(unit, "unit")
        )
    clip = as_euler_clip(standing_at_zero(clip))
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


def _own_unit(rig: Skeleton) -> float:
    if (metres := usual_unit(rig)) is None:
        raise ValueError(
            "unit= converts the file to that unit, but the body's size does not show which unit "
            "the clip has; leave it out, or scale the clip yourself"
        )
    return metres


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
