"""Converting a clip, in float64 and without positions, to a format's unit and up axis and back."""

import warnings
from typing import NamedTuple

import jax
import numpy as np

from mocax.base.arrays import Array
from mocax.inference.mirror import with_world_up
from mocax.inference.posture import at_rest
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import convert_arrays
from mocax.rotations import quat_apply, quat_inverse, quat_multiply
from mocax.skeleton.axes import Axis, horizontal_axes, parse_axis
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.units import body_size, human_unit, metres_in

# The longest path along the bones of anything from a hand to a horse, and of an adult, in metres.
_BODY_METRES, _ADULT_METRES = (0.05, 5.0), 2.4


class Conversion(NamedTuple):
    """The unit and the up axis that a clip had before it was saved in metres with Y up."""

    metres_per_unit: float
    up_axis: str

    def applied(self, clip: MotionArrays) -> MotionArrays:
        return rescaled(with_root_turned(clip, self._turn(), "+y"), self.metres_per_unit)

    def undone(self, clip: MotionArrays, like: Skeleton) -> MotionArrays:
        """The clip with its first up axis, and in its first unit, as far as `like` has them."""
        assert clip.skeleton is not None
        if like.world_up == self.up_axis:
            clip = with_root_turned(clip, quat_inverse(self._turn()), self.up_axis)
        if like.offsets is None or clip.skeleton is None:
            return clip
        size, wanted = body_size(clip.skeleton), body_size(like)
        # As a ratio, `wanted` is nearer to the first size if it is beyond their geometric mean.
        is_nearer = (wanted**2 > size**2 / self.metres_per_unit) == (self.metres_per_unit < 1)
        return rescaled(clip, 1 / self.metres_per_unit) if is_nearer else clip

    def _turn(self) -> np.ndarray:
        return turn_between(parse_axis(self.up_axis), parse_axis("+y"))


def metres_per_unit(rig: Skeleton, unit: str | float | None) -> float:
    """The length of `unit`, or else of the unit that the size of the rig's bones shows."""
    if unit is not None:
        return metres_in(unit, "unit")
    if metres := human_unit(rig):
        return metres
    body = at_rest(rig)
    size = float(max(np.sort(body.reach[list(below)])[-2:].sum() for below in body.children))
    if size == 0 or _BODY_METRES[0] < size < _BODY_METRES[1]:
        return 1.0
    warnings.warn(
        "the body's size shows no usual unit, so it is saved as large as an adult, with "
        f"{_ADULT_METRES / size:.3g} m to a unit; for its true size pass unit=",
        stacklevel=4,
    )
    return _ADULT_METRES / size


def rescaled(clip: MotionArrays, factor: float) -> MotionArrays:
    lengths = {name: x * factor for name, x in clip.streams.items() if name != "joint_rot"}
    return clip.replace(**lengths, skeleton=jax.tree.map(lambda x: x * factor, clip.skeleton))


def with_root_turned(clip: MotionArrays, turn: Array, up_axis: str | None) -> MotionArrays:
    """The whole motion turned by a quaternion, so that `up_axis` is up. The bones are kept."""
    clip = convert_arrays(clip, to_repr="quat")
    assert clip.skeleton is not None
    rotations = np.array(clip.joint_rot)
    rotations[:, 0] = quat_multiply(turn, rotations[:, 0])
    return clip.replace(
        root_pos=quat_apply(turn, clip.root_pos),
        joint_rot=rotations,
        skeleton=with_world_up(clip.skeleton, up_axis),
    )


def turn_between(old: Axis, new: Axis) -> np.ndarray:
    """The quaternion of the least turn that takes `old` to `new`."""
    if old.dim != new.dim:
        return np.array([1, *np.cross(old.vector, new.vector)]) / np.sqrt(2)
    return np.eye(4)[0] if old == new else np.array([0, *horizontal_axes(old)[0].vector])
