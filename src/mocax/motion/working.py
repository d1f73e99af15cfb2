"""The form in which a clip is computed on."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, Self

import jax
import numpy as np

from mocax.base.arrays import Array, compute_dtype, jit_unless_numpy, namespace
from mocax.base.backend import by_platform, in_one_kernel, materialize
from mocax.base.checks import report
from mocax.base.pytree import STATIC
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import (
    CONFIDENCE,
    PLACES,
    READERS_TRACKS,
    RESERVED_KINDS,
    Timing,
    Track,
    Tracks,
)
from mocax.motion.validation import STREAMS
from mocax.rotations import planes
from mocax.rotations.encoding import Encoding, is_degenerate_sixd
from mocax.rotations.planes import Planes
from mocax.skeleton.axes import Axis
from mocax.skeleton.skeleton import Skeleton

# --- Missing joints: where they are, and what the streams hold there.

_IDENTITY = {"quat": (1, 0, 0, 0), "6d": (1, 0, 0, 0, 1, 0), "rotmat": tuple(np.eye(3).ravel())}


def filled(clip: MotionArrays, representation: str | None = None) -> MotionArrays:
    """`clip` with zero positions and identity rotations wherever its confidence is zero.

    An end site goes with its joint, and the root's path with the root. It takes a batch too.
    """
    if CONFIDENCE not in clip.tracks:
        return clip
    xp, known, streams = namespace(clip), clip.track(CONFIDENCE) > 0, clip.streams
    for name, stream in streams.items():
        if name == "joint_rot":
            streams[name] = fill_rotations(stream, known, representation or clip.representation)
        else:
            keep = known[..., 0] if name == "root_pos" else known
            if name == "node_pos":
                keep = known[..., node_joints(clip.skeleton, known.shape[-1], stream.shape[-2])]
            streams[name] = xp.where(keep[..., None], stream, 0)
    return clip._unchecked_replace(**streams)


def fill_rotations(rotations: Array, known: Array, representation: str | None) -> Array:
    """The identity where a rotation is not `known`. With no representation, nothing changes."""
    if representation is None:
        return rotations
    identity = np.array(_IDENTITY.get(representation, 0), rotations.dtype, ndmin=rotations.ndim)
    return namespace(rotations, known).where(known[..., None], rotations, identity)


def node_joints(rig: Skeleton | None, num_joints: int, num_nodes: int) -> np.ndarray:
    """For each node, the joint that it is or that it is the end site of."""
    if num_nodes == num_joints:
        return np.arange(num_nodes)
    if rig is None:
        raise ValueError("to tell which nodes are missing, the clip needs a skeleton")
    return bone_joints(rig)[rig.node_bones]


def bone_joints(rig: Skeleton) -> np.ndarray:
    """`node_joints` in the order of the bones: the joints, and then the end sites."""
    return np.array([*range(rig.num_joints), *rig.bone_parents[rig.num_joints :]])


def with_reserved_tracks(tracks: Tracks, like: Tracks, frames: int) -> dict[str, Track]:
    """`tracks`, with those of `like` that have a default.

    The default says that no joint is missing, or for a reader's track that the file held none.
    A reader's track also gets as many columns as that of `like`.
    """
    filled_in = dict(tracks)
    for name in sorted(like.keys() & {*RESERVED_KINDS, *READERS_TRACKS}):
        model, own = like[name].values, tracks.get(name)
        if own is None:
            values = np.full((frames, *model.shape[1:]), name in RESERVED_KINDS, model.dtype)
            filled_in[name] = Track(values, like[name].kind)
        elif name in READERS_TRACKS and (spare := model.shape[-1] - own.values.shape[-1]) > 0:
            wider = namespace(own).pad(own.values, [(0, 0), (0, spare)])
            filled_in[name] = Track(wider, own.kind)
    return filled_in


def first_known(values: Array, is_known: Array, axis: int) -> Array:
    """`values` in the first frame that `is_known`, or in frame 0 if none is. `axis` stays."""
    first = is_known.argmax().astype(np.int32).reshape(1)
    return namespace(values, is_known).take(values, first, axis=axis, mode="clip")


def is_ever_known(is_known: Array) -> Array:
    """`is_known.any()`, from the search that `first_known` makes anyway."""
    return first_known(is_known, is_known, 0)[0]


# --- The form in which a clip is computed on.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class WorkingClip:
    """The form in which a step's body gets the `MotionArrays` or the `Scene` that you pass to it.

    Each stream is a tuple of planes of shape (vertices, frames), in one dtype. Padding frames
    repeat the last real one, and every step keeps it so. The root is a single vertex, so it
    broadcasts against the joints. Tracks keep their own shapes and dtypes.

    Attributes:
        joint_rot: Unit quaternions, once a step has asked for them with `decoded`.
        stored_rot: Until then, the rotations as the clip had them, so that they stay exact.
        encoding: How `joint_rot` was stored.
        bare_world_up: The up axis of a clip that has no skeleton to hold it.
        given_rig: What of `skeleton` came from the running step's keywords, so that its result
            gets the clip's own back: some of its "fields", or its "bones" too. A step whose result
            must keep a new skeleton sets this to None.
        valid: It turns False at a bad traced value, and `leave` then writes NaN.
        dtypes: That of each stream and of `source_frame`, for `leave`.
    """

    root_pos: Planes
    joint_rot: Planes | None = None
    joint_pos: Planes | None = None
    node_pos: Planes | None = None
    joint_trans: Planes | None = None
    stored_rot: Array | None = None
    tracks: dict[str, Track]
    length: Array
    source_frame: Array
    mirrored: Array
    image_box: Array | None = None
    skeleton: Skeleton | None
    valid: Array
    encoding: Encoding | None = dataclasses.field(default=None, metadata=STATIC)
    bare_world_up: str | None = dataclasses.field(default=None, metadata=STATIC)
    given_rig: Literal["fields", "bones"] | None = dataclasses.field(default=None, metadata=STATIC)
    representation: str | None = dataclasses.field(metadata=STATIC)
    position_centering: str | None = dataclasses.field(metadata=STATIC)
    fps: float | None = dataclasses.field(metadata=STATIC)
    dtypes: tuple[tuple[str, np.dtype], ...] = dataclasses.field(metadata=STATIC)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def frame_count(self) -> int:
        return self.source_frame.shape[-1]

    @property
    def num_joints(self) -> int:
        """0 if no stream is in joint space."""
        if self.stored_rot is not None:
            return self.stored_rot.shape[1]
        stream = self.joint_rot or self.joint_pos or self.joint_trans
        return len(stream[0]) if stream else 0

    @property
    def has_rotations(self) -> bool:
        return self.joint_rot is not None or self.stored_rot is not None

    @property
    def dims(self) -> int:
        return len(self.root_pos)

    @property
    def dtype(self) -> np.dtype:
        return self.root_pos[0].dtype

    @property
    def streams(self) -> dict[str, Planes]:
        return {name: getattr(self, name) for name in STREAMS if getattr(self, name) is not None}

    @property
    def positions(self) -> dict[str, Planes]:
        return {name: x for name, x in self.streams.items() if name in ("joint_pos", "node_pos")}

    @property
    def rate(self) -> float:
        """Frames a second, for filters that can do with a guess if the clip gives none."""
        return self.fps or 30.0

    @property
    def frames(self) -> Array:
        """The frames' numbers, from 0 to F - 1."""
        return namespace(self.length).arange(self.frame_count, dtype=np.int32)

    @property
    def is_excerpt(self) -> bool:
        """Whether the frames are only some moments of a clip, which is not at hand."""
        return PLACES in self.tracks

    @property
    def places(self) -> Array:
        """Where each frame lies in the whole clip. The padding lies at the last real frame."""
        if self.is_excerpt:
            return self.tracks[PLACES].values[:, 0]
        return namespace(self.length).minimum(self.frames, self.length - 1).astype(self.dtype)

    @property
    def timing(self) -> Timing:
        return Timing(self.frame_count, self.length, self.fps)

    def up_axis(self, keyword: str = "world_up") -> Axis:
        """The signed up axis. If it is unknown, the error names the `keyword` to pass."""
        if self.dims == 2:
            # An image's rows are counted from its top.
            return Axis(1, -1)
        return resolve.up_axis(self.bare_world_up, self.skeleton, keyword)

    @property
    def known(self) -> Array | None:
        """(J, F) False where the confidence is zero. None if the clip has no confidence."""
        if CONFIDENCE not in self.tracks:
            return None
        return planes.transposed(self.tracks[CONFIDENCE].values) > 0

    @property
    def has_root(self) -> Array:
        """(F,) False where the root's position is missing or NaN."""
        is_number = ~namespace(self.root_pos).isnan(planes.total(self.root_pos)[0])
        marks = self.tracks.get(CONFIDENCE)
        return is_number if marks is None else is_number & (marks.values[:, 0] > 0)

    def rows_for(self, stream: str, by_joint: Array) -> Array:
        """A (J, F) plane with a row for each vertex of `stream`, which is that of its joint."""
        if stream == "node_pos":
            return by_joint[node_joints(self.skeleton, len(by_joint), len(self.streams[stream][0]))]
        return by_joint[:1] if stream == "root_pos" else by_joint

    def at_start(self, values: Planes) -> Planes:
        """Each plane's column for the first frame that has a root."""
        has_root = self.has_root
        return tuple(x if x.shape[-1] == 1 else first_known(x, has_root, -1) for x in values)

    def mean(self, plane: Array, where: Array | None = None) -> Array:
        """Each row's mean, as a column, over the real frames `where` it is not NaN. Else 0."""
        xp = namespace(self.length, plane)
        counts = (self.frames < self.length)[None] & ~xp.isnan(plane)
        counts = counts if where is None else counts & where
        total = xp.where(counts, plane, 0).sum(axis=1, keepdims=True)
        count = counts.sum(axis=1, keepdims=True).astype(plane.dtype)
        return total / (count if where is None else xp.maximum(count, 1))

    def decoded(self, encoding: Encoding | None) -> Self:
        """The clip with its rotations as quaternions."""
        if encoding is None or self.stored_rot is None:
            return self
        quats = _decode(self.stored_rot.astype(self.dtype), self.length, self.known, encoding)
        return self.replace(joint_rot=quats, stored_rot=None, encoding=encoding)

    @property
    def can_keep_sixd(self) -> bool:
        """Whether a turn or a mirror can work on the stored rotations, and leave them 6D."""
        return self.stored_rot is not None and self.representation == "6d" and self.known is None

    def checked_sixd(self) -> Array:
        """The stored 6D rotations. Degenerate ones are NaN, as `decoded` would have made them."""
        assert self.stored_rot is not None
        stored, xp = self.stored_rot, namespace(self.stored_rot)
        rows = stored.astype(self.dtype).reshape(-1, 6)
        is_bad = is_degenerate_sixd(tuple(rows[:, i] for i in range(6)))
        # Added, since a factor of NaN in the padding would reach the gradient.
        marks = materialize(xp.where(is_bad, np.nan, 0).astype(stored.dtype))
        return stored + marks.reshape(*stored.shape[:2], 1)

    def materialized(self) -> Self:
        """Store the per-joint streams before reading them many times. The root is too small."""
        # Each apart, so that XLA drops one that a later step derives again.
        return self.replace(
            **{k: materialize(x) for k, x in self.streams.items() if k != "root_pos"}
        )

    def map_planes(self, fn: Callable[[Array], Array]) -> Self:
        """Apply `fn` to each plane and to `source_frame`. The caller sees to the tracks."""
        return self.replace(**jax.tree.map(fn, self.streams), source_frame=fn(self.source_frame))


