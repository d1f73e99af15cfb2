"""Keeping a retargeted body's feet where the source's are planted, and its soles on the floor.

The two bodies differ in the width of their hips and the lengths of their shins and feet, so a
target's toe wanders about the source's scaled one. While a foot is down, its toe is held at the
mean of that gap, which leaves the target its own stance, and its sole at the source's height.

A skeleton does not say where its soles are, and a capture's planted feet float or tilt a little.
Nobody sees that on a stick figure. For a target with a mesh, they are put flat on the floor.
"""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import columns, in_one_kernel, materialize
from mocax.kinematics import contacts
from mocax.kinematics.contacts import raised, stiffness, two_bone_turns
from mocax.motion import resolve
from mocax.motion.working import WorkingClip
from mocax.ops.missing import bridged, find_gaps
from mocax.retargeting.plan import ActorMeasures, NeutralRig, TransferPlan
from mocax.rotations import planes
from mocax.rotations.planes import Planes, smoothstep, sum_of_rows, zero_unless
from mocax.rotations.quaternion import conjugate, identity, multiply, rotate, shortest_arc
from mocax.skeleton.axes import UP, Axis
from mocax.skeleton.tree import depth_first

_BLEND_SECONDS = 0.15
# A foot is beneath the body, and so may be near the floor, from this far below its hip, in legs.
_BENEATH = 0.4, 0.7
# In legs: a planted foot that is this near to height 0 stands on the floor, and not on a step. The
# first range is for the whole body, and the second for what then remains between the two feet.
_ON_THE_FLOOR, _BESIDE_THE_OTHER = (0.11, 0.2), (0.05, 0.11)
# The cosines of the tilts over which a planted foot goes from lying flat to being left as it is.
_TILTED, _FLAT = np.cos(np.radians([32, 6]))


class MovingBody(NamedTuple):
    """A body in motion.

    Attributes:
        points: A row for each of its vertices, relative to `path`.
        turns: The joints' world rotations.
        bones: Each vertex's offset.
    """

    neutral: NeutralRig
    measures: ActorMeasures
    points: Planes
    path: Planes
    turns: Planes
    bones: Planes

    def held(self) -> Planes:
        """(legs, F) the place of the point that each leg holds still, relative to `path`."""
        return planes.take(self.points, [leg.held for leg in self.neutral.legs], axis=0)

    def footprints(self, up: Axis) -> Planes:
        """(legs, F) the place in the world of each held point, at the height of the sole."""
        heights = self._sole_heights(up) + up.component(self.path)
        return _with_heights(planes.add(self.held(), self.path), heights, up)

    def toe_lifts(self, up: Axis) -> Array:
        """(legs, F) how far each foot has its toe above its heel, and else 0."""
        heels, toes = self._heels_and_toes(up)
        return namespace(toes).maximum(toes - heels, 0)

    def _sole_heights(self, up: Axis) -> Array:
        if (joints := self.neutral.sole_joints) is None:
            return namespace(self.points).minimum(*self._heels_and_toes(up))
        offsets = self.neutral.sole_offsets(self.turns, self.bones)
        points = planes.add(planes.take(self.points, np.ravel(joints), axis=0), offsets)
        return self.neutral.lowest_of_soles(up.component(points))

    def _heels_and_toes(self, up: Axis) -> tuple[Array, Array]:
        heights = up.component(self.points)
        ankles, toes = (heights[x] for x in np.transpose(self.neutral.legs)[2:4])
        return ankles - self.measures.ankle_heights, toes - self.measures.toe_heights


class Contacts(NamedTuple):
    """When the feet are planted.

    Attributes:
        weights: (legs, F) how firmly to hold each foot.
        is_known: (1, F) where the feet are known.
        is_down: (legs, F) where any part of a foot is planted.
        is_flat: (legs, F) where both its ends are.
    """

    weights: Array
    is_known: Array
    is_down: Array
    is_flat: Array


def find_contacts(clip: WorkingClip, plan: TransferPlan, source: MovingBody, up: Axis) -> Contacts:
    if clip.fps is None:
        raise ValueError(
            "to keep feet planted, retargeting needs the frame rate; "
            "set it with clip.replace(fps=), or pass plant_feet=False"
        )
    rig = resolve.rig(clip.skeleton, "retarget")._unchecked_replace(feet=plan.planted_feet)
    ends = contacts.ends_down(clip, in_one_kernel(planes.add(source.points, source.path)), rig, up)
    weights = contacts.contact_weights(ends > 0, clip, _BLEND_SECONDS)
    is_known = clip.has_root[None]
    if (has_feet := contacts.known_feet([clip], rig)) is not None:
        is_known = is_known & has_feet
    weights = materialize(namespace(weights).where(is_known, weights, 0))
    return Contacts(weights, is_known, (ends > 0) & is_known, (ends > 1) & is_known)


