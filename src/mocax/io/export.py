"""What a clip needs before it can leave mocax, and exchanging clips with pybvh."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from mocax.io.extract import on_rig, with_root_at_origin
from mocax.io.recording import frame_rate, moving_joints, skeleton_of
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import trim
from mocax.motion.convert import convert_arrays
from mocax.motion.scene import Motion, Scene
from mocax.motion.tracks import CONFIDENCE, PRESENT
from mocax.rigging.infer import skeleton_of_bvh
from mocax.skeleton.skeleton import Skeleton, node_names, parents_of_nodes, require_skeleton
from mocax.skeleton.tree import depth_first

if TYPE_CHECKING:
    from pybvh import Bvh


class ExportedPerson(NamedTuple):
    """Someone's place in their scene, their clip in float64, and the (F,) frames they are in."""

    number: int
    clip: MotionArrays
    is_present: np.ndarray


def require_exportable(clip: Motion, caller: str) -> None:
    """Raise unless `clip` is one person whose pose is known in every real frame."""
    resolve.require_one_clip(clip, caller)
    resolve.require_dims(clip, 3, caller)
    assert isinstance(clip, MotionArrays)
    if absent := [name for name in ("joint_rot", "skeleton", "fps") if getattr(clip, name) is None]:
        raise ValueError(
            f"{caller} needs a clip with {' and '.join(absent)}; "
            f"add what you know with clip.replace({absent[-1]}=...)"
        )
    real = trim(clip)
    _refuse_missing_joints(real, caller)
    for name in real.streams.keys() & {"root_pos", "joint_trans"}:
        if len(bad := np.argwhere(~np.isfinite(real.streams[name]))):
            raise ValueError(f"{name} holds NaN or infinity in frame {bad[0, 0]}")


def people_of(motion: Motion) -> list[ExportedPerson]:
    """A clip's one person, or those of a scene who are ever present, each fit to be exported."""
    if not isinstance(motion, Scene):
        return [ExportedPerson(0, in_float64(motion), np.ones(int(motion.length), bool))]
    resolve.require_one(motion, "save")
    people = []
    for number, clip in enumerate(trim(motion).each_person()):
        if PRESENT not in clip.tracks:
            is_present = np.ones(clip.frame_count, bool)
        elif not (is_present := np.asarray(clip.track(PRESENT))).any():
            continue
        elif CONFIDENCE in clip.tracks:
            # Whoever is absent is hidden, so their placeholders cannot be taken for motion.
            known = np.where(is_present[:, None], clip.track(CONFIDENCE), 1)
            clip = clip.with_track(CONFIDENCE, known)
        require_exportable(clip, "save")
        people.append(ExportedPerson(number, in_float64(clip), is_present))
    if not people:
        raise ValueError("nobody is present in the scene, so there is nothing to save")
    return people


def in_float64(clip: MotionArrays) -> MotionArrays:
    """The real frames of the root, the rotations and any translations, without tracks."""
    real = trim(clip).replace(joint_pos=None, node_pos=None, tracks={})
    wide = jax.tree.map(lambda x: x.astype(np.float64), (real.streams, real.skeleton))
    return real.replace(**wide[0], skeleton=wide[1])


def as_euler_clip(clip: MotionArrays) -> MotionArrays:
    """The real frames as float64 Euler angles, in the skeleton's orders or else ZYX."""
    # Angles that are already Euler cannot be read without their own orders.
    fallback = None if clip.representation == "euler" else "ZYX"
    orders = skeleton_of(clip).euler_orders or fallback
    return convert_arrays(in_float64(clip), to_repr="euler", euler_orders=orders)


def bones_of(clip: MotionArrays) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Each bone's rest offset, and the translations of the root and of the joints that slide."""
    offsets = np.array(skeleton_of(clip).bone_offsets, np.float64)
    translations = {0: np.asarray(clip.root_pos)}
    if clip.joint_trans is not None:
        slides, moves = np.asarray(clip.joint_trans), moving_joints(clip)
        for joint in range(1, len(moves)):
            if moves[joint]:
                translations[joint] = slides[:, joint]
            else:
                offsets[joint] = slides[:, joint].mean(axis=0)
    return offsets, translations


def _refuse_missing_joints(clip: MotionArrays, caller: str) -> None:
    """A file has no confidence, so whoever read it would take the placeholders for real motion."""
    if CONFIDENCE not in clip.tracks:
        return
    if len(missing := np.argwhere(~(clip.track(CONFIDENCE) > 0))):
        frame, joint = missing[0]
        name = skeleton_of(clip).joint_names[joint]
        raise ValueError(
            f"{caller} cannot mark joints as missing, and {name!r} has "
            f"zero confidence in frame {frame} ({len(missing)} such values in all); cut those "
            f"frames, or call clip.without_tracks({CONFIDENCE!r}) to write the placeholders as "
            "if they were real; after fit_rotations, those are interpolated from other frames"
        )


# --- Exchanging clips with pybvh.


def read_pybvh(
    bvh: "Bvh", up_axis: str | None, rig: Skeleton | None, center_root: bool
) -> MotionArrays:
    skeleton = skeleton_of_bvh(bvh, up_axis)
    clip = MotionArrays(
        root_pos=bvh.root_pos.copy(),
        joint_rot=bvh.joint_angles.copy(),
        skeleton=skeleton,
        representation="euler",
        fps=frame_rate(bvh.frame_time) if bvh.frame_time else None,
    )
    if center_root:
        clip = with_root_at_origin(clip)
    return clip if rig is None else on_rig(clip, require_skeleton(rig, "skeleton"), up_axis)


def write_pybvh(clip: MotionArrays) -> "Bvh":
    import pybvh

    require_exportable(clip, "to_bvh")
    clip = as_euler_clip(clip)
    if clip.joint_trans is not None:
        raise ValueError("a pybvh.Bvh cannot hold joint_trans; mocax.save writes it as BVH")
    skeleton = clip.skeleton
    assert skeleton is not None and skeleton.euler_orders and clip.fps is not None
    names = skeleton.joint_names
    hierarchy, joint_order = _pybvh_nodes(skeleton, skeleton.euler_orders)
    return pybvh.Bvh(
        hierarchy,
        root_pos=np.array(clip.root_pos),
        joint_angles=np.asarray(clip.joint_rot)[:, joint_order],
        frame_time=1 / clip.fps,
        world_up=skeleton.world_up or "auto",
        lr_mapping={names[left]: names[right] for left, right in skeleton.lr_pairs} or None,
    )


def _pybvh_nodes(skeleton: Skeleton, orders: tuple[str, ...]) -> tuple[list[Any], list[int]]:
    """pybvh's nodes in the depth-first order that BVH requires, and the joints in that order."""
    from pybvh.bvhnode import BvhEndSite, BvhJoint, BvhRoot

    names, parents = node_names(skeleton), parents_of_nodes(skeleton)
    bones, offsets = skeleton.node_bones, np.asarray(skeleton.bone_offsets, np.float64)
    # Some readers add the root's offset to its path and others do not, so it must be zero.
    built: dict[int, Any] = {0: BvhRoot(names[0], np.zeros(3), rot_channels=orders[0])}
    for node in depth_first(parents)[1:]:
        bone, parent = bones[node], built[parents[node]]
        if bone < skeleton.num_joints:
            built[node] = BvhJoint(names[node], offsets[bone], orders[bone], parent=parent)
        else:
            built[node] = BvhEndSite(names[node], offsets[bone], parent)
        parent.children = [*parent.children, built[node]]
    return list(built.values()), [bones[n] for n in built if bones[n] < skeleton.num_joints]
