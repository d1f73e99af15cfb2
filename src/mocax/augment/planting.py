"""Steps that put feet and hands back on what they touched in a reference."""

import functools
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.rig_keywords import RigKeywords
from mocax.augment.step import augmentation
from mocax.augment.traits import only_3d
from mocax.base.arrays import Array, Scalar, is_traced
from mocax.base.backend import materialize
from mocax.base.checks import POSITIVE
from mocax.base.sharding import on_any_mesh
from mocax.contacts.figure import Body, body_map, require_body
from mocax.contacts.repair import LABELS, Repair, is_labels, things_of
from mocax.contacts.stride import Path, Stride, on_one_stride
from mocax.kinematics import contacts
from mocax.kinematics.contacts import (
    PosedLegs,
    WorldPose,
    contact_weights,
    feet_down,
    known_feet,
    two_bone_turns,
)
from mocax.kinematics.positions import accumulate, pose, with_derived_positions
from mocax.motion import resolve
from mocax.motion.working import WorkingClip
from mocax.ops import time
from mocax.ops.space import move
from mocax.rotations import planes
from mocax.rotations.planes import zero_unless
from mocax.rotations.quaternion import multiply
from mocax.skeleton.axes import Axis
from mocax.skeleton.lookups import count_feet, get_feet, leg_joints, legs_of_feet
from mocax.skeleton.skeleton import Skeleton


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
    clean = reference.replace(joint_pos=None, node_pos=None, position_centering=None)
    if clean.joint_rot is None or clean.num_joints != clip.num_joints:
        raise ValueError("reference must hold rotations of the same joints")
    up, clean = clip.up_axis(), _checked_reference(clean, clip)
    if not get_feet(skeleton):
        return clip
    return with_derived_positions(_planted(clip, clean, up, blend_seconds), "plant_feet")


@functools.partial(jax.jit, static_argnames="up")
def _planted(clip: WorkingClip, clean: WorkingClip, up: Axis, blend: Scalar) -> WorkingClip:
    rig, clean_rig = (resolve.rig(x.skeleton, "plant_feet") for x in (clip, clean))
    noisy, original = _pose(clip, rig), _pose(clean, clean_rig)
    points = contacts.contact_points(clean, clean_rig, original.points)
    is_down = feet_down(clean, points, clean_rig, up)
    weights = contact_weights(is_down, clean, jnp.asarray(blend, clip.dtype))
    has_feet = known_feet([clip, clean], rig)
    growth = contacts.leg_growth(clip, original.points, noisy.points, rig, has_feet)
    leg = clip.mean(contacts.leg_length(original.points, rig), has_feet)
    old, new = Path.of_root(clean), Path.of_root(clip)
    old = old if has_feet is None else old._replace(seen=old.seen & has_feet)
    stride = Stride.of(clip, old, new, growth, leg).placed
    targets, turns = contacts.foot_targets(noisy, original, get_feet(rig), stride, weights)
    assert noisy.turns is not None and turns is not None
    legs = PosedLegs.of(legs_of_feet(rig), noisy.points, noisy.turns)
    bend, swing = two_bone_turns(*legs.bones, planes.subtract(targets, legs.hips))
    rotations = legs.bent(clip.joint_rot or (), bend, swing, turns)
    if has_feet is not None:
        rotations = planes.where(has_feet, rotations, clip.joint_rot or ())
    return _valid_with(clip, clean).replace(joint_rot=rotations)


def _pose(clip: WorkingClip, rig: Skeleton) -> WorldPose:
    assert clip.joint_rot is not None
    points = materialize(planes.add(pose(clip, rig, ["joint_pos"])["joint_pos"], clip.root_pos))
    turns = accumulate(rig.parents, clip.joint_rot, multiply)
    return WorldPose(points, turns, ~jnp.isnan(points[0]))