def with_flat_feet(
    world: Planes, rig: NeutralRig, measures: ActorMeasures, down: Contacts, up: Axis
) -> Planes:
    """The `world` rotations, with each planted foot and toe that is nearly flat made quite flat."""
    parents = rig.parents[: len(world[0])]
    feet = [depth_first(parents, leg.ankle) for leg in rig.legs]
    rows, legs = [*itertools.chain(*feet)], np.repeat(range(len(feet)), [*map(len, feet)])
    turns = planes.take(world, rows, 0)
    vertical, sole = (columns(x[None], world[0]) for x in (up.vector, UP))
    own = in_one_kernel(rotate(conjugate(planes.take(measures.turns, rows, axis=0)), sole))
    normals = in_one_kernel(rotate(turns, own))
    share = down.weights[legs] * smoothstep(up.component(normals), _TILTED, _FLAT)
    wanted = planes.lerp(normals, vertical, share)
    arcs = in_one_kernel(shortest_arc(normals, in_one_kernel(planes.normalize(wanted))))
    return in_one_kernel(planes.with_rows(world, rows, in_one_kernel(multiply(arcs, turns))))


def with_feet_planted(
    clip: WorkingClip, source: MovingBody, target: MovingBody, rotations: Planes, down: Contacts
) -> tuple[Planes, Planes]:
    """Return the `target`'s root path and its local `rotations`, with its feet planted."""
    xp, up = namespace(source, target), resolve.upright_rig(clip.skeleton, "retarget")[1]
    (weights, is_known, *_), has_mesh = down, target.neutral.sole_joints is not None
    legs = contacts.PosedLegs.of([x[:3] for x in target.neutral.legs], target.points, target.turns)
    scale = target.measures.size / source.measures.size
    wanted = planes.scale(source.footprints(up), scale)
    if has_mesh and source.neutral.sole_joints is None:
        floor, heights = _on_the_floor(up.component(wanted), down, target.measures.size, clip.rate)
        wanted = _with_heights(wanted, heights, up)
        target = target._replace(path=raised(target.path, -floor, up))
    gaps = in_one_kernel(zero_unless(is_known, planes.subtract(wanted, target.footprints(up))))
    held = in_one_kernel(planes.scale(_drifts(gaps, weights == 1, clip, up), weights))
    shift = _root_shift(held, weights, legs)
    # A foot that is longer than the source's would scrape through the floor as it swings.
    lift = xp.maximum(up.component(gaps) - up.component(shift), 0)
    lift = lift * _nearness_to_floor(legs, target, up)
    steps = raised(planes.subtract(held, planes.scale(shift, weights)), (1 - weights) * lift, up)
    ankles = in_one_kernel(planes.add(planes.subtract(legs.ankles, legs.hips), steps))
    if has_mesh:
        heights = xp.where(is_known, up.component(wanted), 0)
        planned = heights + up.component(planes.subtract(planes.add(shift, steps), gaps))
        rise, turns = _reach_soles(legs, ankles, planned, xp.minimum(heights, 0), up)
        return raised(planes.add(target.path, shift), rise, up), legs.bent(rotations, *turns)
    # While the toes are up, it is the heels that the legs put on the floor.
    tilts = xp.where(is_known, scale * source.toe_lifts(up) - target.toe_lifts(up), 0)
    turns = _reach_toes(legs, target, ankles, weights * tilts, up)
    return planes.add(target.path, shift), legs.bent(rotations, *turns)


def with_body_on_the_floor(
    clip: WorkingClip, source: MovingBody, target: MovingBody, rotations: Planes, down: Contacts
) -> tuple[Planes, Planes]:
    """`with_feet_planted` for the source's own body, which its soles only raise or lower."""
    up = resolve.upright_rig(clip.skeleton, "retarget")[1]
    bare = target._replace(neutral=dataclasses.replace(target.neutral, sole_joints=None))
    path, rotations = with_feet_planted(clip, source, bare, rotations, down)
    if target.neutral.sole_joints is None:
        return path, rotations
    floor, _ = _on_the_floor(
        up.component(target.footprints(up)), down, target.measures.size, clip.rate
    )
    return raised(path, -floor, up), rotations


def _on_the_floor(heights: Array, down: Contacts, size: Array, fps: float) -> tuple[Array, Array]:
    """(1, F) the level of the planted soles, and (legs, F) the `heights` with that level at 0."""
    xp, leg = namespace(heights), size / len(heights)
    heights = materialize(xp.where(down.is_known, heights, 0))
    lowest = heights.min(axis=0, keepdims=True)
    # By the level of the frames around, or a body that floats would pop up as its heels rose.
    around = contacts.floor_level(materialize(lowest), fps)
    level = lowest * (1 - smoothstep(xp.abs(around) / leg, *_ON_THE_FLOOR))
    stands = xp.any(down.is_down, axis=0, keepdims=True)
    (floor,) = bridged(stands, (level,))
    heights = heights - materialize(floor)
    is_near = 1 - smoothstep(xp.abs(heights) / leg, *_BESIDE_THE_OTHER)
    return floor, heights * (1 - is_near * xp.where(heights < 0, 1, down.weights))


