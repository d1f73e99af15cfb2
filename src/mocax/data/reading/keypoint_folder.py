"""Reading a folder of keypoint files, such as NTU RGB+D's, into scenes of one rig and size."""

import fnmatch
import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from mocax.augment.speed import resample
from mocax.data.reading.folder import (
    NoFilesError,
    clip_name,
    distinct_files,
    run_jobs,
    visible_files,
    worker_count,
)
from mocax.data.reading.labels import Classes, Labels, Rows, label_rows
from mocax.data.reading.memory import rig_of
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.reader import Entry, Facts, described_error
from mocax.data.reading.survey import Survey
from mocax.io.formats import keypoint_suffixes
from mocax.io.keypoint_files.sightings import NobodyError
from mocax.io.load import FILE_ERRORS
from mocax.io.people import KeypointClip, keypoint_clips, load_people
from mocax.motion.scene import Scene
from mocax.retargeting.keypoints import convert, keypoint_rig
from mocax.skeleton.landmarks import metres_in
from mocax.skeleton.ready import KEYPOINT_RIGS, ready_skeleton

# A batch needs one size, and this is the usual one in action recognition.
DATASET_PEOPLE = 2


def survey_of(
    folder: Path, labels: Labels | None, classes: Classes | None, options: ReadOptions
) -> Survey:
    """The survey of a folder's clips with bones or, if it has none, of its keypoints."""
    try:
        return Survey(folder, labels, classes, options)
    except NoFilesError:
        if not (clips := named_keypoint_clips(folder, options.file_pattern)):
            raise
    return KeypointSurvey(folder, clips, labels, classes, options)


def named_keypoint_clips(folder: Path, pattern: str = "*") -> dict[str, KeypointClip]:
    """The clips whose name or first file matches `pattern`, sorted by name."""
    named: dict[str, KeypointClip] = {}
    for clip in keypoint_clips(distinct_files(visible_files(folder, keypoint_suffixes()))):
        name = _name(clip, folder)
        texts = name, clip.files[0].relative_to(folder).as_posix()
        is_wanted = any(fnmatch.fnmatchcase(x.lower(), pattern.lower()) for x in texts)
        if is_wanted and named.setdefault(name, clip) is not clip:
            raise ValueError(f"{named[name].path} and {clip.path} would both be called {name!r}")
    return dict(sorted(named.items()))


class KeypointSurvey(Survey):
    """A `Survey` that gives scenes. It leaves out files with nobody in them, which are no fault."""

    def __init__(
        self,
        folder: Path,
        clips: dict[str, KeypointClip],
        labels: Labels | None,
        classes: Classes | None,
        options: ReadOptions,
    ) -> None:
        self._clips, self._empty = clips, set[str]()
        super().__init__(folder, labels, classes, options)

    def _labelled_files(self, labels: Labels | None) -> tuple[dict[str, Path], Rows]:
        keep = self._options.filter_fn
        files = {name: x.path for name, x in self._clips.items() if not keep or keep(name)}
        if not files:
            raise ValueError(f"{self._folder} holds no keypoint file that filter_fn allows")
        others = [name for name in self._clips if name not in files]
        rows = label_rows(labels, list(files), others, keypoint_suffixes())
        own = {
            name: row
            for name, clip in self._clips.items()
            if (read := clip.file_format.labels) and (row := read(name))
        }
        if labels is None:
            return files, own or rows
        if own.keys() >= files.keys():
            rows = {name: own.get(name, {}) | row for name, row in rows.items()}
        return files, rows

    def _choose_rigs(self) -> None:
        """The files state their rig, so there is only the request to check."""
        if self._options.target_skeleton is not None:
            keypoint_rig(self._options.target_skeleton, "target_skeleton")
        for file_format in {self._clips[name].file_format for name in self._files}:
            _check_targets(self._options, file_format.name, file_format.dims)

    def _entries(self) -> Iterator[Entry | str]:
        clips, options = {name: self._clips[name] for name in self._files}, self._options
        workers = worker_count((x for y in clips.values() for x in y.files), options.max_workers)
        results = run_jobs(_read_scene, ((*x, options) for x in clips.items()), workers)
        kinds: dict[str, str] = {}
        for name, result in zip(clips, results, strict=True):
            if isinstance(result, NobodyError):
                self._empty.add(name)
            elif not isinstance(result, str):
                if not kinds:
                    self._skeleton = rig_of(result.clip)
                kinds.setdefault(_kind(result.clip), name)
                _require_one_kind(kinds)
            yield result if isinstance(result, Entry) else str(result)

    def _faults(self) -> list[str]:
        return [name for name in self._skipped if name not in self._empty]


