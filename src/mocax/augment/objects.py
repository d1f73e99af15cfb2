"""Moving an object that a person handles."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.rig_keywords import RigKeywords
from mocax.augment.step import augmentation
from mocax.augment.traits import declare, only_3d
from mocax.base.arrays import Array, Scalar
from mocax.base.backend import unrolled
from mocax.base.checks import BELOW_ONE, NON_NEGATIVE
from mocax.contacts.anchors import Thing, hold_at, middle_and_lift, nearest_on_lines
from mocax.contacts.easing import Easing
from mocax.contacts.figure import CHEST, PELVIS, WRISTS, Body, require_body
from mocax.contacts.floor import Floor
from mocax.contacts.repair import Repair, things_of, track_points
from mocax.kinematics.contacts import raised
from mocax.motion.tracks import Track
from mocax.motion.working import WorkingClip
from mocax.ops.space import map_tracks, of_everyone, of_lead, with_lengths_scaled
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes, smoothstep
from mocax.rotations.quaternion import Turn
from mocax.skeleton.axes import Axis, horizontal_axes

# In legs: the nearest that an object is brought to the trunk, and the largest that is taken to
# rest on the floor and not on a table, from its middle down.
_CLEARANCE, _LARGEST_RADIUS = 0.5, 0.45


class _Displacement(NamedTuple):
    """A turn and a change of size about the object's `middle`, and then a `shift`."""

    middle: Planes
    shift: Planes
    turn: Planes
    factor: Array

    def of_offsets(self, offsets: Planes) -> Planes:
        shape = (1,) * offsets[0].ndim
        turned = quaternion.rotate(tuple(x.reshape(shape) for x in self.turn), offsets)
        return planes.scale(turned, self.factor.reshape(shape))

    def of_points(self, points: Planes) -> Planes:
        offsets = self.of_offsets(planes.subtract(points, self.middle))
        return planes.add(planes.add(offsets, self.middle), self.shift)


