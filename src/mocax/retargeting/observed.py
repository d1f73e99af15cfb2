"""A rig as its skeleton and some of its clips show it, and the pose in which it stands.

That pose belongs to the rig and not to a take, so it is the file's rest pose or the zero pose
wherever one of those stands. Everything here is in float64 NumPy arrays and in standard axes: X
points to the left of a body at heading 0, Y up and Z forward.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mocax.kinematics.positions import accumulate, pose
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import check_rotations
from mocax.motion.tracks import CONFIDENCE
from mocax.motion.working import enter
from mocax.rigging.humanoid import ARM, LEG, Humanoid, NotHumanoidError, find_humanoid
from mocax.rigging.infer import inferred_skeleton
from mocax.rigging.mirror import find_pairs
from mocax.rigging.posture import host_offsets, in_pose
from mocax.rotations import planes, quaternion
from mocax.rotations.encoding import quat_to_rotmat
from mocax.rotations.planes import Planes
from mocax.skeleton.axes import LEFT, UP, parse_axis, standard_axes
from mocax.skeleton.parts import Body, is_symmetric, norm, unit
from mocax.skeleton.rest import as_matrices, world_turns
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.symmetry import SIDES

# How many frames are looked at in each clip, and in all of them together.
_CLIP_FRAMES, _ALL_FRAMES = 128, 1024
# A knee or an elbow tells nothing of its hinge below the first angle, and all above the second.
_TELLING_BENDS = np.radians([12, 28])
# Up to this angle, a bend that goes the wrong way is that of a locked joint.
_OVERSTRETCH = np.radians(35)
# In degrees: no hip and ankle, and no shoulder and wrist, both stay this far from their rest.
_OUT_OF_REACH = {LEG: 80, ARM: 120}


class Stance(NamedTuple):
    """A pose in which a humanoid stands.

    Attributes:
        local: (J, 3, 3) each joint's rotation in its parent's frame.
        is_modelled: Whether a character was modelled in it, so that its head and soles are level.
    """

    local: np.ndarray
    is_modelled: bool


@dataclasses.dataclass(frozen=True)
class ObservedRig:
    """One rig in some poses.

    Attributes:
        rig: The skeleton, with one actor's bones.
        local: (F, J, 3, 3) each joint's rotation in its parent's frame.
        world: (F, J, 3, 3) its rotation in standard axes.
        body: The positions of the joints and end sites, in standard axes.
        takes: The frames that came from each clip. A bare skeleton has none, and one frame that
            holds its rest pose, or else its zero pose.
        is_fitted: Whether the rotations were fitted to positions.
    """

    rig: Skeleton
    local: np.ndarray
    world: np.ndarray
    body: Body
    takes: tuple[slice, ...]
    is_fitted: bool = False

    @cached_property
    def offsets(self) -> np.ndarray:
        return host_offsets(self.rig)

    @cached_property
    def mean_pose(self) -> np.ndarray:
        """(J, 3, 3) each joint's mean local rotation."""
        return nearest_rotation(self.local.mean(axis=0))

    @property
    def humanoid(self) -> Humanoid | NotHumanoidError:
        """Its parts, or else why it has none."""
        return self._standing[0]

    @property
    def stance(self) -> Stance | None:
        """None if only the motion shows how it stands."""
        return self._standing[1]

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

    def nearest_angles(self, local: np.ndarray, joints: Sequence[int]) -> np.ndarray:
        """In degrees, how near each of `joints` ever comes to its rotation in the pose `local`."""
        rows = list(joints)
        return degrees_apart(self.local[:, rows], local[rows]).min(axis=0)

    @cached_property
    def _standing(self) -> tuple[Humanoid | NotHumanoidError, Stance | None]:
        for stance in self._possible_stances():
            body = in_pose(self.rig, stance.local)
            found = _humanoid_in(self.rig, body)
            if isinstance(found, Humanoid) and _stands(body, found) and self._fits(stance, found):
                return found, stance
        return _humanoid_in(self.rig, self.body), None

    def _possible_stances(self) -> Iterator[Stance]:
        rig, is_skinned = self.rig, self.rig.soles is not None
        if rig.rest_pose is not None:
            yield Stance(as_matrices(np.array(rig.rest_pose)), is_modelled=True)
        yield Stance(np.tile(np.eye(3), (rig.num_joints, 1, 1)), is_skinned)
        # Some data sets come with a file that holds just a T-pose.
        assert self.body.positions is not None
        is_still = degrees_apart(self.local, self.local[0]).max() < 1
        pairs = [pair for pair in rig.lr_pairs if pair[0] not in self.body.controls]
        if is_still and is_symmetric(self.body.positions[0], pairs):
            yield Stance(np.concatenate([self.world[0, :1], self.local[0, 1:]]), is_modelled=True)

    def _fits(self, stance: Stance, found: Humanoid) -> bool:
        """Not if the clips keep both ends of a limb far from it, as rolled joint frames do."""
        ends = (
            (found.limb(side, x)[::2], most) for side in SIDES for x, most in _OUT_OF_REACH.items()
        )
        return all(
            joints[1] >= self.rig.num_joints
            or self.nearest_angles(stance.local, joints).min() < most
            for joints, most in ends
        )


