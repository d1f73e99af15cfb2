"""What `fit_rotations` works out from a rig alone: a T-pose, and an order in which to solve it.

A plan reads only static fields, since the bones may be traced. The *body frame* has X to the left,
Y up and Z forward.
"""

import dataclasses
import enum
import functools
from typing import NamedTuple

import numpy as np

from mocax.base.arrays import namespace
from mocax.base.backend import columns, in_one_kernel, materialize
from mocax.kinematics.positions import between
from mocax.rotations import encoding, planes, quaternion
from mocax.rotations.planes import Planes
from mocax.rotations.quaternion import shortest_arc, without
from mocax.skeleton.axes import FORWARD, LEFT, UP
from mocax.skeleton.lookups import limb_chains
from mocax.skeleton.parts import LIMB_PARTS, Body, unit
from mocax.skeleton.skeleton import Skeleton, feet_of, limbs_of, parts_of
from mocax.skeleton.symmetry import sides_of
from mocax.skeleton.tree import ancestors, children_of, depth_first, subtree_sizes


class Branch(NamedTuple):
    """All the joints of a leg or an arm, from its collar to a tip.

    Attributes:
        chain: Its joints from the trunk outwards.
        hinge: The hip, knee and ankle, or the shoulder, elbow and wrist; empty if it has none.
        is_leg: Whether it is a leg.
    """

    chain: list[int]
    hinge: list[int]
    is_leg: bool


class TwistCost(enum.IntEnum):
    """Only forks and hinges show a twist, and that of the trunk is not smoothed."""

    NONE = 0
    EACH_FRAME = 1
    SMOOTHED = 2


