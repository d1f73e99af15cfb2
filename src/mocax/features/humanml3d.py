"""HumanML3D's vectors: from a clip, and back to one."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mocax.base.arrays import (
    Array,
    as_float_array,
    compute_dtype,
    is_traced,
    jit_unless_numpy,
    namespace,
)
from mocax.base.backend import materialize
from mocax.base.checks import report
from mocax.features.track_frames import BodyFrame
from mocax.kinematics.origin import Heading
from mocax.kinematics.positions import (
    accumulate,
    between,
    bone_vectors,
    seen_lengths,
    usual_lengths,
)
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import HUMANML3D_HEADING, Track
from mocax.motion.validation import as_length
from mocax.motion.working import (
    WorkingClip,
    bounded_length,
    hold_last_frame,
    nan_unless,
    zero_padding,
)
from mocax.ops.space import on_ground
from mocax.retargeting.fit import fit_rotations
from mocax.rotations import encoding, planes, quaternion
from mocax.rotations.planes import Planes, angle_of, wrap, zero_unless
from mocax.rotations.quaternion import Turn, shortest_arc
from mocax.skeleton.axes import Axis, left_and_forward, standard_axes
from mocax.skeleton.lookups import HUMAN_LEGS, UNITS
from mocax.skeleton.ready import smpl_skeleton
from mocax.skeleton.skeleton import Skeleton, require_skeleton

# --- HumanML3D's 263 numbers a frame (Guo et al. 2022), with the quirks that models know.

_Y = 1
FPS, JOINTS, COLUMNS = 20, 22, 263
PARENTS = (-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19)
_LEFT_HIP, _RIGHT_HIP, _LEFT_SHOULDER, _RIGHT_SHOULDER = 1, 2, 16, 17
_COLLARS, _RIGHT_LEG, _FEET = (13, 14), (5, 8), (7, 10, 8, 11)
# The bone that each one's rotation is relative to. The arms start from the root.
_PREVIOUS = np.array([0 if x in _COLLARS else PARENTS[x] for x in range(1, JOINTS)])
# The direction from which each bone's rotation is measured, by its child joint. The rest are -Y.
_REST = {(1, 0, 0): (1, 13), (-1, 0, 0): (2, 14), (0, 1, 0): (3, 6, 9, 12), (0, 0, 1): (10, 11, 15)}
_SMOOTHING_FRAMES = 20
_PLANTED_SQUARED_STEP = 0.002
# Radians. A first frame that is this close to +Z was turned there, as the data set's are.
_PREPARED_HEADING = 1e-4
# In metres, with room for a toddler and a giant. Limbs are the thighs, shins and arms.
_SHORTEST_LIMB, _LONGEST_BONE = 0.1, 0.7
_LEGS = (4, 5, 7, 8)
_SHORTEST = _SHORTEST_LIMB * np.isin(np.arange(1, JOINTS), (*_LEGS, 18, 19, 20, 21))


class Block(NamedTuple):
    """Some of the format's columns as (rows, frames) planes, and where those are known."""

    values: Planes
    known: Array


def to_humanml3d(joints: Any, *, length: Any = None) -> Array:
    """Encode an array of joint positions as HumanML3D's 263 numbers a frame.

    Each row holds the step to the next frame, so there is one row fewer than there are frames. To
    encode clips and batches, use `FeatureSpec("humanml3d")`.

    Args:
        joints: (T, 22, 3) positions of SMPL's joints, in metres with Y up, at 20 frames a second.
            The floor must be at height 0, but the clip may start anywhere and face any way.
        length: How many leading frames are real. By default all are.

    Returns:
        (T - 1, 263) rows. The first `length - 1` are real, and the others are zero.

    Raises:
        ValueError: If `joints` has another shape or under two frames. Concrete positions also raise
            if a bone is longer than 0.7 m or a limb's bone is shorter than 0.1 m, which catches
            other units and joint orders. Traced positions are not checked.

    Example:
        >>> body = mocax.retarget(mocax.samples.walk(41, fps=20), to=mocax.ready_skeleton("smpl22"))
        >>> mocax.to_humanml3d(mocax.forward_kinematics(body)).shape
        (40, 263)
    """
    joints = _checked(joints, "joints", (JOINTS, 3))
    if len(joints) < 2:
        raise ValueError("to_humanml3d needs at least 2 frames, since each row holds a step")
    length = _length(length, joints)
    if not is_traced(joints, length):
        check_lengths(usual_lengths(np.asarray(joints)[: int(length)], PARENTS), "to_humanml3d")
    return _on_real_frames(_encode, joints, length)


