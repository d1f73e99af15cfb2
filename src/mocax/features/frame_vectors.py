"""A frame vector like HumanML3D's for any rig, which decodes to a clip with true rotations."""

from typing import Any

import numpy as np

from mocax.base.arrays import Array, as_float_array, jit_unless_numpy, namespace
from mocax.features.pybvh_ml import describe_features, unpack_from_flat
from mocax.features.spec import FeatureSpec
from mocax.kinematics.origin import Origin, find_origin, restored_origin
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import check_rotations, convert_arrays
from mocax.motion.resolve import require_dims, require_one_clip, upright_rig
from mocax.motion.working import enter, leave, zero_padding
from mocax.rotations import planes
from mocax.rotations.encoding import Encoding
from mocax.rotations.quaternion import Turn
from mocax.skeleton.axes import Axis, left_and_forward
from mocax.skeleton.lookups import foot_joints
from mocax.skeleton.skeleton import Skeleton, require_skeleton

FRAME_VECTOR = (
    *("root_turn", "root_vel", "root_height"),
    *("facing_pos", "facing_rot", "facing_vel", "foot_contact"),
)
_WITH_SLIDING_JOINTS = (*FRAME_VECTOR, "joint_trans")
_SIXD = Encoding("6d")


def to_frame_vectors(clip: MotionArrays) -> tuple[Array, Origin]:
    """Encode a clip of any rig as vectors that do not depend on where it starts or faces.

    The vectors play the part of HumanML3D's, but they keep each joint's true rotation and follow
    fast spins. A row holds the streams of `FRAME_VECTOR`, and then `joint_trans` if the clip has
    that. A value that needs a missing joint is zero.

    Args:
        clip: One person's 3D clip, with rotations, `fps` and a skeleton that knows its up axis.

    Returns:
        The (F, D) vectors, where D is 4 + 12 J + K for J joints and K foot joints; and the clip's
        `Origin`, with which `from_frame_vectors` puts the motion back in its place.

    Raises:
        ValueError: If the clip is a batch, is 2D or lacks any of the above.

    Example:
        >>> vectors, origin = mocax.to_frame_vectors(clip)
        >>> vectors.shape
        (90, 260)
    """
    require_one_clip(clip, "to_frame_vectors")
    require_dims(clip, 3, "to_frame_vectors")
    origin = find_origin(clip)
    streams = FRAME_VECTOR if clip.joint_trans is None else _WITH_SLIDING_JOINTS
    return FeatureSpec(streams)(clip)[0], origin


def from_frame_vectors(
    vectors: Any,
    skeleton: Skeleton,
    *,
    origin: Origin | None = None,
    length: Any = None,
    fps: float | None = None,
    representation: str = "6d",
) -> MotionArrays:
    """Decode frame vectors, such as a model's output, to a clip with rotations.

    Only the root's channels, the rotations and any `joint_trans` are read, since the other columns
    follow from those. It is differentiable, so a loss can be taken on the decoded clip.

    Args:
        vectors: (F, D) rows like those of `to_frame_vectors`, not normalised.
        skeleton: The rig that they describe, with its up axis.
        origin: Where the clip starts and which way it faces. By default it starts above the world's
            origin and faces forward, as after `canonicalize`.
        length: How many leading rows are real. By default all are.
        fps: The frame rate to give the clip, which `save` needs.
        representation: How to store the clip's rotations.

    Returns:
        A clip of F frames on `skeleton`.

    Raises:
        ValueError: If D does not fit the skeleton, or a concrete value is not a rotation.

    Example:
        >>> vectors, origin = mocax.to_frame_vectors(clip)
        >>> decoded = mocax.from_frame_vectors(vectors, clip.skeleton, origin=origin, fps=30)
        >>> np.allclose(decoded.root_pos, clip.root_pos, atol=1e-4)
        True
    """
    rig, up = upright_rig(require_skeleton(skeleton, "skeleton"), "from_frame_vectors")
    vectors = as_float_array(vectors, "vectors")
    streams = unpack_from_flat(vectors, streams=_streams_of(vectors, rig), skeleton=rig)
    in_place = MotionArrays(
        root_pos=streams["root_height"] * up.vector.astype(vectors.dtype)[None],
        joint_rot=streams["facing_rot"],
        joint_trans=streams.get("joint_trans"),
        length=length,
        skeleton=rig,
        representation="6d",
        fps=fps,
    )
    check_rotations(in_place, _SIXD)
    clip = _travel(in_place, streams["root_turn"], streams["root_vel"], up)
    if origin is not None:
        clip = leave(restored_origin(enter(clip, _SIXD), origin, up, "from_frame_vectors"))
    return convert_arrays(clip, to_repr=representation)


def _streams_of(vectors: Array, rig: Skeleton) -> tuple[str, ...]:
    feet = len(foot_joints(rig))
    widths = {
        describe_features(rig.num_joints, streams=streams, num_contacts=feet).total_dim: streams
        for streams in (FRAME_VECTOR, _WITH_SLIDING_JOINTS)
    }
    if vectors.ndim != 2 or vectors.shape[1] not in widths:
        raise ValueError(
            f"this skeleton's vectors have shape (frames, {min(widths)}), or {max(widths)} "
            f"columns with sliding joints; got {vectors.shape}. Map a batch with jax.vmap"
        )
    return widths[vectors.shape[1]]


@jit_unless_numpy("up")
def _travel(in_place: MotionArrays, turns: Array, velocity: Array, up: Axis) -> MotionArrays:
    """Add up the steps of a body that stands at the origin, facing forward, in every frame."""
    work, xp = enter(in_place, _SIXD), namespace(in_place, turns)
    assert work.joint_rot is not None
    frames = xp.arange(work.frame_count, dtype=np.int32)
    # Frame 0 is where the clip starts, whatever step led to it.
    steps = xp.concatenate([turns, velocity], axis=1).astype(work.dtype)
    turned, leftward, ahead = zero_padding(steps, (frames > 0) & (frames < work.length)).T[:, None]
    turn = Turn.by(up.sign * xp.cumsum(turned, axis=1), up.dim)
    left, forward = (axis.vector.tolist() for axis in left_and_forward(up))
    step = turn.apply(tuple(a * leftward + b * ahead for a, b in zip(left, forward, strict=True)))
    work = work.replace(
        root_pos=planes.add(work.root_pos, tuple(xp.cumsum(x, axis=1) for x in step)),
        joint_rot=turn.apply_to_root(work.joint_rot),
    )
    return leave(work)
