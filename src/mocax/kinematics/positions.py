"""A clip's positions: forward kinematics, getting and deriving them, and measuring bones."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from mocax.base.arrays import Array, jit_unless_numpy, namespace
from mocax.base.backend import by_platform, in_one_kernel, materialize
from mocax.base.checks import check_choice
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import check_rotations
from mocax.motion.scene import Motion, per_person
from mocax.motion.tracks import CONFIDENCE
from mocax.motion.validation import SPACES
from mocax.motion.working import WorkingClip, enter, nan_unless, node_joints
from mocax.ops.space import centering_axis, place
from mocax.rotations import planes, quaternion
from mocax.rotations.encoding import Encoding
from mocax.rotations.planes import Planes
from mocax.skeleton.axes import Axis
from mocax.skeleton.skeleton import Skeleton


def forward_kinematics(
    clip: Motion,
    *,
    position_space: str = "joint",
    representation: str | None = None,
    euler_orders: Sequence[str] | None = None,
    fk_topology: Skeleton | None = None,
) -> Array:
    """Compute the world positions of a clip's joints from its rotations.

    It uses the clip's own bones, and its `joint_trans` if it has any. NumPy input gives NumPy
    output, and JAX input works under `jit`, `vmap` and `grad`.

    Args:
        clip: One clip or scene with `joint_rot`.
        position_space: "joint" for the J joints, or "node" for the joints and the end sites
            together, in the order of the file.
        representation: How `joint_rot` is stored. It is needed only if the clip does not say.
        euler_orders: Each joint's Euler order, such as "ZYX". It is needed only for Euler angles
            whose skeleton does not give the orders.
        fk_topology: A skeleton to use instead of the clip's.

    Returns:
        (F, J, 3) positions in the unit of the bones, or (F, N, 3) for nodes. A scene gives
        (M, F, J, 3). Padding frames repeat the last real frame. A missing joint and all joints
        below it are NaN.

    Raises:
        ValueError: If the clip has no rotations or no bones, if a rotation is invalid, or if the
            clip is a batch.

    Example:
        >>> mocax.forward_kinematics(clip).shape
        (90, 21, 3)
    """
    resolve.require_one(clip, "forward_kinematics")
    check_choice("position_space", position_space, SPACES)

    def positions(person: MotionArrays) -> Array:
        encoding = resolve.encoding(person, representation, euler_orders, fk_topology)
        if encoding is None:
            raise ValueError("forward_kinematics needs joint_rot, and this clip has none")
        rig = resolve.bones(fk_topology or person.skeleton, "forward_kinematics")
        check_rotations(person, encoding)
        return _world_positions(person, rig, encoding, f"{position_space}_pos")

    return per_person(positions, clip)


@jit_unless_numpy("encoding", "stream")
def _world_positions(clip: MotionArrays, rig: Skeleton, encoding: Encoding, stream: str) -> Array:
    work = enter(clip, encoding)
    positions = planes.add(pose(work, rig, [stream])[stream], work.root_pos)
    if work.known is not None:
        joints = node_joints(rig, rig.num_joints, len(positions[0]))
        known = known_to_root(work.known, rig)[joints]
        positions = tuple(namespace(x).where(known, x, np.nan) for x in positions)
    return planes.join(nan_unless(positions, work.valid)).astype(clip.root_pos.dtype)


def pose(
    clip: WorkingClip, rig: Skeleton, streams: Sequence[str], world: Planes | None = None
) -> dict[str, Planes]:
    """The position `streams` that the clip's rotations give, with the root at the origin.

    A caller that has the joints' `world` rotations saves accumulating them.
    """
    assert clip.joint_rot is not None
    count = rig.num_nodes if "node_pos" in streams else rig.num_joints
    bones = bones_of(clip, rig, count)
    positions = root_relative_positions(rig.bone_parents[:count], clip.joint_rot, bones, world)
    return {
        stream: planes.take(positions, rig.node_bones, axis=0)
        if stream == "node_pos"
        else tuple(x[: rig.num_joints] for x in positions)
        for stream in streams
    }


def bones_of(clip: WorkingClip, rig: Skeleton, count: int | None = None) -> Planes:
    """The rig's first `count` bones, with any translations of the clip in place of the offsets."""
    bones = bone_planes(rig.bone_offsets[:count], clip.root_pos[0])
    if clip.joint_trans is None:
        return bones
    return planes.concatenate(clip.joint_trans, tuple(x[rig.num_joints :] for x in bones))


