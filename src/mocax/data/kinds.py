"""What a channel says about its values, so that they can follow the motion as a track does."""

from typing import Any, NamedTuple

import jax
import numpy as np

from mocax.base.arrays import Array, compute_dtype, namespace
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene, clips_of
from mocax.motion.tracks import KINDS, Timing, Track, make_track, retimed_signal
from mocax.ops.time import Picks

# The kinds of channels that only repeat what the clip holds, and so are read from it again.
VISIBILITY, JOINT_QUATS = "visibility", "joint_quats"


class ChannelKind(NamedTuple):
    """A channel's declaration.

    Attributes:
        kind: That of a track, or one of the two above.
        rate: A signal's rows a second. None if there is a row for each frame.
        joints: If a "joint" channel covers only some joints, the joint's name for each column.
    """

    kind: str
    rate: float | None = None
    joints: tuple[str, ...] | None = None

    @property
    def is_track(self) -> bool:
        return self.kind in KINDS

    def joint_indices(self, clip: MotionArrays) -> np.ndarray:
        assert self.joints is not None and clip.skeleton is not None
        return np.array([clip.skeleton.joint_index(name) for name in self.joints])


def declared(kind: str | None, rate: float | None) -> ChannelKind | None:
    """What a user's `kind=` and `rate=` say, once checked. None if they say nothing."""
    if kind is None and rate is None:
        return None
    if kind is None:
        raise ValueError("rate= is for a signal, so it needs kind='signal' too")
    track = make_track("channel", np.zeros(0), kind, rate)
    return ChannelKind(track.kind, track.rate)


def as_track(name: str, values: Any, kind: ChannelKind, motion: Motion) -> Track:
    """A channel as a track that fits one clip, or that fits the people of one scene.

    A scene's per-joint channels have the shape (F, M, J, ...). Its people share any other.
    """
    check_numbers(name, values)
    values = values if isinstance(values, jax.Array) else np.asarray(values)
    clips, xp = clips_of(motion), namespace(values)
    if kind.joints is not None:
        assert clips.skeleton is not None
        # The other joints read a last column of zeros.
        columns = np.full(clips.skeleton.num_joints, len(kind.joints))
        columns[kind.joint_indices(clips)] = range(len(kind.joints))
        values = xp.concatenate([values, xp.zeros_like(values[:, :1])], axis=1)[:, columns]
    if isinstance(motion, Scene):
        count = motion.num_people
        if not KINDS[kind.kind].rows:
            values = xp.broadcast_to(values, (count, *values.shape))
        elif values.shape[1:2] == (count,):
            values = xp.moveaxis(values, 1, 0)
        else:
            raise ValueError(
                f"the {kind.kind!r} channel {name!r} of a scene needs an entry for each person, "
                f"as in (frames, {count}, ...), got shape {values.shape}"
            )
    label = f"{name} (a channel)"
    return clips.with_track(label, values, kind.kind, rate=kind.rate).tracks[label]


def as_signal(name: str, values: Any, kind: ChannelKind, motion: Motion) -> Track:
    """A channel with a rate of its own, with just the rows that the motion's time gives."""
    track = as_track(name, values, kind, motion)
    return track.map(lambda rows: rows[0]) if isinstance(motion, Scene) else track


def signal_window(signal: Track, motion: Motion, chosen: Picks) -> Array:
    """The rows of a signal of `motion` that go with its `chosen` frames."""
    times = chosen.frames.astype(compute_dtype(motion.source_frame))
    old = Timing(motion.frame_count, motion.length, motion.fps)
    return retimed_signal(signal, times, old, Timing(len(times), chosen.length, motion.fps)).values


def first_present(scene: Scene) -> Array:
    """The number of the first person who is present in some frame."""
    return scene.present.reshape(scene.num_people, -1).any(axis=1).argmax()


def check_numbers(name: str, value: Any, owner: str = "") -> None:
    if isinstance(value, MotionArrays | Scene):
        is_array = False
    elif isinstance(value, np.ndarray | jax.Array):
        is_array = value.dtype.kind not in "OSU"
    else:
        is_ragged = isinstance(value, list | tuple) and len({np.shape(x) for x in value}) > 1
        is_array = not (is_ragged or hasattr(value, "dense"))
        is_array = is_array and np.asarray(value).dtype.kind not in "OSU"
    if not is_array:
        raise ValueError(
            f"{name!r}{owner and f' of {owner}'} is not an array of numbers; "
            "make it one with a transform, or leave it out of keys="
        )


def as_numbers(name: str, value: Any, owner: str) -> np.ndarray:
    """`value` as an array in a dtype that JAX keeps."""
    check_numbers(name, value, owner)
    array = np.asarray(value)
    narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    if array.dtype.kind in "iu" and not np.array_equal(array, narrow):
        raise ValueError(f"{name!r} of {owner} is too large for {narrow.dtype}")
    return narrow
