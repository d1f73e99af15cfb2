"""A script that samples one take of an FBX file with ufbx, and exits.

ufbx 0.0.5 frees objects that are still in use, so reading a list twice can crash. It therefore
gets a process of its own, which imports little, frees nothing and never shuts Python down.

Standard input is a line of JSON, and then the file. Standard output is a line of JSON, and then
for each node and frame ten float64 values: translation, rotation (x, y, z, w) and scale. The first
frame is the pose in which the file was saved.
"""

import array
import gc
import itertools
import json
import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import ufbx

T = TypeVar("T")

_KEPT: list[object] = []
# How many poses of two takes are compared, to tell whether they hold the same motion.
_POSES_COMPARED = 8


class Interval(NamedTuple):
    """A stretch of time, in seconds."""

    start: float
    end: float

    def overlap(self, other: "Interval") -> "Interval | None":
        start, end = max(self.start, other.start), min(self.end, other.end)
        return Interval(start, end) if start < end else None


class AnimationStack(NamedTuple):
    """An animation stack, and those of its curves that have keys and move the skeleton."""

    name: str
    anim: Any
    declared: Interval
    curves: list[Any]


def keep(value: T) -> T:
    _KEPT.append(value)
    return value


def listed(native_list: Any) -> list[Any]:
    return keep(list(keep(native_list)))


def main() -> None:
    gc.disable()
    request, out = json.loads(sys.stdin.buffer.readline()), sys.stdout.buffer
    try:
        header, samples = sample(open_scene(sys.stdin.buffer.read()), request)
    except ValueError as error:
        header, samples = {"error": str(error)}, array.array("d")
    out.write(json.dumps(header).encode() + b"\n")
    out.write(samples)
    out.flush()
    os._exit(0)


def sample(scene: Any, request: dict[str, Any]) -> tuple[dict[str, Any], "array.array[float]"]:
    nodes, described = skeleton_nodes(scene, request["max_nodes"])
    takes = animated_takes(scene, {node.element_id for node in nodes})
    header = {"nodes": described, "takes": [x.name for x in takes], "skin": skin(scene, nodes)}
    if not takes and request["take"] is None and not request["needs_motion"]:
        fps = frame_rate(keep(scene.settings), [])
        return header | {"fps": fps}, poses(None, nodes, [None, None])
    take = choose_take(takes, request["take"])
    fps = frame_rate(keep(scene.settings), take.curves)
    start, end = span_to_load(take, takes, nodes)
    count = int((end - start) * fps + 0.01) + 1
    if count * len(nodes) > request["max_samples"]:
        raise ValueError(
            f"{count:,} frames of {len(nodes)} nodes are more than the limit of "
            f"{request['max_samples']:,} poses"
        )
    times = [None, *(start + frame / fps for frame in range(count))]
    return header | {"fps": fps}, poses(take.anim, nodes, times)


def poses(anim: Any, nodes: list[Any], times: Sequence[float | None]) -> "array.array[float]":
    """A time of None gives the saved pose."""
    samples = array.array("d")
    for node, time in itertools.product(nodes, times):
        pose = node.local_transform if time is None else ufbx.evaluate_transform(anim, node, time)
        samples.extend((*pose.translation, *pose.rotation, *pose.scale))
    return samples


def skin(scene: Any, nodes: list[Any]) -> list[tuple[int, Any, Any]]:
    """Each of `nodes` that a mesh is bound to, with its world matrices as bound and as saved."""
    place = {node.typed_id: index for index, node in enumerate(nodes)}
    bound: dict[int, tuple[Any, Any]] = {}
    for cluster in listed(scene.skin_clusters):
        if (node := keep(cluster.bone_node)) is not None and node.typed_id in place:
            bound.setdefault(place[node.typed_id], (cluster.bind_to_world, node.node_to_world))
    return [(index, *matrices) for index, matrices in bound.items()]


def open_scene(data: bytes) -> Any:
    """The scene in metres, with right-handed axes and Y up."""
    scene = load_scene(data, "X")
    if keep(scene.metadata).mirror_axis == ufbx.MirrorAxis.NONE:
        return scene
    # Mirroring any axis gives the right positions. Mirroring the one that the file reversed also
    # gives the bones and rotations of a right-handed export, so that the two share a rig.
    axes = keep(scene.settings).axes
    reversed_axis = axes.right if axes.right.name.startswith("NEGATIVE") else axes.front
    return scene if reversed_axis.name[-1] == "X" else load_scene(data, reversed_axis.name[-1])


def load_scene(data: bytes, axis_to_mirror: str) -> Any:
    try:
        scene = ufbx.load_memory(
            keep(data),
            file_format=ufbx.FileFormat.FBX,
            ignore_geometry=True,
            ignore_embedded=True,
            target_axes=ufbx.axes_right_handed_y_up,
            target_unit_meters=1.0,
            space_conversion=ufbx.SpaceConversion.MODIFY_GEOMETRY,
            handedness_conversion_axis=ufbx.MirrorAxis[axis_to_mirror],
        )
    except ufbx.UfbxError as error:
        raise ValueError(f"it is cut off, damaged or not FBX ({error})") from None
    return keep(scene)


