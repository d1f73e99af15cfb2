"""Keeping a robot's arms out of its trunk, and all of it above the floor."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Array, Scalar, namespace
from mocax.base.backend import columns, in_one_kernel, materialize, rsqrt
from mocax.retargeting.robot.chain import ChainPose, Goal, improved, repeated
from mocax.retargeting.robot.limbs import Limbs
from mocax.rotations import planes, quat_apply
from mocax.rotations.encoding import quat_to_rotmat
from mocax.rotations.planes import Planes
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


class Spheres(NamedTuple):
    """Spheres, each with the joint or the link that carries it. `centres` has one more axis."""

    carriers: np.ndarray
    centres: np.ndarray
    radii: np.ndarray

    @classmethod
    def of(cls, shapes: Sequence[Shape]) -> "Spheres":
        return cls(*map(np.array, zip(*(x[:3] for x in shapes), strict=True)))

    def lowest(self, turns: Planes, heights: Array) -> Array:
        """(1, F) the height of the lowest point, given all the joints' rotations and heights."""
        vertical = in_one_kernel(quat_to_rotmat(turns)[6:])
        *rows, heights = planes.take((*vertical, materialize(heights)), self.carriers, axis=0)
        (radii,) = columns(self.radii[:, None], heights)
        own = heights + planes.dot(tuple(rows), columns(self.centres, heights)) - radii
        return materialize(own).min(axis=0, keepdims=True)


class Obstacles(NamedTuple):
    """(K, 2) spheres along the arms, by the links of their chain, and the shapes to avoid."""

    spheres: Spheres
    shapes: list[Shape]


def find_obstacles(rig: Skeleton, arms: Limbs, shapes: Sequence[Shape]) -> Obstacles | None:
    parts, points = parts_of(rig), path_sums(rig.parents, np.asarray(rig.offsets))
    trunk = [x for x in shapes if parts[x.joint] in ("torso", "head")]
    trunk.sort(key=lambda x: -np.prod(np.add(x.half, x.radius)))
    left, right = (_arm_spheres(rig, arms, side, shapes, points) for side in range(2))
    if not (trunk and len(left) and len(right)):
        return None
    # One link must carry both of a pair, so the right arm gets the mirror images of the left's.
    outward = np.abs(arms.t_pose[0, 0])
    centres = np.stack([left[:, 1:4], left[:, 1:4] * (1 - 2 * outward)], axis=1)
    radii = left[:, [4, 4]] + _GAP * arms.lengths.sum()
    return Obstacles(Spheres(left[:, 0].astype(int), centres, radii), trunk[:_TRUNK_SHAPES])


def _arm_spheres(
    rig: Skeleton, arms: Limbs, side: int, shapes: Sequence[Shape], points: np.ndarray
) -> np.ndarray:
    """(K, 5) each one's link, centre and radius. Those near the shoulder cannot get away."""
    path, shoulder = arms.paths.paths[side], arms.paths.joints[side, 0]
    rows, found = arms.chain.rows[:, side].tolist(), []
    for shape in shapes:
        above = (shape.joint, *ancestors(rig.parents, shape.joint))
        if shoulder not in above:
            continue
        joint = next(x for x in above if x in path)
        later = [x for x in path if x > joint and x in rows]
        link = (rows.index(later[0]) if later else len(rows)) - 1
        *others, longest = np.argsort(shape.half)
        radius = shape.radius + np.mean(
            [norm(np.take(shape.half, others)), np.take(shape.half, others).max()]
        )
        reach = (
            max(shape.half[longest] + shape.radius - radius, 0)
            if shape.radius
            else max(shape.half[longest] - radius / 2, 0)
        )
        along = quat_apply(shape.turn, np.eye(3)[longest] * reach)
        for share in np.linspace(-1, 1, math.ceil(2 * reach / radius) + 1):
            centre = points[shape.joint] + shape.centre + share * along
            if norm(centre - points[shoulder]) > 0.45 * arms.lengths[0]:
                found.append([link, *(centre - points[joint]), radius, *centre])
    return _thinned(np.reshape(found, (-1, 8)))[:, :5]


def _thinned(spheres: np.ndarray) -> np.ndarray:
    """Drop the spheres that stick out least from another. Their places are the last columns."""
    while len(spheres) > _ARM_SPHERES:
        gaps = norm(spheres[:, None, 5:] - spheres[:, 5:]) + spheres[:, 4:5] - spheres[:, 4]
        np.fill_diagonal(gaps, np.inf)
        spheres = np.delete(spheres, gaps.min(axis=1).argmin(), axis=0)
    return spheres


