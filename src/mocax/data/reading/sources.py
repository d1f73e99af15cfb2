"""A dataset's `Source`, from a folder of any format, clips, arrays or PYSKL's annotations."""

import dataclasses
import itertools
import os
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mocax.base.checks import check_choice
from mocax.base.messages import listed, with_progress
from mocax.data.columns import ColumnClips
from mocax.data.reading.arrays import ArrayReader, Person
from mocax.data.reading.clips import (
    DATASET_PEOPLE,
    ClipConverter,
    ClipEntry,
    ClipFacts,
    Failure,
    ParsedFile,
    calibration_note,
    check_keypoint_options,
    read_entry,
    scene_entry,
)
from mocax.data.reading.labels import Classes, Labels, Rows, classify, in_label_file, label_rows
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.pool import Pool
from mocax.data.reading.rigs import OTHER_RIG, choose_folder_rig
from mocax.data.reading.search import FolderListing, list_folder, run_jobs, worker_count
from mocax.data.source import Source, rig_of
from mocax.io.errors import NobodyError, errors_in
from mocax.io.estimators import from_pyskl
from mocax.io.extract import narrowed
from mocax.io.formats import has_keypoints
from mocax.io.ntu import ntu_labels
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import named_clips, on_common_ground, trim, with_translations
from mocax.motion.scene import Motion, Scene, clips_of
from mocax.skeleton.compare import group_by
from mocax.skeleton.skeleton import Skeleton

# The folder, within a dataset's own, that holds its stored channels.
HOME = ".mocax"
# The label that holds the rig which a pooled clip came on.
RIG = "rig"


def source_of_folder(
    folder: Path, labels: Labels | None, classes: Classes | None, options: ReadOptions
) -> Source:
    """All of the folder's clips, in memory."""
    reader = FolderReader(folder, labels, classes, options)
    clips = list(reader)
    if any(clips_of(clip).joint_trans is not None for clip in clips):
        clips = [with_translations(clip) for clip in clips]
    return reader.source(clips)


def read_largest_group(
    folder: Path, options: ReadOptions
) -> tuple[dict[str, MotionArrays], dict[str, str]]:
    """By name, the clips with the commonest rig, up axis and rate, and why each other is not."""
    reader = FolderReader(folder, None, None, dataclasses.replace(options, skip_errors=True))
    entries, rig = dict(reader.entries()), reader.skeleton
    usual_up = rig and rig.world_up
    upright = (name for name, entry in entries.items() if entry.facts.up in (None, usual_up))
    groups = group_by(upright, lambda x: (entries[x].facts.fps, entries[x].facts.size is None))
    # `stack` compares each clip's joint frames with the first one's, so the folder's rig leads.
    names = sorted(groups[0] if groups else (), key=lambda x: entries[x].clip.skeleton != rig)
    kept = {name: entries[name].clip for name in names}
    cause = "another up axis or frame rate than the clips kept"
    others = {name: f"{name}: {cause}" for name in entries if name not in kept}
    return kept, reader.skipped | others


