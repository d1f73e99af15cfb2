"""Which way is up: a rig's rest pose, a body's own up and front, and the world's up axis.

The rest pose is the pose with no joint rotated. `parts` always holds each joint's body part.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mocax.skeleton.axes import AXIS_NAMES, Axis, nearest_axis, parse_axis
from mocax.skeleton.parts import (
    LIMB_PARTS,
    Body,
    cross,
    group_parts,
    limb_roots,
    mean_cosine,
    norm,
    rest_body,
    unit,
)
from mocax.skeleton.rest import world_turns
from mocax.skeleton.skeleton import Skeleton, parts_of
from mocax.skeleton.symmetry import Pairs
from mocax.skeleton.tree import path_sums


def at_rest(skeleton: Skeleton) -> Body:
    """Return the rest pose as a `Body`. It has no positions if the skeleton has no offsets."""
    bones = None if skeleton.offsets is None else host_offsets(skeleton).tobytes()
    return rest_body(skeleton.joint_names, skeleton.bone_parents, bones)


def in_pose(rig: Skeleton, local: np.ndarray) -> Body:
    """Return the body with its joints at the (J, 3, 3) `local` rotations."""
    above = world_turns(local, rig.parents)[list(rig.bone_parents)]
    bones = np.einsum("vij,vj->vi", above, host_offsets(rig))
    return Body(rig.joint_names, rig.bone_parents, path_sums(rig.bone_parents, bones)[None])


def rest_positions(skeleton: Skeleton) -> np.ndarray:
    """Return the (V, 3) rest positions of the joints and end sites, with the root at zero."""
    return path_sums(skeleton.bone_parents, host_offsets(skeleton))


def host_offsets(skeleton: Skeleton) -> np.ndarray:
    """Copy one clip's `bone_offsets` into a float64 NumPy array."""
    offsets = skeleton.bone_offsets
    if offsets.ndim != 2:
        raise ValueError(
            "this skeleton holds a whole batch's bones; pass one clip's, "
            "such as mocax.unstack(batch)[0].skeleton"
        )
    return np.array(offsets, np.float64)


def rest_axes(skeleton: Skeleton) -> tuple[Axis | None, Axis | None]:
    """Return the up axis and the forward axis of the rest pose. Each is None if it is unclear."""
    if skeleton.offsets is None:
        return None, None
    rest, parts = at_rest(skeleton), parts_of(skeleton)
    top = find_rest_up(rest, parts)
    if len(skeleton.feet or ()) > 2 and skeleton.world_up and not is_natural_pose(rest, parts):
        # A quadruped with all its bones along one axis shows no up direction. Its root is level.
        top = parse_axis(skeleton.world_up)
    # Prefer the legs, which hang from the root's frame. The arms' frame may be turned against it.
    lower = tuple(pair for pair in skeleton.lr_pairs if parts[pair[0]] != "left_arm")
    leftward = leftward_from_pairs(rest, lower or skeleton.lr_pairs)
    if top is None or leftward is None:
        return top, None
    return top, nearest_axis(np.cross(leftward[0], top.vector))


def body_up(body: Body, parts: Sequence[str]) -> np.ndarray:
    """Return the (F, 3) direction that would be up if the body were on its feet."""
    # Limbs point down whether they hang or bear weight, so this also suits sitting and quadrupeds.
    spans = [(*_spine_span(body, parts), 1.0)]
    for limb, weight in zip(LIMB_PARTS, (0.5, 0.5, 1, 1), strict=True):
        spans += [(body.chain(top)[-1], top, weight) for top in limb_roots(body, parts, limb)]
    starts, ends, weights = zip(*spans, strict=True)
    assert body.positions is not None
    return unit(weights @ (body.positions.take(ends, 1) - body.positions.take(starts, 1)))


def body_forward(body: Body, parts: Sequence[str], up: np.ndarray) -> np.ndarray:
    """Return the (F, 3) direction that the hips face, or zero for a body with no legs."""
    left, right = (limb_roots(body, parts, leg) for leg in ("left_leg", "right_leg"))
    return unit(cross(body.right_to_left(left[0], right[0]), up)) if left and right else 0 * up


def leftward_from_pairs(body: Body, pairs: Pairs) -> np.ndarray | None:
    """Return the (F, 3) direction of the body's left, or None if no pair shares a parent."""
    tops = [(a, b) for a, b in pairs if body.parents[a] == body.parents[b]]
    gaps = [unit(body.right_to_left(a, b)) for a, b in tops if a not in body.controls]
    return np.sum(gaps, axis=0) if gaps else None


