"""Putting any rig into the same neutral pose: for a humanoid, a T-pose with palms down.

A joint's world rotation, taken relative to this pose, means the same on every rig. The zero pose,
in which no joint is rotated, cannot serve: it may be a T, an A, or every bone along one axis. So
bone directions come first, then what the motion shows, and the zero pose only fills what is left.

Everything here is in float64 NumPy arrays and in standard axes: X points to the left of a body at
heading 0, Y up and Z forward.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from mocax.kinematics.positions import accumulate, pose
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import check_rotations
from mocax.motion.tracks import CONFIDENCE
from mocax.motion.working import enter
from mocax.rigging.humanoid import FINGERS, Humanoid, NotHumanoidError, find_humanoid
from mocax.rigging.infer import inferred_skeleton
from mocax.rigging.mirror import find_pairs
from mocax.rigging.posture import (
    at_rest,
    host_offsets,
    leftward_from_pairs,
    rest_axes,
    rest_positions,
)
from mocax.rotations import planes, quaternion
from mocax.rotations.encoding import quat_to_rotmat
from mocax.rotations.planes import Planes
from mocax.skeleton.axes import FORWARD, LEFT, UP, parse_axis, standard_axes
from mocax.skeleton.parts import Body, mean_cosine, unit
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.symmetry import SIDES
from mocax.skeleton.tree import ancestors, depth_first

# --- A rig as some clips show it

# How many frames are looked at in each clip, and in all of them together.
_CLIP_FRAMES, _ALL_FRAMES = 128, 1024
# A knee or an elbow tells nothing of its hinge below the first angle, and all above the second.
_TELLING_BENDS = np.radians([12, 28])
# Up to this angle, a bend that goes the wrong way is that of a locked joint.
_OVERSTRETCH = np.radians(35)


@dataclasses.dataclass(frozen=True)
class ObservedRig:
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


def observe_skeleton(rig: Skeleton) -> ObservedRig:
    """Observe a rig that has bones and no motion."""
    still = np.broadcast_to(np.eye(3), (1, rig.num_joints, 3, 3))
    body = Body(rig.joint_names, rig.bone_parents, rest_positions(rig)[None])
    if not rig.lr_pairs:
        rig = rig.replace(lr_pairs=find_pairs(body), reflections=None)
    return ObservedRig(rig, still, still, body, ())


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


def _angle_of_turn(matrices: np.ndarray) -> np.ndarray:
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


# --- One pose of a rig, which is bent a few joints at a time


class RigPose:
    """Each joint's rotation in standard axes, as the (J, 3, 3) array `turns`."""

    def __init__(self, observed: ObservedRig, local: np.ndarray) -> None:
        """Start from the (J, 3, 3) `local` rotations, with the root not turned."""
        self.observed, self.parents = observed, observed.rig.parents
        self.turns = np.tile(np.eye(3), (len(local), 1, 1))
        for joint in depth_first(self.parents)[1:]:
            self.turns[joint] = self.turns[self.parents[joint]] @ local[joint]
        self._paths = path_matrix(observed.rig.bone_parents)

    @property
    def points(self) -> np.ndarray:
        """(V, 3) the positions of the joints and end sites, with the root at zero."""
        above = self.turns[np.maximum(self.observed.rig.bone_parents, 0)]
        return self._paths @ np.einsum("vij,vj->vi", above, self.observed.offsets)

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
        self.turn(joints, _frame_turn((axis, start), (axis, end)))


def _frame_turn(starts: Sequence[np.ndarray], ends: Sequence[np.ndarray]) -> np.ndarray:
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


# --- The neutral pose

LEG, ARM = ("thigh", "shin"), ("upper_arm", "forearm")

# The parts whose joints, on most rigs, are not rotated while the body is straight.
_STRAIGHT_AT_ZERO = ("spine", "neck", "head", "shin", "forearm", "hand", *FINGERS[1:])
# In degrees: a joint that never comes this near to its zero rotation is not straight there.
_NEAR_ZERO = 45
# What the hinge of a straight limb counts for, against 1 for each frame in which the limb bends.
_GUESS_WEIGHT = 0.02
# From the ankle to the toe of a flat foot, on a rig that shows nothing better.
_FOOT_SLOPE = np.radians(25)


