"""`mocax.save`: writing BVH."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mocax.io.atomic import atomic_write
from mocax.io.bvh import adds_to_offsets
from mocax.io.bvh_syntax import MAX_NODES
from mocax.motion.arrays import MotionArrays
from mocax.motion.export import as_euler_clip
from mocax.rig.tree import depth_first
from mocax.skeleton.nodes import node_parents
from mocax.skeleton.skeleton import Skeleton

_POSITION = ["Xposition", "Yposition", "Zposition"]


def save(clip: MotionArrays, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write the real frames of a clip with rotations, a skeleton and `fps` as a BVH file.

    The file appears whole or not at all, and replaces another only with `overwrite=True`.
    BVH lists joints depth first; `load(path, skeleton=clip.skeleton)` restores any other order.
    """
    if Path(path).suffix.lower() != ".bvh":
        raise ValueError(f"save writes BVH, so the path must end in .bvh; got {path}")
    clip = as_euler_clip(clip, "save")
    assert clip.skeleton is not None and clip.fps is not None
    _check_writable(clip, clip.skeleton)
    rig, translations = _bones(clip, clip.skeleton)
    decimals = _decimals(rig)
    lines = [*_hierarchy(rig, set(translations), decimals), "MOTION", f"Frames: {clip.frame_count}"]
    lines.append(f"Frame Time: {np.format_float_positional(1 / clip.fps)}\n")
    degrees = np.degrees(np.asarray(clip.joint_rot))
    tracks = ((translations.get(joint), degrees[:, joint]) for joint in _file_order(rig))
    rows = np.hstack([track for pair in tracks for track in pair if track is not None])
    with atomic_write(Path(path), overwrite=overwrite) as file:
        file.write("\n".join(lines).encode())
        np.savetxt(file, rows, fmt=f"%.{decimals}f")


def _check_writable(clip: MotionArrays, rig: Skeleton) -> None:
    for name in rig.joint_names:
        if name != " ".join(name.split()) or {"{", "}"} & {*name}:
            raise ValueError(
                f"BVH cannot hold the braces or the spacing of the joint name {name!r}; "
                "rename it with skeleton.replace(joint_names=)"
            )
    if rig.num_nodes > MAX_NODES:
        raise ValueError(f"the rig has more than the limit of {MAX_NODES} joints and end sites")
    for name in clip.streams.keys() & {"root_pos", "joint_trans"}:
        if len(bad := np.argwhere(~np.isfinite(clip.streams[name]))):
            raise ValueError(f"{name} holds NaN or infinity in frame {bad[0, 0]}")


def _bones(clip: MotionArrays, rig: Skeleton) -> tuple[Skeleton, dict[int, np.ndarray]]:
    """The offsets to write, and the track of each joint that needs position channels."""
    path = {0: np.asarray(clip.root_pos)}
    offsets = np.array(rig.bone_offsets[: rig.num_joints], np.float64)
    if clip.joint_trans is None:
        return rig, path
    tracks = np.asarray(clip.joint_trans)
    moves = np.ptp(tracks, axis=0).any(axis=-1)
    # A reader would take tiny translations beside long offsets for additions to them.
    is_misleading = adds_to_offsets(tracks[:, 1:], (offsets * moves[:, None])[1:])
    offsets[1:] = np.where(moves[:, None] & ~is_misleading, offsets, tracks.mean(axis=0))[1:]
    return rig.replace(offsets=offsets), {
        int(j): tracks[:, j] for j in np.flatnonzero(moves)
    } | path


def _decimals(rig: Skeleton) -> int:
    """Enough for float32, whether the unit is the millimetre or the kilometre."""
    longest = float(np.abs(rig.bone_offsets[1:]).max(initial=0)) or 1
    return min(max(6, 7 - math.floor(math.log10(longest))), 20)


def _file_order(rig: Skeleton) -> list[int]:
    bones = np.array(rig.node_bones)[depth_first(node_parents(rig))]
    return bones[bones < rig.num_joints].tolist()


def _hierarchy(rig: Skeleton, translated: set[int], decimals: int) -> Iterator[str]:
    parents, bones, offsets = node_parents(rig), rig.node_bones, rig.bone_offsets
    yield "HIERARCHY"
    open_nodes: list[int] = []
    for node in depth_first(parents):
        while open_nodes and open_nodes[-1] != parents[node]:
            open_nodes.pop()
            yield "\t" * len(open_nodes) + "}"
        offset = " ".join(f"{x:.{decimals}f}" for x in offsets[bones[node]])
        title, *channels = _declaration(rig, bones[node], bones[node] in translated)
        block = [title, "{", f"\tOFFSET {offset}", *channels]
        yield from ("\t" * len(open_nodes) + line for line in block)
        open_nodes.append(node)
    yield from ("\t" * depth + "}" for depth in reversed(range(len(open_nodes))))


def _declaration(rig: Skeleton, bone: int, is_translated: bool) -> list[str]:
    """A node's title, and its channels if it is a joint."""
    if bone >= rig.num_joints:
        return ["End Site"]
    assert rig.euler_orders is not None
    channels = _POSITION * is_translated + [f"{axis}rotation" for axis in rig.euler_orders[bone]]
    title = f"{'JOINT' if bone else 'ROOT'} {rig.joint_names[bone]}"
    return [title, f"\tCHANNELS {len(channels)} {' '.join(channels)}"]