def from_humanml3d(vectors: Any, *, length: Any = None) -> Array:
    """Decode HumanML3D vectors to an array of joint positions.

    To get a clip with rotations, which can be saved or retargeted, use `clip_from_humanml3d`.

    Args:
        vectors: (T, 263) rows that are not normalised.
        length: How many leading rows are real. By default all are.

    Returns:
        (T, 22, 3) positions in metres with Y up, which start above the origin. Frames past `length`
        repeat the last real one.

    Raises:
        ValueError: If `vectors` has another shape. Map a batch with `jax.vmap`.

    Example:
        >>> body = mocax.retarget(mocax.samples.walk(41, fps=20), to=mocax.ready_skeleton("smpl22"))
        >>> joints = mocax.prepare_humanml3d(mocax.forward_kinematics(body), None)
        >>> np.allclose(mocax.from_humanml3d(mocax.to_humanml3d(joints)), joints[:-1], atol=1e-4)
        True
    """
    vectors = _checked(vectors, "vectors", (COLUMNS,))
    return _on_real_frames(_decode, vectors, _length(length, vectors))


def prepare_humanml3d(joints: Any, reference: Any, *, length: Any = None) -> Array:
    """Standardise joint positions as HumanML3D did before it encoded them.

    The body gets the reference's bone lengths, and its path is scaled like its legs. It is then put
    on the floor, starting above the origin and facing +Z. Prepare whole clips, and crop afterwards.

    In the data set, row 0 holds a jump in heading, because the first frame is turned to face
    exactly +Z while the second is smoothed. A prepared clip gets the same jump. Any other clip gets
    none, just as a crop of the data set's rows has none.

    Args:
        joints: (T, 22, 3) positions of SMPL's joints, with Y up.
        reference: A (22, 3) pose whose bone lengths to use, such as any decoded frame of the data
            set. With None the clip keeps its own.
        length: How many leading frames are real. By default all are.

    Returns:
        (T, 22, 3) positions, in the reference's unit if there is one.

    Raises:
        ValueError: If `joints` or `reference` has another shape.

    Example:
        >>> body = mocax.retarget(mocax.samples.walk(41, fps=20), to=mocax.ready_skeleton("smpl22"))
        >>> joints = mocax.prepare_humanml3d(mocax.forward_kinematics(body) + 5, None)
        >>> float(joints[..., 1].min())
        0.0
    """
    joints = _checked(joints, "joints", (JOINTS, 3))
    if reference is not None:
        reference = as_float_array(reference, "reference")
        if reference.shape != (JOINTS, 3):
            raise ValueError(f"reference must be one pose of shape (22, 3), got {reference.shape}")
    return _on_real_frames(_prepare, joints, _length(length, joints), reference)


def _checked(value: Any, name: str, frame_shape: tuple[int, ...]) -> Array:
    array = as_float_array(value, name)
    if array.shape[1:] != frame_shape or not array.size:
        wanted = ", ".join(map(str, ("T", *frame_shape)))
        hint = "; map a batch with jax.vmap" * (array.shape[2:] == frame_shape)
        raise ValueError(f"{name} must have HumanML3D's shape ({wanted}), got {array.shape}{hint}")
    return array


def _is_inhuman(lengths: Array) -> Array:
    """(21,) whether each bone has no human length in metres. NaN passes."""
    return (lengths < _SHORTEST.astype(lengths.dtype)) | (lengths > _LONGEST_BONE)


