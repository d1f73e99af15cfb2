"""A rig and its poses, in the plain float64 arrays that calibration works on."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from mocax.kinematics.forward import accumulate, pose
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import check_rotations
from mocax.motion.tracks import CONFIDENCE
from mocax.motion.working import enter
from mocax.rigging.anatomy import find_pairs
from mocax.rigging.humanoid import Humanoid, NotHumanoidError, find_humanoid
from mocax.rigging.infer import inferred_skeleton
from mocax.rigging.posture import host_offsets, rest_positions
from mocax.rotations import planes, quaternion
from mocax.rotations.encoding import quat_to_rotmat
from mocax.rotations.planes import Planes
from mocax.skeleton.axes import Axis, left_and_forward, parse_axis
from mocax.skeleton.parts import Body, unit
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import ancestors, depth_first

# --- A rig as some clips show it, in the plain float64 arrays that calibration works on.
#
# Everything is in standard axes: X points to the left of a body at heading 0, Y up and Z forward.

LEFT, UP, FORWARD = np.eye(3)

# How many frames are looked at in each clip, and in all of them together.
_CLIP_FRAMES, _ALL_FRAMES = 128, 1024
# A knee or an elbow tells nothing of its hinge below the first angle, and all above the second.
_TELLING_BENDS = np.radians([12, 28])
# Up to this angle, a bend that goes the wrong way is that of a locked joint.
_OVERSTRETCH = np.radians(35)


@dataclasses.dataclass(frozen=True)
class Study:
    """One rig in some poses.

    Attributes:
        rig: The skeleton, with one actor's bones.
        local: (F, J, 3, 3) each joint's rotation in its parent's frame.
        world: (F, J, 3, 3) its rotation in standard axes.
        body: The positions of the joints and end sites, in standard axes.
        takes: The frames that came from each clip. A bare skeleton has none, and one frame that
            holds its zero pose.
    """

    rig: Skeleton
    local: np.ndarray
    world: np.ndarray
    body: Body
    takes: tuple[slice, ...]

    @cached_property
    def offsets(self) -> np.ndarray:
        return host_offsets(self.rig)

    @cached_property
    def mean_pose(self) -> np.ndarray:
        """(J, 3, 3) each joint's mean local rotation."""
        return nearest_rotation(self.local.mean(axis=0))

    @cached_property
    def humanoid(self) -> Humanoid | NotHumanoidError:
        """Its parts, or else why it has none."""
        try:
            return find_humanoid(self.rig, self.body)
        except NotHumanoidError as error:
            return error

    def in_frame_of(self, joint: int, vectors: np.ndarray) -> np.ndarray:
        """Express a world vector for each frame in the coordinates of `joint`."""
        return np.einsum(
            "fij,fi->fj", self.world[:, joint], np.broadcast_to(vectors, (len(self.world), 3))
        )

    def hinge(
        self, limb: Sequence[int], joint: int, expected: np.ndarray | None = None
    ) -> np.ndarray:
        """The axis that the three vertices `limb` bend about, in the coordinates of `joint`.

        Its length is the weight of the evidence: about 1 for each frame with a right angle.
        Slight bends against the `expected` axis do not count.
        """
        upper, lower = (unit(self.body.between(*bone)) for bone in itertools.pairwise(limb))
        bend = np.arccos(np.clip((upper * lower).sum(axis=-1), -1, 1))
        weights = np.interp(bend, _TELLING_BENDS, [0, 1])
        normals = self.in_frame_of(joint, np.cross(upper, lower))
        if expected is not None:
            weights *= (bend > _OVERSTRETCH) | (unit(normals) @ expected > -0.3)
        return weights @ normals


def study_skeleton(rig: Skeleton) -> Study:
    """Study a rig that has bones and no motion."""
    still = np.broadcast_to(np.eye(3), (1, rig.num_joints, 3, 3))
    body = Body(rig.joint_names, rig.bone_parents, rest_positions(rig)[None])
    if not rig.lr_pairs:
        rig = rig.replace(lr_pairs=find_pairs(body), reflections=None)
    return Study(rig, still, still, body, ())