class HingeBones(NamedTuple):
    """The bones that show the twist of some hips and shoulders. Each array has an entry a joint.

    A bone is named by the vertex that it leads to. The root, which has none, stands for no bone.

    Attributes:
        bends_forward: 1 for a shoulder, -1 for a hip, and 0 for other joints.
        upper: The first bone of the upper arm or the thigh.
        lower_start: The first bone of the forearm or the shin.
        lower_end: Its last bone.
        foot: The bone from the ankle to the toe.
    """

    bends_forward: np.ndarray
    upper: np.ndarray
    lower_start: np.ndarray
    lower_end: np.ndarray
    foot: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class FitPlan:
    """A rig's vertices, which are its joints and then any end sites whose positions are known.

    Attributes:
        num_joints: How many of them are joints.
        parents: Each vertex's parent.
        parts: Each vertex's body part.
        sides: 1 for each vertex on the left, -1 on the right, and 0 between.
        limbs: The left and the right leg, then the arms, as far as the rig has them.
        controls: The IK controls.
        is_quadruped: Whether the arms end in feet too.
    """

    num_joints: int
    parents: tuple[int, ...]
    parts: tuple[str, ...]
    sides: tuple[int, ...]
    limbs: tuple[Branch, ...]
    controls: frozenset[int]
    is_quadruped: bool

    @functools.cached_property
    def children(self) -> list[list[int]]:
        return children_of(self.parents)

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """How many vertices each bone carries. The root has no bone, and IK controls float."""
        sizes = np.array([0.0, *subtree_sizes(self.parents)[1:]])
        sizes[list(self.controls)] *= 1e-6
        return sizes

    @functools.cached_property
    def main_child(self) -> np.ndarray:
        """The child through which each vertex goes on, in its limb or the midline. Else 0."""
        in_limb = {joint for limb in self.limbs for joint in limb.chain[1:]}

        def rank(child: int) -> tuple[bool, bool, float]:
            return child in in_limb, self.parts[child] in ("torso", "head"), self.weights[child]

        return np.array([max(children, key=rank, default=0) for children in self.children])

    @functools.cached_property
    def hinges(self) -> dict[int, Branch]:
        """The limbs that have a hinge, by their hip or shoulder."""
        return {limb.hinge[0]: limb for limb in self.limbs if limb.hinge}

    @functools.cached_property
    def is_fork(self) -> np.ndarray:
        """Whether each vertex has several children."""
        return np.array([len(children) > 1 for children in self.children])

    @functools.cached_property
    def forks(self) -> list[int]:
        return np.flatnonzero(self.is_fork).tolist()

    @functools.cached_property
    def below_forks(self) -> np.ndarray:
        """(2C, K) each fork's children, and then their main children. Spare places hold 0."""
        children = _padded([self.children[joint] for joint in self.forks])
        return np.concatenate([children, np.where(children > 0, self.main_child[children], 0)])

    @functools.cached_property
    def bones_showing_rotation(self) -> np.ndarray:
        """(N, V) the bones that show each joint's rotation. Spare places hold 0."""
        rows = [[x for x in children if x not in self.controls] for children in self.children]
        for joint, limb in self.hinges.items():
            rows[joint].append(limb.hinge[2])
        return _padded(rows)

    @functools.cached_property
    def is_trunk(self) -> np.ndarray:
        """Whether each vertex lies outside the limbs and the head."""
        return ~np.isin(self.parts, (*LIMB_PARTS, "head")) | np.less(self.parents, 0)

    @functools.cached_property
    def stages(self) -> list[list[int]]:
        """The joints that have children, in groups that are fitted together after their parents.

        Those of a group have the same `twist_cost`. Costly ones wait for one another.
        """
        groups, ready = [], [0]
        while ready:
            least = min(map(self.twist_cost, ready))
            groups.append([joint for joint in ready if self.twist_cost(joint) == least])
            below = [x for joint in groups[-1] for x in self.children[joint] if self.children[x]]
            ready = [joint for joint in ready if joint not in groups[-1]] + below
        return groups

    def twist_cost(self, joint: int) -> TwistCost:
        if not self.is_fork[joint] and joint not in self.hinges:
            return TwistCost.NONE
        return TwistCost.EACH_FRAME if self.is_trunk[joint] else TwistCost.SMOOTHED

    def base(self, joint: int) -> int:
        """The joint from which `joint` swings: its parent, but the trunk for a hip or a shoulder.

        A link between those may lie any way, so its frame says nothing of how the limb faces.
        """
        return self.parents[self.hinges[joint].chain[0] if joint in self.hinges else joint]

    def hinge_bones(self, joints: list[int]) -> HingeBones:
        def row(limb: Branch) -> tuple[int, ...]:
            upper, lower, foot = self.main_child[limb.hinge]
            return -1 if limb.is_leg else 1, upper, lower, limb.hinge[2], foot * limb.is_leg

        rows = [row(self.hinges[x]) if x in self.hinges else (0,) * 5 for x in joints]
        return HingeBones(*np.array(rows, np.int32).T)

    @functools.cached_property
    def spine(self) -> list[int]:
        """The chest, then the joints below it that have no other child, from the top down."""
        arms = [limb for limb in self.limbs if not limb.is_leg]
        spine = [self.parents[arms[0].chain[0]]] if arms else []
        for joint in ancestors(self.parents, spine[0]) if spine else ():
            if joint == 0 or len(self.children[joint]) > 1:
                break
            spine.append(joint)
        return spine

    @functools.cached_property
    def t_pose(self) -> np.ndarray:
        """(V, 3) the direction of each bone in a T-pose, in the body frame."""
        pose = np.array([self._usual_direction(vertex) for vertex in range(len(self.parents))])
        for children in self.children:
            # Bones that leave a joint together, such as fingers, are fanned out.
            for direction in {tuple(pose[child]) for child in children}:
                fan = [child for child in children if tuple(pose[child]) == direction]
                across = -self.sides[fan[0]] * LEFT if "leg" in self.parts[fan[0]] else FORWARD
                pose[fan] += 0.5 * (np.arange(len(fan)) - (len(fan) - 1) / 2)[:, None] * across
        return unit(pose)

    def _usual_direction(self, vertex: int) -> np.ndarray:
        part, outward = self.parts[vertex], self.sides[vertex] * LEFT
        if part not in LIMB_PARTS:
            return outward + FORWARD if outward.any() else UP
        above = list(ancestors(self.parents, vertex))
        hinge = next((limb.hinge for top, limb in self.hinges.items() if top in above), None)
        if hinge is None:
            is_first = self.parts[above[0]] != part or any(vertex == x for x in self.hinges)
            return outward if is_first or "arm" in part else -UP
        if "arm" in part and not self.is_quadruped:
            return outward
        if hinge[2] not in above:
            return -UP
        return FORWARD - 0.4 * UP if hinge[2] == above[0] else FORWARD


