"""Reading one animation of a `.glb`, `.gltf`, `.vrm` or `.vrma` file, in metres with Y up."""

import contextlib
import functools
import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mocax.io.bind_pose import BindPose
from mocax.io.gltf_document import (
    EXTRAS,
    Document,
    Json,
    NodeTree,
    armatures,
    character_nodes,
    field,
    human_bones,
    item,
    json_text,
    needs_world_root,
    nested,
    objects,
    parsed_json,
    rest_transforms,
    saved_people,
    skeleton_tree,
    split_file,
)
from mocax.io.gltf_skin import joint_places, read_bind_pose
from mocax.io.recording import Recording, Request, SavedConversion, SavedPerson, Take, frame_rate
from mocax.io.scene_graph import MAX_POSES, LocalTransforms, RigidJoints, frames_above, rigid_joints
from mocax.kinematics.positions import accumulate
from mocax.motion.arrays import MotionArrays
from mocax.rotations import quat_apply, quat_inverse, quat_multiply, quat_slerp, quaternion
from mocax.skeleton.axes import AXIS_NAMES
from mocax.skeleton.compare import group_by
from mocax.skeleton.skeleton import EndSite, Skeleton

_ANIMATIONS = re.compile(rb'"animations"\s*:\s*\[\s*[^\s\]]')

_PROPERTIES = LocalTransforms._fields
# A node, and one of its `_PROPERTIES`.
_Property = tuple[int, str]

_VALUES_PER_KEY = {"STEP": 1, "LINEAR": 1, "CUBICSPLINE": 3}
_POINTER = re.compile(r"/nodes/(\d{1,9})/(\w+)")
# The rates that animators work at. The first is the one that the VRM specification suggests.
_USUAL_RATES = (30, 24, 25, 60, 50, 120)
# Evenly spaced keys are frames if they are this close, in seconds, and else an animator's poses.
_LONGEST_FRAME = 0.101
# How far a key may lie from its frame, in frames. Some files round times to the millisecond.
_KEY_SLACK = 0.04


class _Curve(NamedTuple):
    """The (K,) key times of one property of one node, and its (K, 1 or 3, width) values."""

    target: _Property
    interpolation: str
    times: np.ndarray
    values: np.ndarray


class _Timeline(NamedTuple):
    """Evenly spaced frames. A key within `slack` frames of one counts as lying on it."""

    start: float
    step: float
    num_frames: int
    fps: float
    slack: float

    def frames_of(self, times: np.ndarray) -> np.ndarray:
        frames = (times - self.start) / self.step
        nearest = np.rint(frames)
        return np.where(np.abs(frames - nearest) <= self.slack, nearest, frames)


class _Animations:
    """A file's skeleton, and the animations that move it. Those of the wanted character lead."""

    def __init__(self, text: bytes, root_joint: str | int | None) -> None:
        self.root = root = parsed_json(text)
        animations = objects(root, "animations")
        channels = [_channels_of(animation) for animation in animations]
        self.tree = skeleton_tree(root, (node for targets in channels for node, _ in targets))
        nodes = set(self.tree.nodes)
        channels = [{x: y for x, y in targets.items() if x[0] in nodes} for targets in channels]
        takes = [index for index, targets in enumerate(channels) if targets]
        # Blender exports an animation for each character.
        body = character_nodes(self.tree, root_joint) if len(takes) > 1 else nodes
        is_foreign = {x: body.isdisjoint(node for node, _ in channels[x]) for x in takes}
        takes.sort(key=is_foreign.__getitem__)
        self.own_count = len(takes) - sum(is_foreign.values())
        self.names = tuple(str(animations[x].get("name") or f"animation_{x}") for x in takes)
        self._takes = [(animations[x], channels[x]) for x in takes]

    def curves_of(self, document: Document, take: int) -> Sequence[_Curve]:
        return _read_curves(document, *self._takes[take])


# A dataset reads a file once for each take, and the JSON describes all of them.
_latest_animations = functools.lru_cache(maxsize=1)(_Animations)