def t_pose(observed: ObservedRig, body: Humanoid) -> RigPose:
    """The humanoid standing along Y and facing Z, with its arms along X."""
    stands, (local, is_regular) = zero_pose_stands(observed, body), _straight_pose(observed, body)
    pose = RigPose(observed, np.tile(np.eye(3), (len(local), 1, 1)) if stands else local)
    _stand_up(pose, body, stands, is_regular)
    _raise_neck(pose, body)
    for side, outward in zip(SIDES, (LEFT, -LEFT), strict=True):
        _straighten_leg(pose, body, side, stands)
        _straighten_arm(pose, body, side, outward, stands)
        _flatten_foot(pose, body, side, stands)
        _open_hand(pose, body, side, outward)
    _match_feet(pose, body)
    return pose


def mean_pose_upright(observed: ObservedRig) -> RigPose:
    """Any rig in its mean pose, upright and facing Z as far as it shows which way that is."""
    pose, rig = RigPose(observed, observed.mean_pose), observed.rig
    joints = range(rig.num_joints)
    if not observed.takes:
        top = rest_axes(rig)[0]
        pose.turn(joints, np.eye(3) if top is None else standard_axes(top))
    else:
        pose.turn(joints, nearest_rotation(observed.world[:, 0].mean(axis=0)))
        pose.swing(joints, pose.turns[0] @ observed.in_frame_of(0, UP).mean(axis=0), UP)
    if (leftward := leftward_from_pairs(observed.body, rig.lr_pairs)) is not None:
        pose.twist(joints, UP, pose.turns[0] @ observed.in_frame_of(0, leftward).mean(axis=0), LEFT)
    return pose


def zero_pose_stands(observed: ObservedRig, body: Humanoid) -> bool:
    """Whether the zero pose is that of a person who stands, with the arms out or down."""
    rest = at_rest(observed.rig)
    assert rest.positions is not None
    left, up, forward = _trunk_axes(rest.positions[0], body)

    def along(part: str, direction: np.ndarray) -> float:
        has_bone = part in body.ends
        return (
            mean_cosine(rest.between(body.chains[part][0], body.ends[part]), direction)
            if has_bone
            else 1
        )

    return all(
        min(along(f"{side}_thigh", -up), along(f"{side}_shin", -up)) > 0.8
        and along(f"{side}_foot", forward) > 0.3
        and min(along(f"{side}_{part}", unit(outward - up)) for part in ARM) > 0.4
        for side, outward in zip(SIDES, (left, -left), strict=True)
    ) and (not observed.takes or _straight_pose(observed, body)[1])


def limb_joints(body: Humanoid, side: str, parts: tuple[str, str]) -> tuple[int, int, int]:
    """The first, middle and last joint of one leg or arm."""
    upper, lower = (f"{side}_{part}" for part in parts)
    return body.chains[upper][0], body.chains[lower][0], body.ends[lower]


def _straight_pose(observed: ObservedRig, body: Humanoid) -> tuple[np.ndarray, bool]:
    """Local rotations for a rig whose zero pose does not stand, and whether its frames are regular.

    Most such rigs still have a straight back, knee and wrist at zero. That is better than the mean
    pose, which takes on the posture of whatever the clips show.
    """
    parts = [x for x in body.chains if x.endswith(_STRAIGHT_AT_ZERO)]
    joints = np.array([joint for part in parts for joint in body.chains[part] if joint])
    is_near = _angle_of_turn(observed.local[:, joints]).min(axis=0) < _NEAR_ZERO
    # A clenched hand is far from zero on any rig, so fingers have no vote.
    fingers = [joint for part in parts if part.endswith(FINGERS) for joint in body.chains[part]]
    is_regular = bool(is_near[~np.isin(joints, fingers)].mean() > 0.5)
    local = observed.mean_pose.copy()
    local[joints[is_near & is_regular]] = np.eye(3)
    return local, is_regular


def _trunk_axes(points: np.ndarray, body: Humanoid) -> np.ndarray:
    """The rows are left, up and forward, from the hips and the shoulders."""
    hips, shoulders = points[body.both("thigh")], points[body.both("upper_arm")]
    across = unit(hips[0] - hips[1])
    across = across if across.any() else shoulders[0] - shoulders[1]
    return _frame_turn(((shoulders - hips).mean(axis=0), across), (UP, LEFT))


