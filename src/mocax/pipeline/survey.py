"""Measuring how the clips of a training set differ within their classes, in NumPy."""

import dataclasses
import functools
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, Self

import jax
import numpy as np

from mocax.kinematics.positions import find_positions, known_joint_positions, posing_encoding
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene
from mocax.motion.working import enter
from mocax.ops.missing import known_joints
from mocax.ops.time import Picks, take_frames
from mocax.retargeting.retargeter import with_smpl_bones
from mocax.rotations import planes
from mocax.skeleton.axes import Axis, parse_axis
from mocax.skeleton.lookups import HAND_POINTS, linked_parents, links
from mocax.skeleton.skeleton import limbs_of

MOST_CLIPS = 1500
# From each clip, this many runs of three frames are read. The runs show the jitter.
_POSES = 12
# Descriptions of clips are cut down to this many joints, since a face has hundreds.
_MOST_JOINTS = 80
# A hand with fewer has no shape to lose.
_LEAST_HAND_POINTS = 10


class Clips(Protocol):
    """A `MotionDataset`, or a list of clips or scenes."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


class _Glimpse(NamedTuple):
    """One clip's part of a `Survey`."""

    points: np.ndarray
    length: int
    label: Any
    mirrored_label: Any


class MirrorTest(NamedTuple):
    """How often the nearest other clip has the right class, for clips and for mirror images.

    Attributes:
        chance: How often a random clip would have it.
        exchanged: Two classes, each of which looks like the other's mirror image, if there are any.
    """

    plain: float
    mirrored: float
    chance: float
    exchanged: list[Any]