def check_lengths(lengths: np.ndarray, caller: str) -> None:
    for bone in np.flatnonzero(_is_inhuman(lengths)):
        raise ValueError(
            f"{caller} needs a human body in metres, with SMPL's order of joints, but the bone "
            f"from joint {PARENTS[bone + 1]} to {bone + 1} is {lengths[bone]:.3g} long, not "
            f"{_SHORTEST[bone]:g} to {_LONGEST_BONE}; convert the unit, or reorder the joints"
        )


def _length(length: Any, array: Array) -> Array:
    return as_length(len(array) if length is None else length, (), len(array))


@jit_unless_numpy("fn")
def _on_real_frames(fn: Callable[..., Array], array: Array, length: Array, *more: Any) -> Array:
    usable, valid = bounded_length(length, len(array))
    real = hold_last_frame(array.astype(compute_dtype(array)), usable)
    return nan_unless(fn(real, usable, *more), valid).astype(array.dtype)


def _encode(joints: Array, length: Array) -> Array:
    xp, blocks = namespace(joints), _blocks_of(planes.split(joints), np.ones((JOINTS, 1), bool))[0]
    columns = [planes.join(x.values).reshape(len(joints), -1) for x in blocks.values()]
    rows = xp.concatenate(columns, axis=1)[:-1]
    return zero_padding(rows, xp.arange(len(rows), dtype=np.int32) < length - 1)


def _blocks_of(
    points: Planes, known: Array, directions: Planes | None = None
) -> tuple[dict[str, Block], Heading]:
    """The format's blocks and their heading, from (22, F) `points` that are zero if not `known`.

    A row holds the step to the next frame, so that of the last frame is not real. `directions` is
    the clip's `_heading_track`, as (3, F) planes, if it has one.
    """
    xp = namespace(points, known)
    heading, has_heading = _smooth_heading(points, known)
    # The bone rotations depend on the heading, and every take of the data set starts at 0.
    start, turned = heading[:, :1], heading
    if directions is not None:
        is_given = planes.dot(directions, directions)[:1, :1] > 0
        x, z = xp.where(is_given, directions[0], 0), xp.where(is_given, directions[2], 1)
        angles = materialize(xp.where(is_given, angle_of(z, x), heading))
        start, heading, turned = angles[:1, :1], angles[1:2], angles[2:]
    points = materialize(Turn.by(-start, _Y).apply(points))
    now = Turn.by(start - heading, _Y)
    then = Turn(_following(now.half_sine), _following(now.half_cosine), _Y)
    steps = tuple(_following(x) - x for x in points)
    has_step, has_turn = (x & _following(x) for x in (known, has_heading))
    root_x, _, root_z = then.apply(tuple(x[:1] for x in steps))
    pose = tuple(x[1:] if dim == _Y else x[1:] - x[:1] for dim, x in enumerate(points))
    feet = planes.take(steps, _FEET, axis=0)
    squared = planes.dot(feet, feet)
    is_planted = (squared < _PLANTED_SQUARED_STEP).astype(squared.dtype)
    has_bone = xp.concatenate([has_heading, known[1:] & known[np.array(PARENTS[1:])]])
    blocks = {
        "humanml3d_turn": Block((wrap(turned - _following(turned)) / 2,), has_turn),
        "humanml3d_root_vel": Block((root_x, root_z), has_step[:1] & has_turn),
        "humanml3d_height": Block((points[_Y][:1],), known[:1]),
        "humanml3d_pos": Block(now.apply(pose), known[1:] & known[:1] & has_heading),
        "humanml3d_rot": Block(
            encoding.quat_to_sixd(_bone_rotations(points, now)), has_bone[1:] & has_bone[_PREVIOUS]
        ),
        "humanml3d_vel": Block(now.apply(steps), has_step & has_heading),
        "humanml3d_contact": Block(
            (xp.where(xp.isnan(squared), squared, is_planted),), has_step[np.array(_FEET)]
        ),
    }
    return blocks, Heading(heading, has_heading)


