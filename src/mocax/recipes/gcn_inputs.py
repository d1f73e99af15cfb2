"""The loaders of CTR-GCN and PYSKL, for training and for testing."""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base import backend
from mocax.base.arrays import Array, compute_dtype
from mocax.base.backend import in_one_kernel, materialize
from mocax.base.checks import (
    BELOW_ONE,
    NON_NEGATIVE,
    SHARE,
    check_choice,
    check_scalar,
)
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import PRESENT
from mocax.ops import image, time
from mocax.ops.time import TimeMap, map_of_times
from mocax.recipes.inputs import GcnInputs, People, Placement, SampledPoses, turn_of, unit_draws
from mocax.recipes.prenormalize import (
    FITS,
    PeopleOrder,
    body_window,
    main_person_first,
    spine_start,
    upright_start,
)
from mocax.rotations.planes import Planes

# --- CTR-GCN's loading of NTU RGB+D, for training and for testing.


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
        start = time.start_at(length - kept, 0, units[1])
        return start, kept, (2 * units[2:] - 1) * self.angle

    def _sample(self, clips: MotionArrays, people: People, length: Array, key: Any) -> SampledPoses:
        dtype, order = compute_dtype(people.points), np.arange(len(people.points), dtype=np.int32)
        origin: Planes = tuple(jnp.zeros(3, dtype))
        if self.normalize:
            rig = self._checked_rig(clips)
            origin = spine_start(people.points, people.known(length), order, rig)
        placement, shown = Placement.about(origin), None
        if PRESENT in clips.tracks:
            is_shown = jnp.any(clips.track(PRESENT).reshape(len(order), -1), axis=0)
            is_real = np.arange(len(is_shown), dtype=np.int32) < length
            shown, length = time.flagged_frames(is_shown & is_real)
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
        return SampledPoses(now, then)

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


# --- PYSKL's loading of 3D and 2D keypoints for its graph convolutions, for training and testing.

# PYSKL seeds NumPy with this before it samples each test clip.
_TEST_SEED = 255


