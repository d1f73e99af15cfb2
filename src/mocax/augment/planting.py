"""Putting planted feet back where they were."""

import functools
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp

from mocax.augment.rig_keywords import RigKeywords
from mocax.augment.step import augmentation
from mocax.augment.traits import only_3d
from mocax.base.arrays import Array, Scalar, is_traced
from mocax.base.backend import materialize
from mocax.base.checks import POSITIVE
from mocax.kinematics import contacts
from mocax.kinematics.contacts import (
    PosedLegs,
    contact_weights,
    feet_down,
    known_feet,
    two_bone_turns,
)
from mocax.kinematics.positions import accumulate, between, pose, with_derived_positions
from mocax.motion import resolve
from mocax.motion.working import WorkingClip
from mocax.ops import time
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes
from mocax.rotations.quaternion import conjugate, multiply
from mocax.skeleton.axes import Axis
from mocax.skeleton.lookups import get_feet, legs_of_feet
from mocax.skeleton.skeleton import Skeleton


class _WorldPose(NamedTuple):
    """A clip with each joint's place and rotation in the world."""

    clip: WorkingClip
    points: Planes
    turns: Planes


@only_3d
@augmentation(requires="joint_rot", is_compiled=False, blend_seconds=POSITIVE)
def plant_feet(
    clip: WorkingClip,
    *,
    reference: Any,
    blend_seconds: Scalar = 0.15,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Bend the legs to put each planted foot back where it was before noise or bone scaling.

    Contacts are found in `reference`, and each leg is corrected by two-bone inverse kinematics. A
    knee that is nearly straight takes only part of the correction, so that it cannot pop. A rig
    with no feet is left as it is.

    Args:
        clip: A 3D clip or scene with rotations, bones and `fps`.
        reference: The same clip without its noise or bone scaling. A pipeline supplies it, by
            running its earlier steps again without those.
        blend_seconds: The time over which the correction fades before and after each contact. It
            must be above 0.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene with corrected leg rotations.

    Raises:
        ValueError: If `reference` has another length or other joints, or the clip has no bones.

    Example:
        >>> noise = (mocax.add_joint_rotation_noise, 1.0, {"sigma": 0.02})
        >>> planted = mocax.AugmentationPipeline([noise, mocax.plant_feet])(clip, key=key)
        >>> np.allclose(planted.root_pos, clip.root_pos)  # Only the legs are corrected.
        True
    """
    skeleton = resolve.bones(clip.skeleton, "plant_feet")
    up, clean = clip.up_axis(), _checked_reference(reference, clip)
    if not get_feet(skeleton):
        return clip
    rigs = skeleton, clean.skeleton or skeleton
    return with_derived_positions(_planted(clip, clean, *rigs, up, blend_seconds), "plant_feet")


@functools.partial(jax.jit, static_argnames="up")
def _planted(
    clip: WorkingClip,
    clean: WorkingClip,
    skeleton: Skeleton,
    clean_rig: Skeleton,
    up: Axis,
    blend: Scalar,
) -> WorkingClip:
    noisy, original = _pose(clip, skeleton), _pose(clean, clean_rig)
    points = contacts.contact_points(clean, clean_rig, original.points)
    is_down = feet_down(clean, points, clean_rig, up)
    weights = contact_weights(is_down, clean, jnp.asarray(blend, clip.dtype))
    has_feet = known_feet([clip, clean], skeleton)
    targets, turns = _foot_targets(noisy, original, skeleton, up, weights, has_feet)
    legs = PosedLegs.of(legs_of_feet(skeleton), noisy.points, noisy.turns)
    bend, swing = two_bone_turns(*legs.bones, planes.subtract(targets, legs.hips))
    rotations = legs.bent(clip.joint_rot or (), bend, swing, turns)
    if has_feet is not None:
        rotations = planes.where(has_feet, rotations, clip.joint_rot or ())
    valid = clip.valid & clean.valid & (clip.length == clean.length)
    return clip.replace(joint_rot=rotations, valid=valid)


def _checked_reference(reference: WorkingClip, clip: WorkingClip) -> WorkingClip:
    """The reference's rotations and path, with the clip's capacity."""
    clean = reference.replace(joint_pos=None, node_pos=None, position_centering=None)
    if clean.joint_rot is None or clean.num_joints != clip.num_joints:
        raise ValueError("reference must hold rotations of the same joints")
    if not is_traced(clean.length, clip.length) and clean.length != clip.length:
        raise ValueError(f"reference has length {clean.length}, and the clip {clip.length}")
    if clean.frame_count == clip.frame_count:
        return clean
    return time.take_frames(clean, time.window(clean.length, clip.frame_count))


def _pose(clip: WorkingClip, rig: Skeleton) -> _WorldPose:
    assert clip.joint_rot is not None
    points = planes.add(pose(clip, rig, ["joint_pos"])["joint_pos"], clip.root_pos)
    return _WorldPose(clip, materialize(points), accumulate(rig.parents, clip.joint_rot, multiply))


def _foot_targets(
    noisy: _WorldPose,
    original: _WorldPose,
    rig: Skeleton,
    up: Axis,
    weights: Array,
    has_feet: Array | None,
) -> tuple[Planes, Planes]:
    """Where each ankle is to be, and how each foot is to turn. It is the toe that is put back."""
    ankles, toes = ([foot[end] for foot in get_feet(rig)] for end in (0, -1))
    own, wanted = (planes.take(x.turns, ankles, axis=0) for x in (noisy, original))
    turn = materialize(multiply(quaternion.slerp(own, wanted, weights), conjugate(own)))
    toe = planes.take(noisy.points, toes, axis=0)
    gap = planes.subtract(
        _with_stride_scaled(
            planes.take(original.points, toes, axis=0), noisy, original, rig, up, has_feet
        ),
        toe,
    )
    to_ankle = quaternion.rotate(turn, between(noisy.points, toes, ankles))
    return materialize(planes.add(planes.add(toe, planes.scale(gap, weights)), to_ankle)), turn


def _with_stride_scaled(
    points: Planes,
    noisy: _WorldPose,
    original: _WorldPose,
    rig: Skeleton,
    up: Axis,
    has_feet: Array | None,
) -> Planes:
    """Places in the reference, scaled about its path by as much as the legs have grown since."""
    mean = functools.partial(noisy.clip.mean, where=has_feet)
    growth = contacts.leg_growth(noisy.clip, original.points, noisy.points, rig, has_feet)
    paths = zip(points, noisy.clip.root_pos, original.clip.root_pos, strict=True)
    return tuple(
        x if dim == up.dim else mean(new) + growth * (x - mean(old))
        for dim, (x, new, old) in enumerate(paths)
    )
