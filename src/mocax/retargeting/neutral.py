"""Put any rig into the same neutral pose: for a humanoid, a T-pose with palms down and feet flat.

A joint's world rotation, taken relative to this pose, means the same on every rig. The zero pose,
in which no joint is rotated, cannot serve: it may be a T, an A, or every bone along one axis. So
bone directions come first, then what the motion shows, and the zero pose only fills what is left.
"""

import numpy as np

from mocax.retargeting.rig import (
    FORWARD,
    LEFT,
    UP,
    Pose,
    Study,
    angle_of_turn,
    frame_turn,
    nearest_rotation,
    standard_axes,
)
from mocax.rigging.humanoid import FINGERS, SIDES, Humanoid
from mocax.rigging.posture import at_rest, leftward_from_pairs, rest_axes
from mocax.skeleton.parts import mean_cosine, unit

LEG, ARM = ("thigh", "shin"), ("upper_arm", "forearm")

# The parts whose joints, on most rigs, are not rotated while the body is straight.
_STRAIGHT_AT_ZERO = ("spine", "neck", "head", "shin", "forearm", "hand", *FINGERS[1:])
# In degrees: a joint that never comes this near to its zero rotation is not straight there.
_NEAR_ZERO = 45
# What the hinge of a straight limb counts for, against 1 for each frame in which the limb bends.
_GUESS_WEIGHT = 0.02
# From the ankle to the toe of a flat foot, on a rig that shows nothing better.
_FOOT_SLOPE = np.radians(25)


def t_pose(study: Study, body: Humanoid) -> Pose:
    """The humanoid standing along Y and facing Z, with its arms along X."""
    stands, (local, is_regular) = zero_pose_stands(study, body), _straight_pose(study, body)
    pose = Pose(study, np.tile(np.eye(3), (len(local), 1, 1)) if stands else local)
    _stand_up(pose, body, stands, is_regular)
    _raise_neck(pose, body)
    for side, outward in zip(SIDES, (LEFT, -LEFT), strict=True):
        _straighten_leg(pose, body, side, stands)
        _straighten_arm(pose, body, side, outward, stands)
        _flatten_foot(pose, body, side, stands)
        _open_hand(pose, body, side, outward)
    _match_feet(pose, body)
    return pose


def usual_pose(study: Study) -> Pose:
    """Any rig in its mean pose, upright and facing Z as far as it shows which way that is."""
    pose, rig = Pose(study, study.mean_pose), study.rig
    joints = range(rig.num_joints)
    if not study.takes:
        top = rest_axes(rig)[0]
        pose.turn(joints, np.eye(3) if top is None else standard_axes(top))
    else:
        pose.turn(joints, nearest_rotation(study.world[:, 0].mean(axis=0)))
        pose.swing(joints, pose.turns[0] @ study.in_frame_of(0, UP).mean(axis=0), UP)
    if (leftward := leftward_from_pairs(study.body, rig.lr_pairs)) is not None:
        pose.twist(joints, UP, pose.turns[0] @ study.in_frame_of(0, leftward).mean(axis=0), LEFT)
    return pose


def zero_pose_stands(study: Study, body: Humanoid) -> bool:
    """Whether the zero pose is that of a person who stands, with the arms out or down."""
    rest = at_rest(study.rig)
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
    ) and (not study.takes or _straight_pose(study, body)[1])


def limb_joints(body: Humanoid, side: str, parts: tuple[str, str]) -> tuple[int, int, int]:
    """The first, middle and last joint of one leg or arm."""
    upper, lower = (f"{side}_{part}" for part in parts)
    return body.chains[upper][0], body.chains[lower][0], body.ends[lower]


def _straight_pose(study: Study, body: Humanoid) -> tuple[np.ndarray, bool]:
    """Local rotations for a rig whose zero pose does not stand, and whether its frames are regular.

    Most such rigs still have a straight back, knee and wrist at zero. That is better than the mean
    pose, which takes on the posture of whatever the clips show.
    """
    parts = [x for x in body.chains if x.endswith(_STRAIGHT_AT_ZERO)]
    joints = np.array([joint for part in parts for joint in body.chains[part] if joint])
    is_near = angle_of_turn(study.local[:, joints]).min(axis=0) < _NEAR_ZERO
    # A clenched hand is far from zero on any rig, so fingers have no vote.
    fingers = [joint for part in parts if part.endswith(FINGERS) for joint in body.chains[part]]
    is_regular = bool(is_near[~np.isin(joints, fingers)].mean() > 0.5)
    local = study.mean_pose.copy()
    local[joints[is_near & is_regular]] = np.eye(3)
    return local, is_regular


