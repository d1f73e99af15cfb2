"""Finding a robot's two sides and its limbs from its geometry. No name is read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mocax.robots.model import ZeroPose
from mocax.skeleton.parts import norm, unit
from mocax.skeleton.symmetry import axis_reflection
from mocax.skeleton.tree import children_of, depth_first

# How far a hinge may be from its partner's image: as a share of the robot's size, and in degrees.
_MISPLACED, _MISALIGNED = 0.02, 5
# A hinge swings a point if that is this share of its distance away from the axis. Else it twists.
_SWINGS = 0.6
# As a share of a limb: a joint that is further from the limb's line is moved along its own axis.
_OFF_THE_LINE = 0.035
_OTHER_WAYS_UP = unit(
    np.array([[1, 1, 0, 0], [1, -1, 0, 0], [1, 0, 1, 0], [1, 0, -1, 0], [0, 1.0, 0, 0]])
)


class Sides(NamedTuple):
    """The axis `dim` that a mirror flips, and each joint's partner, or -1 if it has none.

    The plane between the two sides lies at `middle` along that axis, counted from the root.
    """

    dim: int
    partners: np.ndarray
    middle: float

    @property
    def is_paired(self) -> np.ndarray:
        return (self.partners >= 0) & (self.partners != np.arange(len(self.partners)))


class FoundLimb(NamedTuple):
    """A limb on the side where the lateral coordinate is greater.

    Attributes:
        joints: The hip and the knee, and then the ankle if there is a hinge for it.
        points: Where those three are, on their axes.
    """

    joints: tuple[int, ...]
    points: np.ndarray


def standing(model: Any) -> ZeroPose:
    """The model's zero pose. A humanoid that lies in it, as one with Y up does, is stood up."""
    given = ZeroPose.of(model)
    if _stands(find_limbs(given, find_sides(given))[0]):
        return given
    for turn in _OTHER_WAYS_UP:
        legs, arms = find_limbs(zero := ZeroPose.of(model, turn), find_sides(zero))
        if len(legs) == 1 and arms and _stands(legs):
            return zero
    return given


def _stands(legs: Sequence[FoundLimb]) -> bool:
    return bool(legs) and all(unit(leg.points[0] - leg.points[2])[2] > 0.8 for leg in legs)


def find_sides(zero: ZeroPose) -> Sides:
    """The mirror that pairs the most joints. Most robots face along X, so Y wins a tie."""
    planes = [(1, 0.0), (0, 0.0), *((x, float(np.mean(_span(zero, x)))) for x in (1, 0))]
    options = [Sides(dim, _partners(zero, dim, middle), middle) for dim, middle in planes]
    return max(options, key=lambda sides: sides.is_paired.sum())


def _span(zero: ZeroPose, dim: int) -> tuple[float, float]:
    return zero.anchors[:, dim].min(), zero.anchors[:, dim].max()


def _partners(zero: ZeroPose, dim: int, middle: float) -> np.ndarray:
    flip, points, axes = axis_reflection(dim), zero.anchors - middle * np.eye(3)[dim], zero.axes
    children, tolerance = children_of(zero.parents), _MISPLACED * np.ptp(zero.landmarks(0), axis=0)
    centres = [points[depth_first(zero.parents, x)].mean(axis=0) for x in range(len(points))]

    def are_images(a: int, b: int) -> bool:
        # An anchor may lie anywhere along its hinge's axis.
        gap = flip @ points[a] - points[b]
        is_placed = norm(gap - axes[b] * (gap @ axes[b])) <= tolerance.max()
        is_aligned = norm(np.cross(flip @ axes[a], axes[b])) < np.sin(np.radians(_MISALIGNED))
        return bool(is_placed and is_aligned and axes[a].any() == axes[b].any())

    partners = np.r_[0, np.full(len(points) - 1, -1)]
    for joint in depth_first(zero.parents)[1:]:
        if partners[joint] < 0 and (above := partners[zero.parents[joint]]) >= 0:
            free = [x for x in children[above] if partners[x] < 0 and are_images(joint, x)]
            if free:
                other = min(free, key=lambda x: norm(flip @ centres[joint] - centres[x]))
                partners[joint], partners[other] = other, joint
    return partners


def find_limbs(zero: ZeroPose, sides: Sides) -> tuple[list[FoundLimb], list[FoundLimb]]:
    """The limbs that reach the floor, from the back to the front, and the longest other one."""
    is_paired = sides.is_paired
    tops = [x for x in np.flatnonzero(is_paired).tolist() if not is_paired[zero.parents[x]]]
    tops = [x for x in tops if zero.landmarks(x)[:, sides.dim].mean() > sides.middle]
    limbs = [x for top in tops if (x := _limb(zero, _longest_chain(zero, top, is_paired)))]
    heights = [zero.landmarks(limb.joints[0])[:, 2] for limb in limbs]
    floor = zero.landmarks(0)[:, 2].min()
    stands = [x.min() - floor < 0.2 * np.ptp(x) for x in heights]
    legs = [limb for limb, is_leg in zip(limbs, stands, strict=True) if is_leg]
    others = [limb for limb, is_leg in zip(limbs, stands, strict=True) if not is_leg]
    ahead = np.cross(np.eye(3)[sides.dim], [0, 0, 1])
    others.sort(key=lambda limb: -norm(np.diff(limb.points, axis=0)).sum())
    return sorted(legs, key=lambda limb: limb.points[0] @ ahead), others[:1]


