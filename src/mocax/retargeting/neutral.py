"""Putting any rig into the same neutral pose: for a humanoid, a T-pose with palms down.

A joint's world rotation, taken relative to this pose, means the same on every rig. It is reached
from the rig's stance by turning bones alone, so it does not depend on the take. A rig with no
stance needs its motion. Even then, most are built along their axes, and the motion only has to tell
which axis is which.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mocax.retargeting.observed import (
    ObservedRig,
    frame_turn,
    nearest_rotation,
    observe_skeleton,
    trunk_axes,
    turn_onto,
)
from mocax.rigging.humanoid import ARM, FINGERS, LEG, Humanoid
from mocax.rigging.posture import leftward_from_pairs, rest_axes
from mocax.skeleton.axes import FORWARD, LEFT, UP, standard_axes
from mocax.skeleton.parts import norm, unit
from mocax.skeleton.rest import nearest_square_turn, world_turns
from mocax.skeleton.symmetry import SIDES
from mocax.skeleton.tree import ancestors, depth_first

# --- One pose of a rig, which is bent a few joints at a time


class RigPose:
    """Each joint's rotation in standard axes, as the (J, 3, 3) array `turns`."""

    def __init__(self, observed: ObservedRig, local: np.ndarray) -> None:
        """Start from the (J, 3, 3) `local` rotations."""
        self.observed, self.parents = observed, observed.rig.parents
        self.turns = world_turns(local, self.parents)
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
        self.turn(joints, frame_turn((axis, start), (axis, end)))


def path_matrix(parents: Sequence[int]) -> np.ndarray:
    """(V, V): row v is 1 at the bones that lead from the root to the vertex v."""
    paths = np.eye(len(parents))
    for vertex in range(len(parents)):
        paths[vertex, [*ancestors(parents, vertex)]] = 1
    paths[:, 0] = 0
    return paths


# --- The neutral pose

# For each limb in a T-pose: the way that it points, and the axis that it bends about.
LIMB_AXES = {
    ("left", LEG): (-UP, LEFT),
    ("right", LEG): (-UP, LEFT),
    ("left", ARM): (LEFT, -UP),
    ("right", ARM): (-LEFT, UP),
}
# The ankle's height above the sole, as a share of the leg, on a rig that shows nothing better.
ANKLE_HEIGHT = 0.08
# The sine of the least bend at which a stance shows a limb's hinge.
_BENT = 0.3


def t_pose(observed: ObservedRig, body: Humanoid, *, is_modelled: bool = False) -> RigPose:
    """The humanoid standing along Y and facing Z, with its arms along X.

    With `is_modelled`, its stance is trusted as that of a character is.
    """
    if observed.stance is None:
        pose = _from_motion(observed, body)
    else:
        is_modelled = is_modelled or observed.stance.is_modelled
        pose = _from_stance(observed, body, observed.stance.local, is_modelled)
    for side, outward in zip(SIDES, (LEFT, -LEFT), strict=True):
        if (toe := body.ends.get(f"{side}_foot")) is not None:
            ankle = body.chains[f"{side}_foot"][0]
            pose.twist(pose.below(ankle), UP, pose.between(ankle, toe), FORWARD)
        _open_hand(pose, body, side, outward)
    return pose


def usual_pose_upright(observed: ObservedRig) -> RigPose:
    """Any rig in its rest pose or else its mean pose, upright, and facing Z if it shows a front."""
    rig, joints = observed.rig, range(observed.rig.num_joints)
    if rig.rest_pose is not None:
        observed = dataclasses.replace(observe_skeleton(rig), takes=observed.takes)
    pose = RigPose(observed, np.concatenate([[np.eye(3)], observed.mean_pose[1:]]))
    if not observed.takes and rig.rest_pose is None:
        top = rest_axes(rig)[0]
        pose.turn(joints, np.eye(3) if top is None else standard_axes(top))
    else:
        pose.turn(joints, nearest_rotation(observed.world[:, 0].mean(axis=0)))
        pose.swing(joints, pose.turns[0] @ observed.in_frame_of(0, UP).mean(axis=0), UP)
    if (leftward := leftward_from_pairs(observed.body, rig.lr_pairs)) is not None:
        pose.twist(joints, UP, pose.turns[0] @ observed.in_frame_of(0, leftward).mean(axis=0), LEFT)
    return pose


