"""From a clip as a file holds it to the streams that a user asked for."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from mocax.base.arrays import Array, compute_dtype, default_float
from mocax.base.checks import check_choice
from mocax.io.recording import skeleton_of
from mocax.io.standing import with_frames_like
from mocax.kinematics.positions import pose
from mocax.kinematics.selection import keep_joints
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import check_rotations, convert_arrays, reencode
from mocax.motion.tracks import CONFIDENCE, READERS_TRACKS
from mocax.motion.validation import CENTERINGS, SPACES
from mocax.motion.working import enter
from mocax.ops.space import place, root_start
from mocax.rigging.mirror import with_world_up
from mocax.rotations import planes, quaternion
from mocax.rotations.encoding import CHANNELS, Encoding
from mocax.skeleton.compare import require_same_frames, with_fields_of
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import bare_names

_BLOCK_ROTATIONS = 2**14


@dataclasses.dataclass(frozen=True)
class Extraction:
    """The options that choose a new clip's streams. They are checked before any file is read."""

    representation: str | None = "quat"
    include_positions: bool = False
    position_space: str = "joint"
    position_centering: str = "world"
    dtype: DTypeLike | None = None

    def __post_init__(self) -> None:
        if self.representation is not None:
            check_choice("representation", self.representation, CHANNELS)
        elif not self.include_positions:
            raise ValueError(
                "representation=None leaves no rotations, so pass include_positions=True"
            )
        check_choice("position_space", self.position_space, SPACES)
        check_choice("position_centering", self.position_centering, CENTERINGS)
        _float_type(self.dtype)

    def apply(self, recorded: MotionArrays) -> MotionArrays:
        """Derive the streams from a float64 NumPy clip of rotations, and cast to `dtype`."""
        clip = self._with_positions(recorded) if self.include_positions else recorded
        has_gaps = CONFIDENCE in clip.tracks
        if self.representation is None:
            clip = clip.replace(joint_rot=None, joint_trans=None)
        elif self.representation == clip.representation and not has_gaps:
            check_rotations(clip, resolve.encoding(clip))
        elif self.representation in ("euler", "axisangle") or has_gaps:
            clip = convert_arrays(clip, to_repr=self.representation)
        else:
            rotations = _converted(clip, Encoding(self.representation), _float_type(self.dtype))
            clip = clip._unchecked_replace(joint_rot=rotations, representation=self.representation)
        return narrowed(clip, self.dtype)

    def _with_positions(self, clip: MotionArrays) -> MotionArrays:
        stream, centering = f"{self.position_space}_pos", self.position_centering
        rig = resolve.bones(clip.skeleton, "include_positions")
        work = enter(clip, resolve.encoding(clip))
        up = resolve.up_axis(None, rig, "up_axis") if centering == "first" else None
        positions = place(pose(work, rig, [stream])[stream], work.root_pos, centering, up, work)
        return clip.replace(**{stream: planes.join(positions)}, position_centering=centering)


