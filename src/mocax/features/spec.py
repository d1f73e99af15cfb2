"""`FeatureSpec`: these streams, in this layout, at this length."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self, TypeVar

import jax
import numpy as np

from mocax.base.arrays import Array, compute_dtype, jit_unless_numpy, namespace
from mocax.base.checks import POSITIVE, check_choice, check_count, check_key, check_scalar
from mocax.features import framing, humanml3d_clips, layouts
from mocax.features.centering import leading_path, moved, point_streams, shared_origin
from mocax.features.derive import Derivation, Derived, Vectors, is_carried
from mocax.features.describe import FeatureDescriptor, GraphDescriptor, describe_clip, row_counts
from mocax.features.framing import Framed, Streams
from mocax.features.unpacking import unpack_like
from mocax.features.vocabulary import (
    DEFAULT_STREAMS,
    HUMANML3D,
    VOCABULARY,
    check_streams,
    stream_table,
    track_name,
)
from mocax.kinematics import contacts
from mocax.kinematics.positions import posing_encoding
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import checked_batch, map_clips
from mocax.motion.missing import node_joints
from mocax.motion.people import per_person
from mocax.motion.scene import Motion, Scene, clips_of
from mocax.motion.tracks import CONFIDENCE
from mocax.motion.validation import CENTERINGS
from mocax.motion.working import WorkingClip, enter, leave, nan_unless, usable_length, zero_padding
from mocax.ops.centering import Start, ground_shift, root_start
from mocax.ops.windows import Picks, take_frames

M = TypeVar("M", MotionArrays, Scene)

# The modes that keep a row next to the one that its steps lead to.
_CONSECUTIVE = ("pad", "crop", "random_crop")


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class FeatureSpec:
    """What a model takes in. Calling it on a clip or a scene gives the tensor and its mask.

    Streams are derived from consecutive frames first, and brought to length afterwards. A value
    that needs a missing joint is zero. A scene's people share one origin and one choice of frames.

    Attributes:
        streams: What to pack, in order. "track:ball" is the clip's track "ball".
            "humanml3d" is that format's 263 numbers, of which a clip has one row fewer than frames.
        layout: "flat" for (T, D), "ctv" or "tvc", to which a scene adds a first axis of people;
            or "ctvm", which has them last.
        num_frames: T. By default the clip's capacity.
        temporal: "pad", "crop", "random_crop", "interpolate", "segments" or "segments_test".
        center_root: Subtract the root's position in the tensor's first frame that has one.
        position_centering: The frame of the positions. By default the clip's, or else "world".
        contact_speed: The most that a planted foot moves, in leg lengths a second.
        contact_height: The most that it is off the floor, in leg lengths.
        mask: "frames" for (T,) flags of the real frames, or "entries" for flags of the tensor's
            shape, which are False in the padding and wherever a value is missing.
    """

    streams: Sequence[str] = DEFAULT_STREAMS
    layout: str = "flat"
    _: dataclasses.KW_ONLY
    num_frames: int | None = None
    temporal: str = "pad"
    center_root: bool = True
    position_centering: str | None = None
    contact_speed: float = contacts.MAX_SPEED
    contact_height: float = contacts.MAX_HEIGHT
    mask: str = "frames"

    def __post_init__(self) -> None:
        validated: dict[str, Any] = {"streams": check_streams(self.streams)}
        if built_in := [name for name in validated["streams"] if name in VOCABULARY]:
            stream_table(built_in)
        check_choice("mask", self.mask, ("frames", "entries"))
        check_choice("layout", self.layout, layouts.AXES)
        check_choice("temporal", self.temporal, framing.TEMPORAL)
        if _drops_last_frame(validated["streams"]):
            check_choice("with HumanML3D's streams, temporal", self.temporal, _CONSECUTIVE)
        if self.position_centering is not None:
            check_choice("position_centering", self.position_centering, CENTERINGS)
        if self.num_frames is not None:
            validated["num_frames"] = check_count("num_frames", self.num_frames)
        elif self.temporal != "pad":
            raise ValueError(f"temporal={self.temporal!r} needs num_frames=")
        for name in ("contact_speed", "contact_height"):
            validated[name] = float(check_scalar(name, getattr(self, name), POSITIVE)[0])
        vars(self).update(validated, center_root=bool(self.center_root))

    def __call__(self, clip: Motion, *, key: jax.Array | None = None) -> tuple[Array, Array]:
        """Padding frames are zero. NumPy input gives NumPy output, unless a `key` is needed."""
        return packed(self, key, clip, None)

    def batch(
        self, batch: Motion, *, key: jax.Array | None = None, chunk_size: int | None = None
    ) -> tuple[Array, Array]:
        """`vmap(spec)` over a batch, with the keys, chunks and sharding of `pipeline.batch`."""
        keys, chunk_size = checked_batch(batch, self._checked_key(key), chunk_size)
        if _drops_last_frame(self.streams):
            humanml3d_clips.check_clip(clips_of(batch))
        return _tensors(self, batch, keys, chunk_size)

    def derive(self, clip: Motion, *, key: jax.Array | None = None) -> dict[str, Array]:
        """The streams that a call packs, by name and each in its own shape."""
        self._check(clip)
        streams = finished_streams(self, clip, self._checked_key(key))[0]
        return {name: streams[name].values for name in self.streams}

    def frames(self, clip: M, *, key: jax.Array | None = None) -> M:
        """The frames that a call with the same `key` shows, as a clip: what to `align` with."""
        resolve.require_one(clip, "FeatureSpec.frames")
        count, key = self.num_frames or clip.frame_count, self._checked_key(key)

        def shown(person: MotionArrays) -> MotionArrays:
            if self.temporal == "interpolate":
                return leave(framing.stretched(enter(person, resolve.encoding(person)), count))
            return take_frames(person, self._choose(usable_length(person)[0], count, key))

        return clip.with_people(per_person(shown, clip)) if isinstance(clip, Scene) else shown(clip)

    def describe(self, clip: Motion) -> FeatureDescriptor | GraphDescriptor:
        """Where each stream lies in one person's tensor, for a clip, a scene or a batch."""
        return describe_clip(clips_of(clip), self.streams, self.layout)

    def unpack(self, tensor: Any, clip: Motion) -> dict[str, Array]:
        """The streams of a `tensor` by name, each shaped as `derive` gives it.

        Args:
            tensor: What this spec packed, or a model's output like it. Leading axes are kept.
            clip: Any clip, scene or batch with the rig and the tracks that were packed.
        """
        return unpack_like(tensor, clips_of(clip), self.streams, self.layout)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    @property
    def is_random(self) -> bool:
        return self.temporal in framing.RANDOM

    def shows_every_frame(self, frame_count: int) -> bool:
        """Whether `frames` gives back any clip of that capacity as it is."""
        is_whole = self.temporal in ("pad", "crop") and self.num_frames in (None, frame_count)
        return is_whole and not _drops_last_frame(self.streams)

    def _choose(self, length: Array, count: int, key: jax.Array | None) -> Picks:
        if _drops_last_frame(self.streams):
            length = namespace(length).maximum(length - 1, 1)
        return framing.choose(self.temporal, length, count, key)

    def _centering(self, clip: MotionArrays) -> str | None:
        return self.position_centering or (
            clip.position_centering if clip.has_positions else "world"
        )

    def _check(self, motion: Motion) -> None:
        resolve.require_one(motion, "packing")
        clip, centering = clips_of(motion), self._centering(clips_of(motion))
        stream_table(self.streams, clip)
        if centering == "first":
            resolve.require_dims(clip, 3, "position_centering='first'")
        if _drops_last_frame(self.streams):
            humanml3d_clips.check_clip(clip)
        if self.center_root and clip.has_positions:
            resolve.centering(clip.position_centering, "center_root=True")
        computed = [x for x in self.streams if x in VOCABULARY and x != CONFIDENCE]
        if not all(is_carried(name, clip, centering) for name in computed):
            # Checks concrete rotations, which can no longer be seen once the call is traced.
            for person in motion.each_person() if isinstance(motion, Scene) else [motion]:
                posing_encoding(person)

    def _checked_key(self, key: jax.Array | None) -> jax.Array | None:
        return check_key(key) if self.is_random else None