def _from_stance(
    observed: ObservedRig, body: Humanoid, local: np.ndarray, is_modelled: bool
) -> RigPose:
    pose = RigPose(observed, local)
    _stand_up(pose, body, is_square=True)
    if not is_modelled:
        _raise_neck(pose, body)
    for side in SIDES:
        hip, _, ankle = body.limb(side, LEG)
        foot = pose.below(ankle) if ankle < len(pose.turns) else []
        leg, level_foot = unit(pose.between(hip, ankle)), pose.turns[foot]
        for parts in (LEG, ARM):
            _straighten(pose, body, side, parts)
        pose.turns[foot] = level_foot
        if is_modelled or f"{side}_foot" not in body.ends:
            continue
        # Feet are flat at zero, unless the legs are spread so wide that the feet tilt with them.
        if abs(leg @ LEFT) > 0.25:
            pose.swing(foot, leg * (1, 1, 0), -UP)
        # A foot's bone slopes down from the ankle. If it is level at zero, the sole is not.
        if unit(pose.between(ankle, body.ends[f"{side}_foot"])) @ UP > -0.05:
            _slope_foot(pose, body, side)
    return pose


def _stand_up(pose: RigPose, body: Humanoid, *, is_square: bool) -> None:
    """Put the shoulders straight above the hips, and both across X."""
    axes, everything = trunk_axes(pose.points, body), range(len(pose.turns))
    # A rig is built along its own axes, so they tell which way its head and its soles are level.
    square = nearest_square_turn(axes)
    if is_square and np.abs(axes - square).max() < 0.4:
        faces_an_axis = axes[0] @ square[0] > 0.98
        axes = square if faces_an_axis else frame_turn((square[1], axes[0]), (UP, LEFT))
    pose.turn(everything, axes)
    if pose.observed.stance is None:
        _square_shoulders(pose, body)
    tops = [*body.chains.get("neck", ()), *body.chains.get("head", ())][:1]
    tops += [*body.both("thigh"), *body.both("upper_arm")]
    trunk = {*everything} - {joint for top in tops for joint in pose.below(top)}
    pose.turn(trunk, trunk_axes(pose.points, body))


def _raise_neck(pose: RigPose, body: Humanoid) -> None:
    """A neck leans forward or not at all. One that leans back at zero has the head tipped up."""
    if "neck" in body.chains:
        neck = pose.between(body.chains["neck"][0], body.chains["head"][0]) * (1 - LEFT)
        if neck @ FORWARD < 0 < neck @ UP:
            pose.swing(pose.below(body.chains["neck"][0]), neck, UP)


def _straighten(pose: RigPose, body: Humanoid, side: str, parts: tuple[str, str]) -> None:
    """Lay a limb along its direction in the T-pose. A clear bend in it shows its hinge."""
    (first, middle, last), (direction, hinge) = body.limb(side, parts), LIMB_AXES[side, parts]
    pose.swing(pose.below(first), pose.between(first, middle), direction)
    own = np.cross(direction, unit(pose.between(middle, last)))
    pose.swing(pose.below(middle), pose.between(middle, last), direction)
    # A knee that rests bent backward, as some robots' and birds' do, must not turn the leg about.
    if norm(own) > _BENT and unit(own) @ hinge > -0.5:
        pose.twist(pose.below(first), direction, own, hinge)


def _slope_foot(pose: RigPose, body: Humanoid, side: str) -> None:
    """Put a foot flat, going by the usual height of an ankle."""
    (hip, _, ankle), toe = body.limb(side, LEG), body.ends[f"{side}_foot"]
    bone = pose.between(ankle, toe)
    sine = min(ANKLE_HEIGHT * norm(pose.between(hip, ankle)) / norm(bone), 0.6)
    pose.swing(pose.below(ankle), bone, np.sqrt(1 - sine**2) * FORWARD - sine * UP)
    if f"{side}_toe" in body.chains and f"{side}_toe" in body.ends:
        pose.swing(pose.below(toe), pose.between(toe, body.ends[f"{side}_toe"]), FORWARD)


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


