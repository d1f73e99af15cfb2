"""What the commands print: progress, and one plain line for each thing that goes wrong."""

import contextlib
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import typer

from mocax.base.progress import with_progress
from mocax.io.load import FILE_ERRORS

_KEYWORD = re.compile(
    r"\b(root|take|fps|unit|up_axis|target_\w+|file_pattern|skip_errors|classes|overwrite"
    r"|num_joints|body_models|num_people|image_size|joint_map|encoding)="
    # The second group is the start of a value, which needs a space before it.
    r"(?:True|(?=([^\s,;.)]))|)"
)


def say(line: str, *, err: bool = False) -> None:
    """Print one line. A file's or a joint's name cannot break it or steer the terminal."""
    plain = "".join(x if x.isprintable() else ascii(x)[1:-1] for x in line)
    # The current stream, through which a progress bar keeps lines above itself.
    print(plain, file=sys.stderr if err else sys.stdout, flush=True)


@contextlib.contextmanager
def errors_end_the_command() -> Iterator[None]:
    try:
        yield
    except FILE_ERRORS as error:
        _say_lines(f"error: {in_options(error)}")
        raise typer.Exit(1) from None


@contextlib.contextmanager
def warnings_as_notes() -> Iterator[None]:
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as notes:
        yield
    for note in notes:
        _say_lines(f"note: {in_options(note.message)}")


def for_each_file(paths: Sequence[Path], label: str, work: Callable[[Path], None]) -> int:
    """Do `work` on every file, whatever happens to the others. Returns how many went well."""
    done = 0
    for path in with_progress(paths, label):
        try:
            with warnings_as_notes():
                work(path)
        except BrokenPipeError:
            raise
        except FILE_ERRORS as error:
            cause = in_options(error)
            say(f"error: {cause if str(path) in cause else f'{path}: {cause}'}", err=True)
        else:
            done += 1
    return done


def finish(verb: str, done: int, paths: Sequence[Path]) -> None:
    say(f"{verb} {done} of {len(paths)} file{'s' * (len(paths) != 1)}")
    raise typer.Exit(0 if done == len(paths) else 1)


def _say_lines(message: str) -> None:
    """A message that lists files has an indented line for each."""
    for line in re.split(r"\n(?=  |the files differ)", message):
        say(line, err=True)


def in_options(error: Exception | str) -> str:
    """The message, with Python's keywords spelt as the command's options."""
    message = re.sub(r"joint_map=\{[^}]*\}", "joint_map=FILE", str(error))
    return _KEYWORD.sub(_as_flag, message)


def _as_flag(keyword: re.Match[str]) -> str:
    return f"--{keyword[1].replace('_', '-')}" + " " * bool(keyword[2])