class FolderReader:
    """Reads a folder of any format in parallel, a clip at a time.

    Iterate over it once for the clips or scenes, and then call `source`. The iteration raises at
    its end if they do not belong together.

    Attributes:
        pooling: What a prepared file records of the target and the rigs, if there is a target.
    """

    def __init__(
        self, folder: Path, labels: Labels | None, classes: Classes | None, options: ReadOptions
    ) -> None:
        self._skeleton: Skeleton | None = None
        self.pooling: dict[str, Any] = {}
        self._folder, self._classes, self._options = folder, classes, options
        listing = list_folder(folder, options)
        self._take_names, self._rows = listing.file_names.keys(), _label_rows(listing, labels)
        self._clips = {name: x for name, x in listing.clips.items() if name in self._rows}
        cause = f"has no label{in_label_file(labels)}"
        self._failures = {x: Failure(f"{x} {cause}") for x in listing.clips if x not in self._rows}
        self._refuse_failures(is_anything_left=bool(self._clips))
        # Bad labels are refused before the files are read, which may take long.
        self._check_labels()
        if len({clip.stored.path for clip in self._clips.values()}) > 1:
            self._clips = {name: x._replace(is_one_of_many=True) for name, x in self._clips.items()}
        self._parsed: dict[str, ParsedFile] = {}
        self._converters = self._choose_converters()
        self._facts: dict[str, ClipFacts] = {}
        self._digests: list[str] = []
        self._lengths: list[int] = []

    @property
    def skeleton(self) -> Skeleton | None:
        """The dataset's rig. For keypoints it is None until the iteration has begun."""
        bare = MotionArrays(root_pos=np.zeros((1, 3)), skeleton=self._skeleton)
        return narrowed(bare, self._options.dtype).skeleton

    @property
    def skipped(self) -> dict[str, str]:
        """By name, why each clip has been left out so far."""
        return {name: failure.message for name, failure in self._failures.items()}

    def __iter__(self) -> Iterator[Any]:
        calibrated, keypoints = [], dict[str, str]()
        for name, entry in self.entries():
            # Keypoints of two kinds could not be written to one file, so this cannot wait.
            keypoints.setdefault(entry.facts.keypoints, name)
            _require_one_kind_of_keypoints(keypoints)
            calibrated += [name] * entry.had_calibration_pose
            self._facts[name] = entry.facts
            self._digests.append(entry.digest)
            self._lengths.append(entry.clip.frame_count)
            self._skeleton = self._skeleton or rig_of(entry.clip)
            yield entry.clip
        self._refuse_failures(is_anything_left=bool(self._facts))
        _require_agreement(self._facts, is_stood_up=self._options.target_world_up is not None)
        if calibrated:
            warnings.warn(calibration_note(calibrated), stacklevel=4)
        if self._failures:
            warnings.warn(f"skipped {self._reasons(list(self._failures))}", stacklevel=4)

    def entries(self) -> Iterator[tuple[str, ClipEntry]]:
        """Each clip that can be read, with its name, whether or not it agrees with the others."""
        clips = self._clips.values()
        jobs = ((x, self._converters[x.name], self._parsed.pop(x.name, None)) for x in clips)
        results = run_jobs(read_entry, jobs, worker_count((x.stored for x in clips), self._options))
        progress = with_progress(results, "Reading", len(clips))
        for name, result in zip(self._clips, progress, strict=True):
            if isinstance(result, Failure):
                self._failures[name] = result
                continue
            for note in result.notes:
                warnings.warn(note, stacklevel=5)
            yield name, result

    def source(self, clips: Sequence[Any]) -> Source:
        """The description of the clips that were read, which are now in `clips`."""
        names = list(self._facts)
        labels, classes = classify(self._rows, names, self._classes)
        return Source(
            names=names,
            clips=clips,
            lengths=np.array(self._lengths),
            skeleton=self.skeleton,
            labels=labels,
            classes=classes,
            digests=self._digests,
            skipped=self.skipped,
            home=self._folder.resolve() / HOME,
        )

    def _choose_converters(self) -> Mapping[str, ClipConverter]:
        """By name, how each clip gets onto the dataset's rig."""
        clips, options = list(self._clips.values()), self._options
        formats = dict.fromkeys(clip.stored.file_format for clip in clips)
        if all(map(has_keypoints, formats)):
            options = dataclasses.replace(options, num_people=options.num_people or DATASET_PEOPLE)
            self._clips = {clip.name: clip._replace(options=options) for clip in clips}
            check_keypoint_options(formats, options)
            return dict.fromkeys(self._clips, scene_entry)
        if options.target_skeleton is None:
            rig, self._parsed = choose_folder_rig(clips, options)
            self._skeleton = rig.skeleton
            return dict.fromkeys(self._clips, rig.entry)
        pool = Pool(clips, options)
        self._failures |= dict(sorted(pool.failures.items()))
        self._refuse_failures(is_anything_left=bool(pool.rigs))
        self._clips = {name: clip for name, clip in pool.clips.items() if name in pool.rigs}
        self._parsed, self._skeleton = pool.parsed, pool.target.skeleton
        for name in pool.rigs:
            self._rows[name][RIG] = pool.labels[name]
        maps = {pool.labels[name]: x.retargeter.joint_map for name, x in pool.rigs.items()}
        self.pooling = {"target_skeleton": pool.target.name or "custom", "joint_maps": maps}
        return {name: rig.entry for name, rig in pool.rigs.items()}

    def _check_labels(self) -> None:
        classes = self._classes
        if self._options.target_skeleton is not None:
            if any(RIG in row for row in self._rows.values()):
                raise ValueError(
                    f"target_skeleton= labels each clip with its {RIG!r}; rename your label {RIG!r}"
                )
            if isinstance(classes, Mapping):
                classes = {name: x for name, x in classes.items() if name != RIG}
        classify(self._rows, list(self._clips), classes)

    def _refuse_failures(self, *, is_anything_left: bool) -> None:
        if not is_anything_left:
            raise ValueError(f"nothing is left without {self._reasons(list(self._failures))}")
        faults = [name for name, failure in self._failures.items() if failure.is_fault]
        if faults and not self._options.skip_errors:
            raise ValueError(f"pass skip_errors=True to leave out {self._reasons(faults)}")

    def _reasons(self, names: Sequence[str]) -> str:
        skipped = self.skipped
        # A cause names the file, which does not tell its takes apart.
        causes = (f"{name}: " * (name in self._take_names) + skipped[name] for name in names)
        lines = listed((f"\n  {cause}" for cause in causes), 100)
        if any(OTHER_RIG in cause for cause in skipped.values()):
            lines += "\n  To put all the rigs on one, pass target_skeleton='smpl22' or another"
        return f"{len(names)} file{'s' * (len(names) != 1)}:{lines}"