# --- A rig with no stance

# The parts whose joints, on most rigs, are not rotated while the body is straight.
_STRAIGHT_AT_ZERO = ("spine", "neck", "head", "shin", "forearm", "hand", *FINGERS)
# In degrees: how near to its zero rotation a joint must come, to count as straight there. The
# second holds once the rig is known to be built along its axes.
_NEAR_ZERO, _NEARER_THAN_A_QUARTER_TURN = 45, 65
# What the hinge of a straight limb counts for, against 1 for each frame in which the limb bends.
_GUESS_WEIGHT = 0.02


def _from_motion(observed: ObservedRig, body: Humanoid) -> RigPose:
    is_regular = _is_straight_at_zero(observed, body)
    is_square = is_regular and _has_limbs_along_axes(observed, body)
    pose = RigPose(observed, _straight_pose(observed, body, is_regular, is_square))
    _stand_up(pose, body, is_square=is_regular)
    _raise_neck(pose, body)
    for (side, parts), (direction, hinge) in LIMB_AXES.items():
        limb = body.limb(side, parts)
        for place, part in enumerate(parts):
            joints = body.chains[f"{side}_{part}"]
            moved = pose.below(joints[0])
            pose.swing(moved, pose.between(*limb[place : place + 2]), direction)
            if place and is_regular:
                continue
            frame = pose.turns[joints[-1]]
            shown = frame @ observed.hinge(limb, joints[-1], hinge @ frame) + _GUESS_WEIGHT * hinge
            if is_square and parts == ARM:
                # An elbow may bend half way between two axes. The knee's is then the likelier.
                knee = frame @ (LEFT @ pose.turns[body.both("thigh")[0]])
                shown = shown / max(norm(shown), 0.5) + 0.15 * hinge
                shown += 0.5 * norm(shown) * np.sign(knee @ shown) * knee
            pose.twist(moved, direction, shown, hinge)
            if is_square:
                _snap(pose, joints[0], direction)
    for side in (x for x in SIDES if f"{x}_foot" in body.ends):
        ankle = body.chains[f"{side}_foot"][0]
        if is_square:
            pose.swing(pose.below(ankle), pose.between(ankle, body.ends[f"{side}_foot"]), FORWARD)
            _snap(pose, ankle, FORWARD)
        _slope_foot(pose, body, side)
    return pose


def _is_straight_at_zero(observed: ObservedRig, body: Humanoid) -> bool:
    """Whether the back, the knees and the wrists mostly are. A clenched hand has no vote."""
    parts = [x for x in body.chains if x.endswith(_STRAIGHT_AT_ZERO) and not x.endswith(FINGERS)]
    joints = [joint for part in parts for joint in body.chains[part] if joint]
    return bool(_come_near_zero(observed, joints, _NEAR_ZERO).mean() > 0.4)


def _come_near_zero(observed: ObservedRig, joints: Sequence[int], degrees: float) -> np.ndarray:
    zero = np.broadcast_to(np.eye(3), observed.mean_pose.shape)
    return observed.nearest_angles(zero, joints) < degrees


def _has_limbs_along_axes(observed: ObservedRig, body: Humanoid) -> bool:
    ends = [joint for side, parts in LIMB_AXES for joint in body.limb(side, parts)[1:]]
    bones = observed.offsets[ends]
    return bool((np.abs(bones).max(axis=1) >= 0.97 * norm(bones)).all())


def _straight_pose(
    observed: ObservedRig, body: Humanoid, is_regular: bool, is_square: bool
) -> np.ndarray:
    """Local rotations that take on as little as possible of the posture that the clips show."""
    # Some rigs have limbs along their axes, and a trunk whose frames follow no pattern.
    odd_spine = (~_come_near_zero(observed, body.chains.get("spine", ()), _NEAR_ZERO)).sum() > 1
    is_snapped = is_square and not odd_spine
    local = nearest_square_turn(observed.mean_pose) if is_snapped else observed.mean_pose.copy()
    local[0], limit = np.eye(3), _NEARER_THAN_A_QUARTER_TURN if is_snapped else _NEAR_ZERO
    for part in (x for x in body.chains if is_regular and x.endswith(_STRAIGHT_AT_ZERO)):
        joints = body.chains[part]
        # These bend far, and their bones show the rest.
        bends = is_square and part.endswith(("shin", "forearm", *FINGERS))
        local[np.compress(bends | _come_near_zero(observed, joints, limit), joints)] = np.eye(3)
    return local


