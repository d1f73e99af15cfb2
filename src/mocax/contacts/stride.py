"""How a body's path over the floor has grown since a reference, and one such scale for a scene."""

from typing import NamedTuple, Self

from mocax.base.arrays import Array, namespace
from mocax.contacts.figure import Body
from mocax.motion.working import WorkingClip
from mocax.ops.missing import bridged
from mocax.ops.space import of_everyone
from mocax.rotations import planes
from mocax.rotations.planes import Planes, zero_unless
from mocax.skeleton.axes import Axis

# In legs. Someone who travels less than this shows no scale but that of the legs.
_LEAST_TRAVEL = 0.02


class Path(NamedTuple):
    """(1, F) where a body is, and the frames in which that is known."""

    points: Planes
    seen: Array

    @classmethod
    def of_root(cls, clip: WorkingClip) -> Self:
        return cls(clip.root_pos, clip.has_root[None])

    @classmethod
    def of(cls, body: Body, points: Planes | None = None) -> Self:
        """Keypoints go by their hips, since their root may be a nose that is seldom seen."""
        hips = (0, 0) if body.clip.has_rotations else (x[0] for x in body.parts.limbs[:2])
        left, right = (slice(x, x + 1) for x in hips)
        middle = tuple((x[left] + x[right]) / 2 for x in points or body.world.points)
        return cls(middle, body.world.known[left] & body.world.known[right])

    def moved(self, shift: Planes) -> "Path":
        return self._replace(points=planes.add(self.points, shift))


class Stride(NamedTuple):
    """A horizontal scaling that takes the place `old` to `new`. All arrays are (1, 1)."""

    up: Axis
    old: Planes
    new: Planes
    scale: Array

    @classmethod
    def of(cls, clip: WorkingClip, old: Path, new: Path, growth: Array, leg: Array | None) -> Self:
        """One person's, whose legs are `growth` times as long, from the frames that both show.

        A scene's paths may share a scale that is not that of the legs. So it is measured there, if
        the length of the `leg` is given to say how much travel that takes.
        """
        up, seen = clip.up_axis(), old.seen & new.seen
        paths = [zero_unless(seen, x.points) for x in (old, new)]
        means = [tuple(clip.mean(x, seen) for x in path) for path in paths]
        if leg is not None and len(of_everyone(growth)) > 1:
            travels = [_level(planes.subtract(*x), up) for x in zip(paths, means, strict=True)]
            spread, shared = (clip.mean(planes.dot(travels[0], x), seen) for x in travels)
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
    clip: WorkingClip, old: Path, new: Path, growth: Array, leg: Array | None
) -> tuple[Planes | None, Stride]:
    """How far a scene's person must move, so that all paths grow by the mean growth of the legs."""
    xp, own = namespace(clip), Stride.of(clip, old, new, growth, leg)
    present = of_everyone(xp.any(old.seen & new.seen, keepdims=True)).astype(clip.dtype)
    if len(present) == 1:
        return None, own

    def mean(value: Array) -> Array:
        return (of_everyone(value) * present).sum(axis=0) / xp.maximum(present.sum(), 1)

    shared = Stride(own.up, tuple(map(mean, own.old)), tuple(map(mean, own.new)), mean(growth))
    path = bridged(old.seen, old.points)
    return planes.subtract(shared.placed(path), own.placed(path)), shared
