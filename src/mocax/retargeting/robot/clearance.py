"""Keeping a robot's arms out of its trunk, and all of it above the floor."""

import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Array, Scalar, namespace
from mocax.base.backend import columns, in_one_kernel, materialize, rsqrt
from mocax.retargeting.robot.chain import ChainPose, Goal, improved, repeated
from mocax.retargeting.robot.limbs import Limbs
from mocax.rotations import planes, quat_apply, quat_inverse
from mocax.rotations.encoding import quat_to_rotmat
from mocax.rotations.planes import Planes, with_first_axis
from mocax.rotations.quaternion import conjugate, multiply, rotate
from mocax.skeleton.mechanism import Shape
from mocax.skeleton.parts import norm
from mocax.skeleton.skeleton import Skeleton, parts_of
from mocax.skeleton.tree import ancestors, path_sums

# The work grows with the product of these two.
_ARM_SPHERES, _TRUNK_SHAPES = 14, 6
# As a share of an arm: how far the arms stay from the trunk.
_GAP = 0.01
# In each step. It keeps a push that has little lever from throwing the arm about.
_DAMPING = (0.02, 0.01, 0.01, 0.01)


class BodyPose(NamedTuple):
    """All the joints' rotations and places, in a world with Z up."""

    turns: Planes
    points: Planes

    def joint(self, index: int) -> tuple[Planes, Planes]:
        return planes.rows(self.turns, [index]), planes.rows(self.points, [index])

    def raised(self, height: Array) -> "BodyPose":
        return BodyPose(self.turns, (*self.points[:2], self.points[2] + height))


class Spheres(NamedTuple):
    """Spheres, each with the joint or the link that carries it. `centres` has one more axis."""

    carriers: np.ndarray
    centres: np.ndarray
    radii: np.ndarray

    @classmethod
    def of(cls, shapes: Sequence[Shape]) -> "Spheres":
        return cls(*map(np.array, zip(*(x[:3] for x in shapes), strict=True)))

    def lowest(self, pose: BodyPose) -> Array:
        """(1, F) the height of the lowest point."""
        by_joint = *in_one_kernel(quat_to_rotmat(pose.turns)[6:]), materialize(pose.points[2])
        *vertical, heights = planes.take(by_joint, self.carriers, axis=0)
        (radii,) = columns(self.radii[:, None], heights)
        own = heights + planes.dot(tuple(vertical), columns(self.centres, heights)) - radii
        return materialize(own).min(axis=0, keepdims=True)


class Obstacles(NamedTuple):
    """(K, 2) spheres along the arms, by the links of their chain, and the shapes to avoid."""

    spheres: Spheres
    shapes: list[Shape]


def find_obstacles(rig: Skeleton, arms: Limbs, shapes: Sequence[Shape]) -> Obstacles | None:
    """None if the arms or the trunk have no shapes."""
    parts = parts_of(rig)
    trunk = [x for x in shapes if parts[x.joint] in ("torso", "head")]
    trunk.sort(key=lambda x: -np.prod(np.add(x.half, x.radius)))
    spheres = np.reshape([*_left_arm_spheres(rig, arms, shapes)], (-1, 8))
    left = _thinned(spheres[_can_get_away(spheres, rig, arms, trunk)])
    if not (trunk and len(left)):
        return None
    # Both of a pair must be on one link, so the right arm gets the mirror images of the left's.
    left, flip = left[left[:, 0].argsort()], 1 - 2 * np.abs(arms.t_pose[0, 0])
    centres = np.stack([left[:, 1:4], left[:, 1:4] * flip], axis=1)
    radii = left[:, [4, 4]] + _GAP * arms.lengths.sum()
    return Obstacles(Spheres(left[:, 0].astype(int), centres, radii), trunk[:_TRUNK_SHAPES])