def world_rotations(clip: MotionArrays) -> np.ndarray:
    """(F, J, 4) for a NumPy clip of quaternions."""
    assert clip.skeleton is not None and clip.joint_rot is not None
    world = accumulate(clip.skeleton.parents, planes.split(clip.joint_rot), quaternion.multiply)
    return np.asarray(planes.join(world))


# --- Accumulating local transforms down a hierarchy, on planes of shape (vertices, frames)

Combine = Callable[[Planes, Planes], Planes]
Rows = np.ndarray | None


def root_relative_positions(
    parents: Sequence[int], rotations: Planes, bones: Planes, world: Planes | None = None
) -> Planes:
    """Where each vertex is, along the world's axes, with the root at the origin.

    `parents` and the parent-local `bones` list the joints and then any end sites. Local
    `rotations` cover the joints alone. The root's own bone is ignored.
    """
    joints, above = parents[: len(rotations[0])], np.maximum(parents, 0)
    if world is None:
        frames = accumulate(joints, rotations, quaternion.multiply, above)
    else:
        frames = planes.take(world, above, axis=0)
    turned = quaternion.rotate(frames, bones)
    xp, is_root = namespace(turned), np.less(parents, 0)[:, None]
    steps = in_one_kernel(tuple(xp.where(is_root, 0, x) for x in turned), on_gpu_too=True)
    return accumulate(parents, steps, planes.add)


def local_rotations(world: Planes, parents: Sequence[int]) -> Planes:
    """Each joint's rotation within its parent's."""
    above = quaternion.conjugate(planes.take(world, np.maximum(parents, 0), axis=0))
    return planes.where(np.less(parents, 0)[:, None], world, quaternion.multiply(above, world))


def with_bones_changed(points: Planes, parents: Sequence[int], changes: Planes) -> Planes:
    """`points`, with `changes` along the world's axes added to their bones."""
    return planes.add(points, accumulate(parents, changes, planes.add))


def known_to_root(known: Array, rig: Skeleton) -> Array:
    """(J, F) True where a joint is `known`, and so is every joint above it."""
    return accumulate(rig.parents, (known,), lambda above, own: (above[0] & own[0],))[0]


def bone_planes(offsets: Array, like: Array) -> Planes:
    """(V, 3) offsets as planes with the frames and dtype of the plane `like`."""
    xp = namespace(offsets, like)
    shape = (len(offsets), like.shape[1])
    return tuple(xp.broadcast_to(x[:, None], shape) for x in offsets.astype(like.dtype).T)


def accumulate(
    parents: Sequence[int],
    values: Planes,
    combine: Combine,
    rows: Rows = None,
) -> Planes:
    """Combine each row with all its ancestors', and return the `rows`, by default all of them.

    It takes a few passes over whole planes, since a pass for each joint would take XLA many seconds
    to compile. A CPU does the least arithmetic if each pass joins two chains into one. A GPU waits
    for memory instead, so there a pass joins as many as it can in that time.
    """
    passes = functools.partial(_in_passes, np.asarray(parents), combine, rows)
    gpu_chains = 4 if combine is quaternion.multiply else 16
    return by_platform(
        values, cpu=functools.partial(passes, 2), other=functools.partial(passes, gpu_chains)
    )