def _name(clip: KeypointClip, folder: Path) -> str:
    """A file's path without its suffix. A folder's path, with its video if it has several."""
    below = clip.path.relative_to(folder)
    if clip.file_format.videos is None:
        return clip_name(below.as_posix(), keypoint_suffixes())
    if clip.path == folder:
        (video,) = clip.file_format.videos(clip.files)
        below = Path(video or folder.resolve().name)
    elif clip.video:
        below /= clip.video
    return clip_name(below.as_posix(), ())


def _check_targets(options: ReadOptions, format_name: str, dims: int) -> None:
    """Refuse the conversions that need bones, unless the files are already as they ask."""
    unit, up = options.target_unit, options.target_world_up
    is_needed = {
        "target_unit": unit is not None and (dims, metres_in(unit, "target_unit")) != (3, 1),
        "target_world_up": up is not None and (dims, up, options.up_axis) != (3, "+y", None),
        "unit": options.unit is not None,
        "joint_map": options.joint_map is not None,
        "center_root": options.center_root,
    }
    for name in filter(is_needed.get, is_needed):
        raise ValueError(
            f"{name}= does not apply to {format_name} files, which hold {dims}D keypoints; "
            "centre, turn or scale them with steps or a FeatureSpec"
        )


def _read_scene(name: str, clip: KeypointClip, options: ReadOptions) -> Entry | NobodyError | str:
    """It runs in a worker. If reading fails, it returns the error message."""
    loading = vars(options.for_name(name)) | {"num_people": options.num_people or DATASET_PEOPLE}
    try:
        scene = load_people(clip, loading)
        if options.target_skeleton is not None:
            scene = convert(scene, options.target_skeleton)
        scene = _at_rate(scene, options.target_fps)
    except NobodyError as error:
        return error
    except FILE_ERRORS as error:
        return described_error(clip.path, error)
    digest = hashlib.sha256(repr(scene.fps).encode())
    people = scene.people
    for values in jax.tree.leaves((people.joint_pos, people.tracks, people.image_box)):
        digest.update(np.ascontiguousarray(values).view(np.uint8).data)
    return Entry(scene, digest.hexdigest()[:32], Facts(scene.fps, None, None), [])


def _at_rate(scene: Scene, fps: float | None) -> Scene:
    if fps is None or fps == scene.fps:
        return scene
    if scene.fps is None:
        raise ValueError(
            "target_fps= needs the files' own rate, which they do not state; pass fps="
        )
    people = scene.map_people(lambda x: resample(x, fps=fps)).people
    # Frames are numbered at the new rate, as per-frame channels follow the new frames.
    old = people.source_frame
    frames = old[:, :1] * (fps / scene.fps) + np.arange(old.shape[1], dtype=old.dtype)[None]
    return scene.with_people(people.replace(source_frame=frames))


def _kind(scene: Scene) -> str:
    """What must be equal for scenes to share a batch."""
    rig = scene.skeleton
    assert rig is not None
    image = " without an image_size" * (scene.dims == 2 and scene.people.image_box is None)
    up = f" with {rig.world_up} up" * (scene.dims == 3)
    return f"{rig.num_joints} {scene.dims}D keypoints{_ready_name(rig.joint_names)}{image}{up}"


@functools.lru_cache
def _ready_name(joint_names: tuple[str, ...]) -> str:
    """Two of the ready rigs may have as many joints."""
    names = (x for x in KEYPOINT_RIGS if ready_skeleton(x).joint_names == joint_names)
    return next((f" of {name}" for name in names), "")


def _require_one_kind(kinds: dict[str, str]) -> None:
    if len(kinds) > 1:
        found = ", and ".join(f"{name} has {kind}" for kind, name in kinds.items())
        raise ValueError(
            f"{found}; choose files with file_pattern=, or one rig with target_skeleton='coco17'"
        )
