"""Columns that read keypoints from the user's own arrays, which are never copied as a whole."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mocax.data.columns import HostColumn, MotionColumns, Spans
from mocax.io.keypoints import ends_in_scores, from_keypoints, has_depth, keypoint_scores, unmasked
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import stack
from mocax.motion.scene import Scene
from mocax.motion.tracks import CONFIDENCE, PRESENT, Track
from mocax.skeleton.skeleton import Skeleton

# The rig's axes and pairs are inferred from about this many clips, spread over the dataset.
_ENOUGH_CLIPS = 16


class Layout:
    """The order of one clip's axes: people, time, joints, and coordinates with any score."""

    def __init__(self, text: str, rig: Skeleton | None) -> None:
        letters = str(text).lower().removeprefix("n")
        self._text, self._rig, self._axes = text, rig, letters.replace("s", "c")
        self.has_people, self.has_scores = "m" in letters, "s" in letters
        if sorted(self._axes) != sorted("tvc" + "m" * self.has_people):
            raise ValueError(
                "layout must order the letters t (time), v (joints), c (coordinates) or s "
                f"(coordinates and a score), and perhaps m (people), as in 'ctvm'; got {text!r}"
            )

    def view(self, clip: Any) -> np.ndarray:
        """A clip's values as (M, T, V, C)."""
        values = np.asarray(unmasked(clip))
        if values.dtype.kind not in "iuf" and not jnp.issubdtype(values.dtype, jnp.floating):
            raise ValueError(f"it must hold numbers, got dtype {values.dtype}")
        arranged, axes = values.reshape(self._unflattened(values.shape)), self._axes
        if not self.has_people:
            arranged, axes = arranged[None], "m" + axes
        arranged = arranged.transpose([axes.index(letter) for letter in "mtvc"])
        joints, channels = arranged.shape[2:]
        if channels not in (2 + self.has_scores, 3, 4):
            raise self._misfit(values.shape, f"which gives a joint {channels} numbers")
        if self._rig and joints != self._rig.num_joints:
            raise self._misfit(values.shape, f"which gives {joints} joints")
        return arranged

    def _unflattened(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The last axis may stand for several. A joint then has three numbers, if that fits."""
        if len(shape) == len(self._axes):
            return shape
        merged = self._axes[len(shape) - 1 :]
        if not 0 < len(shape) < len(self._axes) or "t" in merged or self._rig is None:
            raise self._misfit(shape, f"which has {len(self._axes)} axes")
        joints = self._rig.num_joints
        rest = shape[-1] // joints if "v" in merged else shape[-1]
        sizes = {"v": joints, "c": rest, "m": rest}
        if "c" in merged and "m" in merged:
            sizes["c"] = 2 if rest % 3 else 3
            sizes["m"] = rest // sizes["c"]
        parts = [sizes[letter] for letter in merged]
        if math.prod(parts) != shape[-1]:
            raise self._misfit(shape, f"since {shape[-1]} does not split into {merged!r}")
        return *shape[:-1], *parts

    def _misfit(self, shape: tuple[int, ...], reason: str) -> ValueError:
        rig = f"; the skeleton has {self._rig.num_joints} joints" if self._rig else ""
        return ValueError(f"its shape {shape} does not fit layout={self._text!r}, {reason}{rig}")


class Person(NamedTuple):
    """One person's frames in one clip. Each reading method takes a slice of those.

    Attributes:
        points: (F, V, D) a view of the user's array.
        scores: (F, V) likewise, if it has any.
        known: Which joints are known: one flag for all, or (F, V / 8) packed bits.
        is_clean: Whether the missing joints already hold zeros.
    """

    points: np.ndarray
    scores: np.ndarray | None = None
    known: np.ndarray | bool = False
    is_clean: bool = True

    def joints(self, frames: slice) -> Any:
        if self.known is False:
            return 0
        points = self.points[frames]
        return points if self.is_clean else np.where(self._flags(frames)[..., None], points, 0)

    def root(self, frames: slice) -> Any:
        return self.joints(frames)[:, 0] if self.known is not False else 0

    def confidence(self, frames: slice) -> Any:
        if self.scores is None or self.known is False:
            return self._flags(frames)
        scores = self.scores[frames]
        return scores if self.is_clean else np.where(self._flags(frames), scores, 0)

    def presence(self, frames: slice) -> Any:
        return self.known if isinstance(self.known, bool) else self.known[frames].any(axis=1)

    def frame_numbers(self, frames: slice) -> Any:
        return np.arange(frames.start, frames.stop)

    def _flags(self, frames: slice) -> Any:
        if isinstance(self.known, bool):
            return self.known
        return np.unpackbits(self.known[frames], axis=1, count=self.points.shape[1])


class _PersonColumn(HostColumn):
    """What one reading method of `Person` gives, in the type and the shape of a model's rows."""

    def __init__(
        self, people: Sequence[Person], read: Callable[[Person, slice], Any], model: Any
    ) -> None:
        self._people, self._read = people, read
        self.dtype, self.shape = model.dtype, model.shape[1:]

    def whole(self, take: int) -> np.ndarray:
        person = self._people[take]
        out = np.empty((len(person.points), *self.shape), self.dtype)
        _assign(out, self._read(person, slice(0, len(out))))
        return out

    def copy(self, spans: Spans, out: np.ndarray, targets: np.ndarray) -> None:
        for take, start, count, target in np.array([*spans, targets]).T.tolist():
            values = self._read(self._people[take], slice(start, start + count))
            _assign(out[target : target + count], values)


def _assign(out: np.ndarray, values: Any) -> None:
    if out.ndim < 3 or isinstance(values, int) or values.strides[-1] == values.itemsize:
        out[:] = values
        return
    # If the coordinates lie apart, NumPy would run its inner loop over just those.
    for dim in range(out.shape[-1]):
        out[..., dim] = values[..., dim]


class ArrayReader:
    """Looks through each clip once, for its length and its missing joints.

    `options` are those of `from_keypoints`.
    """

    def __init__(self, layout: str, rig: Skeleton | None, options: Mapping[str, Any]) -> None:
        self._layout, self._rig, self._options = Layout(layout, rig), rig, options
        self._dtype = from_keypoints(np.ones((1, 1, 2)), dtype=options["dtype"]).root_pos.dtype
        self._largest = np.float64(jnp.finfo(self._dtype).max)
        self._has_image = options["image_size"] is not None
        self._frame_shape: tuple[int, ...] | None = None
        # The first person who is seen shows whether the last number is a score.
        self._is_scored: bool | None = None

    def people_of(self, clip: Any, length: int | None) -> list[Person]:
        """Everyone in a clip, without its padding. It is empty if nobody is ever seen."""
        values = self._layout.view(clip)
        self._frame_shape = self._frame_shape or values.shape[2:]
        if values.shape[2:] != self._frame_shape:
            raise ValueError(
                f"it has {values.shape[2:]} joints and numbers, and the first clip has "
                f"{self._frame_shape}"
            )
        if length is not None and not 0 <= length <= values.shape[1]:
            raise ValueError(f"its length is {length}, and it has {values.shape[1]} frames")
        end = _end((values != 0).any(axis=(0, 2, 3))) if length is None else length
        people = [self._person(frames) for frames in values[:, :end]]
        if length is None and (seen := max(map(_seen_until, people), default=0)) < end:
            people = [self._person(frames) for frames in values[:, :seen]]
        return people if any(person.known is not False for person in people) else []

    def columns(self, clips: Sequence[list[Person]]) -> MotionColumns:
        """The clips side by side. Scenes with fewer people are filled up with absent ones."""
        count, model = max(map(len, clips)), self._model(clips)
        people = [x for own in clips for x in own + [Person(own[0].points)] * (count - len(own))]
        scores = _PersonColumn(people, Person.confidence, model.track(CONFIDENCE))
        tracks = {CONFIDENCE: Track(scores, "joint")}  # type: ignore[arg-type]
        scene = None
        if self._layout.has_people:
            flags = np.ones((1, model.frame_count), bool)
            scene = Scene(stack([model]), flags).with_people(None)
            presence: Any = _PersonColumn(people, Person.presence, flags[0])
            tracks[PRESENT] = Track(presence, "label")
        elif all(person.known is True and person.scores is None for person in people):
            tracks = {}
        shared = {name: getattr(model, name) for name in ("mirrored", "skeleton", "image_box")}
        columns = model._unchecked_replace(
            **jax.tree.map(lambda x: np.broadcast_to(x, (len(people), *x.shape)), shared),
            root_pos=_PersonColumn(people, Person.root, model.root_pos),
            joint_pos=_PersonColumn(people, Person.joints, model.joint_pos),
            source_frame=_PersonColumn(people, Person.frame_numbers, model.source_frame),
            length=np.array([len(person.points) for person in people], np.int32),
            tracks=tracks,
        )
        return MotionColumns(columns, scene, count)

    def _person(self, values: np.ndarray) -> Person:
        channels = values.shape[-1]
        if self._is_scored is None and values.any():
            is_in_image = channels == 3 and self._has_image
            is_flat = is_in_image and not has_depth(values, self._rig, self._options["up_axis"])
            self._is_scored = self._layout.has_scores or channels == 4 or is_flat
        points, scores = (values[..., :-1], values[..., -1]) if self._is_scored else (values, None)
        if not (values != 0).any():
            return Person(points)
        if np.fmax.reduce(np.abs(values), axis=None) > self._largest:
            raise ValueError(f"it holds values that are infinite or too large for {self._dtype}")
        known = keypoint_scores(points, scores, self._rig) > 0
        if known.all() or not known.any():
            return Person(points, scores, bool(known[0, 0]))
        return Person(points, scores, np.packbits(known, axis=1), not values[~known].any())

    def _model(self, clips: Sequence[list[Person]]) -> MotionArrays:
        """A checked clip with the dataset's rig, image and types, from some of its poses."""
        chosen = clips[:: len(clips) // _ENOUGH_CLIPS + 1]
        people = [next(x for x in own if x.known is not False) for own in chosen]
        points = np.concatenate([x.joints(slice(None)) for x in people], dtype=np.float64)
        scores = [np.broadcast_to(x.confidence(slice(None)), x.points.shape[:2]) for x in people]
        is_in_space = points.shape[-1] == 3 and not has_depth(
            points, self._rig, self._options["up_axis"]
        )
        if people[0].scores is not None and is_in_space and self._has_image:
            raise ValueError("image_size= is for 2D keypoints, and these have x, y, z and a score")
        may_hide_scores = people[0].scores is None and self._options["up_axis"] is None
        if may_hide_scores and points.shape[-1] == 3 and ends_in_scores(points):
            raise ValueError(
                "these points look like (x, y, score), and not like positions in space; write s "
                "for c in layout=, or pass image_size=. If they are 3D, say so with up_axis="
            )
        return from_keypoints(points, self._rig, confidence=np.concatenate(scores), **self._options)


def _seen_until(person: Person) -> int:
    if isinstance(person.known, bool):
        return len(person.points) * person.known
    return _end(person.presence(slice(None)))


def _end(flags: np.ndarray) -> int:
    """One past the last flag that is set, or 0."""
    return len(flags) - int(flags[::-1].argmax()) if flags.any() else 0