def _heading_track(heading: Array, turned: Array | None = None, start: Any = 0) -> Track:
    """(F, 3, 3) the directions that make any cut of a take give that take's rows.

    They are the heading at the take's `start`, its (F,) smoothed `heading`, and the angle that it
    has `turned` according to column 0, which differs from that after a value of the wrong sign.
    """
    xp = namespace(heading)
    turned = heading if turned is None else turned
    angles = xp.stack([xp.full_like(heading, start), heading, turned], axis=1)
    return Track(xp.stack([xp.sin(angles), 0 * angles, xp.cos(angles)], axis=-1), "vector")


def _turned_angles(half_steps: Array) -> Array:
    """(T + 1,) the heading in each frame, from the T values of column 0."""
    xp = namespace(half_steps)
    return -2 * xp.cumsum(xp.pad(half_steps, (1, 0)))


def _first_row_heading(rows: Array) -> Array:
    """How far the body of the first of (T, 263) `rows` has turned since its take began.

    A shortest arc from +Y has no twist about Y, so that of the lowest spine bone is the heading.
    """
    x, y = (tuple(rows[0, start : start + 3]) for start in (79, 82))
    z = planes.cross(x, y)
    return angle_of(x[0] + z[2], z[0] - x[2])


def take_of_rows(rows: np.ndarray) -> tuple[np.ndarray, Track]:
    """The (T + 1, 22, 3) joints that the data set's T `rows` were made from, and their heading.

    The last frame follows from the last row's velocities. Where a body turns past 180 degrees, the
    data set has the wrong sign in column 0, and the velocities show that too.
    """
    steps, pose = rows[:, 193:259].reshape(-1, JOINTS, 3), rows[:, 4:67].reshape(-1, JOINTS - 1, 3)
    # As complex numbers, vectors on the ground turn by a product. These are the next frame's
    # joints and the root's step, by this frame's heading and then by the next one's.
    ground_steps, ground_pose = (x[..., 2] + 1j * x[..., 0] for x in (steps, pose))
    before = ground_pose + ground_steps[:, 1:] - ground_steps[:, :1]
    agreement = (rows[:, 2] + 1j * rows[:, 1]) * ground_steps[:, 0].conj()
    agreement[:-1] += (ground_pose[1:] * before[:-1].conj()).sum(axis=1)
    stored = rows[:, 0]
    half_steps = np.where(abs(np.angle(agreement) / 2 + stored) < abs(stored) / 50, -stored, stored)
    last = before[-1] * np.exp(2j * half_steps[-1])
    whole = np.pad(rows[:, :67], [(0, 1), (0, 0)])
    whole[:-1, 0], whole[-1, 3] = half_steps, rows[-1, 3] + steps[-1, 0, _Y]
    whole[-1, 4:] = np.ravel([last.imag, pose[-1, :, _Y] + steps[-1, 1:, _Y], last.real], "F")
    joints = np.asarray(_decode(whole, np.array(len(whole))))
    return joints, _heading_track(_turned_angles(half_steps), _turned_angles(stored))


def _starts_as_a_take(joints: np.ndarray) -> bool:
    """Whether (T, 22, 3) joints start above the origin and face +Z, as a whole take's do."""
    errors = joints[0, 0, 0], joints[0, 0, 2], _first_heading(planes.split(joints[:1]))[0, 0]
    return bool(np.abs(errors).max() < _PREPARED_HEADING)


def heading_of_joints(joints: np.ndarray) -> Track:
    """The `_heading_track` of a whole take of the data set, from its (T, 22, 3) joints alone."""
    # The stored joints lack the take's last frame, which weighs most in the smoothing near the end.
    whole = np.concatenate([joints, 2 * joints[-1:] - joints[-2:][:1]])
    heading = _smooth_heading(planes.split(whole), np.ones((JOINTS, 1), bool))[0][0]
    return _heading_track(heading[:-1], start=heading[0])


def _following(plane: Array) -> Array:
    """Each frame's next one. The last follows itself."""
    return namespace(plane).concatenate([plane[:, 1:], plane[:, -1:]], axis=1)