def _stand_up(pose: RigPose, body: Humanoid, stands: bool, is_regular: bool) -> None:
    """Put the shoulders straight above the hips, and both across X."""
    axes, everything = _trunk_axes(pose.points, body), range(len(pose.turns))
    # A rig is built along its own axes, so they tell which way its head and its soles are level.
    square = axes.round()
    is_square = (stands or is_regular) and np.abs(axes - square).max() < 0.3
    pose.turn(everything, square if is_square else axes)
    if not stands:
        _square_shoulders(pose, body)
    tops = [*body.chains.get("neck", ()), *body.chains.get("head", ())][:1]
    tops += [*body.both("thigh"), *body.both("upper_arm")]
    trunk = {*everything} - {joint for top in tops for joint in pose.below(top)}
    pose.turn(trunk, _trunk_axes(pose.points, body))


def _raise_neck(pose: RigPose, body: Humanoid) -> None:
    """A neck leans forward or not at all. One that leans back at zero has the head tipped up."""
    if "neck" in body.chains:
        neck = pose.between(body.chains["neck"][0], body.chains["head"][0]) * (1 - LEFT)
        if neck @ FORWARD < 0 < neck @ UP:
            pose.swing(pose.below(body.chains["neck"][0]), neck, UP)


def _square_shoulders(pose: RigPose, body: Humanoid) -> None:
    """Take out any lean or twist that the mean pose left in the chest and the collars."""
    collars = [body.chains.get(f"{side}_collar", ()) for side in SIDES]
    shoulders = body.both("upper_arm")
    starts = [collar[0] for collar in collars] if all(collars) else shoulders
    across, width = (pose.between(right, left) for left, right in (starts, shoulders))
    is_wide = np.linalg.norm(across) > 0.1 * np.linalg.norm(width)
    if "spine" in body.chains:
        pose.swing(pose.below(body.chains["spine"][-1]), across if is_wide else width, LEFT)
    if all(collars):
        left, right = map(pose.between, starts, shoulders)
        flip = 1 - 2 * LEFT
        pose.swing(pose.below(starts[0]), left, left + flip * right)
        pose.swing(pose.below(starts[1]), right, right + flip * left)


def _straighten_leg(pose: RigPose, body: Humanoid, side: str, stands: bool) -> None:
    hip, _, ankle = limb_joints(body, side, LEG)
    foot = pose.below(ankle) if ankle < len(pose.turns) else []
    leg, level_foot = unit(pose.between(hip, ankle)), pose.turns[foot]
    _straighten(pose, body, side, LEG, -UP, LEFT, stands)
    if stands:
        # Feet are flat at zero, unless the legs are spread so wide that the feet tilt with them.
        pose.turns[foot] = level_foot
        if abs(leg @ LEFT) > 0.25:
            pose.swing(foot, leg * (1, 1, 0), -UP)


def _straighten_arm(
    pose: RigPose, body: Humanoid, side: str, outward: np.ndarray, stands: bool
) -> None:
    _straighten(pose, body, side, ARM, outward, np.cross(outward, FORWARD), stands)


def _straighten(
    pose: RigPose,
    body: Humanoid,
    side: str,
    parts: tuple[str, str],
    direction: np.ndarray,
    hinge: np.ndarray,
    stands: bool,
) -> None:
    """Point both long bones of a limb along `direction`, so that it bends about `hinge`."""
    limb = limb_joints(body, side, parts)
    for place, part in enumerate(parts):
        joints, end = body.chains[f"{side}_{part}"], limb[place + 1]
        moved = pose.below(joints[0])
        pose.swing(moved, pose.between(joints[0], end), direction)
        frame = pose.turns[joints[-1]]
        shown = pose.observed.hinge(limb, joints[-1], hinge @ frame if stands else None)
        own = frame @ shown + _GUESS_WEIGHT * hinge
        # What lies beyond keeps its twist, unless a hip's or a shoulder's mean pose set that.
        if end < len(pose.turns) and (stands or place):
            moved = [*{*moved} - {*pose.below(end)}]
        pose.twist(moved, direction, own, hinge)


