"""Finding a folder's clips, and naming them."""

import fnmatch
import unicodedata
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from mocax.data.reading.folder import find_clip_files
from mocax.io.load import SUFFIXES


def clip_name(path: str) -> str:
    """A relative path without its suffix, spelt alike on every system."""
    pure = PurePosixPath(unicodedata.normalize("NFC", path))
    return str(pure.with_suffix("") if pure.suffix.lower() in SUFFIXES else pure)


def named_files(folder: Path, pattern: str, keep: Callable[[str], bool] | None) -> dict[str, Path]:
    """The files whose path below `folder` matches `pattern`, by name and in order of it."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder; for a prepared file, use from_preprocessed")
    files: dict[str, Path] = {}
    for path in find_clip_files(folder):
        below = path.relative_to(folder).as_posix()
        name = clip_name(below)
        if not fnmatch.fnmatchcase(below.lower(), pattern.lower()) or (keep and not keep(name)):
            continue
        if files.setdefault(name, path) != path:
            raise ValueError(
                f"{files[name]} and {path} would both be called {name!r}; "
                "rename one, or choose with file_pattern=, such as '*.bvh'"
            )
    if not files:
        raise ValueError(f"{folder} holds no BVH or FBX file that file_pattern and filter_fn allow")
    return dict(sorted(files.items()))
