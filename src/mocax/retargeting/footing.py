"""Keep the target's feet as still on the floor as the source's are, and out of it.

The two bodies differ in the width of their hips and the lengths of their shins and feet, so a
target's toe wanders about the source's scaled one. While a foot is down, its toe is held at the
mean of that gap, which leaves the target its own stance, and its sole at the source's height.
"""

from typing import NamedTuple

from mocax.base.arrays import Array, namespace
from mocax.base.backend import in_one_kernel, materialize
from mocax.kinematics import planting
from mocax.kinematics.positions import zero_unless
from mocax.kinematics.two_bone import reach, stiffness
from mocax.motion import resolve
from mocax.motion.working import WorkingClip
from mocax.retargeting.fitting.smoothing import around_gaps
from mocax.retargeting.plan import Measures, Plan, Reference
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.rotations.quaternion import multiply, rotate
from mocax.skeleton.axes import Axis

_BLEND_SECONDS = 0.15
# A foot is beneath the body, and so may be near the floor, from this far below its hip, in legs.
_BENEATH = 0.4, 0.7


class Posed(NamedTuple):
    """A body in motion. `points` has a row for each of its vertices, relative to `path`."""

    reference: Reference
    measures: Measures
    points: Planes
    path: Planes

    def toes(self) -> Planes:
        """(legs, F) each toe's place, relative to `path`."""
        return planes.take(self.points, [leg.toe for leg in self.reference.legs], axis=0)

    def footprints(self, up: Axis) -> Planes:
        """(legs, F) the place in the world of the sole beneath each toe."""
        return raised(planes.add(self.toes(), self.path), -self.measures.toe_heights, up)

    def toe_lifts(self, up: Axis) -> Array:
        """(legs, F) how far each foot has its toe above its heel, and else 0."""
        ankles = planes.take(self.points, [leg.ankle for leg in self.reference.legs], axis=0)
        when_flat = self.measures.toe_heights - self.measures.ankle_heights
        lifts = up.component(planes.subtract(self.toes(), ankles)) - when_flat
        return namespace(lifts).maximum(lifts, 0)


def planted(
    clip: WorkingClip, plan: Plan, source: Posed, target: Posed, rotations: Planes, world: Planes
) -> tuple[Planes, Planes]:
    """Return the target's root path and local rotations, with its feet planted.

    Args:
        clip: The source clip.
        plan: The plan, which names the feet.
        source: The source's body.
        target: The target's, along the source's axes.
        rotations: The target's local rotations.
        world: Its world rotations.
    """
    xp, up = namespace(source, target), resolve.upright_rig(clip.rig, "retarget")[1]
    legs = planting.Legs.of([leg[:3] for leg in plan.target.legs], target.points, world)
    weights, is_known = _contacts(clip, plan, source, up)
    scale = target.measures.size / source.measures.size
    gaps = planes.subtract(planes.scale(source.footprints(up), scale), target.footprints(up))
    # While the toes are up, it is the heels that the legs put on the floor.
    tilts = xp.where(is_known, scale * source.toe_lifts(up) - target.toe_lifts(up), 0)
    gaps = in_one_kernel(raised(zero_unless(is_known, gaps), -tilts, up))
    held = in_one_kernel(planes.scale(_drifts(gaps, weights == 1, clip, up), weights))
    shift = _root_shift(held, weights, legs)
    # A foot that is longer than the source's would scrape through the floor as it swings.
    lift = xp.maximum(up.component(gaps) - up.component(shift), 0) * _beneath(legs, target, up)
    steps = raised(planes.subtract(held, planes.scale(shift, weights)), (1 - weights) * lift, up)
    ankles = in_one_kernel(planes.add(planes.subtract(legs.ankles, legs.hips), steps))
    turns = _reach_toes(legs, target, ankles, weights * tilts, up)
    return planes.add(target.path, shift), legs.bent(rotations, *turns)


def _root_shift(moves: Planes, weights: Array, legs: planting.Legs) -> Planes:
    """A straight leg cannot reach further, so the root moves for it. A bent one mostly reaches."""
    pulls = materialize(stiffness(*legs.bones))
    total = namespace(pulls).maximum((weights * pulls).sum(axis=0, keepdims=True), 1)
    return in_one_kernel(tuple((pulls * x).sum(axis=0, keepdims=True) / total for x in moves))


