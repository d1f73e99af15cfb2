"""Moving a clip's motion onto another rig by following a plan, on NumPy and JAX alike."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import columns, in_one_kernel, materialize
from mocax.base.pytree import STATIC, FrozenPytree
from mocax.kinematics import contacts
from mocax.kinematics.contacts import stiffness, two_bone_turns
from mocax.kinematics.positions import (
    accumulate,
    bone_planes,
    known_to_root,
    local_rotations,
    pose,
    root_relative_positions,
    zero_unless,
)
from mocax.motion import resolve
from mocax.motion.tracks import KINDS, RESERVED_KINDS, SMPL_ACTOR, UNDECLARED, Track
from mocax.motion.working import WorkingClip
from mocax.ops.missing import hide
from mocax.ops.space import of_lead, place, rotated, scaled
from mocax.retargeting.neutral import path_matrix
from mocax.retargeting.smoothing import find_gaps
from mocax.rotations import convert_rotations, planes, quaternion
from mocax.rotations.encoding import make_encoding
from mocax.rotations.planes import Planes
from mocax.rotations.quaternion import conjugate, multiply, rotate, shortest_arc
from mocax.skeleton.axes import Axis, standard_axes
from mocax.skeleton.lookups import foot_joints, get_feet
from mocax.skeleton.parts import Feet
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import ancestors

# The ankle's height, as a share of the leg, on a rig that has nothing below it.
_ANKLE_HEIGHT = 0.08

Spans = tuple[tuple[int, int], ...]


class Leg(NamedTuple):
    """A leg's vertices. `toe` is the point that is held on the floor, and `tip` the foot's end."""

    hip: int
    knee: int
    ankle: int
    toe: int
    tip: int


class ActorMeasures(NamedTuple):
    """One actor in the neutral pose. Each array has one column.

    Attributes:
        turns: Each joint's rotation.
        size: The length that the path scales with.
        ankle_heights: Each ankle's height above the floor, or one zero if there are no legs.
        toe_heights: That of each leg's `toe`.
    """

    turns: Planes
    size: Array
    ankle_heights: Array
    toe_heights: Array


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class NeutralRig(FrozenPytree):
    """One rig in the neutral pose. Vertices index `parents`: the joints, then the end sites.

    Attributes:
        turns: (J, 4) each joint's rotation, in standard axes.
        directions: (A, 3) the way that each of `aims` points.
        aims: The two ends of each bone that must point the same way on every actor.
        aim_of: For each joint, which of `aims` it turns with. A means none.
        spans: The two ends of each length that adds to the body's size.
        anchors: The joints whose mean position follows the scaled path.
        legs: The legs that stand on the floor.
    """

    turns: Array
    directions: Array
    parents: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    aims: Spans = dataclasses.field(metadata=STATIC)
    aim_of: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    spans: Spans = dataclasses.field(metadata=STATIC)
    anchors: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    legs: tuple[Leg, ...] = dataclasses.field(metadata=STATIC)

    def measure(self, bones: Planes) -> ActorMeasures:
        """Measure the actor who has these (V, 1) parent-local `bones`."""
        xp, turns = namespace(self, bones), columns(self.turns, bones[0])
        above = planes.take(turns, np.maximum(self.parents, 0), axis=0)
        posed = in_one_kernel(quaternion.rotate(above, bones))
        size = _sum_of_rows(planes.norm(_between(self.parents, posed, self.spans)))
        # Someone who is absent from a scene may have no bones to measure.
        size = xp.where(size == 0, 1, size)
        if self.aims:
            own = in_one_kernel(planes.direction(_between(self.parents, posed, self.aims)))
            swings = shortest_arc(own, columns(self.directions, bones[0]))
            swings = planes.concatenate(swings, columns(np.eye(4)[:1], bones[0]))
            turns = quaternion.multiply(planes.take(swings, self.aim_of, axis=0), turns)
        if not self.legs:
            return ActorMeasures(in_one_kernel(turns), size, *[xp.zeros_like(size)] * 2)
        feet = [tuple((leg.ankle, leg[end]) for leg in self.legs) for end in (-2, -1)]
        toes, tips = (_between(self.parents, posed, spans)[1] for spans in feet)
        has_foot = np.array([[leg.tip != leg.ankle] for leg in self.legs])
        ankles = xp.where(has_foot, -xp.minimum(toes, tips), _ANKLE_HEIGHT / len(self.legs) * size)
        return in_one_kernel(ActorMeasures(turns, size, ankles, ankles + toes))


def _between(parents: Sequence[int], bones: Planes, spans: Sequence[tuple[int, int]]) -> Planes:
    """The vector along each of a few `spans`, as a sum of the `bones`."""
    paths, (starts, ends) = path_matrix(parents), np.transpose(spans)
    signs = paths[ends] - paths[starts]
    # Picked and added one by one, since each reduction would be a kernel of its own.
    longest = np.count_nonzero(signs, axis=1).max(initial=1)
    rows = np.argsort(signs == 0, axis=1, kind="stable").T[:longest]
    factors = np.take_along_axis(signs.T, rows, axis=0)[..., None].astype(bones[0].dtype)
    stacked = materialize(namespace(bones).stack(bones))
    terms = (factor[None] * stacked[:, row] for factor, row in zip(factors, rows, strict=True))
    return tuple(materialize(planes.total(terms)))


def _sum_of_rows(plane: Array) -> Array:
    """For a few rows. Unlike a reduction, this fuses with what reads it."""
    return planes.total(plane[row : row + 1] for row in range(len(plane)))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class TransferPlan(FrozenPytree):
    """How one rig drives another. Its numbers are leaves, so like plans share a compilation.

    Attributes:
        shares: (J,) how far each target joint follows the second of its drivers.
        drivers: The two source joints that drive each target joint. Most have the same one twice.
        is_one_rig: The rigs have the same joints and joint frames, so translations carry over.
        planted_feet: The source's `feet`, one for each leg, or none if feet are not to be held.
    """

    source: NeutralRig
    target: NeutralRig
    shares: Array
    drivers: Spans = dataclasses.field(metadata=STATIC)
    is_one_rig: bool = dataclasses.field(metadata=STATIC)
    planted_feet: Feet = dataclasses.field(metadata=STATIC)


class _MovingBody(NamedTuple):
    """A body in motion. `points` has a row for each of its vertices, relative to `path`."""

    neutral: NeutralRig
    measures: ActorMeasures
    points: Planes
    path: Planes

    def toes(self) -> Planes:
        """(legs, F) each toe's place, relative to `path`."""
        return planes.take(self.points, [leg.toe for leg in self.neutral.legs], axis=0)

    def footprints(self, up: Axis) -> Planes:
        """(legs, F) the place in the world of the sole beneath each toe."""
        return _raised(planes.add(self.toes(), self.path), -self.measures.toe_heights, up)

    def toe_lifts(self, up: Axis) -> Array:
        """(legs, F) how far each foot has its toe above its heel, and else 0."""
        ankles = planes.take(self.points, [leg.ankle for leg in self.neutral.legs], axis=0)
        when_flat = self.measures.toe_heights - self.measures.ankle_heights
        lifts = up.component(planes.subtract(self.toes(), ankles)) - when_flat
        return namespace(lifts).maximum(lifts, 0)


