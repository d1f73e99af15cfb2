"""Writing a file so that it is either whole or untouched."""

import contextlib
import os
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def atomic_write(path: Path, *, overwrite: bool) -> Iterator[BinaryIO]:
    """A hidden file beside `path`, which takes its place only once it is all on the disk."""
    target = path.resolve()
    # Not `tempfile`, whose files only their owner may read.
    draft = target.with_name(f"{_draft_prefix(target)}.{uuid.uuid4().hex}.tmp")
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


def _draft_prefix(target: Path) -> str:
    # Not the name itself, which may already be as long as a name can be.
    return f".{zlib.crc32(os.fsencode(target.name)):08x}"
