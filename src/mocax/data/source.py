"""The clips and labels behind a dataset, wherever they came from."""

import dataclasses
import functools
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from mocax.base.messages import listed
from mocax.base.pytree import STATIC, FrozenPytree
from mocax.data.fields import Field, first_present
from mocax.motion.scene import Motion, Scene
from mocax.skeleton.skeleton import Skeleton
from mocax.text import side_pairs

CAPTION = "caption"
# A digest may go on after this with what reading put right in the clip, such as a calibration pose.
# Values that were computed from the motion depend on that, and annotations of the file do not.
REPAIR_MARK = "+"


@dataclasses.dataclass(frozen=True, eq=False)
class Unpaired(FrozenPytree):
    """Stands in for a label's mirror image where that is unknown. A mirror then raises `message`.

    It has no leaves, so a compiled step sees it while it is traced.
    """

    message: str = dataclasses.field(metadata=STATIC)


class Numbering(NamedTuple):
    """How a batch numbers classes.

    Attributes:
        ids: For each label of strings, the number of each class.
        counts: For each label of strings or of integers, one more than its highest number.
    """

    ids: Mapping[str, Mapping[str, int]] = {}
    counts: Mapping[str, int] = {}

    def fields(self, names: Iterable[str]) -> dict[str, Field]:
        """The field of each of these channels that has classes."""
        return {name: Field(num_classes=self.counts[name]) for name in names if name in self.counts}


NO_CLASSES = Numbering()


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Source:
    """Clips or scenes of one rig, without padding. Each other sequence has an entry for each clip.

    Attributes:
        classes: A label's values, including any that none of these clips has.
        other_sides: For each label that says left or right, the value that was declared for each
            clip's mirror image. None means that the value has a side, and that its partner is yet
            to be found.
        digests: A hash that changes with the clip's file, and with any option that moves or
            retimes it.
        home: The folder for stored channels.
        extras: A function that gives a clip's other arrays.
        timed: The field of each of those arrays whose rows run through time.
    """

    names: Sequence[str]
    clips: Sequence[Any]
    lengths: np.ndarray
    skeleton: Skeleton | None
    labels: Mapping[str, Sequence[Any]]
    classes: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    other_sides: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    digests: Sequence[str] = ()
    skipped: Mapping[str, str] = dataclasses.field(default_factory=dict)
    home: Path | None = None
    extras: Callable[[int], dict[str, np.ndarray]] | None = None
    timed: Mapping[str, Field] = dataclasses.field(default_factory=dict)

    @classmethod
    def in_memory(cls, clips: Mapping[str, Motion], **fields: Any) -> Self:
        """The source of these clips by name, with the rig of the first."""
        motions = list(clips.values())
        lengths = np.array([motion.frame_count for motion in motions])
        return cls(
            names=list(clips), clips=motions, lengths=lengths, skeleton=rig_of(motions[0]), **fields
        )

    @functools.cached_property
    def indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @functools.cached_property
    def numbering(self) -> Numbering:
        ids, counts = {}, {}
        for channel in filter(self.is_categorical, self.labels):
            classes = self.classes_of(channel)
            if isinstance(classes[0], str):
                ids[channel] = {text: number for number, text in enumerate(classes)}
            counts[channel] = len(classes) if channel in ids else int(max(classes)) + 1
        return Numbering(ids, counts)

    @functools.cached_property
    def images(self) -> dict[str, Sequence[Any]]:
        """`other_sides`, with classes paired by their names wherever nothing was declared."""
        images = {}
        for channel in dict.fromkeys([*self.other_sides, *self.numbering.ids]):
            others = self.other_sides.get(channel)
            if others is None and (pairs := self.named_pairs(channel)):
                others = [None if x in pairs else x for x in self.labels[channel]]
            if others is not None:
                images[channel] = self._with_partners(channel, others)
        return images

    @functools.cached_property
    def has_captions(self) -> bool:
        return CAPTION in self.other_sides and all(map(is_captions, self.labels[CAPTION]))

    def column(self, channel: str) -> Sequence[Any]:
        if channel not in self.labels:
            raise KeyError(f"{channel!r} is not among the labels {list(self.labels)}")
        return self.labels[channel]

    def classes_of(self, channel: str) -> list[Any]:
        if classes := self.classes.get(channel):
            return list(classes)
        others = (x for x in self.other_sides.get(channel, ()) if x is not None)
        return sorted({*self.column(channel), *others})

    def named_pairs(self, channel: str) -> dict[str, str]:
        """The image of each class whose name has a side. It may not be among the classes."""
        return side_pairs(self.numbering.ids.get(channel, ()))

    def is_categorical(self, channel: str) -> bool:
        """Whether the label holds only strings, or only integers."""
        kinds = (str, numbers.Integral)
        return any(all(isinstance(x, kind) for x in self.column(channel)) for kind in kinds)

    def _with_partners(self, channel: str, others: Sequence[Any]) -> Sequence[Any]:
        both = list(zip(self.labels[channel], others, strict=True))
        if not (wanted := {str(own) for own, other in both if other is None and own is not None}):
            return others
        pairs, classes = self.named_pairs(channel), self.numbering.ids.get(channel, ())
        lacking = {x: pairs.get(x) for x in sorted(wanted) if pairs.get(x) not in classes}
        partners = pairs | dict.fromkeys(lacking, _unpaired(channel, lacking))
        return [partners.get(str(own)) if other is None else other for own, other in both]


def rig_of(motion: Motion) -> Skeleton | None:
    """The skeleton of a clip, or that of the first person who is present in a scene."""
    if not isinstance(motion, Scene):
        return motion.skeleton
    return motion.each_person()[int(first_present(motion))].skeleton


def _unpaired(channel: str, lacking: Mapping[str, str | None]) -> Unpaired:
    changes = (f"{x!r} into {repr(y) if y else 'another'}" for x, y in lacking.items())
    return Unpaired(
        f"a mirror turns {listed(changes, 5)}, which the label {channel!r} has no class for. Add "
        "what is missing to classes=, or filter those clips out first, or leave the mirror out. "
        f"with_mirrored_labels(pairs, {channel!r}) declares other partners, and with pairs={{}} a "
        "mirror changes no class" + ". For sentences, call with_captions()" * (channel == CAPTION)
    )


def is_captions(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(text, str) for text in value)