@jit_unless_numpy("encoding")
def enter(clip: MotionArrays, encoding: Encoding | None) -> WorkingClip:
    """`clip` in working form. With no `encoding`, its rotations are carried along as they are."""
    dtype, (length, valid) = compute_dtype(*clip.streams.values()), usable_length(clip)
    streams: dict[str, Any] = {
        name: clean_planes(x.astype(dtype).reshape(clip.frame_count, -1, clip.dims), length)
        for name, x in clip.streams.items()
        if name != "joint_rot"
    }
    arrays = {**clip.streams, "source_frame": clip.source_frame}
    work = WorkingClip(
        **streams,
        stored_rot=clip.joint_rot,
        tracks=_clean_tracks(clip.tracks, Timing(clip.frame_count, length, clip.fps)),
        length=length,
        source_frame=hold_last_frame(clip.source_frame.astype(dtype), length),
        mirrored=clip.mirrored,
        image_box=None if clip.image_box is None else clip.image_box.astype(dtype),
        skeleton=clip.skeleton,
        valid=valid,
        representation=clip.representation,
        position_centering=clip.position_centering,
        fps=clip.fps,
        dtypes=tuple((name, np.dtype(x.dtype)) for name, x in arrays.items()),
    )
    return work.replace(**_filled_streams(work, streams)).decoded(encoding)