def toes_are_pointed(body: Body, up: np.ndarray) -> bool:
    """Whether both feet are in line with the legs, as they are when they carry no weight."""
    slopes = [mean_cosine(body.between(body.chain(x)[-1], x), up) for x in body.ankles]
    return min(slopes, default=0) > 0.75


def is_natural_pose(rest: Body, parts: Sequence[str]) -> bool:
    """Whether a rest pose looks like a body. Some rigs lay every bone along one axis instead."""
    left, right = (_limb_direction(rest, parts, leg) for leg in ("left_leg", "right_leg"))
    if not left.any():
        return True
    return (
        mean_cosine(left, right) > 0.5 and mean_cosine(left, _spine_direction(rest, parts)) > -0.5
    )


def find_rest_up(rest: Body, parts: Sequence[str]) -> Axis | None:
    """Return the axis that points to the head or, if the spine is level, up the legs."""
    assert rest.positions is not None
    left, right = (_limb_direction(rest, parts, leg) for leg in ("left_leg", "right_leg"))
    is_level = abs(mean_cosine(left + right, _spine_direction(rest, parts))) < 0.5
    # On a rig that keeps just the feet, a leg starts far below the hips and runs forward.
    tops = limb_roots(rest, parts, "left_leg")
    drop = sum(np.linalg.norm(rest.between(rest.parents[top], top)) for top in tops)
    if is_level and np.linalg.norm(left) > drop and mean_cosine(left, right) > 0.9:
        return nearest_axis((left + right)[0])
    joints = group_parts(parts)
    landmarks = rest.positions[0, joints["head"] or joints["torso"][1:] or slice(None)]
    return nearest_axis(landmarks[np.argmax(np.linalg.norm(landmarks, axis=1))])


def hips_of(body: Body, parts: Sequence[str]) -> int:
    """Return the joint that the legs hang from. The root may be lower, on the floor."""
    legs = limb_roots(body, parts, "left_leg")
    return body.parents[legs[0]] if legs else 0


def _limb_direction(body: Body, parts: Sequence[str], limb: str) -> np.ndarray:
    """Return the (F, 3) vector from the tip to the start, summed over the limbs of one kind."""
    chains = [body.chain(top) for top in limb_roots(body, parts, limb)]
    return sum((body.between(chain[-1], chain[0]) for chain in chains), body.between(0, 0))


def _spine_direction(body: Body, parts: Sequence[str]) -> np.ndarray:
    """Return the (F, 3) vector from the hips to the neck, or to the last joint of the torso."""
    return body.between(*_spine_span(body, parts))


def _spine_span(body: Body, parts: Sequence[str]) -> tuple[int, int]:
    top = parts.index("head") if "head" in parts else group_parts(parts)["torso"][-1]
    return hips_of(body, parts), top


# --- Infer the world's up axis from a clip.
#
# A body that seems to stand along one axis may really be lying on the floor of another. So all six
# axes are tested, and one is chosen only if the evidence rules out the rest. Check any change here
# with `benchmarks/up_axis.py`, which counts the right, undecided and wrong answers.

_AXES = [parse_axis(name) for name in AXIS_NAMES]
_AXIS_VECTORS = np.array([axis.vector for axis in _AXES])
# A body stands along an axis if it is within 45 degrees of it, and so nearer than to any other.
STANDING_COSINE = 0.71
# How much the height of something that rests on a floor may vary. It is about 10 cm.
_STEADY_RANGE = 0.06
# How far a lying body may seem off balance, since its joints are not on its surface.
_BALANCE_SLOPE = 0.4
# A body stands upright if it is within 20 degrees of an axis on average.
_UPRIGHT_COSINE = 0.94
# A standard deviation of about 2 cm, for hips that a floor carries.
_RESTING_HIPS = 0.01

# Animation tools put +Y or +Z up, and cameras +Y or -Y. Each array has a flag for each axis.
_TOOL_AXES = np.isin(AXIS_NAMES, ("+y", "+z"))
_CAMERA_AXES = np.isin(AXIS_NAMES, ("+y", "-y"))
_COMMON_AXES = _TOOL_AXES | _CAMERA_AXES
_Y_UP = _TOOL_AXES & _CAMERA_AXES
_NO_AXES = np.zeros(len(AXIS_NAMES), bool)


