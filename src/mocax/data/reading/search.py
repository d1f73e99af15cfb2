"""Finding the clips of a folder, naming them, and working through them in parallel."""

import fnmatch
import os
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

from mocax.data.reading.options import FolderClip, ReadOptions
from mocax.io.formats import (
    Condition,
    StoredClip,
    clips_among,
    format_names,
    format_suffixes,
    has_keypoints,
    has_rotations,
)
from mocax.io.load import FILE_ERRORS, stored_bytes
from mocax.io.recording import Request, Take

T = TypeVar("T")

# Deleted files and file-system records, in folders whose names start with no dot.
_SYSTEM_FOLDERS = {
    *("$recycle.bin", "#recycle", "@eadir", "__macosx", "lost+found", "system volume information")
}
# A clip's name is also the path of its captions, its stored channels and its copies.
_UNFIT_FOR_PATHS = re.compile(r'[\\/:*?"<>|\x00-\x1f\ud800-\udfff]')
_LONGEST_NAME = 48
# Less than this is read sooner than a worker can start, and fits in memory once it is parsed.
_PARALLEL_BYTES = 2**26


class FolderListing(NamedTuple):
    """What a search of a folder found.

    Attributes:
        clips: Those that the options allow, sorted by name.
        file_names: For those that are one of a file's several takes, the name of the whole file.
        others: The names of the clips that the options leave out.
        own_labels: The labels that a format has in its names, for all that match `file_pattern`.
        suffixes: Those that a label file may add to a name.
    """

    clips: dict[str, FolderClip]
    file_names: dict[str, str]
    others: list[str]
    own_labels: dict[str, dict[str, Any]]
    suffixes: Sequence[str]


def list_folder(folder: Path, options: ReadOptions) -> FolderListing:
    """The clips at any depth. Links are followed, and hidden names skipped."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder; for a prepared file, use from_preprocessed")
    paths = _visible_files(folder)
    for kind in _kinds(options.robot is not None):
        listing = _listing(folder, clips_among(paths, kind), options, format_suffixes(kind))
        if listing.clips:
            return listing
    raise ValueError(
        f"{folder} holds no {searched_formats(options.robot is not None)} file that file_pattern "
        f"and filter_fn allow{robot_hint(paths, options.robot is not None)}"
    )


def searched_formats(has_robot: bool) -> str:
    return format_names(lambda x: has_robot or not x.needs_robot)


def robot_hint(paths: Iterable[Path], has_robot: bool) -> str:
    is_needed = not has_robot and clips_among(paths, lambda x: x.needs_robot)
    return "; for a robot's CSV files, pass skeleton=robot.skeleton" * bool(is_needed)


def find_stored_clips(folder: Path, *, has_robot: bool = False) -> list[StoredClip]:
    """The files and videos that a dataset would read, once each."""
    paths = _visible_files(folder)
    clips = next(filter(None, (clips_among(paths, kind) for kind in _kinds(has_robot))), [])
    return sorted(_distinct(clips), key=lambda clip: clip.files[0])


def find_clip_files(folder: Path) -> list[Path]:
    """Every file that holds a clip or a frame of one, of whatever kind."""
    paths = _visible_files(folder)
    clips = _distinct(clip for kind in _kinds(False) for clip in clips_among(paths, kind))
    return sorted(path for clip in clips for path in clip.files)


def _kinds(has_robot: bool) -> tuple[Condition, Condition]:
    """A folder is read as one kind of clip: the first of these that it has.

    Keypoints and other JSON files beside files with rotations are then never opened.
    """
    return (lambda x: has_rotations(x) and (has_robot or not x.needs_robot)), has_keypoints


def clip_name(path: str, suffixes: Collection[str] | None = None) -> str:
    """A relative path without its suffix, spelt the same on every system."""
    suffixes = format_suffixes(has_rotations) if suffixes is None else suffixes
    pure = PurePosixPath(unicodedata.normalize("NFC", path))
    return str(pure.with_suffix("") if pure.suffix.lower() in suffixes else pure)


def _listing(
    folder: Path, found: Sequence[StoredClip], options: ReadOptions, suffixes: Sequence[str]
) -> FolderListing:
    named = [(_name_of(stored, folder), stored) for stored in found]
    pattern, keep = options.file_pattern.lower(), options.filter_fn or bool
    matching = [x for x in named if pattern == "*" or _matches(*x, folder, pattern)]
    takes = takes_of_files([stored for _, stored in matching], options)
    candidates = [
        (FolderClip(name + ending, stored, options, take), name)
        for name, stored in matching
        for ending, take in (takes[stored.path].items() if stored.path in takes else [("", None)])
    ]
    allowed = sorted((x for x in candidates if keep(x[0].name)), key=lambda x: x[0].name)
    distinct = {stored.files[0] for stored in _distinct(clip.stored for clip, _ in allowed)}
    clips: dict[str, FolderClip] = {}
    for clip in (clip for clip, _ in allowed if clip.stored.files[0] in distinct):
        if (first := clips.setdefault(clip.name, clip)).stored is not clip.stored:
            raise ValueError(
                f"{first.stored.path} and {clip.stored.path} would both be called {clip.name!r}; "
                "rename one, or choose with file_pattern=, such as '*.bvh'"
            )
    everything = {name + ending for name, x in named for ending in takes.get(x.path, [""])}
    rows = ((x.name, read(x.name)) for x, _ in candidates if (read := x.stored.file_format.labels))
    return FolderListing(
        clips,
        file_names={clip.name: name for clip, name in allowed if clip.take and clip.name in clips},
        others=sorted(everything - clips.keys()),
        own_labels={name: row for name, row in rows if row},
        suffixes=suffixes,
    )


def _name_of(stored: StoredClip, folder: Path) -> str:
    """A file's path without its suffix. A folder's path, with its video if it has several."""
    below = stored.path.relative_to(folder)
    if stored.file_format.videos is None:
        return clip_name(below.as_posix(), stored.file_format.suffixes)
    if stored.path == folder:
        (video,) = stored.file_format.videos(stored.files)
        below = Path(video or folder.resolve().name)
    elif stored.video:
        below /= stored.video
    return clip_name(below.as_posix(), ())


def _matches(name: str, stored: StoredClip, folder: Path, pattern: str) -> bool:
    """Keypoints may be a folder of frames, so for them the pattern may also match the name."""
    texts = [stored.files[0].relative_to(folder).as_posix()]
    texts += [name] * has_keypoints(stored.file_format)
    return any(fnmatch.fnmatchcase(text.lower(), pattern) for text in texts)


def _visible_files(folder: Path) -> list[Path]:
    """The files with a format's suffix. Linked folders come last, so that real paths win."""
    paths, tops, seen, suffixes = [], [folder], set(), tuple(format_suffixes())
    for top in tops:
        for parent, folders, files in os.walk(top, onerror=_warn_of_unreadable):
            here = Path(parent)
            if (real := here.resolve()) in seen:
                folders.clear()
                continue
            seen.add(real)
            paths += [here / x for x in files if _is_visible(x) and x.lower().endswith(suffixes)]
            folders[:] = sorted(filter(_is_visible, folders))
            # A link to a folder above would bring in everything that lies beside this one.
            above = {*real.parents, *folder.resolve().parents}
            links = (here / name for name in folders if (here / name).is_symlink())
            tops += [link for link in links if link.resolve() not in above]
    return sorted(paths)


