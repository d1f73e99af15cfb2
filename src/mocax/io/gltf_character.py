"""Copying a glTF character into a GLB file, with more animations in its nodes' own spaces."""

import base64
import copy
import itertools
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import jax
import numpy as np

from mocax.augment.mirror import mirror
from mocax.io.export import in_float64
from mocax.io.formats import locate
from mocax.io.gltf_document import Document, Json, objects, parsed_json, rest_transforms, split_file
from mocax.io.gltf_reader import character_joints, read_gltf
from mocax.io.gltf_skin import joint_places, node_matrices, world_matrices
from mocax.io.gltf_writer import XYZW, Glb
from mocax.io.load import LoadOptions, errors_naming, read, stored_bytes
from mocax.io.recording import Recording, body_joints
from mocax.io.scene_graph import nearest_rotation
from mocax.kinematics.positions import forward_kinematics, world_rotations
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import convert_arrays
from mocax.retargeting.floor import on_the_floor
from mocax.retargeting.retargeter import retarget
from mocax.rotations import planes, quaternion
from mocax.skeleton.limbs import limb_pair
from mocax.skeleton.rest import as_matrices, as_quats
from mocax.skeleton.skeleton import Skeleton

_MEDIA_TYPES = {".png": "image/png", ".webp": "image/webp", ".ktx2": "image/ktx2"}


