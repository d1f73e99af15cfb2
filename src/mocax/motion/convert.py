"""Changing a clip's rotation representation."""

from collections.abc import Sequence

import numpy as np

from mocax.base.arrays import Array, compute_dtype, is_traced, jit_unless_numpy
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import M, Scene, per_person
from mocax.motion.tracks import CONFIDENCE
from mocax.motion.working import clean_planes, fill_rotations, filled
from mocax.rotations import planes, quaternion
from mocax.rotations.encoding import Encoding, make_encoding


def convert_arrays(
    clip: M,
    from_repr: str | None = None,
    to_repr: str | None = None,
    euler_orders: Sequence[str] | None = None,
) -> M:
    """Convert a clip's rotations to another representation, keeping them continuous in time.

    One name is the target, as in `convert_arrays(clip, "6d")`. Two names are the source and the
    target, as in pybvh-ml. NumPy input gives NumPy output.

    Args:
        clip: A clip or a scene with `joint_rot`.
        from_repr: How the rotations are stored now. By default, what the clip says. If `to_repr`
            is left out, this name is the target instead.
        to_repr: The target: "quat", "6d", "rotmat", "axisangle" or "euler".
        euler_orders: The order of Euler angles, such as "ZYX", for all joints or for each.
            By default the skeleton's.

    Returns:
        The clip or the scene with the new `joint_rot` and `representation`.

    Raises:
        ValueError: If there is no target, the clip has no rotations, `from_repr` contradicts the
            clip, or a concrete value is not a rotation.

    Example:
        >>> sixd = mocax.convert_arrays(clip, "6d")
        >>> sixd.representation, sixd.joint_rot.shape[-1]
        ('6d', 6)
    """
    resolve.require_one(clip, "convert_arrays")
    if to_repr is None:
        from_repr, to_repr = None, from_repr
    if to_repr is None:
        raise ValueError("convert_arrays needs a target, as in convert_arrays(clip, '6d')")
    if isinstance(clip, Scene):
        people = per_person(lambda x: convert_arrays(x, from_repr, to_repr, euler_orders), clip)
        return clip.with_people(people)
    source = resolve.encoding(clip, from_repr, euler_orders)
    if source is None or clip.joint_rot is None:
        raise ValueError("convert_arrays needs joint_rot, and this clip has none")
    if euler_orders is None and clip.skeleton is not None:
        euler_orders = clip.skeleton.euler_orders
    return reencode(clip, source, make_encoding(to_repr, euler_orders, clip.joint_rot.shape[1]))


def reencode(clip: MotionArrays, source: Encoding, target: Encoding) -> MotionArrays:
    check_rotations(clip, source)
    rotations, skeleton = filled(clip, source.representation).joint_rot, clip.skeleton
    if rotations is not None and source != target:
        rotations = _convert_track(rotations, clip.length, source, target)
    if skeleton is not None and target.euler_orders not in ((), skeleton.euler_orders):
        skeleton = skeleton.replace(euler_orders=target.euler_orders)
    return clip.replace(
        joint_rot=rotations, representation=target.representation, skeleton=skeleton
    )


def check_rotations(clip: MotionArrays, encoding: Encoding | None) -> None:
    """Raise if a real frame of a concrete clip holds something that is not a rotation."""
    if encoding is None or is_traced(clip.joint_rot, clip.length, clip.tracks.get(CONFIDENCE)):
        return
    rotations: Array = np.asarray(clip.joint_rot)
    if CONFIDENCE in clip.tracks:
        known = np.asarray(clip.track(CONFIDENCE)) > 0
        rotations = fill_rotations(rotations, known, encoding.representation)
    encoding.check(rotations[: int(np.asarray(clip.length))])


@jit_unless_numpy("source", "target")
def _convert_track(rotations: Array, length: Array, source: Encoding, target: Encoding) -> Array:
    quats = source.decode(clean_planes(rotations.astype(compute_dtype(rotations)), length))
    if target.representation == "quat":
        values = quaternion.make_continuous(quats, from_positive=True)
    elif target.representation in ("6d", "rotmat"):
        # A matrix is the same for either sign of its quaternion.
        values = target.encode(quats)
    else:
        values = target.encode_track(quaternion.start_positive(quats))
    return planes.join(values).astype(rotations.dtype)