def _drops_last_frame(streams: Sequence[str]) -> bool:
    """Each row of HumanML3D holds the step to the next frame."""
    return not HUMANML3D.keys().isdisjoint(streams)


def packed(
    spec: FeatureSpec, key: jax.Array | None, clip: Motion, work: WorkingClip | None
) -> tuple[Array, Array]:
    """`spec(clip, key=key)` for a pipeline, whose working form of `clip` saves a conversion."""
    spec._check(clip)
    return _tensor(spec, clip, spec._checked_key(key), work)


@jit_unless_numpy()
def finished_streams(
    spec: FeatureSpec, motion: Motion, key: jax.Array | None, work: WorkingClip | None = None
) -> tuple[Streams, Array]:
    """The streams as they are packed, with a people axis first for a scene, and the (T,) mask."""
    is_scene, centering = isinstance(motion, Scene), spec._centering(clips_of(motion))
    work = work or per_person(lambda clip: enter(clip, None), motion)
    # Each person's own centring would put them all in one place.
    frame = "world" if is_scene and centering else centering
    anchor = leading_path(motion, work) if is_scene and centering == "skeleton" else None
    framed = per_person(functools.partial(_framed, spec, key, frame, anchor), motion, work)
    origin = shared_origin(motion, framed)
    xp, count = namespace(framed), spec.num_frames or motion.frame_count
    mask = xp.arange(count, dtype=np.int32) < framed.length.max()
    is_valid = xp.all(framed.is_valid)

    def finish(clip: MotionArrays, own: Framed) -> Streams:
        streams = _centered(spec, clip, own, origin, is_scene)
        return {x: _padded(y, mask, is_valid, _tensor_dtype(clip)) for x, y in streams.items()}

    return per_person(finish, motion, framed), mask


