"""Writing BVH.

Some readers, such as three.js, add position channels to a joint's OFFSET. Others, such as Blender,
replace it with them. Both agree where OFFSET is zero, so only such joints get position channels.
"""

import math
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from mocax.io.bvh import ANCHOR_SUFFIX
from mocax.io.export import as_euler_clip, bones_of
from mocax.io.recording import MAX_NODES
from mocax.motion.arrays import MotionArrays
from mocax.skeleton.nodes import node_parents
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import depth_first


class _Block(NamedTuple):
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


def _blocks(clip: MotionArrays, rig: Skeleton) -> Iterator[tuple[int, _Block]]:
    """The file's blocks in order, each with its depth."""
    assert rig.euler_orders is not None
    offsets, translations = bones_of(clip)
    offsets[0] = 0
    degrees = np.degrees(np.asarray(clip.joint_rot))
    parents, bones, depth_below = node_parents(rig), rig.node_bones, {-1: 0}
    for node in depth_first(parents):
        bone, depth = bones[node], depth_below[parents[node]]
        if bone >= rig.num_joints:
            blocks = [_Block("End Site", offsets[bone], {})]
        else:
            title = f"{'JOINT' if bone else 'ROOT'} {rig.joint_names[bone]}"
            angles = _channels(rig.euler_orders[bone], "rotation", degrees[:, bone])
            joint = _Block(title, offsets[bone], angles)
            blocks = _translated(joint, translations[bone]) if bone in translations else [joint]
        yield from enumerate(blocks, depth)
        depth_below[node] = depth + len(blocks)


def _translated(joint: _Block, translations: np.ndarray) -> list[_Block]:
    """The joint with position channels and a zero offset, below an anchor that holds its own.

    Without the anchor the motion would be the same, but the rest pose would collapse at the joint.
    """
    slides = _channels("XYZ", "position", translations - joint.offset)
    sliding = _Block(joint.title, np.zeros(3), slides | joint.channels)
    if not joint.offset.any():
        return [sliding]
    # Not every reader accepts a joint without channels.
    still = {channel: np.zeros(len(translations)) for channel in joint.channels}
    return [_Block(joint.title + ANCHOR_SUFFIX, joint.offset, still), sliding]


def _channels(axes: str, kind: str, values: np.ndarray) -> dict[str, np.ndarray]:
    return {axis + kind: column for axis, column in zip(axes, values.T, strict=True)}


def _decimals(blocks: Sequence[_Block]) -> int:
    """Enough for float32, whether the unit is the millimetre or the kilometre."""
    longest = float(np.abs([block.offset for block in blocks]).max()) or 1
    return min(max(6, 7 - math.floor(math.log10(longest))), 20)


def _hierarchy(depths: Sequence[int], blocks: Sequence[_Block], decimals: int) -> Iterator[str]:
    yield "HIERARCHY"
    for depth, next_depth, block in zip(depths, [*depths[1:], 0], blocks, strict=True):
        offset = " ".join(f"{x:.{decimals}f}" for x in block.offset)
        lines = [block.title, "{", f"\tOFFSET {offset}"]
        if block.channels:
            lines.append(f"\tCHANNELS {len(block.channels)} {' '.join(block.channels)}")
        yield from ("\t" * depth + line for line in lines)
        yield from ("\t" * closed + "}" for closed in range(depth, next_depth - 1, -1))
