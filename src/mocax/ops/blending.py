"""Combining two clips that have the same frames, along with their tracks."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, Flag, compute_dtype
from mocax.base.backend import in_one_kernel
from mocax.motion import resolve
from mocax.motion.tracks import KINDS, RESERVED_KINDS, Track, blend_phases
from mocax.motion.working import WorkingClip, with_reserved_tracks
from mocax.ops.space import as_shift, centering_axis, ground_shift, recentered_after, root_start
from mocax.ops.time import slerp_rows
from mocax.rotations import encoding, planes, quaternion
from mocax.rotations.planes import Planes
from mocax.skeleton.lookups import foot_joints
from mocax.skeleton.skeleton import Skeleton


def with_same_tracks(a: WorkingClip, b: WorkingClip) -> tuple[WorkingClip, WorkingClip]:
    """If just one clip says what is missing, have the other say that nothing is."""
    return (
        a.replace(tracks=with_reserved_tracks(a.tracks, b.tracks, a.frame_count)),
        b.replace(tracks=with_reserved_tracks(b.tracks, a.tracks, b.frame_count)),
    )


def is_absent(clip: WorkingClip) -> Flag:
    """Whether every joint is missing throughout."""
    return False if clip.known is None else ~clip.known.any()


def either(condition: Flag, a: WorkingClip, b: WorkingClip) -> WorkingClip:
    """`b`, with the motion, bones and tracks of `a` if `condition` holds."""
    if condition is False:
        return b
    parts = ({**x.streams, "tracks": x.tracks} for x in (a, b))
    choose = functools.partial(jnp.where, condition)
    return b.replace(**jax.tree.map(choose, *parts), skeleton=_map_bones(choose, b, a, b))


def blend(a: WorkingClip, b: WorkingClip, share: Array) -> WorkingClip:
    """`share` of the way from `a` to `b`. Labels come from whichever has the larger part."""
    lerp = functools.partial(_lerp, share)
    # With nothing missing both start in frame 0, and a blend of centred clips is itself centred.
    b = b if a.known is None else _centered_like(b, a)
    streams = jax.tree.map(lerp, a.streams, b.streams)
    if a.joint_rot is not None and b.joint_rot is not None:
        slerp = _steady_slerp if a.known is None else quaternion.slerp
        streams["joint_rot"] = slerp(a.joint_rot, b.joint_rot, share.reshape(1, 1))
    tracks = {name: _blend_tracks(name, x, b.tracks[name], share) for name, x in a.tracks.items()}
    out = a.replace(**streams, tracks=tracks, skeleton=_map_bones(lerp, a, a, b))
    return out if a.known is None else recentered_after(out, a)


def splice(a: WorkingClip, b: WorkingClip, inside: Array) -> WorkingClip:
    """`a`, with the frames of `b` where the (F,) flags `inside` are True."""
    b = _centered_like(b, a)
    streams = jax.tree.map(functools.partial(jnp.where, inside[None]), b.streams, a.streams)
    tracks = {
        name: _where(inside[x.frame_of_rows(a.frame_count, a.fps)], 0, b.tracks[name], x)
        for name, x in a.tracks.items()
    }
    return recentered_after(a.replace(**streams, tracks=tracks), a)


def graft(a: WorkingClip, b: WorkingClip, joints: Array) -> WorkingClip:
    """`a`, with the rotations and per-joint tracks of `b` for the (J,) flags `joints`."""

    def track(name: str, own: Track) -> Track:
        rows, theirs = KINDS[own.kind].rows, b.tracks[name]
        if name in RESERVED_KINDS:
            theirs = own.map(lambda values: jnp.minimum(values, b.tracks[name].values))
        if rows == "foot":
            return _where(
                joints[np.array(foot_joints(resolve.rig(a.skeleton, name)), int)], 1, theirs, own
            )
        return _where(joints, 1, theirs, own) if rows else own

    out = a.replace(tracks={name: track(name, x) for name, x in a.tracks.items()})
    if a.joint_rot is None or b.joint_rot is None:
        return out
    return out.replace(joint_rot=planes.where(joints[:, None], b.joint_rot, a.joint_rot))


def _centered_like(clip: WorkingClip, model: WorkingClip) -> WorkingClip:
    """`clip`, with any "first" positions centred where those of `model` are."""
    if (up := centering_axis(clip)) is None:
        return clip
    shift = as_shift(ground_shift(root_start(clip), root_start(model), up), clip)
    return clip.replace(**{name: planes.add(x, shift) for name, x in clip.positions.items()})


def _lerp(share: Array, a: Array, b: Array) -> Array:
    wide = compute_dtype(a)
    return (a.astype(wide) + (b.astype(wide) - a.astype(wide)) * share.astype(wide)).astype(a.dtype)


def _steady_slerp(a: Planes, b: Planes, share: Array) -> Planes:
    """Along the arc that is shorter at the start: choosing anew in each frame would jump."""
    apart = in_one_kernel(quaternion.multiply(quaternion.conjugate(a), b))
    apart = quaternion.make_continuous(apart, from_positive=True)
    turn = encoding.axis_angle_to_quat(in_one_kernel(planes.scale(encoding.quat_log(apart), share)))
    return in_one_kernel(quaternion.multiply(a, turn))


def _blend_tracks(name: str, a: Track, b: Track, share: Array) -> Track:
    if name in RESERVED_KINDS:
        both = jnp.where(share == 1, b.values, jnp.minimum(a.values, b.values))
        return a.map(lambda values: jnp.where(share == 0, values, both))
    if a.kind == "rotation":
        return a.map(lambda values: slerp_rows(values, b.values, jnp.full(len(values), share)))
    if a.is_cyclic:
        return a.map(lambda values: blend_phases(values, b.values, share))
    if a.kind == "label" or not a.is_float:
        return a.map(lambda values: jnp.where(share > 0.5, b.values, values))
    return a.map(lambda values: _lerp(share, values, b.values))


def _where(flags: Array, axis: int, chosen: Track, otherwise: Track) -> Track:
    others = tuple(dim for dim in range(otherwise.values.ndim) if dim != axis)
    return otherwise.map(lambda x: jnp.where(jnp.expand_dims(flags, others), chosen.values, x))


def _map_bones(fn: Callable[..., Any], like: WorkingClip, *clips: WorkingClip) -> Skeleton | None:
    """The skeleton of `like`, with `fn` of the clips' bones. What was inferred may differ."""
    bones = (jax.tree.leaves(clip.skeleton) for clip in clips)
    return jax.tree.unflatten(jax.tree.structure(like.skeleton), map(fn, *bones))