def _smooth_heading(points: Planes, known: Array) -> tuple[Array, Array]:
    """(1, T) the heading, and where it is known. The format takes the hips the wrong way round.

    It also sets frame 0 of a prepared clip to +Z, unsmoothed. In any other clip that would
    put the whole starting heading into row 0 as one turn.
    """
    xp, frames = namespace(points), points[0].shape[1]
    girdles = np.array([_LEFT_HIP, _RIGHT_HIP, _LEFT_SHOULDER, _RIGHT_SHOULDER])
    is_known = known[girdles].all(axis=0, keepdims=True)
    across = planes.direction(zero_unless(is_known, _across(points, _RIGHT_HIP, _LEFT_HIP)))
    offsets = np.arange(-4 * _SMOOTHING_FRAMES, 4 * _SMOOTHING_FRAMES + 1, dtype=np.int32)
    weights = np.exp(-0.5 * (offsets / _SMOOTHING_FRAMES) ** 2).astype(points[0].dtype)
    near = xp.arange(frames, dtype=np.int32)[None] + offsets[:, None]
    x, z = (
        (xp.take(line[0], xp.maximum(near, 0), mode="clip") * weights[:, None]).sum(axis=0)[None]
        for line in materialize((across[0], across[2]))
    )
    is_prepared = materialize(
        is_known[:, :1] & (xp.abs(_first_heading(points)) < _PREPARED_HEADING)
    )
    heading = xp.where(is_prepared & (near[:1] == offsets[0]), 0, angle_of(-x, z))
    return materialize(heading), is_known


def _first_heading(points: Planes) -> Array:
    """(1, 1): the heading that preparing removes, which has the hips the right way round."""
    x, _, z = _across(tuple(x[:, :1] for x in points), _LEFT_HIP, _RIGHT_HIP)
    return angle_of(-x, z)


def _across(points: Planes, from_hip: int, to_hip: int) -> Planes:
    gaps = between(points, [from_hip, _LEFT_SHOULDER], [to_hip, _RIGHT_SHOULDER])
    return tuple(x[:1] + x[1:] for x in gaps)


def _bone_rotations(points: Planes, root: Turn) -> Planes:
    """Each bone's shortest arc, relative to the bone before it."""
    rest = np.tile([0.0, -1, 0], (JOINTS, 1))
    for direction, joints in _REST.items():
        rest[list(joints)] = direction
    starts = tuple(planes.per_row(column, points[0]) for column in rest[1:].T)
    arcs = shortest_arc(starts, planes.direction(_bones(points)))
    previous = planes.take(planes.concatenate(root.quat, arcs), _PREVIOUS, axis=0)
    return materialize(quaternion.multiply(quaternion.conjugate(previous), arcs))


def _bones(points: Planes) -> Planes:
    return between(points, PARENTS[1:], range(1, JOINTS))


def _decode(vectors: Array, length: Array) -> Array:
    xp = namespace(vectors)
    steps = xp.pad(vectors[:-1, :3], [(1, 0), (0, 0)])
    half_step, x, z = zero_padding(steps, xp.arange(len(steps), dtype=np.int32) < length).T[:, None]
    turn = Turn.by(-2 * xp.cumsum(half_step, axis=1), _Y)
    path = tuple(xp.cumsum(step, axis=1) for step in turn.apply((x, xp.zeros_like(x), z)))
    root = xp.pad(vectors[:, 3:4], [(0, 0), (1, 1)])
    pose = xp.concatenate([root, vectors[:, 4:67]], axis=1).reshape(-1, JOINTS, 3)
    return planes.join(planes.add(turn.apply(planes.split(pose)), path))


def _prepare(joints: Array, length: Array, reference: Array | None) -> Array:
    points = planes.split(joints)
    if reference is not None:
        points = _with_bones_of(planes.split(reference.astype(joints.dtype)[None]), points)
    points = tuple(x - (x.min() if dim == _Y else x[:1, :1]) for dim, x in enumerate(points))
    return planes.join(Turn.by(-_first_heading(points), _Y).apply(points))


