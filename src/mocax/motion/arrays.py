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
    """One clip of motion, as a frozen pytree.

    A batch, as from `stack`, is the same type with a leading axis on every array. F is the capacity
    in frames, J the number of joints, and N that of the joints and their end sites. Only `root_pos`
    is required. A 2D clip has just `root_pos` and `joint_pos`, with x and y in place of three
    coordinates. `clip[a:b]` is a clip of those real frames.

    Each stream keeps its dtype, except that integers become floats. A NumPy array is not copied:
    the clip holds a read-only view of it.

    A slice's bounds must be concrete, and tracks and `source_frame` follow it. Its step divides
    `fps`, and a negative step plays the clip backwards. Under `jit` the result has room for the
    longest slice that the capacity allows, and an empty slice gives NaN in place of an error. A
    clip has no `len` and takes no single index. A batch cannot be sliced, since that could mean its
    clips or its frames.

    Attributes:
        root_pos: (F, 3) world positions of the root.
        joint_rot: (F, J, C) rotations of each joint relative to its parent, in `representation`.
        joint_pos: (F, J, 3) joint positions, relative to what `position_centering` names.
        node_pos: (F, N, 3) positions of the joints and the end sites, relative to the same.
        joint_trans: (F, J, 3) translations of each joint relative to its parent, which replace the
            skeleton's offsets. The root's row is not used.
        length: How many leading frames are real, from 1 to F. The rest are padding. By default F.
        source_frame: (F,) the frame of the original clip that each frame shows. It may be
            fractional.
        skeleton: The rig, with this actor's bones.
        tracks: Side data by name. Add it with `with_track`.
        mirrored: Whether left and right are swapped, compared with the original clip.
        image_box: For a 2D clip, `[[left, top], [right, bottom]]`: where its image lies in the
            coordinates of the keypoints. None if unknown.
        representation: "quat", "6d", "axisangle", "rotmat" or "euler". None if unknown.
        position_centering: "world", "skeleton" or "first". None if unknown.
        fps: Frames per second. None if unknown.

    Raises:
        ValueError: If the shapes disagree with each other or with the skeleton.

    Example:
        >>> still = mocax.MotionArrays(root_pos=np.zeros((10, 3)), joint_pos=np.ones((10, 17, 3)))
        >>> still.frame_count, sorted(still.streams)
        (10, ['joint_pos', 'root_pos'])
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
        """Make a clip from a `pybvh.Bvh`. To read a file, use `mocax.load`.

        Args:
            bvh: The pybvh object.
            representation: How to store the rotations: "quat", "6d", "axisangle", "rotmat" or
                "euler". None leaves them out.
            include_positions: Also compute positions, by forward kinematics.
            position_space: "joint" gives `joint_pos`, and "node" gives `node_pos`, which includes
                the end sites.
            position_centering: What the positions are relative to: "world", "skeleton" or "first".
            center_root: Subtract the root's position in the first frame from its path.
            up_axis: The signed up axis, such as "+y". By default it is inferred.
            skeleton: A skeleton of the same rig, whose pairs and axes to use instead of inferring
                them. The clip keeps its own bones.
            dtype: The float type of the arrays. By default float32, or float64 under x64.

        Returns:
            The clip, in NumPy arrays.

        Example:
            >>> mocax.MotionArrays.from_bvh(clip.to_bvh(), "6d").joint_rot.shape
            (90, 21, 6)
        """
        from mocax.io.export import read_pybvh
        from mocax.io.extract import Extraction

        extraction = Extraction(
            representation, include_positions, position_space, position_centering, dtype
        )
        return extraction.apply(read_pybvh(bvh, up_axis, skeleton, center_root))

    def to_bvh(self) -> "Bvh":
        """Convert the real frames to a `pybvh.Bvh`. To write a file, use `mocax.save`.

        Returns:
            The pybvh object.

        Raises:
            ValueError: If the clip has no rotations, no skeleton or no `fps`.
        """
        from mocax.io.export import write_pybvh

        return write_pybvh(self)

    def replace(self, **changes: Any) -> Self:
        """Copy the clip or the batch with some fields changed, and check it like a new one.

        Args:
            **changes: New values by field name. None removes a stream. A change of the frame count
                must come with a new `length` and `source_frame`.

        Returns:
            The copy.

        Raises:
            ValueError: If the shapes no longer agree.

        Example:
            >>> int(clip.replace(length=40).mask.sum())
            40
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
        """Attach side data, which every step then keeps in line with the motion.

        A signal with a `rate` has `ceil(F * rate / fps)` rows, of which the first is at the time of
        the first frame. Audio features are often slightly longer or shorter, so a difference of up
        to one frame plus one row is accepted. Padding repeats the last real row.

        Args:
            name: What to call the track. An existing track of that name is replaced.
            values: An array with a row for each frame, or for each real frame. On a batch it has
                the batch's leading axis too.
            kind: What the values are: "point", "vector", "rotation", "length", "joint", "foot",
                "joint_velocity", "camera", "phase", "foot_phase", "signal" or "label". Phases are
                in cycles. The name "confidence" needs no kind.
            rate: A signal's rows per second. By default it has a row for each frame.

        Returns:
            A copy of the clip that carries the track.

        Raises:
            ValueError: If the shape of `values` does not suit the kind or the clip.

        Example:
            >>> holding = clip.with_track("ball", np.ones((90, 3)), kind="point")
            >>> mocax.center_crop(holding, num_frames=20).track("ball").shape
            (20, 3)
        """
        track = make_track(name, values, kind, rate)
        return self.replace(tracks={**self.tracks, name: self._fitted(track)})

    def track(self, name: str) -> Array:
        """Get the values of a track.

        Args:
            name: The track's name.

        Returns:
            Its array, which includes the padding.

        Raises:
            KeyError: If the clip has no such track.
        """
        if name not in self.tracks:
            raise KeyError(f"this clip has no track {name!r}, only {sorted(self.tracks)}")
        return self.tracks[name].values

    def without_tracks(self, *names: str) -> Self:
        """Copy the clip without some of its tracks.

        Args:
            *names: The tracks to drop. If none is named, all are dropped.

        Returns:
            The copy.

        Raises:
            KeyError: If the clip has no such track.
        """
        for name in names:
            self.track(name)
        return self.replace(
            tracks={k: x for k, x in self.tracks.items() if names and k not in names}
        )

    @property
    def frame_count(self) -> int:
        """F, how many frames the arrays have room for. `length` says how many are real."""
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
        """The names of the streams that this clip carries."""
        return frozenset(self.streams)

    @property
    def streams(self) -> dict[str, Array]:
        """The streams that this clip carries, by name."""
        return {name: getattr(self, name) for name in STREAMS if getattr(self, name) is not None}

    @property
    def has_positions(self) -> bool:
        """Whether the clip carries `joint_pos` or `node_pos`."""
        return self.joint_pos is not None or self.node_pos is not None

    def map_frames(self, fn: Callable[[Array], Array], *, length: Any) -> Self:
        """Pick the same frames from every stream, every track and `source_frame`.

        Positions with "first" centring are not centred again on the new first frame.

        Args:
            fn: A function that takes an array whose first axis is time, and picks rows from it.
            length: How many of the picked frames are real.

        Returns:
            A clip of the picked frames.

        Example:
            >>> clip.map_frames(lambda x: x[::30], length=3).source_frame.tolist()
            [0.0, 30.0, 60.0]
        """
        streams = {name: fn(stream) for name, stream in self.streams.items()}
        tracks = {name: self._picked(track, fn, length) for name, track in self.tracks.items()}
        return self.replace(
            **streams, tracks=tracks, source_frame=fn(self.source_frame), length=length
        )

    def __getitem__(self, frames: slice) -> Self:
        """Slice the real frames, as in `clip[10:50]`, `clip[-30:]` or `clip[::2]`.

        Tracks, `source_frame` and the centring follow, and a step divides `fps`.
        """
        from mocax.ops.time import slice_frames

        return slice_frames(self, frames)

    # Python would otherwise iterate by calling `__getitem__`.
    __iter__ = None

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
        if self.source_frame is None:
            frames = np.empty((*batch_shape, self.frame_count), compute_dtype(self.root_pos))
            frames[...] = np.arange(self.frame_count)
            self._assign(source_frame=frames)
        self._assign(
            length=as_length(self.length, batch_shape, self.frame_count),
            source_frame=as_float_array(self.source_frame, "source_frame"),
            mirrored=as_flags(self.mirrored, batch_shape),
            image_box=as_image_box(self, batch_shape),
        )