def _in_passes(
    ancestors: np.ndarray, combine: Combine, rows: Rows, chains: int, values: Planes
) -> Planes:
    """Pointer jumping. Each row of `values` covers the chain up to just below its `ancestors`."""
    values = materialize(values)
    while True:
        above = [ancestors]
        for _ in range(chains - 1):
            above.append(np.where(above[-1] >= 0, ancestors[above[-1]], -1))
        *above, ancestors = above
        if (ancestors < 0).all():
            return in_one_kernel(_joined(values, above, combine, rows))
        values = in_one_kernel(_joined(values, above, combine, None), on_gpu_too=True)


def _joined(values: Planes, above: Sequence[np.ndarray], combine: Combine, rows: Rows) -> Planes:
    """Each of the `rows`, combined with its row, if not -1, in each list of `above`."""
    total = values if rows is None else planes.take(values, rows, axis=0)
    for sources in above if rows is None else [x[rows] for x in above]:
        if (has_source := sources >= 0).any():
            longer = combine(planes.take(values, np.maximum(sources, 0), axis=0), total)
            total = planes.where(has_source[:, None], longer, total)
    return total


# --- Positions from a stream that the clip carries, or else from its rotations


class Positions(NamedTuple):
    """Points, and the frame that they are in; None if that is unknown."""

    points: Planes
    centering: str | None

    def centered(self, centering: str, clip: WorkingClip, caller: str) -> Planes:
        """The points in another frame."""
        own = resolve.centering(self.centering, caller)
        if own == centering:
            return self.points
        up = resolve.upright_rig(clip.skeleton, caller)[1] if "first" in (own, centering) else None
        relative = place(self.points, planes.scale(clip.root_pos, -1), own, up, clip)
        return place(relative, clip.root_pos, centering, up, clip)


def find_positions(clip: WorkingClip, rig: Skeleton | None, stream: str) -> Positions:
    """`stream` as the clip carries it, or else by forward kinematics."""
    if stream in clip.positions:
        return Positions(clip.positions[stream], clip.position_centering)
    if clip.node_pos is not None and rig is not None:
        joints = planes.take(clip.node_pos, rig.bone_nodes[: rig.num_joints], axis=0)
        return Positions(joints, clip.position_centering)
    if clip.joint_rot is None:
        raise ValueError(f"this clip has no {stream}, and no rotations to compute it from")
    return Positions(pose(clip, resolve.rig(rig, stream), [stream])[stream], "skeleton")


def known_joint_positions(
    clip: WorkingClip, rig: Skeleton | None, known: Array, *, by_kinematics: bool = False
) -> Array:
    """(J, F) which positions the `known` joints give. Kinematics gives none below a missing one."""
    if rig is None or (clip.positions and not by_kinematics):
        return known
    if clip.known is None and not clip.positions:
        # Only the root can be missing, so one row of flags serves every joint.
        return namespace(clip).broadcast_to(materialize(clip.has_root)[None], known.shape)
    return known_to_root(known, rig)


def posing_encoding(clip: MotionArrays) -> Encoding | None:
    """How to read the clip's rotations. One that has positions need not say."""
    if clip.representation is None and clip.has_positions:
        return None
    encoding = resolve.encoding(clip)
    check_rotations(clip, encoding)
    return encoding


def bone_vectors(points: Planes, parents: Sequence[int]) -> Planes:
    """From each vertex's parent to it. The root's is zero."""
    return between(points, [0, *parents[1:]], range(len(parents)))


def between(points: Planes, starts: Sequence[int], ends: Sequence[int]) -> Planes:
    """The vector from each of the rows `starts` to its row in `ends`."""
    return planes.subtract(planes.take(points, ends, axis=0), planes.take(points, starts, axis=0))


def known_between(known: Array, starts: Sequence[int], ends: Sequence[int]) -> Array:
    """Whether both ends of each vector of `between` are `known`."""
    return known[np.array(starts, int)] & known[np.array(ends, int)]


# --- Deriving the positions again after the rotations have changed