def _flatten_foot(pose: RigPose, body: Humanoid, side: str, stands: bool) -> None:
    if (ankle := body.chains.get(f"{side}_foot", (None,))[0]) is None:
        return
    foot, toe = pose.below(ankle), body.chains.get(f"{side}_toe", (None,))[0]
    tip, toe_tip = (body.ends.get(f"{side}_{part}") for part in ("foot", "toe"))
    # A foot's bone slopes down from the ankle. If it is level at zero, the sole is not.
    is_flat = stands and (tip is None or unit(pose.between(ankle, tip)) @ UP < -0.05)
    if not is_flat and tip is not None:
        pose.swing(
            foot, pose.between(ankle, tip), np.cos(_FOOT_SLOPE) * FORWARD - np.sin(_FOOT_SLOPE) * UP
        )
    if not is_flat and toe is not None and toe_tip is not None:
        pose.swing(pose.below(toe), pose.between(toe, toe_tip), FORWARD)
    frames = _standing_frames(pose, body, side, 20 if is_flat else 35)
    if frames.any():
        for joint in (ankle,) if toe is None else (ankle, toe):
            sole = np.median(pose.observed.in_frame_of(joint, UP)[frames], axis=0)
            pose.swing(pose.below(joint), pose.turns[joint] @ sole, UP)
    if tip is not None:
        pose.twist(foot, UP, pose.between(ankle, tip), FORWARD)


def _match_feet(pose: RigPose, body: Humanoid) -> None:
    """Give both feet the mean of their slopes, since a clip may show only one of them standing."""
    if all(f"{side}_foot" in body.ends for side in SIDES):
        ankles = body.both("foot")
        bones = [
            pose.between(x, body.ends[f"{side}_foot"])
            for x, side in zip(ankles, SIDES, strict=True)
        ]
        for ankle, bone in zip(ankles, bones, strict=True):
            pose.swing(pose.below(ankle), bone, unit(np.array(bones)).sum(axis=0))


def _standing_frames(pose: RigPose, body: Humanoid, side: str, tolerance: float) -> np.ndarray:
    """(F,) where the foot stands flat: its ankle is at its lowest, beneath the knee.

    The sole must also be within `tolerance` degrees of level, going by the `pose` so far.
    """
    observed, (_, knee, ankle) = pose.observed, limb_joints(body, side, LEG)
    assert observed.body.positions is not None
    ankles = observed.body.positions[:, [body.ends[f"{x}_shin"] for x in SIDES]] @ UP
    legs = np.linalg.norm(observed.body.between(knee, ankle), axis=-1) * 2
    is_low = np.zeros(len(ankles), bool)
    for take in observed.takes:
        floor = np.quantile(ankles[take].min(axis=1), 0.2)
        is_low[take] = ankles[take, SIDES.index(side)] < floor + 0.02 * legs[take]
    is_upright = unit(observed.body.between(ankle, knee)) @ UP > 0.8
    is_level = observed.world[:, ankle] @ pose.turns[ankle].T @ UP @ UP > np.cos(
        np.radians(tolerance)
    )
    return is_low & is_upright & is_level


def _open_hand(pose: RigPose, body: Humanoid, side: str, outward: np.ndarray) -> None:
    if f"{side}_hand" not in body.ends:
        return
    wrist = body.chains[f"{side}_hand"][0]
    hand = pose.below(wrist)
    fingers = {x: body.chains[f"{side}_{x}"] for x in FINGERS if f"{side}_{x}" in body.chains}
    knuckles = [joints[0] for finger, joints in fingers.items() if finger != "thumb"]
    points = pose.points
    pose.swing(
        hand, points[knuckles or [body.ends[f"{side}_hand"]]].mean(axis=0) - points[wrist], outward
    )
    if not fingers:
        return
    pose.twist(hand, outward, pose.between(knuckles[-1], knuckles[0]), FORWARD)
    for finger, joints in fingers.items():
        direction = outward + (FORWARD - 0.4 * UP) * 0.7 * (finger == "thumb")
        for joint, end in zip(joints, (*joints[1:], body.ends[f"{side}_{finger}"]), strict=True):
            if joint != end:
                pose.swing(pose.below(joint), pose.between(joint, end), direction)