@only_3d
@augmentation(is_compiled=False)
def keep_contacts(
    clip: WorkingClip, *, reference: Any, labels: str | None = None, **rig: Unpack[RigKeywords]
) -> WorkingClip:
    """Put hands and feet back on whatever they touched before noise or bone scaling.

    That may be the floor, the person's own body, another person of the scene, or a track of points.
    The limbs bend by two-bone inverse kinematics, and the trunk and the root help an arm that
    cannot reach. The people of a scene also get one scale for their paths. `scale_bones`,
    `retarget` and `displace_track` do all this themselves, so this step is for after noise.

    Args:
        clip: A 3D clip or scene of a humanoid, with rotations and bones, or with positions.
        reference: The same clip without its noise or bone scaling. A pipeline supplies it, by
            running its earlier steps again without those.
        labels: The name of a "joint" track of shape (F, J), or of a "foot" track, that is 1 where a
            joint touches something. It overrides the contacts that are found by distance. By
            default the track "contact" is used, if there is one.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene with its contacts restored. Missing joints stay missing.

    Raises:
        ValueError: If the rig lacks two arms and two legs, if `reference` has another length or
            other joints, or if `labels` names no such track.

    Example:
        >>> noise = (mocax.add_joint_rotation_noise, 1.0, {"sigma": 0.05})
        >>> clapping = mocax.AugmentationPipeline([noise, mocax.keep_contacts])
        >>> clapping(mocax.samples.clap(), key=key).joint_rot.shape
        (90, 21, 4)
    """
    require_body(clip, "keep_contacts")
    clean = _checked_reference(reference, clip)
    if clean.num_joints != clip.num_joints or body_map(clean) != body_map(clip):
        raise ValueError("reference must hold the same streams of the same joints")
    if not isinstance(labels, str | None):
        raise TypeError("labels is the name of a track; attach the array with clip.with_track")
    if labels is not None and not (is_labels(clean, labels) or is_labels(clip, labels)):
        raise ValueError(
            f"labels={labels!r} must name a 'joint' or 'foot' track with one value for each; "
            f"the clip has the tracks {sorted(clip.tracks)}"
        )
    return on_any_mesh(functools.partial(_with_contacts, labels=labels or LABELS), clip, clean)


@functools.partial(jax.jit, static_argnames="labels")
def _with_contacts(clip: WorkingClip, clean: WorkingClip, labels: str) -> WorkingClip:
    up = clip.up_axis()
    old, new = Body.steadied(clean, up), Body.steadied(clip, up)
    paths = Path.of(old), Path.of(new)
    shift, stride = on_one_stride(clip, *paths, _growth(old, new), old.figure.size)
    if shift is not None:
        new = new.moved(move(clip, shift, "keep_contacts"), new.world.points, shift)
    things = things_of(new.clip, clean).values()
    return _valid_with(Repair.of(new, old, things, stride.placed, labels=labels).done(), clean)


def _growth(old: Body, new: Body) -> Array:
    """That of the legs, as `scale_bones` measures it for the path."""
    rig = resolve.rig(new.clip.skeleton, "keep_contacts")
    if not count_feet(rig):
        return jnp.ones_like(old.figure.size)
    legs = [x for leg in leg_joints(rig) for joint in leg for x in (joint, rig.parents[joint])]
    is_seen = (old.world.known & new.world.known)[np.array(legs)].all(axis=0, keepdims=True)
    before, after = (zero_unless(is_seen, x.world.points) for x in (old, new))
    return contacts.leg_growth(new.clip, before, after, rig, is_seen)


def _valid_with(clip: WorkingClip, reference: WorkingClip) -> WorkingClip:
    return clip.replace(valid=clip.valid & reference.valid & (clip.length == reference.length))


def _checked_reference(reference: WorkingClip, clip: WorkingClip) -> WorkingClip:
    """The reference, with the clip's capacity, and with its rig if it has none."""
    if not is_traced(reference.length, clip.length) and reference.length != clip.length:
        raise ValueError(f"reference has length {reference.length}, and the clip {clip.length}")
    reference = reference.replace(skeleton=reference.skeleton or clip.skeleton)
    if reference.frame_count == clip.frame_count:
        return reference
    return time.take_frames(reference, time.window(reference.length, clip.frame_count))