def _framed(
    spec: FeatureSpec,
    key: jax.Array | None,
    centering: str | None,
    anchor: Vectors | None,
    clip: MotionArrays,
    work: WorkingClip,
) -> Framed:
    """Derive one person's streams, and bring them to the tensor's length."""
    derive = Derivation(clip, centering, (spec.contact_speed, spec.contact_height), work, anchor)
    streams = {name: derive(name) for name in spec.streams}
    whole = path = framing.path_of(derive.gaps.marked(work))
    count = spec.num_frames or clip.frame_count
    if spec.temporal == "interpolate":
        streams, path = framing.interpolated(streams, clip, path, count)
    elif not (spec.num_frames is None and spec.shows_every_frame(count)):
        streams, path = framing.picked(streams, clip, path, spec._choose(path.length, count, key))
    length = path.length
    if _drops_last_frame(spec.streams):
        length = namespace(length).minimum(length, work.length - 1)
    streams, table = framing.with_signals_by_frame(streams, clip), stream_table(spec.streams, clip)
    is_blended = spec.temporal == "interpolate"
    streams = {x: y.zeroed() if is_blended or track_name(x) else y for x, y in streams.items()}
    if CONFIDENCE in table and table[CONFIDENCE].space == "node":
        (values, known), nodes = streams[CONFIDENCE], row_counts(clip, table)["node"] or 0
        joints = node_joints(clip.skeleton, values.shape[1], nodes)
        streams[CONFIDENCE] = Derived(values[:, joints], known)
    return Framed(streams, length, root_start(whole), root_start(path), derive.gaps.is_valid)


def _centered(
    spec: FeatureSpec, clip: MotionArrays, framed: Framed, origin: Start, is_scene: bool
) -> Streams:
    """Measure the root, the positions and the point tracks from the tensor's `origin`."""
    centering, streams = spec._centering(clip), framed.streams
    points = point_streams(spec.streams, clip)
    keeps_start = spec.temporal == "pad" or (
        spec.temporal == "interpolate" and CONFIDENCE not in clip.tracks
    )
    if points and centering == "first" and (is_scene or not keeps_start):
        up = resolve.upright_rig(clip.skeleton, "centring positions on the 'first' frame")[1]
        world = Start(np.zeros(3, origin.place.dtype), np.True_)
        old, new = (world, origin) if is_scene else (framed.old_start, framed.start)
        streams = moved(streams, points, ground_shift(old, new, up))
    if not spec.center_root:
        return streams
    streams = moved(streams, streams.keys() & {"root_pos"}, -origin.place)
    return streams if centering == "skeleton" else moved(streams, points, -origin.place)


def _padded(stream: Derived, mask: Array, is_valid: Array, dtype: np.dtype) -> Derived:
    """Zero in the padding. An invalid clip is NaN, which counts as known so that it shows."""
    values = nan_unless(zero_padding(stream.values.astype(dtype), mask), is_valid).astype(dtype)
    is_real = mask.reshape(-1, *(1,) * (stream.known.ndim - 1))
    return Derived(values, (stream.known | ~is_valid) & is_real)


@jit_unless_numpy()
def _tensor(
    spec: FeatureSpec, motion: Motion, key: jax.Array | None, work: WorkingClip | None
) -> tuple[Array, Array]:
    streams, mask = finished_streams(spec, motion, key, work)
    xp, table = namespace(streams), stream_table(spec.streams, clips_of(motion))

    def arrange(clip: MotionArrays, own: Streams, *, as_flags: bool) -> Array:
        arrays = {
            x: xp.broadcast_to(own[x].known_entries, own[x].values.shape) if as_flags else own[x][0]
            for x in table
        }
        return layouts.arrange(arrays, table, layouts.person_layout(spec.layout), clip.skeleton)

    def tensor(*, as_flags: bool) -> Array:
        people = per_person(functools.partial(arrange, as_flags=as_flags), motion, streams)
        if spec.layout != "ctvm":
            return people
        return xp.moveaxis(people, 0, -1).copy() if isinstance(motion, Scene) else people[..., None]

    return tensor(as_flags=False), mask if spec.mask == "frames" else tensor(as_flags=True)


@functools.partial(jax.jit, static_argnames="chunk_size")
def _tensors(
    spec: FeatureSpec, batch: M, keys: jax.Array | None, chunk_size: int | None
) -> tuple[Array, Array]:
    return map_clips(lambda clip, key: spec(clip, key=key), batch, keys, chunk_size)


def _tensor_dtype(clip: MotionArrays) -> np.dtype:
    """The streams' own if they agree, or else the one that they are computed in."""
    dtypes = {stream.dtype for stream in clip.streams.values()}
    return dtypes.pop() if len(dtypes) == 1 else compute_dtype(*clip.streams.values())
