"""A file that stays open for a whole run, during which another program may write over it.

It is never memory-mapped: reading a map of a file that `cp` has just emptied kills the process.
"""

import io
import os
import threading
import weakref
from pathlib import Path
from typing import Any, NamedTuple, Self


class Stamp(NamedTuple):
    """What a write changes before it changes any byte. Only the last cannot be set back."""

    size: int
    modified: int
    status_changed: int

    @classmethod
    def of(cls, file: Path | int) -> Self:
        status = os.stat(file)  # noqa: PTH116
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class OpenFile(io.RawIOBase):
    """As a file object, it gives the bytes that were there when it was opened, or raises.

    It keeps its own position, since forked processes share that of the system.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._file = path, path.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)
        self._position, self._seeking = 0, threading.Lock()
        self.first_stamp = self.stamp()

    def stamp(self) -> Stamp:
        return Stamp.of(self._file.fileno())

    def require_unwritten(self) -> None:
        """Renaming the file, or another onto its name, changes only its status, and is harmless."""
        if self.stamp()[:2] != self.first_stamp[:2]:
            raise ValueError(
                f"{self.path} was written to after it was opened; open it again. To replace a "
                "file that is in use, give the new one another name, and then rename it"
            )

    def read_at(self, start: int, target: memoryview) -> int:
        """Whatever is there now, and how many bytes that was. Threads may call this at once."""
        if not hasattr(os, "preadv"):
            with self._seeking:
                self._file.seek(start)
                return self._file.readinto(target)
        return os.preadv(self._file.fileno(), [target], start)

    def fill(self, start: int, target: memoryview) -> int:
        """Like `read_at`, which stops after 2 GiB, but this stops only at the end of the file."""
        done = self.read_at(start, target)
        while done < len(target) and (more := self.read_at(start + done, target[done:])):
            done += more
        return done

    def readinto(self, target: Any) -> int:
        done = self.fill(self._position, memoryview(target).cast("B"))
        self.require_unwritten()
        self._position += done
        return done

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self.first_stamp.size)[whence]) < 0:
            raise OSError("a position lies before the start of the file")
        self._position = position
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