# --- Transferring the pose and the path


def transfer(
    clip: WorkingClip, plan: TransferPlan, target: Skeleton, ground_scale: Array | None = None
) -> WorkingClip:
    """Return the clip on the `target` rig.

    Args:
        clip: A clip of the plan's source rig, with bones and with its rotations decoded.
        plan: How that rig drives the target's.
        target: The plan's target rig, with any actor's bones.
        ground_scale: The scale of the path along the floor. It is `path_scale` by default. In a
            scene it is the first person's, so that distances between people keep their proportions.
    """
    source = resolve.rig(clip.skeleton, "retarget")
    ours, theirs = _measures(clip, plan, target)
    scale = theirs.size / ours.size
    ground_scale = of_lead(scale, clip.has_root.any()) if ground_scale is None else ground_scale
    translations = _translations(clip, source, target, scale) if plan.is_one_rig else None

    before = accumulate(source.parents, clip.joint_rot or (), multiply)
    after = _world_rotations(before, plan, ours, theirs)
    rotations = local_rotations(after, target.parents)

    # Telling contacts takes the whole body. Otherwise only the hips' places matter.
    wanted = range(source.num_nodes) if plan.planted_feet else plan.source.anchors
    points = _positions(source.bone_parents, before, _bones(source, clip), wanted)
    old = _MovingBody(plan.source, ours, points, clip.root_pos)
    legs = [x for leg in plan.target.legs for x in leg[:4]] if plan.planted_feet else []
    bones = _bones(target, clip.replace(joint_trans=translations))
    points = _positions(target.bone_parents, after, bones, [*plan.target.anchors, *legs])
    path = planes.subtract(
        _scaled_path(clip, old, theirs, ground_scale), _mean(points, plan.target.anchors)
    )
    if plan.planted_feet:
        new = _MovingBody(plan.target, theirs, points, in_one_kernel(path, on_gpu_too=True))
        path, rotations = _with_feet_planted(clip, plan, old, new, rotations, after)
    return _on_target_rig(
        clip,
        plan,
        target,
        ground_scale,
        root_pos=path,
        joint_rot=rotations,
        joint_trans=translations,
    )


