"""A dataset's source from the annotations of PYSKL or MMAction2."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mocax.base.checks import check_choice
from mocax.base.text import listed
from mocax.data.reading.classes import classify
from mocax.data.reading.labels import label_columns
from mocax.data.reading.memory import rig_of
from mocax.data.source import Source
from mocax.io.keypoint_files.ntu import ntu_labels
from mocax.io.keypoint_files.pyskl import from_pyskl
from mocax.io.keypoint_files.sightings import NobodyError
from mocax.motion.scene import Scene
from mocax.motion.stacking import on_common_ground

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