def _with_bones_of(reference: Planes, points: Planes) -> Planes:
    """The same directions with other lengths, and the root's path scaled like the legs."""
    bones, lengths = _bones(points), planes.norm(_bones(reference))
    leg = np.subtract(_RIGHT_LEG, 1)
    scale = lengths[leg].sum() / planes.norm(bones)[leg, 0].sum()
    root = tuple(x[:1] * scale for x in points)
    steps = planes.concatenate(root, planes.scale(planes.direction(bones), lengths))
    return accumulate(PARENTS, steps, planes.add)


# --- HumanML3D's vectors from a clip, as streams of a `FeatureSpec`, and a clip from those vectors.

_CALLER = "HumanML3D's format"
# A leg from the pelvis to the ankle, in the mean length of its thigh and its shin.
_LEG_IN_BONES = 2.3


def clip_from_humanml3d(
    vectors: Any,
    skeleton: Skeleton | None = None,
    *,
    length: Any = None,
    representation: str = "quat",
) -> MotionArrays:
    """Decode HumanML3D vectors to a clip with rotations, which `save` and `retarget` accept.

    The rotations are fitted to the decoded positions. Those that the vectors hold are not read,
    because they are not the local rotations of any rig.

    Args:
        vectors: (T, 263) rows that are not normalised.
        skeleton: SMPL's 22 joints with bones in metres, such as `ready_skeleton("smpl22")`. By
            default the bones are measured from the decoded positions.
        length: How many leading rows are real. By default all are.
        representation: How to store the clip's rotations.

    Returns:
        A clip of T frames in metres, with Y up at 20 frames a second.

    Raises:
        ValueError: If `vectors` has another shape, or `skeleton` is another rig.

    Example:
        >>> body = mocax.retarget(mocax.samples.walk(41, fps=20), to=mocax.ready_skeleton("smpl22"))
        >>> sample = mocax.clip_from_humanml3d(mocax.to_humanml3d(mocax.forward_kinematics(body)))
        >>> sample.joint_rot.shape
        (40, 22, 4)
        >>> mocax.save(sample, "sample.glb")
    """
    rig = smpl_skeleton(JOINTS) if skeleton is None else require_skeleton(skeleton, "skeleton")
    if rig.parents != PARENTS:
        raise ValueError(
            "skeleton must have SMPL's 22 joints; for another rig, pass the clip on to retarget"
        )
    joints = from_humanml3d(vectors, length=length)
    rows = as_float_array(vectors, "vectors")
    if not is_traced(joints, length):
        _warn_if_normalised(np.asarray(joints)[: None if length is None else int(length)])
    heading, start = _turned_angles(rows[:-1, 0]), -_first_row_heading(rows)
    clip = MotionArrays(
        root_pos=joints[:, 0],
        joint_pos=joints,
        length=length,
        skeleton=rig.replace(world_up="+y"),
        tracks={HUMANML3D_HEADING: _heading_track(heading, start=start)},
        position_centering="world",
        fps=FPS,
    )
    return fit_rotations(clip, representation=representation)


def _warn_if_normalised(joints: np.ndarray) -> None:
    """No error, since a model that has just begun to learn gives such rows too."""
    if _is_inhuman(usual_lengths(joints, PARENTS)).mean() > 0.25:
        warnings.warn(
            "these vectors decode to no human body; if they are normalised, undo that first",
            stacklevel=3,
        )


def with_heading_if_a_take(clip: MotionArrays) -> MotionArrays:
    """A NumPy clip of positions, with its `_heading_track` if it is prepared as the data set's."""
    rig, joints = clip.skeleton, np.asarray(clip.joint_pos)
    is_alike = rig and (rig.parents, rig.world_up, clip.fps, clip.dims) == (PARENTS, "+y", FPS, 3)
    if not (is_alike and _starts_as_a_take(joints)):
        return clip
    heading = heading_of_joints(joints.astype(compute_dtype(joints)))
    return clip.replace(tracks=clip.tracks | {HUMANML3D_HEADING: heading})