def path_scale(clip: WorkingClip, plan: TransferPlan, target: Skeleton) -> Array:
    """(1, 1) how many times as long the legs of `target` are as the clip's."""
    ours, theirs = _measures(clip, plan, target)
    return theirs.size / ours.size


def _scaled_path(
    clip: WorkingClip, source: _MovingBody, theirs: ActorMeasures, ground_scale: Array
) -> Planes:
    """Where the target's hips go. Heights scale from the ankles, which differ on their own."""
    up, ours = resolve.upright_rig(clip.skeleton, "retarget")[1], source.measures
    scale = theirs.size / ours.size
    hips = planes.add(source.path, _mean(source.points, source.neutral.anchors))
    path = tuple(x * (scale if dim == up.dim else ground_scale) for dim, x in enumerate(hips))
    rise = theirs.ankle_heights - scale * ours.ankle_heights
    return _raised(path, _sum_of_rows(rise) / len(rise), up)


def _measures(
    clip: WorkingClip, plan: TransferPlan, target: Skeleton
) -> tuple[ActorMeasures, ActorMeasures]:
    ours, theirs = (_offsets(rig, clip) for rig in (resolve.rig(clip.skeleton, "retarget"), target))
    return plan.source.measure(ours), plan.target.measure(theirs)


def _offsets(rig: Skeleton, clip: WorkingClip) -> Planes:
    """(V, 1) the rig's bones."""
    return bone_planes(rig.bone_offsets, clip.root_pos[0][:, :1])


def _bones(rig: Skeleton, clip: WorkingClip) -> Planes:
    """The rig's bones, with the clip's translations in place of the offsets if it has any."""
    if clip.joint_trans is None:
        return _offsets(rig, clip)
    tips = bone_planes(rig.bone_offsets[rig.num_joints :], clip.root_pos[0])
    return planes.concatenate(clip.joint_trans, tips)


def _translations(
    clip: WorkingClip, source: Skeleton, target: Skeleton, scale: Array
) -> Planes | None:
    """Joints slide as far from the target's offsets as they do from the source's."""
    if clip.joint_trans is None:
        return None
    ours, theirs = (
        tuple(x[: rig.num_joints] for x in _offsets(rig, clip)) for rig in (source, target)
    )
    return planes.add(theirs, planes.scale(planes.subtract(clip.joint_trans, ours), scale))


def _world_rotations(
    before: Planes, plan: TransferPlan, ours: ActorMeasures, theirs: ActorMeasures
) -> Planes:
    """Turn each target joint from its neutral pose as its drivers have turned from theirs."""

    def driven_by(drivers: np.ndarray) -> Planes:
        undo = conjugate(planes.take(ours.turns, drivers, axis=0))
        change = in_one_kernel(multiply(undo, theirs.turns), on_gpu_too=True)
        return multiply(planes.take(before, drivers, axis=0), change)

    firsts, seconds = np.transpose(plan.drivers)
    world = driven_by(firsts)
    if (firsts != seconds).any():
        shares = plan.shares[:, None].astype(world[0].dtype)
        world = _blend(world, driven_by(seconds), shares)
    return in_one_kernel(world, on_gpu_too=True)


def _blend(start: Planes, end: Planes, shares: Array) -> Planes:
    """Neighbours on a spine turn much alike, so a straight blend does as well as a slerp."""
    signed = namespace(start, end).where(planes.dot(start, end) < 0, -shares, shares)
    return planes.normalize(planes.add(planes.scale(start, 1 - shares), planes.scale(end, signed)))


