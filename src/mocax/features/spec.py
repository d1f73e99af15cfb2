"""`FeatureSpec`: these streams, in this layout, at this length."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np

from mocax.base.arrays import Array, compute_dtype, jit_unless_numpy, namespace
from mocax.base.backend import batch_jit, materialize
from mocax.base.checks import POSITIVE, check_choice, check_count, check_key, check_scalar
from mocax.features import framing, humanml3d, layouts, track_frames
from mocax.features.derive import Derivation, Derived, Vectors, is_carried
from mocax.features.framing import (
    Framed,
    Streams,
    leading_path,
    moved,
    point_tracks,
    shared_origin,
)
from mocax.features.layouts import (
    DEFAULT_STREAMS,
    HUMANML3D,
    VOCABULARY,
    FeatureDescriptor,
    GraphDescriptor,
    check_streams,
    describe_clip,
    row_counts,
    stream_table,
    track_name,
    track_of,
    unpack_like,
)
from mocax.features.track_frames import BODY_FRAMES, frame_beside
from mocax.kinematics import contacts
from mocax.kinematics.positions import posing_encoding
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import checked_batch, map_clips
from mocax.motion.scene import M, Motion, Scene, clips_of, per_person
from mocax.motion.tracks import CONFIDENCE, within_cycle
from mocax.motion.validation import CENTERINGS
from mocax.motion.working import (
    WorkingClip,
    enter,
    leave,
    nan_unless,
    node_joints,
    usable_length,
    zero_padding,
)
from mocax.ops.space import Start, ground_shift, has_loose_root, root_start
from mocax.ops.time import Picks, take_frames
from mocax.rotations import planes
from mocax.rotations.planes import angle_of

# The modes that keep a row next to the one that its steps lead to.
_CONSECUTIVE = ("pad", "crop", "random_crop")


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class FeatureSpec:
    """A description of a model's input: which streams to pack, in what layout and at what length.

    Calling the spec on a clip or a scene returns the tensor and its mask. Streams are derived from
    consecutive frames first and brought to `num_frames` afterwards, so velocities stay right in
    every `temporal` mode. Padding is zero, and so is any value that needs a missing joint. A spec
    is a static pytree, so you can pass it into `jax.jit` or close over it.

    A NaN point or phase in a track counts as missing, and "confidence" is known unless the person
    is absent. A track of the joints cannot be packed with node streams. In a frame that turns with
    the body, a track's quaternion starts with w >= 0 and never changes sign. With "skeleton"
    centring, a scene follows its first person's root, so everyone's positions are missing wherever
    that is.

    Attributes:
        streams: The names of the streams to pack, in order, such as "root_pos", "joint_rot",
            "joint_pos", "joint_vel", "joint_bone" or "foot_contact". "track:ball" is the clip's
            track "ball", and "humanml3d" is that format's 263 numbers. Joint streams and node
            streams cannot be combined. A spatial track is packed in the frame of the streams
            beside it, which `track_frame` tells.
        layout: "flat" for (T, D), "ctv" for (C, T, V), "tvc" for (T, V, C) or "ctvm" for
            (C, T, V, M). In the first three, a scene adds a leading axis of M people. In the last
            three, the root's streams share an extra vertex 0.
        num_frames: T, the number of frames in the tensor. By default it is the clip's capacity.
        temporal: How a clip is brought to `num_frames`. "pad" keeps the first frames, "crop" the
            middle ones and "random_crop" a random window; all three pad a shorter clip.
            "interpolate" stretches the whole clip. "segments" takes a random frame from each of T
            equal segments, and "segments_test" takes the middle frame of each.
        center_root: Subtract the root's first known position in the tensor from `root_pos`, the
            positions and the point tracks in their frame. Positions with "skeleton" centring are
            left as they are. As in pybvh-ml, those with "first" centring are shifted too.
        position_centering: The frame of the positions and their differences: "world", "skeleton"
            or "first". By default it is the clip's own, or "world" if the clip has no positions.
        contact_speed: The highest speed of a planted foot, in leg lengths a second.
        contact_height: The greatest height of a planted foot above the floor, in leg lengths.
        mask: "frames" gives a (T,) mask that is True for real frames. "entries" gives a mask of
            the tensor's shape, which is also False wherever a value is missing.

    Raises:
        ValueError: If a stream or a choice is unknown, the streams cannot be combined, or a
            `temporal` other than "pad" has no `num_frames`.

    Example:
        >>> spec = mocax.FeatureSpec(["joint_pos", "joint_vel"], "ctv", num_frames=100)
        >>> tensor, mask = spec(clip)
        >>> tensor.shape, int(mask.sum())
        ((6, 100, 21), 90)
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
        """Pack one clip or scene. NumPy input gives NumPy output, unless a key is used.

        Args:
            clip: A clip or a scene. Use `batch` for a batch.
            key: A JAX random key. Only `temporal="random_crop"` and `"segments"` need one.

        Returns:
            The tensor in this spec's layout, and its boolean mask.

        Raises:
            ValueError: If the clip lacks what a stream needs, such as a skeleton, `fps` or a track.
        """
        return packed(self, key, clip, None)

    def batch(
        self, batch: Motion, *, key: jax.Array | None = None, chunk_size: int | None = None
    ) -> tuple[Array, Array]:
        """Pack a whole batch in one compiled call. The result is sharded like the batch.

        Args:
            batch: B clips or scenes, as from `mocax.stack`.
            key: One JAX random key, or one for each clip. Only random `temporal` modes need it.
            chunk_size: How many clips to compute at once. By default a CPU takes one clip at a
                time, and an accelerator takes them all.

        Returns:
            The tensor and its mask, each with a leading axis of B.

        Raises:
            ValueError: If `batch` is a single clip, or lacks what a stream needs.

        Example:
            >>> tensor, mask = mocax.FeatureSpec(["root_pos"]).batch(mocax.stack([clip, clip]))
            >>> tensor.shape, mask.shape
            ((2, 90, 3), (2, 90))
        """
        keys, chunk_size = checked_batch(batch, self._checked_key(key), chunk_size)
        if _drops_last_frame(self.streams):
            humanml3d.check_clip(clips_of(batch))
        return _tensors(self, batch, keys, chunk_size)

    def derive(self, clip: Motion, *, key: jax.Array | None = None) -> dict[str, Array]:
        """Compute the streams that a call would pack, and return them as separate arrays.

        Args:
            clip: A clip or a scene.
            key: A JAX random key. Only `temporal="random_crop"` and `"segments"` need one.

        Returns:
            A dict from each stream's name to its array, such as (T, J, 3) for "joint_vel". A scene
            adds a leading axis of people.

        Example:
            >>> mocax.FeatureSpec(["joint_vel"]).derive(clip)["joint_vel"].shape
            (90, 21, 3)
        """
        self._check(clip)
        streams = _finished_streams(self, clip, self._checked_key(key))[0]
        return {name: streams[name].values for name in self.streams}

    def frames(self, clip: M, *, key: jax.Array | None = None) -> M:
        """Return the frames that the tensor shows, as a clip.

        Pass the result to `mocax.align` to get labels that match the tensor frame by frame.

        Args:
            clip: A clip or a scene.
            key: The key that the tensor was packed with, if `temporal` is random.

        Returns:
            A clip or a scene with a capacity of T frames.

        Example:
            >>> middle = mocax.FeatureSpec(num_frames=4, temporal="crop").frames(clip)
            >>> mocax.align(np.arange(90), middle).tolist()
            [43, 44, 45, 46]
        """
        resolve.require_one(clip, "FeatureSpec.frames")
        count, key = self.num_frames or clip.frame_count, self._checked_key(key)

        def shown(person: MotionArrays) -> MotionArrays:
            if self.temporal == "interpolate":
                return leave(framing.stretched(enter(person, resolve.encoding(person)), count))
            return take_frames(person, self._choose(usable_length(person)[0], count, key))

        return clip.with_people(per_person(shown, clip)) if isinstance(clip, Scene) else shown(clip)

    def describe(self, clip: Motion) -> FeatureDescriptor | GraphDescriptor:
        """Find where each stream lies in one person's tensor.

        Args:
            clip: Any clip, scene or batch with the rig and the tracks that will be packed.

        Returns:
            A `FeatureDescriptor` for the "flat" layout, and a `GraphDescriptor` for the others.

        Example:
            >>> mocax.FeatureSpec(["root_pos", "joint_vel"]).describe(clip).slice("joint_vel")
            slice(3, 66, None)
        """
        return describe_clip(clips_of(clip), self.streams, self.layout)

    def unpack(self, tensor: Any, clip: Motion) -> dict[str, Array]:
        """Split a tensor back into its streams.

        Args:
            tensor: What this spec packed, or a model's output of that shape. Leading axes, such as
                a batch's, are kept.
            clip: Any clip, scene or batch with the rig and the tracks that were packed.

        Returns:
            A dict from each stream's name to its array, as `derive` gives it. Tracks stay in the
            frame of the other streams, and `unpack_tracks` takes them back to the world.

        Raises:
            ValueError: If the tensor's shape does not fit the streams.

        Example:
            >>> spec = mocax.FeatureSpec(["root_pos", "joint_vel"])
            >>> spec.unpack(spec(clip)[0], clip)["joint_vel"].shape
            (90, 21, 3)
        """
        return unpack_like(tensor, clips_of(clip), self.streams, self.layout)

    def unpack_tracks(
        self, tensor: Any, clip: Motion, *, key: jax.Array | None = None
    ) -> dict[str, Array]:
        """Take the tracks of a tensor back to the clip's world, and its phases back to cycles.

        Args:
            tensor: One clip's or scene's tensor, as this spec packed it or as a model gave it.
                Map a batch with `jax.vmap`.
            clip: The motion that the tensor's tracks belong to. Of its own tracks, only the kinds
                and the shapes matter.
            key: The key that the tensor was packed with, if `temporal` is random.

        Returns:
            A dict from each packed track's name to its values in the frames of `frames(clip)`.
            Padding is zero. A value is NaN if it needs a place or a heading that is missing.

        Raises:
            ValueError: If the tensor's shape is not the one that this clip gives.

        Example:
            >>> holding = clip.with_track("ball", np.ones((90, 3)), kind="point")
            >>> spec = mocax.FeatureSpec(["facing_pos", "track:ball"])
            >>> np.allclose(spec.unpack_tracks(spec(holding)[0], holding)["ball"], 1, atol=1e-5)
            True
        """
        self._check(clip)
        streams = self.unpack(tensor, clip)
        if self.layout == "ctvm" and not isinstance(clip, Scene):
            streams = {name: x[0] if len(x) == 1 else x for name, x in streams.items()}
        return _unpacked_tracks(self, streams, clip, self._checked_key(key))

    def track_frame(self, clip: Motion) -> str | None:
        """Tell in which frame the tensor holds its points, vectors, velocities and rotations.

        It is the frame of the streams beside them. Where those differ, the joints' positions
        decide before the joints' other streams, and those before the root's. Among equals, the
        world's axes come first, then the `facing_` streams, and then HumanML3D's.

        Args:
            clip: Any clip, scene or batch with the centring and the tracks that will be packed.

        Returns:
            "facing" or "humanml3d" for a frame that turns with the body. Otherwise the points'
            centring, or "world" if there are no points. None if no such track is packed.

        Example:
            >>> holding = clip.with_track("ball", np.ones((90, 3)), kind="point")
            >>> mocax.FeatureSpec(["root_pos", "facing_pos", "track:ball"]).track_frame(holding)
            'facing'
        """
        clips = clips_of(clip)
        tracks = [track_of(name, clips) for name in stream_table(self.streams, clips)]
        if not any(track and track.has_world_axes for track in tracks):
            return None
        frame = self._frame(clips)
        return frame if frame in BODY_FRAMES or point_tracks(self.streams, clips) else "world"

    def replace(self, **changes: Any) -> Self:
        """Return a copy of the spec with some fields changed.

        Args:
            **changes: New values for any of the constructor's arguments.

        Returns:
            The new spec, which is validated like any other.
        """
        return dataclasses.replace(self, **changes)

    @property
    def is_random(self) -> bool:
        """Whether the `temporal` mode is random, so that packing needs a key."""
        return self.temporal in framing.RANDOM

    def shows_every_frame(self, frame_count: int) -> bool:
        """Whether `frames` returns every clip of that capacity unchanged.

        :meta private:
        """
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

    def _frame(self, clip: MotionArrays) -> str:
        return frame_beside(self.streams, self._centering(clip))

    def _check(self, motion: Motion) -> None:
        resolve.require_one(motion, "packing")
        clip, centering = clips_of(motion), self._centering(clips_of(motion))
        stream_table(self.streams, clip)
        if centering == "first":
            resolve.require_dims(clip, 3, "position_centering='first'")
        if _drops_last_frame(self.streams):
            humanml3d.check_clip(clip)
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
    """Whether they include HumanML3D's, each row of which needs the frame after it."""
    return not HUMANML3D.keys().isdisjoint(streams)


