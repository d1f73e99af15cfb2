"""`Scene`, and what treats a clip and a scene alike."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import numpy as np

from mocax.base.arrays import Array, compute_dtype, is_traced, namespace
from mocax.base.pytree import STATIC, FrozenPytree, rows_of, stack_rows
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import CONFIDENCE, PRESENT
from mocax.motion.validation import joint_count
from mocax.motion.working import filled, nan_unless
from mocax.skeleton.skeleton import Skeleton

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)
class Scene(FrozenPytree):
    """Several people of one rig, as one sample.

    Steps give everyone the same draw in space and time, so they stay in step and keep their
    distances. Each person gets their own noise and bone scaling. A batch of scenes, as from
    `stack`, has a further leading axis on every array. `scene[a:b]` is a scene of those real
    frames.

    Args:
        people: A stack of M clips. Those who are present must have the same length.
        present: (M,) flags, or (M, F) for each frame. By default everyone is present throughout.
            Whoever is absent counts as missing: their confidence is zero, and their values are
            never read.

    Raises:
        ValueError: If `people` is not a stack, or their lengths or images differ.

    Example:
        >>> scene = mocax.Scene(mocax.stack([clip, mocax.samples.wave()]))
        >>> scene.num_people, scene.people.root_pos.shape
        (2, (2, 90, 3))
    """

    people: MotionArrays
    is_per_frame: bool = dataclasses.field(metadata=STATIC)

    def __init__(self, people: MotionArrays, present: Any = None) -> None:
        if not isinstance(people, MotionArrays) or people.root_pos.ndim not in (3, 4):
            raise ValueError(f"a Scene takes its people from mocax.stack, got {people!r}")
        if present is not None:
            present = namespace(present).asarray(present, bool)
        flags = _frame_flags(people, present)
        people = _in_step(people, flags)
        if present is not None:
            people = filled(_with_presence(people, flags))
        is_per_frame = PRESENT in people.tracks if present is None else present.ndim == flags.ndim
        self._assign(people=people, is_per_frame=is_per_frame)

    @property
    def present(self) -> Any:
        """Who is present: (M,) flags, or (M, F) if they were given for each frame."""
        flags = _frame_flags(self.people, None)
        return flags if self.is_per_frame else flags.any(axis=-1)

    @property
    def num_people(self) -> int:
        """M, the number of people, including those who are absent."""
        return self.people.length.shape[-1]

    @property
    def frame_count(self) -> int:
        """F, the number of frames that the arrays have room for."""
        return self.people.frame_count

    @property
    def length(self) -> Array:
        """How many leading frames are real."""
        return self.people.length[..., 0]

    @property
    def mask(self) -> Array:
        """(F,) flags that are True on the real frames."""
        return self.people.mask[..., 0, :]

    @property
    def source_frame(self) -> Array:
        """(F,) the frame of the original scene that each frame shows."""
        return self.people.source_frame[..., 0, :]

    @property
    def mirrored(self) -> Array:
        """Whether left and right are swapped, compared with the original scene."""
        return self.people.mirrored[..., 0]

    @property
    def skeleton(self) -> Skeleton | None:
        """The rig, with each person's bones."""
        return self.people.skeleton

    @property
    def fps(self) -> float | None:
        """Frames per second, or None if unknown."""
        return self.people.fps

    @property
    def dims(self) -> int:
        """How many coordinates a position has: 3, or 2 for keypoints in an image."""
        return self.people.dims

    @property
    def image_size(self) -> Array | None:
        """(2,) the width and the height of the image that 2D people share."""
        sizes = self.people.image_size
        return None if sizes is None else sizes[..., 0, :]

    def track(self, name: str) -> Array:
        """Get everyone's values of a track.

        Args:
            name: The track's name.

        Returns:
            An (M, F, ...) array, which includes the padding.

        Raises:
            KeyError: If the people have no such track.
        """
        return self.people.track(name)

    def each_person(self) -> list[MotionArrays]:
        """Split the scene into its people.

        Returns:
            A clip for each person, with its padding. `unstack(scene.people)` removes that too.
        """
        return rows_of(self.people)

    def map_people(self, fn: Callable[[MotionArrays], MotionArrays]) -> Self:
        """Apply `fn` to each person in turn. It is for NumPy, where `vmap` would compile.

        :meta private:
        """
        return self.with_people(stack_rows([*map(fn, self.each_person())]))

    def with_people(self, people: Any) -> Self:
        """A copy with other people, such as a step's result. Nothing is checked.

        :meta private:
        """
        return self._unchecked_replace(people=people)

    def to_bvh(self) -> None:
        """Refuse, since a BVH file holds one person. `mocax.save` writes a scene as a GLB.

        Raises:
            TypeError: Always.
        """
        resolve.require_one_clip(self, "to_bvh")

    def __getitem__(self, frames: slice) -> Self:
        """Slice the real frames, as in `scene[10:50]`, `scene[-30:]` or `scene[::2]`.

        Tracks, `source_frame` and the centring follow, and a step divides `fps`.
        """
        from mocax.ops.time import slice_frames

        return slice_frames(self, frames)

    # Python would otherwise iterate by calling `__getitem__`.
    __iter__ = None

    def __repr__(self) -> str:
        return f"Scene({self.people!r})"