def _opened(path: Path, request: Request, *, has_many: bool) -> tuple[Document, _Animations]:
    text, rest = split_file(request.bytes_of(path))
    animations = (_latest_animations if has_many else _Animations)(text, request.root)
    return Document(animations.root, rest, path), animations


def gltf_takes(path: Path, request: Request) -> list[Take]:
    if split_file(request.bytes_of(path))[0].count(b'"channels"') < 2:
        return []
    document, animations = _opened(path, request, has_many=True)
    saved, rates = _saved_number(document.root, "fps"), []
    for take in range(animations.own_count):
        # A damaged take is reported when it is read, and must not hide the others.
        with contextlib.suppress(ValueError):
            timeline = _timeline_of(animations.curves_of(document, take), None, saved)
            rates += [timeline.fps] * (timeline.num_frames > 1)
    fps = max(statistics.multimode(rates), default=None)
    return [Take(animations.names[take], take, fps) for take in range(animations.own_count)]


def read_gltf(path: Path, request: Request) -> Recording:
    document, animations = _opened(path, request, has_many=request.take is not None)
    tree, names = animations.tree, animations.names
    is_at_rest = not names and request.take is None and not request.motion_only
    keyed = [] if is_at_rest else animations.curves_of(document, _chosen_take(names, request.take))
    timeline = _timeline_of(keyed, request.fps, _saved_number(document.root, "fps"))
    people = saved_people(document.root, tree) if request.root is None else {}
    hiding = [x for x in keyed if x.target[0] in people and x.target[1] == "scale"]
    moving = [x for x in keyed if x.target[0] not in people or x.target[1] != "scale"]
    joints = _posed_joints(document.root, tree, moving, timeline)
    recording = _as_recording(joints, list(tree.names.values()), timeline.fps)
    # The buffers that only the meshes need are no part of the motion.
    side_data, pose = tuple(document.side_files.values()), read_bind_pose(document, tree, joints)
    return recording._replace(
        takes=names,
        side_data=side_data,
        bind_pose=pose.below_the_world() if recording.has_world_root else pose,
        conversion=_saved_conversion(document.root),
        characters=_characters(people, hiding, timeline),
        armatures=(-1,) * recording.has_world_root + tuple(armatures(document.root, tree)),
    )


def character_joints(root: Json) -> tuple[NodeTree, BindPose]:
    """The nodes that `read_gltf` makes joints of, and the joints as they were saved."""
    animated = (node for x in objects(root, "animations") for node, _ in _channels_of(x))
    tree = skeleton_tree(root, animated)
    return tree, BindPose.as_saved(_posed_joints(root, tree, [], _timeline_of([], None, None)))


def holds_animation(path: Path) -> bool | None:
    """Whether the file has an animation, unlike a prop; None if unclear. It is not parsed."""
    with path.open("rb") as file:
        text = json_text(file)
    is_whole = b'"asset"' in text and text.rstrip(b" \t\r\n\0").endswith(b"}")
    return True if _ANIMATIONS.search(text) else False if is_whole else None


def _chosen_take(names: Sequence[str], wanted: str | int | None) -> int:
    if not names:
        raise ValueError("it holds a skeleton, but no animation that moves it")
    if wanted in names:
        return names.index(wanted)
    if wanted is None or (str(wanted).isdecimal() and int(wanted) < len(names)):
        return int(wanted or 0)
    raise ValueError(f"take={wanted!r} is not among its animations, which are {list(names)}")


def _saved_number(root: Json, key: str) -> float | None:
    value = nested(root, "asset", "extras", EXTRAS, key)
    return float(value) if type(value) in (float, int) and 1e-12 < value < 1e12 else None


def _saved_conversion(root: Json) -> SavedConversion | None:
    metres = _saved_number(root, "metres_per_unit")
    up_axis = nested(root, "asset", "extras", EXTRAS, "up_axis")
    return SavedConversion(metres, up_axis) if metres and up_axis in AXIS_NAMES else None


