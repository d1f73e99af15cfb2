"""Finding and reading a command's input clips, and guarding the files that it writes."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mocax.base.files import InputFiles, atomic_write, real_name, remove_abandoned_drafts
from mocax.base.messages import listed
from mocax.cli import console
from mocax.data.reading.clips import at_rate
from mocax.data.reading.options import FolderClip, ReadOptions
from mocax.data.reading.pool import Pool, PooledRig
from mocax.data.reading.rigs import body_on_rig
from mocax.data.reading.search import (
    clip_name,
    find_stored_clips,
    robot_hint,
    searched_formats,
    takes_of_files,
)
from mocax.io.formats import StoredClip, format_names, format_to_write, has_rotations, locate
from mocax.io.keypoints import Detections
from mocax.io.load import FILE_ERRORS, LoadOptions, confirm_up_axis, errors_naming, read
from mocax.io.recording import Recording, Take
from mocax.io.save import save
from mocax.motion.scene import Motion, Scene
from mocax.retargeting.keypoints import convert, keypoint_rig


class Inputs:
    """The clips that a command works on, in whatever format.

    A take is told from its file's others by an ending, such as "@Walk". The empty ending means the
    take that the flags pick, or else the first.

    Attributes:
        clips: By their file, or by their folder of frames and the name of their video.
        files: Every file that was found, including any that `leave_out` has since dropped.
        have_rotations: False if they are keypoints. A folder's clips are all of one kind.
        pool: After `retarget_to`, how clips with rotations get onto the target.
    """

    def __init__(self, source: Path, found: Sequence[StoredClip], loading: LoadOptions) -> None:
        self.source, self._loading = source, loading
        self.clips = {stored.path / (stored.video or ""): stored for stored in found}
        self.files = [path for stored in found for path in stored.files]
        self.have_rotations = has_rotations(found[0].file_format)
        self.pool: Pool | None = None
        self._target = ""
        self._takes: dict[Path, dict[str, Take]] = {}

    @classmethod
    def find(cls, source: Path, loading: LoadOptions) -> "Inputs":
        """The file, or the folder's clips at any depth."""
        if not source.exists():
            raise ValueError(f"{source} does not exist")
        has_robot = loading.robot is not None
        found = (
            find_stored_clips(source, has_robot=has_robot) if source.is_dir() else [locate(source)]
        )
        if not found:
            hint = robot_hint(source.rglob("*"), has_robot)
            raise ValueError(f"{source} holds no {searched_formats(has_robot)} file{hint}")
        return cls(source, found, loading)

    def require_rotations(self, command: str) -> None:
        if not self.have_rotations:
            name = next(iter(self.clips.values())).file_format.name
            raise ValueError(
                f"{self.source}: {command} takes {format_names(has_rotations)} files, and {name} "
                "files hold keypoints without rotations; augment those in Python"
            )

    def leave_out(self, output: Path) -> None:
        """Drop the clips of an `output` folder inside the source, which may be earlier results."""
        folder, source = _real(output), _real(self.source)
        # `output` may be a link inside the source to a folder elsewhere.
        own_place = _real(output.parent) / output.name
        is_inside = any(source in place.parents for place in (folder, own_place))
        if not is_inside or source.is_relative_to(folder):
            return
        kept = {path: x for path, x in self.clips.items() if folder not in _real(path).parents}
        if not kept:
            raise ValueError(
                f"{self.source} holds no {format_names()} file outside the output folder {output}"
            )
        if count := len(self.clips) - len(kept):
            files = f"{count} file{'s' * (count != 1)}"
            console.say(f"note: did not read the {files} in the output folder {output}", err=True)
        self.clips = kept

    def name(self, path: Path) -> Path:
        """The clip's path below the source, or the source's own name."""
        return Path(path.absolute().name) if path == self.source else path.relative_to(self.source)

    def stem(self, path: Path) -> Path:
        """`name` without the suffix of a file."""
        is_folder = self.clips[path].path.is_dir()
        return self.name(path) if is_folder else self.name(path).with_suffix("")

    def for_each_take(self, path: Path, work: Callable[[Path, str], None]) -> None:
        """Do `work` on every take of a file. It raises for those that failed, after the others."""
        self._list_takes([path])
        if not self._takes[path]:
            work(path, "")
        failures = []
        for ending, take in self._takes[path].items():
            try:
                work(path, ending)
            except FILE_ERRORS as error:
                cause = str(error).removeprefix(f"{path}: ")
                failures.append(f"in its take {take.name!r}, {cause}")
        if failures:
            raise ValueError(f"{path}: {listed(failures, 3)}")

    def read(self, path: Path, ending: str = "") -> Motion:
        """A clip in float64 as it was recorded, or a scene of keypoints."""
        motion, takes = self.read_with_takes(path, ending)
        if not ending:
            self._note_other_takes(path, takes)
        return motion

    def read_with_takes(self, path: Path, ending: str = "") -> tuple[Motion, tuple[str, ...]]:
        """What `read` gives, and the names of the file's takes in place of a note about them."""
        stored = self.clips[path]
        loading = self._loading.for_format(stored.file_format)
        if ending:
            loading = dataclasses.replace(loading, take=self._takes[path][ending].number)
        shared_up = loading.up_axis if len(self.clips) > 1 else None
        recording = read(stored, loading, checks_up_axis=shared_up is not None)
        with errors_naming(stored):
            if isinstance(recording, Detections):
                return loading.scene(recording), ()
            body = loading.rigged_body(recording)
            if shared_up:
                confirm_up_axis(recording, body, shared_up)
        return body, recording.takes

    def retarget_to(
        self,
        target: str,
        joint_maps: Sequence[str] | None,
        find_floor: bool,
        max_joint_speed: float | None = None,
    ) -> None:
        """Work out how each rig drives the target. Keypoints need only its name."""
        self._target, maps = target, console.parsed_joint_maps(joint_maps)
        if not self.have_rotations:
            return
        self._list_takes(self.clips)
        # A clip is named with its suffix, since a command takes walk.bvh beside walk.fbx.
        places = {
            self._pooled_name(x, y): (x, y) for x in self.clips for y in self._takes[x] or [""]
        }
        options = ReadOptions(
            **vars(self._loading),
            target_skeleton=target,
            joint_map=maps and (lambda x: maps(clip_name(self.name(places[x][0]).as_posix()))),
            find_floor=find_floor,
            max_joint_speed=max_joint_speed,
        )
        clips = (
            FolderClip(name, self.clips[x], options, self._takes[x].get(y), len(self.clips) > 1)
            for name, (x, y) in places.items()
        )
        self.pool = Pool(clips, options)

    def rig_label(self, path: Path) -> str | None:
        """What the pool calls the rig of the file's first take."""
        return self.pool.labels.get(self._pooled_name(path)) if self.pool else None

    def pooled_rig(self, path: Path, ending: str = "") -> PooledRig:
        """It raises if the take cannot be retargeted."""
        assert self.pool is not None
        if failure := self.pool.failures.get(name := self._pooled_name(path, ending)):
            raise ValueError(failure.message)
        return self.pool.rigs[name]

    def retargeted(self, path: Path, ending: str = "", fps: float | None = None) -> Motion:
        """What `read` gives, at that rate and then on the rig that `retarget_to` named."""
        if self.pool is None:
            scene = self.read(path, ending)
            assert isinstance(scene, Scene)
            return convert(scene, keypoint_rig(self._target, "--to"))
        rig, clip = self.pooled_rig(path, ending), self.pool.clips[self._pooled_name(path, ending)]
        # The pool has read the motion alone, and the result keeps the file's tracks.
        recording = read(clip.stored, (clip if ending else clip._replace(take=None)).load_options())
        assert isinstance(recording, Recording)
        if not ending:
            self._note_other_takes(path, recording.takes)
        body = body_on_rig(recording, clip.options.root, rig.skeleton, rig.up)
        return rig.convert(at_rate(body, fps), clip.options).clip

    def metres_per_unit(self, path: Path) -> float | None:
        """The unit of the command's result for this clip, if it is stated."""
        return (self.pool.target if self.pool else self.clips[path].file_format).metres_per_unit

    def _list_takes(self, paths: Iterable[Path]) -> None:
        if new := [path for path in paths if path not in self._takes]:
            options = ReadOptions(
                take=self._loading.take,
                root=self._loading.root,
                max_workers=1 if len(new) == 1 else None,
            )
            takes = takes_of_files((self.clips[path] for path in new), options)
            self._takes |= {path: takes.get(path, {}) for path in new}

    def _pooled_name(self, path: Path, ending: str = "") -> str:
        return self.name(path).as_posix() + (ending or next(iter(self._takes[path]), ""))

    def _note_other_takes(self, path: Path, takes: Sequence[str]) -> None:
        if self._loading.take is None and len(takes) > 1:
            note = f"note: {path}: read the first of {list(takes)}; --take picks another"
            console.say(note, err=True)


