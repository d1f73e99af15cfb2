"""Reading label, caption and list files, and other files of limited size, in one piece."""

import os


def read_bytes(path: str | os.PathLike[str], most: int) -> bytes:
    """The file's contents, if it has at most `most` bytes. Otherwise a `ValueError` names it."""
    if (size := os.stat(path).st_size) > most:  # noqa: PTH116
        raise ValueError(f"{path} is larger than the limit of {most // 2**20} MiB")
    # Making a `Path` would take a good part of the time that a small file does.
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read(size)


def read_text(path: str | os.PathLike[str], most: int) -> str:
    """A file in UTF-8, in UTF-16 with a byte-order mark, or in Windows-1252."""
    from bs4 import UnicodeDammit

    data = read_bytes(path, most)
    return UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