def check_clip(clip: MotionArrays) -> None:
    """Raise if a clip, or a batch of them, cannot be put in the format. Traced values pass."""
    resolve.require_dims(clip, 3, _CALLER)
    rig = resolve.upright_rig(clip.skeleton, _CALLER)[0]
    if rig.parents[:JOINTS] != PARENTS or {(2, 1), (17, 16)} & {*rig.lr_pairs}:
        raise ValueError(
            f"{_CALLER} needs SMPL's joints in their order, and this rig has others; call "
            "mocax.retarget(clip, to=mocax.ready_skeleton('smpl22')), or give that skeleton to a "
            "dataset as target_skeleton="
        )
    if clip.fps is None or abs(clip.fps / FPS - 1) > 1e-3:
        raise ValueError(
            f"{_CALLER} has {FPS} frames a second, but this clip's fps is {clip.fps}; call "
            f"mocax.resample(clip, fps={FPS}), or give a dataset target_fps={FPS}"
        )
    if is_traced(clip) or not all(
        getattr(x, "is_fully_addressable", True) for x in clip.streams.values()
    ):
        return
    if clip.has_positions:
        lengths = seen_lengths(clip, rig)[..., : JOINTS - 1]
    else:
        lengths = np.linalg.norm(
            np.asarray(rig.bone_offsets, np.float64)[..., 1:JOINTS, :], axis=-1
        )
    for own in lengths.reshape(-1, JOINTS - 1):
        check_lengths(own * _metres_per_unit(own[:, None])[0], _CALLER)


def clip_blocks(
    world: Planes, known: Array, clip: WorkingClip, up: Axis
) -> tuple[dict[str, Block], BodyFrame]:
    """The format's blocks and their frame, from `world` positions of which (J, F) are `known`.

    The blocks are NaN if the body has no human size in any usual unit.
    """
    xp, known = namespace(world), known[:JOINTS]
    points = zero_unless(known, tuple(x[:JOINTS] for x in world))
    left, forward = left_and_forward(up)
    points = materialize(tuple(axis.component(points) for axis in (left, up, forward)))
    directions = None
    if HUMANML3D_HEADING in clip.tracks:
        track = planes.split(clip.tracks[HUMANML3D_HEADING].values.astype(clip.dtype))
        directions = tuple(axis.component(track) for axis in (left, up, forward))
    has_bone = (known & known[np.maximum(PARENTS, 0)])[1:]
    lengths = clip.mean(planes.norm(bone_vectors(points, PARENTS))[1:], has_bone)
    lengths = materialize(xp.where(has_bone.any(axis=1, keepdims=True), lengths, np.nan))
    metres = materialize(_metres_per_unit(lengths))
    is_human = ~xp.any(_is_inhuman(lengths[:, 0] * metres[0]))
    if is_traced(is_human):
        report(is_human, f"{_CALLER} needs a human body, with SMPL's order of joints")
    elif not is_human:
        check_lengths(np.asarray(lengths[:, 0] * metres[0]), _CALLER)
    points = materialize(planes.scale(points, metres))
    blocks, heading = _blocks_of(points, known, directions)
    blocks = {name: x._replace(values=nan_unless(x.values, is_human)) for name, x in blocks.items()}
    ground = on_ground(zero_unless(known[:1], tuple(x[:1] for x in world)), up)
    upright = encoding.SIXD.decode(tuple(standard_axes(up).T[:2].reshape(6, 1, 1)))
    unturn = Turn.by(-heading.angle, _Y).quat
    turn = quaternion.multiply(unturn, tuple(x.astype(clip.dtype) for x in upright))
    return blocks, BodyFrame(ground, turn, metres, known[:1], heading.is_known)


def _metres_per_unit(lengths: Array) -> Array:
    """(1, 1) the usual unit in which (21, 1) `lengths` give a person's legs, or else metres."""
    xp, legs = namespace(lengths), lengths[np.subtract(_LEGS, 1)]
    count = (legs > 0).sum(keepdims=True).astype(legs.dtype)
    leg = _LEG_IN_BONES * xp.where(legs > 0, legs, 0).sum(keepdims=True) / xp.maximum(count, 1)
    metres = xp.ones_like(leg)
    for unit, (shortest, longest) in HUMAN_LEGS.items():
        metres = xp.where((leg > shortest) & (leg < longest), UNITS[unit], metres)
    return metres
