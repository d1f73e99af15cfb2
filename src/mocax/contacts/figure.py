"""A body reduced to a few landmarks, which any two humanoid rigs have in common."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import in_one_kernel, materialize
from mocax.contacts.easing import Easing
from mocax.kinematics.contacts import WorldPose
from mocax.kinematics.positions import (
    accumulate,
    bones_of,
    find_positions,
    known_to_root,
    root_relative_positions,
)
from mocax.motion import resolve
from mocax.motion.working import WorkingClip, bone_joints
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes, least, zero_unless
from mocax.skeleton.axes import Axis
from mocax.skeleton.limbs import KINDS, limb_pair
from mocax.skeleton.lookups import count_feet
from mocax.skeleton.skeleton import Skeleton, limbs_of, parts_of
from mocax.skeleton.tree import ancestors, bare_names, common_ancestor, depth_first

# The rows of a figure's landmarks. Each of the first six is a left and a right one.
HIPS, SHOULDERS, KNEES, ELBOWS, ANKLES, WRISTS = ([row, row + 1] for row in range(0, 12, 2))
HEAD, PELVIS, CHEST, WAIST, CROWN = range(12, 17)
NUM_LANDMARKS = 17
LEGS, ARMS = (HIPS, KNEES, ANKLES), (SHOULDERS, ELBOWS, WRISTS)

# In legs, from the head's joint to the middle of the top of the skull.
_SKULL = 0.15
_HEAD = re.compile("head|nose")


class BodyMap(NamedTuple):
    """Where a rig has its landmarks. Vertices are its joints, and then any end sites.

    Attributes:
        limbs: The three vertices of the left and right leg, and then of the arms.
        head: The head's joint, or None.
        waist: The lowest joint that carries the arms and not the legs, or None.
        extremities: The vertices of each foot and hand, and then those of the head.
        sections: For each vertex, which rigid piece carries it when the limbs are bent: 0 for the
            pelvis, 1 for the trunk, and then the four limbs' first, second and third pieces.
    """

    limbs: tuple[tuple[int, ...], ...]
    head: int | None
    waist: int | None
    extremities: tuple[tuple[int, ...], ...]
    sections: tuple[int, ...]


def body_map(clip: WorkingClip) -> BodyMap | None:
    """None unless the clip is 3D, and tells where two arms and two legs are."""
    rig = clip.skeleton
    has_places = _is_posed_by_bones(clip) or (clip.positions and clip.position_centering)
    if rig is None or clip.dims != 3 or not has_places:
        return None
    count = rig.num_nodes if _has_end_sites(clip) else rig.num_joints
    pairs = [limb_pair(limbs_of(rig), kind) or () for kind in KINDS]
    limbs = tuple(x.joints for pair in pairs for x in pair if x.joints[2] < count)
    if len(limbs) < 4 or count_feet(rig) > 2:
        return None
    return _body_map(rig.joint_names, rig.bone_parents[:count], parts_of(rig), limbs)


def require_body(clip: WorkingClip, caller: str) -> None:
    """Raise, with the cause, unless the clip has a `body_map`."""
    rig = resolve.rig(clip.skeleton, caller)
    if not clip.positions:
        resolve.bones(rig, caller)
    elif not _is_posed_by_bones(clip):
        resolve.centering(clip.position_centering, caller)
    if body_map(clip) is None:
        raise ValueError(f"{caller} needs two arms and two legs; see skeleton.replace(limbs=)")


def _is_posed_by_bones(clip: WorkingClip) -> bool:
    return bool(clip.joint_rot and clip.skeleton and clip.skeleton.offsets is not None)


def _has_end_sites(clip: WorkingClip) -> bool:
    return _is_posed_by_bones(clip) or clip.node_pos is not None


@functools.lru_cache(maxsize=64)
def _body_map(
    names: tuple[str, ...],
    parents: tuple[int, ...],
    parts: tuple[str, ...],
    limbs: tuple[tuple[int, ...], ...],
) -> BodyMap:
    chest = common_ancestor(parents, limbs[2][0], limbs[3][0])
    carry_legs = {x for leg in limbs[:2] for x in ancestors(parents, leg[0])}
    spine = [x for x in (chest, *ancestors(parents, chest)) if x not in carry_legs]
    waist, head = spine[-1] if spine else None, _head(names, parents, parts)
    sections = np.zeros(len(parents), int)
    if waist is not None:
        sections[depth_first(parents, waist)] = 1
    # The arms come first, since some keypoint rigs hang their legs from their shoulders.
    for limb in (2, 3, 0, 1):
        for place, vertex in enumerate(limbs[limb]):
            sections[depth_first(parents, vertex)] = 2 + 4 * place + limb
    tops = [*(limb[2] for limb in limbs), limbs[2][0] if head is None else head]
    # A leaf beyond a tip may point anywhere, and so may a prop.
    loose = {x for x, name in enumerate(names) if name.endswith("end_end") or parts[x] == "other"}
    extremities = [
        [x for x in depth_first(parents, top) if x == top or x not in loose] for top in tops
    ]
    extremities[-1] = [x for x in extremities[-1] if sections[x] < 2] or tops[-1:]
    return BodyMap(limbs, head, waist, tuple(map(tuple, extremities)), tuple(sections.tolist()))


def _head(names: tuple[str, ...], parents: Sequence[int], parts: Sequence[str]) -> int | None:
    """The first joint that is called a head, or else the second of the neck's joints."""
    own = [x for x in depth_first(parents) if x < len(names) and parts[x] == "head"]
    named = [x for x in own if _HEAD.search(bare_names(names)[x].lower())]
    return [*named, *own[1:2], *own, None][0]


