"""What a channel is, and how it follows the motion.

Steps know only clips and their tracks. So the channels that run through time are attached to the
clip as tracks before a step, and detached after it.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from mocax.base.arrays import Array, as_array, namespace
from mocax.base.sharding import over_clips
from mocax.features.align import align
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import convert_arrays
from mocax.motion.scene import Motion, Scene, clips_of
from mocax.motion.tracks import KINDS, RESERVED_KINDS, UNDECLARED, Track, make_track
from mocax.ops.missing import visible_joints

# The kinds of channels that only repeat what the clip holds, and so are read from it again.
VISIBILITY, JOINT_QUATS = "visibility", "joint_quats"

Channels = dict[str, Any]


class Field(NamedTuple):
    """What a channel is. Samples, tables, batches and stored files all describe it with this.

    Attributes:
        kind: None for one value a sample. Otherwise the channel runs through time, and this is the
            kind of a track or one of the two above. It is `UNDECLARED` if the user gave none.
        rate: A signal's rows a second. None if there is a row for each frame.
        joints: If a "joint" channel covers only some joints, the joint's name for each column.
        num_classes: For a label with classes, one more than the highest class number.
    """

    kind: str | None = None
    rate: float | None = None
    joints: tuple[str, ...] | None = None
    num_classes: int | None = None

    @property
    def is_timed(self) -> bool:
        return self.kind is not None

    @property
    def is_per_frame(self) -> bool:
        return self.is_timed and self.rate is None

    @property
    def is_declared(self) -> bool:
        return self.kind not in (None, UNDECLARED)

    def joint_indices(self, clip: MotionArrays) -> np.ndarray:
        assert self.joints is not None and clip.skeleton is not None
        return np.array([clip.skeleton.joint_index(name) for name in self.joints])


# A channel that has a row for each frame, and says nothing more about itself.
PER_FRAME = Field(UNDECLARED)

# The fields by name, in a form that `jit` can hash.
Schema = tuple[tuple[str, Field], ...]


def schema_of(fields: Mapping[str, Field]) -> Schema:
    return tuple(sorted(fields.items()))


def declared(kind: str | None, rate: float | None) -> Field | None:
    """What a user's `kind=` and `rate=` say, once checked. None if they say nothing."""
    if kind is None and rate is None:
        return None
    if kind is None:
        raise ValueError("rate= is for a signal, so it needs kind='signal' too")
    track = make_track("channel", np.zeros(0), kind, rate)
    return Field(track.kind, track.rate)


def as_track(name: str, values: Any, field: Field, motion: Motion) -> Track:
    """A channel as a track that fits one clip, or that fits the people of one scene.

    A scene's per-joint channels have the shape (F, M, J, ...). Its people share any other.
    """
    assert field.kind is not None
    check_numbers(name, values)
    values = as_array(values)
    clips, xp = clips_of(motion), namespace(values)
    if field.joints is not None:
        assert clips.skeleton is not None
        # The other joints read a last column of zeros.
        columns = np.full(clips.skeleton.num_joints, len(field.joints))
        columns[field.joint_indices(clips)] = range(len(field.joints))
        values = xp.concatenate([values, xp.zeros_like(values[:, :1])], axis=1)[:, columns]
    if isinstance(motion, Scene):
        count = motion.num_people
        if not KINDS[field.kind].rows:
            values = xp.broadcast_to(values, (count, *values.shape))
        elif values.shape[1:2] == (count,):
            values = xp.moveaxis(values, 1, 0)
        else:
            raise ValueError(
                f"the {field.kind!r} channel {name!r} of a scene needs an entry for each person, "
                f"as in (frames, {count}, ...), got shape {values.shape}"
            )
    label = f"{name} (a channel)"
    return clips.with_track(label, values, field.kind, rate=field.rate).tracks[label]


def as_signal(name: str, values: Any, field: Field, motion: Motion) -> Array:
    """Just those rows of a channel with a rate of its own that lie within the motion's time."""
    rows = as_track(name, values, field, motion).values
    return rows[0] if isinstance(motion, Scene) else rows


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


@dataclasses.dataclass(frozen=True, eq=False)
class _StandIn(Track):
    """One row of an undeclared channel, whatever the clip's frame count.

    A step that turns or mirrors can refuse it by its shape, and yet a custom step that changes
    the frame count need not know of it.
    """

    def rows_per_frame(self, fps: float | None) -> float:
        return 1e-8


