"""Steps that bring a clip to a fixed length by choosing frames. They change no rotation."""

import jax

from mocax.augment import picks
from mocax.augment.picks import Picks
from mocax.augment.streams import handles_streams
from mocax.base.arrays import Array, compute_dtype, jit_unless_numpy, namespace
from mocax.base.checks import check_count, check_key
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.validation import STREAMS
from mocax.motion.working import spoil, usable_length
from mocax.rig.axes import Axis


@handles_streams(*STREAMS)
def pad(clip: MotionArrays, *, num_frames: int) -> MotionArrays:
    """The clip with room for exactly `num_frames`: padded if it is shorter, cut if longer."""
    length, count = _sizes(clip, num_frames, "pad")
    return _take(clip, picks.window(length, count), None)


@handles_streams(*STREAMS)
def center_crop(
    clip: MotionArrays, *, num_frames: int, world_up: str | None = None
) -> MotionArrays:
    """The middle `num_frames` of the real frames. A shorter clip is padded."""
    length, count = _sizes(clip, num_frames, "center_crop")
    return take_frames(clip, picks.central_window(length, count), world_up)


@handles_streams(*STREAMS)
def random_crop(
    clip: MotionArrays, *, num_frames: int, key: jax.Array, world_up: str | None = None
) -> MotionArrays:
    """`num_frames` consecutive real frames, from any start alike. A shorter clip is padded."""
    length, count = _sizes(clip, num_frames, "random_crop")
    return take_frames(clip, picks.random_window(length, count, check_key(key)), world_up)


def take_frames(clip: MotionArrays, chosen: Picks, world_up: str | None = None) -> MotionArrays:
    """The `chosen` frames. Positions centred on the first frame follow the new first frame."""
    is_first = clip.position_centering == "first"
    return _take(
        clip, chosen, resolve.up_axis(world_up, clip.skeleton, "world_up") if is_first else None
    )


def shifted_on_ground(positions: Array, shift: Array, up: Axis) -> Array:
    """(F, V, 3) `positions` moved by the horizontal part of the (3,) `shift`."""
    wide = compute_dtype(positions, shift)
    level = namespace(shift).where(up.vector == 0, shift.astype(wide), 0)
    return (positions.astype(wide) + level[None, None]).astype(positions.dtype)


def _sizes(clip: MotionArrays, num_frames: int, caller: str) -> tuple[Array, int]:
    resolve.require_one_clip(clip, caller)
    return usable_length(clip)[0], check_count("num_frames", num_frames)


@jit_unless_numpy("up")
def _take(clip: MotionArrays, chosen: Picks, up: Axis | None) -> MotionArrays:
    xp = namespace(clip, chosen)
    out = clip.map_frames(
        lambda x: xp.take(x, chosen.frames, axis=0, mode="clip"), length=chosen.length
    )
    streams = out.streams
    if up is not None:
        wide = compute_dtype(clip.root_pos)
        shift = clip.root_pos[0].astype(wide) - out.root_pos[0].astype(wide)
        for name in streams.keys() & {"joint_pos", "node_pos"}:
            streams[name] = shifted_on_ground(streams[name], shift, up)
    return out.replace(**spoil(streams, usable_length(clip)[1]))
