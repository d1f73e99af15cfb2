"""Making one clip from two of one rig. It has the timing, start and heading of the first."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment import picks
from mocax.augment.canonical import origin_of
from mocax.augment.occlusion import random_parts
from mocax.augment.refresh import can_pose, posed, restarted
from mocax.augment.rigid import as_shift, move, turn_about
from mocax.augment.streams import handles_streams
from mocax.augment.timemap import even_map, interpolate
from mocax.base.arrays import Array, Scalar
from mocax.base.checks import PROBABILITY, check_key, check_scalar
from mocax.kinematics.chain import with_bones
from mocax.kinematics.facing import heading
from mocax.kinematics.positions import bone_vectors
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import check_rotations
from mocax.motion.stacking import require_alike
from mocax.motion.validation import STREAMS
from mocax.motion.working import WorkingClip, enter, leave, spoil
from mocax.rig.axes import Axis, parse_axis
from mocax.rig.parts import LIMBS
from mocax.rotations import axis_angle, planes, quaternion
from mocax.rotations.encoding import Encoding
from mocax.rotations.turns import Turn
from mocax.skeleton import nodes
from mocax.skeleton.skeleton import Skeleton

# The two clips and the mixer's own arguments give a clip, and the first one's share of it.
Mixer = Callable[..., tuple[WorkingClip, Array]]


class Mixed(NamedTuple):
    """A clip, and the weight of the first clip's label in it. The rest is the other's."""

    clip: MotionArrays
    weight: Array


@handles_streams(*STREAMS)
def mixup(clip: MotionArrays, other: MotionArrays, *, weight: Scalar, align: bool = True) -> Mixed:
    """`weight` of `clip` and the rest of `other`: rotations by slerp, all else linearly.

    `other` is stretched to the same length, and with `align` given the same start and heading.
    """
    weight, valid = check_scalar("weight", weight, PROBABILITY)
    return _mix(_blend, "mixup", clip, other, align, valid, weight)


@handles_streams(*STREAMS)
def swap_body_parts(
    clip: MotionArrays,
    other: MotionArrays,
    *,
    key: jax.Array,
    count: int = 1,
    parts: Sequence[str] = LIMBS,
) -> Mixed:
    """Move `count` of the body `parts` as in `other`. The weight is the share of joints kept."""
    resolve.require_one_clip(clip, "swap_body_parts")
    swapped = random_parts(
        resolve.rig(clip.skeleton, "swap_body_parts"), parts, count, check_key(key)
    )
    return _mix(_graft, "swap_body_parts", clip, other, False, True, swapped)


@handles_streams(*STREAMS)
def swap_time_span(
    clip: MotionArrays, other: MotionArrays, *, fraction: Scalar, key: jax.Array, align: bool = True
) -> Mixed:
    """Take `fraction` of the frames, in a row, from `other`. The weight is the share kept.

    With `align` the path stays unbroken across both cuts.
    """
    fraction, valid = check_scalar("fraction", fraction, PROBABILITY)
    mixer = _splice_path if align else _splice
    return _mix(mixer, "swap_time_span", clip, other, align, valid, fraction, check_key(key))


def _mix(
    mixer: Mixer, caller: str, clip: MotionArrays, other: MotionArrays, align: bool, *rest: Any
) -> Mixed:
    encoding = None
    for own in (other, clip):
        resolve.require_one_clip(own, caller)
        check_rotations(own, encoding := resolve.encoding(own))
    require_alike({"the clip": clip, "the other": other})
    up = resolve.upright_rig(clip.skeleton, f"{caller} with align=True")[1] if align else None
    return _mixed(mixer, encoding, up, clip, other, *rest)


@functools.partial(jax.jit, static_argnames=("mixer", "encoding", "up"))
def _mixed(
    mixer: Mixer,
    encoding: Encoding | None,
    up: Axis | None,
    clip: MotionArrays,
    other: MotionArrays,
    valid: Array,
    *arguments: Any,
) -> Mixed:
    first, second = enter(clip, encoding).materialized(), enter(other, encoding)
    time_map = even_map(second.length, first.length, first.frame_count, first.dtype)
    second = interpolate(second, time_map, first.length).materialized()
    if up is not None:
        second = _started_like(second, first, up).materialized()
    out, weight = mixer(first, second, *arguments)
    out = out.replace(valid=first.valid & second.valid & valid)
    out = posed(out, {}, "mixing") if can_pose(out, {}) else out
    return Mixed(leave(out, clip, encoding), spoil(weight, out.valid))


def _started_like(clip: WorkingClip, model: WorkingClip, up: Axis) -> WorkingClip:
    own, wanted = (origin_of(x, _rig(x), up) for x in (clip, model))
    clip = move(clip, as_shift(-own.place, clip), up, "mixing")
    clip = turn_about(clip, wanted.heading - own.heading, up)
    return move(clip, as_shift(wanted.place, clip), up, "mixing")


def _blend(first: WorkingClip, second: WorkingClip, weight: Array) -> tuple[WorkingClip, Array]:
    def lerp(a: Array, b: Array) -> Array:
        return a + (b - a) * (1 - weight).astype(a.dtype)

    weight = jnp.asarray(weight, first.dtype)
    streams = jax.tree.map(lerp, first.streams, second.streams)
    if first.joint_rot is not None and second.joint_rot is not None:
        streams["joint_rot"] = _steady_slerp(first.joint_rot, second.joint_rot, 1 - weight)
    bones, structure = jax.tree.flatten(first.skeleton)
    rig = jax.tree.unflatten(structure, map(lerp, bones, jax.tree.leaves(second.skeleton)))
    return first.replace(**streams, skeleton=rig), weight


def _steady_slerp(a: planes.Planes, b: planes.Planes, share: Array) -> planes.Planes:
    """Along the arc that is shorter at the start: choosing anew in each frame would jump."""
    apart = quaternion.multiply(quaternion.conjugate(a), b)
    apart = quaternion.make_continuous(apart, from_positive=True)
    return quaternion.multiply(a, axis_angle.to_quat(planes.scale(axis_angle.log(apart), share)))


def _graft(first: WorkingClip, second: WorkingClip, swapped: Array) -> tuple[WorkingClip, Array]:
    rig, weight = _rig(first), 1 - swapped.astype(first.dtype).mean()
    if first.joint_rot is not None and second.joint_rot is not None:
        # The root carries the whole body's heading, so it stays.
        rows = (swapped & (np.arange(rig.num_joints) > 0))[:, None]
        return first.replace(
            joint_rot=planes.where(rows, second.joint_rot, first.joint_rot)
        ), weight
    up = resolve.upright_rig(rig, "swap_body_parts on positions")[1]
    turn = Turn.by(up.sign * (heading(first, rig, up) - heading(second, rig, up)), up.dim)
    changes = {}
    for name, points in first.positions.items():
        parents = rig.parents if name == "joint_pos" else nodes.node_parents(rig)
        # A joint's rotation moves the bones below it.
        above = rig.parents if name == "joint_pos" else np.array(rig.bone_parents)[rig.node_bones]
        rows = (swapped[np.maximum(above, 0)] & np.greater(above, 0))[:, None]
        theirs = turn.apply(bone_vectors(second.positions[name], parents))
        changes[name] = with_bones(
            points, parents, planes.where(rows, theirs, bone_vectors(points, parents))
        )
    return first.replace(**changes), weight


def _span(clip: WorkingClip, fraction: Array, key: jax.Array) -> tuple[Array, Array]:
    """(1, F) True inside the span, and the share of the real frames outside it."""
    length = clip.length.astype(clip.dtype)
    count = jnp.round(length * jnp.asarray(fraction, clip.dtype)).astype(np.int32)
    since = jnp.minimum(clip.frames, clip.length - 1) - picks.random_start(clip.length, count, key)
    return ((since >= 0) & (since < count))[None], 1 - count.astype(clip.dtype) / length


def _splice(
    first: WorkingClip, second: WorkingClip, fraction: Array, key: jax.Array
) -> tuple[WorkingClip, Array]:
    inside, weight = _span(first, fraction, key)
    second = restarted(second.replace(root_pos=first.root_pos), second, {}).replace(
        root_pos=second.root_pos
    )
    streams = jax.tree.map(functools.partial(jnp.where, inside), second.streams, first.streams)
    return restarted(first.replace(**streams), first, {}), weight


def _splice_path(
    first: WorkingClip, second: WorkingClip, fraction: Array, key: jax.Array
) -> tuple[WorkingClip, Array]:
    """On the ground, each frame takes its own clip's step from the frame before."""
    (out, weight), up = _splice(first, second, fraction, key), parse_axis(_rig(first).world_up)
    steps = [
        planes.subtract(x.root_pos, planes.previous_frame(x.root_pos)) for x in (second, first, out)
    ]
    jumps = planes.subtract(planes.where(_span(first, fraction, key)[0], *steps[:2]), steps[2])
    shift = tuple(jnp.cumsum(x, axis=1) * float(dim != up.dim) for dim, x in enumerate(jumps))
    return move(out, shift, up, "swap_time_span"), weight


def _rig(clip: WorkingClip) -> Skeleton:
    return resolve.rig(clip.skeleton, "mixing")
