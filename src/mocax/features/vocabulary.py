"""The streams that can be packed."""

from collections.abc import Iterable
from typing import NamedTuple

from mocax.base.checks import check_choice


class Stream(NamedTuple):
    """`space` is what it has one row for, and `width` is None if the representation decides."""

    space: str
    width: int | None
    block: str


def _of_points(space: str) -> dict[str, Stream]:
    blocks = {
        "pos": "positions",
        "vel": "velocities",
        "acc": "accelerations",
        "bone": "bones",
        "bone_vel": "bone_velocities",
    }
    return {f"{space}_{kind}": Stream(space, 3, f"{space}_{x}") for kind, x in blocks.items()}


VOCABULARY = {
    "root_pos": Stream("root", 3, "root_pos"),
    "joint_rot": Stream("joint", None, "joint_rotations"),
    "joint_trans": Stream("joint", 3, "joint_translations"),
    **_of_points("joint"),
    **_of_points("node"),
    "foot_contact": Stream("foot", 1, "foot_contacts"),
    "root_turn": Stream("root", 1, "root_turn"),
    "root_vel": Stream("root", 2, "root_velocity"),
    "root_height": Stream("root", 1, "root_height"),
    "facing_pos": Stream("joint", 3, "facing_positions"),
    "facing_rot": Stream("joint", 6, "facing_rotations"),
    "facing_vel": Stream("joint", 3, "facing_velocities"),
}
DEFAULT_STREAMS = ("root_pos", "joint_rot")


def check_streams(streams: Iterable[str]) -> tuple[str, ...]:
    names = (streams,) if isinstance(streams, str) else tuple(streams)
    for name in names:
        check_choice("each of streams", name, VOCABULARY)
    if not names or len(set(names)) < len(names):
        raise ValueError(f"streams must name at least one stream, and none twice; got {names}")
    return names


def in_space(streams: Iterable[str], *spaces: str) -> list[str]:
    return [name for name in streams if VOCABULARY[name].space in spaces]


def vertex_space(streams: tuple[str, ...]) -> str:
    """ "joint" or "node": what the vertices of one tensor are."""
    joints, nodes = in_space(streams, "joint"), in_space(streams, "node")
    if joints and nodes:
        raise ValueError(
            f"cannot combine {nodes} with {joints}: nodes include the end sites, so their "
            "vertices differ; pack them separately"
        )
    return "node" if nodes else "joint"
