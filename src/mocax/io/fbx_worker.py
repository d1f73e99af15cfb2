"""A script that samples one take of an FBX file with ufbx, and exits.

ufbx 0.0.5 frees objects that are still in use, so reading a list twice can crash. It therefore
gets a process of its own, which imports little, frees nothing and never shuts Python down.

Standard input is a line of JSON, and then the file. Standard output is a line of JSON, and then
for each node and frame ten float64 values: translation, rotation (x, y, z, w) and scale.
"""

import array
import gc
import itertools
import json
import os
import sys
from typing import Any, TypeVar

import ufbx

T = TypeVar("T")

_KEPT: list[object] = []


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
    take, curves = choose_take(takes, request["take"])
    fps, start, count = timing(keep(scene.settings), take, curves)
    if count * len(nodes) > request["max_samples"]:
        raise ValueError(
            f"{count:,} frames of {len(nodes)} nodes are more than the limit of "
            f"{request['max_samples']:,} poses"
        )
    anim, samples = keep(take.anim), array.array("d")
    for node, frame in itertools.product(nodes, range(count)):
        pose = ufbx.evaluate_transform(anim, node, start + frame / fps)
        samples.extend((*pose.translation, *pose.rotation, *pose.scale))
    names = [stack.name for stack, _ in takes]
    return {"nodes": described, "fps": fps, "takes": names}, samples


def open_scene(data: bytes) -> Any:
    try:
        scene = ufbx.load_memory(
            keep(data),
            file_format=ufbx.FileFormat.FBX,
            ignore_geometry=True,
            ignore_embedded=True,
            target_axes=ufbx.axes_right_handed_y_up,
            target_unit_meters=1.0,
            space_conversion=ufbx.SpaceConversion.MODIFY_GEOMETRY,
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


def animated_takes(scene: Any, element_ids: set[int]) -> list[tuple[Any, list[Any]]]:
    """Each take that moves the skeleton, with its curves. Mixamo's "Take 001" does not."""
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
            takes.append((stack, keyed))
    return takes


def choose_take(takes: list[tuple[Any, list[Any]]], wanted: str | int | None) -> Any:
    names = [stack.name for stack, _ in takes]
    if not takes:
        raise ValueError("it holds a skeleton, but no take that moves it")
    if wanted is None:
        return takes[0]
    if wanted in names:
        return takes[names.index(wanted)]
    if str(wanted).isdecimal() and int(wanted) < len(takes):
        return takes[int(wanted)]
    raise ValueError(f"take={wanted!r} is not among its takes with motion, which are {names}")


def timing(settings: Any, take: Any, curves: list[Any]) -> tuple[float, float, int]:
    """The frame rate, the first frame's time, and the number of frames."""
    start, end = min(c.min_time for c in curves), max(c.max_time for c in curves)
    # A take may show only part of its curves, or run on long after them.
    if max(start, take.time_begin) < min(end, take.time_end):
        start, end = max(start, take.time_begin), min(end, take.time_end)
    fps = frame_rate(settings, curves)
    return fps, start, int((end - start) * fps + 0.01) + 1


def frame_rate(settings: Any, curves: list[Any]) -> float:
    """The file's own rate, unless it names none or that would skip evenly spaced keys."""
    densest = max(curves, key=lambda curve: len(keep(curve.keyframes)))
    times = [key.time for key in listed(densest.keyframes)]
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
