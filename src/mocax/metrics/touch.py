"""How well a clip keeps a reference's contacts, and how far its limbs pass through each other."""

import itertools
from typing import Any, NamedTuple

import jax
import numpy as np

from mocax.base.arrays import Array, jit_unless_numpy, namespace
from mocax.contacts.anchors import bone_distances, grasp_ranges, nearest_on_lines
from mocax.contacts.easing import Easing
from mocax.contacts.figure import (
    ANKLES,
    CHEST,
    CROWN,
    ELBOWS,
    HEAD,
    HIPS,
    KNEES,
    PELVIS,
    SHOULDERS,
    WRISTS,
    Body,
    Figure,
    require_body,
)
from mocax.contacts.floor import Floor
from mocax.contacts.repair import track_points
from mocax.kinematics.positions import posing_encoding
from mocax.metrics.measures import Sum, over_everyone, require_motion
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene, clips_of
from mocax.motion.working import enter, nan_unless
from mocax.rotations import planes
from mocax.rotations.planes import Planes

# In legs: a wrist that is this near to a bone or the floor touches it.
_TOUCHING = 0.15


def contact_error(clip: Motion, reference: Motion, *, pooled: bool = False) -> Array:
    """How far the hands have left what they touch in a reference, in leg lengths.

    A wrist touches a bone of anyone's body, or the floor, if it is within 0.15 leg lengths of it
    in the reference. For the nearest point of a "point" track the limit is 0.35, or 0.75 while a
    track of one point is carried. The result is the mean change of those distances, each measured
    in its own clip's legs.

    Args:
        clip: A 3D clip of a humanoid, a scene or a batch of either.
        reference: The same motion, with as many frames and people, on any rig and in any unit.
        pooled: Return one mean over the whole batch, as a loss needs. Longer clips then count more.

    Returns:
        One number for a clip or a scene, and (B,) for a batch. It is 0 if nothing is touched, and
        NaN if missing joints leave nothing to measure.

    Raises:
        ValueError: If the shapes differ, or a rig lacks two arms and two legs.

    Example:
        >>> clap = mocax.samples.clap()
        >>> loose, kept = (mocax.scale_bones(clap, key=key, keep_contacts=x) for x in (False, True))
        >>> bool(mocax.metrics.contact_error(kept, clap) < mocax.metrics.contact_error(loose, clap))
        True
    """
    for motion in (clip, reference):
        require_motion(motion, "contact_error")
        resolve.require_dims(motion, 3, "contact_error")
    shapes = [(isinstance(x, Scene), clips_of(x).source_frame.shape) for x in (clip, reference)]
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"the clip and the reference must have one shape, got {clip} and {reference}"
        )
    own, wanted = (clips_of(x).tracks for x in (clip, reference))
    names = tuple(
        x for x in sorted(own.keys() & wanted.keys()) if own[x].kind == wanted[x].kind == "point"
    )
    new, old = (over_everyone(lambda x: _reach(x, names), motion) for motion in (clip, reference))
    return _changes(new, old, isinstance(clip, Scene)).mean(has_people=False, pooled=pooled)


class _Reach(NamedTuple):
    """A body, with the (anchors, 2, F) distances from its wrists to the floor and the tracks."""

    figure: Figure
    distances: Array
    is_seen: Array
    limits: Array
    is_real: Array


def _body(clip: MotionArrays, caller: str) -> Body:
    work = enter(clip, posing_encoding(clip))
    require_body(work, caller)
    return Body.of(work, work.up_axis())


@jit_unless_numpy("names")
def _reach(clip: MotionArrays, names: tuple[str, ...]) -> _Reach:
    body = _body(clip, "contact_error")
    xp, work, figure, up = namespace(body.figure), body.clip, body.figure, body.clip.up_axis()
    wrists, floor = planes.rows(figure.marks, WRISTS), Floor.under(body, up, moves_to_zero=False)
    distances, is_seen = [up.component(wrists) - floor.level], [floor.is_known]
    limits = [_TOUCHING * figure.size]
    for points in (track_points(work, name) for name in names):
        known = ~xp.isnan(planes.total(points))[:, None]
        gaps = tuple(
            xp.where(known, x[:, None], 0) - y[None] for x, y in zip(points, wrists, strict=True)
        )
        distances.append(xp.where(known, planes.norm(gaps), 1e9).min(axis=0))
        is_seen.append(known.any(axis=0))
        limits.append(grasp_ranges(points, figure, Easing.of(work), up))
    seen = xp.stack(is_seen) & figure.known[np.array([WRISTS])]
    lengths = nan_unless(xp.stack(distances) / figure.size[None], work.valid)
    ranges = xp.stack([xp.broadcast_to(x / figure.size, wrists[0].shape) for x in limits])
    return _Reach(figure, lengths, seen, ranges, (work.frames < work.length)[None])