def skeleton_nodes(scene: Any, limit: int) -> tuple[list[Any], list[dict[str, Any]]]:
    """The bones and whatever carries them, parents first, each with a description."""
    nodes = sorted(listed(scene.nodes), key=lambda node: node.node_depth)
    parents = {n.typed_id: keep(n.parent).typed_id for n in nodes if not n.is_root}
    bones = {node.typed_id for node in nodes if node.attrib_type.name == "BONE"}
    wanted = set(bones)
    for node in reversed(nodes):
        if node.typed_id in wanted and node.typed_id in parents:
            wanted.add(parents[node.typed_id])
    if not bones:
        raise ValueError("it holds no skeleton")
    if len(wanted) > limit:
        raise ValueError(f"it has more than the limit of {limit} joints")
    nodes = [node for node in nodes if node.typed_id in wanted]
    place = {node.typed_id: index for index, node in enumerate(nodes)}
    return nodes, [
        {
            "name": node.name,
            "parent": place.get(parents.get(node.typed_id), -1),
            "is_bone": node.typed_id in bones,
            "inherit": node.inherit_mode.name,
        }
        for node in nodes
    ]


def animated_takes(scene: Any, element_ids: set[int]) -> list[AnimationStack]:
    """Each take that moves the skeleton. Mixamo's "Take 001" does not."""
    takes = []
    for stack in listed(scene.anim_stacks):
        props = [prop for layer in listed(stack.layers) for prop in listed(layer.anim_props)]
        values = [
            keep(prop.anim_value)
            for prop in props
            if keep(prop.element).element_id in element_ids and prop.prop_name.startswith("Lcl ")
        ]
        curves = [curve for value in values for curve in listed(value.curves) if curve is not None]
        if keyed := [curve for curve in curves if len(keep(curve.keyframes))]:
            declared = Interval(stack.time_begin, stack.time_end)
            takes.append(AnimationStack(stack.name, keep(stack.anim), declared, keyed))
    return takes


def choose_take(takes: list[AnimationStack], wanted: str | int | None) -> AnimationStack:
    names = [take.name for take in takes]
    if not takes:
        raise ValueError("it holds a skeleton, but no take that moves it")
    if wanted is None:
        return takes[0]
    if wanted in names:
        return takes[names.index(wanted)]
    if str(wanted).isdecimal() and int(wanted) < len(takes):
        return takes[int(wanted)]
    raise ValueError(f"take={wanted!r} is not among its takes with motion, which are {names}")


def span_to_load(take: AnimationStack, takes: list[AnimationStack], nodes: list[Any]) -> Interval:
    """All of the take's keys, unless it is one of several that were cut from one timeline.

    A declared span is often just the playback range that the animator last used.
    """
    keyed = keyed_span(take.curves)
    declared = take.declared.overlap(keyed)
    if declared is None:
        return keyed
    # A curve with one key holds a constant, wherever that key lies.
    moving = keyed_span([x for x in take.curves if x.min_time < x.max_time] or take.curves)
    whole = Interval(min(declared.start, moving.start), max(declared.end, moving.end))
    if whole != declared and any(shares_timeline(take, other, nodes) for other in takes):
        return declared
    return whole


def shares_timeline(take: AnimationStack, other: AnimationStack, nodes: list[Any]) -> bool:
    """Whether `other` declares another part of `take`'s keys, or of the same motion."""
    keyed = keyed_span(take.curves)
    if other.declared == take.declared or not other.declared.overlap(keyed_span(other.curves)):
        return False
    if other.declared.overlap(keyed) and not other.declared.overlap(take.declared):
        return True
    if not (common := keyed.overlap(keyed_span(other.curves))):
        return False
    times = [time for time in key_times(take.curves) if common.start <= time <= common.end]
    times = times[:: len(times) // _POSES_COMPARED + 1]
    pairs = zip(poses(take.anim, nodes, times), poses(other.anim, nodes, times), strict=True)
    return len(times) > 1 and all(abs(ours - theirs) < 1e-4 for ours, theirs in pairs)


def keyed_span(curves: list[Any]) -> Interval:
    return Interval(min(x.min_time for x in curves), max(x.max_time for x in curves))


def key_times(curves: list[Any]) -> list[float]:
    """The times of the curve that has the most keys."""
    densest = max(curves, key=lambda curve: len(keep(curve.keyframes)))
    return [key.time for key in listed(densest.keyframes)]


def frame_rate(settings: Any, curves: list[Any]) -> float:
    """The file's own rate, unless it names none or that would skip evenly spaced keys."""
    times = key_times(curves) if curves else []
    gaps = [b - a for a, b in itertools.pairwise(times)]
    is_even = len(gaps) > 3 and 0 < max(gaps) < 1.01 * min(gaps)
    keyed = len(gaps) / (times[-1] - times[0]) if is_even else 0.0
    named = settings.frames_per_second
    if not 0 < named < 1e6:
        raise ValueError(f"its frame rate is {named}")
    if ufbx.find_int(keep(settings.props), "TimeMode", 0) == ufbx.TimeMode.DEFAULT:
        # Keys that are seconds apart are an animator's, and not frames.
        return keyed if keyed >= 10 else named
    return keyed if keyed > 1.1 * named else named


if __name__ == "__main__":
    main()