def _trunk_axes(points: np.ndarray, body: Humanoid) -> np.ndarray:
    """The rows are left, up and forward, from the hips and the shoulders."""
    hips, shoulders = points[body.both("thigh")], points[body.both("upper_arm")]
    across = unit(hips[0] - hips[1])
    across = across if across.any() else shoulders[0] - shoulders[1]
    return frame_turn(((shoulders - hips).mean(axis=0), across), (UP, LEFT))


def _stand_up(pose: Pose, body: Humanoid, stands: bool, is_regular: bool) -> None:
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


def _raise_neck(pose: Pose, body: Humanoid) -> None:
    """A neck leans forward or not at all. One that leans back at zero has the head tipped up."""
    if "neck" in body.chains:
        neck = pose.between(body.chains["neck"][0], body.chains["head"][0]) * (1 - LEFT)
        if neck @ FORWARD < 0 < neck @ UP:
            pose.swing(pose.below(body.chains["neck"][0]), neck, UP)


def _square_shoulders(pose: Pose, body: Humanoid) -> None:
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


def _straighten_leg(pose: Pose, body: Humanoid, side: str, stands: bool) -> None:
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
    pose: Pose, body: Humanoid, side: str, outward: np.ndarray, stands: bool
) -> None:
    _straighten(pose, body, side, ARM, outward, np.cross(outward, FORWARD), stands)


def _straighten(
    pose: Pose,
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
        shown = pose.study.hinge(limb, joints[-1], hinge @ frame if stands else None)
        own = frame @ shown + _GUESS_WEIGHT * hinge
        # What lies beyond keeps its twist, unless a hip's or a shoulder's mean pose set that.
        if end < len(pose.turns) and (stands or place):
            moved = [*{*moved} - {*pose.below(end)}]
        pose.twist(moved, direction, own, hinge)


def _flatten_foot(pose: Pose, body: Humanoid, side: str, stands: bool) -> None:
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
            sole = np.median(pose.study.in_frame_of(joint, UP)[frames], axis=0)
            pose.swing(pose.below(joint), pose.turns[joint] @ sole, UP)
    if tip is not None:
        pose.twist(foot, UP, pose.between(ankle, tip), FORWARD)


def _match_feet(pose: Pose, body: Humanoid) -> None:
    """Give both feet the mean of their slopes, since a clip may show only one of them standing."""
    if all(f"{side}_foot" in body.ends for side in SIDES):
        ankles = body.both("foot")
        bones = [
            pose.between(x, body.ends[f"{side}_foot"])
            for x, side in zip(ankles, SIDES, strict=True)
        ]
        for ankle, bone in zip(ankles, bones, strict=True):
            pose.swing(pose.below(ankle), bone, unit(np.array(bones)).sum(axis=0))


def _standing_frames(pose: Pose, body: Humanoid, side: str, tolerance: float) -> np.ndarray:
    """(F,) where the foot stands flat: its ankle is at its lowest, beneath the knee.

    The sole must also be within `tolerance` degrees of level, going by the `pose` so far.
    """
    study, (_, knee, ankle) = pose.study, limb_joints(body, side, LEG)
    assert study.body.positions is not None
    ankles = study.body.positions[:, [body.ends[f"{x}_shin"] for x in SIDES]] @ UP
    legs = np.linalg.norm(study.body.between(knee, ankle), axis=-1) * 2
    is_low = np.zeros(len(ankles), bool)
    for take in study.takes:
        floor = np.quantile(ankles[take].min(axis=1), 0.2)
        is_low[take] = ankles[take, SIDES.index(side)] < floor + 0.02 * legs[take]
    is_upright = unit(study.body.between(ankle, knee)) @ UP > 0.8
    is_level = study.world[:, ankle] @ pose.turns[ankle].T @ UP @ UP > np.cos(np.radians(tolerance))
    return is_low & is_upright & is_level


def _open_hand(pose: Pose, body: Humanoid, side: str, outward: np.ndarray) -> None:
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