def for_excerpts(spec: FeatureSpec, count: int, fps: float) -> tuple[FeatureSpec, int]:
    """The spec that packs the middle `count` frames of an excerpt, and the margin that it reads."""
    if _drops_last_frame(spec.streams):
        raise ValueError("resident.at cannot pack HumanML3D's streams, which need the whole clip")
    if spec.num_frames not in (None, count):
        raise ValueError(
            f"the FeatureSpec has num_frames={spec.num_frames}, and resident.at was asked for "
            f"{count}; leave it out of the spec"
        )
    # An acceleration reads two frames back.
    seconds = contacts.FLOOR_REACH if "foot_contact" in spec.streams else 0
    return spec.replace(num_frames=count, temporal="crop"), max(math.ceil(seconds * fps), 2)


def packed(
    spec: FeatureSpec, key: jax.Array | None, clip: Motion, work: WorkingClip | None
) -> tuple[Array, Array]:
    """`spec(clip, key=key)` for a pipeline, whose working form of `clip` saves a conversion."""
    spec._check(clip)
    return _tensor(spec, clip, spec._checked_key(key), work)


@jit_unless_numpy()
def _finished_streams(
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


# What stands in for a loose root is cut like a stream, so that the tensor starts where it does.
_CENTER = "center"


def _framed(
    spec: FeatureSpec,
    key: jax.Array | None,
    centering: str | None,
    anchor: Vectors | None,
    clip: MotionArrays,
    work: WorkingClip,
) -> Framed:
    """Derive one person's streams, and bring them to the tensor's length."""
    limits, frame = (spec.contact_speed, spec.contact_height), spec._frame(clip)
    derive = Derivation(clip, centering, limits, work, anchor, frame)
    streams = {name: derive(name) for name in spec.streams}
    if has_loose_root(work) and centering != "first":
        center, known = derive.center
        streams[_CENTER] = Derived(planes.join(center)[:, 0], known[0])
    whole = path = framing.path_of(derive.gaps.marked(work))
    count = spec.num_frames or clip.frame_count
    if spec.temporal == "interpolate":
        streams, path = framing.interpolated(streams, clip, path, count)
    elif not (spec.num_frames is None and spec.shows_every_frame(count)):
        streams, path = framing.picked(streams, clip, path, spec._choose(path.length, count, key))
    length = path.length
    start = framing.first_place(streams.pop(_CENTER)) if _CENTER in streams else root_start(path)
    if _drops_last_frame(spec.streams):
        length = namespace(length).minimum(length, work.length - 1)
    streams = framing.with_tracks_encoded(streams, clip, frame)
    table = stream_table(spec.streams, clip)
    is_blended = spec.temporal == "interpolate"
    streams = {x: y.zeroed() if is_blended or track_name(x) else y for x, y in streams.items()}
    if CONFIDENCE in table and table[CONFIDENCE].space == "node":
        (values, known), nodes = streams[CONFIDENCE], row_counts(clip, table)["node"] or 0
        joints = node_joints(clip.skeleton, values.shape[1], nodes)
        streams[CONFIDENCE] = Derived(values[:, joints], known)
    return Framed(streams, length, root_start(whole), start, derive.gaps.is_valid)


def _centered(
    spec: FeatureSpec, clip: MotionArrays, framed: Framed, origin: Start, is_scene: bool
) -> Streams:
    """Measure the root, the positions and the point tracks from the tensor's `origin`."""
    centering, streams = spec._centering(clip), framed.streams
    frame, tracks = spec._frame(clip), point_tracks(spec.streams, clip)
    points, with_root = streams.keys() & {"joint_pos", "node_pos"}, streams.keys() & {"root_pos"}
    if frame == "world":
        with_root |= tracks
    elif frame == centering:
        points |= tracks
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
    streams = moved(streams, with_root, -origin.place)
    return streams if centering == "skeleton" else moved(streams, points, -origin.place)


def _padded(stream: Derived, mask: Array, is_valid: Array, dtype: np.dtype) -> Derived:
    """Zero in the padding. An invalid clip is NaN, which counts as known so that it shows."""
    values = nan_unless(zero_padding(stream.values.astype(dtype), mask), is_valid).astype(dtype)
    is_real = mask.reshape(-1, *(1,) * (stream.known.ndim - 1))
    # Stored, since the choices above would not vectorise once the stream is flattened.
    return Derived(materialize(values), (stream.known | ~is_valid) & is_real)


@jit_unless_numpy()
def _tensor(
    spec: FeatureSpec, motion: Motion, key: jax.Array | None, work: WorkingClip | None
) -> tuple[Array, Array]:
    streams, mask = _finished_streams(spec, motion, key, work)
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


@jit_unless_numpy()
def _unpacked_tracks(
    spec: FeatureSpec, streams: dict[str, Array], motion: Motion, key: jax.Array | None
) -> dict[str, Array]:
    clips, people = clips_of(motion), int(isinstance(motion, Scene))
    packed, probes, mask = _packed_with_probes(spec, motion, key)
    xp, tracks = namespace(streams, packed), {}
    for stream, values in streams.items():
        if values.shape != packed[stream].values.shape:
            raise ValueError(
                f"this clip's {stream!r} has shape {packed[stream].values.shape}, and the tensor's "
                f"has {values.shape}; pass the clip that was packed, and map a batch with jax.vmap"
            )
        if name := track_name(stream):
            track = clips.tracks[name]
            if track.has_world_axes:
                values = track_frames.in_world(track.kind, values, probes)
            elif track.is_cyclic:
                cosine, sine = xp.moveaxis(values.astype(compute_dtype(values)), -1, 0)
                values = within_cycle(angle_of(cosine, sine) / math.tau, values.dtype)
            is_real = mask.reshape((1,) * people + (-1,) + (1,) * (values.ndim - people - 1))
            tracks[name] = xp.where(is_real, values, 0).astype(streams[stream].dtype)
    return tracks


def _packed_with_probes(
    spec: FeatureSpec, motion: Motion, key: jax.Array | None
) -> tuple[Streams, dict[str, Array], Array]:
    """`_finished_streams`, with what became of the probes in between. Those are NaN in a gap."""
    clips = clips_of(motion)
    probes = track_frames.probes(clips, spec._frame(clips))
    clips = clips._unchecked_replace(tracks={**clips.tracks, **probes})
    probed = motion.with_people(clips) if isinstance(motion, Scene) else clips
    wider = spec.replace(streams=[*spec.streams, *(f"track:{name}" for name in probes)])
    streams, mask = _finished_streams(wider, probed, key)
    return streams, {name: streams[f"track:{name}"].filled(np.nan) for name in probes}, mask


@batch_jit("chunk_size")
def _tensors(
    spec: FeatureSpec, batch: Any, keys: jax.Array | None, chunk_size: int | None
) -> tuple[Array, Array]:
    return map_clips(lambda clip, key: spec(clip, key=key), batch, keys, chunk_size)


def _tensor_dtype(clip: MotionArrays) -> np.dtype:
    """The streams' own if they agree, or else the one that they are computed in."""
    dtypes = {stream.dtype for stream in clip.streams.values()}
    return dtypes.pop() if len(dtypes) == 1 else compute_dtype(*clip.streams.values())