def _padded(columns: list[list[int]]) -> np.ndarray:
    height = max(1, *map(len, columns))
    return np.array([[*x, *[0] * height][:height] for x in columns]).T


def plan_for(rig: Skeleton, num_vertices: int) -> FitPlan:
    """The plan for the first `num_vertices` bones of `rig`."""
    # Without its bones a skeleton is a key that holds nothing traced.
    tips = np.zeros((len(rig.end_sites), 3))
    bare = rig._unchecked_replace(offsets=None, end_site_offsets=tips, rest_pose=None, soles=None)
    return _plan(bare, num_vertices)


@functools.lru_cache(maxsize=64)
def _plan(rig: Skeleton, num_vertices: int) -> FitPlan:
    parents, parts, paired = rig.bone_parents[:num_vertices], parts_of(rig), sides_of(rig.lr_pairs)
    joints = [*range(rig.num_joints), *parents[rig.num_joints :]]
    sides = [paired.get(joint) or parts[joint].split("_")[0] for joint in joints]
    body = Body(rig.joint_names, rig.parents)
    return FitPlan(
        rig.num_joints,
        parents,
        tuple(parts[joint] for joint in joints),
        tuple({"left": 1, "right": -1}.get(side, 0) for side in sides),
        _limb_branches(rig),
        frozenset(body.controls),
        len(feet_of(rig)) > 2,
    )


def _limb_branches(rig: Skeleton) -> tuple[Branch, ...]:
    """The left and the right leg, then the arms, as far as the rig has them."""
    branches: list[Branch] = []
    for chain in (chain for sides in limb_chains(rig) for chain in sides):
        limb = next((x for x in limbs_of(rig) if {*x.joints} <= {*chain}), None)
        is_leg = (limb.kind if limb else parts_of(rig)[chain[0]]).endswith("leg")
        hinge = list(limb.joints) if limb else []
        if any(rig.parents[x.chain[0]] == chain[0] for x in branches):
            # A shoulder from which a hip hangs must turn with the trunk, and not with the arm.
            hinge = []
        branches.append(Branch(chain, hinge, is_leg))
    return tuple(branches)


# --- Standing a rig with any rest pose in a T-pose

# A bone is in its place, and is left there, if its cosine with the T-pose's is above this.
_IN_PLACE = 0.5


def t_pose_rotations(plan: FitPlan, rest: Planes) -> Planes:
    """(V, 1) each joint's rotation, in the body frame, when the rig stands in a T-pose.

    Some rigs rest with their legs folded up along the spine, or with every bone along one axis.
    A shortest arc from there to a standing pose would be a half turn, whose twist flickers.
    """
    count = len(plan.parents)
    pairs = list(zip(plan.limbs[::2], plan.limbs[1::2], strict=True))
    if not pairs:
        return columns(np.tile([1, 0, 0, 0], (count, 1)), rest[0])
    girdles = [plan.parents[left.chain[0]] for left, _ in pairs]
    nearest = [_nearest(plan, vertex, girdles) for vertex in range(count)]
    girdle_frames = planes.take(in_one_kernel(_girdle_frames(plan, pairs, rest)), nearest, axis=0)
    bones = in_one_kernel(planes.direction(planes.take(rest, plan.main_child, axis=0)))
    least, tops, sources = _turned_joints(plan, girdles)

    wanted = plan.t_pose[plan.main_child]
    first = _turned_into_place(in_one_kernel(girdle_frames), bones, wanted, least)
    # The second pass starts each limb from its hip or shoulder.
    own = _turned_into_place(in_one_kernel(planes.take(first, tops, axis=0)), bones, wanted, least)
    return in_one_kernel(planes.take(own, sources, axis=0))


