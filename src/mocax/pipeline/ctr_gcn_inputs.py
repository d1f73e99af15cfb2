"""CTR-GCN's loading of NTU RGB+D, for training and for testing."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, compute_dtype
from mocax.base.backend import in_one_kernel
from mocax.base.checks import (
    NON_NEGATIVE,
    SHARE,
    check_scalar,
)
from mocax.features.gcn_streams import People, Placement
from mocax.kinematics.upright import spine_start
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import PRESENT
from mocax.ops import windows
from mocax.ops.time import TimeMap, map_of_times
from mocax.pipeline.gcn_inputs import GcnInputs, Sample, turn_of, unit_draws
from mocax.rotations.planes import Planes


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class CtrGcnInputs(GcnInputs):
    """CTR-GCN's NTU feeder. A call gives the (C, T, V, M) tensor of a 3D clip or scene.

    It leaves out the frames in which nobody is present, centres the scene, crops and resizes it,
    turns it, and then takes the streams.

    Attributes:
        streams: Any of "joint", "bone", "joint_motion" and "bone_motion", of 3 channels each.
        mode: "train" draws a crop and a turn. "test" takes the middle, and does not turn.
        num_people: M. Further people are left out, and absent ones are zero.
        num_frames: T.
        keep: The least and the greatest share of the frames that a training crop keeps.
        min_frames: The fewest frames that it keeps, if the clip has that many.
        test_keep: The share that the test crop keeps.
        angle: The greatest turn about each axis, in radians.
        normalize: Measure from where the first person's spine starts, as CTR-GCN's files do.

    Example:
        >>> points = mocax.samples.walk(representation=None, include_positions=True)
        >>> mocax.recipes.CtrGcnInputs(["bone"])(points, key=key).shape
        (3, 64, 21, 2)
    """

    num_frames: int = 64
    keep: tuple[float, float] = (0.5, 1.0)
    min_frames: int = 64
    test_keep: float = 0.95
    angle: float = 0.3
    normalize: bool = True

    _COUNTS = ("num_frames", "min_frames")
    _RULES: ClassVar = {"test_keep": SHARE, "angle": NON_NEGATIVE}

    def __post_init__(self) -> None:
        super().__post_init__()
        keep = tuple(float(check_scalar("keep", x, SHARE)[0]) for x in np.ravel(self.keep))
        if len(keep) != 2 or keep[0] > keep[1]:
            raise ValueError(f"keep must be a pair (least, greatest), got {self.keep!r}")
        vars(self)["keep"] = keep

    def _draw(self, length: Array, key: jax.Array) -> tuple[Array, Array, Array]:
        """The crop's start and size, and the three angles."""
        units, (least, greatest) = unit_draws(key, 5), self.keep
        kept = (length.astype(np.float32) * (least + units[0] * (greatest - least))).astype(
            np.int32
        )
        kept = jnp.minimum(jnp.maximum(kept, self.min_frames), length)
        start = windows.start_at(length - kept, 0, units[1])
        return start, kept, (2 * units[2:] - 1) * self.angle

    def _sample(self, clips: MotionArrays, people: People, length: Array, key: Any) -> Sample:
        dtype, order = compute_dtype(people.points), np.arange(len(people.points), dtype=np.int32)
        origin: Planes = tuple(jnp.zeros(3, dtype))
        if self.normalize:
            rig = self._checked_rig(clips)
            origin = spine_start(people.points, people.known(length), order, rig)
        placement, shown = Placement.about(origin), None
        if PRESENT in clips.tracks:
            is_shown = jnp.any(clips.track(PRESENT).reshape(len(order), -1), axis=0)
            is_real = np.arange(len(is_shown), dtype=np.int32) < length
            shown, length = windows.flagged_frames(is_shown & is_real)
        if key is None:
            start, kept = _central_share(length, clips.frame_count, self.test_keep)
        else:
            start, kept, angles = self._draw(length, key)
            placement = placement.turned(turn_of(angles.astype(dtype)))
        times = _resized_window(start, kept, self.num_frames, dtype)
        if shown is not None:
            before, after = (jnp.take(shown, x, mode="clip") for x in times[:2])
            times = TimeMap(before, after, times.fraction)
        now = placement(people.between(order[: self.num_people], in_one_kernel(times)))
        joints = people.scores.shape[-1]
        then = now.map(lambda x: jnp.pad(x[..., joints:], [(0, 0), (0, 0), (0, joints)]))
        return Sample(now, then)

    def _arranged(self, values: Array, num_joints: int, picks: Array | None) -> Array:
        return values.transpose(0, 2, 1)

    def _shape(self, num_joints: int) -> tuple[int, ...]:
        return -1, self.num_frames, num_joints, self.num_people


def _resized_window(start: Array, kept: Array, count: int, dtype: np.dtype) -> TimeMap:
    """Stretch `kept` frames to `count` as images are: each frame is the middle of a cell.

    That is PyTorch's `align_corners=False`.
    """
    size = kept.astype(dtype)
    times = (np.arange(count, dtype=dtype) + 0.5) * (size / count) - 0.5
    before, after, fraction = map_of_times(jnp.clip(times, 0, size - 1))
    return TimeMap(before + start, after + start, fraction)


def _central_share(length: Array, capacity: int, share: float) -> tuple[Array, Array]:
    """The start and the size of the middle `share` of a clip."""
    # A table, since float32 would round some of these the other way.
    margins = ((1 - share) * np.arange(capacity + 1) / 2).astype(np.int32)
    margin = jnp.take(margins, length, mode="clip")
    return margin, length - 2 * margin
