"""How plausible a clip is. Each measure is one number, in the clip's units and in seconds.

A batch gives a number for each clip, or one for all with `pooled`. Missing joints are left out, and
a scene's people count together. If missing joints leave nothing to measure, the result is NaN and
not a perfect 0.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from mocax.base.arrays import Array, Flag, Scalar, as_float_array, jit_unless_numpy, namespace
from mocax.base.backend import materialize
from mocax.base.checks import FINITE, POSITIVE, check_scalar
from mocax.base.pytree import rows_of, stack_rows
from mocax.features.derive import Derivation, Vectors, difference
from mocax.kinematics.contacts import groundedness
from mocax.kinematics.positions import posing_encoding
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene, clips_of, is_batch, per_person
from mocax.motion.working import nan_unless
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.skeleton.axes import Axis
from mocax.skeleton.lookups import foot_joints, get_feet, leg_joints, supporting_joints
from mocax.skeleton.skeleton import Skeleton

# In leg lengths: about 4.5 cm for an adult.
_SKATING_HEIGHT = 0.05


T = TypeVar("T")


class Sum(NamedTuple):
    """Each person's part of a weighted mean, and whether anything was left out of it."""

    total: Array
    weight: Array
    has_gaps: Flag

    def mean(self, *, has_people: bool, pooled: bool) -> Array:
        """It is 0 if there is nothing to measure, but NaN if that is because of gaps."""
        xp, axes = namespace(self), None if pooled else (-1,) * has_people
        weight = xp.sum(self.weight, axis=axes)
        mean = xp.sum(self.total, axis=axes) / xp.where(weight > 0, weight, 1)
        return nan_unless(mean, (weight > 0) | ~xp.any(self.has_gaps, axis=axes))


def foot_sliding(clip: Motion, *, contacts: Any = None, pooled: bool = False) -> Array:
    """The mean horizontal speed of the foot joints while they are on the ground.

    Height alone decides when a joint is on the ground, so a foot counts however fast it slides. The
    floor is found from the motion, and may lie at any level.

    Args:
        clip: A clip, a scene or a batch of either, with `fps`, feet and an up axis.
        contacts: (..., F, K) labels, as from `foot_contacts`, that decide in place of the height.
            For an augmented clip, pass those of the clip before augmentation.
        pooled: Return one mean over the whole batch, as a loss needs. Longer clips then count more.

    Returns:
        The speed in the clip's unit per second: one number for a clip or a scene,
        and (B,) for a batch. It is NaN if missing joints leave nothing to measure.

    Raises:
        TypeError: If `clip` is a bare array. `mocax.from_keypoints` makes a clip of one.
        ValueError: If the clip is 2D or lacks any of the above, or `contacts` has another shape.

    Example:
        >>> standing = mocax.samples.wave()
        >>> drift = np.arange(90, dtype=np.float32)[:, None] / 30 * np.float32([[1, 0, 0]])
        >>> sliding = standing.replace(root_pos=standing.root_pos + drift)  # at 1 m/s
        >>> round(float(mocax.foot_sliding(sliding)), 1)
        1.0
    """
    fps = _rate(clip, "foot_sliding")
    rig, up = _upright(clip, "foot_sliding")
    if contacts is not None:
        contacts = as_float_array(contacts, "contacts")
        shape = (*clips_of(clip).source_frame.shape, len(foot_joints(rig)))
        if contacts.shape != shape:
            raise ValueError(f"contacts must have shape {shape}, got {contacts.shape}")
    return _mean(lambda person, labels: _sliding(person, labels, up, fps), clip, pooled, contacts)


def foot_skate(
    clip: Motion, *, height: Scalar | None = None, floor: Scalar = 0.0, pooled: bool = False
) -> Array:
    """The mean horizontal speed of the toes, weighted by how close they are to a known floor.

    This is the formula that motion generation commonly reports. A step at height h has the weight
    `2 - 2 ** (h / height)`, which is 1 on the floor and 0 from `height` up. The mean is over all
    steps, so time in the air lowers it.

    Args:
        clip: A clip, a scene or a batch of either, with `fps`, feet and an up axis.
        height: The height at which a toe stops counting, in the clip's unit. By default it is a
            twentieth of the leg's length.
        floor: The height of the floor, in the clip's unit.
        pooled: Return one mean over the whole batch, as a loss needs. Longer clips then count more.

    Returns:
        The speed in the clip's unit per second: one number for a clip or a scene,
        and (B,) for a batch. It is NaN if missing joints leave nothing to measure.

    Raises:
        TypeError: If `clip` is a bare array. `mocax.from_keypoints` makes a clip of one.
        ValueError: If the clip is 2D or lacks any of the above, or `height` is not positive.

    Example:
        >>> float(mocax.metrics.foot_skate(clip, floor=-1.0))  # the toes never come near it
        0.0
    """
    fps, up = _rate(clip, "foot_skate"), _upright(clip, "foot_skate")[1]
    floor, valid = check_scalar("floor", floor, FINITE)
    height, has_height = (
        (None, True) if height is None else check_scalar("height", height, POSITIVE)
    )
    mean = _mean(lambda person: _skate(person, height, floor, up), clip, pooled)
    return nan_unless(fps * mean, valid & has_height)