def _beneath(legs: planting.Legs, body: Posed, up: Axis) -> Array:
    """(legs, F) from 0 for a foot that is high up to 1 for one that may be near the floor."""
    least, most = _BENEATH
    depths = up.component(planes.subtract(legs.hips, legs.ankles)) / body.measures.size
    return namespace(depths).clip((depths * len(depths) - least) / (most - least), 0, 1)


def _reach_toes(
    legs: planting.Legs, body: Posed, ankles: Planes, tilts: Array, up: Axis
) -> tuple[Planes, Planes, Planes]:
    """The turns for `Legs.bent` that put the ankles at `ankles`, measured from the hips.

    What a nearly straight knee leaves undone, the ankle makes up for, so the toe is still in its
    place. It also raises the toe by `tilts`.
    """
    upper, lower = legs.bones
    if any(leg.toe == leg.ankle for leg in body.reference.legs):
        bend, swing = reach(upper, lower, ankles, up.dim)
        return bend, swing, (1 + 0 * bend[0], *planes.scale(bend[1:], 0))
    bend, swing = reach(upper, lower, ankles)
    leg = in_one_kernel(rotate(swing, planes.add(upper, rotate(bend, lower))))
    foot = in_one_kernel(planes.subtract(body.toes(), legs.ankles))
    pitch, rest = reach(leg, foot, raised(planes.add(ankles, foot), tilts, up), up.dim)
    return bend, in_one_kernel(multiply(rest, swing)), in_one_kernel(multiply(rest, pitch))


def raised(points: Planes, height: Array, up: Axis) -> Planes:
    return _with_heights(points, up.component(points) + height, up)


def _with_heights(points: Planes, heights: Array, up: Axis) -> Planes:
    return tuple(up.sign * heights if dim == up.dim else x for dim, x in enumerate(points))


def _contacts(clip: WorkingClip, plan: Plan, source: Posed, up: Axis) -> tuple[Array, Array]:
    """(legs, F) how firmly to hold each foot, and (1, F) where the source's feet are known."""
    if clip.fps is None:
        raise ValueError(
            "to keep feet planted, retargeting needs the frame rate; "
            "set it with clip.replace(fps=), or pass plant_feet=False"
        )
    rig = resolve.rig(clip.rig, "retarget")._unchecked_replace(feet=plan.planted_feet)
    is_down = planting.feet_down(
        clip, in_one_kernel(planes.add(source.points, source.path)), rig, up
    )
    weights, is_known = planting.contact_weights(is_down, clip, _BLEND_SECONDS), clip.has_root[None]
    if (has_feet := planting.known_feet([clip], rig)) is not None:
        is_known = is_known & has_feet
    return materialize(namespace(weights).where(is_known, weights, 0)), is_known


def _drifts(gaps: Planes, is_held: Array, clip: WorkingClip, up: Axis) -> Planes:
    """Each level gap less its mean over its contact. Between contacts, that is interpolated."""
    xp, level = namespace(gaps, is_held), [dim for dim in range(3) if dim != up.dim]
    is_held = is_held & (clip.frames < clip.length)[None]
    # Each contact lies between two frames that are not held, or the ends of the clip.
    before, after = planes.nearest_frames(~is_held)
    starts, stops = in_one_kernel((xp.maximum(before + 1, 0), xp.minimum(after, clip.frame_count)))
    held = xp.where(is_held[None], xp.stack([gaps[dim] for dim in level]), 0)
    totals = materialize(xp.cumsum(xp.pad(held, ((0, 0), (0, 0), (1, 0))), axis=2))
    first, last = (xp.take_along_axis(totals, x[None], axis=2) for x in (starts, stops))
    means = (last - first) / xp.maximum(stops - starts, 1).astype(clip.dtype)[None]
    old, new, share = around_gaps(tuple(xp.where(is_held[None], held - means, 0)), is_held)
    drifts = {dim: a + (b - a) * share for dim, a, b in zip(level, old, new, strict=True)}
    return tuple(drifts.get(dim, gap) for dim, gap in enumerate(gaps))
