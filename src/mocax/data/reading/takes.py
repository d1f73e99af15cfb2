"""Making a clip of each take of the files that hold several."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from mocax.data.reading.options import ReadOptions
from mocax.data.reading.workers import run_jobs, worker_count
from mocax.io.formats import format_of
from mocax.io.load import FILE_ERRORS, read_bytes
from mocax.io.recording import Request, Take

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
