"""Finding a folder's clips, and naming them."""

import fnmatch
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from mocax.data.reading.folder import distinct_files, walk_clip_files
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.takes import takes_of_files
from mocax.io.formats import format_names, keypoint_format_names
from mocax.io.load import SUFFIXES
from mocax.io.recording import Take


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