class Outputs:
    """Keeps a run from replacing its own inputs or results, even with `--overwrite`.

    `inputs` must include the files that are found but not read: raw data looks like a result.
    """

    def __init__(self, inputs: Sequence[Path], *, overwrite: bool) -> None:
        self._overwrite = overwrite
        self._inputs = InputFiles(inputs)
        self._sources: dict[str, Path] = {}
        self._cleaned_folders: set[Path] = set()

    def claim(self, targets: Sequence[Path], source: Path) -> None:
        """Raise unless all `targets` may be written from `source`."""
        for target in targets:
            self._clean(_real(target).parent)
            self._inputs.refuse_to_replace(target)
            if other := self._sources.get(real_name(target)):
                raise ValueError(f"{source}: its result {target} would replace that of {other}")
            if target.exists() and not self._overwrite:
                raise ValueError(f"{source}: {target} exists; pass --overwrite to replace it")
        self._sources |= {real_name(target): source for target in targets}

    def save(self, motion: Motion, target: Path, metres: float | None) -> None:
        """`metres` is the length of the clip's unit, if that is known."""
        file_format = format_to_write(target)
        is_in_metres = file_format.metres_per_unit is not None and not file_format.needs_robot
        target.parent.mkdir(parents=True, exist_ok=True)
        save(motion, target, overwrite=self._overwrite, unit=metres if is_in_metres else None)

    def save_on(self, character: Path, clips: Mapping[str, Any], target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        save(clips, target, character=character, overwrite=self._overwrite)

    def save_array(self, array: np.ndarray, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(target, overwrite=self._overwrite) as file:
            np.save(file, np.ascontiguousarray(array))

    def _clean(self, folder: Path) -> None:
        """Tidy up after a killed run, even if this one then has nothing to write there."""
        if folder not in self._cleaned_folders:
            self._cleaned_folders.add(folder)
            remove_abandoned_drafts(folder)


def _real(path: Path) -> Path:
    # Not `resolve`, which raises on a link that leads back to itself.
    return Path(os.path.realpath(path))