@dataclasses.dataclass(frozen=True, kw_only=True)
class _PysklInputs(GcnInputs):
    num_frames: int = 100
    test_clips: int = 10

    _COUNTS = ("num_frames", "test_clips")

    def _frames(self, length: Array, capacity: int, key: jax.Array | None) -> Array:
        if key is None:
            return _seeded_segments(length, capacity, self.num_frames, self.test_clips)
        return time.random_segments(length, self.num_frames, key).frames

    def _segments(
        self, people: People, cast: PeopleOrder, placement: Placement, key: jax.Array | None
    ) -> SampledPoses:
        """Motion is measured to the clip's next frame, and not to the next one that is sampled."""
        (shown, length), order = cast.shown, cast.order[: self.num_people]
        picked, picks = materialize(self._frames(length, len(shown), key)), None
        if len(picked) > self.num_frames:
            # Several clips share most frames, so each is computed once and then copied.
            picked, picks = jnp.arange(len(shown), dtype=np.int32), picked
        now, then = (
            placement(people.at(order, jnp.take(shown, x, mode="clip")))
            for x in (picked, picked + 1)
        )
        has_next = materialize(jnp.repeat(picked + 1 < length, people.scores.shape[-1]))
        scores = jnp.where(has_next[None, None], then.scores, 0)
        return SampledPoses(now, then._replace(scores=scores), picks)

    def _arranged(self, values: Array, num_joints: int, picks: Array | None) -> Array:
        points = values.reshape(len(values), -1).T
        if picks is None:
            # In its final shape, since XLA would copy the whole batch to get an axis of size 1.
            return materialize(points).reshape(self._shape(num_joints))
        rows = materialize(points).reshape(-1, num_joints * len(values))
        starts = np.arange(0, len(rows), len(rows) // self.num_people, dtype=np.int32)
        wanted = materialize(starts[None, :, None] + picks.reshape(-1, 1, self.num_frames))
        return jnp.take(rows, wanted, axis=0, mode="clip")

    def _shape(self, num_joints: int) -> tuple[int, ...]:
        return -1, self.num_people, self.num_frames, num_joints, 3 * len(self.streams)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class PysklInputs(_PysklInputs):
    """PYSKL's 3D pipeline. A call gives the (clips, M, T, V, C) tensor of a 3D clip or scene.

    It normalises the scene, stretches and turns it, takes the streams, and then samples segments.

    Attributes:
        streams: Any of "joint", "bone", "joint_motion" and "bone_motion", of 3 channels each.
        mode: "train" draws one clip. "test" neither stretches nor turns, and gives `test_clips`.
        num_people: M. Further people are left out, and absent ones are zero.
        num_frames: T.
        test_clips: How many samples of the frames a test takes. PYSKL validates on 1.
        stretch: Each axis is scaled within 1 ± this.
        angle: The greatest turn about each axis, in radians.
        normalize: Begin with `pre_normalize_3d`.
        align_spine: As in `pre_normalize_3d`.

    Example:
        >>> points = mocax.samples.walk(representation=None, include_positions=True)
        >>> mocax.recipes.PysklInputs(["joint"], mode="test")(points).shape
        (10, 2, 100, 21, 3)
    """

    stretch: float = 0.1
    angle: float = 0.3
    normalize: bool = True
    align_spine: bool = True

    _RULES: ClassVar = {"stretch": BELOW_ONE, "angle": NON_NEGATIVE}

    def _draw(self, key: jax.Array) -> tuple[Array, Array, jax.Array]:
        """The three factors, the three angles, and a key for the frames."""
        space_key, time_key = backend.split(key, 2)
        units = 2 * unit_draws(space_key, 6) - 1
        return 1 + units[:3] * self.stretch, units[3:] * self.angle, time_key

    def _sample(self, clips: MotionArrays, people: People, length: Array, key: Any) -> SampledPoses:
        dtype = compute_dtype(people.points)
        cast, placement = _as_given(people, length), Placement.about(tuple(jnp.zeros(3, dtype)))
        if self.normalize:
            known, rig = people.known(length), self._checked_rig(clips)
            cast = main_person_first(known)
            origin, turn = upright_start(people.points, known, cast.order, rig, self.align_spine)
            placement = Placement.about(origin).turned(turn)
        if key is not None:
            factors, angles, key = self._draw(key)
            placement = placement.stretched(tuple(factors.astype(dtype)))
            placement = placement.turned(turn_of(angles.astype(dtype)))
        return self._segments(people, cast, placement, key)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Pyskl2dInputs(_PysklInputs):
    """PYSKL's 2D pipeline. A call gives the (clips, M, T, V, C) tensor of a 2D clip or scene.

    It normalises the keypoints, takes the streams, and then samples segments.

    Attributes:
        streams: Any of "joint", "bone", "joint_motion" and "bone_motion". Each has the channels
            x, y and score. The score of a difference is the mean of its two.
        mode: "train" draws one clip, and "test" gives `test_clips`.
        num_people: M. Further people are left out, and absent ones are zero.
        num_frames: T.
        test_clips: How many samples of the frames a test takes. PYSKL validates on 1.
        fit: As in `pre_normalize_2d`. With None, the coordinates stay as they are.
        threshold: As in `pre_normalize_2d`.

    Example:
        >>> pose = mocax.camera.random_view(clip, key=key, with_target=False)
        >>> mocax.recipes.Pyskl2dInputs(["bone"])(pose, key=key).shape
        (1, 2, 100, 21, 3)
    """

    fit: str | None = "image"
    threshold: float = 0.01

    _DIMS = 2
    _RULES: ClassVar = {"threshold": NON_NEGATIVE}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fit is not None:
            check_choice("fit", self.fit, FITS)

    def _sample(self, clips: MotionArrays, people: People, length: Array, key: Any) -> SampledPoses:
        dtype = compute_dtype(people.points)
        scores = people.scores.astype(dtype)
        people = people._replace(scores=jnp.where(scores > self.threshold, scores, 0))
        placement = Placement.about(tuple(jnp.zeros(2, dtype)))
        if self.fit is not None:
            window = self._window(clips, people, length).astype(dtype)
            placement = Placement.about(tuple(image.middle(window)))
            placement = placement.stretched(tuple(2 / image.size(window)))
        return self._segments(people, _as_given(people, length), placement, key)

    def _window(self, clips: MotionArrays, people: People, length: Array) -> Array:
        if self.fit == "image":
            return resolve.image_box(clips, "Pyskl2dInputs").reshape(-1, 2, 2)[0]
        rows = people.points.astype(compute_dtype(people.points)).reshape(len(people.points), -1, 2)
        known = people.known(length).reshape(rows.shape[:2]) & ~jnp.isnan(rows).any(axis=-1)
        return body_window(image.bounds((rows[..., 0], rows[..., 1]), known))


def _as_given(people: People, length: Array) -> PeopleOrder:
    count, capacity = people.scores.shape[:2]
    return PeopleOrder(np.arange(count, dtype=np.int32), time.window(length, capacity))


def _seeded_segments(length: Array, capacity: int, count: int, num_clips: int) -> Array:
    """(num_clips * count,) the very frames that PYSKL's `UniformSample` takes at test time."""
    table = np.stack([_seeded(size, count, num_clips) for size in range(1, capacity + 1)])
    return jnp.take(table, length - 1, axis=0, mode="clip")


@functools.lru_cache(maxsize=4096)
def _seeded(length: int, count: int, num_clips: int) -> np.ndarray:
    # NumPy keeps this generator's stream fixed, so the same calls give PYSKL's numbers.
    random, steps, clips = np.random.RandomState(_TEST_SEED), np.arange(count), []
    for index in range(num_clips):
        # PYSKL draws a crop here, which its published settings leave at the whole clip.
        random.rand()
        if length < count:
            first = index * max(length, num_clips) // num_clips
            clips.append((first + steps) % length)
        elif length < 2 * count:
            gaps = np.sort(random.choice(count + 1, length - count, replace=False))
            clips.append(steps + np.searchsorted(gaps, steps, side="right"))
        else:
            edges = np.arange(count + 1) * length // count
            clips.append(edges[:-1] + random.randint(np.diff(edges)))
    return np.concatenate(clips).astype(np.int32)