class _FloorEvidence(NamedTuple):
    """What a clip shows about each candidate up axis. Each array has a flag for each of the six.

    Lengths are measured in body sizes, where one is the diagonal of the body's bounding box.

    Attributes:
        stands: The body is upright along the axis in most frames.
        ever_stands: The body is upright along the axis in some frame.
        lies: The body rests on a level floor, at any height.
        hips_are_steady: The hips stay at one height, as on a bench or in water.
        hips_at_zero: The hips are at height zero, as in an animation that plays in place.
        hips_are_raised: The hips are as high above zero as on a bed or a table.
        rests_at_zero: The body's lowest point stays at height zero.
        points_toes: Neither foot is flat, as one would be if the body stood on a floor.
        walks: The body travels in the direction that it faces, which nobody does lying down.
        faces_camera: The body is where a depth camera would see it: along +Z, with the feet below.
    """

    stands: np.ndarray
    ever_stands: np.ndarray
    lies: np.ndarray
    hips_are_steady: np.ndarray
    hips_at_zero: np.ndarray
    hips_are_raised: np.ndarray
    rests_at_zero: np.ndarray
    points_toes: bool
    walks: bool
    faces_camera: bool


class _Stance:
    """How a body stands towards each of the six axes, in each frame. Lengths are in body sizes."""

    def __init__(self, body: Body, parts: Sequence[str]) -> None:
        assert body.positions is not None
        vertices = _contact_vertices(body.parents, tuple(parts))
        self._is_joint = vertices < len(parts)
        # With the vertices first, NumPy finds the lowest of them many times as fast.
        self._points = body.positions.swapaxes(0, 1)[vertices]
        least, most = self._points.min(axis=0), self._points.max(axis=0)
        self._size = _quantiles(norm(most - least), 0.5)[0] or 1
        self.lowest = _lowest_heights(least, most) / self._size
        self.hips = body.positions[:, hips_of(body, parts)] / self._size
        self.top = body_up(body, parts)
        self.hip_heights, self.along = self.hips @ _AXIS_VECTORS.T, self.top @ _AXIS_VECTORS.T
        self.stands = self.along > STANDING_COSINE
        (low, self.hips_low), (high, _) = _usual_range(self.lowest, self.hip_heights)
        self.rests_at_zero = (low > -0.06) & (low < 0.08) & (high < 0.15) & (self.hips_low > 0.025)

    def points(self) -> np.ndarray:
        """Return the (F, V, 3) positions of all that can touch a floor."""
        return self._points.swapaxes(0, 1) / self._size

    def lowest_joint(self) -> np.ndarray:
        """`lowest` without the end sites, which may be drawn long enough to go through a floor."""
        joints = self._points[self._is_joint]
        return _lowest_heights(joints.min(axis=0), joints.max(axis=0)) / self._size


