"""The `MotionArrays` pytree."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike

from mocax.base.arrays import Array, as_float_array, compute_dtype, is_traced, namespace
from mocax.base.checks import POSITIVE, check_scalar
from mocax.base.pytree import STATIC, FrozenPytree
from mocax.motion.tracks import Timing, Track, make_track, retimed_signal
from mocax.motion.validation import STREAMS, as_flags, as_image_box, as_length, check_clip
from mocax.skeleton.skeleton import Skeleton

if TYPE_CHECKING:
    from pybvh import Bvh

# The default of a field that is always an array once the clip is built.
_DERIVED: Any = None


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MotionArrays(FrozenPytree):
    """One clip of motion. With a leading axis on every leaf, as from `stack`, a batch.

    A 2D clip has only `root_pos` and `joint_pos`, with x and y in place of three coordinates.

    Attributes:
        root_pos: (F, 3) world position of the root.
        joint_rot: (F, J, C) parent-local rotations, in `representation`.
        joint_pos: (F, J, 3) joint positions, in the frame that `position_centering` names.
        node_pos: (F, N, 3) positions of the joints and end sites, likewise.
        joint_trans: (F, J, 3) parent-local translations, in place of the skeleton's offsets.
        length: How many leading frames are real; the rest are padding. F by default.
        source_frame: (F,) the fractional frame of the original clip that each frame shows.
        skeleton: The rig, with this actor's bones.
        tracks: Side data by name. See `with_track`.
        mirrored: Whether left and right are swapped, compared with the original clip.
        image_box: For a 2D clip, `[[left, top], [right, bottom]]`: where its image lies in the
            coordinates of the keypoints. None if unknown.
        representation: "quat", "6d", "axisangle", "rotmat" or "euler"; None if unknown.
        position_centering: "world", "skeleton" or "first"; None if unknown.
        fps: Frames a second; None if unknown.
    """

    root_pos: Array
    joint_rot: Array | None = None
    joint_pos: Array | None = None
    node_pos: Array | None = None
    joint_trans: Array | None = None
    length: Array = _DERIVED
    source_frame: Array = _DERIVED
    skeleton: Skeleton | None = None
    tracks: dict[str, Track] = dataclasses.field(default_factory=dict)
    mirrored: Array = _DERIVED
    image_box: Array | None = None
    representation: str | None = dataclasses.field(default=None, metadata=STATIC)
    position_centering: str | None = dataclasses.field(default=None, metadata=STATIC)
    fps: float | None = dataclasses.field(default=None, metadata=STATIC)

    def __post_init__(self) -> None:
        self._validate(batch_shape=())

    @classmethod
    def from_bvh(
        cls,
        bvh: "Bvh",
        representation: str | None = "quat",
        *,
        include_positions: bool = False,
        position_space: str = "joint",
        position_centering: str = "world",
        center_root: bool = False,
        up_axis: str | None = None,
        skeleton: Skeleton | None = None,
        dtype: DTypeLike | None = None,
    ) -> "MotionArrays":
        """The clip in a `pybvh.Bvh`. The options are those of `mocax.load`."""
        from mocax.io.extract import Extraction
        from mocax.io.interchange import read_pybvh

        extraction = Extraction(
            representation, include_positions, position_space, position_centering, dtype
        )
        return extraction.apply(read_pybvh(bvh, up_axis, skeleton, center_root))

    def to_bvh(self) -> "Bvh":
        """The real frames as a `pybvh.Bvh`. Needs rotations, a skeleton and `fps`."""
        from mocax.io.interchange import write_pybvh

        return write_pybvh(self)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, checked like a new clip. Works on a batch too.

        A new frame count needs a new `length` and `source_frame` with it.
        """
        clip = self._unchecked_replace(**changes)
        if clip.joint_rot is None and "representation" not in changes:
            clip._assign(representation=None)
        if not clip.has_positions and "position_centering" not in changes:
            clip._assign(position_centering=None)
        frames = np.shape(clip.root_pos)[-2:-1]
        if frames not in ((), (self.frame_count,)) and not {"length", "source_frame"} <= {*changes}:
            raise ValueError(
                f"this replace changes the frame count from {self.frame_count} to {frames[0]}, "
                "so it needs length= and source_frame= too"
            )
        clip._validate(self.root_pos.shape[:-2])
        return clip

    def with_track(
        self, name: str, values: Any, kind: str | None = None, *, rate: float | None = None
    ) -> Self:
        """A copy that carries `values`, which every step then keeps in line with the motion.

        Args:
            name: What to call the track. One of that name is replaced.
            values: An array with a row for each frame, or for each real frame. On a batch it has
                the batch's leading axis too.
            kind: "point", "vector", "rotation", "joint", "foot", "joint_velocity", "signal" or
                "label". The name "confidence" needs none.
            rate: A signal's rows a second. By default it has a row for each frame.

        Example:
            `clip.with_track("ball", xyz, kind="point")`
        """
        track = make_track(name, values, kind, rate)
        return self.replace(tracks={**self.tracks, name: self._fitted(track)})

    def track(self, name: str) -> Array:
        """The values of the track `name`. Like a stream's, they include the padding."""
        if name not in self.tracks:
            raise KeyError(f"this clip has no track {name!r}, only {sorted(self.tracks)}")
        return self.tracks[name].values

    def without_tracks(self, *names: str) -> Self:
        """A copy without the tracks `names`, or without any if none is named."""
        for name in names:
            self.track(name)
        return self.replace(
            tracks={k: x for k, x in self.tracks.items() if names and k not in names}
        )

    @property
    def frame_count(self) -> int:
        """F, the capacity. `length` says how much of it is real."""
        return self.root_pos.shape[-2]

    @property
    def dims(self) -> int:
        """How many coordinates a position has: 3, or 2 for keypoints in an image."""
        return self.root_pos.shape[-1]

    @property
    def image_size(self) -> Array | None:
        """(2,) the width and the height of `image_box`, or (B, 2) for a batch."""
        box = self.image_box
        return None if box is None else box[..., 1, :] - box[..., 0, :]

    @property
    def mask(self) -> Array:
        """(F,) booleans, or (B, F) for a batch: True on the real frames."""
        xp = namespace(self.length)
        frames = xp.arange(self.frame_count, dtype=np.int32)
        return xp.expand_dims(frames, tuple(range(self.length.ndim))) < self.length[..., None]

    @property
    def present_streams(self) -> frozenset[str]:
        return frozenset(self.streams)

    @property
    def streams(self) -> dict[str, Array]:
        """The streams that this clip carries, by name."""
        return {name: getattr(self, name) for name in STREAMS if getattr(self, name) is not None}

    @property
    def has_positions(self) -> bool:
        return self.joint_pos is not None or self.node_pos is not None

    def map_frames(self, fn: Callable[[Array], Array], *, length: Any) -> Self:
        """Pick frames with `fn`, from every stream and track and from `source_frame`.

        Positions are not centred again.
        """
        streams = {name: fn(stream) for name, stream in self.streams.items()}
        tracks = {name: self._picked(track, fn, length) for name, track in self.tracks.items()}
        return self.replace(
            **streams, tracks=tracks, source_frame=fn(self.source_frame), length=length
        )

    def _picked(self, track: Track, fn: Callable[[Array], Array], length: Any) -> Track:
        if track.rate is None:
            return track.map(fn)
        if self.root_pos.ndim > 2:
            raise ValueError("a signal follows one clip's frames; map over the batch with jax.vmap")
        xp = namespace(self, length)
        times = fn(xp.arange(self.frame_count, dtype=compute_dtype(self.source_frame)))
        old = Timing(self.frame_count, self.length, self.fps)
        return retimed_signal(track, times, old, Timing(len(times), xp.asarray(length), self.fps))

    def _fitted(self, track: Track) -> Track:
        """Pad a track that covers just the real frames. A signal may be a little off."""
        axis, wanted = self.root_pos.ndim - 2, track.row_count(self.frame_count, self.fps)
        if track.values.ndim <= axis or track.values.shape[axis] in (0, wanted):
            return track
        # Audio features often have a row more or less than the time would give.
        slack = 0 if track.rate is None else math.ceil(track.rows_per_frame(self.fps)) + 1
        real = (
            wanted if is_traced(self.length) else track.row_count(int(self.length.max()), self.fps)
        )
        count = track.values.shape[axis]
        if not real - slack <= count <= real + slack and abs(count - wanted) > slack:
            return track
        rows = np.minimum(np.arange(wanted), count - 1)
        return track.map(lambda values: namespace(values).take(values, rows, axis=axis))

    def _flatten(self) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        # A clip with no image leaves that last child out, so that older checkpoints still fit it.
        children, static = super()._flatten()
        has_image = self.image_box is not None or "_blanked_image" in vars(self)
        return children if has_image else children[:-1], static

    @classmethod
    def _unflatten(cls, static: Any, children: Iterable[Any]) -> Self:
        children = list(children)
        if len(children) < len(cls._field_names(static=False)):
            return super()._unflatten(static, [*children, None])
        clip = super()._unflatten(static, children)
        # Libraries put None in place of some leaves, and expect the structure to stay.
        if clip.image_box is None:
            clip._assign(_blanked_image=True)
        return clip

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A clip that version 0.1.0 pickled has none of these fields.
        added = {"tracks": {}, "mirrored": np.zeros(np.shape(state["length"]), bool)}
        self._assign(**added | {"image_box": None} | state)

    def __repr__(self) -> str:
        # Leaves may be placeholders with no shape, inside JAX's own transformations.
        parts = [f"{name}={getattr(x, 'shape', x)}" for name, x in self.streams.items()]
        parts += [f"tracks={sorted(self.tracks)}"] if self.tracks else []
        for name in (*self._field_names(static=True), "skeleton"):
            if getattr(self, name) is not None:
                parts.append(f"{name}={getattr(self, name)!r}")
        return f"MotionArrays({', '.join(parts)})"

    def _validate(self, batch_shape: tuple[int, ...]) -> None:
        """Give every field its final type, fill in the defaults, and check the whole."""
        self._assign(**{name: as_float_array(x, name) for name, x in self.streams.items()})
        if self.fps is not None:
            self._assign(fps=float(check_scalar("fps", self.fps, POSITIVE)[0]))
        check_clip(self, batch_shape)
        if self.length is None:
            self._assign(length=np.full(batch_shape, self.frame_count))
        if self.source_frame is None:
            frames = np.arange(self.frame_count, dtype=compute_dtype(self.root_pos))
            self._assign(source_frame=np.tile(frames, (*batch_shape, 1)))
        self._assign(
            length=as_length(self.length, batch_shape, self.frame_count),
            source_frame=as_float_array(self.source_frame, "source_frame"),
            mirrored=as_flags(self.mirrored, batch_shape),
            image_box=as_image_box(self, batch_shape),
        )
