"""Writing a skinned, animated GLB, in metres with Y up."""

import json
from typing import BinaryIO, NamedTuple

import numpy as np

from mocax.io.export import ExportedPerson, bones_of, people_of
from mocax.io.gltf_document import (
    BINARY_CHUNK,
    CHUNK_HEADER,
    COMPONENT_TYPES,
    ELEMENT_TYPES,
    END_SITE,
    EXTRAS,
    HEADER,
    JSON_CHUNK,
    MAGIC,
    Json,
    objects,
)
from mocax.io.recording import MAX_NODES, SavedConversion, metres_per_unit, turn_between
from mocax.io.standing import rest_frames
from mocax.kinematics.positions import accumulate, root_relative_positions
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene
from mocax.rigging.posture import at_rest, find_rest_up, rest_positions
from mocax.rotations import convert_rotations, quaternion
from mocax.skeleton.axes import parse_axis
from mocax.skeleton.parts import group_parts
from mocax.skeleton.parts import unit as unit_vectors
from mocax.skeleton.rest import as_matrices, as_quats, local_turns
from mocax.skeleton.skeleton import Skeleton, node_names, parents_of_nodes, parts_of
from mocax.skeleton.tree import children_of, find_controls, path_sums

ANIMATION_NAME = "motion"
XYZW = [1, 2, 3, 0]
_VERTICES, _INDICES = 34962, 34963
_COMPONENT_CODES = {dtype: code for code, dtype in COMPONENT_TYPES.items()}


class Glb:
    """A file's JSON and the bytes of its first buffer, while more is added to them."""

    def __init__(self, root: Json, buffer: bytes | memoryview = b"") -> None:
        self.root, self._buffer = root, bytearray(_padded(bytes(buffer), b"\0"))

    def add(self, kind: str, entry: Json) -> int:
        entries = self.root[kind] = self.root.get(kind) or []
        entries.append(entry)
        return len(entries) - 1

    def view(self, data: bytes, target: int = 0) -> int:
        view = {"buffer": 0, "byteOffset": len(self._buffer), "byteLength": len(data)}
        self._buffer += _padded(data, b"\0")
        return self.add("bufferViews", view | ({"target": target} if target else {}))

    def accessor(
        self, values: np.ndarray, dtype: str = "<f4", *, target: int = 0, bounds: bool = False
    ) -> int:
        """Store (count, width) `values`. glTF requires the `bounds` of times and positions."""
        stored = _stored(values, dtype)
        entry = {
            "bufferView": self.view(stored.tobytes(), target),
            "componentType": _COMPONENT_CODES[stored.dtype],
            "count": len(stored),
            "type": ELEMENT_TYPES[stored.shape[1]],
        }
        if bounds:
            entry |= {"min": stored.min(axis=0).tolist(), "max": stored.max(axis=0).tolist()}
        return self.add("accessors", entry)

    def start_animation(self, name: str) -> None:
        self.add("animations", {"name": name, "samplers": [], "channels": []})

    def animate(
        self, node: int, path: str, times: int, values: np.ndarray, interpolation: str = "LINEAR"
    ) -> None:
        """Add a curve to the animation that was started last."""
        samplers, channels = (self.root["animations"][-1][x] for x in ("samplers", "channels"))
        channels.append({"sampler": len(samplers), "target": {"node": node, "path": path}})
        output = self.accessor(values)
        samplers.append({"input": times, "output": output, "interpolation": interpolation})

    def write(self, file: BinaryIO) -> None:
        first, *others = objects(self.root, "buffers") or [{}]
        first = {key: x for key, x in first.items() if key != "uri"}
        root = self.root | {"buffers": [first | {"byteLength": len(self._buffer)}, *others]}
        text = _padded(json.dumps(root, separators=(",", ":")).encode(), b" ")
        chunks = {JSON_CHUNK: text, BINARY_CHUNK: bytes(self._buffer)}
        size = HEADER.size + 2 * CHUNK_HEADER.size + len(text) + len(self._buffer)
        if size >= 2**32:
            raise ValueError("a GLB file holds at most 4 GiB; save the clip in parts")
        file.write(HEADER.pack(MAGIC, 2, size))
        for kind, chunk in chunks.items():
            file.writelines([CHUNK_HEADER.pack(len(chunk), kind), chunk])


def write_glb(motion: Motion, file: BinaryIO, *, unit: str | float | None = None) -> None:
    people = people_of(motion)
    first = people[0].clip
    rig = resolve.bones(first.skeleton, "saving a GLB")
    if rig.world_up is None:
        raise ValueError(
            "glTF has Y up, and this clip's up axis is unknown; pass up_axis= where you load it, "
            "or set it with skeleton.replace(world_up=)"
        )
    if (rig.num_nodes + 1) * len(people) > MAX_NODES:
        raise ValueError(f"the rig has more than the limit of {MAX_NODES} joints and end sites")
    assert first.fps is not None
    conversion = SavedConversion(metres_per_unit(rig, unit), rig.world_up)
    notes = {EXTRAS: {"fps": first.fps, **conversion._asdict()}}
    glb = Glb({"asset": {"version": "2.0", "generator": "mocax", "extras": notes}, "nodes": []})
    glb.start_animation(ANIMATION_NAME)
    times = glb.accessor(np.arange(first.frame_count)[:, None] / first.fps, bounds=True)
    glb.add("materials", {"pbrMetallicRoughness": {"metallicFactor": 0, "roughnessFactor": 0.7}})
    tops: list[int] = []
    for person in people:
        converted = person._replace(clip=conversion.applied(person.clip))
        tops += _add_character(glb, converted, times, is_one_of_many=isinstance(motion, Scene))
    glb.root["scene"] = glb.add("scenes", {"nodes": tops})
    glb.write(file)


