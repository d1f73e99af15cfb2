"""What mocax tells its user: lists of names, progress, and an extra that is missing."""

import importlib
from collections.abc import Iterable
from typing import Any, TypeVar

T = TypeVar("T")


def listed(names: Iterable[str], most: int = 20) -> str:
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def with_progress(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """`items`, with a progress bar if the output is a terminal."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    if not console.is_terminal:
        return items
    return track(items, label, total, console=console, transient=True)


def import_extra(module: str, extra: str) -> Any:
    """Import a module that only one of mocax's extras installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        message = f"this needs {module}; pip install 'mocax[{extra}]'"
        raise ModuleNotFoundError(message, name=module) from error
