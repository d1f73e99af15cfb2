"""What a character's file says of its rig: the bind pose, the soles, and which joints are the body.

Everything is in the file's world, which has Y up. The bind pose is the one that the mesh was
modelled in. It is often not the pose in which the nodes were saved.
"""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from mocax.io.scene_graph import RigidJoints, nearest_rotation
from mocax.skeleton.parts import LIMB_PARTS, Body, is_symmetric, limb_roots, named_parts, norm, unit
from mocax.skeleton.rest import as_matrices, as_quats, local_turns, nearest_square_turn
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.symmetry import pairs_by_name
from mocax.skeleton.tree import depth_first, find_controls, find_leaves

# Shares of the skeleton's height: the joints that may carry a sole, and how far above the lowest
# vertex that sole may begin.
_LOW_JOINTS, _SOLE_BAND = 0.35, 0.04
# Shares of the way from an ankle to its toe.
_HEEL, _BEYOND_THE_TOE = 0.35, 0.55
_FOREARM = re.compile(r"(fore|lower).?arm(?!.*(twist|roll))", re.IGNORECASE)
# The directions in which a foot may meet the floor: flat, or tilted a little or a lot any way.
_DOWNWARD = unit(
    np.array(
        [
            (tilt * np.cos(angle), -1, tilt * np.sin(angle))
            for angle in np.arange(8) * np.pi / 4
            for tilt in (0, 0.4, 2)
        ]
    )
)


class Surface(NamedTuple):
    """(N, 3) vertices in the bind pose, and the (N,) joint that moves each the most."""

    points: np.ndarray
    owners: np.ndarray


class BindPose(NamedTuple):
    """A file's joints in the bind pose, or else as its nodes were saved.

    Attributes:
        turns: (J, 3, 3) world rotations.
        places: (J, 3) world positions.
        is_bound: Whether a skin gave the pose.
        is_skinned: (J,) which joints move a mesh, or None if that is unknown.
        soles: The vertices that can touch the floor, or None if no mesh was read.
        has_unread_mesh: Whether there is a mesh all the same, such as a compressed one.
    """

    turns: np.ndarray
    places: np.ndarray
    is_bound: bool = False
    is_skinned: np.ndarray | None = None
    soles: Surface | None = None
    has_unread_mesh: bool = False

    @classmethod
    def as_saved(cls, joints: RigidJoints) -> Self:
        """From the first frame of `joints`."""
        turns, places = as_matrices(joints.rotations[0]), joints.translations[0].copy()
        for joint in _parents_first(joints.parents):
            if (parent := joints.parents[joint]) >= 0:
                places[joint] = places[parent] + turns[parent] @ places[joint]
                turns[joint] = turns[parent] @ turns[joint]
        return cls(turns, places)

    def moved(self, moves: np.ndarray) -> Self:
        """The pose after each joint's (J, 4, 4) move from `bind_moves`."""
        places = (moves[:, :3, :3] @ self.places[..., None])[..., 0] + moves[:, :3, 3]
        turns = nearest_rotation(moves[:, :3, :3]) @ self.turns
        return self._replace(turns=turns, places=places, is_bound=True)

    def with_surface(self, surface: Surface) -> Self:
        is_skinned = np.bincount(surface.owners, minlength=len(self.places)) > 0
        heights = self.places[is_skinned, 1]
        size = np.ptp(heights)
        is_low = (self.places[:, 1] <= heights.min() + _LOW_JOINTS * size)[surface.owners]
        points, owners = surface.points[is_low], surface.owners[is_low]
        rows = []
        for joint in np.unique(owners[points[:, 1] < points[:, 1].min() + _SOLE_BAND * size]):
            own = np.flatnonzero(owners == joint)
            rows += np.unique(own[(points[own] @ _DOWNWARD.T).argmax(axis=0)]).tolist()
        return self._replace(is_skinned=is_skinned, soles=Surface(points[rows], owners[rows]))

    def on_a_floor_at_zero(self, names: tuple[str, ...], parents: tuple[int, ...]) -> Self:
        """For a mesh that cannot be read. Characters are modelled standing on that floor."""
        real = np.setdiff1d(range(len(names)), [*find_leaves(names, parents)])
        heights, level = self.places[real, 1], self.places * (1, 0, 1)
        owners = real[(np.abs(heights) < 0.12 * heights.max()) & (real > 0)]
        points = level[owners]
        # A shoe goes on behind its ankle, and beyond a toe that has no tip.
        for toe in owners[np.isin(np.take(parents, owners), owners)]:
            ankle, foot = parents[toe], level[toe] - level[parents[toe]]
            if parents[ankle] not in owners:
                ahead = 0 if toe in np.take(parents, real) else _BEYOND_THE_TOE
                points = np.vstack([points, level[ankle] - _HEEL * foot, level[toe] + ahead * foot])
                owners = np.append(owners, [ankle, toe])
        is_standing = heights.min() > -_SOLE_BAND * heights.max()
        return self._replace(soles=Surface(points, owners) if is_standing else None)

    def below_the_world(self) -> Self:
        """The pose with the world added as joint 0."""
        moved = self.of_joints([0, *range(len(self.places))])
        moved.turns[0], moved.places[0] = np.eye(3), 0
        return moved

    def of_joints(self, joints: Sequence[int]) -> Self:
        """The pose of these joints alone, numbered in this order."""
        rows, soles = list(joints), self.soles
        if soles is not None:
            kept, places = np.nonzero(np.equal.outer(soles.owners, rows))
            soles = Surface(soles.points[kept], places)
        is_skinned = None if self.is_skinned is None else self.is_skinned[rows]
        turns, places = self.turns[rows], self.places[rows]
        return self._replace(turns=turns, places=places, is_skinned=is_skinned, soles=soles)

    def bones(self, parents: Sequence[int]) -> np.ndarray:
        """(J, 3) each joint's position in its parent's frame. The root's means nothing."""
        above = list(parents)
        return ((self.places - self.places[above])[:, None] @ self.turns[above])[:, 0]