def study_clips(clips: Sequence[MotionArrays], caller: str) -> Study:
    """Study NumPy clips of one rig, with rotations and bones. The first gives the skeleton."""
    rig = resolve.rig(clips[0].skeleton, caller)
    if not rig.lr_pairs:
        rig = inferred_skeleton(clips[0], rig)
    count = int(np.clip(_ALL_FRAMES // len(clips), 8, _CLIP_FRAMES))
    local, world, points = zip(*(_poses(clip, count, caller) for clip in clips), strict=True)
    bounds = np.cumsum([0, *map(len, local)]).tolist()
    takes = tuple(itertools.starmap(slice, itertools.pairwise(bounds)))
    body = Body(rig.joint_names, rig.bone_parents, np.concatenate(points))
    return Study(rig, np.concatenate(local), np.concatenate(world), body, takes)


def standard_axes(up: Axis) -> np.ndarray:
    """The matrix that takes a world in which `up` points up to standard axes."""
    left, forward = left_and_forward(up)
    return np.array([left.vector, up.vector, forward.vector])


def nearest_rotation(matrices: np.ndarray) -> np.ndarray:
    """The rotation that is closest to each (3, 3) matrix."""
    left, _, right = np.linalg.svd(matrices)
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right


def turn_onto(starts: Sequence[np.ndarray], ends: Sequence[np.ndarray]) -> np.ndarray:
    """The rotation that best points each of `starts` along its end. The least, if several do."""
    return nearest_rotation(unit(np.array(ends)).T @ unit(np.array(starts)) + 1e-9 * np.eye(3))


def angle_of_turn(matrices: np.ndarray) -> np.ndarray:
    """The angle of each rotation, in degrees."""
    return np.degrees(np.arccos(np.clip((np.trace(matrices, 0, -2, -1) - 1) / 2, -1, 1)))


def _poses(clip: MotionArrays, count: int, caller: str) -> tuple[np.ndarray, ...]:
    """The local rotations, world rotations and positions in up to `count` frames."""
    rig = resolve.rig(clip.skeleton, caller)
    # A clip with no up axis is refused when it is retargeted, after any graver fault of its rig.
    up = parse_axis(rig.world_up or "+y")
    encoding = resolve.encoding(clip)
    check_rotations(clip, encoding)
    frames = _best_frames(clip)
    frames = frames[np.linspace(0, len(frames) - 1, min(count, len(frames))).astype(int)]
    sample = clip._unchecked_replace(
        tracks={k: x for k, x in clip.tracks.items() if k == CONFIDENCE}
    )
    work = enter(
        sample.map_frames(lambda x: x[frames].astype(np.float64), length=len(frames)), encoding
    )
    assert work.joint_rot is not None
    nodes = planes.add(pose(work, rig, ["node_pos"])["node_pos"], work.root_pos)
    world, axes = accumulate(rig.parents, work.joint_rot, quaternion.multiply), standard_axes(up)
    points = np.asarray(planes.join(nodes))[:, rig.bone_nodes] @ axes.T
    return _matrices(work.joint_rot), axes @ _matrices(world), points


def _best_frames(clip: MotionArrays) -> np.ndarray:
    """The real frames in which the fewest joints are missing."""
    length = int(clip.length)
    missing = np.where(
        np.isfinite(np.asarray(clip.root_pos[:length], float)).all(axis=1), 0, np.inf
    )
    if np.isinf(missing).all():
        raise ValueError("root_pos is not a number in any frame of this clip")
    if CONFIDENCE in clip.tracks:
        missing = missing + (clip.track(CONFIDENCE)[:length] == 0).sum(axis=1)
    return np.flatnonzero(missing == missing.min())


def _matrices(rotations: Planes) -> np.ndarray:
    entries = np.asarray(planes.join(quat_to_rotmat(rotations)))
    return entries.reshape(*entries.shape[:2], 3, 3)


# --- One pose of a rig, which calibration bends a few joints at a time.


class Pose:
    """Each joint's rotation in standard axes, as the (J, 3, 3) array `turns`."""

    def __init__(self, study: Study, local: np.ndarray) -> None:
        """Start from the (J, 3, 3) `local` rotations, with the root not turned."""
        self.study, self.parents = study, study.rig.parents
        self.turns = np.tile(np.eye(3), (len(local), 1, 1))
        for joint in depth_first(self.parents)[1:]:
            self.turns[joint] = self.turns[self.parents[joint]] @ local[joint]
        self._paths = path_matrix(study.rig.bone_parents)

    @property
    def points(self) -> np.ndarray:
        """(V, 3) the positions of the joints and end sites, with the root at zero."""
        above = self.turns[np.maximum(self.study.rig.bone_parents, 0)]
        return self._paths @ np.einsum("vij,vj->vi", above, self.study.offsets)

    def between(self, start: int, end: int) -> np.ndarray:
        points = self.points
        return points[end] - points[start]

    def below(self, joint: int) -> list[int]:
        """List `joint` and all the joints that hang from it."""
        return depth_first(self.parents, joint)

    def turn(self, joints: Iterable[int], rotation: np.ndarray) -> None:
        """Turn `joints` in the world. Joints below them keep their own world rotations."""
        rows = list(joints)
        self.turns[rows] = rotation @ self.turns[rows]

    def swing(self, joints: Iterable[int], start: np.ndarray, end: np.ndarray) -> None:
        """Give `joints` the least turn that points the vector `start` along `end`."""
        self.turn(joints, turn_onto([start], [end]))

    def twist(
        self, joints: Iterable[int], axis: np.ndarray, start: np.ndarray, end: np.ndarray
    ) -> None:
        """Turn `joints` about `axis`, until `start` is on the same side of it as `end`."""
        self.turn(joints, frame_turn((axis, start), (axis, end)))


def frame_turn(starts: Sequence[np.ndarray], ends: Sequence[np.ndarray]) -> np.ndarray:
    """The rotation that matches the first of two directions exactly, and the second as it can."""

    def square(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        return [first, second - unit(first) * (unit(first) @ second)]

    return turn_onto(square(*starts), square(*ends))


def path_matrix(parents: Sequence[int]) -> np.ndarray:
    """(V, V): row v is 1 at the bones that lead from the root to the vertex v."""
    paths = np.eye(len(parents))
    for vertex in range(len(parents)):
        paths[vertex, [*ancestors(parents, vertex)]] = 1
    paths[:, 0] = 0
    return paths
