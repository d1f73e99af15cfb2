"""A dataset's source from clips or scenes that are already in memory."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from mocax.base.text import listed
from mocax.data.kinds import first_present
from mocax.data.reading.classes import Classes, classify
from mocax.data.reading.labels import Labels, in_label_file, label_columns, label_rows
from mocax.data.source import Source
from mocax.motion.scene import Motion, Scene
from mocax.motion.stacking import named_clips, on_common_ground, trim
from mocax.skeleton.skeleton import Skeleton


def source_of_clips(
    clips: Iterable[Motion] | Mapping[str, Motion],
    labels: Labels | Sequence[Any] | None,
    classes: Classes | None,
) -> Source:
    given: Any = clips
    named = {name: trim(clip) for name, clip in named_clips(given)}
    names, matched = list(named), on_common_ground(named)
    if not (labels is None or callable(labels) or isinstance(labels, str | os.PathLike | Mapping)):
        if len(labels) != len(names):
            raise ValueError(f"there are {len(labels)} labels for {len(names)} clips")
        plain = (x.tolist() if isinstance(x, np.generic | jax.Array) else x for x in labels)
        labels = dict(zip(names, plain, strict=True))
    rows = label_rows(labels, names)
    if lacking := [name for name in names if name not in rows]:
        raise ValueError(f"there is no label for {listed(lacking)}{in_label_file(labels)}")
    columns, class_lists = classify(label_columns(rows, names), rows.values(), classes)
    return Source(
        names=names,
        clips=matched,
        lengths=np.array([clip.frame_count for clip in matched]),
        skeleton=rig_of(matched[0]),
        labels=columns,
        classes=class_lists,
    )


def rig_of(motion: Motion) -> Skeleton | None:
    """The skeleton of a clip, or that of the first person who is present in a scene."""
    if not isinstance(motion, Scene):
        return motion.skeleton
    return motion.each_person()[int(first_present(motion))].skeleton