def _distinct(clips: Iterable[StoredClip]) -> list[StoredClip]:
    """One clip for each file. A file's own path is preferred to a link to it."""
    firsts: dict[str, StoredClip] = {}
    for clip in sorted(clips, key=lambda x: x.files[0].is_symlink()):
        firsts.setdefault(os.path.realpath(clip.files[0]), clip)
    return list(firsts.values())


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FOLDERS


def _warn_of_unreadable(error: OSError) -> None:
    if isinstance(error, PermissionError):
        warnings.warn(f"{error.filename} cannot be searched: {error.strerror}", stacklevel=2)


# --- Making a clip of each take of the files that hold several.


def takes_of_files(
    found: Iterable[StoredClip], options: ReadOptions
) -> dict[Path, dict[str, Take]]:
    """For each file with several takes, those by what their clips' names add, such as "@Walk"."""
    listable = [x for x in found if x.file_format.list_takes and options.take is None]
    jobs = ((stored, options.root) for stored in listable)
    takes = run_jobs(_takes_of, jobs, worker_count(listable, options))
    return {stored.path: x for stored, x in zip(listable, takes, strict=True) if x}


def _takes_of(stored: StoredClip, root: str | int | None) -> dict[str, Take]:
    list_takes = stored.file_format.list_takes
    assert list_takes is not None
    try:
        takes = list_takes(stored.path, Request(data=stored_bytes(stored), root=root))
    except FILE_ERRORS:
        # It fails again when it is read, and is reported then.
        return {}
    named: dict[str, tuple[str, Take]] = {}
    for take in takes if len(takes) > 1 else ():
        name = _UNFIT_FOR_PATHS.sub("_", unicodedata.normalize("NFC", take.name))[:_LONGEST_NAME]
        while name.casefold() in named:
            name += f"-{take.number}"
        named[name.casefold()] = f"@{name}", take
    return dict(named.values())


# --- Doing one job for each clip, in other processes if there is much to read.


def is_large(found: Iterable[StoredClip]) -> bool:
    paths = {path for stored in found for path in stored.files}
    return sum(path.stat().st_size for path in paths if path.exists()) > _PARALLEL_BYTES


def worker_count(found: Iterable[StoredClip], options: ReadOptions) -> int:
    """How many processes should read the clips. -1 means one for each core."""
    return options.max_workers or (-1 if is_large(found) else 1)


def run_jobs(work: Callable[..., T], jobs: Iterable[tuple[Any, ...]], workers: int) -> Iterable[T]:
    """The result of `work` for each job's arguments, in order."""
    if workers == 1:
        return (work(*job) for job in jobs)
    import joblib

    # Unlike `multiprocessing`, its workers do not run the user's script again.
    parallel = joblib.Parallel(workers, return_as="generator", max_nbytes=None)
    return parallel(joblib.delayed(_work_in)(Path.cwd(), work, job) for job in jobs)


def _work_in(folder: Path, work: Callable[..., T], job: tuple[Any, ...]) -> T:
    # Workers are used again, and would find relative paths from where they were first started.
    os.chdir(folder)
    return work(*job)