def bind_moves(
    parents: Sequence[int], places: np.ndarray, joints: Sequence[int], moves: np.ndarray
) -> np.ndarray | None:
    """(J, 4, 4) what takes each joint from its saved place to the bind pose, or None if in doubt.

    Args:
        parents: Those of all J joints. There may be several roots.
        places: (J, 3) where they were saved.
        joints: The joints of a skin.
        moves: For each of those, its bind matrix times the inverse of its saved one. A skin has
            axes and a unit of its own, which are taken out here.
    """
    order = _parents_first(parents)
    row_of = {joint: row for row, joint in enumerate(joints)}
    if not row_of or not np.isfinite(moves).all() or not np.linalg.det(moves).all():
        return None
    top = next(joint for joint in order if joint in row_of)
    moves = _into_the_world(moves, moves[row_of[top]], places[top])
    found = np.tile(np.eye(4), (len(parents) + 1, 1, 1))
    for joint in order:
        found[joint] = moves[row_of[joint]] if joint in row_of else found[parents[joint]]
    bound = (found[:-1, :3, :3] @ places[..., None])[..., 0] + found[:-1, :3, 3]
    before, after = (norm(x - x[np.maximum(parents, 0)])[list(row_of)] for x in (places, bound))
    # Some exporters write matrices that mean nothing, which shows in the lengths of the bones.
    return found[:-1] if (np.abs(after - before) <= 0.1 * before + 1e-9).mean() > 0.5 else None


def _parents_first(parents: Sequence[int]) -> list[int]:
    """`depth_first` for joints that may have several roots."""
    return [x - 1 for x in depth_first([-1, *(parent + 1 for parent in parents)])[1:]]


def _into_the_world(moves: np.ndarray, of_top: np.ndarray, top: np.ndarray) -> np.ndarray:
    """Undo the quarter turns and the scale that the topmost joint's move shows."""
    size = np.cbrt(np.linalg.det(of_top[:3, :3]))
    undo = np.eye(4)
    undo[:3, :3] = nearest_square_turn(of_top[:3, :3] / size).T / size
    if not np.allclose(undo, np.eye(4), atol=1e-3):
        undo[:3, 3] = top - (undo @ of_top @ [*top, 1])[:3]
    return undo @ moves


def with_character(rig: Skeleton, pose: BindPose) -> Skeleton:
    """`rig` with the rest pose, soles and body parts that the `pose` of its joints shows."""
    if pose.has_unread_mesh:
        pose = pose.on_a_floor_at_zero(rig.joint_names, rig.parents)
    # With no joint rotated, the bones say it all.
    is_turned = np.abs(pose.turns - np.eye(3)).max() > 2e-4
    if not is_turned and pose.soles is None:
        return rig
    pairs = pairs_by_name(rig.joint_names, rig.parents)
    loose = find_controls(rig.joint_names, rig.parents) | find_leaves(rig.joint_names, rig.parents)
    if not pose.is_bound and not is_symmetric(pose.places, [x for x in pairs if x[0] not in loose]):
        return rig
    return rig.replace(
        rest_pose=as_quats(local_turns(pose.turns, rig.parents)) if is_turned else None,
        soles=None if pose.soles is None else _soles(rig, pose, pose.soles),
        body_parts=None if pose.is_skinned is None else _skinned_parts(rig, pose.is_skinned, pairs),
    )


def with_wrists(rig: Skeleton, pose: BindPose) -> Skeleton:
    """`rig` with an end site for a wrist, where a character's arm stops at its elbow."""
    elbows = [x for x, name in enumerate(rig.joint_names) if _FOREARM.search(name)]
    ends_at_elbows = len(elbows) == 2 and {0, *rig.parents}.isdisjoint(elbows)
    if not ends_at_elbows or pose.is_skinned is None or rig.end_sites:
        return rig
    upper_arms = pose.places[elbows] - pose.places[np.take(rig.parents, elbows)]
    return rig.replace(
        end_sites=list(enumerate(elbows, rig.num_joints)),
        end_site_offsets=(upper_arms[:, None] @ pose.turns[elbows])[:, 0],
    )


def _soles(rig: Skeleton, pose: BindPose, soles: Surface) -> list[tuple[int, np.ndarray]]:
    lengths = norm(pose.bones(rig.parents))
    return [
        (joint, (point - pose.places[joint]) @ pose.turns[joint] / lengths[joint])
        for point, joint in zip(soles.points, soles.owners.tolist(), strict=True)
        if joint and lengths[joint] > 1e-3 * lengths[1:].max()
    ]


def _skinned_parts(
    rig: Skeleton, is_skinned: np.ndarray, pairs: tuple[tuple[int, int], ...]
) -> list[str] | None:
    """The parts that the names give, less each limb that moves no mesh beside one that does."""
    body = Body(rig.joint_names, rig.parents)
    named = named_parts(rig.joint_names, rig.parents, pairs)
    parts = list(named)
    for limb in LIMB_PARTS:
        branches = [depth_first(rig.parents, top) for top in limb_roots(body, named, limb)]
        idle = [joints for joints in branches if not is_skinned[joints].any()]
        for joint in itertools.chain(*idle) if len(idle) < len(branches) else ():
            parts[joint] = "other"
    return None if parts == [*named] else parts