def _characters(
    people: Mapping[int, str], hiding: Sequence[_Curve], timeline: _Timeline
) -> tuple[SavedPerson, ...]:
    """`save` hides someone who is absent by scaling the node above their root to zero."""
    if not people:
        return ()
    scales = np.ones((3, len(people), timeline.num_frames))
    _sample_into({"scale": scales}, list(people), hiding, timeline)
    return tuple(map(SavedPerson, people.values(), np.asarray(scales.all(axis=0))))


def _posed_joints(
    root: Json, tree: NodeTree, keyed: Sequence[_Curve], timeline: _Timeline
) -> RigidJoints:
    """The joints and then the end sites: at rest, and then in each frame."""
    if timeline.num_frames * len(tree.nodes) > MAX_POSES:
        raise ValueError(
            f"{timeline.num_frames:,} frames of {len(tree.nodes)} nodes, at {timeline.fps:g} fps, "
            f"are more than the limit of {MAX_POSES:,} poses"
        )
    rest = rest_transforms(root, tree.nodes).T[..., None]
    is_scaled, count = any(x.target[1] == "scale" for x in keyed), 1 + timeline.num_frames
    # One block of memory, which the allocator then keeps for the next file.
    poses = np.broadcast_to(rest[:7], (7, len(tree.nodes), count)).copy()
    transforms = LocalTransforms(
        poses[:3], poses[3:], rest[7:].repeat(count if is_scaled else 1, -1)
    )
    _sample_into(
        {k: x[..., 1:] for k, x in transforms._asdict().items()}, tree.nodes, keyed, timeline
    )
    _normalize_with_w_first(transforms.rotation)
    with np.errstate(all="ignore"):
        joints = rigid_joints(tree.parents, transforms, joint_places(tree))
    if not -1e38 < joints.translations.min() <= joints.translations.max() < 1e38:
        raise ValueError("its scales make the skeleton too large for float32")
    return _from_rest_pose(joints) if human_bones(root) else joints


def _from_rest_pose(joints: RigidJoints) -> RigidJoints:
    """The same motion on joints whose axes are the world's in the rest pose.

    Every VRM rests in a T-pose, with any joint axes. This gives all VRM animations the same ones.
    """
    parents, rotations, translations = joints
    if not rotations[0, :, 1:].any():
        return joints
    rest = np.hstack(accumulate(parents, tuple(rotations[:1].T), quaternion.multiply))
    above = frames_above(rest, parents)
    turned = quat_multiply(quat_multiply(above, rotations), quat_inverse(rest))
    return RigidJoints(parents, np.asarray(turned), np.asarray(quat_apply(above, translations)))


def _as_recording(bones: RigidJoints, names: list[str | None], fps: float) -> Recording:
    """`bones` are those of `_posed_joints`. `names` are in node order, and None for end sites."""
    parents, rotations, translations = bones
    if has_world_root := needs_world_root(parents):
        names, parents = ["", *names], (-1, *(parent + 1 for parent in parents))
        rotations, translations = (np.insert(x, 0, 0, axis=1) for x in (rotations, translations))
        rotations[:, 0, 0] = 1
    tips = [node for node, name in enumerate(names) if name is None]
    count, offsets = len(names) - len(tips), translations[0].copy()
    offsets[0] = 0
    skeleton = Skeleton(
        joint_names=tuple(name for name in names if name is not None),
        parents=parents[:count],
        offsets=offsets[:count],
        end_sites=tuple(map(EndSite, tips, parents[count:])),
        end_site_offsets=offsets[count:],
        euler_orders=("ZYX",) * count,
        world_up="+y",
    )
    clip = MotionArrays(
        root_pos=translations[1:, 0],
        joint_rot=rotations[1:, :count],
        joint_trans=translations[1:, :count],
        skeleton=skeleton,
        representation="quat",
        fps=fps,
    )
    return Recording(clip, has_world_root)


# --- A glTF animation's curves, the frames at which to sample them, and their values there.