def _positions(
    parents: Sequence[int], world: Planes, bones: Planes, wanted: Sequence[int]
) -> Planes:
    """Where each vertex is from the root. Only the rows `wanted` are computed, and may be read."""
    if len(wanted) == len(parents):
        return root_relative_positions(parents, world, bones, world)
    kept = sorted({x for vertex in wanted for x in (vertex, *ancestors(parents, vertex))})
    above = [max(parents[vertex], 0) for vertex in kept]
    turned = rotate(planes.take(world, above, axis=0), planes.take(bones, kept, axis=0))
    tree = [-1, *map(kept.index, above[1:])]
    points = _between(tree, turned, [(0, row) for row in range(len(kept))])
    rows = [kept.index(x) if x in kept else 0 for x in range(len(parents))]
    return planes.take(points, rows, axis=0)


def _mean(points: Planes, rows: Sequence[int]) -> Planes:
    return tuple(planes.total(x[row : row + 1] for row in rows) / len(rows) for x in points)


# --- Planting the target's feet
#
# The two bodies differ in the width of their hips and the lengths of their shins and feet, so a
# target's toe wanders about the source's scaled one. While a foot is down, its toe is held at the
# mean of that gap, which leaves the target its own stance, and its sole at the source's height.

_BLEND_SECONDS = 0.15
# A foot is beneath the body, and so may be near the floor, from this far below its hip, in legs.
_BENEATH = 0.4, 0.7