@jit_unless_numpy()
def leave(work: WorkingClip) -> MotionArrays:
    """`work` in the representation and dtypes that it came in."""
    streams = work.materialized().streams
    if (stored_as := work.encoding) is not None:
        # All excerpts must give a moment the same numbers, whatever frames are beside it.
        encode = stored_as.encode_apart if work.is_excerpt else stored_as.encode_track
        streams["joint_rot"] = encode(streams["joint_rot"])
    streams = _filled_streams(work, streams)
    arrays = {name: planes.join(nan_unless(stream, work.valid)) for name, stream in streams.items()}
    arrays |= {"root_pos": arrays["root_pos"][:, 0], "source_frame": work.source_frame}
    if work.stored_rot is not None:
        stored = hold_last_frame(work.stored_rot, work.length)
        if work.known is not None:
            stored = fill_rotations(stored, work.known.T, work.representation)
        arrays["joint_rot"] = nan_unless(stored, work.valid)
    shared = ("tracks", "length", "mirrored", "skeleton", "representation", "position_centering")
    fields: dict[str, Any] = {name: getattr(work, name) for name in (*shared, "fps", "image_box")}
    fields |= {name: arrays[name].astype(x) for name, x in work.dtypes}
    return MotionArrays(**fields)


def as_working(clip: MotionArrays | WorkingClip) -> WorkingClip:
    return clip if isinstance(clip, WorkingClip) else enter(clip, None)