def observe_skeleton(rig: Skeleton) -> ObservedRig:
    """Observe a rig that has bones and no motion."""
    local = as_matrices(np.array(rig.rest_pose or [(1.0, 0, 0, 0)] * rig.num_joints))
    body = in_pose(rig, local)
    if not rig.lr_pairs:
        rig = rig.replace(lr_pairs=find_pairs(body), reflections=None)
    return ObservedRig(rig, local[None], world_turns(local, rig.parents)[None], body, ())


def observe_clips(clips: Sequence[MotionArrays], caller: str) -> ObservedRig:
    """Observe NumPy clips of one rig, with rotations and bones. The first gives the skeleton."""
    rig = resolve.rig(clips[0].skeleton, caller)
    if not rig.lr_pairs:
        rig = inferred_skeleton(clips[0], rig)
    count = int(np.clip(_ALL_FRAMES // len(clips), 8, _CLIP_FRAMES))
    local, world, points = zip(*(_poses(clip, count, caller) for clip in clips), strict=True)
    bounds = np.cumsum([0, *map(len, local)]).tolist()
    takes = tuple(itertools.starmap(slice, itertools.pairwise(bounds)))
    body = Body(rig.joint_names, rig.bone_parents, np.concatenate(points))
    return ObservedRig(rig, np.concatenate(local), np.concatenate(world), body, takes)


def nearest_rotation(matrices: np.ndarray) -> np.ndarray:
    """The rotation that is closest to each (3, 3) matrix."""
    left, _, right = np.linalg.svd(matrices)
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right


def turn_onto(starts: Sequence[np.ndarray], ends: Sequence[np.ndarray]) -> np.ndarray:
    """The rotation that best points each of `starts` along its end. The least, if several do."""
    return nearest_rotation(unit(np.array(ends)).T @ unit(np.array(starts)) + 1e-9 * np.eye(3))


def frame_turn(starts: Sequence[np.ndarray], ends: Sequence[np.ndarray]) -> np.ndarray:
    """The rotation that matches the first of two directions exactly, and the second as it can."""

    def square(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        return [first, second - unit(first) * (unit(first) @ second)]

    return turn_onto(square(*starts), square(*ends))


def degrees_apart(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The angle between (..., 3, 3) rotations."""
    return np.degrees(np.arccos(np.clip(((a * b).sum(axis=(-2, -1)) - 1) / 2, -1, 1)))


def trunk_axes(points: np.ndarray, body: Humanoid) -> np.ndarray:
    """The rows are left, up and forward, from the hips and the shoulders."""
    hips, shoulders = points[body.both("thigh")], points[body.both("upper_arm")]
    across = unit(hips[0] - hips[1])
    across = across if across.any() else shoulders[0] - shoulders[1]
    return frame_turn(((shoulders - hips).mean(axis=0), across), (UP, LEFT))


def _humanoid_in(rig: Skeleton, body: Body) -> Humanoid | NotHumanoidError:
    try:
        return find_humanoid(rig, body)
    except NotHumanoidError as error:
        return error


def _stands(pose: Body, body: Humanoid) -> bool:
    """Whether the one `pose` is that of a person who stands, with the arms out or down."""
    assert pose.positions is not None
    points = pose.positions[0]
    left, up, forward = trunk_axes(points, body)

    def along(part: str, direction: np.ndarray) -> float:
        if part not in body.chains or part not in body.ends:
            return 1
        bone = points[body.ends[part]] - points[body.chains[part][0]]
        return unit(bone) @ direction if norm(bone) > 0.02 * pose.reach[0] else 1

    def stands(side: str, outward: np.ndarray) -> bool:
        hip, _, ankle = points[list(body.limb(side, LEG))]
        return bool(
            unit(hip - ankle) @ up > 0.8
            and min(along(f"{side}_{part}", -up) for part in LEG) > 0.5
            and along(f"{side}_foot", forward) > 0.3
            and along(f"{side}_collar", outward) > -0.2
            and along(f"{side}_upper_arm", unit(outward - up)) > 0.4
            # Robots rest with their elbows bent at a right angle.
            and along(f"{side}_forearm", unit(outward - up + forward)) > 0.3
        )

    return all(map(stands, SIDES, (left, -left)))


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