class _PlacedShape(NamedTuple):
    """A shape's own axes and its centre along them, both seen from the chest."""

    axes: list[Planes]
    centre: Planes
    shape: Shape

    def push(self, point: Planes, radius: Array) -> Planes:
        """The shortest move that takes a sphere out of the shape."""
        xp = namespace(point)
        local = [
            planes.dot(axis, point) - x for axis, x in zip(self.axes, self.centre, strict=True)
        ]
        beyond = [xp.abs(x) - float(half) for x, half in zip(local, self.shape.half, strict=True)]
        inside = xp.minimum(xp.maximum(xp.maximum(beyond[0], beyond[1]), beyond[2]), 0)
        # Within the box, the nearest face shows the way out.
        tiny = 1e-3 * float(self.shape.radius + max(self.shape.half))
        way = tuple(
            xp.copysign(xp.maximum(x - inside + tiny, 0), own)
            for x, own in zip(beyond, local, strict=True)
        )
        squared = planes.dot(way, way)
        scale = rsqrt(squared)
        depth = xp.maximum(radius + float(self.shape.radius) - inside - squared * scale, 0)
        move = planes.scale(way, depth * scale)
        return tuple(planes.dot(move, column) for column in zip(*self.axes, strict=True))


def kept_clear(
    arms: Limbs, angles: Planes, obstacles: Obstacles, chest: int, turns: Planes, points: Planes
) -> Planes:
    """The arms' angles, changed as little as it takes to free them from the trunk and the floor.

    `turns` and `points` are all the joints' rotations and places in a world with Z up.
    """
    like, undo = angles[0], conjugate(planes.rows(turns, [chest]))
    origin, placed = planes.rows(points, [chest]), []
    for shape in obstacles.shapes:
        turn, point = (planes.rows(x, [shape.joint]) for x in (turns, points))
        own_turn, centre = (columns(np.array([x]), like) for x in (shape.turn, shape.centre))
        centre = rotate(undo, planes.subtract(planes.add(point, rotate(turn, centre)), origin))
        matrix = quat_to_rotmat(multiply(multiply(undo, turn), own_turn))
        axes = [matrix[index::3] for index in range(3)]
        placed.append(
            _PlacedShape(*in_one_kernel((axes, tuple(planes.dot(x, centre) for x in axes))), shape)
        )
    vertical = in_one_kernel(quat_to_rotmat(conjugate(undo))[6:])

    # A wrist would flip a hand that points at the trunk to one side or the other, so it stays.
    chain, wrists = arms.chain.part(0, arms.pointers), angles[arms.pointers :]
    arm = float(arms.lengths.sum())

    def step(own: Planes, damping: Scalar) -> Planes:
        pose = arms.chain.posed((*own, *wrists))
        centres, radii = _sphere_planes(pose, obstacles.spheres)
        heights = origin[2][None] + planes.dot(_deep(vertical), centres)
        pushes = planes.scale(_deep(vertical), namespace(like).maximum(radii - heights, 0))
        for x in placed:
            deep = _PlacedShape([*map(_deep, x.axes)], _deep(x.centre), x.shape)
            pushes = in_one_kernel(planes.add(pushes, deep.push(centres, radii)))
        goal = _yielding(pose, arms.pointers, obstacles.spheres.carriers, centres, pushes, arm)
        return improved(chain, own, [goal], own, 0.0, damping)

    return *repeated(step, angles[: arms.pointers], _DAMPING, like), *wrists


def _deep(values: Planes) -> Planes:
    """With an axis for the spheres."""
    return tuple(x[None] for x in values)


def _sphere_planes(pose: ChainPose, spheres: Spheres) -> tuple[Planes, Array]:
    """The centres and the radii, as (K, 2, F) and (K, 2, 1)."""
    points = in_one_kernel([*map(pose.point, spheres.carriers, spheres.centres)])
    centres = tuple(materialize(namespace(x).stack(x)) for x in zip(*points, strict=True))
    return centres, spheres.radii[..., None].astype(centres[0].dtype)


def _yielding(
    pose: ChainPose, count: int, links: np.ndarray, centres: Planes, pushes: Planes, arm: float
) -> Goal:
    """That each sphere gives way to its push, by the first `count` hinges."""
    squared = planes.dot(pushes, pushes)
    scale = rsqrt(squared + (1e-3 * arm) ** 2)
    normals, rates = planes.scale(pushes, scale), []
    for link in range(count):
        lever = planes.subtract(centres, _deep(pose.anchors[link]))
        is_moved = (links >= link).astype(squared.dtype)[:, None, None]
        rates.append(planes.dot(normals, planes.cross(_deep(pose.axes[link]), lever)) * is_moved)
    *rates, depths = in_one_kernel((*rates, squared * scale))
    return Goal([*map(tuple, rates)], tuple(depths), 1 / arm**2)