def _channels_of(animation: Json) -> dict[_Property, Json]:
    """The channels that move a node. Those for morph targets or materials are left out."""
    channels = {}
    for channel in objects(animation, "channels"):
        target = field(channel, "target", dict, {})
        node, path = field(target, "node", int, None), target.get("path")
        if path == "pointer":
            pointer = nested(target, "extensions", "KHR_animation_pointer", "pointer")
            match = _POINTER.fullmatch(str(pointer))
            node, path = (int(match[1]), match[2]) if match else (None, None)
        if node is not None and isinstance(path, str) and path in _PROPERTIES:
            channels[node, path] = channel
    return channels


def _read_curves(
    document: Document, animation: Json, channels: Mapping[_Property, Json]
) -> list[_Curve]:
    """The curves of `channels`. Those that have the same key times share one array of them."""
    samplers = [item(animation, "samplers", field(x, "sampler", int)) for x in channels.values()]
    inputs = [field(sampler, "input", int) for sampler in samplers]
    if (keys := sum(map(document.count, inputs))) > MAX_POSES:
        raise ValueError(f"its {keys:,} keys are more than the limit of {MAX_POSES:,}")
    known: dict[bytes, np.ndarray] = {}
    times = {x: _key_times(document, x, known) for x in dict.fromkeys(inputs)}
    return [
        _curve(document, target, sampler, times[accessor])
        for target, sampler, accessor in zip(channels, samplers, inputs, strict=True)
        if len(times[accessor])
    ]


def _timeline_of(curves: Sequence[_Curve], fps: float | None, saved_fps: float | None) -> _Timeline:
    """Frames from the first key to the last, at `fps`, or else at a rate that meets every key.

    glTF states no rate. `saved_fps` is what `save` noted, which an editor may have outdated.
    """
    # A curve with one key holds a constant, wherever that key lies.
    lists = {id(curve.times): curve.times for curve in curves if len(curve.times) > 1}
    times = np.sort(np.concatenate(list(lists.values()) or [np.zeros(1)]))
    times = times[np.diff(times, prepend=-np.inf) > 2 * _rounding(times)]
    own = _on_every_key(times, saved_fps)
    if own is not None and fps in (None, own.fps):
        return own
    if fps is None:
        fps = max(round(1 / np.median(np.diff(times))), _USUAL_RATES[0])
    slack = _rounding(times) * fps
    count = int((times[-1] - times[0]) * fps + slack) + 1
    return _Timeline(times[0], 1 / fps, count, float(fps), slack)


def _sample_into(
    planes: Mapping[str, np.ndarray],
    nodes: Sequence[int],
    curves: Sequence[_Curve],
    timeline: _Timeline,
) -> None:
    """Write each curve's values into the (width, nodes, frames) `planes` of its property."""
    rows = {node: row for row, node in enumerate(nodes)}
    for group in group_by(curves, lambda x: (id(x.times), x.interpolation, x.target[1])):
        (_, path), interpolation, times, _ = group[0]
        values = np.array([curve.values for curve in group])
        if not (is_finite := np.isfinite(values)).all():
            node = group[np.argwhere(~is_finite)[0, 0]].target[0]
            raise ValueError(f"the {path} of node {node} holds NaN or infinity")
        sampled = _sampled(timeline.frames_of(times), values, interpolation, timeline)
        moved = [rows[curve.target[0]] for curve in group]
        planes[path][:, moved] = sampled.transpose(2, 0, 1)


def _normalize_with_w_first(planes: np.ndarray) -> None:
    """Turn the planes x, y, z and w into those of unit quaternions with w first, in place."""
    # Stored channels go stale if a bone changes in its last bit, so keep the order of this sum.
    lengths = _lengths(planes.T).T
    w = planes[3] / lengths
    for axis in (2, 1, 0):
        np.divide(planes[axis], lengths, out=planes[axis + 1])
    planes[0] = w


def _lengths(quats: np.ndarray) -> np.ndarray:
    """Those of (..., 4) quaternions, which files round to as few as eight bits."""
    squares = np.einsum("...i,...i", quats, quats)
    if not squares.all():
        raise ValueError("one of its rotations is all zeros")
    return np.sqrt(squares, out=squares)


