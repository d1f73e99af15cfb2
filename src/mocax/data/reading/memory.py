"""A dataset's source from clips or annotations that are already in memory."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from mocax.base.checks import check_choice
from mocax.base.messages import listed
from mocax.data.kinds import first_present
from mocax.data.reading.labels import (
    Classes,
    Labels,
    classify,
    in_label_file,
    label_columns,
    label_rows,
)
from mocax.data.source import Source
from mocax.io.keypoint_files.ntu import ntu_labels
from mocax.io.keypoint_files.pyskl import from_pyskl
from mocax.io.keypoint_files.sightings import NobodyError
from mocax.motion.batching import named_clips, on_common_ground, trim
from mocax.motion.scene import Motion, Scene
from mocax.skeleton.skeleton import Skeleton

# --- A dataset's source from clips or scenes that are already in memory.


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


# --- A dataset's source from the annotations of PYSKL or MMAction2.

Annotations = Mapping[str, Any] | Sequence[Mapping[str, Any]]


def source_of_annotations(data: Annotations, split: str | None, **options: Any) -> Source:
    """The scenes of `split`, or of all the annotations. `options` are those of `from_pyskl`."""
    named, scenes, skipped = _by_name(data), dict[str, Scene](), {}
    for name in _names_in_split(data, split, named):
        try:
            scenes[name] = from_pyskl(named[name], **options)
        except NobodyError as error:
            skipped[name] = str(error)
    if not scenes:
        raise ValueError("there is no annotation with anybody in it")
    if skipped:
        warnings.warn(f"skipped {listed(skipped)}, in which nobody is seen", stacklevel=3)
    # One scene of each layout is enough to name what differs.
    on_common_ground(dict({_layout(x): (name, x) for name, x in scenes.items()}.values()))
    # The classes are those of all the splits, so that each numbers them alike.
    rows = _labels(named)
    labels, classes = classify(label_columns(rows, list(scenes)), rows.values(), None)
    clips = list(scenes.values())
    return Source(
        names=list(scenes),
        clips=clips,
        lengths=np.array([x.frame_count for x in clips]),
        skeleton=rig_of(clips[0]),
        labels=labels,
        classes=classes,
        skipped=skipped,
    )


def _by_name(data: Annotations) -> dict[str, Mapping[str, Any]]:
    entries = data.get("annotations") if isinstance(data, Mapping) else data
    if not isinstance(entries, list | tuple) or not all(isinstance(x, Mapping) for x in entries):
        raise TypeError(
            'data must be a dict with "annotations", or that list of dicts; '
            "mocax opens no pickle, so load the file yourself"
        )
    named: dict[str, Mapping[str, Any]] = {}
    for place, entry in enumerate(entries):
        name = str(entry.get("frame_dir", entry.get("filename", f"clip {place}")))
        if name in named:
            raise ValueError(f"two annotations are called {name!r}")
        named[name] = entry
    return named


def _names_in_split(data: Annotations, split: str | None, named: Mapping[str, Any]) -> list[str]:
    if split is None:
        return list(named)
    if not (splits := data.get("split") if isinstance(data, Mapping) else None):
        raise ValueError(f'split={split!r} needs the whole dict, with its "split"')
    check_choice("split", split, splits)
    wanted = set(map(str, splits[split]))
    return [name for name in named if name in wanted]


def _labels(named: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Each "label", with NTU RGB+D's other labels if all the names have them."""
    from_names = {name: ntu_labels(name) for name in named}
    is_ntu = all(from_names.values())
    rows: dict[str, dict[str, Any]] = {x: (is_ntu and from_names[x]) or {} for x in named}
    for name, entry in named.items():
        if "label" in entry:
            rows[name]["label"] = np.asarray(entry["label"]).tolist()
    return rows


def _layout(scene: Scene) -> tuple[object, ...]:
    return scene.skeleton and scene.skeleton.joint_names, scene.dims, scene.people.image_box is None