@jit_unless_numpy("has_people")
def _changes(new: _Reach, old: _Reach, has_people: bool) -> Sum:
    """Any batch's axis stays, and all others are added up."""
    xp, leading = namespace(new, old), new.is_real.ndim - 2

    def rows_first(values: Array) -> Array:
        """As (rows..., people, any batch, F)."""
        values = values if has_people else xp.expand_dims(values, leading)
        front = [*range(leading + (not has_people))]
        return xp.moveaxis(values, front[::-1], range(-len(front) - 1, -1))

    new, old = jax.tree.map(rows_first, (new, old))
    (after, has_after), (before, has_before) = (
        [xp.concatenate(x) for x in zip(bone_distances(own.figure), own[1:3], strict=True)]
        for own in (new, old)
    )
    limits = xp.concatenate([xp.full_like(before[: -len(old.limits)], _TOUCHING), old.limits])
    is_real = (new.is_real & old.is_real)[None]
    is_seen = has_after & has_before
    counts = is_seen & is_real & ~(before >= limits)
    axes = (0, 1, 2, -1)
    total = xp.where(counts, xp.abs(after - before), 0).sum(axis=axes)
    is_blind = ~(is_seen & is_real).any(axis=axes)
    return Sum(total, counts.sum(axis=axes).astype(total.dtype), is_blind)


# --- Limbs that pass through the body


class _Capsule(NamedTuple):
    """Two landmarks, and a slim adult's radius in legs."""

    start: int
    end: int
    radius: float


_TRUNK, _SKULL = _Capsule(PELVIS, CHEST, 0.1), _Capsule(HEAD, CROWN, 0.09)
_THIGHS, _SHINS, _UPPER_ARMS, _FOREARMS = (
    [_Capsule(a, b, radius) for a, b in zip(starts, ends, strict=True)]
    for starts, ends, radius in (
        (HIPS, KNEES, 0.06),
        (KNEES, ANKLES, 0.04),
        (SHOULDERS, ELBOWS, 0.035),
        (ELBOWS, WRISTS, 0.025),
    )
)
# Parts that share a joint, or nearly so, always overlap there and are left out.
_PAIRS = [
    *itertools.product(_FOREARMS, [_TRUNK, _SKULL, *_THIGHS, *_SHINS]),
    *itertools.product(_SHINS, [_TRUNK, _SKULL]),
    *zip(_FOREARMS, _UPPER_ARMS[::-1], strict=True),
    *zip(_SHINS, _THIGHS[::-1], strict=True),
    _FOREARMS,
    _SHINS,
]


def self_penetration(clip: Motion, *, pooled: bool = False) -> Array:
    """The mean depth to which a forearm or a shin passes into another part of the same body.

    The parts are capsules around the bones, as thick as those of a slim adult with such legs. Each
    frame counts with its deepest overlap, or as 0. Compare a result with that of its source.

    Args:
        clip: A 3D clip of a humanoid, a scene or a batch of either.
        pooled: Return one mean over the whole batch, as a loss needs. Longer clips then count more.

    Returns:
        The depth in the clip's unit: one number for a clip or a scene,
        and (B,) for a batch. It is NaN if missing joints leave nothing to measure.

    Raises:
        ValueError: If the clip is 2D, or its rig lacks two arms and two legs.

    Example:
        >>> float(mocax.metrics.self_penetration(clip))
        0.0
    """
    require_motion(clip, "self_penetration")
    resolve.require_dims(clip, 3, "self_penetration")
    return over_everyone(_overlap, clip).mean(has_people=isinstance(clip, Scene), pooled=pooled)


@jit_unless_numpy()
def _overlap(clip: MotionArrays) -> Sum:
    body = _body(clip, "self_penetration")
    xp, figure, table = namespace(body.figure), body.figure, np.array(_PAIRS)
    rows: Any = table[..., :2].reshape(-1, 4).T.astype(int)
    distances = _between_lines(*(planes.take(figure.marks, x, axis=0) for x in rows))
    radii = table[..., 2].sum(axis=1)[:, None].astype(distances.dtype) * figure.size
    is_real = (body.clip.frames < body.clip.length)[None]
    is_seen = figure.known[rows].all(axis=0) & is_real
    depths = xp.where(is_seen, xp.maximum(radii - distances, 0), 0).max(axis=0)
    count = is_seen.any(axis=0).sum().astype(depths.dtype)
    return Sum(nan_unless(depths.sum(), body.clip.valid), count, (~is_seen & is_real).any())


def _between_lines(a: Planes, b: Planes, c: Planes, d: Planes) -> Array:
    """The least distance between the lines from `a` to `b` and from `c` to `d`."""
    xp, first, second = namespace(a), planes.subtract(b, a), planes.subtract(d, c)
    normal = planes.cross(first, second)
    area = planes.dot(normal, normal)
    along = planes.dot(planes.cross(planes.subtract(c, a), second), normal) / xp.where(
        area > 0, area, 1
    )
    # From where the endless lines are nearest, over to the second one and back.
    guess = planes.add(a, planes.scale(first, xp.clip(along, 0, 1)))
    other = planes.subtract(guess, nearest_on_lines(c, d, guess)[1])
    return planes.norm(nearest_on_lines(a, b, other)[1])