@dataclasses.dataclass(frozen=True)
class Survey:
    """What some clips of a dataset show. A spread is a standard deviation within the classes.

    Attributes:
        example: One of the clips or scenes.
        runs: (N, poses, 3, J, C) positions in runs of three frames, with NaN where missing. Those
            of a scene are its first person's.
        lengths: (N,) numbers of frames.
        classes: (N,) class numbers, or zeros if there are no labels.
        mirrored_classes: (N,) the class of each clip's mirror image.
        labels: What each class number stands for.
    """

    example: Motion
    runs: np.ndarray
    lengths: np.ndarray
    classes: np.ndarray
    mirrored_classes: np.ndarray
    labels: list[Any]
    # The names of the samples' channels that hold one class each.
    candidates: list[str]

    @classmethod
    def of(cls, dataset: Clips, label: str | None) -> Self:
        if not len(dataset):
            raise ValueError("suggest needs at least one clip")
        rows = np.sort(np.random.default_rng(0).permutation(len(dataset))[:MOST_CLIPS]).tolist()
        # Unlike indexing, this does not count as a pass over the dataset.
        read = getattr(dataset, "get", dataset.__getitem__)
        first = read(rows[0])
        if label not in (None, "label") and not (isinstance(first, Mapping) and label in first):
            raise ValueError(f"the samples have no channel {label!r} to take as their class")
        seen = [x for row in rows if (x := _glimpse(read(row), label))]
        if not seen:
            raise ValueError("suggest found no joint in any clip")
        points, lengths, labels, mirrored = zip(*seen, strict=True)
        numbers = {x: number for number, x in enumerate(dict.fromkeys(labels))}
        own, others = (np.array([numbers.get(x, -1) for x in y]) for y in (labels, mirrored))
        names = (
            [x for x in first if _class_in(first, x) is not None]
            if isinstance(first, Mapping)
            else []
        )
        return cls(
            _motion_of(first), np.stack(points), np.array(lengths), own, others, [*numbers], names
        )

    @property
    def poses(self) -> np.ndarray:
        return self.runs[:, :, 1]

    @property
    def is_labelled(self) -> bool:
        """Whether there are classes, and enough clips of each to compare."""
        return 1 < len(np.unique(self.classes)) <= 0.9 * len(self.classes)

    @property
    def up(self) -> Axis | None:
        rig = self.example.skeleton
        return parse_axis(rig.world_up) if rig and rig.world_up and self.example.dims == 3 else None

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """(N,) the root mean square distance of a body's joints from their middle."""
        offsets = self.poses - _mean(self.poses, 2)[:, :, None]
        return np.sqrt(_mean((offsets**2).sum(axis=3), (1, 2))) + 1e-9

    @property
    def size(self) -> float:
        return float(np.median(self.sizes))

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Of (N, ...) values. It goes by the median deviation, so that a bad clip counts little."""
        groups = self.classes if self.is_labelled else 0 * self.classes
        deviations, counts = np.full(values.shape, np.nan), np.bincount(groups)
        for group in np.flatnonzero(counts > 1):
            own, count = values[groups == group], counts[group]
            deviations[groups == group] = (own - _mean(own, 0)) * np.sqrt(count / (count - 1))
        return 1.48 * _median(np.abs(deviations), 0)

    def place_spreads(self) -> np.ndarray:
        """(C,) in the clips' unit."""
        return self.spread(_mean(self.poses, (1, 2)))

    @property
    def is_centred(self) -> bool:
        """Whether some joint starts at the same place in the floor or the image in all clips."""
        starts = np.delete(self.runs[:, 0, 0], [self.up.dim] if self.up else [], axis=2)
        is_common = _mean(np.isfinite(starts[..., 0]), 0) > 0.5
        return bool((self.spread(starts).max(axis=1)[is_common] < 0.02 * self.size).any())

    def size_spread(self) -> float:
        return float(self.spread(np.log(self.sizes)))

    def duration_spread(self) -> float:
        return float(self.spread(np.log(self.lengths)))

    @functools.cached_property
    def _bones(self) -> np.ndarray:
        """(N, poses, bones) lengths."""
        joints, parents = self._links
        return np.linalg.norm(self.poses[:, :, joints] - self.poses[:, :, parents], axis=3)

    @property
    def _links(self) -> np.ndarray:
        """(2, bones) joints and their parents. With no rig, all hang from joint 0."""
        rig = self.example.skeleton
        parents = linked_parents(rig) if rig else [-1] + [0] * (self.poses.shape[2] - 1)
        return np.array(links(parents) or [(0, 0)]).T

    def usual_bone(self) -> float:
        return float(_median(_mean(self._bones, (0, 1)), 0))

    def finger_bone(self) -> float:
        """The usual one of hands that come with a body, or else 0."""
        names = self.example.skeleton.joint_names if self.example.skeleton else ()
        is_hand = np.array([name.startswith(HAND_POINTS) for name in names], bool)
        if is_hand.all() or is_hand.sum() < _LEAST_HAND_POINTS:
            return 0.0
        return float(_median(_mean(self._bones[..., is_hand[self._links[0]]], (0, 1)), 0))

    def bone_spread(self) -> float:
        """That of a typical bone's share of the body."""
        lengths = _mean(self._bones, 1)
        lengths = np.log(np.where(lengths > 1e-3 * self.size, lengths, np.nan))
        return float(_median(self.spread(lengths - _mean(lengths, 1)[:, None]), 0))

    def jitter(self) -> float:
        """The white noise that would give the joints' accelerations, as a share of their body."""
        bends = np.diff(self.runs, 2, axis=2)[:, :, 0] ** 2
        return float(_median(np.sqrt(_mean(bends, (1, 2, 3)) / 6) / self.sizes, 0))

    def gap_rate(self) -> float:
        """The share of joints that go missing for a while, and not with a whole hand or body."""
        (joints, parents), is_missing = self._links, np.isnan(self.poses[..., 0])
        comes_back = ~is_missing.all(axis=1, keepdims=True)
        return float(((is_missing & comes_back)[..., joints] & ~is_missing[..., parents]).mean())

    @functools.cached_property
    def headings(self) -> np.ndarray | None:
        """(N,) the line across the hips and shoulders, as a unit complex number in the floor."""
        rig, up = self.example.skeleton, self.up
        limbs = limbs_of(rig) if rig else ()
        sides = [[x.joints[0] for x in limbs if x.side == side] for side in ("left", "right")]
        if up is None or not sides[0] or len(sides[0]) != len(sides[1]):
            return None
        across = self.poses[:, :, sides[0]] - self.poses[:, :, sides[1]]
        level = np.delete(np.nan_to_num(_mean(across, (1, 2))), up.dim, axis=1)
        return np.exp(1j * np.arctan2(level[:, 1], level[:, 0]))

    def heading_spread(self) -> float | None:
        """In radians, as on a circle. It is infinite if all headings are equally common."""
        if self.headings is None:
            return None
        # People who face each other across one line show two headings, and not every heading.
        spread = self._circular_spread(self.headings)
        of_line = self._circular_spread(self.headings**2) / 2
        return of_line if of_line < spread / 2 else spread

    def _circular_spread(self, directions: np.ndarray) -> float:
        groups = self.classes if self.is_labelled else 0 * self.classes
        counts = np.bincount(groups)
        totals = np.array([directions[groups == x].sum() for x in range(len(counts))])
        if not (pairs := (counts * (counts - 1)).sum()):
            return 0.0
        agreement = (np.abs(totals) ** 2 - counts).sum() / pairs
        return float(np.sqrt(-np.log(min(agreement, 1)))) if agreement > 0 else np.inf

    def mirror_test(self, *, faces_forward: bool) -> MirrorTest:
        """For a labelled rig with pairs. With `faces_forward`, headings make no difference."""
        rig, poses = self.example.skeleton, self.poses - _mean(self.poses, (1, 2))[:, None, None]
        assert rig is not None
        side = parse_axis(rig.lateral_axis or "+x").dim if self.example.dims == 3 else 0
        if faces_forward and self.up and self.headings is not None:
            side, other = (dim for dim in range(3) if dim != self.up.dim)
            level = (poses[..., side] + 1j * poses[..., other]) / self.headings[:, None, None]
            poses[..., side], poses[..., other] = level.real, level.imag
        partners = np.arange(rig.num_joints)
        for left, right in rig.lr_pairs:
            partners[[left, right]] = right, left
        flipped = poses[:, :, partners] * np.where(np.arange(poses.shape[3]) == side, -1, 1)
        plain, mirrored = (self._described(x) for x in (poses, flipped))
        found, found_mirrored = (self._nearest_classes(x, plain) for x in (plain, mirrored))
        return MirrorTest(
            float(np.mean(found == self.classes)),
            float(np.mean(found_mirrored == self.mirrored_classes)),
            float(np.sum((np.bincount(self.classes) / len(self.classes)) ** 2)),
            self._exchanged(found, found_mirrored),
        )

    def _exchanged(self, found: np.ndarray, found_mirrored: np.ndarray) -> list[Any]:
        """One such pair among many classes hardly shows in the overall rates."""
        counts = np.bincount(self.classes)
        excess = np.zeros((len(counts), len(counts)))
        np.add.at(excess, (self.classes, found_mirrored), found_mirrored != self.mirrored_classes)
        np.add.at(excess, (self.classes, found), -1)
        shares = excess / np.maximum(counts, 4)[:, None]
        mutual = np.minimum(shares, shares.T)
        pair = np.unravel_index(mutual.argmax(), mutual.shape)
        return [self.labels[x] for x in pair] if mutual.max() > 0.5 else []

    def _described(self, poses: np.ndarray) -> np.ndarray:
        """A vector for each clip: mostly how its joints move about their mean places."""
        poses = poses[:, :, :: -(-poses.shape[2] // _MOST_JOINTS)] / self.sizes[:, None, None, None]
        mean = _mean(poses, 1)[:, None]
        return np.nan_to_num(poses - mean / 2).reshape(len(poses), -1).astype(np.float32)

    def _nearest_classes(self, queries: np.ndarray, others: np.ndarray) -> np.ndarray:
        distances = (others**2).sum(axis=1) - 2 * queries @ others.T
        np.fill_diagonal(distances, np.inf)
        return self.classes[distances.argmin(axis=1)]


def _motion_of(sample: Any) -> Motion:
    motion = sample.get("motion") if isinstance(sample, Mapping) else sample
    if not isinstance(motion, MotionArrays | Scene):
        raise TypeError(
            f"suggest takes a dataset, or a list of clips; got a {type(sample).__name__}"
        )
    return jax.device_get(motion)


def _class_in(sample: Any, channel: str | None) -> Any:
    """The channel's value if it is a text or a whole number, and otherwise None."""
    given = sample.get(channel) if isinstance(sample, Mapping) and channel != "motion" else None
    value = None if (array := np.asarray(given)).ndim else array.item()
    is_class = isinstance(value, str) or (isinstance(value, numbers.Real) and value % 1 == 0)
    return value if is_class else None


def _glimpse(sample: Any, channel: str | None) -> _Glimpse | None:
    motion, label = _motion_of(sample), _class_in(sample, channel)
    mirrored = getattr(sample, "other_sides", {}).get(channel, label) if label is not None else None
    for clip in motion.each_person() if isinstance(motion, Scene) else [motion]:
        if not np.isnan(points := _runs_of(clip)).all():
            return _Glimpse(points, int(clip.length), label, np.asarray(mirrored).item())
    return None


def _runs_of(clip: MotionArrays) -> np.ndarray:
    length = int(clip.length)
    middles = np.linspace(min(1, length - 1), max(length - 2, 0), _POSES).round().astype(np.int32)
    frames = np.clip(middles[:, None] + np.arange(-1, 2, dtype=np.int32), 0, length - 1).ravel()
    clip = take_frames(clip, Picks(frames, np.array(len(frames), np.int32)), keeps_start=True)
    clip = clip if clip.has_positions else with_smpl_bones(clip)
    work, rig = enter(clip, posing_encoding(clip)), clip.skeleton
    found = find_positions(work, rig, "joint_pos")
    points = found.centered("world", work, "suggest") if found.centering else found.points
    known = known_joints(work)
    known = known_joint_positions(work, rig, known) if rig else known
    joined = np.where(known.T[..., None], planes.join(points), np.nan)
    return joined.astype(np.float32).reshape(_POSES, 3, *joined.shape[1:])


def _mean(values: np.ndarray, axis: Any) -> np.ndarray:
    """`np.nanmean`, without its warning."""
    counts = (~np.isnan(values)).sum(axis=axis, dtype=np.float32)
    return np.nansum(values, axis=axis) / np.where(counts > 0, counts, np.nan)


def _median(values: np.ndarray, axis: int) -> np.ndarray:
    """Of the values that are not NaN, or 0 if all are."""
    return np.ma.filled(np.ma.median(np.ma.masked_invalid(values), axis=axis), 0)