def _add_character(
    glb: Glb, person: ExportedPerson, times: int, *, is_one_of_many: bool
) -> list[int]:
    """Add a skeleton, its motion and its body. Returns the nodes that the scene must list."""
    clip, name = person.clip, f"person{person.number}"
    assert clip.skeleton is not None and clip.joint_rot is not None
    rig, (offsets, translations) = clip.skeleton, bones_of(clip)
    offsets[0], rest = clip.root_pos[0], _rest_rotations(clip, rig)
    joints = _add_nodes(glb, rig, offsets, rest, f"{name}:" if is_one_of_many else "")
    for joint, node in enumerate(joints):
        glb.animate(node, "rotation", times, np.asarray(clip.joint_rot)[:, joint, XYZW])
    for joint, values in translations.items():
        glb.animate(joints[joint], "translation", times, values)
    armature = glb.add("nodes", {"name": name, "children": joints[:1]})
    if not person.is_present.all():
        # glTF's core has no visibility, so a character is hidden by shrinking it to nothing.
        glb.animate(armature, "scale", times, np.outer(person.is_present, np.ones(3)), "STEP")
    slides = np.zeros(rig.num_nodes)
    for joint, values in translations.items():
        slides[joint] = np.linalg.norm(values - offsets[joint], axis=-1).max()
    places, inverses = _bind_pose(rig, offsets, rest)
    skin = glb.add("skins", {"joints": joints, "inverseBindMatrices": glb.accessor(inverses)})
    body = {"name": f"{name}_body", "mesh": _add_mesh(glb, rig, places, slides), "skin": skin}
    return [armature, glb.add("nodes", body)]


def _rest_rotations(clip: MotionArrays, rig: Skeleton) -> np.ndarray:
    """What editors show: the rest pose, the zero pose stood up, or else the first frame."""
    if rig.rest_pose is not None:
        return as_quats(local_turns(as_matrices(rest_frames(rig)), rig.parents))
    up, parts = find_rest_up(at_rest(rig), parts_of(rig)), group_parts(parts_of(rig))
    legs = [rest_positions(rig)[parts[leg]] for leg in ("left_leg", "right_leg")]
    # Many rigs run every bone along one axis, which folds the legs up beside the head.
    if up is None or not all(
        len(x) and unit_vectors(x[-1] - x[0]) @ up.vector < -0.7 for x in legs
    ):
        return np.asarray(clip.joint_rot)[0]
    rest = np.eye(4)[[0] * rig.num_joints]
    rest[0] = turn_between(up, parse_axis("+y"))
    return rest


def _add_nodes(
    glb: Glb, rig: Skeleton, offsets: np.ndarray, rest: np.ndarray, prefix: str
) -> list[int]:
    """Add the joints and end sites in the skeleton's order. Returns the joints' nodes."""
    start = len(glb.root["nodes"])
    nodes = zip(node_names(rig), rig.node_bones, children_of(parents_of_nodes(rig)), strict=True)
    for name, bone, children in nodes:
        entry = {"name": prefix + name, "translation": _stored(offsets[bone]).tolist()}
        if bone < rig.num_joints:
            entry["rotation"] = rest[bone, XYZW].clip(-1, 1).tolist()
        else:
            entry["extras"] = {EXTRAS: END_SITE}
        glb.add("nodes", entry | ({"children": [start + x for x in children]} if children else {}))
    return [start + node for node in rig.bone_nodes[: rig.num_joints]]


def _bind_pose(rig: Skeleton, offsets: np.ndarray, rest: np.ndarray) -> tuple[np.ndarray, ...]:
    """Where the bones end at rest, and each joint's inverse matrix, column by column."""
    quats, bones = tuple(rest.T[..., None]), tuple(offsets.T[..., None])
    places = np.hstack(root_relative_positions(rig.bone_parents, quats, bones)) + offsets[:1]
    world = np.hstack(accumulate(rig.parents, quats, quaternion.multiply))
    # A rotation's rows are the columns of its inverse.
    rows = np.asarray(convert_rotations(world, "quat", "rotmat")).reshape(-1, 3, 3)
    inverses = np.tile(np.eye(4), (rig.num_joints, 1, 1))
    inverses[:, :3, :3], inverses[:, 3:, :3] = rows, -places[: rig.num_joints, None] @ rows
    return places, inverses.reshape(-1, 16)


