"""The form in which a clip is computed on."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np

from mocax.base.arrays import Array, compute_dtype, jit_unless_numpy, namespace
from mocax.base.backend import materialize
from mocax.base.checks import report
from mocax.base.pytree import STATIC
from mocax.motion.arrays import MotionArrays
from mocax.motion.validation import STREAMS
from mocax.rotations import planes
from mocax.rotations.encoding import Encoding
from mocax.rotations.planes import Planes
from mocax.skeleton.skeleton import Skeleton


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class WorkingClip:
    """A clip as planes of shape (vertices, frames), in one dtype, with clean padding.

    Padding frames repeat the last real one, and every step keeps it so.
    `joint_rot` holds unit quaternions, or None if no step needs the rotations. The root is a
    single vertex, so it broadcasts against the joints. `valid` turns False at a bad traced
    value, and `leave` then writes NaN.
    """

    root_pos: Planes
    joint_rot: Planes | None = None
    joint_pos: Planes | None = None
    node_pos: Planes | None = None
    joint_trans: Planes | None = None
    length: Array
    source_frame: Array
    skeleton: Skeleton | None
    valid: Array
    position_centering: str | None = dataclasses.field(metadata=STATIC)
    fps: float | None = dataclasses.field(metadata=STATIC)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def frame_count(self) -> int:
        return self.source_frame.shape[0]

    @property
    def num_joints(self) -> int:
        """0 if no stream is in joint space."""
        stream = self.joint_rot or self.joint_pos or self.joint_trans
        return len(stream[0]) if stream else 0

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
    def frames(self) -> Array:
        """0 to F - 1."""
        return namespace(self.length).arange(self.frame_count, dtype=np.int32)

    def mean(self, plane: Array) -> Array:
        """Each row's mean over the real frames that are not NaN, as a column."""
        xp = namespace(self.length, plane)
        counts = (self.frames < self.length)[None] & ~xp.isnan(plane)
        total = xp.where(counts, plane, 0).sum(axis=1, keepdims=True)
        return total / counts.sum(axis=1, keepdims=True).astype(plane.dtype)

    def materialized(self) -> Self:
        """Store the per-joint streams before reading them many times. The root is too small."""
        # Each apart, so that XLA drops one that a later step derives again.
        return self.replace(
            **{k: materialize(x) for k, x in self.streams.items() if k != "root_pos"}
        )

    def map_frames(self, fn: Callable[[Array], Array], *, length: Array) -> Self:
        """Apply `fn` to every plane and to `source_frame`. Frames are the last axis of each."""
        streams = jax.tree.map(fn, self.streams)
        return self.replace(**streams, source_frame=fn(self.source_frame), length=length)


@jit_unless_numpy("encoding")
def enter(clip: MotionArrays, encoding: Encoding | None) -> WorkingClip:
    """`clip` in working form. With no `encoding`, its rotations are left behind."""
    dtype = compute_dtype(*clip.streams.values())
    length, valid = usable_length(clip)
    streams = {}
    for name, stream in clip.streams.items():
        if name != "joint_rot" or encoding is not None:
            by_vertex = stream.astype(dtype).reshape(clip.frame_count, -1, stream.shape[-1])
            streams[name] = clean_planes(by_vertex, length)
    if encoding is not None:
        streams["joint_rot"] = encoding.decode(streams["joint_rot"])
    return WorkingClip(
        **streams,
        length=length,
        source_frame=hold_last_frame(clip.source_frame.astype(dtype), length),
        skeleton=clip.skeleton,
        valid=valid,
        position_centering=clip.position_centering,
        fps=clip.fps,
    )


@jit_unless_numpy("encoding")
def leave(work: WorkingClip, original: MotionArrays, encoding: Encoding | None) -> MotionArrays:
    """`work` in the representation and dtypes of `original`."""
    streams = work.materialized().streams
    if encoding is not None:
        streams["joint_rot"] = encoding.encode_track(streams["joint_rot"])
    arrays = {name: planes.join(spoil(stream, work.valid)) for name, stream in streams.items()}
    arrays["root_pos"] = arrays["root_pos"][:, 0]
    if encoding is None and original.joint_rot is not None:
        arrays["joint_rot"] = spoil(hold_last_frame(original.joint_rot, work.length), work.valid)
    return original.replace(
        **{name: array.astype(getattr(original, name).dtype) for name, array in arrays.items()},
        length=work.length,
        source_frame=work.source_frame.astype(original.source_frame.dtype),
        skeleton=work.skeleton,
        fps=work.fps,
    )


def clean_planes(array: Array, length: Array) -> Planes:
    """`split` of `hold_last_frame`. Choosing inside the transpose would make that far slower."""
    xp = namespace(array, length)
    is_real = xp.arange(len(array), dtype=np.int32)[None] < length
    last = xp.take(array, xp.reshape(length - 1, 1), axis=0, mode="clip")
    return planes.where(is_real, planes.split(array), tuple(last.T))


def usable_length(clip: MotionArrays) -> tuple[Array, Array]:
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


def spoil(tree: Any, valid: Array | bool) -> Any:
    """`tree` as it is if `valid`, else all NaN."""
    return jax.tree.map(lambda x: namespace(x, valid).where(valid, x, np.nan), tree)