def _with_feet_planted(
    clip: WorkingClip,
    plan: TransferPlan,
    source: _MovingBody,
    target: _MovingBody,
    rotations: Planes,
    world: Planes,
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
    xp, up = namespace(source, target), resolve.upright_rig(clip.skeleton, "retarget")[1]
    legs = contacts.PosedLegs.of([leg[:3] for leg in plan.target.legs], target.points, world)
    weights, is_known = _contacts(clip, plan, source, up)
    scale = target.measures.size / source.measures.size
    gaps = planes.subtract(planes.scale(source.footprints(up), scale), target.footprints(up))
    # While the toes are up, it is the heels that the legs put on the floor.
    tilts = xp.where(is_known, scale * source.toe_lifts(up) - target.toe_lifts(up), 0)
    gaps = in_one_kernel(_raised(zero_unless(is_known, gaps), -tilts, up))
    held = in_one_kernel(planes.scale(_drifts(gaps, weights == 1, clip, up), weights))
    shift = _root_shift(held, weights, legs)
    # A foot that is longer than the source's would scrape through the floor as it swings.
    lift = xp.maximum(up.component(gaps) - up.component(shift), 0) * _nearness_to_floor(
        legs, target, up
    )
    steps = _raised(planes.subtract(held, planes.scale(shift, weights)), (1 - weights) * lift, up)
    ankles = in_one_kernel(planes.add(planes.subtract(legs.ankles, legs.hips), steps))
    turns = _reach_toes(legs, target, ankles, weights * tilts, up)
    return planes.add(target.path, shift), legs.bent(rotations, *turns)


def _root_shift(moves: Planes, weights: Array, legs: contacts.PosedLegs) -> Planes:
    """A straight leg cannot reach further, so the root moves for it. A bent one mostly reaches."""
    pulls = materialize(stiffness(*legs.bones))
    total = namespace(pulls).maximum(_sum_of_rows(weights * pulls), 1)
    return in_one_kernel(tuple(_sum_of_rows(pulls * x) / total for x in moves))


def _nearness_to_floor(legs: contacts.PosedLegs, body: _MovingBody, up: Axis) -> Array:
    """(legs, F) from 0 for a foot that is high up to 1 for one that may be near the floor."""
    least, most = _BENEATH
    depths = up.component(planes.subtract(legs.hips, legs.ankles)) / body.measures.size
    return namespace(depths).clip((depths * len(depths) - least) / (most - least), 0, 1)


def _reach_toes(
    legs: contacts.PosedLegs, body: _MovingBody, ankles: Planes, tilts: Array, up: Axis
) -> tuple[Planes, Planes, Planes]:
    """The turns for `PosedLegs.bent` that put the ankles at `ankles`, measured from the hips.

    What a nearly straight knee leaves undone, the ankle makes up for, so the toe is still in its
    place. It also raises the toe by `tilts`.
    """
    upper, lower = legs.bones
    if any(leg.toe == leg.ankle for leg in body.neutral.legs):
        bend, swing = two_bone_turns(upper, lower, ankles, up.dim)
        return bend, swing, (1 + 0 * bend[0], *planes.scale(bend[1:], 0))
    bend, swing = two_bone_turns(upper, lower, ankles)
    leg = in_one_kernel(rotate(swing, planes.add(upper, rotate(bend, lower))))
    foot = in_one_kernel(planes.subtract(body.toes(), legs.ankles))
    pitch, rest = two_bone_turns(leg, foot, _raised(planes.add(ankles, foot), tilts, up), up.dim)
    return bend, in_one_kernel(multiply(rest, swing)), in_one_kernel(multiply(rest, pitch))


def _raised(points: Planes, height: Array, up: Axis) -> Planes:
    return _with_heights(points, up.component(points) + height, up)


def _with_heights(points: Planes, heights: Array, up: Axis) -> Planes:
    return tuple(up.sign * heights if dim == up.dim else x for dim, x in enumerate(points))


def _contacts(
    clip: WorkingClip, plan: TransferPlan, source: _MovingBody, up: Axis
) -> tuple[Array, Array]:
    """(legs, F) how firmly to hold each foot, and (1, F) where the source's feet are known."""
    if clip.fps is None:
        raise ValueError(
            "to keep feet planted, retargeting needs the frame rate; "
            "set it with clip.replace(fps=), or pass plant_feet=False"
        )
    rig = resolve.rig(clip.skeleton, "retarget")._unchecked_replace(feet=plan.planted_feet)
    is_down = contacts.feet_down(
        clip, in_one_kernel(planes.add(source.points, source.path)), rig, up
    )
    weights, is_known = contacts.contact_weights(is_down, clip, _BLEND_SECONDS), clip.has_root[None]
    if (has_feet := contacts.known_feet([clip], rig)) is not None:
        is_known = is_known & has_feet
    return materialize(namespace(weights).where(is_known, weights, 0)), is_known


def _drifts(gaps: Planes, is_held: Array, clip: WorkingClip, up: Axis) -> Planes:
    """Each level gap less its mean over its contact. Between contacts, that is interpolated."""
    xp, level = namespace(gaps, is_held), [dim for dim in range(3) if dim != up.dim]
    is_held = is_held & (clip.frames < clip.length)[None]
    # Each contact lies between two frames that are not held, or the ends of the clip.
    before, after = planes.nearest_frames(~is_held)
    counts = xp.minimum(after, clip.frame_count) - xp.maximum(before + 1, 0)

    def from_mean(gap: Array) -> Array:
        totals = materialize(xp.cumsum(xp.where(is_held, gap, 0), axis=1))
        first = xp.where(before < 0, 0, planes.take_in_rows(totals, before))
        mean = (planes.take_in_rows(totals, after) - first) / xp.maximum(counts, 1).astype(
            gap.dtype
        )
        return xp.where(is_held, gap - mean, 0)

    bridged = find_gaps(is_held, clip.dtype).bridged(tuple(from_mean(gaps[dim]) for dim in level))
    drifts = dict(zip(level, bridged, strict=True))
    return tuple(drifts.get(dim, gap) for dim, gap in enumerate(gaps))


# --- Making the resulting clip, with the source's tracks and in the target's world


def _on_target_rig(
    clip: WorkingClip,
    plan: TransferPlan,
    target: Skeleton,
    ground_scale: Array,
    **streams: Planes | None,
) -> WorkingClip:
    """Return `clip` on the `target` rig, with `streams` that are still along the source's axes."""
    source, own_up = resolve.upright_rig(clip.skeleton, "retarget")
    up = resolve.upright_rig(target, "retarget")[1]
    bare = clip.replace(
        skeleton=None, given_rig=None, joint_pos=None, node_pos=None, joint_trans=None
    )
    # The actor's betas would describe another body than the target's.
    bare = bare.replace(tracks={k: x for k, x in clip.tracks.items() if k not in SMPL_ACTOR})
    tracks = scaled(bare, ground_scale).tracks if bare.tracks else {}
    tracks = {name: _reindexed(name, x, plan, source, target) for name, x in tracks.items()}
    assert clip.encoding is not None
    encoding = make_encoding(
        clip.encoding.representation, target.euler_orders or "ZYX", target.num_joints
    )
    if encoding.euler_orders:
        target = target._unchecked_replace(euler_orders=encoding.euler_orders)
    out = bare.replace(**streams, tracks=tracks, skeleton=target, position_centering=None)
    if up != own_up:
        axes = standard_axes(up).T @ standard_axes(own_up)
        turn = convert_rotations(axes.ravel(), "rotmat", "quat").astype(clip.dtype)
        out = rotated(out, tuple(turn.reshape(4, 1, 1)), "origin")
    if encoding.representation in ("quat", "axisangle"):
        # As `load` does, so that like poses get like numbers whatever rig they came from.
        out = out.replace(joint_rot=quaternion.start_positive(out.joint_rot or ()))
    dtypes = tuple(x for x in clip.dtypes if x[0] != "joint_trans" or out.joint_trans is not None)
    out = out.replace(
        encoding=encoding.strict() if clip.encoding.is_strict else encoding, dtypes=dtypes
    )
    return _with_positions(out, clip, target) if clip.positions else out


def _with_positions(out: WorkingClip, clip: WorkingClip, rig: Skeleton) -> WorkingClip:
    """Derive the position streams that `clip` has. Below a missing joint they cannot be told."""
    centering = resolve.centering(clip.position_centering, "retarget")
    up = resolve.upright_rig(rig, "retarget")[1]
    positions = pose(out, rig, list(clip.positions))
    positions = {name: place(x, out.root_pos, centering, up, out) for name, x in positions.items()}
    out = out.replace(**positions, position_centering=centering)
    return out if out.known is None else hide(out, ~known_to_root(out.known, rig).T)


def _reindexed(
    name: str, track: Track, plan: TransferPlan, source: Skeleton, target: Skeleton
) -> Track:
    """Give a track that has a value for each joint or foot the target's joints or feet."""
    rows, shape = KINDS[track.kind].rows, track.values.shape
    if track.kind == UNDECLARED and shape[1:2] == (source.num_joints,):
        raise ValueError(
            f"the channel {name!r} may hold a value for each joint, which retargeting would leave "
            "behind. Declare it with kind='joint', or 'signal' if it has nothing to do with joints"
        )
    if rows == "foot":
        return track.map(lambda values: values[:, _foot_rows(name, plan, source, target)])
    if rows and name in RESERVED_KINDS:
        return track.map(
            lambda values: values[:, _source_joints(plan, source, target)].min(axis=-1)
        )
    nearest = [drivers[0] for drivers in plan.drivers]
    return track.map(lambda values: values[:, np.array(nearest)]) if rows else track


def _source_joints(plan: TransferPlan, source: Skeleton, target: Skeleton) -> np.ndarray:
    """(J, K) the source's joints that each target joint's local rotation is computed from."""

    def paths(joint: int) -> list[set[int]]:
        return [{x, *ancestors(source.parents, x)} for x in plan.drivers[joint]]

    rows = [set().union(*paths(0), *({*ancestors(source.parents, x)} for x in plan.source.anchors))]
    for joint, parent in enumerate(target.parents[1:], start=1):
        involved = paths(joint) + paths(parent)
        rows.append(set.union(*involved) - set.intersection(*involved) | {*plan.drivers[joint]})
    return np.array([np.resize(sorted(row), max(map(len, rows))) for row in rows])


def _foot_rows(name: str, plan: TransferPlan, source: Skeleton, target: Skeleton) -> np.ndarray:
    """The source's row for each of the target's ankles and toes. A toe may get an ankle's."""
    feet, joints, rows = {foot[0]: foot for foot in get_feet(source)}, foot_joints(source), []
    for foot in get_feet(target):
        if (own := feet.get(plan.drivers[foot[0]][0])) is None:
            ankle = target.joint_names[foot[0]]
            raise ValueError(f"the 'foot' track {name!r} has no value for the target's {ankle!r}")
        rows += [joints.index(joint) for joint in (own[0], own[-1])[: len(foot)]]
    return np.array(rows, int)
