"""Reading label, caption and list files, and other files of limited size, in one piece."""

import os

_EXAMPLES = "such as 'gbk', 'shift_jis' or 'cp1251'"


class Guessed(str):
    """Text that was read as Windows-1252 only because it is not Unicode. It may be garbled."""


def read_bytes(path: str | os.PathLike[str], most: int) -> bytes:
    """The file's contents, if it has at most `most` bytes. Otherwise a `ValueError` names it."""
    if (size := os.stat(path).st_size) > most:  # noqa: PTH116
        raise ValueError(f"{path} is larger than the limit of {most // 2**20} MiB")
    # Making a `Path` would take a good part of the time that a small file does.
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read(size)


def read_text(path: str | os.PathLike[str], most: int, encoding: str | None) -> str:
    """By default a file in UTF-8, in UTF-16 with a byte-order mark, or else in Windows-1252."""
    data = read_bytes(path, most)
    if encoding is not None:
        try:
            return data.decode(encoding).removeprefix("\ufeff")
        except LookupError:
            raise ValueError(
                f"encoding={encoding!r} is not the name of an encoding, {_EXAMPLES}"
            ) from None
        except UnicodeError as error:
            raise ValueError(f"{path} is not in encoding={encoding!r}: {error}") from None
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
    text, used = decoded.unicode_markup or "", str(decoded.original_encoding)
    # Its last resorts replace letters, or depend on which detector happens to be installed.
    if text and (decoded.contains_replacement_characters or not used.startswith(("utf", "cp1252"))):
        raise ValueError(f"{path} is not in UTF-8 or Windows-1252; pass encoding=, {_EXAMPLES}")
    return Guessed(text) if used == "cp1252" else text