def _reach_soles(
    legs: contacts.PosedLegs, ankles: Planes, planned: Array, floor: Array, up: Axis
) -> tuple[Array, tuple[Planes, Planes, Planes]]:
    """How far the root must rise, and the turns that bend the legs to `ankles` with level feet.

    `planned` is how high each sole is if its ankle gets there. The root makes up for what a stiff
    knee leaves undone, so that the lower sole is as high as planned, and neither is below `floor`.
    """
    xp, (upper, lower) = namespace(ankles), legs.bones
    # Large feet need more of a bend than a nearly straight knee gives at once.
    first, _ = two_bone_turns(upper, lower, ankles)
    lower = in_one_kernel(rotate(first, lower))
    second, swing = two_bone_turns(upper, lower, ankles, up.dim)
    reached = in_one_kernel(rotate(swing, planes.add(upper, rotate(second, lower))))
    heights = materialize(planned + up.component(planes.subtract(reached, ankles)))
    rise = xp.maximum(planned, floor).min(axis=0) - heights.min(axis=0)
    return rise[None], (in_one_kernel(multiply(second, first)), swing, identity(first[0]))


def _root_shift(moves: Planes, weights: Array, legs: contacts.PosedLegs) -> Planes:
    """A straight leg cannot reach further, so the root moves for it. A bent one mostly reaches."""
    pulls = materialize(stiffness(*legs.bones))
    total = namespace(pulls).maximum(sum_of_rows(weights * pulls), 1)
    return in_one_kernel(tuple(sum_of_rows(pulls * x) / total for x in moves))


def _nearness_to_floor(legs: contacts.PosedLegs, body: MovingBody, up: Axis) -> Array:
    """(legs, F) from 0 for a foot that is high up to 1 for one that may be near the floor."""
    least, most = _BENEATH
    depths = up.component(planes.subtract(legs.hips, legs.ankles)) / body.measures.size
    return namespace(depths).clip((depths * len(depths) - least) / (most - least), 0, 1)


def _reach_toes(
    legs: contacts.PosedLegs, body: MovingBody, ankles: Planes, tilts: Array, up: Axis
) -> tuple[Planes, Planes, Planes]:
    """The turns for `PosedLegs.bent` that put the ankles at `ankles`, measured from the hips.

    What a nearly straight knee leaves undone, the ankle makes up for, so the toe is still in its
    place. It also raises the toe by `tilts`.
    """
    upper, lower = legs.bones
    if any(leg.held == leg.ankle for leg in body.neutral.legs):
        bend, swing = two_bone_turns(upper, lower, ankles, up.dim)
        return bend, swing, identity(bend[0])
    bend, swing = two_bone_turns(upper, lower, ankles)
    leg = in_one_kernel(rotate(swing, planes.add(upper, rotate(bend, lower))))
    foot = in_one_kernel(planes.subtract(body.held(), legs.ankles))
    pitch, rest = two_bone_turns(leg, foot, raised(planes.add(ankles, foot), tilts, up), up.dim)
    return bend, in_one_kernel(multiply(rest, swing)), in_one_kernel(multiply(rest, pitch))


def _with_heights(points: Planes, heights: Array, up: Axis) -> Planes:
    return tuple(up.sign * heights if dim == up.dim else x for dim, x in enumerate(points))


def _drifts(gaps: Planes, is_held: Array, clip: WorkingClip, up: Axis) -> Planes:
    """Each level gap less its mean over its contact. Between contacts, that is interpolated."""
    level = [dim for dim in range(3) if dim != up.dim]
    is_held = is_held & (clip.frames < clip.length)[None]
    own = from_means(tuple(gaps[dim] for dim in level), is_held)
    drifts = dict(zip(level, find_gaps(is_held, clip.dtype).bridged(own), strict=True))
    return tuple(drifts.get(dim, gap) for dim, gap in enumerate(gaps))


def from_means(gaps: Planes, is_held: Array) -> Planes:
    """Each of `gaps` less its mean over the run of frames in which it `is_held`, and else 0."""
    xp = namespace(gaps, is_held)
    # Each contact lies between two frames that are not held, or the ends of the clip.
    before, after = planes.nearest_frames(~is_held)
    counts = xp.minimum(after, is_held.shape[1]) - xp.maximum(before + 1, 0)

    def from_mean(gap: Array) -> Array:
        totals = materialize(xp.cumsum(xp.where(is_held, gap, 0), axis=1))
        first = xp.where(before < 0, 0, planes.take_in_rows(totals, before))
        mean = (planes.take_in_rows(totals, after) - first) / xp.maximum(counts, 1).astype(
            gap.dtype
        )
        return xp.where(is_held, gap - mean, 0)

    return tuple(map(from_mean, gaps))