def _turned_into_place(
    start: Planes, bones: Planes, wanted: np.ndarray, least: np.ndarray
) -> Planes:
    """The rotations `start`, swung to `wanted` where a bone's cosine with it is below `least`."""
    bones, targets = in_one_kernel(quaternion.rotate(start, bones)), columns(wanted, start[0])
    cosine = materialize(planes.dot(bones, targets))
    # A bone that points the other way first turns over about a fixed axis.
    axes = unit(np.cross(wanted, np.where(np.abs(wanted[:, 2:]) < 0.7, FORWARD, UP)))
    flip = columns(np.pad(axes, [(0, 0), (1, 0)]), cosine)
    flip = in_one_kernel(planes.where(cosine < -0.7, flip, quaternion.identity(cosine)))
    swing = shortest_arc(in_one_kernel(quaternion.rotate(flip, bones)), targets)
    turned = quaternion.multiply(in_one_kernel(quaternion.multiply(swing, flip)), start)
    return in_one_kernel(planes.where(cosine < planes.per_row(least, cosine), turned, start))


def _nearest(plan: FitPlan, vertex: int, girdles: list[int]) -> int:
    """Which of the pelvis and the chest `vertex` hangs from."""
    above = [vertex, *ancestors(plan.parents, vertex)]
    return next((girdles.index(joint) for joint in above if joint in girdles), 0)


def _turned_joints(plan: FitPlan, girdles: list[int]) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """How each vertex gets its rotation in the T-pose.

    Returns:
        The cosine below which it is turned; its hip or shoulder, or else itself; and the joint
        that it moves with, as a finger does with the forearm.
    """
    least, sources = np.full(len(plan.parents), _IN_PLACE), list(range(len(plan.parents)))
    tops = np.array(sources)
    least[[*girdles, *ancestors(plan.parents, girdles[0])]] = -2
    own = {x for x in sources if plan.parts[x] in ("torso", "head") and not plan.sides[x]}
    for chain, hinge, is_leg in plan.limbs:
        own |= set(chain[: chain.index(hinge[2]) + is_leg] if hinge else chain)
        if hinge:
            least[hinge[0]] = 2
            tops[chain[chain.index(hinge[0]) :]] = hinge[0]
    for vertex in depth_first(plan.parents)[1:]:
        is_fork = len(plan.children[vertex]) > 1 and plan.parts[vertex] == "head"
        if vertex not in girdles and (vertex not in own or is_fork or not plan.children[vertex]):
            sources[vertex] = sources[plan.parents[vertex]]
    return least, tops, sources


def _girdle_frames(plan: FitPlan, pairs: list[tuple[Branch, Branch]], rest: Planes) -> Planes:
    """The rotations of the pelvis and the chest: those that take a rig's axes to the body's."""
    starts = [list(zip(left.chain, right.chain, strict=True))[:2] for left, right in pairs]
    # The root's bone is zero, and fills the spare places.
    lefts, rights = (_padded([[*(x[side] for x in own), 0] for own in starts]) for side in (0, 1))
    first, second = (between(rest, rights[depth], lefts[depth]) for depth in (0, 1))
    midlines = _padded([_midline(plan, plan.parents[left.chain[0]]) for left, _ in pairs])
    rise = tuple(map(planes.total, planes.take(rest, midlines, axis=0)))
    # Where two limbs start at one point, they part at their next joints.
    leftward = _nearest_axis(
        planes.where(planes.norm(first) > 0.02 * planes.norm(second), first, second), LEFT
    )
    upward = _nearest_axis(without(rise, leftward), UP)
    return quaternion.conjugate(encoding.sixd_to_quat((*leftward, *upward)))


def _midline(plan: FitPlan, girdle: int) -> list[int]:
    """The bones that lead up from the pelvis or the chest, or else the one that leads to it."""
    bones = [girdle]
    while (child := plan.main_child[bones[-1]]) and not plan.sides[child] and len(bones) < 4:
        bones.append(child)
    return bones[1:] or bones


def _nearest_axis(vector: Planes, default: np.ndarray) -> Planes:
    xp = namespace(vector)
    x, y, z = map(xp.abs, vector)
    is_x, is_y = (x >= y) & (x >= z), (y > x) & (y >= z)
    signs = (
        xp.where(is_nearest, xp.sign(own), 0)
        for is_nearest, own in zip((is_x, is_y, ~(is_x | is_y)), vector, strict=True)
    )
    return in_one_kernel(planes.where(x + y + z == 0, tuple(default.astype(x.dtype)), tuple(signs)))
