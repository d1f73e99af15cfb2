"""Writing files safely: whole or not at all, and never over an input."""

import contextlib
import functools
import os
import platform
import re
import time
import uuid
import zlib
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

# A draft is named after its target, the machine and process that write it, and a random number.
_DRAFT = re.compile(r"\.[0-9a-f]{8}\.(?:([0-9a-f]{8})-(\d{1,9})-)?[0-9a-f]{32}\.tmp")
# Another machine's processes cannot be seen, so its drafts are kept until they are this old.
_ABANDONED_SECONDS = 24 * 3600


@contextlib.contextmanager
def atomic_write(path: Path, *, overwrite: bool) -> Iterator[BinaryIO]:
    """A hidden file beside `path`, which takes its place only once it is all on the disk."""
    target = path.resolve()
    _remove_abandoned_drafts_once(target.parent)
    # Not `tempfile`, whose files only their owner may read.
    writer = f"{_machine()}-{os.getpid()}"
    draft = target.with_name(f"{_draft_prefix(target)}.{writer}-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            if not overwrite:
                raise FileExistsError(f"{path} exists; pass overwrite=True to replace it")
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) if error.errno else error from None
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Wait for other writers of a large file, then delete the drafts that killed ones left."""
    import filelock

    target = path.resolve()
    with filelock.FileLock(target.with_name(f"{_draft_prefix(target)}.lock")):
        for draft in target.parent.glob(f"{_draft_prefix(target)}.*.tmp"):
            draft.unlink()
        yield


def remove_abandoned_drafts(folder: Path) -> None:
    """Delete the drafts that killed writers left in `folder`, as far as that is permitted."""
    for draft in folder.glob(".*.tmp"):
        with contextlib.suppress(OSError):
            if _is_abandoned(draft):
                draft.unlink()


# Listing a folder before every write would take time quadratic in its size.
_remove_abandoned_drafts_once = functools.lru_cache(1024)(remove_abandoned_drafts)


def _is_abandoned(draft: Path) -> bool:
    if not (match := _DRAFT.fullmatch(draft.name)):
        return False
    if match[1] == _machine() and _has_ended(int(match[2])):
        return True
    return time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS


def _has_ended(process: int) -> bool:
    if os.name != "posix":
        # Signal 0 is not harmless on Windows, so only a draft's age counts there.
        return False
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


@functools.cache
def _machine() -> str:
    """Equal where process numbers mean the same: on one host, and in one Linux container."""
    container = Path(os.path.realpath("/proc/self/ns/pid")).name
    return f"{zlib.crc32(os.fsencode(platform.node() + container)):08x}"


def _draft_prefix(target: Path) -> str:
    # Not the name itself, which may already be as long as a name can be.
    return f".{zlib.crc32(os.fsencode(target.name)):08x}"


# --- Keeping a result from replacing a file that it was made from.


class InputFiles:
    """A set of files that recognises each under any name, symbolic link or hard link."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = {key: path for path in paths for key in _identities(path)}

    def refuse_to_replace(self, target: Path) -> None:
        """Raise if writing `target` would replace one of the files."""
        for key in _identities(target):
            if key in self._paths:
                raise ValueError(
                    f"writing {target} would replace {self._paths[key]}, which is one of the "
                    "inputs; write somewhere else"
                )


def real_name(path: Path) -> str:
    """The path without links, and in one letter case, since many disks do not tell cases apart."""
    return os.path.realpath(path).casefold()


def _identities(path: Path) -> list[Hashable]:
    try:
        status = path.stat()
    except OSError:
        return [real_name(path)]
    return [real_name(path), (status.st_dev, status.st_ino)]