def floor_penetration(clip: Motion, *, floor: Scalar = 0.0, pooled: bool = False) -> Array:
    """The mean depth of the lowest joint below the floor. A frame above the floor counts as 0.

    Args:
        clip: A clip, a scene or a batch of either, with an up axis.
        floor: The height of the floor, in the clip's unit.
        pooled: Return one mean over the whole batch, as a loss needs. Longer clips then count more.

    Returns:
        The depth in the clip's unit: one number for a clip or a scene,
        and (B,) for a batch. It is NaN if missing joints leave nothing to measure.

    Raises:
        TypeError: If `clip` is a bare array. `mocax.from_keypoints` makes a clip of one.
        ValueError: If the clip is 2D, or its up axis is unknown.

    Example:
        >>> float(mocax.floor_penetration(clip, floor=-0.1))
        0.0
        >>> bool(mocax.floor_penetration(clip, floor=0.1) > 0)
        True
    """
    require_motion(clip, "floor_penetration")
    rig, up = _upright(clip, "floor_penetration")
    (floor, valid), joints = check_scalar("floor", floor, FINITE), tuple(supporting_joints(rig))
    return nan_unless(_mean(lambda x: _penetration(x, floor, joints, up), clip, pooled), valid)


def bone_length_drift(clip: Motion, *, pooled: bool = False) -> Array:
    """How much the bones change their length over time, which real bones do not.

    It is the total distance of the bones' lengths from their own means, divided by the total of
    those lengths.

    Args:
        clip: A clip, a scene or a batch of either, with a skeleton.
        pooled: Return one mean over the whole batch, as a loss needs. Longer clips then count more.

    Returns:
        A fraction, which is 0 for rigid bones: one number for a clip or a scene,
        and (B,) for a batch. It is NaN if missing joints leave nothing to measure.

    Raises:
        TypeError: If `clip` is a bare array. `mocax.from_keypoints` makes a clip of one.
        ValueError: If the clip has no skeleton.

    Example:
        >>> round(float(mocax.bone_length_drift(clip)), 4)
        0.0
    """
    require_motion(clip, "bone_length_drift")
    return _mean(_drift, clip, pooled)


def jerk(clip: Motion, *, pooled: bool = False) -> Array:
    """The mean size of the third time derivative of the joints' positions, which shows jitter.

    A clip of fewer than four frames gives 0.

    Args:
        clip: A clip, a scene or a batch of either, with `fps`.
        pooled: Return one mean over the whole batch, as a loss needs. Longer clips then count more.

    Returns:
        The jerk in the clip's unit per second cubed: one number for a clip or a scene,
        and (B,) for a batch. It is NaN if missing joints leave nothing to measure.

    Raises:
        TypeError: If `clip` is a bare array. `mocax.from_keypoints` makes a clip of one.
        ValueError: If the frame rate is unknown.

    Example:
        >>> twice_as_fast = clip.replace(fps=60)
        >>> round(float(mocax.jerk(twice_as_fast) / mocax.jerk(clip)), 3)
        8.0
    """
    return _rate(clip, "jerk") ** 3 * _mean(_third_difference, clip, pooled)


@jit_unless_numpy("up", "fps")
def _sliding(clip: MotionArrays, labels: Array | None, up: Axis, fps: float) -> Sum:
    derive, rig = Derivation(clip, "world"), resolve.rig(clip.skeleton, "foot_sliding")
    (world, known), rows = derive.vectors("joint_pos"), np.array(foot_joints(rig), int)
    steps, has_step = difference(Vectors(planes.take(world, rows, axis=0), known[rows]), 1)
    speed = fps * _over_ground(steps, up)
    xp = namespace(speed, labels)
    if labels is None:
        standing = groundedness(derive.work, world, known, rig, up, fps)
    else:
        standing = labels.T > 0.5
    # A step counts as far as the foot stands at both of its ends.
    weights = xp.minimum(standing, xp.pad(standing[:, :-1], [(0, 0), (1, 0)]))
    return _sum(speed, has_step, weights, derive)


