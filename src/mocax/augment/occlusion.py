"""Steps that hide joints or frames, and say which."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment import picks
from mocax.augment.streams import handles_streams
from mocax.base.arrays import Array, Scalar
from mocax.base.checks import (
    NON_NEGATIVE,
    PROBABILITY,
    check_choice,
    check_count,
    check_key,
    check_scalar,
)
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.validation import STREAMS
from mocax.motion.working import hold_last_frame, spoil, usable_length
from mocax.rig.parts import LIMBS, PARTS
from mocax.skeleton.inference import parts_of
from mocax.skeleton.skeleton import Skeleton

F = TypeVar("F", bound=Callable[..., Any])

_IDENTITY = {"quat": (1, 0, 0, 0), "6d": (1, 0, 0, 0, 1, 0), "rotmat": tuple(np.eye(3).ravel())}


class Masked(NamedTuple):
    """A clip, and (F, J) flags that are False where a joint is hidden and in the padding."""

    clip: MotionArrays
    visible: Array


def _occlusion(fn: F) -> F:
    fn.gives_mask = True  # type: ignore[attr-defined]
    return handles_streams(*STREAMS)(fn)


@_occlusion
def mask_joints(
    clip: MotionArrays, *, rate: Scalar, key: jax.Array, per_frame: bool = True, fill: str = "zero"
) -> Masked:
    """Hide each joint with probability `rate`: in each frame anew, or else throughout the clip."""
    resolve.require_one_clip(clip, "mask_joints")
    rate, valid = check_scalar("rate", rate, PROBABILITY)
    shape = (clip.frame_count if per_frame else 1, _num_joints(clip))
    return _hide(clip, _happens(check_key(key), shape, rate), valid, fill)


@_occlusion
def mask_body_parts(
    clip: MotionArrays,
    *,
    key: jax.Array,
    count: int = 1,
    parts: Sequence[str] = LIMBS,
    fill: str = "zero",
) -> Masked:
    """Hide `count` of the body `parts`, drawn alike, throughout the clip."""
    resolve.require_one_clip(clip, "mask_body_parts")
    rig = resolve.rig(clip.skeleton, "mask_body_parts")
    return _hide(clip, random_parts(rig, parts, count, check_key(key))[None], True, fill)


@_occlusion
def mask_frames(
    clip: MotionArrays, *, rate: Scalar, key: jax.Array, span: int = 1, fill: str = "zero"
) -> Masked:
    """Hide each run of `span` frames with probability `rate`. The runs start anywhere alike."""
    resolve.require_one_clip(clip, "mask_frames")
    (rate, valid), span = check_scalar("rate", rate, PROBABILITY), check_count("span", span)
    phase_key, run_key = jax.random.split(check_key(key))
    runs = (_frames(clip) + jax.random.randint(phase_key, (), 0, span, np.int32)) // span
    hidden = jnp.take(_happens(run_key, (clip.frame_count + 1,), rate), runs, mode="clip")
    return _hide(clip, hidden[:, None], valid, fill)


@_occlusion
def mask_between(
    clip: MotionArrays,
    *,
    gap: Scalar,
    key: jax.Array,
    before: int = 1,
    after: int = 1,
    fill: str = "zero",
) -> Masked:
    """Hide `gap` frames in a row, to be filled in. At least `before` and `after` frames stay."""
    resolve.require_one_clip(clip, "mask_between")
    gap, valid = check_scalar("gap", gap, NON_NEGATIVE)
    margins = check_count("before", before) + check_count("after", after)
    room = jnp.maximum(usable_length(clip)[0] - margins, 0)
    count = jnp.minimum(jnp.round(jnp.minimum(gap, clip.frame_count)).astype(np.int32), room)
    since = _frames(clip) - before - picks.random_start(room, count, check_key(key))
    return _hide(clip, ((since >= 0) & (since < count))[:, None], valid, fill)


def random_parts(rig: Skeleton, parts: Sequence[str], count: int, key: jax.Array) -> Array:
    """(J,) True for the joints of `count` of the `parts`."""
    names = list(dict.fromkeys([parts] if isinstance(parts, str) else parts))
    for name in names:
        check_choice("each of parts", name, PARTS)
        if name not in parts_of(rig):
            raise ValueError(f"this rig has no {name}; see parts=, and replace(body_parts=)")
    if check_count("count", count) > len(names):
        raise ValueError(f"count={count} is more than the {len(names)} parts")
    members = np.array(names)[:, None] == np.array(parts_of(rig))[None]
    return (members & picks.random_subset(len(names), count, key)[:, None]).any(axis=0)


def all_visible(clip: MotionArrays) -> Array:
    return jnp.broadcast_to(clip.mask[:, None], (clip.frame_count, _num_joints(clip)))


def _hide(clip: MotionArrays, hidden: Array, valid: bool | Array, fill: str) -> Masked:
    check_choice("fill", fill, ("zero", "keep"))
    if fill == "zero" and clip.joint_rot is not None and clip.representation is None:
        raise ValueError("a hidden rotation is the identity; see clip.replace(representation=)")
    return _hidden(clip, hidden, valid, fill)


@functools.partial(jax.jit, static_argnames="fill")
def _hidden(clip: MotionArrays, hidden: Array, valid: bool | Array, fill: str) -> Masked:
    length, has_length = usable_length(clip)
    clip = clip.replace(length=length)
    visible = all_visible(clip) & ~hidden
    if fill == "zero":
        shown = {name: _filled(clip, name, visible) for name in clip.streams}
        clip = clip.replace(**shown)
    clip = clip.map_frames(lambda x: hold_last_frame(x, length), length=length)
    return Masked(clip.replace(**spoil(clip.streams, valid & has_length)), visible)


def _filled(clip: MotionArrays, name: str, visible: Array) -> Array:
    """An end site goes with its joint, and the root's path with the root."""
    stream, rig = clip.streams[name], clip.skeleton
    if name == "root_pos":
        return jnp.where(visible[:, :1], stream, 0)
    if name == "node_pos" and stream.shape[1] != visible.shape[1]:
        rig = resolve.rig(rig, "masking both joints and nodes")
        joints = [*range(rig.num_joints), *rig.bone_parents[rig.num_joints :]]
        visible = visible[:, np.array(joints)[rig.node_bones]]
    rest = _IDENTITY.get(str(clip.representation), 0) if name == "joint_rot" else 0
    return jnp.where(visible[..., None], stream, np.array(rest, stream.dtype, ndmin=3))


def _num_joints(clip: MotionArrays) -> int:
    if clip.skeleton is not None:
        return clip.skeleton.num_joints
    return min((x.shape[1] for x in clip.streams.values() if x.ndim == 3), default=1)


def _frames(clip: MotionArrays) -> np.ndarray:
    return np.arange(clip.frame_count, dtype=np.int32)


def _happens(key: jax.Array, shape: tuple[int, ...], rate: Scalar) -> Array:
    return jax.random.uniform(key, shape, np.float32) < jnp.float32(rate)
