"""A robot's rotations as the angles of its hinges, and as MuJoCo's `qpos` and `qvel`."""

import functools
import math
from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.backend import columns, in_one_kernel, rsqrt
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.working import WorkingClip, enter, nan_unless
from mocax.rotations import planes, quaternion
from mocax.rotations.encoding import quat_log
from mocax.rotations.planes import Planes
from mocax.rotations.quaternion import conjugate, multiply, rotate
from mocax.skeleton.axes import parse_axis
from mocax.skeleton.mechanism import Mechanism, shared_limits
from mocax.skeleton.skeleton import Skeleton


class JointTable(NamedTuple):
    """A mechanism's joints as arrays, with a row for each. Limits are infinite if there are none.

    Attributes:
        middle: The middle of a hinge's range, and 0 for any other joint.
        reach: How far a joint may turn from there, up to a half turn.
    """

    kinds: np.ndarray
    axes: np.ndarray
    limits: np.ndarray
    middle: np.ndarray
    reach: np.ndarray
    zeros: np.ndarray
    frames: np.ndarray

    def are(self, *kinds: str) -> np.ndarray:
        """(J, 1) True for the joints of these kinds."""
        return np.isin(self.kinds, kinds)[:, None]

    def rows(self, *kinds: str) -> list[int]:
        return np.flatnonzero(self.are(*kinds)).tolist()

    def order(self, width: int) -> np.ndarray:
        """The place of each of MuJoCo's columns, if a rotation takes `width` of them.

        Ours are the root's position, each component of all the rotations, and then the hinges.
        """
        turning, hinges = self.rows("free", "ball"), self.rows("hinge")
        owners = [-1] * 3 + turning * width + hinges
        return np.argsort(owners, stable=True)


@functools.lru_cache(maxsize=32)
def joint_table(mechanism: Mechanism) -> JointTable:
    kinds, axes, given, zeros, frames = zip(*mechanism.joints, strict=True)
    limits = np.array([(-np.inf, np.inf) if x is None else x for x in given])
    limits[np.equal(kinds, "fixed")] = 0
    balls = np.equal(kinds, "ball")
    limits[balls, 0] = -limits[balls, 1]
    middle = np.where(np.isfinite(limits), limits, 0).mean(axis=1)
    reach = np.minimum(limits[:, 1] - middle, math.pi)
    return JointTable(*map(np.array, (kinds, axes, limits, middle, reach, zeros, frames)))


def table_of(rig: Skeleton | None, caller: str) -> JointTable:
    if rig is None or rig.mechanism is None:
        raise ValueError(
            f"{caller} needs a robot's clip; put this one on a robot with retarget(clip, to=robot)"
        )
    return joint_table(rig.mechanism)


def symmetric_table(rig: Skeleton, caller: str) -> JointTable:
    """With each limb's hinges narrowed to what both sides can do, so that a mirror is exact."""
    table_of(rig, caller)
    assert rig.mechanism is not None
    joints, partners = rig.mechanism.joints, np.full(rig.num_joints, -1)
    for left, right in rig.lr_pairs:
        partners[[left, right]] = right, left
    limits = shared_limits(joints, partners, parse_axis(rig.lateral_axis or "+y").dim)
    narrowed = (
        x._replace(limits=tuple(own)) if x.limits else x
        for x, own in zip(joints, limits, strict=True)
    )
    return joint_table(Mechanism(tuple(narrowed)))


def hinge_turns(axes: Planes, angles: Array) -> Planes:
    sine, cosine = planes.sincos(angles * 0.5)
    return cosine, *planes.scale(axes, sine)


def on_hinges(rotations: Planes, table: JointTable) -> Planes:
    """The nearest local rotations that the joints allow. Their signs stay as they are."""
    xp, like = namespace(rotations), rotations[0]
    halves = np.stack([table.middle, table.reach], axis=1) / 2
    (cos_middle, cos_reach), (sin_middle, sin_reach) = (
        columns(fn(halves), like) for fn in (np.cos, np.sin)
    )
    axes = columns(table.axes, like)
    if table.rows("ball"):
        axes = planes.where(table.are("ball"), planes.direction(rotations[1:]), axes)
    w, along = rotations[0], planes.dot(rotations[1:], axes)
    cosine, sine = planes.normalize_or_first_axis(
        (w * cos_middle + along * sin_middle, along * cos_middle - w * sin_middle)
    )
    at_limit = xp.copysign(cos_reach, cosine), xp.copysign(sin_reach, sine)
    cosine, sine = planes.where(xp.abs(cosine) < cos_reach, at_limit, (cosine, sine))
    w, along = cosine * cos_middle - sine * sin_middle, sine * cos_middle + cosine * sin_middle
    allowed = w, *planes.scale(axes, along)
    return in_one_kernel(planes.where(table.are("free"), rotations, allowed))


def hinge_angles(rotations: Planes, table: JointTable) -> Array:
    """(J, F) each hinge's turn from the zero pose, which goes on past a full turn if it may."""
    xp, like = namespace(rotations), rotations[0]
    middle, low, high = columns(np.column_stack([table.middle, table.limits]), like)
    along = planes.dot(rotations[1:], columns(table.axes, like))
    angles = planes.wrap(2 * planes.angle_of(rotations[0], along) - middle)
    if (spins := table.are("hinge") & (np.diff(table.limits) > math.tau + 0.01)).any():
        laps = xp.round((angles - planes.previous_frame((angles,))[0]) / math.tau)
        angles = angles - math.tau * xp.where(spins, xp.cumsum(laps, axis=1), 0)
    return xp.clip(angles + middle, low, high)