def _world_pose(clip: WorkingClip) -> WorldPose:
    """By the clip's rotations if it has bones too, and else by its positions."""
    rig, turns = resolve.rig(clip.skeleton, "keep_contacts"), None
    if clip.joint_rot is not None:
        turns = accumulate(rig.parents, clip.joint_rot, quaternion.multiply)
    if turns and _is_posed_by_bones(clip):
        points = root_relative_positions(rig.bone_parents, turns, bones_of(clip, rig), turns)
        return posed_by_bones(clip, planes.add(points, clip.root_pos), turns)
    stream = "joint_pos" if clip.node_pos is None else "node_pos"
    points = find_positions(clip, rig, stream).centered("world", clip, "keep_contacts")
    points = points if clip.node_pos is None else planes.take(points, rig.bone_nodes, axis=0)
    return _with_known(points, turns, clip.known, rig)


def posed_by_bones(clip: WorkingClip, points: Planes, turns: Planes) -> WorldPose:
    """The pose with `points` from kinematics, which gives none below a missing joint."""
    rig, known = resolve.rig(clip.skeleton, "keep_contacts"), clip.known
    return _with_known(points, turns, None if known is None else known_to_root(known, rig), rig)


def _with_known(
    points: Planes, turns: Planes | None, joints: Array | None, rig: Skeleton
) -> WorldPose:
    points = in_one_kernel(points)
    known = ~namespace(points).isnan(planes.total(points))
    known = known if joints is None else known & joints[bone_joints(rig)[: len(known)]]
    return WorldPose(points, turns, known)


class Figure(NamedTuple):
    """A body's landmarks in each frame.

    Attributes:
        marks: (landmarks, F) their places in the world. They mean nothing where not known.
        known: (landmarks, F) flags.
        size: (1, 1) the length of a thigh and a shin, or 1 if they are never seen.
        lows: (5, F) the lowest height of each of `BodyMap.extremities`, or infinity.
    """

    marks: Planes
    known: Array
    size: Array
    lows: Array

    def limbs(self, rows: Sequence[list[int]]) -> list[Planes]:
        """The three joints of the `LEGS` or the `ARMS`."""
        return [planes.rows(self.marks, x) for x in rows]

    def has_limbs(self, rows: Sequence[list[int]]) -> Array:
        first, middle, last = (planes.rows((self.known,), x)[0] for x in rows)
        return first & middle & last


class Body(NamedTuple):
    """A clip, with all that restoring contacts reads of it."""

    clip: WorkingClip
    parts: BodyMap
    world: WorldPose
    figure: Figure

    @classmethod
    def steadied(cls, clip: WorkingClip, up: Axis) -> Self:
        """With keypoints that are lost for a moment filled in, so that no correction drops out."""
        world = _world_pose(clip)
        if clip.known is not None and not clip.has_rotations:
            points, known = Easing.of(clip).bridged(world.points, world.known)
            world = WorldPose(in_one_kernel(points), None, known)
        return cls.of(clip, up, world)

    @classmethod
    def of(cls, clip: WorkingClip, up: Axis, world: WorldPose | None = None) -> Self:
        """For a clip that has a `body_map`. A given pose may be in another unit, with that `up`."""
        parts, world = body_map(clip), world or _world_pose(clip)
        assert parts is not None
        return cls(clip, parts, world, _figure_of(clip, parts, world, up))

    def moved(self, clip: WorkingClip, points: Planes, shift: Planes) -> "Body":
        """The body of a `clip` with the same rotations, whose `points` have yet to `shift`."""
        world = self.world._replace(points=in_one_kernel(planes.add(points, in_one_kernel(shift))))
        return Body.of(clip, clip.up_axis(), world)


def _figure_of(clip: WorkingClip, body: BodyMap, world: WorldPose, up: Axis) -> Figure:
    xp, (hips, shoulders) = namespace(world), np.array(body.limbs)[:, 0].reshape(2, 2).tolist()
    joints = [[x, x] for x in np.transpose(body.limbs).ravel()]
    head, waist = (
        [x, x] if x is not None else y for x, y in ((body.head, shoulders), (body.waist, hips))
    )
    # Most landmarks are a vertex, and the others halfway between two.
    firsts, seconds = np.transpose([*joints, head, hips, shoulders, waist, head])
    heights = xp.where(world.known, up.component(world.points), np.inf)
    lows = xp.stack([least([heights[x] for x in part]) for part in body.extremities])
    stacked = materialize(
        xp.stack([*zero_unless(world.known, world.points), world.known.astype(clip.dtype)])
    )
    *marks, share = materialize((stacked[:, firsts] + stacked[:, seconds]) / 2)
    figure = Figure(tuple(marks), share == 1, share[:1, :1], lows)
    size = _leg_length(clip, figure)
    return figure._replace(marks=_with_crown(figure.marks, size), size=size)


def _leg_length(clip: WorkingClip, figure: Figure) -> Array:
    xp, (hips, knees, ankles) = namespace(figure), figure.limbs(LEGS)
    lengths = planes.quick_norm(planes.subtract(knees, hips)) + planes.quick_norm(
        planes.subtract(ankles, knees)
    )
    each = clip.mean(lengths, figure.has_limbs(LEGS))
    left, right = each[:1], each[1:]
    size = xp.where(left * right > 0, (left + right) / 2, left + right)
    return materialize(xp.where(size > 0, size, 1))


def _with_crown(marks: Planes, size: Array) -> Planes:
    neck = planes.direction(tuple(x[HEAD : HEAD + 1] - x[CHEST : CHEST + 1] for x in marks))
    is_crown = (np.arange(NUM_LANDMARKS) == CROWN).astype(size.dtype)[:, None]
    skull = in_one_kernel(planes.scale(neck, _SKULL * size))
    return in_one_kernel(planes.add(marks, planes.scale(skull, is_crown)))