class Attachment(NamedTuple):
    """Attaches one sample's channels to its motion as tracks, and detaches them after a step.

    Attributes:
        schema: The channels that run through time. An undeclared one follows `source_frame`.
        mixes: Clips are mixed, which `source_frame` does not show. All channels are then tracks.
    """

    schema: Schema
    mixes: bool = False

    @property
    def by_source_frame(self) -> list[str]:
        return [name for name, field in self.schema if not (field.is_declared or self.mixes)]

    def attach(self, motion: Motion, channels: Channels) -> Motion:
        """`motion` with the channels among its tracks."""
        tracks = dict(clips_of(motion).tracks)
        for name, field in self.schema:
            if field.is_declared and field.kind in KINDS:
                tracks[_track_name(name, motion)] = as_track(name, channels[name], field, motion)
            elif not field.is_declared and (self.mixes or np.ndim(channels[name]) > 1):
                tracks[_track_name(name, motion)] = self._undeclared_track(channels[name], motion)
        return _replaced(motion, tracks=tracks)

    def detach(self, before: Motion, after: Motion) -> tuple[Motion, Channels]:
        """What a step made of `attach(before)`, as a motion and the channels that moved with it."""
        tracks, channels = dict(clips_of(after).tracks), {}
        for name, field in self.schema:
            track = tracks.pop(_track_name(name, before), None)
            if field.kind in _READ_FROM_CLIP:
                channels[name] = _READ_FROM_CLIP[field.kind](after)
            elif name in self.by_source_frame:
                continue
            elif track is None:
                raise ValueError(
                    f"a step built a new clip, and so lost the channel {name!r}, which travels "
                    "among the clip's tracks; have it use clip.replace or mocax.steps"
                )
            else:
                channels[name] = _values(track, field, before, after)
        return _replaced(after, tracks=tracks), channels

    def _undeclared_track(self, values: Any, motion: Motion) -> Track:
        people, values = motion.length.shape, namespace(values).asarray(values)
        if isinstance(motion, Scene):
            people = (motion.num_people,)
        if self.mixes:
            shared = namespace(values).broadcast_to(values, (*people, *values.shape))
            return Track(shared, UNDECLARED)
        # What a scene's channel holds for each person may still be per joint.
        row = values.shape[2:] if values.ndim > 2 and values.shape[1:2] == people else None
        return _StandIn(
            np.zeros((*people, 1, *(row or values.shape[1:])), values.dtype), UNDECLARED, 1.0
        )


@functools.partial(jax.jit, static_argnums=(0, 1))
def run_attached(
    change: Callable[..., tuple[Motion, Any]],
    attachment: Attachment,
    batch: Motion,
    channels: Channels,
    *arguments: Any,
) -> tuple[Motion, Channels, Any]:
    """Run `change(batch, *arguments)`, and have the `channels` of each sample follow its motion.

    `change` gives the new batch and anything more, which comes back last.
    """
    attach = jax.vmap(functools.partial(_attach, attachment))
    detach = jax.vmap(functools.partial(_detach, attachment))
    changed, more = change(over_clips(attach, batch, channels), *arguments)
    motion, moved = over_clips(detach, batch, changed, channels)
    return motion, moved, more


def _attach(attachment: Attachment, motion: Motion, channels: Channels) -> Motion:
    if attachment.by_source_frame:
        # The channels' rows are counted from the start of the window, not of the original clip.
        original = clips_of(motion).source_frame
        own = np.arange(motion.frame_count, dtype=original.dtype)
        motion = _replaced(motion, source_frame=jax.numpy.broadcast_to(own, original.shape))
    return attachment.attach(motion, channels)


def _detach(attachment: Attachment, before: Motion, after: Motion, channels: Channels) -> Any:
    after, moved = attachment.detach(before, after)
    if not attachment.by_source_frame:
        return after, moved
    clip = after.each_person()[0] if isinstance(after, Scene) else after
    moved |= {name: align(channels[name], clip) for name in attachment.by_source_frame}
    shape = clips_of(after).source_frame.shape
    original = jax.numpy.broadcast_to(align(before.source_frame, clip), shape)
    return _replaced(after, source_frame=original), moved


def visibility_channel(motion: Motion) -> Array:
    """(..., F, J) flags, or (..., F, M, J) for scenes: False where a joint is hidden."""
    visible = visible_joints(clips_of(motion))
    return visible.swapaxes(-3, -2) if isinstance(motion, Scene) else visible


_READ_FROM_CLIP: Mapping[str | None, Callable[[Any], Any]] = {
    VISIBILITY: visibility_channel,
    JOINT_QUATS: lambda clip: convert_arrays(clip, to_repr="quat").joint_rot,
}


def _values(track: Track, field: Field, before: Motion, after: Motion) -> Array:
    """The inverse of `as_track`. What a scene shares is taken from someone who was there."""
    values = track.values
    if field.joints is not None:
        values = namespace(values).take(values, field.joint_indices(clips_of(after)), axis=-1)
    if not isinstance(after, Scene):
        return values
    if KINDS[track.kind].rows:
        return values.swapaxes(0, 1)
    lead = first_present(before if isinstance(before, Scene) else after)
    return namespace(values, lead).take(values, lead, axis=0, mode="clip")


def _track_name(channel: str, motion: Motion) -> str:
    is_taken = channel in RESERVED_KINDS or channel in clips_of(motion).tracks
    return f"{channel} (a channel)" if is_taken else channel


def _replaced(motion: Motion, **changes: Any) -> Motion:
    clips = clips_of(motion)._unchecked_replace(**changes)
    return motion.with_people(clips) if isinstance(motion, Scene) else clips
