"""Reading one animation of a `.glb`, `.gltf`, `.vrm` or `.vrma` file, in metres with Y up."""

import contextlib
import functools
import io
import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mocax.inference.build import skeleton_of_nodes
from mocax.io.conversion import Conversion
from mocax.io.gltf import curves
from mocax.io.gltf.document import Document, Json, json_text, nested, objects, parsed_json
from mocax.io.gltf.nodes import (
    EXTRAS,
    Tree,
    armatures,
    character_nodes,
    human_bones,
    needs_world_root,
    rest_transforms,
    saved_people,
    skeleton_tree,
)
from mocax.io.recording import Character, Recording, Request, Take
from mocax.io.scene_graph import MAX_POSES, ROTATION, SCALE, RigidJoints, rigid_joints
from mocax.kinematics.chain import accumulate
from mocax.motion.arrays import MotionArrays
from mocax.rotations import quat_apply, quat_inverse, quat_multiply, quaternion
from mocax.skeleton.axes import AXIS_NAMES

_ANIMATIONS = re.compile(rb'"animations"\s*:\s*\[\s*[^\s\]]')
# The extensions of versions 0 and 1.
_VRM_CHARACTER = ("VRM", "VRMC_vrm")


class _Animations:
    """A file's skeleton, and the animations that move it. Those of the wanted character lead."""

    def __init__(self, text: bytes, root_joint: str | int | None) -> None:
        self.root = root = parsed_json(text)
        animations = objects(root, "animations")
        if not animations and any(nested(root, "extensions", x) for x in _VRM_CHARACTER):
            raise ValueError(
                "it is a VRM character with no animation; VRM keeps motion in .vrma files"
            )
        channels = [curves.channels_of(animation) for animation in animations]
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

    def curves_of(self, document: Document, take: int) -> Sequence[curves.Curve]:
        return curves.read_curves(document, *self._takes[take])


# A dataset reads a file once for each take, and the JSON describes all of them.
_latest_animations = functools.lru_cache(maxsize=1)(_Animations)


def _opened(path: Path, request: Request, *, has_many: bool) -> tuple[Document, _Animations]:
    data = request.bytes_of(path)
    text = json_text(file := io.BytesIO(data))
    animations = (_latest_animations if has_many else _Animations)(text, request.root)
    return Document(animations.root, memoryview(data)[file.tell() :], path), animations


def gltf_takes(path: Path, request: Request) -> list[Take]:
    if json_text(io.BytesIO(request.bytes_of(path))).count(b'"channels"') < 2:
        return []
    document, animations = _opened(path, request, has_many=True)
    saved, rates = _saved_number(document.root, "fps"), []
    for take in range(animations.own_count):
        # A damaged take is reported when it is read, and must not hide the others.
        with contextlib.suppress(ValueError):
            timeline = curves.timeline_of(animations.curves_of(document, take), None, saved)
            rates += [timeline.fps] * (timeline.num_frames > 1)
    fps = max(statistics.multimode(rates), default=None)
    return [Take(animations.names[take], take, fps) for take in range(animations.own_count)]


def read_gltf(path: Path, request: Request) -> Recording:
    document, animations = _opened(path, request, has_many=request.take is not None)
    tree, names = animations.tree, animations.names
    keyed = animations.curves_of(document, _chosen_take(names, request.take))
    timeline = curves.timeline_of(keyed, request.fps, _saved_number(document.root, "fps"))
    people = saved_people(document.root, tree) if request.root is None else {}
    hiding = [x for x in keyed if x.target[0] in people and x.target[1] == "scale"]
    moving = [x for x in keyed if x.target[0] not in people or x.target[1] != "scale"]
    joints = _posed_joints(document.root, tree, moving, timeline)
    recording = _as_recording(joints, list(tree.names.values()), timeline.fps)
    return recording._replace(
        takes=names,
        side_data=tuple(document.side_files.values()),
        conversion=_saved_conversion(document.root),
        characters=_characters(people, hiding, timeline),
        armatures=(-1,) * recording.has_world_root + tuple(armatures(document.root, tree)),
    )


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


def _saved_conversion(root: Json) -> Conversion | None:
    metres = _saved_number(root, "metres_per_unit")
    up_axis = nested(root, "asset", "extras", EXTRAS, "up_axis")
    return Conversion(metres, up_axis) if metres and up_axis in AXIS_NAMES else None


def _characters(
    people: Mapping[int, str], hiding: Sequence[curves.Curve], timeline: curves.Timeline
) -> tuple[Character, ...]:
    """`save` hides someone who is absent by scaling the node above their root to zero."""
    transforms = np.ones((len(people), timeline.num_frames, 10))
    curves.sample_into(transforms, {node: row for row, node in enumerate(people)}, hiding, timeline)
    return tuple(map(Character, people.values(), np.all(transforms[..., SCALE], axis=-1)))


def _posed_joints(
    root: Json, tree: Tree, keyed: Sequence[curves.Curve], timeline: curves.Timeline
) -> RigidJoints:
    """The joints at rest, and then in each frame."""
    if timeline.num_frames * len(tree.nodes) > MAX_POSES:
        raise ValueError(
            f"{timeline.num_frames:,} frames of {len(tree.nodes)} nodes, at {timeline.fps:g} fps, "
            f"are more than the limit of {MAX_POSES:,} poses"
        )
    # In memory the frames come last, which makes each pass over them several times as fast.
    rest = rest_transforms(root, tree.nodes).T[..., None]
    transforms = rest.repeat(1 + timeline.num_frames, axis=-1).transpose(1, 2, 0)
    rows = {node: row for row, node in enumerate(tree.nodes)}
    curves.sample_into(transforms[:, 1:], rows, keyed, timeline)
    curves.normalize(transforms[..., ROTATION])
    with np.errstate(all="ignore"):
        joints = rigid_joints(tree.parents, transforms, list(tree.names))
    if not (np.abs(joints.translations) < 1e38).all():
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
    above = np.vstack([rest, [1, 0, 0, 0]])[list(parents)]
    turned = quat_multiply(quat_multiply(above, rotations), quat_inverse(rest))
    return RigidJoints(parents, np.asarray(turned), np.asarray(quat_apply(above, translations)))


def _as_recording(nodes: RigidJoints, names: list[str | None], fps: float) -> Recording:
    """`nodes` starts with the rest pose. Those without a name are end sites."""
    parents, rotations, translations = nodes
    if has_world_root := needs_world_root(parents):
        names, parents = ["", *names], (-1, *(parent + 1 for parent in parents))
        rotations, translations = (np.insert(x, 0, 0, axis=1) for x in (rotations, translations))
        rotations[:, 0, 0] = 1
    is_joint = np.array([name is not None for name in names])
    offsets = np.vstack([np.zeros(3), translations[0, 1:]])
    skeleton = skeleton_of_nodes(
        offsets,
        parents,
        np.where(is_joint, np.cumsum(is_joint) - 1, -1).tolist(),
        joint_names=[name for name in names if name is not None],
        euler_orders=("ZYX",) * is_joint.sum(),
        world_up="+y",
    )
    clip = MotionArrays(
        root_pos=translations[1:, 0],
        joint_rot=rotations.T.compress(is_joint, axis=1).T[1:],
        joint_trans=translations.T.compress(is_joint, axis=1).T[1:],
        skeleton=skeleton,
        representation="quat",
        fps=fps,
    )
    return Recording(clip, has_world_root)