def _left_arm_spheres(rig: Skeleton, arms: Limbs, shapes: Sequence[Shape]) -> Iterator[np.ndarray]:
    """Each one's link, its centre from that link's hinge, its radius and its place."""
    points, shoulder = path_sums(rig.parents, np.asarray(rig.offsets)), arms.paths.joints[0, 0]
    firsts = [arms.chain.rows[:, 0].tolist().index(x) for x in arms.paths.paths[0]]
    links = dict(zip(arms.paths.paths[0], [*firsts[1:], len(arms.chain.rows)], strict=True))
    for shape in shapes:
        if shoulder in (above := (shape.joint, *ancestors(rig.parents, shape.joint))):
            joint, (centres, radius) = next(x for x in above if x in links), _along(shape)
            for place in points[shape.joint] + centres:
                yield np.r_[links[joint] - 1, place - points[joint], radius, place]


def _can_get_away(
    spheres: np.ndarray, rig: Skeleton, arms: Limbs, trunk: Sequence[Shape]
) -> np.ndarray:
    """A sphere near the shoulder cannot, unless it would be clear of the trunk even there."""
    points, room = path_sums(rig.parents, np.asarray(rig.offsets)), np.inf
    shoulder = points[arms.paths.joints[0, 0]]
    for shape in trunk:
        local = quat_apply(quat_inverse(shape.turn), shoulder - points[shape.joint] - shape.centre)
        room = min(room, norm(np.maximum(np.abs(local) - shape.half, 0)) - shape.radius)
    along = norm(spheres[:, 5:] - shoulder) / arms.lengths[0]
    return along > np.where(spheres[:, 4] + _GAP * arms.lengths.sum() < room, 0.2, 0.45)


def _along(shape: Shape) -> tuple[np.ndarray, float]:
    """The centres and the radius of spheres in a row, which nearly fill a shape."""
    longest, (least, middle, most) = np.argmax(shape.half), np.sort(shape.half)
    # Half way from a box's faces to its edges.
    width = (middle + np.hypot(least, middle)) / 2
    reach, radius = max(most - width / 2, 0), shape.radius + width
    steps = np.linspace(-reach, reach, math.ceil(2 * reach / radius) + 1)
    return np.outer(steps, quat_apply(shape.turn, np.eye(3)[longest])) + shape.centre, radius


def _thinned(spheres: np.ndarray) -> np.ndarray:
    """Drop the spheres that stick out least from another. Their places are the last columns."""
    while len(spheres) > _ARM_SPHERES:
        gaps = norm(spheres[:, None, 5:] - spheres[:, 5:]) + spheres[:, 4:5] - spheres[:, 4]
        np.fill_diagonal(gaps, np.inf)
        spheres = np.delete(spheres, gaps.min(axis=1).argmin(), axis=0)
    return spheres


class _PlacedShape(NamedTuple):
    """A shape's centre and its own axes, as seen from the chest."""

    shape: Shape
    centre: Planes
    axes: list[Planes]

    @classmethod
    def of(cls, shape: Shape, chest: int, pose: BodyPose) -> "_PlacedShape":
        (turn, point), (base, origin) = pose.joint(shape.joint), pose.joint(chest)
        own_turn, centre = (columns(np.array([x]), point[0]) for x in (shape.turn, shape.centre))
        centre = planes.subtract(planes.add(point, rotate(turn, centre)), origin)
        matrix = quat_to_rotmat(multiply(conjugate(base), multiply(turn, own_turn)))
        centre, matrix = map(
            with_first_axis, in_one_kernel((rotate(conjugate(base), centre), matrix))
        )
        return cls(shape, centre, [matrix[index::3] for index in range(3)])

    def push(self, point: Planes, radius: Array) -> Planes:
        """The shortest move that takes a sphere out of the shape."""
        xp, way = namespace(point), planes.subtract(point, self.centre)
        sides = [(x, half) for x, half in zip(self.axes, self.shape.half, strict=True) if half]
        alongs = [planes.dot(axis, way) for axis, _ in sides]
        halves, inside = [float(half) for _, half in sides], 0.0
        if len(sides) == 3:
            # The box shrinks until the point is just outside it, so that its nearest face pushes.
            x, y, z = (xp.abs(along) - half for along, half in zip(alongs, halves, strict=True))
            inside = xp.maximum(1e-3 * min(halves) - xp.maximum(xp.maximum(x, y), z), 0)
        for (axis, _), along, half in zip(sides, alongs, halves, strict=True):
            reach = xp.maximum(half - inside, 0) if len(sides) == 3 else half
            way = planes.subtract(way, planes.scale(axis, xp.clip(along, -reach, reach)))
        squared = planes.dot(way, way) + planes.VANISHING
        scale = rsqrt(squared)
        depth = xp.maximum(radius + float(self.shape.radius) + inside - squared * scale, 0)
        return planes.scale(way, depth * scale)


