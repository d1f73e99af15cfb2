"""What mocax tells its user: lists of names, progress, and an extra that is missing."""

import importlib
from collections.abc import Iterable
from typing import Any, TypeVar

# --- Lists of names in messages.


def listed(names: Iterable[str], most: int = 20) -> str:
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


# --- A progress bar, shown only on a terminal.

T = TypeVar("T")


def with_progress(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    if not console.is_terminal:
        return items
    return track(items, label, total, console=console, transient=True)


# --- Importing what only an extra installs.


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        message = f"this needs {module}; pip install 'mocax[{extra}]'"
        raise ModuleNotFoundError(message, name=module) from error