def _lowest_heights(least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Return the (F, 6) lowest height along each axis of a box with these (F, 3) corners."""
    return np.minimum(least @ _AXIS_VECTORS.T, most @ _AXIS_VECTORS.T)


def _usual_range(*heights: np.ndarray) -> list[np.ndarray]:
    """Return the lows and the highs of several (F, 6) heights, without jumps or bad frames."""
    return _quantiles(np.array(heights).swapaxes(0, 1), 0.1, 0.7)


def _measure_evidence(body: Body, parts: Sequence[str], stance: _Stance) -> _FloorEvidence:
    points, hips, top = stance.points(), stance.hips, stance.top
    stands, along, hips_low = stance.stands, stance.along, stance.hips_low
    lows, highs = _usual_range(stance.lowest, stance.lowest_joint(), stance.hip_heights)
    ahead, is_steady = body_forward(body, parts, top), highs - lows < _STEADY_RANGE
    is_down = _is_balanced(points, top) | (stance.hip_heights - stance.lowest < 0.1)
    rests = stands | (is_down & (along > -STANDING_COSINE))
    return _FloorEvidence(
        stands=stands.mean(axis=0) >= 0.5,
        ever_stands=stands.any(axis=0),
        lies=is_steady[:2].any(axis=0) & (rests.mean(axis=0) >= 0.5),
        hips_are_steady=is_steady[2] & (along.mean(axis=0) > -STANDING_COSINE),
        hips_at_zero=np.abs(hips_low) < 0.1,
        hips_are_raised=(hips_low > 0.15) & (hips_low < 0.55),
        rests_at_zero=stance.rests_at_zero,
        points_toes=toes_are_pointed(body, top),
        walks=_walks(hips, ahead),
        faces_camera=_faces_camera(points, hips, ahead),
    )


def _quantiles(values: np.ndarray, *shares: float) -> list[np.ndarray]:
    """`np.quantile` along the first axis, which takes ten times as long for so few values."""
    ordered, last = np.sort(values, axis=0), len(values) - 1
    places = [divmod(share * last, 1) for share in shares]
    return [(1 - t) * ordered[int(i)] + t * ordered[min(int(i) + 1, last)] for i, t in places]


@functools.lru_cache(maxsize=64)
def _contact_vertices(parents: tuple[int, ...], parts: tuple[str, ...]) -> np.ndarray:
    """Return the vertices that can touch a floor: all but the root, props and IK controls."""
    joints = {joint for joint, part in enumerate(parts) if joint and part != "other"}
    return np.array([v for v, parent in enumerate(parents) if {v, parent} & joints] or [0])


def _walks(hips: np.ndarray, ahead: np.ndarray) -> bool:
    progress = (np.diff(hips, axis=0) * (ahead[1:] + ahead[:-1]) / 2).sum()
    # A tracker's jitter adds up too, but gets nowhere.
    extent = np.linalg.norm(np.ptp(_quantiles(hips, 0.05, 0.95), axis=0))
    return bool(abs(progress) > 0.5 and extent > 0.35)


def _faces_camera(points: np.ndarray, hips: np.ndarray, ahead: np.ndarray) -> bool:
    x, y, depth = hips.mean(axis=0)
    is_in_view = depth > 0.7 and max(abs(x), abs(y)) < 0.7 * depth
    is_below = points[..., 1].min(axis=1).mean() < -0.1
    return bool(is_in_view and is_below and ahead[:, 2].mean() < 0.5)


def _is_balanced(points: np.ndarray, top: np.ndarray) -> np.ndarray:
    """Flag, for each frame and axis, whether the body could lie on a floor without tipping over.

    That is so if, tilted a little towards its head or its feet, it touches down at that end.
    """
    heights = points @ _AXIS_VECTORS.T
    lengthwise = (points - points.mean(axis=1, keepdims=True)) @ top[..., None]
    head_side, foot_side = (
        np.take_along_axis(side[..., 0], (heights - _BALANCE_SLOPE * side).argmin(axis=1), axis=1)
        for side in (lengthwise, -lengthwise)
    )
    return np.minimum(head_side, foot_side) > -0.05


def find_up_axis(body: Body, rest: Body | None, parts: Sequence[str]) -> Axis | None:
    """Return the up axis, or None unless exactly one is possible."""
    axes = possible_up_axes(body, rest, parts)
    return axes[0] if len(axes) == 1 else None


def possible_up_axes(body: Body, rest: Body | None, parts: Sequence[str]) -> list[Axis]:
    """Return every axis that may be up, which is none if there is no evidence for any.

    `body` holds world positions, and `rest` the rest pose if the rig has bones.
    """
    stance, rest_up = _Stance(body, parts), _rest_up(rest, tuple(parts))
    # Most clips stand on a floor at zero as their rest pose does, and no other evidence beats that.
    if axes := _flagged(rest_up & _TOOL_AXES & stance.rests_at_zero & stance.stands.any(axis=0)):
        return axes
    evidence = _measure_evidence(body, parts, stance)
    if rest is None and evidence.faces_camera:
        # Depth is not height. The camera may be tilted, so only standing tells which way Y points.
        is_upright = not (evidence.stands & ~_CAMERA_AXES).any()
        flags = evidence.ever_stands & _CAMERA_AXES & is_upright
    elif not (flags := _on_a_floor_at_zero(evidence, rest_up)).any():
        flags = _on_any_floor(evidence, rest_up)
    if flags.sum() != 1 and rest is not None and _has_no_floor(body, rest, parts, evidence):
        flags = rest_up & _TOOL_AXES & (body_up(body, parts).mean(axis=0) @ _AXIS_VECTORS.T > 0.5)
    if flags.sum() > 1:
        standing = flags & _stands_at_the_origin(stance, rest_up, rest is not None)
        # Someone who stands on the spot above the origin has their heels near another zero plane.
        if evidence.hips_at_zero.sum() == 4:
            standing |= flags & _TOOL_AXES & evidence.stands & evidence.rests_at_zero
        flags = standing if standing.any() else flags
    return _flagged(flags)


def _flagged(flags: np.ndarray) -> list[Axis]:
    return list(itertools.compress(_AXES, flags.tolist()))


@functools.lru_cache(maxsize=64)
def _rest_up(rest: Body | None, parts: tuple[str, ...]) -> np.ndarray:
    """Flag the axis along which the rest pose stands, if it looks like a body at all."""
    if rest is None or not is_natural_pose(rest, parts):
        return _NO_AXES
    return body_up(rest, parts)[0] @ _AXIS_VECTORS.T > STANDING_COSINE


def _on_a_floor_at_zero(evidence: _FloorEvidence, rest_up: np.ndarray) -> np.ndarray:
    """Flag the axes that have the body on a floor at zero, and any that explain the clip as well.

    `rest_up` flags the axis along which the rest pose stands.
    """
    floors = evidence.rests_at_zero & (evidence.ever_stands | evidence.lies)
    for favoured in (_TOOL_AXES, rest_up):
        if (floors & favoured).any():
            floors = floors & favoured
    if not floors.any() or (floors & rest_up).any():
        return floors
    if not (floors & _TOOL_AXES).any():
        # A floor on an unusual axis is rarer than a body that touches its zero plane by chance.
        may_lie = (evidence.lies | evidence.hips_are_steady) & _COMMON_AXES & (not evidence.walks)
        return floors | evidence.stands | may_lie
    if (floors & evidence.ever_stands).any():
        # The body may be lying on a bed, with its soles against that plane.
        return floors | (evidence.lies & evidence.hips_are_raised & _TOOL_AXES)
    # The body may be standing with its back to that plane.
    return floors if evidence.points_toes else floors | (evidence.stands & _COMMON_AXES)


def _on_any_floor(evidence: _FloorEvidence, rest_up: np.ndarray) -> np.ndarray:
    """Flag the axes along which the body could be standing, lying or supported at any height."""
    if evidence.walks and evidence.stands.any():
        return evidence.stands
    rivals = evidence.lies | evidence.hips_are_steady
    if (evidence.stands & rest_up).any():
        # An animation in place holds its hips at zero, and that is no sign of a bench.
        rivals &= ~evidence.hips_at_zero | (evidence.lies & _TOOL_AXES)
    # A floor at zero may also carry a handstand.
    flags = evidence.stands | rivals | evidence.rests_at_zero | rest_up
    # Neither lying nor a rest pose is enough by itself: either may be turned.
    is_shown = evidence.stands | (rest_up & (evidence.ever_stands | evidence.lies))
    return flags if is_shown.any() else _NO_AXES


def _stands_at_the_origin(stance: _Stance, rest_up: np.ndarray, has_bones: bool) -> np.ndarray:
    """Flag the axis along which a centred body stands throughout, unless it may be lying.

    That is the axis of the rest pose, or +Y if there is none to go by. A floor holds the soles of
    someone who stands, and the hips of someone who lies, so it matters which of them move more.
    """
    up = rest_up & _TOOL_AXES if rest_up.any() else _Y_UP
    up = up & stance.stands.all(axis=0) & (stance.along.mean(axis=0) > _UPRIGHT_COSINE)
    if np.abs(stance.hips).max(axis=1).min() > 0.03:
        return _NO_AXES
    soles = stance.lowest.std(axis=0)
    # How far the hips would slide along the floor of each axis.
    slides = np.sqrt((1 - _AXIS_VECTORS**2) @ stance.hips.var(axis=0))
    if slides.max() < 1e-5:
        # An animation in place pins the hips. Keypoints are made relative to them in any pose.
        return up & has_bones
    return up & ((slides.min() > np.minimum(soles, _RESTING_HIPS)) | (slides.max() > 20 * soles))


def _has_no_floor(body: Body, rest: Body, parts: Sequence[str], evidence: _FloorEvidence) -> bool:
    """Whether the clip is an upper body alone, one pose at the origin, or just the rest pose."""
    assert body.positions is not None and rest.positions is not None
    if "left_leg" not in parts:
        return "left_arm" in parts
    is_at_origin = evidence.hips_at_zero.all() and not evidence.rests_at_zero.any()
    if len(body.positions) == 1 and is_at_origin:
        return True
    offsets = body.positions - body.positions[:, :1]
    return np.allclose(offsets, rest.positions, atol=1e-4 * rest.reach[0])
