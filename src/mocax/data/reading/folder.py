"""Finding a folder's motion files, and loading those that can share a batch."""

import os
import warnings
from collections.abc import Collection, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mocax.io.formats import motion_files
from mocax.io.load import FILE_ERRORS, SUFFIXES, LoadOptions, load
from mocax.motion.arrays import MotionArrays
from mocax.ops.windows import take_frames, window
from mocax.skeleton.compare import HIERARCHY
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.voting import group_by_rig

# Deleted files and file-system records, in folders whose names start with no dot.
_SYSTEM_FOLDERS = {
    *("$recycle.bin", "#recycle", "@eadir", "__macosx", "lost+found", "system volume information")
}


class Loaded(NamedTuple):
    """The clips that were kept, by path, and a line for each file that was not."""

    clips: dict[Path, MotionArrays]
    skipped: list[str]


def find_clip_files(folder: Path) -> list[Path]:
    """Every motion file at any depth, once each. Links are followed, and hidden names skipped."""
    return distinct_files(walk_clip_files(folder))


def walk_clip_files(folder: Path) -> list[Path]:
    return motion_files(visible_files(folder, SUFFIXES))


def visible_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """The files with those suffixes. Linked folders come last, so that a real path is preferred."""
    paths, tops, seen = [], [folder], set()
    for top in tops:
        for parent, folders, files in os.walk(top, onerror=_warn_of_unreadable):
            here = Path(parent)
            if (real := here.resolve()) in seen:
                folders.clear()
                continue
            seen.add(real)
            paths += [here / x for x in files if _is_visible(x) and _suffix(x) in suffixes]
            folders[:] = sorted(filter(_is_visible, folders))
            # A link to a folder above would bring in everything that lies beside this one.
            above = {*real.parents, *folder.resolve().parents}
            links = (here / name for name in folders if (here / name).is_symlink())
            tops += [link for link in links if link.resolve() not in above]
    return sorted(paths)


def distinct_files(paths: Iterable[Path]) -> list[Path]:
    """One path for each file, sorted. A file's own path is preferred to a link to it."""
    files: dict[str, Path] = {}
    for path in sorted(paths, key=Path.is_symlink):
        files.setdefault(os.path.realpath(path), path)
    return sorted(files.values())


def load_commonest_rig(paths: Iterable[Path], **options: Any) -> Loaded:
    """Load `paths`, and keep the largest group that has one rig, up axis and frame rate."""
    clips, skipped, loading = {}, [], LoadOptions(**options)
    for path in paths:
        try:
            clips[path] = load(path, **vars(loading.for_file(path)))
        except FILE_ERRORS as error:
            skipped.append(str(error))
    rigs = {path: clip.skeleton for path, clip in clips.items() if clip.skeleton}
    groups = group_by_rig(rigs, lambda path: (stacking_key(rigs[path]), clips[path].fps))
    kept = {path: clips[path] for path in groups[0]} if groups else {}
    others = sorted(clips.keys() - kept.keys())
    skipped += [
        f"{path}: another rig, up axis or frame rate than the clips kept" for path in others
    ]
    return Loaded(kept, skipped)


def stacking_key(rig: Skeleton) -> Hashable:
    """What must be equal for the clips of two rigs to share a batch, besides the joint frames."""
    return tuple(getattr(rig, field) for field in (*HIERARCHY, "lr_pairs", "world_up"))


def cut_windows(clips: Sequence[MotionArrays], count: int, num_frames: int) -> list[MotionArrays]:
    """`count` windows of at most `num_frames`, from each clip in turn, spread evenly along it."""
    rounds = -(-count // len(clips))
    windows = []
    for index in range(count):
        round_, clip = index // len(clips), clips[index % len(clips)]
        length = min(int(clip.length), num_frames)
        start = (int(clip.length) - length) * (2 * round_ + 1) // (2 * rounds)
        windows.append(take_frames(clip, window(clip.length, length, start)))
    return windows


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FOLDERS


def _suffix(name: str) -> str:
    return Path(name).suffix.lower()


def _warn_of_unreadable(error: OSError) -> None:
    if isinstance(error, PermissionError):
        warnings.warn(f"{error.filename} cannot be searched: {error.strerror}", stacklevel=2)
