"""Swapping a clip's left and right."""

import functools
from collections.abc import Sequence
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.rig_keywords import RigKeywords
from mocax.augment.step import augmentation
from mocax.augment.traits import on_excerpts
from mocax.base.arrays import Array
from mocax.base.backend import materialize
from mocax.kinematics.positions import Positions, pose
from mocax.motion import resolve
from mocax.motion.resolve import PairList
from mocax.motion.validation import joint_count
from mocax.motion.working import WorkingClip
from mocax.ops import image
from mocax.ops.missing import hide
from mocax.ops.space import (
    as_shift,
    body_path,
    flip,
    move,
    of_lead,
    recentered_after,
    reflected,
    refuse_lifting_target,
    root_start,
)
from mocax.rigging.mirror import joint_reflections
from mocax.rotations import planes, quaternion
from mocax.rotations.encoding import SIXD
from mocax.rotations.planes import Planes
from mocax.skeleton.axes import parse_axis
from mocax.skeleton.skeleton import Skeleton, bone_pairs, parents_of_nodes
from mocax.skeleton.symmetry import (
    Pairs,
    Symmetry,
    axis_reflection,
    bone_maps,
    find_symmetry,
    parse_reflection,
    quaternion_maps,
)


@on_excerpts()
@augmentation(mirrors=True, keeps_sixd=True)
def mirror(
    clip: WorkingClip,
    *,
    lr_joint_pairs: PairList | None = None,
    lr_node_pairs: PairList | None = None,
    lateral_axis: str | None = None,
    about: str | None = None,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Reflect a clip, and swap its left and right sides.

    The skeleton's bones are mirrored too, so forward kinematics of the result is an exact
    reflection even if the actor is not symmetric. A joint that only one side has, such as a prop in
    one hand, stays with its parent, unless the rig is bare keypoints without bones. A 2D clip is
    flipped about the middle of its image, so that x becomes `width - x`. A 3D clip is flipped about
    its skeleton's `mirror_plane`, which is zero unless the rig lies in an image. In a clip without
    rotations joint 0 may have a partner, and `root_pos` is then the path of the new joint 0.

    Args:
        clip: A clip or a scene.
        lr_joint_pairs: The (left, right) pairs of joints, as names or indices. By default the
            skeleton's. An empty list says that every joint is on the midline.
        lr_node_pairs: The pairs of indices for `node_pos`. By default they follow from the joints.
        lateral_axis: The world axis that is negated, such as "+x". By default the skeleton's.
        about: Pass "body" to flip the clip where it is: about where the root starts, or in 2D about
            the middle of the box around the keypoints. A 2D clip then needs no image size.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The mirrored clip or scene. Its `mirrored` flag is inverted.

    Raises:
        ValueError: If the pairs or the lateral axis are unknown, or a 2D clip has no image size.

    Example:
        >>> flipped = mocax.mirror(clip)
        >>> bool(flipped.mirrored), np.allclose(flipped.root_pos[:, 0], -clip.root_pos[:, 0])
        (True, True)
    """
    pairs = resolve.joint_pairs(
        lr_joint_pairs, clip.skeleton, clip.num_joints, has_rotations=clip.has_rotations
    )
    if clip.has_rotations and any(0 in pair for pair in pairs):
        raise ValueError("rotations cannot be mirrored if the root, joint 0, has a partner")
    if clip.dims == 2:
        return _flip_image(clip, pairs, lateral_axis, resolve.pivot(about, 2))
    node_pairs: Pairs = ()
    if clip.node_pos is not None:
        node_pairs = resolve.node_pairs(lr_node_pairs, clip.skeleton, pairs, len(clip.node_pos[0]))
    dim = resolve.lateral_axis(lateral_axis, clip.skeleton).dim
    out = _mirror(clip, pairs, node_pairs, dim)
    if resolve.pivot(about, 3) == "origin":
        return _moved_to_plane(out, dim)
    place, is_known = root_start(body_path(clip))
    start = of_lead(jnp.where(is_known, place[dim], 0), is_known)
    return move(out, as_shift(2 * start * np.eye(3, dtype=clip.dtype)[dim], clip), "mirror")


def _moved_to_plane(clip: WorkingClip, dim: int) -> WorkingClip:
    """Make a reflection about zero into one about the rig's `mirror_plane`."""
    rig = clip.skeleton
    if not (rig and rig.mirror_plane) or parse_axis(rig.lateral_axis or "+x").dim != dim:
        return clip
    return move(clip, as_shift(2 * rig.mirror_plane * np.eye(3)[dim], clip), "mirror")


def _tree_with_props(clip: WorkingClip) -> Skeleton | None:
    """The rig, if a joint that only one side has must stay with its parent.

    Bare keypoints need not. Their tree is arbitrary, and may hang a neck from a shoulder.
    """
    rig = clip.skeleton
    return rig if rig and (clip.has_rotations or rig.offsets is not None) else None


def _flip_image(
    clip: WorkingClip, pairs: Pairs, lateral_axis: str | None, about: str
) -> WorkingClip:
    if lateral_axis is not None and parse_axis(lateral_axis, "lateral_axis").dim != 0:
        raise ValueError(f"mirror flips the x of 2D keypoints, got lateral_axis={lateral_axis!r}")
    tree = _tree_with_props(clip)
    if tree and find_symmetry(pairs, tree.num_joints, tree.parents).is_attachment.any():
        refuse_lifting_target(clip, "mirror, on a rig with a joint that only one side has,")
    shift = as_shift(2 * image.pivot(clip, about, "mirror") * np.array([1, 0], clip.dtype), clip)
    return move(_mirror(clip, pairs, (), 0), shift, "mirror")


@functools.partial(jax.jit, static_argnames=("pairs", "node_pairs", "dim"))
def _mirror(clip: WorkingClip, pairs: Pairs, node_pairs: Pairs, dim: int) -> WorkingClip:
    rig = clip.skeleton
    # With no rig every joint flips the same axis, and then the hierarchy does not matter.
    parents = rig.parents if rig else (-1,) * clip.num_joints
    tree = _tree_with_props(clip)
    symmetry = find_symmetry(pairs, len(parents), tree.parents if tree else None)
    frames = _joint_reflections(rig, len(parents), dim)
    is_axis_aligned = (np.abs(frames) == np.eye(3)).all()
    if not is_axis_aligned or symmetry.is_attachment.any():
        clip = clip.decoded(SIXD)
    out = reflected(clip, dim, _track_partners(clip, symmetry, node_pairs))
    if clip.stored_rot is not None:
        out = out.replace(stored_rot=_mirror_sixd(clip, symmetry, frames, parents))
    if clip.joint_rot is not None:
        maps = quaternion_maps(parents, symmetry, frames)
        rotations = _from_partners(clip.joint_rot, symmetry, maps)
        if (frames != frames[-1]).any():
            # Between unlike frames, the sign that comes out is arbitrary.
            rotations = quaternion.start_positive(rotations)
        out = out.replace(joint_rot=rotations)
    if clip.joint_trans is not None:
        maps = bone_maps(parents, symmetry, frames)
        out = out.replace(joint_trans=_from_partners(clip.joint_trans, symmetry, maps))
    if rig is not None and rig.offsets is not None:
        out = out.replace(skeleton=_mirror_bones(rig, pairs, frames))
    symmetries = {"joint_pos": symmetry}
    if clip.node_pos is not None:
        node_parents = parents_of_nodes(tree) if tree else None
        symmetries["node_pos"] = find_symmetry(node_pairs, len(clip.node_pos[0]), node_parents)
    positions = {x: _mirror_positions(out, x, symmetries[x], dim) for x in clip.positions}
    out = out.replace(**positions)
    if any(symmetries[name].partner[0] for name in positions):
        return _rooted_at_first_joint(out, clip.replace(root_pos=out.root_pos))
    return out


def _rooted_at_first_joint(out: WorkingClip, before: WorkingClip) -> WorkingClip:
    """Take the path from the new joint 0, after the root has changed places with its partner."""
    points, centering = next(iter(out.positions.values())), out.position_centering
    first = tuple(x[:1] for x in points)
    out = out.replace(root_pos=Positions(first, centering).centered("world", before, "mirror"))
    if centering != "skeleton":
        return recentered_after(out, before)
    out = out.replace(**{name: planes.subtract(x, first) for name, x in out.positions.items()})
    return out if out.known is None else hide(out, ~(out.has_root & before.has_root)[:, None])


def _mirror_sixd(
    clip: WorkingClip, symmetry: Symmetry, frames: np.ndarray, parents: Sequence[int]
) -> Array:
    """Mirror 6D rotations by their signs alone, which is exact if reflections only negate axes."""
    assert clip.stored_rot is not None
    flips = np.diagonal(frames, axis1=1, axis2=2)
    signs = (flips[:-1, :2, None] * flips[list(parents), None, :]).reshape(1, -1, 6)
    swapped = clip.replace(stored_rot=materialize(clip.stored_rot[:, symmetry.partner]))
    return swapped.checked_sixd() * signs.astype(clip.stored_rot.dtype)


def _joint_reflections(rig: Skeleton | None, num_joints: int, dim: int) -> np.ndarray:
    """Each joint's reflection, then the world's. The world's plane does not change a rig's own."""
    world = axis_reflection(dim)
    own = rig and joint_reflections(rig)
    return np.array([*(map(parse_reflection, own) if own else [world] * num_joints), world])


def _track_partners(clip: WorkingClip, joints: Symmetry, node_pairs: Pairs) -> np.ndarray:
    """Each row's partner in a per-joint track. On a clip of nodes with no rig, rows are nodes."""
    return (
        joints.partner
        if len(joints.partner)
        else find_symmetry(node_pairs, joint_count(clip), None).partner
    )


def _from_partners(values: Planes, symmetry: Symmetry, maps: np.ndarray) -> Planes:
    return planes.transform_rows(maps, planes.take(values, symmetry.partner, axis=0))


def mirrored_skeleton(rig: Skeleton) -> Skeleton:
    """The bones that `mirror` gives a clip of `rig` by default."""
    frames = _joint_reflections(rig, rig.num_joints, resolve.lateral_axis(None, rig).dim)
    return _mirror_bones(rig, rig.lr_pairs, frames)


def _mirror_bones(skeleton: Skeleton, pairs: Pairs, frames: np.ndarray) -> Skeleton:
    parents, joints = skeleton.bone_parents, skeleton.num_joints
    symmetry = find_symmetry(bone_pairs(skeleton, pairs), len(parents), parents)
    maps = bone_maps(parents, symmetry, frames)
    offsets = skeleton.bone_offsets
    bones = (maps.astype(offsets.dtype) * offsets[symmetry.partner, None]).sum(axis=-1)
    tips = bones[joints:].astype(skeleton.end_site_offsets.dtype)
    return skeleton.replace(offsets=bones[:joints], end_site_offsets=tips)


def _mirror_positions(clip: WorkingClip, stream: str, symmetry: Symmetry, dim: int) -> Planes:
    """Mirror one position stream of a clip whose rotations and bones already are."""
    flipped = flip(clip.positions[stream], dim)
    swapped = planes.take(flipped, symmetry.partner, axis=0)
    rig = clip.skeleton
    if rig is None or not symmetry.is_attachment.any():
        return swapped
    # An attachment moves with its anchor. Rotations, if there are any, say how it is held.
    held = flipped if clip.joint_rot is None else pose(clip, rig, [stream])[stream]
    reach = planes.subtract(held, planes.take(held, symmetry.anchor, axis=0))
    return planes.add(planes.take(swapped, symmetry.anchor, axis=0), reach)
