"""Finding a folder's files and takes, naming their clips, and working through them."""

import fnmatch
import os
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

from mocax.data.reading.options import ReadOptions
from mocax.io.formats import format_names, format_of, keypoint_format_names, motion_files
from mocax.io.load import FILE_ERRORS, SUFFIXES, LoadOptions, load, read_bytes
from mocax.io.recording import Request, Take
from mocax.motion.arrays import MotionArrays
from mocax.ops.time import take_frames, window
from mocax.skeleton.compare import HIERARCHY, group_by_rig
from mocax.skeleton.skeleton import Skeleton

# --- Doing one job for each file of a folder, in other processes if there is much to read.

T = TypeVar("T")

# Less than this is read sooner than a worker can start, and fits in memory once it is parsed.
_PARALLEL_BYTES = 2**26


def is_large(paths: Iterable[Path]) -> bool:
    return sum(path.stat().st_size for path in paths if path.exists()) > _PARALLEL_BYTES


def worker_count(paths: Iterable[Path], max_workers: int | None) -> int:
    """How many processes should read `paths`. -1 means one for each core."""
    return max_workers or (-1 if is_large(set(paths)) else 1)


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


# --- Finding a folder's motion files, and loading those that can share a batch.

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


# --- Making a clip of each take of the files that hold several.

# A clip's name is also the path of its captions, its stored channels and its copies.
_UNFIT_FOR_PATHS = re.compile(r'[\\/:*?"<>|\x00-\x1f\ud800-\udfff]')
_LONGEST_NAME = 48


def takes_of_files(paths: Iterable[Path], options: ReadOptions) -> dict[Path, dict[str, Take]]:
    """For each file with several takes, those by what their clips' names add, such as "@Walk"."""
    listable = [x for x in paths if format_of(x).list_takes and options.take is None]
    jobs = ((path, options.root) for path in listable)
    found = run_jobs(_takes_of, jobs, worker_count(listable, options.max_workers))
    return {path: takes for path, takes in zip(listable, found, strict=True) if takes}


def _takes_of(path: Path, root: str | int | None) -> dict[str, Take]:
    list_takes = format_of(path).list_takes
    assert list_takes is not None
    try:
        takes = list_takes(path, Request(data=read_bytes(path), root=root))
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


# --- Finding a folder's clips, and naming them.


class NoFilesError(ValueError):
    """A folder has no file of a format with bones."""


def clip_name(path: str, suffixes: Collection[str] = SUFFIXES) -> str:
    """A relative path without its suffix, spelt the same on every system."""
    pure = PurePosixPath(unicodedata.normalize("NFC", path))
    return str(pure.with_suffix("") if pure.suffix.lower() in suffixes else pure)


class ClipFinder:
    """The clip that a text means: by its path, in any letter case, or by a file name of its own.

    `others` are the clips that were filtered out. Their paths never stand for one of `names`.
    """

    def __init__(
        self, names: Sequence[str], others: Iterable[str], suffixes: Collection[str] = SUFFIXES
    ) -> None:
        self._suffixes = suffixes
        self._names: dict[str, str] = {}
        others = list(others)
        for spell in (lambda name: name.casefold().rpartition("/")[2], str.casefold):
            for group in (others, names):
                counts = Counter(map(spell, group))
                self._names = {x: name for x, name in self._names.items() if x not in counts}
                self._names |= {spell(name): name for name in group if counts[spell(name)] == 1}
        self._names |= {name: name for name in (*others, *names)}

    def __call__(self, text: str) -> str | None:
        path = text.replace("\\", "/")
        # Clips from memory may have been named after their files, suffix and all.
        texts = clip_name(path, self._suffixes), path
        spellings = (y for x in texts for y in (x, x.casefold()))
        return next(filter(None, map(self._names.get, spellings)), None)

    def is_clip(self, text: str) -> bool:
        """Whether it names a clip, here or elsewhere."""
        return text.lower().endswith(tuple(self._suffixes)) or self(text) is not None


class FolderClips(NamedTuple):
    """The clips of a folder that the options allow, by name.

    Attributes:
        files: Each one's file, sorted by name.
        takes: For those that are one of a file's several takes, which take.
        file_names: For the same clips, what their file would be called as one clip.
        others: The names of the rest.
    """

    files: dict[str, Path]
    takes: dict[str, Take]
    file_names: dict[str, str]
    others: list[str]


def find_clips(folder: Path, options: ReadOptions) -> FolderClips:
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder; for a prepared file, use from_preprocessed")
    below = {path: path.relative_to(folder).as_posix() for path in walk_clip_files(folder)}
    names, pattern = {x: clip_name(text) for x, text in below.items()}, options.file_pattern.lower()
    matching = [x for x in below if fnmatch.fnmatchcase(below[x].lower(), pattern)]
    takes = takes_of_files(matching, options)
    clips = [(names[x] + ending, x, ending) for x in below for ending in takes.get(x, [""])]
    matches, keep = set(matching), options.filter_fn or bool
    allowed = sorted(clip for clip in clips if clip[1] in matches and keep(clip[0]))
    distinct = set(distinct_files(dict.fromkeys(path for _, path, _ in allowed)))
    found = FolderClips({}, {}, {}, [])
    for name, path, ending in (clip for clip in allowed if clip[1] in distinct):
        if found.files.setdefault(name, path) != path:
            raise ValueError(
                f"{found.files[name]} and {path} would both be called {name!r}; "
                "rename one, or choose with file_pattern=, such as '*.bvh'"
            )
        if ending:
            found.takes[name], found.file_names[name] = takes[path][ending], names[path]
    if not found.files:
        raise NoFilesError(
            f"{folder} holds no {format_names()} file that file_pattern and filter_fn allow, "
            f"and no such keypoints of {keypoint_format_names()}"
        )
    return found._replace(others=sorted({name for name, _, _ in clips} - found.files.keys()))