# --- MuJoCo's coordinates


class Coordinates(NamedTuple):
    """A robot's poses or their rates of change, as planes with a column for each frame.

    Attributes:
        path: The root's position, or its velocity.
        turns: For the root and each ball joint, its quaternion or its angular velocity, both in
            its body's own axes.
        angles: For each hinge.
    """

    path: Planes
    turns: Planes
    angles: Array

    @classmethod
    def of(cls, clip: WorkingClip, table: JointTable) -> "Coordinates":
        assert clip.joint_rot is not None
        turning, hinges = table.rows("free", "ball"), table.rows("hinge")
        allowed = on_hinges(clip.joint_rot, table) if turning[1:] else clip.joint_rot
        before, after = _frames_around(table, clip.root_pos[0])
        turns = multiply(multiply(conjugate(before), planes.take(allowed, turning, 0)), after)
        # Rotations that were stored in another form come with any sign.
        turns = quaternion.make_continuous(turns)
        angles = hinge_angles(clip.joint_rot, table)[np.array(hinges, int)]
        zeros, low, high = _zeros_and_limits(table, clip.dtype)
        return cls(clip.root_pos, turns, namespace(angles).clip(angles + zeros, low, high))

    def rates(self, length: Array, fps: float) -> "Coordinates":
        """What takes each frame to the next. The last frame gets that of the one before it."""
        xp = namespace(self, length)
        later = xp.minimum(xp.arange(self.angles.shape[1], dtype=np.int32) + 1, length - 1)
        old, new = self._at(xp.maximum(later - 1, 0)), self._at(later)
        turned = quat_log(quaternion.make_positive(multiply(conjugate(old.turns), new.turns)))
        moved = planes.scale(planes.subtract(new.path, old.path), fps)
        return Coordinates(moved, planes.scale(turned, fps), (new.angles - old.angles) * fps)

    def _at(self, frames: Array) -> "Coordinates":
        path, turns, (angles,) = (planes.take(x, frames, 1) for x in (*self[:2], (self.angles,)))
        return Coordinates(path, turns, angles)

    def packed(self, table: JointTable) -> Array:
        """(F, nq) or (F, nv)."""
        rows = namespace(self).concatenate([*self.path, *self.turns, self.angles])
        return planes.transposed(rows[table.order(len(self.turns))])


def qpos_of(clip: MotionArrays, caller: str) -> Array:
    table, work = table_of(clip.skeleton, caller), enter(clip, resolve.encoding(clip))
    return nan_unless(Coordinates.of(work, table).packed(table), work.valid)


def path_and_rotations(qpos: Array, table: JointTable) -> tuple[Array, Array]:
    """The `root_pos` and the quaternions `joint_rot` of (F, nq) `qpos`."""
    turning, hinges = table.rows("free", "ball"), table.rows("hinge")
    rows = qpos.T[np.argsort(table.order(4))]
    quats = tuple(rows[3 : 3 + 4 * len(turning)].reshape(4, len(turning), -1))
    before, after = _frames_around(table, qpos)
    quats = planes.scale(quats, rsqrt(planes.dot(quats, quats)))
    turns = multiply(multiply(before, quats), conjugate(after))
    angles = rows[3 + 4 * len(turning) :] - _zeros_and_limits(table, qpos.dtype)[0]
    known = planes.concatenate(turns, hinge_turns(columns(table.axes[hinges], qpos), angles))
    fixed = quaternion.identity(rows[:1])
    places = np.full(len(table.kinds), len(known[0]))
    places[turning + hinges] = range(len(known[0]))
    rotations = planes.take(planes.concatenate(known, fixed), places, axis=0)
    return qpos[:, :3], planes.join(quaternion.make_continuous(rotations))


def local_spins(rates: Coordinates, table: JointTable) -> Planes:
    """(J, F) each joint's angular velocity against its parent, in its own frame."""
    like, turning, hinges = rates.angles, table.rows("free", "ball"), table.rows("hinge")
    spins = rotate(columns(table.frames[turning], like), rates.turns)
    known = planes.concatenate(spins, planes.scale(columns(table.axes[hinges], like), like))
    places = np.zeros(len(table.kinds), int)
    places[turning + hinges] = range(len(known[0]))
    moves = (~table.are("fixed")).astype(like.dtype)
    return planes.scale(planes.take(known, places, axis=0), moves)


def _frames_around(table: JointTable, like: Array) -> tuple[Planes, Planes]:
    """The frames that the root's and each ball's quaternion turns from, and that it turns."""
    own = table.frames[table.rows("free", "ball")]
    return columns(np.concatenate([np.eye(4)[:1], own[1:]]), like), columns(own, like)


def _zeros_and_limits(table: JointTable, dtype: np.dtype) -> Planes:
    """For each hinge, as `qpos` counts. The limits are rounded inwards, so that none is passed."""
    hinges = table.rows("hinge")
    zeros = table.zeros[hinges, None]
    exact = table.limits[hinges] + zeros
    rounded, inward = exact.astype(dtype), np.array([[np.inf, -np.inf]], dtype)
    is_outside = (rounded != exact) & ((rounded < exact) == (inward > 0))
    limits = np.where(is_outside, np.nextafter(rounded, inward), rounded)
    return zeros.astype(dtype), limits[:, :1], limits[:, 1:]