def _snap(pose: RigPose, joint: int, axis: np.ndarray) -> None:
    """Twist a joint about its bone, which lies along `axis`, so that its axes are the world's."""
    across = np.roll(axis, 1)
    turn = pose.turns[joint] @ nearest_square_turn(pose.turns[joint]).T
    pose.twist(pose.below(joint), axis, turn @ across, across)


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


# --- Hinges that are tilted against the stance


class _HingeTest(NamedTuple):
    """What the bends of a true hinge pass. Bends are given as their sines.

    Attributes:
        least_bend: Slighter ones do not count.
        wavering: The most that their directions may deviate, in degrees.
        least_tilt: In degrees. A smaller one is not worth a result that depends on the take.
    """

    least_bend: float
    wavering: float
    least_tilt: float


# An exact hinge shows in the least bend. One that was retargeted to its rig wavers a little.
_HINGE_TESTS = _HingeTest(0.035, 0.2, 0), _HingeTest(0.3, 3.5, 18)


def hinge_tilts(pose: RigPose, body: Humanoid) -> dict[tuple[str, str], float]:
    """For the legs and the arms, if they are true hinges: the left one's angle from the usual axis.

    CMU's elbows are tilted by 30 degrees, which every take shows alike, on both sides. A joint that
    can also bend sideways has a mean axis, but that depends on the take, so it is no hinge.
    """
    tilts: dict[tuple[str, str], float] = {}
    for parts, test in itertools.product((LEG, ARM), _HINGE_TESTS):
        sides = [_sideways(pose, body, side, parts) for side in SIDES]
        sides = [bends[np.abs(bends) > test.least_bend] for bends in sides]
        bends = np.concatenate(sides)
        # Any joint that hardly moves has one direction. Two that agree are better evidence.
        least_span = 0.002 if all(map(len, sides)) else test.least_bend
        if len(bends) and np.ptp(np.abs(bends)) > least_span:
            tilt, wavering = np.angle(bends.mean()), np.angle(bends / bends.mean(), deg=True).std()
            if wavering < test.wavering and abs(np.degrees(tilt)) >= test.least_tilt:
                tilts.setdefault(parts, float(tilt))
    return tilts


def twist_to_hinges(pose: RigPose, body: Humanoid) -> None:
    """Twist the long bones, so that true hinges lie along the T-pose's usual axes.

    A character's mesh was modelled for its stance, whatever an animator has done with it since.
    """
    if pose.observed.stance and pose.observed.stance.is_modelled:
        return
    for parts, tilt in hinge_tilts(pose, body).items():
        for side, angle in zip(SIDES, (tilt, -tilt), strict=True):
            (first, _, last), (direction, hinge) = body.limb(side, parts), LIMB_AXES[side, parts]
            beyond = pose.below(last) if last < len(pose.turns) else []
            own = np.cos(angle) * hinge + np.sin(angle) * np.cross(direction, hinge)
            pose.twist({*pose.below(first)} - {*beyond}, direction, own, hinge)


def _sideways(pose: RigPose, body: Humanoid, side: str, parts: tuple[str, str]) -> np.ndarray:
    """(F,) how far the lower bone points across the upper one, as complex numbers.

    The real part is the usual way to bend. The right side is mirrored, to look like the left.
    """
    observed, (_, middle, last) = pose.observed, body.limb(side, parts)
    (direction, hinge), joint = LIMB_AXES[side, parts], body.chains[f"{side}_{parts[0]}"][-1]
    across = np.cross(hinge, direction) + (1j if side == "left" else -1j) * hinge
    lower = unit(observed.in_frame_of(joint, observed.body.between(middle, last)))
    return lower @ pose.turns[joint].T @ across