def as_arrays(clip: MotionArrays | WorkingClip) -> MotionArrays:
    """The clip as its user knows it, with clean padding."""
    if isinstance(clip, WorkingClip):
        return leave(clip)
    length, valid = usable_length(clip)
    clip = clip._unchecked_replace(length=length)
    clip = clip.map_frames(lambda x: hold_last_frame(x, length), length=length)
    return clip.replace(**nan_unless(clip.streams, valid))


@jit_unless_numpy("encoding")
def _decode(rotations: Array, length: Array, known: Array | None, encoding: Encoding) -> Planes:
    values = clean_planes(rotations, length)
    if known is not None:
        values = in_one_kernel(_filled_planes(values, known, encoding.representation))
    return encoding.decode(values)


def _filled_planes(values: Planes, known: Array, representation: str | None = None) -> Planes:
    """`filled` for one stream. A CPU chooses far faster within planes than while it transposes."""
    fill = _IDENTITY.get(representation or "", (0,) * len(values))
    return planes.where(known, values, tuple(np.array(fill, values[0].dtype)))


def _filled_streams(clip: WorkingClip, streams: dict[str, Planes]) -> dict[str, Planes]:
    if (known := clip.known) is None:
        return streams
    stored_as = {"joint_rot": clip.encoding.representation} if clip.encoding else {}
    return {
        name: _filled_planes(x, clip.rows_for(name, known), stored_as.get(name))
        for name, x in streams.items()
    }


def _clean_tracks(tracks: Tracks, timing: Timing) -> dict[str, Track]:
    """The tracks with padding that repeats their last real row."""

    def clean(track: Track) -> Track:
        rows = track.real_rows(timing.length, timing.capacity, timing.fps)
        return track.map(lambda values: hold_last_frame(values, rows))

    return {name: clean(track) for name, track in tracks.items()}


def clean_planes(array: Array, length: Array) -> Planes:
    """An (F, V, C) array as planes, with padding that repeats the last real frame."""
    xp, frames = namespace(array, length), np.arange(len(array), dtype=np.int32)
    if xp is np and length == len(array):
        return planes.split(array)

    def choose_afterwards(array: Array, length: Array) -> Planes:
        # Choosing inside the transpose would make that far slower.
        last = xp.take(array, xp.reshape(length - 1, 1), axis=0, mode="clip")
        return planes.where(frames[None] < length, planes.split(array), tuple(last.T))

    def read_once(array: Array, length: Array) -> Planes:
        return planes.split(xp.take(array, xp.minimum(frames, length - 1), axis=0, mode="clip"))

    return by_platform(array, length, cpu=choose_afterwards, other=read_once)


def usable_length(clip: MotionArrays | WorkingClip) -> tuple[Array, Array]:
    """`clip.length` forced within the capacity, and whether it already was."""
    return bounded_length(namespace(clip).asarray(clip.length), clip.frame_count)


def bounded_length(given: Array, capacity: int) -> tuple[Array, Array]:
    length = namespace(given).clip(given, 1, capacity)
    valid = length == given
    if isinstance(valid, jax.Array):
        report(valid, "length must be between 1 and the frame count")
    return length, valid


def hold_last_frame(array: Array, length: Array, axis: int = 0) -> Array:
    """Overwrite the padding with the last real frame.

    Masking results instead would not do: NaN in the padding would still reach gradients.
    """
    xp = namespace(array, length)
    is_real = xp.arange(array.shape[axis], dtype=np.int32) < length
    last = xp.take(array, xp.reshape(length - 1, 1), axis=axis, mode="clip")
    others = tuple(dim for dim in range(array.ndim) if dim != axis)
    return xp.where(xp.expand_dims(is_real, others), array, last)


def zero_padding(array: Array, mask: Array) -> Array:
    """`array` with zeros in the frames, along its first axis, where `mask` is False."""
    xp = namespace(array, mask)
    return xp.where(xp.expand_dims(mask, tuple(range(1, array.ndim))), array, 0)


def nan_unless(tree: Any, valid: Array | bool) -> Any:
    """`tree` as it is if `valid`, else all NaN."""
    return jax.tree.map(lambda x: namespace(x, valid).where(valid, x, np.nan), tree)