def _longest_chain(zero: ZeroPose, top: int, is_paired: np.ndarray) -> list[int]:
    """The joints from `top` down to where the limb ends, or forks into fingers."""
    chain, children = [top], children_of(zero.parents)
    while below := [x for x in children[chain[-1]] if is_paired[x]]:
        reaches = [norm(zero.landmarks(x) - zero.anchors[chain[-1]]).max() for x in below]
        if len(below) > 1 and np.sort(reaches)[-2] > max(reaches) / 2:
            break
        chain.append(below[int(np.argmax(reaches))])
    return chain


def _limb(zero: ZeroPose, chain: list[int]) -> FoundLimb | None:
    points, axes = zero.anchors, zero.axes
    ends = zero.landmarks(chain[-1])
    tip = ends[norm(ends - points[chain[-1]]).argmax()]
    if len(chain) > 2 and norm(tip - points[chain[-1]]) < 1e-6:
        tip = tip + 0.1 * (tip - points[chain[0]])

    def lever(joint: int, point: np.ndarray) -> float:
        """How far `point` is from the joint's axis, or from its centre if it is a ball."""
        gap = point - points[joint]
        return float(norm(gap - axes[joint] * (gap @ axes[joint])))

    # A knee is far from both ends. So may a wrist be, above a large hand, but it comes later.
    levers = np.array([min(lever(x, points[chain[0]]), lever(x, tip)) for x in chain])
    if levers.max() < 0.15 * norm(tip - points[chain[0]]) or not levers.any():
        return None
    place = int(np.argmax(levers >= 0.7 * levers.max()))
    above, knee, below = chain[:place], chain[place], chain[place + 1 :]
    swings = np.array([lever(x, points[knee]) for x in above])
    hip = [x for x, own in zip(above, swings, strict=True) if own >= 0.45 * swings.max()][-1]
    upper = norm(points[knee] - points[hip])
    far = [x for x in below if norm(points[x] - points[knee]) > 0.45 * upper]
    ankles = [x for x in far if lever(x, points[knee]) > _SWINGS * norm(points[x] - points[knee])]
    joints = (hip, knee, *ankles[:1])
    return FoundLimb(joints, _centres(zero, chain, joints, tip))


def _centres(
    zero: ZeroPose, chain: list[int], joints: tuple[int, ...], tip: np.ndarray
) -> np.ndarray:
    """Where the limb's line meets the axes of its `joints`.

    A model's anchor is often at the side of a motor, which would make a straight limb look bent.
    """
    own, (hip, knee, *ankle) = np.array([*zero.anchors[list(joints)], tip][:3]), joints
    ideal, across = own.copy(), zero.axes[knee]
    ideal[0] = _crossing(zero, hip, chain[chain.index(hip) : chain.index(knee)])
    if ankle:
        ideal[2] = _crossing(zero, ankle[0], chain[chain.index(ankle[0]) :])
    if abs(zero.axes[hip] @ across) > 0.99:
        ideal[0] += zero.axes[hip] * ((ideal[2] - ideal[0]) @ zero.axes[hip])
    ideal[1] += across * ((ideal[::2].mean(axis=0) - ideal[1]) @ across)
    is_off = norm(ideal - own) > _OFF_THE_LINE * norm(np.diff(ideal, axis=0)).sum()
    is_off[: len(joints)] &= [not is_pivot(zero, x) for x in joints]
    return np.where(is_off[:, None], ideal, own)


def is_pivot(zero: ZeroPose, joint: int) -> bool:
    """Whether three hinges share its anchor, which is then the true centre of a ball."""
    return bool((norm(zero.anchors[1:] - zero.anchors[joint]) < 1e-6).sum() >= 3)


def _crossing(zero: ZeroPose, joint: int, others: Sequence[int]) -> np.ndarray:
    """The point of a hinge's axis that is nearest to the axes of the `others`."""
    axis, axes = zero.axes[joint], zero.axes[list(others)]
    gaps = zero.anchors[list(others)] - zero.anchors[joint]
    across = (axis - axes * (axes @ axis)[:, None]) * axes.any(axis=1, keepdims=True)
    # The small term keeps the anchor where all the other axes are parallel to this one.
    return zero.anchors[joint] + axis * (gaps * across).sum() / ((across**2).sum() + 0.02)


def neck_joints(zero: ZeroPose, sides: Sides, chest: int, legs: Sequence[int]) -> list[int]:
    """The joints on the midline that hang from the chest, lie above it, and carry no leg."""
    top = zero.anchors[list(legs), 2].max(initial=-np.inf)
    branches = [
        depth_first(zero.parents, x)
        for x in children_of(zero.parents)[chest]
        if sides.partners[x] == x
        and unit(zero.landmarks(x).mean(axis=0) - zero.anchors[x])[2] > -0.5
    ]
    return [x for own in branches if not {*own} & {*legs} for x in own if zero.anchors[x, 2] > top]