Motion = MotionArrays | Scene
M = TypeVar("M", MotionArrays, Scene)


def clips_of(motion: Motion) -> MotionArrays:
    """A scene's people, or a clip itself."""
    return motion.people if isinstance(motion, Scene) else motion


def is_batch(motion: object) -> bool:
    return isinstance(motion, MotionArrays | Scene) and motion.length.ndim == 1


def _frame_flags(people: MotionArrays, present: Array | None) -> Array:
    """(..., M, F) who is present in each frame."""
    shape = people.source_frame.shape
    flags = people.track(PRESENT) if PRESENT in people.tracks else np.ones(shape, bool)
    if present is None:
        return flags
    if present.shape not in (shape, shape[:-1]):
        raise ValueError(f"present must have shape {shape[:-1]} or {shape}, got {present.shape}")
    return flags & (present if present.shape == shape else present[..., None])


def _in_step(people: MotionArrays, flags: Array) -> MotionArrays:
    """Give everyone the timing and the image of the first person who is present."""
    xp, is_there = namespace(people, flags), (flags & people.mask).any(axis=-1)
    is_first = np.arange(is_there.shape[-1], dtype=np.int32)[(None,) * (is_there.ndim - 1)] == (
        is_there.argmax(axis=-1, keepdims=True).astype(np.int32)
    )
    length = xp.where(is_first, people.length, 0).max(axis=-1, keepdims=True)
    agrees, box = ~is_there | (people.length == length), people.image_box
    if box is not None:
        box = xp.where(is_first[..., None, None], box, 0).sum(axis=-3, keepdims=True)
        agrees = agrees & (~is_there | (people.image_box == box).all(axis=(-2, -1)))
        box = xp.broadcast_to(box, (*is_there.shape, 2, 2))
    if is_traced(agrees):
        # Each would be cropped and resampled in their own way.
        streams = people.streams.items()
        others = {name: tuple(range(agrees.ndim, x.ndim)) for name, x in streams}
        people = people.replace(
            **{name: nan_unless(x, xp.expand_dims(agrees, others[name])) for name, x in streams}
        )
    elif not agrees.all():
        images = "" if box is None else f", and one image, got {people.image_size}"
        raise ValueError(f"the people of a scene must have one length, got {people.length}{images}")
    frames = xp.where(is_first[..., None], people.source_frame, 0).sum(axis=-2, keepdims=True)
    return people.replace(
        length=xp.broadcast_to(length, is_there.shape),
        source_frame=xp.broadcast_to(frames, flags.shape),
        image_box=box,
    )


def _with_presence(people: MotionArrays, flags: Array) -> MotionArrays:
    if CONFIDENCE in people.tracks:
        confidence = people.track(CONFIDENCE)
    else:
        confidence = np.ones((*flags.shape, joint_count(people)), compute_dtype(people.root_pos))
    confidence = namespace(flags, confidence).where(flags[..., None], confidence, 0)
    return people.with_track(CONFIDENCE, confidence).with_track(PRESENT, flags)


def per_person(fn: Callable[..., T], motion: Motion, *arguments: Any) -> T:
    """`fn(clip, *arguments)`. For a scene, the arguments and the result have a people axis first.

    Concrete people are taken in turn, so that NumPy stays NumPy and their values can be checked.
    """
    if not isinstance(motion, Scene):
        return fn(motion, *arguments)
    if is_traced(motion, arguments):
        return jax.vmap(fn)(motion.people, *arguments)
    return stack_rows([fn(*person) for person in rows_of((motion.people, *arguments))])
