"""PYSKL's loading of 3D and 2D keypoints for its graph convolutions, for training and testing."""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.prenormalize import FITS, body_window
from mocax.base import hashing
from mocax.base.arrays import Array, compute_dtype
from mocax.base.backend import materialize
from mocax.base.checks import (
    BELOW_ONE,
    NON_NEGATIVE,
    check_choice,
)
from mocax.features.gcn_streams import People, Placement
from mocax.kinematics.upright import Cast, main_person_first, upright_start
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.ops import image, windows
from mocax.pipeline.gcn_inputs import GcnInputs, Sample, turn_of, unit_draws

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
        return windows.random_segments(length, self.num_frames, key).frames

    def _segments(
        self, people: People, cast: Cast, placement: Placement, key: jax.Array | None
    ) -> Sample:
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
        return Sample(now, then._replace(scores=scores), picks)

    def _arranged(self, values: Array, num_joints: int, picks: Array | None) -> Array:
        points = values.reshape(len(values), -1).T
        if picks is None:
            return points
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
        space_key, time_key = hashing.split(key, 2)
        units = 2 * unit_draws(space_key, 6) - 1
        return 1 + units[:3] * self.stretch, units[3:] * self.angle, time_key

    def _sample(self, clips: MotionArrays, people: People, length: Array, key: Any) -> Sample:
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

    def _sample(self, clips: MotionArrays, people: People, length: Array, key: Any) -> Sample:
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


def _as_given(people: People, length: Array) -> Cast:
    count, capacity = people.scores.shape[:2]
    return Cast(np.arange(count, dtype=np.int32), windows.window(length, capacity))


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