@jit_unless_numpy("up")
def _skate(clip: MotionArrays, height: Scalar | None, floor: Scalar, up: Axis) -> Sum:
    derive, rig = Derivation(clip, "world"), resolve.rig(clip.skeleton, "foot_skate")
    world, known = derive.vectors("joint_pos")
    rows = np.array([foot[-1] for foot in get_feet(rig)], int)
    toes, known = materialize((planes.take(world, rows, axis=0), known[rows]))
    *earlier, was_known = planes.previous_frame((*toes, known))
    xp, steps = namespace(world, height, floor), planes.subtract(toes, tuple(earlier))
    if height is None:
        bones, has_bone = derive.vectors("joint_bone")
        lengths, legs = derive.work.mean(planes.norm(bones), has_bone), leg_joints(rig)
        leg = lengths[np.array([x for leg in legs for x in leg], int)].sum() / max(len(legs), 1)
        height = _SKATING_HEIGHT * xp.where(leg > 0, leg, 1)
    level = (up.component(toes) + up.component(earlier)) / 2
    level = (level - xp.asarray(floor, level.dtype)) / xp.asarray(height, level.dtype)
    skated = _over_ground(steps, up) * (2 - xp.exp2(xp.clip(level, 0, 1)))
    return _sum(skated, known & was_known, np.arange(clip.frame_count)[None] >= 1, derive)


def _over_ground(steps: Planes, up: Axis) -> Array:
    return planes.norm(tuple(x for dim, x in enumerate(steps) if dim != up.dim))


@jit_unless_numpy("joints", "up")
def _penetration(clip: MotionArrays, floor: Scalar, joints: tuple[int, ...], up: Axis) -> Sum:
    derive, rows = Derivation(clip, "world"), np.array(joints)
    world, known = derive.vectors("joint_pos")
    xp, heights = namespace(world, floor), up.component(world)[rows]
    lowest = xp.where(known[rows], heights, np.inf).min(axis=0, keepdims=True)
    depth = xp.maximum(xp.asarray(floor, heights.dtype) - lowest, 0)
    return _sum(depth, known[rows].any(axis=0, keepdims=True), True, derive)


@jit_unless_numpy()
def _drift(clip: MotionArrays) -> Sum:
    derive = Derivation(clip, "world")
    bones, known = derive.vectors("joint_bone")
    xp, lengths = namespace(bones), planes.norm(bones)
    errors = xp.abs(lengths - derive.work.mean(lengths, known))
    return _sum(errors, known, True, derive)._replace(weight=_sum(lengths, known, True, derive)[0])


@jit_unless_numpy()
def _third_difference(clip: MotionArrays) -> Sum:
    derive = Derivation(clip, "world")
    changes, known = difference(derive.vectors("joint_pos"), 3)
    return _sum(planes.norm(changes), known, np.arange(clip.frame_count)[None] >= 3, derive)


def _sum(values: Array, known: Array, weights: Any, derive: Derivation) -> Sum:
    """Add up (K, F) `values` over the real frames, where they are `known`."""
    xp, work = namespace(values, weights), derive.work
    is_real = (work.frames < work.length)[None]
    weights = xp.where(known & is_real, xp.asarray(weights, values.dtype), 0)
    # A known value that is NaN is an error, so it shows even where it has no weight.
    total = (weights * xp.where(known & is_real, values, 0)).sum()
    return Sum(nan_unless(total, derive.gaps.is_valid), weights.sum(), (~known & is_real).any())


def _mean(measure: Callable[..., Sum], motion: Motion, pooled: bool, *arguments: Any) -> Array:
    sums = over_everyone(measure, motion, *arguments)
    return sums.mean(has_people=isinstance(motion, Scene), pooled=pooled)


def _upright(clip: Motion, caller: str) -> tuple[Skeleton, Axis]:
    resolve.require_dims(clip, 3, caller)
    return resolve.upright_rig(clip.skeleton, caller)


def _rate(clip: Motion, caller: str) -> float:
    require_motion(clip, caller)
    if clip.fps is None:
        raise ValueError(f"{caller} needs the frame rate; set it with clip.replace(fps=)")
    return clip.fps


# --- Measuring each person of a clip, a scene or a batch


def require_motion(motion: object, caller: str) -> None:
    if not isinstance(motion, MotionArrays | Scene):
        raise TypeError(
            f"{caller} takes a clip, a scene or a batch of them, got {type(motion).__name__}; "
            "mocax.from_keypoints makes a clip of an array"
        )


def over_everyone(fn: Callable[..., T], motion: Motion, *arguments: Any) -> T:
    """`fn(clip, *arguments)` for each person. The batch's axis comes first, then the people's."""

    def checked(person: MotionArrays, *own: Any) -> T:
        # Checks concrete rotations, which can no longer be seen once the call is traced.
        posing_encoding(person)
        return fn(person, *own)

    def of_sample(sample: Motion, *own: Any) -> T:
        return per_person(checked, sample, *own)

    if not is_batch(motion):
        return of_sample(motion, *arguments)
    if namespace(motion, arguments) is not jax.numpy:
        rows = [of_sample(*row) for row in rows_of((motion, *arguments))]
        return stack_rows(rows)
    return jax.vmap(of_sample)(motion, *arguments)
