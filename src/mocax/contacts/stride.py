"""How a body's path over the floor has grown since a reference, and one such scale for a scene."""

from typing import NamedTuple, Self

from mocax.base.arrays import Array, namespace
from mocax.motion.working import WorkingClip
from mocax.ops.space import move, of_everyone
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.skeleton.axes import Axis

# In legs. Someone who travels less than this shows no scale but that of the legs.
_LEAST_TRAVEL = 0.02


class Stride(NamedTuple):
    """A horizontal scaling that takes the place `old` to `new`. All arrays are (1, 1)."""

    up: Axis
    old: Planes
    new: Planes
    scale: Array

    @classmethod
    def of(
        cls,
        clip: WorkingClip,
        reference: WorkingClip,
        growth: Array,
        leg: Array | None,
        where: Array | None = None,
    ) -> Self:
        """One person's, whose legs are `growth` times as long, from the frames `where` both show.

        A scene's paths may share a scale that is not that of the legs. So it is measured there, if
        the length of the `leg` is given to say how much travel that takes.
        """
        seen = (clip.has_root & reference.has_root)[None]
        xp, up, seen = namespace(clip), clip.up_axis(), seen if where is None else seen & where
        paths = [tuple(xp.where(seen, x, 0) for x in own.root_pos) for own in (reference, clip)]
        means = [tuple(clip.mean(x, seen) for x in path) for path in paths]
        if leg is not None and len(of_everyone(growth)) > 1:
            old, new = (_level(planes.subtract(*x), up) for x in zip(paths, means, strict=True))
            shared, spread = (clip.mean(planes.dot(old, x), seen) for x in (new, old))
            least = (_LEAST_TRAVEL * leg) ** 2 + planes.VANISHING
            growth = (shared + least * growth) / (spread + least)
        return cls(up, means[0], means[1], growth)

    def placed(self, points: Planes) -> Planes:
        """Where places of the reference are now."""
        return tuple(
            x if dim == self.up.dim else new + self.scale * (x - old)
            for dim, (x, old, new) in enumerate(zip(points, self.old, self.new, strict=True))
        )


def _level(vectors: Planes, up: Axis) -> Planes:
    return tuple(x for dim, x in enumerate(vectors) if dim != up.dim)


def on_one_stride(
    clip: WorkingClip, reference: WorkingClip, growth: Array, leg: Array | None
) -> tuple[WorkingClip, Stride]:
    """Move a scene's person so that all the paths grow alike, by the mean growth of the legs."""
    own = Stride.of(clip, reference, growth, leg)
    present = of_everyone(
        namespace(clip).any(clip.has_root & reference.has_root, keepdims=True)
    ).astype(clip.dtype)[:, None]
    if len(present) == 1:
        return clip, own
    xp = namespace(clip)

    def mean(value: Array) -> Array:
        return (of_everyone(value) * present).sum(axis=0) / xp.maximum(present.sum(), 1)

    shared = Stride(own.up, tuple(map(mean, own.old)), tuple(map(mean, own.new)), mean(growth))
    # Where the root is missing, it is taken to be at its mean place.
    path = planes.where(reference.has_root[None], reference.root_pos, own.old)
    return move(
        clip, planes.subtract(shared.placed(path), own.placed(path)), "keep_contacts"
    ), shared
