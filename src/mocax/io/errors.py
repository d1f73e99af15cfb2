"""The errors of reading, and saying where one arose."""

import contextlib
from collections.abc import Iterator


class LineError(ValueError):
    """A fault in one line of a text file."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


class NobodyError(ValueError):
    """A well-formed file in which nobody is ever seen."""

    def __init__(self, message: str = "nobody is seen in any frame") -> None:
        super().__init__(message)


@contextlib.contextmanager
def errors_in(place: object) -> Iterator[None]:
    """Put `place`, such as a file's path, before the message of a `ValueError`."""
    try:
        yield
    except ValueError as error:
        kind = NobodyError if isinstance(error, NobodyError) else ValueError
        separator = "," if isinstance(error, LineError) else ":"
        raise kind(f"{place}{separator} {error}") from None
