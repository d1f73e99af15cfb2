"""The streams that can be packed."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from mocax.base.checks import check_choice
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import CONFIDENCE, KINDS, Track

_TRACK = "track:"


class Stream(NamedTuple):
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
Table = dict[str, Stream]


def _of_points(space: str) -> dict[str, Stream]:
    blocks = {
        "pos": "positions",
        "vel": "velocities",
        "acc": "accelerations",
        "bone": "bones",
        "bone_vel": "bone_velocities",
    }
    return {f"{space}_{kind}": Stream(space, 3, f"{space}_{x}") for kind, x in blocks.items()}


# The blocks of HumanML3D's 263 numbers, in order. The name "humanml3d" stands for all of them.
HUMANML3D = {
    f"humanml3d_{name}": Stream("root", math.prod(shape), f"humanml3d_{name}", shape)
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
    "root_pos": Stream("root", 3, "root_pos"),
    "joint_rot": Stream("joint", None, "joint_rotations"),
    "joint_trans": Stream("joint", 3, "joint_translations"),
    **_of_points("joint"),
    **_of_points("node"),
    "foot_contact": Stream("foot", 1, "foot_contacts", ()),
    CONFIDENCE: Stream("joint", 1, CONFIDENCE, ()),
    "root_turn": Stream("root", 1, "root_turn"),
    "root_vel": Stream("root", 2, "root_velocity"),
    "root_height": Stream("root", 1, "root_height"),
    "facing_pos": Stream("joint", 3, "facing_positions"),
    "facing_rot": Stream("joint", 6, "facing_rotations"),
    "facing_vel": Stream("joint", 3, "facing_velocities"),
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


def stream_table(streams: Iterable[str], clip: MotionArrays | None = None) -> Table:
    """How to pack each of `streams`. A track's shape is read from `clip`, which may be a batch."""
    table = {x: VOCABULARY.get(x) or _of_track(x, clip) for x in check_streams(streams)}
    if clip is not None and clip.dims == 2:
        table = {name: _in_image(name, stream, clip) for name, stream in table.items()}
    if CONFIDENCE in table and in_space(table, "node"):
        table[CONFIDENCE] = table[CONFIDENCE]._replace(space="node")
    vertex_space(table)
    return table


def _in_image(name: str, stream: Stream, clip: MotionArrays) -> Stream:
    if name in _OF_COORDINATES:
        return stream._replace(width=2)
    if name != CONFIDENCE and not track_name(name):
        resolve.require_dims(clip, 3, f"the stream {name!r}")
    return stream


def _of_track(stream: str, clip: MotionArrays | None) -> Stream:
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
    return Stream(rows or "root", math.prod(shape), stream, shape)


def in_space(table: Table, *spaces: str) -> list[str]:
    return [name for name, stream in table.items() if stream.space in spaces]


def vertex_space(table: Table) -> str:
    """What the vertices of one tensor are: "joint" or "node"."""
    joints, nodes = in_space(table, "joint"), in_space(table, "node")
    if joints and nodes:
        raise ValueError(
            f"cannot combine {nodes} with {joints}: nodes include the end sites, so their "
            "vertices differ; pack them separately"
        )
    return "node" if nodes else "joint"