def kept_clear(arms: Limbs, angles: Planes, obstacles: Obstacles, body: BodyPose) -> Planes:
    """The arms' angles, changed as little as it takes to free them from the trunk and the floor.

    A wrist would flip a hand that points at the trunk to one side or the other, so it stays.
    """
    xp, count, (chest, origin) = namespace(angles), arms.pointers, body.joint(arms.paths.base)
    chain, wrists, spheres = arms.chain.part(0, count), angles[count:], obstacles.spheres
    shapes = [_PlacedShape.of(x, arms.paths.base, body) for x in obstacles.shapes]
    vertical = with_first_axis(in_one_kernel(quat_to_rotmat(chest)[6:]))
    offsets = _on_pointers(spheres, count, arms.chain.part(count).posed(wrists), angles[0])
    radii, arm = spheres.radii[..., None].astype(angles[0].dtype), float(arms.lengths.sum())

    def step(own: Planes, damping: Scalar) -> Planes:
        pose = chain.posed(own)
        centres = _joined([_carried(pose, link, x) for link, x in offsets.items()])
        heights = origin[2][None] + planes.dot(vertical, centres)
        pushes = planes.scale(vertical, xp.maximum(radii - heights, 0))
        for shape in shapes:
            pushes = in_one_kernel(planes.add(pushes, shape.push(centres, radii)))
        if xp is np and not np.any(pushes):
            return own
        goal = _yielding(pose, count, spheres.carriers, centres, pushes, arm)
        return improved(chain, own, [goal], own, 0.0, damping)

    return *repeated(step, angles[:count], _DAMPING, angles[0]), *wrists


def _on_pointers(spheres: Spheres, count: int, wrists: ChainPose, like: Array) -> dict[int, Planes]:
    """The (K, 2, F) centres on each of the first `count` links. The last has the hand's too."""
    groups = collections.defaultdict(list)
    for link in np.unique(spheres.carriers).tolist():
        centres = np.moveaxis(spheres.centres[spheres.carriers == link], 2, 0)[..., None]
        own = tuple(x.astype(like.dtype) + 0 * like[None] for x in centres)
        groups[min(link, count - 1)].append(
            own if link < count else _carried(wrists, link - count, own)
        )
    return {link: _joined(parts) for link, parts in groups.items()}


def _carried(pose: ChainPose, link: int, offsets: Planes) -> Planes:
    turned = rotate(with_first_axis(pose.turns[link]), offsets)
    return in_one_kernel(planes.add(with_first_axis(pose.anchors[link]), turned))


def _joined(parts: Sequence[Planes]) -> Planes:
    return materialize(tuple(namespace(x).concatenate(x) for x in zip(*parts, strict=True)))


def _yielding(
    pose: ChainPose, count: int, links: np.ndarray, centres: Planes, pushes: Planes, arm: float
) -> Goal:
    """That each sphere gives way to its push, by the first `count` hinges."""
    squared = planes.dot(pushes, pushes)
    scale = rsqrt(squared + (1e-3 * arm) ** 2)
    normals, rates = planes.scale(pushes, scale), []
    for link in range(count):
        lever = planes.subtract(centres, with_first_axis(pose.anchors[link]))
        is_moved = (links >= link).astype(squared.dtype)[:, None, None]
        rates.append(
            planes.dot(normals, planes.cross(with_first_axis(pose.axes[link]), lever)) * is_moved
        )
    *rates, depths = in_one_kernel((*rates, squared * scale))
    return Goal([*map(tuple, rates)], tuple(depths), 1 / arm**2)