def _key_times(document: Document, accessor: int, known: dict[bytes, np.ndarray]) -> np.ndarray:
    stored = document.array(accessor, 1)[:, 0]
    if (key := stored.dtype.char.encode() + stored.tobytes()) not in known:
        if not np.isfinite(stored).all() or (stored[1:] < stored[:-1]).any():
            raise ValueError(f"the key times in accessor {accessor} must be finite and in order")
        known[key] = stored.astype(np.float64)
    return known[key]


def _curve(document: Document, target: _Property, sampler: Json, times: np.ndarray) -> _Curve:
    interpolation = field(sampler, "interpolation", str, "LINEAR").upper()
    if interpolation not in _VALUES_PER_KEY:
        raise ValueError(f"interpolation {interpolation!r} is none of {list(_VALUES_PER_KEY)}")
    (node, path), output = target, field(sampler, "output", int)
    shape = len(times), _VALUES_PER_KEY[interpolation], 4 if path == "rotation" else 3
    if (count := document.count(output)) != shape[0] * shape[1]:
        raise ValueError(
            f"the {path} of node {node} has {count:,} values for {shape[0]:,} {interpolation} keys"
        )
    return _Curve(target, interpolation, times, document.array(output, shape[2]).reshape(shape))


def _on_every_key(times: np.ndarray, saved_fps: float | None) -> _Timeline | None:
    """Frames at the saved rate, at that of the closest keys, or at a usual one, if any fits."""
    gaps, since_start = np.diff(times), times - times[0]
    rates = [(1 / fps, float(fps)) for fps in _USUAL_RATES]
    if len(gaps) and gaps.min() < _LONGEST_FRAME:
        # Measured over the whole take, since each time is rounded.
        typical = gaps[gaps < 1.5 * gaps.min()].mean()
        step = since_start[-1] / np.rint(gaps / typical).sum()
        # Among uneven keys, the closest two set the rate only if it is an ordinary one.
        if gaps.max() < 1.5 * step or 19 < 1 / step < 241:
            rates.insert(0, (step, frame_rate(step)))
    for step, fps in [(1 / saved_fps, saved_fps), *rates] if saved_fps else rates:
        frames = since_start / step
        if np.abs(frames - np.rint(frames)).max() < _KEY_SLACK + _rounding(times) / step:
            return _Timeline(times[0], step, round(frames[-1]) + 1, fps, 0.5)
    return None


def _rounding(times: np.ndarray) -> float:
    """How far float32, or six decimals, may have moved the sorted `times`, in seconds."""
    return 1e-6 + 2**-23 * max(abs(times[0]), abs(times[-1]))


def _sampled(
    keys: np.ndarray, values: np.ndarray, interpolation: str, timeline: _Timeline
) -> np.ndarray:
    """(curves, frames, width) of (curves, keys, 1 or 3, width) `values`. `keys` are in frames."""
    # A spline's key holds the slope that leads in, the value, and the slope that leads out.
    points, frames = values[:, :, values.shape[2] // 2], np.arange(timeline.num_frames)
    if np.array_equal(keys, frames):
        return points
    if interpolation != "CUBICSPLINE" and (points == points[:, :1]).all():
        return points[:, :1]
    points = points.astype(np.float64)
    after = np.searchsorted(keys, frames, side="right")
    # Before its first key and after its last, a curve holds still.
    before, after = np.maximum(after - 1, 0), np.minimum(after, len(keys) - 1)
    if interpolation == "STEP":
        return points[:, before]
    span = (keys[after] - keys[before])[:, None]
    t = (frames - keys[before])[:, None] / np.where(span > 0, span, np.inf)
    start, end = points[:, before], points[:, after]
    if interpolation == "CUBICSPLINE":
        slopes = (1 - t) * values[:, before, 2] - t * values[:, after, 0]
        return (
            start
            + t * t * (3 - 2 * t) * (end - start)
            + t * (1 - t) * span * timeline.step * slopes
        )
    if points.shape[-1] == 4:
        start, end = (x / _lengths(x)[..., None] for x in (start, end))
        return np.asarray(quat_slerp(start, end, t[:, 0]))
    return start + t * (end - start)