def turned_joints(clip: WorkingClip, turns: Planes, caller: str) -> WorkingClip:
    """Turn each joint by its unit quaternion in `turns`, given in its parent's frame."""
    assert clip.joint_rot is not None
    rotations = in_one_kernel(quaternion.multiply(turns, materialize(clip.joint_rot)))
    return with_derived_positions(clip.replace(joint_rot=rotations), caller)


def derived_positions(
    clip: WorkingClip, rig: Skeleton, centering: str, up: Axis | None, world: Planes | None = None
) -> dict[str, Planes]:
    """The clip's position streams as its rotations give them, with that `centering`."""
    relative = pose(clip, rig, list(clip.positions), world)
    return {name: place(x, clip.root_pos, centering, up, clip) for name, x in relative.items()}


def with_derived_positions(clip: WorkingClip, caller: str) -> WorkingClip:
    """`clip` with any positions derived again from its rotations.

    Below a missing joint nothing can be derived, so there the positions stay as they are.
    """
    if not clip.positions:
        return clip
    rig = resolve.bones(clip.skeleton, caller)
    centering = resolve.centering(clip.position_centering, caller)
    return _posed(clip, rig, centering, centering_axis(clip))


def with_derived_positions_if_possible(clip: WorkingClip) -> WorkingClip:
    """For a clip of blended frames, whose blended positions would shorten its bones."""
    has_bones = clip.skeleton is not None and clip.skeleton.offsets is not None
    can_pose = has_bones and clip.joint_rot is not None and clip.position_centering is not None
    return with_derived_positions(clip, "this step") if can_pose else clip


@functools.partial(jax.jit, static_argnames=("centering", "up"))
def _posed(clip: WorkingClip, rig: Skeleton, centering: str, up: Axis | None) -> WorkingClip:
    positions = derived_positions(clip, rig, centering, up)
    if clip.known is not None:
        is_derived = known_to_root(clip.known, rig)
        for name, old in clip.positions.items():
            rows = node_joints(rig, rig.num_joints, len(old[0]))
            positions[name] = planes.where(is_derived[rows], positions[name], old)
    return clip.replace(**positions)


# --- Estimating a concrete clip's bone lengths, to catch a wrong unit or order of joints

_SAMPLED_FRAMES = 9


def usual_lengths(points: np.ndarray, parents: Sequence[int]) -> np.ndarray:
    """(..., J - 1) each bone's median length in (..., F, J, 3) `points`, or NaN if never seen."""
    points = points.astype(np.float64)
    lengths = np.linalg.norm(points[..., 1:, :] - points[..., list(parents[1:]), :], axis=-1)
    # Sorting puts NaN last. `nanmedian` would warn of a bone that is never seen.
    middle = (~np.isnan(lengths)).sum(axis=-2, keepdims=True) // 2
    return np.take_along_axis(np.sort(lengths, axis=-2), middle, axis=-2)[..., 0, :]


def seen_lengths(clip: MotionArrays, rig: Skeleton) -> np.ndarray:
    """`usual_lengths` in a few real frames of a clip that has positions, or of a batch of them."""
    frames = np.linspace(0, np.asarray(clip.length) - 1, _SAMPLED_FRAMES, axis=-1).astype(int)
    rows = rig.bone_nodes[: rig.num_joints] if clip.joint_pos is None else slice(None)
    points = np.asarray(clip.node_pos if clip.joint_pos is None else clip.joint_pos)[..., rows, :]
    points = np.take_along_axis(points, frames[..., None, None], axis=-3)
    # Sensors write a frame of zeros when they lose the body.
    is_seen = np.expand_dims(points.any(axis=(-2, -1)), -1)
    if CONFIDENCE in clip.tracks:
        scores = np.take_along_axis(np.asarray(clip.track(CONFIDENCE)), frames[..., None], axis=-2)
        is_seen = is_seen & (scores > 0)
    return usual_lengths(np.where(is_seen[..., None], points, np.nan), rig.parents)