def _label_rows(listing: FolderListing, labels: Labels | None) -> Rows:
    """The user's labels, on top of any that the format has in all the clips' names."""
    clips, file_names, others, own, suffixes = listing
    if labels is None and own:
        return own
    # A table may label a file, and so all of its takes.
    wholes = [] if callable(labels) else dict.fromkeys(file_names.values())
    rows = label_rows(labels, [*clips, *wholes], others, suffixes)
    rows = {name: dict(rows[x]) for name, x in file_names.items() if x in rows} | rows
    if own.keys() >= clips.keys():
        return {name: own.get(name, {}) | row for name, row in rows.items()}
    return rows


# --- Refusing a folder whose clips still differ after they were converted.

# Two adults differ in size by a smaller factor, and inches and centimetres by a larger one.
UNIT_GAP = 2.0


def _require_one_kind_of_keypoints(kinds: Mapping[str, str]) -> None:
    """`kinds` has the name of the first clip for each description of keypoints."""
    if len(kinds) > 1:
        found = ", and ".join(f"{name} has {kind}" for kind, name in kinds.items())
        raise ValueError(
            f"{found}; choose files with file_pattern=, or one rig with target_skeleton='coco17'"
        )


def _require_agreement(facts: Mapping[str, ClipFacts], *, is_stood_up: bool) -> None:
    ups = _grouped({name: fact.up for name, fact in facts.items()})
    unclear = ups.pop(None, [])
    if is_stood_up:
        # A clip that shows no up axis takes the others', which they must then agree on.
        ups = {**ups, "unknown": unclear} if unclear and len(ups) > 1 else {}
    rates = _grouped({name: f"{fact.fps} fps" for name, fact in facts.items()})
    sizes = {name: fact.size for name, fact in facts.items() if fact.size is not None}
    bones = _grouped({name: "bones" if name in sizes else "no bones" for name in facts})
    if len(units := {facts[name].unit for name in sizes}) == 1 and None not in units:
        # A child and an adult differ in size, and still have one unit.
        sizes = {}
    turn = "" if is_stood_up else "target_world_up= to turn them, or "
    kinds = {
        "frame rate (pass target_fps= to resample them, or fps= to say what they have)": rates,
        f"up axis (pass {turn}up_axis= to say what they have)": ups,
        "unit (pass target_unit=, and unit= if need be)": _grouped(_size_classes(sizes)),
        "whether they have bones (pass body_models= to give the SMPL files theirs)": bones,
    }
    if differences := [
        _described(kind, groups) for kind, groups in kinds.items() if len(groups) > 1
    ]:
        raise ValueError("\n".join(differences))


def _size_classes(sizes: Mapping[str, float]) -> dict[str, str]:
    names = sorted(sizes, key=sizes.__getitem__)
    classes, smallest = {}, min(sizes.values(), default=0)
    for before, name in itertools.pairwise([*names[:1], *names]):
        if sizes[name] > UNIT_GAP * sizes[before]:
            smallest = sizes[name]
        classes[name] = f"bones that add up to {smallest:.3g} or a little more"
    return classes


def _grouped(values: Mapping[str, Hashable]) -> dict[Hashable, list[str]]:
    """The names that have each value, sorted."""
    return {values[names[0]]: names for names in group_by(sorted(values), values.get)}


def _described(kind: str, groups: Mapping[Hashable, list[str]]) -> str:
    commonest, *others = sorted(groups, key=lambda value: -len(groups[value]))
    lines = [f"  {commonest}: {listed(groups[commonest], 3)}"]
    lines += [f"  {value}: {listed(groups[value], 100)}" for value in others]
    return "\n".join([f"the files differ in {kind}", *lines])


# --- Clips or scenes that are already in memory.


def source_of_clips(
    clips: Iterable[Motion] | Mapping[str, Motion],
    labels: Labels | Sequence[Any] | None,
    classes: Classes | None,
) -> Source:
    given: Any = clips
    named = {name: trim(clip) for name, clip in named_clips(given)}
    names = list(named)
    matched = dict(zip(names, on_common_ground(named), strict=True))
    columns, class_lists = classify(_rows_for(names, labels), names, classes)
    return Source.in_memory(matched, labels=columns, classes=class_lists)