class Character:
    """A character's file, which clips can be added to."""

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise IsADirectoryError(f"character= must be a file, and {path} is a folder")
        self._stored = stored = locate(path)
        if stored.file_format.read is not read_gltf:
            raise ValueError(
                f"character= must be a glTF, GLB or VRM file, and {path} is "
                f"{stored.file_format.name}; export it as GLB, or save the clip alone"
            )
        data = stored_bytes(stored)
        recording = read(stored, LoadOptions(), data)
        assert isinstance(recording, Recording)
        with errors_naming(stored):
            text, rest = split_file(data)
            self._document = Document(parsed_json(text), rest, path)
            self._tree, self._saved = character_joints(self._document.root)
        self._recording, self._bodies = recording, dict[str | None, MotionArrays]()

    @staticmethod
    def suffixes(path: Path) -> set[str]:
        """Those that a copy of the character at `path` may have."""
        return {".glb"} | ({".vrm"} & {path.suffix.lower()})

    def retargeted(self, clip: MotionArrays) -> MotionArrays:
        """The clip on this body and on its floor. Keypoints are often measured from a camera."""
        moved, is_rigged = retarget(clip, to=self._body(None)), clip.joint_rot is not None
        return on_the_floor(moved[: int(moved.length)], is_floor_at_zero=is_rigged)[0]

    def write(self, clips: Mapping[str, MotionArrays], file: BinaryIO) -> None:
        """Write the character, with an animation of that name for each of the `clips`."""
        with errors_naming(self._stored):
            glb = _copied(self._document)
        for name, clip in clips.items():
            glb.start_animation(_free_name(name, glb.root))
            self._animate(glb, *self._on_own_rig(clip))
        glb.write(file)

    def _on_own_rig(self, clip: MotionArrays) -> tuple[MotionArrays, list[int]]:
        """The clip, retargeted unless it has the character's rig, and the file's joints for it."""
        if clip.mirrored:
            clip = _with_mirrored_rest_pose(clip, resolve.rig(self._body(None).skeleton, "save"))
        rig, names = resolve.rig(clip.skeleton, "save"), self._recording.rig.joint_names
        # Which joint is the root depends on the take, so the clip's own is tried too.
        for root in [None, *(x for x in rig.joint_names[:1] if names.count(x) == 1)]:
            if _is_same_body(rig, resolve.rig(self._body(root).skeleton, "save")):
                break
        else:
            clip, root = self.retargeted(clip), None
        joints = body_joints(self._recording, root, None)
        return convert_arrays(in_float64(clip), to_repr="quat"), joints

    def _body(self, root: str | None) -> MotionArrays:
        if root not in self._bodies:
            with errors_naming(self._stored):
                self._bodies[root] = LoadOptions(root=root).rigged_body(self._recording)
        return self._bodies[root]

    def _animate(self, glb: Glb, clip: MotionArrays, joints: list[int]) -> None:
        assert clip.fps is not None
        times = glb.accessor(np.arange(clip.frame_count)[:, None] / clip.fps, bounds=True)
        for node, rotations, translations in self._local_transforms(clip, joints):
            entry, saved = glb.root["nodes"][node], rest_transforms(glb.root, [node])[0]
            if entry.pop("matrix", None) is not None:
                # glTF does not let an animation move a node that has a matrix.
                parts = (x.tolist() for x in np.split(saved, [3, 7]))
                entry.update(zip(("translation", "rotation", "scale"), parts, strict=True))
            quats = quaternion.make_continuous(planes.split(as_quats(rotations)[:, None]))
            glb.animate(node, "rotation", times, np.asarray(planes.join(quats))[:, 0, XYZW])
            if not np.allclose(translations, saved[:3], atol=1e-5 * np.abs(saved[:3]).max()):
                glb.animate(node, "translation", times, translations)

    def _poses(self, clip: MotionArrays, joints: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The joints' world rotations and positions, with a root bone kept upright on the floor.

        Engines take root motion from that bone, which a rigid clip tumbles along with the hips.
        """
        turns, points = as_matrices(world_rotations(clip)), np.array(forward_kinematics(clip))
        rig, pose = resolve.rig(clip.skeleton, "save"), self._recording.bind_pose
        legs, root = limb_pair(rig.limbs or (), "leg"), joints[0]
        if not legs or pose is None or clip.joint_trans is not None:
            return turns, points
        hips = [leg.joints[0] for leg in legs]
        is_skinned = pose.is_skinned is not None and pose.is_skinned[root]
        level, height = pose.places[[root, joints[hips[0]]], 1]
        stays_down = np.abs(points[:, 0, 1] - level).max() < 1e-4 * height
        if abs(level) < 0.1 * height and not (is_skinned or stays_down):
            turns[:, 0] = pose.turns[root]
            points[:, 0] = points[:, hips].mean(axis=1) * (1, 0, 1) + pose.places[root] * (0, 1, 0)
        return turns, points

    def _local_transforms(
        self, clip: MotionArrays, joints: list[int]
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each moved node, with the rotations and translations that put it in the clip's place.

        The other nodes keep their saved transforms, and every node its scale.
        """
        root, tree, first = self._document.root, self._tree, int(self._recording.has_world_root)
        places = joint_places(tree)
        own = {places[x - first]: (row, x - first) for row, x in enumerate(joints) if x >= first}
        turns, points = self._poses(clip, joints)
        local, saved = node_matrices(root, tree.nodes), world_matrices(root, tree)
        scales, world = rest_transforms(root, tree.nodes)[:, 7:], {-1: np.eye(4)}
        for place, parent in enumerate(tree.parents):
            matrices = np.tile(local[place], (clip.frame_count, 1, 1))
            if place in own and np.linalg.det(saved[place]):
                (row, joint), wanted = own[place], matrices.copy()
                wanted[:, :3, :3] = (
                    turns[:, row] @ self._saved.turns[joint].T @ saved[place, :3, :3]
                )
                wanted[:, :3, 3] = points[:, row]
                matrices = np.linalg.solve(world[parent], wanted)
                rotations = nearest_rotation(matrices[:, :3, :3] / scales[place])
                matrices[:, :3, :3] = rotations * scales[place]
                yield tree.nodes[place], rotations, matrices[:, :3, 3]
            world[place] = world[parent] @ matrices


def _with_mirrored_rest_pose(clip: MotionArrays, own: Skeleton) -> MotionArrays:
    """If `mirror` gave the clip its bones, say which rest pose goes with them.

    A joint with an odd roll has other axes in the mirror image, and would wring the skin.
    """
    rig = resolve.rig(clip.skeleton, "save")
    is_same_rig = rig.joint_names == own.joint_names and rig.rest_pose == own.rest_pose
    if own.rest_pose is None or not is_same_rig:
        return clip
    at_rest = MotionArrays(
        root_pos=np.zeros((1, 3)),
        joint_rot=np.array([own.rest_pose]),
        skeleton=own,
        representation="quat",
    )
    image = jax.device_get(mirror(at_rest))
    to_image, to_own = (
        np.abs(rig.bone_offsets - x.bone_offsets)[1:].sum() for x in (image.skeleton, own)
    )
    is_image = to_image < to_own
    return clip.replace(skeleton=rig.replace(rest_pose=image.joint_rot[0])) if is_image else clip


def _is_same_body(rig: Skeleton, own: Skeleton) -> bool:
    """Whether the rigs have the same joints, frames, size and up axis. Takes differ a little."""
    fields = ("joint_names", "parents", "world_up", "rest_pose")
    if rig.offsets is None or any(getattr(rig, x) != getattr(own, x) for x in fields):
        return False
    ours, theirs = np.asarray(rig.offsets)[1:], np.asarray(own.offsets)[1:]
    return bool(np.abs(ours - theirs).sum() <= 0.02 * np.abs(theirs).sum())


def _free_name(name: str, root: Json) -> str:
    """Viewers look an animation up by its name, and would find the character's own first."""
    taken = [animation.get("name") for animation in objects(root, "animations")]
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))
    if (free := next(x for x in names if x not in taken)) != name:
        warnings.warn(
            f"the character has an animation {name!r}, so the new one is {free!r}", stacklevel=4
        )
    return free


def _copied(document: Document) -> Glb:
    """The whole character in one file: with the buffers and images that lay beside it."""
    root = copy.deepcopy(document.root)
    buffers = objects(root, "buffers")
    glb = Glb(root, document.buffer(0) if buffers else b"")
    for index, entry in enumerate(buffers[1:], start=1):
        if entry.get("uri") is not None:
            encoded = base64.b64encode(document.buffer(index)).decode()
            entry["uri"] = f"data:application/octet-stream;base64,{encoded}"
    for image in objects(root, "images"):
        if isinstance(uri := image.pop("uri", None), str):
            stated = uri[5:].partition(";")[0] if uri.startswith("data:") else None
            kind = stated or _MEDIA_TYPES.get(Path(uri).suffix.lower(), "image/jpeg")
            image |= {"bufferView": glb.view(document.resource(uri, "image")), "mimeType": kind}
    return glb
