"""Making a robot's `Skeleton` from its model."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mocax.robots import anatomy, shapes
from mocax.robots.anatomy import FoundLimb, Sides
from mocax.robots.model import ZeroPose, joint_names
from mocax.skeleton.axes import Axis
from mocax.skeleton.limbs import Limb
from mocax.skeleton.mechanism import Joint, Mechanism, Shape, shared_limits
from mocax.skeleton.parts import norm
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.symmetry import SIDES, axis_reflection
from mocax.skeleton.tree import ancestors, children_of, common_ancestor, depth_first

# In metres. Two sides may anchor their hinges at different places along the axes.
_SAME_PLACE = 1e-3


class RigBuilder:
    """A joint for each of MuJoCo's, in its order, and then one for each hand or foot without any.

    Attributes:
        points: Where each joint is in the zero pose, from the root.
        partners: Each joint's partner, or -1.
    """

    def __init__(self, zero: ZeroPose, sides: Sides) -> None:
        self.zero, self.sides = zero, sides
        self.names, self.parents = joint_names(zero.model), [*zero.parents]
        self.points, self.partners = [*zero.anchors], [*sides.partners.tolist()]
        self.joints = [zero.joint(index) for index in range(zero.model.njnt)]
        self.limbs: list[Limb] = []
        legs, arms = anatomy.find_limbs(zero, sides)
        self.left = Axis(sides.dim, -1 if len(legs) == 1 and self._faces_back(legs[0]) else 1)
        # As on any rig, a quadruped's front legs are its arms.
        for kind, found in zip(("leg", "arm"), (legs[:1], legs[1:][-1:] or arms), strict=True):
            for limb in found:
                self._add_limbs(kind, limb)
        self.ankles = [x.joints[2] for x in self.limbs if x.kind == "leg" or len(legs) > 1]

    def skeleton(self) -> Skeleton:
        points, count = np.array(self.points), len(self.points)
        offsets = points - points[np.maximum(self.parents, 0)]
        parts = self._parts()
        tips = dict(self._tips(parts))
        tip_offsets = np.reshape([tip - points[joint] for joint, tip in tips.items()], (-1, 3))
        size = norm(offsets).sum() + norm(tip_offsets).sum()
        if size == 0:
            raise ValueError("it has no size, since all its joints and bodies are at one point")
        groups = shapes.collision_shapes(self.zero), self._supports()
        local = (tuple(self._in_joint_frame(x, size) for x in group) for group in groups)
        return Skeleton(
            joint_names=tuple(self.names),
            parents=tuple(self.parents),
            offsets=offsets,
            end_sites=tuple(enumerate(tips, start=count)),  # type: ignore[arg-type]
            end_site_offsets=tip_offsets,
            lr_pairs=tuple(self._pairs()) if self.asymmetry() is None else (),
            world_up="+z",
            lateral_axis=str(Axis(self.left.dim)),
            body_parts=parts,
            feet=tuple((ankle,) for ankle in self.ankles),
            limbs=tuple(self.limbs),
            mechanism=Mechanism(tuple(self.joints), *local),
        )

    def asymmetry(self) -> str | None:
        """Why the robot has no mirror image, if it has none. A tool on one hand does not count."""
        if self.sides.middle:
            return f"its root is {abs(self.sides.middle):.3f} m to one side of its middle"
        paired = {joint for pair in self._pairs() for joint in pair}
        wrists = [
            x.joints[2] if x.joints[2] < self.zero.model.njnt else x.joints[1] for x in self.limbs
        ]
        for joint in (x for x, partner in enumerate(self.partners) if partner < 0):
            if not {*ancestors(self.parents, joint)} & paired & {*wrists}:
                return f"no joint is the mirror image of {self.names[joint]!r}"
        own, shared = (
            np.minimum(np.diff(shared_limits(self.joints, x, self.sides.dim))[:, 0], math.tau)
            for x in (None, self.partners)
        )
        for joint in np.flatnonzero(shared < np.minimum(own, own[self.partners]) / 2).tolist():
            if joint in paired:
                return (
                    f"the range of {self.names[joint]!r} is not the mirror image of its partner's"
                )
        return None

    def _faces_back(self, leg: FoundLimb) -> bool:
        """Whether the toes point against the usual way for this lateral axis, which is +X for Y."""
        ahead = np.cross(np.eye(3)[self.sides.dim], [0, 0, 1])
        sole = shapes.surface(self.zero, depth_first(self.zero.parents, leg.joints[-1]))
        if not len(sole):
            # With no shape to show the toes, the knee is taken to bend backwards.
            knee = self.joints[leg.joints[1]]
            swing = np.cross(knee.axis, leg.points[2] - leg.points[1])
            return bool(sum(knee.limits or ()) * (swing @ ahead) > 0)
        along = (sole[:, :3] - leg.points[2]) @ ahead
        return len(leg.joints) == 3 and -along.min() > 1.3 * abs(along.max())

    def _add_limbs(self, kind: str, found: FoundLimb) -> None:
        partners, flip = [self.partners[x] for x in found.joints], axis_reflection(self.sides.dim)
        is_moved = (found.points[: len(partners)] != self.zero.anchors[[*found.joints]]).any(axis=1)
        images = found.points @ flip + 2 * self.sides.middle * np.eye(3)[self.sides.dim]
        both, count = [([*found.joints], found.points), (partners, images)], len(self.points)
        for side, (joints, points) in zip(SIDES, both[:: self.left.sign], strict=True):
            for joint, point, must_move in zip(joints, points, is_moved, strict=False):
                axis = self.zero.axes[joint]
                along = (point - self.points[joint]) @ axis
                is_pivot = anatomy.is_pivot(self.zero, joint)
                if must_move or (abs(along) > _SAME_PLACE and not is_pivot):
                    self.points[joint] = self.points[joint] + along * axis
            if len(joints) == 2:
                name = f"{side}_{'foot' if kind == 'leg' else 'hand'}"
                joints.append(self._add_fixed(name, joints[1], point=points[2]))
            self.limbs.append(Limb(kind, side, tuple(joints)))
        self.partners += [count + 1, count][: len(self.points) - count]

    def _add_fixed(self, name: str, knee: int, point: np.ndarray) -> int:
        """It hangs from the last of any joints that twist the bone."""
        children = children_of(self.zero.parents)
        while len(children[knee]) == 1 and self.partners[children[knee][0]] >= 0:
            knee = children[knee][0]
        self.names.append(name if name not in self.names else f"{name}_{len(self.names)}")
        self.parents.append(knee)
        self.points.append(point)
        self.joints.append(Joint("fixed"))
        return len(self.points) - 1

    def _pairs(self) -> Iterator[tuple[int, int]]:
        """A joint is on the side of its whole branch, even if a finger crosses the midline."""
        is_left: dict[int, bool] = {}
        for joint in depth_first(self.parents):
            if self.partners[joint] not in (-1, joint):
                if (side := is_left.get(self.parents[joint])) is None:
                    own, other = (
                        self.zero.landmarks(x).mean(0) for x in (joint, self.partners[joint])
                    )
                    side = bool((own - other) @ self.left.vector > 0)
                is_left[joint] = side
                yield from [(joint, self.partners[joint])] * side

    def _parts(self) -> tuple[str, ...]:
        parts = np.full(len(self.parents), "torso", object)
        bases = {}
        for kind in ("leg", "arm"):
            if pair := [limb for limb in self.limbs if limb.kind == kind]:
                bases[kind] = base = common_ancestor(self.parents, *(x.joints[0] for x in pair))
                for limb in pair:
                    path = [limb.joints[0], *ancestors(self.parents, limb.joints[0])]
                    top = path[path.index(base) - 1]
                    parts[depth_first(self.parents, top)] = f"{limb.side}_{kind}"
        hips = [limb.joints[0] for limb in self.limbs if limb.kind == "leg"]
        parts[anatomy.neck_joints(self.zero, self.sides, bases.get("arm", 0), hips)] = "head"
        return tuple(parts)

    def _tips(self, parts: Sequence[str]) -> Iterator[tuple[int, np.ndarray]]:
        """An end site for each joint that has no child, and for a head that has no joint."""
        for joint, children in enumerate(children_of(self.parents)[: self.zero.model.njnt]):
            if not children:
                yield joint, self._tip(joint, parts[joint])
        shoulders = [limb.joints[0] for limb in self.limbs if limb.kind == "arm"]
        if shoulders and len(self.ankles) == 2 and "head" not in parts:
            chest = common_ancestor(self.parents, *shoulders)
            top = self.zero.landmarks(chest)[:, 2].max()
            middle = np.mean([self.points[x] for x in shoulders], axis=0)
            middle[self.sides.dim] = self.sides.middle
            yield chest, np.r_[middle[:2], top]

    def _tip(self, joint: int, part: str) -> np.ndarray:
        """A foot ends at the front of its sole, and anything else where it reaches furthest."""
        own, sole = self.points[joint], shapes.surface(self.zero, [joint])
        if not part.endswith("leg") or not len(sole):
            points = self.zero.landmarks(joint)
            return points[norm(points - own).argmax()]
        ahead = np.cross(self.left.vector, [0, 0, 1])
        depth = (sole[:, 2] - sole[:, 3]).min() - own[2]
        return own + ahead * ((sole[:, :3] - own) @ ahead).max() + [0, 0, depth]

    def _supports(self) -> Iterator[Shape]:
        feet = {x for ankle in self.ankles for x in depth_first(self.parents, ankle)}
        feet |= {self.parents[x] for x in feet if self.joints[x].kind == "fixed"}
        for joint in range(self.zero.model.njnt):
            if len(spheres := shapes.surface(self.zero, [joint])):
                for *centre, radius in shapes.outermost(spheres, is_sole=joint in feet):
                    yield Shape(joint, tuple(centre), radius)

    def _in_joint_frame(self, shape: Shape, size: Any) -> Shape:
        centre, half = np.array([shape.centre - self.points[shape.joint], shape.half]) / size
        return Shape(shape.joint, *map(_rounded, (centre, shape.radius / size, half, shape.turn)))


def _rounded(values: Any) -> Any:
    """Enough digits for a shape, and few for a file."""
    return (np.round(values, 7) + 0.0).tolist()