def _add_mesh(glb: Glb, rig: Skeleton, places: np.ndarray, slides: np.ndarray) -> int:
    """It has no normals, so viewers shade each face flat."""
    figure, first_of_four = _stick_figure(rig, places, slides), np.eye(1, 4)
    attributes = {
        "POSITION": glb.accessor(figure.points, target=_VERTICES, bounds=True),
        "COLOR_0": glb.accessor(figure.colours, target=_VERTICES),
        "JOINTS_0": glb.accessor(figure.joints[:, None] * first_of_four, "<u2", target=_VERTICES),
        "WEIGHTS_0": glb.accessor(first_of_four.repeat(len(figure.joints), 0), target=_VERTICES),
    }
    indices = glb.accessor(figure.triangles.reshape(-1, 1), "<u2", target=_INDICES)
    primitive = {"attributes": attributes, "indices": indices, "material": 0}
    return glb.add("meshes", {"primitives": [primitive]})


def _stored(values: np.ndarray, dtype: str = "<f4") -> np.ndarray:
    if not np.abs(values).max() < 1e38:
        raise ValueError("the clip holds values too large for float32")
    return values.astype(dtype)


def _padded(data: bytes, filler: bytes) -> bytes:
    return data + filler * (-len(data) % 4)


# --- A simple body for a skeleton, so that a viewer has something to draw.

# Each bone and each joint is an octahedron: a base, a tip, and a ring of four corners between.
_RING = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
_FACES = np.array(
    [face for a, b in ((2, 3), (3, 4), (4, 5), (5, 2)) for face in ((1, a, b), (0, b, a))]
)
# Linear RGB, as glTF's vertex colours are.
_COLOURS = {"left": (0.05, 0.25, 0.8), "right": (0.9, 0.25, 0.04)}
_GREY = (0.55, 0.55, 0.55)


class _Mesh(NamedTuple):
    """(V, 3) points and their colours, the (V,) joints that move them, and (T, 3) triangles."""

    points: np.ndarray
    colours: np.ndarray
    joints: np.ndarray
    triangles: np.ndarray


def _stick_figure(rig: Skeleton, places: np.ndarray, slides: np.ndarray) -> _Mesh:
    """The body around joints and end sites that lie at (B, 3) `places`.

    `slides` says how far each of these moves in its parent's frame.
    """
    parents = np.maximum(rig.bone_parents, 0)
    movers = np.where(np.arange(len(parents)) < rig.num_joints, np.arange(len(parents)), parents)
    lengths = np.linalg.norm(places - places[parents], axis=-1)
    is_shown = ~np.isin(movers, list(find_controls(rig.joint_names, rig.parents)))
    # What slides further than its own length, as hips do below a root on the floor, is no bone.
    bones = np.flatnonzero(is_shown & (lengths > slides))
    reach = path_sums(rig.bone_parents, lengths).max() or 1.0
    widths = np.minimum(0.16 * lengths[bones], 0.05 * reach)
    joints = np.flatnonzero(is_shown[: rig.num_joints])
    radii = _joint_radii(rig, lengths, reach)[joints]
    lift = radii[:, None] * np.array([[0, 1, 0]])
    points = [
        _octahedra(places[parents[bones]], places[bones], widths, 0.25),
        _octahedra(places[joints] - lift, places[joints] + lift, radii, 0.5),
    ]
    owners = np.concatenate([movers[bones], joints])
    moved_by = np.repeat(np.concatenate([parents[bones], joints])[:, None], 6, axis=1)
    # A bone's tip goes with the joint there, so that the bone stretches if that joint slides.
    moved_by[:, 1] = owners
    colours = np.array([_COLOURS.get(part.partition("_")[0], _GREY) for part in parts_of(rig)])
    triangles = 6 * np.arange(len(owners))[:, None, None] + _FACES[None]
    return _Mesh(
        np.concatenate(points).reshape(-1, 3),
        np.repeat(colours[owners], 6, axis=0),
        moved_by.ravel(),
        triangles.reshape(-1, 3),
    )


def _joint_radii(rig: Skeleton, lengths: np.ndarray, reach: float) -> np.ndarray:
    """Small for fingers, and large for the head, which many rigs give no bone of its own."""
    radii = np.clip(0.2 * lengths[: rig.num_joints], 0.005 * reach, 0.03 * reach)
    heads = (x for x, name in enumerate(rig.joint_names) if name.lower().endswith("head"))
    if (head := next(heads, None)) is not None:
        radii[head] = 0.1 * reach
    return radii


def _octahedra(bases: np.ndarray, tips: np.ndarray, widths: np.ndarray, waist: float) -> np.ndarray:
    """(N, 6, 3) corners. The ring lies a fraction `waist` of the way from the base to the tip."""
    along = unit_vectors(tips - bases)
    across = unit_vectors(np.cross(along, np.eye(3)[np.abs(along).argmin(axis=-1)]))
    ring = _RING @ np.stack([across, np.cross(along, across)], axis=1) * widths[:, None, None]
    middles = bases + waist * (tips - bases)
    return np.concatenate([bases[:, None], tips[:, None], middles[:, None] + ring], axis=1)