def _is_columns(labels: Any, names: Sequence[str]) -> bool:
    if not isinstance(labels, Mapping) or not labels or not labels.keys().isdisjoint(names):
        return False
    return all(
        not isinstance(x, str | Mapping) and np.shape(x)[:1] == (len(names),)
        for x in labels.values()
    )


def _rows_for(names: Sequence[str], labels: Any) -> Rows:
    """`labels` may also be a sequence with an entry for each name, or a dict of such columns."""
    if _is_columns(labels, names):
        columns = (np.asarray(x).tolist() for x in labels.values())
        labels = [dict(zip(labels, row, strict=True)) for row in zip(*columns, strict=True)]
    if not (labels is None or callable(labels) or isinstance(labels, str | os.PathLike | Mapping)):
        if len(labels) != len(names):
            raise ValueError(f"there are {len(labels)} labels for {len(names)} clips")
        plain = (x.tolist() if isinstance(x, np.generic | jax.Array) else x for x in labels)
        labels = dict(zip(names, plain, strict=True))
    rows = label_rows(labels, names)
    if lacking := [name for name in names if name not in rows]:
        raise ValueError(f"there is no label for {listed(lacking)}{in_label_file(labels)}")
    return rows


# --- Plain arrays of keypoints.


def source_of_arrays(
    arrays: Mapping[str, Any],
    reader: ArrayReader,
    lengths: Any,
    labels: Any,
    classes: Classes | None,
) -> Source:
    """The clips in which anybody is seen. Their frames stay in the arrays."""
    labels, known_classes = _without_one_hot(labels)
    rows = _rows_for(list(arrays), labels)
    people = dict(_people_by_clip(arrays, reader, lengths))
    if not (names := [name for name in people if people[name]]):
        raise ValueError("there is no clip with anybody in it")
    if skipped := {name: str(NobodyError()) for name in people if not people[name]}:
        warnings.warn(f"skipped {listed(skipped)}, in which nobody is seen", stacklevel=3)
    clips = ColumnClips(reader.columns([people[name] for name in names]))
    columns, class_lists = classify(rows, names, classes)
    return Source(
        names=names,
        clips=clips,
        lengths=clips.columns.lengths(np.arange(len(names))),
        skeleton=rig_of(clips[0]),
        labels=columns,
        classes={**class_lists, **known_classes},
        skipped=skipped,
    )


def _people_by_clip(
    arrays: Mapping[str, Any], reader: ArrayReader, lengths: Any
) -> Iterator[tuple[str, list[Person]]]:
    counts = np.full(len(arrays), None) if lengths is None else np.asarray(lengths)
    if lengths is not None and (counts.shape != (len(arrays),) or counts.dtype.kind not in "iu"):
        raise ValueError(
            f"lengths must be a whole number for each of the {len(arrays)} clips, got "
            f"{counts.dtype} of shape {counts.shape}"
        )
    for (name, values), length in zip(arrays.items(), counts.tolist(), strict=True):
        with errors_in(name):
            yield name, reader.people_of(values, length)


def _without_one_hot(labels: Any) -> tuple[Any, dict[str, list[int]]]:
    """Class numbers in place of one-hot rows, and then the classes, which no clip need have."""
    if not hasattr(labels, "shape"):
        return labels, {}
    table = np.asarray(labels)
    if table.ndim != 2:
        return table, {}
    if table.shape[1] == 1:
        return table[:, 0], {}
    if ((table == 1).sum(axis=1) == 1).all() and np.count_nonzero(table) == len(table):
        return table.argmax(axis=1), {"label": list(range(table.shape[1]))}
    return table, {}


# --- The annotations of PYSKL or MMAction2.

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
    labels, classes = classify(_annotation_labels(named), list(scenes), None)
    return Source.in_memory(scenes, labels=labels, classes=classes, skipped=skipped)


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


def _annotation_labels(named: Mapping[str, Mapping[str, Any]]) -> Rows:
    """Each "label", with NTU RGB+D's other labels if all the names have them."""
    from_names = {name: ntu_labels(name) for name in named}
    is_ntu = all(from_names.values())
    rows: Rows = {x: (is_ntu and from_names[x]) or {} for x in named}
    for name, entry in named.items():
        if "label" in entry:
            rows[name]["label"] = np.asarray(entry["label"]).tolist()
    return rows


def _layout(scene: Scene) -> tuple[object, ...]:
    return scene.skeleton and scene.skeleton.joint_names, scene.dims, scene.people.image_box is None