@only_3d
@functools.partial(declare, displaces=True)
@augmentation(distance=NON_NEGATIVE, angle=NON_NEGATIVE, amount=BELOW_ONE)
def displace_track(
    clip: WorkingClip,
    *,
    name: str,
    distance: Scalar = 0.15,
    angle: Scalar = 0.3,
    amount: Scalar = 0.0,
    along_with: Sequence[str] | None = None,
    key: jax.Array,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Move, turn and resize an object at random, while the hands go on holding it.

    The arms follow it, the trunk and the root help them, and the feet stay where they are. It
    still rests on the same level, and is not pushed into the trunk of someone who holds it.

    Args:
        clip: A 3D clip or scene of a humanoid. All the people of a scene get the same draw.
        name: The object's "point" track: its middle, of shape (F, 3), or (F, K, 3) points on it.
        distance: The largest move, in leg lengths. It is drawn uniformly within a sphere, and its
            vertical part applies only as the object is lifted.
        angle: The largest turn about the vertical through the object, in radians.
        amount: Its size is multiplied by a factor between `1 - amount` and `1 + amount`.
        along_with: The object's other tracks. Points, vectors and rotations move with it, and
            lengths grow with it. By default these are the tracks of those kinds that are named
            like it, such as "box_rot" and "box_size" beside "box" or "box_pos".
        key: A JAX random key.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene with the object's tracks and the body changed.

    Raises:
        ValueError: If `name` is no "point" track, if a track of `along_with` is missing or of
            another kind, or if the rig lacks two arms and two legs.

    Example:
        >>> lift = mocax.samples.lift()
        >>> other = mocax.displace_track(lift, name="box", distance=0.2, key=key)
        >>> np.allclose(other.track("box"), lift.track("box"))
        False
    """
    require_body(clip, "displace_track")
    names, up = _tracks_of_object(clip, name, along_with), clip.up_axis()
    body, points = Body.steadied(clip, up), track_points(clip, name)
    change = _drawn(key, body, points, distance, angle, amount)
    change = change._replace(
        shift=planes.add(change.shift, _away_from_trunks(body, points, change))
    )
    out = clip.replace(tracks=clip.tracks | _displaced(clip, names, change))
    things = [
        thing._replace(linear=change.of_offsets) if own in names else thing
        for own, thing in things_of(out, clip).items()
    ]
    repair = Repair.of(body._replace(clip=out), body, things, None)
    return repair.turning_hands(change.turn, _holds(body, points)).done()


def _tracks_of_object(clip: WorkingClip, name: str, along_with: Sequence[str] | None) -> list[str]:
    kinds = {own: x.kind for own, x in clip.tracks.items() if x.rate is None and x.is_float}
    if kinds.get(name) != "point":
        points = [own for own, kind in kinds.items() if kind == "point"]
        raise ValueError(f"name must be one of the clip's 'point' tracks {points}, got {name!r}")
    movable = [
        own for own, kind in kinds.items() if kind in ("point", "vector", "rotation", "length")
    ]
    if along_with is None:
        stem = re.sub(r"_(pos|position|center|centre|points)$", "", name)
        along_with = [x for x in movable if x == stem or x.startswith(f"{stem}_")]
    if isinstance(along_with, str) or not {*along_with} <= {*movable}:
        raise ValueError(f"along_with must be a list of the tracks {movable}, got {along_with!r}")
    return sorted({name, *along_with})


def _drawn(
    key: jax.Array, body: Body, points: Planes, distance: Scalar, angle: Scalar, amount: Scalar
) -> _Displacement:
    clip, up = body.clip, body.clip.up_axis()
    draws = jax.random.uniform(unrolled(key), (5,), np.float32, -1, 1).astype(clip.dtype)
    bearing, climb, radius, yaw, growth = draws.reshape(5, 1, 1)
    # Everyone's copy of the object must move alike.
    floor = Floor.under(body, up, moves_to_zero=False)
    size, level = of_lead(
        (body.figure.size, clip.mean(floor.level, floor.is_known)), clip.has_root.any()
    )
    middle, lift = middle_and_lift(points, up)
    length = distance * size * jnp.cbrt(jnp.abs(radius))
    sine, cosine = planes.sincos(np.pi * bearing)
    across = dict(zip((x.dim for x in horizontal_axes(up)), (sine, cosine), strict=True))
    shift = tuple(across.get(x, 0 * sine) * length * jnp.sqrt(1 - climb**2) for x in range(3))
    # No faster than it was lifted, so that it never goes below where it rests.
    rise = climb * length * jnp.tanh(lift / jnp.maximum(size / 2, length))
    rise = rise + amount * growth * _radius(points, middle, lift, level, size, up)
    turn = tuple(x.reshape(1, 1) for x in Turn.by(angle * yaw[0, 0], up.dim).quat)
    return _Displacement(middle, raised(shift, rise, up), turn, 1 + amount * growth)


def _radius(
    points: Planes, middle: Planes, lift: Array, floor: Array, size: Array, up: Axis
) -> Array:
    """How far the object's middle is above its underside, or 0 if nothing shows that."""
    if len(points[0]) > 1:
        depths = up.component(planes.subtract(middle, points))
        return jnp.where(jnp.isnan(depths), 0, depths).max(axis=0, keepdims=True)
    lowest = jnp.where(jnp.isnan(planes.total(points)), np.inf, up.component(middle) - lift)
    height = lowest.min(axis=1, keepdims=True) - floor
    return jnp.where(height < _LARGEST_RADIUS * size, jnp.maximum(height, 0), 0)


def _holds(body: Body, points: Planes) -> Array:
    """(2, F) how firmly each hand holds the object, from 0 to 1."""
    figure, easing = body.figure, Easing.of(body.clip)
    thing = Thing(points, points).handled_by(figure, easing)
    pull = thing.pull(figure, WRISTS, easing, body.clip.up_axis())
    is_seen = figure.known[np.array(WRISTS)]
    return easing.covered(jnp.where(is_seen, hold_at(pull.remoteness), 0))


def _away_from_trunks(body: Body, points: Planes, change: _Displacement) -> Planes:
    """The level move that keeps a held object as far from its holder as it was, if that is near."""
    figure, up = body.figure, body.clip.up_axis()
    trunk = [planes.take(figure.marks, [x], axis=0) for x in (PELVIS, CHEST)]
    _, offsets = nearest_on_lines(trunk[0], trunk[1], change.middle)
    outward = planes.direction(offsets)
    distance = planes.norm(offsets)
    wanted = jnp.minimum(distance, _CLEARANCE * figure.size) * jnp.maximum(change.factor, 1)
    lack = jnp.maximum(wanted - distance - planes.dot(change.shift, outward), 0)
    is_held = smoothstep(_holds(body, points).max(axis=0, keepdims=True), 0.5, 1)
    lack = jnp.where(figure.known[PELVIS] & figure.known[CHEST], lack[0] * is_held[0], 0)[None]
    level = raised(outward, -up.component(outward), up)
    pushes = Easing.of(body.clip).smoothed(planes.scale(level, lack))
    return tuple(of_everyone(x).sum(axis=0) for x in pushes)


def _displaced(clip: WorkingClip, names: list[str], change: _Displacement) -> dict[str, Track]:
    moved = map_tracks(
        clip.replace(tracks={name: clip.tracks[name] for name in names}),
        point=change.of_points,
        vector=functools.partial(quaternion.rotate, change.turn),
        rotation=functools.partial(quaternion.multiply, change.turn),
    )
    return with_lengths_scaled(moved, change.factor).tracks