def _converted(clip: MotionArrays, target: Encoding, dtype: np.dtype) -> np.ndarray:
    """The quaternions or matrices that `convert_arrays` gives, in `dtype`.

    It works through a long clip in blocks, because allocating dozens of intermediate arrays of the
    clip's size takes longer than the arithmetic does.
    """
    source, stored = resolve.encoding(clip), np.asarray(clip.joint_rot)
    assert source is not None
    source.check(stored)
    result = np.empty((*stored.shape[:2], CHANNELS[target.representation]), dtype)
    step = max(_BLOCK_ROTATIONS // stored.shape[1], 1)
    # A quaternion's sign follows that of the frame before. The first follows the identity.
    previous: planes.Planes = tuple(np.eye(4, 1))
    for start in range(0, len(stored), step):
        values = target.encode_track(source.decode(planes.split(stored[start : start + step])))
        if target.representation == "quat":
            if (is_flipped := planes.dot(tuple(x[:, 0] for x in values), previous) < 0).any():
                values = quaternion.negate_where(is_flipped[:, None], values)
            previous = tuple(x[:, -1] for x in values)
        for channel, plane in enumerate(values):
            result[start : start + step, :, channel] = plane.T
    return result


def with_root_at_origin(recorded: MotionArrays) -> MotionArrays:
    """A clip without positions, moved so that its root starts at the origin, in height too."""
    return recorded.replace(root_pos=recorded.root_pos - root_start(recorded).place)


def on_rig(recorded: MotionArrays, rig: Skeleton, up_axis: str | None = None) -> MotionArrays:
    """The clip with its own bones, and with the joint order, pairs, axes and feet of `rig`."""
    clip = on_hierarchy(recorded, rig, up_axis)
    require_same_frames({"skeleton=": rig, "the clip": skeleton_of(clip)})
    return clip


def on_hierarchy(recorded: MotionArrays, rig: Skeleton, up_axis: str | None = None) -> MotionArrays:
    """`on_rig` without the check of joint frames, for a clip whose up axis may still change."""
    if rig.world_up is None:
        rig = with_world_up(rig, up_axis or skeleton_of(recorded).world_up)
    if up_axis is not None and str(up_axis).lower() != rig.world_up:
        raise ValueError(f"up_axis={up_axis!r} contradicts skeleton=, whose is {rig.world_up!r}")
    recorded = with_frames_like(_in_order_of(recorded, rig), rig)
    own = skeleton_of(recorded)
    orders = own.euler_orders
    adopted = with_fields_of(own, rig if rig.euler_orders else rig.replace(euler_orders=orders))
    clip = recorded._unchecked_replace(skeleton=adopted)
    if clip.representation != "euler" or not orders or adopted.euler_orders == orders:
        return clip
    return reencode(clip, Encoding("euler", orders), Encoding("euler", rig.euler_orders or orders))


def _in_order_of(clip: MotionArrays, rig: Skeleton) -> MotionArrays:
    """`clip` with the joint order and prefixes of `rig`, if it has the same joints."""
    if (names := skeleton_of(clip).joint_names) == rig.joint_names:
        return clip
    ours, theirs = bare_names(names), bare_names(rig.joint_names)
    place = {name: joint for joint, name in enumerate(ours)}
    if sorted(place) != sorted(theirs) or len(place) < len(ours) or ours[0] != theirs[0]:
        return clip
    clip = keep_joints(clip, tuple(place[name] for name in theirs))
    return clip.replace(skeleton=skeleton_of(clip).replace(joint_names=rig.joint_names))


def narrowed(clip: MotionArrays, dtype: DTypeLike | None) -> MotionArrays:
    """A NumPy clip in `dtype`, by default the one that JAX computes in."""
    narrow = _float_type(dtype)
    streams = {name: _cast(stream, narrow) for name, stream in clip.streams.items()}
    # Half types cannot count frames, and would coarsen every position derived from the bones.
    wide = compute_dtype(*streams.values())
    skeleton = clip.skeleton and _with_bones_in(clip.skeleton, wide)
    frames = _cast(clip.source_frame, wide)
    tracks = clip.tracks | {
        name: track._unchecked_replace(values=_cast(track.values, wide))
        for name, track in clip.tracks.items()
        if name in READERS_TRACKS and track.is_float
    }
    return clip._unchecked_replace(**streams, source_frame=frames, skeleton=skeleton, tracks=tracks)


def _with_bones_in(rig: Skeleton, dtype: np.dtype) -> Skeleton:
    """Empty end site offsets are no leaf of the pytree, which always rebuilds them in float32."""
    return rig._unchecked_replace(
        offsets=None if rig.offsets is None else _cast(rig.offsets, dtype),
        end_site_offsets=_cast(rig.end_site_offsets, dtype if rig.end_sites else np.dtype("f4")),
    )


def _cast(array: Array, dtype: np.dtype) -> Array:
    """A read-only copy, since files with one header share the bones that were read from it."""
    with np.errstate(over="ignore"):
        copy = np.array(array, dtype, order="C")
    if not np.isfinite(copy).all() and (np.abs(array) > np.float64(jnp.finfo(dtype).max)).any():
        raise ValueError(f"the clip holds values too large for {dtype}")
    copy.flags.writeable = False
    return copy


def _float_type(dtype: DTypeLike | None) -> np.dtype:
    chosen = default_float() if dtype is None else np.dtype(dtype)
    if chosen.kind != "f" and not jnp.issubdtype(chosen, jnp.floating):
        raise ValueError(f"dtype must be a float type, got {dtype!r}")
    return chosen
