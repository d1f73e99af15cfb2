"""The frame in which a tensor holds its spatial tracks, and the way into it and back."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Array, compute_dtype, namespace
from mocax.base.backend import materialize
from mocax.features.layouts import HUMANML3D
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import Track
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes, zero_unless

# These turn with the body. Any other frame has the world's axes, and the name of a centring.
BODY_FRAMES = ("facing", "humanml3d")

_DIRECTIONS = [f"{x}_{y}" for x in ("joint", "node") for y in ("vel", "acc", "bone", "bone_vel")]
# The streams that say most about where the hands are come first. None is the world's axes.
_PRECEDENCE: tuple[tuple[Collection[str], str | None], ...] = (
    (["joint_pos", "node_pos"], None),
    (["facing_pos"], "facing"),
    (["humanml3d_pos"], "humanml3d"),
    (["joint_rot", "world_rot", "world_vel", "world_ang_vel", *_DIRECTIONS], None),
    (["facing_rot", "facing_vel"], "facing"),
    (["humanml3d_rot", "humanml3d_vel"], "humanml3d"),
    (["root_pos"], None),
    (["root_turn", "root_vel", "root_height"], "facing"),
    (HUMANML3D, "humanml3d"),
)


def frame_beside(streams: Collection[str], centering: str | None) -> str:
    """The frame of the tracks that are packed with `streams`, whose positions have `centering`."""
    packed = set(streams)
    if turning := next((x for names, x in _PRECEDENCE if not packed.isdisjoint(names)), None):
        return turning
    # No centring applies to the root's path.
    follows_root = packed & {"root_pos", "joint_pos", "node_pos"} == {"root_pos"}
    return "world" if follows_root or centering is None else centering


class BodyFrame(NamedTuple):
    """A frame that travels and turns with a body, as (1, F) planes.

    Attributes:
        ground: Its origin in the world, which lies below the root.
        turn: The rotation from the world's axes to its own.
        scale: Its units for each of the world's.
    """

    ground: Planes
    turn: Planes
    scale: Array
    has_ground: Array
    has_turn: Array

    def view(self, kind: str, values: Array, known: Array) -> tuple[Array, Array]:
        """A track's (F, ..., C) `values` in this frame, and which of them are still `known`."""
        xp, frames, width = namespace(self, values, known), len(values), values.shape[-1]
        has_frame = self.has_turn & self.has_ground if kind == "point" else self.has_turn
        known = known & has_frame.reshape(frames, *(1,) * (known.ndim - 1))
        rows = planes.split(values.astype(self.scale.dtype).reshape(frames, -1, width))
        # A NaN would reach the gradient of the heading.
        rows = zero_unless(xp.reshape(known, (frames, -1)).T, rows)
        rows = planes.subtract(rows, self.ground) if kind == "point" else rows
        if kind == "rotation":
            rows = quaternion.multiply(self.turn, rows)
        else:
            rows = planes.scale(quaternion.rotate(self.turn, rows), self.scale)
        return planes.join(rows).reshape(values.shape), known


def without_flips(quats: Array, known: Array) -> Array:
    """(F, ..., 4) `quats` that start with w >= 0 and never change sign, not even over a gap.

    A heading's quaternion changes sign where the angle wraps, which depends on the world's axes.
    """
    xp, rows = namespace(quats, known), planes.split(quats.reshape(len(quats), -1, 4))
    (before,), (after,) = planes.nearest_frames(known[None])
    held = planes.take(materialize(rows), xp.where(before >= 0, before, after), axis=-1)
    return planes.join(quaternion.make_continuous(held, from_positive=True)).reshape(quats.shape)


# --- The way back. Packing tracks whose values are known shows what was done to the others.

_PLACE, _PATH, _TURN, _UP = (f"{x} (a probe)" for x in ("place", "path", "turn", "up"))


def probes(clip: MotionArrays, frame: str) -> dict[str, Track]:
    """Tracks from whose packed values `in_world` can tell the `frame`. It takes a batch too."""
    path = clip.root_pos.astype(compute_dtype(clip.root_pos))
    if frame not in BODY_FRAMES:
        return {_PLACE: Track(np.zeros(path.shape, path.dtype), "point")}

    def steady(value: np.ndarray) -> Array:
        return np.broadcast_to(value.astype(path.dtype), (*path.shape[:-1], len(value)))

    return {
        _PLACE: Track(path, "point"),
        _PATH: Track(path, "signal"),
        _TURN: Track(steady(np.eye(4)[0]), "rotation"),
        _UP: Track(steady(resolve.upright_rig(clip.skeleton, "unpacking")[1].vector), "vector"),
    }


def in_world(kind: str, values: Array, packed: dict[str, Array]) -> Array:
    """A track's packed (..., C) `values` in the world, given the `probes` that were `packed`."""
    xp, wide = namespace(values, packed), compute_dtype(values)

    def components(array: Array) -> Planes:
        shape = (*array.shape[:-1], *(1,) * (values.ndim - array.ndim), -1)
        return tuple(xp.moveaxis(array.astype(wide).reshape(shape), -1, 0))

    own, probe = components(values), {name: components(x) for name, x in packed.items()}
    own = planes.subtract(own, probe[_PLACE]) if kind == "point" else own
    if _TURN not in probe:
        return xp.stack(own, axis=-1)
    back = quaternion.conjugate(probe[_TURN])
    if kind == "rotation":
        return xp.stack(quaternion.multiply(back, own), axis=-1)
    own = planes.scale(quaternion.rotate(back, own), 1 / planes.norm(probe[_UP]))
    return xp.stack(planes.add(own, probe[_PATH]) if kind == "point" else own, axis=-1)
